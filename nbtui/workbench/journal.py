"""The journal of unsaved changes, and recovery from it after a crash or a closed terminal.

A journal is a private SQLite file. On every platform its appends are atomic, and its lock ends with the
process, which distinguishes an abandoned journal from one in use. The keys of its entries are a stored
format.
"""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nbtui.core.arrays import IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError
from nbtui.core.files import get_state_directory, write_atomically
from nbtui.core.label_sets import LabelSet, parse_label_set
from nbtui.core.labels import DELETED, get_label_key
from nbtui.corpus.documents import ColumnsByName, Documents, to_text_series
from nbtui.corpus.formats.csv.formula_guard import unescape_formula_cells
from nbtui.corpus.schema.label_source import LABEL_SOURCE_COLUMN, MODEL_LABEL_SOURCE
from nbtui.corpus.sources.http import redact_source
from nbtui.corpus.table import ReadOptions
from nbtui.model.nbfile.reader import load_classifier
from nbtui.model.settings import Settings, add_missing_token_rules
from nbtui.services.corpus_loading import reload_corpus
from nbtui.services.legacy_checksums import build_escaped_documents, compute_legacy_journal_checksum
from nbtui.workbench.history import Change
from nbtui.workbench.migration import unescape_changes, unescape_classes, unescape_columns, unescape_settings
from nbtui.workbench.state import EMPTY_DOCUMENTS, Workbench

JOURNAL_SUFFIX = ".journal"
_MAX_QUOTED_TEXT_COUNT = 10_000  # a larger change, such as a merge of classes, stores no texts


def connect_journal(path: Path) -> sqlite3.Connection:
    """Open and lock the journal at `path`. Raises `sqlite3.Error` if another process has locked it."""
    connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        # No fsync on each key: the operating system keeps the written data if the process dies.
        connection.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF;"
            "BEGIN EXCLUSIVE; CREATE TABLE IF NOT EXISTS entries (json TEXT); COMMIT"
        )
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def encode_columns(columns: ColumnsByName) -> dict[str, list[str | None]]:
    return {name: column.to_list() for name, column in columns.items()}


def decode_columns(columns: dict[str, list[str | None]]) -> ColumnsByName:
    return {name: pl.Series(column, dtype=pl.String) for name, column in columns.items()}


def encode_change(change: Change) -> dict[str, Any]:
    """Return `change` as the JSON object of a journal entry."""
    return {
        "description": change.description,
        "positions": change.document_indices.tolist(),
        "labels": change.labels.tolist(),
        "text": change.text,
        "appended": None if change.appended_texts is None else change.appended_texts.to_list(),
        "appended_cells": encode_columns(change.appended_columns),
        "classes": change.classes,
        "settings": change.settings and change.settings.to_dict(),
        "guessed": None
        if change.is_model_labeled is None
        else np.flatnonzero(change.is_model_labeled).tolist(),
    }


def decode_classes(names: list[str], *, is_multi_label: bool) -> tuple[str, ...]:
    """Return stored class names, which in a multi-label corpus are those of label sets."""
    return tuple(parse_label_set(name) or LabelSet() for name in names) if is_multi_label else tuple(names)


def decode_change(entry: dict[str, Any], *, is_multi_label: bool = False) -> Change:
    """Invert `encode_change`."""
    model_labeled_rows = entry.get("guessed")  # indices into the change's documents
    return Change(
        entry["description"],
        np.array(entry["positions"], np.int64),
        np.array(entry["labels"], np.int32),
        entry["text"],
        None if entry["appended"] is None else to_text_series(entry["appended"]),
        decode_columns(entry.get("appended_cells", {})),
        None if entry["classes"] is None else decode_classes(entry["classes"], is_multi_label=is_multi_label),
        entry["settings"] and Settings(**add_missing_token_rules(entry["settings"])),
        None
        if model_labeled_rows is None
        else np.isin(np.arange(len(entry["positions"])), model_labeled_rows),
    )


class Journal:
    """The changes to one workbench since it was opened or saved. Its file exists only while there are any."""

    def __init__(self, workbench: Workbench) -> None:
        self._workbench = workbench
        self._connection: sqlite3.Connection | None = None
        self._path = get_state_directory() / f"{os.urandom(8).hex()}{JOURNAL_SUFFIX}"
        self.reset_baseline()

    def reset_baseline(self) -> None:
        """Discard the recorded changes, because the workbench now matches its files."""
        self.delete_file()
        workbench = self._workbench
        self._baseline = workbench.documents, workbench.settings
        self._file_indices: IntArray | None = None
        self._has_failed = False

    def delete_file(self) -> None:
        self.close()
        with suppress(OSError):
            self._path.unlink()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def record_change(self, change: Change) -> None:
        """Append `change`. Raises `InputError` the first time that the journal cannot be written."""
        if change.affects_only_topics:  # The topics have a file of their own.
            return
        if not self._workbench.is_modified or self._workbench.is_unsaved_table:
            self.reset_baseline()
        elif not self._has_failed:
            try:
                if self._connection is None:
                    self._write_baseline()
                self._append_entry(self._build_entry(change))
            except (OSError, sqlite3.Error) as error:
                self._has_failed = True  # later changes would make no sense without this one
                raise InputError(f"Edits cannot be kept safe from a crash ({error}). Save soon.") from error

    def _write_baseline(self) -> None:
        (documents, settings) = self._baseline
        workbench = self._workbench
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path.touch(mode=0o600)
        self._connection = connect_journal(self._path)
        # The file lacks the deleted documents, so a reopened corpus will have them at its end.
        is_deleted = documents.labels == DELETED
        if is_deleted.any():
            self._file_indices = np.argsort(np.argsort(is_deleted, kind="stable"))
        corpus = workbench.corpus
        self._append_entry(
            {
                "folder": str(Path.cwd()),
                "source": corpus and (str(corpus.path.absolute()) if corpus.path else corpus.source),
                "is_source_whole": corpus is None or corpus.is_source_reopenable,
                "options": corpus and corpus.read_options.to_dict(),
                "model": str(workbench.model_path),
                "model_stamp": workbench.model_file_signature,
                "detached": workbench.standalone_classifier is not None,
                "settings": settings.to_dict(),
                "classes": documents.classes,
                "is_unescaped": True,  # versions 0.1 and 0.2 did not undo the formula guard
                "exact_checksum": documents.checksum,
                "guessed": np.sort(
                    self._to_file_indices(np.flatnonzero(documents.is_model_labeled))
                ).tolist(),
                "deleted": documents.texts.filter(is_deleted).to_list(),
                "deleted_cells": encode_columns(
                    {name: column.filter(is_deleted) for name, column in documents.extra_columns.items()}
                ),
            }
        )

    def _to_file_indices(self, document_indices: IntArray) -> IntArray:
        """Return the indices that these documents will have in the reopened corpus."""
        document_indices = document_indices.copy()
        if self._file_indices is not None:
            is_original = document_indices < len(self._file_indices)
            document_indices[is_original] = self._file_indices[document_indices[is_original]]
        return document_indices

    def _build_entry(self, change: Change) -> dict[str, Any]:
        """Return the entry that applies `change` to the reopened corpus, with the texts of its documents."""
        document_indices = self._to_file_indices(change.document_indices)
        order = document_indices.argsort(kind="stable")
        mask = None if change.is_model_labeled is None else change.is_model_labeled[order]
        entry = encode_change(
            replace(
                change,
                document_indices=document_indices[order],
                labels=change.labels[order],
                is_model_labeled=mask,
            )
        )
        if change.appended_texts is None and len(order) <= _MAX_QUOTED_TEXT_COUNT:
            entry["texts"] = self._workbench.documents.texts.gather(change.document_indices[order]).to_list()
        return entry

    def _append_entry(self, entry: dict[str, Any]) -> None:
        assert self._connection is not None
        self._connection.execute("INSERT INTO entries VALUES (?)", [json.dumps(entry)])


@dataclass(frozen=True)
class RecoverableJournal:
    """A journal that no running app has locked."""

    path: Path
    modified_time: float  # seconds since the epoch
    base_record: dict[str, Any]  # the state before the first change
    change_records: list[dict[str, Any]]

    @property
    def source_name(self) -> str:
        name = self.base_record["model"] if self.base_record["detached"] else self.base_record["source"]
        return Path(redact_source(name)).name if name else "a new corpus"

    @property
    def requires_url(self) -> bool:
        """Whether the corpus is at a URL whose password or query was omitted from the journal."""
        return not self.base_record.get("is_source_whole", True)

    def delete_file(self) -> None:
        self.path.unlink(missing_ok=True)

    def restore_workbench(
        self, progress: ProgressCallback = ignore_progress, url: str | None = None
    ) -> tuple[Workbench, Journal]:
        """Return the workbench with the changes applied but unsaved, and a new journal that has them.

        `url` is the corpus's full URL, if `requires_url`. Raises `InputError` if the corpus has changed.
        """
        workbench, changes = self._load_base(url or self.base_record["source"], progress)
        signature = self.base_record["model_stamp"]
        workbench.mark_model_saved(Path(self.base_record["model"]), signature and tuple(signature))
        journal = Journal(workbench)
        try:
            for change_index, change in enumerate(changes):
                progress("Restoring changes", change_index / len(self.change_records))
                workbench.apply_change(change)
                journal.record_change(change)
        except BaseException:
            journal.delete_file()
            raise
        self.delete_file()
        return workbench, journal

    def _load_base(
        self, source: str | None, progress: ProgressCallback
    ) -> tuple[Workbench, Iterator[Change]]:
        """Return the workbench before the first change, and the changes to apply to it."""
        base = self.base_record
        corpus = None
        is_multi_label = bool(base["settings"].get("multi_label"))
        changes: Iterator[Change] = (
            decode_change(entry, is_multi_label=is_multi_label) for entry in self.change_records
        )
        if base["detached"]:
            return Workbench.from_classifier(load_classifier(Path(base["model"]))), changes
        if source:
            corpus = reload_corpus(source, ReadOptions.from_resolved_dict(base["options"]), progress)
        stored_documents = corpus.documents if corpus else EMPTY_DOCUMENTS
        settings = Settings(**add_missing_token_rules(base["settings"]))
        escaped = build_escaped_documents(corpus) if corpus and not base.get("is_unescaped") else None
        if escaped is not None:
            stored_documents = escaped
        if not self._matches_baseline(stored_documents, settings):
            raise InputError(f"{self.source_name} has changed since, so the changes no longer fit it.")
        documents = stored_documents.with_classes(
            decode_classes(base["classes"], is_multi_label=is_multi_label)
        )
        deleted_texts = to_text_series(base["deleted"])
        deleted_cells = decode_columns(base.get("deleted_cells", {}))
        if corpus and escaped is not None:
            changes = unescape_changes(changes, documents.with_appended_rows(deleted_texts, deleted_cells))
            settings = unescape_settings(settings, documents, documents.classes)
            documents = replace(unescape_classes(documents), texts=corpus.documents.texts)
            deleted_texts = unescape_formula_cells(deleted_texts)
            deleted_cells = unescape_columns(deleted_cells)
        documents = documents.with_appended_rows(deleted_texts, deleted_cells)
        is_model_labeled = documents.is_model_labeled.copy()
        is_model_labeled[base.get("guessed", [])] = True
        workbench = Workbench(replace(documents, is_model_labeled=is_model_labeled), settings, progress)
        workbench.attach_corpus(corpus)
        return workbench, changes

    def _matches_baseline(self, stored_documents: Documents, settings: Settings) -> bool:
        if not set(map(get_label_key, stored_documents.classes)) <= set(
            map(get_label_key, self.base_record["classes"])
        ):
            return False
        if "exact_checksum" in self.base_record:
            return bool(stored_documents.checksum == self.base_record["exact_checksum"])
        return bool(
            compute_legacy_journal_checksum(stored_documents, settings) == self.base_record["checksum"]
        )

    def convert_to_json_lines(self) -> Path:
        """Replace the journal by a readable JSON Lines file of its edits, and return that path."""
        path = self.path.with_suffix(".jsonl")
        with write_atomically(path, [self.path]) as file:
            for row in self._iter_readable_rows():
                file.write(f"{json.dumps(row, ensure_ascii=False)}\n".encode(errors="replace"))
        self.delete_file()
        return path

    def _iter_readable_rows(self) -> Iterator[dict[str, Any]]:
        """Yield a row for each document of each change, and one for each change without documents."""
        classes = self.base_record["classes"]
        for change in self.change_records:
            previous_classes = classes
            classes = change["classes"] or classes
            if not change["positions"]:
                renamed = {
                    is_original: new
                    for is_original, new in zip(previous_classes, classes, strict=False)
                    if is_original != new
                }
                yield {"edit": change["description"], "to": change["settings"] or renamed}
            texts = change.get("texts") or change["appended"] or [change["text"]] * len(change["positions"])
            columns = change.get("appended_cells", {})
            model_labeled_rows = set(change.get("guessed") or ())
            for row, (document_index, code) in enumerate(
                zip(change["positions"], change["labels"], strict=True)
            ):
                source = {LABEL_SOURCE_COLUMN: MODEL_LABEL_SOURCE} if row in model_labeled_rows else {}
                yield {name: column[row] for name, column in columns.items()} | {
                    "edit": "delete" if code == DELETED else change["description"],
                    "document": document_index + 1,
                    "text": texts[row],
                    "label": classes[code] if code >= 0 else None,
                    **source,
                }


def find_recoverable_journal(source: str | None) -> RecoverableJournal | None:
    """Return the newest journal for `source`, or if that is None for the working directory."""
    journals = []
    for path in get_state_directory().glob(f"*{JOURNAL_SUFFIX}"):
        # Locked by a running app, or cut off before its first change.
        with suppress(sqlite3.Error, OSError, ValueError):
            modified_time = path.stat().st_mtime
            with closing(connect_journal(path)) as connection:
                base, *changes = (
                    json.loads(row[0]) for row in connection.execute("SELECT json FROM entries")
                )
            if changes and _refers_to_source(base, source):
                journals.append(RecoverableJournal(path, modified_time, base, changes))
    return max(journals, key=lambda journal: journal.modified_time, default=None)


def _refers_to_source(base: dict[str, Any], source: str | None) -> bool:
    if source is None:
        return bool(base["folder"] == str(Path.cwd()))
    names = filter(None, (base["source"], base["model"]))
    return any(
        name in (source, redact_source(source)) or Path(name).resolve() == Path(source).resolve()
        for name in names
    )
