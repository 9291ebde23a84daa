"""The main screen: the tab bar, the status bar, the active tab, and the keys that work in every tab."""

import os
from functools import partial
from typing import NamedTuple, cast

from textual import events
from textual.app import ComposeResult
from textual.containers import Container
from textual.screen import Screen

from nbtui.tui.dialogs.export import ExportSource
from nbtui.tui.dialogs.forms import SettingsForm
from nbtui.tui.dialogs.notes import NotesDialog
from nbtui.tui.events import (
    ClassificationRequested,
    DocumentsRequested,
    ExplanationRequested,
    StatusMessagePosted,
    TabRequested,
    ViewInvalidated,
)
from nbtui.tui.runtime.actions import Action, HasActions
from nbtui.tui.runtime.clipboard import parse_dropped_path
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.session import Session
from nbtui.tui.tabs.base import Tab
from nbtui.tui.tabs.data.tab import DataTab
from nbtui.tui.tabs.evaluate.tab import EvaluateTab
from nbtui.tui.tabs.explore.tab import ExploreTab
from nbtui.tui.tabs.label.tab import LabelTab
from nbtui.tui.tabs.tune.tab import TuneTab
from nbtui.tui.widgets.footer import Footer
from nbtui.tui.widgets.status_bar import StatusBar
from nbtui.tui.widgets.tab_bar import TabBar
from nbtui.tui.workflows.export import get_prediction_sources, predict_external_file, prompt_and_export
from nbtui.tui.workflows.open import open_empty_workbench, open_retrained_workbench, prompt_and_open_source
from nbtui.tui.workflows.paste import PasteAccepted, apply_paste, preview_paste
from nbtui.tui.workflows.save import save_session

_MAX_PATH_LENGTH = 4096


class TabEntry(NamedTuple):
    tab_type: type[Tab]
    keys: str  # VS Code's terminal intercepts F3, F5 and F6, so their tabs have a second key.
    summary: str
    synonyms: str


# In the order of the tab bar.
TABS = (
    TabEntry(
        ExploreTab, "f2", "classify a text, and explain the prediction", "counts likelihood prior posterior"
    ),
    TabEntry(
        DataTab, "f3,ctrl+d", "browse the corpus, its label errors and duplicates", "documents rows balance"
    ),
    TabEntry(
        LabelTab,
        "f4,ctrl+g",
        "find topics, name classes and label documents",
        "labelling semi-supervised topics",
    ),
    TabEntry(
        EvaluateTab,
        "f5,ctrl+r",
        "test on a split, by cross-validation or on a file",
        "accuracy precision recall F1 confusion matrix metrics errors classes learning curve experiment "
        "score",
    ),
    TabEntry(TuneTab, "f6,f10,u", "search for the best settings", "grid optimize leaderboard"),
)
_TAB_TYPES = {tab.tab_type.TITLE.lower(): tab.tab_type for tab in TABS}


class MainScreen(HasActions, Screen[None]):
    """Shows `session` in one of `TABS`, starting with `text` in the classifier."""

    DEFAULT_CSS = """
    MainScreen #tabs { height: 1fr; }
    """
    HELP_SECTION = "Everywhere"
    AUTO_FOCUS = ""
    ACTIONS = (
        *(
            Action(
                tab.keys,
                f"show_tab({tab.tab_type.TITLE.lower()!r})",
                f"{tab.tab_type.TITLE} tab: {tab.summary}",
                has_priority=True,
                synonyms=tab.synonyms,
            )
            for tab in TABS
        ),
        Action("tab", "focus_pane(1)", "Go to the next pane", "pane", is_in_palette=False),
        Action("shift+tab", "focus_pane(-1)", "Go to the previous pane", is_in_palette=False),
        Action("ctrl+s", "app.save", "Save the model, and the corpus if it changed", "save"),
        Action(
            "ctrl+o", "open_source", "Open a corpus or a model", "open", synonyms="file csv dataset example"
        ),
        Action(
            "E,ctrl+x",
            "export",
            "Export a solution, predictions, rows or a report",
            "export",
            has_priority=True,
            synonyms="markdown latex html csv excel",
        ),
        Action("ctrl+t", "edit_settings", "Change the settings: smoothing, n-grams, stop words…", "settings"),
        Action("plus,equals_sign", "step_alpha(1)", "Raise the smoothing α", synonyms="Laplace"),
        Action("minus", "step_alpha(-1)", "Lower the smoothing α", synonyms="Laplace"),
        Action(
            "v",
            "next_variant",
            "Switch to the next variant",
            synonyms="model multinomial binary bernoulli complement fitted linear svm",
        ),
        Action("ctrl+z", "undo", "Undo", has_priority=True),
        Action("ctrl+y", "redo", "Redo", has_priority=True),
        Action("ctrl+n", "create_corpus", "Start an empty corpus", synonyms="new"),
        Action("", "predict_file", "Write predictions for another file", synonyms="batch"),
        Action("", "save_as", "Save as: choose the names of the files"),
        Action(
            "",
            "open_source(True)",
            "Open a corpus, choosing its columns, separator and encoding",
            synonyms="import format delimiter header new label column",
        ),
        Action("", "show_notes", "Show the notes on how the files were read", synonyms="warnings"),
        Action("", "retrain", "Retrain on a corpus that has changed on disk", synonyms="reload"),
    )

    def __init__(self, session: Session, text: str) -> None:
        super().__init__()
        self.session = session
        self._initial_text = text
        self._explore_tab = ExploreTab(session)
        self._tabs: dict[type[Tab], Tab] = {ExploreTab: self._explore_tab}
        self.active_tab: Tab = self._explore_tab
        self._tab_container = Container(self._explore_tab, id="tabs")
        self._tab_bar = TabBar(session, {tab.tab_type.TITLE: tab.keys for tab in TABS})

    def compose(self) -> ComposeResult:
        yield self._tab_bar
        yield StatusBar(self.session)
        yield self._tab_container
        yield Footer()

    def on_mount(self) -> None:
        self._explore_tab.set_initial_text(self._initial_text)
        self._activate_tab(self._explore_tab)
        bus = self.session.events
        bus.watch(self.refresh_bindings, ViewInvalidated, owner=self)
        bus.subscribe(TabRequested, lambda event: self.action_show_tab(event.name), owner=self)
        bus.subscribe(DocumentsRequested, self._show_documents, owner=self)
        bus.subscribe(ClassificationRequested, self._show_classification, owner=self)
        bus.subscribe(ExplanationRequested, self._show_explanation, owner=self)

    async def show_tab[T: Tab](self, tab_type: type[T]) -> T:
        """Show the tab of `tab_type`, which is created and mounted the first time, and return it."""
        with self.app.batch_update():
            if tab_type not in self._tabs:
                self._tabs[tab_type] = tab_type(self.session)
                await self._tab_container.mount(self._tabs[tab_type])
            tab = self._tabs[tab_type]
            if tab is not self.active_tab:
                self._deactivate_tab(self.active_tab)
                self._activate_tab(tab)
        return cast(T, tab)

    def _deactivate_tab(self, tab: Tab) -> None:
        tab.last_focused_widget = self.focused
        tab.is_active = False
        tab.deactivate_tab()
        self.set_focus(None)
        tab.display = False

    def _activate_tab(self, tab: Tab) -> None:
        self.active_tab = tab
        tab.display = True
        tab.is_active = True
        tab.activate_tab()
        self._tab_bar.set_active_title(tab.TITLE)
        self.refresh_bindings()

    @ui_workflow
    async def action_show_tab(self, name: str) -> None:
        await self.show_tab(_TAB_TYPES[name])

    def action_focus_pane(self, step: int) -> None:
        self.active_tab.action_focus_pane(step)

    @ui_workflow
    async def _show_documents(self, event: DocumentsRequested) -> None:
        self.session.workbench.require_documents()
        return_callback = partial(self.action_show_tab, self.active_tab.TITLE.lower())
        data_tab = await self.show_tab(DataTab)
        await data_tab.show_documents(event.query, return_callback)

    @ui_workflow
    async def _show_classification(self, event: ClassificationRequested) -> None:
        explore_tab = await self.show_tab(ExploreTab)
        explore_tab.show_text(event.text)

    @ui_workflow
    async def _show_explanation(self, event: ExplanationRequested) -> None:
        origin_tab = self.active_tab
        explore_tab = await self.show_tab(ExploreTab)
        return_callback = partial(self.action_show_tab, origin_tab.TITLE.lower())
        explore_tab.show_explanation(event, None if origin_tab is explore_tab else return_callback)

    def should_show_action(self, action_string: str) -> bool:
        return action_string != "app.save" or self.session.workbench.is_modified

    def on_click(self, event: events.Click) -> None:
        self.session.app.input_queue.press_clicked_key(event)

    @ui_workflow
    async def on_paste(self, event: events.Paste) -> None:
        """Handle a paste that no text input consumed: the path of a dropped file, or documents."""
        if len(event.text) < _MAX_PATH_LENGTH and os.path.exists(path := parse_dropped_path(event.text)):  # noqa: PTH110
            await prompt_and_open_source(self.session, dropped_path=path)
        else:
            await preview_paste(self.session.app, self.session, event.text)

    @ui_workflow
    async def on_paste_accepted(self, message: PasteAccepted) -> None:
        if test_text := await apply_paste(self.session, message):
            self.session.events.publish(ClassificationRequested(test_text))

    @ui_workflow
    async def action_step_alpha(self, step: int) -> None:
        await self.session.step_alpha(step)

    @ui_workflow
    async def action_next_variant(self) -> None:
        await self.session.cycle_variant()

    @ui_workflow
    async def action_edit_settings(self, focused_name: str = "alpha") -> None:
        form = SettingsForm(self.session.workbench.classifier.statistics, focused_name)
        await self.session.apply_settings(await self.session.app.show_dialog(form))

    async def _undo_or_redo(self, verb: str) -> None:
        self.session.events.publish(StatusMessagePosted(await self.session.undo_or_redo(verb)))

    @ui_workflow
    async def action_undo(self) -> None:
        session = self.session
        if session.replaced_workbench and session.replaced_workbench.is_next_to_undo(session.workbench):
            await session.app.show_workbench(
                session.replaced_workbench.workbench, session.replaced_workbench.classifier_text, None, None
            )
            session.app.show_notification("Undo: replace the corpus with a paste")
        else:
            await self._undo_or_redo("undo")

    @ui_workflow
    async def action_redo(self) -> None:
        await self._undo_or_redo("redo")

    @ui_workflow
    async def action_save_as(self) -> None:
        await save_session(self.session, ask_names=True)

    @ui_workflow
    async def action_open_source(self, ask_format: bool = False) -> None:
        await prompt_and_open_source(self.session, ask_format=ask_format)

    @ui_workflow
    async def action_create_corpus(self) -> None:
        await open_empty_workbench(self.session)

    @ui_workflow
    async def action_show_notes(self) -> None:
        await self.session.app.show_dialog(NotesDialog(self.session.loaded_corpora))

    @ui_workflow
    async def action_retrain(self) -> None:
        await open_retrained_workbench(self.session)

    @ui_workflow
    async def action_export(self) -> None:
        tabs = dict.fromkeys([self.active_tab, *self._tabs.values()])
        sources: dict[str, ExportSource] = {}
        for source in (source for tab in tabs for source in tab.get_export_sources()):
            sources.setdefault(source.title, source)
        for source in get_prediction_sources(self.session):
            sources.setdefault(source.title, source)
        await prompt_and_export(self.session, list(sources.values()))

    @ui_workflow
    async def action_predict_file(self) -> None:
        await predict_external_file(self.session)
