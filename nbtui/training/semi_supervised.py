"""Fit a semi-supervised model to labels, keywords and unlabelled documents by expectation-maximization."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from nbtui.core import limits
from nbtui.core.arrays import Array, BoolArray, FloatArray, HashArray, IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError
from nbtui.features.blocks import FEATURE_DTYPE, FeatureMatrix
from nbtui.features.dataset import Targets
from nbtui.features.matrix import FIXED_POINT_SCALE, DocumentTermMatrix
from nbtui.features.vectorizer import hash_terms
from nbtui.model.learned import (
    COUNT_SOURCES,
    EXPECTED_COUNT_SCALE,
    LearnedModel,
    SemiSupervisedParameters,
    SemiSupervisedTotals,
)
from nbtui.model.linear import compute_posteriors
from nbtui.model.settings import group_keywords_by_class_code, tokenize_keyword
from nbtui.model.statistics import CountStatistics
from nbtui.text.hashing import MISSING_ID
from nbtui.text.vocabulary import Vocabulary
from nbtui.training.catch_all import add_background_counts, raise_catch_all_intercept
from nbtui.training.class_priors import (
    add_label_only_priors,
    compute_prior_biases,
    compute_scaled_log_likelihoods,
    compute_skew_biases,
    distribute_keyword_matches,
    estimate_priors_from_keywords,
    estimate_unlabeled_priors,
    match_class_priors,
    sharpen_scores,
)

# Indices of `COUNT_SOURCES`.
_LABEL_SOURCE = 0
_KEYWORD_SOURCE = 1
_UNLABELED_SOURCE = 2

_SMOOTHING_PER_ALPHA = 0.06  # a term's feature value is a small fraction of 1
_MIN_SMOOTHING = 1e-4
_KEYWORD_PSEUDO_COUNT = 5.0
_UNLABELED_WEIGHT = 0.1
_ITERATIONS = 4
_ITERATIONS_WITHOUT_LABELS = 2  # without labels, more iterations drift away from the keywords
_MIN_COUNT_TO_SMOOTHING_RATIO = 0.05  # a smaller expected count hardly changes a weight, and is dropped
_CATCH_ALL_MARGIN = 0.2
_MIN_REPRESENTATIVE_COUNT = 50  # so many unlabelled documents have about the true class proportions


def fit_semi_supervised(
    statistics: CountStatistics,
    matrix: DocumentTermMatrix,
    targets: Targets,
    model_label_counts: IntArray,
    progress: ProgressCallback = ignore_progress,
    initial_parameters: SemiSupervisedParameters | None = None,
) -> SemiSupervisedParameters:
    """Fit expected counts and intercepts. The result does not depend on the order of the documents.

    Args:
        statistics: The counts of the labelled documents, and the settings with the keywords.
        matrix: The labelled and unlabelled training documents.
        targets: Their classes, as indices of `statistics.classes`.
        model_label_counts: The number of model-labelled documents of each class.
        progress: Called once for each iteration.
        initial_parameters: A model to continue from. Its expected counts are added to, and not revised.

    Raises:
        InputError: If the dense arrays would exceed `limits.MAX_SEMI_SUPERVISED_CELLS`.
    """
    order = np.lexsort((targets.sort_keys, matrix.fingerprints))
    targets = targets.select_rows(order)
    unlabeled_mask = ~targets.labeled_mask
    unlabeled_count = int(unlabeled_mask.sum())
    class_count = len(statistics.classes)
    keyword_ids, keyword_classes = _find_keyword_cells(statistics)
    term_scales = _compute_term_scales(statistics, matrix, unlabeled_count, keyword_ids, initial_parameters)
    features = _get_or_build_features(statistics.vocabulary, matrix, order, term_scales, unlabeled_count)
    _check_cell_limit(max(features.document_count, features.feature_count) * class_count)

    feature_by_term = np.full(len(term_scales), MISSING_ID)
    feature_by_term[features.term_ids] = np.arange(features.feature_count)
    expected_counts = np.zeros((len(COUNT_SOURCES), features.feature_count, class_count), FEATURE_DTYPE)
    if initial_parameters:
        rows = feature_by_term.take(initial_parameters.term_ids)
        columns = statistics.get_class_indices(initial_parameters.class_codes)
        expected_counts[:, rows, columns] = initial_parameters.expected_counts / EXPECTED_COUNT_SCALE
    indicators = targets.compute_indicators(np.arange(class_count))
    is_representative = unlabeled_count >= _MIN_REPRESENTATIVE_COUNT
    label_counts = features.multiply_transposed(indicators.astype(FEATURE_DTYPE))
    if not is_representative:
        label_counts = add_background_counts(label_counts, statistics)
    expected_counts[_LABEL_SOURCE] += label_counts
    keyword_rows = feature_by_term.take(keyword_ids)
    expected_counts[_KEYWORD_SOURCE, keyword_rows, keyword_classes] = _KEYWORD_PSEUDO_COUNT

    smoothing = max(float(f"{_SMOOTHING_PER_ALPHA * statistics.settings.alpha:.6g}"), _MIN_SMOOTHING)
    estimator = _ExpectationMaximization(
        statistics, features, unlabeled_mask, expected_counts, smoothing, initial_parameters
    )
    priors = estimator.estimate_class_priors(model_label_counts, progress)
    if unlabeled_count and class_count > 1:
        expected_counts[_UNLABELED_SOURCE] += estimator.estimate_unlabeled_counts(priors, progress)
    parameters = estimator.build_parameters(term_scales, priors)
    parameters = replace(parameters, intercepts=estimator.compute_intercepts(parameters, priors))
    if is_representative:
        return parameters
    return raise_catch_all_intercept(parameters, statistics, _CATCH_ALL_MARGIN)


@dataclass(frozen=True, eq=False)
class _ExpectationMaximization:
    statistics: CountStatistics
    features: FeatureMatrix
    unlabeled_mask: BoolArray
    expected_counts: Array  # (source_count, feature_count, class_count)
    smoothing: float
    initial_parameters: SemiSupervisedParameters | None

    @property
    def _can_match_priors(self) -> bool:
        return bool(self.unlabeled_mask.sum() >= _MIN_REPRESENTATIVE_COUNT)

    def estimate_class_priors(self, model_label_counts: IntArray, progress: ProgressCallback) -> FloatArray:
        """Return the labels' proportions, shrunk towards an estimate from the keywords or towards uniform."""
        class_count = len(self.statistics.classes)
        class_counts = self.statistics.class_document_counts
        has_keywords = self.expected_counts[_KEYWORD_SOURCE].any(axis=0)
        initial = self.initial_parameters
        if initial and len(initial.intercepts) == class_count and not self.unlabeled_mask.any():
            codes = self.statistics.class_codes.tolist()
            base_priors = np.array([initial.totals.class_proportions[code] for code in codes])
        elif has_keywords.any():
            keyword_priors = self._estimate_keyword_priors(has_keywords, progress)
            base_priors = add_label_only_priors(keyword_priors, has_keywords, class_counts)
        else:
            base_priors = np.ones(class_count) / max(class_count, 1)
        if not self._can_match_priors:  # The priors are then those of the labelled documents, of any source.
            model_label_counts = np.zeros_like(model_label_counts)
        unlabeled_count = int(self.unlabeled_mask.sum())
        return estimate_unlabeled_priors(self.statistics, base_priors, model_label_counts, unlabeled_count)

    def _estimate_keyword_priors(self, has_keywords: BoolArray, progress: ProgressCallback) -> FloatArray:
        """Return the proportions among the classes in `has_keywords`."""
        class_count = int(has_keywords.sum())
        if class_count < 2 or not self._can_match_priors:
            return np.full(class_count, 1 / class_count)
        term_block = self.features.term_block
        counts = self.expected_counts[:, : term_block.feature_count].compress(has_keywords, axis=2)
        # The labels are left out, because a single one would outweigh ten documents and shift the estimate.
        smoothed_counts = counts[_KEYWORD_SOURCE] + counts[_UNLABELED_SOURCE] + self.smoothing
        return estimate_priors_from_keywords(
            term_block.matrix, counts[_KEYWORD_SOURCE], smoothed_counts, _UNLABELED_WEIGHT, progress
        )

    def estimate_unlabeled_counts(self, priors: FloatArray, progress: ProgressCallback) -> Array:
        """Run EM, and return the unlabelled documents' counts, of shape (feature_count, class_count)."""
        smoothed_counts = self.expected_counts.sum(axis=0) + self.smoothing
        unlabeled_counts = np.zeros_like(smoothed_counts)
        posteriors = np.zeros((self.features.document_count, len(priors)), FEATURE_DTYPE)
        has_labels = self.statistics.document_count >= len(priors)
        keyword_counts = self.expected_counts[_KEYWORD_SOURCE]
        starts_from_keywords = not has_labels and keyword_counts.any()
        for iteration in range(_ITERATIONS if has_labels else _ITERATIONS_WITHOUT_LABELS):
            progress("Learning from the unlabelled documents", None)
            if starts_from_keywords and not iteration:
                has_keyword = self.features.multiply_coefficients(keyword_counts)[self.unlabeled_mask] > 0
                posteriors[self.unlabeled_mask] = distribute_keyword_matches(has_keyword)
            else:
                weights = compute_scaled_log_likelihoods(smoothed_counts + unlabeled_counts)
                scores = self.features.multiply_coefficients(weights)[self.unlabeled_mask]
                posteriors[self.unlabeled_mask] = self._compute_posteriors(scores, priors)
            unlabeled_counts = _UNLABELED_WEIGHT * self.features.multiply_transposed(posteriors)
        keep_mask = unlabeled_counts >= _MIN_COUNT_TO_SMOOTHING_RATIO * self.smoothing
        pruned_counts: Array = unlabeled_counts * keep_mask
        return pruned_counts

    def _compute_posteriors(self, scores: Array, priors: FloatArray) -> Array:
        if self._can_match_priors:
            return match_class_priors(sharpen_scores(scores), priors).posteriors
        return compute_posteriors(scores.T + np.log(priors)[:, None]).T

    def build_parameters(self, term_scales: IntArray, priors: FloatArray) -> SemiSupervisedParameters:
        """Return the expected counts in fixed point, with intercepts of 0."""
        counts = np.rint(self.expected_counts * EXPECTED_COUNT_SCALE).astype(np.int64)
        codes = self.statistics.class_codes.tolist()
        initial_unlabeled_count = (
            self.initial_parameters.totals.unlabeled_document_count if self.initial_parameters else 0
        )
        totals = SemiSupervisedTotals(
            dict(zip(codes, counts.sum(axis=1).T.tolist(), strict=True)),
            dict(zip(codes, priors.round(6).tolist(), strict=True)),
            self.features.feature_count,
            self.smoothing,
            initial_unlabeled_count + int(self.unlabeled_mask.sum()),
        )
        rows, columns = np.nonzero(counts.any(axis=0))
        return SemiSupervisedParameters.from_expected_counts(
            dict.fromkeys(codes, 0.0),
            term_scales,
            self.features.term_ids.take(rows),
            self.statistics.class_codes.take(columns),
            counts[:, rows, columns],
            totals,
        )

    def compute_intercepts(
        self, parameters: SemiSupervisedParameters, priors: FloatArray
    ) -> dict[int, float]:
        """Return centred intercepts by class code, under which the predictions have about these `priors`."""
        codes = self.statistics.class_codes.tolist()
        intercepts = np.log(priors)
        if self._can_match_priors and codes:
            model = LearnedModel(self.statistics, parameters)
            weights = model.get_coefficients(self.features.term_ids).T.astype(FEATURE_DTYPE)
            scores = self.features.multiply_coefficients(weights)[self.unlabeled_mask]
            intercepts = match_class_priors(scores, priors).intercepts + compute_prior_biases(priors)
            intercepts += compute_skew_biases(scores + intercepts, self.statistics)
        elif initial := self.initial_parameters:
            # Keep the initial model's correction to its log priors.
            initial_priors = initial.totals.class_proportions
            intercepts += [
                initial.intercepts[code] - np.log(initial_priors[code]) if code in initial_priors else 0
                for code in codes
            ]
        mean_intercept = intercepts.sum() / max(len(intercepts), 1)
        intercepts = (intercepts - mean_intercept).round(2) + 0.0  # adding 0.0 turns -0.0 into 0.0
        return dict(zip(codes, intercepts.tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class _CachedFeatures:
    fingerprints: HashArray
    term_scales: IntArray
    features: FeatureMatrix
    unlabeled_count: int


_feature_cache: WeakKeyDictionary[Vocabulary, _CachedFeatures] = WeakKeyDictionary()


def _get_or_build_features(
    vocabulary: Vocabulary,
    matrix: DocumentTermMatrix,
    order: IntArray,
    term_scales: IntArray,
    unlabeled_count: int,
) -> FeatureMatrix:
    """Return the features of the rows in `order`. They are cached, as a new label seldom changes them."""
    cached = _feature_cache.get(vocabulary)
    fingerprints = matrix.fingerprints.take(order)
    if (
        cached
        and np.array_equal(cached.fingerprints, fingerprints)
        and np.array_equal(cached.term_scales, term_scales)
    ):
        features = cached.features
    else:
        features = FeatureMatrix.from_documents(matrix.select_rows(order), term_scales, vocabulary)
    # A fold lacks only some labelled documents, and must not evict the features of the full corpus.
    is_fold = cached and unlabeled_count == cached.unlabeled_count and len(matrix) < len(cached.fingerprints)
    if not is_fold:
        _feature_cache[vocabulary] = _CachedFeatures(fingerprints, term_scales, features, unlabeled_count)
    return features


def _check_cell_limit(cell_count: int) -> None:
    if cell_count > limits.MAX_SEMI_SUPERVISED_CELLS:
        raise InputError(
            "Learning from keywords or unlabelled documents stores a value for each class and each document "
            f"or term, up to {limits.MAX_SEMI_SUPERVISED_CELLS:,}, and this corpus needs {cell_count:,}. "
            "Use fewer documents or classes, or fewer terms: no n-grams or subwords."
        )


def _find_keyword_cells(statistics: CountStatistics) -> tuple[IntArray, IntArray]:
    """Return the term id and the class index of each keyword term that is in the vocabulary."""
    settings = statistics.settings
    pairs = [
        (term, code)
        for code, keywords in group_keywords_by_class_code(statistics.counts.classes, settings).items()
        for keyword in keywords
        for term in tokenize_keyword(keyword, settings)
    ]
    term_ids = statistics.vectorizer.find_ids_by_hash(hash_terms([term for term, _ in pairs]))
    class_indices = statistics.get_class_indices(np.array([code for _, code in pairs], np.int32))
    in_vocabulary = term_ids != MISSING_ID
    return term_ids[in_vocabulary], class_indices[in_vocabulary]


def _compute_term_scales(
    statistics: CountStatistics,
    matrix: DocumentTermMatrix,
    unlabeled_count: int,
    keyword_ids: IntArray,
    initial_parameters: SemiSupervisedParameters | None,
) -> IntArray:
    """Return the fixed-point IDF of each term id, or 0 for a term that is not a feature."""
    term_count = statistics.term_count
    settings = statistics.settings
    frequencies = np.bincount(matrix.term_ids, minlength=term_count)
    occurrences = np.bincount(matrix.term_ids, matrix.counts, term_count)
    if settings.subwords:
        word_ids = np.flatnonzero(frequencies)
        subword_ids, subword_counts = statistics.vocabulary.subword_index.get_subword_ids(word_ids)

        def sum_by_subword(term_values: Array) -> Array:
            return np.bincount(subword_ids, term_values.take(word_ids).repeat(subword_counts), term_count)

        frequencies = frequencies + sum_by_subword(frequencies).astype(np.int64)
        occurrences = occurrences + sum_by_subword(occurrences)

    # Among many unlabelled documents, a term that occurs in one would only reinforce that one's prediction.
    min_frequency = 2 if unlabeled_count >= _MIN_REPRESENTATIVE_COUNT else 1
    is_feature = (frequencies >= min_frequency) & (occurrences >= settings.min_count)
    ignored_ids = statistics.vectorizer.find_term_ids(list(settings.ignore))
    is_feature[ignored_ids[ignored_ids != MISSING_ID]] = False
    is_feature[keyword_ids] = True

    document_count = len(matrix)
    if initial_parameters:
        document_count += statistics.document_count + initial_parameters.totals.unlabeled_document_count
    idf = 1 + np.log((1 + document_count) / (1 + np.minimum(frequencies, document_count)))
    scales: IntArray = np.rint(FIXED_POINT_SCALE * idf * is_feature).astype(np.int32)
    if not initial_parameters:
        return scales
    initial_scales = initial_parameters.with_term_count(term_count).term_scales
    return np.where(initial_scales > 0, initial_scales, scales)
