"""Immutable sparse counts of terms by class, and the accumulator that builds them from documents.

A cell is a pair of a term and a class. A packed cell is the integer `term_id << class_bits | class_code`,
so that sorting packed cells orders them by term and then by class.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nbtui.core import limits
from nbtui.core.arrays import (
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    compute_offsets,
    ensure_capacity,
    expand_segment_indices,
    find_run_offsets,
    sort_with_indices,
    sum_segments,
)
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError, OptionReference
from nbtui.core.label_sets import is_multi_label, list_labels
from nbtui.core.options import OptionValueError
from nbtui.features.dataset import Dataset, MultiLabelTargets
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.model.variants import VARIANTS
from nbtui.text.vocabulary import Vocabulary
lazy from nbtui.model.settings import Settings

# Only work on many documents selects more terms at once, and it soon repays an index of all the terms.
_MAX_BINARY_SEARCH_TERMS = 4096
_MAX_PENDING_CELLS = 1 << 20
TOTALS_CLASSES = ("all documents",)


@dataclass(frozen=True, eq=False)
class CountTable:
    """A sparse table as four parallel arrays that are never modified, sorted by term and then by class."""

    terms: IntArray  # term ids
    classes: IntArray  # class codes
    occurrence_counts: IntArray
    document_counts: IntArray  # the documents of the class that contain the term

    @classmethod
    def from_matrix(cls, matrix: DocumentTermMatrix, labels: IntArray) -> CountTable:
        """Count the documents of `matrix`, each of which must have a class code in `labels`."""
        class_bits = int(labels.max(initial=0)).bit_length()
        fits_int32 = int(matrix.term_ids.max(initial=0)) << class_bits < 2**30  # int32 sorts twice as fast
        packed_cells: Array = matrix.term_ids.astype(np.int32 if fits_int32 else np.int64)
        packed_cells <<= class_bits
        packed_cells |= matrix.broadcast_to_entries(labels.astype(np.int32, copy=False))
        # Most terms occur once in a document, so further occurrences are counted separately.
        repeated_entries = np.flatnonzero(matrix.counts > 1)
        extra_cells = packed_cells.take(repeated_entries).repeat(matrix.counts.take(repeated_entries) - 1)
        packed_cells, document_counts = _count_distinct_values(packed_cells)
        extra_cells, extra_counts = _count_distinct_values(extra_cells)
        occurrence_counts = document_counts.copy()
        occurrence_counts[np.searchsorted(packed_cells, extra_cells)] += extra_counts
        return cls.from_packed_cells(packed_cells, class_bits, occurrence_counts, document_counts)

    @classmethod
    def from_packed_cells(
        cls, packed_cells: IntArray, class_bits: int, occurrence_counts: IntArray, document_counts: IntArray
    ) -> CountTable:
        """Unpack distinct, ascending `packed_cells`. Raises `InputError` if there are too many."""
        if len(packed_cells) > limits.MAX_TERM_CLASS_PAIRS:
            raise InputError(
                f"There are over {limits.MAX_TERM_CLASS_PAIRS:,} pairs of a term and a class, "
                "which is the limit. Use shorter n-grams or fewer classes."
            )
        term_ids = (packed_cells >> class_bits).astype(np.int32)
        class_codes = (packed_cells & ((1 << class_bits) - 1)).astype(np.int16)
        return cls(term_ids, class_codes, occurrence_counts, document_counts)

    @classmethod
    def sum_tables(cls, tables: Sequence[CountTable]) -> CountTable:
        """Return the sum of `tables`, whose cells may be in any order. Cells that sum to zero are dropped."""
        class_codes = np.concatenate([table.classes for table in tables])
        class_bits = int(class_codes.max(initial=0)).bit_length()
        packed_cells: Array = np.concatenate([table.terms for table in tables], dtype=np.int64)
        packed_cells <<= class_bits
        packed_cells |= class_codes
        columns = [table.occurrence_counts for table in tables], [table.document_counts for table in tables]
        is_dense = int(packed_cells.max(initial=0)) < 2 * len(packed_cells)
        sum_cells = _sum_cells_by_indexing if is_dense else _sum_cells_by_sorting
        packed_cells, (occurrence_counts, document_counts) = sum_cells(packed_cells, columns)
        total = cls.from_packed_cells(packed_cells, class_bits, occurrence_counts, document_counts)
        if occurrence_counts.all() and document_counts.all():
            return total
        return total.select_cells(np.flatnonzero(occurrence_counts | document_counts))

    def __len__(self) -> int:
        return len(self.terms)

    def __neg__(self) -> CountTable:
        return CountTable(self.terms, self.classes, -self.occurrence_counts, -self.document_counts)

    def select_cells(self, cell_indices: IntArray) -> CountTable:
        columns = (self.terms, self.classes, self.occurrence_counts, self.document_counts)
        return CountTable(*(column.take(cell_indices) for column in columns))

    def select_terms(self, term_ids: Array) -> CountTable:
        """Return the cells of `term_ids`, with each term id replaced by its index in `term_ids`."""
        if len(term_ids) > _MAX_BINARY_SEARCH_TERMS:
            starts = self._term_offsets.take(term_ids, mode="clip")
            lengths = self._term_offsets.take(term_ids + 1, mode="clip") - starts
        else:
            term_ids = term_ids.astype(np.int32, copy=False)
            starts = self.terms.searchsorted(term_ids)
            lengths = self.terms.searchsorted(term_ids, "right") - starts
        cell_indices, _ = expand_segment_indices(starts, lengths)
        return CountTable(
            np.arange(len(term_ids), dtype=np.int32).repeat(lengths),
            self.classes.take(cell_indices),
            self.occurrence_counts.take(cell_indices),
            self.document_counts.take(cell_indices),
        )

    def get_counts(self, use_occurrences: bool) -> IntArray:
        """Return `occurrence_counts` if `use_occurrences`, and otherwise `document_counts`."""
        return self.occurrence_counts if use_occurrences else self.document_counts

    def sum_by_term(self, *, use_occurrences: bool) -> IntArray:
        """Return the cached total of `get_counts` for each term id, up to the last that has a cell."""
        return self._sum_by_column("terms", use_occurrences)

    def sum_by_class(self, *, use_occurrences: bool) -> IntArray:
        """Return the cached total of `get_counts` for each class code, up to the last that has a cell."""
        return self._sum_by_column("classes", use_occurrences)

    def get_min_count_mask(self, min_count: int) -> BoolArray:
        """Return which terms occur at least `min_count` times, up to the last term that has a cell."""
        if min_count not in self._min_count_masks:
            self._min_count_masks[min_count] = self.sum_by_term(use_occurrences=True) >= min_count
        return self._min_count_masks[min_count]

    def _sum_by_column(self, column_name: str, use_occurrences: bool) -> IntArray:
        cache_key = (column_name, use_occurrences)
        if cache_key not in self._cached_sums:
            indices = getattr(self, column_name)
            sums = np.zeros(int(indices.max(initial=-1)) + 1, np.int64)
            np.add.at(sums, indices, self.get_counts(use_occurrences))
            self._cached_sums[cache_key] = sums
        return self._cached_sums[cache_key]

    @cached_property
    def _term_offsets(self) -> IntArray:
        return compute_offsets(np.bincount(self.terms))

    @cached_property
    def _cached_sums(self) -> dict[tuple[str, bool], IntArray]:
        return {}

    @cached_property
    def _min_count_masks(self) -> dict[int, BoolArray]:
        return {}


EMPTY_COUNT_TABLE = CountTable(
    np.zeros(0, np.int32), np.zeros(0, np.int16), np.zeros(0, np.int64), np.zeros(0, np.int64)
)


@dataclass(frozen=True, eq=False)
class SourceTable:
    """What a model keeps of the table of words by classes that it was built from, instead of a corpus."""

    words: tuple[str, ...]  # distinct and normalized
    likelihoods: FloatArray | None  # shape (class code, word); None if the table holds counts

    def validate_settings(self, settings: Settings) -> None:
        """Raise `OptionValueError` for a setting that needs documents or counts that the table lacks."""
        variant = settings.variant
        options_needing_documents = [
            (settings.multi_label, "multi_label", None),
            (bool(settings.embeddings), "embeddings", None),
            (not VARIANTS[variant].uses_occurrence_counts, "variant", variant),
            (settings.ngrams > 1, "ngrams", None),
            (settings.subwords, "subwords", None),
            (settings.learn_unlabelled, "learn_unlabelled", None),
            (bool(settings.keywords), "keywords", None),
            (bool(settings.classes), "classes", None),
            (bool(settings.catch_all), "catch_all", None),
            (settings.priors == "smoothed", "priors", "smoothed"),
        ]
        _reject_options(
            options_needing_documents, "needs documents, and a table of words by classes has none"
        )
        if self.likelihoods is None:
            return
        options_needing_counts = [
            (variant != "multinomial", "variant", variant),
            (settings.alpha != 0, "alpha", None),
            (settings.min_count > 1, "min_count", None),
            (bool(settings.vocabulary), "vocabulary", None),
            (settings.unknown_word, "unknown_word", None),
        ]
        _reject_options(
            options_needing_counts, "needs counts, and this table holds likelihoods, which are used as given"
        )


@dataclass(frozen=True, eq=False)
class ClassTermCounts:
    """The counts of a corpus. They are immutable, so a worker thread can read them while the user edits.

    Adding or subtracting a few documents, for an edit or a fold, gives counts that share the large
    `base_table` and keep the difference in `delta_table`.
    """

    vocabulary: Vocabulary
    classes: tuple[str, ...]  # by class code
    class_document_counts: IntArray
    base_table: CountTable = EMPTY_COUNT_TABLE
    delta_table: CountTable = EMPTY_COUNT_TABLE
    # With a source table, each class has one nominal document, which makes the priors equal.
    source_table: SourceTable | None = None
    # In a multi-label corpus a document counts towards each of its labels, which are the classes here. These
    # counts have a single class, in which every labelled document counts once.
    totals: ClassTermCounts | None = None

    @classmethod
    def from_dataset(cls, dataset: Dataset, progress: ProgressCallback = ignore_progress) -> ClassTermCounts:
        """Count the labelled documents of `dataset`."""
        accumulator = CountAccumulator()
        for block_index, (matrix, labels) in enumerate(dataset.iter_blocks_with_labels()):
            progress("Counting", block_index / len(dataset.blocks))
            accumulator.add_documents(matrix, labels, dataset.classes)
        return accumulator.build_counts(dataset.vocabulary, dataset.classes)

    @classmethod
    def sum_counts(cls, parts: Sequence[ClassTermCounts]) -> ClassTermCounts:
        """Return the sum of `parts`, which must have the same vocabulary and classes."""
        document_counts = np.sum([part.class_document_counts for part in parts], axis=0)
        table = CountTable.sum_tables([part.merged_table for part in parts])
        part_totals = [part.totals for part in parts if part.totals]
        totals = cls.sum_counts(part_totals) if part_totals else None
        return cls(parts[0].vocabulary, parts[0].classes, document_counts, table, totals=totals)

    @property
    def corpus_counts(self) -> ClassTermCounts:
        """Counts whose sum over the classes includes each labelled document exactly once."""
        return self.totals or self

    def __add__(self, other: ClassTermCounts) -> ClassTermCounts:
        """Add counts with the same class codes. `other` may rename classes, and append new ones."""
        classes = (*other.classes, *self.classes[len(other.classes) :])
        document_counts = pad_with_zeros(self.class_document_counts, len(classes))
        document_counts += pad_with_zeros(other.class_document_counts, len(classes))
        totals = self.totals + other.totals if self.totals and other.totals else self.totals or other.totals
        total = replace(self, classes=classes, class_document_counts=document_counts, totals=totals)
        deltas = [table for table in (self.delta_table, other.base_table, other.delta_table) if len(table)]
        if sum(map(len, deltas)) > len(self.base_table) // 2:
            base_table = CountTable.sum_tables([self.base_table, *deltas])
            return replace(total, base_table=base_table, delta_table=EMPTY_COUNT_TABLE)
        return replace(total, delta_table=_sum_sorted_tables(deltas))

    def __neg__(self) -> ClassTermCounts:
        return replace(
            self,
            class_document_counts=-self.class_document_counts,
            base_table=-self.merged_table,
            delta_table=EMPTY_COUNT_TABLE,
            totals=self.totals and -self.totals,
        )

    def __sub__(self, other: ClassTermCounts) -> ClassTermCounts:
        return self + -other

    @cached_property
    def merged_table(self) -> CountTable:
        """The sum of `base_table` and `delta_table`."""
        if not len(self.delta_table):
            return self.base_table
        return CountTable.sum_tables([self.base_table, self.delta_table])

    def merge_delta(self) -> ClassTermCounts:
        """Return equal counts whose `delta_table` is empty."""
        totals = self.totals and self.totals.merge_delta()
        return replace(self, base_table=self.merged_table, delta_table=EMPTY_COUNT_TABLE, totals=totals)

    def filter_terms(self, keep_mask: BoolArray) -> ClassTermCounts:
        """Return the counts of only the terms in `keep_mask`, which is indexed by term id."""
        table = self.merged_table.select_cells(np.flatnonzero(keep_mask.take(self.merged_table.terms)))
        totals = self.totals and self.totals.filter_terms(keep_mask)
        return replace(self, base_table=table, delta_table=EMPTY_COUNT_TABLE, totals=totals)

    def select_terms(self, term_ids: Array) -> CountTable:
        """Return the cells of `term_ids`, with each term id replaced by its index in `term_ids`."""
        if len(term_ids) == len(self.vocabulary) and np.array_equal(term_ids, np.arange(len(term_ids))):
            return self.merged_table
        base_cells = self.base_table.select_terms(term_ids)
        delta_cells = self.delta_table.select_terms(term_ids) if len(self.delta_table) else EMPTY_COUNT_TABLE
        return CountTable.sum_tables([base_cells, delta_cells]) if len(delta_cells) else base_cells

    def sum_by_term(self, term_count: int, *, use_occurrences: bool) -> IntArray:
        """Return the occurrences, or else the document frequency, of each term id below `term_count`."""
        sums = pad_with_zeros(self.base_table.sum_by_term(use_occurrences=use_occurrences), term_count)
        np.add.at(sums, self.delta_table.terms, self.delta_table.get_counts(use_occurrences))
        return sums

    def sum_by_class(self, *, use_occurrences: bool) -> IntArray:
        """Return the occurrences, or else the document frequencies, summed over terms for each class code."""
        sums = pad_with_zeros(
            self.base_table.sum_by_class(use_occurrences=use_occurrences), len(self.classes)
        )
        np.add.at(sums, self.delta_table.classes, self.delta_table.get_counts(use_occurrences))
        return sums

    def compute_min_count_mask(self, min_count: int, term_count: int) -> BoolArray:
        """Return which of the term ids below `term_count` occur at least `min_count` times.

        It patches the cached mask of `base_table`, because copying every total would slow each edit.
        """
        base_totals = self.base_table.sum_by_term(use_occurrences=True)
        base_mask = self.base_table.get_min_count_mask(min_count)
        mask = np.append(base_mask, np.full(term_count - len(base_mask), min_count <= 0))
        run_offsets = find_run_offsets(self.delta_table.terms)
        changed_term_ids = self.delta_table.terms.take(run_offsets[:-1])
        totals = sum_segments(self.delta_table.occurrence_counts, run_offsets)
        has_base_total = changed_term_ids < len(base_totals)
        totals[has_base_total] += base_totals.take(changed_term_ids[has_base_total])
        mask[changed_term_ids] = totals >= min_count
        return mask


class CountAccumulator:
    """Sums documents and counts, in memory proportional to the number of distinct cells."""

    def __init__(self) -> None:
        self._tables = [EMPTY_COUNT_TABLE]  # the running total, then the tables that are not yet in it
        self._class_document_counts = np.zeros(limits.MAX_CLASSES, np.int64)
        self._dense_counter = _DenseCounter()
        self._totals: CountAccumulator | None = None  # None until there are label sets

    def add_documents(
        self, matrix: DocumentTermMatrix, labels: IntArray, classes: Sequence[str] = ()
    ) -> None:
        """Count the rows of `matrix` under their `labels`. Rows with a negative label code are skipped.

        If `labels` index label sets, `classes` must be those sets. A row counts under each of its labels.
        """
        if is_multi_label(classes):
            self._get_or_create_totals().add_documents(matrix, np.minimum(labels, 0))
            rows, labels = MultiLabelTargets.from_label_sets(labels, classes).list_memberships()
            matrix = matrix.select_rows(rows)
        if (labels < 0).any():
            matrix = matrix.select_rows(np.flatnonzero(labels >= 0))
            labels = labels[labels >= 0]
        self._add_document_counts(labels, 1)
        if self._dense_counter.try_add_documents(matrix, labels):
            return
        self._add_table(CountTable.from_matrix(matrix, labels))

    def add_counts(self, other: ClassTermCounts, term_ids: IntArray, class_codes: Sequence[int]) -> None:
        """Add `other`, whose term ids and class codes are translated by `term_ids` and `class_codes`."""
        table = other.merged_table
        code_map = np.array(class_codes, np.int16)
        self._add_document_counts(code_map, other.class_document_counts)
        self._add_table(
            replace(table, terms=term_ids.take(table.terms), classes=code_map.take(table.classes))
        )
        self._tables = [CountTable.sum_tables(self._tables)]
        if other.totals:
            self._get_or_create_totals().add_counts(other.totals, term_ids, [0])

    def build_counts(self, vocabulary: Vocabulary, classes: Sequence[str]) -> ClassTermCounts:
        """Return the total so far, for the labels of `classes`. More documents can be added afterwards."""
        totals = None
        if self._totals or is_multi_label(classes):
            totals = self._get_or_create_totals().build_counts(vocabulary, TOTALS_CLASSES)
        self._tables.append(self._dense_counter.to_table())
        self._dense_counter = _DenseCounter()
        classes = list_labels(classes)
        check_class_count(len(classes))
        total = _sum_sorted_tables([table for table in self._tables if len(table)])
        self._tables = [total]
        document_counts = self._class_document_counts[: len(classes)].copy()
        return ClassTermCounts(vocabulary, classes, document_counts, total, totals=totals)

    def _get_or_create_totals(self) -> CountAccumulator:
        self._totals = self._totals or CountAccumulator()
        return self._totals

    def _add_document_counts(self, class_codes: IntArray, document_counts: IntArray | int) -> None:
        check_class_count(int(class_codes.max(initial=0)) + 1)
        np.add.at(self._class_document_counts, class_codes, document_counts)

    def _add_table(self, table: CountTable) -> None:
        self._tables.append(table)
        pending_cell_count = sum(map(len, self._tables[1:]))
        if pending_cell_count > max(2 * len(self._tables[0]), _MAX_PENDING_CELLS):
            self._tables = [CountTable.sum_tables(self._tables)]


class _DenseCounter:
    """A fast path of `CountAccumulator`, which gives the same counts without it.

    With up to four classes, an array indexed by packed cell wastes little memory, and avoids sorting.
    """

    _MAX_CLASS_BITS = 2
    _MAX_TERMS_PER_TOKEN = 8  # a few documents do not repay an array over a large vocabulary

    def __init__(self) -> None:
        self._packed_counts = np.zeros(0, np.int64)  # occurrences in the high 32 bits, documents in the low
        self._class_bits = 0
        self._token_count = 0

    def try_add_documents(self, matrix: DocumentTermMatrix, labels: IntArray) -> bool:
        """Count the documents and return True, unless they do not fit or are too few to be worth it."""
        required_class_bits = int(labels.max(initial=0)).bit_length()
        term_count = int(matrix.term_ids.max(initial=0)) + 1
        token_count = self._token_count + int(matrix.counts.sum())
        if not self._token_count:
            self._class_bits = min(max(required_class_bits, 1), self._MAX_CLASS_BITS)
        would_overflow = required_class_bits > self._class_bits or token_count >= 2**31
        if would_overflow or term_count > self._MAX_TERMS_PER_TOKEN * token_count:
            return False
        self._packed_counts = ensure_capacity(self._packed_counts, term_count << self._class_bits)
        self._token_count = token_count
        packed_cells = np.left_shift(matrix.term_ids, self._class_bits, dtype=np.int64)
        packed_cells |= matrix.broadcast_to_entries(labels.astype(np.int8))
        increments = np.left_shift(matrix.counts, 32, dtype=np.int64)
        increments |= 1
        np.add.at(self._packed_counts, packed_cells, increments)
        return True

    def to_table(self) -> CountTable:
        packed_cells = np.flatnonzero(self._packed_counts != 0)
        packed_counts = self._packed_counts.take(packed_cells)
        occurrence_counts = packed_counts >> 32
        document_counts = packed_counts & (2**32 - 1)
        return CountTable.from_packed_cells(
            packed_cells, self._class_bits, occurrence_counts, document_counts
        )


def check_class_count(class_count: int) -> None:
    """Raise `InputError` if `class_count` exceeds `limits.MAX_CLASSES`."""
    if class_count > limits.MAX_CLASSES:
        raise InputError(f"There are {class_count:,} classes, and the limit is {limits.MAX_CLASSES:,}.")


def pad_with_zeros(values: IntArray, length: int) -> IntArray:
    """Return a copy of `values` that is extended to `length` with zeros."""
    return np.concatenate([values, np.zeros(length - len(values), np.int64)])


def _reject_options(options: Iterable[tuple[bool, str, str | None]], reason: str) -> None:
    """Raise for the first option in use. Each is whether it is in use, its name, and a value to quote."""
    for is_used, name, value in options:
        if is_used:
            raise OptionValueError(OptionReference(name), f" {value}" if value else "", f" {reason}.")


def _sum_sorted_tables(tables: Sequence[CountTable]) -> CountTable:
    """Return the sum of any number of sorted tables. A single table is not copied."""
    if not tables:
        return EMPTY_COUNT_TABLE
    return tables[0] if len(tables) == 1 else CountTable.sum_tables(tables)


def _count_distinct_values(values: IntArray) -> tuple[IntArray, IntArray]:
    """Sort `values` in place, and return the distinct values and their frequencies."""
    values.sort()
    run_offsets = find_run_offsets(values)
    return values.take(run_offsets[:-1]), np.diff(run_offsets)


def _sum_cells_by_indexing(
    packed_cells: IntArray, columns: Sequence[list[IntArray]]
) -> tuple[IntArray, list[IntArray]]:
    """Return the distinct `packed_cells`, and each column's sums for them. A column is a list of chunks."""
    sums = np.zeros((len(columns), int(packed_cells.max()) + 1), np.int64)
    for column_sums, chunks in zip(sums, columns, strict=True):
        np.add.at(column_sums, packed_cells, np.concatenate(chunks))
    distinct_cells = np.flatnonzero(sums.any(axis=0))
    return distinct_cells, [column_sums.take(distinct_cells) for column_sums in sums]


def _sum_cells_by_sorting(
    packed_cells: IntArray, columns: Sequence[list[IntArray]]
) -> tuple[IntArray, list[IntArray]]:
    """Do what `_sum_cells_by_indexing` does, for `packed_cells` that are sparse in their range."""
    # Sort in place: the caller holds the array, so a sorted copy would double its memory.
    packed_cells[:], order = sort_with_indices(packed_cells)
    run_starts = find_run_offsets(packed_cells)[:-1]
    sums = [_sum_runs(np.concatenate(chunks).take(order), run_starts) for chunks in columns]
    return packed_cells.take(run_starts), sums


def _sum_runs(values: IntArray, run_starts: IntArray) -> IntArray:
    # The runs are short, so a cumulative sum is several times faster than `np.add.reduceat`.
    cumulative_sums = values.cumsum()
    run_end_sums = np.append(cumulative_sums.take(run_starts[1:] - 1), cumulative_sums[-1:])
    return np.diff(run_end_sums, prepend=0)
