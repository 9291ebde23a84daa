"""The dialog that opens one word's contribution into its parts: the term, its subwords and its embedding."""

from functools import partial
from itertools import compress

from textual.app import ComposeResult

from nbtui.core.errors import InputError
from nbtui.explain.contributions import AnalyzedText
from nbtui.explain.explanation import Explanation, build_explanation
from nbtui.report.explanation import render_subword_table
from nbtui.report.formatting import ClassPalette, sanitize_text
from nbtui.text.normalization import TermKind
from nbtui.tui.dialogs.base import Dialog
from nbtui.tui.dialogs.picker import Picker
from nbtui.tui.runtime.actions import Action
from nbtui.tui.session import Session
from nbtui.tui.widgets.page import Page


class SubwordDialog(Dialog[None]):
    DEFAULT_CSS = """
    SubwordDialog .dialog { width: 100; }
    SubwordDialog .dialog > Page { height: auto; max-height: 70vh; }
    """
    ACTIONS = (Action("escape,enter", "cancel", "Close the subwords", "close", is_in_palette=False),)

    def __init__(self, explanation: Explanation, word: str, palette: ClassPalette) -> None:
        super().__init__(f"The parts of “{word}”")
        self._render_table = partial(render_subword_table, explanation, word, palette)

    def get_key_hints(self) -> list[tuple[str, str]]:
        return [("↑↓", "scroll"), *super().get_key_hints()]

    def compose_body(self) -> ComposeResult:
        yield Page(self._render_table)


async def show_subword_breakdown(
    session: Session, analyzed_text: AnalyzedText, palette: ClassPalette
) -> None:
    """Ask for a word of `analyzed_text`, and show its subwords. Call it from a workflow."""
    settings = analyzed_text.classifier.settings
    if not (settings.subwords or settings.embeddings):
        raise InputError("A word has parts only if the subwords or embeddings setting is on.")
    known_terms = compress(analyzed_text.text_terms.terms, analyzed_text.known_term_mask.tolist())
    words = [term.text for term in known_terms if term.kind is TermKind.WORD]
    if not words:
        raise InputError("No word of this text has a part that the model knows.")
    word = await session.app.show_dialog(
        Picker("Open a word", [(word, sanitize_text(word)) for word in words])
    )
    await session.app.show_dialog(SubwordDialog(build_explanation(analyzed_text), word, palette))
