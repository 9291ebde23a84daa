"""The cell styles of a new workbook."""

from enum import IntEnum, auto
from typing import NamedTuple

from nbtui.corpus.formats.xlsx.cells import TEMPORAL_NUMBER_FORMATS

DATA_BAR_COLOR = "FF9DC3E6"
_FIRST_CUSTOM_FORMAT_ID = 164  # Lower ids are Excel's built-in number formats.
_FONTS = {
    "normal": '<sz val="11"/>',
    "bold": '<b/><sz val="11"/>',
    "header": '<b/><sz val="11"/><color rgb="FFFFFFFF"/>',
    "title": '<b/><sz val="15"/><color rgb="FF1F3864"/>',
    "muted": '<sz val="10"/><color rgb="FF595959"/>',
}
# Excel reserves the first two fills.
_FILLS = {
    "none": '<patternFill patternType="none"/>',
    "reserved": '<patternFill patternType="gray125"/>',
    "header": '<patternFill patternType="solid"><fgColor rgb="FF1F3864"/></patternFill>',
    "total": '<patternFill patternType="solid"><fgColor rgb="FFE7ECF4"/></patternFill>',
}


class CellStyle(IntEnum):
    """An index into the workbook's cell formats. The lower ones are the default and the temporal formats."""

    WRAPPED = len(TEMPORAL_NUMBER_FORMATS) + 1
    COUNT = auto()
    PERCENT = auto()
    BOLD_PERCENT = auto()
    HEADER = auto()
    NUMERIC_HEADER = auto()
    TOTAL = auto()
    TITLE = auto()
    NOTE = auto()


class _CellFormat(NamedTuple):
    number_format: str = "General"
    font: str = "normal"
    fill: str = "none"
    alignment: str = ""


_FORMAT_BY_STYLE = {
    CellStyle.WRAPPED: _CellFormat(alignment='wrapText="1"'),
    CellStyle.COUNT: _CellFormat("#,##0"),
    CellStyle.PERCENT: _CellFormat("0.0%"),
    CellStyle.BOLD_PERCENT: _CellFormat("0.0%", "bold"),
    CellStyle.HEADER: _CellFormat(font="header", fill="header"),
    CellStyle.NUMERIC_HEADER: _CellFormat(font="header", fill="header", alignment='horizontal="right"'),
    CellStyle.TOTAL: _CellFormat("#,##0", "bold", "total"),
    CellStyle.TITLE: _CellFormat(font="title"),
    CellStyle.NOTE: _CellFormat(font="muted"),
}


def build_styles_xml(namespace: str) -> str:
    """Return the root element of the styles part, in the spreadsheet `namespace`."""
    formats = [
        _CellFormat(),
        *map(_CellFormat, TEMPORAL_NUMBER_FORMATS),
        *(_FORMAT_BY_STYLE[style] for style in CellStyle),
    ]
    codes = dict.fromkeys(cell.number_format for cell in formats if cell.number_format != "General")
    id_by_code = {code: format_id for format_id, code in enumerate(codes, _FIRST_CUSTOM_FORMAT_ID)}
    cell_formats = [
        f'<xf numFmtId="{id_by_code.get(cell.number_format, 0)}" fontId="{list(_FONTS).index(cell.font)}" '
        f'fillId="{list(_FILLS).index(cell.fill)}" borderId="0" xfId="0" applyNumberFormat="1" applyFont="1" '
        f'applyFill="1" applyAlignment="1"><alignment vertical="top" {cell.alignment}/></xf>'
        for cell in formats
    ]
    elements_by_tag = {
        "numFmts": [f'<numFmt numFmtId="{id_}" formatCode="{code}"/>' for code, id_ in id_by_code.items()],
        "fonts": [f'<font>{font}<name val="Calibri"/></font>' for font in _FONTS.values()],
        "fills": [f"<fill>{fill}</fill>" for fill in _FILLS.values()],
        "borders": ["<border><left/><right/><top/><bottom/><diagonal/></border>"],
        "cellStyleXfs": ['<xf numFmtId="0" fontId="0" fillId="0" borderId="0"/>'],
        "cellXfs": cell_formats,
        "cellStyles": ['<cellStyle name="Normal" xfId="0" builtinId="0"/>'],
    }
    content = "".join(
        f'<{tag} count="{len(elements)}">{"".join(elements)}</{tag}>'
        for tag, elements in elements_by_tag.items()
    )
    return f'<styleSheet xmlns="{namespace}">{content}</styleSheet>'
