"""A compact model contains no stop word, and predicts as the full model does."""

from pathlib import Path

import pytest

import nbtui
from tests.support import run_cli, run_cli_json

ROWS = [
    ("call Zelinski about the biopsy", "med"),
    ("call Zelinski today", "med"),
    ("the scan of zelinski", "med"),
    ("Zelinski did not pay", "bill"),
    ("it was not Zelinski who did pay", "bill"),
    ("never Zelinski again", "bill"),
    ("ZELINSKI did", "bill"),
]
TEXTS = ["call Zelinski", "not Zelinski", "Zelinski did pay", "zelinski", "Zelinski's bill", "call Nowak"]
OPTIONS = [
    "",
    "--unknown-word",
    "--unknown-word --negation --keep-case",
    "--ngrams 2",
    "--ngrams 3 --negation --variant bernoulli",
    "--ngrams 2 --alpha 0",
    "--negation --ignore NOT_zelinski --ignore NOT_pay",
    "--ngrams 2 --keep-case",
    "--ngrams 2 --negation --subwords",
    "--ngrams 2 --subwords --keep-case",
    "--ngrams 2 --negation --variant fitted",
    "--ngrams 2 --subwords --variant fitted",
    "--keywords med=Zelinski,scan",
    "--ngrams 2 --learn-unlabelled --keywords med=call-Zelinski",
    "--vocabulary words.txt",
    "--vocabulary words.txt --unknown-word --negation",
]


def write_corpus(rows):
    Path("c.csv").write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in rows))


def train_full_and_compact(source, options):
    Path("words.txt").write_text("Zelinski NOT_zelinski call pay")
    for name, flags in (("full.NB", []), ("compact.NB", ["--compact"])):
        run_cli_json("train", source, "--ignore", "Zelinski", *options.split(), *flags, "-o", name)


def assert_redacted_and_equivalent():
    assert "zelinski" not in Path("compact.NB").read_text("utf-8").lower()
    full = nbtui.load("full.NB")
    compact = nbtui.load("compact.NB")
    for text, verdict in zip(TEXTS, compact.classify_all(TEXTS), strict=True):
        expected = full.classify(text)
        assert verdict.log_joint == pytest.approx(expected.log_joint)
        assert (verdict.unknown, verdict.known) == (expected.unknown, expected.known)
        (record,) = run_cli_json("classify", text, "-m", "compact.NB")
        assert record["log_joint"] == pytest.approx(expected.log_joint)
        assert record["unknown"] == expected.unknown
    assert run_cli("classify", TEXTS[0], "--explain", "-m", "compact.NB").exit_code == 0


@pytest.mark.parametrize("options", OPTIONS)
def test_ignored_word_is_absent_and_predictions_are_equal(options):
    write_corpus(ROWS)
    train_full_and_compact("c.csv", options)
    assert_redacted_and_equivalent()


@pytest.mark.parametrize(
    "options", ["--ngrams 2 --negation", "--ngrams 2 --negation --subwords", OPTIONS[13]]
)
def test_continued_compact_model_still_redacts(options):
    write_corpus(ROWS)
    train_full_and_compact("c.csv", options)
    write_corpus([("ask Zelinski now", "med"), ("do not call Zelinski", "bill")])
    for name in ("full.NB", "compact.NB"):
        run_cli_json("train", name, "c.csv", "-o", name)
    assert_redacted_and_equivalent()
    run_cli_json("train", "compact.NB", "--compact", "-o", "compact.NB")
    assert_redacted_and_equivalent()


def test_possessive_is_redacted():
    write_corpus([*ROWS, ("Zelinski's invoice", "bill")])
    train_full_and_compact("c.csv", "")
    assert_redacted_and_equivalent()


def test_word_in_count_table_is_redacted():
    Path("counts.csv").write_text("word,med,bill\nzelinski,1,5\ncall,4,1\npay,0,3\n")
    train_full_and_compact("counts.csv", "")
    assert_redacted_and_equivalent()


def test_word_that_no_prediction_depends_on_leaves_no_placeholder():
    write_corpus(ROWS)
    train_full_and_compact("c.csv", "")
    assert nbtui.load("compact.NB").settings.ignore == ()


def test_digest_of_version_0_2_leaves_plain_ngrams_in_use():
    texts, labels = zip(*ROWS, strict=True)
    by_word = nbtui.train(texts, labels, ngrams=2, subwords=True, ignore=["zelinski"])
    by_digest = nbtui.train(texts, labels, ngrams=2, subwords=True, ignore=["#69a4cf90274a90c9"])
    assert (
        by_digest.classifier.vectorizer.find_term_ids(["call zelinski"]).tolist()
        == by_word.classifier.vectorizer.find_term_ids(["call zelinski"]).tolist()
        != [-1]
    )
    by_digest.save("m.NB")
    assert "\ncall zelinski\t" in Path("m.NB").read_text("utf-8")
