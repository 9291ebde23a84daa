"""Fit the linear SVM with a block of document embeddings, from labels, class names and unlabelled documents.

The training rows are the labelled documents, a document for each class name and keyword, and a sample of the
unlabelled documents under pseudo-labels from soft k-means. docs/embeddings.md has the formulas.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nbtui.core.arrays import Array, FloatArray, IntArray
from nbtui.core.concurrency import ProgressCallback
from nbtui.core.labels import UNLABELED
from nbtui.features.blocks import FEATURE_DTYPE, EmbeddingBlock, FeatureMatrix
from nbtui.features.dataset import Dataset, Targets
from nbtui.features.embeddings import Embedder
from nbtui.features.matrix import EMPTY_MATRIX, DocumentTermMatrix
from nbtui.model.counts import CountAccumulator
from nbtui.model.embedding_weights import VECTOR_WEIGHT_SCALE, EmbeddingParameters
from nbtui.model.learned import LearnedParameters
from nbtui.model.statistics import CountStatistics
from nbtui.training.class_descriptions import (
    ClassDescriptions,
    balance_scores,
    cluster_documents,
    compute_score_deviation,
)
from nbtui.training.class_priors import compute_skew_biases, estimate_unlabeled_priors
from nbtui.training.linear_svm import (
    ClassWeights,
    OneVsRestProblem,
    WarmStart,
    build_svm_parameters,
    compute_term_scales,
)
from nbtui.training.svm_formulations import SvmFormulation, select_formulation

_MIN_UNLABELED_COUNT = 20
_MIN_UNLABELED_PER_CLASS = 3
_MAX_UNLABELED_COUNT = 4_000
_PSEUDO_LABEL_WEIGHT_PER_CLASS = 50  # all unlabelled documents weigh as much as this many labels a class
# The embedding's scale β is the first constant over the root of the labels a class, and at least the second.
_SCALE_NUMERATOR = 6.0
_MIN_EMBEDDING_SCALE = 0.5
_SUPERVISED_FRACTION = 0.5  # of the final weights, once there is a label for each class on average


def sample_unlabeled_documents(dataset: Dataset, statistics: CountStatistics) -> DocumentTermMatrix:
    """Return distinct unlabelled documents to train on, sorted by fingerprint.

    There are none if they are too few to cluster, or too few beside the user's labels to matter.
    """
    indices = np.flatnonzero((dataset.labels == UNLABELED) & (dataset.distinct_term_counts > 0))
    indices = indices[np.unique(dataset.document_fingerprints[indices], return_index=True)[1]]
    class_count = len(statistics.classes)
    user_label_count = statistics.document_count - len(dataset.model_labeled_indices)
    min_count = max(_MIN_UNLABELED_PER_CLASS * class_count, _MIN_UNLABELED_COUNT, user_label_count // 2)
    if class_count < 2 or len(indices) < min_count or statistics.settings.multi_label:
        return EMPTY_MATRIX
    indices = indices[: max(_MAX_UNLABELED_COUNT, _PSEUDO_LABEL_WEIGHT_PER_CLASS * class_count)]
    matrix = DocumentTermMatrix.concatenate_rows(dataset.select_rows(np.sort(indices)).blocks)
    return matrix.select_rows(matrix.fingerprints.argsort())


class _Rows(NamedTuple):
    """Training documents."""

    matrix: DocumentTermMatrix
    vectors: Array  # centred, of shape (document_count, dimension)
    targets: Targets
    weights: Array

    def append_rows(
        self, matrix: DocumentTermMatrix, vectors: Array, class_indices: IntArray, weights: Array
    ) -> _Rows:
        return _Rows(
            DocumentTermMatrix.concatenate_rows([self.matrix, matrix]),
            np.concatenate([self.vectors, vectors]),
            self.targets.append_rows(class_indices),
            np.concatenate([self.weights, weights]).astype(FEATURE_DTYPE),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _EmbeddingProblem(OneVsRestProblem):
    """A problem whose last features are `embedding_scale` × (vector − `mean_vector`)."""

    mean_vector: Array
    embedding_scale: float

    def _get_update_scales(self, warm_start: WarmStart) -> Array:
        """Treat each dimension as the most frequent term, since every document has it."""
        term_scales = super()._get_update_scales(warm_start)
        frequencies = self.statistics.document_frequencies.take(self.features.term_ids)
        vector_scale = term_scales[frequencies.argmax()] if len(frequencies) else 1
        return np.pad(term_scales, (0, len(self.mean_vector)), constant_values=vector_scale)

    def _get_initial_weights(
        self, parameters: LearnedParameters, class_indices: IntArray
    ) -> tuple[Array, Array]:
        assert isinstance(parameters, EmbeddingParameters)
        intercepts, term_weights = super()._get_initial_weights(parameters, class_indices)
        vector_weights = parameters.gather_vector_weights(self.statistics.class_codes.take(class_indices)).T
        vector_weights /= SvmFormulation(len(parameters.intercepts)).margin_scale
        weights = np.vstack([term_weights, vector_weights / self.embedding_scale])
        return (intercepts + self.mean_vector @ vector_weights).astype(FEATURE_DTYPE), weights.astype(
            FEATURE_DTYPE
        )


@dataclass(frozen=True, eq=False)
class EmbeddingSvm:
    """One fit of the model.

    Attributes:
        statistics: The counts of the labelled documents.
        model_label_counts: The number of model-labelled documents of each class.
        embedder: Gives the vectors.
        unlabeled_count: How many documents the unlabelled ones were sampled from.
        warm_start: Weights to regularize towards, which must be `EmbeddingParameters`.
        tolerance: See `solve_squared_hinge`.
        progress: Called once for each iteration of the solver.
    """

    statistics: CountStatistics
    model_label_counts: IntArray
    embedder: Embedder
    unlabeled_count: int
    warm_start: WarmStart | None
    tolerance: float
    progress: ProgressCallback

    def fit_parameters(
        self, labeled: DocumentTermMatrix, targets: Targets, unlabeled: DocumentTermMatrix
    ) -> EmbeddingParameters:
        """Fit to the `labeled` documents with their `targets`, and to `unlabeled`, which may have no rows.

        The result does not depend on the order of `labeled`. `unlabeled` must be sorted by fingerprint.
        """
        statistics = self.statistics
        class_count = len(statistics.classes)
        order = np.lexsort((targets.sort_keys, labeled.fingerprints))
        labeled = labeled.select_rows(order)
        documents = DocumentTermMatrix.concatenate_rows([labeled, unlabeled])
        descriptions = ClassDescriptions.from_statistics(statistics, self.embedder)
        vectors = self.embedder.embed_with_cache(documents, statistics.vocabulary).vectors
        mean_vector = vectors.mean(axis=0) if len(vectors) > class_count else descriptions.center
        labeled_vectors, unlabeled_vectors = np.split(vectors - mean_vector, [len(labeled)])

        labeled_rows = _Rows(labeled, labeled_vectors, targets.select_rows(order), np.ones(len(labeled)))
        description_matrix = descriptions.build_matrix(statistics, documents)
        description_vectors = descriptions.center_vectors(mean_vector)
        supervised_rows = labeled_rows.append_rows(
            description_matrix,
            description_vectors,
            descriptions.class_indices,
            np.ones(len(description_matrix)),
        )
        if not len(unlabeled):
            term_scales = self._compute_term_scales(supervised_rows, len(labeled))
            features, solution = self._solve_rows(supervised_rows, term_scales, mean_vector)
            class_sizes = np.maximum(statistics.class_document_counts, 1)
            class_priors = class_sizes / class_sizes.sum()
            return self._build_parameters(features, term_scales, solution, mean_vector, class_priors)

        uniform_priors = np.full(class_count, 1 / class_count)
        class_priors = estimate_unlabeled_priors(
            statistics, uniform_priors, self.model_label_counts, self.unlabeled_count
        )
        posteriors = cluster_documents(
            unlabeled_vectors,
            descriptions.average_by_class(description_vectors, class_count),
            labeled_rows.targets.compute_indicators(np.arange(class_count)).T @ labeled_vectors,
            class_priors,
            statistics.catch_all_index,
        )
        max_weight = min(_PSEUDO_LABEL_WEIGHT_PER_CLASS * class_count / len(unlabeled), 1)
        all_rows = supervised_rows.append_rows(
            unlabeled, unlabeled_vectors, posteriors.argmax(axis=1), max_weight * posteriors.max(axis=1)
        )
        term_scales = self._compute_term_scales(all_rows, len(labeled))
        features, solution = self._solve_rows(all_rows, term_scales, mean_vector)
        solution = _balance_intercepts(solution, class_priors, features, len(unlabeled))
        if len(labeled):
            # Clusters need not follow the classes, so a model without pseudo-labels limits their harm.
            _, supervised = self._solve_rows(supervised_rows, term_scales, mean_vector)
            fraction = _SUPERVISED_FRACTION * min(len(labeled) / class_count, 1)
            solution = _average_solutions(solution, supervised, fraction, features, len(unlabeled))
            if self.model_label_counts.any():  # `supervised` has learned their proportions.
                solution = _balance_intercepts(solution, class_priors, features, len(unlabeled))
            biases = compute_skew_biases(_score_last_rows(features, solution, len(unlabeled)), statistics)
            solution = solution._replace(intercepts=solution.intercepts + biases - biases.mean())
        return self._build_parameters(features, term_scales, solution, mean_vector, class_priors)

    def _compute_term_scales(self, rows: _Rows, labeled_count: int) -> IntArray:
        """Return the scales from the counts plus those of the `rows` after the first `labeled_count`."""
        statistics = self.statistics
        if statistics.settings.multi_label:
            return compute_term_scales(statistics)
        extra_indices = np.arange(labeled_count, len(rows.matrix))
        class_indices = rows.targets.select_rows(extra_indices).sort_keys
        accumulator = CountAccumulator()
        class_codes = statistics.class_codes.take(class_indices)
        accumulator.add_documents(
            rows.matrix.select_rows(extra_indices), class_codes, statistics.counts.classes
        )
        counts = statistics.counts + accumulator.build_counts(
            statistics.vocabulary, statistics.counts.classes
        )
        return compute_term_scales(CountStatistics(counts, statistics.settings))

    def _solve_rows(
        self, rows: _Rows, term_scales: IntArray, mean_vector: Array
    ) -> tuple[FeatureMatrix, ClassWeights]:
        """Return the features of `rows`, and the weights of every class for them."""
        class_count = len(self.statistics.classes)
        term_features = FeatureMatrix.from_documents(rows.matrix, term_scales, self.statistics.vocabulary)

        def append_vectors(vectors: Array) -> FeatureMatrix:
            return replace(term_features, extra_blocks=(*term_features.extra_blocks, EmbeddingBlock(vectors)))

        features = append_vectors(rows.vectors)
        intercepts = np.zeros(class_count, FEATURE_DTYPE)
        weights = np.zeros((features.feature_count, class_count), FEATURE_DTYPE)
        if len(rows.matrix):
            scale = max(
                _SCALE_NUMERATOR * (class_count / float(rows.weights.sum())) ** 0.5, _MIN_EMBEDDING_SCALE
            )
            problem = _EmbeddingProblem(
                self.statistics,
                append_vectors(scale * rows.vectors),
                rows.targets,
                self.warm_start,
                self.tolerance,
                rows.weights,
                mean_vector=mean_vector,
                embedding_scale=scale,
            )
            for solution in problem.iter_solutions(self.progress):
                intercepts[solution.class_indices] = solution.intercepts
                weights[:, solution.class_indices] = solution.weights
            weights[len(features.term_ids) :] *= scale
        if select_formulation(self.statistics).is_binary:
            intercepts[0] = -intercepts[1]
            weights[:, 0] = -weights[:, 1]
        return features, ClassWeights(np.arange(class_count), intercepts, weights)

    def _build_parameters(
        self,
        features: FeatureMatrix,
        term_scales: IntArray,
        solution: ClassWeights,
        mean_vector: Array,
        class_priors: FloatArray,
    ) -> EmbeddingParameters:
        """Round `solution`, and move the centring of the vectors into its intercepts."""
        statistics = self.statistics
        formulation = select_formulation(statistics)
        term_weights, vector_weights = np.split(solution.weights, [len(features.term_ids)])
        intercepts = solution.intercepts - mean_vector @ vector_weights
        indices = formulation.fitted_class_indices
        term_solution = ClassWeights(indices, intercepts[indices], term_weights[:, indices])
        rounded_weights = np.rint(vector_weights.T * (VECTOR_WEIGHT_SCALE * formulation.margin_scale))
        class_codes = statistics.class_codes.tolist()
        return EmbeddingParameters.from_term_parameters(
            build_svm_parameters(statistics, features.term_ids, term_scales, [term_solution]),
            self.embedder.model,
            dict(zip(class_codes, rounded_weights.astype(np.int32), strict=True)),
            dict(zip(class_codes, class_priors.round(6).tolist(), strict=True)),
            self.unlabeled_count,
        )


def _score_last_rows(features: FeatureMatrix, solution: ClassWeights, row_count: int) -> Array:
    """Return the scores of the last `row_count` rows of `features`, with shape (row_count, class_count)."""
    scores: Array = features.multiply_coefficients(solution.weights)[-row_count:] + solution.intercepts
    return scores


def _balance_intercepts(
    solution: ClassWeights, class_priors: FloatArray, features: FeatureMatrix, row_count: int
) -> ClassWeights:
    """Return `solution` with its predictions for the last `row_count` rows shifted towards `class_priors`."""
    shifts = balance_scores(_score_last_rows(features, solution, row_count), class_priors).intercepts
    return solution._replace(intercepts=solution.intercepts + shifts - shifts.mean())


def _average_solutions(
    first: ClassWeights, second: ClassWeights, second_fraction: float, features: FeatureMatrix, row_count: int
) -> ClassWeights:
    """Return a weighted mean, with `second` scaled to the spread of `first` on the last `row_count` rows."""
    first_deviation = compute_score_deviation(_score_last_rows(features, first, row_count))
    second_deviation = compute_score_deviation(_score_last_rows(features, second, row_count))
    second_factor = second_fraction * first_deviation / second_deviation
    return first._replace(
        intercepts=(1 - second_fraction) * first.intercepts + second_factor * second.intercepts,
        weights=(1 - second_fraction) * first.weights + second_factor * second.weights,
    )
