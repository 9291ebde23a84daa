"""File helpers: overwrite guards, atomic writes, permissions, the state directory and byte-order marks."""

import errno
import json
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast
lazy from tempfile import TemporaryFile

lazy from platformdirs import user_state_path

from nbtui.core.errors import InputError, OptionReference, UserMessage

MAX_BOM_BYTES = 4
# For bytes without a byte-order mark, `json.detect_encoding` returns other names, which are heuristic.
_CODEC_BY_BOM_ENCODING = {"utf-8-sig": "utf-8", "utf-16": "utf-16", "utf-32": "utf-32"}
_TEXT_PREFIX_LENGTH = 1 << 20
_WINDOWS_DEVICE_PREFIX = "\\\\.\\"  # Starts the absolute path of a device such as CON, AUX or COM1.
_WINDOWS_LOCKED_FILE_REASON = (
    "access is denied. It is probably open in another program, such as Excel. Close it there first"
)
_GROUP_PERMISSION_SHIFT = 3  # Turns a permission bit for others into the same bit for the group.

type FileSignature = tuple[int, int]  # The modification time in nanoseconds, and the size in bytes.


@dataclass(frozen=True)
class OutputKind:
    """A kind of file that nbtui writes."""

    description: str  # Completes "PATH is not ...".
    matches_file: Callable[[Path], bool]  # Whether an existing file's content is of this kind.
    can_update_input: bool = False  # Whether it may replace an input of the same kind.


def get_file_signature(path: Path) -> FileSignature | None:
    """Return a value that changes when `path` is written, or None if `path` cannot be accessed."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def expand_user_path(path: str | os.PathLike[str]) -> Path:
    """Expand a leading `~` in `path`, or return it unchanged if the user is unknown.

    On Windows only a bare `~` is expanded, because `~draft.csv` is an ordinary file name there.
    """
    path = Path(path)
    if sys.platform != "win32" or path.parts[:1] == ("~",):
        with suppress(RuntimeError, ValueError):
            return path.expanduser()
    return path


def format_os_error(error: OSError) -> str:
    """Return the reason for `error`, as a clause that can follow "Cannot read PATH: "."""
    if sys.platform == "win32" and (filename := error.filename2 or error.filename):
        # Windows describes these two cases only as "Access denied" and "Invalid argument".
        if isinstance(error, PermissionError) and Path(filename).is_file():
            return _WINDOWS_LOCKED_FILE_REASON
        if error.errno == errno.EINVAL and not error.filename2:
            return "no file matches that name"
    return error.strerror or str(error)


def read_text_prefix(path: Path) -> str:
    """Return the start of the text file `path` with LF line endings, or "" if it cannot be read."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(_TEXT_PREFIX_LENGTH)
    except OSError:
        return ""


def detect_bom_encoding(prefix: bytes) -> str | None:
    """Return the codec that a byte-order mark at the start of `prefix` declares, or None without one."""
    return _CODEC_BY_BOM_ENCODING.get(json.detect_encoding(prefix))


def format_decode_error(location: str, codec: str, has_bom: bool) -> UserMessage:
    """Return the message for bytes at `location` that are invalid in `codec`.

    `has_bom` is whether a byte-order mark declared `codec`. The message suggests no other encoding, because
    a wrong one often decodes without an error and corrupts the text.
    """
    if has_bom:
        return UserMessage(
            f"{location} is not valid {codec.upper()}, which its byte-order mark declares. "
            "It may be damaged, or joined from several files. Save it again as UTF-8."
        )
    return UserMessage(
        f"{location} is not valid {codec.upper()}. Give ",
        OptionReference("encoding"),
        " the encoding that it was saved in, or save it again as UTF-8.",
    )


def get_state_directory() -> Path:
    """Return the directory for the user's journals and preferences, which `NBTUI_STATE` overrides."""
    return Path(os.environ.get("NBTUI_STATE") or user_state_path("nbtui", appauthor=False))


def load_theme_name() -> str | None:
    """Return the name of the saved theme, or None if there is none."""
    try:
        return (get_state_directory() / "theme").read_text(encoding="ascii", errors="replace").strip()
    except OSError:
        return None


def save_theme_name(name: str) -> None:
    """Save the theme `name` for the next run. Do nothing if the state directory is not writable."""
    directory = get_state_directory()
    with suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (directory / "theme").write_text(name, encoding="ascii")


def is_same_file(first_path: Path, second_path: Path) -> bool:
    """Return whether both paths exist and refer to one file."""
    try:
        return first_path.samefile(second_path)
    except OSError:
        return False


def contains_file(roots: Iterable[Path], path: Path) -> bool:
    """Return whether `path`, under any name, is one of `roots` or a file under one of them."""
    return any(
        is_same_file(path, root)
        or (root.is_dir() and any(is_same_file(path, file) for file in root.rglob("*")))
        for root in roots
    )


def check_output_path(
    path: Path, kind: OutputKind, inputs: Iterable[Path] = (), *, force: bool = False
) -> None:
    """Raise `InputError` unless an output of `kind` may be written to `path`. Every output passes this guard.

    An existing file may be replaced if it is empty or of the same kind, or with `force`. A file in `inputs`
    may be replaced only if it is of the same kind and `kind.can_update_input` is set. A file under a
    directory in `inputs` may be replaced only if it is of the same kind.
    """
    if _is_null_device(path):
        return
    _check_writable(path)
    if (signature := get_file_signature(path)) is None:
        return
    inputs = list(inputs)
    is_input = any(is_same_file(path, input_path) for input_path in inputs)
    if (kind.can_update_input or not is_input) and kind.matches_file(path):
        return
    if contains_file(inputs, path):
        raise InputError(f"{path} is an input, so it was not replaced. Choose another name.")
    _, file_size = signature
    if file_size and not force:
        raise InputError(
            f"{path} is not {kind.description}, so it was not replaced. Choose another name, or use ",
            OptionReference("force", True),
            " to replace it.",
        )


def write_atomically(path: Path, source_paths: Iterable[Path] = ()) -> AbstractContextManager[BinaryIO]:
    """Open a temporary file that replaces `path` when the context exits without an exception.

    The owner, the permissions and any symlink to an existing file are preserved. `source_paths` are the files
    and directories that the content derives from: a user who cannot read them can read neither the result
    nor the temporary file. Raises `InputError` if `path` cannot be written.
    """
    if _is_null_device(path):
        # A zip writer needs `tell`, which the null device does not support.
        return cast(BinaryIO, TemporaryFile())
    _check_writable(path)
    return _replace_on_exit(path, source_paths)


def _is_null_device(path: Path) -> bool:
    return os.path.normcase(path) == os.devnull


def _check_writable(path: Path) -> None:
    """Raise `InputError` if `path` cannot become a regular file that this process writes."""
    target = Path(os.path.realpath(path))
    if os.path.abspath(path).startswith(_WINDOWS_DEVICE_PREFIX):  # noqa: PTH100
        raise InputError(f"Cannot write {path}: Windows keeps that name for a device. Choose another name.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no directory {path.parent}.")
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file.")
    # A rename needs permission only on the directory, so it would replace a read-only file.
    if path.exists() and not os.access(target, os.W_OK):
        raise InputError(f"Cannot write {path}: the file is read-only.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: its directory is read-only.")


@contextmanager
def _replace_on_exit(path: Path, source_paths: Iterable[Path]) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".nbtui-{os.urandom(6).hex()}.tmp")
    try:
        try:
            with _create_temporary_file(temporary_path, target, source_paths) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {format_os_error(error)}.") from error


@contextmanager
def _create_temporary_file(
    temporary_path: Path, target: Path, source_paths: Iterable[Path]
) -> Iterator[BinaryIO]:
    """Create `temporary_path` with the permissions that `target` will have.

    Its initial mode is never wider than its final mode, because `chmod` does not revoke an open descriptor.
    """
    target_exists = target.exists()
    if target_exists:
        mode = 0o600
    else:
        mode = 0o666 & _compute_permission_mask(target, _get_new_file_gid(target.parent), source_paths)
    with open(temporary_path, "xb", opener=partial(os.open, mode=mode)) as file:
        if target_exists:
            _inherit_permissions(temporary_path, target, source_paths)
        yield file


def _get_new_file_gid(directory: Path) -> int:
    status = directory.stat()
    if sys.platform == "linux" and not status.st_mode & stat.S_ISGID:
        return os.getegid()
    return status.st_gid


def _compute_permission_mask(target: Path, gid: int, source_paths: Iterable[Path]) -> int:
    """Return the mode bits that expose `target`, in group `gid`, only to users who can read its sources."""
    mask = 0o7777
    for source in source_paths:
        for status, others_bit in _iter_required_permissions(Path(os.path.realpath(source)), target):
            if status.st_mode & others_bit:
                continue
            group_bit = others_bit << _GROUP_PERMISSION_SHIFT
            if not (status.st_gid == gid and status.st_mode & group_bit):
                return stat.S_IRWXU
            mask &= ~stat.S_IRWXO
    return mask


def _iter_required_permissions(source: Path, target: Path) -> Iterator[tuple[os.stat_result, int]]:
    """Yield the status of each path that reading `source` accesses, and the bit that others need on it."""
    # A directory that also contains `target` restricts both equally.
    ancestors = [directory for directory in source.parents if directory not in target.parents]
    for paths, others_bit in ((ancestors, stat.S_IXOTH), (_walk_visible_paths(source), stat.S_IROTH)):
        for path in paths:
            with suppress(OSError):
                yield os.stat(path), others_bit  # noqa: PTH116, because a `Path` for each file is slow.


def _walk_visible_paths(root: Path) -> Iterator[Path | str]:
    """Yield `root` and the paths under it, except hidden ones, which a corpus also excludes."""
    yield root
    for directory, subdirectories, filenames in os.walk(root):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        for name in subdirectories + filenames:
            if not name.startswith("."):
                yield f"{directory}{os.sep}{name}"


def _inherit_permissions(temporary_path: Path, target: Path, source_paths: Iterable[Path]) -> None:
    """Copy the owner, group and mode of `target` to `temporary_path`, as far as the sources and OS allow."""
    target_status = target.stat()
    if sys.platform != "win32":
        # Two calls, because only root may change the owner, whereas any member of the group may set it.
        for uid, gid in ((-1, target_status.st_gid), (target_status.st_uid, -1)):
            with suppress(OSError):
                os.chown(temporary_path, uid, gid)
    gid = temporary_path.stat().st_gid
    target_mode = stat.S_IMODE(target_status.st_mode)
    mode = target_mode & _compute_permission_mask(target, gid, source_paths)
    if gid != target_status.st_gid:
        # Members of the new group had only the permissions of others.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << _GROUP_PERMISSION_SHIFT
    if mode == target_mode:  # Extended attributes include ACLs, which would override a narrower mode.
        _copy_extended_attributes(target, temporary_path)
    with suppress(PermissionError):  # Some file systems have no modes.
        temporary_path.chmod(mode)


def _copy_extended_attributes(source: Path, target: Path) -> None:
    if sys.platform == "linux":
        with suppress(OSError):
            for name in os.listxattr(source):
                with suppress(OSError):
                    os.setxattr(target, name, os.getxattr(source, name))
