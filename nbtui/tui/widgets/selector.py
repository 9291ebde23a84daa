"""A horizontal group of radio buttons."""

from collections.abc import Mapping

from rich.style import Style
from rich.text import Text
from textual import events
from textual.message import Message
from textual.widget import Widget

from nbtui.report.formatting import sanitize_text
from nbtui.tui.runtime.actions import Action, HasActions
from nbtui.tui.theme import get_color_roles

_SEPARATOR = "  "


class Selector[T](HasActions, Widget, can_focus=True):
    """Selects one value of `choices`, which maps captions to values. A narrow one shows only that."""

    DEFAULT_CSS = """
    Selector { width: 1fr; height: 1; }
    Selector:focus { background: $panel; }
    """
    ACTIONS = (
        Action("right,space", "step_selection(1)", "Next value"),
        Action("left", "step_selection(-1)", "Previous value"),
    )

    class Changed(Message):
        """The user selected another value."""

    def __init__(self, choices: Mapping[str, T], value: T) -> None:
        super().__init__()
        self.set_choices(choices, value)

    def set_choices(self, choices: Mapping[str, T], value: T) -> None:
        """Replace the choices, and select `value`, or the first choice if it is not among them."""
        self._choices = choices
        matching_indices = (index for index, choice in enumerate(choices.values()) if choice == value)
        self._selected_index = next(matching_indices, 0)
        self.refresh()

    @property
    def value(self) -> T:
        return list(self._choices.values())[self._selected_index]

    def action_step_selection(self, step: int) -> None:
        self._selected_index = (self._selected_index + step) % len(self._choices)
        self.refresh()
        self.post_message(self.Changed())

    def on_click(self, event: events.Click) -> None:
        if step := event.style.meta.get("selection_step"):
            self.action_step_selection(step)

    def render(self) -> Text:
        colors = get_color_roles(self.app.current_theme)

        def render_link(caption: str, step: int) -> Text:
            return Text.assemble((caption, Style(color=colors.muted, meta={"selection_step": step})))

        captions = list(map(sanitize_text, self._choices))
        selected = Text.assemble(("● ", colors.accent), (captions[self._selected_index], "bold"))
        separator = Text(_SEPARATOR, no_wrap=True, overflow="ellipsis")
        for marker in ("○ ", ""):
            line = separator.join(
                selected
                if index == self._selected_index
                else render_link(marker + caption, index - self._selected_index)
                for index, caption in enumerate(captions)
            )
            if line.cell_len <= self.size.width:
                return line
        position = render_link(f"{self._selected_index + 1} of {len(captions)} ▸", 1)
        return separator.join([selected, render_link("◂ ", -1) + position])
