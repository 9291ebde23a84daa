"""The Label tab's Model panel: switches for how the model learns, and its accuracy on a random sample."""

from rich.style import Style
from rich.text import Text
from textual import events
from textual.geometry import Size

from nbtui.core.errors import InputError
from nbtui.core.formatting import capitalize_first, format_count
from nbtui.evaluation.active_learning import MIN_VALIDATION_SAMPLE_SIZE
from nbtui.model.settings import Settings
from nbtui.report.formatting import format_percent
from nbtui.report.layout import TextLines, render_fraction_bar, wrap_paragraph
from nbtui.tui.dialogs.base import ChoiceDialog
from nbtui.tui.events import StatusMessagePosted
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.session import Session
from nbtui.tui.tabs.label.step import InstructedPanel
from nbtui.tui.widgets.canvas import LiveLines
from nbtui.workbench.embedding_offer import (
    create_embedding_offer,
    make_embeddings_change,
    should_offer_embeddings,
)
from nbtui.workbench.labeling import are_predictions_stable, count_pending_documents, with_semi_supervised
from nbtui.workbench.state import Workbench

_SAMPLE_BAR_WIDTH = 10


async def offer_embeddings(session: Session) -> None:
    """Say what embeddings download, and turn them on if the user agrees. Call it from a workflow."""
    workbench = session.workbench
    workbench.require_documents()
    offer = await session.app.run_with_progress(
        "Choosing a model", lambda _: create_embedding_offer(workbench)
    )
    dialog = ChoiceDialog("Use embeddings?", offer.message, {"y": "use embeddings"}, cancel_label="not now")
    await session.app.show_dialog(dialog)
    await session.apply_change(make_embeddings_change(workbench, offer.name))


class _Switch:
    CAPTION: str
    INSTRUCTIONS: str

    def is_enabled(self, settings: Settings) -> bool:
        raise NotImplementedError

    def is_recommended(self, workbench: Workbench) -> bool:
        return False

    async def toggle_setting(self, session: Session) -> None:
        raise NotImplementedError


class _SemiSupervisedSwitch(_Switch):
    CAPTION = "Semi-supervised learning"
    INSTRUCTIONS = "`space` switches whether the model learns from unlabelled documents too."

    def is_enabled(self, settings: Settings) -> bool:
        return settings.uses_unlabeled

    async def toggle_setting(self, session: Session) -> None:
        settings = session.workbench.settings
        if settings.embeddings:
            raise InputError("Embeddings decide whether the model is semi-supervised. Turn them off first.")
        await session.apply_settings(with_semi_supervised(settings, is_enabled=not settings.uses_unlabeled))


class _EmbeddingsSwitch(_Switch):
    CAPTION = "Embeddings"
    INSTRUCTIONS = "`space` switches pretrained word vectors, which know what names mean."

    def is_enabled(self, settings: Settings) -> bool:
        return bool(settings.embeddings)

    def is_recommended(self, workbench: Workbench) -> bool:
        return should_offer_embeddings(workbench)

    async def toggle_setting(self, session: Session) -> None:
        if session.workbench.settings.embeddings:
            await session.apply_change(make_embeddings_change(session.workbench, ""))
        else:
            await offer_embeddings(session)


_SWITCHES = (_SemiSupervisedSwitch(), _EmbeddingsSwitch())


class ModelPanel(InstructedPanel, LiveLines, can_focus=True):
    HELP_SECTION = "Label: model"
    DEFAULT_CSS = "ModelPanel { padding: 0 1 0 0; }"
    ACTIONS = (
        Action("space,enter", "toggle_selected", "Turn the switch on or off", "switch", is_in_palette=False),
        Action("down,j", "move(1)", "Next switch", is_in_palette=False),
        Action("up,k", "move(-1)", "Previous switch", is_in_palette=False),
        Action(
            "",
            "toggle_switch(0)",
            "Turn semi-supervised learning on or off",
            synonyms="learn from unlabelled EM expectation maximization",
        ),
        Action(
            "",
            "toggle_switch(1)",
            "Turn pretrained embeddings on or off",
            synonyms="word vectors zero-shot few-shot download",
        ),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(self._render_lines)
        self.session = session
        recommended = (
            index for index, switch in enumerate(_SWITCHES) if switch.is_recommended(session.workbench)
        )
        self._cursor_index = next(recommended, 0)

    def format_instructions(self) -> str:
        return _SWITCHES[self._cursor_index].INSTRUCTIONS

    def prepare_action(self, action_string: str) -> None:
        """Leave the focus where it is, since a switch needs none."""

    def update_panel(self) -> None:
        self.set_titles("Model", "fitting…" if self.session.workbench.has_stale_weights else "")
        self.redraw_content()

    def _render_lines(self, size: Size) -> TextLines:
        switches = [self._render_switch(index, size.width) for index in range(len(_SWITCHES))]
        status = [
            Text.assemble(" ", line)
            for paragraph in render_accuracy_status(self.session)
            for line in wrap_paragraph(size.width - 1, paragraph)
        ]
        return [*switches, *[Text()] * (len(switches) + len(status) < size.height), *status]

    def _render_switch(self, index: int, width: int) -> Text:
        workbench = self.session.workbench
        colors = self.session.colors
        switch = _SWITCHES[index]
        is_selected = self.screen.focused is self and index == self._cursor_index
        if switch.is_enabled(workbench.settings):
            state = Text("━━● on ", f"bold {colors.correct}")
        else:
            state = Text("○── off", colors.muted)
        line = Text.assemble("▌" if is_selected else " ", switch.CAPTION)
        if switch.is_recommended(workbench):
            line.append(" recommended", f"italic {colors.warning}")
        line = Text.assemble(line, " " * max(width - line.cell_len - state.cell_len, 1), state)
        background = colors.blend(colors.accent, 0.5) if is_selected else None
        line.stylize_before(Style(bgcolor=background, meta={"switch_index": index}))
        return line

    def on_click(self, event: events.Click) -> None:
        if (index := event.style.meta.get("switch_index")) is not None:
            self._cursor_index = index
            self.action_toggle_selected()

    def action_move(self, step: int) -> None:
        self._cursor_index = (self._cursor_index + step) % len(_SWITCHES)
        self.dashboard.update_dashboard()

    def action_toggle_selected(self) -> None:
        self.action_toggle_switch(self._cursor_index)

    @ui_workflow
    async def action_toggle_switch(self, index: int) -> None:
        switch = _SWITCHES[index]
        await switch.toggle_setting(self.session)
        state = "on" if switch.is_enabled(self.session.workbench.settings) else "off"
        self.session.events.publish(StatusMessagePosted(f"{switch.CAPTION} {state}"))


def render_accuracy_status(session: Session) -> list[Text]:
    """Return paragraphs on the accuracy on the random sample, and on whether more labels help."""
    workbench = session.workbench
    colors = session.colors
    validation = workbench.validation
    if not count_pending_documents(workbench):
        return [Text("Every document has a label, so Evaluate measures the accuracy.", colors.muted)]
    if (
        len(workbench.classes) < 2
        or validation is None
        or not (workbench.uses_validation_sample or validation.sample_accuracy.accuracy is not None)
    ):
        if should_offer_embeddings(workbench):
            return [
                Text(
                    "Embeddings give better topics, and need fewer labels.",
                    colors.muted,
                )
            ]
        return [Text("The accuracy appears once you have labelled some documents.", colors.muted)]
    sample = validation.sample_accuracy
    # A figure of an earlier revision stays, muted, so that the panel does not flicker with each label.
    style = "" if workbench.has_current_sample_accuracy else colors.muted
    if sample.accuracy is None or sample.interval is None:
        fraction = sample.document_count / MIN_VALIDATION_SAMPLE_SIZE
        bar = render_fraction_bar(fraction, _SAMPLE_BAR_WIDTH, style or colors.accent)
        count = f"{sample.document_count}/{MIN_VALIDATION_SAMPLE_SIZE}"
        return [
            Text.assemble("Random sample ", bar, f" {count}", style=style),
            Text("Every third document is random, to measure the accuracy.", colors.muted),
        ]
    metric_name = capitalize_first(workbench.label_scheme.metric_name)
    low, high = (format_percent(bound, 0) for bound in sample.interval)
    paragraphs = [
        Text.assemble(
            (f"{metric_name} {format_percent(sample.accuracy, 0)}", "bold"),
            f" ({low.removesuffix('%')}–{high})",
            style=style,
        ),
        Text(f"95% interval, {format_count(sample.document_count, 'random label')}", colors.muted),
    ]
    if validation.unstable_fraction is not None:
        is_stable = are_predictions_stable(workbench)
        advice = "More labels hardly help now" if is_stable else "More labels still help"
        reason = f"{format_percent(validation.unstable_fraction, 0)} of predictions differ with half as many"
        paragraphs.append(Text(advice, style or (colors.correct if is_stable else colors.warning)))
        paragraphs.append(Text(reason, colors.muted))
    return paragraphs
