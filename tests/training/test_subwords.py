"""Models with subword features, in every variant."""

import random
from collections import Counter

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB

import nbtui
from nbtui.explain.term_statistics import iter_top_term_statistics
from nbtui.features.vectorizer import TextTerms
from nbtui.model.settings import Settings
from nbtui.model.variants import VARIANTS
from nbtui.report.explanation import render_subword_table
from nbtui.report.formatting import ClassPalette
from nbtui.report.highlighting import compile_term_pattern
from tests.support import (
    MOVIE_REVIEW_LABELS,
    MOVIE_REVIEW_TEXTS,
    extract_term_strings,
    generate_random_corpus,
    generate_random_settings,
    generate_random_text,
)

REFERENCE_ESTIMATORS = {
    "multinomial": MultinomialNB,
    "binary": MultinomialNB,
    "bernoulli": BernoulliNB,
    "complement": ComplementNB,
}


def list_subwords(word):
    marked = f"‹{word.removeprefix('NOT_')}›"
    return [
        "…" * (start > 0) + marked[start : start + size] + "…" * (start + size < len(marked))
        for size in range(2, 6)
        for start in range(len(marked) - size + 1)
    ]


def list_features(text):
    return [term for word in text.split() for term in (word, *list_subwords(word))]


@pytest.mark.parametrize(
    "text", ["", "a", "cart carts cart", "aaaaaaa", "naïve Ünï दिल 好 🙂", "not good, don't go!", "x" * 300]
)
@pytest.mark.parametrize("overrides", [{}, {"negation": True, "punctuation": True, "keep_case": True}])
def test_subwords_are_character_ngrams_of_delimited_words(text, overrides):
    words = extract_term_strings(text, Settings(**overrides))
    settings = Settings(subwords=True, **overrides)
    expected = Counter(list_features(" ".join(words)))
    assert Counter(extract_term_strings(text, settings)) == expected
    text_terms = TextTerms.from_text(text, settings)
    assert dict(zip(text_terms.entry_strings, text_terms.counts.tolist(), strict=True)) == expected


@pytest.mark.parametrize("variant", REFERENCE_ESTIMATORS)
def test_naive_bayes_with_subwords_matches_scikit_learn(variant):
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdé", k=rng.randint(1, 8))) for _ in range(400)]
    texts = [" ".join(rng.choices(words, k=5)) for _ in range(150)]
    labels = rng.choices("xyz", k=120)
    vectorizer = CountVectorizer(analyzer=list_features, binary=variant == "binary")
    reference = REFERENCE_ESTIMATORS[variant](alpha=0.3).fit(vectorizer.fit_transform(texts[:120]), labels)
    model = nbtui.train(texts[:120], labels, variant=variant, alpha=0.3, subwords=True)
    actual = [
        [verdict.log_joint[label] for label in reference.classes_]
        for verdict in model.classify_all(texts[120:])
    ]
    expected = reference.predict_joint_log_proba(vectorizer.transform(texts[120:]))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("variant", VARIANTS)
def test_unknown_word_contributes_through_known_subwords(variant):
    model = nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS, variant=variant, subwords=True)
    assert model.predict(["shooting", "couples"]) == ["action", "comedy"]
    explanation = model.explain("couples zzz")
    assert (
        explanation.analyzed_text.unknown_words == model.classify_all(["couples zzz"])[0].unknown == ["zzz"]
    )
    assert explanation.expanded_words == explanation.analyzed_text.subword_only_words == ["couples"]
    assert explanation.analyzed_text.favored_classes.tolist() == [model.classes.index("comedy"), -1]


@pytest.mark.parametrize("seed", range(60))
def test_subword_contributions_sum_to_word_contribution(seed):
    rng = random.Random(seed)
    settings = generate_random_settings(rng, subwords=True, variant=rng.choice(list(VARIANTS)))
    model = nbtui.train(*generate_random_corpus(rng), **settings.to_dict())
    explanation = model.explain(generate_random_text(rng, 4) + " goods good")
    expandable_lines = [line for line in explanation.lines if line.has_subwords]
    assert expandable_lines
    for line in expandable_lines:
        parts = explanation.parts(line.term)
        np.testing.assert_allclose(sum(part.logs for part in parts), line.logs, atol=1e-10)
        assert {part.term for part in parts} <= {line.term, *list_subwords(line.term)}
        table = render_subword_table(explanation, line.term, ClassPalette(model.classes), 60)
        assert len(table) == len(parts) + 2
        assert max(row.cell_len for row in table) <= 60


@pytest.mark.parametrize("variant", ["multinomial", "fitted"])
def test_top_terms_exclude_subwords_and_unknown_words(variant):
    model = nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS, variant=variant, subwords=True, ngrams=2)
    top_terms = list(iter_top_term_statistics(model.classifier, 2))
    assert [
        statistics.term for statistics in top_terms if statistics.is_known and "…" not in statistics.term
    ] == [statistics.term for statistics in top_terms]
    assert len(top_terms) == 4


@pytest.mark.parametrize(("subword", "starts"), [("‹ar…", [0]), ("…ar…", [0, 5, 10]), ("…ar›", [10])])
def test_compile_term_pattern_matches_subword_inside_words(subword, starts):
    assert [match.start() for match in compile_term_pattern(subword).finditer("Art cart car")] == starts
