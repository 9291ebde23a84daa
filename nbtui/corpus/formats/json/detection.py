"""Locate the rows in a parsed JSON document, and detect their layout.

In this module, a table is a non-empty array whose first element is an object or an array.
"""

from collections.abc import Iterator
from typing import Any

from nbtui.core.errors import InputError
from nbtui.corpus.formats.json.annotations import create_records_layout, detect_annotation_export
from nbtui.corpus.formats.json.intents import (
    IntentsLayout,
    detect_intents_layout,
    is_phrase_list,
    is_string_list,
)
from nbtui.corpus.formats.json.layouts import (
    ColumnArraysLayout,
    FixedWidthArraysLayout,
    JsonLayout,
    KeyedColumnsLayout,
    KeyedRecordsLayout,
    PandasSplitLayout,
    RowArraysLayout,
    SingleRecordLayout,
    StringArrayLayout,
    TextsByLabelLayout,
)
from nbtui.corpus.formats.json.values import JsonObject, KeyPath, format_key_path, get_nested_value
from nbtui.corpus.schema.profile import rank_label_column_name, rank_text_column_name
from nbtui.corpus.table import AmbiguousMemberError, ReadOptions


def find_json_layout(document: Any, options: ReadOptions) -> tuple[KeyPath, JsonLayout]:
    """Return the key path of the value in `document` that contains the rows, and that value's layout.

    The search starts at `options.member`, if that is a dotted key path, and descends through wrapper objects.
    Raises `AmbiguousMemberError` if several tables could be the corpus, and `InputError` if no layout fits.
    """
    path = _resolve_member_path(document, options.member) if options.member else ()
    while isinstance(value := get_nested_value(document, path), dict):
        if layout := _detect_column_layout(value):
            return path, detect_annotation_export(layout, options) or layout
        wrapped_path = _find_wrapped_path(value, path, options.member)
        if not wrapped_path:
            return path, _detect_object_layout(value, options)
        path += wrapped_path
    return path, _detect_array_layout(value, options)


def detect_annotation_layout(layout: JsonLayout, options: ReadOptions) -> JsonLayout:
    """Wrap `layout` if its records are annotations or intents; otherwise return it unchanged."""
    return detect_annotation_export(layout, options) or detect_intents_layout(layout, options) or layout


def _resolve_member_path(value: Any, member: str) -> KeyPath:
    """Return the key path that the dotted name `member` denotes. A key may itself contain dots.

    The path is empty if nothing matches, as when `member` is the name of this file in an archive.
    """
    if not isinstance(value, dict):
        return ()
    if isinstance(value.get(member), dict | list):
        return (member,)
    for key, child in value.items():
        if member.startswith(f"{key}.") and (path := _resolve_member_path(child, member[len(key) + 1 :])):
            return (key, *path)
    return ()


def _detect_array_layout(elements: list[Any], options: ReadOptions) -> JsonLayout:
    if all(isinstance(element, dict) for element in elements):
        return detect_annotation_layout(create_records_layout(elements), options)
    if is_string_list(elements):
        return StringArrayLayout(elements)
    if all(isinstance(element, list) for element in elements):
        if any(isinstance(cell, dict) for cell in elements[0]):
            return detect_annotation_export(FixedWidthArraysLayout(elements), options) or RowArraysLayout(
                elements
            )
        return RowArraysLayout(elements)
    raise InputError("The rows of JSON must all be objects, all arrays or all strings.")


def _detect_object_layout(json_object: JsonObject, options: ReadOptions) -> JsonLayout:
    """Return the layout of an object that is neither a wrapper nor a set of columns."""
    if all(isinstance(value, dict) for value in json_object.values()):
        return detect_annotation_layout(KeyedRecordsLayout(json_object), options)
    if not all(isinstance(value, list) for value in json_object.values()):
        return detect_annotation_layout(SingleRecordLayout([json_object]), options)
    # A key of the highest rank, such as "text" or "label", is a column name and cannot be a class name.
    if any(rank_text_column_name(key) == 3 or rank_label_column_name(key) == 4 for key in json_object):
        lengths = ", ".join(f"{key!r} has {len(array):,}" for key, array in list(json_object.items())[:10])
        raise InputError(f"The columns of the JSON object differ in length: {lengths}.")
    return IntentsLayout(TextsByLabelLayout(json_object), text_key="text", label_key="label")


def _detect_column_layout(json_object: JsonObject) -> JsonLayout | None:
    arrays = {key: value for key, value in json_object.items() if isinstance(value, list)}
    if {"columns", "data"} <= arrays.keys() and all(isinstance(row, list) for row in arrays["data"]):
        return PandasSplitLayout(json_object)
    have_equal_lengths = len(set(map(len, arrays.values()))) == 1
    if have_equal_lengths and _are_column_arrays(arrays, has_other_members=len(arrays) < len(json_object)):
        return ColumnArraysLayout(json_object)
    if all(isinstance(value, dict) for value in json_object.values()) and _are_keyed_columns(json_object):
        return KeyedColumnsLayout(json_object)
    return None


def _are_column_arrays(arrays: dict[str, list[Any]], has_other_members: bool) -> bool:
    """Return whether equal-length `arrays` are columns, as opposed to tables or the texts of each label."""
    has_texts = any(rank_text_column_name(key) and is_string_list(array) for key, array in arrays.items())
    has_labels = any(
        rank_label_column_name(key) and not is_phrase_list(array) for key, array in arrays.items()
    )
    has_tables = any(map(_is_table, arrays.values()))
    if has_other_members:
        return has_texts and has_labels and not has_tables
    if has_tables:
        return has_texts
    return has_texts or has_labels or not all(map(is_string_list, arrays.values()))


def _are_keyed_columns(objects: dict[str, JsonObject]) -> bool:
    """Return whether `objects` are columns keyed by row, as opposed to records."""
    named_columns = [
        column for key, column in objects.items() if rank_text_column_name(key) or rank_label_column_name(key)
    ]
    has_flat_column = any(column and not any(map(_is_nested, column.values())) for column in named_columns)
    are_records = all(map(_has_text_field, objects.values()))
    return has_flat_column and not are_records


def _find_wrapped_path(json_object: JsonObject, object_path: KeyPath, member: str | None) -> KeyPath:
    """Return the relative path to the rows if `json_object` only wraps them, or else an empty path."""
    if len(json_object) > 1 and all(map(_has_text_field, json_object.values())):
        return ()
    if table_paths := list(_iter_table_paths(json_object)):
        if selected_path := _select_table_path(json_object, table_paths):
            return selected_path
        table_names = [format_key_path(object_path + path) for path in table_paths]
        raise AmbiguousMemberError("The JSON object", table_names, None if object_path else member)

    container_keys = [key for key, value in json_object.items() if isinstance(value, dict | list)]
    if len(container_keys) != 1 or _has_text_field(json_object):
        return ()
    [key] = container_keys
    child = json_object[key]
    if isinstance(child, dict) and child and all(isinstance(value, dict | list) for value in child.values()):
        return (key,)
    return ()


def _iter_table_paths(json_object: JsonObject) -> Iterator[KeyPath]:
    for key, value in json_object.items():
        if _is_table(value):
            yield (key,)
        elif isinstance(value, dict):
            yield from ((key, *path) for path in _iter_table_paths(value))


def _select_table_path(json_object: JsonObject, table_paths: list[KeyPath]) -> KeyPath:
    """Select the only outermost table, or the longest if it alone has texts; else return an empty path."""
    min_depth = min(map(len, table_paths))
    tables = {path: get_nested_value(json_object, path) for path in table_paths if len(path) == min_depth}
    longest_path = max(tables, key=lambda path: len(tables[path]))
    if len(tables) == 1:
        return longest_path
    other_first_rows = [table[0] for path, table in tables.items() if path != longest_path]
    others_lack_text = all(isinstance(row, dict) and not _has_text_field(row) for row in other_first_rows)
    return longest_path if others_lack_text and _has_text_field(tables[longest_path][0]) else ()


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict | list)


def _is_nested(value: Any) -> bool:
    """Return whether `value` is a container. An array of at most one scalar counts as a scalar."""
    return isinstance(value, dict) or _is_table(value) or (isinstance(value, list) and len(value) > 1)


def _has_text_field(value: Any) -> bool:
    return isinstance(value, dict) and any(
        isinstance(value[key], str) and rank_text_column_name(key) > 1 for key in value
    )
