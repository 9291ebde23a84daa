"""The panels about each class: the table of metrics, and the top words."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import cast, get_args

from rich.cells import cell_len
from rich.text import Text
from textual.geometry import Size

from nbtui.core.arrays import FloatArray
from nbtui.core.errors import InputError
from nbtui.core.formatting import format_count
from nbtui.evaluation.experiment import TopTerm
from nbtui.model.settings import group_keywords_by_class_code
from nbtui.report.formatting import NO_LABEL_TEXT, format_percent, sanitize_text
from nbtui.report.layout import (
    GUTTER_WIDTH,
    GridCell,
    TextLines,
    compute_column_width,
    render_fraction_bar,
    tile_blocks,
    truncate_cell,
)
from nbtui.tui.events import DocumentsRequested
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.tabs.dashboard import Panel
from nbtui.tui.tabs.evaluate.overview import EvaluationPanel
from nbtui.tui.tabs.evaluate.state import MAX_FEW_CLASSES, EvaluationState
from nbtui.tui.widgets.table import TableView
from nbtui.tui.widgets.table_model import CELL_PADDING, TableColumn, TableModel
from nbtui.tui.workflows.edit import prompt_and_rename_class
from nbtui.workbench.class_metrics import ClassMetricsTable, ClassSortKey, ClassSortOrder
from nbtui.workbench.document_query import DocumentQuery
from nbtui.workbench.document_search import format_label_filters
from nbtui.workbench.settings_edits import KEYWORD_MARKER, get_class_threshold

LIST_DOCUMENTS_ACTION = Action(
    "enter", "focus_documents", "Go to the documents of the selection", "documents", is_in_palette=False
)
TABLE_MARGIN_WIDTH = 2  # the cursor's marker and the scroll bar

_PERCENT_WIDTH = len("100.0%")
_MIN_COLUMN_COUNT = 4  # the class, precision, recall and F1
_MIN_LABEL_WIDTH = 12
_MAX_LABEL_WIDTH = 30
_MIN_TEXT_COLUMN_WIDTH = 14
_MIN_WORD_CHART_WIDTH = 21
_MAX_WORD_WIDTH = 16
_WORD_CHART_HEIGHT = 12  # a title, ten words and a blank line
_MIN_WIDTH_FOR_WORD_COUNTS = 38


def measure_label_width(labels: tuple[str, ...]) -> int:
    """Return the width of the longest of `labels`."""
    return max((cell_len(sanitize_text(label)) for label in labels), default=0)


class SelectionPanel(Panel):
    """A panel whose cursor selects what the document list shows."""

    HELP_SECTION = "Evaluate"

    def select_at_cursor(self) -> None:
        """Make this panel's cursor the tab's selection."""
        raise NotImplementedError

    def publish_selection(self) -> None:
        if self.display:
            self.select_at_cursor()
            self.dashboard.update_panels()

    def on_focus(self) -> None:
        if self.screen.focused is self:
            self.publish_selection()

    async def action_focus_documents(self) -> None:
        await self.dashboard.run_action("show_panel('documents')")


class ClassesPanel(SelectionPanel, TableView):
    """A row for each class, with as many columns as fit. With many classes, the others scroll in."""

    ACTIONS = (
        LIST_DOCUMENTS_ACTION,
        Action("s", "sort", "Sort the classes by this column, or reverse the order", "sort"),
        Action("r", "rename", "Rename the class, or merge it into another", "rename"),
        Action("", "open_documents", "Open every document of the class in the Data tab"),
    )

    def __init__(self, state: EvaluationState) -> None:
        super().__init__(self.publish_selection, has_column_cursor=True)
        self._state = state

    def should_show_action(self, call: str) -> bool:
        return call == "sort" or not self._state.session.workbench.standalone_classifier

    @property
    def title_text(self) -> str:
        return "Classes"

    def get_selection_key(self) -> object:
        return self._state.class_index, self._state.sort_order

    def select_at_cursor(self) -> None:
        self._state.select_class(self._state.class_order[self.cursor_row])

    def update_panel(self) -> None:
        state = self._state
        if not (state.class_table and state.classes):
            return
        order = state.sort_order
        arrow: dict[Hashable, str] = {order.sort_key: "↓" if order.is_descending else "↑"}
        columns = self._build_columns(state.class_table)
        if len(state.classes) <= MAX_FEW_CLASSES:  # Other panels show what the last columns would.
            available_width = self.size.width - TABLE_MARGIN_WIDTH
            while len(columns) > _MIN_COLUMN_COUNT and _measure_columns(columns) > available_width:
                columns.pop()
        model = TableModel(columns, len(state.classes), sort_indicators=arrow)
        self.show_table(model, state.class_order.index(state.class_index))
        class_count = format_count(len(state.classes), state.label_scheme.class_noun)
        self.set_titles(self.title_text, class_count)

    def _build_columns(self, table: ClassMetricsTable) -> list[TableColumn]:
        sizes = [f"{count:,}" for count in table.document_counts.tolist()]
        figures = [self._build_figure_column("size", sizes)]
        workbench = self._state.session.workbench
        if workbench.settings.accepts_unlabeled and any(
            (counts := workbench.count_suggested_labels()).values()
        ):
            predicted_counts = [f"{counts.get(label, 0):,}" for label in table.classes]
            figures.append(self._build_figure_column("predicted", predicted_counts))
        available_width = self.size.width - TABLE_MARGIN_WIDTH - CELL_PADDING
        label_width = min(max(measure_label_width(table.classes), len("class")), _MAX_LABEL_WIDTH)
        if self._state.predictions is not None:
            metrics = {"precision": table.precision, "recall": table.recall, "F1": table.f1}
            metric_columns = [self._build_percent_column(*item) for item in metrics.items()]
            # On a narrow panel the names matter more than the sizes, which scroll into view.
            if label_width + _measure_columns(figures + metric_columns) <= available_width:
                figures += metric_columns
                visible_figures = figures
            else:
                figures = metric_columns + figures
                visible_figures = metric_columns
            available_width -= _measure_columns(visible_figures)
        else:
            available_width -= _measure_columns(figures)
        label_width = min(label_width, max(available_width, _MIN_LABEL_WIDTH))
        columns = [self._build_column("class", label_width, self._render_class_name), *figures]
        text_width = max(available_width - label_width - CELL_PADDING, _MIN_TEXT_COLUMN_WIDTH)
        if table.confusions is not None:
            confusion_width = min(max(label_width + 5, len("confused with")), text_width)
            columns.append(self._build_column("confused with", confusion_width, self._render_top_confusion))
        columns.append(self._build_column("top words", _MIN_TEXT_COLUMN_WIDTH, self._format_top_words, 200))
        return columns

    def _build_column(
        self, title: str, width: int, render_cell: Callable[[int, int], GridCell], max_width: int = 0
    ) -> TableColumn:
        """`render_cell` takes a class index and a width."""
        order = self._state.class_order

        def render_cells(rows: slice, width: int) -> list[GridCell]:
            return [render_cell(index, width) for index in order[rows]]

        return TableColumn(title, width, render_cells, max_width=max_width, sort_key=title)

    def _build_figure_column(self, title: str, cells: list[str]) -> TableColumn:
        order = self._state.class_order
        return TableColumn(
            title,
            max(len(title), *map(len, cells)),
            lambda rows, _: [cells[index] for index in order[rows]],
            is_right_aligned=True,
            sort_key=title,
        )

    def _build_percent_column(self, title: str, fractions: FloatArray) -> TableColumn:
        cells = ["-" if math.isnan(value) else format_percent(value, 1) for value in fractions.tolist()]
        return self._build_figure_column(title, cells)

    def _render_class_name(self, index: int, width: int) -> Text:
        return self._state.palette.render_short_label(self._state.classes[index], width)

    def _render_top_confusion(self, index: int, width: int) -> Text:
        matrix = self._state.matrix
        if matrix is None or (cell := matrix.find_largest_cell_in_row(index)) == (index, index):
            return Text()
        count = f"{matrix.get_count(cell):>3,} "
        label = (*matrix.classes, NO_LABEL_TEXT)[cell[1]]
        name = self._state.palette.render_short_label(label, width - len(count))
        return Text.assemble((count, self._state.session.colors.incorrect), name)

    def _format_top_words(self, index: int, width: int) -> str:
        """The class's keywords come first."""
        assert self._state.evaluation
        label = self._state.classes[index]
        keywords_by_index = group_keywords_by_class_code(self._state.classes, self._state.evaluation.settings)
        keywords = keywords_by_index.get(index, ())
        terms = [term.term for term in self._state.evaluation.top_terms.get(label, ())]
        words = [*(KEYWORD_MARKER + word for word in keywords), *(t for t in terms if t not in keywords)]
        return sanitize_text(", ".join(words))

    async def _wait_for_selected_label(self) -> str:
        await self._state.wait_for_evaluation()
        if not self._state.classes or self._state.selected_label not in self._state.session.workbench.classes:
            raise InputError("Select a class of the model first.")
        return self._state.selected_label

    @ui_workflow
    async def action_sort(self) -> None:
        await self._wait_for_selected_label()
        sort_key = self.table_model.columns[self.cursor_column].sort_key if self.table_model.columns else "F1"
        if sort_key not in get_args(ClassSortKey):
            raise InputError("That column cannot be sorted. Choose another with ← and →.")
        order = self._state.sort_order
        is_reversed = sort_key == order.sort_key and not order.is_reversed
        self._state.sort_classes(ClassSortOrder(cast(ClassSortKey, sort_key), is_reversed))
        self.dashboard.update_panels()

    @ui_workflow
    async def action_rename(self) -> None:
        await prompt_and_rename_class(self._state.session, await self._wait_for_selected_label())

    @ui_workflow
    async def action_open_documents(self) -> None:
        search_text = format_label_filters(await self._wait_for_selected_label(), None)
        self._state.session.events.publish(DocumentsRequested(DocumentQuery(search_text=search_text)))


class LabelsPanel(ClassesPanel):
    """A row for each label of a multi-label model. Its threshold replaces the most confused class."""

    @property
    def title_text(self) -> str:
        return "Labels"

    def _build_columns(self, table: ClassMetricsTable) -> list[TableColumn]:
        workbench = self._state.session.workbench

        def render_threshold(index: int, width: int) -> Text:
            label = table.classes[index]
            if (threshold := get_class_threshold(workbench.settings, label)) is not None:
                return Text(f"{threshold:g}", "bold")
            learned = workbench.label_scheme.get_learned_threshold(workbench.classifier, label)
            return Text("" if learned is None else f"{learned:.2f}", self._state.session.colors.muted)

        name_column, *figures, top_words = super()._build_columns(table)
        thresholds = self._build_column("threshold", len("threshold"), render_threshold)
        return [replace(name_column, title="label"), *figures, thresholds, top_words]


def _measure_columns(columns: list[TableColumn]) -> int:
    return sum(column.width + CELL_PADDING for column in columns)


class TopWordsPanel(EvaluationPanel):
    """The ten words that are most associated with each class, for as many classes as fit."""

    def get_selection_key(self) -> object:
        return self.state.class_index, self.state.sort_order

    def update_panel(self) -> None:
        self.set_titles("Top words", "score: log ratio")
        self.redraw_content()

    def render_panel(self, size: Size) -> TextLines:
        state = self.state
        if not (state.evaluation and state.classes):
            return []
        max_column_count = max((size.width + GUTTER_WIDTH) // (_MIN_WORD_CHART_WIDTH + GUTTER_WIDTH), 1)
        column_count = min(max_column_count, len(state.classes))
        chart_count = column_count * max((size.height + 1) // _WORD_CHART_HEIGHT, 1)
        # The charts turn a page at a time, so that they stay in place while the cursor moves among them.
        start = state.class_order.index(state.class_index) // chart_count * chart_count
        labels = [state.classes[index] for index in state.class_order[start : start + chart_count]]
        terms_by_label = {label: state.evaluation.top_terms.get(label, []) for label in labels}
        max_score = max((term.strength for terms in terms_by_label.values() for term in terms), default=1)
        width = compute_column_width(size.width, column_count)
        charts = [self._render_chart(*item, max_score, width) for item in terms_by_label.items()]
        return tile_blocks(charts, column_count, size.width)

    def _render_chart(self, label: str, terms: list[TopTerm], max_score: float, width: int) -> TextLines:
        palette = self.state.palette
        colors = self.state.session.colors
        color = palette.get_color(label) or colors.accent
        count_header = "    in   out" * (width >= _MIN_WIDTH_FOR_WORD_COUNTS)
        chart_width = width - len(count_header)
        title = palette.render_short_label(label, chart_width, "bold")
        title.pad_right(chart_width - title.cell_len)
        lines = [Text.assemble(title, self.render_muted(count_header))]
        if not terms:
            return [*lines, self.render_muted("no associated word")]
        longest_width = measure_label_width(tuple(term.term for term in terms))
        word_width = max(min(longest_width, _MAX_WORD_WIDTH, chart_width - len(" ━━━ 00.0")), 1)
        for term in terms:
            word = truncate_cell(sanitize_text(term.term), word_width)
            word.pad_right(word_width + 1 - word.cell_len)
            score = f"{term.strength:5.2f}"
            bar_width = max(chart_width - word.cell_len - len(score), 1)
            bar = render_fraction_bar(max(term.strength, 0) / (max_score or 1), bar_width, color)
            counts = f" {term.count:5} {term.other_class_count:5}" if count_header else ""
            lines.append(Text.assemble(word, bar, score, self.render_muted(counts)))
        return lines
