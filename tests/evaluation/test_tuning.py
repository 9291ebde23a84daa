"""Tuning settings."""

import random
from dataclasses import asdict

import numpy as np
import pytest

from nbtui.core import limits
from nbtui.core.errors import InputError, OperationCanceledError
from nbtui.corpus.documents import to_text_series
from nbtui.evaluation.splits import StratifiedGroupSplitter
from nbtui.evaluation.tuning import tune_settings
from nbtui.model.settings import Settings, SettingsOverrides
from nbtui.services.train import train_from_texts
from tests.evaluation.corpora import generate_bigram_corpus, generate_topical_corpus, shuffle_corpus
from tests.support import build_test_dataset, make_unique_words

DEFAULTS = Settings()


def tune_corpus(texts, labels, base=DEFAULTS, **options):
    dataset = build_test_dataset(texts, labels, DEFAULTS)
    return tune_settings(to_text_series(texts), dataset.labels, dataset.classes, base, **options)


def test_tune_finds_required_setting_in_any_row_order():
    texts, labels = generate_bigram_corpus()
    report = tune_corpus([*texts, "no label"], [*labels, None])
    assert report.best_settings.ngrams > 1
    assert report.test_metrics.accuracy > 0.9 > 0.7 > report.base_test_metrics.accuracy
    assert (report.validation_document_count, len(report.test_metrics)) == (160, 40)
    assert DEFAULTS in [entry.settings for entry in report.leaderboard]
    shuffled_report = tune_corpus(*shuffle_corpus([*texts, "no label"], [*labels, None]))
    assert (shuffled_report.best_settings, shuffled_report.leaderboard) == (
        report.best_settings,
        report.leaderboard,
    )


def test_held_out_documents_do_not_affect_selection():
    texts, labels = generate_bigram_corpus()
    dataset = build_test_dataset(texts, labels, DEFAULTS)
    selection_indices, held_out_indices = StratifiedGroupSplitter(
        dataset.document_fingerprints, dataset.labels, 0
    ).split_documents(np.arange(200), (80, 20))
    report = tune_corpus(texts, labels)
    for settings, accuracy in (
        (report.best_settings, report.test_metrics.accuracy),
        (DEFAULTS, report.base_test_metrics.accuracy),
    ):
        model = train_from_texts(
            [texts[index] for index in selection_indices],
            [labels[index] for index in selection_indices],
            SettingsOverrides(asdict(settings)),
        )
        assert accuracy == np.mean(
            [model.classify(texts[index]).label == labels[index] for index in held_out_indices]
        )
    # Reordering words keeps the split, and would mislead the search if it saw these documents.
    for index in held_out_indices:
        texts[index] = " ".join(reversed(texts[index].split()))
    corrupted_report = tune_corpus(texts, labels)
    assert corrupted_report.leaderboard == report.leaderboard
    assert corrupted_report.test_metrics.accuracy < 0.5


def test_fixed_settings_do_not_change():
    base = Settings("bernoulli", 0.7, ngrams=3, min_count=2)
    report = tune_corpus(*generate_topical_corpus(), base, fixed_setting_names={"variant", "alpha", "ngrams"})
    fixed_values = {
        (settings.variant, settings.alpha, settings.ngrams, settings.min_count)
        for settings in (entry.settings for entry in report.leaderboard)
    }
    assert fixed_values == {("bernoulli", 0.7, 3, 2)}
    assert report.trial_count > 1


def test_tie_keeps_base_settings():
    report = tune_corpus(
        [f"{word} {make_unique_words(index)}" for index in range(100) for word in ("sun", "rain")],
        ["dry", "wet"] * 100,
    )
    assert (report.best_settings, report.test_metrics.accuracy) == (DEFAULTS, 1)


def test_tune_selects_subwords_for_names():
    rng = random.Random(0)
    endings = rng.choices(["ov", "son", "ez"], k=300)
    report = tune_corpus(["".join(rng.choices("bdfgklmaiu", k=5)) + ending for ending in endings], endings)
    assert report.best_settings.subwords
    assert report.test_metrics.accuracy > 0.95 > 0.5 > report.base_test_metrics.accuracy


def test_corpus_too_large_to_fit_tries_only_naive_bayes(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DOCUMENT_TERM_PAIRS", 100)
    report = tune_corpus(*generate_bigram_corpus())
    assert report.is_too_large_to_fit
    assert not any(entry.settings.is_fitted for entry in report.leaderboard)


def test_duplicates_that_differ_in_punctuation_do_not_leak():
    texts, _ = generate_topical_corpus(300, signal=0)
    labels = random.Random(5).choices("ab", k=len(texts))
    report = tune_corpus([text + end for end in ("", "!", "?") for text in texts], labels * 3)
    assert report.leaderboard[0].accuracy < 0.65


def test_tune_skips_settings_with_too_many_terms(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TERM_CLASS_PAIRS", 1_500)
    assert {entry.settings.ngrams for entry in tune_corpus(*generate_bigram_corpus()).leaderboard} == {1}


def test_tune_rejects_small_corpus_with_minimum_size():
    with pytest.raises(InputError, match="at least 20 different labelled documents"):
        tune_corpus(*generate_topical_corpus(19))
    assert len(tune_corpus(*generate_topical_corpus(20)).test_metrics) == 4


def test_tune_can_be_canceled_during_search():
    def cancel_halfway(step, fraction):
        if fraction > 0.5:
            raise OperationCanceledError(step)

    with pytest.raises(OperationCanceledError, match="Trying settings"):
        tune_corpus(*generate_topical_corpus(), progress=cancel_halfway)
