"""A stop word yields no subwords, in training or in prediction."""

from pathlib import Path

import pytest

import nbtui
from nbtui.model.settings import Settings
from nbtui.services.corpus_loading import build_validated_documents
from nbtui.workbench.edits import make_settings_change
from nbtui.workbench.state import Workbench
from tests.support import run_cli, run_cli_json

TEXTS = ["fun love Zyxwqj", "not zyxwqj fun", "shoot fast", "fast shooter lover", "love zyxwqj"]
LABELS = ["comedy", "comedy", "action", "action", "comedy"]
MODEL_SETTINGS = [{}, {"variant": "bernoulli"}, {"variant": "fitted"}, {"learn_unlabelled": True}]
QUERIES = ["zyxwqj shooter", "shooter", "never shooter, fun", "zyxw lovers", ""]


def compute_query_scores(model):
    """Return approximate scores of `QUERIES`, after checking that single and batch predictions agree."""
    batch_scores = [verdict.log_joint for verdict in model.classify_all(QUERIES)]
    assert [pytest.approx(model.classify(text).log_joint) for text in QUERIES] == batch_scores
    return [pytest.approx(log_joint) for log_joint in batch_scores]


def train_with_stop_words(**settings):
    return nbtui.train(TEXTS, LABELS, subwords=True, ignore=["ZYXWQJ", "shooter"], **settings)


@pytest.mark.parametrize("settings", MODEL_SETTINGS, ids=str)
def test_stop_word_scores_as_if_no_text_contained_it(settings):
    texts = ["fun love", "not fun", "shoot fast", "fast lover", "love"]
    model = train_with_stop_words(**settings)
    reference = nbtui.train(texts, LABELS, subwords=True, **settings)
    expected = [reference.classify(text).log_joint for text in ["", "", "never, fun", "zyxw lovers", ""]]
    assert compute_query_scores(model) == expected
    assert model.classify("shooter").known == 0


@pytest.mark.parametrize("settings", MODEL_SETTINGS, ids=str)
def test_compact_model_omits_subwords_of_stop_words(settings):
    model = train_with_stop_words(**settings)
    model.save("compact.NB", compact=True)
    saved = Path("compact.NB").read_text(encoding="utf-8").lower()
    assert not [subword for subword in ("zy", "yx", "xw", "wq", "qj") if subword in saved]
    assert compute_query_scores(nbtui.load("compact.NB")) == [
        model.classify(text).log_joint for text in QUERIES
    ]
    assert run_cli_json("words", "shooter", "-m", "compact.NB")[0]["parts"] == []


def test_negated_stop_word_yields_no_subwords():
    assert train_with_stop_words(negation=True).classifier.vectorizer.find_term_ids(["…yx…"]).tolist() == [-1]
    assert (
        train_with_stop_words(negation=True).classify("not shooter").known
        == train_with_stop_words().classify("not").known
    )


def test_train_rejects_new_stop_word_without_documents():
    train_with_stop_words().save("model.NB")
    result = run_cli("train", "model.NB", "--ignore", "fun", "-o", "other.NB")
    assert result.exit_code == 1
    assert "--ignore cannot change without the documents" in result.stderr
    run_cli_json("train", "model.NB", "--ignore", "zyxwqj", "--ignore", "shooter", "--ignore", "…ov…")


@pytest.mark.parametrize("settings", MODEL_SETTINGS, ids=str)
def test_workbench_stop_word_removes_its_subwords(settings):
    workbench = Workbench(build_validated_documents(TEXTS, LABELS), Settings(subwords=True, **settings))
    initial_scores = compute_query_scores(workbench.classifier)
    model = train_with_stop_words(**settings)
    workbench.apply_change(make_settings_change(model.settings))
    assert compute_query_scores(workbench.classifier) == [model.classify(text).log_joint for text in QUERIES]
    workbench.apply_change(workbench.history.peek_change(undoing=True))
    assert initial_scores == [workbench.classifier.classify(text).log_joint for text in QUERIES]
