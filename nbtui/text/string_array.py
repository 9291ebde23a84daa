"""Strings packed as UTF-8 in numpy arrays, which avoids a Python object for each string.

`StringArray` is the one type that functions accept and return: an immutable view of slices of a buffer.
`StringPool` is the append-only storage behind a `Vocabulary`. It takes and yields `StringArray`s.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nbtui.core.arrays import (
    Array,
    BoolArray,
    HashArray,
    IntArray,
    compute_offsets,
    ensure_capacity,
    expand_segment_indices,
    find_run_offsets,
)

_COPY_WIDTH = 16  # The number of bytes that `pack_bytes` copies as one array element.
# Follows the last string of a buffer, so that a wide read at any string's start is in bounds.
STRING_ARRAY_PADDING = b" " * _COPY_WIDTH
SPACE_BYTE = ord(" ")
EMPTY_STRING_INDEX = 0  # Every `StringPool` starts with the empty string.
_NEWLINE_BYTE = ord("\n")
_PREFIX_MASK_BY_LENGTH = np.array([(1 << 8 * length) - 1 for length in range(9)], np.uint64)


@dataclass(frozen=True, eq=False)
class StringArray:
    """String `i` is `data[starts[i] : starts[i] + lengths[i]]`. Strings may overlap and be in any order."""

    data: Array  # UTF-8 bytes, followed by `STRING_ARRAY_PADDING`.
    starts: IntArray
    lengths: IntArray  # In bytes.

    @classmethod
    def from_strings(cls, strings: Sequence[str]) -> StringArray:
        """Encode `strings`. A lone surrogate becomes "?"."""
        encoded = [string.encode(errors="replace") for string in strings]
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        data = np.frombuffer(b"".join(encoded) + STRING_ARRAY_PADDING, np.uint8)
        return cls(data, compute_offsets(lengths)[:-1], lengths)

    @classmethod
    def from_separator_mask(
        cls, data: Array, is_separator: BoolArray, is_boundary: BoolArray | None = None
    ) -> StringArray:
        """Split the padded bytes `data` into non-empty strings.

        Bytes where `is_separator` is set are dropped, and must include the first byte and the padding.
        A new string also starts at each byte where `is_boundary` is set.
        """
        if is_boundary is None:
            edges = np.flatnonzero(is_separator[1:] != is_separator[:-1])
            starts = edges[::2].copy()  # numpy would copy a strided view on each use.
            return cls(data[1:], starts, edges[1::2] - starts)
        starts = np.flatnonzero(~is_separator[1:] & (is_separator[:-1] | is_boundary[1:]))
        stops = np.flatnonzero(~is_separator[:-1] & (is_separator[1:] | is_boundary[1:]))
        return cls(data[1:], starts, stops - starts)

    def __len__(self) -> int:
        return len(self.starts)

    def select_strings(self, indices: IntArray) -> StringArray:
        """Return the strings at `indices`, without copying their bytes."""
        return StringArray(self.data, self.starts.take(indices), self.lengths.take(indices))

    def concatenate_with(self, other: StringArray) -> StringArray:
        """Return these strings followed by those of `other`."""
        return StringArray(
            np.concatenate([self.data, other.data]),
            np.concatenate([self.starts, other.starts + len(self.data)]),
            np.concatenate([self.lengths, other.lengths]),
        )

    def pack_bytes(self, indices: IntArray) -> tuple[Array, IntArray]:
        """Return the concatenated bytes of the strings at `indices`, and their offsets."""
        lengths = self.lengths.take(indices)
        offsets = compute_offsets(lengths)
        packed = np.empty(offsets[-1] + _COPY_WIDTH, np.uint8)
        # The elements are assigned in order, so each overwrites the excess bytes of the previous one.
        _view_overlapping(packed, f"V{_COPY_WIDTH}")[offsets[:-1]] = self._wide_prefixes.take(indices)
        long_indices = np.flatnonzero(lengths > _COPY_WIDTH)
        if len(long_indices):
            starts = self.starts.take(indices.take(long_indices))
            tail_lengths = lengths.take(long_indices) - _COPY_WIDTH
            source_indices, _ = expand_segment_indices(starts + _COPY_WIDTH, tail_lengths)
            shifts = (offsets.take(long_indices) - starts).repeat(tail_lengths)
            packed[source_indices + shifts] = self.data.take(source_indices)
        return packed[:-_COPY_WIDTH], offsets

    def pack_with_terminator(self, terminator: int) -> tuple[Array, IntArray]:
        """Return the bytes of all strings, each followed by the byte `terminator`, and their offsets."""
        extended = StringArray(self.data, self.starts, self.lengths + 1)
        packed, offsets = extended.pack_bytes(np.arange(len(self)))
        packed[offsets[1:] - 1] = terminator
        return packed, offsets

    def to_strings(self) -> list[str]:
        """Decode the strings. They must not contain spaces, because they are joined and split on spaces."""
        packed, _ = self.pack_with_terminator(SPACE_BYTE)
        return packed.tobytes().decode().split(" ")[:-1]

    def read_uint64_prefixes(self) -> HashArray:
        """Return each string's first eight bytes as a little-endian integer, zero-padded if it is shorter."""
        prefixes: HashArray = _view_overlapping(self.data, "<u8")[self.starts]
        prefixes &= _PREFIX_MASK_BY_LENGTH.take(self.lengths, mode="clip")
        return prefixes

    def drop_uint64_prefixes(self) -> StringArray:
        """Remove the first eight bytes of each string. Every string must be longer than that."""
        return StringArray(self.data, self.starts + 8, self.lengths - 8)

    def split_uint64_chunks(self) -> tuple[StringArray, IntArray, IntArray]:
        """Split each string into chunks of eight bytes, to be read with `read_uint64_prefixes`.

        Returns the suffix that starts at each chunk, each chunk's index within its string, and the offsets
        of each string's chunks.
        """
        chunk_counts = (self.lengths + 7) >> 3
        chunk_indices, offsets = expand_segment_indices(np.zeros_like(chunk_counts), chunk_counts)
        byte_offsets = chunk_indices << 3
        starts = self.starts.repeat(chunk_counts) + byte_offsets
        lengths = self.lengths.repeat(chunk_counts) - byte_offsets
        return StringArray(self.data, starts, lengths), chunk_indices, offsets

    @cached_property
    def _wide_prefixes(self) -> Array:
        """The `_COPY_WIDTH` bytes at each string's start as one element, whatever the string's length."""
        prefixes: Array = _view_overlapping(self.data, f"V{_COPY_WIDTH}")[self.starts]
        return prefixes


class StringPool:
    """An append-only list of words in one buffer, where a newline follows each word.

    Other threads may read it while one thread appends, so `_size` is written last and read first.
    """

    def __init__(self) -> None:
        self._data = np.frombuffer(b"\n" + STRING_ARRAY_PADDING, np.uint8).copy()
        self._offsets: IntArray = np.array([0, 1])
        self._size = 1
        self._cached_ranks: IntArray = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return self._size

    def append_strings(self, strings: StringArray) -> None:
        packed, offsets = strings.pack_with_terminator(_NEWLINE_BYTE)
        start = int(self._offsets[self._size])
        new_size = self._size + len(strings)
        self._data = ensure_capacity(self._data, start + len(packed) + len(STRING_ARRAY_PADDING))
        self._data[start : start + len(packed)] = packed
        self._offsets = ensure_capacity(self._offsets, new_size + 1)
        self._offsets[self._size : new_size + 1] = offsets + start
        self._size = new_size

    def select_strings(self, indices: Array) -> StringArray:
        """Return the words at `indices`, without copying their bytes."""
        starts = self._offsets.take(indices)
        return StringArray(self._data, starts, self._offsets[1:].take(indices) - starts - 1)

    def decode_strings(self, indices: Array) -> list[str]:
        """Return the words at `indices` as Python strings."""
        return self.select_strings(indices).to_strings()

    def compute_lowercase_ascii_mask(self, indices: Array) -> BoolArray:
        """Return whether each word at `indices` is ASCII without capitals and has at least two characters.

        Such a word needs no case folding and cannot be punctuation.
        """
        offsets = self._offsets[: self._size + 1]
        data = self._data[: offsets[-1]]
        mask = np.diff(offsets) > 2  # The difference includes the newline.
        is_excluded_byte = (data > 0x7F) | ((data >= ord("A")) & (data <= ord("Z")))
        mask[offsets.searchsorted(np.flatnonzero(is_excluded_byte), "right") - 1] = False
        return mask.take(indices)

    def get_sort_ranks(self) -> IntArray:
        """Return each word's rank in code point order, which is also the order of its UTF-8 bytes.

        This is a most-significant-digit radix sort with digits of eight bytes. The result is cached until
        the pool grows.
        """
        size = self._size
        if len(self._cached_ranks) == size:
            return self._cached_ranks
        starts = self._offsets[:size]
        lengths = np.diff(self._offsets[: size + 1]) - 1
        order = np.arange(size)
        tied_ranks = np.arange(size)  # The indices in `order` of words that are tied on `depth` bytes.
        tie_groups = np.zeros(size, np.int64)
        depth = 0
        while len(tied_ranks):
            word_indices = order.take(tied_ranks)
            word_lengths = lengths.take(word_indices)
            suffix_starts = starts.take(word_indices) + np.minimum(word_lengths, depth)
            suffixes = StringArray(self._data, suffix_starts, word_lengths - depth)
            digits = suffixes.read_uint64_prefixes().byteswap()
            digit_order = np.lexsort((digits, tie_groups)) if depth else digits.argsort()
            order[tied_ranks] = word_indices.take(digit_order)
            digits = digits.take(digit_order)
            is_new_group = (digits[1:] != digits[:-1]) | (tie_groups[1:] != tie_groups[:-1])
            tie_groups = np.append(0, is_new_group.cumsum())
            group_sizes = np.diff(find_run_offsets(tie_groups))
            is_tied = (group_sizes.take(tie_groups) > 1) & (digits > 0)
            tied_ranks = tied_ranks[is_tied]
            tie_groups = tie_groups[is_tied]
            depth += 8
        ranks = np.empty(size, np.int64)
        ranks[order] = np.arange(size)
        self._cached_ranks = ranks
        return ranks

    def match_substring(self, substring: str, *, at_start: bool, at_end: bool) -> BoolArray:
        """Return whether each word contains `substring`, ignoring case. The empty word never matches.

        `at_start` and `at_end` anchor the match to the start and the end of the word.
        """
        size = self._size
        text = self._data[: self._offsets[size]].tobytes().decode().lower().encode()
        anchored = "\n" * at_start + substring.lower().replace("\n", "\0") + "\n" * at_end
        pattern = anchored.encode(errors="replace")
        data = np.frombuffer(text + b"\0" * len(pattern), np.uint8)
        match_starts = np.flatnonzero(data[: len(text)] == pattern[0])
        for offset, byte in enumerate(pattern[1:], 1):
            match_starts = match_starts[data.take(match_starts + offset) == byte]
        # Lower-casing can change a word's length in bytes, so `_offsets` do not apply to `data`.
        word_indices = np.searchsorted(np.flatnonzero(data == _NEWLINE_BYTE), match_starts + at_start)
        is_match = np.zeros(size, bool)
        is_match[word_indices[word_indices < size]] = True
        is_match[EMPTY_STRING_INDEX] = False
        return is_match


def _view_overlapping(data: Array, dtype: str) -> Array:
    """Return a view of the bytes `data` in which element `i` is the `dtype` value that starts at byte `i`."""
    return np.ndarray(len(data) - np.dtype(dtype).itemsize + 1, dtype, data, strides=(1,))
