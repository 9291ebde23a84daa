import random
from dataclasses import replace

import numpy as np
import pytest

import nbtui
from nbtui.core.labels import DELETED
from nbtui.corpus.documents import to_text_series
from nbtui.evaluation.label_audit import find_exact_duplicates
from nbtui.evaluation.out_of_fold import iter_out_of_fold_scores, predict_out_of_fold
from nbtui.features.duplicates import collect_duplicate_groups, find_duplicate_groups
from nbtui.model.counts import ClassTermCounts
from nbtui.model.settings import Settings
from nbtui.training.cross_validation import score_leave_one_out
from nbtui.training.learners import fit_classifier
from tests.evaluation.corpora import generate_topical_corpus
from tests.support import build_test_dataset

DEFAULT_SETTINGS = Settings()
MAIL = (
    "Please find the quarterly figures attached, and tell me before Friday whether the board needs "
    "anything more about our warehouse in Leeds"
)
FORWARDING_HEADER = (
    "--- Forwarded message ---\nFrom: Ann Lee <ann@example.org>\nDate: 3 May 2021\nSubject: Fwd\n\n"
)


def get_group_keys(texts, settings=DEFAULT_SETTINGS):
    return find_duplicate_groups(build_test_dataset(texts, ["x"] * len(texts), settings)).tolist()


def generate_noise_pairs(text_count=600):
    """Return `text_count` random texts with random labels, followed by copies that have one more word."""
    rng = random.Random(0)
    texts = [
        " ".join(f"w{n}" for n in rng.sample(range(4000), rng.randint(4, 12))) for _ in range(text_count)
    ]
    copies = [f"{text} w{rng.randrange(4000)}" for text in texts]
    return texts + copies, rng.choices("ab", k=text_count) * 2


@pytest.mark.parametrize(
    ("first_text", "second_text", "is_near_duplicate"),
    [
        ("my card has expired", "my card has expired today", True),
        ("the new phone is great", "RT @ann: the new phone is great", True),
        ("RT @bob: the new phone is really great", "RT @ann: the new phone is really great", True),
        (MAIL, FORWARDING_HEADER + MAIL, True),
        ("why was my card declined", "why was my transfer declined", False),
        ("very good", "not very good", False),
        ("what is the time", "what is the time limit on a refund", False),
        ("", "my card has expired", False),
    ],
)
def test_find_duplicate_groups_detects_near_duplicates(first_text, second_text, is_near_duplicate):
    topical_texts = generate_topical_corpus()[0]
    topical_texts[:5] = [f"{text} why was my card transfer not declined" for text in topical_texts[:5]]
    groups = get_group_keys([first_text, second_text, *topical_texts])
    assert (groups[0] == groups[1]) == is_near_duplicate


@pytest.mark.parametrize("texts", [[], ["", "!"], ["a b c d"], generate_topical_corpus()[0]])
def test_group_key_of_a_unique_document_is_its_fingerprint(texts):
    dataset = build_test_dataset(texts, ["x"] * len(texts), DEFAULT_SETTINGS)
    assert get_group_keys(texts) == dataset.document_fingerprints.tolist()


@pytest.mark.parametrize(
    "settings",
    [Settings(ngrams=2, subwords=True), Settings(negation=True, keep_case=True, punctuation=True)],
)
def test_groups_depend_on_neither_row_order_nor_settings(settings):
    texts = [f"Not {text.title()}, not {text}!" for text in generate_noise_pairs()[0]]
    assert get_group_keys(texts[::-1], settings)[::-1] == get_group_keys(texts)


def test_retweets_of_one_text_form_one_group():
    retweets = [f"RT @user{n % 10}: {MAIL} {n}" for n in range(20)]
    assert len(set(get_group_keys([MAIL, *retweets, *generate_topical_corpus(1500)[0]])[:21])) == 1


@pytest.mark.parametrize("variant", ["multinomial", "fitted"])
def test_near_duplicates_with_random_labels_score_at_chance(variant):
    texts, labels = generate_noise_pairs()
    settings = Settings(variant)
    dataset = build_test_dataset(texts, labels, settings)
    held_out = predict_out_of_fold(
        fit_classifier(ClassTermCounts.from_dataset(dataset), settings, dataset), dataset
    )
    estimate = nbtui.evaluate(texts, labels, variant=variant).estimate
    assert [held_out.accuracy, estimate.accuracy] == pytest.approx([0.5, 0.5], abs=0.06)
    assert held_out.method == ("5 folds" if variant == "fitted" else "leave-one-out")
    # There are 600 independent documents, not 1,200.
    assert estimate.interval[1] - estimate.interval[0] == pytest.approx(0.08, abs=0.003)


def test_tune_scores_near_duplicates_with_random_labels_at_chance():
    assert nbtui.tune(*generate_noise_pairs()).held_out.accuracy == pytest.approx(0.5, abs=0.12)


def test_evaluate_withholds_near_duplicates_of_the_test_set():
    texts, labels = generate_noise_pairs()
    result = nbtui.evaluate(texts[:600], labels[:600], test=(texts[600:800], labels[600:800]))
    assert result.withheld == 200


def test_out_of_fold_scores_differ_from_leave_one_out_only_for_near_duplicates():
    texts, labels = generate_topical_corpus()
    dataset = build_test_dataset(
        [*texts, f"{texts[0]} too", "new"], [*labels, labels[0], None], DEFAULT_SETTINGS
    )
    model = fit_classifier(ClassTermCounts.from_dataset(dataset), DEFAULT_SETTINGS, dataset)
    parts = list(iter_out_of_fold_scores(model, dataset, lambda *_: None))
    document_indices = np.hstack([part.document_indices for part in parts])
    assert sorted(document_indices) == list(range(202))
    scores = np.hstack([part.scores for part in parts])[:, document_indices.argsort()]
    leave_one_out_scores = np.hstack([part.scores for part in score_leave_one_out(model.statistics, dataset)])
    assert np.flatnonzero((scores != leave_one_out_scores).any(axis=0)).tolist() == [0, 200]


def test_audit_lists_and_marks_near_duplicates():
    texts = [FORWARDING_HEADER + MAIL, "alone", MAIL, MAIL.upper()]
    audit = nbtui.audit(texts, list("abbb"), repeats=True)
    assert [(row.document, row.near, row.conflicting) for row in audit] == [
        (1, True, True),
        (3, False, True),
        (4, False, True),
    ]
    assert "near 1" in repr(audit)
    assert "its label: 0." in " ".join(repr(audit).split())


def test_collect_duplicate_groups_orders_conflicts_first():
    rows = [
        ("a b", "x"),
        ("c", "x"),
        ("alone", "x"),
        ("B, a!", "x"),
        ("c", "y"),
        ("a b", None),
        ("alone", "y"),
        ("a b", "x"),
    ]
    texts, labels = zip(*rows, strict=True)
    dataset = build_test_dataset(texts, labels, Settings())
    dataset = replace(dataset, labels=np.where(np.arange(8) == 6, DELETED, dataset.labels))
    groups = collect_duplicate_groups(dataset)
    assert groups.document_indices.tolist() == [1, 4, 0, 3, 5, 7]
    assert groups.group_ids.tolist() == [0, 0, 1, 1, 1, 1]
    assert groups.conflict_mask.tolist() == [True, True, False, False, False, False]
    assert (groups.group_count, groups.conflict_count) == (2, 1)


def test_find_exact_duplicates_compares_text_and_label_and_skips_deleted_rows():
    texts = to_text_series(["a", "a", "a", "A", "a", "a", "a"])
    labels = np.array([DELETED, 0, 1, 0, 0, DELETED, 1], np.int32)
    assert find_exact_duplicates(texts, labels).tolist() == [4, 6]
