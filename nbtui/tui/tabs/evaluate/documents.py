"""The panel that lists the documents of the selected class, matrix cell or outcome."""

import math
from dataclasses import dataclass

import numpy as np
from rich.cells import cell_len
from rich.text import Text

from nbtui.core.arrays import Array, BoolArray, FloatArray, IntArray
from nbtui.core.errors import InputError
from nbtui.core.formatting import format_count
from nbtui.evaluation.metrics import ClassificationMetrics
from nbtui.report.formatting import NO_LABEL_TEXT, format_percent, sanitize_text
from nbtui.report.highlighting import render_snippet
from nbtui.report.layout import GridCell
from nbtui.tui.events import DocumentsRequested, ExplanationRequested
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.tabs.dashboard import Panel
from nbtui.tui.tabs.evaluate.classes import measure_label_width
from nbtui.tui.tabs.evaluate.state import EvaluationState, SelectionKind
from nbtui.tui.widgets.table import TableView
from nbtui.tui.widgets.table_model import TableColumn, TableModel
from nbtui.workbench.document_query import DocumentQuery
from nbtui.workbench.held_out import HeldOutPredictions

_MIN_TEXT_WIDTH = 12
_MAX_TEXT_WIDTH = 1_000
_MIN_WIDTH_FOR_NUMBERS = 90
_LABEL_WIDTH_FRACTION = 0.24


@dataclass(frozen=True, eq=False)
class _DocumentList:
    title: str
    summary: str
    rows: IntArray  # of `HeldOutPredictions`
    probabilities: FloatArray  # by row of `HeldOutPredictions`
    label_columns: dict[str, Array]  # by title, the metrics' labels that `title` lacks
    is_false_negative: BoolArray | None = None  # only in a list of one class's errors


class DocumentsPanel(Panel, TableView):
    """The documents behind the selection, the most confident first."""

    _CELL_SEPARATOR = " → "
    _CELL_DESCRIPTION = "true → predicted"

    HELP_SECTION = "Evaluate"
    ACTIONS = (
        Action(
            "enter", "open_documents", "Open the listed documents in the Data tab, to relabel them", "open"
        ),
        Action("w", "explain", "Explain the prediction for this document", "explain"),
    )

    def __init__(self, state: EvaluationState) -> None:
        super().__init__()
        self._state = state
        self._listed_title: object = None

    def should_show_action(self, call: str) -> bool:
        evaluation = self._state.evaluation
        return call == "explain" or bool(evaluation and evaluation.is_on_corpus)

    def get_selection_key(self) -> object:
        return self._state.selection_key

    def _list_documents(self, predictions: HeldOutPredictions) -> _DocumentList:
        state = self._state
        label = state.selected_label
        metrics = predictions.metrics
        probabilities = predictions.get_row_probabilities(state.class_index)
        if state.selection_kind is SelectionKind.CELL:
            rows = predictions.find_cell_rows(*state.cell)
            labels = (label, (*state.classes, NO_LABEL_TEXT)[state.cell[1]])
            # A border's title loses its end, so each label is shortened to what the other leaves.
            title_width = self.size.width - len("─  →  ─")
            label_width = max(title_width // 2, title_width - min(map(cell_len, labels)), _MIN_TEXT_WIDTH)
            names = [state.palette.render_short_label(name, label_width).plain for name in labels]
            summary = f"{self._CELL_DESCRIPTION} · {len(rows):,} of {metrics.support[state.class_index]:,}"
            columns = self._select_cell_columns(metrics, rows)
            return _DocumentList(self._CELL_SEPARATOR.join(names), summary, rows, probabilities, columns)
        if state.selection_kind is SelectionKind.OUTCOME and state.curve:
            rows = state.curve.find_rows(state.outcome, state.threshold)
            title = f"{state.outcome.value.capitalize()}s of {label} at {state.threshold:g}"
            summary = format_count(len(rows), "document")
            columns = {"true": metrics.true_labels[rows]}
            return _DocumentList(title, summary, rows, state.curve.curve.probabilities, columns)
        if metrics.correct_mask.all():
            columns = {"true": metrics.true_labels, "predicted": metrics.predicted_labels}
            rows = np.arange(len(metrics))
            return _DocumentList("Held-out predictions", "no errors", rows, probabilities, columns)
        rows = predictions.find_class_errors(state.class_index)
        is_false_negative = metrics.compute_class_masks(label)[0][rows]
        false_negative_count = int(is_false_negative.sum())
        summary = (
            f"{format_count(false_negative_count, 'false negative')} · "
            f"{format_count(len(rows) - false_negative_count, 'false positive')}"
        )
        columns = self._select_error_columns(metrics, rows, is_false_negative)
        return _DocumentList(f"Errors of {label}", summary, rows, probabilities, columns, is_false_negative)

    def _select_cell_columns(self, metrics: ClassificationMetrics, rows: IntArray) -> dict[str, Array]:
        return {}

    def _select_error_columns(
        self, metrics: ClassificationMetrics, rows: IntArray, is_false_negative: BoolArray
    ) -> dict[str, Array]:
        other_labels = np.where(is_false_negative, metrics.predicted_labels[rows], metrics.true_labels[rows])
        return {"confused with": other_labels}

    def _compute_correct_mask(self, metrics: ClassificationMetrics) -> BoolArray:
        return metrics.correct_mask

    def update_panel(self) -> None:
        predictions = self._state.predictions
        if predictions is None:
            return
        documents = self._list_documents(predictions)
        model = TableModel(self._build_columns(predictions, documents), len(documents.rows), "No documents.")
        self.show_table(model, None if documents.title == self._listed_title else 0)
        self._listed_title = documents.title
        self.set_titles(sanitize_text(documents.title), documents.summary)

    def _build_columns(self, predictions: HeldOutPredictions, documents: _DocumentList) -> list[TableColumn]:
        evaluation = self._state.evaluation
        assert evaluation
        metrics = predictions.metrics
        colors = self._state.session.colors
        palette = self._state.palette
        indices = metrics.document_indices[documents.rows]
        numbers = evaluation.get_document_numbers(indices)
        is_correct = self._compute_correct_mask(metrics)[documents.rows]

        def build_label_column(title: str, labels: Array) -> TableColumn:
            def render_labels(rows: slice, width: int) -> list[Text]:
                return [
                    palette.render_short_label(name, width)
                    for name in predictions.decode_labels(labels[rows])
                ]

            width = min(
                max(measure_label_width(evaluation.classes), palette.max_class_width),
                int(self.size.width * _LABEL_WIDTH_FRACTION),
            )
            return TableColumn(title, max(width, len(title)), render_labels)

        def render_texts(rows: slice, width: int) -> list[GridCell]:
            return [render_snippet(text, None, width) for text in evaluation.texts.gather(indices[rows])]

        def render_numbers(rows: slice, width: int) -> list[GridCell]:
            return [Text(str(number), colors.muted) for number in numbers[rows]]

        def render_probabilities(rows: slice, width: int) -> list[GridCell]:
            probabilities = documents.probabilities[documents.rows[rows]]
            return [
                Text(
                    "…" if math.isnan(probability) else format_percent(probability, 0),
                    colors.correct if is_row_correct else colors.incorrect,
                )
                for probability, is_row_correct in zip(probabilities, is_correct[rows], strict=True)
            ]

        columns = [TableColumn("text", _MIN_TEXT_WIDTH, render_texts, max_width=_MAX_TEXT_WIDTH)]
        if documents.is_false_negative is not None:
            kinds = np.where(documents.is_false_negative, "FN", "FP")
            columns.append(
                TableColumn("", 2, lambda rows, _: [Text(kind, colors.muted) for kind in kinds[rows]])
            )
        columns += [build_label_column(*item) for item in documents.label_columns.items()]
        columns.append(TableColumn("P", len("100%"), render_probabilities, is_right_aligned=True))
        if self.size.width >= _MIN_WIDTH_FOR_NUMBERS:
            number_width = len(str(numbers.max(initial=0)))
            columns.insert(0, TableColumn("#", number_width, render_numbers, is_right_aligned=True))
        return columns

    async def _wait_for_documents(self) -> tuple[str, IntArray]:
        """Return the list's title and its document indices, or raise `InputError` if it is empty."""
        predictions = await self._state.wait_for_predictions()
        if self._state.is_outdated:
            raise InputError("The list is out of date. Press R to run the evaluation again.")
        documents = self._list_documents(predictions)
        if not len(documents.rows):
            raise InputError("The selection has no documents.")
        return documents.title, predictions.metrics.document_indices[documents.rows]

    @ui_workflow
    async def action_open_documents(self) -> None:
        title, indices = await self._wait_for_documents()
        assert self._state.evaluation
        if self._state.evaluation.is_on_corpus:
            query = DocumentQuery(subset_indices=np.sort(indices), subset_title=title)
            self._state.session.events.publish(DocumentsRequested(query))
        else:
            self._request_explanation(indices)

    @ui_workflow
    async def action_explain(self) -> None:
        _, indices = await self._wait_for_documents()
        self._request_explanation(indices)

    def _request_explanation(self, indices: IntArray) -> None:
        evaluation = self._state.evaluation
        assert evaluation
        index = int(indices[min(self.cursor_row, len(indices) - 1)])
        document_index = index if evaluation.is_on_corpus else None
        request = ExplanationRequested(evaluation.texts[index], document_index, self._state.selected_label)
        self._state.session.events.publish(request)


class LabelSetDocumentsPanel(DocumentsPanel):
    """Each row has the document's true labels, and the probability of the selected label."""

    _CELL_SEPARATOR = " + "
    _CELL_DESCRIPTION = "both true"

    def get_selection_key(self) -> object:
        return super().get_selection_key(), self._state.curve

    def _select_cell_columns(self, metrics: ClassificationMetrics, rows: IntArray) -> dict[str, Array]:
        return {"predicted": metrics.predicted_labels[rows]}

    def _select_error_columns(
        self, metrics: ClassificationMetrics, rows: IntArray, is_false_negative: BoolArray
    ) -> dict[str, Array]:
        return {"true": metrics.true_labels[rows]}

    def _compute_correct_mask(self, metrics: ClassificationMetrics) -> BoolArray:
        return np.equal(*metrics.compute_class_masks(self._state.selected_label))
