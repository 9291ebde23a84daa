"""Compare `tune`, the fitted variant and `audit` with a TF-IDF and linear SVM pipeline in scikit-learn.

The printed tables and docs/accuracy.md call this baseline "the notebook".
"""

import random
import tempfile
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

import nbtui
from nbtui.evaluation.metrics import compute_calibration_error
from nbtui.training.trainer import Trainer, validate_and_encode_labels
from tests.benchmarks.corpora import IMDB_REVIEWS, LabeledTexts, load_labeled_texts, load_train_and_test
from tests.benchmarks.tables import format_percentages, print_header, print_row
from tests.benchmarks.timing import time_call

SHORT_TEXT_CORPORA = (
    "rt-polarity",
    "custrev",
    "TREC",
    "emotion",
    "waimai",
    "banking77",
    "ag-news",
    "surnames",
)
SMALL_CORPORA = ("IMDb sentences", "Amazon sentences", "Reuters corn")
FITTED_SETTINGS = {"variant": "fitted", "subwords": True, "ngrams": 2, "punctuation": True}
FLIPPED_LABEL_FRACTION = 0.05


class TuningComparison(NamedTuple):
    """`tune` against the baseline on one corpus. A gain is nbtui's test accuracy minus the baseline's."""

    gain: float
    gain_over_search: float
    gain_with_typos: float | None
    calibration_error: float
    fit_speedup: float
    tune_time_ratio: float
    speedup_over_search: float
    model_megabytes: float


def build_baseline_vectorizer():
    return make_union(
        TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2)),
        TfidfVectorizer(sublinear_tf=True, analyzer="char_wb", ngram_range=(2, 5)),
    )


def to_class_scores(decision_values):
    """Return the output of `decision_function` with one column per class, also for two classes."""
    if decision_values.ndim == 1:
        return np.stack([-decision_values, decision_values], axis=1)
    return decision_values


def benchmark_tune():
    print_header(
        "Corpus",
        "Notebook",
        "With C searched",
        "`tune`",
        "Calibration error",
        "Notebook's fit",
        "`fitted` is faster",
        "`tune` takes",
        "Faster than the search",
        "File",
        "Chosen",
        title="tune, one split",
    )
    nbtui.tune(*load_labeled_texts("Amazon sentences"))  # A warm-up, so that no import is timed.
    comparisons = {name: compare_tuning(name) for name in (*SHORT_TEXT_CORPORA, IMDB_REVIEWS)}
    results = comparisons.values()
    mean_gain = np.mean([result.gain for result in results])
    mean_gain_over_search = np.mean([result.gain_over_search for result in results])
    mean_calibration_error = np.mean([result.calibration_error for result in results])
    mean_fit_speedup = geometric_mean(result.fit_speedup for result in results)
    mean_tune_time_ratio = geometric_mean(result.tune_time_ratio for result in results)
    mean_speedup_over_search = geometric_mean(result.speedup_over_search for result in results)
    print_row(
        "**mean, against `tune`**",
        f"{-100 * mean_gain:+.1f}",
        f"{-100 * mean_gain_over_search:+.1f}",
        "",
        f"{mean_calibration_error:.3f}",
        "",
        f"{mean_fit_speedup:.1f}×",
        f"{mean_tune_time_ratio:.2f}×",
        f"{mean_speedup_over_search:.1f}×",
        "",
        "",
    )
    for name in SMALL_CORPORA:
        compare_tuning(name)
    min_gain = min(*(result.gain for result in results), comparisons["banking77"].gain_with_typos)
    return {
        "tune is at least 0.3 points ahead of the notebook": mean_gain >= 0.003,
        "it is never over a point behind": min_gain >= -0.01,
        "the mean calibration error is at most 0.03": mean_calibration_error <= 0.03,
        "a fitted model trains 3× as fast as the notebook": mean_fit_speedup >= 3,
        "tune takes at most 1.5× the notebook's fit": mean_tune_time_ratio <= 1.5,
        "the tuned IMDb model is at most 50 MB": comparisons[IMDB_REVIEWS].model_megabytes <= 50,
    }


def compare_tuning(name):
    """Print the row of the corpus `name`, and return its `TuningComparison`."""
    train, test = load_train_and_test(name)
    baseline = make_pipeline(build_baseline_vectorizer(), LinearSVC())
    # The search is the last step, so that the texts are vectorized only once.
    search = GridSearchCV(LinearSVC(), {"C": [0.1, 0.3, 1, 3]}, cv=3, n_jobs=2)
    search_baseline = make_pipeline(build_baseline_vectorizer(), search)
    _, baseline_seconds = time_call(baseline.fit, *train)
    _, search_seconds = time_call(search_baseline.fit, *train)
    _, fit_seconds = time_call(nbtui.train, *train, **FITTED_SETTINGS)
    tuning, tune_seconds = time_call(nbtui.tune, *train)

    verdicts = tuning.model.classify_all(test.texts)
    is_correct = np.array([verdict.label for verdict in verdicts]) == test.labels
    confidences = np.array([verdict.confidence for verdict in verdicts])
    accuracy = is_correct.mean()
    baseline_accuracy = test.compute_accuracy(baseline)
    search_accuracy = test.compute_accuracy(search_baseline)
    typo_accuracies = []
    if name == "banking77":
        typo_test = LabeledTexts(add_typos(test.texts), test.labels)
        typo_accuracies = [
            typo_test.compute_accuracy(model) for model in (baseline, search_baseline, tuning.model)
        ]

    comparison = TuningComparison(
        gain=accuracy - baseline_accuracy,
        gain_over_search=accuracy - search_accuracy,
        gain_with_typos=typo_accuracies[2] - typo_accuracies[0] if typo_accuracies else None,
        calibration_error=compute_calibration_error(confidences, is_correct),
        fit_speedup=baseline_seconds / fit_seconds,
        tune_time_ratio=tune_seconds / baseline_seconds,
        speedup_over_search=search_seconds / tune_seconds,
        model_megabytes=measure_model_megabytes(tuning.model),
    )
    print_row(
        name,
        *format_percentages([baseline_accuracy, search_accuracy, accuracy]),
        f"{comparison.calibration_error:.3f}",
        f"{baseline_seconds:.1f} s",
        f"{comparison.fit_speedup:.1f}×",
        f"{comparison.tune_time_ratio:.2f}×",
        f"{comparison.speedup_over_search:.1f}×",
        f"{comparison.model_megabytes:.1f} MB",
        tuning.settings.format_summary(),
    )
    if typo_accuracies:
        print_row("the same, with typos", *format_percentages(typo_accuracies), *[""] * 7)
    return comparison


def add_typos(texts):
    """Return `texts` with two adjacent letters transposed in a third of the words."""
    rng = random.Random(0)

    def transpose_letters(word):
        if len(word) < 2 or rng.random() > 1 / 3:
            return word
        index = rng.randrange(len(word) - 1)
        return word[:index] + word[index + 1] + word[index] + word[index + 2 :]

    return [" ".join(map(transpose_letters, text.split())) for text in texts]


def measure_model_megabytes(model):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.NB")
        model.save(path)
        return path.stat().st_size / 1e6


def benchmark_continued_training():
    print_header(
        "Corpus",
        "Four fifths",
        "then the last fifth",
        "One fifth",
        "then the other four",
        "Refitted on all",
        title="a fitted model continued from its saved weights",
    )
    for name in SHORT_TEXT_CORPORA:
        train, test = load_train_and_test(name)
        indices = np.random.default_rng(0).permutation(len(train.texts))
        accuracies = []
        for initial_fraction in (0.8, 0.2):
            initial_indices, remaining_indices = np.split(indices, [int(initial_fraction * len(indices))])
            model = nbtui.train(*train.select_rows(initial_indices), **FITTED_SETTINGS)
            accuracies.append(test.compute_accuracy(model))
            continued_classifier = continue_training(model, *train.select_rows(remaining_indices))
            accuracies.append(test.compute_accuracy(continued_classifier))
        accuracies.append(test.compute_accuracy(nbtui.train(*train, **FITTED_SETTINGS)))
        print_row(name, *format_percentages(accuracies))
    return {}


def continue_training(model, texts, labels):
    """Return a classifier that is fitted to `texts` and `labels`, starting from the weights of `model`."""
    trainer = Trainer(model.settings)
    trainer.add_classifier(model.classifier, "The model")
    trainer.add_documents([(texts, *validate_and_encode_labels(labels, len(texts)))])
    return trainer.build_classifier()


def benchmark_audit():
    print_header("Corpus", "Notebook", "`audit`", title="audit: the share of flipped labels among the top 5%")
    precisions = []
    for name in (*SHORT_TEXT_CORPORA, *SMALL_CORPORA):
        precisions.append(compare_label_error_rankings(name, seed=0))
        print_row(name, *(f"{precision:.2f}" for precision in precisions[-1]))
    baseline_precision, audit_precision = np.mean(precisions, axis=0)
    print_row("**mean**", f"{baseline_precision:.2f}", f"{audit_precision:.2f}")
    is_better = audit_precision > baseline_precision
    return {"audit finds more flipped labels than the notebook's five-fold margins": is_better}


def compare_label_error_rankings(name, seed):
    """Flip k labels of the corpus `name`, and return the precision at k of the baseline and of `audit`.

    The baseline ranks the documents by the out-of-fold margin of their label.
    """
    texts, class_names = load_labeled_texts(name)
    classes, labels = np.unique(class_names, return_inverse=True)
    rng = np.random.default_rng(seed)
    flip_count = round(FLIPPED_LABEL_FRACTION * len(texts))
    flipped_indices = rng.choice(len(texts), flip_count, replace=False)
    class_offsets = rng.integers(1, len(classes), flip_count)
    labels[flipped_indices] = (labels[flipped_indices] + class_offsets) % len(classes)

    matrix = build_baseline_vectorizer().fit_transform(texts)
    folds = KFold(5, shuffle=True, random_state=seed)
    scores = to_class_scores(
        cross_val_predict(LinearSVC(), matrix, labels, cv=folds, method="decision_function")
    )
    is_label = np.arange(len(classes)) == labels[:, None]
    margins = scores[is_label] - np.where(is_label, -np.inf, scores).max(axis=1)
    baseline_ranking = np.argsort(margins)[:flip_count]
    audit_ranking = [suspect.document - 1 for suspect in nbtui.audit(texts, labels, top=flip_count)]
    return [np.isin(ranking, flipped_indices).mean() for ranking in (baseline_ranking, audit_ranking)]
