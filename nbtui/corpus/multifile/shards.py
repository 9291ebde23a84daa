"""Concatenate several files into one table, matching their columns by name."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from nbtui.core.concurrency import ProgressCallback
from nbtui.core.errors import InputError, OptionReference, UserMessage
from nbtui.core.formatting import format_count, format_quoted_list
from nbtui.core.limits import MAX_CLASSES
from nbtui.corpus.formats.csv.formula_guard import escape_formula_values
from nbtui.corpus.formats.lines import LinesTable
from nbtui.corpus.formats.registry import read_table
from nbtui.corpus.multifile.file_roles import infer_file_labels, parse_hive_partitions, sanitize_file_name
from nbtui.corpus.schema.label_source import LABEL_SOURCE_COLUMN
from nbtui.corpus.sources.archives import FileContainer
from nbtui.corpus.sources.byte_stream import DataFile
from nbtui.corpus.table import (
    MAX_SAMPLE_ROWS,
    NO_SEPARATOR,
    AmbiguousInputError,
    ColumnSelection,
    ReadOptions,
    RowBatch,
    SampleRows,
    Table,
    build_string_schema,
)

_MAX_NOTES = 8

type ColumnKey = tuple[str, int]  # A column's name, and the number of earlier columns with that name.


@dataclass(frozen=True)
class TableShard:
    """One file of a `ConcatenatedTable`.

    It is reopened for each pass, because there may be more shards than the limit on open files.
    """

    name: str
    open_table: Callable[[], AbstractContextManager[Table]]
    constant_cells: Mapping[str, str | None] = field(default_factory=dict)  # Added to each row, by column.
    label: str | None = None  # The label of each row, which is added in a new column.


class ConcatenatedTable(Table):
    """The rows of all `shards`, with the union of their columns. A column that a shard lacks is null."""

    def __init__(self, shards: Sequence[TableShard], options: ReadOptions) -> None:
        self._shards = shards
        self._column_indices: dict[ColumnKey, int] = {}
        self._notes: dict[str, None] = {}  # An ordered set.
        self._discovers_all_columns = False
        self._shard_options: set[ReadOptions] = set()
        samples = [self._register_shard(shard, options) for shard in shards]
        if shards[0].label is not None:
            self._add_label_column()
        self.sample_rows = []
        for shard, (column_keys, rows) in zip(shards, samples, strict=True):
            constant_cells = self._get_constant_cells(shard)
            for row in rows:
                cells = constant_cells | dict(zip(column_keys, row, strict=False))
                self.sample_rows.append([cells.get(key) or "" for key in self._column_indices])

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        self._notes = {}
        for shard in self._shards:
            with self._open_shard(shard) as table:
                column_indices = [self._column_indices[key] for key in _iter_column_keys(table.column_names)]
                constant_cells = {
                    self._column_indices[key]: value for key, value in self._get_constant_cells(shard).items()
                }
                shard_selection = selection and self._convert_selection(selection, column_indices)
                for rows in table.iter_batches(shard_selection):
                    aligned_rows = self._align_batch(rows, column_indices, constant_cells)
                    yield self._fill_label_source(aligned_rows, {*column_indices, *constant_cells})
                prefix = self._get_message_prefix(shard)
                self._notes |= dict.fromkeys(UserMessage(prefix, note) for note in table.get_notes())

    def discover_all_columns(self) -> None:
        self._discovers_all_columns = True
        for shard in self._shards:
            with self._open_shard(shard) as table:
                self._add_columns(table.column_names)

    def resolve_options(self, options: ReadOptions) -> ReadOptions:
        """Return `options` with the inferred layout, if that is the same for every shard."""
        if len(self._shard_options) > 1:
            return options
        [shard_options] = self._shard_options
        return replace(
            options,
            header=shard_options.header,
            separator=shard_options.separator,
            quote=shard_options.quote,
            member=options.member or shard_options.member,
        )

    def get_notes(self) -> list[str]:
        return list(self._notes)[:_MAX_NOTES]

    def _register_shard(self, shard: TableShard, options: ReadOptions) -> tuple[list[ColumnKey], SampleRows]:
        """Add the columns of `shard`. Return their keys, and its contribution to `sample_rows`."""
        with self._open_shard(shard) as table:
            if not self._column_indices:
                self._copy_format_attributes(table)
            self._shard_options.add(table.resolve_options(options))
            self._add_columns(table.column_names)
            self._add_columns(list(shard.constant_cells))
            sample_size = max(2, MAX_SAMPLE_ROWS // len(self._shards))
            return list(_iter_column_keys(table.column_names)), table.sample_rows[:sample_size]

    def _copy_format_attributes(self, table: Table) -> None:
        self.format_name = table.format_name
        self.row_unit = table.row_unit
        self.has_column_names = table.has_column_names
        self.fixed_selection = table.fixed_selection
        self.has_explicit_labels = table.has_explicit_labels
        self.has_confirmed_labels = table.has_confirmed_labels
        self.allows_repeated_header = table.allows_repeated_header
        if len(self._shards) > 1:
            self.format_name += f" ({format_count(len(self._shards), 'file')})"
        else:
            self.members = table.members

    def _add_columns(self, names: Sequence[str]) -> None:
        for key in _iter_column_keys(names):
            self._column_indices.setdefault(key, len(self._column_indices))
        build_string_schema(len(self._column_indices))  # Raises if there are too many columns.
        self.column_names = [name for name, _ in self._column_indices]

    def _add_label_column(self) -> None:
        names = ("label", *(f"label_{number}" for number in range(2, len(self.column_names) + 2)))
        label_column = next(name for name in names if name not in self.column_names)
        self._add_columns([label_column])
        self.file_label_column = label_column
        self.has_explicit_labels = True

    @contextmanager
    def _open_shard(self, shard: TableShard) -> Iterator[Table]:
        """Open `shard`, and prefix its name to any `InputError`."""
        try:
            with shard.open_table() as table:
                if self._discovers_all_columns:
                    table.discover_all_columns()
                yield table
        except InputError as error:
            error.args = (self._get_message_prefix(shard), error.message)
            raise

    def _get_message_prefix(self, shard: TableShard) -> str:
        return f"In {shard.name}: " if len(self._shards) > 1 else ""

    def _get_constant_cells(self, shard: TableShard) -> dict[ColumnKey, str | None]:
        cells = {(name, 0): value for name, value in shard.constant_cells.items()}
        if self.file_label_column:
            cells[self.file_label_column, 0] = shard.label
        return cells

    def _convert_selection(self, selection: ColumnSelection, column_indices: list[int]) -> ColumnSelection:
        """Convert `selection` to the columns of a shard, which are at `column_indices` in this table."""
        text_indices = tuple(
            column_indices.index(index) for index in selection.text_indices if index in column_indices
        )
        if not text_indices:
            names = [self.column_names[index] for index in selection.text_indices]
            raise AmbiguousInputError(
                f"There is no column {format_quoted_list(names)}. ",
                OptionReference("text", is_repeated=True),
                " to name the text's column in each file, or choose one file with ",
                OptionReference("member"),
                ".",
            )
        if selection.label_index not in column_indices:
            return ColumnSelection(text_indices, None)
        return ColumnSelection(text_indices, column_indices.index(selection.label_index))

    def _align_batch(
        self, rows: RowBatch, column_indices: list[int], constant_cells: Mapping[int, str | None]
    ) -> RowBatch:
        """Convert a shard's `rows` to the columns of this table."""
        align_frame = partial(_align_frame, column_indices, len(self.column_names))
        escaped_cells = None
        if rows.escaped_cells is not None:
            escaped_constants = {
                index: value and escape_formula_values([value])[0] for index, value in constant_cells.items()
            }
            escaped_cells = align_frame(rows.escaped_cells, escaped_constants).cast(pl.String)
        get_typed_frame = rows.get_typed_frame
        # The JSON text lacks `constant_cells`, so it must not reach a writer, which discovers all the columns
        # first. A stream does not, and needs the text to find a `label_source` key after the sample.
        drops_json = bool(constant_cells) and self._discovers_all_columns
        return replace(
            rows,
            cells=align_frame(rows.cells, constant_cells).cast(pl.String),
            get_typed_frame=get_typed_frame and (lambda: align_frame(get_typed_frame(), constant_cells)),
            json_objects=None if drops_json else rows.json_objects,
            escaped_cells=escaped_cells,
        )

    def _fill_label_source(self, rows: RowBatch, shard_column_indices: set[int]) -> RowBatch:
        """Fill in `label_source` from the JSON text of `rows`, if only other shards' samples had that key."""
        index = self._column_indices.get((LABEL_SOURCE_COLUMN, 0))
        if index is None or index in shard_column_indices or rows.json_objects is None:
            return rows
        sources = rows.json_objects.str.json_path_match(f"$.{LABEL_SOURCE_COLUMN}")
        return replace(rows, cells=rows.cells.with_columns(sources.alias(str(index))))


def concatenate_shards(
    container: FileContainer,
    names: list[str],
    options: ReadOptions,
    require_labels: bool,
    progress: ProgressCallback,
) -> Table:
    """Open the files `names` in `container` as the shards of one table.

    One program wrote them all, so the layout is inferred from the largest and applied to the others. Hive
    partition directories such as label=pos/ become columns.
    """
    names = _filter_nonempty_files(container, names)
    shard_options = replace(options, member=None)
    if parse_hive_partitions(names[0]):
        # The columns that the user named may exist only in the directory names.
        shard_options = replace(shard_options, text=(), label=None)
        require_labels = False
    largest_name = max(names, key=container.get_member_size)
    with _open_member_table(container, largest_name, shard_options, require_labels, progress) as table:
        shard_options = replace(table.resolve_options(shard_options), quote=options.quote)
    shards = [
        TableShard(
            sanitize_file_name(name),
            partial(_open_member_table, container, name, shard_options, require_labels, progress),
            constant_cells=parse_hive_partitions(name),
        )
        for name in names
    ]
    return ConcatenatedTable(shards, options)


def concatenate_class_files(
    container: FileContainer, names: list[str], options: ReadOptions, progress: ProgressCallback
) -> Table:
    """Open the files `names` in `container` as one table, with a label column made from their names."""
    names = _filter_nonempty_files(container, names)
    labels = infer_file_labels(names)
    if len(set(labels)) > MAX_CLASSES:
        raise AmbiguousInputError(
            OptionReference("label_from_file", True),
            f" would make {len(set(labels)):,} classes; the limit is {MAX_CLASSES:,}.",
        )
    shard_options = replace(options, member=None)
    shards = [
        TableShard(
            sanitize_file_name(name),
            partial(
                _open_member_table, container, name, shard_options, require_labels=False, progress=progress
            ),
            label=sanitize_file_name(label),
        )
        for name, label in zip(names, labels, strict=True)
    ]
    return ConcatenatedTable(shards, options)


def read_class_file(file: DataFile, options: ReadOptions) -> Table:
    """Open a single `file`, with a label column made from its name."""
    table = _read_shard_table(file, options, require_labels=False)
    [label] = infer_file_labels([sanitize_file_name(file.name)])
    return ConcatenatedTable([TableShard(file.name, lambda: nullcontext(table), label=label)], options)


def _filter_nonempty_files(container: FileContainer, names: list[str]) -> list[str]:
    if nonempty_names := list(filter(container.get_member_size, names)):
        return nonempty_names
    raise InputError(f"The files in {container.name} are empty.")


@contextmanager
def _open_member_table(
    container: FileContainer,
    name: str,
    options: ReadOptions,
    require_labels: bool,
    progress: ProgressCallback,
) -> Iterator[Table]:
    with container.open_data_file(name, options.encoding, progress) as file:
        yield _read_shard_table(file, options, require_labels)


def _read_shard_table(file: DataFile, options: ReadOptions, require_labels: bool) -> Table:
    table = read_table(file, options, require_labels)
    if options.label_from_file and isinstance(table, LinesTable) and not options.separator:
        # The label is known, so a word that starts every line is part of the texts.
        return read_table(file, replace(options, separator=NO_SEPARATOR), require_labels)
    return table


def _iter_column_keys(column_names: Sequence[str]) -> Iterator[ColumnKey]:
    name_counts: Counter[str] = Counter()
    for name in column_names:
        yield name, name_counts[name]
        name_counts[name] += 1


def _align_frame(
    column_indices: list[int],
    column_count: int,
    frame: pl.DataFrame,
    constant_cells: Mapping[int, str | None],
) -> pl.DataFrame:
    """Return `column_count` columns: those of `frame` at `column_indices`, and constants or nulls elsewhere.

    A missing column has the type Null, which can be concatenated with any type from another shard.
    """
    columns = dict.fromkeys(range(column_count), pl.repeat(None, frame.height, eager=True))
    for index, value in constant_cells.items():
        columns[index] = pl.repeat(value, frame.height, dtype=pl.String, eager=True)
    columns |= zip(column_indices, frame, strict=True)
    return pl.DataFrame([columns[index].alias(str(index)) for index in range(column_count)])
