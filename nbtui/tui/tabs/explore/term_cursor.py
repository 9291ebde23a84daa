"""The terms and classes that Counts and Likelihood both display, their order, and their shared cursor."""

from functools import partial

from rich.cells import cell_len

from nbtui.report.highlighting import UNKNOWN_TERM_STYLE, get_term_style
from nbtui.text.hashing import MISSING_ID
from nbtui.tui.events import ChangeApplied, Event, WeightsRefitted
from nbtui.tui.session import Session
from nbtui.tui.tabs.explore.active_document import ActiveDocument, ActiveDocumentChanged
from nbtui.workbench.term_query import (
    EMPTY_TERM_ORDER,
    TermOrder,
    TermQuery,
    find_strongest_text_terms,
    rank_classes_for_text,
    run_term_query,
)

_QUERY_DEBOUNCE_SECONDS = 0.1
_TYPING_DEBOUNCE_SECONDS = 0.18  # longer than the gap between two keys of a word
_MAX_PINNED_TERMS = 300
_WIDTH_SAMPLE_SIZE = 50  # terms
_QUERY_TASK_GROUP = "terms"
_SYNC_TASK_GROUP = "term order"


class TermListChanged(Event):
    """The terms, the classes or the model that the term tables display changed."""


class TermCursorMoved(Event):
    """The shared cursor of the term tables moved."""


class TermCursor:
    """Get it with `Session.get_shared_state`. On a large corpus, only the order lags a change."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._workbench = session.workbench
        self._active_document = session.get_shared_state(ActiveDocument)
        self.query = TermQuery()
        self.is_tracking_document = True  # whether the current document's terms and classes come first
        self.is_sorted = False  # whether the user chose the order of the terms
        self.is_ready = False  # whether `term_order` has been computed for this vocabulary
        self.keeps_class_order = True  # false if there are too many classes to display
        self.term_order = EMPTY_TERM_ORDER
        self.pinned_term_styles: dict[int, str] = {}  # by term id, for the current document's terms
        self.class_indices: list[int] = []  # of `ActiveDocument.displayed_classifier`
        self.row = 0
        self.top_row = 0
        self._vocabulary_identity = self._workbench.vocabulary_identity
        self._is_order_stale = True
        self._is_reordering = True  # whether the next result is in a new order
        self._is_syncing = False  # A small corpus gets its order at once, and need not be drawn twice.
        self._was_typed_text = True
        session.events.watch(self._mark_order_stale, ChangeApplied, WeightsRefitted)
        session.events.watch(self._handle_document_change, ActiveDocumentChanged)

    @property
    def cursor_term_id(self) -> int:
        return self.term_order.get_term_id(self.row) if self.row < len(self.term_order) else MISSING_ID

    def measure_term_width(self) -> int:
        """Return the width of the widest of the vocabulary's first terms."""
        vocabulary = self._workbench.classifier.vocabulary
        terms = vocabulary.decode_terms(list(range(min(len(vocabulary), _WIDTH_SAMPLE_SIZE))))
        return max(map(cell_len, terms), default=0)

    def sync_with_model(self) -> None:
        """Catch up with the changes since the last call. The caller then redraws the tables."""
        self._update_display_order(self.cursor_term_id)
        if self._is_order_stale:
            self._is_syncing = True
            self._schedule_query(_QUERY_DEBOUNCE_SECONDS if self.is_ready else 0)
            self._is_syncing = False

    def set_query(self, query: TermQuery, *, keeps_cursor_term: bool = False) -> None:
        self.query = query
        self._is_reordering = not keeps_cursor_term
        self._schedule_query(0)

    def sort_terms(self, query: TermQuery) -> None:
        self.is_sorted = True
        self.set_query(query)

    def toggle_document_tracking(self) -> None:
        """Switch from the current document's terms to the whole vocabulary, or from any other order back."""
        self.is_tracking_document = (
            self.is_sorted or bool(self.query.substring) or not self.is_tracking_document
        )
        self.is_sorted = False
        self.set_query(TermQuery())

    def move_cursor(self, row: int, top_row: int) -> None:
        self.row = row
        self.top_row = top_row
        self._session.events.publish(TermCursorMoved())

    def move_cursor_to_term(self, term_id: int) -> None:
        self._update_display_order(term_id)
        if not self._is_syncing:
            self._session.events.publish(TermListChanged())

    def _mark_order_stale(self) -> None:
        self._session.app.cancel_background_tasks(_QUERY_TASK_GROUP)
        self._session.app.cancel_background_tasks(_SYNC_TASK_GROUP)
        self._is_order_stale = True
        if self._workbench.vocabulary_identity is not self._vocabulary_identity:  # A recount assigns new ids.
            self._vocabulary_identity = self._workbench.vocabulary_identity
            self.is_ready = False
            self.term_order = EMPTY_TERM_ORDER

    def _handle_document_change(self) -> None:
        """During typing the prediction is painted first, and the tables wait for a pause."""
        is_typed_text = self._active_document.document_index is None
        if is_typed_text and self._was_typed_text:
            self._session.debounce_call(_SYNC_TASK_GROUP, self._sync_with_document, _TYPING_DEBOUNCE_SECONDS)
        else:
            self._sync_with_document()
        self._was_typed_text = is_typed_text

    def _sync_with_document(self) -> None:
        previous_term_ids = set(self.pinned_term_styles)
        self._update_display_order(MISSING_ID)
        if set(self.pinned_term_styles) != previous_term_ids:
            self.row = 0
        self._session.events.publish(TermListChanged())

    def _schedule_query(self, delay: float) -> None:
        self._is_order_stale = False
        list_terms = partial(
            run_term_query,
            self._workbench.classifier,
            self.query,
            unlabeled_frequencies=self._workbench.unlabeled_document_frequencies,
        )
        self._session.run_inline_or_in_background(
            _QUERY_TASK_GROUP,
            lambda progress: TermOrder.from_term_ids(list_terms(progress)),
            self._apply_term_order,
            delay,
        )

    def _apply_term_order(self, term_order: TermOrder) -> None:
        """A new order starts at the top, or at the term searched for. An edit keeps the cursor's term."""
        target_term_id = self.cursor_term_id
        if self._is_reordering:
            target_term_id = int(
                self._workbench.classifier.vectorizer.find_term_ids([self.query.substring])[0]
            )
            self.row = 0
        self.term_order = term_order
        self.is_ready = True
        self._is_reordering = False
        self.move_cursor_to_term(target_term_id)

    def _update_display_order(self, target_term_id: int) -> None:
        """Order the terms and classes for the current document. The cursor goes to `target_term_id`."""
        self.pinned_term_styles = self._compute_pinned_term_styles()
        self.class_indices = self._compute_class_order()
        self.term_order = self.term_order.with_pinned_terms(list(self.pinned_term_styles))
        target_row = self.term_order.find_row_index(target_term_id)
        self.row = min(self.row, max(len(self.term_order) - 1, 0)) if target_row is None else target_row

    def _compute_pinned_term_styles(self) -> dict[int, str]:
        if not self.is_tracking_document or self.is_sorted or self.query.substring:
            return {}
        analyzed_text = self._active_document.explained_text
        workbench = self._workbench
        terms_by_id = find_strongest_text_terms(
            workbench.classifier, analyzed_text, _MAX_PINNED_TERMS, workbench.unlabeled_document_frequencies
        )
        if not analyzed_text.classifier.classes:
            return dict.fromkeys(terms_by_id, "")
        palette = self._active_document.palette
        styles = {
            term_id: get_term_style(analyzed_text, term, palette) for term_id, term in terms_by_id.items()
        }
        return {term_id: "dim" if style == UNKNOWN_TERM_STYLE else style for term_id, style in styles.items()}

    def _compute_class_order(self) -> list[int]:
        classifier = self._active_document.displayed_classifier
        analyzed_text = self._active_document.analyzed_text
        if self.is_tracking_document and not self.keeps_class_order and analyzed_text.text.strip():
            return rank_classes_for_text(classifier, analyzed_text)
        return list(range(len(classifier.classes)))
