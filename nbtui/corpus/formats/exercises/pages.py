"""Read an exercise that was copied from a page, with its captions, row numbers, headings and question.

Each way of selecting the labelled rows is a `PageParseCandidate`. A paste offers the candidates to the user.
A file is read only by one that is unambiguous, or that the `label` option selects.
"""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse

import numpy as np

from nbtui.core.errors import OptionReference
from nbtui.core.formatting import format_count, format_quoted_list, quote_value
from nbtui.corpus.formats.exercises.page_rows import (
    COMMON_EXERCISE_LABELS,
    LABEL_PATTERN,
    OUTER_BRACKETS,
    PageRow,
    is_explicit_row,
    is_heading,
    iter_row_selections,
    join_wrapped_rows,
    select_rows_under_headings,
    split_list_item,
)
from nbtui.corpus.formats.exercises.page_text import (
    ASSIGNMENT_TERM_PATTERN,
    PageLine,
    find_test_document,
    has_assignment_terms,
    is_header_line,
    is_prose,
    parse_page_lines,
    split_paragraphs,
)
from nbtui.corpus.formats.lines import LIST_MARKER_PATTERN, LineFormat
from nbtui.corpus.schema.profile import (
    KNOWN_LABEL_RANK,
    MIN_CATEGORICAL_DUPLICATE_FRACTION,
    SENTENCE_START_FRACTION_LIMIT,
    SENTENCE_START_WORDS,
    ColumnProfile,
    is_text_column_name,
    rank_label_column_name,
)
from nbtui.corpus.schema.validation import TEST_DOCUMENT_LABEL
from nbtui.corpus.sources.byte_stream import DataFile
from nbtui.corpus.table import (
    ColumnSelection,
    MissingLabelsError,
    ReadOptions,
    RowBatch,
    Table,
    build_string_frame,
)

MAX_PAGE_CHARACTERS = 20_000
_MAX_PAGE_LINES = 100  # An assignment may have more.
# Programs write these files, so they are never pages.
_GENERATED_FILE_SUFFIXES = (".csv", ".tsv", ".yml", ".yaml")
# This gives the columns of a page whose classes are headings.
_HEADING_LINE_FORMAT = LineFormat(": ", is_label_first=True)

_MAX_SINGLETON_FRACTION = 0.34
_MAX_ASSIGNMENT_SINGLETON_FRACTION = 0.5
# Every line has a space, so any other separator counts as this many more repeated labels.
_SEPARATOR_BONUS = 1.5

_MAX_QUOTED_LINES = 3
_MAX_LISTED_LABELS = 3


@dataclass(frozen=True)
class PageParseCandidate:
    """One way to divide the lines of a page into labelled rows and skipped lines."""

    line_format: LineFormat
    rows: list[PageRow]
    skipped_lines: list[PageLine]

    @property
    def description(self) -> str:
        """The format, as it is shown to the user."""
        line_format = self.line_format
        if self.is_space_separated:
            return f"The class is the {('first', 'last')[line_format.label_index]} word"
        example = line_format.separator.join(line_format.column_names)
        example = "".join(line_format.reorder(example, OUTER_BRACKETS.get(line_format, "")))
        return f"Lines like {example!r}"

    @property
    def is_space_separated(self) -> bool:
        return self.line_format.separator == " "

    @property
    def ends_with_test_row(self) -> bool:
        return self.rows[-1].label == TEST_DOCUMENT_LABEL

    @cached_property
    def label_profile(self) -> ColumnProfile:
        """The labels of the training rows."""
        return ColumnProfile(row.label for row in self.rows if row.label != TEST_DOCUMENT_LABEL)

    @cached_property
    def is_assignment(self) -> bool:
        """Whether the skipped lines state a classification exercise."""
        return has_assignment_terms(self.skipped_lines)

    @cached_property
    def test_text(self) -> str | None:
        """The first row that is labelled `?`, or else the document that the prose asks to classify."""
        for row in self.rows:
            if row.label == TEST_DOCUMENT_LABEL:
                return row.text
        if not self.is_assignment:
            return None
        return find_test_document(self.skipped_lines, (row.text for row in self.rows))

    @property
    def evidence_count(self) -> int:
        """How many of these hold: the labels are common ones, a test row is last, a header names them."""
        return sum([self._has_common_labels, self.ends_with_test_row, self._has_label_header])

    @property
    def is_likely(self) -> bool:
        """Whether the candidate is worth showing first to a user who will check it.

        It needs two short labels that are common ones, are headings, or repeat and do not start sentences.
        """
        labels = self.label_profile
        if (
            labels.unique_count < 2
            or not labels.matches_all(LABEL_PATTERN)
            or labels.non_label_kind
            or labels.fragment_kind
        ):
            return False
        return self._has_common_labels or self._has_likely_rows()

    def _has_likely_rows(self) -> bool:
        labels = self.label_profile
        if labels.compute_fraction(SENTENCE_START_WORDS) >= SENTENCE_START_FRACTION_LIMIT:
            return False
        if self.is_assignment and self._has_explicit_rows:
            return labels.singleton_fraction <= _MAX_ASSIGNMENT_SINGLETON_FRACTION
        return (
            labels.duplicate_fraction >= MIN_CATEGORICAL_DUPLICATE_FRACTION
            and labels.singleton_fraction <= _MAX_SINGLETON_FRACTION
        )

    def is_unambiguous(self, require_labels: bool) -> bool:
        """Return whether the candidate can be used without the user's confirmation.

        The first and last words of plain texts also repeat by chance, so a split at a space needs more
        evidence. If `require_labels` is true, frequent repetition is enough.
        """
        if not self.is_likely or self._has_gaps:
            return False
        if len(self.skipped_lines) > len(self.rows) and not self.is_assignment:
            return False
        return self._has_certain_rows(require_labels)

    def _has_certain_rows(self, require_labels: bool) -> bool:
        if self.is_assignment and (self._has_explicit_rows or self.test_text):
            return True
        return (
            self.evidence_count > 0
            or not self.is_space_separated
            or (require_labels and self.label_profile.is_certain_label_column)
        )

    def partition_skipped_lines(self) -> tuple[list[PageLine], list[PageLine], list[PageLine]]:
        """Return the skipped lines above the rows, between them and below them."""
        lines = self.skipped_lines
        start = bisect(lines, self.rows[0].line)
        stop = bisect(lines, self.rows[-1].line)
        return lines[:start], lines[start:stop], lines[stop:]

    def get_notes(self) -> list[str]:
        """Return a note that lists the skipped lines, if there are any."""
        lines = self.skipped_lines
        if not lines:
            return []
        if self.is_assignment and not self._has_gaps and len(lines) > _MAX_QUOTED_LINES:
            line_ranges = map(_format_line_range, split_paragraphs(lines))
            return [f"Left out the prose on lines {', '.join(line_ranges)}."]
        items = [f"{line.line_number} {quote_value(line.raw_text)}" for line in lines[:_MAX_QUOTED_LINES]]
        items += [str(line.line_number) for line in lines[_MAX_QUOTED_LINES:]]
        return [f"Left out {format_count(len(lines), 'line')}: {', '.join(items)}."]

    @property
    def _has_explicit_rows(self) -> bool:
        return is_explicit_row(self.rows[0], self.line_format)

    @property
    def _has_label_header(self) -> bool:
        """Whether a skipped line is a header with a label name on the same side as the labels."""
        word_index = -self.line_format.label_index
        return any(
            is_header_line(line.body) and rank_label_column_name(line.body.split()[word_index])
            for line in self.skipped_lines
        )

    @property
    def _has_common_labels(self) -> bool:
        return self.label_profile.value_counts.keys() <= COMMON_EXERCISE_LABELS

    @property
    def _has_gaps(self) -> bool:
        """Whether a skipped line between two rows may be the continuation of a long row."""
        _, lines_between, _ = self.partition_skipped_lines()
        gap_lines = [line for line in lines_between if line.body]
        return not all(
            self.is_assignment and is_prose(paragraph) for paragraph in split_paragraphs(gap_lines)
        )


class HeadingsParseCandidate(PageParseCandidate):
    """A page whose classes are headings. Its `line_format` only gives the order of the columns."""

    @property
    def description(self) -> str:
        return "The classes are headings"

    def _has_likely_rows(self) -> bool:
        return self._are_rows_list_items or not self.skipped_lines

    def _has_certain_rows(self, require_labels: bool) -> bool:
        return self._are_rows_list_items

    @property
    def _has_label_header(self) -> bool:
        return False

    @property
    def _are_rows_list_items(self) -> bool:
        return all(split_list_item(row.line)[0] for row in self.rows if row.label != TEST_DOCUMENT_LABEL)


class ExercisePageTable(Table):
    """The rows of a `candidate`. Edits cannot be saved in place."""

    has_explicit_labels = True

    def __init__(self, candidate: PageParseCandidate) -> None:
        line_format = candidate.line_format
        self._candidate = candidate
        self.format_name = candidate.description
        self.fixed_selection = line_format.selection
        self.column_names = line_format.column_names
        self.test_text = candidate.test_text
        self.sample_rows = [line_format.reorder(row.text, row.label) for row in candidate.rows]

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        line_numbers = np.array([row.line.line_number for row in self._candidate.rows], np.int64)
        yield RowBatch(build_string_frame(self.sample_rows, len(self.column_names)), line_numbers)

    def get_notes(self) -> list[str]:
        return self._candidate.get_notes()


def read_exercise_page(file: DataFile, options: ReadOptions, require_labels: bool) -> Table | None:
    """Return `file` as an exercise, or None if it is not clearly one.

    A file that holds only rows is left to the other formats, which can save it in place.
    """
    candidate = _find_likely_candidate(file, options)
    if candidate is None or not (candidate.is_unambiguous(require_labels) or options.label):
        return None
    return None if _has_only_plain_rows(candidate) else ExercisePageTable(candidate)


def read_exercise_page_fallback(file: DataFile, options: ReadOptions) -> Table | None:
    """Return `file` as an exercise after no other format found labels, or None if no candidate is likely.

    Raises:
        MissingLabelsError: The best candidate is ambiguous. The message gives the option that selects it.
    """
    candidate = _find_likely_candidate(file, options)
    if candidate is None:
        return None
    if candidate.is_unambiguous(require_labels=True) or options.label:
        return ExercisePageTable(candidate)
    labels = format_quoted_list(list(candidate.label_profile.value_counts), _MAX_LISTED_LABELS)
    column_number = str(candidate.line_format.label_index + 1)
    raise MissingLabelsError(
        f"{file.name} may be texts with no labels. {candidate.description}, perhaps ({labels}). "
        "If so, say so with ",
        OptionReference("label", column_number),
        ".",
    )


def find_page_candidates(text: str) -> list[PageParseCandidate]:
    """Return the ways to read `text` as an exercise, the likeliest first. A long text has none."""
    if len(text) > MAX_PAGE_CHARACTERS:
        return []
    lines = parse_page_lines(text)
    is_long = len(lines) > _MAX_PAGE_LINES
    if is_long and not ASSIGNMENT_TERM_PATTERN.search(text):
        return []
    if has_assignment_terms(lines):
        lines = join_wrapped_rows(lines)
    candidates = [
        candidate
        for candidate in _iter_candidates(lines)
        if candidate.label_profile.unique_count >= 2
        and (candidate.is_likely or candidate.is_space_separated)
        and (candidate.is_assignment or not is_long)
    ]
    return sorted(candidates, key=_rank_candidate, reverse=True)


def _iter_candidates(lines: list[PageLine]) -> Iterator[PageParseCandidate]:
    rows = select_rows_under_headings(lines)
    yield HeadingsParseCandidate(
        _HEADING_LINE_FORMAT, rows, _find_skipped_lines(filterfalse(is_heading, lines), rows)
    )
    for line_format, rows in iter_row_selections(lines):
        yield PageParseCandidate(line_format, rows, _find_skipped_lines(lines, rows))


def _find_skipped_lines(lines: Iterable[PageLine], rows: list[PageRow]) -> list[PageLine]:
    row_lines = {row.line for row in rows}
    return [line for line in lines if line not in row_lines]


def _rank_candidate(candidate: PageParseCandidate) -> tuple[bool, bool, bool, int, float]:
    """Return a sort key that is higher for a likelier candidate. Repeated labels only break ties."""
    is_clear_assignment = candidate.is_assignment and candidate.is_unambiguous(require_labels=True)
    has_clear_headings = isinstance(candidate, HeadingsParseCandidate) and candidate.is_unambiguous(
        require_labels=True
    )
    duplicate_count = candidate.label_profile.nonblank_count - candidate.label_profile.unique_count
    duplicate_score = duplicate_count + (0 if candidate.is_space_separated else _SEPARATOR_BONUS)
    return (
        candidate.is_likely,
        is_clear_assignment,
        has_clear_headings,
        candidate.evidence_count,
        duplicate_score,
    )


def _find_likely_candidate(file: DataFile, options: ReadOptions) -> PageParseCandidate | None:
    """Return the best likely candidate that agrees with `options`. Any layout option rules out a page."""
    has_layout_option = options.separator or options.header is not None or options.text not in ((), ("text",))
    if has_layout_option or file.suffix in _GENERATED_FILE_SUFFIXES:
        return None
    text, is_complete = file.peek_text(MAX_PAGE_CHARACTERS)
    if not is_complete:
        return None
    for candidate in find_page_candidates(text):
        if candidate.is_likely and candidate.line_format.matches_label_option(options.label):
            return candidate
    return None


def _has_only_plain_rows(candidate: PageParseCandidate) -> bool:
    """Return whether the page has nothing that the other formats would mistake for a text or a label."""
    line_format = candidate.line_format
    if isinstance(candidate, HeadingsParseCandidate) or candidate.is_assignment:
        return False
    first_marker = candidate.rows[0].line.list_marker
    is_delimited = line_format.separator == "\t" or not (candidate.is_space_separated or first_marker)
    if is_delimited:
        return not _has_prose_below_rows(candidate, line_format.separator)
    if candidate.ends_with_test_row and not (line_format.is_label_first or first_marker):
        return False  # The other formats take a question mark as the last word for punctuation.
    has_unsupported_markers = first_marker and not re.match(LIST_MARKER_PATTERN, first_marker)
    if has_unsupported_markers or any(row.line.has_caption for row in candidate.rows):
        return False
    return all(_is_two_column_header(line.body) for line in candidate.skipped_lines)


def _has_prose_below_rows(candidate: PageParseCandidate, separator: str) -> bool:
    """Return whether the lines below the rows are prose, and not texts that have no label.

    The evidence is a blank line in between, or a title without `separator` above the rows.
    """
    last_number = candidate.rows[-1].line.line_number
    lines_above, _, lines_below = candidate.partition_skipped_lines()
    has_title = any(separator not in line.raw_text + line.body for line in lines_above)
    return bool(lines_below) and (has_title or lines_below[0].line_number > last_number + 1)


def _is_two_column_header(text: str) -> bool:
    names = text.split()
    return (
        len(names) == 2
        and max(map(rank_label_column_name, names)) >= KNOWN_LABEL_RANK
        and any(map(is_text_column_name, names))
    )


def _format_line_range(paragraph: list[PageLine]) -> str:
    first_number = paragraph[0].line_number
    last_number = paragraph[-1].line_number
    return str(first_number) if first_number == last_number else f"{first_number}-{last_number}"
