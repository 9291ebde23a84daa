"""python -m tests.benchmarks.token_rules: compare the versions in accuracy and CPU time."""

import time
from collections import deque

import nbtui
from nbtui.corpus.documents import to_text_series
from nbtui.model.settings import Settings
from nbtui.text.normalization import WORD_RULES_BY_VERSION
from nbtui.text.tokenizer import Tokenizer
from tests.benchmarks.corpora import IMDB_REVIEWS, PRESPLIT_CORPORA, SINGLE_FILE_CORPORA, load_train_and_test
from tests.benchmarks.tables import print_header, print_row

ROUND_COUNT = 5


def measure_cpu_seconds(texts, token_rules):
    start = time.process_time()
    deque(Tokenizer(Settings(token_rules=token_rules)).iter_batches(texts), maxlen=0)
    return time.process_time() - start


def compare_versions(name):
    """Print each version's test accuracy, and its shortest time to tokenize the training texts."""
    train, test = load_train_and_test(name)
    texts = to_text_series(train.texts)
    versions = WORD_RULES_BY_VERSION
    accuracies = [test.compute_accuracy(nbtui.train(*train, token_rules=version)) for version in versions]
    rounds = [[measure_cpu_seconds(texts, version) for version in versions] for _ in range(ROUND_COUNT)]
    milliseconds = [f"{1000 * min(seconds):.0f}" for seconds in zip(*rounds, strict=True)]
    print_row(name, *(f"{100 * accuracy:.2f}" for accuracy in accuracies), *milliseconds)


if __name__ == "__main__":
    columns = [f"{unit}, version {version}" for unit in ("%", "CPU ms") for version in WORD_RULES_BY_VERSION]
    print_header("Corpus", *columns)
    for corpus_name in (*SINGLE_FILE_CORPORA, *PRESPLIT_CORPORA, IMDB_REVIEWS):
        compare_versions(corpus_name)
