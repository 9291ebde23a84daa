"""Fit temperature scaling to out-of-fold scores.

A document's temperature is scale × (1 + known term count) ^ exponent. The two parameters minimize the log
loss of the event that the best-scoring class is correct. The other fields of `TemperatureScaling` are set
before that fit.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nbtui.core.arrays import BoolArray, FloatArray, IntArray
from nbtui.features.dataset import Dataset
from nbtui.model.classifier import Classifier
from nbtui.model.linear import find_best_classes
from nbtui.model.statistics import CountStatistics
from nbtui.model.temperature_scaling import TemperatureScaling
from nbtui.training.cross_validation import OutOfFoldScores, compute_min_coverage
from nbtui.training.learners import select_learner

_MIN_LABELED_DOCUMENTS = 50
_MIN_SOFT_TARGETS = 10  # probabilities are less noisy targets than labels, so fewer suffice
# The L2 penalties on the log scale and the exponent. They determine what a small or uniform corpus cannot.
_REGULARIZATION = np.array([0.1, 2.0])
_MAX_ITERATIONS = 40
_STEP_TOLERANCE = 1e-5
_CHANCE_LIKELIHOOD_RATIO = 4.0  # as a statistic: two standard errors
_MIN_SHRINKAGE_FACTOR = 0.05


class _Loss(NamedTuple):
    value: float
    gradient: FloatArray
    fisher_information: FloatArray


def get_min_document_count(reference: Classifier | None) -> int:
    """Return how many scored documents `fit_temperature_scaling` needs with this `reference`."""
    return _MIN_SOFT_TARGETS if reference else _MIN_LABELED_DOCUMENTS


def fit_temperature_scaling(
    statistics: CountStatistics,
    dataset: Dataset,
    batches: Sequence[OutOfFoldScores],
    reference: Classifier | None = None,
) -> TemperatureScaling | None:
    """Fit a calibration, or return None if too few documents have two or more possible classes.

    Args:
        statistics: Those of the model to calibrate.
        dataset: The documents that `batches` index.
        batches: Out-of-fold scores; at least one batch.
        reference: A calibrated classifier whose probability for the predicted class is the target, in place
            of the labels. The user's labels cannot test a model that was trained on predictions made from
            them, and the reference's own temperature is too low for that model's larger scores.
    """
    scores = np.hstack([batch.scores for batch in batches])
    columns = np.flatnonzero((scores > -np.inf).sum(axis=0) > 1)
    if len(columns) < get_min_document_count(reference):
        return None
    scores = scores[:, columns]
    indices = np.hstack([batch.document_indices for batch in batches])[columns]
    known_term_counts = np.hstack([batch.known_term_counts for batch in batches])[columns]
    coverages = np.hstack([batch.coverages for batch in batches])[columns]
    log_lengths = np.log1p(known_term_counts)

    best_classes = find_best_classes(scores)
    learner = select_learner(statistics.settings)
    # With two classes there is one margin, whose softmax is a sigmoid already.
    is_one_vs_rest = statistics.settings.is_fitted and len(statistics.classes) > 2
    unit_calibration = TemperatureScaling(
        1, 0, learner.coverage_slope, compute_min_coverage(batches), is_one_vs_rest
    )
    scores = unit_calibration.apply_temperature(scores, known_term_counts, coverages)
    gaps = scores - scores.max(axis=0)
    gaps[best_classes, np.arange(len(best_classes))] = -np.inf
    if reference:
        best_codes = statistics.class_codes.take(best_classes)
        targets = _predict_probabilities(reference, dataset, indices, best_codes)
    else:
        true_classes = statistics.get_class_indices(dataset.labels.take(indices))
        targets = _smooth_targets(best_classes == true_classes)

    prior_mean = np.array([0.0, learner.score_length_exponent])
    log_scale, exponent = _fit_parameters(np.maximum(gaps, -1e12), log_lengths, targets, prior_mean)
    if not reference:
        scaled_gaps = gaps / np.exp(log_scale + exponent * log_lengths)
        log_scale -= np.log(_estimate_shrinkage(scaled_gaps, targets))
    # Rounding keeps the order of floating-point sums out of the saved file. Adding 0.0 turns -0.0 into 0.0.
    return replace(
        unit_calibration,
        base_temperature=float(f"{np.exp(log_scale):.3g}"),
        length_exponent=round(float(exponent), 3) + 0.0,
    )


def _smooth_targets(is_correct: BoolArray) -> FloatArray:
    """Return Platt's targets, so that even a corpus without errors gives a confidence below 1."""
    correct_count = np.count_nonzero(is_correct)
    return np.where(is_correct, (correct_count + 1) / (correct_count + 2), 1 / (len(is_correct) + 2))


def _predict_probabilities(
    classifier: Classifier, dataset: Dataset, indices: IntArray, class_codes: IntArray
) -> FloatArray:
    """Return the calibrated P(`class_codes[i]` | document `indices[i]`), or 0 for an unknown class."""
    order = indices.argsort()
    class_indices = classifier.statistics.get_class_indices(class_codes.take(order))
    probabilities = np.zeros(len(indices))
    for rows, predictions in classifier.predict_dataset(dataset.select_rows(indices.take(order))):
        batch_classes = class_indices[rows]
        columns = np.arange(len(batch_classes))
        probabilities[order[rows]] = predictions.calibrated_probabilities[batch_classes, columns]
    probabilities[order[class_indices < 0]] = 0
    return probabilities


def _estimate_shrinkage(scaled_gaps: FloatArray, targets: FloatArray) -> float:
    """Return a factor for the scaled scores: near 0 if they beat uniform ones only by chance, else near 1.

    Among a hundred groups, noise often resembles skill. `scaled_gaps` is like the `gaps` of
    `_fit_parameters`, after temperature scaling.
    """

    def compute_log_loss(gaps: FloatArray) -> float:
        max_gaps = gaps.max(axis=0)
        logits = -max_gaps - np.log(np.exp(gaps - max_gaps).sum(axis=0))
        return float((np.logaddexp(0, logits) - targets * logits).sum())

    uniform_gaps = np.where(np.isfinite(scaled_gaps), 0, -np.inf)
    likelihood_ratio = 2 * (compute_log_loss(uniform_gaps) - compute_log_loss(scaled_gaps))
    chance_fraction = _CHANCE_LIKELIHOOD_RATIO / max(likelihood_ratio, _CHANCE_LIKELIHOOD_RATIO)
    return max(1 - chance_fraction**2, _MIN_SHRINKAGE_FACTOR)


def _fit_parameters(
    gaps: FloatArray, log_lengths: FloatArray, targets: FloatArray, prior_mean: FloatArray
) -> FloatArray:
    """Return the log scale and the exponent that minimize the log loss, regularized towards `prior_mean`.

    `gaps` has shape (class_count, document_count). It holds each class's score minus the best score, and a
    very negative value for the best class itself.
    """
    features = np.stack([np.ones_like(log_lengths), log_lengths])

    def compute_loss(parameters: FloatArray) -> _Loss:
        scaled_gaps = gaps * np.exp(-(parameters @ features))
        max_gaps = scaled_gaps.max(axis=0)
        odds = np.exp(scaled_gaps - max_gaps)
        total_odds = odds.sum(axis=0)
        logits = -max_gaps - np.log(total_odds)
        jacobian = (odds * scaled_gaps).sum(axis=0) / total_odds * features
        confidences = 0.5 + 0.5 * np.tanh(logits / 2)
        deviation = parameters - prior_mean
        log_loss = (np.logaddexp(0, logits) - targets * logits).sum()
        return _Loss(
            log_loss + (_REGULARIZATION * deviation**2).sum() / 2,
            jacobian @ (confidences - targets) + _REGULARIZATION * deviation,
            (jacobian * confidences * (1 - confidences)) @ jacobian.T + np.diag(_REGULARIZATION),
        )

    return _minimize_loss(compute_loss, prior_mean, features)


def _minimize_loss(
    compute_loss: Callable[[FloatArray], _Loss], parameters: FloatArray, features: FloatArray
) -> FloatArray:
    """Run Fisher scoring with step halving. No step changes a document's log temperature by more than 1."""
    loss = compute_loss(parameters)
    step_size = 1.0
    for _ in range(_MAX_ITERATIONS):
        step = np.linalg.solve(loss.fisher_information, loss.gradient)
        step *= step_size / max(1.0, np.abs(step @ features).max())
        if np.abs(step).max() < _STEP_TOLERANCE:
            break
        new_loss = compute_loss(parameters - step)
        if new_loss.value < loss.value:
            parameters = parameters - step
            loss = new_loss
            step_size = min(1.0, 2 * step_size)
        else:
            step_size /= 2
    return parameters
