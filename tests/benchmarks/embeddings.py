"""python -m tests.benchmarks.embeddings [BENCHMARK...]: measure --embeddings, and print Markdown tables.

`embedding_corpora` lists what NBTUI_DATA must hold. The `peer` benchmark runs minilm_vectors.py with the
interpreter that NBTUI_PEER_PYTHON names, and caches the vectors in the NBTUI_BENCH directory.
"""

import json
import os
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score

import nbtui
from nbtui.core.labels import UNLABELED
from nbtui.model.settings import EMBEDDING_DEFAULTS, Settings, SettingsOverrides
from nbtui.services.corpus_loading import build_validated_documents
from nbtui.workbench.edits import make_relabel_change
from nbtui.workbench.state import Workbench
from tests.benchmarks.corpora import IMDB_REVIEWS, load_clinc_split, load_labeled_texts
from tests.benchmarks.embedding_corpora import (
    HELD_OUT_CORPORA,
    MAIN_CORPORA,
    MULTILINGUAL_CORPORA,
    SKEWED_CORPORA,
    load_cut_corpus,
)
from tests.benchmarks.tables import format_percentages, print_header, print_row

SEEDS = range(3)
LABELS_PER_CLASS = 10
CALIBRATION_BIN_COUNT = 10
# The draws of the `unlabeled-cost` benchmark. A fit with embeddings is slower.
EM_DRAW_COUNT = 20
EMBEDDING_DRAW_COUNT = 8


def draw_labeled_indices(labels, seed, labels_per_class=LABELS_PER_CLASS):
    """Return the indices of `labels_per_class` random rows for each class there is, whatever their class."""
    return np.random.default_rng(seed).permutation(len(labels))[: labels_per_class * len(set(labels))]


def train_on_few_labels(
    training, seed, labels_per_class=LABELS_PER_CLASS, *, with_unlabeled=True, **settings
):
    indices = draw_labeled_indices(training.labels, seed, labels_per_class)
    if not with_unlabeled:
        return nbtui.train(*training.select_rows(indices), **settings)
    labels = np.full(len(training.labels), "", object)
    labels[indices] = training.labels[indices]
    return nbtui.train(training.texts, labels, **settings)


def compute_calibration_error(model, test):
    """Return the expected calibration error of `confidence`, in bins of equal width."""
    verdicts = model.classify_all(test.texts)
    confidences = np.array([verdict.confidence for verdict in verdicts])
    is_correct = np.array([verdict.label for verdict in verdicts]) == test.labels
    bins = np.minimum(confidences * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)
    return np.abs(np.bincount(bins, confidences - is_correct)).sum() / len(bins)


def measure_few_labels(training, test, **arguments):
    return np.mean(
        [test.compute_accuracy(train_on_few_labels(training, seed, **arguments)) for seed in SEEDS]
    )


def measure_corpus(name):
    training, test = load_cut_corpus(name)
    settings = {"embeddings": "english", "classes": sorted(set(training.labels))}

    word_settings = {"ngrams": 1, "subwords": False, "punctuation": False}
    svm = nbtui.train(*training, variant="fitted")
    model = nbtui.train(*training, **settings)
    return [
        test.compute_accuracy(nbtui.train(training.texts, **settings)),
        measure_few_labels(training, test, learn_unlabelled=True),
        measure_few_labels(training, test, with_unlabeled=False, **settings),
        measure_few_labels(training, test, **settings),
        test.compute_accuracy(svm),
        test.compute_accuracy(model),
        test.compute_accuracy(nbtui.train(*training, variant="fitted", **EMBEDDING_DEFAULTS)),
        test.compute_accuracy(nbtui.train(*training, **word_settings, **settings)),
        compute_calibration_error(svm, test),
        compute_calibration_error(model, test),
    ]


def print_accuracy_table(names):
    print_header(
        "Corpus",
        "Names only",
        "10 a class: EM",
        "embeddings, labels alone",
        "embeddings",
        "All labels: SVM",
        "embeddings",
        "SVM, all terms",
        "embeddings, words only",
        "Calibration error: SVM",
        "embeddings",
    )
    rows = []
    for name in names:
        rows.append(measure_corpus(name))
        print_row(name, *format_percentages(rows[-1]))
    print_row("mean", *format_percentages(np.mean(rows, axis=0)))


def format_mean_metrics(models, test):
    """Return the mean accuracy and macro F1 of `models`, as in `76.0 / 35.8`."""
    predictions = [model.predict(test.texts) for model in models]
    metrics = [
        (np.mean(labels == test.labels), f1_score(test.labels, labels, average="macro", zero_division=0))
        for labels in predictions
    ]
    return " / ".join(format_percentages(np.mean(metrics, axis=0)))


def benchmark_unlabeled_cost():
    """Compare models with and without the unlabelled rows, on corpora whose classes are unequal."""
    print_header(
        "Corpus",
        "Labels a class",
        "Naive Bayes",
        "EM",
        "embeddings, labels alone",
        "embeddings",
        title="accuracy / macro F1",
    )
    for name in ("hate-speech", "Reuters corn", "custrev", "tweeteval/offensive", "tweeteval/sentiment"):
        training, test = load_cut_corpus(name)
        settings = {"embeddings": "english", "classes": sorted(set(training.labels))}
        columns = [
            (EM_DRAW_COUNT, {"with_unlabeled": False}),
            (EM_DRAW_COUNT, {"learn_unlabelled": True}),
            (EMBEDDING_DRAW_COUNT, {"with_unlabeled": False, **settings}),
            (EMBEDDING_DRAW_COUNT, settings),
        ]
        for count in (2, 5, 10):
            cells = [
                format_mean_metrics(
                    (train_on_few_labels(training, seed, count, **arguments) for seed in range(draw_count)),
                    test,
                )
                for draw_count, arguments in columns
            ]
            print_row(name, count, *cells)


def benchmark_multilingual():
    print_header("Corpus", "Names only", "10 a class: EM", "embeddings", title="multilingual")
    for name in MULTILINGUAL_CORPORA:
        training, test = load_cut_corpus(name)
        settings = {"embeddings": "multilingual", "classes": sorted(set(training.labels))}
        accuracies = [
            test.compute_accuracy(nbtui.train(training.texts, **settings)),
            measure_few_labels(training, test, learn_unlabelled=True),
            measure_few_labels(training, test, **settings),
        ]
        print_row(name, *format_percentages(accuracies))


def load_out_of_scope_data():
    """Return 20 training rows of each clinc intent, the test texts, and which of those are in scope."""
    training = load_clinc_split("train")
    generator = np.random.default_rng(0)
    indices = [
        generator.permutation(np.flatnonzero(training.labels == label))[:20]
        for label in np.unique(training.labels)
    ]
    in_scope = load_clinc_split("test").texts
    texts = in_scope + load_clinc_split("oos_test").texts
    return training.select_rows(np.concatenate(indices)), texts, np.arange(len(texts)) < len(in_scope)


def benchmark_out_of_scope():
    training, texts, is_in_scope = load_out_of_scope_data()
    print_header("Settings", "AUROC of confidence", title="clinc, 20 rows a class")
    for settings in ({"variant": "fitted"}, {"embeddings": "english"}):
        confidences = [
            verdict.confidence for verdict in nbtui.train(*training, **settings).classify_all(texts)
        ]
        print_row(settings, *format_percentages([roc_auc_score(is_in_scope, confidences)]))


def embed_with_minilm(texts):
    data = json.dumps(list(texts)).encode()
    path = Path(os.environ["NBTUI_BENCH"], f"minilm-{zlib.crc32(data):08x}.npy")
    if not path.exists():
        script = Path(__file__).with_name("minilm_vectors.py")
        subprocess.run([os.environ["NBTUI_PEER_PYTHON"], "-P", script, path], input=data, check=True)
    return np.load(path)


def fit_peer(vectors, labels):
    return LogisticRegression(alpha=1 / 10, max_iter=1000).fit(vectors, labels)


def benchmark_peer():
    print_header("Corpus", "Cosine to the names", "10 a class", "All labels", title="MiniLM")
    rows = []
    for name in MAIN_CORPORA:
        training, test = load_cut_corpus(name)
        classes = np.unique(training.labels)
        texts = [*training.texts, *test.texts, *(label.replace("_", " ") for label in classes)]
        vectors, test_vectors, name_vectors = np.split(
            embed_with_minilm(texts), [len(training.texts), -len(classes)]
        )
        few_label_accuracies = [
            fit_peer(vectors[indices], training.labels[indices]).score(test_vectors, test.labels)
            for indices in (draw_labeled_indices(training.labels, seed) for seed in SEEDS)
        ]
        rows.append(
            [
                np.mean(classes[(test_vectors @ name_vectors.T).argmax(axis=1)] == test.labels),
                np.mean(few_label_accuracies),
                fit_peer(vectors, training.labels).score(test_vectors, test.labels),
            ]
        )
        print_row(name, *format_percentages(rows[-1]))
    print_row("mean", *format_percentages(np.mean(rows, axis=0)))
    training, texts, is_in_scope = load_out_of_scope_data()
    peer = fit_peer(embed_with_minilm(training.texts), training.labels)
    confidences = peer.predict_proba(embed_with_minilm(texts)).max(axis=1)
    print(f"\nclinc out-of-scope AUROC: {100 * roc_auc_score(is_in_scope, confidences):.1f}")


def benchmark_refit():
    """Time the app's refit and its predictions after one relabelling, on 25,000 long reviews."""
    reviews = load_labeled_texts(IMDB_REVIEWS)
    print_header("Labels", "Refit, CPU s", "Predict the rest, CPU s")
    for label_count in (20, 2_000, len(reviews.texts)):
        labels = np.full(len(reviews.texts), "", object)
        indices = np.random.default_rng(0).permutation(len(labels))[:label_count]
        labels[indices] = reviews.labels[indices]
        documents = build_validated_documents(reviews.texts, labels)
        settings = Settings().with_overrides(SettingsOverrides({"embeddings": "english"}), documents.texts)
        workbench = Workbench(documents, settings)
        workbench.create_validation_runner().predict_unlabeled()
        other_label = documents.classes[1 - documents.labels[indices[0]]]
        workbench.apply_change(make_relabel_change(documents, int(indices[0]), other_label))
        start = time.process_time()
        workbench.commit_weights(workbench.revision, workbench.create_refit_task()(lambda *_: None))
        refit_end = time.process_time()
        if (documents.labels == UNLABELED).any():
            workbench.create_validation_runner().predict_unlabeled()
        print_row(f"{label_count:,}", f"{refit_end - start:.2f}", f"{time.process_time() - refit_end:.2f}")


BENCHMARKS = {
    "main": lambda: print_accuracy_table(MAIN_CORPORA),
    "skewed": lambda: print_accuracy_table(SKEWED_CORPORA),
    "held-out": lambda: print_accuracy_table(HELD_OUT_CORPORA),
    "unlabeled-cost": benchmark_unlabeled_cost,
    "multilingual": benchmark_multilingual,
    "out-of-scope": benchmark_out_of_scope,
    "refit": benchmark_refit,
    "peer": benchmark_peer,
}

if __name__ == "__main__":
    for benchmark_name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[benchmark_name]()
