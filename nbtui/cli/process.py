"""Process-wide settings that speed up a command, and that a library must not impose on its caller.

Each is here because paired runs with and without it differ by at least 5% on a real command.
"""

import gc
import os
import sys
from contextlib import suppress
lazy import ctypes

from nbtui.core.errors import InputError

# The parameter numbers of glibc's `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def configure_process() -> None:
    """Tune garbage collection, thread switching and the allocator."""
    # Imports make many objects and no garbage, so frequent collections only slow a short command.
    gc.set_threshold(200_000)
    # Threads release the interpreter lock between array calls; the default interval of 5 ms stalls them.
    sys.setswitchinterval(0.0005)
    if sys.platform == "linux":
        _retain_freed_memory()


def exit_without_cleanup(exit_code: int) -> None:
    """Skip interpreter shutdown, which takes a fifth of a short command. Every file must be closed."""
    with suppress(OSError, InputError):  # Only a command that has already failed leaves output to flush.
        sys.stderr.flush()
        sys.stdout.flush()
    os._exit(exit_code)


def _retain_freed_memory() -> None:
    """Stop glibc from unmapping each batch's arrays, which training would then map again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_ARENA_MAX, 1)  # Memory that one thread frees can then be reused by the others.
