"""The whole confusion matrix in a given number of cells: as counts if they fit, or else as half blocks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from rich.cells import cell_len
from rich.text import Text

from nbtui.core.arrays import FloatArray, IntArray
from nbtui.core.formatting import format_count
from nbtui.evaluation.metrics import ClassificationMetrics
from nbtui.report.chart import ChartColors, render_styled_cells
from nbtui.report.formatting import NO_LABEL_TEXT, ClassPalette, sanitize_text
from nbtui.report.layout import TextLines, render_grid, truncate_lines

type MatrixCell = tuple[int, int]  # true and predicted class index; the class count means an abstention

_LEVEL_COUNT = 12  # of each colour; quantizing keeps the number of distinct styles small
_MAX_TEXT_BACKGROUND_STRENGTH = 0.5  # the foreground is readable up to this tint
_MIN_BLOCK_STRENGTH = 0.16  # of a cell with one document
_EMPTY_STRENGTH = 0.04
_ERROR_GAMMA = 0.7  # below 1, it brings out the smaller errors
_LEGEND_STRENGTHS = (0.16, 0.37, 0.58, 0.79, 1)
_CROSSHAIR_STRENGTH = 0.2
_MAX_LABEL_WIDTH = 24
_MIN_LABEL_WIDTH = 8
_MAX_CELL_WIDTH = 32
_MAX_CELL_HEIGHT = 5
_MIN_NAMED_CELL_WIDTH = 5  # narrower columns are numbered


@dataclass(frozen=True, eq=False)
class SparseConfusionMatrix:
    """The non-zero cells of a confusion matrix in row-major order. Abstentions are a last column."""

    TITLE: ClassVar[str] = "Confusion matrix"
    CORNER_HEADER: ClassVar[str] = "true ↓"
    COLUMN_CAPTION: ClassVar[str] = "predicted →"
    AXIS_NAMES: ClassVar[tuple[str, str]] = ("true", "predicted")
    DIAGONAL_NAME: ClassVar[str] = "recall"
    OFF_DIAGONAL_UNIT: ClassVar[str] = "error"

    classes: tuple[str, ...]
    rows: IntArray
    columns: IntArray
    counts: IntArray
    support: IntArray  # the total of each row

    @classmethod
    def from_metrics(cls, metrics: ClassificationMetrics) -> SparseConfusionMatrix:
        size = len(metrics.classes) + 1
        flat_indices = metrics.true_labels.astype(np.int64) * size + metrics.predicted_labels % size
        cells, counts = np.unique(flat_indices, return_counts=True)
        rows, columns = np.divmod(cells, size)
        return cls(metrics.classes, rows, columns, counts, metrics.support)

    @cached_property
    def column_labels(self) -> tuple[str, ...]:
        has_abstentions = self.columns.max() == len(self.classes)
        return (*self.classes, NO_LABEL_TEXT) if has_abstentions else self.classes

    def select_colors(self, colors: ChartColors) -> tuple[str, str]:
        """Return the colours of the diagonal and of the other cells."""
        return colors.correct, colors.incorrect

    def to_dense(self) -> IntArray:
        """Return every cell, with shape (len(classes), len(column_labels))."""
        counts = np.zeros((len(self.classes), len(self.column_labels)), np.int64)
        counts[self.rows, self.columns] = self.counts
        return counts

    def get_count(self, cell: MatrixCell) -> int:
        """Return the number of documents in `cell`."""
        return int(self.counts[(self.rows == cell[0]) & (self.columns == cell[1])].sum())

    def find_largest_cell(self, indices: IntArray) -> MatrixCell:
        """Return the largest error among the non-zero cells at `indices`, or else the largest cell."""
        is_error = self.rows[indices] != self.columns[indices]
        index = indices[np.lexsort((-self.counts[indices], ~is_error))[0]]
        return int(self.rows[index]), int(self.columns[index])

    def find_largest_cell_in_row(self, row: int) -> MatrixCell:
        """Return the largest error of class `row`, or its diagonal cell if it has none."""
        indices = np.flatnonzero(self.rows == row)
        return self.find_largest_cell(indices) if len(indices) else (row, row)


class CooccurrenceMatrix(SparseConfusionMatrix):
    """The number of documents that have each pair of labels. The diagonal is each label's support."""

    TITLE = "Co-occurrence"
    CORNER_HEADER = "label"
    COLUMN_CAPTION = "with →"
    AXIS_NAMES = ("label", "with")
    DIAGONAL_NAME = "itself"
    OFF_DIAGONAL_UNIT = "document"

    @classmethod
    def from_label_pairs(
        cls, labels: tuple[str, ...], support: IntArray, pairs: Iterable[tuple[str, str, int, int]]
    ) -> CooccurrenceMatrix:
        """Build the symmetric matrix from `LabelSetMetrics.count_label_pairs`."""
        index_by_label = {label: index for index, label in enumerate(labels)}
        cells = [(index, index, count) for index, count in enumerate(support.tolist()) if count]
        for first, second, count, _ in pairs:
            if count:
                indices = (index_by_label[first], index_by_label[second])
                cells += [(*indices, count), (indices[1], indices[0], count)]
        rows, columns, counts = np.array(sorted(cells) or [(0, 0, 0)], np.int64).T
        return cls(labels, rows, columns, counts, np.maximum(support, 1))

    def select_colors(self, colors: ChartColors) -> tuple[str, str]:
        return colors.axis, colors.line


@dataclass(frozen=True, eq=False)
class ConfusionHeatmap(ABC):
    """A layout of `matrix` in `width` × `height` cells. `fit_confusion_heatmap` creates one."""

    matrix: SparseConfusionMatrix
    width: int
    height: int

    @property
    def caption(self) -> str:
        """How to read the heatmap."""
        return self.matrix.COLUMN_CAPTION

    @abstractmethod
    def render_lines(
        self, selected_row: int, cursor: MatrixCell | None, palette: ClassPalette, colors: ChartColors
    ) -> TextLines:
        """Render the matrix, with the class `selected_row` and any `cursor` cell highlighted."""

    @abstractmethod
    def find_cell_at(self, x: int, y: int) -> MatrixCell | None:
        """Return the cell that is drawn at column `x` of line `y`, if there is one."""

    @abstractmethod
    def move_cursor(self, cursor: MatrixCell, row_step: int, column_step: int) -> MatrixCell:
        """Return the cell that an arrow key leads to from `cursor`."""


class _CountHeatmap(ConfusionHeatmap):
    """Labelled rows and columns of counts, each on a tint for its fraction of the row."""

    @cached_property
    def _min_cell_width(self) -> int:
        return len(str(max(self.matrix.counts.max(), len(self.matrix.classes)))) + 1

    @cached_property
    def _longest_label_width(self) -> int:
        return max(cell_len(sanitize_text(label)) for label in self.matrix.column_labels)

    @cached_property
    def _label_width(self) -> int:
        """The width of the row headers, with the gap after them."""
        spare_width = self.width - len(self.matrix.column_labels) * self._min_cell_width
        preferred_width = max(self._longest_label_width, len(self.matrix.CORNER_HEADER)) + 1
        return min(preferred_width, _MAX_LABEL_WIDTH, spare_width, max(self.width // 3, _MIN_LABEL_WIDTH + 1))

    @cached_property
    def _cell_width(self) -> int:
        return min((self.width - self._label_width) // len(self.matrix.column_labels), _MAX_CELL_WIDTH)

    @cached_property
    def _cell_height(self) -> int:
        return min((self.height - 1) // len(self.matrix.classes), _MAX_CELL_HEIGHT, self._cell_width - 1)

    @property
    def is_fitting(self) -> bool:
        return (
            self.height > len(self.matrix.classes) and self._label_width >= len(self.matrix.CORNER_HEADER) + 1
        )

    @property
    def _is_numbered(self) -> bool:
        return self._cell_width < min(_MIN_NAMED_CELL_WIDTH, self._longest_label_width + 1)

    def render_lines(
        self, selected_row: int, cursor: MatrixCell | None, palette: ClassPalette, colors: ChartColors
    ) -> TextLines:
        matrix = self.matrix
        counts = matrix.to_dense()
        lines = [self._render_column_headers(palette, colors)]
        for row, row_counts in enumerate(counts.tolist()):
            cells = [
                (str(count or "·"), self._get_cell_style((row, column), count, cursor, colors))
                for column, count in enumerate(row_counts)
            ]
            for line_index in range(self._cell_height):
                has_text = line_index == (self._cell_height - 1) // 2
                line = self._render_row_header(row, palette, colors) if has_text else Text()
                if row == selected_row:
                    line.stylize("bold")
                line.pad_right(self._label_width - line.cell_len)
                for text, style in cells:
                    line.append((text if has_text else "").center(self._cell_width), style)
                lines.append(line)
        return lines

    def _render_column_headers(self, palette: ClassPalette, colors: ChartColors) -> Text:
        line = Text()
        line.append(self.matrix.CORNER_HEADER.ljust(self._label_width), colors.axis)
        for index, label in enumerate(self.matrix.column_labels):
            name = palette.render_short_label(label, self._cell_width - 1)
            if self._is_numbered:
                name = Text(str(index + 1) if index < len(self.matrix.classes) else "-", colors.axis)
            padding = self._cell_width - name.cell_len
            line.append_text(Text.assemble(" " * (padding // 2), name, " " * (padding - padding // 2)))
        return line

    def _render_row_header(self, row: int, palette: ClassPalette, colors: ChartColors) -> Text:
        number = f"{row + 1:>2} " if self._is_numbered else ""
        name = palette.render_short_label(self.matrix.classes[row], self._label_width - 1 - len(number))
        return Text.assemble((number, colors.axis), name)

    def _get_cell_style(
        self, cell: MatrixCell, count: int, cursor: MatrixCell | None, colors: ChartColors
    ) -> str:
        row, column = cell
        if count:
            level = np.ceil(np.sqrt(count / self.matrix.support[row]) * _LEVEL_COUNT) / _LEVEL_COUNT
            color = self.matrix.select_colors(colors)[row != column]
            background = colors.mix_with_background(color, float(level) * _MAX_TEXT_BACKGROUND_STRENGTH)
        else:
            background = colors.mix_with_background(colors.foreground, _EMPTY_STRENGTH)
        if cell == cursor:
            return f"bold {colors.background} on {colors.line}"
        return f"{colors.foreground if count else colors.axis} on {background}"

    def find_cell_at(self, x: int, y: int) -> MatrixCell | None:
        row = (y - 1) // self._cell_height
        column = (x - self._label_width) // self._cell_width
        is_inside = 0 <= row < len(self.matrix.classes) and 0 <= column < len(self.matrix.column_labels)
        return (row, column) if is_inside else None

    def move_cursor(self, cursor: MatrixCell, row_step: int, column_step: int) -> MatrixCell:
        row = min(max(cursor[0] + row_step, 0), len(self.matrix.classes) - 1)
        column = min(max(cursor[1] + column_step, 0), len(self.matrix.column_labels) - 1)
        return row, column


class _BlockHeatmap(ConfusionHeatmap):
    """A square of half-block pixels. If there are more classes than pixels, adjacent classes share one."""

    @cached_property
    def _pixel_count(self) -> int:
        """The side of the square. Each class has equally many pixels, if it has one."""
        class_count = len(self.matrix.column_labels)
        available_count = max(min(self.width, 2 * self.height), 1)
        return available_count // class_count * class_count or available_count

    @cached_property
    def _bin_count(self) -> int:
        return min(self._pixel_count, len(self.matrix.column_labels))

    @property
    def _left_margin(self) -> int:
        return (self.width - self._pixel_count) // 2

    @property
    def caption(self) -> str:
        classes_per_bin = -(-len(self.matrix.column_labels) // self._bin_count)
        return "{} ↓ {} →".format(*self.matrix.AXIS_NAMES) + f" · binned {classes_per_bin}:1" * (
            classes_per_bin > 1
        )

    def _compute_bins(self, class_indices: IntArray) -> IntArray:
        return class_indices * self._bin_count // len(self.matrix.column_labels)

    @cached_property
    def _max_error_count(self) -> int:
        return int(self.matrix.counts[self.matrix.rows != self.matrix.columns].max(initial=1))

    @cached_property
    def _signed_levels(self) -> FloatArray:
        """The intensity of each bin: up to 1 for recall on the diagonal, and down to -1 for errors."""
        matrix = self.matrix
        row_bins = self._compute_bins(matrix.rows)
        column_bins = self._compute_bins(matrix.columns)
        fractions = matrix.counts / matrix.support[matrix.rows]
        is_error = matrix.rows != matrix.columns
        # Errors are small beside the diagonal, so they are scaled to the largest error.
        error_levels = (matrix.counts[is_error] / self._max_error_count) ** _ERROR_GAMMA
        levels = np.zeros((self._bin_count, self._bin_count))
        np.minimum.at(levels, (row_bins[is_error], column_bins[is_error]), -error_levels)
        np.maximum.at(levels, (row_bins[~is_error], column_bins[~is_error]), fractions[~is_error])
        quantized: FloatArray = np.sign(levels) * np.ceil(np.abs(levels) * _LEVEL_COUNT) / _LEVEL_COUNT
        return quantized

    def _compute_bin_colors(
        self, selected_row: int, cursor: MatrixCell | None, colors: ChartColors
    ) -> list[list[str]]:
        cursor_bins = self._compute_bins(
            np.array(cursor or (selected_row, -len(self.matrix.classes)))
        ).tolist()
        empty_color = colors.mix_with_background(colors.foreground, _EMPTY_STRENGTH)
        crosshair_color = colors.mix_with_background(colors.line, _CROSSHAIR_STRENGTH)

        def get_color(row: int, column: int, level: float) -> str:
            if [row, column] == cursor_bins:
                return colors.foreground
            if not level:
                return crosshair_color if row == cursor_bins[0] or column == cursor_bins[1] else empty_color
            strength = max(abs(level), _MIN_BLOCK_STRENGTH)
            return colors.mix_with_background(self.matrix.select_colors(colors)[level < 0], strength)

        return [
            [get_color(row, column, level) for column, level in enumerate(levels)]
            for row, levels in enumerate(self._signed_levels.tolist())
        ]

    def render_lines(
        self, selected_row: int, cursor: MatrixCell | None, palette: ClassPalette, colors: ChartColors
    ) -> TextLines:
        scale = self._pixel_count // self._bin_count
        pixel_rows = [
            row for row in self._compute_bin_colors(selected_row, cursor, colors) for _ in range(scale)
        ]
        if len(pixel_rows) % 2:
            pixel_rows.append([colors.background] * self._bin_count)
        lines = []
        for upper_row, lower_row in zip(pixel_rows[::2], pixel_rows[1::2], strict=True):
            cells = [
                (" " * scale, f"on {upper}") if upper == lower else ("▀" * scale, f"{upper} on {lower}")
                for upper, lower in zip(upper_row, lower_row, strict=True)
            ]
            lines.append(render_styled_cells([(" " * self._left_margin, ""), *cells]))
        return lines + truncate_lines(
            self._render_legend(cursor, colors)[: self.height - len(lines)], self.width
        )

    def _render_legend(self, cursor: MatrixCell | None, colors: ChartColors) -> TextLines:
        def render_scale(color: str, caption: str) -> Text:
            swatches = [("■", colors.mix_with_background(color, strength)) for strength in _LEGEND_STRENGTHS]
            return Text.assemble(*swatches, (f" {caption}", colors.axis))

        matrix = self.matrix
        diagonal_color, other_color = matrix.select_colors(colors)
        errors = render_scale(
            other_color, f"up to {format_count(self._max_error_count, matrix.OFF_DIAGONAL_UNIT)}"
        )
        lines = [Text(), Text.assemble(render_scale(diagonal_color, matrix.DIAGONAL_NAME), "  ", errors)]
        if cursor:
            row, column = cursor
            rows = [
                (matrix.AXIS_NAMES[0], matrix.classes[row]),
                (matrix.AXIS_NAMES[1], matrix.column_labels[column]),
                ("documents", f"{self.matrix.get_count(cursor):,} of {self.matrix.support[row]:,}"),
            ]
            lines += render_grid(
                [[Text(name, colors.axis), sanitize_text(value)] for name, value in rows], "<"
            )
        return lines

    def find_cell_at(self, x: int, y: int) -> MatrixCell | None:
        """A character has two pixels, which can stand for many cells, so the largest of them is chosen."""
        scale = self._pixel_count // self._bin_count
        is_in_rows = np.isin(self._compute_bins(self.matrix.rows), [2 * y // scale, (2 * y + 1) // scale])
        is_in_column = self._compute_bins(self.matrix.columns) == (x - self._left_margin) // scale
        indices = np.flatnonzero(is_in_rows & is_in_column)
        return self.matrix.find_largest_cell(indices) if len(indices) else None

    def move_cursor(self, cursor: MatrixCell, row_step: int, column_step: int) -> MatrixCell:
        """Most cells are empty, so the cursor skips them."""
        matrix = self.matrix
        row, column = cursor
        if row_step:
            return matrix.find_largest_cell_in_row(min(max(row + row_step, 0), len(matrix.classes) - 1))
        columns = np.union1d(matrix.columns[matrix.rows == row], [column])
        return row, int(columns.take(columns.searchsorted(column) + column_step, mode="clip"))


def fit_confusion_heatmap(matrix: SparseConfusionMatrix, width: int, height: int) -> ConfusionHeatmap:
    """Return the most detailed layout that shows all of `matrix` in `width` × `height` cells."""
    count_heatmap = _CountHeatmap(matrix, width, height)
    return count_heatmap if count_heatmap.is_fitting else _BlockHeatmap(matrix, width, height)
