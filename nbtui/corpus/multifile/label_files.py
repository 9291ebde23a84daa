"""Tables whose labels are stored apart from their texts: in file paths, or in a parallel file."""

from collections.abc import Iterator, Sequence

import polars as pl

from nbtui.core.concurrency import ProgressCallback
from nbtui.core.errors import InputError
from nbtui.core.formatting import format_count
from nbtui.core.limits import MAX_DOCUMENT_BYTES
from nbtui.corpus.formats.grid import batch_rows
from nbtui.corpus.formats.lines import WHOLE_LINE_FORMAT, LinesTable
from nbtui.corpus.formats.registry import read_table
from nbtui.corpus.multifile.file_roles import (
    SEPARATORS_BY_SUFFIX,
    FileInspector,
    ParallelFilePair,
    find_name_pairs_for_file,
    is_pairable_file,
    iter_name_pairs,
    parse_label_lines,
    sanitize_file_name,
)
from nbtui.corpus.schema.header import find_header
from nbtui.corpus.sources.archives import FileContainer
from nbtui.corpus.sources.byte_stream import DataFile, check_memory_limit, decode_file, resolve_codec_name
from nbtui.corpus.table import (
    MAX_SAMPLE_ROWS,
    ColumnSelection,
    ReadOptions,
    RowBatch,
    Table,
    make_line_numbers,
)
lazy from nbtui.corpus.formats.mail import (
    MAIL_COLUMN_NAMES,
    MAX_MAIL_HEADER_BYTES,
    MailParser,
    is_mail,
    split_mail_messages,
)

_UNLABELED_NAMES = ("unsup", "unlabelled", "unlabeled")
_PROGRESS_INTERVAL = 250  # In files.
_INITIAL_READ_BYTES = 2**16
_MAIL_CHUNK_BYTES = 2**20
_PANDAS_UNNAMED_HEADERS = ("0", ",0")  # For a column with no name, without and with an index.


class PathLabeledTable(Table):
    """Base class for tables with the columns label, text and file, where each file has one label.

    Args:
        container: Holds the files.
        labels_by_file: The files to read, each with its label or "".
        options: Supplies the encoding.
        progress: Receives the progress of reading.
        notes: Notes for the user about the choice of files.
    """

    fixed_selection = ColumnSelection((1,), 0)
    has_explicit_labels = True

    def __init__(
        self,
        container: FileContainer,
        labels_by_file: dict[str, str],
        options: ReadOptions,
        progress: ProgressCallback,
        notes: list[str],
    ) -> None:
        self.container = container
        self.progress = progress
        self._notes = notes
        self.labels_by_file = {
            name: "" if label in _UNLABELED_NAMES else sanitize_file_name(label)
            for name, label in labels_by_file.items()
        }
        self.codec = resolve_codec_name(options.encoding)
        self.column_names = ["label", "text", "file", *self.extra_column_names]
        if not any(self.labels_by_file.values()):
            self.fixed_selection = ColumnSelection((1,), None)
        self.load_sample_rows()

    @property
    def extra_column_names(self) -> Sequence[str]:
        return ()

    def get_notes(self) -> list[str]:
        return self._notes


class DocumentFilesTable(PathLabeledTable):
    """One document per file."""

    format_name = "One file a document"
    row_unit = "file"

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        return batch_rows(self._iter_rows(), is_sampling=selection is None)

    def _iter_rows(self) -> Iterator[list[str]]:
        for file_count, (name, label) in enumerate(self.labels_by_file.items(), 1):
            for text, *extra_cells in self._iter_documents(name):
                yield [label, text, sanitize_file_name(name), *extra_cells]
            if file_count % _PROGRESS_INTERVAL == 0:
                self.progress("Reading", file_count / len(self.labels_by_file))

    def _iter_documents(self, name: str) -> Iterator[list[str]]:
        """Yield each document in the file `name`: its text, then a cell for each of `extra_column_names`."""
        with self.container.open_member(name) as stream:
            try:
                # One read of MAX_DOCUMENT_BYTES would allocate that much for every small file.
                content = stream.read(_INITIAL_READ_BYTES)
                if len(content) == _INITIAL_READ_BYTES:
                    content += stream.read(MAX_DOCUMENT_BYTES)
            except Exception as error:  # Each decompressor has its own exception types.
                raise InputError(f"Cannot read {name}: {error}.") from error
        if len(content) > MAX_DOCUMENT_BYTES:
            raise InputError(f"{name} is over the limit of {MAX_DOCUMENT_BYTES // 2**20} MiB for a document.")
        yield [decode_file(content, name, self.codec), *[""] * len(self.extra_column_names)]


class MailFilesTable(DocumentFilesTable):
    """One document per mail message. A file that is not mail is one document."""

    format_name = "Mail"
    row_unit = "message"

    @property
    def extra_column_names(self) -> Sequence[str]:
        return MAIL_COLUMN_NAMES[1:]

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        self._parser = MailParser(self.codec)
        return super().iter_batches(selection)

    def get_notes(self) -> list[str]:
        return self._notes + self._parser.get_notes()

    def _iter_documents(self, name: str) -> Iterator[list[str]]:
        with self.container.open_data_file(name, self.codec, self._report_stage) as file:
            if is_mail(file.name, file.peek_bytes(MAX_MAIL_HEADER_BYTES)):
                for message in split_mail_messages(name, file.iter_chunks(_MAIL_CHUNK_BYTES)):
                    yield self._parser.parse_message(name, message)
                return
        yield from super()._iter_documents(name)

    def _report_stage(self, stage: str, fraction: float | None) -> None:
        """Report progress without `fraction`, which covers only the current file."""
        self.progress(stage, None)


class FilePerClassTable(PathLabeledTable):
    """One class per file, and one document per non-blank line."""

    format_name = "One file a class"

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        for name, label in self.labels_by_file.items():
            with self.container.open_data_file(name, self.codec, self.progress) as file:
                for first_line_number, lines in file.iter_line_batches():
                    cells = lines.to_frame().select(
                        label=pl.lit(label), text="line", file=pl.lit(sanitize_file_name(name))
                    )
                    line_numbers = make_line_numbers(first_line_number, len(lines))
                    is_nonblank = lines.str.contains(r"\S")
                    yield RowBatch(cells.filter(is_nonblank), line_numbers[is_nonblank.to_numpy()])


class ParallelFilesTable(Table):
    """The rows of a text file, with a last column from the corresponding lines of a label file."""

    format_name = "Texts and labels in two files"
    has_explicit_labels = True

    def __init__(
        self,
        container: FileContainer,
        pair: ParallelFilePair,
        options: ReadOptions,
        progress: ProgressCallback,
    ) -> None:
        self._container = container
        self._text_file = pair.text_file
        self._label_file = pair.label_file
        self._options = options
        self._progress = progress
        label_cells = self._read_label_cells()
        with container.open_data_file(pair.text_file, options.encoding) as file:
            self._has_header = self._detect_header(file, label_cells)
            text_table = self._open_text_table(file)
        self._labels = label_cells.slice(int(self._has_header))
        self.has_column_names = text_table.has_column_names
        self.column_names = [*text_table.column_names, "label"]
        self.fixed_selection = ColumnSelection((0,), 1) if len(text_table.column_names) == 1 else None
        self.load_sample_rows()

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        row_count = 0
        last_nonblank_row = 0
        with self._container.open_data_file(self._text_file, self._options.encoding, self._progress) as file:
            text_table = self._open_text_table(file)
            selected_indices = selection.text_indices if selection else ()
            text_indices = tuple(index for index in selected_indices if index < len(text_table.column_names))
            for rows in text_table.iter_batches(
                ColumnSelection(text_indices, None) if text_indices else None
            ):
                height = rows.cells.height
                labels = self._labels.slice(min(row_count, len(self._labels)), height)
                labels = labels.extend_constant(None, height - len(labels)).alias("parallel label")
                if row_number := _find_last_nonblank_row(rows.cells):
                    last_nonblank_row = row_count + row_number
                row_count += height
                yield RowBatch(rows.cells.with_columns(labels), rows.line_numbers, rows.end_line_numbers)
        if selection:
            self._check_row_counts(row_count, last_nonblank_row)

    def get_notes(self) -> list[str]:
        return [f"Read the texts in {self._text_file} with the labels in {self._label_file}."]

    def _read_label_cells(self) -> pl.Series:
        check_memory_limit(self._container.get_member_size(self._label_file))
        with self._container.open_data_file(self._label_file, self._options.encoding) as file:
            batches = (parse_label_lines(file, lines.to_list()) for _, lines in file.iter_line_batches())
            return pl.concat(pl.Series("label", cells, pl.String) for cells in batches)

    def _detect_header(self, text_file: DataFile, label_cells: pl.Series) -> bool:
        """Return whether both files start with a header row."""
        if self._options.header is not None:
            return self._options.header
        first_text = text_file.leading_text.partition(text_file.line_terminator)[0].strip()
        is_delimited = text_file.suffix in SEPARATORS_BY_SUFFIX
        if is_delimited and first_text in _PANDAS_UNNAMED_HEADERS:
            return True
        rows = [
            list(row) for row in zip(text_file.first_lines, label_cells.head(MAX_SAMPLE_ROWS), strict=False)
        ]
        header = find_header(rows, ReadOptions())
        return (
            (label_cells == label_cells[0]).sum() == 1
            and header is not None
            and (header.is_certain or is_delimited)
        )

    def _open_text_table(self, file: DataFile) -> Table:
        if file.suffix not in SEPARATORS_BY_SUFFIX:
            return LinesTable(file, WHOLE_LINE_FORMAT, [], skipped_line_count=int(self._has_header))
        options = ReadOptions(header=self._has_header, quote=self._options.quote)
        return read_table(file, options, require_labels=False)

    def _check_row_counts(self, text_row_count: int, last_nonblank_text: int) -> None:
        """Raise unless the files have the same number of rows, apart from trailing blank ones."""
        last_nonblank_label = _find_last_nonblank_row(self._labels.to_frame())
        if last_nonblank_text > len(self._labels) or last_nonblank_label > text_row_count:
            raise InputError(
                f"{self._text_file} has {format_count(last_nonblank_text, 'text')} but {self._label_file} "
                f"has {format_count(last_nonblank_label, 'label')}, so they cannot be matched line for line."
            )


def iter_verified_pairs(inspector: FileInspector, names: Sequence[str]) -> Iterator[ParallelFilePair]:
    """Yield the pairs that `names` suggest and their content confirms.

    Examples are train_text and train_labels, X and y, and a.txt and a.label.
    """
    return (pair for pair in iter_name_pairs(names) if _verify_pair(inspector, pair))


def find_pair_for_file(inspector: FileInspector, name: str) -> ParallelFilePair | None:
    """Return the verified pair that includes the file `name`. An explicit separator disables pairing."""
    if inspector.read_options.separator:
        return None
    pairs = find_name_pairs_for_file(name, inspector.container.file_names)
    return next((pair for pair in pairs if _verify_pair(inspector, pair)), None)


def open_pair_for_file(inspector: FileInspector, name: str, progress: ProgressCallback) -> Table | None:
    """Open the pair that `find_pair_for_file` returns, if there is one."""
    pair = find_pair_for_file(inspector, name)
    return ParallelFilesTable(inspector.container, pair, inspector.read_options, progress) if pair else None


def iter_pairs_by_content(inspector: FileInspector, names: Sequence[str]) -> Iterator[ParallelFilePair]:
    """Yield a pair if `names` are two files, exactly one of which certainly has one label per line."""
    if len(names) != 2 or not all(map(is_pairable_file, names)):
        return
    for pair in (ParallelFilePair(names[0], names[1]), ParallelFilePair(names[1], names[0])):
        profile = inspector.profile_label_file(pair.label_file)
        has_labels = profile and profile.is_certain_label_column and profile.unique_count > 1
        if has_labels and _verify_pair(inspector, pair) and not inspector.profile_label_file(pair.text_file):
            yield pair


def _verify_pair(inspector: FileInspector, pair: ParallelFilePair) -> bool:
    """Return whether the label file has one label per line, and the text file has no labels."""
    has_label_lines = inspector.profile_label_file(pair.label_file) is not None
    return has_label_lines and not inspector.has_label_column(pair.text_file)


def _find_last_nonblank_row(cells: pl.DataFrame) -> int:
    """Return the 1-based number of the last row of `cells` that is not blank, or 0 if all are blank."""
    indices = cells.select(pl.any_horizontal(pl.all().str.contains(r"\S"))).to_series().arg_true()
    return int(indices[-1]) + 1 if len(indices) else 0
