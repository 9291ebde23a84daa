"""Lines that are drawn for the widget's size, and scroll if there are more than fit."""

from collections.abc import Callable, Iterable
from typing import ClassVar

from rich.text import Text
from textual.geometry import Size, clamp

from nbtui.report.layout import truncate_cell
from nbtui.tui.runtime.actions import Action, HasActions
from nbtui.tui.widgets.canvas import LiveLines

_SCROLLBAR_WIDTH = 1
_WHEEL_SCROLL_LINES = 3


class ScrollingLines(HasActions, LiveLines, can_focus=True):
    """Unlike `Page`, it needs no layout pass when its lines change, so it can follow every key."""

    ACTIONS: ClassVar[Iterable[Action]] = (
        Action("down,j", "scroll_lines(1)", "Scroll down"),
        Action("up,k", "scroll_lines(-1)", "Scroll up"),
        Action("pagedown", "scroll_pages(1)", "Next page"),
        Action("pageup", "scroll_pages(-1)", "Previous page"),
        Action("g,home", "scroll_to_top", "Scroll to the top"),
        Action("G,end", "scroll_to_bottom", "Scroll to the end"),
    )

    def __init__(self, render_all_lines: Callable[[Size], list[Text]]) -> None:
        """`render_all_lines` is given the visible size without the scroll bar, and may return more lines."""
        super().__init__(self._render_visible_lines)
        self.top_line = 0
        self._render_all_lines = render_all_lines
        self._line_count = 0

    def _render_visible_lines(self, size: Size) -> list[Text]:
        width = max(size.width - _SCROLLBAR_WIDTH, 1)
        lines = self._render_all_lines(Size(width, size.height))
        self._line_count = len(lines)
        max_top_line = max(len(lines) - size.height, 0)
        self.top_line = clamp(self.top_line, 0, max_top_line)
        if not max_top_line:
            return lines
        thumb_length = max(size.height**2 // len(lines), 1)
        thumb_start = round((size.height - thumb_length) * self.top_line / max_top_line)
        visible_lines = lines[self.top_line : self.top_line + size.height]
        for y in range(thumb_start, thumb_start + thumb_length):
            line = truncate_cell(visible_lines[y], width)
            visible_lines[y] = Text.assemble(line, " " * (width - line.cell_len), ("▐", "dim"))
        return visible_lines

    def action_scroll_lines(self, line_count: int) -> None:
        self.top_line += line_count
        self.redraw_content()

    def action_scroll_pages(self, page_count: int) -> None:
        self.action_scroll_lines(page_count * self.size.height)

    def action_scroll_to_top(self) -> None:
        self.action_scroll_lines(-self._line_count)

    def action_scroll_to_bottom(self) -> None:
        self.action_scroll_lines(self._line_count)

    def on_mouse_scroll_down(self) -> None:
        self.action_scroll_lines(_WHEEL_SCROLL_LINES)

    def on_mouse_scroll_up(self) -> None:
        self.action_scroll_lines(-_WHEEL_SCROLL_LINES)
