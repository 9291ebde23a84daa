"""Write label sets as cells, in the notation that a table's other label cells have."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from nbtui.core.label_sets import (
    EMPTY_SET_NAME,
    LabelSet,
    get_set_labels,
    parse_label_set,
    parse_list_literal,
)

_INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,17}")
# Group 1 is what follows the first item of a list of several.
_ITEM_SEPARATOR_PATTERN = re.compile(r"""\[\s*(?:"[^"]*"|'[^']*'|[-\d.]+)(, ?| )[^\]]""")


class LabelSetCell(str):
    """A cell that holds `labels`, for the formats that store them as a list and not as this string.

    `labels` is empty if no label applies, and None if the row is not labelled.
    """

    labels: tuple[str, ...] | None

    def __new__(cls, cell: str, labels: tuple[str, ...] | None) -> LabelSetCell:
        instance = super().__new__(cls, cell)
        instance.labels = labels
        return instance


@dataclass(frozen=True)
class SeparatedCellFormat:
    """Labels that are joined by `separator` and then `padding`, as in `bug; login`."""

    separator: str | None = ";"
    padding: str = " "
    empty_cell: str = EMPTY_SET_NAME

    @staticmethod
    def from_separator(separator: str | None) -> SeparatedCellFormat:
        """Return the format of new cells. `separator` defaults to a semicolon, which alone is padded."""
        return SeparatedCellFormat() if separator in (None, "", ";") else SeparatedCellFormat(separator, "")

    def format_class(self, name: str) -> LabelSetCell:
        """Return the cell for the class `name`: a `LabelSet`, one label, or "" for an unlabelled row."""
        if not name:
            return LabelSetCell("", None)
        labels = get_set_labels(name)
        cell = self._format_labels(labels) if labels else self.empty_cell
        if parse_label_set(cell, self.separator) != LabelSet(labels):  # A label contains the separator.
            cell = json.dumps(labels, ensure_ascii=False)
        return LabelSetCell(cell, labels)

    def _format_labels(self, labels: tuple[str, ...]) -> str:
        return f"{self.separator}{self.padding}".join(labels)


@dataclass(frozen=True)
class ListCellFormat(SeparatedCellFormat):
    """A list as JSON, Python or NumPy prints it. `quote` is empty in a list of integers."""

    separator: str | None = None
    empty_cell: str = "[]"
    item_separator: str = ", "
    quote: str = '"'

    def _format_labels(self, labels: tuple[str, ...]) -> str:
        return f"[{self.item_separator.join(map(self._format_item, labels))}]"

    def _format_item(self, label: str) -> str:
        if not self.quote and _INTEGER_PATTERN.fullmatch(label):
            return label
        return repr(label) if self.quote == "'" else json.dumps(label, ensure_ascii=False)


class ChoicesCellFormat(ListCellFormat):
    """Label Studio's CSV and JSON-MIN exports: one label as it is, and otherwise `{"choices": [...]}`."""

    def _format_labels(self, labels: tuple[str, ...]) -> str:
        return labels[0] if len(labels) == 1 else json.dumps({"choices": labels}, ensure_ascii=False)


def infer_cell_format(cells: Sequence[str], separator: str | None) -> SeparatedCellFormat:
    """Return the format of the distinct label `cells` of a table, which were split at `separator`."""
    cells = [cell.strip() for cell in cells if cell.strip()]
    list_cells = [cell for cell in cells if parse_list_literal(cell)]
    if separator is None and (list_cells or cells == ["[]"]):
        return _infer_list_format(list_cells)
    separator = separator or ";"
    endings = Counter(part.startswith(" ") for cell in cells for part in cell.split(separator)[1:] if part)
    padding = " " if endings[True] >= endings[False] and separator.strip() else ""
    empty_cells = (cell for cell in cells if parse_label_set(cell, separator) == LabelSet())
    return SeparatedCellFormat(separator, padding, next(empty_cells, EMPTY_SET_NAME))


def _infer_list_format(cells: list[str]) -> ListCellFormat:
    if any(cell.startswith("{") for cell in cells):
        return ChoicesCellFormat(empty_cell='{"choices": []}')
    first_characters = {cell[1:].lstrip()[0] for cell in cells} or {'"'}
    quote = next((quote for quote in "'\"" if quote in first_characters), "")
    matches = filter(None, map(_ITEM_SEPARATOR_PATTERN.match, cells))
    return ListCellFormat(item_separator=next((match[1] for match in matches), ", "), quote=quote)
