"""Metrics of predicted label sets, from stored predictions or from a stream of them.

All follow from the number of documents with each pair of a true and a predicted set, so memory depends on the
combinations that occur. They equal scikit-learn's on the indicator matrices of the labels that occur.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from nbtui.core.arrays import Array, BoolArray, FloatArray, IntArray
from nbtui.core.label_sets import (
    LabelSet,
    get_set_labels,
    is_multi_label,
    list_labels,
    list_sorted_labels,
    to_label_sets,
)
from nbtui.core.labels import get_label_key, merge_class_lists, remap_label_codes
from nbtui.evaluation.metrics import (
    ClassificationMetrics,
    MetricsAccumulator,
    PerClassMetrics,
    compute_wilson_interval,
)
from nbtui.model.classifier import Classifier
from nbtui.model.decision import Predictions
from nbtui.model.multi_label import MultiLabelPredictions


class LabelPair(NamedTuple):
    """Two labels, and the number of documents that have both."""

    first: str
    second: str
    true_count: int
    predicted_count: int


class _Totals(NamedTuple):
    support: IntArray
    predicted_counts: IntArray
    true_positive_counts: IntArray
    # A column for each pair of sets: its documents, its true positives, and its true plus predicted labels.
    pair_table: IntArray


class LabelSetMetrics(PerClassMetrics):
    """Per-label metrics of label sets. As in scikit-learn, `accuracy` counts only exact matches."""

    primary_metric_name = "micro F1"
    baseline_name = "most-frequent-label"

    @property
    @abstractmethod
    def pair_counts(self) -> Mapping[tuple[str, str], int]:
        """The number of documents with each true and predicted set, whose labels are among `classes`."""

    @property
    def support(self) -> IntArray:
        return self._totals.support

    @property
    def predicted_counts(self) -> IntArray:
        return self._totals.predicted_counts

    @property
    def true_positive_counts(self) -> IntArray:
        return self._totals.true_positive_counts

    @property
    def accuracy(self) -> float:
        document_counts, true_positive_counts, label_counts = self._totals.pair_table
        match_count = int(document_counts[2 * true_positive_counts == label_counts].sum())
        return match_count / max(int(document_counts.sum()), 1)

    @property
    def primary_score(self) -> float:
        return self.micro_f1

    def compute_micro_f1_interval(self, effective_size: float) -> tuple[float, float]:
        """Return a 95% interval, given the number of independent documents that the sample is worth.

        It is the Wilson interval of a proportion that has the delta-method variance of micro F1.
        """
        document_counts, true_positive_counts, label_counts = self._totals.pair_table
        f1 = self.micro_f1
        mean_label_count = max(float(np.average(label_counts, weights=document_counts)), 1e-9)
        influences = (2 * true_positive_counts - f1 * label_counts) / mean_label_count
        variance = float(np.average(influences**2, weights=document_counts))
        trial_count = effective_size * (f1 * (1 - f1) / variance if variance > 1e-12 else 1)
        return compute_wilson_interval(f1, np.broadcast_to(np.int8(1), max(round(trial_count), 1)))

    def compute_baseline_score(self, class_index: int) -> float:
        document_count = int(self._totals.pair_table[0].sum())
        return 2 * int(self.support[class_index]) / max(int(self.support.sum()) + document_count, 1)

    def count_label_pairs(self) -> list[LabelPair]:
        """Return the co-occurrence of the labels, by descending true and then predicted count."""
        true_counts: Counter[tuple[int, int]] = Counter()
        predicted_counts: Counter[tuple[int, int]] = Counter()
        for true_indices, predicted_indices, count in self._list_index_sets():
            for counts, indices in ((true_counts, true_indices), (predicted_counts, predicted_indices)):
                counts.update(dict.fromkeys(combinations(sorted(indices), 2), count))
        pairs = sorted(
            true_counts | predicted_counts,
            key=lambda pair: (-true_counts[pair], -predicted_counts[pair], pair),
        )
        return [
            LabelPair(self.classes[pair[0]], self.classes[pair[1]], true_counts[pair], predicted_counts[pair])
            for pair in pairs
        ]

    def _list_index_sets(self) -> list[tuple[set[int], set[int], int]]:
        """Return `pair_counts`, with each set as indices of `classes`."""
        pair_counts = self.pair_counts
        labels = list({label for pair in pair_counts for name in pair for label in get_set_labels(name)})
        index_by_label = dict(zip(labels, merge_class_lists(self.classes, labels)[1], strict=True))

        def get_indices(name: str) -> set[int]:
            return {index_by_label[label] for label in get_set_labels(name)}

        return [
            (get_indices(true_set), get_indices(predicted_set), count)
            for (true_set, predicted_set), count in pair_counts.items()
        ]

    @cached_property
    def _totals(self) -> _Totals:
        totals = [[0] * len(self.classes) for _ in range(3)]
        pair_rows = []
        for true_indices, predicted_indices, count in self._list_index_sets():
            shared_indices = true_indices & predicted_indices
            for counts, indices in zip(
                totals, (true_indices, predicted_indices, shared_indices), strict=True
            ):
                for index in indices:
                    counts[index] += count
            pair_rows.append((count, len(shared_indices), len(true_indices) + len(predicted_indices)))
        support, predicted_counts, true_positive_counts = np.array(totals, np.int64)
        pair_table = np.array(pair_rows, np.int64).reshape(-1, 3).T
        return _Totals(support, predicted_counts, true_positive_counts, pair_table)


@dataclass(frozen=True, eq=False)
class MultiLabelMetrics(LabelSetMetrics, ClassificationMetrics):
    """Stored predictions of label sets. `true_labels` and `predicted_labels` are arrays of `LabelSet`s.

    `classes` are the individual labels. There is no confusion matrix: see `count_label_pairs`.
    """

    @cached_property
    def pair_counts(self) -> Counter[tuple[str, str]]:
        return Counter(zip(self.true_labels.tolist(), self.predicted_labels.tolist(), strict=True))

    @property
    def primary_interval(self) -> tuple[float, float]:
        effective_size = float(self.group_sizes.sum()) ** 2 / float((self.group_sizes**2).sum())
        return self.compute_micro_f1_interval(effective_size)

    @property
    def is_above_baseline(self) -> bool:
        return self.primary_interval[0] > self.baseline_score

    @property
    def rare_recall(self) -> dict[str, float]:
        """Nothing, because macro F1 and the per-label table show the rare labels."""
        return {}

    @property
    def abstention_count(self) -> int:
        return 0

    def compute_document_scores(self) -> FloatArray:
        """Return each document's first-order contribution to micro F1, times the document count."""
        row_by_pair = {pair: row for row, pair in enumerate(self.pair_counts)}
        rows = [row_by_pair[pair] for pair in zip(self.true_labels, self.predicted_labels, strict=True)]
        _, true_positive_counts, label_counts = self._totals.pair_table.take(rows, axis=1)
        influences: FloatArray = 2 * true_positive_counts - self.micro_f1 * label_counts
        return influences / max(float(label_counts.mean()), 1e-9)

    def compute_class_masks(self, label: str) -> tuple[BoolArray, BoolArray]:
        return compute_label_mask(self.true_labels, label), compute_label_mask(self.predicted_labels, label)


class MultiLabelAccumulator(LabelSetMetrics, MetricsAccumulator):
    """Metrics of a stream of label sets. Its codes index `encoded_classes`, the sets that have occurred.

    `confidence_bins` covers every pair of a labelled document and one of the classifier's labels.
    """

    def __init__(self, classifier: Classifier) -> None:
        super().__init__(classifier)
        self._label_sets: list[LabelSet] = []
        self._code_by_key: dict[str, int] = {}
        self._probability_sums = np.zeros(len(classifier.classes))

    @property
    def encoded_classes(self) -> tuple[str, ...]:
        return tuple(self._label_sets)

    @property
    def pair_counts(self) -> dict[tuple[str, str], int]:
        label_sets = self._label_sets
        return {
            (label_sets[true_code], label_sets[predicted_code]): count
            for (true_code, predicted_code), count in self.confusion_counts.items()
        }

    def encode_labels(self, labels: IntArray, classes: tuple[str, ...]) -> IntArray:
        label_sets = to_label_sets(classes)
        self.classes, _ = merge_class_lists(self.classes, list_labels(label_sets))
        vars(self).pop("_totals", None)
        return remap_label_codes(labels, list(map(self._add_label_set, label_sets)))

    def add_batch(self, true_labels: IntArray, predictions: Predictions) -> IntArray:
        assert isinstance(predictions, MultiLabelPredictions)
        code_by_set = {
            label_set: self._add_label_set(label_set) for label_set in dict.fromkeys(predictions.label_sets)
        }
        predicted_labels = np.array(
            [code_by_set[label_set] for label_set in predictions.label_sets], np.int32
        )
        self.add_predictions(true_labels, predicted_labels, None)
        self._probability_sums += predictions.calibrated_probabilities.sum(axis=1)
        if predictions.confidences is not None:
            columns = np.flatnonzero(true_labels >= 0)
            probabilities = predictions.calibrated_probabilities[:, columns]
            indicators = self._compute_indicators(true_labels.take(columns))
            self._add_confidences(probabilities.ravel(), indicators.ravel())
        return predicted_labels

    def add_predictions(
        self, true_labels: IntArray, predicted_labels: IntArray, confidences: FloatArray | None
    ) -> None:
        super().add_predictions(true_labels, predicted_labels, confidences)
        vars(self).pop("_totals", None)

    @property
    def predicted_proportions(self) -> FloatArray:
        """Each label's mean probability in `add_batch`. Counts at a low threshold would look like drift."""
        return self._probability_sums / max(self.document_count, 1)

    def get_top_confusions(self, max_count: int) -> list[tuple[str, str | None, int]]:
        """Return nothing, because a wrong label need not replace a right one."""
        return []

    def _count_predicted_classes(self, predicted_labels: IntArray) -> IntArray:
        return self._compute_indicators(predicted_labels[predicted_labels >= 0]).sum(axis=1)

    def _add_label_set(self, label_set: LabelSet) -> int:
        code = self._code_by_key.setdefault(get_label_key(label_set), len(self._label_sets))
        if code == len(self._label_sets):
            self._label_sets.append(label_set)
        return code

    @cached_property
    def _row_by_key(self) -> dict[str, int]:
        return {
            get_label_key(label): row for row, label in enumerate(self.classes[: len(self.training_priors)])
        }

    def _compute_indicators(self, codes: IntArray) -> BoolArray:
        """Return whether the set of each of `codes` has each of the classifier's labels, one row a label."""
        distinct_codes, columns = np.unique(codes, return_inverse=True)
        table = np.zeros((len(self._row_by_key) + 1, len(distinct_codes)), bool)  # the last row is discarded
        for column, code in enumerate(distinct_codes.tolist()):
            keys = map(get_label_key, self._label_sets[code].labels)
            table[[self._row_by_key.get(key, -1) for key in keys], column] = True
        return table[:-1].take(columns, axis=1)


def compute_label_mask(label_sets: Array, label: str) -> BoolArray:
    """Return which of `label_sets`, an array of objects, contain `label`."""
    key = get_label_key(label)
    has_label = {name: key in map(get_label_key, get_set_labels(name)) for name in set(label_sets.tolist())}
    return np.array([has_label[name] for name in label_sets.tolist()], bool)


def create_metrics(
    classes: Sequence[str], true_labels: IntArray, predicted_labels: Array
) -> ClassificationMetrics:
    """Return the metrics of either kind of corpus, treating the documents as independent.

    Args:
        classes: What `true_labels` index: classes, or label sets.
        true_labels: The code of each document; none is negative.
        predicted_labels: The result of `Predictions.encode_labels` for the same documents.
    """
    if not is_multi_label(classes):
        return ClassificationMetrics.from_predictions(tuple(classes), true_labels, predicted_labels)
    document_count = len(true_labels)
    metrics = MultiLabelMetrics(
        classes=list_sorted_labels(classes),
        document_indices=np.arange(document_count),
        true_labels=np.array(to_label_sets(classes), object).take(true_labels),
        predicted_labels=predicted_labels,
        confidences=None,
        has_known_terms=np.ones(document_count, bool),
        group_sizes=np.ones(document_count, np.int64),
        majority_class=0,
    )
    return replace(metrics, majority_class=int(metrics.support.argmax()))


def create_accumulator(classifier: Classifier) -> MetricsAccumulator:
    """Return an empty accumulator for the predictions of `classifier`."""
    return (MultiLabelAccumulator if classifier.settings.multi_label else MetricsAccumulator)(classifier)
