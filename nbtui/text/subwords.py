"""Subwords: the character n-grams of a word, of 2 to 5 characters including its boundaries.

A subword is written with a mark at each end, so that it never equals a word. `‹` and `›` mark the word's
boundaries, and `…` marks a cut inside it: "cart" has `‹c…`, `…ar…`, `…art›` and others.
"""

import numpy as np

from nbtui.core.arrays import BoolArray, IntArray, compute_offsets, ensure_capacity, expand_segment_indices
from nbtui.text.normalization import NEGATED_PREFIX
from nbtui.text.pretokenizer import StringInterner
from nbtui.text.string_array import SPACE_BYTE, STRING_ARRAY_PADDING, StringArray

SUBWORD_PATTERN = r"([‹…])(\S+)([›…])"  # The groups are the first mark, the characters and the last mark.
_SUBWORD_START_MARK = "‹".encode()
_SUBWORD_END_MARK = "›".encode()
_SUBWORD_CUT_MARK = "…".encode()
_SUBWORD_MARK_BYTES = len(_SUBWORD_CUT_MARK)  # The same for all three.
_MIN_SUBWORD_LENGTH = 2
_MAX_SUBWORD_LENGTH = 5
# Single bytes that stand for the boundaries during splitting. No word contains a control character.
_START_SENTINEL = b"\2"
_END_SENTINEL = b"\3"


class SubwordIndex:
    """Maps the term id of a word to the term ids of its subwords.

    It is append-only, and other threads may read it while one thread adds words.
    """

    def __init__(self) -> None:
        self._subword_ids = np.zeros(0, np.int32)
        self._size = 0
        # Each term's start and length in `_subword_ids`. The last column stays empty, for ids beyond it.
        self._segments = np.zeros((2, 1), np.int64)

    def add_words(self, word_ids: IntArray, subword_ids: IntArray, subword_counts: IntArray) -> None:
        """Record that each of `word_ids` has the next `subword_counts[i]` entries of `subword_ids`."""
        start = self._size
        self._size += len(subword_ids)
        self._subword_ids = ensure_capacity(self._subword_ids, self._size)
        self._subword_ids[start : self._size] = subword_ids
        self._segments = ensure_capacity(self._segments, int(word_ids.max(initial=0)) + 2)
        self._segments[:, word_ids] = (start + compute_offsets(subword_counts)[:-1], subword_counts)

    def get_subword_ids(self, term_ids: IntArray) -> tuple[IntArray, IntArray]:
        """Return the concatenated subword ids of `term_ids`, and the count for each. Only words have any."""
        starts, subword_counts = self._segments.take(term_ids, axis=1, mode="clip")
        indices, _ = expand_segment_indices(starts, subword_counts)
        return self._subword_ids.take(indices), subword_counts


def compute_subword_mask(strings: StringArray) -> BoolArray:
    """Return whether each of `strings` is a subword, which has a mark at each end."""

    def match_marks(starts: IntArray, boundary_mark: bytes) -> BoolArray:
        marks = StringArray(
            strings.data, starts, np.full_like(starts, _SUBWORD_MARK_BYTES)
        ).read_uint64_prefixes()
        is_mark: BoolArray = marks == int.from_bytes(boundary_mark, "little")
        is_mark |= marks == int.from_bytes(_SUBWORD_CUT_MARK, "little")
        return is_mark

    last_mark_starts = strings.starts + np.maximum(strings.lengths - _SUBWORD_MARK_BYTES, 0)
    is_long_enough = strings.lengths > 2 * _SUBWORD_MARK_BYTES
    return (
        is_long_enough
        & match_marks(strings.starts, _SUBWORD_START_MARK)
        & match_marks(last_mark_starts, _SUBWORD_END_MARK)
    )


def split_subwords(words: StringArray) -> tuple[StringArray, IntArray, IntArray]:
    """Split `words` into subwords, disregarding a negation prefix.

    Returns the distinct subwords, the concatenated subwords of each word as indices into those, and the
    number of subwords of each word.
    """
    packed, _ = words.pack_with_terminator(SPACE_BYTE)
    text = packed.tobytes().replace(NEGATED_PREFIX.encode(), b"")
    text = (_START_SENTINEL + text.replace(b" ", _END_SENTINEL + _START_SENTINEL))[:-1]
    data = np.frombuffer(text + STRING_ARRAY_PADDING, np.uint8)

    # A character starts at each byte that is not a UTF-8 continuation byte. One padding byte ends the last.
    character_offsets = np.flatnonzero(data[: len(text) + 1] & 0xC0 != 0x80)
    character_count = len(character_offsets) - 1
    word_stops = np.flatnonzero(data.take(character_offsets) == ord(_END_SENTINEL)) + 1
    word_lengths = np.diff(word_stops, prepend=0)
    remaining_lengths = word_stops.repeat(word_lengths) - np.arange(character_count)

    # The n-grams that start at each character have every length that fits in the rest of its word.
    ngram_counts = np.clip(remaining_lengths, _MIN_SUBWORD_LENGTH - 1, _MAX_SUBWORD_LENGTH)
    ngram_counts -= _MIN_SUBWORD_LENGTH - 1
    ngram_lengths, ngram_offsets = expand_segment_indices(
        np.full_like(ngram_counts, _MIN_SUBWORD_LENGTH), ngram_counts
    )
    first_characters = np.arange(character_count).repeat(ngram_counts)
    starts = character_offsets.take(first_characters)
    stops = character_offsets.take(first_characters + ngram_lengths)
    subword_indices, distinct_ngrams = StringInterner().intern_strings(
        StringArray(data, starts, stops - starts)
    )
    subword_counts = np.diff(ngram_offsets.take(compute_offsets(word_lengths)))
    return _add_marks(distinct_ngrams), subword_indices, subword_counts


def _add_marks(ngrams: StringArray) -> StringArray:
    """Replace the sentinels of `ngrams` with boundary marks, and add a cut mark at every other end."""
    packed, _ = ngrams.pack_with_terminator(SPACE_BYTE)
    text = (b" " + packed.tobytes()).replace(b" ", _SUBWORD_CUT_MARK + b" " + _SUBWORD_CUT_MARK)
    text = text[_SUBWORD_MARK_BYTES:-_SUBWORD_MARK_BYTES]
    text = text.replace(_SUBWORD_CUT_MARK + _START_SENTINEL, _SUBWORD_START_MARK)
    text = text.replace(_END_SENTINEL + _SUBWORD_CUT_MARK, _SUBWORD_END_MARK)
    data = np.frombuffer(text + STRING_ARRAY_PADDING, np.uint8)
    return StringArray.from_separator_mask(data, data == SPACE_BYTE)
