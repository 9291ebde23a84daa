"""Regularized spectral clustering: a nearest-neighbour graph, its diffusion map, and spherical k-means."""

import numpy as np
lazy from scipy.sparse import csr_array, diags_array

from nbtui.clustering.vectors import DocumentVectors
from nbtui.core.arrays import Array, IntArray
from nbtui.core.concurrency import ProgressCallback, scale_progress
from nbtui.features.embeddings import normalize_vectors

_AUTOMATIC_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 15, 18, 22)
_MIN_MEAN_CLUSTER_SIZE = 12  # for an automatic count
_MODULARITY_TOLERANCE = 0.01  # a finer partition wins a near tie, since merging topics is easy

_NEIGHBORS_PER_CLUSTER_SIZE = 0.7
_MIN_NEIGHBORS = 10
_MAX_NEIGHBORS = 100
_SIMILARITY_BATCH_SIZE = 256
_DEGREE_REGULARIZATION = 0.1  # times the mean degree; it keeps tiny components from becoming clusters

_EIGENVECTORS_PER_CLUSTER = 2
_OVERSAMPLING = 10
_ORTHOGONALIZATIONS = 4
_PRODUCTS_PER_ORTHOGONALIZATION = 5
_SPECTRUM_SHIFT = 0.3  # makes the largest eigenvalues dominate the negative ones
_DIFFUSION_STEPS = 3

_KMEANS_RESTARTS = 3
_KMEANS_ITERATIONS = 20
_SEED_CANDIDATES = 6
_MIN_SEED_DISTANCE = 1e-4


def cluster_vectors(
    vectors: DocumentVectors, count: int | None, generator: np.random.Generator, progress: ProgressCallback
) -> IntArray:
    """Return a cluster index for each document, or -1 for one that is similar to no other.

    Args:
        vectors: Two or more documents.
        count: The maximum number of clusters. None selects it by the modularity of the graph.
        generator: The source of all randomness.
        progress: Receives fractions from 0 to 1.
    """
    document_count = len(vectors.dense)
    max_count = max(document_count // _MIN_MEAN_CLUSTER_SIZE, 2)
    counts = [count] if count else [candidate for candidate in _AUTOMATIC_COUNTS if candidate <= max_count]
    neighbor_count = int(_NEIGHBORS_PER_CLUSTER_SIZE * document_count / counts[-1])
    neighbor_count = min(max(neighbor_count, _MIN_NEIGHBORS), _MAX_NEIGHBORS, document_count // 2)
    graph = _build_neighbor_graph(vectors, neighbor_count, scale_progress(progress, 0, 0.5))
    assignments = np.full(document_count, -1)
    connected = np.flatnonzero(graph.sum(axis=1))
    if not len(connected):
        return assignments
    graph = graph[connected][:, connected]
    coordinates = _compute_diffusion_map(
        graph, _EIGENVECTORS_PER_CLUSTER * counts[-1] + 1, generator, scale_progress(progress, 0.5, 0.8)
    )
    partitions = []
    for index, candidate in enumerate(counts):
        points = normalize_vectors(coordinates[:, : _EIGENVECTORS_PER_CLUSTER * candidate + 1])
        runs = []
        for _ in range(_KMEANS_RESTARTS):
            progress("Grouping the documents", 0.8 + 0.2 * index / len(counts))
            runs.append(_run_kmeans(points, candidate, generator))
        partitions.append(max(runs, key=lambda run: run[1])[0])
    modularities = np.array([_compute_modularity(graph, partition) for partition in partitions])
    best_index = np.flatnonzero(modularities >= modularities.max() - _MODULARITY_TOLERANCE)[-1]
    assignments[connected] = np.unique(partitions[best_index], return_inverse=True)[1]
    return assignments


def build_memberships(assignments: IntArray) -> csr_array:
    """Return indicators of shape (cluster_count, document_count). A negative assignment has none."""
    indices = np.flatnonzero(assignments >= 0)
    shape = (assignments.max(initial=-1) + 1, len(assignments))
    return csr_array((np.ones(len(indices), np.float32), (assignments.take(indices), indices)), shape)


def _build_neighbor_graph(
    vectors: DocumentVectors, neighbor_count: int, progress: ProgressCallback
) -> csr_array:
    """Return the symmetric adjacency matrix, whose weights are the positive similarities."""
    document_count = len(vectors.dense)
    neighbors = np.empty((document_count, neighbor_count), np.int32)
    weights = np.empty((document_count, neighbor_count), np.float32)
    for start in range(0, document_count, _SIMILARITY_BATCH_SIZE):
        progress("Comparing the documents", start / document_count)
        rows = slice(start, start + _SIMILARITY_BATCH_SIZE)
        similarities = np.ascontiguousarray(vectors.compute_similarities(vectors.select_rows(rows)).T)
        np.fill_diagonal(similarities[:, rows], 0)
        neighbors[rows] = similarities.argpartition(-neighbor_count, axis=1)[:, -neighbor_count:]
        weights[rows] = np.take_along_axis(similarities, neighbors[rows], axis=1)
    row_offsets = np.arange(document_count + 1) * neighbor_count
    values = (np.maximum(weights, 0).ravel(), neighbors.ravel(), row_offsets)
    graph = csr_array(values, (document_count, document_count))
    return graph + graph.T


def _compute_diffusion_map(
    graph: csr_array, dimension: int, generator: np.random.Generator, progress: ProgressCallback
) -> Array:
    """Return the top eigenvectors of the normalized `graph` as columns, found by subspace iteration.

    Each is scaled by its eigenvalue to the power `_DIFFUSION_STEPS`.
    """
    degrees = graph.sum(axis=1)
    scaling = diags_array((degrees + _DEGREE_REGULARIZATION * degrees.mean()) ** -0.5)
    operator = scaling @ graph @ scaling
    basis: Array = generator.standard_normal((len(degrees), dimension + _OVERSAMPLING), np.float32)
    for iteration in range(_ORTHOGONALIZATIONS):
        progress("Grouping the documents", iteration / _ORTHOGONALIZATIONS)
        for _ in range(_PRODUCTS_PER_ORTHOGONALIZATION):
            basis = operator @ basis + _SPECTRUM_SHIFT * basis
        basis = np.linalg.qr(basis).Q
    eigenvalues, rotation = np.linalg.eigh(basis.T @ (operator @ basis))
    coordinates: Array = basis @ rotation * np.maximum(eigenvalues, 0) ** _DIFFUSION_STEPS
    return coordinates[:, ::-1][:, :dimension]


def _run_kmeans(points: Array, count: int, generator: np.random.Generator) -> tuple[IntArray, float]:
    """Return the cluster of each of the unit-length `points`, and their total cosine to the centroids."""
    centroids = _select_seeds(points, count, generator)
    assignments = np.full(len(points), -1)
    for _ in range(_KMEANS_ITERATIONS):
        similarities = points @ centroids.T
        previous_assignments = assignments
        assignments = similarities.argmax(axis=1)
        if np.array_equal(assignments, previous_assignments):
            break
        centroids = normalize_vectors(build_memberships(assignments) @ points)
    return assignments, float(similarities.max(axis=1).sum())


def _select_seeds(points: Array, count: int, generator: np.random.Generator) -> Array:
    """Run greedy k-means++. It returns fewer than `count` centroids if the other points coincide."""
    indices = [generator.integers(len(points))]
    distances = np.maximum(1 - points @ points[indices[0]], 0)
    while len(indices) < count and distances.max() > _MIN_SEED_DISTANCE:
        probabilities = distances.astype(float) / distances.sum(dtype=float)
        candidates = generator.choice(len(points), _SEED_CANDIDATES, p=probabilities)
        candidate_distances = np.clip(1 - points[candidates] @ points.T, 0, distances)
        best_index = candidate_distances.sum(axis=1).argmin()
        indices.append(candidates[best_index])
        distances = candidate_distances[best_index]
    return points[indices]


def _compute_modularity(graph: csr_array, assignments: IntArray) -> float:
    """Return the fraction of edge weight within clusters, less that of a random graph of equal degrees."""
    memberships = build_memberships(assignments)
    fractions = (memberships @ graph @ memberships.T).toarray() / graph.sum()
    return float(fractions.trace() - (fractions.sum(axis=1) ** 2).sum())
