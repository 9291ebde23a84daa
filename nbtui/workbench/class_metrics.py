"""The sortable table of an evaluation's per-class metrics."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from nbtui.core.arrays import Array, FloatArray, IntArray
from nbtui.evaluation.metrics import ConfusionPairs
from nbtui.workbench.evaluation import Evaluation

ClassSortKey = Literal["class", "size", "precision", "recall", "F1", "confused with"]
_DESCENDING_SORT_KEYS = ("size", "confused with")


@dataclass(frozen=True)
class ClassSortOrder:
    sort_key: ClassSortKey = "F1"
    is_reversed: bool = False  # the default is A to Z, largest first or worst first

    @property
    def is_descending(self) -> bool:
        return (self.sort_key in _DESCENDING_SORT_KEYS) != self.is_reversed


@dataclass(frozen=True, eq=False)
class ClassMetricsTable:
    """Each array has an entry for each of `classes`. An undefined metric is NaN."""

    classes: tuple[str, ...]
    document_counts: IntArray
    precision: FloatArray
    recall: FloatArray
    f1: FloatArray
    confusions: ConfusionPairs | None  # None if there are no predictions, or they are label sets

    @classmethod
    def from_evaluation(cls, evaluation: Evaluation) -> ClassMetricsTable:
        if evaluation.predictions is None:
            undefined = np.full(len(evaluation.classes), np.nan)
            return cls(evaluation.classes, evaluation.class_sizes, undefined, undefined, undefined, None)
        metrics = evaluation.predictions.metrics
        return cls(
            classes=evaluation.classes,
            document_counts=evaluation.class_sizes,
            precision=np.where(metrics.predicted_counts, metrics.precision, np.nan),
            recall=np.where(metrics.support, metrics.recall, np.nan),
            f1=np.where(metrics.support + metrics.predicted_counts, metrics.f1, np.nan),
            confusions=evaluation.predictions.list_confusions(),
        )

    def argsort_classes(self, order: ClassSortOrder) -> IntArray:
        """Return the class indices in `order`, with ties by name and undefined metrics last."""
        values = self._get_sort_values(order.sort_key)
        return np.argsort(-values if order.is_descending else values, kind="stable")

    def _get_sort_values(self, sort_key: ClassSortKey) -> Array:
        top_confusion_counts = np.zeros(len(self.classes), np.int64)
        if self.confusions:
            np.maximum.at(top_confusion_counts, self.confusions.true_classes, self.confusions.counts)
        values: dict[ClassSortKey, Array] = {
            "class": np.arange(len(self.classes)),
            "size": self.document_counts,
            "precision": self.precision,
            "recall": self.recall,
            "F1": self.f1,
            "confused with": top_confusion_counts,
        }
        return values[sort_key]
