"""Expand `~`, `%VARIABLE%` and wildcards in path arguments, which Windows shells leave to the program."""

import glob
import os
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click

from nbtui.core.files import expand_user_path
from nbtui.corpus.sources.http import is_url

_OUTPUT_FLAGS = {"--output", "--report"}
_VARIABLE_PATTERN = re.compile("%([^%]+)%")
_OFFICE_LOCK_PREFIX = "~$"  # Excel keeps such a hidden file beside each open workbook.


def install_path_expansion(commands: Iterable[click.Command]) -> None:
    """Make each path parameter of `commands` expand its value.

    Click's own expansion applies to every argument, so it would also rewrite the texts to classify.
    """
    for command in commands:
        for parameter in command.params:
            if isinstance(parameter.type, click.Path) or parameter.metavar == "FILE":
                parameter.callback = partial(_expand_and_validate, parameter.callback)


def _expand_and_validate(
    validate: Callable[..., Any] | None, context: click.Context, parameter: click.Parameter, value: Any
) -> Any:
    expanded_value = _expand_value(value, parameter)
    return validate(context, parameter, expanded_value) if validate else expanded_value


def _expand_value(value: Any, parameter: click.Parameter) -> Any:
    """Expand a path or a tuple of paths. Each keeps its type, which is `str` or `Path`."""
    if value is None:
        return None
    if isinstance(value, tuple):
        return tuple(type(path)(name) for path in value for name in _expand_argument(str(path), parameter))
    names = _expand_argument(str(value), parameter)
    if len(names) > 1:
        raise click.BadParameter(f"{value} matches {len(names):,} files, and only one can be used.")
    return type(value)(names[0])


def _expand_argument(argument: str, parameter: click.Parameter) -> list[str]:
    """Return the names that `argument` stands for. The name of an existing file is not expanded."""
    if is_url(argument) or os.path.lexists(argument):
        return [argument]
    # PowerShell 5.1 passes '.\my folder\', as tab completion writes it, with a quote for the last backslash.
    name = argument.removesuffix('"')
    name = _VARIABLE_PATTERN.sub(lambda match: os.environ.get(match[1], match[0]), name)
    if name.startswith("~"):
        name = str(expand_user_path(name))
    if _OUTPUT_FLAGS & set(parameter.opts):
        return [name]  # A wildcard must not select a file to overwrite.
    # Unlike `*` and `?`, brackets are valid in a file name, so they are first matched literally.
    return _find_matching_files(name.replace("[", "[[]")) or _find_matching_files(name) or [name]


def _find_matching_files(pattern: str) -> list[str]:
    names = glob.glob(pattern, recursive=True)  # noqa: PTH207, because `Path.glob` takes no absolute pattern
    return sorted(name for name in names if not Path(name).name.startswith(_OFFICE_LOCK_PREFIX))
