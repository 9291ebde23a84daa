"""TextClassifier, alone and inside scikit-learn's own tools."""

import pickle
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_matrix
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import estimator_checks_generator
from sklearn.utils.validation import validate_data

import nbtui
from nbtui.estimator import TextClassifier
from nbtui.model.nbfile.writer import serialize_classifier
from nbtui.model.settings import Settings
from tests.support import MOVIE_REVIEW_LABELS, MOVIE_REVIEW_TEXTS, TEST_DOCUMENT
from tests.training.corpora import KEYWORDS, generate_color_corpus


@pytest.fixture(scope="module")
def sentences(reviews):
    rows = reviews.filter(source="rotten_tomatoes").sample(2_400, seed=0, shuffle=True)
    return rows["text"].to_list(), rows["label"].cast(int).to_numpy()


def serialize_model(classifier):
    return serialize_classifier(classifier.model_.classifier)


def fit_in_batches(classifier, texts, labels, batch_size):
    for start in range(0, len(texts), batch_size):
        classifier.partial_fit(
            texts[start : start + batch_size], labels[start : start + batch_size], classes=[0, 1]
        )
    return classifier


def test_estimator_matches_textbook_example():
    classifier = TextClassifier().fit(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS)
    expected = np.array([[5120 / 7307, 2187 / 7307]])
    assert classifier.predict([TEST_DOCUMENT]).tolist() == ["action"]
    assert classifier.predict_proba([TEST_DOCUMENT]) == pytest.approx(expected)
    assert classifier.predict_log_proba([TEST_DOCUMENT]) == pytest.approx(np.log(expected))
    assert classifier.score([TEST_DOCUMENT] * 4, ["action"] * 3 + ["comedy"]) == 0.75
    assert serialize_model(classifier) == serialize_classifier(
        nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS).classifier
    )
    assert (classifier.predict([]).shape, classifier.predict_proba([]).shape) == ((0,), (0, 2))


def test_parameters_equal_settings():
    assert TextClassifier().get_params() == {
        setting.name: getattr(Settings(), setting.name) for setting in fields(Settings)
    }
    classifier = clone(TextClassifier(alpha=2, ignore=["fun", "fly"])).set_params(ngrams=2)
    assert repr(classifier) == "TextClassifier(alpha=2, ignore=['fun', 'fly'], ngrams=2)"
    fitted = classifier.fit(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS).model_.settings
    assert fitted == Settings(alpha=2, ignore=("fly", "fun"), ngrams=2)
    with pytest.raises(TypeError, match="alhpa"):
        TextClassifier(alhpa=2)
    with pytest.raises(nbtui.InputError, match="alpha"):
        TextClassifier(alpha=-1).fit(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS)


def test_tags_declare_text_input():
    inputs = get_tags(TextClassifier()).input_tags
    assert is_classifier(TextClassifier())
    assert (inputs.string, inputs.one_d_array, inputs.two_d_array) == (True, True, False)


LABELS = {
    "integers": [10, -3, 9],
    "large integers": [2**62 + 1, 2**62, 7],
    "booleans": [True, False],
    "floats": [10.0, 2.0, -1.0],
    "strings": ["b", "C", "a"],
    "numerals": ["10", "9", "007"],
    "cases": ["pos", "Pos", "neg"],
    "blanks": [" ", "", "x"],
    "fractions": ["1.0", "1", "1.00"],
    "unicode forms": ["é", "e\u0301", "e"],
    "padding": [" a", "b\n", "c\td"],
    "missing-value words": ["None", "nan", "NA"],
    "like the numbered names": ["a", "A", "0: 'A'"],
}


@pytest.mark.parametrize("column", [list, np.array, pd.Series, pl.Series, pd.array, pd.Categorical])
@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_labels_keep_their_type_and_stay_distinct(labels, column):
    texts = ["oak", "cod", "hen"][: len(labels)]
    fitted_at_once = TextClassifier().fit(texts, column(labels))
    batched = TextClassifier()
    for text, label in zip(texts, labels, strict=True):
        batched.partial_fit([text], column([label]), classes=labels)
    for classifier in (fitted_at_once, batched, pickle.loads(pickle.dumps(batched))):
        assert repr(classifier.classes_.tolist()) == repr(sorted(labels))
        assert repr(classifier.predict(texts).tolist()) == repr(labels)
        assert classifier.classes_[classifier.predict_proba(texts).argmax(axis=1)].tolist() == labels
        assert len(classifier.model_.classes) == len(labels)


def test_fitted_model_uses_normalized_label_names():
    TextClassifier().fit(["oak", "cod"], [10.0, 2.0]).model_.save("m.NB")
    model = nbtui.load("m.NB")
    assert (model.classes, model.classify("oak").label) == (("2", "10"), "10")
    assert len(model.explain("oak").exact_joints) == 2


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", None], "missing"),
        (["a", float("nan")], "missing"),
        (pd.Series([1, None], dtype="Int64"), "missing"),
        ([0.5, 1.5], "continuous"),
        (["a"], "2 texts but 1 labels"),
        ([], "no labelled documents"),
        (np.full((5, 2), 2), "must be a matrix of 0 and 1"),
    ],
)
def test_fit_rejects_invalid_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        TextClassifier().fit(["oak", "cod"], labels)
    with pytest.raises(ValueError, match=message):
        TextClassifier().partial_fit(["oak", "cod"], labels, classes=["a"])


def test_predict_proba_is_calibrated(sentences):
    texts, labels = sentences
    classifier = TextClassifier(alpha=0.1, ngrams=2).fit(texts[:1_800], labels[:1_800])
    table = classifier.predict_proba(texts[1_800:])
    verdicts = classifier.model_.classify_all(texts[1_800:])
    posteriors = [list(verdict.probabilities.values()) for verdict in verdicts]
    assert table.sum(axis=1) == pytest.approx(1)
    assert table.argmax(axis=1).tolist() == classifier.predict(texts[1_800:]).tolist()
    assert table.max(axis=1).mean() == pytest.approx(
        classifier.score(texts[1_800:], labels[1_800:]), abs=0.05
    )
    assert log_loss(labels[1_800:], table) < 0.7 * log_loss(labels[1_800:], posteriors)


def test_tie_is_broken_as_by_model_in_every_method():
    classifier = TextClassifier().fit(["oak", "cod"], ["Tree", "fish"])
    assert classifier.predict(["bicycle"]).tolist() == classifier.model_.predict(["bicycle"]) == ["fish"]
    assert classifier.predict_proba(["bicycle"]) == pytest.approx(0.5)
    for method in (classifier.predict_proba, classifier.predict_log_proba):
        assert classifier.classes_[method(["bicycle"]).argmax()] == "fish"


def test_priors_decide_when_every_class_has_zero_probability():
    classifier = TextClassifier(alpha=0).fit(["oak", "elm", "cod"], ["tree", "tree", "fish"])
    assert classifier.predict(["oak cod", "cod"]).tolist() == ["tree", "fish"]
    assert classifier.predict_proba(["oak cod", "cod"]).tolist() == [[1 / 3, 2 / 3], [1, 0]]
    assert classifier.predict_log_proba(["cod"]).tolist() == [[0, -np.inf]]


@pytest.mark.parametrize("batch_size", [10, 700])
def test_partial_fit_equals_fit(sentences, batch_size):
    batched = fit_in_batches(TextClassifier(ngrams=2, min_count=2), *sentences, batch_size)
    assert batched.model_.calibration is not None
    assert serialize_model(batched) == serialize_model(clone(batched).fit(*sentences))


def test_predicting_between_batches_does_not_change_model(sentences):
    texts, labels = sentences
    classifier = TextClassifier().partial_fit(texts[:100], labels[:100], classes=[0, 1])
    initial_model = classifier.model_
    verdicts = initial_model.classify_all(texts[-20:])
    classifier.partial_fit(texts[100:], labels[100:])
    assert initial_model.classify_all(texts[-20:]) == verdicts
    assert serialize_model(classifier) == serialize_model(TextClassifier().fit(texts, labels))


@pytest.mark.parametrize("start", ["fit", "pickle"])
def test_partial_fit_continues_after_fit_or_unpickling(sentences, start):
    texts, labels = sentences
    if start == "fit":
        classifier = TextClassifier().fit(texts[:200], labels[:200])
    else:
        classifier = pickle.loads(
            pickle.dumps(fit_in_batches(TextClassifier(), texts[:200], labels[:200], 50))
        )
    initial_calibration = classifier.model_.calibration
    assert classifier.partial_fit(texts[200:210], labels[200:210]).model_.calibration == initial_calibration
    fit_in_batches(classifier, texts[210:], labels[210:], 30)
    fitted_at_once = TextClassifier().fit(texts, labels)
    assert classifier.model_.calibration != initial_calibration
    assert classifier.predict_proba(texts[:99]) == pytest.approx(
        fitted_at_once.predict_proba(texts[:99]), abs=0.03
    )
    expected = fitted_at_once.model_.classifier.with_calibration(classifier.model_.calibration)
    assert serialize_model(classifier) == serialize_classifier(expected)


def test_class_without_texts_has_zero_probability():
    classifier = TextClassifier().partial_fit(["oak"], ["tree"], classes=["tree", "fish"])
    assert classifier.predict_proba(["cod"]).tolist() == [[0, 1]]
    assert classifier.partial_fit(["cod"], ["fish"]).predict(["cod"]).tolist() == ["fish"]
    assert classifier.fit(["hen"], ["bird"]).model_.classes == ("bird",)


def test_rejected_batch_does_not_change_model():
    classifier = TextClassifier()
    with pytest.raises(ValueError, match="needs classes="):
        classifier.partial_fit(["oak"], ["tree"])
    with pytest.raises(NotFittedError):
        classifier.predict(["oak"])
    classifier.partial_fit(["oak"], ["tree"], classes=["tree", "fish"])
    with pytest.raises(ValueError, match="'bird' is not one of"):
        classifier.partial_fit(["elm", "hen"], ["tree", "bird"])
    with pytest.raises(ValueError, match="not the same"):
        classifier.partial_fit(["elm"], ["tree"], classes=["tree"])
    with pytest.raises(ValueError, match="tokenized differently"):
        classifier.set_params(ngrams=2).partial_fit(["elm"], ["tree"])
    classifier.set_params(ngrams=1, alpha=3).partial_fit(["cod"], ["fish"])
    assert serialize_model(classifier) == serialize_model(
        TextClassifier(alpha=3).fit(["oak", "cod"], ["tree", "fish"])
    )


def test_estimator_works_in_pipeline():
    pipeline = make_pipeline(FunctionTransformer(np.char.upper), TextClassifier())
    pipeline.set_params(textclassifier__keep_case=True).fit(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS)
    assert pipeline.predict_proba([TEST_DOCUMENT])[0, 0] == pytest.approx(5120 / 7307)
    assert pipeline[-1].model_.classify("FUN fun").unknown == ["fun"]


def test_parallel_grid_search_matches_cross_validation(sentences):
    search = GridSearchCV(TextClassifier(), {"alpha": np.array([1e-6, 1])}, cv=3, n_jobs=2).fit(*sentences)
    assert search.best_params_ == {"alpha": 1}
    assert search.best_score_ == cross_val_score(TextClassifier(), *sentences, cv=3).mean() > 0.65
    table = cross_val_predict(TextClassifier(), *sentences, cv=3, method="predict_proba")
    assert np.mean(table.argmax(axis=1) == sentences[1]) == pytest.approx(search.best_score_)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, lambda cells: pd.DataFrame(cells).to_numpy()])
def test_estimator_accepts_single_column_table(table):
    rows = table({"text": MOVIE_REVIEW_TEXTS})
    expected = TextClassifier().fit(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS)
    assert serialize_model(TextClassifier().fit(rows, MOVIE_REVIEW_LABELS)) == serialize_model(expected)
    assert serialize_model(
        TextClassifier().partial_fit(rows, MOVIE_REVIEW_LABELS, classes=MOVIE_REVIEW_LABELS)
    ) == serialize_model(expected)
    assert expected.predict(rows).tolist() == list(MOVIE_REVIEW_LABELS)
    with pytest.raises(nbtui.InputError, match="column"):
        expected.predict(table({"text": MOVIE_REVIEW_TEXTS, "title": MOVIE_REVIEW_TEXTS}))


def test_estimator_works_after_column_transformer():
    table = pd.DataFrame({"id": range(5), "text": MOVIE_REVIEW_TEXTS})
    pipeline = make_pipeline(ColumnTransformer([("text", "passthrough", ["text"])]), TextClassifier())
    assert pipeline.fit(table, MOVIE_REVIEW_LABELS).predict(table).tolist() == list(MOVIE_REVIEW_LABELS)


def test_missing_text_is_treated_as_empty():
    classifier = TextClassifier().fit(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS)
    assert classifier.predict_proba(pd.Series(["", None])) == pytest.approx(np.array([[0.6, 0.4]] * 2))


@pytest.mark.parametrize("table", [np.eye(2), np.ones((2, 1)), csr_matrix(np.eye(2)), "ab"])
def test_fit_rejects_non_text_input(table):
    with pytest.raises(nbtui.InputError):
        TextClassifier().fit(table, [0, 1])


def test_import_error_names_sklearn_extra():
    code = "import sys; sys.modules['sklearn'] = None; import nbtui.estimator"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'nbtui[sklearn]'" in process.stderr.splitlines()[-1]


class NumericInputClassifier(TextClassifier):
    """scikit-learn's checks feed an estimator tables of numbers, and skip one that takes only text."""

    def convert_to_texts(self, X, reset=False):
        """Turn each number into a word that encodes its column and its value, to the nearest half."""
        halves = np.rint(2 * validate_data(self, X, reset=reset)).astype(int)
        return [" ".join(f"c{n}v{half}".replace("-", "m") for n, half in enumerate(row)) for row in halves]

    def fit(self, X, y):
        return super().fit(self.convert_to_texts(X, reset=True), y)

    def partial_fit(self, X, y, classes=None):
        return super().partial_fit(self.convert_to_texts(X, reset=not hasattr(self, "classes_")), y, classes)

    def predict(self, X):
        return super().predict(self.convert_to_texts(X))

    def predict_proba(self, X):
        return super().predict_proba(self.convert_to_texts(X))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = False
        tags.input_tags.two_d_array = True
        return tags


def get_check_name(check):
    return get_check_name(check.func) if hasattr(check, "func") else check.__name__


# These would test nothing but `NumericInputClassifier`.
NUMERIC_INPUT_CHECKS = {
    "check_complex_data",
    "check_estimator_sparse_array",
    "check_estimator_sparse_matrix",
    "check_estimator_sparse_tag",
    "check_estimators_empty_data_messages",
    "check_estimators_nan_inf",
    "check_estimators_partial_fit_n_features",
    "check_fit1d",
    "check_fit2d_predict1d",
    "check_n_features_in",
    "check_n_features_in_after_fitting",
}
CHECKS = [
    pytest.param(estimator, check, id=name)
    for estimator, check in estimator_checks_generator(NumericInputClassifier())
    if (name := get_check_name(check)) not in NUMERIC_INPUT_CHECKS
]


@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("red", "blue", "unlabeled_marker"), [(0, 1, -1), ("r", "b", None), ("r", "b", -1), (0, 1, np.nan)]
)
def test_estimator_accepts_scikit_learn_unlabeled_markers(red, blue, unlabeled_marker):
    texts, labels = generate_color_corpus(300)
    true_labels = [red if label == "red" else blue for label in labels]
    y = true_labels[:8] + [unlabeled_marker] * 292
    fitted = TextClassifier(learn_unlabelled=True).fit(texts, y)
    incremental = TextClassifier(learn_unlabelled=True)
    for start in (150, 0):
        incremental.partial_fit(texts[start : start + 150], y[start : start + 150], classes=[red, blue])
    for classifier in (fitted, incremental, pickle.loads(pickle.dumps(incremental))):
        assert classifier.classes_.tolist() == sorted([red, blue])
        assert classifier.model_.classifier.semi_supervised_parameters.totals.unlabeled_document_count == 292
        assert classifier.score(texts, true_labels) > 0.95


def test_estimator_takes_classes_from_keywords():
    texts, labels = generate_color_corpus(300)
    classifier = TextClassifier(keywords={1: ["red0", "red1"], 0: ["blue0", "blue1"]}, learn_unlabelled=True)
    for y in (None, [-1] * 300):
        assert classifier.fit(texts, y).predict(["red30 red31", "blue30 blue31"]).tolist() == [1, 0]
    assert classifier.predict_proba(texts).sum(axis=1) == pytest.approx(1)
    with pytest.raises(nbtui.InputError, match="does not go with"):
        classifier.fit(texts, labels)
    with pytest.raises(nbtui.InputError, match="not one of classes"):
        TextClassifier(keywords=KEYWORDS).partial_fit(["a"], ["red"], classes=["red"])
    assert TextClassifier().fit(["a", "b"], [-1, 1]).classes_.tolist() == [-1, 1]
