"""The Keywords step: words that the model associates with a class, to accept or reject."""

from functools import partial

from rich.text import Text
from textual.geometry import Size

from nbtui.core.errors import InputError
from nbtui.core.formatting import format_count
from nbtui.report.formatting import sanitize_text
from nbtui.tui.dialogs.picker import LabelPicker
from nbtui.tui.events import DocumentsRequested
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.session import Session
from nbtui.tui.tabs.label.examples import ExamplesPanel
from nbtui.tui.tabs.label.step import StepPanel
from nbtui.tui.widgets.split_layout import Row, Slot, Split
from nbtui.tui.widgets.table import TableView
from nbtui.tui.widgets.table_model import TableColumn, TableModel
from nbtui.workbench.document_query import DocumentQuery, DocumentQueryResult, create_query_task
from nbtui.workbench.labeling import (
    KeywordQueue,
    KeywordSuggestion,
    make_add_keywords_change,
    make_stop_word_change,
    suggest_keywords,
)

_WORD_WIDTH = 14
_MAX_LABEL_WIDTH = 60
_TABLE_CHROME_WIDTH = 8
_LABEL_TITLE = "suggested class"


class KeywordsPanel(StepPanel, TableView):
    STEP_TITLE = "Keywords"
    HELP_SECTION = "Label: keywords"
    ACTIONS = (
        Action("y", "accept", "Accept the suggested word as a keyword of its class", "accept"),
        Action("n", "reject", "Reject the suggested word, and make it a stop word", "reject"),
        Action("enter", "show_documents", "List the documents that contain the suggested word", "documents"),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(self._update_examples)
        self.session = session
        self.detail_panel = self._examples_panel = ExamplesPanel(session)
        self._queue = KeywordQueue(session.workbench)
        self._suggestions: list[KeywordSuggestion] = []  # as displayed
        self._suggested_revision: int | None = None
        self._pins_visible_rows = False
        self._example_word: str | None = None
        self._is_pending = False

    @property
    def _selected_suggestion(self) -> KeywordSuggestion | None:
        return self._suggestions[self.cursor_row] if self._suggestions else None

    def _require_suggestion(self) -> KeywordSuggestion:
        return self.require_item(self._selected_suggestion, "There is no suggested word.")

    def format_instructions(self) -> str:
        if not self._queue.suggestions:
            return "`tab` goes on to the documents. More labels bring more suggestions."
        return "`y` accepts the word, a digit picks its class, `n` rejects it. Then `tab`."

    @property
    def has_selected_item(self) -> bool:
        return bool(self._suggestions)

    def build_layout(self, size: Size) -> Split:
        label_width = max(self.session.palette.max_label_width, len(_LABEL_TITLE))
        width = min(_WORD_WIDTH + label_width + _TABLE_CHROME_WIDTH, size.width * 3 // 5)
        return Row(Slot(self, width), self.detail_panel)

    def enter_step(self) -> None:
        self._pins_visible_rows = False
        self._example_word = None

    def update_panel(self) -> None:
        workbench = self.session.workbench
        if self._suggested_revision != workbench.revision and not workbench.has_stale_weights:
            self._suggested_revision = workbench.revision
            self._is_pending = True
            self.session.run_inline_or_in_background(
                "keyword suggestions",
                partial(suggest_keywords, workbench.classifier),
                self._apply_suggestions,
            )
        self._show_suggestions()

    def _apply_suggestions(self, suggestions: list[KeywordSuggestion]) -> None:
        self._is_pending = False
        self._queue.update_suggestions(suggestions, self.cursor_row if self._pins_visible_rows else None)
        self._pins_visible_rows = True
        self.dashboard.update_dashboard()

    def _show_suggestions(self) -> None:
        workbench = self.session.workbench
        palette = self.session.palette.with_roles()
        self._suggestions = suggestions = self._queue.suggestions
        words = [sanitize_text(suggestion.word) for suggestion in suggestions]
        columns = [
            TableColumn("word", _WORD_WIDTH, lambda rows, _: [Text(word, "bold") for word in words[rows]]),
            TableColumn(
                _LABEL_TITLE,
                len(_LABEL_TITLE),
                lambda rows, width: [
                    palette.render_short_label(label, width) for _, label in suggestions[rows]
                ],
                max_width=_MAX_LABEL_WIDTH,
            ),
        ]
        if len(workbench.classes) < 2:
            empty_message = "Keywords are suggested once there are two classes."
        elif self._is_pending or workbench.has_stale_weights:
            empty_message = "Finding words…"
        else:
            empty_message = "No further word is typical of a class."
        self.show_table(TableModel(columns, len(suggestions), empty_message))
        self.set_titles("Suggested keywords", format_count(len(suggestions), "word") if suggestions else "")
        self._update_examples()

    def _update_examples(self) -> None:
        word = self._selected_suggestion.word if self._selected_suggestion else ""
        if word == self._example_word:
            return
        self._example_word = word
        if not word:
            self._examples_panel.set_titles("In context")
            self._examples_panel.show_message("")
            return
        task = create_query_task(self.session.workbench, DocumentQuery(term=word))
        self.session.run_inline_or_in_background("keyword examples", task, partial(self._show_examples, word))

    def _show_examples(self, word: str, result: DocumentQueryResult) -> None:
        if word == self._example_word:
            indices = result.document_indices
            title = f"“{sanitize_text(word)}” in context"
            self._examples_panel.set_titles(title, format_count(len(indices), "document"))
            self._examples_panel.show_examples(indices, [word])

    async def prompt_for_class(self) -> str:
        title = f"Make “{self._require_suggestion().word}” a keyword of"
        session = self.session
        return await session.app.show_dialog(LabelPicker(title, session.workbench.classes, session.palette))

    async def assign_class(self, label: str) -> None:
        words = [self._require_suggestion().word]
        await self.session.apply_change(make_add_keywords_change(self.session.workbench, label, words))

    @ui_workflow
    async def action_accept(self) -> None:
        await self.assign_class(self._require_suggestion().label)

    @ui_workflow
    async def action_reject(self) -> None:
        word = self._require_suggestion().word
        await self.session.apply_change(make_stop_word_change(self.session.workbench.settings, word))

    @ui_workflow
    async def action_show_documents(self) -> None:
        self.session.events.publish(DocumentsRequested(DocumentQuery(term=self._require_suggestion().word)))


class UnavailableKeywordsPanel(KeywordsPanel):
    """Says why a multi-label model has no keywords."""

    _REASON = "Keywords need exactly one class for each document, and this corpus has sets of labels."

    def format_instructions(self) -> str:
        return "A multi-label model takes no keywords. `tab` goes on to the documents."

    def build_layout(self, size: Size) -> Split:
        return Row(self)

    def update_panel(self) -> None:
        self.show_table(TableModel(empty_message=self._REASON))
        self.set_titles("Suggested keywords")

    def _require_suggestion(self) -> KeywordSuggestion:
        raise InputError(self._REASON)
