"""The command palette: every action of every tab, and every setting, by name or synonym."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

from rich.text import Text
from textual.dom import DOMNode

from nbtui.core.errors import InputError
from nbtui.model.settings import Settings
from nbtui.tui.dialogs.forms import get_editable_declarations
from nbtui.tui.dialogs.help_content import ActionOwnerType, get_owner_types_by_focus
from nbtui.tui.dialogs.picker import Picker, PickerItem
from nbtui.tui.dialogs.search import highlight_matches, rank_matches
from nbtui.tui.main_screen import TABS, MainScreen
from nbtui.tui.runtime.actions import Action, HasActions, format_key_name, select_usable_key
from nbtui.tui.runtime.option_names import get_field_label
from nbtui.tui.runtime.tasks import BaseApp

_SECTION_WIDTH = 13
_KEY_WIDTH = 9
_PICKER_MARGIN_WIDTH = 9  # the border, the padding and the scroll bar
_MAX_WIDTH = 104


@dataclass(frozen=True)
class PaletteCommand:
    owner_type: ActionOwnerType
    action: Action
    section: str

    @property
    def name(self) -> str:
        return f"{self.action.description} {self.section}"


class CommandPalette(Picker):
    """Chooses the name of one of `commands`. Textual's palette would show control characters unescaped."""

    DEFAULT_CSS = f"""
    CommandPalette {{ align: center top; }}
    CommandPalette > Vertical.dialog {{ width: {_MAX_WIDTH}; margin-top: 2; }}
    CommandPalette .dialog > OptionList {{ height: auto; min-height: 1; max-height: 14; }}
    """

    def __init__(self, commands: Sequence[PaletteCommand]) -> None:
        super().__init__("Commands", placeholder="Type what you want to do: Laplace, stop words, duplicates…")
        self._commands = commands

    def get_key_hints(self) -> list[tuple[str, str]]:
        return [("enter", "run"), ("↑↓", "move"), ("esc", "cancel")]

    def on_resize(self) -> None:
        self.update_choices()

    def filter_choices(self, query: str) -> Sequence[PickerItem]:
        matches = rank_matches(
            query,
            self._commands,
            lambda command: (command.name, f"{command.action.footer_label} {command.action.synonyms}"),
        )
        return [(command.name, self._render_command(command, query)) for command in matches]

    def _render_command(self, command: PaletteCommand, query: str) -> Text:
        colors = self.color_roles
        action = command.action
        row_width = min(self.app.size.width, _MAX_WIDTH) - _PICKER_MARGIN_WIDTH
        section = Text(command.section, colors.muted)
        section.truncate(_SECTION_WIDTH - 1, overflow="ellipsis", pad=True)
        description = highlight_matches(action.description, query, f"bold {colors.warning}")
        description.truncate(max(row_width - _SECTION_WIDTH - _KEY_WIDTH, 1), overflow="ellipsis", pad=True)
        key_name = action.key_display or format_key_name(select_usable_key(action.keys))
        return Text.assemble(section, " ", description, (key_name.rjust(_KEY_WIDTH), f"bold {colors.accent}"))


def _iter_commands(app: BaseApp) -> Iterator[PaletteCommand]:
    for owner_type in get_owner_types_by_focus(app):
        for action in owner_type.ACTIONS:
            if action.is_in_palette:
                yield PaletteCommand(owner_type, action, owner_type.HELP_SECTION)
    for name, declaration in get_editable_declarations(Settings).items():
        description = f"Set {(declaration.caption or get_field_label(name)).lower()}"
        action = Action("", f"edit_settings({name!r})", description, synonyms=f"{name} {declaration.help}")
        yield PaletteCommand(MainScreen, action, "Settings")


async def navigate_to_owner(app: BaseApp, owner_type: ActionOwnerType) -> HasActions:
    """Return the nearest instance of `owner_type`, after showing its tab if it is in another one."""
    for node in (app.focused or app.screen).ancestors_with_self:
        if isinstance(node, owner_type):
            return node
    screen = cast(MainScreen, app.screen)
    tab_types = (
        tab_type
        for tab_type in (type(screen.active_tab), *(tab.tab_type for tab in TABS))
        if owner_type in (tab_type, *tab_type.ACTION_OWNERS)
    )
    tab = await screen.show_tab(next(tab_types, type(screen.active_tab)))
    for node in tab.walk_children(with_self=True):
        if isinstance(node, owner_type):
            return node
    raise InputError("This action is not available here.")


async def run_command_palette(app: BaseApp) -> None:
    """Ask for a command, and run it in the widget that declares it."""
    commands = {command.name: command for command in _iter_commands(app)}
    command = commands[await app.show_dialog(CommandPalette(list(commands.values())))]
    action_string = command.action.action_string
    owner = await navigate_to_owner(app, command.owner_type)
    owner.prepare_action(action_string)
    # A widget follows the focus by messages, so the action waits for those.
    app.input_queue.prepend_callback(partial(app.run_action, action_string, cast(DOMNode, owner)))
