"""The base classes of the Label tab's panels."""

from typing import ClassVar

from textual.geometry import Size

from nbtui.core.errors import InputError
from nbtui.tui.session import Session
from nbtui.tui.tabs.dashboard import Panel
from nbtui.tui.widgets.split_layout import Split


class InstructedPanel(Panel):
    """A panel that tells the user what to do next while it has the focus."""

    HELP_SECTION = "Label"

    session: Session

    def format_instructions(self) -> str:
        """Return one or two sentences, with each key's name between backquotes."""
        raise NotImplementedError


class StepPanel(InstructedPanel):
    """The main panel of one step of labelling. `detail_panel` shows more of its selected item."""

    STEP_TITLE: ClassVar[str]

    detail_panel: Panel

    @property
    def has_selected_item(self) -> bool:
        """Whether there is a topic, a word or a document to give to a class."""
        raise NotImplementedError

    def should_show_action(self, action_string: str) -> bool:
        return self.has_selected_item

    @property
    def assignable_classes(self) -> list[str]:
        """The classes that the digit keys stand for."""
        return self.session.workbench.classes

    def enter_step(self) -> None:
        """Called before the step is drawn, each time that it replaces another or its tab is shown."""

    def build_layout(self, size: Size) -> Split:
        """Return the arrangement of this panel and `detail_panel` in `size`."""
        raise NotImplementedError

    async def prompt_for_class(self) -> str:
        """Ask which class the selected item belongs to. The answer may name a new one."""
        raise NotImplementedError

    async def assign_class(self, label: str) -> None:
        """Give the selected item to the class `label`."""
        raise NotImplementedError

    def require_item[T](self, item: T | None, message: str) -> T:
        """Return `item`. Raises `InputError` with `message` if it is None, as in an empty table."""
        self.session.workbench.require_documents()
        if item is None:
            raise InputError(message)
        return item
