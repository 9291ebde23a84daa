"""`Corpus`: a source loaded whole, so that edits of its documents can be saved in place or to a new file."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError
from nbtui.core.files import FileSignature, expand_user_path, get_file_signature, is_same_file
from nbtui.core.label_sets import is_multi_label
from nbtui.corpus.documents import Documents, SourceRows, deduplicate_names, resolve_column_names
from nbtui.corpus.export import (
    DELIMITED_FORMAT,
    OutputFormat,
    get_format_suffix,
    has_writable_format,
    iter_edited_frames,
    open_output_file,
)
from nbtui.corpus.formats.csv.table import DelimitedTable
from nbtui.corpus.reader import (
    DEFAULT_READ_OPTIONS,
    PASTED_SOURCE_NAME,
    DocumentStream,
    OpenedTable,
    ReadOptionsResolver,
    keep_read_options,
    open_pasted_table,
    open_source,
    open_table,
    select_columns,
)
from nbtui.corpus.schema.columns import format_column_reference, format_label_reference
from nbtui.corpus.schema.label_source import LABEL_SOURCE_COLUMN
from nbtui.corpus.sources.byte_stream import check_memory_limit
from nbtui.corpus.sources.compression import Compression
from nbtui.corpus.sources.http import redact_source
from nbtui.corpus.sources.resolver import EXAMPLE_PREFIX
from nbtui.corpus.table import (
    AmbiguousInputError,
    MissingLabelsError,
    OriginalFile,
    ReadOptions,
    TablePatcher,
    TermClassTable,
    TermClassTableError,
    UnsupportedEditError,
    WorkbookCopier,
)

_ROW_OVERHEAD_BYTES = 64
_SMALL_FILE_BYTES = 2**18
_TERM_AND_NUMBERS_LINE = rb"\n[^\s,;|]+(?:[,;|\t] ?[0-9./eE-]+){2,}\r?\n"


@dataclass(frozen=True, eq=False)
class PatchingSaver:
    """Saves edits into a copy of the file's original `content`, so that everything else is preserved.

    Both methods raise `UnsupportedEditError` if the format cannot represent an edit.
    """

    source_rows: SourceRows
    read_options: ReadOptions
    content: bytes
    patcher: TablePatcher
    can_name_source_column: bool  # Whether a reader would recognize an added `label_source` column.

    def build_patched_content(self, edited: Documents) -> bytes:
        edits = self.source_rows.compute_row_edits(edited)
        if LABEL_SOURCE_COLUMN in edits.column_names and not self.can_name_source_column:
            raise UnsupportedEditError(
                f"it has no header that could name the new column {LABEL_SOURCE_COLUMN!r}"
            )
        return self.patcher(OriginalFile(self.content, self.source_rows.get_line_spans()), edits)

    def write_documents(self, edited: Documents, file: IO[bytes]) -> ReadOptions:
        """Write `edited` to `file`, and return the options that read it back."""
        file.write(self.build_patched_content(edited))
        rows = self.source_rows
        selection = rows.get_edited_selection(edited)
        if selection == rows.selection:
            return self.read_options
        names = deduplicate_names(
            [
                *rows.get_edited_names(selection),
                *(selection.notation.get_added_columns() or [rows.new_label_name]),
            ]
        )
        if self.read_options.header is False:
            return replace(self.read_options, label=str(len(names)))
        return replace(self.read_options, label=format_label_reference(names, selection.label_indices))


@dataclass(frozen=True, eq=False)
class NewTableSaver:
    """Saves every row and column as a new table with a header."""

    source_rows: SourceRows
    output_format: OutputFormat
    source_options: ReadOptions  # Their `header_rows` and `repair` apply to the copy too.

    def write_documents(self, edited: Documents, file: IO[bytes]) -> ReadOptions:
        """Write `edited` to `file`, and return the options that read it back."""
        edits = self.source_rows.compute_row_edits(edited)
        frames = iter_edited_frames(self.source_rows, edits, self.output_format)
        self.output_format.write_table(edits.column_names, frames, file)
        is_delimited = self.output_format.format_name == DELIMITED_FORMAT
        names = edits.column_names if is_delimited else deduplicate_names(edits.column_names)
        text_indices = self.source_rows.selection.text_indices
        label_indices = self.source_rows.get_edited_selection(edited).label_indices
        return ReadOptions(
            text=tuple(format_column_reference(names, index) for index in text_indices),
            label=format_label_reference(names, label_indices),
            header_rows=self.source_options.header_rows,
            repair=self.source_options.repair,
            header=True,
            separator=self.output_format.separator if is_delimited else None,
            quote='"' if is_delimited else None,
        )


@dataclass(eq=False)
class _SaveTarget:
    """The file that `Corpus.save` replaces."""

    path: Path
    file_signature: FileSignature | None  # As of the last read or save.
    saver: PatchingSaver | NewTableSaver
    compression: Compression | None


@dataclass(eq=False)
class Corpus:
    """The documents of a source, and the state that is needed to save edits of them.

    In every method, `edited` is `documents` after any edits: it has the same indices, with new ones last.

    Attributes:
        source: The source as `redact_source` gives it, which is safe to display.
        read_options: Explicit options that read the source, or the last file saved, in the same way again.
        is_source_reopenable: Whether `source` is enough to read it again. A redacted URL is not.
        source_paths: The local files and directories that the rows came from.
        output_format: The conventions of the source file, for new files to follow.
        workbook: The workbook, if the rows are one of its sheets.
        test_text: The first text that is labelled `?`.
    """

    source_rows: SourceRows = field(default_factory=SourceRows.create_empty)
    source: str = ""
    read_options: ReadOptions = DEFAULT_READ_OPTIONS
    source_description: str = ""
    notes: list[str] = field(default_factory=list)
    skipped_row_count: int = 0
    path: Path | None = None
    is_source_reopenable: bool = True
    source_paths: list[Path] = field(default_factory=list)
    output_format: OutputFormat = field(default_factory=OutputFormat)
    workbook: WorkbookCopier | None = None
    test_text: str | None = None
    _patching_saver: PatchingSaver | None = None
    _save_target: _SaveTarget | None = None
    _read_only_reason: str = "It has no file yet."  # Applies while `_save_target` is None.

    @property
    def documents(self) -> Documents:
        return self.source_rows.documents

    @property
    def copy_suffix(self) -> str:
        """The extension for a copy: that of the source if its format can be written, and otherwise .csv."""
        suffix = self.output_format.suffix
        if self._save_target and self._save_target.compression:
            suffix += self._save_target.compression
        return suffix if has_writable_format(Path(f"copy{suffix}")) else ".csv"

    def find_save_error(self, edited: Documents) -> str | None:
        """Return a sentence that says why `edited` cannot be saved in place, or None if it can."""
        if self._save_target is None:
            return self._read_only_reason
        try:
            if isinstance(self._save_target.saver, PatchingSaver):
                self._save_target.saver.build_patched_content(edited)
        except UnsupportedEditError as error:
            if LABEL_SOURCE_COLUMN in str(error):
                return f"{_format_sentence(error)} That column marks the model-labelled rows."
            return _format_sentence(error)
        return None

    def has_changed_on_disk(self) -> bool:
        """Return whether another program has written or removed the file since it was read or last saved."""
        target = self._save_target
        return target is not None and get_file_signature(target.path) != target.file_signature

    def save(self, edited: Documents) -> None:
        """Replace the file atomically with `edited`, even if it has changed on disk.

        Raises:
            InputError: The source is read-only, its format cannot hold an edit, or the write failed.
        """
        if self._save_target is None:
            raise InputError(f"Cannot save {self.source} in place. {self._read_only_reason}")
        try:
            self.read_options = self._write_target(edited, self._save_target)
        except UnsupportedEditError as error:
            raise InputError(f"Cannot save {self.source} in place. {_format_sentence(error)}") from None

    def save_as(self, edited: Documents, path: Path) -> Corpus:
        """Write `edited`, with every row and column, to `path`. Return a corpus whose saves go there.

        If `path` has the extension of the source, it gets a patched copy of the source where possible.
        """
        if self.path and is_same_file(path, self.path):
            self.save(edited)  # A new table would discard the rest of the file, such as other sheets.
            return self
        notes = []
        if self._patching_saver and get_format_suffix(path) == self.output_format.suffix:
            options = self._drop_file_member(self._patching_saver.read_options)
            try:
                return self._save_copy(edited, path, replace(self._patching_saver, read_options=options), [])
            except UnsupportedEditError as error:
                notes.append(error.format_fallback_note(path.name))
        if self.workbook:
            notes += self.workbook.get_export_notes()
        saver = NewTableSaver(self.source_rows, self.output_format.with_output_path(path), self.read_options)
        return self._save_copy(edited, path, saver, notes)

    def _drop_file_member(self, options: ReadOptions) -> ReadOptions:
        """Clear `member` if it names a file, because a copy is outside the container. A sheet name stays."""
        is_file_name = get_format_suffix(Path(options.member or "")) == self.output_format.suffix
        return replace(options, member=None) if is_file_name else options

    def _save_copy(
        self, edited: Documents, path: Path, saver: PatchingSaver | NewTableSaver, notes: list[str]
    ) -> Corpus:
        target = _SaveTarget(path.absolute(), None, saver, Compression.from_path(path))
        options = self._write_target(edited, target)
        return replace(
            self,
            source=str(path),
            read_options=options,
            notes=notes,
            path=path,
            is_source_reopenable=True,
            _save_target=target,
        )

    def _write_target(self, edited: Documents, target: _SaveTarget) -> ReadOptions:
        with open_output_file(target.path, self.source_paths, compression=target.compression) as file:
            options = target.saver.write_documents(edited, file)
        target.file_signature = get_file_signature(target.path)
        if is_multi_label(edited.classes):
            separator = self.source_rows.label_set_format.separator
            return replace(options, multi_label=True, label_separator=separator)
        return options


def read_corpus(
    source: str,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    progress: ProgressCallback = ignore_progress,
    require_labels: bool = True,
    resolve_options: ReadOptionsResolver = keep_read_options,
) -> Corpus:
    """Load a whole corpus into memory.

    Args:
        source: A file, a directory, `-` for standard input, a URL or `example:NAME`.
        options: The read options that the user set. The rest are inferred.
        progress: Receives the stage and the fraction that has been read.
        require_labels: Whether a source without labels is an error.
        resolve_options: Adjusts `options` once the source is open.

    Raises:
        AmbiguousInputError: The source can be read only with another read option.
        InputError: The source cannot be read, or exceeds a limit.
    """
    with open_source(source, options, progress, load_content=True) as handle:
        options = resolve_options(handle, options)
        opened = handle.open_table(options, require_labels)
        return _load_corpus(opened, DocumentStream(source, options, progress, require_labels), require_labels)


def read_pasted_text(text: str, options: ReadOptions = DEFAULT_READ_OPTIONS) -> Corpus | TermClassTable:
    """Read `text` as if it were the content of a file. Labels are optional."""

    def load_text(require_labels: bool) -> Corpus:
        stream = DocumentStream(PASTED_SOURCE_NAME, options, ignore_progress, require_labels)
        return _load_corpus(open_pasted_table(text, options, require_labels), stream, require_labels)

    try:
        return load_text(require_labels=True)
    except TermClassTableError as error:
        return error.table
    except MissingLabelsError:
        return load_text(require_labels=False)


def read_term_class_table(source: str, options: ReadOptions = DEFAULT_READ_OPTIONS) -> TermClassTable | None:
    """Return the table of terms by classes in a local file or an example, or None for any other `source`.

    A pipe or a URL is not opened, because it can be read only once. Reading such a source as a corpus raises
    `TermClassTableError`, which holds the table.
    """
    if not source.startswith(EXAMPLE_PREFIX) and not _is_possible_term_class_table(source):
        return None
    try:
        with suppress(AmbiguousInputError), open_table(source, options, ignore_progress, require_labels=True):
            pass
    except TermClassTableError as error:
        return error.table
    return None


def _is_possible_term_class_table(source: str) -> bool:
    """Return whether `source` is worth opening twice: it is small, or an early line is a term and numbers."""
    with suppress(OSError, ValueError, RuntimeError):
        path = expand_user_path(source)
        if path.is_file():
            with path.open("rb") as file:
                prefix = file.read(_SMALL_FILE_BYTES)
            return len(prefix) < _SMALL_FILE_BYTES or bool(re.search(_TERM_AND_NUMBERS_LINE, prefix[:4096]))
    return False


def _load_corpus(opened: OpenedTable, stream: DocumentStream, require_labels: bool) -> Corpus:
    rows = _load_source_rows(opened, stream, require_labels)
    # A skipped row may be a copy of the header, which would no longer match it.
    rows = replace(rows, can_rename_columns=opened.table.can_rename_columns and not stream.skipped_row_count)
    rows = replace(rows, new_label_name=stream.read_options.new_label or rows.new_label_name)
    rows = replace(rows, label_separator=stream.read_options.label_separator)
    saver = _create_patching_saver(opened, rows, stream.read_options)
    source = opened.source
    save_target = None
    if not source.read_only_reason and saver and source.path and opened.file:
        save_target = _SaveTarget(
            source.path.absolute(), source.file_signature, saver, opened.file.compression
        )
    redacted_source = redact_source(stream.source)
    return Corpus(
        source_rows=rows,
        source=redacted_source,
        read_options=stream.read_options,
        source_description=stream.source_description,
        notes=stream.notes,
        skipped_row_count=stream.skipped_row_count,
        path=stream.path,
        is_source_reopenable=redacted_source == stream.source,
        source_paths=[path.absolute() for path in (stream.path, source.path) if path],
        output_format=OutputFormat.from_table(opened),
        workbook=opened.table.get_workbook(rows.selection),
        test_text=stream.test_text,
        _patching_saver=saver,
        _save_target=save_target,
        _read_only_reason=(
            source.read_only_reason or f"Its format ({opened.table.format_name}) cannot be changed in place."
        ),
    )


def _load_source_rows(opened: OpenedTable, stream: DocumentStream, require_labels: bool) -> SourceRows:
    table = opened.table
    if opened.file and table.row_unit == "line":
        check_memory_limit(opened.file.size)
    selector = select_columns(opened, require_labels)
    table.discover_all_columns()
    batches = []
    byte_count = 0
    for batch in stream.iter_batches(opened, selector):
        byte_count += int(batch.rows.cells.estimated_size()) + _ROW_OVERHEAD_BYTES * len(batch.is_document)
        check_memory_limit(byte_count)
        batches.append(batch)

    # Each concatenation starts with an empty array, because there may be no batches.
    parts = [batch.documents for batch in batches]
    documents = Documents(
        pl.concat([pl.Series("text", [], pl.String), *(part.texts for part in parts)], rechunk=True),
        np.concatenate([np.empty(0, np.int32), *(part.labels for part in parts)]),
        stream.classes,
        is_model_labeled=np.concatenate([np.empty(0, bool), *(part.is_model_labeled for part in parts)]),
    )
    is_document = np.concatenate([np.empty(0, bool), *(batch.is_document for batch in batches)])
    return SourceRows.from_batches(
        resolve_column_names(table, selector.selection),
        selector.selection,
        [batch.rows for batch in batches],
        np.flatnonzero(is_document),
        documents,
    )


def _create_patching_saver(
    opened: OpenedTable, rows: SourceRows, options: ReadOptions
) -> PatchingSaver | None:
    file = opened.file
    patcher = opened.table.create_patcher(rows.selection)
    if file is None or patcher is None:
        return None
    content = opened.source.content
    # The loaded bytes are not the table's own if they are compressed, or if they are an archive.
    if not content or file.compression or opened.source.read_only_reason:
        content = file.get_seekable_stream().read()
    can_name_source_column = opened.table.has_column_names or isinstance(opened.table, DelimitedTable)
    return PatchingSaver(rows, options, content, patcher, can_name_source_column)


def _format_sentence(error: UnsupportedEditError) -> str:
    clause = str(error).rstrip(".")
    return f"{clause[:1].upper()}{clause[1:]}."
