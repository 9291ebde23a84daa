"""Precision-recall curves, and the settings and threshold that maximize recall at a target precision."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nbtui.core.arrays import BoolArray, FloatArray, HashArray, IntArray
from nbtui.core.errors import InputError, OptionReference
from nbtui.core.labels import get_label_key
from nbtui.evaluation.metrics import compute_wilson_interval
from nbtui.evaluation.search import TrialSelector
from nbtui.evaluation.splits import TuningObjective
from nbtui.evaluation.trials import Trial
from nbtui.model.settings import Settings
from nbtui.model.temperature_scaling import TemperatureScaling

# The lowest threshold that just reaches a precision usually does so by chance, so a margin is required.
_PRECISION_MARGIN_STANDARD_ERRORS = 1.0
_SIGNIFICANT_STANDARD_ERRORS = 2.0
_JACKKNIFE_BLOCK_COUNT = 20
_MAX_CLASSES_IN_MESSAGE = 8


@dataclass(frozen=True)
class ThresholdMetrics:
    """The metrics of one class at a threshold. An undefined ratio is None, and so is its 95% interval."""

    # These attribute names are public.
    caught: int  # true positives
    missed: int  # false negatives
    false_alarms: int  # false positives
    precision: float | None
    precision_interval: tuple[float, float] | None
    recall: float | None
    recall_interval: tuple[float, float] | None


@dataclass(frozen=True)
class OperatingPoint(ThresholdMetrics):
    """A threshold with its metrics."""

    threshold: float

    @classmethod
    def from_masks(
        cls,
        threshold: float,
        predicted_mask: BoolArray,
        positive_mask: BoolArray,
        group_hashes: HashArray | None = None,
    ) -> OperatingPoint:
        """Compare the predicted positives with the actual ones.

        In the intervals, documents with equal `group_hashes` count as one observation.
        """
        true_positive_count = int((predicted_mask & positive_mask).sum())

        def compute_rate(denominator_mask: BoolArray) -> tuple[float | None, tuple[float, float] | None]:
            denominator = int(denominator_mask.sum())
            if not denominator:
                return None, None
            groups = np.arange(denominator) if group_hashes is None else group_hashes[denominator_mask]
            rate = true_positive_count / denominator
            return rate, compute_wilson_interval(rate, np.unique(groups, return_counts=True)[1])

        precision, precision_interval = compute_rate(predicted_mask)
        recall, recall_interval = compute_rate(positive_mask)
        return cls(
            caught=true_positive_count,
            missed=int(positive_mask.sum()) - true_positive_count,
            false_alarms=int(predicted_mask.sum()) - true_positive_count,
            precision=precision,
            precision_interval=precision_interval,
            recall=recall,
            recall_interval=recall_interval,
            threshold=threshold,
        )


@dataclass(frozen=True, eq=False)
class PrecisionRecallCurve:
    """The metrics of one class at every threshold. A probability at or above the threshold is positive."""

    # One value for each labelled document.
    probabilities: FloatArray
    positive_mask: BoolArray
    group_hashes: HashArray | None  # equal for near-duplicates
    # One value for each distinct probability, in descending order.
    thresholds: FloatArray
    true_positive_counts: IntArray
    false_positive_counts: IntArray

    @classmethod
    def from_probabilities(
        cls, probabilities: FloatArray, positive_mask: BoolArray, group_hashes: HashArray | None = None
    ) -> PrecisionRecallCurve:
        """Build the curve from the `probabilities` of labelled documents."""
        negated_thresholds, threshold_ids, counts = np.unique(
            -probabilities, return_inverse=True, return_counts=True
        )
        true_positive_counts = np.bincount(threshold_ids[positive_mask], minlength=len(counts)).cumsum()
        return cls(
            probabilities=probabilities,
            positive_mask=positive_mask,
            group_hashes=group_hashes,
            thresholds=-negated_thresholds,
            true_positive_counts=true_positive_counts,
            false_positive_counts=counts.cumsum() - true_positive_counts,
        )

    @property
    def false_negative_counts(self) -> IntArray:
        return int(self.positive_mask.sum()) - self.true_positive_counts

    @property
    def precision(self) -> FloatArray:
        return self.true_positive_counts / (self.true_positive_counts + self.false_positive_counts)

    @property
    def recall(self) -> FloatArray:
        return self.true_positive_counts / max(int(self.positive_mask.sum()), 1)

    @property
    def average_precision(self) -> float:
        """The mean, over the positive documents, of the precision at each one's probability."""
        return float(np.diff(self.recall, prepend=0) @ self.precision)

    def compute_operating_point(self, threshold: float) -> OperatingPoint:
        """Return the metrics at any `threshold`."""
        predicted_mask = self.probabilities >= threshold
        return OperatingPoint.from_masks(threshold, predicted_mask, self.positive_mask, self.group_hashes)


@dataclass(frozen=True, eq=False)
class PrecisionTarget:
    """A required precision for one class, with the labels and groups of the trials' documents."""

    label: str
    precision: float
    positive_mask: BoolArray  # whether each document has the class
    group_hashes: HashArray

    def __post_init__(self) -> None:
        if not self.positive_mask.any():
            raise InputError(f"There are too few documents of {self.label!r} to measure its precision.")

    def compute_curve(self, trial: Trial, calibration: TemperatureScaling | None) -> PrecisionRecallCurve:
        """Return the curve of the out-of-fold scores of `trial` under `calibration`."""
        assert trial.out_of_fold_scores is not None
        decision_rule, scores, known_term_counts, coverages = trial.out_of_fold_scores
        row = decision_rule.classes.index(self.label)
        thresholds = decision_rule.thresholds | {row: 0}
        decision_rule = replace(decision_rule, calibration=calibration, thresholds=thresholds)
        predictions = decision_rule.make_predictions(scores, known_term_counts, coverages)
        # A document that another class's threshold claims is negative at any threshold.
        is_available = predictions.compute_class_mask(row)
        probabilities = np.where(is_available, predictions.calibrated_probabilities[row], 0)
        return PrecisionRecallCurve.from_probabilities(probabilities, self.positive_mask, self.group_hashes)

    def compute_recall(self, trial: Trial) -> float:
        """Return the best recall of `trial` whose precision lower bound reaches the target, or 0."""
        curve = self.compute_curve(trial, trial.calibration)
        return float(curve.recall[compute_precision_lower_bounds(curve) >= self.precision].max(initial=0))

    def select_trial(self, trials: Sequence[Trial], selector: TrialSelector) -> Trial:
        """Return the best of `trials` by `selector`, unless one has significantly higher average precision.

        Recall at the precision is too noisy to select by: one label error near the top can reduce it to 0.
        """
        default_trial = selector.find_best_trial(trials)
        challenger = max(
            trials, key=lambda trial: self.compute_curve(trial, trial.calibration).average_precision
        )
        is_better = _has_higher_average_precision(
            self.compute_curve(challenger, challenger.calibration),
            self.compute_curve(default_trial, default_trial.calibration),
            self.group_hashes,
        )
        return challenger if is_better else default_trial

    def build_settings(self, trial: Trial, calibration: TemperatureScaling | None) -> Settings:
        """Return the settings of `trial`, plus any threshold that reaches the target under `calibration`."""
        threshold = find_threshold_for_precision(self.compute_curve(trial, calibration), self.precision)
        if threshold is None:
            return trial.settings
        return replace(trial.settings, threshold=(*trial.settings.threshold, (self.label, threshold)))

    def get_threshold(self, settings: Settings) -> float | None:
        """Return the target class's threshold in `settings`, if it has one."""
        return dict(settings.threshold).get(self.label)


@dataclass(frozen=True, eq=False)
class ThresholdSearchResult:
    """The result of tuning for a precision target."""

    target: PrecisionTarget
    trial: Trial  # the selected trial
    held_out_point: OperatingPoint | None  # on the held-out documents; None if the target is unattainable
    accuracy_cost: float  # the best cross-validated accuracy of any trial, minus that of `trial`

    @property
    def best_attainable_point(self) -> tuple[float, OperatingPoint]:
        """The highest target that `trial` would reach, and the cross-validated metrics at its threshold."""
        curve = self.target.compute_curve(self.trial, self.trial.calibration)
        lower_bounds = compute_precision_lower_bounds(curve)
        max_precision = math.floor(lower_bounds.max() * 1000) / 1000
        threshold = float(curve.thresholds[lower_bounds.argmax()])
        return max_precision, curve.compute_operating_point(threshold)


def compute_precision_lower_bounds(curve: PrecisionRecallCurve) -> FloatArray:
    """Return the Wilson lower bound of the precision at each threshold, using Kish's effective size."""
    sample_sizes = (curve.true_positive_counts + curve.false_positive_counts).astype(float)
    if curve.group_hashes is not None and curve.positive_mask.any():
        group_sizes = np.unique(curve.group_hashes[curve.positive_mask], return_counts=True)[1]
        sample_sizes *= group_sizes.sum() / (group_sizes**2).sum()
    precision = curve.precision
    correction = _PRECISION_MARGIN_STANDARD_ERRORS**2 / sample_sizes
    radius = np.sqrt(correction * precision * (1 - precision) + correction**2 / 4)
    bounds: FloatArray = (precision + correction / 2 - radius) / (1 + correction)
    return np.where(curve.thresholds > 0, np.maximum(bounds, 0), 0)


def find_threshold_for_precision(curve: PrecisionRecallCurve, precision: float) -> float | None:
    """Return the threshold with the best recall whose lower bound reaches `precision`, or None.

    It is midway to the next lower probability, rounded to as few decimal places as possible, from three.
    """
    is_feasible = compute_precision_lower_bounds(curve) >= precision
    true_positive_counts = np.where(is_feasible, curve.true_positive_counts, 0)
    if not true_positive_counts.any():
        return None
    index = int(true_positive_counts.argmax())
    high, low = map(float, np.append(curve.thresholds, 0)[index : index + 2])
    midpoints = (round((high + low) / 2, digit_count) for digit_count in range(3, 13))
    return next((midpoint for midpoint in midpoints if low < midpoint <= high), high)


def find_target_class_index(
    objective: TuningObjective, classes: Sequence[str], base_settings: Settings
) -> int | None:
    """Return the index in `classes` of the class that `objective` has a precision target for, if any.

    Raises:
        InputError: If that is not one of `classes`, or `base_settings` has a threshold for it already.
    """
    if not objective.precision:
        return None
    label, _ = objective.precision[0]
    label_key = get_label_key(label)
    class_keys = [get_label_key(name) for name in classes]
    if label_key not in class_keys:
        class_list = ", ".join(map(repr, classes[:_MAX_CLASSES_IN_MESSAGE]))
        if len(classes) > _MAX_CLASSES_IN_MESSAGE:
            class_list += ", …"
        raise InputError(
            OptionReference("precision"),
            f" names {label!r}, which is not a class. The classes are {class_list}.",
        )
    if any(get_label_key(name) == label_key for name, _ in base_settings.threshold):
        raise InputError(
            OptionReference("precision"),
            f" finds the threshold of {label!r}, so ",
            OptionReference("threshold"),
            " cannot set it.",
        )
    return class_keys.index(label_key)


def _has_higher_average_precision(
    first: PrecisionRecallCurve, second: PrecisionRecallCurve, group_hashes: HashArray
) -> bool:
    """Return whether `first` is significantly better than `second`, by a block jackknife over groups."""

    def compute_average_precision(curve: PrecisionRecallCurve, keep_mask: BoolArray) -> float:
        return PrecisionRecallCurve.from_probabilities(
            curve.probabilities[keep_mask], curve.positive_mask[keep_mask]
        ).average_precision

    block_ids = np.unique(group_hashes, return_inverse=True)[1] % _JACKKNIFE_BLOCK_COUNT
    keep_masks = (block_ids != block_id for block_id in range(_JACKKNIFE_BLOCK_COUNT))
    differences = [
        compute_average_precision(first, mask) - compute_average_precision(second, mask)
        for mask in keep_masks
    ]
    standard_error = math.sqrt((_JACKKNIFE_BLOCK_COUNT - 1) * np.var(differences))
    return first.average_precision - second.average_precision > _SIGNIFICANT_STANDARD_ERRORS * standard_error
