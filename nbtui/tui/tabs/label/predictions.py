"""The Predictions step: what the model predicts for the documents that the user has not labelled, and why."""

import numpy as np
from textual.geometry import Size

from nbtui.core.arrays import IntArray
from nbtui.core.formatting import format_count
from nbtui.core.label_sets import LabelSet
from nbtui.core.labels import DELETED
from nbtui.tui.events import DocumentsRequested, ExplanationRequested
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.session import Session
from nbtui.tui.tabs.dashboard import Panel
from nbtui.tui.tabs.data.columns import DocumentColumns
from nbtui.tui.tabs.data.detail import DetailPane
from nbtui.tui.tabs.label.step import StepPanel
from nbtui.tui.widgets.split_layout import Column, Slot, Split
from nbtui.tui.widgets.table import TableView
from nbtui.tui.widgets.table_model import TableModel
from nbtui.tui.workflows.edit import prompt_for_label
from nbtui.workbench.document_query import DocumentQuery, DocumentQueryResult
from nbtui.workbench.edits import (
    get_document_label,
    make_accept_suggestions_change,
    make_relabel_change,
)
from nbtui.workbench.history import Change
from nbtui.workbench.labeling import list_documents_to_review
from nbtui.workbench.validation import EMPTY_INDICES

_TABLE_CHROME_HEIGHT = 3
_MIN_DETAIL_HEIGHT = 5


class ExplanationPanel(Panel, DetailPane):
    """The Data tab's detail pane, for the document under the cursor of `table`."""

    def __init__(self, session: Session, table: PredictionsPanel) -> None:
        super().__init__(session)
        self._table = table
        self.focus_target.can_focus = False

    def get_document_index(self) -> int | None:
        return self._table.cursor_document_index

    def update_panel(self) -> None:
        self.refresh_content()


class PredictionsPanel(StepPanel, TableView):
    """A row stays when it is labelled, so that no key moves the others."""

    STEP_TITLE = "Predictions"
    HELP_SECTION = "Label: predictions"
    ACTIONS = (
        Action("y", "confirm", "Confirm the model's label or prediction as your own label", "confirm"),
        Action("w", "explain", "Explain the prediction word by word", "explain", synonyms="why"),
        Action("enter", "show_documents", "Open the listed predictions in the Data tab", "in Data"),
    )

    def __init__(self, session: Session) -> None:
        self.detail_panel = ExplanationPanel(session, self)
        super().__init__(self.detail_panel.refresh_if_displayed)
        self.session = session
        self._reviewed_indices: IntArray = EMPTY_INDICES  # as the step was entered
        self._document_indices: IntArray = EMPTY_INDICES  # those of them that can be displayed
        self._document_count = 0

    @property
    def cursor_document_index(self) -> int | None:
        indices = self._document_indices
        return int(indices[self.cursor_row]) if self.cursor_row < len(indices) else None

    def _require_document(self) -> int:
        return self.require_item(self.cursor_document_index, "There is no prediction yet.")

    def format_instructions(self) -> str:
        return "`y` confirms, a digit corrects, and `w` explains. `E` exports them all."

    @property
    def has_selected_item(self) -> bool:
        return len(self._document_indices) > 0

    @property
    def assignable_classes(self) -> list[str]:
        return self.session.workbench.assignable_classes

    def enter_step(self) -> None:
        self._reviewed_indices = list_documents_to_review(self.session.workbench)
        self._document_count = len(self.session.workbench.documents)

    def build_layout(self, size: Size) -> Split:
        max_height = size.height - max(size.height * 2 // 5, _MIN_DETAIL_HEIGHT)
        height = min(len(self._reviewed_indices) + _TABLE_CHROME_HEIGHT, max_height)
        return Column(Slot(self, max(height, _TABLE_CHROME_HEIGHT + 1)), self.detail_panel)

    def update_panel(self) -> None:
        workbench = self.session.workbench
        if self._document_count != len(workbench.documents):
            self.enter_step()
        cursor_index = self.cursor_document_index
        indices = self._reviewed_indices if len(workbench.classes) > 1 else EMPTY_INDICES
        is_visible = workbench.documents.labels.take(indices) != DELETED
        indices = indices[is_visible & ~np.isin(indices, workbench.hidden_prediction_indices)]
        self._document_indices = indices
        columns = DocumentColumns(self.session, DocumentQueryResult(indices), None).build_full(
            self.size.width
        )
        table_model = TableModel(columns, len(indices), "Predictions appear once there are two classes.")
        self.show_table(table_model, int(indices.searchsorted(cursor_index or 0)))
        self.set_titles("Predictions", format_count(len(indices), "document") if len(indices) else "")

    async def _apply_and_advance(self, change: Change) -> None:
        await self.session.apply_change(change)
        self.action_move(1)

    async def prompt_for_class(self) -> str:
        return await prompt_for_label(self.session, np.array([self._require_document()]))

    async def assign_class(self, label: str) -> None:
        """A toggle corrects the prediction of an unlabelled document, and the cursor stays for another."""
        workbench = self.session.workbench
        document_index = self._require_document()
        scheme = workbench.label_scheme
        current = get_document_label(workbench.documents, document_index) or workbench.get_suggested_label(
            document_index
        )
        (name,) = scheme.assign_label([current or ""], label)
        change = make_relabel_change(workbench.documents, document_index, name)
        is_complete = scheme.is_exclusive or isinstance(label, LabelSet)
        await (self._apply_and_advance if is_complete else self.session.apply_change)(change)

    @ui_workflow
    async def action_confirm(self) -> None:
        workbench = self.session.workbench
        document_index = self._require_document()
        if workbench.documents.labels[document_index] != workbench.documents.true_labels[document_index]:
            await self.assign_class(get_document_label(workbench.documents, document_index))
        else:
            await self._apply_and_advance(make_accept_suggestions_change(workbench, [document_index]))

    @ui_workflow
    async def action_explain(self) -> None:
        self.session.events.publish(ExplanationRequested(document_index=self._require_document()))

    @ui_workflow
    async def action_show_documents(self) -> None:
        self._require_document()
        query = DocumentQuery(subset_indices=self._document_indices, subset_title="predictions to review")
        self.session.events.publish(DocumentsRequested(query))
