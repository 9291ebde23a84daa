"""Read lines of a label and term counts: `comedy fun:1 love:2`, or libsvm's `+1 3:1 7:2`.

Counts are expanded into a text that repeats each term, so that the rest of nbtui sees ordinary documents.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from nbtui.core.errors import InputError
from nbtui.core.limits import MAX_COMPRESSION_RATIO, MAX_DOCUMENT_BYTES, MIN_RATIO_CHECK_BYTES
from nbtui.corpus.formats.lines import LIST_MARKER_PATTERN
from nbtui.corpus.schema.profile import NUMBER_PATTERN, ColumnProfile, has_text_and_label_names
from nbtui.corpus.sources.byte_stream import DataFile
from nbtui.corpus.table import (
    ColumnSelection,
    ReadOptions,
    RowBatch,
    Table,
    build_string_frame,
    make_line_numbers,
)

NO_WORD_ORDER_NOTE = (
    "Counts do not say in which order the words stood, so n-grams and negation mean nothing here."
)

_TOKEN_PATTERN = re.compile(r'[^\s,;"{}]+')
_FEATURE_ID_PATTERN = "0|[1-9][0-9]{0,17}"
_INTEGER_PATTERN = re.compile(r"(0|[1-9][0-9]*)(?:\.0*)?")
# An optional label and query id, then a numeric feature id.
_LIBSVM_LINE_PATTERN = re.compile(r"\s*+(?:[^\s:#]++\s++)?(?:qid:\S++\s++)?[0-9]++:")
# libsvm's comment and query id. Among words, `#tag:2` and `qid:2` are counts, so a comment needs a bare `#`.
_LIBSVM_IGNORED_PATTERN = re.compile(r"#.*|(?<!\S)qid:[^\s#]+")
_WORD_COUNTS_IGNORED_PATTERN = re.compile(r"(?<!\S)#(?!\S).*")
_MIN_VECTOR_LINE_FRACTION = 0.8
_MIN_LONGEST_VECTOR_LENGTH = 2
_BATCH_LINE_COUNT = 1000
_MAX_QUOTED_LENGTH = 60


class _CountVector(NamedTuple):
    label: str
    pairs: list[tuple[str, str]]  # Each term and its unparsed count.


class ExpansionGuard:
    """Limit the size of expanded counts, since a few digits can stand for a text of any length.

    `row_unit` is the word for a row in error messages.
    """

    def __init__(self, row_unit: str) -> None:
        self._row_unit = row_unit
        self._total_stored_size = 0
        self._total_expanded_size = 0.0

    def check_row_size(self, row_number: int, stored_size: int, expanded_size: float) -> None:
        """Add one row's size in the file and as a text, before it is expanded.

        Raises:
            InputError: The row exceeds `MAX_DOCUMENT_BYTES`, or the totals exceed `MAX_COMPRESSION_RATIO`.
        """
        self._total_stored_size += stored_size
        self._total_expanded_size += expanded_size
        if expanded_size > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"The counts at {self._row_unit} {row_number} are too large: they stand for a document of "
                f"over {MAX_DOCUMENT_BYTES // 2**20} MiB, which is the limit."
            )
        if self._total_expanded_size > max(
            MIN_RATIO_CHECK_BYTES, MAX_COMPRESSION_RATIO * self._total_stored_size
        ):
            raise InputError(
                f"The counts up to {self._row_unit} {row_number} are too large: they stand for text of over "
                f"{MAX_COMPRESSION_RATIO} times their own size, which is the limit."
            )


class CountVectorTable(Table):
    """A `file` of count vectors, whose first lines have the labels in `label_profile`.

    Matches of `ignored_pattern` are removed from each line, and `header_line` is skipped.
    """

    format_name = "Lines of word:count pairs"

    def __init__(
        self,
        file: DataFile,
        ignored_pattern: re.Pattern[str],
        header_line: str | None,
        label_profile: ColumnProfile,
    ) -> None:
        self.file = file
        self.column_names = ["label", "text"]
        self.fixed_selection = ColumnSelection((1,), 0)
        self.has_explicit_labels = label_profile.is_possible_label_column
        self._ignored_pattern = ignored_pattern
        self._header_line = header_line
        self.load_sample_rows()

    def get_notes(self) -> list[str]:
        return [NO_WORD_ORDER_NOTE]

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        guard = ExpansionGuard(self.row_unit)
        for block_line_number, lines in self.file.iter_line_batches():
            for offset in range(0, len(lines), _BATCH_LINE_COUNT):
                first_line_number = block_line_number + offset
                rows = [
                    _expand_line(self._clean_line(line), line_number, guard)
                    for line_number, line in enumerate(
                        lines.slice(offset, _BATCH_LINE_COUNT), first_line_number
                    )
                ]
                cells = build_string_frame(rows, len(self.column_names))
                yield RowBatch(cells, make_line_numbers(first_line_number, len(rows)))

    def _clean_line(self, line: str) -> str:
        if "#" in line or "qid:" in line:
            line = self._ignored_pattern.sub("", line)
        return "" if line == self._header_line else line


def read_count_vectors(file: DataFile, options: ReadOptions, require_labels: bool) -> Table | None:
    """Return `file` as count vectors if its first line and most others are, and one has several pairs."""
    if options.separator or options.text not in ((), ("text",)):
        return None
    ignored_pattern = (
        _LIBSVM_IGNORED_PATTERN if _is_libsvm(file.first_lines) else _WORD_COUNTS_IGNORED_PATTERN
    )
    cleaned_lines = (ignored_pattern.sub("", line) for line in file.first_lines)
    lines = list(filter(str.strip, cleaned_lines))
    names = _TOKEN_PATTERN.findall(lines[0]) if lines else []
    header_line = lines.pop(0) if len(names) == 2 and has_text_and_label_names(names) else None
    if not lines or not _parse_line(lines[0]):
        return None
    vectors = [vector for line in lines if (vector := _parse_line(line)) and vector.pairs]
    if len(vectors) < _MIN_VECTOR_LINE_FRACTION * len(lines):
        return None
    if all(len(vector.pairs) < _MIN_LONGEST_VECTOR_LENGTH for vector in vectors):
        return None
    has_words = any(re.search(r"[^\W\d]", term) for vector in vectors for term, _ in vector.pairs)
    if not has_words and not all(map(_is_libsvm_count_vector, vectors)):
        return None
    return CountVectorTable(
        file, ignored_pattern, header_line, ColumnProfile(vector.label for vector in vectors)
    )


def make_invalid_count_error(cell: str, term: str, row_unit: str, row_number: int) -> InputError:
    """Return the error for a `cell` that should hold the count of `term`."""
    return InputError(
        f"The count of {term[:_MAX_QUOTED_LENGTH]!r} at {row_unit} {row_number} is "
        f"{cell[:_MAX_QUOTED_LENGTH]!r}. A count must be an integer of at least 0."
    )


def _is_libsvm(lines: list[str]) -> bool:
    """Return whether most of `lines`, other than comments, start with a numeric feature id."""
    data_lines = [line for line in lines if not line.lstrip().startswith("#")]
    libsvm_line_count = sum(bool(_LIBSVM_LINE_PATTERN.match(line)) for line in data_lines)
    return 2 * libsvm_line_count > len(data_lines)


def _parse_line(line: str) -> _CountVector | None:
    """Parse `line`, which may start with a list marker."""
    return _parse_vector(line) or _parse_vector(re.sub(LIST_MARKER_PATTERN, "", line))


def _parse_vector(text: str) -> _CountVector | None:
    """Parse `term:count` pairs with an optional label at one end. Return None for anything else."""
    tokens = _TOKEN_PATTERN.findall(text.replace(" - ", " "))
    label = ""
    if tokens and not _is_count_pair(tokens[0]):
        label = tokens.pop(0).removesuffix(":")
    elif tokens and not _is_count_pair(tokens[-1]):
        label = tokens.pop()
    if not all(map(_is_count_pair, tokens)):
        return None
    partitions = (token.rpartition(":") for token in tokens)
    return _CountVector(label, [(term, count) for term, _, count in partitions])


def _is_count_pair(token: str) -> bool:
    _, colon, count = token.rpartition(":")
    return bool(colon and (count.isdecimal() or NUMBER_PATTERN.fullmatch(count)))


def _is_libsvm_count_vector(vector: _CountVector) -> bool:
    """Return whether ascending feature ids have integer counts. Times, scores and measurements do not."""
    if not all(
        re.fullmatch(_FEATURE_ID_PATTERN, term) and _INTEGER_PATTERN.fullmatch(count)
        for term, count in vector.pairs
    ):
        return False
    feature_ids = [int(term) for term, _ in vector.pairs]
    return all(previous < current for previous, current in pairwise(feature_ids))


def _expand_line(line: str, line_number: int, guard: ExpansionGuard) -> list[str]:
    """Return the label of `line` and a text that repeats each of its terms."""
    vector = _parse_line(line)
    if vector is None:
        raise InputError(f"Line {line_number} is not a label and word:count pairs, as the other lines are.")
    term_counts = []  # Each term has a trailing space.
    for term, cell in vector.pairs:
        count = float(cell)
        if not count.is_integer() or count < 0:
            raise make_invalid_count_error(cell, term, "line", line_number)
        term_counts.append((term + " ", int(count)))
    guard.check_row_size(line_number, len(line), sum(len(term) * count for term, count in term_counts))
    return [vector.label, "".join(term * count for term, count in term_counts).rstrip()]
