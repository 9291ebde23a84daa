"""Measure learning from few labels, from keywords and by active learning.

The labels of each corpus simulate the user.
"""

from dataclasses import replace
from functools import cache

import numpy as np

import nbtui
from nbtui.core.labels import UNLABELED
from nbtui.evaluation.active_learning import build_active_learning_queue, estimate_sample_accuracy
from nbtui.model.counts import ClassTermCounts
from nbtui.model.settings import Settings
from nbtui.services.corpus_loading import build_validated_documents, tokenize_documents
from nbtui.training.cross_validation import score_documents
from nbtui.training.learners import fit_classifier
from tests.benchmarks.corpora import load_train_and_test
from tests.benchmarks.tables import format_percentages, print_header, print_row

MAIN_CORPORA = ("ag-news", "banking77", "IMDb reviews", "waimai", "emotion", "TREC", "custrev")
IMBALANCED_CORPORA = ("Reuters corn", "surnames", "hate speech")
SEEDS = range(3)
MAX_POOL_SIZE = 8_000
TUNING_POOL_SIZE = 3_000
MAX_TEST_SIZE = 3_100
LABEL_BUDGET = 500
LABEL_BATCH_SIZE = 10
SEMI_SUPERVISED_SETTINGS = Settings(learn_unlabelled=True)
# Model-chosen from the names of the classes, before any result was seen.
KEYWORDS = {
    "ag-news": {
        "business": "stocks,profit,company,oil",
        "science": "software,internet,microsoft,computer",
        "sport": "game,team,season,coach",
        "world": "iraq,minister,president,government",
    },
    "IMDb reviews": {"0": "bad,worst,awful,waste", "1": "great,excellent,wonderful,best"},
    "emotion": {
        "anger": "angry,mad,irritated,annoyed",
        "fear": "afraid,scared,anxious,nervous",
        "joy": "happy,glad,pleased,excited",
        "love": "love,loving,caring,tender",
        "sadness": "sad,miserable,depressed,hopeless",
        "surprise": "surprised,amazed,shocked,curious",
    },
    "Reuters corn": {"0": "shares,bank,company,dollar", "1": "corn,maize,grain,bushels"},
    "German news": {
        "Etat": "fernsehen,zeitung,werbung",
        "Inland": "österreich,regierung,partei",
        "International": "international,krieg,eu",
        "Kultur": "kultur,musik,theater",
        "Panorama": "polizei,wetter,gericht",
        "Sport": "sport,fußball,tor",
        "Web": "web,internet,smartphone",
        "Wirtschaft": "wirtschaft,unternehmen,börse",
        "Wissenschaft": "forschung,universität,wissenschaft",
    },
}


def benchmark_few_labels():
    print_header(
        "Corpus",
        "10 a class: labels alone",
        "with the unlabelled",
        "50 a class: labels alone",
        "with the unlabelled",
        title="random labels, mean of three draws",
    )
    accuracies_by_corpus = {}
    for name in MAIN_CORPORA + IMBALANCED_CORPORA:
        pool, _ = load_pool_and_test(name)
        class_count = len(set(pool.labels))
        accuracies_by_corpus[name] = [
            compute_random_label_accuracy(
                name, labels_per_class * class_count, learn_unlabelled=is_enabled, subwords=name == "surnames"
            )
            for labels_per_class in (10, 50)
            for is_enabled in (False, True)
        ]
        print_row(name, *format_percentages(accuracies_by_corpus[name]))
    means = np.mean([accuracies_by_corpus[name] for name in MAIN_CORPORA], axis=0)
    print_row("**mean of the first seven**", *format_percentages(means))
    accuracies = np.array(list(accuracies_by_corpus.values()))
    gains = accuracies[:, 1::2] - accuracies[:, ::2]
    return {
        "with 10 labels a class, the gain is 12 points": means[1] - means[0] >= 0.12,
        "with 50, it is 5 points": means[3] - means[2] >= 0.05,
        "no corpus loses over 2 points": gains.min() >= -0.02,
    }


def benchmark_keywords():
    print_header(
        "Corpus",
        "Commonest class",
        "Keywords alone",
        "With the unlabelled",
        "And one label of a new class",
        title="three or four keywords a class",
    )
    accuracies = {}
    new_class_costs = []
    for name, keywords in KEYWORDS.items():
        pool, test = load_pool_and_test(name)
        _, class_sizes = np.unique(test.labels, return_counts=True)
        majority_accuracy = class_sizes.max() / len(test.labels)
        keyword_accuracy, accuracies[name] = (
            test.compute_accuracy(nbtui.train(pool.texts, keywords=keywords, learn_unlabelled=is_enabled))
            for is_enabled in (False, True)
        )
        labels = ["new class", *[None] * (len(pool.texts) - 1)]
        model = nbtui.train(pool.texts, labels, keywords=keywords, learn_unlabelled=True)
        row = [majority_accuracy, keyword_accuracy, accuracies[name], test.compute_accuracy(model)]
        new_class_costs.append(accuracies[name] - row[-1])
        print_row(name, *format_percentages(row))
    return {
        "keywords give 82 on ag-news": accuracies["ag-news"] >= 0.82,
        "and 77 on IMDb": accuracies["IMDb reviews"] >= 0.77,
        "and 50 on German news": accuracies["German news"] >= 0.5,
        "one label of a new class costs at most 5 points": max(new_class_costs) <= 0.05,
    }


def benchmark_few_label_tuning():
    print_header("Corpus", "Labels alone", "Unlabelled and subwords", "`tune`", title="five labels a class")
    rows = []
    for name in ("ag-news", "banking77", "emotion", "TREC", "custrev", "waimai"):
        pool, test = load_pool_and_test(name)
        pool = pool.select_rows(np.arange(len(pool.texts))[:TUNING_POOL_SIZE])
        labels = np.where(np.arange(len(pool.texts)) < 5 * len(set(pool.labels)), pool.labels, "")
        models = (
            nbtui.train(pool.texts, labels),
            nbtui.train(pool.texts, labels, learn_unlabelled=True, subwords=True),
            nbtui.tune(pool.texts, labels).model,
        )
        rows.append([test.compute_accuracy(model) for model in models])
        print_row(name, *format_percentages(rows[-1]))
    means = np.mean(rows, axis=0)
    print_row("**mean**", *format_percentages(means))
    return {"with five labels a class, tune is within a point of the default": means[2] >= means[1] - 0.01}


def benchmark_queue():
    print_header(
        "Corpus",
        "Labels alone, 500 random",
        "Queue: labels to match it",
        "Random, 500",
        "Queue, 500",
        "Its estimate",
        title="the guided queue",
    )
    required_label_counts = []
    for name in MAIN_CORPORA:
        supervised_accuracy = compute_random_label_accuracy(name, LABEL_BUDGET)
        semi_supervised_accuracy = compute_random_label_accuracy(name, LABEL_BUDGET, learn_unlabelled=True)
        learning_curve, estimate = simulate_active_learning(name)
        matching_steps = np.flatnonzero(np.array(learning_curve) >= supervised_accuracy)
        label_count = LABEL_BATCH_SIZE * (matching_steps[0] + 1) if len(matching_steps) else np.inf
        required_label_counts.append(label_count)
        print_row(
            name,
            *format_percentages([supervised_accuracy]),
            label_count if len(matching_steps) else f"over {LABEL_BUDGET}",
            *format_percentages([semi_supervised_accuracy, learning_curve[-1]]),
            "{} ({} to {})".format(*format_percentages([estimate.accuracy, *estimate.interval])),
        )
    return {"the queue needs at most 200 labels (median)": np.median(required_label_counts) <= 200}


@cache
def load_pool_and_test(name):
    """Return random samples of the training and the test split. The pool of banking77 is its whole split."""
    train, test = load_train_and_test(name)
    pool_size = None if name == "banking77" else MAX_POOL_SIZE
    pool_indices = np.random.default_rng(100).permutation(len(train.texts))[:pool_size]
    test_indices = np.random.default_rng(0).permutation(len(test.texts))[:MAX_TEST_SIZE]
    return train.select_rows(pool_indices), test.select_rows(test_indices)


def compute_random_label_accuracy(name, label_count, **settings):
    """Return the mean test accuracy over `SEEDS`, with `label_count` random documents labelled."""
    pool, test = load_pool_and_test(name)
    accuracies = []
    for seed in SEEDS:
        is_labeled = np.random.default_rng(seed).permutation(len(pool.texts)) < label_count
        model = nbtui.train(pool.texts, np.where(is_labeled, pool.labels, ""), **settings)
        accuracies.append(test.compute_accuracy(model))
    return np.mean(accuracies)


def simulate_active_learning(name):
    """Label `LABEL_BUDGET` documents in the order of the app's queue, and retrain after each batch.

    Returns the test accuracy after each batch, and the final estimate from the random sample.
    """
    pool, test = load_pool_and_test(name)
    _, labeled_dataset = tokenize_documents(build_validated_documents(*pool), SEMI_SUPERVISED_SETTINGS)
    document_count = len(labeled_dataset)
    dataset = replace(labeled_dataset, labels=np.full(document_count, UNLABELED, np.int32))
    margins = np.zeros(document_count)
    learning_curve = []
    for _ in range(LABEL_BUDGET // LABEL_BATCH_SIZE):
        queried_indices = build_active_learning_queue(dataset, margins).document_indices[:LABEL_BATCH_SIZE]
        labels = dataset.labels.copy()
        labels[queried_indices] = labeled_dataset.labels[queried_indices]
        dataset = replace(labeled_dataset, labels=labels)
        classifier = fit_classifier(ClassTermCounts.from_dataset(dataset), SEMI_SUPERVISED_SETTINGS, dataset)
        learning_curve.append(test.compute_accuracy(classifier))
        for batch in score_documents(
            classifier.statistics, classifier, labeled_dataset, np.arange(document_count)
        ):
            top_two_scores = np.sort(batch.scores, axis=0)[-2:]
            margins[batch.document_indices] = top_two_scores[-1] - top_two_scores[0]
    return learning_curve, estimate_sample_accuracy(classifier, dataset)
