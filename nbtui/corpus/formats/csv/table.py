"""Read a delimited file, a block at a time.

Polars parses each block that is verified to be well formed. It may misread anything else, so other blocks go
to the tolerant parser in `dialect`, and their ragged rows are repaired.
"""

import re
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import cache
from itertools import batched, chain
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nbtui.core.errors import OptionReference
from nbtui.core.formatting import quote_value
from nbtui.core.labels import get_label_key
from nbtui.core.limits import MAX_CLASSES
from nbtui.corpus.formats.csv.dialect import (
    R_MISSING_VALUE,
    CsvDialect,
    CsvRecord,
    clear_r_missing_labels,
    has_r_style_quoting,
)
from nbtui.corpus.formats.csv.formula_guard import unescape_formula_cells, unescape_formula_values
from nbtui.corpus.formats.csv.layout import DelimitedLayout, count_extra_separators, merge_extra_cells
from nbtui.corpus.formats.lines import find_fasttext_columns, strip_fasttext_prefixes
from nbtui.corpus.schema.label_source import LABEL_SOURCE_COLUMN, strip_source_prefix
from nbtui.corpus.sources.byte_stream import MAX_ROW_BYTES, DataFile, make_document_size_error
from nbtui.corpus.table import (
    AmbiguousInputError,
    ColumnSelection,
    ReadOptions,
    RowBatch,
    RowCounter,
    Table,
    TablePatcher,
    build_string_frame,
    build_string_schema,
    resize_row,
)
lazy from nbtui.corpus.formats.csv.serializer import DelimitedRowSerializer
lazy from nbtui.corpus.formats.line_patcher import LinePatcher

QUOTE_DETECTION_LINE_COUNT = 2000

# The tolerant parser holds the GIL, so its batches are small enough not to stall other threads.
_TOLERANT_BATCH_CELLS = 40_000
# Polars pads each short row to the full width, so a wide header above blank lines would exhaust memory.
_MAX_CELLS_PER_BYTE = 2
_CARRIAGE_RETURN = ord("\r")


class _BlockRows(NamedTuple):
    """A batch of rows and the block that it was parsed from."""

    rows: RowBatch
    block: bytes
    first_line_number: int  # Of the block.


class WellFormedBlock(NamedTuple):
    """The complete rows of a block, and how much of the block they take up."""

    rows: RowBatch
    byte_count: int
    line_count: int


class DelimitedTable(Table):
    """A CSV, TSV or other delimited `file` with the given `layout`."""

    def __init__(self, file: DataFile, layout: DelimitedLayout) -> None:
        self.file = file
        self.layout = layout
        self.dialect = layout.dialect  # Its quote character may be detected later in the file.
        separator = self.dialect.separator
        self.format_name = {",": "CSV", "\t": "TSV"}.get(separator, f"Text separated by {separator!r}")
        self.has_column_names = layout.header_names is not None
        self.allows_repeated_header = self.has_column_names
        self.can_rename_columns = self.has_column_names and not re.search(
            "[\r\n]", "".join(layout.header_names or [])
        )
        names = layout.header_names or [str(number) for number in range(1, layout.column_count + 1)]
        self.column_names = [name.strip() for name in unescape_formula_values(names)]
        if layout.has_source_column:
            self.column_names[-1] = LABEL_SOURCE_COLUMN
        self.sample_rows = [unescape_formula_values(row) for row in layout.sample_rows]
        self.fixed_selection = layout.fixed_selection
        self._prefixed_column_indices = find_fasttext_columns(self.sample_rows)
        self._guarded_column_indices: set[int] = set()  # The columns in which a formula guard was read.
        self._reset_read_state()

    def resolve_options(self, options: ReadOptions) -> ReadOptions:
        # A file with no quotes gets double quotes when an edit needs them.
        quote = "none" if self.dialect.quote == "" else self.dialect.quote or '"'
        return replace(options, separator=self.dialect.separator, header=self.has_column_names, quote=quote)

    def get_notes(self) -> list[str]:
        notes = list(self.layout.notes)
        if not self.fixed_selection:  # Ragged lines are expected to have extra separators.
            notes += self._extra_separator_rows.format_notes("Extra separators were kept as text in {}")
        notes += self._stray_quote_rows.format_notes("Quotes that do not pair up were kept as text in {}")
        notes += self._merged_rows.format_notes(
            "Check for a stray quote: a quoted text takes in labelled lines in {}"
        )
        return notes

    def create_patcher(self, selection: ColumnSelection) -> TablePatcher:
        text_index = selection.text_indices[-1]
        serializer = DelimitedRowSerializer(
            self.dialect, self.layout, text_index, self._guarded_column_indices, self._prefixed_column_indices
        )
        return LinePatcher(self.file.codec, self.file.line_terminator, serializer)

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        self._reset_read_state()
        label_index = selection.label_index if selection else None
        first_lines, is_complete = self.file.peek_lines()
        initial_dialect = self.dialect

        @cache
        def is_written_by_r(column_index: int) -> bool:
            offset_from_end = self.layout.column_count - column_index
            return has_r_style_quoting(first_lines, is_complete, initial_dialect, offset_from_end)

        for rows, block, first_line_number in self._iter_block_rows(selection):
            if self.layout.has_source_column:
                rows = strip_source_prefix(rows)
            if (
                label_index is not None
                and (rows.cells.to_series(label_index) == R_MISSING_VALUE).any()
                and is_written_by_r(label_index)
            ):
                rows = clear_r_missing_labels(rows, label_index, block, first_line_number, self.dialect)
            cells = strip_fasttext_prefixes(rows.cells, self._prefixed_column_indices)
            yield self._unescape_rows(replace(rows, cells=cells))

    def _reset_read_state(self) -> None:
        self._extra_separator_rows = RowCounter()
        self._stray_quote_rows = RowCounter()
        self._merged_rows = RowCounter()
        self._known_label_keys: set[str] = set()  # From the rows that needed no repair.

    def _unescape_rows(self, rows: RowBatch) -> RowBatch:
        """Undo the formula guard, and keep the stored cells for writers of CSV."""
        stored_columns = rows.cells.get_columns()
        columns = [unescape_formula_cells(column) for column in stored_columns]
        guarded_indices = {
            index for index, column in enumerate(columns) if column is not stored_columns[index]
        }
        if not guarded_indices:
            return rows
        self._guarded_column_indices |= guarded_indices
        return replace(rows, cells=pl.DataFrame(columns), escaped_cells=rows.cells)

    def _iter_block_rows(self, selection: ColumnSelection | None) -> Iterator[_BlockRows]:
        """Parse each block. An incomplete last row is carried over to the next block."""
        line_terminator = self.dialect.line_terminator.encode()
        line_number = 1
        remainder = b""
        # The empty block marks the end of the file, and flushes the remainder.
        for new_bytes in chain(self.file.iter_line_blocks(), [b""]):
            block = remainder + new_bytes
            while line_number <= self.layout.skipped_line_count and block:
                block = block[block.index(line_terminator) + 1 :]
                line_number += 1
            if not remainder and not block.lstrip(b"\r\n"):
                line_number += block.count(line_terminator)
                continue
            self._detect_late_quote(block, line_number)
            if parsed := parse_well_formed_block(block, line_number, self.dialect, self.layout.column_count):
                if selection and selection.label_index is not None:
                    labels = parsed.rows.cells.to_series(selection.label_index)
                    self._add_known_labels(set(labels.drop_nulls().unique().head(MAX_CLASSES)))
                self._count_merged_rows(parsed.rows, selection)
                yield _BlockRows(parsed.rows, block, line_number)
                line_number += parsed.line_count
                remainder = block[parsed.byte_count :]
            else:
                is_final = not new_bytes
                line_number, remainder = yield from self._parse_irregular_block(
                    block, line_number, is_final, selection
                )
            if len(remainder) > MAX_ROW_BYTES:
                raise AmbiguousInputError(
                    f"{make_document_size_error(line_number)} If its quote never closes, try ",
                    OptionReference("quote", "none"),
                    ".",
                )

    def _detect_late_quote(self, block: bytes, first_line_number: int) -> None:
        """Update `dialect` if `block` has the file's first double quote."""
        if self.dialect.quote is None and b'"' in block:
            lines = self.file.decode_block(block, first_line_number).split(self.dialect.line_terminator)
            start = next(index for index, line in enumerate(lines) if '"' in line)
            self.dialect = self.dialect.with_detected_quote(lines[start : start + QUOTE_DETECTION_LINE_COUNT])

    def _parse_irregular_block(
        self, block: bytes, first_line_number: int, is_final: bool, selection: ColumnSelection | None
    ) -> Generator[_BlockRows, None, tuple[int, bytes]]:
        """Yield the repaired rows of `block`. Return the line number and the bytes of its remainder."""
        line_terminator = self.dialect.line_terminator
        lines = self.file.decode_block(block, first_line_number).split(line_terminator)[:-1]
        consumed_line_count = len(lines)
        batch_size = _TOLERANT_BATCH_CELLS // self.layout.column_count + 1
        for batch in batched(self.dialect.iter_records(lines, is_final), batch_size, strict=False):
            records = list(batch)
            if records[-1].last_line_index < 0:
                consumed_line_count = records.pop().first_line_index
            yield _BlockRows(
                self._repair_records(records, first_line_number, selection), block, first_line_number
            )
        remainder = "".join(line + line_terminator for line in lines[consumed_line_count:])
        return first_line_number + consumed_line_count, remainder.encode()

    def _repair_records(
        self, records: list[CsvRecord], first_line_number: int, selection: ColumnSelection | None
    ) -> RowBatch:
        """Fit `records` to the columns. With no `selection`, those that need repair are omitted."""
        column_count = self.layout.column_count
        text_index = selection.text_indices[-1] if selection else 0
        irregular_records = [
            record
            for record in records
            if record.has_stray_quote
            or (
                len(record.cells) > column_count
                and count_extra_separators(record.cells, column_count, text_index, self.dialect)
            )
        ]
        irregular_indices = {record.first_line_index for record in irregular_records}
        if selection is None:
            records = [record for record in records if record.first_line_index not in irregular_indices]
            irregular_records = []
        elif (label_index := selection.label_index) is not None:
            regular_labels = {
                record.cells[label_index]
                for record in records
                if record.first_line_index not in irregular_indices and len(record.cells) >= column_count
            }
            self._add_known_labels(regular_labels)
            if not self.fixed_selection:
                self._validate_repairs(irregular_records, first_line_number, text_index, label_index)
        for record in irregular_records:
            counter = self._stray_quote_rows if record.has_stray_quote else self._extra_separator_rows
            counter.add_rows([first_line_number + record.first_line_index])
        cells = [
            merge_extra_cells(record.cells, column_count, text_index, self.dialect) for record in records
        ]
        rows = RowBatch(
            build_string_frame(cells, column_count),
            np.array([first_line_number + record.first_line_index for record in records], np.int64),
            np.array([first_line_number + record.last_line_index for record in records], np.int64),
        )
        self._count_merged_rows(rows, selection)
        return rows

    def _add_known_labels(self, labels: set[str]) -> None:
        if len(self._known_label_keys) <= MAX_CLASSES:
            self._known_label_keys |= set(map(get_label_key, labels)) - {""}

    def _validate_repairs(
        self, records: list[CsvRecord], first_line_number: int, text_index: int, label_index: int
    ) -> None:
        """Raise `AmbiguousInputError` if repairing one of `records` would turn part of a text into a class.

        The evidence is a label that no regular row has, together with a stray quote, a space in the label,
        or a known label in the unrepaired cell.
        """
        column_count = self.layout.column_count
        repaired_labels = [
            get_label_key(
                merge_extra_cells(record.cells, column_count, text_index, self.dialect)[label_index]
            )
            for record in records
        ]
        label_counts = Counter(repaired_labels)
        is_label_after_text = label_index > text_index
        for record, label in zip(records, repaired_labels, strict=True):
            if label in self._known_label_keys or not self._known_label_keys:
                continue
            line_number = first_line_number + record.first_line_index
            is_singleton = label_counts[label] == 1
            if record.has_stray_quote and is_singleton and (label or is_label_after_text):
                raise AmbiguousInputError(
                    f"Line {line_number} has a stray quote, so its label is ambiguous. Fix the line, or try ",
                    OptionReference("quote", "none"),
                    " if quotes are part of the text.",
                )
            unrepaired_label = get_label_key(resize_row(column_count, record.cells)[label_index])
            if is_label_after_text and (
                unrepaired_label in self._known_label_keys or (is_singleton and " " in label)
            ):
                raise AmbiguousInputError(
                    f"Line {line_number} has {len(record.cells)} cells where there are {column_count} "
                    f"columns, so its label could be {quote_value(unrepaired_label)} or "
                    f"{quote_value(label)}. Quote its text, or check ",
                    OptionReference("separator"),
                    ".",
                )

    def _count_merged_rows(self, rows: RowBatch, selection: ColumnSelection | None) -> None:
        """Count the multi-line texts that have a known label and a separator next to a line break.

        Two stray quotes merge all the rows between them into one well-formed row.
        """
        if selection is None or selection.label_index is None:
            return
        multiline_indices = np.flatnonzero(rows.line_numbers != rows.end_line_numbers)
        labels = self._known_label_keys
        if not len(multiline_indices) or not labels:
            return
        separator = self.dialect.separator
        if selection.label_index < selection.text_indices[0]:
            row_boundaries = [f"\n{label}{separator}" for label in labels]
        else:
            row_boundaries = [f"{separator}{label}{ending}" for label in labels for ending in ("\n", "\r\n")]
        texts: pl.Series = rows.extract_texts(selection).gather(multiline_indices.tolist())
        is_merged = texts.str.contains_any(row_boundaries, ascii_case_insensitive=True).to_numpy()
        line_numbers = rows.line_numbers[multiline_indices][is_merged]
        self._merged_rows.add_rows(line_numbers, len(line_numbers))


def parse_well_formed_block(
    block: bytes, first_line_number: int, dialect: CsvDialect, column_count: int
) -> WellFormedBlock | None:
    """Parse the complete rows of `block` with polars, or return None if polars might misread them.

    `block` is UTF-8, starts at line `first_line_number` and ends with a line terminator. Empty lines are
    skipped.
    """
    if dialect.skip_initial_space or not dialect.has_byte_separator:
        return None
    data = np.frombuffer(block, np.uint8)
    quote_offsets = np.flatnonzero(data == ord(dialect.quote)) if dialect.quote else np.empty(0, np.intp)
    if _has_stray_quote(data, quote_offsets, dialect) or _has_stray_carriage_return(
        block, quote_offsets, dialect
    ):
        return None
    line_end_offsets = np.flatnonzero(data == ord(dialect.line_terminator))
    last_line_indices = np.flatnonzero(_mask_unquoted_offsets(line_end_offsets, quote_offsets))
    row_count = len(last_line_indices)
    if not row_count or row_count * column_count > _MAX_CELLS_PER_BYTE * len(block):
        return None
    row_end_offsets = line_end_offsets[last_line_indices]
    byte_count = int(row_end_offsets[-1]) + 1
    cells = _read_with_polars(memoryview(block)[:byte_count], dialect, column_count)
    if cells is None or cells.height != row_count:
        return None
    first_line_indices = np.concatenate(([0], last_line_indices[:-1] + 1))
    nonempty_mask = _mask_nonempty_rows(data, row_end_offsets, dialect)
    rows = RowBatch(
        cells if nonempty_mask.all() else cells.filter(nonempty_mask),
        first_line_indices[nonempty_mask] + first_line_number,
        last_line_indices[nonempty_mask] + first_line_number,
    )
    return WellFormedBlock(rows, byte_count, line_count=int(last_line_indices[-1]) + 1)


def _mask_unquoted_offsets(offsets: NDArray[np.intp], quote_offsets: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return which `offsets` are outside quotes, that is, follow an even number of quote characters."""
    unquoted_mask: NDArray[np.bool_] = np.searchsorted(quote_offsets, offsets) & 1 == 0
    return unquoted_mask


def _has_stray_quote(data: NDArray[np.uint8], quote_offsets: NDArray[np.intp], dialect: CsvDialect) -> bool:
    """Return whether a quote opens or closes in the middle of a cell."""
    if not dialect.quote:
        return False
    boundary_bytes = [ord(dialect.separator), ord(dialect.line_terminator), ord(dialect.quote)]
    # For a quote at offset 0, index -1 is the block's final line terminator, which is a valid boundary.
    bytes_before_opening = data[quote_offsets[::2] - 1]
    bytes_after_closing = data[quote_offsets[1::2] + 1]
    return not (
        np.isin(bytes_before_opening, boundary_bytes).all()
        and np.isin(bytes_after_closing, [*boundary_bytes, _CARRIAGE_RETURN]).all()
    )


def _has_stray_carriage_return(block: bytes, quote_offsets: NDArray[np.intp], dialect: CsvDialect) -> bool:
    """Return whether a carriage return outside quotes is not part of a line ending."""
    if dialect.line_terminator == "\r" or b"\r" not in block:
        return False
    data = np.frombuffer(block, np.uint8)
    offsets = np.flatnonzero(data == _CARRIAGE_RETURN)
    midline_offsets = offsets[data[offsets + 1] != ord(dialect.line_terminator)]
    return bool(_mask_unquoted_offsets(midline_offsets, quote_offsets).any())


def _mask_nonempty_rows(
    data: NDArray[np.uint8], row_end_offsets: NDArray[np.intp], dialect: CsvDialect
) -> NDArray[np.bool_]:
    """Return which rows hold more than their line ending."""
    row_lengths = np.diff(row_end_offsets, prepend=-1) - 1
    if dialect.line_terminator != "\r":
        row_lengths -= data[row_end_offsets - 1] == _CARRIAGE_RETURN
    return row_lengths > 0


def _read_with_polars(content: memoryview, dialect: CsvDialect, column_count: int) -> pl.DataFrame | None:
    schema = build_string_schema(column_count)
    # A synthetic header stops polars from taking the first bytes for a BOM or a compressed stream.
    header = (dialect.separator.join(schema) + dialect.line_terminator).encode()
    try:
        return pl.read_csv(
            b"".join((header, content)),
            schema=schema,
            separator=dialect.separator,
            quote_char=dialect.quote or None,
            eol_char=dialect.line_terminator,
        )
    except pl.exceptions.PolarsError:
        return None
