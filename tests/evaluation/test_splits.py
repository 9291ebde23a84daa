"""Stratified group splits."""

import random

import numpy as np
import pytest

from nbtui.evaluation.splits import StratifiedGroupSplitter, sort_and_recode_classes
from nbtui.features.normalized_words import NormalizedWords
from nbtui.model.settings import Settings
from tests.evaluation.corpora import generate_topical_corpus
from tests.support import build_test_dataset, generate_random_corpus, generate_random_settings


def split_corpus(texts, labels, ratios, seed=0):
    dataset = build_test_dataset(texts, labels, Settings())
    true_labels, _ = sort_and_recode_classes(dataset.labels, dataset.classes)
    splitter = StratifiedGroupSplitter(dataset.document_fingerprints, true_labels, seed)
    return splitter.split_documents(np.arange(len(texts)), ratios), true_labels


@pytest.mark.parametrize("seed", range(20))
def test_normalized_fingerprints_are_independent_of_settings(seed):
    rng = random.Random(seed)
    texts, labels = generate_random_corpus(rng)
    settings = generate_random_settings(rng)
    fingerprints = NormalizedWords.from_dataset(
        build_test_dataset(texts, labels, settings)
    ).dataset.document_fingerprints
    assert (
        fingerprints.tolist() == build_test_dataset(texts, labels, Settings()).document_fingerprints.tolist()
    )


@pytest.mark.parametrize("seed", range(5))
def test_split_preserves_ratios_and_class_proportions(seed):
    parts, true_labels = split_corpus(
        *generate_topical_corpus(500, ("a",) * 7 + ("b", "b", "c")), (80, 10, 10), seed
    )
    assert [np.bincount(true_labels[part]).tolist() for part in parts] == [
        [280, 80, 40],
        [35, 10, 5],
        [35, 10, 5],
    ]
    assert sorted(np.concatenate(parts)) == list(range(500))


def test_split_fills_every_part_with_many_small_classes():
    parts, true_labels = split_corpus(
        *generate_topical_corpus(300, tuple(map(str, range(100)))), (80, 10, 10)
    )
    assert [len(part) for part in parts] == [240, 30, 30]
    assert len(set(true_labels[parts[0]])) == 100


def test_split_assigns_huge_group_to_training_and_leaves_no_fold_empty():
    texts, labels = generate_topical_corpus(100)
    texts += ["same"] * 150
    labels += ["bad"] * 150
    for seed in range(10):
        assert set(range(100, 250)) <= set(split_corpus(texts, labels, (80, 10, 10), seed)[0][0])
        assert min(map(len, split_corpus(texts, labels, [1] * 5, seed)[0])) >= 20
