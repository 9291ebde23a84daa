"""Near-duplicates inflate neither accuracy nor confidence. Labels are arbitrary, so true accuracy is 50%."""

import random
import string
import uuid

import numpy as np
import pytest

import nbtui
from nbtui.features.duplicates import find_duplicate_groups
from nbtui.model.settings import Settings
from nbtui.training import calibration
from nbtui.training.calibration import fit_with_decision_rule
from tests.evaluation.corpora import generate_topical_corpus, shuffle_corpus, write_csv
from tests.support import MOVIE_REVIEW_LABELS, MOVIE_REVIEW_TEXTS, build_test_dataset, run_cli, run_cli_json
from tests.training.corpora import generate_color_corpus, keep_first_labels
from tests.tui.driver import run_app

SYLLABLES = [
    consonant + vowel for consonant, vowel in zip("bdfghklmnprstvwz", "aeiouaeiouaeioua", strict=True)
]
VOCABULARY = [first + second + third for first in SYLLABLES for second in SYLLABLES for third in SYLLABLES]


def generate_username(rng):
    return "".join(rng.choices(string.ascii_lowercase, k=8))


def replace_word(text, rng):
    words = text.split()
    words[rng.randrange(len(words))] = rng.choice(VOCABULARY)
    return " ".join(words)


EDITS = {
    "number": lambda text, rng: f"{text} {rng.randrange(10**6)}",
    "timestamp": lambda text, rng: (
        f"2024-03-{rng.randrange(28)} {rng.randrange(24)}:{rng.randrange(60)} {text}"
    ),
    "uuid": lambda text, rng: f"{text} {uuid.UUID(int=rng.getrandbits(128))}",
    "url": lambda text, rng: f"{text} https://t.co/{generate_username(rng)}",
    "mention": lambda text, rng: f"@{generate_username(rng)} {text}",
    "retweet": lambda text, rng: f"RT @user{rng.randrange(50)}: {text}",
    "slot": lambda text, rng: f"{text} {rng.choice(VOCABULARY[:40])}",
    "replacement": replace_word,
}


def make_copies(group_count, copy_count, word_count=12, edit="number", seed=0):
    """Return texts and labels, group by group."""
    rng = random.Random(seed)
    originals = [" ".join(rng.sample(VOCABULARY, word_count)) for _ in range(group_count)]
    texts = [EDITS[edit](text, rng) for text in originals for _ in range(copy_count)]
    return texts, ["ab"[index // copy_count % 2] for index in range(len(texts))]


def compute_groups(texts, **settings):
    return find_duplicate_groups(build_test_dataset(texts, ["x"] * len(texts), Settings(**settings)))


@pytest.mark.parametrize("shape", [(120, 110, 12), (200, 5, 3)])
def test_evaluate_and_tune_report_chance_accuracy_on_copies(shape):
    path = write_csv("copies.csv", *shuffle_corpus(*make_copies(*shape)))
    assert run_cli_json("evaluate", path)[0]["estimate"]["accuracy"] == pytest.approx(0.5, abs=0.12)
    low, high = nbtui.tune(*make_copies(*shape), ngrams=1).held_out.interval
    assert low < 0.5 < high


@pytest.mark.parametrize("shape", [(120, 110, 12), (200, 5, 3)])
async def test_app_reports_chance_accuracy_on_copies(shape):
    async with run_app(write_csv("copies.csv", *make_copies(*shape))) as app:
        assert "leave-one-out" in app.normalized_text
        assert app.workbench.validation.accuracy == pytest.approx(0.5, abs=0.12)


def test_audit_lists_large_groups():
    path = write_csv("copies.csv", *shuffle_corpus(*make_copies(120, 110)))
    assert "13,200 documents form 120 groups" in run_cli("audit", path, "--repeats", "--top", 1).stdout


@pytest.mark.parametrize("word_count", [1, 2, 3, 12])
@pytest.mark.parametrize("edit", ["number", "timestamp", "uuid", "url", "mention", "retweet"])
def test_evaluate_reports_chance_accuracy_on_short_texts_with_variable_words(edit, word_count):
    result = nbtui.evaluate(*make_copies(200, 5, word_count, edit))
    assert result.estimate.accuracy == pytest.approx(0.5, abs=0.12)
    assert result.repeats == pytest.approx(800, abs=20)


@pytest.mark.parametrize(
    ("edit", "word_count", "copy_count"),
    [("number", 3, 2), ("number", 12, 5000), ("slot", 3, 10), ("slot", 12, 110), ("replacement", 12, 110)],
)
def test_duplicate_groups_join_each_text_with_its_copies(edit, word_count, copy_count):
    group_count = min(120, 20_000 // copy_count)
    texts, _ = make_copies(group_count, copy_count, word_count, edit)
    groups = compute_groups(texts).reshape(group_count, copy_count)
    assert (groups == groups[:, :1]).all()
    assert len(np.unique(groups)) == group_count


@pytest.mark.parametrize("edit", EDITS)
def test_duplicate_groups_are_independent_of_row_order_and_settings(edit):
    texts = [f"Not {text}" for text in make_copies(100, 4, 3, edit)[0]]
    reversed_groups = compute_groups(texts[::-1], ngrams=2, negation=True, keep_case=True, punctuation=True)
    assert reversed_groups[::-1].tolist() == compute_groups(texts).tolist()


def test_duplicate_groups_do_not_chain_similar_texts():
    windows = [" ".join(VOCABULARY[start : start + 12]) for start in range(2000)]
    assert np.unique(compute_groups(windows), return_counts=True)[1].max() < 60


@pytest.mark.parametrize("command", ["evaluate", "tune", "audit"])
def test_commands_reject_too_few_groups_with_their_count(command):
    corpus = make_copies(4, 100)
    message = "The 400 labelled documents form only 4 groups of near-duplicates"
    result = run_cli(command, write_csv("copies.csv", *corpus))
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    with pytest.raises(nbtui.InputError, match=message):
        getattr(nbtui, command)(*corpus)


def test_evaluate_detects_group_shortage_despite_other_texts():
    texts, labels = make_copies(2, 1000)
    other_texts, other_labels = generate_topical_corpus(60)
    with pytest.raises(nbtui.InputError, match="2,000 of the 2,060 labelled documents form only 2 groups"):
        nbtui.evaluate(texts + other_texts, labels + other_labels)


async def test_app_shows_no_accuracy_for_too_few_groups():
    async with run_app(write_csv("copies.csv", *make_copies(4, 100))) as app:
        assert "too few groups to evaluate (4)" in app.normalized_text
        assert app.workbench.validation.accuracy is None


@pytest.mark.parametrize("duplicate_count", [0, 1])
async def test_app_shows_accuracy_for_small_corpus(duplicate_count):
    corpus = (
        MOVIE_REVIEW_TEXTS + MOVIE_REVIEW_TEXTS[:duplicate_count],
        MOVIE_REVIEW_LABELS + MOVIE_REVIEW_LABELS[:duplicate_count],
    )
    async with run_app(write_csv("reviews.csv", *corpus)) as app:
        assert f"leave-one-out accuracy {app.workbench.validation.accuracy:.1%}" in app.normalized_text


@pytest.mark.parametrize("variant", ["multinomial", "fitted"])
@pytest.mark.parametrize("shape", [(300, 3), (120, 110)])
def test_calibration_holds_out_entire_groups(shape, variant):
    run_cli("train", write_csv("copies.csv", *make_copies(*shape)), "--variant", variant, "-o", "m.NB")
    (record,) = run_cli_json("score", write_csv("distinct.csv", *make_copies(1000, 1, seed=1)), "-m", "m.NB")
    assert record["calibration_error"] < 0.1


@pytest.mark.parametrize("max_sample_size", [12_000, 1_500])
def test_retweets_do_not_inflate_confidence(max_sample_size, monkeypatch):
    monkeypatch.setattr(calibration, "_MAX_DOCUMENTS", max_sample_size)
    texts, labels = make_copies(2000, 1)
    corpus = texts + [f"RT {text}" for text in texts], labels * 2
    model = nbtui.train(*corpus)
    assert model.predict_proba(make_copies(500, 1, seed=1)[0]).max(axis=1).mean() < 0.56
    assert nbtui.train(*shuffle_corpus(*corpus)).calibration == model.calibration


@pytest.mark.parametrize("seed", range(12))
def test_calibration_shrinks_chance_agreement_among_few_groups(seed):
    model = nbtui.train(*make_copies(120, 20, seed=seed))
    assert model.predict_proba(make_copies(500, 1, seed=99)[0]).max(axis=1).mean() < 0.58


def test_calibration_is_none_for_too_few_groups():
    assert nbtui.train(*make_copies(4, 100)).calibration is None


@pytest.mark.parametrize("function_name", ["evaluate", "tune"])
def test_training_folds_exclude_unlabeled_duplicates_of_held_out_texts(function_name, monkeypatch):
    texts, labels = generate_color_corpus(300)
    unlabeled_counts = []

    def record_unlabeled_count(learner, fold, *arguments):
        unlabeled_counts.append(int((fold.training_dataset.labels == -1).sum()))
        return fit_with_decision_rule(learner, fold, *arguments)

    for module in ("experiment", "out_of_fold", "trials", "tuning"):
        monkeypatch.setattr(f"nbtui.evaluation.{module}.fit_with_decision_rule", record_unlabeled_count)
    options = {}
    if function_name == "evaluate":
        test_texts, test_labels = generate_color_corpus(40, 5)
        options["test"] = (test_texts, keep_first_labels(test_labels, 20))
    getattr(nbtui, function_name)(
        texts[:80] + texts, keep_first_labels([*labels, *labels[:80]], 80), learn_unlabelled=True, **options
    )
    assert set(unlabeled_counts) == {220}
