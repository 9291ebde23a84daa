"""How the app presents one analyzed text: as competing classes, or as one label against its absence."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import ClassVar

import numpy as np
from rich.style import Style
from rich.text import Text

from nbtui.core.formatting import format_count
from nbtui.core.label_sets import get_set_labels
from nbtui.core.labels import remap_label_codes
from nbtui.corpus.documents import Documents
from nbtui.explain.contributions import AnalyzedText
from nbtui.explain.counterfactuals import Counterfactual
from nbtui.explain.explanation import Explanation
from nbtui.explain.one_vs_rest import build_binary_classifier
from nbtui.model.multi_label import MultiLabelVerdict
from nbtui.report.classifier_panel import ClassifierPanel
from nbtui.report.contributions import BAR_CELL, ContributionTable
from nbtui.report.formatting import ClassPalette, format_percent, sanitize_text
from nbtui.report.highlighting import create_role_palette
from nbtui.report.layout import COLUMN_GAP, GridCell, TextLines, render_dim, render_grid, truncate_cell
from nbtui.report.multi_label import render_label_decision, render_label_title
from nbtui.report.prediction import format_prediction

EXPLAINED_LABEL_META = "explained_label"  # the key, in a style's meta, of the label that a click explains

_THRESHOLD_MARKER = "┃"
_MAX_BAR_WIDTH = 48
_MAX_LABEL_WIDTH = 30
_MIN_WIDTH_WITH_THRESHOLDS = 44
_PERCENT_WIDTH = len("100.0%")

_get_binary_classifier = lru_cache(maxsize=16)(build_binary_classifier)


@dataclass(frozen=True, eq=False)
class TextView:
    """A text under a single-label model, which is explained by its top two classes.

    Attributes:
        analyzed_text: The text under the whole model.
        preferred_label: The label to explain, if the model explains one at a time and has it.
    """

    HAS_COUNTERFACTUAL: ClassVar[bool] = True

    analyzed_text: AnalyzedText
    preferred_label: str = ""

    @property
    def explained_text(self) -> AnalyzedText:
        """The text under the single-label model whose terms are highlighted and explained."""
        return self.analyzed_text

    def create_palette(self, palette: ClassPalette, true_label: str = "") -> ClassPalette:
        """Return `palette` with distinct colours for the classes of the explanation."""
        return create_role_palette(palette, self.analyzed_text, true_label)

    def create_panel(self, palette: ClassPalette, width: int, log_base: str | None = None) -> ClassifierPanel:
        return ClassifierPanel(self.analyzed_text, palette, width, log_base)

    def format_prediction(self) -> str:
        """Return the prediction as one line of plain text."""
        return format_prediction(self.analyzed_text.verdict)

    def list_prediction_fields(self, palette: ClassPalette) -> list[tuple[str, Text]]:
        """Return the prediction and the runner-up, each with its field name; nothing for an abstention."""
        verdict = self.analyzed_text.verdict
        if verdict.label is None or verdict.probabilities is None:
            return []
        labels = [
            self.analyzed_text.classifier.classes[index] for index in self.analyzed_text.class_ranking[:2]
        ]
        return [
            (name, _render_probability(label, verdict.probabilities[label], palette))
            for name, label in zip(("prediction", "runner-up"), labels, strict=False)
        ]

    def project_documents(self, documents: Documents) -> Documents:
        """Return the training `documents` with the classes of `explained_text`."""
        return documents


class _BinaryAnalyzedText(AnalyzedText):
    """A label ranks before its absence whatever the scores, so a positive contribution favours the label."""

    @cached_property
    def class_ranking(self) -> list[int]:
        statistics = self.classifier.statistics
        ranking: list[int] = np.argsort(statistics.class_codes).tolist()  # The absence has the last code.
        return ranking


class LabelSetView(TextView):
    """A text under a multi-label model that has at least one label."""

    HAS_COUNTERFACTUAL = False  # Its search would cross a score of 0, and not the label's threshold.

    @cached_property
    def verdict(self) -> MultiLabelVerdict:
        verdict = self.analyzed_text.verdict
        assert isinstance(verdict, MultiLabelVerdict)
        return verdict

    @cached_property
    def ranked_labels(self) -> list[str]:
        return self.verdict.rank_labels()

    @property
    def explained_label(self) -> str:
        return (
            self.preferred_label if self.preferred_label in self.verdict.thresholds else self.ranked_labels[0]
        )

    @cached_property
    def explained_text(self) -> AnalyzedText:
        text = self.analyzed_text
        classifier = _get_binary_classifier(text.classifier, self.explained_label)
        return _BinaryAnalyzedText(classifier, text.text, text.text_terms, text.matrix, text.known_entry_mask)

    def create_palette(self, palette: ClassPalette, true_label: str = "") -> ClassPalette:
        return create_role_palette(palette, self.explained_text)

    def create_panel(self, palette: ClassPalette, width: int, log_base: str | None = None) -> ClassifierPanel:
        return _LabelSetPanel(self.explained_text, palette, width, log_base, view=self)

    def format_prediction(self) -> str:
        probabilities = self.verdict.probabilities or {}
        parts = [
            f"{sanitize_text(label)} ({format_percent(probabilities[label])})"
            for label in self.verdict.labels
        ]
        return "; ".join(parts) or "No label reaches its threshold"

    def list_prediction_fields(self, palette: ClassPalette) -> list[tuple[str, Text]]:
        probabilities = self.verdict.probabilities or {}
        cells = [_render_probability(label, probabilities[label], palette) for label in self.ranked_labels]
        predicted_count = len(self.verdict.labels)
        prediction = Text("; ").join(cells[:predicted_count]) or Text(self.verdict.label or "")
        return [("prediction", prediction), *(("next", cell) for cell in cells[predicted_count:][:1])]

    def project_documents(self, documents: Documents) -> Documents:
        classes = self.explained_text.classifier.classes
        label_index, absence_index = self.explained_text.class_ranking
        codes = [
            label_index if self.explained_label in get_set_labels(name) else absence_index
            for name in documents.classes
        ]
        return replace(documents, labels=remap_label_codes(documents.labels, codes), classes=classes)


@dataclass(frozen=True, eq=False, kw_only=True)
class _LabelSetPanel(ClassifierPanel):
    """A bar and a threshold for each label, above the two-class explanation of one."""

    view: LabelSetView

    _SUMMARY_HEIGHT_DIVISOR = 3

    def _render_summary(self, width: int, max_line_count: int) -> TextLines:
        view = self.view
        verdict = view.verdict
        title = render_label_title(verdict, self.palette)
        if not self.analyzed_text.text.strip():
            title = render_dim("No text yet, so these are the base rates")
        bar_count = max(max_line_count, 2)
        labels = view.ranked_labels[:bar_count]
        if view.explained_label not in labels:
            labels[-1] = view.explained_label
        # The columns fit every label, so that they stay in place while the ranking changes.
        label_width = min(self.palette.max_label_width, width // 3, _MAX_LABEL_WIDTH)
        has_thresholds = width >= _MIN_WIDTH_WITH_THRESHOLDS
        figure_width = _PERCENT_WIDTH + has_thresholds * (len("≥ 100%") + COLUMN_GAP)
        bar_width = max(min(width - label_width - figure_width - 2 * COLUMN_GAP - 1, _MAX_BAR_WIDTH), 1)
        rows = [self._build_row(label, label_width, bar_width)[: 3 + has_thresholds] for label in labels]
        lines = render_grid(rows, "<")
        for label, line in zip(labels, lines, strict=True):
            line.stylize(Style(meta={EXPLAINED_LABEL_META: label}))
        return [truncate_cell(title, width), *lines]

    def _build_row(self, label: str, label_width: int, bar_width: int) -> list[GridCell]:
        verdict = self.view.verdict
        probability = (verdict.probabilities or {})[label]
        threshold = verdict.thresholds[label]
        is_predicted = label in verdict.labels
        style = "bold" if is_predicted else ""
        marker_index = min(int(threshold * bar_width), bar_width - 1)
        # Rounding must not put the end of a bar on the wrong side of its threshold.
        length = round(probability * bar_width)
        length = max(length, marker_index + 2) if is_predicted else min(length, marker_index)
        cells = (BAR_CELL * length).ljust(bar_width, "·")[:bar_width]
        color = self.palette.get_color(label) or ("" if is_predicted else "dim")
        bar = Text(cells[:marker_index] + _THRESHOLD_MARKER + cells[marker_index + 1 :])
        bar.highlight_words([BAR_CELL], color)
        bar.highlight_words(["·"], "dim")
        name = self.palette.render_short_label(label, label_width, style)
        name.pad_right(label_width - name.cell_len)
        return [
            Text.assemble("▸" if label == self.view.explained_label else " ", name),
            bar,
            Text(format_percent(probability, 1).rjust(_PERCENT_WIDTH), style),
            render_dim(f"{'≥' if is_predicted else '<'} {format_percent(threshold, 0)}"),
        ]

    def render_table(
        self, explanation: Explanation, width: int, *, prefers_formulas: bool = False
    ) -> ContributionTable:
        """The two-class posterior is omitted where it is not the probability that the bars show."""
        table = super().render_table(explanation, width, prefers_formulas=prefers_formulas)
        is_posterior_used = not (self.view.verdict.calibrated or explanation.is_weighted_sum)
        return (
            replace(table, lines=table.lines[:-1]) if table.has_factors and not is_posterior_used else table
        )

    def _render_conclusion(self, counterfactual: Counterfactual | None, *, is_searching: bool) -> TextLines:
        view = self.view
        label_count = format_count(len(view.ranked_labels), "label")
        return [
            *render_label_decision(view.verdict, view.explained_label, self.palette, self.width),
            render_dim(f"← → explain another of the {label_count}."),
        ]


def create_text_view(analyzed_text: AnalyzedText, preferred_label: str = "") -> TextView:
    """Return the view that suits the model of `analyzed_text`."""
    classifier = analyzed_text.classifier
    view_type = LabelSetView if classifier.settings.multi_label and classifier.classes else TextView
    return view_type(analyzed_text, preferred_label)


def _render_probability(label: str, probability: float, palette: ClassPalette) -> Text:
    return Text.assemble(palette.render_label(label), f"  {format_percent(probability)}")
