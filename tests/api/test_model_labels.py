"""The Python API trains on model-labelled documents, and never treats them as ground truth."""

import pickle

import pytest

import nbtui
from nbtui.workbench.persistence import (
    build_final_classifier,
)
from tests.support import run_cli
from tests.workbench.model_labels import (
    CLASSES,
    MODEL_LABEL_COUNT,
    ROW_COUNT,
    USER_LABEL_COUNT,
    create_model_labeled_corpus,
    generate_rows,
)
from tests.workbench.support import (
    open_test_workbench,
)


@pytest.fixture(autouse=True)
def corpus_files():
    create_model_labeled_corpus()


def test_api_functions_measure_only_user_labels():
    user_labeled = nbtui.read("before.csv")
    corpus = nbtui.read("c.csv")
    assert corpus.model_labelled == [index >= USER_LABEL_COUNT for index in range(ROW_COUNT)]
    labels = pickle.loads(pickle.dumps(corpus.labels))
    evaluation = nbtui.evaluate(corpus.texts, iter(labels))
    assert evaluation.estimate == nbtui.evaluate(user_labeled.texts, user_labeled.labels).estimate
    assert f"{MODEL_LABEL_COUNT} model-labelled documents" in repr(evaluation)
    assert nbtui.audit(corpus.texts, labels).rows == nbtui.audit(user_labeled.texts, user_labeled.labels).rows
    tuned = nbtui.tune(corpus.texts, labels, variant="multinomial", learn_unlabelled=False)
    assert tuned.held_out.documents < USER_LABEL_COUNT / 4
    assert tuned.model_labelled == MODEL_LABEL_COUNT
    assert tuned.model.document_count == ROW_COUNT
    assert tuned.model.score(corpus.texts, labels).documents == USER_LABEL_COUNT


def test_separate_test_set_excludes_model_labels():
    corpus = nbtui.read("c.csv")
    evaluation = nbtui.evaluate(
        *zip(*generate_rows(200, seed=1), strict=True), test=(corpus.texts, corpus.labels)
    )
    assert evaluation.split.test == USER_LABEL_COUNT


@pytest.mark.parametrize("variant", ["multinomial", "fitted"])
def test_confidence_matches_accuracy_on_new_texts(variant):
    corpus = nbtui.read("c.csv")
    model = nbtui.train(corpus.texts, corpus.labels, variant=variant)
    naive_model = nbtui.train(corpus.texts, list(map(str, corpus.labels)), variant=variant)
    new_rows = list(zip(*generate_rows(1500, seed=2), strict=True))
    assert model.document_count == ROW_COUNT
    assert model.score(*new_rows).calibration_error < 0.1 < naive_model.score(*new_rows).calibration_error
    run_cli("train", "c.csv", "--variant", variant)
    assert nbtui.load("movie-review.NB").calibration == model.calibration
    assert (
        build_final_classifier(open_test_workbench("c.csv", variant=variant)).calibration == model.calibration
    )


def test_estimator_does_not_calibrate_on_model_labels():
    corpus = nbtui.read("c.csv")
    expected = nbtui.train(corpus.texts, corpus.labels).calibration
    assert nbtui.TextClassifier().fit(corpus.texts, corpus.labels).model_.calibration == expected
    estimator = nbtui.TextClassifier().partial_fit(corpus.texts, corpus.labels, classes=CLASSES)
    assert estimator.model_.calibration == expected
