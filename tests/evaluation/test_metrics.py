"""Classification metrics."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sklearn_metrics

from nbtui.evaluation.metrics import (
    ClassificationMetrics,
    compute_calibration_error,
    compute_wilson_interval,
    extract_confusion_pairs,
)


def build_metrics(true_labels, predicted_labels, confidences=None):
    size = len(true_labels)
    columns = np.arange(size) * 2, np.array(true_labels), np.array(predicted_labels)
    return ClassificationMetrics(
        tuple("abcde"), *columns, confidences, np.ones(size, bool), np.ones(size, int), majority_class=0
    )


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    true_labels = rng.choice([0, 1, 2], 40)
    predicted_labels = rng.choice([0, 1, 4], 40)
    metrics = build_metrics(true_labels, predicted_labels)
    expected = sklearn_metrics.precision_recall_fscore_support(
        true_labels, predicted_labels, labels=range(5), average=None, zero_division=0
    )
    assert np.allclose([metrics.precision, metrics.recall, metrics.f1, metrics.support], expected)
    assert metrics.macro_f1 == pytest.approx(
        sklearn_metrics.f1_score(true_labels, predicted_labels, average="macro")
    )
    assert (
        metrics.confusion_matrix.tolist()
        == sklearn_metrics.confusion_matrix(true_labels, predicted_labels, labels=range(5)).tolist()
    )
    assert metrics.baseline_accuracy == np.mean(true_labels == 0)


def test_abstentions_are_errors_with_their_own_column():
    metrics = build_metrics([0, 0, 1, 1], [0, -1, 0, -1])
    assert (metrics.accuracy, metrics.abstention_count) == (0.25, 2)
    assert metrics.confusion_matrix[:2].tolist() == [[1, 0, 0, 0, 0, 1], [1, 0, 0, 0, 0, 1]]
    assert (metrics.get_cell_documents(1, 0).tolist(), metrics.get_cell_documents(1, 5).tolist()) == (
        [4],
        [6],
    )


@pytest.mark.parametrize("correct_count", [0, 7, 30])
def test_wilson_interval_matches_scipy_and_is_not_narrowed_by_duplicates(correct_count):
    expected = pytest.approx(tuple(binomtest(correct_count, 30).proportion_ci(method="wilson")), abs=1e-6)
    assert compute_wilson_interval(correct_count / 30, np.full(30, 1)) == expected
    assert compute_wilson_interval(correct_count / 30, np.full(30, 3)) == expected


def test_coverage_and_calibration_error_match_worked_example():
    confidences = np.array([0.55, 0.55, 0.75, 0.75])
    metrics = build_metrics([0, 0, 0, 0], [0, 1, 0, 0], confidences)
    assert [(row.min_confidence, row.answered, row.accuracy) for row in metrics.coverage] == [
        (0, 1, 0.75),
        (0.6, 0.5, 1),
        (0.7, 0.5, 1),
    ]
    assert compute_calibration_error(confidences, metrics.correct_mask) == pytest.approx((0.05 + 0.25) / 2)


def test_extract_confusion_pairs_returns_off_diagonal_cells_largest_first():
    class_count = 9
    rng = np.random.default_rng(0)
    metrics = ClassificationMetrics.from_predictions(
        tuple("abcdefghi"), rng.integers(0, class_count, 150), rng.integers(-1, class_count, 150)
    )
    confusions = extract_confusion_pairs(metrics)
    matrix = metrics.confusion_matrix
    rebuilt_matrix = np.zeros_like(matrix)
    rebuilt_matrix[confusions.true_classes, confusions.predicted_classes] = confusions.counts
    np.fill_diagonal(rebuilt_matrix, matrix.diagonal())
    assert rebuilt_matrix.tolist() == matrix.tolist()
    assert confusions.counts.tolist() == sorted(confusions.counts, reverse=True)
    pairs = zip(confusions.true_classes, confusions.predicted_classes, strict=True)
    assert confusions.reverse_counts.tolist() == [
        matrix[predicted_class, true_class] if predicted_class < class_count else 0
        for true_class, predicted_class in pairs
    ]
