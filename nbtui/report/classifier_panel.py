"""Lay out one text's prediction and explanation for the app's classifier, in whatever size it has."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from rich.text import Text

from nbtui.core.formatting import format_count
from nbtui.explain.contributions import AnalyzedText, list_active_sources
from nbtui.explain.counterfactuals import Counterfactual
from nbtui.explain.explanation import Explanation, build_explanation
from nbtui.model.decision import Verdict
from nbtui.report.contributions import BAR_CELL, ContributionTable, render_contribution_table
from nbtui.report.counterfactuals import render_counterfactual
from nbtui.report.explanation import render_breakdown_notes
from nbtui.report.formatting import ClassPalette, format_percent, format_truncated_list
from nbtui.report.formulas import format_factor_product
from nbtui.report.layout import (
    COLUMN_GAP,
    GUTTER_WIDTH,
    GridCell,
    TextLines,
    get_max_width,
    join_columns,
    render_dim,
    render_grid,
    stack_blocks,
    wrap_paragraph,
)
from nbtui.report.prediction import (
    group_unknown_words,
    render_prediction_title,
    render_ruled_out_classes,
    select_displayed_classes,
)

MAX_FULL_TERM_LINES = 40

_MIN_STACKED_HEIGHT = 12  # a lower panel has the prediction beside the table
_MAX_STACKED_WIDTH = 150  # so does a wider one
_MIN_SPACED_HEIGHT = 15
_MAX_SUMMARY_WIDTH = 56  # beside the table
_MAX_BAR_WIDTH = 48
_MAX_LABEL_WIDTH = 40
_MAX_FULL_CLASS_LINES = 6
_MAX_PRODUCT_LINES = 3
_MAX_EXACT_CLASSES = 20
_PERCENT_WIDTH = len("100.00%")
# The header, the prior and the total. The row of posteriors may be cut, because their bars repeat it.
_FIXED_TABLE_ROW_COUNT = 3


class _LogExplanation(Explanation):
    """An explanation without exact products, which for many classes would take most of a frame."""

    @cached_property
    def exact_joints(self) -> None:
        return None


def build_live_explanation(analyzed_text: AnalyzedText, max_term_lines: int) -> Explanation:
    """Return `build_explanation`, at a cost that suits every key press."""
    explanation = build_explanation(analyzed_text, max_term_lines)
    if len(analyzed_text.classifier.classes) <= _MAX_EXACT_CLASSES:
        return explanation
    return _LogExplanation(analyzed_text, explanation.lines)


@dataclass(frozen=True, eq=False)
class ClassifierPanel:
    """Renders `analyzed_text`, whose model must have classes.

    Attributes:
        analyzed_text: The text and its scores.
        palette: The class colours.
        width: The available width.
        log_base: If set, the factors have their logs in this base.
    """

    _SUMMARY_HEIGHT_DIVISOR: ClassVar[int] = 4

    analyzed_text: AnalyzedText
    palette: ClassPalette
    width: int
    log_base: str | None = None

    def render_fitted(self, height: int) -> TextLines:
        """Render the prediction, and as many of the strongest terms as fit in `height` lines."""
        is_stacked = height >= _MIN_STACKED_HEIGHT and self.width <= _MAX_STACKED_WIDTH
        lines = self._render_stacked(height) if is_stacked else self._render_side_by_side(height)
        return lines[:height]

    def render_full(self, counterfactual: Counterfactual | None, *, is_searching: bool) -> TextLines:
        """Render the whole explanation. While `is_searching`, the line of `counterfactual` is left blank."""
        explanation = build_live_explanation(self.analyzed_text, MAX_FULL_TERM_LINES)
        table = self.render_table(explanation, self.width, prefers_formulas=True)
        notes = self._render_notes(max_word_count=20)
        notes += self._render_conclusion(counterfactual, is_searching=is_searching)
        summary = self._render_summary(self.width, _MAX_FULL_CLASS_LINES)
        conventions = render_breakdown_notes(explanation, self.log_base)
        blocks = [summary, table.lines, _wrap_lines(notes, self.width) or [Text()]]
        return [Text(), *stack_blocks([*blocks, _wrap_lines(conventions, self.width)])]

    @cached_property
    def _verdict(self) -> Verdict:
        return self.analyzed_text.verdict

    def render_table(
        self, explanation: Explanation, width: int, *, prefers_formulas: bool = False
    ) -> ContributionTable:
        return render_contribution_table(
            explanation, self.palette, width, self.log_base, prefers_formulas=prefers_formulas
        )

    def _render_conclusion(self, counterfactual: Counterfactual | None, *, is_searching: bool) -> TextLines:
        classes = self.analyzed_text.classifier.classes
        return [] if is_searching else [render_counterfactual(counterfactual, classes, self.palette, 30)]

    def _render_stacked(self, height: int) -> TextLines:
        is_spaced = height >= _MIN_SPACED_HEIGHT
        lines = [Text()] if is_spaced else []
        lines += self._render_summary(self.width, max(height // self._SUMMARY_HEIGHT_DIVISOR, 3))
        # A note takes the place of the blank line, so that the table stays where it is during typing.
        lines += self._render_notes() or [Text()]
        explanation = self._fit_explanation(height - len(lines))
        lines += self.render_table(explanation, self.width).lines
        return self._append_conventions(lines, explanation, height)

    def _render_side_by_side(self, height: int) -> TextLines:
        summary_width = min(self.width * 2 // 5, _MAX_SUMMARY_WIDTH)
        table_width = self.width - summary_width - GUTTER_WIDTH
        spacer = [Text()] if height >= _MIN_STACKED_HEIGHT else []
        height -= len(spacer)
        explanation = self._fit_explanation(height)
        table = self.render_table(explanation, table_width)
        products = [] if table.has_factors else self._render_products(explanation)
        table_lines = table.lines
        if len(table_lines) - 1 + len(products) > height:
            products = []
        table_lines = table_lines[: height - len(products)]

        summary_height = height - len(products)
        notes = _wrap_lines(self._render_notes(), summary_width)[: max(summary_height - 3, 0)]
        max_class_lines = min(summary_height - len(notes) - 1, 2 * _MAX_FULL_CLASS_LINES)
        summary = [*self._render_summary(summary_width, max_class_lines), *notes]
        lines = join_columns([summary, table_lines], [summary_width, table_width])
        return [*spacer, *self._append_conventions([*lines, *products], explanation, height)]

    def _render_summary(self, width: int, max_line_count: int) -> TextLines:
        """Render the predicted label, then `max_line_count` lines of posteriors."""
        if self.analyzed_text.text.strip():
            title = render_prediction_title(self._verdict, self.palette)
        else:
            title = render_dim("No text yet, so these are the priors")
        title_lines = _wrap_lines([title], width)
        max_line_count -= len(title_lines) - 1
        return [
            *title_lines,
            *render_probability_bars(self._verdict, self.palette, width, max(max_line_count, 2)),
        ]

    def _render_notes(self, max_word_count: int = 6) -> TextLines:
        """Render the classes that are ruled out, and the words that the model does not know."""
        lines = []
        if None in self._verdict.log_joint.values():
            zero_factor_terms = build_explanation(self.analyzed_text).zero_factor_terms
            lines += render_ruled_out_classes(zero_factor_terms, self.palette)[: max_word_count // 3]
        groups = group_unknown_words(self._verdict, self.analyzed_text.terms_mapped_to_unknown)
        for treatment, words in groups.items():
            word_count = format_count(len(words), "unknown word")
            lines.append(
                render_dim(f"{word_count} {treatment}: {format_truncated_list(words, max_word_count)}")
            )
        return lines

    def _fit_explanation(self, height: int) -> Explanation:
        """Return an explanation whose table has at most `height` lines, or else the two strongest terms."""
        classifier = self.analyzed_text.classifier
        fixed_row_count = (
            _FIXED_TABLE_ROW_COUNT + classifier.variant.has_absence_factors + bool(self.log_base)
        )
        if classifier.settings.is_semi_supervised:
            fixed_row_count += 1 + len(list_active_sources(classifier))
        max_term_lines = min(max(height - fixed_row_count, 2), MAX_FULL_TERM_LINES)
        return build_live_explanation(self.analyzed_text, max_term_lines)

    def _render_products(self, explanation: Explanation) -> TextLines:
        """Render each class's exact product on one line. The result is empty if they do not all fit."""
        classes = explanation.classifier.classes
        if len(classes) > _MAX_PRODUCT_LINES or not explanation.exact_joints:
            return []
        rows: list[list[GridCell]] = [
            [
                self.palette.render_short_label(label, _MAX_LABEL_WIDTH),
                f"{format_factor_product(explanation, index)} = {explanation.exact_joints[index]}",
            ]
            for index, label in enumerate(classes)
        ]
        lines = render_grid(rows, "<")
        return lines if get_max_width(lines) <= self.width else []

    def _append_conventions(self, lines: TextLines, explanation: Explanation, height: int) -> TextLines:
        """Add the model's formula and conventions under `lines`, if they fit in `height` whole."""
        if len(lines) + 2 > height:
            return lines
        conventions = _wrap_lines(render_breakdown_notes(explanation, self.log_base), self.width)
        return [*lines, Text(), *conventions] if len(lines) + len(conventions) < height else lines


def render_probability_bars(
    verdict: Verdict, palette: ClassPalette, width: int, max_line_count: int
) -> TextLines:
    """Render a bar for each class's posterior, best first. The classes beyond `max_line_count` are summed."""
    labels, omitted_labels = select_displayed_classes(verdict, max(max_line_count, 3))
    posteriors = verdict.probabilities or dict.fromkeys(verdict.log_joint, 0.0)
    names = [palette.render_short_label(label, min(width * 2 // 5 + 3, _MAX_LABEL_WIDTH)) for label in labels]
    label_width = max(name.cell_len for name in names)
    bar_width = max(min(width - label_width - _PERCENT_WIDTH - 2 * COLUMN_GAP, _MAX_BAR_WIDTH), 1)
    rows: list[list[GridCell]] = []
    for label, name in zip(labels, names, strict=True):
        bar = BAR_CELL * round(posteriors[label] * bar_width)
        track = "·" * (bar_width - len(bar))
        percent = format_percent(posteriors[label]).rjust(_PERCENT_WIDTH)
        rows.append(
            [
                name,
                Text.assemble((bar, palette.get_color(label) or "dim"), (track, "dim")),
                Text(percent, "bold" if label == verdict.label else ""),
            ]
        )
    lines = render_grid(rows, "<")
    if omitted_labels:
        title = format_count(len(omitted_labels), "other class")
        percent = format_percent(sum(posteriors[label] for label in omitted_labels))
        lines.append(render_dim(f"{title} {percent.rjust(lines[0].cell_len - len(title) - 1)}"))
    return lines


def _wrap_lines(lines: TextLines, width: int) -> TextLines:
    return [
        part for line in lines for part in (wrap_paragraph(width, line) if line.cell_len > width else [line])
    ]
