"""Metrics, splits, tuning and the audit of label sets."""

import json

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support
from sklearn.preprocessing import MultiLabelBinarizer

import nbtui
from nbtui.evaluation.experiment import run_experiment
from nbtui.evaluation.splits import ExperimentConfig
from nbtui.model.settings import Settings, SettingsOverrides
from nbtui.services.corpus_loading import build_validated_documents, tokenize_documents
from tests.multi_label.corpora import generate_tagged_texts

FAST_SETTINGS = {"variant": "multinomial"}


def assert_equal_to_scikit_learn(record, true_lists, predicted_lists):
    binarizer = MultiLabelBinarizer().fit([*true_lists, *predicted_lists])
    matrices = binarizer.transform(true_lists), binarizer.transform(predicted_lists)
    assert record["micro_f1"] == pytest.approx(f1_score(*matrices, average="micro"))
    assert record["macro_f1"] == pytest.approx(f1_score(*matrices, average="macro"))
    assert record["accuracy"] == pytest.approx(accuracy_score(*matrices))
    assert record["interval"][0] < record["micro_f1"] < record["interval"][1]
    columns = precision_recall_fscore_support(*matrices, average=None, zero_division=0)
    for label, *values in zip(binarizer.classes_, *columns, strict=True):
        expected = dict(zip(("precision", "recall", "f1", "documents"), values, strict=True))
        assert record["per_class"][label] == pytest.approx(expected)


def assert_metrics_equal_to_scikit_learn(record, metrics):
    true_lists, predicted_lists = (
        [label_set.labels for label_set in sets] for sets in (metrics.true_labels, metrics.predicted_labels)
    )
    assert_equal_to_scikit_learn(record, true_lists, predicted_lists)


def test_score_equals_scikit_learn_with_a_label_that_the_model_lacks():
    model = nbtui.train(*generate_tagged_texts(noise=0.3))
    texts, tag_lists = generate_tagged_texts(seed=1, noise=0.3)
    tag_lists[0] = [*tag_lists[0], "new"]
    result = model.score([*texts, "not labelled"], [*tag_lists, None])
    assert_equal_to_scikit_learn(result.to_dict(), tag_lists, model.predict(texts))
    assert (result.documents, result.unknown_labels) == (200, {"new": 1})
    assert "Micro F1" in repr(result)


def test_interval_matches_the_bootstrap():
    model = nbtui.train(*generate_tagged_texts(noise=0.3), **FAST_SETTINGS)
    texts, tag_lists = generate_tagged_texts(500, seed=1, noise=0.3)
    binarizer = MultiLabelBinarizer(classes=model.classes)
    true_matrix = binarizer.fit_transform(tag_lists)
    predicted_matrix = binarizer.transform(model.predict(texts))
    samples = np.random.default_rng(0).integers(500, size=(2000, 500))
    true_positives = (true_matrix & predicted_matrix).sum(axis=1)[samples].sum(axis=1)
    label_counts = (true_matrix + predicted_matrix).sum(axis=1)[samples].sum(axis=1)
    expected = np.percentile(2 * true_positives / label_counts, [2.5, 97.5])
    np.testing.assert_allclose(model.score(texts, tag_lists).interval, expected, atol=0.006)


@pytest.mark.parametrize("has_test_set", [False, True])
def test_evaluate_equals_scikit_learn(has_test_set):
    test_set = generate_tagged_texts(90, seed=1, noise=0.3) if has_test_set else None
    result = nbtui.evaluate(
        *generate_tagged_texts(noise=0.3), test=test_set, alphas=[0.3, 1], **FAST_SETTINGS
    )
    record = json.loads(json.dumps(result.to_dict()))
    assert_metrics_equal_to_scikit_learn(record["estimate"], result._report.estimate_metrics)
    assert_metrics_equal_to_scikit_learn(record["test"], result._report.test_metrics)
    assert result.estimate.documents == (90 if has_test_set else 200)
    assert (record["micro_f1"], record["macro_f1"]) == (result.estimate.micro_f1, result.estimate.macro_f1)
    assert result.co_occurrence[0]["labels"][0] == "billing"
    assert "Co-occurrence" in repr(result)
    assert "ccuracy" not in repr(result)


@pytest.mark.parametrize("seed", range(3))
def test_split_keeps_duplicates_together_and_spreads_a_rare_label(seed):
    texts, tag_lists = generate_tagged_texts(150)
    rare_indices = np.arange(0, 150, 15)
    for index in rare_indices:
        tag_lists[index].append("rare")
    documents = build_validated_documents(texts + texts[1:15], tag_lists + [["bug"]] * 14)
    settings = Settings().with_overrides(SettingsOverrides(FAST_SETTINGS | {"multi_label": True}))
    _, dataset = tokenize_documents(documents, settings)
    config = ExperimentConfig(seed=seed, split=(60, 20, 20), alphas=(1,))
    split = run_experiment(dataset, settings, config).split
    for indices, expected_count in (
        (split.train_indices, 6),
        (split.dev_indices, 2),
        (split.test_indices, 2),
    ):
        assert abs(np.isin(rare_indices, indices).sum() - expected_count) <= 1
        assert np.isin(np.arange(1, 15), indices).tolist() == np.isin(np.arange(150, 164), indices).tolist()


def test_evaluate_finds_nothing_in_shuffled_labels():
    texts, _ = generate_tagged_texts()
    _, tag_lists = generate_tagged_texts(seed=1)
    result = nbtui.evaluate(texts * 3, tag_lists * 3, subwords=False, folds=2)
    assert result.micro_f1 < 0.55  # Predicting every label gets 0.44.


def test_tune_reports_micro_f1():
    result = nbtui.tune(*generate_tagged_texts(100, noise=0.2), metric="micro-f1", subwords=False)
    record = json.loads(json.dumps(result.to_dict()))
    assert_metrics_equal_to_scikit_learn(record["held_out"], result._report.test_metrics)
    scores = [entry["micro_f1"] for entry in record["leaderboard"]]
    assert (record["metric"], scores) == ("micro-f1", sorted(scores, reverse=True))
    assert result.model.predict(["refund invoice"]) == [["billing"]]
    assert "ccuracy" not in repr(result)


def test_tune_for_precision_sets_the_threshold_of_one_label():
    result = nbtui.tune(*generate_tagged_texts(500, noise=0.4), precision={"bug": 0.9}, **FAST_SETTINGS)
    assert result.model.settings.threshold == (("bug", result.precision.threshold),)
    scores = result.model.score(*generate_tagged_texts(1000, seed=1, noise=0.4)).per_class["bug"]
    assert scores.precision > 0.85
    assert scores.recall > 0.4


@pytest.mark.parametrize("settings", [{}, FAST_SETTINGS])
def test_audit_finds_a_missing_and_a_spurious_label(settings):
    texts, tag_lists = generate_tagged_texts(250)
    missing_index = tag_lists.index(["billing", "bug"])
    spurious_index = tag_lists.index(["bug"])
    tag_lists[missing_index] = ["bug"]
    tag_lists[spurious_index] = ["bug", "login"]
    result = nbtui.audit(texts, tag_lists, **settings)
    rows = [
        (row["document"] - 1, row["kind"], row["label"], row["suggested"]) for row in result.to_dict()["rows"]
    ]
    assert rows[:2] == [
        (missing_index, "missing", "billing", ["billing", "bug"]),
        (spurious_index, "spurious", "login", ["bug"]),
    ]
    assert "Likely spurious labels" in repr(result)
