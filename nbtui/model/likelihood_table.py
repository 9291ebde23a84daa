"""Build a classifier from a table of words by classes, which holds counts or likelihoods."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from nbtui.core.arrays import Array, IntArray
from nbtui.core.errors import InputError, OptionReference, UserMessage
from nbtui.core.labels import get_label_key
from nbtui.features.vectorizer import extract_words
from nbtui.model.classifier import Classifier
from nbtui.model.counts import EMPTY_COUNT_TABLE, ClassTermCounts, CountTable, SourceTable, check_class_count
from nbtui.model.decision import validate_decision_settings
from nbtui.model.settings import Settings
from nbtui.text.normalization import NEGATED_PREFIX
from nbtui.text.vocabulary import UNKNOWN_WORD, Vocabulary, normalize_term

_MAX_COUNT = 10**12


class TermClassValues(Protocol):
    """A parsed table. `values` has shape (term_count, class_count)."""

    @property
    def terms(self) -> Sequence[str]: ...
    @property
    def classes(self) -> Sequence[str]: ...
    @property
    def values(self) -> Array: ...
    @property
    def has_counts(self) -> bool: ...


def build_classifier_from_table(table: TermClassValues, settings: Settings) -> Classifier:
    """Return a classifier with equal priors. Counts are smoothed, and likelihoods are used unchanged.

    Raises:
        InputError: If `table` is invalid, or `settings` need documents or counts that it lacks.
    """
    _validate_table(table)
    words = _normalize_words(table.terms, settings)
    vocabulary = Vocabulary()
    term_ids = vocabulary.add_words(words)
    if table.has_counts:
        count_table = _build_count_table(term_ids, table.values)
        source_table = SourceTable(words, None)
    else:
        count_table = EMPTY_COUNT_TABLE
        source_table = SourceTable(words, table.values.T.astype(float))
        if settings.alpha == Settings().alpha:
            settings = replace(settings, alpha=0)
    document_counts = np.ones(len(table.classes), np.int64)
    counts = ClassTermCounts(
        vocabulary, tuple(table.classes), document_counts, count_table, source_table=source_table
    )
    classifier = Classifier.from_counts(counts, settings)
    validate_decision_settings(classifier.statistics)
    return classifier


def _validate_table(table: TermClassValues) -> None:
    check_class_count(len(table.classes))
    if not table.values.size:
        raise InputError("The table has no words, or no classes.")
    if len(set(map(get_label_key, table.classes))) < len(table.classes):
        raise InputError("Two columns of the table name the same class.")
    value_name = "count" if table.has_counts else "likelihood"
    max_value = _MAX_COUNT if table.has_counts else 1
    invalid_cells = np.argwhere(~((table.values >= 0) & (table.values <= max_value)))  # includes NaN
    if len(invalid_cells):
        row, column = invalid_cells[0].tolist()
        raise InputError(
            f"The table has {table.values[row, column]:g} for {table.terms[row]!r} in "
            f"{table.classes[column]!r}, but a {value_name} must be from 0 to {max_value:,}."
        )


def _normalize_words(words: Sequence[str], settings: Settings) -> tuple[str, ...]:
    """Return the normalized `words`. Reject duplicates, and any word that no text could match."""
    original_words: dict[str, str] = {}
    for word in words:
        normalized = normalize_term(word, settings)
        unprefixed = normalized.removeprefix(NEGATED_PREFIX) if settings.negation else normalized
        if extract_words(unprefixed, settings) != [unprefixed]:
            raise InputError(
                f"The table's {word!r} is not one word, so no text could match it.", _suggest_option(word)
            )
        if normalized in original_words:
            hint = UserMessage(" To tell them apart, add ", OptionReference("keep_case", True), ".")
            is_exact_duplicate = original_words[normalized] == word
            raise InputError(f"The table lists {word!r} twice.", "" if is_exact_duplicate else hint)
        original_words[normalized] = word
    return tuple(original_words)


def _suggest_option(word: str) -> UserMessage:
    """Return a hint that names the option that would accept `word`, or an empty message."""
    if word.lower() == UNKNOWN_WORD:
        return UserMessage(" Leave the row out, and add ", OptionReference("unknown_word", True), ".")
    if word.startswith(NEGATED_PREFIX):
        return UserMessage(" For negated words, add ", OptionReference("negation", True), ".")
    if len(word) == 1:
        return UserMessage(" For punctuation, add ", OptionReference("punctuation", True), ".")
    return UserMessage()


def _build_count_table(term_ids: IntArray, counts: Array) -> CountTable:
    rows, class_codes = np.nonzero(counts)
    occurrence_counts = counts[rows, class_codes].astype(np.int64)
    document_counts = np.ones_like(occurrence_counts)
    cells = CountTable(term_ids.take(rows), class_codes.astype(np.int16), occurrence_counts, document_counts)
    return CountTable.sum_tables([cells])  # sorts the cells
