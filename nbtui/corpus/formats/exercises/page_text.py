"""Analyze the text of an exercise that was copied from a page.

This module strips captions and list markers from its lines, recognizes the prose of an assignment, and finds
the test document in that prose.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from nbtui.corpus.formats.exercises.lists import get_marker_ordinal
from nbtui.corpus.formats.lines import LIST_MARKER_PATTERN
from nbtui.corpus.schema.profile import has_text_and_label_names

BULLET_PATTERN = r"[•◦▪●‣·\uf0b7]\s*|[-–*]\s+"
SENTENCE_END_PATTERN = re.compile(r"[.?!:][\"”')]*$")
# Terms that an assignment has and that an ordinary text, such as a review, does not.
ASSIGNMENT_TERM_PATTERN = re.compile(
    r"(?i)bayes|\bclassi(?:fy|f?iers?|fication)\b|smoothing|\blikelihoods?\b|\bposterior|\bcorpus\b"
    r"|\blabell?ed\b|\b(?:train(?:ing)?|test) (?:set|data|doc|example|review|sentence|message)"
    r"|\b(?:which|what|likely|likeliest|probable|predict the) (?:class|label|category)\b"
    r"|\bprobabilit(?:y|ies)\b|\bshow your work|^\W*(?:homework|assignment|exercise|problem set)\b"
)

# A list marker, a row number with no punctuation such as `d1`, or a bullet.
_ROW_MARKER_PATTERN = re.compile(
    rf"{LIST_MARKER_PATTERN}|^(?:[A-Za-z]{{1,8}}|(?i:doc|document) )?[0-9]{{1,4}}\s+|{BULLET_PATTERN}"
)
# A caption such as `Training set` or `Test:` in front of a row.
_CAPTION_PATTERN = re.compile(
    r"(?i)^(?:train(?:ing)?|test(?:ing)?)"
    r"(?: (?:set|data|documents?|examples?)\b:?|:|(?=\t|$|\s+(?:[a-z]?[0-9]+[.):]?|[-−–+?])\s))\s*"
)
_MIN_CONSECUTIVE_MARKERS = 3
_MAX_HEADER_WORD_COUNT = 5

_TEST_CUE_PATTERN = re.compile(
    r"(?i)\b(?:test|new|unseen|unlabell?ed|query|classify|predict|evaluate|apply|assign|class|label)\w{0,3}\b"
)
_WORD_LIST_CUE_PATTERN = re.compile(r"(?i)vocabular|bag.of.words?|stop.?words|features|\bclasses\b|\bV\b")
_DELIMITED_SPAN_PATTERN = re.compile(
    r"\{([^{}]+)\}|\[([^\[\]]+)\]|[“„«]([^“”»]+)[”“»]"
    r"""|(?<!\w)(?:"([^"]+)"|`([^`]+)`|['‘](\w(?:[^'’]|['’](?=\w))*)['’]|\(([^()]+)\)(?=[.?]?$))""",
    re.MULTILINE,
)
# A span continues on the next line only if that starts in lower case, as a hard-wrapped sentence does.
_SPAN_AFTER_COLON_PATTERN = re.compile(r"[:=]\s*+((?:[^.?!:=\n]|\n(?=[a-z](?!\w{0,3}[.)]\s)))+)")
_SPAN_AFTER_REQUEST_PATTERN = re.compile(
    r"(?i)\b(?:(?:class|label) (?:of|for)|classify)\s+"
    r"(?:(?:\w+\s+){1,2}(?:document|sentence|review|text|message)\s+)?([^.?!:=\n]+)(?=[.?!]|$)"
)
_LINE_SPAN_PATTERN = re.compile(r"(?m)(?<!,\n)^([^:=\n]+)$")
_TRAILING_INSTRUCTION_PATTERN = re.compile(r"(?is)\W+(?:and |then )?(?:compute|calculate|report|assume)\b.*")
_SENTENCE_BREAK_PATTERN = re.compile(r"[.?!]\s+(?=\S.*\w)|(?:\n\n|\n(?=[A-Z]))(?=\S.*\w)", re.DOTALL)

# How many of a test document's words must occur in the training texts.
_MIN_KNOWN_FRACTION_IF_DELIMITED = 0.2
_MIN_KNOWN_FRACTION = 0.5
_MIN_KNOWN_COUNT_WITHOUT_CUE = 2
_KNOWN_WORD_WEIGHT = 2  # Against -1 for an unknown word.


class PageLine(NamedTuple):
    """A line that is not blank."""

    line_number: int  # In the file, from 1.
    raw_text: str
    body: str  # The text after the caption and the list marker.
    has_caption: bool
    list_marker: str = ""  # A number, a letter or a bullet, with its punctuation and spaces.


def parse_page_lines(text: str) -> list[PageLine]:
    """Return the lines of `text` that are not blank."""
    raw_lines = map(str.strip, re.split(r"\r\n|\r|\n", text.replace("\xa0", " ")))
    lines = [_parse_line(number, raw_text) for number, raw_text in enumerate(raw_lines, 1) if raw_text]
    markers = _find_list_markers(lines)
    return [_remove_list_marker(line, markers.get(line.line_number, "")) for line in lines]


def get_marker_style(marker: str) -> str:
    """Return a key that the markers of one list share: `0.` for `1.` and `12.`, or `(a)` for `(b)`."""
    counter_pattern = r"[0-9]+" if re.search(r"[0-9]", marker) else r"[A-Za-z]+"
    return re.sub(counter_pattern, lambda match: "0" if match[0].isdecimal() else "a", marker.strip())


def is_header_line(text: str) -> bool:
    """Return whether `text` is a few words that name a text column and a label column, and no sentence."""
    words = re.findall(r"\w+", text)
    return (
        len(words) <= _MAX_HEADER_WORD_COUNT
        and has_text_and_label_names(words)
        and not SENTENCE_END_PATTERN.search(text)
    )


def has_assignment_terms(lines: Iterable[PageLine]) -> bool:
    """Return whether any of `lines`, other than a header, has a term of a classification exercise."""
    return any(
        ASSIGNMENT_TERM_PATTERN.search(line.raw_text) and not is_header_line(line.body) for line in lines
    )


def split_paragraphs(lines: Sequence[PageLine]) -> list[list[PageLine]]:
    """Group `lines` whose line numbers are consecutive."""
    runs = groupby(enumerate(lines), lambda pair: pair[1].line_number - pair[0])
    return [[line for _, line in run] for _, run in runs]


def is_prose(paragraph: Sequence[PageLine]) -> bool:
    """Return whether `paragraph` is complete sentences, and so not the remainder of a wrapped row."""
    first_letters = re.search(r"[^\W\d_]{2}", paragraph[0].body)
    starts_sentence = bool(paragraph[0].list_marker or (first_letters and not first_letters[0].islower()))
    return any(ASSIGNMENT_TERM_PATTERN.search(line.body) for line in paragraph) or (
        starts_sentence and any(SENTENCE_END_PATTERN.search(line.body) for line in paragraph)
    )


def find_test_document(prose_lines: Sequence[PageLine], training_texts: Iterable[str]) -> str | None:
    """Return the span of `prose_lines` that the exercise asks to classify, or None if there is none.

    A candidate is in brackets or quotes, after a colon, or on its own line, and shares words with
    `training_texts`. The rest of its sentence must ask for a prediction, and not introduce a word list.
    """
    vocabulary = set(_split_words(" ".join(training_texts)))
    prose = "\n\n".join(
        "\n".join(line.raw_text.removeprefix(line.list_marker) for line in paragraph)
        for paragraph in split_paragraphs(prose_lines)
    )
    scores: dict[str, tuple[bool, bool, bool, int]] = {}
    for start, span, is_delimited in _iter_spans(prose):
        words = _split_words(span)
        known_count = sum(word in vocabulary for word in words)
        min_fraction = _MIN_KNOWN_FRACTION_IF_DELIMITED if is_delimited else _MIN_KNOWN_FRACTION
        if not words or known_count < min_fraction * len(words) or ASSIGNMENT_TERM_PATTERN.search(span):
            continue
        introduction = _SENTENCE_BREAK_PATTERN.split(prose[:start])[-1]
        has_cue = bool(_TEST_CUE_PATTERN.search(introduction))
        is_word_list = bool(_WORD_LIST_CUE_PATTERN.search(introduction)) or sorted(words) == sorted(
            vocabulary
        )
        is_mostly_known = known_count >= max(_MIN_KNOWN_COUNT_WITHOUT_CUE, _MIN_KNOWN_FRACTION * len(words))
        if has_cue or (is_mostly_known and not is_word_list):
            word_score = _KNOWN_WORD_WEIGHT * known_count - (len(words) - known_count)
            score = (has_cue and not is_word_list, len(words) > 1, is_delimited, word_score)
            scores.setdefault(" ".join(span.split()), score)
    return max(scores, key=scores.__getitem__, default=None)


def _parse_line(line_number: int, raw_text: str) -> PageLine:
    """Return a line without its caption. A row of a Markdown table becomes tab-separated."""
    body = raw_text
    if body.startswith("|") and body.endswith("|"):
        body = "\t".join(cell.strip() for cell in body.strip("|").split("|")).strip() or body
    body, caption_count = _CAPTION_PATTERN.subn("", body)
    return PageLine(line_number, raw_text, body, has_caption=caption_count > 0)


def _remove_list_marker(line: PageLine, marker: str) -> PageLine:
    return line._replace(body=line.body.removeprefix(marker), list_marker=marker)


def _find_list_markers(lines: list[PageLine]) -> dict[int, str]:
    """Map line numbers to list markers, for each style that is a bullet or that counts up.

    The rows and the parts of the question may have different styles.
    """
    markers_by_style: dict[str, dict[int, str]] = defaultdict(dict)
    for line in lines:
        if match := _ROW_MARKER_PATTERN.match(line.body):
            markers_by_style[get_marker_style(match[0])][line.line_number] = match[0]
    # If a line that starts with "+" is next to one that starts with a sign, a dash is a class and no bullet.
    leading_symbols = "".join(line.body[0] if line.body[1:2].isspace() else " " for line in lines)
    has_sign_labels = re.search(r"[-–]\+|\+[-–+]", leading_symbols)
    list_markers: dict[int, str] = {}
    for style, markers in markers_by_style.items():
        is_bullet = re.fullmatch(BULLET_PATTERN, f"{style} ") and not (has_sign_labels and style in "-–")
        if is_bullet or _has_consecutive_markers(list(markers.values())):
            list_markers |= markers
    return list_markers


def _has_consecutive_markers(markers: list[str]) -> bool:
    """Return whether `markers` include a series that counts up by one. Labels such as `1:` repeat more."""
    if 2 * len(set(markers)) < len(markers) or not re.search(r"\w", markers[0]):
        return False
    for first_marker in ("a", "i"):  # Letters and Roman numerals have the same style.
        series_lengths: dict[int, int] = {}  # Keyed by the last ordinal of the series.
        for marker in markers:
            if (ordinal := get_marker_ordinal(marker, first_marker)) or "0" in marker:
                series_lengths[ordinal] = series_lengths.get(ordinal - 1, 0) + 1
        if max(series_lengths.values(), default=0) >= _MIN_CONSECUTIVE_MARKERS:
            return True
    return False


def _iter_spans(prose: str) -> Iterator[tuple[int, str, bool]]:
    """Yield the start offset and the text of each candidate, and whether it is in brackets or quotes."""
    for match in _DELIMITED_SPAN_PATTERN.finditer(prose):
        yield match.start(), "".join(match.groups("")), True
    for pattern in (_SPAN_AFTER_COLON_PATTERN, _SPAN_AFTER_REQUEST_PATTERN, _LINE_SPAN_PATTERN):
        for match in pattern.finditer(prose):
            if not _DELIMITED_SPAN_PATTERN.search(match[1]):
                yield match.start(1), _TRAILING_INSTRUCTION_PATTERN.sub("", match[1]).strip(" .,;"), False


def _split_words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
