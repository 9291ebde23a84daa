"""The scikit-learn estimator with embeddings."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

from nbtui import TextClassifier
from tests.embedding_models import generate_topic_texts, write_embedding_model

TEXTS, LABELS = generate_topic_texts(20)
CLASSES = ["food", "money", "sport"]


@pytest.fixture
def estimator(tmp_path):
    return TextClassifier(embeddings=write_embedding_model(tmp_path / "vectors"))


def test_class_names_replace_labels(estimator):
    fitted = pickle.loads(pickle.dumps(clone(estimator.set_params(classes=CLASSES)).fit(TEXTS)))
    assert fitted.classes_.tolist() == CLASSES
    assert fitted.predict(TEXTS).tolist() == LABELS
    np.testing.assert_allclose(fitted.predict_proba(TEXTS).sum(axis=1), 1)


@pytest.mark.parametrize("marker", [None, -1])
def test_missing_label_marks_an_unlabeled_text(estimator, marker):
    estimator.fit(TEXTS, [*LABELS[:3], *[marker] * (len(TEXTS) - 3)])
    assert estimator.predict(TEXTS).tolist() == LABELS


def test_minus_one_is_a_class_among_integers(estimator):
    labels = [CLASSES.index(label) - 1 for label in LABELS]
    assert estimator.fit(TEXTS, labels).predict(TEXTS).tolist() == labels
    assert estimator.set_params(learn_unlabelled=True).fit(TEXTS, labels).classes_.tolist() == [0, 1]


def test_partial_fit_matches_fit(estimator):
    incremental = clone(estimator).partial_fit(TEXTS[:30], LABELS[:30], classes=CLASSES)
    incremental.partial_fit(TEXTS[30:], LABELS[30:])
    np.testing.assert_allclose(
        incremental.predict_proba(TEXTS), estimator.fit(TEXTS, LABELS).predict_proba(TEXTS)
    )
