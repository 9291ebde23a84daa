"""The files in 0.2/ were written by commit 642f3eb, in a directory called /fixture. They must never change.

models.jsonl, estimators.jsonl and estimator-vocabulary.jsonl hold that commit's predictions.
"""

import hashlib
import json
import os
import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import nbtui
from nbtui.core.errors import InputError
from nbtui.corpus.table import ReadOptions
from nbtui.workbench.persistence import open_workbench, write_corpus
from tests.support import run_cli_json
from tests.tui.driver import run_app
from tests.workbench.support import restore_from_journal

FIXTURE_DIRECTORY = Path(__file__).with_name("0.2")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def read_records(file_name):
    lines = (FIXTURE_DIRECTORY / file_name).read_text(encoding="utf-8").splitlines()
    return {record["name"]: record for record in map(json.loads, lines)}


MODELS = read_records("models.jsonl")
ESTIMATORS = read_records("estimators.jsonl") | read_records("estimator-vocabulary.jsonl")


@pytest.fixture(autouse=True)
def stored_files(tmp_path):
    shutil.copytree(FIXTURE_DIRECTORY, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("state"))


def install_state_directory(stored_directory, corpus_name):
    """Copy a state directory as if /fixture were the working directory.

    The name of a .memo file is a hash of its corpus's path, so the file is renamed.
    """
    directory = Path(os.environ["NBTUI_STATE"])
    shutil.copytree(stored_directory, directory, dirs_exist_ok=True)
    for journal_path in directory.glob("*.journal"):
        with closing(sqlite3.connect(journal_path)) as connection, connection:
            connection.execute(
                "UPDATE entries SET json = replace(json, '/fixture', ?)", [Path.cwd().as_posix()]
            )
    corpus_key = json.dumps([os.path.normcase(Path(corpus_name).resolve()), None])
    (metadata_path,) = directory.glob("*.memo")
    metadata_path.rename(metadata_path.with_stem(hashlib.sha256(corpus_key.encode()).hexdigest()[:16]))


@pytest.fixture
def state_directory():
    install_state_directory(FIXTURE_DIRECTORY / "state", "inbox.csv")


@pytest.fixture
def migration_files(monkeypatch):
    """Files that this version reads differently: a CSV with some formula guards, and a named RangeIndex."""
    monkeypatch.chdir("migration")
    install_state_directory(FIXTURE_DIRECTORY / "migration" / "state", "guarded.csv")


def load_pickle(name):
    return pickle.loads(Path(f"{name}.pickle").read_bytes())


def assert_same_prediction(actual, expected):
    for key in ("label", "unknown"):
        assert actual[key] == expected[key], expected["text"]
    for key in ("log_joint", "confidence"):
        assert actual[key] == pytest.approx(expected[key]), expected["text"]


def assert_same_model(model, expected):
    assert model.settings.token_rules == 1
    assert list(model.classes) == expected["classes"]
    assert model.vocabulary_size == expected["vocabulary_size"]
    settings = json.loads(json.dumps(model.settings.to_dict()))
    assert {name: settings[name] for name in expected["settings"]} == expected["settings"]
    texts = [prediction["text"] for prediction in expected["predictions"]]
    for predictions in (map(model.classify, texts), model.classify_all(texts)):
        for actual, record in zip(predictions, expected["predictions"], strict=True):
            assert_same_prediction({key: getattr(actual, key) for key in record if key != "text"}, record)
            assert actual.known == record["known"]


@pytest.mark.parametrize("name", MODELS)
def test_model_predictions_are_unchanged_before_and_after_saving(name):
    model = nbtui.load(f"{name}.NB")
    assert_same_model(model, MODELS[name])
    model.save("resaved.NB")
    assert_same_model(nbtui.load("resaved.NB"), MODELS[name])


@pytest.mark.parametrize("name", MODELS)
def test_classify_command_predictions_are_unchanged(name):
    for expected in MODELS[name]["predictions"]:
        (actual,) = run_cli_json("classify", "-m", f"{name}.NB", expected["text"])
        assert_same_prediction(actual, expected)


@pytest.mark.parametrize(
    ("name", "document_count"),
    [("multinomial", 70), ("binary", 10), ("fitted", 10), ("semi-supervised", 10), ("fixed-vocabulary", 10)],
)
def test_model_opens_with_its_corpus(name, document_count):
    result = open_workbench(f"{name}.NB", ReadOptions(), {})
    assert len(result.workbench.documents) == document_count
    assert result.retrained_workbench is None
    assert result.workbench.settings.token_rules == 1


@pytest.mark.parametrize("name", ["thresholds", "fitted"])
def test_pickled_model_predictions_are_unchanged(name):
    model = load_pickle(name)
    assert isinstance(model, nbtui.Model)
    assert_same_model(model, MODELS[name])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_pickled_estimator_predictions_are_unchanged(name):
    estimator = load_pickle(name)
    expected = ESTIMATORS[name]
    parameters = json.loads(json.dumps(estimator.get_params()))
    assert {key: parameters[key] for key in expected["parameters"]} == expected["parameters"]
    assert estimator.classes_.tolist() == expected["classes"]
    assert estimator.predict(expected["texts"]).tolist() == expected["labels"]
    np.testing.assert_allclose(estimator.predict_proba(expected["texts"]), expected["probabilities"])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_pickled_estimator_continues_training(name):
    estimator = load_pickle(name)
    estimator.partial_fit(["one more text"], estimator.classes_[:1])
    assert estimator.model_.document_count == ESTIMATORS[name]["documents"] + 1
    assert estimator.model_.settings.token_rules == 1


def test_continued_training_keeps_the_token_rules():
    Path("more.csv").write_text("text,label\nStraße ★,positive\nkırık,negative\n", encoding="utf-8")
    run_cli_json("train", "multinomial.NB", "more.csv", "--text", "text", "--label", "label", "-o", "more.NB")
    model = nbtui.load("more.NB")
    assert model.settings.token_rules == 1
    assert model.classify("Straße kırık ★").known == 2


def test_pickled_estimator_keeps_its_fixed_vocabulary():
    assert b"nbtui.word_lists" in Path("estimator-vocabulary.pickle").read_bytes()
    estimator = load_pickle("estimator-vocabulary")
    expected_words = ("dull", "fun", "good", "plot", "unseen")
    assert estimator.model_.settings.vocabulary == expected_words
    estimator.partial_fit(["another good film"], ["positive"])
    assert estimator.model_.vocabulary_size == len(expected_words)


def test_pickled_unfitted_estimator_keeps_its_parameters():
    model = load_pickle("estimator-unfitted").fit(["good fun", "dull plot"], [1, 0]).model_
    assert (model.settings.alpha, model.settings.ngrams, model.settings.token_rules) == (0.5, 2, 2)


def test_corpus_metadata_restores_class_order_and_accepted_predictions(state_directory):
    workbench = open_workbench("inbox.csv", ReadOptions(), {}).workbench
    assert workbench.classes == ["billing", "delivery", "technical", "account"]
    assert workbench.dataset.model_labeled_indices.tolist() == [6, 7]


async def test_theme_is_restored(state_directory):
    async with run_app("example:movie-review") as driver:
        assert driver.app.theme == "light"


def test_journal_restores_every_change(state_directory):
    workbench = restore_from_journal("inbox.csv")
    settings = workbench.settings
    assert (settings.alpha, settings.ngrams, settings.priors) == (0.5, 2, "uniform")
    assert settings.ignore == ("zelinski",)
    assert settings.token_rules == 1
    assert workbench.dataset.model_labeled_indices.tolist() == [6, 7, 8]
    write_corpus(workbench, None)
    corpus = nbtui.read("inbox.csv")
    assert list(zip(corpus.cells["id"], corpus.texts, corpus.labels, strict=True)) == [
        ("T1", "please refund my order", "account"),
        ("T2", "charged three times, café", "billing"),
        ("T4", "it crashes in İstanbul", "technical"),
        ("T5", "where is my parcel", "delivery"),
        ("T6", "my parcel is late", "delivery"),
        ("T7", "refund the charge", "billing"),
        ("T8", "crashes when I start it", "technical"),
        ("T9", "the parcel never came", "delivery"),
        ("T10", "Zelinski wants a refund", "billing"),
        ("", "reset my password", "account"),
        ("", "KIRIK KAPI in der STRASSE ★", "delivery"),
    ]


@pytest.mark.parametrize("restore_count", [1, 2])
def test_journal_of_guarded_csv_restores_every_change(migration_files, restore_count):
    for _ in range(restore_count):
        workbench = restore_from_journal("guarded.csv")
    assert dict(workbench.settings.threshold) == {"-ve": 0.75}
    assert workbench.dataset.model_labeled_indices.tolist() == [6]
    write_corpus(workbench, None)
    corpus = nbtui.read("guarded.csv")
    assert list(zip(corpus.texts, corpus.labels, strict=True)) == [
        ("=great price", "+ve"),
        ("@shop thanks a lot", "+ve"),
        ("lovely staff", "praise"),
        ("- broke at once", "-ve"),
        ("plain box", "praise"),
        ("@shop broke again", "-ve"),
        ("arrived today", "(other)"),
        ("never again", "-ve"),
    ]


@pytest.mark.parametrize(
    ("old", "new"), [(b"awful", b"great"), (b"staff,+ve", b"staff,'+ve"), (b"'=great", b"''=great")]
)
def test_journal_of_guarded_csv_is_rejected_after_file_changes(migration_files, old, new):
    path = Path("guarded.csv")
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match="has changed since"):
        restore_from_journal("guarded.csv")


@pytest.mark.parametrize("source", ["guarded.csv", "guarded.NB"])
def test_corpus_metadata_of_guarded_csv_restores_class_order_and_accepted_predictions(
    migration_files, source
):
    workbench = open_workbench(source, ReadOptions(), {}).workbench
    assert workbench.classes == ["+ve", "-ve", "=mixed", "(other)"]
    assert workbench.dataset.model_labeled_indices.tolist() == [6]


def test_model_opens_with_its_guarded_csv(migration_files):
    result = open_workbench("guarded.NB", ReadOptions(), {})
    assert result.retrained_workbench is None
    assert dict(result.workbench.settings.threshold) == {"-ve": 0.75}


def test_journal_of_parquet_with_range_index_restores_every_change(migration_files):
    write_corpus(restore_from_journal("indexed.parquet"), None)
    corpus = nbtui.read("indexed.parquet")
    assert list(zip(corpus.cells["id"], corpus.texts, corpus.labels, strict=True)) == [
        ("10", "good fun", "pos"),
        ("12", "great cast", "neg"),
        ("13", "bad sound", "neg"),
        ("14", "fine acting", "pos"),
    ]
