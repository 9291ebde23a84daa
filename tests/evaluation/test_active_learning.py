"""The labelling queue, and the accuracy on its random sample."""

from dataclasses import replace

import numpy as np

from nbtui.core.labels import UNLABELED
from nbtui.evaluation.active_learning import (
    build_active_learning_queue,
    estimate_prediction_instability,
    estimate_sample_accuracy,
)
from nbtui.model.counts import ClassTermCounts
from nbtui.model.settings import Settings
from nbtui.training.learners import fit_classifier
from tests.support import build_test_dataset
from tests.training.corpora import generate_color_corpus

SETTINGS = Settings(learn_unlabelled=True)


def label_from_queue(label_count):
    """Label the head of the queue repeatedly. Return the classifier, dataset and number of random draws."""
    full_dataset = build_test_dataset(*generate_color_corpus(500), SETTINGS)
    dataset = replace(full_dataset, labels=np.full(500, UNLABELED, np.int32))
    margins = np.arange(500.0)
    sampled_count = 0
    for _ in range(label_count):
        queue = build_active_learning_queue(dataset, margins)
        index = queue.document_indices[0]
        labels = dataset.labels.copy()
        labels[index] = full_dataset.labels[index]
        dataset = replace(dataset, labels=labels)
        sampled_count += queue.validation_sample_mask[0]
    return fit_classifier(ClassTermCounts.from_dataset(dataset), SETTINGS, dataset), dataset, sampled_count


def test_queue_samples_every_third_document_and_accuracy_uses_only_the_sample():
    classifier, dataset, sampled_count = label_from_queue(45)
    assert sampled_count == 15
    assert (dataset.labels[:25] >= 0).all()  # the smallest margins
    estimate = estimate_sample_accuracy(classifier, dataset)
    assert 15 <= estimate.document_count < 20
    assert estimate.interval[0] < 0.9 < estimate.accuracy
    assert estimate_prediction_instability(classifier, dataset) < 0.05


def test_estimate_sample_accuracy_applies_thresholds():
    classifier, dataset, _ = label_from_queue(45)
    always_red = classifier.with_decision_overrides({"threshold": (("red", 0.0),)})
    assert 0.2 < estimate_sample_accuracy(always_red, dataset).accuracy < 0.8
