"""The top line: every tab with its key, and the names of the corpus and the model file."""

from collections.abc import Mapping
from pathlib import Path

from rich.style import Style
from rich.text import Text
from textual.geometry import Size

from nbtui.corpus.sources.http import redact_source
from nbtui.corpus.sources.resolver import EXAMPLE_PREFIX
from nbtui.report.formatting import sanitize_text
from nbtui.report.layout import truncate_cell
from nbtui.tui.events import ViewInvalidated
from nbtui.tui.runtime.actions import create_key_click_style, format_short_key_name, select_usable_key
from nbtui.tui.session import Session
from nbtui.tui.widgets.canvas import LiveLines
from nbtui.workbench.state import Workbench

_MIN_WIDTH_FOR_APP_NAME = 100
_MIN_WIDTH_FOR_KEYS = 60


def format_corpus_name(workbench: Workbench) -> str:
    """Return the sanitized file name of the corpus, or a placeholder if it has no file."""
    if workbench.table_name:
        return sanitize_text(workbench.table_name)
    if workbench.corpus is None:
        return "no corpus" if workbench.standalone_classifier else "new corpus"
    source = redact_source(workbench.corpus.source).removeprefix(EXAMPLE_PREFIX)
    return sanitize_text(Path(source).name or source)


class TabBar(LiveLines):
    """`keys_by_title` has each tab's comma-separated keys, of which the first usable one is shown."""

    DEFAULT_CSS = "TabBar { height: 1; background: $panel; }"

    def __init__(self, session: Session, keys_by_title: Mapping[str, str]) -> None:
        super().__init__(self._render_bar)
        self._session = session
        self._key_names_by_title = {
            title: format_short_key_name(select_usable_key(keys)) for title, keys in keys_by_title.items()
        }
        self._active_title = ""

    def on_mount(self) -> None:
        self._session.events.watch(self.redraw_content, ViewInvalidated, owner=self)

    def set_active_title(self, title: str) -> None:
        self._active_title = title
        self.redraw_content()

    def _render_bar(self, size: Size) -> list[Text]:
        colors = self._session.colors
        line = Text()
        if size.width >= _MIN_WIDTH_FOR_APP_NAME:
            line.append(" nbtui  ", f"bold {colors.accent}")
        for title, key_name in self._key_names_by_title.items():
            if title == self._active_title:
                key_style = Style(color=colors.background, bgcolor=colors.accent)
                title_style = key_style + Style(bold=True)
            else:
                key_style = Style(color=colors.muted)
                title_style = Style()
            click_style = create_key_click_style(key_name)
            if size.width >= _MIN_WIDTH_FOR_KEYS:
                line.append(f" {key_name}", key_style + click_style)
            line.append(f" {title} ", title_style + click_style)
        available_width = size.width - line.cell_len - 1
        file_names = self._render_file_names(available_width - 1)
        line.pad_right(available_width - file_names.cell_len)
        return [line + file_names]

    def _render_file_names(self, width: int) -> Text:
        """Render "corpus → model ●" in `width` cells. The model's name is dropped first."""
        workbench = self._session.workbench
        colors = self._session.colors
        modified_mark = Text(" ●" if workbench.is_modified else "", colors.warning)
        corpus_name = Text(format_corpus_name(workbench), "bold")
        model_name = Text(sanitize_text(workbench.model_path.name), colors.muted)
        names = Text.assemble(corpus_name, (" → ", colors.muted), model_name)
        if workbench.standalone_classifier and not workbench.table_name:
            names = corpus_name = Text(model_name.plain, "bold")
        width = max(width - modified_mark.cell_len, 1)
        return Text.assemble(
            names if names.cell_len <= width else truncate_cell(corpus_name, width), modified_mark
        )
