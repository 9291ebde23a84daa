"""Edit the classes, and choose the next keyword or document for the user to label.

New weights arrive between keys. What is on screen then stays in place, so a key applies to what the user
read.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nbtui.clustering.terms import is_content_word
from nbtui.core.arrays import IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError
from nbtui.core.label_options import ClassNamesType
from nbtui.core.label_sets import LabelSet
from nbtui.core.labels import DELETED, UNLABELED, get_label_key
from nbtui.explain.term_statistics import find_top_terms
from nbtui.model.classifier import Classifier
from nbtui.model.settings import Settings
from nbtui.model.variants import VARIANTS
from nbtui.text.folding import fold_spelling
from nbtui.workbench.edits import (
    compute_class_mask,
    make_keywords_change,
    make_replace_label_change,
)
from nbtui.workbench.history import Change
from nbtui.workbench.settings_edits import with_class_threshold
from nbtui.workbench.state import Workbench
from nbtui.workbench.validation import ValidationResult

CATCH_ALL_NAME = "other"

_CANDIDATES_PER_CLASS = 40
_SUGGESTIONS_PER_CLASS = 8
_MAX_STABLE_CHANGE_FRACTION = 0.03  # of the predictions, when half of the labels are left out
_RANDOM_SAMPLE_INTERVAL = 3


class KeywordSuggestion(NamedTuple):
    word: str
    label: str


def should_start_labeling(workbench: Workbench, *, is_restored: bool) -> bool:
    """Return whether to open on the Label tab: with no labels yet, or after a crash."""
    labels = workbench.documents.labels
    has_new_label = workbench.corpus is not None and workbench.corpus.read_options.new_label
    has_work = (has_new_label or workbench.settings.accepts_unlabeled) and (labels == UNLABELED).any()
    return bool(has_work and (is_restored or not (labels >= 0).any()))


def with_semi_supervised(settings: Settings, *, is_enabled: bool) -> Settings:
    """Return `settings` with `learn_unlabelled` set to `is_enabled`, and a variant that supports that."""
    keeps_variant = not is_enabled or VARIANTS[settings.variant].supports_semi_supervised
    variant = settings.variant if keeps_variant else Settings.variant
    return replace(settings, variant=variant, learn_unlabelled=is_enabled)


def has_only_class_names(workbench: Workbench) -> bool:
    """Return whether no label, keyword or embedding tells the model what its classes are about."""
    return not (workbench.settings.describes_classes or (workbench.documents.true_labels >= 0).any())


def count_pending_documents(workbench: Workbench) -> int:
    """Return the number of documents without a user's label. Model-labelled ones are among them."""
    return int(np.count_nonzero(workbench.documents.true_labels == UNLABELED))


def are_predictions_stable(workbench: Workbench) -> bool:
    """Return whether half as many labels would give nearly the same predictions, so more hardly help."""
    fraction = workbench.validation.unstable_fraction if workbench.validation else None
    return fraction is not None and fraction < _MAX_STABLE_CHANGE_FRACTION


def compute_final_label_codes(
    workbench: Workbench, validation: ValidationResult | None = None
) -> tuple[tuple[str, ...], IntArray]:
    """Return classes, and each document's code in them: its label's or else its prediction's.

    The predictions are those of `validation`, by default the latest. The screen and the export both use this.
    """
    labels = workbench.documents.labels
    if len(workbench.classes) < 2 or has_only_class_names(workbench):
        return workbench.documents.classes, labels
    classes, predicted_codes = workbench.encode_suggestions(np.flatnonzero(labels == UNLABELED), validation)
    return classes, np.where(predicted_codes >= 0, predicted_codes, labels)


def find_class_documents(workbench: Workbench, label: str) -> IntArray:
    """Return the documents that are labelled or predicted as `label`, without hidden predictions."""
    is_member = compute_class_mask(*compute_final_label_codes(workbench), label)
    is_member[workbench.hidden_prediction_indices] = False
    return np.flatnonzero(is_member)


def list_documents_to_review(workbench: Workbench) -> IntArray:
    """Return the documents without a user's label or, if there are none, all documents."""
    labels = workbench.documents.true_labels
    return np.flatnonzero(labels == UNLABELED if (labels == UNLABELED).any() else labels != DELETED)


def list_recently_labeled(workbench: Workbench, max_count: int) -> IntArray:
    """Return up to `max_count` documents with a user's label: the latest edits, then the file's last rows."""
    labels = workbench.documents.true_labels
    edited_indices = [index for index in workbench.history.iter_reviewed_indices() if labels[index] >= 0]
    stored_indices = np.flatnonzero(labels >= 0)[::-1][:max_count].tolist()
    return np.array(list(dict.fromkeys(edited_indices + stored_indices))[:max_count], np.int64)


def parse_keyword_list(input_text: str) -> list[str]:
    """Split `input_text` at commas, which allows phrases, or at spaces if it has no comma."""
    parts = re.split("[,，、;]", input_text)
    return [word for part in (parts if len(parts) > 1 else input_text.split()) if (word := part.strip())]


def get_class_keywords(settings: Settings, label: str) -> tuple[str, ...]:
    return next(
        (
            words
            for keyword_label, words in settings.keywords
            if get_label_key(keyword_label) == get_label_key(label)
        ),
        (),
    )


def make_class_keywords_change(workbench: Workbench, label: str, words: list[str]) -> Change:
    """Return the change that gives `label` exactly `words`, and no other class any of them."""
    reassigned_words = {fold_spelling(word, keep_case=False) for word in words}
    keywords = {
        other: [word for word in other_words if fold_spelling(word, keep_case=False) not in reassigned_words]
        for other, other_words in workbench.settings.keywords
        if get_label_key(other) != get_label_key(label)
    }
    keywords[label] = words
    return make_keywords_change(workbench, keywords)


def make_add_keywords_change(workbench: Workbench, label: str, words: Sequence[str]) -> Change:
    """Return the change that adds `words` to the keywords of `label`, which may be a new class."""
    label = " ".join(label.split())
    return make_class_keywords_change(
        workbench, label, [*get_class_keywords(workbench.settings, label), *words]
    )


def with_catch_all(settings: Settings, label: str) -> Settings:
    """Return `settings` with `label` as the catch-all class, or none if it is "". The last one stays a class.

    Naive Bayes becomes semi-supervised, since only unlabelled documents show it what fits no other class.
    """
    if label and not settings.is_fitted:
        settings = with_semi_supervised(settings, is_enabled=True)
    return replace(
        settings, catch_all=label, classes=(*settings.classes, *filter(None, [settings.catch_all]))
    )


def with_declared_classes(workbench: Workbench, labels: Sequence[str]) -> Settings:
    """Return the settings with `labels` as classes. A new class named "other" becomes the catch-all."""
    settings = replace(workbench.settings, classes=(*workbench.settings.classes, *labels))
    existing_keys = set(map(get_label_key, workbench.classes))
    if not (settings.catch_all or settings.multi_label or CATCH_ALL_NAME in existing_keys):
        for label in labels:
            if get_label_key(label) == CATCH_ALL_NAME:
                return with_catch_all(settings, label)
    return settings


def is_catch_all(settings: Settings, label: str) -> bool:
    return get_label_key(label) == get_label_key(settings.catch_all)


def make_new_classes_change(workbench: Workbench, names: str, keywords: Sequence[str]) -> Change:
    """Return the change that adds one class with `keywords` or, without any, each comma-separated name."""
    if keywords:
        return make_add_keywords_change(workbench, names, keywords)
    # The settings sort the names, and the digit keys should follow the order in which they were typed.
    names_type = ClassNamesType()
    labels = [names_type.validate_value([name])[0] for name in names_type.parse_text(names)]
    classes, _ = workbench.label_scheme.add_classes(workbench.documents.classes, labels)
    return Change("add classes", classes=classes, settings=with_declared_classes(workbench, labels))


def make_remove_class_change(workbench: Workbench, label: str) -> Change:
    """Return the change that unlabels the documents of `label`, and removes it from the settings."""
    documents = workbench.documents
    settings = workbench.settings

    def is_other(name: str) -> bool:
        return get_label_key(name) != get_label_key(label)

    priors = settings.priors
    if not isinstance(priors, str):
        priors = tuple(pair for pair in priors if is_other(pair[0])) or Settings.priors
    settings = replace(
        with_class_threshold(settings, label, None),
        classes=tuple(filter(is_other, settings.classes)),
        catch_all=settings.catch_all if is_other(settings.catch_all) else "",
        keywords=tuple(pair for pair in settings.keywords if is_other(pair[0])),
        priors=priors,
    )
    description = f"remove a {workbench.label_scheme.class_noun}"
    return replace(make_replace_label_change(description, documents, label, ""), settings=settings)


def make_stop_word_change(settings: Settings, word: str) -> Change:
    return Change("add a stop word", settings=replace(settings, ignore=(*settings.ignore, word)))


def _get_assigned_words(settings: Settings) -> set[str]:
    keywords = (word for _, words in settings.keywords for word in words)
    return {fold_spelling(word, keep_case=False) for word in (*keywords, *settings.ignore)}


def select_unassigned_words(settings: Settings, words: Iterable[str]) -> list[str]:
    """Return those of `words` that are neither keywords nor stop words."""
    assigned_words = _get_assigned_words(settings)
    return [word for word in words if fold_spelling(word, keep_case=False) not in assigned_words]


def suggest_keywords(
    classifier: Classifier, progress: ProgressCallback = ignore_progress
) -> list[KeywordSuggestion]:
    """Return keyword suggestions, alternating between classes, those with fewer keywords first."""
    ranked = []
    for index, label in enumerate(classifier.classes if len(classifier.classes) > 1 else ()):
        progress("Finding words", None)
        if is_catch_all(classifier.settings, label):
            continue
        words = classifier.vocabulary.decode_terms(find_top_terms(classifier, index, _CANDIDATES_PER_CLASS))
        content_words = (term for term in words if all(map(is_content_word, term.split())))
        new_words = select_unassigned_words(classifier.settings, content_words)
        ranked_words = enumerate(
            new_words[:_SUGGESTIONS_PER_CLASS], len(get_class_keywords(classifier.settings, label))
        )
        ranked += [(rank, index, KeywordSuggestion(word, label)) for rank, word in ranked_words]
    return [suggestion for *_, suggestion in sorted(ranked)]


class KeywordQueue:
    """The keyword suggestions that the user has neither accepted nor rejected."""

    def __init__(self, workbench: Workbench) -> None:
        self._workbench = workbench
        self._suggestions: list[KeywordSuggestion] = []

    @property
    def suggestions(self) -> list[KeywordSuggestion]:
        assigned_words = _get_assigned_words(self._workbench.settings)
        classes = set(self._workbench.classes)
        return [
            suggestion
            for suggestion in self._suggestions
            if fold_spelling(suggestion.word, keep_case=False) not in assigned_words
            and suggestion.label in classes
        ]

    def update_suggestions(self, suggestions: list[KeywordSuggestion], cursor_row: int | None) -> None:
        """Replace the suggestions, except those down to `cursor_row`, which the user may be reading."""
        pinned = [] if cursor_row is None else self.suggestions[: cursor_row + 1]
        words = {suggestion.word for suggestion in pinned}
        self._suggestions = pinned + [
            suggestion for suggestion in suggestions if suggestion.word not in words
        ]


class DocumentQueue:
    """The documents without a user's label, one at a time."""

    def __init__(self, workbench: Workbench) -> None:
        self._workbench = workbench
        self._current_index: int | None = None
        self._skipped_indices: list[int] = []
        self._sampled_indices: set[int] = set()

    @property
    def is_randomly_sampled(self) -> bool:
        """Whether the current document was drawn at random, and not for its uncertainty."""
        return self._current_index in self._sampled_indices

    def handle_change(self, change: Change) -> None:
        """Make a document current again if `change`, which has been applied, removed the user's label."""
        indices = change.document_indices
        if len(indices) == 1 and self._workbench.documents.true_labels[indices[0]] == UNLABELED:
            self._current_index = int(indices[0])

    def get_current_document(self) -> int | None:
        """Return the document to label, or None if all have labels or the queue is not ready."""
        labels = self._workbench.documents.true_labels
        if self._current_index is None or labels[self._current_index] != UNLABELED:
            self._current_index = self._select_next_document()
        return self._current_index

    def skip_document(self) -> None:
        if self._current_index is not None:
            self._skipped_indices.append(self._current_index)
        self._current_index = None

    def _select_next_document(self) -> int | None:
        """Alternate here between random and uncertain documents, since keys can outrun the queue."""
        validation = self._workbench.validation
        labels = self._workbench.documents.true_labels
        if validation is None:
            return None
        queue = validation.queue
        is_unlabeled = labels.take(queue.document_indices) == UNLABELED
        is_new = is_unlabeled & ~np.isin(queue.document_indices, self._skipped_indices)
        if not is_new.any():
            self._skipped_indices = []
            is_new = is_unlabeled
        if not is_new.any():
            return None
        is_random_turn = (labels >= 0).sum() % _RANDOM_SAMPLE_INTERVAL == 0
        is_preferred = is_new & (queue.validation_sample_mask == is_random_turn)
        rank = (is_preferred if is_preferred.any() else is_new).argmax()
        document_index = int(queue.document_indices[rank])
        if queue.validation_sample_mask[rank]:
            self._sampled_indices.add(document_index)
        return document_index


_NUMBER_PATTERN = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_DIGIT_PATTERN = re.compile(r"\+?0*(\d)")


def assign_digit_keys(classes: Sequence[str]) -> dict[int, str]:
    """Return the class for each digit key.

    A numeric class gets its own digit or none. The other classes get the remaining digits from 1 to 9,
    except the empty `LabelSet`, which gets 0 if that is free.
    """
    keys: dict[int, str] = {}
    empty_sets = [label for label in classes if isinstance(label, LabelSet)]
    classes = [label for label in classes if not isinstance(label, LabelSet)]
    for label in sorted(classes, key=len):  # so that 1 comes before 01 and +1
        if digit := _DIGIT_PATTERN.fullmatch(label):
            keys.setdefault(int(digit[1]), label)
    unused_digits = [digit for digit in range(1, 10) if digit not in keys]
    keys.update(
        zip(unused_digits, (label for label in classes if not _NUMBER_PATTERN.fullmatch(label)), strict=False)
    )
    return dict(sorted((dict(enumerate(empty_sets)) | keys).items()))


def require_digit_label(classes: Sequence[str], digit: int) -> str:
    """Return the one of `classes` that has the key `digit`. Raises `InputError` if none has."""
    label = assign_digit_keys(classes).get(digit)
    if label is None:
        raise InputError(f"No class has the key {digit}. Press l to choose any class, or name a new one.")
    return label
