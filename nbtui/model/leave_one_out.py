"""Exact leave-one-out scores for Naive Bayes, by subtracting documents from the counts.

The scores equal those of a model that is retrained without the documents. Arrays of scores have shape
(class_count, document_count).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nbtui.core.arrays import (
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    expand_segment_indices,
    factorize_values,
    sum_segments,
)
from nbtui.features.coverage import compute_coverages
from nbtui.features.dataset import Dataset
from nbtui.features.matrix import CsrMatrix, DocumentTermMatrix
from nbtui.model.naive_bayes import LogFactors, ZeroFactors, compute_log_priors, get_variant_counts
from nbtui.model.statistics import CountStatistics
from nbtui.text.hashing import HashIndex


@dataclass(frozen=True, eq=False)
class DocumentRemovals:
    """Removal i takes `copy_counts[i]` copies of row `document_indices[i]` out of `class_indices[i]`."""

    document_indices: IntArray  # ascending
    class_indices: IntArray
    copy_counts: IntArray

    @classmethod
    def from_labels(cls, class_indices: IntArray) -> DocumentRemovals:
        """Remove one copy of each document from its class. A negative index marks an unlabelled one."""
        labeled_indices = np.flatnonzero(class_indices >= 0)
        copy_counts = np.ones(len(labeled_indices), np.int64)
        return cls(labeled_indices, class_indices.take(labeled_indices), copy_counts)


class LeaveOneOutScorer:
    """Scores under a separate model for each document: the one that results from that document's removals.

    Removals change the priors and likelihoods. They can also drop a term from the vocabulary, by taking it
    below the minimum count. Every class is first scored as if nothing were removed, and the few that lost
    documents are then corrected. The counts are gathered once, so each further α costs only the logarithms.
    """

    def __init__(
        self, statistics: CountStatistics, matrix: DocumentTermMatrix, removals: DocumentRemovals
    ) -> None:
        """`matrix` has the documents, with the term ids of `statistics`, and `removals` indexes it."""
        self.statistics = statistics
        self.removals = removals
        self._unfiltered_matrix = matrix
        self.matrix = matrix.filter_entries(statistics.vocabulary_mask.take(matrix.term_ids))
        document_count = len(matrix)
        # The positions in an array of scores that the removals affect.
        self._removal_cells = (removals.class_indices, removals.document_indices)

        # For each entry: the occurrences removed from all classes, and whether enough remain.
        copy_counts = np.bincount(removals.document_indices, removals.copy_counts, document_count)
        self.removed_occurrence_counts = (
            self.matrix.broadcast_to_entries(copy_counts.astype(np.int64)) * self.matrix.counts
        )
        self._retained_mask: BoolArray = (
            statistics.term_occurrence_counts.take(self.matrix.term_ids) - self.removed_occurrence_counts
            >= statistics.min_occurrence_count
        )
        multiplicities = get_variant_counts(statistics.variant, self.matrix)
        self._retained_entries = _EntryCounts(self, self._retained_mask, multiplicities, is_subtracted=True)
        retained_matrix = self._retained_entries.matrix
        self.known_term_counts: IntArray = sum_segments(retained_matrix.values, retained_matrix.row_offsets)

        dropped_matrix = self.matrix.filter_entries(~self._retained_mask)
        dropped_entry_rows = dropped_matrix.broadcast_to_entries(np.arange(document_count))
        self._dropped_term_counts = dropped_matrix.row_lengths
        self._dropped_cells = statistics.get_term_cells(dropped_matrix.term_ids)
        self._dropped_cell_rows = dropped_entry_rows.take(self._dropped_cells.terms)

        # Each class's documents and tokens in each document's model.
        self.class_document_counts = statistics.class_document_counts[:, None].repeat(document_count, axis=1)
        self.class_document_counts[self._removal_cells] -= removals.copy_counts
        dropped_counts = self._dropped_cells.get_counts(statistics.variant.uses_occurrence_counts)
        removed_token_counts = removals.copy_counts * self.known_term_counts.take(removals.document_indices)
        self._class_token_counts = statistics.class_token_counts[:, None] - self._sum_dropped(dropped_counts)
        self._class_token_counts[self._removal_cells] -= removed_token_counts

        self._unknown_counts: IntArray | None = None  # the multiplicity of the unknown term in each document
        if statistics.unknown_term_id is not None:
            hashes = statistics.vocabulary.hashes.take(matrix.term_ids)
            is_unknown = statistics.vectorizer.compute_unknown_mask(hashes)
            unknown_occurrences = matrix.sum_by_row(matrix.counts * is_unknown)
            dropped_occurrences = dropped_matrix.sum_by_row(dropped_matrix.counts)
            self._unknown_counts = self._to_multiplicities(unknown_occurrences + dropped_occurrences)
            self.known_term_counts = self.known_term_counts + self._unknown_counts

    def compute_scores(self, alpha: float | None = None) -> FloatArray:
        """Return each document's log scores under its own model. `alpha` overrides that of the settings."""
        return self._complete_scores(
            self._retained_entries.sum_presence_factors, self.known_term_counts, self._unknown_counts, alpha
        )

    def compute_coverages(self) -> FloatArray:
        """Return each document's coverage by the vocabulary of its own model."""
        retained_matrix = replace(
            self.matrix,
            counts=self.matrix.counts * self._retained_mask,
            unfiltered_totals=self._unfiltered_matrix.sum_by_row(self._unfiltered_matrix.counts),
        )
        return compute_coverages(self.statistics.vectorizer, retained_matrix)

    def compute_query_scores(self, query: DocumentTermMatrix) -> FloatArray:
        """Return the log scores of `query`, one row of known terms, under each document's model."""
        statistics = self.statistics
        multiplicities = get_variant_counts(statistics.variant, query)
        multiplicity_by_term = np.zeros(statistics.term_count, np.int64)
        multiplicity_by_term[query.term_ids] = multiplicities
        entry_multiplicities = multiplicity_by_term.take(self.matrix.term_ids)
        is_in_query = entry_multiplicities > 0
        original_entries = _EntryCounts(self, is_in_query, entry_multiplicities, is_subtracted=False)
        subtracted_entries = _EntryCounts(
            self, is_in_query & self._retained_mask, entry_multiplicities, is_subtracted=True
        )
        counts = statistics.gather_counts(query.term_ids)
        total_counts = statistics.term_occurrence_counts.take(query.term_ids)

        def sum_presence_factors(factors: LogFactors) -> FloatArray:
            # Sum as if no document shared a term with the query, and then correct the shared terms.
            logs = factors.compute_presence(counts, total_counts, statistics.class_document_counts[:, None])
            sums = (logs @ multiplicities)[:, None].repeat(len(self.matrix), axis=1)
            class_indices, class_sizes, pair_indices = self._reduced_classes
            reduced_logs = factors.compute_presence(counts[class_indices], total_counts, class_sizes[:, None])
            sums[self._removal_cells] = (reduced_logs @ multiplicities).take(pair_indices)
            corrected_sums: FloatArray = (
                sums
                + subtracted_entries.sum_presence_factors(factors)
                - original_entries.sum_presence_factors(factors)
            )
            return corrected_sums

        dropped_counts = self.matrix.sum_by_row(entry_multiplicities * ~self._retained_mask)
        known_term_counts = multiplicities.sum() - dropped_counts
        if statistics.unknown_term_id is None:
            return self._complete_scores(sum_presence_factors, known_term_counts)
        # The dropped words join those of the query that were already unknown.
        initial_unknown_count = multiplicities[query.term_ids == statistics.unknown_term_id].sum()
        new_unknown_counts = (
            self._to_multiplicities(initial_unknown_count + dropped_counts) - initial_unknown_count
        )
        return self._complete_scores(
            sum_presence_factors, known_term_counts + new_unknown_counts, new_unknown_counts
        )

    def _complete_scores(
        self,
        sum_presence_factors: Callable[[LogFactors], FloatArray],
        known_term_counts: IntArray,
        unknown_counts: IntArray | None = None,
        alpha: float | None = None,
    ) -> FloatArray:
        """Add the denominators, absence factors and priors to the result of `sum_presence_factors`.

        `unknown_counts` is the multiplicity of the unknown term that `known_term_counts` includes and
        `sum_presence_factors` does not.
        """
        variant = self.statistics.variant
        if alpha is None:
            alpha = self.statistics.settings.alpha
        vocabulary_sizes = self.statistics.vocabulary_size - self._dropped_term_counts
        document_counts = self.class_document_counts
        has_documents = document_counts > 0

        def sum_all_factors(factors: LogFactors) -> FloatArray:
            sums = sum_presence_factors(factors)
            denominators = factors.compute_denominator(
                self._class_token_counts, document_counts, vocabulary_sizes
            )
            if unknown_counts is not None:
                zero_counts = np.zeros_like(document_counts)
                sums += unknown_counts * factors.compute_presence(zero_counts, zero_counts, document_counts)
            if variant.has_absence_factors:
                sums += self._sum_absence_factors(factors) - vocabulary_sizes * denominators
            else:
                sums -= known_term_counts * denominators
            return factors.to_class_scores(sums * has_documents)

        scores = sum_all_factors(LogFactors(variant, alpha)) + self._log_priors
        is_ruled_out = ~has_documents
        if not alpha:
            is_ruled_out |= sum_all_factors(ZeroFactors(variant, alpha)) > 0.5
        scores[is_ruled_out] = -np.inf
        return scores

    def _sum_absence_factors(self, factors: LogFactors) -> FloatArray:
        """Return the sums of the numerators for a text that has no term of each model's vocabulary."""
        statistics = self.statistics

        def sum_over_vocabulary(class_indices: IntArray, class_sizes: IntArray) -> FloatArray:
            return statistics.count_histogram.sum_over_vocabulary(
                factors.compute_absence, class_indices, class_sizes, statistics.vocabulary_size
            )

        class_sums = sum_over_vocabulary(np.arange(len(statistics.classes)), statistics.class_document_counts)
        sums = class_sums[:, None].repeat(len(self.matrix), axis=1)

        # A class that loses documents is smaller, and has lower counts for the terms of those documents.
        class_indices, class_sizes, pair_indices = self._reduced_classes
        sums[self._removal_cells] = sum_over_vocabulary(class_indices, class_sizes).take(pair_indices)
        entries = self._retained_entries
        subtracted_logs = factors.compute_absence(entries.counts, entries.class_document_counts)
        original_logs = factors.compute_absence(entries.original_counts, entries.class_document_counts)
        sums[self._removal_cells] += sum_segments(subtracted_logs - original_logs, entries.removal_offsets)

        # A dropped term is no factor. Subtract it as a term with a count of zero, and correct its cells.
        cell_class_sizes = self.class_document_counts[self._dropped_cells.classes, self._dropped_cell_rows]
        cell_counts = self._dropped_cells.get_counts(statistics.variant.uses_occurrence_counts)
        cell_logs = factors.compute_absence(cell_counts, cell_class_sizes)
        sums -= self._sum_dropped(cell_logs - factors.compute_numerator(cell_class_sizes))
        zero_count_logs = factors.compute_numerator(self.class_document_counts)
        absence_sums: FloatArray = sums - self._dropped_term_counts * zero_count_logs
        return absence_sums

    def _sum_dropped(self, cell_values: Array) -> FloatArray:
        """Sum `cell_values`, which has a value for each cell of the dropped terms, by class and document."""
        class_count, document_count = self.class_document_counts.shape
        flat_indices = self._dropped_cells.classes * np.int64(document_count) + self._dropped_cell_rows
        sums = np.bincount(flat_indices, cell_values, class_count * document_count)
        return sums.reshape(class_count, document_count).astype(float)

    def _to_multiplicities(self, occurrence_counts: IntArray) -> IntArray:
        if self.statistics.variant.uses_occurrence_counts:
            return occurrence_counts
        return np.minimum(occurrence_counts, 1)

    @cached_property
    def _reduced_classes(self) -> tuple[IntArray, IntArray, IntArray]:
        """The distinct pairs of a class index and its size after a removal, and each removal's pair index."""
        class_count = len(self.statistics.classes)
        packed_pairs = self.removals.copy_counts * class_count + self.removals.class_indices
        distinct_pairs, pair_indices = factorize_values(packed_pairs)
        copy_counts, class_indices = np.divmod(distinct_pairs, class_count)
        class_sizes = self.statistics.class_document_counts.take(class_indices) - copy_counts
        return class_indices, class_sizes, pair_indices

    @cached_property
    def _log_priors(self) -> FloatArray:
        return compute_log_priors(self.statistics.variant, self.class_document_counts)


class _EntryCounts:
    """The training counts for a subset of the entries of a scorer's matrix."""

    def __init__(
        self,
        scorer: LeaveOneOutScorer,
        entry_mask: BoolArray,
        multiplicities: IntArray,
        *,
        is_subtracted: bool,
    ) -> None:
        """Gather the counts.

        Args:
            scorer: Supplies the statistics, the matrix and the removals.
            entry_mask: Which entries of `scorer.matrix` to include.
            multiplicities: How many times each entry of `scorer.matrix` contributes to a score.
            is_subtracted: Whether the term counts are those after the removals. Class sizes always are.
        """
        statistics = scorer.statistics
        variant = statistics.variant
        removals = scorer.removals
        matrix = scorer.matrix.filter_entries(entry_mask)
        multiplicities = multiplicities[entry_mask]
        self._removals = removals
        self._original_class_sizes = statistics.class_document_counts

        # Where classes pool their counts, a term needs a column for each number of occurrences it can lose.
        removed_counts: IntArray = np.zeros(1, np.int64)
        if is_subtracted and variant.has_pooled_counts:
            removed_counts = scorer.removed_occurrence_counts[entry_mask]
        radix = int(removed_counts.max(initial=0)) + 1
        packed_pairs, columns = factorize_values(matrix.term_ids * np.int64(radix) + removed_counts)
        term_ids, removed_counts = np.divmod(packed_pairs, radix)
        self.matrix = CsrMatrix(columns, multiplicities, matrix.row_offsets)
        self._cells = statistics.get_term_cells(term_ids)
        self._column_total_counts = statistics.term_occurrence_counts.take(term_ids) - removed_counts

        # The remaining arrays repeat a document's entries for each of its removals, in that removal's class.
        lengths = matrix.row_lengths.take(removals.document_indices)
        starts = matrix.row_offsets.take(removals.document_indices)
        entry_indices, self.removal_offsets = expand_segment_indices(starts, lengths)
        class_indices = removals.class_indices.repeat(lengths)
        copy_counts = removals.copy_counts.repeat(lengths)
        entry_columns = columns.take(entry_indices)
        class_count = np.int64(len(statistics.classes))
        dense_counts = np.zeros(len(term_ids) * class_count, np.int64)
        cell_counts = self._cells.get_counts(variant.uses_occurrence_counts)
        dense_counts[self._cells.terms * class_count + self._cells.classes] = cell_counts
        self.original_counts = dense_counts.take(entry_columns * class_count + class_indices)
        self.counts = self.original_counts
        if is_subtracted:
            self.counts = self.counts - copy_counts * get_variant_counts(variant, matrix).take(entry_indices)
        self.class_document_counts = statistics.class_document_counts.take(class_indices) - copy_counts
        self._total_counts = self._column_total_counts.take(entry_columns)
        self._multiplicities = multiplicities.take(entry_indices)

    def sum_presence_factors(self, factors: LogFactors) -> FloatArray:
        """Return the sum of `factors.compute_presence` over each document's entries, for each class."""
        table = factors.compute_presence_table(
            self._cells, self._column_total_counts, self._original_class_sizes
        )
        sums = self.matrix.multiply_dense(table)
        logs = factors.compute_presence(self.counts, self._total_counts, self.class_document_counts)
        removal_sums = sum_segments(logs * self._multiplicities, self.removal_offsets)
        sums[self._removals.class_indices, self._removals.document_indices] = removal_sums
        return sums


def iter_leave_one_out_scorers(
    statistics: CountStatistics, dataset: Dataset, weights: IntArray | None = None
) -> Iterator[tuple[slice, LeaveOneOutScorer]]:
    """Yield each batch's rows and a scorer that holds out each document together with its duplicates.

    `statistics` must count every labelled document of `dataset`, `weights` times each (by default once).
    It may count other documents too, but no duplicate of one in `dataset`.
    """
    class_count = len(statistics.classes)
    true_indices = statistics.get_class_indices(dataset.labels)
    is_labeled = true_indices >= 0
    group_ids = HashIndex().add_hashes(dataset.document_fingerprints)[0].astype(np.int64)
    # Each distinct pair of a duplicate group and a class is one removal for every document of the group.
    packed_pairs, pair_indices = factorize_values(
        group_ids[is_labeled] * class_count + true_indices[is_labeled]
    )
    pair_group_ids, pair_class_indices = np.divmod(packed_pairs, class_count)
    labeled_weights = None if weights is None else weights[is_labeled]
    pair_copy_counts = np.bincount(pair_indices, labeled_weights, len(packed_pairs)).astype(np.int64)
    for rows, matrix in dataset.iter_batches():
        starts = pair_group_ids.searchsorted(group_ids[rows])
        lengths = pair_group_ids.searchsorted(group_ids[rows], "right") - starts
        batch_pairs, _ = expand_segment_indices(starts, lengths)
        removals = DocumentRemovals(
            np.arange(len(matrix)).repeat(lengths),
            pair_class_indices.take(batch_pairs),
            pair_copy_counts.take(batch_pairs),
        )
        yield rows, LeaveOneOutScorer(statistics, matrix, removals)
