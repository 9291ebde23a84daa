"""What the Counts and Likelihood panes share: the list of terms, its cursor, and the keys that act on it."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import ClassVar, cast

from rich.text import Text
from textual.actions import SkipAction
from textual.geometry import Size

from nbtui.core.errors import InputError
from nbtui.model.classifier import Classifier
from nbtui.report.formatting import sanitize_text
from nbtui.report.layout import wrap_paragraph
from nbtui.text.vocabulary import UNKNOWN_WORD
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.session import Session
from nbtui.tui.tabs.data.columns import measure_table_width
from nbtui.tui.tabs.explore.active_document import ActiveDocument
from nbtui.tui.tabs.explore.corpus import DocumentsLinked
from nbtui.tui.tabs.explore.layout import BORDER_SIZE, LayoutInvalidated, PaneWidths
from nbtui.tui.tabs.explore.term_cursor import TermCursor, TermCursorMoved, TermListChanged
from nbtui.tui.tabs.explore.term_table import TermTable
from nbtui.tui.tabs.pane import TablePane
from nbtui.tui.widgets.table_model import ColumnOrFactory, LazyColumns, TableModel
from nbtui.tui.workflows.edit import toggle_keyword
from nbtui.workbench.document_query import DocumentQuery
from nbtui.workbench.edits import make_settings_change
from nbtui.workbench.term_query import TermQuery, TermSortKey

MAX_FIXED_CLASS_COLUMNS = 10  # With more classes, the likeliest come first however wide the pane is.

_MAX_REQUIRED_CLASS_COLUMNS = 3  # With more classes, only the terms and two more columns must fit.
_NOTE_PADDING = 3
_MIN_HEIGHT_BY_NOTE_LINES = {2: 11, 1: 9}


def _measure_pane_width(columns: Sequence[ColumnOrFactory]) -> int:
    return measure_table_width(list(LazyColumns(columns))) + BORDER_SIZE


class TermPane(TablePane):
    """Displays the `TermTable` that a subclass selects."""

    HELP_SECTION = "Counts and Likelihood"
    ACTIONS: ClassVar[Iterable[Action]] = (
        Action(
            "s",
            "sort",
            "Sort by the column (← → choose); again to reverse",
            "sort",
            synonyms="order top words",
        ),
        Action("slash", "search", "Filter the words", "filter", synonyms="search find"),
        Action("enter", "show_documents", "List the documents that contain this word", "documents"),
        Action(
            "f",
            "toggle_tracking",
            "Show the whole vocabulary, or the current document's words first",
            "all words",
        ),
        Action(
            "x",
            "toggle_stop_word",
            "Make this word a stop word, or use it again",
            "stop word",
            synonyms="ignore",
        ),
        Action("K", "toggle_keyword", "Make this word a keyword of a class, or remove it", "keyword"),
        Action("escape", "back", "Clear the filter", is_in_palette=False),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session, has_column_cursor=True)
        self.term_cursor = session.get_shared_state(TermCursor)
        self.table.cursor_column = 1
        self._active_document = session.get_shared_state(ActiveDocument)
        self._class_order: list[int] = []  # as last displayed
        self._selected_sort_key: Hashable = None  # of the column under the cursor
        self._note_lines: list[Text] = []

    def select_table_type(self, classifier: Classifier) -> type[TermTable]:
        """Return how to display `classifier` in the pane's current mode."""
        raise NotImplementedError

    def on_mount(self) -> None:
        self.session.events.watch(self.refresh_if_displayed, TermListChanged, owner=self)
        self.session.events.watch(self._follow_cursor, TermCursorMoved, owner=self)

    def on_descendant_focus(self) -> None:
        self._active_document.clear_transient_selection()

    def apply_mode_change(self) -> None:
        self.refresh_content()
        self.post_message(LayoutInvalidated())

    def _create_table(self, classifier: Classifier, class_indices: Sequence[int]) -> TermTable:
        table_type = self.select_table_type(classifier)
        return table_type(
            self.session, self.term_cursor, classifier, class_indices, self._active_document.palette
        )

    def measure_width(self, max_class_count: int) -> int:
        """Return the pane's outer width with the full model and up to `max_class_count` class columns."""
        return _measure_pane_width(self._create_full_model_table(max_class_count).build_columns())

    def measure_widths(self) -> PaneWidths:
        table = self._create_full_model_table(MAX_FIXED_CLASS_COLUMNS)
        columns = table.build_columns()
        has_few_classes = len(table.classifier.classes) <= _MAX_REQUIRED_CLASS_COLUMNS
        return PaneWidths(
            _measure_pane_width(columns if has_few_classes else columns[:_MAX_REQUIRED_CLASS_COLUMNS]),
            _measure_pane_width(columns + table.build_optional_columns()),
        )

    def _create_full_model_table(self, max_class_count: int) -> TermTable:
        classifier = self.workbench.classifier
        return self._create_table(classifier, range(min(len(classifier.classes), max_class_count)))

    def refresh_content(self) -> None:
        cursor = self.term_cursor
        query = cursor.query
        term_table = self._create_table(self._active_document.displayed_classifier, cursor.class_indices)
        columns = LazyColumns(term_table.build_columns())
        note = term_table.format_note()
        optional_columns = term_table.build_optional_columns()
        if optional_columns and _measure_pane_width([*columns, *optional_columns]) <= self.outer_size.width:
            columns = LazyColumns([*columns, *optional_columns])
            note = term_table.OPTIONAL_COLUMNS_NOTE
        arrow = "▴" if query.is_reversed != (query.sort_key == "word") else "▾"
        sort_indicators: dict[Hashable, str] = (
            {} if cursor.pinned_term_styles else {(query.sort_key, query.label): arrow}
        )
        table_model = TableModel(
            columns, len(cursor.term_order), self._format_empty_message(), 1, sort_indicators
        )
        self._restore_selected_column(table_model)
        self.table.show_table(table_model, cursor.row)
        self._selected_sort_key = columns[self.table.cursor_column].sort_key
        self._update_note(note)
        match_count = query.substring and f"{len(cursor.term_order):,} contain “{query.substring}”"
        exclusions = self._active_document.describe_exclusions()
        caption_parts = term_table.format_caption_parts()
        self.set_caption(*([exclusions, caption_parts[-1]] if exclusions else caption_parts), match_count)

    def _format_empty_message(self) -> str:
        if not self.term_cursor.is_ready:
            return "Sorting the words…"
        if substring := self.term_cursor.query.substring:
            return f"No word contains “{sanitize_text(substring)}”. Press esc to clear the filter."
        return "No words yet. Add a document in the Corpus pane."

    def _update_note(self, note: str) -> None:
        """Display `note` on as many lines as the pane can spare, or not at all if it would be cut."""
        lines = wrap_paragraph(self.size.width - _NOTE_PADDING, Text(note, self.session.colors.muted))
        min_height = _MIN_HEIGHT_BY_NOTE_LINES.get(len(lines))
        self._note_lines = lines if min_height and self.size.height >= min_height else []
        self.set_note_height(len(self._note_lines))

    def render_note_lines(self, size: Size) -> list[Text]:
        return self._note_lines

    def _restore_selected_column(self, table_model: TableModel) -> None:
        """When the classes move, the view returns to the likeliest ones, unless the user has sorted."""
        has_moved = self._class_order != self.term_cursor.class_indices
        self._class_order = self.term_cursor.class_indices
        if has_moved and self.table.table_model.columns:
            keys = [column.sort_key for column in table_model.columns] if self.term_cursor.is_sorted else []
            self.table.cursor_column = (
                keys.index(self._selected_sort_key) if self._selected_sort_key in keys else 1
            )

    def handle_cursor_move(self) -> None:
        self._selected_sort_key = self.table.table_model.columns[self.table.cursor_column].sort_key
        self.term_cursor.move_cursor(self.table.cursor_row, self.table.top_row)

    def _follow_cursor(self) -> None:
        if self.is_displayed and not self.contains_focus:
            self.table.top_row = self.term_cursor.top_row
            self.table.set_cursor_row(self.term_cursor.row)

    @property
    def search_text(self) -> str:
        return self.term_cursor.query.substring

    def apply_search(self, text: str) -> None:
        self.term_cursor.set_query(replace(self.term_cursor.query, substring=text))

    def action_back(self) -> None:
        if not self.clear_search():
            raise SkipAction

    def action_sort(self) -> None:
        sort_key, label = cast(tuple[TermSortKey, str | None], self._selected_sort_key)
        query = self.term_cursor.query
        is_repeated = (query.sort_key, query.label) == (
            sort_key,
            label,
        ) and not self.term_cursor.pinned_term_styles
        self.term_cursor.sort_terms(
            TermQuery(sort_key, label, is_repeated and not query.is_reversed, query.substring)
        )

    def action_toggle_tracking(self) -> None:
        self.term_cursor.toggle_document_tracking()

    def _require_cursor_term(self) -> str:
        if not len(self.term_cursor.term_order):
            raise InputError("There is no word under the cursor.")
        return self.workbench.classifier.vocabulary.decode_terms([self.term_cursor.cursor_term_id])[0]

    @ui_workflow
    async def action_show_documents(self) -> None:
        query = DocumentQuery(term=self._require_cursor_term())
        document_index = self._active_document.document_index
        term_id = self.term_cursor.cursor_term_id

        def restore_pane() -> None:
            self.focus_pane()
            self._active_document.restore_document(document_index)
            self.term_cursor.move_cursor_to_term(term_id)

        self.post_message(DocumentsLinked(query, restore_pane))

    @ui_workflow
    async def action_toggle_keyword(self) -> None:
        await toggle_keyword(self.session, self._require_cursor_term())

    @ui_workflow
    async def action_toggle_stop_word(self) -> None:
        term = self._require_cursor_term()
        if term == UNKNOWN_WORD:
            raise InputError("This entry stands for all unknown words. ctrl+t turns it off.")
        classifier = self.workbench.classifier
        stop_words = list(classifier.settings.ignore)
        (term_id,) = classifier.vectorizer.find_term_ids([term])
        pairs = zip(stop_words, classifier.vectorizer.find_term_ids(stop_words), strict=True)
        other_words = [word for word, word_id in pairs if word_id != term_id]
        new_words = [*stop_words, term] if other_words == stop_words else other_words
        await self.session.apply_change(
            make_settings_change(replace(classifier.settings, ignore=tuple(new_words)))
        )
