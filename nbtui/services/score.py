"""Score a trained model on new texts, with or without labels, and compare two models."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
lazy import polars as pl

from nbtui.core.arrays import IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress, prefetch_items
from nbtui.core.errors import InputError
from nbtui.core.label_sets import export_label, is_multi_label
from nbtui.core.labels import decode_labels, merge_class_lists, remap_label_codes, remove_model_labels
from nbtui.evaluation.metrics import MetricsAccumulator, UnknownWordCounter
from nbtui.evaluation.multi_label_metrics import MultiLabelAccumulator, create_accumulator
from nbtui.evaluation.significance import (
    ComparedModel,
    EffectiveSample,
    EffectiveSampleEstimator,
    PairedComparison,
    compute_sign_test_p_value,
)
from nbtui.model.classifier import BatchPredictor, Classifier
from nbtui.model.settings import Settings
from nbtui.model.sketch import OverlapCounter, TrainingOverlap
from nbtui.services.results import (
    ClassScore,
    PrintableResult,
    build_class_scores,
    serialize_class_scores,
    serialize_interval,
)
from nbtui.text.normalization import TextColumn, validate_texts
from nbtui.text.tokenizer import TokenBatch
from nbtui.training.trainer import validate_and_encode_labels

# Scoring texts in memory needs neither the corpus readers nor Rich.
lazy from nbtui.corpus.documents import Documents
lazy from nbtui.corpus.sources.byte_stream import check_memory_limit
lazy from nbtui.corpus.table import ReadOptions
lazy from nbtui.report.layout import TextLines, stack_blocks, truncate_lines
lazy from nbtui.report.score import (
    render_drift_report,
    render_model_comparison,
    render_model_settings,
    render_overlap,
    render_score_metrics,
)
lazy from nbtui.services.column_matching import ScoringStream

_MAX_REPORTED_CONFUSIONS = 20
_MAX_REPORTED_NEW_WORDS = 20
_MAX_NEW_WORDS_PER_BATCH = 2_000

# `dataclass` evaluates its annotations, which would trigger the lazy imports. It does not expand an alias.
type LabeledRows = pl.DataFrame  # with the columns row, label_index and text
type ScoredStream = ScoringStream


@dataclass(frozen=True, eq=False, repr=False)
class ScoreResult(PrintableResult):
    """A model's metrics on a set of texts. If none has a label, those that need labels are None or empty."""

    documents: int  # the labelled documents, or all of them if none is labelled
    accuracy: float | None
    interval: tuple[float, float] | None
    macro_f1: float | None
    per_class: dict[str, ClassScore]  # by ascending F1, then the classes that never occur
    unknown_share: float  # the fraction of word occurrences that the model does not know
    unlabelled: int
    rare_recall: dict[str, float]
    confusions: list[dict[str, Any]]
    calibration_error: float | None
    unknown_labels: dict[str, int]
    new_words: dict[str, int]
    shares: dict[str, dict[str, float]]  # each class's proportion in training and in the predictions
    training_overlap: TrainingOverlap | None  # among `documents`; None if the model has no sketch
    _metrics: MetricsAccumulator
    _are_duplicates_grouped: bool
    _settings: Settings

    @classmethod
    def from_metrics(
        cls,
        metrics: MetricsAccumulator,
        word_counter: UnknownWordCounter,
        effective_sample: EffectiveSample,
        settings: Settings,
        overlap: TrainingOverlap | None,
    ) -> ScoreResult:
        has_labels = metrics.labeled_count > 0
        class_scores = build_class_scores(metrics) if has_labels else {}
        labels_by_f1 = [metrics.classes[index] for index in metrics.class_indices_by_f1]
        rare_labels = [metrics.classes[index] for index in metrics.rare_class_indices]
        # `metrics.classes` ends with any labels that the model lacks, which have no proportions.
        proportions = zip(
            metrics.classes,
            metrics.training_priors.tolist(),
            metrics.predicted_proportions.tolist(),
            strict=False,
        )
        return cls(
            documents=metrics.labeled_count or metrics.document_count,
            accuracy=metrics.accuracy if has_labels else None,
            interval=cls._compute_interval(metrics, effective_sample) if has_labels else None,
            macro_f1=metrics.macro_f1 if has_labels else None,
            per_class={label: class_scores[label] for label in labels_by_f1} | class_scores,
            unknown_share=word_counter.unknown_fraction,
            unlabelled=metrics.document_count - metrics.labeled_count,
            rare_recall={label: class_scores[label].recall for label in rare_labels},
            confusions=[
                {"label": true_label, "answer": predicted_label, "documents": count}
                for true_label, predicted_label, count in metrics.get_top_confusions(_MAX_REPORTED_CONFUSIONS)
            ],
            calibration_error=metrics.calibration_error,
            unknown_labels=metrics.unknown_label_counts,
            new_words=dict(word_counter.new_word_counts.most_common(_MAX_REPORTED_NEW_WORDS)),
            shares={
                label: {"training": training, "answers": predicted}
                for label, training, predicted in proportions
            },
            training_overlap=overlap,
            _metrics=metrics,
            _are_duplicates_grouped=effective_sample.group_hashes is not None,
            _settings=settings,
        )

    @staticmethod
    def _compute_interval(metrics: MetricsAccumulator, sample: EffectiveSample) -> tuple[float, float]:
        return sample.compute_interval(metrics.accuracy)

    def to_dict(self) -> dict[str, Any]:
        return {
            "documents": self.documents,
            "accuracy": self.accuracy,
            "interval": serialize_interval(self.interval),
            "macro_f1": self.macro_f1,
            "per_class": serialize_class_scores(self.per_class),
            "unknown_share": self.unknown_share,
            "unlabelled": self.unlabelled,
            "rare_recall": dict(self.rare_recall),
            "confusions": [dict(confusion) for confusion in self.confusions],
            "calibration_error": self.calibration_error,
            "unknown_labels": dict(self.unknown_labels),
            "new_words": dict(self.new_words),
            "shares": {label: dict(proportions) for label, proportions in self.shares.items()},
            "training_overlap": _serialize_overlap(self.training_overlap) if self.training_overlap else None,
        }

    def render_lines(self, width: int) -> TextLines:
        metrics = self._metrics
        blocks = [
            render_model_settings("Model", self._settings, width),
            render_overlap(self.training_overlap, metrics, width),
        ]
        if self.interval:
            blocks.append(render_score_metrics(metrics, self.interval, self._are_duplicates_grouped, width))
        blocks.append(render_drift_report(metrics, self.unknown_share, self.new_words, width))
        return truncate_lines(stack_blocks(blocks), width)


@dataclass(frozen=True, eq=False, repr=False)
class MultiLabelScoreResult(ScoreResult):
    """A multi-label model's metrics. `accuracy` counts exact matches, and `interval` is `micro_f1`'s."""

    micro_f1: float | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "micro_f1", self._metrics.micro_f1 if self._metrics.labeled_count else None)

    @staticmethod
    def _compute_interval(metrics: MetricsAccumulator, sample: EffectiveSample) -> tuple[float, float]:
        assert isinstance(metrics, MultiLabelAccumulator)
        return metrics.compute_micro_f1_interval(sample.effective_size)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"micro_f1": self.micro_f1}


@dataclass(frozen=True, eq=False)
class ScoringReport:
    """The scores of one model or two on a file."""

    models: list[ComparedModel]
    scores: list[ScoreResult]
    comparison: PairedComparison | None  # None for one model
    win_counts: tuple[int, int]  # the groups of duplicates on which each model does better
    labeled_rows: LabeledRows | None  # if requested; the indices are into the first model's `metrics.classes`
    stream: ScoredStream  # It has been consumed, and describes how the file was read.

    def iter_json_records(self) -> Iterator[dict[str, Any]]:
        """Yield a record for each model. The second includes the comparison with the first."""
        for index, (model, score) in enumerate(zip(self.models, self.scores, strict=True)):
            record = score.to_dict() | {"model": model.name}
            if index and self.comparison:
                record["comparison"] = _serialize_comparison(self.comparison, self.win_counts)
            yield record

    def render_lines(self, width: int) -> TextLines:
        if not self.comparison:
            return self.scores[0].render_lines(width)
        return render_model_comparison(self.models, self.comparison, self.win_counts, width)


class _ScoredBatch(NamedTuple):
    """Label codes of shape (document_count,). They index `classes`, and a negative code means no label."""

    true_labels: IntArray
    predicted_labels: IntArray
    classes: tuple[str, ...]


class _StreamingScorer:
    """Accumulates one model's metrics over batches. Memory is bounded unless `group_all_documents` is set."""

    def __init__(self, classifier: Classifier, *, group_all_documents: bool = False) -> None:
        self.metrics = create_accumulator(classifier)
        self.sample_estimator = EffectiveSampleEstimator(group_all_documents=group_all_documents)
        self._classifier = classifier
        self._predictor = BatchPredictor(classifier.with_all_terms())
        self._word_counter = UnknownWordCounter()
        self._labeled_overlap = OverlapCounter(classifier.provenance.sketch)
        self._unlabeled_overlap = OverlapCounter(classifier.provenance.sketch)

    def add_batch(self, texts: TextColumn, labels: IntArray, classes: tuple[str, ...]) -> _ScoredBatch:
        """Classify `texts` and compare the predictions with `labels`, which index `classes`."""
        if is_multi_label(classes) and not self._classifier.settings.multi_label:
            raise InputError("The texts have sets of labels, and the model predicts a single label.")
        true_labels = self.metrics.encode_labels(labels, classes)
        predicted_labels = np.empty(len(labels), np.int32)
        start = 0
        for tokens, term_ids, batches in self._predictor.iter_predictions_with_tokens(texts):
            self._count_unknown_words(tokens, term_ids)
            is_labeled = true_labels[start : start + tokens.text_count] >= 0
            self.sample_estimator.add_documents(tokens, is_labeled)
            self._labeled_overlap.add_rows(tokens.word_hashes[is_labeled])
            self._unlabeled_overlap.add_rows(tokens.word_hashes[~is_labeled])
            for predictions in batches:
                rows = slice(start, start + len(predictions.predicted_indices))
                predicted_labels[rows] = self.metrics.add_batch(true_labels[rows], predictions)
                start = rows.stop
        return _ScoredBatch(true_labels, predicted_labels, self.metrics.encoded_classes)

    def compute_score(self) -> ScoreResult:
        """Return the score so far. Raise `InputError` if there is no text, or only labels the model lacks."""
        metrics = self.metrics
        has_only_unknown_labels = 0 < metrics.support.sum() == sum(metrics.unknown_label_counts.values())
        if not metrics.document_count or has_only_unknown_labels:
            raise InputError(
                "No text has one of the model's classes as its label, so there is nothing to score."
            )
        overlap_counter = self._labeled_overlap if metrics.labeled_count else self._unlabeled_overlap
        result_type = MultiLabelScoreResult if self._classifier.settings.multi_label else ScoreResult
        return result_type.from_metrics(
            metrics,
            self._word_counter,
            self.sample_estimator.estimate_sample(),
            self._classifier.settings,
            overlap_counter.compute_overlap(),
        )

    def _count_unknown_words(self, tokens: TokenBatch, model_term_ids: IntArray) -> None:
        """`model_term_ids` has the model's id for each term of the batch's vocabulary; negative if new."""
        counts = np.bincount(tokens.term_ids, minlength=len(model_term_ids))
        is_known = self._classifier.vectorizer.get_known_mask(model_term_ids)
        self._word_counter.word_count += len(tokens.term_ids)
        self._word_counter.unknown_count += int(counts[~is_known].sum())
        new_ids = np.flatnonzero((model_term_ids < 0) & (counts > 0))
        new_ids = new_ids[np.argsort(-counts[new_ids], kind="stable")[:_MAX_NEW_WORDS_PER_BATCH]]
        new_words = tokens.vocabulary.decode_terms(new_ids)
        self._word_counter.add_new_words(dict(zip(new_words, counts[new_ids].tolist(), strict=True)))


def score_models(
    named_classifiers: Sequence[tuple[str, Classifier]],
    source: str,
    read_options: ReadOptions,
    progress: ProgressCallback = ignore_progress,
    *,
    training_read_options: ReadOptions | None = None,
    keep_labeled_rows: bool = False,
) -> ScoringReport:
    """Score one model, or compare two, in a single streaming pass over a file.

    Args:
        named_classifiers: One or two models, each with its name in the report.
        source: The file to score on. It may have no labels.
        read_options: The read options that the user gave.
        progress: Receives progress reports.
        training_read_options: The columns to look for. By default they are those of the first model that
            stores any, so that both models get the same texts.
        keep_labeled_rows: Whether to retain the rows that have a label, in file order.
    """
    classifiers = [classifier for _, classifier in named_classifiers]
    if training_read_options is None:
        stored_options = filter(None, (classifier.provenance.read_options for classifier in classifiers))
        training_read_options = ReadOptions.from_dict(next(stored_options, {}))
    if len({classifier.settings.multi_label for classifier in classifiers}) > 1:
        raise InputError("A multi-label model cannot be compared with a single-label one.")
    if classifiers[0].settings.multi_label:
        read_options = read_options.for_multi_label_model(training_read_options)
    classes = [label for classifier in classifiers for label in classifier.classes]
    stream = ScoringStream(source, read_options, progress, training_read_options, classes)

    scorers = [_StreamingScorer(classifier) for classifier in classifiers]
    comparison = PairedComparison() if len(scorers) == 2 else None
    labeled_frames = []
    for documents, row_numbers in prefetch_items(stream.iter_numbered_batches(), 1):
        batches = [
            scorer.add_batch(documents.texts, documents.labels, documents.classes) for scorer in scorers
        ]
        if comparison:
            _compare_batches(comparison, batches[0], batches[1], documents, row_numbers)
        if keep_labeled_rows:
            labeled_frames.append(_select_labeled_rows(batches[0], documents, row_numbers))
            check_memory_limit(sum(int(frame.estimated_size()) for frame in labeled_frames))

    scores = [scorer.compute_score() for scorer in scorers]
    models = [
        ComparedModel(name, classifier.settings, scorer.metrics, score.training_overlap)
        for (name, classifier), scorer, score in zip(named_classifiers, scorers, scores, strict=True)
    ]
    win_counts = (
        comparison.count_wins(scorers[0].sample_estimator.estimate_sample()) if comparison else (0, 0)
    )
    labeled_rows = pl.concat(labeled_frames) if keep_labeled_rows else None
    return ScoringReport(models, scores, comparison, win_counts, labeled_rows, stream)


def score_texts(classifier: Classifier, texts: Iterable[str], labels: Iterable[object]) -> ScoreResult:
    """Score `classifier` on a Python caller's `texts` and `labels`.

    Unlabelled and model-labelled texts are skipped. A label that the model lacks counts as an error.
    """
    text_column = validate_texts(texts)
    known_classes = () if classifier.settings.multi_label else classifier.classes
    label_codes, classes, is_model_labeled = validate_and_encode_labels(
        labels, len(text_column), known_classes
    )
    true_labels = remove_model_labels(label_codes, is_model_labeled)
    is_labeled = true_labels >= 0
    scorer = _StreamingScorer(classifier, group_all_documents=True)
    scorer.add_batch(list(compress(text_column, is_labeled)), true_labels[is_labeled], classes)
    return scorer.compute_score()


def _compare_batches(
    comparison: PairedComparison,
    first: _ScoredBatch,
    second: _ScoredBatch,
    documents: Documents,
    row_numbers: IntArray,
) -> None:
    """Add two models' predictions for `documents` to `comparison`."""
    is_first_correct = first.predicted_labels == first.true_labels
    is_second_correct = second.predicted_labels == second.true_labels
    differences = is_second_correct.astype(np.int32) - is_first_correct
    comparison.add_correctness_differences(differences[first.true_labels >= 0])

    _, second_to_first_codes = merge_class_lists(first.classes, second.classes)
    remapped_predictions = remap_label_codes(second.predicted_labels, second_to_first_codes)
    disagreement_indices = np.flatnonzero(first.predicted_labels != remapped_predictions)
    comparison.disagreement_count += len(disagreement_indices)

    example_indices = disagreement_indices[: comparison.remaining_capacity]
    examples = zip(
        example_indices.tolist(),
        decode_labels(first.true_labels[example_indices], first.classes),
        decode_labels(first.predicted_labels[example_indices], first.classes),
        decode_labels(second.predicted_labels[example_indices], second.classes),
        strict=True,
    )
    for index, true_label, *predicted_labels in examples:
        comparison.add_disagreement(
            int(row_numbers[index]), true_label, predicted_labels, documents.texts[index]
        )


def _select_labeled_rows(batch: _ScoredBatch, documents: Documents, row_numbers: IntArray) -> LabeledRows:
    indices = np.flatnonzero(batch.true_labels >= 0)
    return pl.DataFrame(
        [
            pl.Series("row", row_numbers[indices], pl.Int64),
            pl.Series("label_index", batch.true_labels[indices], pl.Int64),
            documents.texts.gather(indices).alias("text"),
        ]
    )


def _serialize_overlap(overlap: TrainingOverlap) -> dict[str, Any]:
    return {
        "documents": overlap.documents,
        "share": overlap.share,
        "method": overlap.method,
        "sampled": overlap.sampled,
        "matched": overlap.matched,
    }


def _serialize_comparison(comparison: PairedComparison, win_counts: tuple[int, int]) -> dict[str, Any]:
    return {
        "disagreements": comparison.disagreement_count,
        "only_first_right": comparison.only_first_correct_count,
        "only_second_right": comparison.only_second_correct_count,
        "p_value": compute_sign_test_p_value(win_counts) if comparison.labeled_count else None,
        "rows": [
            {
                "row": example.row,
                "label": export_label(example.label),
                "answers": list(map(export_label, example.answers)),
                "text": example.text,
            }
            for example in comparison.disagreement_examples
        ],
    }
