"""Write tables that people read: a corpus with its final labels, and a review sheet.

As workbooks they are formatted, and a corpus's is preceded by a summary of its classes.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from nbtui.core.concurrency import ignore_progress
from nbtui.core.errors import InputError
from nbtui.core.files import OutputKind
from nbtui.core.labels import DELETED
from nbtui.corpus.append_columns import extend_header, extend_source_rows
from nbtui.corpus.documents import Documents, build_positional_frame, deduplicate_names
from nbtui.corpus.editable import Corpus
from nbtui.corpus.export import WORKBOOK_FORMAT, OutputFormat, open_output_file
from nbtui.corpus.formats.csv.formula_guard import FormulaGuard
from nbtui.corpus.formats.xlsx.styles import CellStyle
from nbtui.corpus.formats.xlsx.writer import Sheet, StyledCell, write_sheets
from nbtui.corpus.reader import open_table
from nbtui.corpus.schema.label_source import find_label_source_column
from nbtui.corpus.sources.compression import Compression
from nbtui.corpus.table import ReadOptions

_FIRST_CLASS_ROW = 5  # after the title, the subtitle, a blank row and the header
_MIN_CLASS_WIDTH = 16
_MAX_CLASS_WIDTH = 40
_NUMBER_WIDTH = 15
_EXAMPLE_WIDTH = 70


class ClassSummary(NamedTuple):
    label: str
    document_count: int
    fraction: float
    user_labeled_count: int
    estimate: tuple[float, float, float] | None  # the true fraction, and its lower and upper bound
    example: str


@dataclass(frozen=True)
class CorpusSummary:
    """The content of a summary sheet. Either all of its classes have an estimate, or none."""

    title: str
    subtitle: str
    classes: list[ClassSummary]
    document_count: int
    user_labeled_count: int
    notes: list[str]

    def build_sheet(self) -> Sheet:
        has_estimates = any(summary.estimate for summary in self.classes)
        numeric_names = ["Documents", "Percent"]
        numeric_names += ["Estimated true", "95% lower", "95% upper"] * has_estimates
        numeric_names.append("User-labelled")
        header = [
            StyledCell("Class", CellStyle.HEADER),
            *(StyledCell(name, CellStyle.NUMERIC_HEADER) for name in numeric_names),
            StyledCell("Example", CellStyle.HEADER),
        ]
        blanks = [""] * (len(numeric_names) - 2)
        totals: list[str | int] = ["All documents", self.document_count, *blanks, self.user_labeled_count, ""]
        rows: list[Sequence[object]] = [
            [StyledCell(self.title, CellStyle.TITLE)],
            [StyledCell(self.subtitle, CellStyle.NOTE)],
            [],
            header,
            *map(_build_class_row, self.classes),
            [StyledCell(value, CellStyle.TOTAL) for value in totals],
            [],
            *([StyledCell(note, CellStyle.NOTE)] for note in self.notes),
        ]
        label_width = max(len(summary.label) for summary in self.classes) + 2
        class_width = min(max(label_width, _MIN_CLASS_WIDTH), _MAX_CLASS_WIDTH)
        return Sheet(
            "Summary",
            rows,
            [class_width, *[_NUMBER_WIDTH] * len(numeric_names), _EXAMPLE_WIDTH],
            is_report=True,
            data_bar_range=f"C{_FIRST_CLASS_ROW}:C{_FIRST_CLASS_ROW + len(self.classes) - 1}",
        )


def get_label_column_name(corpus: Corpus) -> str:
    """Return the name of the label column of `corpus`, or of the one that it would gain."""
    rows = corpus.source_rows
    indices = rows.selection.label_indices
    return (len(indices) == 1 and rows.column_names[indices[0]]) or rows.new_label_name


def write_with_final_labels(
    corpus: Corpus,
    edited: Documents,
    columns: pl.DataFrame,
    summarize: Callable[[], CorpusSummary],
    path: Path,
    source_paths: Sequence[Path],
) -> list[str]:
    """Write every row of a corpus, with `columns` in place of its label columns. Return notes for the user.

    Args:
        corpus: Supplies the other columns and the conventions of the source file.
        edited: The documents of `corpus` after any edits.
        columns: A row for each document that is not deleted.
        summarize: Called only if `path` is a workbook.
        path: The output file.
        source_paths: Passed to `write_atomically`.
    """
    rows = corpus.source_rows
    output_format = corpus.output_format.with_output_path(path)
    indices = np.flatnonzero(edited.labels != DELETED)
    input_names, frames = extend_source_rows(rows, edited, indices, columns, output_format)
    selection = rows.get_edited_selection(edited)
    replaced_indices = {*selection.label_indices, find_label_source_column(input_names, selection)}
    replaced_indices -= set(selection.text_indices)
    names, notes = extend_header(
        [name for index, name in enumerate(input_names) if index not in replaced_indices], columns
    )
    frames = (
        build_positional_frame(column for index, column in enumerate(frame) if index not in replaced_indices)
        for frame in frames
    )
    summaries = [summarize().build_sheet()] if output_format.format_name == WORKBOOK_FORMAT else []
    notes += _write_table(output_format, "Documents", names, frames, path, source_paths, summaries)
    return notes + (corpus.workbook.get_export_notes() if corpus.workbook else [])


def write_review_table(corpus: Corpus, table: pl.DataFrame, path: Path) -> list[str]:
    """Write `table`, which derives from `corpus`, to `path`. Return notes for the user."""
    output_format = corpus.output_format.with_output_path(path)
    frame = build_positional_frame(map(output_format.escape_column, table))
    return _write_table(output_format, "Review", table.columns, [frame], path, corpus.source_paths, [])


def make_table_kind(description: str, is_unedited: Callable[[pl.DataFrame], bool]) -> OutputKind:
    """Describe to the output guard a file with one table, whose cells as strings satisfy `is_unedited`."""

    def matches_file(path: Path) -> bool:
        options = ReadOptions(header=True)
        with (
            suppress(InputError),
            open_table(str(path.absolute()), options, ignore_progress, require_labels=False) as opened,
        ):
            table = opened.table
            table.discover_all_columns()
            frames = [build_positional_frame(rows.cells) for rows in table.iter_batches(None)]
            if frames and not opened.container and len(table.members) <= 1:
                frame = pl.concat(frames).fill_null("")
                frame.columns = deduplicate_names(table.column_names)
                return is_unedited(frame)
        return False

    return OutputKind(description, matches_file)


def _write_table(
    output_format: OutputFormat,
    sheet_name: str,
    names: list[str],
    frames: Iterable[pl.DataFrame],
    path: Path,
    source_paths: Sequence[Path],
    leading_sheets: list[Sheet],
) -> list[str]:
    guard = FormulaGuard(is_enabled=True)
    with open_output_file(path, source_paths, compression=Compression.from_path(path)) as file:
        if output_format.format_name == WORKBOOK_FORMAT:
            name_by_index = {str(index): name for index, name in enumerate(deduplicate_names(names))}
            sheet = Sheet.from_frames(sheet_name, (frame.rename(name_by_index) for frame in frames))
            write_sheets([*leading_sheets, sheet], file)
        else:
            output_format.write_table(names, frames, file, guard)
    return guard.get_notes("write .xlsx")


def _build_class_row(summary: ClassSummary) -> list[StyledCell]:
    estimate_styles = (CellStyle.BOLD_PERCENT, CellStyle.PERCENT, CellStyle.PERCENT)
    return [
        StyledCell(summary.label, CellStyle.WRAPPED),
        StyledCell(summary.document_count, CellStyle.COUNT),
        StyledCell(summary.fraction, CellStyle.PERCENT),
        *map(StyledCell, summary.estimate or (), estimate_styles, strict=False),
        StyledCell(summary.user_labeled_count, CellStyle.COUNT),
        StyledCell(summary.example, CellStyle.WRAPPED),
    ]
