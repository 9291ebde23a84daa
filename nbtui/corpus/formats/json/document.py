"""Read a JSON document: one value, parsed in memory, that contains the rows or the columns."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import polars as pl

from nbtui.core.errors import InputError
from nbtui.core.limits import MAX_JSON_DOCUMENT_BYTES
from nbtui.corpus.formats.grid import InMemoryTable
from nbtui.corpus.formats.json.detection import find_json_layout
from nbtui.corpus.formats.json.layouts import JsonLayout, RowArraysLayout
from nbtui.corpus.formats.json.patcher import JsonDocumentPatcher, JsonFileFormat
from nbtui.corpus.formats.json.values import JsonColumns, KeyPath, format_json_cell, parse_json
from nbtui.corpus.sources.byte_stream import DataFile
from nbtui.corpus.table import (
    MAX_SAMPLE_ROWS,
    ColumnSelection,
    ReadOptions,
    RowBatch,
    Table,
    TablePatcher,
    make_line_numbers,
)

_BATCH_ROW_COUNT = 2 * MAX_SAMPLE_ROWS
_DOCUMENT_START_PATTERN = re.compile(
    r'\[\s*(?:\{\s*["}]|\[|"(?:[^"\\]|\\.)*+"\s*[,\]]|\]\s*\Z)'  # an array of objects, arrays or strings
    r'|\{\s*"(?:[^"\\]|\\.)*+"\s*:'  # an object, up to its first colon
)


class JsonDocumentTable(Table):
    """The rows of a `JsonLayout`, from a JSON document or from JSON Lines of intents."""

    row_unit = "item"
    has_confirmed_labels = True

    def __init__(
        self, file_format: JsonFileFormat, layout: JsonLayout, options: ReadOptions, require_labels: bool
    ) -> None:
        self.format_name = "JSON Lines" if file_format.is_json_lines else "JSON"
        self._file_format = file_format
        self._layout = layout
        self._options = options
        self._require_labels = require_labels
        self._include_json_objects = False
        self._columns = JsonColumns(layout.rows, options)
        self.column_names = self._columns.column_names
        self.fixed_selection = find_fixed_selection(layout, self._columns.key_paths)
        self.load_sample_rows()

    def discover_all_columns(self) -> None:
        # All columns are known already. A caller that wants them all may also copy the rows as JSON.
        self._include_json_objects = True

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        if self._require_labels and selection and selection.label_index is not None:
            self._layout.check_labels(self._columns.key_paths[selection.label_index])
        for start in range(0, len(self._layout.rows), _BATCH_ROW_COUNT):
            rows = self._layout.rows[start : start + _BATCH_ROW_COUNT]
            json_objects = None
            if self._include_json_objects:
                records = self._layout.get_records()[start : start + _BATCH_ROW_COUNT]
                json_objects = pl.Series([format_json_cell(record) for record in records])
            yield RowBatch(
                self._columns.to_string_frame(rows),
                make_line_numbers(start + 1, len(rows)),
                get_typed_frame=partial(self._slice_typed_frame, start, len(rows)),
                json_objects=json_objects,
            )

    def create_patcher(self, selection: ColumnSelection) -> TablePatcher:
        return JsonDocumentPatcher(self._file_format, self._options, self._columns.key_paths, selection)

    @cached_property
    def _typed_frame(self) -> pl.DataFrame:
        """All rows, converted together so that a column has the same dtype in every batch."""
        return self._columns.to_typed_frame(self._layout.rows)

    def _slice_typed_frame(self, start: int, row_count: int) -> pl.DataFrame:
        return self._typed_frame.slice(start, row_count)


class JsonArraysTable(InMemoryTable):
    """An array of arrays, of which the first may be a header."""

    def __init__(self, file_format: JsonFileFormat, layout: RowArraysLayout, options: ReadOptions) -> None:
        self._file_format = file_format
        self._options = options
        self._records = layout.rows
        self._columns = JsonColumns([dict.fromkeys(layout.column_names)], options)
        super().__init__("JSON", self._columns.to_string_frame(layout.rows), options)

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        for batch in super().iter_batches(selection):
            records = [self._records[row_number - 1] for row_number in batch.line_numbers.tolist()]
            yield replace(batch, get_typed_frame=partial(self._columns.to_typed_frame, records))

    def create_patcher(self, selection: ColumnSelection) -> TablePatcher:
        key_paths = self._columns.key_paths
        return JsonDocumentPatcher(
            self._file_format, self._options, key_paths, selection, has_header=self.has_column_names
        )


def read_json_document(file: DataFile, options: ReadOptions, require_labels: bool) -> Table | None:
    """Return the table in `file`, or None if it is not a JSON document or `options` sets a separator.

    If `require_labels` is set, reading rejects an annotated record with conflicting labels. Raises
    `InputError` if the document is invalid, is too large or has no rows.
    """
    if options.separator or not _DOCUMENT_START_PATTERN.match(file.leading_text):
        return None
    check_json_document_size(file, file.size)
    content = bytearray()
    for chunk in file.iter_utf8_chunks():
        content += chunk
        # The size of a compressed file's content is known only while reading it.
        check_json_document_size(file, len(content))
    document = parse_json(file.decode_block(bytes(content), 1).removeprefix("\ufeff"), line_number=1)
    _, layout = find_json_layout(document, options)
    if not layout.rows:
        raise InputError(f"There are no rows in {file.name}.")
    file_format = JsonFileFormat.from_file(file)
    if type(layout) is RowArraysLayout:  # Its subclass for pandas has column names of its own.
        return JsonArraysTable(file_format, layout, options)
    return JsonDocumentTable(file_format, layout, options, require_labels)


def find_fixed_selection(layout: JsonLayout, key_paths: list[KeyPath]) -> ColumnSelection | None:
    """Return the columns among `key_paths` that `layout` prescribes, or None if it has no label column."""
    if layout.label_path not in key_paths:
        return None
    text_indices = tuple(index for index, path in enumerate(key_paths) if path == layout.text_path)
    return ColumnSelection(text_indices, key_paths.index(layout.label_path))


def check_json_document_size(file: DataFile, byte_count: int) -> None:
    """Raise `InputError` if `byte_count` bytes of `file` are too many to parse in memory."""
    if byte_count > MAX_JSON_DOCUMENT_BYTES:
        raise InputError(
            f"{file.name} is over {MAX_JSON_DOCUMENT_BYTES // 2**20} MiB, the limit for JSON that is read "
            "whole. JSON Lines with one document a line can be any size."
        )
