"""The Documents step: the next document to label, and the latest labels."""

from rich.style import Style
from rich.text import Text
from textual.geometry import Size, clamp

from nbtui.core.formatting import format_count
from nbtui.core.label_sets import LabelSet
from nbtui.report.formatting import sanitize_multiline_text
from nbtui.report.layout import TextLines, wrap_paragraph
from nbtui.tui.dialogs.picker import LabelPicker
from nbtui.tui.events import ChangeApplied
from nbtui.tui.runtime.actions import Action, create_key_click_style
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.session import Session
from nbtui.tui.tabs.dashboard import Panel, render_centered_message
from nbtui.tui.tabs.data.columns import DocumentColumns, measure_column_width
from nbtui.tui.tabs.data.notes import render_metadata_cells
from nbtui.tui.tabs.label.step import StepPanel
from nbtui.tui.widgets.scrolling_lines import ScrollingLines
from nbtui.tui.widgets.split_layout import Column, Slot, Split
from nbtui.tui.widgets.table import TableView
from nbtui.tui.widgets.table_model import TableModel
from nbtui.tui.workflows.edit import create_label_picker
from nbtui.workbench.document_query import DocumentQueryResult
from nbtui.workbench.edits import make_relabel_change
from nbtui.workbench.labeling import (
    DocumentQueue,
    are_predictions_stable,
    assign_digit_keys,
    count_pending_documents,
    list_recently_labeled,
)

_MAX_TEXT_LENGTH = 10_000  # characters; wrapping more would delay the keys
_MAX_TEXT_WIDTH = 110
_MIN_TEXT_LINES = 3
_MAX_METADATA_LINES = 2
_MAX_BUTTON_LINES = 2
_MAX_BUTTON_LABEL_WIDTH = 24
_BUTTON_TINT = 0.6
_CHROME_WIDTH = 5  # the border, the padding and the scroll bar
_MIN_HISTORY_HEIGHT = 5
_MAX_HISTORY_ROWS = 60


class LabelHistoryPanel(Panel, TableView, can_focus=False):
    """The documents with a user's label, the latest first."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def update_panel(self) -> None:
        indices = list_recently_labeled(self._session.workbench, _MAX_HISTORY_ROWS)
        columns = DocumentColumns(self._session, DocumentQueryResult(indices), None)
        empty_message = "Your labels appear here. ctrl+z undoes the last."
        self.show_table(TableModel(columns.build_compact(self.size.width), len(indices), empty_message), 0)
        self.set_titles("Latest labels", "✓ predicted correctly when held out" if len(indices) else "")


class DocumentPanel(StepPanel, ScrollingLines):
    """It shows no prediction, which would bias the labels that measure the model."""

    STEP_TITLE = "Documents"
    HELP_SECTION = "Label: documents"
    DEFAULT_CSS = "DocumentPanel { padding: 0 1; }"
    ACTIONS = (
        Action("n", "skip", "Skip the document", "skip"),
        Action("enter", "choose_class", "Label the document with any class", is_in_palette=False),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(self._render_document)
        self.session = session
        self.detail_panel = LabelHistoryPanel(session)
        self._queue = DocumentQueue(session.workbench)
        self._document_index: int | None = None
        # An estimate from the corpus, so that the buttons stay in place from one document to the next.
        self._max_text_length = 0
        session.events.subscribe(ChangeApplied, lambda event: self._queue.handle_change(event.change))

    def format_instructions(self) -> str:
        if not count_pending_documents(self.session.workbench):
            return "Every document has a label. `i` imports a file of new texts to label."
        if are_predictions_stable(self.session.workbench):
            return "You can stop here. `ctrl+s` saves, and `E` exports the predictions."
        return "Press the digit of this document's class. `ctrl+s` saves, `E` exports."

    @property
    def has_selected_item(self) -> bool:
        return self._document_index is not None

    @property
    def assignable_classes(self) -> list[str]:
        return self.session.workbench.assignable_classes

    def enter_step(self) -> None:
        self._max_text_length = measure_column_width(self.session.workbench.documents.texts, _MAX_TEXT_LENGTH)

    def _measure_height(self, width: int) -> int:
        """Return the height at which the panel, `width` cells wide with its border, need not scroll."""
        if not count_pending_documents(self.session.workbench):
            return _MIN_TEXT_LINES + 2
        width = max(width - _CHROME_WIDTH, 1)
        text_line_count = max(self._max_text_length // min(width, _MAX_TEXT_WIDTH) + 1, _MIN_TEXT_LINES)
        metadata_line_count = 2 * bool(self.session.workbench.documents.extra_columns)
        return metadata_line_count + text_line_count + 1 + len(self._render_buttons(width)) + 2

    def build_layout(self, size: Size) -> Split:
        height = self._measure_height(size.width)
        if size.height - height < _MIN_HISTORY_HEIGHT:
            return Column(self)
        return Column(Slot(self, height), self.detail_panel)

    def update_panel(self) -> None:
        document_index = self._queue.get_current_document()
        if document_index != self._document_index:
            self.top_line = 0
        self._document_index = document_index
        if document_index is None:
            self.set_titles("Document to label")
        else:
            pending_count = count_pending_documents(self.session.workbench)
            reason = "random sample" if self._queue.is_randomly_sampled else "most uncertain"
            self.set_titles(f"Document {document_index + 1:,}", f"{reason} · {pending_count:,} to label")
        self.redraw_content()

    def _render_document(self, size: Size) -> TextLines:
        workbench = self.session.workbench
        colors = self.session.colors
        if self._document_index is None:
            message = f"Nothing is left to label in {format_count(len(workbench.documents), 'document')}."
            if count_pending_documents(workbench):
                message = "Choosing a document…"
            return render_centered_message(message, size, colors.muted)
        text = workbench.documents.texts[self._document_index]
        excerpt = sanitize_multiline_text(text[:_MAX_TEXT_LENGTH]) + " …" * (len(text) > _MAX_TEXT_LENGTH)
        lines = wrap_paragraph(min(size.width, _MAX_TEXT_WIDTH), excerpt)
        if metadata := render_metadata_cells(workbench, self._document_index):
            lines = [*wrap_paragraph(size.width, metadata)[:_MAX_METADATA_LINES], Text(), *lines]
        buttons = self._render_buttons(size.width)
        gap_line_count = clamp(size.height - len(lines) - len(buttons), 1, size.height)
        return [*lines, *[Text()] * gap_line_count, *buttons]

    def _render_buttons(self, width: int) -> TextLines:
        """Render a button for each digit key that fits, then those for any class and for skipping."""
        colors = self.session.colors
        palette = self.session.palette.with_roles()

        def render_button(key: str, caption: str, color: str) -> Text:
            style = colors.get_heat_style(color or colors.border, _BUTTON_TINT) + create_key_click_style(key)
            return Text.assemble((f" {key} ", style + Style(bold=True)), (f"{caption} ", style))

        class_buttons = [
            render_button(
                str(digit),
                self._format_check_box(label)
                + palette.render_short_label(label, _MAX_BUTTON_LABEL_WIDTH).plain,
                palette.get_color(label),
            )
            for digit, label in assign_digit_keys(self.assignable_classes).items()
        ]
        other_buttons = [render_button("l", "any class…", ""), render_button("n", "skip", "")]
        while len(lines := _wrap_buttons(class_buttons + other_buttons, width)) > _MAX_BUTTON_LINES:
            class_buttons.pop()
        return lines

    def _format_check_box(self, label: str) -> str:
        return ""

    def _require_document(self) -> int:
        return self.require_item(self._queue.get_current_document(), "No document is waiting for a label.")

    async def prompt_for_class(self) -> str:
        title = f"Label document {self._require_document() + 1:,}"
        session = self.session
        return await session.app.show_dialog(LabelPicker(title, session.workbench.classes, session.palette))

    async def assign_class(self, label: str) -> None:
        workbench = self.session.workbench
        document_index = self._require_document()
        # Only a label starts the random sample: showing the tab must not change how accuracy is measured.
        if workbench.validation:
            self.session.start_labeling_queue(workbench.validation.queue)
        await self.session.apply_change(make_relabel_change(workbench.documents, document_index, label))

    @ui_workflow
    async def action_choose_class(self) -> None:
        await self.assign_class(await self.prompt_for_class())

    @ui_workflow
    async def action_skip(self) -> None:
        self._require_document()
        self._queue.skip_document()
        self.update_panel()


class LabelSetDocumentPanel(DocumentPanel):
    """Digits tick the labels of a multi-label corpus, and enter gives them to the document."""

    _ticked_labels = LabelSet()

    def format_instructions(self) -> str:
        if not count_pending_documents(self.session.workbench) or are_predictions_stable(
            self.session.workbench
        ):
            return super().format_instructions()
        return "Digits tick the labels that apply, then `enter`. `l` lists them all."

    def update_panel(self) -> None:
        if self._queue.get_current_document() != self._document_index:
            self._ticked_labels = LabelSet()
        super().update_panel()

    def _format_check_box(self, label: str) -> str:
        if isinstance(label, LabelSet):
            return ""
        return "[x] " if label in self._ticked_labels.labels else "[ ] "

    async def prompt_for_class(self) -> str:
        title = f"Label document {self._require_document() + 1:,}"
        current_class = self._ticked_labels if self._ticked_labels.labels else ""
        picker = create_label_picker(self.session, title, self.session.workbench.classes, [current_class])
        return await self.session.app.show_dialog(picker)

    async def assign_class(self, label: str) -> None:
        self._require_document()
        if isinstance(label, LabelSet):
            await super().assign_class(label)
        else:
            self._ticked_labels = self._ticked_labels.toggle_label(label)
            self.redraw_content()

    @ui_workflow
    async def action_choose_class(self) -> None:
        await self.assign_class(
            self._ticked_labels if self._ticked_labels.labels else await self.prompt_for_class()
        )


def _wrap_buttons(buttons: list[Text], width: int) -> TextLines:
    lines: TextLines = []
    for button in buttons:
        if lines and lines[-1].cell_len + 1 + button.cell_len <= width:
            lines[-1] = Text.assemble(lines[-1], " ", button)
        else:
            lines.append(button)
    return lines
