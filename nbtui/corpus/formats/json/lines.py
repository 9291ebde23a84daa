"""Read JSON Lines, with one object per line.

polars parses the lines in bulk. The lines that it rejects or might alter are parsed again in Python.
"""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nbtui.core.errors import InputError
from nbtui.core.limits import MAX_JSON_DEPTH
from nbtui.corpus.formats.json.annotations import AnnotationsLayout, detect_annotation_export
from nbtui.corpus.formats.json.detection import detect_annotation_layout
from nbtui.corpus.formats.json.document import (
    JsonDocumentTable,
    check_json_document_size,
    find_fixed_selection,
)
from nbtui.corpus.formats.json.intents import detect_intents_layout
from nbtui.corpus.formats.json.layouts import RecordsLayout
from nbtui.corpus.formats.json.patcher import JsonDocumentPatcher, JsonFileFormat, JsonLinesPatcher
from nbtui.corpus.formats.json.values import (
    JSON_WHITESPACE,
    JsonColumns,
    JsonObject,
    KeyPath,
    check_json_depth,
    format_json_cell,
    format_key_path,
    parse_json,
)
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

# A file up to this size is split into lines once, for both column discovery and reading.
_MAX_CACHED_FILE_BYTES = 2**26
# This bounds memory when the lines are short but have many distinct keys between them.
_MAX_BATCH_CELLS = 2_000_000
# Python objects take about ten times the memory of their JSON.
_MAX_PARSED_RECORDS = 2 * MAX_SAMPLE_ROWS

_STRING_PATTERN = r'"(?:[^"\\]|\\.)*"'
_INTEGER_PATTERN = r"-?(?:0|[1-9][0-9]*)"
# Number literals that polars would reformat: those with an exponent, a trailing zero or many digits, and -0.
_REFORMATTED_NUMBER_PATTERN = (
    rf"{_INTEGER_PATTERN}(?:(?:\.[0-9]+)?[eE][-+]?[0-9]+|\.[0-9]*0|\.[0-9]{{8,}})"
    r"|-?[1-9][0-9]{7,}\.[0-9]+|-?[1-9][0-9]{18,}|-0"
)

# Maps each key to its subtree, or to None if the key is a column.
type _KeyTree = dict[str, _KeyTree | None]


class _LineBatch(NamedTuple):
    """Stripped, non-blank lines and their 1-based line numbers."""

    lines: pl.Series
    line_numbers: NDArray[np.int64]

    def slice_rows(self, start: int, row_count: int) -> _LineBatch:
        return _LineBatch(self.lines.slice(start, row_count), self.line_numbers[start : start + row_count])

    def iter_slices(self, max_row_count: int) -> Iterator[_LineBatch]:
        for start in range(0, len(self.lines), max_row_count):
            yield self.slice_rows(start, max_row_count)

    def filter_rows(self, mask: pl.Series) -> _LineBatch:
        return _LineBatch(self.lines.filter(mask), self.line_numbers[mask.to_numpy()])

    def parse_records(self) -> list[JsonObject]:
        """Parse each line in Python, which accepts more than polars and reports an error's line number."""
        return list(map(_parse_record, self.lines, self.line_numbers.tolist(), strict=True))


class JsonLinesTable(Table):
    """A JSON Lines file in which each line is one row. It is streamed, so it can be of any size."""

    format_name = "JSON Lines"

    def __init__(self, file: DataFile, sample_records: list[JsonObject], options: ReadOptions) -> None:
        self.file = file
        self._file_format = JsonFileFormat.from_file(file, is_json_lines=True)
        self._columns = JsonColumns(sample_records, options)
        self._needs_all_columns = False
        self._cached_batches: list[_LineBatch] = []
        self.column_names = self._columns.column_names
        sample_cells = self._columns.to_string_frame(sample_records[:MAX_SAMPLE_ROWS]).fill_null("")
        self.sample_rows = [list(row) for row in sample_cells.rows()]

    def discover_all_columns(self) -> None:
        if not self.file.compression and self.file.size <= _MAX_CACHED_FILE_BYTES:
            self._cached_batches = list(_iter_line_batches(self.file))
        for batch in self._cached_batches or _iter_line_batches(self.file):
            may_have_new_keys = _mask_possible_new_keys(batch.lines, self._columns.key_paths)
            self._columns.add_columns(self._parse_rows(batch.filter_rows(may_have_new_keys)))
        self.column_names = self._columns.column_names
        self._needs_all_columns = True

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        max_row_count = _MAX_BATCH_CELLS // max(len(self.column_names), 1)
        for file_batch in self._cached_batches or _iter_line_batches(self.file):
            for batch in file_batch.iter_slices(max_row_count):
                yield RowBatch(
                    self._parse_cells(batch, selection),
                    batch.line_numbers,
                    get_typed_frame=partial(self._parse_typed_frame, batch),
                    json_objects=batch.lines,
                )

    def create_patcher(self, selection: ColumnSelection) -> TablePatcher:
        return JsonLinesPatcher(self._file_format, self._columns.key_paths, selection)

    def _parse_rows(self, batch: _LineBatch) -> list[JsonObject]:
        return batch.parse_records()

    def _parse_typed_frame(self, batch: _LineBatch) -> pl.DataFrame:
        return self._columns.to_typed_frame(self._parse_rows(batch))

    def _parse_cells(self, batch: _LineBatch, selection: ColumnSelection | None) -> pl.DataFrame:
        lines = batch.lines
        for row_index in (lines.str.count_matches(r"[\[{]") > MAX_JSON_DEPTH).arg_true():
            check_json_depth(lines[row_index], f"Line {batch.line_numbers[row_index]}")

        # Exact number literals cost time, so a streaming read preserves them only in the selected columns.
        selected_indices: set[int] = set()
        if selection and not self._needs_all_columns:
            selected_indices.update(selection.text_indices)
            if selection.label_index is not None:
                selected_indices.add(selection.label_index)
        key_paths = self._columns.key_paths
        cells = _parse_with_polars(lines, key_paths, [key_paths[index] for index in selected_indices])
        if cells is None:
            return self._columns.to_string_frame(batch.parse_records())

        checked_cells = cells.select(map(str, selected_indices)) if selected_indices else cells
        is_inexact = _mask_inexact_rows(lines, checked_cells)
        if not is_inexact.any():
            return cells
        exact_cells = self._columns.to_string_frame(batch.filter_rows(is_inexact).parse_records())
        row_indices = is_inexact.arg_true()
        return pl.DataFrame([column.scatter(row_indices, exact_cells[column.name]) for column in cells])


class AnnotatedLinesTable(JsonLinesTable):
    """A streamed annotation export. `layout` has a sample of its records, and all its questions."""

    has_confirmed_labels = True

    def __init__(
        self, file: DataFile, layout: AnnotationsLayout, options: ReadOptions, require_labels: bool
    ) -> None:
        super().__init__(file, layout.rows, options)
        self._layout = layout
        self._options = options
        self._require_labels = require_labels
        self.fixed_selection = find_fixed_selection(layout, self._columns.key_paths)

    def create_patcher(self, selection: ColumnSelection) -> TablePatcher:
        return JsonDocumentPatcher(self._file_format, self._options, self._columns.key_paths, selection)

    def _parse_rows(self, batch: _LineBatch) -> list[JsonObject]:
        return self._layout.build_rows(batch.parse_records())

    def _parse_cells(self, batch: _LineBatch, selection: ColumnSelection | None) -> pl.DataFrame:
        """Let polars parse the records' own fields, and compute only the label columns in Python."""
        key_paths = self._columns.key_paths
        label_path = None
        if selection and selection.label_index is not None:
            label_path = key_paths[selection.label_index]
        label_cells: dict[KeyPath, list[str | None]] = {
            (question.column_name,): [] for question in self._layout.questions
        }
        if selection and label_path in label_cells:  # Its cells are replaced, so they need not be exact.
            selection = selection._replace(label_index=None)
        cells = super()._parse_cells(batch, selection)
        first_indices = self._find_first_equivalent_rows(cells)
        is_first = first_indices == pl.int_range(cells.height, eager=True)
        for part in batch.filter_rows(is_first).iter_slices(_MAX_PARSED_RECORDS):
            records = part.parse_records()
            rows = self._layout.build_rows(records)
            if self._require_labels and label_path:
                self._layout.check_record_labels(label_path, records, rows, part.line_numbers.tolist())
            for (key,), labels in label_cells.items():
                labels.extend(format_json_cell(row[key]) for row in rows)
        return cells.with_columns(
            pl.Series(str(key_paths.index(path)), labels, pl.String).gather(first_indices.rank("dense") - 1)
            for path, labels in label_cells.items()
        )

    def _find_first_equivalent_rows(self, cells: pl.DataFrame) -> pl.Series:
        """Return, for each row of `cells`, the index of the first row that must have the same labels."""
        keys = {key for question in self._layout.questions for key in question.input_keys}
        names = [str(index) for index, path in enumerate(self._columns.key_paths) if path[0] in keys]
        return cells.with_row_index().select(pl.col("index").first().over(names or "index")).to_series()


def read_json_lines(file: DataFile, options: ReadOptions, require_labels: bool) -> Table | None:
    """Return the table in `file`, or None if it is not JSON Lines.

    If `require_labels` is set, reading rejects an annotated record with conflicting labels.
    """
    if not _is_json_lines(file):
        return None
    first_batch = next(_iter_line_batches(file), None)
    sample_records = first_batch.slice_rows(0, MAX_SAMPLE_ROWS).parse_records() if first_batch else []
    if annotations_layout := _detect_annotations(file, sample_records, options):
        return AnnotatedLinesTable(file, annotations_layout, options, require_labels)
    if not detect_intents_layout(RecordsLayout(sample_records), options):
        return JsonLinesTable(file, sample_records, options)

    # A line of intents is several rows, so these files are parsed whole.
    records = []
    byte_count = 0
    for batch in _iter_line_batches(file):
        byte_count += int(batch.lines.str.len_bytes().sum())
        check_json_document_size(file, byte_count)
        records += batch.parse_records()
    file_format = JsonFileFormat.from_file(file, is_json_lines=True)
    layout = detect_annotation_layout(RecordsLayout(records), options)
    return JsonDocumentTable(file_format, layout, options, require_labels)


def _detect_annotations(
    file: DataFile, sample_records: list[JsonObject], options: ReadOptions
) -> AnnotationsLayout | None:
    """Return a layout with the questions of the whole `file`, or None if it is not an annotation export.

    A question may first be answered on any line. The lines are scanned in batches, and a batch is retained
    only if it changes the layout.
    """
    layout = detect_annotation_export(RecordsLayout(sample_records), options)
    file_batches = _iter_line_batches(file)
    if layout and all(question.input_keys for question in layout.questions):
        key_paths = JsonColumns(sample_records, options).key_paths
        file_batches = (
            batch.filter_rows(_mask_possible_new_keys(batch.lines, key_paths)) for batch in file_batches
        )
    batches = (part for batch in file_batches for part in batch.iter_slices(_MAX_PARSED_RECORDS))
    while layout and (batch := next(batches, None)):
        records = layout.get_records() + batch.parse_records()
        extended_layout = detect_annotation_export(RecordsLayout(records), options)
        if not extended_layout or extended_layout.schema != layout.schema:
            layout = extended_layout
    return layout


def _is_json_lines(file: DataFile) -> bool:
    first_line, _, remainder = file.leading_text.partition(file.line_terminator)
    if not re.match(r'\{\s*("(?:[^"\\]|\\.)*+"\s*:|\}\s*$)', first_line):
        return False
    if remainder.strip():
        return first_line.rstrip().endswith("}")
    # A single object with a nested array or object may contain the rows, so it is a JSON document.
    return file.suffix in (".jsonl", ".ndjson") or not re.search(r'":\s*[\[{]', first_line)


def _iter_line_batches(file: DataFile) -> Iterator[_LineBatch]:
    for first_line_number, raw_lines in file.iter_line_batches():
        lines = raw_lines.str.strip_chars(JSON_WHITESPACE)
        is_nonblank = lines != ""
        if is_nonblank.any():
            yield _LineBatch(lines, make_line_numbers(first_line_number, len(lines))).filter_rows(is_nonblank)


def _parse_record(line: str, line_number: int) -> JsonObject:
    value = parse_json(line, line_number)
    if not isinstance(value, dict):
        raise InputError(f"Line {line_number} is not a JSON object, as every line of JSON Lines must be.")
    return value


def _parse_with_polars(
    lines: pl.Series, key_paths: list[KeyPath], exact_paths: list[KeyPath]
) -> pl.DataFrame | None:
    """Return a string column for each of `key_paths`, or None if polars cannot parse `lines`.

    Number literals are preserved in the columns of `exact_paths`, or in all columns if it is empty. The
    caller must still check the result with `_mask_inexact_rows`.
    """
    key_tree = _build_key_tree(key_paths)
    if not key_tree or not lines.str.starts_with("{").all():
        return None
    key_pattern = _build_key_pattern([path[-1] for path in exact_paths]) if exact_paths else r'"\s*:\s*'
    member_pattern = rf"({key_pattern})({_REFORMATTED_NUMBER_PATTERN})(\s*[,}}])"
    text = lines.str.join("\n")
    if text.str.contains(member_pattern)[0]:
        # Quoting a number preserves its literal. A false match inside a string always makes the line
        # invalid, so it falls back to Python and cannot corrupt a cell.
        text = text.str.replace_all(member_pattern, '${1}"${2}"${3}')
    try:
        frame = pl.read_ndjson(text.cast(pl.Binary)[0], schema=_build_schema(key_tree))
    except pl.exceptions.PolarsError:
        return None
    if frame.height != len(lines):
        return None
    return pl.DataFrame({str(index): _get_nested_column(frame, path) for index, path in enumerate(key_paths)})


def _mask_inexact_rows(lines: pl.Series, cells: pl.DataFrame) -> pl.Series:
    """Return True for each of `lines` whose `cells` polars may have altered.

    polars converts a lone surrogate to NUL, and reformats the numbers and escapes inside a nested value.
    """
    is_inexact = pl.repeat(False, len(lines), eager=True)
    has_nested_number = is_inexact
    for column in cells:
        is_inexact |= column.str.contains(r"\x00")
        is_nested = column.str.starts_with("[") | column.str.starts_with("{")
        if is_nested.any():
            nested_cells = column.set(~is_nested.fill_null(False), "")
            has_nested_number |= nested_cells.str.contains(r'[\[,:] ?"?-?[0-9]')
            is_inexact |= nested_cells.str.contains(r"[\\\x00-\x1f]")
    if has_nested_number.any():
        has_reformatted_number = lines.str.contains(rf"[:,\[]\s*(?:{_REFORMATTED_NUMBER_PATTERN})\s*[,\]}}]")
        is_inexact |= has_nested_number & has_reformatted_number
    return is_inexact.fill_null(False)


def _mask_possible_new_keys(lines: pl.Series, key_paths: list[KeyPath]) -> pl.Series:
    """Return False for each of `lines` that has only `key_paths`, by a regex that is cheaper than parsing."""
    if key_tree := _build_key_tree(key_paths):
        try:
            return ~lines.str.contains(f"^{_build_object_pattern(key_tree)}$")
        except pl.exceptions.PolarsError:
            pass  # With thousands of keys, the pattern exceeds the regex size limit.
    return pl.repeat(True, len(lines), eager=True)


def _build_key_tree(key_paths: list[KeyPath]) -> _KeyTree | None:
    """Return `key_paths` as a tree, or None if one is a prefix of another or is not valid Unicode."""
    key_tree: _KeyTree = {}
    path_set = set(key_paths)
    for path in key_paths:
        has_surrogate = format_key_path(path) != ".".join(path)
        if has_surrogate or any(path[:length] in path_set for length in range(1, len(path))):
            return None
        node = key_tree
        for key in path[:-1]:
            subtree = node.get(key) or {}
            node[key] = subtree
            node = subtree
        node[path[-1]] = None
    return key_tree


def _build_schema(key_tree: _KeyTree) -> dict[str, pl.DataType]:
    return {
        key: pl.Struct(_build_schema(subtree)) if subtree else pl.String()
        for key, subtree in key_tree.items()
    }


def _get_nested_column(frame: pl.DataFrame, path: KeyPath) -> pl.Series:
    column = frame.get_column(path[0])
    for key in path[1:]:
        column = column.struct.unnest().get_column(key)
    return column


def _build_object_pattern(key_tree: _KeyTree) -> str:
    """Return a regex for an object that has no keys outside `key_tree`."""
    member_patterns = [
        rf"{_build_key_pattern([key])}(?:null|{_build_object_pattern(subtree)})"
        for key, subtree in key_tree.items()
        if subtree
    ]
    if leaf_keys := [key for key, subtree in key_tree.items() if not subtree]:
        value_pattern = rf"{_STRING_PATTERN}|[-+.0-9A-Za-z]+|{_build_container_pattern(max_depth=3)}"
        member_patterns.append(rf"{_build_key_pattern(leaf_keys)}(?:{value_pattern})")
    return rf"\{{\s*(?:(?:{'|'.join(member_patterns)})\s*,?\s*)*\}}"


def _build_key_pattern(keys: list[str]) -> str:
    """Return a regex for any of `keys`, with or without Unicode escapes, and the colon after it."""
    literals = {json.dumps(key, ensure_ascii=ensure_ascii) for key in keys for ensure_ascii in (False, True)}
    return rf"(?:{'|'.join(map(pl.escape_regex, sorted(literals)))})\s*:\s*"


def _build_container_pattern(max_depth: int) -> str:
    """Return a regex for an array or object that has at most `max_depth` levels of others inside it."""
    nested_pattern = rf"|{_build_container_pattern(max_depth - 1)}" if max_depth else ""
    return rf'[\[{{](?:{_STRING_PATTERN}|[^"\[\]{{}}]{nested_pattern})*[\]}}]'
