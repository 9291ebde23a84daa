"""Turn the names and keywords of classes into training documents, and spread them over unlabelled ones."""

import re
from dataclasses import dataclass

import numpy as np

from nbtui.core.arrays import Array, FloatArray, IntArray
from nbtui.features.embeddings import Embedder, normalize_vectors
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.features.vectorizer import TextTerms, extract_words, hash_terms
from nbtui.model.settings import Settings, group_keywords_by_class_code, tokenize_keyword
from nbtui.model.statistics import CountStatistics
from nbtui.text.hashing import MISSING_ID
from nbtui.training.catch_all import apply_rejection_threshold
from nbtui.training.class_priors import PriorMatch, match_class_priors

_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")
# In soft k-means, a class's description and its cluster weigh as much as this many labelled documents.
_DESCRIPTION_WEIGHT = 5
_CLUSTER_WEIGHT = 20
_CLUSTERING_ITERATIONS = 6
_SCORE_DEVIATION = 2.5  # of scores that are converted to posteriors
_MATCHING_STRENGTH = 0.5  # class proportions are only estimates, so they are enforced in part
_MIN_DEVIATION = 1e-9


@dataclass(frozen=True, eq=False)
class ClassDescriptions:
    """A one-line document for each class name and each keyword that has a vector."""

    class_indices: IntArray
    terms: list[list[tuple[str, ...]]]  # of each document
    is_keyword: list[bool]
    vectors: Array  # (document_count, dimension), of unit length before `center` is subtracted
    center: Array  # the mean over the classes of their mean vectors

    @classmethod
    def from_statistics(cls, statistics: CountStatistics, embedder: Embedder) -> ClassDescriptions:
        """Describe each of `statistics.classes`."""
        settings = statistics.settings
        keywords_by_code = group_keywords_by_class_code(statistics.counts.classes, settings)
        class_indices = []
        terms = []
        is_keyword = []
        vectors = []
        # A name would be a negative example of every other label, which a document may have too.
        classes = () if settings.multi_label else statistics.classes
        catch_all_index = statistics.catch_all_index  # A name such as "other" describes nothing.
        for class_index, (code, name) in enumerate(
            zip(statistics.class_codes.tolist(), classes, strict=False)
        ):
            name_text = "" if class_index == catch_all_index else format_class_name(name, settings)
            for position, text in enumerate([name_text, *keywords_by_code.get(code, ())]):
                text_terms = TextTerms.from_text(text, settings).terms
                vector = embedder.embed_words([term.text for term in text_terms]).sum(axis=0)
                if position or vector.any():
                    class_indices.append(class_index)
                    terms.append(tokenize_keyword(text, settings))
                    is_keyword.append(bool(position))
                    vectors.append(normalize_vectors(vector))
        index_array = np.array(class_indices, np.int32)
        vector_array = np.array(vectors, np.float32).reshape(len(vectors), embedder.model.dimension)
        class_sizes = np.bincount(index_array)
        center = (1 / class_sizes.take(index_array)) @ vector_array / max(np.count_nonzero(class_sizes), 1)
        return cls(index_array, terms, is_keyword, vector_array, center.astype(np.float32))

    def center_vectors(self, corpus_mean: Array) -> Array:
        """Subtract from `vectors` what all descriptions share. With one class, subtract `corpus_mean`."""
        center = self.center if len(np.unique(self.class_indices)) > 1 else corpus_mean
        centered: Array = (self.vectors - center) * self.vectors.any(axis=1, keepdims=True)
        return centered

    def average_by_class(self, vectors: Array, class_count: int) -> Array:
        """Reduce a row for each description to one for each class, at the mean length of its rows."""
        indicators = (np.arange(class_count)[:, None] == self.class_indices).astype(vectors.dtype)
        mean_lengths = indicators @ np.linalg.norm(vectors, axis=1) / np.maximum(indicators.sum(axis=1), 1)
        averages: Array = normalize_vectors(indicators @ vectors) * mean_lengths[:, None]
        return averages

    def build_matrix(self, statistics: CountStatistics, documents: DocumentTermMatrix) -> DocumentTermMatrix:
        """Return the terms of the descriptions. A name keeps only those that the training `documents` have.

        The vocabulary may hold other terms, of held-out or deleted documents, which must have no effect.
        """
        vocabulary = statistics.vocabulary
        rows = np.arange(len(self.terms)).repeat([len(ngrams) for ngrams in self.terms])
        term_ids = vocabulary.find_ids_by_hash(
            hash_terms([ngram for ngrams in self.terms for ngram in ngrams])
        )
        is_used = np.array(self.is_keyword, bool).take(rows) | np.isin(term_ids, documents.term_ids)
        is_used &= (term_ids != MISSING_ID) & (term_ids < statistics.term_count)
        return DocumentTermMatrix.from_tokens(
            term_ids[is_used], rows[is_used], len(self.terms), vocabulary.hashes
        )


def format_class_name(name: str, settings: Settings) -> str:
    """Return the words of a class name that can have a meaning, so not those of `0`, `B` or `C3`."""
    words = extract_words(_CAMEL_CASE_BOUNDARY.sub(" ", name).replace("_", " "), settings)
    meaningful_words = [
        word for word in words if not word.isascii() or (len(word) > 1 and not any(map(str.isdigit, word)))
    ]
    return " ".join(meaningful_words)


def cluster_documents(
    vectors: Array,
    description_vectors: Array,
    labeled_sums: Array,
    class_priors: FloatArray,
    catch_all_index: int | None,
) -> Array:
    """Run seeded soft k-means, and return the posteriors, of shape (document_count, class_count).

    Args:
        vectors: The centred vectors of the unlabelled documents, of shape (document_count, dimension).
        description_vectors: A centred vector for each class, of shape (class_count, dimension).
        labeled_sums: The sum of the centred vectors of each class's labelled documents, of the same shape.
        class_priors: The expected size of each cluster.
        catch_all_index: The class for the documents that are far from every centroid, if there is one.
    """
    seeds = _DESCRIPTION_WEIGHT * description_vectors + labeled_sums
    directions = normalize_vectors(vectors)
    centroids = seeds
    for _ in range(_CLUSTERING_ITERATIONS):
        similarities = directions @ normalize_vectors(centroids).T
        similarities = apply_rejection_threshold(similarities, class_priors, catch_all_index)
        posteriors = balance_scores(similarities, class_priors).posteriors
        cluster_sizes = np.maximum(posteriors.sum(axis=0), _MIN_DEVIATION)
        centroids = seeds + _CLUSTER_WEIGHT * (posteriors.T @ vectors) / cluster_sizes[:, None]
    return posteriors


def balance_scores(scores: Array, class_priors: FloatArray) -> PriorMatch:
    """Shift `scores` of shape (document_count, class_count) towards `class_priors`, whatever their scale."""
    scale = _SCORE_DEVIATION / compute_score_deviation(scores)
    match = match_class_priors(scores * scale, class_priors, _MATCHING_STRENGTH)
    return PriorMatch(match.posteriors, match.intercepts / scale)


def compute_score_deviation(scores: Array) -> float:
    """Return the root mean square of `scores`, after each document's mean over the classes is subtracted."""
    return max(float((scores - scores.mean(axis=1, keepdims=True)).std()), _MIN_DEVIATION)
