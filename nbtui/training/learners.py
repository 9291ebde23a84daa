"""The learning algorithms behind one interface, and their selection from `Settings`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nbtui.core import limits
from nbtui.core.arrays import BoolArray, FloatArray, IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError
from nbtui.core.labels import UNLABELED
from nbtui.features.dataset import Dataset, Targets
from nbtui.features.embeddings import get_embedder
from nbtui.features.language_check import check_corpus_language
from nbtui.features.matrix import EMPTY_MATRIX, DocumentTermMatrix
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts
from nbtui.model.embedding_weights import EmbeddingParameters
from nbtui.model.learned import LearnedParameters, SemiSupervisedParameters
from nbtui.model.settings import Settings
from nbtui.model.statistics import CountStatistics
from nbtui.text.embedding_model import load_embedding_model
from nbtui.training.catch_all import raise_catch_all_intercept
from nbtui.training.cross_validation import (
    DEFAULT_FOLD_COUNT,
    Fold,
    OutOfFoldScores,
    make_group_folds,
    make_near_duplicate_folds,
    score_documents,
    score_leave_one_out,
)

# These import SciPy, which is slow to import and which Naive Bayes does not need.
lazy from nbtui.training.embedding_svm import EmbeddingSvm, sample_unlabeled_documents
lazy from nbtui.training.linear_svm import (
    COARSE_SOLVER_TOLERANCE,
    DEFAULT_SOLVER_TOLERANCE,
    WarmStart,
    fit_linear_svm,
    fit_with_warm_start,
    synthesize_documents,
)
lazy from nbtui.training.semi_supervised import fit_semi_supervised

_SVM_CATCH_ALL_MARGIN = 0.7


@dataclass(frozen=True, eq=False)
class InitialModel:
    """A model with learned weights to continue from, in the term ids and class codes of the new documents."""

    counts: ClassTermCounts
    learned_parameters: LearnedParameters


@dataclass(frozen=True, eq=False)
class Learner(ABC):
    """A learning algorithm with its settings. `select_learner` creates one."""

    settings: Settings

    # Whether fitting reads the documents. If not, the counts suffice, so that training can stream, models
    # can be summed, and a document can be held out by subtraction.
    needs_documents: ClassVar[bool]
    # The name of the method that `predict_held_out` uses, for display.
    validation_method: ClassVar[str]
    # Scores grow with about this power of a document's length. It is the prior for calibration.
    score_length_exponent: ClassVar[float]
    # How fast the calibration's temperature rises with a text's fraction of unknown terms.
    coverage_slope: ClassVar[float] = 1.5

    def fit_classifier(
        self, counts: ClassTermCounts, dataset: Dataset, progress: ProgressCallback = ignore_progress
    ) -> Classifier:
        """Fit an uncalibrated classifier. `counts` are those of `dataset`, plus any initial model's."""
        parameters = self._fit_parameters(counts, dataset, progress)
        return Classifier.from_counts(counts, self.settings, learned_parameters=parameters)

    def fit_fold(self, fold: Fold, progress: ProgressCallback = ignore_progress) -> Classifier:
        """Fit an uncalibrated classifier to the training data of `fold`."""
        return self.fit_classifier(fold.training_counts, fold.training_dataset, progress)

    def predict_fold(
        self,
        statistics: CountStatistics,
        dataset: Dataset,
        indices: IntArray,
        progress: ProgressCallback = ignore_progress,
    ) -> Iterator[OutOfFoldScores]:
        """Score the documents at `indices` with a model of everything else that `statistics` counts."""
        fold = Fold.from_validation_indices(dataset, statistics.counts, indices)
        return score_documents(statistics, self.fit_fold(fold, progress), dataset, indices)

    @abstractmethod
    def predict_held_out(
        self, classifier: Classifier, dataset: Dataset, progress: ProgressCallback = ignore_progress
    ) -> Iterator[OutOfFoldScores]:
        """Score each document once, in any order, with a model that lacks its label and its duplicates'.

        `classifier` must be this learner's fit to `dataset`.
        """

    @abstractmethod
    def normalize_by_length(self, scores: FloatArray, known_term_counts: IntArray) -> FloatArray:
        """Rescale `scores` so that they are comparable between documents of different lengths."""

    def compute_training_mask(self, labels: IntArray) -> BoolArray:
        """Return whether each document, given its code in `labels`, is used for training."""
        is_used: BoolArray = labels >= (UNLABELED if self.settings.uses_unlabeled else 0)
        return is_used

    def _predict_group_folds(
        self, classifier: Classifier, dataset: Dataset, progress: ProgressCallback
    ) -> Iterator[OutOfFoldScores]:
        folds = make_group_folds(dataset)
        unlabeled_indices = np.flatnonzero(~dataset.targets.labeled_mask)
        yield from score_documents(classifier.statistics, classifier, dataset, unlabeled_indices)
        for indices in folds:
            yield from self.predict_fold(classifier.statistics, dataset, indices, progress)

    @abstractmethod
    def _fit_parameters(
        self, counts: ClassTermCounts, dataset: Dataset, progress: ProgressCallback
    ) -> LearnedParameters | None:
        """Return the parameters that do not follow from `counts`, if there are any."""


class NaiveBayesLearner(Learner):
    """Naive Bayes, whose parameters follow from the counts. It holds out documents by subtraction."""

    needs_documents = False
    validation_method = "leave-one-out"
    score_length_exponent = 0.5

    def predict_held_out(
        self, classifier: Classifier, dataset: Dataset, progress: ProgressCallback = ignore_progress
    ) -> Iterator[OutOfFoldScores]:
        folds = make_near_duplicate_folds(dataset)
        is_outside_folds = np.ones(len(dataset), bool)
        for indices in folds:
            is_outside_folds[indices] = False
        for batch in score_leave_one_out(classifier.statistics, dataset):
            yield batch.filter_documents(is_outside_folds.take(batch.document_indices))
        for indices in folds:
            yield from self.predict_fold(classifier.statistics, dataset, indices, progress)

    def normalize_by_length(self, scores: FloatArray, known_term_counts: IntArray) -> FloatArray:
        normalized: FloatArray = scores / np.sqrt(np.maximum(known_term_counts, 1))
        return normalized

    def _fit_parameters(self, counts: ClassTermCounts, dataset: Dataset, progress: ProgressCallback) -> None:
        return None


class OneVsRestNaiveBayesLearner(NaiveBayesLearner):
    """Multi-label Naive Bayes. It has no leave-one-out formula, so it subtracts whole folds."""

    validation_method = f"{DEFAULT_FOLD_COUNT} folds"

    def predict_held_out(
        self, classifier: Classifier, dataset: Dataset, progress: ProgressCallback = ignore_progress
    ) -> Iterator[OutOfFoldScores]:
        return self._predict_group_folds(classifier, dataset, progress)


@dataclass(frozen=True, eq=False)
class _IterativeLearner(Learner):
    """A learner that iterates over documents in memory. It holds out documents by refitting."""

    initial_model: InitialModel | None

    needs_documents = True
    validation_method = f"{DEFAULT_FOLD_COUNT} folds"
    score_length_exponent = 0.0

    def predict_held_out(
        self, classifier: Classifier, dataset: Dataset, progress: ProgressCallback = ignore_progress
    ) -> Iterator[OutOfFoldScores]:
        return self._predict_group_folds(classifier, dataset, progress)

    def normalize_by_length(self, scores: FloatArray, known_term_counts: IntArray) -> FloatArray:
        return scores  # the feature rows have unit norm already

    def _select_training_data(
        self, statistics: CountStatistics, dataset: Dataset
    ) -> tuple[DocumentTermMatrix, Targets]:
        """Return the training documents in one matrix, and their targets in the classes of `statistics`."""
        is_used = self.compute_training_mask(dataset.labels)
        if not is_used.all():
            dataset = dataset.select_rows(np.flatnonzero(is_used))
        check_fit_entry_limit(int(dataset.distinct_term_counts.sum()))
        matrix = DocumentTermMatrix.concatenate_rows([EMPTY_MATRIX, *dataset.blocks])
        return matrix, statistics.get_targets(dataset)


@dataclass(frozen=True, eq=False)
class LinearSvmLearner(_IterativeLearner):
    """A one-vs-rest linear SVM, which is the `fitted` variant."""

    use_coarse_tolerance: bool

    coverage_slope = 0.5  # margins already shrink on unfamiliar text, and more blurs a rare class's ranking

    def _fit_parameters(
        self, counts: ClassTermCounts, dataset: Dataset, progress: ProgressCallback
    ) -> LearnedParameters:
        statistics = CountStatistics(counts, self.settings)
        matrix, targets = self._select_training_data(statistics, dataset)
        if initial := self.initial_model:
            parameters = fit_with_warm_start(
                statistics, initial.counts, initial.learned_parameters, matrix, targets, progress
            )
        else:
            tolerance = COARSE_SOLVER_TOLERANCE if self.use_coarse_tolerance else DEFAULT_SOLVER_TOLERANCE
            parameters = fit_linear_svm(statistics, matrix, targets, progress, tolerance=tolerance)
        return raise_catch_all_intercept(parameters, statistics, _SVM_CATCH_ALL_MARGIN)


class EmbeddingLearner(LinearSvmLearner):
    """The linear SVM with embeddings, which also learns from class names and unlabelled documents."""

    coverage_slope = 2.0  # an unknown word still has a vector, so margins do not shrink

    def _fit_parameters(
        self, counts: ClassTermCounts, dataset: Dataset, progress: ProgressCallback
    ) -> LearnedParameters:
        statistics = CountStatistics(counts, self.settings)
        matrix, targets = self._select_training_data(
            statistics, dataset.exclude_documents(np.flatnonzero(dataset.labels == UNLABELED))
        )
        unlabeled_count = int(np.count_nonzero(dataset.labels == UNLABELED)) * self.settings.uses_unlabeled
        warm_start = None
        if initial := self.initial_model:
            assert isinstance(initial.learned_parameters, EmbeddingParameters)
            model = initial.learned_parameters.embedding_model
            unlabeled_count += initial.learned_parameters.unlabeled_document_count
            warm_start = WarmStart.from_initial_model(statistics, initial.counts, initial.learned_parameters)
            synthetic_matrix, synthetic_labels = synthesize_documents(initial.counts, len(matrix))
            matrix = DocumentTermMatrix.concatenate_rows([matrix, synthetic_matrix])
            targets = targets.append_rows(statistics.get_class_indices(synthetic_labels))
        else:
            model = load_embedding_model(self.settings.embeddings, progress)
        check_corpus_language(dataset, model)
        tolerance = COARSE_SOLVER_TOLERANCE if self.use_coarse_tolerance else DEFAULT_SOLVER_TOLERANCE
        svm = EmbeddingSvm(
            statistics,
            _count_model_labels(statistics, dataset),
            get_embedder(model, self.settings),
            unlabeled_count,
            warm_start,
            tolerance,
            progress,
        )
        unlabeled = sample_unlabeled_documents(dataset, statistics)
        parameters = svm.fit_parameters(matrix, targets, unlabeled)
        if len(unlabeled):
            return parameters
        return raise_catch_all_intercept(parameters, statistics, _SVM_CATCH_ALL_MARGIN)


class SemiSupervisedLearner(_IterativeLearner):
    """Expectation-maximization from labels, keywords and unlabelled documents."""

    def _fit_parameters(
        self, counts: ClassTermCounts, dataset: Dataset, progress: ProgressCallback
    ) -> LearnedParameters:
        statistics = CountStatistics(counts, self.settings)
        matrix, targets = self._select_training_data(statistics, dataset)
        parameters = self.initial_model.learned_parameters if self.initial_model else None
        initial_parameters = parameters if isinstance(parameters, SemiSupervisedParameters) else None
        model_label_counts = _count_model_labels(statistics, dataset)
        return fit_semi_supervised(
            statistics, matrix, targets, model_label_counts, progress, initial_parameters
        )


def _count_model_labels(statistics: CountStatistics, dataset: Dataset) -> IntArray:
    """Return the number of model-labelled documents in `dataset` for each class of `statistics`."""
    targets = statistics.get_targets(dataset.select_rows(dataset.model_labeled_indices))
    counts: IntArray = targets.compute_indicators(np.arange(len(statistics.classes))).sum(axis=0)
    return counts


def select_learner(
    settings: Settings, initial_model: InitialModel | None = None, *, use_coarse_tolerance: bool = False
) -> Learner:
    """Return the learner that `settings` describe.

    Args:
        settings: The settings of the models to fit.
        initial_model: Learned weights to continue from. Naive Bayes continues through its counts instead.
        use_coarse_tolerance: Stop the SVM's solver early, at an accuracy that suffices to compare settings.
    """
    if settings.embeddings:
        return EmbeddingLearner(settings, initial_model, use_coarse_tolerance)
    if settings.is_semi_supervised:
        return SemiSupervisedLearner(settings, initial_model)
    if settings.is_fitted:
        return LinearSvmLearner(settings, initial_model, use_coarse_tolerance)
    return OneVsRestNaiveBayesLearner(settings) if settings.multi_label else NaiveBayesLearner(settings)


def fit_classifier(
    counts: ClassTermCounts,
    settings: Settings,
    dataset: Dataset,
    progress: ProgressCallback = ignore_progress,
) -> Classifier:
    """Fit an uncalibrated classifier to `dataset`, whose counts are `counts`, with the default learner."""
    return select_learner(settings).fit_classifier(counts, dataset, progress)


def check_fit_entry_limit(entry_count: int) -> None:
    """Raise `InputError` if `entry_count` document-term pairs are too many to fit in memory."""
    if entry_count > limits.MAX_DOCUMENT_TERM_PAIRS:
        raise InputError(
            f"Weights are learned in memory, on up to {limits.MAX_DOCUMENT_TERM_PAIRS:,} pairs of a "
            "document and a term, and this corpus has more. Train on a part and continue with the rest, "
            "or use Naive Bayes."
        )


def subtract_model_labels(counts: ClassTermCounts, dataset: Dataset) -> ClassTermCounts:
    """Return `counts`, which must include `dataset`, without its model-labelled documents."""
    indices = dataset.model_labeled_indices
    return counts - ClassTermCounts.from_dataset(dataset.select_rows(indices)) if len(indices) else counts
