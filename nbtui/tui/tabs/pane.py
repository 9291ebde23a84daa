"""The bordered panes of the Explore and Data tabs."""

from typing import Self

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.geometry import Region, Size
from textual.widget import Widget

from nbtui.report.formatting import sanitize_text
from nbtui.tui.runtime.actions import HasActions
from nbtui.tui.session import Session
from nbtui.tui.widgets.canvas import LiveLines
from nbtui.tui.widgets.inputs import LineInput
from nbtui.tui.widgets.table import TableView


class Pane(HasActions, Vertical):
    """A titled box that displays part of a session. While it is not on the screen, it is not redrawn."""

    _default_repaint_regions: tuple[Region, ...] = ()  # relative to the content; empty for the whole pane

    def __init__(self, session: Session) -> None:
        super().__init__(classes="panel")
        self.session = session
        self.workbench = session.workbench
        self._title = Text()
        self._caption = ""

    @property
    def focus_target(self) -> Widget:
        """The widget that takes the keys when the pane is entered."""
        raise NotImplementedError

    @property
    def title_text(self) -> str:
        return self.HELP_SECTION

    @property
    def is_displayed(self) -> bool:
        """Whether the pane and its tab are both on the screen."""
        return self.is_mounted and all(node.display for node in self.ancestors_with_self)

    @property
    def contains_focus(self) -> bool:
        """Unlike `has_focus_within`, it is correct as soon as the focus is set."""
        focused = self.screen.focused
        return focused is not None and self in focused.ancestors

    def refresh_content(self) -> None:
        """Redraw from the session's state."""
        raise NotImplementedError

    def refresh_if_displayed(self) -> None:
        if self.is_displayed:
            self.refresh_content()

    def set_displayed(self, is_displayed: bool) -> None:
        """Show or hide the pane. A pane that was hidden catches up with the session."""
        if is_displayed != self.display:
            self.display = is_displayed
            self.refresh_if_displayed()

    def focus_pane(self) -> None:
        self.set_displayed(True)
        self.screen.set_focus(self.focus_target, scroll_visible=False)

    def prepare_action(self, action_string: str) -> None:
        self.focus_pane()

    def set_title(self, title: Text) -> None:
        if title != self._title:
            self._title = title
            self.border_title = title

    def set_caption(self, *parts: str) -> None:
        """Join the non-empty `parts` on the lower border."""
        caption = sanitize_text(" · ".join(filter(None, parts)))
        if caption != self._caption:
            self._caption = caption
            self._default_repaint_regions = (Region(-1, self.size.height, self.outer_size.width, 1),)
            self.border_subtitle = Text(caption)
            self._default_repaint_regions = ()

    def refresh(self, *regions: Region, **options: bool) -> Self:
        """Textual would repaint the pane and all its children for a new caption."""
        return super().refresh(*(regions or self._default_repaint_regions), **options)


class TablePane(Pane):
    """A table, some lines of notes under it, and a search input that opens on request."""

    DEFAULT_CSS = """
    TablePane > .notes { height: 1; padding: 0 1 0 2; }
    TablePane > LineInput { margin: 0 1; }
    """

    def __init__(self, session: Session, *, has_column_cursor: bool = False) -> None:
        super().__init__(session)
        self.table = TableView(self.handle_cursor_move, has_column_cursor=has_column_cursor)
        self.notes = LiveLines(self.render_note_lines)
        self.notes.add_class("notes")
        self.search_input = LineInput("", "Search: enter keeps it, esc clears it", select_on_focus=False)
        self.search_input.display = False

    @property
    def focus_target(self) -> Widget:
        return self.table

    @property
    def search_text(self) -> str:
        raise NotImplementedError

    @property
    def is_searching(self) -> bool:
        return self.screen.focused is self.search_input

    def apply_search(self, text: str) -> None:
        raise NotImplementedError

    def handle_cursor_move(self) -> None:
        raise NotImplementedError

    def render_note_lines(self, size: Size) -> list[Text]:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield self.table
        yield self.notes
        yield self.search_input

    def on_mount(self) -> None:
        self.watch(self.search_input, "value", self._handle_search_input, init=False)

    def on_resize(self) -> None:
        self.refresh_if_displayed()

    def set_note_height(self, line_count: int) -> None:
        self.notes.styles.height = line_count
        self.notes.redraw_content()

    def _handle_search_input(self, text: str) -> None:
        if self.is_searching:
            self.apply_search(text)

    def action_search(self) -> None:
        self.search_input.value = self.search_text
        self.search_input.action_end()
        self.search_input.display = True
        self.screen.set_focus(self.search_input, scroll_visible=False)

    def on_input_submitted(self) -> None:
        self.focus_pane()

    def on_input_blurred(self) -> None:
        self.search_input.display = self.is_searching

    def clear_search(self) -> bool:
        """Clear the search, and return whether there was one."""
        if not (self.is_searching or self.search_text):
            return False
        self.focus_pane()
        self.apply_search("")
        return True
