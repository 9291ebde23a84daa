"""Parse JSON within the depth limit, convert values to cells, and flatten nested objects into columns.

A column of nested objects is identified by its key path, and its name is those keys joined by dots.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from json.encoder import encode_basestring
from typing import Any

import numpy as np
lazy import polars as pl

from nbtui.core.errors import InputError
from nbtui.core.limits import MAX_JSON_DEPTH
from nbtui.corpus.table import ReadOptions, UnsupportedEditError, build_string_schema

# JSON whitespace, plus the byte-order mark that may precede a file or a line.
JSON_WHITESPACE = " \t\r\n\ufeff"
SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")
# Replaces a deleted value, so that the indices of the other values do not shift.
JSON_TOMBSTONE: Any = object()
JSON_DECODER = json.JSONDecoder(
    strict=False,
    parse_int=str.encode,
    parse_float=str.encode,
    parse_constant=lambda name: None if name == "NaN" else name.encode(),
    # Calling back into Python for each object lets other threads run during a long parse.
    object_hook=lambda record: record,
)

# An object with more keys than this is a mapping, such as term counts, and stays in one cell.
_MAX_NESTED_COLUMNS = 200
_NON_BRACKET_PATTERN = r'(?s)(?:"(?:[^"\\]|\\.)*"?|[^"\[\]{}])+'
_INTEGER_PATTERN = re.compile(rb"-?[0-9]{1,600}")

# A number is stored as the bytes of its literal, so that it is neither rounded nor confused with a string.
# This is not a `type` alias, because `isinstance` takes it.
JsonNumber = bytes
type JsonObject = dict[str, Any]
type KeyPath = tuple[str, ...]


class JsonColumns:
    """The columns of a sequence of records, as key paths.

    Columns are only appended, so column indices stay valid when later records add keys. A nested object that
    the read options name as the text or the label is not flattened.
    """

    def __init__(self, records: Sequence[JsonObject], options: ReadOptions) -> None:
        self.key_paths: list[KeyPath] = []
        self._explicit_names = {*options.text, options.label}
        self.add_columns(records)

    @property
    def column_names(self) -> list[str]:
        return [format_key_path(path) for path in self.key_paths]

    def add_columns(self, records: Sequence[JsonObject]) -> None:
        """Append a column for each new key path in `records`. Raise `InputError` above the column limit."""
        self.key_paths = [*self.key_paths, *self._iter_new_paths(records, (), set(self.key_paths))]
        build_string_schema(len(self.key_paths))  # This enforces the column limit.

    def to_string_frame(self, records: Sequence[JsonObject]) -> pl.DataFrame:
        """Return `records` as string cells, with the columns named by index."""
        columns = {
            name: [format_json_cell(value) for value in values]
            for name, values in self._iter_columns(records)
        }
        return pl.DataFrame(columns, build_string_schema(len(self.key_paths)))

    def to_typed_frame(self, records: Sequence[JsonObject]) -> pl.DataFrame:
        """Return `records` with their JSON types preserved, with the columns named by index."""
        return pl.DataFrame(
            [_build_typed_series(name, values) for name, values in self._iter_columns(records)]
        )

    def _iter_new_paths(
        self, objects: Sequence[JsonObject], parent_path: KeyPath, existing_paths: set[KeyPath]
    ) -> Iterator[KeyPath]:
        values_by_key = defaultdict(list)
        for json_object in objects:
            for key, value in json_object.items():
                values_by_key[key].append(value)
        for key, values in values_by_key.items():
            path = (*parent_path, key)
            if path not in existing_paths:
                non_null_values = [value for value in values if value is not None]
                yield from self._expand_path(path, non_null_values, existing_paths)

    def _expand_path(self, path: KeyPath, values: list[Any], existing_paths: set[KeyPath]) -> list[KeyPath]:
        """Return the new paths below `path` if its `values` are to be flattened, or else `[path]`."""
        is_explicit = format_key_path(path) in self._explicit_names
        if is_explicit or not all(isinstance(value, dict) for value in values):
            return [path]
        nested_paths = list(self._iter_new_paths(values, path, existing_paths))
        column_count = len(nested_paths) + sum(other[: len(path)] == path for other in existing_paths)
        return nested_paths if 0 < column_count <= _MAX_NESTED_COLUMNS else [path]

    def _iter_columns(self, records: Sequence[JsonObject]) -> Iterator[tuple[str, list[Any]]]:
        for column_index, path in enumerate(self.key_paths):
            key = path[0]
            values = [record.get(key) for record in records]
            if nested_path := path[1:]:
                values = [get_nested_value(value, nested_path) for value in values]
            yield str(column_index), values


def parse_json(text: str, line_number: int) -> Any:
    """Parse `text`, which starts at `line_number` of its file. Numbers are returned as `JsonNumber`.

    Raises `InputError`, with the line number, if `text` is invalid or is nested too deeply.
    """
    check_json_depth(text, f"The JSON from line {line_number}")
    try:
        return JSON_DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(f"Line {line_number + error.lineno - 1} is not valid JSON: {error.msg}.") from None


def check_json_depth(text: str, location: str) -> None:
    """Raise an `InputError` that starts with `location` if `text` is nested deeper than `MAX_JSON_DEPTH`.

    The parsers are recursive, so this must run before any of them sees `text`.
    """
    if text.count("[") + text.count("{") <= MAX_JSON_DEPTH:
        return
    bracket_text = pl.Series([text]).str.replace_all(_NON_BRACKET_PATTERN, "")[0]
    brackets = np.frombuffer(bracket_text.encode(), np.uint8)
    is_opening = (brackets == ord("[")) | (brackets == ord("{"))
    depth_changes = np.where(is_opening, np.int8(1), np.int8(-1))
    if depth_changes.cumsum(dtype=np.int32).max(initial=0) > MAX_JSON_DEPTH:
        raise InputError(f"{location} is nested deeper than the limit of {MAX_JSON_DEPTH} levels.")


def serialize_json(value: Any) -> str:
    """Return a parsed `value` as single-line JSON, with its number literals unchanged."""
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, JsonNumber):
        return value.decode()
    if isinstance(value, list):
        return f"[{', '.join(map(serialize_json, value))}]"
    if isinstance(value, dict):
        members = [f"{encode_basestring(key)}: {serialize_json(item)}" for key, item in value.items()]
        return f"{{{', '.join(members)}}}"
    if value is None:
        return "null"
    return "true" if value else "false"


def format_json_cell(value: object) -> str | None:
    """Return `value` as a cell: None for null, a string as it is, and any other value as JSON."""
    if value is None:
        return None
    text = value if isinstance(value, str) else serialize_json(value)
    # A lone surrogate, as left by truncating an emoji, is valid in JSON but not in UTF-8.
    return text if text.isascii() else SURROGATE_PATTERN.sub("\ufffd", text)


def format_key_path(path: KeyPath) -> str:
    """Return the name of the column at `path`."""
    return format_json_cell(".".join(path)) or ""


def get_nested_value(root: Any, path: KeyPath) -> Any:
    """Return the value at `path` below `root`, or None if there is none."""
    value = root
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def set_nested_value(root: Any, path: KeyPath, value: Any) -> Any:
    """Store `value` at `path` below `root`, and return the root. Missing objects are created.

    An object `root` is modified in place. Raises `UnsupportedEditError` if `path` crosses a non-object.
    """
    if not path:
        return value
    if root is None:
        root = {}
    key = path[0]
    if not isinstance(root, dict):
        raise UnsupportedEditError(f"the key {key!r} would replace a value that is not an object")
    root[key] = set_nested_value(root.get(key), path[1:], value)
    return root


def _to_python_value(value: Any) -> Any:
    """Return `value` with its numbers converted to int or float, and its lone surrogates replaced."""
    if isinstance(value, str):
        return format_json_cell(value)
    if isinstance(value, JsonNumber):
        return int(value) if _INTEGER_PATTERN.fullmatch(value) else float(value)
    if isinstance(value, list):
        return [_to_python_value(item) for item in value]
    if isinstance(value, dict):
        return {format_json_cell(key): _to_python_value(item) for key, item in value.items()}
    return value


def _build_typed_series(name: str, json_values: list[Any]) -> pl.Series:
    """Return a series of the one dtype that represents all `json_values` exactly, or else of objects."""
    values = [_to_python_value(value) for value in json_values]
    value_types = {type(value) for value in values if value is not None}
    max_integer = max((abs(value) for value in values if type(value) is int), default=0)
    if not value_types:
        return pl.Series(name, values, pl.Null)
    if value_types == {int, float} and max_integer <= 2**53:
        return pl.Series(name, values, pl.Float64)
    dtype_by_type = {str: pl.String, bool: pl.Boolean, int: pl.Int64, float: pl.Float64}
    dtype = dtype_by_type.get(value_types.pop()) if len(value_types) == 1 else None
    if dtype and max_integer < 2**63:
        return pl.Series(name, values, dtype)
    return pl.Series(name, np.fromiter(values, object, len(values)), pl.Object)
