"""`nbtui.train`, `nbtui.merge` and the arguments of `Model`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nbtui
from tests.support import MOVIE_REVIEW_LABELS, MOVIE_REVIEW_TEXTS, make_unique_words


def test_train_accepts_any_iterable_and_converts_labels_to_strings():
    model = nbtui.train(pl.Series(["a", "b", "c", "d", "e"]), [1, np.int64(2), None, float("nan"), " "])
    assert (model.classes, model.document_count) == (("1", "2"), 2)
    assert model.predict(text for text in ["b", "a", "\ud800"]) == ["2", "1", "1"]
    assert model.predict([]) == []


def test_train_merges_equal_integer_labels():
    labels = [0.0, 0, "0.0", np.float32(1), True, np.datetime64("NaT", "s"), np.float32("nan"), "nan"]
    model = nbtui.train(list("abcdefgh"), labels)
    assert (model.classes, model.classifier.statistics.class_document_counts.tolist()) == (
        ("0", "1", "nan", "True"),
        [3, 1, 1, 1],
    )


def test_train_keeps_numeric_codes_distinct_and_normalizes_spaces():
    labels = ["007", "7", "1.10", "1.1", "1e1", "10", "very good", "Very  good"]
    assert set(nbtui.train(list("abcdefgh"), labels).classes) == set(labels[:-1])


@pytest.mark.parametrize("variant", ["multinomial", "binary", "bernoulli", "complement"])
def test_confidence_without_known_words_is_at_most_prior(variant):
    texts = [
        f"{'goal match' if index < 75 else 'bank rate'} {make_unique_words(index)}" for index in range(100)
    ]
    model = nbtui.train(texts, ["sport"] * 75 + ["money"] * 25, variant=variant)
    blank, unknown, known = model.classify_all(["", "zzqx", "goal match zzqx"])
    for verdict in (blank, unknown, model.classify("zzqx")):
        assert verdict.known == 0
        assert verdict.confidence <= {"sport": 0.75, "money": 0.25}[verdict.label]
    assert (known.known, known.confidence > 0.9) == (2, True)


def test_classify_does_not_grow_vocabulary():
    model = nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS, ngrams=2)
    size = len(model.classifier.vocabulary)
    assert (
        model.classify("new words").unknown
        == model.classify_all(["new words"])[0].unknown
        == ["new", "words"]
    )
    assert len(model.classifier.vocabulary) == size


@pytest.mark.parametrize(
    ("texts", "labels", "settings", "message"),
    [
        (["a"], ["x", "y"], {}, "1 texts but 2 labels"),
        ("abc", "xyz", {}, "list of texts"),
        (["a", 7], "xy", {}, "Text 2 is 7"),
        ([], [], {}, "no labelled documents"),
        (["a"], ["x"], {"alpha": -1}, "alpha must be"),
        (["a"], ["x"], {"variant": "gaussian"}, "variant must be one of"),
    ],
)
def test_train_rejects_invalid_arguments(texts, labels, settings, message):
    with pytest.raises(nbtui.InputError, match=message):
        nbtui.train(texts, labels, **settings)


@pytest.mark.parametrize(
    "table", [pd.DataFrame, pl.DataFrame, lambda columns: pd.DataFrame(columns).to_numpy()]
)
def test_model_accepts_only_single_column_tables(table):
    model = nbtui.train(
        table({"text": ["love", "shoot", None]}), table({"label": ["comedy", "action", "action"]})
    )
    assert model.predict(table({"shoot": ["love love", None]})) == ["comedy", "action"]
    assert model.classify(None).known == 0
    with pytest.raises(nbtui.InputError, match="one column"):
        model.predict(table({"id": ["1"], "text": ["love"]}))


def test_merge_warns_when_calibration_is_lost():
    texts = [f"w{index % 2} {make_unique_words(index)}" for index in range(80)]
    labels = ["a", "b"] * 40
    with pytest.warns(UserWarning, match="no confidence"):
        merged = nbtui.merge([nbtui.train(["w0"], ["a"], alpha=2), nbtui.train(texts, labels)])
    assert merged.classify("w0").confidence is None
