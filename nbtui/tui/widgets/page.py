"""A scrolling page whose lines are rendered for its current width."""

from collections.abc import Callable, Iterable

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.widgets import Static

from nbtui.tui.runtime.actions import Action, HasActions


class Page(HasActions, VerticalScroll):
    DEFAULT_CSS = "Page { height: 1fr; padding: 0 1; scrollbar-gutter: stable; }"
    ACTIONS = (
        Action("j", "scroll_down", "Scroll down"),
        Action("k", "scroll_up", "Scroll up"),
        Action("g", "scroll_home", "Scroll to the top"),
        Action("G", "scroll_end", "Scroll to the end"),
    )

    def __init__(self, render_lines: Callable[[int], Iterable[Text]]) -> None:
        super().__init__()
        self._line_renderer = render_lines
        self._text_view = Static()
        self._rendered_lines: list[Text] = []

    def compose(self) -> ComposeResult:
        yield self._text_view

    def action_scroll_end(self) -> None:
        """Scroll at once. Textual would wait for a frame, and the next key could overtake it."""
        self.scroll_end(animate=False, immediate=True, x_axis=False)

    def on_resize(self) -> None:
        self.redraw_content()

    def redraw_content(self) -> None:
        if (width := self.scrollable_content_region.width) > 0:
            self._rendered_lines = list(self._line_renderer(width))
            self._text_view.update(Text("\n").join(self._rendered_lines))
