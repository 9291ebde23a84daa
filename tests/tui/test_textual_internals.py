"""One test for each private Textual API that the app uses, and for each hook that it overrides."""

import asyncio
import io
import random
import sys

import pytest
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual._xterm_parser import XTermParser
from textual.app import App
from textual.widgets import TextArea
from textual.widgets.text_area import Selection
lazy from textual.drivers import linux_driver

from nbtui.report.formatting import sanitize_text
from nbtui.tui.app import NbtuiApp
from nbtui.tui.widgets.canvas import render_segments
from nbtui.tui.widgets.inputs import LineInput, TextInput
from tests.platforms import needs_pty
lazy from nbtui.tui.runtime.textual_compat import UnixDriver


@pytest.fixture
def frame_skipping():
    """Override the fixture of conftest.py, so that Textual renders as it does in production."""


@needs_pty
def test_xterm_parser_emits_keys_and_pastes():
    parser = XTermParser()
    letter_key, arrow_key, paste = [*parser.feed("é\x1b[A\x1b[200~a\rb\x1b[201~"), *parser.tick()]
    assert (letter_key.character, arrow_key.key, paste.text) == ("é", "up", "a\rb")


@needs_pty
async def test_unix_driver_writes_to_stderr_and_ignores_write_errors(monkeypatch):
    class ClosedTerminal(io.StringIO):
        def write(self, text):
            super().write(text)
            raise OSError

    monkeypatch.setattr(sys, "__stderr__", terminal := ClosedTerminal())
    monkeypatch.setattr(linux_driver.signal, "signal", lambda signal_number, handler: None)
    UnixDriver(App()).write("frame")
    assert terminal.getvalue() == "frame"


async def test_crash_closes_app_and_prints_traceback_without_locals():
    """Covers `_fatal_error`, `_exit_renderables` and `_close_messages_no_wait`."""

    def raise_error():
        document = "private words".upper()
        raise ZeroDivisionError(len(document))

    app = NbtuiApp()
    app.error_console = Console(file=(error_output := io.StringIO()))
    with pytest.raises(ZeroDivisionError):
        async with app.run_test():
            app.call_later(raise_error)
            await wait_until_closed(app)
    assert (app.has_crashed, app.return_code) == (True, 1)
    assert "ZeroDivisionError" in error_output.getvalue()
    assert "PRIVATE WORDS" not in error_output.getvalue()


async def wait_until_closed(app):
    async with asyncio.timeout(60):
        while app.is_running:
            await asyncio.sleep(0.01)


async def test_crash_handler_reports_stored_worker_exception():
    """Covers `_exception`, which stores a worker's error after its handler has exited."""
    app = NbtuiApp()
    error = ZeroDivisionError("in a worker")
    app.error_console = Console(file=(error_output := io.StringIO()))
    with pytest.raises(ZeroDivisionError):
        async with app.run_test():
            app._handle_exception(error)
            await wait_until_closed(app)
    assert "in a worker" in error_output.getvalue()


class SingleWidgetApp(App):
    def __init__(self, box):
        super().__init__()
        self.box = box

    def compose(self):
        yield self.box


async def test_line_box_joins_pasted_lines_and_sanitizes_control_characters():
    async with SingleWidgetApp(box := LineInput()).run_test() as pilot:
        box.post_message(events.Paste("a\x07\x1bb\nc"))
        await pilot.pause()
        assert box.value == "a\x07\x1bb c"
        assert box.render_line(0).text.strip() == sanitize_text(box.value)


async def test_text_box_accepts_line_breaks_from_paste_but_not_enter():
    async with SingleWidgetApp(box := TextInput()).run_test() as pilot:
        box.post_message(events.Paste("a\rb\x85"))
        await pilot.press("enter", "c")
        assert box.value == "a\nb\x85c"


def get_rendered_cells(box):
    """Return each visible character with its background colour, which shows the cursor and the selection."""
    strips = box.render_lines(box.size.region)
    return [
        [
            (character, segment.style.bgcolor.get_truecolor())
            for segment in strip
            for character in segment.text
        ]
        for strip in strips
    ]


@pytest.mark.parametrize("seed", range(3))
async def test_text_box_renders_same_cells_as_text_area(seed):
    rng = random.Random(seed)
    renderings = []
    lines = [
        " ".join(rng.choices(["a", "film", "好好", "e\u0301", "x" * 33], k=size)) for size in (30, 1, 12)
    ]
    locations = [(row, rng.randint(0, len(lines[row]))) for row in rng.choices(range(3), k=8)]
    line_ends = [(row, len(line)) for row, line in enumerate(lines)]
    selections = [Selection.cursor(location) for location in [(0, 0), *locations, *line_ends]]
    selections += [Selection((0, rng.randint(0, 60)), (0, rng.randint(0, 60))) for _ in range(5)]
    text_area = TextArea("\n".join(lines), compact=True, highlight_cursor_line=False)
    text_area.cursor_blink = False
    for box in (text_area, TextInput(text_area.text)):
        async with SingleWidgetApp(box).run_test(size=(30, 5)) as pilot:
            renderings.append([])
            for selection in selections:
                box.selection = selection
                await pilot.pause()
                box.refresh()
                renderings[-1].append(get_rendered_cells(box))
    assert renderings[1] == renderings[0]


async def test_text_box_selection_spans_line_ends():
    async with SingleWidgetApp(box := TextInput("ab\n\ncd ef")).run_test(size=(30, 5)) as pilot:
        box.selection = Selection((2, 2), (0, 0))
        await pilot.pause()
        rows = get_rendered_cells(box)
        selected = [
            "".join(character for character, background in row if background == rows[0][2][1]) for row in rows
        ]
        assert selected[:4] == ["b ", " ", "cd", ""]


@pytest.mark.parametrize("seed", range(20))
def test_render_segments_matches_rich_styles(seed):
    rng = random.Random(seed)
    console = Console()
    base_style = Style.parse("white on blue")
    text = Text("a fine film", rng.choice(["", "bold"]))
    offsets = sorted(rng.choices(range(12), k=6)) if seed % 2 else rng.choices(range(12), k=6)
    for start, stop in zip(offsets[::2], offsets[1::2], strict=True):
        text.stylize(rng.choice(["red", "dim", "not bold on green"]), start, stop)

    def get_character_styles(segments):
        return [(character, segment.style) for segment in segments for character in segment.text]

    assembled_text = Text.assemble(text)  # Rich leaves out a text's own style unless it has spans
    assert get_character_styles(render_segments(text, console, base_style)) == get_character_styles(
        Segment.apply_style(assembled_text.render(console), base_style)
    )
