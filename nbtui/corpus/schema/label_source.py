"""The `label_source` column, which records in the corpus file that a label is a model's prediction.

Its cell is `model` in a model-labelled row and blank otherwise. A delimited file with no header cannot name
the column, so there every cell starts with `label_source=`, and any subset of the rows identifies it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from nbtui.core.arrays import BoolArray
from nbtui.core.formatting import format_count
from nbtui.corpus.table import ColumnSelection, RowBatch

LABEL_SOURCE_COLUMN = "label_source"
MODEL_LABEL_SOURCE = "model"
HEADERLESS_SOURCE_PREFIX = f"{LABEL_SOURCE_COLUMN}="
_HEADERLESS_CELLS = (HEADERLESS_SOURCE_PREFIX, HEADERLESS_SOURCE_PREFIX + MODEL_LABEL_SOURCE)


def find_label_source_column(column_names: Sequence[str], selection: ColumnSelection) -> int | None:
    """Return the index of the `label_source` column, unless `selection` uses it as the text or the label."""
    if LABEL_SOURCE_COLUMN not in column_names:
        return None
    index = column_names.index(LABEL_SOURCE_COLUMN)
    return None if index in (*selection.text_indices, selection.label_index) else index


def has_headerless_source_cell(row: Sequence[str]) -> bool:
    """Return whether `row` ends in a `label_source=` cell, after at least one other cell."""
    return len(row) > 1 and row[-1].strip() in _HEADERLESS_CELLS


def strip_source_prefix(rows: RowBatch) -> RowBatch:
    """Return `rows` without the `label_source=` prefix in their last column."""
    sources = rows.cells.to_series(-1).str.strip_chars().str.strip_prefix(HEADERLESS_SOURCE_PREFIX)
    return replace(rows, cells=rows.cells.with_columns(sources))


def match_model_source(cells: pl.Series) -> pl.Series:
    """Return which cells of a `label_source` column mark a model-labelled row."""
    return (cells.str.strip_chars() == MODEL_LABEL_SOURCE).fill_null(False)


def read_model_labeled_mask(
    rows: RowBatch, column_names: Sequence[str], selection: ColumnSelection
) -> BoolArray:
    """Return which of `rows` are marked as model-labelled, given their table's names and selection."""
    if (index := find_label_source_column(column_names, selection)) is not None:
        return match_model_source(rows.cells.to_series(index)).to_numpy()
    # A stream takes its columns from the first JSON objects, and the key may first appear after them.
    objects = None if LABEL_SOURCE_COLUMN in column_names else rows.json_objects
    if objects is not None and objects.str.contains(f'"{LABEL_SOURCE_COLUMN}"', literal=True).any():
        return match_model_source(objects.str.json_path_match(f"$.{LABEL_SOURCE_COLUMN}")).to_numpy()
    return np.zeros(rows.cells.height, bool)


def format_model_labeled_notes(row_count: int) -> list[str]:
    """Return the note for a file with `row_count` model-labelled rows, or no note if that is 0."""
    if not row_count:
        return []
    return [
        f"{format_count(row_count, 'model-labelled row')} ({LABEL_SOURCE_COLUMN} is {MODEL_LABEL_SOURCE}): "
        "valid for training, but left out of the ground truth of every measurement."
    ]
