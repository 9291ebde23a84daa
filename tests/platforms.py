"""Skip marks and helpers for behaviour that depends on the operating system."""

import ctypes
import os
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

IS_WINDOWS = sys.platform == "win32"
_IS_WINE = IS_WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")


def format_dropped_path(name):
    """Return the text that this system's terminal inserts when the file `name` is dropped on it."""
    return f'"{name}"' if IS_WINDOWS else re.sub(r"[ ()]", r"\\\g<0>", name) + " "


def _has_symlinks():
    """Return whether symbolic links can be created.

    Windows allows them only in developer mode, and Wine reports success without creating one.
    """
    with TemporaryDirectory() as directory:
        link = Path(directory, "link")
        try:
            link.symlink_to("target")
        except OSError:
            return False
        return link.is_symlink()


needs_symlinks = pytest.mark.skipif(not _has_symlinks(), reason="needs symbolic links")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
needs_unix_permissions = pytest.mark.skipif(IS_WINDOWS, reason="needs Unix permissions")
needs_pty = pytest.mark.skipif(IS_WINDOWS, reason="needs a Unix terminal")
needs_unix_shell = pytest.mark.skipif(IS_WINDOWS, reason="needs a Unix shell")
needs_unix_filenames = pytest.mark.skipif(IS_WINDOWS, reason="needs file names that may contain a backslash")
needs_memory_limit = pytest.mark.skipif(IS_WINDOWS, reason="needs Unix resource limits")
needs_root = pytest.mark.skipif(IS_WINDOWS or os.geteuid() != 0, reason="needs root to change file owners")
needs_dask_cluster = pytest.mark.skipif(_IS_WINE, reason="Dask hangs in its clock calibration under Wine")
needs_windows = pytest.mark.skipif(not IS_WINDOWS, reason="needs Windows")
