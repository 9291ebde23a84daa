"""The panels about the whole model: the headline figure, the experiment's plots and the full report."""

from statistics import fmean

from rich.text import Text
from textual import events
from textual.geometry import Size
from textual.renderables.digits import Digits

from nbtui.core.formatting import capitalize_first, format_count
from nbtui.report.chart import render_accuracy_chart
from nbtui.report.formatting import format_percent, sanitize_text
from nbtui.report.layout import GridCell, TextLines, render_fraction_bar, render_grid, wrap_paragraph
from nbtui.report.plot import SELECTED_MARKER, AccuracyPoint
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.option_names import format_app_message
from nbtui.tui.runtime.tasks import get_base_app
from nbtui.tui.tabs.dashboard import Panel, TextPanel, get_chart_colors, render_centered_message
from nbtui.tui.tabs.evaluate.state import EvaluationState
from nbtui.tui.widgets.page import Page
from nbtui.workbench.evaluation import CrossValidationEvaluation, FileEvaluation

_MAX_REPORT_WIDTH = 160
_MIN_BAR_WIDTH = 4
_PERCENT_WIDTH = len("100.0%")


class EvaluationPanel(TextPanel):
    """A text panel that draws the tab's `state`."""

    def __init__(self, state: EvaluationState) -> None:
        super().__init__()
        self.state = state

    @property
    def is_available(self) -> bool:
        """Whether the current evaluation has something for this panel."""
        return self.state.predictions is not None

    def render_muted(self, text: str) -> Text:
        return Text(text, self.state.session.colors.muted)


class PlaceholderPanel(EvaluationPanel, can_focus=True):
    """Fills the tab until there is an evaluation."""

    def update_panel(self) -> None:
        self.set_titles("Evaluation")
        self.redraw_content()

    def render_panel(self, size: Size) -> TextLines:
        job = self.state.job
        if job.is_running:
            message = "Evaluating on held-out documents. Esc cancels, and the other tabs stay usable."
        elif job.error:
            message = format_app_message(job.error.message)
        elif self.state.evaluation:
            message = "There are no classes yet. Add labelled documents in the Data tab."
        else:
            message = "The evaluation was cancelled. Press R to run it."
        return render_centered_message(message, size, self.state.session.colors.muted)


class HeadlinePanel(EvaluationPanel, can_focus=True):
    """The accuracy, with what it should be compared with."""

    HELP_SECTION = "Evaluate"
    ACTIONS = (
        Action(
            "enter",
            "toggle_test_set",
            "Reveal the final test accuracy, or hide it",
            "test set",
            synonyms="held-out final score",
        ),
    )

    def should_show_action(self, call: str) -> bool:
        return self.state.split is not None

    async def action_toggle_test_set(self) -> None:
        await self.dashboard.run_action("toggle_test_set")

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if self.state.split and offset and offset.y == self.size.height - 1:
            get_base_app(self).input_queue.press_key("enter")

    def update_panel(self) -> None:
        evaluation = self.state.evaluation
        assert evaluation and evaluation.predictions
        accuracy = format_percent(evaluation.predictions.metrics.primary_score, 1)
        self.set_titles(f"{evaluation.title} {accuracy}", sanitize_text(evaluation.method))
        self.redraw_content()

    def render_panel(self, size: Size) -> TextLines:
        if not self.is_available:
            return []
        lines = self._render_headline()
        comparisons = self._render_comparisons(size.width)
        test_lines = self._render_test_switch()
        spare_height = size.height - len(lines) - len(test_lines)
        if spare_height > len(comparisons):
            lines.append(Text())
        lines += comparisons[:spare_height]
        return lines + [Text()] * (size.height - len(lines) - len(test_lines)) + test_lines

    def _render_headline(self) -> TextLines:
        evaluation = self.state.evaluation
        assert evaluation and evaluation.predictions
        metrics = evaluation.predictions.metrics
        low, high = evaluation.accuracy_interval
        number = "100" if metrics.primary_score == 1 else f"{100 * metrics.primary_score:.1f}"
        digit_lines = self.app.console.render_lines(Digits(number), pad=False)
        captions = [
            self.render_muted(format_count(len(metrics), "document")),
            self.render_muted("95% interval"),
            Text(f"{100 * low:.1f}–{format_percent(high, 1)}"),
        ]
        style = f"bold {self.state.session.colors.accent}"
        digit_width = Digits.get_width(number)
        return [
            Text.assemble(("".join(part.text for part in parts)[:digit_width] + suffix, style), "  ", caption)
            for parts, suffix, caption in zip(digit_lines, "  %", captions, strict=True)
        ]

    def _render_comparisons(self, width: int) -> TextLines:
        assert self.state.predictions
        metrics = self.state.predictions.metrics
        colors = self.state.session.colors
        bar_width = max(width - len("Macro F1    ") - _PERCENT_WIDTH, 1)
        figures = [
            ("Macro F1", metrics.macro_f1, colors.accent),
            ("Baseline", metrics.baseline_score, colors.muted),
        ]
        rows: list[list[GridCell]] = [
            [
                name,
                render_fraction_bar(value, bar_width, color),
                format_percent(value, 1).rjust(_PERCENT_WIDTH),
            ]
            for name, value, color in figures
        ]
        lines = render_grid(rows, "<<>")
        if recalls := metrics.rare_recall:
            label = min(recalls, key=recalls.__getitem__)
            name = self.state.palette.render_short_label(label, width - len("Recall of  ") - _PERCENT_WIDTH)
            name.pad_right(width - len("Recall of ") - _PERCENT_WIDTH - name.cell_len)
            recall = format_percent(recalls[label], 1).rjust(_PERCENT_WIDTH)
            lines.append(Text.assemble("Recall of ", name, (recall, colors.warning * (recalls[label] < 0.5))))
        return lines

    def _render_test_switch(self) -> TextLines:
        split = self.state.split
        if split is None:
            return []
        colors = self.state.session.colors
        caption = " enter hides " if split.is_test_revealed else " enter reveals "
        return [Text.assemble("Test set  ", (caption, colors.get_heat_style(colors.accent, 0.7)))]


class AlphaPanel(EvaluationPanel):
    """The accuracy at each value of the smoothing parameter."""

    @property
    def is_available(self) -> bool:
        evaluation = self.state.evaluation
        if isinstance(evaluation, CrossValidationEvaluation):
            return not evaluation.settings.has_learned_weights
        return self.state.best_alpha is not None

    def update_panel(self) -> None:
        state = self.state
        subtitle = Text()
        if (alpha := state.best_alpha) is not None:
            subtitle = Text.assemble((SELECTED_MARKER, state.session.colors.warning), f" best α {alpha:g}")
            if alpha != state.session.workbench.settings.alpha:
                subtitle.append(" · y applies")
        self.set_titles(
            capitalize_first(f"{'dev ' * bool(state.split)}{state.label_scheme.metric_name} by α"), subtitle
        )
        self.redraw_content()

    def render_panel(self, size: Size) -> TextLines:
        state = self.state
        best_alpha = state.best_alpha
        points = [
            AccuracyPoint(alpha, accuracy, f"{alpha:g}", alpha == best_alpha)
            for alpha, accuracy in state.accuracy_by_alpha.items()
        ]
        if not points:
            return render_centered_message("Trying each α …", size, state.session.colors.muted)
        return render_accuracy_chart(points, "α", *size, get_chart_colors(state.session.colors))


class LearningCurvePanel(EvaluationPanel):
    """The dev accuracy by the number of training documents."""

    @property
    def is_available(self) -> bool:
        return self.state.split is not None

    def update_panel(self) -> None:
        self.set_titles("Learning curve", "on dev")
        self.redraw_content()

    def render_panel(self, size: Size) -> TextLines:
        if self.state.split is None:
            return []
        curve = self.state.split.report.learning_curve
        points = [AccuracyPoint(count, accuracy, f"{count:,}") for count, accuracy in curve.items()]
        return render_accuracy_chart(points, "docs", *size, get_chart_colors(self.state.session.colors))


class FoldsPanel(EvaluationPanel):
    """The accuracy on each cross-validation fold of the training set and of the dev set."""

    @property
    def is_available(self) -> bool:
        return self.state.split is not None

    def update_panel(self) -> None:
        assert self.state.split
        report = self.state.split.report
        split = report.split
        sizes = (len(split.train_indices), len(split.dev_indices), len(split.test_indices))
        self.set_titles(f"{report.config.folds} folds per set", "/".join(map(str, sizes)))
        self.redraw_content()

    def render_panel(self, size: Size) -> TextLines:
        if self.state.split is None:
            return []
        report = self.state.split.report
        bar_width = (size.width - len("mean  ") - 2 * _PERCENT_WIDTH - 4) // 2
        if bar_width < _MIN_BAR_WIDTH:
            bar_width = 0

        def build_row(name: Text, accuracies: tuple[float, float], style: str) -> list[GridCell]:
            cells: list[GridCell] = [name]
            for accuracy in accuracies:
                bar = render_fraction_bar(accuracy, bar_width, self.state.session.colors.accent)
                percent = format_percent(accuracy, 1).rjust(_PERCENT_WIDTH + bool(bar_width))
                cells.append(Text.assemble(bar, (percent, style)))
            return cells

        folds = list(zip(report.train_fold_accuracies, report.dev_fold_accuracies, strict=True))
        rows = [build_row(self.render_muted(str(number)), fold, "") for number, fold in enumerate(folds, 1)]
        if len(rows) > size.height - 2:
            rows[max(size.height - 3, 0) :] = [[self.render_muted("…")]]
        means = (fmean(report.train_fold_accuracies), fmean(report.dev_fold_accuracies))
        headers: list[GridCell] = [*map(self.render_muted, ("fold", "train", "dev"))]
        return render_grid([headers, *rows, build_row(Text("mean", "bold"), means, "bold")], "<>")


class ConfidencePanel(EvaluationPanel):
    """The coverage and accuracy of a model that abstains below each confidence."""

    @property
    def is_available(self) -> bool:
        predictions = self.state.predictions
        return predictions is not None and predictions.metrics.confidences is not None

    def update_panel(self) -> None:
        assert self.state.predictions
        error = self.state.predictions.metrics.calibration_error
        self.set_titles("Confidence", f"calibration error {error:.3f}")
        self.redraw_content()

    def render_panel(self, size: Size) -> TextLines:
        if self.state.predictions is None:
            return []
        bar_width = size.width - len("at least  accuracy  ") - _PERCENT_WIDTH - 1
        if bar_width < _MIN_BAR_WIDTH:
            bar_width = 0
        rows: list[list[GridCell]] = [[*map(self.render_muted, ("at least", "coverage", "accuracy"))]]
        for point in self.state.predictions.metrics.coverage:
            bar = render_fraction_bar(point.answered, bar_width, self.state.session.colors.accent)
            coverage = Text.assemble(bar, format_percent(point.answered, 1).rjust(_PERCENT_WIDTH + 1))
            rows.append([f"{point.min_confidence:g}", coverage, format_percent(point.accuracy, 1)])
        return render_grid(rows, "<>")


class DriftPanel(EvaluationPanel):
    """How far another file's words are from the model's vocabulary."""

    @property
    def is_available(self) -> bool:
        return isinstance(self.state.evaluation, FileEvaluation)

    def update_panel(self) -> None:
        self.set_titles("Drift")
        self.redraw_content()

    def render_panel(self, size: Size) -> TextLines:
        evaluation = self.state.evaluation
        if not isinstance(evaluation, FileEvaluation):
            return []
        score = evaluation.score
        fraction = Text(format_percent(score.unknown_share, 1), "bold")
        lines = wrap_paragraph(size.width, fraction, " of the words are outside the vocabulary.")
        if score.new_words:
            words = ", ".join(
                f"{sanitize_text(word)}\xa0({count:,})" for word, count in score.new_words.items()
            )
            lines += [Text(), *wrap_paragraph(size.width, self.render_muted("New words: "), words)]
        return lines


class ReportPanel(Panel, Page):
    """Every figure as text, as the commands print it."""

    def __init__(self, state: EvaluationState) -> None:
        super().__init__(self._render_report)
        self._state = state

    def update_panel(self) -> None:
        self.set_titles("Full report", "E exports it")
        self.redraw_content()

    def _render_report(self, width: int) -> TextLines:
        evaluation = self._state.evaluation
        if evaluation is None:
            return []
        return evaluation.render_report(self._state.palette, min(width, _MAX_REPORT_WIDTH))
