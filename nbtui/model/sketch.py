"""A bottom-k sketch of a model's labelled documents, and its overlap with other texts.

A document's hash depends on its normalized words and their counts, but not on their order or its label.
"""

import base64
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from nbtui.core.arrays import HashArray
from nbtui.features.dataset import Dataset
from nbtui.text.hashing import mix_hash

# Both are part of the file format. With 40 bits, a million unrelated rows give 0.001 false matches.
SKETCH_CAPACITY = 1_024
_HASH_BYTES = 5

_HASH_SHIFT = np.uint64(64 - 8 * _HASH_BYTES)
_MAX_HASH = (1 << 8 * _HASH_BYTES) - 1
_EMPTY_DOCUMENT_HASH = mix_hash(np.zeros(1, np.uint64))[0]
_MIN_EFFECTIVE_SAMPLE_SIZE = 20
_BUCKET_COUNT = 4_096

type OverlapMethod = Literal["exact", "estimate", "lower_bound"]


@dataclass(frozen=True, eq=False)
class DocumentSketch:
    """The `SKETCH_CAPACITY` smallest distinct document hashes, truncated and in ascending order."""

    hashes: HashArray = field(default_factory=lambda: np.zeros(0, np.uint64))

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> DocumentSketch:
        """Sketch the labelled documents. Only words are hashed, as in `TokenBatch.word_hashes`."""
        word_ids = dataset.vocabulary.get_word_ids()
        term_hashes = np.zeros(len(dataset.vocabulary), np.uint64)
        term_hashes[word_ids] = dataset.vocabulary.hashes.take(word_ids)
        sketch = cls()
        for matrix, labels in dataset.iter_blocks_with_labels():
            hash_sums = matrix.sum_by_row(term_hashes.take(matrix.term_ids) * matrix.counts.astype(np.uint64))
            sketch = sketch.add_documents(mix_hash(hash_sums[labels >= 0]))
        return sketch

    @classmethod
    def from_base64(cls, encoded: str) -> DocumentSketch:
        """Decode the result of `to_base64`. Raises `ValueError` for any other string."""
        hash_bytes = np.frombuffer(base64.b64decode(encoded, validate=True), np.uint8)
        padded = np.pad(hash_bytes.reshape(-1, _HASH_BYTES), [(0, 0), (8 - _HASH_BYTES, 0)])
        hashes = padded.view(">u8").ravel().astype(np.uint64)
        if len(hashes) > SKETCH_CAPACITY or (hashes[1:] <= hashes[:-1]).any():
            raise ValueError(f"A sketch must have at most {SKETCH_CAPACITY} hashes, in ascending order.")
        return cls(hashes)

    def to_base64(self) -> str:
        """Encode the hashes as concatenated big-endian integers of `_HASH_BYTES` bytes."""
        hash_bytes = self.hashes.astype(">u8").view(np.uint8).reshape(-1, 8)[:, -_HASH_BYTES:]
        return base64.b64encode(hash_bytes.tobytes()).decode()

    @property
    def max_hash(self) -> int:
        """The sketch holds every training document whose truncated hash is at most this."""
        return int(self.hashes[-1]) if len(self.hashes) == SKETCH_CAPACITY else _MAX_HASH

    def add_documents(self, document_hashes: HashArray) -> DocumentSketch:
        """Return a sketch that includes these 64-bit hashes. Documents with no word are skipped."""
        truncated = document_hashes[document_hashes != _EMPTY_DOCUMENT_HASH] >> _HASH_SHIFT
        return self._add_hashes(truncated)

    def merge_sketch(self, other: DocumentSketch) -> DocumentSketch:
        """Return the sketch of the union of both sets of documents."""
        return self._add_hashes(other.hashes)

    def _add_hashes(self, hashes: HashArray) -> DocumentSketch:
        # np.union1d would import numpy.ma, which takes longer than training on a small corpus.
        combined = np.sort(np.concatenate([self.hashes, hashes[hashes <= self.max_hash]]))
        is_distinct = np.ones(len(combined), bool)
        is_distinct[1:] = combined[1:] != combined[:-1]
        return DocumentSketch(combined[is_distinct][:SKETCH_CAPACITY])


@dataclass(frozen=True)
class TrainingOverlap:
    """How many rows have the same words as a labelled training document. The field names are public."""

    documents: int
    share: float  # of all rows
    method: OverlapMethod
    sampled: int  # rows that the sketch could check
    matched: int  # sampled rows that are in the sketch


class OverlapCounter:
    """Compares batches of rows with a model's sketch, in constant memory."""

    def __init__(self, sketch: DocumentSketch | None) -> None:
        self._sketch = sketch
        self.row_count = 0
        self._match_count = 0
        self._bucket_sizes = np.zeros(_BUCKET_COUNT, np.int64)  # sampled rows by hash, to detect duplicates

    def add_rows(self, document_hashes: HashArray) -> None:
        """Count rows, given their `TokenBatch.word_hashes`."""
        self.row_count += len(document_hashes)
        if self._sketch is None:
            return
        truncated = document_hashes >> _HASH_SHIFT
        sample = truncated[truncated <= self._sketch.max_hash]
        stored = self._sketch.hashes
        self._match_count += int((stored.searchsorted(sample, "right") - stored.searchsorted(sample)).sum())
        np.add.at(self._bucket_sizes, sample % _BUCKET_COUNT, 1)

    def compute_overlap(self) -> TrainingOverlap | None:
        """Extrapolate from the sampled rows if there are enough. Returns None without a sketch."""
        if self._sketch is None:
            return None
        sample_size = int(self._bucket_sizes.sum())
        # Kish's effective sample size: duplicates of one text are a single observation.
        effective_size = sample_size**2 / max(np.square(self._bucket_sizes, dtype=float).sum(), 1)
        method: OverlapMethod
        overlap_count = self._match_count
        if sample_size == self.row_count:
            method = "exact"
        elif effective_size < _MIN_EFFECTIVE_SAMPLE_SIZE:
            method = "lower_bound"
        else:
            method = "estimate"
            overlap_count = round(self.row_count * self._match_count / sample_size)
        fraction = overlap_count / max(self.row_count, 1)
        return TrainingOverlap(overlap_count, fraction, method, sample_size, self._match_count)
