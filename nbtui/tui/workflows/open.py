"""Open a workbench: at startup, from a file, from a recovered journal, or empty."""

import gc
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from nbtui import DEFAULT_MODEL
from nbtui.core.errors import InputError, OperationCanceledError
from nbtui.core.formatting import format_count
from nbtui.corpus.table import ReadOptions
from nbtui.model.nbfile.header import is_model_source
from nbtui.model.settings import Settings, SettingsOverrides
from nbtui.tui.dialogs.base import ChoiceDialog
from nbtui.tui.dialogs.notes import format_short_notes_summary
from nbtui.tui.runtime.option_names import format_app_message
from nbtui.tui.runtime.tasks import BaseApp
from nbtui.tui.session import Session
from nbtui.tui.workflows.read import prompt_for_source, read_with_options_prompt
from nbtui.tui.workflows.save import confirm_unsaved_changes
from nbtui.workbench.journal import Journal, find_recoverable_journal
from nbtui.workbench.labeling import should_start_labeling
from nbtui.workbench.persistence import OpenResult, create_empty_workbench, open_workbench
from nbtui.workbench.state import Workbench

_GC_THRESHOLD = 20_000  # few enough that one collection fits in a frame
_OPEN_PROMPT = (
    "A corpus (a file, a directory or a URL), a table of words by classes or a .NB model. "
    "Type example: for the bundled corpora alone."
)
_URL_PROMPT = "Give the whole URL of the corpus. Its password and query were not stored."
_NO_LABELS_MESSAGE = "No document has a label yet. Press l to label the one at the cursor."
DEFAULT_EXAMPLE_SOURCE = "example:movie-review"
DEFAULT_EXAMPLE_TEXT = "fast, couple, shoot, fly"


async def display_workbench(
    app: BaseApp, workbench: Workbench, journal: Journal | None = None, retrained: Workbench | None = None
) -> None:
    corpus = workbench.corpus
    text = corpus and (DEFAULT_EXAMPLE_TEXT if corpus.source == DEFAULT_EXAMPLE_SOURCE else corpus.test_text)
    await app.show_workbench(workbench, text or "", journal, retrained)


async def open_initial_source(
    app: BaseApp, source: str | None, options: ReadOptions, overrides: SettingsOverrides
) -> None:
    # Imported modules are never garbage, and a collection that scanned them would delay a frame.
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
    try:
        if not await _try_recover_journal(app, source):
            source = source or (DEFAULT_MODEL if Path(DEFAULT_MODEL).exists() else DEFAULT_EXAMPLE_SOURCE)
            await _open_source(app, source, options, overrides)
    except OperationCanceledError:
        await display_workbench(app, create_empty_workbench(Settings().with_overrides(overrides)))


async def prompt_and_open_source(
    session: Session, *, ask_format: bool = False, dropped_path: str = ""
) -> None:
    app, corpus = session.app, session.workbench.corpus
    initial_text = corpus.source if ask_format and corpus else dropped_path
    source = await prompt_for_source(app, "Open", _OPEN_PROMPT, initial_text)
    await confirm_unsaved_changes(session, "open another")
    if not await _try_recover_journal(app, source):
        await _open_source(
            app, source, ReadOptions(), SettingsOverrides(), ask_format and not is_model_source(source)
        )


async def open_empty_workbench(session: Session) -> None:
    await confirm_unsaved_changes(session, "start a new corpus")
    await display_workbench(session.app, create_empty_workbench(Settings()))


async def open_retrained_workbench(session: Session) -> None:
    if session.retrained_workbench is None:
        raise InputError(
            "There is nothing to retrain: only a model whose corpus has changed on disk needs it."
        )
    await confirm_unsaved_changes(session, "retrain")
    await display_workbench(session.app, session.retrained_workbench)


async def _open_source(
    app: BaseApp, source: str, options: ReadOptions, overrides: SettingsOverrides, ask_format: bool = False
) -> None:
    opened = await read_with_options_prompt(
        app,
        source,
        options,
        lambda read_options, progress: open_workbench(source, read_options, overrides, progress),
        ask_format=ask_format,
    )
    await display_workbench(app, opened.workbench, retrained=opened.retrained_workbench)
    if message := _format_open_message(opened):
        app.show_notification(message)
    if opened.retrained_workbench and opened.retrained_workbench.corpus:
        app.input_queue.discard_pending_events()
        message = (
            f"{Path(opened.retrained_workbench.corpus.source).name} has changed since this model was saved."
        )
        with suppress(OperationCanceledError):
            await app.show_dialog(
                ChoiceDialog(
                    "The corpus has changed", message, {"r": "retrain on it"}, "keep the saved model"
                )
            )
            await display_workbench(app, opened.retrained_workbench)


def _format_open_message(opened: OpenResult) -> str:
    workbench, lines = opened.workbench, [format_app_message(note) for note in opened.notes]
    if opened.file_notes:
        lines.append(format_short_notes_summary(opened.file_notes))
    has_label_tab = workbench.settings.accepts_unlabeled or should_start_labeling(
        workbench, is_restored=False
    )
    if len(workbench.documents) and not (workbench.classes or has_label_tab):
        lines.append(_NO_LABELS_MESSAGE)
    return "\n".join(lines)


async def _try_recover_journal(app: BaseApp, source: str | None) -> bool:
    """Offer to restore the unsaved changes of an earlier run, and return whether they were restored."""
    journal = find_recoverable_journal(source)
    if journal is None:
        return False
    app.input_queue.discard_pending_events()
    modified_time = time.strftime("%Y-%m-%d %H:%M", time.localtime(journal.modified_time))
    changes = format_count(len(journal.change_records), "unsaved change")
    message = f"nbtui stopped with {changes} to {journal.source_name}, the last made at {modified_time}."
    question = ChoiceDialog("Unsaved changes", message, {"r": "restore", "d": "discard"}, "decide later")
    try:
        if await app.show_dialog(question) == "d":
            journal.delete_file()
            return False
        url = (
            (source or await prompt_for_source(app, "Restore", _URL_PROMPT)) if journal.requires_url else None
        )
        restore = partial(journal.restore_workbench, url=url)
        await display_workbench(app, *await app.run_with_progress("Restoring", restore, can_cancel=False))
    except OperationCanceledError:
        return False
    except InputError as error:
        # A dialog, because the corpus opens next, and its own message would replace this one.
        reason = format_app_message(error.message)
        export_path = journal.convert_to_json_lines()
        message = f"{reason}\n\nThey are written out, with their texts, in\n{export_path}"
        with suppress(OperationCanceledError):
            await app.show_dialog(ChoiceDialog("The changes could not be restored", message, {}, "continue"))
        return False
    return True
