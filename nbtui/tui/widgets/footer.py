"""The bottom line: the most useful keys of the focused widget. Clicking a hint presses its key."""

from collections.abc import Iterable

from rich.style import Style
from rich.text import Text
from textual import events
from textual.geometry import Size
from textual.strip import Strip

from nbtui.tui.runtime.actions import (
    HasActions,
    create_key_click_style,
    format_short_key_name,
    select_usable_key,
)
from nbtui.tui.runtime.input_queue import is_text_input
from nbtui.tui.runtime.tasks import get_base_app
from nbtui.tui.theme import get_color_roles
from nbtui.tui.widgets.canvas import Canvas

_MAX_CONTEXT_HINTS = 9
_PINNED_LABELS = ("save", "commands", "help", "quit")  # at the right edge, whatever has the focus


class Footer(Canvas):
    DEFAULT_CSS = "Footer { height: 1; background: $panel; }"

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.redraw_content())

    def on_click(self, event: events.Click) -> None:
        event.stop()
        get_base_app(self).input_queue.press_clicked_key(event)

    def _collect_key_names_by_label(self) -> dict[str, list[str]]:
        """Return the hints, from the focused widget outwards. A key that an inner widget binds is omitted."""
        is_typing = is_text_input(self.screen.focused)
        key_names_by_label: dict[str, list[str]] = {}
        bound_keys = {""}
        for node in (self.screen.focused or self.screen).ancestors_with_self:
            if not isinstance(node, HasActions):
                continue
            for label in node.LEADING_HINTS:
                key_names_by_label.setdefault(label, [])
            for action in node.iter_actions():
                key = select_usable_key(action.keys, is_typing=is_typing) if action.footer_label else ""
                if key not in bound_keys and node.should_show_action(action.action_string):
                    bound_keys.add(key)
                    key_name = action.key_display or format_short_key_name(key)
                    key_names_by_label.setdefault(action.footer_label, []).append(key_name)
        return {label: key_names for label, key_names in key_names_by_label.items() if key_names}

    def _render_hint(self, label: str, key_names: list[str]) -> Text:
        key_style = Style(color=get_color_roles(self.app.current_theme).accent, bold=True)
        hint = Text()
        for key_name in key_names:
            hint.append(f" {key_name}", key_style + create_key_click_style(key_name))
        return hint.append(f" {label} ", create_key_click_style(key_names[0]))

    def draw_strips(self, size: Size, base: Style) -> list[Strip]:
        hints = {
            label: self._render_hint(label, key_names)
            for label, key_names in self._collect_key_names_by_label().items()
        }
        pinned = Text().join(hints.pop(label) for label in _PINNED_LABELS if label in hints)
        available_width = max(size.width - pinned.cell_len, 0)
        context = _join_fitting_hints(list(hints.values())[:_MAX_CONTEXT_HINTS], available_width)
        context.pad_right(available_width - context.cell_len)
        return [self.render_strip(context + pinned, base)]


def _join_fitting_hints(hints: Iterable[Text], width: int) -> Text:
    line = Text()
    for hint in hints:
        if line.cell_len + hint.cell_len <= width:
            line += hint
    return line
