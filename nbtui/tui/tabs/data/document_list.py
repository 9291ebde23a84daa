"""The list of documents that Explore and Data both display: its query, rows, cursor and marks."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nbtui.core.arrays import IntArray
from nbtui.core.labels import DELETED
from nbtui.tui.events import ChangeApplied, Event, ValidationUpdated
from nbtui.tui.session import Session
from nbtui.workbench.document_query import (
    DocumentQuery,
    DocumentQueryResult,
    DocumentSelection,
    create_query_task,
)

_DEFAULT_QUERY = DocumentQuery()
_TASK_GROUP = "documents"


class DocumentListChanged(Event):
    """The query, the rows or the marks of the `DocumentList` changed."""


class DocumentCursorMoved(Event):
    """Another document may be under the cursor of the `DocumentList`."""


@dataclass(frozen=True)
class _ReturnPoint:
    """The list as it was before a link replaced it."""

    query: DocumentQuery
    result: DocumentQueryResult
    cursor_row: int
    callback: Callable[[], object]
    link_search_text: str  # Escape returns instead of clearing this search.


class DocumentList:
    """Get it with `Session.get_shared_state`. An edit never reorders the rows under the cursor."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._workbench = session.workbench
        self.query = _DEFAULT_QUERY
        self.selection = DocumentSelection()
        self.cursor_row = 0
        self.is_pending = False  # whether `result` is still that of an earlier query
        self.seen_row_count = 0  # the rows down to the bottom of the screen
        self._unfiltered_result = DocumentQueryResult(np.arange(len(self._workbench.documents)))
        self.result = self._unfiltered_result  # without the documents that are deleted
        self._return_point: _ReturnPoint | None = None
        self._filter_deleted_documents()
        session.events.subscribe(ChangeApplied, self._handle_change)
        session.events.watch(self._schedule_reranking, ValidationUpdated)

    def __len__(self) -> int:
        return len(self.result.document_indices)

    @property
    def cursor_document_index(self) -> int | None:
        return int(self.result.document_indices[self.cursor_row]) if self.cursor_row < len(self) else None

    @property
    def is_link_search(self) -> bool:
        """Whether the search is the one that a link opened the list with."""
        return (
            self._return_point is not None and self._return_point.link_search_text == self.query.search_text
        )

    def is_row_selected(self, row: int) -> bool:
        return int(self.result.document_indices[row]) in self.selection

    def move_cursor(self, row: int) -> None:
        self.cursor_row = max(min(row, len(self) - 1), 0)
        self._session.events.publish(DocumentCursorMoved())

    def publish_change(self) -> None:
        self._session.events.publish(DocumentListChanged())

    async def wait_for_indices(self) -> IntArray:
        """Return the listed documents, once any pending query has run. Call it from a workflow."""
        if self.is_pending:
            await self.run_query(self.query)
        return self.result.document_indices

    async def run_query(
        self, query: DocumentQuery, return_callback: Callable[[], object] | None = None
    ) -> None:
        """Run `query` from a workflow, so that keys which are typed ahead act on its result.

        With `return_callback`, `restore_previous_list` brings back the present list and then calls it.
        """
        task = create_query_task(self._workbench, query)
        result = await self._session.app.run_with_progress("Listing documents", task)
        self._session.app.cancel_background_tasks(_TASK_GROUP)
        if return_callback:
            origin = self._return_point or _ReturnPoint(
                self.query, self._unfiltered_result, self.cursor_row, return_callback, ""
            )
            self._return_point = replace(origin, callback=return_callback, link_search_text=query.search_text)
        self.query = query
        self._apply_result(result)

    def schedule_query(self, query: DocumentQuery) -> None:
        """Run `query` while keys go on. Until it ends, the list `is_pending`."""
        session = self._session
        self.query = query
        self.is_pending = True
        requires_fitting = self._workbench.settings.has_learned_weights and query.requires_predictions(
            self._workbench.documents
        )
        run_task = session.run_in_background if requires_fitting else session.run_inline_or_in_background
        run_task(_TASK_GROUP, create_query_task(self._workbench, query), self._apply_result)
        if self.is_pending:
            self.publish_change()

    def restore_previous_list(self) -> bool:
        """Undo the last link, or else list the whole corpus. Return False if it is listed already."""
        if origin := self._return_point:
            self._session.app.cancel_background_tasks(_TASK_GROUP)
            self.query = origin.query
            self._unfiltered_result = origin.result
            self.cursor_row = origin.cursor_row
            self._return_point = None
            self.is_pending = False
            self._filter_deleted_documents()
            self.publish_change()
            origin.callback()
        elif self.query.is_default:
            return False
        else:
            self.schedule_query(_DEFAULT_QUERY)
        return True

    def _apply_result(self, result: DocumentQueryResult) -> None:
        previous_index = self.cursor_document_index
        self._unfiltered_result = result
        self.is_pending = False
        self.cursor_row = 0
        self._filter_deleted_documents()
        if self.query.is_default:
            self._move_cursor_to_document(previous_index)
        if result.queue:
            self._session.start_labeling_queue(result.queue)
        self.publish_change()

    def _handle_change(self, event: ChangeApplied) -> None:
        change = event.change
        self._session.app.cancel_background_tasks(_TASK_GROUP)
        has_new_documents = change.appended_texts is not None
        if has_new_documents:
            if self.query.view != "all":
                self._session.app.show_notification(
                    f"Showing all documents, no longer the {self.query.view}."
                )
            self.query = _DEFAULT_QUERY
            self._return_point = None
            self.is_pending = False
        if self.query.is_default:
            self._unfiltered_result = DocumentQueryResult(np.arange(len(self._workbench.documents)))
        self._filter_deleted_documents()
        if len(change.document_indices) == 1 or (has_new_documents and len(change.document_indices)):
            self._move_cursor_to_document(int(change.document_indices[0]))
        if self.is_pending:
            self.schedule_query(self.query)

    def _schedule_reranking(self) -> None:
        if self.query.view == "unlabelled" and not self.query.is_sorted and not self.is_pending:
            task = create_query_task(self._workbench, self.query)
            self._session.run_inline_or_in_background(_TASK_GROUP, task, self._rerank_unseen_rows)

    def _rerank_unseen_rows(self, result: DocumentQueryResult) -> None:
        """Put the rows below the screen in the order of `result`, which comes from a newer model."""
        seen_indices = self.result.document_indices[: max(self.seen_row_count, self.cursor_row + 1)]
        unseen_indices = result.document_indices[~np.isin(result.document_indices, seen_indices)]
        self._unfiltered_result = DocumentQueryResult(np.concatenate([seen_indices, unseen_indices]))
        self._filter_deleted_documents()
        self.publish_change()

    def _filter_deleted_documents(self) -> None:
        indices = self._unfiltered_result.document_indices
        indices = indices[self._workbench.documents.labels.take(indices) != DELETED]
        self.result = replace(self._unfiltered_result, document_indices=indices)
        self.selection.restrict_to_indices(indices)
        self.cursor_row = max(min(self.cursor_row, len(indices) - 1), 0)

    def _move_cursor_to_document(self, document_index: int | None) -> None:
        rows = np.flatnonzero(
            self.result.document_indices == (-1 if document_index is None else document_index)
        )
        if len(rows):
            self.cursor_row = int(rows[0])
