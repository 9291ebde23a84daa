"""The real-valued feature matrix that learners multiply by, as a row of feature blocks.

This module imports SciPy, so code that Naive Bayes runs must import it lazily.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.sparse import csc_array, csr_array

from nbtui.core.arrays import Array, IntArray, compute_offsets
from nbtui.features.matrix import FIXED_POINT_SCALE, DocumentTermMatrix
from nbtui.text.vocabulary import Vocabulary

FEATURE_DTYPE = np.float32
_MAX_COLUMNWISE_WIDTH = 2


class FeatureBlock(Protocol):
    """A matrix of shape (document_count, feature_count) that is used only through its products."""

    @property
    def feature_count(self) -> int: ...

    def multiply_coefficients(self, coefficients: Array) -> Array:
        """Map `coefficients` of shape (feature_count, k) to scores of shape (document_count, k)."""

    def multiply_transposed(self, values: Array) -> Array:
        """Map `values` of shape (document_count, k) to sums of shape (feature_count, k)."""


@dataclass(frozen=True, eq=False)
class TermBlock:
    """The scale of each word and n-gram that a document contains, with rows of unit L2 norm."""

    matrix: csr_array

    @classmethod
    def from_documents(cls, documents: DocumentTermMatrix, term_ids: IntArray, scales: Array) -> TermBlock:
        """Build a column for each of `term_ids`. `scales` is indexed by term id."""
        matrix = _build_sparse_matrix(documents.term_ids, documents.row_offsets, term_ids, scales)
        _normalize_rows(matrix, matrix.power(2).sum(axis=1))
        return cls(matrix)

    @property
    def feature_count(self) -> int:
        return int(self.matrix.shape[1])

    def multiply_coefficients(self, coefficients: Array) -> Array:
        return multiply_sparse(self.matrix, coefficients)

    def multiply_transposed(self, values: Array) -> Array:
        return multiply_sparse(self.matrix.T, values)


@dataclass(frozen=True, eq=False)
class SubwordBlock:
    """Documents by subwords, stored as two factors that are ten times smaller than their product."""

    document_words: csr_array
    word_subwords: csr_array

    @classmethod
    def from_documents(
        cls, documents: DocumentTermMatrix, subword_ids: IntArray, scales: Array, vocabulary: Vocabulary
    ) -> SubwordBlock:
        """Build a column for each of `subword_ids`. `scales` is indexed by term id.

        A row's norm is computed as if the document's words had no subword in common.
        """
        word_ids = _sort_by_hash(vocabulary.get_word_ids() if len(subword_ids) else subword_ids, vocabulary)
        word_ids = word_ids[word_ids < len(scales)]
        entry_ids, subword_counts = vocabulary.subword_index.get_subword_ids(word_ids)
        word_subwords = _build_sparse_matrix(entry_ids, compute_offsets(subword_counts), subword_ids, scales)
        document_words = _build_sparse_matrix(
            documents.term_ids, documents.row_offsets, word_ids, np.ones_like(scales)
        )
        squares = csr_array(
            (word_subwords.data**2, word_subwords.indices, word_subwords.indptr), word_subwords.shape
        )
        squared_word_norms = squares @ np.ones(len(subword_ids), FEATURE_DTYPE)
        _normalize_rows(document_words, document_words @ squared_word_norms)
        return cls(document_words, word_subwords)

    @property
    def feature_count(self) -> int:
        return int(self.word_subwords.shape[1])

    def multiply_coefficients(self, coefficients: Array) -> Array:
        return multiply_sparse(self.document_words, multiply_sparse(self.word_subwords, coefficients))

    def multiply_transposed(self, values: Array) -> Array:
        return multiply_sparse(self.word_subwords.T, multiply_sparse(self.document_words.T, values))


@dataclass(frozen=True, eq=False)
class EmbeddingBlock:
    """A dense vector for each document."""

    vectors: Array  # (document_count, dimension)

    @property
    def feature_count(self) -> int:
        return int(self.vectors.shape[1])

    def multiply_coefficients(self, coefficients: Array) -> Array:
        scores: Array = self.vectors @ coefficients
        return scores

    def multiply_transposed(self, values: Array) -> Array:
        sums: Array = self.vectors.T @ values
        return sums


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """Feature blocks concatenated by column. It is a `FeatureBlock` itself."""

    term_ids: IntArray  # of each column that is a term; those come first
    term_block: TermBlock  # the first columns
    extra_blocks: tuple[FeatureBlock, ...]

    @classmethod
    def from_documents(
        cls, documents: DocumentTermMatrix, term_scales: IntArray, vocabulary: Vocabulary
    ) -> FeatureMatrix:
        """Build a column for each term whose fixed-point value in `term_scales` is not 0.

        A block's columns are sorted by hash, so that no floating-point sum depends on the term ids.
        """
        active_ids = _sort_by_hash(np.flatnonzero(term_scales), vocabulary)
        is_subword = vocabulary.get_subword_mask(active_ids)
        word_term_ids = active_ids[~is_subword]
        subword_ids = active_ids[is_subword]
        scales = (term_scales / FIXED_POINT_SCALE).astype(FEATURE_DTYPE)
        return cls(
            np.concatenate([word_term_ids, subword_ids]),
            TermBlock.from_documents(documents, word_term_ids, scales),
            (SubwordBlock.from_documents(documents, subword_ids, scales, vocabulary),),
        )

    @property
    def document_count(self) -> int:
        return int(self.term_block.matrix.shape[0])

    @property
    def feature_count(self) -> int:
        return self.term_block.feature_count + sum(block.feature_count for block in self.extra_blocks)

    def multiply_coefficients(self, coefficients: Array) -> Array:
        """Map `coefficients` of shape (feature_count, k) to scores of shape (document_count, k)."""
        start = self.term_block.feature_count
        scores = self.term_block.multiply_coefficients(coefficients[:start])
        for block in self.extra_blocks:
            stop = start + block.feature_count
            scores += block.multiply_coefficients(coefficients[start:stop])
            start = stop
        return scores

    def multiply_transposed(self, values: Array) -> Array:
        """Map `values` of shape (document_count, k) to sums of shape (feature_count, k)."""
        blocks: tuple[FeatureBlock, ...] = (self.term_block, *self.extra_blocks)
        return np.concatenate([block.multiply_transposed(values) for block in blocks])


def multiply_sparse(matrix: csr_array | csc_array, dense: Array) -> Array:
    """Return `matrix @ dense`.

    SciPy is much faster if a narrow `dense` is multiplied one column at a time, and the sums are identical.
    """
    if 0 < dense.shape[1] <= _MAX_COLUMNWISE_WIDTH:
        return np.stack([matrix @ column for column in dense.T], axis=1)
    product: Array = matrix @ dense
    return product


def _sort_by_hash(term_ids: IntArray, vocabulary: Vocabulary) -> IntArray:
    return term_ids.take(vocabulary.hashes.take(term_ids).argsort())


def _build_sparse_matrix(
    entry_term_ids: IntArray, row_offsets: IntArray, column_term_ids: IntArray, term_values: Array
) -> csr_array:
    """Build a matrix with a column for each of `column_term_ids`, dropping the entries of other terms.

    An entry's value is `term_values[term_id]`. Duplicate entries within a row are not merged.
    """
    column_by_term = np.full(len(term_values), -1, np.int32)
    column_by_term[column_term_ids] = np.arange(len(column_term_ids))
    columns = column_by_term.take(entry_term_ids)
    entries = np.flatnonzero(columns >= 0)
    row_offsets = entries.searchsorted(row_offsets)
    row_count = len(row_offsets) - 1
    rows = np.arange(row_count).repeat(np.diff(row_offsets))
    # Sort the columns within each row. The cast discards the row in the high bits.
    columns = np.sort(rows << 32 | columns.take(entries)).astype(np.int32)
    values = term_values.take(column_term_ids).take(columns)
    return csr_array((values, columns, row_offsets.astype(np.int32)), (row_count, len(column_term_ids)))


def _normalize_rows(matrix: csr_array, squared_norms: Array) -> None:
    norms = np.sqrt(np.where(squared_norms > 0, squared_norms, 1)).astype(FEATURE_DTYPE)
    matrix.data /= norms.repeat(np.diff(matrix.indptr))
