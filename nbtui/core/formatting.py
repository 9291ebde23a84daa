"""Format counts, values and short lists for notes, error messages and reports."""

from collections.abc import Callable, Sequence

LOG_BASES = ("e", "2", "10")  # The bases in which a log score can be displayed.
MAX_DISPLAYED_ITEMS = 5
_MAX_QUOTED_LENGTH = 60


def format_count(count: int, noun: str) -> str:
    """Return `count` and the singular or regular plural of `noun`: "1 class", "25,000 documents"."""
    if count != 1:
        noun += "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}"


def capitalize_first(text: str) -> str:
    """Return `text` with its first letter in upper case. Unlike `str.capitalize`, it keeps the rest."""
    return text[:1].upper() + text[1:]


def quote_value(value: str) -> str:
    """Return `repr(value)`, with a long `value` truncated to end in an ellipsis."""
    if len(value) > _MAX_QUOTED_LENGTH:
        value = value[: _MAX_QUOTED_LENGTH - 1] + "…"
    return repr(value)


def format_list[T](
    items: Sequence[T], max_count: int = MAX_DISPLAYED_ITEMS, format_item: Callable[[T], str] = str
) -> str:
    """Join the first `max_count` of `items` and count the rest: "a, b and 3 more".

    `format_item` is called only for the items that are displayed.
    """
    text = ", ".join(map(format_item, items[:max_count]))
    omitted_count = len(items) - max_count
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def format_quoted_list(values: Sequence[str], max_count: int = MAX_DISPLAYED_ITEMS) -> str:
    """Format `values` as `format_list` does, with each one quoted by `quote_value`."""
    return format_list(values, max_count, quote_value)
