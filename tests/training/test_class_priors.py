"""The class priors and biases of a model that learns from unlabelled documents."""

import numpy as np
import pytest

import nbtui
from nbtui.training.class_priors import compute_skew_biases, compute_skew_probability
from tests.embedding_models import write_embedding_model
from tests.support import make_unique_words

SCORES = np.random.default_rng(0).normal(size=(400, 2))


def build_statistics(first_count, second_count, **settings):
    labels = ["A"] * first_count + ["B"] * second_count
    return nbtui.train(["word"] * len(labels), labels, **settings).classifier.statistics


@pytest.mark.parametrize(
    ("class_counts", "expected"),
    [([1, 0], 1 / 2), ([4, 0], 16 / 21), ([2, 2], 8 / 23), ([3, 0, 0], 27 / 37), ([10**6, 0], 1)],
)
def test_skew_probability_is_the_exact_posterior(class_counts, expected):
    assert compute_skew_probability(np.array(class_counts)) == pytest.approx(expected)


def test_skew_biases_lower_only_an_overpredicted_minority_class():
    statistics = build_statistics(5, 1)
    biases = compute_skew_biases(SCORES, statistics)
    assert biases[0] == 0 > biases[1]
    np.testing.assert_allclose(compute_skew_biases(10 * SCORES, statistics), 10 * biases)
    assert not compute_skew_biases(SCORES + np.array([3, 0]), statistics).any()


@pytest.mark.parametrize(
    ("class_counts", "settings"), [((2, 2), {}), ((19, 1), {}), ((5, 1), {"keywords": {"B": "word"}})]
)
def test_skew_biases_are_zero_for_equal_counts_many_labels_or_keywords(class_counts, settings):
    assert not compute_skew_biases(SCORES, build_statistics(*class_counts, **settings)).any()


@pytest.mark.parametrize("has_embeddings", [False, True])
def test_skewed_labels_raise_the_majority_class_on_uninformative_texts(tmp_path, has_embeddings):
    generator = np.random.default_rng(0)
    words = ["goal", "match", "team", "soup", "bread", "oven", "bank", "loan", "tax", "price"]
    texts = [" ".join(generator.choice(words, 5)) for _ in range(300)]
    labels = ["A"] * 4 + ["B"] + [None] * 295
    settings = {"embeddings": write_embedding_model(tmp_path)} if has_embeddings else {}
    model = nbtui.train(texts, labels, learn_unlabelled=True, **settings)
    assert model.predict(texts).count("A") / len(texts) > 0.7


@pytest.mark.parametrize("document_count", [90, 120, 200])
def test_keywords_keep_equal_class_sizes_in_small_corpus(document_count):
    topics = ("goal match team", "soup bread salt", "team coach", "salt oven")
    texts = [
        f"the {topics[index % 4]} {make_unique_words(index)} x{index % 7}" for index in range(document_count)
    ]
    keywords = {"sport": ["goal"], "food": ["soup", "unheard"]}
    model = nbtui.train(texts, keywords=keywords, learn_unlabelled=True)
    assert model.predict(texts) == ["sport", "food"] * (document_count // 2)
