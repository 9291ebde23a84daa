"""Serialize a document as LaTeX that a minimal pdfLaTeX installation compiles, whatever its text holds."""

import re
import textwrap
import unicodedata

from nbtui.report.formatting import sanitize_text
from nbtui.report.markup import (
    HeadingBlock,
    InlineContent,
    ListBlock,
    MarkupBlock,
    MathExpression,
    TableBlock,
)

_MAX_LINE_LENGTH = 1000  # TeX reads each line into a fixed-size buffer.
_MAX_TABULAR_ROWS = 25  # A tabular cannot break across pages.
_MAX_TABULAR_PROSE_LENGTH = 1000  # characters
_PROSE_COLUMN_SPEC = r"p{0.05\textwidth}p{0.2\textwidth}p{0.65\textwidth}"
_TEXT_TRANSLATION = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\texttt{\char18}",
        "[": "{[}",  # after \item or a row's closing \\, a bare [ or * would be read as its argument
        "*": "{*}",
        "α": r"$\alpha$",
        "·": r"$\cdot$",
        "×": r"$\times$",
        "−": "$-$",
        "Σ": r"$\Sigma$",
        "√": r"$\surd$",
        "²": r"$^2$",
        "‹": r"$\langle$",
        "›": r"$\rangle$",
        "→": r"$\to$",
        "…": r"\ldots{}",
        "↵": " ",
    }
    | {character: "\\" + character for character in "#$%&_{}"}
)
_NUMBER_LITERAL = r"\d[\d.]*(?:e[-+]?\d+)?"
_MATH_SUBSTITUTIONS = [
    (r"\(([^()]+)\)/\(([^()]+)\)", r"\\frac{\1}{\2}"),
    (rf"({_NUMBER_LITERAL})/({_NUMBER_LITERAL})", r"\\frac{\1}{\2}"),
    (r"\(([^()]*\\frac[^()]*)\)", r"\\left(\1\\right)"),
    (r"\^(-?[\d.]+)", r"^{\1}"),
    (r"(?<=\d)e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}"),
    (r"\blog(\d+)", r"\\log_{\1}"),
    (r"\bln\b", r"\\ln"),
    (r"\b(ruled out|not |text|score)", r"\\textrm{\1}"),
    (r"\|", r"\\mid"),
    ("·", r" \\cdot "),
    ("×", r"\\times"),
    ("−", "-"),
    ("∞", r"\\infty"),
    ("%", r"\\%"),
]
_ACCENT_COMMANDS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_SUPPORTED_CHARACTERS = "ßæÆœŒøØłŁı¡¿‘’“”–—"


def serialize_latex(title: str, blocks: list[MarkupBlock]) -> str:
    """Return `blocks` as a complete LaTeX document under `title`."""
    body = "\n\n".join(map(_format_block, blocks))
    # Keep the sentence that introduces a table on the table's page.
    body = re.sub(r"(?<!\\end\{tabular\})\n\n(?=\\begin\{tabular\})", r"\\par\\nopagebreak\n", body)
    return "\n".join(
        [
            r"\documentclass{article}",
            r"\usepackage[margin=2cm]{geometry}",
            r"\usepackage{longtable}",
            r"\setlength{\parindent}{0pt}\setlength{\parskip}{1ex}\setlength{\LTleft}{0pt}",
            r"\renewcommand{\arraystretch}{1.5}\renewcommand{\labelitemi}{$\bullet$}\raggedright",
            *_declare_unicode_characters(body),
            r"\begin{document}",
            rf"{{\LARGE {_escape_text(title)}\par}}",
            body,
            "\\end{document}\n",
        ]
    )


def _format_block(block: MarkupBlock) -> str:
    match block:
        case HeadingBlock(text):
            return rf"\section*{{{text}}}"
        case ListBlock(items):
            lines = (rf"\item {_format_inline(item)}" for item in items)
            return "\n".join([r"\begin{itemize}", *lines, r"\end{itemize}"])
        case TableBlock():
            return _format_table(block)
        case _:
            return _format_inline(block)


def _format_table(table: TableBlock) -> str:
    """Format `table` as one or more tabulars, or as a longtable if it holds much prose.

    A longtable computes its column widths only in a second run, so it is used only where they are fixed.
    """
    header, *rows = (" & ".join(map(_format_inline, row)) + r" \\" for row in table.rows_with_header)
    column_spec = _PROSE_COLUMN_SPEC if table.has_prose_column else "l" + "r" * (len(table.header) - 1)
    if table.has_prose_column and sum(map(len, rows)) > _MAX_TABULAR_PROSE_LENGTH:
        return _format_environment("longtable", column_spec, [header + r" \hline \endhead", *rows])
    return "\n\n".join(
        _format_environment(
            "tabular", column_spec, [header + r" \hline", *rows[start : start + _MAX_TABULAR_ROWS]]
        )
        for start in range(0, max(len(rows), 1), _MAX_TABULAR_ROWS)
    )


def _format_environment(name: str, column_spec: str, rows: list[str]) -> str:
    return "\n".join([rf"\begin{{{name}}}{{{column_spec}}}", *rows, rf"\end{{{name}}}"])


def _format_inline(content: InlineContent) -> str:
    if isinstance(content, MathExpression):
        return content.format_expression(_format_math, lambda name: rf"\textrm{{{_escape_text(name)}}}")
    return textwrap.fill(
        _escape_text(content), _MAX_LINE_LENGTH, break_long_words=False, break_on_hyphens=False
    )


def _format_math(expression: str) -> str:
    for pattern, replacement in _MATH_SUBSTITUTIONS:
        expression = re.sub(pattern, replacement, expression)
    return f"${expression}$"


def _escape_text(text: str) -> str:
    # Two hyphens or two apostrophes would form a ligature.
    return re.sub(r"([-'])(?=\1)", r"\1{}", sanitize_text(text).translate(_TEXT_TRANSLATION))


def _declare_unicode_characters(body: str) -> list[str]:
    """Return a declaration for each character of `body` that the font lacks, at which pdfLaTeX would stop."""
    declarations = [
        rf"\DeclareUnicodeCharacter{{{ord(character):04X}}}{{{_format_substitute(character)}}}"
        for character in sorted(set(body))
        if not character.isascii() and character not in _SUPPORTED_CHARACTERS
    ]
    return [r"\ifdefined\DeclareUnicodeCharacter", *declarations, r"\fi"] if declarations else []


def _format_substitute(character: str) -> str:
    """Return an accent command for an accented Latin letter, and otherwise a space or the code point."""
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENT_COMMANDS:
        return rf"\{_ACCENT_COMMANDS[marks[0]]}{{{letter}}}"
    return " " if character.isspace() else rf"{{[U+{ord(character):04X}]}}\allowbreak"
