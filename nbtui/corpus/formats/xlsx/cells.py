"""Serialize values as worksheet cells, and edit the cells in a worksheet's XML."""

import base64
import json
import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal

# Writing a new workbook uses only `format_cell_xml`, and need not load lxml.
lazy from lxml import etree
lazy from lxml.etree import _Element as Element

from nbtui.core.limits import MAX_EXCEL_CELL_CHARACTERS
from nbtui.corpus.formats.xlsx.ranges import RangeShift, format_column_letters, parse_column_letters
from nbtui.corpus.table import UnsupportedEditError

# The number formats of a new workbook's cell styles 1 to 4. Style 0 is the default.
TEMPORAL_NUMBER_FORMATS = ("yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss", "hh:mm:ss", "[h]:mm:ss")
_DATE_STYLE = 1
_DATETIME_STYLE = 2
_TIME_STYLE = 3
_DURATION_STYLE = 4

_ONE_DAY = timedelta(days=1)
_EXCEL_EPOCH = datetime(1899, 12, 30)
# Excel treats 1900 as a leap year and other programs do not, so they disagree about earlier serial dates.
_MIN_SERIAL_DATE = datetime(1900, 3, 1)
# xlsx escapes the characters that XML forbids as _xHHHH_, and also an underscore that starts such a sequence.
_NEEDS_ESCAPE_PATTERN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


class CellTooLongError(Exception):
    """A text exceeds Excel's limit for a cell. The message is a clause with the length and the limit."""


class SheetXml:
    """Edits the cells under the worksheet element `root`. Row and column numbers start at 1.

    `shared_strings` are the workbook's `si` elements, which are inspected for rich text.
    """

    def __init__(self, root: Element, shared_strings: list[Element]) -> None:
        self._sheet_data = root.findall("{*}sheetData")[0]
        self._shared_strings = shared_strings
        self._namespace = self._sheet_data.tag.removesuffix("sheetData")
        self._rows_by_number: dict[int, Element] = {}
        row_number = 0
        for row in self._sheet_data:
            row_number = int(
                row.get("r") or row_number + 1
            )  # A row without a number follows the previous one.
            row.set("r", str(row_number))
            self._rows_by_number[row_number] = row
        self._row_numbers = sorted(self._rows_by_number)

    def get_cell_style(self, row_number: int, column_number: int) -> str | None:
        """Return the cell's style index, or None if it has none."""
        cell = self._index_cells(row_number).get(column_number)
        return None if cell is None else cell.get("s")

    def write_cell(self, row_number: int, column_number: int, value: object, style: str | None) -> None:
        """Set a cell to `value`, or clear it if `value` is None.

        The cell keeps its style; `style` applies if it has none, or if `value` is a date or a time. Raises
        `UnsupportedEditError` if `value` is too long, or the cell holds a formula, rich text or a picture.
        """
        cells = self._index_cells(row_number)
        row = self._get_or_create_row(row_number)
        [cell] = self._build_cells(row_number, {column_number: value})
        # Only a temporal value comes with a style, and that index is valid only in a new workbook.
        is_temporal = bool(cell.attrib.pop("s", ""))
        old_cell = cells.get(column_number)
        if old_cell is not None:
            self._check_overwritable(old_cell)
            style = style if is_temporal else old_cell.get("s", style)
            row.replace(old_cell, cell)
        else:
            row.insert(sum(other_number < column_number for other_number in cells), cell)
            row.attrib.pop("spans", "")
        if style:
            cell.set("s", style)

    def fill_formula(
        self, row_number: int, column_number: int, formula: str, style: str | None, *, is_array: bool
    ) -> None:
        """Write `formula`, without a cached result, unless the cell already has a value or a formula."""
        old_cell = self._index_cells(row_number).get(column_number)
        if old_cell is not None and len(old_cell) > 0:
            return
        self.write_cell(row_number, column_number, None, style)
        cell = self._index_cells(row_number)[column_number]
        attributes = {"t": "array", "ref": cell.get("r", "")} if is_array else {}
        etree.SubElement(cell, f"{self._namespace}f", attributes).text = formula

    def write_block(self, top: int, left: int, rows: Iterable[Sequence[object]]) -> None:
        """Write `rows` of texts and numbers from row `top` and column `left`, skipping each None."""
        for row_number, values in enumerate(rows, top):
            values_by_column = {
                number: value for number, value in enumerate(values, left) if value is not None
            }
            if not values_by_column:
                continue
            row = self._get_or_create_row(row_number)
            if len(row) > 0 and 0 < _get_column_number(row[-1]) < left:
                # Appending after the last cell is much faster than finding each cell's position.
                row.extend(self._build_cells(row_number, values_by_column))
                row.attrib.pop("spans", "")
            else:
                for column_number, value in values_by_column.items():
                    self.write_cell(row_number, column_number, value, style=None)

    def delete_rows(self, shift: RangeShift) -> None:
        """Delete the rows that `shift` lists, and renumber those below. This must be the last edit."""
        deleted_row_numbers = set(shift.deleted_row_numbers)
        for row_number, row in self._rows_by_number.items():
            if row_number in deleted_row_numbers:
                self._sheet_data.remove(row)
            elif (new_row_number := shift.shift_row(row_number)) != row_number:
                for column_number, cell in self._index_cells(row_number).items():
                    cell.set("r", f"{format_column_letters(column_number)}{new_row_number}")
                row.set("r", str(new_row_number))

    def _index_cells(self, row_number: int) -> dict[int, Element]:
        """Return the row's cells by column number, and give each an explicit address."""
        if row_number not in self._rows_by_number:
            return {}
        cells = {}
        column_number = 0
        for cell in self._rows_by_number[row_number].iterfind("{*}c"):
            column_number = _get_column_number(cell) or column_number + 1
            cell.set("r", f"{format_column_letters(column_number)}{row_number}")
            cells[column_number] = cell
        return cells

    def _get_or_create_row(self, row_number: int) -> Element:
        if row_number not in self._rows_by_number:
            row = self._sheet_data.makeelement(f"{self._namespace}row", {"r": str(row_number)})
            if index := bisect_left(self._row_numbers, row_number):
                self._rows_by_number[self._row_numbers[index - 1]].addnext(row)
            else:
                self._sheet_data.insert(0, row)
            self._row_numbers.insert(index, row_number)
            self._rows_by_number[row_number] = row
        return self._rows_by_number[row_number]

    def _build_cells(self, row_number: int, values_by_column: dict[int, object]) -> list[Element]:
        xml = ""
        for column_number, value in values_by_column.items():
            address = f"{format_column_letters(column_number)}{row_number}"
            try:
                xml += f'<c r="{address}"/>' if value is None else format_cell_xml(address, value)
            except CellTooLongError as error:
                raise UnsupportedEditError(f"cell {address} would have {error}") from None
        return list(etree.fromstring(f'<row xmlns="{self._namespace.strip("{}")}">{xml}</row>'))

    def _check_overwritable(self, cell: Element) -> None:
        if cell.find("{*}f") is not None:
            raise UnsupportedEditError(f"cell {cell.get('r')} holds a formula")
        index = get_shared_string_index(cell)
        text_element = (
            cell if index is None or index >= len(self._shared_strings) else self._shared_strings[index]
        )
        if text_element.find(".//{*}rPr") is not None or cell.get("vm"):
            raise UnsupportedEditError(f"cell {cell.get('r')} holds rich text or a picture")


def format_cell_xml(address: str, value: object) -> str:
    """Return the `c` element for `value` at `address`, such as "A1".

    A value that Excel cannot represent exactly is written as text. Raises `CellTooLongError`.
    """
    if isinstance(value, bool):
        return f'<c r="{address}" t="b"><v>{value:d}</v></c>'
    if isinstance(value, int | float | Decimal) and _is_exact_in_excel(value):
        return f'<c r="{address}"><v>{value}</v></c>'
    if isinstance(value, date | time | timedelta) and (serial_date := _to_serial_date(value)):
        days, style = serial_date
        return f'<c r="{address}" s="{style}"><v>{days}</v></c>'
    text = _escape_text(_format_as_text(value))
    return f'<c r="{address}" t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'


def get_shared_string_index(cell: Element) -> int | None:
    """Return the index of the shared string in `cell`, or None if it holds another type of value."""
    value_text = (cell.findtext("{*}v") or "").strip()
    return int(value_text) if cell.get("t") == "s" and value_text.isdecimal() else None


def _get_column_number(cell: Element) -> int:
    """Return the column number in the address of `cell`, or 0 if it has no address."""
    return parse_column_letters(cell.get("r", "").rstrip("0123456789"))


def _is_exact_in_excel(number: int | float | Decimal) -> bool:
    if isinstance(number, float):
        return math.isfinite(number)
    # Excel displays 15 digits, so a longer id would be displayed as a different one.
    return -(10**15) < number < 10**15 and Decimal(repr(float(number))) == number


def _to_serial_date(value: date | time | timedelta) -> tuple[float, int] | None:
    """Return `value` in days since Excel's epoch, with its style index, or None if that would be inexact.

    Excel has no time zones, and a resolution of one millisecond.
    """
    if isinstance(value, timedelta):
        return None if value.microseconds % 1000 or value.days < 0 else (value / _ONE_DAY, _DURATION_STYLE)
    if isinstance(value, datetime | time) and (value.tzinfo or value.microsecond % 1000):
        return None
    if isinstance(value, time):
        return (datetime.combine(_EXCEL_EPOCH, value) - _EXCEL_EPOCH) / _ONE_DAY, _TIME_STYLE
    timestamp = value if isinstance(value, datetime) else datetime.combine(value, time())
    if timestamp < _MIN_SERIAL_DATE:
        return None
    style = _DATETIME_STYLE if isinstance(value, datetime) else _DATE_STYLE
    return (timestamp - _EXCEL_EPOCH) / _ONE_DAY, style


def _format_as_text(value: object) -> str:
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=_format_as_text)
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _escape_text(text: str) -> str:
    length = len(text.encode("utf-16-le")) // 2  # Excel counts UTF-16 code units.
    if length > MAX_EXCEL_CELL_CHARACTERS:
        raise CellTooLongError(
            f"{length:,} characters, and Excel's limit for a cell is {MAX_EXCEL_CELL_CHARACTERS:,}"
        )
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\r", "&#13;")
    return _NEEDS_ESCAPE_PATTERN.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
