"""Classification metrics, from stored predictions or from a stream of them.

Labels are class indices. A predicted label of -1 means that the model abstained, which counts as an error.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from nbtui.core.arrays import BoolArray, FloatArray, IntArray
from nbtui.core.labels import merge_class_lists, remap_label_codes
from nbtui.model.classifier import Classifier
from nbtui.model.decision import Predictions

CONFIDENCE_BIN_COUNT = 10
_COVERAGE_THRESHOLDS = (0.0, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_Z_95 = 1.959964
_MAX_RARE_CLASS_RATIO = 1 / 3  # to the size of the largest class
_MAX_TRACKED_WORDS = 10_000


class PerClassMetrics(ABC):
    """The metrics that follow from three totals for each of `classes`. An undefined ratio is 0."""

    classes: tuple[str, ...]
    # The display names of `primary_score`, and of the constant prediction that it is compared with.
    primary_metric_name = "accuracy"
    baseline_name = "majority-class"

    @property
    @abstractmethod
    def support(self) -> IntArray:
        """The number of documents that have each true label."""

    @property
    @abstractmethod
    def predicted_counts(self) -> IntArray:
        """The number of labelled documents that have each predicted label."""

    @property
    @abstractmethod
    def true_positive_counts(self) -> IntArray:
        """The number of correct predictions of each class."""

    @property
    def accuracy(self) -> float:
        return int(self.true_positive_counts.sum()) / max(int(self.support.sum()), 1)

    @property
    def primary_score(self) -> float:
        """The metric that reports lead with and that models are selected by."""
        return self.accuracy

    def compute_baseline_score(self, class_index: int) -> float:
        """Return the `primary_score` of always predicting the class at `class_index`."""
        return int(self.support[class_index]) / max(int(self.support.sum()), 1)

    @property
    def micro_f1(self) -> float:
        """The F1 of the counts summed over the classes."""
        label_count = int(self.support.sum() + self.predicted_counts.sum())
        return 2 * int(self.true_positive_counts.sum()) / max(label_count, 1)

    @property
    def precision(self) -> FloatArray:
        return self.true_positive_counts / np.maximum(self.predicted_counts, 1)

    @property
    def recall(self) -> FloatArray:
        return self.true_positive_counts / np.maximum(self.support, 1)

    @property
    def f1(self) -> FloatArray:
        f1: FloatArray = 2 * self.true_positive_counts / np.maximum(self.support + self.predicted_counts, 1)
        return f1

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes that occur as a true or a predicted label."""
        f1 = self.f1[self.support + self.predicted_counts > 0]
        return float(f1.mean()) if len(f1) else 0.0


@dataclass(frozen=True)
class CoveragePoint:
    """The metrics of a model that abstains below `min_confidence`."""

    min_confidence: float
    answered: float  # the fraction of the documents that get a prediction
    accuracy: float  # on those documents
    rare_recall: dict[str, float]  # an abstention counts as a false negative


@dataclass(frozen=True)
class AccuracyEstimate:
    """An estimate of `primary_score` on new documents, from held-out predictions."""

    method: Literal["pooled", "test file"]
    alpha: float
    documents: int
    accuracy: float
    interval: tuple[float, float]
    baseline: float
    rare_recall: dict[str, float]

    @classmethod
    def from_metrics(
        cls, metrics: ClassificationMetrics, method: Literal["pooled", "test file"], alpha: float
    ) -> AccuracyEstimate:
        """Summarize `metrics`, which were measured by `method` with the smoothing `alpha`."""
        return cls(
            method=method,
            alpha=alpha,
            documents=len(metrics),
            accuracy=metrics.primary_score,
            interval=metrics.primary_interval,
            baseline=metrics.baseline_score,
            rare_recall=metrics.rare_recall,
        )


@dataclass(frozen=True, eq=False)
class ClassificationMetrics(PerClassMetrics):
    """Stored predictions for labelled documents, and their metrics."""

    classes: tuple[str, ...]
    document_indices: IntArray  # in the corpus
    true_labels: IntArray
    predicted_labels: IntArray  # -1 where α = 0 or the thresholds rule out every class
    confidences: FloatArray | None  # None if the model has no calibration
    has_known_terms: BoolArray
    group_sizes: IntArray  # of each group of near-duplicates
    majority_class: int  # in the training data
    class_sizes: IntArray | None = None  # in the corpus, if these documents are only a part of it

    @classmethod
    def from_predictions(
        cls, classes: tuple[str, ...], true_labels: IntArray, predicted_labels: IntArray
    ) -> ClassificationMetrics:
        """Create metrics from labels alone, treating the documents as independent."""
        document_count = len(true_labels)
        return cls(
            classes=classes,
            document_indices=np.arange(document_count),
            true_labels=true_labels,
            predicted_labels=predicted_labels,
            confidences=None,
            has_known_terms=np.ones(document_count, bool),
            group_sizes=np.ones(document_count, np.int64),
            majority_class=int(np.bincount(true_labels).argmax()),
        )

    def __len__(self) -> int:
        return len(self.document_indices)

    @cached_property
    def correct_mask(self) -> BoolArray:
        is_correct: BoolArray = self.predicted_labels == self.true_labels
        return is_correct

    @property
    def support(self) -> IntArray:
        return np.bincount(self.true_labels, minlength=len(self.classes))

    @property
    def predicted_counts(self) -> IntArray:
        return np.bincount(self._confusion_columns, minlength=len(self.classes))[: len(self.classes)]

    @property
    def true_positive_counts(self) -> IntArray:
        return self._count_by_true_class(self.correct_mask)

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        """The 95% confidence interval of `accuracy`."""
        return compute_wilson_interval(self.accuracy, self.group_sizes)

    @property
    def baseline_accuracy(self) -> float:
        """The accuracy of always predicting `majority_class`."""
        return compute_accuracy(self.true_labels, self.majority_class)

    @property
    def primary_interval(self) -> tuple[float, float]:
        """The 95% confidence interval of `primary_score`."""
        return self.accuracy_interval

    @property
    def baseline_score(self) -> float:
        """The `primary_score` of always predicting `majority_class`."""
        return self.compute_baseline_score(self.majority_class)

    def compute_document_scores(self) -> FloatArray:
        """Return a value for each document, whose mean varies between samples as `primary_score` does."""
        return self.correct_mask.astype(float)

    def compute_class_masks(self, label: str) -> tuple[BoolArray, BoolArray]:
        """Return which documents have the class `label`, and which are predicted to."""
        class_index = self.classes.index(label)
        return self.true_labels == class_index, self.predicted_labels == class_index

    @property
    def is_above_baseline(self) -> bool:
        """Whether `accuracy` exceeds `baseline_accuracy` significantly, by a paired z-test."""
        differences = self.correct_mask.astype(float) - (self.true_labels == self.majority_class)
        return bool(differences.sum() > _Z_95 * math.sqrt((differences**2).sum()))

    @property
    def abstention_count(self) -> int:
        return int(np.count_nonzero(self.predicted_labels < 0))

    @cached_property
    def confusion_matrix(self) -> IntArray:
        """Counts by true class (rows) and predicted class (columns). Any abstentions add a last column."""
        row_count = len(self.classes)
        column_count = row_count + bool(self.abstention_count)
        cells = self.true_labels * column_count + self._confusion_columns
        return np.bincount(cells, minlength=row_count * column_count).reshape(row_count, -1)

    def get_cell_documents(self, true_index: int, predicted_index: int) -> IntArray:
        """Return the corpus indices of the documents in one cell of `confusion_matrix`."""
        is_in_cell = (self.true_labels == true_index) & (self._confusion_columns == predicted_index)
        indices: IntArray = self.document_indices[is_in_cell]
        return indices

    @property
    def rare_recall(self) -> dict[str, float]:
        """The recall of each rare class that occurs in `true_labels`, the rarest first."""
        return self._compute_rare_recall(self.correct_mask)

    @property
    def calibration_error(self) -> float | None:
        if self.confidences is None:
            return None
        return compute_calibration_error(self.confidences, self.correct_mask)

    @property
    def coverage(self) -> list[CoveragePoint]:
        """A point for each standard confidence threshold that some prediction reaches."""
        if self.confidences is None:
            return []
        points = []
        for threshold in _COVERAGE_THRESHOLDS:
            is_covered = (self.confidences >= threshold) & (self.has_known_terms | (threshold == 0))
            if is_covered.any():
                accuracy = compute_accuracy(self.true_labels[is_covered], self.predicted_labels[is_covered])
                rare_recall = self._compute_rare_recall(self.correct_mask & is_covered)
                points.append(CoveragePoint(threshold, float(is_covered.mean()), accuracy, rare_recall))
        return points

    @cached_property
    def _confusion_columns(self) -> IntArray:
        return np.where(self.predicted_labels < 0, len(self.classes), self.predicted_labels)

    def _count_by_true_class(self, mask: BoolArray) -> IntArray:
        return np.bincount(self.true_labels[mask], minlength=len(self.classes))

    def _compute_rare_recall(self, is_true_positive: BoolArray) -> dict[str, float]:
        support = self.support
        true_positive_counts = self._count_by_true_class(is_true_positive)
        return {
            self.classes[index]: float(true_positive_counts[index] / support[index])
            for index in _find_rare_classes(support if self.class_sizes is None else self.class_sizes)
            if support[index]
        }


class MetricsAccumulator(PerClassMetrics):
    """Metrics of a stream of predictions, in memory that does not depend on the number of documents.

    Attributes:
        classes: The classifier's classes, followed by any true labels that it lacks.
        document_count: The number of documents, labelled or not.
        all_predicted_counts: The number of those documents that have each predicted label.
        confusion_counts: The number of labelled documents by true and predicted class index.
        confidence_bins: Three rows with a column for each confidence bin: the number of documents, the sum
            of their confidences, and the number of correct predictions.
    """

    def __init__(self, classifier: Classifier) -> None:
        self.classes = classifier.classes
        self.training_priors = classifier.decision_rule.training_priors
        self.document_count = 0
        self.all_predicted_counts = np.zeros(len(classifier.classes), np.int64)
        self.confusion_counts: Counter[tuple[int, int]] = Counter()
        self.confidence_bins = np.zeros((3, CONFIDENCE_BIN_COUNT))
        self._training_class_sizes = classifier.header_statistics.class_document_counts

    @property
    def encoded_classes(self) -> tuple[str, ...]:
        """What the codes of `encode_labels` and `add_batch` index."""
        return self.classes

    def add_batch(self, true_labels: IntArray, predictions: Predictions) -> IntArray:
        """Add `predictions` as `add_predictions` does, and return their codes."""
        self.add_predictions(true_labels, predictions.predicted_indices, predictions.confidences)
        return predictions.predicted_indices

    def encode_labels(self, labels: IntArray, classes: tuple[str, ...]) -> IntArray:
        """Convert `labels`, which index `classes`, to indices of `self.classes`, adding any new class."""
        self.classes, codes = merge_class_lists(self.classes, classes)
        return remap_label_codes(labels, codes)

    def add_predictions(
        self, true_labels: IntArray, predicted_labels: IntArray, confidences: FloatArray | None
    ) -> None:
        """Add a batch. `true_labels` come from `encode_labels`, and are negative for unlabelled documents."""
        self.document_count += len(true_labels)
        self.all_predicted_counts += self._count_predicted_classes(predicted_labels)
        is_labeled = true_labels >= 0
        true_labels = true_labels[is_labeled].astype(np.int64)
        predicted_labels = predicted_labels[is_labeled]
        column_count = len(self.encoded_classes) + 1  # the first is for abstentions
        cells, counts = np.unique(true_labels * column_count + predicted_labels + 1, return_counts=True)
        for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
            true_index, column = divmod(cell, column_count)
            self.confusion_counts[true_index, column - 1] += count
        if confidences is not None:
            self._add_confidences(confidences[is_labeled], true_labels == predicted_labels)

    @property
    def labeled_count(self) -> int:
        return self.confusion_counts.total()

    @property
    def support(self) -> IntArray:
        return self._compute_marginal_counts(axis=0)

    @property
    def predicted_counts(self) -> IntArray:
        return self._compute_marginal_counts(axis=1)

    @property
    def true_positive_counts(self) -> IntArray:
        return np.array([self.confusion_counts[index, index] for index in range(len(self.classes))], np.int64)

    @property
    def class_indices_by_f1(self) -> list[int]:
        """The classes that occur as a true or a predicted label, in ascending order of F1."""
        indices = np.flatnonzero(self.support + self.predicted_counts)
        sorted_indices: list[int] = indices[self.f1[indices].argsort(kind="stable")].tolist()
        return sorted_indices

    @property
    def rare_class_indices(self) -> list[int]:
        """The classifier's classes that are rare here or in training, in ascending order of recall."""
        support = self.support[: len(self._training_class_sizes)]
        recall = self.recall
        indices = {*_find_rare_classes(support), *_find_rare_classes(self._training_class_sizes)}
        return sorted(
            (index for index in indices if support[index]), key=lambda index: (recall[index], index)
        )

    @property
    def unknown_label_counts(self) -> dict[str, int]:
        """The count of each true label that is not a class of the classifier, the most frequent first."""
        pairs = list(zip(self.classes, self.support.tolist(), strict=True))[len(self.training_priors) :]
        return dict(Counter({label: count for label, count in pairs if count}).most_common())

    def get_top_confusions(self, max_count: int) -> list[tuple[str, str | None, int]]:
        """Return the `max_count` most frequent errors, as true label, predicted label and count."""
        errors = [(cell, count) for cell, count in self.confusion_counts.items() if cell[0] != cell[1]]
        errors.sort(key=lambda error: (-error[1], error[0]))
        return [
            (self.classes[true_index], self.get_class_label(predicted_index), count)
            for (true_index, predicted_index), count in errors[:max_count]
        ]

    def get_class_label(self, index: int) -> str | None:
        """Return the name of the class at `index`, or None if `index` is negative."""
        return self.classes[index] if index >= 0 else None

    @property
    def calibration_error(self) -> float | None:
        """The expected calibration error, or None if no labelled document had a confidence."""
        document_counts, confidence_sums, correct_counts = self.confidence_bins
        if not document_counts.any():
            return None
        return _average_bin_errors(confidence_sums - correct_counts, int(document_counts.sum()))

    @property
    def predicted_proportions(self) -> FloatArray:
        """The fraction of all documents that have each predicted label."""
        return self.all_predicted_counts / max(self.document_count, 1)

    def _count_predicted_classes(self, predicted_labels: IntArray) -> IntArray:
        return np.bincount(predicted_labels[predicted_labels >= 0], minlength=len(self.all_predicted_counts))

    def _add_confidences(self, confidences: FloatArray, is_correct: BoolArray) -> None:
        bin_indices = _assign_confidence_bins(confidences)
        self.confidence_bins += [
            np.bincount(bin_indices, weights, CONFIDENCE_BIN_COUNT)
            for weights in (None, confidences, is_correct)
        ]

    def _compute_marginal_counts(self, axis: int) -> IntArray:
        counts = np.zeros(len(self.classes), np.int64)
        for cell, count in self.confusion_counts.items():
            if cell[axis] >= 0:
                counts[cell[axis]] += count
        return counts


class UnknownWordCounter:
    """Counts the words of a stream that are not features, and the most frequent ones that are new."""

    def __init__(self) -> None:
        self.word_count = 0
        self.unknown_count = 0
        self.new_word_counts: Counter[str] = Counter()

    @property
    def unknown_fraction(self) -> float:
        return self.unknown_count / max(self.word_count, 1)

    def add_new_words(self, counts: dict[str, int]) -> None:
        """Add `counts`. The rarest words are dropped to bound memory, so a total can be slightly low."""
        self.new_word_counts.update(counts)
        if len(self.new_word_counts) > 3 * _MAX_TRACKED_WORDS:
            self.new_word_counts = Counter(dict(self.new_word_counts.most_common(_MAX_TRACKED_WORDS)))


@dataclass(frozen=True, eq=False)
class ConfusionPairs:
    """The non-zero off-diagonal cells of a confusion matrix, by descending count.

    It is sparse, so its size does not grow with the square of the class count.
    """

    classes: Sequence[str]
    true_classes: IntArray
    predicted_classes: IntArray  # `len(classes)` for an abstention
    counts: IntArray
    reverse_counts: IntArray  # of the transposed cells
    support: IntArray  # the document count of each class

    @classmethod
    def from_predictions(
        cls, classes: Sequence[str], true_labels: IntArray, predicted_labels: IntArray, support: IntArray
    ) -> ConfusionPairs:
        """Count the errors. Labels are indices into `classes`, and a prediction of -1 is an abstention."""
        size = len(classes) + 1
        is_error = true_labels != predicted_labels
        flat_indices = true_labels[is_error].astype(np.int64) * size + predicted_labels[is_error] % size
        cells, counts = np.unique(flat_indices, return_counts=True)
        rows, columns = np.divmod(cells, size)
        transposed_cells = columns * size + rows
        indices = cells.searchsorted(transposed_cells)
        reverse_counts = counts.take(indices, mode="clip") * (
            cells.take(indices, mode="clip") == transposed_cells
        )
        order = np.lexsort((-reverse_counts, -counts))
        return cls(classes, rows[order], columns[order], counts[order], reverse_counts[order], support)

    def __len__(self) -> int:
        return len(self.counts)

    def get_label_pair(self, row: int) -> tuple[str, str | None]:
        """Return the true and the predicted label of pair `row`. An abstention is None."""
        predicted_index = self.predicted_classes[row]
        predicted_label = self.classes[predicted_index] if predicted_index < len(self.classes) else None
        return self.classes[self.true_classes[row]], predicted_label


def extract_confusion_pairs(metrics: ClassificationMetrics) -> ConfusionPairs:
    """Return the errors of `metrics` as a sparse confusion matrix."""
    return ConfusionPairs.from_predictions(
        metrics.classes, metrics.true_labels, metrics.predicted_labels, metrics.support
    )


def compute_accuracy(true_labels: IntArray, predicted_labels: IntArray | int) -> float:
    """Return the fraction of `true_labels`, which must not be empty, that equal `predicted_labels`."""
    return float(np.equal(true_labels, predicted_labels).mean())


def compute_calibration_error(confidences: FloatArray, is_correct: BoolArray) -> float:
    """Return the expected calibration error (ECE), over confidence bins of equal width."""
    bin_errors = np.bincount(_assign_confidence_bins(confidences), confidences - is_correct)
    return _average_bin_errors(bin_errors, len(confidences))


def compute_wilson_interval(proportion: float, group_sizes: IntArray) -> tuple[float, float]:
    """Return the 95% Wilson score interval of `proportion`.

    Near-duplicates are correct or wrong together, so the sample size is Kish's effective size for groups of
    `group_sizes`.
    """
    return compute_wilson_bounds(proportion, float(group_sizes.sum()) ** 2 / float((group_sizes**2).sum()))


def compute_wilson_bounds(proportion: float, effective_size: float) -> tuple[float, float]:
    """Return the 95% Wilson score interval of `proportion`, in a sample of `effective_size` documents."""
    correction = _Z_95**2 / effective_size
    center = proportion + correction / 2
    radius = math.sqrt(correction * proportion * (1 - proportion) + correction**2 / 4)
    bounds = np.array([center - radius, center + radius]) / (1 + correction)
    low, high = np.clip(bounds, (0, proportion), (proportion, 1))
    return float(low), float(high)


def _assign_confidence_bins(confidences: FloatArray) -> IntArray:
    return np.minimum(confidences * CONFIDENCE_BIN_COUNT, CONFIDENCE_BIN_COUNT - 1).astype(np.int64)


def _average_bin_errors(bin_errors: FloatArray, document_count: int) -> float:
    """Return the ECE, given each bin's sum of confidences minus its number of correct predictions."""
    return float(np.abs(bin_errors).sum() / document_count)


def _find_rare_classes(class_sizes: IntArray) -> list[int]:
    """Return the classes so small that accuracy hides their errors, the smallest first."""
    indices: list[int] = class_sizes.argsort(kind="stable").tolist()
    return [index for index in indices if 0 < class_sizes[index] < _MAX_RARE_CLASS_RATIO * class_sizes.max()]
