"""Normalize labels, and encode them as integers.

A label code is an index into a list of classes. A negative code marks a document that has no class.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence

lazy import numpy as np
lazy from numpy.typing import ArrayLike, NDArray

from nbtui.core.arrays import Array, BoolArray

UNLABELED = -1
DELETED = -2

# One empty cell turns a column of integers into floats, so 3.0 is normalized to 3. No other number is
# changed, because 007 and 7 may be different codes, and 1.10 and 1.1 different versions.
_INTEGRAL_FLOAT_PATTERN = re.compile(r"([+-]?(?:0|[1-9][0-9]*))\.0+")
# `str` of the missing values of Python, numpy, pandas and decimal.
_MISSING_VALUE_STRINGS = ("None", "nan", "NaN", "<NA>", "NaT")
_MAX_NUMERIC_LABEL_LENGTH = 18


class ModelLabel(str):
    """A label that is a model's prediction. It is trained on, but is never ground truth."""

    __slots__ = ()


def normalize_label(value: object) -> str:
    """Convert a cell or a Python value to a label, or to "" if `value` is blank or missing.

    A string is never a missing value, so "None" and "nan" are valid labels.
    """
    label = str(value).strip()
    if label in _MISSING_VALUE_STRINGS and not isinstance(value, str):
        return ""
    match = _INTEGRAL_FLOAT_PATTERN.fullmatch(label)
    return match[1] if match else label


def get_label_key(label: str) -> str:
    """Return the key that identifies the class of `label`.

    Labels have equal keys if they differ only in case, white space, Unicode form or a trailing ".0".
    """
    words = unicodedata.normalize("NFKC", label).split()
    return normalize_label(" ".join(words)).casefold()


def get_label_sort_key(label: str) -> tuple[bool, int, str, str]:
    """Return a key that sorts integer labels by value, followed by other labels in alphabetical order."""
    is_integer = label.removeprefix("-").isdecimal() and len(label) <= _MAX_NUMERIC_LABEL_LENGTH
    return not is_integer, int(label) if is_integer else 0, label.casefold(), label


def remap_label_codes(codes: Array, new_codes: ArrayLike) -> NDArray[np.int32]:
    """Replace each of `codes` with `new_codes[code]`, leaving negative codes unchanged."""
    code_map = np.asarray(new_codes, np.int32)
    if not len(code_map):
        return codes.astype(np.int32)
    return np.where(codes >= 0, code_map.take(codes, mode="clip"), codes).astype(np.int32, copy=False)


def remove_model_labels(codes: Array, is_model_labeled: BoolArray | None) -> NDArray[np.int32]:
    """Return the ground truth: `codes`, with `UNLABELED` where the mask `is_model_labeled` is set."""
    if is_model_labeled is None or not is_model_labeled.any():
        return codes
    return np.where(is_model_labeled & (codes >= 0), UNLABELED, codes)


def decode_labels(codes: Array, classes: Sequence[str]) -> list[str | None]:
    """Return the label in `classes` for each of `codes`, or None for a negative code."""
    return [classes[code] if code >= 0 else None for code in codes.tolist()]


def merge_class_lists(classes: Sequence[str], labels: Iterable[str]) -> tuple[tuple[str, ...], list[int]]:
    """Extend `classes` with the `labels` that are new, comparing them by `get_label_key`.

    Returns the merged classes, and the code of each of `labels` in them.
    """
    merged_classes = list(classes)
    code_by_key: dict[str, int] = {}
    for code, label in enumerate(classes):
        code_by_key.setdefault(get_label_key(label), code)
    codes = []
    for label in labels:
        code = code_by_key.setdefault(get_label_key(label), len(merged_classes))
        if code == len(merged_classes):
            merged_classes.append(label)
        codes.append(code)
    return tuple(merged_classes), codes
