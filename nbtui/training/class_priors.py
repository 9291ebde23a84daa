"""Estimate class proportions from few labels or from keywords, and make predictions match them.

Without that constraint, self-training lets one class absorb the others.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nbtui.core.arrays import Array, BoolArray, FloatArray, IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.features.blocks import FEATURE_DTYPE, multiply_sparse
from nbtui.model.learned import LOG_LIKELIHOOD_SCALE
from nbtui.model.statistics import CountStatistics
from nbtui.training.catch_all import raise_catch_all_prior

_MATCHING_ITERATIONS = 15
_ESTIMATION_ITERATIONS = 8
_STEP_SIZE = 0.7  # a full step overshoots
_TYPICAL_FRACTION = 0.4  # of a class's documents
_MIN_TYPICAL_COUNT = 10
_MIN_DECISIVE_LABEL_COUNT = 10  # fewer labels have a partial effect, or the first would decide the priors
_LOG_PRIOR_NOISE = 0.3  # a log prior this close to uniform is treated as uniform
_SAMPLING_VARIANCE_FACTOR = 10.0  # divided by the mean class size, it is added to the noise variance
# Estimated class sizes should sum to the document count. These ratios to it give full weight and none.
_CONSISTENT_SIZE_RATIO = 1.6
_INCONSISTENT_SIZE_RATIO = 2.1
_MIN_UNLABELED_FRACTION = 0.1  # of a class's expected size, however many model labels it has
_MIN_SCORE_DEVIATION = 2.0
_MAX_SHARPENING_FACTOR = 100.0
_PRIOR_BIAS_FACTOR = 1.5
_MAX_PRIOR_BIAS = 0.5  # a larger one would cost a rare class its recall
_SKEW_EXPONENT = 1.5  # a weak classifier is most accurate if it overpredicts the largest class
_MAX_SKEW_BIAS = 1.5  # in standard deviations of the scores
_SKEW_LABELS_PER_CLASS = (1, 2, 10)  # where the skew biases start, have full weight, and end


class PriorMatch(NamedTuple):
    posteriors: Array  # (document_count, class_count)
    intercepts: FloatArray  # to add to the scores of each class


def match_class_priors(scores: Array, priors: FloatArray, strength: float = 1) -> PriorMatch:
    """Find the intercepts under which the mean posteriors equal `priors`, by Sinkhorn iteration.

    `scores` has shape (document_count, class_count). A `strength` below 1 relaxes the constraint, as in
    unbalanced optimal transport.
    """
    odds = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))
    class_factors = np.ones(len(priors), odds.dtype)
    for _ in range(_MATCHING_ITERATIONS):
        document_factors = 1 / (odds @ class_factors)
        class_factors = (priors / (document_factors @ odds / len(odds))) ** strength
        class_factors = np.maximum(class_factors / class_factors.max(), 1e-12).astype(odds.dtype)
    odds *= class_factors
    return PriorMatch(odds / odds.sum(axis=1, keepdims=True), np.log(class_factors, dtype=float))


def compute_prior_biases(priors: FloatArray) -> FloatArray:
    """Return intercepts that give close decisions to the larger class.

    Predictions that match `priors` exactly are less accurate than that when the scores are noisy.
    """
    centered_logs = np.log(priors) - np.log(priors).mean()
    biases: FloatArray = np.clip(_PRIOR_BIAS_FACTOR * centered_logs, -_MAX_PRIOR_BIAS, _MAX_PRIOR_BIAS)
    return biases


def compute_skew_biases(scores: Array, statistics: CountStatistics) -> FloatArray:
    """Return intercepts, at most 0, for the classes that are predicted more often than few labels suggest.

    `shrink_class_priors` keeps the priors of few labels near uniform, which suits self-training. If the
    classes are skewed, predictions in those proportions are less accurate than those of the labels alone.

    Args:
        scores: The final scores of the unlabelled documents, of shape (document_count, class_count).
        statistics: The counts of the labelled documents. Keywords or a catch-all class make the biases 0,
            because labels are then not the only evidence of the proportions.
    """
    label_counts = statistics.class_document_counts
    class_count = len(label_counts)
    if statistics.settings.keywords or statistics.settings.catch_all:
        return np.zeros(class_count)
    predicted_counts = np.bincount(scores.argmax(axis=1), minlength=class_count)
    log_ratios = _SKEW_EXPONENT * np.log1p(label_counts) - np.log1p(predicted_counts)
    log_ratios -= log_ratios[label_counts == label_counts.max()].min()
    biases = np.clip(compute_skew_probability(label_counts) * log_ratios, -_MAX_SKEW_BIAS, 0)
    weight = np.interp(label_counts.mean(), _SKEW_LABELS_PER_CLASS, (0, 1, 0))
    scaled_biases: FloatArray = weight * _compute_residual_deviation(scores) * biases
    return scaled_biases


def compute_skew_probability(class_counts: IntArray) -> float:
    """Return the posterior probability that the class proportions are a flat Dirichlet draw, not all equal.

    The two hypotheses have equal prior probabilities.
    """
    class_count = len(class_counts)
    total = int(class_counts.sum())
    log_factorials = sum(math.lgamma(count + 1) for count in class_counts.tolist())
    log_evidence = math.lgamma(class_count) + log_factorials - math.lgamma(class_count + total)
    log_odds = log_evidence + total * math.log(class_count)
    return (1 + math.tanh(log_odds / 2)) / 2  # the logistic function, without overflow


def sharpen_scores(scores: Array) -> Array:
    """Scale `scores` up to a standard deviation of `_MIN_SCORE_DEVIATION`, without row and column means.

    With flat scores, as long documents and few keywords give, every posterior is close to the priors. The
    classes then learn equal counts, and the largest prior wins every document. The shape is
    (document_count, class_count).
    """
    deviation = max(_compute_residual_deviation(scores), _MIN_SCORE_DEVIATION / _MAX_SHARPENING_FACTOR)
    return scores * max(_MIN_SCORE_DEVIATION / deviation, 1)


def _compute_residual_deviation(scores: Array) -> float:
    """Return the standard deviation of `scores`, after the row and column means are subtracted."""
    residuals = scores - scores.mean(axis=0)
    residuals -= residuals.mean(axis=1, keepdims=True)
    return float(residuals.std())


def distribute_keyword_matches(has_keyword: BoolArray) -> Array:
    """Divide each document equally among the classes whose keywords it has. Other rows are 0."""
    posteriors: Array = has_keyword / np.maximum(has_keyword.sum(axis=1, keepdims=True), 1)
    return posteriors.astype(FEATURE_DTYPE)


def add_label_only_priors(
    keyword_priors: FloatArray, has_keywords: BoolArray, class_counts: IntArray
) -> FloatArray:
    """Extend the priors of the classes with keywords to the classes that only labels define.

    Such a class grows with each label to the mean size of the others, whose ratios do not change.

    Args:
        keyword_priors: The proportions among the classes in `has_keywords`.
        has_keywords: Whether each class has keywords.
        class_counts: The number of labelled documents of each class.
    """
    weights = np.clip(class_counts / _MIN_DECISIVE_LABEL_COUNT, 1 / _MIN_DECISIVE_LABEL_COUNT, 1)
    weights[has_keywords] = keyword_priors * len(keyword_priors)
    priors: FloatArray = weights / weights.sum()
    return priors


def shrink_class_priors(class_counts: IntArray, base_priors: FloatArray) -> FloatArray:
    """Shrink the proportions of `class_counts` towards `base_priors`, as far as chance explains the gap."""
    total = int(class_counts.sum())
    if not total:
        return base_priors
    expected_counts = total * base_priors
    chi_squared = float(((class_counts - expected_counts) ** 2 / expected_counts).sum())
    degrees_of_freedom = max(len(base_priors) - 1, 1)
    max_label_weight = (total / _MIN_DECISIVE_LABEL_COUNT) ** 2
    shrinkage = max(degrees_of_freedom / max(chi_squared, degrees_of_freedom), 1 - max_label_weight)
    priors: FloatArray = shrinkage * base_priors + (1 - shrinkage) * class_counts / total
    return priors


def estimate_unlabeled_priors(
    statistics: CountStatistics, base_priors: FloatArray, model_label_counts: IntArray, unlabeled_count: int
) -> FloatArray:
    """Return the class proportions of the unlabelled documents, of shape (class_count,).

    Only the user's labels are a sample of the corpus. Model labels, such as those of a topic, may cover some
    classes and omit others. They set only the ratios among the classes that have them, and are then
    subtracted from each class's expected size.

    Args:
        statistics: The counts of all labelled documents.
        base_priors: The proportions to assume without labels.
        model_label_counts: The number of model-labelled documents of each class.
        unlabeled_count: The number of unlabelled documents.
    """
    user_label_counts = statistics.class_document_counts - model_label_counts
    priors = base_priors.copy()
    has_model_labels = model_label_counts > 0
    if has_model_labels.any():
        share = priors[has_model_labels].sum()
        ratios = shrink_class_priors(model_label_counts[has_model_labels], priors[has_model_labels] / share)
        priors[has_model_labels] = share * ratios
    priors = shrink_class_priors(user_label_counts, priors)
    priors = raise_catch_all_prior(priors, user_label_counts, statistics.catch_all_index)
    if not has_model_labels.any():
        return priors
    class_sizes = priors * (unlabeled_count + model_label_counts.sum())
    unlabeled_sizes = np.maximum(class_sizes - model_label_counts, _MIN_UNLABELED_FRACTION * class_sizes)
    unlabeled_priors: FloatArray = unlabeled_sizes / unlabeled_sizes.sum()
    return unlabeled_priors


def estimate_priors_from_keywords(
    features: csr_array,
    keyword_counts: Array,
    smoothed_counts: Array,
    unlabeled_weight: float,
    progress: ProgressCallback = ignore_progress,
) -> FloatArray:
    """Estimate each class's size as the number of documents with its keywords, divided by their recall.

    Recall is measured on the class's most typical documents, as ranked by the terms that are not keywords.
    Where those are misidentified, recall is too low and the sizes sum to more than the corpus. The result
    then falls back to uniform. It is also shrunk towards uniform, more so with few documents per class.

    Args:
        features: The feature values, of shape (document_count, term_count).
        keyword_counts: The keywords' pseudo-counts, of shape (term_count, class_count).
        smoothed_counts: All expected counts plus smoothing, of the same shape.
        unlabeled_weight: The weight of a pseudo-labelled document.
        progress: Called once for each iteration.
    """
    class_count = keyword_counts.shape[1]
    priors = np.full(class_count, 1 / class_count)
    has_keyword = multiply_sparse(features, keyword_counts) > 0
    posteriors = distribute_keyword_matches(has_keyword)

    is_context_term = keyword_counts.sum(axis=1)[:, None] == 0
    context_totals = features.sum(axis=0) * is_context_term[:, 0]
    # A keyword takes up part of a document's norm, which must not make the document less typical.
    context_norms = np.sqrt(np.maximum(features.power(2) @ is_context_term.astype(features.dtype), 1e-6))
    context_scores = np.empty_like(posteriors)
    # Cross-fitting: each half is scored by the other half's counts, so that no document affects its own rank.
    halves = (features[::2], features[1::2])

    for iteration in range(_ESTIMATION_ITERATIONS):
        progress("Estimating the classes' shares", None)
        half_counts = [
            unlabeled_weight * multiply_sparse(half.T, posteriors[parity::2])
            for parity, half in enumerate(halves)
        ]
        for parity, half in enumerate(halves):
            weights = compute_scaled_log_likelihoods(smoothed_counts + 2 * half_counts[1 - parity])
            mean_weights = context_totals @ weights / max(context_totals.sum(), 1)
            context_scores[parity::2] = multiply_sparse(half, (weights - mean_weights) * is_context_term)
        class_sizes = _estimate_class_sizes(has_keyword, context_scores / context_norms, priors)
        priors = priors ** (1 - _STEP_SIZE) * class_sizes**_STEP_SIZE
        priors /= priors.sum()
        if iteration < _ESTIMATION_ITERATIONS - 1:
            weights = compute_scaled_log_likelihoods(smoothed_counts + sum(half_counts))
            posteriors = match_class_priors(multiply_sparse(features, weights), priors).posteriors

    centered_logs = np.log(priors) - np.log(priors).mean()
    noise_variance = _LOG_PRIOR_NOISE**2 + _SAMPLING_VARIANCE_FACTOR * class_count / features.shape[0]
    signal_fractions = np.maximum(1 - noise_variance / np.maximum(centered_logs**2, 1e-9), 0)
    size_ratio = class_sizes.sum() / features.shape[0]
    reliability = np.interp(size_ratio, (_CONSISTENT_SIZE_RATIO, _INCONSISTENT_SIZE_RATIO), (1, 0))
    priors = np.exp(centered_logs * signal_fractions * reliability)
    normalized_priors: FloatArray = priors / priors.sum()
    return normalized_priors


def compute_scaled_log_likelihoods(smoothed_counts: Array) -> Array:
    """Convert `smoothed_counts` of shape (term_count, class_count) to weights of the same shape."""
    weights: Array = LOG_LIKELIHOOD_SCALE * np.log(smoothed_counts / smoothed_counts.sum(axis=0))
    return weights


def _estimate_class_sizes(has_keyword: BoolArray, scores: Array, priors: FloatArray) -> FloatArray:
    """Return capture-recapture estimates. Both matrices have shape (document_count, class_count)."""
    scores = scores + match_class_priors(scores, priors).intercepts
    second_scores, best_scores = np.split(np.sort(scores, axis=1)[:, -2:], 2, axis=1)
    margins = scores - np.where(scores < best_scores, best_scores, second_scores)
    document_count = len(scores)
    sizes = []
    for is_match, class_margins, prior in zip(has_keyword.T, margins.T, priors, strict=True):
        typical_count = max(int(_TYPICAL_FRACTION * prior * document_count), _MIN_TYPICAL_COUNT)
        typical_count = min(typical_count, document_count)
        typical_indices = np.argpartition(-class_margins, typical_count - 1)[:typical_count]
        typical_match_count = is_match.take(typical_indices).sum()
        sizes.append((is_match.sum() + 1) * (typical_count + 2) / (typical_match_count + 1))
    return np.array(sizes)
