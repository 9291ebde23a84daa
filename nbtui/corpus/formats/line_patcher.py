"""Write edits into a text file row by row, and leave every other byte unchanged.

`LinePatcher` does the splicing. Each line-based format supplies a `RowSerializer` that formats its rows.
"""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from nbtui.corpus.table import CellsByColumn, OriginalFile, RowEdits, UnsupportedEditError

_CODECS_BY_BYTE_ORDER_MARK = {
    "utf-16": {codecs.BOM_UTF16_BE: "utf-16-be", codecs.BOM_UTF16_LE: "utf-16-le"},
    "utf-32": {codecs.BOM_UTF32_BE: "utf-32-be", codecs.BOM_UTF32_LE: "utf-32-le"},
}

# A row's first and last line numbers, and a function from its old text to its new text. None deletes the row.
type LineSplice = tuple[int, int, Callable[[str], str] | None]


class RowSerializer(Protocol):
    """Format the rows of one file format, without line endings. Methods may raise `UnsupportedEditError`."""

    def iter_splices(self, original: OriginalFile, edits: RowEdits) -> Iterator[LineSplice]:
        """Yield the changes that `edits` make to the rows of `original`, in any order."""

    def format_new_row(self, cells: CellsByColumn, column_names: list[str], /) -> str:
        """Return a row that holds `cells`, in a table that has `column_names`."""


class LabeledLineFormatter(Protocol):
    """A format whose lines hold only a text and an optional label."""

    def format_changed_line(self, line: str, text: str | None, label: str | None) -> str:
        """Return `line` with a new `text` and `label`. None leaves that part unchanged."""

    def format_new_line(self, text: str, label: str) -> str:
        """Return a line that holds `text` and `label`, which may be empty."""


@dataclass(frozen=True)
class LabeledLineSerializer:
    """The `RowSerializer` of a format that has a `LabeledLineFormatter`."""

    formatter: LabeledLineFormatter
    text_index: int
    label_index: int | None

    def iter_splices(self, original: OriginalFile, edits: RowEdits) -> Iterator[LineSplice]:
        column_count = 1 if self.label_index is None else 2
        if new_names := edits.column_names[column_count:]:
            raise UnsupportedEditError(f"its lines have no place for the column {new_names[0]!r}")
        return iter_edited_row_splices(original, edits, self._format_changed_row)

    def format_new_row(self, cells: CellsByColumn, column_names: list[str]) -> str:
        return self.formatter.format_new_line(cells.get(self.text_index, ""), self._get_label(cells) or "")

    def _format_changed_row(self, cells: CellsByColumn, line: str) -> str:
        return self.formatter.format_changed_line(line, cells.get(self.text_index), self._get_label(cells))

    def _get_label(self, cells: CellsByColumn) -> str | None:
        return None if self.label_index is None else cells.get(self.label_index)


@dataclass(frozen=True)
class LinePatcher:
    """The `TablePatcher` of a text file whose rows consist of complete lines."""

    codec: str
    line_terminator: str
    serializer: RowSerializer

    def __call__(self, original: OriginalFile, edits: RowEdits) -> bytes:
        """Return the content of `original` with `edits` applied.

        Raises:
            UnsupportedEditError: The format or the codec cannot represent an edit.
        """
        codec = resolve_endian_codec(self.codec, original.content)
        if codec == "utf-8":
            return self._patch_utf8(original.content, original, edits)
        text = decode_losslessly(original.content, self.codec)
        try:
            return self._patch_utf8(text.encode(), original, edits).decode().encode(codec)
        except UnicodeEncodeError as error:
            raise UnsupportedEditError(f"{self.codec} has no {error.object[error.start]!r}") from None

    def _patch_utf8(self, content: bytes, original: OriginalFile, edits: RowEdits) -> bytes:
        line_terminator = self.line_terminator.encode()
        line_offsets = _find_line_offsets(content, line_terminator)
        splices = sorted(self.serializer.iter_splices(original, edits), key=itemgetter(0))
        view = memoryview(content)
        chunks: list[bytes | memoryview] = []
        position = 0
        for first_line_number, last_line_number, format_row in splices:
            start = int(line_offsets[first_line_number - 1])
            stop = int(line_offsets[last_line_number])
            chunks.append(view[position:start])
            if format_row:
                row = content[start:stop].removesuffix(line_terminator).rstrip(b"\r")
                chunks.append(_encode_row(partial(format_row, row.decode()), f"line {first_line_number}"))
                position = start + len(row)  # The row keeps its own line ending.
            else:
                position = stop
        patched_content = b"".join([*chunks, view[position:]])
        if not edits.added_rows:
            return patched_content
        return self._append_rows(patched_content, content[: line_offsets[1]], edits)

    def _append_rows(self, content: bytes, first_line: bytes, edits: RowEdits) -> bytes:
        """Return `content` with the added rows, which get the line ending of `first_line`."""
        line_terminator = self.line_terminator.encode()
        line_ending = b"\r\n" if first_line.endswith(b"\r\n") else line_terminator
        if content.removeprefix(codecs.BOM_UTF8) and not content.endswith(line_terminator):
            content += line_ending
        rows = (
            _encode_row(partial(self.serializer.format_new_row, cells, edits.column_names), "a new row")
            for cells in edits.added_rows
        )
        return content + line_ending.join(rows) + line_ending


def iter_edited_row_splices(
    original: OriginalFile, edits: RowEdits, format_changed_row: Callable[[CellsByColumn, str], str]
) -> Iterator[LineSplice]:
    """Yield a splice for each changed or deleted row.

    `format_changed_row` takes the changed cells and the row's old text, and returns its new text.
    """
    for row_index, cells in edits.changed_rows.items():
        first_line_number, last_line_number = original.line_spans[row_index].tolist()
        yield first_line_number, last_line_number, partial(format_changed_row, cells)
    for first_line_number, last_line_number in original.line_spans[edits.deleted_row_indices].tolist():
        yield first_line_number, last_line_number, None


def resolve_endian_codec(codec: str, content: bytes) -> str:
    """Return the variant of `codec` that has the byte order of `content`, or `codec` if there is none.

    Such a variant decodes the byte-order mark as a character, so that a round trip preserves it.
    """
    codecs_by_mark = _CODECS_BY_BYTE_ORDER_MARK.get(codec, {})
    return next((variant for mark, variant in codecs_by_mark.items() if content.startswith(mark)), codec)


def decode_losslessly(content: bytes, codec: str) -> str:
    """Decode `content` with `codec`.

    Raises:
        UnsupportedEditError: Encoding the text again would change the bytes, which is possible in a codec
            that has several byte sequences for one character.
    """
    endian_codec = resolve_endian_codec(codec, content)
    text = content.decode(endian_codec)
    if text.encode(endian_codec, "replace") != content:
        raise UnsupportedEditError(f"writing it as {codec} would change rows that were not edited")
    return text


def _find_line_offsets(content: bytes, line_terminator: bytes) -> NDArray[np.intp]:
    """Return the offset at which each line of UTF-8 `content` starts, followed by its length."""
    first_offset = len(codecs.BOM_UTF8) if content.startswith(codecs.BOM_UTF8) else 0
    terminator_offsets = np.flatnonzero(np.frombuffer(content, np.uint8) == ord(line_terminator))
    return np.concatenate(([first_offset], terminator_offsets + 1, [len(content)]))


def _encode_row(format_row: Callable[[], str], location: str) -> bytes:
    """Return the result of `format_row` as UTF-8, and add `location` to any error."""
    try:
        return format_row().encode()
    except UnsupportedEditError as error:
        raise UnsupportedEditError(f"{location} does not fit: {error}") from None
