"""One-vs-rest Naive Bayes, in which a label's score is its log odds against its absence."""

import numpy as np

from nbtui.core.arrays import FloatArray, IntArray
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.model.linear import LinearModel
from nbtui.model.naive_bayes import LogFactors, NaiveBayesModel, get_variant_counts
from nbtui.model.statistics import CountStatistics


class OneVsRestNaiveBayesModel(LinearModel):
    """A two-class Naive Bayes model for each label. The negative counts are the totals minus the label's."""

    def __init__(self, statistics: CountStatistics) -> None:
        variant = statistics.variant
        self._statistics = statistics
        self._factors = LogFactors(variant, statistics.settings.alpha)
        self._positive_model = NaiveBayesModel(statistics, self._factors)
        self._negative_document_counts = count_negative_documents(statistics)
        self.term_count = statistics.term_count

        self._total_counts = statistics.document_frequencies
        if variant.uses_occurrence_counts:
            self._total_counts = statistics.term_occurrence_counts
        negative_token_counts = (
            self._total_counts[statistics.vocabulary_mask].sum() - statistics.class_token_counts
        )
        self._log_denominators = self._factors.compute_denominator(
            negative_token_counts, self._negative_document_counts, statistics.vocabulary_size
        )
        positive_counts = np.maximum(statistics.class_document_counts, 1)
        self.intercepts = np.log(positive_counts / self._negative_document_counts)
        self.intercepts[statistics.class_document_counts == 0] = -np.inf  # a declared label without documents
        if variant.has_absence_factors:
            # Every vocabulary term is a factor of every text, so the intercepts include all denominators.
            self.intercepts += self._positive_model.intercepts - self._sum_negative_absence_factors()
            self._log_denominators = np.zeros(len(statistics.classes))

    def get_coefficients(self, term_ids: IntArray) -> FloatArray:
        total_counts = self._total_counts.take(term_ids)
        log_numerators = self._factors.compute_presence(
            total_counts - self._statistics.gather_counts(term_ids),
            total_counts,
            self._negative_document_counts[:, None],
        )
        negative_coefficients: FloatArray = log_numerators - self._log_denominators[:, None]
        return self._positive_model.get_coefficients(term_ids) - negative_coefficients

    def get_multiplicities(self, matrix: DocumentTermMatrix) -> IntArray:
        return get_variant_counts(self._statistics.variant, matrix)

    def _sum_negative_absence_factors(self) -> FloatArray:
        """Return, for each label, the Bernoulli log likelihood of an empty text given the label's absence."""
        statistics = self._statistics
        compute_absence = self._factors.compute_absence
        # First as if no label had any term, and then corrected for the cells that occur.
        totals, term_counts = np.unique(self._total_counts[statistics.vocabulary_mask], return_counts=True)
        sums = compute_absence(totals, self._negative_document_counts[:, None]) @ term_counts
        term_ids = np.flatnonzero(statistics.vocabulary_mask)
        cells = statistics.get_term_cells(term_ids)
        cell_totals = self._total_counts.take(term_ids.take(cells.terms))
        document_counts = self._negative_document_counts.take(cells.classes)
        corrections = compute_absence(cell_totals - cells.document_counts, document_counts)
        corrections -= compute_absence(cell_totals, document_counts)
        sums += np.bincount(cells.classes, corrections, len(sums))
        log_likelihoods: FloatArray = sums - statistics.vocabulary_size * self._log_denominators
        return log_likelihoods


def count_negative_documents(statistics: CountStatistics) -> IntArray:
    """Return the number of labelled documents without each label; at least 1, so that odds are finite."""
    return np.maximum(statistics.document_count - statistics.class_document_counts, 1)
