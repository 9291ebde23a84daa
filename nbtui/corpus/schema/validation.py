"""Check labels while a table is streamed.

`QuestionMarkDetector` decides what the label `?` means, and `LabelEncoder` assigns class codes and rejects
labels that cannot be classes.
"""

import re
from collections import Counter, defaultdict

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nbtui.core.errors import OptionReference, UserMessage
from nbtui.core.formatting import format_count, format_quoted_list, quote_value
from nbtui.core.label_sets import LABEL_SEPARATORS, parse_list_literal, unwrap_single_label
from nbtui.core.labels import UNLABELED, get_label_key, normalize_label
from nbtui.core.limits import MAX_CLASSES
from nbtui.corpus.schema.profile import (
    NUMBER_PATTERN,
)
from nbtui.corpus.table import AmbiguousInputError, ReadOptions

# Labels are rejected if over this fraction of them are distinct, given enough documents.
_MAX_DISTINCT_LABEL_FRACTION = 0.8
_MIN_VALIDATED_DOCUMENTS = 10
# More decimal numbers than this are measurements.
_MAX_NUMERIC_CLASS_COUNT = 20
# Codes such as 250.01 are classes, but no code has five decimal places.
_LONG_DECIMAL_PATTERN = re.compile(r"\.\d{5}")
_LABEL_SEPARATOR_PATTERN = re.compile(r"[\W_]")
# These also join the words of one label, as in `north-east`.
_WORD_SEPARATORS = (" ", "-", "_", ".")
_MIN_PLURAL_LENGTH = 4
_MAX_VARIANT_NOTES = 8
_MAX_LISTED_LABELS = 3
_SINGLE_LABEL_HINT = UserMessage(
    "To give each document a set of labels, add ", OptionReference("multi_label", True), "."
)

TEST_DOCUMENT_LABEL = "?"
_SENTENCE_TYPE_LABELS = [".", "!"]
_MAX_TEST_ROWS = 10
# Test rows are rare if there are at most two, or at most one in ten rows.
_MAX_ALWAYS_RARE_TEST_ROWS = 2
_ROWS_PER_RARE_TEST_ROW = 10


class LabelEncoder:
    """Assign class codes to labels, in order of first appearance.

    Labels with the same `get_label_key` are variants of one class, and the most frequent one is its name.
    """

    def __init__(self) -> None:
        self._codes_by_key: dict[str, int] = {}
        self._variant_counts: list[Counter[str]] = []  # Indexed by class code.

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(normalize_label(counts.most_common(1)[0][0]) for counts in self._variant_counts)

    @property
    def encoded_classes(self) -> tuple[str, ...]:
        """What the codes of `encode_labels` index."""
        return self.class_names

    @property
    def class_sizes(self) -> list[int]:
        return [counts.total() for counts in self._variant_counts]

    def count_documents(self, label: str) -> int:
        """Return how many of the encoded labels are `label` or a variant of it."""
        return dict(zip(self._codes_by_key, self.class_sizes, strict=True)).get(get_label_key(label), 0)

    def __contains__(self, label: str) -> bool:
        return get_label_key(label) in self._codes_by_key

    def encode_labels(self, labels: pl.Series) -> NDArray[np.int32]:
        """Return the class code of each of `labels`, or `UNLABELED` for a blank one, and add new classes.

        Raises:
            AmbiguousInputError: A cell is a list of several labels, or there are over `MAX_CLASSES` classes.
        """
        labels = labels.fill_null("")
        variants = labels.unique(maintain_order=True)
        variant_indices = labels.cast(pl.Enum(variants)).to_physical().to_numpy()
        counts = np.bincount(variant_indices, minlength=len(variants)).tolist()
        variant_codes = [
            self._encode_cell(variant, count) for variant, count in zip(variants, counts, strict=True)
        ]
        class_codes: NDArray[np.int32] = np.array(variant_codes, dtype=np.int32).take(variant_indices)
        return class_codes

    def resolve_options(self, options: ReadOptions) -> ReadOptions:
        """Return `options`, with whatever was inferred about the notation of the labels."""
        return options

    def describe_labels(self) -> str:
        """Return a clause for the end of the source's description."""
        return ""

    def validate_classes(self) -> None:
        """Raise `AmbiguousInputError` if the labels are nearly all distinct, or measurements."""
        names = self.class_names
        labeled_count = sum(self.class_sizes)
        if (
            labeled_count >= _MIN_VALIDATED_DOCUMENTS
            and len(names) > _MAX_DISTINCT_LABEL_FRACTION * labeled_count
        ):
            raise AmbiguousInputError(
                f"The labels are nearly all different: {len(names):,} in {labeled_count:,} documents "
                f"({format_quoted_list(names, _MAX_LISTED_LABELS)}). Name the column of classes with ",
                OptionReference("label"),
                ".",
            )
        if self._has_measurements() and any(map(_LONG_DECIMAL_PATTERN.search, names)):
            raise AmbiguousInputError(
                f"The labels are measurements, with {len(names):,} different values "
                f"({format_quoted_list(names, _MAX_LISTED_LABELS)}). "
                "Round them into classes, or name this column with ",
                OptionReference("label"),
                " to make each value a class.",
            )

    def check_combinations(self) -> None:
        """Raise `AmbiguousInputError` if a class could also be a list of other classes."""
        if separator_by_name := self._find_combined_labels():
            examples = format_quoted_list(list(separator_by_name), _MAX_LISTED_LABELS)
            separator = next(iter(separator_by_name.values()))
            separator_hint = (" and ", OptionReference("label_separator"), f" {separator!r}")
            raise AmbiguousInputError(
                f"Some rows may have several labels, such as {examples}. If they do, add ",
                OptionReference("multi_label", True),
                *(() if separator.strip() in LABEL_SEPARATORS else separator_hint),
                ". If each cell is one class, add ",
                OptionReference("multi_label", False),
                ".",
            )

    def get_notes(self) -> list[str]:
        """Return notes on label variants, on measurements, and on classes with one document."""
        names = self.class_names
        notes = self._format_variant_notes()[:_MAX_VARIANT_NOTES]
        if self._has_measurements():
            notes.append(
                f"The labels look like measurements, yet each of the {len(names)} values is a class."
            )
        if singletons := [name for name, size in zip(names, self.class_sizes, strict=True) if size == 1]:
            noun = "labels" if len(singletons) > 1 else "label"
            notes.append(f"Only one document has the {noun} {format_quoted_list(singletons)}.")
        return notes

    def _encode_cell(self, cell: str, count: int) -> int:
        if len(parse_list_literal(cell) or ()) > 1:
            raise AmbiguousInputError(f"A row has several labels, {quote_value(cell)}. ", _SINGLE_LABEL_HINT)
        return self._add_label(unwrap_single_label(cell), count)

    def _add_label(self, label: str, count: int) -> int:
        """Count `count` occurrences of `label`, and return its class code."""
        key = get_label_key(label)
        if not key:
            return UNLABELED
        if key not in self._codes_by_key:
            if len(self._codes_by_key) == MAX_CLASSES:
                raise AmbiguousInputError(
                    f"There are more than {MAX_CLASSES:,} classes, which is the limit. If the labels "
                    f"({format_quoted_list(self.class_names, _MAX_LISTED_LABELS)}) are nearly all different, "
                    "name another column with ",
                    OptionReference("label"),
                    ".",
                )
            self._codes_by_key[key] = len(self._variant_counts)
            self._variant_counts.append(Counter())
        code = self._codes_by_key[key]
        self._variant_counts[code][label] += count
        return code

    def _has_measurements(self) -> bool:
        """Return whether there are many classes, all numeric, and some have a decimal point."""
        names = self.class_names
        return (
            len(names) > _MAX_NUMERIC_CLASS_COUNT
            and all(map(NUMBER_PATTERN.fullmatch, names))
            and any("." in name for name in names)
        )

    def _find_combined_labels(self) -> dict[str, str]:
        """Return the separator of each class name that is a list of other class names, such as `pos|neg`."""
        return {
            name: separator
            for name in self.class_names
            if not NUMBER_PATTERN.fullmatch(name)
            for separator in sorted(_find_possible_separators(name))
            if self._is_label_list(name, separator)
        }

    def format_separator_notes(self) -> list[str]:
        """Return a note if class names have a separator that is rare inside a name."""
        if not (names := [name for name in self.class_names if ";" in name or "|" in name]):
            return []
        examples = format_quoted_list(names, _MAX_LISTED_LABELS)
        return [UserMessage(f"Each cell is one class, such as {examples}. ", _SINGLE_LABEL_HINT)]

    def _is_label_list(self, name: str, separator: str) -> bool:
        """Return whether `separator` splits `name` into several classes.

        A separator that also joins words counts only if the reverse order is a class too.
        """
        parts = name.split(separator)
        if len(set(map(get_label_key, parts))) < 2 or not all(part in self for part in parts):
            return False
        return separator not in _WORD_SEPARATORS or separator.join(reversed(parts)) in self

    def _format_variant_notes(self) -> list[str]:
        """Return notes on labels that were merged, then on similar labels that were not."""
        names = self.class_names
        merged_notes = [
            f"The labels {format_quoted_list(list(counts))} are one class, {quote_value(name)}."
            for name, counts in zip(names, self._variant_counts, strict=True)
            if len(counts) > 1
        ]
        similar_names = defaultdict(list)
        for name in names:
            similar_names[_compute_similarity_key(name)].append(name)
        similar_notes = [
            f"The labels {format_quoted_list(group)} look alike, but are separate classes."
            for group in similar_names.values()
            if len(group) > 1
        ]
        return merged_notes + similar_notes


class QuestionMarkDetector:
    """Decide whether the label `?` is a class, or marks the test document of an exercise.

    The first batch that has the label decides, because rows that were yielded cannot be changed.
    `test_text` is the text of the first test document, if there is one.
    """

    def __init__(self) -> None:
        self.test_text: str | None = None
        self._is_class: bool | None = None
        self._row_count = 0

    def clear_test_labels(self, labels: pl.Series, texts: pl.Series, has_classes: bool) -> pl.Series:
        """Return `labels`, with each `?` blanked unless it is a class.

        `texts` are the texts of the same rows, and `has_classes` is true if a previous batch had labels.
        """
        stripped_labels = labels.fill_null("").str.strip_chars()
        is_marked = stripped_labels == TEST_DOCUMENT_LABEL
        if not is_marked.any():
            return labels
        self._row_count += int(is_marked.sum())
        if self._is_class is None:
            self._is_class = _is_question_mark_class(stripped_labels, has_classes)
            self.test_text = None if self._is_class else texts.filter(is_marked)[0]
        return labels if self._is_class else labels.set(is_marked, "")

    def get_notes(self) -> list[str]:
        """Return a note that states the decision, if any row has the label."""
        if not self._row_count:
            return []
        rows = format_count(self._row_count, "row")
        if self._is_class:
            return [f"The label '?' is a class here, with {rows}. For a row with no label, leave it empty."]
        return [f"The label '?' on {rows} marks a text to classify, and is no class."]


def _find_possible_separators(name: str) -> set[str]:
    """Return the punctuation in `name` that could join labels: each character, doubled, and each run."""
    characters = set(_LABEL_SEPARATOR_PATTERN.findall(name))
    runs = set(re.findall(f"{_LABEL_SEPARATOR_PATTERN.pattern}+", name))
    return characters | {character * 2 for character in characters} | runs


def _compute_similarity_key(label: str) -> str:
    """Return a key that labels share if they differ only in punctuation, a plural or number formatting."""
    key = get_label_key(label)
    if NUMBER_PATTERN.fullmatch(key):
        return str(float(key.replace(",", ".")))
    stem = re.sub(r"[\s.,;:!?'\"_\u200b\ufeff]|(?<=\w)-(?=\w)", "", key)
    if len(stem) >= _MIN_PLURAL_LENGTH:
        stem = stem.removesuffix("s")
    return stem or key


def _is_question_mark_class(labels: pl.Series, has_classes: bool) -> bool:
    """Return whether `?` is a class. Test documents are few, and either rare or last.

    Among the labels `.` and `!`, it is a sentence type.
    """
    if labels.is_in(_SENTENCE_TYPE_LABELS).any():
        return True
    indices = np.flatnonzero((labels == TEST_DOCUMENT_LABEL).to_numpy())
    if len(indices) == len(labels) and not has_classes:
        return False
    are_last = indices[0] == len(labels) - len(indices)
    are_rare = len(indices) <= max(_MAX_ALWAYS_RARE_TEST_ROWS, len(labels) // _ROWS_PER_RARE_TEST_ROW)
    return not (len(indices) <= _MAX_TEST_ROWS and (are_last or are_rare))
