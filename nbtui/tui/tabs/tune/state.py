"""What the panels of the Tune tab share: the objective, the running search and its results."""

from collections.abc import Callable

from nbtui.evaluation.search import TrialMetrics
from nbtui.evaluation.splits import TuningObjective
from nbtui.evaluation.tuning import TuningReport, build_leaderboard, get_trial_score
from nbtui.model.settings import Settings
from nbtui.tui.runtime.jobs import BackgroundJob
from nbtui.tui.session import Session
from nbtui.workbench.tuning import TuningOutcome, create_tuning_task


class TuningState:
    """Runs one search at a time, and keeps the outcome for each objective while it is still valid."""

    def __init__(self, session: Session, change_callback: Callable[[], None]) -> None:
        """`change_callback` is called when a search has ended."""
        self.session = session
        self._workbench = session.workbench
        self._change_callback = change_callback
        self.job = BackgroundJob(session, "tuning", self._store_outcome)
        self.objective = TuningObjective()
        self._outcomes: dict[TuningObjective, TuningOutcome] = {}
        self._running_trials: list[TrialMetrics] = []
        self._corpus_version: object = None
        self._base_settings = self._workbench.settings

    @property
    def outcome(self) -> TuningOutcome | None:
        return self._outcomes.get(self.objective)

    @property
    def report(self) -> TuningReport | None:
        return self.outcome.report if self.outcome else None

    @property
    def trials(self) -> list[TrialMetrics]:
        """The completed trials of the current objective, in order."""
        return self.outcome.trials if self.outcome else self._running_trials

    def get_score(self, trial: TrialMetrics) -> float:
        return get_trial_score(trial, self.objective)

    @property
    def leaderboard(self) -> list[TrialMetrics]:
        """The trials so far, the best first. A full search lists each combination at its best α only."""
        if self.report:
            return self.report.leaderboard
        ranked_trials = sorted(self.trials, key=self.get_score, reverse=True)
        return ranked_trials if self.outcome else build_leaderboard(ranked_trials, {self._base_settings})

    def get_settings_to_apply(self, trial: TrialMetrics) -> Settings:
        """Return the settings of `trial`, with the threshold that was found if it is the selected one."""
        report = self.report
        is_selected = report and trial.settings == report.selected_trial_settings
        return report.best_settings if report and is_selected else trial.settings

    @property
    def is_outdated(self) -> bool:
        """Whether the corpus has changed, or the settings have other than by applying a trial."""
        if self._corpus_version is not self._workbench.history.latest_entry.corpus_version:
            return True
        known_settings = [self._base_settings, *(trial.settings for trial in self._running_trials)]
        for outcome in self._outcomes.values():
            known_settings += [trial.settings for trial in outcome.trials]
            known_settings += [outcome.report.best_settings] if outcome.report else []
        return self._workbench.settings not in known_settings

    def update_search(self) -> None:
        """Start the first search. After a change, only a search that was quick or that failed is repeated."""
        is_quick = self.job.error is not None or (self.outcome is not None and self.report is None)
        if self._corpus_version is None or (is_quick and self.is_outdated):
            self.start_search()

    def select_objective(self, objective: TuningObjective) -> None:
        """Show the outcome for `objective`, searching unless a valid one is stored."""
        self.objective = objective
        if self.outcome and not self.is_outdated:
            self.job.cancel_task()
            self.job.error = None
        else:
            self.start_search()

    def start_search(self) -> None:
        if self.is_outdated:
            self._outcomes.clear()
        self._outcomes.pop(self.objective, None)
        self._corpus_version = self._workbench.history.latest_entry.corpus_version
        self._base_settings = self._workbench.settings
        # A cancelled task runs on for a moment, so each task has a list of its own.
        running_trials: list[TrialMetrics] = []
        self._running_trials = running_trials

        def record_trials(trials: list[TrialMetrics]) -> None:
            running_trials.extend(trials[len(running_trials) :])

        self.job.start_task(create_tuning_task(self._workbench, self.objective, record_trials))

    def _store_outcome(self, outcome: TuningOutcome | None) -> None:
        if outcome:
            self._outcomes[self.objective] = outcome
        self._change_callback()
