"""The app: startup, the session, and the actions that work in dialogs too."""

import asyncio
from contextlib import suppress
from functools import partial
from importlib import import_module

from textual import events
from textual.screen import Screen

from nbtui.core.concurrency import get_termination_signals
from nbtui.core.errors import InputError
from nbtui.core.files import load_theme_name, save_theme_name
from nbtui.corpus.table import ReadOptions
from nbtui.model.settings import SettingsOverrides
from nbtui.tui.dialogs.base import Dialog
from nbtui.tui.dialogs.progress import SplashScreen
from nbtui.tui.runtime.actions import Action, HasActions
from nbtui.tui.runtime.input_queue import is_text_input
from nbtui.tui.runtime.tasks import BaseApp, ui_workflow
from nbtui.tui.theme import DARK_THEME, LIGHT_THEME
lazy from nbtui.tui.dialogs.command_palette import CommandPalette, run_command_palette
lazy from nbtui.tui.dialogs.help import HelpDialog
lazy from nbtui.tui.main_screen import MainScreen
lazy from nbtui.tui.session import Session
lazy from nbtui.tui.tabs.label.tab import LabelTab
lazy from nbtui.tui.widgets.tab_bar import format_corpus_name
lazy from nbtui.tui.workflows.paste import preview_paste, should_preview_paste
lazy from nbtui.tui.workflows.save import confirm_unsaved_changes, save_session
lazy from nbtui.workbench.journal import Journal
lazy from nbtui.workbench.labeling import should_start_labeling
lazy from nbtui.workbench.state import ReplacedWorkbench, Workbench


class NbtuiApp(HasActions, BaseApp):
    TITLE = "nbtui"
    HELP_SECTION = "Everywhere"
    CSS_PATH = "app.tcss"
    ALLOW_SELECT = False
    ENABLE_COMMAND_PALETTE = False
    ACTIONS = (
        Action("f1,f8,question_mark", "show_help", "Show the help: keys, glossary and mouse", "help"),
        Action(
            "ctrl+p,f9,colon",
            "show_palette",
            "Search every command",
            "commands",
            is_in_palette=False,
            has_priority=True,
        ),
        Action("ctrl+s", "save", "", is_in_palette=False),
        Action(
            "",
            "show_help(True)",
            "Show the glossary",
            synonyms="define terms prior likelihood posterior smoothing calibration",
        ),
        Action("", "switch_theme", "Switch between the dark and light themes"),
        Action("ctrl+q,f12,q", "quit", "Quit", "quit", has_priority=True),
    )

    def __init__(
        self,
        source: str | None = None,
        options: ReadOptions | None = None,
        overrides: SettingsOverrides | None = None,
    ) -> None:
        """Open `source`, or the default model or corpus, with `options` and the settings `overrides`."""
        super().__init__()
        self.session: Session | None = None
        self.startup_error: InputError | None = None
        self._startup_arguments = source, options or ReadOptions(), overrides or SettingsOverrides()
        self._is_quitting = False
        self.animation_level = "none"
        for theme in (DARK_THEME, LIGHT_THEME):
            self.register_theme(theme)
        self.theme = LIGHT_THEME.name if load_theme_name() == LIGHT_THEME.name else DARK_THEME.name

    def get_default_screen(self) -> Screen[None]:
        return SplashScreen()

    def on_load(self) -> None:
        for signal_number in get_termination_signals():
            with suppress(NotImplementedError, RuntimeError):  # Windows has no handlers in the loop
                asyncio.get_running_loop().add_signal_handler(
                    signal_number, partial(self.exit, return_code=128 + signal_number)
                )

    def on_mount(self) -> None:
        self.run_worker(self.input_queue.process_events(), group="input")
        self.input_queue.pause_delivery()
        self.call_after_refresh(self._open_initial_source)

    @ui_workflow
    async def _open_initial_source(self) -> None:
        self.input_queue.resume_delivery()
        workflows = await asyncio.to_thread(import_module, "nbtui.tui.workflows.open")
        try:
            await workflows.open_initial_source(self, *self._startup_arguments)
        except InputError as error:
            self.startup_error = error
            self.exit(return_code=1)

    async def show_workbench(
        self,
        workbench: Workbench,
        text: str,
        journal: Journal | None,
        retrained: Workbench | None,
        replaced: ReplacedWorkbench | None = None,
    ) -> None:
        if self.session:
            self.session.close_session()
        self.session = Session(self, workbench, journal)
        self.session.retrained_workbench = retrained
        self.session.replaced_workbench = replaced
        self.title = f"nbtui · {format_corpus_name(workbench)}"
        screen = MainScreen(self.session, text)
        with self.batch_update():
            while len(self.screen_stack) > 1:
                await self.pop_screen()
            await self.push_screen(screen)
            if should_start_labeling(workbench, is_restored=journal is not None):
                await screen.show_tab(LabelTab)

    async def deliver_input(self, event: events.Event) -> None:
        """Preview a pasted corpus or assignment, whichever screen and widget have the focus."""
        if (
            isinstance(event, events.Paste)
            and not event.text.isprintable()
            and should_preview_paste(event.text)
        ):
            self._preview_paste(event)
            return
        await super().deliver_input(event)

    @ui_workflow
    async def _preview_paste(self, event: events.Paste) -> None:
        can_insert = is_text_input(self.focused)
        if not await preview_paste(self, self.session, event.text, can_insert=can_insert):
            self.input_queue.prepend_callback(partial(super().deliver_input, event))

    def on_unmount(self) -> None:
        if self.session:
            self.session.journal.close()

    @ui_workflow
    async def action_show_palette(self) -> None:
        if not isinstance(self.screen, Dialog | SplashScreen):
            await run_command_palette(self)
        elif not isinstance(self.screen, CommandPalette):
            self.show_notification("No action can run while this dialog is open. Esc closes it.")

    @ui_workflow
    async def action_show_help(self, starts_with_glossary: bool = False) -> None:
        if not isinstance(self.screen, HelpDialog):
            await self.show_dialog(HelpDialog(self, starts_with_glossary=starts_with_glossary))

    @ui_workflow
    async def action_save(self) -> None:
        if self.session:
            await save_session(self.session)

    def action_switch_theme(self) -> None:
        self.theme = DARK_THEME.name if self.theme == LIGHT_THEME.name else LIGHT_THEME.name
        save_theme_name(self.theme)
        if self.session:
            self.session.refresh_views()

    @ui_workflow
    async def action_quit(self) -> None:  # type: ignore[override]

        if self._is_quitting:
            return
        self._is_quitting = True
        try:
            if self.session:
                await confirm_unsaved_changes(self.session, "quit")
                self.session.close_session()
            self.exit()
        finally:
            self._is_quitting = False
