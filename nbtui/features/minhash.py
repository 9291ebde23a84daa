"""MinHash signatures and locality-sensitive hashing, which propose pairs of similar documents."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nbtui.core.arrays import Array, BoolArray, HashArray, IntArray, find_run_offsets, take_unchecked
from nbtui.core.concurrency import map_in_threads
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.text.hashing import mix_hash

MAX_HASH_COUNT = 48
_MULTIPLIERS = mix_hash(np.arange(MAX_HASH_COUNT)) | np.uint64(1)  # One for each hash function.
_NO_HASH = np.iinfo(np.uint32).max
_MAX_WORD_WEIGHT = 6  # Without a bound, a rare name added to a short text would set most of its signature.
# Narrow bands find less similar pairs, and wide ones find pairs among many texts that are somewhat similar.
_BAND_WIDTHS = (2, 3, 3, 5)
_MIN_SIGNATURE_AGREEMENT = 0.4  # The fraction of hash functions on which a candidate pair agrees.


def compute_signatures(
    blocks: Sequence[DocumentTermMatrix],
    word_hashes: HashArray,
    document_frequencies: IntArray,
    text_count: int,
    hash_count: int,
) -> Array:
    """Return the MinHash signatures of the rows of `blocks`, of shape (hash_count, document_count).

    A word's hash values are divided by its inverse document frequency in bits, so that rare words, which
    distinguish texts, are more often the minimum. A word that only one text has cannot match, and is skipped.

    Args:
        blocks: The documents. Their term ids index `word_hashes` and `document_frequencies`.
        word_hashes: The hash of each word.
        document_frequencies: For each word, the number of distinct texts that contain it.
        text_count: The number of distinct texts.
        hash_count: The number of hash functions, at most `MAX_HASH_COUNT`.
    """
    shared_word_ids = np.flatnonzero(document_frequencies > 1)
    shared_hashes = word_hashes.take(shared_word_ids)
    _, idf_bits = np.frexp(text_count // document_frequencies.take(shared_word_ids))
    weights = np.minimum(idf_bits.astype(np.uint32), _MAX_WORD_WEIGHT)
    hash_values = np.full((hash_count, len(document_frequencies)), _NO_HASH, np.uint32)
    for row, multiplier in zip(hash_values, _MULTIPLIERS[:hash_count], strict=True):
        row[shared_word_ids] = (shared_hashes * multiplier >> np.uint64(32)).astype(np.uint32) // weights
    return np.hstack(list(map_in_threads(partial(_compute_block_signatures, hash_values), blocks)))


def find_candidate_pairs(signatures: Array, is_eligible: BoolArray) -> IntArray:
    """Pair each eligible column of `signatures` with the first that equals it in a band of hash functions.

    A pair is kept only if enough of its other hashes agree too. Returns the column indices of the distinct
    pairs, of shape (2, pair_count), with the higher index first.
    """
    eligible_indices = np.flatnonzero(is_eligible & (signatures[0] != _NO_HASH))
    signatures = signatures.take(eligible_indices, axis=1)
    low_bytes = np.ascontiguousarray(signatures.astype(np.uint8).T)  # Enough to estimate agreement.
    index_bits = len(eligible_indices).bit_length()
    min_agreement_count = int(_MIN_SIGNATURE_AGREEMENT * len(signatures))

    def find_packed_pairs(band_index: int) -> IntArray:
        later_indices, first_indices = _find_band_collisions(signatures, band_index)
        is_equal = low_bytes.take(later_indices, axis=0) == low_bytes.take(first_indices, axis=0)
        agreement_counts = np.einsum("ij->i", is_equal.view(np.uint8))
        pairs: IntArray = (later_indices << index_bits | first_indices)[
            agreement_counts >= min_agreement_count
        ]
        return pairs

    packed_pairs = np.sort(np.concatenate(list(map_in_threads(find_packed_pairs, range(len(signatures))))))
    packed_pairs = packed_pairs.take(find_run_offsets(packed_pairs)[:-1])
    index_mask = (1 << index_bits) - 1
    return eligible_indices.take(np.stack([packed_pairs >> index_bits, packed_pairs & index_mask]))


def _compute_block_signatures(hash_values: Array, matrix: DocumentTermMatrix) -> Array:
    """Return the minimum of each row of `hash_values` over the words of each document in `matrix`."""
    signatures = np.full((len(hash_values), len(matrix)), _NO_HASH, np.uint32)
    nonempty_rows = np.flatnonzero(matrix.row_lengths)
    term_ids = matrix.term_ids.astype(np.intp)
    starts = matrix.row_offsets.take(nonempty_rows)
    for minima, values in zip(signatures, hash_values, strict=True):
        minima[nonempty_rows] = np.minimum.reduceat(take_unchecked(values, term_ids), starts)
    return signatures


def _find_band_collisions(signatures: Array, band_index: int) -> tuple[IntArray, IntArray]:
    """Return the columns that equal an earlier one in band `band_index`, and the first equal to each."""
    document_count = signatures.shape[1]
    keys = np.zeros(document_count, np.int64)
    for position in range(_BAND_WIDTHS[band_index % len(_BAND_WIDTHS)]):
        keys += signatures[(band_index + position * (position + 1) // 2) % len(signatures)]
        keys *= _MULTIPLIERS.view(np.int64)[position]
    # Each column's index replaces the low bits of its key, because a sort is much faster than an argsort.
    index_mask = (1 << document_count.bit_length()) - 1
    keys &= ~index_mask
    keys |= np.arange(document_count)
    keys.sort()
    bucket_offsets = find_run_offsets(keys & ~index_mask)
    indices = keys & index_mask
    first_indices = indices.take(bucket_offsets[:-1]).repeat(np.diff(bucket_offsets))
    collisions = np.flatnonzero(indices != first_indices)
    return indices.take(collisions), first_indices.take(collisions)
