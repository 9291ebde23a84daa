"""The second line: the model's settings, its size and its estimated accuracy."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from rich.style import Style
from rich.text import Text
from textual.geometry import Size
from textual.timer import Timer

from nbtui.core.formatting import format_count
from nbtui.evaluation.active_learning import MIN_VALIDATION_SAMPLE_SIZE
from nbtui.model.classifier import Classifier
from nbtui.report.formatting import format_percent, sanitize_text
from nbtui.report.summary import format_vocabulary_size
from nbtui.tui.events import StatusMessagePosted, ValidationUpdated, ViewInvalidated
from nbtui.tui.runtime.actions import create_action_click_style
from nbtui.tui.session import Session
from nbtui.tui.theme import ColorRoles
from nbtui.tui.widgets.canvas import LiveLines
from nbtui.workbench.state import Workbench

_MESSAGE_TIMEOUT_SECONDS = 2.5
_SEPARATOR = " · "
_MIN_DOCUMENTS_FOR_TWO_DECIMALS = 1000


def _render_sample_accuracy(workbench: Workbench, colors: ColorRoles) -> Text:
    """Render the accuracy on the random validation sample. A stale value is muted until it is replaced."""
    if workbench.validation is None or len(workbench.classifier.classes) < 2:
        return Text()
    sample = workbench.validation.sample_accuracy
    is_current = workbench.has_current_sample_accuracy
    metric_name = workbench.label_scheme.metric_name
    if sample.accuracy is None or sample.interval is None:
        missing_count = MIN_VALIDATION_SAMPLE_SIZE - sample.document_count
        status = f"needs {format_count(missing_count, 'more label')}" if is_current else "…"
        return Text(f"sample {metric_name} {status}", colors.muted)
    low, high = sample.interval
    return Text.assemble(
        (f"sample {metric_name} ", colors.muted),
        (format_percent(sample.accuracy, 0), "bold" if is_current else colors.muted),
        (f" ({100 * low:.0f}–{format_percent(high, 0)}) on {sample.document_count:,}", colors.muted),
    )


def _render_accuracy(workbench: Workbench, colors: ColorRoles) -> Text:
    """Render the estimated accuracy and its latest change, or the reason that there is none."""
    validation = workbench.validation
    if workbench.has_stale_weights:
        status = "learning …" if workbench.settings.accepts_unlabeled else "stale weights, refitting …"
        return Text(status, f"italic {colors.warning}")
    if workbench.uses_validation_sample:
        return _render_sample_accuracy(workbench, colors)
    if validation is None:
        return Text()
    method = validation.out_of_fold.method.replace(" folds", "-fold")
    metric_name = workbench.label_scheme.metric_name
    if not validation.has_folds:
        return Text(f"{method} {metric_name} …", colors.muted)
    if shortage := validation.out_of_fold.group_shortage:
        return Text(f"too few groups to evaluate ({shortage.group_count})", colors.muted)
    if validation.accuracy is None:
        return Text()
    if validation.revision != workbench.revision:
        is_same_method = validation.settings.has_learned_weights == workbench.settings.has_learned_weights
        return Text(f"{method if is_same_method else 'estimating'} {metric_name} …", colors.muted)
    decimals = 1 if workbench.classifier.statistics.document_count < _MIN_DOCUMENTS_FOR_TWO_DECIMALS else 2
    text = Text.assemble(
        (f"{method} {metric_name} ", colors.muted), (format_percent(validation.accuracy, decimals), "bold")
    )
    if change := workbench.accuracy_change:
        text.append(f" ({100 * change:+.{decimals}f})", colors.correct if change > 0 else colors.incorrect)
    elif change is not None:
        text.append(" (±0)", colors.muted)
    return text


@dataclass(frozen=True, eq=False)
class _ModelSummary:
    """The fields that describe `classifier`. A narrow terminal drops whole fields, so none is truncated."""

    classifier: Classifier
    sizes: list[str]
    other_settings: list[str]  # the non-default ones, except the variant, alpha and the thresholds

    @classmethod
    def from_classifier(cls, classifier: Classifier) -> _ModelSummary:
        statistics = classifier.statistics
        sizes = [format_vocabulary_size(classifier)]
        if not statistics.is_from_table:
            unit = "label" if classifier.settings.accepts_unlabeled else "document"
            sizes.insert(0, format_count(statistics.document_count, unit))
        elif not statistics.has_explicit_likelihoods:
            sizes.insert(0, "given counts")
        summary = sanitize_text(replace(classifier.settings, threshold=()).format_summary())
        _variant, _alpha, *other_settings = summary.split(_SEPARATOR)
        return cls(classifier, sizes, other_settings)

    def _render_model_name(self, *, is_short: bool) -> Text:
        settings = self.classifier.settings
        name = settings.variant.capitalize()
        if settings.is_fitted:
            name = "Linear SVM" if is_short else "Linear SVM (fitted)"
        elif not is_short:
            name += " Naive Bayes"
        return Text(name, Style(bold=True) + create_action_click_style("edit_settings('variant')"))

    def _render_alpha(self, colors: ColorRoles, *, is_short: bool) -> Text:
        if self.classifier.statistics.has_explicit_likelihoods:
            return Text("likelihoods as given")
        arrow_style = Style(color=colors.accent)
        edit_style = create_action_click_style("edit_settings('alpha')")
        return Text.assemble(
            ("α" if is_short else "smoothing α", edit_style),
            (" ◂ ", arrow_style + create_action_click_style("step_alpha(-1)")),
            (f"{self.classifier.settings.alpha:g}", edit_style + Style(bold=True)),
            (" ▸", arrow_style + create_action_click_style("step_alpha(1)")),
        )

    def _format_thresholds(self, *, is_short: bool) -> list[str]:
        thresholds = self.classifier.settings.threshold
        if not (is_short and thresholds):
            return [f"threshold {sanitize_text(label)}={value:g}" for label, value in thresholds]
        if len(thresholds) == 1:
            return [f"threshold {thresholds[0][1]:g}"]
        return [format_count(len(thresholds), "threshold")]

    def _iter_field_lists(self, colors: ColorRoles) -> Iterator[list[Text | str]]:
        """Yield the fields to show, from the most to the fewest."""
        alpha = self._render_alpha(colors, is_short=False)
        details = [*self.other_settings, *self._format_thresholds(is_short=False)]
        yield [self._render_model_name(is_short=False), alpha, *details, *self.sizes]
        name = self._render_model_name(is_short=True)
        for size_count in range(len(self.sizes), -1, -1):
            yield [name, alpha, *details, *self.sizes[:size_count]]
        settings: list[Text | str] = [name, self._render_alpha(colors, is_short=True), *self.other_settings]
        for setting_count in range(len(settings), -1, -1):
            yield [*settings[:setting_count], *self._format_thresholds(is_short=True)]

    def render_fields(self, width: int, colors: ColorRoles) -> Text:
        """Render as many fields as fit in `width` cells."""
        for fields in self._iter_field_lists(colors):
            line = Text()
            for field in fields:
                line.append(_SEPARATOR if line else "", colors.muted)
                line.append(field)
            if line.cell_len <= width:
                return line
        return Text()


class StatusBar(LiveLines):
    """Clicking a setting edits it, and clicking the accuracy shows the Evaluate tab."""

    DEFAULT_CSS = "StatusBar { height: 1; padding: 0 1; background: $surface; }"

    def __init__(self, session: Session) -> None:
        super().__init__(self._render_status)
        self._session = session
        self._message = ""
        self._message_timer: Timer | None = None
        self._model_summary: _ModelSummary | None = None

    def on_mount(self) -> None:
        bus = self._session.events
        bus.subscribe(StatusMessagePosted, lambda event: self.show_message(event.text), owner=self)
        bus.watch(self.redraw_content, ViewInvalidated, ValidationUpdated, owner=self)

    def show_message(self, message: str) -> None:
        """Show `message` briefly in place of the settings. Unlike a notification, it covers no pane."""
        if self._message_timer:
            self._message_timer.stop()
        self._message = sanitize_text(message)
        if message:
            self._message_timer = self.set_timer(_MESSAGE_TIMEOUT_SECONDS, lambda: self.show_message(""))
        self.redraw_content()

    def _get_model_summary(self) -> _ModelSummary:
        """Return the summary, which is cached because counting subwords scans the vocabulary."""
        classifier = self._session.workbench.classifier
        if self._model_summary is None or self._model_summary.classifier is not classifier:
            self._model_summary = _ModelSummary.from_classifier(classifier)
        return self._model_summary

    def _render_status(self, size: Size) -> list[Text]:
        colors = self._session.colors
        accuracy = _render_accuracy(self._session.workbench, colors)
        accuracy.stylize_before(create_action_click_style("show_tab('evaluate')"))
        available_width = max(size.width - accuracy.cell_len - 2, 1)
        if self._message:
            fields = Text(self._message, f"italic {colors.accent}")
        else:
            fields = self._get_model_summary().render_fields(available_width, colors)
        fields.truncate(available_width, overflow="ellipsis", pad=True)
        return [Text.assemble(fields, "  ", accuracy)]
