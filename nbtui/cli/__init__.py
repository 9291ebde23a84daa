"""The command line: the command group, the `open` command, and the entry point.

Each command parses its flags, calls a service and prints the result. Services are imported lazily, so that
`--help` and the app start quickly.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
lazy from difflib import get_close_matches

import click
lazy from click.shell_completion import CompletionItem

from nbtui.cli.classify import classify_command
from nbtui.cli.evaluation_commands import audit_command, evaluate_command, score_command
from nbtui.cli.options import declare_command, input_format_options, settings_options
from nbtui.cli.output import configure_streams
from nbtui.cli.process import configure_process, exit_without_cleanup
from nbtui.cli.topics import topics_command
from nbtui.cli.training_commands import train_command, tune_command, words_command
from nbtui.core.concurrency import TerminationHandler
from nbtui.core.errors import InputError, format_as_flag
from nbtui.core.files import get_file_signature
from nbtui.corpus.table import ReadOptions
from nbtui.model.settings import SettingsOverrides
from nbtui.report.formatting import sanitize_multiline_text
lazy from nbtui.cli.path_expansion import install_path_expansion
lazy from nbtui.model.nbfile.header import is_model_source
lazy from nbtui.tui.launch import launch_app

OPEN_COMMAND_NAME = "open"
_NON_PATH_PREFIXES = ("example:", "http://", "https://")


@declare_command(OPEN_COMMAND_NAME, short_help="Open a corpus or a model in the app.")
@click.argument("path", required=False, type=click.Path(readable=False))
@click.option(
    "--new-label", metavar="NAME", help="Label into a new column, whatever other columns there are."
)
@input_format_options
@settings_options
@click.pass_context
def open_command(
    context: click.Context,
    path: str | None,
    new_label: str | None,
    read_options: ReadOptions,
    overrides: SettingsOverrides,
) -> None:
    """Open a corpus or a model in the app (the word `open` is optional).

    With no path it opens ./movie-review.NB if that is there, or else the five-review exercise.

    \b
    Examples:
      nbtui reviews.csv --ngrams 2
      nbtui survey.xlsx --new-label theme
      nbtui example:sentiment
    """
    if new_label is not None:
        read_options = _add_new_label(path, read_options, new_label.strip())
    if path and not path.lower().startswith(_NON_PATH_PREFIXES) and not get_file_signature(Path(path)):
        raise InputError(f"There is no file or folder {path}.")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError(
            "The app needs a terminal. For pipes and scripts, see the commands in `nbtui --help`."
        )
    context.exit(launch_app(path, read_options, overrides))


def _add_new_label(path: str | None, read_options: ReadOptions, name: str) -> ReadOptions:
    if not name:
        raise click.UsageError("--new-label must be a column name that is not blank.")
    if read_options.label or read_options.label_from_file:
        raise click.UsageError("--new-label does not go with --label or --label-from-file.")
    if not path or is_model_source(path):
        raise click.UsageError("--new-label needs the path of a corpus.")
    return replace(read_options, new_label=name)


COMMANDS = [
    open_command,
    train_command,
    classify_command,
    words_command,
    evaluate_command,
    score_command,
    tune_command,
    audit_command,
    topics_command,
]


class _CommandGroup(click.Group):
    """A group whose default command is `open`, and which reports input errors without a traceback."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        first = args[0] if args else ""
        if not ctx.resilient_parsing and first not in (*self.commands, "-h", "--help", "--version"):
            may_be_typo = first.isalpha() and not get_file_signature(Path(first))
            if may_be_typo and (matches := get_close_matches(first, self.commands, 1)):
                ctx.fail(f"There is no command or file called {first}. Did you mean `nbtui {matches[0]}`?")
            args = [OPEN_COMMAND_NAME, *args]
        with _translate_errors():
            return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # Click would sort them by name.

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        return super().shell_complete(ctx, incomplete) or [CompletionItem(incomplete, type="file")]

    def invoke(self, ctx: click.Context) -> Any:
        with _translate_errors():
            result = super().invoke(ctx)
            sys.stdout.flush()  # A failure here can still set the exit status.
            return result


@click.group(
    cls=_CommandGroup,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"]},
    subcommand_metavar="[PATH | COMMAND [ARGS]...]",
)
@click.version_option(package_name="nbtui")
def cli() -> None:
    """A Naive Bayes text-classification workbench. With a path, or with nothing, it opens the app.

    \b
    Examples:
      nbtui
      nbtui reviews.csv
      nbtui train reviews.csv
      nbtui classify "a joy to watch"
    """


def main() -> None:
    """Configure the process, run the command in `sys.argv`, and exit."""
    termination_handler = TerminationHandler()
    configure_process()
    if sys.platform == "win32":
        install_path_expansion(COMMANDS)
    if sys.stdout is None:
        sys.exit("Error: Cannot write standard output: it is closed.")
    configure_streams()
    try:
        cli(prog_name="nbtui", windows_expand_args=False)
    except SystemExit as system_exit:
        if not termination_handler.exit_code:
            exit_without_cleanup(int(system_exit.code or 0))
    finally:
        # After a signal, ignore any exception and do not flush: the terminal may be closed, or a pipe full.
        if termination_handler.exit_code:
            os._exit(termination_handler.exit_code)


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Turn the errors that a user can cause into Click's, with sanitized messages."""
    try:
        yield
    except InputError as error:
        raise click.ClickException(sanitize_multiline_text(error.format_with(format_as_flag))) from None
    except click.UsageError as error:
        raise click.UsageError(sanitize_multiline_text(error.format_message()), error.ctx) from None
    except BrokenPipeError:
        raise click.exceptions.Exit from None  # The reader closed the pipe deliberately.
    except OSError as error:
        raise click.ClickException(sanitize_multiline_text(str(error))) from None
    except MemoryError:
        raise click.ClickException("There is not enough memory for this input.") from None
