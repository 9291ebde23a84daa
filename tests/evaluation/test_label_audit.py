"""Ranking likely label errors."""

import random

import numpy as np

import nbtui
from nbtui.evaluation.label_audit import compute_misclassified_mask, rank_label_errors
from nbtui.evaluation.out_of_fold import predict_out_of_fold
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts
from nbtui.model.settings import Settings
from tests.evaluation.corpora import generate_topical_corpus
from tests.support import build_test_dataset

CLASS_WORDS = {"large": "abcdefgh", "middle": "ijklmnop", "small": "qrstuvwx"}


def predict_held_out(texts, labels):
    dataset = build_test_dataset(texts, labels, Settings())
    return predict_out_of_fold(
        Classifier.from_counts(ClassTermCounts.from_dataset(dataset), Settings()), dataset
    )


def test_rank_label_errors_puts_flipped_labels_first_and_omits_unlabeled():
    texts, labels = generate_topical_corpus(signal=0.8)
    labels[10] = "good"
    labels[31] = "bad"
    labels[5] = None
    predictions = predict_held_out(texts, labels)
    ranked = rank_label_errors(predictions).tolist()
    assert sorted(ranked[:2]) == np.flatnonzero(compute_misclassified_mask(predictions)).tolist() == [10, 31]
    assert sorted(ranked) == [index for index in range(200) if index != 5]


def test_margins_order_documents_by_evidence():
    texts, labels = generate_topical_corpus()
    predictions = predict_held_out([*texts, "c0w1 c0w2 c0w3", "the", "c1w1"], [*labels, None, None, None])
    assert predictions.margins[200:].argsort().tolist() == [1, 2, 0]


def test_rank_label_errors_is_empty_for_empty_corpus():
    predictions = predict_held_out([], [])
    assert len(rank_label_errors(predictions)) == 0


def test_audit_ranks_injected_errors_above_a_small_class():
    rng = random.Random(0)
    labels = ["large"] * 400 + ["middle"] * 200 + ["small"] * 15
    common_words = [f"w{index}" for index in range(300)]
    texts = [
        " ".join(rng.choices(CLASS_WORDS[label], k=2) + rng.choices(common_words, k=8)) for label in labels
    ]
    mislabeled_indices = {*range(0, 400, 40)}
    noisy_labels = ["middle" if index in mislabeled_indices else label for index, label in enumerate(labels)]
    rows = list(nbtui.audit(texts, noisy_labels, top=len(mislabeled_indices)))
    assert {row.document - 1 for row in rows} == mislabeled_indices
    assert {row.suggested for row in rows} == {"large"}
