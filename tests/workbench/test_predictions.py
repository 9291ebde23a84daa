"""Writing the predictions for a workbench's corpus to a file."""

from pathlib import Path

import polars as pl
import pytest

from nbtui.corpus.editable import read_corpus
from nbtui.model.settings import Settings
from nbtui.workbench.edits import make_add_change, make_delete_change, make_relabel_change
from nbtui.workbench.persistence import write_model
from nbtui.workbench.predictions import get_prediction_indices, write_predictions
from nbtui.workbench.state import Workbench
from tests.support import run_cli

CORPUS_CSV = "id,text,label\n1,good fun,pos\n2,,\n3,bad dull,neg\n4,so good,\n5,=dull,\n6,gone,neg\n"
READERS_BY_SUFFIX = {".csv": pl.read_csv, ".parquet": pl.read_parquet, ".jsonl": pl.read_ndjson}


def create_workbench(content=CORPUS_CSV, **settings):
    Path("c.csv").write_text(content)
    corpus = read_corpus("c.csv")
    workbench = Workbench(corpus.documents, Settings(**settings))
    workbench.corpus = corpus
    return workbench


def export_predictions(workbench, file_name="out.csv", **index_options):
    """Write the predictions to `file_name`, and return that file as a data frame."""
    path = Path(file_name)
    write_predictions(workbench, get_prediction_indices(workbench, **index_options), path)
    return READERS_BY_SUFFIX[path.suffix](path)


@pytest.mark.parametrize("file_name", ["out.csv", "out.parquet", "out.jsonl"])
def test_write_predictions_keeps_rows_aligned_after_edits(file_name):
    workbench = create_workbench()
    workbench.apply_change(make_delete_change([len(workbench.documents) - 1]))
    workbench.apply_change(make_add_change(workbench.documents, "fun fun", ""))
    table = export_predictions(workbench, file_name)
    assert table.columns == ["id", "text", "label", "predicted", "probability", "confidence"]
    assert table["predicted"].to_list() == ["pos", None, "neg", "pos", "neg", "pos"]
    assert [label or None for label in table["label"]] == ["pos", None, "neg", None, None, None]
    formula = "'=dull" if file_name == "out.csv" else "=dull"
    unlabeled_table = export_predictions(workbench, file_name, only_unlabeled=True).select(
        "text", "predicted"
    )
    assert unlabeled_table.rows() == [("so good", "pos"), (formula, "neg"), ("fun fun", "pos")]


def test_write_predictions_with_stale_weights_matches_classify_command():
    workbench = create_workbench(variant="fitted")
    workbench.apply_change(make_relabel_change(workbench.documents, 2, "neg"))
    assert workbench.has_stale_weights
    write_model(workbench, Path("m.NB"))
    assert run_cli("classify", "-m", "m.NB", "--input", "c.csv", "-o", "cli.csv").exit_code == 0
    assert export_predictions(workbench).drop("label").equals(pl.read_csv("cli.csv").drop("label"))


def test_write_predictions_keeps_existing_column_of_same_name():
    table = export_predictions(create_workbench("predicted,text,label\nx,good fun,pos\ny,bad dull,neg\n"))
    assert table.select("predicted", "predicted_2").rows() == [("x", "pos"), ("y", "neg")]
