"""The scikit-learn estimator with an indicator matrix."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.preprocessing import MultiLabelBinarizer

import nbtui
from nbtui import TextClassifier
from tests.multi_label.corpora import generate_tagged_texts

TEXTS, TAG_LISTS = generate_tagged_texts(90)
BINARIZER = MultiLabelBinarizer().fit(TAG_LISTS)
INDICATORS = BINARIZER.transform(TAG_LISTS)
NEW_TEXTS, _ = generate_tagged_texts(20, seed=1)


@pytest.mark.parametrize("convert", [np.asarray, csr_array, pd.DataFrame, np.ndarray.tolist, np.bool_])
def test_predictions_equal_those_of_train(convert):
    estimator = TextClassifier().fit(TEXTS, convert(INDICATORS))
    model = nbtui.train(TEXTS, TAG_LISTS)
    assert estimator.classes_.tolist() == [0, 1, 2, 3]
    np.testing.assert_array_equal(estimator.predict(NEW_TEXTS), BINARIZER.transform(model.predict(NEW_TEXTS)))
    np.testing.assert_allclose(estimator.predict_proba(NEW_TEXTS), model.predict_proba(NEW_TEXTS))
    assert estimator.predict([]).shape == (0, 4)


def test_columns_keep_their_order_and_an_empty_one_is_never_predicted():
    frame = pd.DataFrame(INDICATORS, columns=BINARIZER.classes_).assign(unused=0).iloc[:, ::-1]
    estimator = TextClassifier(threshold={"urgent": 0}).fit(TEXTS, frame)
    assert estimator.classes_.tolist() == ["unused", "urgent", "login", "bug", "billing"]
    assert estimator.predict(["refund invoice"]).tolist() == [[0, 1, 0, 0, 1]]


def test_explicit_default_survives_cloning_and_pickling():
    for estimator, variant in [
        (TextClassifier(), "fitted"),
        (TextClassifier(variant="multinomial"), "multinomial"),
        (TextClassifier().set_params(variant="multinomial"), "multinomial"),
    ]:
        copy = pickle.loads(pickle.dumps(clone(estimator)))
        assert copy.fit(TEXTS, INDICATORS).model_.settings.variant == variant


def test_model_selection_accepts_the_estimator():
    grid = {"variant": ["multinomial", "fitted"]}
    search = GridSearchCV(TextClassifier(subwords=False), grid, scoring="f1_micro", cv=3).fit(
        TEXTS, INDICATORS
    )
    assert search.best_score_ > 0.8
    estimator = TextClassifier(variant="binary")
    assert cross_val_predict(estimator, TEXTS, INDICATORS, cv=3, method="predict_proba").shape == (90, 4)


@pytest.mark.parametrize("variant", ["multinomial", "fitted"])
def test_partial_fit_equals_fit(variant):
    estimator = TextClassifier(variant=variant)
    for rows in (slice(40), slice(40, None)):
        estimator.partial_fit(TEXTS[rows], INDICATORS[rows])
    expected = TextClassifier(variant=variant).fit(TEXTS, INDICATORS).predict_proba(NEW_TEXTS)
    np.testing.assert_allclose(estimator.predict_proba(NEW_TEXTS), expected)
    with pytest.raises(ValueError, match="columns of y"):
        estimator.partial_fit(TEXTS, INDICATORS[:, :2])


def test_lists_of_labels_are_refused_with_the_alternative():
    with pytest.raises(ValueError, match="MultiLabelBinarizer"):
        TextClassifier().fit(TEXTS, TAG_LISTS)
