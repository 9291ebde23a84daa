"""Text inputs, which display control characters as symbols and preserve them in their values."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import islice, repeat
from typing import Any, NamedTuple

from rich.highlighter import Highlighter
from rich.text import Text
from textual import events
from textual.geometry import Offset, Region
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Input, TextArea
from textual.widgets.text_area import Location

from nbtui.core.errors import InputError
from nbtui.core.files import expand_user_path
from nbtui.core.formatting import format_count
from nbtui.core.label_options import read_word_list, split_word_list
from nbtui.report.formatting import sanitize_text
from nbtui.tui.runtime.clipboard import parse_dropped_path
from nbtui.tui.widgets.canvas import render_segments

# A TextArea breaks lines at U+0085 and similar characters, and gives controls no width, so each is
# stored as a private-use character.
_PRIVATE_USE_OFFSET = 0x10D000
_CONTROL_CODE_POINTS = [
    code for code in range(0x2070) if sanitize_text(chr(code)) != chr(code) and chr(code) != "\n"
]
_CONTROL_TO_PRIVATE_USE = {code: _PRIVATE_USE_OFFSET + code for code in _CONTROL_CODE_POINTS}
_PRIVATE_USE_TO_CONTROL = {substitute: code for code, substitute in _CONTROL_TO_PRIVATE_USE.items()}


class _ControlCharacterHighlighter(Highlighter):
    def __init__(self, line_input: Input) -> None:
        self._line_input = line_input

    def highlight(self, text: Text) -> None:
        text.plain = sanitize_text(
            self._line_input.value
        )  # Rich has already dropped some controls from `text`


class LineInput(Input):
    """A single-line input that joins pasted lines. Textual's `Input` would keep only the first."""

    is_text_input = True

    def __init__(self, value: str = "", placeholder: str = "", **keywords: Any) -> None:
        super().__init__(
            value, placeholder, highlighter=_ControlCharacterHighlighter(self), compact=True, **keywords
        )
        self.cursor_blink = False

    def on_paste(self, event: events.Paste) -> None:
        event.text = " ".join(event.text.splitlines())  # Input's own handler runs next


class _WrappedRow(NamedTuple):
    """The part of a wrapped line that is on one row of the screen."""

    line_index: int
    start: int
    stop: int | None  # None on the line's last row


class TextInput(TextArea):
    """A wrapping input. Enter bubbles to its owner, so line breaks come only from pastes."""

    is_text_input = True

    def __init__(self, text: str = "", placeholder: str = "") -> None:
        super().__init__(compact=True, highlight_cursor_line=False, placeholder=placeholder)
        self.cursor_blink = False
        self.match_cursor_bracket = False
        # Unlike a message, this callback runs before the frame is drawn.
        self.edit_callback: Callable[[], None] = lambda: None
        self.highlight_callback: Callable[[Text, Location], None] = lambda row, start: None
        self._initial_text = text
        self._visible_rows: list[_WrappedRow] = []
        self.disable_messages(self.Changed, self.SelectionChanged)

    def on_mount(self) -> None:
        self.value = self._initial_text

    @property
    def value(self) -> str:
        return self.unfolded_text

    @value.setter
    def value(self, text: str) -> None:
        self.load_escaped_text(text)

    @property
    def unfolded_text(self) -> str:
        """The editable text, with its control characters restored."""
        return self.text.translate(_PRIVATE_USE_TO_CONTROL)

    def load_escaped_text(self, text: str) -> None:
        self.load_text(text.translate(_CONTROL_TO_PRIVATE_USE))
        self.move_cursor(self.document.end)

    def update_suggestion(self) -> None:
        """Textual calls this after every change to the text."""
        self.edit_callback()

    def render_lines(self, crop: Region) -> list[Strip]:
        """TextArea would recompute its theme for every frame, and style a whole line for each of its rows."""
        self._visible_rows = list(islice(self._iter_wrapped_rows(self.scroll_offset.y), self.size.height))
        return ScrollView.render_lines(self, crop)

    def _iter_wrapped_rows(self, y: int) -> Iterator[_WrappedRow]:
        wrapped = self.wrapped_document
        top = wrapped.offset_to_location(Offset(0, y))
        for line in range(top[0], self.document.line_count):
            starts = [0, *wrapped.get_offsets(line)]
            rows = map(_WrappedRow, repeat(line), starts, [*starts[1:], None])
            yield from (row for row in rows if row.stop is None or (line, row.stop) > top)

    def render_line(self, y: int) -> Strip:
        if not self.text:
            row = self._render_placeholder_row(y)
        else:
            row = self._render_wrapped_row(*self._visible_rows[y]) if y < len(self._visible_rows) else Text()
        base = self.visual_style.rich_style
        width = self.scrollable_content_region.width
        return Strip(render_segments(row, self.app.console, base)).adjust_cell_length(width, base)

    def _render_placeholder_row(self, y: int) -> Text:
        rows = Text(str(self.placeholder) or " ").wrap(self.app.console, max(self.content_size.width, 1))
        if y >= len(rows):
            return Text()
        rows[y].stylize(self.get_component_rich_style("text-area--placeholder"))
        return self._highlight_cursor(rows[y], (y, 0))

    def _render_wrapped_row(self, line: int, column: int, stop: int | None) -> Text:
        start = line, column
        plain = self.document.get_line(line)[column:stop].translate(_PRIVATE_USE_TO_CONTROL)
        row = Text(sanitize_text(plain) + " " * (stop is None))  # the space is for the cursor
        self.highlight_callback(row, start)
        top, bottom = sorted(self.selection)
        if top < bottom and top[0] <= line and start < bottom:
            first = max(top[1] - column, 0) if top[0] == line else 0
            last = bottom[1] - column if bottom[0] == line else None
            row.stylize(self.get_component_rich_style("text-area--selection"), first, last)
        return self._highlight_cursor(row, start)

    def _highlight_cursor(self, row: Text, start: Location) -> Text:
        line, column = self.cursor_location
        if self.has_focus and line == start[0] and column >= start[1]:
            cursor_offset = column - start[1]
            row.stylize(self.get_component_rich_style("text-area--cursor"), cursor_offset, cursor_offset + 1)
        return row

    def check_consume_key(self, key: str, character: str | None = None) -> bool:
        return character is not None and character.isprintable()

    async def on_key(self, event: events.Key) -> None:
        if event.key == "enter":
            event.prevent_default()

    async def on_paste(self, event: events.Paste) -> None:
        # Terminals send line breaks as CR. TextArea's own handler runs next.
        event.text = event.text.replace("\r\n", "\n").replace("\r", "\n").translate(_CONTROL_TO_PRIVATE_USE)
        event.stop()


_MAX_DISPLAYED_LENGTH = 2_000  # characters; the input lays out all of its text for every key
_PARTIAL_PLACEHOLDER_PATTERN = re.compile(r"‹[\d,]+( |$)|words›")
_PATH_PATTERN = re.compile(r"[^,]*([/\\][^,]+|\w\.\w{2,})")


class WordListInput(LineInput):
    """An input for words, or the path of a word list. A long list is shown as `‹89,527 words›`."""

    def __init__(self, formatted_words: str, placeholder: str) -> None:
        self._lists_by_placeholder: dict[str, str] = {}
        super().__init__(self._collapse_long_list(formatted_words), placeholder)

    def _collapse_long_list(self, formatted_words: str) -> str:
        if len(formatted_words) <= _MAX_DISPLAYED_LENGTH:
            return formatted_words
        placeholder = f"‹{format_count(formatted_words.count(',') + 1, 'word')}›"
        while placeholder in self._lists_by_placeholder:
            placeholder += "›"
        self._lists_by_placeholder[placeholder] = formatted_words
        return placeholder

    def on_paste(self, event: events.Paste) -> None:
        """Collapse a long or multi-line paste. The base classes' handlers run next."""
        if len(event.text) > _MAX_DISPLAYED_LENGTH or len(event.text.strip().splitlines()) > 1:
            prefix = self.value[: min(self.selection)].strip()
            formatted_words = ", ".join(split_word_list(event.text))
            comma = ", " if prefix and not prefix.endswith(",") else ""
            event.text = comma + self._collapse_long_list(formatted_words)

    def resolve_word_list(self) -> str:
        """Return the words of the file that the value names, or else the value with placeholders expanded."""
        path = parse_dropped_path(self.value)
        if os.path.isfile(expand_user_path(path)) or _PATH_PATTERN.fullmatch(path):  # noqa: PTH113
            return ", ".join(read_word_list(path))
        text = self.value
        for placeholder in reversed(self._lists_by_placeholder):
            text = text.replace(placeholder, self._lists_by_placeholder[placeholder])
        if self._lists_by_placeholder and _PARTIAL_PLACEHOLDER_PATTERN.search(text):
            raise InputError(
                "Part of a placeholder such as ‹900 words› is left. Keep it whole, or delete all of it."
            )
        return text
