"""Naive Bayes as a linear model, whose intercepts and coefficients are log priors and log likelihoods."""

from dataclasses import dataclass

import numpy as np

from nbtui.core.arrays import Array, FloatArray, IntArray
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.model.counts import CountTable, pad_with_zeros
from nbtui.model.linear import MAX_DENSE_CLASS_COUNT, LinearModel
from nbtui.model.statistics import CountStatistics
from nbtui.model.variants import Variant


@dataclass(frozen=True)
class LogFactors:
    """The natural logarithms of the numerators and denominators in a variant's product of likelihoods.

    With `alpha` = 0, a factor of zero adds nothing here, and `ZeroFactors` counts it. Array arguments are
    broadcast against each other.
    """

    variant: Variant
    alpha: float

    def compute_numerator(self, counts: Array) -> Array:
        """Return ln(`counts` + α)."""
        logs: Array = np.log(counts + self.alpha) if self.alpha else np.log(np.maximum(counts, 1))
        return logs

    def compute_denominator(
        self, token_counts: Array, document_counts: Array, vocabulary_size: Array | int
    ) -> Array:
        """Return the logarithm of `Variant.compute_denominator`."""
        denominators = self.variant.compute_denominator(
            token_counts, document_counts, vocabulary_size, self.alpha
        )
        # A denominator is zero only if all its numerators are, and those already rule the class out.
        logs: Array = np.log(np.where(denominators > 0, denominators, 1))
        return logs

    def compute_absence(self, counts: Array, document_counts: Array) -> Array:
        """Return the log numerator of an absent term that `counts` of a class's `document_counts` contain."""
        return self.compute_numerator(np.maximum(document_counts - counts, 0))

    def compute_presence(self, counts: Array, total_counts: Array, document_counts: Array) -> Array:
        """Return how much a term's presence changes the sum of the log numerators.

        Args:
            counts: The term's count in the class.
            total_counts: The term's count in all classes.
            document_counts: The number of documents in the class.
        """
        numerator_counts = self.variant.compute_numerator_counts(counts, total_counts)
        logs = self.compute_numerator(np.maximum(numerator_counts, 0))
        if not self.variant.has_absence_factors:
            return logs
        differences: Array = logs - self.compute_absence(counts, document_counts)
        return differences

    def compute_presence_table(
        self, cells: CountTable, total_counts: IntArray, document_counts: IntArray
    ) -> FloatArray:
        """Return `compute_presence` for sparse `cells`, with shape (class_count, term_count).

        `total_counts` has a value for each term, and `document_counts` for each class. The table is filled
        with the result for a zero count, so that only the nonzero cells cost a logarithm each.
        """
        class_count = len(document_counts)
        table = np.empty((len(total_counts), class_count))
        table.T[:] = self.compute_presence(np.zeros((1, 1), np.int64), total_counts, document_counts[:, None])
        counts = cells.get_counts(self.variant.uses_occurrence_counts)
        term_indices = cells.terms.astype(np.intp)
        table.ravel()[term_indices * class_count + cells.classes] = self.compute_presence(
            counts, total_counts.take(term_indices), document_counts.take(cells.classes)
        )
        return table.T

    def to_class_scores(self, sums: FloatArray) -> FloatArray:
        """Convert `sums` of factors, whose first axis is the class, to contributions to the class scores."""
        return sums if self.variant.score_sign > 0 else -sums


class ZeroFactors(LogFactors):
    """Replaces each logarithm by 1 if its factor is zero and by 0 otherwise, so that sums count the zeros."""

    def compute_numerator(self, counts: Array) -> Array:
        return (counts <= 0).astype(float)

    def compute_denominator(
        self, token_counts: Array, document_counts: Array, vocabulary_size: Array | int
    ) -> Array:
        return np.zeros(np.shape(token_counts))

    def to_class_scores(self, sums: FloatArray) -> FloatArray:
        # Where likelihoods count against a class, a zero is infinite support, and rules out the others.
        return sums if self.variant.score_sign > 0 else sums.sum(axis=0) - sums


class NaiveBayesModel(LinearModel):
    """Computes log likelihoods from the counts on demand. Build it with `from_statistics`."""

    def __init__(self, statistics: CountStatistics, factors: LogFactors) -> None:
        self._statistics = statistics
        self._factors = factors
        self.term_count = statistics.term_count
        class_count = len(statistics.classes)
        if statistics.variant.has_absence_factors:
            # Every vocabulary term is a factor of every text, so the intercepts include all denominators.
            self.intercepts = factors.to_class_scores(compute_empty_text_factors(statistics, factors))
            self._log_denominators = np.zeros(class_count)
        else:
            self.intercepts = np.zeros(class_count)
            self._log_denominators = factors.compute_denominator(
                statistics.class_token_counts, statistics.class_document_counts, statistics.vocabulary_size
            )

    @classmethod
    def from_statistics(cls, statistics: CountStatistics, alpha: float) -> NaiveBayesModel:
        """Build the model with additive smoothing `alpha` and the class priors of the corpus."""
        model = cls(statistics, LogFactors(statistics.variant, alpha))
        model.intercepts += compute_log_priors(statistics.variant, statistics.class_document_counts)
        model.intercepts[statistics.class_document_counts == 0] = -np.inf  # a class that is only declared
        if not alpha:
            model.zero_factor_model = cls(statistics, ZeroFactors(statistics.variant, alpha))
        return model

    def get_coefficients(self, term_ids: IntArray) -> FloatArray:
        statistics = self._statistics
        cells = statistics.get_term_cells(term_ids)
        total_counts: IntArray = np.zeros(len(term_ids), np.int64)
        if statistics.variant.has_pooled_counts:
            total_counts = pad_with_zeros(cells.sum_by_term(use_occurrences=True), len(term_ids))
        log_numerators = self._factors.compute_presence_table(
            cells, total_counts, statistics.class_document_counts
        )
        return self._to_coefficients(log_numerators)

    def get_multiplicities(self, matrix: DocumentTermMatrix) -> IntArray:
        return get_variant_counts(self._statistics.variant, matrix)

    def _compute_all_coefficients(self) -> FloatArray:
        statistics = self._statistics
        if len(statistics.classes) > MAX_DENSE_CLASS_COUNT:
            return super()._compute_all_coefficients()
        # Most cells are nonzero here, so a logarithm for every cell costs less than selecting them.
        counts = statistics.gather_counts(np.arange(self.term_count))
        log_numerators = self._factors.compute_presence(
            counts, counts.sum(axis=0), statistics.class_document_counts[:, None]
        )
        return self._to_coefficients(log_numerators)

    def _to_coefficients(self, log_numerators: FloatArray) -> FloatArray:
        log_numerators -= self._log_denominators[:, None]
        return self._factors.to_class_scores(log_numerators)


class LikelihoodTableModel(LinearModel):
    """Multinomial Naive Bayes whose likelihoods come from the user's table, and not from counts."""

    def __init__(self, statistics: CountStatistics) -> None:
        self._statistics = statistics
        self.term_count = statistics.term_count
        self.intercepts = np.log(statistics.empirical_priors)
        self.zero_factor_model = _ZeroLikelihoodModel(statistics)

    def get_coefficients(self, term_ids: IntArray) -> FloatArray:
        likelihoods = self._statistics.compute_likelihoods(term_ids)
        log_likelihoods: FloatArray = np.log(np.where(likelihoods > 0, likelihoods, 1))
        return log_likelihoods

    def get_multiplicities(self, matrix: DocumentTermMatrix) -> IntArray:
        return matrix.counts


class _ZeroLikelihoodModel(LinearModel):
    """The `zero_factor_model` of a `LikelihoodTableModel`."""

    def __init__(self, statistics: CountStatistics) -> None:
        self._statistics = statistics
        self.term_count = statistics.term_count
        self.intercepts = np.zeros(len(statistics.classes))

    def get_coefficients(self, term_ids: IntArray) -> FloatArray:
        indicators: FloatArray = (self._statistics.compute_likelihoods(term_ids) == 0).astype(float)
        return indicators

    def get_multiplicities(self, matrix: DocumentTermMatrix) -> IntArray:
        return matrix.counts


def compute_log_priors(variant: Variant, document_counts: IntArray) -> FloatArray:
    """Return the log priors, or zeros if `variant` uses none. The first axis is the class.

    A class with no documents gets a finite value, so the caller must rule it out.
    """
    total_counts = document_counts.sum(axis=0)
    log_priors: FloatArray = np.log(np.maximum(document_counts, 1)) - np.log(np.maximum(total_counts, 1))
    return log_priors * variant.uses_prior


def get_variant_counts(variant: Variant, matrix: DocumentTermMatrix) -> IntArray:
    """Return the count of each entry of `matrix`, capped at 1 if `variant` counts documents."""
    return matrix.counts if variant.uses_occurrence_counts else np.minimum(matrix.counts, 1)


def compute_empty_text_factors(statistics: CountStatistics, factors: LogFactors) -> FloatArray:
    """Return each class's sum of `factors` for a text with no vocabulary term, under Bernoulli's formula."""
    document_counts = statistics.class_document_counts
    vocabulary_size = statistics.vocabulary_size
    numerator_sums = statistics.count_histogram.sum_over_vocabulary(
        factors.compute_absence, np.arange(len(document_counts)), document_counts, vocabulary_size
    )
    denominators = factors.compute_denominator(
        statistics.class_token_counts, document_counts, vocabulary_size
    )
    sums: FloatArray = numerator_sums - vocabulary_size * denominators
    return sums
