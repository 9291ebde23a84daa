"""Label sets: the labels of one document in multi-label classification.

A corpus stores one label code for each document, whether or not it is multi-label. In a multi-label corpus
the list of classes that those codes index holds `LabelSet`s, so editing, saving and splitting treat a set as
they treat any class. The empty set means that no label applies, and `UNLABELED` that none is known yet.
"""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from numbers import Real
from typing import NamedTuple
lazy import ast

lazy import numpy as np

from nbtui.core.arrays import IntArray, compute_offsets
from nbtui.core.errors import InputError
from nbtui.core.labels import (
    ModelLabel,
    get_label_key,
    get_label_sort_key,
    merge_class_lists,
    normalize_label,
)

EMPTY_SET_NAME = "(none)"
LABEL_SEPARATORS = (";", "|", ",")  # The first that occurs is inferred, so a label may contain a later one.

# An item of a list as Python or NumPy prints it. These patterns stay uncompiled, because few files need them.
_ITEM_PATTERN = r"""'(?:[^'\\]|\\[\\'nt])*+'|"(?:[^"\\]|\\[\\"nt])*+"|-?\d++"""
_LIST_PATTERN = rf"\[\s*(?:(?:{_ITEM_PATTERN})(?:,\s*|\s+|(?=\])))*+\]"
_CHOICES_PATTERN = r'(?s)\{\s*"choices":\s*(\[.*\])\s*\}'


class LabelSet(str):
    """An immutable set of labels. Its string value is its name: `a; b`, or `EMPTY_SET_NAME`.

    Sets with the same labels have names with the same `get_label_key`, and `parse_label_set(name)` restores
    the set. If a label would make the name ambiguous, the name is a JSON array.

    Attributes:
        labels: The distinct, normalized labels, in label order.
    """

    labels: tuple[str, ...]

    def __new__(cls, labels: Iterable[object] = ()) -> LabelSet:
        label_by_key: dict[str, str] = {}
        for label in filter(None, map(normalize_label, labels)):
            label_by_key.setdefault(get_label_key(label), label.encode(errors="replace").decode())
        sorted_labels = tuple(label_by_key[key] for key in sorted(label_by_key, key=get_label_sort_key))
        if any(";" in key or key.startswith("[") or key == EMPTY_SET_NAME for key in label_by_key):
            name = json.dumps(sorted_labels, ensure_ascii=False)
        else:
            name = "; ".join(sorted_labels) or EMPTY_SET_NAME
        label_set = super().__new__(cls, name)
        label_set.labels = sorted_labels
        return label_set

    def toggle_label(self, label: str) -> LabelSet:
        """Return the set without `label` if it has it, and otherwise with it."""
        other_labels = [name for name in self.labels if get_label_key(name) != get_label_key(label)]
        return LabelSet(other_labels if len(other_labels) < len(self.labels) else [*self.labels, label])

    def __reduce__(self) -> tuple[type[LabelSet], tuple[tuple[str, ...]]]:
        return LabelSet, (self.labels,)


class ModelLabelList(list[str]):
    """A list of labels that is a model's prediction, as a `ModelLabel` is for a single label."""


class LabelSetIndex(NamedTuple):
    """The members of a list of label sets, in compressed sparse row form."""

    labels: tuple[str, ...]  # by label code, in order of first appearance; appending a set keeps the codes
    offsets: IntArray  # where each set starts in `label_codes`, with shape (set_count + 1,)
    label_codes: IntArray


def parse_label_set(cell: str, separator: str | None = ";") -> LabelSet | None:
    """Parse a JSON or Python list, `EMPTY_SET_NAME`, or labels that are joined by `separator`.

    Returns None if `cell` is blank. If `separator` is None, any other cell is one label.
    """
    cell = cell.strip()
    if not cell:
        return None
    if cell.casefold() == EMPTY_SET_NAME:
        return LabelSet()
    if (items := parse_list_literal(cell)) is not None:
        return LabelSet(items)
    return LabelSet(cell.split(separator) if separator else [cell])


def parse_list_literal(cell: str) -> list[object] | None:
    """Return the items of a flat list, or None for any other `cell`.

    The list may be JSON, Python's `['a', 'b']`, NumPy's `['a' 'b']` or Label Studio's `{"choices": [...]}`.
    """
    if cell.startswith("{") and (match := re.fullmatch(_CHOICES_PATTERN, cell)):
        cell = match[1]
    if cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, RecursionError):
            items: list[object] = json.loads(cell)
            if not any(isinstance(item, list | dict) for item in items):
                return items
        if re.fullmatch(_LIST_PATTERN, cell):
            with suppress(ValueError, SyntaxError):
                return list(map(ast.literal_eval, re.findall(_ITEM_PATTERN, cell)))
    return None


def unwrap_single_label(cell: str) -> str:
    """Return `pos` for `["pos"]` and "" for `[]`, as JSON and Parquet often hold them, or else `cell`."""
    items = parse_list_literal(cell)
    if items is None or len(items) > 1:
        return cell
    # Encoding replaces any lone surrogate that a JSON escape produced.
    return str(items[0]).encode(errors="replace").decode() if items else ""


def infer_label_separator(cells: Iterable[str]) -> str | None:
    """Return the first of `LABEL_SEPARATORS` that occurs in a cell that is not a list literal, or None."""
    text = "".join(cell for cell in cells if parse_list_literal(cell.strip()) is None)
    return next((separator for separator in LABEL_SEPARATORS if separator in text), None)


def is_multi_label(classes: Iterable[str]) -> bool:
    """Return whether `classes` holds label sets. A plain label among them stands for a set of one."""
    return any(isinstance(name, LabelSet) for name in classes)


def get_set_labels(name: str) -> tuple[str, ...]:
    """Return the labels of the class `name`: those of a `LabelSet`, or else `name` itself."""
    return name.labels if isinstance(name, LabelSet) else (name,)


def to_label_sets(classes: Iterable[str]) -> tuple[LabelSet, ...]:
    """Return `classes`, with each plain label converted to a set of one."""
    return tuple(name if isinstance(name, LabelSet) else LabelSet([name]) for name in classes)


def list_labels(classes: Sequence[str]) -> tuple[str, ...]:
    """Return the individual labels of `classes`, by label code. Single-label classes are unchanged."""
    return index_label_sets(classes).labels if is_multi_label(classes) else tuple(classes)


def list_sorted_labels(classes: Sequence[str]) -> tuple[str, ...]:
    """Return the labels of label sets in label order. Single-label classes are unchanged."""
    return tuple(sorted(list_labels(classes), key=get_label_sort_key) if is_multi_label(classes) else classes)


def index_label_sets(classes: Sequence[str]) -> LabelSetIndex:
    """Return the members of `classes`. Labels with the same `get_label_key` have one code."""
    return _index_members(tuple(map(get_set_labels, classes)))


def convert_labels(values: Sequence[object]) -> list[str]:
    """Convert a Python caller's label for each text to the name of a class, or to "" if it is missing.

    If any of `values` is a collection, every name is a `LabelSet`, and a plain label is a set of one.
    """
    if not any(map(_is_collection_type, set(map(type, values)))):
        return [normalize_label(value).encode(errors="replace").decode() for value in values]
    if is_indicator_matrix(values):
        raise InputError(
            "The labels are rows of 0 and 1. Give each text a list of its labels, or pass the matrix "
            "to nbtui.TextClassifier."
        )
    return list(map(_convert_label_set, values))


def split_label_cells(values: Iterable[object], separator: str | None) -> list[object]:
    """Parse each string of a Python caller's `values` as a cell of labels. `separator` may be inferred."""
    values = list(values)
    separator = separator or infer_label_separator(value for value in values if isinstance(value, str))

    def split_cell(cell: str) -> object:
        label_set = parse_label_set(cell, separator)
        return label_set and (ModelLabelList(label_set.labels) if isinstance(cell, ModelLabel) else label_set)

    return [
        split_cell(value) if isinstance(value, str) and not isinstance(value, LabelSet) else value
        for value in values
    ]


def export_label(name: str | None) -> str | list[str] | None:
    """Return a class as Python callers and JSON receive it: a `LabelSet` becomes a list."""
    return list(name.labels) if isinstance(name, LabelSet) else name


def is_indicator_matrix(values: Sequence[object]) -> bool:
    """Return whether `values` are rows of 0 and 1 of one length, in which some value is repeated."""
    rows = []
    for value in values:
        if not (
            isinstance(value, Collection) and all(isinstance(item, Real) and item in (0, 1) for item in value)
        ):
            return False
        rows.append(list(value))
    return len(set(map(len, rows))) == 1 and any(len(set(row)) < len(row) for row in rows)


def _is_collection_type(value_type: type) -> bool:
    is_string = issubclass(value_type, str | bytes)
    return value_type is LabelSet or (issubclass(value_type, Iterable) and not is_string)


def _convert_label_set(value: object) -> str:
    if isinstance(value, LabelSet):
        return value
    if isinstance(value, Mapping):
        raise InputError(f"The labels of a text must be a list, not {value!r:.60}.")
    if isinstance(value, Iterable) and _is_collection_type(type(value)):
        return _create_label_set(tuple(map(normalize_label, value)))
    return normalize_label(value) and LabelSet([value])


@lru_cache(maxsize=4096)  # Most documents repeat a set.
def _create_label_set(labels: tuple[str, ...]) -> LabelSet:
    return LabelSet(labels)


@lru_cache(maxsize=4)
def _index_members(members: tuple[tuple[str, ...], ...]) -> LabelSetIndex:
    names = [label for labels in members for label in labels]
    distinct_names = list(dict.fromkeys(names))
    labels, codes = merge_class_lists((), distinct_names)
    code_by_name = dict(zip(distinct_names, codes, strict=True))
    offsets = compute_offsets(np.array(list(map(len, members)), np.int64))
    return LabelSetIndex(labels, offsets, np.array([code_by_name[name] for name in names], np.int32))
