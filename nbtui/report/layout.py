"""Lay out lines of Rich text: paragraphs, aligned grids, bars and side-by-side blocks.

Every `width` is in terminal cells. Rich's own `Table` is too slow to lay out on every key press.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Span, Text

COLUMN_GAP = 2  # between the columns of a grid
GUTTER_WIDTH = 4  # between side-by-side blocks
ACCENT_COLOR = "#17a2a2"  # for values that belong to no class; legible on dark and light backgrounds
WARNING_STYLE = "bold #b07800"  # also legible on both

_WRAPPING_CONSOLE = Console(width=80)  # `Text.wrap` requires a console, although it takes its own width.
_EIGHTH_BLOCKS = " ▏▎▍▌▋▊▉"
_NUMBER_PATTERN = re.compile(r"[-+]?\d(?:[\d.,/]|e[-+]?(?=\d))*%?")

type TextLines = list[Text]
type GridCell = Text | str


def to_rich_text(cell: GridCell) -> Text:
    return Text(cell) if isinstance(cell, str) else cell


def render_dim(text: str) -> Text:
    return Text(text, "dim")


def render_bold(text: str) -> Text:
    return Text(text, "bold")


def render_heading(title: str, width: int) -> Text:
    """Render `title` in bold, followed by a horizontal rule up to `width`."""
    return Text.assemble(render_bold(title), render_dim(" " + "─" * (width - len(title) - 1)))


def wrap_paragraph(width: int, *parts: GridCell) -> TextLines:
    """Concatenate `parts` and word-wrap them to `width`."""
    lines = list(Text.assemble(*parts).wrap(_WRAPPING_CONSOLE, max(width, 1)))
    for line in lines:
        line.rstrip()
    return lines


def wrap_note(width: int, note: str) -> TextLines:
    """Word-wrap `note` to `width` in the dim style."""
    return wrap_paragraph(width, render_dim(note))


def truncate_cell(cell: GridCell, width: int) -> Text:
    """Truncate `cell` to `width` with an ellipsis.

    A number that would be split is dropped entirely, because its prefix would read as a different number.
    """
    text = to_rich_text(cell)
    if text.cell_len <= width:
        return text
    truncated = text.copy()
    truncated.truncate(max(width, 1), overflow="ellipsis")
    ellipsis_index = len(truncated) - 1
    for number in _NUMBER_PATTERN.finditer(text.plain, 0, ellipsis_index + len("e-1")):
        if number.start() < ellipsis_index < number.end():
            truncated = truncated[: number.start()]
            truncated.append("…")
    return truncated


def truncate_lines(lines: Iterable[Text], width: int) -> TextLines:
    return [truncate_cell(line, width) for line in lines]


def render_grid(rows: Sequence[Sequence[GridCell]], alignment: str) -> TextLines:
    """Render a line for each of `rows`, with aligned columns and no trailing spaces.

    `alignment` has "<" or ">" for each column, and its last character applies to any further columns.
    """
    # A string cell stays a string, because building a `Text` for it takes most of the time of a large grid.
    measured_rows = [list(map(_measure_cell, row)) for row in rows]
    column_widths = [
        max(width for _, width in column) for column in zip_longest(*measured_rows, fillvalue=("", 0))
    ]
    alignment = alignment.ljust(len(column_widths), alignment[-1])
    lines = []
    for row in measured_rows:
        line = ""
        spans: list[Span] = []
        pending_spaces = 0  # written only if a non-empty cell follows
        for (cell, cell_width), column_width, side in zip(row, column_widths, alignment, strict=False):
            left_padding = column_width - cell_width if side == ">" else 0
            if cell_width:
                line += " " * (pending_spaces + left_padding)
                if isinstance(cell, Text):
                    if cell.style:
                        spans.append(Span(len(line), len(line) + len(cell), cell.style))
                    spans += [span.move(len(line)) for span in cell.spans]
                line += str(cell)
                pending_spaces = -left_padding - cell_width
            pending_spaces += column_width + COLUMN_GAP
        lines.append(Text(line, spans=spans, no_wrap=True, overflow="ellipsis"))
    return lines


def _measure_cell(cell: GridCell) -> tuple[GridCell, int]:
    """Return `cell`, without the control codes that `Text` removes, and its width."""
    if isinstance(cell, str) and cell.isprintable():
        return cell, len(cell) if cell.isascii() else cell_len(cell)
    text = to_rich_text(cell)
    return text, text.cell_len


def render_table(headers: Sequence[str], rows: Sequence[Sequence[GridCell]], alignment: str) -> TextLines:
    """Render `rows` as `render_grid` does, under a row of dim `headers`."""
    return render_grid([[render_dim(header) for header in headers], *rows], alignment)


def get_max_width(lines: Iterable[Text]) -> int:
    return max(line.cell_len for line in lines)


def format_bar(fraction: float, width: int) -> str:
    """Return a solid bar of `fraction` × `width` cells, to the nearest eighth, padded to `width`."""
    full_cell_count, eighth_count = divmod(round(min(max(fraction, 0), 1) * width * 8), 8)
    return ("█" * full_cell_count + _EIGHTH_BLOCKS[eighth_count].strip()).ljust(width)


def render_fraction_bar(fraction: float, width: int, style: str = ACCENT_COLOR) -> Text:
    """Render a thin bar of `fraction` × `width` cells, on a dotted track that ends at 100%."""
    full_cell_count, half_cell_count = divmod(round(fraction * width * 2), 2)
    bar = "━" * full_cell_count + "╸" * half_cell_count
    return Text.assemble((bar, style), render_dim("·" * (width - full_cell_count - half_cell_count)))


def stack_blocks(blocks: Iterable[Sequence[GridCell]]) -> TextLines:
    """Concatenate the non-empty `blocks` vertically, separated by blank lines."""
    return [to_rich_text(line) for block in blocks if block for line in ("", *block)][1:]


def tile_blocks(blocks: Sequence[TextLines], column_count: int, width: int) -> TextLines:
    """Arrange `blocks` in rows of `column_count` equal columns."""
    column_width = compute_column_width(width, column_count)
    return stack_blocks(
        join_columns(blocks[start : start + column_count], [column_width] * column_count)
        for start in range(0, len(blocks), column_count)
    )


def compute_column_width(width: int, column_count: int) -> int:
    """Return the width that `tile_blocks` gives each block."""
    return (width - GUTTER_WIDTH * (column_count - 1)) // column_count


def join_columns(blocks: Sequence[TextLines], widths: Sequence[int]) -> TextLines:
    """Place `blocks` side by side, each padded or truncated to its entry in `widths`."""
    lines = []
    for row in zip_longest(*blocks, fillvalue=Text()):
        parts: list[GridCell] = []
        for cell, width in zip(map(truncate_cell, row, widths, strict=False), widths, strict=False):
            parts += [cell, " " * (width + GUTTER_WIDTH - cell.cell_len)]
        line = Text.assemble(*parts)
        line.rstrip()
        lines.append(line)
    return lines
