"""Reopening a corpus with the settings of its saved model and with its metadata."""

import os
from pathlib import Path

import pytest

from nbtui.core.files import get_file_signature
from nbtui.corpus.table import ReadOptions
from nbtui.model.nbfile.header import is_model_file
from nbtui.model.settings import Settings
from nbtui.workbench.edits import make_accept_change
from nbtui.workbench.persistence import open_workbench, save_corpus_metadata, write_corpus
from tests.support import run_cli
from tests.workbench.support import open_test_workbench, run_first_stage

MODEL_PATH = Path("movie-review.NB")
HEADER = "title,text,label,team\n"
ROWS = "a,good fun,pos,x\nb,bad dull,neg,y\nc,good plot,pos,y\nd,dull plot,neg,x\ne,so good,,x\nf,so bad,,y\n"


@pytest.fixture(autouse=True)
def corpus_file():
    Path("c.csv").write_text(HEADER + ROWS)


def assert_not_resumed(workbench):
    """Assert that the settings are the defaults, and that the model file is not taken as the workbench's."""
    assert workbench.settings == Settings()
    assert workbench.model_file_signature is None


def test_open_workbench_resumes_settings_and_columns_unless_overridden():
    run_cli("train", "c.csv", "--text", "title", "--text", "text", "--variant", "binary", "--alpha", "3")
    Path("c.csv").write_text(HEADER + ROWS + "g,new row,odd,x\n")
    result = open_workbench("c.csv", ReadOptions(), {"alpha": 2})
    workbench = result.workbench
    assert result.notes == ["Resumed with the settings of movie-review.NB."]
    assert workbench.settings == Settings(variant="binary", alpha=2)
    assert workbench.corpus.read_options.text == ("title", "text")
    assert workbench.classifier.statistics.document_count == 5
    assert workbench.model_file_signature == get_file_signature(MODEL_PATH)
    workbench = open_workbench("c.csv", ReadOptions(text=("text",)), {}).workbench
    assert workbench.corpus.read_options.text == ("text",)


def test_open_workbench_does_not_resume_for_another_corpus_or_label_column():
    run_cli("train", "c.csv", "--alpha", "3")
    Path("copy.csv").write_text(HEADER + ROWS)
    for source, read_options in [("copy.csv", ReadOptions()), ("c.csv", ReadOptions(label="team"))]:
        result = open_workbench(source, read_options, {})
        assert_not_resumed(result.workbench)
        assert result.notes == []


def test_open_workbench_does_not_resume_incompatible_settings():
    run_cli("train", "c.csv", "--priors", "pos=0.9,neg=0.1")
    Path("c.csv").write_text(HEADER + ROWS.replace("pos", "liked"))
    result = open_workbench("c.csv", ReadOptions(), {})
    assert_not_resumed(result.workbench)
    assert "without the settings of movie-review.NB" in result.notes[0]


@pytest.mark.parametrize(
    ("old", "new"), [(b"alpha = 3.0", b"alpha = \xff"), (b"[corpus]", b""), (b'"c.csv"', b"7")]
)
def test_open_workbench_ignores_corrupt_model(old, new):
    run_cli("train", "c.csv", "--alpha", "3")
    MODEL_PATH.write_bytes(MODEL_PATH.read_bytes().replace(old, new))
    assert_not_resumed(open_test_workbench())


def test_open_workbench_reads_only_model_header():
    run_cli("train", "c.csv", "--alpha", "3")
    MODEL_PATH.write_bytes(MODEL_PATH.read_bytes().partition(b"[counts]")[0] + b"[counts]\n\xff")
    assert is_model_file(MODEL_PATH)
    assert open_test_workbench().settings.alpha == 3


def test_open_workbench_keeps_model_labeled_marks_with_their_rows():
    workbench = open_test_workbench()
    suggested_codes = run_first_stage(workbench).suggested_codes
    workbench.apply_change(make_accept_change(workbench.documents, [4, 5], suggested_codes))
    workbench.mark_corpus_saved(write_corpus(workbench, None))
    save_corpus_metadata(workbench)
    assert open_test_workbench().dataset.model_labeled_indices.tolist() == [4, 5]
    header, *rows = Path("c.csv").read_text().replace("neg,y,model", "pos,y,").splitlines(keepends=True)
    Path("c.csv").write_text("".join([header, "z,first now,neg,x,\n", *rows]))
    assert open_test_workbench().dataset.model_labeled_indices.tolist() == [5]


def test_open_workbench_ignores_corrupt_corpus_metadata():
    save_corpus_metadata(open_test_workbench())
    (metadata_path,) = Path(os.environ["NBTUI_STATE"]).glob("*.memo")
    metadata_path.write_text("[")
    assert open_test_workbench().classes == ["neg", "pos"]
