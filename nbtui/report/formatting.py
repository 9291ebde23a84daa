"""Sanitize users' text for the terminal, and format numbers and class labels.

Every command imports this module, so Rich is imported lazily.
"""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from decimal import Decimal
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import cached_property
from glob import escape
from typing import Literal

lazy from rich.cells import cell_len
lazy from rich.text import Text

from nbtui.core.formatting import format_list
lazy from nbtui.core.label_sets import LabelSet

RULED_OUT_TEXT = "ruled out"  # in place of the score of a class that has a zero factor
NO_LABEL_TEXT = "no label"  # in place of the label of an abstention

_MAX_EXPONENTIATED_LOG = -math.log(1e-99)

_CONTROL_PICTURES = {code: 0x2400 + code for code in range(0x20)} | {0x7F: 0x2421}
_C1_CONTROLS = range(0x80, 0xA0)
_LINE_AND_BIDI_CONTROLS = (*range(0x2028, 0x202F), *range(0x2066, 0x206A))
_SURROGATES = range(0xD800, 0xE000)  # Python decodes the invalid bytes of a file name to these.
_LINE_TRANSLATION = (
    _CONTROL_PICTURES
    | dict.fromkeys((*_C1_CONTROLS, *_LINE_AND_BIDI_CONTROLS, *_SURROGATES), 0xFFFD)
    | {ord("\n"): ord("↵"), ord("\t"): ord("→")}
)
_TABLE_TRANSLATION = {code: symbol for code, symbol in _LINE_TRANSLATION.items() if chr(code) not in "\t\n"}

type TerminalBackground = Literal["dark", "light", "unknown"]

# Orange and blue come first because colour-blind readers can distinguish them.
_CLASS_COLORS: dict[TerminalBackground, str] = {
    "dark": "#ffa657 #6cb6ff #6fdd8b #f693ce #e3d35b #5edfd6 #bd9cff #ff8182 #b3cf6f #c9a88a",
    "light": "#ad4a00 #0a5fc4 #17722f #b02f7f #7a6400 #067078 #7340cf #c4202c #52700f #7d5533",
    "unknown": "#d9730d #3b8eea #2ea44f #d6569f #a8900a #17a2a2 #9a6ee8 #e5534b #76992b #a67c52",
}


class ClassPalette:
    """Assigns each of `classes` a colour that is legible on `background`. The colours repeat after ten."""

    def __init__(self, classes: Sequence[str], background: TerminalBackground = "unknown") -> None:
        colors = _CLASS_COLORS[background].split()
        self.has_distinct_colors = len(classes) <= len(colors)
        self._classes = classes
        self._role_colors = colors[:3]  # orange, blue and green
        self._colors = {label: colors[index % len(colors)] for index, label in enumerate(classes)}
        self._abbreviations: dict[tuple[str, int], str] = {}

    @cached_property
    def max_label_width(self) -> int:
        """The width of the longest class name, in cells."""
        return max((cell_len(sanitize_text(label)) for label in self._classes), default=0)

    @property
    def max_class_width(self) -> int:
        """The width that a column of documents' classes should have."""
        return self.max_label_width

    def with_roles(
        self, *, predicted: str | None = None, runner_up: str | None = None, true: str | None = None
    ) -> ClassPalette:
        """Return a palette in which no two of the given classes have the same colour.

        That is this palette if it `has_distinct_colors`. Otherwise `predicted` is blue, `runner_up` is
        orange, `true` is green unless it is predicted, and the other classes have no colour.
        """
        if self.has_distinct_colors:
            return self
        orange, blue, green = self._role_colors
        role_colors = {runner_up: orange, true: green, predicted: blue}
        palette = copy(self)  # It shares the cached abbreviations.
        palette.max_label_width = self.max_label_width
        palette._colors = {label: color for label, color in role_colors.items() if label is not None}
        return palette

    def get_color(self, label: str) -> str:
        """Return the colour of `label` as a Rich style, or "" if it has none."""
        return self._colors.get(label, "")

    def render_label(self, label: str, style: str = "") -> Text:
        """Render `label`, sanitized, in its colour and `style`."""
        return Text(sanitize_text(label), self._get_style(label, style))

    def render_short_label(self, label: str, width: int, style: str = "") -> Text:
        """Render `label` in at most `width` cells, abbreviated so that it matches no other class."""
        name = sanitize_text(label)
        if cell_len(name) > width:
            if (label, width) not in self._abbreviations:
                other_names = [sanitize_text(other) for other in self._classes if other != label]
                self._abbreviations[label, width] = _abbreviate_name(name, other_names, width)
            name = self._abbreviations[label, width]
        return Text(name, self._get_style(label, style))

    def _get_style(self, label: str, style: str) -> str:
        return f"{style} {self.get_color(label)}".strip()


class LabelSetPalette(ClassPalette):
    """A palette of individual labels, which renders a `LabelSet` with each label in its own colour."""

    @property
    def max_class_width(self) -> int:
        return 2 * self.max_label_width + len("; ")

    def render_label(self, label: str, style: str = "") -> Text:
        if not isinstance(label, LabelSet):
            return super().render_label(label, style)
        names = [self.render_label(name, style) for name in label.labels]
        return Text("; ").join(names) if names else Text(label, f"{style} dim".strip())

    def render_short_label(self, label: str, width: int, style: str = "") -> Text:
        """The labels of a set that do not fit are counted, as in "billing +2"."""
        if not isinstance(label, LabelSet):
            return super().render_short_label(label, width, style)
        text = self.render_label(label, style)
        if text.cell_len <= width or not label.labels:
            return text
        for count in range(len(label.labels) - 1, 1, -1):
            text = self.render_label(LabelSet(label.labels[:count]), style)
            text.append(f" +{len(label.labels) - count}")
            if text.cell_len <= width:
                return text
        suffix = f" +{len(label.labels) - 1}" * (len(label.labels) > 1)
        first_label = super().render_short_label(label.labels[0], max(width - len(suffix), 1), style)
        return Text.assemble(first_label, suffix)


def sanitize_text(text: str) -> str:
    """Replace each control character with one visible symbol, so that `text` cannot control the terminal."""
    return text if text.isprintable() else text.translate(_LINE_TRANSLATION)


def sanitize_multiline_text(text: str) -> str:
    """Sanitize `text` as `sanitize_text` does, but keep its line feeds."""
    return "\n".join(map(sanitize_text, text.split("\n")))


def sanitize_table(text: str) -> str:
    """Sanitize `text` as `sanitize_text` does, but keep the tabs and line feeds that delimit its cells."""
    return text.translate(_TABLE_TRANSLATION)


def format_truncated_list(items: Sequence[str], max_count: int = 8) -> str:
    """Join and sanitize the first `max_count` of `items`, and count the rest."""
    return sanitize_text(format_list(items, max_count))


def format_percent(fraction: float, decimals: int = 2) -> str:
    return f"{fraction:.{decimals}%}"


def format_probability(value: float) -> str:
    """Format `value` with four significant digits: "0.1667", "1.715e-4"."""
    if value == 0:
        return "0"
    if 0.01 <= value < 10_000:
        return f"{value:#.4g}".rstrip(".")
    mantissa, exponent = f"{value:.3e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def format_log_value(value: float, decimals: int = 3) -> str:
    """Format a log or a score. Negative zero is written as zero."""
    return "-∞" if value == -math.inf else f"{value + 0.0:.{decimals}f}"


def format_log_name(log_base: str | None) -> str:
    """Return the name of the logarithm function: "ln", "log2" or "log10"."""
    return "ln" if log_base in (None, "e") else f"log{log_base}"


def format_joint_probability(log_value: float) -> str:
    """Format exp(`log_value`), or the log itself if the decimal exponent would have three digits."""
    if log_value == -math.inf:
        return RULED_OUT_TEXT
    if abs(log_value) < _MAX_EXPONENTIATED_LOG:
        return format_probability(math.exp(log_value))
    return f"ln {log_value:.2f}"


def format_exp_of_log(log_value: float, digits: int = 4) -> str:
    """Format exp(`log_value`) with `digits` significant digits, even where it would underflow a float."""
    if log_value == -math.inf:
        return "0"
    value = Decimal(float(log_value)).exp()
    return f"{value:.{digits}g}" if 0.01 <= value < 1000 else f"{value:.{digits - 1}e}".replace("+", "")


def format_decimal(value: float | Fraction) -> str:
    """Format a smoothed count without trailing zeros: "18", "2.5"."""
    return f"{float(value):.12g}"


def format_unreduced_fraction(numerator: float | Fraction, denominator: float | Fraction) -> str:
    return f"{format_decimal(numerator)}/{format_decimal(denominator)}"


def _abbreviate_name(name: str, other_names: Sequence[str], width: int) -> str:
    """Shorten `name` to `width` cells with ellipses, so that it matches none of `other_names`.

    If no such abbreviation exists, the result ends in the name's alphabetical rank.
    """
    for parts in _iter_abbreviations(name, max(width, 2)):
        pattern = "*".join(map(escape, parts))
        if not any(fnmatchcase(other_name, pattern) for other_name in other_names):
            return "…".join(parts)
    suffix = f"…{1 + sum(other_name < name for other_name in other_names)}"
    return _take_prefix(name, width - len(suffix)) + suffix


def _iter_abbreviations(name: str, width: int) -> Iterator[tuple[str, ...]]:
    """Yield parts to join with ellipses, most readable first: the prefix, both ends, or the middle."""
    text_width = width - 1
    yield _take_prefix(name, text_width), ""
    for prefix_width in sorted(range(text_width), key=lambda size: abs(size - text_width // 2)):
        suffix = _take_prefix(name[::-1], text_width - prefix_width)[::-1]
        yield _take_prefix(name, prefix_width), suffix
    for start in range(1, len(name) - 1):
        yield "", _take_prefix(name[start:], text_width - 1), ""


def _take_prefix(text: str, width: int) -> str:
    prefix = text[: max(width, 0)]
    while prefix and cell_len(prefix) > width:
        prefix = prefix[:-1]
    return prefix
