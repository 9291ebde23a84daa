"""Render an explanation as a breakdown table, with a row for each line and a column for each class."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal

from nbtui.core.arrays import FloatArray
from nbtui.core.formatting import format_count
from nbtui.explain.contributions import AnalyzedText, ExplanationLine, get_log_divisor, list_active_sources
from nbtui.explain.explanation import Explanation
from nbtui.model.settings import Settings
from nbtui.report.conventions import format_breakdown_notes
from nbtui.report.formatting import (
    ClassPalette,
    format_joint_probability,
    format_log_value,
    format_percent,
    sanitize_text,
)
from nbtui.report.formulas import format_factor
from nbtui.report.layout import (
    COLUMN_GAP,
    GridCell,
    TextLines,
    get_max_width,
    render_dim,
    render_grid,
    stack_blocks,
    truncate_cell,
)
from nbtui.report.neighbors import render_nearest_words
from nbtui.report.prediction import (
    render_prediction_summary,
)
from nbtui.text.vocabulary import UNKNOWN_WORD
lazy from nbtui.report.markup import format_html_fragment

_REPR_WIDTH = 100
_MAX_ROW_NAME_WIDTH = 24
_MAX_LABEL_WIDTH = 20
_MIN_COLUMN_WIDTH = 12

type BreakdownDetail = Literal["formula", "fraction", "log"]


@dataclass(frozen=True)
class BreakdownLayout:
    """How much each cell of a breakdown table shows.

    Attributes:
        detail: A factor is "(2+1)/(11+1·7) = 3/18" with "formula" and "3/18" with "fraction". With "log" it
            is only its log, if the table has logs. A learned term is "weight × value = result", or with
            "log" only the result.
        show_exact_fractions: Whether the product and the posterior are written as fractions too.
        log_base: If set, the table has logs in this base, even where the product is short enough to be exact.
    """

    detail: BreakdownDetail
    show_exact_fractions: bool = False
    log_base: str | None = None


@dataclass(frozen=True)
class BreakdownRow:
    name: str
    cells: list[str]  # one for each displayed class
    term: str = ""  # the term that the row is about, if any


type _RowBuilder = Callable[[list[int], BreakdownLayout], list[BreakdownRow]]

# Pairs of a class count and a layout, widest first.
_LAYOUTS = [
    *(
        (class_count, BreakdownLayout("formula", exact))
        for class_count in (4, 3, 2)
        for exact in (True, False)
    ),
    (3, BreakdownLayout("fraction")),
    (2, BreakdownLayout("fraction")),
    (2, BreakdownLayout("log")),
    (1, BreakdownLayout("log")),
]


class PrintableExplanation(Explanation):
    """An explanation that displays as its prediction and breakdown table, in a terminal or a notebook."""

    def __repr__(self) -> str:
        return "\n".join(line.plain.rstrip() for line in self._render_lines())

    def _repr_html_(self) -> str:
        return format_html_fragment(self._render_lines())

    def _render_lines(self) -> TextLines:
        if not self.classifier.classes:
            return [render_dim("The model has no classes yet.")]
        palette = ClassPalette(self.classifier.classes)
        summary = render_prediction_summary(
            self.analyzed_text.verdict,
            self.classifier.variant.score_name,
            self.zero_factor_terms,
            palette,
            _REPR_WIDTH,
            counted_as_unknown=self.analyzed_text.terms_mapped_to_unknown,
        )
        table = render_breakdown_table(self, palette, _REPR_WIDTH)
        return stack_blocks([summary, render_breakdown_notes(self), table, render_nearest_words(self)])


def render_breakdown_notes(explanation: Explanation, log_base: str | None = None) -> TextLines:
    """Render the formula and the conventions that the breakdown table follows."""
    return [render_dim(sanitize_text(note)) for note in format_breakdown_notes(explanation, log_base)]


def render_breakdown_table(
    explanation: Explanation, palette: ClassPalette, width: int, log_base: str | None = None
) -> TextLines:
    """Render the breakdown for as many of the best classes, and in as much detail, as fits in `width`."""
    build_rows = partial(build_breakdown_rows, explanation)
    return _render_widest_table(explanation, "", build_rows, palette, width, log_base)


def render_subword_table(
    explanation: Explanation,
    word: str,
    palette: ClassPalette,
    width: int,
    max_row_count: int | None = None,
    log_base: str | None = None,
) -> TextLines:
    """Render the breakdown of `word` into itself and its known subwords, strongest first, and their sum.

    The subwords beyond `max_row_count` are summed into one row.
    """
    build_rows = partial(_build_subword_rows, explanation, word, max_row_count)
    return _render_widest_table(explanation, word, build_rows, palette, width, log_base)


def build_breakdown_rows(
    explanation: Explanation, class_indices: list[int], layout: BreakdownLayout
) -> list[BreakdownRow]:
    """Return a row for each line, then the product or the sum, then the posterior, for `class_indices`."""
    joints = explanation.exact_joints
    has_logs = bool(layout.log_base) or joints is None
    rows = [_build_line_row(explanation, line, class_indices, layout, has_logs) for line in explanation.lines]
    if joints:
        is_reciprocal = explanation.classifier.variant.score_sign < 0 and not has_logs
        product_cells = []
        for index in class_indices:
            prefix = f"{joints[index]} = " if layout.show_exact_fractions else ""
            product = format_joint_probability(explanation.scores[index])
            product_cells.append(prefix + product if joints[index] else "0")
        rows.append(BreakdownRow("1 / product" if is_reciprocal else "product", product_cells))
    if has_logs:
        rows += build_total_rows(explanation, class_indices, layout.log_base)
    exact_posteriors = explanation.exact_posteriors if layout.show_exact_fractions else None
    posterior_cells = []
    for index in class_indices:
        prefix = f"{exact_posteriors[index]} = " if exact_posteriors else ""
        posterior_cells.append(prefix + format_percent(explanation.posteriors[index]))
    return [*rows, BreakdownRow("posterior", posterior_cells)]


def build_total_rows(
    explanation: Explanation, class_indices: list[int], log_base: str | None
) -> list[BreakdownRow]:
    """Return the rows that sum the lines.

    A weighted sum is first given in its own units and by source, and only then converted to `log_base`.
    """

    def build_row(name: str, scores: FloatArray) -> BreakdownRow:
        return BreakdownRow(name, [format_log_value(scores[index]) for index in class_indices])

    converted_scores = explanation.scores / get_log_divisor(log_base)
    if not explanation.is_weighted_sum:
        return [build_row("sum of logs", converted_scores)]
    source_names = {"bias": "= bias", "priors": "+ given priors"}
    source_names |= {source: f"+ {source}" for source in list_active_sources(explanation.classifier)}
    rows = [build_row("total score", explanation.scores)]
    rows += [
        build_row(source_names[source], scores)
        for source, scores in explanation.sources.items()
        if source in source_names
    ]
    if log_base not in (None, "e"):
        rows.append(build_row(f"total / ln {log_base}", converted_scores))
    return rows


def format_line_name(line: ExplanationLine, settings: Settings) -> str:
    """Return the row name of `line`: "fast ×2", "no fun", "3 other tokens"."""
    match line.kind:
        case "subword" if not line.is_single_feature:
            return f"{line.term} (shared)"  # Other words of the text have the rest of its factor.
        case "word" | "subword":
            term = f"{line.term} as {UNKNOWN_WORD}" if line.is_unknown_word else line.term
            return f"{term} ×{line.multiplicity}" if line.multiplicity > 1 else term
        case "embedding":
            return f"{line.term} (embedding)"
        case "absent":
            return f"no {line.term}"
        case "other words":
            return format_count(
                line.multiplicity, "other term" if settings.has_learned_weights else "other token"
            )
        case "other absent":
            return format_count(line.multiplicity, "absent term" if settings.subwords else "absent word")
        case _:
            return line.kind


def format_weighted_value(line: ExplanationLine, class_index: int, decimals: int) -> str:
    """Return "weight × value" for a `line` with learned weights. The value has `decimals` digits."""
    assert line.weights is not None
    return f"{format_log_value(line.weights[class_index], 2)} × {line.value:.{decimals}f}"


def _build_subword_rows(
    explanation: Explanation,
    word: str,
    max_row_count: int | None,
    class_indices: list[int],
    layout: BreakdownLayout,
) -> list[BreakdownRow]:
    divisor = explanation.get_line_divisor(layout.log_base)

    def build_sum_row(name: str, lines: list[ExplanationLine]) -> BreakdownRow:
        sums = [sum(line.logs[index] for line in lines) for index in class_indices]
        return BreakdownRow(name, [format_log_value(total / divisor) for total in sums])

    lines = explanation.parts(word)
    displayed_lines = lines
    if max_row_count is not None and len(lines) > max_row_count + 1:
        displayed_lines = lines[:max_row_count]
    rows = [
        _build_line_row(explanation, line, class_indices, layout, has_logs=True) for line in displayed_lines
    ]
    if omitted_lines := lines[len(displayed_lines) :]:
        rows.append(build_sum_row(format_count(len(omitted_lines), "other subword"), omitted_lines))
    return [*rows, build_sum_row("sum", lines)]


def _build_line_row(
    explanation: Explanation,
    line: ExplanationLine,
    class_indices: list[int],
    layout: BreakdownLayout,
    has_logs: bool,
) -> BreakdownRow:
    classifier = explanation.classifier
    divisor = explanation.get_line_divisor(layout.log_base)

    def format_cell(class_index: int) -> str:
        log = format_log_value(line.logs[class_index] / divisor)
        if line.weights is not None and layout.detail != "log":
            return f"{format_weighted_value(line, class_index, 3)} = {log:>6}"
        if line.numerator_counts is None or (layout.detail == "log" and has_logs):
            return log
        sign = classifier.variant.score_sign if has_logs else 1
        factor = format_factor(
            explanation, line, class_index, show_formula=layout.detail == "formula", sign=sign
        )
        return f"{factor} → {log:>7}" if has_logs else factor

    cells = [format_cell(class_index) for class_index in class_indices]
    return BreakdownRow(format_line_name(line, classifier.settings), cells, line.term)


def _render_widest_table(
    explanation: Explanation,
    title: str,
    build_rows: _RowBuilder,
    palette: ClassPalette,
    width: int,
    log_base: str | None,
) -> TextLines:
    """Render the rows in the first of `_LAYOUTS` that fits in `width`, or else in the last."""
    classes = explanation.classifier.classes
    max_name_width = min(_MAX_ROW_NAME_WIDTH, width // 3)
    title_cell = truncate_cell(sanitize_text(title), max_name_width)
    for class_indices, layout in _iter_candidate_layouts(explanation, build_rows, width, log_base):
        rows = build_rows(class_indices, layout)
        names = [truncate_cell(sanitize_text(row.name), max_name_width) for row in rows]
        headers = [
            palette.render_short_label(classes[index], _MAX_LABEL_WIDTH, "bold") for index in class_indices
        ]
        column_widths = [
            COLUMN_GAP + max(header.cell_len, *(len(row.cells[column]) for row in rows))
            for column, header in enumerate(headers)
        ]
        if get_max_width([title_cell, *names]) + sum(column_widths) <= width:
            break
    title_cell.style = "bold"
    table: list[list[GridCell]] = [[title_cell, *headers]]
    for name, row in zip(names, rows, strict=True):
        name.style = get_row_name_style(explanation.analyzed_text, row, palette)
        table.append([name, *row.cells])
    return render_grid(table, "<>")


def _iter_candidate_layouts(
    explanation: Explanation, build_rows: _RowBuilder, width: int, log_base: str | None
) -> Iterator[tuple[list[int], BreakdownLayout]]:
    """Yield the class indices and layouts that may fit in `width`.

    Building rows is much of the latency of a key press, so wide layouts are rejected by the width of the
    predicted class's column alone.
    """
    ranking = explanation.analyzed_text.class_ranking

    @cache
    def measure_first_column(detail: BreakdownDetail) -> int:
        return max(
            len(row.cells[0]) for row in build_rows(ranking[:1], BreakdownLayout(detail, False, log_base))
        )

    for class_count, layout in _LAYOUTS:
        if layout.show_exact_fractions and explanation.exact_joints is None:
            continue  # It would be identical to the next layout.
        if class_count <= 2 or (
            class_count <= len(ranking)
            and (class_count + 1) * _MIN_COLUMN_WIDTH <= width
            and class_count * measure_first_column(layout.detail) <= width
        ):
            yield ranking[:class_count], replace(layout, log_base=log_base)


def get_row_name_style(analyzed_text: AnalyzedText, row: BreakdownRow, palette: ClassPalette) -> str:
    """Return the colour of the class that the row's term favours. A row without a term is dim."""
    if not row.term:
        return "dim"
    term_index = analyzed_text.term_indices.get(row.term)
    if term_index is None:
        return ""
    favored_index = analyzed_text.favored_classes[term_index]
    return palette.get_color(analyzed_text.classifier.classes[favored_index]) if favored_index >= 0 else ""
