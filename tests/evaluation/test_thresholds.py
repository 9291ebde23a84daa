"""Precision-recall curves, and tuning for a precision target."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, precision_recall_curve

import nbtui
from nbtui.core.errors import InputError
from nbtui.evaluation.thresholds import PrecisionRecallCurve, PrecisionTarget, find_threshold_for_precision


def generate_imbalanced_corpus(size, seed=0, signal=0.3):
    rng = np.random.default_rng(seed)
    labels = np.where(rng.random(size) < 0.06, "rare", "usual")
    cue_probabilities = np.where(labels == "rare", signal, 0.05)
    texts = [
        " ".join(
            f"cue{rng.integers(20)}" if rng.random() < probability else f"w{rng.integers(200)}"
            for _ in range(12)
        )
        for probability in cue_probabilities
    ]
    return texts, labels


def test_precision_recall_curve_matches_scikit_learn():
    rng = np.random.default_rng(0)
    probabilities = rng.random(200).round(1)
    is_positive = rng.random(200) < 0.3
    curve = PrecisionRecallCurve.from_probabilities(probabilities, is_positive)
    precision, recall, _ = precision_recall_curve(is_positive, probabilities)
    assert curve.precision == pytest.approx(precision[-2::-1])
    assert curve.recall == pytest.approx(recall[-2::-1])
    assert curve.average_precision == pytest.approx(average_precision_score(is_positive, probabilities))


@pytest.mark.parametrize(("default_signal", "keeps_default"), [(2.5, True), (1.0, False)])
def test_select_trial_requires_significantly_higher_average_precision(
    monkeypatch, default_signal, keeps_default
):
    rng = np.random.default_rng(0)
    is_positive = np.arange(2000) < 100
    noise = rng.normal(size=2000)
    scores = {"default": noise + default_signal * is_positive, "challenger": noise + 2.5 * is_positive}
    scores["default"][-1] = 9  # one wrong label at the very top
    default_trial, challenger = (SimpleNamespace(name=name, calibration=None) for name in scores)
    monkeypatch.setattr(
        PrecisionTarget,
        "compute_curve",
        lambda _, trial, __: PrecisionRecallCurve.from_probabilities(scores[trial.name], is_positive),
    )
    target = PrecisionTarget("rare", 0.95, is_positive, np.arange(2000))
    assert target.compute_recall(default_trial) < target.compute_recall(challenger)
    selected_trial = target.select_trial(
        [challenger, default_trial], SimpleNamespace(find_best_trial=lambda _: default_trial)
    )
    assert selected_trial is (default_trial if keeps_default else challenger)


def test_saved_threshold_keeps_precision_on_new_documents():
    result = nbtui.tune(*generate_imbalanced_corpus(2500), precision="rare=0.7")
    assert dict(result.model.settings.threshold) == {"rare": result.to_dict()["precision"]["threshold"]}
    texts, labels = generate_imbalanced_corpus(6000, seed=1)
    assert (labels[np.array(result.model.predict(texts)) == "rare"] == "rare").mean() >= 0.65
    assert "false positives" in repr(result)


def test_tune_reports_accuracy_cost_of_precision_target(monkeypatch):
    def select_least_accurate(_, trials, selector):
        return next(trial for trial in selector.rank_trials(trials)[::-1] if trial.settings.alpha == 1)

    monkeypatch.setattr(PrecisionTarget, "select_trial", select_least_accurate)
    result = nbtui.tune(*generate_imbalanced_corpus(1200), precision="rare=0.7", alpha=1)
    accuracies = {entry.settings: entry.accuracy for entry in result.leaderboard}
    accuracy_gap = max(accuracies.values()) - accuracies[result.settings.scoring_settings]
    assert result.to_dict()["precision"]["accuracy_cost"] == accuracy_gap > 0.01
    assert f"{accuracy_gap * 100:.1f} points less accurate" in " ".join(repr(result).split())


def test_find_threshold_counts_duplicates_as_one_observation():
    is_positive = np.arange(200) < 40
    probabilities = np.where(is_positive, 0.9, 0.1)
    distinct_groups = np.arange(200)
    duplicate_groups = np.where(is_positive, np.arange(200) % 2, np.arange(200))
    assert (
        find_threshold_for_precision(
            PrecisionRecallCurve.from_probabilities(probabilities, is_positive, distinct_groups), 0.9
        )
        == 0.5
    )
    assert (
        find_threshold_for_precision(
            PrecisionRecallCurve.from_probabilities(probabilities, is_positive, duplicate_groups), 0.9
        )
        is None
    )


def test_unattainable_precision_saves_no_threshold():
    result = nbtui.tune(*generate_imbalanced_corpus(400, signal=0.05), precision={"rare": 0.9})
    assert (result.precision.reached, result.model.settings.threshold) == (False, ())
    assert "cannot be reached" in repr(result)


@pytest.mark.parametrize(
    ("function_name", "option"),
    [("tune", "precision"), ("tune", "priors"), ("evaluate", "threshold"), ("audit", "threshold")],
)
def test_options_reject_unknown_class(function_name, option):
    with pytest.raises(InputError, match="'other', which is not a class"):
        getattr(nbtui, function_name)(*generate_imbalanced_corpus(100), **{option: "other=0.5"})


def test_evaluate_reports_rare_recall_and_applies_threshold():
    default_result, low_threshold_result = (
        nbtui.evaluate(*generate_imbalanced_corpus(1500), **overrides)
        for overrides in ({}, {"threshold": "rare=0.02"})
    )
    assert (
        low_threshold_result.estimate.rare_recall["rare"] > default_result.estimate.rare_recall["rare"] + 0.2
    )
    recalls = [row.rare_recall["rare"] for row in default_result.test.coverage]
    assert recalls[0] == default_result.test.rare_recall["rare"] > recalls[-1]
    assert "Recall of rare" in default_result.to_html()
