"""The same sources give the same model in any order, and each is counted once."""

import os
from itertools import permutations
from pathlib import Path

import pytest

from nbtui.corpus.sources.resolver import get_examples_directory
from nbtui.corpus.table import ReadOptions
from nbtui.model.settings import SettingsOverrides
from nbtui.workbench.persistence import open_workbench
from tests.support import run_cli, run_cli_json, run_cli_subprocess

FILES = {
    "labelled.csv": "text,label\na late goal won the match,sport\nthe team lost the cup,sport\n"
    "the bank raised its rates,money\ntax on shares went up,money\n",
    "a-pile.csv": "text,shop\nthe match was lost in extra time,Leeds\nrates fell at the bank today,York\n"
    "a goal for the home team,York\nshares rose after the tax cut,Leeds\n",
    "desk.csv": "body,desk\nthe cup final was a draw,Sport\nthe keeper saved a goal,Sport\n"
    "a loan from the bank,Money\nthe tax year has ended,Money\n",
    "sport.csv": "text,label\nthe striker scored twice,sport\na penalty in the last minute,sport\n",
    "money.csv": "text,label\ninflation is falling again,money\nthe market closed higher,money\n",
    "positive.csv": "text,label\na fine and moving film,positive\nwarm funny and wise,positive\n",
    "pile.txt": "the bank cut its rates\none more goal for our team\nwhat a match that was\n",
    "news_text.txt": "a fine goal indeed\nthe bank is closed\nour team won again\nmore tax to pay\n",
    "news_labels.txt": "sport\nmoney\nsport\nmoney\n",
}
KEYWORDS = ["--keywords", "sport=goal", "--keywords", "money=bank"]


@pytest.fixture(autouse=True)
def input_files():
    for name, content in FILES.items():
        Path(name).write_text(content)


def train_in_every_order(sources, options):
    """Assert that every order saves the same bytes, and return the document count of each class."""
    contents = set()
    for order in permutations(sources):
        [summary] = run_cli_json("train", *order, *options, "-o", "output.NB")
        contents.add(Path("output.NB").read_bytes())
        Path("output.NB").unlink()
    assert len(contents) == 1
    return summary["classes"]


@pytest.mark.parametrize(
    ("sources", "options", "class_size"),
    [
        ("a-pile.csv labelled.csv pile.txt", ["--learn-unlabelled"], 2),
        ("a-pile.csv labelled.csv desk.csv", ["--learn-unlabelled"], 4),
        ("a-pile.csv labelled.csv pile.txt", ["--learn-unlabelled", "--label", "label"], 2),
        ("a-pile.csv labelled.csv pile.txt", KEYWORDS, 2),
        ("a-pile.csv labelled.csv desk.csv", ["--learn-unlabelled", *KEYWORDS], 4),
        ("a-pile.csv sport.csv money.csv", ["--learn-unlabelled"], 2),
        ("a-pile.csv labelled.csv news_text.txt", ["--learn-unlabelled"], 4),
        ("desk.csv labelled.csv", [], 4),
        ("labelled.csv sport.csv money.csv", ["--variant", "fitted"], 4),
    ],
)
def test_source_order_does_not_change_the_model(sources, options, class_size):
    assert train_in_every_order(sources.split(), options) == {"money": class_size, "sport": class_size}


def test_source_order_does_not_change_a_continued_model():
    run_cli_json("train", "labelled.csv", "--learn-unlabelled", "-o", "first.NB")
    sources = ["first.NB", "a-pile.csv", "sport.csv"]
    assert train_in_every_order(sources, []) == {"money": 2, "sport": 4}


def test_model_order_does_not_change_class_names_or_calibration():
    for name, labels in {"first": ("Pos", "Neg"), "second": ("pos", "neg")}.items():
        rows = []
        for index in range(80):
            is_mislabeled = index % len(name) == 0
            label = labels[(index + is_mislabeled) % 2]
            rows.append(f"word{index % 2} {name}{index % 7} item{index},{label}\n")
        Path(f"{name}.csv").write_text("text,label\n" + "".join(rows))
        run_cli_json("train", f"{name}.csv", "-o", f"{name}.NB")
    assert sorted(train_in_every_order(["first.NB", "second.NB"], [])) == ["neg", "pos"]


def test_unlabeled_pipe_may_come_first():
    arguments = ["train", "-", "labelled.csv", "--learn-unlabelled", "--json"]
    result = run_cli_subprocess(*arguments, stdin=FILES["a-pile.csv"].encode())
    assert b'"classes": {"money": 2, "sport": 2}' in result.stdout


@pytest.mark.parametrize("sources", [("a-pile.csv", "desk.csv"), ("desk.csv", "a-pile.csv")])
def test_ambiguous_label_column_is_rejected(sources):
    result = run_cli("train", *sources, "--learn-unlabelled")
    assert result.exit_code == 1
    assert "could be 'shop' in a-pile.csv or 'desk' in desk.csv. Name it with --label" in result.output
    assert train_in_every_order(sources, ["--learn-unlabelled", "--label", "desk"]) == {
        "Money": 2,
        "Sport": 2,
    }


@pytest.mark.parametrize(
    "sources",
    [
        ("labelled.csv", "labelled.csv"),
        ("labelled.csv", "sport.csv", "./data/../labelled.csv"),
        ("labelled.csv", "symlink.csv"),
        ("hard-link.csv", "labelled.csv"),
        ("data", "data/nested/copy.csv"),
        ("data/nested", "data"),
        ("-", "-"),
        ("first.NB", "./first.NB"),
        ("example:movie-review", get_examples_directory() / "movie-review.csv"),
    ],
)
def test_duplicate_source_is_rejected(sources):
    Path("data/nested").mkdir(parents=True)
    Path("data/nested/copy.csv").write_text(FILES["labelled.csv"])
    if "symlink.csv" in sources:
        if os.name == "nt":
            pytest.skip("Creating a symlink needs a privilege on Windows.")
        Path("symlink.csv").symlink_to("labelled.csv")
    Path("hard-link.csv").hardlink_to("labelled.csv")
    run_cli_json("train", "labelled.csv", "-o", "first.NB")
    result = run_cli("train", *sources, "-o", "output.NB")
    assert result.exit_code == 1
    assert "would be counted twice" in result.output
    assert not Path("output.NB").exists()


@pytest.mark.parametrize(
    "command",
    [
        "train first.NB sport.csv -o output.NB",
        "train sport.csv money.csv -o output.NB",
        "train sport.csv --keywords money=bank -o output.NB",
        "score -m first.NB sport.csv",
        "evaluate example:sentiment --test positive.csv",
    ],
)
def test_valid_one_class_batch_has_no_warning(command):
    run_cli_json("train", "labelled.csv", "-o", "first.NB")
    result = run_cli(*command.split())
    assert result.exit_code == 0, result.output
    assert "only one class" not in result.output


def test_one_class_model_has_a_warning():
    assert run_cli("train", "sport.csv").output.count("There is only one class, 'sport'.") == 1
    result = open_workbench("money.csv", ReadOptions(), SettingsOverrides())
    assert result.file_notes[-1].startswith("There is only one class, 'money'.")
