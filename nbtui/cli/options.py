"""Options that several commands share, and help that lists options under headings."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from nbtui import DEFAULT_MODEL
from nbtui.core.errors import OptionReference, format_as_flag
from nbtui.core.label_options import VocabularyType, resolve_word_list_files
from nbtui.core.options import DeclaredOptions, OptionDeclaration, OptionValueError, validate_option
from nbtui.corpus.table import ReadOptions
from nbtui.model.settings import MULTI_LABEL_DEFAULTS, Settings, SettingsOverrides
lazy from nbtui.services.corpus_loading import get_local_paths

DEFAULT_HELP_SECTION = "Options"

type CommandCallback = Callable[..., Any]
type CommandDecorator = Callable[[CommandCallback], CommandCallback]


class SectionedOption(click.Option):
    """An option that the help lists under the heading `help_section`."""

    def __init__(self, *names: Any, help_section: str, **attributes: Any) -> None:
        super().__init__(*names, **attributes)
        self.help_section = help_section


class SectionedCommand(click.Command):
    """A command whose help lists its own options first, and each `SectionedOption` under its heading."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows_by_section: dict[str, list[tuple[str, str]]] = {DEFAULT_HELP_SECTION: []}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                section = option.help_section if isinstance(option, SectionedOption) else DEFAULT_HELP_SECTION
                rows_by_section.setdefault(section, []).append(row)
        for section, rows in rows_by_section.items():
            with formatter.section(section):
                formatter.write_dl(rows, col_max=24)


declare_command = partial(click.command, cls=SectionedCommand)


def create_option_section(heading: str) -> Callable[..., CommandDecorator]:
    """Return a variant of `click.option` whose options the help lists under `heading`."""
    return partial(click.option, cls=SectionedOption, help_section=heading)


def group_options(
    options: Mapping[str, CommandDecorator],
    parameter_name: str,
    build_value: Callable[[dict[str, Any]], object],
) -> CommandDecorator:
    """Add several options to a command, and pass it a single argument in their place.

    Args:
        options: The decorator of each option, by its parameter name.
        parameter_name: The command's parameter that receives the argument.
        build_value: Builds the argument from the values of the options that the user gave.
    """

    def decorate_command(callback: CommandCallback) -> CommandCallback:
        @wraps(callback)
        def call_with_group(**arguments: Any) -> Any:
            values = {name: arguments.pop(name) for name in options}
            explicit_values = {name: value for name, value in values.items() if value not in (None, ())}
            with translate_option_errors():
                arguments[parameter_name] = build_value(explicit_values)
            return callback(**arguments)

        decorated: CommandCallback = call_with_group
        for add_option in reversed(list(options.values())):
            decorated = add_option(decorated)
        return decorated

    return decorate_command


def create_declared_options(
    options_class: type[DeclaredOptions],
    parameter_name: str,
    build_value: Callable[[dict[str, object]], object],
    *,
    decision_only: bool = False,
    extra_names: Collection[str] = (),
    extra_options: Mapping[str, CommandDecorator] | None = None,
) -> CommandDecorator:
    """Add a flag for each declared field of `options_class`, grouped as by `group_options`.

    Args:
        options_class: The class that declares the options.
        parameter_name: The command's parameter that receives the result of `build_value`.
        build_value: Receives the parsed values of the options that the user gave.
        decision_only: Whether to add only the options that affect nothing but the decision rule.
        extra_names: The options to add despite `decision_only`.
        extra_options: Undeclared options, whose values reach `build_value` unparsed.
    """
    declarations = {
        name: declaration
        for name, declaration in options_class.get_declarations().items()
        # A setting that describes the corpus is given as a read option.
        if (declaration.affects_decision_only or not decision_only or name in extra_names)
        and name not in _READ_OPTIONS
    }

    def parse_values(raw_values: dict[str, Any]) -> object:
        parsed_values = {
            name: _parse_value(name, declaration, raw_values[name])
            for name, declaration in declarations.items()
            if name in raw_values
        }
        return build_value(raw_values | parsed_values)

    options = {name: _create_option(name, declaration) for name, declaration in declarations.items()}
    return group_options({**options, **(extra_options or {})}, parameter_name, parse_values)


@contextmanager
def translate_option_errors() -> Iterator[None]:
    """Turn `OptionValueError` into a usage error, which has its own exit status."""
    try:
        yield
    except OptionValueError as error:
        raise click.UsageError(error.format_with(format_as_flag)) from None


def get_command_input_paths(*sources: str | Path | None) -> list[Path]:
    """Return the local paths of `sources` and of the running command's word lists."""
    parameters = click.get_current_context().params
    word_lists = [parameters.get("ignore_file"), parameters.get("vocabulary")]
    return get_local_paths(str(source) for source in (*sources, *word_lists) if source)


def is_default_model_path() -> bool:
    """Return whether the user left the running command's model path at its default."""
    return click.get_current_context().get_parameter_source("model_path") == ParameterSource.DEFAULT


def _create_option(name: str, declaration: OptionDeclaration) -> CommandDecorator:
    """Create the Click option for `declaration`. It has no default, so that an explicit value is evident."""
    option_type = declaration.option_type
    flag = format_as_flag(OptionReference(name))
    option = create_option_section(declaration.help_section or DEFAULT_HELP_SECTION)
    if option_type.is_flag:
        if name in MULTI_LABEL_DEFAULTS:  # It can be on by default, so it can be turned off.
            flag += "/" + format_as_flag(OptionReference(name, False))
        return option(flag, name, is_flag=True, default=None, help=declaration.help)
    choices = [option_type.format_value(choice) for choice in option_type.get_choices().values()]
    choices += option_type.aliases
    default_text = option_type.format_value(declaration.default)
    return option(
        flag,
        name,
        type=click.Choice(choices) if choices else str,
        multiple=option_type.is_repeated,
        metavar=option_type.metavar or None,
        help=f"{declaration.help}  [default: {default_text}]" if default_text else declaration.help,
    )


def _parse_value(name: str, declaration: OptionDeclaration, raw_value: object) -> object:
    option_type = declaration.option_type
    # On the command line a vocabulary is a file name, which `resolve_word_list_files` reads.
    if option_type.is_flag or isinstance(option_type, VocabularyType):
        return raw_value
    parse = option_type.parse_arguments if option_type.is_repeated else option_type.parse_text
    return validate_option(name, parse, raw_value)


def _create_model_option(short_flag: str, long_flag: str, help_text: str) -> CommandDecorator:
    return click.option(
        short_flag,
        long_flag,
        "model_path",
        type=click.Path(path_type=Path, readable=False),
        metavar="FILE",
        default=DEFAULT_MODEL,
        show_default=True,
        help=help_text,
    )


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
input_model_option = _create_model_option("-m", "--model", "The model to use.")
output_model_option = _create_model_option("-o", "--output", "Where to save the model.")
compact_option = click.option(
    "--compact", is_flag=True, help="Leave out of the file the stop words and the terms that are too rare."
)
force_option = click.option(
    "--force", is_flag=True, help="Let an output replace a file that nbtui did not write. Never an input."
)

_read_option = create_option_section("Reading the file (worked out unless you say)")
_READ_OPTIONS: dict[str, CommandDecorator] = {
    "text": _read_option(
        "--text",
        multiple=True,
        metavar="COLUMN",
        help="The text's column: a name, or a number from 1. Repeat to join several.",
    ),
    "label": _read_option(
        "--label", multiple=True, metavar="COLUMN", help="The label's column. Repeat for indicator columns."
    ),
    "header": _read_option(
        "--header/--no-header", default=None, help="Whether the first row names the columns."
    ),
    "header_rows": _read_option(
        "--header-rows", type=click.IntRange(min=1), metavar="N", help="How many rows the header has."
    ),
    "repair": _read_option(
        "--repair/--no-repair",
        default=None,
        help="Merge spilled cells into the text, and skip a total row. On unless a column is named.",
    ),
    "separator": _read_option("--separator", metavar="CHAR", help="What separates the columns."),
    "quote": _read_option("--quote", metavar="CHAR", help="What quotes a field, or none."),
    "encoding": _read_option("--encoding", metavar="NAME", help="The file's encoding, if it is not UTF-8."),
    "member": _read_option("--member", metavar="NAME", help="Which part of a folder or archive to read."),
    "label_from_file": _read_option(
        "--label-from-file", is_flag=True, default=None, help="A file's name is the class of its rows."
    ),
    "multi_label": _read_option(
        "--multi-label/--no-multi-label", default=None, help=Settings.get_declarations()["multi_label"].help
    ),
    "label_separator": _read_option(
        "--label-separator", metavar="S", help="What separates the labels in a cell. Implies --multi-label."
    ),
}
input_format_options = group_options(_READ_OPTIONS, "read_options", ReadOptions.from_dict)

_ignore_file_option = create_option_section(Settings.get_declarations()["ignore"].help_section)(
    "--ignore-file", metavar="FILE", help="Leave out the words of this file."
)
settings_options = create_declared_options(
    Settings,
    "overrides",
    lambda values: SettingsOverrides(resolve_word_list_files(values)),
    extra_options={"ignore_file": _ignore_file_option},
)
