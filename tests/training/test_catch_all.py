"""The catch-all class."""

import numpy as np
import pytest

import nbtui
from nbtui.model.settings import Settings
from nbtui.services.corpus_loading import build_validated_documents
from nbtui.workbench.edits import make_rename_class_change
from nbtui.workbench.history import Change
from nbtui.workbench.labeling import make_remove_class_change
from nbtui.workbench.state import Workbench
from tests.embedding_models import generate_topic_texts, write_embedding_model
from tests.support import run_cli

TEXTS, TOPICS = generate_topic_texts(40)
EXPECTED_LABELS = ["other" if topic == "money" else topic for topic in TOPICS]
PARTIAL_LABELS = [None if topic == "money" or index > 30 else topic for index, topic in enumerate(TOPICS)]


def compute_accuracy(model):
    return np.mean(np.array(model.predict(TEXTS)) == EXPECTED_LABELS)


@pytest.mark.parametrize("settings", [{}, {"variant": "fitted"}, {"learn_unlabelled": True}])
def test_catch_all_takes_unnamed_topic_after_saving(settings, tmp_path):
    nbtui.train(TEXTS, PARTIAL_LABELS, catch_all="other", **settings).save(tmp_path / "model.NB")
    model = nbtui.load(tmp_path / "model.NB")
    assert model.classes == ("food", "other", "sport")
    assert compute_accuracy(model) > 0.85
    assert "other" in str(model.explain(TEXTS[2]))


def test_catch_all_goes_with_class_names_alone(tmp_path):
    embeddings = write_embedding_model(tmp_path)
    model = nbtui.train(TEXTS, None, classes="sport,food", embeddings=embeddings, catch_all="other")
    assert compute_accuracy(model) > 0.9


def test_catch_all_goes_with_keywords_alone():
    model = nbtui.train([], None, keywords={"sport": ["goal"], "food": ["soup"]}, catch_all="other")
    assert model.predict(["a goal", "a loan"]) == ["sport", "other"]


def test_catch_all_that_is_the_only_class_has_nothing_to_learn_from():
    with pytest.raises(nbtui.InputError, match="no labelled documents"):
        nbtui.train(TEXTS, None, catch_all="other")


@pytest.mark.parametrize("settings", [{"variant": "bernoulli"}, {"multi_label": True}])
def test_conflicting_setting_names_catch_all(settings):
    with pytest.raises(nbtui.InputError, match=r"catch.all"):
        Settings(catch_all="other", **settings)


def test_train_command_does_not_warn_about_empty_catch_all():
    result = run_cli("train", "example:movie-review", "--classes", "comedy", "--catch-all", "other")
    assert "nothing to learn" not in result.output
    assert run_cli("classify", "invoice").stdout.startswith("Prediction: other")


def test_workbench_renames_and_removes_catch_all():
    workbench = Workbench(build_validated_documents(TEXTS, TOPICS), Settings())
    workbench.apply_change(Change("add a catch-all", settings=Settings(catch_all="other")))
    workbench.apply_change(make_rename_class_change(workbench.documents, "other", "misc", workbench.settings))
    assert workbench.settings.catch_all == "misc"
    assert "misc" in workbench.classes
    workbench.apply_change(make_remove_class_change(workbench, "misc"))
    assert sorted(workbench.classes) == ["food", "money", "sport"]
