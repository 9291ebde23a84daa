"""Render an explanation with a diverging bar for each line: its contribution to the log odds.

The log odds are those of the predicted class against the runner-up, so the bars sum to the final margin.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from rich.text import Text

from nbtui.explain.explanation import Explanation
from nbtui.report.explanation import (
    BreakdownLayout,
    BreakdownRow,
    build_breakdown_rows,
    format_line_name,
    get_row_name_style,
)
from nbtui.report.formatting import ClassPalette, sanitize_text
from nbtui.report.layout import (
    COLUMN_GAP,
    GridCell,
    TextLines,
    get_max_width,
    render_dim,
    render_grid,
    truncate_cell,
)

BAR_CELL = "▇"  # Seven eighths high, so that the bars of adjacent lines do not merge.

_AXIS = "│"
_MIN_AXIS_LIMIT = 1.0  # log odds; weak evidence must not fill the axis
_MAX_TOTAL_SCALE = 2.5  # A total that is larger than this many of the longest bar is clipped.
_MIN_CHART_WIDTH = 9
_PREFERRED_CHART_WIDTH = 19
_MAX_CHART_WIDTH = 71
_VALUE_WIDTH = len("log odds")
_MIN_NAME_WIDTH = 12  # so that the columns stay in place while words are typed
_MAX_NAME_WIDTH = 24
_MAX_LABEL_WIDTH = 20
_MIN_AXIS_LABEL_WIDTH = 10
_MAX_CLASS_COLUMNS = 4
_AGGREGATE_LINE_KINDS = ("other words", "other absent")


@dataclass(frozen=True)
class ContributionTable:
    lines: TextLines
    has_factors: bool  # whether there was room for the columns of the classes


def render_diverging_bar(fraction: float, half_width: int, left_style: str, right_style: str) -> Text:
    """Render a bar from a central axis, in 2 × `half_width` + 1 cells.

    A `fraction` of 1 fills the right half, and -1 the left. A longer bar is clipped and ends in an arrow.
    """
    bar = BAR_CELL * round(min(abs(fraction), 1) * half_width)
    is_clipped = abs(fraction) > 1
    if fraction < 0:
        bar = "◂" + bar[1:] if is_clipped else bar
        return Text.assemble((bar.rjust(half_width), left_style), (_AXIS, "dim"), " " * half_width)
    bar = bar[:-1] + "▸" if is_clipped else bar
    return Text.assemble(" " * half_width, (_AXIS, "dim"), (bar.ljust(half_width), right_style))


def compute_line_log_odds(explanation: Explanation) -> list[float]:
    """Return what each line adds to the predicted class's score, minus what it adds to the runner-up's.

    The value is infinite if the line rules out one of the two, and NaN if it rules out both.
    """
    predicted_index, runner_up_index = explanation.analyzed_text.class_ranking[:2]
    return [
        float(line.logs[predicted_index]) - float(line.logs[runner_up_index]) for line in explanation.lines
    ]


def render_contribution_table(
    explanation: Explanation,
    palette: ClassPalette,
    width: int,
    log_base: str | None = None,
    *,
    prefers_formulas: bool = False,
) -> ContributionTable:
    """Render a row for each line of `explanation`, with its factors and its bar, and then the totals.

    The factors are given in as much detail as fits in `width`, and are omitted if none fits.

    Args:
        explanation: The lines to render.
        palette: The class colours.
        width: The available width.
        log_base: If set, the factors have their logs in this base.
        prefers_formulas: Whether the bars give way to the formulas of the top two classes.
    """
    analyzed_text = explanation.analyzed_text
    has_runner_up = len(analyzed_text.class_ranking) > 1
    preferred_width = (_VALUE_WIDTH + _PREFERRED_CHART_WIDTH + 2 * COLUMN_GAP) * has_runner_up
    min_reserved_width = 0 if prefers_formulas else preferred_width
    for class_indices, rows in _iter_candidate_rows(explanation, log_base, width - min_reserved_width):
        table = _build_factor_cells(explanation, class_indices, rows, palette, width)
        used_width = sum(get_max_width(column) + COLUMN_GAP for column in zip(*table, strict=True))
        reserved_width = preferred_width if len(class_indices) > 2 else min_reserved_width
        if used_width - COLUMN_GAP + reserved_width <= width:
            break
    grid: list[list[GridCell]] = [list(cells) for cells in table]
    if has_runner_up and used_width + _VALUE_WIDTH <= width:
        chart_width = min(width - used_width - _VALUE_WIDTH - COLUMN_GAP, _MAX_CHART_WIDTH)
        chart_rows = _build_chart_cells(explanation, palette, chart_width, log_base)
        for cells, chart_cells in zip(grid, chart_rows, strict=False):
            cells += chart_cells
    return ContributionTable(render_grid(grid, "<>"), has_factors=bool(class_indices))


def _iter_candidate_rows(
    explanation: Explanation, log_base: str | None, width: int
) -> Iterator[tuple[list[int], list[BreakdownRow]]]:
    """Yield class indices with their rows, widest first. The last candidate has no class columns.

    Classes keep their order if all of them are displayed. Building rows is much of the latency of a key
    press, so a layout is first tested with the predicted class alone.
    """
    ranking = explanation.analyzed_text.class_ranking
    layouts = [BreakdownLayout(detail, False, log_base) for detail in ("formula", "fraction", "log")]
    if explanation.exact_joints:
        layouts.insert(0, BreakdownLayout("formula", True, log_base))
    for layout in layouts:
        first_column = build_breakdown_rows(explanation, ranking[:1], layout)
        column_width = COLUMN_GAP + max(len(row.cells[0]) for row in first_column)
        max_class_count = min((width - _MIN_NAME_WIDTH) // column_width, _MAX_CLASS_COLUMNS, len(ranking))
        for class_count in range(max_class_count, min(len(ranking), 2) - 1, -1):
            class_indices = sorted(ranking) if class_count == len(ranking) else ranking[:class_count]
            yield class_indices, build_breakdown_rows(explanation, class_indices, layout)
    settings = explanation.classifier.settings
    rows = [BreakdownRow(format_line_name(line, settings), [], line.term) for line in explanation.lines]
    yield [], [*rows, BreakdownRow("total", [])]


def _build_factor_cells(
    explanation: Explanation,
    class_indices: list[int],
    rows: list[BreakdownRow],
    palette: ClassPalette,
    width: int,
) -> list[list[Text]]:
    """Return the header and `rows` as cells: a name, then a factor for each of `class_indices`."""
    classes = explanation.classifier.classes
    max_name_width = min(_MAX_NAME_WIDTH, width // 3)
    headers = [
        palette.render_short_label(classes[index], _MAX_LABEL_WIDTH, "bold") for index in class_indices
    ]
    table = [[Text(" " * min(_MIN_NAME_WIDTH, width // 5)), *headers]]
    for row in rows:
        name = truncate_cell(sanitize_text(row.name), max_name_width)
        name.style = get_row_name_style(explanation.analyzed_text, row, palette)
        table.append([name, *(Text(cell, "bold" if row.name == "posterior" else "") for cell in row.cells)])
    return table


def _build_chart_cells(
    explanation: Explanation, palette: ClassPalette, width: int, log_base: str | None
) -> list[list[GridCell]]:
    """Return a value and a bar for the header, each line and the total. Bars need enough `width`."""
    classes = explanation.classifier.classes
    predicted, runner_up = (classes[index] for index in explanation.analyzed_text.class_ranking[:2])
    log_odds = compute_line_log_odds(explanation)
    magnitudes = [
        abs(value)
        for value, line in zip(log_odds, explanation.lines, strict=True)
        if math.isfinite(value) and line.kind not in _AGGREGATE_LINE_KINDS
    ]
    axis_limit = max([_MIN_AXIS_LIMIT, *magnitudes])
    total = sum(log_odds)
    if axis_limit < abs(total) <= _MAX_TOTAL_SCALE * axis_limit:
        axis_limit = abs(total)
    divisor = explanation.get_line_divisor(log_base)
    half_width = (width - len(_AXIS)) // 2

    def build_cells(value: float, style: str = "") -> list[GridCell]:
        fraction = 0 if math.isnan(value) else value / axis_limit
        bar = render_diverging_bar(
            fraction, half_width, palette.get_color(runner_up), palette.get_color(predicted)
        )
        return [Text(_format_log_odds(value / divisor), style), bar]

    title = "margin" if explanation.is_weighted_sum else "log odds"
    rows: list[list[GridCell]] = [
        [
            render_dim(title.rjust(_VALUE_WIDTH)),
            _render_axis_labels(runner_up, predicted, palette, half_width),
        ],
        *map(build_cells, log_odds),
        build_cells(total, "bold"),
    ]
    return rows if width >= _MIN_CHART_WIDTH else [cells[:1] for cells in rows]


def _render_axis_labels(left: str, right: str, palette: ClassPalette, half_width: int) -> Text:
    """Render "left ◂│▸ right", centred on the axis."""
    label_width = half_width - len(" ◂")
    if label_width < _MIN_AXIS_LABEL_WIDTH < max(len(left), len(right)):
        # Such short abbreviations would identify nothing, so the classes are given by rank.
        left_rank, right_rank = ("2nd", "1st") if label_width >= len("2nd") else ("", "")
        left_label = Text(left_rank, palette.get_color(left))
        right_label = Text(right_rank, palette.get_color(right))
    else:
        left_label = palette.render_short_label(left, label_width)
        right_label = palette.render_short_label(right, label_width)
    return Text.assemble(
        " " * (label_width - left_label.cell_len),
        left_label,
        (f" ◂{_AXIS}▸ ", "dim"),
        right_label,
        " " * (label_width - right_label.cell_len),
    )


def _format_log_odds(value: float) -> str:
    if math.isnan(value):
        return "-"
    return f"{value:+z.2f}".replace("inf", "∞")
