"""python -m tests.benchmarks.topics [BENCHMARK...]: measure topic discovery and the summary's intervals.

NBTUI_DATA must hold ag-news, banking77, emotion_train.txt and clinc/data_full.json. The `peer`
benchmark needs what that of `embeddings` needs, and BERTopic in the same interpreter.
"""

import json
import os
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
from sklearn.metrics import normalized_mutual_info_score

import nbtui
from nbtui.core.labels import UNLABELED
from nbtui.evaluation.active_learning import build_active_learning_queue
from nbtui.evaluation.prevalence import estimate_prevalence
from nbtui.features.dataset import Dataset
from nbtui.model.settings import Settings
from nbtui.text.tokenizer import Tokenizer
from tests.benchmarks.corpora import load_clinc_split, load_train_and_test
from tests.benchmarks.embedding_corpora import load_cut_corpus
from tests.benchmarks.embeddings import embed_with_minilm
from tests.benchmarks.tables import format_percentages, print_header, print_row

CORPORA = ("ag-news", "banking77", "clinc")
EMBEDDINGS = {"words alone": "", "with embeddings": "english"}
SEEDS = range(3)
COVERAGE_CORPUS_SIZE = 1_500
COVERAGE_TRIAL_COUNT = 30


def benchmark_quality():
    """Texts that are in no topic count as one more cluster."""
    print_header("NMI", *CORPORA, "Mean")
    for title, embeddings in EMBEDDINGS.items():
        scores = np.zeros((len(CORPORA), len(SEEDS)))
        for row, name in enumerate(CORPORA):
            texts, labels = load_cut_corpus(name)[0]
            for seed in SEEDS:
                result = nbtui.topics(texts, len(set(labels)), embeddings=embeddings, seed=seed)
                clusters = [topic or 0 for topic in result.assignments]
                scores[row, seed] = normalized_mutual_info_score(labels, clusters)
        print_row(title, *format_percentages([*scores.mean(axis=1), scores.mean()]))


def benchmark_peer():
    """BERTopic's outliers count as one more cluster."""
    corpora = []
    for name in CORPORA:
        training, test = load_cut_corpus(name)
        names = [label.replace("_", " ") for label in np.unique(training.labels)]
        # These are the texts of the embeddings benchmark, whose cached vectors are reused.
        vectors = embed_with_minilm([*training.texts, *test.texts, *names])[: len(training.texts)]
        corpora.append({"texts": list(training.texts), "vectors": vectors.tolist(), "count": len(names)})
    command = [os.environ["NBTUI_PEER_PYTHON"], "-P", Path(__file__).with_name("bertopic_clusters.py")]
    output = subprocess.check_output(command, input=json.dumps(corpora), text=True)
    scores = [
        [
            normalized_mutual_info_score(load_cut_corpus(name)[0].labels, clusters)
            for clusters in json.loads(line)
        ]
        for name, line in zip(CORPORA, output.splitlines(), strict=True)
    ]
    print_header("NMI", *CORPORA, "Mean")
    for title, row in zip(("BERTopic", "BERTopic with k-means"), np.transpose(scores), strict=True):
        print_row(title, *format_percentages([*row, row.mean()]))


def benchmark_speed():
    short_texts = [*load_clinc_split("train").texts, *load_train_and_test("banking77")[0].texts][:25_000]
    print_header("Short texts", "Seconds", "CPU seconds", "Peak MB")
    for title, embeddings in EMBEDDINGS.items():
        for copy_count in (1, 4):
            texts = [f"{text} {copy}" for copy in range(copy_count) for text in short_texts]
            start = np.array([time.perf_counter(), time.process_time()])
            nbtui.topics(texts, embeddings=embeddings)
            seconds = np.array([time.perf_counter(), time.process_time()]) - start
            tracemalloc.start()
            nbtui.topics(texts, embeddings=embeddings)
            peak_megabytes = tracemalloc.get_traced_memory()[1] // 10**6
            tracemalloc.stop()
            print_row(f"{len(texts):,}, {title}", *seconds.round(1), peak_megabytes)


def simulate_labeling(texts, labels, sample_size):
    """Label the random sample and as many texts of the largest class, and return true shares and estimate."""
    classes, codes = np.unique(labels, return_inverse=True)
    given_codes = np.full(len(texts), UNLABELED, np.int32)
    dataset = Dataset.from_texts(Tokenizer(Settings()), texts, given_codes, classes.tolist())
    random_order = build_active_learning_queue(dataset, np.zeros(len(texts))).document_indices
    biased_indices = np.flatnonzero(codes == np.bincount(codes).argmax())[:sample_size]
    labeled_indices = np.union1d(random_order[:sample_size], biased_indices)
    given_codes[labeled_indices] = codes[labeled_indices]
    settings = Settings(learn_unlabelled=True)
    model = nbtui.train(texts, np.where(given_codes >= 0, labels, None), learn_unlabelled=True)
    final_labels = np.where(given_codes >= 0, labels, model.predict(texts))
    counted_shares = (final_labels == classes[:, None]).mean(axis=1)
    return (
        np.bincount(codes) / len(codes),
        counted_shares,
        estimate_prevalence(dataset, settings, dataset.classes),
    )


def benchmark_coverage():
    print_header("Corpus, sample", "Error of counting", "Error of the estimate", "Interval width", "Coverage")
    for name in ("ag-news", "emotion"):
        corpus = load_train_and_test(name)[0]
        for sample_size in (30, 100):
            measures = []
            for trial in range(COVERAGE_TRIAL_COUNT):
                indices = np.random.default_rng(trial).permutation(len(corpus.texts))[:COVERAGE_CORPUS_SIZE]
                texts, labels = corpus.select_rows(indices)
                # The random order is a hash of the words, so a new word draws a new sample.
                texts = [f"{text} trial{chr(ord('a') + trial % 26) * (1 + trial // 26)}" for text in texts]
                shares, counted_shares, estimate = simulate_labeling(texts, labels, sample_size)
                proportions, lower, upper, _ = estimate
                is_covered = (lower <= shares) & (shares <= upper)
                measures.append(
                    [abs(counted_shares - shares), abs(proportions - shares), upper - lower, is_covered]
                )
            print_row(f"{name}, {sample_size}", *format_percentages(np.mean(measures, axis=(0, 2))))


BENCHMARKS = {
    "quality": benchmark_quality,
    "speed": benchmark_speed,
    "coverage": benchmark_coverage,
    "peer": benchmark_peer,
}

if __name__ == "__main__":
    for benchmark_name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[benchmark_name]()
