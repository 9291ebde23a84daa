"""Estimate each class's share of a corpus, from predictions and a random sample of the user's labels.

Counting predictions is biased by the model's errors. This is prediction-powered inference in its
post-stratified form: the documents without a user's label are divided by whether the class is predicted for
them, and the sample gives the true rate in each stratum. Predictions are cross-fitted, so a sampled document
is predicted as any other is. docs/topics.md has the formulas.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nbtui.core.arrays import BoolArray, FloatArray, IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress, scale_progress
from nbtui.core.label_sets import get_set_labels, is_multi_label
from nbtui.core.labels import DELETED, UNLABELED, get_label_key
from nbtui.evaluation.active_learning import MIN_VALIDATION_SAMPLE_SIZE, find_validation_sample
from nbtui.evaluation.metrics import compute_wilson_bounds
from nbtui.features.dataset import Dataset
from nbtui.features.duplicates import find_duplicate_groups
from nbtui.model.counts import ClassTermCounts
from nbtui.model.settings import Settings
from nbtui.training.cross_validation import DEFAULT_FOLD_COUNT, split_into_folds
from nbtui.training.learners import fit_classifier

# Sampled documents that are assumed to confirm the prediction, so that one error cannot empty a rare class.
_PREDICTION_PSEUDO_COUNT = 1


class PrevalenceEstimate(NamedTuple):
    """Fractions of all documents. Each array has shape (label_count,)."""

    proportions: FloatArray
    lower_bounds: FloatArray  # of the 95% confidence intervals
    upper_bounds: FloatArray
    sample_size: int

    def get_values(self, index: int) -> tuple[float, float, float]:
        """Return the proportion of the label at `index`, and its lower and upper bound."""
        return (
            float(self.proportions[index]),
            float(self.lower_bounds[index]),
            float(self.upper_bounds[index]),
        )


def build_indicators(class_names: Sequence[str | None], labels: Sequence[str]) -> BoolArray:
    """Return whether each class name or label set has each of `labels`: (len(class_names), len(labels))."""
    column_by_key = {get_label_key(label): column for column, label in enumerate(labels)}
    row_by_name = {name: row for row, name in enumerate(dict.fromkeys(class_names))}
    table = np.zeros((len(row_by_name), len(labels)), bool)
    for name, row in row_by_name.items():
        for label in get_set_labels(name) if name else ():
            table[row, column_by_key[get_label_key(label)]] = True
    return table.take([row_by_name[name] for name in class_names], axis=0)


def estimate_prevalence(
    dataset: Dataset, settings: Settings, labels: Sequence[str], progress: ProgressCallback = ignore_progress
) -> PrevalenceEstimate | None:
    """Return the estimate, or None if the user has labelled too few documents of the random sample.

    Args:
        dataset: The corpus. Model-labelled documents count as unlabelled, since their model may have seen
            the sample. An unlabelled near-duplicate of a labelled document is assumed to have its label.
        settings: Those of the models that predict.
        labels: Every class or, in a multi-label corpus, every label, in the order of the result.
        progress: Receives progress reports.
    """
    dataset = dataset.drop_model_labels()
    sample_indices = find_validation_sample(dataset)
    if len(sample_indices) < MIN_VALIDATION_SAMPLE_SIZE:
        return None
    group_hashes, groups = np.unique(find_duplicate_groups(dataset), return_inverse=True)
    group_codes = np.full(len(group_hashes), UNLABELED)
    labeled_indices = np.flatnonzero(dataset.labels >= 0)
    group_codes[groups.take(labeled_indices)] = dataset.labels.take(labeled_indices)
    codes = np.where(dataset.labels == UNLABELED, group_codes.take(groups), dataset.labels)
    true_indicators = build_indicators(
        [dataset.classes[code] if code >= 0 else None for code in codes], labels
    )
    predicted_indicators = _predict_cross_fitted(dataset, settings, labels, progress)

    unknown_indices = np.flatnonzero(codes == UNLABELED)
    counts = np.empty((3, len(labels)))
    for column, is_predicted in enumerate(predicted_indicators.T):
        counts[:, column] = true_indicators[:, column].sum() + estimate_positive_count(
            true_indicators[sample_indices, column],
            is_predicted.take(sample_indices),
            is_predicted.take(unknown_indices),
            groups.take(unknown_indices),
        )
    proportions, lower_bounds, upper_bounds = counts / np.count_nonzero(codes != DELETED)
    if not is_multi_label(dataset.classes):
        proportions = proportions / proportions.sum()
    return PrevalenceEstimate(
        proportions,
        np.clip(lower_bounds, 0, proportions),
        np.clip(upper_bounds, proportions, 1),
        len(sample_indices),
    )


def estimate_positive_count(
    sample_labels: BoolArray, sample_predictions: BoolArray, predictions: BoolArray, groups: IntArray
) -> FloatArray:
    """Return the estimated number of unlabelled documents that have a class, and its lower and upper bound.

    The Wilson intervals of the two strata are combined by the method of variance estimates recovery (MOVER).

    Args:
        sample_labels: Whether each sampled document has the class.
        sample_predictions: Whether the class is predicted for each sampled document.
        predictions: Whether it is predicted for each unlabelled document.
        groups: The near-duplicate group of each unlabelled document. A group is right or wrong as a whole.
    """
    count = 0.0
    smoothed_count = 0.0
    squared_radii = np.zeros(2)
    for is_predicted in (False, True):
        group_sizes = np.unique(groups[predictions == is_predicted], return_counts=True)[1]
        size = int(group_sizes.sum())
        stratum_labels = sample_labels[sample_predictions == is_predicted]
        rate = float(is_predicted)
        bounds = (0.0, 1.0)
        if size and len(stratum_labels):
            rate = float(stratum_labels.mean())
            # The stratum's own rate varies too, by Kish's effective size of its groups.
            effective_size = 1 / (1 / len(stratum_labels) + float((group_sizes**2).sum()) / size**2)
            bounds = _compute_corrected_bounds(rate, effective_size)
        count += size * rate
        smoothed_positives = int(stratum_labels.sum()) + _PREDICTION_PSEUDO_COUNT * is_predicted
        smoothed_count += size * smoothed_positives / (len(stratum_labels) + _PREDICTION_PSEUDO_COUNT)
        squared_radii += (size * (np.array(bounds) - rate)) ** 2
    lower_radius, upper_radius = np.sqrt(squared_radii)
    return np.array([smoothed_count, count - lower_radius, count + upper_radius])


def _compute_corrected_bounds(rate: float, size: float) -> tuple[float, float]:
    """Return the Wilson interval with a continuity correction, which a stratum of a few documents needs."""
    lower_bound, _ = compute_wilson_bounds(max(rate - 0.5 / size, 0), size)
    _, upper_bound = compute_wilson_bounds(min(rate + 0.5 / size, 1), size)
    return lower_bound, upper_bound


def _predict_cross_fitted(
    dataset: Dataset, settings: Settings, labels: Sequence[str], progress: ProgressCallback
) -> BoolArray:
    """Predict every document with a model that lacks the labels of its fold."""
    indicators = np.zeros((len(dataset), len(labels)), bool)
    document_indices = np.flatnonzero(dataset.labels != DELETED)
    folds = split_into_folds(document_indices, find_duplicate_groups(dataset), DEFAULT_FOLD_COUNT)
    for fold_index, indices in enumerate(folds):
        fold_progress = scale_progress(
            progress, fold_index / len(folds), (fold_index + 1) / len(folds), "Estimating the class shares"
        )
        training_labels = dataset.labels.copy()
        training_labels[indices] = UNLABELED
        training = replace(dataset, labels=training_labels)
        classifier = fit_classifier(ClassTermCounts.from_dataset(training), settings, training, fold_progress)
        for rows, predictions in classifier.predict_dataset(dataset.select_rows(indices)):
            indicators[indices[rows]] = build_indicators(predictions.labels, labels)
    return indicators
