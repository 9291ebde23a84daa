"""Print results to standard output, and notes and progress to standard error."""

import errno
import io
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from itertools import batched
from pathlib import Path
from typing import Any, TextIO, cast
lazy import select

lazy from rich.console import Console, Group, RenderableType
lazy from rich.segment import Segment, Segments
lazy from rich.text import Text

from nbtui.core.concurrency import ProgressCallback, ignore_progress, restore_interrupt_handler
from nbtui.core.errors import InputError
from nbtui.core.files import format_os_error, write_atomically
from nbtui.report.formatting import sanitize_table, sanitize_text
lazy from nbtui.corpus.editable import Corpus, read_corpus
lazy from nbtui.corpus.table import ReadOptions
lazy from nbtui.services.corpus_loading import format_source_notes
lazy from nbtui.services.results import PrintableResult

_PROGRESS_DELAY_SECONDS = 0.3  # Shorter work shows no progress.
_PROGRESS_INTERVAL_SECONDS = 0.1
_LINES_PER_WRITE = 1_000
_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)
# JSON escapes only the C0 controls, but these characters also control a terminal or end a line.
_UNSAFE_JSON_CHARACTERS = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class _RedirectedStdout(io.FileIO):
    """Standard output as a file or a pipe. A failed write raises an error that names it."""

    def write(self, data: Any, /) -> int:
        try:
            # A non-blocking pipe returns None while it is full.
            while (byte_count := cast("int | None", super().write(data))) is None:
                select.select([], [self], [])
        except BrokenPipeError:
            raise
        except OSError as error:
            if sys.platform == "win32" and error.errno == errno.EINVAL:  # its code for a closed pipe
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
            raise InputError(f"Cannot write standard output: {format_os_error(error)}.") from error
        return byte_count


class _SanitizingWriter(io.BytesIO):
    """Forwards complete UTF-8 rows to `terminal`, with control characters replaced."""

    def __init__(self, terminal: TextIO) -> None:
        super().__init__()
        self._terminal = terminal

    def write(self, data: Any, /) -> int:
        self._terminal.write(sanitize_table(bytes(data).decode(errors="replace")))
        return len(data)

    def writelines(self, lines: Iterable[Any], /) -> None:
        for line in lines:
            self.write(line)


class _ProgressLine:
    """A line on standard error that is redrawn in place."""

    def __init__(self) -> None:
        self._next_draw_time = time.monotonic() + _PROGRESS_DELAY_SECONDS
        self._width = 0  # of the longest line so far

    def report_progress(self, step: str, fraction: float | None) -> None:
        if time.monotonic() < self._next_draw_time:
            return
        percentage = "" if fraction is None else f"{fraction:4.0%} "
        max_width = shutil.get_terminal_size().columns - 1
        line = f"{percentage}{sanitize_text(step)}…"[:max_width]
        print(f"\r{line:<{self._width}}", end="", file=sys.stderr, flush=True)
        self._next_draw_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
        self._width = max(self._width, len(line))

    def erase_line(self) -> None:
        if self._width:
            print(f"\r{' ' * self._width}\r", end="", file=sys.stderr, flush=True)


def configure_streams() -> None:
    """Make stdout and stderr UTF-8, and give redirected stdout a buffer and LF line ends.

    The buffer retries a short write until it completes or fails. Under PYTHONUNBUFFERED, Python's own
    stdout drops the remaining bytes silently.
    """
    if not sys.stdout.isatty():
        raw_stdout = _RedirectedStdout(sys.stdout.fileno(), "w", closefd=False)
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(raw_stdout), encoding="utf-8", newline="\n")
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]


@contextmanager
def sanitize_terminal_output() -> Iterator[None]:
    """Sanitize the bytes written to `sys.stdout.buffer` if stdout is a terminal. A pipe gets exact data."""
    if not sys.stdout.isatty():
        yield
        return
    with redirect_stdout(io.TextIOWrapper(_SanitizingWriter(sys.stdout), encoding="utf-8")):
        yield


@contextmanager
def show_progress_line() -> Iterator[ProgressCallback]:
    """Yield a callback that draws progress on a terminal, and erase the line afterwards.

    Every step that reads a corpus runs in this context, so it also lets ctrl+c interrupt a blocked read.
    """
    import_module("polars")  # It replaces the interrupt handler, so its lazy import must not come later.
    restore_interrupt_handler()
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    line = _ProgressLine()
    try:
        yield line.report_progress
    finally:
        line.erase_line()


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.write("".join(f"{line}\n" for line in lines))
    sys.stdout.flush()


def print_json(*records: dict[str, Any]) -> None:
    print_lines(map(format_json_line, records))


def format_json_line(record: dict[str, Any]) -> str:
    return sanitize_json(_JSON_ENCODER.encode(record))


def sanitize_json(line: str) -> str:
    """Escape the characters of `line` that are valid in JSON but unsafe on a terminal."""
    if line.isprintable():
        return line
    return _UNSAFE_JSON_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", line)


def create_console() -> Console:
    """Return a Rich console for standard output that interprets no markup."""

    class PipeConsole(Console):  # It is defined here, so that Rich is imported only when it is used.
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError  # Rich would exit with status 1.

    # On Windows, Rich would mistake a file or a pipe for a legacy console, and draw differently.
    is_legacy = None if sys.stdout.isatty() else False
    return PipeConsole(markup=False, emoji=False, highlight=False, legacy_windows=is_legacy)


def print_renderables(renderables: Iterable[RenderableType]) -> None:
    console = create_console()
    for renderable in renderables:
        console.print(renderable)


def print_text_lines(lines: Iterable[Text]) -> None:
    """Print many `lines` as `print_renderables` does. Only those that need wrapping use Rich's layout."""
    console = create_console()
    width = console.width
    has_styles = console.color_system is not None
    for batch in batched(lines, _LINES_PER_WRITE, strict=False):
        segments: list[Segment] = []
        for line in batch:
            if line.cell_len > width or not line.plain.isprintable():
                segments += console.render(Text().join([line]))
            elif has_styles:
                segments += Text.assemble(line).render(console, end="\n")
            else:
                segments.append(Segment(f"{line.plain}\n"))
        console.print(Segments(segments), crop=False)


def print_result(result: PrintableResult, max_width: int = sys.maxsize) -> None:
    """Print the report of `result` at the terminal's width, or at `max_width` if that is less."""
    width = min(create_console().width, max_width)
    print_renderables([Group(*result.render_lines(width))])


def print_notes(*notes: str) -> None:
    for note in notes:
        print(sanitize_text(note), file=sys.stderr)


def read_corpus_with_notes(source: str, read_options: ReadOptions, *, require_labels: bool = True) -> Corpus:
    """Read `source` and print how it was read, so that the user sees that before a long computation."""
    with show_progress_line() as progress:
        corpus = read_corpus(source, read_options, progress=progress, require_labels=require_labels)
    print_notes(*format_source_notes(corpus))
    return corpus


def save_page(page: str, path: Path, input_paths: list[Path]) -> None:
    """Write `page` to `path`. The file is no more readable than `input_paths`, whose words it contains."""
    with write_atomically(path, input_paths) as file:
        file.write(page.encode())
    print_notes(f"Saved {path}")
