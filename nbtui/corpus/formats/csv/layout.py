"""Infer the columns of a delimited file, and fit ragged rows to them.

A row has extra cells when its text contains unquoted separators. They are merged back into the text.
"""

from collections.abc import Set
from typing import NamedTuple

from nbtui.core.errors import OptionReference, UserMessage
from nbtui.corpus.formats.csv.dialect import CsvDialect, CsvRecord
from nbtui.corpus.schema.header import HeaderMatch, count_nonblank_cells
from nbtui.corpus.schema.label_source import has_headerless_source_cell
from nbtui.corpus.schema.profile import ColumnProfile, profile_columns, rank_text_column_name
from nbtui.corpus.table import ColumnSelection, ReadOptions, SampleRows, build_string_schema, resize_row

_MIN_COLUMN_COUNT = 2  # A text and a label.
# An unnamed last column holds only overflow if at most this fraction of the rows fill it.
_MAX_OVERFLOW_FRACTION = 0.5
_OVERFLOW_NOTE = UserMessage(
    "Some rows have cells in the unnamed last columns; ",
    OptionReference("repair", True),
    " merges them into the text.",
)


class DelimitedLayout(NamedTuple):
    """The structure of a delimited file, as inferred from its first records."""

    dialect: CsvDialect
    column_count: int
    sample_rows: SampleRows
    header_names: list[str] | None
    skipped_line_count: int  # The lines before the first data row.
    fixed_selection: ColumnSelection | None  # Set for ragged lines that have a label at one end.
    trailing_cell_count: int  # The empty cells that follow every row.
    notes: list[str]
    has_source_column: bool  # There is no header, and the last column holds `label_source=` cells.


def infer_delimited_layout(
    dialect: CsvDialect,
    records: list[CsvRecord],
    header: HeaderMatch | None,
    width: int,
    fixed_selection: ColumnSelection | None,
    options: ReadOptions,
) -> DelimitedLayout:
    """Return the layout of a file whose first nonblank records are `records`.

    Args:
        dialect: The dialect that parsed `records`.
        records: At least one record, including any titles and header.
        header: The position of the header in `records`, if there is one.
        width: The cell count of most rows. A header's cell count overrides it.
        fixed_selection: The text and label columns, if the rows are ragged lines.
        options: The user's options. A column that they name is never treated as overflow.

    Raises:
        InputError: There are too many columns.
    """
    names = None
    notes = []
    skipped_line_count = records[0].first_line_index
    if header:
        header_record = records[header.row_index]
        records = records[header.row_index + 1 :]
        names = header_record.cells
        notes = header.get_notes(header_record.first_line_index + 1, "line")
        skipped_line_count = header_record.last_line_index + 1
        width = len(names)
    rows = [record.cells for record in records]
    if names and _has_r_row_names(rows, width):
        names = ["", *names]
        width += 1
    build_string_schema(width)  # This rejects too many columns before they are profiled.

    has_source_column = not (names or fixed_selection) and any(map(has_headerless_source_cell, rows))
    column_count = _count_data_columns(rows, names, width, options.column_references)
    if not options.allows_repair:
        if any(count_nonblank_cells(row[column_count:width]) for row in rows):
            notes.append(_OVERFLOW_NOTE)
        column_count = width
    text_index = (
        fixed_selection.text_indices[0]
        if fixed_selection
        else _estimate_text_index(rows, names, column_count)
    )
    return DelimitedLayout(
        dialect=dialect,
        column_count=column_count,
        sample_rows=[merge_extra_cells(row, column_count, text_index, dialect) for row in rows],
        header_names=names and names[:column_count],
        skipped_line_count=skipped_line_count,
        fixed_selection=fixed_selection,
        trailing_cell_count=width - column_count,
        notes=notes,
        has_source_column=has_source_column,
    )


def count_extra_separators(cells: list[str], column_count: int, text_index: int, dialect: CsvDialect) -> int:
    """Return how many separators in a row must belong to its text. Trailing empty cells do not count."""
    cell_count = len(cells)
    while cell_count > column_count and not cells[cell_count - 1].strip():
        cell_count -= 1
    # In `Well, well,` the space shows that the text continues, so the empty cell is a missing label.
    if (
        cell_count == len(cells) - 1
        and text_index < column_count - 1
        and cells[cell_count - 1].startswith(" ")
        and not dialect.skip_initial_space
    ):
        cell_count += 1
    return max(cell_count - column_count, 0)


def merge_extra_cells(cells: list[str], column_count: int, text_index: int, dialect: CsvDialect) -> list[str]:
    """Return a row of exactly `column_count` cells, with any extra ones merged into that at `text_index`."""
    if len(cells) == column_count:
        return cells
    text_stop = text_index + 1 + count_extra_separators(cells, column_count, text_index, dialect)
    text = dialect.join_cells(cells[text_index:text_stop])
    return resize_row(column_count, [*cells[:text_index], text, *cells[text_stop:]])


def _estimate_text_index(rows: SampleRows, names: list[str] | None, column_count: int) -> int:
    """Return the index of the column with the best text name. The word count breaks a tie."""
    ranks = list(map(rank_text_column_name, resize_row(column_count, names or [])))
    regular_rows = [row for row in rows if not count_nonblank_cells(row[column_count:])]
    profiles = profile_columns(regular_rows or rows, column_count)
    return max(range(column_count), key=lambda index: (ranks[index], profiles[index].mean_word_count))


def _has_r_row_names(rows: SampleRows, header_width: int) -> bool:
    """Return whether each row starts with a distinct number that has no header cell, as R writes it."""
    row_names = {row[0] for row in rows if len(row) == header_width + 1 and row[0].isdecimal() and row[-1]}
    return len(row_names) == len(rows) > 1


def _count_data_columns(
    rows: SampleRows, names: list[str] | None, width: int, column_references: Set[str]
) -> int:
    """Return `width`, less any last columns that hold only the overflow of texts."""
    count = width
    while (
        count > _MIN_COLUMN_COUNT
        and str(count) not in column_references
        and _is_overflow_column(rows, names, count - 1)
    ):
        count -= 1
    # Overflow would displace a last column of labels. If the labels did not move, the cells are remarks.
    long_rows = [row for row in rows if any(map(str.strip, row[count:]))]
    long_row_values = ColumnProfile(row[count - 1] for row in long_rows).value_counts
    regular_values = (
        ColumnProfile(cell for row in rows for cell in row[count - 1 : count]).value_counts - long_row_values
    )
    has_remarks = long_row_values and long_row_values.keys() <= regular_values.keys()
    return width if has_remarks else count


def _is_overflow_column(rows: SampleRows, names: list[str] | None, index: int) -> bool:
    """Return whether the column is empty, or is one that the header leaves unnamed and few rows fill."""
    filled_count = sum(count_nonblank_cells(row[index : index + 1]) for row in rows)
    if not names:
        return not filled_count
    return filled_count <= _MAX_OVERFLOW_FRACTION * len(rows) and not names[index].strip()
