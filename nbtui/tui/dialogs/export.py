"""The export dialog, and the description of what it can write."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from rich.cells import cell_len
from rich.style import Style
from rich.text import Text
from textual.app import ComposeResult
from textual.geometry import Size
from textual.widgets import Static

from nbtui.core.errors import InputError
from nbtui.core.files import OutputKind
from nbtui.core.formatting import format_list
from nbtui.report.formatting import sanitize_text
from nbtui.tui.dialogs.base import CANCEL_ACTION, Form, create_form_row
from nbtui.tui.dialogs.picker import expand_picker_path, list_path_completions
from nbtui.tui.runtime.actions import Action, create_action_click_style
from nbtui.tui.runtime.clipboard import parse_dropped_path
from nbtui.tui.widgets.canvas import LiveLines
from nbtui.tui.widgets.inputs import LineInput
from nbtui.tui.widgets.selector import Selector
from nbtui.workbench.document_search import find_common_prefix

# A table of documents is a corpus, whoever wrote it, so no existing file counts as an earlier output.
ROWS_OUTPUT = OutputKind("", lambda path: False)
_ROW_FORMATS = {".csv": "CSV", ".tsv": "TSV", ".jsonl": "JSON Lines", ".xlsx": "Excel", ".parquet": "Parquet"}


def get_row_formats(default_suffix: str) -> dict[str, str]:
    """Return the `ExportSource.formats` of a table of documents, starting with `default_suffix`."""
    return {default_suffix: default_suffix.lstrip(".").upper()} | _ROW_FORMATS


@dataclass(frozen=True)
class ExportSource:
    """Something that the export dialog can write."""

    title: str
    file_stem: str  # the suggested path without its suffix
    formats: Mapping[str, str]  # the name of the format by file suffix, with the default first
    write: Callable[[Path], Awaitable[None]]  # runs in a workflow, after the path is checked and confirmed
    description: str = ""
    output_kind: OutputKind = ROWS_OUTPUT  # such as SOLUTION_OUTPUT or REPORT_OUTPUT


class ExportDialog(Form[tuple[ExportSource, Path]]):
    """Chooses one of `sources`, its format and a path. `check_path` raises `InputError` to refuse the path.

    The path input keeps the focus, and its suffix is the selected format.
    """

    DEFAULT_CSS = """
    ExportDialog .dialog { width: 80; }
    ExportDialog .field > .name { width: 9; }
    ExportDialog .description { height: 2; margin: 1 0; color: $muted; }
    ExportDialog .field > LiveLines { width: 1fr; height: 1; color: $muted; }
    """
    ACTIONS: ClassVar[Iterable[Action]] = (
        Action("enter", "submit", "Write the file", "export", has_priority=True),
        Action("down", "step_source(1)", "Next item", "choose", key_display="↑↓"),
        Action("up", "step_source(-1)", "Previous item"),
        Action(
            "tab",
            "complete",
            "Complete the path, or go to the next format",
            "complete or format",
            has_priority=True,
        ),
        Action("shift+tab", "step_format(-1)", "Previous format", has_priority=True),
        CANCEL_ACTION,
    )

    def __init__(
        self, sources: Sequence[ExportSource], check_path: Callable[[ExportSource, Path], None]
    ) -> None:
        super().__init__("Export")
        self._sources = sources
        self._check_path = check_path
        self._source = sources[0]
        self._source_list = LiveLines(self._render_source_lines)
        self._source_list.styles.height = len(sources)
        self._description_view = Static(classes="description")
        self._format_selector = Selector({"": ""}, "")
        self._format_selector.can_focus = False
        self._path_input = LineInput()
        self._completion_view = LiveLines(self._render_completions)

    def compose_body(self) -> ComposeResult:
        yield self._source_list
        yield self._description_view
        yield create_form_row("Format", self._format_selector)
        yield create_form_row("File", self._path_input)
        yield create_form_row("", self._completion_view)

    def on_mount(self) -> None:
        self.action_step_source(0)
        self.watch(self._path_input, "value", self._select_typed_format)
        self.watch(self._path_input, "value", self._completion_view.redraw_content)

    def _render_source_lines(self, size: Size) -> Iterable[Text]:
        colors = self.color_roles
        title_width = max(cell_len(sanitize_text(source.title)) for source in self._sources)
        selected_index = self._sources.index(self._source)
        for index, source in enumerate(self._sources):
            is_selected = index == selected_index
            line = Text.assemble(
                ("▌" if is_selected else " ", colors.accent),
                (sanitize_text(source.title), "bold" if is_selected else ""),
            )
            line.truncate(title_width + 4, pad=True)
            line.append(" ".join(source.formats), colors.muted)
            line.truncate(size.width, overflow="ellipsis", pad=True)
            row_style = Style(bgcolor=colors.blend(colors.accent, 0.6)) if is_selected else Style()
            line.stylize_before(
                row_style + create_action_click_style(f"step_source({index - selected_index})")
            )
            yield line

    def action_step_source(self, step: int) -> None:
        self._source = self._sources[(self._sources.index(self._source) + step) % len(self._sources)]
        self._source_list.redraw_content()
        self._description_view.update(Text(sanitize_text(self._source.description)))
        self._path_input.value = self._source.file_stem + next(iter(self._source.formats))
        self._path_input.select_all()
        self._select_typed_format()
        self.show_error("")

    def _find_typed_suffix(self) -> str:
        """Return the suffix of the typed path if it is one of the source's formats, or else ""."""
        return next(
            (suffix for suffix in self._source.formats if self._path_input.value.endswith(suffix)), ""
        )

    def _select_typed_format(self) -> None:
        suffixes_by_name = {name: suffix for suffix, name in self._source.formats.items()}
        self._format_selector.set_choices(
            suffixes_by_name, self._find_typed_suffix() or self._format_selector.value
        )

    def _list_completions(self) -> list[tuple[str, str]]:
        """Return the directories and the files of the source's formats that continue an unfinished path."""
        if self._find_typed_suffix():
            return []
        suffixes = ("/", *self._source.formats)
        completions = list_path_completions(self._path_input.value)
        return [(path, name) for path, name in completions if path.endswith(suffixes)]

    def _render_completions(self, size: Size) -> list[Text]:
        return [Text("  ".join(name for _, name in self._list_completions()[: size.width]))]

    def action_complete(self) -> None:
        """Extend the path as far as its completions agree. A path without any gets the next format."""
        path = self._path_input.value
        if completions := self._list_completions():
            common_prefix = find_common_prefix([completion for completion, _ in completions])
            if len(common_prefix) >= len(path):
                self._path_input.value = common_prefix
                self._path_input.action_end()
        else:
            self.action_step_format(1)

    def action_step_format(self, step: int) -> None:
        self._format_selector.action_step_selection(step)
        self.on_selector_changed()

    def on_selector_changed(self) -> None:
        if self._find_typed_suffix() != self._format_selector.value:
            stem = self._path_input.value.removesuffix(self._find_typed_suffix())
            if not stem or stem.endswith("/"):
                stem += self._source.file_stem
            self._path_input.value = stem + self._format_selector.value
            self._path_input.select_all()

    def build_result(self) -> tuple[ExportSource, Path]:
        source = self._source
        path = expand_picker_path(parse_dropped_path(self._path_input.value))
        if not path.name or path.is_dir():
            raise InputError("Type the name of a file.")
        if not path.suffix:
            path = path.with_name(path.name + self._format_selector.value)
        # The writer of tables validates its own suffixes, which include compressed formats.
        if source.output_kind is not ROWS_OUTPUT and path.suffix not in source.formats:
            raise InputError(
                f"The suffix must be one of {format_list(list(source.formats))}, got {path.suffix}."
            )
        self._check_path(source, path.absolute())
        return source, path.absolute()
