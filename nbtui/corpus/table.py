"""The interface between file formats and the rest of the package.

Every format opens a file as a `Table`: named columns of strings, read one `RowBatch` at a time. `ReadOptions`
holds what the user can specify about a file, and an `AmbiguousInputError` asks for one of those options. A
format that can be saved in place also provides a `TablePatcher`, which applies `RowEdits` to the file.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple, Protocol
lazy import csv

lazy import numpy as np
lazy import polars as pl
lazy from numpy.typing import NDArray

from nbtui.core.arrays import BoolArray, FloatArray
from nbtui.core.errors import InputError, OptionReference, UserMessage
from nbtui.core.formatting import MAX_DISPLAYED_ITEMS, format_count, format_quoted_list, quote_value
from nbtui.core.labels import get_label_key
from nbtui.core.limits import MAX_COLUMNS

BATCH_BYTES = 4 * 2**20
MAX_SAMPLE_ROWS = 500
NO_SEPARATOR = "\n"
SEPARATOR_NAMES = {"comma": ",", "tab": "\t", "semicolon": ";", "space": " ", "none": NO_SEPARATOR}
LABEL_FROM_FILE_HINT = UserMessage(
    "If each file holds one class, ", OptionReference("label_from_file", True), " makes its name the label."
)
_MAX_DISPLAYED_MEMBERS = 20
_OPTION_VALIDATORS: dict[str, Callable[[Any], bool]] = {
    "text": lambda value: isinstance(value, list | tuple) and all(isinstance(item, str) for item in value),
    "header_rows": lambda value: type(value) is int and 1 <= value <= MAX_SAMPLE_ROWS,
    **dict.fromkeys(
        ("header", "label_from_file", "multi_label", "repair"), lambda value: isinstance(value, bool)
    ),
    **dict.fromkeys(
        ("label", "encoding", "separator", "member", "quote", "label_separator", "new_label"),
        lambda value: isinstance(value, str),
    ),
}

type SampleRows = list[list[str]]
type CellsByColumn = dict[int, str]  # Values by column index. The empty string is an empty cell.
# Returns the new content of the file. With no edits, that must equal the original content.
type TablePatcher = Callable[[OriginalFile, RowEdits], bytes]

# A dataclass evaluates its annotations, but not an alias's value. With these, `--help` and the app's first
# frame can import this module without loading polars or numpy.
type _DataFrame = pl.DataFrame
type _Series = pl.Series
type _LineNumbers = NDArray[np.int64]


@dataclass(frozen=True)
class ReadOptions:
    """How to read a corpus. Options that are not set are inferred from the file.

    Attributes:
        text: The text columns, each as a name or a 1-based number.
        label: The label column, as a name or a 1-based number, or indicator columns as a CSV record.
        encoding: The name of a Python text codec.
        header: Whether the first row holds the column names.
        separator: The delimiter itself, or a key of `SEPARATOR_NAMES`.
        member: The file, subdirectory or sheet to read from a directory, an archive or a workbook.
        quote: The quote character, or "none" if quotes are part of the text.
        label_from_file: Whether the name of each file is the label of its rows.
        header_rows: The number of header rows, including the one that holds the column names.
        multi_label: Whether a row has a set of labels. False makes each cell one class.
        label_separator: What joins the labels in a cell. It implies `multi_label`.
        new_label: The name of a label column to add, unless `label` is set or the table has it by now.
        repair: Whether to merge spilled cells into the text, and to skip a total row and a shuffled header.
            By default they are repaired unless `text` or `label` is set.
    """

    text: tuple[str, ...] = ()
    label: str | None = None
    encoding: str | None = None
    header: bool | None = None
    separator: str | None = None
    member: str | None = None
    quote: str | None = None
    label_from_file: bool | None = None
    header_rows: int | None = None
    multi_label: bool | None = None
    label_separator: str | None = None
    new_label: str | None = None
    repair: bool | None = None

    @property
    def allows_repair(self) -> bool:
        return not self.column_references if self.repair is None else self.repair

    def with_resolved_repair(self) -> ReadOptions:
        """Return options whose `allows_repair` stays the same when inferred columns are filled in."""
        return replace(self, repair=self.allows_repair)

    @property
    def has_label_sets(self) -> bool:
        return bool(self.multi_label or self.label_separator)

    def for_multi_label_model(self, training_options: ReadOptions) -> ReadOptions:
        """Return options that read label sets, by default with the separator of `training_options`."""
        separator = self.label_separator or training_options.label_separator
        return replace(self, multi_label=True, label_separator=separator)

    @property
    def column_references(self) -> set[str]:
        """The names and numbers that `text` and `label` give."""
        label_references = split_column_references(self.label) if self.label else []
        if not all(reference.strip().isdecimal() for reference in label_references):
            label_references.append(self.label or "")  # It may be one name that contains a comma.
        return set(filter(None, (*self.text, *label_references)))

    @property
    def column_name_keys(self) -> set[str]:
        """The `get_label_key` of each column that is given by name, and so implies a header."""
        return {get_label_key(name) for name in self.column_references if not name.strip().isdecimal()}

    @property
    def has_header(self) -> bool | None:
        """Whether the options state that there is a header, or None if they leave it to be inferred."""
        return self.header is not False and (bool(self.header_rows) or self.header)

    def to_dict(self) -> dict[str, Any]:
        """Return the options that are set, as a JSON object."""
        values = asdict(self) | {"text": list(self.text) or None}
        return {name: value for name, value in values.items() if value is not None}

    @classmethod
    def from_dict(cls, values: object) -> ReadOptions:
        """Parse `values` from `to_dict`. Raise `InputError` for an unknown key or a wrong type."""
        if not isinstance(values, Mapping):
            raise InputError("The read options must be a JSON object.")
        arguments = {name: value for name, value in values.items() if value is not None}
        if (references := arguments.get("label")) and _OPTION_VALIDATORS["text"](references):
            arguments["label"] = join_column_references(references)
        for name, value in arguments.items():
            if name not in _OPTION_VALIDATORS:
                raise InputError(f"There is no read option called {name!r}.")
            if not _OPTION_VALIDATORS[name](value):
                raise InputError(f"The read option {name!r} cannot be {value!r}.")
        arguments["text"] = tuple(arguments.get("text", ()))
        return cls(**arguments)

    @classmethod
    def from_resolved_dict(cls, values: object) -> ReadOptions:
        """Parse the stored options of a corpus, so that edits since cannot change how its rows are read.

        Without `repair`, it was read with repairs. Without `header_rows`, a header was one row.
        """
        options = cls.from_dict(values)
        header_rows = options.header_rows or (1 if options.header else None)
        return replace(options, repair=options.repair is not False, header_rows=header_rows)

    def resolve_separator(self) -> str | None:
        """Return the delimiter that `separator` names, or None if it is not set."""
        if not self.separator:
            return None
        return {**SEPARATOR_NAMES, "\\t": "\t"}.get(self.separator.lower(), self.separator)


@dataclass(frozen=True)
class LabelNotation:
    """How a table's cells store a label. In this default, the label column holds the class name.

    In each method, `label_index` is that of the `ColumnSelection`.
    """

    def get_column_indices(self, label_index: int) -> tuple[int, ...]:
        """Return the columns that hold nothing but the label."""
        return (label_index,)

    def extract_labels(self, rows: RowBatch, label_index: int) -> pl.Series:
        """Return the class name of each of `rows`, which is null or blank if the row has no label."""
        return rows.cells.to_series(label_index)

    def encode_label(self, label: str, label_index: int, get_row: Callable[[], list[str]]) -> CellsByColumn:
        """Return the cells that store `label`, which may be empty, in the row that `get_row` returns."""
        return {label_index: label}

    def with_classes(self, classes: Iterable[str], column_count: int) -> LabelNotation:
        """Return a notation that can store `classes`, in a table that has `column_count` columns."""
        return self

    def with_renamed_classes(self, old_classes: Iterable[str], classes: Iterable[str]) -> LabelNotation:
        """Return a notation in which new `classes` take over the columns of `old_classes` that are gone."""
        return self

    def get_column_names(self) -> CellsByColumn:
        """Return the name of each column that is named after a class."""
        return {}

    def get_added_columns(self) -> dict[str, str]:
        """Return the columns that `with_classes` appended, each with its cell for a row of other labels."""
        return {}


class ColumnSelection(NamedTuple):
    """The 0-based indices of the text columns and the label column, and how that column stores labels."""

    text_indices: tuple[int, ...]
    label_index: int | None
    notation: LabelNotation = LabelNotation()

    @property
    def label_indices(self) -> tuple[int, ...]:
        """The columns that hold the label: none, one, or an indicator column for each class."""
        return () if self.label_index is None else self.notation.get_column_indices(self.label_index)


@dataclass(frozen=True)
class RowBatch:
    """Consecutive rows of a table.

    Attributes:
        cells: Strings or nulls. Columns are identified by index, not by name.
        line_numbers: The 1-based number of the line where each row starts.
        end_line_numbers: The line where each row ends, in formats whose rows can span lines.
        get_typed_frame: Returns the same rows in the file's own data types. A column of mixed types holds
            Python objects.
        json_objects: The JSON source text of each row.
        escaped_cells: `cells` as a CSV file stores them, if any cell has a formula guard.
    """

    cells: _DataFrame
    line_numbers: _LineNumbers
    end_line_numbers: _LineNumbers | None = None
    get_typed_frame: Callable[[], _DataFrame] | None = None
    json_objects: _Series | None = None
    escaped_cells: _DataFrame | None = None

    def extract_texts(self, selection: ColumnSelection) -> pl.Series:
        """Return the text of each row: its non-empty text cells in `selection`, joined by newlines."""
        columns = [self.cells.to_series(index) for index in selection.text_indices]
        texts = columns[0]
        if len(columns) > 1:
            columns = [column.replace("", None) for column in columns]
            texts = pl.select(pl.concat_str(columns, separator="\n", ignore_nulls=True)).to_series()
        return texts.fill_null("").alias("text")

    def filter_rows(self, keep_mask: BoolArray) -> RowBatch:
        """Return the cells and line numbers of the rows in `keep_mask`, or this batch if those are all."""
        # Polars imports numpy.ma, which is slow, when it first receives an array. A clean file avoids that.
        return (
            self if keep_mask.all() else RowBatch(self.cells.filter(keep_mask), self.line_numbers[keep_mask])
        )

    def sample_evenly(self, max_row_count: int = MAX_SAMPLE_ROWS) -> SampleRows:
        """Return up to `max_row_count` evenly spaced rows, with nulls as empty strings."""
        step = max(1, math.ceil(self.cells.height / max_row_count))
        return [list(row) for row in self.cells.gather_every(step).fill_null("").rows()]


class Table(ABC):
    """An open file in any format, as named columns of strings.

    Attributes:
        format_name: The name of the format, for display.
        row_unit: What `RowBatch.line_numbers` counts, for messages.
        column_names: The name of each column. Names need not be unique.
        has_column_names: False if `column_names` are only placeholders.
        allows_repeated_header: Whether a later row that equals the header is a header too.
        has_explicit_labels: Whether the format marks the labels as such, so that they need no validation.
        has_confirmed_labels: Whether the format has already removed an annotation tool's unconfirmed labels.
        can_rename_columns: Whether the table's patcher applies `RowEdits.renamed_columns`.
        fixed_selection: The text and label columns, if the format defines them.
        members: The other values that the `member` option could take.
        file_label_column: The name of the column that was derived from file names.
        index_metadata: The pandas metadata that marks the index columns in a Parquet copy.
        test_text: A document to classify that the file states outside its rows.
        sample_rows: The first rows, each with a cell for every column.
    """

    format_name: str
    row_unit = "line"
    column_names: list[str]
    has_column_names = True
    allows_repeated_header = False
    has_explicit_labels = False
    has_confirmed_labels = False
    can_rename_columns = False
    fixed_selection: ColumnSelection | None = None
    members: Sequence[str] = ()
    file_label_column: str | None = None
    index_metadata: str | None = None
    test_text: str | None = None
    sample_rows: SampleRows

    @property
    def has_header(self) -> bool:
        """Whether the column names come from the file."""
        return self.has_column_names

    @abstractmethod
    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        """Yield every row, from the start of the file on each call.

        If `selection` is None, rows that cannot be parsed without one may be omitted.
        """

    def resolve_options(self, options: ReadOptions) -> ReadOptions:
        """Return `options` with the inferred layout (header, separator and so on) filled in."""
        return options

    def get_notes(self) -> list[str]:
        """Return notes for the user about the rows that were last read."""
        return []

    def create_patcher(self, selection: ColumnSelection) -> TablePatcher | None:
        """Return a patcher that outlives the open file, or None if the format cannot be saved in place."""
        return None

    def get_workbook(self, selection: ColumnSelection) -> WorkbookCopier | None:
        """Return a workbook that outlives the open file, or None if the table is not a sheet."""
        return None

    def discover_all_columns(self) -> None:  # noqa: B027
        """Add the columns that first appear after the sample, in formats where each row has its own keys."""

    def load_sample_rows(self) -> None:
        """Set `sample_rows` from the first batch."""
        batch = next(self.iter_batches(None), None)
        rows = batch.cells.head(MAX_SAMPLE_ROWS).fill_null("").rows() if batch else []
        self.sample_rows = [list(row) for row in rows]


@dataclass(frozen=True, eq=False)
class TermClassTable:
    """A table of terms by classes, which is a model as a textbook prints it and has no documents."""

    terms: tuple[str, ...]  # Not normalized.
    classes: tuple[str, ...]
    values: FloatArray  # Shape (term_count, class_count).
    has_counts: bool  # Otherwise `values` are likelihoods.

    @property
    def source_description(self) -> str:
        return f"Table of words by classes, with {'counts' if self.has_counts else 'likelihoods as given'}"


@dataclass(frozen=True, eq=False)
class OriginalFile:
    """A file as it was read. Every save starts from it, so undoing an edit restores its row exactly."""

    content: bytes  # Decompressed.
    line_spans: _LineNumbers  # Shape (row_count, 2): the first and last line of each row.


@dataclass(frozen=True)
class RowEdits:
    """Edits of a table. A row index is 0-based, and counts all the rows that `Table.iter_batches` yields."""

    column_names: list[str]  # The table's columns, then any that the edits add.
    changed_rows: dict[int, CellsByColumn]  # The cells that differ, by ascending row index.
    deleted_row_indices: list[int]  # Ascending.
    added_rows: list[CellsByColumn]  # The non-empty cells of each row to append.
    renamed_columns: CellsByColumn = field(default_factory=dict)  # Those of `column_names` that changed.
    has_label_sets: bool = False  # If so, each label cell is a `LabelSetCell`, even in an unlabelled row.


class WorkbookCopier(Protocol):
    """The workbook that contains a table as one of its sheets."""

    def copy_with_columns(self, edits: RowEdits, computed: pl.DataFrame, /) -> tuple[bytes, str]:
        """Return a copy of the workbook with `edits` applied and the `computed` columns added, and a note."""

    def get_export_notes(self) -> list[str]:
        """Return notes on what is lost if only the table is exported."""


@dataclass
class RowCounter:
    """Counts rows for a note, and records the line numbers of the first few."""

    row_count: int = 0
    first_line_numbers: list[int] = field(default_factory=list)

    def add_rows(self, line_numbers: Iterable[int], count: int = 1) -> None:
        """Count `count` more rows, which start at `line_numbers`."""
        self.row_count += count
        remaining_count = MAX_DISPLAYED_ITEMS - len(self.first_line_numbers)
        self.first_line_numbers += map(int, islice(line_numbers, remaining_count))

    def format_notes(self, template: str, unit: str = "line") -> list[str]:
        """Return `template` with the count for `{}`, then the line numbers. No rows give no note."""
        if not self.row_count:
            return []
        locations = ", ".join(map(str, self.first_line_numbers))
        if self.row_count > len(self.first_line_numbers):
            locations += ", …"
        plural_suffix = "s" if self.row_count > 1 else ""
        summary = template.format(format_count(self.row_count, "row"))
        return [f"{summary} ({unit}{plural_suffix} {locations})."]


class AmbiguousInputError(InputError):
    """The file can be read only if the user sets a read option, which the message names."""


class MissingLabelsError(AmbiguousInputError):
    """The file has texts but no labels. It can still be opened for labelling."""


class AmbiguousMemberError(AmbiguousInputError):
    """An archive, a directory or a file has several `members` that could be the corpus.

    If `unknown_member` is set, the `member` option had that value and matched none of them.
    """

    def __init__(self, container_name: str, members: list[str], unknown_member: str | None = None) -> None:
        problem = "holds more than one possible corpus"
        if unknown_member:
            problem = f"has no member {unknown_member!r}"
        super().__init__(f"{container_name} {problem}. Choose with ", _format_member_choices(members))
        self.members = members


class AmbiguousSheetError(AmbiguousMemberError):
    """A workbook has several sheets that could be the corpus. The sheets are its `members`."""

    def __init__(self, workbook_name: str, members: list[str], unknown_member: str | None = None) -> None:
        problem = "has more than one sheet that could be the corpus"
        if unknown_member:
            problem = f"has no sheet {unknown_member!r}"
        AmbiguousInputError.__init__(
            self, f"{workbook_name} {problem}. Choose a sheet with ", _format_member_choices(members)
        )
        self.members = members


class AmbiguousFileLabelsError(AmbiguousMemberError):
    """Several files have no label column, and there is too little evidence that their names are labels.

    The message states `problem`, then suggests the `label_from_file` option, then `alternative`.
    """

    def __init__(self, members: list[str], problem: str, alternative: str) -> None:
        option = OptionReference("label_from_file", True)
        AmbiguousInputError.__init__(
            self, f"{problem} If each file is one class, add ", option, ". ", alternative
        )
        self.members = members


class TermClassTableError(InputError):
    """Documents were requested, but the source is a table of terms by classes, which `table` holds."""

    def __init__(self, name: str, table: TermClassTable) -> None:
        super().__init__(
            f"{name} is a table of words by classes, so it has no documents. "
            "It makes a model: train on it alone, or open it in the app."
        )
        self.table = table


class UnsupportedEditError(Exception):
    """The edits cannot be applied while preserving the rest of the file. The message is a clause."""

    def format_fallback_note(self, output_name: str) -> str:
        """Return the note for `output_name`, which was written as a new table instead."""
        return f"{output_name} has the table alone, because {self}."


def build_string_schema(column_count: int) -> dict[str, type[pl.String]]:
    """Return a schema of string columns named by index. Raise `InputError` above `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise InputError(f"There are {column_count:,} columns; the limit is {MAX_COLUMNS:,}.")
    return {str(index): pl.String for index in range(column_count)}


def build_string_frame(rows: Sequence[Sequence[str | None]], column_count: int) -> pl.DataFrame:
    """Return the first `column_count` cells of each of `rows`, as string columns named by index."""
    schema = build_string_schema(column_count)
    return pl.DataFrame({name: [row[index] for row in rows] for index, name in enumerate(schema)}, schema)


def make_line_numbers(first_line_number: int, count: int) -> NDArray[np.int64]:
    return np.arange(first_line_number, first_line_number + count, dtype=np.int64)


def iter_frame_slices(frame: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame]]:
    """Split `frame` into slices of about `BATCH_BYTES`, and yield each after its row offset."""
    step = max(1, int(frame.height * BATCH_BYTES / max(frame.estimated_size(), 1)))
    for offset in range(0, frame.height, step):
        yield offset, frame.slice(offset, step)


def join_column_references(references: Sequence[str]) -> str:
    """Return the `label` option for `references`: the only one, or else a CSV record of them."""
    if len(references) == 1:
        return references[0]
    return ",".join(
        '"' + name.replace('"', '""') + '"' if {",", '"'} & set(name) else name for name in references
    )


def split_column_references(label: str) -> list[str]:
    """Return the references in a `label` option that does not name one column."""
    try:
        return next(csv.reader([label]))
    except csv.Error:
        return [label]


def resize_row(column_count: int, cells: list[str]) -> list[str]:
    """Truncate `cells`, or pad them with empty strings, to `column_count`."""
    return cells[:column_count] + [""] * (column_count - len(cells))


def format_renamed_column_notes(
    table_name: str, requested_names: Sequence[str], actual_names: Sequence[str]
) -> list[str]:
    """Return a note for each new column that was renamed because the table already had its name."""
    return [
        f"The {table_name} has a column {requested!r}, so the new one is {actual!r}."
        for requested, actual in zip(requested_names, actual_names, strict=True)
        if requested != actual
    ]


def format_single_class_notes(classes: Sequence[str]) -> list[str]:
    """Return a note if a model has only one of `classes`. A single file or batch may validly have one."""
    if len(classes) != 1:
        return []
    return [f"There is only one class, {quote_value(classes[0])}. It takes two to choose."]


def _format_member_choices(members: list[str]) -> UserMessage:
    return UserMessage(OptionReference("member"), f": {format_quoted_list(members, _MAX_DISPLAYED_MEMBERS)}.")
