"""Check that an edit cannot corrupt a workbook.

The checks use allowlists: a workbook with any part that is not known to be safe is not edited.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

from lxml.etree import _Element as Element

from nbtui.corpus.formats.xlsx.package import XlsxPackage, get_local_name
from nbtui.corpus.formats.xlsx.ranges import CellRange, RangeShift
from nbtui.corpus.table import UnsupportedEditError

# Parts that have no cell references, or whose references are updated when rows shift.
_SHIFT_SAFE_PART_PATTERN = re.compile(
    r"\[Content_Types\]\.xml|.*\.rels|.*/|(docProps|docMetadata|customXml|\[trash\])/.*"
    r"|xl/(workbook|styles|sharedStrings|calcChain|worksheets/[^/]+)\.xml"
    r"|xl/(theme|tables|printerSettings|persons|featurePropertyBag)/.*"
)
# The workbook's relationships to such parts, which may have any name.
_SHIFT_SAFE_RELATIONSHIP_TYPES = ("worksheet", "styles", "sharedStrings", "calcChain", "theme")
# Parts whose cell references remain valid only if no cell moves.
_POSITION_DEPENDENT_PART_PATTERN = re.compile(
    r"xl/(charts|chartsheets|drawings|diagrams|media|embeddings|pivotTables|pivotCache|slicers|slicerCaches"
    r"|threadedComments|comments|externalLinks|ctrlProps|activeX|richData|webextensions|queryTables)/.*"
    r"|xl/(comments\d*|metadata|connections)\.xml|xl/vbaProject\w*\.bin|customUI/.*"
)
_SHIFT_SAFE_SHEET_TAGS = {
    *("sheetPr", "dimension", "sheetViews", "sheetFormatPr", "cols", "sheetData", "sheetProtection"),
    *("autoFilter", "sortState", "mergeCells", "conditionalFormatting", "dataValidations", "hyperlinks"),
    *("phoneticPr", "printOptions", "pageMargins", "pageSetup", "headerFooter"),
    *("ignoredErrors", "tableParts"),
}
# Maps a substring of a part name or tag to the name of the feature in Excel.
_FEATURE_NAMES = {
    "chart": "charts",
    "media": "pictures",
    "pivot": "pivot tables",
    "vba": "macros",
    "comment": "comments",
    "drawing": "drawings",
    "signature": "a digital signature",
    "revision": "tracked changes",
    "externallink": "links to other workbooks",
    "breaks": "page breaks",
    "extlst": "newer features of Excel, such as sparklines",
}
_MAX_REPORTED_FEATURES = 4
_FORMULA_TAGS = ("{*}f", "{*}formula", "{*}formula1", "{*}formula2")
_CONSTANT_FORMULA_PATTERN = re.compile(r'("[^"]*")+|-?[0-9.]+')


def check_workbook_editable(package: XlsxPackage, sheet: Element, shift: RangeShift) -> None:
    """Raise `UnsupportedEditError` if `package` has unknown parts, or references that `shift` would break.

    `sheet` is the root element of the edited worksheet.
    """
    related_parts = _collect_shift_safe_parts(package)
    unsafe_parts = [
        name
        for name in package.part_names
        if not (name in related_parts or _SHIFT_SAFE_PART_PATTERN.fullmatch(name))
    ]
    if unknown_parts := [
        name for name in unsafe_parts if not _POSITION_DEPENDENT_PART_PATTERN.fullmatch(name)
    ]:
        raise UnsupportedEditError(
            f"the workbook holds {_format_features(unknown_parts)}, which might not survive a change"
        )
    if not shift.deleted_row_numbers:
        return
    unsafe_tags = [tag for tag in map(get_local_name, sheet) if tag not in _SHIFT_SAFE_SHEET_TAGS]
    features = _format_features(unsafe_parts or unsafe_tags) or _find_cell_references(package, sheet, shift)
    if features:
        raise UnsupportedEditError(
            f"the workbook holds {features}, which deleting a row could put out of step"
        )


def check_cells_writable(
    sheet: Element, tables: list[Element], written_ranges: Iterable[CellRange], shift: RangeShift
) -> None:
    """Raise `UnsupportedEditError` if the edit touches a cell whose value is computed, hidden or duplicated.

    Args:
        sheet: The root element of the edited worksheet.
        tables: The root elements of its Excel tables, which duplicate the names in their header rows.
        written_ranges: The cells that the edit writes.
        shift: The rows that the edit adds and deletes.
    """
    array_formulas = (formula for formula in sheet.iter("{*}f") if formula.get("t") in ("array", "dataTable"))
    protected_ranges = [
        (cell_range, "the result of a formula") for cell_range in _parse_ranges(array_formulas)
    ]
    merged_ranges = _parse_ranges(sheet.iter("{*}mergeCell"))
    protected_ranges += [(cell_range, "merged with others") for cell_range in merged_ranges]
    for table, table_range in zip(tables, _parse_ranges(tables), strict=True):
        has_totals_row = table.get("totalsRowCount", "0") != "0"
        if has_totals_row and (shift.added_row_count or shift.deleted_row_numbers):
            raise UnsupportedEditError("the sheet's table ends in a row of totals")
        if table.get("headerRowCount") != "0":
            if table_range.top in shift.deleted_row_numbers:
                raise UnsupportedEditError("a deleted row holds the headings of a table")
            protected_ranges.append((replace(table_range, bottom=table_range.top), "a heading of a table"))

    for written_range in written_ranges:
        for protected_range, description in protected_ranges:
            if protected_range.overlaps_range(written_range):
                first_cell = CellRange.from_cell(
                    max(protected_range.top, written_range.top), max(protected_range.left, written_range.left)
                )
                raise UnsupportedEditError(f"cell {first_cell.to_reference()} is {description}")


def _collect_shift_safe_parts(package: XlsxPackage) -> set[str]:
    """Return the names of the main part, and of the parts that their relationships show to be safe."""
    part_names = {package.workbook_part_name}
    for relationship_type in _SHIFT_SAFE_RELATIONSHIP_TYPES:
        part_names.update(package.get_related_parts(package.workbook_part_name, relationship_type).values())
    for sheet_part_name in package.get_sheet_parts().values():
        part_names.update(package.get_related_parts(sheet_part_name, "table").values())
    return part_names


def _find_cell_references(package: XlsxPackage, sheet: Element, shift: RangeShift) -> str | None:
    """Return the name of the first feature in a worksheet whose references the deletions could break."""
    for part_name in package.get_related_parts(package.workbook_part_name, "worksheet").values():
        root = package.parse_part(part_name)
        formulas = root.iter(*_FORMULA_TAGS)
        if not all(_CONSTANT_FORMULA_PATTERN.fullmatch(formula.text or "") for formula in formulas):
            return "formulas"
        if any(hyperlink.get("location") for hyperlink in root.iter("{*}hyperlink")):
            return "links to cells"
    merged_ranges = _parse_ranges(sheet.iter("{*}mergeCell"))
    if any(cell_range.bottom >= shift.deleted_row_numbers[0] for cell_range in merged_ranges):
        return "merged cells"
    return None


def _format_features(part_names_or_tags: Iterable[str]) -> str:
    feature_names = list(dict.fromkeys(map(_get_feature_name, part_names_or_tags)))
    return ", ".join(feature_names[:_MAX_REPORTED_FEATURES])


def _get_feature_name(part_name_or_tag: str) -> str:
    matches = (name for substring, name in _FEATURE_NAMES.items() if substring in part_name_or_tag.lower())
    return next(matches, part_name_or_tag)


def _parse_ranges(elements: Iterable[Element]) -> list[CellRange]:
    return [CellRange.from_reference(element.get("ref", "")) for element in elements]
