"""Selecting one of the trials of a search."""

import numpy as np

from nbtui.evaluation.search import SelectionReason, TrialSelector
from nbtui.evaluation.trials import Trial
from nbtui.model.settings import Settings

TRUE_LABELS = np.repeat([0, 1], [950, 50])
BASE = Settings(alpha=3)
BIGRAMS = Settings(ngrams=2)
FITTED = Settings("fitted")


def make_trial(settings, error_indices, term_count=100):
    predicted = TRUE_LABELS.copy()
    predicted[list(error_indices)] ^= 1
    return Trial(settings, predicted, term_count)


def select_settings(*trials, metric="accuracy"):
    best, reason = TrialSelector(("usual", "rare"), TRUE_LABELS, np.arange(1000), metric, BASE).select_trial(
        trials
    )
    return best.settings, reason


def test_select_trial_prefers_significantly_better_trial_of_any_size():
    assert select_settings(make_trial(BASE, range(60)), make_trial(BIGRAMS, range(30), 10**6)) == (
        BIGRAMS,
        SelectionReason.BEST,
    )


def test_select_trial_breaks_tie_by_size():
    assert select_settings(make_trial(BASE, range(31)), make_trial(BIGRAMS, range(30), 10**6)) == (
        BASE,
        SelectionReason.SIMPLER,
    )


def test_select_trial_breaks_tie_by_macro_f1_before_size():
    rare_class_errors = make_trial(BASE, range(960, 1000))
    common_class_errors = make_trial(BIGRAMS, range(41), 10**6)
    assert select_settings(rare_class_errors, common_class_errors) == (
        BIGRAMS,
        SelectionReason.SECONDARY_METRIC,
    )


def test_select_trial_uses_primary_metric():
    rare_class_errors = make_trial(BASE, range(960, 1000))
    common_class_errors = make_trial(BIGRAMS, range(60))
    assert select_settings(rare_class_errors, common_class_errors)[0] == BASE
    assert select_settings(rare_class_errors, common_class_errors, metric="macro-f1")[0] == BIGRAMS


def test_select_trial_penalizes_naive_bayes_for_selection_bias():
    svm_trial = make_trial(FITTED, range(100), 200)
    assert select_settings(make_trial(BASE, range(200, 298)), svm_trial) == (
        FITTED,
        SelectionReason.LEARNED_WEIGHTS,
    )
    assert select_settings(make_trial(BASE, range(200, 250)), svm_trial) == (BASE, SelectionReason.BEST)
