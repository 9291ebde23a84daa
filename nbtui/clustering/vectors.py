"""Represent documents as vectors whose dot products are similarities.

A vector concatenates three blocks of unit length, each times the root of its weight: TF-IDF of the terms,
TF-IDF of the character 4-grams of the content words, which relates inflections and typos, and the centred
embedding.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array, diags_array, hstack

from nbtui.clustering.terms import is_character_bigram, is_content_word
from nbtui.core.arrays import Array, BoolArray, IntArray, compute_offsets
from nbtui.core.concurrency import ProgressCallback
from nbtui.core.labels import UNLABELED
from nbtui.features.dataset import Dataset
from nbtui.features.embeddings import Embedder, normalize_vectors
from nbtui.features.matrix import EMPTY_MATRIX, DocumentTermMatrix
from nbtui.model.settings import Settings
from nbtui.text.normalization import TextColumn, is_unspaced_script
from nbtui.text.tokenizer import Tokenizer
from nbtui.text.vocabulary import Vocabulary

_CHARACTER_NGRAM_LENGTH = 4
_SCRIPT_SAMPLE_SIZE = 5_000  # tokens
_TERM_WEIGHT = 0.4  # of the two sparse blocks
_EMBEDDING_WEIGHT = 0.7

type _LazySparseMatrix = csr_array  # A dataclass evaluates its annotations, which would import SciPy.


@dataclass(frozen=True, eq=False)
class TokenizedTexts:
    """Texts under the default tokenization, whatever a model's settings are."""

    matrix: DocumentTermMatrix
    vocabulary: Vocabulary
    terms: list[str]  # by term id
    content_mask: BoolArray  # by term id: whether the term can name a topic

    @classmethod
    def from_texts(cls, texts: TextColumn, progress: ProgressCallback) -> TokenizedTexts:
        """Count the words of `texts`, and their bigrams too if the script has no spaces."""
        matrix, vocabulary = _count_terms(texts, 1, progress)
        stride = len(matrix.term_ids) // _SCRIPT_SAMPLE_SIZE + 1
        words = vocabulary.decode_terms(matrix.term_ids[::stride])
        is_unspaced = 2 * sum(map(is_unspaced_script, words)) > len(words)
        if is_unspaced:
            matrix, vocabulary = _count_terms(texts, 2, progress)
        terms = vocabulary.decode_terms(np.arange(len(vocabulary)))
        is_content = is_character_bigram if is_unspaced else is_content_word
        return cls(matrix, vocabulary, terms, np.fromiter(map(is_content, terms), bool))

    def find_shared_terms(self, matrix: DocumentTermMatrix) -> IntArray:
        """Return the ids of the terms in two or more rows of `matrix`, sorted by hash."""
        term_ids = np.flatnonzero(np.bincount(matrix.term_ids) > 1)
        return term_ids.take(self.vocabulary.hashes.take(term_ids).argsort())

    def build_count_matrix(self, matrix: DocumentTermMatrix, term_ids: IntArray) -> csr_array:
        """Return the counts of `matrix`, with a column for each of `term_ids`."""
        values = (matrix.counts.astype(np.float32), matrix.term_ids, matrix.row_offsets)
        counts = csr_array(values, (len(matrix), len(self.terms)))[:, term_ids]
        counts.sort_indices()  # so that no floating-point sum depends on the term ids
        return counts


class DocumentVectors(NamedTuple):
    sparse: _LazySparseMatrix  # (document_count, feature_count)
    dense: Array  # (document_count, dimension); the dimension is 0 without embeddings

    def select_rows(self, rows: slice) -> DocumentVectors:
        return DocumentVectors(self.sparse[rows], self.dense[rows])

    def compute_similarities(self, others: DocumentVectors) -> Array:
        """Return the dot products, of shape (document_count, other_count). `others` must be few."""
        similarities: Array = self.sparse @ others.sparse.T.toarray(order="C")
        similarities += self.dense @ others.dense.T
        return similarities

    def compute_centroids(self, memberships: csr_array) -> DocumentVectors:
        """Return unit vectors. `memberships` has shape (cluster_count, document_count)."""
        sparse = memberships @ self.sparse
        dense = memberships @ self.dense
        scales = _invert_norms(sparse.power(2).sum(axis=1) + (dense**2).sum(axis=1))
        return DocumentVectors(diags_array(scales) @ sparse, scales[:, None] * dense)


class DocumentEncoder:
    """Maps documents to `DocumentVectors`, with the features and statistics of a sample."""

    def __init__(self, texts: TokenizedTexts, sample: DocumentTermMatrix, embedder: Embedder | None) -> None:
        self._texts = texts
        self._embedder = embedder
        self._term_ids = texts.find_shared_terms(sample)
        self._term_ngrams = _build_ngram_matrix(
            [texts.terms[term_id] if texts.content_mask[term_id] else "" for term_id in self._term_ids]
        )
        self._idfs = [_compute_idf(block) for block in self._count_features(sample)]
        self._mean_embedding = self._embed_documents(sample).mean(axis=0)

    def encode_documents(self, matrix: DocumentTermMatrix) -> DocumentVectors:
        """Return a vector for each row of `matrix`."""
        embedding_weight = _EMBEDDING_WEIGHT if self._embedder else 0
        block_weights = (_TERM_WEIGHT, 1 - _TERM_WEIGHT)
        blocks = []
        for counts, idf, weight in zip(self._count_features(matrix), self._idfs, block_weights, strict=True):
            counts.data = (1 + np.log(counts.data)) * idf.take(counts.indices)
            scales = _invert_norms(counts.power(2).sum(axis=1)) * (weight * (1 - embedding_weight)) ** 0.5
            counts.data *= scales.repeat(np.diff(counts.indptr))
            blocks.append(counts)
        embeddings = self._embed_documents(matrix)
        centered = (embeddings - self._mean_embedding) * embeddings.any(axis=1, keepdims=True)
        return DocumentVectors(hstack(blocks, "csr"), normalize_vectors(centered) * embedding_weight**0.5)

    def _count_features(self, matrix: DocumentTermMatrix) -> tuple[csr_array, csr_array]:
        counts = self._texts.build_count_matrix(matrix, self._term_ids)
        return counts, counts @ self._term_ngrams

    def _embed_documents(self, matrix: DocumentTermMatrix) -> Array:
        if self._embedder is None:
            return np.zeros((len(matrix), 0), np.float32)
        return self._embedder.embed_matrix(matrix, self._texts.vocabulary).vectors.astype(np.float32)


def _count_terms(
    texts: TextColumn, ngrams: int, progress: ProgressCallback
) -> tuple[DocumentTermMatrix, Vocabulary]:
    labels = np.full(len(texts), UNLABELED)
    dataset = Dataset.from_texts(Tokenizer(Settings(ngrams=ngrams)), texts, labels, (), progress)
    return DocumentTermMatrix.concatenate_rows([EMPTY_MATRIX, *dataset.blocks]), dataset.vocabulary


def _build_ngram_matrix(words: list[str]) -> csr_array:
    """Return the counts of the character n-grams of `words`, with their boundaries. "" has none."""
    column_by_ngram: dict[str, int] = {}
    columns = []
    lengths = []
    for word in words:
        padded = f"<{word}>"
        starts = range(max(len(padded) - _CHARACTER_NGRAM_LENGTH + 1, bool(word)))
        ngrams = (padded[start : start + _CHARACTER_NGRAM_LENGTH] for start in starts)
        columns += [column_by_ngram.setdefault(ngram, len(column_by_ngram)) for ngram in ngrams]
        lengths.append(len(starts))
    values = (np.ones(len(columns), np.float32), columns, compute_offsets(np.array(lengths, np.int64)))
    return csr_array(values, (len(words), len(column_by_ngram)))


def _compute_idf(counts: csr_array) -> Array:
    document_count, feature_count = counts.shape
    frequencies = np.bincount(counts.indices, minlength=feature_count)
    idf: Array = 1 + np.log((1 + document_count) / (1 + frequencies), dtype=np.float32)
    return idf


def _invert_norms(squared_norms: Array) -> Array:
    inverse_norms: Array = np.where(squared_norms > 0, squared_norms, 1) ** -0.5
    return inverse_norms
