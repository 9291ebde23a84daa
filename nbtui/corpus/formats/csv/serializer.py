"""Format edited and new rows of a delimited file in the file's own dialect. Other cells keep their bytes."""

from collections.abc import Iterator, Set
from dataclasses import dataclass
from functools import lru_cache, partial

import polars as pl

from nbtui.core.limits import MAX_CLASSES
from nbtui.corpus.formats.csv.dialect import R_MISSING_VALUE, CsvDialect
from nbtui.corpus.formats.csv.formula_guard import FormulaGuard, escape_formula_cells, escape_formula_values
from nbtui.corpus.formats.csv.layout import DelimitedLayout, count_extra_separators, merge_extra_cells
from nbtui.corpus.formats.line_patcher import LineSplice, iter_edited_row_splices
from nbtui.corpus.formats.lines import add_fasttext_prefix
from nbtui.corpus.schema.label_source import HEADERLESS_SOURCE_PREFIX, LABEL_SOURCE_COLUMN
from nbtui.corpus.table import CellsByColumn, OriginalFile, RowEdits, UnsupportedEditError, resize_row


@dataclass(frozen=True)
class DelimitedRowSerializer:
    """The `RowSerializer` of a delimited file."""

    dialect: CsvDialect
    layout: DelimitedLayout
    text_index: int  # The column that receives a row's extra separators.
    guarded_column_indices: Set[int]  # The columns in which the file has formula guards.
    prefixed_column_indices: Set[int]  # The columns whose labels have fastText's prefix.

    def iter_splices(self, original: OriginalFile, edits: RowEdits) -> Iterator[LineSplice]:
        """Yield a splice for each edited row, or for every row if `edits` add a column."""
        layout = self.layout
        new_names = escape_formula_values(edits.column_names[layout.column_count :])
        if layout.header_names and (new_names or edits.renamed_columns):
            line_number = layout.skipped_line_count
            yield line_number, line_number, partial(self._format_header, edits.renamed_columns, new_names)
        if not new_names:
            yield from iter_edited_row_splices(original, edits, self._format_changed_row)
            return
        is_headerless = layout.header_names is None
        if layout.fixed_selection or (is_headerless and new_names != [LABEL_SOURCE_COLUMN]):
            raise UnsupportedEditError(f"it has no header that could name the new column {new_names[0]!r}")
        deleted_indices = set(edits.deleted_row_indices)
        for row_index, (first_line_number, last_line_number) in enumerate(original.line_spans.tolist()):
            if row_index in deleted_indices:
                yield first_line_number, last_line_number, None
                continue
            cells = edits.changed_rows.get(row_index, {})
            if is_headerless:
                cells = _add_source_prefix(cells, layout.column_count)
            yield first_line_number, last_line_number, partial(self._format_extended_row, cells, new_names)

    def format_new_row(self, cells: CellsByColumn, column_names: list[str]) -> str:
        """Return a row that holds `cells`. New columns follow the file's trailing empty cells."""
        if self.layout.header_names is None and column_names[-1] == LABEL_SOURCE_COLUMN:
            cells = _add_source_prefix(cells, len(column_names) - 1)
        cells = self._escape_cells(cells)
        values = [cells.get(index, "") for index in range(len(column_names))]
        column_count = self.layout.column_count
        values[column_count:column_count] = [""] * self.layout.trailing_cell_count
        return self.dialect.join_cells([self._format_cell(value) for value in values])

    def _format_header(self, renamed_columns: CellsByColumn, new_names: list[str], row: str) -> str:
        raw_cells = [match[0] for match in self.dialect.iter_cell_matches(row)]
        # R's header has no cell above the row names.
        offset = self.layout.column_count + self.layout.trailing_cell_count - len(raw_cells)
        for index, name in renamed_columns.items():
            raw_cells[index - offset] = self._format_cell(escape_formula_values([name])[0])
        return self._append_cells(new_names, self.dialect.separator.join(raw_cells))

    def _format_changed_row(self, cells: CellsByColumn, row: str) -> str:
        last_index = self.layout.column_count - 1
        if self.layout.has_source_column and last_index in cells:
            cells = _add_source_prefix(cells, last_index)
        cells = self._escape_cells(cells)
        # If a cell is emptied, a text with unquoted separators gets quotes, or its end would fill that cell.
        return self.dialect.separator.join(
            self._replace_raw_cells(cells, row, quote_text="" in cells.values())
        )

    def _format_extended_row(self, cells: CellsByColumn, new_names: list[str], row: str) -> str:
        """Return `row` with `cells` applied, and with a cell for each of `new_names`."""
        cells = self._escape_cells(cells)
        column_count = self.layout.column_count
        if self._parse_values(row)[:column_count] == self.layout.header_names:  # A repeated header.
            return self._append_cells(new_names, row)
        changed_cells = {index: value for index, value in cells.items() if index < column_count}
        raw_cells = self._replace_raw_cells(changed_cells, row, quote_text=True)
        padded_cells = resize_row(column_count + self.layout.trailing_cell_count, raw_cells)
        new_values = [cells.get(column_count + offset, "") for offset in range(len(new_names))]
        return self._append_cells(new_values, self.dialect.separator.join(padded_cells))

    def _replace_raw_cells(self, cells: CellsByColumn, row: str, *, quote_text: bool) -> list[str]:
        """Return the cells of `row` as they are stored, with those in `cells` replaced.

        If `quote_text` is true, a text that contains unquoted separators is rewritten in quotes.
        """
        dialect = self.dialect
        column_count = self.layout.column_count
        text_index = self.text_index
        values = self._parse_values(row)
        raw_cells = [match[0] for match in dialect.iter_cell_matches(row)]
        if extra_count := count_extra_separators(values, column_count, text_index, dialect):
            text_slice = slice(text_index, text_index + extra_count + 1)
            raw_cells[text_slice] = [dialect.separator.join(raw_cells[text_slice])]
            if quote_text:
                text = merge_extra_cells(values, column_count, text_index, dialect)[text_index]
                cells = {text_index: text} | cells
        raw_cells += [""] * (column_count - len(raw_cells))
        for index, value in cells.items():
            was_quoted = bool(dialect.quote and raw_cells[index].lstrip(" ").startswith(dialect.quote))
            padding = " " if dialect.skip_initial_space and index > 0 else ""
            raw_cells[index] = padding + self._format_cell(value, was_quoted)
        return raw_cells

    def _escape_cells(self, cells: CellsByColumn) -> CellsByColumn:
        """Return the values to store. A column that has formula guards gets them on new values too."""
        cells = cells | {
            index: add_fasttext_prefix(cells[index]) for index in cells.keys() & self.prefixed_column_indices
        }
        return {
            index: _escape_value(value, is_guarded=index in self.guarded_column_indices)
            for index, value in cells.items()
        }

    def _append_cells(self, values: list[str], row: str) -> str:
        return self.dialect.join_cells([row, *map(self._format_cell, values)])

    def _format_cell(self, value: str, was_quoted: bool = False) -> str:
        # In a quoted column, an unquoted NA would be read as R's missing value.
        force_quotes = was_quoted or (value == R_MISSING_VALUE and bool(self.dialect.quote))
        return self.dialect.format_cell(value, force_quotes)

    def _parse_values(self, row: str) -> list[str]:
        return [self.dialect.unquote_cell(match) for match in self.dialect.iter_cell_matches(row)]


@lru_cache(maxsize=MAX_CLASSES)  # A bulk edit writes the same few labels to many rows.
def _escape_value(value: str, *, is_guarded: bool) -> str:
    cells = escape_formula_cells(pl.Series([value]))
    stored_value: str = FormulaGuard(is_enabled=is_guarded).guard_cells(cells)[0]
    return stored_value


def _add_source_prefix(cells: CellsByColumn, index: int) -> CellsByColumn:
    """Put the column's name into the `label_source` cell at `index`, for a file with no header."""
    return cells | {index: HEADERLESS_SOURCE_PREFIX + cells.get(index, "")}
