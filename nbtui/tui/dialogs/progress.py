"""The splash screen, the progress bar and the progress dialog."""

from collections.abc import Callable

from rich.text import Text
from textual.app import ComposeResult
from textual.geometry import Size
from textual.screen import Screen
from textual.widgets import Static

from nbtui.report.formatting import sanitize_text
from nbtui.tui.dialogs.base import Dialog
from nbtui.tui.theme import get_color_roles
from nbtui.tui.widgets.canvas import LiveLines

_REDRAW_SECONDS = 0.1
_INDETERMINATE_BAR_WIDTH = 8


class SplashScreen(Screen[None]):
    """The first frame, while the engine is imported."""

    DEFAULT_CSS = """
    SplashScreen { align: center middle; }
    SplashScreen Static { text-align: center; }
    """

    def compose(self) -> ComposeResult:
        yield Static(Text.assemble(("nbtui", "bold"), ("\nNaive Bayes workbench", "dim")))


class ProgressBar(LiveLines):
    """Polls `get_progress` for the step and the completed fraction, so reporting costs a worker nothing."""

    DEFAULT_CSS = "ProgressBar { height: 2; color: $accent; }"

    def __init__(self, get_progress: Callable[[], tuple[str, float | None]]) -> None:
        super().__init__(self._render_progress_lines)
        self._get_progress = get_progress
        self._frame_count = 0

    def on_mount(self) -> None:
        self.set_interval(_REDRAW_SECONDS, self._advance_frame)

    def _advance_frame(self) -> None:
        if self.is_on_screen:
            self._frame_count += 1
            self.redraw_content()

    def _render_progress_lines(self, size: Size) -> list[Text]:
        step, fraction = self._get_progress()
        colors = get_color_roles(self.app.current_theme)
        caption = Text(sanitize_text(step), colors.foreground)
        if fraction is None:
            start = 2 * self._frame_count % size.width
            stop = start + _INDETERMINATE_BAR_WIDTH
        else:
            caption.append(f"  {fraction:.0%}", "bold")
            start = 0
            stop = round(fraction * size.width)
        bar = Text("━" * size.width, colors.border)
        bar.stylize(colors.accent, start, stop)
        return [caption, bar]


class ProgressDialog(Dialog[None]):
    def __init__(self, title: str, can_cancel: bool, skip_key: str = "") -> None:
        super().__init__(title)
        self._latest_progress: tuple[str, float | None] = ("Working", None)
        self._can_cancel = can_cancel
        self._skip_key = skip_key

    def report_progress(self, step: str, fraction: float | None) -> None:
        self._latest_progress = step, fraction

    def compose_body(self) -> ComposeResult:
        yield ProgressBar(lambda: self._latest_progress)

    def get_key_hints(self) -> list[tuple[str, str]]:
        skip = [(self._skip_key, "skip")] if self._skip_key else []
        return skip + super().get_key_hints() if self._can_cancel else skip
