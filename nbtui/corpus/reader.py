"""Open a source as a table, and stream its documents in batches.

`open_table` resolves a source to bytes, finds the corpus if the source is a directory or an archive, and
detects its format. `stream_documents` then selects the text and label columns, skips the rows that are not
documents, and encodes the labels.
"""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from nbtui.core.arrays import BoolArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError, OptionReference
from nbtui.core.files import format_os_error
from nbtui.core.formatting import format_quoted_list, quote_value
from nbtui.core.labels import UNLABELED
from nbtui.core.limits import MAX_DOCUMENT_BYTES
from nbtui.corpus.documents import Documents
from nbtui.corpus.formats.registry import read_table
from nbtui.corpus.multifile.file_roles import FileInspector
from nbtui.corpus.multifile.related_files import open_with_companion_files
from nbtui.corpus.schema.columns import ColumnSelector, format_column_reference, format_label_reference
from nbtui.corpus.schema.label_sets import create_label_encoder
from nbtui.corpus.schema.label_source import (
    LABEL_SOURCE_COLUMN,
    format_model_labeled_notes,
    read_model_labeled_mask,
)
from nbtui.corpus.schema.new_label import create_column_selector
from nbtui.corpus.schema.row_filter import RowFilter
from nbtui.corpus.schema.validation import QuestionMarkDetector
from nbtui.corpus.sources.archives import (
    FileContainer,
    create_directory_container,
    create_tar_container,
    create_zip_container,
    open_zip,
)
from nbtui.corpus.sources.byte_stream import DataFile, make_document_size_error
from nbtui.corpus.sources.http import redact_source
from nbtui.corpus.sources.resolver import ResolvedSource, open_local_source, resolve_source
from nbtui.corpus.table import (
    LABEL_FROM_FILE_HINT,
    AmbiguousInputError,
    ColumnSelection,
    MissingLabelsError,
    ReadOptions,
    RowBatch,
    RowCounter,
    Table,
)
lazy from nbtui.corpus.formats.exercises.count_tables import convert_count_table
lazy from nbtui.corpus.formats.xlsx.reader import is_workbook
lazy from nbtui.corpus.multifile.discovery import CorpusFinder, list_member_candidates
lazy from nbtui.corpus.multifile.shards import read_class_file

DEFAULT_READ_OPTIONS = ReadOptions()
PASTED_SOURCE_NAME = "The pasted text"

# Inspects an open source, and returns the options to read it with in place of those passed in.
type ReadOptionsResolver = Callable[[SourceHandle, ReadOptions], ReadOptions]


@dataclass(frozen=True)
class OpenedTable:
    """A table, with the source that it came from."""

    table: Table
    read_options: ReadOptions
    path: Path | None  # The file or directory that the user named.
    source: ResolvedSource  # Where the rows are. For a directory, that may be one of its files.
    file: DataFile | None = None  # None if the table combines several files.
    container: FileContainer | None = None  # The directory or archive, if any.

    def list_members(self) -> list[str]:
        """Return the values that the `member` option could take."""
        if self.container is None:
            return list(self.table.members)
        inspector = FileInspector(self.container, self.read_options)
        return list_member_candidates(inspector, self.container.file_names)

    def resolve_options(self, selection: ColumnSelection) -> ReadOptions:
        """Return explicit options that reproduce this table and the columns in `selection`."""
        names = self.table.column_names
        label_indices = () if self.read_options.label_from_file else selection.label_indices
        return replace(
            self.table.resolve_options(self.read_options.with_resolved_repair()),
            text=tuple(format_column_reference(names, index) for index in selection.text_indices),
            label=format_label_reference(names, label_indices),
        )

    def describe_source(self, selection: ColumnSelection) -> str:
        """Return the format and the columns in `selection`, as "CSV: text from 'a', label from 'b'"."""
        table = self.table
        format_description = table.format_name + ("" if table.has_column_names else " with no header")
        if self.container and self.read_options.member:
            format_description += f" in {quote_value(self.read_options.member)}"
        if selection == table.fixed_selection and table.column_names[selection.text_indices[0]] == "text":
            return format_description
        if selection.label_index is None:
            new_label = self.read_options.new_label
            label_description = (
                f"labels into the new column {quote_value(new_label)}" if new_label else "no labels"
            )
        elif self.read_options.label_from_file:
            label_description = "label from the file's name"
        else:
            label_description = "label from " + ", ".join(map(self._describe_column, selection.label_indices))
        text_columns = " + ".join(map(self._describe_column, selection.text_indices))
        return f"{format_description}: text from {text_columns}, {label_description}"

    def _describe_column(self, index: int) -> str:
        if self.table.has_column_names and self.table.column_names[index].strip():
            return quote_value(self.table.column_names[index])
        return f"column {index + 1}"


@dataclass(frozen=True)
class SourceHandle:
    """An open source that can be read repeatedly with different options, even if it is a pipe or a URL."""

    source: ResolvedSource
    _progress: ProgressCallback
    _load_content: bool
    _stack: ExitStack
    _peek_cache: dict[ReadOptions, Table] = field(default_factory=dict)

    def open_table(self, options: ReadOptions, require_labels: bool) -> OpenedTable:
        """Open the source with `options`. The table is readable until the source is closed."""
        self._peek_cache.clear()  # A cached table may hold the whole file in memory.
        opener = _TableOpener(options, require_labels, self._progress, self._load_content, self._stack)
        return opener.open_source(self.source)

    def peek_table(self, options: ReadOptions) -> Table | None:
        """Return the table that `options` give, for its columns and sample. Labels are not required.

        Returns None if the source is a directory, or is ambiguous with `options`.
        """
        if options not in self._peek_cache and self.source.stream is not None:
            with suppress(AmbiguousInputError), ExitStack() as stack:
                opener = _TableOpener(options, require_labels=False, stack=stack)
                self._peek_cache[options] = opener.open_source(self.source).table
        return self._peek_cache.get(options)


class DocumentBatch(NamedTuple):
    """A batch of rows, and the documents among them."""

    rows: RowBatch  # Including the rows that are skipped.
    is_document: BoolArray  # Shape (row_count,).
    documents: Documents


class DocumentStream:
    """An iterable of the `Documents` in a source, one batch at a time. See `stream_documents`.

    The attributes are final only after the last batch has been consumed.

    Attributes:
        read_options: The user's options at first, and finally explicit ones that reproduce the read.
        classes: The class names so far, in order of first appearance.
        test_text: The first text that is labelled `?`, or else `Table.test_text`.
    """

    def __init__(
        self, source: str, options: ReadOptions, progress: ProgressCallback, require_labels: bool
    ) -> None:
        self.source = source
        self.read_options = options
        self.classes: tuple[str, ...] = ()
        self.source_description = ""
        self.notes: list[str] = []
        self.skipped_row_count = 0
        self.test_text: str | None = None
        self.path: Path | None = None
        self._requested_options = options
        self._progress = progress
        self._require_labels = require_labels

    def __iter__(self) -> Iterator[Documents]:
        with open_source(self.source, self._requested_options, self._progress) as handle:
            yield from self.iter_documents(handle)

    def iter_documents(self, handle: SourceHandle) -> Iterator[Documents]:
        """Yield the non-empty batches of documents, from a `handle` that the caller keeps open."""
        opened = self._open_table(handle)
        for batch in self.iter_batches(opened, select_columns(opened, self._require_labels)):
            if len(batch.documents):
                yield batch.documents

    def iter_batches(self, opened: OpenedTable, selector: ColumnSelector) -> Iterator[DocumentBatch]:
        """Yield every batch of `opened`, with the columns that `selector` chose.

        Raises:
            InputError: A row is invalid or, after the last batch, the columns prove to be implausible.
        """
        table = opened.table
        selection = selector.selection
        self.path = opened.path
        description = opened.describe_source(selection)
        encoder = create_label_encoder(opened.read_options, pl.Series(dtype=pl.String))
        self.source_description = description + encoder.describe_labels()
        row_filter = RowFilter(selector, encoder, opened.read_options)
        question_marks = QuestionMarkDetector()
        unlabeled_rows = RowCounter()
        model_labeled_count = 0
        for rows in table.iter_batches(selection):
            texts = extract_validated_texts(rows, selection, table.row_unit)
            is_document = row_filter.compute_document_mask(rows, texts)
            document_rows = rows.filter_rows(is_document)
            texts = texts if document_rows is rows else texts.filter(is_document)
            labels = np.full(len(texts), UNLABELED, np.int32)
            if selection.label_index is not None:
                label_cells = selection.notation.extract_labels(document_rows, selection.label_index)
                label_cells = question_marks.clear_test_labels(label_cells, texts, bool(self.classes))
                if not self.classes:  # The first batch with labels decides whether they are sets.
                    encoder = create_label_encoder(opened.read_options, label_cells)
                    row_filter.label_encoder = encoder
                labels = encoder.encode_labels(label_cells)
                self.source_description = description + encoder.describe_labels()
                unlabeled_lines = document_rows.line_numbers[labels == UNLABELED]
                unlabeled_rows.add_rows(unlabeled_lines, len(unlabeled_lines))
            self.classes = encoder.encoded_classes
            self.test_text = question_marks.test_text or table.test_text
            is_model_labeled = read_model_labeled_mask(rows, table.column_names, selection)[is_document]
            if opened.read_options.new_label and selection.label_index is None and is_model_labeled.any():
                raise InputError(
                    OptionReference("new_label"),
                    f" needs the column {LABEL_SOURCE_COLUMN!r}, which marks the model-labelled rows of "
                    "another label column. Rename that column first.",
                )
            documents = Documents(texts, labels, self.classes, is_model_labeled=is_model_labeled)
            model_labeled_count += documents.model_labeled_count
            yield DocumentBatch(rows, is_document, documents)

        self._validate_text_columns(table, selection, row_filter)
        requested = self._requested_options
        is_explicit = requested.has_header is not None or (requested.text and requested.label)
        if not table.has_explicit_labels and not is_explicit:
            row_filter.check_first_document()
        if not table.has_explicit_labels and not (requested.label or requested.new_label):
            encoder.validate_classes()
            if requested.multi_label is None:
                encoder.check_combinations()
            self._validate_label_column(table, selection, unlabeled_rows.row_count)
        # Edits may weaken the evidence for extra header rows, so their number is recorded.
        header_rows = (
            len(selector.extra_header_rows) + 1 if selector.extra_header_rows else requested.header_rows
        )
        self.read_options = replace(
            encoder.resolve_options(opened.resolve_options(selection)), header_rows=header_rows
        )
        self.skipped_row_count = row_filter.skipped_row_count
        self.notes = [
            *selector.notes,
            *table.get_notes(),
            *row_filter.get_notes(),
            *unlabeled_rows.format_notes("Kept {} with no label", table.row_unit),
            *format_model_labeled_notes(model_labeled_count),
            *question_marks.get_notes(),
            *encoder.get_notes(),
            *(encoder.format_separator_notes() if requested.multi_label is None else ()),
        ]

    def _open_table(self, handle: SourceHandle) -> OpenedTable:
        """Open the table. A subclass can override this to choose the columns."""
        return handle.open_table(self._requested_options, self._require_labels)

    def _validate_text_columns(self, table: Table, selection: ColumnSelection, row_filter: RowFilter) -> None:
        """Raise if the text columns were inferred and are empty in most rows."""
        empty_count = row_filter.textless_rows.row_count
        if empty_count <= row_filter.document_count or self._requested_options.text:
            return
        row_count = row_filter.skipped_row_count + row_filter.document_count
        names = [format_column_reference(table.column_names, index) for index in selection.text_indices]
        raise AmbiguousInputError(
            f"Most rows would be skipped: {empty_count:,} of {row_count:,} "
            f"have nothing in the column {format_quoted_list(names)}. Name the text with ",
            OptionReference("text"),
            ", that column or another.",
        )

    def _validate_label_column(self, table: Table, selection: ColumnSelection, unlabeled_count: int) -> None:
        """Raise if labels are required, and the label column was inferred and is empty in every row."""
        is_empty = unlabeled_count > 0 and not self.classes
        if is_empty and self._require_labels and selection.label_index is not None:
            name = format_column_reference(table.column_names, selection.label_index)
            raise MissingLabelsError(
                f"The column {quote_value(name)} is empty, so there are no labels. "
                "Open the file in the app to label it, or name another column with ",
                OptionReference("label"),
                ". ",
                LABEL_FROM_FILE_HINT,
            )


def stream_documents(
    source: str,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    progress: ProgressCallback = ignore_progress,
    require_labels: bool = True,
) -> DocumentStream:
    """Return the documents of `source` as a stream. Nothing is opened until iteration starts.

    Args:
        source: A file, a directory, `-` for standard input, a URL or `example:NAME`.
        options: The read options that the user set. The rest are inferred.
        progress: Receives the stage and the fraction that has been read.
        require_labels: Whether a source without labels is an error.
    """
    return DocumentStream(source, options, progress, require_labels)


def keep_read_options(handle: SourceHandle, options: ReadOptions) -> ReadOptions:
    """Return `options` unchanged. This is the default `ReadOptionsResolver`."""
    return options


@contextmanager
def open_source(
    source: str, options: ReadOptions, progress: ProgressCallback, load_content: bool = False
) -> Iterator[SourceHandle]:
    """Open `source`, and convert an `OSError` or a `MemoryError` in the `with` block to `InputError`.

    With `load_content`, a local file is loaded into memory so that it can be saved later.
    """
    _validate_label_from_file(source, options)
    name = redact_source(source)
    progress("Opening", None)
    with ExitStack() as stack:
        try:
            resolved_source = resolve_source(source, stack, progress, load_content)
            yield SourceHandle(resolved_source, progress, load_content, stack)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise InputError(f"Cannot read {error.filename or name}: {format_os_error(error)}.") from error
        except MemoryError:
            raise InputError(f"Cannot read {name}: there is not enough memory.") from None


@contextmanager
def open_table(
    source: str,
    options: ReadOptions,
    progress: ProgressCallback,
    require_labels: bool,
    resolve_options: ReadOptionsResolver = keep_read_options,
) -> Iterator[OpenedTable]:
    """Open `source` as a table, after `resolve_options` has adjusted `options`.

    The other arguments are as in `stream_documents`.
    """
    with open_source(source, options, progress) as handle:
        yield handle.open_table(resolve_options(handle, options), require_labels)


def open_pasted_table(text: str, options: ReadOptions, require_labels: bool) -> OpenedTable:
    """Open `text` as if it were the content of a file."""
    content = text.encode(errors="replace")
    source = ResolvedSource(
        PASTED_SOURCE_NAME, io.BytesIO(content), content=content, read_only_reason="It was pasted."
    )
    opener = _TableOpener(options, require_labels)
    return opener.open_file(source, opener.create_data_file(source))


def select_columns(opened: OpenedTable, require_labels: bool) -> ColumnSelector:
    """Select the text and label columns of `opened`, or raise `AmbiguousInputError`."""
    selector = create_column_selector(opened.table, opened.read_options, require_labels)
    if selector.ambiguity_error:
        raise selector.ambiguity_error
    return selector


def extract_validated_texts(rows: RowBatch, selection: ColumnSelection, row_unit: str) -> pl.Series:
    """Return the text of each of `rows`. Raise `InputError` if one exceeds `MAX_DOCUMENT_BYTES`."""
    texts = rows.extract_texts(selection)
    oversized_indices = np.flatnonzero(texts.str.len_bytes().to_numpy() > MAX_DOCUMENT_BYTES)
    if len(oversized_indices):
        raise make_document_size_error(int(rows.line_numbers[oversized_indices[0]]), row_unit)
    return texts


@dataclass(frozen=True)
class _TableOpener:
    """Opens a resolved source as a table: a directory, an archive, a file with companions, or one file."""

    options: ReadOptions
    require_labels: bool
    progress: ProgressCallback = ignore_progress
    load_content: bool = False
    stack: ExitStack = field(default_factory=ExitStack)

    def open_source(self, source: ResolvedSource) -> OpenedTable:
        opened = self._find_table(source)
        label_column = opened.table.file_label_column
        if not label_column:
            return opened
        return replace(
            opened,
            source=replace(opened.source, read_only_reason="Its labels are the names of files."),
            read_options=replace(opened.read_options.with_resolved_repair(), label=label_column),
        )

    def open_file(self, source: ResolvedSource, file: DataFile) -> OpenedTable:
        return OpenedTable(self._read_file(file, self.options), self.options, source.path, source, file)

    def create_data_file(self, source: ResolvedSource) -> DataFile:
        assert source.stream is not None
        size = source.stream.seek(0, io.SEEK_END)
        encoding = self.options.encoding or source.declared_codec
        return DataFile(source.name, source.stream, size, encoding, self.progress)

    def _find_table(self, source: ResolvedSource) -> OpenedTable:
        if source.path and source.stream is None:
            return self._open_container(create_directory_container(source.path, self.progress), source)
        needs_label_source = self.require_labels and not self.options.label_from_file
        if (
            source.path
            and needs_label_source
            and (table := open_with_companion_files(source.path, self.options, self.progress))
        ):
            source = replace(source, read_only_reason="It is made of several files.")
            return OpenedTable(table, self.options, source.path, source)
        file = self.create_data_file(source)
        if archive := self._open_archive(file):
            return self._open_container(archive, replace(source, read_only_reason="It is in an archive."))
        return self.open_file(source, file)

    def _open_archive(self, file: DataFile) -> FileContainer | None:
        prefix = file.peek_bytes(512)
        if prefix.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            archive = open_zip(file)
            return None if is_workbook(archive.namelist()) else create_zip_container(file, archive)
        if b"ustar" in prefix:
            return create_tar_container(file, self.stack)
        return None

    def _open_container(self, container: FileContainer, source: ResolvedSource) -> OpenedTable:
        path = source.path
        corpus = CorpusFinder(container, self.options, self.require_labels, self.progress).find_corpus()
        if isinstance(corpus, Table):
            return OpenedTable(corpus, self.options, path, source, container=container)
        if path and source.stream is None:
            # A file in a directory becomes the source, so that it can be saved in place.
            source = open_local_source(path / corpus, self.stack, self.progress, self.load_content)
            file = self.create_data_file(source)
        else:
            file = self.stack.enter_context(
                container.open_data_file(corpus, self.options.encoding, self.progress)
            )
        options = replace(self.options, member=corpus)
        return OpenedTable(self._read_file(file, options), options, path, source, file, container)

    def _read_file(self, file: DataFile, options: ReadOptions) -> Table:
        if options.label_from_file:
            return read_class_file(file, options)
        table = read_table(file, options, self.require_labels)
        # A table of counts is converted to one column called `text`, unless the user named another column.
        if options.text not in ((), ("text",)) or not _is_possible_count_table(table):
            return table
        return convert_count_table(file.name, table, options, self.require_labels)


def _validate_label_from_file(source: str, options: ReadOptions) -> None:
    if options.label_from_file and options.label:
        raise AmbiguousInputError(
            OptionReference("label"),
            " and ",
            OptionReference("label_from_file", True),
            " both say where the labels are. Give just one.",
        )
    if options.label_from_file and source == "-":
        raise InputError(
            "Standard input has no name for ", OptionReference("label_from_file", True), " to take."
        )


def _is_possible_count_table(table: Table) -> bool:
    """Return whether the last sampled row is numeric, apart from at most a document name and a label."""
    if len(table.column_names) < 3 or not table.sample_rows:
        return False
    return sum(not re.fullmatch(r"[-+\d.,/eE\s]*", cell) for cell in table.sample_rows[-1]) <= 2
