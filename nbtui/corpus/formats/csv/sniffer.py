"""Detect how a plain-text file is split into cells.

Each separator is tried on the first lines, and the split with the highest score from `scoring` wins.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from nbtui.core.errors import OptionReference
from nbtui.corpus.formats.csv.dialect import CsvDialect, CsvRecord
from nbtui.corpus.formats.csv.layout import infer_delimited_layout, merge_extra_cells
from nbtui.corpus.formats.csv.scoring import (
    CERTAIN_SCORE,
    FALLBACK_SCORE,
    KNOWN_HEADER_SCORE,
    LABEL_SEPARATOR_SCORE,
    RAGGED_ROWS_SCORE,
    SINGLE_COLUMN_SCORE,
    SPACE_SEPARATOR_SCORE,
    UNLABELED_TABLE_SCORE,
    DelimiterScorer,
    is_first_word_label,
    is_last_word_label,
)
from nbtui.corpus.formats.csv.table import QUOTE_DETECTION_LINE_COUNT, DelimitedTable
from nbtui.corpus.formats.lines import WHOLE_LINE_FORMAT, LineFormat, LinesTable
from nbtui.corpus.schema.header import HeaderMatch, find_header, find_known_header, has_named_column
from nbtui.corpus.schema.label_source import has_headerless_source_cell
from nbtui.corpus.schema.profile import (
    KNOWN_LABEL_RANK,
    SENTENCE_START_WORDS,
    ColumnProfile,
    estimate_word_count,
    has_text_and_label_names,
    is_log_line,
    is_text_column_name,
    rank_label_column_name,
)
from nbtui.corpus.sources.byte_stream import HEAD_SAMPLE_BYTES, MAX_PEEKED_LINES, MAX_ROW_BYTES, DataFile
from nbtui.corpus.table import (
    LABEL_FROM_FILE_HINT,
    MAX_SAMPLE_ROWS,
    NO_SEPARATOR,
    AmbiguousInputError,
    ColumnSelection,
    MissingLabelsError,
    ReadOptions,
    SampleRows,
    Table,
    build_string_schema,
)

# Of two separators with equal scores, the first wins.
_SEPARATORS = ("\t", ",", ";", "|", " - ", " – ", " — ", ": ", " ")
# In a file with one of these suffixes, a label would have a cell of its own.
_SPREADSHEET_SUFFIXES = (".csv", ".tsv")
# Excel's `sep=;` line.
_SEPARATOR_DECLARATION_PATTERN = re.compile(r'(?i)"?sep=([^\r])"?[\s,;]*')
_QUOTE_BY_OPTION = {'"': '"', "'": "'", "none": "", "": "", None: None}

# With long documents in many classes, labels repeat only in the larger sample.
_SAMPLE_BYTE_COUNTS = (HEAD_SAMPLE_BYTES, 10 * HEAD_SAMPLE_BYTES)
_CONCLUSIVE_SCORE = 1  # The larger sample is not read after a score this high.
_MIN_SAMPLE_RECORDS = 8
_SAMPLE_GROWTH_FACTOR = 7
_SEPARATOR_SEARCH_LINE_COUNT = 100
_HEADER_SEARCH_LINE_COUNT = 5

# The columns of a line that is split only once, as `LineFormat` names and numbers them.
_LINE_COLUMN_NAMES = {"text", "label", "class"}
_EDGE_COLUMN_NUMBERS = {"1", "2"}

_MIN_TABLE_UNIFORMITY = 0.75
_MAX_UNSPACED_ROW_FRACTION = 0.05
_MIN_WORD_LIST_CELLS = 3
_MAX_WORD_LIST_CELL_WORDS = 2  # `estimate_word_count` may exceed 1 for a script without spaces.
_HEADER_UNIFORMITY_WEIGHT = 0.5
_MULTILINE_RECORDS_BONUS = 1
_LAST_WORD_WEIGHT = 0.99  # A label is more often the first word, so that wins a tie.


class DelimiterCandidate(NamedTuple):
    score: float
    table: Table


class LineSample:
    """The first lines of `file`, from at least `byte_count` bytes.

    Attributes:
        lines: The lines without their terminators. A `sep=` line is blanked.
        is_complete: Whether `lines` are the entire file.
        separator: The separator that `options` give or that the file declares, if any.

    Raises:
        AmbiguousInputError: The `quote` or `separator` option is invalid.
    """

    def __init__(self, file: DataFile, options: ReadOptions, byte_count: int) -> None:
        if options.quote not in _QUOTE_BY_OPTION:
            raise AmbiguousInputError(
                OptionReference("quote"), f" takes \", ' or none, not {options.quote!r}."
            )
        self._quote = _QUOTE_BY_OPTION[options.quote]
        self._line_terminator = file.line_terminator
        self.lines, self.is_complete = _read_first_lines(file, byte_count)
        self.separator = options.resolve_separator()
        if self.lines and (declaration := _SEPARATOR_DECLARATION_PATTERN.fullmatch(self.lines[0])):
            self.separator = self.separator or declaration[1]
            self.lines[0] = ""
        if self.separator and self.separator != NO_SEPARATOR and re.search(r'["\r\n\0]', self.separator):
            raise AmbiguousInputError(OptionReference("separator"), f" cannot be {self.separator!r}.")

    def get_nonblank_lines(self) -> list[tuple[int, str]]:
        """Return the line number and the text of the first lines that are not blank."""
        numbered_lines = (
            (number, line.rstrip("\r")) for number, line in enumerate(self.lines, 1) if line.strip()
        )
        return list(islice(numbered_lines, MAX_SAMPLE_ROWS))

    def sniff_records(self, separator: str) -> tuple[CsvDialect, list[CsvRecord]]:
        """Detect the dialect that goes with `separator`, and return it with the first nonblank records."""
        dialect = CsvDialect(separator, self._quote, line_terminator=self._line_terminator)
        dialect = replace(dialect, skip_initial_space=self._has_space_after_separator(dialect))
        if dialect.quote is None:
            dialect = dialect.with_detected_quote(self.lines[:QUOTE_DETECTION_LINE_COUNT])
        return dialect, list(self._iter_nonblank_records(dialect))

    def _iter_nonblank_records(self, dialect: CsvDialect) -> Iterator[CsvRecord]:
        records = dialect.iter_records(self.lines, self.is_complete)
        return islice((record for record in records if any(map(str.strip, record.cells))), MAX_SAMPLE_ROWS)

    def _has_space_after_separator(self, dialect: CsvDialect) -> bool:
        """Return whether a space follows the first separator of nearly every row."""
        lenient_dialect = replace(dialect, quote='"', skip_initial_space=True)
        spaced_count = 0
        unspaced_count = 0
        for record in self._iter_nonblank_records(lenient_dialect):
            matches = lenient_dialect.iter_cell_matches(self.lines[record.first_line_index])
            second_cell = next((match[0] for match in islice(matches, 1, 2)), "")
            spaced_count += second_cell.startswith(" ")
            unspaced_count += second_cell[:1] not in ("", " ", "\r")
            if unspaced_count > _MAX_UNSPACED_ROW_FRACTION * MAX_SAMPLE_ROWS:
                return False
        return spaced_count > 0 and unspaced_count <= _MAX_UNSPACED_ROW_FRACTION * (
            spaced_count + unspaced_count
        )


def sniff_text_table(file: DataFile, options: ReadOptions, require_labels: bool) -> Table:
    """Return `file` as a table, split in the way that scores highest, or as one text a line if none scores.

    Raises:
        MissingLabelsError: `require_labels` is true, and no split scores.
    """
    scorer = DelimiterScorer(require_labels, has_explicit_label=bool(options.label))
    for byte_count in _SAMPLE_BYTE_COUNTS:
        sample = LineSample(file, options, byte_count)
        best = _DelimiterSearch(file, options, sample, scorer).find_best_candidate()
        if sample.is_complete or len(sample.lines) >= MAX_SAMPLE_ROWS or best.score >= _CONCLUSIVE_SCORE:
            break
    if require_labels and not best.score:
        raise MissingLabelsError(
            f"{file.name} is not a labelled corpus: it reads as prose, or as texts with no labels. Each line "
            "needs a text and one label, as in `a fine film,positive`. If it has them, try ",
            OptionReference("separator"),
            ". ",
            LABEL_FROM_FILE_HINT,
        )
    return best.table


class _DelimiterSearch(NamedTuple):
    """Generate and score the candidate splits of one sample."""

    file: DataFile
    options: ReadOptions
    sample: LineSample
    scorer: DelimiterScorer

    def find_best_candidate(self) -> DelimiterCandidate:
        """Return the first candidate with the highest score, or unsplit lines with a score of 0."""
        if self.sample.separator == NO_SEPARATOR or not self.sample.get_nonblank_lines():
            return DelimiterCandidate(CERTAIN_SCORE, self._build_unsplit_table())
        best = DelimiterCandidate(0, self._build_unsplit_table())
        for candidate in self._iter_candidates():
            best = max(best, candidate, key=attrgetter("score"))
            if best.score >= CERTAIN_SCORE:
                break
        return best

    def _iter_candidates(self) -> Iterator[DelimiterCandidate]:
        if self.sample.separator:
            yield from self._iter_separator_candidates(self.sample.separator)
            return
        if self.options.label or not self._has_single_column_header():
            searched_text = "".join(self.sample.lines[:_SEPARATOR_SEARCH_LINE_COUNT]) + " "
            for separator in _SEPARATORS:
                if separator in searched_text:
                    yield from self._iter_separator_candidates(separator)
        yield from self._iter_single_column_candidates()

    def _iter_separator_candidates(self, separator: str) -> Iterator[DelimiterCandidate]:
        if (len(separator) == 1 and separator != " ") or self._is_explicit_table(separator):
            return self._iter_delimited_candidates(separator)
        return self._iter_line_candidates(separator)

    def _is_explicit_table(self, separator: str) -> bool:
        """Return whether the options make a table of lines that `separator` would else split only once.

        They do if they name a column that such lines lack, or if every row has the same three or more cells.
        """
        if not self.sample.separator:
            return False
        references = self.options.column_references
        widths = [len(record.cells) for record in self.sample.sniff_records(separator)[1]] or [0]
        # Any text has spaces, so only a header shows that they separate columns.
        has_equal_widths = (
            len(set(widths)) == 1 and separator != " " and references.isdisjoint(_LINE_COLUMN_NAMES)
        )
        has_wide_header = self.options.has_header or (
            self.options.has_header is None
            and has_named_column(
                self.sample.get_nonblank_lines()[0][1].split(separator), self.options.column_name_keys
            )
        )
        is_wide = widths[0] > len(_EDGE_COLUMN_NUMBERS) and bool(has_equal_widths or has_wide_header)
        return is_wide or not references <= _LINE_COLUMN_NAMES | _EDGE_COLUMN_NUMBERS

    def _has_single_column_header(self) -> bool:
        """Return whether the first line names a text column, and is not a title above a wider header."""
        first_line, *lines_below = (
            line for _, line in self.sample.get_nonblank_lines()[:_HEADER_SEARCH_LINE_COUNT]
        )
        name = first_line.strip().strip('"')
        if self.options.has_header is False or not self._is_single_text_name(name):
            return False
        rows = [re.split(r"[\t,;|]", line) for line in lines_below]
        header = find_known_header(rows)
        return header is None or len(rows[header.row_index]) < 2

    def _is_single_text_name(self, cell: str) -> bool:
        """Return true for the user's name, `text` or `review text`, but not for `label text`."""
        is_identifier = bool(re.fullmatch(r"[\w.-]+(?: \w+)?", cell.strip()))
        is_known_name = is_text_column_name(cell) and not any(map(rank_label_column_name, cell.split()))
        return (is_identifier and is_known_name) or has_named_column([cell], self.options.column_name_keys)

    def _iter_single_column_candidates(self) -> Iterator[DelimiterCandidate]:
        """Yield one column of texts, if it has a header or is a .csv file, in which texts may be quoted."""
        dialect, records = self.sample.sniff_records(",")
        has_header = self.options.has_header or self._has_single_column_header()
        is_single_column_csv = self.file.suffix == ".csv" and all(
            len(record.cells) == 1 for record in records
        )
        if records and (has_header or (is_single_column_csv and not self.scorer.require_labels)):
            dialect = replace(dialect, skip_initial_space=False)
            header = HeaderMatch(0, is_certain=True) if has_header else None
            yield DelimiterCandidate(SINGLE_COLUMN_SCORE, self._build_table(dialect, records, header, 1))

    def _iter_delimited_candidates(self, separator: str) -> Iterator[DelimiterCandidate]:
        """Yield the ways to read the sample as CSV with `separator`: as a table, and as ragged rows."""
        dialect, records = self.sample.sniff_records(separator)
        rows = [record.cells for record in records]
        if not rows:
            return
        # Only nbtui writes `label_source=` cells, so they prove the separator and that there is no header.
        if not self.options.has_header and (
            widths := [len(row) for row in rows if has_headerless_source_cell(row)]
        ):
            yield DelimiterCandidate(CERTAIN_SCORE, self._build_table(dialect, records, None, min(widths)))
            return
        width, regular_row_count = Counter(map(len, rows)).most_common(1)[0]
        if regular_row_count > 1 or len(rows) == 1:
            build_string_schema(width)  # This rejects too many columns before they are profiled.
        uniformity = regular_row_count / len(rows)
        header = find_header(rows, self.options)
        if (
            header
            and header.has_known_names
            and (score := _score_known_header(rows, header, uniformity, self.options.column_name_keys))
        ):
            yield DelimiterCandidate(score, self._build_table(dialect, records, header, width))
            return
        may_be_ragged = uniformity < 1 or (width != 2 and not header and self._allows_ragged_lines())
        are_word_lists = (
            may_be_ragged and not header and self._allows_ragged_lines() and _are_word_lists(rows, width)
        )
        if width > 1 and uniformity >= _MIN_TABLE_UNIFORMITY and not are_word_lists:
            table = self._build_table(dialect, records, header, width)
            yield DelimiterCandidate(self._score_uniform_table(table, records, uniformity), table)
        if may_be_ragged:
            yield from self._iter_ragged_candidates(dialect, records)
        if self.sample.separator:
            yield DelimiterCandidate(FALLBACK_SCORE, self._build_table(dialect, records, header, width))

    def _score_uniform_table(
        self, table: DelimitedTable, records: list[CsvRecord], uniformity: float
    ) -> float:
        """Add a bonus if most lines are inside quoted cells, where a split by lines fits only by chance."""
        score = self.scorer.score_table(table, uniformity)
        continuation_line_count = sum(record.last_line_index - record.first_line_index for record in records)
        is_mostly_quoted = continuation_line_count > len(records) and uniformity == 1
        return score + _MULTILINE_RECORDS_BONUS if score and is_mostly_quoted else score

    def _allows_ragged_lines(self) -> bool:
        """Return whether rows with equal cell counts may be texts that contain the separator.

        Such lines have only two columns, and no names.
        """
        return self.options.allows_repair and self.options.column_references <= _EDGE_COLUMN_NUMBERS

    def _iter_ragged_candidates(
        self, dialect: CsvDialect, records: list[CsvRecord]
    ) -> Iterator[DelimiterCandidate]:
        """Yield the splits in which the last or the first cell is the label, and the others are the text."""
        for text_index, label_index in ((0, 1), (1, 0)):
            rows = [
                merge_extra_cells(record.cells, 2, text_index, dialect) if len(record.cells) > 1 else ["", ""]
                for record in records
            ]
            labels = ColumnProfile(row[label_index] for row in rows)
            score = self.scorer.score_edge_labels(labels, len(rows), RAGGED_ROWS_SCORE)
            score = score or (self._get_min_score() if self.options.label else 0)
            if not score or self.options.label not in (None, str(label_index + 1)):
                continue
            header = find_header(rows, self.options)
            if header and len(records[header.row_index].cells) != 2:
                header = None
            selection = ColumnSelection((text_index,), label_index)
            yield DelimiterCandidate(score, self._build_table(dialect, records, header, 2, selection))

    def _iter_line_candidates(self, separator: str) -> Iterator[DelimiterCandidate]:
        """Yield the splits of unquoted lines at the first and at the last `separator`, except in a log."""
        lines = self.sample.get_nonblank_lines()
        is_log = 2 * sum(is_log_line(line, separator) for _, line in lines) > len(lines)
        if is_log and not (self.options.label or self.sample.separator):
            return
        first_line_number = lines[0][0]
        for is_label_first in (True, False) if separator in (" ", ": ") else (False, True):
            line_format = LineFormat(separator, is_label_first)
            if not line_format.matches_label_option(self.options.label):
                continue
            rows = [line_format.split_line(line) for _, line in lines]
            text_name, label_name = line_format.reorder(*rows[0])
            has_known_names = rank_label_column_name(label_name) >= KNOWN_LABEL_RANK and is_text_column_name(
                text_name
            )
            header_count = int(
                has_known_names if self.options.has_header is None else self.options.has_header
            )
            table = LinesTable(self.file, line_format, rows[header_count:], header_count * first_line_number)
            score = self._score_lines(table) or self._get_min_score()
            yield DelimiterCandidate(score, table)

    def _score_lines(self, table: LinesTable) -> float:
        """Score the labels of `table`. A split at a space needs more evidence, since every text has one."""
        line_format = table.line_format
        rows = self._select_evidence_rows(table)
        labels = ColumnProfile(row[line_format.label_index] for row in rows)
        if line_format.separator != " ":
            return self.scorer.score_edge_labels(labels, len(rows), LABEL_SEPARATOR_SCORE)
        score = self.scorer.score_edge_labels(labels, len(rows), SPACE_SEPARATOR_SCORE)
        if not score or self.options.label:
            return score
        if not line_format.is_label_first:
            return _LAST_WORD_WEIGHT * score if is_last_word_label(labels) else 0
        if self.sample.separator or (
            is_first_word_label(labels) and any(text for _, text in table.sample_rows)
        ):
            return score
        return FALLBACK_SCORE if self.scorer.require_labels and _is_sorted_by_first_word(table, labels) else 0

    def _select_evidence_rows(self, table: LinesTable) -> SampleRows:
        """Return the rows that count as evidence. Fewer do if the lines may be texts with no labels."""
        labels = (row[table.line_format.label_index] for row in table.sample_rows)
        has_known_labels = table.has_header or ColumnProfile(labels).has_common_labels
        if has_known_labels or self.scorer.require_labels or self.options.label or self.sample.separator:
            return table.sample_rows
        if self.file.suffix in _SPREADSHEET_SUFFIXES:
            return []
        # A duplicate text repeats its first and last words too, which is no evidence.
        return [list(row) for row in dict.fromkeys(map(tuple, table.sample_rows))]

    def _get_min_score(self) -> float:
        """Return the score of a split with no evidence, which suffices if the separator is explicit."""
        return UNLABELED_TABLE_SCORE if self.sample.separator else 0

    def _build_unsplit_table(self) -> Table:
        lines = self.sample.get_nonblank_lines()
        skipped_line_count = lines.pop(0)[0] if lines and self.options.has_header else 0
        return LinesTable(self.file, WHOLE_LINE_FORMAT, [[line] for _, line in lines], skipped_line_count)

    def _build_table(
        self,
        dialect: CsvDialect,
        records: list[CsvRecord],
        header: HeaderMatch | None,
        width: int,
        fixed_selection: ColumnSelection | None = None,
    ) -> DelimitedTable:
        layout = infer_delimited_layout(dialect, records, header, width, fixed_selection, self.options)
        return DelimitedTable(self.file, layout)


def _read_first_lines(file: DataFile, byte_count: int) -> tuple[list[str], bool]:
    """Return enough lines for several records, however long, and whether they are the entire file."""
    dialect = CsvDialect(",", '"', line_terminator=file.line_terminator)
    while True:
        lines, is_complete = file.peek_lines(byte_count)
        if is_complete or byte_count > MAX_ROW_BYTES or len(lines) == MAX_PEEKED_LINES:
            return lines, is_complete
        records = list(islice(dialect.iter_records(lines, is_final=False), _MIN_SAMPLE_RECORDS))
        if len(records) == _MIN_SAMPLE_RECORDS:
            return lines, is_complete
        byte_count *= _SAMPLE_GROWTH_FACTOR


def _are_word_lists(rows: SampleRows, width: int) -> bool:
    """Return whether `rows` are lines such as `fun,couple,comedy` that happen to be equally long."""
    cells = (cell.strip() for row in rows for cell in row)
    return width >= _MIN_WORD_LIST_CELLS and all(
        cell.isalpha() and estimate_word_count(cell) <= _MAX_WORD_LIST_CELL_WORDS for cell in cells
    )


def _score_known_header(
    rows: SampleRows, header: HeaderMatch, uniformity: float, name_keys: set[str]
) -> float:
    """Score a header of known names. With only one such name, half of the rows must be split too."""
    names = rows[header.row_index]
    if len(names) < 2:
        return 0
    if has_text_and_label_names(names) or has_named_column(names, name_keys):
        return CERTAIN_SCORE
    are_most_rows_split = 2 * sum(len(row) > 1 for row in rows) >= len(rows)
    return KNOWN_HEADER_SCORE + _HEADER_UNIFORMITY_WEIGHT * uniformity if are_most_rows_split else 0


def _is_sorted_by_first_word(table: LinesTable, words: ColumnProfile) -> bool:
    """Return whether the sampled first `words` are constant only because the file is sorted by label."""
    if words.unique_count > 1 or words.compute_fraction(SENTENCE_START_WORDS):
        return False
    for rows in table.iter_batches(None):
        words = ColumnProfile([*words.values, *(row[0] for row in rows.sample_evenly())])
        if words.unique_count > 1:
            return is_first_word_label(words)
    return False
