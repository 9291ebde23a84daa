"""Evaluate settings on a corpus with a train/dev/test experiment."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError, OptionReference
from nbtui.core.label_sets import is_multi_label, to_label_sets
from nbtui.core.labels import merge_class_lists, remap_label_codes
from nbtui.corpus.table import ReadOptions
from nbtui.evaluation.experiment import ExperimentReport, run_experiment
from nbtui.evaluation.metrics import AccuracyEstimate, ClassificationMetrics, CoveragePoint
from nbtui.evaluation.multi_label_metrics import LabelSetMetrics
from nbtui.evaluation.splits import ExperimentConfig
from nbtui.features.dataset import Dataset
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.model.settings import Settings, SettingsOverrides, add_keywords
from nbtui.services.corpus_loading import build_validated_documents, format_source_notes
from nbtui.services.results import (
    ClassScore,
    JsonRecord,
    LabelSetScores,
    PrintableResult,
    build_class_scores,
    serialize_class_scores,
)
from nbtui.text.tokenizer import Tokenizer
lazy from nbtui.corpus.documents import Documents
lazy from nbtui.corpus.reader import stream_documents
lazy from nbtui.corpus.sources.byte_stream import check_memory_limit
lazy from nbtui.report.experiment import format_experiment_html, render_experiment_report
lazy from nbtui.report.formatting import ClassPalette
lazy from nbtui.report.layout import TextLines

_MAX_REPORTED_PAIRS = 20

type LabeledTexts = tuple[Iterable[str], Iterable[object]]


@dataclass(frozen=True)
class ReportedEstimate(AccuracyEstimate, JsonRecord):
    """The estimate of the accuracy on new documents."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "alpha": self.alpha,
            "documents": self.documents,
            "accuracy": self.accuracy,
            "interval": list(self.interval),
            "baseline": self.baseline,
            "rare_recall": dict(self.rare_recall),
        }


@dataclass(frozen=True)
class SplitSizes(JsonRecord):
    """The document count of each split."""

    train: int
    dev: int
    test: int

    def to_dict(self) -> dict[str, Any]:
        return {"train": self.train, "dev": self.dev, "test": self.test}


@dataclass(frozen=True)
class FoldAccuracies(JsonRecord):
    """The accuracy on each cross-validation fold of the dev set and of the training set."""

    dev: list[float]
    train: list[float]

    def to_dict(self) -> dict[str, Any]:
        return {"dev": list(self.dev), "train": list(self.train)}


@dataclass(frozen=True)
class AlphaPoint(JsonRecord):
    alpha: float
    dev_accuracy: float

    def to_dict(self) -> dict[str, Any]:
        return {"alpha": self.alpha, "dev_accuracy": self.dev_accuracy}


@dataclass(frozen=True)
class LearningCurvePoint(JsonRecord):
    documents: int
    dev_accuracy: float

    def to_dict(self) -> dict[str, Any]:
        return {"documents": self.documents, "dev_accuracy": self.dev_accuracy}


@dataclass(frozen=True)
class FinalTestMetrics(JsonRecord):
    """The metrics on the test set, at the α that was selected on the dev set."""

    alpha: float
    accuracy: float
    interval: tuple[float, float]
    macro_f1: float
    baseline: float  # the accuracy of always predicting the majority class
    rare_recall: dict[str, float]
    per_class: dict[str, ClassScore]
    confusion: list[list[int]]  # Rows are true classes, and columns are predicted classes.
    no_label: int  # documents for which no class was predicted
    calibration_error: float | None
    coverage: list[CoveragePoint]

    @classmethod
    def from_metrics(cls, metrics: ClassificationMetrics, alpha: float) -> FinalTestMetrics:
        return cls(
            alpha=alpha,
            accuracy=metrics.accuracy,
            interval=metrics.accuracy_interval,
            macro_f1=metrics.macro_f1,
            baseline=metrics.baseline_accuracy,
            rare_recall=metrics.rare_recall,
            per_class=build_class_scores(metrics),
            confusion=metrics.confusion_matrix[:, : len(metrics.classes)].tolist(),
            no_label=metrics.abstention_count,
            calibration_error=metrics.calibration_error,
            coverage=metrics.coverage,
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "alpha": self.alpha,
            "accuracy": self.accuracy,
            "interval": list(self.interval),
            "macro_f1": self.macro_f1,
            "baseline": self.baseline,
            "rare_recall": dict(self.rare_recall),
            "per_class": serialize_class_scores(self.per_class),
            "confusion": [list(row) for row in self.confusion],
            "no_label": self.no_label,
            "calibration_error": self.calibration_error,
            "coverage": [
                {
                    "min_confidence": point.min_confidence,
                    "answered": point.answered,
                    "accuracy": point.accuracy,
                    "rare_recall": dict(point.rare_recall),
                }
                for point in self.coverage
            ],
        }


@dataclass(frozen=True, eq=False, repr=False)
class ExperimentResult(PrintableResult):
    """What the results of `evaluate_model` have in common for single-label and multi-label corpora."""

    _report: ExperimentReport

    @staticmethod
    def _collect_fields(report: ExperimentReport) -> dict[str, Any]:
        split = report.split
        return {
            "settings": report.settings,
            "seed": report.config.seed,
            "classes": report.classes,
            "split": SplitSizes(len(split.train_indices), len(split.dev_indices), len(split.test_indices)),
            "repeats": report.duplicate_count,
            "withheld": split.withheld_count,
            "model_labelled": report.model_labeled_count,
            "cv": FoldAccuracies(report.dev_fold_accuracies, report.train_fold_accuracies),
            "top_words": {label: [word.term for word in words] for label, words in report.top_terms.items()},
            "_report": report,
        }

    def render_lines(self, width: int) -> TextLines:
        return render_experiment_report(
            self._report, ClassPalette(self._report.classes), width, with_test=True
        )

    def to_html(self, title: str = "Evaluation") -> str:
        """Return the report as a self-contained web page with this `title`."""
        return format_experiment_html(self._report, title)


@dataclass(frozen=True, eq=False, repr=False)
class EvaluationResult(ExperimentResult):
    """The result of `nbtui.evaluate` and of the `evaluate` command."""

    estimate: ReportedEstimate
    settings: Settings
    seed: int
    classes: tuple[str, ...]
    split: SplitSizes
    repeats: int  # duplicate and near-duplicate documents
    withheld: int
    model_labelled: int  # documents that were treated as unlabelled
    dev_accuracy: float
    cv: FoldAccuracies
    alphas: list[AlphaPoint]
    learning_curve: list[LearningCurvePoint]
    top_words: dict[str, list[str]]
    test: FinalTestMetrics

    @classmethod
    def from_report(cls, report: ExperimentReport) -> EvaluationResult:
        return cls(
            **cls._collect_fields(report),
            estimate=ReportedEstimate(**vars(report.estimate)),
            dev_accuracy=report.dev_accuracy,
            alphas=[AlphaPoint(*point) for point in report.accuracy_by_alpha.items()],
            learning_curve=[LearningCurvePoint(*point) for point in report.learning_curve.items()],
            test=FinalTestMetrics.from_metrics(report.test_metrics, report.best_alpha),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "estimate": self.estimate.to_dict(),
            "settings": self.settings.to_dict(),
            "seed": self.seed,
            "classes": list(self.classes),
            "split": self.split.to_dict(),
            "repeats": self.repeats,
            "withheld": self.withheld,
            "model_labelled": self.model_labelled,
            "dev_accuracy": self.dev_accuracy,
            "cv": self.cv.to_dict(),
            "alphas": [point.to_dict() for point in self.alphas],
            "learning_curve": [point.to_dict() for point in self.learning_curve],
            "top_words": {label: list(words) for label, words in self.top_words.items()},
            "test": self.test.to_dict(),
        }


@dataclass(frozen=True, eq=False, repr=False)
class MultiLabelEvaluationResult(ExperimentResult):
    """The result for a multi-label corpus. Its first three metrics are those of `estimate`."""

    micro_f1: float
    macro_f1: float
    per_class: dict[str, ClassScore]
    estimate: LabelSetScores  # pooled over all held-out predictions, or those of a separate test set
    settings: Settings
    seed: int
    classes: tuple[str, ...]
    split: SplitSizes
    repeats: int  # duplicate and near-duplicate documents
    withheld: int
    model_labelled: int  # documents that were treated as unlabelled
    cv: FoldAccuracies  # micro F1, for label sets
    top_words: dict[str, list[str]]
    alpha: float  # that was selected on the dev set
    alphas: list[dict[str, float]]
    learning_curve: list[dict[str, float]]
    test: LabelSetScores  # at `alpha`
    co_occurrence: list[dict[str, Any]]  # the most frequent pairs of labels in `estimate`

    @classmethod
    def from_report(cls, report: ExperimentReport) -> MultiLabelEvaluationResult:
        assert isinstance(report.estimate_metrics, LabelSetMetrics)
        estimate = LabelSetScores.from_metrics(report.estimate_metrics)
        return cls(
            **cls._collect_fields(report),
            micro_f1=estimate.micro_f1,
            macro_f1=estimate.macro_f1,
            per_class=estimate.per_class,
            estimate=estimate,
            test=LabelSetScores.from_metrics(report.test_metrics),
            alpha=report.best_alpha,
            alphas=[{"alpha": alpha, "dev_micro_f1": f1} for alpha, f1 in report.accuracy_by_alpha.items()],
            learning_curve=[
                {"documents": size, "dev_micro_f1": f1} for size, f1 in report.learning_curve.items()
            ],
            co_occurrence=[
                {
                    "labels": [pair.first, pair.second],
                    "true": pair.true_count,
                    "predicted": pair.predicted_count,
                }
                for pair in report.estimate_metrics.count_label_pairs()[:_MAX_REPORTED_PAIRS]
            ],
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "micro_f1": self.micro_f1,
            "macro_f1": self.macro_f1,
            "per_class": serialize_class_scores(self.per_class),
            "estimate": self.estimate.to_dict(),
            "settings": self.settings.to_dict(),
            "seed": self.seed,
            "classes": list(self.classes),
            "split": self.split.to_dict(),
            "repeats": self.repeats,
            "withheld": self.withheld,
            "model_labelled": self.model_labelled,
            "cv": self.cv.to_dict(),
            "top_words": {label: list(words) for label, words in self.top_words.items()},
            "alpha": self.alpha,
            "alphas": list(map(dict, self.alphas)),
            "learning_curve": list(map(dict, self.learning_curve)),
            "test": self.test.to_dict(),
            "co_occurrence": [dict(pair) for pair in self.co_occurrence],
        }


class DatasetReader:
    """Tokenizes a corpus and then any test set. Label sets or long texts in the corpus change `settings`."""

    def __init__(self, overrides: SettingsOverrides) -> None:
        self.settings = Settings().with_overrides(overrides)
        self._overrides = overrides
        self._tokenizer: Tokenizer | None = None
        self._corpus_options = ReadOptions()

    def read_source(
        self, source: str, read_options: ReadOptions, progress: ProgressCallback
    ) -> tuple[Dataset, list[str]]:
        """Tokenize `source` as it is read, without retaining its texts. Also return the reader's notes."""
        if self.settings.multi_label:
            read_options = read_options.for_multi_label_model(self._corpus_options)
        stream = stream_documents(source, read_options, progress=progress)
        dataset = self.tokenize_batches(_iter_within_memory_limit(stream))
        self._corpus_options = stream.read_options
        return dataset, format_source_notes(stream)

    def tokenize_batches(self, batches: Iterable[Documents]) -> Dataset:
        """Tokenize `batches`, of which the last has all the classes."""
        remaining_batches = iter(batches)
        first_batches = list(islice(remaining_batches, 1))
        if self._tokenizer is None:
            for batch in first_batches:
                overrides = self._overrides.for_classes(batch.classes)
                self.settings = Settings().with_overrides(overrides, batch.texts)
            self._tokenizer = Tokenizer(self.settings)
        blocks = []
        label_arrays = [np.zeros(0, np.int32)]
        model_labeled_masks = [np.zeros(0, bool)]
        classes: tuple[str, ...] = ()
        chunks = ((batch.texts, batch) for batch in chain(first_batches, remaining_batches))
        for tokens, documents, rows in self._tokenizer.tokenize_stream(chunks):
            blocks.append(DocumentTermMatrix.from_batch(tokens))
            label_arrays.append(documents.labels[rows])
            model_labeled_masks.append(documents.is_model_labeled[rows])
            classes = documents.classes
        labels = np.concatenate(label_arrays)
        is_model_labeled = np.concatenate(model_labeled_masks)
        return Dataset(
            self._tokenizer.vocabulary,
            tuple(blocks),
            labels,
            self._convert_classes(classes),
            is_model_labeled,
        )

    def _convert_classes(self, classes: tuple[str, ...]) -> tuple[str, ...]:
        if is_multi_label(classes) and not self.settings.multi_label:
            raise InputError(
                "Some documents have a set of labels, and the first have one each. Add ",
                OptionReference("multi_label", True),
                ".",
            )
        return to_label_sets(classes) if self.settings.multi_label else classes


def evaluate_model(
    dataset: Dataset,
    test_dataset: Dataset | None,
    settings: Settings,
    config: ExperimentConfig,
    progress: ProgressCallback = ignore_progress,
) -> ExperimentResult:
    """Split `dataset`, cross-validate, select α on the dev set, and score the test set once.

    Args:
        dataset: The corpus, tokenized under `settings`.
        test_dataset: A separate test set from the same tokenizer. If given, `dataset` is split into train
            and dev only.
        settings: The settings to evaluate.
        config: The split, the seed, the folds and the values of α.
        progress: Receives progress reports.
    """
    is_test = None
    if test_dataset is not None:
        is_test = np.arange(len(dataset) + len(test_dataset)) >= len(dataset)
        dataset = _concatenate_datasets(dataset, test_dataset)
    add_keywords(dataset.vocabulary, settings)
    result_type = MultiLabelEvaluationResult if settings.multi_label else EvaluationResult
    return result_type.from_report(run_experiment(dataset, settings, config, progress, is_test=is_test))


def evaluate_texts(
    corpus: LabeledTexts,
    test_set: LabeledTexts | None,
    overrides: SettingsOverrides,
    config: ExperimentConfig,
) -> ExperimentResult:
    """Run `evaluate_model` on a Python caller's texts and labels."""
    reader = DatasetReader(overrides)
    dataset = reader.tokenize_batches([build_validated_documents(*corpus)])
    test_dataset = (
        None if test_set is None else reader.tokenize_batches([build_validated_documents(*test_set)])
    )
    return evaluate_model(dataset, test_dataset, reader.settings, config)


def _iter_within_memory_limit(batches: Iterable[Documents]) -> Iterator[Documents]:
    byte_count = 0
    for documents in batches:
        byte_count += int(documents.texts.str.len_bytes().sum())
        check_memory_limit(byte_count)
        yield documents


def _concatenate_datasets(first: Dataset, second: Dataset) -> Dataset:
    """Join two datasets that share a vocabulary. Labels with the same key become one class."""
    classes, second_codes = merge_class_lists(first.classes, second.classes)
    labels = np.concatenate([first.labels, remap_label_codes(second.labels, second_codes)])
    is_model_labeled = np.zeros(len(labels), bool)
    is_model_labeled[first.model_labeled_indices] = True
    is_model_labeled[len(first) + second.model_labeled_indices] = True
    return Dataset(first.vocabulary, first.blocks + second.blocks, labels, classes, is_model_labeled)
