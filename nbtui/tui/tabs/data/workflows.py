"""The edits of the corpus that show a dialog, or read or write a file. Each is called from a workflow."""

from functools import partial
from pathlib import Path

from nbtui.core.arrays import IntArray
from nbtui.core.concurrency import ProgressCallback
from nbtui.core.errors import InputError
from nbtui.core.formatting import format_count
from nbtui.corpus.append_columns import write_document_subset
from nbtui.corpus.editable import Corpus, read_corpus
from nbtui.corpus.table import ReadOptions
from nbtui.evaluation.label_audit import find_exact_duplicates
from nbtui.services.column_matching import ColumnMatcher
from nbtui.tui.dialogs.export import ExportSource, get_row_formats
from nbtui.tui.dialogs.notes import format_notes_summary
from nbtui.tui.session import Session
from nbtui.tui.tabs.data.document_form import DocumentForm
from nbtui.tui.tabs.data.document_list import DocumentList
from nbtui.tui.tabs.data.notes import render_metadata_cells
from nbtui.tui.workflows.read import prompt_for_source, read_with_options_prompt
from nbtui.tui.workflows.save import suggest_derived_stem
from nbtui.workbench.edits import (
    get_document_label,
    make_add_change,
    make_bulk_add_change,
    make_delete_change,
    make_edit_change,
)
from nbtui.workbench.persistence import get_workbench_source_paths


async def add_document(session: Session, initial_label: str) -> None:
    workbench = session.workbench
    build_change = partial(make_add_change, workbench.documents)
    form = DocumentForm(
        "Add a document", "", initial_label, workbench.assignable_classes, session.palette, build_change
    )
    await session.apply_change(await session.app.show_dialog(form))


async def edit_document(session: Session, document_index: int) -> None:
    workbench = session.workbench
    documents = workbench.documents
    form = DocumentForm(
        f"Document {document_index + 1}",
        documents.texts[document_index],
        get_document_label(documents, document_index),
        workbench.assignable_classes,
        session.palette,
        partial(make_edit_change, documents, document_index),
        render_metadata_cells(workbench, document_index),
    )
    await session.apply_change(await session.app.show_dialog(form))


async def delete_exact_duplicates(session: Session) -> None:
    session.workbench.require_documents()
    documents = session.workbench.documents
    duplicate_indices = await session.app.run_with_progress(
        "Finding duplicates", lambda _: find_exact_duplicates(documents.texts, documents.labels)
    )
    if not len(duplicate_indices):
        raise InputError("No document has the same text and label as another.")
    await session.apply_change(make_delete_change(duplicate_indices))
    deleted_count = format_count(len(duplicate_indices), "exact duplicate")
    session.app.show_notification(f"Deleted {deleted_count}. ctrl+z brings them back.")


async def import_documents(session: Session) -> Corpus:
    """Ask for a file, append its documents to the corpus, and return it."""
    app = session.app
    workbench = session.workbench
    workbench.require_documents()
    source = await prompt_for_source(
        app, "Import a file of texts", "One text a line, or a table. Labels in it are kept."
    )
    corpus_options = workbench.corpus.read_options if workbench.corpus else ReadOptions()
    matcher = ColumnMatcher(corpus_options)

    def read_source(options: ReadOptions, progress: ProgressCallback) -> Corpus:
        if workbench.settings.multi_label:
            options = options.for_multi_label_model(corpus_options)
        return read_corpus(
            source,
            options,
            progress=progress,
            require_labels=False,
            resolve_options=matcher.match_text_and_label_columns,
        )

    corpus = await read_with_options_prompt(app, source, ReadOptions(), read_source, require_labels=False)
    await session.apply_change(make_bulk_add_change(workbench.documents, corpus.documents))
    session.loaded_corpora.append(corpus)
    workbench.imported_paths += corpus.source_paths
    summary = f"Added {format_count(len(corpus.documents), 'document')}. {corpus.source_description}"
    app.show_notification(format_notes_summary([summary, *corpus.notes]))
    return corpus


def list_row_export_sources(session: Session) -> list[ExportSource]:
    """Return the export of the marked documents, or else of all that are listed, if there are any."""
    document_list = session.get_shared_state(DocumentList)
    if not len(document_list):
        return []
    corpus = session.workbench.corpus or Corpus()

    async def write_rows(path: Path) -> None:
        listed_indices = await document_list.wait_for_indices()
        selection = document_list.selection
        await _write_rows(session, corpus, selection.document_indices if selection else listed_indices, path)

    title = "Marked rows" if document_list.selection else "Listed rows"
    row_count = format_count(len(document_list.selection or document_list), "document")
    description = f"{row_count}, with every column."
    stem = suggest_derived_stem(corpus, "selection")
    return [ExportSource(title, stem, get_row_formats(corpus.copy_suffix), write_rows, description)]


async def _write_rows(session: Session, corpus: Corpus, document_indices: IntArray, path: Path) -> None:
    documents = session.workbench.documents
    source_paths = [*get_workbench_source_paths(session.workbench), *filter(None, [corpus.path])]
    await session.app.run_with_progress(
        "Exporting",
        lambda _: write_document_subset(corpus, documents, document_indices, path, source_paths),
        can_cancel=False,
    )
    session.app.show_notification(
        f"Exported {format_count(len(document_indices), 'document')} to {path.name}"
    )
