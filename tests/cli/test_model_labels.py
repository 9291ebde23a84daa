"""Commands never treat model-labelled rows as ground truth."""

import json

import pytest

import nbtui
from tests.support import run_cli
from tests.workbench.model_labels import (
    MODEL_LABEL_COUNT,
    USER_LABEL_COUNT,
    create_model_labeled_corpus,
    generate_rows,
    read_marked_indices,
)


@pytest.fixture(autouse=True)
def corpus_files():
    create_model_labeled_corpus()


@pytest.mark.parametrize(
    ("command", "key"), [("evaluate", "estimate"), ("tune", "held_out"), ("score", "accuracy")]
)
def test_command_measures_only_user_labels(command, key):
    nbtui.train(*zip(*generate_rows(200, seed=1), strict=True)).save("movie-review.NB")
    expected, actual = (run_cli(command, name, "--json") for name in ("before.csv", "c.csv"))
    assert json.loads(actual.stdout)[key] == json.loads(expected.stdout)[key]
    assert f"{MODEL_LABEL_COUNT} model-labelled rows" in actual.stderr


def test_audit_checks_only_user_labels():
    expected, actual = (run_cli("audit", name, "--json") for name in ("before.csv", "c.csv"))
    assert actual.stdout == expected.stdout != ""
    assert f"{MODEL_LABEL_COUNT} model-labelled rows" in actual.stderr


def test_classify_accuracy_counts_only_user_labels():
    run_cli("train", "before.csv")
    notes = run_cli("classify", "--input", "c.csv", "-o", "out.csv").stderr
    assert f"of {USER_LABEL_COUNT} labelled rows" in notes
    assert f"{MODEL_LABEL_COUNT} model-labelled rows" in notes
    assert len(read_marked_indices("out.csv")) == MODEL_LABEL_COUNT
