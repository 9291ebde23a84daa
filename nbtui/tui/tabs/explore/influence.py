"""The training documents whose removal would change the current prediction most."""

from functools import partial

import numpy as np
from rich.text import Text
from textual.app import ComposeResult
from textual.widget import Widget

from nbtui.core.concurrency import ProgressCallback
from nbtui.core.errors import InputError
from nbtui.explain.contributions import AnalyzedText
from nbtui.explain.counterfactuals import DocumentInfluence, find_influential_documents
from nbtui.report.counterfactuals import INFLUENCE_HEADER, render_influence_cell
from nbtui.report.highlighting import render_snippet
from nbtui.report.layout import GridCell
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.session import Session
from nbtui.tui.tabs.explore.active_document import ActiveDocument, ActiveDocumentChanged
from nbtui.tui.tabs.explore.corpus import DocumentsLinked
from nbtui.tui.tabs.pane import Pane
from nbtui.tui.widgets.table import TableView
from nbtui.tui.widgets.table_model import TableColumn, TableModel
from nbtui.workbench.document_query import DocumentQuery
from nbtui.workbench.edits import get_document_label

_MAX_DOCUMENT_COUNT = 20
_MAX_COLUMN_WIDTH = 36
_MIN_TEXT_WIDTH = 12
_DEBOUNCE_SECONDS = 0.2
_TASK_GROUP = "influence"


class InfluencePane(Pane):
    HELP_SECTION = "Influential documents"
    ACTIONS = (
        Action("enter", "show_document", "Show the influential document in the corpus", "show document"),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._active_document = session.get_shared_state(ActiveDocument)
        self._table = TableView()
        self._influences: list[DocumentInfluence] = []
        self._requested_analysis: AnalyzedText | None = None

    @property
    def focus_target(self) -> Widget:
        return self._table

    def compose(self) -> ComposeResult:
        yield self._table

    def on_mount(self) -> None:
        self.session.events.watch(self.refresh_if_displayed, ActiveDocumentChanged, owner=self)

    def _describe_unavailability(self, analyzed_text: AnalyzedText) -> str:
        if self.workbench.standalone_classifier:
            return "This model is open without its documents."
        if analyzed_text.classifier.settings.multi_label:
            return "Influence compares two classes, and the labels of this model do not compete."
        if analyzed_text.classifier.learned_parameters:
            return "A document cannot be subtracted from learned weights."
        return "" if analyzed_text.classifier.classes else "There is no prediction yet."

    def refresh_content(self) -> None:
        """The rows stay as they are until the new ones are ready, so that typing does not repaint them."""
        analyzed_text = self._active_document.analyzed_text
        if analyzed_text is self._requested_analysis:
            if self._influences:  # The theme may have changed.
                self._show_influences(analyzed_text, self._influences)
            return
        self._requested_analysis = analyzed_text
        self._influences = []
        if message := self._describe_unavailability(analyzed_text):
            self.session.app.cancel_background_tasks(_TASK_GROUP)
            self._table.show_table(TableModel(empty_message=message))
            self.set_caption()
            return
        if not self._table.table_model.row_count:
            self._table.show_table(TableModel(empty_message="Weighing each document…"))
        dataset = self.workbench.dataset
        excluded_indices = self._active_document.get_excluded_indices()

        def find_influences(progress: ProgressCallback) -> list[DocumentInfluence]:
            training_dataset = dataset.exclude_documents(excluded_indices)
            return find_influential_documents(
                analyzed_text.classifier,
                training_dataset,
                analyzed_text.matrix,
                _MAX_DOCUMENT_COUNT,
                progress,
            )

        show_influences = partial(self._show_influences, analyzed_text)
        self.session.run_in_background(_TASK_GROUP, find_influences, show_influences, _DEBOUNCE_SECONDS)

    def _show_influences(self, analyzed_text: AnalyzedText, influences: list[DocumentInfluence]) -> None:
        if analyzed_text is not self._active_document.analyzed_text:
            return
        self._influences = influences
        documents = self.workbench.documents
        palette = self._active_document.palette
        prediction = analyzed_text.verdict.label or ""
        indices = [influence.document_index for influence in influences]

        def build_column(title: str, cells: list[Text], *, is_right_aligned: bool = False) -> TableColumn:
            width = min(max([len(title), *(cell.cell_len for cell in cells)]), _MAX_COLUMN_WIDTH)
            return TableColumn(title, width, lambda rows, _: cells[rows], is_right_aligned)

        def render_texts(rows: slice, width: int) -> list[GridCell]:
            return [render_snippet(documents.texts[index], None, width) for index in indices[rows]]

        numbers = [Text(str(index + 1), self.session.colors.muted) for index in indices]
        classes = analyzed_text.classifier.classes
        effects = [render_influence_cell(influence, prediction, classes, palette) for influence in influences]
        labels = [
            palette.render_short_label(get_document_label(documents, index), _MAX_COLUMN_WIDTH)
            for index in indices
        ]
        columns = [
            build_column("#", numbers, is_right_aligned=True),
            build_column(INFLUENCE_HEADER, effects),
            build_column("label", labels),
            TableColumn("text", _MIN_TEXT_WIDTH, render_texts, max_width=1_000),
        ]
        self._table.show_table(
            TableModel(columns, len(influences), "No single document changes this prediction.")
        )
        self.set_caption(
            prediction and f"the posterior of {prediction} without each, and the change in its log odds"
        )

    @ui_workflow
    async def action_show_document(self) -> None:
        if not self._influences:
            raise InputError("There is no document to show.")
        influence = self._influences[self._table.cursor_row]
        query = DocumentQuery(subset_indices=np.array([influence.document_index]), subset_title="influential")
        self.post_message(DocumentsLinked(query, self.focus_pane))
