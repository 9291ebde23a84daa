"""Detect a multi-label table from its label cells, and encode those cells."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nbtui.core.errors import InputError
from nbtui.core.formatting import quote_value
from nbtui.core.label_sets import (
    LABEL_SEPARATORS,
    LabelSet,
    infer_label_separator,
    is_indicator_matrix,
    parse_label_set,
    parse_list_literal,
)
from nbtui.core.labels import UNLABELED
from nbtui.corpus.schema.profile import NUMBER_PATTERN
from nbtui.corpus.schema.validation import LabelEncoder
from nbtui.corpus.table import SEPARATOR_NAMES, ReadOptions

# doccano's CSV export joins labels with `#`. The last three are CJK punctuation.
_DETECTED_SEPARATORS = (*LABEL_SEPARATORS, "#", "\n", "\uff1b", "\uff0c", "\u3001")
_MIN_RECOMBINED_CELLS = 2
# The separator of a column of lists. A cell that is not a list is then one label.
_NO_LABEL_SEPARATOR = ""


def detect_label_sets(cells: Collection[str]) -> str | None:
    """Return the separator of the distinct label `cells` if they are plainly label sets, and otherwise None.

    They are if their labels recombine, or if they are lists of several labels, whose separator is "".
    """
    items_by_cell = {cell: parse_list_literal(cell.strip()) for cell in cells}
    plain_cells = [cell for cell, items in items_by_cell.items() if items is None and cell.strip()]
    if not all(map(NUMBER_PATTERN.fullmatch, plain_cells)):  # A comma may be a decimal separator.
        for separator in _DETECTED_SEPARATORS:
            if any(separator in cell for cell in plain_cells) and _has_recombination(plain_cells, separator):
                return separator
    lists = [items for items in items_by_cell.values() if items and len(items) > 1]
    # A list that repeats an item is more likely a vector, or a tag for each token.
    set_count = sum(len(set(items)) == len(items) for items in lists)
    return _NO_LABEL_SEPARATOR if 2 * set_count > len(lists) else None


def _has_recombination(cells: list[str], separator: str) -> bool:
    """Return whether most of the `cells` with `separator` have a label that starts a cell and follows in one.

    The parts of a class name, as in `sports|tennis` or `Yes, often`, keep their positions.
    """
    rows = [[label.strip().casefold() for label in cell.split(separator) if label.strip()] for cell in cells]
    first_labels = {row[0] for row in rows if row}
    movable_labels = first_labels.intersection(label for row in rows for label in row[1:])
    combinations = {tuple(row) for row in rows if len(set(row)) > 1}
    recombined_count = sum(not movable_labels.isdisjoint(row) for row in combinations)
    return recombined_count >= _MIN_RECOMBINED_CELLS and 2 * recombined_count > len(combinations)


class LabelSetEncoder(LabelEncoder):
    """Assign a code to each distinct set of labels, in order of first appearance.

    A blank cell is `UNLABELED`. `[]`, `(none)` and a lone separator are the empty set. The individual labels
    are merged, named and validated as the classes of a single-label table are.
    """

    def __init__(self, separator: str | None) -> None:
        """If `separator` is None, it is inferred from the first batch in which one occurs."""
        super().__init__()
        self._separator = separator and SEPARATOR_NAMES.get(separator.lower(), separator)
        self._set_codes: dict[frozenset[int], int] = {}  # by the codes of the set's labels
        self._label_sets: list[LabelSet] = []
        self._label_names: tuple[str, ...] = ()  # that `_label_sets` were built with

    @property
    def encoded_classes(self) -> tuple[str, ...]:
        names = self.class_names
        if names[: len(self._label_names)] != self._label_names:
            self._label_sets = []
        self._label_names = names
        new_members = list(self._set_codes)[len(self._label_sets) :]
        self._label_sets += [LabelSet(names[code] for code in codes) for codes in new_members]
        return tuple(self._label_sets)

    def encode_labels(self, labels: pl.Series) -> NDArray[np.int32]:
        if self._separator is None:
            self._separator = infer_label_separator(labels.drop_nulls().unique())
        return super().encode_labels(labels)

    def resolve_options(self, options: ReadOptions) -> ReadOptions:
        return replace(options, multi_label=True, label_separator=self._separator or None)

    def describe_labels(self) -> str:
        return ", multi-label" + (f" (split at {self._separator!r})" if self._separator else "")

    def _encode_cell(self, cell: str, count: int) -> int:
        label_set = parse_label_set(cell, self._separator)
        if label_set is None:
            return UNLABELED
        label_codes = frozenset(self._add_label(label, count) for label in label_set.labels)
        return self._set_codes.setdefault(label_codes, len(self._set_codes))

    def _find_combined_labels(self) -> dict[str, str]:
        return {}

    def format_separator_notes(self) -> list[str]:
        return []


def create_label_encoder(options: ReadOptions, labels: pl.Series) -> LabelEncoder:
    """Return the encoder for a table that is read with `options`, and whose first cells are `labels`."""
    cells = list(filter(None, labels.unique().to_list()))
    if is_indicator_matrix(list(map(parse_list_literal, cells))):
        raise InputError(
            f"The labels are vectors of 0 and 1, such as {quote_value(max(cells))}. "
            "Give each label a column of its own, or list the names of each row's labels."
        )
    if options.label_separator:
        return LabelSetEncoder(options.label_separator)
    if options.multi_label is False or (options.label_from_file and not options.multi_label):
        return LabelEncoder()
    separator = detect_label_sets(cells)
    return LabelSetEncoder(separator) if options.multi_label or separator is not None else LabelEncoder()
