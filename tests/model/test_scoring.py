"""Naive Bayes scores, against scikit-learn and against the textbook formulas."""

import random

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB

import nbtui
from nbtui.corpus.documents import to_text_series
from nbtui.model.settings import Settings
from nbtui.text.tokenizer import Tokenizer
from tests.support import (
    build_test_model,
    compute_reference_scores,
    compute_scores_by_class,
    generate_random_corpus,
    generate_random_settings,
    generate_random_text,
)

SKLEARN_CLASSES = {
    "multinomial": MultinomialNB,
    "binary": MultinomialNB,
    "bernoulli": BernoulliNB,
    "complement": ComplementNB,
}


def tokenize_to_lists(texts, settings):
    tokenizer = Tokenizer(settings)
    tokens = tokenizer.tokenize_texts(to_text_series(texts))
    terms = tokenizer.vocabulary.decode_terms(tokens.term_ids)
    term_lists = [[] for _ in texts]
    for document_index, term in zip(tokens.document_indices.tolist(), terms, strict=True):
        term_lists[document_index].append(term)
    return term_lists


@pytest.mark.parametrize("variant", SKLEARN_CLASSES)
@pytest.mark.parametrize(("alpha", "ngrams"), [(1, 1), (0.1, 2)])
def test_log_joint_matches_scikit_learn_on_real_reviews(reviews, variant, alpha, ngrams):
    rows = reviews.sample(2200, seed=0)
    texts = rows["text"].to_list()
    labels = (rows["source"] + rows["label"]).to_list()
    tokens = tokenize_to_lists(texts, Settings(ngrams=ngrams))
    vectorizer = CountVectorizer(analyzer=list, binary=variant == "binary")
    reference = SKLEARN_CLASSES[variant](alpha=alpha).fit(
        vectorizer.fit_transform(tokens[:2000]), labels[:2000]
    )
    model = nbtui.train(texts[:2000], labels[:2000], variant=variant, alpha=alpha, ngrams=ngrams)
    actual = [
        [verdict.log_joint[label] for label in reference.classes_]
        for verdict in model.classify_all(texts[2000:])
    ]
    expected = reference.predict_joint_log_proba(vectorizer.transform(tokens[2000:]))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("seed", range(60))
def test_scores_match_reference_formulas(seed):
    rng = random.Random(seed)
    texts, labels = generate_random_corpus(rng)
    settings = generate_random_settings(rng, alpha=rng.choice([1, 0.3]))
    text = generate_random_text(rng) + " unseen"
    expected = compute_reference_scores(texts, labels, settings, text)
    assert compute_scores_by_class(build_test_model(texts, labels, settings), text) == pytest.approx(
        expected, abs=1e-10
    )


@pytest.mark.parametrize("seed", range(60))
def test_zero_alpha_is_the_limit_of_small_alpha(seed):
    rng = random.Random(seed)
    texts, labels = generate_random_corpus(rng)
    texts = [f"{text} a" for text in texts]  # a class with no tokens is 0/0, which has no one limit
    variant = rng.choice(list(SKLEARN_CLASSES))
    text = generate_random_text(rng, 3)
    exact = nbtui.train(texts, labels, variant=variant, alpha=0).classify(text)
    approximate = nbtui.train(texts, labels, variant=variant, alpha=1e-12).classify(text)
    if exact.label is not None:
        assert exact.probabilities == pytest.approx(approximate.probabilities, abs=1e-6)
    else:
        assert set(exact.log_joint.values()) == {None}


@pytest.mark.parametrize("seed", range(20))
def test_classify_equals_classify_all(seed):
    rng = random.Random(seed)
    model = build_test_model(*generate_random_corpus(rng), generate_random_settings(rng))
    texts = [generate_random_text(rng) + rng.choice(["", " new words new"]) for _ in range(8)]
    for text, batched in zip(texts, model.classify_all(texts), strict=True):
        single = model.classify(text)
        assert (batched.label, batched.tie, batched.unknown) == (single.label, single.tie, single.unknown)
        assert batched.log_joint == pytest.approx(single.log_joint)
