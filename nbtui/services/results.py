"""Base classes of the results that Python callers receive and that the commands print.

A result's public fields are its documented attributes. Each `to_dict` writes out the JSON keys.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

lazy from nbtui.evaluation.metrics import ClassificationMetrics, PerClassMetrics
lazy from nbtui.report.layout import TextLines
lazy from nbtui.report.markup import format_html_fragment

_REPR_WIDTH = 100


@dataclass(frozen=True)
class JsonRecord(ABC):
    """A record with a JSON form. `record["name"]` is the same as `record.name`, for a public field."""

    def __getitem__(self, key: str) -> Any:
        if key not in [field.name for field in fields(self) if not field.name.startswith("_")]:
            raise KeyError(key)
        return getattr(self, key)

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the record as dictionaries, lists, strings, numbers and None."""


class PrintableResult(JsonRecord):
    """A record whose `repr` is its report. A subclass must be a dataclass with `repr=False`."""

    @abstractmethod
    def render_lines(self, width: int) -> TextLines:
        """Return the report, in lines of at most `width` cells."""

    def __repr__(self) -> str:
        return "\n".join(line.plain.rstrip() for line in self.render_lines(_REPR_WIDTH))

    def _repr_html_(self) -> str:
        return format_html_fragment(self.render_lines(_REPR_WIDTH))


@dataclass(frozen=True)
class ClassScore(JsonRecord):
    """The support, precision, recall and F1 of one class."""

    documents: int
    precision: float
    recall: float
    f1: float

    def to_dict(self) -> dict[str, Any]:
        return {
            "documents": self.documents,
            "precision": self.precision,
            "recall": self.recall,
            "f1": self.f1,
        }


@dataclass(frozen=True)
class LabelSetScores(JsonRecord):
    """The metrics of predicted label sets on some documents."""

    documents: int
    micro_f1: float
    interval: tuple[float, float]  # of `micro_f1`
    macro_f1: float
    accuracy: float  # the fraction of the documents whose set is exactly right
    baseline: float  # the micro F1 of always predicting the most frequent label
    per_class: dict[str, ClassScore]

    @staticmethod
    def from_metrics(metrics: ClassificationMetrics) -> LabelSetScores:
        return LabelSetScores(
            documents=len(metrics),
            micro_f1=metrics.micro_f1,
            interval=metrics.primary_interval,
            macro_f1=metrics.macro_f1,
            accuracy=metrics.accuracy,
            baseline=metrics.baseline_score,
            per_class=build_class_scores(metrics),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "documents": self.documents,
            "micro_f1": self.micro_f1,
            "interval": list(self.interval),
            "macro_f1": self.macro_f1,
            "accuracy": self.accuracy,
            "baseline": self.baseline,
            "per_class": serialize_class_scores(self.per_class),
        }


def build_class_scores(metrics: PerClassMetrics) -> dict[str, ClassScore]:
    """Return the score of each class of `metrics`, by label."""
    columns = metrics.support, metrics.precision, metrics.recall, metrics.f1
    rows = zip(metrics.classes, *(column.tolist() for column in columns), strict=True)
    return {label: ClassScore(*values) for label, *values in rows}


def serialize_class_scores(scores: Mapping[str, ClassScore]) -> dict[str, dict[str, Any]]:
    return {label: score.to_dict() for label, score in scores.items()}


def serialize_interval(interval: tuple[float, float] | None) -> list[float] | None:
    return None if interval is None else list(interval)
