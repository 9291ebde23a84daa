"""A tokenized corpus with its labels, and the targets that learners read from those labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from nbtui.core.arrays import (
    BoolArray,
    HashArray,
    IntArray,
    compute_offsets,
    ensure_capacity,
    expand_segment_indices,
    sum_segments,
)
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.label_sets import index_label_sets, is_multi_label
from nbtui.core.labels import DELETED, UNLABELED, remap_label_codes, remove_model_labels
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.text.hashing import hash_pairs, hash_strings, mix_hash
from nbtui.text.normalization import TextColumn
from nbtui.text.tokenizer import Tokenizer
from nbtui.text.vocabulary import Vocabulary

# Each use of a block costs many numpy calls, however small the block is, so small ones are concatenated.
_MIN_BLOCK_ENTRIES = 1 << 16
_MAX_CONCATENATED_ENTRIES = 1 << 19


class Targets(Protocol):
    """The classes of each document, independent of how labels are encoded."""

    @property
    def labeled_mask(self) -> BoolArray:
        """Whether each document is labelled."""

    @property
    def class_count(self) -> int:
        """The number of classes, which in a multi-label corpus are the individual labels."""

    @property
    def sort_keys(self) -> IntArray:
        """An integer for each document, equal for documents that have the same targets."""

    def count_by_class(self) -> IntArray:
        """Return the number of documents in each class."""

    def compute_indicators(self, class_indices: IntArray) -> BoolArray:
        """Return whether each document is in each class, with shape (document_count, len(class_indices))."""

    def compute_signed_targets(self, class_indices: IntArray) -> IntArray:
        """Return the one-vs-rest targets: the indicators as +1 and -1."""

    def compute_strata(self) -> IntArray:
        """Return the class that a split should stratify each document by; negative if it is unlabelled."""

    def select_rows(self, indices: IntArray) -> Self:
        """Return the targets of the documents at `indices`, in that order."""

    def append_rows(self, class_indices: IntArray) -> Self:
        """Return these targets followed by one document of each of `class_indices`."""

    def remap_classes(self, new_indices: IntArray, class_count: int) -> Self:
        """Return the targets in `class_count` other classes. A negative new index drops a class."""


@dataclass(frozen=True, eq=False)
class SingleLabelTargets:
    """`Targets` for documents that have at most one class."""

    class_indices: IntArray  # negative for a document without a class
    class_count: int

    @property
    def labeled_mask(self) -> BoolArray:
        return self.class_indices >= 0

    @property
    def sort_keys(self) -> IntArray:
        return self.class_indices

    def count_by_class(self) -> IntArray:
        return np.bincount(self.class_indices[self.labeled_mask], minlength=self.class_count)

    def compute_indicators(self, class_indices: IntArray) -> BoolArray:
        indicators: BoolArray = self.class_indices[:, None] == class_indices
        return indicators

    def compute_signed_targets(self, class_indices: IntArray) -> IntArray:
        return np.where(self.compute_indicators(class_indices), 1, -1)

    def compute_strata(self) -> IntArray:
        return self.class_indices

    def select_rows(self, indices: IntArray) -> Self:
        return replace(self, class_indices=self.class_indices.take(indices))

    def append_rows(self, class_indices: IntArray) -> Self:
        return replace(self, class_indices=np.concatenate([self.class_indices, class_indices]))

    def remap_classes(self, new_indices: IntArray, class_count: int) -> Self:
        class_indices = np.maximum(remap_label_codes(self.class_indices, new_indices), UNLABELED)
        return replace(self, class_indices=class_indices, class_count=class_count)


@dataclass(frozen=True, eq=False)
class MultiLabelTargets:
    """`Targets` for documents that have a set of classes, perhaps empty. Each distinct set is stored once."""

    set_codes: IntArray  # negative for a document that is not labelled
    set_offsets: IntArray  # where each set starts in `member_indices`
    member_indices: IntArray  # the class indices of each set in turn
    class_count: int

    @classmethod
    def from_label_sets(cls, set_codes: IntArray, label_sets: Sequence[str]) -> MultiLabelTargets:
        """Build targets whose class indices refer to `list_labels(label_sets)`."""
        index = index_label_sets(label_sets)
        return cls(set_codes, index.offsets, index.label_codes, len(index.labels))

    @property
    def labeled_mask(self) -> BoolArray:
        return self.set_codes >= 0

    @property
    def sort_keys(self) -> IntArray:
        # Unlike its code, the hash of a set does not depend on the order of the documents.
        set_hashes = sum_segments(
            mix_hash(self.member_indices.astype(np.uint64) + np.uint64(1)), self.set_offsets
        )
        return np.pad(set_hashes.view(np.int64), (0, 1)).take(np.maximum(self.set_codes, -1))

    def count_by_class(self) -> IntArray:
        set_sizes = np.bincount(self.set_codes[self.labeled_mask], minlength=len(self.set_offsets) - 1)
        member_counts = set_sizes.repeat(np.diff(self.set_offsets))
        return np.bincount(self.member_indices, member_counts, self.class_count).astype(np.int64)

    def compute_indicators(self, class_indices: IntArray) -> BoolArray:
        # The last row stands for unlabelled documents, and the last column receives the other classes.
        table = np.zeros((len(self.set_offsets), len(class_indices) + 1), bool)
        column_by_class = np.full(self.class_count, -1)
        column_by_class[class_indices] = np.arange(len(class_indices))
        rows = np.arange(len(table) - 1).repeat(np.diff(self.set_offsets))
        table[rows, column_by_class.take(self.member_indices)] = True
        return table[:, :-1].take(np.maximum(self.set_codes, -1), axis=0)

    def compute_signed_targets(self, class_indices: IntArray) -> IntArray:
        return np.where(self.compute_indicators(class_indices), 1, -1)

    def compute_strata(self) -> IntArray:
        """Return the frequency rank of each document's rarest label, which spreads the rare labels."""
        ranks = self.count_by_class().argsort(kind="stable").argsort()
        strata = np.where(self.labeled_mask, self.class_count, UNLABELED)
        document_indices, class_indices = self.list_memberships()
        np.minimum.at(strata, document_indices, ranks.take(class_indices))
        return strata

    def list_memberships(self) -> tuple[IntArray, IntArray]:
        """Return the document index and the class index of every label of every document."""
        indices = np.flatnonzero(self.labeled_mask)
        codes = self.set_codes.take(indices)
        set_sizes = np.diff(self.set_offsets).take(codes)
        entries, _ = expand_segment_indices(self.set_offsets.take(codes), set_sizes)
        return indices.repeat(set_sizes), self.member_indices.take(entries)

    def select_rows(self, indices: IntArray) -> Self:
        return replace(self, set_codes=self.set_codes.take(indices))

    def append_rows(self, class_indices: IntArray) -> Self:
        new_rows = np.arange(len(class_indices))
        return replace(
            self,
            set_codes=np.append(self.set_codes, len(self.set_offsets) - 1 + new_rows),
            set_offsets=np.append(self.set_offsets, len(self.member_indices) + 1 + new_rows),
            member_indices=np.append(self.member_indices, class_indices),
        )

    def remap_classes(self, new_indices: IntArray, class_count: int) -> Self:
        member_indices = new_indices.take(self.member_indices)
        entries = np.flatnonzero(member_indices >= 0)
        return replace(
            self,
            set_offsets=entries.searchsorted(self.set_offsets),
            member_indices=member_indices.take(entries),
            class_count=class_count,
        )


class CorpusFingerprint:
    """An incremental hash of the term counts and classes of labelled documents, independent of row order."""

    def __init__(self) -> None:
        self._sums_by_class = np.zeros(0, np.uint64)

    def add_documents(self, fingerprints: HashArray, labels: IntArray) -> CorpusFingerprint:
        """Add the documents whose code in `labels` is not negative, and return `self`."""
        is_labeled = labels >= 0
        self._sums_by_class = ensure_capacity(self._sums_by_class, int(labels.max(initial=0)) + 1)
        np.add.at(self._sums_by_class, labels[is_labeled], fingerprints[is_labeled])
        return self

    def compute_digest(self, classes: Sequence[str]) -> str:
        """Return the hash as 16 hexadecimal digits. The label codes index `classes`."""
        sums = ensure_capacity(self._sums_by_class, len(classes))[: len(classes)]
        class_hashes = hash_pairs(hash_strings(classes), sums)
        return f"{int(class_hashes[sums > 0].sum()):016x}"


@dataclass(frozen=True, eq=False)
class Dataset:
    """An immutable tokenized corpus. Its rows are stored in blocks, which edited copies share."""

    vocabulary: Vocabulary
    blocks: tuple[DocumentTermMatrix, ...]
    labels: IntArray  # an index into `classes`, `UNLABELED` or `DELETED`
    classes: tuple[str, ...]  # `LabelSet`s, in a multi-label corpus
    is_model_labeled: BoolArray | None = None  # whether each label is a model's prediction; None if none is

    @classmethod
    def from_texts(
        cls,
        tokenizer: Tokenizer,
        texts: TextColumn,
        labels: IntArray,
        classes: Sequence[str],
        progress: ProgressCallback = ignore_progress,
        *,
        is_model_labeled: BoolArray | None = None,
    ) -> Dataset:
        """Tokenize `texts`, adding their terms to the vocabulary of `tokenizer`."""
        blocks = []
        tokenized_count = 0
        for tokens in tokenizer.iter_batches(texts):
            blocks.append(DocumentTermMatrix.from_batch(tokens))
            tokenized_count += tokens.text_count
            progress("Counting words", tokenized_count / len(texts))
        return cls(tokenizer.vocabulary, tuple(blocks), labels, tuple(classes), is_model_labeled)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def targets(self) -> Targets:
        """The labels as targets, whose class indices refer to `list_labels(classes)`."""
        if is_multi_label(self.classes):
            return MultiLabelTargets.from_label_sets(self.labels, self.classes)
        return SingleLabelTargets(self.labels, len(self.classes))

    @cached_property
    def _block_offsets(self) -> IntArray:
        return compute_offsets(np.array([len(block) for block in self.blocks], np.int64))

    @cached_property
    def document_fingerprints(self) -> HashArray:
        return np.concatenate([np.zeros(0, np.uint64), *(block.fingerprints for block in self.blocks)])

    @cached_property
    def distinct_term_counts(self) -> IntArray:
        """The number of distinct terms in each document."""
        return np.concatenate([np.zeros(0, np.int64), *(block.row_lengths for block in self.blocks)])

    @property
    def corpus_fingerprint(self) -> str:
        fingerprint = CorpusFingerprint().add_documents(self.document_fingerprints, self.labels)
        return fingerprint.compute_digest(self.classes)

    @cached_property
    def model_labeled_indices(self) -> IntArray:
        if self.is_model_labeled is None:
            return np.zeros(0, np.int64)
        return np.flatnonzero(self.is_model_labeled & self.targets.labeled_mask)

    def drop_model_labels(self) -> Dataset:
        """Return the same documents, with the model-labelled ones unlabelled.

        Measurements use this for training too: a prediction carries the labels that its model had seen,
        so training on it would leak the held-out labels.
        """
        if not len(self.model_labeled_indices):
            return self
        labels = remove_model_labels(self.labels, self.is_model_labeled)
        return replace(self, labels=labels, is_model_labeled=None)

    def iter_blocks_with_offsets(self) -> Iterator[tuple[int, DocumentTermMatrix]]:
        """Yield the index of each block's first document, and the block."""
        return zip(self._block_offsets.tolist(), self.blocks, strict=False)

    def iter_blocks_with_labels(self) -> Iterator[tuple[DocumentTermMatrix, IntArray]]:
        """Yield each block, and the label codes of its documents."""
        for offset, block in self.iter_blocks_with_offsets():
            yield block, self.labels[offset : offset + len(block)]

    def iter_batches(self) -> Iterator[tuple[slice, DocumentTermMatrix]]:
        """Yield ranges of rows and their matrices, small enough to score for all classes."""
        class_count = self.targets.class_count
        for offset, block in self.iter_blocks_with_offsets():
            for rows, matrix in block.iter_batches(class_count):
                yield slice(offset + rows.start, offset + rows.stop), matrix

    def select_rows(self, indices: IntArray) -> Dataset:
        """Return the documents at `indices`, which must be ascending."""
        bounds = np.searchsorted(indices, self._block_offsets)
        blocks = [
            block.select_rows(indices[start:stop] - offset)
            for (offset, block), start, stop in zip(
                self.iter_blocks_with_offsets(), bounds, bounds[1:], strict=False
            )
            if stop > start
        ]
        if len(blocks) > 1 and sum(len(block.term_ids) for block in blocks) <= _MAX_CONCATENATED_ENTRIES:
            blocks = [DocumentTermMatrix.concatenate_rows(blocks)]
        is_model_labeled = None if self.is_model_labeled is None else self.is_model_labeled[indices]
        return replace(
            self, blocks=tuple(blocks), labels=self.labels[indices], is_model_labeled=is_model_labeled
        )

    def keep_labels_at(self, indices: IntArray) -> Dataset:
        """Return the same rows, with every labelled document outside `indices` marked `DELETED`."""
        labels = np.where(self.targets.labeled_mask, DELETED, self.labels)
        labels[indices] = self.labels[indices]
        return replace(self, labels=labels)

    def exclude_documents(self, indices: IntArray) -> Dataset:
        """Return the same rows, with the documents at `indices` marked `DELETED`."""
        labels = self.labels.copy()
        labels[indices] = DELETED
        return replace(self, labels=labels)

    def find_documents_with_term(self, term_id: int) -> BoolArray:
        """Return whether each document contains `term_id`."""
        has_term = np.zeros(len(self), bool)
        for offset, block in self.iter_blocks_with_offsets():
            entries = np.flatnonzero(block.term_ids == term_id)
            rows = np.searchsorted(block.row_offsets, entries, side="right") - 1
            has_term[offset + rows] = True
        return has_term

    def replace_row_in_blocks(self, index: int, row: DocumentTermMatrix) -> tuple[DocumentTermMatrix, ...]:
        """Return the blocks, with the document at `index` replaced by `row`."""
        block_index = int(np.searchsorted(self._block_offsets, index, side="right")) - 1
        block = self.blocks[block_index]
        row_index = index - int(self._block_offsets[block_index])
        edited_block = DocumentTermMatrix.concatenate_rows(
            [block.slice_rows(0, row_index), row, block.slice_rows(row_index + 1, len(block))]
        )
        return (*self.blocks[:block_index], edited_block, *self.blocks[block_index + 1 :])

    def concatenate_blocks(self, new_blocks: Sequence[DocumentTermMatrix]) -> tuple[DocumentTermMatrix, ...]:
        """Return the blocks followed by `new_blocks`, the first of which extends a small last block."""
        if new_blocks and self.blocks and len(self.blocks[-1].term_ids) < _MIN_BLOCK_ENTRIES:
            extended_block = DocumentTermMatrix.concatenate_rows([self.blocks[-1], new_blocks[0]])
            return (*self.blocks[:-1], extended_block, *new_blocks[1:])
        return (*self.blocks, *new_blocks)
