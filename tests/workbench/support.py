"""Helpers that open workbenches, run their background tasks synchronously, and build reference models."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nbtui.core.concurrency import ignore_progress
from nbtui.core.labels import DELETED
from nbtui.corpus.table import ReadOptions
from nbtui.model.counts import ClassTermCounts
from nbtui.model.settings import add_keywords, append_declared_classes
from nbtui.training.learners import fit_classifier
from nbtui.workbench.edits import get_document_label
from nbtui.workbench.journal import Journal, find_recoverable_journal
from nbtui.workbench.persistence import open_workbench
from nbtui.workbench.validation import ValidationRunner
from tests.support import build_test_dataset, make_unique_words

# Keywords for the corpus of `write_unlabeled_corpus`. "unheard" occurs in no document.
KEYWORDS = {"sport": ["goal"], "food": ["soup", "unheard"]}


def write_unlabeled_corpus(row_count=90):
    """Write c.csv, whose texts alternate between sport and food, with no label column."""
    topics = ("goal match team", "soup bread salt", "team coach", "salt oven")
    rows = (
        f"{index},the {topics[index % 4]} {make_unique_words(index)} x{index % 7}\n"
        for index in range(row_count)
    )
    Path("c.csv").write_text("id,text\n" + "".join(rows))


def open_test_workbench(source="c.csv", **overrides):
    """Open a corpus or a model with the default read options and the settings in `overrides`."""
    return open_workbench(source, ReadOptions(), overrides).workbench


def start_journal(workbench):
    """Return a new journal that records every later change to `workbench`."""
    journal = Journal(workbench)
    workbench.listeners.append(journal.record_change)
    return journal


def restore_from_journal(source="c.csv"):
    """Return the workbench recovered from the journal of `source`, which must be closed."""
    workbench, journal = find_recoverable_journal(source).restore_workbench()
    journal.close()
    return workbench


def undo_change(workbench):
    workbench.apply_change(workbench.history.peek_change(undoing=True))


def replay_history(workbench, *, undoing):
    """Undo every change if `undoing` is true, and otherwise redo every change."""
    while change := workbench.history.peek_change(undoing=undoing):
        workbench.apply_change(change)


def get_workbench_rows(workbench):
    """Return the (text, label) pair of each document that is not deleted."""
    documents = workbench.documents
    return [
        (documents.texts[index], get_document_label(documents, index))
        for index in np.flatnonzero(documents.labels != DELETED).tolist()
    ]


def train_from_scratch(workbench):
    """Return a classifier trained on the current rows and settings, with no incremental update."""
    rows = get_workbench_rows(workbench)
    settings = workbench.settings
    dataset = build_test_dataset([text for text, _ in rows], [label or None for _, label in rows], settings)
    add_keywords(dataset.vocabulary, settings)
    dataset = replace(dataset, classes=append_declared_classes(dataset.classes, settings))
    return fit_classifier(ClassTermCounts.from_dataset(dataset), settings, dataset)


def run_full_validation(classifier, dataset, revision):
    """Run cross-validation, then measure the sample accuracy if any document is queued for labelling."""
    runner = ValidationRunner(classifier, dataset, revision)
    validation = runner.run_cross_validation()
    if len(validation.queue.document_indices):
        return runner.measure_sample_accuracy(validation)
    return validation


def validate_workbench(workbench):
    """Run the full validation of the current revision and commit its result."""
    validation = run_full_validation(workbench.classifier, workbench.dataset, workbench.revision)
    assert workbench.commit_validation(validation)


def run_first_stage(workbench):
    """Return the first stage of validation, which has the suggested labels."""
    return workbench.create_validation_runner().run_first_stage()


def refit_stale_weights(workbench):
    """Refit the weights if an edit has made them stale, and return the classifier."""
    if workbench.has_stale_weights:
        assert workbench.commit_weights(workbench.revision, workbench.create_refit_task()(ignore_progress))
    return workbench.classifier
