"""Text to and from the terminal: copying to the clipboard, and the path of a dropped file."""

import os
import re
import shlex
from contextlib import suppress
from urllib.parse import urlsplit
lazy from urllib.request import url2pathname

from nbtui.core.files import expand_user_path
from nbtui.report.formatting import sanitize_text

# A spreadsheet runs a cell that starts like a formula, and lets an opening quote swallow the cells after it.
_FORMULA_PREFIX_PATTERN = re.compile(r'\s*[=+\-@"]')
_NUMBER_OR_SIGN_PATTERN = re.compile(r"\s*[+-]?([\d.,]*(e[+-]?\d+)?%?|∞)\s*")


def _sanitize_cell(cell: str) -> str:
    is_active = _FORMULA_PREFIX_PATTERN.match(cell) and not _NUMBER_OR_SIGN_PATTERN.fullmatch(cell)
    return ("'" if is_active else "") + sanitize_text(cell)


def sanitize_clipboard_text(text: str) -> str:
    """Replace control characters except tabs and line feeds, and escape cells that look like formulas."""
    return "\n".join("\t".join(map(_sanitize_cell, line.split("\t"))) for line in text.split("\n"))


_WINDOWS_PATH_PATTERN = re.compile(r"""["']?([A-Za-z]:|\\\\|\.\.?\\)""")


def _unquote_path(text: str) -> str:
    if os.name == "nt" or _WINDOWS_PATH_PATTERN.match(text):
        return text.strip().strip("'\"")
    with suppress(ValueError):  # a lone quote is part of a name, and so is a space with no backslash
        (word,) = shlex.split(text)
        return word
    return text.strip()


def parse_dropped_path(text: str) -> str:
    """Remove shell quoting and `file://` from `text`, unless a file has exactly that name."""
    if os.path.lexists(expand_user_path(text.strip().replace("\0", ""))):
        return text.strip()
    path = _unquote_path(text.lstrip().removeprefix("& "))  # PowerShell is given the file as a command
    if path.startswith("file://"):
        with suppress(ValueError):
            return url2pathname(urlsplit(path, allow_fragments=False).path)
    return path
