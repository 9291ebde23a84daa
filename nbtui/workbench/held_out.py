"""Predictions for held-out documents, with the metrics, errors and precision-recall curves that follow."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum
from typing import ClassVar

import numpy as np

from nbtui.core.arrays import Array, BoolArray, FloatArray, HashArray, IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError
from nbtui.core.label_sets import is_multi_label
from nbtui.core.labels import remap_label_codes
from nbtui.evaluation.metrics import ClassificationMetrics, ConfusionPairs, extract_confusion_pairs
from nbtui.evaluation.multi_label_metrics import MultiLabelMetrics, create_metrics
from nbtui.evaluation.thresholds import OperatingPoint, PrecisionRecallCurve
from nbtui.model.decision import Predictions
from nbtui.report.formatting import NO_LABEL_TEXT
from nbtui.report.heatmap import CooccurrenceMatrix, SparseConfusionMatrix

# Yields batches of document indices with their predictions. It may be called more than once.
type PredictionSource = Callable[[ProgressCallback], Iterable[tuple[IntArray, Predictions]]]

_MAX_CACHED_PROBABILITY_COUNT = 10_000_000  # documents × classes

# The steps are finer near the ends, where a rare class or a confident model has most of its documents.
_TAIL_THRESHOLDS = (0.0001, 0.0002, 0.0005, *(step / 1000 for step in (*range(1, 20), *range(20, 50, 2))))
_THRESHOLD_STEPS = (
    *_TAIL_THRESHOLDS,
    *(step / 100 for step in range(5, 96)),
    *(round(1 - step, 4) for step in _TAIL_THRESHOLDS[::-1]),
)


class PredictionOutcome(Enum):
    """The outcome of a document when one class is positive. The value is its display name."""

    TRUE_POSITIVE = "true positive"
    FALSE_POSITIVE = "false positive"
    FALSE_NEGATIVE = "false negative"


def step_threshold(threshold: float, steps: int) -> float:
    """Return the threshold that is `steps` positions above `threshold`, or below if negative."""
    candidates = [
        step
        for step in (_THRESHOLD_STEPS if steps > 0 else _THRESHOLD_STEPS[::-1])
        if (step - threshold) * steps > 0
    ]
    return candidates[: abs(steps)][-1] if candidates else threshold


@dataclass(frozen=True, eq=False)
class ClassCurve:
    """One class's precision and recall at each threshold."""

    class_index: int
    curve: PrecisionRecallCurve
    current_point: OperatingPoint  # of the current decision rule; its threshold is unused

    def find_rows(self, outcome: PredictionOutcome, threshold: float) -> IntArray:
        """Return the rows that have `outcome` at `threshold`, by descending probability."""
        is_predicted = self.curve.probabilities >= threshold
        is_positive = self.curve.positive_mask
        masks: dict[PredictionOutcome, BoolArray] = {
            PredictionOutcome.TRUE_POSITIVE: is_predicted & is_positive,
            PredictionOutcome.FALSE_POSITIVE: is_predicted & ~is_positive,
            PredictionOutcome.FALSE_NEGATIVE: ~is_predicted & is_positive,
        }
        rows = np.flatnonzero(masks[outcome])
        return rows[np.argsort(-self.curve.probabilities[rows], kind="stable")]

    def find_threshold_at_recall(self, recall: float) -> float:
        """Return the threshold step whose recall is nearest to `recall`."""
        positive_probabilities = np.sort(self.curve.probabilities[self.curve.positive_mask])
        recalls = 1 - positive_probabilities.searchsorted(_THRESHOLD_STEPS) / len(positive_probabilities)
        return _THRESHOLD_STEPS[::-1][int(np.abs(recalls - recall)[::-1].argmin())]


class HeldOutPredictions:
    """The predictions for labelled documents that their model was not trained on.

    A row is an index into the arrays of `metrics`.

    Attributes:
        metrics: The labels and predictions, by ascending document index.
        predicted_probabilities: The probability of each row's prediction, calibrated if the model is.
    """

    _LABEL_DTYPE: ClassVar[type] = np.int64
    _FALSE_NEGATIVE_SIGN = 1  # -1 if the worst false negative has the lowest of `get_row_probabilities`

    def __init__(
        self,
        classes: tuple[str, ...],
        true_labels: IntArray,
        source: PredictionSource,
        *,
        majority_class: int,
        encoded_classes: tuple[str, ...] | None = None,
        group_hashes: HashArray | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        """Collect the predictions of `source`.

        Args:
            classes: Every class that is a label or that `source` can predict.
            true_labels: An index into `encoded_classes` for each document, or a negative code to skip it.
            source: Predicts at least the labelled documents.
            majority_class: The index of the largest class of the training data.
            encoded_classes: The classes or label sets of the corpus; by default, `classes`.
            group_hashes: For each document, a hash that its near-duplicates share.
            progress: Receives progress reports.
        """
        self._source = source
        self._class_indices = {label: index for index, label in enumerate(classes)}
        self._document_count = len(true_labels)
        indices = np.flatnonzero(true_labels >= 0)
        self._document_indices = indices
        self._group_hashes = None if group_hashes is None else group_hashes[indices]
        self._block_size = max(_MAX_CACHED_PROBABILITY_COUNT // len(true_labels), 1)

        predicted_labels: Array = np.full(len(true_labels), -1, self._LABEL_DTYPE)
        predicted_probabilities = np.zeros(len(true_labels))
        has_known_terms = np.ones(len(true_labels), bool)
        is_calibrated = True
        block = self._create_probability_block(0)
        for batch_indices, predictions in source(progress):
            predicted_indices = predictions.predicted_indices
            predicted_labels[batch_indices] = predictions.encode_labels(self._get_class_codes(predictions))
            probabilities = predictions.calibrated_probabilities[predicted_indices, range(len(batch_indices))]
            predicted_probabilities[batch_indices] = np.where(predicted_indices >= 0, probabilities, 0)
            has_known_terms[batch_indices] = predictions.known_term_counts > 0
            is_calibrated &= predictions.confidences is not None
            self._store_probabilities(block, 0, batch_indices, predictions)
        self._cached_block = (0, block)

        self.predicted_probabilities: FloatArray = predicted_probabilities[indices]
        groups = indices if self._group_hashes is None else self._group_hashes
        metrics = self._create_metrics(
            classes, encoded_classes or classes, true_labels[indices], predicted_labels[indices]
        )
        self.metrics = replace(
            metrics,
            document_indices=indices,
            confidences=metrics.confidences if is_calibrated else None,
            has_known_terms=has_known_terms[indices],
            group_sizes=np.unique(groups, return_counts=True)[1],
            majority_class=majority_class,
        )

    def _create_metrics(
        self, classes: tuple[str, ...], encoded_classes: tuple[str, ...], codes: IntArray, predicted: Array
    ) -> ClassificationMetrics:
        true_labels = remap_label_codes(
            codes, [self._class_indices.get(name, -1) for name in encoded_classes]
        )
        metrics = ClassificationMetrics.from_predictions(classes, true_labels, predicted)
        return replace(metrics, confidences=self.predicted_probabilities)

    def build_matrix(self) -> SparseConfusionMatrix:
        """Return the number of documents for each pair of classes."""
        return SparseConfusionMatrix.from_metrics(self.metrics)

    def list_confusions(self) -> ConfusionPairs | None:
        """Return the pairs of a true and a wrongly predicted class, or None if errors are not pairs."""
        return extract_confusion_pairs(self.metrics)

    def decode_labels(self, labels: Array) -> list[str]:
        """Return the names of `labels`, which are elements of an array of `metrics`."""
        names = (*self.metrics.classes, NO_LABEL_TEXT)
        return [names[index] for index in labels.tolist()]

    def get_row_probabilities(self, class_index: int) -> FloatArray:
        """Return the probability to display for each row in a list that is about one class."""
        return self.predicted_probabilities

    def find_class_errors(self, class_index: int) -> IntArray:
        """Return the rows of the false negatives and then the false positives of a class."""
        is_true, is_predicted = self.metrics.compute_class_masks(self.metrics.classes[class_index])
        probabilities = self.get_row_probabilities(class_index)
        false_negatives = _sort_rows(is_true & ~is_predicted, self._FALSE_NEGATIVE_SIGN * probabilities)
        return np.concatenate([false_negatives, _sort_rows(is_predicted & ~is_true, probabilities)])

    def find_cell_rows(self, true_index: int, predicted_index: int) -> IntArray:
        """Return the rows in one cell of the confusion matrix, the most confident first."""
        metrics = self.metrics
        cell_documents = metrics.get_cell_documents(true_index, predicted_index)
        return _sort_rows(np.isin(metrics.document_indices, cell_documents), self.predicted_probabilities)

    def is_curve_cached(self, class_index: int) -> bool:
        """Return whether `compute_curve` can do without predicting the documents again."""
        return 0 <= class_index - self._cached_block[0] < self._block_size

    def compute_curve(self, class_index: int, progress: ProgressCallback = ignore_progress) -> ClassCurve:
        """Return the curve of a class. Raise `InputError` if all or none of the documents are in it."""
        is_positive, is_predicted = self.metrics.compute_class_masks(self.metrics.classes[class_index])
        if is_positive.all() or not is_positive.any():
            raise InputError("A curve needs labelled documents of this class, and of another class.")
        start, block = self._cached_block
        if not 0 <= class_index - start < self._block_size:
            start = class_index - class_index % self._block_size
            block = self._create_probability_block(start)
            for batch_indices, predictions in self._source(progress):
                self._store_probabilities(block, start, batch_indices, predictions)
            self._cached_block = (start, block)
        probabilities = block[class_index - start, self._document_indices]
        return ClassCurve(
            class_index,
            PrecisionRecallCurve.from_probabilities(probabilities, is_positive, self._group_hashes),
            OperatingPoint.from_masks(0, is_predicted, is_positive),
        )

    def _get_class_codes(self, predictions: Predictions) -> IntArray:
        """Return the index in `metrics.classes` of each class of a model, which may lack some."""
        return np.array([self._class_indices[label] for label in predictions.classes], np.int64)

    def _create_probability_block(self, start: int) -> FloatArray:
        """Return zeros of shape (class_count, document_count) for the classes from `start` that fit."""
        return np.zeros((min(self._block_size, len(self._class_indices) - start), self._document_count))

    def _store_probabilities(
        self, block: FloatArray, start: int, document_indices: IntArray, predictions: Predictions
    ) -> None:
        block_rows = self._get_class_codes(predictions) - start
        is_in_block = (block_rows >= 0) & (block_rows < len(block))
        probabilities = predictions.calibrated_probabilities[is_in_block]
        block[np.ix_(block_rows[is_in_block], document_indices)] = probabilities


class HeldOutLabelSets(HeldOutPredictions):
    """Held-out predictions of label sets. A cell is a pair of labels that documents have together."""

    _LABEL_DTYPE = object
    _FALSE_NEGATIVE_SIGN = -1

    def _create_metrics(
        self, classes: tuple[str, ...], encoded_classes: tuple[str, ...], codes: IntArray, predicted: Array
    ) -> ClassificationMetrics:
        return replace(create_metrics(encoded_classes, codes, predicted), classes=classes)

    def build_matrix(self) -> CooccurrenceMatrix:
        assert isinstance(self.metrics, MultiLabelMetrics)
        return CooccurrenceMatrix.from_label_pairs(
            self.metrics.classes, self.metrics.support, self.metrics.count_label_pairs()
        )

    def list_confusions(self) -> None:
        return None

    def decode_labels(self, labels: Array) -> list[str]:
        return list(labels)

    def get_row_probabilities(self, class_index: int) -> FloatArray:
        """They are the label's own, and NaN until `compute_curve` has cached them."""
        start, block = self._cached_block
        if not self.is_curve_cached(class_index):
            return np.full(len(self._document_indices), np.nan)
        return block[class_index - start, self._document_indices]

    def find_cell_rows(self, true_index: int, predicted_index: int) -> IntArray:
        metrics = self.metrics
        has_first, _ = metrics.compute_class_masks(metrics.classes[true_index])
        has_second, _ = metrics.compute_class_masks(metrics.classes[predicted_index])
        return _sort_rows(has_first & has_second, self.get_row_probabilities(true_index))


def select_predictions_type(encoded_classes: tuple[str, ...]) -> type[HeldOutPredictions]:
    """Return the class that collects predictions for documents whose codes index `encoded_classes`."""
    return HeldOutLabelSets if is_multi_label(encoded_classes) else HeldOutPredictions


def _sort_rows(mask: BoolArray, keys: FloatArray) -> IntArray:
    """Return the rows in `mask`, by descending `keys`."""
    rows = np.flatnonzero(mask)
    return rows[np.argsort(-keys[rows], kind="stable")]
