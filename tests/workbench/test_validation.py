"""The held-out scores and the calibration that validation gives a workbench."""

import numpy as np
import polars as pl
import pytest

import nbtui
from nbtui.corpus.documents import Documents
from nbtui.model.settings import Settings
from nbtui.workbench.document_query import compute_held_out_document_scores
from nbtui.workbench.edits import make_settings_change
from nbtui.workbench.state import Workbench
from tests.workbench.support import open_test_workbench, run_full_validation, validate_workbench

LONG_TEXT = " ".join(f"w{index}" for index in range(30))
TEXTS = ["a b", "b a", "a c c", "c d", "d d e", "e a", f"{LONG_TEXT} x", f"{LONG_TEXT} y", "a b", "f"]
LABEL_CODES = [0, 1, 0, 1, 1, 0, 0, 0, -1, 2]
CLASSES = ("p", "q", "r")
# For each document that has duplicates or near-duplicates, the labelled documents held out with it.
DUPLICATE_GROUPS = {0: {0, 1}, 1: {0, 1}, 8: {0, 1}, 6: {6, 7}, 7: {6, 7}}


def train_without_document(held_out_index, variant):
    held_out_indices = DUPLICATE_GROUPS.get(held_out_index, {held_out_index})
    indices = [index for index, code in enumerate(LABEL_CODES) if code >= 0 and index not in held_out_indices]
    texts = [TEXTS[index] for index in indices]
    labels = [CLASSES[LABEL_CODES[index]] for index in indices]
    return nbtui.train(texts, labels, variant=variant)


@pytest.mark.parametrize("variant", ["multinomial", "binary", "bernoulli", "complement"])
def test_held_out_scores_and_suggestions_match_retraining(variant):
    documents = Documents(pl.Series("text", TEXTS), np.array(LABEL_CODES, np.int32), CLASSES)
    workbench = Workbench(documents, Settings(variant=variant))
    validate_workbench(workbench)
    for index, text in enumerate(TEXTS):
        prediction = train_without_document(index, variant).classify(text)
        expected_scores = [prediction.log_joint.get(label, -np.inf) for label in CLASSES]
        assert compute_held_out_document_scores(workbench, index) == pytest.approx(expected_scores)
        assert workbench.get_suggested_label(index) == prediction.label


def test_settings_change_discards_calibration_and_rejects_stale_validation():
    workbench = open_test_workbench("example:sentiment")
    validation = run_full_validation(workbench.classifier, workbench.dataset, workbench.revision)
    assert workbench.commit_validation(validation)
    assert workbench.classifier.classify("a joy").confidence is not None
    workbench.apply_change(make_settings_change(Settings(alpha=5)))
    assert not workbench.commit_validation(validation)
    assert workbench.classifier.classify("a joy").confidence is None
