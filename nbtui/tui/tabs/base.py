"""The base class of the main screen's tabs."""

from collections.abc import Sequence
from typing import ClassVar

from textual.containers import Container
from textual.widget import Widget

from nbtui.tui.dialogs.export import ExportSource
from nbtui.tui.events import ValidationUpdated, ViewInvalidated
from nbtui.tui.runtime.actions import HasActions
from nbtui.tui.session import Session


class Tab(HasActions, Container):
    """One view of a session. It is mounted when it is first shown, and showing it never changes the model."""

    TITLE: ClassVar[str]
    # The tab's other classes with actions, for the help, the command palette and docs/keys.md.
    ACTION_OWNERS: ClassVar[Sequence[type[HasActions]]] = ()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.workbench = session.workbench
        self.is_active = False
        self.last_focused_widget: Widget | None = None  # when the tab was last left

    def on_mount(self) -> None:
        self.session.events.watch(self._refresh_if_active, ViewInvalidated, ValidationUpdated, owner=self)

    def _refresh_if_active(self) -> None:
        if self.is_active:
            self.refresh_content()

    def refresh_content(self) -> None:
        """Redraw from the workbench. Called on activation, and after each change while the tab is active."""

    def activate_tab(self) -> None:
        """Redraw and restore the focus. Called whenever the tab is shown, after `is_active` is set."""
        self.refresh_content()
        if self.last_focused_widget in self.screen.focus_chain:
            self.screen.set_focus(self.last_focused_widget, scroll_visible=False)
        else:
            self.focus_default()

    def deactivate_tab(self) -> None:
        """Called each time that another tab replaces this one."""

    def focus_default(self) -> None:
        """Focus the widget that takes the keys when the tab is first shown."""
        self.screen.set_focus(next(iter(self.screen.focus_chain), None), scroll_visible=False)

    def action_focus_pane(self, step: int) -> None:
        """Move the focus to the next pane if `step` is 1, or to the previous one if it is -1."""
        if step > 0:
            self.screen.focus_next()
        else:
            self.screen.focus_previous()

    def get_export_sources(self) -> list[ExportSource]:
        """Return what the export dialog offers for this tab, with the default first."""
        return []
