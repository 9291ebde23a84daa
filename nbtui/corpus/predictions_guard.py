"""Recognize, from its content, a predictions file that can be replaced without losing a user's work."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from nbtui.core.concurrency import ignore_progress
from nbtui.core.errors import InputError
from nbtui.core.files import OutputKind, contains_file
from nbtui.core.labels import get_label_key
from nbtui.corpus.documents import resolve_column_names
from nbtui.corpus.reader import OpenedTable, open_table
from nbtui.corpus.schema.profile import rank_label_column_name
from nbtui.corpus.sources.byte_stream import DataFile
from nbtui.corpus.table import ColumnSelection, ReadOptions, Table

# Matches column names that each end in NUL. A name that the input had taken has a numeric suffix.
_PREDICTION_COLUMNS = re.compile(
    r"predicted(_\d+)?\0probability(_\d+)?\0confidence(_\d+)?\0(best(_\d+)?\0)?"
    r"(top_\d+(_\d+)?\0top_\d+_probability(_\d+)?\0)*((score_[^\0]*\0){2,})?(explanation(_\d+)?\0)?"
    # The columns of a multi-label model.
    r"|predicted(_\d+)?\0probabilities(_\d+)?\0(top_\d+(_\d+)?\0top_\d+_probability(_\d+)?\0)*"
    r"(probability_[^\0]*\0)*(explanation(_\d+)?\0)?"
)
_MIN_LABEL_RANK = 2


@dataclass(frozen=True)
class InputTable:
    """The table that is about to be classified."""

    opened_table: OpenedTable
    selection: ColumnSelection


def make_predictions_kind(
    input_table: InputTable | None = None, corpus_paths: Sequence[Path] = ()
) -> OutputKind:
    """Describe predictions to the output guard.

    A file does not match if it is in `corpus_paths`, which a model was trained on, or if its columns or
    labels differ from those of `input_table` in a way that only a user's edit explains.
    """

    def matches_file(path: Path) -> bool:
        if contains_file(corpus_paths, path):
            return False
        return _has_json_predictions(path) or _has_table_predictions(path, input_table)

    return OutputKind("an earlier predictions file (unedited, and not the model's corpus)", matches_file)


def _has_json_predictions(path: Path) -> bool:
    """Return whether the first line is a JSON prediction record of the `classify` command."""
    with suppress(OSError, InputError, ValueError, RecursionError), path.open("rb") as stream:
        file = DataFile(path.name, stream, path.stat().st_size, None, ignore_progress)
        record = json.loads(next(file.iter_line_blocks(), b"").partition(b"\n")[0])
        return (
            isinstance(record, dict)
            and {"probabilities", "known"} <= record.keys()
            and list(record)[-1] == "row"
        )
    return False


def _has_table_predictions(path: Path, input_table: InputTable | None) -> bool:
    # A copy of a workbook has its predictions on the input's sheet.
    sheet_name = None
    if input_table:
        sheet_name = input_table.opened_table.resolve_options(input_table.selection).member
    for member in dict.fromkeys([sheet_name, None]):
        options = ReadOptions(header=True, member=member)
        with (
            suppress(InputError),
            open_table(str(path.absolute()), options, ignore_progress, require_labels=False) as opened,
        ):
            opened.table.discover_all_columns()
            indices = _find_prediction_columns(opened.table.column_names)
            if indices is None or opened.container:  # An archive holds other files too.
                return False
            return input_table is None or not _is_edited(opened.table, indices, input_table)
    return False


def _find_prediction_columns(names: Sequence[str]) -> range | None:
    """Return the indices of the last run of prediction columns, or None if there is none."""
    for start in reversed(range(len(names))):
        if not names[start].startswith("predicted"):
            continue
        if match := _PREDICTION_COLUMNS.match("\0".join([*names[start:], ""])):
            return range(start, start + match[0].count("\0"))
    return None


def _is_edited(existing: Table, prediction_indices: range, input_table: InputTable) -> bool:
    """Return whether `existing` has a sheet, a column or a label that a user seems to have added."""
    source = input_table.opened_table.table
    if len(existing.members) > max(len(source.members), 1):
        return True
    input_names = set(resolve_column_names(source))
    copied_indices = {
        name: index for index, name in enumerate(existing.column_names) if index not in prediction_indices
    }
    extra_indices = [index for name, index in copied_indices.items() if name not in input_names]
    # Extra columns before the predictions may be another input's, unless all of this input's are there too.
    if extra_indices and (
        max(extra_indices) > prediction_indices.start or input_names <= copied_indices.keys()
    ):
        return True
    return any(
        _has_user_labels(existing, name, input_table)
        for name, index in copied_indices.items()
        if _is_label_column(existing, index, prediction_indices.start)
    )


def _is_label_column(table: Table, index: int, predicted_index: int) -> bool:
    """Return whether a column has a label-like name, or half of its sampled cells are predicted classes."""
    classes = {get_label_key(row[predicted_index]) for row in table.sample_rows}
    cells = [get_label_key(row[index]) for row in table.sample_rows if row[index].strip()]
    class_cell_count = sum(cell in classes for cell in cells)
    return (
        rank_label_column_name(table.column_names[index]) >= _MIN_LABEL_RANK
        or 0 < len(cells) <= 2 * class_cell_count
    )


def _has_user_labels(existing: Table, label_column: str, input_table: InputTable) -> bool:
    """Return whether `existing` has labels where the input has none, or different labels for its texts."""
    source = input_table.opened_table.table
    input_names = resolve_column_names(source)
    text_columns = [input_names[index] for index in input_table.selection.text_indices]
    existing_rows = _hash_rows(existing, text_columns, label_column)
    existing_rows = existing_rows.filter(pl.col("label") != "")
    if existing_rows.is_empty() or label_column not in input_names:
        return not existing_rows.is_empty()
    input_rows = _hash_rows(source, text_columns, label_column)
    if (input_rows["label"] == "").all():
        return True
    shared_rows = existing_rows.join(input_rows, on="text", how="semi")
    return not shared_rows.join(input_rows, on=["text", "label"], how="anti").is_empty()


def _hash_rows(table: Table, text_columns: list[str], label_column: str) -> pl.DataFrame:
    """Return the distinct pairs of a `text` hash and a `label` key. A missing text column hashes as null."""
    names = resolve_column_names(table)
    has_text = set(text_columns) <= set(names)
    frames = [pl.DataFrame(schema={"text": pl.UInt64, "label": pl.String})]
    for rows in table.iter_batches(table.fixed_selection):
        labels = rows.cells.to_series(names.index(label_column)).fill_null("")
        label_keys = labels.replace({label: get_label_key(label) for label in labels.unique()})
        hashes = pl.Series([None] * len(labels), dtype=pl.UInt64)
        if has_text:
            hashes = rows.extract_texts(ColumnSelection(tuple(map(names.index, text_columns)), None)).hash()
        frames.append(pl.DataFrame({"text": hashes, "label": label_keys}).unique())
    return pl.concat(frames)
