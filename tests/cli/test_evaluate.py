"""The `evaluate` command."""

from pathlib import Path

import pytest

from tests.evaluation.corpora import generate_topical_corpus, write_csv
from tests.support import run_cli, run_cli_json


def test_evaluate_json_has_every_section():
    (record,) = run_cli_json(
        "evaluate", write_csv("a.csv", *generate_topical_corpus()), "--alphas", "0,1,100", "--folds", 4
    )
    assert record["split"] == {"train": 160, "dev": 20, "test": 20}
    assert [len(record["cv"][part]) for part in ("dev", "train")] == [4, 4]
    by_alpha = {row["alpha"]: row["dev_accuracy"] for row in record["alphas"]}
    assert list(by_alpha) == [0, 1, 100]
    assert by_alpha[record["test"]["alpha"]] == max(by_alpha.values()) > by_alpha[0]
    assert {label: len(words) for label, words in record["top_words"].items()} == {"bad": 10, "good": 10}
    assert min(record["test"]["accuracy"], record["test"]["macro_f1"]) > record["test"]["baseline"] == 0.5


def test_evaluate_prints_report_and_saves_html():
    result = run_cli("evaluate", "example:sentiment", "--split", "60/20/20", "--report", "r.html")
    assert result.exit_code == 0
    for part in ("train 240 · dev 80 · test 80", "Learning curve", "95% interval", "positive", "covers"):
        assert part in result.stdout
    assert "Learning curve" in Path("r.html").read_text(encoding="utf-8")


def test_evaluate_test_file_is_scored_and_its_duplicates_withheld():
    texts, labels = generate_topical_corpus(240)
    write_csv("train.csv", texts[:210], labels[:210])
    write_csv("test.csv", texts[:199:-1], [label.upper() for label in labels[:199:-1]])
    (record,) = run_cli_json("evaluate", "train.csv", "--test", "test.csv", "--split", "75/25/0")
    assert (record["split"], record["withheld"]) == ({"train": 150, "dev": 50, "test": 40}, 10)
    assert record["classes"] == ["bad", "good"]
    assert record["estimate"]["accuracy"] == record["test"]["accuracy"] > 0.8
    assert (record["estimate"]["method"], record["estimate"]["documents"]) == ("test file", 40)


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["example:movie-review"], 1, "needs at least 50 different labelled documents"),
        (["a.csv", "--test", "a.csv"], 1, "has 0 that the test set does not repeat"),
        (["a.csv", "--test", "example:movie-review"], 1, "no document with one of the corpus's labels"),
        (["a.csv", "--report", "nowhere/r.html"], 1, "Cannot write"),
        (["a.csv", "--report", "a.csv"], 2, "ends in .html"),
        (["a.csv", "--split", "80/20"], 2, "three ratios"),
        (["a.csv", "--split", "80/nan/10"], 2, "three ratios"),
        (["a.csv", "--split", "80/20/0"], 2, "only with --test"),
        (["a.csv", "--split", "1/1e-320/1"], 1, "needs at least"),
        (["a.csv", "--alphas", "1,x"], 2, "not a list of numbers"),
        (["a.csv", "--alphas", "-1"], 2, "--alphas must each be 0, or"),
        (["a.csv", "--alphas", ""], 2, "at least one"),
        (["a.csv", "--folds", "1"], 2, "--folds"),
    ],
)
def test_evaluate_rejects_invalid_input(arguments, exit_code, message):
    write_csv("a.csv", *generate_topical_corpus())
    result = run_cli("evaluate", *arguments)
    assert (result.exit_code, message in result.stderr) == (exit_code, True), result.stderr
