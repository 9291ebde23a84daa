"""Tune settings on most of a corpus, and test the selected ones on the held-out rest."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import polars as pl

from nbtui.core import limits
from nbtui.core.arrays import BoolArray, IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress, scale_progress
from nbtui.core.label_sets import list_labels
from nbtui.core.labels import UNLABELED, remove_model_labels
from nbtui.evaluation.metrics import ClassificationMetrics
from nbtui.evaluation.out_of_fold import evaluate_classifier, validate_class_references
from nbtui.evaluation.search import SelectionReason, SettingsSearch, TrialMetrics, TrialSelector
from nbtui.evaluation.splits import (
    StratifiedGroupSplitter,
    TooFewDocumentsError,
    TuningObjective,
    check_group_count,
    drop_unlabeled_duplicates,
    sort_and_recode_classes,
)
from nbtui.evaluation.thresholds import (
    OperatingPoint,
    PrecisionTarget,
    ThresholdSearchResult,
    find_target_class_index,
)
from nbtui.evaluation.trials import Trial, TrialRunner
from nbtui.features.dataset import Dataset
from nbtui.features.duplicates import find_duplicate_groups
from nbtui.model.settings import Settings, add_keywords, append_declared_classes
from nbtui.model.temperature_scaling import TemperatureScaling
from nbtui.text.tokenizer import Tokenizer
from nbtui.training.calibration import fit_with_decision_rule
from nbtui.training.cross_validation import DEFAULT_FOLD_COUNT, Fold
from nbtui.training.learners import select_learner

type TrialsCallback = Callable[[list[TrialMetrics]], None]

_DEFAULT_OBJECTIVE = TuningObjective()
_MIN_TUNING_GROUP_COUNT = 20
# With so few labels and so many unlabelled documents, a default beats the winner of a search.
_MAX_FEW_LABELS_PER_CLASS = 25
_MIN_UNLABELED_COUNT = 50
_MIN_FEW_LABEL_GROUP_COUNT = DEFAULT_FOLD_COUNT + 1  # one for each fold, and one to test on
_SPLIT_RATIOS = (80, 20)  # selection and held-out test
_MAX_SEARCH_DOCUMENTS = 50_000  # a larger corpus is searched on a sample
_TARGET_VALIDATION_COUNT = 5_000  # documents; so many suffice to compare settings
_MAX_FIT_CELLS = 50_000_000  # documents × classes
_MIN_BYTES_PER_ENTRY = 1.5  # few texts have more words and bigrams than this implies


@dataclass(frozen=True)
class TuningReport:
    """The result of `tune_settings`."""

    base_settings: Settings
    best_settings: Settings
    objective: TuningObjective
    reason: SelectionReason
    leaderboard: list[TrialMetrics]  # best first; each at its best α, plus the base and selected trials
    trial_count: int
    validation_document_count: int  # the documents that the leaderboard is measured on
    model_labeled_count: int  # documents whose labels were ignored
    is_too_large_to_fit: bool
    test_metrics: ClassificationMetrics  # of `best_settings`, on documents held out from the search
    base_test_metrics: ClassificationMetrics  # of `base_settings`, on the same documents
    threshold_search: ThresholdSearchResult | None = None  # if the objective has a precision target

    def with_calibration(self, calibration: TemperatureScaling | None) -> TuningReport:
        """Return the report with its threshold recomputed for a model that has `calibration`."""
        result = self.threshold_search
        if result is None or result.held_out_point is None:
            return self
        best_settings = result.target.build_settings(result.trial, calibration)
        if best_settings == result.trial.settings:  # no threshold reaches the precision any longer
            result = replace(result, held_out_point=None)
        return replace(self, best_settings=best_settings, threshold_search=result)

    @property
    def selected_trial_settings(self) -> Settings:
        """`best_settings` as the leaderboard lists them, without any threshold that was found."""
        return self.threshold_search.trial.settings if self.threshold_search else self.best_settings


@dataclass(frozen=True)
class _Selection:
    trial: Trial
    settings: Settings  # those of `trial`, with any threshold that was found
    reason: SelectionReason
    ranked_metrics: list[TrialMetrics]  # of every trial, best first


@dataclass(frozen=True, eq=False)
class _TuningSplit:
    """A corpus split into documents to select settings on, and documents to test the selection on."""

    texts: pl.Series
    base_settings: Settings
    dataset: Dataset  # tokenized with `base_settings`
    splitter: StratifiedGroupSplitter
    selection_indices: IntArray
    held_out_indices: IntArray

    @classmethod
    def from_dataset(
        cls, texts: pl.Series, base_settings: Settings, dataset: Dataset, seed: int, min_group_count: int
    ) -> _TuningSplit:
        splitter = StratifiedGroupSplitter(
            find_duplicate_groups(dataset), dataset.labels, seed, dataset.targets.compute_strata()
        )
        labeled_indices = np.flatnonzero(dataset.targets.labeled_mask)
        check_group_count(splitter.group_hashes[labeled_indices])
        group_count = len(splitter.compute_group_sizes(labeled_indices))
        if group_count < min_group_count:
            raise TooFewDocumentsError(
                f"Tuning needs at least {min_group_count} different labelled documents, and this "
                f"corpus has {group_count}, counting near-duplicates as one. "
                "Add documents, or try the bundled example:sentiment."
            )
        dataset = replace(dataset, labels=drop_unlabeled_duplicates(dataset.labels, splitter.group_hashes))
        min_selection_count = max(min_group_count // 2, DEFAULT_FOLD_COUNT)
        selection_indices, held_out_indices = splitter.split_documents(
            labeled_indices, _SPLIT_RATIOS, min_group_counts=(min_selection_count, 1)
        )
        return cls(texts, base_settings, dataset, splitter, selection_indices, held_out_indices)

    @property
    def unlabeled_indices(self) -> IntArray:
        return np.flatnonzero(self.dataset.labels == UNLABELED)

    def create_trial_runner(self, *, for_precision: bool) -> tuple[TrialRunner, IntArray]:
        """Return a runner for folds of the selection set, and the corpus indices of those folds."""
        labeled_indices = self._sample_selection_set()
        folds = self.splitter.split_documents(labeled_indices, [1] * DEFAULT_FOLD_COUNT)
        if not for_precision:
            fold_count = max(round(_TARGET_VALIDATION_COUNT * DEFAULT_FOLD_COUNT / len(labeled_indices)), 1)
            folds = folds[-fold_count:]
        unlabeled_indices = self.unlabeled_indices
        order = self.splitter.group_hashes[unlabeled_indices].argsort()
        indices = np.union1d(labeled_indices, unlabeled_indices[order[:_MAX_SEARCH_DOCUMENTS]])
        # A sample is tokenized again, because the vocabulary of the full corpus would slow every trial.
        is_sample = len(self.selection_indices) > _MAX_SEARCH_DOCUMENTS
        tokenization = None if is_sample else (self.base_settings, self.dataset.select_rows(indices))
        runner = TrialRunner(
            self.texts.gather(indices),
            self.dataset.labels[indices],
            self.dataset.classes,
            [indices.searchsorted(fold) for fold in folds],
            retains_scores=for_precision,
            initial_tokenization=tokenization,
        )
        return runner, np.concatenate(folds)

    def evaluate_held_out(
        self, settings: Settings, calibration: TemperatureScaling | None, progress: ProgressCallback
    ) -> ClassificationMetrics:
        """Train on the selection set, and predict the held-out set with `calibration` if it is given."""
        dataset = self.dataset
        if settings.find_tokenization_differences(self.base_settings):
            dataset = Dataset.from_texts(
                Tokenizer(settings), self.texts, dataset.labels, dataset.classes, progress
            )
        add_keywords(dataset.vocabulary, settings)
        fold = Fold.from_split(dataset, self.selection_indices, self.held_out_indices)
        learner = select_learner(settings)
        if calibration:
            classifier = learner.fit_fold(fold, progress).with_calibration(calibration)
        else:
            classifier = fit_with_decision_rule(learner, fold, progress)
        return evaluate_classifier(
            classifier, self.splitter, fold.validation_indices, fold.validation_dataset, progress
        )

    def _sample_selection_set(self) -> IntArray:
        indices = self.selection_indices
        excess_count = len(indices) - _MAX_SEARCH_DOCUMENTS
        if excess_count <= 0 or len(self.splitter.compute_group_sizes(indices)) <= 2 * DEFAULT_FOLD_COUNT:
            return indices
        sample_indices, _ = self.splitter.split_documents(
            indices, (_MAX_SEARCH_DOCUMENTS, excess_count), min_group_counts=(DEFAULT_FOLD_COUNT, 1)
        )
        return sample_indices


def tune_settings(
    texts: pl.Series,
    labels: IntArray,
    classes: Sequence[str],
    base_settings: Settings,
    *,
    fixed_setting_names: Collection[str] = (),
    objective: TuningObjective = _DEFAULT_OBJECTIVE,
    progress: ProgressCallback = ignore_progress,
    is_model_labeled: BoolArray | None = None,
    trials_callback: TrialsCallback | None = None,
) -> TuningReport:
    """Search for the best settings for a corpus, and test them on held-out documents.

    Args:
        texts: The text of each document.
        labels: The label code of each document.
        classes: The classes that `labels` index.
        base_settings: The settings to start from.
        fixed_setting_names: The names of the settings that must not change.
        objective: The metric or the precision target, and the seed of the split.
        progress: Receives the current step and the completed fraction.
        is_model_labeled: Which labels are a model's predictions. They are ignored.
        trials_callback: Receives the metrics of the trials so far, in order, whenever one is completed.

    Raises:
        InputError: If there are too few classes or distinct documents, or an option names an unknown class.
    """
    user_labels = remove_model_labels(labels, is_model_labeled)
    texts, dataset = _tokenize_corpus(
        texts, user_labels, classes, base_settings, scale_progress(progress, 0, 0.03, "Counting words")
    )
    class_names = list_labels(dataset.classes)
    target_index = find_target_class_index(objective, class_names, base_settings)
    has_few_labels = target_index is None and _has_few_labels(dataset)
    min_group_count = _MIN_FEW_LABEL_GROUP_COUNT if has_few_labels else _MIN_TUNING_GROUP_COUNT
    split = _TuningSplit.from_dataset(texts, base_settings, dataset, objective.seed, min_group_count)
    runner, validation_indices = split.create_trial_runner(for_precision=target_index is not None)
    true_labels = dataset.labels[validation_indices]
    group_hashes = split.splitter.group_hashes[validation_indices]
    group_ids = np.unique(group_hashes, return_inverse=True)[1]
    selector = TrialSelector(dataset.classes, true_labels, group_ids, objective.metric, base_settings)
    requires_svm = base_settings.is_fitted and "variant" in fixed_setting_names
    search = SettingsSearch(
        trial_runner=runner,
        base_settings=base_settings,
        fixed_setting_names=fixed_setting_names,
        allows_learned_weights=requires_svm or is_within_fit_budget(texts, len(class_names)),
        has_unlabeled=bool(len(split.unlabeled_indices)),
        best_trial_selector=selector.find_best_trial,
    )

    search_progress = scale_progress(progress, 0.03, 0.85, "Trying settings")
    target = None
    if target_index is not None:
        _, precision = objective.precision[0]
        indicators = dataset.targets.select_rows(validation_indices).compute_indicators(
            np.array([target_index])
        )
        target = PrecisionTarget(class_names[target_index], precision, indicators[:, 0], group_hashes)
    if trials_callback:
        runner.trial_callback = _create_trial_reporter(selector, target, trials_callback)
    if target:
        selection = _select_by_precision(search, selector, target, search_progress)
    elif has_few_labels and (default_settings := search.get_few_label_settings()):
        selection = _select_with_few_labels(search, selector, default_settings, search_progress)
    else:
        selection = _select_by_metric(search, selector, search_progress)

    test_progress = scale_progress(progress, 0.85, 1, "Testing the winner")
    test_metrics = split.evaluate_held_out(selection.settings, selection.trial.calibration, test_progress)
    base_test_metrics = test_metrics
    if selection.settings != base_settings:
        base_test_metrics = split.evaluate_held_out(base_settings, None, test_progress)
    threshold_search = None
    if target:
        threshold_search = _evaluate_threshold(target, selection, selector, test_metrics, split.splitter)
    return TuningReport(
        base_settings=base_settings,
        best_settings=selection.settings,
        objective=objective,
        reason=selection.reason,
        leaderboard=build_leaderboard(selection.ranked_metrics, {base_settings, selection.trial.settings}),
        trial_count=len(selection.ranked_metrics),
        validation_document_count=len(validation_indices),
        model_labeled_count=int(np.count_nonzero(labels != user_labels)),
        is_too_large_to_fit=not search.allows_learned_weights and "variant" not in fixed_setting_names,
        test_metrics=test_metrics,
        base_test_metrics=base_test_metrics,
        threshold_search=threshold_search,
    )


def get_trial_score(metrics: TrialMetrics, objective: TuningObjective) -> float:
    """Return the one of `metrics` by which `objective` ranks trials."""
    if metrics.recall_at_precision is not None:
        return metrics.recall_at_precision
    return metrics.primary_score if objective.metric == "accuracy" else metrics.macro_f1


def is_within_fit_budget(texts: pl.Series, class_count: int) -> bool:
    """Return whether an SVM with bigrams on `texts` is within the size limit and takes under a minute."""
    entry_count = int(texts.str.len_bytes().cast(pl.Int64).sum()) / _MIN_BYTES_PER_ENTRY
    return entry_count <= limits.MAX_DOCUMENT_TERM_PAIRS and len(texts) * class_count <= _MAX_FIT_CELLS


def _tokenize_corpus(
    texts: pl.Series, labels: IntArray, classes: Sequence[str], settings: Settings, progress: ProgressCallback
) -> tuple[pl.Series, Dataset]:
    """Return the texts and the dataset without deleted documents, and with the classes sorted."""
    labels, classes = sort_and_recode_classes(labels, classes)
    keep_mask = labels >= UNLABELED
    texts = texts.filter(keep_mask)
    classes = append_declared_classes(classes, settings)
    dataset = Dataset.from_texts(Tokenizer(settings), texts, labels[keep_mask], classes, progress)
    validate_class_references(dataset, settings)
    return texts, dataset


def _create_trial_reporter(
    selector: TrialSelector, target: PrecisionTarget | None, trials_callback: TrialsCallback
) -> Callable[[Trial], None]:
    completed_metrics: list[TrialMetrics] = []

    def report_trial(trial: Trial) -> None:
        recall = target.compute_recall(trial) if target else None
        completed_metrics.append(replace(selector.get_metrics(trial), recall_at_precision=recall))
        trials_callback(completed_metrics.copy())

    return report_trial


def _has_few_labels(dataset: Dataset) -> bool:
    """Return whether `dataset` is mostly unlabelled, with too few labels to compare many settings."""
    labeled_count = int(dataset.targets.labeled_mask.sum())
    is_mostly_unlabeled = len(dataset) - labeled_count >= max(labeled_count, _MIN_UNLABELED_COUNT)
    return is_mostly_unlabeled and labeled_count <= _MAX_FEW_LABELS_PER_CLASS * len(dataset.classes)


def _select_with_few_labels(
    search: SettingsSearch, selector: TrialSelector, default_settings: Settings, progress: ProgressCallback
) -> _Selection:
    search.run_few_label_search(default_settings, progress)
    trials = search.trial_runner.completed_trials
    ranked_trials = selector.rank_trials(trials.values())
    ranked_metrics = list(map(selector.get_metrics, ranked_trials))
    best_trial = ranked_trials[0]
    default_trial = trials.get(default_settings)  # missing if it exceeds a size limit
    if default_trial is None or selector.is_significantly_better(best_trial, default_trial):
        return _Selection(best_trial, best_trial.settings, SelectionReason.BEST, ranked_metrics)
    return _Selection(default_trial, default_settings, SelectionReason.FEW_LABELS, ranked_metrics)


def _select_by_metric(
    search: SettingsSearch, selector: TrialSelector, progress: ProgressCallback
) -> _Selection:
    search.run_full_search(progress)
    ranked_trials = selector.rank_trials(search.trial_runner.completed_trials.values())
    trial, reason = selector.select_trial(ranked_trials)
    return _Selection(trial, trial.settings, reason, list(map(selector.get_metrics, ranked_trials)))


def _select_by_precision(
    search: SettingsSearch, selector: TrialSelector, target: PrecisionTarget, progress: ProgressCallback
) -> _Selection:
    get_recall = cache(target.compute_recall)
    search = replace(search, best_trial_selector=lambda trials: max(trials, key=get_recall))
    search.run_coarse_search(progress)
    ranked_trials = selector.rank_trials(search.trial_runner.completed_trials.values())
    ranked_trials.sort(key=get_recall, reverse=True)
    feasible_trials = [trial for trial in ranked_trials if get_recall(trial)]
    selected_trial = target.select_trial(feasible_trials or ranked_trials, selector)
    if get_recall(selected_trial) == get_recall(ranked_trials[0]):
        reason = SelectionReason.BEST
    elif not ranked_trials[0].settings.has_learned_weights:
        reason = SelectionReason.LEARNED_WEIGHTS
    else:
        reason = SelectionReason.SECONDARY_METRIC
    ranked_metrics = [
        replace(selector.get_metrics(trial), recall_at_precision=get_recall(trial)) for trial in ranked_trials
    ]
    settings = target.build_settings(selected_trial, selected_trial.calibration)
    return _Selection(selected_trial, settings, reason, ranked_metrics)


def _evaluate_threshold(
    target: PrecisionTarget,
    selection: _Selection,
    selector: TrialSelector,
    test_metrics: ClassificationMetrics,
    splitter: StratifiedGroupSplitter,
) -> ThresholdSearchResult:
    held_out_point = None
    threshold = target.get_threshold(selection.settings)
    if threshold is not None:
        positive_mask, predicted_mask = test_metrics.compute_class_masks(target.label)
        held_out_point = OperatingPoint.from_masks(
            threshold,
            predicted_mask,
            positive_mask,
            splitter.group_hashes[test_metrics.document_indices],
        )
    best_accuracy = max(metrics.primary_score for metrics in selection.ranked_metrics)
    accuracy_cost = best_accuracy - selector.get_metrics(selection.trial).primary_score
    return ThresholdSearchResult(target, selection.trial, held_out_point, accuracy_cost)


def build_leaderboard(
    ranked_metrics: list[TrialMetrics], required_settings: set[Settings]
) -> list[TrialMetrics]:
    """Keep the best of each set of trials that differ only in α, and the trials of `required_settings`."""
    best_by_other_settings: dict[Settings, TrialMetrics] = {}
    for metrics in ranked_metrics:
        best_by_other_settings.setdefault(replace(metrics.settings, alpha=1), metrics)
    best_metrics = set(best_by_other_settings.values())
    return [
        metrics
        for metrics in ranked_metrics
        if metrics in best_metrics or metrics.settings in required_settings
    ]
