"""The document table with its search and its edits. Explore and Data each give it their own columns."""

from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar

import numpy as np
from rich.text import Text
from textual.actions import SkipAction
from textual.geometry import Size

from nbtui.core.arrays import IntArray
from nbtui.core.errors import InputError
from nbtui.core.formatting import format_count
from nbtui.core.labels import UNLABELED
from nbtui.tui.events import ClassificationRequested, ExplanationRequested
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.session import Session
from nbtui.tui.tabs.data.columns import DocumentColumns
from nbtui.tui.tabs.data.document_list import DocumentCursorMoved, DocumentList, DocumentListChanged
from nbtui.tui.tabs.data.notes import (
    VIEW_NOTES,
    compile_highlight_pattern,
    format_empty_message,
    format_filter_descriptions,
    render_completion_line,
    render_digit_legend,
)
from nbtui.tui.tabs.data.workflows import (
    add_document,
    delete_exact_duplicates,
    edit_document,
    import_documents,
)
from nbtui.tui.tabs.pane import TablePane
from nbtui.tui.widgets.table_model import TableModel
from nbtui.tui.workflows.edit import prompt_and_rename_class, prompt_for_label
from nbtui.workbench.document_query import (
    LABEL_ERROR_VIEWS,
    DocumentQuery,
    DocumentView,
    list_document_views,
    make_correction_change,
)
from nbtui.workbench.document_search import SearchCompletions, find_search_completions
from nbtui.workbench.edits import (
    get_document_label,
    make_accept_suggestions_change,
    make_assign_change,
    make_delete_change,
    make_relabel_change,
)
from nbtui.workbench.history import Change
from nbtui.workbench.labeling import require_digit_label
from nbtui.workbench.validation import HIDDEN_PREDICTION_MESSAGE

_NOTE_PADDING = 3
_MIN_TWO_NOTE_HEIGHT = 10  # a lower pane has the legend or the note, and not both
_REVIEW_VIEWS = ("unlabelled", *LABEL_ERROR_VIEWS)
_SELECTION_ACTIONS = ("accept", "label", "delete", "mark", "mark_all")


class DocumentPane(TablePane):
    """Displays the session's `DocumentList`."""

    HELP_SECTION = "Documents"
    ACTIONS: ClassVar[Iterable[Action]] = (
        Action(
            "f",
            "next_view",
            "Step through all documents, unlabelled, likely label errors and duplicates",
            "view",
            synonyms="filter subset order audit",
        ),
        Action("y", "accept", "Accept the prediction for the document, or for the marked ones", "accept"),
        Action("n", "keep", "Keep the label, and go to the next document", "keep"),
        Action(
            "D",
            "delete_duplicates",
            "Delete exact duplicates, keeping the first of each",
            "delete duplicates",
            synonyms="deduplicate repeats",
        ),
        Action(
            "slash",
            "search",
            "Search by words, label:, guess:, is:wrong, is:unlabelled or a column",
            "search",
            synonyms="find filter",
        ),
        Action("a", "add", "Add a document", "add"),
        Action("e,enter", "edit", "Edit the document", "edit"),
        Action("l", "label", "Label the document, or the marked ones, with any class or a new one", "label"),
        Action("d,delete", "delete", "Delete the document, or the marked ones", "delete", synonyms="remove"),
        Action(
            "1",
            "label_as(1)",
            "Assign the digit's class in the legend, or toggle its label",
            key_display="0…9",
            is_in_palette=False,
        ),
        *(Action(digit, f"label_as({digit})", "", is_in_palette=False) for digit in "234567890"),
        Action("space", "mark", "Mark or unmark the document, and go to the next", "mark", synonyms="select"),
        Action("A", "mark_all", "Mark all the listed documents, or none", "mark all", synonyms="select bulk"),
        Action("w", "explain", "Explain the prediction for the document", "explain", synonyms="why"),
        Action("t", "classify", "Try the document's text in the classifier"),
        Action("r", "rename", "Rename the document's class, or merge it into another"),
        Action(
            "i", "import_file", "Import a file of texts, labelled or not", "import", synonyms="add append"
        ),
        Action("tab", "complete", "While searching, complete a filter's name or value", is_in_palette=False),
        Action("escape", "back", "Clear the marks, then the search, or go back", is_in_palette=False),
    )

    def __init__(self, session: Session, *, has_column_cursor: bool = False) -> None:
        super().__init__(session, has_column_cursor=has_column_cursor)
        self.document_list = session.get_shared_state(DocumentList)
        self.table.is_row_selected = self.document_list.is_row_selected
        self._completions = SearchCompletions()
        self._legend = Text()

    def build_table_model(self, columns: DocumentColumns) -> TableModel:
        """Return the table with its columns. Its rows and its empty message are set by the caller."""
        raise NotImplementedError

    def format_caption_parts(self) -> list[str]:
        document_list = self.document_list
        return [
            f"{len(document_list.selection):,} marked" if document_list.selection else "",
            *format_filter_descriptions(document_list.query),
            "listing…" if document_list.is_pending else format_count(len(document_list), "document"),
        ]

    def on_mount(self) -> None:
        self.session.events.watch(self.refresh_if_displayed, DocumentListChanged, owner=self)
        self.session.events.watch(self._follow_cursor, DocumentCursorMoved, owner=self)

    def refresh_content(self) -> None:
        document_list = self.document_list
        pattern = compile_highlight_pattern(document_list.query, self.workbench)
        table_model = replace(
            self.build_table_model(DocumentColumns(self.session, document_list.result, pattern)),
            row_count=len(document_list),
            empty_message=""
            if len(document_list)
            else format_empty_message(document_list.query, self.session),
        )
        self.table.show_table(table_model, document_list.cursor_row)
        classes = [] if self.workbench.standalone_classifier else self.workbench.assignable_classes
        legend_width = max(self.size.width - _NOTE_PADDING, 1)
        self._legend = render_digit_legend(classes, self.session.palette.with_roles(), legend_width)
        self._update_notes()
        self._record_seen_rows()
        self.set_caption(*self.format_caption_parts())
        self.refresh_bindings()

    def handle_cursor_move(self) -> None:
        self.document_list.move_cursor(self.table.cursor_row)

    def _follow_cursor(self) -> None:
        if self.is_displayed:
            if self.table.cursor_row != self.document_list.cursor_row:
                self.table.set_cursor_row(self.document_list.cursor_row)
            self._record_seen_rows()

    def _record_seen_rows(self) -> None:
        first_row = max(self.table.top_row, self.table.cursor_row)
        self.document_list.seen_row_count = first_row + self.table.page_row_count

    def _update_notes(self) -> None:
        self.set_note_height(len(self.render_note_lines(self.size)))

    def render_note_lines(self, size: Size) -> list[Text]:
        """Render the view's note, and the legend of the digit keys while they work."""
        if self.is_searching:
            return [render_completion_line(self._completions)]
        if not len(self.document_list):
            return []
        note = Text(VIEW_NOTES[self.document_list.query.view], self.session.colors.muted)
        if not (self.contains_focus and self._legend):
            return [note]
        has_note = self.document_list.query.view != "all" and self.size.height >= _MIN_TWO_NOTE_HEIGHT
        return [note, self._legend] if has_note else [self._legend]

    def on_descendant_focus(self) -> None:
        self._update_notes()

    on_descendant_blur = on_descendant_focus

    def should_show_action(self, action_string: str) -> bool:
        query = self.document_list.query
        if self.workbench.standalone_classifier:
            return False
        if self.document_list.selection:
            return action_string in _SELECTION_ACTIONS
        if not len(self.document_list):
            return action_string in ("next_view", "add", "import_file")
        if action_string in ("accept", "keep"):
            return query.view in _REVIEW_VIEWS
        if action_string in ("add", "edit", "search"):
            return query.view not in _REVIEW_VIEWS
        if action_string == "mark_all":
            return bool(query.search_text)
        return action_string != "delete_duplicates" or query.view == "duplicates"

    @property
    def search_text(self) -> str:
        return self.document_list.query.search_text

    def apply_search(self, text: str) -> None:
        self._update_completions(text)
        self.document_list.schedule_query(replace(self.document_list.query, search_text=text))

    def action_search(self) -> None:
        self._update_completions(self.search_text)
        super().action_search()

    def _update_completions(self, text: str) -> None:
        self._completions = find_search_completions(text, self.workbench.documents, self.workbench.classes)
        self.notes.redraw_content()

    def action_complete(self) -> None:
        if not (self.is_searching and self._completions.candidates):
            raise SkipAction
        self.search_input.value = self._completions.complete_text()
        self.search_input.action_end()

    @ui_workflow
    async def on_input_submitted(self) -> None:
        await self.document_list.wait_for_indices()

    def action_back(self) -> None:
        document_list = self.document_list
        if document_list.selection and not self.is_searching:
            document_list.selection.clear_selection()
            document_list.publish_change()
            return
        is_search_cleared = (self.is_searching or not document_list.is_link_search) and self.clear_search()
        if not (is_search_cleared or document_list.restore_previous_list()):
            raise SkipAction

    @ui_workflow
    async def action_show_view(self, view: DocumentView) -> None:
        self.workbench.require_documents()
        self.document_list.schedule_query(self.document_list.query.with_view(view))

    def action_next_view(self) -> None:
        views = list_document_views(self.workbench)
        view = self.document_list.query.view
        view_index = views.index(view) if view in views else views.index("unlabelled")
        self.action_show_view(views[(view_index + 1) % len(views)])

    async def _require_cursor_document(self) -> int:
        """Return the index of the document under the cursor, once the list is up to date."""
        self.workbench.require_documents()
        await self.document_list.wait_for_indices()
        if (document_index := self.document_list.cursor_document_index) is None:
            raise InputError("There is no document under the cursor. Press a to add one.")
        return document_index

    async def _require_target_indices(self) -> IntArray:
        """Return the marked documents, or else the one under the cursor."""
        cursor_index = await self._require_cursor_document()
        selection = self.document_list.selection
        return selection.document_indices if selection else np.array([cursor_index])

    def _advance_cursor(self) -> None:
        self.document_list.move_cursor(self.document_list.cursor_row + 1)

    async def _apply_change(self, change: Change, *, advances_cursor: bool = True) -> None:
        """Apply `change`. It clears the marks if there are any, and otherwise the cursor may advance."""
        has_selection = bool(self.document_list.selection)
        await self.session.apply_change(change)
        if has_selection:
            self.document_list.selection.clear_selection()
            self.document_list.publish_change()
            self.session.app.show_notification(f"Done: {change.description}. ctrl+z undoes it.")
        elif advances_cursor:
            self._advance_cursor()

    async def _assign_label(self, indices: IntArray, label: str) -> None:
        """After a toggle the cursor stays, so that the document can get another label."""
        change = make_assign_change(self.workbench.documents, indices, label)
        await self._apply_change(change, advances_cursor=self.workbench.label_scheme.is_exclusive)

    @ui_workflow
    async def action_mark(self) -> None:
        self.document_list.selection.toggle_document(await self._require_cursor_document())
        self._advance_cursor()
        self.document_list.publish_change()

    @ui_workflow
    async def action_mark_all(self) -> None:
        await self._require_cursor_document()
        self.document_list.selection.toggle_all(self.document_list.result.document_indices)
        self.document_list.publish_change()

    @ui_workflow
    async def action_add(self) -> None:
        self.workbench.require_documents()
        cursor_index = self.document_list.cursor_document_index
        label = "" if cursor_index is None else get_document_label(self.workbench.documents, cursor_index)
        await add_document(self.session, label)

    @ui_workflow
    async def action_edit(self) -> None:
        await edit_document(self.session, await self._require_cursor_document())

    @ui_workflow
    async def action_delete(self) -> None:
        await self._apply_change(
            make_delete_change(await self._require_target_indices()), advances_cursor=False
        )

    @ui_workflow
    async def action_label(self) -> None:
        indices = await self._require_target_indices()
        label = await prompt_for_label(self.session, indices)
        await self._assign_label(indices, label)

    @ui_workflow
    async def action_label_as(self, digit: int) -> None:
        indices = await self._require_target_indices()
        label = require_digit_label(self.workbench.assignable_classes, digit)
        await self._assign_label(indices, label)

    @ui_workflow
    async def action_accept(self) -> None:
        indices = await self._require_target_indices()
        hidden_count = int(np.isin(indices, self.workbench.hidden_prediction_indices).sum())
        if hidden_count == len(indices):
            raise InputError(f"{HIDDEN_PREDICTION_MESSAGE} Press a digit, or l.")
        if disputes := self.document_list.result.disputes:
            change = make_correction_change(self.workbench, indices, disputes)
        else:
            change = make_accept_suggestions_change(self.workbench, indices)
        await self._apply_change(change)
        if hidden_count:
            remainder = f"{format_count(hidden_count, 'document')} in the random test sample"
            self.session.app.show_notification(
                f"Done: {change.description}. Left for you to label: {remainder}."
            )

    @ui_workflow
    async def action_keep(self) -> None:
        document_index = await self._require_cursor_document()
        documents = self.workbench.documents
        label = get_document_label(documents, document_index)
        await self.session.apply_change(make_relabel_change(documents, document_index, label))
        self._advance_cursor()

    async def _require_visible_prediction(self) -> int:
        document_index = await self._require_cursor_document()
        if document_index in self.workbench.hidden_prediction_indices:
            raise InputError(HIDDEN_PREDICTION_MESSAGE)
        return document_index

    @ui_workflow
    async def action_explain(self) -> None:
        document_index = await self._require_visible_prediction()
        label = self.document_list.result.get_disputed_label(document_index)
        self.session.events.publish(ExplanationRequested(document_index=document_index, label=label))

    @ui_workflow
    async def action_classify(self) -> None:
        text = self.workbench.documents.texts[await self._require_visible_prediction()]
        self.session.events.publish(ClassificationRequested(text))

    @ui_workflow
    async def action_rename(self) -> None:
        label = get_document_label(self.workbench.documents, await self._require_cursor_document())
        if not label:
            raise InputError("This document has no class. Move to one of the class that you want to rename.")
        await prompt_and_rename_class(self.session, label)

    @ui_workflow
    async def action_delete_duplicates(self) -> None:
        await delete_exact_duplicates(self.session)

    @ui_workflow
    async def action_import_file(self) -> None:
        corpus = await import_documents(self.session)
        if (corpus.documents.labels == UNLABELED).any():
            await self.document_list.run_query(DocumentQuery("unlabelled"))
