"""Recognize, read and write the single-file compression formats of the standard library."""

import re
from enum import StrEnum
from pathlib import PurePath
from typing import IO, cast
lazy import bz2
lazy import gzip
lazy import lzma
lazy from compression import zstd

MAX_SIGNATURE_BYTES = 10
_GZIP_LEVEL = 6
# Each group is named after a member of `Compression`.
_SIGNATURE_PATTERN = re.compile(
    rb"(?P<GZIP>\x1f\x8b)"
    rb"|(?P<BZIP2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))"  # A block, or the end of an empty stream.
    rb"|(?P<XZ>\xfd7zXZ\0)"
    rb"|(?P<ZSTD>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"  # A frame, or a skippable frame.
)


class Compression(StrEnum):
    """A compression format, whose value is its file extension."""

    GZIP = ".gz"
    BZIP2 = ".bz2"
    XZ = ".xz"
    ZSTD = ".zst"

    @classmethod
    def from_content(cls, leading_bytes: bytes) -> Compression | None:
        """Return the format whose signature starts `leading_bytes`, if any."""
        match = _SIGNATURE_PATTERN.match(leading_bytes)
        return cls[str(match.lastgroup)] if match else None

    @classmethod
    def from_path(cls, path: PurePath) -> Compression | None:
        """Return the format that the extension of `path` names, if any."""
        suffix = path.suffix.lower().replace(".zstd", ".zst")
        return cls(suffix) if suffix in cls else None

    def open_reader(self, stream: IO[bytes]) -> IO[bytes]:
        """Return a stream that decompresses `stream`. Closing it leaves `stream` open."""
        if self is Compression.GZIP:
            return cast(IO[bytes], gzip.GzipFile(fileobj=stream, mode="rb"))
        module = bz2 if self is Compression.BZIP2 else lzma if self is Compression.XZ else zstd
        return cast(IO[bytes], module.open(stream, "rb"))

    def open_writer(self, stream: IO[bytes]) -> IO[bytes]:
        """Return a stream that compresses into `stream`, with a checksum and no name or timestamp."""
        match self:
            case Compression.GZIP:
                return cast(IO[bytes], gzip.GzipFile("", "wb", _GZIP_LEVEL, stream, mtime=0))
            case Compression.BZIP2:
                return bz2.BZ2File(stream, "wb")
            case Compression.XZ:
                return lzma.LZMAFile(stream, "wb")
            case Compression.ZSTD:
                options: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
                return cast(IO[bytes], zstd.ZstdFile(stream, "wb", options=options))


def remove_compression_suffix(name: str) -> str:
    """Return the file `name` without a final extension such as `.gz`."""
    return name.rpartition(".")[0] if Compression.from_path(PurePath(name)) else name
