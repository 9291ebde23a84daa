"""The background validation of a workbench: out-of-fold predictions, calibration and the labelling queue."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nbtui.core.arrays import Array, IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.labels import UNLABELED, remap_label_codes
from nbtui.evaluation.active_learning import (
    ActiveLearningQueue,
    SampleAccuracy,
    build_active_learning_queue,
    estimate_prediction_instability,
    estimate_sample_accuracy,
)
from nbtui.evaluation.out_of_fold import (
    OutOfFoldPredictions,
    create_held_out_predictor,
    iter_out_of_fold_scores,
    predict_out_of_fold,
)
from nbtui.features.dataset import Dataset
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts
from nbtui.model.decision import Predictions
from nbtui.model.settings import Settings
from nbtui.model.temperature_scaling import TemperatureScaling
from nbtui.training.calibration import calibrate_from_dataset
from nbtui.training.cross_validation import (
    Fold,
    OutOfFoldScores,
    has_custom_count_priors,
    make_near_duplicate_folds,
)
from nbtui.training.learners import fit_classifier, select_learner

EMPTY_INDICES = np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class OutOfFoldClassifier:
    """A classifier that was trained without some labelled documents."""

    classifier: Classifier
    excluded_indices: IntArray

    @classmethod
    def from_excluded_documents(
        cls, classifier: Classifier, dataset: Dataset, document_indices: IntArray
    ) -> OutOfFoldClassifier:
        """Subtract some documents from a Naive Bayes `classifier` that was trained on `dataset`."""
        if not len(document_indices):
            return cls(classifier, document_indices)
        fold = Fold.from_validation_indices(dataset, classifier.counts, document_indices)
        return cls(select_learner(classifier.settings).fit_fold(fold), document_indices)

    @classmethod
    def create_untrained(cls, classifier: Classifier) -> OutOfFoldClassifier:
        """Return a classifier that tokenizes as `classifier` does, but has no classes."""
        settings = replace(
            classifier.settings,
            variant="multinomial",
            learn_unlabelled=False,
            keywords=(),
            embeddings="",
            classes=(),
            catch_all="",
        )
        return cls(
            Classifier.from_counts(ClassTermCounts(classifier.vocabulary, (), EMPTY_INDICES), settings),
            EMPTY_INDICES,
        )


def find_labeled_duplicates(dataset: Dataset, document_index: int) -> IntArray:
    """Return the labelled documents with the same terms as one document, itself included."""
    duplicates = np.flatnonzero(
        dataset.document_fingerprints == dataset.document_fingerprints[document_index]
    )
    return duplicates[dataset.labels.take(duplicates) >= 0]


_MAX_CACHED_SCORE_COUNT = 10_000_000  # documents × classes


class OutOfFoldScoreCache:
    """Out-of-fold scores for one dataset and one set of weights.

    With them, a change of priors or thresholds needs no new folds. Too many scores are recomputed instead.
    """

    def __init__(self) -> None:
        self._cached_scores: list[OutOfFoldScores] = []

    def iter_predictions(
        self, classifier: Classifier, dataset: Dataset, progress: ProgressCallback
    ) -> Iterator[tuple[IntArray, Predictions]]:
        """Yield batches of document indices with their out-of-fold predictions."""
        predict_batch = create_held_out_predictor(classifier.statistics, classifier.decision_rule)
        for batch in self.iter_scores(classifier, dataset, progress):
            yield from predict_batch(batch)

    def iter_scores(
        self, classifier: Classifier, dataset: Dataset, progress: ProgressCallback
    ) -> Iterator[OutOfFoldScores]:
        """Yield the cached scores, or else compute and cache them."""
        statistics = classifier.statistics
        cached_scores = self._cached_scores
        if (
            cached_scores
            and has_custom_count_priors(statistics)
            and cached_scores[0].class_document_counts is None
        ):
            cached_scores = []  # They lack the class sizes of the held-out models, which the priors replace.
        batches = []
        done_count = 0
        for batch in cached_scores or iter_out_of_fold_scores(classifier, dataset, progress):
            progress("Leaving each document out", done_count / len(dataset))
            done_count += len(batch.document_indices)
            if len(dataset) * len(classifier.classes) <= _MAX_CACHED_SCORE_COUNT:
                batches.append(batch)
            yield batch
        self._cached_scores = batches


_EMPTY_QUEUE = ActiveLearningQueue(EMPTY_INDICES, np.zeros(0, bool))
_EMPTY_SAMPLE_ACCURACY = SampleAccuracy(0, None, None)


@dataclass(frozen=True, eq=False)
class ValidationResult:
    """What is known about one revision.

    Learned weights need a refit for each fold, so their result is completed in stages, starting with the
    unlabelled documents.
    """

    revision: int
    settings: Settings
    out_of_fold: OutOfFoldPredictions
    accuracy: float | None
    suggested_codes: Array  # the model's prediction for each document; see `LabelScheme.decode_suggestion`
    calibration: TemperatureScaling | None
    near_duplicate_classifiers: list[OutOfFoldClassifier]  # one for each fold of near-duplicates
    queue: ActiveLearningQueue
    has_folds: bool  # until then there is no accuracy, and `out_of_fold` lacks the labelled documents
    has_sample_accuracy: bool = False  # until then the next two fields are from an earlier revision
    sample_accuracy: SampleAccuracy = _EMPTY_SAMPLE_ACCURACY
    unstable_fraction: float | None = None
    reference_calibration: TemperatureScaling | None = None  # of the reference model

    def compute_accuracy_change(self, previous: ValidationResult) -> float | None:
        """Return the accuracy minus that of `previous`, or None if they are not comparable.

        Folds train on fewer documents than leave-one-out, which would look like a loss.
        """
        is_comparable = self.out_of_fold.method == previous.out_of_fold.method
        if self.accuracy is None or previous.accuracy is None or not is_comparable:
            return None
        return self.accuracy - previous.accuracy

    def with_previous_values(self, previous: ValidationResult) -> ValidationResult:
        """Return a copy with pending values taken from `previous`, so the screen does not flicker."""
        result = self
        if not self.has_sample_accuracy and len(self.queue.document_indices):
            result = replace(
                result, sample_accuracy=previous.sample_accuracy, unstable_fraction=previous.unstable_fraction
            )
        if not self.has_folds:
            suggested = self.suggested_codes.copy()
            is_labeled = self.out_of_fold.true_labels[: len(previous.suggested_codes)] >= 0
            np.copyto(suggested[: len(is_labeled)], previous.suggested_codes, where=is_labeled)
            calibration = (
                previous.calibration
                if previous.settings.scoring_settings == self.settings.scoring_settings
                else None
            )
            result = replace(result, suggested_codes=suggested, calibration=self.calibration or calibration)
        return result


@dataclass(frozen=True, eq=False)
class ValidationRunner:
    """An immutable snapshot that a worker validates. `classifier` must be trained on `dataset`.

    Everything is measured with the reference model, for which model-labelled documents are unlabelled.
    """

    classifier: Classifier
    dataset: Dataset
    revision: int
    reusable_validation: ValidationResult | None = None  # if only the decision rule has changed since
    score_cache: OutOfFoldScoreCache = field(default_factory=OutOfFoldScoreCache)
    reference_counts: ClassTermCounts | None = None  # needed only if the dataset has model-labelled documents

    @cached_property
    def reference_dataset(self) -> Dataset:
        return self.dataset.drop_model_labels()

    @staticmethod
    def predict_dataset(
        classifier: Classifier, dataset: Dataset, progress: ProgressCallback = ignore_progress
    ) -> OutOfFoldPredictions:
        """Return the out-of-fold predictions for any `dataset`, of which `classifier` is the model."""
        return predict_out_of_fold(classifier, dataset, progress)

    def _predict_reference_dataset(
        self, classifier: Classifier, progress: ProgressCallback
    ) -> OutOfFoldPredictions:
        return self.predict_dataset(classifier, self.reference_dataset, progress)

    def _encode_suggestions(self, classifier: Classifier, out_of_fold: OutOfFoldPredictions) -> Array:
        return remap_label_codes(out_of_fold.predicted_labels, classifier.statistics.class_codes)

    def _fit_reference(self, progress: ProgressCallback) -> Classifier:
        if self.reference_dataset is self.dataset:
            return self.classifier
        assert self.reference_counts is not None
        classifier = fit_classifier(
            self.reference_counts, self.classifier.settings, self.reference_dataset, progress
        )
        return classifier.with_calibration(
            self.reusable_validation.reference_calibration if self.reusable_validation else None
        )

    def calibrate_reference(self, progress: ProgressCallback = ignore_progress) -> Classifier:
        """Return the reference model, calibrated on this dataset and not on an earlier revision."""
        classifier = self._fit_reference(progress)
        reusable = self.reusable_validation
        calibration = (
            reusable.reference_calibration
            if reusable
            else calibrate_from_dataset(classifier.statistics, self.reference_dataset, progress)
        )
        return Classifier.from_counts(
            classifier.counts,
            classifier.settings,
            calibration,
            learned_parameters=classifier.learned_parameters,
        )

    def _reapply_decision_rule(
        self, previous: ValidationResult, progress: ProgressCallback
    ) -> ValidationResult:
        """Apply the current priors and thresholds to the scores of `previous`."""
        classifier = self._fit_reference(progress)
        predicted = np.full(len(self.dataset), -1, np.int32)
        for document_indices, predictions in (
            self.score_cache.iter_predictions(classifier, self.reference_dataset, progress)
            if classifier.classes
            else ()
        ):
            predicted[document_indices] = predictions.predicted_indices
        out_of_fold = replace(previous.out_of_fold, predicted_labels=predicted)
        return replace(
            previous,
            revision=self.revision,
            settings=classifier.settings,
            out_of_fold=out_of_fold,
            accuracy=out_of_fold.accuracy if len(classifier.classes) > 1 else None,
            suggested_codes=remap_label_codes(predicted, classifier.statistics.class_codes),
            has_sample_accuracy=False,
        )

    def run_first_stage(self, progress: ProgressCallback = ignore_progress) -> ValidationResult:
        """Return as much of the result as can be computed without refitting."""
        if self.reusable_validation:
            return self._reapply_decision_rule(self.reusable_validation, progress)
        classifier = self.classifier
        has_unlabeled = (self.reference_dataset.labels == UNLABELED).any()
        has_slow_folds = classifier.settings.has_learned_weights and classifier.statistics.document_count > 0
        return (
            self.predict_unlabeled(progress)
            if has_slow_folds and has_unlabeled
            else self.run_cross_validation(progress)
        )

    def predict_unlabeled(self, progress: ProgressCallback = ignore_progress) -> ValidationResult:
        """Return predictions for at least the unlabelled documents, and their labelling queue."""
        if not self.classifier.settings.has_learned_weights:
            return self.predict_all_documents(progress)
        classifier = self._fit_reference(progress)
        dataset = self.reference_dataset
        unlabeled_dataset = dataset.exclude_documents(np.flatnonzero(dataset.labels >= 0))
        predictions = predict_out_of_fold(classifier, unlabeled_dataset, progress)
        true_labels = classifier.statistics.get_class_indices(dataset.labels)
        out_of_fold = replace(
            predictions,
            true_labels=true_labels,
            predicted_labels=np.where(true_labels < 0, predictions.predicted_labels, -1),
        )
        return self._build_result(classifier, out_of_fold, has_folds=False)

    def predict_all_documents(self, progress: ProgressCallback = ignore_progress) -> ValidationResult:
        """Return out-of-fold predictions for all documents, without accuracy or calibration."""
        if self.reusable_validation:
            return self._reapply_decision_rule(self.reusable_validation, progress)
        classifier = self._fit_reference(progress)
        return self._build_result(
            classifier, self._predict_reference_dataset(classifier, progress), has_folds=True
        )

    def run_cross_validation(
        self, progress: ProgressCallback = ignore_progress, previous: ValidationResult | None = None
    ) -> ValidationResult:
        """Return the complete result. It keeps the sample accuracy of `previous`, of this revision."""
        classifier = self.calibrate_reference(progress)
        dataset = self.reference_dataset
        calibration = classifier.calibration
        if dataset is not self.dataset:
            calibration = calibrate_from_dataset(self.classifier.statistics, self.dataset, progress)
        result = self._build_result(
            classifier, self._predict_reference_dataset(classifier, progress), has_folds=True
        )
        folds = [] if classifier.settings.has_learned_weights else make_near_duplicate_folds(dataset)
        result = replace(
            result,
            accuracy=result.out_of_fold.accuracy if len(classifier.classes) > 1 else None,
            calibration=calibration,
            reference_calibration=classifier.calibration,
            near_duplicate_classifiers=[
                OutOfFoldClassifier.from_excluded_documents(classifier, dataset, fold) for fold in folds
            ],
        )
        if previous and previous.has_sample_accuracy:
            return replace(
                result,
                has_sample_accuracy=True,
                sample_accuracy=previous.sample_accuracy,
                unstable_fraction=previous.unstable_fraction,
            )
        return result

    def measure_sample_accuracy(
        self, validation: ValidationResult, progress: ProgressCallback = ignore_progress
    ) -> ValidationResult:
        """Return `validation` with the accuracy on the random sample that the user labelled."""
        classifier = self._fit_reference(progress)
        if classifier.settings.multi_label:  # Its thresholds are in the calibration.
            classifier = classifier.with_calibration(validation.reference_calibration)
        sample_accuracy = estimate_sample_accuracy(classifier, self.reference_dataset, progress)
        unstable_fraction = estimate_prediction_instability(classifier, self.reference_dataset, progress)
        return replace(
            validation,
            has_sample_accuracy=True,
            sample_accuracy=sample_accuracy,
            unstable_fraction=unstable_fraction,
        )

    def _build_result(
        self, classifier: Classifier, out_of_fold: OutOfFoldPredictions, *, has_folds: bool
    ) -> ValidationResult:
        queue = _EMPTY_QUEUE
        # Model-labelled documents are in the queue, since the random sample must be able to include them.
        if (self.reference_dataset.labels == UNLABELED).any():
            queue = build_active_learning_queue(self.reference_dataset, out_of_fold.margins)
        suggested = self._encode_suggestions(classifier, out_of_fold)
        return ValidationResult(
            self.revision, self.classifier.settings, out_of_fold, None, suggested, None, [], queue, has_folds
        )


HIDDEN_PREDICTION_MESSAGE = (
    "This document was drawn at random to test the model, so its prediction is hidden until labelled."
)
_HIDDEN_QUEUE_LENGTH = 150  # only predictions near the front of the queue need hiding


def mask_predictions(out_of_fold: OutOfFoldPredictions, hidden_indices: IntArray) -> OutOfFoldPredictions:
    """Return `out_of_fold` without the predictions of `hidden_indices`, so no search reveals them."""
    predicted = out_of_fold.predicted_labels.copy()
    predicted[hidden_indices] = -1
    return replace(out_of_fold, predicted_labels=predicted)


class ValidationSample:
    """The randomly sampled documents, whose predictions are hidden so that they bias no label.

    A document stays in the sample when the queue is reordered.
    """

    def __init__(self) -> None:
        self.is_active = False  # whether the user has been given a queue
        self._document_indices: IntArray = np.zeros(0, np.int64)

    def add_from_queue(self, queue: ActiveLearningQueue) -> None:
        self.is_active = True
        self._document_indices = np.union1d(
            self._document_indices,
            queue.document_indices[:_HIDDEN_QUEUE_LENGTH][
                queue.validation_sample_mask[:_HIDDEN_QUEUE_LENGTH]
            ],
        )

    def get_unlabeled_indices(self, labels: IntArray) -> IntArray:
        """Return the sampled documents that have no label yet."""
        return self._document_indices.compress(labels.take(self._document_indices) == UNLABELED)
