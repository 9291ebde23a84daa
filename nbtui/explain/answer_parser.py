"""Parse the answer to an exercise, as given to `--check`: a number, a percentage or an expression.

An expression is parsed to a syntax tree and evaluated by interval arithmetic. It is never executed.
"""

import ast
import operator
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import accumulate

from nbtui.core.errors import InputError
from nbtui.core.formatting import format_list
from nbtui.core.labels import get_label_key

_MAX_EXPRESSION_LENGTH = 600  # characters, enough for about forty fractions written with their sums
_MAX_DISPLAYED_CLASSES = 8
_EXAMPLE_ANSWERS = "70.07%, 0.7007, 1.715e-4, 1/5832, 3/5*(3/18)^2 or -8.671"
_FLOAT_RELATIVE_TOLERANCE = Decimal("1e-11")
_MIN_ROUNDED_DIGITS = 3  # In an expression, a shorter decimal such as α = 0.5 is exact.
_ZERO_OR_ONE_TOLERANCE = Decimal("0.005")

_NUMBER_LITERAL = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,5})?"
_SINGLE_NUMBER_PATTERN = re.compile(rf"(?P<number>{_NUMBER_LITERAL})(?P<percent>%)?")
_EXPRESSION_CHARACTERS_PATTERN = re.compile(r"[-+*/^().0-9e]+")
_POWER_PATTERN = re.compile(rf"(?P<base> +\)|{_NUMBER_LITERAL})\^(?P<exponent>[1-9]\d*)")
_THOUSANDS_SEPARATOR_PATTERN = re.compile(r"(?<=\d)(?<!\b0),(?=\d{3}\b)")
_OPERATOR_TRANSLATION = str.maketrans("−x×·⋅∙÷[]{}", "-*****/()()")
_SUBSTITUTIONS = [
    (r"\*\*", "^"),
    (r"(?<=[\d)])\(", "*("),  # implicit multiplication
    (r",", "."),  # decimal comma
    (r"(\.\d+|^-?\d+)\*10\^(?:\(([-+]?\d+)\)|([-+]?\d+))", r"\1e\2\3"),  # scientific notation
]

type BinaryOperation = Callable[[Decimal, Decimal], Decimal]

_OPERATIONS: dict[type[ast.operator], BinaryOperation] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}


@dataclass(frozen=True)
class RoundedNumber:
    """The interval `value` ± `tolerance`. A float would underflow on the joint of a long text."""

    value: Decimal
    tolerance: Decimal = Decimal(0)

    @classmethod
    def from_literal(cls, literal: str) -> RoundedNumber:
        """Parse `literal`, with a tolerance of half a unit in its last digit."""
        value = Decimal(literal)
        return cls(value, Decimal("0.5").scaleb(int(value.as_tuple().exponent)))

    def is_consistent_with(self, exact_value: Decimal) -> bool:
        """Return whether `exact_value` is in the interval, allowing for its floating-point error."""
        if not exact_value.is_finite():
            return False
        return abs(exact_value - self.value) <= self.tolerance + abs(exact_value) * _FLOAT_RELATIVE_TOLERANCE

    def apply_operation(self, operation: BinaryOperation, other: RoundedNumber) -> RoundedNumber:
        """Return `operation(self, other)`, with a tolerance that covers the bounds of both intervals."""
        value = operation(self.value, other.value)
        extremes = (operation(left, right) for left in self._bounds for right in other._bounds)
        return RoundedNumber(value, max(abs(extreme - value) for extreme in extremes))

    @property
    def _bounds(self) -> tuple[Decimal, Decimal]:
        return self.value - self.tolerance, self.value + self.tolerance


@dataclass(frozen=True)
class ParsedFactor:
    """One factor of a product: `number` to the power `exponent`."""

    source_text: str
    number: RoundedNumber
    exponent: int = 1


@dataclass(frozen=True)
class ParsedAnswer:
    """An answer to check, with the precision that it was written with."""

    source_text: str  # without the `LABEL=` prefix
    class_index: int | None  # of the class in that prefix
    number: RoundedNumber  # not divided by 100 if `is_percent`
    is_percent: bool = False
    factors: tuple[ParsedFactor, ...] = ()  # empty unless the answer is a product

    @classmethod
    def from_text(cls, text: str, classes: tuple[str, ...]) -> ParsedAnswer:
        """Parse `text`, which is a number or an expression after an optional `LABEL=`.

        Raises:
            InputError: If the label is not in `classes`, or the expression is invalid or too long.
        """
        label, _, source_text = (part.strip() for part in text.rpartition("="))
        class_index = _find_class_index(label, classes) if label else None
        expression = _normalize_expression(source_text)
        if len(expression) > _MAX_EXPRESSION_LENGTH:
            raise InputError(
                f"An answer can have up to {_MAX_EXPRESSION_LENGTH} characters. Give the product's result."
            )
        if match := _SINGLE_NUMBER_PATTERN.fullmatch(expression):
            number = RoundedNumber.from_literal(match["number"])
            is_percent = bool(match["percent"])
            if number.value in (0, 1) and not is_percent:
                # With a tolerance of 0.5, either 0 or 1 would match every posterior.
                number = replace(number, tolerance=min(number.tolerance, _ZERO_OR_ONE_TOLERANCE))
            return cls(source_text, class_index, number, is_percent)
        try:
            number = _evaluate_expression(expression)
            factors = tuple(_iter_factors(expression))
        except ValueError, ArithmeticError:
            raise InputError(
                f"{source_text!r} is not a number or a product to check. "
                f"Write one such as {_EXAMPLE_ANSWERS}."
            ) from None
        is_product = sum(factor.exponent for factor in factors) > 1
        return cls(source_text, class_index, number, factors=factors if is_product else ())


def _find_class_index(label: str, classes: tuple[str, ...]) -> int:
    class_keys = [get_label_key(name) for name in classes]
    if get_label_key(label) not in class_keys:
        class_list = format_list(classes, _MAX_DISPLAYED_CLASSES, repr)
        raise InputError(f"The answer's label {label!r} is not a class. The classes are {class_list}.")
    return class_keys.index(get_label_key(label))


def _normalize_expression(text: str) -> str:
    """Remove whitespace, and convert typographic operators and superscripts to ASCII.

    A comma is a thousands separator in a fraction, and otherwise a decimal point.
    """
    expression = re.sub("[⁻⁰¹²³⁴-⁹]+", r"^\g<0>", text)
    expression = unicodedata.normalize("NFKC", expression).lower()
    expression = "".join(expression.split()).translate(_OPERATOR_TRANSLATION)
    if "/" in expression:
        expression = _THOUSANDS_SEPARATOR_PATTERN.sub("", expression)
    for pattern, replacement in _SUBSTITUTIONS:
        expression = re.sub(pattern, replacement, expression)
    return expression


def _evaluate_expression(expression: str) -> RoundedNumber:
    """Evaluate numbers, parentheses and + - * / ^. Raise `ValueError` for anything else, or on overflow."""
    if not _EXPRESSION_CHARACTERS_PATTERN.fullmatch(expression):
        raise ValueError(expression)
    source = expression.replace("^", "**")
    try:
        return _evaluate_node(ast.parse(source, mode="eval").body, source)
    except (SyntaxError, ArithmeticError, RecursionError, MemoryError) as error:
        raise ValueError(expression) from error


def _evaluate_node(node: ast.expr, source: str) -> RoundedNumber:
    match node:
        case ast.Constant(int() | float()):
            number = RoundedNumber.from_literal(source[node.col_offset : node.end_col_offset])
            is_exact = (
                isinstance(node.value, int) or len(number.value.as_tuple().digits) < _MIN_ROUNDED_DIGITS
            )
            return RoundedNumber(number.value) if is_exact else number
        case ast.UnaryOp(ast.USub(), operand):
            return RoundedNumber(Decimal(0)).apply_operation(operator.sub, _evaluate_node(operand, source))
        case ast.UnaryOp(ast.UAdd(), operand):
            return _evaluate_node(operand, source)
        case ast.BinOp(left, operator_node, right) if type(operator_node) in _OPERATIONS:
            operation = _OPERATIONS[type(operator_node)]
            return _evaluate_node(left, source).apply_operation(operation, _evaluate_node(right, source))
    raise ValueError(source)


def _iter_factors(expression: str) -> Iterator[ParsedFactor]:
    """Yield the factors of a valid `expression`. One that is not a product is its only factor."""
    depths = list(accumulate({"(": 1, ")": -1}.get(character, 0) for character in expression))
    # Each parenthesized part is blanked up to its closing parenthesis, which leaves the outermost operators.
    top_level = "".join(
        character if depth == 0 else " " for character, depth in zip(expression, depths, strict=True)
    )
    is_sum = re.search(r"[\d)][-+]", top_level)
    if expression.startswith("(") and all(depths[:-1]):
        yield from _iter_factors(expression[1:-1])
    elif "*" in top_level and not is_sum:
        operator_indices = [index for index, character in enumerate(top_level) if character == "*"]
        for start, stop in zip([-1, *operator_indices], [*operator_indices, len(expression)], strict=True):
            yield from _iter_factors(expression[start + 1 : stop])
    elif power := _POWER_PATTERN.fullmatch(top_level):
        for factor in _iter_factors(expression[: power.end("base")]):
            yield replace(factor, exponent=factor.exponent * int(power["exponent"]))
    elif re.fullmatch(_NUMBER_LITERAL, expression) and not expression.isdigit() and Decimal(expression):
        yield ParsedFactor(expression, RoundedNumber.from_literal(expression))
    else:
        yield ParsedFactor(expression, _evaluate_expression(expression))
