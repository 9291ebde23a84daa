"""Read one file as decompressed bytes, as UTF-8 or as batches of lines, within the size limits."""

import codecs
import io
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePath
from typing import IO

lazy import polars as pl

from nbtui.core.concurrency import ProgressCallback
from nbtui.core.errors import InputError, OptionReference
from nbtui.core.files import MAX_BOM_BYTES, detect_bom_encoding, format_decode_error
from nbtui.core.limits import (
    MAX_COMPRESSION_RATIO,
    MAX_DOCUMENT_BYTES,
    MAX_UNCOMPRESSED_BYTES,
    MIN_RATIO_CHECK_BYTES,
)
from nbtui.corpus.sources.compression import MAX_SIGNATURE_BYTES, Compression, remove_compression_suffix
from nbtui.corpus.table import BATCH_BYTES, MAX_SAMPLE_ROWS, AmbiguousInputError

HEAD_SAMPLE_BYTES = 2**17
MAX_PEEKED_LINES = 200_000
# Enough for a document of the maximum size with every character escaped, plus the rest of its row.
MAX_ROW_BYTES = 2 * MAX_DOCUMENT_BYTES + 2**20

# Text that declares a charset often uses a vendor's extension of it, so the WHATWG Encoding Standard decodes
# with the extension. These are the closest Python codecs.
_CHARSET_SUPERSETS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "iso8859-11": "cp874",
    "tis-620": "cp874",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "big5hkscs",
    "euc_kr": "cp949",
    "shift_jis": "cp932",
    "euc_jp": "euc_jis_2004",
    "iso2022_jp": "iso2022_jp_ext",
}
# The labels of the WHATWG Encoding Standard that Python does not know, without an "x-" prefix.
_CHARSET_ALIASES = {
    "cn-big5": "big5",
    "csiso88596e": "iso8859-6",
    "csiso88596i": "iso8859-6",
    "csisolatin9": "iso8859-15",
    "dos-874": "cp874",
    "gb_2312": "gbk",
    "gb_2312-80": "gbk",
    "iso-8859-6-e": "iso8859-6",
    "iso-8859-6-i": "iso8859-6",
    "koi": "koi8-r",
    "koi8": "koi8-r",
    "koi8-ru": "koi8-u",
    "ks_c_5601-1989": "cp949",
    "logical": "iso8859-8",
    "mac-ukrainian": "mac-cyrillic",
    "sun_eu_greek": "iso8859-7",
    "unicode-1-1-utf-8": "utf-8",
    "visual": "iso8859-8",
    "windows-949": "cp949",
    "x-big5": "big5",
    **{f"iso8859{part}": f"iso8859-{part}" for part in range(1, 16)},
}


class DataFile:
    """A seekable byte stream, with compression and the text encoding handled transparently.

    Every method starts again from the first byte, so only one iteration can be in progress at a time.

    Args:
        name: The file name, for messages. If the content is compressed, a suffix such as `.gz` is dropped.
        stream: The stored bytes.
        size: The stored size in bytes.
        encoding: The text encoding, or None for UTF-8. A byte-order mark takes precedence.
        progress: Receives the fraction of `size` that has been read.
    """

    def __init__(
        self, name: str, stream: IO[bytes], size: int, encoding: str | None, progress: ProgressCallback
    ) -> None:
        self.name = name
        self.stream = stream
        self._raw_stream = stream
        self.size = size
        self.progress = progress
        self.compression = Compression.from_content(self.peek_bytes(MAX_SIGNATURE_BYTES))
        if self.compression:
            self.stream = self.compression.open_reader(stream)
            self.name = remove_compression_suffix(name)
        requested_codec = resolve_codec_name(encoding)
        bom_codec = detect_bom_encoding(self.peek_bytes(MAX_BOM_BYTES))
        self.codec = bom_codec or requested_codec
        self.has_bom = bom_codec is not None

    @property
    def suffix(self) -> str:
        return PurePath(self.name).suffix.lower()

    @cached_property
    def leading_text(self) -> str:
        """The start of the text without leading whitespace, for signature tests."""
        text, _ = self.peek_text()
        return text.lstrip()

    @cached_property
    def first_lines(self) -> list[str]:
        """The first complete lines that are not blank."""
        lines, _ = self.peek_lines(max_count=MAX_SAMPLE_ROWS)
        return [line.rstrip("\r") for line in lines if line.strip()]

    @cached_property
    def line_terminator(self) -> str:
        """LF (which may follow a CR), or CR in a classic Mac OS file. Any other CR is part of the text."""
        text, _ = self.peek_text()
        first_break = re.search(r"\r*\n|\r", text)
        if not first_break or first_break[0] != "\r":
            return "\n"
        return "\r" if text.count("\r") > text.count("\n") or text[-1] == "\r" else "\n"

    def peek_bytes(self, size: int) -> bytes:
        """Return the first `size` decompressed bytes."""
        self.stream.seek(0)
        try:
            return self._read_bytes(size)
        finally:
            self.stream.seek(0)

    def peek_text(self, size: int = HEAD_SAMPLE_BYTES) -> tuple[str, bool]:
        """Return about the first `size` bytes as text without a BOM, and whether that is the whole file."""
        content = self.peek_bytes(size + 1)
        is_complete = len(content) <= size
        text = self._decode_chunk(codecs.getincrementaldecoder(self.codec)(), content, is_complete, 1)
        return text.removeprefix("\ufeff"), is_complete

    def peek_lines(
        self, size: int = HEAD_SAMPLE_BYTES, max_count: int = MAX_PEEKED_LINES
    ) -> tuple[list[str], bool]:
        """Return up to `max_count` complete lines from `peek_text`, and whether they are the whole file."""
        text, is_complete = self.peek_text(size)
        lines = text.split(self.line_terminator, max_count)
        if is_complete and len(lines) <= max_count:
            return lines, True
        return lines[:-1], False

    def get_seekable_stream(self) -> IO[bytes]:
        """Return the bytes for random access. A compressed file is decompressed into memory."""
        if not self.compression:
            self.stream.seek(0)
            return self.stream
        buffer = io.BytesIO()
        for chunk in self.iter_chunks():
            check_memory_limit(buffer.tell() + len(chunk))
            buffer.write(chunk)
        buffer.seek(0)
        return buffer

    def iter_chunks(self, size: int = BATCH_BYTES) -> Iterator[bytes]:
        """Yield the decompressed bytes, `size` at a time, and report progress."""
        self.stream.seek(0)
        byte_count = 0
        while chunk := self._read_bytes(size):
            byte_count += len(chunk)
            if self.compression:
                check_compression_ratio(byte_count, self._raw_stream.tell())
            self.progress("Reading", min(1.0, self._raw_stream.tell() / max(self.size, 1)))
            yield chunk

    def iter_utf8_chunks(self, size: int = BATCH_BYTES) -> Iterator[bytes]:
        """Yield the content as UTF-8, with any BOM. A chunk may end inside a character."""
        if self.codec == "utf-8":
            yield from self.iter_chunks(size)
            return
        decoder = codecs.getincrementaldecoder(self.codec)()
        terminator = self.line_terminator
        line_number = 1
        for chunk in self.iter_chunks(size):
            text = self._decode_chunk(decoder, chunk, False, line_number)
            line_number += text.count(terminator)
            yield text.encode(errors="replace")
        yield self._decode_chunk(decoder, b"", True, line_number).encode(errors="replace")

    def iter_line_blocks(self, size: int = BATCH_BYTES) -> Iterator[bytes]:
        """Yield blocks of about `size` bytes of complete, terminated lines in UTF-8, with no BOM.

        The blocks are not validated. `decode_block` raises the error for invalid UTF-8.
        """
        terminator = self.line_terminator.encode()
        partial_line = b""
        for chunk_index, chunk in enumerate(self.iter_utf8_chunks(size)):
            if chunk_index == 0:
                chunk = chunk.removeprefix(codecs.BOM_UTF8)
            block_end = chunk.rfind(terminator) + 1
            if block_end:
                yield b"".join((partial_line, memoryview(chunk)[:block_end]))
                partial_line = b""
            partial_line += chunk[block_end:]
            if len(partial_line) > MAX_ROW_BYTES:
                raise InputError(
                    f"A line of {self.name} is too long: the limit for a document is "
                    f"{MAX_DOCUMENT_BYTES // 2**20} MiB."
                )
        if partial_line:
            yield partial_line + terminator

    def iter_line_batches(self) -> Iterator[tuple[int, pl.Series]]:
        """Yield the 1-based number of each batch's first line, and its lines without terminators."""
        line_number = 1
        for block in self.iter_line_blocks():
            try:
                text = pl.Series("line", [block[:-1]]).cast(pl.String)
            except pl.exceptions.PolarsError:
                text = pl.Series("line", [self.decode_block(block[:-1], line_number)])
            lines = text.str.split(self.line_terminator)[0].alias("line")
            yield line_number, lines.str.strip_chars_end("\r") if b"\r" in block else lines
            line_number += len(lines)

    def decode_block(self, block: bytes, line_number: int) -> str:
        """Decode a UTF-8 `block` that starts at `line_number`, or raise an error that names the bad line."""
        return self._decode_chunk(codecs.getincrementaldecoder("utf-8")(), block, True, line_number)

    def _read_bytes(self, size: int) -> bytes:
        try:
            return self.stream.read(size)
        except MemoryError:
            raise
        except Exception as error:  # Each decompressor has its own exception types.
            raise make_damaged_file_error(self.name, error) from error

    def _decode_chunk(
        self, decoder: codecs.IncrementalDecoder, chunk: bytes, is_final: bool, line_number: int
    ) -> str:
        try:
            return decoder.decode(chunk, is_final)
        except UnicodeError as error:
            valid_text = chunk[: getattr(error, "start", 0)].decode(self.codec, "replace")
            line_number += valid_text.count("\n") or valid_text.count("\r")
            raise make_decode_error(f"Line {line_number} of {self.name}", self.codec, self.has_bom) from None


def resolve_codec_name(encoding: str | None) -> str:
    """Return the canonical name of `encoding`, or "utf-8" for None. Raise if it is not a text encoding."""
    try:
        "".encode(encoding or "utf-8")  # Rejects binary codecs such as base64.
        return codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
    except LookupError, ValueError:
        raise AmbiguousInputError(
            f"There is no encoding called {encoding!r}. Give ",
            OptionReference("encoding"),
            " the one that the file was saved in.",
        ) from None


def resolve_declared_charset(charset: str | None) -> str | None:
    """Return the codec that browsers and mail clients use for `charset`, or None if it is unknown."""
    if not charset:
        return None
    label = charset.strip().lower().removeprefix("x-")
    try:
        codec = resolve_codec_name(_CHARSET_ALIASES.get(label, label))
    except AmbiguousInputError:
        return None
    return _CHARSET_SUPERSETS.get(codec, codec)


def decode_file(content: bytes, name: str, codec: str) -> str:
    """Decode the whole `content` of the file `name`.

    `codec` comes from `resolve_codec_name`, and a byte-order mark takes precedence over it.
    """
    bom_codec = detect_bom_encoding(content)
    codec = bom_codec or codec
    try:
        return content.decode(codec).removeprefix("\ufeff")
    except UnicodeError as error:
        valid_text = content[: getattr(error, "start", 0)].decode(codec, "replace")
        line_number = 1 + valid_text.count("\n")
        raise make_decode_error(f"Line {line_number} of {name}", codec, bom_codec is not None) from None


def check_compression_ratio(size: int, compressed_size: int) -> None:
    """Raise `InputError` if `compressed_size` bytes expand to `size` bytes as a decompression bomb does."""
    if size > max(MIN_RATIO_CHECK_BYTES, compressed_size * MAX_COMPRESSION_RATIO):
        raise InputError(
            f"The file unpacks to over {MAX_COMPRESSION_RATIO} times its size, which is the limit. "
            "If it really is a corpus, unpack it or save it as CSV first."
        )


def check_memory_limit(size: int) -> None:
    """Raise `InputError` if a corpus of `size` bytes is too large to hold in memory."""
    if size > MAX_UNCOMPRESSED_BYTES:
        raise InputError(
            f"The corpus is over {MAX_UNCOMPRESSED_BYTES // 2**20:,} MiB, the limit for holding one in "
            "memory. `nbtui train` streams delimited text, JSON Lines and Parquet of any size."
        )


def make_decode_error(location: str, codec: str, has_bom: bool = False) -> InputError:
    """Return the error for invalid bytes at `location`.

    It is an `AmbiguousInputError` only without a byte-order mark, because no option overrides the mark.
    """
    error_type = InputError if has_bom else AmbiguousInputError
    return error_type(format_decode_error(location, codec, has_bom))


def make_document_size_error(line_number: int, unit: str = "line") -> InputError:
    return InputError(
        f"The document at {unit} {line_number} is over the limit of {MAX_DOCUMENT_BYTES // 2**20} MiB."
    )


def make_damaged_file_error(name: str, cause: Exception) -> InputError:
    return InputError(f"Cannot read {name}: it is damaged or cut short ({cause}).")
