"""The Tune tab: a settings search whose leaderboard fills while it runs."""

from dataclasses import replace
from functools import partial

from rich.text import Text
from textual.app import ComposeResult
from textual.geometry import Size
from textual.widgets import Static

from nbtui.core.errors import InputError
from nbtui.core.label_options import LabelThresholds
from nbtui.evaluation.splits import TuningObjective
from nbtui.tui.dialogs.base import Form, create_form_row
from nbtui.tui.dialogs.picker import Picker
from nbtui.tui.events import StatusMessagePosted
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.session import Session
from nbtui.tui.tabs.dashboard import DashboardTab, ToolbarChoice
from nbtui.tui.tabs.evaluate.threshold import parse_precision
from nbtui.tui.tabs.tune.panels import (
    ChangesPanel,
    ChoicePanel,
    HeldOutPanel,
    LeaderboardPanel,
    SettingEffectsPanel,
    TuningPanel,
)
from nbtui.tui.tabs.tune.state import TuningState
from nbtui.tui.widgets.inputs import LineInput
from nbtui.tui.widgets.split_layout import Column, Row, Slot, Split

_MIN_WIDTH_FOR_TWO_COLUMNS = 100
_MIN_CHART_HEIGHT = 9
_MIN_TOP_ROW_HEIGHT = 6
_MIN_LEADERBOARD_HEIGHT = 14
_CHANGES_WIDTH = 46
_MAX_LABEL_WIDTH = 14
_BORDER_HEIGHT = 2
_FRAME_WIDTH = 4  # the border and the padding


class PrecisionTargetForm(Form[float]):
    """Asks for the precision that one class must reach."""

    def __init__(self, label: str) -> None:
        super().__init__(f"Target precision for {label}")
        self._precision_input = LineInput("", "such as 90% or 0.9")

    def get_key_hints(self) -> list[tuple[str, str]]:
        return [("enter", "tune"), ("esc", "cancel")]

    def compose_body(self) -> ComposeResult:
        yield Static(
            "Finds the settings and the threshold with the best recall at this precision.", classes="message"
        )
        yield create_form_row("Precision", self._precision_input)

    def build_result(self) -> float:
        return parse_precision(self._precision_input.value)


class TuneTab(DashboardTab):
    TITLE = HELP_SECTION = "Tune"
    ACTIONS = (
        Action("escape", "cancel", "Cancel the search", "cancel", is_in_palette=False),
        Action("enter,y", "apply_trial", "Apply the settings of the selected row", "apply"),
        Action("m", "next_metric", "Tune for the other metric: accuracy or macro F1", "metric"),
        Action(
            "p",
            "edit_precision_target",
            "Tune for the best recall at a target precision",
            "target precision",
            synonyms="threshold false positives",
        ),
        Action(
            "R",
            "run",
            "Search for the best settings again",
            "run again",
            synonyms="tune hyperparameters grid search optimize leaderboard",
        ),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.state = TuningState(session, self._handle_search_end)
        self._metric_captions = {"accuracy": self.workbench.label_scheme.metric_name, "macro-f1": "macro F1"}
        self.job = self.state.job
        self._leaderboard = LeaderboardPanel(self.state)
        self._choice = ChoicePanel(self.state)
        self._held_out = HeldOutPanel(self.state)
        self._changes = ChangesPanel(self.state, self._leaderboard)
        self._effects = SettingEffectsPanel(self.state)
        self.panels = (self._leaderboard, self._choice, self._held_out, self._changes, self._effects)
        self._displayed_trial_count = 0

    def refresh_content(self) -> None:
        self.state.update_search()
        self.update_dashboard()

    def _handle_search_end(self) -> None:
        if self.state.report and not self.is_active:
            self.session.app.show_notification("Tuning has finished. See the Tune tab.")
        self.update_dashboard()

    def poll_job(self) -> None:
        if len(self.state.trials) == self._displayed_trial_count:
            super().poll_job()
        else:
            self._displayed_trial_count = len(self.state.trials)
            self.update_dashboard()

    def build_pages(self, size: Size) -> dict[str, Split]:
        state = self.state

        def measure_height(panel: TuningPanel, width: int) -> int:
            return len(panel.render_text(width - _FRAME_WIDTH)) + _BORDER_HEIGHT

        has_test = state.report is not None or self.job.is_running
        summaries = [self._choice, self._held_out] if has_test else [self._choice]
        if size.width < _MIN_WIDTH_FOR_TWO_COLUMNS:
            slots = [Slot(panel, measure_height(panel, size.width)) for panel in summaries]
            return {"Tune": Column(*slots, Slot(self._leaderboard, _MIN_TOP_ROW_HEIGHT, 1))}
        top_height = max(measure_height(panel, size.width // len(summaries)) for panel in summaries)
        top_height = max(top_height, _MIN_TOP_ROW_HEIGHT * has_test)
        top_row = Slot(Row(*summaries), top_height)
        spare_height = size.height - top_height - _MIN_CHART_HEIGHT
        if spare_height < _MIN_LEADERBOARD_HEIGHT or not (state.trials or self.job.is_running):
            return {"Tune": Column(top_row, self._leaderboard)}
        leaderboard_height = min(max(len(state.leaderboard) + 3, _MIN_LEADERBOARD_HEIGHT), spare_height)
        bottom_row = Row(self._effects, Slot(self._changes, _CHANGES_WIDTH))
        return {"Tune": Column(top_row, Slot(self._leaderboard, leaderboard_height), bottom_row)}

    def get_toolbar_choices(self) -> list[ToolbarChoice]:
        objective = self.state.objective
        choices = [
            ToolbarChoice(
                caption,
                metric == objective.metric and not objective.precision,
                partial(self._select_objective, metric, ()),
            )
            for metric, caption in self._metric_captions.items()
        ]
        caption = "target precision…"
        for label, precision in objective.precision:
            name = self.session.palette.render_short_label(label, _MAX_LABEL_WIDTH).plain
            caption = f"{name} ≥ {100 * precision:g}%"
        return [
            *choices,
            ToolbarChoice(caption, bool(objective.precision), self.action_edit_precision_target),
        ]

    def get_note(self) -> Text:
        if self.state.is_outdated:
            return Text(
                "The corpus or the settings have changed. Press R to search again.",
                self.session.colors.warning,
            )
        return Text()

    def should_show_action(self, call: str) -> bool:
        visibility = {
            "cancel": self.job.is_running,
            "run": not self.job.is_running,
            "apply_trial": bool(self.state.trials),
        }
        return visibility.get(call, True)

    def _select_objective(self, metric: str, precision: LabelThresholds) -> None:
        objective = replace(self.state.objective, metric=metric, precision=precision)
        if objective != self.state.objective:
            self._leaderboard.pinned_settings = None
            self.state.select_objective(objective)
            self.update_dashboard()

    def action_next_metric(self) -> None:
        objective = self.state.objective
        other_metric = next(metric for metric in self._metric_captions if metric != objective.metric)
        self._select_objective(objective.metric if objective.precision else other_metric, ())

    def action_run(self) -> None:
        self._leaderboard.pinned_settings = None
        self.state.start_search()
        self.update_dashboard()

    @ui_workflow
    async def action_edit_precision_target(self) -> None:
        self.workbench.require_documents()
        if len(self.workbench.classes) < 2:
            raise InputError("A target precision needs at least two classes.")
        classes = [(label, self.session.palette.render_label(label)) for label in self.workbench.classes]
        label = await self.session.app.show_dialog(Picker("Target precision for which class?", classes))
        precision = await self.session.app.show_dialog(PrecisionTargetForm(label))
        self._select_objective(TuningObjective().metric, ((label, precision),))

    @ui_workflow
    async def action_apply_trial(self) -> None:
        """Unless the user has picked a row, this waits for the search and applies its choice."""
        if self._leaderboard.pinned_settings is None:
            await self.job.wait_until_finished()
        trial = self._leaderboard.selected_trial
        if trial is None:
            raise self.job.error or InputError("There is no trial to apply.")
        if self.state.is_outdated and trial.settings.threshold + trial.settings.keywords:
            raise InputError("The classes may have changed since this search. Press R to search again.")
        await self.session.apply_settings(self.state.get_settings_to_apply(trial))
        self.session.events.publish(StatusMessagePosted("Applied the settings"))
