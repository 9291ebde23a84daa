import pickle
import random
import re

import polars as pl
import pytest

import nbtui
from nbtui.core.errors import InputError
from nbtui.corpus.documents import to_text_series
from nbtui.features.vectorizer import extract_words
from nbtui.model.settings import Settings
from nbtui.report.highlighting import compile_term_pattern, iter_word_spans
from nbtui.text.folding import build_spelling_pattern
from nbtui.text.tokenizer import Tokenizer

EQUIVALENT_SPELLINGS = [
    ("Straße", "STRASSE", "STRAẞE", "strasse"),
    ("οδός", "ΟΔΟΣ", "Οδός", "ὁδός", "οδο\u0301σ"),
    ("πρωτεΐνη", "ΠΡΩΤΕΪΝΗ"),
    ("kırık", "KIRIK", "Kırık"),
    ("iyi", "İYİ"),
    ("ممتازة", "مُمْتَازَة", "ممتازه"),
    ("أحمد", "احمد"),
    ("على", "علي", "علی"),
    ("كيف", "کیف"),
    ("۱۴", "١٤", "14"),
    ("می\u200cخواهم", "میخواهم", "ميخواهم"),
    ("خانه\u200cای", "خانهای"),
]


def tokenize_batch(texts, settings):
    tokens = Tokenizer(settings).tokenize_texts(texts)
    words = [[] for _ in texts]
    for index, word in zip(
        tokens.document_indices, tokens.vocabulary.decode_terms(tokens.term_ids), strict=True
    ):
        words[index].append(word)
    return words


def tokenize_on_every_path(texts, **settings):
    expected = [extract_words(text, Settings(**settings)) for text in texts]
    assert tokenize_batch(texts, Settings(**settings)) == expected
    assert tokenize_batch(to_text_series(texts), Settings(**settings)) == expected
    return ["|".join(words) for words in expected]


@pytest.mark.parametrize(
    "spellings",
    [
        *EQUIVALENT_SPELLINGS,
        ("نمی\u200cروم", "نمیروم", "نمی روم"),
        ("کتاب\u200cهای", "کتابهای", "کتاب های"),
    ],
)
def test_spellings_are_one_word(spellings):
    (word,) = set(tokenize_on_every_path(spellings))
    assert "|" not in word
    assert tokenize_on_every_path([word]) == [word]


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("résumé resume schön schon й и", {}, "résumé|resume|schön|schon|й|и"),
        ("Straße Οδός kırık کِتاب", {"keep_case": True}, "Straße|Οδός|kırık|كتاب"),
        ("اسلامي جديد هاتف", {}, "اسلامي|جديد|هاتف"),
        ("a<style>p{font-family:arial}</style>b", {}, "a|b"),
        ("a<SCRIPT async src=x>if (i<b) f('<!--')</Script >b", {}, "a|b"),
        ("<!DOCTYPE html>a<!-- <b>x</b>\ny -->b<!-- z -->c", {}, "a|b|c"),
        ("the <script> tag <!-- note --> fails", {}, "the|tag|fails"),
        ("<styles>a</styles>", {}, "styles|a|styles"),
        ("★★☆ ♪♡ ✓ →", {}, "★|★|☆|♪|♡|✓|→"),
        ("20° + ─ $", {}, "20"),
        ("★! ok", {"punctuation": True}, "★|!|ok"),
        ("STRASSE Straße ΟΔΟΣ kırık ★ <style>p</style>", {"token_rules": 1}, "strasse|straße|οδος|kırık|p"),
        ("مُمْتَازَة می\u200cروم می روم", {"token_rules": 1}, "مُمْتَازَة|می\u200cروم|می|روم"),
    ],
)
def test_token_rules_give_expected_words(text, settings, expected):
    assert tokenize_on_every_path([text], **settings) == [expected]


def test_markup_and_affixes_do_not_cross_texts():
    texts = ["a <style> b <!-- c", "d </style> e -->", "<style>f</style>g می", "روم", "ها"]
    assert tokenize_on_every_path(texts) == ["a|b|c", "d|e", "g|مي", "روم", "ها"]


@pytest.mark.parametrize("token_rules", [1, 2])
@pytest.mark.parametrize("punctuation", [False, True])
def test_paths_agree_on_random_texts(token_rules, punctuation):
    rng = random.Random(0)
    fragments = "<style> </style> <script </script> <!-- --> <br> < > a ß Σ ı ★ می ها ن ب \u064e \u200c \0 ،"
    fragments = [*fragments.split(), " ", " ", " "]
    texts = ["".join(rng.choices(fragments, k=rng.randint(0, 12))) for _ in range(2000)]
    assert any(tokenize_on_every_path(texts, token_rules=token_rules, punctuation=punctuation))


def test_symbols_are_not_dropped_by_negation():
    model = nbtui.train(["★ film", "dull film"], ["pos", "neg"], negation=True, keywords={"pos": ["♡"]})
    assert model.predict(["★", "♡"]) == ["pos", "pos"]


def test_word_lists_follow_the_token_rules():
    texts = ["Straße kırık", "οδός iyi"]
    assert nbtui.train(texts, ["a", "b"], ignore=["STRASSE", "ΟΔΟΣ"]).vocabulary_size == 2
    assert nbtui.train(texts, ["a", "b"], ignore=["STRASSE", "ΟΔΟΣ"], token_rules=1).vocabulary_size == 4
    model = nbtui.train(texts, ["a", "b"], vocabulary=["straße", "STRASSE", "ΟΔΟΣ"])
    assert model.vocabulary_size == 2
    assert model.predict(["strasse", "Οδός"]) == ["a", "b"]
    assert nbtui.train(texts, keywords={"a": ["KIRIK"], "b": ["ΟΔΟΣ"]}).predict(texts) == ["a", "b"]


@pytest.mark.parametrize("token_rules", [1, 2])
def test_model_stores_its_token_rules(token_rules):
    model = nbtui.train(["kırık", "iyi"], ["a", "b"], token_rules=token_rules)
    model.save("model.NB")
    for restored in (nbtui.load("model.NB"), pickle.loads(pickle.dumps(model))):
        assert restored.classify("KIRIK").known == token_rules - 1
    assert pickle.loads(pickle.dumps(model.settings)) == model.settings


def test_merge_rejects_different_token_rules():
    models = [nbtui.train(["x", "y"], ["a", "b"], token_rules=version) for version in (1, 2)]
    with pytest.raises(InputError, match=r"version 2 of the token rules, not 1.*token_rules=1"):
        nbtui.merge(models)


@pytest.mark.parametrize("spellings", EQUIVALENT_SPELLINGS)
def test_patterns_match_every_spelling(spellings):
    (word,) = extract_words(spellings[0], Settings())
    for spelling in spellings:
        assert compile_term_pattern(word).search(f"x {spelling} x")[0] == spelling
        assert pl.Series(spellings).str.contains(f"(?i)^{build_spelling_pattern(spelling)}$").all()


@pytest.mark.parametrize("text", ["a.b (c) [d] \\ ^$ #&-~ \t\n", "ﬁne", "\u064e"])
def test_spelling_pattern_matches_its_text_literally(text):
    pattern = build_spelling_pattern(text)
    assert re.fullmatch(pattern, text)
    assert pl.Series([text, "other"]).str.contains(pattern).to_list() == [True, False]


def test_word_spans_cover_the_original_spellings():
    spellings = ["Straße", "ΟΔΟΣ", "İYİ", "مُمْتَازَةٌ", "می روم", "cafe\u0301", "don’t", "★", "red"]
    text = f"<style>{'p{color:red}' * 30}</style> " + " ".join(spellings)
    spans = list(iter_word_spans(text, extract_words(text, Settings())))
    assert [text[start:stop] for start, stop, _ in spans] == spellings
    assert spans[-1][1] == len(text)
