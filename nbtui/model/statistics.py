"""The statistics that counts have under given settings: active vocabulary, class totals and likelihoods."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nbtui.core.arrays import Array, BoolArray, FloatArray, IntArray, expand_segment_indices, sum_segments
from nbtui.core.labels import UNLABELED, get_label_key, get_label_sort_key, remap_label_codes
from nbtui.features.dataset import Dataset, Targets
from nbtui.features.vectorizer import Vectorizer
from nbtui.model.counts import EMPTY_COUNT_TABLE, ClassTermCounts, CountTable
from nbtui.model.settings import Settings, find_declared_class_codes
from nbtui.model.variants import SEMI_SUPERVISED_VARIANT, VARIANTS
from nbtui.text.hashing import MISSING_ID
from nbtui.text.vocabulary import UNKNOWN_WORD, get_fixed_vocabulary

_COUNT_BITS = 48  # the low bits of an integer that packs a class index and a count


class CountStatistics:
    """A view of `counts` under `settings`, which computes its totals on first use.

    `classes` are those that have documents or are declared, in label order. A class index is a position in
    `classes`, and is the first axis of every array here. A class code is a position in `counts.classes`.
    """

    def __init__(self, counts: ClassTermCounts, settings: Settings) -> None:
        """Add any fixed vocabulary and `UNKNOWN_WORD` to the vocabulary of `counts`.

        Raises:
            OptionValueError: If the counts come from a table that does not support `settings`.
        """
        self.counts = counts
        self.settings = settings
        self.vocabulary = counts.vocabulary
        self.variant = SEMI_SUPERVISED_VARIANT if settings.is_semi_supervised else VARIANTS[settings.variant]
        if counts.source_table:
            counts.source_table.validate_settings(settings)
        fixed_words = settings.vocabulary or (counts.source_table.words if counts.source_table else ())
        self._fixed_term_ids = self._add_words(fixed_words) if fixed_words else None
        # The term that every unknown word counts as.
        self.unknown_term_id = int(self._add_words((UNKNOWN_WORD,))[0]) if settings.unknown_word else None
        self.term_count = len(counts.vocabulary)  # the vocabulary may grow later

        active_codes = {
            *np.flatnonzero(counts.class_document_counts).tolist(),
            *find_declared_class_codes(counts.classes, settings),
        }
        sorted_codes = sorted(active_codes, key=lambda code: get_label_sort_key(counts.classes[code]))
        self.class_codes = np.array(sorted_codes, np.int64)
        self.classes = tuple(counts.classes[code] for code in sorted_codes)
        self.class_document_counts = counts.class_document_counts[self.class_codes]
        self.document_count = int(counts.corpus_counts.class_document_counts.sum())
        self._class_index_by_code = np.full(len(counts.classes), UNLABELED, np.int32)
        self._class_index_by_code[self.class_codes] = np.arange(len(self.class_codes))
        # A text's prediction, highlighting and explanation all request the cells of the same terms.
        # The term ids and their cells are one tuple, so that threads never see them mismatched.
        self._last_term_cells: tuple[IntArray, CountTable] = (EMPTY_COUNT_TABLE.terms, EMPTY_COUNT_TABLE)

    def with_decision_settings(self, settings: Settings) -> CountStatistics:
        """Return a copy with other priors or thresholds. It shares every total that is already computed."""
        assert settings.scoring_settings == self.settings.scoring_settings
        if self.counts.source_table:
            self.counts.source_table.validate_settings(settings)
        statistics = copy(self)
        statistics.settings = settings
        return statistics

    @property
    def catch_all_index(self) -> int | None:
        """The index in `classes` of `settings.catch_all`, if there is one."""
        keys = list(map(get_label_key, self.classes)) if self.settings.catch_all else []
        key = get_label_key(self.settings.catch_all)
        return keys.index(key) if key in keys else None

    @property
    def is_from_table(self) -> bool:
        """Whether the model was built from a table of words by classes. Its document counts are nominal."""
        return self.counts.source_table is not None

    @property
    def has_explicit_likelihoods(self) -> bool:
        """Whether the likelihoods are the values of such a table. There are then no counts."""
        return self.counts.source_table is not None and self.counts.source_table.likelihoods is not None

    @property
    def min_occurrence_count(self) -> int:
        """The occurrences that keep a term in the vocabulary. A word of a fixed vocabulary needs none."""
        keeps_unseen_terms = self._fixed_term_ids is not None and self.settings.min_count == 1
        return 0 if keeps_unseen_terms else self.settings.min_count

    def get_class_indices(self, labels: IntArray) -> IntArray:
        """Convert label codes to class indices. No label, or a class not in `classes`, gives `UNLABELED`."""
        return np.maximum(remap_label_codes(labels, self._class_index_by_code), UNLABELED)

    def get_targets(self, dataset: Dataset) -> Targets:
        """Return the labels of `dataset`, which has the class codes of `counts`, as indices of `classes`."""
        return dataset.targets.remap_classes(self._class_index_by_code, len(self.classes))

    def create_vectorizer(self, active_mask: BoolArray) -> Vectorizer:
        """Return a vectorizer whose features are the terms in `active_mask`."""
        is_binary = not self.variant.uses_occurrence_counts
        return Vectorizer(
            self.settings, self.vocabulary, active_mask[: self.term_count], self.unknown_term_id, is_binary
        )

    @cached_property
    def vectorizer(self) -> Vectorizer:
        """The vectorizer whose features are the terms in `vocabulary_mask`."""
        return self.create_vectorizer(self.vocabulary_mask)

    @cached_property
    def term_occurrence_counts(self) -> IntArray:
        """The occurrences of each term in all classes."""
        return self.counts.corpus_counts.sum_by_term(self.term_count, use_occurrences=True)

    @cached_property
    def document_frequencies(self) -> IntArray:
        """The number of documents that contain each term, in all classes."""
        return self.counts.corpus_counts.sum_by_term(self.term_count, use_occurrences=False)

    @cached_property
    def vocabulary_mask(self) -> BoolArray:
        """Which terms pass `min_count`, are in any fixed vocabulary, and are not stop words."""
        mask = self.counts.corpus_counts.compute_min_count_mask(self.min_occurrence_count, self.term_count)
        if self._fixed_term_ids is not None:
            mask &= np.bincount(self._fixed_term_ids, minlength=self.term_count) > 0
        if self.settings.ignore:
            stop_word_ids = self.create_vectorizer(mask).find_term_ids(self.settings.ignore)
            mask[stop_word_ids[stop_word_ids != MISSING_ID]] = False
        if self.unknown_term_id is not None:
            mask[self.unknown_term_id] = True
        return mask

    @cached_property
    def vocabulary_size(self) -> int:
        return int(np.count_nonzero(self.vocabulary_mask))

    def get_term_cells(self, term_ids: Array | list[int]) -> CountTable:
        """Return the cells of `term_ids`. Their `terms` index `term_ids`, and their `classes` are indices."""
        term_ids = np.array(term_ids, np.int32)
        last_term_ids, cells = self._last_term_cells
        if not np.array_equal(term_ids, last_term_ids):
            cells = self.counts.select_terms(term_ids)
            class_indices = self._class_index_by_code.take(cells.classes)
            cells = CountTable(cells.terms, class_indices, cells.occurrence_counts, cells.document_counts)
            self._last_term_cells = (term_ids, cells)
        return cells

    def gather_counts(self, term_ids: Array | list[int], use_occurrences: bool | None = None) -> IntArray:
        """Return the counts of `term_ids`, with shape (class_count, len(term_ids)).

        They are occurrences if `use_occurrences` is true, documents if it is false, and by default whichever
        the variant uses.
        """
        if use_occurrences is None:
            use_occurrences = self.variant.uses_occurrence_counts
        cells = self.get_term_cells(term_ids)
        counts = np.zeros((len(self.classes), len(term_ids)), np.int64)
        flat_indices = cells.classes * np.int64(len(term_ids)) + cells.terms  # faster than two index arrays
        counts.ravel()[flat_indices] = cells.get_counts(use_occurrences)
        return counts

    def get_class_cells(self, class_index: int) -> CountTable:
        """Return the cells of one class, with their term ids and class code."""
        order, offsets = self._cell_order_by_class
        class_code = self.class_codes[class_index]
        return self.counts.merged_table.select_cells(order[offsets[class_code] : offsets[class_code + 1]])

    def sum_vocabulary_counts(self, use_occurrences: bool | None = None) -> IntArray:
        """Return each class's counts summed over `vocabulary_mask`. See `gather_counts` for the argument."""
        if use_occurrences is None:
            use_occurrences = self.variant.uses_occurrence_counts
        sums = self.counts.sum_by_class(use_occurrences=use_occurrences)
        if self.settings.min_count > 1 or self.settings.ignore or self.settings.vocabulary:
            for table in (self.counts.base_table, self.counts.delta_table):
                excluded_cells = np.flatnonzero(~self.vocabulary_mask.take(table.terms))
                excluded_counts = table.get_counts(use_occurrences).take(excluded_cells)
                np.subtract.at(sums, table.classes.take(excluded_cells), excluded_counts)
        return sums.take(self.class_codes)

    @cached_property
    def class_token_counts(self) -> IntArray:
        """The tokens in each class, as the variant counts them."""
        return self.sum_vocabulary_counts()

    @cached_property
    def count_histogram(self) -> CountHistogram:
        """The histogram of the counts that the variant uses, over `vocabulary_mask`."""
        base_table = self.counts.base_table
        changed_term_ids = np.unique(self.counts.delta_table.terms)
        changed_term_ids = changed_term_ids[self.vocabulary_mask.take(changed_term_ids)]
        # Replace the base cells of the changed terms by their current cells, without merging the tables.
        signed_tables = [
            (base_table.select_cells(np.flatnonzero(self.vocabulary_mask.take(base_table.terms))), 1),
            (base_table.select_terms(changed_term_ids), -1),
            (self.counts.select_terms(changed_term_ids), 1),
        ]
        use_occurrences = self.variant.uses_occurrence_counts
        signed_cells = [
            (self._class_index_by_code.take(table.classes), table.get_counts(use_occurrences), sign)
            for table, sign in signed_tables
        ]
        return CountHistogram.from_signed_cells(signed_cells)

    @property
    def empirical_priors(self) -> FloatArray:
        """The fraction of the labelled documents that each class has."""
        return self.class_document_counts / max(self.document_count, 1)

    @cached_property
    def denominators(self) -> FloatArray:
        """The smoothed denominator of each class's likelihoods."""
        return self.variant.compute_denominator(
            self.class_token_counts, self.class_document_counts, self.vocabulary_size, self.settings.alpha
        )

    def compute_numerator_counts(self, term_ids: Array | list[int]) -> IntArray:
        """Return the numerators before α is added, with shape (class_count, len(term_ids))."""
        counts = self.gather_counts(term_ids)
        return self.variant.compute_numerator_counts(counts, counts.sum(axis=0))

    def compute_likelihoods(self, term_ids: Array | list[int]) -> FloatArray:
        """Return P(term | class), with shape (class_count, len(term_ids)). 0/0 gives 0."""
        if self._explicit_likelihoods is not None:
            return self._explicit_likelihoods.take(np.asarray(term_ids, np.intp), axis=1)
        numerators: Array = self.compute_numerator_counts(term_ids) + self.settings.alpha
        return numerators / np.where(self.denominators > 0, self.denominators, 1)[:, None]

    def compute_class_likelihoods(self, class_index: int, term_ids: IntArray, counts: IntArray) -> FloatArray:
        """Return one row of `compute_likelihoods`, from the class's `counts` as the variant counts them."""
        if self._explicit_likelihoods is not None:
            class_likelihoods: FloatArray = self._explicit_likelihoods[class_index]
            return class_likelihoods.take(term_ids)
        numerator_counts = self.variant.compute_numerator_counts(counts, self._summed_counts.take(term_ids))
        denominator = self.denominators[class_index] or 1
        likelihoods: FloatArray = (numerator_counts + self.settings.alpha) / denominator
        return likelihoods

    @cached_property
    def _summed_counts(self) -> IntArray:
        """The counts of each term that the variant uses, summed over the classes."""
        return self.counts.sum_by_term(self.term_count, use_occurrences=self.variant.uses_occurrence_counts)

    def _add_words(self, words: tuple[str, ...]) -> IntArray:
        return get_fixed_vocabulary(words, self.settings).get_or_add_term_ids(self.vocabulary)

    @cached_property
    def _cell_order_by_class(self) -> tuple[IntArray, IntArray]:
        """The cell indices of the merged table sorted by class code, and each code's offset among them."""
        class_codes = self.counts.merged_table.classes
        order = class_codes.argsort(kind="stable")
        return order, class_codes.take(order).searchsorted(np.arange(len(self.counts.classes) + 1))

    @cached_property
    def _explicit_likelihoods(self) -> FloatArray | None:
        source_table = self.counts.source_table
        if source_table is None or source_table.likelihoods is None:
            return None
        likelihoods = np.zeros((len(self.classes), self.term_count))
        likelihoods[:, self._fixed_term_ids] = source_table.likelihoods[self.class_codes]
        return likelihoods


@dataclass(frozen=True, eq=False)
class CountHistogram:
    """Counts of counts, which give a sum over the vocabulary without visiting each term.

    In class `class_indices[i]`, `term_counts[i]` terms have the nonzero count `count_values[i]`.
    """

    class_indices: IntArray  # ascending
    count_values: IntArray
    term_counts: IntArray

    @classmethod
    def from_signed_cells(cls, groups: Sequence[tuple[IntArray, IntArray, int]]) -> CountHistogram:
        """Tally groups of cells. Each is their class indices, their counts, and 1 to add or -1 to remove."""
        group_bins = []
        group_sizes = []
        for class_indices, counts, sign in groups:
            bins, sizes = np.unique(
                class_indices.astype(np.int64) << _COUNT_BITS | counts, return_counts=True
            )
            group_bins.append(bins)
            group_sizes.append(sizes * sign)
        bins, bin_indices = np.unique(np.concatenate(group_bins), return_inverse=True)
        term_counts = np.bincount(bin_indices, np.concatenate(group_sizes), len(bins)).astype(np.int64)
        is_occupied = term_counts != 0
        bins = bins[is_occupied]
        return cls(bins >> _COUNT_BITS, bins & ((1 << _COUNT_BITS) - 1), term_counts[is_occupied])

    @classmethod
    def from_lists(cls, pairs_by_class: list[list[list[int]]]) -> CountHistogram:
        """Build a histogram from the result of `to_lists`."""
        rows = [
            (class_index, count, term_count)
            for class_index, pairs in enumerate(pairs_by_class)
            for count, term_count in pairs
        ]
        return cls(*np.array(rows, np.int64).reshape(-1, 3).T)

    def to_lists(self, class_count: int) -> list[list[list[int]]]:
        """Return for each class its pairs of a count and the number of terms that have that count."""
        pairs = np.column_stack([self.count_values, self.term_counts])
        class_starts = self.class_indices.searchsorted(np.arange(1, class_count))
        return [class_pairs.tolist() for class_pairs in np.split(pairs, class_starts)]

    def sum_over_vocabulary(
        self,
        function: Callable[[Array, Array], Array],
        class_indices: IntArray,
        document_counts: IntArray,
        vocabulary_size: int,
    ) -> FloatArray:
        """Return for each of `class_indices` the sum of `function(count, document_count)` over all terms.

        `document_counts` is parallel to `class_indices`. Terms that a class lacks have a count of zero.
        """
        starts = self.class_indices.searchsorted(class_indices)
        lengths = self.class_indices.searchsorted(class_indices, "right") - starts
        bin_indices, offsets = expand_segment_indices(starts, lengths)
        term_counts = self.term_counts.take(bin_indices)
        bin_values = function(self.count_values.take(bin_indices), document_counts.repeat(lengths))
        seen_sums = sum_segments(term_counts * bin_values, offsets)
        unseen_term_counts = vocabulary_size - sum_segments(term_counts, offsets)
        unseen_values = function(np.zeros_like(document_counts), document_counts)
        sums: FloatArray = seen_sums + unseen_term_counts * unseen_values
        return sums
