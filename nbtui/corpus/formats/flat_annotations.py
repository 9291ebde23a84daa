"""Annotation exports that were flattened into CSV, Parquet or another table of cells.

Each row is converted back to a JSON record, so that `json.annotations` decides which labels are confirmed.
"""

import ast
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import polars as pl

from nbtui.core.errors import InputError
from nbtui.corpus.formats.json.annotations import (
    LABEL_STUDIO_METADATA_KEYS,
    AnnotationsLayout,
    LabelStudioMinLayout,
    detect_annotation_export,
)
from nbtui.corpus.formats.json.layouts import JsonLayout, RecordsLayout
from nbtui.corpus.formats.json.questions import Question, ReviewedQuestion, to_choices
from nbtui.corpus.formats.json.values import JsonObject, format_json_cell, parse_json
from nbtui.corpus.label_cells import LabelSetCell
from nbtui.corpus.table import CellsByColumn, LabelNotation, ReadOptions, RowBatch, Table

_BOOLEANS = {"true": True, "false": False}
# Where a question's responses are, if it has no column of its own.
_RESPONSE_COLUMNS = ("annotations", "completions", "responses")
_STRING_LITERAL = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# An element of a NumPy array, which is printed with no comma before the next one. Strings are matched whole.
_ARRAY_TOKEN_PATTERN = re.compile(rf"({_STRING_LITERAL}|\bNone\b|[]}}])(\s+(?=['\"\[{{N]))?")
# NumPy wraps a nested array as `array([...], dtype=object)`.
_ARRAY_WRAPPER_PATTERN = re.compile(rf"({_STRING_LITERAL})|\barray(?=\()|,\s*dtype=\w+")


@dataclass(frozen=True)
class QuestionNotation(LabelNotation):
    """The confirmed responses to `question`. With `is_strict`, reading rejects conflicting labels."""

    question: Question
    column_names: list[str]
    is_strict: bool

    def extract_labels(self, rows: RowBatch, label_index: int) -> pl.Series:
        layout = AnnotationsLayout(_parse_batch(rows, self.column_names), [self.question])
        return _extract_column(layout, self.question.column_name, self.is_strict)

    def encode_label(self, label: str, label_index: int, get_row: Callable[[], list[str]]) -> CellsByColumn:
        old_record = _parse_record(get_row(), self.column_names)
        record = deepcopy(old_record)
        if isinstance(label, LabelSetCell):
            self.question.set_label_set(record, None if label.labels is None else list(label.labels))
        else:
            self.question.set_choices(record, to_choices(label))
        cells = {
            index: format_json_cell(record.get(name)) or ""
            for index, name in enumerate(self.column_names)
            if record.get(name) != old_record.get(name)
        }
        if isinstance(label, LabelSetCell) and label_index in cells:
            cells[label_index] = LabelSetCell(cells[label_index], label.labels)
        return cells


class ConfirmedNotation(QuestionNotation):
    """A `question` whose column holds only confirmed labels, as in a JSON table. Edits set the status."""

    def extract_labels(self, rows: RowBatch, label_index: int) -> pl.Series:
        return rows.cells.to_series(label_index)


@dataclass(frozen=True)
class LabelStudioNotation(LabelNotation):
    """A column of Label Studio's CSV export, which has a row for each annotation of a task."""

    column_names: list[str]
    is_strict: bool

    def extract_labels(self, rows: RowBatch, label_index: int) -> pl.Series:
        layout = LabelStudioMinLayout(_parse_batch(rows, self.column_names).rows)
        _extract_column(layout, self.column_names[label_index], self.is_strict)
        return super().extract_labels(rows, label_index)


@dataclass(frozen=True)
class FlatAnnotations:
    """The label columns of an export.

    Attributes:
        notations: The notation of each column that may be the label, by column index.
        is_label_certain: Whether each of `notations` holds labels, and not possibly the task's own data.
    """

    notations: dict[int, LabelNotation]
    is_label_certain: bool = True


def detect_flat_annotations(table: Table, require_labels: bool) -> FlatAnnotations | None:
    """Return the label columns of `table` if it is an annotation export.

    If `require_labels` is set, reading rejects a record with conflicting labels.
    """
    names = table.column_names
    if {"id", "annotator", "annotation_id"} <= set(names):
        notation = LabelStudioNotation(names, require_labels)
        indices = [index for index, name in enumerate(names) if name not in LABEL_STUDIO_METADATA_KEYS]
        return FlatAnnotations(dict.fromkeys(indices, notation), is_label_certain=False)
    records = [_parse_record(row, names) for row in table.sample_rows]
    layout = detect_annotation_export(RecordsLayout(records), ReadOptions())
    questions = layout.questions if layout else []
    notation_class = ConfirmedNotation if table.has_confirmed_labels else QuestionNotation
    notations: dict[int, LabelNotation] = {
        names.index(name): notation_class(question, names, require_labels)
        for question in questions
        for name in _find_question_columns(question, len(questions), table, records)[:1]
    }
    return FlatAnnotations(notations) if notations else None


def _find_question_columns(
    question: Question, question_count: int, table: Table, records: list[JsonObject]
) -> list[str]:
    """Return the columns that store the responses to `question`, unless they hold confirmed labels already.

    They do in a JSON table and in its copies, where only a status column still has to follow each edit.
    """
    names = table.column_names
    candidates = [question.column_name]
    if question_count == 1 and "label" not in names:
        candidates += _RESPONSE_COLUMNS
    return [
        name
        for name in candidates
        if name in names
        and (
            isinstance(question, ReviewedQuestion)
            or not (table.has_confirmed_labels or any(isinstance(record[name], str) for record in records))
        )
    ]


def _extract_column(layout: JsonLayout, name: str, is_strict: bool) -> pl.Series:
    if is_strict:
        layout.check_labels((name,))
    return pl.Series([format_json_cell(row[name]) for row in layout.rows], dtype=pl.String)


def _parse_batch(rows: RowBatch, column_names: list[str]) -> RecordsLayout:
    return RecordsLayout([_parse_record(row, column_names) for row in rows.cells.fill_null("").iter_rows()])


def _parse_record(row: Sequence[str], column_names: list[str]) -> JsonObject:
    """Return `row` as a record. Its `data` is always an object, which flattening may have dissolved."""
    record = dict(zip(column_names, map(_parse_cell, row), strict=False))
    return {"data": {}} | record


def _parse_cell(cell: str) -> Any:
    """Return the value in `cell`. An array or an object may be JSON, or as Python and NumPy print it."""
    if cell.startswith(("[", "{")):
        with suppress(InputError):
            return parse_json(cell, line_number=1)
        literal = _ARRAY_WRAPPER_PATTERN.sub(r"\1", cell)
        literal = _ARRAY_TOKEN_PATTERN.sub(lambda match: match[1] + "," * bool(match[2]), literal)
        with suppress(InputError, ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse_json(json.dumps(ast.literal_eval(literal)), line_number=1)
    return _BOOLEANS.get(cell.lower(), cell or None)
