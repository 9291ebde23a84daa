"""numpy scalars as settings and options, and pyarrow arrays as texts and labels."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.model_selection import GridSearchCV

import nbtui
from nbtui.core.errors import InputError
from nbtui.estimator import TextClassifier
from nbtui.model.nbfile.writer import serialize_classifier
from tests.support import make_unique_words

TEXTS = [f"{word} {make_unique_words(index)}" for index, word in enumerate(["fine", "dull"] * 30)]
LABELS = ["pos", "neg"] * 30
SETTINGS = {"alpha": 0.1, "ngrams": 2, "negation": True, "variant": "binary", "min_count": 2}
ARRAY_FACTORIES = {
    "array": pa.array,
    "chunked": lambda values: pa.chunked_array([values[:2], values[2:]]),
    "dictionary": lambda values: pa.array(values).dictionary_encode(),
}


def to_numpy_scalars(options):
    types = {float: np.float32, int: np.int64, bool: np.bool_, str: np.str_}
    return {
        name: [types[type(item)](item) for item in value]
        if isinstance(value, list)
        else types[type(value)](value)
        for name, value in options.items()
    }


@pytest.fixture(params=ARRAY_FACTORIES)
def make_array(request):
    return ARRAY_FACTORIES[request.param]


def test_train_accepts_numpy_scalars():
    threshold = {np.str_("pos"): np.float32(0.7)}
    model = nbtui.train(TEXTS, LABELS, threshold=threshold, **to_numpy_scalars(SETTINGS))
    expected = nbtui.train(TEXTS, LABELS, threshold={"pos": 0.7}, **SETTINGS)
    assert serialize_classifier(model.classifier) == serialize_classifier(expected.classifier)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (nbtui.evaluate, {"seed": 3, "folds": 3, "split": [0.6, 0.2, 0.2], "alphas": [0.1, 0.3]}),
        (nbtui.tune, {"seed": 3, "metric": "accuracy", **SETTINGS}),
        (nbtui.audit, {"top": 2, "repeats": False, **SETTINGS}),
    ],
)
def test_functions_accept_numpy_scalars_and_pyarrow_arrays(function, options):
    result = function(pa.array(TEXTS), pa.chunked_array([LABELS]), **to_numpy_scalars(options))
    assert result.to_dict() == function(TEXTS, LABELS, **options).to_dict()


def test_read_accepts_numpy_scalars(tmp_path):
    path = tmp_path / "corpus.csv"
    path.write_text("a,b\nfine film,pos\ndull film,neg\n")
    assert nbtui.read(path, header=np.True_, text=np.int64(1), label=np.str_("b")).labels == ["pos", "neg"]


def test_invalid_numpy_scalar_is_rejected():
    with pytest.raises(InputError, match="negation must be true or false, not 2"):
        nbtui.train(TEXTS, LABELS, negation=np.int64(2))


def test_model_accepts_pyarrow_arrays_with_nulls(make_array):
    texts = [*TEXTS, None, "unlabelled text"]
    labels = [*LABELS, "pos", None]
    model = nbtui.train(make_array(texts), make_array(labels), ignore=make_array(["case1", "case2", "case3"]))
    expected = nbtui.train(texts, labels, ignore=["case1", "case2", "case3"])
    assert serialize_classifier(model.classifier) == serialize_classifier(expected.classifier)
    assert model.classify_all(make_array(texts)) == model.classify_all(texts)
    assert np.array_equal(model.predict_proba(make_array(texts)), model.predict_proba(texts))
    assert (
        model.score(make_array(texts), make_array(labels)).to_dict() == model.score(texts, labels).to_dict()
    )


def test_grid_search_accepts_numpy_grid_and_pyarrow_arrays(make_array):
    grid = {
        "negation": np.array([False, True]),
        "alpha": np.array([0.1], np.float32),
        "ngrams": np.arange(1, 2),
    }
    search = GridSearchCV(TextClassifier(variant=np.str_("binary")), grid, cv=2, error_score="raise")
    search.fit(make_array(TEXTS), make_array(LABELS))
    assert search.best_estimator_.model_.settings.alpha == 0.1
    assert search.predict(make_array(TEXTS)).tolist() == LABELS
    assert search.score(make_array(TEXTS), make_array(LABELS)) == 1


def test_estimator_keeps_integer_labels_beside_pyarrow_nulls(make_array):
    labels = make_array([1, 0] * 29 + [None, None])
    estimator = TextClassifier(learn_unlabelled=np.True_).fit(make_array(TEXTS), labels)
    assert estimator.classes_.dtype.kind == "i"
    assert estimator.predict(TEXTS[-2:]).tolist() == [1, 0]


def test_partial_fit_accepts_pyarrow_arrays(make_array):
    estimator = TextClassifier().partial_fit(make_array(TEXTS), make_array(LABELS), pa.array(["pos", "neg"]))
    assert estimator.predict(TEXTS).tolist() == LABELS
