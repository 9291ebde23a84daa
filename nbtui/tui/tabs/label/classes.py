"""The Label tab's table of classes, and the form for a class and its keywords."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from rich.text import Text
from textual.app import ComposeResult
from textual.geometry import clamp

from nbtui.core.errors import InputError
from nbtui.core.formatting import format_count
from nbtui.report.contributions import BAR_CELL
from nbtui.report.formatting import sanitize_text
from nbtui.report.layout import GridCell
from nbtui.tui.dialogs.base import ChoiceDialog, Form, create_form_row, create_message_view
from nbtui.tui.events import DocumentsRequested
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.session import Session
from nbtui.tui.tabs.label.step import InstructedPanel
from nbtui.tui.widgets.inputs import LineInput
from nbtui.tui.widgets.table import TableView
from nbtui.tui.widgets.table_model import TableColumn, TableModel
from nbtui.tui.workflows.edit import prompt_and_rename_class
from nbtui.workbench.document_query import DocumentQuery
from nbtui.workbench.history import Change
from nbtui.workbench.labeling import (
    CATCH_ALL_NAME,
    assign_digit_keys,
    compute_final_label_codes,
    find_class_documents,
    get_class_keywords,
    is_catch_all,
    make_class_keywords_change,
    make_remove_class_change,
    parse_keyword_list,
    with_catch_all,
)

_MIN_BAR_WIDTH = 4
_MAX_BAR_WIDTH = 16
_MAX_KEYWORDS_WIDTH = 200
_MIN_WIDTH_FOR_BARS_AND_KEYWORDS = 60
_DIGIT_WIDTH = len("1 ")


class ClassForm(Form[Change]):
    """Asks for new classes and their keywords or, given a `label`, for the keywords of that class."""

    def __init__(
        self, build_change: Callable[[str, list[str]], Change], label: str = "", keywords: Sequence[str] = ()
    ) -> None:
        """`build_change` is given the name and the keywords."""
        super().__init__(f"Keywords of {label}" if label else "Add classes")
        self._build_change = build_change
        self._is_new = not label
        self._name_input = LineInput(label, "one name, or several: sport, business, science")
        self._keywords_input = LineInput(
            "".join(f"{word}, " for word in keywords), "optional: match, goal, coach", select_on_focus=False
        )

    def compose_body(self) -> ComposeResult:
        message = "Keywords are about four words that the class's documents often contain, and others seldom."
        if self._is_new:
            catch_all_note = f"A class named “{CATCH_ALL_NAME}” takes whatever fits no class."
            yield create_message_view(
                f"With embeddings, names alone are enough. {catch_all_note}\n\n{message}"
            )
            yield create_form_row("Class", self._name_input)
        else:
            yield create_message_view(message)
        yield create_form_row("Keywords", self._keywords_input)

    def build_result(self) -> Change:
        name = " ".join(self._name_input.value.split())
        if not name.strip(", "):
            raise InputError("A class needs a name.")
        return self._build_change(name, parse_keyword_list(self._keywords_input.value))


class ClassListPanel(InstructedPanel, TableView):
    """Each class with its digit key, its labels, its predicted size and its keywords."""

    HELP_SECTION = "Label: classes"
    ACTIONS = (
        Action(
            "enter", "show_documents", "List the documents that are labelled or predicted so", "documents"
        ),
        Action("e", "edit_keywords", "Edit the keywords of the class", "keywords"),
        Action("r", "rename", "Rename the class, or merge it into another", "rename"),
        Action(
            "space",
            "toggle_catch_all",
            "Make the class the catch-all for what fits no other, or no longer",
            "catch-all",
            synonyms="other miscellaneous none",
        ),
        Action("d,delete", "remove", "Remove the class, with its labels and keywords", "remove"),
    )

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self._labels: list[str] = []

    def format_instructions(self) -> str:
        return "`enter` lists the class's documents, and `e` edits its keywords."

    def should_show_action(self, action_string: str) -> bool:
        return bool(self._labels)

    def update_panel(self) -> None:
        self._labels = self.session.workbench.classes
        self.show_table(
            TableModel(self._build_columns(), len(self._labels), "No class yet. Press a to add some.")
        )
        if self._labels:
            self.set_titles(f"Classes ({len(self._labels):,})", "size = labelled + predicted")
        else:
            self.set_titles("Classes")

    def _build_columns(self) -> list[TableColumn]:
        workbench = self.session.workbench
        colors = self.session.colors
        palette = self.session.palette.with_roles()
        labels = self._labels
        digits = {label: str(digit) for digit, label in assign_digit_keys(labels).items()}
        documents = workbench.documents
        label_counts = [*workbench.count_by_class(documents.classes, documents.true_labels).values()]
        sizes = [*workbench.count_by_class(*compute_final_label_codes(workbench)).values()]
        max_size = max([1, *sizes])

        def render_names(rows: slice, width: int) -> list[GridCell]:
            return [
                Text.assemble(
                    (digits.get(label, "").ljust(_DIGIT_WIDTH), "bold"),
                    palette.render_short_label(label, width - _DIGIT_WIDTH),
                )
                for label in labels[rows]
            ]

        def render_bars(rows: slice, width: int) -> list[GridCell]:
            return [
                Text(
                    BAR_CELL * max(round(size / max_size * width), size > 0),
                    palette.get_color(label) or colors.accent,
                )
                for label, size in zip(labels[rows], sizes[rows], strict=True)
            ]

        def render_keywords(rows: slice, width: int) -> list[GridCell]:
            cells: list[GridCell] = []
            for label in labels[rows]:
                words = [*map(sanitize_text, get_class_keywords(workbench.settings, label))]
                notes = ["(catch-all)"] if is_catch_all(workbench.settings, label) else []
                cells.append(Text(", ".join(notes + words), colors.muted))
            return cells

        def build_count_column(title: str, counts: list[int]) -> TableColumn:
            width = max(len(title), len(f"{max_size:,}"))
            return TableColumn(title, width, lambda rows, _: [f"{count:,}" for count in counts[rows]], True)

        name_width = min(max(palette.max_label_width, len("class")), max(self.size.width // 3, len("class")))
        columns = [
            TableColumn("  class", name_width + _DIGIT_WIDTH, render_names),
            build_count_column("labels", label_counts),
            build_count_column("size", sizes),
        ]
        bar_column = TableColumn(
            "",
            clamp(self.size.width // 8, _MIN_BAR_WIDTH, _MAX_BAR_WIDTH),
            render_bars,
            get_raw_values=lambda rows: [""] * len(sizes[rows]),
        )
        if not (workbench.settings.keywords or workbench.settings.catch_all):
            return [*columns, replace(bar_column, width=_MIN_BAR_WIDTH, max_width=3 * _MAX_BAR_WIDTH)]
        if self.size.width >= _MIN_WIDTH_FOR_BARS_AND_KEYWORDS:
            columns.append(bar_column)
        return [
            *columns,
            TableColumn("keywords", len("keywords"), render_keywords, max_width=_MAX_KEYWORDS_WIDTH),
        ]

    def require_selected_label(self) -> str:
        self.session.workbench.require_documents()
        if not self._labels:
            raise InputError("There is no class yet. Press a to add one.")
        return self._labels[self.cursor_row]

    @ui_workflow
    async def action_show_documents(self) -> None:
        label = self.require_selected_label()
        query = DocumentQuery(
            subset_indices=find_class_documents(self.session.workbench, label),
            subset_title=f"labelled or predicted as {label}",
        )
        self.session.events.publish(DocumentsRequested(query))

    @ui_workflow
    async def action_edit_keywords(self) -> None:
        workbench = self.session.workbench
        label = self.require_selected_label()
        keywords = get_class_keywords(workbench.settings, label)
        form = ClassForm(partial(make_class_keywords_change, workbench), label, keywords)
        await self.session.apply_change(await self.session.app.show_dialog(form))

    @ui_workflow
    async def action_toggle_catch_all(self) -> None:
        settings = self.session.workbench.settings
        label = self.require_selected_label()
        await self.session.apply_settings(
            with_catch_all(settings, "" if is_catch_all(settings, label) else label)
        )

    @ui_workflow
    async def action_rename(self) -> None:
        await prompt_and_rename_class(self.session, self.require_selected_label())

    @ui_workflow
    async def action_remove(self) -> None:
        label = self.require_selected_label()
        change = make_remove_class_change(self.session.workbench, label)
        if document_count := len(change.document_indices):
            question = f"Remove {label}, and its label from {format_count(document_count, 'document')}?"
            await self.session.app.show_dialog(ChoiceDialog("Remove the class", question, {"y": "remove"}))
        await self.session.apply_change(change)
