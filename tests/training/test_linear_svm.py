"""The linear SVM, which is the `fitted` variant."""

import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from sklearn.svm import LinearSVC

import nbtui
from nbtui.explain.contributions import AnalyzedText
from nbtui.explain.counterfactuals import find_counterfactual
from nbtui.explain.explanation import build_explanation
from nbtui.features.blocks import FEATURE_DTYPE, FeatureMatrix
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.model.compact import compact_classifier
from nbtui.model.counts import ClassTermCounts
from nbtui.model.nbfile.reader import deserialize_classifier
from nbtui.model.nbfile.writer import serialize_classifier
from nbtui.model.settings import Settings
from nbtui.training.learners import fit_classifier
from nbtui.training.linear_svm import solve_squared_hinge
from tests.model_files import load_restricted_classifier
from tests.support import (
    MOVIE_REVIEW_LABELS,
    MOVIE_REVIEW_TEXTS,
    build_test_dataset,
    generate_random_corpus,
    generate_random_settings,
    generate_random_text,
)


def generate_svm_case(seed):
    rng = random.Random(seed)
    texts, labels = generate_random_corpus(rng, rng.choice([2, 14, 14, 90]))
    return rng, texts, labels, generate_random_settings(rng, variant="fitted", subwords=bool(seed % 2))


def fit_svm(texts, labels, settings):
    dataset = build_test_dataset(texts, labels, settings)
    return (
        fit_classifier(ClassTermCounts.from_dataset(dataset), settings, dataset),
        DocumentTermMatrix.concatenate_rows(dataset.blocks),
        dataset,
    )


def assert_same_verdict(actual, expected):
    assert (actual.label, actual.known, actual.unknown) == (expected.label, expected.known, expected.unknown)
    assert actual.log_joint == pytest.approx(expected.log_joint, abs=1e-10)
    assert actual.confidence == pytest.approx(expected.confidence)


@pytest.mark.parametrize("seed", range(40))
def test_single_batch_and_reloaded_predictions_agree(seed):
    rng, texts, labels, settings = generate_svm_case(seed)
    model = nbtui.train(texts, labels, **settings.to_dict())
    model.save("m.NB")
    model.save("compact.NB", compact=True)
    copies = [
        nbtui.load("m.NB"),
        nbtui.load("compact.NB"),
        pickle.loads(pickle.dumps(model)),
        nbtui.merge([model]),
    ]
    queries = ["", "zzz", *(generate_random_text(rng) + " goods rarer goods" for _ in range(3))]
    for text, batch_verdict in zip(queries, model.classify_all(queries), strict=True):
        assert_same_verdict(model.classify(text), batch_verdict)
        for copy in (*copies, load_restricted_classifier(Path("m.NB"), text)):
            assert_same_verdict(copy.classify(text), batch_verdict)


@pytest.mark.parametrize("seed", range(30))
def test_predict_matrix_equals_predicting_the_texts(seed):
    _, texts, labels, settings = generate_svm_case(seed)
    model, documents, _ = fit_svm(texts, labels, settings)
    from_matrix = model.predict_matrix(model.select_active_features(documents))
    (from_texts,) = model.iter_predictions(texts)
    np.testing.assert_allclose(from_matrix.scores, from_texts.scores, atol=1e-10)
    assert from_matrix.known_term_counts.tolist() == from_texts.known_term_counts.tolist()


@pytest.mark.parametrize("seed", range(30))
def test_model_file_is_independent_of_row_order(seed):
    rng, texts, labels, settings = generate_svm_case(seed)
    data = serialize_classifier(nbtui.train(texts, labels, **settings.to_dict()).classifier)
    rows = rng.sample(list(zip(texts, labels, strict=True)), len(texts))
    assert (
        serialize_classifier(nbtui.train(*zip(*rows, strict=True), **settings.to_dict()).classifier) == data
    )
    assert serialize_classifier(deserialize_classifier(data)) == data


@pytest.mark.parametrize("seed", range(40))
def test_explanation_sums_to_scores_and_counterfactual_changes_label(seed):
    rng, texts, labels, settings = generate_svm_case(seed)
    model, _, _ = fit_svm(texts, labels, settings)
    text = generate_random_text(rng, 10) + " goods"
    explanation = build_explanation(AnalyzedText.from_text(model, text), rng.choice([2, 5, 100]))
    np.testing.assert_allclose(sum(line.logs for line in explanation.lines), explanation.scores, atol=1e-10)
    for line in explanation.lines:
        if line.value is not None:
            np.testing.assert_allclose(line.weights * line.value, line.logs, atol=1e-12)
    original_verdict = model.classify(text)
    counterfactual = find_counterfactual(explanation.analyzed_text)
    if counterfactual:
        assert (
            model.classify(counterfactual.remaining_text).label
            == counterfactual.label
            != original_verdict.label
        )
    else:
        assert (
            original_verdict.tie
            or model.classify("").tie
            or model.classify("").label == original_verdict.label
        )


@pytest.mark.parametrize("subwords", [False, True])
def test_solver_matches_liblinear_and_features_match_inference(subwords):
    texts, labels = generate_random_corpus(random.Random(1), 60)
    model, documents, dataset = fit_svm(
        texts, labels, Settings(variant="fitted", ngrams=2, subwords=subwords)
    )
    features = FeatureMatrix.from_documents(documents, model.learned_parameters.term_scales, model.vocabulary)
    matrix = features.multiply_coefficients(np.eye(len(features.term_ids), dtype=FEATURE_DTYPE)).astype(float)
    scores = model.model.get_coefficients(features.term_ids) @ matrix.T + model.model.intercepts[:, None]
    np.testing.assert_allclose(
        scores, model.predict_matrix(model.select_active_features(documents)).scores, atol=1e-5
    )

    signed_targets = np.where(dataset.labels[:, None] == np.arange(len(model.classes)), 1, -1).astype(
        FEATURE_DTYPE
    )
    dual_coefficients = solve_squared_hinge(
        lambda values: features.multiply_coefficients(features.multiply_transposed(values)),
        signed_targets,
        np.zeros_like(signed_targets),
        loss_weight=0.4,
        tolerance=1e-9,
    )
    reference = LinearSVC(C=0.4, loss="squared_hinge", fit_intercept=False, tol=1e-10, max_iter=100_000)
    expected_weights = np.vstack([reference.fit(matrix, column).coef_ for column in signed_targets.T])
    assert np.abs(expected_weights).max() > 0.1
    np.testing.assert_allclose(features.multiply_transposed(dual_coefficients).T, expected_weights, atol=1e-3)


@pytest.mark.parametrize("class_count", [1, 2, 3, 60])
@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("subwords", [False, True])
def test_train_supports_any_class_count(class_count, alpha, subwords):
    labels = [str(index % class_count) for index in range(3 * class_count)]
    texts = [f"common key{label} only{index}" for index, label in enumerate(labels)]
    model = nbtui.train([*texts, ""], [*labels, "0"], variant="fitted", alpha=alpha, subwords=subwords)
    assert deserialize_classifier(serialize_classifier(model.classifier)).predict(texts) == labels
    assert model.explain(texts[0]).analyzed_text.verdict.label == "0"


@pytest.mark.parametrize("subwords", [False, True])
def test_corpus_without_words_predicts_majority_class(subwords):
    model = nbtui.train(["", "!", "?"], "abb", variant="fitted", subwords=subwords, ngrams=2)
    assert (
        deserialize_classifier(serialize_classifier(model.classifier)).classify("x").label
        == model.predict(["x"])[0]
        == "b"
    )


def test_masked_words_are_unknown_and_absent_from_compact_file():
    texts = [*MOVIE_REVIEW_TEXTS, "hapax secret secret"]
    labels = [*MOVIE_REVIEW_LABELS, "action"]
    model = nbtui.train(texts, labels, variant="fitted", min_count=2, ignore=["secret"])
    assert model.classify("hapax secret fun").unknown == ["hapax", "secret"]
    data = serialize_classifier(compact_classifier(model.classifier))
    assert b"hapax" not in data
    assert b"secret" not in data


@pytest.mark.parametrize(
    "row",
    [
        "shoot",
        "shoot\t1:5",
        "shoot\t9\t3:5",
        "shoot\t9\t0:5",
        "shoot\t9\t1:x",
        "shoot\t-9",
        "shoot\t9\t9",
        "shoot\t9\t1:1.5",
        "shoot\t0\t1:5",
        "aaa\t9",
    ],
)
def test_deserialize_reports_line_of_damaged_weight_row(row):
    lines = (
        serialize_classifier(
            nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS, variant="fitted").classifier
        )
        .decode()
        .split("\n")
    )
    index = lines.index("[checksum]") - 2
    assert lines[index].startswith("shoot\t")
    lines[index] = row
    # A row that is out of order is reported at the line where it belongs.
    line = lines.index("[weights]") + 3 if row.startswith("aaa") else index + 1
    with pytest.raises(nbtui.InputError, match=f"damaged at line {line}:"):
        deserialize_classifier("\n".join(lines).encode())


def test_deserialize_rejects_file_with_any_line_missing():
    lines = serialize_classifier(
        nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS, variant="fitted").classifier
    ).splitlines(keepends=True)
    for index in range(len(lines)):
        with pytest.raises(nbtui.InputError):
            deserialize_classifier(b"".join(lines[:index] + lines[index + 1 :]))
