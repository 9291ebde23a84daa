"""Export through the one export dialog, and the sources that write predictions."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from nbtui.core.arrays import IntArray
from nbtui.core.errors import InputError
from nbtui.core.formatting import format_count
from nbtui.corpus.editable import Corpus
from nbtui.corpus.table import ReadOptions
from nbtui.tui.dialogs.export import ExportDialog, ExportSource, get_row_formats
from nbtui.tui.dialogs.notes import format_notes_summary
from nbtui.tui.session import Session
from nbtui.tui.workflows.read import prompt_for_source, read_with_options_prompt
from nbtui.tui.workflows.save import OutputSpec, check_output, confirm_output_path, suggest_derived_stem
from nbtui.workbench.labeling import has_only_class_names
from nbtui.workbench.predictions import (
    get_prediction_indices,
    get_workbench_input_paths,
    read_external_corpus,
    write_external_predictions,
    write_final_labels,
    write_predictions,
)

_PROGRESS_TITLE = "Writing the predictions"
_PREDICTIONS_DESCRIPTION = (
    "Every column, and three more: predicted, probability (its posterior) "
    "and confidence (the calibrated probability that it is correct)."
)
_LABEL_SETS_DESCRIPTION = "Every column, and two more: predicted (the labels) and probabilities (of each)."
_FINAL_LABELS_DESCRIPTION = (
    "One label column, with your label or else the model's, and label_source, which says whose. "
    "A workbook also gets a summary of the classes."
)


async def prompt_and_export(
    session: Session, sources: Sequence[ExportSource], other_inputs: Sequence[Corpus] = ()
) -> None:
    """Write the one of `sources` that the user chooses. It may replace no input, `other_inputs` included."""
    if not sources:
        raise InputError("There is nothing to export yet. Add documents, or open a corpus with ctrl+o.")
    input_paths = get_workbench_input_paths(session.workbench, other_inputs)

    def create_output_spec(source: ExportSource) -> OutputSpec:
        return OutputSpec("Export", source.output_kind, input_paths)

    dialog = ExportDialog(sources, lambda source, path: check_output(create_output_spec(source), path))
    source, path = await session.app.show_dialog(dialog)
    await source.write(await confirm_output_path(session.app, create_output_spec(source), path))


def get_prediction_sources(session: Session) -> list[ExportSource]:
    """Return the sources for the final labels, and for the predictions of all or the unlabelled documents."""
    workbench = session.workbench
    if workbench.standalone_classifier or len(workbench.classes) < 2:
        return []
    corpus = workbench.corpus or Corpus()

    async def write(indices: IntArray, path: Path) -> None:
        task = partial(write_predictions, workbench, indices, path)
        notes = await session.app.run_with_progress(_PROGRESS_TITLE, task, can_cancel=False)
        _notify_written(session, len(indices), path, notes)

    all_indices = get_prediction_indices(workbench)
    unlabeled_indices = get_prediction_indices(workbench, only_unlabeled=True)
    indices_by_scope = {format_count(len(all_indices), "document"): all_indices}
    if 0 < len(unlabeled_indices) < len(all_indices):
        indices_by_scope[f"the {len(unlabeled_indices):,} unlabelled"] = unlabeled_indices
    prediction_sources = [
        ExportSource(
            f"Predictions for {scope}",
            suggest_derived_stem(corpus, "predicted"),
            get_row_formats(corpus.copy_suffix),
            partial(write, indices),
            _describe_predictions(session),
        )
        for scope, indices in indices_by_scope.items()
    ]
    if has_only_class_names(workbench):
        return prediction_sources
    return [_create_final_labels_source(session, corpus, len(all_indices)), *prediction_sources]


def _create_final_labels_source(session: Session, corpus: Corpus, document_count: int) -> ExportSource:
    documents = format_count(document_count, "document")

    async def write(path: Path) -> None:
        task = partial(write_final_labels, session.workbench, path)
        notes = await session.app.run_with_progress("Writing the final labels", task, can_cancel=False)
        session.app.show_notification("\n".join([f"Wrote {documents} to {path.name}", *notes]))

    return ExportSource(
        f"Final labels for {documents}",
        suggest_derived_stem(corpus, "labelled"),
        get_row_formats(".xlsx"),
        write,
        _FINAL_LABELS_DESCRIPTION,
    )


async def predict_external_file(session: Session) -> None:
    """Ask for a file, and export its rows with their predictions."""
    app = session.app
    if len(session.workbench.classes) < 2:
        raise InputError("There is nothing to predict until there are two classes.")
    source = await prompt_for_source(
        app, "Predict another file", "Texts to classify. They are not added to the corpus."
    )
    read = partial(read_external_corpus, session.workbench, source)
    corpus = await read_with_options_prompt(app, source, ReadOptions(), read, require_labels=False)
    session.loaded_corpora.append(corpus)

    async def write(path: Path) -> None:
        task = partial(write_external_predictions, session.workbench, corpus, path)
        notes = await app.run_with_progress(_PROGRESS_TITLE, task, can_cancel=False)
        input_notes = format_notes_summary([corpus.source_description, *corpus.notes])
        _notify_written(session, len(corpus.documents), path, [input_notes, *notes])

    export_source = ExportSource(
        f"Predictions for {format_count(len(corpus.documents), 'document')}",
        suggest_derived_stem(corpus, "predicted"),
        get_row_formats(corpus.copy_suffix),
        write,
        _describe_predictions(session),
    )
    await prompt_and_export(session, [export_source], [corpus])


def _describe_predictions(session: Session) -> str:
    return (
        _PREDICTIONS_DESCRIPTION if session.workbench.label_scheme.is_exclusive else _LABEL_SETS_DESCRIPTION
    )


def _notify_written(session: Session, prediction_count: int, path: Path, notes: list[str]) -> None:
    summary = f"Wrote {format_count(prediction_count, 'prediction')} to {path.name}"
    session.app.show_notification("\n".join([summary, *notes]))
