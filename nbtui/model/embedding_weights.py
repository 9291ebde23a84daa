"""The part of a linear SVM that scores a text's embedding: weights · Σ word vectors / ‖Σ word vectors‖.

The norm is the same for all words of a text, so each word has its own exact contribution.
"""

from dataclasses import dataclass, fields
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from nbtui.core.arrays import BoolArray, FloatArray, IntArray
from nbtui.features.embeddings import EmbeddedDocuments, Embedder, get_embedder
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.features.vectorizer import TextTerms
from nbtui.model.learned import LearnedParameters
from nbtui.model.statistics import CountStatistics
from nbtui.text.embedding_model import EmbeddingModel
from nbtui.text.tokenizer import TokenBatch
from nbtui.text.vocabulary import Vocabulary

VECTOR_WEIGHT_SCALE = 1000  # vector weights are integer thousandths, so that a file stores them exactly


@dataclass(frozen=True, eq=False)
class EmbeddingParameters(LearnedParameters):
    """The weights of the terms, and those of the embedding. The dictionaries are keyed by class code."""

    embedding_model: EmbeddingModel
    vector_weights: dict[int, IntArray]  # each of shape (dimension,), times `VECTOR_WEIGHT_SCALE`
    class_proportions: dict[int, float]  # that the scores assume
    unlabeled_document_count: int  # that training had

    @classmethod
    def from_term_parameters(
        cls,
        parameters: LearnedParameters,
        embedding_model: EmbeddingModel,
        vector_weights: dict[int, IntArray],
        class_proportions: dict[int, float],
        unlabeled_document_count: int,
    ) -> Self:
        """Extend `parameters`, which have the intercepts and the weights of the terms."""
        term_fields = {field.name: getattr(parameters, field.name) for field in fields(LearnedParameters)}
        return cls(
            **term_fields,
            embedding_model=embedding_model,
            vector_weights=vector_weights,
            class_proportions=class_proportions,
            unlabeled_document_count=unlabeled_document_count,
        )

    def gather_vector_weights(self, class_codes: IntArray) -> FloatArray:
        """Return floats of shape (len(class_codes), dimension). A class that is newer has zeros."""
        weights = np.zeros((len(class_codes), self.embedding_model.dimension))
        for row, code in zip(weights, class_codes.tolist(), strict=True):
            row[:] = self.vector_weights.get(code, 0)
        return weights / VECTOR_WEIGHT_SCALE

    def remap_ids(self, term_id_map: IntArray, class_code_map: list[int]) -> EmbeddingParameters:
        return self.from_term_parameters(
            super().remap_ids(term_id_map, class_code_map),
            self.embedding_model,
            {class_code_map[code]: weights for code, weights in self.vector_weights.items()},
            {class_code_map[code]: proportion for code, proportion in self.class_proportions.items()},
            self.unlabeled_document_count,
        )

    def get_training_priors(self, statistics: CountStatistics) -> FloatArray:
        return np.array([self.class_proportions.get(code, 0) for code in statistics.class_codes.tolist()])


class EmbeddingScores(NamedTuple):
    """What the embeddings of some documents add to their predictions."""

    scores: FloatArray  # (class_count, document_count)
    word_counts: IntArray  # the distinct words of each document that have a vector

    def slice_rows(self, rows: slice) -> EmbeddingScores:
        return EmbeddingScores(self.scores[:, rows], self.word_counts[rows])


@dataclass(frozen=True, eq=False)
class TextEmbedding:
    """The embedding's contribution to the scores of one text, by term."""

    contributions: FloatArray  # (class_count, term_count)
    entry_mask: BoolArray  # which entries of the `TextTerms` have a vector

    @property
    def total(self) -> EmbeddingScores:
        return EmbeddingScores(self.contributions.sum(axis=1)[:, None], self.entry_mask.sum(keepdims=True))


@dataclass(frozen=True, eq=False)
class EmbeddingScorer:
    """Applies the vector weights of a classifier to texts."""

    embedder: Embedder
    weights: FloatArray  # (class_count, dimension)
    max_ngram_length: int

    @classmethod
    def from_parameters(cls, parameters: EmbeddingParameters, statistics: CountStatistics) -> Self:
        embedder = get_embedder(parameters.embedding_model, statistics.settings)
        return cls(
            embedder, parameters.gather_vector_weights(statistics.class_codes), statistics.settings.ngrams
        )

    def score_text(self, text: TextTerms) -> TextEmbedding:
        """Score one text without SciPy, which would take longer to import."""
        term_vectors = self.embedder.embed_words([term.text for term in text.terms])
        summands = term_vectors * text.counts[: len(text.terms), None]
        contributions = self.weights @ summands.T / (np.linalg.norm(summands.sum(axis=0)) or 1)
        entry_mask = np.pad(term_vectors.any(axis=1), (0, len(text.counts) - len(text.terms)))
        return TextEmbedding(contributions, entry_mask)

    def score_tokens(self, tokens: TokenBatch) -> EmbeddingScores:
        """Score a batch of a stream."""
        return self._score_vectors(self.embedder.embed_tokens(tokens, self.max_ngram_length))

    def score_documents(self, matrix: DocumentTermMatrix, vocabulary: Vocabulary) -> EmbeddingScores:
        """Score rows of a dataset, whose vectors are cached. `matrix` must have their unknown terms too."""
        return self._score_vectors(self.embedder.embed_with_cache(matrix, vocabulary))

    def remove_embedded_words(self, word_lists: list[list[str]]) -> list[list[str]]:
        """Return `word_lists` without the words that have a vector."""
        words = list({word for words in word_lists for word in words})
        _, token_counts = self.embedder.tokenize_words(words)
        embedded_words = set(compress(words, token_counts.tolist()))
        return [[word for word in words if word not in embedded_words] for words in word_lists]

    def _score_vectors(self, embedded: EmbeddedDocuments) -> EmbeddingScores:
        return EmbeddingScores(self.weights @ embedded.vectors.T, embedded.word_counts)
