"""Parsing the rows of a model file on demand."""

import shutil
from pathlib import Path
from unittest.mock import patch

import pytest

import nbtui
from nbtui.cli import streams
from nbtui.model.nbfile.reader import _ModelFile
from nbtui.model.nbfile.writer import serialize_classifier
from tests.embedding_models import generate_topic_texts, write_embedding_model
from tests.model_files import patch_search_budget
from tests.support import run_cli

MODEL_PATH = Path("movie-review.NB")
TEXTS = ["The goal, not the soups", "", "bank loan of zzz", "zzz"]
SETTINGS = [
    {"ngrams": 3, "negation": True, "min_count": 2, "ignore": ["of"]},
    {"variant": "bernoulli", "classes": ["unused"]},
    {"variant": "complement", "subwords": True},
    {"unknown_word": True},
    {"variant": "fitted", "subwords": True},
    {"learn_unlabelled": True},
    {"variant": "fitted", "multi_label": True},
]


def save_model(**settings):
    texts, labels = generate_topic_texts(20)
    model = nbtui.train([*texts, "goal coach"], [*labels, None], **settings)
    model.save(MODEL_PATH)
    return model


def forbid_complete_parse():
    return patch.object(_ModelFile, "read_all_rows", side_effect=AssertionError("every row was parsed"))


def run_commands():
    Path("new.csv").write_text(
        "text,label\n" + "".join(f'"{text}",food\n' for text in TEXTS), encoding="utf-8"
    )
    commands = [
        ["classify", TEXTS[0], "--threshold", "food=0.2"],
        ["classify", "--top", "2", "--scores"],
        ["classify", "--input", "new.csv", "--explain"],
        ["words", "Goal", "goal", "the goal", "of", "soups", "zzz", "<go", ""],
        ["words", "Goal", "soups", "zzz", "--json"],
    ]
    chunks = [*(f"{text}\n".encode() for text in TEXTS), b""]
    with patch.object(streams, "_iter_pipe_chunks", lambda: iter(chunks)):
        results = [run_cli(*command) for command in commands]
    assert [result.exit_code for result in results] == [0] * len(commands)
    return [result.output for result in results]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_few_texts_need_only_their_rows(settings):
    model = save_model(**settings)
    expected_outputs = run_commands()
    with patch_search_budget(), forbid_complete_parse():
        assert run_commands() == expected_outputs
        loaded = nbtui.load(MODEL_PATH)
        assert loaded.classify(TEXTS[0]) == model.classify(TEXTS[0])
        assert loaded.predict_proba(TEXTS) == pytest.approx(model.predict_proba(TEXTS))
        assert (loaded.classes, loaded.document_count) == (model.classes, model.document_count)
        assert loaded.vocabulary_size == model.vocabulary_size


@pytest.mark.parametrize("batch_size", [1, 200])
def test_many_texts_parse_every_row_once(batch_size):
    model = save_model(ngrams=2)
    texts, _ = generate_topic_texts(67, seed=1)
    with patch_search_budget(200_000 / MODEL_PATH.stat().st_size):
        loaded = nbtui.load(MODEL_PATH)
    with patch.object(
        _ModelFile, "read_all_rows", autospec=True, side_effect=_ModelFile.read_all_rows
    ) as spy:
        batches = [texts[start : start + batch_size] for start in range(0, 200, batch_size)]
        assert [label for batch in batches for label in loaded.predict(batch)] == model.predict(texts[:200])
    assert spy.call_count == 1


def test_loaded_model_is_complete_after_its_files_are_removed():
    model = save_model(embeddings=write_embedding_model(Path("vectors").absolute()))
    with patch_search_budget():
        loaded = nbtui.load(MODEL_PATH)
    expected = model.predict_proba(TEXTS)
    MODEL_PATH.unlink()
    shutil.rmtree("vectors")
    with forbid_complete_parse():
        assert loaded.predict_proba(TEXTS) == pytest.approx(expected)
    assert serialize_classifier(loaded.classifier) == serialize_classifier(model.classifier)


def test_other_uses_get_every_row():
    model = save_model(ngrams=2)
    with patch_search_budget():
        classifier = nbtui.load(MODEL_PATH).classifier
        score = nbtui.load(MODEL_PATH).score(TEXTS, ["food"] * len(TEXTS))
    assert score.to_dict() == model.score(TEXTS, ["food"] * len(TEXTS)).to_dict()
    assert serialize_classifier(classifier) == MODEL_PATH.read_bytes()
    assert classifier.with_provenance(sketch=None).counts is classifier.counts
