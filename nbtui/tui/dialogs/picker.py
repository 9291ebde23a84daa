"""Dialogs with a text input above the choices that match it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import OptionList

from nbtui.core.files import expand_user_path
from nbtui.core.labels import get_label_key
from nbtui.report.formatting import ClassPalette, sanitize_text
from nbtui.report.layout import GridCell, to_rich_text
from nbtui.tui.dialogs.base import CANCEL_ACTION, Dialog, create_message_view
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.clipboard import parse_dropped_path
from nbtui.tui.widgets.inputs import LineInput
from nbtui.workbench.document_search import find_common_prefix

_MAX_CHOICES = 200
_MAX_COLORED_CLASSES = 10
_MAX_CLASSES_FOR_STRICT_MATCH = 10
_WORD_PATTERN = re.compile(r"[^\W_]+")

PickerItem = tuple[str, GridCell]  # the result, and its row in the list


class Picker(Dialog[str]):
    """Chooses the value of one of `choices`. Typing filters them."""

    DEFAULT_CSS = """
    Picker .dialog OptionList {
        height: 8;
        margin-top: 1;
        background: $surface;
        text-wrap: nowrap;
        text-overflow: ellipsis;
        & > .option-list--option { padding: 0 1; }
        & > .option-list--option-highlighted { color: $foreground; background: $accent 25%; }
    }
    """
    ACTIONS = (
        Action("enter", "choose", "Take the marked choice", "choose", has_priority=True, is_in_palette=False),
        Action("down", "move(1)", "Next choice", "move", key_display="↑↓", is_in_palette=False),
        Action("up", "move(-1)", "Previous choice", is_in_palette=False),
        Action(
            "tab", "complete", "Complete what is typed", "complete", has_priority=True, is_in_palette=False
        ),
        CANCEL_ACTION,
    )

    def __init__(
        self,
        title: str,
        choices: Sequence[PickerItem] = (),
        *,
        message: str = "",
        initial_text: str = "",
        placeholder: str = "",
    ) -> None:
        super().__init__(title)
        self._message = message
        self._all_choices = choices
        self._visible_choices: Sequence[PickerItem] = ()
        self._query_input = LineInput(initial_text, placeholder or "Type to filter the list")
        self._option_list = OptionList(compact=True)
        self._option_list.can_focus = False

    def filter_choices(self, query: str) -> Sequence[PickerItem]:
        """Return the choices with every word of `query`: an exact match first, then prefix matches."""
        query_key = get_label_key(query)
        matches = [
            choice
            for choice in self._all_choices
            if all(word in get_label_key(choice[0]) for word in query_key.split())
        ]
        return sorted(
            matches,
            key=lambda choice: (
                get_label_key(choice[0]) != query_key or not query_key,
                not get_label_key(choice[0]).startswith(query_key),
            ),
        )

    def get_default_index(self) -> int | None:
        """Return the row that is highlighted after the query changes."""
        return 0 if self._visible_choices else None

    def format_caption(self) -> str:
        """Return the text on the bottom border."""
        return "" if self._visible_choices else "no matches"

    def compose_body(self) -> ComposeResult:
        if self._message:
            yield create_message_view(self._message)
        yield self._query_input
        yield self._option_list

    def on_mount(self) -> None:
        self.watch(self._query_input, "value", self.update_choices)

    def update_choices(self) -> None:
        self._visible_choices = self.filter_choices(self._query_input.value)[:_MAX_CHOICES]
        self._option_list.set_options(to_rich_text(cell) for _, cell in self._visible_choices)
        self.query_one(".dialog").border_subtitle = self.format_caption()
        self._option_list.highlighted = self.get_default_index()

    def action_move(self, step: int) -> None:
        (self._option_list.action_cursor_down if step > 0 else self._option_list.action_cursor_up)()

    def action_complete(self) -> None:
        if self._visible_choices:
            self._set_input_text(self._visible_choices[self._option_list.highlighted or 0][0])

    def _set_input_text(self, text: str) -> None:
        self._query_input.value = text
        self._query_input.action_end()
        self.update_choices()

    def action_choose(self) -> None:
        if self._option_list.highlighted is not None:
            self.close_with_result(self._visible_choices[self._option_list.highlighted][0])

    def on_option_list_option_selected(self) -> None:
        self.action_choose()


class LabelPicker(Picker):
    """Chooses one of `classes` or a new class, or "" for no label if `allow_blank`."""

    DEFAULT_CSS = "LabelPicker .dialog > OptionList { height: auto; min-height: 4; max-height: 12; }"

    def __init__(
        self,
        title: str,
        classes: Sequence[str],
        palette: ClassPalette,
        *,
        message: str = "",
        new_label_caption: str = "new class",
        allow_blank: bool = False,
        initial_text: str = "",
    ) -> None:
        # With many classes the colours repeat, and so identify nothing.
        render_label = palette.render_label if len(classes) <= _MAX_COLORED_CLASSES else sanitize_text
        choices: list[PickerItem] = [(label, render_label(label)) for label in classes]
        if allow_blank and classes:
            choices.append(("", Text("no label", "italic")))
        super().__init__(
            title, choices, message=message, initial_text=initial_text, placeholder="Type a class, old or new"
        )
        self._new_label_caption = new_label_caption
        self._suggested_name = initial_text

    def filter_choices(self, query: str) -> Sequence[PickerItem]:
        """Return `query` as a new class, then the classes that it abbreviates, then the other matches."""
        name = query.strip()
        matches = sorted(
            super().filter_choices(query), key=lambda choice: not self._is_abbreviation(name, choice[0])
        )
        if not self._is_new_label(name):
            return matches
        return [
            (
                name,
                Text.assemble(
                    sanitize_text(name), (f"  {self._new_label_caption}", f"italic {self.color_roles.muted}")
                ),
            ),
            *matches,
        ]

    def get_default_index(self) -> int | None:
        name = self._query_input.value.strip()
        if (
            self._is_new_label(name)
            and name != self._suggested_name  # Only typed text can be an abbreviation.
            and len(self._visible_choices) > 1
            and self._is_abbreviation(name, self._visible_choices[1][0])
        ):
            return 1
        return super().get_default_index()

    def _is_new_label(self, name: str) -> bool:
        return bool(name) and all(
            get_label_key(label) != get_label_key(name) for label, _ in self._all_choices
        )

    def _is_abbreviation(self, query: str, label: str) -> bool:
        """Return whether `query` abbreviates `label`, as opposed to naming a new class.

        `wrong_ex` means `card_wrong_exchange`, but `neg` does not mean `nonneg`. Among a few classes,
        `spam` does not mean `not spam` either.
        """
        query_key = get_label_key(query)
        name = get_label_key(label)
        if name.startswith(query_key):
            return True
        query_words = _WORD_PATTERN.findall(query_key)
        words = _WORD_PATTERN.findall(name)
        if len(self._all_choices) <= _MAX_CLASSES_FOR_STRICT_MATCH and set(query_words) <= set(words):
            return False
        return all(any(word.startswith(start) for word in words) for start in query_words)


class PathPicker(Picker):
    """Chooses a path. The result is the typed or dropped text, unless a completion is highlighted."""

    DEFAULT_CSS = """
    PathPicker .dialog { width: 90; }
    PathPicker .dialog > OptionList { height: auto; min-height: 4; max-height: 11; }
    """

    def __init__(
        self,
        title: str,
        *,
        message: str = "",
        initial_text: str = "",
        extra_sources: Mapping[str, str] | None = None,
    ) -> None:
        """`extra_sources` maps sources that are not paths to their descriptions."""
        super().__init__(title, message=message, initial_text=initial_text, placeholder="Type a path")
        self._extra_sources = extra_sources or {}

    def get_default_index(self) -> int | None:
        return None

    def format_caption(self) -> str:
        return ""

    def filter_choices(self, query: str) -> Sequence[PickerItem]:
        paths: list[PickerItem] = [*list_path_completions(query)]
        width = max(map(len, self._extra_sources), default=0)
        return paths + [
            (name, Text.assemble((name.ljust(width), "italic"), (f"  {description}", self.color_roles.muted)))
            for name, description in self._extra_sources.items()
            if name.startswith(query)
        ]

    def action_complete(self) -> None:
        common_prefix = find_common_prefix([value for value, _ in self._visible_choices])
        if self._option_list.highlighted is None and len(common_prefix) > len(self._query_input.value):
            self._set_input_text(common_prefix)
        else:
            super().action_complete()

    def action_choose(self) -> None:
        if self._option_list.highlighted is None:
            if path := parse_dropped_path(self._query_input.value):
                self.close_with_result(path)
        elif self._visible_choices[self._option_list.highlighted][0].endswith("/"):
            self.action_complete()
        else:
            super().action_choose()


def list_path_completions(prefix: str) -> list[tuple[str, str]]:
    """Return each path that starts with `prefix`, with its display name. A directory ends in a slash."""
    start = os.path.basename(prefix)  # noqa: PTH119, which would drop a final separator
    directory = prefix.removesuffix(start)
    try:
        with os.scandir(expand_picker_path(directory)) as entries:
            names = [
                entry.name + ("/" if entry.is_dir() else "")
                for entry in entries
                if entry.name.casefold().startswith(start.casefold()) and (start or entry.name[0] != ".")
            ]
    except OSError, ValueError:
        return []
    return [(directory + name, sanitize_text(name)) for name in sorted(names, key=str.casefold)]


def expand_picker_path(text: str) -> Path:
    return expand_user_path(text.replace("\0", ""))
