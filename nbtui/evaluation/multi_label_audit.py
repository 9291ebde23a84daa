"""Predict label sets out of fold, and rank the labels that are likely to be missing or spurious."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from nbtui.core.arrays import Array, BoolArray, FloatArray, IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError, OptionReference
from nbtui.core.label_sets import LabelSet, get_set_labels
from nbtui.evaluation.label_audit import LabelErrorReport, LabelErrorRow
from nbtui.evaluation.out_of_fold import iter_out_of_fold_scores
from nbtui.evaluation.splits import GroupShortage, find_group_shortage
from nbtui.features.dataset import Dataset
from nbtui.features.duplicates import find_duplicate_groups
from nbtui.model.classifier import Classifier
from nbtui.model.multi_label import MultiLabelDecisionRule
from nbtui.training.calibration import calibrate_from_dataset
from nbtui.training.cross_validation import OutOfFoldScores
from nbtui.training.learners import select_learner

type LabelErrorKind = Literal["missing", "spurious"]

_MIN_MISSING_PROBABILITY = 0.75
# A label is disputed if its probability is below this fraction of its mean on the documents that have it.
_MAX_SPURIOUS_PROBABILITY_RATIO = 0.1


@dataclass(frozen=True)
class LabelSetErrorRow(LabelErrorRow):
    """One disputed label of a document. `label` is that label, and `suggested` the corrected set's name."""

    kind: LabelErrorKind
    probability: float  # the out-of-fold probability of `label`
    labels: list[str]  # all that the document has


class DisputedLabels(NamedTuple):
    """Pairs of a document and a label where prediction and corpus differ, the likeliest error first."""

    document_indices: IntArray
    class_indices: IntArray
    probabilities: FloatArray
    is_likely_error: BoolArray  # true for a prefix


@dataclass(frozen=True, eq=False)
class OutOfFoldLabelSets:
    """The prediction for each document by a model that lacks its labels and those of its duplicates."""

    classes: tuple[str, ...]  # the individual labels
    predicted_sets: Array  # of `LabelSet` objects
    margins: FloatArray  # the distance of the closest probability from its threshold; small if uncertain
    missing: DisputedLabels
    spurious: DisputedLabels
    method: str  # the learner's `validation_method`
    group_shortage: GroupShortage | None


def predict_label_sets_out_of_fold(
    classifier: Classifier,
    dataset: Dataset,
    progress: ProgressCallback = ignore_progress,
    scores: Iterable[OutOfFoldScores] | None = None,
) -> OutOfFoldLabelSets:
    """Predict each document of `dataset` as `classifier`, its multi-label model, would without its labels.

    `scores` replaces the cross-validation. A document that it omits gets the empty set.
    """
    calibration = classifier.calibration or calibrate_from_dataset(classifier.statistics, dataset, progress)
    rule = classifier.with_calibration(calibration).decision_rule
    assert isinstance(rule, MultiLabelDecisionRule)
    targets = classifier.statistics.get_targets(dataset)
    class_indices = np.arange(targets.class_count)
    predicted_sets = np.array([LabelSet()] * len(dataset), object)
    margins = np.zeros(len(dataset))
    probability_sums = np.zeros(targets.class_count)
    # A column for each disagreement: its document, its label, its probability, and whether the label is true.
    disagreements = [np.zeros((4, 0))]
    scored_count = 0
    for batch in iter_out_of_fold_scores(classifier, dataset, progress) if scores is None else scores:
        progress("Leaving each document out", scored_count / len(dataset))
        indices = batch.document_indices
        scored_count += len(indices)
        predictions = rule.make_predictions(batch.scores, batch.known_term_counts, batch.coverages)
        probabilities = predictions.calibrated_probabilities
        predicted_sets[indices] = predictions.encode_labels(class_indices)
        margins[indices] = np.abs(probabilities - rule.label_thresholds[:, None]).min(axis=0, initial=1)
        batch_targets = targets.select_rows(indices)
        indicators = batch_targets.compute_indicators(class_indices).T
        probability_sums += (probabilities * indicators).sum(axis=1)
        rows, columns = np.nonzero((predictions.indicators != indicators) & batch_targets.labeled_mask)
        disagreements.append(
            np.stack([indices.take(columns), rows, probabilities[rows, columns], indicators[rows, columns]])
        )

    table = np.hstack(disagreements)
    missing_table = table[:3, table[3] == 0]
    spurious_table = table[:3, table[3] == 1]
    # As in confident learning, a low probability counts against a label only if the label is usually found.
    mean_probabilities = probability_sums / np.maximum(targets.count_by_class(), 1)
    expected_probabilities = mean_probabilities.take(spurious_table[1].astype(int))
    is_spurious = spurious_table[2] < _MAX_SPURIOUS_PROBABILITY_RATIO * expected_probabilities
    return OutOfFoldLabelSets(
        classes=classifier.classes,
        predicted_sets=predicted_sets,
        margins=margins,
        missing=_rank_disputes(missing_table, missing_table[2], missing_table[2] >= _MIN_MISSING_PROBABILITY),
        spurious=_rank_disputes(spurious_table, expected_probabilities - spurious_table[2], is_spurious),
        method=select_learner(classifier.settings).validation_method,
        group_shortage=find_group_shortage(find_duplicate_groups(dataset)[targets.labeled_mask]),
    )


def build_label_set_error_report(
    predictions: OutOfFoldLabelSets,
    dataset: Dataset,
    texts: pl.Series,
    max_row_count: int,
    *,
    only_likely: bool,
) -> LabelErrorReport:
    """List up to `max_row_count` disputed labels, taking the missing and the spurious ones in turn.

    With `only_likely`, disagreements that the model is unsure of are omitted.

    Raises:
        InputError: If no document has a label, or there are too few groups of near-duplicates.
    """
    if not predictions.classes:
        raise InputError("Finding label errors needs documents that have labels.")
    if predictions.group_shortage:
        message = predictions.group_shortage.format_message()
        raise InputError(f"{message} To list the groups, use ", OptionReference("repeats", True), ".")

    def build_rows(kind: LabelErrorKind, disputes: DisputedLabels) -> list[LabelErrorRow]:
        row_count = min(int(disputes.is_likely_error.sum()), max_row_count) if only_likely else max_row_count
        rows: list[LabelErrorRow] = []
        columns = (column[:row_count].tolist() for column in disputes[:3])
        for index, class_index, probability in zip(*columns, strict=True):
            label = predictions.classes[class_index]
            labels = get_set_labels(dataset.classes[dataset.labels[index]])
            suggested_set = LabelSet(labels).toggle_label(label)
            rows.append(
                LabelSetErrorRow(
                    index + 1, label, suggested_set, texts[index], kind, probability, list(labels)
                )
            )
        return rows

    pairs = zip_longest(
        build_rows("missing", predictions.missing), build_rows("spurious", predictions.spurious)
    )
    rows = list(filter(None, chain.from_iterable(pairs)))[:max_row_count]
    error_count = int(predictions.missing.is_likely_error.sum() + predictions.spurious.is_likely_error.sum())
    return LabelErrorReport(rows, int(dataset.targets.labeled_mask.sum()), error_count, has_label_sets=True)


def _rank_disputes(table: FloatArray, error_scores: FloatArray, is_likely_error: BoolArray) -> DisputedLabels:
    """Sort `table`, whose rows are document indices, class indices and probabilities."""
    order = np.lexsort((table[1], table[0], -error_scores, ~is_likely_error))
    document_indices, class_indices = table[:2, order].astype(np.int64)
    return DisputedLabels(document_indices, class_indices, table[2, order], is_likely_error.take(order))
