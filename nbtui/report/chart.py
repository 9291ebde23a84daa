"""Line charts in braille dots, which fill a given number of cells and mark points on the curve."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

import numpy as np
from rich.color import blend_rgb, parse_rgb_hex
from rich.text import Span, Text

from nbtui.core.arrays import FloatArray
from nbtui.evaluation.thresholds import OperatingPoint, PrecisionRecallCurve
from nbtui.report.layout import TextLines
from nbtui.report.plot import (
    POINT_MARKER,
    SELECTED_MARKER,
    Y_AXIS_WIDTH,
    AccuracyPoint,
    choose_percent_ticks,
    compute_log_columns,
    render_point_labels,
)

CURRENT_MARKER = "○"

_BRAILLE_BLANK = 0x2800
_BRAILLE_BITS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])  # by dot row and column
_DOT_ROWS = 4  # in one cell
_DOT_COLUMNS = 2
_MIN_PLOT_WIDTH = 14
_MIN_PLOT_HEIGHT = 2
_AREA_STRENGTH = 0.35
_MAX_TICK_ERROR = 0.34  # rows


@dataclass(frozen=True)
class ChartColors:
    """The colours of charts and heatmaps, each as "#rrggbb"."""

    line: str
    marker: str
    axis: str
    correct: str
    incorrect: str
    foreground: str
    background: str

    def mix_with_background(self, color: str, strength: float) -> str:
        """Return `background` at a `strength` of 0, `color` at 1, and a mixture in between."""
        return _mix_colors(self.background, color, strength)


@lru_cache(maxsize=1024)
def _mix_colors(first: str, second: str, fraction: float) -> str:
    return blend_rgb(parse_rgb_hex(first[1:]), parse_rgb_hex(second[1:]), fraction).hex


def render_styled_cells(cells: Sequence[tuple[str, str]]) -> Text:
    """Join (text, style) `cells` into a line with one span for each run of equal styles."""
    spans = []
    start = 0
    for style, run in groupby(cells, key=itemgetter(1)):
        stop = start + sum(len(text) for text, _ in run)
        if style:
            spans.append(Span(start, stop, style))
        start = stop
    return Text("".join(map(itemgetter(0), cells)), spans=spans)


class _PercentChart:
    """A braille plot area under a percentage axis. `x` is in cells, from the centre of the first column."""

    def __init__(self, ticks: Sequence[int], width: int, height: int, colors: ChartColors) -> None:
        """`ticks` are descending percentages. `width` includes the y axis, and `height` no x axis."""
        self.width = max(width - Y_AXIS_WIDTH, _MIN_PLOT_WIDTH)
        self._height = max(height, _MIN_PLOT_HEIGHT)
        self._ticks = ticks
        self._colors = colors
        self._dots = np.zeros((self._height * _DOT_ROWS, self.width * _DOT_COLUMNS), bool)
        self._markers: dict[tuple[int, int], tuple[str, str]] = {}

    def _compute_rows(self, fractions: FloatArray | float) -> FloatArray:
        top, bottom = self._ticks[0], self._ticks[-1]
        rows: FloatArray = (top - 100 * np.asarray(fractions, float)) / (top - bottom) * (self._height - 1)
        return rows

    def draw_curve(self, x: FloatArray, fractions: FloatArray) -> None:
        """Fill the area under the line through the points at ascending `x` and `fractions`."""
        columns = np.arange(round(x[0]) * _DOT_COLUMNS, (round(x[-1]) + 1) * _DOT_COLUMNS)
        dot_y = (self._compute_rows(fractions) + 0.5) * _DOT_ROWS
        top_rows = np.interp(columns, x * _DOT_COLUMNS + 0.5, dot_y).astype(int)
        self._dots[:, columns] |= np.arange(len(self._dots))[:, None] >= top_rows

    def draw_marker(self, x: float, fraction: float, symbol: str, style: str) -> None:
        """Put `symbol` in the cell of a point, replacing any earlier marker there."""
        row = int(np.clip(self._compute_rows(fraction) + 0.5, 0, self._height - 1))
        self._markers[row, round(x)] = (symbol, style)

    def _assign_tick_rows(self) -> dict[int, int]:
        """Return the ticks by row, as densely as they fall near rows at equal intervals."""
        interval_count = len(self._ticks) - 1
        for stride in range(1, interval_count + 1):
            rows = {tick: float(self._compute_rows(tick / 100)) for tick in self._ticks[::stride]}
            is_aligned = all(abs(row - round(row)) <= _MAX_TICK_ERROR for row in rows.values())
            if not interval_count % stride and (is_aligned or self._height >= 3 * len(rows)):
                break
        return {round(row): tick for tick, row in rows.items()}

    def render_lines(self, tick_columns: Sequence[int]) -> TextLines:
        """Render the plot area and an x axis with ticks at `tick_columns`."""
        colors = self._colors
        dots_by_cell = self._dots.reshape(self._height, _DOT_ROWS, self.width, _DOT_COLUMNS)
        patterns = np.einsum("yaxb,ab->yx", dots_by_cell, _BRAILLE_BITS)
        # The cells that the line crosses have its full colour, and those under them fade.
        is_interior = np.zeros(patterns.shape, bool)
        is_interior[1:] = dots_by_cell[:-1, -1].all(axis=-1)
        fill_color = colors.mix_with_background(colors.line, _AREA_STRENGTH)
        tick_by_row = self._assign_tick_rows()
        lines = []
        for row, row_patterns in enumerate(patterns.tolist()):
            cells = [(f"{tick_by_row[row]:3}% ┤" if row in tick_by_row else "     │", colors.axis)]
            for column, pattern in enumerate(row_patterns):
                dots = chr(_BRAILLE_BLANK + pattern) if pattern else " "
                style = fill_color if is_interior[row, column] else colors.line
                cells.append(self._markers.get((row, column), (dots, style)))
            lines.append(render_styled_cells(cells))
        x_axis = "".join("┬" if column in tick_columns else "─" for column in range(self.width))
        return [*lines, Text(f"     └{x_axis}", colors.axis)]

    def render_axis_labels(self, left: str, title: str, right: str) -> Text:
        """Render the values at both ends of the x axis, with `title` between them."""
        title_width = self.width - len(left) - len(right)
        return Text(f"{'':{Y_AXIS_WIDTH}}{left}{title:^{title_width}}{right}", self._colors.axis)


def _choose_ticks(fractions: Sequence[float], plot_height: int) -> list[int]:
    return choose_percent_ticks(
        [100 * fraction for fraction in fractions], min(max(plot_height // 2 + 1, 4), 6)
    )


def render_accuracy_chart(
    points: Sequence[AccuracyPoint], x_title: str, width: int, height: int, colors: ChartColors
) -> TextLines:
    """Render `points` on a logarithmic axis in `width` × `height` cells, with their values underneath.

    A point with x = 0 is drawn on the left, unconnected. `x_title` has at most four characters.
    """
    points = sorted(points, key=lambda point: point.x)
    plot_height = height - 3
    accuracies = [point.accuracy for point in points]
    chart = _PercentChart(_choose_ticks(accuracies, plot_height), width, plot_height, colors)
    columns = compute_log_columns([point.x for point in points], chart.width)
    first_connected = int(not points[0].x)
    if points[first_connected:]:
        chart.draw_curve(np.array(columns[first_connected:], float), np.array(accuracies[first_connected:]))
    for point, column in sorted(zip(points, columns, strict=True), key=lambda pair: pair[0].is_selected):
        if point.is_selected:
            chart.draw_marker(column, point.accuracy, SELECTED_MARKER, f"bold {colors.marker}")
        elif not point.x or len(points) == 1:
            chart.draw_marker(column, point.accuracy, POINT_MARKER, colors.line)
    return [*chart.render_lines(columns), *render_point_labels(points, columns, x_title, chart.width)]


def render_precision_recall_chart(
    curve: PrecisionRecallCurve,
    selected_point: OperatingPoint,
    current_point: OperatingPoint | None,
    width: int,
    height: int,
    colors: ChartColors,
) -> TextLines:
    """Render `curve` in `width` × `height` cells, with markers at `selected_point` and `current_point`.

    Each recall is drawn at the precision of the highest threshold that reaches it.
    """
    plot_height = height - 2
    ticks = (100, 75, 50, 25, 0) if plot_height >= 9 else (100, 50, 0)
    chart = _PercentChart(ticks, width, plot_height, colors)
    last_column = chart.width - 1
    recalls = np.linspace(1e-12, 1, last_column * _DOT_COLUMNS + 1)
    chart.draw_curve(recalls * last_column, curve.precision[np.searchsorted(curve.recall, recalls)])
    markers = [
        (current_point, CURRENT_MARKER, colors.foreground),
        (selected_point, SELECTED_MARKER, colors.marker),
    ]
    for point, symbol, color in markers:
        if point and point.recall is not None:
            # Above the highest probability nothing is positive, and the curve starts at full precision.
            precision = 1 if point.precision is None else point.precision
            chart.draw_marker(point.recall * last_column, precision, symbol, f"bold {color}")
    return [
        *chart.render_lines([0, last_column // 2, last_column]),
        chart.render_axis_labels("0%", "recall", "100%"),
    ]
