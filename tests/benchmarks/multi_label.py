"""python -m tests.benchmarks.multi_label [accuracy] [speed] [labels] [audit]: multi-label models and a peer.

NBTUI_DATA names the directory of the public corpora, with goemotions/. NBTUI_NLUPP names the nlupp directory
of PolyAI-LDN/task-specific-datasets. The peer is TF-IDF of words and characters with one `LinearSVC` for each
label, and one threshold that is tuned for micro F1 on a held-out fifth.
"""

import json
import os
import random
import shlex
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import f1_score, precision_recall_curve
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

import nbtui
from tests.benchmarks.svm_baseline import build_baseline_vectorizer
from tests.benchmarks.tables import print_header, print_row
from tests.benchmarks.timing import PYTHON, measure_command

MODEL_SETTINGS = {
    "default": {},
    "`--embeddings english`": {"embeddings": "english"},
    "`--variant multinomial`": {"variant": "multinomial"},
}
CORRUPTED_FRACTION = 0.05
AUDITED_COUNT = 100


def load_goemotions():
    """Return the texts and label lists of the training set and of the test set."""
    paths = (Path(os.environ["NBTUI_DATA"], "goemotions", f"{name}.csv") for name in ("train", "test"))
    return [
        (corpus.texts, corpus.labels) for corpus in (nbtui.read(path, multi_label=True) for path in paths)
    ]


def load_nlupp_banking():
    """Return folds 5 to 19 as the training set, and folds 0 to 4 as the test set."""

    def load_folds(fold_ids):
        paths = (
            Path(os.environ["NBTUI_NLUPP"], "data", "banking", f"fold{index}.json") for index in fold_ids
        )
        examples = [example for path in paths for example in json.loads(path.read_bytes())]
        return [example["text"] for example in examples], [example.get("intents", []) for example in examples]

    return load_folds(range(5, 20)), load_folds(range(5))


CORPORA = {"goemotions": load_goemotions, "NLU++ banking": load_nlupp_banking}


def fit_peer(texts, indicators):
    """Return a function from texts to predicted indicators."""

    def fit_pipeline(texts, indicators):
        pipeline = make_pipeline(build_baseline_vectorizer(), OneVsRestClassifier(LinearSVC()))
        return pipeline.fit(texts, indicators)

    train_texts, dev_texts, train_indicators, dev_indicators = train_test_split(
        texts, indicators, test_size=0.2, random_state=0
    )
    dev_scores = fit_pipeline(train_texts, train_indicators).decision_function(dev_texts)
    precision, recall, thresholds = precision_recall_curve(dev_indicators.ravel(), dev_scores.ravel())
    threshold = thresholds[(precision * recall / np.maximum(precision + recall, 1e-12))[:-1].argmax()]
    pipeline = fit_pipeline(texts, indicators)
    return lambda new_texts: pipeline.decision_function(new_texts) >= threshold


def format_f1(true_indicators, predicted_indicators):
    scores = (f1_score(true_indicators, predicted_indicators, average=name) for name in ("micro", "macro"))
    return " / ".join(f"{100 * score:.1f}" for score in scores)


def benchmark_accuracy():
    print_header("Micro / macro F1", "Peer", *MODEL_SETTINGS)
    for name, load_corpus in CORPORA.items():
        (texts, label_lists), (test_texts, test_lists) = load_corpus()
        binarizer = MultiLabelBinarizer().fit(label_lists)
        predictions = [fit_peer(texts, binarizer.transform(label_lists))(test_texts)]
        for settings in MODEL_SETTINGS.values():
            predictions.append(
                binarizer.transform(nbtui.train(texts, label_lists, **settings).predict(test_texts))
            )
        print_row(name, *(format_f1(binarizer.transform(test_lists), matrix) for matrix in predictions))


def measure_seconds(function, *arguments):
    """Return the wall-clock and the CPU seconds of a call."""
    start = np.array([time.perf_counter(), time.process_time()])
    function(*arguments)
    return np.array([time.perf_counter(), time.process_time()]) - start


def benchmark_speed():
    (texts, label_lists), _ = load_goemotions()
    nbtui.train(texts[:500], label_lists[:500])  # A warm-up, so that no import is timed.
    peer_seconds = measure_seconds(fit_peer, texts, MultiLabelBinarizer().fit_transform(label_lists))
    seconds = measure_seconds(nbtui.train, texts, label_lists)
    print_header("Training on goemotions", "Peer", "nbtui", "Faster")
    for name, peer_value, value in zip(("wall clock", "CPU"), peer_seconds, seconds, strict=True):
        print_row(name, f"{peer_value:.1f} s", f"{value:.1f} s", f"{peer_value / value:.1f}×")


def generate_many_labels(document_count, label_count, seed):
    """Return a table of real texts, each with words for one to three labels of a Zipf distribution."""
    generator = random.Random(seed)
    (texts, _), _ = load_goemotions()
    weights = [1 / (rank + 10) for rank in range(label_count)]
    rows = []
    for text in generator.sample(texts, document_count):
        labels = set(generator.choices(range(label_count), weights, k=generator.randint(1, 3)))
        keys = (f"{label}/{generator.randrange(4)}" for label in labels for _ in range(2))
        words = ["".join(random.Random(key).choices("abcdefghiklmnoprstuy", k=7)) for key in keys]
        rows.append((" ".join([text, *words]), "; ".join(f"tag{label}" for label in labels)))
    return pl.DataFrame(rows, ["text", "tags"], orient="row")


def benchmark_labels():
    print_header("20,000 documents, 1,000 labels", "Training", "File", "Micro F1")
    test_table = generate_many_labels(2_000, 1_000, seed=1)
    with tempfile.TemporaryDirectory() as directory:
        corpus_path = Path(directory, "tags.csv")
        model_path = Path(directory, "tags.NB")
        generate_many_labels(20_000, 1_000, seed=0).write_csv(corpus_path)
        for variant in ("fitted", "multinomial"):
            arguments = [
                "train",
                str(corpus_path),
                "--multi-label",
                "--variant",
                variant,
                "-o",
                str(model_path),
            ]
            measurement = measure_command(f"{PYTHON} -m nbtui {shlex.join(arguments)}", run_count=1)
            score = nbtui.load(model_path).score(test_table["text"], test_table["tags"])
            file_size = f"{model_path.stat().st_size / 2**20:.0f} MB"
            print_row(variant, measurement.format_time_and_memory(), file_size, f"{100 * score.micro_f1:.1f}")


def benchmark_audit():
    """Remove a label from some documents and add one to others, and count how many the audit lists."""
    print_header(f"Planted errors in the first {AUDITED_COUNT} rows", "Missing", "Spurious")
    for name, load_corpus in CORPORA.items():
        (texts, label_lists), _ = load_corpus()
        generator = random.Random(0)
        all_labels = [label for labels in label_lists for label in labels]
        planted_errors = set()
        for index, labels in enumerate(label_lists):
            if labels and generator.random() < CORRUPTED_FRACTION:
                planted_errors.add((index + 1, labels.pop(generator.randrange(len(labels)))))
            elif (
                generator.random() < CORRUPTED_FRACTION
                and (label := generator.choice(all_labels)) not in labels
            ):
                labels.append(label)
                planted_errors.add((index + 1, label))
        rows = nbtui.audit(texts, label_lists, top=AUDITED_COUNT).rows
        cells = []
        for kind in ("missing", "spurious"):
            hits = [(row.document, row.label) in planted_errors for row in rows if row.kind == kind]
            cells.append(f"{sum(hits)} of {len(hits)}")
        print_row(name, *cells)


BENCHMARKS = {
    "accuracy": benchmark_accuracy,
    "speed": benchmark_speed,
    "labels": benchmark_labels,
    "audit": benchmark_audit,
}

if __name__ == "__main__":
    for benchmark_name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[benchmark_name]()
