"""Write row edits into a Parquet file, preserving its column types, metadata and storage options.

This uses Arrow, because a round trip through polars would widen the types.
"""

import io
import json
from collections import defaultdict
from contextlib import suppress
from itertools import count

import numpy as np
import polars as pl
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]
from numpy.typing import NDArray

from nbtui.corpus.formats.parquet.arrow_types import convert_to_series
from nbtui.corpus.formats.parquet.metadata import (
    HUGGING_FACE_UNLABELED,
    ParquetMetadata,
    RangeIndex,
    find_index_columns,
    find_range_index,
    materialize_index,
    parse_class_label_names,
    update_parquet_metadata,
)
from nbtui.corpus.formats.parquet.values import cast_to_strings
from nbtui.corpus.label_cells import LabelSetCell
from nbtui.corpus.table import CellsByColumn, OriginalFile, RowEdits, UnsupportedEditError

_POLARS_ENUM_KEY = b"_PL_ENUM_VALUES2"  # The field metadata in which polars lists an Enum's categories.
# The codecs that pyarrow reports under one name and accepts under another.
_WRITER_CODEC_NAMES = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}


def patch_parquet(original: OriginalFile, edits: RowEdits) -> bytes:
    """Return the content of `original` with `edits` applied.

    Raises `UnsupportedEditError` if a value does not fit its column, or a column cannot be written unchanged.
    """
    try:
        file = pq.ParquetFile(pa.BufferReader(original.content))
        metadata = file.metadata.metadata or {}
        range_index = find_range_index(metadata, file.metadata.num_rows, file.schema_arrow.names)
        column_count = len(file.schema_arrow) + (range_index is not None)
        has_new_columns = len(edits.column_names) > column_count
        if not (edits.changed_rows or edits.deleted_row_indices or edits.added_rows or has_new_columns):
            return original.content
        table = file.read()
        _check_int96_timestamps(file, original.content)
        if range_index:
            edited_table = _apply_edits_with_range_index(table, metadata, edits, range_index)
        else:
            edited_table = _apply_edits(table, metadata, edits)
        return _serialize_table(edited_table, file)
    except (pa.ArrowException, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise UnsupportedEditError(f"its columns could not be written back as they are ({reason})") from error


def _apply_edits_with_range_index(
    table: pa.Table, metadata: ParquetMetadata, edits: RowEdits, index: RangeIndex
) -> pa.Table:
    """Apply `edits` so that each row keeps its id. The index is stored as a column if its values change."""
    id_column_index = table.num_columns
    table = table.append_column(index.field_name, pa.array(index.values, pa.int64()))
    has_edited_id = any(id_column_index in cells for cells in edits.changed_rows.values())
    if has_edited_id or edits.deleted_row_indices or edits.added_rows:
        return _apply_edits(table, materialize_index(metadata, index), edits)
    return _apply_edits(table, metadata, edits).drop_columns(index.field_name)


def _apply_edits(table: pa.Table, metadata: ParquetMetadata, edits: RowEdits) -> pa.Table:
    row_count = table.num_rows
    original_types = dict(zip(table.column_names, table.schema.types, strict=True))
    metadata = {key: value for key, value in metadata.items() if key != b"ARROW:schema"}
    class_names_by_column = parse_class_label_names(metadata)
    for name in edits.column_names[table.num_columns :]:
        table = table.append_column(name, pa.nulls(row_count, pa.string()))

    edits_by_column: dict[int, dict[int, str]] = defaultdict(dict)
    for row_index, cells in edits.changed_rows.items():
        for column_index, text in cells.items():
            edits_by_column[column_index][row_index] = text
    for row_index, cells in enumerate(_assign_new_ids(table, metadata, edits.added_rows), row_count):
        for column_index in range(table.num_columns):
            edits_by_column[column_index][row_index] = cells.get(column_index, "")
    output_row_indices = np.delete(np.arange(row_count + len(edits.added_rows)), edits.deleted_row_indices)

    fields = []
    columns = []
    for column_index, field in enumerate(table.schema):
        class_names = class_names_by_column.get(field.name)
        new_field, new_column = _patch_column(
            field, table.column(column_index), edits_by_column[column_index], output_row_indices, class_names
        )
        fields.append(new_field)
        columns.append(new_column)

    new_string_columns = [field.name for field in fields if field.type != original_types.get(field.name)]
    metadata = update_parquet_metadata(
        metadata, len(output_row_indices), class_names_by_column, new_string_columns
    )
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, metadata))


def _assign_new_ids(
    table: pa.Table, metadata: ParquetMetadata, added_rows: list[CellsByColumn]
) -> list[CellsByColumn]:
    """Number the added rows in an integer index, which pandas would convert to floats if it had nulls."""
    index_columns = find_index_columns(metadata, table.column_names)
    if len(index_columns) != 1 or not added_rows:
        return added_rows
    column_index = table.column_names.index(index_columns[0]["field_name"])
    if not pa.types.is_integer(table.field(column_index).type):
        return added_rows
    used_ids = {cells.get(column_index) for cells in added_rows}
    first_id = max(table.column(column_index).drop_null().to_pylist(), default=-1) + 1
    new_ids = (new_id for new_id in map(str, count(first_id)) if new_id not in used_ids)
    return [cells if column_index in cells else cells | {column_index: next(new_ids)} for cells in added_rows]


def _patch_column(
    field: pa.Field,
    column: pa.ChunkedArray,
    texts_by_row: dict[int, str],
    output_row_indices: NDArray[np.intp],
    class_names: list[str] | None,
) -> tuple[pa.Field, pa.ChunkedArray]:
    """Return the field and the values of one column after the edits.

    Args:
        field: The column's name, type and metadata.
        column: Its original values.
        texts_by_row: The edited cells by row index. The indices of added rows start at `len(column)`.
        output_row_indices: The original and added rows that are not deleted.
        class_names: The classes of a ClassLabel column. New classes are appended to this list.
    """
    texts = [text or None for text in texts_by_row.values()]
    has_label_sets = any(isinstance(text, LabelSetCell) for text in texts)
    if class_names and pa.types.is_integer(field.type):
        if any(isinstance(text, LabelSetCell) and len(text.labels or ()) != 1 for text in texts):
            raise UnsupportedEditError(f"column {field.name!r} holds one class a row, and an edit has a set")
        new_values = _encode_class_labels(texts, class_names, field.type)
    elif class_names and has_label_sets:
        new_values = _encode_class_label_lists(texts, class_names, field.type)
    else:
        new_values = _cast_losslessly(texts, field.type)
    if new_values is None:
        if not all(column.is_null(nan_is_null=True).to_numpy()):
            raise UnsupportedEditError(
                f"column {field.name!r} holds {field.type} values, and an edit is not one"
            )
        # The type of an all-null column is only its writer's default, so it may change.
        field = field.with_type(pa.string())
        column = pa.chunked_array([pa.nulls(len(column), pa.string())])
        new_values = pa.array(texts, pa.string())
    if new_values.null_count and not field.nullable:
        raise UnsupportedEditError(f"column {field.name!r} allows no empty cells")

    # Append the new values to the column, and point each edited row at its new value.
    all_values = pa.chunked_array([*column.chunks, new_values], field.type)
    source_indices = np.arange(len(all_values))
    source_indices[list(texts_by_row)] = np.arange(len(column), len(all_values))
    patched_column = _take_rows(all_values, source_indices[output_row_indices])
    return _extend_enum_categories(field, texts), patched_column


def _encode_class_labels(
    labels: list[str | None], class_names: list[str], code_type: pa.DataType
) -> pa.Array:
    """Return the codes of `labels`, after appending any new ones to `class_names`."""
    class_names += [label for label in dict.fromkeys(labels) if label and label not in class_names]
    codes_by_name = {name: code for code, name in enumerate(class_names)}
    unlabeled_code = HUGGING_FACE_UNLABELED if pa.types.is_signed_integer(code_type) else None
    return pa.array([codes_by_name[label] if label else unlabeled_code for label in labels], code_type)


def _encode_class_label_lists(
    cells: list[str | None], class_names: list[str], list_type: pa.DataType
) -> pa.Array:
    """Return the codes of each cell's labels, after appending any new ones to `class_names`."""
    code_lists = [
        _encode_class_labels(list(cell.labels or ()), class_names, list_type.value_type).to_pylist()
        if isinstance(cell, LabelSetCell)
        else None
        for cell in cells
    ]
    return pa.array(code_lists, list_type)


def _cast_losslessly(texts: list[str | None], data_type: pa.DataType) -> pa.Array | None:
    """Return `texts` as `data_type`, or None unless every one would be read back unchanged."""
    if not any(texts):
        return pa.nulls(len(texts), data_type)
    is_dictionary = pa.types.is_dictionary(data_type)
    with suppress(pa.ArrowException, pl.exceptions.PolarsError, ValueError, TypeError, OverflowError):
        if pa.types.is_nested(data_type):  # Such a cell is JSON.
            parsed_values = [json.loads(text or "null") for text in texts]
            values = pa.array(parsed_values, data_type)
            return values if all(map(_is_preserved, parsed_values, values.to_pylist(), strict=True)) else None
        values = pa.array(texts, pa.string()).cast(data_type.value_type if is_dictionary else data_type)
        if cast_to_strings(convert_to_series(values)).to_list() == texts:
            return values.dictionary_encode().cast(data_type) if is_dictionary else values
    return None


def _is_preserved(expected: object, stored: object) -> bool:
    """Return whether `stored` equals `expected`, apart from struct fields that are null in either."""
    if isinstance(expected, dict) and isinstance(stored, dict):
        return all(_is_preserved(value, stored.get(key)) for key, value in expected.items())
    if isinstance(expected, list) and isinstance(stored, list):
        return all(map(_is_preserved, expected, stored, strict=True))
    return expected == stored


def _take_rows(column: pa.ChunkedArray, row_indices: NDArray[np.intp]) -> pa.ChunkedArray:
    """Gather `row_indices` as slices of consecutive rows, because Arrow's `take` lacks some types."""
    values = column.combine_chunks()
    runs = np.split(row_indices, np.flatnonzero(np.diff(row_indices) != 1) + 1)
    slices = [values.slice(run[0], len(run)) for run in runs if len(run)]
    return pa.chunked_array([pa.concat_arrays(slices)] if slices else [], column.type)


def _extend_enum_categories(field: pa.Field, texts: list[str | None]) -> pa.Field:
    """Return `field` with any new `texts` among its categories, if it is a polars Enum."""
    if _POLARS_ENUM_KEY not in (field.metadata or {}):
        return field
    enum_dtype = pl.DataFrame(pa.schema([field]).empty_table()).to_series().dtype
    categories = set(enum_dtype.categories)  # type: ignore[attr-defined]
    new_categories = [text.encode() for text in dict.fromkeys(texts) if text and text not in categories]
    encoded_categories = b"".join(b"%d;%s" % (len(category), category) for category in new_categories)
    return field.with_metadata(
        field.metadata | {_POLARS_ENUM_KEY: field.metadata[_POLARS_ENUM_KEY] + encoded_categories}
    )


def _check_int96_timestamps(file: pq.ParquetFile, content: bytes) -> None:
    """Reject Spark's INT96 timestamps if they overflow when read as nanoseconds, as 9999-12-31 does."""
    column_paths = [leaf.path for leaf in _get_leaf_schemas(file) if leaf.physical_type == "INT96"]
    if not column_paths:
        return
    microsecond_file = pq.ParquetFile(pa.BufferReader(content), coerce_int96_timestamp_unit="us")
    microsecond_table = microsecond_file.read(column_paths)
    if not file.read(column_paths).cast(microsecond_table.schema, safe=False).equals(microsecond_table):
        raise UnsupportedEditError("it holds timestamps too far from the present to be written back exactly")


def _serialize_table(table: pa.Table, original_file: pq.ParquetFile) -> bytes:
    """Write `table` with the storage options of `original_file`, so that the same programs can read it."""
    leaves = _get_leaf_schemas(original_file)
    for leaf in leaves:
        if leaf.converted_type == "INTERVAL":
            raise UnsupportedEditError(f"column {leaf.path!r} would change its type from INTERVAL to bytes")
    footer = original_file.metadata
    row_groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    codec = row_groups[0].column(0).compression if row_groups else "SNAPPY"
    row_group_size = max(row_group.num_rows for row_group in row_groups) if len(row_groups) > 1 else 0
    output = io.BytesIO()
    pq.write_table(
        table,
        output,
        row_group_size=row_group_size or None,
        compression=_WRITER_CODEC_NAMES.get(codec, codec),
        use_deprecated_int96_timestamps=any(leaf.physical_type == "INT96" for leaf in leaves),
        use_compliant_nested_type=not any(".list.item" in leaf.path for leaf in leaves),
        store_decimal_as_integer=any(
            leaf.logical_type.type == "DECIMAL" and leaf.physical_type.startswith("INT") for leaf in leaves
        ),
    )
    for field, written_field in zip(table.schema, pq.read_schema(output), strict=True):
        if field.type != written_field.type:
            raise UnsupportedEditError(
                f"column {field.name!r} would change its type from {field.type} to {written_field.type}"
            )
    return output.getvalue()


def _get_leaf_schemas(file: pq.ParquetFile) -> list[pq.ColumnSchema]:
    return [file.schema.column(index) for index in range(file.metadata.num_columns)]
