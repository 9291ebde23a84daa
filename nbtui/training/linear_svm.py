"""Fit a one-vs-rest linear SVM with the squared hinge loss on scaled binary term features.

The solver is not liblinear, because the subword features are a product of two sparse matrices, documents ×
words and words × subwords, which liblinear would need materialized. A test compares the two solvers' weights.
Documents and terms are fitted in the order of their hashes, so the order of the rows changes nothing.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nbtui.core.arrays import Array, BoolArray, FloatArray, IntArray, compute_offsets
from nbtui.core.concurrency import ProgressCallback, ignore_progress, map_in_threads
from nbtui.features.blocks import FEATURE_DTYPE, FeatureMatrix
from nbtui.features.dataset import Targets
from nbtui.features.matrix import FIXED_POINT_SCALE, DocumentTermMatrix
from nbtui.model.counts import ClassTermCounts, pad_with_zeros
from nbtui.model.learned import LearnedParameters
from nbtui.model.statistics import CountStatistics
from nbtui.text.hashing import MISSING_ID, hash_pairs
from nbtui.training.svm_formulations import SvmFormulation, select_formulation

DEFAULT_SOLVER_TOLERANCE = 0.3  # a smaller tolerance does not improve accuracy
COARSE_SOLVER_TOLERANCE = 1.0
_INTERCEPT_SCALING_SQUARED = 0.1  # the intercept is the weight of a constant feature with this square
_MAX_ITERATIONS = 200
_LINE_SEARCH_ITERATIONS = 2
_EPSILON = 1e-20

_MAX_BATCH_CLASSES = 24
_MAX_BATCH_CELLS = 1 << 22

_MIN_SYNTHETIC_DOCUMENTS = 2_000
_MIN_UPDATE_SCALE = 0.1


@dataclass(frozen=True, eq=False)
class WarmStart:
    """Weights to continue from."""

    learned_parameters: LearnedParameters
    update_scales: FloatArray  # by term id: from 0 for a frozen weight to 1 for the usual regularization

    @classmethod
    def from_initial_model(
        cls, statistics: CountStatistics, initial_counts: ClassTermCounts, parameters: LearnedParameters
    ) -> WarmStart:
        """Let a term's weight change less, the more of its documents are in `initial_counts`."""
        old_document_count = int(initial_counts.class_document_counts.sum())
        old_document_fraction = old_document_count / max(statistics.document_count, 1)
        old_frequencies = initial_counts.sum_by_term(statistics.term_count, use_occurrences=False)
        frequencies = statistics.document_frequencies
        old_fractions = np.where(
            frequencies > 0, old_frequencies / np.maximum(frequencies, 1), old_document_fraction
        )
        return cls(parameters, 1 - (1 - _MIN_UPDATE_SCALE) * old_fractions)


class ClassWeights(NamedTuple):
    """The solution for some classes, in margin units. With two classes it covers only the second."""

    class_indices: IntArray
    intercepts: Array
    weights: Array  # (feature_count, len(class_indices))


def fit_linear_svm(
    statistics: CountStatistics,
    matrix: DocumentTermMatrix,
    targets: Targets,
    progress: ProgressCallback = ignore_progress,
    *,
    warm_start: WarmStart | None = None,
    tolerance: float = DEFAULT_SOLVER_TOLERANCE,
) -> LearnedParameters:
    """Fit a weight for each term and class. The result does not depend on the order of the documents.

    Args:
        statistics: The counts of the training documents, which determine the term scales.
        matrix: The training documents.
        targets: Their classes, as indices of `statistics.classes`.
        progress: Called once for each iteration of the solver.
        warm_start: Weights to regularize towards, in place of zero.
        tolerance: See `solve_squared_hinge`.
    """
    order = np.lexsort((targets.sort_keys, matrix.fingerprints))
    term_scales = compute_term_scales(statistics)
    features = FeatureMatrix.from_documents(matrix.select_rows(order), term_scales, statistics.vocabulary)
    problem = OneVsRestProblem(statistics, features, targets.select_rows(order), warm_start, tolerance)
    return build_svm_parameters(statistics, features.term_ids, term_scales, problem.iter_solutions(progress))


def build_svm_parameters(
    statistics: CountStatistics,
    column_term_ids: IntArray,
    term_scales: IntArray,
    solutions: Iterable[ClassWeights],
) -> LearnedParameters:
    """Scale, prune and round `solutions`, whose weights have a row for each of `column_term_ids`."""
    class_count = len(statistics.classes)
    formulation = select_formulation(statistics)
    margin_scale = formulation.margin_scale
    intercepts = np.zeros(class_count)
    term_ids: list[IntArray] = [np.zeros(0, np.int32)]
    class_codes: list[IntArray] = [np.zeros(0, np.int32)]
    values: list[IntArray] = [np.zeros(0, np.int32)]
    for class_indices, batch_intercepts, weights in solutions:
        if formulation.is_binary:
            # Only the second class was fitted. Each term's weight goes to the class that it favours.
            class_indices = np.arange(2)
            batch_intercepts = np.append(-batch_intercepts, batch_intercepts)
            weights = np.maximum(np.hstack([-2 * weights, 2 * weights]), 0)
        # Adding 0.0 turns -0.0 into 0.0.
        intercepts[class_indices] = np.round(batch_intercepts.astype(float) * margin_scale, 2) + 0.0
        weights = _prune_and_round(weights * (FIXED_POINT_SCALE * margin_scale), formulation.pruned_fraction)
        rows, columns = np.nonzero(weights)
        term_ids.append(column_term_ids.take(rows))
        class_codes.append(statistics.class_codes[class_indices].take(columns))
        values.append(weights[rows, columns])
    return LearnedParameters.from_cells(
        dict(zip(statistics.class_codes.tolist(), intercepts.tolist(), strict=True)),
        term_scales,
        np.concatenate(term_ids),
        np.concatenate(class_codes),
        np.concatenate(values),
    )


def fit_with_warm_start(
    statistics: CountStatistics,
    initial_counts: ClassTermCounts,
    initial_parameters: LearnedParameters,
    matrix: DocumentTermMatrix,
    targets: Targets,
    progress: ProgressCallback = ignore_progress,
) -> LearnedParameters:
    """Continue from saved weights whose training documents are not available.

    The more of a term's documents are old, the less its weight changes. Synthetic documents drawn from the
    old counts are fitted too, so that new documents of a single class do not dominate the other classes.

    Args:
        statistics: The sum of `initial_counts` and the counts of the new documents.
        initial_counts: The counts of the old documents.
        initial_parameters: The weights that were fitted to the old documents.
        matrix: The new documents.
        targets: Their classes, as indices of `statistics.classes`.
        progress: Called once for each iteration of the solver.
    """
    synthetic_matrix, synthetic_labels = synthesize_documents(initial_counts, len(matrix))
    return fit_linear_svm(
        statistics,
        DocumentTermMatrix.concatenate_rows([matrix, synthetic_matrix]),
        targets.append_rows(statistics.get_class_indices(synthetic_labels)),
        progress,
        warm_start=WarmStart.from_initial_model(statistics, initial_counts, initial_parameters),
    )


def solve_squared_hinge(
    multiply_gram: Callable[[Array], Array],
    signed_targets: Array,
    initial_scores: Array,
    *,
    loss_weight: float | Array,
    tolerance: float,
    progress: ProgressCallback = ignore_progress,
) -> Array:
    """Minimize ½‖w‖² + C Σ max(0, 1 − y (s + w·x))² for each class by Polak-Ribière conjugate gradients.

    The solver represents w as Xᵀa, so the size of its arrays does not depend on the number of features.
    Every array has shape (document_count, class_count).

    Args:
        multiply_gram: Multiplies an array by the Gram matrix X·Xᵀ.
        signed_targets: y, which is +1 or -1.
        initial_scores: s, the scores at w = 0.
        loss_weight: C, or each document's C in an array of shape (document_count, 1).
        tolerance: Half the squared norm of the gradient bounds the objective's distance from its minimum.
            The solver stops when that bound is at most this fraction of the objective.
        progress: Called once for each iteration.

    Returns:
        The dual coefficients a.
    """
    # A name that ends in `_scores` is the product of the Gram matrix and the array that it is named after.
    dual_coefficients = np.zeros_like(signed_targets)
    dual_scores = np.zeros_like(signed_targets)
    direction = np.zeros_like(signed_targets)
    direction_scores = np.zeros_like(signed_targets)
    previous_gradient = np.zeros_like(signed_targets)
    previous_squared_norms = np.full(signed_targets.shape[1], np.inf, signed_targets.dtype)
    residuals = 1 - signed_targets * initial_scores
    for _ in range(_MAX_ITERATIONS):
        progress("Fitting the weights", None)
        hinge = np.maximum(residuals, 0)
        weighted_hinge = 2 * loss_weight * hinge
        gradient = dual_coefficients - signed_targets * weighted_hinge
        gradient_scores = multiply_gram(gradient)
        squared_norms = _dot_columns(gradient, gradient_scores)
        penalties = _dot_columns(dual_coefficients, dual_scores)
        doubled_objectives = penalties + _dot_columns(weighted_hinge, hinge)
        if squared_norms.sum() <= tolerance * doubled_objectives.sum():
            break

        beta_numerators = np.maximum(squared_norms - _dot_columns(previous_gradient, gradient_scores), 0)
        beta = beta_numerators / np.maximum(previous_squared_norms, _EPSILON)
        direction = beta * direction - gradient
        direction_scores = beta * direction_scores - gradient_scores
        previous_gradient = gradient
        previous_squared_norms = squared_norms

        margin_slopes = signed_targets * direction_scores
        step_sizes = _search_line(
            residuals,
            margin_slopes,
            penalty_slopes=_dot_columns(dual_coefficients, direction_scores),
            penalty_curvatures=_dot_columns(direction, direction_scores),
            loss_weight=loss_weight,
        )
        dual_coefficients += step_sizes * direction
        dual_scores += step_sizes * direction_scores
        residuals -= step_sizes * margin_slopes
    return dual_coefficients


def _search_line(
    residuals: Array,
    margin_slopes: Array,
    *,
    penalty_slopes: Array,
    penalty_curvatures: Array,
    loss_weight: float | Array,
) -> Array:
    """Return each class's step size along the search direction, by Newton's method. The penalty is ½‖w‖²."""
    step_sizes: Array = np.zeros_like(penalty_slopes)
    weighted_slopes = 2 * loss_weight * margin_slopes
    for _ in range(_LINE_SEARCH_ITERATIONS):
        new_residuals = residuals - step_sizes * margin_slopes
        active_slopes = weighted_slopes * (new_residuals > 0)
        loss_decrease = _dot_columns(active_slopes, new_residuals)
        derivatives = penalty_slopes + step_sizes * penalty_curvatures - loss_decrease
        curvatures = penalty_curvatures + _dot_columns(active_slopes, margin_slopes)
        step_sizes = step_sizes - derivatives / np.maximum(curvatures, _EPSILON)
    return step_sizes


def _dot_columns(first: Array, second: Array) -> Array:
    products: Array = np.einsum("ij,ij->j", first, second)
    return products


@dataclass(frozen=True, eq=False)
class OneVsRestProblem:
    """The documents and targets of one fit. `fit_linear_svm` describes the fields."""

    statistics: CountStatistics
    features: FeatureMatrix
    targets: Targets
    warm_start: WarmStart | None
    tolerance: float
    document_weights: Array | None = None  # factors for the loss, of shape (document_count,)

    def iter_solutions(self, progress: ProgressCallback) -> Iterator[ClassWeights]:
        """Solve for all classes, in batches."""
        formulation = select_formulation(self.statistics)
        loss_weight = formulation.compute_loss_weight(self.targets, partial(self._fit_pilot, progress))
        if not self.features.document_count:  # declared classes can exist before any label
            return iter(())
        row_count = max(self.features.document_count, self.features.feature_count)
        class_batches = _make_class_batches(formulation.fitted_class_indices, row_count)
        return map_in_threads(partial(self._solve_classes, loss_weight, progress), class_batches)

    def _fit_pilot(
        self, progress: ProgressCallback, class_indices: IntArray, loss_weight: float, is_trained: BoolArray
    ) -> Array:
        """A `PilotFit`, which shares the features."""
        document_weights = is_trained * (1 if self.document_weights is None else self.document_weights)
        pilot = replace(
            self, tolerance=COARSE_SOLVER_TOLERANCE, document_weights=document_weights.astype(FEATURE_DTYPE)
        )
        _, intercepts, weights = pilot._solve_classes(loss_weight, progress, class_indices)
        scores: Array = self.features.multiply_coefficients(weights) + intercepts
        return scores

    def _solve_classes(
        self, loss_weight: float | Array, progress: ProgressCallback, class_indices: IntArray
    ) -> ClassWeights:
        features = self.features
        signed_targets = self.targets.compute_signed_targets(class_indices).astype(FEATURE_DTYPE)
        if self.document_weights is not None:
            loss_weight = loss_weight * self.document_weights[:, None]
        update_scales: Array | None
        if self.warm_start:
            intercepts, weights = self._get_initial_weights(self.warm_start.learned_parameters, class_indices)
            update_scales = self._get_update_scales(self.warm_start)[:, None].astype(FEATURE_DTYPE)
        else:
            intercepts = np.average(signed_targets, axis=0, weights=self.document_weights)
            weights = np.zeros((features.feature_count, len(class_indices)), FEATURE_DTYPE)
            update_scales = select_formulation(self.statistics).compute_prior_variances(
                features, signed_targets, self.document_weights
            )

        def compute_updates(dual_coefficients: Array) -> tuple[Array, Array]:
            intercept_updates = _INTERCEPT_SCALING_SQUARED * np.einsum("ij->j", dual_coefficients)
            weight_updates = features.multiply_transposed(dual_coefficients)
            if update_scales is not None:
                weight_updates = weight_updates * update_scales
            return intercept_updates, weight_updates

        def multiply_gram(dual_coefficients: Array) -> Array:
            intercept_updates, weight_updates = compute_updates(dual_coefficients)
            scores: Array = features.multiply_coefficients(weight_updates) + intercept_updates
            return scores

        solution = solve_squared_hinge(
            multiply_gram,
            signed_targets,
            features.multiply_coefficients(weights) + intercepts,
            loss_weight=loss_weight,
            tolerance=self.tolerance,
            progress=progress,
        )
        intercept_updates, weight_updates = compute_updates(solution)
        return ClassWeights(class_indices, intercepts + intercept_updates, weights + weight_updates)

    def _get_update_scales(self, warm_start: WarmStart) -> Array:
        """Return the update scale of each feature."""
        return warm_start.update_scales.take(self.features.term_ids)

    def _get_initial_weights(
        self, parameters: LearnedParameters, class_indices: IntArray
    ) -> tuple[Array, Array]:
        """Convert `parameters` to margin units. A new class has weights of 0 and an intercept of -1."""
        codes = self.statistics.class_codes.take(class_indices).tolist()
        margin_scale = SvmFormulation(len(parameters.intercepts)).margin_scale
        is_binary = len(parameters.intercepts) == 2
        if is_binary:
            old_codes = sorted(parameters.intercepts)
        else:
            old_codes = [code for code in codes if code in parameters.intercepts]
        row_by_code = np.full(len(self.statistics.counts.classes), -1)
        row_by_code[old_codes] = np.arange(len(old_codes))
        weights = parameters.gather_coefficients(self.features.term_ids, row_by_code, len(old_codes))
        weights = weights / margin_scale
        if is_binary:
            weights = weights - weights.mean(axis=0)
        weights = np.vstack([weights, np.zeros(weights.shape[1])])  # row -1, for new classes
        intercepts = [parameters.intercepts.get(code, -margin_scale) / margin_scale for code in codes]
        return (
            np.array(intercepts, FEATURE_DTYPE),
            np.ascontiguousarray(weights[row_by_code.take(codes)].T, FEATURE_DTYPE),
        )


def _make_class_batches(class_indices: IntArray, row_count: int) -> list[IntArray]:
    """Split `class_indices` into the batches to solve together."""
    class_count = len(class_indices)
    if not class_count:
        return []
    batch_size = min(max(_MAX_BATCH_CELLS // max(row_count, 1), 1), _MAX_BATCH_CLASSES)
    pair_count = -(-class_count // (2 * batch_size))  # an even number of batches keeps two threads busy
    return np.array_split(class_indices, min(2 * pair_count, class_count))


def _prune_and_round(weights: Array, pruned_fraction: float) -> IntArray:
    """Round `weights`. First zero the smallest, up to `pruned_fraction` of each class's ‖w‖²."""
    if pruned_fraction and len(weights):
        sorted_squares = np.sort(np.ascontiguousarray(weights.T) ** 2)
        cumulative_squares = sorted_squares.cumsum(axis=1, dtype=float)
        pruned_counts = (cumulative_squares < pruned_fraction * cumulative_squares[:, -1:]).sum(axis=1)
        min_squares = sorted_squares[np.arange(len(sorted_squares)), pruned_counts]
        weights = weights * (weights**2 >= min_squares)
    rounded: IntArray = np.rint(weights).astype(np.int32)
    return rounded


def compute_term_scales(statistics: CountStatistics) -> IntArray:
    """Return the fixed-point feature value of each term id, or 0 for a term that is not a feature.

    An n-gram that occurs in only one document is not a feature, because it would memorize that document.
    """
    table = statistics.counts.merged_table
    term_count = statistics.term_count
    offsets = compute_offsets(np.bincount(table.terms, minlength=term_count))
    class_indices = statistics.get_class_indices(table.classes)
    counts = csr_array((table.document_counts, class_indices, offsets), (term_count, len(statistics.classes)))

    word_ids = statistics.vocabulary.get_word_ids()
    word_ids = word_ids[word_ids < term_count]
    word_ids = word_ids[statistics.document_frequencies.take(word_ids) > 0]
    is_feature = statistics.document_frequencies > 1
    is_feature[word_ids] = True
    term_ids = np.flatnonzero(is_feature & statistics.vocabulary_mask)
    scales = np.zeros(term_count, np.int32)
    scales[term_ids] = _compute_scales_from_counts(counts[term_ids], statistics)

    if statistics.settings.subwords:
        entry_ids, entry_counts = statistics.vocabulary.subword_index.get_subword_ids(word_ids)
        word_subwords = csr_array(
            (np.ones_like(entry_ids), entry_ids, compute_offsets(entry_counts)), (len(word_ids), term_count)
        )
        subword_counts = word_subwords.T.tocsr() @ counts[word_ids]
        subword_ids = np.flatnonzero(subword_counts.sum(axis=1) >= statistics.settings.min_count)
        scales[subword_ids] = _compute_scales_from_counts(subword_counts[subword_ids], statistics)
        ignored_ids = statistics.vectorizer.find_term_ids(list(statistics.settings.ignore))
        scales[ignored_ids[ignored_ids != MISSING_ID]] = 0
    return scales


def _compute_scales_from_counts(counts: csr_array, statistics: CountStatistics) -> IntArray:
    """Return IDF × √(class divergence), given document `counts` of shape (term_count, class_count)."""
    frequencies = np.minimum(counts.sum(axis=1), statistics.document_count)
    idf = 1 + np.log((1 + statistics.document_count) / (1 + frequencies))
    divergences = _compute_class_divergences(counts, statistics.settings.alpha)
    scales: IntArray = np.maximum(np.rint(FIXED_POINT_SCALE * idf * np.sqrt(divergences)), 1)
    return scales


def _compute_class_divergences(counts: csr_array, alpha: float) -> FloatArray:
    """Return √(Σ P ln²(P / p)) for each term.

    p is the class distribution of all `counts`, and P is that of the term's row, smoothed towards p.
    """
    term_count, class_count = counts.shape
    rows = np.arange(term_count).repeat(np.diff(counts.indptr))
    marginals = (counts.sum(axis=0) / max(counts.sum(), 1)).take(counts.indices)
    smoothing = alpha * class_count
    totals = counts.sum(axis=1) + smoothing
    conditionals = (counts.data + smoothing * marginals) / totals.take(rows)
    present_sums = np.bincount(rows, conditionals * np.log(conditionals / marginals) ** 2, term_count)
    # P / p is the same in every class that lacks the term.
    absent_ratios = np.maximum(smoothing / totals, 1e-300)
    absent_marginals = np.maximum(1 - np.bincount(rows, marginals, term_count), 0)
    absent_sums = absent_ratios * np.log(absent_ratios) ** 2 * absent_marginals
    divergences: FloatArray = np.sqrt(present_sums + absent_sums)
    return divergences


def synthesize_documents(counts: ClassTermCounts, new_count: int) -> tuple[DocumentTermMatrix, IntArray]:
    """Return documents with the term frequencies of `counts`, to fit beside `new_count`, and their labels.

    Each class's terms are assigned to its documents by hash, so the result is deterministic.
    """
    target_count = max(2 * new_count, _MIN_SYNTHETIC_DOCUMENTS)
    table = counts.merged_table
    term_hashes = counts.vocabulary.hashes
    class_sizes = pad_with_zeros(counts.class_document_counts, len(counts.classes))
    sampled_fraction = min(target_count / max(int(class_sizes.sum()), 1), 1)
    sample_sizes = np.ceil(class_sizes * sampled_fraction).astype(np.int64)

    # The number of tokens of each cell is rounded stochastically.
    cell_classes = table.classes.astype(np.intp)
    cell_hashes = hash_pairs(term_hashes.take(table.terms), table.document_counts)
    expected_counts = table.document_counts * sample_sizes.take(cell_classes) / class_sizes.take(cell_classes)
    token_counts = (expected_counts + cell_hashes / 2.0**64).astype(np.int64)

    token_cells = np.arange(len(table)).repeat(token_counts)
    token_classes = cell_classes.take(token_cells)
    indices_in_cell = np.arange(len(token_cells)) - (token_counts.cumsum() - token_counts).take(token_cells)
    token_hashes = hash_pairs(cell_hashes.take(token_cells), indices_in_cell)
    indices_in_class = (token_hashes >> np.uint64(1)).astype(np.int64) % sample_sizes.take(token_classes)
    document_indices = (sample_sizes.cumsum() - sample_sizes).take(token_classes) + indices_in_class
    matrix = DocumentTermMatrix.from_tokens(
        table.terms.take(token_cells), document_indices, int(sample_sizes.sum()), term_hashes
    )
    return matrix, np.arange(len(sample_sizes)).repeat(sample_sizes)
