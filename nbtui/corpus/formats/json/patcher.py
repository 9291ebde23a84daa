"""Write row edits into a JSON or JSON Lines file, preserving its formatting and its columns' types."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Self

from nbtui.core.errors import InputError
from nbtui.corpus.formats.json.detection import detect_annotation_layout, find_json_layout
from nbtui.corpus.formats.json.formatting import JsonStyle, format_json_value, patch_json_text
from nbtui.corpus.formats.json.layouts import (
    JsonLayout,
    RecordsLayout,
    RowArraysLayout,
    ValuesByKeyPath,
    build_json_record,
)
from nbtui.corpus.formats.json.values import (
    JSON_DECODER,
    JSON_TOMBSTONE,
    JSON_WHITESPACE,
    JsonNumber,
    JsonObject,
    KeyPath,
    format_json_cell,
    get_nested_value,
    parse_json,
    set_nested_value,
)
from nbtui.corpus.formats.line_patcher import (
    LinePatcher,
    LineSplice,
    decode_losslessly,
    iter_edited_row_splices,
    resolve_endian_codec,
)
from nbtui.corpus.label_cells import LabelSetCell
from nbtui.corpus.sources.byte_stream import DataFile
from nbtui.corpus.table import (
    CellsByColumn,
    ColumnSelection,
    OriginalFile,
    ReadOptions,
    RowEdits,
    UnsupportedEditError,
)

_MAX_SAMPLE_VALUES = 200
_NUMBER_PATTERN = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class JsonFileFormat:
    """The encoding and formatting of a JSON or JSON Lines file."""

    codec: str
    line_terminator: str
    is_json_lines: bool
    style: JsonStyle

    @classmethod
    def from_file(cls, file: DataFile, is_json_lines: bool = False) -> Self:
        """Infer the format from the leading text of `file`."""
        text = file.leading_text
        ensure_ascii = not file.codec.startswith("utf") or (text.isascii() and "\\u" in text)
        _, first_colon, after_colon = text.partition('":')
        is_compact = bool(first_colon) and not after_colon.startswith(" ")
        if is_compact:
            style = JsonStyle(ensure_ascii, item_separator=",", key_separator=":")
        else:
            style = JsonStyle(ensure_ascii)
        return cls(file.codec, file.line_terminator, is_json_lines, style)


@dataclass(frozen=True)
class JsonDocumentPatcher:
    """A `TablePatcher` that parses the file, edits it through its layout, and rewrites what differs."""

    file_format: JsonFileFormat
    read_options: ReadOptions
    key_paths: list[KeyPath]
    selection: ColumnSelection
    has_header: bool = False

    def __call__(self, original: OriginalFile, edits: RowEdits) -> bytes:
        codec = resolve_endian_codec(self.file_format.codec, original.content)
        text = decode_losslessly(original.content, self.file_format.codec)
        patch_text = self._patch_lines if self.file_format.is_json_lines else self._patch_document
        return patch_text(text, original, edits).encode(codec)

    def _patch_document(self, text: str, original: OriginalFile, edits: RowEdits) -> str:
        document = _decode_json(text)
        path, layout = find_json_layout(document, self.read_options)
        document = set_nested_value(document, path, self._apply_edits(layout, original, edits))
        return patch_json_text(text, document, self.file_format.style)

    def _patch_lines(self, text: str, original: OriginalFile, edits: RowEdits) -> str:
        terminator = self.file_format.line_terminator
        style = self.file_format.style
        lines: list[Any] = text.split(terminator)
        line_indices = [index for index, line in enumerate(lines) if line.strip(JSON_WHITESPACE)]
        records = [_decode_json(lines[index]) for index in line_indices]
        layout = detect_annotation_layout(RecordsLayout(records), self.read_options)
        edited_records = self._apply_edits(layout, original, edits)

        bom = "\ufeff" if text.startswith("\ufeff") else ""
        line_ending = "\r" + terminator if lines[0].endswith("\r") else terminator
        for index, record in zip(line_indices, edited_records, strict=False):
            lines[index] = (
                record if record is JSON_TOMBSTONE else patch_json_text(lines[index], record, style)
            )
        # The byte-order mark is preserved even if the first line is deleted.
        patched_text = bom + terminator.join(
            line for line in lines if line is not JSON_TOMBSTONE
        ).removeprefix(bom)

        added_records = edited_records[len(line_indices) :]
        if added_records and patched_text != bom and not patched_text.endswith(terminator):
            patched_text = patched_text.removesuffix("\r") + line_ending
        return patched_text + "".join(
            format_json_value(record, style) + line_ending for record in added_records
        )

    def _apply_edits(self, layout: JsonLayout, original: OriginalFile, edits: RowEdits) -> Any:
        """Apply `edits` to `layout`, and return its edited JSON value."""
        # In an array of arrays, titles and a header may precede the data rows.
        row_offset = len(layout.rows) - len(original.line_spans)
        if self.has_header and isinstance(layout, RowArraysLayout):
            layout.header = layout.value[row_offset - 1]
        converter = _CellConverter(
            lambda: layout.rows[row_offset:],
            self.key_paths,
            edits.column_names,
            self.selection,
            layout.question_paths,
        )
        changed_rows = {
            row_offset + row_index: converter.convert_cells(cells)
            for row_index, cells in edits.changed_rows.items()
        }
        added_rows = [converter.convert_new_row(cells) for cells in edits.added_rows]
        deleted_row_indices = [row_offset + row_index for row_index in edits.deleted_row_indices]
        layout.has_label_sets = edits.has_label_sets
        layout.apply_edits(changed_rows, added_rows, deleted_row_indices)
        return layout.get_edited_value()


@dataclass(frozen=True)
class JsonLinesPatcher:
    """A `TablePatcher` for JSON Lines with one row per line. It rewrites only the edited lines."""

    file_format: JsonFileFormat
    key_paths: list[KeyPath]
    selection: ColumnSelection

    def __call__(self, original: OriginalFile, edits: RowEdits) -> bytes:
        get_records = partial(self._iter_records, original.content)
        converter = _CellConverter(get_records, self.key_paths, edits.column_names, self.selection)
        formatter = _JsonLineFormatter(self.file_format.style, converter)
        return LinePatcher(self.file_format.codec, self.file_format.line_terminator, formatter)(
            original, edits
        )

    def _iter_records(self, content: bytes) -> Iterator[JsonObject]:
        text = content.decode(resolve_endian_codec(self.file_format.codec, content))
        for line in text.split(self.file_format.line_terminator):
            if line.strip(JSON_WHITESPACE):
                yield _decode_json(line)


@dataclass(frozen=True)
class _JsonLineFormatter:
    """Formats changed and added rows for a `LinePatcher`."""

    style: JsonStyle
    converter: _CellConverter

    def iter_splices(self, original: OriginalFile, edits: RowEdits) -> Iterator[LineSplice]:
        return iter_edited_row_splices(original, edits, self._patch_line)

    def format_new_row(self, cells: CellsByColumn, column_names: list[str]) -> str:
        return format_json_value(build_json_record(self.converter.convert_new_row(cells)), self.style)

    def _patch_line(self, cells: CellsByColumn, line: str) -> str:
        record = _decode_json(line)
        for path, value in self.converter.convert_cells(cells).items():
            set_nested_value(record, path, value)
        return patch_json_text(line, record, self.style)


class _CellConverter:
    """Converts edited cells, which are strings, to the JSON types of their columns.

    Args:
        get_records: Returns the file's rows, from which the type of each edited column is inferred.
        key_paths: The file's columns.
        column_names: The names of the file's columns, followed by those of any new columns.
        selection: Identifies the label column.
        question_paths: The columns of an annotation export, which take a label set only as an array.
    """

    def __init__(
        self,
        get_records: Callable[[], Iterable[JsonObject]],
        key_paths: list[KeyPath],
        column_names: list[str],
        selection: ColumnSelection,
        question_paths: Collection[KeyPath] = (),
    ) -> None:
        new_column_names = column_names[len(key_paths) :]
        if conflicting_keys := {path[0] for path in key_paths} & set(new_column_names):
            raise UnsupportedEditError(f"it already holds an object under the key {min(conflicting_keys)!r}")
        self._get_records = get_records
        self._question_paths = question_paths
        self._label_index = selection.label_index
        self._key_paths = key_paths + [(name,) for name in new_column_names]
        # A new column has no example value, so its cells remain strings.
        self._examples: dict[int, Any] = dict.fromkeys(range(len(key_paths), len(column_names)))

    def convert_cells(self, cells: CellsByColumn) -> ValuesByKeyPath:
        values = {}
        for column_index, text in sorted(cells.items()):
            convert = _convert_label if column_index == self._label_index else _convert_cell
            path = self._key_paths[column_index]
            if isinstance(text, LabelSetCell):
                values[path] = self._convert_label_set(text, column_index)
            else:
                values[path] = convert(text, self._get_example(column_index))
        return values

    def convert_new_row(self, cells: CellsByColumn) -> ValuesByKeyPath:
        """Convert the `cells` of an added row, which gets the label's key even if it is unlabelled."""
        return self.convert_cells(cells if self._label_index is None else {self._label_index: "", **cells})

    def _convert_label_set(self, cell: LabelSetCell, column_index: int) -> Any:
        """Convert `cell` to an array, unless the column holds only strings or has Label Studio's objects."""
        if cell.labels is None:
            return None
        example = self._get_example(column_index, prefer_containers=True)
        if isinstance(example, dict | str) and self._key_paths[column_index] not in self._question_paths:
            return _convert_cell(str(cell), example)
        item_example = example[0] if isinstance(example, list) else example
        return [_convert_cell(label, item_example) for label in cell.labels]

    def _get_example(self, column_index: int, prefer_containers: bool = False) -> Any:
        """Return a value of the column's most common type, or None if the column is empty."""
        if column_index not in self._examples:
            path = self._key_paths[column_index]
            values: Iterable[Any] = (get_nested_value(record, path) for record in self._get_records())
            if prefer_containers:
                values = sorted(values, key=lambda value: not isinstance(value, dict | list))
            sample = list(islice((value for value in values if value not in (None, [])), _MAX_SAMPLE_VALUES))
            type_counts = Counter(map(type, sample[:1] if prefer_containers else sample))
            self._examples[column_index] = max(
                sample, key=lambda value: type_counts[type(value)], default=None
            )
        return self._examples[column_index]


def _decode_json(text: str) -> Any:
    """Parse `text` without the checks of `parse_json`, which it passed when the file was read."""
    return JSON_DECODER.decode(text.strip(JSON_WHITESPACE))


def _convert_cell(text: str, example: Any) -> Any:
    """Convert `text` to the type of `example` if it would be read back unchanged. An empty cell is null."""
    if isinstance(example, JsonNumber) and _NUMBER_PATTERN.fullmatch(text):
        return text.encode()
    if isinstance(example, bool) and text in ("true", "false"):
        return text == "true"
    if isinstance(example, dict | list) and text.startswith(("[", "{")):
        with suppress(InputError):
            value = parse_json(text, line_number=1)
            return value if format_json_cell(value) == text else text
    return text or None


def _convert_label(label: str, example: Any) -> Any:
    """Convert `label` like a cell, but wrap it in an array or append ".0" if `example` has that form."""
    if isinstance(example, list) and not label.startswith("["):
        return [_convert_label(label, example[0])] if label else []
    value = _convert_cell(label, example)
    # The label 1.0 is read as the class "1", so the suffix must be restored.
    is_integer = isinstance(value, JsonNumber) and value.lstrip(b"-").isdigit()
    return value + b".0" if is_integer and example.endswith(b".0") else value
