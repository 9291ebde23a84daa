"""Parse, evaluate and complete a search of documents.

A search such as `card label:"top up" is:wrong` consists of filters. Anything else is text to find.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import polars as pl

from nbtui.core.arrays import BoolArray, IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.label_sets import get_set_labels
from nbtui.core.labels import UNLABELED, get_label_key
from nbtui.corpus.documents import Documents
from nbtui.evaluation.label_audit import compute_misclassified_mask
from nbtui.evaluation.out_of_fold import OutOfFoldPredictions
from nbtui.text.folding import build_spelling_pattern

SEARCH_FIELD_NAMES = ("label", "guess", "is", "text")
SEARCH_STATES = ("wrong", "unlabelled", "model-labelled")
_STATE_ALIASES = {"unlabeled": "unlabelled", "model-labeled": "model-labelled"}

# A quote inside quotes is doubled. A value's closing quote may not have been typed yet.
SEARCH_FILTER_PATTERN = re.compile(
    r'(?<!\S)(?P<name>"(?:[^"]|"")+"|[^\s:"]+):(?P<value>"(?:[^"]|"")*(?:"(?!\S)|$)|\S*)',
)


@dataclass(frozen=True)
class FilterValue:
    text: str
    has_wildcards: bool = False

    @property
    def literal_parts(self) -> list[str]:
        """The literal strings between the wildcards."""
        return self.text.split("*") if self.has_wildcards else [self.text]


@dataclass(frozen=True)
class FilterField:
    name: str
    is_column: bool = False


LABEL_FIELD, PREDICTION_FIELD, STATE_FIELD, TEXT_FIELD = map(FilterField, SEARCH_FIELD_NAMES)


@dataclass(frozen=True)
class ParsedSearch:
    """A document matches if it has every phrase, every state, and one of the values of each field."""

    phrases: list[str]
    states: set[str]
    values_by_field: dict[FilterField, list[FilterValue]]

    @property
    def requires_predictions(self) -> bool:
        return "wrong" in self.states or PREDICTION_FIELD in self.values_by_field

    def add_filter(self, field: FilterField, input_text: str) -> None:
        text = unquote_filter_value(input_text)
        if field == TEXT_FIELD:
            self.phrases.append(text)
        elif field == STATE_FIELD:
            self.states.add(_parse_state(input_text))
        else:
            self.values_by_field.setdefault(field, []).append(
                FilterValue(text, "*" in text and text == input_text)
            )


def parse_search(input_text: str, columns: Iterable[str] = ()) -> ParsedSearch:
    """Parse `input_text`. A filter may also name any of `columns`."""
    search = ParsedSearch([], set(), {})
    columns = list(columns)
    plain_parts = []
    start = 0
    for match in SEARCH_FILTER_PATTERN.finditer(input_text):
        field = find_filter_field(match["name"], columns)
        if field is None or not _is_filter(field, match):
            continue
        plain_parts.append(input_text[start : match.start()])
        start = match.end()
        if match["value"]:
            search.add_filter(field, match["value"])
    # Spaces beside a filter only set it apart. With no filter, they are part of what is looked for.
    phrases = [text.strip() for text in (*plain_parts, input_text[start:])] if plain_parts else [input_text]
    return ParsedSearch(list(filter(None, phrases + search.phrases)), search.states, search.values_by_field)


def _is_filter(field: FilterField, match: re.Match[str]) -> bool:
    """Return whether `match` is a filter. A name with no value is one only at the end of the input."""
    if not match["value"]:
        return match.end() == len(match.string)
    return field != STATE_FIELD or _parse_state(match["value"]) in SEARCH_STATES


def _parse_state(input_text: str) -> str:
    name = unquote_filter_value(input_text).casefold()
    return _STATE_ALIASES.get(name, name)


def find_filter_field(input_text: str, columns: list[str]) -> FilterField | None:
    """Return the field that a filter's name refers to. A quoted name always means a column."""
    if input_text.casefold() in SEARCH_FIELD_NAMES:
        return FilterField(input_text.casefold())
    name = unquote_filter_value(input_text)
    matches = [column for column in columns if get_label_key(column) == get_label_key(name)]
    return FilterField(name if name in matches else matches[0], is_column=True) if matches else None


def unquote_filter_value(input_text: str) -> str:
    match = re.fullmatch(r'"((?:[^"]|"")*)"?', input_text)
    return match[1].replace('""', '"') if match else input_text


def quote_filter_value(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def format_filter_value(value: str) -> str:
    """Return `value`, quoted if it would otherwise be misread."""
    return value if re.fullmatch(r'[^\s"*]+', value) else quote_filter_value(value)


def format_label_filters(label: str | None = None, prediction: str | None = None) -> str:
    """Return the search for documents with this `label` and `prediction`, whichever are given."""
    pairs = (("label", label), ("guess", prediction))
    return " ".join(f"{name}:{format_filter_value(value)}" for name, value in pairs if value is not None)


_SEARCH_BATCH_SIZE = 50_000


def compute_search_mask(
    search: ParsedSearch,
    documents: Documents,
    out_of_fold: OutOfFoldPredictions | None,
    progress: ProgressCallback = ignore_progress,
) -> BoolArray:
    """Return which documents match `search`. It needs `out_of_fold` if it `requires_predictions`."""
    keep_mask = np.ones(len(documents), bool)
    if "unlabelled" in search.states:
        keep_mask &= documents.labels == UNLABELED
    if "model-labelled" in search.states:
        keep_mask &= documents.labels != documents.true_labels
    if "wrong" in search.states:
        assert out_of_fold is not None
        keep_mask &= compute_misclassified_mask(out_of_fold)
    for field, values in search.values_by_field.items():
        if field == LABEL_FIELD:
            keep_mask &= _compute_class_mask(documents.labels, documents.classes, values)
        elif field == PREDICTION_FIELD:
            assert out_of_fold is not None
            keep_mask &= _compute_class_mask(out_of_fold.predicted_labels, out_of_fold.classes, values)
        else:
            keep_mask &= _compute_pattern_mask(
                documents.extra_columns[field.name].fill_null(""), _build_cell_pattern(values), progress
            )
    for phrase in search.phrases:
        keep_mask &= _compute_pattern_mask(documents.texts, f"(?i){build_spelling_pattern(phrase)}", progress)
    return keep_mask


def find_unknown_class_name(search: ParsedSearch, classes: Sequence[str]) -> str:
    """Return a class name in `search` that matches none of `classes`, or an empty string."""
    values = (*search.values_by_field.get(LABEL_FIELD, ()), *search.values_by_field.get(PREDICTION_FIELD, ()))
    return next(
        (value.text for value in values if not any(_matches_class(value, label) for label in classes)), ""
    )


def _matches_class(value: FilterValue, label: str) -> bool:
    """A label set matches by any of its labels, or by its whole name."""
    pattern = ".*".join(re.escape(get_label_key(part)) for part in value.literal_parts)
    return any(re.fullmatch(pattern, get_label_key(name)) for name in {label, *get_set_labels(label)})


def _compute_class_mask(codes: IntArray, classes: Sequence[str], values: list[FilterValue]) -> BoolArray:
    """Return which `codes` match any of `values`. A blank value matches unlabelled documents."""
    matching_codes = [
        code for code, label in enumerate(classes) if any(_matches_class(value, label) for value in values)
    ]
    if any(not value.text for value in values):
        matching_codes.append(UNLABELED)
    return np.isin(codes, matching_codes)


def _build_cell_pattern(values: list[FilterValue]) -> str:
    """Return a pattern that matches a whole cell, so that `id:1` does not find 10."""
    alternatives = "|".join(".*".join(map(pl.escape_regex, value.literal_parts)) for value in values)
    return rf"(?is)^\s*(?:{alternatives})\s*$"


def _compute_pattern_mask(texts: pl.Series, pattern: str, progress: ProgressCallback) -> BoolArray:
    masks = [np.zeros(0, bool)]
    for start in range(0, len(texts), _SEARCH_BATCH_SIZE):
        progress("Searching", start / len(texts))
        masks.append(texts.slice(start, _SEARCH_BATCH_SIZE).str.contains(pattern).to_numpy())
    return np.concatenate(masks)


_COMPLETION_SAMPLE_SIZE = 20_000  # scanning a whole column would delay a key
_MAX_COMPLETION_COUNT = 200
_MAX_COMPLETION_BYTES = 80


def find_common_prefix(strings: Sequence[str]) -> str:
    common_columns = takewhile(lambda letters: len(set(letters)) == 1, zip(*strings, strict=False))
    return "".join(letters[0] for letters in common_columns)


@dataclass(frozen=True)
class SearchCompletions:
    prefix: str = ""  # the input before the part that a candidate replaces
    candidates: tuple[str, ...] = ()
    input_text: str = ""

    def complete_text(self) -> str:
        """Return the input extended by the candidates' common prefix, or else by the first candidate."""
        common_text = self.prefix + find_common_prefix(self.candidates)
        if len(self.candidates) > 1 and len(common_text) > len(self.input_text):
            return common_text
        first = self.prefix + self.candidates[0]
        return first if first.endswith(":") else f"{first} "


def find_search_completions(input_text: str, documents: Documents, classes: list[str]) -> SearchCompletions:
    """Return the filter names or values that can complete the last word of `input_text`."""
    columns = list(documents.extra_columns)
    match = next(
        (match for match in SEARCH_FILTER_PATTERN.finditer(input_text) if match.end() == len(input_text)),
        None,
    )
    if match and (field := find_filter_field(match["name"], columns)):
        start = unquote_filter_value(match["value"]).casefold()
        values = [
            value
            for value in _list_field_values(field, start, documents, classes)
            if start in value.casefold()
        ]
        values.sort(key=lambda value: (value.casefold() != start, not value.casefold().startswith(start)))
        return SearchCompletions(
            input_text[: match.start("value")], tuple(map(format_filter_value, values)), input_text
        )
    word = input_text.rpartition(" ")[2]
    names = [
        "label:",
        "guess:",
        *(f"is:{state}" for state in SEARCH_STATES),
        *map(_format_column_filter, filter(None, columns)),
    ]
    matches = (name for name in names if name.lstrip('"').casefold().startswith(word.lstrip('"').casefold()))
    return SearchCompletions(input_text.removesuffix(word), tuple(matches), input_text)


def _format_column_filter(column: str) -> str:
    needs_quotes = ":" in column or column.casefold() in SEARCH_FIELD_NAMES
    return (quote_filter_value(column) if needs_quotes else format_filter_value(column)) + ":"


def _list_field_values(field: FilterField, start: str, documents: Documents, classes: list[str]) -> list[str]:
    if field.is_column:
        return _find_frequent_values(documents.extra_columns[field.name], start)
    if field == STATE_FIELD:
        return list(SEARCH_STATES)
    return [] if field == TEXT_FIELD else classes


def _find_frequent_values(column: pl.Series, start: str) -> list[str]:
    cells = column.gather_every(len(column) // _COMPLETION_SAMPLE_SIZE + 1).drop_nulls().alias("cell")
    cells = cells.filter(cells.str.len_bytes() <= _MAX_COMPLETION_BYTES).str.strip_chars()
    cells = cells.filter(cells.str.contains(f"(?i){pl.escape_regex(start)}") & (cells != ""))
    value_counts = cells.value_counts().top_k(
        _MAX_COMPLETION_COUNT, by=["count", "cell"], reverse=[False, True]
    )
    return value_counts.sort(["count", "cell"], descending=[True, False])["cell"].to_list()
