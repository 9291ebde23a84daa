"""Download a file over HTTP, without exposing the credentials in its URL."""

import base64
import codecs
import http.client
import io
import string
import urllib.error
import urllib.request
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO
from urllib.parse import SplitResult, quote, unquote_to_bytes, urlsplit

from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError
from nbtui.corpus.sources.byte_stream import (
    DataFile,
    check_compression_ratio,
    check_memory_limit,
    make_damaged_file_error,
    resolve_declared_charset,
)
from nbtui.corpus.sources.http import redact_source, resolve_share_link

DOWNLOAD_TIMEOUT_SECONDS = 20.0
_MAX_CHUNK_BYTES = 2**18
_SUPPORTED_CODINGS = ("gzip", "x-gzip", "zstd", "deflate")
_UNSUPPORTED_CODINGS = ("br", "compress", "x-compress")
_MAX_CODING_COUNT = 5
_REQUEST_ERRORS = (OSError, ValueError, http.client.HTTPException)

type ChunkSpooler = Callable[[Iterable[bytes]], IO[bytes]]


class _BasicAuthenticationHandler(urllib.request.BaseHandler):
    """Sends the user name and password in a URL to that URL's host and port only, even after a redirect."""

    def __init__(self, url: SplitResult) -> None:
        self._schemes = (url.scheme, "https")
        self._host = url.netloc.rpartition("@")[2].lower()
        credentials = unquote_to_bytes(f"{url.username}:{url.password or ''}")
        self._header = f"Basic {base64.b64encode(credentials).decode()}"

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        target = urlsplit(request.full_url)
        if target.scheme in self._schemes and target.netloc.lower() == self._host:
            request.add_unredirected_header("Authorization", self._header)
        return request

    https_request = http_request


def download_file(
    url: str, spool_chunks: ChunkSpooler, progress: ProgressCallback
) -> tuple[IO[bytes], str | None]:
    """Download `url`, which may be a share link, and undo its `Content-Encoding`.

    Args:
        url: The address, with any credentials.
        spool_chunks: Copies chunks to a temporary file.
        progress: Is called after each chunk.

    Returns:
        The content, and the codec for its declared charset, if any.

    Raises:
        InputError: The request failed, or the body was truncated, too large or in an unsupported coding.
    """
    progress("Downloading", None)
    name = redact_source(url)
    try:
        response = _open_url(url)
    except _REQUEST_ERRORS as error:
        raise _make_fetch_error(name, _describe_error(error)) from None
    with response:
        codings = _parse_content_codings(response, name)
        stream = spool_chunks(_iter_body_chunks(response, name, progress))
    downloaded_bytes = stream.tell()
    for coding in reversed(codings):
        stream = spool_chunks(_iter_decoded_chunks(stream, coding, name, downloaded_bytes, progress))
    codec = resolve_declared_charset(response.headers.get_content_charset())
    # Servers declare Latin-1 or ASCII by default, and other text in them is almost never valid UTF-8.
    if codec == "cp1252" and _is_utf8(DataFile(name, stream, downloaded_bytes, None, ignore_progress)):
        codec = None
    return stream, "utf-16-le" if codec == "utf-16" else codec  # A byte-order mark takes precedence.


def _iter_body_chunks(
    response: http.client.HTTPResponse, name: str, progress: ProgressCallback
) -> Iterator[bytes]:
    expected_bytes = response.length
    received_bytes = 0
    try:
        # read1 returns as soon as any data arrives, so a slow download can show progress or be cancelled.
        while chunk := response.read1(_MAX_CHUNK_BYTES):
            received_bytes += len(chunk)
            if not expected_bytes:
                check_memory_limit(received_bytes)
            progress("Downloading", received_bytes / expected_bytes if expected_bytes else None)
            yield chunk
    except InputError:
        raise
    except _REQUEST_ERRORS as error:
        raise _make_fetch_error(name, _describe_error(error)) from None
    if expected_bytes and received_bytes < expected_bytes:
        raise _make_fetch_error(name, f"it was cut short at {received_bytes:,} of {expected_bytes:,} bytes")


def _parse_content_codings(response: http.client.HTTPResponse, name: str) -> list[str]:
    """Return the codings in the order applied. Like browsers, ignore a value that is not a coding."""
    values = ",".join(response.headers.get_all("Content-Encoding", [])).lower().replace(",", " ").split()
    for value in values:
        if value in _UNSUPPORTED_CODINGS:
            raise _make_fetch_error(name, f"its Content-Encoding is {value!r}, not gzip, deflate or zstd")
    codings = [value for value in values if value in _SUPPORTED_CODINGS]
    if len(codings) > _MAX_CODING_COUNT:
        raise _make_fetch_error(name, f"its Content-Encoding has over {_MAX_CODING_COUNT} codings")
    return codings


def _iter_decoded_chunks(
    stream: IO[bytes], coding: str, name: str, downloaded_bytes: int, progress: ProgressCallback
) -> Iterator[bytes]:
    """Yield `stream` with one `coding` undone, within the compression ratio limit for `downloaded_bytes`."""
    if coding == "deflate":
        chunks = _iter_inflated_chunks(stream, name)
    else:
        chunks = DataFile(name, stream, stream.seek(0, io.SEEK_END), None, ignore_progress).iter_chunks()
    decoded_bytes = 0
    for chunk in chunks:
        decoded_bytes += len(chunk)
        check_compression_ratio(decoded_bytes, downloaded_bytes)
        progress("Reading", None)
        yield chunk


def _iter_inflated_chunks(stream: IO[bytes], name: str) -> Iterator[bytes]:
    """Decompress the `deflate` coding, which is zlib data, although some servers omit the zlib header."""
    stream.seek(0)
    header = int.from_bytes(stream.read(2))
    has_zlib_header = header >> 8 & 0x0F == zlib.DEFLATED and header % 31 == 0
    decompressor = zlib.decompressobj(zlib.MAX_WBITS if has_zlib_header else -zlib.MAX_WBITS)
    stream.seek(0)
    try:
        while not decompressor.eof:
            compressed = decompressor.unconsumed_tail or stream.read(_MAX_CHUNK_BYTES)
            chunk = decompressor.decompress(compressed, _MAX_CHUNK_BYTES)
            if not compressed and not chunk and not decompressor.eof:
                raise zlib.error("the deflate stream has no end marker")
            yield chunk
    except zlib.error as error:
        raise make_damaged_file_error(name, error) from error


def _is_utf8(file: DataFile) -> bool:
    try:
        for _ in codecs.iterdecode(file.iter_chunks(), "utf-8"):
            pass
    except UnicodeDecodeError:
        return False
    return True


def _make_fetch_error(name: str, reason: str) -> InputError:
    return InputError(f"Cannot fetch {name}: {reason}.")


def _open_url(url: str) -> http.client.HTTPResponse:
    parts = urlsplit(quote(resolve_share_link(url), safe=string.punctuation))
    handlers = [_BasicAuthenticationHandler(parts)] if parts.username or parts.password else []
    opener = urllib.request.build_opener(*handlers)
    # Reading `port` validates it. Otherwise a password with an unescaped / would be sent as part of a path.
    _ = parts.port
    url_without_credentials = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    request = urllib.request.Request(url_without_credentials, headers={"User-Agent": "nbtui"})
    response: http.client.HTTPResponse = opener.open(request, timeout=DOWNLOAD_TIMEOUT_SECONDS)
    return response


def _describe_error(error: Exception) -> str:
    """Describe `error` without its own message, which may quote the credentials in the URL."""
    if isinstance(error, urllib.error.HTTPError):
        error.close()
        return f"the server answered {error.code} {http.client.responses.get(error.code, '')}".rstrip()
    reason = error.reason if isinstance(error, urllib.error.URLError) else error
    if isinstance(reason, TimeoutError):
        return f"it timed out after {DOWNLOAD_TIMEOUT_SECONDS:g} seconds"
    if isinstance(reason, OSError):
        return reason.strerror or "the connection failed"
    if isinstance(reason, str | ValueError | http.client.InvalidURL):
        return "the address is not valid. In a password, write / as %2F, ? as %3F and # as %23"
    return "the server's answer was cut short or is not HTTP"
