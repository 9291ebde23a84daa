"""Write a table to a new file, in the format that its extension names."""

import codecs
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import IO
lazy import shutil
lazy import tempfile

import numpy as np
import polars as pl

from nbtui.core.errors import InputError
from nbtui.core.files import write_atomically
from nbtui.core.label_sets import parse_list_literal
from nbtui.corpus.documents import SourceRows, build_null_column, build_positional_frame, deduplicate_names
from nbtui.corpus.formats.csv.formula_guard import FormulaGuard, escape_formula_cells, escape_formula_values
from nbtui.corpus.formats.csv.table import DelimitedTable
from nbtui.corpus.label_cells import LabelSetCell
from nbtui.corpus.reader import OpenedTable
from nbtui.corpus.sources.compression import Compression, remove_compression_suffix
from nbtui.corpus.table import CellsByColumn, RowBatch, RowEdits, build_string_frame
lazy from nbtui.corpus.formats.parquet.values import cast_to_strings, is_exportable
lazy from nbtui.corpus.formats.xlsx.writer import write_workbook

DELIMITED_FORMAT = "CSV"
JSON_LINES_FORMAT = "JSON Lines"
JSON_FORMAT = "JSON"
PARQUET_FORMAT = "Parquet"
WORKBOOK_FORMAT = "Workbook"

_FORMATS_BY_SUFFIX = {
    ".csv": DELIMITED_FORMAT,
    ".tsv": DELIMITED_FORMAT,
    ".tab": DELIMITED_FORMAT,
    ".jsonl": JSON_LINES_FORMAT,
    ".ndjson": JSON_LINES_FORMAT,
    ".json": JSON_FORMAT,
    ".parquet": PARQUET_FORMAT,
    ".xlsx": WORKBOOK_FORMAT,
}
# Any other extension gets CSV. These are rejected, because their usual program could not open that file.
_REJECTED_SUFFIXES = (
    ".xls", ".xlsm", ".xlsb", ".ods", ".arff", ".arrow", ".feather", ".zip", ".tar", ".tgz", ".nb"
)  # fmt: skip


@dataclass(frozen=True)
class OutputFormat:
    """How to write a table.

    It carries over the separator and the byte-order mark of the source, because the spreadsheet program that
    wrote the source needs them to open the output.
    """

    format_name: str = DELIMITED_FORMAT
    separator: str = ","
    has_bom: bool = False
    suffix: str = ""  # The extension of the file that this describes.
    index_metadata: str | None = None  # See `Table.index_metadata`.

    @classmethod
    def from_table(cls, opened: OpenedTable) -> OutputFormat:
        """Return the conventions of the file behind `opened`. `with_output_path` then sets the format."""
        table = opened.table
        file = opened.file
        if file is None:
            return cls()
        separator = ","
        if isinstance(table, DelimitedTable) and table.dialect.has_byte_separator:
            separator = table.dialect.separator
        return cls(DELIMITED_FORMAT, separator, file.has_bom, file.suffix, table.index_metadata)

    def with_output_path(self, path: Path) -> OutputFormat:
        """Return a copy adapted to the extension of `path`. Raise `InputError` if that cannot be written."""
        suffix = get_format_suffix(path)
        if suffix in _REJECTED_SUFFIXES:
            raise InputError(f"Cannot write {path.name}: use .csv, .tsv, .xlsx, .jsonl, .json or .parquet.")
        separator = "\t" if suffix in (".tsv", ".tab") else self.separator
        if suffix == ".csv" and self.suffix != ".csv" and separator == "\t":
            separator = ","
        format_name = _FORMATS_BY_SUFFIX.get(suffix, DELIMITED_FORMAT)
        return replace(self, format_name=format_name, separator=separator, suffix=suffix)

    def convert_cells(self, rows: RowBatch, label_index: int | None) -> pl.DataFrame:
        """Return the cells of `rows` in their original types if this format has types, or escaped for CSV.

        The column at `label_index` stays as strings if its type would change a class name.
        """
        if self.format_name == DELIMITED_FORMAT and rows.escaped_cells is not None:
            return build_positional_frame(rows.escaped_cells)
        if self.format_name == DELIMITED_FORMAT or rows.get_typed_frame is None:
            return build_positional_frame(map(self.escape_column, rows.cells))
        columns = []
        for index, (typed, strings) in enumerate(zip(rows.get_typed_frame(), rows.cells, strict=True)):
            renames_classes = index == label_index and not self._preserves_labels(typed, strings)
            is_supported = (
                typed.dtype != pl.Object if self.format_name == PARQUET_FORMAT else is_exportable(typed)
            )
            columns.append(typed if is_supported and not renames_classes else strings)
        return build_positional_frame(columns)

    def escape_column(self, column: pl.Series) -> pl.Series:
        """Return the values to store so that a reader, which undoes the formula guard, gets `column` back."""
        return escape_formula_cells(column) if self.format_name == DELIMITED_FORMAT else column

    def write_table(
        self,
        column_names: list[str],
        frames: Iterable[pl.DataFrame],
        file: IO[bytes],
        guard: FormulaGuard | None = None,
    ) -> None:
        """Write a table to `file`.

        Args:
            column_names: The header. Duplicates are renamed in every format but CSV.
            frames: One or more frames, possibly empty, of columns from `convert_cells` or `escape_column`.
            file: A binary file.
            guard: Guards the cells that a spreadsheet would run as formulas. It applies only to CSV.
        """
        if self.format_name == DELIMITED_FORMAT:
            self._write_delimited(column_names, frames, file, guard)
            return
        unique_names = deduplicate_names(column_names)
        named_frames = (frame.rename(dict(zip(frame.columns, unique_names, strict=True))) for frame in frames)
        if self.format_name == WORKBOOK_FORMAT:
            write_workbook(named_frames, file)
        elif self.format_name == PARQUET_FORMAT:
            _write_parquet(named_frames, file, self.index_metadata)
        else:
            write_json_rows(map(serialize_json_rows, named_frames), self.format_name, file)

    def _preserves_labels(self, typed: pl.Series, strings: pl.Series) -> bool:
        """Return whether `typed` reads back as `strings`. As a number, the label 1.10 would become 1.1."""
        dtype = typed.dtype
        if dtype.is_integer() or dtype.is_nested() or dtype in (pl.Boolean, pl.Null):
            return True
        if dtype == pl.Object:
            return all(isinstance(value, str | int | list | None) for value in typed.to_list())
        if dtype.is_float():
            return cast_to_strings(typed).equals(strings.str.strip_suffix(".0"))
        return self.format_name == PARQUET_FORMAT and cast_to_strings(typed).equals(strings)

    def _write_delimited(
        self,
        column_names: list[str],
        frames: Iterable[pl.DataFrame],
        file: IO[bytes],
        guard: FormulaGuard | None,
    ) -> None:
        if self.has_bom:
            file.write(codecs.BOM_UTF8)
        header = build_positional_frame(
            pl.Series([name or None], dtype=pl.String) for name in escape_formula_values(column_names)
        )
        for frame in chain([header], frames):
            if guard:
                frame = build_positional_frame(map(guard.guard_cells, frame))
            needs_quotes = any(_has_ambiguous_value(column) for column in frame if column.dtype == pl.String)
            text = frame.write_csv(
                separator=self.separator,
                include_header=False,
                quote_style="non_numeric" if needs_quotes else "necessary",
            )
            # Python does the writing, so that a full disk or a closed pipe raises OSError.
            file.write(text.encode())


def get_format_suffix(path: Path) -> str:
    """Return the lowercase extension that names the format of `path`, ignoring one such as `.gz`."""
    return Path(remove_compression_suffix(path.name)).suffix.lower()


def has_writable_format(path: Path) -> bool:
    return get_format_suffix(path) in _FORMATS_BY_SUFFIX


@contextmanager
def open_output_file(
    path: Path, source_paths: Iterable[Path], *, compression: Compression | None
) -> Iterator[IO[bytes]]:
    """Open `path` as `write_atomically` does, and apply `compression` to what is written."""
    with write_atomically(path, source_paths) as file:
        if not compression:
            yield file
            return
        with compression.open_writer(file) as compressed_file:
            yield compressed_file


def iter_edited_frames(
    source_rows: SourceRows, edits: RowEdits, output_format: OutputFormat
) -> Iterator[pl.DataFrame]:
    """Yield `source_rows` with `edits` applied, as frames for `output_format.write_table`.

    There is one frame for each batch, and a last one, which may be empty, for the added rows.
    """
    changed_indices = np.array(list(edits.changed_rows), np.int64)
    deleted_indices = np.array(edits.deleted_row_indices, np.int64)
    new_column_count = len(edits.column_names) - len(source_rows.column_names)
    frame = build_string_frame([], len(edits.column_names))
    start = 0
    for rows in source_rows.batches:
        end = start + rows.cells.height
        cells = output_format.convert_cells(rows, source_rows.selection.label_index)
        frame = build_positional_frame([*cells, *[build_null_column(end - start)] * new_column_count])
        batch_indices = changed_indices[(changed_indices >= start) & (changed_indices < end)].tolist()
        changes = {row_index - start: edits.changed_rows[row_index] for row_index in batch_indices}
        is_deleted = np.isin(np.arange(start, end), deleted_indices)
        yield _apply_cell_changes(frame, changes, output_format).filter(~is_deleted)
        start = end
    # The added rows take the column types of the last batch.
    null_frame = build_positional_frame(
        pl.Series([None] * len(edits.added_rows), dtype=column.dtype) for column in frame
    )
    yield _apply_cell_changes(null_frame, dict(enumerate(edits.added_rows)), output_format)


def serialize_json_rows(frame: pl.DataFrame) -> pl.Series:
    """Return each row of `frame` as the text of a JSON object."""
    if pl.Object not in frame.dtypes:
        return frame.to_struct().struct.json_encode()
    rows = zip(*(column.to_list() for column in frame), strict=True)
    objects = (dict(zip(frame.columns, row, strict=True)) for row in rows)
    return pl.Series([json.dumps(row, ensure_ascii=False, default=str) for row in objects], dtype=pl.String)


def write_json_rows(batches: Iterable[pl.Series], format_name: str, file: IO[bytes]) -> None:
    """Write `batches` of serialized rows to `file`, as an array for `JSON_FORMAT` and otherwise as lines."""
    is_array = format_name == JSON_FORMAT
    opening = "[\n" if is_array else ""
    separator = ",\n" if is_array else "\n"
    has_rows = False
    for objects in filter(len, batches):
        prefix = separator if has_rows else opening
        file.write((prefix + objects.str.join(separator)[0]).encode())
        has_rows = True
    if has_rows:
        file.write(b"\n]\n" if is_array else b"\n")
    elif is_array:
        file.write(b"[]\n")


def _has_ambiguous_value(column: pl.Series) -> bool:
    """Return whether any value is enclosed in apostrophes, or most values start with a space.

    Unquoted, these would be read back as a dialect that quotes with apostrophes, or pads its separators.
    """
    is_enclosed = column.str.starts_with("'") & column.str.ends_with("'")
    return is_enclosed.any() or 2 * column.str.starts_with(" ").sum() > column.count()


def _write_parquet(frames: Iterable[pl.DataFrame], file: IO[bytes], index_metadata: str | None) -> None:
    """Spool `frames` to disk and then stream them into one file, because polars cannot append to Parquet."""
    with tempfile.TemporaryDirectory(prefix="nbtui-") as directory:
        parquet_path = Path(directory, "output.parquet")
        try:
            scans = []
            for index, frame in enumerate(frames):
                spool_path = Path(directory, f"{index}.arrow")
                frame.write_ipc(spool_path)
                scans.append(pl.scan_ipc(spool_path, glob=False))
            table = pl.concat(scans, how="vertical_relaxed")
            metadata = {"pandas": index_metadata} if index_metadata else None
            schema = table.collect_schema().to_arrow().with_metadata(metadata) if metadata else None
            table.sink_parquet(parquet_path, arrow_schema=schema, metadata=metadata)
        except pl.exceptions.PolarsError as error:
            raise OSError(str(error)) from error
        with parquet_path.open("rb") as parquet_file:
            shutil.copyfileobj(parquet_file, file)


def _apply_cell_changes(
    frame: pl.DataFrame, changes: dict[int, CellsByColumn], output_format: OutputFormat
) -> pl.DataFrame:
    values_by_column: dict[int, dict[int, str | None]] = defaultdict(dict)
    for row_index, cells in changes.items():
        for column_index, value in cells.items():
            values_by_column[column_index][row_index] = value or None
    return build_positional_frame(
        _scatter_values(column, values_by_column[index], output_format)
        if index in values_by_column
        else column
        for index, column in enumerate(frame)
    )


def _scatter_values(
    column: pl.Series, values_by_row: dict[int, str | None], output_format: OutputFormat
) -> pl.Series:
    """Return `column` with new values, cast to its type if that is lossless and otherwise as strings."""
    row_indices = list(values_by_row)
    strings = output_format.escape_column(pl.Series(list(values_by_row.values()), dtype=pl.String))
    if not (column.dtype.is_nested() or column.dtype == pl.Object):
        with suppress(pl.exceptions.PolarsError):
            typed = (strings == "true") if column.dtype == pl.Boolean else strings.cast(column.dtype)
            if cast_to_strings(typed).equals(strings):
                return column.clone().scatter(row_indices, typed)
    has_lists = column.dtype in (pl.List, pl.Object)
    new_values = {
        index: _convert_label_list(value) if has_lists else value for index, value in values_by_row.items()
    }
    values = [new_values.get(index, value) for index, value in enumerate(column.to_list())]
    if column.dtype == pl.List and not any(isinstance(value, str) for value in new_values.values()):
        with suppress(pl.exceptions.PolarsError, TypeError):
            lists = pl.Series(values, dtype=column.dtype)
            if lists.to_list() == values:
                return lists
    if output_format.format_name == PARQUET_FORMAT:  # A Parquet column cannot mix types.
        return cast_to_strings(column).scatter(row_indices, strings)
    return pl.Series(np.fromiter(values, object, len(values)), dtype=pl.Object)


def _convert_label_list(cell: str | None) -> object:
    """Return the items of `cell` if it is a list of labels, and otherwise `cell`."""
    items = parse_list_literal(cell) if isinstance(cell, LabelSetCell) else None
    return cell if items is None else items
