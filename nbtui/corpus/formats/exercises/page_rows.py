"""Extract the labelled rows from the lines of an exercise, and leave out the prose around them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from nbtui.corpus.formats.exercises.lists import LABEL_TAG_PATTERN
from nbtui.corpus.formats.exercises.page_text import (
    ASSIGNMENT_TERM_PATTERN,
    BULLET_PATTERN,
    SENTENCE_END_PATTERN,
    PageLine,
    get_marker_style,
    has_assignment_terms,
    is_header_line,
)
from nbtui.corpus.formats.lines import LIST_MARKER_PATTERN, LineFormat
from nbtui.corpus.schema.profile import COMMON_LABELS, SENTENCE_START_WORDS
from nbtui.corpus.schema.validation import TEST_DOCUMENT_LABEL

COMMON_EXERCISE_LABELS = COMMON_LABELS | {"yes", "no"}
# A sign, or up to three words.
LABEL_PATTERN = r"[-+]1?|\w[\w/'-]*(?: [\w/'-]+){0,2}"
# Formats with a label in brackets. The separator holds one bracket, and each value is the other.
OUTER_BRACKETS = {
    LineFormat(" (", is_label_first=False): ")",
    LineFormat(" [", is_label_first=False): "]",
    LineFormat(") ", is_label_first=True): "(",
    LineFormat("] ", is_label_first=True): "[",
}

_SPACED_SEPARATORS = (" - ", " – ", " — ", " -- ", " -> ", " --> ", " => ", " → ", " = ")
_SEPARATORS = ("\t", *_SPACED_SEPARATORS, ": ", ",", ";", "|", " ")
# Of two formats with equal evidence, the first wins.
_LINE_FORMATS = (
    *(LineFormat(separator, is_label_first) for separator in _SEPARATORS for is_label_first in (False, True)),
    *OUTER_BRACKETS,
)

_ASCII_MINUS_SIGNS = {"−": "-", "–": "-"}
_FUNCTION_WORDS = SENTENCE_START_WORDS | {"of", "to", "for", "with", "on", "or", "as", "by", "each", "your"}
_HEADING_PATTERN = re.compile(r"(?i)(?:(?:class|category|label):? )?([-+]|\w[\w/'-]*(?: [\w/'-]+){0,2}) ?:")
_INSTRUCTION_HEADING_PATTERN = re.compile(r"(?i)(?:task|question|instruction|note|hint|requirement|step)s?")
# The key in `(label: spam)` and `class = spam`.
_LABEL_KEY_PATTERN = re.compile(r"(?i)(?<![^\s(\[])(?:label|class|category) ?[:=] ?")
_TITLE_PATTERN = re.compile(r"(?i)(?:exercise|question|problem|table|figure|example|task) [0-9]")

_MIN_ANCHOR_RUN_LENGTH = 2
_MAX_ANCHOR_LENGTH_RATIO = 2


class PageRow(NamedTuple):
    """A document, and the line that it was parsed from."""

    line: PageLine
    text: str
    label: str


def iter_row_selections(lines: list[PageLine]) -> Iterator[tuple[LineFormat, list[PageRow]]]:
    """Yield each way to read `lines`, as a line format and the rows that it selects.

    Each style of list marker is combined with each line format.
    """
    lines_by_style: dict[str, list[PageLine]] = defaultdict(list)
    for line in lines:
        lines_by_style[get_marker_style(line.list_marker)].append(line)
    may_be_assignment = has_assignment_terms(lines)
    # If at least half of the lines have markers, those without are not the rows.
    if not may_be_assignment and len(lines_by_style) > 1 and 2 * len(lines_by_style[""]) <= len(lines):
        del lines_by_style[""]
    for styled_lines in lines_by_style.values():
        for line_format in _LINE_FORMATS:
            rows = [row for line in styled_lines if (row := _parse_row(line, line_format))]
            assignment_rows = _select_assignment_rows(rows, line_format, lines) if may_be_assignment else []
            yield line_format, assignment_rows or _trim_surrounding_prose(rows)


def join_wrapped_rows(lines: list[PageLine]) -> list[PageLine]:
    """Join a list item that has no label to the lines below it, if they end with another item's label."""
    item_labels = {
        (get_marker_style(line.list_marker), _find_trailing_label(line)) for line in lines if line.list_marker
    }
    joined_lines: list[PageLine] = []
    item_index = None  # The index in `joined_lines` of the list item that has no label yet.
    for line in lines:
        label = _find_trailing_label(line)
        if line.list_marker:
            item_index = len(joined_lines)
        elif joined_lines and line.line_number > joined_lines[-1].line_number + 1:
            item_index = None
        joined_lines.append(line)
        if item_index is not None and (label or line.body.endswith(":")):
            item, *continuation = joined_lines[item_index:]
            if label and continuation and (get_marker_style(item.list_marker), label) in item_labels:
                body = " ".join(part.body for part in joined_lines[item_index:])
                joined_lines[item_index:] = [item._replace(body=body, raw_text=item.list_marker + body)]
            item_index = None
    return joined_lines


def is_explicit_row(row: PageRow, line_format: LineFormat) -> bool:
    """Return whether `row` has a list marker, or a separator that is rare in prose."""
    return bool(row.line.list_marker) or line_format.separator not in (" ", ",")


def is_heading(line: PageLine) -> bool:
    """Return whether `line` is a heading such as `spam:`, which may label the lines below it."""
    return bool(_HEADING_PATTERN.fullmatch(line.body))


def split_list_item(line: PageLine) -> tuple[str, str]:
    """Return the style of the bullet or number of `line`, or "" if it has none, and the text after it."""
    if line.list_marker:
        return get_marker_style(line.list_marker), line.body
    marker = re.match(f"{BULLET_PATTERN}|{LIST_MARKER_PATTERN}", line.body)
    return (get_marker_style(marker[0]), line.body[marker.end() :]) if marker else ("", line.body)


def _parse_row(line: PageLine, line_format: LineFormat) -> PageRow | None:
    """Split `line` into a text and a label, or return None if either is missing."""
    body = _strip_label_annotations(line.body)
    # Most lines lack most separators. The separator " " stands for several kinds of space.
    if line_format.separator != " " and line_format.separator not in body:
        return None
    cells = [cell.strip() for cell in line_format.split_line(body)]
    text, label = line_format.reorder(*cells)
    if bracket := OUTER_BRACKETS.get(line_format):
        label = label.rstrip(".").strip(bracket) if bracket in label else ""
    elif line_format.separator in _SPACED_SEPARATORS:
        label = label.rstrip(".,;")
    if not text or not label or "\t" in text:
        return None
    return PageRow(line, text, _ASCII_MINUS_SIGNS.get(label, label))


@lru_cache(maxsize=1024)  # Each line is parsed once for each line format.
def _strip_label_annotations(body: str) -> str:
    """Return `body` without `label:` before its label or `(Label)` after it."""
    return _LABEL_KEY_PATTERN.sub("", re.sub(LABEL_TAG_PATTERN, "", body))


def _find_trailing_label(line: PageLine) -> str | None:
    """Return the label that follows a dash, an arrow or an equals sign at the end of `line`, if any."""
    rows = (_parse_row(line, LineFormat(separator, is_label_first=False)) for separator in _SPACED_SEPARATORS)
    return next((row.label for row in rows if row and re.fullmatch(LABEL_PATTERN, row.label)), None)


def select_rows_under_headings(lines: list[PageLine]) -> list[PageRow]:
    """Label each line with the heading above it. A line with another marker style than row 1 is prose."""
    rows: list[PageRow] = []
    label = ""
    for line in lines:
        marker_style, text = split_list_item(line)
        starts_test_section = bool(rows) and line.has_caption and line.raw_text.casefold().startswith("test")
        if starts_test_section:
            label = TEST_DOCUMENT_LABEL
        is_item = not rows or starts_test_section or marker_style == split_list_item(rows[0].line)[0]
        if heading := _HEADING_PATTERN.fullmatch(line.body):
            label = "" if _INSTRUCTION_HEADING_PATTERN.fullmatch(heading[1]) else heading[1]
        elif label and text and is_item:
            rows.append(PageRow(line, text, label))
    return rows


def _select_assignment_rows(
    rows: list[PageRow], line_format: LineFormat, lines: list[PageLine]
) -> list[PageRow]:
    """Select the consistently labelled `rows`, wherever prose surrounds them. Empty if `lines` has no prose.

    The anchors are the rows whose label recurs. Any other row must resemble them to be selected.
    """
    rows = [row for row in rows if row.label == TEST_DOCUMENT_LABEL or re.fullmatch(LABEL_PATTERN, row.label)]
    anchors = _select_recurring_rows([row for row in rows if row.label.casefold() not in _FUNCTION_WORDS])
    is_explicit = bool(anchors) and is_explicit_row(anchors[0], line_format)
    if not is_explicit:
        anchors = [row for row in anchors if not ASSIGNMENT_TERM_PATTERN.search(row.line.body)]
    anchor_runs = _split_runs(anchors, lines)
    longest_run = max(anchor_runs, key=len, default=[])
    if len(longest_run) < _MIN_ANCHOR_RUN_LENGTH or len(rows) == len(lines):
        return []

    labels = {row.label.casefold() for row in longest_run} | {TEST_DOCUMENT_LABEL}
    selected_rows = []
    for run in anchor_runs:
        # Words at the ends of wrapped prose recur by chance, but then a sentence is already in progress.
        is_separate = is_explicit or run is longest_run or not _continues_sentence(run[0].line, lines)
        has_same_labels = all(row.label.casefold() in labels for row in run)
        if is_separate and (has_same_labels or len(run) > 1 or _resembles_anchor(run[0], longest_run)):
            selected_rows += run
    if not has_assignment_terms(set(lines) - {row.line for row in selected_rows}):
        return []

    # A similar row, such as the only one of its class, must have a marker or be in a run with a selected row.
    similar_rows = [row for row in rows if row not in selected_rows and _resembles_anchor(row, selected_rows)]
    runs = _split_runs(sorted(selected_rows + similar_rows), lines)
    return [
        row
        for run in runs
        if run[0].line.list_marker or not set(run).isdisjoint(selected_rows)
        for row in run
    ]


def _split_runs(rows: list[PageRow], lines: list[PageLine]) -> list[list[PageRow]]:
    """Group `rows` that are consecutive in `lines`."""
    rows_by_line = {row.line: row for row in rows}
    groups = groupby(lines, rows_by_line.__contains__)
    return [[rows_by_line[line] for line in group] for is_row, group in groups if is_row]


def _continues_sentence(line: PageLine, lines: list[PageLine]) -> bool:
    """Return whether the line directly above `line` is part of a sentence that has not ended."""
    return any(
        previous.line_number == line.line_number - 1 and previous.body and not _ends_sentence(previous)
        for previous in lines
    )


def _ends_sentence(line: PageLine) -> bool:
    return bool(SENTENCE_END_PATTERN.search(line.body))


def _select_recurring_rows(rows: list[PageRow]) -> list[PageRow]:
    """Select the rows whose label recurs, is a common one, or marks the test document."""
    label_counts = Counter(row.label.casefold() for row in rows)
    recurring_labels = {label for label, count in label_counts.items() if count > 1}
    accepted_labels = recurring_labels | COMMON_EXERCISE_LABELS | {TEST_DOCUMENT_LABEL}
    return [row for row in rows if row.label.casefold() in accepted_labels]


def _resembles_anchor(row: PageRow, anchors: list[PageRow]) -> bool:
    """Return whether `row` has the capitalization, punctuation and approximate length of one of `anchors`."""

    def get_style(row: PageRow) -> tuple[bool, ...]:
        return row.label[0].isupper(), row.text[0].isupper(), _ends_sentence(row.line)

    body = row.line.body
    if ASSIGNMENT_TERM_PATTERN.search(body) or _TITLE_PATTERN.match(body) or is_header_line(body):
        return False
    return any(
        get_style(row) == get_style(anchor) and len(body) <= _MAX_ANCHOR_LENGTH_RATIO * len(anchor.line.body)
        for anchor in anchors
    )


def _trim_surrounding_prose(rows: list[PageRow]) -> list[PageRow]:
    """Drop a header and prose from both ends of `rows`. A list marker or a recurring label proves a row."""
    recurring_rows = set(_select_recurring_rows(rows))
    anchors = [row for row in rows if row.line.list_marker or row in recurring_rows]
    indices = [
        index for index, row in enumerate(rows) if row in anchors or _is_plausible_singleton(row, anchors)
    ]
    return rows[indices[0] : indices[-1] + 1] if indices else []


def _is_plausible_singleton(row: PageRow, anchors: list[PageRow]) -> bool:
    """Return whether `row` could be the only one of its class. A sentence can if an anchor is one too."""
    if is_header_line(row.line.body) or _TITLE_PATTERN.match(row.line.body):
        return False
    if not _ends_sentence(row.line):
        return True
    return bool(re.fullmatch(LABEL_PATTERN, row.label)) and any(
        _ends_sentence(anchor.line) and anchor.label.istitle() == row.label.istitle() for anchor in anchors
    )
