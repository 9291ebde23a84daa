"""The panels of the Tune tab: the choice, its test, the leaderboard, one row's changes and each setting."""

from collections.abc import Callable

from rich.text import Text
from textual.geometry import Size

from nbtui.core.formatting import format_count
from nbtui.evaluation.metrics import ClassificationMetrics
from nbtui.evaluation.search import TrialMetrics
from nbtui.model.settings import Settings
from nbtui.report.formatting import format_percent, sanitize_text
from nbtui.report.layout import (
    GridCell,
    TextLines,
    compute_column_width,
    join_columns,
    render_fraction_bar,
    render_grid,
    to_rich_text,
    wrap_paragraph,
)
from nbtui.report.metrics import format_confidence_interval, render_rare_class_recall
from nbtui.report.plot import SELECTED_MARKER
from nbtui.report.tuning import (
    OPTION_ABBREVIATIONS,
    describe_baseline_shortfall,
    describe_search_method,
    describe_selection_reason,
    format_precision_target,
    list_enabled_options,
    render_precision_target,
)
from nbtui.training.learners import select_learner
from nbtui.tui.runtime.option_names import format_app_message
from nbtui.tui.tabs.dashboard import Panel, TextPanel, render_centered_message
from nbtui.tui.tabs.tune.state import TuningState
from nbtui.tui.widgets.table import TableView
from nbtui.tui.widgets.table_model import CELL_PADDING, TableColumn, TableModel

_CURRENT_MARKER = "●"
_MIN_BAR_WIDTH = 6
_MIN_FEATURES_WIDTH = 14
_PERCENT_WIDTH = len("100.0%")


def format_model_name(settings: Settings) -> str:
    """Return the standard name of the kind of model that `settings` describe."""
    return "linear SVM" if settings.is_fitted else f"{settings.variant} NB"


def _format_features(settings: Settings) -> str:
    embeddings = ["embeddings"] if settings.embeddings else []
    return ", ".join(["words", *embeddings, *list_enabled_options(settings)])


def _abbreviate_features(settings: Settings) -> str:
    return (
        " ".join(f"+{OPTION_ABBREVIATIONS[option]}" for option in list_enabled_options(settings)) or "words"
    )


class TuningPanel(TextPanel):
    """A text panel that draws the tab's `state`. Its lines can be measured before it has a size."""

    def __init__(self, state: TuningState) -> None:
        super().__init__()
        self.state = state

    def render_text(self, width: int) -> TextLines:
        raise NotImplementedError

    def render_panel(self, size: Size) -> TextLines:
        return self.render_text(size.width)

    def wrap_muted(self, width: int, text: str) -> TextLines:
        return wrap_paragraph(width, Text(sanitize_text(text), self.state.session.colors.muted))


class ChoicePanel(TuningPanel):
    """The selected settings and why they were selected, or the state of the search."""

    def update_panel(self) -> None:
        state = self.state
        is_applied = state.report and state.report.best_settings == state.session.workbench.settings
        self.set_titles(self._get_title(), "in use" if is_applied else "")
        self.redraw_content()

    def _get_title(self) -> str:
        state = self.state
        if state.job.is_running:
            return "Searching"
        if state.outcome:
            return "Chosen settings" if state.report else "Too few documents to choose settings"
        return "Cannot tune" if state.job.error else "Search cancelled"

    def render_text(self, width: int) -> TextLines:
        state = self.state
        colors = state.session.colors
        if report := state.report:
            lines = self._render_settings(report.selected_trial_settings, SELECTED_MARKER, width)
            lines += wrap_paragraph(width, describe_selection_reason(report))
            if warning := describe_baseline_shortfall(report):
                lines += wrap_paragraph(width, Text(warning, colors.warning))
            return lines
        if state.outcome:
            advice = ""
            if state.trials:
                method = select_learner(state.trials[0].settings).validation_method
                advice = f" The leaderboard compares Naive Bayes variants by {method}."
            return wrap_paragraph(width, sanitize_text(state.outcome.message) + advice)
        if state.job.error:
            return wrap_paragraph(width, sanitize_text(format_app_message(state.job.error.message)))
        leaderboard = state.leaderboard
        lines = self._render_settings(leaderboard[0].settings, "Best so far:", width) if leaderboard else []
        if state.job.is_running:
            return lines + self.wrap_muted(
                width, "Cross-validating models and features. Your model changes only when you apply a row."
            )
        return lines + self.wrap_muted(width, "The search was cancelled. Press R to run it again.")

    def _render_settings(self, settings: Settings, prefix: str, width: int) -> TextLines:
        colors = self.state.session.colors
        summary = f"{format_model_name(settings)} · α {settings.alpha:g} · {_format_features(settings)}"
        return wrap_paragraph(
            width, Text(f"{prefix} ", colors.warning), Text(summary, f"bold {colors.accent}")
        )


class HeldOutPanel(TuningPanel):
    """The selected and the starting settings on the documents that the search did not use."""

    def update_panel(self) -> None:
        report = self.state.report
        if report is None:
            self.set_titles("Held-out test")
        elif search := report.threshold_search:
            self.set_titles(format_precision_target(search))
        else:
            documents = format_count(len(report.test_metrics), "held-out document")
            self.set_titles(
                f"Test on {documents}", format_confidence_interval(report.test_metrics.primary_interval)
            )
        self.redraw_content()

    def render_text(self, width: int) -> TextLines:
        report = self.state.report
        if report is None:
            return self.wrap_muted(
                width, "A fifth of the documents is held out, to test the choice at the end."
            )
        if report.threshold_search:
            return render_precision_target(report.threshold_search, report.best_settings, width)
        colors = self.state.session.colors
        bar_width = max(width - len("baseline      macro F1") - _PERCENT_WIDTH, 1)

        def build_row(name: str, metrics: ClassificationMetrics, color: str, style: str) -> list[GridCell]:
            accuracy = Text(format_percent(metrics.primary_score, 1).rjust(_PERCENT_WIDTH), style)
            bar = render_fraction_bar(metrics.primary_score, bar_width, color)
            return [
                Text(name, style),
                Text.assemble(bar, "  ", accuracy),
                format_percent(metrics.macro_f1, 1),
            ]

        baseline = report.test_metrics.baseline_score
        baseline_bar = render_fraction_bar(baseline, bar_width, colors.border)
        rows: list[list[GridCell]] = [
            ["", Text(report.test_metrics.primary_metric_name, colors.muted), Text("macro F1", colors.muted)],
            build_row("chosen", report.test_metrics, colors.accent, "bold"),
            build_row("start", report.base_test_metrics, colors.muted, ""),
            ["baseline", Text.assemble(baseline_bar, format_percent(baseline, 1).rjust(_PERCENT_WIDTH + 2))],
        ]
        return render_grid(rows, "<>") + render_rare_class_recall(report.test_metrics.rare_recall, width)


class LeaderboardPanel(Panel, TableView):
    """The trials, the best first. Until it is moved, the cursor follows the leader and then the choice."""

    def __init__(self, state: TuningState) -> None:
        super().__init__(self._pin_cursor)
        self._state = state
        self._trials: list[TrialMetrics] = []
        self.pinned_settings: Settings | None = None

    @property
    def selected_trial(self) -> TrialMetrics | None:
        return self._trials[self.cursor_row] if self._trials else None

    def _pin_cursor(self) -> None:
        self.pinned_settings = self.selected_trial.settings if self.selected_trial else None
        self.dashboard.update_panels()

    def update_panel(self) -> None:
        state = self._state
        self._trials = state.leaderboard
        listed_settings = [trial.settings for trial in self._trials]
        preferences = [self.pinned_settings, state.report and state.report.selected_trial_settings]
        row = next((listed_settings.index(item) for item in preferences if item in listed_settings), 0)
        empty_message = "Running the first trial …" if state.job.is_running else "No trials."
        self.show_table(TableModel(self._build_columns(), len(self._trials), empty_message), row)
        legend = Text(f"{format_count(len(state.trials), 'trial')} · ")
        if state.report:
            legend += Text.assemble((SELECTED_MARKER, state.session.colors.warning), " chosen · ")
        legend += Text.assemble((_CURRENT_MARKER, state.session.colors.correct), " in use")
        self.set_titles("Leaderboard, cross-validated", legend)

    def _build_columns(self) -> list[TableColumn]:
        state = self._state
        trials = self._trials

        def build_column(
            title: str, render_cell: Callable[[TrialMetrics], GridCell], *, is_figure: bool = True
        ) -> TableColumn:
            cells = [*map(render_cell, trials)]
            width = max(to_rich_text(cell).cell_len for cell in [title, *cells])
            return TableColumn(title, width, lambda rows, _: cells[rows], is_figure)

        def render_percent(trial: TrialMetrics, value: float, is_score: bool) -> Text:
            return Text(format_percent(value, 1), "bold" if is_score else "")

        metric = "recall" if state.objective.precision else state.objective.metric
        figures = [
            build_column(
                state.session.workbench.label_scheme.metric_name,
                lambda trial: render_percent(trial, trial.primary_score, metric == "accuracy"),
            ),
            build_column(
                "macro F1", lambda trial: render_percent(trial, trial.macro_f1, metric == "macro-f1")
            ),
        ]
        if state.objective.precision:
            figures.insert(
                0, build_column("recall", lambda trial: render_percent(trial, state.get_score(trial), True))
            )
        columns = [
            build_column("", self._render_rank, is_figure=False),
            build_column("model", lambda trial: format_model_name(trial.settings), is_figure=False),
            build_column("α", lambda trial: f"{trial.settings.alpha:g}"),
            *figures,
        ]
        spare_width = self.size.width - 2 - sum(column.width + CELL_PADDING for column in columns)
        features = build_column("features", lambda trial: _format_features(trial.settings), is_figure=False)
        if features.width + CELL_PADDING > spare_width:
            features = build_column(
                "features", lambda trial: _abbreviate_features(trial.settings), is_figure=False
            )
        features_width = max(min(features.width, spare_width - CELL_PADDING), _MIN_FEATURES_WIDTH)
        columns.insert(3, TableColumn(features.title, features_width, features.render_cells))
        spare_width -= features_width + CELL_PADDING
        terms = build_column("terms", lambda trial: Text(f"{trial.terms:,}", state.session.colors.muted))
        if terms.width + CELL_PADDING <= spare_width:
            columns.insert(4, terms)
            spare_width -= terms.width + CELL_PADDING
        if spare_width - CELL_PADDING >= _MIN_BAR_WIDTH:
            columns.append(
                build_column("", lambda trial: self._render_bar(trial, spare_width - CELL_PADDING))
            )
        return columns

    def _is_chosen(self, trial: TrialMetrics) -> bool:
        report = self._state.report
        return report is not None and trial.settings == report.selected_trial_settings

    def _render_rank(self, trial: TrialMetrics) -> Text:
        state = self._state
        colors = state.session.colors
        is_in_use = state.session.workbench.settings in (trial.settings, state.get_settings_to_apply(trial))
        return Text.assemble(
            (f"{self._trials.index(trial) + 1:2} ", colors.muted),
            (SELECTED_MARKER if self._is_chosen(trial) else " ", colors.warning),
            (_CURRENT_MARKER if is_in_use else " ", colors.correct),
        )

    def _render_bar(self, trial: TrialMetrics, width: int) -> Text:
        colors = self._state.session.colors
        color = colors.warning if self._is_chosen(trial) else colors.accent
        return render_fraction_bar(self._state.get_score(trial), width, color)


class ChangesPanel(TuningPanel):
    """What applying the leaderboard's selected row would change, and how the rows were measured."""

    def __init__(self, state: TuningState, leaderboard: LeaderboardPanel) -> None:
        super().__init__(state)
        self._leaderboard = leaderboard

    def get_selection_key(self) -> object:
        return self._leaderboard.selected_trial

    def update_panel(self) -> None:
        trial = self._leaderboard.selected_trial
        can_apply = trial and self.state.get_settings_to_apply(trial) != self.state.session.workbench.settings
        self.set_titles("Selected row", "enter applies it" if can_apply else "")
        self.redraw_content()

    def render_text(self, width: int) -> TextLines:
        state = self.state
        trial = self._leaderboard.selected_trial
        if trial is None:
            return []
        current = state.session.workbench.settings
        selected = state.get_settings_to_apply(trial)
        rows: list[list[GridCell]] = []
        for name, declaration in current.get_declarations().items():
            values = [getattr(settings, name) for settings in (current, selected)]
            if values[0] != values[1]:
                before, after = (
                    ("off", "on")[value]
                    if isinstance(value, bool)
                    else declaration.option_type.format_value(value)
                    for value in values
                )
                arrow = Text.assemble(
                    (f"{sanitize_text(before) or 'none'} → ", state.session.colors.muted),
                    (sanitize_text(after) or "none", "bold"),
                )
                rows.append([name.replace("_", " "), arrow])
        lines = render_grid(rows, "<") if rows else [Text("These settings are in use.")]
        lines += render_rare_class_recall(trial.rare_recall, width)
        if state.report:
            lines += [Text(), *self.wrap_muted(width, describe_search_method(state.report, abbreviate=False))]
        return lines


class SettingEffectsPanel(TuningPanel):
    """The best score that each model, α and feature reached in any trial."""

    def update_panel(self) -> None:
        self.set_titles("Best score with each setting")
        self.redraw_content()

    def render_panel(self, size: Size) -> TextLines:
        trials = sorted(self.state.trials, key=self.state.get_score, reverse=True)
        if not trials:
            return render_centered_message("No trials yet.", size, self.state.session.colors.muted)
        value_listers: dict[str, Callable[[Settings], list[str]]] = {
            "model": lambda settings: [format_model_name(settings)],
            "α": lambda settings: [f"{settings.alpha:g}"],
            "features": lambda settings: list_enabled_options(settings) or ["words alone"],
        }
        scores_by_title = {}
        for title, list_values in value_listers.items():
            scores: dict[str, float] = {}
            for trial in trials:
                for value in list_values(trial.settings):
                    scores.setdefault(value, self.state.get_score(trial))
            if len(scores) > 1 or title == "model":
                scores_by_title[title] = scores
        name_widths = [max(map(len, [title, *scores])) for title, scores in scores_by_title.items()]
        figure_width = _PERCENT_WIDTH + 2  # with the space on each side of the bar
        column_width = compute_column_width(size.width - sum(name_widths), len(name_widths))
        bar_width = column_width - figure_width if column_width - figure_width >= _MIN_BAR_WIDTH else 0
        charts = [
            self._render_scores(title, scores, name_width, bar_width)
            for (title, scores), name_width in zip(scores_by_title.items(), name_widths, strict=True)
        ]
        return join_columns(charts, [name_width + column_width for name_width in name_widths])

    def _render_scores(
        self, title: str, scores: dict[str, float], name_width: int, bar_width: int
    ) -> TextLines:
        colors = self.state.session.colors
        lines = [Text(title, colors.muted)]
        best_score = max(scores.values())
        for name, score in scores.items():
            is_best = score == best_score
            bar = render_fraction_bar(score, bar_width, colors.accent if is_best else colors.muted)
            percent = format_percent(score, 1).rjust(_PERCENT_WIDTH + bool(bar_width))
            lines.append(Text.assemble(name.ljust(name_width + 1), bar, (percent, "bold" if is_best else "")))
        return lines
