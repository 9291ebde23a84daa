"""python -m tests.benchmarks.catch_all: measure --catch-all, with a quarter of the classes withheld.

NBTUI_DATA must hold what `embedding_corpora` lists.
"""

import numpy as np

import nbtui
from tests.benchmarks.embedding_corpora import load_cut_corpus
from tests.benchmarks.tables import print_header, print_row

CORPORA = ("ag-news", "banking77", "clinc")
MAX_CLASS_COUNT = 16
# The labelled documents of each named class, whether the others are given unlabelled, and the settings.
SCENARIOS = {
    "names, embeddings": (0, True, {"embeddings": "english"}),
    "10 a class, embeddings": (10, True, {"embeddings": "english"}),
    "10 a class, --learn-unlabelled": (10, True, {"learn_unlabelled": True}),
    "labels only": (200, False, {}),
    "labels only, fitted": (200, False, {"variant": "fitted"}),
    "labels only, embeddings": (200, False, {"embeddings": "english"}),
}


def measure_scenario(corpus_name, label_count, has_unlabeled, settings):
    """Return the accuracy without and with a catch-all, and the catch-all's precision and recall."""
    training, test = load_cut_corpus(corpus_name)
    classes = np.random.default_rng(0).permutation(np.unique(training.labels))[:MAX_CLASS_COUNT]
    named_classes = classes[len(classes) // 4 :].tolist()
    texts, labels = training.select_rows(np.flatnonzero(np.isin(training.labels, classes)))
    given_labels = np.full(len(texts), None)
    for name in named_classes:
        given_labels[np.flatnonzero(labels == name)[:label_count]] = name
    indices = np.flatnonzero(given_labels.astype(bool) | has_unlabeled)
    test_texts, test_labels = test.select_rows(np.flatnonzero(np.isin(test.labels, classes)))
    true_labels = np.where(np.isin(test_labels, named_classes), test_labels, "other")
    accuracies = []
    for catch_all in ("", "other"):
        model = nbtui.train(
            [texts[index] for index in indices],
            given_labels[indices],
            classes=named_classes,
            catch_all=catch_all,
            **settings,
        )
        predicted = np.array(model.predict(test_texts))
        accuracies.append(np.mean(predicted == true_labels))
    true_positives = np.sum((predicted == "other") & (true_labels == "other"))
    precision = true_positives / max(np.sum(predicted == "other"), 1)
    return [*accuracies, precision, true_positives / np.sum(true_labels == "other")]


if __name__ == "__main__":
    print_header("Training data", "Accuracy without", "Accuracy with", "Precision", "Recall")
    for title, scenario in SCENARIOS.items():
        means = np.mean([measure_scenario(name, *scenario) for name in CORPORA], axis=0)
        print_row(title, *(f"{100 * mean:.0f}" for mean in means))
