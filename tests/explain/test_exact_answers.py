"""Worked examples whose answers are known as fractions."""

from fractions import Fraction

import pytest

import nbtui
from tests.support import MOVIE_REVIEW_LABELS, MOVIE_REVIEW_TEXTS, TEST_DOCUMENT

MOVIE_REVIEWS = list(zip(MOVIE_REVIEW_LABELS, MOVIE_REVIEW_TEXTS, strict=True))
MOVIE_REVIEWS_WITH_ONE_LETTER_WORD = [(label, text.replace("fly", "y")) for label, text in MOVIE_REVIEWS]
JURAFSKY_MARTIN = [  # exercise 4.3
    (label, "good " * good + "poor " * poor + "great " * great)
    for label, good, poor, great in [
        ("pos", 3, 0, 3),
        ("pos", 0, 1, 2),
        ("neg", 1, 3, 0),
        ("neg", 1, 5, 2),
        ("neg", 0, 2, 0),
    ]
]
MANNING = [  # examples 13.1 and 13.2
    ("china", "chinese beijing chinese"),
    ("china", "chinese chinese shanghai"),
    ("china", "chinese macao"),
    ("other", "tokyo japan chinese"),
]
WEATHER = [("dry", "sun sun rain"), ("wet", "rain rain sun")]
# Each case is the rows, the text, the settings and every class's posterior, the predicted class's first.
CASES = {
    "five reviews": (MOVIE_REVIEWS, TEST_DOCUMENT, {}, {"action": "5120/7307", "comedy": "2187/7307"}),
    "heavy smoothing": (
        MOVIE_REVIEWS,
        TEST_DOCUMENT,
        {"alpha": 100},
        {"action": "13139785763572/21743352305419", "comedy": "8603566541847/21743352305419"},
    ),
    "bernoulli absence factors": (
        MOVIE_REVIEWS,
        TEST_DOCUMENT,
        {"variant": "bernoulli"},
        {"action": "147456/225581", "comedy": "78125/225581"},
    ),
    "one-letter word": (
        MOVIE_REVIEWS_WITH_ONE_LETTER_WORD,
        "fast, couple, shoot, y",
        {},
        {"action": "5120/7307", "comedy": "2187/7307"},
    ),
    "occurrence counts": (
        JURAFSKY_MARTIN,
        "good good great poor",
        {},
        {"pos": "83521/131635", "neg": "48114/131635"},
    ),
    "binary counts": (
        JURAFSKY_MARTIN,
        "good good great poor",
        {"variant": "binary"},
        {"neg": "343/586", "pos": "243/586"},
    ),
    "china, multinomial": (
        MANNING,
        "chinese chinese chinese tokyo japan",
        {},
        {"china": "4782969/6934265", "other": "2151296/6934265"},
    ),
    "china, bernoulli": (
        MANNING,
        "chinese chinese chinese tokyo japan",
        {"variant": "bernoulli"},
        {"other": "250000/309049", "china": "59049/309049"},
    ),
    "1,201 factors": (WEATHER, "sun rain " * 600 + "rain", {}, {"wet": "3/5", "dry": "2/5"}),
    "a zero factor": (
        [("dry", "sun warm"), ("wet", "rain warm")],
        "sun warm",
        {"alpha": 0},
        {"dry": "1", "wet": "0"},
    ),
    "devanagari": ([("heart", "दिल"), ("lentil", "दाल")], "दाल", {}, {"lentil": "2/3", "heart": "1/3"}),
    "han characters": (
        [("good", "面条很好吃"), ("bad", "面条很难吃")],
        "米饭难吃",
        {},
        {"bad": "2/3", "good": "1/3"},
    ),
    "strings that resemble missing values": (
        [("NA", "null"), ("None", "nan"), ("EU", "hello")],
        "null",
        {},
        {"NA": "1/2", "None": "1/4", "EU": "1/4"},
    ),
    "mostly unknown words": (
        [("drink", "tea"), ("food", "cake " * 6)],
        "cake fig kiwi lime plum",
        {},
        {"food": "21/29", "drink": "8/29"},
    ),
}


def train_on_rows(rows, **settings):
    labels, texts = zip(*rows, strict=True)
    return nbtui.train(texts, labels, **settings)


@pytest.mark.parametrize(("rows", "text", "settings", "posteriors"), CASES.values(), ids=CASES)
def test_classify_matches_exact_posteriors(rows, text, settings, posteriors):
    model = train_on_rows(rows, **settings)
    expected = {label: float(Fraction(posterior)) for label, posterior in posteriors.items()}
    for verdict in (model.classify(text), *model.classify_all([text])):
        assert (verdict.label, verdict.tie) == (next(iter(expected)), False)
        assert verdict.probabilities == pytest.approx(expected, abs=1e-10)


def test_explain_gives_exact_joints():
    explanation = train_on_rows(MOVIE_REVIEWS).explain(TEST_DOCUMENT)
    assert explanation.exact_joints == [Fraction(1, 5832), Fraction(3, 40960)]


def test_classify_abstains_when_zero_factors_rule_out_every_class():
    model = train_on_rows(MOVIE_REVIEWS, alpha=0)
    verdict = model.classify(TEST_DOCUMENT)
    assert (verdict.label, verdict.probabilities, verdict.tie) == (None, None, False)
    assert verdict.log_joint == {"action": None, "comedy": None}
    assert model.explain(TEST_DOCUMENT).zero_factor_terms == {"action": ["couple"], "comedy": ["shoot"]}


def test_classify_breaks_ties_by_label_order():
    verdict = train_on_rows([("tree", "oak"), ("fish", "cod")]).classify("bicycle")
    assert (verdict.label, verdict.tie, verdict.unknown) == ("fish", True, ["bicycle"])
    assert verdict.probabilities == {"fish": 0.5, "tree": 0.5}
