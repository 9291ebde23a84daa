"""Resolve a source (a path, `-`, a URL or `example:NAME`) to a seekable byte stream."""

import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO
lazy import tempfile

from nbtui.core.concurrency import ProgressCallback
from nbtui.core.errors import InputError
from nbtui.core.files import FileSignature, expand_user_path, get_file_signature
from nbtui.core.limits import MAX_UNCOMPRESSED_BYTES
from nbtui.corpus.sources.compression import remove_compression_suffix
from nbtui.corpus.sources.http import get_url_file_name, is_url
from nbtui.corpus.table import BATCH_BYTES
lazy from nbtui.corpus.sources.download import download_file

EXAMPLE_PREFIX = "example:"
_EXAMPLE_DESCRIPTIONS = {
    "movie-review": "five reviews: comedy or action",
    "sentiment": "short sentences about films: positive or negative",
    "support": "240 support messages with no labels",
    "tickets": "153 support tickets with sets of six tags",
    "kitchen": "exercise for the multinomial variant: sweet or savoury",
    "hotel": "exercise for the binary variant: happy or unhappy",
    "inbox": "exercise for the bernoulli variant: junk or work",
    "newsdesk": "exercise for the complement variant: three topics",
    "garden": "exercise as a table of documents by words",
    "forecast": "exercise as a table of words by classes",
}


@dataclass(frozen=True)
class ResolvedSource:
    """An open source."""

    name: str
    stream: IO[bytes] | None  # None for a directory.
    path: Path | None = None
    file_signature: FileSignature | None = None  # Taken before the file was read.
    content: bytes | None = None  # The whole file, if it was loaded.
    read_only_reason: str | None = None  # A sentence that says why it cannot be saved in place.
    declared_codec: str | None = None  # From the charset of an HTTP response.


def resolve_source(
    source: str, stack: ExitStack, progress: ProgressCallback, load_content: bool
) -> ResolvedSource:
    """Open `source`. Standard input, a pipe or a download is first copied to a temporary file.

    Args:
        source: A path, `-` for standard input, a URL or `example:NAME`.
        stack: Closes the stream on exit.
        progress: Receives the progress of a copy or a download.
        load_content: Whether to load a local file into memory, so that it can be saved even if another
            program changes or deletes it.
    """
    if source == "-":
        stream = _spool_chunks(_iter_chunks(sys.stdin.buffer, progress), stack)
        return ResolvedSource("standard input", stream, read_only_reason="It was read from standard input.")
    if is_url(source):
        stream, codec = download_file(source, partial(_spool_chunks, stack=stack), progress)
        # A server may send a .gz file with a Content-Encoding, which has been undone.
        name = remove_compression_suffix(get_url_file_name(source))
        return ResolvedSource(name, stream, read_only_reason="It was read from a URL.", declared_codec=codec)
    if source.startswith(EXAMPLE_PREFIX):
        name = source.removeprefix(EXAMPLE_PREFIX)
        if name not in list_example_names():
            choices = ", ".join(EXAMPLE_PREFIX + example_name for example_name in list_example_names())
            raise InputError(f"There is no example called {name!r}. Choose from {choices}.")
        stream = stack.enter_context((get_examples_directory() / f"{name}.csv").open("rb"))
        return ResolvedSource(source, stream, read_only_reason="It is a bundled example.")
    if not source or "\0" in source:
        raise InputError(f"{source!r} is not a file name.")
    return open_local_source(expand_user_path(source), stack, progress, load_content)


def open_local_source(
    path: Path, stack: ExitStack, progress: ProgressCallback, load_content: bool
) -> ResolvedSource:
    """Open the file, directory, pipe or device at `path`. The other arguments are as in `resolve_source`."""
    signature = get_file_signature(path)
    if path.is_dir():
        return ResolvedSource(
            path.resolve().name, None, path, signature, read_only_reason="It is a folder of files."
        )
    stream = stack.enter_context(path.open("rb"))
    if not path.is_file():
        max_bytes = MAX_UNCOMPRESSED_BYTES if path.is_char_device() else None  # /dev/zero has no end.
        spool = _spool_chunks(_iter_chunks(stream, progress), stack, max_bytes)
        return ResolvedSource(path.name, spool, read_only_reason="It was read from a pipe.")
    if load_content and signature and signature[1] <= MAX_UNCOMPRESSED_BYTES:
        content = stream.read()
        return ResolvedSource(path.name, io.BytesIO(content), path, signature, content)
    return ResolvedSource(path.name, stream, path, signature)


def get_examples_directory() -> Path:
    """Return the directory of example corpora: inside the package in a wheel, and beside it in a checkout."""
    package_directory = Path(__file__).resolve().parents[2]
    installed_directory = package_directory / "corpora"
    return installed_directory if installed_directory.is_dir() else package_directory.parent / "corpora"


def list_example_names() -> list[str]:
    return sorted(path.stem for path in get_examples_directory().glob("*.csv"))


def get_example_descriptions() -> dict[str, str]:
    """Return a one-line description of each example, keyed by source, such as `example:movie-review`."""
    return {EXAMPLE_PREFIX + name: description for name, description in _EXAMPLE_DESCRIPTIONS.items()}


def _iter_chunks(stream: IO[bytes], progress: ProgressCallback) -> Iterator[bytes]:
    while chunk := stream.read(BATCH_BYTES):
        progress("Reading", None)
        yield chunk


def _spool_chunks(chunks: Iterable[bytes], stack: ExitStack, max_bytes: int | None = None) -> IO[bytes]:
    """Copy `chunks` to a temporary file, because column inference and zip files both need to seek."""
    spool = stack.enter_context(tempfile.SpooledTemporaryFile(BATCH_BYTES))  # noqa: SIM115
    for chunk in chunks:
        spool.write(chunk)
        if max_bytes and spool.tell() > max_bytes:
            raise InputError(f"The device did not reach end of file within {max_bytes // 2**20:,} MiB.")
    return spool
