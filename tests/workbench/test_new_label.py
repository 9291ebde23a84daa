"""Labelling into a new column."""

from pathlib import Path

import polars as pl
import pytest

import nbtui
from nbtui.core.errors import InputError
from nbtui.corpus.table import ReadOptions
from nbtui.model.settings import SettingsOverrides
from nbtui.workbench.edits import make_relabel_change
from nbtui.workbench.labeling import should_start_labeling
from nbtui.workbench.persistence import open_workbench, write_model
from tests.support import run_cli

TABLE = pl.DataFrame(
    {"review": [f"the app number {index} keeps crashing" for index in range(12)], "label": ["a", "b"] * 6}
)
WRITERS = {
    "c.csv": TABLE.write_csv,
    "c.jsonl": TABLE.write_ndjson,
    "c.json": TABLE.write_json,
    "c.parquet": TABLE.write_parquet,
    "c.xlsx": TABLE.write_excel,
}


def open_with_options(name, **options):
    return open_workbench(name, ReadOptions(**options), SettingsOverrides()).workbench


def label_first_document(workbench):
    workbench.apply_change(make_relabel_change(workbench.documents, 0, "crash"))
    workbench.corpus.save(workbench.documents)


@pytest.mark.parametrize("name", WRITERS)
def test_new_label_adds_column_keeps_old_labels_and_resumes(name):
    WRITERS[name](name)
    workbench = open_with_options(name, new_label="theme")
    assert not workbench.classes
    assert should_start_labeling(workbench, is_restored=False)
    label_first_document(workbench)
    assert workbench.corpus.read_options.label == "theme"
    assert list(nbtui.read(name, label="label").labels) == TABLE["label"].to_list()
    assert open_with_options(name, new_label="theme").documents.classes == ("crash",)


def test_new_label_overrides_label_column_of_saved_model():
    TABLE.write_csv("c.csv")
    write_model(open_with_options("c.csv"), Path("c.NB").absolute())
    assert not open_with_options("c.csv", new_label="theme").classes


def test_copy_of_file_without_header_gets_new_label():
    TABLE.write_csv("c.csv", include_header=False)
    workbench = open_with_options("c.csv", new_label="theme", header=False)
    workbench.apply_change(make_relabel_change(workbench.documents, 0, "crash"))
    workbench.corpus.save_as(workbench.documents, Path("copy.csv"))
    assert pl.read_csv("copy.csv")["theme"][0] == "crash"


def test_new_label_rejects_marks_of_another_label_column():
    TABLE.with_columns(label_source=pl.lit("model")).write_csv("c.csv")
    with pytest.raises(InputError, match="label_source"):
        open_with_options("c.csv", new_label="theme")


@pytest.mark.parametrize(
    "arguments", [["c.csv", "--new-label", " "], ["c.csv", "--new-label=x", "--label=y"], ["--new-label=x"]]
)
def test_invalid_new_label_is_usage_error(arguments):
    result = run_cli("open", *arguments)
    assert result.exit_code == 2
    assert "--new-label" in result.stderr
