"""Fit each label's calibrated probability and threshold to the out-of-fold scores of a multi-label model.

One sigmoid is fitted to all labels together, and each label's own is regularized towards it. The thresholds
come from a single cut-off that maximizes micro F1, because a separate search for each label overfits.
"""

from collections.abc import Sequence

import numpy as np

from nbtui.core.arrays import BoolArray, FloatArray, IntArray
from nbtui.features.dataset import Dataset
from nbtui.model.classifier import Classifier
from nbtui.model.multi_label import LabelSigmoid, PlattScaling, compute_sigmoid, scale_positive_scores
from nbtui.model.statistics import CountStatistics
from nbtui.training.cross_validation import OutOfFoldScores, compute_min_coverage

# The L2 penalties on the slope and the offset, for standardized scores.
_SHARED_REGULARIZATION = np.array([0.01, 0.01])
_LABEL_REGULARIZATION = np.array([0.2, 0.1])
_POSITIVE_SLOPES = (1.0, 0.7, 0.5, 0.35, 0.25)
_MIN_LOSS_DECREASE = 1.0  # in nats, for a smaller positive slope to be taken
_MIN_SLOPE = 0.01  # so that a higher score never has a lower probability
_MAX_ITERATIONS = 50
_STEP_TOLERANCE = 1e-4
# The cut-off applies to a mixture of logits with this weight on the label's own sigmoid. The shared sigmoid
# favours rare labels, which raises macro F1.
_LABEL_LOGIT_WEIGHT = 0.75
_F1_TOLERANCE = 0.005  # the cut-off is the middle of those that are this close to the best micro F1
_THRESHOLD_RANGE = (0.001, 0.999)


def fit_platt_scaling(
    statistics: CountStatistics,
    dataset: Dataset,
    batches: Sequence[OutOfFoldScores],
    length_exponent: float,
    reference: Classifier | None = None,
) -> PlattScaling | None:
    """Fit a calibration, or return None if no scored document has a label that its model knew.

    Args:
        statistics: Those of the model to calibrate.
        dataset: The documents that `batches` index.
        batches: Out-of-fold scores; at least one batch. A label that a fold's model lacked scores -inf.
        length_exponent: The power of a document's length that its scores grow with.
        reference: A calibrated classifier whose probabilities are the targets, in place of the labels.
    """
    indices = np.hstack([batch.document_indices for batch in batches])
    order = np.lexsort((indices, dataset.document_fingerprints.take(indices)))
    lengths = 1.0 + np.hstack([batch.known_term_counts for batch in batches]).take(order)
    scores = np.hstack([batch.scores for batch in batches]).take(order, axis=1) / lengths**length_exponent
    is_scored = np.isfinite(scores)
    targets = _compute_targets(statistics, dataset, indices.take(order), reference) * is_scored
    if not targets.any():
        return None
    temperature = _round_significant(float(scores[is_scored].std())) or 1.0
    scores = np.where(is_scored, scores / temperature, 0)

    positive_slope, shared = _fit_shared_sigmoid(scores[is_scored], targets[is_scored])
    scores = scale_positive_scores(scores, positive_slope)
    parameters = _fit_sigmoids(scores, targets, is_scored, shared, _LABEL_REGULARIZATION)
    parameters = np.vstack([parameters, shared]).round(3) + 0.0  # adding 0.0 turns -0.0 into 0.0
    mixed_slopes, mixed_offsets = (shared + _LABEL_LOGIT_WEIGHT * (parameters - shared)).T
    logits = mixed_slopes[:-1, None] * scores + mixed_offsets[:-1, None]
    cutoff = _find_best_cutoff(logits[is_scored], targets[is_scored])
    score_thresholds = (cutoff - mixed_offsets) / mixed_slopes
    slopes, offsets = parameters.T
    thresholds = compute_sigmoid(slopes * score_thresholds + offsets).clip(*_THRESHOLD_RANGE).round(3)
    *sigmoids, shared_sigmoid = map(
        LabelSigmoid, slopes.tolist(), offsets.tolist(), thresholds.tolist(), strict=True
    )
    return PlattScaling(
        temperature,
        length_exponent,
        min_coverage=compute_min_coverage(batches),
        shared_sigmoid=shared_sigmoid,
        positive_slope=positive_slope,
        label_sigmoids=tuple(zip(statistics.classes, sigmoids, strict=True)),
    )


def _compute_targets(
    statistics: CountStatistics, dataset: Dataset, indices: IntArray, reference: Classifier | None
) -> FloatArray:
    """Return each label's indicator or reference probability, with shape (label_count, len(indices))."""
    if reference is None:
        targets = statistics.get_targets(dataset).select_rows(indices)
        return targets.compute_indicators(np.arange(len(statistics.classes))).T.astype(float)
    order = indices.argsort()
    probabilities = np.zeros((len(statistics.classes), len(indices)))
    class_indices = statistics.get_class_indices(reference.statistics.class_codes)
    for rows, predictions in reference.predict_dataset(dataset.select_rows(indices.take(order))):
        probabilities[np.ix_(class_indices, order[rows])] = predictions.calibrated_probabilities
    return probabilities


def _fit_shared_sigmoid(scores: FloatArray, targets: FloatArray) -> tuple[float, FloatArray]:
    """Return the first of `_POSITIVE_SLOPES` that the next does not improve on, and its slope and offset."""
    best_loss = np.inf
    best_fit = (1.0, np.array([1.0, 0.0]))
    is_scored = np.ones((1, len(scores)), bool)
    for positive_slope in _POSITIVE_SLOPES:
        scaled_scores = scale_positive_scores(scores, positive_slope)
        (parameters,) = _fit_sigmoids(
            scaled_scores[None], targets[None], is_scored, best_fit[1], _SHARED_REGULARIZATION
        )
        logits = parameters[0] * scaled_scores + parameters[1]
        log_loss = float((np.logaddexp(0, logits) - targets * logits).sum())
        if log_loss > best_loss - _MIN_LOSS_DECREASE:
            break
        best_loss = log_loss
        best_fit = (positive_slope, parameters)
    return best_fit


def _fit_sigmoids(
    scores: FloatArray,
    targets: FloatArray,
    is_scored: BoolArray,
    prior_mean: FloatArray,
    regularization: FloatArray,
) -> FloatArray:
    """Fit a logistic regression to each row by Newton's method, regularized towards `prior_mean`.

    Returns the slope and the offset of each row of `scores`, with shape (row_count, 2).
    """
    parameters = np.tile(prior_mean, (len(scores), 1))
    for _ in range(_MAX_ITERATIONS):
        probabilities = 0.5 + 0.5 * np.tanh((parameters[:, :1] * scores + parameters[:, 1:]) / 2)
        probabilities *= is_scored
        residuals = probabilities - targets
        variances = probabilities * (1 - probabilities)
        weighted_scores = variances * scores
        cross_terms = weighted_scores.sum(axis=1)
        gradients = np.column_stack([np.einsum("ij,ij->i", residuals, scores), residuals.sum(axis=1)])
        hessians = np.column_stack(
            [np.einsum("ij,ij->i", weighted_scores, scores), cross_terms, cross_terms, variances.sum(axis=1)]
        )
        gradients += regularization * (parameters - prior_mean)
        hessians = hessians.reshape(-1, 2, 2) + np.diag(regularization)
        steps = np.linalg.solve(hessians, gradients[..., None])[..., 0]
        parameters -= steps / np.maximum(np.abs(steps).max(axis=1, keepdims=True), 1)
        if np.abs(steps).max() < _STEP_TOLERANCE:
            break
    parameters[:, 0] = np.maximum(parameters[:, 0], _MIN_SLOPE)
    return parameters


def compute_f1_by_cutoff(values: FloatArray, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the cut-offs between the distinct `values`, descending, and the F1 of the values above each.

    `targets` holds each value's indicator or probability of being positive.
    """
    order = np.argsort(-values)
    sorted_values = values.take(order)
    lower_values = np.concatenate([sorted_values[1:], sorted_values[-1:] - 1])
    ends = np.flatnonzero(sorted_values > lower_values)
    f1 = 2 * targets.take(order).cumsum().take(ends) / (ends + 1 + targets.sum())
    return (sorted_values + lower_values).take(ends) / 2, f1


def _find_best_cutoff(logits: FloatArray, targets: FloatArray) -> float:
    cutoffs, f1 = compute_f1_by_cutoff(logits, targets)
    return float(np.median(cutoffs[f1 >= f1.max() - _F1_TOLERANCE]))


def _round_significant(value: float) -> float:
    """Round to three significant digits, which keeps the order of floating-point sums out of the file."""
    return float(f"{value:.3g}")
