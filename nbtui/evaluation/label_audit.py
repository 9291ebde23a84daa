"""Audit a corpus's labels: rank the likely label errors, and list the duplicates."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from nbtui.core.arrays import BoolArray, IntArray, argsort_stable
from nbtui.core.errors import InputError, OptionReference
from nbtui.core.labels import DELETED, decode_labels
from nbtui.evaluation.out_of_fold import OutOfFoldPredictions
from nbtui.features.dataset import Dataset
from nbtui.features.duplicates import collect_duplicate_groups

# A class's quota is the fraction of the top of the ranking that it may fill. It is the largest of these.
_MIN_CLASS_QUOTA = 0.2
_QUOTA_PER_CLASS_PROPORTION = 1.5
_QUOTA_PER_EQUAL_PROPORTION = 1.2


@dataclass(frozen=True)
class LabelErrorRow:
    document: int  # counted from 1
    label: str
    suggested: str | None  # the out-of-fold prediction; None if every class is ruled out
    text: str


@dataclass(frozen=True)
class LabelErrorReport:
    rows: list[LabelErrorRow]
    labeled_count: int
    misclassified_count: int
    has_label_sets: bool = False  # if so, each row and each error is one label of a document


@dataclass(frozen=True)
class DuplicateRow:
    group: int  # counted from 1
    conflicting: bool  # whether its group has more than one label
    near: bool  # whether no other document has exactly the same words
    document: int  # counted from 1
    label: str | None
    text: str


@dataclass(frozen=True)
class DuplicateReport:
    rows: list[DuplicateRow]
    document_count: int
    group_count: int
    conflict_count: int  # groups with more than one label
    near_duplicate_count: int  # documents that are only near-duplicates
    exact_duplicate_count: int  # documents with the text and label of an earlier one


def rank_label_errors(predictions: OutOfFoldPredictions) -> IntArray:
    """Return the indices of all labelled documents, misclassified ones first, by descending error score.

    A class that is merely hard to learn has many misclassified documents. Each class may therefore fill
    only a quota of any prefix of the ranking, and its other documents move down.
    """
    true_labels = predictions.true_labels
    labeled_indices = np.flatnonzero(true_labels >= 0)
    order = np.argsort(-predictions.label_error_scores[labeled_indices], kind="stable")
    ranked_indices = labeled_indices[order]
    is_misclassified = compute_misclassified_mask(predictions).take(ranked_indices)
    error_indices = ranked_indices[is_misclassified]
    error_classes = true_labels.take(error_indices)

    class_sizes = np.bincount(true_labels.take(labeled_indices), minlength=len(predictions.classes))
    min_quota = max(_MIN_CLASS_QUOTA, _QUOTA_PER_EQUAL_PROPORTION / max(len(class_sizes) - 1, 1))
    quotas = np.maximum(_QUOTA_PER_CLASS_PROPORTION * class_sizes / max(len(labeled_indices), 1), min_quota)

    ranks = np.arange(len(error_indices))
    class_order = argsort_stable(error_classes)
    sorted_classes = error_classes.take(class_order)
    ranks_in_class = np.empty(len(error_indices))
    ranks_in_class[class_order] = ranks - sorted_classes.searchsorted(sorted_classes)
    adjusted_ranks = np.maximum(ranks, ranks_in_class / quotas.take(error_classes))
    error_indices = error_indices.take(adjusted_ranks.argsort(kind="stable"))
    return np.concatenate([error_indices, ranked_indices[~is_misclassified]])


def compute_misclassified_mask(predictions: OutOfFoldPredictions) -> BoolArray:
    """Return whether each document has both a true and a predicted label, and they differ."""
    true_labels = predictions.true_labels
    predicted_labels = predictions.predicted_labels
    mask: BoolArray = (true_labels >= 0) & (predicted_labels >= 0) & (predicted_labels != true_labels)
    return mask


def find_exact_duplicates(texts: pl.Series, labels: IntArray) -> IntArray:
    """Return the indices of the documents, not deleted, that have the text and label of an earlier one."""
    table = pl.DataFrame({"text": texts, "label": labels})
    is_first = table.select(pl.struct("text", "label").is_first_distinct()).to_series().to_numpy()
    return np.flatnonzero(~is_first & (labels != DELETED))


def build_label_error_report(
    predictions: OutOfFoldPredictions, texts: pl.Series, max_row_count: int, *, only_misclassified: bool
) -> LabelErrorReport:
    """List the first `max_row_count` documents of `rank_label_errors`, or only the misclassified ones.

    Raises:
        InputError: If there are fewer than two classes, or too few groups of near-duplicates.
    """
    if len(predictions.classes) < 2:
        raise InputError("Finding label errors needs documents of at least two classes.")
    if predictions.group_shortage:
        message = predictions.group_shortage.format_message()
        raise InputError(f"{message} To list the groups, use ", OptionReference("repeats", True), ".")
    ranked_indices = rank_label_errors(predictions)
    is_misclassified = compute_misclassified_mask(predictions)
    indices = ranked_indices[is_misclassified[ranked_indices]] if only_misclassified else ranked_indices
    indices = indices[:max_row_count]
    columns = zip(
        (indices + 1).tolist(),
        [predictions.classes[label] for label in predictions.true_labels[indices].tolist()],
        decode_labels(predictions.predicted_labels[indices], predictions.classes),
        texts.gather(indices),
        strict=True,
    )
    rows = [LabelErrorRow(*values) for values in columns]
    return LabelErrorReport(rows, len(ranked_indices), int(is_misclassified.sum()))


def build_duplicate_report(dataset: Dataset, texts: pl.Series, max_row_count: int | None) -> DuplicateReport:
    """List the first `max_row_count` documents of the groups of duplicates, or all of them for None."""
    groups = collect_duplicate_groups(dataset)
    indices = groups.document_indices[:max_row_count]
    columns = zip(
        (groups.group_ids[:max_row_count] + 1).tolist(),
        groups.conflict_mask[:max_row_count].tolist(),
        groups.near_duplicate_mask[:max_row_count].tolist(),
        (indices + 1).tolist(),
        decode_labels(dataset.labels[indices], dataset.classes),
        texts.gather(indices),
        strict=True,
    )
    exact_duplicate_indices = find_exact_duplicates(
        texts.gather(groups.document_indices), dataset.labels[groups.document_indices]
    )
    return DuplicateReport(
        rows=[DuplicateRow(*values) for values in columns],
        document_count=len(groups.document_indices),
        group_count=groups.group_count,
        conflict_count=groups.conflict_count,
        near_duplicate_count=int(groups.near_duplicate_mask.sum()),
        exact_duplicate_count=len(exact_duplicate_indices),
    )
