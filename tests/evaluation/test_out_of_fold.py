"""Held-out predictions by subtraction equal those of retrained models."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest

from nbtui.evaluation.experiment import run_experiment
from nbtui.evaluation.out_of_fold import CrossValidation, predict_out_of_fold
from nbtui.evaluation.splits import ExperimentConfig, StratifiedGroupSplitter, sort_and_recode_classes
from nbtui.features.duplicates import find_duplicate_groups
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts
from nbtui.model.settings import Settings
from nbtui.model.variants import NAIVE_BAYES_VARIANTS
from nbtui.training.cross_validation import make_near_duplicate_folds, score_leave_one_out
from tests.support import (
    build_test_dataset,
    build_test_model,
    compute_scores_by_class,
    extract_term_strings,
    generate_random_corpus,
    generate_random_settings,
)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("variant", NAIVE_BAYES_VARIANTS)
def test_experiment_accuracies_equal_retraining_from_texts(variant, seed):
    rng = random.Random(seed)
    texts, labels = generate_random_corpus(rng, 45)
    settings = generate_random_settings(rng, variant=variant, ngrams=1 + seed % 3, min_count=1 + seed // 3)
    labels[3] = None
    dataset = build_test_dataset(texts, labels, settings)
    report = run_experiment(dataset, settings, ExperimentConfig(seed, (50, 30, 20), 3, (0, 0.5, 100)))
    split = report.split

    def compute_retrained_accuracy(train, test, alpha=settings.alpha):
        alpha_settings = replace(settings, alpha=alpha)
        model = build_test_model(
            [texts[index] for index in train], [labels[index] for index in train], alpha_settings
        )
        predictions = model.predict([texts[index] for index in test])
        return pytest.approx(
            np.mean(
                [prediction == labels[index] for prediction, index in zip(predictions, test, strict=True)]
            )
        )

    true_labels, _ = sort_and_recode_classes(dataset.labels, dataset.classes)
    splitter = StratifiedGroupSplitter(find_duplicate_groups(dataset), true_labels, seed)
    for part, accuracies in (
        (split.dev_indices, report.dev_fold_accuracies),
        (split.train_indices, report.train_fold_accuracies),
    ):
        assert accuracies == [
            compute_retrained_accuracy(np.setdiff1d(part, fold), fold)
            for fold in splitter.split_documents(part, [1] * 3)
        ]
    assert report.dev_accuracy == compute_retrained_accuracy(split.train_indices, split.dev_indices)
    assert report.accuracy_by_alpha == {
        alpha: compute_retrained_accuracy(split.train_indices, split.dev_indices, alpha)
        for alpha in (0, 0.5, 100)
    }
    assert report.test_metrics.accuracy == compute_retrained_accuracy(
        split.train_indices, split.test_indices, report.best_alpha
    )
    parts = [*splitter.split_documents(split.train_indices, [1] * 3), split.dev_indices, split.test_indices]
    correct_count = sum(
        compute_retrained_accuracy(np.setdiff1d(split.train_indices, part), part).expected * len(part)
        for part in parts
    )
    assert report.estimate.documents == len(texts) - 1
    assert report.estimate.accuracy == pytest.approx(correct_count / report.estimate.documents)


def test_run_pending_folds_takes_only_folds_not_yet_started():
    settings = Settings()
    dataset = build_test_dataset(*generate_random_corpus(random.Random(0), 45), settings)
    parts = np.array_split(np.arange(len(dataset)), 4)
    cross_validation = CrossValidation(dataset, parts, settings)
    outer_fractions = []
    inner_fractions = []

    def run_nested(step, fraction):
        outer_fractions.append(fraction)
        cross_validation.run_pending_folds(lambda step, fraction: inner_fractions.append(fraction))

    cross_validation.run_pending_folds(run_nested)
    assert (set(outer_fractions), set(inner_fractions)) == ({0, 1}, {0.25, 0.5, 0.75, 1})
    assert (
        cross_validation.fold_accuracies
        == CrossValidation(dataset, parts, settings).run_pending_folds().fold_accuracies
    )


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("variant", ["multinomial", "binary", "bernoulli", "complement"])
def test_leave_one_out_equals_retraining(variant, seed):
    rng = random.Random(seed)
    texts, labels = generate_random_corpus(rng, rng.choice([3, 12]))
    settings = generate_random_settings(rng, variant=variant)
    labels[1] = None
    dataset = build_test_dataset(texts, labels, settings)
    model = Classifier.from_counts(ClassTermCounts.from_dataset(dataset), settings)
    scores = np.hstack([batch.scores for batch in score_leave_one_out(model.statistics, dataset)])
    predicted = predict_out_of_fold(model, dataset).predicted_labels
    fold_indices = {document for fold in make_near_duplicate_folds(dataset) for document in fold.tolist()}
    term_lists = [sorted(extract_term_strings(text, settings)) for text in texts]
    for document, text in enumerate(texts):
        other_labels = [
            None if terms == term_lists[document] else label
            for terms, label in zip(term_lists, labels, strict=True)
        ]
        retrained_classifier = build_test_model(texts, other_labels, settings)
        expected = compute_scores_by_class(retrained_classifier, text)
        assert scores[:, document].tolist() == pytest.approx(
            [expected.get(label, -math.inf) for label in model.classes], abs=1e-9
        )
        if document not in fold_indices:
            assert (*model.classes, None)[predicted[document]] == retrained_classifier.classify(text).label
