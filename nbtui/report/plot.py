"""Plot accuracy against a logarithmic axis, in box-drawing characters, which every monospaced font has."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from rich.text import Text

from nbtui.report.layout import ACCENT_COLOR, TextLines, render_dim

_ROWS_PER_TICK = 3
_TICK_STEPS = (1, 2, 5, 10, 20, 25, 50)  # in percent
_MIN_TICK_COUNT = 3
_MAX_TICK_COUNT = 5
Y_AXIS_WIDTH = len("100% ┤")
_MARGIN_WIDTH = 3  # for the labels of the outermost points
_ZERO_POINT_WIDTH = 7  # reserved for x = 0, which a logarithmic axis cannot show
POINT_MARKER = "●"
SELECTED_MARKER = "◆"


@dataclass(frozen=True)
class AccuracyPoint:
    x: float
    accuracy: float
    label: str  # `x` as it is displayed
    is_selected: bool = False


def render_accuracy_plot(points: Sequence[AccuracyPoint], x_title: str, width: int) -> TextLines:
    """Render a line plot of `points`, with their values under the x axis.

    A point with x = 0 is drawn on the left, unconnected. `x_title` has at most four characters.
    """
    points = sorted(points, key=lambda point: point.x)
    plot_width = max(width - Y_AXIS_WIDTH, 2 * _MARGIN_WIDTH + _ZERO_POINT_WIDTH + 1)
    percents = [point.accuracy * 100 for point in points]
    ticks = choose_percent_ticks(percents)
    height = (len(ticks) - 1) * _ROWS_PER_TICK + 1
    columns = compute_log_columns([point.x for point in points], plot_width)
    rows = [round((ticks[0] - percent) / (ticks[0] - ticks[-1]) * (height - 1)) for percent in percents]
    markers = list(zip(points, columns, rows, strict=True))
    canvas = _draw_polyline([(column, row) for point, column, row in markers if point.x], plot_width, height)
    for point, column, row in sorted(markers, key=lambda marker: marker[0].is_selected):
        canvas[row][column] = SELECTED_MARKER if point.is_selected else POINT_MARKER

    x_axis = "".join("┬" if column in columns else "─" for column in range(plot_width))
    return [
        *(_render_plot_row(row, characters, ticks) for row, characters in enumerate(canvas)),
        render_dim(f"     └{x_axis}"),
        *render_point_labels(points, columns, x_title, plot_width),
    ]


def choose_percent_ticks(percents: list[float], max_count: int = _MAX_TICK_COUNT) -> list[int]:
    """Return 3 to `max_count` evenly spaced round percentages that span `percents`, in descending order."""
    for step in _TICK_STEPS:
        low = math.floor(min(percents) / step + 1e-9)
        high = math.ceil(max(percents) / step - 1e-9)
        if high - low < max_count:
            break
    while high - low + 1 < _MIN_TICK_COUNT:  # Extend the range alternately up and down, within 0 to 100.
        if low and (high * step >= 100 or (high - low) % 2):
            low -= 1
        else:
            high += 1
    return [tick * step for tick in range(high, low - 1, -1)]


def compute_log_columns(x_values: list[float], plot_width: int) -> list[int]:
    """Return the column of each of the ascending `x_values` on a logarithmic axis."""
    has_zero = 0 in x_values
    logs = [math.log(x) for x in x_values if x]
    first_column = _MARGIN_WIDTH + (_ZERO_POINT_WIDTH if has_zero else 0)
    last_column = plot_width - 1 - _MARGIN_WIDTH
    log_range = logs[-1] - logs[0] if logs else 0
    fractions = [(log - logs[0]) / log_range if log_range else 0.5 for log in logs]
    columns = [round(first_column + fraction * (last_column - first_column)) for fraction in fractions]
    return [_MARGIN_WIDTH, *columns] if has_zero else columns


def _draw_polyline(vertices: list[tuple[int, int]], width: int, height: int) -> list[list[str]]:
    """Return a canvas with a line through the (column, row) `vertices`, whose own cells are left blank."""
    canvas = [[" "] * width for _ in range(height)]
    for (start_column, start_row), (end_column, end_row) in pairwise(vertices):
        columns = range(start_column + 1, end_column)
        row = start_row
        for step, column in enumerate(columns, 1):
            next_row = round(start_row + (end_row - start_row) * step / len(columns))
            top_row, bottom_row = sorted((row, next_row))
            if top_row == bottom_row:
                canvas[row][column] = "─"
            else:
                for inner_row in range(top_row + 1, bottom_row):
                    canvas[inner_row][column] = "│"
                is_descending = next_row > row
                canvas[top_row][column] = "╮" if is_descending else "╭"
                canvas[bottom_row][column] = "╰" if is_descending else "╯"
            row = next_row
    return canvas


def _render_plot_row(row: int, characters: list[str], ticks: list[int]) -> Text:
    tick_index, rows_past_tick = divmod(row, _ROWS_PER_TICK)
    y_axis = "     │" if rows_past_tick else f"{ticks[tick_index]:3}% ┤"
    line = Text.assemble(render_dim(y_axis), ("".join(characters).rstrip(), ACCENT_COLOR))
    if SELECTED_MARKER in characters:
        index = Y_AXIS_WIDTH + characters.index(SELECTED_MARKER)
        line.stylize("bold default", index, index + 1)
    return line


def render_point_labels(
    points: Sequence[AccuracyPoint], columns: list[int], x_title: str, plot_width: int
) -> TextLines:
    """Render a line of x values and a line of accuracies.

    Of overlapping labels, those of x = 1 and the last point are kept, and then that of the selected point.
    """
    rows = [[" "] * plot_width, [" "] * plot_width]
    occupied_columns: set[int] = set()
    selected_columns = range(0)

    def get_priority(pair: tuple[AccuracyPoint, int]) -> tuple[bool, bool]:
        point = pair[0]
        return point.x != 1 and point is not points[-1], not point.is_selected

    for point, column in sorted(zip(points, columns, strict=True), key=get_priority):
        labels = (point.label, f"{point.accuracy * 100:.1f}")
        length = max(map(len, labels))
        start = min(max(column - (length - 1) // 2, 0), plot_width - length)
        stop = start + length
        if not occupied_columns.isdisjoint(range(start - 1, stop + 1)):
            continue
        occupied_columns.update(range(start, stop))
        if point.is_selected:
            selected_columns = range(start, stop)
        for row, label in zip(rows, labels, strict=True):
            row[start:stop] = f"{label:^{length}}"
    lines = []
    for title, row in zip((x_title, "%"), rows, strict=True):
        text = Text("".join(row).rstrip())
        text.stylize("bold", selected_columns.start, selected_columns.stop)
        lines.append(Text.assemble(render_dim(f"{title:>4}  "), text))
    return lines
