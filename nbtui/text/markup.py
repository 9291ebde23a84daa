"""Find the parts of HTML that a browser does not display: styles, scripts, comments and the doctype."""

import re
from collections.abc import Iterator

# The two bytes that can follow the "<" of hidden markup, with bit 5 set so that letters are in lower case.
HIDDEN_MARKUP_PREFIXES = (b"!-", b"!d", b"st", b"sc")

_OPENING_PATTERN = rb"<((?i:!--|!doctype(?=\s)|(?:style|script)(?=[\s>])))"
_CLOSING_PATTERNS = {
    b"!--": rb"-->",
    b"!doctype": rb">",
    b"style": rb"</style\s*>",
    b"script": rb"</script\s*>",
}


def iter_hidden_markup_spans(data: bytes | bytearray) -> Iterator[tuple[int, int]]:
    """Yield the (start, stop) offsets of the hidden markup in `data`, which is texts joined by NUL bytes.

    Markup that its own text does not close is not hidden, because prose may mention "<script>".
    """
    opening_pattern = re.compile(_OPENING_PATTERN)
    # For each kind of markup, the end of the last text that does not close it. This keeps the time linear.
    unclosed_stops = dict.fromkeys(_CLOSING_PATTERNS, 0)
    offset = 0
    while opening := opening_pattern.search(data, offset):
        kind = bytes(opening[1]).lower()
        offset = opening.end()
        if offset < unclosed_stops[kind]:
            continue
        closing = re.compile(rb"(?i)(%b)|\0" % _CLOSING_PATTERNS[kind]).search(data, offset)
        if closing and closing[1]:
            offset = closing.end()
            yield opening.start(), offset
        else:
            unclosed_stops[kind] = closing.end() if closing else len(data)
