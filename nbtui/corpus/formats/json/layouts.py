"""The ways in which a JSON value can store a table: as records, as columns or as arrays.

Each layout presents its value as a list of records, and applies row edits to the value in place.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from itertools import count
from typing import Any

from nbtui.corpus.formats.json.values import (
    JSON_TOMBSTONE,
    JsonObject,
    KeyPath,
    format_json_cell,
    format_key_path,
    set_nested_value,
)
from nbtui.corpus.table import UnsupportedEditError

type ValuesByKeyPath = dict[KeyPath, Any]


class JsonLayout(ABC):
    """A parsed JSON value, viewed as rows.

    A row is identified by its index in `rows`. Edits do not shift these indices, because a deleted value is
    replaced by `JSON_TOMBSTONE`. An edit that the layout cannot represent raises `UnsupportedEditError`.
    """

    value: Any
    rows: list[JsonObject]
    # These are set if the layout itself determines the text or label column.
    text_path: KeyPath | None = None
    label_path: KeyPath | None = None
    question_paths: Collection[KeyPath] = ()  # The columns of confirmed labels in an annotation export.
    has_label_sets = False  # Whether edits distinguish an empty array of labels from null.

    @abstractmethod
    def set_cell(self, row_index: int, path: KeyPath, value: Any) -> None:
        """Store `value` in column `path` of the row at `row_index`, adding the column if it is new."""

    @abstractmethod
    def append_row(self, values: ValuesByKeyPath) -> None:
        """Add a row with `values` after the last row."""

    @abstractmethod
    def delete_row(self, row_index: int) -> None:
        """Delete the row at `row_index`. Only other deletions may follow."""

    def apply_edits(
        self,
        changed_rows: dict[int, ValuesByKeyPath],
        added_rows: list[ValuesByKeyPath],
        deleted_row_indices: list[int],
    ) -> None:
        """Apply `changed_rows` (keyed by row index), then `added_rows`, then `deleted_row_indices`."""
        for row_index, values in changed_rows.items():
            for path, value in values.items():
                self.set_cell(row_index, path, value)
        for values in added_rows:
            self.append_row(values)
        for row_index in deleted_row_indices:
            self.delete_row(row_index)

    def get_edited_value(self) -> Any:
        """Return the JSON value after the edits, with `JSON_TOMBSTONE` for each deleted member."""
        return self.value

    def get_records(self) -> list[JsonObject]:
        """Return the object that represents each row in a JSON copy of the table."""
        return self.rows

    def check_labels(self, path: KeyPath) -> None:  # noqa: B027
        """Raise `InputError` if annotators disagree about a label in column `path`."""


class JsonRowIndex:
    """The keys that identify rows, like a pandas index.

    The keys become a column called `name`, made unique among `column_names`. The exception is a default
    index, which is called "index" and counts from 0; its `key_path` is None.
    """

    def __init__(self, keys: Iterable[Any], column_names: Iterable[str], name: str = "index") -> None:
        self.keys = list(keys)
        self._used_keys = set(map(format_json_cell, self.keys))
        is_sequential = all(format_json_cell(key) == str(index) for index, key in enumerate(self.keys))
        self.key_path = None if is_sequential and name == "index" else (make_unique_name(name, column_names),)
        integer_keys = [int(key) for key in self._used_keys if key and key.isdecimal() and len(key) < 30]
        self._key_counter = count(max(integer_keys, default=-1) + 1)

    def add_index_column(self, rows: Iterable[JsonObject]) -> list[JsonObject]:
        """Return `rows`, each with its key as a last column unless this is a default index."""
        if self.key_path is None:
            return list(rows)
        return [{**row, self.key_path[0]: key} for row, key in zip(rows, self.keys, strict=True)]

    def append_key(self, values: ValuesByKeyPath) -> str:
        """Add and return a new row's key: the one popped from `values`, or else the next unused integer."""
        if self.key_path in values:
            key = values.pop(self.key_path)
        else:
            key = next(key for key in map(str, self._key_counter) if key not in self._used_keys)
        new_key = self._reserve_key(key)
        self.keys.append(new_key)
        return new_key

    def rename_key(self, row_index: int, key: Any, objects: Iterable[JsonObject]) -> None:
        """Change the key of the row at `row_index` to `key`, here and in each of `objects` that has it."""
        old_key = self.keys[row_index]
        new_key = self._reserve_key(key)
        self.keys[row_index] = new_key
        self._used_keys.discard(old_key)
        for json_object in objects:
            if old_key in json_object:
                json_object[new_key] = json_object[old_key]
                json_object[old_key] = JSON_TOMBSTONE

    def _reserve_key(self, key: Any) -> str:
        key_string = format_json_cell(key) or ""
        if key_string in self._used_keys:
            raise UnsupportedEditError(f"two of its rows would have the key {key_string!r}")
        self._used_keys.add(key_string)
        return key_string


class RecordsLayout(JsonLayout):
    """An array of objects: `[{"text": ..., "label": ...}, ...]`."""

    def __init__(self, value: list[JsonObject]) -> None:
        self.value = value
        self.rows = value

    def set_cell(self, row_index: int, path: KeyPath, value: Any) -> None:
        set_nested_value(self.rows[row_index], path, value)

    def append_row(self, values: ValuesByKeyPath) -> None:
        self.rows.append(build_json_record(values))

    def delete_row(self, row_index: int) -> None:
        self.rows[row_index] = JSON_TOMBSTONE


class SingleRecordLayout(RecordsLayout):
    """One object, which becomes an array when a row is added or deleted."""

    def get_edited_value(self) -> Any:
        return self.rows[0] if len(self.rows) == 1 and self.rows[0] is not JSON_TOMBSTONE else self.rows


class StringArrayLayout(RecordsLayout):
    """An array of texts, which becomes an array of objects when a row gets a second column."""

    def __init__(self, value: list[str | None]) -> None:
        super().__init__([{"text": text} for text in value])

    def get_edited_value(self) -> Any:
        if all(row is JSON_TOMBSTONE or row.keys() <= {"text"} for row in self.rows):
            return [row if row is JSON_TOMBSTONE else row.get("text") for row in self.rows]
        return self.rows


class KeyedRecordsLayout(JsonLayout):
    """An object of records, as in pandas' `index` orient: `{"row key": {"text": ...}, ...}`."""

    def __init__(self, value: dict[str, JsonObject]) -> None:
        self.value = value
        self.index = JsonRowIndex(value, column_names=(key for record in value.values() for key in record))
        self.rows = self.index.add_index_column(value.values())

    def set_cell(self, row_index: int, path: KeyPath, value: Any) -> None:
        if path == self.index.key_path:
            self.index.rename_key(row_index, value, [self.value])
        else:
            set_nested_value(self.value[self.index.keys[row_index]], path, value)

    def append_row(self, values: ValuesByKeyPath) -> None:
        key = self.index.append_key(values)
        self.value[key] = build_json_record(values)

    def delete_row(self, row_index: int) -> None:
        self.value[self.index.keys[row_index]] = JSON_TOMBSTONE


class TextsByLabelLayout(KeyedRecordsLayout):
    """An object that maps each label to an array of texts: `{"pos": [...], "neg": [...]}`.

    A row is one label with its entire array. `IntentsLayout` expands it into one row per text.
    """

    def __init__(self, value: dict[str, list[Any]]) -> None:
        self.value = value
        self.index = JsonRowIndex(value, column_names=(), name="label")
        self.rows = self.index.add_index_column({"text": texts} for texts in value.values())

    def set_cell(self, row_index: int, path: KeyPath, value: Any) -> None:
        self._check_column(path)
        super().set_cell(row_index, path, value)

    def append_row(self, values: ValuesByKeyPath) -> None:
        for path in values:
            self._check_column(path)
        self.value[self.index.append_key(values)] = values[("text",)]

    def _check_column(self, path: KeyPath) -> None:
        if path not in (("text",), ("label",)):
            raise UnsupportedEditError(
                f"its arrays of texts cannot store the column {format_key_path(path)!r}"
            )


class KeyedColumnsLayout(JsonLayout):
    """An object of columns keyed by row, as in pandas' `columns` orient: `{"text": {"0": ...}, ...}`."""

    def __init__(self, value: dict[str, JsonObject]) -> None:
        self.value = value
        row_keys = dict.fromkeys(key for column in value.values() for key in column)
        self.index = JsonRowIndex(row_keys, column_names=value)
        rows = ({name: column.get(key) for name, column in value.items()} for key in row_keys)
        self.rows = self.index.add_index_column(rows)

    def set_cell(self, row_index: int, path: KeyPath, value: Any) -> None:
        if path == self.index.key_path:
            self.index.rename_key(row_index, value, self.value.values())
            return
        column_name = path[0]
        if column_name not in self.value:
            self.value[column_name] = dict.fromkeys(self.index.keys)
        set_nested_value(self.value[column_name], (self.index.keys[row_index], *path[1:]), value)

    def append_row(self, values: ValuesByKeyPath) -> None:
        key = self.index.append_key(values)
        for column in self.value.values():
            column[key] = None
        for path, value in values.items():
            self.set_cell(-1, path, value)

    def delete_row(self, row_index: int) -> None:
        for column in self.value.values():
            column[self.index.keys[row_index]] = JSON_TOMBSTONE


class ColumnArraysLayout(JsonLayout):
    """An object whose arrays are the columns: `{"text": [...], "label": [...]}`."""

    def __init__(self, value: JsonObject) -> None:
        self.value = value
        self._columns = {key: item for key, item in value.items() if isinstance(item, list)}
        rows = zip(*self._columns.values(), strict=True)
        self.rows = [dict(zip(self._columns, row, strict=True)) for row in rows]

    def set_cell(self, row_index: int, path: KeyPath, value: Any) -> None:
        column_name = path[0]
        if column_name not in self._columns:
            self._columns[column_name] = [None] * len(self.rows)
            self.value[make_unique_name(column_name, self.value)] = self._columns[column_name]
        column = self._columns[column_name]
        column[row_index] = set_nested_value(column[row_index], path[1:], value)

    def append_row(self, values: ValuesByKeyPath) -> None:
        self.rows.append({})
        for column in self._columns.values():
            column.append(None)
        for path, value in values.items():
            self.set_cell(-1, path, value)

    def delete_row(self, row_index: int) -> None:
        for column in self._columns.values():
            column[row_index] = JSON_TOMBSTONE


class RowArraysLayout(JsonLayout):
    """An array with one array per row. The columns are named by index: "[0]", "[1]" and so on."""

    def __init__(self, value: list[list[Any]]) -> None:
        self.value = value
        self._arrays = value
        self.header: list[Any] | None = None  # The array of column names, which a new column extends.
        column_count = max(map(len, value), default=0)
        self._build_rows([f"[{index}]" for index in range(column_count)])

    def set_cell(self, row_index: int, path: KeyPath, value: Any) -> None:
        column_name = path[0]
        if column_name not in self.column_names:
            self._add_column(column_name)
        array = self._arrays[row_index]
        column_index = self.column_names.index(column_name)
        _pad_with_nulls(array, column_index + 1)
        array[column_index] = set_nested_value(array[column_index], path[1:], value)

    def append_row(self, values: ValuesByKeyPath) -> None:
        self._arrays.append([None] * len(self.column_names))
        for path, value in values.items():
            self.set_cell(-1, path, value)

    def delete_row(self, row_index: int) -> None:
        self._arrays[row_index] = JSON_TOMBSTONE

    def _build_rows(self, column_names: list[str]) -> None:
        self.column_names = column_names
        self.rows = [dict(zip(column_names, array, strict=False)) for array in self._arrays]

    def _add_column(self, name: str) -> None:
        if self.header is not None:
            _pad_with_nulls(self.header, len(self.column_names))
            self.header.append(name)
        self.column_names.append(name)
        for array in self._arrays:
            _pad_with_nulls(array, len(self.column_names))


class FixedWidthArraysLayout(RowArraysLayout):
    """Row arrays that cannot get a header, so a new column would lose its name."""

    def _add_column(self, name: str) -> None:
        raise UnsupportedEditError(f"its arrays have no header to name the column {name!r}")


class PandasSplitLayout(RowArraysLayout):
    """An object with `columns`, `data` and an optional `index`, as in pandas' `split` orient."""

    def __init__(self, value: JsonObject) -> None:
        self.value = value
        self._arrays = value["data"]
        self.header = value["columns"]
        column_names: dict[str, None] = {}  # An ordered set.
        for header_value in value["columns"]:
            name = format_json_cell(header_value) or ""
            column_names[make_unique_name(name, column_names) if name in column_names else name] = None
        self._build_rows(list(column_names))
        index_array = value.get("index")
        has_index = isinstance(index_array, list) and len(index_array) == len(self.rows)
        self._index_array: list[Any] = value["index"] if has_index else []
        self._index = JsonRowIndex(self._index_array, column_names)
        self.rows = self._index.add_index_column(self.rows)

    def set_cell(self, row_index: int, path: KeyPath, value: Any) -> None:
        if path == self._index.key_path:
            self._index_array[row_index] = value
        else:
            super().set_cell(row_index, path, value)

    def append_row(self, values: ValuesByKeyPath) -> None:
        if self._index_array:
            key = self._index.append_key({})
            # The new key is a string or a `JsonNumber`, like the first one.
            self._index_array.append(key if isinstance(self._index_array[0], str) else key.encode())
        super().append_row(values)

    def delete_row(self, row_index: int) -> None:
        super().delete_row(row_index)
        if self._index_array:
            self._index_array[row_index] = JSON_TOMBSTONE


def build_json_record(values: ValuesByKeyPath) -> JsonObject:
    """Return a nested object with each of `values` at its key path."""
    record: JsonObject = {}
    for path, value in values.items():
        set_nested_value(record, path, value)
    return record


def make_unique_name(name: str, existing_names: Iterable[str]) -> str:
    """Return `name`, with a suffix such as "_2" if it is among `existing_names`."""
    existing_names = set(existing_names)
    unique_name = name
    suffix = 1
    while unique_name in existing_names:
        suffix += 1
        unique_name = f"{name}_{suffix}"
    return unique_name


def _pad_with_nulls(array: list[Any], min_length: int) -> None:
    array.extend([None] * (min_length - len(array)))
