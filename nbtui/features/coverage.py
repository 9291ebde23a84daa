"""Measure how much of each text a model has seen before."""

import numpy as np

from nbtui.core.arrays import FloatArray
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.features.vectorizer import Vectorizer

# By Heaps' law, natural text with d distinct terms has fewer than 3 d^1.2 occurrences of them.
_MAX_LENGTH_FACTOR = 3.0
_MAX_LENGTH_EXPONENT = 1.2


def compute_coverages(vectorizer: Vectorizer, matrix: DocumentTermMatrix) -> FloatArray:
    """Return the fraction of each text's term occurrences that are features, of shape (document_count,).

    It is reduced for a text that repeats its known words and n-grams more than natural text does.

    Args:
        vectorizer: The vectorizer that made `matrix`.
        matrix: The features of the texts. An entry with a count of 0 is disregarded.
    """
    counts = matrix.counts
    if vectorizer.unknown_term_id is not None:
        counts = counts * (matrix.term_ids != vectorizer.unknown_term_id)
    known_counts = matrix.sum_by_row(counts)
    total_counts = known_counts if matrix.unfiltered_totals is None else matrix.unfiltered_totals

    lengths = known_counts
    if vectorizer.settings.subwords:
        counts = counts * ~vectorizer.vocabulary.get_subword_mask(matrix.term_ids)
        lengths = matrix.sum_by_row(counts)
    distinct_counts = matrix.row_lengths if counts.all() else matrix.sum_by_row(np.minimum(counts, 1))
    max_lengths = _MAX_LENGTH_FACTOR * np.maximum(distinct_counts, 1) ** _MAX_LENGTH_EXPONENT
    repetition_factors = max_lengths / np.maximum(lengths, max_lengths)
    coverages: FloatArray = known_counts / np.maximum(total_counts, 1) * repetition_factors
    return coverages
