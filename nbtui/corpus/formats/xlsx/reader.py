"""Detect a workbook (xlsx, xls, xlsb or ods), check its size, and read the sheet that holds the corpus."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import polars as pl

# Every zip archive is tested with `is_workbook`, which must not load the parser.
lazy from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetVisibleEnum,
    load_workbook,
)

from nbtui.core.errors import InputError, OptionReference, UserMessage
from nbtui.core.formatting import format_quoted_list, quote_value
from nbtui.core.limits import MAX_SHEET_CELLS
from nbtui.corpus.formats.grid import InMemoryTable
from nbtui.corpus.formats.xlsx.package import DEFAULT_WORKBOOK_PART_NAME, XlsxPackage
from nbtui.corpus.formats.xlsx.ranges import CellRange, parse_column_letters
from nbtui.corpus.sources.archives import open_zip
from nbtui.corpus.sources.byte_stream import DataFile, check_compression_ratio, check_memory_limit
from nbtui.corpus.table import (
    MAX_SAMPLE_ROWS,
    AmbiguousSheetError,
    ColumnSelection,
    ReadOptions,
    RowBatch,
    Table,
    UnsupportedEditError,
    build_string_schema,
)
lazy from nbtui.corpus.formats.xlsx.patcher import SheetPatcher, SourceWorkbook

_ZIP_SIGNATURE = b"PK\x03\x04"
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_DEFAULT_MAIN_PART_NAMES = {
    DEFAULT_WORKBOOK_PART_NAME,
    "xl/workbook.bin",
    "content.xml",
}  # xlsx, xlsb and ods
_OFFICE_PACKAGE_PART_NAMES = {"[Content_Types].xml", "_rels/.rels"}

_MAX_SUMMARY_ROWS = 20
_MAX_CAPTION_CHARACTERS = 30
_MAX_EXACT_INTEGER = 2**53

_DTYPES_BY_VALUE_TYPES: dict[frozenset[type], type[pl.DataType]] = {
    frozenset(): pl.String,
    frozenset({str}): pl.String,
    frozenset({bool}): pl.Boolean,
    frozenset({int}): pl.Int64,
    frozenset({float}): pl.Float64,
    frozenset({int, float}): pl.Float64,
    frozenset({date}): pl.Date,
    frozenset({datetime}): pl.Datetime,
    frozenset({date, datetime}): pl.Datetime,  # A timestamp at midnight is read as a date.
    frozenset({time}): pl.Time,
}
_PARSERS_BY_TYPE: dict[type, Callable[[str], object]] = {
    float: float,
    int: int,
    bool: lambda text: text == "true",
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
    time: time.fromisoformat,
}

# The groups are the column letters and the row number of a cell that is not self-closing.
_NONEMPTY_CELL_PATTERN = re.compile(rb""" r=["']([A-Za-z]{1,7})([0-9]{1,10})["'][^<>/]*+>""")
_SHARED_STRING_PATTERN = re.compile(rb"<(?:\w+:)?si[\s/>]")
# The group is the string's index. It does not match unless the index is written as plain digits.
_SHARED_STRING_REFERENCE_PATTERN = re.compile(
    rb"""t\s*=\s*["']s["'][^<>]*+(?<!/)>(?:\s*<(?:\w+:)?v>([0-9]{1,10})</(?:\w+:)?v>\s*</)?"""
)


class SheetTable(InMemoryTable):
    """One sheet. Rows keep the sheet's numbers, and columns start at the first that is not empty.

    Args:
        sheet: The parsed sheet.
        options: The read options, of which `header` applies.
        content: The workbook file, which is retained for saving.
        is_xlsx: Whether the workbook is xlsx, the only type that can be patched.
        notes: Notes for the user on how the sheet was selected.
    """

    def __init__(
        self, sheet: CalamineSheet, options: ReadOptions, content: bytes, is_xlsx: bool, notes: list[str]
    ) -> None:
        schema = build_string_schema(sheet.width)
        row_offset, column_offset = sheet.start or (0, 0)
        self._column_offset = column_offset
        self._sheet_name = sheet.name
        self._content = content
        self._is_xlsx = is_xlsx
        self._selection_notes = notes
        rows = sheet.to_python(preserve_errors=True, empty_as_none=True)
        self._raw_columns = [(None,) * row_offset + column for column in zip(*rows, strict=True)]
        string_columns = [
            pl.Series(name, list(map(_format_cell, column)), pl.String)
            for name, column in zip(schema, self._raw_columns, strict=True)
        ]
        super().__init__(f"Sheet {sheet.name!r}", pl.DataFrame(string_columns), options)
        # Formulas refer to the columns of an Excel table by name. Zip stores part names uncompressed.
        self.can_rename_columns = is_xlsx and b"/tables/" not in content

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        for batch in super().iter_batches(selection):
            start = int(batch.line_numbers[0]) - self.data_row_offset - 1
            yield replace(
                batch, get_typed_frame=partial(self._slice_typed_frame, start, len(batch.line_numbers))
            )

    def resolve_options(self, options: ReadOptions) -> ReadOptions:
        return replace(super().resolve_options(options), member=options.member or self._sheet_name)

    def get_notes(self) -> list[str]:
        return self._selection_notes + super().get_notes()

    def get_workbook(self, selection: ColumnSelection) -> SourceWorkbook:
        return SourceWorkbook(self._content, self.create_patcher(selection))

    def create_patcher(self, selection: ColumnSelection) -> SheetPatcher | None:
        if not self._is_xlsx:
            return None
        data_range = CellRange(
            top=self.data_row_offset + 1,
            left=self._column_offset + 1,
            bottom=len(self._raw_columns[0]),
            right=self._column_offset + len(self._raw_columns),
        )
        types_by_column = {
            column_index: _get_writable_types(column[self.data_row_offset :])
            for column_index, column in enumerate(self._raw_columns)
            if column_index not in selection.text_indices
        }

        def convert_value(column_index: int, text: str) -> object:
            return _parse_cell(text, types_by_column.get(column_index, set()))

        return SheetPatcher(self._sheet_name, data_range, self.has_column_names, convert_value)

    @cached_property
    def _typed_frame(self) -> pl.DataFrame:
        columns = [
            _build_typed_series(str(column_index), column[self.data_row_offset :])
            for column_index, column in enumerate(self._raw_columns)
        ]
        return pl.DataFrame(columns)

    def _slice_typed_frame(self, start: int, row_count: int) -> pl.DataFrame:
        return self._typed_frame.slice(start, row_count)


def read_workbook(file: DataFile, options: ReadOptions, require_labels: bool) -> Table | None:
    """Return the sheet that `options.member` names or that holds the corpus; None if `file` is no workbook.

    Raises `AmbiguousSheetError` if no single sheet can be selected, and `InputError` if the workbook is
    corrupt, empty or too large.
    """
    signature = file.peek_bytes(4)
    is_xlsx = False
    renamed_content = None
    if signature == _ZIP_SIGNATURE:
        package = XlsxPackage(file.name, open_zip(file))
        if not is_workbook(package.part_names):
            return None
        check_compression_ratio(package.uncompressed_size, file.size)
        check_memory_limit(package.uncompressed_size)
        is_xlsx = _has_xlsx_main_part(file, package)
        with suppress(UnsupportedEditError):  # calamine reports malformed relationships.
            if is_xlsx and (new_names := package.find_renamed_parts()):
                renamed_content = package.copy_with_part_names(new_names)
                package = XlsxPackage.from_bytes(renamed_content)
        _check_workbook_size(file, package)
    elif signature != _XLS_SIGNATURE:
        return None

    content = file.get_seekable_stream().read()
    try:
        with load_workbook(io.BytesIO(renamed_content or content)) as workbook:
            sheet, notes = _select_sheet(workbook, file, options.member)
            table = SheetTable(sheet, options, content, is_xlsx, notes)
            table.members = workbook.sheet_names
    except (CalamineError, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"Cannot read {file.name} as a workbook: {reason}.") from error
    return table


def is_workbook(member_names: list[str]) -> bool:
    """Return whether a zip archive with `member_names` is a workbook or another Office package."""
    is_office_package = _OFFICE_PACKAGE_PART_NAMES.issubset(member_names)
    return is_office_package or not _DEFAULT_MAIN_PART_NAMES.isdisjoint(member_names)


def _has_xlsx_main_part(file: DataFile, package: XlsxPackage) -> bool:
    """Return True for xlsx, and False for xlsb or ods. Raise `InputError` if `package` is no workbook."""
    if not _DEFAULT_MAIN_PART_NAMES.isdisjoint(package.part_names):
        return DEFAULT_WORKBOOK_PART_NAME in package.part_names
    if not package.has_worksheets():
        raise InputError(f"{file.name} is an Office document without worksheets, not a corpus.")
    return not package.workbook_part_name.endswith(".bin")


def _check_workbook_size(file: DataFile, package: XlsxPackage) -> None:
    """Raise `InputError` if parsing would need too much memory, because calamine would abort the process."""
    string_lengths: list[int] = []
    reference_counts: Counter[bytes] = Counter()
    # A sheet may have any part name, so every part is scanned.
    for part_name in package.part_names:
        file.progress("Reading", None)
        xml = package.read_part(part_name)
        if part_name.lower().endswith("sharedstrings.xml"):
            offsets = [match.start() for match in _SHARED_STRING_PATTERN.finditer(xml)]
            string_lengths += [end - start for start, end in pairwise([*offsets, len(xml)])]
        elif b"sheetData" in xml:
            _check_sheet_dimensions(xml, file.name)
            reference_counts.update(match[1] for match in _SHARED_STRING_REFERENCE_PATTERN.finditer(xml))

    # A shared string is copied into each cell that refers to it. An unknown index counts as the longest.
    max_length = max(string_lengths, default=0)
    expanded_size = 0
    for index, reference_count in reference_counts.items():
        is_valid_index = index and int(index) < len(string_lengths)
        expanded_size += reference_count * (string_lengths[int(index)] if is_valid_index else max_length)
    check_compression_ratio(expanded_size, file.size)
    check_memory_limit(expanded_size)


def _check_sheet_dimensions(sheet_xml: bytes, file_name: str) -> None:
    """Limit the bounding rectangle of the sheet's cells, all of which calamine allocates."""
    last_row_by_column = {match[1]: match[2] for match in _NONEMPTY_CELL_PATTERN.finditer(sheet_xml)}
    row_count = max(map(int, last_row_by_column.values()), default=0)
    column_count = max((parse_column_letters(letters.decode()) for letters in last_row_by_column), default=0)
    if row_count * column_count > MAX_SHEET_CELLS:
        raise InputError(
            f"A sheet of {file_name} spans {row_count:,} rows and {column_count:,} columns; the limit is "
            f"{MAX_SHEET_CELLS:,} cells. Delete any stray cells far from the table, or save it as CSV."
        )


def _select_sheet(
    workbook: CalamineWorkbook, file: DataFile, member: str | None
) -> tuple[CalamineSheet, list[str]]:
    """Return the sheet to read, with a note for the user if there were others."""
    sheets = _load_nonempty_sheets(workbook, file, member)
    if not sheets:
        raise InputError(f"There is nothing in {file.name}: it is empty.")
    sheet_names = [sheet.name for sheet in sheets]
    # In a directory or an archive, `member` is the path of the workbook itself.
    if member and member not in sheet_names and not member.endswith(file.name):
        raise AmbiguousSheetError(file.name, sheet_names, member)
    if len(sheets) == 1:
        return sheets[0], []
    candidates = [sheet for sheet in sheets if _could_be_corpus(sheet)] or sheets
    # A table takes precedence over a single column, which often contains only remarks.
    candidates = [sheet for sheet in candidates if sheet.width > 1 and sheet.total_height] or candidates
    if len(candidates) > 1:
        raise AmbiguousSheetError(file.name, sheet_names)
    [selected_sheet] = candidates
    other_names = format_quoted_list([name for name in sheet_names if name != selected_sheet.name])
    note = UserMessage(
        f"Took the sheet {quote_value(selected_sheet.name)}, and found no corpus in {other_names}. "
        "Choose another with ",
        OptionReference("member"),
        ".",
    )
    return selected_sheet, [note]


def _load_nonempty_sheets(
    workbook: CalamineWorkbook, file: DataFile, member: str | None
) -> list[CalamineSheet]:
    """Load the sheet that `member` names, even if it is hidden, or else all visible sheets."""
    all_metadata = workbook.sheets_metadata
    selected_metadata = [metadata for metadata in all_metadata if metadata.name == member] or all_metadata
    sheets = []
    for metadata in selected_metadata:
        file.progress("Reading", None)
        if metadata.visible == SheetVisibleEnum.Visible or len(selected_metadata) == 1:
            sheets.append(workbook.get_sheet_by_name(metadata.name, load_merged_cells=False))
    return [sheet for sheet in sheets if sheet.height]


def _could_be_corpus(sheet: CalamineSheet) -> bool:
    """Return False if `sheet` has only numbers, or is a summary: a few short captions beside figures."""
    rows = sheet.to_python(nrows=MAX_SAMPLE_ROWS, empty_as_none=True)
    columns = [[cell for cell in column if cell is not None] for column in zip(*rows, strict=True)]
    distinct_strings = [{cell for cell in column if isinstance(cell, str)} for column in columns]
    string_columns = [strings for strings in distinct_strings if len(strings) > 1]
    if not string_columns:
        return False
    has_long_text = any(len(text) > _MAX_CAPTION_CHARACTERS for strings in string_columns for text in strings)
    may_have_labels = len(string_columns) > 1 or any(len(set(column)) < len(column) for column in columns)
    return sheet.height > _MAX_SUMMARY_ROWS or has_long_text or may_have_labels


def _normalize_value(value: Any) -> object:
    """Convert an integral float to int (Excel has one numeric type), and an error to its name."""
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) <= _MAX_EXACT_INTEGER else value
    return value if isinstance(value, str | int | date | time | timedelta | None) else value.value


def _format_cell(value: object) -> str | None:
    """Return `value` as a string. An error such as #N/A gives None, because it is neither text nor label."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    return str(_normalize_value(value)) if isinstance(value, int | float | date | time | timedelta) else None


def _parse_cell(text: str, allowed_types: set[type]) -> object:
    """Convert `text` to one of `allowed_types` if it would be read back unchanged; else return `text`."""
    for value_type in allowed_types & _PARSERS_BY_TYPE.keys():
        with suppress(ValueError):
            value = _PARSERS_BY_TYPE[value_type](text)
            if _format_cell(value) == text:
                return _normalize_value(value)
    return text


def _get_writable_types(column: Sequence[object]) -> set[type]:
    """Return the types that an edited cell in `column` may have.

    A date or time needs a number format. That is copied from the last row, which must therefore have one.
    """
    value_types = set(map(type, column))
    if column and isinstance(column[-1], date | time):
        return value_types
    return value_types - {date, datetime, time}


def _build_typed_series(name: str, column: Sequence[object]) -> pl.Series:
    values = list(map(_normalize_value, column))
    value_types = frozenset(type(value) for value in values if value is not None)
    dtype = _DTYPES_BY_VALUE_TYPES.get(value_types, pl.Object)
    if dtype == pl.Datetime:
        values = [datetime.combine(value, time()) if type(value) is date else value for value in values]
    return pl.Series(name, values, dtype)
