"""Measure accuracy on public corpora, and compare it with scikit-learn's on the same splits.

    NBTUI_DATA=path/to/corpora python -m tests.benchmarks.accuracy [NAME...]

The names are evaluate, published, tune, precision, continuing, audit, few-labels, few-label-tune, keywords,
queue, unfamiliar and rare-class.
It prints Markdown tables, and exits with 1 if a target is missed. docs/accuracy.md lists the files.
"""

import os
import sys

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from nbtui.evaluation.experiment import run_experiment
from nbtui.evaluation.out_of_fold import CrossValidation
from nbtui.evaluation.splits import ExperimentConfig, StratifiedGroupSplitter
from nbtui.features.duplicates import find_duplicate_groups
from nbtui.model.settings import Settings
from nbtui.services.corpus_loading import tokenize_documents
from tests.benchmarks.confidence import benchmark_rare_class, benchmark_unfamiliar_text
from tests.benchmarks.corpora import load_documents, load_labeled_texts
from tests.benchmarks.precision import benchmark_precision
from tests.benchmarks.semi_supervised import (
    benchmark_few_label_tuning,
    benchmark_few_labels,
    benchmark_keywords,
    benchmark_queue,
)
from tests.benchmarks.svm_baseline import benchmark_audit, benchmark_continued_training, benchmark_tune
from tests.benchmarks.tables import format_percentages, print_header, print_row


def benchmark_evaluate():
    """Measure how the test accuracy of `evaluate` varies with the seed, on a small corpus."""
    name = "IMDb sentences"
    dataset = load_dataset(name, Settings())

    def run_experiments(settings, **options):
        return [run_experiment(dataset, settings, ExperimentConfig(seed, **options)) for seed in range(20)]

    default_results = run_experiments(Settings())
    results_by_model = {
        "multinomial, α chosen on dev": default_results,
        "multinomial, α 1": run_experiments(Settings(), alphas=(1,)),
        "Bernoulli, α 1": run_experiments(Settings("bernoulli"), alphas=(1,)),
        "Bernoulli, α 100": run_experiments(Settings("bernoulli"), alphas=(100,)),
    }
    accuracies_by_model = {
        model: [result.test_metrics.accuracy for result in results]
        for model, results in results_by_model.items()
    }
    accuracies_by_model["scikit-learn's defaults"] = [
        compute_sklearn_accuracy(load_labeled_texts(name), result.split) for result in default_results
    ]
    print_header(
        "Model",
        "Mean test accuracy",
        "Standard deviation",
        "Lowest",
        title=f"evaluate on {name}, seeds 0 to 19",
    )
    for model, accuracies in accuracies_by_model.items():
        print_row(
            model, *format_percentages([np.mean(accuracies), np.std(accuracies, ddof=1), min(accuracies)])
        )
    default_accuracy = np.mean(accuracies_by_model["multinomial, α chosen on dev"])
    return {
        "mean test accuracy is at least 78": default_accuracy >= 0.78,
        "Bernoulli collapses at α 100": np.mean(accuracies_by_model["Bernoulli, α 100"]) < 0.6,
    }


def benchmark_published():
    """Measure binary Naive Bayes on the corpora for which docs/accuracy.md cites published results."""
    print_header("Corpus", "Unigrams", "With bigrams", title="binary variant, α 1, ten folds")
    for name in ("rt-polarity", "custrev"):
        accuracies = [compute_ten_fold_accuracy(name, Settings("binary", ngrams=ngrams)) for ngrams in (1, 2)]
        print_row(name, *format_percentages(accuracies))
    return {}


def load_dataset(name, settings):
    _, dataset = tokenize_documents(load_documents(name), settings)
    return dataset


def compute_sklearn_accuracy(corpus, split):
    pipeline = make_pipeline(CountVectorizer(), MultinomialNB()).fit(*corpus.select_rows(split.train_indices))
    return corpus.select_rows(split.test_indices).compute_accuracy(pipeline)


def compute_ten_fold_accuracy(name, settings):
    dataset = load_dataset(name, settings)
    splitter = StratifiedGroupSplitter(find_duplicate_groups(dataset), dataset.labels, seed=0)
    folds = splitter.split_documents(np.arange(len(dataset)), [1] * 10)
    return np.mean(CrossValidation(dataset, folds, settings).run_pending_folds().fold_accuracies)


# Each prints a table, and returns a mapping from the description of each target to whether it is met.
BENCHMARKS = {
    "evaluate": benchmark_evaluate,
    "published": benchmark_published,
    "tune": benchmark_tune,
    "precision": benchmark_precision,
    "continuing": benchmark_continued_training,
    "audit": benchmark_audit,
    "few-labels": benchmark_few_labels,
    "keywords": benchmark_keywords,
    "queue": benchmark_queue,
    "few-label-tune": benchmark_few_label_tuning,
    "unfamiliar": benchmark_unfamiliar_text,
    "rare-class": benchmark_rare_class,
}


def main(names):
    if not os.environ.get("NBTUI_DATA") or not set(names) <= set(BENCHMARKS):
        sys.exit(__doc__)
    targets = {}
    for name in names or BENCHMARKS:
        targets |= BENCHMARKS[name]()
    print()
    for target, is_met in targets.items():
        print("met:" if is_met else "MISSED:", target)
    sys.exit(not all(targets.values()))


if __name__ == "__main__":
    main(sys.argv[1:])
