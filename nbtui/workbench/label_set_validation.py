"""The background validation of a multi-label workbench."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nbtui.core.arrays import Array
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.label_sets import LabelSet
from nbtui.core.labels import UNLABELED, merge_class_lists
from nbtui.evaluation.metrics import ClassificationMetrics
from nbtui.evaluation.multi_label_audit import OutOfFoldLabelSets, predict_label_sets_out_of_fold
from nbtui.evaluation.multi_label_metrics import create_metrics
from nbtui.evaluation.out_of_fold import OutOfFoldPredictions
from nbtui.features.dataset import Dataset
from nbtui.model.classifier import Classifier
from nbtui.training.cross_validation import OutOfFoldScores, score_documents
from nbtui.workbench.validation import ValidationResult, ValidationRunner


@dataclass(frozen=True, eq=False)
class LabelSetPredictions(OutOfFoldPredictions):
    """Out-of-fold predictions whose `classes` are the corpus's label sets, and then the other predicted ones.

    `label_sets` ranks the errors, so `best_other_classes` and `label_error_scores` are unused.
    """

    label_sets: OutOfFoldLabelSets

    @classmethod
    def from_classifier(
        cls,
        classifier: Classifier,
        dataset: Dataset,
        progress: ProgressCallback = ignore_progress,
        scores: Iterable[OutOfFoldScores] | None = None,
    ) -> LabelSetPredictions:
        """Predict `dataset`. The parameters are those of `predict_label_sets_out_of_fold`."""
        label_sets = predict_label_sets_out_of_fold(classifier, dataset, progress, scores)
        predicted_sets = label_sets.predicted_sets.tolist()
        distinct_sets = list(dict.fromkeys(predicted_sets))
        classes, codes = merge_class_lists(dataset.classes, distinct_sets)
        code_by_set = dict(zip(distinct_sets, codes if classifier.classes else [-1], strict=False))
        return cls(
            classes=classes,
            true_labels=np.maximum(dataset.labels, UNLABELED),
            predicted_labels=np.array([code_by_set[name] for name in predicted_sets], np.int32),
            best_other_classes=np.full(len(dataset), -1, np.int32),
            label_error_scores=np.zeros(len(dataset)),
            margins=label_sets.margins,
            method=label_sets.method,
            group_shortage=label_sets.group_shortage,
            label_sets=label_sets,
        )

    @cached_property
    def accuracy(self) -> float | None:
        """The micro F1."""
        if self.group_shortage or not ((self.true_labels >= 0).any() and self.label_sets.classes):
            return None
        return self.compute_metrics().primary_score

    def compute_metrics(self) -> ClassificationMetrics:
        is_labeled = self.true_labels >= 0
        predicted_sets = self.label_sets.predicted_sets[is_labeled]
        return create_metrics(self.classes, self.true_labels[is_labeled], predicted_sets)


class LabelSetValidationRunner(ValidationRunner):
    """Its results have a `LabelSet` or None in `suggested_codes`, since a predicted set may have no code."""

    @staticmethod
    def predict_dataset(
        classifier: Classifier, dataset: Dataset, progress: ProgressCallback = ignore_progress
    ) -> OutOfFoldPredictions:
        return LabelSetPredictions.from_classifier(classifier, dataset, progress)

    def run_first_stage(self, progress: ProgressCallback = ignore_progress) -> ValidationResult:
        """The thresholds come with the calibration, so that is published before the slow folds."""
        if self.classifier.settings.has_learned_weights and not self.reusable_validation:
            return self.predict_unlabeled(progress)
        return super().run_first_stage(progress)

    def predict_unlabeled(self, progress: ProgressCallback = ignore_progress) -> ValidationResult:
        classifier = self.calibrate_reference(progress)
        dataset = self.reference_dataset
        indices = np.flatnonzero(dataset.labels == UNLABELED)
        scores = score_documents(classifier.statistics, classifier, dataset, indices)
        predictions = LabelSetPredictions.from_classifier(classifier, dataset, progress, scores)
        predicted_labels = np.where(dataset.labels == UNLABELED, predictions.predicted_labels, -1)
        result = self._build_result(
            classifier, replace(predictions, predicted_labels=predicted_labels), has_folds=False
        )
        return replace(
            result,
            calibration=classifier.calibration if dataset is self.dataset else None,
            reference_calibration=classifier.calibration,
        )

    def predict_all_documents(self, progress: ProgressCallback = ignore_progress) -> ValidationResult:
        return self.run_cross_validation(progress)

    def run_cross_validation(
        self, progress: ProgressCallback = ignore_progress, previous: ValidationResult | None = None
    ) -> ValidationResult:
        """`previous`, from the first stage, has the calibration already."""
        runner = replace(self, reusable_validation=self.reusable_validation or previous)
        return ValidationRunner.run_cross_validation(runner, progress, previous)

    def _reapply_decision_rule(
        self, previous: ValidationResult, progress: ProgressCallback
    ) -> ValidationResult:
        return self.run_cross_validation(progress, replace(previous, has_sample_accuracy=False))

    def _predict_reference_dataset(
        self, classifier: Classifier, progress: ProgressCallback
    ) -> OutOfFoldPredictions:
        dataset = self.reference_dataset
        scores = self.score_cache.iter_scores(classifier, dataset, progress) if classifier.classes else ()
        return LabelSetPredictions.from_classifier(classifier, dataset, progress, scores)

    def _encode_suggestions(self, classifier: Classifier, out_of_fold: OutOfFoldPredictions) -> Array:
        label_sets: list[LabelSet | str | None] = [*out_of_fold.classes, None]
        suggestions: Array = np.array(label_sets, object).take(out_of_fold.predicted_labels)
        return suggestions
