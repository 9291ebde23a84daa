"""Run a train/dev/test experiment: cross-validate, select α on the dev set, and score the test set once."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nbtui.core.arrays import BoolArray, HashArray, IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress, run_in_background, scale_progress
from nbtui.core.label_sets import list_sorted_labels
from nbtui.core.labels import UNLABELED
from nbtui.evaluation.metrics import AccuracyEstimate, ClassificationMetrics
from nbtui.evaluation.multi_label_metrics import create_metrics
from nbtui.evaluation.out_of_fold import (
    CrossValidation,
    compute_primary_score,
    evaluate_classifier,
    predict_class_codes,
    validate_class_references,
)
from nbtui.evaluation.search import compute_log_distance_from_one
from nbtui.evaluation.splits import (
    ExperimentConfig,
    ExperimentSplit,
    StratifiedGroupSplitter,
    compute_training_labels,
    make_experiment_split,
    sort_and_recode_classes,
)
from nbtui.explain.term_statistics import (
    compute_association_strengths,
    compute_semi_supervised_strengths,
    compute_weight_strengths,
    find_top_terms,
    has_pseudo_labels,
)
from nbtui.features.dataset import Dataset
from nbtui.features.duplicates import find_duplicate_groups
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts
from nbtui.model.settings import Settings, append_declared_classes
from nbtui.training.calibration import calibrate_from_dataset, fit_with_decision_rule
from nbtui.training.cross_validation import Fold
from nbtui.training.learners import select_learner

_DEFAULT_CONFIG = ExperimentConfig()
_TOP_TERM_COUNT = 10
_MAX_CURVE_DOUBLINGS = 6
_MIN_CURVE_GROUP_COUNT = 10


@dataclass(frozen=True)
class TopTerm:
    """One of the terms that are most associated with a class."""

    term: str
    count: int
    other_class_count: int  # its count in the other classes
    strength: float


class HeldOutModel(NamedTuple):
    """A classifier, and the ascending indices of documents that it was not trained on."""

    classifier: Classifier
    document_indices: IntArray


@dataclass(frozen=True, eq=False)
class ExperimentModels:
    """The calibrated models of an experiment, with which its documents can be predicted again."""

    dataset: Dataset
    group_hashes: HashArray
    validation_models: list[HeldOutModel]  # for the training folds and the dev set
    best_classifier: Classifier  # trained on the training set, at the best α


@dataclass(frozen=True, eq=False)
class ExperimentReport:
    """The results of an experiment. Only the models of `dev_fold_accuracies` are trained on the dev set.

    Every accuracy here is a `primary_score`, which for label sets is micro F1.
    """

    settings: Settings
    config: ExperimentConfig
    classes: tuple[str, ...]
    split: ExperimentSplit
    estimate: AccuracyEstimate
    estimate_metrics: ClassificationMetrics  # that `estimate` summarizes
    validation_metrics: ClassificationMetrics  # of the training folds and the dev set, at the α of `settings`
    duplicate_count: int  # documents after the first of each group of near-duplicates
    unlabeled_count: int  # unlabelled documents that every model was trained on
    model_labeled_count: int  # documents whose labels were ignored
    dev_fold_accuracies: list[float]
    train_fold_accuracies: list[float]
    learning_curve: dict[int, float]  # dev accuracy by number of training documents
    accuracy_by_alpha: dict[float, float]  # dev accuracy by α
    best_alpha: float
    top_terms: dict[str, list[TopTerm]]
    dev_metrics: ClassificationMetrics  # at `best_alpha`
    test_metrics: ClassificationMetrics  # at `best_alpha`
    models: ExperimentModels | None = None  # only on request, because they are large

    @property
    def dev_accuracy(self) -> float:
        """The dev accuracy at the α of `settings`."""
        return self.learning_curve[len(self.split.train_indices)]


def run_experiment(
    dataset: Dataset,
    settings: Settings,
    config: ExperimentConfig = _DEFAULT_CONFIG,
    progress: ProgressCallback = ignore_progress,
    *,
    is_test: BoolArray | None = None,
    keep_models: bool = False,
) -> ExperimentReport:
    """Split `dataset` as `config` describes, and evaluate `settings` on it.

    If `is_test` marks a separate test set, the other documents are split into train and dev only.
    With `keep_models`, the report has `models`.

    Raises:
        InputError: If there are too few classes or distinct labelled documents for the split.
    """
    progress("Splitting", 0)
    model_labeled_count = len(dataset.model_labeled_indices)
    dataset, splitter = _prepare_dataset(dataset.drop_model_labels(), settings, config.seed, is_test)
    split = make_experiment_split(splitter, config, is_test)
    dev_dataset = dataset.select_rows(split.dev_indices)
    test_dataset = dataset.select_rows(split.test_indices)
    train_folds = splitter.split_documents(split.train_indices, [1] * config.folds)
    dev_folds = splitter.split_documents(split.dev_indices, [1] * config.folds)

    # A second thread fits the small models, and then takes training folds until this thread joins in.
    get_small_model_results = run_in_background(
        lambda: (
            CrossValidation(dataset, dev_folds, settings).run_pending_folds().fold_accuracies,
            _compute_learning_curve(dataset, settings, splitter, split, dev_dataset),
        )
    )
    cross_validation = CrossValidation(dataset, train_folds, settings, keep_classifiers=keep_models)
    join_second_thread = run_in_background(
        lambda: (get_small_model_results(), cross_validation.run_pending_folds())
    )

    fold = Fold.from_split(dataset, split.train_indices, split.dev_indices, cross_validation.total_counts)
    base_classifier = fit_with_decision_rule(
        select_learner(settings), fold, scale_progress(progress, 0.05, 0.3, "Training")
    )
    accuracy_by_alpha, best_classifier = _select_alpha(
        base_classifier, config, fold, dev_dataset, scale_progress(progress, 0.3, 0.5, "Trying each α")
    )
    is_base_best = best_classifier is base_classifier
    if not best_classifier.calibration:
        calibration = calibrate_from_dataset(
            best_classifier.statistics,
            fold.training_dataset,
            scale_progress(progress, 0.5, 0.7, "Calibrating"),
        )
        best_classifier = best_classifier.with_calibration(calibration)

    test_progress = scale_progress(progress, 0.7, 0.7, "Testing")
    classes = list_sorted_labels(dataset.classes)
    top_terms = {label: list_top_terms(best_classifier, label, test_progress) for label in classes}
    dev_metrics = evaluate_classifier(
        best_classifier, splitter, split.dev_indices, dev_dataset, test_progress
    )
    test_metrics = evaluate_classifier(
        best_classifier, splitter, split.test_indices, test_dataset, test_progress
    )
    if is_base_best:
        base_dev_labels = dev_metrics.predicted_labels
        base_test_labels = test_metrics.predicted_labels
    else:
        base_dev_labels = predict_class_codes(base_classifier, dev_dataset, test_progress)
        base_test_labels = predict_class_codes(base_classifier, test_dataset, test_progress)

    cross_validation.run_pending_folds(scale_progress(progress, 0.7, 0.95, "Cross-validating"))
    (dev_fold_accuracies, learning_curve), _ = join_second_thread()
    base_dev_accuracy = compute_primary_score(dev_dataset, base_dev_labels)
    learning_curve[base_classifier.statistics.document_count] = base_dev_accuracy

    def pool_metrics(indices: IntArray, predicted_labels: IntArray) -> ClassificationMetrics:
        # Each document was held out from the model that predicted it, and had no effect on its settings.
        return replace(
            create_metrics(dataset.classes, splitter.true_labels[indices], predicted_labels),
            group_sizes=splitter.compute_group_sizes(indices),
            majority_class=test_metrics.majority_class,
        )

    validation_indices = np.concatenate([*train_folds, split.dev_indices])
    validation_labels = np.concatenate([*cross_validation.fold_predictions, base_dev_labels])
    used_indices = np.concatenate([validation_indices, split.test_indices])
    if is_test is None:
        estimate_metrics = pool_metrics(used_indices, np.concatenate([validation_labels, base_test_labels]))
        estimate = AccuracyEstimate.from_metrics(estimate_metrics, "pooled", settings.alpha)
    else:
        estimate_metrics = test_metrics
        estimate = AccuracyEstimate.from_metrics(test_metrics, "test file", best_classifier.settings.alpha)

    models = None
    if keep_models:
        validation_models = [
            *(
                HeldOutModel(model, train_folds[index])
                for index, model in cross_validation.classifiers.items()
            ),
            HeldOutModel(base_classifier, np.sort(split.dev_indices)),
        ]
        if not settings.needs_calibration:  # Otherwise each model has its own calibration already.
            calibration = best_classifier.calibration
            if not is_base_best:
                calibration = calibrate_from_dataset(
                    base_classifier.statistics, fold.training_dataset, scale_progress(progress, 0.95, 0.95)
                )
            validation_models = [
                HeldOutModel(model.with_calibration(calibration), indices)
                for model, indices in validation_models
            ]
        models = ExperimentModels(dataset, splitter.group_hashes, validation_models, best_classifier)

    return ExperimentReport(
        settings=settings,
        config=config,
        classes=classes,
        split=split,
        estimate=estimate,
        estimate_metrics=estimate_metrics,
        validation_metrics=pool_metrics(validation_indices, validation_labels),
        duplicate_count=len(used_indices) - len(splitter.compute_group_sizes(used_indices)),
        unlabeled_count=int((dataset.labels == UNLABELED).sum()) if settings.uses_unlabeled else 0,
        model_labeled_count=model_labeled_count,
        dev_fold_accuracies=dev_fold_accuracies,
        train_fold_accuracies=cross_validation.fold_accuracies,
        learning_curve=learning_curve,
        accuracy_by_alpha=accuracy_by_alpha,
        best_alpha=best_classifier.settings.alpha,
        top_terms=top_terms,
        dev_metrics=dev_metrics,
        test_metrics=test_metrics,
        models=models,
    )


def _prepare_dataset(
    dataset: Dataset, settings: Settings, seed: int, is_test: BoolArray | None
) -> tuple[Dataset, StratifiedGroupSplitter]:
    """Sort the classes, delete the unlabelled documents that would leak, and create the splitter."""
    labels, classes = sort_and_recode_classes(dataset.labels, dataset.classes)
    dataset = replace(dataset, labels=labels, classes=append_declared_classes(classes, settings))
    validate_class_references(dataset, settings)
    splitter = StratifiedGroupSplitter(
        find_duplicate_groups(dataset), labels, seed, dataset.targets.compute_strata()
    )
    return replace(dataset, labels=compute_training_labels(splitter, is_test)), splitter


def _compute_learning_curve(
    dataset: Dataset,
    settings: Settings,
    splitter: StratifiedGroupSplitter,
    split: ExperimentSplit,
    dev_dataset: Dataset,
) -> dict[int, float]:
    """Return the dev accuracy by training size, for sizes that double up to half of the training set."""
    group_count = len(splitter.compute_group_sizes(split.train_indices))
    doubling_count = min(
        max((group_count // _MIN_CURVE_GROUP_COUNT).bit_length() - 1, 1), _MAX_CURVE_DOUBLINGS
    )
    ratios = [1, *(2**exponent for exponent in range(doubling_count))]
    increments = splitter.split_documents(split.train_indices, ratios)

    learner = select_learner(settings)
    training_indices: IntArray = np.zeros(0, np.int64)
    counts = ClassTermCounts.from_dataset(dataset.select_rows(training_indices))
    curve = {}
    for indices in increments[:-1]:
        counts = ClassTermCounts.sum_counts(
            [counts, ClassTermCounts.from_dataset(dataset.select_rows(indices))]
        )
        training_indices = np.concatenate([training_indices, indices])
        fold = Fold.from_split(dataset, training_indices, split.dev_indices, counts)
        classifier = fit_with_decision_rule(learner, fold)
        predicted_labels = predict_class_codes(classifier, dev_dataset)
        curve[classifier.statistics.document_count] = compute_primary_score(dev_dataset, predicted_labels)
    return curve


def _select_alpha(
    base_classifier: Classifier,
    config: ExperimentConfig,
    fold: Fold,
    dev_dataset: Dataset,
    progress: ProgressCallback,
) -> tuple[dict[float, float], Classifier]:
    """Return the dev accuracy at each α, and the best classifier. A tie goes to the α nearest to 1."""
    base_settings = base_classifier.settings
    accuracies: dict[float, float] = {}

    def get_sort_key(alpha: float) -> tuple[float, float, float]:
        return -accuracies[alpha], compute_log_distance_from_one(alpha), alpha

    best_classifier = base_classifier
    for alpha in config.get_alpha_grid(base_settings):
        if alpha == base_settings.alpha:
            classifier = base_classifier
        else:
            learner = select_learner(replace(base_settings, alpha=alpha))
            classifier = fit_with_decision_rule(learner, fold, progress)
        predicted_labels = predict_class_codes(classifier, dev_dataset, progress)
        accuracies[alpha] = compute_primary_score(dev_dataset, predicted_labels)
        if alpha == min(accuracies, key=get_sort_key):
            best_classifier = classifier
    return accuracies, best_classifier


def list_top_terms(classifier: Classifier, label: str, progress: ProgressCallback) -> list[TopTerm]:
    """Return the ten terms that are most associated with the class `label`, the strongest first."""
    progress("Ranking words", None)
    if label not in classifier.classes:  # none of its documents is in the training set
        return []
    statistics = classifier.statistics
    class_index = classifier.classes.index(label)
    term_ids = find_top_terms(classifier, class_index, _TOP_TERM_COUNT)
    if parameters := classifier.semi_supervised_parameters:
        strengths = compute_semi_supervised_strengths(statistics, parameters, class_index).take(term_ids)
    elif has_pseudo_labels(classifier):
        strengths = compute_weight_strengths(classifier, class_index, term_ids)
    else:
        document_counts = statistics.gather_counts(term_ids, use_occurrences=False)[class_index]
        strengths = compute_association_strengths(statistics, class_index, term_ids, document_counts)
    class_counts = statistics.gather_counts(term_ids, use_occurrences=True)[class_index]
    other_class_counts = statistics.term_occurrence_counts[term_ids] - class_counts
    terms = classifier.vocabulary.decode_terms(term_ids)
    rows = zip(terms, class_counts.tolist(), other_class_counts.tolist(), strengths.tolist(), strict=True)
    return [TopTerm(*row) for row in rows]
