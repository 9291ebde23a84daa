"""Sparse document-term counts, and their product with a dense table of weights."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy.sparse import csr_array

from nbtui.core.arrays import (
    Array,
    BoolArray,
    FloatArray,
    HashArray,
    IntArray,
    compute_offsets,
    expand_segment_indices,
    find_run_offsets,
    partition_segments,
    sum_segments,
    take_unchecked,
)
from nbtui.text.hashing import mix_hash
from nbtui.text.tokenizer import TokenBatch

# Term scales and learned weights are integer hundredths, so that a model file stores them exactly.
FIXED_POINT_SCALE = 100

_MAX_BATCH_CELLS = 1 << 21  # entries × classes
_MIN_BATCH_ENTRIES = 256
_MAX_BATCH_ENTRIES = 1 << 17
_MIN_SCIPY_CLASS_COUNT = 8


@dataclass(frozen=True, eq=False)
class DocumentTermMatrix:
    """Term counts in compressed sparse row form, with one entry for each distinct term of a document."""

    term_ids: IntArray
    counts: IntArray
    row_offsets: IntArray
    fingerprints: HashArray  # equal for documents with the same term counts, in any corpus and row order
    # Each document's term occurrences, including those that a `Vectorizer` dropped. Only it sets this.
    unfiltered_totals: IntArray | None = None

    @classmethod
    def from_batch(cls, tokens: TokenBatch) -> DocumentTermMatrix:
        """Count the terms of each text of `tokens`."""
        return cls.from_tokens(
            tokens.term_ids, tokens.document_indices, tokens.text_count, tokens.vocabulary.hashes
        )

    @classmethod
    def from_tokens(
        cls, term_ids: IntArray, document_indices: IntArray, document_count: int, term_hashes: HashArray
    ) -> DocumentTermMatrix:
        """Count tokens by document and term.

        Args:
            term_ids: The term of each token.
            document_indices: The document of each token, in any order.
            document_count: The number of rows, including documents without tokens.
            term_hashes: The hash of each term of the vocabulary.
        """
        # Each token is packed into one integer, with the document in the high bits. 32 bits sort twice as
        # fast as 64.
        term_bits = len(term_hashes).bit_length()
        dtype = np.dtype("u4" if document_count << term_bits < 2**32 else "u8")
        packed: Array = document_indices.astype(dtype)
        packed <<= dtype.type(term_bits)
        packed |= term_ids.astype(dtype)
        packed.sort()

        run_offsets = find_run_offsets(packed)
        packed = take_unchecked(packed, run_offsets[:-1])
        row_starts = (np.arange(document_count + 1) << term_bits).astype(dtype)
        row_offsets: IntArray = np.searchsorted(packed, row_starts)
        entry_term_ids = (packed & ((1 << term_bits) - 1)).astype(np.int32, copy=False)
        counts = np.diff(run_offsets)

        entry_hashes = take_unchecked(term_hashes, entry_term_ids)
        entry_hashes *= counts.view(np.uint64)
        fingerprints = mix_hash(sum_segments(entry_hashes, row_offsets))
        return cls(entry_term_ids, counts.astype(np.int32), row_offsets, fingerprints)

    @classmethod
    def concatenate_rows(cls, matrices: Sequence[DocumentTermMatrix]) -> DocumentTermMatrix:
        """Stack one or more `matrices` that share a vocabulary."""
        return cls(
            np.concatenate([matrix.term_ids for matrix in matrices]),
            np.concatenate([matrix.counts for matrix in matrices]),
            compute_offsets(np.concatenate([matrix.row_lengths for matrix in matrices])),
            np.concatenate([matrix.fingerprints for matrix in matrices]),
        )

    def __len__(self) -> int:
        return len(self.fingerprints)

    @cached_property
    def row_lengths(self) -> IntArray:
        """The number of distinct terms in each document."""
        return np.diff(self.row_offsets)

    def slice_rows(self, start: int, stop: int) -> DocumentTermMatrix:
        """Return the rows from `start` up to `stop`, without copying their entries."""
        entries = slice(self.row_offsets[start], self.row_offsets[stop])
        row_offsets = self.row_offsets[start : stop + 1] - self.row_offsets[start]
        totals = None if self.unfiltered_totals is None else self.unfiltered_totals[start:stop]
        return DocumentTermMatrix(
            self.term_ids[entries], self.counts[entries], row_offsets, self.fingerprints[start:stop], totals
        )

    def select_rows(self, indices: IntArray) -> DocumentTermMatrix:
        """Return the rows at `indices`, in that order."""
        entries, row_offsets = expand_segment_indices(self.row_offsets[indices], self.row_lengths[indices])
        return DocumentTermMatrix(
            take_unchecked(self.term_ids, entries),
            take_unchecked(self.counts, entries),
            row_offsets,
            self.fingerprints[indices],
        )

    def filter_entries(self, keep_mask: BoolArray) -> DocumentTermMatrix:
        """Return the same rows and fingerprints, with only the entries in `keep_mask`."""
        entries = np.flatnonzero(keep_mask)
        return DocumentTermMatrix(
            take_unchecked(self.term_ids, entries),
            take_unchecked(self.counts, entries),
            np.searchsorted(entries, self.row_offsets),
            self.fingerprints,
            self.unfiltered_totals,
        )

    def iter_batches(self, class_count: int) -> Iterator[tuple[slice, DocumentTermMatrix]]:
        """Yield ranges of rows and their matrices, small enough to score for `class_count` classes."""
        entry_count = max(_MAX_BATCH_CELLS // max(class_count, 1), _MIN_BATCH_ENTRIES)
        for start, stop in partition_segments(self.row_offsets, min(entry_count, _MAX_BATCH_ENTRIES)):
            yield slice(start, stop), self.slice_rows(start, stop)

    def sum_by_row(self, entry_values: Array) -> Array:
        """Sum `entry_values` within each document."""
        return sum_segments(entry_values, self.row_offsets)

    def broadcast_to_entries(self, row_values: Array) -> Array:
        """Repeat each document's value in `row_values` for each of its entries."""
        return np.repeat(row_values, self.row_lengths, axis=-1)


EMPTY_MATRIX = DocumentTermMatrix(
    np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(1, np.int64), np.zeros(0, np.uint64)
)


@dataclass(frozen=True, eq=False)
class CsrMatrix:
    """A compressed sparse row matrix of documents by features that does not require SciPy."""

    column_indices: IntArray
    values: Array
    row_offsets: IntArray

    def multiply_dense(self, weights: FloatArray) -> FloatArray:
        """Return `weights @ self.T`, of shape (class_count, document_count).

        `weights` has shape (class_count, feature_count).
        """
        class_count, feature_count = weights.shape
        document_count = len(self.row_offsets) - 1
        cell_count = class_count * len(self.column_indices)
        if class_count >= _MIN_SCIPY_CLASS_COUNT and _is_scipy_import_amortized(cell_count):
            shape = (document_count, feature_count)
            matrix = csr_array((self.values, self.column_indices, self.row_offsets), shape, float)
            product: FloatArray = (matrix @ weights.T).T
            return product
        sums = np.empty((class_count, document_count))
        values = self.values.astype(float)
        for class_index, class_weights in enumerate(np.ascontiguousarray(weights)):
            products = take_unchecked(class_weights, self.column_indices)
            products *= values
            sums[class_index] = sum_segments(products, self.row_offsets)
        return sums


# SciPy multiplies ten times faster, but importing it takes as long as numpy takes for this many cells.
_SCIPY_IMPORT_COST_IN_CELLS = 30_000_000
_cells_so_far = 0


def _is_scipy_import_amortized(cell_count: int) -> bool:
    """Add `cell_count` to the process's total, and return whether SciPy is now the faster choice."""
    global _cells_so_far
    _cells_so_far += cell_count
    return _cells_so_far > _SCIPY_IMPORT_COST_IN_CELLS or "scipy.sparse" in sys.modules
