"""Array type aliases, and fast numpy routines for segments, sorting and factorization.

A ragged array is stored as flat values and `offsets`, like a CSR matrix: `offsets` has shape
(segment_count + 1,), and segment `i` is `values[offsets[i] : offsets[i + 1]]`.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

# Importing only the type aliases must not load numpy.
lazy import numpy as np
lazy from numpy.typing import NDArray

_INT64_VALUE_BITS = 63
# A lookup table factorizes faster than a sort, up to this many table entries for each value.
_MAX_TABLE_ENTRIES_PER_VALUE = 16

type Array = NDArray[Any]
type IntArray = NDArray[np.integer[Any]]
type HashArray = NDArray[np.uint64]
type FloatArray = NDArray[np.float64]
type BoolArray = NDArray[np.bool_]


def compute_offsets(lengths: Array) -> IntArray:
    """Return the offsets of consecutive segments with the given `lengths`."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def expand_segment_indices(starts: Array, lengths: Array) -> tuple[IntArray, IntArray]:
    """Concatenate `range(start, start + length)` for each of `starts` and `lengths`.

    Returns the indices, of shape (lengths.sum(),), and the offsets of the ranges within them.
    """
    offsets = compute_offsets(lengths)
    indices = (starts - offsets[:-1]).repeat(lengths)
    indices += np.arange(len(indices))
    return indices, offsets


def take_unchecked(values: Array, indices: IntArray) -> Array:
    """Return `values[..., indices]` for `indices` that are known to be in bounds.

    Skipping the bounds check saves a third of the time.
    """
    selected: Array = values.take(indices, axis=-1, mode="wrap")
    return selected


def sum_segments(values: Array, offsets: IntArray) -> Array:
    """Sum each segment along the last axis of `values`, giving shape (..., segment_count).

    An empty segment sums to 0, whereas `np.add.reduceat` alone would return the next element.
    """
    is_nonempty = offsets[1:] > offsets[:-1]
    if is_nonempty.all():
        return np.add.reduceat(values, offsets[:-1], axis=-1)
    nonempty_sums = np.add.reduceat(values, offsets[:-1][is_nonempty], axis=-1)
    sums = np.zeros((*values.shape[:-1], len(is_nonempty)), nonempty_sums.dtype)
    sums[..., is_nonempty] = nonempty_sums
    return sums


def partition_segments(offsets: IntArray, batch_size: int) -> list[tuple[int, int]]:
    """Group consecutive segments into batches of about `batch_size` elements.

    Returns the (start, stop) segment indices of each batch. Each segment counts as one extra element,
    which bounds the number of empty segments in a batch.
    """
    segment_count = len(offsets) - 1
    if offsets[-1] + segment_count <= batch_size:
        return [(0, segment_count)] if segment_count else []
    cumulative_sizes = offsets + np.arange(segment_count + 1)
    batch_starts = np.searchsorted(cumulative_sizes, np.arange(0, cumulative_sizes[-1], batch_size))
    return list(pairwise(sorted({*batch_starts.tolist(), segment_count})))


def sort_with_indices(values: IntArray) -> tuple[IntArray, IntArray]:
    """Return the sorted `values` and their stable argsort.

    Packing each index into the low bits of its value and sorting once is ten times faster than `argsort`.
    """
    index_bits = len(values).bit_length()
    max_magnitude = max(int(values.max(initial=0)), -int(values.min(initial=0)))
    if max_magnitude.bit_length() + index_bits > _INT64_VALUE_BITS:
        order = values.argsort(kind="stable")
        return values.take(order), order
    packed = np.left_shift(values, index_bits, dtype=np.int64)
    order = np.arange(len(values))
    packed |= order
    packed.sort()
    np.bitwise_and(packed, (1 << index_bits) - 1, out=order)
    packed >>= index_bits
    return packed, order


def argsort_stable(values: IntArray) -> IntArray:
    """Return `values.argsort(kind="stable")`, by the faster method of `sort_with_indices`."""
    return sort_with_indices(values)[1]


def argsort_rows(columns: Sequence[IntArray]) -> IntArray:
    """Return the stable lexicographic argsort of non-negative `columns`, with the first as the primary key.

    This is a least-significant-digit radix sort. Each pass packs as many columns into one key as leave
    enough bits for `sort_with_indices` to pack the index.
    """
    max_key_bits = _INT64_VALUE_BITS - len(columns[0]).bit_length()
    pending = [(column, int(column.max(initial=0)).bit_length()) for column in columns]
    order = None
    while pending:
        column, key_bits = pending.pop()
        keys = column.astype(np.int64)
        while pending and key_bits + pending[-1][1] <= max_key_bits:
            column, column_bits = pending.pop()
            keys |= np.left_shift(column, key_bits, dtype=np.int64)
            key_bits += column_bits
        order = argsort_stable(keys) if order is None else order.take(argsort_stable(keys.take(order)))
    assert order is not None
    return order


def find_run_offsets(sorted_values: Array) -> IntArray:
    """Return the offsets of the runs of equal elements in `sorted_values`."""
    is_boundary = np.ones(len(sorted_values) + 1, bool)
    np.not_equal(sorted_values[1:], sorted_values[:-1], out=is_boundary[1:-1])
    return np.flatnonzero(is_boundary)


def factorize_values(values: IntArray) -> tuple[IntArray, IntArray]:
    """Return the sorted unique elements of non-negative `values`, and each value's index among them.

    This is a faster `np.unique(values, return_inverse=True)`.
    """
    table_size = int(values.max(initial=0)) + 1
    if table_size <= _MAX_TABLE_ENTRIES_PER_VALUE * len(values):
        is_present = np.zeros(table_size, bool)
        is_present[values] = True
        unique_values = np.flatnonzero(is_present)
        index_by_value = np.empty(table_size, np.intp)
        index_by_value[unique_values] = np.arange(len(unique_values))
        return unique_values, index_by_value.take(values)
    sorted_values, order = sort_with_indices(values)
    is_run_start = np.zeros(len(values), bool)
    np.not_equal(sorted_values[1:], sorted_values[:-1], out=is_run_start[1:])
    inverse = np.empty(len(values), np.intp)
    inverse[order] = is_run_start.astype(np.intp).cumsum()
    is_run_start[:1] = True  # Set after the cumulative sum, so that the indices start at 0.
    return sorted_values.take(np.flatnonzero(is_run_start)), inverse


def factorize_rows(columns: Sequence[IntArray]) -> tuple[list[IntArray], IntArray]:
    """Return the sorted unique rows, as columns, and each row's index among them.

    `columns` are two or more arrays of equal length, with values in [0, 2**31).
    """
    unique_columns: list[IntArray] = []
    inverse = columns[0]
    for column in columns[1:]:
        column_bits = int(column.max(initial=0)).bit_length()
        pairs: IntArray = np.left_shift(inverse, column_bits, dtype=np.int64)
        pairs |= column
        pairs, inverse = factorize_values(pairs)
        # A prefix is a value of the first column in the first pass, and a unique row's index after that.
        prefixes = pairs >> column_bits
        unique_columns = [values.take(prefixes) for values in unique_columns] or [prefixes]
        unique_columns.append(pairs & ((1 << column_bits) - 1))
    return unique_columns, inverse


def ensure_capacity(array: Array, size: int) -> Array:
    """Return `array` if its last axis holds `size` elements, or else a zero-padded copy with twice `size`."""
    if size <= array.shape[-1]:
        return array
    resized = np.zeros((*array.shape[:-1], 2 * size), array.dtype)
    resized[..., : array.shape[-1]] = array
    return resized
