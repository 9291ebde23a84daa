"""One result type for a split, cross-validation and another file, and the tasks that compute it.

Each `create_*_task` takes a snapshot of the workbench, so its task can run in another thread.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from nbtui.core.arrays import IntArray
from nbtui.core.concurrency import ProgressCallback, scale_progress
from nbtui.core.errors import InputError
from nbtui.core.formatting import capitalize_first
from nbtui.corpus.sources.http import redact_source
from nbtui.corpus.table import ReadOptions
from nbtui.evaluation.experiment import (
    ExperimentReport,
    HeldOutModel,
    TopTerm,
    list_top_terms,
    run_experiment,
)
from nbtui.evaluation.splits import ExperimentConfig, TooFewDocumentsError, find_group_shortage
from nbtui.features.dataset import Dataset
from nbtui.features.duplicates import find_duplicate_groups
from nbtui.model.classifier import BatchPredictor, Classifier
from nbtui.model.decision import Predictions
from nbtui.model.settings import Settings
from nbtui.report.experiment import render_experiment_report
from nbtui.report.formatting import ClassPalette, sanitize_text
from nbtui.report.layout import TextLines, stack_blocks, wrap_note, wrap_paragraph
from nbtui.report.metrics import render_metrics_report
from nbtui.report.score import describe_overlap
from nbtui.services.score import ScoreResult, score_models
from nbtui.training.learners import select_learner
from nbtui.workbench.held_out import HeldOutPredictions, select_predictions_type
from nbtui.workbench.label_schemes import get_label_scheme
from nbtui.workbench.persistence import build_final_classifier
from nbtui.workbench.predictions import get_training_read_options
from nbtui.workbench.state import Workbench
from nbtui.workbench.validation import ValidationRunner

type EvaluationTask = Callable[[ProgressCallback], Evaluation]

_NO_CORPUS_MESSAGE = "The model was opened without its corpus, so it has no documents to hold out."
_TOO_FEW_CLASSES_MESSAGE = "Measuring accuracy needs labelled documents of at least two classes."
_NO_LABELS_MESSAGE = "The file has no labels, so only drift is shown."
_BIASED_LABELS_NOTE = "The labelled documents are not a random sample, so these figures are only a guide."


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """How a model does on held-out documents. Without `predictions`, it only describes the classes."""

    settings: Settings
    classes: tuple[str, ...]
    class_sizes: IntArray  # the documents of each class
    top_terms: dict[str, list[TopTerm]]
    texts: pl.Series  # by document index
    predictions: HeldOutPredictions | None = None
    set_name: str = ""  # of a part of a split
    method: str = ""  # how the documents were held out
    notes: Sequence[str] = ()  # caveats, or why there are no predictions

    @property
    def title(self) -> str:
        """The name of the headline figure."""
        assert self.predictions
        return capitalize_first(f"{self.set_name} {self.predictions.metrics.primary_metric_name}".strip())

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        """The 95% confidence interval of the headline figure."""
        assert self.predictions
        return self.predictions.metrics.primary_interval

    @property
    def is_on_corpus(self) -> bool:
        """Whether document indices refer to the workbench's corpus."""
        return True

    def get_document_numbers(self, document_indices: IntArray) -> IntArray:
        """Return the numbers, from 1, by which the user knows the documents at `document_indices`."""
        return document_indices + 1

    def render_report(self, palette: ClassPalette, width: int, *, with_test: bool = False) -> TextLines:
        """Render every figure as text. A hidden test set is included only if `with_test`."""
        blocks = [wrap_paragraph(width, sanitize_text(self.settings.format_summary()))]
        if self.predictions:
            blocks.append(render_metrics_report(self.predictions.metrics, self.method, palette, width))
        return stack_blocks([*blocks, *(wrap_note(width, sanitize_text(note)) for note in self.notes)])


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitEvaluation(Evaluation):
    """A train/dev/test experiment. At first its `predictions` are for the training folds and dev."""

    report: ExperimentReport
    dev_predictions: HeldOutPredictions
    test_predictions: HeldOutPredictions

    @property
    def is_test_revealed(self) -> bool:
        return self.predictions is self.test_predictions

    def select_dev_set(self) -> SplitEvaluation:
        """Return this evaluation with the predictions for the dev set, at the best α."""
        return self._select_predictions("Dev", self.dev_predictions)

    def select_test_set(self) -> SplitEvaluation:
        """Return this evaluation with the predictions for the test set, at the best α."""
        return self._select_predictions("Test", self.test_predictions)

    def _select_predictions(self, set_name: str, predictions: HeldOutPredictions) -> SplitEvaluation:
        return replace(
            self,
            predictions=predictions,
            class_sizes=predictions.metrics.support,
            set_name=set_name,
            method=f"{set_name.lower()} set at α {self.report.best_alpha:g}",
        )

    def render_report(self, palette: ClassPalette, width: int, *, with_test: bool = False) -> TextLines:
        return render_experiment_report(
            self.report, palette, width, with_test=with_test or self.is_test_revealed
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossValidationEvaluation(Evaluation):
    """The out-of-fold predictions for the whole corpus."""

    classifier: Classifier  # trained on `dataset`
    dataset: Dataset

    def compute_accuracy_by_alpha(
        self, config: ExperimentConfig, progress: ProgressCallback
    ) -> dict[float, float]:
        """Cross-validate each α of `config`. Learned weights, which are slow to fit, get no search."""
        if self.settings.has_learned_weights:
            return {}
        alphas = config.get_alpha_grid(self.settings)
        runner_type = get_label_scheme(self.dataset.classes).runner_type
        accuracies = {}
        for index, alpha in enumerate(alphas):
            alpha_progress = scale_progress(
                progress, index / len(alphas), (index + 1) / len(alphas), "Trying each α"
            )
            classifier = Classifier.from_counts(self.classifier.counts, replace(self.settings, alpha=alpha))
            out_of_fold = runner_type.predict_dataset(classifier, self.dataset, alpha_progress)
            accuracies[alpha] = out_of_fold.accuracy or 0
        return accuracies


@dataclass(frozen=True, eq=False, kw_only=True)
class FileEvaluation(Evaluation):
    """The predictions of the model that saving would write, for the labelled rows of another file."""

    score: ScoreResult
    row_numbers: IntArray  # in the file, by document index

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        assert self.score.interval
        return self.score.interval

    @property
    def is_on_corpus(self) -> bool:
        return False

    def get_document_numbers(self, document_indices: IntArray) -> IntArray:
        return self.row_numbers[document_indices]

    def render_report(self, palette: ClassPalette, width: int, *, with_test: bool = False) -> TextLines:
        return self.score.render_lines(width)


@dataclass(frozen=True)
class ScoredSource:
    """A file or URL to evaluate on, and how to read it."""

    source: str
    read_options: ReadOptions

    @property
    def name(self) -> str:
        return Path(redact_source(self.source)).name


def create_cross_validation_task(workbench: Workbench) -> EvaluationTask:
    """Return a task that predicts each document of the corpus with a model that lacks it."""
    if workbench.standalone_classifier:
        return partial(_describe_classes, workbench.classifier, workbench.documents.texts, _NO_CORPUS_MESSAGE)
    runner = workbench.create_validation_runner()
    notes = [_BIASED_LABELS_NOTE] if workbench.uses_validation_sample else []
    return partial(_cross_validate, runner, workbench.documents.texts, notes)


def create_split_task(workbench: Workbench, config: ExperimentConfig) -> EvaluationTask:
    """Return a task that runs the experiment `config`, or cross-validates a corpus too small for it."""
    cross_validate = create_cross_validation_task(workbench)
    if workbench.standalone_classifier:
        return cross_validate
    dataset = workbench.dataset
    settings = workbench.settings
    texts = workbench.documents.texts
    notes = [_BIASED_LABELS_NOTE] if workbench.uses_validation_sample else []

    def evaluate_split(progress: ProgressCallback) -> Evaluation:
        try:
            report = run_experiment(dataset, settings, config, progress, keep_models=True)
        except InputError as error:
            evaluation = cross_validate(progress)
            if not evaluation.predictions:
                return evaluation
            note: str = error.message
            if isinstance(error, TooFewDocumentsError):
                ratios = "/".join(f"{ratio:g}" for ratio in config.split)
                note = f"Cross-validated: the corpus is too small for {ratios} with {config.folds} folds."
            return replace(evaluation, notes=[note, *evaluation.notes])
        return _build_split_evaluation(report, texts, notes, scale_progress(progress, 0.95, 1))

    return evaluate_split


def evaluate_file(workbench: Workbench, file: ScoredSource, progress: ProgressCallback) -> FileEvaluation:
    """Score the model on `file`, which is streamed. Only its labelled rows are retained."""
    classifier = build_final_classifier(workbench, progress)
    report = score_models(
        [(workbench.model_path.name, classifier)],
        file.source,
        file.read_options,
        progress,
        training_read_options=get_training_read_options(workbench),
        keep_labeled_rows=True,
    )
    rows = report.labeled_rows
    assert rows is not None
    metrics = report.models[0].metrics

    def predict_rows(progress: ProgressCallback) -> Iterator[tuple[IntArray, Predictions]]:
        start = 0
        for batch in BatchPredictor(classifier).iter_predictions(rows["text"]):
            progress("Classifying", start / len(rows))
            stop = start + len(batch.predicted_indices)
            yield np.arange(start, stop), batch
            start = stop

    predictions = None
    if len(rows):
        predictions = select_predictions_type(metrics.encoded_classes)(
            metrics.classes,
            rows["label_index"].to_numpy(),
            predict_rows,
            majority_class=int(metrics.training_priors.argmax()),
            encoded_classes=metrics.encoded_classes,
            progress=progress,
        )
    score = report.scores[0]
    notes = [] if predictions else [_NO_LABELS_MESSAGE]
    if predictions and score.training_overlap and score.training_overlap.matched:
        notes.append(describe_overlap(score.training_overlap, metrics.labeled_count, has_accuracy=True))
    notes += filter(None, [report.stream.source_description, *report.stream.notes])
    return FileEvaluation(
        settings=classifier.settings,
        classes=metrics.classes,
        class_sizes=metrics.support if predictions else classifier.statistics.class_document_counts,
        top_terms=_list_top_terms_by_class(classifier, progress),
        texts=rows["text"],
        predictions=predictions,
        method=file.name,
        notes=notes,
        score=score,
        row_numbers=rows["row"].to_numpy(),
    )


def _list_top_terms_by_class(classifier: Classifier, progress: ProgressCallback) -> dict[str, list[TopTerm]]:
    return {label: list_top_terms(classifier, label, progress) for label in classifier.classes}


def _describe_classes(
    classifier: Classifier, texts: pl.Series, reason: str, progress: ProgressCallback
) -> Evaluation:
    """Return an evaluation without predictions, with `reason` as its note."""
    return Evaluation(
        settings=classifier.settings,
        classes=classifier.classes,
        class_sizes=classifier.statistics.class_document_counts,
        top_terms=_list_top_terms_by_class(classifier, progress),
        texts=texts,
        notes=[reason],
    )


def _cross_validate(
    runner: ValidationRunner, texts: pl.Series, notes: list[str], progress: ProgressCallback
) -> Evaluation:
    dataset = runner.reference_dataset
    if np.count_nonzero(dataset.targets.count_by_class()) < 2:
        return _describe_classes(runner.classifier, texts, _TOO_FEW_CLASSES_MESSAGE, progress)
    group_hashes = find_duplicate_groups(dataset)
    if shortage := find_group_shortage(group_hashes[dataset.targets.labeled_mask]):
        return _describe_classes(runner.classifier, texts, shortage.format_message(), progress)

    classifier = runner.calibrate_reference(progress)
    class_sizes = classifier.statistics.class_document_counts
    predictions = select_predictions_type(dataset.classes)(
        classifier.classes,
        dataset.labels,
        partial(runner.score_cache.iter_predictions, classifier, dataset),
        majority_class=int(class_sizes.argmax()),
        encoded_classes=dataset.classes,
        group_hashes=group_hashes,
        progress=progress,
    )
    return CrossValidationEvaluation(
        settings=classifier.settings,
        classes=classifier.classes,
        class_sizes=class_sizes,
        top_terms=_list_top_terms_by_class(classifier, progress),
        texts=texts,
        predictions=predictions,
        method=select_learner(classifier.settings).validation_method,
        notes=notes,
        classifier=classifier,
        dataset=dataset,
    )


def _build_split_evaluation(
    report: ExperimentReport, texts: pl.Series, notes: list[str], progress: ProgressCallback
) -> SplitEvaluation:
    assert report.models
    dataset = report.models.dataset
    group_hashes = report.models.group_hashes

    def collect_predictions(models: Sequence[HeldOutModel]) -> HeldOutPredictions:
        def predict_documents(progress: ProgressCallback) -> Iterator[tuple[IntArray, Predictions]]:
            for classifier, indices in models:
                for rows, predictions in classifier.predict_dataset(dataset.select_rows(indices)):
                    progress("Classifying", None)
                    yield indices[rows], predictions

        held_out_indices = np.concatenate([indices for _, indices in models])
        return select_predictions_type(dataset.classes)(
            report.classes,
            dataset.keep_labels_at(held_out_indices).labels,
            predict_documents,
            majority_class=report.test_metrics.majority_class,
            encoded_classes=dataset.classes,
            group_hashes=group_hashes,
            progress=progress,
        )

    predictions = collect_predictions(report.models.validation_models)
    best_classifier = report.models.best_classifier
    return SplitEvaluation(
        settings=report.settings,
        classes=report.classes,
        class_sizes=predictions.metrics.support,
        top_terms=report.top_terms,
        texts=texts,
        predictions=predictions,
        method=f"train folds and dev, α {report.settings.alpha:g}",
        notes=notes,
        report=report,
        dev_predictions=collect_predictions([HeldOutModel(best_classifier, report.split.dev_indices)]),
        test_predictions=collect_predictions([HeldOutModel(best_classifier, report.split.test_indices)]),
    )
