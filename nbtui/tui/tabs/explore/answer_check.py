"""The dialog in which the user's own result is checked against the model's."""

from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Static

from nbtui.core.errors import InputError
from nbtui.explain.answer_check import check_answer
from nbtui.explain.contributions import AnalyzedText
from nbtui.report.answer_check import render_answer_check
from nbtui.tui.dialogs.base import Dialog, create_form_row
from nbtui.tui.runtime.actions import Action
from nbtui.tui.widgets.inputs import LineInput

_INSTRUCTIONS = "Type a posterior, a product or its log. To say whose it is, start with the class and =."


class AnswerCheckDialog(Dialog[None]):
    """It stays open, so that a corrected answer can be tried at once."""

    DEFAULT_CSS = "AnswerCheckDialog .result { margin-top: 1; }"
    ACTIONS = (
        Action("enter", "check", "Check the answer", "check", has_priority=True, is_in_palette=False),
        Action("escape", "cancel", "Leave the dialog", "close", is_in_palette=False),
    )

    def __init__(self, analyzed_text: AnalyzedText, log_base: str | None) -> None:
        super().__init__("Check my answer")
        self._analyzed_text = analyzed_text
        self._log_base = log_base
        self._answer_input = LineInput("", "such as 62.5%, 3/4096, 7.3e-4 or -7.22")
        self._result_view = Static(classes="result")

    def compose_body(self) -> ComposeResult:
        yield Static(_INSTRUCTIONS, classes="message")
        yield create_form_row("My answer", self._answer_input)
        self._result_view.display = False
        yield self._result_view

    def action_check(self) -> None:
        lines = []
        error_message = ""
        try:
            lines = render_answer_check(
                check_answer(self._analyzed_text, self._answer_input.value, self._log_base)
            )
            self._answer_input.select_all()
        except InputError as error:
            error_message = error.message
        self._result_view.update(Text("\n").join(lines))
        self._result_view.display = bool(lines)
        self.show_error(error_message)
