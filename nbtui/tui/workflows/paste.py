"""Preview pasted lines, and apply them as documents or as a model."""

from dataclasses import dataclass
from functools import partial

from textual.message import Message

from nbtui.core.errors import InputError
from nbtui.core.formatting import format_count
from nbtui.corpus.formats.exercises.pages import MAX_PAGE_CHARACTERS
from nbtui.corpus.preview import PasteParseCandidate, find_paste_candidates, is_labeled_paste
from nbtui.corpus.table import AmbiguousInputError, TermClassTable
from nbtui.model.settings import Settings, SettingsOverrides
from nbtui.tui.dialogs.base import Dialog
from nbtui.tui.dialogs.notes import format_notes_summary
from nbtui.tui.dialogs.paste import (
    PasteDialog,
    PastePreview,
    build_documents_preview,
    build_word_table_preview,
)
from nbtui.tui.runtime.tasks import BaseApp
from nbtui.tui.session import Session
from nbtui.tui.tabs.explore.active_document import ActiveDocument
from nbtui.tui.workflows.save import confirm_unsaved_changes
from nbtui.workbench.edits import make_bulk_add_change
from nbtui.workbench.journal import Journal
from nbtui.workbench.persistence import create_empty_workbench, create_table_workbench
from nbtui.workbench.state import ReplacedWorkbench, Workbench, sort_document_classes

_PARSE_PROGRESS_TITLE = "Reading what was pasted"
_APPEND_CHOICE = {"a": "add to this corpus"}
_NEW_CORPUS_CHOICE = {"n": "new corpus"}
_SINGLE_TEXT_CHOICE = {"t": "paste as one text"}
_MAIN_SCREEN_DEPTH = 2  # the splash screen is below it


@dataclass
class PasteAccepted(Message):
    """Posted to the main screen once every dialog and screen above it has been closed."""

    content: PasteParseCandidate | TermClassTable
    replaces_corpus: bool


def should_preview_paste(pasted: str) -> bool:
    """Whether a paste should be previewed, even if a text box has the focus."""
    return is_labeled_paste(_normalize_newlines(pasted[: 2 * MAX_PAGE_CHARACTERS]))


async def preview_paste(
    app: BaseApp, session: Session | None, pasted: str, *, can_insert: bool = False
) -> bool:
    """Show how `pasted` is read, above the current screen, and post `PasteAccepted` if the user accepts.

    `can_insert` says that a text box has the focus. Returns False if `pasted` should go into that box.
    """
    if len(pasted.strip().splitlines()) < 2:
        raise InputError("Paste several lines or a table here. For one document, press a in the corpus pane.")
    try:
        parsed = await app.run_with_progress(
            _PARSE_PROGRESS_TITLE, lambda _: find_paste_candidates(_normalize_newlines(pasted))
        )
    except InputError as error:
        if can_insert:
            return False
        raise _translate_paste_error(error) from None
    candidates: list[PasteParseCandidate | TermClassTable] = (
        [parsed] if isinstance(parsed, TermClassTable) else [*parsed]
    )
    can_add = (
        session and not session.workbench.standalone_classifier and not isinstance(parsed, TermClassTable)
    )
    choices = (
        _NEW_CORPUS_CHOICE | (_APPEND_CHOICE if can_add else {}) | (_SINGLE_TEXT_CHOICE if can_insert else {})
    )
    dialog = PasteDialog([_build_preview(candidate) for candidate in candidates], choices)
    choice = await app.show_dialog(dialog)
    if choice in _SINGLE_TEXT_CHOICE:
        return False
    message = PasteAccepted(candidates[dialog.selected_index], replaces_corpus=choice in _NEW_CORPUS_CHOICE)
    app.input_queue.prepend_callback(partial(_post_to_main_screen, app, message))
    return True


async def _post_to_main_screen(app: BaseApp, message: PasteAccepted) -> None:
    """Close one screen in each input step, so that the workflow of a canceled dialog ends first."""
    if isinstance(app.screen, Dialog):
        app.screen.action_cancel()
    elif len(app.screen_stack) > _MAIN_SCREEN_DEPTH:
        await app.pop_screen()
    else:
        app.screen.post_message(message)
        return
    app.input_queue.prepend_callback(partial(_post_to_main_screen, app, message))


async def apply_paste(session: Session, message: PasteAccepted) -> str | None:
    """Return the test document if it belongs in the classifier of `session`, which is then still open."""
    content = message.content
    if isinstance(content, TermClassTable):
        await _start_from_table(session, content)
    elif message.replaces_corpus:
        await _start_from_documents(session, content)
    else:
        await session.apply_change(make_bulk_add_change(session.workbench.documents, content.documents))
        session.app.show_notification(
            f"Added {format_count(len(content.documents), 'document')}. ctrl+z undoes it."
        )
        return content.test_text
    return None


def _normalize_newlines(pasted: str) -> str:
    """Terminals send line breaks as CR."""
    return pasted.replace("\r\n", "\n").replace("\r", "\n")


def _translate_paste_error(error: InputError) -> InputError:
    """A paste has no fields for options, so the message says where they are."""
    if not isinstance(error, AmbiguousInputError):
        return error
    return InputError(
        "The pasted lines could be read in several ways. Save them as a file and open that with ctrl+o, "
        "which shows these fields. ",
        error.message,
    )


def _build_preview(content: PasteParseCandidate | TermClassTable) -> PastePreview:
    if isinstance(content, TermClassTable):
        message = f"{content.source_description}. It makes a model without a corpus, whose priors are equal."
        return PastePreview(message, build_word_table_preview(content))
    summary = f"{format_count(len(content.documents), 'document')}. {content.description}"
    return PastePreview(
        format_notes_summary([summary, *content.notes]),
        build_documents_preview(content.documents),
        content.test_text,
    )


async def _start_from_table(session: Session, table: TermClassTable) -> None:
    workbench = await session.app.run_with_progress(
        _PARSE_PROGRESS_TITLE, lambda _: create_table_workbench(table, "pasted table", Settings())
    )
    workbench.mark_model_outdated()
    await confirm_unsaved_changes(session, "start a new corpus")
    await _replace_workbench(session, workbench, "", None)


async def _start_from_documents(session: Session, candidate: PasteParseCandidate) -> None:
    """Open the documents in a new workbench, so that saving cannot replace the rows of the open file."""
    workbench = create_empty_workbench(
        Settings().with_overrides(SettingsOverrides().for_classes(candidate.documents.classes))
    )
    change = make_bulk_add_change(workbench.documents, sort_document_classes(candidate.documents))
    prepared = await session.app.run_with_progress("Counting", workbench.create_training_task(change))
    await confirm_unsaved_changes(session, "start a new corpus")
    journal = Journal(workbench)
    workbench.apply_change(change, prepared)
    try:
        journal.record_change(change)
    except InputError as error:
        session.app.show_notification(error.message, "warning")
    await _replace_workbench(session, workbench, candidate.test_text or "", journal)


async def _replace_workbench(
    session: Session, workbench: Workbench, text: str, journal: Journal | None
) -> None:
    replaced = ReplacedWorkbench(
        session.workbench,
        session.get_shared_state(ActiveDocument).typed_text,
        workbench.history.latest_entry.model_version,
    )
    await session.app.show_workbench(workbench, text, journal, None, replaced)
