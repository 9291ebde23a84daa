"""From scores to predictions: priors, calibration and thresholds.

Arrays of scores and probabilities have shape (class_count, document_count).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from nbtui.core.arrays import Array, BoolArray, FloatArray, IntArray
from nbtui.core.errors import InputError, OptionReference
from nbtui.core.labels import decode_labels, get_label_key, remap_label_codes
from nbtui.model.linear import (
    NO_PREDICTION,
    compute_posteriors,
    compute_top_score_mask,
    find_best_classes,
    find_first_top_classes,
)
from nbtui.model.statistics import CountStatistics
from nbtui.model.temperature_scaling import TemperatureScaling

UNSURE_LABEL = "unsure"
NO_THRESHOLD_REACHED_MESSAGE = "no class reaches its threshold"

# These two are positive so that every prior has a logarithm.
_EMPTY_CLASS_WEIGHT = Fraction(1, 10**30)
_MIN_REMAINING_PRIOR = Fraction(1, 10**9)
_MIN_PRIOR_SUM = Fraction(98, 100)  # allows for rounding, as in 0.33 for each of three classes
_MAX_CLASSES_IN_MESSAGE = 8
_THRESHOLD_BONUS = 2  # ranks a class that reaches its threshold above every log probability
_TIE_BREAK_FACTOR = 1 + 1e-12


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """Turns a model's raw scores into probabilities, and into the decision scores that select a class."""

    classes: tuple[str, ...]
    training_priors: FloatArray  # the class proportions that the raw scores assume
    calibration: TemperatureScaling | None
    explicit_priors: FloatArray | None  # the proportions to expect in use, if the settings give any
    thresholds: dict[int, float]  # by class index

    @classmethod
    def from_statistics(
        cls, statistics: CountStatistics, training_priors: FloatArray, calibration: TemperatureScaling | None
    ) -> DecisionRule:
        """Build the rule for the priors and thresholds in `statistics.settings`.

        A class that the settings name and the model lacks is skipped, since an edit may restore it.
        """
        exact_priors = resolve_explicit_priors(statistics)
        explicit_priors = None if exact_priors is None else np.array(exact_priors, float)
        thresholds = _key_by_class_index(statistics.classes, statistics.settings.threshold)
        return cls(statistics.classes, training_priors, calibration, explicit_priors, thresholds)

    def with_class_document_counts(
        self, statistics: CountStatistics, document_counts: IntArray
    ) -> DecisionRule:
        """Return the rule of a Naive Bayes model whose classes are reduced to `document_counts`."""
        if self.explicit_priors is None:
            return self
        return replace(
            self,
            training_priors=document_counts / max(int(document_counts.sum()), 1),
            explicit_priors=np.array(resolve_explicit_priors(statistics, document_counts), float),
        )

    @property
    def effective_priors(self) -> FloatArray:
        return self.training_priors if self.explicit_priors is None else self.explicit_priors

    @property
    def is_score_argmax(self) -> bool:
        """Whether the highest score always wins. Calibration alone never changes the best class."""
        return not self.thresholds and (self.calibration is None or self.explicit_priors is None)

    @property
    def log_prior_offsets(self) -> FloatArray:
        """What replacing `training_priors` by `explicit_priors` adds to each class's log score."""
        if self.explicit_priors is None:
            return np.zeros(len(self.classes))
        log_training_priors = np.log(np.where(self.training_priors > 0, self.training_priors, 1))
        offsets: FloatArray = np.log(self.explicit_priors) - log_training_priors
        return offsets

    def make_predictions(self, *arguments: Any) -> Predictions:
        """Apply this rule. The `arguments` are those that `Predictions` takes after the rule."""
        return Predictions(self, *arguments)

    def compute_probabilities(
        self, raw_scores: FloatArray, known_term_counts: IntArray, coverages: FloatArray
    ) -> FloatArray:
        """Return the calibrated probabilities, or the posteriors if there is no calibration."""
        offsets = self.log_prior_offsets[:, None]
        if self.calibration is None:
            return compute_posteriors(raw_scores + offsets)
        # The temperature was fitted under the training priors, so it does not divide the offsets.
        scores = self.calibration.apply_temperature(raw_scores, known_term_counts, coverages) + offsets
        return self.calibration.discount_unfamiliar_texts(
            compute_posteriors(scores), coverages, self.effective_priors
        )

    def compute_decision_scores(self, probabilities: FloatArray) -> FloatArray:
        """Return scores of which the highest wins.

        A class with a threshold outranks the other classes if it reaches it, and is otherwise ruled out.
        """
        # Without logarithms, the classes far behind one that misses its threshold would seem tied.
        log_probabilities = np.log(np.maximum(probabilities, np.finfo(float).tiny))
        decision_scores = np.where(probabilities.any(axis=0), log_probabilities, -np.inf)
        for class_index, threshold in self.thresholds.items():
            class_probabilities = probabilities[class_index]
            decision_scores[class_index] = np.where(
                class_probabilities >= threshold, class_probabilities + _THRESHOLD_BONUS, -np.inf
            )
        return decision_scores


@dataclass(frozen=True)
class PredictionOptions:
    """What to output with each prediction besides its label."""

    min_confidence: float | None = None
    top_class_count: int = 0  # how many of the most probable classes to list
    include_scores: bool = False


@dataclass(frozen=True)
class Verdict:
    """The prediction for one text."""

    label: str | None  # None if every class is ruled out or misses its threshold
    probabilities: dict[str, float] | None  # the uncalibrated posteriors
    log_joint: dict[str, float | None]  # natural logarithms; None for a class that is ruled out
    tie: bool
    unknown: list[str]  # the text's out-of-vocabulary words
    confidence: float | None  # the calibrated probability of `label`; None if the model is uncalibrated
    known: int  # how many terms contributed to the scores
    calibrated: dict[str, float] | None  # each class's calibrated probability
    decided_by: str | None = None  # "threshold" or "calibration", if `label` is not the top posterior

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object. It has `decided_by` only if that is not None."""
        record: dict[str, Any] = {
            "label": self.label,
            "probabilities": self.probabilities,
            "log_joint": self.log_joint,
            "tie": self.tie,
            "unknown": self.unknown,
            "confidence": self.confidence,
            "known": self.known,
            "calibrated": self.calibrated,
        }
        if self.decided_by is not None:
            record["decided_by"] = self.decided_by
        return record


class Predictions:
    """The predictions for a batch of texts, as arrays. Iterating yields a `Verdict` for each text."""

    def __init__(
        self,
        decision_rule: DecisionRule,
        raw_scores: FloatArray,
        known_term_counts: IntArray,
        coverages: FloatArray,
        unknown_words: list[list[str]] | None = None,
    ) -> None:
        """`raw_scores` are the linear model's own. The attribute `scores` includes any explicit priors."""
        self._decision_rule = decision_rule
        self._unknown_words = unknown_words
        self.classes = decision_rule.classes
        self.known_term_counts = known_term_counts
        self.coverages = coverages
        self.raw_scores = raw_scores
        self.scores = raw_scores
        if decision_rule.explicit_priors is not None:
            self.scores = raw_scores + decision_rule.log_prior_offsets[:, None]
        self._top_score_mask = compute_top_score_mask(self.decision_scores)
        self.predicted_indices = find_first_top_classes(self._top_score_mask)

    @cached_property
    def decision_scores(self) -> FloatArray:
        """The scores of which the highest is the prediction."""
        if self._decision_rule.is_score_argmax:
            return self.scores
        decision_scores = self._decision_rule.compute_decision_scores(self.calibrated_probabilities)
        return np.where(self.scores > -np.inf, decision_scores, -np.inf)

    @property
    def labels(self) -> list[str | None]:
        return decode_labels(self.predicted_indices, self.classes)

    @property
    def tie_mask(self) -> BoolArray:
        is_tied: BoolArray = self._top_score_mask.sum(axis=0) > 1
        return is_tied

    @cached_property
    def posteriors(self) -> FloatArray:
        return compute_posteriors(self.scores)

    @property
    def predicted_posteriors(self) -> FloatArray:
        """The posterior of each predicted class, or 0 where there is no prediction."""
        return self._select_predicted_values(self.posteriors)

    @cached_property
    def calibrated_probabilities(self) -> FloatArray:
        """Each class's calibrated probability, or its posterior if there is no calibration.

        For a text with no known term, the calibrated probabilities are the priors.
        """
        rule = self._decision_rule
        probabilities = rule.compute_probabilities(self.raw_scores, self.known_term_counts, self.coverages)
        if rule.calibration is None or self.known_term_counts.all():
            return probabilities
        return np.where(self.known_term_counts == 0, rule.effective_priors[:, None], probabilities)

    @cached_property
    def confidences(self) -> FloatArray | None:
        """The calibrated probability of each predicted class. It is None if there is no calibration."""
        if self._decision_rule.calibration is None:
            return None
        return self._select_predicted_values(self.calibrated_probabilities)

    @property
    def decided_by(self) -> list[str | None]:
        """For each text, what overruled the top posterior: "threshold", "calibration" or None."""
        if self._decision_rule.is_score_argmax:
            return [None] * len(self.predicted_indices)
        is_top_posterior = self.predicted_indices == find_best_classes(self.scores)
        is_top_calibrated = self.predicted_indices == find_best_classes(self.calibrated_probabilities)
        cause_codes = np.where(is_top_posterior, -1, np.where(is_top_calibrated, 1, 0))
        return decode_labels(cause_codes, ("threshold", "calibration"))

    def encode_labels(self, class_codes: IntArray) -> Array:
        """Return the code in `class_codes` of each predicted class, or -1 for an abstention."""
        return remap_label_codes(self.predicted_indices, class_codes)

    def compute_class_mask(self, class_index: int) -> BoolArray:
        """Return whether the class at `class_index` is predicted for each text."""
        is_predicted: BoolArray = self.predicted_indices == class_index
        return is_predicted

    def get_top_classes(self, count: int) -> IntArray:
        """Return the indices of the `count` most probable classes, with shape (rank, document_count).

        Thresholds are disregarded. A class that is ruled out appears as `NO_PREDICTION`.
        """
        rank_values = self.scores if self._decision_rule.is_score_argmax else self.calibrated_probabilities
        is_not_best = np.arange(len(self.classes))[:, None] != find_best_classes(rank_values)
        if calibration := self._decision_rule.calibration:
            is_discounted = self.coverages < calibration.min_coverage
            rank_values = np.where(is_discounted, self.calibrated_probabilities, rank_values)
        order = np.lexsort((-self.scores, -rank_values, is_not_best), axis=0)[:count]
        return np.where(np.take_along_axis(self.scores, order, 0) > -np.inf, order, NO_PREDICTION)

    def compute_unsure_mask(self, min_confidence: float) -> BoolArray:
        """Return which texts have no known term, no prediction, or a confidence below `min_confidence`."""
        confidences = 0 if self.confidences is None else self.confidences
        is_unsure: BoolArray = (
            (self.known_term_counts == 0) | (self.predicted_indices < 0) | (confidences < min_confidence)
        )
        return is_unsure

    def predict_without_abstention(self) -> IntArray:
        """Return `predicted_indices`, with the most probable class wherever there is no prediction."""
        has_no_prediction = self.predicted_indices < 0
        if not has_no_prediction.any():
            return self.predicted_indices
        fallback_indices = self._compute_normalized_probabilities().argmax(axis=0)
        return np.where(has_no_prediction, fallback_indices, self.predicted_indices)

    def compute_probability_matrix(self, column_indices: IntArray, column_count: int) -> FloatArray:
        """Return the probabilities in scikit-learn's form: a row for each text, which sums to 1.

        `column_indices` has the column of each class. The rest of the `column_count` columns are 0.
        """
        matrix = np.zeros((len(self.predicted_indices), column_count))
        matrix[:, column_indices] = self._compute_normalized_probabilities().T
        # The model breaks a tie by its own label order, and `argmax` must find the same class.
        predicted_columns = column_indices[self.predict_without_abstention()]
        predicted_probabilities = matrix[np.arange(len(matrix)), predicted_columns]
        is_maximal = np.isclose(predicted_probabilities, matrix.max(axis=1), rtol=1e-7, atol=0)
        tied_rows = np.flatnonzero(is_maximal & (matrix.argmax(axis=1) != predicted_columns))
        matrix[tied_rows, predicted_columns[tied_rows]] = matrix[tied_rows].max(axis=1) * _TIE_BREAK_FACTOR
        return matrix

    def __iter__(self) -> Iterator[Verdict]:
        classes = self.classes
        text_count = len(self.predicted_indices)
        missing_values = [None] * text_count
        rows = zip(
            self.labels,
            self.posteriors.T.tolist(),
            self.scores.T.tolist(),
            self.tie_mask.tolist(),
            self._unknown_words or [[] for _ in range(text_count)],
            missing_values if self.confidences is None else self.confidences.tolist(),
            self.known_term_counts.tolist(),
            missing_values if self.confidences is None else self.calibrated_probabilities.T.tolist(),
            self.decided_by,
            strict=True,
        )
        for (
            label,
            posteriors,
            scores,
            is_tie,
            unknown_words,
            confidence,
            known_count,
            calibrated,
            cause,
        ) in rows:
            log_joint = {
                name: score if score > -math.inf else None
                for name, score in zip(classes, scores, strict=True)
            }
            yield Verdict(
                label=label,
                probabilities=dict(zip(classes, posteriors, strict=True)) if any(posteriors) else None,
                log_joint=log_joint,
                tie=is_tie,
                unknown=unknown_words,
                confidence=None if label is None else confidence,
                known=known_count,
                calibrated=calibrated and dict(zip(classes, calibrated, strict=True)),
                decided_by=cause,
            )

    def _select_predicted_values(self, values: FloatArray) -> FloatArray:
        """Return each text's value for its predicted class, or 0 where there is no prediction."""
        text_count = len(self.predicted_indices)
        if not self.classes:
            return np.zeros(text_count)
        return np.where(self.predicted_indices < 0, 0, values[self.predicted_indices, np.arange(text_count)])

    def _compute_normalized_probabilities(self) -> FloatArray:
        """Return probabilities that sum to 1 for every text: the priors if all classes are ruled out."""
        rule = self._decision_rule
        calibrated = self.calibrated_probabilities
        probabilities = np.where(calibrated.any(axis=0), calibrated, rule.effective_priors[:, None])
        if not rule.is_score_argmax:
            return probabilities
        # With no known term, some variants do not predict the class with the highest prior.
        contradicts_prediction = (
            (self.known_term_counts == 0)
            & (self.predicted_indices >= 0)
            & (self.predicted_indices != probabilities.argmax(axis=0))
        )
        score_probabilities = rule.compute_probabilities(
            self.raw_scores, self.known_term_counts, self.coverages
        )
        return np.where(contradicts_prediction, score_probabilities, probabilities)


def resolve_explicit_priors(
    statistics: CountStatistics, document_counts: IntArray | None = None
) -> list[Fraction] | None:
    """Return each class's exact prior under `settings.priors`, or None if that selects the corpus's priors.

    Classes that the setting does not name divide the remainder in proportion to their sizes.
    `document_counts` replaces those sizes, for a model from which documents are held out.
    """
    setting = statistics.settings.priors
    class_sizes = (statistics.class_document_counts if document_counts is None else document_counts).tolist()
    if setting == "corpus" or not class_sizes:
        return None
    if setting == "uniform":
        return _normalize_weights([Fraction(1)] * len(class_sizes))
    if isinstance(setting, str):  # "smoothed"
        return _normalize_weights([Fraction(size + 1) for size in class_sizes])

    # A class whose documents are all held out no longer exists, and leaves its prior to the others.
    empty_indices = {
        index for index, size in enumerate(class_sizes) if not size and document_counts is not None
    }
    named_priors = {
        index: Fraction(prior)
        for index, prior in _key_by_class_index(statistics.classes, setting).items()
        if index not in empty_indices
    }
    other_weights = {
        index: _EMPTY_CLASS_WEIGHT if index in empty_indices else Fraction(max(size, 1))
        for index, size in enumerate(class_sizes)
        if index not in named_priors
    }
    remaining_prior = max(1 - sum(named_priors.values(), Fraction()), _MIN_REMAINING_PRIOR)
    prior_per_weight = remaining_prior / max(sum(other_weights.values()), 1)
    priors = named_priors | {index: prior_per_weight * weight for index, weight in other_weights.items()}
    return _normalize_weights([priors[index] for index in range(len(class_sizes))])


def validate_decision_settings(statistics: CountStatistics) -> None:
    """Raise `InputError` if `priors` or `threshold` names an unknown class, or the priors have a bad sum."""
    settings = statistics.settings
    class_keys = set(map(get_label_key, statistics.classes))
    named_priors = () if isinstance(settings.priors, str) else settings.priors
    for option_name, label_values in (("priors", named_priors), ("threshold", settings.threshold)):
        for label, _ in label_values:
            if get_label_key(label) not in class_keys:
                raise InputError(
                    OptionReference(option_name),
                    f" names {label!r}, which is not a class. The classes are "
                    f"{_format_classes(statistics.classes)}.",
                )
    if not named_priors:
        return
    total = sum(Fraction(prior) for _, prior in named_priors)
    names_every_class = len(named_priors) == len(class_keys)
    if names_every_class and total < _MIN_PRIOR_SUM:
        requirement = "must add up to 1"
    elif not names_every_class and total >= 1:
        requirement = "must add up to less than 1 unless it names every class"
    else:
        return
    raise InputError(OptionReference("priors"), f" {requirement}, got a sum of {float(total):g}.")


def _format_classes(classes: tuple[str, ...]) -> str:
    ellipsis = ", …" if len(classes) > _MAX_CLASSES_IN_MESSAGE else ""
    return ", ".join(map(repr, classes[:_MAX_CLASSES_IN_MESSAGE])) + ellipsis


def _normalize_weights(weights: list[Fraction]) -> list[Fraction]:
    total = sum(weights, Fraction())
    return [weight / total for weight in weights]


def _key_by_class_index[T](classes: tuple[str, ...], label_values: tuple[tuple[str, T], ...]) -> dict[int, T]:
    """Return the values by the index of their label in `classes`. Other labels are skipped."""
    if not label_values:
        return {}
    index_by_key = {get_label_key(label): index for index, label in enumerate(classes)}
    keyed_values = ((get_label_key(label), value) for label, value in label_values)
    return {index_by_key[key]: value for key, value in keyed_values if key in index_by_key}
