"""Learn the catch-all class, which takes the documents that fit no other and needs no examples.

It is an ordinary class of a linear model. With unlabelled documents, those that fit the other classes worst
become its pseudo-labels. Without them, its intercept is the score that another class must exceed. Both
assumptions fade as it gets labelled documents of its own.
"""

import math
from dataclasses import replace

import numpy as np

from nbtui.core.arrays import Array, FloatArray, IntArray
from nbtui.model.learned import LearnedParameters
from nbtui.model.statistics import CountStatistics

_MIN_PRIOR = 0.15
_PARTICULAR_TERM_WEIGHT = 0.25  # in the background counts, of a term's count in its most frequent class
_HALF_WEIGHT_LABEL_COUNT = 10  # the labelled documents of the catch-all that halve the assumptions


def raise_catch_all_prior(priors: FloatArray, user_label_counts: IntArray, index: int | None) -> FloatArray:
    """Return `priors` with that of the catch-all at `index` raised towards its assumed share.

    Both arrays have shape (class_count,). Labels count as evidence of that share once the catch-all has some,
    since the others may all predate it.
    """
    if index is None:
        return priors
    shortfall = max(1 / len(priors), _MIN_PRIOR) - priors[index]
    if shortfall <= 0:
        return priors
    raised_prior = priors[index] + _compute_assumption_weight(user_label_counts[index]) * shortfall
    raised_priors: FloatArray = priors * (1 - raised_prior) / (1 - priors[index])
    raised_priors[index] = raised_prior
    return raised_priors


def raise_catch_all_intercept[P: LearnedParameters](
    parameters: P, statistics: CountStatistics, margin: float
) -> P:
    """Return `parameters` in which a catch-all without labels leads the other intercepts.

    The lead is `margin` × ln(class count), because the best of many classes scores higher by chance.
    """
    index = statistics.catch_all_index
    if index is None or len(statistics.classes) < 2:
        return parameters
    intercepts = dict(parameters.intercepts)
    code = int(statistics.class_codes[index])
    other_intercept = max(intercept for other_code, intercept in intercepts.items() if other_code != code)
    shortfall = max(other_intercept + margin * math.log(len(intercepts)) - intercepts[code], 0)
    weight = _compute_assumption_weight(statistics.class_document_counts[index])
    intercepts[code] = round(intercepts[code] + weight * shortfall, 2)
    return replace(parameters, intercepts=intercepts)


def add_background_counts(class_counts: Array, statistics: CountStatistics) -> Array:
    """Give the catch-all the counts that an average unseen class would have among the known terms.

    Such a class lacks the terms that are particular to another, so most of its known terms are shared ones.
    The counts outside each term's most frequent class estimate those. `class_counts` and the result have
    shape (feature_count, class_count).
    """
    index = statistics.catch_all_index
    if index is None:
        return class_counts
    term_totals = class_counts.sum(axis=1)
    shared_counts = term_totals - class_counts.max(axis=1)
    background = shared_counts + _PARTICULAR_TERM_WEIGHT * (term_totals - shared_counts)
    if not background.any():
        return class_counts
    mean_class_total = term_totals.sum() / max(len(statistics.classes) - 1, 1)
    weight = _compute_assumption_weight(statistics.class_document_counts[index])
    counts = class_counts.copy()
    counts[:, index] += weight * mean_class_total * background / background.sum()
    return counts


def apply_rejection_threshold(similarities: Array, priors: FloatArray, index: int | None) -> Array:
    """Give the catch-all at `index` the similarity below which its share of the documents fit no other class.

    `similarities` has shape (document_count, class_count). A higher similarity to the catch-all is kept.
    """
    if index is None:
        return similarities
    threshold = np.quantile(np.delete(similarities, index, axis=1).max(axis=1), priors[index])
    thresholded = similarities.copy()
    thresholded[:, index] = np.maximum(similarities[:, index], threshold)
    return thresholded


def _compute_assumption_weight(label_count: int) -> float:
    return _HALF_WEIGHT_LABEL_COUNT / (_HALF_WEIGHT_LABEL_COUNT + int(label_count))
