"""Search for good settings, and select one of the resulting trials."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np

from nbtui.core.arrays import IntArray
from nbtui.core.concurrency import ProgressCallback, scale_progress
from nbtui.core.errors import InputError
from nbtui.core.options import OptionValueError
from nbtui.evaluation.metrics import ClassificationMetrics
from nbtui.evaluation.multi_label_metrics import create_metrics
from nbtui.evaluation.trials import Trial, TrialRunner
from nbtui.model.settings import Settings
from nbtui.model.variants import NAIVE_BAYES_VARIANTS

type _SettingChanges = dict[str, Any]

_SEARCHED_SETTINGS = ("variant", "ngrams", "subwords", "negation", "punctuation", "alpha", "learn_unlabelled")
_COARSE_ALPHAS = (0.1, 1.0)
_FINE_ALPHAS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_SEMI_SUPERVISED_ALPHAS = (0.3, 3.0)
_MAX_TERMS_FOR_TRIGRAMS = 300_000  # trigrams would triple a model that is large already
_GENERAL_CHANGES: tuple[_SettingChanges, ...] = ({"negation": True}, {"ngrams": 1})
# These have seldom helped learned weights, which ignore useless terms anyway, and each costs a fit.
_NAIVE_BAYES_CHANGES: tuple[_SettingChanges, ...] = (
    {"subwords": True},
    {"punctuation": False},
    {"ngrams": 2},
    {"ngrams": 3},
)

_SELECTION_BIAS_STANDARD_ERRORS = 1.5
_SIGNIFICANT_STANDARD_ERRORS = 2.0
# Two trials are tied if they differ by at most the larger of these two.
_TIE_STANDARD_ERRORS = 0.4
_MIN_TIE_MARGIN = 0.002
_SECONDARY_TIE_MARGIN = 0.01
_MAX_TIED_SIZE_RATIO = 1.1


@dataclass(frozen=True, eq=False)
class SettingsSearch:
    """A greedy search: a few broad candidates, and then changes of one setting at a time to the best.

    The results accumulate in `trial_runner.completed_trials`.
    """

    trial_runner: TrialRunner
    base_settings: Settings
    fixed_setting_names: Collection[str]
    allows_learned_weights: bool
    has_unlabeled: bool
    best_trial_selector: Callable[[Collection[Trial]], Trial]

    def run_full_search(self, progress: ProgressCallback) -> None:
        """Try the broad candidates, and then each single change."""

        def get_stage_progress(fraction: float) -> ProgressCallback:
            # The fraction is constant, because concurrent folds would move it back and forth.
            return lambda step_name, _: scale_progress(progress, fraction, fraction)(step_name, 0)

        self.trial_runner.run_trials([self.base_settings], get_stage_progress(0))
        self._try_naive_bayes(self.base_settings, NAIVE_BAYES_VARIANTS, get_stage_progress(0.05))
        bigram_settings = self._apply_changes(self.base_settings, ngrams=2, punctuation=True)
        svm_settings = self._apply_changes(bigram_settings, variant="fitted", alpha=1.0)
        if svm_settings.is_fitted and self.allows_learned_weights:
            candidates = [self._apply_changes(svm_settings, subwords=enabled) for enabled in (True, False)]
            self._try_candidates(candidates, get_stage_progress(0.1))
        if bigram_settings.is_semi_supervised:
            self._try_candidates([bigram_settings], get_stage_progress(0.5))
        word_settings = self._apply_changes(bigram_settings, subwords=False)
        self._try_naive_bayes(word_settings, NAIVE_BAYES_VARIANTS, get_stage_progress(0.5))
        if self.has_unlabeled and self.allows_learned_weights:
            for settings in (bigram_settings, self.base_settings):
                self._try_semi_supervised(settings, get_stage_progress(0.6))

        all_changes = (*_GENERAL_CHANGES, *_NAIVE_BAYES_CHANGES)
        for index, changes in enumerate(all_changes):
            self._try_changes_to_best(changes, get_stage_progress(0.6 + 0.4 * index / len(all_changes)))
        best_settings = self._find_best_trial(self.trial_runner.completed_trials).settings
        if best_settings.is_semi_supervised:
            candidates = [
                self._apply_changes(best_settings, alpha=alpha) for alpha in _SEMI_SUPERVISED_ALPHAS
            ]
            self._try_candidates(candidates, get_stage_progress(1))

    def run_coarse_search(self, progress: ProgressCallback) -> None:
        """Try only the broad candidates, for an objective so noisy that more trials would overfit it."""
        self.trial_runner.run_trials([self.base_settings], scale_progress(progress, 0, 0.05))
        bigram_settings = self._apply_changes(self.base_settings, ngrams=2, punctuation=True)
        for settings in (self.base_settings, bigram_settings):
            self._try_naive_bayes(settings, NAIVE_BAYES_VARIANTS, scale_progress(progress, 0.05, 0.3))
        if self.has_unlabeled and self.allows_learned_weights:
            self._try_semi_supervised(bigram_settings, scale_progress(progress, 0.3, 0.4))
        svm_settings = self._apply_changes(bigram_settings, variant="fitted", alpha=1.0, subwords=True)
        if svm_settings.is_fitted and self.allows_learned_weights:
            all_changes: tuple[_SettingChanges, ...] = ({}, *_GENERAL_CHANGES)
            for index, changes in enumerate(all_changes):
                stage_progress = scale_progress(progress, 0.4 + 0.6 * index / len(all_changes), 1)
                self._try_candidates([self._apply_changes(svm_settings, **changes)], stage_progress)

    def get_few_label_settings(self) -> Settings | None:
        """Return the best default for few labels and many unlabelled documents, if it is allowed."""
        if self.base_settings.embeddings:
            return self.base_settings
        settings = self._apply_changes(self.base_settings, learn_unlabelled=True)
        settings = self._apply_changes(settings, subwords=True)
        return settings if settings.learn_unlabelled and self.allows_learned_weights else None

    def run_few_label_search(self, default_settings: Settings, progress: ProgressCallback) -> None:
        """Try `default_settings`, the base settings and one SVM. Among more, one would lead by chance."""
        self.trial_runner.run_trials([self.base_settings], scale_progress(progress, 0, 0.1))
        self._try_candidates([default_settings], scale_progress(progress, 0.1, 0.7))
        svm_settings = self._apply_changes(
            self.base_settings, variant="fitted", ngrams=2, punctuation=True, subwords=True
        )
        if svm_settings.is_fitted:
            self._try_candidates([svm_settings], scale_progress(progress, 0.7, 1))

    def _apply_changes(self, settings: Settings, **changes: Any) -> Settings:
        """Apply those `changes` that are not to fixed settings. If the result is invalid, change nothing."""
        changes = {name: value for name, value in changes.items() if name not in self.fixed_setting_names}
        if "variant" in changes and "learn_unlabelled" not in self.fixed_setting_names:
            changes["learn_unlabelled"] = False
        try:
            return replace(settings, **changes)
        except OptionValueError:
            return settings

    def _find_best_trial(self, candidates: Collection[Settings]) -> Trial:
        completed_trials = self.trial_runner.completed_trials
        return self.best_trial_selector([completed_trials[settings] for settings in candidates])

    def _try_candidates(self, candidates: list[Settings], progress: ProgressCallback) -> bool:
        """Run trials of `candidates`, and return False if they exceed a size limit."""
        try:
            self.trial_runner.run_trials(candidates, progress)
        except InputError:
            return False
        return True

    def _try_naive_bayes(
        self, settings: Settings, variants: Collection[str], progress: ProgressCallback
    ) -> None:
        """Try each of `variants` on a coarse grid of α, and the best of them on a fine grid."""
        candidates = [
            self._apply_changes(settings, variant=variant, alpha=alpha)
            for variant in variants
            for alpha in _COARSE_ALPHAS
        ]
        if any(candidate.has_learned_weights for candidate in candidates):
            return
        if self._try_candidates(candidates, progress):
            best_settings = self._find_best_trial(candidates).settings
            candidates = [self._apply_changes(best_settings, alpha=alpha) for alpha in _FINE_ALPHAS]
            self._try_candidates(candidates, progress)

    def _try_semi_supervised(self, settings: Settings, progress: ProgressCallback) -> None:
        settings = self._apply_changes(settings, variant="multinomial", alpha=1.0, subwords=False)
        settings = self._apply_changes(settings, learn_unlabelled=True)
        if settings.learn_unlabelled and not settings.embeddings:
            self._try_candidates([settings], progress)

    def _try_changes_to_best(self, changes: _SettingChanges, progress: ProgressCallback) -> None:
        best_trial = self._find_best_trial(self.trial_runner.completed_trials)
        settings = self._apply_changes(best_trial.settings, **changes)
        adds_trigrams = settings.ngrams > max(best_trial.settings.ngrams, 2)
        if adds_trigrams and (
            best_trial.settings.ngrams < 2 or best_trial.term_count > _MAX_TERMS_FOR_TRIGRAMS
        ):
            return
        if not settings.has_learned_weights:
            self._try_naive_bayes(settings, [settings.variant], progress)
        elif changes in _GENERAL_CHANGES:
            self._try_candidates([settings], progress)


class SelectionReason(Enum):
    """Why a trial was selected."""

    BEST = "best"  # it has the best primary metric
    SECONDARY_METRIC = "other measure"  # it is tied with the best, and has a better secondary metric
    SIMPLER = "simpler"  # it is tied with the best, and is smaller or has the base settings
    LEARNED_WEIGHTS = "fitted"  # Naive Bayes scores higher, but by less than its selection bias
    FEW_LABELS = "few labels"  # it is the default for few labels, and no trial is significantly better


@dataclass(frozen=True)
class TrialMetrics:
    """The cross-validated metrics of a trial. Those of the best trials are inflated by selection."""

    settings: Settings
    accuracy: float
    macro_f1: float
    terms: int
    rare_recall: dict[str, float] = field(default_factory=dict, compare=False)
    recall_at_precision: float | None = None  # if there is a precision target
    micro_f1: float | None = None  # only for label sets, whose `accuracy` counts exact matches

    @property
    def primary_score(self) -> float:
        return self.accuracy if self.micro_f1 is None else self.micro_f1


@dataclass(frozen=True, eq=False)
class TrialSelector:
    """Compares trials that predict the same documents."""

    classes: tuple[str, ...]
    true_labels: IntArray
    group_ids: IntArray  # equal for near-duplicates, which count as one observation
    metric: str  # the primary metric, "accuracy" or "macro-f1"; the other one is secondary
    base_settings: Settings
    _cached_metrics: dict[Settings, TrialMetrics] = field(default_factory=dict)

    def get_metrics(self, trial: Trial) -> TrialMetrics:
        """Return the metrics of `trial`, which are cached by its settings."""
        if trial.settings not in self._cached_metrics:
            metrics = self._create_metrics(trial)
            self._cached_metrics[trial.settings] = TrialMetrics(
                trial.settings,
                metrics.accuracy,
                metrics.macro_f1,
                trial.term_count,
                metrics.rare_recall,
                micro_f1=metrics.micro_f1 if trial.settings.multi_label else None,
            )
        return self._cached_metrics[trial.settings]

    def rank_trials(self, trials: Iterable[Trial]) -> list[Trial]:
        """Sort `trials` by descending primary metric, and then by ascending complexity."""
        return sorted(
            trials, key=lambda trial: (-self._get_primary_metric(trial), self._get_complexity(trial))
        )

    def find_best_trial(self, trials: Collection[Trial]) -> Trial:
        """Return the trial with the best primary metric after the correction for selection bias."""
        return max(self.rank_trials(trials), key=self._compute_adjusted_scores(trials).__getitem__)

    def select_trial(self, trials: Collection[Trial]) -> tuple[Trial, SelectionReason]:
        """Select from the trials that are tied with the best, by secondary metric and then by size."""
        ranked_trials = self.rank_trials(trials)
        scores = self._compute_adjusted_scores(trials)
        best_trial = self.find_best_trial(trials)

        def is_tied_with_best(trial: Trial) -> bool:
            margin = max(
                _TIE_STANDARD_ERRORS * self._compute_standard_error(best_trial, trial), _MIN_TIE_MARGIN
            )
            return scores[best_trial] - scores[trial] <= margin

        tied_trials = list(filter(is_tied_with_best, ranked_trials))
        min_secondary = max(map(self._get_secondary_metric, tied_trials)) - _SECONDARY_TIE_MARGIN
        tied_trials = [trial for trial in tied_trials if self._get_secondary_metric(trial) >= min_secondary]
        max_term_count = _MAX_TIED_SIZE_RATIO * min(trial.term_count for trial in tied_trials)
        small_trials = [trial for trial in tied_trials if trial.term_count <= max_term_count]
        base_trials = [trial for trial in small_trials if trial.settings == self.base_settings]
        selected_trial = (base_trials or small_trials)[0]

        if selected_trial is ranked_trials[0]:
            return selected_trial, SelectionReason.BEST
        if selected_trial is best_trial:
            return selected_trial, SelectionReason.LEARNED_WEIGHTS
        if best_trial in tied_trials:
            return selected_trial, SelectionReason.SIMPLER
        return selected_trial, SelectionReason.SECONDARY_METRIC

    def is_significantly_better(self, trial: Trial, other: Trial) -> bool:
        """Return whether `trial` leads `other` in the primary metric by more than chance explains."""
        lead = self._get_primary_metric(trial) - self._get_primary_metric(other)
        return lead > _SIGNIFICANT_STANDARD_ERRORS * self._compute_standard_error(trial, other)

    def _create_metrics(self, trial: Trial) -> ClassificationMetrics:
        return create_metrics(self.classes, self.true_labels, trial.predicted_labels)

    def _get_primary_metric(self, trial: Trial) -> float:
        metrics = self.get_metrics(trial)
        return metrics.primary_score if self.metric == "accuracy" else metrics.macro_f1

    def _get_secondary_metric(self, trial: Trial) -> float:
        metrics = self.get_metrics(trial)
        return metrics.macro_f1 if self.metric == "accuracy" else metrics.primary_score

    def _get_complexity(self, trial: Trial) -> tuple[float, ...]:
        settings = trial.settings
        change_count = sum(
            getattr(settings, name) != getattr(self.base_settings, name) for name in _SEARCHED_SETTINGS
        )
        return (
            not settings.alpha,
            trial.term_count,
            change_count,
            compute_log_distance_from_one(settings.alpha),
        )

    def _compute_adjusted_scores(self, trials: Collection[Trial]) -> dict[Trial, float]:
        """Return the primary metrics, with a penalty for Naive Bayes if any trial has learned weights.

        Cross-validation overrates the best Naive Bayes trial: it is the maximum over many variants and
        values of α, and it gains less than learned weights from being trained on all the documents.
        """
        scores = {trial: self._get_primary_metric(trial) for trial in trials}
        learned_trials = [trial for trial in trials if trial.settings.has_learned_weights]
        naive_bayes_trials = [trial for trial in trials if not trial.settings.has_learned_weights]
        if learned_trials and naive_bayes_trials:
            standard_error = self._compute_standard_error(
                max(learned_trials, key=self._get_primary_metric),
                max(naive_bayes_trials, key=self._get_primary_metric),
            )
            penalty = _SELECTION_BIAS_STANDARD_ERRORS * standard_error
            scores |= {trial: scores[trial] - penalty for trial in naive_bayes_trials}
        return scores

    def _compute_standard_error(self, first: Trial, second: Trial) -> float:
        """Return the standard error of the difference in `primary_score`, clustered by `group_ids`."""
        first_scores = self._create_metrics(first).compute_document_scores()
        differences = first_scores - self._create_metrics(second).compute_document_scores()
        return math.sqrt((np.bincount(self.group_ids, differences) ** 2).sum()) / len(differences)


def compute_log_distance_from_one(alpha: float) -> float:
    """Return |ln `alpha`|, which breaks ties in favour of the default α. It is infinite for 0."""
    return abs(math.log(alpha)) if alpha else math.inf
