import random

import pytest

from nbtui.corpus.documents import to_text_series
from nbtui.features.vectorizer import extract_words
from nbtui.model.settings import Settings
from nbtui.text import tokenizer
from nbtui.text.normalization import LATEST_WORD_RULES
from nbtui.text.tokenizer import Tokenizer
from tests.support import (
    build_canonical_counts,
    build_test_model,
    extract_term_strings,
    generate_random_corpus,
    generate_random_settings,
)


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("A b,C  3d_x\tnew\nline", {}, "a|b|c|3d|x|new|line"),
        ("don’t 'quote' rock'n'roll", {}, "don't|quote|rock'n'roll"),
        ("ＦＵＬＬ ﬁne cafe\u0301 co\xadop", {}, "full|fine|café|coop"),
        ('one<br />two<a href="x y">three</a> 1 < 2 and 3 > 2', {}, "one|two|three|1|2|and|3|2"),
        ("Tom &amp; caf&eacute; don&#39;t R&D &nosuch;", {}, "tom|café|don't|r|d|nosuch"),
        ("ok👍🏽❤️❤ 👨‍👩‍👧 🇫🇷🇩🇪", {}, "ok|👍🏽|❤|❤|👨‍👩‍👧|🇫🇷|🇩🇪"),
        ("好吃abc。ラーメン กิน 한국어", {}, "好|吃|abc|ラ|ー|メ|ン|กิ|น|한국어"),
        ("<USER> <URL> vector<int> <P>one<BR>two", {}, "user|url|vector|int|one|two"),
        ("don´t don`t don‘t donʼt `quoted`", {}, "don't|don't|don't|don't|quoted"),
        ("İyi I\u0307yi i\u0307yi", {}, "iyi|iyi|iyi"),
        ("İyi", {"keep_case": True}, "İyi"),
        ("Netflix™ 5½ 20℃ 10² Ⓗⓘ", {}, "netflix|tm|5|1|2|20|c|10|2|hi"),
        ("wo\u200erd wo\u2060rd wo\ufeffrd جمـــيل two\u200bwords", {}, "word|word|word|جميل|two|words"),
        ('צה״ל צה"ל col·lecció 1·5 a · b', {}, "צה״ל|צה״ל|col·lecció|1|5|a|b"),
        ("", {}, ""),
        ("Good good", {"keep_case": True}, "Good|good"),
        ("wow!! $5", {"punctuation": True}, "wow|!|!|$|5"),
        (
            "I didn't like well-made it, but ok",
            {"negation": True},
            "i|didn't|NOT_like|NOT_well|NOT_made|NOT_it|but|ok",
        ),
        ("not bad. good", {"negation": True, "punctuation": True}, "not|NOT_bad|.|good"),
        ("a b, c", {"ngrams": 3}, "a|b|c|a b|b c|a b c"),
    ],
)
def test_tokenizer_extracts_expected_terms(text, settings, expected):
    assert "|".join(extract_term_strings(text, Settings(**settings))) == expected


@pytest.mark.parametrize("punctuation", [False, True])
def test_pretokenization_matches_the_word_rules_on_entire_texts(reviews, punctuation):
    rng = random.Random(0)
    fragments = [*map(chr, range(128)), "&amp;", "&#39;", "é", "\u0301", "’", "好", "👍", "\u200d", "<br />"]
    fragments += ["abcdefgh"] * 2
    texts = to_text_series(["".join(rng.choices(fragments, k=rng.randint(0, 40))) for _ in range(3000)])
    texts.append(reviews["text"].head(300))
    settings = Settings(punctuation=punctuation)
    untagged_texts = (LATEST_WORD_RULES.tag_pattern.sub(b" ", text.encode()).decode() for text in texts)
    expected = [LATEST_WORD_RULES.find_words(text, False, punctuation) for text in untagged_texts]
    assert [extract_words(text, settings) for text in texts] == expected

    tokens = Tokenizer(settings).tokenize_texts(texts)
    terms = tokens.vocabulary.decode_terms(tokens.term_ids)
    actual = list(zip(tokens.document_indices.tolist(), terms, strict=True))
    assert actual == [(index, word) for index, words in enumerate(expected) for word in words]


def test_ngrams_and_negation_do_not_cross_document_boundaries():
    model = build_test_model(["a not", "", "b"], "xxx", Settings(ngrams=2, negation=True))
    assert set(build_canonical_counts(model)[1]) == {"a", "not", "a not", "b"}


@pytest.mark.parametrize("seed", range(15))
def test_batch_size_and_cache_resets_do_not_affect_results(seed, monkeypatch):
    rng = random.Random(seed)
    texts, labels = generate_random_corpus(rng, 40)
    settings = generate_random_settings(rng)
    reference_model = build_test_model(texts, labels, settings)
    expected_predictions = reference_model.predict(texts)
    monkeypatch.setattr(tokenizer, "_BATCH_BYTES", 40)
    monkeypatch.setattr(tokenizer, "_MAX_SCRATCH_CACHE_BYTES", 10)
    monkeypatch.setattr(tokenizer, "_MAX_CACHE_BYTES", 20)
    batched_model = build_test_model(texts, labels, settings)
    assert build_canonical_counts(batched_model) == build_canonical_counts(reference_model)
    assert reference_model.predict(texts) == expected_predictions


def test_long_words_that_differ_in_one_letter_are_distinct_terms():
    words = [
        "a" * prefix_length + letter + "a" * suffix_length
        for prefix_length in range(30)
        for letter in "bc"
        for suffix_length in (0, 1, 8, 9)
    ]
    model = build_test_model([" ".join(words)], ["one"], Settings())
    assert sorted(build_canonical_counts(model)[1]) == sorted(words)
