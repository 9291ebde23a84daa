"""`score_models` and `predict_table`, which the command line and the app share."""

from pathlib import Path

import pytest

import nbtui
from nbtui.corpus.table import ReadOptions
from nbtui.services.predict import PredictionSerializer, predict_table
from nbtui.services.score import score_models
from tests.support import MOVIE_REVIEW_LABELS, MOVIE_REVIEW_TEXTS


@pytest.fixture
def classifier():
    return nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS).classifier


def write_table(labels):
    """Write a table whose rows are all predicted to be comedy."""
    rows = (f"love couple case{index},{label}\n" for index, label in enumerate(labels))
    Path("new.csv").write_text("text,label\n" + "".join(rows))
    return "new.csv"


def get_accuracy_notes(classifier, source):
    result = predict_table(
        PredictionSerializer(classifier), source, ReadOptions(), Path("out.csv"), model_path=Path("m.NB")
    )
    return [note for note in result.notes if note.startswith("Accuracy")]


def test_predict_table_and_score_models_agree_on_accuracy(classifier):
    source = write_table(["comedy", "COMEDY", "action", "", "drama", "western", "comedy"])
    assert get_accuracy_notes(classifier, source) == [
        "Accuracy 50.00%: 3 of 6 labelled rows, 2 with a label that the model lacks"
    ]
    (score,) = score_models([("m.NB", classifier)], source, ReadOptions()).scores
    assert (score.accuracy, score.documents) == (0.5, 6)


@pytest.mark.parametrize("labels", [["comedy", "high", "low", "high"], ["", "", "", ""]])
def test_predict_table_reports_no_accuracy_without_model_classes(classifier, labels):
    assert get_accuracy_notes(classifier, write_table(labels)) == []


def test_score_models_keeps_labeled_rows_on_request(classifier):
    source = write_table(["comedy", "action", "", "drama", "comedy"])
    named_classifiers = [("m.NB", classifier)]
    assert score_models(named_classifiers, source, ReadOptions()).labeled_rows is None
    report = score_models(named_classifiers, source, ReadOptions(), keep_labeled_rows=True)
    rows = report.labeled_rows
    assert rows["row"].to_list() == [1, 2, 4, 5]
    assert rows["text"][2] == "love couple case3"
    labels = [report.models[0].metrics.classes[index] for index in rows["label_index"]]
    assert labels == ["comedy", "action", "drama", "comedy"]
