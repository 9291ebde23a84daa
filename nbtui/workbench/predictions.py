"""Apply a workbench's model to its corpus or to another file, through the services.

The model is the one that saving would write, except for final labels, which are those on screen. These
functions only read the workbench, so a worker thread can call them.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from nbtui.core.arrays import IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.labels import DELETED, UNLABELED
from nbtui.corpus.editable import Corpus, read_corpus
from nbtui.corpus.table import ReadOptions
from nbtui.services.column_matching import ColumnMatcher
from nbtui.services.final_labels import FinalLabels, export_final_labels
from nbtui.services.predict import predict_corpus
from nbtui.workbench.labeling import compute_final_label_codes
from nbtui.workbench.persistence import build_final_classifier, get_workbench_source_paths
from nbtui.workbench.state import Workbench
from nbtui.workbench.validation import OutOfFoldScoreCache


def get_prediction_indices(workbench: Workbench, *, only_unlabeled: bool = False) -> IntArray:
    """Return the indices of the documents that are not deleted, or only of the unlabelled ones."""
    labels = workbench.documents.labels
    return np.flatnonzero(labels == UNLABELED if only_unlabeled else labels != DELETED)


def get_workbench_input_paths(workbench: Workbench, other_corpora: Iterable[Corpus] = ()) -> list[Path]:
    """Return the model's path, and the paths that the workbench and `other_corpora` were read from."""
    corpora = [workbench.corpus or Corpus(), *other_corpora]
    corpus_paths = [path for corpus in corpora for path in (corpus.path, *corpus.source_paths) if path]
    return [*get_workbench_source_paths(workbench), *corpus_paths, workbench.model_path]


def write_predictions(
    workbench: Workbench, indices: IntArray, path: Path, progress: ProgressCallback = ignore_progress
) -> list[str]:
    """Write the documents at `indices` to `path` with their predictions, and return notes on the output."""
    corpus = workbench.corpus or Corpus()
    source_paths = [*get_workbench_source_paths(workbench), *filter(None, [corpus.path])]
    classifier = build_final_classifier(workbench, progress)
    return predict_corpus(classifier, corpus, workbench.documents, indices, path, source_paths, progress)


def write_final_labels(
    workbench: Workbench, path: Path, progress: ProgressCallback = ignore_progress
) -> list[str]:
    """Write every document to `path` with its label or else its prediction, and return any notes."""
    corpus = workbench.corpus or Corpus()
    source_paths = [*get_workbench_source_paths(workbench), *filter(None, [corpus.path])]
    final = _build_final_labels(workbench, progress)
    return export_final_labels(
        final,
        workbench.classifier,
        corpus,
        workbench.documents,
        workbench.dataset,
        path,
        source_paths,
        progress,
    )


def _build_final_labels(workbench: Workbench, progress: ProgressCallback) -> FinalLabels:
    """Return the labels that the Label tab shows, or will show once its pending validation is complete."""
    runner = workbench.create_validation_runner()
    if workbench.has_stale_weights:
        refitted = workbench.create_refit_task()(progress)
        runner = replace(runner, classifier=refitted, score_cache=OutOfFoldScoreCache())
    validation = workbench.current_validation or runner.run_first_stage(progress)
    classes, codes = compute_final_label_codes(workbench, validation)
    classifier = runner.calibrate_reference(progress)
    return FinalLabels.from_documents(
        workbench.documents, workbench.dataset, classes, codes, classifier, progress
    )


def read_external_corpus(
    workbench: Workbench, source: str, options: ReadOptions, progress: ProgressCallback = ignore_progress
) -> Corpus:
    """Read a file to classify, with the model's text columns if it has them. It need not have labels."""
    matcher = ColumnMatcher(get_training_read_options(workbench), workbench.classes)
    return read_corpus(
        source,
        options,
        progress=progress,
        require_labels=False,
        resolve_options=matcher.resolve_score_options,
    )


def write_external_predictions(
    workbench: Workbench, external: Corpus, path: Path, progress: ProgressCallback = ignore_progress
) -> list[str]:
    """Write the rows of `external` to `path` with their predictions, and return notes on the output."""
    corpus_paths = [corpus.path for corpus in (workbench.corpus, external) if corpus and corpus.path]
    source_paths = [*get_workbench_source_paths(workbench), *external.source_paths, *corpus_paths]
    classifier = build_final_classifier(workbench, progress)
    indices = np.arange(len(external.documents))
    return predict_corpus(classifier, external, external.documents, indices, path, source_paths, progress)


def get_training_read_options(workbench: Workbench) -> ReadOptions:
    """Return the options that the model's training data was read with."""
    if workbench.standalone_classifier:
        return ReadOptions.from_dict(workbench.standalone_classifier.provenance.read_options)
    return workbench.corpus.read_options if workbench.corpus else ReadOptions()
