"""`Documents`, a corpus in memory, and `SourceRows`, which maps its edits back to the cells of a table."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nbtui.core.arrays import BoolArray
from nbtui.core.errors import InputError
from nbtui.core.label_sets import get_set_labels, is_multi_label
from nbtui.core.labels import (
    DELETED,
    get_label_key,
    merge_class_lists,
    remap_label_codes,
    remove_model_labels,
)
from nbtui.corpus.label_cells import LabelSetCell, SeparatedCellFormat, infer_cell_format
from nbtui.corpus.schema.label_source import (
    LABEL_SOURCE_COLUMN,
    MODEL_LABEL_SOURCE,
    find_label_source_column,
    match_model_source,
)
from nbtui.corpus.table import CellsByColumn, ColumnSelection, RowBatch, RowEdits, Table, build_string_frame

type ColumnsByName = Mapping[str, pl.Series]  # String columns.


@dataclass(frozen=True, eq=False)
class Documents:
    """Texts, their labels and the other cells of their rows. It is immutable, so threads can share it.

    A document keeps its index for as long as the corpus is open: deleting it sets its label to `DELETED`, and
    new documents are appended.

    Attributes:
        texts: The text of each document.
        labels: For each document, an index into `classes`, `UNLABELED` or `DELETED`.
        classes: The class names.
        extra_columns: The other columns. If the text is joined from several columns, they are included.
        is_model_labeled: Whether each label is a model's prediction. A shorter array is padded with False. A
            deleted document keeps its value.
    """

    texts: pl.Series
    labels: NDArray[np.int32]
    classes: tuple[str, ...]
    extra_columns: ColumnsByName = field(default_factory=dict)
    is_model_labeled: BoolArray = field(default_factory=lambda: np.zeros(0, bool))

    def __post_init__(self) -> None:
        if missing_count := len(self) - len(self.is_model_labeled):
            object.__setattr__(self, "is_model_labeled", np.pad(self.is_model_labeled, (0, missing_count)))

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def model_labeled_count(self) -> int:
        return int(np.count_nonzero(self.is_model_labeled & (self.labels >= 0)))

    @cached_property
    def true_labels(self) -> NDArray[np.int32]:
        """The labels that may serve as ground truth. A model-labelled document is `UNLABELED`."""
        return remove_model_labels(self.labels, self.is_model_labeled)

    @cached_property
    def checksum(self) -> int:
        """The CRC-32 of the labels and exact texts, in order, that a file of these documents would hold."""
        keep_mask = self.labels != DELETED
        class_hashes = [zlib.crc32(get_label_key(name).encode()) >> 1 for name in self.classes]
        label_hashes = remap_label_codes(self.labels[keep_mask], np.array(class_hashes, np.int32))
        text_bytes = self.texts.filter(keep_mask).str.join("\0").cast(pl.Binary).item()
        return zlib.crc32(text_bytes, zlib.crc32(label_hashes.astype("<i4").tobytes()))

    def drop_model_labels(self) -> Documents:
        """Return the same documents, with the model-labelled ones unlabelled."""
        return replace(self, labels=self.true_labels, is_model_labeled=np.zeros(len(self), bool))

    def get_label_names(self, indices: NDArray[np.intp]) -> list[str]:
        """Return the class name of each document in `indices`, or "" if it has no label."""
        return [self.classes[code] if code >= 0 else "" for code in self.labels[indices].tolist()]

    def get_extra_cells(self, index: int) -> dict[str, str]:
        """Return the non-empty cells of `extra_columns` for the document at `index`."""
        return {name: value for name, column in self.extra_columns.items() if (value := column[index])}

    def with_classes(self, classes: tuple[str, ...]) -> Documents:
        """Return a copy whose labels index `classes`, extended with any of `self.classes` that it lacks."""
        merged_classes, new_codes = merge_class_lists(classes, self.classes)
        return replace(self, labels=remap_label_codes(self.labels, new_codes), classes=merged_classes)

    def with_appended_rows(self, texts: pl.Series, extra_columns: ColumnsByName) -> Documents:
        """Return a copy with `texts` appended as `DELETED` documents.

        Their `extra_columns` are matched to the existing ones by exact name, or else case-insensitively.
        """
        names_by_key = {get_label_key(name): name for name in self.extra_columns}
        unmatched_names = {key: name for key, name in names_by_key.items() if name not in extra_columns}
        new_columns = {
            unmatched_names.pop(get_label_key(name), name): column for name, column in extra_columns.items()
        }

        def get_column(columns: ColumnsByName, name: str, height: int) -> pl.Series:
            return columns[name] if name in columns else build_null_column(height)

        merged_columns = {
            name: pl.concat(
                [get_column(self.extra_columns, name, len(self)), get_column(new_columns, name, len(texts))]
            )
            for name in {**self.extra_columns, **new_columns}
        }
        return replace(
            self,
            texts=pl.concat([self.texts, texts], rechunk=True),
            labels=np.concatenate([self.labels, np.full(len(texts), DELETED, np.int32)]),
            extra_columns=merged_columns,
        )


@dataclass(frozen=True, eq=False)
class SourceRows:
    """Every row of a table as it was read, and the `documents` that were read from it.

    In every method, `edited` is `documents` after any edits: it has the same indices, with new ones last.
    """

    column_names: list[str]
    selection: ColumnSelection
    batches: list[RowBatch]  # Including the rows that are not documents.
    document_row_indices: NDArray[np.intp]  # The row index of each document.
    documents: Documents
    new_label_name: str = "label"  # Of the column that a table without a label column gains.
    can_rename_columns: bool = False  # Whether a renamed class keeps its indicator column.
    label_separator: str | None = None  # What the label cells were split at.

    @classmethod
    def from_batches(
        cls,
        column_names: list[str],
        selection: ColumnSelection,
        batches: list[RowBatch],
        document_row_indices: NDArray[np.intp],
        documents: Documents,
    ) -> SourceRows:
        """Create the rows, and fill in the `extra_columns` of `documents` from `batches`."""
        empty_frame = build_string_frame([], len(column_names))
        frame = pl.concat([empty_frame, *(build_positional_frame(rows.cells) for rows in batches)])
        has_skipped_rows = len(document_row_indices) != frame.height
        extra_columns = {
            name: column.gather(document_row_indices) if has_skipped_rows else column
            for index, (name, column) in enumerate(zip(deduplicate_names(column_names), frame, strict=True))
            if index not in selection.label_indices and (index,) != selection.text_indices
        }
        if find_label_source_column(column_names, selection) is not None:
            # `Documents.is_model_labeled` holds the marks. Only another tool's values remain as cells.
            sources = extra_columns.pop(LABEL_SOURCE_COLUMN)
            sources = sources.set(match_model_source(sources), None)
            if (sources != "").any():
                extra_columns[LABEL_SOURCE_COLUMN] = sources
        documents = replace(documents, extra_columns=extra_columns)
        return cls(column_names, selection, batches, document_row_indices, documents)

    @classmethod
    def create_empty(cls) -> SourceRows:
        """Return a table with the columns text and label and no rows, for a corpus that has no file."""
        documents = Documents(pl.Series("text", [], pl.String), np.zeros(0, np.int32), ())
        return cls(["text", "label"], ColumnSelection((0,), 1), [], np.zeros(0, np.intp), documents)

    @property
    def row_count(self) -> int:
        return sum(rows.cells.height for rows in self.batches)

    def get_added_indices(self, edited: Documents) -> NDArray[np.intp]:
        """Return the indices of the documents that were appended to `edited` and are not deleted."""
        original_count = len(self.documents)
        return original_count + np.flatnonzero(edited.labels[original_count:] != DELETED)

    def get_line_spans(self) -> NDArray[np.int64]:
        """Return the first and last line number of each row, with shape (row_count, 2)."""
        spans = [np.empty((0, 2), np.int64)]
        for rows in self.batches:
            end_line_numbers = rows.line_numbers if rows.end_line_numbers is None else rows.end_line_numbers
            spans.append(np.column_stack((rows.line_numbers, end_line_numbers)))
        return np.concatenate(spans)

    def get_label_index(self, edited: Documents) -> int | None:
        """Return the index of the label column. A table without one gains it once `edited` has a label."""
        needs_new_column = self.selection.label_index is None and (edited.labels >= 0).any()
        return len(self.column_names) if needs_new_column else self.selection.label_index

    def get_edited_selection(self, edited: Documents) -> ColumnSelection:
        """Return the columns that hold `edited`, including any that its labels add to the table."""
        labels = _list_used_labels(edited)
        notation = self.selection.notation
        if self.can_rename_columns:
            notation = notation.with_renamed_classes(_list_used_labels(self.documents), labels)
        notation = notation.with_classes(labels, len(self.column_names))
        return ColumnSelection(self.selection.text_indices, self.get_label_index(edited), notation)

    def get_edited_names(self, selection: ColumnSelection) -> list[str]:
        """Return the names of the table's own columns under `selection`, from `get_edited_selection`."""
        class_names = selection.notation.get_column_names()
        return [class_names.get(index, name) for index, name in enumerate(self.column_names)]

    @cached_property
    def label_set_format(self) -> SeparatedCellFormat:
        """How to write a label set so that it looks like the table's other label cells."""
        label_index = self.selection.label_index
        if label_index is None or not self.batches:
            return infer_cell_format([], self.label_separator)
        cells = self._cells.to_series(label_index).unique(maintain_order=True)
        return infer_cell_format(cells.to_list(), self.label_separator)

    def compute_row_edits(self, edited: Documents) -> RowEdits:
        """Return the edits of rows and cells that make the table hold `edited`.

        Raises:
            InputError: `edited` has model-labelled documents, and `label_source` is the text or label column.
        """
        selection = self.get_edited_selection(edited)
        added_indices = self.get_added_indices(edited)
        # Documents that were added from another file may have columns that this table lacks.
        imported_names = [
            name
            for name, column in edited.extra_columns.items()
            if name not in self.documents.extra_columns
            and (column.gather(added_indices).fill_null("") != "").any()
        ]
        names = deduplicate_names(self.column_names)
        if selection.label_index != self.selection.label_index:
            names.append(self.new_label_name)
        for name in selection.notation.get_added_columns():
            if name in names:
                raise InputError(f"The class {name!r} needs an indicator column, and that name is taken.")
            names.append(name)
        has_model_labels = edited.model_labeled_count > 0
        if LABEL_SOURCE_COLUMN not in names and (has_model_labels or LABEL_SOURCE_COLUMN in imported_names):
            names.append(LABEL_SOURCE_COLUMN)
        source_index = find_label_source_column(names, self.selection)
        if source_index is None and has_model_labels:
            raise InputError(
                f"The column {LABEL_SOURCE_COLUMN!r} is in use as the text or the label, so it cannot mark "
                "the model-labelled rows. Rename that column, or undo the accepted predictions."
            )

        column_indices = {name: names.index(name) for name in self.documents.extra_columns}
        if source_index is not None:
            column_indices[LABEL_SOURCE_COLUMN] = source_index
            imported_names = [name for name in imported_names if name != LABEL_SOURCE_COLUMN]
        column_indices |= {name: index for index, name in enumerate(imported_names, len(names))}
        new_names = deduplicate_names([*names, *imported_names])[len(self.column_names) :]
        is_deleted = edited.labels[: len(self.documents)] == DELETED
        own_names = self.get_edited_names(selection)
        renamed_columns = dict(set(enumerate(own_names)) - set(enumerate(self.column_names)))
        for name in renamed_columns.values():
            if name in names:
                raise InputError(f"The class {name!r} needs an indicator column, and that name is taken.")
        return RowEdits(
            column_names=[*own_names, *new_names],
            renamed_columns=renamed_columns,
            changed_rows=self._compute_changed_rows(edited, selection, source_index),
            deleted_row_indices=self.document_row_indices[is_deleted].tolist(),
            added_rows=self._build_added_rows(edited, added_indices, column_indices, selection),
            has_label_sets=is_multi_label(edited.classes),
        )

    def _format_label_cells(self, edited: Documents, indices: NDArray[np.intp]) -> list[str]:
        """Return the label cell of each document in `indices`."""
        names = edited.get_label_names(indices)
        if not is_multi_label(edited.classes):
            return names
        cell_by_name = {name: self.label_set_format.format_class(name) for name in set(names)}
        return [cell_by_name[name] for name in names]

    def _compute_changed_rows(
        self, edited: Documents, selection: ColumnSelection, source_index: int | None
    ) -> dict[int, CellsByColumn]:
        original = self.documents
        labels = edited.labels[: len(original)]
        keep_mask = labels != DELETED
        changed_rows: dict[int, CellsByColumn] = {}

        for index, cell in enumerate(selection.notation.get_added_columns().values(), len(self.column_names)):
            # A 0 in an unlabelled row of a multi-label table would mean that no label applies.
            fill_mask = labels >= 0 if is_multi_label(edited.classes) else keep_mask
            for row_index in self.document_row_indices[fill_mask].tolist():
                changed_rows.setdefault(row_index, {})[index] = cell

        if (label_index := selection.label_index) is not None:
            codes_by_name = {name: code for code, name in enumerate(original.classes)}
            # A class that the file lacks gets a code that equals no original label.
            original_codes = [codes_by_name.get(name, len(codes_by_name)) for name in edited.classes]
            is_relabeled = remap_label_codes(labels, original_codes) != original.labels
            indices = np.flatnonzero(is_relabeled & keep_mask)
            row_indices = self.document_row_indices[indices].tolist()
            for row_index, name in zip(row_indices, self._format_label_cells(edited, indices), strict=True):
                changed_rows[row_index] = selection.notation.encode_label(
                    name, label_index, partial(self._get_row, row_index)
                )

        has_new_text = (edited.texts.head(len(original)) != original.texts).to_numpy()
        for index in np.flatnonzero(has_new_text & keep_mask).tolist():
            row_index = int(self.document_row_indices[index])
            changed_rows.setdefault(row_index, {}).update(self._compute_text_cells(edited, index))

        if source_index is not None:
            is_model_labeled = edited.is_model_labeled[: len(original)]
            indices = np.flatnonzero((is_model_labeled != original.is_model_labeled) & keep_mask)
            row_indices = self.document_row_indices[indices].tolist()
            values = np.where(is_model_labeled[indices], MODEL_LABEL_SOURCE, "").tolist()
            for row_index, value in zip(row_indices, values, strict=True):
                changed_rows.setdefault(row_index, {})[source_index] = value
        return dict(sorted(changed_rows.items()))

    @cached_property
    def _cells(self) -> pl.DataFrame:
        return pl.concat(build_positional_frame(rows.cells) for rows in self.batches).fill_null("")

    def _get_row(self, row_index: int) -> list[str]:
        return list(self._cells.row(row_index))

    def _build_added_rows(
        self,
        edited: Documents,
        indices: NDArray[np.intp],
        column_indices: dict[str, int],
        selection: ColumnSelection,
    ) -> list[CellsByColumn]:
        rows = []
        for index, label in zip(indices.tolist(), self._format_label_cells(edited, indices), strict=True):
            cells = {column_indices[name]: value for name, value in edited.get_extra_cells(index).items()}
            cells |= self._compute_text_cells(edited, index)
            if selection.label_index is not None:
                get_row = partial(_list_cells, cells, len(self.column_names))
                cells |= selection.notation.encode_label(label, selection.label_index, get_row)
            if label and edited.is_model_labeled[index]:
                cells[column_indices[LABEL_SOURCE_COLUMN]] = MODEL_LABEL_SOURCE
            rows.append(
                {
                    column_index: value
                    for column_index, value in sorted(cells.items())
                    if value or isinstance(value, LabelSetCell)
                }
            )
        return rows

    def _compute_text_cells(self, edited: Documents, index: int) -> CellsByColumn:
        """Return the cells that must change for a row to yield the text of the document at `index`."""
        text_indices = self.selection.text_indices
        text = edited.texts[index]
        if len(text_indices) == 1:
            return {text_indices[0]: text}
        names = deduplicate_names(self.column_names)
        old_cells = [edited.extra_columns[names[column_index]][index] or "" for column_index in text_indices]
        changes = zip(text_indices, old_cells, _split_joined_text(text, old_cells), strict=True)
        return {column_index: new for column_index, old, new in changes if new != old}


def to_text_series(texts: Iterable[str]) -> pl.Series:
    """Return `texts` as a column. Lone surrogates, which UTF-8 cannot encode, become `?`."""
    valid_texts = [text if text.isascii() else text.encode(errors="replace").decode() for text in texts]
    return pl.Series("text", valid_texts, pl.String)


def build_positional_frame(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """Return a frame of `columns` named by index, so that their own names cannot clash."""
    return pl.DataFrame([column.alias(str(index)) for index, column in enumerate(columns)])


def build_null_column(height: int) -> pl.Series:
    """Return a string column of `height` nulls."""
    return pl.Series(dtype=pl.String).clear(height)


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Return `names` with a suffix such as `_2` on each one that repeats an earlier name."""
    unique_names: dict[str, None] = {}  # An ordered set.
    for name in names:
        candidate = name
        number = 1
        while candidate in unique_names or (number > 1 and candidate in names):
            number += 1
            candidate = f"{name}_{number}"
        unique_names[candidate] = None
    return list(unique_names)


def resolve_column_names(table: Table, selection: ColumnSelection | None = None) -> list[str]:
    """Return the header of `table`, or generate one that names the `selection` text and label."""
    if table.has_column_names:
        return list(table.column_names)
    names_by_index = {selection.text_indices[0]: "text", selection.label_index: "label"} if selection else {}
    if LABEL_SOURCE_COLUMN in table.column_names:
        names_by_index[table.column_names.index(LABEL_SOURCE_COLUMN)] = LABEL_SOURCE_COLUMN
    return [names_by_index.get(index, f"column_{index + 1}") for index in range(len(table.column_names))]


def _list_used_labels(documents: Documents) -> list[str]:
    """Return the labels that some document has, alone or in a set, in the order of the classes."""
    codes = np.flatnonzero(np.bincount(documents.labels[documents.labels >= 0]))
    return list(dict.fromkeys(label for code in codes for label in get_set_labels(documents.classes[code])))


def _list_cells(cells: CellsByColumn, column_count: int) -> list[str]:
    return [cells.get(index, "") for index in range(column_count)]


def _split_joined_text(text: str, old_cells: list[str]) -> list[str]:
    """Split `text`, which was joined from `old_cells` and then edited, back into that many cells.

    An old cell that `text` still starts or ends with is unchanged. The other cells get one line each, and the
    last of them gets the remaining lines.
    """
    if len(old_cells) == 1:
        return [text]
    first_cell = old_cells[0]
    last_cell = old_cells[-1]
    if not first_cell and any(old_cells):
        return ["", *_split_joined_text(text, old_cells[1:])]
    if first_cell and (text + "\n").startswith(first_cell + "\n"):
        return [first_cell, *_split_joined_text(text[len(first_cell) + 1 :], old_cells[1:])]
    if last_cell and ("\n" + text).endswith("\n" + last_cell):
        return [*_split_joined_text(text[: -len(last_cell) - 1], old_cells[:-1]), last_cell]
    first_line, _, remainder = text.partition("\n")
    if first_line and remainder:
        return [first_line, *_split_joined_text(remainder, old_cells[1:])]
    return [*[""] * (len(old_cells) - 1), text]
