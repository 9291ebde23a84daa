"""Formats with one unquoted document a line: `label text`, `text - label`, the text alone, and fastText."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import polars as pl

from nbtui.core.label_sets import EMPTY_SET_NAME
from nbtui.corpus.label_cells import LabelSetCell
from nbtui.corpus.schema.profile import ColumnProfile
from nbtui.corpus.sources.byte_stream import DataFile
from nbtui.corpus.table import (
    NO_SEPARATOR,
    ColumnSelection,
    ReadOptions,
    RowBatch,
    SampleRows,
    Table,
    TablePatcher,
    UnsupportedEditError,
    make_line_numbers,
)
lazy from nbtui.corpus.formats.line_patcher import LabeledLineFormatter, LabeledLineSerializer, LinePatcher

# Every pattern in this module must mean the same to Python's `re` and to polars. They differ on \s, so the
# spaces are listed. Word processors and Chinese keyboards produce the last two.
_SPACES = " \t\xa0\u3000"
_SPACE_PATTERN = f"[{_SPACES}]"
_TOKEN_PATTERN = f"[^{_SPACES}]+"
# Indexed by the label's column.
_SPACED_LINE_PATTERNS = (
    f"^{_SPACE_PATTERN}*({_TOKEN_PATTERN}){_SPACE_PATTERN}?(.*)$",
    f"^(.*){_SPACE_PATTERN}({_TOKEN_PATTERN}){_SPACE_PATTERN}*$",
)

_COUNTER_PATTERN = r"(?:(?:[A-Za-z]{1,8} ?)?[0-9]{1,9}|[ivx]{2,5}|[IVX]{2,5}|[A-Za-z])"
# The marker that starts an item of an enumerated list: `a)`, `1.`, `(a)`, `[1]`, `iv.` or `d1:`.
LIST_MARKER_PATTERN = (
    rf"^\s*(?:\(?{_COUNTER_PATTERN}\)\.?\s*|\[{_COUNTER_PATTERN}\]\s*|{_COUNTER_PATTERN}[.:]\s+)"
)

FASTTEXT_PREFIX = "__label__"
# Group 1 is the label without its prefix.
_FASTTEXT_LABEL_PATTERN = f"(?:^|{_SPACE_PATTERN}){FASTTEXT_PREFIX}({_TOKEN_PATTERN})"
# A label with its prefix and the space that separates it from the text.
_FASTTEXT_TAG_PATTERN = (
    f"^{_SPACE_PATTERN}*{FASTTEXT_PREFIX}{_TOKEN_PATTERN}{_SPACE_PATTERN}?"
    f"|{_SPACE_PATTERN}{FASTTEXT_PREFIX}{_TOKEN_PATTERN}"
)
# A cell that is one label and nothing else. Group 1 is the label without its prefix.
_FASTTEXT_CELL_PATTERN = f"^{_SPACE_PATTERN}*{FASTTEXT_PREFIX}({_TOKEN_PATTERN}){_SPACE_PATTERN}*$"
_FASTTEXT_SAMPLE_LINE_COUNT = 200


class LineFormat(NamedTuple):
    """A line whose label ends at the first `separator` or starts after the last. The rest is the text."""

    separator: str
    is_label_first: bool
    has_fasttext_prefix: bool = False  # Whether labels are written with `__label__`.

    def reorder[T](self, text: T, label: T) -> list[T]:
        """Return `text` and `label` in the order of a line. This also converts that order back."""
        return [label, text] if self.is_label_first else [text, label]

    @property
    def selection(self) -> ColumnSelection:
        text_index, label_index = self.reorder(0, 1)
        return ColumnSelection((text_index,), label_index)

    @property
    def label_index(self) -> int:
        return self.reorder(0, 1)[1]

    @property
    def column_names(self) -> list[str]:
        """The label's name depends on its side, so that a `label` option also states the side."""
        return ["label", "text"] if self.is_label_first else ["text", "class"]

    @property
    def description(self) -> str:
        return f"Lines like {self.separator.join(self.column_names)!r}"

    @property
    def pattern(self) -> str:
        """A pattern for a line, whose two groups are the two columns."""
        if self.separator == " ":
            return _SPACED_LINE_PATTERNS[self.label_index]
        return "^" + pl.escape_regex(self.separator).join(self.reorder("(.*)", "(.*?)")) + "$"

    def matches_label_option(self, label: str | None) -> bool:
        """Return whether the `label` option is unset, or gives this format's side by number or by name."""
        return not label or label in (str(self.label_index + 1), self.column_names[self.label_index])

    def split_line(self, line: str) -> list[str]:
        """Return the cells of `line`. A line without the separator is a text with an empty label."""
        if match := re.match(self.pattern, line, re.DOTALL):
            return list(match.groups())
        return self.reorder(line, "")

    def split_lines(self, lines: pl.Series) -> pl.DataFrame:
        """Return the cells of `lines`, as `split_line` does, but with null for a missing cell."""
        if self.separator == " " and self.is_label_first:
            # Splitting is many times faster than a pattern with groups.
            cells = lines.str.strip_chars_start(_SPACES).str.splitn(" ", 2).struct.unnest()
            if not cells.to_series(0).str.contains(_SPACE_PATTERN).any():
                return cells
        cells = lines.str.extract_groups("(?s)" + self.pattern).struct.unnest()
        return cells.with_columns(pl.nth(self.selection.text_indices[0]).fill_null(lines))

    def format_changed_line(self, line: str, text: str | None, label: str | None) -> str:
        """Return `line` with a new `text` and `label`. None leaves that part unchanged."""
        old_text, old_label = self.reorder(*self.split_line(line))
        return self.format_new_line(old_text if text is None else text, old_label if label is None else label)

    def format_new_line(self, text: str, label: str) -> str:
        """Return a line, or raise `UnsupportedEditError` if it would not read back as `text` and `label`."""
        if self.has_fasttext_prefix and FASTTEXT_PREFIX not in label:
            label = add_fasttext_prefix(label)
        cells = self.reorder(text, label)
        line = _require_single_line(self.separator.join(cells))
        if self.split_line(line) != cells:
            raise UnsupportedEditError(f"each line needs a label with no {self.separator!r} in it")
        return line


class _WholeLineFormat(LineFormat):
    """A line that is a text with no label."""

    @property
    def selection(self) -> ColumnSelection:
        return ColumnSelection((0,), None)

    @property
    def column_names(self) -> list[str]:
        return ["text"]

    @property
    def description(self) -> str:
        return "One text a line"

    def split_line(self, line: str) -> list[str]:
        return [line]

    def split_lines(self, lines: pl.Series) -> pl.DataFrame:
        return lines.to_frame()

    def format_changed_line(self, line: str, text: str | None, label: str | None) -> str:
        return self.format_new_line(line if text is None else text, label or "")

    def format_new_line(self, text: str, label: str) -> str:
        return _require_single_line(text)


WHOLE_LINE_FORMAT = _WholeLineFormat(NO_SEPARATOR, is_label_first=False)


class LinesTable(Table):
    """A `file` whose lines have one `line_format`. `skipped_line_count` includes the header, if any."""

    def __init__(
        self, file: DataFile, line_format: LineFormat, sample_rows: SampleRows, skipped_line_count: int = 0
    ) -> None:
        self.file = file
        self._prefixed_indices = find_fasttext_columns(sample_rows) & {line_format.selection.label_index}
        self.line_format = line_format._replace(has_fasttext_prefix=bool(self._prefixed_indices))
        self.sample_rows = sample_rows
        self.skipped_line_count = skipped_line_count
        self.fixed_selection = line_format.selection
        self.column_names = line_format.column_names
        self.format_name = line_format.description

    @property
    def has_header(self) -> bool:
        return self.skipped_line_count > 0

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        for first_line_number, lines in self.file.iter_line_batches():
            offset = max(0, self.skipped_line_count + 1 - first_line_number)
            data_lines = lines.slice(offset)
            line_numbers = make_line_numbers(first_line_number + offset, len(data_lines))
            cells = self.line_format.split_lines(data_lines)
            yield RowBatch(strip_fasttext_prefixes(cells, self._prefixed_indices), line_numbers)

    def resolve_options(self, options: ReadOptions) -> ReadOptions:
        return replace(options, separator=self.line_format.separator, header=self.has_header)

    def create_patcher(self, selection: ColumnSelection) -> TablePatcher | None:
        return create_labeled_line_patcher(self, self.line_format, selection)


class FastTextTable(Table):
    """A `file` of fastText training lines, with each `__label__name` before or after the text.

    The label cell of a line with several is a JSON list. `__label__(none)` means that no label applies.
    """

    format_name = "fastText lines"
    fixed_selection = ColumnSelection((1,), 0)
    has_explicit_labels = True

    def __init__(self, file: DataFile) -> None:
        self.file = file
        self.column_names = ["label", "text"]
        self.load_sample_rows()

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        for first_line_number, lines in self.file.iter_line_batches():
            cells = lines.to_frame().select(
                label=pl.col("line").str.extract(_FASTTEXT_LABEL_PATTERN),
                text=pl.col("line").str.replace(_FASTTEXT_TAG_PATTERN, ""),
            )
            row_indices = (lines.str.count_matches(_FASTTEXT_LABEL_PATTERN) > 1).arg_true()
            if len(row_indices):
                label_lists, texts = zip(*map(_split_fasttext_line, lines[row_indices]), strict=True)
                label_cells = [json.dumps(labels, ensure_ascii=False) for labels in label_lists]
                cells = cells.with_columns(
                    cells["label"].scatter(row_indices, label_cells),
                    cells["text"].scatter(row_indices, texts),
                )
            yield RowBatch(cells, make_line_numbers(first_line_number, len(lines)))

    def create_patcher(self, selection: ColumnSelection) -> TablePatcher | None:
        return create_labeled_line_patcher(self, self, selection)

    def format_changed_line(self, line: str, text: str | None, label: str | None) -> str:
        """Return `line` with a new `text` and `label`, and keep the label on the same side of the text."""
        match = re.search(_FASTTEXT_LABEL_PATTERN, line)
        old_labels, old_text = _split_fasttext_line(line)
        if label is None:
            label = LabelSetCell(line, tuple(old_labels) or None)
        new_text = old_text if text is None else text
        default_line = self.format_new_line(new_text, label)  # This also validates both values.
        tags = _format_fasttext_tags(label)
        if not match or not tags:
            return default_line
        if text is None and len(old_labels) == 1:
            return line[: match.start(1)] + tags.removeprefix(FASTTEXT_PREFIX) + line[match.end(1) :]
        if line[: match.start()].strip():
            space = match[0][0]
            return f"{new_text}{space}{tags}"
        *_, last_match = re.finditer(_FASTTEXT_LABEL_PATTERN, line)
        space = line[last_match.end() : last_match.end() + 1] or " "
        return f"{tags}{space}{new_text}"

    def format_new_line(self, text: str, label: str) -> str:
        """Return a line, or raise `UnsupportedEditError` if it would not read back as `text` and `label`."""
        tags = _format_fasttext_tags(label)
        if re.search(_FASTTEXT_LABEL_PATTERN, text):
            raise UnsupportedEditError(f"a fastText text cannot hold {FASTTEXT_PREFIX}")
        _require_single_line(text)
        return f"{tags} {text}" if tags else text


def read_fasttext(file: DataFile, options: ReadOptions, require_labels: bool) -> Table | None:
    """Return `file` as fastText lines if it starts with a label or most of its first lines have one."""
    if options.separator:
        return None
    first_lines = file.leading_text.split(file.line_terminator)[:_FASTTEXT_SAMPLE_LINE_COUNT]
    lines = [line for line in first_lines if line.strip()]
    # A single label that is directly followed by another separator is a cell of a table.
    label_pattern = rf"(?:^|\s){FASTTEXT_PREFIX}[^\s,;|]+(?:(?<!:)(?:\s|$)|,\s+{FASTTEXT_PREFIX})"
    labeled_count = sum(bool(re.search(label_pattern, line)) for line in lines)
    starts_with_label = lines[0].startswith(FASTTEXT_PREFIX) and labeled_count > 0
    return FastTextTable(file) if starts_with_label or 2 * labeled_count > len(lines) else None


def find_fasttext_columns(sample_rows: SampleRows) -> set[int]:
    """Return the indices of the columns in which every non-blank cell is a label with fastText's prefix."""
    return {
        index
        for index, column in enumerate(zip_longest(*sample_rows, fillvalue=""))
        if ColumnProfile(column).matches_all(_FASTTEXT_CELL_PATTERN)
    }


def add_fasttext_prefix(label: str) -> str:
    """Return `label` with fastText's prefix, unless it is empty. Raise if fastText would split it."""
    if re.search(r"\s", label):
        raise UnsupportedEditError("a fastText label cannot hold a space")
    return label and FASTTEXT_PREFIX + label


def strip_fasttext_prefixes(cells: pl.DataFrame, column_indices: set[int]) -> pl.DataFrame:
    """Return `cells` without fastText's prefix in the columns at `column_indices`."""
    if not column_indices:
        return cells
    return cells.with_columns(pl.nth(sorted(column_indices)).str.replace(_FASTTEXT_CELL_PATTERN, "${1}"))


def create_labeled_line_patcher(
    table: LinesTable | FastTextTable, formatter: LabeledLineFormatter, selection: ColumnSelection
) -> TablePatcher | None:
    """Return a patcher that writes lines with `formatter`, or None unless `selection` is the format's own."""
    if selection != table.fixed_selection:
        return None
    serializer = LabeledLineSerializer(formatter, selection.text_indices[0], selection.label_index)
    return LinePatcher(table.file.codec, table.file.line_terminator, serializer)


def _split_fasttext_line(line: str) -> tuple[list[str], str]:
    """Return the labels and the text of `line`. A comma may follow each label but the last."""
    labels = re.findall(_FASTTEXT_LABEL_PATTERN, line)
    labels[:-1] = [label.removesuffix(",") for label in labels[:-1]]
    text = line
    for _ in labels:
        text = re.sub(_FASTTEXT_TAG_PATTERN, "", text, count=1)
    return labels, text


def _format_fasttext_tags(cell: str) -> str:
    """Return each label of `cell` with fastText's prefix, or "" if the row is unlabelled."""
    if not isinstance(cell, LabelSetCell):
        return add_fasttext_prefix(cell)
    return "" if cell.labels is None else " ".join(map(add_fasttext_prefix, cell.labels or [EMPTY_SET_NAME]))


def _require_single_line(value: str) -> str:
    if "\n" in value or "\r" in value:
        raise UnsupportedEditError("the file has one document a line, so it cannot hold a line break")
    return value
