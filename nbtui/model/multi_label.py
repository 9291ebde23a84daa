"""The decision rule of a multi-label model: an independent probability and a threshold for each label.

A raw score is a label's log odds or margin against its absence. Arrays of scores and probabilities have shape
(label_count, document_count).
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nbtui.core.arrays import Array, BoolArray, FloatArray, IntArray
from nbtui.core.label_sets import LabelSet
from nbtui.core.labels import get_label_key
from nbtui.model.decision import DecisionRule, Predictions, Verdict
from nbtui.model.statistics import CountStatistics
from nbtui.model.temperature_scaling import TemperatureScaling

DEFAULT_LABEL_THRESHOLD = 0.5


class LabelSigmoid(NamedTuple):
    """A label's probability is σ(`slope` × scaled score + `offset`). It is predicted from `threshold` up."""

    slope: float = 1.0
    offset: float = 0.0
    threshold: float = DEFAULT_LABEL_THRESHOLD


@dataclass(frozen=True)
class PlattScaling(TemperatureScaling):
    """The calibration of a multi-label model: temperature scaling, and then a sigmoid for each label."""

    shared_sigmoid: LabelSigmoid = field(default_factory=LabelSigmoid, kw_only=True)  # for a newer label
    label_sigmoids: tuple[tuple[str, LabelSigmoid], ...] = field(default=(), kw_only=True, repr=False)
    # A factor for positive scores. Where labels are noisy, a large margin says little more than a small one.
    positive_slope: float = field(default=1.0, kw_only=True)

    def apply_temperature(
        self, scores: FloatArray, known_term_counts: Array, coverages: FloatArray
    ) -> FloatArray:
        return scale_positive_scores(
            super().apply_temperature(scores, known_term_counts, coverages), self.positive_slope
        )

    def get_sigmoids(self, labels: tuple[str, ...]) -> list[LabelSigmoid]:
        """Return the sigmoid of each of `labels`."""
        sigmoid_by_key = {get_label_key(label): sigmoid for label, sigmoid in self.label_sigmoids}
        return [sigmoid_by_key.get(get_label_key(label), self.shared_sigmoid) for label in labels]


@dataclass(frozen=True, eq=False)
class MultiLabelDecisionRule(DecisionRule):
    """Predicts every label whose probability reaches its threshold. `thresholds` holds only the user's."""

    @property
    def is_score_argmax(self) -> bool:
        return False

    @cached_property
    def label_thresholds(self) -> FloatArray:
        """The threshold of each label: the user's, or else the calibration's, or else the default."""
        _, _, thresholds = self._sigmoid_parameters.copy()
        thresholds[list(self.thresholds)] = list(self.thresholds.values())
        label_thresholds: FloatArray = thresholds
        return label_thresholds

    def make_predictions(self, *arguments: Any) -> MultiLabelPredictions:
        return MultiLabelPredictions(self, *arguments)

    def compute_probabilities(
        self, raw_scores: FloatArray, known_term_counts: IntArray, coverages: FloatArray
    ) -> FloatArray:
        scores = raw_scores
        if self.calibration is not None:
            scores = self.calibration.apply_temperature(raw_scores, known_term_counts, coverages)
        slopes, offsets, _ = self._sigmoid_parameters[:, :, None]
        return compute_sigmoid(slopes * scores + offsets)

    def compute_decision_scores(self, probabilities: FloatArray) -> FloatArray:
        """Return `probabilities`, with -inf for each label that misses its threshold."""
        return np.where(probabilities >= self.label_thresholds[:, None], probabilities, -np.inf)

    @cached_property
    def _sigmoid_parameters(self) -> FloatArray:
        """The fields of each label's `LabelSigmoid`, with shape (3, label_count)."""
        sigmoids = [LabelSigmoid()] * len(self.classes)
        if isinstance(self.calibration, PlattScaling):
            sigmoids = self.calibration.get_sigmoids(self.classes)
        return np.array(sigmoids, float).reshape(-1, len(LabelSigmoid._fields)).T


@dataclass(frozen=True)
class MultiLabelVerdict(Verdict):
    """The prediction of a multi-label model for one text.

    `label` is the name of the predicted set. `probabilities` are independent, and calibrated if the model is.
    `log_joint` holds each label's score against its absence.
    """

    labels: list[str] = field(default_factory=list)  # in label order
    thresholds: dict[str, float] = field(default_factory=dict, repr=False)

    def rank_labels(self) -> list[str]:
        """Return all the labels by descending probability, with the predicted ones first."""
        probabilities = self.probabilities or {}
        return sorted(probabilities, key=lambda label: (label not in self.labels, -probabilities[label]))

    def to_dict(self) -> dict[str, Any]:
        return {
            "labels": self.labels,
            "probabilities": self.probabilities,
            "unknown": self.unknown,
            "known": self.known,
        }


class MultiLabelPredictions(Predictions):
    """A set of labels for each text. `predicted_indices` has the most probable label of each set."""

    _decision_rule: MultiLabelDecisionRule

    @cached_property
    def indicators(self) -> BoolArray:
        """Whether each label is predicted for each text."""
        return self.decision_scores > -np.inf

    @property
    def labels(self) -> list[str | None]:
        return list(self.label_sets)

    @cached_property
    def label_sets(self) -> list[LabelSet]:
        """The predicted set of each text. Equal sets are one object."""
        packed_rows = np.ascontiguousarray(np.packbits(self.indicators.T, axis=1))
        set_by_row: dict[bytes, LabelSet] = {}
        label_sets = []
        for column, row in enumerate(map(bytes, packed_rows)):
            if row not in set_by_row:
                indices = np.flatnonzero(self.indicators[:, column]).tolist()
                set_by_row[row] = LabelSet(self.classes[index] for index in indices)
            label_sets.append(set_by_row[row])
        return label_sets

    def list_set_probabilities(self) -> list[list[float]]:
        """Return the probability of each label of each of `label_sets`, in the same order."""
        row_by_label = {label: row for row, label in enumerate(self.classes)}
        probabilities = self.calibrated_probabilities
        return [
            [float(probabilities[row_by_label[label], column]) for label in label_set.labels]
            for column, label_set in enumerate(self.label_sets)
        ]

    @property
    def tie_mask(self) -> BoolArray:
        return np.zeros(len(self.known_term_counts), bool)

    @cached_property
    def posteriors(self) -> FloatArray:
        return self.calibrated_probabilities

    @cached_property
    def calibrated_probabilities(self) -> FloatArray:
        return self._decision_rule.compute_probabilities(
            self.raw_scores, self.known_term_counts, self.coverages
        )

    @cached_property
    def confidences(self) -> FloatArray | None:
        """The probability that the least certain decision about each text is right; None if uncalibrated.

        It is multiplied by the text's familiarity.
        """
        calibration = self._decision_rule.calibration
        if calibration is None:
            return None
        probabilities = self.calibrated_probabilities
        confidences: FloatArray = np.where(self.indicators, probabilities, 1 - probabilities).min(
            axis=0, initial=1
        )
        return confidences * calibration.compute_familiarities(self.coverages)

    @property
    def decided_by(self) -> list[str | None]:
        return [None] * len(self.known_term_counts)

    def encode_labels(self, class_codes: IntArray) -> Array:
        """Return `label_sets` as an array of objects, because a predicted set need not have a code."""
        return np.array(self.label_sets, object)

    def compute_class_mask(self, class_index: int) -> BoolArray:
        is_predicted: BoolArray = self.indicators[class_index]
        return is_predicted

    def compute_probability_matrix(self, column_indices: IntArray, column_count: int) -> FloatArray:
        matrix = np.zeros((len(self.known_term_counts), column_count))
        matrix[:, column_indices] = self.calibrated_probabilities.T
        return matrix

    def __iter__(self) -> Iterator[MultiLabelVerdict]:
        classes = self.classes
        thresholds = dict(zip(classes, self._decision_rule.label_thresholds.tolist(), strict=True))
        for column, label_set in enumerate(self.label_sets):
            probabilities = dict(zip(classes, self.calibrated_probabilities[:, column].tolist(), strict=True))
            yield MultiLabelVerdict(
                label=label_set,
                probabilities=probabilities,
                log_joint={
                    label: score if score > -np.inf else None
                    for label, score in zip(classes, self.scores[:, column].tolist(), strict=True)
                },
                tie=False,
                unknown=self._unknown_words[column] if self._unknown_words else [],
                confidence=None if self.confidences is None else float(self.confidences[column]),
                known=int(self.known_term_counts[column]),
                calibrated=None if self.confidences is None else probabilities,
                labels=list(label_set.labels),
                thresholds=thresholds,
            )


def create_decision_rule(
    statistics: CountStatistics, training_priors: FloatArray, calibration: TemperatureScaling | None
) -> DecisionRule:
    """Build the kind of rule that `statistics.settings` describe. See `DecisionRule.from_statistics`."""
    rule_type = MultiLabelDecisionRule if statistics.settings.multi_label else DecisionRule
    return rule_type.from_statistics(statistics, training_priors, calibration)


def scale_positive_scores(scores: FloatArray, factor: float) -> FloatArray:
    return np.where(scores > 0, factor * scores, scores)


def compute_sigmoid(logits: Array) -> FloatArray:
    """Return the logistic function of `logits`, without overflow."""
    probabilities: FloatArray = np.exp(-np.logaddexp(0, -logits))
    return probabilities
