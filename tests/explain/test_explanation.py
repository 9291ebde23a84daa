"""Explanations, counterfactuals and document influence, checked against brute force."""

import math
import random
from collections import Counter
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest

import nbtui
from nbtui.explain.contributions import AnalyzedText
from nbtui.explain.counterfactuals import find_counterfactual, find_influential_documents
from nbtui.explain.explanation import build_explanation
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts
from nbtui.model.settings import Settings
from tests.support import (
    MOVIE_REVIEW_LABELS,
    MOVIE_REVIEW_TEXTS,
    TEST_DOCUMENT,
    build_test_dataset,
    build_test_model,
    extract_term_strings,
    generate_random_corpus,
    generate_random_settings,
    generate_random_text,
)


@pytest.mark.parametrize("seed", range(150))
def test_explanation_lines_sum_to_scores(seed):
    rng = random.Random(seed)
    classifier = build_test_model(*generate_random_corpus(rng), generate_random_settings(rng))
    analyzed_text = AnalyzedText.from_text(classifier, generate_random_text(rng, 12))
    explanation = build_explanation(analyzed_text, rng.choice([2, 5, 100]))
    total = sum((line.logs for line in explanation.lines), np.zeros(len(classifier.classes)))
    np.testing.assert_allclose(total, explanation.scores, atol=1e-10)
    for index, joint in enumerate(explanation.exact_joints or ()):
        log_joint = math.log(joint) if joint else -math.inf
        assert log_joint == pytest.approx(explanation.scores[index], abs=1e-10)
    scores = dict(zip(classifier.classes, explanation.scores, strict=True))
    ruled_out_labels = {label for label, score in scores.items() if score == -math.inf}
    assert explanation.zero_factor_terms.keys() == ruled_out_labels
    assert all(explanation.zero_factor_terms.values())


def test_explanation_prints_as_breakdown_table():
    explanation = nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS).explain(TEST_DOCUMENT + " zebra")
    for output in (str(explanation), repr(explanation), explanation._repr_html_()):
        assert all(part in output for part in ("Prediction: ", "3/18", "70.07%", "zebra"))
        assert "array" not in output


def test_find_counterfactual_removes_one_word_from_movie_review():
    model = nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS)
    counterfactual = find_counterfactual(AnalyzedText.from_text(model.classifier, TEST_DOCUMENT))
    assert counterfactual.removed_words == ("shoot",)
    assert counterfactual.label == "comedy"
    assert counterfactual.is_minimal is True
    assert model.explain(counterfactual.remaining_text).exact_posteriors[0] == Fraction(128, 371)


@pytest.mark.parametrize("seed", range(150))
def test_find_counterfactual_matches_exhaustive_search(seed):
    rng = random.Random(seed)
    settings = generate_random_settings(rng)
    classifier = build_test_model(*generate_random_corpus(rng), settings)
    text = generate_random_text(rng, 8)
    original = classifier.classify(text)
    counterfactual = find_counterfactual(AnalyzedText.from_text(classifier, text))
    if original.tie or original.label is None:
        assert counterfactual is None
        return
    words = extract_term_strings(text, Settings(punctuation=True, keep_case=settings.keep_case))
    removals = [removal for size in range(1, 9) for removal in combinations(dict.fromkeys(words), size)]
    verdicts = classifier.classify_all(
        " ".join(word for word in words if word not in removal) for removal in removals
    )
    changed_verdicts = {
        frozenset(removal): verdict
        for removal, verdict in zip(removals, verdicts, strict=True)
        if verdict.label
        and verdict.probabilities[original.label] < verdict.probabilities[verdict.label] - 1e-9
    }
    if not changed_verdicts:
        assert counterfactual is None
        return
    assert len(counterfactual.removed_words) == min(map(len, changed_verdicts))
    assert counterfactual.is_minimal is True
    expected = changed_verdicts[frozenset(counterfactual.removed_words)]
    assert counterfactual.label == expected.label
    assert counterfactual.posteriors.tolist() == pytest.approx(list(expected.probabilities.values()))


@pytest.mark.parametrize("seed", range(80))
def test_find_influential_documents_matches_retraining(seed):
    rng = random.Random(seed)
    texts, labels = generate_random_corpus(rng, 8)
    settings = generate_random_settings(rng)
    text = generate_random_text(rng)
    labels[0] = None
    dataset = build_test_dataset(texts, labels, settings)
    classifier = Classifier.from_counts(ClassTermCounts.from_dataset(dataset), settings)
    matrix = AnalyzedText.from_text(classifier, text).matrix
    influences = {
        influence.document_index: influence
        for influence in find_influential_documents(classifier, dataset, matrix, len(texts))
    }
    top_influences = find_influential_documents(classifier, dataset, matrix, 3)
    assert [influence.document_index for influence in top_influences] == list(influences)[:3]
    original = classifier.classify(text)
    for index in range(len(texts)) if original.label else ():
        remaining_labels = [*labels[:index], None, *labels[index + 1 :]]
        expected = build_test_model(texts, remaining_labels, settings).classify(text)
        posteriors = Counter(expected.probabilities)
        if index in influences:
            assert influences[index].label == expected.label
            expected_posteriors = [posteriors[label] for label in classifier.classes]
            assert influences[index].posteriors.tolist() == pytest.approx(expected_posteriors)
        else:
            assert posteriors[original.label] == pytest.approx(original.probabilities[original.label])
