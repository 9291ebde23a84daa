"""The Likelihood pane: a heatmap of the smoothed likelihoods under the priors, or of learned weights."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
from rich.style import Style
from rich.text import Text

from nbtui.core.arrays import Array, IntArray
from nbtui.core.errors import InputError
from nbtui.features.matrix import FIXED_POINT_SCALE
from nbtui.model.classifier import Classifier
from nbtui.model.decision import resolve_explicit_priors
from nbtui.model.linear import compute_posteriors
from nbtui.model.multi_label import compute_sigmoid
from nbtui.report.formatting import (
    format_decimal,
    format_log_value,
    format_probability,
    format_unreduced_fraction,
)
from nbtui.report.layout import GridCell
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.tabs.explore.term_pane import TermPane
from nbtui.tui.tabs.explore.term_table import TermTable, UnlabeledTermTable, cache_last_result
from nbtui.tui.widgets.table_model import ColumnOrFactory, TableColumn

_SHADE_COUNT = 12
_MAX_PRIOR_DENOMINATOR = 100_000  # An explicit prior with a larger one is displayed as a decimal.
_MAX_CLASSES_WITH_DECIMALS = 3
_MAX_DENOMINATOR_LENGTH_WITH_DECIMALS = 4
_UNUSED_TERM_TEXT = "not used"


class HeatmapTable(TermTable):
    def get_heat_style(self, class_index: int, intensity: float) -> Style | str:
        """Return the tint of a class's cell for an `intensity` from 0 to 1."""
        colors = self.session.colors
        color = self.palette.get_color(self.classifier.classes[class_index]) or colors.other_class
        shade = round(intensity * _SHADE_COUNT)
        return colors.get_heat_style(color, shade / _SHADE_COUNT) if shade else ""


class ProbabilityTable(HeatmapTable):
    """P(word | class) as decimals. A subclass overrides the format."""

    MODE_NAME: ClassVar[str] = "probabilities"

    def format_ratio(self, numerator: float, denominator: float) -> str:
        return format_probability(numerator / denominator if denominator else 0.0)

    def measure_cell_width(self, denominator: float) -> int:
        return len("1.715e-4")

    def format_explicit_prior(self, prior: Fraction) -> str:
        return self.format_ratio(*prior.as_integer_ratio())

    def build_columns(self) -> list[ColumnOrFactory]:
        get_values = cache_last_result(self._compute_numerators_and_intensities)

        def build_column(class_index: int) -> TableColumn:
            width = self.measure_cell_width(self._get_denominator(class_index))
            cells = partial(self._render_cells, get_values, class_index)
            return self.build_class_column(
                class_index, "strength", width, cells, self._format_prior(class_index)
            )

        return [
            self.build_term_column("prior"),
            *(partial(build_column, index) for index in self.class_indices),
        ]

    def format_caption_parts(self) -> list[str]:
        if self.classifier.statistics.has_explicit_likelihoods:
            return ["as given"]
        return [self.MODE_NAME, f"α = {self.classifier.settings.alpha:g}"]

    def format_note(self) -> str:
        if self.classifier.statistics.has_explicit_likelihoods:
            return "P(word | class) as given, with no smoothing"
        return self.classifier.variant.formula

    @cached_property
    def _explicit_priors(self) -> list[Fraction] | None:
        return resolve_explicit_priors(self.classifier.statistics)

    def _get_denominator(self, class_index: int) -> float:
        statistics = self.classifier.statistics
        return 1 if statistics.has_explicit_likelihoods else float(statistics.denominators[class_index])

    def _format_prior(self, class_index: int) -> str:
        """A variant without priors displays an explicit one as the factor by which it scales the class."""
        classifier = self.classifier
        if not classifier.variant.uses_prior:
            factor = math.exp(classifier.decision_rule.log_prior_offsets[class_index])
            return f"×{factor:.3g}" if self._explicit_priors else "unused"
        if self._explicit_priors:
            return self.format_explicit_prior(self._explicit_priors[class_index])
        statistics = classifier.statistics
        return self.format_ratio(
            int(statistics.class_document_counts[class_index]), statistics.document_count
        )

    def _compute_numerators_and_intensities(self, term_ids: IntArray) -> Array:
        """Return shape (2, class_count, term_count). An intensity is a power of P(class | term)."""
        classifier = self.classifier
        coefficients = classifier.model.get_penalized_coefficients(term_ids)
        # The power gives a term that is equally likely in every class an intensity of 1/4.
        if classifier.settings.multi_label:  # Each label's coefficients are log odds against its absence.
            intensities = compute_sigmoid(coefficients) ** 2
        else:
            intensities = compute_posteriors(coefficients) ** (2 / math.log2(max(len(coefficients), 2)))
        if classifier.statistics.has_explicit_likelihoods:
            return np.stack([classifier.statistics.compute_likelihoods(term_ids), intensities])
        numerators = classifier.statistics.compute_numerator_counts(term_ids) + classifier.settings.alpha
        return np.stack([numerators, intensities])

    def _render_cells(
        self, get_values: Callable[[IntArray], Array], class_index: int, term_ids: IntArray
    ) -> list[GridCell]:
        denominator = self._get_denominator(class_index)
        numerators, intensities = get_values(term_ids)[:, class_index].tolist()
        vocabulary_mask = self.classifier.statistics.vocabulary_mask[term_ids].tolist()
        return [
            Text(self.format_ratio(numerator, denominator), self.get_heat_style(class_index, intensity))
            if is_in_vocabulary
            else Text(_UNUSED_TERM_TEXT, "dim")
            for numerator, intensity, is_in_vocabulary in zip(
                numerators, intensities, vocabulary_mask, strict=True
            )
        ]


class LogProbabilityTable(ProbabilityTable):
    MODE_NAME = "natural logs"

    def format_ratio(self, numerator: float, denominator: float) -> str:
        return format_log_value(math.log(numerator / denominator) if numerator and denominator else -math.inf)


class FractionTable(ProbabilityTable):
    """Unreduced fractions. Where they are short and the classes are few, each has its decimal beside it."""

    MODE_NAME = "fractions"

    @cached_property
    def _has_decimals(self) -> bool:
        denominators = self.classifier.statistics.denominators.tolist()
        return len(denominators) <= _MAX_CLASSES_WITH_DECIMALS and all(
            len(format_decimal(value)) <= _MAX_DENOMINATOR_LENGTH_WITH_DECIMALS for value in denominators
        )

    def format_ratio(self, numerator: float, denominator: float) -> str:
        fraction = format_unreduced_fraction(numerator, denominator)
        decimal = f"{numerator / denominator if denominator else 0:.4f}".removeprefix("0")
        return f"{fraction} {decimal}" if self._has_decimals else fraction

    def measure_cell_width(self, denominator: float) -> int:
        statistics = self.classifier.statistics
        # No numerator exceeds the denominator minus the smoothing of the other terms.
        max_numerator = max(
            denominator - self.classifier.settings.alpha * (statistics.vocabulary_size - 1), 0
        )
        width = len(
            self.format_ratio(
                denominator if statistics.variant.has_absence_factors else max_numerator, denominator
            )
        )
        return max(width, len(_UNUSED_TERM_TEXT))

    def format_explicit_prior(self, prior: Fraction) -> str:
        if prior.denominator > _MAX_PRIOR_DENOMINATOR:
            return format_probability(float(prior))
        return super().format_explicit_prior(prior)


class ExplicitLikelihoodTable(FractionTable):
    """The likelihoods of a table of words by classes, with the digits that it gave."""

    def format_ratio(self, numerator: float, denominator: float) -> str:
        return f"{numerator:.6g}" if denominator == 1 else format_unreduced_fraction(numerator, denominator)

    def measure_cell_width(self, denominator: float) -> int:
        return len("1.23457e-05")


class WeightTable(HeatmapTable):
    """Learned weights under the biases. Only a weight in favour of its class is shaded."""

    def build_columns(self) -> list[ColumnOrFactory]:
        classifier = self.classifier
        parameters = classifier.learned_parameters
        assert parameters is not None
        get_weights = cache_last_result(classifier.model.get_coefficients)
        max_weight = int(parameters.coefficients.max(initial=1)) / FIXED_POINT_SCALE
        if classifier.semi_supervised_parameters:
            max_weight /= 2  # Its weights are centred on their mean over the classes.
        is_stale = self.session.workbench.has_stale_weights

        def render_weight(class_index: int, weight: float, is_active: bool) -> GridCell:
            if not (weight and is_active):
                return Text("0" if is_active else "-", "dim")
            intensity = math.sqrt(
                min(max(weight, 0) / max_weight, 1)
            )  # The root keeps small weights visible.
            return Text(
                f"{weight:+.2f}", "dim italic" if is_stale else self.get_heat_style(class_index, intensity)
            )

        def build_column(class_index: int) -> TableColumn:
            def render_cells(term_ids: IntArray) -> list[GridCell]:
                weights = get_weights(term_ids)[class_index].tolist()
                active_mask = classifier.vectorizer.active_mask[term_ids].tolist()
                return list(map(partial(render_weight, class_index), weights, active_mask, strict=True))

            bias = (
                classifier.model.intercepts[class_index]
                + classifier.decision_rule.log_prior_offsets[class_index]
            )
            return self.build_class_column(
                class_index, "strength", len("-10.00"), render_cells, f"{bias:+.2f}"
            )

        def render_scales(term_ids: IntArray) -> list[GridCell]:
            scales = parameters.term_scales[term_ids].tolist()
            return [Text(f"{scale / FIXED_POINT_SCALE:.2f}" if scale else "-", "dim") for scale in scales]

        return [
            self.build_term_column("bias"),
            self.build_numeric_column("scale", "scale", 0, render_scales, ""),
            *(partial(build_column, class_index) for class_index in self.class_indices),
        ]

    def format_caption_parts(self) -> list[str]:
        name = "stale weights" if self.session.workbench.has_stale_weights else "weights"
        return [name, f"α = {self.classifier.settings.alpha:g}"]

    def format_note(self) -> str:
        if self.session.workbench.has_stale_weights:
            return "Stale: these are from before the last change"
        return "bias + Σ weight × scale / √(Σ scale² in the text)"


class PendingLikelihoodTable(UnlabeledTermTable):
    def format_note(self) -> str:
        return "The likelihoods come once there are classes"


_MODES: tuple[type[ProbabilityTable], ...] = (FractionTable, ProbabilityTable, LogProbabilityTable)


class LikelihoodPane(TermPane):
    HELP_SECTION = "Likelihood"
    ACTIONS = (Action("m", "next_mode", "Show the likelihoods as fractions, probabilities or logs", "mode"),)
    _mode_index = 0

    @property
    def title_text(self) -> str:
        return "Weights" if self.workbench.settings.has_learned_weights else self.HELP_SECTION

    def select_table_type(self, classifier: Classifier) -> type[TermTable]:
        if not classifier.classes:
            return PendingLikelihoodTable
        if classifier.learned_parameters:
            return WeightTable
        table_type = _MODES[self._mode_index]
        is_explicit = table_type is FractionTable and classifier.statistics.has_explicit_likelihoods
        return ExplicitLikelihoodTable if is_explicit else table_type

    def should_show_action(self, action_string: str) -> bool:
        return action_string != "next_mode" or not self.workbench.settings.has_learned_weights

    @ui_workflow
    async def action_next_mode(self) -> None:
        if self.workbench.settings.has_learned_weights:
            raise InputError("This model has learned weights, and no fractions or probabilities to show.")
        self._mode_index = (self._mode_index + 1) % len(_MODES)
        self.apply_mode_change()
