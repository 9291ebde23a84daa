"""The `score` command."""

import random
from pathlib import Path

import pytest
from scipy.stats import binomtest
from sklearn import metrics

import nbtui
from nbtui.evaluation import significance
from tests.platforms import needs_unix_permissions
from tests.support import run_cli, run_cli_json


def run_score(*arguments):
    return run_cli_json("score", *arguments)


def write_tickets(name, row_count, seed, copies=1):
    rng = random.Random(seed)
    labels = rng.choices("abc", (10, 8, 1), k=row_count)
    texts = [
        " ".join(f"w{rng.randrange(300) + 40 * 'abc'.index(label)}" for _ in range(8)) for label in labels
    ]
    rows = "".join(f"{text},{label},high\n" for text, label in zip(texts, labels, strict=True))
    Path(name).write_text("note,team,label\n" + rows * copies)
    return texts, labels


@pytest.fixture(autouse=True)
def models():
    write_tickets("train.csv", 400, 0)
    for name, flags in (("a.NB", ()), ("b.NB", ("--threshold", "c=0.1"))):
        assert not run_cli(
            "train", "train.csv", "--text", "note", "--label", "team", "-o", name, *flags
        ).exit_code


def test_score_metrics_match_sklearn_and_p_value_matches_scipy():
    texts, labels = write_tickets("new.csv", 300, 1)
    records = run_score("new.csv", "-m", "a.NB", "-m", "b.NB")
    predictions = [nbtui.load(name).predict(texts) for name in ("a.NB", "b.NB")]
    for record, predicted_labels in zip(records, predictions, strict=True):
        expected_metrics = metrics.precision_recall_fscore_support(
            labels, predicted_labels, average=None, zero_division=0
        )
        assert record["accuracy"] == metrics.accuracy_score(labels, predicted_labels)
        assert record["macro_f1"] == pytest.approx(
            metrics.f1_score(labels, predicted_labels, average="macro")
        )
        for name, expected in zip(("precision", "recall", "f1", "documents"), expected_metrics, strict=True):
            assert [record["per_class"][label][name] for label in "abc"] == pytest.approx(expected)
        assert list(record["rare_recall"]) == ["c"]
    disagreements = [
        (row, *row_labels) for row, row_labels in enumerate(zip(labels, *predictions, strict=True), 1)
    ]
    disagreements = [row for row in disagreements if row[2] != row[3]]
    wins = [sum(row[1] == row[column] for row in disagreements) for column in (2, 3)]
    comparison = records[1]["comparison"]
    assert comparison["p_value"] == pytest.approx(binomtest(wins[0], sum(wins)).pvalue)
    assert [
        (example["row"], example["label"], *example["answers"]) for example in comparison["rows"]
    ] == disagreements[:20]


@pytest.mark.parametrize("max_grouped_count", [100_000, 10])
def test_duplicates_do_not_change_interval_or_p_value(monkeypatch, max_grouped_count):
    monkeypatch.setattr(significance, "MAX_GROUPED_DOCUMENTS", max_grouped_count)
    write_tickets("once.csv", 200, 1)
    write_tickets("often.csv", 200, 1, copies=300)
    once, repeated = (run_score(name, "-m", "a.NB", "-m", "b.NB")[1] for name in ("once.csv", "often.csv"))
    assert repeated["interval"] == pytest.approx(once["interval"], abs=0.002)
    assert repeated["comparison"]["p_value"] == pytest.approx(once["comparison"]["p_value"])


def test_score_reports_drift_for_unlabeled_file():
    Path("new.csv").write_text("note,urgency\n" + "w50 zebra zebra yak,high\nw50 w50 w50 zebra,low\n" * 9)
    (record,) = run_score("new.csv", "-m", "a.NB")
    assert (record["documents"], record["accuracy"], record["unknown_share"]) == (18, None, 0.5)
    assert record["new_words"] == {"zebra": 27, "yak": 9}


def test_html_report_escapes_labels():
    Path("new.csv").write_text("note,team\nw1 w2,a\nw3,<script>\n")
    assert run_score("new.csv", "-m", "a.NB", "--report", "r.html")[0]["unknown_labels"] == {"<script>": 1}
    assert "&lt;script&gt;" in Path("r.html").read_text(encoding="utf-8")


@needs_unix_permissions
def test_html_report_is_private_and_replaces_no_input():
    Path("new.csv").write_text("note,team\nw1 w2,a\nw3,b\n")
    Path("new.csv").chmod(0o600)
    run_score("new.csv", "-m", "a.NB", "--report", "r.html")
    assert not Path("r.html").stat().st_mode & 0o077
    Path("link.html").symlink_to("new.csv")
    assert "not replaced" in run_cli("score", "new.csv", "-m", "a.NB", "--report", "link.html").stderr


def test_comparison_starts_with_conclusion_and_reports_name_decision_rule():
    run_cli("train", "example:movie-review", "-o", "a.NB")
    run_cli("train", "example:movie-review", "--threshold", "comedy=0.2", "--priors", "uniform", "-o", "b.NB")
    comparison = run_cli("score", "example:movie-review", "-m", "a.NB", "-m", "b.NB").stdout
    assert "could be chance" in comparison.splitlines()[1]
    for output in (comparison, run_cli("score", "example:movie-review", "-m", "b.NB").stdout):
        assert all(part in " ".join(output.split()) for part in ("comedy=0.2", "uniform"))
