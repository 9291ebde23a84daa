"""Export a corpus with one final label for each document, and a summary of its classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from nbtui.core.arrays import BoolArray, FloatArray, IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.formatting import format_count
from nbtui.core.label_sets import LabelSet
from nbtui.core.labels import DELETED, UNLABELED, decode_labels
from nbtui.corpus.documents import Documents, deduplicate_names
from nbtui.corpus.editable import Corpus
from nbtui.corpus.label_cells import SeparatedCellFormat
from nbtui.corpus.schema.label_source import LABEL_SOURCE_COLUMN, MODEL_LABEL_SOURCE
from nbtui.evaluation.active_learning import MIN_VALIDATION_SAMPLE_SIZE
from nbtui.evaluation.prevalence import PrevalenceEstimate, build_indicators, estimate_prevalence
from nbtui.features.dataset import Dataset
from nbtui.model.classifier import Classifier
from nbtui.services.serializers import PROBABILITY_DECIMALS
lazy from nbtui.corpus.deliverables import (
    ClassSummary,
    CorpusSummary,
    get_label_column_name,
    write_with_final_labels,
)

USER_LABEL_SOURCE = "user"
_MIN_EXAMPLE_LENGTH = 30
_MAX_EXAMPLE_LENGTH = 140
_NO_ESTIMATE_NOTE = (
    "The percentages include the model's errors. Correcting them takes a random sample of at least "
    f"{MIN_VALIDATION_SAMPLE_SIZE} user-labelled documents."
)
_NO_ESTIMATE_ADVICE = (
    "The summary has no intervals yet. Label more in the Label tab's Documents step, which draws the sample."
)


@dataclass(frozen=True, eq=False)
class FinalLabels:
    """An entry for each document that is not deleted."""

    names: list[str | None]  # None where the model abstains
    texts: pl.Series
    is_user_labeled: BoolArray
    is_predicted: BoolArray  # false for a stored label, even a model's
    probabilities: FloatArray  # of the model's prediction where that is the final label, and otherwise 0
    is_calibrated: bool

    @classmethod
    def from_documents(
        cls,
        documents: Documents,
        dataset: Dataset,
        final_classes: Sequence[str],
        final_codes: IntArray,
        classifier: Classifier,
        progress: ProgressCallback = ignore_progress,
    ) -> FinalLabels:
        """Add each label's source and probability.

        Args:
            documents: The corpus, with its stored labels.
            dataset: The same documents, tokenized.
            final_classes: The classes that `final_codes` index.
            final_codes: For each document, the code of its stored label or else of its prediction.
            classifier: The model that made the predictions. It gives only their probabilities.
            progress: Receives progress reports.
        """
        indices = np.flatnonzero(documents.labels != DELETED)
        names = decode_labels(final_codes.take(indices), final_classes)
        probabilities = np.zeros(len(indices))
        for rows, predictions in classifier.predict_dataset(dataset.select_rows(indices)):
            progress("Classifying", rows.stop / len(indices))
            confidences = predictions.confidences
            probabilities[rows] = predictions.predicted_posteriors if confidences is None else confidences
            probabilities[rows] *= np.equal(
                np.array(names[rows], object), np.array(predictions.labels, object)
            )
        return cls(
            names,
            documents.texts.gather(indices),
            is_user_labeled=documents.true_labels.take(indices) >= 0,
            is_predicted=documents.labels.take(indices) == UNLABELED,
            probabilities=probabilities,
            is_calibrated=classifier.calibration is not None,
        )

    def build_columns(self, label_name: str, separator: str | None) -> pl.DataFrame:
        """Return the label, its source and, if `is_calibrated`, the confidence of each prediction."""
        cell_format = SeparatedCellFormat.from_separator(separator)
        cell_by_name = {
            name: str(cell_format.format_class(name)) if isinstance(name, LabelSet) else name
            for name in set(self.names)
        }
        labels = pl.Series([cell_by_name[name] for name in self.names], dtype=pl.String)
        sources = pl.Series(np.where(self.is_user_labeled, USER_LABEL_SOURCE, MODEL_LABEL_SOURCE))
        confidences = pl.Series(self.probabilities).round(PROBABILITY_DECIMALS)
        columns = [labels, sources.set(labels.is_null(), None)]
        if self.is_calibrated and self.is_predicted.any():
            columns.append(confidences.set(pl.Series(~self.is_predicted | (self.probabilities == 0)), None))
        names = deduplicate_names([label_name, LABEL_SOURCE_COLUMN, "confidence"])
        return pl.DataFrame(dict(zip(names, columns, strict=False)))

    def summarize_classes(
        self, labels: Sequence[str], estimate: PrevalenceEstimate | None
    ) -> list[ClassSummary]:
        """Return a row for each of `labels`, the largest first."""
        lengths = self.texts.str.len_chars().to_numpy()
        has_readable_length = (lengths >= _MIN_EXAMPLE_LENGTH) & (lengths <= _MAX_EXAMPLE_LENGTH)
        example_order = np.lexsort((-self.probabilities, ~self.is_user_labeled, ~has_readable_length))
        summaries = []
        for column, is_member in enumerate(build_indicators(self.names, labels).T):
            members = example_order[is_member.take(example_order)]
            example = " ".join(self.texts[int(members[0])].split()) if len(members) else ""
            summaries.append(
                ClassSummary(
                    label=labels[column],
                    document_count=len(members),
                    fraction=len(members) / len(self.names),
                    user_labeled_count=int(self.is_user_labeled.take(members).sum()),
                    estimate=estimate.get_values(column) if estimate else None,
                    example=example[:_MAX_EXAMPLE_LENGTH] + "…" * (len(example) > _MAX_EXAMPLE_LENGTH),
                )
            )
        return sorted(summaries, key=lambda summary: -summary.document_count)


def export_final_labels(
    final: FinalLabels,
    classifier: Classifier,
    corpus: Corpus,
    documents: Documents,
    dataset: Dataset,
    output_path: Path,
    source_paths: Sequence[Path],
    progress: ProgressCallback = ignore_progress,
) -> list[str]:
    """Write every row with its label or else its prediction, and return notes on the output.

    Args:
        final: The labels to write.
        classifier: The model of `dataset`, whose classes the summary lists.
        corpus: The corpus as it was read.
        documents: Its documents, with any edits.
        dataset: The same documents, tokenized.
        output_path: The file to write. A workbook gets a summary sheet.
        source_paths: Files whose permissions limit those of the output.
        progress: Receives progress reports.
    """
    label_name = get_label_column_name(corpus)
    advice = []

    def summarize() -> CorpusSummary:
        user_count = int(final.is_user_labeled.sum())
        model_count = len(final.names) - final.names.count(None) - user_count
        estimate = None
        notes = [
            "Documents and Percent count the final labels: the user's where there is one, else the model's."
        ]
        if user_count < len(final.names):
            estimate = estimate_prevalence(dataset, classifier.settings, classifier.classes, progress)
            notes += _describe_estimate(estimate)
            advice.extend([] if estimate else [_NO_ESTIMATE_ADVICE])
        classes = final.summarize_classes(classifier.classes, estimate)
        catch_all_index = classifier.statistics.catch_all_index
        if catch_all_index is not None:
            classes.sort(key=lambda summary: summary.label == classifier.classes[catch_all_index])
        return CorpusSummary(
            title=f"{Path(corpus.source).name or 'Documents'} by {label_name}",
            subtitle=f"{format_count(len(final.names), 'document')}: {user_count:,} labelled by the user "
            f"and {model_count:,} by the model",
            classes=classes,
            document_count=len(final.names),
            user_labeled_count=user_count,
            notes=[*notes, *_describe_uncounted_rows(final, classifier, corpus)],
        )

    separator = corpus.read_options.label_separator
    columns = final.build_columns(label_name, separator)
    return write_with_final_labels(corpus, documents, columns, summarize, output_path, source_paths) + advice


def _describe_estimate(estimate: PrevalenceEstimate | None) -> list[str]:
    if estimate is None:
        return [_NO_ESTIMATE_NOTE]
    return [
        f"Estimated true corrects Percent for the model's errors, as measured on a random sample of "
        f"{estimate.sample_size:,} user-labelled documents (prediction-powered inference).",
        "The 95% confidence interval is for the share that the user would find by labelling every document.",
    ]


def _describe_uncounted_rows(final: FinalLabels, classifier: Classifier, corpus: Corpus) -> list[str]:
    notes = []
    if classifier.settings.multi_label:
        notes.append(
            "A document may have several labels, so the percentages need not add up to 100. "
            f"Documents with no label: {final.names.count(LabelSet()):,}."
        )
    if abstention_count := final.names.count(None):
        notes.append(f"Documents for which the model predicts no class: {abstention_count:,}.")
    if corpus.skipped_row_count:
        notes.append(f"Rows that are not counted, since they hold no document: {corpus.skipped_row_count:,}.")
    return notes
