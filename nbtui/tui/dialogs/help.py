"""The searchable help."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from rich.text import Text
from textual.app import App, ComposeResult

from nbtui.tui.dialogs.base import Dialog
from nbtui.tui.dialogs.help_content import (
    GLOSSARY,
    MOUSE_HELP,
    HelpEntry,
    build_key_sections,
    get_owner_types_by_focus,
)
from nbtui.tui.dialogs.search import highlight_matches, rank_matches
from nbtui.tui.runtime.actions import Action
from nbtui.tui.widgets.inputs import LineInput
from nbtui.tui.widgets.page import Page

_NAME_WIDTH = 16
_COLUMN_GAP = 4
_MIN_WIDTH_FOR_TWO_COLUMNS = 140
_GLOSSARY_HEADING = "Glossary"


class HelpDialog(Dialog[None]):
    """The keys, starting with those of the focused pane, and the glossary. Typing filters both."""

    DEFAULT_CSS = """
    HelpDialog > Vertical.dialog { width: 90%; min-width: 80; max-width: 176; height: 94%; }
    HelpDialog Page { height: 1fr; margin-top: 1; }
    """
    ACTIONS = (
        Action("down", "scroll_page('down')", "Scroll down", "scroll", key_display="↑↓"),
        Action("up", "scroll_page('up')", "Scroll up"),
        Action("pagedown", "scroll_page('page_down')", "Next page"),
        Action("pageup", "scroll_page('page_up')", "Previous page"),
        Action("tab", "swap_sections", "Show the glossary or the keys first", "glossary / keys"),
        Action("escape,f1,f8", "cancel", "Close the help", "close"),
    )

    def __init__(self, app: App[Any], *, starts_with_glossary: bool = False) -> None:
        super().__init__("Help")
        self._key_sections = {**build_key_sections(get_owner_types_by_focus(app)), "Mouse": list(MOUSE_HELP)}
        self._starts_with_glossary = starts_with_glossary
        self._search_input = LineInput("", "Type to search the keys and the glossary")
        self._page = Page(self._render_page_lines)
        self._page.can_focus = False

    @property
    def _query(self) -> str:
        """The typed text, without a leading slash, which starts a search everywhere else."""
        return self._search_input.value.removeprefix("/") or self._search_input.value

    def compose_body(self) -> ComposeResult:
        yield self._search_input
        yield self._page

    def on_mount(self) -> None:
        self.watch(self._search_input, "value", self._update_page, init=False)

    def _update_page(self) -> None:
        if self._query == "?":  # The key that opened the help closes it.
            self.action_cancel()
        self._page.redraw_content()
        self._page.scroll_home(animate=False)

    def action_scroll_page(self, direction: str) -> None:
        getattr(self._page, f"scroll_{direction}")(animate=False)

    def action_swap_sections(self) -> None:
        self._starts_with_glossary = not self._starts_with_glossary
        self._update_page()

    def _render_page_lines(self, width: int) -> list[Text]:
        has_two_columns = width >= _MIN_WIDTH_FOR_TWO_COLUMNS
        column_width = (width - _COLUMN_GAP) // 2 if has_two_columns else width
        glossary_lines = list(self._render_section(_GLOSSARY_HEADING, GLOSSARY, column_width))
        key_lines = [
            line
            for heading, entries in self._key_sections.items()
            for line in self._render_section(heading, entries, column_width)
        ]
        if not (glossary_lines or key_lines):
            return [Text("Nothing in the help matches that.", self.color_roles.muted)]
        # A search is usually for a term, so its definition precedes the keys.
        is_glossary_first = self._starts_with_glossary != bool(self._query)
        first, second = (glossary_lines, key_lines) if is_glossary_first else (key_lines, glossary_lines)
        if not (has_two_columns and first):
            return first + second
        return [
            Text.assemble(left, " " * (column_width + _COLUMN_GAP - left.cell_len), right)
            for left, right in zip_longest(first, second, fillvalue=Text())
        ]

    def _render_section(self, heading: str, entries: Sequence[HelpEntry], width: int) -> Iterator[Text]:
        colors = self.color_roles
        matches = rank_matches(
            self._query,
            entries,
            lambda entry: (f"{entry.name} {entry.description}", f"{entry.synonyms} {heading}"),
        )
        if not matches:
            return
        yield Text.assemble((heading, "bold"), " ", ("─" * (width - len(heading) - 1), colors.border))
        for entry in matches:
            name = Text(entry.name, f"bold {colors.accent}") if entry.name else Text("palette", colors.muted)
            name.align("right", max(_NAME_WIDTH, name.cell_len))
            description = highlight_matches(entry.description, self._query, f"bold {colors.warning}")
            for line in description.wrap(self.app.console, max(width - name.cell_len - 2, 10)):
                yield Text.assemble(name, "  ", line)
                name = Text(" " * name.cell_len)
        yield Text()
