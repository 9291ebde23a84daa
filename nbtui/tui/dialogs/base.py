"""The base classes of modal dialogs: a titled box, a row of buttons, and a result to await."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar, cast

from rich.style import Style
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.geometry import Size
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Static

from nbtui.core.errors import InputError, OperationCanceledError
from nbtui.report.formatting import sanitize_multiline_text, sanitize_text
from nbtui.tui.runtime.actions import Action, HasActions, create_key_click_style
from nbtui.tui.runtime.input_queue import HasInputQueue
from nbtui.tui.runtime.option_names import format_app_message
from nbtui.tui.theme import ColorRoles, get_color_roles

CANCEL_ACTION = Action("escape", "cancel", "Cancel the dialog", "cancel", is_in_palette=False)


def create_form_row(caption: str, control: Widget, hint: str = "") -> Horizontal:
    """Return a row with `caption`, `control` and, to its right, `hint`."""
    hints = [Static(hint, classes="hint", markup=False)] if hint else []
    return Horizontal(Static(caption, classes="name", markup=False), control, *hints, classes="field")


def create_message_view(message: str) -> Static:
    """Return a paragraph that shows `message`, sanitized, with option references as field names."""
    return Static(Text(sanitize_multiline_text(format_app_message(message))), classes="message")


class _ButtonRow(Widget):
    """A clickable button for each key name and label of `key_hints`. It wraps between buttons."""

    DEFAULT_CSS = "_ButtonRow { height: auto; }"

    def __init__(self, key_hints: list[tuple[str, str]], classes: str) -> None:
        super().__init__(classes=classes)
        self._key_hints = key_hints

    def _wrap_buttons(self, width: int) -> list[Text]:
        colors = get_color_roles(self.app.current_theme)
        lines: list[Text] = []
        for key_name, label in self._key_hints:
            button = Text.assemble((f" {key_name} ", f"bold {colors.accent}"), f"{label} ")
            button.stylize_before(Style(bgcolor=colors.panel) + create_key_click_style(key_name))
            if lines and lines[-1].cell_len + 1 + button.cell_len <= width:
                lines[-1] += Text(" ") + button
            else:
                lines.append(button)
        return lines

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._wrap_buttons(width))

    def render(self) -> Text:
        return Text("\n").join(self._wrap_buttons(self.size.width))


class Dialog[T](HasActions, ModalScreen[None]):
    """A dialog with a result of type T. Show it with `BaseApp.show_dialog`."""

    DEFAULT_CSS = """
    Dialog { align: center middle; background: $background 70%; }
    Dialog .dialog {
        width: 76;
        max-width: 100%;
        height: auto;
        max-height: 100%;
        padding: 1 2 0 2;
        background: $surface;
        border: round $accent;
        border-title-color: $foreground;
        border-title-style: bold;
        border-subtitle-color: $muted;
    }
    Dialog .keys { margin-top: 1; }
    Dialog .problem { margin-top: 1; color: $error; text-style: bold; max-height: 5; }
    Dialog .message { margin-bottom: 1; max-height: 5; }
    Dialog .field { height: auto; }
    Dialog .name { width: 13; }
    Dialog .field.current .name { color: $accent; text-style: bold; }
    Dialog .hint { width: 38; padding-left: 2; color: $muted; }
    Dialog .classes { width: 1fr; max-height: 3; }
    Dialog .cells { width: 1fr; max-height: 6; }
    Dialog .dialog LineInput, Dialog .dialog TextInput { width: 1fr; background: $background; }
    Dialog .dialog LineInput:focus, Dialog .dialog TextInput:focus {
        background: $panel;
        background-tint: transparent;
    }
    Dialog .dialog LineInput > .input--placeholder { color: $muted; text-style: italic; }
    Dialog .dialog TextInput { height: auto; min-height: 3; max-height: 11; margin-bottom: 1; padding: 0; }
    Dialog .dialog Page, Dialog .dialog Page:focus { border: none; padding: 0; }
    """
    ACTIONS: ClassVar[Iterable[Action]] = (CANCEL_ACTION,)

    def __init__(self, title: str) -> None:
        super().__init__()
        self.result_future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.close_callback: Callable[[], None] = lambda: None
        self._title = title
        self._error_view = Static(classes="problem")

    @property
    def color_roles(self) -> ColorRoles:
        return get_color_roles(self.app.current_theme)

    def compose_body(self) -> ComposeResult:
        raise NotImplementedError

    def get_key_hints(self) -> list[tuple[str, str]]:
        """Return the key name and the label of each button."""
        return [(action.key_names[0], action.footer_label) for action in self.ACTIONS if action.footer_label]

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title = Text(sanitize_text(self._title))
            yield from self.compose_body()
            self._error_view.display = False
            yield self._error_view
            yield _ButtonRow(self.get_key_hints(), classes="keys")

    def on_mount(self) -> None:
        self.focus_default()
        self.watch(self, "focused", self._highlight_focused_field)

    def focus_default(self) -> None:
        self.set_focus(
            next((widget for widget in self.query(Widget) if widget.focusable), None), scroll_visible=False
        )

    def on_click(self, event: events.Click) -> None:
        cast(HasInputQueue, self.app).input_queue.press_clicked_key(event)

    def _highlight_focused_field(self) -> None:
        for row in self.query(".field"):
            row.set_class(self.focused is not None and self.focused.parent is row, "current")

    def show_error(self, message: str) -> None:
        """Show `message` in the dialog, which keeps its input. An empty `message` clears the error."""
        self._error_view.update(Text(sanitize_multiline_text(format_app_message(message))))
        self._error_view.display = bool(message)

    def close_with_result(self, result: T) -> None:
        if self._try_dismiss():
            self.result_future.set_result(result)

    def action_cancel(self) -> None:
        if self._try_dismiss():
            self.result_future.set_exception(OperationCanceledError())

    def _try_dismiss(self) -> bool:
        if self.result_future.done() or not self.is_active:
            return False
        self.close_callback()
        self.app.pop_screen()
        return True


class Form[T](Dialog[T]):
    """A dialog whose fields are validated together."""

    ACTIONS: ClassVar[Iterable[Action]] = (
        Action("enter", "submit", "Apply", "apply", has_priority=True, is_in_palette=False),
        Action("tab,down", "app.focus_next", "Next field", "next field", is_in_palette=False),
        Action("up", "app.focus_previous", "Previous field", is_in_palette=False),
        CANCEL_ACTION,
    )

    def build_result(self) -> T:
        """Return the form's result. Raises `InputError` if a field is invalid."""
        raise NotImplementedError

    def action_submit(self) -> None:
        try:
            self.close_with_result(self.build_result())
        except InputError as error:
            self.show_error(error.message)


class ChoiceDialog(Dialog[str]):
    """A question. `choices` maps keys to labels, and the result is the key that was pressed."""

    DEFAULT_CSS = "ChoiceDialog .dialog > .message { margin-bottom: 0; max-height: 14; }"

    def __init__(
        self, title: str, message: str, choices: Mapping[str, str], cancel_label: str = "cancel"
    ) -> None:
        super().__init__(title)
        self._message = message
        self._choices = choices
        self._cancel_label = cancel_label

    def compose_body(self) -> ComposeResult:
        yield create_message_view(self._message)

    def get_key_hints(self) -> list[tuple[str, str]]:
        return [*self._choices.items(), ("esc", self._cancel_label)]

    def on_key(self, event: events.Key) -> None:
        if event.key.lower() in self._choices:
            event.stop()
            self.close_with_result(event.key.lower())
