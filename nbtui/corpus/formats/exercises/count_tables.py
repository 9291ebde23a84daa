"""Recognize and read tables of numbers about terms.

A document-term table has a row of counts for each document, and is expanded into texts. A term-class table
has a row of counts or likelihoods for each term, and is a model with no documents.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nbtui.core.errors import InputError, OptionReference
from nbtui.core.formatting import format_count, quote_value
from nbtui.core.labels import get_label_key, normalize_label
from nbtui.corpus.formats.exercises.vectors import (
    NO_WORD_ORDER_NOTE,
    ExpansionGuard,
    make_invalid_count_error,
)
from nbtui.corpus.formats.grid import InMemoryTable
from nbtui.corpus.schema.columns import find_label_indices
from nbtui.corpus.schema.non_text_tables import MAX_MEAN_TERM_WORD_COUNT, MIN_COUNT_COLUMNS
from nbtui.corpus.schema.profile import (
    COMMON_LABELS,
    COMPOUND_LABEL_RANK,
    FIGURE_PATTERN,
    MAX_LABEL_WORD_COUNT,
    MIN_LABEL_DUPLICATE_FRACTION,
    WEAK_LABEL_RANK,
    ColumnProfile,
    is_label_column_name,
    rank_label_column_name,
    rank_text_column_name,
)
from nbtui.corpus.sources.byte_stream import DataFile
from nbtui.corpus.table import (
    AmbiguousInputError,
    ColumnSelection,
    ReadOptions,
    RowBatch,
    SampleRows,
    Table,
    TermClassTable,
    TermClassTableError,
    build_string_frame,
    resize_row,
)

_COUNT_PATTERN = re.compile(r"\s*(?:[0-9]+(?:\.0*)?)?\s*")
_PRINTED_NUMBER_PATTERN = re.compile(r"[0-9]*\.?[0-9]+(?:/[0-9]+)?")
_HORIZONTAL_RULE_PATTERN = re.compile(r"[\s|:+=-]+")
_TERM_HEADING_PATTERN = (
    r"(?i)(?:word|term|token|feature|unigram)s?|w|vocab(?:ulary)?|wort|mot|palabra|слово|词|単語"
)
_ID_HEADING_PATTERN = (
    r"(?i)|#|unnamed: 0|(?:(?:doc|document|e-?mail|message|review|row|file)[ _]?)?(?:id|no\.?|index)?"
)
_ID_PATTERN = r"[^\W\d]{0,12}[ _#.-]{0,2}\d+(?:\.[a-z]+)?|[A-Za-z]"
_TOTAL_ROW_NAMES = ("total", "totals", "sum")

_MAX_INSPECTED_ROWS = 50
_NUMERIC_CELL_FRACTION_THRESHOLD = 0.8
# In fewer rows, counts may ascend by one by chance.
_MIN_NUMERIC_INDEX_ROWS = 5
# Counts are sparse or small.
_MIN_ZERO_FRACTION = 0.1
_MAX_DENSE_COUNT = 9
# This exceeds every name rank, so that a column of words outranks any column of numbers as the label.
_WORD_LABEL_BONUS = 10
_MIN_ALIGNED_ROW_CELLS = 3
_MIN_ALIGNED_DATA_ROWS = 2

_MAX_COUNT = 10**12  # Sums of counts stay exact in float64.
_MIN_STORED_CELL_BYTES = 2  # A digit and a separator.


class CountTableColumns(NamedTuple):
    """The roles of a document-term table's columns."""

    term_indices: list[int]
    id_index: int | None  # The column that names or numbers the documents.
    label_index: int | None


class DocumentTermTable(Table):
    """A document-term `table`, presented as a text and a label for each row.

    `label_option` is the user's name or number for the label column, which becomes its name. There is no
    patcher, because an edited text may have terms that the table has no column for.
    """

    def __init__(self, table: Table, columns: CountTableColumns, label_option: str | None) -> None:
        self._table = table
        self._term_indices = columns.term_indices
        self._copied_indices: list[int] = []
        self._terms = np.array([table.column_names[index] for index in columns.term_indices], object)
        # Each includes the space that follows the term in a text.
        self._term_byte_counts = np.array([len(term.encode()) + 1 for term in self._terms], np.float64)
        self.row_unit = table.row_unit
        self.members = table.members
        self.format_name = f"{table.format_name} of documents by {format_count(len(self._terms), 'word')}"
        self.column_names = ["text"]
        self.fixed_selection = ColumnSelection((0,), None)
        if columns.label_index is not None:
            self._copied_indices.append(columns.label_index)
            label_name = table.column_names[columns.label_index]
            self.column_names.append(label_option or label_name or "label")
            self.fixed_selection = ColumnSelection((0,), 1)
            self.format_name += f", label from {quote_value(label_name)}"
        if columns.id_index is not None:
            self._copied_indices.append(columns.id_index)
            self.column_names.append(table.column_names[columns.id_index])
        self.load_sample_rows()

    def resolve_options(self, options: ReadOptions) -> ReadOptions:
        return self._table.resolve_options(options)

    def get_notes(self) -> list[str]:
        return [NO_WORD_ORDER_NOTE]

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        guard = ExpansionGuard(self.row_unit)
        stored_size = _MIN_STORED_CELL_BYTES * len(self._terms)
        # With a selection, a row that has extra cells is not omitted, so `_parse_counts` rejects it.
        for rows in self._table.iter_batches(ColumnSelection((self._term_indices[0],), None)):
            counts = self._parse_counts(rows)
            expanded_sizes = (counts @ self._term_byte_counts).tolist()
            for row_number, expanded_size in zip(rows.line_numbers.tolist(), expanded_sizes, strict=True):
                guard.check_row_size(row_number, stored_size, expanded_size)
            texts = [" ".join(self._terms.repeat(row).tolist()) for row in counts.astype(np.intp, order="C")]
            columns = [pl.Series(texts, dtype=pl.String), *map(rows.cells.to_series, self._copied_indices)]
            cells = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
            yield RowBatch(cells, rows.line_numbers, rows.end_line_numbers)

    def _parse_counts(self, rows: RowBatch) -> NDArray[np.float64]:
        """Return the counts, with shape (row_count, term_count). A blank cell is 0."""
        # Parsing the columns as one series is far faster when there are many.
        columns = rows.cells.get_columns()
        cells = pl.concat([columns[index] for index in self._term_indices], rechunk=True)
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.has_nulls():
            numbers = cells.str.strip_chars().fill_null("").replace("", "0").cast(pl.Float64, strict=False)
        counts: NDArray[np.float64] = numbers.to_numpy()
        is_valid = np.isfinite(counts) & (counts >= 0) & (counts == np.floor(counts))
        if not is_valid.all():
            cell_index = int(is_valid.argmin())
            term_index, row_index = divmod(cell_index, rows.cells.height)
            row_number = int(rows.line_numbers[row_index])
            raise make_invalid_count_error(
                cells[cell_index], self._terms[term_index], self.row_unit, row_number
            )
        return counts.reshape(len(self._terms), rows.cells.height).T


def convert_count_table(
    name: str,
    table: Table,
    options: ReadOptions,
    require_labels: bool,
) -> Table:
    """Return `table` as a `DocumentTermTable` if it holds term counts, or else unchanged.

    Args:
        name: The file's name, for error messages.
        table: The file, as read with `options`.
        options: The user's options.
        require_labels: Whether the table must have a label column.

    Raises:
        TermClassTableError: It is a term-class table. The error holds the parsed table.
        AmbiguousInputError: It is a document-term table, and a required label column was not found.
    """
    if not table.has_column_names or table.fixed_selection or not table.sample_rows:
        return table
    if require_labels and not options.text and not options.label and _is_term_class_table(table):
        raise TermClassTableError(name, _parse_term_class_table(table))
    columns = _find_count_columns(table, options.label)
    if columns is None:
        return table
    if columns.label_index is None and require_labels:
        raise AmbiguousInputError(
            f"{name} looks like a table of documents by words, but neither its first nor its last column "
            "looks like labels. Name the label column with ",
            OptionReference("label"),
            ".",
        )
    return DocumentTermTable(table, columns, options.label)


def read_aligned_table(file: DataFile, options: ReadOptions, require_labels: bool) -> Table | None:
    """Return a small table of numbers that is aligned with spaces or written in Markdown, or else None.

    It has an optional title, a header with no numbers, and data rows of equal width.
    """
    text, is_complete = file.peek_text()
    if options.separator or options.header is False or not is_complete:
        return None
    rows = [_split_aligned_line(line) for line in text.split(file.line_terminator)]
    nonblank_rows = list(filter(None, rows))
    data_rows = list(takewhile(_is_aligned_data_row, reversed(nonblank_rows)))
    *titles, names = nonblank_rows[: -len(data_rows)] or [[]]
    widths = set(map(len, data_rows))
    width = max(widths, default=0)
    has_header = width - len(names) in (0, 1) and not any(map(_PRINTED_NUMBER_PATTERN.fullmatch, names))
    if len(data_rows) < _MIN_ALIGNED_DATA_ROWS or len(widths) > 1 or len(titles) > 1 or not has_header:
        return None
    # These change the items of `rows` in place. A title fills one cell, and the top left cell is often blank.
    for title in titles:
        title[:] = [" ".join(title)]
    names[:0] = [""] * (width - len(names))
    cells = build_string_frame([resize_row(width, row) for row in rows], width)
    return InMemoryTable("Table", cells, ReadOptions(header=True))


def _split_aligned_line(line: str) -> list[str]:
    line = line.strip()
    if _HORIZONTAL_RULE_PATTERN.fullmatch(line):
        return []
    return [cell.strip() for cell in line.strip("|").split("|")] if line.startswith("|") else line.split()


def _is_aligned_data_row(row: list[str]) -> bool:
    """Return whether `row` holds numbers. Only its first and last cells may be a name and a label."""
    is_number = [bool(_PRINTED_NUMBER_PATTERN.fullmatch(cell)) for cell in row]
    return len(row) >= _MIN_ALIGNED_ROW_CELLS and all(is_number[1:-1]) and sum(is_number) >= MIN_COUNT_COLUMNS


def _profile_column(table: Table, index: int) -> ColumnProfile:
    return ColumnProfile(row[index] for row in table.sample_rows)


def _is_term_class_table(table: Table) -> bool:
    """Return whether each row is a distinct term followed by numbers, and the header agrees.

    The header must name the terms or the classes as such, or have a blank first cell above more terms than
    there are classes.
    """
    term_heading, *class_headings = table.column_names
    terms = _profile_column(table, 0)
    # Classes too may have names such as `y` or `class_a`, but their columns hold counts that seldom repeat.
    label_indices = [
        index for index, name in enumerate(table.column_names) if is_label_column_name(name) and len(name) > 1
    ]
    has_label_column = (
        len(label_indices) == 1 and _profile_column(table, label_indices[0]).duplicate_fraction > 0
    )
    if has_label_column or terms.has_common_labels:
        return False
    are_terms = (
        terms.mean_word_count <= MAX_MEAN_TERM_WORD_COUNT
        and terms.duplicate_fraction < MIN_LABEL_DUPLICATE_FRACTION
        and not terms.matches_all(_ID_PATTERN)
    )
    if not are_terms or not all(class_headings) or not _has_mostly_numeric_cells(table.sample_rows):
        return False
    if re.fullmatch(_TERM_HEADING_PATTERN, term_heading):
        return True
    are_classes = all(
        name.casefold() in COMMON_LABELS or _parse_class_heading(name) != name for name in class_headings
    )
    is_tall_with_blank_corner = not term_heading and len(table.sample_rows) > len(class_headings)
    return not rank_text_column_name(term_heading) and (are_classes or is_tall_with_blank_corner)


def _has_mostly_numeric_cells(rows: SampleRows) -> bool:
    """Return whether most cells after the first column are numbers. Parsing reports the others."""
    cells = ColumnProfile(cell for row in rows[:_MAX_INSPECTED_ROWS] for cell in row[1:]).values
    numeric_count = sum(bool(re.fullmatch(FIGURE_PATTERN, cell)) for cell in cells)
    return numeric_count > _NUMERIC_CELL_FRACTION_THRESHOLD * len(cells)


def _find_count_columns(table: Table, label_option: str | None) -> CountTableColumns | None:
    """Return the roles of the columns, or None if `table` is not a document-term table."""
    has_ids = _has_id_column(table)
    column_count = len(table.column_names)
    label_index = _find_label_column(table, label_option, [column_count - 1, int(has_ids)])
    id_index = 0 if has_ids and label_index != 0 else None
    term_indices = [index for index in range(column_count) if index not in (id_index, label_index)]
    if len(term_indices) < MIN_COUNT_COLUMNS or not _are_term_counts(table, term_indices):
        return None
    return CountTableColumns(term_indices, id_index, label_index)


def _has_id_column(table: Table) -> bool:
    """Return whether the first column holds distinct ids that have an id heading or count up by one."""
    profile = _profile_column(table, 0)
    if profile.duplicate_fraction or not profile.matches_all(_ID_PATTERN):
        return False
    if re.fullmatch(_ID_HEADING_PATTERN, table.column_names[0]):
        return True
    return profile.is_row_index and (
        profile.nonblank_count >= _MIN_NUMERIC_INDEX_ROWS or not profile.is_numeric
    )


def _find_label_column(table: Table, label_option: str | None, edge_indices: list[int]) -> int | None:
    """Return the index of the label column.

    Only `edge_indices` are candidates, because among thousands of terms one is sure to be `class` or `label`.
    """
    if label_option:
        matches = [index for index in edge_indices if table.column_names[index] == label_option]
        return (matches or find_label_indices(table.column_names, label_option))[0]
    scores = {index: _score_label_column(table, index) for index in edge_indices}
    best_index = max(scores, key=scores.__getitem__)
    return best_index if scores[best_index] else None


def _score_label_column(table: Table, index: int) -> int:
    """Score a column as the label, where 0 rules it out. For integers, only the name is evidence."""
    profile = _profile_column(table, index)
    name = table.column_names[index]
    name_rank = rank_label_column_name(name) or (WEAK_LABEL_RANK if name.casefold() == "prediction" else 0)
    if all(map(_COUNT_PATTERN.fullmatch, profile.values)):
        return name_rank
    is_text = (
        rank_text_column_name(name) > 0
        or profile.mean_word_count > MAX_LABEL_WORD_COUNT
        or not (name_rank or profile.duplicate_fraction or profile.has_common_labels)
    )
    if is_text or not (name_rank >= COMPOUND_LABEL_RANK or profile.is_possible_label_column):
        return 0
    return _WORD_LABEL_BONUS + name_rank


def _are_term_counts(table: Table, term_indices: list[int]) -> bool:
    """Return whether the columns have single words as names and sparse or small integers as values.

    Most terms are absent from most documents, whereas ages and prices are seldom 0 or all small.
    """
    names = [table.column_names[index] for index in term_indices]
    word_count = sum(bool(re.fullmatch(r"\S*[^\W\d_]\S*", name)) for name in names)
    if 2 * word_count <= len(names):
        return False
    rows = table.sample_rows[:_MAX_INSPECTED_ROWS]
    cells = ColumnProfile(row[index].strip() or "0" for row in rows for index in term_indices)
    if not all(map(_COUNT_PATTERN.fullmatch, cells.value_counts)) or cells.unique_count < 2:
        return False
    is_sparse = cells.compute_fraction(("0", "0.0")) >= _MIN_ZERO_FRACTION
    return is_sparse or all(float(cell) <= _MAX_DENSE_COUNT for cell in cells.value_counts)


def _parse_term_class_table(table: Table) -> TermClassTable:
    """Parse every row. The values are counts if all are integers. A final row of totals is dropped."""
    classes = tuple(normalize_label(_parse_class_heading(name)) for name in table.column_names[1:])
    terms = []
    value_rows = []
    for batch in table.iter_batches(ColumnSelection((0,), None)):
        rows = batch.cells.fill_null("").rows()
        for row_number, (term, *cells) in zip(batch.line_numbers.tolist(), rows, strict=True):
            location = f"{table.row_unit} {row_number}"
            if term.strip():
                terms.append(term.strip())
                value_rows.append([_parse_value(cell, location) for cell in cells])
            elif any(map(str.strip, cells)):
                raise InputError(f"The numbers at {location} have no word.")
    values = np.array(value_rows, np.float64)
    if terms[-1].casefold() in _TOTAL_ROW_NAMES and np.allclose(values[:-1].sum(0), values[-1]):
        terms = terms[:-1]
        values = values[:-1]
    _require_distinct(terms, "word")
    _require_distinct(list(map(get_label_key, classes)), "class")
    has_counts = bool((values == np.floor(values)).all())
    if not has_counts and values.max() > 1:
        term = terms[int(values.max(axis=1).argmax())]
        raise InputError(
            f"The table has decimals, so they are likelihoods, but that of {quote_value(term)} "
            f"is {values.max():g}. Give either integer counts or likelihoods from 0 to 1."
        )
    return TermClassTable(tuple(terms), classes, values, has_counts)


def _parse_class_heading(heading: str) -> str:
    """Return the class in `P(word | spam)` or `count(w, spam)`. Any other heading is itself a class."""
    return re.sub(r"(?i)^(?:p|count|c|n) ?\(.*[|,](.+)\)\Z", lambda match: match[1].strip(), heading)


def _parse_value(cell: str, location: str) -> float:
    """Parse a count, a decimal or a fraction. A comma groups thousands or is the decimal mark. Blank is 0."""
    text = cell.strip() or "0"
    has_thousands_separators = re.fullmatch(r"[1-9]\d{0,2}(?:,\d{3})+", text)
    numerator, slash, denominator = text.replace(",", "" if has_thousands_separators else ".").partition("/")
    try:
        value = float(numerator) / float(denominator if slash else 1)
    except ValueError, ZeroDivisionError:
        value = math.nan
    if not 0 <= value <= _MAX_COUNT:
        raise InputError(
            f"The table has {quote_value(cell)} at {location}, which is neither a count from 0 to "
            f"{_MAX_COUNT:,} nor a likelihood."
        )
    return value


def _require_distinct(names: list[str], noun: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"The table has the {noun} {quote_value(name)} more than once.")
