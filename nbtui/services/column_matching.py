"""Read a new file with the columns that a model was trained on, where the user has not named others."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from nbtui.core.arrays import IntArray
from nbtui.core.concurrency import ProgressCallback
from nbtui.core.errors import OptionReference
from nbtui.core.formatting import format_quoted_list, quote_value
from nbtui.core.label_sets import LABEL_SEPARATORS, parse_label_set
from nbtui.core.labels import get_label_key
from nbtui.corpus.documents import Documents
from nbtui.corpus.formats.lines import LinesTable
from nbtui.corpus.reader import DocumentStream, OpenedTable, SourceHandle, open_table, select_columns
from nbtui.corpus.schema.columns import ColumnSelector, format_column_reference
from nbtui.corpus.schema.profile import COMMON_LABELS, rank_label_column_name, rank_text_column_name
from nbtui.corpus.table import AmbiguousInputError, ReadOptions, Table

_MIN_LABEL_NAME_RANK = 2  # From this `rank_label_column_name`, the name alone suggests labels.
_MAX_COMPARED_CELL_LENGTH = 200
_MAX_DISPLAYED_COLUMNS = 30


@dataclass(frozen=True)
class ColumnMatcher:
    """Fills in unset read options from a model's. Each public method is a `ReadOptionsResolver`."""

    training_read_options: ReadOptions
    classes: Sequence[str] = ()

    def resolve_classify_options(self, handle: SourceHandle, options: ReadOptions) -> ReadOptions:
        return self.match_text_and_label_columns(handle, self._disable_false_line_labels(handle, options))

    def resolve_score_options(self, handle: SourceHandle, options: ReadOptions) -> ReadOptions:
        return self.match_text_columns(handle, self._disable_false_line_labels(handle, options))

    def match_text_columns(self, handle: SourceHandle, options: ReadOptions) -> ReadOptions:
        """Select the model's text columns, if the file has them and `options` names none."""
        options = _inherit_repair(options, self.training_read_options)
        text_columns = self.training_read_options.text
        if options.text or self.training_read_options.header is False:
            return options
        matching_options = _find_options_with_columns(handle, options, text_columns)
        return replace(matching_options, text=text_columns) if matching_options else options

    def match_text_and_label_columns(self, handle: SourceHandle, options: ReadOptions) -> ReadOptions:
        """Select the model's text columns and its label column, in the same way."""
        resolved_options = self.match_text_columns(handle, options)
        label_column = self.training_read_options.label
        if (
            options.label
            or options.label_from_file
            or not label_column
            or self.training_read_options.header is False
        ):
            return resolved_options
        if _find_options_with_columns(
            handle, replace(options, header=resolved_options.header), [label_column]
        ):
            return replace(resolved_options, label=label_column)
        return resolved_options

    def _disable_false_line_labels(self, handle: SourceHandle, options: ReadOptions) -> ReadOptions:
        """Read each line as one text if its apparent label is never a class.

        Unlabelled lines are parsed as labelled if many of them start or end with the same words.
        """
        stream = handle.source.stream
        # A workbook has no labelled lines, and is slow to open.
        if options.label or options.separator or stream is None or zipfile.is_zipfile(stream):
            return options
        table = handle.peek_table(options)
        if not (isinstance(table, LinesTable) and table.fixed_selection):
            return options
        label_index = table.fixed_selection.label_index
        if label_index is None:
            return options
        label_keys = {get_label_key(row[label_index]) for row in table.sample_rows}
        class_keys = {*map(get_label_key, self.classes), *COMMON_LABELS}
        return options if label_keys & class_keys else replace(options, separator="none")


class ColumnMatchingStream(DocumentStream):
    """A labelled corpus that is added to a model. Unset options follow those of the model's corpus."""

    def __init__(
        self,
        source: str,
        options: ReadOptions,
        progress: ProgressCallback,
        training_read_options: ReadOptions,
        known_classes: Sequence[str],
    ) -> None:
        has_combined_classes = any(separator in "".join(known_classes) for separator in LABEL_SEPARATORS)
        if has_combined_classes and not (options.has_label_sets or training_read_options.has_label_sets):
            options = replace(options, multi_label=False)
        options = _inherit_repair(options, training_read_options)
        super().__init__(source, options, progress, require_labels=True)
        self._training_options = training_read_options
        self._training_had_header = training_read_options.header is not False
        self._known_classes = known_classes

    def _open_table(self, handle: SourceHandle) -> OpenedTable:
        options = self._requested_options
        if self._training_had_header:
            options = _find_options_with_columns(handle, options, self._training_options.text) or options
        opened = handle.open_table(options, require_labels=True)
        label_column = opened.read_options.label or self._find_label_column(opened.table)
        return self._select_columns(opened, label_column)

    def _select_columns(self, opened: OpenedTable, label_column: str | None) -> OpenedTable:
        """Return `opened` with `label_column` and the matching text columns in its options."""
        text_columns = opened.read_options.text or self._find_text_columns(opened.table, label_column)
        # The user once chose the model's columns, so they are validated as leniently as explicit ones.
        self._requested_options = replace(opened.read_options, text=text_columns, label=label_column)
        return replace(opened, read_options=self._requested_options)

    def _find_label_column(self, table: Table) -> str | None:
        """Return the column that corresponds to the model's label column, or None to have it inferred."""
        expected_column = self._training_options.label or ""
        if self._training_had_header and _has_columns(table, [expected_column]):
            return expected_column
        if table.fixed_selection or not table.sample_rows:
            return None
        class_columns = find_class_columns(table, self._known_classes)
        if not (self._training_had_header and table.has_column_names):
            if expected_column in class_columns:
                return expected_column
            return class_columns[0] if len(class_columns) == 1 else None
        candidates = [name for name in class_columns if rank_label_column_name(name) >= _MIN_LABEL_NAME_RANK]
        if candidates:
            return max(candidates, key=rank_label_column_name)
        raise _make_missing_column_error(table, "labels", [expected_column], OptionReference("label"))

    def _find_text_columns(self, table: Table, label_column: str | None) -> tuple[str, ...]:
        """Return the columns that correspond to the model's text columns, or () to have them inferred."""
        expected_columns = self._training_options.text
        if not self._training_had_header:
            # Without column names, labels in the same column indicate the same layout.
            last_column = max((int(column) for column in expected_columns if column.isdecimal()), default=0)
            has_same_layout = (
                not table.has_column_names
                and label_column == self._training_options.label
                and last_column <= len(table.column_names)
            )
            return expected_columns if has_same_layout else ()
        if _has_columns(table, expected_columns) and label_column not in expected_columns:
            return expected_columns
        is_unambiguous = len(table.column_names) <= 2 or any(map(rank_text_column_name, table.column_names))
        if is_unambiguous or table.fixed_selection or not table.has_column_names:
            return ()
        raise _make_missing_column_error(table, "texts", expected_columns, OptionReference("text"))


class ScoringStream(ColumnMatchingStream):
    """A file that a model is scored on. It follows the model's columns, and may have no labels."""

    def iter_numbered_batches(self) -> Iterator[tuple[Documents, IntArray]]:
        """Yield batches of documents without model labels, and their row numbers from 1 below any header."""
        self._require_labels = False
        options = self._requested_options
        matcher = ColumnMatcher(self._training_options, self._known_classes)
        with open_table(self.source, options, self._progress, False, matcher.resolve_score_options) as opened:
            label_column = opened.read_options.label or self._find_optional_label_column(opened.table)
            resolved = self._select_columns(opened, label_column)
            selector = select_columns(resolved, require_labels=False)
            if label_column is None and not options.label_from_file:
                self._drop_unlikely_label_column(opened.table, selector)
            first_row_number = 1
            for batch in self.iter_batches(resolved, selector):
                row_numbers = first_row_number + np.flatnonzero(batch.is_document)
                yield batch.documents.drop_model_labels(), row_numbers
                first_row_number += len(batch.is_document)

    def _find_optional_label_column(self, table: Table) -> str | None:
        with suppress(AmbiguousInputError):
            return self._find_label_column(table)
        return None

    def _drop_unlikely_label_column(self, table: Table, selector: ColumnSelector) -> None:
        """Deselect an inferred label column that holds other values, such as priorities or predictions."""
        label_index = selector.selection.label_index
        if table.fixed_selection or label_index is None or len(selector.selection.label_indices) > 1:
            return
        name = format_column_reference(table.column_names, label_index)
        has_classes = name in find_class_columns(table, self._known_classes)
        has_true_labels = has_classes and not name.startswith("predicted")
        if not has_true_labels and rank_label_column_name(name) < _MIN_LABEL_NAME_RANK:
            selector.selection = selector.selection._replace(label_index=None)


def find_class_columns(table: Table, classes: Sequence[str]) -> list[str]:
    """Return the columns of `table` in which at least half of the sampled non-empty cells are `classes`."""
    class_keys = set(map(get_label_key, classes))
    class_columns = []
    for column_index, cells in enumerate(zip(*table.sample_rows, strict=True)):
        matches = [
            _is_class_cell(cell[:_MAX_COMPARED_CELL_LENGTH], class_keys) for cell in cells if cell.strip()
        ]
        if matches and 2 * sum(matches) >= len(matches):
            class_columns.append(format_column_reference(table.column_names, column_index))
    return class_columns


def is_label_column_missing(
    handle: SourceHandle, options: ReadOptions, label_column: str | None, classes: Sequence[str]
) -> bool:
    """Return whether a table with a header has neither `label_column` nor another column of `classes`."""
    table = handle.peek_table(options)
    if not (table and table.has_column_names) or find_class_columns(table, classes):
        return False
    if label_column:
        return not _has_columns(table, [label_column])
    # In a table of two columns, the one that is not the text is taken as the label.
    return len(table.column_names) > 2


def _inherit_repair(options: ReadOptions, training_options: ReadOptions) -> ReadOptions:
    """Return `options` with `repair` set. Unless the user's options decide, it is as in training."""
    if options.repair is None and training_options.repair is False:
        return replace(options, repair=False)
    return options.with_resolved_repair()


def _is_class_cell(cell: str, class_keys: set[str]) -> bool:
    """Return whether `cell` is one of the classes, or a list of them."""
    label_sets = (parse_label_set(cell, separator) for separator in LABEL_SEPARATORS)
    return get_label_key(cell) in class_keys or any(
        label_set and label_set.labels and class_keys.issuperset(map(get_label_key, label_set.labels))
        for label_set in label_sets
    )


def _find_options_with_columns(
    handle: SourceHandle, options: ReadOptions, column_names: Sequence[str]
) -> ReadOptions | None:
    """Return options under which the file has `column_names`. If `header` is unset, also try it as True."""
    if not column_names:
        return None
    candidates = [options, replace(options, header=True)] if options.header is None else [options]
    for candidate in candidates:
        table = handle.peek_table(candidate)
        if table and _has_columns(table, column_names):
            return candidate
    return None


def _has_columns(table: Table, column_names: Sequence[str]) -> bool:
    table_keys = set(map(get_label_key, table.column_names))
    # A reference to indicator columns joins their names with commas.
    return table.has_column_names and all(
        get_label_key(name) in table_keys or table_keys.issuperset(map(get_label_key, name.split(",")))
        for name in column_names
    )


def _make_missing_column_error(
    table: Table, role: str, expected_columns: Sequence[str], option: OptionReference
) -> AmbiguousInputError:
    expected = " + ".join(map(quote_value, expected_columns))
    actual = format_quoted_list(table.column_names, _MAX_DISPLAYED_COLUMNS)
    return AmbiguousInputError(
        f"The model took its {role} from {expected}, which the new file lacks. "
        f"It has the columns {actual}. If one holds the {role}, name it with ",
        option,
        ".",
    )
