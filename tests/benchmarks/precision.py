"""Compare `tune --precision` with the linear SVM baseline, whose threshold is selected by the same rule."""

import os
from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.svm import LinearSVC

import nbtui
from nbtui.evaluation.thresholds import OperatingPoint, PrecisionRecallCurve, find_threshold_for_precision
from tests.benchmarks.corpora import FULL_REUTERS_CORN, load_train_and_test
from tests.benchmarks.svm_baseline import build_baseline_vectorizer, to_class_scores
from tests.benchmarks.tables import format_percentages, print_header, print_row

# The corpus, the positive class and the target precision.
CASES = (
    ("emotion", "surprise", 0.8),
    ("emotion", "love", 0.8),
    ("Reuters corn", "1", 0.5),
    (FULL_REUTERS_CORN, "1", 0.7),
)
SEEDS = range(3)


def benchmark_precision():
    print_header(
        "Class",
        "Seed",
        "Asked",
        "`tune`: precision / recall",
        "Notebook: precision / recall",
        "Same precision: `tune`",
        "Notebook",
        title="tune --precision, on an unseen quarter",
    )
    targets = {}
    has_full_reuters_corn = Path(os.environ["NBTUI_DATA"], "ReutersCorn-train.arff").exists()
    for name, label, target_precision in CASES:
        if name == FULL_REUTERS_CORN and not has_full_reuters_corn:
            continue
        results = [compare_thresholds(name, label, target_precision, seed) for seed in SEEDS]
        recall_pairs = [recalls for _, recalls in results if recalls]
        has_baseline_recall = False
        if recall_pairs:
            recall, baseline_recall = np.mean(recall_pairs, axis=0)
            print_row("**mean**", "", "", "", "", *format_percentages([recall, baseline_recall]))
            has_baseline_recall = recall >= baseline_recall
        case = f"{name}: {label} at {target_precision}"
        targets[f"{case}: the precision holds within its interval"] = all(is_met for is_met, _ in results)
        targets[f"{case}: recall is at least the notebook's"] = has_baseline_recall
    return targets


def compare_thresholds(name, label, target_precision, seed):
    """Print the row of one seed.

    Returns:
        Whether the confidence interval of nbtui's test precision reaches `target_precision`, and the recalls
        of nbtui and the baseline at that test precision. The recalls are None if nbtui predicts no positives.
    """
    train, test = load_train_and_test(name, seed)
    is_train_positive = train.labels == label
    is_test_positive = test.labels == label

    fold_probabilities, test_probabilities = compute_baseline_probabilities(
        name, seed, label, is_train_positive
    )
    fold_curve = PrecisionRecallCurve.from_probabilities(fold_probabilities, is_train_positive)
    baseline_curve = PrecisionRecallCurve.from_probabilities(test_probabilities, is_test_positive)
    baseline_threshold = find_threshold_for_precision(fold_curve, target_precision)
    baseline_cell = "out of reach"
    if baseline_threshold is not None:
        baseline_cell = format_operating_point(baseline_curve.compute_operating_point(baseline_threshold))

    tuning = nbtui.tune(*train, precision={label: target_precision}, seed=seed)
    case_cells = [f"{name}: {label}", seed, *format_percentages([target_precision])]
    if not tuning.precision.reached:
        print_row(*case_cells, "out of reach", baseline_cell, "", "")
        return False, None
    verdicts = tuning.model.classify_all(test.texts)
    is_predicted_positive = np.array([verdict.label == label for verdict in verdicts])
    point = OperatingPoint.from_masks(tuning.precision.threshold, is_predicted_positive, is_test_positive)
    if point.precision is None:
        print_row(*case_cells, format_operating_point(point), baseline_cell, "", "")
        return False, None

    probabilities = np.array([verdict.calibrated[label] for verdict in verdicts])
    nbtui_curve = PrecisionRecallCurve.from_probabilities(probabilities, is_test_positive)
    recalls = [find_max_recall(curve, point.precision) for curve in (nbtui_curve, baseline_curve)]
    print_row(*case_cells, format_operating_point(point), baseline_cell, *format_percentages(recalls))
    return point.precision_interval[1] >= target_precision, recalls


@cache
def compute_baseline_scores(name, seed):
    """Return the classes, and a pair of the five-fold training scores and the test scores."""
    train, test = load_train_and_test(name, seed)
    vectorizer = build_baseline_vectorizer()
    matrix = vectorizer.fit_transform(train.texts)
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    fold_scores = cross_val_predict(LinearSVC(), matrix, train.labels, cv=folds, method="decision_function")
    model = LinearSVC().fit(matrix, train.labels)
    test_scores = model.decision_function(vectorizer.transform(test.texts))
    return model.classes_.tolist(), (to_class_scores(fold_scores), to_class_scores(test_scores))


def compute_baseline_probabilities(name, seed, label, is_train_positive):
    """Return the baseline's five-fold training probabilities and its test probabilities for `label`.

    They are the sigmoid of the class's score, or of its margin over the other classes, whichever has the
    higher average precision on the folds.
    """
    classes, score_pair = compute_baseline_scores(name, seed)
    index = classes.index(label)
    class_scores = [scores[:, index] for scores in score_pair]
    margins = [scores[:, index] - np.delete(scores, index, axis=1).max(axis=1) for scores in score_pair]
    best_pair = max(
        class_scores, margins, key=lambda pair: average_precision_score(is_train_positive, pair[0])
    )
    return [expit(scores) for scores in best_pair]


def find_max_recall(curve, min_precision):
    return curve.recall[curve.precision >= min_precision].max(initial=0)


def format_operating_point(point):
    if point.precision is None:
        return "none flagged"
    precision, lower, upper, recall = format_percentages(
        [point.precision, *point.precision_interval, point.recall]
    )
    return f"{precision} ({lower} to {upper}) / {recall}"
