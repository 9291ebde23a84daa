"""Find topics in texts, to suggest classes for an unlabelled corpus.

A bounded sample of the distinct, longer texts is clustered, and every other text joins the nearest centroid.
So time and memory grow linearly, and neither duplicates nor very short texts form topics.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbtui.clustering.spectral import build_memberships, cluster_vectors
from nbtui.clustering.terms import select_distinctive_terms
from nbtui.clustering.vectors import DocumentEncoder, DocumentVectors, TokenizedTexts
from nbtui.core.arrays import Array, BoolArray, IntArray, partition_segments
from nbtui.core.concurrency import ProgressCallback, ignore_progress, scale_progress
from nbtui.features.embeddings import get_embedder
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.model.settings import Settings
from nbtui.text.embedding_model import load_embedding_model
from nbtui.text.normalization import TextColumn

_EXAMPLES_PER_TOPIC = 5
_MAX_SAMPLE_SIZE = 4_000
_MAX_SAMPLE_ENTRIES = 250_000
_MAX_COUNTED_LENGTH = 500
_ASSIGNMENT_BATCH_ENTRIES = 100_000
# A text with fewer distinct content words is very short, unless that leaves too few texts to cluster.
_MIN_CONTENT_WORDS = 3
_MIN_LONG_FRACTION = 0.25
# A very short text joins a topic only if its similarity reaches this fraction of the median in the sample.
_MIN_SIMILARITY_RATIO = 0.6


@dataclass(frozen=True, eq=False)
class Topic:
    """A group of similar texts. The indices refer to the texts that `find_topics` was given."""

    terms: list[str]  # the most distinctive first
    document_indices: IntArray  # the most typical first, and then very short texts and duplicates
    example_indices: IntArray  # the first few, without duplicates


class _Assignments(NamedTuple):
    """An entry for each distinct text."""

    clusters: IntArray  # -1 for none
    similarities: Array  # to the centroid of the cluster


def find_topics(
    texts: TextColumn,
    count: int | None = None,
    *,
    embeddings: str = "",
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> list[Topic]:
    """Return the topics of `texts`, the largest first. A text that resembles no topic is in none.

    Args:
        texts: Any documents. Their order does not affect the result.
        count: The number of topics, or None to select one. Fewer result if the texts are too few or alike.
        embeddings: The value of `Settings.embeddings`. With "", only shared words make texts similar.
        seed: Equal seeds give equal topics.
        progress: Called often, so it may cancel by raising an exception.

    Raises:
        InputError: If the embedding model cannot be loaded.
    """
    embedder = get_embedder(load_embedding_model(embeddings, progress), Settings()) if embeddings else None
    tokenized = TokenizedTexts.from_texts(texts, scale_progress(progress, 0, 0.1))
    _, first_indices, distinct_indices = np.unique(
        tokenized.matrix.fingerprints, return_index=True, return_inverse=True
    )
    distinct = tokenized.matrix.select_rows(first_indices)
    is_long = _find_long_documents(distinct, tokenized.content_mask)
    generator = np.random.default_rng(seed)
    sample_indices = _sample_documents(distinct, is_long, generator)
    if len(sample_indices) < 2:
        return []

    sample = distinct.select_rows(sample_indices)
    encoder = DocumentEncoder(tokenized, sample, embedder)
    vectors = encoder.encode_documents(sample)
    sample_clusters = cluster_vectors(vectors, count, generator, scale_progress(progress, 0.1, 0.7))
    if sample_clusters.max() < 0:
        return []
    centroids = vectors.compute_centroids(build_memberships(sample_clusters))
    clusters = np.full(len(distinct), -1)
    clusters[sample_indices] = sample_clusters
    assignments = _assign_documents(distinct, clusters, encoder, centroids, scale_progress(progress, 0.7, 1))
    clusters = _reject_short_outliers(assignments, sample_indices[sample_clusters >= 0], is_long)

    is_duplicate = np.ones(len(distinct_indices), bool)
    is_duplicate[first_indices] = False
    sort_keys = (-assignments.similarities.take(distinct_indices), ~is_long.take(distinct_indices))
    order = np.lexsort((distinct_indices, *sort_keys, is_duplicate))
    ordered_clusters = clusters.take(distinct_indices.take(order))
    topics = []
    for cluster, terms in enumerate(_describe_clusters(tokenized, distinct, clusters)):
        indices = order[ordered_clusters == cluster]
        topics.append(Topic(terms, indices, indices[~is_duplicate[indices]][:_EXAMPLES_PER_TOPIC]))
    return sorted(topics, key=lambda topic: -len(topic.document_indices))


def _find_long_documents(matrix: DocumentTermMatrix, content_mask: BoolArray) -> BoolArray:
    """Return which rows have enough content words to show a subject."""
    lengths = matrix.sum_by_row(content_mask.take(matrix.term_ids).astype(np.int64))
    upper_length = np.quantile(lengths, 1 - _MIN_LONG_FRACTION, method="lower") if len(lengths) else 0
    is_long: BoolArray = lengths >= np.clip(upper_length, 1, _MIN_CONTENT_WORDS)
    return is_long


def _sample_documents(
    matrix: DocumentTermMatrix, mask: BoolArray, generator: np.random.Generator
) -> IntArray:
    indices = generator.permutation(np.flatnonzero(mask))[:_MAX_SAMPLE_SIZE]
    # A few huge documents must not use up the whole budget.
    entry_counts = np.minimum(matrix.row_lengths.take(indices), _MAX_COUNTED_LENGTH)
    return indices[entry_counts.cumsum() <= _MAX_SAMPLE_ENTRIES]


def _assign_documents(
    matrix: DocumentTermMatrix,
    known_clusters: IntArray,
    encoder: DocumentEncoder,
    centroids: DocumentVectors,
    progress: ProgressCallback,
) -> _Assignments:
    """Give each row whose entry of `known_clusters` is -1 its nearest centroid, if any is similar."""
    clusters = known_clusters.copy()
    similarities = np.empty(len(matrix), np.float32)
    for start, stop in partition_segments(matrix.row_offsets, _ASSIGNMENT_BATCH_ENTRIES):
        progress("Assigning the documents", start / len(matrix))
        scores = encoder.encode_documents(matrix.slice_rows(start, stop)).compute_similarities(centroids)
        nearest = np.where(scores.max(axis=1) > 0, scores.argmax(axis=1), -1)
        clusters[start:stop] = np.where(clusters[start:stop] < 0, nearest, clusters[start:stop])
        similarities[start:stop] = scores[np.arange(len(scores)), clusters[start:stop]]
    return _Assignments(clusters, similarities)


def _reject_short_outliers(
    assignments: _Assignments, sample_indices: IntArray, is_long: BoolArray
) -> IntArray:
    """Return the clusters, with -1 for each very short text that is atypical of its own."""
    clusters, similarities = assignments
    sample_clusters = clusters.take(sample_indices)
    min_similarities = _MIN_SIMILARITY_RATIO * np.array(
        [
            np.median(similarities[sample_indices[sample_clusters == cluster]])
            for cluster in range(sample_clusters.max() + 1)
        ]
    )
    return np.where(is_long | (similarities >= min_similarities.take(clusters)), clusters, -1)


def _describe_clusters(
    tokenized: TokenizedTexts, matrix: DocumentTermMatrix, clusters: IntArray
) -> list[list[str]]:
    """Return the distinctive terms of each cluster of the rows of `matrix`."""
    term_ids = tokenized.find_shared_terms(matrix)
    term_ids = term_ids[tokenized.content_mask.take(term_ids)]
    terms = [tokenized.terms[term_id] for term_id in term_ids.tolist()]
    occurrences = tokenized.build_count_matrix(matrix, term_ids).sign()
    corpus_frequencies = occurrences.sum(axis=0)
    cluster_frequencies = build_memberships(clusters) @ occurrences
    return [
        select_distinctive_terms(terms, frequencies.toarray(), corpus_frequencies)
        for frequencies in cluster_frequencies
    ]
