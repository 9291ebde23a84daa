"""Building blocks for formats that produce a whole grid of cells, or one row at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from nbtui.corpus.schema.header import count_nonblank_cells, find_header
from nbtui.corpus.table import (
    BATCH_BYTES,
    MAX_SAMPLE_ROWS,
    ColumnSelection,
    ReadOptions,
    RowBatch,
    Table,
    build_string_frame,
    iter_frame_slices,
    make_line_numbers,
)

_SAMPLING_BATCH_ROWS = 50


class InMemoryTable(Table):
    """A grid of string `cells`, whose first rows may be titles and a header."""

    row_unit = "row"

    def __init__(self, format_name: str, cells: pl.DataFrame, options: ReadOptions) -> None:
        self.format_name = format_name
        first_rows = [list(row) for row in cells.head(MAX_SAMPLE_ROWS).fill_null("").rows()]
        nonblank_indices = [index for index, row in enumerate(first_rows) if count_nonblank_cells(row)]
        header = find_header([first_rows[index] for index in nonblank_indices], options)
        self.has_column_names = self.allows_repeated_header = header is not None
        if header:
            self.data_row_offset = nonblank_indices[header.row_index] + 1
            self.column_names = [name.strip() for name in first_rows[self.data_row_offset - 1]]
            self._notes = header.get_notes(self.data_row_offset, self.row_unit)
        else:
            self.data_row_offset = 0
            self.column_names = [str(number) for number in range(1, cells.width + 1)]
            self._notes = []
        self._cells = cells.slice(self.data_row_offset)
        self.sample_rows = [first_rows[index] for index in nonblank_indices if index >= self.data_row_offset]

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        for offset, cells in iter_frame_slices(self._cells):
            yield RowBatch(cells, make_line_numbers(self.data_row_offset + offset + 1, cells.height))

    def resolve_options(self, options: ReadOptions) -> ReadOptions:
        return replace(options, header=self.has_column_names)

    def get_notes(self) -> list[str]:
        return self._notes


def batch_rows(rows: Iterable[list[str]], is_sampling: bool) -> Iterator[RowBatch]:
    """Group `rows` of equal length into batches of about `BATCH_BYTES`, and number them from 1.

    With `is_sampling` the batches are small, because the caller will read only the first.
    """
    batch: list[list[str]] = []
    first_row_number = 1
    character_count = 0
    for row in rows:
        batch.append(row)
        character_count += sum(map(len, row))
        if character_count >= BATCH_BYTES or (is_sampling and len(batch) == _SAMPLING_BATCH_ROWS):
            yield _build_batch(batch, first_row_number)
            first_row_number += len(batch)
            character_count = 0
            batch = []
    if batch:
        yield _build_batch(batch, first_row_number)


def _build_batch(rows: list[list[str]], first_row_number: int) -> RowBatch:
    return RowBatch(build_string_frame(rows, len(rows[0])), make_line_numbers(first_row_number, len(rows)))
