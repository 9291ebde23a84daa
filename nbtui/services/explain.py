"""Explain one prediction: each term's contribution, a counterfactual, and influential training documents."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nbtui.core.arrays import FloatArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError, OptionReference
from nbtui.corpus.documents import Documents
from nbtui.explain.contributions import AnalyzedText, ExplanationLine, get_log_divisor
from nbtui.explain.counterfactuals import (
    Counterfactual,
    DocumentInfluence,
    find_counterfactual,
    find_influential_documents,
)
from nbtui.explain.explanation import Explanation, explain_text
from nbtui.features.dataset import Dataset
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts
from nbtui.report.formatting import format_unreduced_fraction
from nbtui.services.corpus_loading import read_referenced_corpus, tokenize_documents
from nbtui.services.legacy_checksums import build_escaped_documents, matches_legacy_fingerprint
lazy from nbtui.report.solution import MAX_SOLUTION_DOCUMENTS, format_solution

_MAX_INFLUENTIAL_DOCUMENTS = 5


class InfluentialDocument(NamedTuple):
    influence: DocumentInfluence
    label: str
    text: str


@dataclass(frozen=True, eq=False)
class TrainingCorpus:
    """The training documents of a Naive Bayes model, which its file does not hold."""

    documents: Documents
    dataset: Dataset
    classifier: Classifier  # the same model, rebuilt with the term ids of `dataset`

    def find_influential_documents(self, text: str) -> list[InfluentialDocument]:
        """Return the documents whose removal would change the prediction for `text` most."""
        documents = self.documents
        matrix = AnalyzedText.from_text(self.classifier, text).matrix
        influences = find_influential_documents(
            self.classifier, self.dataset, matrix, _MAX_INFLUENTIAL_DOCUMENTS
        )
        return [
            InfluentialDocument(
                influence,
                label=documents.classes[documents.labels[influence.document_index]],
                text=documents.texts[influence.document_index],
            )
            for influence in influences
        ]


@dataclass(frozen=True, eq=False)
class PredictionExplanation:
    """The score breakdown of one text, and the words whose removal would change its prediction."""

    breakdown: Explanation
    log_base: str | None  # of the scores and weights in `to_dict`

    @cached_property
    def counterfactual(self) -> Counterfactual | None:
        return find_counterfactual(self.breakdown.analyzed_text)

    def to_dict(self, influential_documents: list[InfluentialDocument]) -> dict[str, Any]:
        """Return the JSON keys that `classify --explain` adds to a prediction."""
        record: dict[str, Any] = {"working": self.serialize_lines()}
        if sources := self.breakdown.sources:
            record["sources"] = {source: self._serialize_logs(scores) for source, scores in sources.items()}
        record["flip"] = self._serialize_counterfactual(self.counterfactual) if self.counterfactual else None
        record["influential"] = [
            {
                "document": influence.document_index + 1,
                "label": label,
                "text": text,
                "verdict_without": influence.label,
                "probabilities_without": self._serialize_by_class(influence.posteriors),
            }
            for influence, label, text in influential_documents
        ]
        return record

    def serialize_lines(self) -> list[dict[str, Any]]:
        """Return the JSON object of each line of the breakdown."""
        return [self._serialize_line(line) for line in self.breakdown.lines]

    def _serialize_line(self, line: ExplanationLine) -> dict[str, Any]:
        breakdown = self.breakdown
        record: dict[str, Any] = {
            "kind": line.kind,
            "word": line.term or None,
            "times": line.multiplicity,
            "log": self._serialize_logs(line.logs),
            "fraction": None,
        }
        if line.numerator_counts is not None:
            record["fraction"] = {
                label: format_unreduced_fraction(*breakdown.get_fraction(line, class_index))
                for class_index, label in enumerate(breakdown.classifier.classes)
            }
        if line.weights is not None:
            record["weight"] = self._serialize_logs(line.weights)
            record["value"] = line.value
        if line.has_subwords:
            record["parts"] = [self._serialize_line(part) for part in breakdown.parts(line.term)]
            if line.term in breakdown.nearest_words:
                record["nearest"] = dict(breakdown.nearest_words[line.term])
        return record

    def _serialize_counterfactual(self, counterfactual: Counterfactual) -> dict[str, Any]:
        record: dict[str, Any] = {
            "words": counterfactual.removed_words,
            "fewest": counterfactual.is_minimal,
            "label": counterfactual.label,
            "probabilities": self._serialize_by_class(counterfactual.posteriors),
        }
        if counterfactual.decided_by:
            record["decided_by"] = counterfactual.decided_by
        return record

    def _serialize_logs(self, natural_logs: FloatArray) -> dict[str, float | None]:
        return self._serialize_by_class(natural_logs / get_log_divisor(self.log_base))

    def _serialize_by_class(self, values: FloatArray) -> dict[str, float | None]:
        """Key `values` by label. JSON has no -inf, so it becomes None."""
        labeled_values = zip(self.breakdown.classifier.classes, values.tolist(), strict=True)
        return {label: value if value > -np.inf else None for label, value in labeled_values}


def explain_prediction(classifier: Classifier, text: str, log_base: str | None) -> PredictionExplanation:
    """Explain the prediction of `classifier` for `text`. It reads no file; see `load_training_corpus`."""
    return PredictionExplanation(explain_text(classifier, text), log_base)


def check_single_label(classifier: Classifier, option_name: str) -> None:
    """Raise `InputError` if `classifier` is multi-label, since the option needs a single posterior."""
    if classifier.settings.multi_label:
        raise InputError(
            OptionReference(option_name),
            " works through one posterior over exclusive classes, and this model is multi-label. ",
            OptionReference("explain", True),
            " shows each label's calculation.",
        )


def load_training_corpus(
    classifier: Classifier, progress: ProgressCallback = ignore_progress
) -> tuple[TrainingCorpus | None, list[str]]:
    """Read the corpus of `classifier`, to find influential documents. If that fails, a note says why."""
    if classifier.statistics.is_from_table:
        return None, []
    try:
        if classifier.learned_parameters:
            raise InputError(
                "To measure their influence, the weights would have to be learned again for each document."
            )
        documents, dataset = _read_training_documents(classifier, progress)
    except InputError as error:
        return None, [f"No training documents are shown. {error}"]
    counts = ClassTermCounts.from_dataset(dataset)
    rebuilt_classifier = Classifier.from_counts(counts, classifier.settings, classifier.calibration)
    return TrainingCorpus(documents, dataset, rebuilt_classifier), []


def build_solution(
    classifier: Classifier,
    text: str,
    markup_format: str,
    log_base: str | None,
    progress: ProgressCallback = ignore_progress,
) -> tuple[str, list[str]]:
    """Return the worked solution for `text` in `markup_format` (markdown, latex or html), and any notes.

    The solution includes the training corpus if that is small enough. A larger one is not read.
    """
    statistics = classifier.statistics
    documents = None
    notes = []
    if not statistics.is_from_table and statistics.document_count <= MAX_SOLUTION_DOCUMENTS:
        try:
            documents, _ = _read_training_documents(classifier, progress)
        except InputError as error:
            notes.append(f"The corpus is not printed. {error}")
    return format_solution(classifier, text, documents, markup_format, log_base), notes


def _read_training_documents(classifier: Classifier, progress: ProgressCallback) -> tuple[Documents, Dataset]:
    """Read and tokenize the model's corpus. Raise `InputError` if it is missing or has changed."""
    corpus = read_referenced_corpus(classifier, progress)
    for documents in (corpus.documents, build_escaped_documents(corpus)):
        if documents is None:
            continue
        _, dataset = tokenize_documents(documents, classifier.settings, progress)
        if classifier.provenance.is_trained_on(dataset) or matches_legacy_fingerprint(classifier, documents):
            return documents, dataset
    raise InputError("The corpus has changed since the model was trained.")
