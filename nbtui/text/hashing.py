"""64-bit hashes of words, n-grams and documents, and a vectorized hash table.

These hashes determine splits and fingerprints, so they must not change between releases or platforms.
That is why they are computed here and not by a library.

Terms are identified by hash alone, so that no Python object exists for each term. The probability that any
two of ten million terms collide is about 3 in a million. The hash is not cryptographic.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from nbtui.core.arrays import (
    Array,
    HashArray,
    IntArray,
    compute_offsets,
    ensure_capacity,
    expand_segment_indices,
    partition_segments,
    sum_segments,
    take_unchecked,
)
from nbtui.text.string_array import StringArray

MISSING_ID = -1  # The id of a hash that is not in a `HashIndex`.

# The constants of SplitMix64.
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_SHIFT_MULTIPLY_ROUNDS = [
    (np.uint64(30), np.uint64(0xBF58476D1CE4E5B9)),
    (np.uint64(27), np.uint64(0x94D049BB133111EB)),
]
_FINAL_SHIFT = np.uint64(31)

_BATCH_BYTES = 1 << 16
# A `HashIndex` grows when it has fewer slots for each entry than the first number, to at least the second.
_MIN_SLOTS_PER_ENTRY = 2.5
_RESIZED_SLOTS_PER_ENTRY = 5


class HashIndex:
    """Assigns consecutive ids, from 0, to distinct 64-bit hashes.

    It is an open-addressing hash table with linear probing, and each probe step handles a whole array.
    """

    def __init__(self) -> None:
        self._hashes = np.zeros(256, np.uint64)  # By id.
        self._id_by_slot = np.full(1024, MISSING_ID, np.int32)  # Its length is a power of two.
        self._size = 0

    def __len__(self) -> int:
        return self._size

    @property
    def hashes(self) -> HashArray:
        """The hash of each id."""
        return self._hashes[: self._size]

    def find_ids(self, hashes: HashArray) -> IntArray:
        """Return the id of each of `hashes`, or `MISSING_ID`."""
        slots = _compute_slots(hashes, len(self._id_by_slot))
        ids = take_unchecked(self._id_by_slot, slots).astype(np.intp)
        pending = (self._hashes.take(ids, mode="wrap") != hashes).nonzero()[0]
        pending = pending[ids.take(pending) != MISSING_ID]
        slots = slots.take(pending)
        while len(pending):
            slots = self._advance_slots(slots)
            probed_ids = self._id_by_slot.take(slots)
            ids[pending] = probed_ids
            is_collision = (self._hashes.take(probed_ids) != hashes.take(pending)) & (probed_ids >= 0)
            collisions = is_collision.nonzero()[0]
            pending = pending.take(collisions)
            slots = slots.take(collisions)
        return ids

    def add_hashes(self, hashes: HashArray, *, are_distinct: bool = False) -> tuple[IntArray, IntArray]:
        """Assign ids to the new ones among `hashes`, in order of first occurrence.

        `are_distinct` promises that `hashes` has no duplicates, which saves a factorization.
        Returns the id of each hash, and for each new id the index of its first occurrence in `hashes`.
        """
        ids = self.find_ids(hashes)
        missing_indices = np.flatnonzero(ids < 0)
        if not len(missing_indices):
            return ids, missing_indices
        new_hashes = hashes.take(missing_indices)
        if are_distinct:
            first_indices: IntArray = np.arange(len(new_hashes))
            inverse = first_indices
        else:
            first_indices, inverse = factorize_hashes(new_hashes)
        start = self._size
        stop = start + len(first_indices)
        self._hashes = ensure_capacity(self._hashes, stop)
        self._hashes[start:stop] = new_hashes.take(first_indices)
        ids[missing_indices] = inverse + start
        if _MIN_SLOTS_PER_ENTRY * stop > len(self._id_by_slot):
            slot_count = 1 << (_RESIZED_SLOTS_PER_ENTRY * stop).bit_length()
            self._id_by_slot = np.full(slot_count, MISSING_ID, np.int32)
            start = 0
        self._insert_ids(start, stop)
        self._size = stop
        return ids, missing_indices.take(first_indices)

    def _insert_ids(self, start: int, stop: int) -> None:
        # When several ids are assigned to one free slot, the last one wins and the others probe on. In
        # reverse order, the earliest hashes win. They are the most frequent, and are found without probing.
        ids = np.arange(stop - 1, start - 1, -1, dtype=np.int32)
        slots = _compute_slots(self._hashes[start:stop][::-1], len(self._id_by_slot))
        while len(ids):
            existing_ids = self._id_by_slot.take(slots)
            self._id_by_slot[slots] = np.where(existing_ids < 0, ids, existing_ids)
            collisions = np.flatnonzero(self._id_by_slot.take(slots) != ids)
            ids = ids.take(collisions)
            slots = self._advance_slots(slots.take(collisions))

    def _advance_slots(self, slots: IntArray) -> IntArray:
        return (slots + 1) & (len(self._id_by_slot) - 1)


def mix_hash(values: Array) -> HashArray:
    """Hash the integer `values` with SplitMix64, so that each output bit depends on every input bit."""
    hashes: HashArray = values.astype(np.uint64)
    hashes += _GOLDEN_GAMMA
    for shift, multiplier in _SHIFT_MULTIPLY_ROUNDS:
        hashes ^= hashes >> shift
        hashes *= multiplier
    hashes ^= hashes >> _FINAL_SHIFT
    return hashes


def hash_pairs(first: HashArray, second: Array) -> HashArray:
    """Hash the ordered pairs `(first[i], second[i])`."""
    return mix_hash(first * _GOLDEN_GAMMA + second.astype(np.uint64, copy=False))


def hash_ngrams(word_hashes: Sequence[HashArray]) -> HashArray:
    """Hash n-grams of one length. `word_hashes[k]` holds the hash of word `k` of each n-gram."""
    return reduce(hash_pairs, word_hashes)


def hash_strings(strings: Sequence[str] | StringArray) -> HashArray:
    """Hash each of `strings`, as the mixed sum of the hashes of its (position, UTF-8 byte) pairs."""
    if not isinstance(strings, StringArray):
        strings = StringArray.from_strings(strings)
    sums = np.empty(len(strings), np.uint64)
    for start, stop in partition_segments(compute_offsets(strings.lengths), _BATCH_BYTES):
        starts = strings.starts[start:stop]
        lengths = strings.lengths[start:stop]
        byte_indices, offsets = expand_segment_indices(starts, lengths)
        positions = byte_indices - starts.repeat(lengths)
        sums[start:stop] = sum_segments(mix_hash(positions << 8 | strings.data.take(byte_indices)), offsets)
    return mix_hash(sums)


def factorize_hashes(hashes: HashArray) -> tuple[IntArray, IntArray]:
    """Return the index of each distinct hash's first occurrence, ascending, and each hash's index in those.

    It uses a temporary hash table, which is faster than sorting. Hashes that collide in one round are
    mixed again for the next.
    """
    indices = np.arange(len(hashes))
    first_occurrences = _find_first_in_slot(hashes, indices)
    pending = np.flatnonzero(hashes.take(first_occurrences) != hashes)
    rehashed = hashes.take(pending)
    while len(pending):
        rehashed = mix_hash(rehashed)
        candidates = _find_first_in_slot(rehashed, pending)
        first_occurrences[pending] = candidates
        collisions = np.flatnonzero(hashes.take(candidates) != hashes.take(pending))
        pending = pending.take(collisions)
        rehashed = rehashed.take(collisions)
    first_indices = np.flatnonzero(first_occurrences == indices)
    id_by_index = np.empty_like(indices)
    id_by_index[first_indices] = np.arange(len(first_indices))
    return first_indices, id_by_index.take(first_occurrences)


def _compute_slots(hashes: HashArray, slot_count: int) -> IntArray:
    """Return the home slot of each hash. `slot_count` is a power of two.

    It uses the low bits, because samples are selected by the high bits and would cluster.
    """
    return hashes.view(np.int64) & (slot_count - 1)


def _find_first_in_slot(hashes: HashArray, indices: IntArray) -> IntArray:
    """Return, for each of `hashes`, the first of `indices` whose hash has the same slot."""
    table = np.empty(2 << len(hashes).bit_length(), np.int32)
    slots = _compute_slots(hashes, len(table))
    table[slots[::-1]] = indices[::-1].astype(np.int32)  # The last assignment to a slot wins.
    return table.take(slots).astype(np.intp)
