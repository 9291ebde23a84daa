"""The workbench: the corpus, settings and model behind the app, and the state derived from them."""

from collections import Counter
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import numpy as np
import polars as pl

from nbtui import DEFAULT_MODEL
from nbtui.core.arrays import IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError
from nbtui.core.files import FileSignature
from nbtui.core.label_sets import get_set_labels, list_labels
from nbtui.core.labels import UNLABELED, get_label_key
from nbtui.corpus.documents import Documents
from nbtui.corpus.editable import Corpus
from nbtui.features.dataset import Dataset
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts, check_class_count, pad_with_zeros
from nbtui.model.learned import LearnedParameters
from nbtui.model.settings import Settings, add_keywords, append_declared_classes
from nbtui.model.temperature_scaling import TemperatureScaling
from nbtui.services.corpus_loading import tokenize_documents
from nbtui.text.normalization import TextColumn
from nbtui.text.tokenizer import Tokenizer
from nbtui.text.vocabulary import UNKNOWN_WORD, Vocabulary, get_fixed_vocabulary
from nbtui.training.learners import fit_classifier, subtract_model_labels
from nbtui.workbench.history import Change, UndoHistory
from nbtui.workbench.label_schemes import LABEL_SET_SCHEME, SINGLE_LABEL_SCHEME, get_label_scheme
from nbtui.workbench.topic_sets import TopicStore
from nbtui.workbench.validation import (
    EMPTY_INDICES,
    OutOfFoldScoreCache,
    ValidationResult,
    ValidationRunner,
    ValidationSample,
)

EMPTY_DOCUMENTS = Documents(pl.Series("text", [], pl.String), np.zeros(0, np.int32), ())
_MAX_INCREMENTAL_APPEND_COUNT = 200
_MAX_INCREMENTAL_CHANGE_COUNT = 50_000


def sort_document_classes(documents: Documents) -> Documents:
    """Return `documents` with its classes in label order."""
    return documents.with_classes(get_label_scheme(documents.classes).sort_classes(documents.classes))


class Workbench:
    """The app's mutable state. Every change is passed to the `listeners`.

    One that affects more than the topics increments `revision`. Counts are updated at once. Learned weights
    stay in use, stale, until `commit_weights` replaces them.
    """

    def __init__(
        self, documents: Documents, settings: Settings, progress: ProgressCallback = ignore_progress
    ) -> None:
        self.label_scheme = LABEL_SET_SCHEME if settings.multi_label else SINGLE_LABEL_SCHEME
        documents = self.label_scheme.prepare_documents(documents)
        documents = replace(documents, classes=resolve_class_names(documents, settings))
        self.documents = documents
        self.settings = settings
        self.revision = 0
        self.scores_revision = 0  # the last revision that changed the scores
        self._score_cache = OutOfFoldScoreCache()
        self.history = UndoHistory()
        self.listeners: list[Callable[[Change], None]] = []
        self.validation: ValidationResult | None = None
        self.accuracy_change: float | None = None  # relative to the previous cross-validation
        self._last_cross_validation: ValidationResult | None = None
        self.validation_sample = ValidationSample()
        self.topic_store = TopicStore()
        self.corpus: Corpus | None = None  # the file that stores the documents
        self.imported_paths: list[Path] = []  # other files that documents were added from
        self.model_path = Path(DEFAULT_MODEL).absolute()
        self.model_file_signature: FileSignature | None = None  # as last opened or saved
        self.table_name = ""  # the name of the opened table of words by classes, if any
        self.standalone_classifier: Classifier | None = None  # a model opened without its documents
        training_state = TrainingState.from_counts(
            IncrementalCounts.from_documents(documents, settings, progress), settings, progress
        )
        self._incremental_counts = training_state.incremental_counts
        self._learned_parameters = training_state.learned_parameters
        self._fitted_version = self.history.latest_entry.model_version
        self._saved_model_version = self.history.latest_entry.model_version
        self._saved_corpus_version = self.history.latest_entry.corpus_version
        self._classifier: Classifier | None = None
        self._reference_classifier: Classifier | None = None

    @classmethod
    def from_classifier(cls, classifier: Classifier) -> Workbench:
        """Return a workbench for a model that is opened without its corpus."""
        workbench = cls(EMPTY_DOCUMENTS.with_classes(classifier.counts.classes), classifier.settings)
        workbench.standalone_classifier = classifier
        return workbench

    @property
    def is_unsaved_table(self) -> bool:
        """Whether the model came from a table of words by classes and has no model file yet."""
        return bool(self.table_name) and self.model_file_signature is None

    @property
    def dataset(self) -> Dataset:
        return self._incremental_counts.dataset

    @property
    def unlabeled_document_frequencies(self) -> IntArray:
        """The number of unlabelled documents that contain each term."""
        return self._incremental_counts.unlabeled_document_frequencies

    @property
    def vocabulary_identity(self) -> object:
        """An object whose identity changes whenever term ids are reassigned."""
        return self._incremental_counts.tokenizer

    @property
    def classifier(self) -> Classifier:
        """The model for the current documents and settings. It is rebuilt after each change."""
        if self._classifier is None:
            counts = (
                self.standalone_classifier.counts
                if self.standalone_classifier
                else self._incremental_counts.counts
            )
            learned_parameters = (
                self.standalone_classifier.learned_parameters
                if self.standalone_classifier
                else self._learned_parameters
            )
            self._classifier = Classifier.from_counts(
                counts, self.settings, self._get_calibration(), learned_parameters=learned_parameters
            )
        return self._classifier

    @property
    def reference_classifier(self) -> Classifier:
        """The Naive Bayes model without the model-labelled documents, used to predict the corpus."""
        if not self.documents.model_labeled_count:
            return self.classifier
        if self._reference_classifier is None:
            self._reference_classifier = Classifier.from_counts(
                self._incremental_counts.reference_counts, self.settings
            )
        calibration = self.validation.reference_calibration if self.validation else None
        self._reference_classifier = self._reference_classifier.with_calibration(
            calibration if self.classifier.calibration else None
        )
        return self._reference_classifier

    def _get_calibration(self) -> TemperatureScaling | None:
        # The previous calibration stays in use after an edit, but not after a change of scoring settings.
        source = self.standalone_classifier or self.validation
        has_same_scoring = (
            source is not None and source.settings.scoring_settings == self.settings.scoring_settings
        )
        return source.calibration if source and has_same_scoring else None

    @property
    def has_lost_calibration(self) -> bool:
        """Whether the settings of a model without its corpus no longer match its calibration."""
        return bool(
            self.standalone_classifier
            and self.standalone_classifier.calibration
            and not self.classifier.calibration
        )

    @property
    def has_stale_weights(self) -> bool:
        """Whether the learned weights predate the latest change."""
        is_outdated = self._fitted_version is not self.history.latest_entry.model_version
        return self.settings.has_learned_weights and not self.standalone_classifier and is_outdated

    @property
    def current_validation(self) -> ValidationResult | None:
        """The validation result of the current revision, or None while it is being computed."""
        return self.validation if self.validation and self.validation.revision == self.revision else None

    @property
    def has_current_sample_accuracy(self) -> bool:
        return self.current_validation is not None and self.current_validation.has_sample_accuracy

    @property
    def reusable_validation(self) -> ValidationResult | None:
        """The latest complete validation, if only priors and thresholds have changed since."""
        latest = self.validation
        return latest if latest and latest.has_folds and latest.revision >= self.scores_revision else None

    @property
    def classes(self) -> list[str]:
        """The classes that have documents or are declared, in code order, which adding a class preserves.

        In a multi-label corpus they are the individual labels.
        """
        classifier = self.classifier
        return [
            classifier.counts.classes[code] for code in sorted(classifier.statistics.class_codes.tolist())
        ]

    @property
    def assignable_classes(self) -> list[str]:
        """`classes`, followed in a multi-label corpus by the empty set."""
        return [*self.classes, *self.label_scheme.special_classes]

    @property
    def is_modified(self) -> bool:
        return (
            self.history.latest_entry.model_version is not self._saved_model_version
            or self.is_corpus_modified
        )

    @property
    def is_corpus_modified(self) -> bool:
        return self.history.latest_entry.corpus_version is not self._saved_corpus_version

    def attach_corpus(self, corpus: Corpus | None) -> None:
        """Set the corpus that was opened. It needs saving if its file lacks model-labelled marks."""
        self.corpus = corpus
        if corpus and self.documents.model_labeled_count != corpus.documents.model_labeled_count:
            self._saved_corpus_version = object()

    def mark_corpus_saved(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self._saved_corpus_version = self.history.latest_entry.corpus_version

    def mark_model_saved(self, path: Path, signature: FileSignature | None) -> None:
        """Record that the model file at `path`, with `signature`, matches the current state."""
        self.model_path = path
        self.model_file_signature = signature
        self._saved_model_version = self.history.latest_entry.model_version

    def mark_model_outdated(self) -> None:
        """Record that the model file matches no state that undo or redo can reach."""
        self._saved_model_version = object()

    @property
    def hidden_prediction_indices(self) -> IntArray:
        """The unlabelled documents of the validation sample, whose predictions are hidden."""
        return self.validation_sample.get_unlabeled_indices(self.documents.labels)

    @property
    def uses_validation_sample(self) -> bool:
        """Whether the labels may be biased towards hard cases, so accuracy needs a random sample."""
        unlabeled_count = int(np.count_nonzero(self.documents.true_labels == UNLABELED))
        return unlabeled_count > 0 and (self.validation_sample.is_active or self.settings.accepts_unlabeled)

    @property
    def is_mostly_unlabeled(self) -> bool:
        """Whether some but fewer than half of the documents have a user's label."""
        labels = self.documents.true_labels
        return bool(np.count_nonzero(labels == UNLABELED) > np.count_nonzero(labels >= 0) > 0)

    def get_suggested_label(self, document_index: int) -> str | None:
        """Return a document's out-of-fold prediction from the latest validation, if it is visible."""
        if (
            self.validation is None
            or document_index >= len(self.validation.suggested_codes)
            or document_index in self.hidden_prediction_indices
        ):
            return None
        suggestion = self.validation.suggested_codes[document_index]
        return self.label_scheme.decode_suggestion(suggestion, self.documents, self.classifier) or None

    def encode_suggestions(
        self, document_indices: IntArray, validation: ValidationResult | None = None
    ) -> tuple[tuple[str, ...], IntArray]:
        """Return classes that extend the corpus's, and for each document the code of its prediction.

        The code is -1 for a document that has no prediction, or is not among `document_indices`.
        `validation` has the predictions, and is by default the latest.
        """
        codes = np.full(len(self.documents), -1, np.int32)
        validation = validation or self.validation
        suggestions = validation.suggested_codes if validation else EMPTY_INDICES
        indices = document_indices[document_indices < len(suggestions)]
        classes, codes[indices] = self.label_scheme.encode_suggestions(
            suggestions.take(indices), self.documents, self.classifier
        )
        return classes, codes

    def count_by_class(self, classes: tuple[str, ...], codes: IntArray) -> dict[str, int]:
        """Return how many of `codes`, which index `classes`, have each of the model's classes."""
        counts: Counter[str] = Counter()
        for name, size in zip(classes, np.bincount(codes[codes >= 0]).tolist(), strict=False):
            counts.update(dict.fromkeys(get_set_labels(name), size))
        return {label: counts[label] for label in self.classes}

    def count_suggested_labels(self) -> dict[str, int]:
        """Return how many unlabelled documents are predicted as each class."""
        return self.count_by_class(
            *self.encode_suggestions(np.flatnonzero(self.documents.labels == UNLABELED))
        )

    def require_documents(self) -> None:
        """Raise `InputError` if the model was opened without its corpus."""
        if self.standalone_classifier:
            raise_documents_required(self.standalone_classifier)

    def validate_change(self, change: Change) -> None:
        """Raise `InputError` if `change` needs documents that this workbench does not have."""
        if change.settings is None:
            self.require_documents()
        elif self.standalone_classifier:
            check_standalone_settings(self.standalone_classifier, change.settings)

    def _requires_recount(self, change: Change) -> bool:
        retokenizes = change.settings and change.settings.find_tokenization_differences(self.settings)
        adds_many = (
            change.appended_texts is not None and len(change.appended_texts) > _MAX_INCREMENTAL_APPEND_COUNT
        )
        return bool(retokenizes) or adds_many or len(change.document_indices) > _MAX_INCREMENTAL_CHANGE_COUNT

    def requires_retraining(self, change: Change) -> bool:
        """Return whether `change` needs a recount or a first fit, which should run in a thread."""
        before = self.settings
        after = change.settings or self.settings
        is_new_kind = any(
            getattr(after, name) != getattr(before, name)
            for name in ("is_fitted", "is_semi_supervised", "embeddings")
        )
        return self._requires_recount(change) or (
            after.has_learned_weights and is_new_kind and not self.standalone_classifier
        )

    def _with_keyword_classes(self, change: Change) -> Change:
        settings = change.settings or self.settings
        if not settings.declared_classes:
            return change
        edited_documents = change.apply_to_documents(self.documents)
        classes = resolve_class_names(edited_documents, settings)
        return change if classes == edited_documents.classes else replace(change, classes=classes)

    def create_training_task(self, change: Change) -> Callable[[ProgressCallback], TrainingState]:
        """Return the slow part of applying `change`, as a task for another thread."""
        change = self._with_keyword_classes(change)
        edited_documents = change.apply_to_documents(self.documents)
        settings = change.settings or self.settings
        if self._requires_recount(change):
            return lambda progress: TrainingState.from_counts(
                IncrementalCounts.from_documents(edited_documents, settings, progress), settings, progress
            )
        return partial(
            TrainingState.from_counts,
            self._incremental_counts.with_change(change, edited_documents),
            settings,
        )

    def apply_change(self, change: Change, training_state: TrainingState | None = None) -> None:
        """Apply `change`, record it in the history and notify the listeners.

        `training_state` is the result of `create_training_task`, if that has been run. To undo or redo,
        apply `history.peek_change(...)`.
        """
        self.validate_change(change)
        change = self._with_keyword_classes(change)
        inverse = change.compute_inverse(self.documents, self.settings)
        if change.affects_only_topics:
            self._record_change(change, inverse)
        else:
            self._apply_model_change(change, inverse, training_state)
        for listener in self.listeners:
            listener(change)

    def _record_change(self, change: Change, inverse: Change) -> None:
        """Apply the topics of `change`, whose other parts have been applied, and add it to the history."""
        if change.topic_set:
            inverse = replace(inverse, topic_set=self.topic_store.exchange_topic_set(change.topic_set))
        self.history.record_change(change, inverse, self.documents.labels)

    def _apply_model_change(
        self, change: Change, inverse: Change, training_state: TrainingState | None
    ) -> None:
        edited_documents = change.apply_to_documents(self.documents)
        keeps_scores = change.affects_only_decision_rule(self.settings)
        keeps_weights = keeps_scores and not self.has_stale_weights
        if training_state or self.requires_retraining(change):
            training_state = training_state or self.create_training_task(change)(ignore_progress)
            self._incremental_counts = training_state.incremental_counts
            self._learned_parameters = training_state.learned_parameters
        elif not (self.standalone_classifier or keeps_scores):
            self._incremental_counts = self._incremental_counts.with_change(change, edited_documents)
        self.documents = edited_documents
        self.settings = change.settings or self.settings
        self._record_change(change, inverse)
        if training_state or keeps_weights:
            self._fitted_version = self.history.latest_entry.model_version
        self.revision += 1
        if not keeps_scores:
            self.scores_revision = self.revision
            self._score_cache = OutOfFoldScoreCache()
        self._classifier = self._reference_classifier = None

    def create_refit_task(self) -> Callable[[ProgressCallback], Classifier]:
        """Return a task for another thread that fits the model to the current documents."""
        return partial(fit_classifier, self._incremental_counts.counts, self.settings, self.dataset)

    def create_validation_runner(self) -> ValidationRunner:
        """Return an immutable snapshot that another thread can validate."""
        return self.label_scheme.runner_type(
            self.classifier,
            self.dataset,
            self.revision,
            self.reusable_validation,
            self._score_cache,
            self._incremental_counts.reference_counts,
        )

    def commit_weights(self, revision: int, refitted: Classifier) -> bool:
        """Store the weights of `refitted`. Return False, and drop them, if `revision` is outdated."""
        if revision != self.revision:
            return False
        self._learned_parameters = refitted.learned_parameters
        self._classifier = None
        self._score_cache = OutOfFoldScoreCache()
        self._fitted_version = self.history.latest_entry.model_version
        return True

    def commit_validation(self, validation: ValidationResult) -> bool:
        """Store `validation`. Return False, and drop it, if its revision is outdated."""
        if validation.revision != self.revision:
            return False
        previous = self._last_cross_validation
        current = self.current_validation
        if validation.has_folds and not (current and current.has_folds):
            self.accuracy_change = validation.compute_accuracy_change(previous) if previous else None
            self._last_cross_validation = validation
        self.validation = validation.with_previous_values(self.validation) if self.validation else validation
        if self.uses_validation_sample or validation.sample_accuracy.accuracy is not None:
            self.validation_sample.add_from_queue(validation.queue)
        self._classifier = self.classifier.with_calibration(self._get_calibration())
        return True


@dataclass(frozen=True, eq=False)
class TrainingState:
    """Counts, and the learned weights that match them if the model has any."""

    incremental_counts: IncrementalCounts
    learned_parameters: LearnedParameters | None

    @classmethod
    def from_counts(
        cls,
        incremental_counts: IncrementalCounts,
        settings: Settings,
        progress: ProgressCallback = ignore_progress,
    ) -> TrainingState:
        return cls(
            incremental_counts,
            fit_classifier(
                incremental_counts.counts, settings, incremental_counts.dataset, progress
            ).learned_parameters,
        )


def _snapshot_vocabulary(vocabulary: Vocabulary) -> Vocabulary:
    """Return a shallow copy whose size is fixed, so a worker never sees a word without its subwords."""
    return copy(vocabulary)


def _add_fixed_vocabulary(vocabulary: Vocabulary, settings: Settings) -> None:
    """Add the words that `settings` lists now, since the tokenizer would miss a later addition."""
    if settings.vocabulary:
        get_fixed_vocabulary(settings.vocabulary, settings).get_or_add_term_ids(vocabulary)
    if settings.unknown_word:
        get_fixed_vocabulary((UNKNOWN_WORD,), settings).get_or_add_term_ids(vocabulary)


def _count_unlabeled_frequencies(dataset: Dataset) -> IntArray:
    """Return the number of unlabelled documents that contain each term."""
    frequencies = np.zeros(len(dataset.vocabulary), np.int64)
    for matrix, labels in dataset.iter_blocks_with_labels():
        if (is_unlabeled := labels == UNLABELED).any():
            np.add.at(frequencies, matrix.term_ids[matrix.broadcast_to_entries(is_unlabeled)], 1)
    return frequencies


@dataclass(frozen=True, eq=False)
class IncrementalCounts:
    """A tokenized corpus and its counts, which edits keep equal to those of training afresh."""

    tokenizer: Tokenizer
    dataset: Dataset
    counts: ClassTermCounts
    unlabeled_document_frequencies: IntArray  # for each term
    reference_counts: ClassTermCounts  # without model-labelled documents; `counts` if there are none

    @classmethod
    def from_documents(
        cls, documents: Documents, settings: Settings, progress: ProgressCallback = ignore_progress
    ) -> IncrementalCounts:
        tokenizer, dataset = tokenize_documents(documents, settings, progress)
        _add_fixed_vocabulary(tokenizer.vocabulary, settings)
        dataset = replace(dataset, vocabulary=_snapshot_vocabulary(tokenizer.vocabulary))
        counts = ClassTermCounts.from_dataset(dataset, progress)
        reference_counts = subtract_model_labels(counts, dataset)
        return cls(tokenizer, dataset, counts, _count_unlabeled_frequencies(dataset), reference_counts)

    def with_change(self, change: Change, edited_documents: Documents) -> IncrementalCounts:
        """Return the counts after `change`. `edited_documents` is the corpus with the change applied."""
        before = self.dataset
        after = replace(
            before,
            labels=edited_documents.labels,
            classes=edited_documents.classes,
            is_model_labeled=edited_documents.is_model_labeled,
        )
        if change.appended_texts is not None:
            after = replace(
                after, blocks=before.concatenate_blocks(self._tokenize_texts(change.appended_texts))
            )
        if change.text is not None:
            (matrix,) = self._tokenize_texts([change.text])
            after = replace(
                after, blocks=before.replace_row_in_blocks(int(change.document_indices[0]), matrix)
            )
        if change.settings:
            add_keywords(self.tokenizer.vocabulary, change.settings)
            _add_fixed_vocabulary(self.tokenizer.vocabulary, change.settings)
        # Without new terms the old snapshot is kept, and with it all that was cached for it.
        if len(self.tokenizer.vocabulary) > len(before.vocabulary):
            after = replace(after, vocabulary=_snapshot_vocabulary(self.tokenizer.vocabulary))
        old_rows = before.select_rows(change.document_indices[change.document_indices < len(before)])
        new_rows = after.select_rows(change.document_indices)
        counts = (
            replace(self.counts, vocabulary=after.vocabulary)
            - ClassTermCounts.from_dataset(old_rows)
            + ClassTermCounts.from_dataset(new_rows)
        )
        unlabeled_frequencies = pad_with_zeros(
            self.unlabeled_document_frequencies - _count_unlabeled_frequencies(old_rows),
            len(after.vocabulary),
        )
        reference_counts = counts
        if edited_documents.model_labeled_count:
            reference_counts = replace(self.reference_counts, vocabulary=after.vocabulary)
            reference_counts = (
                reference_counts
                - ClassTermCounts.from_dataset(old_rows.drop_model_labels())
                + ClassTermCounts.from_dataset(new_rows.drop_model_labels())
            )
        return IncrementalCounts(
            self.tokenizer,
            after,
            counts,
            unlabeled_frequencies + _count_unlabeled_frequencies(new_rows),
            reference_counts,
        )

    def _tokenize_texts(self, texts: TextColumn) -> list[DocumentTermMatrix]:
        return [DocumentTermMatrix.from_batch(tokens) for tokens in self.tokenizer.iter_batches(texts)]


def raise_documents_required(classifier: Classifier) -> NoReturn:
    """Raise the `InputError` for an action that needs the corpus of `classifier`."""
    if classifier.statistics.is_from_table:
        raise InputError("That needs documents, and this model is a table of words by classes.")
    raise InputError("That needs the documents, and this model was opened without its corpus.")


def check_standalone_settings(classifier: Classifier, settings: Settings) -> None:
    """Raise `InputError` if `settings` would need a recount or a refit of `classifier`."""
    if classifier.counts.source_table:
        classifier.counts.source_table.validate_settings(settings)
    if settings.find_tokenization_differences(classifier.settings):
        raise_documents_required(classifier)
    if settings.has_learned_weights and settings.scoring_settings != classifier.settings.scoring_settings:
        raise InputError(
            "Those settings need the weights learned from the documents, and this model was opened "
            "without its corpus."
        )


@dataclass(frozen=True)
class ReplacedWorkbench:
    """The workbench that a paste replaced, kept so that undo can restore it."""

    workbench: Workbench
    classifier_text: str  # the text in the classifier pane
    version_after_paste: object  # the successor's model version

    def is_next_to_undo(self, successor: Workbench) -> bool:
        """Return whether the next undo in `successor` should restore this workbench."""
        history = successor.history
        return (
            history.latest_entry.model_version is self.version_after_paste
            or history.peek_change(undoing=True) is None
        )


def resolve_class_names(documents: Documents, settings: Settings) -> tuple[str, ...]:
    """Return the classes of `documents`, followed by those that only `settings` declare.

    As in training, a class with no documents takes the spelling that `settings` use.
    """
    if not settings.declared_classes:
        return documents.classes
    classes = append_declared_classes(documents.classes, settings)
    check_class_count(len(list_labels(classes)))
    if settings.multi_label:  # A label's spelling is that of all its sets.
        return classes
    keyword_labels = {get_label_key(label): label for label in settings.declared_classes}
    class_sizes = np.bincount(documents.labels[documents.labels >= 0], minlength=len(classes))
    return tuple(
        label if size else keyword_labels.get(get_label_key(label), label)
        for label, size in zip(classes, class_sizes.tolist(), strict=True)
    )
