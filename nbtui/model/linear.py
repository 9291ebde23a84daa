"""The linear form that every model has, and the scores, winners and posteriors that follow from it.

Arrays of scores have shape (class_count, document_count). A class that is ruled out has a score of -inf.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from nbtui.core.arrays import Array, BoolArray, FloatArray, IntArray, factorize_values
from nbtui.features.matrix import CsrMatrix, DocumentTermMatrix

NO_PREDICTION = -1
MAX_DENSE_CLASS_COUNT = 3  # with this few classes, most pairs of a term and a class have a count

_MAX_DENSE_COEFFICIENTS = 1 << 19
_MAX_CACHED_COEFFICIENTS = 1 << 22
_NOT_CACHED = -1
_ZERO_FACTOR_PENALTY = 1e6
_TIE_TOLERANCE = 1e-12  # equal products, summed as logarithms in different orders, differ by less


class LinearModel(ABC):
    """A class's score is its intercept plus the sum of feature value × coefficient over a text's terms."""

    intercepts: FloatArray
    term_count: int
    # With α = 0 a factor can be zero. This model's score is the number of such factors, and a class that
    # has any is ruled out.
    zero_factor_model: LinearModel | None = None

    @abstractmethod
    def get_coefficients(self, term_ids: IntArray) -> FloatArray:
        """Return the coefficients of `term_ids`, with shape (class_count, len(term_ids))."""

    @abstractmethod
    def get_multiplicities(self, matrix: DocumentTermMatrix) -> IntArray:
        """Return how many times each entry of `matrix` contributes to a score."""

    def compute_feature_values(self, matrix: DocumentTermMatrix) -> Array:
        """Return the value that multiplies the coefficient of each entry of `matrix`."""
        return self.get_multiplicities(matrix)

    def get_penalized_coefficients(self, term_ids: IntArray) -> FloatArray:
        """Return coefficients for comparing classes, in which a zero factor outweighs all the others."""
        coefficients = self.get_coefficients(term_ids)
        if self.zero_factor_model is None:
            return coefficients
        return coefficients - _ZERO_FACTOR_PENALTY * self.zero_factor_model.get_coefficients(term_ids)

    @cached_property
    def dense_coefficients(self) -> FloatArray | None:
        """The coefficients of every term, or None if there are too many to be worth storing."""
        if self.term_count * len(self.intercepts) > _MAX_DENSE_COEFFICIENTS:
            return None
        return np.ascontiguousarray(self._compute_all_coefficients())

    def _compute_all_coefficients(self) -> FloatArray:
        return self.get_coefficients(np.arange(self.term_count))


class CachedLinearModel(LinearModel):
    """Caches the coefficients of a model that has no `dense_coefficients`. Use it from one thread at a time.

    The cache keeps the terms that are requested first and never evicts. Those are mostly frequent terms,
    which cost the most to compute.
    """

    def __init__(self, model: LinearModel) -> None:
        self._model = model
        self._cached_term_count = 0
        self.intercepts = model.intercepts
        self.term_count = model.term_count
        self.zero_factor_model = model.zero_factor_model

    @cached_property
    def _cache(self) -> tuple[FloatArray, IntArray]:
        """The cached coefficients, with shape (capacity, class_count), and the row index of each term."""
        class_count = len(self.intercepts)
        capacity = min(self.term_count, _MAX_CACHED_COEFFICIENTS // max(class_count, 1)) or 1
        return np.empty((capacity, class_count)), np.full(self.term_count, _NOT_CACHED, np.int32)

    def get_coefficients(self, term_ids: IntArray) -> FloatArray:
        cached_rows, row_index_by_term = self._cache
        row_indices = row_index_by_term.take(term_ids)
        coefficients = cached_rows.take(row_indices, axis=0)
        misses = np.flatnonzero(row_indices == _NOT_CACHED)
        coefficients[misses] = self._model.get_coefficients(term_ids.take(misses)).T

        start = self._cached_term_count
        inserted = misses[: len(cached_rows) - start]
        stop = start + len(inserted)
        cached_rows[start:stop] = coefficients.take(inserted, axis=0)
        row_index_by_term[term_ids.take(inserted)] = np.arange(start, stop)
        self._cached_term_count = stop
        return coefficients.T

    @cached_property
    def dense_coefficients(self) -> FloatArray | None:
        return self._model.dense_coefficients

    def get_multiplicities(self, matrix: DocumentTermMatrix) -> IntArray:
        return self._model.get_multiplicities(matrix)

    def compute_feature_values(self, matrix: DocumentTermMatrix) -> Array:
        return self._model.compute_feature_values(matrix)


def compute_scores(model: LinearModel, matrix: DocumentTermMatrix) -> FloatArray:
    """Return the scores of the documents of `matrix`, all of whose terms must be known to `model`."""
    values = model.compute_feature_values(matrix)
    scores: FloatArray
    columns: IntArray
    if len(matrix) == 1:  # the terms of one row need no deduplication
        scores = model.get_coefficients(matrix.term_ids) @ values[:, None]
    elif model.dense_coefficients is not None:
        columns = matrix.term_ids.astype(np.intp, copy=False)
        scores = CsrMatrix(columns, values, matrix.row_offsets).multiply_dense(model.dense_coefficients)
    else:
        term_ids, columns = factorize_values(matrix.term_ids)
        coefficients = model.get_coefficients(term_ids)
        scores = CsrMatrix(columns, values, matrix.row_offsets).multiply_dense(coefficients)
    scores += model.intercepts[:, None]
    if model.zero_factor_model:
        zero_factor_counts = compute_scores(model.zero_factor_model, matrix)
        scores[zero_factor_counts > 0.5] = -np.inf
    return scores


def compute_top_score_mask(scores: FloatArray) -> BoolArray:
    """Return which classes tie for each document's highest score. A ruled-out class never does."""
    top_scores = scores.max(axis=0, initial=-np.inf)
    tolerances = _TIE_TOLERANCE * (1 + np.abs(top_scores))
    top_score_mask: BoolArray = (scores >= top_scores - tolerances) & (scores > -np.inf)
    return top_score_mask


def find_best_classes(scores: FloatArray) -> IntArray:
    """Return each document's best class index: the first on a tie, `NO_PREDICTION` if all are ruled out."""
    return find_first_top_classes(compute_top_score_mask(scores))


def find_first_top_classes(top_score_mask: BoolArray) -> IntArray:
    """Return the first class index that `top_score_mask` marks for each document, or `NO_PREDICTION`."""
    if not len(top_score_mask):
        return np.full(top_score_mask.shape[1:], NO_PREDICTION)
    return np.where(top_score_mask.any(axis=0), top_score_mask.argmax(axis=0), NO_PREDICTION)


def compute_posteriors(scores: FloatArray) -> FloatArray:
    """Return the softmax of `scores` over the classes. It is all zeros where every class is ruled out."""
    odds = np.exp(scores - scores.max(axis=0, initial=-np.finfo(float).max))
    posteriors: FloatArray = odds / np.maximum(odds.sum(axis=0), 1)
    return posteriors
