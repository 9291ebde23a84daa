"""Cross-validate many settings on the same folds of the same documents."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np

from nbtui.core.arrays import FloatArray, IntArray
from nbtui.core.concurrency import ProgressCallback, map_in_threads
from nbtui.evaluation.out_of_fold import predict_class_codes
from nbtui.features.dataset import Dataset
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts
from nbtui.model.decision import DecisionRule
from nbtui.model.multi_label import create_decision_rule
from nbtui.model.settings import Settings, add_keywords
from nbtui.model.statistics import CountStatistics
from nbtui.model.temperature_scaling import TemperatureScaling
from nbtui.text.normalization import TextColumn
from nbtui.text.tokenizer import Tokenizer
from nbtui.training.calibration import fit_calibration, fit_with_decision_rule
from nbtui.training.cross_validation import Fold, OutOfFoldScores, score_documents
from nbtui.training.learners import select_learner


class TrialScores(NamedTuple):
    """The out-of-fold scores of a trial, from which predictions can be made with other thresholds."""

    decision_rule: DecisionRule
    scores: FloatArray  # (class_count, document_count), before the decision rule
    known_term_counts: IntArray
    coverages: FloatArray


@dataclass(frozen=True, eq=False)
class Trial:
    """The cross-validated predictions of one combination of settings."""

    settings: Settings
    predicted_labels: IntArray  # for the documents of each fold in turn
    term_count: int  # the number of terms in the model file, as a measure of the model's size
    out_of_fold_scores: TrialScores | None = None  # only with `TrialRunner.retains_scores`

    @property
    def calibration(self) -> TemperatureScaling | None:
        return self.out_of_fold_scores.decision_rule.calibration if self.out_of_fold_scores else None


@dataclass(eq=False)
class TrialRunner:
    """Runs trials and stores their results. It caches only the latest tokenization, as each is large."""

    texts: TextColumn
    true_labels: IntArray
    classes: tuple[str, ...]
    fold_indices: Sequence[IntArray]
    retains_scores: bool = False
    initial_tokenization: tuple[Settings, Dataset] | None = None  # of `texts`, if there is one already
    completed_trials: dict[Settings, Trial] = field(default_factory=dict)
    trial_callback: Callable[[Trial], None] | None = None  # receives each trial when it is completed
    _cached_folds: tuple[Settings, list[Fold]] | None = None

    def run_trials(self, candidates: Sequence[Settings], progress: ProgressCallback) -> None:
        """Add a trial to `completed_trials` for each of `candidates` that has none.

        The candidates must count the same terms. If any of them has subwords, the first must.
        """
        pending = [
            settings for settings in dict.fromkeys(candidates) if settings not in self.completed_trials
        ]
        if not pending:
            return
        folds = self._get_or_build_folds(pending[0], progress)
        if self.retains_scores:
            for settings in pending:
                self._add_trial(_run_scored_trial(settings, folds, progress))
            return
        tasks = [(settings, fold) for settings in pending for fold in folds]
        results = map_in_threads(partial(_predict_fold, progress=progress), tasks)
        for settings, fold_results in zip(pending, batched(results, len(folds), strict=True), strict=True):
            fold_labels, term_counts = zip(*fold_results, strict=True)
            self._add_trial(Trial(settings, np.concatenate(fold_labels), max(term_counts)))

    def _add_trial(self, trial: Trial) -> None:
        self.completed_trials[trial.settings] = trial
        if self.trial_callback:
            self.trial_callback(trial)

    def _get_or_build_folds(self, settings: Settings, progress: ProgressCallback) -> list[Fold]:
        if self._cached_folds is None or not _can_reuse_tokenization(self._cached_folds[0], settings):
            self._cached_folds = None  # frees the memory before the new folds are built
            dataset = self._get_or_build_dataset(settings, progress)
            add_keywords(dataset.vocabulary, settings)
            counts = ClassTermCounts.from_dataset(dataset, progress)
            folds = [
                Fold.from_validation_indices(dataset, counts, indices).with_merged_counts()
                for indices in self.fold_indices
            ]
            self._cached_folds = (settings, folds)
        return self._cached_folds[1]

    def _get_or_build_dataset(self, settings: Settings, progress: ProgressCallback) -> Dataset:
        if self.initial_tokenization:
            initial_settings, dataset = self.initial_tokenization
            if not initial_settings.find_tokenization_differences(settings):
                return dataset
        return Dataset.from_texts(Tokenizer(settings), self.texts, self.true_labels, self.classes, progress)


def _can_reuse_tokenization(cached_settings: Settings, requested_settings: Settings) -> bool:
    # The matrix of a model with learned weights contains no subwords, so it also suits a model without them.
    if not (cached_settings.has_subword_counts or requested_settings.subwords):
        cached_settings = replace(cached_settings, subwords=False)
    return not cached_settings.find_tokenization_differences(requested_settings)


def _predict_fold(task: tuple[Settings, Fold], progress: ProgressCallback) -> tuple[IntArray, int]:
    """Return the predicted label codes of a fold, and the size of its model."""
    settings, fold = task
    # A label's threshold is calibrated on fits with the default tolerance, whose scores are on another scale.
    learner = select_learner(settings, use_coarse_tolerance=not settings.multi_label)
    classifier = fit_with_decision_rule(learner, fold, progress)
    return predict_class_codes(classifier, fold.validation_dataset, progress), _count_stored_terms(classifier)


def _run_scored_trial(settings: Settings, folds: list[Fold], progress: ProgressCallback) -> Trial:
    """Run a trial that retains its scores, and fit one calibration to the scores of all `folds`.

    The solver runs to its default tolerance, because the scale of the scores matters.
    """
    learner = select_learner(settings)
    first_fold = folds[0]
    total_counts = first_fold.training_counts + ClassTermCounts.from_dataset(first_fold.validation_dataset)
    statistics = CountStatistics(total_counts.merge_delta(), settings)

    def score_fold(fold: Fold) -> tuple[list[OutOfFoldScores], int]:
        classifier = learner.fit_fold(fold, progress)
        batches = list(score_documents(statistics, classifier, fold.dataset, fold.validation_indices))
        return batches, _count_stored_terms(classifier)

    batches_by_fold, term_counts = zip(*map_in_threads(score_fold, folds), strict=True)
    batches = [batch for fold_batches in batches_by_fold for batch in fold_batches]
    calibration = fit_calibration(statistics, first_fold.dataset, batches) if settings.alpha else None
    decision_rule = create_decision_rule(statistics, statistics.empirical_priors, calibration)
    trial_scores = TrialScores(
        decision_rule,
        np.hstack([batch.scores for batch in batches]),
        np.hstack([batch.known_term_counts for batch in batches]),
        np.hstack([batch.coverages for batch in batches]),
    )
    predicted_labels = decision_rule.make_predictions(*trial_scores[1:]).encode_labels(statistics.class_codes)
    return Trial(settings, predicted_labels, max(term_counts), trial_scores)


def _count_stored_terms(classifier: Classifier) -> int:
    term_count = classifier.statistics.vocabulary_size
    if classifier.learned_parameters:
        term_count += int(np.count_nonzero(classifier.vectorizer.active_mask))
    return term_count
