"""Action declarations, from which the key bindings, the footer, the help and the palette are built."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from rich.style import Style
from textual.binding import Binding
from textual.widget import Widget

_NAMES_BY_KEY = {
    "plus": "+",
    "equals_sign": "=",
    "minus": "-",
    "slash": "/",
    "question_mark": "?",
    "colon": ":",
    "asterisk": "*",
    "escape": "esc",
    **{f"f{index}": f"F{index}" for index in range(1, 13)},
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
}
_KEYS_BY_NAME = {name: key for key, name in _NAMES_BY_KEY.items()}
_VS_CODE_RESERVED_KEYS = frozenset(("f1", "f3", "f5", "f6", "ctrl+f", "ctrl+p", "ctrl+q"))


def format_key_name(key: str) -> str:
    """Return the display name of Textual's `key`: "+" for "plus", "F1" for "f1"."""
    return _NAMES_BY_KEY.get(key, key)


def format_short_key_name(key: str) -> str:
    """Return the display name of `key`, with "^" for "ctrl+"."""
    return format_key_name(key).replace("ctrl+", "^")


def is_printable_key(key: str) -> bool:
    """Return whether a text input consumes `key` as a character."""
    name = format_key_name(key)
    return key == "space" or (len(name) == 1 and name.isascii())


def select_usable_key(keys: str, *, is_typing: bool = False) -> str:
    """Return the first of the comma-separated `keys` that reaches its binding, or "" if none does.

    VS Code's terminal intercepts some keys, and a text input, if `is_typing`, consumes the printable ones.
    """
    reserved_keys = _VS_CODE_RESERVED_KEYS if os.environ.get("TERM_PROGRAM") == "vscode" else ()
    usable_keys = (
        key
        for key in keys.split(",")
        if key not in reserved_keys and not (is_typing and is_printable_key(key))
    )
    return next(usable_keys, "")


def create_key_click_style(key_name: str) -> Style:
    """Return a style that makes a click press the key `key_name`. A name of several keys, "↑↓", is inert."""
    key = _KEYS_BY_NAME.get(key_name, key_name.replace("^", "ctrl+"))
    return Style(meta={"key": key}) if key.isascii() else Style()


def create_action_click_style(action_string: str) -> Style:
    """Return a style that makes a click run the screen's `action_string`, even from a text input."""
    return Style(meta={"action": action_string})


@dataclass(frozen=True)
class Action:
    """One thing that the user can do, with its keys and its documentation."""

    keys: str  # Textual's key names, comma-separated; empty if only the command palette runs it
    action_string: str  # in Textual's syntax, such as "move(1)"
    description: str
    footer_label: str = ""  # its label in the footer; empty to omit it there
    key_display: str = ""  # replaces the list of keys, as "0…9" does
    has_priority: bool = False  # whether its non-printable keys bypass the focused widget
    is_in_palette: bool = True
    synonyms: str = ""  # further words by which the command palette and the help find it

    @property
    def key_names(self) -> list[str]:
        if self.key_display:
            return [self.key_display]
        return [format_key_name(key) for key in self.keys.split(",") if key]


class HasActions:
    """A mixin that derives `BINDINGS` from `ACTIONS`. It must precede the Textual base class."""

    HELP_SECTION: ClassVar[str] = ""  # the heading of its actions in the help
    LEADING_HINTS: ClassVar[Sequence[str]] = ()  # the labels that come first in the footer
    ACTIONS: ClassVar[Iterable[Action]] = ()

    def __init_subclass__(cls, **keywords: Any) -> None:
        cls.BINDINGS = [  # type: ignore[attr-defined]
            Binding(
                key,
                action.action_string,
                action.description,
                show=False,
                priority=action.has_priority and not is_printable_key(key),
            )
            for action in cls.ACTIONS
            for key in action.keys.split(",")
            if key
        ]
        super().__init_subclass__(**keywords)

    @classmethod
    def iter_actions(cls) -> Iterator[Action]:
        """Yield the actions of this class, then those of its base classes."""
        for base in cls.__mro__:
            yield from vars(base).get("ACTIONS", ())

    def prepare_action(self, action_string: str) -> None:
        """Move the focus into this widget, before the command palette runs its `action_string`."""
        if isinstance(self, Widget) and not self.has_focus_within:
            focusable = (widget for widget in self.screen.focus_chain if self in widget.ancestors_with_self)
            self.screen.set_focus(next(focusable, self.screen.focused), scroll_visible=False)

    def should_show_action(self, action_string: str) -> bool:
        """Return whether the footer should list `action_string` now. Its key works either way."""
        return True
