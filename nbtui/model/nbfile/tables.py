"""Parse the term tables of format 2: [counts], and [weights] or [amounts].

A row is a term, with spaces between its words, followed by tab-separated cells. The file numbers its
classes from 1. In a multi-label model, class 0 counts every document.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from nbtui.core.arrays import BoolArray, IntArray, ensure_capacity
from nbtui.model.counts import (
    EMPTY_COUNT_TABLE,
    TOTALS_CLASSES,
    ClassTermCounts,
    CountTable,
    check_class_count,
)
from nbtui.model.learned import LearnedParameters, SemiSupervisedParameters
from nbtui.model.nbfile.header import HeaderClassRow, ModelFileHeader
from nbtui.text.normalization import MAX_NGRAM_LENGTH
from nbtui.text.pretokenizer import StringInterner
from nbtui.text.string_array import STRING_ARRAY_PADDING, StringArray
from nbtui.text.vocabulary import Vocabulary

_CHUNK_BYTES = 1 << 20
_MAX_INTERNED_WORD_BYTES = 8 << 20
_TAB = ord("\t")
_NEWLINE = ord("\n")
_SPACE = ord(" ")

_COUNT_CELL = re.compile(r"([0-9]{1,5}):([0-9]{1,14})(?:/([0-9]{1,14}))?")
_COUNT_ROW_ERROR = "expected a term, then its counts as class:occurrences"
# In these two patterns, the first alternative is the term's scale.
_WEIGHT_CELL = re.compile(r"([1-9][0-9]{0,8})|([1-9][0-9]{0,4}):(-?[0-9]{1,9})")
_WEIGHT_ROW_ERROR = "expected a term, its scale, then its weights as class:weight"
_EXPECTED_COUNT_CELL = re.compile(
    r"([1-9][0-9]{0,8})|([1-9][0-9]{0,4}):([0-9]{1,12})/([0-9]{1,12})/([0-9]{1,12})"
)
_EXPECTED_COUNT_ROW_ERROR = "expected a term, its scale, then its amounts as class:labels/keywords/unlabelled"


def read_counts(
    header: ModelFileHeader, class_rows: list[HeaderClassRow], chunks: Iterable[bytes]
) -> ClassTermCounts:
    """Parse `chunks` of the rows of [counts], into a new vocabulary."""
    check_class_count(len(class_rows))
    vocabulary = Vocabulary()
    class_sizes = np.array([row.document_count for row in class_rows], np.int64)
    document_count = header.parse_document_count()
    min_class_number = 1 if document_count is None else 0
    sizes_by_number = np.insert(class_sizes, 0, document_count or 0)
    first_line_number = header.table_line_number + 1
    reader = _TermRowReader(header, vocabulary, first_line_number, _parse_count_cell, _COUNT_ROW_ERROR)
    tables = [EMPTY_COUNT_TABLE]
    for chunk in chunks:
        term_ids, (class_numbers, occurrence_counts, document_counts), row_indices = reader.read_rows(chunk)
        is_valid_class = (class_numbers >= min_class_number) & (class_numbers <= len(class_rows))
        reader.validate_rows(is_valid_class, row_indices, _COUNT_ROW_ERROR)
        class_codes = (class_numbers - min_class_number).astype(np.int16)
        max_document_counts = np.minimum(occurrence_counts, sizes_by_number.take(class_numbers))
        is_possible = (document_counts > 0) & (document_counts <= max_document_counts)
        reader.validate_rows(is_possible, row_indices, "its counts are impossible")
        # The copies let the array that holds all three rows be freed.
        tables.append(CountTable(term_ids, class_codes, occurrence_counts.copy(), document_counts.copy()))
    labels = tuple(row.label for row in class_rows)
    table = CountTable.sum_tables(tables)
    if document_count is None:
        return ClassTermCounts(vocabulary, labels, class_sizes, table)
    total_cells = table.select_cells(np.flatnonzero(table.classes == 0))
    totals = ClassTermCounts(vocabulary, TOTALS_CLASSES, sizes_by_number[:1], total_cells)
    table = table.select_cells(np.flatnonzero(table.classes))
    return ClassTermCounts(
        vocabulary, labels, class_sizes, replace(table, classes=table.classes - 1), totals=totals
    )


def read_learned_parameters(
    header: ModelFileHeader, counts: ClassTermCounts, first_line_number: int, chunks: Iterable[bytes]
) -> LearnedParameters:
    """Parse `chunks` of the rows of [weights] or [amounts], which start at `first_line_number`.

    Terms that have no counts, such as subwords, are added to the vocabulary of `counts`.
    """
    is_semi_supervised = header.get_settings().is_semi_supervised
    class_count = len(counts.classes)
    cell_pattern = _EXPECTED_COUNT_CELL if is_semi_supervised else _WEIGHT_CELL
    row_error = _EXPECTED_COUNT_ROW_ERROR if is_semi_supervised else _WEIGHT_ROW_ERROR
    parse_cell = partial(_parse_learned_cell, cell_pattern)
    reader = _TermRowReader(header, counts.vocabulary, first_line_number, parse_cell, row_error)
    # A column for each cell: its term id, scale, class number and values.
    blocks = [np.zeros((cell_pattern.groups + 1, 0), np.int64)]
    for chunk in chunks:
        term_ids, cells, row_indices = reader.read_rows(chunk)
        is_parsed, scales, class_numbers = cells[:3]
        is_first_in_row = np.diff(row_indices, prepend=-1) > 0
        is_valid = (is_parsed > 0) & (is_first_in_row == (scales > 0)) & (class_numbers <= class_count)
        reader.validate_rows(is_valid, row_indices, row_error)
        blocks.append(np.vstack([term_ids, cells[1:]]))

    table = np.hstack(blocks)
    term_ids, scales, class_numbers = table[:3]
    is_scale = scales > 0
    term_scales = np.zeros(len(counts.vocabulary), np.int32)
    term_scales[term_ids[is_scale]] = scales[is_scale]
    term_ids = term_ids[~is_scale]
    class_codes = class_numbers[~is_scale] - 1
    values = table[3:, ~is_scale]
    if is_semi_supervised:
        intercepts = header.parse_intercepts("[taught]", class_count)
        totals = header.parse_semi_supervised_totals(class_count)
        return SemiSupervisedParameters.from_expected_counts(
            intercepts, term_scales, term_ids, class_codes, values, totals
        )
    intercepts = header.parse_intercepts("[fitted]", class_count)
    return LearnedParameters.from_cells(intercepts, term_scales, term_ids, class_codes, values[0])


def iter_line_chunks(data: bytes, start: int, stop: int) -> Iterator[bytes]:
    """Yield `data[start:stop]`, which must end with a newline, in chunks of complete lines."""
    while start < stop:
        chunk_end = data.find(b"\n", min(start + _CHUNK_BYTES, stop - 1)) + 1
        yield data[start:chunk_end]
        start = chunk_end


def find_term_row(data: bytes, start: int, stop: int, term: str) -> bytes:
    """Return the row of `term` by binary search of the sorted rows in `data[start:stop]`, or b""."""
    expected_prefix = f"{term}\t".encode(errors="surrogatepass")
    while start < stop:
        row_start = data.rfind(b"\n", start - 1, (start + stop) // 2) + 1
        row_end = data.index(b"\n", row_start) + 1
        prefix = data[row_start : row_start + len(expected_prefix)]
        if prefix == expected_prefix:
            return data[row_start:row_end]
        if prefix < expected_prefix:
            start = row_end
        else:
            stop = row_start
    return b""


class _TermRowReader:
    """Parses consecutive chunks of rows. Words and cells recur, so each distinct one is parsed only once."""

    def __init__(
        self,
        header: ModelFileHeader,
        vocabulary: Vocabulary,
        first_line_number: int,
        parse_cell: Callable[[str], tuple[int, ...]],
        row_error: str,
    ) -> None:
        """`parse_cell` returns a tuple of the same length for any string. `row_error` describes a row."""
        self._header = header
        self._vocabulary = vocabulary
        self._parse_cell = parse_cell
        self._row_error = row_error
        self._chunk_line_number = first_line_number
        self._chunk_row_count = 0
        self._word_interner = StringInterner()
        self._word_ids = np.zeros(0, np.int32)  # by index in `_word_interner`
        self._cell_interner = StringInterner()
        self._cell_values = np.zeros((len(parse_cell("")), 0), np.int64)  # a column for each interned cell

    def read_rows(self, chunk: bytes) -> tuple[IntArray, IntArray, IntArray]:
        """Return for each cell its term id, a column of its parsed values, and its row index in `chunk`."""
        self._chunk_line_number += self._chunk_row_count
        try:
            chunk.decode()
        except UnicodeDecodeError as error:
            line_number = self._chunk_line_number + chunk.count(b"\n", 0, error.start)
            self._header.raise_format_error(line_number, self._row_error)

        # Split the chunk into fields, each a word or a cell, at every space and control character.
        data = np.frombuffer(chunk + STRING_ARRAY_PADDING, np.uint8)
        ends = np.flatnonzero(data[: len(chunk)] <= _SPACE)
        starts = np.append(0, ends[:-1] + 1)
        next_separators = data.take(ends)
        previous_separators = np.append(np.uint8(_NEWLINE), next_separators[:-1])
        row_indices = (previous_separators == _NEWLINE).cumsum() - 1
        is_cell = previous_separators == _TAB
        has_valid_separator = (next_separators == _TAB) | (
            next_separators == np.where(is_cell, _NEWLINE, _SPACE)
        )
        self.validate_rows(has_valid_separator & (ends > starts), row_indices, self._row_error)

        fields = StringArray(data, starts, ends - starts)
        word_indices = np.flatnonzero(~is_cell)
        cell_indices = np.flatnonzero(is_cell)
        term_ids = self._add_terms(fields.select_strings(word_indices), row_indices.take(word_indices))
        values = self._parse_cells(fields.select_strings(cell_indices))
        self._chunk_row_count = len(term_ids)
        cell_row_indices = row_indices.take(cell_indices)
        return term_ids.take(cell_row_indices), values, cell_row_indices

    def validate_rows(self, is_valid: BoolArray, row_indices: IntArray, cause: str) -> None:
        """Raise a format error at the current chunk's row for the first false element of `is_valid`."""
        if not is_valid.all():
            line_number = self._chunk_line_number + int(row_indices[is_valid.argmin()])
            self._header.raise_format_error(line_number, cause)

    def _add_terms(self, words: StringArray, row_indices: IntArray) -> IntArray:
        """Add the term of each row to the vocabulary, and return the term ids."""
        if self._word_interner.byte_count > _MAX_INTERNED_WORD_BYTES:
            self._word_interner = StringInterner()
        previous_count = len(self._word_interner)
        interned_indices, new_words = self._word_interner.intern_strings(words)
        self._word_ids = ensure_capacity(self._word_ids, len(self._word_interner))
        self._word_ids[previous_count : len(self._word_interner)] = self._vocabulary.add_words(new_words)
        lengths = np.bincount(row_indices)
        self.validate_rows(lengths <= MAX_NGRAM_LENGTH, np.arange(len(lengths)), "a term has too many words")
        word_ids = self._word_ids.take(interned_indices)
        return self._vocabulary.add_terms(word_ids, np.append(0, lengths.cumsum()))

    def _parse_cells(self, cells: StringArray) -> IntArray:
        previous_count = len(self._cell_interner)
        interned_indices, new_cells = self._cell_interner.intern_strings(cells)
        self._cell_values = ensure_capacity(self._cell_values, len(self._cell_interner))
        new_values = np.array(list(map(self._parse_cell, new_cells.to_strings())), np.int64)
        new_columns = new_values.reshape(-1, len(self._cell_values)).T
        self._cell_values[:, previous_count : len(self._cell_interner)] = new_columns
        return self._cell_values.take(interned_indices, axis=1)


def _parse_count_cell(text: str) -> tuple[int, int, int]:
    """Return the class number, occurrence count and document count, or zeros if `text` is malformed."""
    match = _COUNT_CELL.fullmatch(text)
    return (int(match[1]), int(match[2]), int(match[3] or match[2])) if match else (0, 0, 0)


def _parse_learned_cell(pattern: re.Pattern[str], text: str) -> tuple[int, ...]:
    """Return whether `text` matches, and then its scale, class number and values. Absent ones are 0."""
    match = pattern.fullmatch(text)
    return (True, *map(int, match.groups("0"))) if match else (0,) * (pattern.groups + 1)
