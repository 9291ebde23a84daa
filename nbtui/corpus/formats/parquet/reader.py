"""Detect a Parquet file and read it in slices of rows, guarding against decompression bombs."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import polars as pl
from pyarrow import ArrowException, RecordBatch, struct  # type: ignore[import-untyped]
from pyarrow.parquet import FileMetaData, ParquetFile, read_metadata  # type: ignore[import-untyped]

from nbtui.core.errors import InputError
from nbtui.corpus.formats.parquet.arrow_types import (
    convert_to_frame,
    count_expanded_bytes,
    is_polars_compatible,
    validate_batch,
)
from nbtui.corpus.formats.parquet.metadata import (
    HUGGING_FACE_UNLABELED,
    ParquetMetadata,
    build_index_metadata,
    find_index_columns,
    find_range_index,
    parse_class_label_names,
)
from nbtui.corpus.formats.parquet.values import cast_to_strings, iter_leaf_columns
from nbtui.corpus.sources.byte_stream import DataFile, check_compression_ratio
from nbtui.corpus.table import (
    BATCH_BYTES,
    MAX_SAMPLE_ROWS,
    ColumnSelection,
    ReadOptions,
    RowBatch,
    Table,
    TablePatcher,
    build_string_schema,
    iter_frame_slices,
    make_line_numbers,
)
lazy from nbtui.corpus.formats.parquet.patcher import patch_parquet

# The minimum size that a value counts towards the compression ratio: about its size in a CSV file.
MIN_VALUE_BYTES = 4
# Each slice decodes its row groups again, so a slice spans several batches.
_SLICE_BYTES = 4 * BATCH_BYTES
_MAX_ARROW_BATCH_ROWS = 65_536


class ColumnarTable(Table):
    """A Parquet or Arrow file. Hugging Face class codes become names, and a RangeIndex of ids a column."""

    row_unit = "row"
    _row_count: int
    _metadata: ParquetMetadata

    def __init__(self, file: DataFile) -> None:
        self.file = file
        self._stream = file.get_seekable_stream()
        self._invalid_utf8_indices: set[int] = set()
        with self._translate_errors():
            self._read_footer()
            self._class_names_by_column = parse_class_label_names(self._metadata)
            sample = next(self._iter_frames(MAX_SAMPLE_ROWS))
            string_bytes = _count_string_bytes(sample)
            check_compression_ratio(string_bytes, file.size)
            build_string_schema(sample.width)  # This enforces the column limit.
            self._read_index(sample.columns)
            self.sample_rows = self._build_batch(sample, row_offset=0).sample_evenly()
        sample_bytes = max(sample.estimated_size(), string_bytes, 1)
        self._slice_row_count = max(1, int(_SLICE_BYTES * sample.height / sample_bytes))

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        string_bytes = 0
        row_offset = 0
        with self._translate_errors():
            for frame in self._iter_frames(self._slice_row_count) if self._row_count else ():
                string_bytes += _count_string_bytes(frame)
                check_compression_ratio(string_bytes, self.file.size)
                self._check_selected_encoding(selection)
                for _, rows in iter_frame_slices(frame):
                    batch = self._build_batch(rows, row_offset)
                    row_offset += rows.height
                    self.file.progress("Reading", row_offset / self._row_count)
                    yield batch

    @abstractmethod
    def _read_footer(self) -> None:
        """Set `_row_count` and `_metadata`, and check the decoded size."""

    @abstractmethod
    def _iter_frames(self, row_count: int) -> Iterator[pl.DataFrame]:
        """Yield the rows in frames of at most `row_count`. A file without rows yields one empty frame."""

    def _validate_batch(self, batch: RecordBatch) -> RecordBatch:
        batch, invalid_indices = validate_batch(batch)
        self._invalid_utf8_indices |= invalid_indices
        return batch

    def _check_selected_encoding(self, selection: ColumnSelection | None) -> None:
        """Raise `UnicodeError` if a text or label column has invalid UTF-8. Other columns may have it."""
        indices = {*selection.text_indices, *selection.label_indices} if selection else set()
        if invalid_indices := indices & self._invalid_utf8_indices:
            raise UnicodeError(f"the column {self.column_names[min(invalid_indices)]!r} is not valid UTF-8")

    def _read_index(self, stored_names: list[str]) -> None:
        """Set the column names. A RangeIndex of ids comes last, where pandas stores any other index."""
        self.column_names = list(stored_names)
        index_columns = find_index_columns(self._metadata, stored_names)
        self._range_index = find_range_index(self._metadata, self._row_count, stored_names)
        if self._range_index:
            self.column_names.append(self._range_index.field_name)
            index_columns.append(self._range_index.get_column_metadata())
        self.index_metadata = build_index_metadata(index_columns)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (
            pl.exceptions.PolarsError,
            pl.exceptions.PanicException,
            ArrowException,
            UnicodeError,
            OSError,
        ) as error:
            reason = str(error).partition("\n")[0].rstrip(".")
            raise InputError(f"Cannot read {self.file.name} as {self.format_name}: {reason}.") from error

    def _build_batch(self, stored_frame: pl.DataFrame, row_offset: int) -> RowBatch:
        frame = pl.DataFrame([self._decode_class_labels(column) for column in stored_frame])
        if range_index := self._range_index:
            ids = range_index.values[row_offset : row_offset + stored_frame.height]
            frame = frame.with_columns(pl.Series(range_index.field_name, ids, pl.Int64))
        cells = pl.DataFrame(
            [cast_to_strings(column).alias(str(index)) for index, column in enumerate(frame)]
        )
        return RowBatch(cells, make_line_numbers(row_offset + 1, frame.height), get_typed_frame=lambda: frame)

    def _decode_class_labels(self, column: pl.Series) -> pl.Series:
        """Replace the codes of a ClassLabel column by its names, since a copy lacks this file's metadata."""
        class_names = self._class_names_by_column.get(column.name)
        if not class_names:
            return column
        names_by_code = {str(code): name for code, name in enumerate(class_names)}
        replacements = {str(HUGGING_FACE_UNLABELED): None} | names_by_code
        if isinstance(column.dtype, pl.List | pl.Array) and column.dtype.inner.is_integer():
            return column.cast(pl.List(pl.String)).list.eval(pl.element().replace(replacements))
        return cast_to_strings(column).replace(replacements) if column.dtype.is_integer() else column


class ParquetTable(ColumnarTable):
    """A Parquet file."""

    format_name = "Parquet"

    def create_patcher(self, selection: ColumnSelection) -> TablePatcher:
        return patch_parquet

    def _read_footer(self) -> None:
        """Read the row count and the metadata, and check the decoded size.

        A few bytes can encode a run of any length, so the values are counted before any is decoded.
        """
        footer = read_metadata(self._stream)
        row_groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
        decoded_bytes = 0
        for column_index in range(footer.num_columns):
            value_bytes = max(footer.schema.column(column_index).length, MIN_VALUE_BYTES)
            for row_group in row_groups:
                chunk = row_group.column(column_index)
                decoded_bytes += max(chunk.num_values * value_bytes, chunk.total_uncompressed_size)
        self._row_count = sum(row_group.num_rows for row_group in row_groups)
        check_compression_ratio(max(decoded_bytes, self._row_count * MIN_VALUE_BYTES), self.file.size)
        self._footer = footer
        self._is_polars_compatible = _has_polars_schema(footer)
        self._metadata = footer.metadata or {}
        if not self._is_polars_compatible:
            self._check_dictionary_size()

    def _iter_frames(self, row_count: int) -> Iterator[pl.DataFrame]:
        """Use polars, which is faster, unless one column has a type that it lacks or invalid UTF-8."""
        start = 0
        if self._is_polars_compatible:
            with suppress(pl.exceptions.ComputeError):
                for start in range(0, max(self._row_count, 1), row_count):
                    self._stream.seek(0)
                    yield pl.scan_parquet(self._stream).slice(start, row_count).collect()
                return
            self._check_dictionary_size()
        parquet_file = ParquetFile(self._stream, pre_buffer=False)
        if not self._row_count:
            yield convert_to_frame(RecordBatch.from_pylist([], parquet_file.schema_arrow))
        for batch in parquet_file.iter_batches(min(row_count, _MAX_ARROW_BATCH_ROWS)):
            if start < batch.num_rows:
                yield convert_to_frame(self._validate_batch(batch).slice(start))
            start = max(start - batch.num_rows, 0)

    def _check_dictionary_size(self) -> None:
        """Check the decoded size of dictionary-encoded strings, of which Arrow copies every repetition."""
        string_bytes = 0
        for row_group_index in range(self._footer.num_row_groups):
            for column_index in range(self._footer.num_columns):
                chunk = self._footer.row_group(row_group_index).column(column_index)
                # Arrow cannot read delta encodings into a dictionary.
                has_deltas = any(encoding.startswith("DELTA") for encoding in chunk.encodings)
                if chunk.physical_type != "BYTE_ARRAY" or has_deltas:
                    continue
                reader = ParquetFile(
                    self._stream, metadata=self._footer, read_dictionary=[column_index]
                ).reader
                [column] = reader.read_row_group(row_group_index, [column_index]).columns
                string_bytes += sum(map(count_expanded_bytes, column.chunks))
                check_compression_ratio(string_bytes, self.file.size)


def read_parquet(file: DataFile, options: ReadOptions, require_labels: bool) -> Table | None:
    """Return the table in `file`, or None if it is not Parquet. Raise `InputError` if it is corrupt."""
    leading_bytes = file.peek_bytes(5)
    # A text file may also start with "PAR1", but a printable character follows it.
    return ParquetTable(file) if leading_bytes[:4] == b"PAR1" and leading_bytes[4:] < b" " else None


def _has_polars_schema(footer: FileMetaData) -> bool:
    """Return whether polars supports every column. Arrow's schema shows an INTERVAL only as bytes."""
    has_interval = any(leaf.converted_type == "INTERVAL" for leaf in footer.schema)
    return not has_interval and is_polars_compatible(struct(footer.schema.to_arrow_schema()))


def _count_string_bytes(frame: pl.DataFrame) -> int:
    """Return the total length of the strings and binary values in `frame`, counting every repetition.

    polars stores a repeated string once, so this measures the copies before they are made.
    """
    byte_count = 0
    for column in frame:
        for leaf in iter_leaf_columns(column):
            if leaf.dtype == pl.String:
                lengths = leaf.str.len_bytes()
            elif leaf.dtype == pl.Binary:
                lengths = leaf.bin.size()
            elif leaf.dtype in (pl.Categorical, pl.Enum):
                lengths = leaf.cat.len_bytes()
            else:
                continue
            byte_count += int(lengths.cast(pl.Int64).sum())
    return byte_count
