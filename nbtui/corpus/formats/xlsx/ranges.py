"""A1-style cell references, and how ranges shift when rows are deleted or rows and columns are added.

Filters, tables, defined names and similar objects store ranges, which must cover the same data after an edit.
Row and column numbers start at 1.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

# The reader imports this module, and must not load lxml.
lazy from lxml import etree
lazy from lxml.etree import _Element as Element

from nbtui.core.limits import MAX_EXCEL_COLUMNS, MAX_EXCEL_ROWS
from nbtui.corpus.formats.xlsx.package import XlsxPackage, get_local_name
from nbtui.corpus.table import UnsupportedEditError

_RANGE_PATTERN = re.compile(r"\$?([A-Z]+)\$?([0-9]+)(?::\$?([A-Z]+)\$?([0-9]+))?")
_COLUMN_RANGE_PATTERN = re.compile(r"\$?([A-Z]+):\$?([A-Z]+)")
_ROW_RANGE_PATTERN = re.compile(r"\$?([0-9]+):\$?([0-9]+)")
# Each group is a relative row number. Text that only resembles a reference is matched first, and skipped.
_RELATIVE_ROW_PATTERN = re.compile(
    r"""
    "[^"]*" | '[^']*' | \[(?:'.|[^]['])*\]                # a string, a sheet name or a table column
    | (?<![\w.$])\$?[A-Z]{1,3}([0-9]+)(?![\w.(\[!])  # a cell, such as B2 or $B2
    | (?<![\w.$])([0-9]+)(?=:\$?[0-9])              # the start of a range of rows, such as 2:3
    | (?<=[0-9]:)([0-9]+)(?![\w.])                  # its end
    """,
    re.VERBOSE,
)
# A sheet name and an absolute range, such as 'My data'!$A$1:$B$7 or Data!$A:$B.
_SHEET_RANGE_PATTERN = re.compile(
    r"('(?:[^']|'')+'|[^'!,(]+)!(\$[A-Z]+\$[0-9]+(?::\$[A-Z]+\$[0-9]+)?|\$[A-Z]+:\$[A-Z]+)"
)
# Entire columns (Data!$A:$B) or rows (Data!$1:$2). The group is the last row number.
_ENTIRE_COLUMNS_OR_ROWS_PATTERN = re.compile(r"[^,(]+!(?:\$[A-Z]+:\$[A-Z]+|\$[0-9]+:\$([0-9]+))")


@dataclass(frozen=True)
class CellRange:
    """A rectangle of cells. All four bounds are inclusive."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def from_cell(cls, row_number: int, column_number: int) -> Self:
        """Return the range of one cell."""
        return cls(row_number, column_number, row_number, column_number)

    @classmethod
    def from_reference(cls, reference: str) -> Self:
        """Parse a `reference` such as "A1", "$A$1:$B$7", "A:B" or "1:2", or raise `UnsupportedEditError`."""
        if match := _COLUMN_RANGE_PATTERN.fullmatch(reference):
            return cls(1, parse_column_letters(match[1]), MAX_EXCEL_ROWS, parse_column_letters(match[2]))
        if match := _ROW_RANGE_PATTERN.fullmatch(reference):
            return cls(int(match[1]), 1, int(match[2]), MAX_EXCEL_COLUMNS)
        match = _RANGE_PATTERN.fullmatch(reference)
        if not match:
            raise UnsupportedEditError(f"the workbook has a range that could not be parsed, {reference!r}")
        left, top, right, bottom = match.groups()
        return cls(
            int(top), parse_column_letters(left), int(bottom or top), parse_column_letters(right or left)
        )

    @property
    def column_count(self) -> int:
        return self.right - self.left + 1

    def to_reference(self, *, absolute: bool = False) -> str:
        """Return the A1-style reference, with dollar signs if `absolute` is set."""
        prefix = "$" if absolute else ""
        first_cell = f"{prefix}{format_column_letters(self.left)}{prefix}{self.top}"
        last_cell = f"{prefix}{format_column_letters(self.right)}{prefix}{self.bottom}"
        return first_cell if first_cell == last_cell else f"{first_cell}:{last_cell}"

    def overlaps_range(self, other: CellRange) -> bool:
        """Return whether this range and `other` have a cell in common."""
        rows_overlap = self.top <= other.bottom and other.top <= self.bottom
        return rows_overlap and self.left <= other.right and other.left <= self.right


@dataclass(frozen=True)
class RangeShift:
    """The rows and columns that an edit deletes from or appends to a table, in pre-edit coordinates.

    The methods that map a range return None if all of its rows are deleted.
    """

    data_range: CellRange  # The table's rows below its header.
    deleted_row_numbers: list[int]  # In ascending order.
    added_row_count: int
    added_column_count: int

    def shift_row(self, row_number: int) -> int:
        """Return the number of row `row_number` after the deletions."""
        return row_number - bisect_left(self.deleted_row_numbers, row_number)

    def shift_range(self, cell_range: CellRange) -> CellRange | None:
        """Apply the deletions to `cell_range`. A range that reaches the end of the sheet still does."""
        top = self.shift_row(cell_range.top)
        if cell_range.bottom == MAX_EXCEL_ROWS:
            return replace(cell_range, top=top)
        bottom = cell_range.bottom - bisect_right(self.deleted_row_numbers, cell_range.bottom)
        return replace(cell_range, top=top, bottom=bottom) if top <= bottom else None

    def extend_rows(self, cell_range: CellRange) -> CellRange | None:
        """Shift `cell_range`, extended over the added rows if it spans exactly to the table's last row."""
        if cell_range.top <= self.data_range.top and cell_range.bottom == self.data_range.bottom:
            cell_range = replace(cell_range, bottom=cell_range.bottom + self.added_row_count)
        return self.shift_range(cell_range)

    def extend_rows_and_columns(self, cell_range: CellRange) -> CellRange | None:
        """Like `extend_rows`, but also extend over the added columns if `cell_range` includes the header.

        Sorting by a filter that omitted the new columns would separate the rows from their labels.
        """
        spans_header_and_data = cell_range.top < self.data_range.top <= cell_range.bottom
        if spans_header_and_data and cell_range.right == self.data_range.right:
            cell_range = replace(cell_range, right=cell_range.right + self.added_column_count)
        return self.extend_rows(cell_range)


@cache
def format_column_letters(column_number: int) -> str:
    """Return "A" for column 1, "AA" for column 27, and so on."""
    quotient, remainder = divmod(column_number - 1, 26)
    return (format_column_letters(quotient) if quotient else "") + chr(ord("A") + remainder)


def parse_column_letters(letters: str) -> int:
    """Return the column number of `letters`, or 0 for an empty string."""
    column_number = 0
    for letter in letters.upper():
        column_number = 26 * column_number + ord(letter) - ord("A") + 1
    return column_number


def offset_formula_rows(formula: str, row_offset: int) -> str:
    """Return `formula` as it is when filled down by `row_offset` rows: only relative references change."""

    def offset_reference(match: re.Match[str]) -> str:
        if match.lastindex is None:
            return match[0]
        digits = match[match.lastindex]
        # A relative reference wraps around at the end of the sheet.
        return match[0].removesuffix(digits) + str((int(digits) + row_offset - 1) % MAX_EXCEL_ROWS + 1)

    return _RELATIVE_ROW_PATTERN.sub(offset_reference, formula)


def shift_sheet_ranges(root: Element, shift: RangeShift) -> None:
    """Apply `shift` to the ranges under `root`, which is a worksheet or one of its tables.

    Raises `UnsupportedEditError` if an element would have no range left.
    """
    # For each tag, the attribute that lists its ranges and the function that maps them.
    rules: dict[str, tuple[str, Callable[[CellRange], CellRange | None]]] = {
        "table": ("ref", shift.extend_rows_and_columns),
        "autoFilter": ("ref", shift.extend_rows_and_columns),
        "sortState": ("ref", shift.extend_rows),
        "sortCondition": ("ref", shift.extend_rows),
        "conditionalFormatting": ("sqref", shift.extend_rows),
        "dataValidation": ("sqref", shift.extend_rows),
        "ignoredError": ("sqref", shift.shift_range),
        "hyperlink": ("ref", shift.shift_range),
    }
    for element in root.iter(*(f"{{*}}{tag}" for tag in rules)):
        tag = get_local_name(element)
        attribute, map_range = rules[tag]
        old_references = element.get(attribute, "").split()
        if not old_references:
            continue
        new_ranges = [map_range(CellRange.from_reference(reference)) for reference in old_references]
        new_references = [cell_range.to_reference() for cell_range in new_ranges if cell_range]
        if not new_references:
            raise UnsupportedEditError(
                f"the sheet's {tag} at {old_references[0]} lies wholly in deleted rows"
            )
        element.set(attribute, " ".join(new_references))


def shift_table_ranges(table: Element, shift: RangeShift, new_column_names: list[str]) -> None:
    """Apply `shift` to an Excel `table`, and declare `new_column_names` in it if it becomes wider.

    Raises `UnsupportedEditError` if the table would be empty, or a name is a duplicate or is not printable.
    """
    old_range = CellRange.from_reference(table.get("ref", ""))
    shift_sheet_ranges(table, shift)
    new_range = CellRange.from_reference(table.get("ref", ""))
    if new_range.top == new_range.bottom:
        raise UnsupportedEditError("the sheet's table would have no rows left")
    if new_range.right == old_range.right:
        return
    for columns in table.iterfind("{*}tableColumns"):
        for name in new_column_names:
            existing_names = {column.get("name", "").lower() for column in columns}
            if name.lower() in existing_names or not name.isprintable():
                raise UnsupportedEditError(f"the sheet's table cannot take a column named {name!r}")
            column_id = max(int(column.get("id", "0")) for column in columns) + 1
            etree.SubElement(columns, columns[0].tag, id=str(column_id), name=name)
        columns.set("count", str(len(columns)))


def shift_defined_names(package: XlsxPackage, sheet_name: str, shift: RangeShift) -> None:
    """Apply `shift` to the defined names in `package` that are plain ranges on the sheet `sheet_name`.

    Raises `UnsupportedEditError` if deleting rows could invalidate a name.
    """
    for element in package.edit_part(package.workbook_part_name).iter("{*}definedName"):
        name = element.get("name", "")
        formula = element.text or ""
        if match := _SHEET_RANGE_PATTERN.fullmatch(formula):
            quoted_sheet_name, reference = match.groups()
            if quoted_sheet_name.strip("'").replace("''", "'") == sheet_name.strip("'"):
                element.text = f"{quoted_sheet_name}!{_shift_named_range(name, reference, shift)}"
        elif shift.deleted_row_numbers and not _is_unaffected_by_deletion(
            formula, shift.deleted_row_numbers[0]
        ):
            raise UnsupportedEditError(f"deleting a row could put the name {name} out of step")


def update_sheet_dimension(sheet: Element, shift: RangeShift) -> None:
    """Apply `shift` to the used range that `sheet` declares, since some readers ignore cells outside it."""
    for dimension in sheet.iterfind("{*}dimension"):
        old_range = CellRange.from_reference(dimension.get("ref", "A1"))
        bottom_before_deletion = max(old_range.bottom, shift.data_range.bottom + shift.added_row_count)
        bottom = max(bottom_before_deletion - len(shift.deleted_row_numbers), old_range.top)
        right = max(old_range.right, shift.data_range.right + shift.added_column_count)
        dimension.set("ref", replace(old_range, bottom=bottom, right=right).to_reference())


def _shift_named_range(name: str, reference: str, shift: RangeShift) -> str:
    # Excel stores the filter range and the print area as built-in names, which grow with the table.
    map_range = shift.extend_rows_and_columns if name.startswith("_xlnm.") else shift.shift_range
    old_range = CellRange.from_reference(reference)
    new_range = map_range(old_range)
    if not new_range:
        raise UnsupportedEditError(f"the name {name} refers to deleted rows")
    return reference if new_range == old_range else new_range.to_reference(absolute=True)


def _is_unaffected_by_deletion(formula: str, first_deleted_row_number: int) -> bool:
    """Return whether `formula` refers to entire columns, or to entire rows above the first deleted one."""
    match = _ENTIRE_COLUMNS_OR_ROWS_PATTERN.fullmatch(formula)
    return match is not None and int(match[1] or 0) < first_deleted_row_number
