"""Represent a document as a list of blocks, and serialize it, or lines of Rich text, as Markdown or HTML.

Any plain string in a block may come from a user, so every serializer escapes it. HTML is self-contained.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from html import escape
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.style import Style
from rich.text import Text

from nbtui.core.files import OutputKind, read_text_prefix
from nbtui.report.formatting import sanitize_text

NAME_PLACEHOLDER = "□"
REPORT_OUTPUT = OutputKind("an nbtui report", lambda path: _is_report_file(path))

# Markdown's special characters, and the positions at which a bare URL would become a link.
_MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*_\[\]<>|&~$@]|:(?=//)|(?<=www)\.")
# A browser takes these from any font that has them, so each gets an explicit width to keep columns aligned.
_FALLBACK_FONT_PATTERN = re.compile(r"[\u2190-\u25ff]|[^\x00-\xff\u2190-\u25ff]+")

_HTML_TEMPLATE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark; }}
{style}</style>
<h1>{title}</h1>
{body}
</html>
"""
_DOCUMENT_CSS = """\
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem; }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums; }
th, td { border-bottom: 1px solid #8886; padding: .2rem .8rem; text-align: right; }
tr > :first-child, .prose tr > * { text-align: left; }
"""
_REPORT_CSS = """\
body { width: max-content; margin: 2rem auto; padding: 0 1rem; }
h1 { font: 600 1.4rem system-ui, sans-serif; }
pre { font: 14px/1.25 "DejaVu Sans Mono", Menlo, Consolas, monospace; }
i { display: inline-block; width: 1ch; font-style: normal; }
"""
# The rules are scoped to a class, so that they do not affect the rest of a notebook.
_FRAGMENT_TEMPLATE = """<style>
pre.nbtui {{ font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace; line-height: 1.25; }}
pre.nbtui i {{ display: inline-block; width: 1ch; font-style: normal; }}
</style>
<pre class="nbtui" style="white-space: pre; overflow-x: auto">
{body}
</pre>
"""


@dataclass(frozen=True)
class MathExpression:
    """A trusted `expression`, in which each `NAME_PLACEHOLDER` is the next of the untrusted `names`."""

    expression: str
    names: tuple[str, ...] = ()

    def format_expression(self, format_math: Callable[[str], str], format_name: Callable[[str], str]) -> str:
        """Return `format_math(expression)`, with each name substituted through `format_name`."""
        first_segment, *segments = format_math(self.expression).split(NAME_PLACEHOLDER)
        pairs = zip(self.names, segments, strict=True)
        return first_segment + "".join(format_name(name) + segment for name, segment in pairs)


type InlineContent = str | MathExpression


@dataclass(frozen=True)
class HeadingBlock:
    text: str


@dataclass(frozen=True)
class ListBlock:
    items: list[InlineContent]


@dataclass(frozen=True)
class TableBlock:
    header: list[str]
    rows: list[list[InlineContent]]
    has_prose_column: bool = False  # whether it has three columns, of which the last holds sentences

    @property
    def rows_with_header(self) -> list[list[InlineContent]]:
        return [list(self.header), *self.rows]


type MarkupBlock = HeadingBlock | ListBlock | TableBlock | str  # A string is a paragraph.


def serialize_markdown(title: str, blocks: list[MarkupBlock]) -> str:
    """Return `blocks` as a Markdown document under `title`."""
    return "\n\n".join([f"# {title}", *map(_format_markdown_block, blocks)]) + "\n"


def serialize_html(title: str, blocks: list[MarkupBlock]) -> str:
    """Return `blocks` as an HTML page under `title`."""
    return _fill_html_template(title, _DOCUMENT_CSS, "\n".join(map(_format_html_block, blocks)))


def format_html_page(title: str, lines: Iterable[Text]) -> str:
    """Return an HTML page that shows `lines` as a terminal does, under `title`."""
    return _fill_html_template(title, _REPORT_CSS, f"<pre>\n{_convert_lines_to_html(lines)}\n</pre>")


def format_html_fragment(lines: Iterable[Text]) -> str:
    """Return HTML that shows `lines` inside another page, such as a notebook."""
    return _FRAGMENT_TEMPLATE.format(body=_convert_lines_to_html(lines))


def _format_markdown_block(block: MarkupBlock) -> str:
    match block:
        case HeadingBlock(text):
            return f"## {text}"
        case ListBlock(items):
            # A spreadsheet would evaluate a line that starts with a dash as a formula.
            return "\n".join(f"* {_format_markdown_inline(item)}" for item in items)
        case TableBlock(header, _, has_prose_column):
            header_line, *lines = (
                f"| {' | '.join(map(_format_markdown_inline, row))} |" for row in block.rows_with_header
            )
            delimiter_line = "|---|" + ("---|" if has_prose_column else "--:|") * (len(header) - 1)
            return "\n".join([header_line, delimiter_line, *lines])
        case _:
            return _format_markdown_inline(block)


def _format_markdown_inline(content: InlineContent) -> str:
    if isinstance(content, MathExpression):
        return content.format_expression(str, _format_markdown_inline)
    return _MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", sanitize_text(content))


def _format_html_block(block: MarkupBlock) -> str:
    match block:
        case HeadingBlock(text):
            return _format_elements("h2", text)
        case ListBlock(items):
            return "\n".join(["<ul>", *(_format_elements("li", item) for item in items), "</ul>"])
        case TableBlock(header, rows, has_prose_column):
            row_contents = [_format_elements("th", *header), *(_format_elements("td", *row) for row in rows)]
            start_tag = '<table class="prose">' if has_prose_column else "<table>"
            return "\n".join([start_tag, *(f"<tr>{content}</tr>" for content in row_contents), "</table>"])
        case _:
            return _format_elements("p", block)


def _format_elements(tag: str, *contents: InlineContent) -> str:
    return " ".join(f"<{tag}>{_format_html_inline(content)}</{tag}>" for content in contents)


def _format_html_inline(content: InlineContent) -> str:
    if isinstance(content, MathExpression):
        return content.format_expression(_format_html_math, _format_html_inline)
    return escape(sanitize_text(content))


def _format_html_math(expression: str) -> str:
    """Write scientific notation as a power of ten, and every exponent as a superscript."""
    expression = re.sub(r"(?<=\d)e\+?(-?)0*(\d+)", r" × 10^\1\2", escape(expression))
    return re.sub(r"\^(-?[\d.]+)", r"<sup>\1</sup>", expression)


def _fill_html_template(title: str, css: str, body_html: str) -> str:
    return _HTML_TEMPLATE.format(title=escape(sanitize_text(title)), style=css, body=body_html)


def _is_report_file(path: Path) -> bool:
    """Return whether the file starts as a page from `format_html_page` does, whatever its title."""
    before_title, after_title = _fill_html_template("TITLE", _REPORT_CSS, "").split("TITLE")[:2]
    file_prefix = read_text_prefix(path)
    return file_prefix.startswith(before_title) and after_title in file_prefix


def _convert_lines_to_html(lines: Iterable[Text]) -> str:
    console = Console()
    return "\n".join(
        "".join(_format_span(segment.text, segment.style) for segment in line.render(console))
        for line in lines
    )


def _format_span(text: str, style: Style | None) -> str:
    content = _FALLBACK_FONT_PATTERN.sub(_format_fixed_width_element, escape(text))
    if not style:
        return content
    declarations = []
    if style.bold:
        declarations.append("font-weight:bold")
    if style.dim:
        declarations.append("opacity:.65")
    if style.color and style.color.triplet:
        declarations.append(f"color:{style.color.triplet.hex}")
    return f'<span style="{";".join(declarations)}">{content}</span>'


def _format_fixed_width_element(match: re.Match[str]) -> str:
    width = cell_len(match[0])
    return f"<i>{match[0]}</i>" if width == 1 else f'<i style="width:{width}ch">{match[0]}</i>'
