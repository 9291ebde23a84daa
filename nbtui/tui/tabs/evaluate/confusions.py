"""The panels about which classes are confused: the heatmap, and the list of the most frequent errors."""

from collections.abc import Sequence
from functools import partial

from rich.text import Text
from textual import events
from textual.geometry import Size

from nbtui.evaluation.multi_label_metrics import LabelPair, MultiLabelMetrics
from nbtui.report.formatting import sanitize_text
from nbtui.report.heatmap import ConfusionHeatmap, fit_confusion_heatmap
from nbtui.report.layout import GridCell, TextLines
from nbtui.report.metrics import (
    CONFUSION_COUNT_HEADERS,
    CONFUSION_LABEL_HEADERS,
    NO_MISCLASSIFICATIONS_MESSAGE,
    render_confusion_counts,
    render_confusion_labels,
)
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import get_base_app, ui_workflow
from nbtui.tui.tabs.dashboard import get_chart_colors
from nbtui.tui.tabs.evaluate.classes import (
    LIST_DOCUMENTS_ACTION,
    TABLE_MARGIN_WIDTH,
    SelectionPanel,
    measure_label_width,
)
from nbtui.tui.tabs.evaluate.overview import EvaluationPanel
from nbtui.tui.tabs.evaluate.state import EvaluationState, SelectionKind
from nbtui.tui.widgets.table import TableView
from nbtui.tui.widgets.table_model import CELL_PADDING, TableColumn, TableModel

_MIN_LABEL_WIDTH = 14


class HeatmapPanel(SelectionPanel, EvaluationPanel, can_focus=True):
    """The whole confusion matrix, with true classes in rows and predicted classes in columns."""

    ACTIONS = (
        Action("down,j", "move(1, 0)", "Next true class", is_in_palette=False),
        Action("up,k", "move(-1, 0)", "Previous true class", is_in_palette=False),
        Action("right", "move(0, 1)", "Move between the cells", "cell", "←↑↓→", is_in_palette=False),
        Action("left", "move(0, -1)", "", is_in_palette=False),
        LIST_DOCUMENTS_ACTION,
        Action("c,C", "copy", "Copy the confusion matrix to the clipboard"),
    )

    def __init__(self, state: EvaluationState) -> None:
        super().__init__(state)
        self._cached_heatmap: ConfusionHeatmap | None = None

    def _get_heatmap(self) -> ConfusionHeatmap:
        matrix = self.state.matrix
        assert matrix
        heatmap = self._cached_heatmap
        if not heatmap or (heatmap.matrix, heatmap.width, heatmap.height) != (matrix, *self.size):
            heatmap = self._cached_heatmap = fit_confusion_heatmap(matrix, *self.size)
        return heatmap

    def get_selection_key(self) -> object:
        return self.state.selection_kind, self.state.cell

    def select_at_cursor(self) -> None:
        self.state.select_cell(self.state.cell)

    def update_panel(self) -> None:
        heatmap = self._get_heatmap()
        self.set_titles(heatmap.matrix.TITLE, heatmap.caption)
        self.redraw_content()

    def render_panel(self, size: Size) -> TextLines:
        state = self.state
        if state.matrix is None:
            return []
        cursor = state.cell if state.selection_kind is SelectionKind.CELL else None
        colors = get_chart_colors(state.session.colors)
        return self._get_heatmap().render_lines(state.class_index, cursor, state.palette, colors)

    def action_move(self, row_step: int, column_step: int) -> None:
        self.state.select_cell(self._get_heatmap().move_cursor(self.state.cell, row_step, column_step))
        self.dashboard.update_panels()

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and (cell := self._get_heatmap().find_cell_at(*offset)):
            self.state.select_cell(cell)
            self.dashboard.update_panels()

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1, 0)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1, 0)

    @ui_workflow
    async def action_copy(self) -> None:
        await self.state.wait_for_predictions()
        matrix = self.state.matrix
        assert matrix
        labels = [*map(sanitize_text, matrix.column_labels)]
        rows = zip(labels, matrix.to_dense().tolist(), strict=False)
        lines = [["", *labels], *([label, *map(str, counts)] for label, counts in rows)]
        get_base_app(self).copy_with_notification(
            "\n".join(map("\t".join, lines)), f"the {matrix.TITLE.lower()}"
        )


class ConfusionListPanel(SelectionPanel, TableView):
    """The off-diagonal cells of the confusion matrix, the largest first."""

    ACTIONS = (LIST_DOCUMENTS_ACTION,)

    def __init__(self, state: EvaluationState) -> None:
        super().__init__(self.publish_selection)
        self._state = state

    def select_at_cursor(self) -> None:
        assert self._state.class_table
        if confusions := self._state.class_table.confusions:
            row = min(self.cursor_row, len(confusions) - 1)
            self._state.select_cell(
                (int(confusions.true_classes[row]), int(confusions.predicted_classes[row]))
            )

    def update_panel(self) -> None:
        assert self._state.class_table
        confusions = self._state.class_table.confusions
        assert confusions is not None
        palette = self._state.palette

        def render_labels(column: int, rows: slice, width: int) -> list[Text]:
            indices = range(len(confusions))[rows]
            return [render_confusion_labels(confusions, row, palette, width)[column] for row in indices]

        def render_counts(column: int, rows: slice, width: int) -> list[GridCell]:
            return [render_confusion_counts(confusions, row)[column] for row in range(len(confusions))[rows]]

        count_width = len(f"{confusions.counts.max(initial=0):,}")
        count_columns = [
            TableColumn(title, max(len(title), count_width), partial(render_counts, column), True)
            for column, title in enumerate(CONFUSION_COUNT_HEADERS)
        ]
        spare_width = self.size.width - TABLE_MARGIN_WIDTH - count_columns[0].width - 3 * CELL_PADDING
        label_width = min(max(spare_width // 2, _MIN_LABEL_WIDTH), measure_label_width(self._state.classes))
        label_columns = [
            TableColumn(title, max(label_width, len(title)), partial(render_labels, column))
            for column, title in enumerate(CONFUSION_LABEL_HEADERS)
        ]
        self.show_table(
            TableModel(label_columns + count_columns, len(confusions), NO_MISCLASSIFICATIONS_MESSAGE)
        )
        self.set_titles("Most frequent errors", "m shows the matrix")


class LabelPairsPanel(ConfusionListPanel):
    """The pairs of labels that most often occur together, in the true and in the predicted sets."""

    _pairs: Sequence[LabelPair] = ()
    _listed_metrics: object = None

    def select_at_cursor(self) -> None:
        if self._pairs:
            pair = self._pairs[min(self.cursor_row, len(self._pairs) - 1)]
            classes = self._state.classes
            self._state.select_cell((classes.index(pair.first), classes.index(pair.second)))

    def update_panel(self) -> None:
        state = self._state
        assert state.predictions
        metrics = state.predictions.metrics
        assert isinstance(metrics, MultiLabelMetrics)
        if metrics is not self._listed_metrics:
            self._listed_metrics = metrics
            self._pairs = metrics.count_label_pairs()
        pairs = self._pairs
        palette = state.palette

        def render_cells(field: int, rows: slice, width: int) -> list[GridCell]:
            return [
                palette.render_short_label(value, width) if isinstance(value, str) else f"{value:,}"
                for value in (pair[field] for pair in pairs[rows])
            ]

        count_width = len(f"{len(metrics):,}")
        count_widths = [max(len(title), count_width) for title in ("true", "predicted")]
        spare_width = self.size.width - TABLE_MARGIN_WIDTH - sum(count_widths) - 4 * CELL_PADDING
        label_width = max(min(spare_width // 2, measure_label_width(state.classes)), len("label"))
        columns = [
            TableColumn("label", label_width, partial(render_cells, 0)),
            TableColumn("with", label_width, partial(render_cells, 1)),
            TableColumn("true", count_widths[0], partial(render_cells, 2), True),
            TableColumn("predicted", count_widths[1], partial(render_cells, 3), True),
        ]
        self.show_table(TableModel(columns, len(pairs), "No document has two labels."))
        self.set_titles("Most frequent pairs", "m shows the matrix")
