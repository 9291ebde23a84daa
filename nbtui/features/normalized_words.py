"""Reduce a dataset to the words that the default settings would produce.

Duplicates are found among these words, so that the groups are the same under any settings.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial

import numpy as np

from nbtui.core.arrays import HashArray, IntArray, sum_segments
from nbtui.core.concurrency import map_in_threads
from nbtui.features.dataset import Dataset
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.text.hashing import MISSING_ID, HashIndex, hash_strings
from nbtui.text.normalization import LATEST_WORD_RULES, NEGATED_PREFIX
from nbtui.text.string_array import StringArray
from nbtui.text.vocabulary import Vocabulary

# The words that retweets, replies and URLs add to a text.
_MARKER_HASHES = hash_strings("rt via re fw fwd http https www com org net t co bit ly".split())  # noqa: SIM905
_MIN_HEXADECIMAL_LENGTH = 4


class WordKind(IntEnum):
    ALPHABETIC = 0
    IDENTIFIER = 1  # Letters and digits, such as `user12`.
    NUMBER = 2  # Decimal or hexadecimal.
    MARKER = 3  # One of `_MARKER_HASHES`.


@dataclass(frozen=True, eq=False)
class NormalizedWords:
    """Documents as lower-case words, without negation prefixes, punctuation, n-grams or subwords."""

    dataset: Dataset  # Its term ids index `hashes` and `kinds`, and not its vocabulary.
    hashes: HashArray
    kinds: IntArray  # The `WordKind` of each word.

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> NormalizedWords:
        hashes, kinds = _normalize_terms(dataset.vocabulary)
        if np.array_equal(hashes, dataset.vocabulary.hashes[: len(hashes)]):
            return cls(dataset, hashes, kinds)
        is_word = hashes > 0
        index = HashIndex()
        word_id_by_term = np.full(len(hashes), MISSING_ID, np.int32)
        word_id_by_term[is_word], first_indices = index.add_hashes(hashes[is_word])
        blocks = tuple(map_in_threads(partial(_remap_terms, word_id_by_term, index.hashes), dataset.blocks))
        return cls(replace(dataset, blocks=blocks), index.hashes, kinds[is_word].take(first_indices))


def _normalize_terms(vocabulary: Vocabulary) -> tuple[HashArray, IntArray]:
    """Return the hash and the `WordKind` of each term, in lower case and not negated.

    The hash is 0 for punctuation, an n-gram or a subword.
    """
    word_ids = vocabulary.get_word_ids()
    hashes = np.zeros(len(vocabulary), np.uint64)
    hashes[word_ids] = vocabulary.hashes.take(word_ids)
    string_indices = vocabulary.get_string_indices(word_ids)[0]
    kinds = np.zeros(len(hashes), np.int8)
    kinds[word_ids] = _classify_by_digits(vocabulary.string_pool.select_strings(string_indices))

    # Only the words that normalization might change are decoded to Python strings.
    irregular_ids = word_ids[~vocabulary.string_pool.compute_lowercase_ascii_mask(string_indices)]
    words = [
        LATEST_WORD_RULES.fold_spelling(word.removeprefix(NEGATED_PREFIX), keep_case=False)
        for word in vocabulary.decode_terms(irregular_ids)
    ]
    is_punctuation = np.fromiter(map(LATEST_WORD_RULES.is_punctuation, words), bool)
    hashes[irregular_ids] = hash_strings(words) * ~is_punctuation
    kinds[irregular_ids] = _classify_by_digits(StringArray.from_strings(words))
    kinds[irregular_ids[np.fromiter(map(str.isdecimal, words), bool)]] = WordKind.NUMBER
    kinds[np.isin(hashes, _MARKER_HASHES)] = WordKind.MARKER
    return hashes, kinds


def _classify_by_digits(strings: StringArray) -> IntArray:
    """Return the `WordKind` that the ASCII digits of each string imply."""
    data, offsets = strings.pack_with_terminator(ord("\n"))
    is_digit = (data >= ord("0")) & (data <= ord("9"))
    is_hexadecimal_digit = is_digit | ((data >= ord("a")) & (data <= ord("f")))
    digit_counts = sum_segments(is_digit.astype(np.int32), offsets)
    lengths = strings.lengths
    is_hexadecimal = sum_segments(is_hexadecimal_digit.astype(np.int32), offsets) == lengths
    is_hexadecimal &= lengths >= _MIN_HEXADECIMAL_LENGTH
    is_hexadecimal &= is_digit.take(offsets[:-1]) | (digit_counts < lengths - 1)  # `a380` is a name.
    return np.select(
        [digit_counts == 0, (digit_counts == lengths) | is_hexadecimal],
        [WordKind.ALPHABETIC, WordKind.NUMBER],
        WordKind.IDENTIFIER,
    )


def _remap_terms(
    word_id_by_term: IntArray, word_hashes: HashArray, matrix: DocumentTermMatrix
) -> DocumentTermMatrix:
    """Replace the term ids of `matrix` with word ids, summing the counts of terms that become one word."""
    matrix = matrix.filter_entries(word_id_by_term.take(matrix.term_ids) != MISSING_ID)
    word_ids = word_id_by_term.take(matrix.term_ids).repeat(matrix.counts)
    document_indices = np.arange(len(matrix)).repeat(matrix.sum_by_row(matrix.counts))
    return DocumentTermMatrix.from_tokens(word_ids, document_indices, len(matrix), word_hashes)
