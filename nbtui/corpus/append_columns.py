"""Copy a table with computed columns appended, such as predictions.

`append_columns` streams from a source. `write_with_predictions` and `write_document_subset` write from a
`Corpus` in memory, with its edits.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import polars as pl

from nbtui.core.arrays import IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import OptionReference, UserMessage
from nbtui.core.files import check_output_path
from nbtui.core.labels import DELETED
from nbtui.corpus.documents import (
    Documents,
    SourceRows,
    build_positional_frame,
    deduplicate_names,
    resolve_column_names,
)
from nbtui.corpus.export import (
    JSON_FORMAT,
    JSON_LINES_FORMAT,
    WORKBOOK_FORMAT,
    OutputFormat,
    get_format_suffix,
    iter_edited_frames,
    open_output_file,
    serialize_json_rows,
    write_json_rows,
)
from nbtui.corpus.formats.csv.formula_guard import FormulaGuard
from nbtui.corpus.predictions_guard import InputTable, make_predictions_kind
from nbtui.corpus.reader import (
    OpenedTable,
    ReadOptionsResolver,
    extract_validated_texts,
    keep_read_options,
    open_table,
    select_columns,
)
from nbtui.corpus.schema.columns import ColumnSelector
from nbtui.corpus.schema.label_source import format_model_labeled_notes, read_model_labeled_mask
from nbtui.corpus.schema.row_filter import find_row_copies
from nbtui.corpus.sources.compression import Compression
from nbtui.corpus.sources.http import is_url
from nbtui.corpus.table import (
    ColumnSelection,
    ReadOptions,
    RowBatch,
    RowEdits,
    UnsupportedEditError,
    build_string_frame,
    format_renamed_column_notes,
)
lazy from nbtui.corpus.editable import Corpus

# A formatted line may have numbers for every class, so only this many are held in memory at once.
_MAX_FORMATTED_LINES = 2_000

# Takes texts, and returns a row of new columns for each. It is first called with no texts, for the names.
type ComputeColumnsCallback = Callable[[pl.Series], pl.DataFrame]
# Takes the label cells of some rows, and the columns that were computed for them.
type CompareLabelsCallback = Callable[[pl.Series, pl.DataFrame], None]
# Takes the texts of some rows and the rows as JSON objects, and returns an output line for each.
type LineFormatter = Callable[[pl.Series, pl.Series], Iterable[str]]


@dataclass
class AppendColumnsResult:
    row_count: int = 0
    source_description: str = ""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class OutputGuardOptions:
    """The files that an output must not replace, besides those of the table."""

    input_paths: Sequence[Path] = ()  # Other files that the command reads, which are never replaced.
    corpus_paths: Sequence[Path] = ()  # The model's corpus, which only `force` replaces.
    force: bool = False

    def check_path(self, output: Path, table_paths: list[Path], input_table: InputTable | None) -> None:
        """Raise `InputError` if writing predictions for `input_table` must not replace `output`."""
        kind = make_predictions_kind(input_table, self.corpus_paths)
        check_output_path(output, kind, [*self.input_paths, *table_paths], force=self.force)


class _ComputedBatch(NamedTuple):
    rows: RowBatch
    computed: pl.DataFrame


class ColumnAppender:
    """Writes the rows of an open table, each with the columns that are computed from its text.

    Each `write_*` method makes one pass over the table, and returns notes for the user.
    """

    def __init__(
        self,
        selector: ColumnSelector,
        output_format: OutputFormat,
        compute: ComputeColumnsCallback,
        compare: CompareLabelsCallback | None,
    ) -> None:
        self._table = selector.table
        self._selection = selector.selection
        self._extra_header_rows = selector.extra_header_rows
        self._output_format = output_format
        self._compute_callback = compute
        self._compare_callback = compare
        self._input_names = resolve_column_names(self._table)
        self._requested_names = compute(pl.Series("text", [], pl.String)).columns
        self._new_names = _name_new_columns(self._input_names, self._requested_names)
        self.written_row_count = 0
        self.model_labeled_count = 0  # The rows whose labels were withheld from `compare`.

    def write_table(self, file: IO[bytes], *, raw: bool) -> list[str]:
        """Write the table to `file`. With `raw`, CSV cells get no formula guard."""
        notes = format_renamed_column_notes("input", self._requested_names, self._new_names)
        batches: Iterable[_ComputedBatch] = self._iter_computed_batches()
        workbook = self._table.get_workbook(self._selection)
        if workbook and self._output_format.format_name == WORKBOOK_FORMAT:
            batches = list(batches)  # They are needed again if the workbook cannot be copied.
            edits = RowEdits(self._input_names + self._new_names, {}, [], [])
            computed = pl.concat(batch.computed for batch in batches)
            try:
                content, note = workbook.copy_with_columns(edits, computed)
            except UnsupportedEditError as error:
                notes.append(error.format_fallback_note("The output"))
            else:
                file.write(content)
                return [note, *notes]
        notes += self._write_new_table(batches, file, raw)
        return notes + (workbook.get_export_notes() if workbook else [])

    def write_lines(self, format_lines: LineFormatter, file: IO[bytes]) -> list[str]:
        """Write the line that `format_lines` returns for each row to `file`."""
        for batch in self._table.iter_batches(self._selection):
            if not batch.cells.height:
                continue
            objects = batch.json_objects
            if objects is None:
                objects = serialize_json_rows(self._convert_named_cells(batch))
            for start in range(0, batch.cells.height, _MAX_FORMATTED_LINES):
                row_slice = slice(start, start + _MAX_FORMATTED_LINES)
                rows = RowBatch(batch.cells[row_slice], batch.line_numbers[row_slice])
                self._compute_columns(rows)
                single_line_objects = objects[row_slice].str.replace_all(r"[\r\n\t]", " ")
                lines = format_lines(self._extract_texts(rows), single_line_objects)
                file.writelines(f"{line}\n".encode() for line in lines)
        workbook = self._table.get_workbook(self._selection)
        return workbook.get_export_notes() if workbook else []

    def _write_new_table(self, batches: Iterable[_ComputedBatch], file: IO[bytes], raw: bool) -> list[str]:
        output_format = self._output_format
        if output_format.format_name in (JSON_FORMAT, JSON_LINES_FORMAT):
            write_json_rows(map(self._serialize_batch, batches), output_format.format_name, file)
            return []
        guard = FormulaGuard(is_enabled=not raw)
        frames = map(self._convert_batch, batches)
        output_format.write_table(self._input_names + self._new_names, frames, file, guard)
        return guard.get_notes(UserMessage("write .xlsx or add ", OptionReference("raw", True)))

    def _iter_computed_batches(self) -> Iterator[_ComputedBatch]:
        """Yield the non-empty batches, or one empty batch if the table has no rows."""
        for rows in self._table.iter_batches(self._selection):
            if rows.cells.height:
                yield _ComputedBatch(rows, self._compute_columns(rows))
        if not self.written_row_count:
            rows = RowBatch(build_string_frame([], len(self._input_names)), np.empty(0, np.int64))
            yield _ComputedBatch(rows, self._compute_callback(rows.extract_texts(self._selection)))

    def _extract_texts(self, rows: RowBatch) -> pl.Series:
        """Return the text of each of `rows`. A header row has none."""
        texts = extract_validated_texts(rows, self._selection, self._table.row_unit)
        header_indices = find_row_copies(rows, self._extra_header_rows)
        return texts.clone().scatter(header_indices, "") if header_indices else texts

    def _compute_columns(self, rows: RowBatch) -> pl.DataFrame:
        """Return the new columns for `rows`, count the rows, and pass their true labels to `compare`."""
        selection = self._selection
        texts = self._extract_texts(rows)
        computed = self._compute_callback(texts)
        self.written_row_count += len(texts)
        if self._compare_callback and selection.label_index is not None:
            has_text = texts.str.contains(r"\S")
            is_model_labeled = pl.Series(read_model_labeled_mask(rows, self._table.column_names, selection))
            self.model_labeled_count += int((has_text & is_model_labeled).sum())
            is_compared = has_text & ~is_model_labeled
            labels = selection.notation.extract_labels(
                rows.filter_rows(is_compared.to_numpy()), selection.label_index
            )
            self._compare_callback(labels, computed.filter(is_compared))
        return computed

    def _convert_batch(self, batch: _ComputedBatch) -> pl.DataFrame:
        cells = self._output_format.convert_cells(batch.rows, self._selection.label_index)
        return build_positional_frame([*cells, *map(self._output_format.escape_column, batch.computed)])

    def _convert_named_cells(self, rows: RowBatch) -> pl.DataFrame:
        cells = self._output_format.convert_cells(rows, self._selection.label_index)
        cells.columns = deduplicate_names(self._input_names)
        return cells

    def _serialize_batch(self, batch: _ComputedBatch) -> pl.Series:
        rows = batch.rows
        computed = batch.computed.rename(dict(zip(self._requested_names, self._new_names, strict=True)))
        if rows.json_objects is None:
            return serialize_json_rows(self._convert_named_cells(rows).hstack(computed))
        # JSON input keeps its source text, so the new keys are inserted before the closing brace.
        open_objects = rows.json_objects.str.strip_suffix("}").str.strip_chars_end()
        prefixes = (open_objects + ",").str.replace(r"^\{,$", "{")  # An empty object needs no comma.
        return prefixes + serialize_json_rows(computed).str.strip_prefix("{")


def append_columns(
    source: str,
    options: ReadOptions,
    output: Path | None,
    compute: ComputeColumnsCallback,
    *,
    resolve_options: ReadOptionsResolver = keep_read_options,
    raw: bool = False,
    guard: OutputGuardOptions = OutputGuardOptions(),
    compare: CompareLabelsCallback | None = None,
    format_lines: LineFormatter | None = None,
    progress: ProgressCallback = ignore_progress,
) -> AppendColumnsResult:
    """Copy every row of `source` with computed columns appended. From xlsx to xlsx, copy the whole workbook.

    Args:
        source: A file, a directory, `-` for standard input, a URL or `example:NAME`.
        options: The read options that the user set. The rest are inferred.
        output: The file to write atomically, or None for CSV on standard output.
        compute: Returns the new columns for a batch of texts.
        resolve_options: Adjusts `options` once the source is open.
        raw: Whether to write CSV cells without the formula guard.
        guard: The other files that `output` must not replace.
        compare: Receives the labels of the rows that have a text and are not model-labelled.
        format_lines: If set, its lines are written in place of a table.
        progress: Receives the stage and the fraction that has been read.

    Raises:
        InputError: The source cannot be read, or `output` must not or cannot be written.
    """
    # Opening a pipe or a URL consumes all of it, so the output is checked first. That is impossible for a
    # workbook, whose check needs the name of the input's sheet.
    if output and (source == "-" or is_url(source)) and get_format_suffix(output) != ".xlsx":
        guard.check_path(output, _get_stdin_paths() if source == "-" else [], None)
    with open_table(
        source, options, progress, require_labels=False, resolve_options=resolve_options
    ) as opened:
        output_format = OutputFormat.from_table(opened).with_output_path(output or Path())
        source_paths = _get_source_paths(opened, source)
        selector = select_columns(opened, require_labels=False)
        selection = selector.selection
        table = opened.table
        table.discover_all_columns()
        if output:
            guard.check_path(
                output, source_paths + _list_directory_files(opened), InputTable(opened, selection)
            )
        if format_lines:
            output_format = OutputFormat(JSON_LINES_FORMAT)
        appender = ColumnAppender(selector, output_format, compute, compare)
        with _open_output(output, source_paths) as file:
            if format_lines:
                notes = appender.write_lines(format_lines, file)
            else:
                notes = appender.write_table(file, raw=raw)
            file.flush()
        notes += format_model_labeled_notes(appender.model_labeled_count)
        description = opened.describe_source(ColumnSelection(selection.text_indices, None))
        return AppendColumnsResult(
            row_count=appender.written_row_count,
            source_description=description.removesuffix(", no labels"),
            notes=notes + selector.notes + table.get_notes(),
        )


def write_document_subset(
    corpus: Corpus, edited: Documents, indices: IntArray, path: Path, source_paths: Sequence[Path]
) -> None:
    """Write the documents of `edited` at `indices`, with every column, to `path`.

    The output is always a new table, because a patched copy of the source would include its other rows and
    sheets. `source_paths` is passed to `write_atomically`.
    """
    rows = corpus.source_rows
    output_format = corpus.output_format.with_output_path(path)
    edits = _compute_subset_edits(rows, edited, indices)
    with _open_output(path, source_paths) as file:
        output_format.write_table(edits.column_names, iter_edited_frames(rows, edits, output_format), file)


def write_with_predictions(
    corpus: Corpus,
    edited: Documents,
    indices: IntArray,
    predictions: pl.DataFrame,
    path: Path,
    source_paths: Sequence[Path],
) -> list[str]:
    """Write documents with their predictions appended, and return notes for the user.

    From xlsx to xlsx the whole workbook is copied, and its other rows get empty predictions.

    Args:
        corpus: Supplies the other columns and the conventions of the source file.
        edited: The documents of `corpus` after any edits.
        indices: The documents to write, in ascending order.
        predictions: A row for each of `indices`.
        path: The output file.
        source_paths: Passed to `write_atomically`.
    """
    rows = corpus.source_rows
    workbook = corpus.workbook
    notes = []
    if workbook and corpus.output_format.with_output_path(path).format_name == WORKBOOK_FORMAT:
        edits = rows.compute_row_edits(edited)
        column_names, rename_notes = extend_header(edits.column_names, predictions)
        aligned = _align_predictions(predictions, rows, indices, rows.get_added_indices(edited))
        try:
            content, note = workbook.copy_with_columns(replace(edits, column_names=column_names), aligned)
        except UnsupportedEditError as error:
            notes.append(error.format_fallback_note(path.name))
        else:
            with _open_output(path, source_paths) as file:
                file.write(content)
            return [note, *rename_notes]
    notes += _write_predictions_table(corpus, edited, indices, predictions, path, source_paths)
    return notes + (workbook.get_export_notes() if workbook else [])


def _open_output(path: Path | None, source_paths: Sequence[Path]) -> AbstractContextManager[IO[bytes]]:
    if path is None:
        return nullcontext(sys.stdout.buffer)
    return open_output_file(path, source_paths, compression=Compression.from_path(path))


def _get_source_paths(opened: OpenedTable, source: str) -> list[Path]:
    """Return the path that the user named, and the file in it that has the rows."""
    if source == "-":
        return _get_stdin_paths()
    return [path for path in (opened.path, opened.source.path) if path]


def _get_stdin_paths() -> list[Path]:
    """Return a path to standard input if it is redirected from a regular file."""
    stdin_path = Path("/dev/stdin")
    return [stdin_path] if stdin_path.is_file() else []


def _list_directory_files(opened: OpenedTable) -> list[Path]:
    if opened.path and opened.path.is_dir() and opened.container:
        return [opened.path / name for name in opened.container.file_names]
    return []


def _name_new_columns(existing_names: list[str], requested_names: list[str]) -> list[str]:
    """Return `requested_names`, with a suffix on each one that is in `existing_names`."""
    return deduplicate_names(existing_names + requested_names)[len(existing_names) :]


def _compute_subset_edits(rows: SourceRows, edited: Documents, indices: IntArray) -> RowEdits:
    """Return the edits in `edited`, plus the deletion of every row but the documents at `indices`."""
    labels = np.full(len(edited), DELETED, np.int32)
    labels[indices] = edited.labels[indices]
    is_selected = labels[: len(rows.document_row_indices)] != DELETED
    is_row_deleted = np.ones(rows.row_count, bool)
    is_row_deleted[rows.document_row_indices[is_selected]] = False
    edits = rows.compute_row_edits(replace(edited, labels=labels))
    return replace(edits, deleted_row_indices=np.flatnonzero(is_row_deleted).tolist())


def _write_predictions_table(
    corpus: Corpus,
    edited: Documents,
    indices: IntArray,
    predictions: pl.DataFrame,
    path: Path,
    source_paths: Sequence[Path],
) -> list[str]:
    output_format = corpus.output_format.with_output_path(path)
    input_names, frames = extend_source_rows(corpus.source_rows, edited, indices, predictions, output_format)
    column_names, notes = extend_header(input_names, predictions)
    guard = FormulaGuard(is_enabled=True)
    with _open_output(path, source_paths) as file:
        output_format.write_table(column_names, frames, file, guard)
    return notes + guard.get_notes("write .xlsx")


def extend_source_rows(
    rows: SourceRows,
    edited: Documents,
    indices: IntArray,
    predictions: pl.DataFrame,
    output_format: OutputFormat,
) -> tuple[list[str], Iterator[pl.DataFrame]]:
    """Return the names of the edited table's own columns, and its frames with `predictions` appended.

    If `indices` has every document, the rows without a text are included. See `write_with_predictions`.
    """
    is_complete = len(indices) == (edited.labels != DELETED).sum()
    edits = rows.compute_row_edits(edited) if is_complete else _compute_subset_edits(rows, edited, indices)
    added_indices = indices[indices >= len(rows.document_row_indices)]
    aligned = _align_predictions(predictions, rows, indices, added_indices)
    output_row_indices = np.delete(np.arange(aligned.height), edits.deleted_row_indices)
    new_columns = build_positional_frame(map(output_format.escape_column, aligned[output_row_indices]))
    return edits.column_names, _iter_extended_frames(
        iter_edited_frames(rows, edits, output_format), new_columns
    )


def extend_header(input_names: list[str], predictions: pl.DataFrame) -> tuple[list[str], list[str]]:
    """Return the names of all the columns, and notes on the columns of `predictions` that were renamed."""
    new_names = _name_new_columns(input_names, predictions.columns)
    notes = format_renamed_column_notes("corpus", predictions.columns, new_names)
    return [*input_names, *new_names], notes


def _align_predictions(
    predictions: pl.DataFrame, rows: SourceRows, indices: IntArray, added_indices: IntArray
) -> pl.DataFrame:
    """Return a row for each of `rows` and then for each document in `added_indices`.

    `predictions` has a row for each document in `indices`. Every other row is null.
    """
    null_row_index = len(predictions)
    prediction_indices = np.full(rows.row_count + len(added_indices), null_row_index)
    original_indices = indices[indices < len(rows.document_row_indices)]
    original_rows = rows.document_row_indices.take(original_indices)
    added_rows = rows.row_count + np.flatnonzero(np.isin(added_indices, indices))
    prediction_indices[original_rows] = np.arange(len(original_indices))
    prediction_indices[added_rows] = np.arange(len(original_indices), len(predictions))
    return pl.concat([predictions, predictions.clear(1)])[prediction_indices]


def _iter_extended_frames(
    frames: Iterable[pl.DataFrame], new_columns: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    """Yield each of `frames` with the corresponding rows of `new_columns` appended as columns."""
    start = 0
    for frame in frames:
        yield build_positional_frame([*frame, *new_columns.slice(start, frame.height)])
        start += frame.height
