"""Declare options as dataclass fields, and parse, validate and format their values.

An option is declared once, with `declare_option`. Its command-line flag, its form field, its entry in a
model file and its validation all derive from that declaration and its `OptionType`.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from numbers import Integral, Real
from typing import Any, Self

from nbtui.core.errors import InputError, OptionReference, format_as_keyword

_MAX_INT64 = 2**63 - 1


class ValueValidationError(Exception):
    """An `OptionType` rejects a value. The message completes a sentence that starts with the option name."""


class OptionValueError(InputError):
    """An option has an invalid value. The first argument is the `OptionReference`."""

    def __str__(self) -> str:
        """Start with the option's bare name, which is its spelling both in Python and in a model file."""
        option, *message_parts = self.args
        return f"{option.name}{InputError(*message_parts).format_with(format_as_keyword)}"


class OptionType[T]:
    """Parses, validates and formats option values of type `T`."""

    metavar = ""  # Stands for the value in a command's help.
    is_flag = False  # Whether the flag takes no argument.
    is_repeated = False  # Whether the flag is passed once for each item.
    placeholder = ""  # The text of its empty input in a form.
    aliases: tuple[str, ...] = ()  # Other spellings of its choices, which a form does not offer.

    def validate_value(self, value: Any) -> T:
        """Return the canonical form of `value`, or raise `ValueValidationError`.

        Equivalent values have one canonical form, so that they compare equal and are saved as the same bytes.
        """
        raise NotImplementedError

    def get_choices(self) -> Mapping[str, T]:
        """Return the values that a form offers, by caption. If there are none, the form has a text input."""
        return {}

    def parse_text(self, text: str) -> object:
        """Convert the `text` of a form field or a flag to an argument for `validate_value`."""
        return text

    def parse_arguments(self, arguments: Sequence[str]) -> object:
        """Convert the `arguments` of a repeated flag to an argument for `validate_value`."""
        return arguments

    def format_value(self, value: T) -> str:
        """Format `value` as text that `parse_text` accepts."""
        return str(value)

    def to_json(self, value: T) -> object:
        """Convert `value` to JSON-serializable types that `validate_value` accepts."""
        return list(value) if isinstance(value, tuple) else value


@dataclass(frozen=True)
class OptionDeclaration:
    """The metadata of one option. `declare_option` describes the fields."""

    option_type: OptionType[Any]
    default: Any
    help: str
    hint: str = ""
    caption: str = ""
    help_section: str = ""
    description_formatter: Callable[[Any], str] | None = None
    affects_tokenization: bool = False
    affects_decision_only: bool = False


def declare_option[T](
    option_type: OptionType[T],
    default: T,
    help: str,
    *,
    hint: str = "",
    caption: str = "",
    help_section: str = "",
    description_formatter: Callable[[T], str] | None = None,
    affects_tokenization: bool = False,
    affects_decision_only: bool = False,
) -> T:
    """Return a field for a `DeclaredOptions` dataclass.

    Args:
        option_type: Parses, validates and formats the value.
        default: The value when the option is omitted.
        help: A sentence for the command line's help.
        hint: A few words to display beside the form field.
        caption: The form field's label, if it differs from the option's name.
        help_section: The heading in a command's help. If empty, it is listed with the command's own options.
        description_formatter: Formats the value for the settings summary, or returns "" to omit it.
        affects_tokenization: Whether a change requires the corpus to be tokenized and counted again.
        affects_decision_only: Whether it affects only how scores become predictions, so that learned weights
            and calibration remain valid after a change.
    """
    declaration = OptionDeclaration(
        option_type,
        default,
        help,
        hint,
        caption,
        help_section,
        description_formatter,
        affects_tokenization,
        affects_decision_only,
    )
    return field(default=default, metadata={"declaration": declaration})


@dataclass(frozen=True)
class DeclaredOptions:
    """Base of frozen dataclasses whose fields all come from `declare_option`.

    Construction validates and canonicalizes every value, and raises `OptionValueError` for an invalid one.
    """

    @classmethod
    @cache
    def get_declarations(cls) -> Mapping[str, OptionDeclaration]:
        return {field.name: field.metadata["declaration"] for field in fields(cls)}

    def __post_init__(self) -> None:
        for name, declaration in self.get_declarations().items():
            value = validate_option(name, declaration.option_type.validate_value, getattr(self, name))
            object.__setattr__(self, name, value)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable value of each option, by its public name."""
        return {name: self[name] for name in self.get_declarations()}

    def keys(self) -> Iterable[str]:
        """Return the option names. With `__getitem__`, this supports `**options`."""
        return self.get_declarations().keys()

    def __getitem__(self, name: str) -> Any:
        return self.get_declarations()[name].option_type.to_json(getattr(self, name))

    @classmethod
    def from_dict(cls, values: Mapping[str, object]) -> Self:
        """Construct from `values`, with defaults for missing keys. An unknown key raises `InputError`."""
        if unknown_names := values.keys() - cls.get_declarations().keys():
            valid_names = ", ".join(cls.get_declarations())
            raise InputError(
                f"There is no setting called {min(unknown_names)!r}. The settings are {valid_names}."
            )
        return cls(**values)


class BooleanType(OptionType[bool]):
    is_flag = True

    def validate_value(self, value: Any) -> bool:
        require_valid(isinstance(value, bool), "true or false", value)
        return bool(value)

    def get_choices(self) -> Mapping[str, bool]:
        return {"no": False, "yes": True}


@dataclass(frozen=True)
class ChoiceType[T](OptionType[T]):
    """One of the keys of `captions`."""

    captions: Mapping[T, str]

    def validate_value(self, value: Any) -> T:
        choices = list(self.captions)
        require_valid(value in choices, f"one of {', '.join(map(str, choices))}", value)
        return choices[choices.index(value)]  # The declared object, so that 2.0 becomes 2.

    def get_choices(self) -> Mapping[str, T]:
        return {caption: value for value, caption in self.captions.items()}

    def parse_text(self, text: str) -> object:
        return next((value for value in self.captions if str(value) == text), text)


@dataclass(frozen=True)
class IntegerType(OptionType[int]):
    """An integer within inclusive bounds. It is unbounded if `min_value` is None."""

    min_value: int | None = None
    max_value: int | None = None
    metavar = "N"

    def validate_value(self, value: Any) -> int:
        expected = "an integer"
        if self.min_value is not None:
            expected += f" from {self.min_value}"
        if self.max_value is not None:
            expected += f" to {self.max_value}"
        require_valid(isinstance(value, Integral) and self._is_in_range(int(value)), expected, value)
        return int(value)

    def _is_in_range(self, value: int) -> bool:
        if self.min_value is None:
            return True
        return self.min_value <= value <= (_MAX_INT64 if self.max_value is None else self.max_value)

    def parse_text(self, text: str) -> object:
        try:
            return int(text)
        except ValueError:
            return text


@dataclass(frozen=True)
class NonNegativeFloatType(OptionType[float]):
    """Zero, or a number from `min_positive_value` to `max_value`."""

    min_positive_value: float
    max_value: float
    metavar = "NUMBER"

    @property
    def range_description(self) -> str:
        return f"0, or a number from {self.min_positive_value:g} to {self.max_value:g}"

    def is_valid(self, value: Any) -> bool:
        return _is_real(value) and bool(value == 0 or self.min_positive_value <= value <= self.max_value)

    def validate_value(self, value: Any) -> float:
        require_valid(self.is_valid(value), self.range_description, value)
        return abs(float(value))  # Canonicalizes -0.0.

    def parse_text(self, text: str) -> object:
        try:
            return float(text)
        except ValueError:
            return text

    def format_value(self, value: float) -> str:
        return f"{value:.12g}"


class WordSetType(OptionType[tuple[str, ...]]):
    """A set of words or terms, stored as a sorted tuple."""

    metavar = "WORD"
    is_repeated = True
    placeholder = "words, with commas between"

    def validate_value(self, value: Any) -> tuple[str, ...]:
        words = list(value) if is_list_like(value) else [value]
        require_valid(all(isinstance(word, str) for word in words), "a list of words", value)
        return tuple(sorted(set(map(str, words))))

    def parse_text(self, text: str) -> object:
        return [word for part in text.split(",") if (word := part.strip())]

    def format_value(self, value: tuple[str, ...]) -> str:
        return ", ".join(value)


class _FloatTupleType(OptionType[tuple[float, ...]]):
    separator = ","  # For formatting only: parsing accepts commas, slashes and white space.

    def parse_text(self, text: str) -> object:
        try:
            return [float(part) for part in re.split(r"[,/\s]+", text) if part]
        except ValueError:
            raise ValueValidationError(f"is {text!r}, which is not a list of numbers.") from None

    def format_value(self, value: tuple[float, ...]) -> str:
        return self.separator.join(f"{number:g}" for number in value)


@dataclass(frozen=True)
class FloatListType(_FloatTupleType):
    """One or more values of `item_type`, in their original order and without duplicates."""

    item_type: NonNegativeFloatType
    metavar = "LIST"

    def validate_value(self, value: Any) -> tuple[float, ...]:
        require_valid(is_list_like(value), "a list of numbers", value)
        items = [to_builtin(item) for item in value]
        if not items:
            raise ValueValidationError("must hold at least one number.")
        for item in items:
            if not self.item_type.is_valid(item):
                raise ValueValidationError(f"must each be {self.item_type.range_description}, not {item!r}.")
        return tuple(dict.fromkeys(map(self.item_type.validate_value, items)))


class SplitRatiosType(_FloatTupleType):
    """The relative sizes of the train, dev and test sets, in any unit."""

    metavar = "A/B/C"
    separator = "/"

    def validate_value(self, value: Any) -> tuple[float, ...]:
        require_valid(is_list_like(value), "a list of three ratios", value)
        items = [to_builtin(item) for item in value]
        ratios = tuple(float(item) if _is_real(item) else math.nan for item in items)
        is_valid = len(ratios) == 3 and math.isfinite(sum(ratios)) and min(ratios[:2]) > 0 and ratios[2] >= 0
        expected = "three ratios train/dev/test, such as 80/10/10, with train and dev above 0"
        require_valid(is_valid, expected, items)
        return ratios


def validate_option[T](name: str, validate: Callable[[Any], T], value: object) -> T:
    """Return `validate(value)`. Convert a `ValueValidationError` to an `OptionValueError` about `name`."""
    try:
        return validate(to_builtin(value))
    except ValueValidationError as error:
        raise OptionValueError(OptionReference(name), f" {error}") from None


def require_valid(is_valid: bool, expected: str, value: object) -> None:
    """Unless `is_valid`, raise a `ValueValidationError` that reads "must be `expected`, not `value`."."""
    if not is_valid:
        raise ValueValidationError(f"must be {expected}, not {value!r}.")


def to_builtin(value: Any) -> Any:
    """Convert a numpy scalar or a pyarrow array to built-in types. Return any other value unchanged.

    Types are recognised by their attributes, so that neither library is imported.
    """
    if type(value).__module__ == "pyarrow.lib" and hasattr(value, "to_pylist"):
        return value.to_pylist()
    if type(value).__module__ != "numpy" or getattr(value, "ndim", None) != 0:
        return value
    # The shortest decimal form keeps float32(0.1) from becoming 0.10000000149.
    return float(str(value)) if value.dtype.kind == "f" else value.item()


def is_list_like(value: object) -> bool:
    """Return whether `value` is an iterable other than a string, bytes or a mapping."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _is_real(value: object) -> bool:
    # As a function it does not narrow the type, which mypy cannot do usefully for the `numbers` ABCs.
    return isinstance(value, Real)
