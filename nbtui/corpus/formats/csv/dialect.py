"""Split, join and quote the cells of a delimited file, and detect how the file quotes them.

The parser here is tolerant: a line that breaks the quoting rules becomes a row of its own, with its quotes
kept as text.
"""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, islice
from typing import NamedTuple

import polars as pl

from nbtui.corpus.schema.profile import NUMBER_PATTERN
from nbtui.corpus.sources.byte_stream import MAX_ROW_BYTES
from nbtui.corpus.table import MAX_SAMPLE_ROWS, RowBatch, UnsupportedEditError

# R quotes every string that it writes, but not its missing value: NA is no label, and "NA" is one.
R_MISSING_VALUE = "NA"
_R_UNQUOTED_VALUES = ("", R_MISSING_VALUE, "TRUE", "FALSE")

_NEVER_MATCHING_GROUP = "((?!))"
# `csv.reader` takes a separator of one character. A surrogate cannot occur in decoded text.
_SEPARATOR_PLACEHOLDER = "\ud800"

# What one record adds to the evidence that double quotes enclose cells.
_STRONG_QUOTING_EVIDENCE = 1
_WEAK_QUOTING_EVIDENCE = 0.25
_MERGED_ROWS_EVIDENCE = -0.9
_STRAY_QUOTE_EVIDENCE = -1

# The sample that is searched for single-quoted cells.
_MIN_SEARCHED_LINES = 3
_MAX_SEARCHED_LINES = 200
_MAX_SEARCHED_CHARACTERS = 2_000_000
# Single quotes enclose cells if they do so in at least two lines, and in one line of every three.
_MIN_SINGLE_QUOTED_LINES = 2
_LINES_PER_SINGLE_QUOTED_LINE = 3


class CsvRecord(NamedTuple):
    """One row and the indices of its lines. `last_line_index` is -1 if the lines end inside a quoted cell."""

    first_line_index: int
    last_line_index: int
    cells: list[str]
    has_stray_quote: bool = False


@dataclass(slots=True)
class _LineCursor:
    """A position in `lines`, shared with a `csv.reader`, which advances it over the lines of a record."""

    lines: list[str]
    line_terminator: str
    index: int = 0

    @property
    def is_exhausted(self) -> bool:
        """Whether the reader has asked for a line after the last one."""
        return self.index > len(self.lines)

    def iter_lines(self) -> Iterator[str]:
        while self.index < len(self.lines):
            self.index += 1
            yield self.lines[self.index - 1] + self.line_terminator
        self.index += 1


@dataclass(frozen=True)
class CsvDialect:
    """How a delimited file separates and quotes its cells.

    Attributes:
        separator: The characters between cells.
        quote: The quote character. It is "" if quotes are part of the text, and None until one is seen.
        skip_initial_space: Whether a space follows each separator.
        line_terminator: The last character of a line.
    """

    separator: str
    quote: str | None = None
    skip_initial_space: bool = False
    line_terminator: str = "\n"

    @property
    def has_byte_separator(self) -> bool:
        """Whether the separator is one byte in UTF-8, as polars requires."""
        return len(self.separator.encode()) == 1

    @cached_property
    def _cell_pattern(self) -> re.Pattern[str]:
        """A pattern for one cell. Group 1 is the text between its quotes, or None if it is unquoted."""
        separator = re.escape(self.separator)
        quote = self.quote or '"'
        spaces = " *" if self.skip_initial_space else ""
        quoted_cell = f"{spaces}{quote}((?:[^{quote}]++|{quote}{quote})*+){quote} *(?={separator}|\\Z)"
        initial = re.escape(self.separator[0])
        unquoted_cell = f"[^{initial}]*+(?:(?!{separator}){initial}[^{initial}]*+)*+"
        return re.compile(f"{_NEVER_MATCHING_GROUP if self.quote == '' else quoted_cell}|{unquoted_cell}")

    def iter_cell_matches(self, row: str) -> Iterator[re.Match[str]]:
        """Yield a match for each cell of `row`. A cell with malformed quoting matches as an unquoted one."""
        position = 0
        while position <= len(row) and (match := self._cell_pattern.match(row, position)):
            yield match
            position = match.end() + len(self.separator)

    def unquote_cell(self, match: re.Match[str]) -> str:
        """Return the value of a `match` from `iter_cell_matches`."""
        quote = self.quote or '"'
        return match[0] if match[1] is None else match[1].replace(quote * 2, quote)

    def iter_records(self, lines: list[str], is_final: bool) -> Iterator[CsvRecord]:
        """Yield the records in `lines`, which have no terminators. Empty lines are skipped.

        `is_final` is true if the file ends with these lines. Otherwise a quoted cell that is still open at
        the end yields a last record with no cells.
        """
        quote = self.quote
        cursor = _LineCursor(lines, self.line_terminator)
        reader = self._create_reader(cursor)
        while (index := cursor.index) < len(lines):
            line = lines[index].rstrip("\r")
            if not quote or quote not in line:
                cursor.index += 1
                if line:
                    yield CsvRecord(index, index, self._split_unquoted_line(line))
                continue
            try:
                cells = next(reader)
            except csv.Error:
                if cursor.is_exhausted and not is_final:
                    yield CsvRecord(index, -1, [])
                    return
                cursor.index = index + 1
                reader = self._create_reader(cursor)
                yield self._parse_malformed_line(index, line, quote)
            else:
                yield CsvRecord(index, cursor.index - 1, cells)

    def join_cells(self, cells: list[str]) -> str:
        """Join `cells` with the separator, without quoting them."""
        return (self.separator + " " * self.skip_initial_space).join(cells)

    def format_cell(self, value: str, force_quotes: bool = False) -> str:
        """Return `value` as a cell, quoted if `force_quotes` is true or if it would not read back unquoted.

        Raises:
            UnsupportedEditError: `value` needs quotes, and the file has no quoting.
        """
        has_delimiter = self.separator in value + self.separator[:-1] or "\n" in value or "\r" in value
        needs_quotes = has_delimiter or (self.skip_initial_space and value.startswith(" "))
        if self.quote == "":
            if needs_quotes:
                raise UnsupportedEditError(
                    "the file has no quoting, so a cell cannot hold a separator or a line break"
                )
            return value
        quote = self.quote or '"'
        if force_quotes or needs_quotes or quote in value or value.startswith(("'", "\ufeff")):
            return quote + value.replace(quote, quote * 2) + quote
        return value

    def with_detected_quote(self, lines: list[str]) -> CsvDialect:
        """Return this dialect with the quote character that `lines` use, or unchanged if they have none."""
        if self._uses_single_quotes(lines):
            return replace(self, quote="'")
        if not any('"' in line for line in lines):
            return self
        quoted_dialect = replace(self, quote='"')
        if self.separator == ",":
            return quoted_dialect
        # Programs that write other separators seldom quote, so a text may start with an unclosed quote.
        evidence = sum(
            quoted_dialect._score_quoting(record, _get_record_lines(record, lines))
            for record in quoted_dialect.iter_records(lines, is_final=False)
        )
        return quoted_dialect if evidence >= 0 else replace(self, quote="")

    def _create_reader(self, cursor: _LineCursor) -> Iterator[list[str]]:
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_BYTES))
        create_reader = partial(
            csv.reader, quotechar=self.quote or '"', skipinitialspace=self.skip_initial_space, strict=True
        )
        if len(self.separator) == 1:
            return create_reader(cursor.iter_lines(), delimiter=self.separator)
        lines = (line.replace(self.separator, _SEPARATOR_PLACEHOLDER) for line in cursor.iter_lines())
        rows = create_reader(lines, delimiter=_SEPARATOR_PLACEHOLDER)
        return ([cell.replace(_SEPARATOR_PLACEHOLDER, self.separator) for cell in row] for row in rows)

    def _split_unquoted_line(self, line: str) -> list[str]:
        cells = line.split(self.separator)
        return [cell.lstrip(" ") for cell in cells] if self.skip_initial_space else cells

    def _parse_malformed_line(self, line_index: int, line: str, quote: str) -> CsvRecord:
        matches = list(self.iter_cell_matches(line))
        has_stray_quote = any(match[1] is None and match[0].lstrip().startswith(quote) for match in matches)
        return CsvRecord(
            line_index, line_index, [self.unquote_cell(match) for match in matches], has_stray_quote
        )

    def _score_quoting(self, record: CsvRecord, record_lines: list[str]) -> float:
        """Return a positive score if the record's quotes enclose cells, and a negative one if they are text.

        A doubled quote, or a separator or line break inside quotes, is strong evidence of quoting. A quote in
        an unquoted cell is evidence against it, and so is a record whose every line is a complete row.
        """
        row = self.line_terminator.join(record_lines).rstrip("\r")
        if '"' not in row:
            return 0
        if any(match[1] is None and '"' in match[0] for match in self.iter_cell_matches(row)):
            return _STRAY_QUOTE_EVIDENCE
        if '""' in row:
            return _STRONG_QUOTING_EVIDENCE
        if len(record_lines) > 1:
            separator_counts = {line.count(self.separator) for line in record_lines if line}
            is_each_line_a_row = separator_counts == {len(record.cells) - 1}
            return _MERGED_ROWS_EVIDENCE if is_each_line_a_row else _STRONG_QUOTING_EVIDENCE
        has_quoted_separator = any(self.separator in cell for cell in record.cells)
        return _STRONG_QUOTING_EVIDENCE if has_quoted_separator else _WEAK_QUOTING_EVIDENCE

    def _uses_single_quotes(self, lines: list[str]) -> bool:
        """Return whether more of the first lines have a single-quoted cell than a double-quoted one.

        If only a few do, single quotes must also turn ragged rows into rows of equal length.
        """
        cumulative_lengths = accumulate(map(len, lines[:_MAX_SEARCHED_LINES]))
        line_count = sum(length <= _MAX_SEARCHED_CHARACTERS for length in cumulative_lengths)
        lines = lines[: max(_MIN_SEARCHED_LINES, line_count)]
        separator = re.escape(self.separator)

        def count_quoted_lines(quote: str) -> int:
            pattern = (
                f"(?:^|{separator}) ?{quote}(?:[^{quote}]++|{quote}{quote})*+{quote}(?:{separator}|\r?$)"
            )
            return sum(bool(re.search(pattern, line)) for line in lines if quote in line)

        def count_distinct_widths(quote: str) -> int:
            records = replace(self, quote=quote).iter_records(lines, is_final=True)
            return len({len(record.cells) for record in records})

        single_quoted_count = count_quoted_lines("'")
        if not single_quoted_count or single_quoted_count <= count_quoted_lines('"'):
            return False
        if single_quoted_count >= max(_MIN_SINGLE_QUOTED_LINES, len(lines) / _LINES_PER_SINGLE_QUOTED_LINE):
            return True
        return count_distinct_widths("'") == 1 and count_distinct_widths('"') > 1


def has_r_style_quoting(
    lines: list[str], is_complete: bool, dialect: CsvDialect, offset_from_end: int
) -> bool:
    """Return whether every string in a column is quoted, as R writes it.

    Args:
        lines: The first lines of the file.
        is_complete: Whether `lines` are the entire file.
        dialect: The file's dialect.
        offset_from_end: 1 for the last column. It counts from the end because R's header may lack a cell.
    """
    if not dialect.quote:
        return False
    raw_cells = {
        _get_raw_cell(_get_record_lines(record, lines), dialect, offset_from_end)
        for record in islice(dialect.iter_records(lines, is_complete), MAX_SAMPLE_ROWS)
    }
    strings = [
        cell for cell in raw_cells if cell not in _R_UNQUOTED_VALUES and not NUMBER_PATTERN.fullmatch(cell)
    ]
    return bool(strings) and all(string.startswith(dialect.quote) for string in strings)


def clear_r_missing_labels(
    rows: RowBatch, label_index: int, block: bytes, first_line_number: int, dialect: CsvDialect
) -> RowBatch:
    """Return `rows` with a null for each unquoted NA in the column `label_index`.

    `rows` were parsed from `block`, which starts at line `first_line_number` of the file.
    """
    labels = rows.cells.to_series(label_index)
    missing_indices = (labels == R_MISSING_VALUE).arg_true().to_list()
    quoted_value = f"{dialect.quote}{R_MISSING_VALUE}{dialect.quote}".encode()
    if quoted_value in block and rows.end_line_numbers is not None:
        lines = block.decode(errors="replace").split(dialect.line_terminator)
        starts = rows.line_numbers - first_line_number
        stops = rows.end_line_numbers - first_line_number + 1
        offset_from_end = rows.cells.width - label_index
        missing_indices = [
            index
            for index in missing_indices
            if _get_raw_cell(lines[starts[index] : stops[index]], dialect, offset_from_end) == R_MISSING_VALUE
        ]
    cleared_labels = labels.clone().scatter(pl.Series(missing_indices, dtype=pl.UInt32), None)
    return replace(rows, cells=rows.cells.with_columns(cleared_labels))


def _get_record_lines(record: CsvRecord, lines: list[str]) -> list[str]:
    return lines[record.first_line_index : record.last_line_index + 1]


def _get_raw_cell(record_lines: list[str], dialect: CsvDialect, offset_from_end: int) -> str:
    """Return a cell with its quotes, or "" if the record is too short."""
    matches = list(dialect.iter_cell_matches(dialect.line_terminator.join(record_lines).rstrip("\r")))
    return matches[-offset_from_end][0].strip() if len(matches) >= offset_from_end else ""
