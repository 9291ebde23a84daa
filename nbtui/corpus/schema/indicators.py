"""Indicator columns: a column of 0 and 1 for each class, whose name is the class name.

Together they are one label column: of classes if they are one-hot, and otherwise of label sets.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import polars as pl

from nbtui.core.arrays import BoolArray
from nbtui.core.errors import OptionReference
from nbtui.core.formatting import quote_value
from nbtui.core.label_sets import LABEL_SEPARATORS
from nbtui.core.labels import get_label_key
from nbtui.corpus.label_cells import LabelSetCell
from nbtui.corpus.schema.profile import ColumnProfile
from nbtui.corpus.table import AmbiguousInputError, CellsByColumn, LabelNotation, RowBatch, SampleRows

# Each notation's literal for a set indicator, and for one that is not set. A blank cell is not set either.
_FALSE_BY_TRUE_LITERAL = {"1": "0", "1.0": "0.0", "true": "false", "True": "False", "TRUE": "FALSE"}
_TRUE_LITERALS = frozenset(_FALSE_BY_TRUE_LITERAL)
_FALSE_LITERALS = frozenset(("", *_FALSE_BY_TRUE_LITERAL.values()))
_LITERALS = _TRUE_LITERALS | _FALSE_LITERALS
_MIN_SET_COLUMNS = 2
_MAX_STRAY_FRACTION = 0.05
_MIN_LITERALS_PER_STRAY = 4


@dataclass(frozen=True)
class IndicatorNotation(LabelNotation):
    """The indicator columns at `column_indices`, for `class_names`.

    Attributes:
        true_literal: How the file writes a set indicator.
        row_unit: What line numbers count, for messages.
        added_names: The last of `class_names`, whose columns the file does not have yet.
    """

    column_indices: tuple[int, ...]
    class_names: tuple[str, ...]
    true_literal: str
    row_unit: str
    added_names: tuple[str, ...] = ()

    @classmethod
    def from_sample(
        cls, column_indices: Sequence[int], column_names: list[str], rows: SampleRows, row_unit: str
    ) -> IndicatorNotation:
        """Return the notation of the columns at `column_indices`, with the literals that `rows` use."""
        cells = (row[index].strip() for row in rows for index in column_indices)
        true_literal = next(filter(_TRUE_LITERALS.__contains__, cells), "1")
        class_names = tuple(column_names[index] for index in column_indices)
        return cls(tuple(column_indices), class_names, true_literal, row_unit)

    def get_column_indices(self, label_index: int) -> tuple[int, ...]:
        return self.column_indices

    def extract_indicator_matrix(self, rows: RowBatch) -> BoolArray:
        """Return which indicators are set, with shape (row_count, class_count).

        Raises:
            AmbiguousInputError: A cell is neither 0 nor 1.
        """
        cells = rows.cells.select(pl.nth(self.column_indices).fill_null("").str.strip_chars())
        is_valid = cells.select(pl.all().is_in(_LITERALS)).to_numpy()
        if not is_valid.all():
            row_index, class_index = divmod(int(is_valid.argmin()), cells.width)
            raise AmbiguousInputError(
                f"The indicator column {quote_value(self.class_names[class_index])} has "
                f"{quote_value(cells[row_index, class_index])} at {self.row_unit} "
                f"{rows.line_numbers[row_index]}, where 0 or 1 is expected. "
                "Fix it, or name another column with ",
                OptionReference("label"),
                ".",
            )
        return cells.select(pl.all().is_in(_TRUE_LITERALS)).to_numpy()

    def extract_labels(self, rows: RowBatch, label_index: int) -> pl.Series:
        """Return each row's set indicators as a JSON list, or one as its name. A row of blanks is blank."""
        matrix = self.extract_indicator_matrix(rows)
        set_counts = matrix.sum(axis=1)
        # A name that contains a separator is in a list, so that it is never split.
        single_cells = [
            json.dumps([name]) if any(map(name.__contains__, LABEL_SEPARATORS)) else name
            for name in self.class_names
        ]
        cells = pl.Series(["[]", *single_cells]).gather((set_counts == 1) * (matrix.argmax(axis=1) + 1))
        if (set_counts == 1).all():
            return cells
        row_indices = np.flatnonzero(set_counts > 1)
        names = np.array(self.class_names, object)
        lists = [json.dumps(names[flags].tolist(), ensure_ascii=False) for flags in matrix[row_indices]]
        cells = cells.scatter(row_indices, pl.Series(lists, dtype=pl.String))
        is_blank = pl.all_horizontal(pl.nth(self.column_indices).fill_null("").str.strip_chars() == "")
        return cells.set(rows.cells.select(is_blank).to_series(), "")

    def encode_label(self, label: str, label_index: int, get_row: Callable[[], list[str]]) -> CellsByColumn:
        labels = label.labels if isinstance(label, LabelSetCell) else (label,)
        if labels is None:
            return dict.fromkeys(self.column_indices, "")
        literals = (_FALSE_BY_TRUE_LITERAL[self.true_literal], self.true_literal)
        label_keys = set(map(get_label_key, labels))
        return {
            index: literals[get_label_key(name) in label_keys]
            for index, name in zip(self.column_indices, self.class_names, strict=True)
        }

    def with_classes(self, classes: Iterable[str], column_count: int) -> IndicatorNotation:
        known_keys = set(map(get_label_key, self.class_names))
        added_names = tuple(name for name in classes if get_label_key(name) not in known_keys)
        return replace(
            self,
            column_indices=(*self.column_indices, *range(column_count, column_count + len(added_names))),
            class_names=self.class_names + added_names,
            added_names=added_names,
        )

    def with_renamed_classes(self, old_classes: Iterable[str], classes: Iterable[str]) -> IndicatorNotation:
        names_by_key = {get_label_key(name): name for name in classes}
        column_keys = set(map(get_label_key, self.class_names))
        removed_keys = [key for key in map(get_label_key, old_classes) if key not in names_by_key]
        new_names = [name for key, name in names_by_key.items() if key not in column_keys]
        renames = dict(zip(removed_keys, new_names, strict=False))
        return replace(
            self, class_names=tuple(renames.get(get_label_key(name), name) for name in self.class_names)
        )

    def get_column_names(self) -> CellsByColumn:
        return dict(zip(self.column_indices, self.class_names, strict=True))

    def get_added_columns(self) -> dict[str, str]:
        return dict.fromkeys(self.added_names, _FALSE_BY_TRUE_LITERAL[self.true_literal])


def is_indicator_column(profile: ColumnProfile) -> bool:
    """Return whether the column holds literals for 0 and 1, apart from rare cells that reading will report.

    If one such cell ruled a column out, the other indicator columns would be read without its class.
    """
    literal_count = sum(map(_LITERALS.__contains__, profile.values))
    stray_count = profile.nonblank_count - literal_count
    is_rare = stray_count <= max(1, _MAX_STRAY_FRACTION * literal_count)
    return is_rare and literal_count > _MIN_LITERALS_PER_STRAY * stray_count


def find_one_hot_columns(indicator_indices: list[int], rows: SampleRows) -> list[int]:
    """Return the one-hot columns among `indicator_indices`, or an empty list if there are none.

    They are all the indicator columns, or else adjacent ones that stand apart from unrelated flags.
    """
    runs = groupby(enumerate(indicator_indices), lambda pair: pair[1] - pair[0])
    groups = [indicator_indices, *([index for _, index in run] for _, run in runs)]
    return next((group for group in groups if _is_one_hot(group, rows)), [])


def is_multi_hot(indicator_indices: list[int], rows: SampleRows) -> bool:
    """Return whether `rows` have several indicators set, even without any one column, which may be a flag."""
    index_sets = (
        {index for index in indicator_indices if row[index].strip() in _TRUE_LITERALS} for row in rows
    )
    combinations = [indices for indices in index_sets if len(indices) > 1]
    return bool(combinations) and (max(map(len, combinations)) > 2 or not set.intersection(*combinations))


def _is_one_hot(indices: list[int], rows: SampleRows) -> bool:
    """Return whether no row has two indicators set, and most of those that are not blank have one."""
    filled_rows = filter(any, ([row[index].strip() for index in indices] for row in rows))
    flag_rows = [list(map(_TRUE_LITERALS.__contains__, row)) for row in filled_rows]
    set_counts = list(map(sum, flag_rows))
    set_column_count = sum(map(any, zip(*flag_rows, strict=True)))
    return (
        set_column_count >= _MIN_SET_COLUMNS
        and max(set_counts) == 1
        and 2 * sum(set_counts) > len(set_counts)
    )
