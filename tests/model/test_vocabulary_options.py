"""A fixed vocabulary, stop words, the unknown-word term and explicit priors."""

import math
import random
from pathlib import Path

import numpy as np
import pytest

import nbtui
from nbtui.evaluation.out_of_fold import predict_out_of_fold
from nbtui.explain.contributions import AnalyzedText
from nbtui.explain.counterfactuals import find_influential_documents
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts
from nbtui.model.leave_one_out import iter_leave_one_out_scorers
from nbtui.model.nbfile.reader import deserialize_classifier
from nbtui.model.nbfile.writer import serialize_classifier
from nbtui.model.settings import Settings
from nbtui.model.variants import NAIVE_BAYES_VARIANTS
from nbtui.training.cross_validation import make_near_duplicate_folds, score_documents
from tests.model_files import load_restricted_classifier
from tests.support import (
    MOVIE_REVIEW_LABELS,
    MOVIE_REVIEW_TEXTS,
    RANDOM_TEXT_VOCABULARY,
    TEST_DOCUMENT,
    build_test_dataset,
    build_test_model,
    compute_scores_by_class,
    extract_term_strings,
    generate_random_corpus,
    generate_random_settings,
    generate_random_text,
    run_cli,
    run_cli_json,
)

NINE_WORDS = ["fun", "couple", "love", "fast", "furious", "shoot", "fly", "tea", "cake"]


def train_movie_reviews(**settings):
    return nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS, **settings)


def generate_vocabulary_settings(rng, **overrides):
    values = {
        "unknown_word": rng.random() < 0.6,
        "priors": rng.choice(["corpus", "uniform", "smoothed", {"w": 0.3}, {"w": 0.15, "x": 0.6}]),
    }
    if rng.random() < 0.5:
        values |= {"vocabulary": [*rng.sample(RANDOM_TEXT_VOCABULARY, 8), "unseen"], "min_count": 1}
    return generate_random_settings(rng, ngrams=1, subwords=False, **values | overrides)


@pytest.mark.parametrize(
    ("flags", "suffix", "vocabulary_size", "action_posterior"),
    [
        (["--priors", "uniform"], "", 7, 0.6095),
        (["--priors", "smoothed"], "", 7, 0.6754),
        (["--unknown-word"], " zebra", 8, 0.6826),
        (["--vocabulary", "nine.txt"], "", 9, 0.7110),
    ],
)
def test_movie_review_posterior_under_each_option(flags, suffix, vocabulary_size, action_posterior):
    Path("nine.txt").write_text("\n".join(NINE_WORDS))
    assert run_cli_json("train", "example:movie-review", *flags)[0]["vocabulary"] == vocabulary_size
    Path("nine.txt").unlink()
    (verdict,) = run_cli_json("classify", TEST_DOCUMENT + suffix)
    assert verdict["probabilities"]["action"] == pytest.approx(action_posterior, abs=5e-5)


def test_unseen_and_unknown_words_contribute_with_zero_count():
    model = train_movie_reviews(vocabulary=NINE_WORDS[1:], unknown_word=True, ignore=["the"])
    verdict = model.classify("the tea zebra zebra fun")
    assert verdict.log_joint["action"] == pytest.approx(math.log(3 / 5 / (10 + 9) ** 4))
    assert verdict.known == 4


@pytest.mark.parametrize("seed", range(60))
def test_prediction_is_equal_on_every_code_path(seed):
    rng = random.Random(seed)
    texts, labels = generate_random_corpus(rng)
    settings = generate_vocabulary_settings(rng)
    text = generate_random_text(rng) + " zebra unseen zebra yak"
    dataset = build_test_dataset([*texts, text], [*labels, None], settings)
    classifier = Classifier.from_counts(ClassTermCounts.from_dataset(dataset), settings)
    model = nbtui.Model(classifier)
    model.save("m.NB")
    model.save("compact.NB", compact=True)
    expected = model.classify(text)
    loaded = nbtui.load("m.NB")
    reloaded_models = [loaded, nbtui.load("compact.NB"), load_restricted_classifier(Path("m.NB"), text)]
    for verdict in (*model.classify_all([text]), *(other.classify(text) for other in reloaded_models)):
        assert verdict.log_joint == pytest.approx(expected.log_joint)
        assert (verdict.known, verdict.unknown) == (expected.known, expected.unknown)
    (batch,) = score_documents(classifier.statistics, classifier, dataset, np.array([len(texts)]))
    np.testing.assert_allclose(batch.scores, classifier.predict_text(text).raw_scores)
    total = sum(line.logs for line in model.explain(text).lines)
    np.testing.assert_allclose(total, AnalyzedText.from_text(classifier, text).scores[:, 0], atol=1e-9)
    assert serialize_classifier(loaded.classifier) == serialize_classifier(classifier)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("variant", NAIVE_BAYES_VARIANTS)
def test_leave_one_out_equals_retraining(variant, seed):
    rng = random.Random(seed)
    texts, labels = generate_random_corpus(rng, rng.choice([4, 12]))
    labels[1] = None
    settings = generate_vocabulary_settings(rng, variant=variant)
    dataset = build_test_dataset(texts, labels, settings)
    model = Classifier.from_counts(ClassTermCounts.from_dataset(dataset), settings)
    scorers = iter_leave_one_out_scorers(model.statistics, dataset)
    scores = np.hstack([scorer.compute_scores() for _, scorer in scorers])
    predicted = predict_out_of_fold(model, dataset).predicted_labels
    rescored_indices = {
        document_index for fold in make_near_duplicate_folds(dataset) for document_index in fold.tolist()
    }
    term_lists = [sorted(extract_term_strings(text, settings)) for text in texts]
    for document_index, text in enumerate(texts):
        remaining_labels = [
            None if terms == term_lists[document_index] else label
            for terms, label in zip(term_lists, labels, strict=True)
        ]
        expected = compute_scores_by_class(
            build_test_model(texts, remaining_labels, settings.scoring_settings), text
        )
        assert scores[:, document_index].tolist() == pytest.approx(
            [expected.get(label, -math.inf) for label in model.classes], abs=1e-9
        )
        if document_index not in rescored_indices:
            label = build_test_model(texts, remaining_labels, settings).classify(text).label
            assert (*model.classes, None)[predicted[document_index]] == label


@pytest.mark.parametrize("seed", range(40))
def test_document_influence_equals_removal(seed):
    rng = random.Random(seed)
    texts, labels = generate_random_corpus(rng, 8)
    settings = generate_vocabulary_settings(rng)
    dataset = build_test_dataset(texts, labels, settings)
    text = generate_random_text(rng) + rng.choice(["", " yak zebra"])
    model = Classifier.from_counts(ClassTermCounts.from_dataset(dataset), settings)
    query = AnalyzedText.from_text(model, text).matrix
    for influence in find_influential_documents(model, dataset, query, len(texts)):
        remaining_labels = [
            None if index == influence.document_index else label for index, label in enumerate(labels)
        ]
        posteriors = build_test_model(texts, remaining_labels, settings).classify(text).probabilities or {}
        assert influence.posteriors.tolist() == pytest.approx(
            [posteriors.get(label, 0) for label in model.classes]
        )


@pytest.mark.parametrize("vocabulary_option", [{"vocabulary": ["fun"]}, {"unknown_word": True}])
@pytest.mark.parametrize(
    "other", [{"variant": "fitted"}, {"learn_unlabelled": True}, {"ngrams": 2}, {"subwords": True}]
)
def test_vocabulary_options_reject_incompatible_settings(vocabulary_option, other):
    with pytest.raises(nbtui.InputError, match=f"{next(iter(vocabulary_option))} does not go with"):
        train_movie_reviews(**vocabulary_option, **other)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ignore_file_is_read_in_each_encoding(encoding):
    Path("stop.txt").write_text("Fun\r\nlove, fly  café\n", encoding=encoding)
    (record,) = run_cli_json("train", "example:movie-review", "--ignore-file", "stop.txt", "--ignore", "fast")
    assert record["vocabulary"] == 3
    assert train_movie_reviews(ignore_file="stop.txt").settings.ignore == ("Fun", "café", "fly", "love")


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "Cannot read"), (b" \n", "no words"), (b"caf\xe9", "not UTF-8")]
)
def test_invalid_word_list_error_names_the_file(content, cause):
    if content:
        Path("words.txt").write_bytes(content)
    result = run_cli("train", "example:movie-review", "--vocabulary", "words.txt")
    assert result.exit_code and cause in result.stderr and "words.txt" in result.stderr


@pytest.mark.parametrize(
    ("argument", "ngrams", "terms"),
    [
        ("fun\nlove", 2, ["fun", "love"]),
        ("fun love", 1, ["fun", "love"]),
        ("fun,love", 2, ["fun", "love"]),
        ("fun couple", 2, ["fun couple"]),
        (",", 1, [","]),
    ],
)
def test_ignore_splits_word_lists_but_not_ngrams(argument, ngrams, terms):
    (record,) = run_cli_json("train", "example:movie-review", "--ignore", argument, "--ngrams", ngrams)
    assert record["settings"]["ignore"] == terms


def test_model_file_rejects_a_path_as_vocabulary():
    Path("words.txt").write_text("fun")
    body = serialize_classifier(train_movie_reviews().classifier).replace(
        b"vocabulary = []", b'vocabulary = "words.txt"'
    )
    with pytest.raises(nbtui.InputError, match="vocabulary must be a list of words"):
        deserialize_classifier(body)


def test_settings_summary_abbreviates_long_vocabulary():
    settings = Settings(vocabulary=[f"w{index}" for index in range(5000)])
    assert "(5,000 words)" in repr(settings)
    assert settings.format_summary() == "multinomial · α 1 · given vocabulary"
