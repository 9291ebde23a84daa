"""`train --like`, and continuing a model on the corpus that it was trained on."""

import zipfile
from pathlib import Path

import pytest

import nbtui
from tests.support import make_unique_words, run_cli, run_cli_json

COLUMNS = "--text", "body", "--label", "team"
SETTINGS = (
    "--ngrams",
    2,
    "--alpha",
    0.1,
    "--ignore",
    "please",
    "--ignore",
    "help with",
    "--threshold",
    "tech=0.7",
)


def write_corpus(name, row_count):
    endings = ("bill,billing", "wifi,tech")
    rows = (
        f"id{index},please help with {make_unique_words(index)} {endings[index % 2]},{'aab'[index % 3]}"
        for index in range(row_count)
    )
    Path(name).write_text("\n".join(["id,body,team,category", *rows]) + "\n")


@pytest.fixture(autouse=True)
def template_model():
    write_corpus("jan.csv", 60)
    write_corpus("fixed.csv", 70)
    run_cli_json("train", "jan.csv", *COLUMNS, *SETTINGS, "-o", "tuned.NB")


def test_train_like_equals_training_with_same_flags():
    run_cli_json("train", "fixed.csv", "--like", "tuned.NB", "-o", "like.NB")
    run_cli_json("train", "fixed.csv", *COLUMNS, *SETTINGS, "-o", "flags.NB")
    assert Path("like.NB").read_text("utf-8") == Path("flags.NB").read_text("utf-8")


def test_train_like_is_overridden_by_flags():
    run_cli_json("train", "fixed.csv", "--like", "tuned.NB", "--ngrams", 1, "--text", "id", "-o", "tuned.NB")
    model = nbtui.load("tuned.NB")
    assert (model.settings.ngrams, model.settings.alpha) == (1, 0.1)
    assert set(model.settings.ignore) == {"please", "help with"}
    assert (model.document_count, model.classifier.provenance.read_options["text"]) == (70, ["id"])


def test_train_like_rejects_digests_and_model_sources():
    run_cli_json(
        "train", "jan.csv", *COLUMNS, "--subwords", "--ignore", "please", "--compact", "-o", "small.NB"
    )
    assert "only digests" in run_cli("train", "fixed.csv", "--like", "small.NB").stderr
    assert run_cli("train", "fixed.csv", "--like", "small.NB", "--ignore", "please").exit_code == 0
    assert "cannot be a source too" in run_cli("train", "tuned.NB", "fixed.csv", "--like", "tuned.NB").stderr


def test_continuing_on_training_corpus_warns_of_double_counting():
    result = run_cli("train", "tuned.NB", Path("jan.csv").absolute(), "-o", "twice.NB")
    assert "counts twice" in result.stderr
    assert "--like" in result.stderr
    assert nbtui.load("twice.NB").document_count == 120
    assert "--like" not in run_cli("train", "tuned.NB", "fixed.csv", "-o", "more.NB").stderr


def test_other_archive_member_is_not_training_corpus():
    with zipfile.ZipFile("both.zip", "w") as archive:
        archive.write("jan.csv")
        archive.write("fixed.csv")
    run_cli_json("train", "both.zip", "--member", "jan.csv", *COLUMNS)
    command = "train", "movie-review.NB", "both.zip", "-o", "more.NB", "--member"
    assert "counts twice" in run_cli(*command, "jan.csv").stderr
    assert "counts twice" not in run_cli(*command, "fixed.csv").stderr


def test_audit_json_includes_other_cells():
    rows = run_cli_json("audit", "jan.csv", *COLUMNS, "--top", 4)
    assert [row["row"]["id"] for row in rows] == [f"id{row['document'] - 1}" for row in rows]
    assert [set(row["row"]) for row in rows] == [{"id", "category"}] * 4
