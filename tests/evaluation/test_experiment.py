"""The train/dev/test experiment."""

import random
from dataclasses import replace

import numpy as np
import pytest

from nbtui.core.errors import InputError, OperationCanceledError
from nbtui.core.labels import DELETED
from nbtui.corpus.editable import read_corpus
from nbtui.evaluation.experiment import run_experiment
from nbtui.evaluation.out_of_fold import predict_out_of_fold
from nbtui.evaluation.splits import ExperimentConfig
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts
from nbtui.model.settings import Settings
from nbtui.services.corpus_loading import tokenize_documents
from tests.evaluation.corpora import generate_topical_corpus, shuffle_corpus
from tests.support import build_test_dataset, make_unique_words

DEFAULTS = Settings()


def run_on_corpus(texts, labels, settings=DEFAULTS, **options):
    return run_experiment(build_test_dataset(texts, labels, settings), settings, ExperimentConfig(**options))


def collect_results(report):
    confusion_matrix = report.test_metrics.confusion_matrix.tolist()
    return (
        report.dev_fold_accuracies,
        report.train_fold_accuracies,
        report.accuracy_by_alpha,
        report.learning_curve,
        report.top_terms,
        confusion_matrix,
    )


def test_results_depend_on_seed_but_not_on_row_order():
    texts, labels = generate_topical_corpus(300, ("x", "y", "z"), signal=0.15)
    texts += texts[:40]
    labels += labels[1:41]  # duplicates with conflicting labels
    report = run_on_corpus(texts, labels)
    assert collect_results(run_on_corpus(*shuffle_corpus(texts, labels))) == collect_results(report)
    assert collect_results(run_on_corpus(texts, labels, seed=1)) != collect_results(report)


@pytest.mark.parametrize("settings", [DEFAULTS, Settings(ngrams=2, punctuation=True, keep_case=True)])
def test_random_labels_on_tripled_documents_score_at_chance(settings):
    texts, _ = generate_topical_corpus(1000, signal=0)
    labels = random.Random(5).choices("ab", k=len(texts))
    near_duplicates = [" ".join(reversed(text.split())) for text in texts] + [
        f"{text.upper()}!" for text in texts
    ]
    dataset = build_test_dataset(texts + near_duplicates, labels * 3, settings)
    report = run_experiment(dataset, settings, ExperimentConfig(split=(50, 25, 25)))
    scores = [
        report.test_metrics.accuracy,
        report.dev_accuracy,
        np.mean(report.dev_fold_accuracies),
        np.mean(report.train_fold_accuracies),
    ]
    assert scores == pytest.approx([0.5] * 4, abs=0.08)
    assert report.duplicate_count == 2000
    tripled = build_test_dataset(texts * 3, labels * 3, settings)
    assert predict_out_of_fold(
        Classifier.from_counts(ClassTermCounts.from_dataset(tripled), settings), tripled
    ).accuracy == pytest.approx(0.5, abs=0.08)


def test_experiment_excludes_unlabeled_and_deleted_documents_and_empty_classes():
    texts, labels = generate_topical_corpus(signal=0.1)
    dataset = build_test_dataset(["gone", "new", *texts], ["emptied", None, *labels], DEFAULTS)
    dataset = replace(dataset, labels=np.concatenate([[DELETED], dataset.labels[1:]]))
    report = run_experiment(dataset, DEFAULTS)
    expected_report = run_on_corpus(texts, labels)
    assert report.classes == ("bad", "good")
    assert collect_results(report) == collect_results(expected_report)
    assert (
        report.test_metrics.get_cell_documents(1, 1).tolist()
        == (expected_report.test_metrics.get_cell_documents(1, 1) + 2).tolist()
    )
    assert {labels[index - 2] for index in report.test_metrics.get_cell_documents(1, 1)} == {"good"}


def test_alpha_tie_never_selects_zero():
    texts, labels = generate_topical_corpus(signal=1)
    texts = [
        f"{text} {make_unique_words(index)} {make_unique_words(index + 200)}"
        for index, text in enumerate(texts)
    ]
    report = run_on_corpus(texts, labels, alphas=(0, 100, 0.5))
    assert (set(report.accuracy_by_alpha.values()), report.best_alpha) == ({1}, 0.5)


def test_default_alpha_grid_includes_alpha_of_settings():
    assert {1, 100, 0.7} <= set(
        run_on_corpus(*generate_topical_corpus(), Settings(alpha=0.7)).accuracy_by_alpha
    )


def test_top_terms_exclude_common_and_singleton_words():
    report = run_on_corpus(*generate_topical_corpus(400))
    for index, words in enumerate(report.top_terms.values()):
        assert {word.term for word in words[:8]} == {f"c{index}w{word_index}" for word_index in range(8)}
        assert len(words) == 10
        assert all(word.count > 1 and word.term != "the" for word in words)


def test_class_missing_from_training_is_never_predicted():
    texts, labels = generate_topical_corpus()
    dataset = build_test_dataset([*texts, "odd one"], [*labels, "a loner"], DEFAULTS)
    report = run_experiment(dataset, DEFAULTS, is_test=np.arange(201) >= 180)
    assert report.top_terms["a loner"] == []
    assert (report.test_metrics.support[0], report.test_metrics.predicted_counts[0]) == (1, 0)
    assert report.test_metrics.accuracy > 0.8


def test_minimum_size_in_error_message_is_sufficient():
    with pytest.raises(InputError, match=r"at least 50 different labelled documents, .* has 49"):
        run_on_corpus(*(column * 2 for column in generate_topical_corpus(49)))
    assert len(run_on_corpus(*generate_topical_corpus(50)).dev_fold_accuracies) == 5
    with pytest.raises(InputError, match="at least two classes"):
        run_on_corpus(*generate_topical_corpus(100, ("only",)))


def test_progress_is_monotonic_and_can_cancel():
    dataset = build_test_dataset(*generate_topical_corpus(), DEFAULTS)
    fractions = []
    run_experiment(dataset, DEFAULTS, progress=lambda _, fraction: fractions.append(round(fraction, 9)))
    assert fractions == sorted(fractions)
    assert 0 <= fractions[0] < 0.9 < fractions[-1] <= 1

    def cancel_halfway(step, fraction):
        if fraction > 0.5:
            raise OperationCanceledError

    with pytest.raises(OperationCanceledError):
        run_experiment(dataset, DEFAULTS, progress=cancel_halfway)


def test_confidence_is_calibrated_on_real_reviews(reviews):
    sentences = reviews.filter(source="rotten_tomatoes")
    report = run_on_corpus(sentences["text"].to_list(), sentences["label"].to_list(), split=(60, 10, 30))
    assert report.test_metrics.accuracy > 0.73
    assert report.test_metrics.calibration_error <= 0.04


def test_accuracy_on_imdb_sentences(data_dir):
    _, dataset = tokenize_documents(
        read_corpus(str(data_dir / "uci" / "imdb_labelled.txt")).documents, DEFAULTS
    )
    accuracies = [
        run_experiment(dataset, DEFAULTS, ExperimentConfig(seed)).test_metrics.accuracy for seed in range(20)
    ]
    assert np.mean(accuracies) >= 0.78
    alphas = run_experiment(dataset, Settings("bernoulli")).accuracy_by_alpha
    assert alphas[100] < 0.6 < 0.7 < alphas[1]
