"""Save the corpus and the model, and confirm anything that would lose data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nbtui import DEFAULT_MODEL
from nbtui.core.errors import InputError
from nbtui.core.files import OutputKind, check_output_path, get_file_signature, is_same_file
from nbtui.corpus.editable import Corpus
from nbtui.model.nbfile.writer import MODEL_OUTPUT_KIND
from nbtui.tui.dialogs.base import ChoiceDialog
from nbtui.tui.dialogs.export import ROWS_OUTPUT
from nbtui.tui.dialogs.picker import PathPicker, expand_picker_path
from nbtui.tui.runtime.option_names import format_app_message
from nbtui.tui.runtime.tasks import BaseApp
from nbtui.tui.session import Session
from nbtui.workbench.persistence import (
    get_source_stem,
    get_workbench_source_paths,
    save_corpus_metadata,
    should_save_corpus,
    write_corpus,
    write_model,
)

_FIRST_SAVE_MESSAGE = "Choose a name for the model. Later saves use it without asking."
_CALIBRATION_LOST_MESSAGE = (
    "The calibration is lost: it was for the earlier settings, and a new one needs the corpus. "
    "To keep it, undo the change with ctrl+z and save again."
)


@dataclass(frozen=True)
class OutputSpec:
    """The kind of a file that is about to be written, and the `inputs` that it must not replace."""

    title: str  # of its dialogs
    kind: OutputKind
    inputs: Sequence[Path]


async def prompt_for_output_path(
    app: BaseApp, output: OutputSpec, suggested_path: Path, message: str = ""
) -> Path:
    """Ask for a path that the output guard allows. If a file is there, the user has agreed to replace it."""
    picker = PathPicker(output.title, message=message, initial_text=str(_shorten_path(suggested_path)))
    path = expand_picker_path(await app.show_dialog(picker)).absolute()
    if not path.suffix and path.name:
        path = path.with_suffix(suggested_path.suffix)
    return await confirm_output_path(app, output, path)


async def confirm_output_path(
    app: BaseApp, output: OutputSpec, path: Path, reason: str = "is already there"
) -> Path:
    """Return `path` or another one. The user's confirmation stands for the guard's `force`."""
    check_output(output, path)
    if get_file_signature(path) is None:
        return path
    message = f"{path.name} {reason}."
    if output.kind.description and not output.kind.matches_file(path):
        message += f" It is not {output.kind.description}."
    if (
        await app.show_dialog(
            ChoiceDialog(output.title, message, {"r": "replace it", "n": "choose a new name"})
        )
        == "r"
    ):
        return path
    return await prompt_for_output_path(app, output, _find_unused_path(path))


def check_output(output: OutputSpec, path: Path) -> None:
    """Raise `InputError` if `path` may not be written, even with the user's confirmation."""
    check_output_path(_shorten_path(path), output.kind, output.inputs, force=True)
    if output.kind is ROWS_OUTPUT:
        _check_outside_corpus(path, output.inputs)


def _shorten_path(path: Path) -> Path:
    """Return `path` relative to the working directory, if it is inside it."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def suggest_derived_stem(corpus: Corpus, purpose: str) -> str:
    """Return a path without suffix beside `corpus`: "data/mail-predicted" if `purpose` is "predicted"."""
    directory = corpus.path.resolve().parent if corpus.path else Path.cwd()
    return str(_shorten_path(directory / f"{get_source_stem(corpus.source) or 'corpus'}-{purpose}"))


def _check_outside_corpus(path: Path, inputs: Sequence[Path]) -> None:
    """Refuse a new table in an input directory, where it would be read as more documents."""
    for input_path in inputs:
        if any(is_same_file(directory, input_path) for directory in path.resolve().parents):
            raise InputError(
                f"{path.name} would be part of the input {input_path.name}. Choose another directory."
            )


def _find_unused_path(path: Path) -> Path:
    names = (path.with_stem(f"{path.stem}-{number}") for number in range(2, 1000))
    return next((name for name in names if get_file_signature(name) is None), path)


async def save_session(session: Session, *, ask_names: bool = False) -> None:
    """Save the model, and the corpus if it changed. `ask_names` prompts for both paths."""
    app = session.app
    workbench = session.workbench
    model_path = await _resolve_model_path(session, ask_names)
    saved_names = [model_path.name]
    notes: list[str] = []
    if should_save_corpus(workbench) or (ask_names and not workbench.standalone_classifier):
        name, notes = await _save_corpus(session, model_path, ask_names)
        saved_names.append(name)
    try:
        await _run_save_task(app, lambda: save_corpus_metadata(workbench))
        await _run_save_task(app, lambda: write_model(workbench, model_path))
        workbench.mark_model_saved(model_path, get_file_signature(model_path))
        session.journal.reset_baseline()
    finally:
        session.refresh_views()
    if workbench.has_lost_calibration:
        notes = [*notes, _CALIBRATION_LOST_MESSAGE]
    message = "\n".join([f"Saved {' and '.join(saved_names)}", *map(format_app_message, notes)])
    app.show_notification(message, "warning" if workbench.has_lost_calibration else "information")


async def _save_corpus(session: Session, model_path: Path, ask_name: bool) -> tuple[str, list[str]]:
    """Save the corpus, and return its file name and, for a new file, the notes on it."""
    workbench = session.workbench
    previous_corpus = workbench.corpus
    new_path = await _resolve_corpus_path(session, model_path, ask_name)
    if new_path and new_path.resolve() == model_path.resolve():
        raise InputError("The corpus and the model need different names.")
    corpus = await _run_save_task(session.app, lambda: write_corpus(workbench, new_path))
    workbench.mark_corpus_saved(corpus)
    session.journal.reset_baseline()
    return Path(corpus.source).name, corpus.notes if new_path and corpus is not previous_corpus else []


async def _run_save_task[T](app: BaseApp, write: Callable[[], T]) -> T:
    try:
        return await app.run_with_progress("Saving", lambda _: write(), can_cancel=False)
    except InputError as error:
        raise InputError(
            error.message, " Your changes are still here; ctrl+p, “Save as” puts them elsewhere."
        ) from error


async def _resolve_model_path(session: Session, ask_name: bool) -> Path:
    app = session.app
    workbench = session.workbench
    output = OutputSpec("Save the model", MODEL_OUTPUT_KIND, get_workbench_source_paths(workbench))
    path = workbench.model_path
    if ask_name:
        path = await prompt_for_output_path(app, output, path)
    elif workbench.model_file_signature is None and path.name != DEFAULT_MODEL:
        path = await prompt_for_output_path(app, output, path, _FIRST_SAVE_MESSAGE)
    elif get_file_signature(path) != workbench.model_file_signature:
        reason = (
            "was changed by another program"
            if workbench.model_file_signature
            else "is already there, and is not the model you opened"
        )
        path = await confirm_output_path(app, output, path, reason)
    else:
        check_output_path(path, output.kind, output.inputs)
    return path


async def _resolve_corpus_path(session: Session, model_path: Path, ask_name: bool) -> Path | None:
    """Return the path for the corpus, or None to update its file in place."""
    app = session.app
    corpus = session.workbench.corpus
    output = OutputSpec("Save the corpus", ROWS_OUTPUT, [model_path])
    sibling_path = model_path.with_suffix(corpus.copy_suffix if corpus else ".csv")
    if corpus is None or corpus.path is None:
        if ask_name:
            return await prompt_for_output_path(app, output, sibling_path)
        return await confirm_output_path(
            app, output, sibling_path, "is already there, and is not the corpus you opened"
        )
    copy_path = (
        corpus.path.absolute().parent
        / f"{corpus.path.resolve().name.split('.')[0]}-edited{corpus.copy_suffix}"
    )
    if ask_name:
        return await prompt_for_output_path(app, output, copy_path)
    if corpus.has_changed_on_disk():
        message = f"Another program has changed {corpus.path.name} since you opened it."
        choices = {"n": "save to a new file", "r": "replace its changes"}
        if await app.show_dialog(ChoiceDialog(output.title, message, choices)) == "n":
            return await prompt_for_output_path(app, output, copy_path)
    documents = session.workbench.documents
    if save_error := await app.run_with_progress(
        "Saving", lambda _: corpus.find_save_error(documents), can_cancel=False
    ):
        message = f"{corpus.path.name} cannot be updated in place. {format_app_message(save_error)}"
        return await prompt_for_output_path(
            app, output, copy_path, f"{message} Save its rows to a new file beside it:"
        )
    return None


async def confirm_unsaved_changes(session: Session, next_action: str) -> None:
    """Ask to save or discard any changes before `next_action`. Raises `OperationCanceledError` on escape."""
    if session.workbench.is_modified:
        question = ChoiceDialog(
            "Unsaved changes", f"Save your changes before you {next_action}?", {"s": "save", "d": "discard"}
        )
        if await session.app.show_dialog(question) == "s":
            await save_session(session)
