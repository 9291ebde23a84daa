"""Invertible changes, and the undo history."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from nbtui.core.arrays import BoolArray, IntArray
from nbtui.core.labels import DELETED
from nbtui.corpus.documents import ColumnsByName, Documents
from nbtui.model.settings import Settings
from nbtui.workbench.topic_sets import TopicSet


def _create_empty_indices() -> IntArray:
    return np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class Change:
    """One invertible edit of the documents, the classes, the settings or the topics.

    Adding a document appends it as deleted and then labels it, so undoing never moves a document.
    """

    description: str
    document_indices: IntArray = field(default_factory=_create_empty_indices)  # ascending
    labels: IntArray = field(default_factory=_create_empty_indices)  # their new label codes
    text: str | None = None  # the new text, if `document_indices` has one document
    appended_texts: pl.Series | None = None
    appended_columns: ColumnsByName = field(default_factory=dict)  # the appended rows' other cells
    classes: tuple[str, ...] | None = None
    settings: Settings | None = None
    # Whether each of `labels` is a model's prediction. None leaves that as it was, as a merge does.
    is_model_labeled: BoolArray | None = None
    topic_set: TopicSet | None = None  # it replaces the set of its scope

    @property
    def affects_only_topics(self) -> bool:
        is_edit = len(self.document_indices) > 0 or self.classes is not None or self.settings is not None
        return self.topic_set is not None and not is_edit

    def apply_to_documents(self, documents: Documents) -> Documents:
        """Return `documents` with this change applied."""
        if self.appended_texts is not None:
            documents = documents.with_appended_rows(self.appended_texts, self.appended_columns)
        texts = documents.texts
        labels = documents.labels
        if self.text is not None:
            texts = texts.clone().scatter(self.document_indices, self.text)
        if len(self.document_indices):
            labels = labels.copy()
            labels[self.document_indices] = self.labels
        classes = documents.classes if self.classes is None else self.classes
        is_model_labeled = documents.is_model_labeled
        if self.is_model_labeled is not None:
            is_model_labeled = is_model_labeled.copy()
            is_model_labeled[self.document_indices] = self.is_model_labeled
        return Documents(texts, labels, classes, documents.extra_columns, is_model_labeled)

    def compute_inverse(self, documents: Documents, settings: Settings) -> Change:
        """Return the change that undoes this one, given the `documents` and `settings` before it."""
        labels = np.full(len(self.document_indices), DELETED, np.int32)
        existing = self.document_indices < len(documents)
        labels[existing] = documents.labels[self.document_indices[existing]]
        is_model_labeled = np.zeros(len(self.document_indices), bool)
        is_model_labeled[existing] = documents.is_model_labeled[self.document_indices[existing]]
        return replace(
            self,
            labels=labels,
            text=None if self.text is None else documents.texts[int(self.document_indices[0])],
            appended_texts=None,
            appended_columns={},
            classes=None if self.classes is None else documents.classes,
            settings=self.settings and settings,
            is_model_labeled=None if self.is_model_labeled is None else is_model_labeled,
        )

    def affects_only_decision_rule(self, before: Settings) -> bool:
        """Return whether only the priors or thresholds differ from the settings `before`."""
        is_edit = len(self.document_indices) > 0 or self.classes is not None
        return (
            not is_edit
            and self.settings is not None
            and self.settings.scoring_settings == before.scoring_settings
        )

    def modifies_corpus(self, inverse: Change, labels: IntArray) -> bool:
        """Return whether the corpus file must be saved again. `labels` are those after the change.

        It need not be for settings, for a confirmed label, or for renaming a class that has no documents.
        """
        names = enumerate(zip(self.classes or (), inverse.classes or (), strict=False))
        renames = any(new != old and (labels == code).any() for code, (new, old) in names)
        changes_source = self.is_model_labeled is not None and bool(
            (self.is_model_labeled != inverse.is_model_labeled).any()
        )
        changes_labels = not np.array_equal(self.labels, inverse.labels)
        return renames or self.text != inverse.text or changes_labels or changes_source


@dataclass(frozen=True, eq=False)
class HistoryEntry:
    change: Change  # the inverse on the undo stack, and the change itself on the redo stack
    # Tokens that are compared by identity. Two entries share one if that state did not change.
    corpus_version: object
    model_version: object


class UndoHistory:
    """The undo and redo stacks, with version tokens that show whether the state equals a saved one."""

    def __init__(self) -> None:
        self._initial_entry = HistoryEntry(Change(""), object(), object())
        self._undo_stack: list[HistoryEntry] = []
        self._redo_stack: list[HistoryEntry] = []

    @property
    def latest_entry(self) -> HistoryEntry:
        return self._undo_stack[-1] if self._undo_stack else self._initial_entry

    def peek_change(self, *, undoing: bool) -> Change | None:
        """Return the change that the next undo or redo would apply, if there is one."""
        stack = self._undo_stack if undoing else self._redo_stack
        return stack[-1].change if stack else None

    def record_change(self, change: Change, inverse: Change, labels: IntArray) -> None:
        """Record a new, undone or redone `change`, with its `inverse` and the resulting `labels`."""
        for source, target in ((self._undo_stack, self._redo_stack), (self._redo_stack, self._undo_stack)):
            if source and source[-1].change is change:
                target.append(replace(source.pop(), change=inverse))
                return
        latest = self.latest_entry
        alters_corpus = change.modifies_corpus(inverse, labels)
        corpus_version = object() if alters_corpus else latest.corpus_version
        alters_model = (
            alters_corpus or change.settings != inverse.settings or change.classes != inverse.classes
        )
        model_version = object() if alters_model else latest.model_version
        self._undo_stack.append(HistoryEntry(inverse, corpus_version, model_version))
        self._redo_stack.clear()

    def iter_reviewed_indices(self) -> Iterator[int]:
        """Yield the document of each individual edit or confirmation, the latest first."""
        for entry in reversed(self._undo_stack):
            if len(entry.change.document_indices) == 1:
                yield int(entry.change.document_indices[0])

    def get_reviewed_indices(self) -> set[int]:
        return set(self.iter_reviewed_indices())
