"""Load a model to predict with, and append its predictions to a table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
lazy import polars as pl

from nbtui.core.arrays import IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError, OptionReference
from nbtui.core.formatting import format_count
from nbtui.model.classifier import BatchPredictor, Classifier
from nbtui.model.decision import UNSURE_LABEL, Predictions
from nbtui.model.settings import SettingsOverrides
from nbtui.model.sketch import OverlapCounter
from nbtui.services.model_store import check_has_classes, find_threshold_warnings, load_model_or_table
from nbtui.services.serializers import PROBABILITY_DECIMALS, PredictionSerializer, create_serializer
from nbtui.text.normalization import TextColumn

# Classifying a text or standard input needs none of these.
lazy from nbtui.corpus.append_columns import OutputGuardOptions, append_columns, write_with_predictions
lazy from nbtui.corpus.documents import Documents
lazy from nbtui.corpus.editable import Corpus
lazy from nbtui.corpus.sources.http import redact_source
lazy from nbtui.corpus.table import ReadOptions
lazy from nbtui.evaluation.multi_label_metrics import create_accumulator
lazy from nbtui.report.score import describe_overlap
lazy from nbtui.services.column_matching import ColumnMatcher
lazy from nbtui.services.corpus_loading import get_local_paths
lazy from nbtui.services.train import find_undefined_class_warnings, train_model

_MAX_REPORTED_ROW_NUMBERS = 5

# Takes a batch's texts, predictions and input rows as JSON objects, and returns an output line for each.
type JsonRowFormatter = Callable[[PredictionSerializer, list[str], Predictions, list[str]], Iterable[str]]


@dataclass(frozen=True)
class TablePredictionResult:
    row_count: int
    notes: list[str]  # how the table was read, then any warnings and the accuracy


class TablePredictor:
    """Classifies the rows of a table batch by batch, and accumulates what the notes about them need."""

    def __init__(self, serializer: PredictionSerializer, *, retain_predictions: bool = False) -> None:
        """`iter_json_lines` needs `retain_predictions`."""
        classifier = serializer.classifier
        self._serializer = serializer
        self._predictor = BatchPredictor(classifier, with_unknown=retain_predictions)
        self._retain_predictions = retain_predictions
        self._latest_predictions: list[Predictions] = []
        self._metrics = create_accumulator(classifier)
        self._overlap_counter = OverlapCounter(classifier.provenance.sketch)
        self._row_count = 0
        self._unknown_row_count = 0  # rows that have text but no known word
        self._first_unknown_row_numbers: list[int] = []

    def predict_columns(self, texts: pl.Series, progress: ProgressCallback = ignore_progress) -> pl.DataFrame:
        """Return the prediction columns for the next rows of the table. A row with no text gets nulls."""
        classifier = self._serializer.classifier
        # An empty batch comes first, so that the columns exist even if `texts` is empty.
        no_predictions = classifier.predict_from_scores(
            np.zeros((len(classifier.classes), 0)), np.zeros(0, int), np.zeros(0)
        )
        frames = [self._serializer.build_columns(no_predictions)]
        known_term_counts = np.zeros(len(texts), np.int64)
        self._latest_predictions = []
        start = 0
        for predictions in self._iter_predictions(texts):
            if self._retain_predictions:
                self._latest_predictions.append(predictions)
            frames.append(self._serializer.build_columns(predictions))
            stop = start + len(predictions.predicted_indices)
            known_term_counts[start:stop] = predictions.known_term_counts
            progress("Classifying", stop / max(len(texts), 1))
            start = stop
        has_text = texts.str.contains(r"\S").fill_null(False)
        self._count_unknown_rows(has_text & pl.Series(known_term_counts == 0))
        columns = (
            pl.concat(frames).fill_nan(None).with_columns(pl.col(pl.Float64).round(PROBABILITY_DECIMALS))
        )
        if self._serializer.with_top_words:
            cells = list(map(self._serializer.format_explanation, texts.fill_null("")))
            columns = columns.with_columns(explanation=pl.Series(cells, dtype=pl.String))
        return columns.select(pl.when(has_text).then(pl.all()).name.keep())

    def iter_json_lines(
        self, format_rows: JsonRowFormatter, texts: TextColumn, json_rows: Iterable[str]
    ) -> Iterator[str]:
        """Yield a line for each row of the latest call to `predict_columns`, without classifying it again."""
        rows = zip(texts, json_rows, strict=True)
        for predictions in self._latest_predictions:
            batch = list(islice(rows, len(predictions.predicted_indices)))
            batch_texts = [text for text, _ in batch]
            yield from format_rows(self._serializer, batch_texts, predictions, [row for _, row in batch])

    def add_true_labels(self, labels: pl.Series, columns: pl.DataFrame) -> None:
        """Compare a table's `labels` with its predicted `columns`."""
        self._serializer.add_true_labels(self._metrics, labels, columns)

    def get_notes(self) -> list[str]:
        """Describe the rows with no known word, the accuracy, and the overlap with the training data."""
        accuracy_notes = self._get_accuracy_notes()
        notes = [*self._get_unknown_row_notes(), *accuracy_notes]
        overlap = self._overlap_counter.compute_overlap()
        if overlap and overlap.matched:
            row_count = self._overlap_counter.row_count
            notes.append(describe_overlap(overlap, row_count, has_accuracy=bool(accuracy_notes)))
        return notes

    def _iter_predictions(self, texts: pl.Series) -> Iterator[Predictions]:
        for tokens, _, batches in self._predictor.iter_predictions_with_tokens(texts):
            self._overlap_counter.add_rows(tokens.word_hashes)
            yield from batches

    def _count_unknown_rows(self, is_unknown: pl.Series) -> None:
        indices = is_unknown.arg_true()
        capacity = _MAX_REPORTED_ROW_NUMBERS - len(self._first_unknown_row_numbers)
        self._first_unknown_row_numbers += [self._row_count + index + 1 for index in indices.head(capacity)]
        self._unknown_row_count += len(indices)
        self._row_count += len(is_unknown)

    def _get_unknown_row_notes(self) -> list[str]:
        row_count = self._unknown_row_count
        if not row_count:
            return []
        row_numbers = ", ".join(map(str, self._first_unknown_row_numbers))
        if row_count > _MAX_REPORTED_ROW_NUMBERS:
            row_numbers += ", …"
        location = f"rows {row_numbers}" if row_count > 1 else f"row {row_numbers}"
        has_min_confidence = self._serializer.options.min_confidence is not None
        prediction = UNSURE_LABEL if has_min_confidence else "independent of the text"
        return [
            f"No known word in {format_count(row_count, 'row')} ({location}), "
            f"so the prediction is {prediction}."
        ]

    def _get_accuracy_notes(self) -> list[str]:
        """Report the accuracy, unless most of the label column is not the model's classes."""
        metrics = self._metrics
        unknown_label_count = sum(metrics.unknown_label_counts.values())
        if not metrics.labeled_count or 2 * unknown_label_count > metrics.support.sum():
            return []
        note = self._serializer.describe_metrics(metrics)
        if unknown_label_count:
            note += f", {unknown_label_count:,} with a label that the model lacks"
        return [note]


def load_model_for_prediction(
    path: Path, overrides: SettingsOverrides, min_confidence: float | None
) -> tuple[Classifier, list[str]]:
    """Load a model or a table of words by classes, and return it with any warnings.

    Args:
        path: The file to load.
        overrides: Priors or thresholds that replace the model's.
        min_confidence: The minimum confidence that will be applied, which needs a calibrated model.
    """
    classifier = load_model_or_table(path)
    check_has_classes(classifier, path)
    _check_calibration(classifier, str(path), min_confidence)
    if overrides:
        classifier = classifier.with_decision_overrides(overrides)
    return classifier, find_threshold_warnings(classifier) if "threshold" in overrides else []


def train_for_prediction(
    source: str | None,
    read_options: ReadOptions,
    overrides: SettingsOverrides,
    min_confidence: float | None,
    progress: ProgressCallback = ignore_progress,
) -> tuple[Classifier, list[str]]:
    """Train a model for one run of `classify`, and return it with any warnings.

    Args:
        source: The table that will be classified, whose rows it learns from; None for the class names alone.
        read_options: How to read `source`.
        overrides: The settings that the user gave.
        min_confidence: The minimum confidence that will be applied, which needs a calibrated model.
        progress: Receives progress reports.
    """
    paths = get_local_paths([source]) if source else []
    if source == "-" or any(path.is_fifo() for path in paths):
        raise InputError("Training on the input reads it twice, so it cannot be a pipe. Save it as a file.")
    classifier = train_model([source] if source else [], read_options, overrides, progress).classifier
    _check_calibration(classifier, "The model", min_confidence)
    return classifier, find_undefined_class_warnings(classifier)


def _check_calibration(classifier: Classifier, name: str, min_confidence: float | None) -> None:
    if min_confidence is not None and classifier.settings.multi_label:
        raise InputError(
            OptionReference("min_confidence"),
            " does not go with a multi-label model, which decides each label separately. Set a label's ",
            OptionReference("threshold"),
            " instead.",
        )
    if min_confidence is not None and not classifier.calibration:
        raise InputError(
            f"{name} has no calibrated confidence for ",
            OptionReference("min_confidence"),
            " to use. Calibration needs α above 0, two classes and at least 50 different labelled documents.",
        )


def predict_table(
    serializer: PredictionSerializer,
    source: str,
    read_options: ReadOptions,
    output_path: Path | None,
    progress: ProgressCallback = ignore_progress,
    *,
    model_path: Path,
    raw: bool = False,
    force: bool = False,
    format_json_rows: JsonRowFormatter | None = None,
) -> TablePredictionResult:
    """Stream a table to `output_path`, with prediction columns appended to each row.

    Args:
        serializer: The model, and the fields to write for each prediction.
        source: The table. Unless `read_options` names columns, the model's are used.
        read_options: The read options that the user gave.
        output_path: The file to write, or None for standard output.
        progress: Receives progress reports.
        model_path: The model's file, which the output must not replace.
        raw: Whether to write CSV cells without formula guards.
        force: Whether to replace a file that is not a previous output.
        format_json_rows: If given, the output is one of its lines for each row, instead of a table.
    """
    classifier = serializer.classifier
    predictor = TablePredictor(serializer, retain_predictions=format_json_rows is not None)
    matcher = ColumnMatcher(ReadOptions.from_dict(classifier.provenance.read_options), classifier.classes)
    result = append_columns(
        source,
        read_options,
        output_path,
        predictor.predict_columns,
        resolve_options=matcher.resolve_classify_options,
        raw=raw,
        guard=OutputGuardOptions([model_path], classifier.provenance.corpus_paths, force),
        compare=predictor.add_true_labels,
        format_lines=partial(predictor.iter_json_lines, format_json_rows) if format_json_rows else None,
        progress=progress,
    )
    notes = [f"{redact_source(source)}: {result.source_description}", *result.notes, *predictor.get_notes()]
    return TablePredictionResult(result.row_count, notes)


def predict_corpus(
    classifier: Classifier,
    corpus: Corpus,
    documents: Documents,
    indices: IntArray,
    output_path: Path,
    source_paths: Sequence[Path],
    progress: ProgressCallback = ignore_progress,
) -> list[str]:
    """Write rows of a corpus in memory with the columns of `predict_table`, and return notes on the output.

    Args:
        classifier: The model.
        corpus: The corpus as it was read.
        documents: Its documents, with any edits.
        indices: The documents to write, in ascending order.
        output_path: The file to write.
        source_paths: Files whose permissions limit those of the output.
        progress: Receives progress reports.
    """
    predictor = TablePredictor(create_serializer(classifier))
    columns = predictor.predict_columns(documents.texts.gather(indices), progress)
    return write_with_predictions(corpus, documents, indices, columns, output_path, source_paths)
