"""Guard CSV cells that a spreadsheet would run as formulas, and undo the guard.

A spreadsheet runs a CSV cell that starts with =, +, - or @, unless an apostrophe precedes it. Reading removes
one apostrophe from a cell that consists of apostrophes and a formula. To make this invertible, every CSV
writer escapes a value that already has that form, whether or not the guard is enabled:

    value   escaped   escaped and guarded
    =1      =1        '=1
    '=1     ''=1      ''=1
    'tis    'tis      'tis
"""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from nbtui.core.errors import UserMessage
from nbtui.core.formatting import format_count

_FORMULA_PATTERN = r"^[\t\r]|^\s*[=+\-@]"
_NUMBER_OR_SIGN_PATTERN = r"^\s*[-+](([0-9]+([.,][0-9]*)*|[.,][0-9]+)([eE][-+]?[0-9]+)?%?)?\s*$"


@dataclass
class FormulaGuard:
    """Prepend an apostrophe to each formula if `is_enabled`, and count the cells that get one."""

    is_enabled: bool
    guarded_cell_count: int = 0

    def guard_cells(self, cells: pl.Series) -> pl.Series:
        """Guard the formulas in `cells`, which must already be escaped."""
        if not self.is_enabled or cells.dtype != pl.String:
            return cells
        is_formula = _mask_formulas(cells)
        self.guarded_cell_count += int(is_formula.sum())
        return _prepend_apostrophe(cells, is_formula)

    def get_notes(self, opt_out_hint: str) -> list[str]:
        """Return a note if any cell was guarded. `opt_out_hint` is a clause on how to disable the guard."""
        if not self.guarded_cell_count:
            return []
        return [
            UserMessage(
                f"Put an apostrophe before {format_count(self.guarded_cell_count, 'cell')} ",
                "that a spreadsheet would run as a formula. To leave every cell as it is, ",
                opt_out_hint,
                ".",
            )
        ]


def escape_formula_cells(cells: pl.Series) -> pl.Series:
    """Prepend an apostrophe to each value that `unescape_formula_cells` would otherwise remove one from."""
    return _prepend_apostrophe(cells, _mask_guarded_cells(cells)) if cells.dtype == pl.String else cells


def escape_formula_values(values: Sequence[str]) -> list[str]:
    """Apply `escape_formula_cells` to a list of strings."""
    return escape_formula_cells(pl.Series(values, dtype=pl.String)).to_list()


def unescape_formula_cells(cells: pl.Series) -> pl.Series:
    """Invert `escape_formula_cells` and the guard. Return `cells` itself if no cell changes."""
    is_guarded = _mask_guarded_cells(cells)
    return cells.str.slice(1).zip_with(is_guarded, cells) if is_guarded.any() else cells


def unescape_formula_values(values: list[str]) -> list[str]:
    """Apply `unescape_formula_cells` to a list of strings."""
    if not any(value.startswith("'") for value in values):
        return values
    return unescape_formula_cells(pl.Series(values, dtype=pl.String)).to_list()


def _mask_formulas(cells: pl.Series) -> pl.Series:
    return (cells.str.contains(_FORMULA_PATTERN) & ~cells.str.contains(_NUMBER_OR_SIGN_PATTERN)).fill_null(
        False
    )


def _mask_guarded_cells(cells: pl.Series) -> pl.Series:
    """Return a mask of the cells that are one or more apostrophes followed by a formula."""
    has_apostrophe = cells.str.starts_with("'").fill_null(False)
    if not has_apostrophe.any():
        return has_apostrophe
    return has_apostrophe & _mask_formulas(cells.str.strip_chars_start("'"))


def _prepend_apostrophe(cells: pl.Series, mask: pl.Series) -> pl.Series:
    return ("'" + cells).zip_with(mask, cells).alias(cells.name) if mask.any() else cells
