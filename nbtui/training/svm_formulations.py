"""What differs between the linear SVM for exclusive classes and the one for sets of labels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nbtui.core.arrays import Array, BoolArray, IntArray
from nbtui.features.blocks import FEATURE_DTYPE, FeatureMatrix
from nbtui.features.dataset import Targets
from nbtui.model.statistics import CountStatistics
from nbtui.training.platt_scaling import compute_f1_by_cutoff

_PRUNED_FRACTION_PER_CLASS = 0.002
_MAX_PRUNED_FRACTION = 0.06

_MULTI_LABEL_PRUNED_FRACTION = 0.01
_MULTI_LABEL_MARGIN_SCALE = 4.0  # makes the sigmoid of a score approximately calibrated
_RATIO_SMOOTHING = 0.1
_LABEL_RATE_SMOOTHING = 0.3
_MIN_VARIANCE = 0.25

_PILOT_LOSS_WEIGHT = 0.1
_PILOT_LABEL_COUNT = 6
_PILOT_HELD_OUT_FRACTION = 0.25
_MIN_PILOT_POSITIVES = 50
# C is interpolated on a log scale between these values, by the pilot's micro F1.
_PILOT_F1_RANGE = (0.6, 0.82)
_LOSS_WEIGHT_RANGE = (0.07, 0.7)

_LARGE_MEAN_CLASS_SIZE = 1_000
_MIN_IMBALANCE_FACTOR = 0.4

# Fits the given class indices with the given C to the documents in the mask, and returns the scores of all
# documents, with shape (document_count, len(class_indices)).
type PilotFit = Callable[[IntArray, float, BoolArray], Array]


@dataclass(frozen=True)
class SvmFormulation:
    """The formulation for documents that have exactly one of `class_count` classes."""

    class_count: int

    @property
    def is_binary(self) -> bool:
        """Whether there are two classes that exclude each other, so that one fit serves both."""
        return self.class_count == 2

    @property
    def fitted_class_indices(self) -> IntArray:
        """The classes to solve for. Two classes need one fit, and a single class none."""
        return np.arange(0 if self.class_count > 2 else 1, self.class_count)

    @property
    def margin_scale(self) -> float:
        """The factor for margins that makes their softmax approximately calibrated."""
        return 1 + float(np.log(max(self.class_count, 1)))

    @property
    def pruned_fraction(self) -> float:
        """The fraction of each class's ‖w‖² that is dropped by zeroing its smallest weights."""
        if self.class_count <= 2:
            return 0
        return min(_PRUNED_FRACTION_PER_CLASS * self.class_count, _MAX_PRUNED_FRACTION)

    def compute_loss_weight(self, targets: Targets, fit_pilot: PilotFit) -> float:
        """Return C.

        With many classes each has few documents, which therefore need a larger weight. A large imbalanced
        corpus needs a smaller one, or the model overfits the overlap of a rare class with the largest.
        """
        loss_weight = float(np.clip(0.4 * (self.class_count / 6) ** (1 / 3), 0.4, 1))
        class_sizes = targets.count_by_class()
        class_sizes = class_sizes[class_sizes > 0]
        if class_sizes.sum() <= _LARGE_MEAN_CLASS_SIZE * len(class_sizes):
            return loss_weight
        proportions = class_sizes / class_sizes.sum()
        evenness = np.exp(-proportions @ np.log(proportions)) / len(class_sizes)
        size_factor = _LARGE_MEAN_CLASS_SIZE / class_sizes.mean()
        return loss_weight * float(max(evenness**2, size_factor, _MIN_IMBALANCE_FACTOR))

    def compute_prior_variances(
        self, features: FeatureMatrix, signed_targets: Array, document_weights: Array | None
    ) -> Array | None:
        """Return the inverse of each weight's L2 penalty, shaped like the weights, or None if all are 1."""
        return None


class MultiLabelFormulation(SvmFormulation):
    """An independent binary problem for each label."""

    @property
    def is_binary(self) -> bool:
        return False

    @property
    def fitted_class_indices(self) -> IntArray:
        return np.arange(self.class_count)

    @property
    def margin_scale(self) -> float:
        return _MULTI_LABEL_MARGIN_SCALE

    @property
    def pruned_fraction(self) -> float:
        """Little, because a label's score meets a threshold, and not the equally pruned score of a rival."""
        return _MULTI_LABEL_PRUNED_FRACTION

    def compute_loss_weight(self, targets: Targets, fit_pilot: PilotFit) -> float:
        """Return C, from the held-out micro F1 of a pilot fit to the most frequent labels.

        The best C for labels that the words determine is ten times that for subjective ones. The documents
        are in hash order, so the first ones are a random sample that keeps exact duplicates together.
        """
        label_indices = np.argsort(-targets.count_by_class(), kind="stable")[:_PILOT_LABEL_COUNT]
        indicators = targets.compute_indicators(label_indices)
        is_held_out = np.arange(len(indicators)) < _PILOT_HELD_OUT_FRACTION * len(indicators)
        if np.count_nonzero(indicators[is_held_out]) < _MIN_PILOT_POSITIVES:
            return _LOSS_WEIGHT_RANGE[-1]
        scores = fit_pilot(label_indices, _PILOT_LOSS_WEIGHT, ~is_held_out)
        _, f1 = compute_f1_by_cutoff(
            scores[is_held_out].ravel(), indicators[is_held_out].ravel().astype(float)
        )
        return float(np.exp(np.interp(f1.max().round(2), _PILOT_F1_RANGE, np.log(_LOSS_WEIGHT_RANGE))))

    def compute_prior_variances(
        self, features: FeatureMatrix, signed_targets: Array, document_weights: Array | None
    ) -> Array:
        """Return |ln| of each term's smoothed ratio of observed to expected value in each label, as in NBSVM.

        A label's variances have a mean of 1, weighted by the terms' total values. A rare label thus gives
        little weight to the terms that it lacks, which keeps a model of many labels sparse.
        """
        # The last column stands for all documents.
        memberships = np.pad(signed_targets > 0, ((0, 0), (0, 1)), constant_values=True).astype(FEATURE_DTYPE)
        if document_weights is not None:
            memberships *= document_weights[:, None]
        term_count = len(features.term_ids)
        sums = features.multiply_transposed(memberships)[:term_count]
        total_sums = sums[:, -1]
        document_counts = memberships.sum(axis=0)
        label_rates = document_counts[:-1] / max(document_counts[-1], 1)
        smoothing = _LABEL_RATE_SMOOTHING * label_rates + _RATIO_SMOOTHING
        ratios = np.abs(np.log((sums[:, :-1] + smoothing) / (total_sums[:, None] * label_rates + smoothing)))
        means = np.einsum("i,ij->j", total_sums, ratios) / max(total_sums.sum(), 1)
        variances = np.ones((features.feature_count, len(means)), FEATURE_DTYPE)
        variances[:term_count] = _MIN_VARIANCE + ratios * (
            (1 - _MIN_VARIANCE) / np.where(means > 0, means, 1)
        )
        return variances


def select_formulation(statistics: CountStatistics) -> SvmFormulation:
    """Return the formulation for the settings and the classes of `statistics`."""
    formulation_type = MultiLabelFormulation if statistics.settings.multi_label else SvmFormulation
    return formulation_type(len(statistics.classes))
