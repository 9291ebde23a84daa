"""Turn the scores of held-out models into predictions, label error scores and metrics."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from nbtui.core.arrays import FloatArray, IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress, scale_progress
from nbtui.core.label_sets import list_labels
from nbtui.evaluation.metrics import ClassificationMetrics, compute_accuracy
from nbtui.evaluation.multi_label_metrics import create_metrics
from nbtui.evaluation.splits import GroupShortage, StratifiedGroupSplitter, find_group_shortage
from nbtui.features.dataset import Dataset
from nbtui.features.duplicates import find_duplicate_groups
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts
from nbtui.model.decision import DecisionRule, Predictions, validate_decision_settings
from nbtui.model.linear import find_best_classes
from nbtui.model.settings import Settings, SettingsOverrides
from nbtui.model.statistics import CountStatistics
from nbtui.training.calibration import calibrate_from_dataset, fit_with_decision_rule
from nbtui.training.cross_validation import Fold, OutOfFoldScores, score_leave_one_out
from nbtui.training.learners import select_learner

# Complement Naive Bayes has no prior, so it is not biased against small classes.
_COMPLEMENT_OVERRIDES = {"variant": "complement", "alpha": 0.5}


@dataclass(frozen=True, eq=False)
class OutOfFoldPredictions:
    """The prediction for each document by a model that lacks its label. Labels index `classes`."""

    classes: tuple[str, ...]
    true_labels: IntArray  # -1 for an unlabelled document
    predicted_labels: IntArray  # after priors and thresholds; -1 where every class is ruled out
    # The next three assess the corpus's labels, so they ignore priors and thresholds.
    best_other_classes: IntArray  # the best-scoring class other than the true label
    label_error_scores: FloatArray  # the margin of the other classes over the true label; -inf if unlabelled
    margins: FloatArray  # of the best class over the second best, normalized by length
    method: str  # the learner's `validation_method`
    group_shortage: GroupShortage | None  # if there is one, the predictions do not measure accuracy

    @property
    def accuracy(self) -> float | None:
        is_labeled = self.true_labels >= 0
        if self.group_shortage or not is_labeled.any():
            return None
        return compute_accuracy(self.true_labels[is_labeled], self.predicted_labels[is_labeled])

    def compute_metrics(self) -> ClassificationMetrics:
        """Return the metrics of the labelled documents."""
        is_labeled = self.true_labels >= 0
        return create_metrics(self.classes, self.true_labels[is_labeled], self.predicted_labels[is_labeled])


class CrossValidation:
    """K-fold cross-validation, in which each document is counted only once.

    Labelled documents of the dataset that are in none of the folds are not used.
    """

    def __init__(
        self,
        dataset: Dataset,
        fold_indices: Sequence[IntArray],
        settings: Settings,
        *,
        keep_classifiers: bool = False,
    ) -> None:
        """`fold_indices` holds the ascending document indices of each fold.

        With `keep_classifiers`, `classifiers` receives the model of each fold, by fold index.
        """
        self._keep_classifiers = keep_classifiers
        self.classifiers: dict[int, Classifier] = {}
        self._dataset = dataset.keep_labels_at(np.concatenate(fold_indices))
        self._fold_indices = fold_indices
        self._learner = select_learner(settings)
        self._fold_counts = [
            ClassTermCounts.from_dataset(dataset.select_rows(indices)) for indices in fold_indices
        ]
        self.total_counts = ClassTermCounts.sum_counts(self._fold_counts)
        self._pending_fold_ids = iter(range(len(fold_indices)))
        self._predictions: dict[int, IntArray] = {}

    def run_pending_folds(self, progress: ProgressCallback = ignore_progress) -> Self:
        """Predict the folds that have not been started. Concurrent calls divide the folds among them."""
        for fold_id in self._pending_fold_ids:
            completed_fraction = fold_id / len(self._fold_indices)
            fold_progress = scale_progress(progress, completed_fraction, completed_fraction)
            fold = Fold.from_validation_indices(
                self._dataset, self.total_counts, self._fold_indices[fold_id], self._fold_counts[fold_id]
            ).with_merged_counts()
            classifier = fit_with_decision_rule(self._learner, fold, fold_progress)
            if self._keep_classifiers:
                self.classifiers[fold_id] = classifier
            self._predictions[fold_id] = predict_class_codes(
                classifier, fold.validation_dataset, fold_progress
            )
        progress("Cross-validating", 1)
        return self

    @property
    def fold_predictions(self) -> list[IntArray]:
        """The predicted label codes of each fold. Every call of `run_pending_folds` must have returned."""
        return [self._predictions[fold_id] for fold_id in range(len(self._fold_indices))]

    @property
    def fold_accuracies(self) -> list[float]:
        """The `primary_score` of each fold."""
        return [
            create_metrics(
                self._dataset.classes, self._dataset.labels[indices], predicted_labels
            ).primary_score
            for indices, predicted_labels in zip(self._fold_indices, self.fold_predictions, strict=True)
        ]


def predict_out_of_fold(
    classifier: Classifier, dataset: Dataset, progress: ProgressCallback = ignore_progress
) -> OutOfFoldPredictions:
    """Predict each document of `dataset` as `classifier`, its model, would without that document's label."""
    learner = select_learner(classifier.settings)
    document_count = len(dataset)
    true_labels = classifier.statistics.get_class_indices(dataset.labels)
    predicted_labels = np.full(document_count, -1, np.int32)
    best_other_classes = np.full(document_count, -1, np.int32)
    label_error_scores = np.full(document_count, -np.inf)
    margins = np.zeros(document_count)

    if classifier.classes:
        complement_scores = None
        if classifier.settings.is_fitted and not classifier.settings.embeddings:
            complement_scores = _compute_complement_scores(classifier.statistics, dataset)
        decision_rule = _build_calibrated_rule(classifier, dataset, progress)
        predict_batch = create_held_out_predictor(classifier.statistics, decision_rule)
        scored_count = 0
        for batch in learner.predict_held_out(classifier, dataset, progress):
            progress("Leaving each document out", scored_count / document_count)
            indices = batch.document_indices
            scored_count += len(indices)
            for batch_indices, predictions in predict_batch(batch):
                predicted_labels[batch_indices] = predictions.predicted_indices

            labels = true_labels[indices]
            best_other_classes[indices], error_scores = _find_best_other_classes(batch.scores, labels)
            if complement_scores is not None:
                error_scores = _compute_log_odds_against(batch.scores + complement_scores[:, indices], labels)
            error_scores = learner.normalize_by_length(error_scores, batch.known_term_counts)
            label_error_scores[indices] = np.where(labels >= 0, error_scores, -np.inf)

            best_classes = find_best_classes(batch.scores)
            _, runner_up_margins = _find_best_other_classes(batch.scores, best_classes)
            best_margins = learner.normalize_by_length(-runner_up_margins, batch.known_term_counts)
            margins[indices] = np.where(best_classes >= 0, best_margins, 0)

    return OutOfFoldPredictions(
        classes=classifier.classes,
        true_labels=true_labels,
        predicted_labels=predicted_labels,
        best_other_classes=best_other_classes,
        label_error_scores=label_error_scores,
        margins=margins,
        method=learner.validation_method,
        group_shortage=find_group_shortage(find_duplicate_groups(dataset)[true_labels >= 0]),
    )


def iter_out_of_fold_scores(
    classifier: Classifier, dataset: Dataset, progress: ProgressCallback
) -> Iterator[OutOfFoldScores]:
    """Run `Learner.predict_held_out` with the learner of `classifier`."""
    return select_learner(classifier.settings).predict_held_out(classifier, dataset, progress)


def predict_class_codes(
    classifier: Classifier, dataset: Dataset, progress: ProgressCallback = ignore_progress
) -> IntArray:
    """Return `Predictions.encode_labels` for each document of `dataset`: a label code, -1 or a label set."""
    batches = [np.zeros(0, np.int64)]
    for _, predictions in classifier.predict_dataset(dataset):
        progress("Classifying", None)
        batches.append(predictions.encode_labels(classifier.statistics.class_codes))
    return np.concatenate(batches)


def compute_primary_score(dataset: Dataset, predicted_labels: IntArray) -> float:
    """Return the accuracy or micro F1 of `predict_class_codes` on `dataset`, which is fully labelled."""
    return create_metrics(dataset.classes, dataset.labels, predicted_labels).primary_score


def evaluate_classifier(
    classifier: Classifier,
    splitter: StratifiedGroupSplitter,
    indices: IntArray,
    documents: Dataset,
    progress: ProgressCallback = ignore_progress,
) -> ClassificationMetrics:
    """Return the metrics of `classifier` on held-out documents.

    Args:
        classifier: A model with the term ids and class codes of `documents`.
        splitter: The labels and duplicate groups of the corpus.
        indices: The indices of the held-out documents in the corpus.
        documents: Those documents.
        progress: Called once for each batch.
    """
    label_batches = [np.zeros(0, np.int64)]
    has_known_terms = np.empty(len(documents), bool)
    confidences = np.empty(len(documents)) if classifier.calibration else None
    class_codes = classifier.statistics.class_codes
    for rows, predictions in classifier.predict_dataset(documents):
        progress("Classifying", None)
        label_batches.append(predictions.encode_labels(class_codes))
        has_known_terms[rows] = predictions.known_term_counts > 0
        if confidences is not None:
            confidences[rows] = predictions.confidences
    corpus_labels = splitter.true_labels
    metrics = create_metrics(documents.classes, corpus_labels[indices], np.concatenate(label_batches))
    majority_code = classifier.counts.class_document_counts.argmax()
    return replace(
        metrics,
        document_indices=indices,
        confidences=confidences,
        has_known_terms=has_known_terms,
        group_sizes=splitter.compute_group_sizes(indices),
        majority_class=metrics.classes.index(list_labels(documents.classes)[majority_code]),
        class_sizes=np.bincount(corpus_labels[corpus_labels >= 0], minlength=len(documents.classes)),
    )


def validate_class_references(dataset: Dataset, settings: Settings) -> None:
    """Raise `InputError` if the priors or thresholds of `settings` do not fit the classes of `dataset`.

    Pass the full corpus, because a part of it may lack a class.
    """
    counts = ClassTermCounts(
        dataset.vocabulary, list_labels(dataset.classes), dataset.targets.count_by_class()
    )
    validate_decision_settings(CountStatistics(counts, settings))


def create_held_out_predictor(
    statistics: CountStatistics, decision_rule: DecisionRule
) -> Callable[[OutOfFoldScores], Iterator[tuple[IntArray, Predictions]]]:
    """Return a function that applies `decision_rule` to held-out scores of the model of `statistics`.

    The function yields document indices with their predictions, in one batch or several.
    """

    # Custom priors must replace the class proportions of the held-out model, not those of the full model.
    @lru_cache(maxsize=1024)
    def get_rule_for_counts(class_counts: bytes) -> DecisionRule:
        return decision_rule.with_class_document_counts(statistics, np.frombuffer(class_counts, np.int64))

    def predict_batch(batch: OutOfFoldScores) -> Iterator[tuple[IntArray, Predictions]]:
        if batch.class_document_counts is None:
            predictions = decision_rule.make_predictions(
                batch.scores, batch.known_term_counts, batch.coverages
            )
            yield batch.document_indices, predictions
            return
        columns_by_counts: dict[bytes, list[int]] = {}
        for column, counts in enumerate(batch.class_document_counts.T.astype(np.int64)):
            columns_by_counts.setdefault(counts.tobytes(), []).append(column)
        for class_counts, columns in columns_by_counts.items():
            predictions = get_rule_for_counts(class_counts).make_predictions(
                batch.scores[:, columns], batch.known_term_counts[columns], batch.coverages[columns]
            )
            yield batch.document_indices[columns], predictions

    return predict_batch


def _build_calibrated_rule(
    classifier: Classifier, dataset: Dataset, progress: ProgressCallback
) -> DecisionRule:
    """Return the decision rule of `classifier`, calibrated on `dataset` if priors or thresholds need that."""
    if classifier.settings == classifier.settings.scoring_settings:
        return classifier.decision_rule
    statistics = classifier.statistics
    calibration = classifier.calibration or calibrate_from_dataset(statistics, dataset, progress)
    return DecisionRule.from_statistics(statistics, classifier.decision_rule.training_priors, calibration)


def _find_best_other_classes(scores: FloatArray, class_indices: IntArray) -> tuple[IntArray, FloatArray]:
    """Return each document's best class other than `class_indices`, and its margin over that class.

    They are -1 and -inf if no other class is possible.
    """
    class_scores, other_scores = _separate_class_scores(scores, class_indices)
    return find_best_classes(other_scores), _subtract_scores(other_scores.max(axis=0), class_scores)


def _compute_log_odds_against(scores: FloatArray, true_labels: IntArray) -> FloatArray:
    """Return the log odds against each true label, which are infinite if no other document has that label."""
    class_scores, other_scores = _separate_class_scores(scores, true_labels)
    other_totals = np.asarray(np.logaddexp.reduce(other_scores, axis=0))
    return _subtract_scores(other_totals, class_scores)


def _separate_class_scores(scores: FloatArray, class_indices: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return each document's score for `class_indices`, and `scores` with those set to -inf."""
    is_selected = np.arange(len(scores))[:, None] == class_indices
    return np.where(is_selected, scores, -np.inf).max(axis=0), np.where(is_selected, -np.inf, scores)


def _subtract_scores(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return `first - second`, which is -inf and never NaN where `first` is -inf."""
    differences: FloatArray = np.subtract(
        first, second, out=np.full(len(first), -np.inf), where=first > -np.inf
    )
    return differences


def _compute_complement_scores(statistics: CountStatistics, dataset: Dataset) -> FloatArray:
    """Return leave-one-out complement Naive Bayes scores, on the scale of the SVM's.

    They are added to the SVM's to find label errors, which mislead counts less than learned weights.
    """
    settings = statistics.settings.with_overrides(SettingsOverrides(_COMPLEMENT_OVERRIDES))
    learner = select_learner(settings)
    scores = np.zeros((len(statistics.classes), len(dataset)))
    for batch in score_leave_one_out(CountStatistics(statistics.counts, settings), dataset):
        scores[:, batch.document_indices] = learner.normalize_by_length(batch.scores, batch.known_term_counts)
    return scores
