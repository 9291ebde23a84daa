"""Evaluations of a workbench, their per-class metrics and their curves."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

from nbtui.core.concurrency import ignore_progress
from nbtui.evaluation.metrics import ClassificationMetrics
from nbtui.evaluation.splits import ExperimentConfig
from nbtui.workbench import held_out
from nbtui.workbench.class_metrics import ClassMetricsTable, ClassSortOrder
from nbtui.workbench.edits import make_settings_change
from nbtui.workbench.evaluation import create_cross_validation_task, create_split_task
from tests.workbench.support import open_test_workbench, run_full_validation

SETTINGS = [
    {},
    {"alpha": 0},
    {"priors": "uniform"},
    {"threshold": "c=0.2"},
    {"variant": "fitted"},
    {"learn_unlabelled": True},
]


def open_workbench(document_count=150, **settings):
    """Open a corpus of three overlapping classes of unequal size, with a few unlabelled documents."""
    rng = np.random.default_rng(0)
    rows = []
    for row, index in enumerate(rng.choice(3, document_count, p=[0.5, 0.3, 0.2])):
        text = " ".join(f"w{word + 8 * index}" for word in rng.integers(0, 40, 5))
        rows.append(f"{text},{'abc'[index] if row % 15 else ''}")
    Path("c.csv").write_text("\n".join(["text,label", *rows]))
    return open_test_workbench("c.csv", **settings)


def cross_validate(workbench):
    return create_cross_validation_task(workbench)(ignore_progress)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_split_predictions_are_those_of_experiment_report(settings):
    evaluation = create_split_task(open_workbench(**settings), ExperimentConfig())(ignore_progress)
    report = evaluation.report
    metrics = evaluation.predictions.metrics
    assert (metrics.accuracy, metrics.accuracy_interval) == (
        report.validation_metrics.accuracy,
        report.validation_metrics.accuracy_interval,
    )
    for selected, expected in (
        (evaluation.select_dev_set(), report.dev_metrics),
        (evaluation.select_test_set(), report.test_metrics),
    ):
        assert selected.predictions.metrics.predicted_labels.tolist() == expected.predicted_labels.tolist()


@pytest.mark.parametrize("document_count", [25, 150])
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_cross_validation_predictions_are_those_of_background_validation(settings, document_count):
    workbench = open_workbench(document_count, **settings)
    metrics = cross_validate(workbench).predictions.metrics
    expected = run_full_validation(workbench.classifier, workbench.dataset, 0).out_of_fold
    assert metrics.predicted_labels.tolist() == expected.predicted_labels[metrics.document_indices].tolist()


def test_curves_are_equal_when_probabilities_exceed_cache(monkeypatch):
    workbench = open_workbench()
    cached = cross_validate(workbench).predictions
    monkeypatch.setattr(held_out, "_MAX_CACHED_PROBABILITY_COUNT", 300)
    uncached = cross_validate(workbench).predictions
    assert [uncached.is_curve_cached(index) for index in range(3)] == [True, True, False]
    for index in (2, 1, 0):
        probabilities = [source.compute_curve(index).curve.probabilities for source in (cached, uncached)]
        assert np.array_equal(*probabilities)


def test_class_metrics_table_matches_scikit_learn():
    evaluation = cross_validate(open_workbench())
    table = ClassMetricsTable.from_evaluation(evaluation)
    metrics = evaluation.predictions.metrics
    expected = precision_recall_fscore_support(metrics.true_labels, metrics.predicted_labels, average=None)
    assert np.allclose([table.precision, table.recall, table.f1, table.document_counts], expected)


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        (ClassSortOrder(), "cab"),
        (ClassSortOrder("F1", is_reversed=True), "bac"),
        (ClassSortOrder("size"), "bca"),
        (ClassSortOrder("class", is_reversed=True), "cba"),
        (ClassSortOrder("precision"), "abc"),
        (ClassSortOrder("precision", is_reversed=True), "bac"),
        (ClassSortOrder("confused with"), "cba"),
    ],
)
def test_argsort_classes_puts_worst_first_and_undefined_metric_last(order, expected):
    evaluation = cross_validate(open_workbench())
    labels = (np.array(["abc".index(label) for label in text]) for text in ("aabbbbccc", "aabbabaab"))
    metrics = evaluation.predictions.metrics = ClassificationMetrics.from_predictions(tuple("abc"), *labels)
    table = ClassMetricsTable.from_evaluation(replace(evaluation, class_sizes=metrics.support))
    assert "".join(table.classes[index] for index in table.argsort_classes(order)) == expected


def test_change_of_priors_gives_same_predictions_as_full_validation():
    workbench = open_workbench(25)
    workbench.commit_validation(workbench.create_validation_runner().run_cross_validation())
    cross_validate(workbench)  # caches the scores under the corpus's priors
    workbench.apply_change(make_settings_change(replace(workbench.settings, priors="uniform")))
    validation = workbench.create_validation_runner().run_first_stage()
    expected = run_full_validation(workbench.classifier, workbench.dataset, 0)
    assert validation.suggested_codes.tolist() == expected.suggested_codes.tolist()
