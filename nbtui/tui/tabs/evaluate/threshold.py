"""The panel that shows a class's precision-recall curve, and sets its threshold."""

import math
from itertools import zip_longest

from rich.style import Style
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.geometry import Size
from textual.widgets import Static

from nbtui.core.errors import InputError
from nbtui.evaluation.thresholds import (
    OperatingPoint,
    PrecisionRecallCurve,
    compute_precision_lower_bounds,
    find_threshold_for_precision,
)
from nbtui.report.chart import CURRENT_MARKER, render_precision_recall_chart
from nbtui.report.formatting import format_percent
from nbtui.report.layout import GridCell, TextLines, get_max_width, render_grid
from nbtui.report.plot import SELECTED_MARKER, Y_AXIS_WIDTH
from nbtui.tui.dialogs.base import Form, create_form_row
from nbtui.tui.events import StatusMessagePosted
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.tabs.dashboard import get_chart_colors, render_centered_message
from nbtui.tui.tabs.evaluate.classes import LIST_DOCUMENTS_ACTION, SelectionPanel
from nbtui.tui.tabs.evaluate.overview import EvaluationPanel
from nbtui.tui.tabs.evaluate.state import EvaluationState, SelectionKind
from nbtui.tui.widgets.inputs import LineInput
from nbtui.workbench.held_out import PredictionOutcome, step_threshold
from nbtui.workbench.settings_edits import with_class_threshold

_OUTCOMES = tuple(PredictionOutcome)
_OUTCOME_ABBREVIATIONS = ("TP", "FP", "FN")
_INVALID_PRECISION_MESSAGE = "Type a precision above 0 and below 100%, such as 90% or 0.9."
_MIN_WIDTH_FOR_SIDE_TABLE = 72
_MIN_HEIGHT_FOR_TABLE = 14
_FULL_TABLE_HEIGHT = 9  # with the confidence intervals
_SIDE_TABLE_WIDTH = 40
_MIN_WIDTH_FOR_FULL_TITLE = 36


def parse_precision(text: str) -> float:
    """Return the fraction in `text`. A number above 1 is a percentage, with or without its sign."""
    text = text.strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise InputError(_INVALID_PRECISION_MESSAGE) from None
    precision = number / 100 if text.endswith("%") or number > 1 else number
    if not 0 < precision < 1:
        raise InputError(_INVALID_PRECISION_MESSAGE)
    return precision


class ThresholdForm(Form[float]):
    """Asks for a target precision, and returns the threshold that reaches it."""

    def __init__(self, curve: PrecisionRecallCurve) -> None:
        super().__init__("Target precision")
        self._curve = curve
        self._precision_input = LineInput("", "such as 90% or 0.9")

    def get_key_hints(self) -> list[tuple[str, str]]:
        return [("enter", "find the threshold"), ("esc", "cancel")]

    def compose_body(self) -> ComposeResult:
        yield Static(
            "Finds the threshold with the best recall at this precision, with a margin for sampling error.",
            classes="message",
        )
        yield create_form_row("Precision", self._precision_input)

    def build_result(self) -> float:
        threshold = find_threshold_for_precision(self._curve, parse_precision(self._precision_input.value))
        if threshold is None:
            max_precision = math.floor(compute_precision_lower_bounds(self._curve).max() * 1000) / 1000
            self._precision_input.select_all()
            raise InputError(
                "No threshold reaches that. "
                f"The highest attainable target is {format_percent(max_precision, 1)}."
            )
        return threshold


class ThresholdPanel(SelectionPanel, EvaluationPanel, can_focus=True):
    """The selected class's curve, with a marker at the threshold and another at the current model."""

    ACTIONS = (
        Action(
            "right",
            "step_threshold(1)",
            "Lower or raise the threshold",
            "threshold",
            "←→",
            is_in_palette=False,
        ),
        Action("left", "step_threshold(-1)", "", is_in_palette=False),
        Action("shift+right", "step_threshold(10)", "Raise the threshold by ten steps", is_in_palette=False),
        Action("shift+left", "step_threshold(-10)", "Lower the threshold by ten steps", is_in_palette=False),
        Action("down,j", "step_outcome(1)", "List the next outcome: TP, FP or FN", is_in_palette=False),
        Action("up,k", "step_outcome(-1)", "List the previous outcome", is_in_palette=False),
        Action("y", "apply_threshold", "Apply this threshold to the class", "apply"),
        Action("p", "find_threshold", "Find the threshold that reaches a target precision", "target"),
        Action("d,delete", "remove_threshold", "Remove the threshold of the class", "remove"),
        LIST_DOCUMENTS_ACTION,
    )

    def __init__(self, state: EvaluationState) -> None:
        super().__init__(state)
        self._chart_size = Size()

    def should_show_action(self, call: str) -> bool:
        return call != "remove_threshold" or (
            self.is_available and self.state.configured_threshold is not None
        )

    def get_selection_key(self) -> object:
        return self.state.selection_key

    def select_at_cursor(self) -> None:
        self.state.selection_kind = SelectionKind.OUTCOME

    @property
    def _has_side_table(self) -> bool:
        return self.size.width >= _MIN_WIDTH_FOR_SIDE_TABLE and self.size.height < 2 * _MIN_HEIGHT_FOR_TABLE

    def _format_configured_threshold(self) -> str:
        if (threshold := self.state.configured_threshold) is not None:
            return f"{threshold:g}"
        learned_threshold = self.state.learned_threshold
        return "none" if learned_threshold is None else f"learned {learned_threshold:g}"

    def update_panel(self) -> None:
        state = self.state
        title = "Precision-recall: " if self.size.width >= _MIN_WIDTH_FOR_FULL_TITLE else "PR curve: "
        name = state.palette.render_short_label(
            state.selected_label, max(self.size.width - len(title) - 2, 8)
        )
        has_table = self._has_side_table or self.size.height >= _MIN_HEIGHT_FOR_TABLE
        legend = (
            f"a click moves {SELECTED_MARKER}"
            if has_table
            else f"{CURRENT_MARKER} in use: {self._format_configured_threshold()}"
        )
        self.set_titles(Text.assemble(title, name), legend)
        self.redraw_content()

    def render_panel(self, size: Size) -> TextLines:
        state = self.state
        colors = state.session.colors
        if state.curve is None:
            return render_centered_message(state.curve_message, size, colors.muted)
        point = state.curve.curve.compute_operating_point(state.threshold)
        current_point = state.curve.current_point
        has_side_table = self._has_side_table
        if has_side_table or size.height >= _MIN_HEIGHT_FOR_TABLE:
            min_height = _FULL_TABLE_HEIGHT if has_side_table else 2 * _FULL_TABLE_HEIGHT
            figures = self._render_table(point, current_point, has_intervals=size.height >= min_height)
        else:
            figures = self._render_compact_figures(point)
        if has_side_table:
            self._chart_size = Size(size.width - _SIDE_TABLE_WIDTH - 1, size.height)
        else:
            self._chart_size = Size(size.width, size.height - len(figures))
        chart = render_precision_recall_chart(
            state.curve.curve, point, current_point, *self._chart_size, get_chart_colors(colors)
        )
        if not has_side_table:
            return chart + figures
        gap = " " * (size.width - self._chart_size.width - get_max_width(figures))
        return [Text.assemble(left, gap, right) for left, right in zip_longest(chart, figures, fillvalue="")]

    def _render_outcome(self, outcome: PredictionOutcome, text: str) -> Text:
        """Render `text` so that a click selects `outcome`, and highlight it if that is selected."""
        colors = self.state.session.colors
        style = Style(meta={"outcome": outcome.value})
        if self.state.selection_kind is SelectionKind.OUTCOME and outcome is self.state.outcome:
            style += colors.get_heat_style(colors.accent, 0.8)
        return Text.assemble((text, style))

    def _render_marked(self, text: str) -> Text:
        return Text.assemble((SELECTED_MARKER, self.state.session.colors.warning), (f" {text}", "bold"))

    def _render_compact_figures(self, point: OperatingPoint) -> TextLines:
        counts = [
            self._render_outcome(outcome, f"{abbreviation} {count:,}")
            for outcome, abbreviation, count in zip(
                _OUTCOMES, _OUTCOME_ABBREVIATIONS, _get_counts(point), strict=True
            )
        ]
        return [
            self._render_marked(f"threshold {self.state.threshold:g}"),
            Text(f"precision {_format_rate(point.precision, 0)} recall {_format_rate(point.recall, 0)}"),
            Text("  ").join(counts),
        ]

    def _render_table(
        self, point: OperatingPoint, current: OperatingPoint, *, has_intervals: bool
    ) -> TextLines:
        """Compare the selected threshold with the decision rule that the model uses."""
        rows: list[list[GridCell]] = [
            ["", self._render_marked("selected"), self.render_muted(f"{CURRENT_MARKER} in use")],
            [
                "threshold",
                Text(f"{self.state.threshold:g}", "bold"),
                self.render_muted(self._format_configured_threshold()),
            ],
        ]
        for name, rate, interval, current_rate in (
            ("precision", point.precision, point.precision_interval, current.precision),
            ("recall", point.recall, point.recall_interval, current.recall),
        ):
            rows.append(
                [name, Text(_format_rate(rate), "bold"), self.render_muted(_format_rate(current_rate))]
            )
            if has_intervals:
                bounds = f"{100 * interval[0]:.0f}–{interval[1]:.0%}" if interval else "-"
                rows.append([self.render_muted("  95% interval"), self.render_muted(bounds)])
        for outcome, count, current_count in zip(
            _OUTCOMES, _get_counts(point), _get_counts(current), strict=True
        ):
            outcome_cell = self._render_outcome(outcome, f"{outcome.value}s")
            rows.append([outcome_cell, f"{count:,}", self.render_muted(f"{current_count:,}")])
        return render_grid(rows, "<>")

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        width, height = self._chart_size
        if outcome := event.style.meta.get("outcome"):
            self.state.outcome = PredictionOutcome(outcome)
        elif self.state.curve and offset and Y_AXIS_WIDTH <= offset.x < width and offset.y < height:
            recall = (offset.x - Y_AXIS_WIDTH) / max(width - Y_AXIS_WIDTH - 1, 1)
            self.state.threshold = self.state.curve.find_threshold_at_recall(recall)
        self.publish_selection()

    def on_mouse_scroll_down(self) -> None:
        self.action_step_threshold(-1)

    def on_mouse_scroll_up(self) -> None:
        self.action_step_threshold(1)

    def action_step_threshold(self, steps: int) -> None:
        self.state.threshold = step_threshold(self.state.threshold, steps)
        self.publish_selection()

    def action_step_outcome(self, step: int) -> None:
        self.state.outcome = _OUTCOMES[(_OUTCOMES.index(self.state.outcome) + step) % len(_OUTCOMES)]
        self.publish_selection()

    @ui_workflow
    async def action_find_threshold(self) -> None:
        curve = await self.state.wait_for_curve()
        self.dashboard.show_panel(self)
        self.state.threshold = await self.state.session.app.show_dialog(ThresholdForm(curve.curve))
        self.publish_selection()

    @ui_workflow
    async def action_apply_threshold(self) -> None:
        await self.state.wait_for_curve()
        await self._set_threshold(self.state.threshold, f"The threshold is now {self.state.threshold:g}")

    @ui_workflow
    async def action_remove_threshold(self) -> None:
        await self.state.wait_for_predictions()
        if self.state.configured_threshold is None:
            raise InputError("This class has no threshold to remove.")
        await self._set_threshold(None, "Removed the threshold")

    async def _set_threshold(self, threshold: float | None, message: str) -> None:
        session = self.state.session
        label = self.state.selected_label
        if label not in session.workbench.classes:
            raise InputError(f"{label!r} is not a class of the model, so it cannot have a threshold.")
        await session.apply_settings(with_class_threshold(session.workbench.settings, label, threshold))
        session.events.publish(StatusMessagePosted(message))


def _format_rate(rate: float | None, decimal_count: int = 1) -> str:
    return "n/a" if rate is None else format_percent(rate, decimal_count)


def _get_counts(point: OperatingPoint) -> tuple[int, int, int]:
    """Return the count of each of `_OUTCOMES`."""
    return point.caught, point.false_alarms, point.missed
