"""Reports fit their width, sanitize users' text, and show the right numbers."""

import re
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from rich.cells import cell_len

import nbtui
from nbtui.evaluation.experiment import run_experiment
from nbtui.evaluation.metrics import ClassificationMetrics, extract_confusion_pairs
from nbtui.evaluation.splits import ExperimentConfig
from nbtui.model.decision import Verdict
from nbtui.model.settings import Settings
from nbtui.report.experiment import format_experiment_html, render_experiment_report
from nbtui.report.formatting import ClassPalette
from nbtui.report.layout import truncate_cell
from nbtui.report.metrics import render_confusions
from nbtui.report.plot import AccuracyPoint, render_accuracy_plot
from nbtui.report.prediction import render_prediction_summary
from tests.evaluation.corpora import generate_topical_corpus
from tests.support import build_test_dataset

SPECIAL_CHARACTER_LABEL = "[red]类别\x1b[2J<script>" + "long" * 10


def run_test_experiment(classes, **config_options):
    texts, labels = generate_topical_corpus(max(200, 8 * len(classes)), tuple(classes))
    return run_experiment(
        build_test_dataset(texts, labels, Settings()), Settings(), ExperimentConfig(**config_options)
    )


def render_plain_text(report, width=80, **options):
    return "\n".join(
        line.plain
        for line in render_experiment_report(report, ClassPalette(report.classes), width, **options)
    )


@pytest.mark.parametrize("class_count", [2, 6, 100])
def test_experiment_report_fits_any_width_and_sanitizes_labels(class_count):
    report = run_test_experiment(
        [f"{number}{SPECIAL_CHARACTER_LABEL}" for number in range(class_count)], alphas=(0, 1e-12, 1, 1e9)
    )
    for width in (1, 30, 76, 120):
        lines = render_experiment_report(report, ClassPalette(report.classes), width, with_test=True)
        assert max(line.cell_len for line in lines) <= width
    text = render_plain_text(report, with_test=True)
    assert "[red]类别" in text
    assert "\x1b" not in text
    assert not re.search(r"\bnan\b", text, re.IGNORECASE)


@pytest.mark.parametrize("width", [76, 80, 120])
@pytest.mark.parametrize("class_count", [2, 6])
def test_experiment_report_is_not_truncated_at_common_widths(class_count, width):
    report = run_test_experiment([f"class {number}" for number in range(class_count)])
    for with_test in (False, True):
        text = render_plain_text(report, width, with_test=with_test)
        assert "…" not in text
        assert re.search(r"α +0.01 +0.03 +0.1 +0.3 +1 +3 +10 +30 +100\b", text)


def test_experiment_report_includes_test_set_only_on_request():
    report = run_test_experiment("ab")
    assert render_plain_text(report, with_test=False) == render_plain_text(
        replace(report, test_metrics=None, estimate=None, estimate_metrics=None), with_test=False
    )
    assert re.search(
        f"Test set.*\naccuracy +{report.test_metrics.accuracy:.1%}", render_plain_text(report, with_test=True)
    )
    assert "true ↓" in render_plain_text(report, with_test=True)


def test_experiment_report_starts_with_accuracy_estimate():
    report = run_test_experiment("ab")
    low, high = report.estimate.interval
    assert render_plain_text(report, 76, with_test=True).splitlines()[0] == (
        f"Best estimate of accuracy: {report.estimate.accuracy:.1%} · 95% interval {low:.1%} to {high:.1%}"
    )


def test_experiment_report_omits_alpha_search_for_single_alpha():
    text = render_plain_text(run_test_experiment("ab", alphas=(1,)), with_test=False)
    assert "by α" not in text
    assert "was chosen" not in text


def test_render_confusions_falls_back_from_matrix_to_top_errors():
    metrics = run_test_experiment("abc", alphas=(0,)).test_metrics
    header, *rows, _ = (line.plain for line in render_confusions(metrics, ClassPalette("abc"), 80))
    assert "no label" in header
    assert [
        [int(cell.replace("·", "0")) for cell in re.findall(r"\d+|·", row)] for row in rows
    ] == metrics.confusion_matrix.tolist()
    assert "Most frequent errors" in render_confusions(metrics, ClassPalette("abc"), 20)[0].plain


@pytest.mark.parametrize(("class_count", "width", "has_matrix"), [(77, 80, False), (13, 200, True)])
def test_render_confusions_lists_most_frequent_errors_of_many_classes(class_count, width, has_matrix):
    rng = np.random.default_rng(0)
    classes = tuple(f"a_long_shared_beginning_of_class_{index:02}" for index in range(class_count))
    metrics = ClassificationMetrics.from_predictions(
        classes, rng.integers(0, class_count, 2000), rng.integers(-1, class_count, 2000)
    )
    lines = [line.plain for line in render_confusions(metrics, ClassPalette(classes), width)]
    confusions = extract_confusion_pairs(metrics)
    row = next(row for row in range(10) if confusions.predicted_classes[row] < class_count)
    true_class = confusions.true_classes[row]
    predicted_class = confusions.predicted_classes[row]
    true_cell, predicted_cell, count_cell, *_ = lines[2 + row].split()
    assert true_cell.endswith(f"{true_class:02}")
    assert predicted_cell.endswith(f"{predicted_class:02}")
    assert int(count_cell) == metrics.confusion_matrix[true_class, predicted_class]
    assert any("true ↓" in line for line in lines) == has_matrix
    assert max(map(len, lines)) <= width


@pytest.mark.parametrize("width", [4, 8, 12, 20])
def test_render_short_label_fits_width_and_stays_unique(width):
    labels = ["card_payment_fee", "card_payment_fees", "card_payment_wrong_rate", "card_refund_wrong_rate"]
    labels += ["a" * 30, "a" * 31, "x" * 20 + "1" + "x" * 20, "x" * 20 + "2" + "x" * 20, "[*]" * 9]
    labels += ["信用卡支付的问题之一很长", "信用卡支付的问题之二很长"]
    short_labels = [ClassPalette(labels).render_short_label(label, width).plain for label in labels]
    assert len(set(short_labels)) == len(labels)
    assert max(map(cell_len, short_labels)) <= width


def test_accuracy_plot_positions_points_on_log_axis():
    points = [
        AccuracyPoint(100, 0.5, "100"),
        AccuracyPoint(1, 0.7, "1"),
        AccuracyPoint(10, 0.9, "10", is_selected=True),
    ]
    lines = [line.plain for line in render_accuracy_plot(points, "α", 53)]
    markers = sorted(
        (match.start(), line[:4], match[0]) for line in lines for match in re.finditer("[●◆]", line)
    )
    assert markers == [(9, " 70%", "●"), (29, " 90%", "◆"), (49, " 50%", "●")]


@pytest.mark.parametrize("accuracy", [0, 0.5, 1])
def test_accuracy_plot_keeps_ticks_within_0_to_100(accuracy):
    text = "\n".join(line.plain for line in render_accuracy_plot([AccuracyPoint(1, accuracy, "1")], "α", 40))
    assert f"{accuracy:.0%} ┤" in next(line for line in text.splitlines() if "●" in line)
    assert all(0 <= int(tick) <= 100 for tick in re.findall(r"(-?\d+)% ┤", text))


def test_experiment_html_contains_report_and_escapes_user_text():
    report = run_test_experiment(["<img src=x>", "a&b"])
    page = format_experiment_html(report, "</title><script>")
    assert not re.search("<script|<img|https?:", page)
    assert render_plain_text(report, 116, with_test=True) in unescape(re.sub("<[^>]*>", "", page))


def test_truncate_cell_never_splits_numbers():
    numbers = ["61.5%", "1,204", "-1.7e-4", "3/18"]
    line = "at " + " and ".join(numbers) + " too"
    for width in range(1, len(line)):
        output = truncate_cell(line, width).plain
        assert len(output) <= width
        assert {word for word in output.rstrip("…").split() if re.search(r"\d", word)} <= set(numbers)


def test_prediction_summary_orders_bars_by_score_under_threshold():
    predicted_label = "balance_not_updated_after_bank_transfer"
    posteriors = {predicted_label: 0.1, "b": 0.7, "c": 0.2}
    log_joints = {predicted_label: -3.0, "b": -1.0, "c": -2.0}
    verdict = Verdict(predicted_label, posteriors, log_joints, False, [], 0.615, 3, posteriors, "threshold")
    lines = render_prediction_summary(verdict, "joint", {}, ClassPalette(list(posteriors)), 60)
    assert max(line.cell_len for line in lines) <= 60
    assert re.findall(r"[\d.]+%", " ".join(map(str, lines))) == ["61.5%", "70.00%", "20.00%", "10.00%"]


def test_leaderboard_fits_80_columns_and_explains_abbreviations():
    tuning = nbtui.tune(
        *generate_topical_corpus(200, ("contactless_not_working", "b")),
        precision={"contactless_not_working": 0.6},
    )
    for width in (80, 140):
        text = " ".join(line.plain for line in tuning.render_lines(width))
        assert "…" not in text
        assert "Recall is that of contactless_not_working." in text
        assert "bigrams" in text.partition("Leaderboard")[2]


def test_audit_report_wraps_long_text_and_names_no_flag():
    texts, labels = map(list, generate_topical_corpus(100, ("a", "b")))
    texts[0] = " ".join([texts[0], *(f"filler{number}" for number in range(12))])
    labels[0] = "b" if labels[0] == "a" else "a"
    output = " ".join(
        " ".join(line.plain for line in nbtui.audit(texts, labels, top=100).render_lines(80)).split()
    )
    assert texts[0] in output
    assert "--" not in repr(nbtui.audit(texts, labels, top=1))
