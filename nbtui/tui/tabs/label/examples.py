"""A panel of example documents, with some terms highlighted."""

import re
from collections.abc import Sequence

from rich.text import Text
from textual.geometry import Size, clamp

from nbtui.core.arrays import IntArray
from nbtui.core.labels import DELETED
from nbtui.report.formatting import sanitize_text
from nbtui.report.highlighting import compile_term_pattern, render_snippet
from nbtui.report.layout import TextLines, truncate_cell, wrap_paragraph
from nbtui.text.folding import build_spelling_pattern
from nbtui.tui.session import Session
from nbtui.tui.tabs.dashboard import Panel, render_centered_message
from nbtui.tui.widgets.scrolling_lines import ScrollingLines
from nbtui.workbench.validation import EMPTY_INDICES

_LOOKAHEAD_LINES = 3  # Further lines are rendered when the wheel reaches them.
_MIN_VISIBLE_EXAMPLE_COUNT = 4
_MAX_LINES_PER_EXAMPLE = 3
_BULLET = "• "
_FIRST_UNSEGMENTED_CHARACTER = "\u0e00"  # Thai


def _build_term_pattern(term: str) -> str:
    """A plain word gets `\\b`, since the general pattern's boundaries take milliseconds each to compile."""
    if term.isalpha() and max(term) < _FIRST_UNSEGMENTED_CHARACTER:
        return rf"\b{build_spelling_pattern(term)}\b"
    return compile_term_pattern(term).pattern


class ExamplesPanel(Panel, ScrollingLines, can_focus=False):
    """The first lines of each document. The wheel scrolls it, and the Data tab has the whole list."""

    DEFAULT_CSS = "ExamplesPanel { padding: 0 0 0 1; }"

    def __init__(self, session: Session) -> None:
        super().__init__(self._render_examples)
        self._session = session
        self._document_indices: IntArray = EMPTY_INDICES
        self._pattern: re.Pattern[str] | None = None
        self._empty_message = ""

    def show_examples(self, document_indices: IntArray, terms: Sequence[str]) -> None:
        """List the first of `document_indices`, and highlight `terms` in them."""
        if document_indices is not self._document_indices:
            self.top_line = 0
        self._document_indices = document_indices
        self._pattern = (
            re.compile("|".join(map(_build_term_pattern, terms)), re.IGNORECASE) if terms else None
        )
        self._empty_message = ""
        self.redraw_content()

    def show_message(self, message: str) -> None:
        self._document_indices = EMPTY_INDICES
        self._empty_message = message
        self.redraw_content()

    def update_panel(self) -> None:
        """Do nothing: the step's panel has called `show_examples` or `show_message`."""

    def _render_examples(self, size: Size) -> TextLines:
        colors = self._session.colors
        documents = self._session.workbench.documents
        if not len(self._document_indices):
            return render_centered_message(self._empty_message, size, colors.muted)
        width = max(size.width - len(_BULLET), 1)
        line_count = clamp(size.height // _MIN_VISIBLE_EXAMPLE_COUNT, 1, _MAX_LINES_PER_EXAMPLE)
        match_style = f"bold {colors.accent}"
        indices = (int(index) for index in self._document_indices if documents.labels[index] != DELETED)
        lines: TextLines = []
        for index in indices:
            if len(lines) > self.top_line + size.height + _LOOKAHEAD_LINES:
                break
            text = documents.texts[index]
            snippet = render_snippet(text, self._pattern, width * line_count, match_style)
            if not snippet.plain.endswith(sanitize_text(text[-width:])):
                snippet.append("…")
            wrapped = wrap_paragraph(width, snippet)
            if len(wrapped) > line_count:
                wrapped[line_count - 1 :] = [truncate_cell(Text(" ").join(wrapped[line_count - 1 :]), width)]
            for line_index, line in enumerate(wrapped):
                lines.append(Text.assemble(("  " if line_index else _BULLET, colors.muted), line))
        return lines
