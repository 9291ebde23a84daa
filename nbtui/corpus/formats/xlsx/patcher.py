"""Write row edits and computed columns into an xlsx workbook, changing only the XML that they affect."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, time, timedelta

import polars as pl
from lxml import etree
from lxml.etree import _Element as Element

from nbtui.core.formatting import format_count, format_quoted_list, quote_value
from nbtui.core.limits import MAX_EXCEL_COLUMNS, MAX_EXCEL_ROWS
from nbtui.corpus.formats.xlsx.cells import SheetXml, get_shared_string_index
from nbtui.corpus.formats.xlsx.package import XlsxPackage, get_local_name
from nbtui.corpus.formats.xlsx.ranges import (
    CellRange,
    RangeShift,
    offset_formula_rows,
    shift_defined_names,
    shift_sheet_ranges,
    shift_table_ranges,
    update_sheet_dimension,
)
from nbtui.corpus.formats.xlsx.validation import check_cells_writable, check_workbook_editable
from nbtui.corpus.table import OriginalFile, RowEdits, UnsupportedEditError

_DATE_1904_OFFSET = timedelta(days=1462)
# The schema requires `calcPr` to follow the last of these elements.
_TAGS_BEFORE_CALCULATION_PROPERTIES = ("sheets", "functionGroups", "externalReferences", "definedNames")
# Templates and workbooks with macros have other content types.
_XLSX_CONTENT_TYPE = b"spreadsheetml.sheet.main+xml"
_FORMULA_WITHOUT_RESULT_PATTERN = re.compile(
    rb"""<(?:\w+:)?c(?![^>]*\st=["']str["'])\s[^>]*+>\s*  # a cell, unless its result may be an empty text
    <(?:\w+:)?f\b[^>]*+>(?:[^<]*+</(?:\w+:)?f>)?\s*       # its formula
    (?:<(?:\w+:)?v\s*/>|<(?:\w+:)?v></(?:\w+:)?v>)?\s*    # an empty value, or none
    </(?:\w+:)?c>""",
    re.VERBOSE,
)

# Keyed by the row number and column number in the sheet.
type _ValuesByCell = dict[tuple[int, int], object]


@dataclass(frozen=True)
class SheetPatcher:
    """A `TablePatcher` for the table on one sheet of an xlsx workbook."""

    sheet_name: str
    data_range: CellRange  # The table's rows below its header.
    has_header: bool
    # Takes a column index in the table and an edited cell, and returns the cell in that column's type.
    convert_value: Callable[[int, str], object]

    def __call__(self, original: OriginalFile, edits: RowEdits) -> bytes:
        return self.patch_workbook(original.content, edits, computed_columns=pl.DataFrame())

    def patch_workbook(self, content: bytes, edits: RowEdits, computed_columns: pl.DataFrame) -> bytes:
        """Return the workbook `content` with `edits` applied.

        `computed_columns` fills the last of the new columns, from the table's first row down. Raises
        `UnsupportedEditError` if the edits could corrupt the workbook.
        """
        new_column_names = edits.column_names[self.data_range.column_count :]
        changes_shape = bool(edits.deleted_row_indices or edits.added_rows or new_column_names)
        if not (edits.changed_rows or changes_shape):
            return content
        package = XlsxPackage.from_bytes(content)
        part_name = package.get_sheet_parts().get(self.sheet_name)
        if part_name is None:
            raise UnsupportedEditError(f"{self.sheet_name!r} is not an ordinary sheet")
        sheet = package.edit_part(part_name)
        deleted_row_numbers = [self.data_range.top + row_index for row_index in edits.deleted_row_indices]
        shift = RangeShift(self.data_range, deleted_row_numbers, len(edits.added_rows), len(new_column_names))
        values = _convert_date_system(self._collect_values(edits, new_column_names), package)
        tables = [package.edit_part(name) for name in package.get_related_parts(part_name, "table").values()]

        check_workbook_editable(package, sheet, shift)
        check_cells_writable(sheet, tables, _iter_written_ranges(values, computed_columns, shift), shift)

        may_remove_strings = edits.changed_rows or deleted_row_numbers
        old_string_indices = _collect_shared_string_indices(sheet) if may_remove_strings else set()
        sheet_xml = SheetXml(sheet, _get_shared_strings(package, package.parse_part))
        self._write_values(sheet_xml, values)
        computed_range = _get_computed_range(computed_columns, shift)
        sheet_xml.write_block(computed_range.top, computed_range.left, computed_columns.iter_rows())
        for table in tables:
            _fill_calculated_columns(sheet_xml, table, shift)
        sheet_xml.delete_rows(shift)

        if changes_shape:
            update_sheet_dimension(sheet, shift)
            shift_sheet_ranges(sheet, shift)
            shift_defined_names(package, self.sheet_name, shift)
            for table in tables:
                shift_table_ranges(table, shift, new_column_names)
        _erase_unused_strings(package, old_string_indices)
        _request_recalculation(package)
        return package.to_bytes()

    def _collect_values(self, edits: RowEdits, new_column_names: list[str]) -> _ValuesByCell:
        """Return the typed values of the changed cells, the added rows and the new header cells."""
        data_range = self.data_range
        last_row_number = data_range.bottom + len(edits.added_rows)
        last_column_number = data_range.right + len(new_column_names)
        if last_row_number > MAX_EXCEL_ROWS or last_column_number > MAX_EXCEL_COLUMNS:
            raise UnsupportedEditError(
                f"a sheet holds at most {MAX_EXCEL_ROWS:,} rows and {MAX_EXCEL_COLUMNS:,} columns"
            )
        cells_by_row = {data_range.top + row_index: cells for row_index, cells in edits.changed_rows.items()}
        cells_by_row |= dict(enumerate(edits.added_rows, data_range.bottom + 1))
        values = {
            (row_number, data_range.left + column_index): self.convert_value(column_index, text)
            if text
            else None
            for row_number, cells in cells_by_row.items()
            for column_index, text in cells.items()
        }
        if self.has_header:
            for column_index, name in edits.renamed_columns.items():
                values[data_range.top - 1, data_range.left + column_index] = name
            for column_number, name in enumerate(new_column_names, data_range.right + 1):
                values[data_range.top - 1, column_number] = name
        return values

    def _write_values(self, sheet: SheetXml, values: _ValuesByCell) -> None:
        """Write `values`, styling a header like its neighbour, and a new row or date like the last row."""
        data_range = self.data_range
        for (row_number, column_number), value in values.items():
            if row_number < data_range.top:
                style = sheet.get_cell_style(row_number, data_range.right)
            elif row_number > data_range.bottom or isinstance(value, date | time):
                style = sheet.get_cell_style(data_range.bottom, column_number)
            else:
                style = None
            sheet.write_cell(row_number, column_number, value, style)


@dataclass(frozen=True, eq=False)
class SourceWorkbook:
    """The workbook that a table was read from. It implements `WorkbookCopier`."""

    content: bytes
    sheet_patcher: SheetPatcher | None  # None for xls, xlsb and ods, which cannot be written.

    def copy_with_columns(self, edits: RowEdits, computed_columns: pl.DataFrame) -> tuple[bytes, str]:
        """Return the workbook with `edits` and `computed_columns` in its sheet, and a note for the user.

        `computed_columns` has a row for each original row, including deleted ones, and then for each added
        row. Raises `UnsupportedEditError` if the workbook is not plain xlsx or cannot be patched.
        """
        patcher = self.sheet_patcher
        if patcher is None or not _is_plain_xlsx(self.content):
            raise UnsupportedEditError("only a workbook that is itself .xlsx can be copied")
        content = patcher.patch_workbook(self.content, edits, computed_columns)
        quoted_name = quote_value(patcher.sheet_name)
        note = f"Copied the whole workbook, and added the answers to the sheet {quoted_name}."
        if not patcher.has_header:
            computed_names = edits.column_names[-computed_columns.width :]
            note += f" It has no header; the new columns are {format_quoted_list(computed_names)}."
        return content, note

    def get_export_notes(self) -> list[str]:
        """Return a note if the sheet has formulas without cached results, which an export leaves empty."""
        if self.sheet_patcher is None:
            return []
        package = XlsxPackage.from_bytes(self.content)
        try:
            part_name = package.get_sheet_parts()[self.sheet_patcher.sheet_name]
        except UnsupportedEditError, KeyError:  # The reader accepts some packages that this class does not.
            return []
        cell_count = len(_FORMULA_WITHOUT_RESULT_PATTERN.findall(package.read_part(part_name)))
        if not cell_count:
            return []
        return [
            f"Left {format_count(cell_count, 'cell')} empty where the sheet has a formula but no stored "
            "result. To fill them, first open the workbook in a spreadsheet and save it."
        ]


def _is_plain_xlsx(content: bytes) -> bool:
    return _XLSX_CONTENT_TYPE in XlsxPackage.from_bytes(content).read_part("[Content_Types].xml")


def _fill_calculated_columns(sheet: SheetXml, table: Element, shift: RangeShift) -> None:
    """Give each row that is added to `table` the formulas of its calculated columns, as Excel does.

    A table stores each formula as it applies to its first data row.
    """
    table_range = CellRange.from_reference(table.get("ref", ""))
    new_range = shift.extend_rows(table_range)
    if new_range is None:
        return
    first_row_number = table_range.top + (table.get("headerRowCount") != "0")
    last_row_number = shift.data_range.bottom
    added_row_numbers = range(last_row_number + 1, last_row_number + shift.added_row_count + 1)
    for column_number, column in enumerate(
        table.iterfind("{*}tableColumns/{*}tableColumn"), table_range.left
    ):
        definition = column.find("{*}calculatedColumnFormula")
        if definition is None or not definition.text:
            continue
        style = sheet.get_cell_style(last_row_number, column_number)
        is_array = definition.get("array") in ("1", "true")
        for row_number in added_row_numbers:
            new_row_number = shift.shift_row(row_number)
            if new_range.top <= new_row_number <= new_range.bottom:
                formula = offset_formula_rows(definition.text, new_row_number - first_row_number)
                sheet.fill_formula(row_number, column_number, formula, style, is_array=is_array)


def _get_computed_range(computed_columns: pl.DataFrame, shift: RangeShift) -> CellRange:
    top = shift.data_range.top
    right = shift.data_range.right + shift.added_column_count
    return CellRange(top, right - computed_columns.width + 1, top + computed_columns.height - 1, right)


def _iter_written_ranges(
    values: _ValuesByCell, computed_columns: pl.DataFrame, shift: RangeShift
) -> Iterator[CellRange]:
    for row_number, column_number in values:
        yield CellRange.from_cell(row_number, column_number)
    if computed_columns.height:
        yield _get_computed_range(computed_columns, shift)


def _convert_date_system(values: _ValuesByCell, package: XlsxPackage) -> _ValuesByCell:
    """Offset the dates in `values` if the workbook uses the 1904 date system of older Excel for Mac."""
    properties = package.parse_part(package.workbook_part_name).find("{*}workbookPr")
    if properties is None or properties.get("date1904") not in ("1", "true"):
        return values
    return {
        cell: value - _DATE_1904_OFFSET if isinstance(value, date) else value
        for cell, value in values.items()
    }


def _get_shared_strings(package: XlsxPackage, open_part: Callable[[str], Element]) -> list[Element]:
    """Return the shared strings. `open_part` is the `parse_part` or `edit_part` method of `package`."""
    part_names = package.get_related_parts(package.workbook_part_name, "sharedStrings").values()
    return [string for part_name in part_names for string in open_part(part_name).iterfind("{*}si")]


def _collect_shared_string_indices(sheet: Element) -> set[int]:
    return {index for cell in sheet.iter("{*}c") if (index := get_shared_string_index(cell)) is not None}


def _erase_unused_strings(package: XlsxPackage, candidate_indices: set[int]) -> None:
    """Blank the shared strings among `candidate_indices` that no cell uses, so that deleted text is gone."""
    unused_indices = set(candidate_indices)
    for part_name in package.get_sheet_parts().values():
        if unused_indices:
            unused_indices -= _collect_shared_string_indices(package.parse_part(part_name))
    if not unused_indices:
        return
    for index, string in enumerate(_get_shared_strings(package, package.edit_part)):
        if index in unused_indices:
            string.clear()
            etree.SubElement(string, string.tag.removesuffix("si") + "t")


def _request_recalculation(package: XlsxPackage) -> None:
    """Make Excel recalculate any formulas on load, since an edit may have made their cached results stale."""
    sheets = map(package.parse_part, package.get_sheet_parts().values())
    if all(sheet.find(".//{*}f") is None for sheet in sheets):
        return
    workbook = package.edit_part(package.workbook_part_name)
    properties = workbook.find("{*}calcPr")
    if properties is None:
        properties = workbook.makeelement(workbook.tag.removesuffix("workbook") + "calcPr")
        predecessors = [
            child for child in workbook if get_local_name(child) in _TAGS_BEFORE_CALCULATION_PROPERTIES
        ]
        predecessors[-1].addnext(properties)
    properties.set("fullCalcOnLoad", "1")
