"""Shared test corpora, command runners and slow reference implementations."""

import json
import math
import subprocess
import sys
from collections import Counter
from fractions import Fraction

import numpy as np
from click.testing import CliRunner

from nbtui import Model
from nbtui.cli import cli
from nbtui.corpus.documents import to_text_series
from nbtui.explain.contributions import AnalyzedText
from nbtui.features.dataset import Dataset
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts
from nbtui.model.settings import Settings
from nbtui.model.variants import NAIVE_BAYES_VARIANTS
from nbtui.text.tokenizer import Tokenizer

MOVIE_REVIEW_TEXTS = [
    "fun, couple, love, love",
    "fast, furious, shoot",
    "couple, fly, fast, fun, fun",
    "furious, shoot, shoot, fun",
    "fly, fast, shoot, love",
]
MOVIE_REVIEW_LABELS = ["comedy", "action", "comedy", "action", "action"]
TEST_DOCUMENT = "fast, couple, shoot, fly"
RANDOM_TEXT_VOCABULARY = [
    "a",
    "b",
    "c",
    "d",
    "e",
    "f",
    "Good",
    "good",
    "not",
    "don't",
    ",",
    "!",
    "好",
    "🙂",
    "rare",
    "odd",
]


def run_cli(*arguments):
    """Run a command in this process. An exception that a user would see as a traceback fails the test."""
    return CliRunner().invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False)


def run_cli_json(*arguments):
    """Run a command with `--json`, assert that it succeeds, and return the object on each output line."""
    result = run_cli(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def run_cli_subprocess(*arguments, stdin=b""):
    command = [sys.executable, "-m", "nbtui", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, timeout=120)


def make_unique_words(index):
    """Return two words unique to `index`. With a number, short texts would remain near-duplicates."""
    letters = "".join(chr(ord("g") + int(digit)) for digit in str(index))
    return f"q{letters} z{letters}"


def generate_random_text(rng, max_word_count=7):
    """Return a text that may be empty. Word frequency decreases along `RANDOM_TEXT_VOCABULARY`."""
    weights = range(len(RANDOM_TEXT_VOCABULARY), 0, -1)
    word_count = rng.randint(0, max_word_count)
    return " ".join(rng.choices(RANDOM_TEXT_VOCABULARY, weights, k=word_count))


def generate_random_corpus(rng, size=14):
    """Return `size` texts followed by `size // 3` duplicates, and their labels from up to four classes."""
    texts = [generate_random_text(rng) for _ in range(size)]
    texts += rng.choices(texts, k=size // 3)
    classes = "wxyz"[: rng.randint(2, 4)]
    return texts, rng.choices(classes, k=len(texts))


def generate_random_settings(rng, **overrides):
    """Return random Naive Bayes settings, except for those in `overrides`."""
    values = {
        "variant": rng.choice(list(NAIVE_BAYES_VARIANTS)),
        "alpha": rng.choice([1, 1, 0.3, 10, 0]),
        "ngrams": rng.choice([1, 1, 2, 3]),
        "negation": rng.random() < 0.3,
        "punctuation": rng.random() < 0.3,
        "keep_case": rng.random() < 0.3,
        "min_count": rng.choice([1, 1, 2, 3]),
        "ignore": rng.choice([(), (), ("a", "e")]),
        "subwords": rng.random() < 0.3,
    }
    return Settings(**values | overrides)


def build_test_dataset(texts, labels, settings):
    """Tokenize `texts` into a `Dataset`. A label of None marks an unlabelled document."""
    classes = list(dict.fromkeys(label for label in labels if label is not None))
    label_codes = np.array([-1 if label is None else classes.index(label) for label in labels], np.int32)
    return Dataset.from_texts(Tokenizer(settings), to_text_series(texts), label_codes, classes)


def build_test_model(texts, labels, settings):
    """Return an uncalibrated Naive Bayes `Classifier`."""
    counts = ClassTermCounts.from_dataset(build_test_dataset(texts, labels, settings))
    return Classifier.from_counts(counts, settings)


def extract_term_strings(text, settings):
    """Return every word, n-gram and counted subword of `text`, once for each occurrence."""
    tokenizer = Tokenizer(settings)
    tokens = tokenizer.tokenize_texts(to_text_series([text]))
    return tokenizer.vocabulary.decode_terms(tokens.term_ids)


def build_canonical_counts(model):
    """Return the counts of a `Model` or `Classifier` in a form independent of term ids and class codes."""
    classifier = model.classifier if isinstance(model, Model) else model
    statistics = classifier.statistics
    term_ids = np.flatnonzero(statistics.term_occurrence_counts)
    term_counts = zip(
        statistics.gather_counts(term_ids, use_occurrences=True).T.tolist(),
        statistics.gather_counts(term_ids, use_occurrences=False).T.tolist(),
        strict=True,
    )
    class_sizes = dict(zip(classifier.classes, statistics.class_document_counts.tolist(), strict=True))
    return class_sizes, dict(zip(classifier.vocabulary.decode_terms(term_ids), term_counts, strict=True))


def compute_scores_by_class(classifier, text):
    """Return the log score of `text` for each class name."""
    scores = AnalyzedText.from_text(classifier, text).scores[:, 0]
    return dict(zip(classifier.classes, scores.tolist(), strict=True))


def compute_reference_scores(texts, labels, settings, text):
    """Return each class's log score by the textbook formulas, in exact fractions. It needs `alpha` > 0."""
    alpha = Fraction(str(settings.alpha))
    is_complement = settings.variant == "complement"
    is_bernoulli = settings.variant == "bernoulli"
    max_count = 1 if settings.variant in ("binary", "bernoulli") else math.inf
    documents = [Counter(extract_term_strings(document, settings)) for document in texts]
    vocabulary = {
        term
        for term, count in sum(documents, Counter()).items()
        if count >= settings.min_count and term not in settings.ignore
    }
    query = Counter(term for term in extract_term_strings(text, settings) if term in vocabulary)
    scores = {}
    for label in set(labels):
        # The complement variant counts the documents of every other class.
        class_documents = [
            document
            for document, document_label in zip(documents, labels, strict=True)
            if (document_label == label) != is_complement
        ]
        counts = {
            term: sum(min(document[term], max_count) for document in class_documents) for term in vocabulary
        }
        if is_bernoulli:
            denominator = len(class_documents) + 2 * alpha
        else:
            denominator = sum(counts.values()) + alpha * len(vocabulary)
        joint = Fraction(1) if is_complement else Fraction(len(class_documents), len(texts))
        for term in vocabulary:
            likelihood = (counts[term] + alpha) / denominator
            if is_bernoulli:
                joint *= likelihood if query[term] else 1 - likelihood
            else:
                exponent = min(query[term], max_count)
                joint *= likelihood ** (-exponent if is_complement else exponent)
        scores[label] = math.log(joint.numerator) - math.log(joint.denominator)
    return scores
