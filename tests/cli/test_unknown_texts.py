"""Predictions for texts with no known word."""

from pathlib import Path

import polars as pl
import pytest

import nbtui
from nbtui.services.predict import PredictionSerializer, TablePredictor
from tests.support import make_unique_words, run_cli, run_cli_json, run_cli_subprocess


@pytest.fixture(autouse=True)
def model():
    texts = [
        f"{'goal match' if index < 75 else 'bank rate'} {make_unique_words(index)}" for index in range(100)
    ]
    nbtui.train(texts, ["sport"] * 75 + ["money"] * 25).save("movie-review.NB")
    return nbtui.load("movie-review.NB")


@pytest.mark.parametrize("min_confidence", [0, 0.5, 0.85])
def test_text_without_known_words_is_always_unsure(min_confidence):
    (record,) = run_cli_json("classify", "zzqx", "--min-confidence", min_confidence)
    assert (record["label"], record["known"], record["confidence"]) == ("unsure", 0, 0.75)
    assert run_cli("classify", "zzqx", "--min-confidence", min_confidence).stdout.startswith(
        "unsure: no word is known"
    )
    stdout = run_cli_subprocess(
        "classify", "--min-confidence", min_confidence, stdin=b"\nzzqx\nbank rate\n"
    ).stdout
    assert [line.split(b"\t")[0] for line in stdout.splitlines()] == [b"unsure", b"unsure", b"money"]


@pytest.mark.parametrize(
    ("options", "expected_label"), [([], "sport"), (["--min-confidence", 0.5], "unsure")]
)
def test_row_without_text_gets_no_prediction(options, expected_label):
    Path("new.csv").write_text("id,text\n1,the bank rate\n2,\n3,NA\n4, \n")
    table = pl.read_csv(run_cli("classify", "--input", "new.csv", *options).stdout_bytes)
    assert table["predicted"].to_list() == ["money", None, expected_label, None]
    assert table.select("probability", "confidence").rows()[1:] == [(None, None), (0.75, 0.75), (None, None)]


def test_table_predictor_counts_unknown_rows_across_batches(model):
    predictor = TablePredictor(PredictionSerializer(model.classifier))
    predictor.predict_columns(pl.Series(["bank", ""]))
    assert predictor.get_notes() == []
    predictor.predict_columns(pl.Series(["NA", "goal", *["zzqx"] * 6]))
    assert "7 rows (rows 3, 5, 6, 7, 8, …)" in predictor.get_notes()[0]
