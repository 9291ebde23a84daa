"""Convert typed polars columns to the strings that cells hold."""

import base64
import json
from collections.abc import Iterator

import polars as pl

# Days since 1970. Python has the years 1 to 9999, and polars panics if it formats a year beyond 262,000.
_PYTHON_DAY_RANGE = (-719_162, 2_932_896)
_POLARS_DAY_RANGE = (-95_000_000, 95_000_000)
_TICKS_PER_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def cast_to_strings(column: pl.Series) -> pl.Series:
    """Return `column`, of any dtype, as strings. Nested values become JSON, and non-UTF-8 bytes Base64."""
    if isinstance(column.dtype, pl.BaseExtension):
        return cast_to_strings(column.ext.storage())
    if column.dtype.is_nested():
        return _encode_as_json(column)
    if column.dtype.is_float():  # Integers with missing values are often stored as floats.
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    if column.dtype in (pl.Date, pl.Datetime):
        # Databases store infinity as the largest integer, which is no date and stays an integer.
        in_range = _count_days(column).is_between(*_POLARS_DAY_RANGE)
        if not in_range.all():
            dates = column.set(~in_range, None).cast(pl.String)
            return dates.zip_with(in_range, column.to_physical().cast(pl.String))
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:  # The column has binary data, such as images.
        return column.bin.encode("base64")


def is_exportable(column: pl.Series) -> bool:
    """Return whether JSON and xlsx can take the values of `column`, without `cast_to_strings`."""
    return _is_json_dtype(column.dtype) and _has_python_range(column)


def iter_leaf_columns(column: pl.Series) -> Iterator[pl.Series]:
    """Yield the primitive columns inside `column`, at any depth of nesting."""
    if isinstance(column.dtype, pl.BaseExtension):
        yield from iter_leaf_columns(column.ext.storage())
    elif isinstance(column.dtype, pl.Struct):
        for field in column.struct.unnest():
            yield from iter_leaf_columns(field)
    elif isinstance(column.dtype, pl.List | pl.Array):
        yield from iter_leaf_columns(column.explode(empty_as_null=False, keep_nulls=False))
    elif column.dtype.is_nested():
        yield from iter_leaf_columns(column.to_physical())
    else:
        yield column


def _is_json_dtype(dtype: pl.DataType | pl.datatypes.DataTypeClass) -> bool:
    """Return whether polars can encode `dtype` as JSON, which has no bytes and only string keys."""
    match dtype:
        case pl.BaseExtension():
            return _is_json_dtype(dtype.ext_storage())
        case pl.Struct():
            return all(_is_json_dtype(field.dtype) for field in dtype.fields)
        case pl.List() | pl.Array():
            return _is_json_dtype(dtype.inner)
        case pl.Map():
            return dtype.key in (pl.String, pl.Categorical, pl.Enum) and _is_json_dtype(dtype.value)
    return dtype != pl.Binary


def _count_days(column: pl.Series) -> pl.Series:
    """Return the dates, timestamps or durations in `column` as whole days."""
    time_unit = getattr(column.dtype, "time_unit", None)
    return column.to_physical() // (_TICKS_PER_DAY[time_unit] if time_unit else 1)


def _has_python_range(column: pl.Series) -> bool:
    """Return whether every date, timestamp and duration inside `column` is in the range of Python's types."""
    min_day, max_day = _PYTHON_DAY_RANGE
    for leaf in iter_leaf_columns(column):
        if leaf.dtype in (pl.Date, pl.Datetime, pl.Duration):
            margin = int(getattr(leaf.dtype, "time_zone", None) not in (None, "UTC"))
            if not _count_days(leaf).is_between(min_day + margin, max_day - margin).all():
                return False
    return True


def _encode_as_json(column: pl.Series) -> pl.Series:
    if not _has_python_range(column):
        column = column.to_physical()
    is_numeric = all(leaf.dtype.is_float() or leaf.dtype.is_integer() for leaf in iter_leaf_columns(column))
    if is_numeric and _is_json_dtype(column.dtype):
        # Embeddings and token ids are long, and polars encodes them many times faster than Python does.
        # It encodes only structs, so each value is wrapped as {"":value} and then unwrapped.
        wrapped_values = column.alias("").to_frame().to_struct().struct.json_encode()
        json_values = wrapped_values.str.slice(len('{"":')).str.strip_suffix("}")
        return json_values.replace("null", None).alias(column.name)
    try:
        values = [
            None if value is None else json.dumps(value, ensure_ascii=False, default=_format_non_json_value)
            for value in column.to_list()
        ]
    except TypeError:  # A map has keys such as dates. Its physical type is a list of key-value structs.
        return _encode_as_json(column.to_physical())
    return pl.Series(column.name, values, pl.String)


def _format_non_json_value(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
