"""Skip the rows of a table that are not documents: rows with no text, header rows and a final total."""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nbtui.core.errors import OptionReference, UserMessage
from nbtui.core.formatting import format_quoted_list, quote_value
from nbtui.corpus.schema.columns import ColumnSelector
from nbtui.corpus.schema.header import CERTAIN_EVIDENCE_COUNT, count_header_evidence, is_plausible_header
from nbtui.corpus.schema.profile import ColumnProfile
from nbtui.corpus.schema.validation import LabelEncoder
from nbtui.corpus.table import AmbiguousInputError, ReadOptions, RowBatch, RowCounter, SampleRows

_TOTAL_WORD_PATTERN = (
    r"(?i)(?:(?:grand |sub)?totals?|totale|totaal|sum|summe|suma|somme|gesamt|итого|合计|总计|合計|합계)\W*"
)
_QUANTITY_PATTERN = r"[^\w\s]? ?\d[\d.,' ]*(?:\S|rows|items|records)?"
_MAX_COMPARED_ROWS = 100
_PADDING = " \ufeff"


class RowFilter:
    """Select the documents of each batch of `selector.table`, and count the other rows.

    `label_encoder` must hold the classes of the previous batches. Unless `options` allow repairs, a total
    row and a shuffled header are reported and kept.
    """

    def __init__(self, selector: ColumnSelector, label_encoder: LabelEncoder, options: ReadOptions) -> None:
        self._allows_repair = options.allows_repair
        self._selector = selector
        self._table = selector.table
        self.label_encoder = label_encoder
        self._extra_header_rows = RowCounter()
        self._header_rows = RowCounter()
        self._total_rows = RowCounter()
        self._unrepaired_rows = RowCounter()
        self.textless_rows = RowCounter()
        self.document_count = 0

    @property
    def skipped_row_count(self) -> int:
        counters = (self.textless_rows, self._extra_header_rows, self._header_rows, self._total_rows)
        return sum(counter.row_count for counter in counters)

    def compute_document_mask(self, rows: RowBatch, texts: pl.Series) -> NDArray[np.bool_]:
        """Return which of `rows`, whose texts are `texts`, are documents. Blank rows are not counted."""
        keep_mask = np.ones(len(texts), bool)

        def skip_rows(indices: list[int], counter: RowCounter) -> None:
            indices = list(filter(keep_mask.__getitem__, indices))
            counter.add_rows(rows.line_numbers[indices], len(indices))
            keep_mask[indices] = False

        def repair_rows(indices: list[int], counter: RowCounter) -> None:
            if self._allows_repair:
                skip_rows(indices, counter)
            else:
                self._unrepaired_rows.add_rows(rows.line_numbers[indices], len(indices))

        skip_rows(find_row_copies(rows, self._selector.extra_header_rows), self._extra_header_rows)
        has_text = texts.str.contains(r"\S")
        if not has_text.all():
            has_content = rows.cells.select(pl.any_horizontal(pl.all().str.contains(r"\S"))).to_series()
            skip_rows((has_content & ~has_text).arg_true().to_list(), self.textless_rows)
            keep_mask &= has_text.to_numpy()
        if (label_index := self._selector.selection.label_index) is not None:
            table = self._table
            header_copies = find_row_copies(rows, [table.column_names] * table.allows_repeated_header)
            skip_rows(header_copies, self._header_rows)
            repair_rows(self._find_shuffled_headers(rows, label_index), self._header_rows)
            last_indices = np.flatnonzero(keep_mask)[-1:].tolist()
            repair_rows(
                [index for index in last_indices if self._is_total_row(rows, index, label_index)],
                self._total_rows,
            )
        self.document_count += int(keep_mask.sum())
        return keep_mask

    def check_first_document(self) -> None:
        """Raise `AmbiguousInputError` if the first document may be a header row. All batches must be read.

        Its label is then the only one of its class, among labels that otherwise repeat, and it has one sign
        of a header.
        """
        selector = self._selector
        label_index = selector.selection.label_index
        if label_index is None or not (self._table.has_header and selector.sample_rows):
            return
        row, *other_rows = selector.sample_rows[:_MAX_COMPARED_ROWS]
        if (
            self.label_encoder.count_documents(row[label_index]) == 1
            and ColumnProfile(other_row[label_index] for other_row in other_rows[1:]).is_certain_label_column
            and count_header_evidence(row, other_rows) > 0
        ):
            row_count = len(selector.extra_header_rows) + 1
            raise AmbiguousInputError(
                f"The row {format_quoted_list(row)} could be another header row, or the only document "
                f"with the label {quote_value(row[label_index])}. Skip it with ",
                OptionReference("header_rows", row_count + 1),
                ", or keep it with ",
                OptionReference("header", True),
                ".",
            )

    def get_notes(self) -> list[str]:
        """Return a note for each kind of row that was skipped."""
        row_unit = self._table.row_unit
        header_description = "repeating the header" if self._table.has_header else "of column names"
        unrepaired_notes = self._unrepaired_rows.format_notes("Kept {} like a header or a total", row_unit)
        repair_option = OptionReference("repair", True)
        return [
            *(UserMessage(note, " To skip such rows, add ", repair_option, ".") for note in unrepaired_notes),
            *self._extra_header_rows.format_notes("Skipped {} continuing the header", row_unit),
            *self.textless_rows.format_notes("Skipped {} with no text", row_unit),
            *self._header_rows.format_notes("Skipped {} " + header_description, row_unit),
            *self._total_rows.format_notes("Skipped {} of totals", row_unit),
        ]

    def _find_shuffled_headers(self, rows: RowBatch, label_index: int) -> list[int]:
        """Return the indices of the rows of column names in a table that does not start with one."""
        table = self._table
        if table.has_header or table.has_explicit_labels:
            return []
        # A shuffled header looks like a class whose rows are all identical.
        labels = rows.cells.to_series(label_index)
        texts = rows.cells.to_series(self._selector.selection.text_indices[0])
        pairs = pl.DataFrame({"label": labels, "length": texts.str.len_bytes()}).with_row_index()
        classes = pairs.group_by("label").agg(
            pl.col("index").first(), pl.col("length").min().alias("min"), pl.col("length").max().alias("max")
        )
        candidates = rows.cells[classes.filter(pl.col("min") == pl.col("max"))["index"]].fill_null("")
        body = table.sample_rows[:_MAX_COMPARED_ROWS]
        headers = [
            row
            for row in map(list, candidates.iter_rows())
            # Header detection or the `header` option has already made the first row a document.
            if [row] != body[:1]
            and is_plausible_header(row)
            and count_header_evidence(row, body) >= CERTAIN_EVIDENCE_COUNT
        ]
        return find_row_copies(rows, headers)

    def _is_total_row(self, rows: RowBatch, row_index: int, label_index: int) -> bool:
        """Return whether the row is a word for "total" and numbers, and no other row has its label."""
        row = [cell or "" for cell in rows.cells.row(row_index)]
        cells = list(filter(None, map(str.strip, row)))
        words = [cell for cell in cells if not re.fullmatch(_QUANTITY_PATTERN, cell)]
        label = row[label_index]
        return (
            len(words) == 1 < len(cells)
            and bool(re.fullmatch(_TOTAL_WORD_PATTERN, words[0]))
            and not self._table.has_explicit_labels
            and not (
                label
                and (label in self.label_encoder or (rows.cells.to_series(label_index) == label).sum() > 1)
            )
        )


def find_row_copies(rows: RowBatch, expected_rows: SampleRows) -> list[int]:
    """Return the ascending indices of the `rows` that equal one of `expected_rows`, apart from padding."""
    matches: set[int] = set()
    for expected_row in expected_rows:
        expected_cells = [cell.strip(_PADDING) for cell in expected_row]
        # One column is searched, and only the rows that it matches are compared in full.
        column_index = max(range(len(expected_cells)), key=lambda index: len(expected_cells[index]))
        is_candidate = rows.cells.to_series(column_index).str.ends_with(expected_row[column_index])
        matches.update(
            index
            for index in is_candidate.arg_true()
            if all(
                (cell or "").strip(_PADDING) == expected
                for cell, expected in zip(rows.cells.row(index), expected_cells, strict=False)
            )
        )
    return sorted(matches)
