"""Parse and update the JSON that Hugging Face and pandas store in a Parquet file's key-value metadata.

Hugging Face records the class names of integer label columns, and pandas records the index. Malformed
metadata is ignored when reading, and left unchanged when saving.
"""

import json
from typing import Any, NamedTuple, cast

HUGGING_FACE_UNLABELED = -1  # The class code of an unlabelled row.

_HUGGING_FACE_KEY = b"huggingface"
_PANDAS_KEY = b"pandas"
_UNNAMED_INDEX_FIELD = "__index_level_0__"  # The column in which pandas stores an unnamed index.
_INVALID_METADATA_ERRORS = (KeyError, TypeError, ValueError, AttributeError, RecursionError, OverflowError)

type ParquetMetadata = dict[bytes, bytes]


class RangeIndex(NamedTuple):
    """A pandas RangeIndex. The file has no column for it: its values exist only in the metadata."""

    name: Any  # None if it is unnamed.
    field_name: str  # Its column in nbtui, and in the file once the values are no longer a range.
    values: range

    def get_column_metadata(self) -> dict[str, Any]:
        """Return its entry for `columns` in the pandas metadata."""
        types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
        return {"name": self.name, "field_name": self.field_name, **types}


def find_range_index(metadata: ParquetMetadata, row_count: int, column_names: list[str]) -> RangeIndex | None:
    """Return the RangeIndex if it holds ids. The default index, unnamed and from 0, only numbers the rows.

    `row_count` and `column_names` describe the data that the file stores.
    """
    try:
        [descriptor] = json.loads(metadata[_PANDAS_KEY])["index_columns"]
        name = descriptor["name"]
        values = range(descriptor["start"], descriptor["stop"], descriptor["step"])
        # pandas also ignores a range whose length differs from the row count.
        if len(values) != row_count or (name is None and values == range(row_count)):
            return None
    except _INVALID_METADATA_ERRORS:
        return None
    field_name = _UNNAMED_INDEX_FIELD if name is None or str(name) in column_names else str(name)
    if field_name in column_names or max(abs(values.start), abs(values.stop)) >= 2**62:
        return None
    return RangeIndex(name, field_name, values)


def find_index_columns(metadata: ParquetMetadata, column_names: list[str]) -> list[dict[str, Any]]:
    """Return the pandas metadata of each index level that is stored as one of `column_names`."""
    try:
        pandas_metadata = json.loads(metadata[_PANDAS_KEY])
        columns = {column["field_name"]: column for column in pandas_metadata["columns"]}
        return [columns[name] for name in pandas_metadata["index_columns"] if name in column_names]
    except _INVALID_METADATA_ERRORS:
        return []


def build_index_metadata(index_columns: list[dict[str, Any]]) -> str | None:
    """Return pandas metadata that describes only the index; None if `index_columns` is empty."""
    if not index_columns:
        return None
    field_names = [column["field_name"] for column in index_columns]
    return json.dumps({"index_columns": field_names, "column_indexes": [], "columns": index_columns})


def materialize_index(metadata: ParquetMetadata, index: RangeIndex) -> ParquetMetadata:
    """Return `metadata` with `index` described as a stored column."""
    pandas_metadata = json.loads(metadata[_PANDAS_KEY])
    pandas_metadata["index_columns"] = [index.field_name]
    pandas_metadata["columns"] = [*pandas_metadata.get("columns", ()), index.get_column_metadata()]
    return metadata | {_PANDAS_KEY: json.dumps(pandas_metadata).encode()}


def parse_class_label_names(metadata: ParquetMetadata) -> dict[str, list[str]]:
    """Return the class names of each ClassLabel or List(ClassLabel) column, in the order of their codes."""
    try:
        features = json.loads(metadata[_HUGGING_FACE_KEY])["info"]["features"]
        return {
            column_name: list(map(str, class_label["names"]))
            for column_name, feature in features.items()
            if (class_label := _find_class_label(feature)).get("names")
        }
    except _INVALID_METADATA_ERRORS:
        return {}


def update_parquet_metadata(
    metadata: ParquetMetadata,
    row_count: int,
    class_names_by_column: dict[str, list[str]],
    new_string_columns: list[str],
) -> ParquetMetadata:
    """Return `metadata` updated for an edited table. An entry that needs no change keeps its bytes.

    Args:
        metadata: The metadata of the original file.
        row_count: The number of rows after the edits.
        class_names_by_column: The class names of each ClassLabel column, including new classes.
        new_string_columns: The names of the columns that were added, or were converted to strings.
    """
    updated_metadata = dict(metadata)
    for key in (_HUGGING_FACE_KEY, _PANDAS_KEY):
        try:
            entry = json.loads(metadata[key])
            if key == _PANDAS_KEY:
                _update_pandas_metadata(entry, row_count, new_string_columns)
            else:
                _update_features(entry["info"]["features"], class_names_by_column, new_string_columns)
        except _INVALID_METADATA_ERRORS:
            continue
        if entry != json.loads(metadata[key]):
            updated_metadata[key] = json.dumps(entry).encode()
    return updated_metadata


def _find_class_label(feature: Any) -> dict[str, Any]:
    """Return the ClassLabel that `feature` is or is a list of, or else an empty dict."""
    match feature:
        case {"_type": "ClassLabel"}:
            return cast(dict[str, Any], feature)
        case {"_type": "List" | "LargeList" | "Sequence", "feature": element} | [element]:
            return _find_class_label(element)
    return {}


def _update_features(
    features: dict[str, Any], class_names_by_column: dict[str, list[str]], new_string_columns: list[str]
) -> None:
    for column_name, class_names in class_names_by_column.items():
        feature = _find_class_label(features[column_name])
        feature["names"] = class_names
        if "num_classes" in feature:
            feature["num_classes"] = len(class_names)
    features.update({name: {"dtype": "string", "_type": "Value"} for name in new_string_columns})


def _update_pandas_metadata(
    pandas_metadata: dict[str, Any], row_count: int, new_string_columns: list[str]
) -> None:
    for index in pandas_metadata["index_columns"]:
        is_range = isinstance(index, dict)
        if is_range and len(range(index["start"], index["stop"], index["step"])) != row_count:
            index["stop"] = index["start"] + row_count * index["step"]
    columns = {column.get("field_name", column["name"]): column for column in pandas_metadata["columns"]}
    string_types = {"pandas_type": "unicode", "numpy_type": "object", "metadata": None}
    columns |= {name: {"name": name, "field_name": name, **string_types} for name in new_string_columns}
    pandas_metadata["columns"] = list(columns.values())
