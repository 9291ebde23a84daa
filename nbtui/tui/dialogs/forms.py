"""Forms that are generated from option declarations, such as the model's settings."""

from typing import Any

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.widgets import Static

from nbtui.core.label_options import TermSetType
from nbtui.core.options import DeclaredOptions, OptionDeclaration, WordSetType, validate_option
from nbtui.model.settings import Settings
from nbtui.model.statistics import CountStatistics
from nbtui.tui.dialogs.base import Form, create_form_row
from nbtui.tui.runtime.option_names import get_field_label
from nbtui.tui.widgets.inputs import LineInput, WordListInput
from nbtui.tui.widgets.selector import Selector
from nbtui.workbench.settings_edits import check_decision_change

type FormControl = Selector[Any] | LineInput

_CORPUS_DETERMINED_OPTIONS = ("multi_label",)
_WORD_LIST_PLACEHOLDER = "words, typed or pasted, or the path of a word list"


def get_editable_declarations(options_type: type[DeclaredOptions]) -> dict[str, OptionDeclaration]:
    """Return the declarations of `options_type` that have a field in its form, by name."""
    declarations = options_type.get_declarations()
    return {name: declarations[name] for name in declarations if name not in _CORPUS_DETERMINED_OPTIONS}


def _create_control(declaration: OptionDeclaration, value: Any) -> FormControl:
    option_type = declaration.option_type
    if isinstance(option_type, WordSetType):
        return WordListInput(TermSetType().format_value(value), _WORD_LIST_PLACEHOLDER)
    if choices := option_type.get_choices():
        return Selector(choices, value)
    return LineInput(option_type.format_value(value), option_type.placeholder or declaration.hint)


class _FieldList(VerticalScroll, can_focus=False, inherit_bindings=False):
    """Scrolls to the focused field, and leaves the arrow keys to the form."""


class DeclaredForm[Options: DeclaredOptions](Form[Options]):
    """Edits `options`, with a field for each declaration. The field `focused_name` has the focus first."""

    DEFAULT_CSS = """
    DeclaredForm .dialog { width: 90; }
    DeclaredForm .field > .name { width: 17; }
    DeclaredForm _FieldList { height: auto; }
    DeclaredForm .section { margin-top: 1; color: $muted; text-style: bold; }
    DeclaredForm .section:first-child { margin-top: 0; }
    DeclaredForm .field-help { height: 2; margin-top: 1; color: $muted; text-style: italic; }
    DeclaredForm .dialog > .keys { margin-top: 0; }
    """

    def __init__(self, title: str, options: Options, focused_name: str = "") -> None:
        super().__init__(title)
        self._options = options
        self._declarations = get_editable_declarations(type(options))
        self._controls = {
            name: _create_control(declaration, getattr(options, name))
            for name, declaration in self._declarations.items()
        }
        self._initial_control_values = {name: control.value for name, control in self._controls.items()}
        self._initial_control = self._controls.get(focused_name) or next(iter(self._controls.values()))
        self._field_list = _FieldList()
        self._help_view = Static(classes="field-help")

    def compose_body(self) -> ComposeResult:
        sections: dict[str, list[str]] = {}
        for name, declaration in self._declarations.items():
            sections.setdefault(declaration.help_section, []).append(name)
        with self._field_list:
            for heading, names in sections.items():
                if heading and len(sections) > 1:
                    yield Static(heading, classes="section", markup=False)
                for name in names:
                    declaration = self._declarations[name]
                    caption = declaration.caption or get_field_label(name)
                    control = self._controls[name]
                    # A text input takes the whole row, and has a placeholder instead.
                    yield create_form_row(
                        caption, control, declaration.hint if isinstance(control, Selector) else ""
                    )
        yield self._help_view

    def focus_default(self) -> None:
        self.set_focus(self._initial_control, scroll_visible=False)
        self.watch(self, "focused", self._show_field_help)

    def on_resize(self) -> None:
        self._limit_field_list_height()

    def show_error(self, message: str) -> None:
        super().show_error(message)
        self._help_view.display = not message
        self._limit_field_list_height()

    def _limit_field_list_height(self) -> None:
        """Leave rows for the border, the padding, the buttons, and the help or the longest error."""
        reserved_row_count = 7 if self._help_view.display else 10
        self._field_list.styles.max_height = max(self.app.size.height - reserved_row_count, 1)
        self.call_after_refresh(self._scroll_to_focused_field)

    def _scroll_to_focused_field(self) -> None:
        if self.focused:
            self._field_list.scroll_to_widget(self.focused, animate=False)

    def _show_field_help(self) -> None:
        for name, control in self._controls.items():
            if control is self.focused:
                # The command line repeats a flag for a list, where a field takes commas.
                self._help_view.update(Text(self._declarations[name].help.partition(" Repeat ")[0]))

    def get_key_hints(self) -> list[tuple[str, str]]:
        has_selector = any(isinstance(control, Selector) for control in self._controls.values())
        submit_hint, *other_hints = super().get_key_hints()
        return [submit_hint, *([("←→", "change")] if has_selector else []), *other_hints]

    def build_result(self) -> Options:
        return self._options.from_dict(
            {name: getattr(self._options, name) for name in self._options.get_declarations()}
            | {name: self._parse_field_value(name) for name in self._controls}
        )

    def _parse_field_value(self, name: str) -> object:
        control = self._controls[name]
        if isinstance(control, Selector):
            return control.value
        # An unedited field keeps its value, because formatting may round a number or split a term.
        if control.value == self._initial_control_values[name]:
            return getattr(self._options, name)
        text = control.resolve_word_list() if isinstance(control, WordListInput) else control.value
        return validate_option(name, self._declarations[name].option_type.parse_text, text)


class SettingsForm(DeclaredForm[Settings]):
    """Edits the settings of the model with `statistics`."""

    def __init__(self, statistics: CountStatistics, focused_name: str = "alpha") -> None:
        super().__init__("Settings", statistics.settings, focused_name)
        self._statistics = statistics

    def build_result(self) -> Settings:
        settings = super().build_result()
        if source_table := self._statistics.counts.source_table:
            source_table.validate_settings(settings)
        check_decision_change(self._statistics, settings)
        return settings
