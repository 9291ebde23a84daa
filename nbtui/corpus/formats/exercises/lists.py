"""Read and patch enumerated lists, such as `a) fun, couple - comedy(Label)` or `1. fun, couple comedy`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from string import ascii_lowercase
from typing import NamedTuple

from nbtui.corpus.formats.csv.scoring import (
    LABEL_SEPARATOR_SCORE,
    RAGGED_ROWS_SCORE,
    SPACE_SEPARATOR_SCORE,
    DelimiterScorer,
    is_first_word_label,
)
from nbtui.corpus.formats.lines import LIST_MARKER_PATTERN, LineFormat
from nbtui.corpus.schema.profile import ColumnProfile
from nbtui.corpus.schema.validation import TEST_DOCUMENT_LABEL
from nbtui.corpus.sources.byte_stream import DataFile
from nbtui.corpus.table import (
    ColumnSelection,
    OriginalFile,
    ReadOptions,
    RowBatch,
    RowEdits,
    Table,
    TablePatcher,
    UnsupportedEditError,
    make_line_numbers,
)
lazy from nbtui.corpus.formats.line_patcher import LabeledLineSerializer, LinePatcher

# The `(Label)` or `(class)` that some exercises print after each label.
LABEL_TAG_PATTERN = r"(?i)\s*\((?:label|class)\)\s*$"

# The base score of each separator. Of two formats with equal scores, the first wins.
_SEPARATOR_SCORES = {
    **dict.fromkeys(("\t", " - ", " – ", " — ", " -> ", " => ", " → ", ": "), LABEL_SEPARATOR_SCORE),
    **dict.fromkeys((",", ";", "|"), RAGGED_ROWS_SCORE),
    " ": SPACE_SEPARATOR_SCORE,
}

_MIN_MARKED_LINE_FRACTION = 0.8
_MIN_DISTINCT_MARKER_FRACTION = 0.9
_MIN_ASCENDING_MARKER_FRACTION = 0.75
_MIN_TABLE_SEPARATOR_COUNT = 2
# In this many lines or fewer, equal numbers of commas may be a coincidence.
_MAX_COINCIDENTAL_LINE_COUNT = 10

_ROMAN_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_ROMAN_NUMERALS = [tens + units for tens in ("", "x", "xx") for units in _ROMAN_UNITS][1:]


class _ListFormat(NamedTuple):
    """A line that consists of an optional marker, a body in `line_format`, and an optional suffix.

    `marker_pattern` is empty in a list that has no markers.
    """

    line_format: LineFormat
    marker_pattern: str
    suffix_pattern: str

    def partition_line(self, line: str) -> tuple[str, str, str]:
        """Return the marker, the body and the suffix of `line`."""
        unmarked_line = re.sub(self.marker_pattern, "", line, count=1)
        body = re.sub(self.suffix_pattern, "", unmarked_line, count=1)
        return line.removesuffix(unmarked_line), body, unmarked_line.removeprefix(body)

    def split_line(self, line: str) -> list[str]:
        _, body, _ = self.partition_line(line)
        return self.line_format.split_line(body)


@dataclass
class _ListItemFormatter:
    """A `LabeledLineFormatter` that keeps the markers of edited lines and numbers new lines."""

    list_format: _ListFormat
    first_marker: str
    last_marker: str
    default_suffix: str

    def format_changed_line(self, line: str, text: str | None, label: str | None) -> str:
        marker, body, suffix = self.list_format.partition_line(line)
        new_body = self.list_format.line_format.format_changed_line(body, text, label)
        return marker + new_body + (suffix or self.default_suffix)

    def format_new_line(self, text: str, label: str) -> str:
        if self.list_format.marker_pattern:
            self.last_marker = _get_next_marker(self.last_marker, self.first_marker)
        return (
            self.last_marker + self.list_format.line_format.format_new_line(text, label) + self.default_suffix
        )


class EnumeratedListTable(Table):
    """A `file` of list items, read without their markers and suffixes."""

    def __init__(self, file: DataFile, list_format: _ListFormat) -> None:
        self.file = file
        self.list_format = list_format
        line_format = list_format.line_format
        self.fixed_selection = line_format.selection
        self.column_names = line_format.column_names
        self._first_marker, _, self._suffix = list_format.partition_line(file.first_lines[0])
        self._last_marker = self._first_marker
        example = self._first_marker.lstrip() + line_format.separator.join(self.column_names) + self._suffix
        self.format_name = f"Lines like {example!r}"
        self.sample_rows = [list_format.split_line(line) for line in file.first_lines]

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        line_format, marker_pattern, suffix_pattern = self.list_format
        for first_line_number, lines in self.file.iter_line_batches():
            markers = lines.str.extract(marker_pattern, 0).drop_nulls()
            if len(markers):
                self._last_marker = markers[-1]
            bodies = lines.str.replace(marker_pattern, "").str.replace(suffix_pattern, "")
            cells = line_format.split_lines(bodies)
            yield RowBatch(cells, make_line_numbers(first_line_number, len(lines)))

    def create_patcher(self, selection: ColumnSelection) -> TablePatcher | None:
        if selection != self.fixed_selection:
            return None
        codec = self.file.codec
        line_terminator = self.file.line_terminator

        def patch_list(original: OriginalFile, edits: RowEdits) -> bytes:
            # Every save starts from the original file, so it needs a formatter that has not yet counted on.
            formatter = _ListItemFormatter(
                self.list_format, self._first_marker, self._last_marker, self._suffix
            )
            serializer = LabeledLineSerializer(formatter, selection.text_indices[0], selection.label_index)
            return LinePatcher(codec, line_terminator, serializer)(original, edits)

        return patch_list


def read_enumerated_list(file: DataFile, options: ReadOptions, require_labels: bool) -> Table | None:
    """Return `file` as a list if its lines have ascending markers or label tags, and labels."""
    lines = file.first_lines
    if options.separator or options.header or len(lines) < 2 or _is_wide_table(lines):
        return None
    has_markers = _has_ascending_markers(lines)
    tagged_count = sum(bool(re.search(LABEL_TAG_PATTERN, line)) for line in lines)
    if not has_markers and 2 * tagged_count <= len(lines):
        return None
    list_formats = _iter_list_formats(LIST_MARKER_PATTERN if has_markers else "", has_tags=tagged_count > 0)
    scores = {
        list_format: _score_list_format(list_format, lines, require_labels) for list_format in list_formats
    }
    best_format = max(scores, key=scores.__getitem__)
    return EnumeratedListTable(file, best_format) if scores[best_format] >= SPACE_SEPARATOR_SCORE else None


def get_marker_ordinal(marker: str, first_marker: str) -> int:
    """Return the position of `marker`, from 1, in a list that starts with `first_marker`.

    `first_marker` decides between letters and Roman numerals. A marker of the other kind has position 0.
    """
    counter = _extract_counter(marker).lower()
    if counter.isdecimal():
        return int(counter)
    sequence = _get_counter_sequence(first_marker)
    return sequence.index(counter) + 1 if counter in sequence else 0


def _get_next_marker(marker: str, first_marker: str) -> str:
    counter = _extract_counter(marker)
    ordinal = get_marker_ordinal(marker, first_marker)
    if counter.isdecimal():
        return marker.replace(counter, str(ordinal + 1))
    sequence = _get_counter_sequence(first_marker)
    if not 0 < ordinal < len(sequence):
        raise UnsupportedEditError(f"its list has no marker after {marker.strip()!r}")
    next_counter = sequence[ordinal]
    return marker.replace(counter, next_counter.upper() if counter.isupper() else next_counter)


def _extract_counter(marker: str) -> str:
    """Return the part of `marker` that counts: `3` in `Doc 3:`, or `b` in `(b)`."""
    return str(re.findall(r"[0-9]+|[A-Za-z]+", marker)[-1])


def _get_counter_sequence(first_marker: str) -> list[str]:
    return _ROMAN_NUMERALS if _extract_counter(first_marker).lower() == "i" else list(ascii_lowercase)


def _is_wide_table(lines: list[str]) -> bool:
    """Return whether `lines` all have the same three or more cells, so that markers are just a column."""

    def has_uniform_count(separator: str) -> bool:
        counts = {line.count(separator) - line.count(separator + " ") for line in lines}
        return len(counts) == 1 and min(counts) >= _MIN_TABLE_SEPARATOR_COUNT

    return has_uniform_count("\t") or (
        len(lines) > _MAX_COINCIDENTAL_LINE_COUNT and any(map(has_uniform_count, ",;|"))
    )


def _has_ascending_markers(lines: list[str]) -> bool:
    """Return whether most lines have distinct, ascending markers. Labels such as `1:` and `a:` repeat."""
    markers = [match[0] for line in lines if (match := re.match(LIST_MARKER_PATTERN, line))]
    if len(markers) < _MIN_MARKED_LINE_FRACTION * len(lines) or not lines[0].startswith(markers[0]):
        return False
    ordinals = [get_marker_ordinal(marker, markers[0]) for marker in markers]
    ascent_count = sum(previous < current for previous, current in pairwise(ordinals))
    are_distinct = len(set(markers)) >= _MIN_DISTINCT_MARKER_FRACTION * len(markers)
    return are_distinct and ascent_count >= _MIN_ASCENDING_MARKER_FRACTION * (len(markers) - 1)


def _iter_list_formats(marker_pattern: str, has_tags: bool) -> Iterator[_ListFormat]:
    for separator in _SEPARATOR_SCORES:
        for is_label_first in (False, True):
            yield _ListFormat(LineFormat(separator, is_label_first), marker_pattern, LABEL_TAG_PATTERN)
    if not has_tags:  # Then parentheses at the end of a line may hold the label itself.
        yield _ListFormat(LineFormat(" (", is_label_first=False), marker_pattern, r"\)\s*$")


def _score_list_format(list_format: _ListFormat, lines: list[str], require_labels: bool) -> float:
    """Score the labels that `list_format` splits from `lines`, apart from those of test documents."""
    line_format = list_format.line_format
    cells = [list_format.split_line(line)[line_format.label_index] for line in lines]
    cells = [cell for cell in cells if cell.strip() != TEST_DOCUMENT_LABEL]
    labels = ColumnProfile(cells)
    base_score = _SEPARATOR_SCORES.get(line_format.separator, LABEL_SEPARATOR_SCORE)
    # Every sentence has spaces and many have commas, so labels that these separate must repeat.
    are_repeated_words = labels.matches_all(r"[\w/-]+|\+1?") and is_first_word_label(labels)
    if labels.unique_count < 2 or not (base_score == LABEL_SEPARATOR_SCORE or are_repeated_words):
        return 0
    scorer = DelimiterScorer(require_labels, has_explicit_label=False)
    return scorer.score_edge_labels(labels, len(cells), base_score)
