"""Widgets that draw their own lines, and repaint only those that changed.

Textual's own table, footer and text area lay out too much for one frame, so the app draws these itself. It
also draws plots and path completions, so that they fit 80 columns and show any name safely.
"""

from collections.abc import Callable, Hashable, Iterable
from itertools import zip_longest

from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.color import TRANSPARENT
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from nbtui.report.layout import truncate_cell


def render_segments(text: Text, console: Console, base: Style) -> Iterable[Segment]:
    """Convert `text` to segments on the style `base`, faster than Rich does if no spans overlap."""
    if text.style:
        base += console.get_style(text.style)
    plain = text.plain
    segments = []
    position = 0
    for start, stop, style in text.spans:
        if start < position:  # Rich can lay styles over each other, but takes several times as long
            return Segment.apply_style(text.render(console), base)
        segments += [
            Segment(plain[position:start], base),
            Segment(plain[start:stop], base + console.get_style(style)),
        ]
        position = stop
    return [segment for segment in (*segments, Segment(plain[position:], base)) if segment.text]


class Canvas(Widget):
    """A widget that caches the lines of `draw_strips` until `redraw_content` or a resize."""

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._strips: list[Strip] = []
        self._blank_strip = Strip([])
        self._background = TRANSPARENT
        self._strips_cache_key: tuple[Size, Style] | None = None

    def draw_strips(self, size: Size, base: Style) -> list[Strip]:
        raise NotImplementedError

    def redraw_content(self) -> None:
        previous_strips = self._strips
        previous_key = self._strips_cache_key
        self._strips_cache_key = None
        if previous_key is None or not self.size.area:
            self.refresh()
            return
        self._draw_if_stale()
        changed_rows = [
            y
            for y, (before, after) in enumerate(zip_longest(previous_strips, self._strips))
            if before != after
        ]
        if changed_rows:
            self.refresh(Region(0, changed_rows[0], self.size.width, changed_rows[-1] - changed_rows[0] + 1))

    def _draw_if_stale(self) -> None:
        cache_key = self.size, self.visual_style.rich_style
        if cache_key != self._strips_cache_key:
            self._strips_cache_key = size, base = cache_key
            strips = self.draw_strips(size, base)[: size.height] if size.area else []
            self._strips = [strip.adjust_cell_length(size.width, base) for strip in strips]
            self._blank_strip = Strip.blank(size.width, base)
            self._background = self.visual_style.background or TRANSPARENT

    def render_lines(self, crop: Region) -> list[Strip]:
        self._draw_if_stale()
        if self.styles.gutter.totals != (0, 0):
            return super().render_lines(crop)
        # Without a border or padding, Textual would only copy each line. A strip caches its filtered form.
        strips = [*map(self.render_line, crop.line_range)]
        for line_filter in self.get_line_filters():
            strips = [strip.apply_filter(line_filter, self._background) for strip in strips]
        return [strip.crop(crop.x, crop.right) for strip in strips]

    def render_line(self, y: int) -> Strip:
        return self._strips[y] if y < len(self._strips) else self._blank_strip

    def render_strip(self, text: Text, base: Style) -> Strip:
        return Strip(render_segments(text, self.app.console, base))


class LiveLines(Canvas):
    """Shows the lines that `render_lines` returns for the widget's size."""

    def __init__(self, render_lines: Callable[[Size], Iterable[Text]], *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._line_renderer = render_lines
        self._strip_cache: dict[Hashable, Strip] = {}  # most lines of one frame are in the next too

    def draw_strips(self, size: Size, base: Style) -> list[Strip]:
        previous_cache = self._strip_cache
        self._strip_cache = {}
        strips = []
        for line in self._line_renderer(size):
            key = line.plain, line.style, *line.spans, size.width, base
            strip = previous_cache.get(key) or self._strip_cache.get(key)
            if strip is None:
                segments = [*render_segments(truncate_cell(line, size.width), self.app.console, base)]
                strip = Strip(Segment.adjust_line_length(segments, size.width, base), size.width)
            self._strip_cache[key] = strip
            strips.append(strip)
        return strips
