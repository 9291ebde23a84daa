"""A command does each of its slow steps only once."""

from pathlib import Path
from unittest.mock import patch

from nbtui.features.dataset import Dataset
from nbtui.model.classifier import Classifier
from tests.support import run_cli_json


def test_tune_tokenizes_once_for_fixed_settings():
    flags = "--variant", "binary", "--ngrams", "3", "--subwords", "--negation", "--punctuation"
    with patch.object(Dataset, "from_texts", wraps=Dataset.from_texts) as from_texts:
        run_cli_json("tune", "example:sentiment", *flags)
    assert from_texts.call_count == 1


def test_classify_input_as_json_classifies_each_row_once(monkeypatch):
    monkeypatch.setattr("nbtui.features.matrix._MAX_BATCH_ENTRIES", 16)
    run_cli_json("train", "example:movie-review", "--alpha", "0")
    Path("new.csv").write_text("id,text\n" + "1,fast love\n" * 100 + "2,couple shoot\n")
    with patch.object(
        Classifier, "predict_matrix", autospec=True, side_effect=Classifier.predict_matrix
    ) as predict_matrix:
        *_, last_record = run_cli_json("classify", "--input", "new.csv")
    classified_row_count = sum(len(call.args[1]) for call in predict_matrix.call_args_list)
    assert 100 < classified_row_count < 110  # Finding the terms for `ruled_out_by` adds a few.
    assert last_record["ruled_out_by"] == {"action": ["couple"], "comedy": ["shoot"]}
