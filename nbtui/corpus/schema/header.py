"""Detect the header rows of a table, and any title rows above them.

`find_header` locates the row of column names. `find_extra_header_rows` is the check that follows parsing in
every format: it finds the rows of questions, types or ids that some programs write below the names.
"""

import re
from collections.abc import Iterable, Iterator, Set
from itertools import chain, filterfalse
from typing import NamedTuple

from nbtui.core.errors import OptionReference, UserMessage
from nbtui.core.labels import get_label_key
from nbtui.corpus.schema.profile import (
    COMMON_LABELS,
    DATETIME_KIND,
    FIGURE_PATTERN,
    MIN_LABEL_DUPLICATE_FRACTION,
    MIN_LARGE_SAMPLE_ROWS,
    NUMBER_PATTERN,
    ColumnProfile,
    estimate_word_count,
    is_label_column_name,
    is_text_column_name,
    profile_columns,
)
from nbtui.corpus.table import ReadOptions, SampleRows, Table

_MAX_SEARCHED_ROWS = 12
_MIN_HEADER_CELLS = 2  # A title has fewer cells, unless the table has one column.
_MAX_TINY_TABLE_ROWS = 10
_MAX_NAME_LENGTH = 40
_MAX_NAME_WORD_COUNT = 4
_MAX_TERM_WORD_COUNT = 2
_MAX_LABEL_SINGLETON_FRACTION = 0.2
# Above texts of this mean word count, a name of two words still counts as short.
_MIN_LONG_TEXT_WORD_COUNT = 4

# Any single item of evidence can also be true of a document.
CERTAIN_EVIDENCE_COUNT = 2
_DATA_CELL_PENALTY = 2
_MAX_EXTRA_HEADER_ROWS = 4
_MAX_TYPED_ROWS = 40
_MIN_SENTENCE_WORD_COUNT = 3
_BOOLEAN_VALUES = {"true", "false"}
_MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "-", "?"}
# What header rows say about a column in place of its name: its type, its role or its kind of question.
_COLUMN_DESCRIPTOR_PATTERN = (
    r"string|str|discrete|continuous|categorical|nominal|numeric|int(?:eger)?|float|bool(?:ean)?"
    r"|meta|(?:open-ended )?response"
)
# These could also be words of a document, so they count only in a row that has nothing else.
_COLUMN_FLAGS_PATTERN = rf"(?i)(?:(?:{_COLUMN_DESCRIPTOR_PATTERN}|[cdmst]|class|time|ignore|\w+=\w+)\b\s*)+"


class HeaderMatch(NamedTuple):
    """A detected header. The rows above `row_index` are titles."""

    row_index: int
    is_certain: bool
    has_known_names: bool = False

    def get_notes(self, row_number: int, row_unit: str) -> list[str]:
        """Return notes on skipped titles and on an uncertain header, which is at `row_unit` `row_number`."""
        notes = []
        if self.row_index:
            notes.append(f"What stands above the header at {row_unit} {row_number} was left out as a title.")
        if not self.is_certain:
            notes.append(
                UserMessage(
                    f"The header at {row_unit} {row_number} is a guess; ",
                    OptionReference("header", False),
                    " reads it as a document.",
                )
            )
        return notes


class _HeaderEvidence(NamedTuple):
    """How a first row of unknown words differs from the rows below it."""

    is_above_labels: bool = False  # A column's values repeat, and the row's cell is not one of them.
    has_short_text_cell: bool = False  # The cell above the texts has one or two words.
    has_shortest_text_cell: bool = False  # It is shorter than every text, or than half of their mean.
    has_different_case: bool = False  # The cell above another column differs from its values in case.


def find_header(rows: SampleRows, options: ReadOptions) -> HeaderMatch | None:
    """Return the header of `rows`, or None if there is none.

    Args:
        rows: The first rows of a table, without blank rows.
        options: The user's options. Unless they state or imply a header, the content decides.
    """
    if options.has_header is False or not rows:
        return None
    if header := find_known_header(rows, options.column_name_keys):
        return header
    cell_counts = list(map(count_nonblank_cells, rows))
    median_cell_count = _compute_median(cell_counts)
    # The top left cell may be blank, and a title that contains separators may seem to be a full row.
    full_indices = [index for index, count in enumerate(cell_counts) if count >= median_cell_count - 1]
    typed_indices = (
        index
        for index in full_indices[:2]
        if _count_type_evidence(rows[index], _get_body(rows[index:])) >= CERTAIN_EVIDENCE_COUNT
        and not _has_data_above(rows, index)
        and not _is_split_title(rows, index)
    )
    if (row_index := next(typed_indices, None)) is not None:
        return HeaderMatch(row_index, is_certain=True)
    min_cell_count = min(_MIN_HEADER_CELLS, median_cell_count)
    is_full = [count >= min_cell_count for count in cell_counts[:_MAX_SEARCHED_ROWS]]
    row_index = is_full.index(max(is_full))
    if options.has_header or _is_probable_header(rows[row_index], rows[row_index + 1 :]):
        return HeaderMatch(row_index, is_certain=bool(options.has_header))
    return None


def find_known_header(rows: SampleRows, name_keys: Set[str] = frozenset()) -> HeaderMatch | None:
    """Return the header of `rows` if its names identify it, or else None.

    The evidence, from the strongest: one of the user's `name_keys`; a text name and a label name in one row;
    one well-known name. No row above the header may look like data.
    """
    first_rows = list(enumerate(rows[:_MAX_SEARCHED_ROWS]))
    indices = chain(
        (index for index, row in first_rows if has_named_column(row, name_keys)),
        (index for index, row in first_rows if _names_text_and_label_columns(row)),
        _iter_rows_with_known_name(rows),
    )
    return next(
        (
            HeaderMatch(index, is_certain=True, has_known_names=True)
            for index in indices
            if not _has_data_above(rows, index)
        ),
        None,
    )


def has_named_column(row: list[str], name_keys: Set[str]) -> bool:
    """Return whether a cell of `row` has one of `name_keys`, as `ReadOptions.column_name_keys` gives them."""
    return bool(name_keys) and not name_keys.isdisjoint(map(get_label_key, row))


def find_extra_header_rows(table: Table, options: ReadOptions) -> SampleRows:
    """Return the first rows of `table` that are certainly further header rows, or that `options` say are."""
    rows = table.sample_rows
    if options.header_rows or not table.has_header or table.has_explicit_labels:
        return rows[: (options.header_rows or 1) - 1]
    row_count = 0
    for index, row in enumerate(rows[:-1][:_MAX_EXTRA_HEADER_ROWS]):
        body = min(_get_body(rows), rows[index + 1 :], key=len)
        evidence_count = count_header_evidence(row, body[:_MAX_TYPED_ROWS])
        if evidence_count < 0:
            break
        # One flag alone could be a document, unless it follows a row of types.
        is_flag_row = (
            index == row_count
            and (index > 0 or count_nonblank_cells(row) > 1)
            and ColumnProfile(row).matches_all(_COLUMN_FLAGS_PATTERN)
        )
        # The whole sample, which is slower to compare, may show that the row's label recurs.
        if (is_flag_row or evidence_count >= CERTAIN_EVIDENCE_COUNT) and count_header_evidence(
            row, body
        ) >= 0:
            row_count = index + 1
    return rows[:row_count]


def count_header_evidence(row: list[str], body: SampleRows) -> int:
    """Return how many signs `row` has of being a header among the documents `body`, or -1 if it is like them.

    It is like them if it shares a label, or any other value that varies. Each well-known name and each cell
    of the wrong type is a sign. A difference in style counts once, and so do blank ids and dates.
    """
    other_rows = [other_row for other_row in body if other_row != row]
    columns = list(zip(map(str.strip, row), profile_columns(other_rows, len(row)), strict=True))
    if any(cell.casefold() in profile.value_counts and profile.unique_count > 1 for cell, profile in columns):
        return -1
    new_cells = [
        (cell, profile)
        for cell, profile in columns
        if not _is_missing_value(cell) and cell.casefold() not in profile.value_counts
    ]
    blank_count = sum(
        not cell and 2 * profile.nonblank_count > len(other_rows) and _is_typed_column(profile)
        for cell, profile in columns
    )
    name_count = sum(_is_known_name(cell, profile) for cell, profile in new_cells)
    has_different_style = any(
        _differs_in_style(cell, profile) and not _is_known_name(cell, profile) for cell, profile in new_cells
    )
    row_sign_count = has_different_style + (blank_count > 1)
    return max(-1, name_count + _count_type_evidence(row, other_rows) + row_sign_count)


def is_header_ambiguous(rows: SampleRows) -> bool:
    """Return whether the first row has some evidence of being a header, but too little to skip it."""
    if not rows or find_known_header(rows) or _count_type_evidence(rows[0], _get_body(rows)) > 0:
        return False
    evidence = _collect_evidence(rows[0], rows[1:])
    has_different_style = evidence.has_shortest_text_cell or evidence.has_different_case
    is_header = (
        evidence.is_above_labels
        and evidence.has_short_text_cell
        and (has_different_style or len(rows) > _MAX_TINY_TABLE_ROWS)
    )
    return sum(evidence) >= CERTAIN_EVIDENCE_COUNT and not is_header


def is_plausible_header(row: list[str]) -> bool:
    """Return whether every cell of `row` is short, and is neither a sentence nor a number."""
    return all(_is_plausible_name(cell) and not NUMBER_PATTERN.fullmatch(cell.strip()) for cell in row)


def count_nonblank_cells(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _compute_median(values: Iterable[int]) -> int:
    """Return the high median. Importing `statistics` takes longer than reading a small corpus."""
    sorted_values = sorted(values)
    return sorted_values[len(sorted_values) // 2]


def _names_text_and_label_columns(row: list[str]) -> bool:
    """Return whether `row` has a text name and a label name in different cells."""
    text_indices = {index for index, cell in enumerate(row) if is_text_column_name(cell)}
    label_indices = {index for index, cell in enumerate(row) if is_label_column_name(cell)}
    return bool(text_indices and label_indices) and len(text_indices | label_indices) > 1


def _iter_rows_with_known_name(rows: SampleRows) -> Iterator[int]:
    """Yield the indices of rows with a well-known name, up to the first row that is too full for a title."""
    median_cell_count = _compute_median(map(count_nonblank_cells, rows))
    min_cell_count = min(_MIN_HEADER_CELLS, _compute_median(map(len, rows)))
    for index, row in enumerate(rows[:_MAX_SEARCHED_ROWS]):
        cell_count = count_nonblank_cells(row)
        if cell_count < min_cell_count or _is_split_title(rows, index):
            continue
        rows_below = rows[index + 1 :]
        if (
            any(is_text_column_name(cell) or is_label_column_name(cell) for cell in row)
            and all(map(_is_plausible_name, row))
            and (_is_name_above_sentences(row, rows_below) or not _has_recurring_cell(row, rows_below))
        ):
            yield index
        if cell_count >= median_cell_count:
            break


def _has_data_above(rows: SampleRows, header_index: int) -> bool:
    """Return whether a row above `header_index` has several cells, of which one recurs in a later row."""
    return any(
        count_nonblank_cells(row) > 1
        and _has_recurring_cell(row, rows[index + 1 : header_index] + rows[header_index + 1 :])
        for index, row in enumerate(rows[:header_index])
    )


def _is_split_title(rows: SampleRows, index: int) -> bool:
    """Return whether the row at `index` is a title that was split at its punctuation.

    A space follows each of its separators, as in prose, and the next row is a header by its types.
    """
    rows_below = rows[index + 1 :]
    return (
        bool(rows_below)
        and {cell[:1] for cell in rows[index][1:]} == {" "}
        and _count_type_evidence(rows_below[0], _get_body(rows_below)) >= CERTAIN_EVIDENCE_COUNT
    )


def _is_plausible_name(cell: str) -> bool:
    """Return whether `cell` is short and does not end as a sentence does."""
    if "\t" in cell.strip() or cell.count('"') % 2:
        return False  # The row was split at the wrong separator.
    return (
        len(cell) <= _MAX_NAME_LENGTH
        and estimate_word_count(cell) <= _MAX_NAME_WORD_COUNT
        and not cell.rstrip().endswith((".", "!", "。", "！"))
    )


def _has_recurring_cell(row: list[str], rows_below: SampleRows) -> bool:
    """Return whether a cell of `row` recurs in its column, as a label does. Copies of `row` are ignored."""
    cells = [cell.strip().casefold() for cell in row]
    return any(
        cell and cell == other_cell.strip().casefold()
        for other_row in rows_below
        if other_row != row
        for cell, other_cell in zip(cells, other_row, strict=False)
    )


def _is_probable_header(row: list[str], rows_below: SampleRows) -> bool:
    """Return whether `row` is a header although it has no well-known name."""
    names = [cell.strip() for cell in row if cell.strip()]
    if len(names) > 1 and names == [str(index) for index in range(len(names))] and rows_below:
        return True  # pandas writes 0, 1, ... for columns that have no names.
    evidence = _collect_evidence(row, rows_below)
    is_above_typed_column = is_plausible_header(row) and _count_type_evidence(row, rows_below) > 0
    return is_above_typed_column or (evidence.is_above_labels and evidence.has_short_text_cell)


def _collect_evidence(row: list[str], rows_below: SampleRows) -> _HeaderEvidence:
    """Compare `row` with `rows_below`. There is no evidence if any of its cells looks like data."""
    if not rows_below or not is_plausible_header(row) or _has_recurring_cell(row, rows_below):
        return _HeaderEvidence()
    columns = list(zip(row, profile_columns(rows_below, len(row)), strict=True))
    if any(_is_common_label_above_labels(cell, profile) for cell, profile in columns):
        return _HeaderEvidence()
    text_cell, text_profile = max(columns, key=lambda column: column[1].mean_word_count)
    word_count = estimate_word_count(text_cell)
    max_short_word_count = 2 if text_profile.mean_word_count >= _MIN_LONG_TEXT_WORD_COUNT else 1
    min_word_count = min(map(estimate_word_count, text_profile.values), default=0)
    other_columns = (
        column for column in columns if column[1] is not text_profile and not column[1].is_numeric
    )
    return _HeaderEvidence(
        is_above_labels=any(_has_repeating_labels(profile) for _, profile in columns),
        has_short_text_cell=word_count <= max_short_word_count,
        has_shortest_text_cell=text_profile.nonblank_count > 1
        and word_count < max(min_word_count, text_profile.mean_word_count / 2),
        has_different_case=any(_differs_in_case(cell, profile) for cell, profile in other_columns),
    )


def _is_name_above_sentences(row: list[str], rows_below: SampleRows) -> bool:
    """Return whether a text name heads sentences. Another column may then be named like one of its values."""
    return any(
        is_text_column_name(cell) and profile.mean_word_count >= _MIN_SENTENCE_WORD_COUNT
        for cell, profile in zip(row, profile_columns(rows_below[:_MAX_TYPED_ROWS], len(row)), strict=True)
    )


def _get_body(rows: SampleRows) -> SampleRows:
    """Return the part of `rows` that is below any header rows."""
    return rows[min(_MAX_EXTRA_HEADER_ROWS + 1, len(rows) // 2) :]


def _count_type_evidence(row: list[str], body: SampleRows) -> int:
    """Count the cells of `row` that differ in type from their columns. Its numbers count against."""
    # A row with more cells than most has a separator in its text, which shifts the columns after that.
    body = body[:_MAX_TYPED_ROWS]
    width = _compute_median(map(len, body or [row]))
    if len(row) > width:
        return 0
    regular_rows = [other_row for other_row in body if len(other_row) == width]
    evidence_count = 0
    for column_index, cell in enumerate(map(str.strip, row)):
        values = (other_row[column_index] for other_row in regular_rows)
        profile = ColumnProfile(filterfalse(_is_missing_value, values))
        is_value = _is_missing_value(cell) or cell.casefold() in _BOOLEAN_VALUES
        # A name such as Q1 is not a number, but it may be an id or a date.
        has_own_type = not profile.is_numeric and bool(re.search(r"\d", cell))
        if NUMBER_PATTERN.fullmatch(cell):
            evidence_count -= _DATA_CELL_PENALTY
        else:
            is_stray_object = cell.startswith('{"') and profile.matches_all(r"(?s)[^{].*")
            evidence_count += is_stray_object or (
                not (is_value or has_own_type) and _is_typed_column(profile)
            )
    return evidence_count


def _is_missing_value(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING_VALUES


def _is_typed_column(profile: ColumnProfile) -> bool:
    """Return whether the column holds numbers, booleans, dates, or ids such as Q00017."""
    if profile.nonblank_count < 2 or not profile.matches_all(r"(?is).*\d.*|true|false"):
        return False
    return (
        profile.matches_all(FIGURE_PATTERN)
        or profile.value_counts.keys() <= _BOOLEAN_VALUES
        or (profile.nonblank_count > _MAX_TINY_TABLE_ROWS and profile.matches_all(r"\S*\d.{0,24}"))
        or profile.non_label_kind == DATETIME_KIND
    )


def _is_known_name(cell: str, profile: ColumnProfile) -> bool:
    """Return whether `cell` is a usual heading for its column. Among labels, `y` or `feedback` is a class."""
    return (
        (is_text_column_name(cell) and not profile.is_possible_label_column)
        or (is_label_column_name(cell) and len(cell) > 1)
        or bool(re.fullmatch(_COLUMN_DESCRIPTOR_PATTERN, cell, re.IGNORECASE))
    )


def _differs_in_style(cell: str, profile: ColumnProfile) -> bool:
    """Return whether `cell` is a name among sentences, or a phrase or another case among labels."""
    word_count = estimate_word_count(cell)
    if profile.is_certain_label_column and not profile.is_numeric:
        max_word_count = max(map(estimate_word_count, profile.values))
        return word_count > max_word_count + 1 or cell.endswith("?") or _differs_in_case(cell, profile)
    return word_count <= _MAX_TERM_WORD_COUNT and profile.mean_word_count >= max(
        _MIN_SENTENCE_WORD_COUNT, 2 * word_count
    )


def _has_repeating_labels(profile: ColumnProfile) -> bool:
    """Return whether the values repeat so often that a cell which differs from all of them is a name."""
    has_repeating_values = (
        profile.unique_count > 1
        and profile.duplicate_fraction >= MIN_LABEL_DUPLICATE_FRACTION
        and profile.singleton_fraction <= _MAX_LABEL_SINGLETON_FRACTION
    )
    return has_repeating_values or (
        profile.nonblank_count >= MIN_LARGE_SAMPLE_ROWS and profile.is_certain_label_column
    )


def _is_common_label_above_labels(cell: str, profile: ColumnProfile) -> bool:
    """Return whether `cell` is another class, as `neutral` is above `pos` and `neg`.

    Above numbers or booleans, a word such as `spam` is a column name.
    """
    has_word_labels = (
        profile.has_common_labels
        and not profile.is_numeric
        and not profile.compute_fraction(("true", "false"))
    )
    return has_word_labels and cell.strip().casefold() in COMMON_LABELS


def _differs_in_case(cell: str, profile: ColumnProfile) -> bool:
    """Return whether `cell` is lower case and no value is, or the reverse."""
    return {value.islower() for value in profile.values} == {not cell.islower()}
