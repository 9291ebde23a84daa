"""Notes on how a file was read: summaries for notifications, and a dialog with all of them."""

from rich.text import Text
from textual.app import ComposeResult

from nbtui.corpus.editable import Corpus
from nbtui.report.formatting import sanitize_text
from nbtui.tui.dialogs.base import Dialog
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.option_names import format_app_message
from nbtui.tui.widgets.page import Page

_MAX_SUMMARY_NOTES = 2
_MAX_SHORT_NOTE_LENGTH = 66  # characters of a message
_READ_OPTIONS_HINT = (
    "For the fields named above, press ctrl+p and choose “Open a corpus, choosing its columns”."
)


def format_notes_summary(notes: list[str]) -> str:
    """Join the source description, which is the first of `notes`, and the next few."""
    visible_notes = notes[: 1 + _MAX_SUMMARY_NOTES]
    return _join_notes_with_omitted_count(visible_notes, len(notes) - len(visible_notes))


def format_short_notes_summary(notes: list[str]) -> str:
    """Join the source description, which is the first of `notes`, and at most one short note."""
    source_description, *other_notes = notes
    short_notes = [
        note
        for note in other_notes
        if len(note) <= _MAX_SHORT_NOTE_LENGTH and not _has_option_reference(note)
    ][:1]
    return _join_notes_with_omitted_count(
        [source_description, *short_notes], len(other_notes) - len(short_notes)
    )


def _join_notes_with_omitted_count(visible_notes: list[str], omitted_count: int) -> str:
    lines = [format_app_message(note) for note in visible_notes]
    if omitted_count:
        lines.append(f"And {omitted_count} more: press ctrl+p and choose “Show the notes”.")
    return "\n".join(lines)


def _has_option_reference(note: str) -> bool:
    return format_app_message(note) != note


class NotesDialog(Dialog[None]):
    """Lists every note of `corpora`."""

    DEFAULT_CSS = """
    NotesDialog .dialog { width: 100; }
    NotesDialog Page { height: auto; max-height: 17; }
    """
    ACTIONS = (Action("escape,enter", "cancel", "Close the notes", "close", is_in_palette=False),)

    def __init__(self, corpora: list[Corpus]) -> None:
        super().__init__("Notes")
        self._corpora = corpora

    def compose_body(self) -> ComposeResult:
        lines = []
        for corpus in self._corpora:
            notes = [corpus.source_description, *map(format_app_message, corpus.notes)]
            if any(map(_has_option_reference, corpus.notes)):
                notes.append(_READ_OPTIONS_HINT)
            lines += [
                Text(sanitize_text(corpus.source), "bold"),
                *(Text(sanitize_text(note)) for note in notes),
                Text(),
            ]
        yield Page(lambda width: lines[:-1] or [Text("No file has been read.")])
