"""The dialog for writing a document and its label."""

from collections.abc import Callable, Sequence

from rich.text import Text
from textual.app import ComposeResult
from textual.suggester import SuggestFromList
from textual.widgets import Static

from nbtui.core.label_sets import EMPTY_SET_NAME, is_multi_label
from nbtui.report.formatting import ClassPalette, sanitize_text
from nbtui.tui.dialogs.base import CANCEL_ACTION, Form, create_form_row
from nbtui.tui.runtime.actions import Action
from nbtui.tui.widgets.inputs import LineInput, TextInput
from nbtui.workbench.history import Change

_MAX_LISTED_CLASSES = 10


class DocumentForm(Form[Change]):
    ACTIONS = (
        Action(
            "enter",
            "advance",
            "Go on to the label, then finish",
            "next, then done",
            has_priority=True,
            is_in_palette=False,
        ),
        Action("tab", "app.focus_next", "Next field", "other field", is_in_palette=False),
        CANCEL_ACTION,
    )

    def __init__(
        self,
        title: str,
        text: str,
        label: str,
        classes: Sequence[str],
        palette: ClassPalette,
        build_change: Callable[[str, str], Change],
        metadata: Text | None = None,
    ) -> None:
        super().__init__(title)
        self._metadata = metadata
        self._build_change = build_change
        self._text_input = TextInput(text, "The document's text")
        suggester = SuggestFromList(
            [name for name in classes if name == sanitize_text(name)], case_sensitive=False
        )
        placeholder = "A class, old or new; blank for none"
        if is_multi_label(classes):
            placeholder = f"Labels, as in a; b. {EMPTY_SET_NAME} if none applies"
        self._label_input = LineInput(label, placeholder, suggester=suggester)
        if len(classes) <= _MAX_LISTED_CLASSES:
            self._class_list = Text(", ").join(map(palette.render_label, classes))
        else:
            hint = f"{len(classes):,} in all. Type the start of one, and → completes it."
            self._class_list = Text(hint, self.color_roles.muted)

    def compose_body(self) -> ComposeResult:
        yield create_form_row("Text", self._text_input)
        yield create_form_row("Label", self._label_input)
        if self._class_list:
            yield create_form_row("Classes", Static(self._class_list, classes="classes"))
        if self._metadata:
            yield create_form_row("Other cells", Static(self._metadata, classes="cells"))

    def action_advance(self) -> None:
        if self.focused is self._text_input:
            self.set_focus(self._label_input)
            self._label_input.select_all()
        else:
            self.action_submit()

    def build_result(self) -> Change:
        return self._build_change(self._text_input.value, self._label_input.value)
