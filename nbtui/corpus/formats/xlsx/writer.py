"""Write tables as a new xlsx workbook.

The XML is generated here because xlsx libraries round numbers to 16 digits, and some treat text as markup.
"""

import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import IO, NamedTuple

import polars as pl

from nbtui.core.errors import InputError
from nbtui.core.limits import MAX_EXCEL_COLUMNS, MAX_EXCEL_ROWS
from nbtui.corpus.formats.xlsx.cells import CellTooLongError, format_cell_xml
from nbtui.corpus.formats.xlsx.ranges import format_column_letters
from nbtui.corpus.formats.xlsx.styles import DATA_BAR_COLOR, CellStyle, build_styles_xml

_SCHEMAS_URL = "http://schemas.openxmlformats.org"
_MAIN_NAMESPACE = f"{_SCHEMAS_URL}/spreadsheetml/2006/main"
_RELATIONSHIPS_NAMESPACE = f"{_SCHEMAS_URL}/officeDocument/2006/relationships"
_CONTENT_TYPE_PREFIX = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_XML_DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_COLUMN_WIDTH = 20  # Excel displays a timestamp in a narrower column as ####.
_MIN_FITTED_WIDTH = 10
_MAX_FITTED_WIDTH = 80
_FILTER_BUTTON_WIDTH = 4
_WIDTH_SAMPLE_SIZE = 1_000
_OTHER_FORMATS_HINT = "Write .csv, .jsonl or .parquet instead."


class StyledCell(NamedTuple):
    value: str | float
    style: CellStyle


@dataclass(frozen=True)
class Sheet:
    """The content and layout of a worksheet. A cell of `rows` is a value, a `StyledCell` or None."""

    name: str
    rows: Iterable[Sequence[object]]
    column_widths: Sequence[int] = ()  # in characters
    is_table: bool = False  # Whether the first row stays in view, and has filter buttons.
    is_report: bool = False  # Whether it has no grid lines, and prints one page wide.
    data_bar_range: str = ""  # The cells that show their values as bars, such as "C5:C9".

    @classmethod
    def from_frames(cls, name: str, frames: Iterable[pl.DataFrame]) -> Sheet:
        """Lay out one or more `frames` as a table for reading, with fitted columns and wrapped texts."""
        remaining_frames = (pl.DataFrame(list(map(_parse_integers, frame))) for frame in frames)
        first_frame = next(remaining_frames)
        widths = list(map(_fit_column_width, first_frame))
        rows = _iter_rows(chain([first_frame], remaining_frames))
        header = [StyledCell(str(value), CellStyle.HEADER) for value in next(rows)]
        wrapped_rows = (
            [StyledCell(value, CellStyle.WRAPPED) if isinstance(value, str) else value for value in row]
            for row in rows
        )
        return cls(name, chain([header], wrapped_rows), widths, is_table=True)


def write_workbook(frames: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    """Write the rows of `frames` to `file` as a workbook with one plain sheet. See `write_sheets`.

    `frames` must not be empty, because the first provides the header.
    """
    write_sheets([Sheet("Sheet1", _iter_rows(frames))], file)


def write_sheets(sheets: Sequence[Sheet], file: IO[bytes]) -> None:
    """Write `sheets` to `file`, which need not be seekable.

    Raises `InputError` if a sheet or a cell exceeds Excel's limits.
    """
    # The archive is buffered on disk, because zipfile seeks backwards, which fails on a gzip stream.
    with tempfile.TemporaryFile(prefix="nbtui-") as archive_file:
        with zipfile.ZipFile(archive_file, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
            for part_name, xml in _build_static_parts([sheet.name for sheet in sheets]).items():
                archive.writestr(part_name, _XML_DECLARATION + xml)
            for number, sheet in enumerate(sheets, 1):
                _write_sheet_part(archive, f"xl/worksheets/sheet{number}.xml", sheet)
        archive_file.seek(0)
        shutil.copyfileobj(archive_file, file)


def _write_sheet_part(archive: zipfile.ZipFile, part_name: str, sheet: Sheet) -> None:
    """Buffer the part on disk, because its size decides whether its entry is Zip64, which Excel checks."""
    with tempfile.TemporaryFile(prefix="nbtui-") as sheet_file:
        sheet_file.writelines(xml.encode() for xml in _iter_sheet_xml(sheet))
        needs_zip64 = sheet_file.tell() > zipfile.ZIP64_LIMIT // 2
        sheet_file.seek(0)
        with archive.open(part_name, "w", force_zip64=needs_zip64) as sheet_part:
            shutil.copyfileobj(sheet_file, sheet_part)


def _iter_sheet_xml(sheet: Sheet) -> Iterator[str]:
    yield f'{_XML_DECLARATION}<worksheet xmlns="{_MAIN_NAMESPACE}">'
    yield from _iter_layout_xml(sheet)
    yield "<sheetData>"
    row_number = 0
    for row_number, values in enumerate(sheet.rows, 1):
        yield _format_row_xml(row_number, values)
    yield "</sheetData>"
    if sheet.is_table:
        yield f'<autoFilter ref="A1:{format_column_letters(len(sheet.column_widths))}{row_number}"/>'
    if sheet.data_bar_range:
        yield (
            f'<conditionalFormatting sqref="{sheet.data_bar_range}"><cfRule type="dataBar" priority="1">'
            '<dataBar minLength="0" maxLength="100"><cfvo type="num" val="0"/><cfvo type="max"/>'
            f'<color rgb="{DATA_BAR_COLOR}"/></dataBar></cfRule></conditionalFormatting>'
        )
    if sheet.is_report:
        yield '<pageSetup orientation="landscape" fitToHeight="0"/>'
    yield "</worksheet>"


def _iter_layout_xml(sheet: Sheet) -> Iterator[str]:
    """Yield the elements that precede the cells, in the order that the schema requires."""
    if sheet.is_report:
        yield '<sheetPr><pageSetUpPr fitToPage="1"/></sheetPr>'
    yield f'<sheetViews><sheetView showGridLines="{not sheet.is_report:d}" workbookViewId="0">'
    if sheet.is_table:
        yield '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>'
    yield f'</sheetView></sheetViews><sheetFormatPr defaultColWidth="{_COLUMN_WIDTH}" defaultRowHeight="15"/>'
    if sheet.column_widths:
        yield "<cols>"
        for number, width in enumerate(sheet.column_widths, 1):
            yield f'<col min="{number}" max="{number}" width="{width}" customWidth="1"/>'
        yield "</cols>"


def _format_row_xml(row_number: int, values: Sequence[object]) -> str:
    if row_number > MAX_EXCEL_ROWS or len(values) > MAX_EXCEL_COLUMNS:
        raise InputError(
            f"An Excel sheet holds at most {MAX_EXCEL_ROWS:,} rows and {MAX_EXCEL_COLUMNS:,} columns. "
            f"{_OTHER_FORMATS_HINT}"
        )
    try:
        cells = [
            _format_styled_cell_xml(f"{format_column_letters(column_number)}{row_number}", value)
            for column_number, value in enumerate(values, 1)
            if value is not None
        ]
    except CellTooLongError as error:
        raise InputError(f"A cell in row {row_number:,} has {error}. {_OTHER_FORMATS_HINT}") from None
    return f'<row r="{row_number}">{"".join(cells)}</row>'


def _format_styled_cell_xml(address: str, cell: object) -> str:
    if isinstance(cell, StyledCell):
        return f'<c s="{cell.style}"' + format_cell_xml(address, cell.value).removeprefix("<c")
    return format_cell_xml(address, cell)


def _iter_rows(frames: Iterable[pl.DataFrame]) -> Iterator[Sequence[object]]:
    """Yield the header and then each data row."""
    for frame_index, frame in enumerate(frames):
        if frame_index == 0:
            yield frame.columns
        yield from zip(*map(_to_python_values, frame), strict=True)


def _parse_integers(column: pl.Series) -> pl.Series:
    """Convert a column of strings that are all plain integers, which Excel would flag and not sum."""
    if column.dtype != pl.String or not column.str.contains(r"^(0|-?[1-9][0-9]{0,8}|)$").all():
        return column
    return column.cast(pl.Int64, strict=False)


def _fit_column_width(column: pl.Series) -> int:
    values = _to_python_values(column.gather_every(len(column) // _WIDTH_SAMPLE_SIZE + 1))
    value_width = max((len(str(value)) for value in values if value is not None), default=0)
    width = max(value_width + 2, len(column.name) + _FILTER_BUTTON_WIDTH, _MIN_FITTED_WIDTH)
    return min(width, _MAX_FITTED_WIDTH)


def _to_python_values(column: pl.Series) -> list[object]:
    if isinstance(column.dtype, pl.BaseExtension):
        column = column.ext.storage()
    if column.dtype == pl.Float32:  # A direct cast would turn 0.1 into 0.10000000149.
        column = column.cast(pl.String).cast(pl.Float64)
    has_nanosecond_unit = column.dtype == pl.Time or getattr(column.dtype, "time_unit", None) == "ns"
    if has_nanosecond_unit and (column.to_physical() % 1000 != 0).any():
        column = column.dt.to_string()  # Python's temporal types would truncate to microseconds.
    if column.dtype.is_float():
        column = column.fill_nan(None)
    return column.to_list()


def _build_static_parts(sheet_names: Sequence[str]) -> dict[str, str]:
    """Return the XML of every part except the sheets, by part name. `sheet_names` need no escaping."""
    sheet_paths = [f"worksheets/sheet{number}.xml" for number in range(1, len(sheet_names) + 1)]
    sheet_types = "".join(
        f'<Override PartName="/xl/{path}" ContentType="{_CONTENT_TYPE_PREFIX}.worksheet+xml"/>'
        for path in sheet_paths
    )
    sheets = "".join(
        f'<sheet name="{name}" sheetId="{number}" r:id="rId{number}"/>'
        for number, name in enumerate(sheet_names, 1)
    )
    return {
        "[Content_Types].xml": (
            f'<Types xmlns="{_SCHEMAS_URL}/package/2006/content-types">'
            '<Default Extension="rels" '
            'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
            '<Default Extension="xml" ContentType="application/xml"/>'
            f'<Override PartName="/xl/workbook.xml" ContentType="{_CONTENT_TYPE_PREFIX}.sheet.main+xml"/>'
            f"{sheet_types}"
            f'<Override PartName="/xl/styles.xml" ContentType="{_CONTENT_TYPE_PREFIX}.styles+xml"/></Types>'
        ),
        "_rels/.rels": _build_relationships_xml({"xl/workbook.xml": "officeDocument"}),
        "xl/_rels/workbook.xml.rels": _build_relationships_xml(
            dict.fromkeys(sheet_paths, "worksheet") | {"styles.xml": "styles"}
        ),
        "xl/workbook.xml": (
            f'<workbook xmlns="{_MAIN_NAMESPACE}" xmlns:r="{_RELATIONSHIPS_NAMESPACE}">'
            f"<bookViews><workbookView/></bookViews><sheets>{sheets}</sheets></workbook>"
        ),
        "xl/styles.xml": build_styles_xml(_MAIN_NAMESPACE),
    }


def _build_relationships_xml(type_by_target: dict[str, str]) -> str:
    relationships = "".join(
        f'<Relationship Id="rId{number}" Type="{_RELATIONSHIPS_NAMESPACE}/{type_name}" Target="{target}"/>'
        for number, (target, type_name) in enumerate(type_by_target.items(), 1)
    )
    return f'<Relationships xmlns="{_SCHEMAS_URL}/package/2006/relationships">{relationships}</Relationships>'
