"""Turn a model's predictions into JSON records and table columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy import polars as pl

from nbtui.core.arrays import FloatArray, IntArray
from nbtui.core.formatting import format_count
from nbtui.core.label_sets import (
    LabelSet,
    get_set_labels,
    infer_label_separator,
    parse_label_set,
    unwrap_single_label,
)
from nbtui.core.labels import UNLABELED, decode_labels, get_label_key
from nbtui.corpus.label_cells import SeparatedCellFormat
from nbtui.explain.contributions import AnalyzedText, get_log_divisor
from nbtui.model.classifier import Classifier
from nbtui.model.decision import UNSURE_LABEL, PredictionOptions, Predictions
from nbtui.model.multi_label import MultiLabelPredictions
from nbtui.report.formatting import format_percent
from nbtui.text.normalization import TextColumn

# Classifying a text or standard input needs none of these.
lazy from nbtui.evaluation.metrics import MetricsAccumulator
lazy from nbtui.explain.explanation import explain_text

_MAX_TOP_WORDS = 5
PROBABILITY_DECIMALS = 6


@dataclass(frozen=True)
class PredictionSerializer:
    """Converts predictions to JSON records or table columns, with the fields that `options` requests."""

    classifier: Classifier
    options: PredictionOptions = field(default_factory=PredictionOptions)
    log_base: str | None = None  # of the scores; None means natural logs
    with_top_words: bool = False  # whether each row of a table gets an "explanation"

    def get_unsure_flags(self, predictions: Predictions) -> list[bool]:
        """Return whether each prediction is below the minimum confidence, if there is one."""
        if self.options.min_confidence is None:
            return [False] * len(predictions.predicted_indices)
        flags: list[bool] = predictions.compute_unsure_mask(self.options.min_confidence).tolist()
        return flags

    def get_top_class_indices(self, predictions: Predictions) -> list[list[int]]:
        """Return the most probable classes of each document, without those that are ruled out."""
        ranked_indices = predictions.get_top_classes(self.options.top_class_count).T.tolist()
        return [[index for index in row if index >= 0] for row in ranked_indices]

    def find_zero_factor_terms(self, text: str) -> dict[str, list[str]]:
        """Return the terms of `text` that give a class a probability of 0, by label."""
        return explain_text(self.classifier.restrict_to_texts([text]), text).zero_factor_terms

    def find_top_words(self, text: str) -> dict[str, float]:
        """Return the terms that most favour the prediction for `text`, with their margins over the next."""
        analyzed_text = AnalyzedText.from_text(self.classifier.restrict_to_texts([text]), text)
        ranking = analyzed_text.term_ranking
        is_favoring = analyzed_text.favored_classes.take(ranking) == analyzed_text.class_ranking[0]
        margins = analyzed_text.contribution_margins / get_log_divisor(self.log_base)
        return {
            analyzed_text.terms[index]: float(margins[index])
            for index in ranking[is_favoring][:_MAX_TOP_WORDS]
        }

    def format_explanation(self, text: str) -> str:
        """Return the cell of a table's "explanation" column for `text`."""
        return _format_top_words(self.find_top_words(text))

    def get_class_values(self, predictions: Predictions) -> dict[str, FloatArray]:
        """Return the arrays behind those keys of a record that have a number for each class, in key order."""
        return {
            "probabilities": predictions.posteriors,
            "log_joint": predictions.scores / get_log_divisor(self.log_base),
            "calibrated": predictions.calibrated_probabilities,
        }

    def iter_records(self, texts: TextColumn, predictions: Predictions) -> Iterator[dict[str, Any]]:
        """Yield a JSON record for each of `predictions`, which are for the first entries of `texts`."""
        log_divisor = get_log_divisor(self.log_base)
        top_indices = self.get_top_class_indices(predictions) if self.options.top_class_count else None
        unsure_flags = self.get_unsure_flags(predictions)
        for row, (verdict, is_unsure) in enumerate(zip(predictions, unsure_flags, strict=True)):
            record = verdict.to_dict()
            if self.options.min_confidence is not None:
                record |= {
                    "label": UNSURE_LABEL if is_unsure else verdict.label,
                    "unsure": is_unsure,
                    "best": verdict.label,
                }
            if self.log_base:
                record["log_joint"] = {
                    label: score and score / log_divisor for label, score in verdict.log_joint.items()
                }
            if top_indices:
                record["top"] = [predictions.classes[index] for index in top_indices[row]]
            if None in verdict.log_joint.values():
                record["ruled_out_by"] = self.find_zero_factor_terms(texts[row])
            if self.with_top_words:
                record["explanation"] = self.find_top_words(texts[row])
            yield record

    def build_columns(self, predictions: Predictions) -> pl.DataFrame:
        """Return a row for each of `predictions`. A number that does not exist is NaN."""
        options = self.options
        row_count = len(predictions.predicted_indices)
        labels = pl.Series(predictions.labels, dtype=pl.String)
        confidences = predictions.confidences
        columns = {
            "predicted": labels,
            "probability": pl.Series(predictions.predicted_posteriors),
            "confidence": pl.Series(np.full(row_count, np.nan) if confidences is None else confidences),
        }
        if options.min_confidence is not None:
            unsure_indices = np.flatnonzero(predictions.compute_unsure_mask(options.min_confidence))
            columns["predicted"] = labels.clone().scatter(unsure_indices, UNSURE_LABEL)
            columns["best"] = labels
        columns |= self._build_top_columns(predictions)
        if options.include_scores:
            scores = predictions.scores / get_log_divisor(self.log_base)
            finite_scores = np.where(scores > -np.inf, scores, np.nan)
            for label, class_scores in zip(predictions.classes, finite_scores, strict=True):
                columns[f"score_{label}"] = pl.Series(class_scores)
        return pl.DataFrame(columns)

    def add_true_labels(self, metrics: MetricsAccumulator, labels: pl.Series, columns: pl.DataFrame) -> None:
        """Add a table's `labels` and predicted `columns`. An unsure row counts by its best class."""
        predicted_labels = columns["best" if "best" in columns.columns else "predicted"]
        classes = self.classifier.classes
        # One extra class stands for every label that the model lacks, so that memory stays bounded.
        true_codes = metrics.encode_labels(_encode_label_column(labels, classes), (*classes, ""))
        metrics.add_predictions(true_codes, _encode_label_column(predicted_labels, classes), None)

    def describe_metrics(self, metrics: MetricsAccumulator) -> str:
        """Summarize the `metrics` of a table's labelled rows."""
        correct_count = int(metrics.true_positive_counts.sum())
        rows = format_count(metrics.labeled_count, "labelled row")
        return f"Accuracy {format_percent(metrics.accuracy)}: {correct_count:,} of {rows}"

    def _build_top_columns(self, predictions: Predictions) -> dict[str, pl.Series]:
        columns: dict[str, pl.Series] = {}
        if not self.options.top_class_count:
            return columns
        for rank, class_indices in enumerate(predictions.get_top_classes(self.options.top_class_count), 1):
            top_labels = decode_labels(class_indices, predictions.classes)
            probabilities = predictions.calibrated_probabilities[class_indices, np.arange(len(class_indices))]
            columns[f"top_{rank}"] = pl.Series(top_labels, dtype=pl.String)
            columns[f"top_{rank}_probability"] = pl.Series(np.where(class_indices < 0, np.nan, probabilities))
        return columns


@dataclass(frozen=True)
class MultiLabelSerializer(PredictionSerializer):
    """Writes a set of labels for each text. A table gets them in one cell, which may be empty."""

    label_separator: str | None = None  # of the table's cells, in the input and in the output

    def find_label_words(self, text: str) -> dict[str, dict[str, float]]:
        """Return, for each label that is predicted for `text`, the terms that add most to its score."""
        analyzed_text = AnalyzedText.from_text(self.classifier.restrict_to_texts([text]), text)
        words_by_label = {}
        for label in get_set_labels(analyzed_text.verdict.label or LabelSet()):
            scores = analyzed_text.contributions[self.classifier.classes.index(label)] / get_log_divisor(
                self.log_base
            )
            indices = np.argsort(-scores, kind="stable")[:_MAX_TOP_WORDS]
            words_by_label[label] = {
                analyzed_text.terms[index]: float(scores[index]) for index in indices if scores[index] > 0
            }
        return words_by_label

    def format_explanation(self, text: str) -> str:
        return "; ".join(
            f"{label}: {_format_top_words(words)}" for label, words in self.find_label_words(text).items()
        )

    def get_class_values(self, predictions: Predictions) -> dict[str, FloatArray]:
        class_values = {"probabilities": predictions.calibrated_probabilities}
        if self.options.include_scores:
            class_values["scores"] = predictions.scores / get_log_divisor(self.log_base)
        return class_values

    def iter_records(self, texts: TextColumn, predictions: Predictions) -> Iterator[dict[str, Any]]:
        log_divisor = get_log_divisor(self.log_base)
        top_indices = self.get_top_class_indices(predictions) if self.options.top_class_count else None
        for row, verdict in enumerate(predictions):
            record = verdict.to_dict()
            if top_indices:
                record["top"] = [predictions.classes[index] for index in top_indices[row]]
            if self.options.include_scores:
                record["scores"] = {
                    label: score and score / log_divisor for label, score in verdict.log_joint.items()
                }
            if self.with_top_words:
                record["explanation"] = self.find_label_words(texts[row])
            yield record

    def build_columns(self, predictions: Predictions) -> pl.DataFrame:
        assert isinstance(predictions, MultiLabelPredictions)
        cell_format = SeparatedCellFormat.from_separator(self.label_separator)
        cell_by_set = {
            label_set: str(cell_format.format_class(label_set)) for label_set in set(predictions.label_sets)
        }
        probability_cells = [
            "; ".join(f"{probability:.{PROBABILITY_DECIMALS}f}" for probability in probabilities)
            for probabilities in predictions.list_set_probabilities()
        ]
        columns = {
            "predicted": pl.Series(list(map(cell_by_set.get, predictions.label_sets)), dtype=pl.String),
            "probabilities": pl.Series(probability_cells, dtype=pl.String),
            **self._build_top_columns(predictions),
        }
        if self.options.include_scores:
            for label, probabilities in zip(
                predictions.classes, predictions.calibrated_probabilities, strict=True
            ):
                columns[f"probability_{label}"] = pl.Series(probabilities)
        return pl.DataFrame(columns)

    def add_true_labels(self, metrics: MetricsAccumulator, labels: pl.Series, columns: pl.DataFrame) -> None:
        true_separator = self.label_separator or infer_label_separator(labels.drop_nulls().unique())
        true_codes = _encode_set_column(metrics, labels, true_separator)
        predicted_codes = _encode_set_column(metrics, columns["predicted"], self.label_separator or ";")
        metrics.add_predictions(true_codes, predicted_codes, None)

    def describe_metrics(self, metrics: MetricsAccumulator) -> str:
        rows = format_count(metrics.labeled_count, "labelled row")
        micro_f1 = format_percent(metrics.micro_f1)
        return f"Micro F1 {micro_f1}, macro F1 {format_percent(metrics.macro_f1)}: {rows}"


def create_serializer(
    classifier: Classifier,
    options: PredictionOptions | None = None,
    log_base: str | None = None,
    *,
    with_top_words: bool = False,
    label_separator: str | None = None,
) -> PredictionSerializer:
    """Return the serializer for `classifier`. `label_separator` replaces that of the model's corpus."""
    options = options or PredictionOptions()
    if not classifier.settings.multi_label:
        return PredictionSerializer(classifier, options, log_base, with_top_words)
    label_separator = label_separator or classifier.provenance.read_options.get("label_separator")
    return MultiLabelSerializer(classifier, options, log_base, with_top_words, label_separator)


def _format_top_words(margins: dict[str, float]) -> str:
    return ", ".join(f"{word} {margin:+.2f}" for word, margin in margins.items())


def _encode_set_column(metrics: MetricsAccumulator, cells: pl.Series, separator: str | None) -> IntArray:
    """Return the code in `metrics` of the label set in each of `cells`, or `UNLABELED` for a blank one."""
    set_by_cell = {cell: parse_label_set(cell or "", separator) for cell in cells.unique(maintain_order=True)}
    label_sets = {cell: label_set for cell, label_set in set_by_cell.items() if label_set is not None}
    code_by_cell = {cell: code for code, cell in enumerate(label_sets)}
    codes = np.array([code_by_cell.get(cell, UNLABELED) for cell in cells.to_list()], np.int32)
    return metrics.encode_labels(codes, tuple(label_sets.values()))


def _encode_label_column(labels: pl.Series, classes: Sequence[str]) -> IntArray:
    """Return each label's index in `classes`: `len(classes)` if it is none of them, `UNLABELED` if blank."""
    code_by_key = {get_label_key(label): code for code, label in enumerate(classes)} | {"": UNLABELED}
    labels = labels.fill_null("")
    distinct_labels = labels.unique()
    keys = (get_label_key(unwrap_single_label(label)) for label in distinct_labels)
    codes = [code_by_key.get(key, len(classes)) for key in keys]
    return labels.replace_strict(distinct_labels, pl.Series(codes, dtype=pl.Int32)).cast(pl.Int32).to_numpy()
