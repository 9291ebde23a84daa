"""List and open the files in a directory, a zip archive or a tar archive, through one interface."""

import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple
lazy import tarfile
lazy import tempfile
lazy import zipfile

from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError
from nbtui.corpus.sources.byte_stream import DataFile, check_compression_ratio, make_damaged_file_error
from nbtui.corpus.table import BATCH_BYTES

_MAX_DIRECTORY_DEPTH = 4  # Enough for corpus/split/class, and it ends a cycle of symbolic links.
# Microsoft Office creates a lock file whose name starts with ~$ beside each open file.
_HIDDEN_PREFIXES = (".", "~$")
_SYSTEM_FILE_NAMES = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")
# Maildir++ stores each mailbox other than the inbox in a directory whose name starts with a dot.
_MAILDIR_MESSAGE_DIRECTORIES = ("cur", "new")
_MAILBOX_DOT_PATTERN = re.compile(r"(?<![^/])\.(?=[^/]+/(?:cur|new)/[^/]+$)")
_ZIP_ENCRYPTED_FLAG = 0x1
_ZIP_UTF8_NAME_FLAG = 0x800
_TAR_BLOCK_BYTES = 512
_TAR_PROGRESS_INTERVAL = 1000  # In members.


class FileContainer(NamedTuple):
    """A directory or an archive. Hidden and system files are not listed, except for Maildir++ messages."""

    name: str
    file_names: list[str]  # Sorted relative paths with forward slashes.
    open_member: Callable[[str], IO[bytes]]
    get_member_size: Callable[[str], int]  # In bytes.

    @contextmanager
    def open_data_file(
        self, name: str, encoding: str | None, progress: ProgressCallback = ignore_progress
    ) -> Iterator[DataFile]:
        """Open the member `name` as a `DataFile` with `encoding`."""
        with self.open_member(name) as stream:
            yield DataFile(name.rpartition("/")[2], stream, self.get_member_size(name), encoding, progress)


def create_file_container(directory: Path, file_names: list[str]) -> FileContainer:
    """Return a container of `file_names`, which are relative to `directory`."""
    root = os.fspath(directory)
    return FileContainer(
        directory.resolve().name,
        sorted(file_names),
        lambda name: open(f"{root}/{name}", "rb"),  # noqa: PTH123  (A Path costs as much as a small read.)
        lambda name: (directory / name).stat().st_size,
    )


def create_sibling_container(path: Path) -> FileContainer:
    """Return a container of `path` and, if its directory can be listed, the files beside it."""
    file_names = {path.name}
    with suppress(OSError), os.scandir(path.parent) as entries:
        file_names.update(entry.name for entry in entries if not _is_hidden(entry.name) and entry.is_file())
    return create_file_container(path.parent, list(file_names))


def create_directory_container(directory: Path, progress: ProgressCallback) -> FileContainer:
    """Return a container of the files in `directory` and its subdirectories."""

    def iter_file_names(prefix: str, depth: int) -> Iterator[str]:
        progress("Listing files", None)
        with os.scandir(directory / prefix) as entries:
            all_entries = list(entries)
        for entry in all_entries:
            if _is_hidden(entry.name):
                for child in _MAILDIR_MESSAGE_DIRECTORIES:
                    if depth < _MAX_DIRECTORY_DEPTH and Path(entry, child).is_dir():
                        yield from iter_file_names(f"{prefix}{entry.name}/{child}/", _MAX_DIRECTORY_DEPTH)
            elif entry.is_file():
                yield prefix + entry.name
            elif entry.is_dir() and depth < _MAX_DIRECTORY_DEPTH:
                yield from iter_file_names(f"{prefix}{entry.name}/", depth + 1)

    return create_file_container(directory, list(iter_file_names("", 0)))


def open_zip(file: DataFile) -> zipfile.ZipFile:
    """Open `file` as a zip archive, or raise `InputError` if it is damaged."""
    try:
        return zipfile.ZipFile(file.get_seekable_stream())
    except InputError:
        raise
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise make_damaged_file_error(file.name, error) from error


def create_zip_container(file: DataFile, archive: zipfile.ZipFile) -> FileContainer:
    """Return a container of the files in `archive`, which is `open_zip(file)`."""
    members = {
        name: member
        for member in archive.infolist()
        if (name := _normalize_member_name(_decode_zip_name(member))) and not member.is_dir()
    }
    # zipfile reads no more than a member's declared size, so the declared sizes can be trusted.
    check_compression_ratio(sum(member.file_size for member in members.values()), file.size)

    def open_member(name: str) -> IO[bytes]:
        if members[name].flag_bits & _ZIP_ENCRYPTED_FLAG:
            raise InputError(f"{file.name} needs a password. Unpack it first.")
        try:
            return archive.open(members[name])
        except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
            raise InputError(f"Cannot read {name} in {file.name}: {error}.") from error

    return FileContainer(file.name, sorted(members), open_member, lambda name: members[name].file_size)


def create_tar_container(file: DataFile, stack: ExitStack) -> FileContainer | None:
    """Return a container of the files in `file`, or None if it is not a tar archive.

    The archive may be compressed. It stays open until `stack` exits.
    """
    if not _is_tar_header(file.peek_bytes(_TAR_BLOCK_BYTES)):
        return None
    stream = _spool_decompressed(file, stack) if file.compression else file.get_seekable_stream()
    try:
        archive = stack.enter_context(tarfile.open(fileobj=stream, mode="r:", encoding="utf-8"))  # noqa: SIM115
        members = {
            name: member
            for member in _iter_tar_files(archive, stream, file.progress)
            if (name := _normalize_member_name(member.name))
        }
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise make_damaged_file_error(file.name, error) from error
    # A sparse member declares far more bytes than it stores.
    check_compression_ratio(sum(member.size for member in members.values()), file.size)
    return FileContainer(
        file.name,
        sorted(members),
        lambda name: archive.extractfile(members[name]) or io.BytesIO(),
        lambda name: members[name].size,
    )


def _is_hidden(name: str) -> bool:
    return name.startswith(_HIDDEN_PREFIXES) or name in _SYSTEM_FILE_NAMES


def _normalize_member_name(stored_name: str) -> str:
    """Return `stored_name` as a relative path with forward slashes, or "" for a hidden or system file."""
    segments = stored_name.replace("\\", "/").split("/")
    segments = [segment for segment in segments if segment not in ("", ".", "..")]
    name = "/".join(segments)
    if any(map(_is_hidden, segments)):
        segments = _MAILBOX_DOT_PATTERN.sub("", name).split("/")
        return "" if any(map(_is_hidden, segments)) else name
    return name


def _decode_zip_name(member: zipfile.ZipInfo) -> str:
    """Return the name of `member`. macOS and Linux write UTF-8 names without setting the UTF-8 flag."""
    if not member.flag_bits & _ZIP_UTF8_NAME_FLAG:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _is_tar_header(block: bytes) -> bool:
    return block[257:263] in (b"ustar\0", b"ustar ") and b"\0" in block


def _spool_decompressed(file: DataFile, stack: ExitStack) -> IO[bytes]:
    """Copy `file` to a temporary file, because each backward seek restarts a compressed stream."""
    spool = stack.enter_context(tempfile.SpooledTemporaryFile(BATCH_BYTES))  # noqa: SIM115
    for chunk in file.iter_chunks():
        spool.write(chunk)
    spool.seek(0)
    return spool


def _iter_tar_files(
    archive: tarfile.TarFile, stream: IO[bytes], progress: ProgressCallback
) -> Iterator[tarfile.TarInfo]:
    """Yield the regular files in `archive`, which reads from `stream`. Links and devices have no content."""
    for index, member in enumerate(archive):
        if member.size < 0:
            raise ValueError(f"{member.name} has a negative size")
        if index % _TAR_PROGRESS_INTERVAL == 0:
            progress("Listing files", None)
        if member.isfile():
            yield member
    # tarfile treats a corrupt header as the end of the archive, which would silently drop the later files.
    stream.seek(archive.offset)
    if stream.read(_TAR_BLOCK_BYTES) != bytes(_TAR_BLOCK_BYTES):
        raise ValueError("the end-of-archive marker is missing")
