"""User-facing errors and messages.

A message refers to an option with an `OptionReference`, so that each front end can name it in its own
syntax: `--label` on the command line, `label=` in Python, or a form field in the app.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple


class OptionReference(NamedTuple):
    """A mention of an option in a message."""

    name: str  # The Python keyword.
    value: str | float | bool | None = None  # The value that the message recommends, if any.
    is_repeated: bool = False  # Format it as the advice to pass several values: "repeat --text".


type OptionFormatter = Callable[[OptionReference], str]


def format_as_flag(option: OptionReference) -> str:
    """Format `option` for the command line: `--label`, `--quote none`, `--header` or `--no-header`."""
    prefix = "--no-" if option.value is False else "--"
    flag = prefix + option.name.replace("_", "-")
    if option.is_repeated:
        return f"repeat {flag}"
    if option.value is None or isinstance(option.value, bool):
        return flag
    return f"{flag} {option.value}"


def format_as_keyword(option: OptionReference) -> str:
    """Format `option` for Python: `label=`, `quote='none'` or `header=False`."""
    if option.is_repeated:
        return f"give {option.name}= a list"
    return f"{option.name}={'' if option.value is None else repr(option.value)}"


class UserMessage(str):
    """A message made of text and option references. Its string value formats the options as flags.

    Extend one with `UserMessage("In x.csv: ", message)`, because `+` and f-strings discard the references.
    """

    parts: tuple[str | OptionReference, ...]

    def __new__(cls, *parts: str | OptionReference) -> UserMessage:
        flat_parts: list[str | OptionReference] = []
        for part in parts:
            flat_parts.extend(part.parts if isinstance(part, UserMessage) else [part])
        message = super().__new__(cls, _format_parts(flat_parts, format_as_flag))
        message.parts = tuple(flat_parts)
        return message

    @property
    def options(self) -> list[OptionReference]:
        return [part for part in self.parts if isinstance(part, OptionReference)]

    def format_with(self, format_option: OptionFormatter) -> str:
        """Return the text, with each option reference formatted by `format_option`."""
        return _format_parts(self.parts, format_option)


class InputError(ValueError):
    """A file, text or option from the user is invalid. The message names the cause and, if possible, the fix.

    The arguments are the parts of a `UserMessage`: `InputError("Try ", OptionReference("quote", "none"))`.
    """

    option_formatter: OptionFormatter = staticmethod(format_as_flag)  # Used by `str`.

    @property
    def message(self) -> UserMessage:
        return UserMessage(*self.args)

    @property
    def options(self) -> list[OptionReference]:
        return self.message.options

    def format_with(self, format_option: OptionFormatter) -> str:
        """Return the message, with each option reference formatted by `format_option`."""
        return self.message.format_with(format_option)

    def __str__(self) -> str:
        return self.format_with(self.option_formatter)

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling bypasses `__init__`, because a subclass's parameters may not be the message parts.
        return ValueError.__new__, (type(self), *self.args), self.__dict__


class OperationCanceledError(Exception):
    """Raised by a progress callback to stop the job that called it."""


@contextmanager
def use_keyword_option_names() -> Iterator[None]:
    """Make an `InputError` raised in this context format its options as Python keywords."""
    try:
        yield
    except InputError as error:
        error.option_formatter = format_as_keyword
        raise


def _format_parts(parts: Iterable[str | OptionReference], format_option: OptionFormatter) -> str:
    text = ""
    for part in parts:
        if isinstance(part, str):
            text += part
            continue
        option_text = format_option(part)
        if part.is_repeated and text.endswith(". "):  # Its verb starts a sentence.
            option_text = option_text[:1].upper() + option_text[1:]
        text += option_text
    return text
