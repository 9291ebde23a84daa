"""Vectors of words and documents under a static embedding model.

A word's vector is the sum of its tokens' vectors. A document's vector is the sum of its words' vectors,
scaled to unit length, so it follows from the document's term counts. A stop word has no vector.

In a script without spaces each character is a word here, and the model's tokens are longer. An n-gram of such
characters therefore has a vector too, if it is one token.
"""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
lazy from scipy.sparse import csr_array

from nbtui.core.arrays import Array, HashArray, IntArray, compute_offsets, factorize_values, sum_segments
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.features.dataset import Dataset
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.text.embedding_model import EmbeddingModel
from nbtui.text.hashing import MISSING_ID, HashIndex
from nbtui.text.normalization import NEGATED_PREFIX, TermSettings, is_unspaced_script
from nbtui.text.string_array import EMPTY_STRING_INDEX, StringPool
from nbtui.text.subwords import SubwordIndex
from nbtui.text.tokenizer import TokenBatch, iter_ngram_columns
from nbtui.text.vocabulary import Vocabulary, get_stop_words, is_placeholder, make_placeholder


class EmbeddedDocuments(NamedTuple):
    vectors: Array  # (document_count, dimension); a row has unit length, or is zero
    word_counts: IntArray  # the distinct words of each document that have a vector


class _VocabularyCache:
    """What has been computed for the terms of one vocabulary, and for the documents that use it."""

    def __init__(self, dimension: int) -> None:
        self.token_index = SubwordIndex()
        self.term_count = 0  # the terms that `token_index` covers
        self.document_index = HashIndex()  # maps a fingerprint to a row of the next two
        self.vectors = np.zeros((0, dimension), np.float32)
        self.word_counts = np.zeros(0, np.int64)

    def add_documents(self, fingerprints: HashArray, embedded: EmbeddedDocuments) -> None:
        rows, _ = self.document_index.add_hashes(fingerprints)
        if len(self.document_index) > len(self.vectors):
            padding = max(len(self.document_index) - len(self.vectors), len(self.vectors) // 2)
            self.vectors = np.pad(self.vectors, [(0, padding), (0, 0)])
            self.word_counts = np.pad(self.word_counts, (0, padding))
        self.vectors[rows] = embedded.vectors
        self.word_counts[rows] = embedded.word_counts


class Embedder:
    """Computes and caches vectors. Any thread may use it. `get_embedder` creates one."""

    def __init__(self, model: EmbeddingModel, stop_words: frozenset[str]) -> None:
        self.model = model
        self._stop_word_placeholders = frozenset(map(make_placeholder, stop_words))
        self._lock = threading.RLock()
        self._caches: WeakKeyDictionary[StringPool, _VocabularyCache] = WeakKeyDictionary()

    def embed_words(self, words: Sequence[str]) -> Array:
        """Return the unnormalized vectors of normalized `words`, with shape (len(words), dimension)."""
        token_ids, token_counts = self.tokenize_words(words)
        return sum_segments(self.model.table[token_ids].T.astype(float), compute_offsets(token_counts)).T

    def embed_dataset(self, dataset: Dataset, progress: ProgressCallback = ignore_progress) -> Array:
        """Return the vectors of all rows of `dataset`, as in `EmbeddedDocuments`."""
        block_vectors = [np.zeros((0, self.model.dimension), np.float32)]
        for offset, block in dataset.iter_blocks_with_offsets():
            progress("Embedding the documents", offset / max(len(dataset), 1))
            block_vectors.append(self.embed_with_cache(block, dataset.vocabulary).vectors)
        return np.concatenate(block_vectors)

    def embed_with_cache(self, matrix: DocumentTermMatrix, vocabulary: Vocabulary) -> EmbeddedDocuments:
        """Return `embed_matrix` in float32. A document is computed once, while `vocabulary` exists."""
        with self._lock:
            cache = self._get_cache(vocabulary)
            new_rows = np.flatnonzero(cache.document_index.find_ids(matrix.fingerprints) == MISSING_ID)
            if len(new_rows):
                new_matrix = matrix.select_rows(new_rows)
                cache.add_documents(new_matrix.fingerprints, self.embed_matrix(new_matrix, vocabulary))
            rows = cache.document_index.find_ids(matrix.fingerprints)
            return EmbeddedDocuments(cache.vectors[rows], cache.word_counts[rows])

    def embed_matrix(self, matrix: DocumentTermMatrix, vocabulary: Vocabulary) -> EmbeddedDocuments:
        """Embed the documents of `matrix`, whose term ids are those of `vocabulary`."""
        token_ids, token_counts = self.get_token_ids(matrix.term_ids, vocabulary)
        row_offsets = compute_offsets(token_counts).take(matrix.row_offsets)
        counts = matrix.counts.astype(float).repeat(token_counts)
        used_ids, columns = factorize_values(token_ids)
        tokens = csr_array((counts, columns, row_offsets), (len(matrix), len(used_ids)))
        tokens.sum_duplicates()  # It sorts each row too, so that no sum depends on the term ids.
        vectors = normalize_vectors(tokens @ self.model.table[used_ids].astype(float))
        return EmbeddedDocuments(vectors, matrix.sum_by_row(np.minimum(token_counts, 1)))

    def embed_tokens(self, tokens: TokenBatch, max_ngram_length: int) -> EmbeddedDocuments:
        """Embed a batch of a stream, which has only words, as if it had n-grams up to `max_ngram_length`."""
        words = []
        if max_ngram_length > 1:
            word_ids, word_indices = factorize_values(tokens.term_ids)
            words = tokens.vocabulary.decode_terms(word_ids)
        if not any(map(is_unspaced_script, words)):
            return self.embed_matrix(DocumentTermMatrix.from_batch(tokens), tokens.vocabulary)
        vocabulary = Vocabulary()  # The tokenizer's own is being extended by another thread.
        id_arrays = [vocabulary.add_words(words).take(word_indices)]
        row_arrays = [tokens.document_indices]
        for columns, rows in iter_ngram_columns(id_arrays[0], tokens.document_indices, max_ngram_length):
            id_arrays.append(vocabulary.add_ngrams(columns))
            row_arrays.append(rows)
        matrix = DocumentTermMatrix.from_tokens(
            np.concatenate(id_arrays), np.concatenate(row_arrays), tokens.text_count, vocabulary.hashes
        )
        return self.embed_matrix(matrix, vocabulary)

    def get_token_ids(self, term_ids: IntArray, vocabulary: Vocabulary) -> tuple[IntArray, IntArray]:
        """Return the concatenated token ids of `term_ids`, and the count for each, which may be 0."""
        with self._lock:
            cache = self._get_cache(vocabulary)
            new_ids = np.arange(cache.term_count, len(vocabulary))
            if len(new_ids):
                candidate_ids = _select_embeddable_terms(new_ids, vocabulary)
                tokens = self.tokenize_words(vocabulary.decode_terms(candidate_ids))
                cache.token_index.add_words(candidate_ids, *tokens)
                cache.term_count += len(new_ids)
            return cache.token_index.get_subword_ids(term_ids)

    def _get_cache(self, vocabulary: Vocabulary) -> _VocabularyCache:
        """Snapshots of a growing vocabulary share its string pool, and so they share a cache."""
        if vocabulary.string_pool not in self._caches:
            self._caches[vocabulary.string_pool] = _VocabularyCache(self.model.dimension)
        return self._caches[vocabulary.string_pool]

    def tokenize_words(self, terms: Sequence[str]) -> tuple[IntArray, IntArray]:
        """Return the concatenated token ids of normalized `terms`, and the count for each, which may be 0."""
        base_forms = [term.replace(NEGATED_PREFIX, "") for term in terms]
        if self._stop_word_placeholders:
            base_forms = [
                "" if any(map(self._is_stop_word, f"{term} {base_form}".split())) else base_form
                for term, base_form in zip(terms, base_forms, strict=True)
            ]
        token_ids, token_counts = self.model.tokenize_words(
            ["" if " " in form else form for form in base_forms]
        )
        ngram_tokens = {
            index: token_id
            for index, form in enumerate(base_forms)
            if " " in form and (token_id := self._find_ngram_token(form)) is not None
        }
        indices = np.fromiter(ngram_tokens, np.intp)
        token_ids = np.insert(
            token_ids, compute_offsets(token_counts).take(indices), list(ngram_tokens.values())
        )
        token_counts[indices] = 1
        return token_ids, token_counts

    def _find_ngram_token(self, ngram: str) -> int | None:
        return self.model.tokenizer.token_to_id(ngram.replace(" ", "")) if is_unspaced_script(ngram) else None

    def _is_stop_word(self, word: str) -> bool:
        """Compare placeholders, since a compact model has only those."""
        return is_placeholder(word) or make_placeholder(word) in self._stop_word_placeholders


def _select_embeddable_terms(term_ids: IntArray, vocabulary: Vocabulary) -> IntArray:
    """Remove from `term_ids` the subwords, and the n-grams that start with a word of a spaced script."""
    term_ids = term_ids[~vocabulary.get_subword_mask(term_ids)]
    string_indices = vocabulary.get_string_indices(term_ids)
    is_embeddable = (string_indices[1:] == EMPTY_STRING_INDEX).all(axis=0)
    first_indices, inverse = factorize_values(string_indices[0, ~is_embeddable])
    first_words = vocabulary.string_pool.decode_strings(first_indices)
    is_embeddable[~is_embeddable] = np.fromiter(map(is_unspaced_script, first_words), bool).take(inverse)
    embeddable_ids: IntArray = term_ids[is_embeddable]
    return embeddable_ids


def get_embedder(model: EmbeddingModel, settings: TermSettings) -> Embedder:
    """Return the shared `Embedder` for `model` and the stop words of `settings`."""
    return _create_embedder(model, frozenset(get_stop_words(settings)))


_create_embedder = lru_cache(maxsize=2)(Embedder)


def normalize_vectors(vectors: Array) -> Array:
    """Scale each row of `vectors` to unit length. A zero row stays zero."""
    norms = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
    normalized: Array = vectors / np.where(norms > 0, norms, 1)
    return normalized
