"""Convert Arrow arrays to polars, which lacks some Arrow types and panics when it meets them.

A panic prints to standard error even if it is caught, so types are checked against an allowlist beforehand.
"""

from functools import cache

import numpy as np
import polars as pl
import pyarrow as pa  # type: ignore[import-untyped]
from numpy.typing import NDArray

from nbtui.corpus.documents import deduplicate_names

_MAX_DECIMAL_PRECISION = 38
_BINARY_TYPES = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


def is_polars_compatible(data_type: pa.DataType) -> bool:
    """Return whether polars supports `data_type`."""
    match data_type:
        case pa.TimestampType():
            return data_type.tz is None or _is_known_time_zone(data_type.tz)
        case pa.Decimal256Type():
            return bool(data_type.precision <= _MAX_DECIMAL_PRECISION)
        case pa.BaseExtensionType():
            return is_polars_compatible(data_type.storage_type)
        case pa.MapType():
            return is_polars_compatible(data_type.field(0).type)
        case pa.DictionaryType() | pa.ListType() | pa.LargeListType():
            return is_polars_compatible(data_type.value_type)
        case pa.FixedSizeListType():
            return data_type.list_size > 0 and is_polars_compatible(data_type.value_type)
        case pa.StructType():
            has_unique_names = len({field.name for field in data_type}) == data_type.num_fields
            return has_unique_names and all(is_polars_compatible(field.type) for field in data_type)
        case pa.RunEndEncodedType():
            return False
    return not (pa.types.is_nested(data_type) or pa.types.is_interval(data_type))


def convert_to_series(array: pa.Array) -> pl.Series:
    """Return `array` as a polars column, replacing each unsupported type by the nearest supported one."""
    return pl.Series(_convert_array(array))


def convert_to_frame(batch: pa.RecordBatch) -> pl.DataFrame:
    """Convert each column of `batch` as `convert_to_series` does, and rename any duplicate columns."""
    names = deduplicate_names(batch.schema.names)
    return pl.DataFrame(dict(zip(names, map(convert_to_series, batch.columns), strict=True)))


def validate_batch(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, set[int]]:
    """Return `batch` with U+FFFD for invalid UTF-8 in its string columns, and the indices of those columns.

    Arrow trusts the offsets and the encoding in a file, and polars relies on both. Any other fault raises
    `pa.ArrowInvalid`.
    """
    batch.validate()
    invalid_indices = set()
    for index, column in enumerate(batch.columns):
        try:
            column.validate(full=True)
        except pa.ArrowInvalid:
            invalid_indices.add(index)
            batch = batch.set_column(index, batch.field(index), _replace_invalid_utf8(column))
    return batch, invalid_indices


def _replace_invalid_utf8(array: pa.Array) -> pa.Array:
    if isinstance(array.type, pa.DictionaryType) and array.type.value_type in _BINARY_TYPES:
        values = _replace_invalid_utf8(array.dictionary)
        return pa.DictionaryArray.from_arrays(array.indices, values, ordered=array.type.ordered)
    # An array of any other type stays as it is, and so fails validation again.
    binary_array = array.view(_BINARY_TYPES.get(array.type, array.type))
    binary_array.validate(full=True)
    return pa.array(
        [value and value.decode(errors="replace") for value in binary_array.to_pylist()], array.type
    )


def count_expanded_bytes(array: pa.Array) -> int:
    """Return about the size of `array` once every reference to a shared value has become a copy."""
    return int(_measure_values(array).sum())


def _measure_values(array: pa.Array) -> NDArray[np.float64]:
    """Return the expanded size of each value, as floats, which cannot overflow. A number counts as 1."""
    data_type = array.type
    match data_type:
        case pa.BaseExtensionType():
            return _measure_values(array.storage)
        case pa.DictionaryType():
            indices = array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
            return np.asarray(np.append(_measure_values(array.dictionary), 0)[indices])
        case pa.RunEndEncodedType():
            return _measure_values(array.values)[_get_run_indices(array)]
        case pa.StructType():
            return sum(map(_measure_values, array.flatten()), np.zeros(len(array)))
        case pa.UnionType():
            sizes = (_measure_values(array.field(index)) for index in range(data_type.num_fields))
            return np.full(len(array), max((size.max(initial=0) for size in sizes), default=0.0))
        case pa.FixedSizeListType():
            starts = (array.offset + np.arange(len(array))) * data_type.list_size
            ends = starts + data_type.list_size
        case pa.ListViewType() | pa.LargeListViewType():
            starts = array.offsets.to_numpy()
            ends = starts + array.sizes.to_numpy()
        case pa.ListType() | pa.LargeListType() | pa.MapType():
            starts = array.offsets.to_numpy()[:-1]
            ends = array.offsets.to_numpy()[1:]
        case _ if "string" in str(data_type) or "binary" in str(data_type):
            return pl.Series(array).cast(pl.Binary).bin.size().fill_null(0).cast(pl.Float64).to_numpy()
        case _:
            return np.ones(len(array))
    cumulative_sizes = np.cumulative_sum(_measure_values(array.values), include_initial=True)
    return np.asarray(cumulative_sizes[ends] - cumulative_sizes[starts])


def _get_run_indices(array: pa.RunEndEncodedArray) -> NDArray[np.intp]:
    positions = array.offset + np.arange(len(array))
    return np.asarray(np.searchsorted(array.run_ends.to_numpy(), positions, side="right"))


@cache
def _is_known_time_zone(time_zone: str) -> bool:
    """polars knows the IANA names and whole-hour offsets. Arrow allows any offset, such as -03:30."""
    try:
        pl.Series([0]).cast(pl.Datetime("us")).dt.convert_time_zone(time_zone)
    except pl.exceptions.PolarsError:
        return False
    return True


def _convert_array(array: pa.Array) -> pa.Array:
    data_type = array.type
    if is_polars_compatible(data_type):
        return array
    match data_type:
        case pa.RunEndEncodedType():
            return _convert_array(array.values).take(_get_run_indices(array))
        case pa.Decimal256Type():
            return array.cast(pa.string())
        case pa.TimestampType():  # The values are instants in UTC, whatever the time zone.
            return array.cast(pa.timestamp(data_type.unit, "UTC"))
        case pa.BaseExtensionType():
            return _convert_array(array.storage)
        case pa.DictionaryType():
            return _convert_array(array.dictionary_decode())
        case pa.MapType():
            return _convert_array(array.view(pa.list_(data_type.field(0))))
        case pa.StructType():
            names = deduplicate_names([field.name for field in data_type])
            children = [_convert_array(child) for child in array.flatten()]
            return pa.StructArray.from_arrays(children, names, mask=array.is_null())
    if isinstance(data_type, _LIST_TYPES):
        offsets = np.cumulative_sum(array.value_lengths().fill_null(0).to_numpy(), include_initial=True)
        return pa.LargeListArray.from_arrays(offsets, _convert_array(array.flatten()), mask=array.is_null())
    return pa.array([None if value is None else str(value) for value in array.to_pylist()], pa.string())
