"""Calls that follow the conventions of pandas and scikit-learn either work or say what to do instead."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

import nbtui
from nbtui import TextClassifier
from tests.support import MOVIE_REVIEW_LABELS, MOVIE_REVIEW_TEXTS


def test_estimator_import_error_names_sklearn():
    # A lazy import is resolved only once, so this needs a new process.
    code = "import sys; sys.modules['sklearn'] = None; from nbtui import TextClassifier"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.stderr.splitlines()[-1].startswith("ImportError: TextClassifier needs scikit-learn")


@pytest.mark.parametrize(
    "overrides",
    [
        {"ngrams": 2, "ignore": ["fast fun"], "priors": {"action": 0.25, "comedy": 0.75}},
        {"keywords": {"action": ["shoot"]}, "threshold": {"comedy": 0.4}},
        {"vocabulary": ["fun", "shoot"], "unknown_word": True},
    ],
)
def test_model_settings_unpack_as_keyword_arguments(overrides):
    settings = nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS, **overrides).settings
    assert nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS, **settings).settings == settings
    assert TextClassifier(**settings).fit(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS).model_.settings == settings


@pytest.mark.parametrize(
    ("source", "field"), [("sentiment", "calibrated"), ("movie-review", "probabilities")]
)
def test_predict_proba_is_calibrated_if_model_is(source, field):
    corpus = nbtui.read(f"example:{source}")
    model = nbtui.train(corpus.texts, corpus.labels)
    texts = [*corpus.texts[:5], "zzzz"]
    expected = [
        [getattr(verdict, field)[label] for label in model.classes] for verdict in model.classify_all(texts)
    ]
    assert model.predict_proba(texts) == pytest.approx(np.array(expected))
    assert model.predict_proba([]).shape == (0, 2)


def test_no_submodule_is_named_score():
    assert importlib.util.find_spec("nbtui.score") is None


@pytest.mark.parametrize("name", ["jan.csv", Path("jan.csv")])
def test_train_on_file_name_suggests_read(name):
    with pytest.raises(nbtui.InputError, match=r"nbtui\.read"):
        nbtui.train(name)


@pytest.mark.parametrize("function", [nbtui.train, TextClassifier().fit])
def test_train_on_matrix_suggests_dropping_vectorizer(function):
    matrix = TfidfVectorizer().fit_transform(MOVIE_REVIEW_TEXTS)
    for features in (matrix, matrix.toarray()):
        with pytest.raises(nbtui.InputError, match="drop the vectorizer"):
            function(features, MOVIE_REVIEW_LABELS)


def test_unknown_parameter_error_names_estimator():
    with pytest.raises(TypeError, match=r"^TextClassifier.*ngram_range"):
        TextClassifier(ngram_range=(1, 2))
