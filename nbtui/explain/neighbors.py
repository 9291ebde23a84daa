"""Find the training words whose embeddings are nearest to that of a word."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nbtui.core.arrays import Array, IntArray
from nbtui.features.embeddings import normalize_vectors
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.model.classifier import Classifier
from nbtui.model.embedding_weights import EmbeddingScorer

_MAX_NEIGHBORS = 3
_MIN_SIMILARITY = 0.2  # unrelated words reach this by chance


class Neighbor(NamedTuple):
    word: str
    similarity: float  # the cosine


class _WordIndex(NamedTuple):
    term_ids: IntArray
    vectors: Array  # of unit length


_WORD_INDEXES: WeakKeyDictionary[EmbeddingScorer, _WordIndex] = WeakKeyDictionary()


def find_nearest_words(classifier: Classifier, word: str) -> list[Neighbor]:
    """Return the words of the model that are most similar to the normalized `word`, nearest first.

    The result is empty if `classifier` has no embeddings, or if `word` has no vector.
    """
    scorer = classifier.embedding_scorer
    if scorer is None:
        return []
    if scorer not in _WORD_INDEXES:
        _WORD_INDEXES[scorer] = _build_word_index(classifier, scorer)
    term_ids, vectors = _WORD_INDEXES[scorer]
    (query,) = normalize_vectors(scorer.embedder.embed_words([word])).astype(vectors.dtype)
    similarities = (vectors @ query).astype(float).round(3)
    indices = np.flatnonzero(similarities >= _MIN_SIMILARITY)
    indices = indices[np.argsort(-similarities[indices], kind="stable")[: _MAX_NEIGHBORS + 1]]
    words = classifier.vocabulary.decode_terms(term_ids[indices])
    neighbors = map(Neighbor, words, similarities[indices].tolist(), strict=True)
    return [neighbor for neighbor in neighbors if neighbor.word != word][:_MAX_NEIGHBORS]


def _build_word_index(classifier: Classifier, scorer: EmbeddingScorer) -> _WordIndex:
    """Embed each word that is a feature as a document of its own. Sorting by hash fixes the order of ties."""
    vocabulary = classifier.vocabulary
    word_ids = vocabulary.get_word_ids()
    word_ids = word_ids[classifier.vectorizer.get_known_mask(word_ids)]
    word_ids = word_ids[vocabulary.hashes.take(word_ids).argsort()]
    matrix = DocumentTermMatrix.from_tokens(
        word_ids, np.arange(len(word_ids)), len(word_ids), vocabulary.hashes
    )
    return _WordIndex(word_ids, scorer.embedder.embed_matrix(matrix, vocabulary).vectors.astype(np.float32))
