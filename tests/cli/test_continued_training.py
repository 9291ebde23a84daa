"""Adding a later file to a model, and replacing the model that has the default name."""

from pathlib import Path

import pytest

import nbtui
from tests.support import make_unique_words, run_cli, run_cli_json, run_cli_subprocess


def write_corpus(name, header, row, labels=("billing", "tech"), encoding="utf-8"):
    rows = [
        row.format(n=n, text=f"please help with thing{n} today", label=labels[n % 2], other="ab"[n // 2 % 2])
        for n in range(12)
    ]
    Path(name).write_text("\n".join([header, *rows]).lstrip() + "\n", encoding)


@pytest.fixture
def initial_model():
    write_corpus("monday.csv", "id,body,team,category", "{n},{text},{label},{other}")
    run_cli("train", "monday.csv", "--text", "body", "--label", "team", "-o", "m.NB")


def continue_training(*arguments):
    return run_cli_json("train", "m.NB", *arguments, "-o", "m.NB")[0]["classes"]


def test_continued_training_reuses_model_columns(initial_model):
    write_corpus("next.csv", "category;TEAM;text;body", "{other};{label};decoy words {n} in plenty;{text}")
    assert continue_training("next.csv") == {"billing": 12, "tech": 12}
    assert continue_training("next.csv") == {"billing": 18, "tech": 18}
    assert not run_cli_subprocess(
        "train", "m.NB", "-", "-o", "m.NB", stdin=Path("next.csv").read_bytes()
    ).returncode
    model = nbtui.load("m.NB")
    assert (model.classifier.statistics.class_document_counts.tolist(), model.classify("decoy").known) == (
        [24, 24],
        0,
    )
    assert (model.classifier.provenance.corpus_reference, model.classifier.provenance.read_options) == (
        None,
        {"text": ["body"], "label": "team", "header": True, "repair": False},
    )


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{text},{label}"),
        ("", "{label}\t{other}\t{text}"),
        ("", "__label__{label} {text}"),
        ("text,label", "{text},{label}"),
        ("label,message,class", "{other},{text},{label}"),
    ],
)
def test_continued_training_matches_columns_in_other_layouts(initial_model, header, row):
    write_corpus("next.txt", header, row)
    assert continue_training("next.txt") == {"billing": 12, "tech": 12}


@pytest.mark.parametrize(
    ("header", "row", "missing"),
    [
        ("id,body,category", "{n},{text},{other}", "team"),
        ("text,category", "{text},{other}", "team"),
        ("id,remarks,team", "{n},{text},{label}", "body"),
    ],
)
def test_continued_training_rejects_missing_column(initial_model, header, row, missing):
    write_corpus("next.csv", header, row)
    before = Path("m.NB").read_bytes()
    result = run_cli("train", "m.NB", "next.csv", "-o", "m.NB")
    assert (result.exit_code, missing in result.stderr, Path("m.NB").read_bytes()) == (1, True, before)


def test_explicit_columns_override_model_columns(initial_model):
    assert continue_training("monday.csv", "--label", "category").keys() == {"a", "b", "billing", "tech"}


def test_single_row_of_new_class_is_read_by_header(initial_model):
    Path("next.csv").write_text("body,team\nwhere is my parcel,post\n")
    assert continue_training("next.csv") == {"billing": 6, "post": 1, "tech": 6}


def test_continued_training_reuses_numbered_columns():
    write_corpus("c.csv", "", "{other},{label},{text}")
    run_cli("train", "c.csv", "--no-header", "--label", 2, "-o", "m.NB")
    assert continue_training("c.csv") == {"billing": 12, "tech": 12}


def test_float_and_integer_labels_are_one_class():
    write_corpus("floats.csv", "text,label", "{text},{label}", ("0.0", "1.0"))
    write_corpus("whole.csv", "text,label", "{text},{label}", "01")
    run_cli("train", "floats.csv", "-o", "m.NB")
    run_cli("train", "whole.csv", "-o", "whole.NB")
    assert run_cli_json("train", "floats.csv", "whole.csv")[0]["classes"] == {"0": 12, "1": 12}
    assert continue_training("whole.NB") == {"0": 12, "1": 12}
    Path("more.csv").write_text(
        "text,label\n" + "".join(f"{make_unique_words(n)} thing,{n % 2}\n" for n in range(60))
    )
    assert run_cli_json("evaluate", "more.csv", "--test", "floats.csv")[0]["classes"] == ["0", "1"]


def list_model_files():
    return sorted(path.name for path in Path().glob("*.NB"))


@pytest.mark.parametrize("command", ["train", "tune"])
def test_unrelated_default_model_is_backed_up(command):
    run_cli("train", "example:movie-review")
    previous_content = Path("movie-review.NB").read_bytes()
    Path("movie-review-1.NB").write_text("taken")
    rows = (f"{make_unique_words(n)} kind{n % 2},{'ab'[n % 2]}\n" for n in range(100))
    Path("c.csv").write_text("text,label\n" + "".join(rows))
    assert "kept as movie-review-2.NB" in run_cli(command, "c.csv").stderr
    assert (
        Path("movie-review-1.NB").read_text(encoding="utf-8"),
        Path("movie-review-2.NB").read_bytes(),
    ) == ("taken", previous_content)
    assert nbtui.load("movie-review.NB").document_count == 100


def test_related_or_explicit_model_is_replaced():
    write_corpus("a.csv", "text,label", "{text},{label}")
    write_corpus("b.csv", "text,label", "{text},{label}")
    for arguments in (
        "a.csv",
        "./a.csv --alpha 2",
        "movie-review.NB b.csv",
        "a.csv b.csv -o movie-review.NB",
        "a.csv b.csv",
    ):
        assert run_cli("train", *arguments.split()).exit_code == 0
        assert list_model_files() == ["movie-review.NB"]


def test_model_is_backed_up_only_once():
    write_corpus("a.csv", "text,label", "{text},{label}")
    for source in ["a.csv", "example:movie-review"] * 3:
        run_cli("train", source)
    assert list_model_files() == ["movie-review-1.NB", "movie-review-2.NB", "movie-review.NB"]
