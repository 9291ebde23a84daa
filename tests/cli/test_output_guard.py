"""Which existing files a command's output may replace, with and without --force."""

import os
from pathlib import Path

import openpyxl
import polars as pl
import pytest

import nbtui
from nbtui.core.errors import InputError, OptionReference
from tests.platforms import needs_symlinks
from tests.support import run_cli, run_cli_subprocess

FILES = {
    "corpus.csv": "text,label\na goal,sport\nthe team lost,sport\nrates fell,money\nthe bank,money\n",
    "tuesday.csv": "text,label\nthe striker scored,sport\nloans cost more,money\n",
    "new.csv": "text,shop\nthe team scored,Leeds\nrates at the bank,York\n",
    "blank.csv": "text,label\nthe team scored,\nrates at the bank,\n",
    "stop.txt": "the\n",
}
OUTPUT_COMMANDS = [
    "classify -m x.NB --input new.csv -o",
    "classify -m x.NB goal --export html -o",
    "classify -m x.NB göal --export latex -o",
    "classify -m x.NB goal --export markdown -o",
    "score -m x.NB tuesday.csv --report",
    "evaluate example:sentiment --report",
    "train tuesday.csv -o",
    "tune example:sentiment --variant binary -o",
]


@pytest.fixture(autouse=True)
def model_without_corpus_link():
    for name, content in FILES.items():
        Path(name).write_text(content)
    run_cli("train", "corpus.csv", "-o", "x.NB")
    run_cli("train", "x.NB", "tuesday.csv", "-o", "x.NB")
    assert nbtui.load("x.NB").classifier.provenance.corpus_reference is None


def assert_succeeds(command):
    result = run_cli(*command.split())
    assert result.exit_code == 0, result.stderr


def assert_rejected(command, path, cause="--force"):
    content = Path(path).read_bytes()
    result = run_cli(*command.split(), path)
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr
    assert Path(path).read_bytes() == content


def write_predictions(source, path="out.csv"):
    assert_succeeds(f"classify -m x.NB --input {source} -o {path}")


@pytest.mark.parametrize("command", OUTPUT_COMMANDS)
def test_output_replaces_same_kind_and_others_only_with_force(command):
    path = "corpus.html" if "--report" in command else "corpus.csv"
    Path(path).write_text(FILES["corpus.csv"])
    assert_rejected(command, path)
    assert_succeeds(f"{command} {path} --force")
    assert Path(path).read_text("utf-8") != FILES["corpus.csv"]
    assert_succeeds(f"{command} {path}")


def test_output_does_not_replace_another_kind_of_output():
    commands = [OUTPUT_COMMANDS[0], OUTPUT_COMMANDS[1], OUTPUT_COMMANDS[4], OUTPUT_COMMANDS[6]]
    for previous_command in commands:
        assert_succeeds(f"{previous_command} out.html --force")
        for command in commands:
            if command != previous_command:
                assert_rejected(command, "out.html")


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("classify -m x.NB --input new.csv --force -o", "new.csv"),
        ("classify -m x.NB goal --export html --force -o", "x.NB"),
        ("train corpus.csv --force -o", "corpus.csv"),
        ("train corpus.csv --ignore-file stop.txt --force -o", "stop.txt"),
        ("tune corpus.csv --vocabulary stop.txt --force -o", "stop.txt"),
        ("train . --member corpus.csv --force -o", "corpus.csv"),
    ],
)
def test_force_never_replaces_an_input(command, path):
    assert_rejected(command, path, "is an input")


@needs_symlinks
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_force_never_replaces_a_link_to_an_input(link):
    link("tuesday.csv", "link.html")
    assert_rejected("score -m x.NB tuesday.csv --force --report", "link.html", "is an input")


@pytest.mark.parametrize(
    "suffix", ["csv", "tsv", "csv.gz", "txt", "json", "jsonl", "parquet", "xlsx", "jsonl --json"]
)
def test_predictions_replace_previous_predictions(suffix):
    for source in ("new.csv --top 2 --scores", "new.csv", "tuesday.csv", "tuesday.csv", "corpus.csv"):
        write_predictions(source, f"out.{suffix}")


def test_predictions_of_pipe_and_plain_lines_replace_previous_predictions():
    Path("lines.txt").write_text("a late goal\nrates fell\n")
    write_predictions("lines.txt")
    write_predictions("lines.txt")
    for _ in range(2):
        arguments = ["classify", "-m", "x.NB", "--input", "-", "-o", "out.csv"]
        assert run_cli_subprocess(*arguments, stdin=FILES["tuesday.csv"].encode()).returncode == 0


@pytest.mark.parametrize("columns", ["predicted", "predicted,probability,confidence"])
def test_labeled_corpus_with_prediction_columns_is_not_replaced(columns):
    cells = "sport" + ",0.5" * columns.count(",")
    Path("out.csv").write_text(f"text,label,{columns}\na goal,sport,{cells}\nrates,money,{cells}\n")
    assert_rejected(OUTPUT_COMMANDS[0], "out.csv")


@pytest.mark.parametrize(("index", "name"), [(0, "checked"), (2, "label"), (5, "note")])
def test_predictions_with_added_column_are_not_replaced(index, name):
    write_predictions("new.csv")
    pl.read_csv("out.csv").insert_column(index, pl.Series(name, ["x", "y"])).write_csv("out.csv")
    assert_rejected(OUTPUT_COMMANDS[0], "out.csv")


@pytest.mark.parametrize("source", ["blank.csv", "tuesday.csv"])
def test_predictions_with_edited_labels_are_not_replaced(source):
    write_predictions(source)
    pl.read_csv("out.csv").with_columns(label=pl.Series(["money", "money"])).write_csv("out.csv")
    assert_rejected(f"classify -m x.NB --input {source} -o", "out.csv")


@pytest.mark.parametrize(("options", "source"), [("", "tuesday.csv"), ("--compact", "new.csv")])
def test_predictions_used_as_corpus_are_not_replaced(options, source):
    write_predictions("corpus.csv")
    assert_succeeds(f"train out.csv --label label {options} -o y.NB")
    assert_rejected(f"classify -m y.NB --input {source} -o", "out.csv")


def test_workbook_is_replaced_until_it_gains_a_sheet():
    workbook = openpyxl.Workbook()
    for sheet in (workbook.active, workbook.create_sheet("second")):
        for line in FILES["new.csv"].splitlines():
            sheet.append(line.split(","))
    workbook.save("new.xlsx")
    for _ in range(2):
        write_predictions("new.xlsx --member second", "out.xlsx")
    workbook = openpyxl.load_workbook("out.xlsx")
    workbook.create_sheet("notes").append(["my notes"])
    workbook.save("out.xlsx")
    assert_rejected("classify -m x.NB --input new.xlsx --member second -o", "out.xlsx")


@pytest.mark.parametrize(
    "command", ["train missing.csv -o", "tune missing.csv -o", "classify -m x.NB --input - -o"]
)
def test_guard_runs_before_the_input_is_read(command):
    assert_rejected(command, "corpus.csv")


def test_empty_file_is_replaced():
    Path("out.csv").touch()
    write_predictions("new.csv")


def test_model_save_needs_force_for_another_file():
    model = nbtui.load("x.NB")
    with pytest.raises(InputError, match="force=True") as raised:
        model.save("new.csv")
    assert raised.value.options == [OptionReference("force", True)]
    with pytest.raises(InputError, match="is an input"):
        model.save("new.csv", ["new.csv"], force=True)
    model.save("new.csv", force=True)
    assert nbtui.load("new.csv").classes == model.classes
