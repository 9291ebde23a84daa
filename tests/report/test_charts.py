"""Braille charts and the confusion heatmap."""

import itertools

import numpy as np
import pytest

from nbtui.evaluation.metrics import ClassificationMetrics
from nbtui.evaluation.thresholds import PrecisionRecallCurve
from nbtui.report.chart import (
    ChartColors,
    render_accuracy_chart,
    render_precision_recall_chart,
)
from nbtui.report.formatting import ClassPalette
from nbtui.report.heatmap import SparseConfusionMatrix, fit_confusion_heatmap
from nbtui.report.plot import AccuracyPoint

COLORS = ChartColors("#0000ff", "#ffff00", "#808080", "#00ff00", "#ff0000", "#ffffff", "#000000")


def build_matrix(class_count, errors=()):
    """Return a matrix with ten correct documents in each class, and one for each pair of `errors`."""
    pairs = [*((index, index) for index in range(class_count) for _ in range(10)), *errors]
    true_labels, predicted_labels = np.array(pairs).T
    classes = tuple(f"class {index}" for index in range(class_count))
    metrics = ClassificationMetrics.from_predictions(classes, true_labels, predicted_labels)
    return SparseConfusionMatrix.from_metrics(metrics)


def render_heatmap(matrix, width, height):
    heatmap = fit_confusion_heatmap(matrix, width, height)
    return heatmap, heatmap.render_lines(0, None, ClassPalette(matrix.classes), COLORS)


def test_precision_recall_chart_marks_operating_point_on_unbroken_curve():
    curve = PrecisionRecallCurve.from_probabilities(
        np.array([0.9, 0.8, 0.7, 0.1]), np.array([0, 1, 0, 1], bool)
    )
    point = curve.compute_operating_point(0.75)  # precision and recall are both 50%
    lines = [line.plain for line in render_precision_recall_chart(curve, point, None, 27, 7, COLORS)]
    assert len(lines) == 7
    assert lines[2] == " 50% ┤" + "⣤" * 10 + "◆" + "⣤" * 10


def test_accuracy_chart_keeps_labels_of_alpha_1_and_100_when_narrow():
    alphas = (0, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
    points = [AccuracyPoint(alpha, 0.9 - alpha / 500, f"{alpha:g}", alpha == 0.3) for alpha in alphas]
    *_, alpha_line, accuracy_line = render_accuracy_chart(points, "α", 34, 8, COLORS)
    values = dict(zip(alpha_line.plain.split(), accuracy_line.plain.split(), strict=True))
    assert (values["1"], values["100"]) == ("89.8", "70.0")


@pytest.mark.parametrize("scores", [[1.0], [0.0, 0.0], [0.0, 1.0], [0.5] * 200])
def test_charts_render_at_any_size(scores):
    points = [AccuracyPoint(index, score, str(index)) for index, score in enumerate(scores)]
    for width, height in itertools.product((0, 10, 40), (0, 3, 9)):
        assert len(render_accuracy_chart(points, "α", width, height, COLORS)) == max(height, 5)


def test_heatmap_shows_counts_and_abstentions_when_they_fit():
    heatmap, lines = render_heatmap(build_matrix(2, [(0, 1), (1, -1), (1, -1)]), 40, 3)
    assert [line.plain.split() for line in lines[1:]] == [
        ["class", "0", "10", "1", "·"],
        ["class", "1", "·", "10", "2"],
    ]
    assert heatmap.find_cell_at(lines[0].plain.index("no label"), 2) == (1, 2)


@pytest.mark.parametrize(
    ("class_count", "width", "height"),
    [(77, 36, 18), (77, 77, 39), (77, 200, 100), (13, 30, 9), (500, 40, 20)],
)
def test_heatmap_fits_whole_matrix_and_locates_error_in_last_row(class_count, width, height):
    error = (class_count - 1, 0)
    heatmap, lines = render_heatmap(build_matrix(class_count, [error]), width, height)
    assert len(lines) <= height
    assert max(line.cell_len for line in lines) <= width
    y, x = next(
        (y, span.start) for y, line in enumerate(lines) for span in line.spans if "#ff0000" in span.style
    )
    assert heatmap.find_cell_at(x, y) == error
    assert heatmap.move_cursor((class_count - 2, 0), 1, 0) == error
    assert heatmap.move_cursor(error, 0, 1) == (class_count - 1, class_count - 1)
