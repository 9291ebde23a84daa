"""Read standard input as batches of lines. A batch holds the lines that have arrived, however few."""

import codecs
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from queue import Queue
from typing import cast

from nbtui.core import limits
from nbtui.core.errors import InputError
from nbtui.core.files import MAX_BOM_BYTES, detect_bom_encoding, format_decode_error

_CHUNK_BYTES = 1 << 16
_MAX_QUEUED_CHUNKS = 24
_MAX_BATCH_LINES = 8_192  # Larger batches fragment the heap.
_DECODE_ERROR_HANDLER = "nbtui.mark_invalid"
_INVALID_MARK = "\udfff"  # a lone surrogate, which valid text never contains
_MAX_BYTES_PER_CHARACTER = 4

codecs.register_error(
    _DECODE_ERROR_HANDLER, lambda error: (_INVALID_MARK, cast(UnicodeDecodeError, error).end)
)


class InvalidLine(str):
    """An empty placeholder for a line that cannot be classified, with the reason in `message`."""

    message: str
    json_row: str | None  # the line, if it is a JSON object in a JSON Lines stream

    def __new__(cls, message: str, json_row: str | None = None) -> InvalidLine:
        line = super().__new__(cls)
        line.message = message
        line.json_row = json_row
        return line


class _LineDecoder:
    """Decodes chunks of bytes into lines, with an `InvalidLine` for each undecodable or oversized one."""

    def __init__(self, encoding: str, first_bytes: bytes) -> None:
        bom_codec = detect_bom_encoding(first_bytes)
        self._codec = bom_codec or encoding
        self._has_bom = bom_codec is not None
        # The UTF-16 and UTF-32 codecs already drop the byte-order mark.
        decoder_class = codecs.getincrementaldecoder("utf-8-sig" if bom_codec == "utf-8" else self._codec)
        self._decoder = decoder_class(_DECODE_ERROR_HANDLER)
        self._line_count = 0
        self._partial_line = ""
        self._is_discarding = False  # whether the partial line is already oversized

    def decode_lines(self, data: bytes) -> list[str]:
        """Return the lines that `data` completes. Empty `data` marks the end of the input."""
        try:
            text = self._decoder.decode(data, final=not data)
        except UnicodeError:  # the codec rejects the whole stream, as UTF-16 does without a byte-order mark
            raise InputError(format_decode_error("Standard input", self._codec, self._has_bom)) from None
        lines = text.split("\n")
        may_be_invalid = _INVALID_MARK in text or _INVALID_MARK in self._partial_line
        lines[0] = self._partial_line + lines[0]
        # Only the first line can be oversized, because a chunk is far smaller than the limit.
        if self._is_discarding or _is_oversized(lines[0]):
            limit = f"{limits.MAX_DOCUMENT_BYTES >> 20} MB"
            lines[0] = InvalidLine(f"Line {self._line_count + 1:,} is past the limit of {limit} a document.")
        if data:
            self._partial_line = lines.pop()
            self._is_discarding = isinstance(self._partial_line, InvalidLine)
        elif not isinstance(lines[-1], InvalidLine):
            lines[-1:] = self._split_last_line(lines[-1])
        if may_be_invalid:
            self._replace_undecodable_lines(lines)
        self._line_count += len(lines)
        return lines

    def _split_last_line(self, line: str) -> list[str]:
        """Split the unterminated last line at CR, but only if the input has no LF at all."""
        if not line:
            return []
        return [line] if self._line_count else line.removesuffix("\r").split("\r")

    def _replace_undecodable_lines(self, lines: list[str]) -> None:
        for index, line in enumerate(lines):
            if _INVALID_MARK in line:
                location = f"Line {self._line_count + index + 1:,} of standard input"
                lines[index] = InvalidLine(format_decode_error(location, self._codec, self._has_bom))


def iter_stdin_batches(encoding: str | None) -> Iterator[list[str]]:
    """Yield the lines of standard input as they arrive. One that cannot be read is an `InvalidLine`.

    `encoding` defaults to UTF-8, and a byte-order mark overrides it.
    """
    encoding = encoding or "utf-8"
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"There is no text encoding called {encoding}.") from None
    chunks = _iter_terminal_chunks() if sys.stdin.isatty() else _iter_pipe_chunks()
    first_chunks = _take_first_chunks(chunks)
    decoder = _LineDecoder(encoding, b"".join(first_chunks))
    for chunk in chain(first_chunks, chunks):
        lines = decoder.decode_lines(chunk)
        for start in range(0, len(lines), _MAX_BATCH_LINES):
            yield lines[start : start + _MAX_BATCH_LINES]


def _iter_terminal_chunks() -> Iterator[bytes]:
    """Yield each typed line, then b"". Read this way, a Windows console gives UTF-8 in any code page."""
    yield from iter(sys.stdin.buffer.readline, b"")
    yield b""


def _iter_pipe_chunks() -> Iterator[bytes]:
    """Yield all the bytes that have arrived since the previous chunk, and b"" at the end of the input."""
    # A reader thread is the only way to wait on a pipe that works on both Windows and Unix.
    queue: Queue[bytes] = Queue(_MAX_QUEUED_CHUNKS)

    def fill_queue() -> None:
        with suppress(OSError):
            while chunk := os.read(sys.stdin.fileno(), _CHUNK_BYTES):
                queue.put(chunk)
        queue.put(b"")

    threading.Thread(target=fill_queue, daemon=True).start()
    is_finished = False
    while not is_finished:
        chunks = [queue.get() for _ in range(max(queue.qsize(), 1))]
        is_finished = not chunks[-1]
        if data := b"".join(chunks):
            yield data
    yield b""


def _take_first_chunks(chunks: Iterator[bytes]) -> list[bytes]:
    """Take enough chunks to hold a byte-order mark, or fewer if a line ends and needs its prediction."""
    first_chunks = []
    for chunk in chunks:
        first_chunks.append(chunk)
        if sum(map(len, first_chunks)) >= MAX_BOM_BYTES or b"\n" in chunk:
            break
    return first_chunks


def _is_oversized(line: str) -> bool:
    """Return whether `line` exceeds `MAX_DOCUMENT_BYTES` in UTF-8. Short lines are not encoded."""
    limit = limits.MAX_DOCUMENT_BYTES
    return len(line) * _MAX_BYTES_PER_CHARACTER > limit and len(line.encode(errors="replace")) > limit
