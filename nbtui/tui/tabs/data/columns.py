"""The columns of the document table."""

import re
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl
from rich.cells import cell_len
from rich.text import Text

from nbtui.report.formatting import ClassPalette, format_percent, sanitize_text
from nbtui.report.highlighting import render_snippet
from nbtui.report.layout import GridCell
from nbtui.tui.session import Session
from nbtui.tui.widgets.table_model import CELL_PADDING, TableColumn
from nbtui.workbench.document_query import DocumentQueryResult
from nbtui.workbench.document_search import LABEL_FIELD, PREDICTION_FIELD, TEXT_FIELD, FilterField
from nbtui.workbench.state import Workbench

_TABLE_MARGIN_WIDTH = 2  # the cursor's mark and the scroll bar
_MIN_TEXT_WIDTH = 12
_MAX_TEXT_WIDTH = 1_000
_MIN_LABEL_WIDTH_LIMIT = 8  # a label may take this much of even a narrow table
_MAX_METADATA_WIDTH = 24
_WIDTH_SAMPLE_SIZE = 500  # rows
_STATUS_WIDTH = len(" ✓")
_DISPUTE_CHROME_WIDTH = len("+  100%")


def list_metadata_columns(workbench: Workbench) -> list[str]:
    """Return the names of the file's columns that hold neither the text nor the label."""
    text_columns = workbench.corpus.read_options.text if workbench.corpus else ()
    return [name for name in workbench.documents.extra_columns if name not in text_columns]


def measure_column_width(cells: pl.Series, max_width: int) -> int:
    """Return the width of the widest of a sample of `cells`, up to `max_width`."""
    sample = cells.gather_every(len(cells) // _WIDTH_SAMPLE_SIZE + 1).drop_nulls()
    longest_cells = sample.top_k_by(sample.str.len_bytes(), 5).to_list()
    return min(max((cell_len(cell[:max_width]) for cell in longest_cells), default=0), max_width)


@dataclass(frozen=True, eq=False)
class DocumentColumns:
    """Builds the columns for `result`. In each layout the text is the widest column."""

    session: Session
    result: DocumentQueryResult
    highlight_pattern: re.Pattern[str] | None

    def build_compact(self, width: int) -> list[TableColumn]:
        """Return the number, the label with a mark for whether it is predicted, and the text."""
        label_width = self._compute_label_width(width // 4)
        label_column = TableColumn(
            "label",
            label_width + _STATUS_WIDTH,
            self._render_labels_with_status,
            get_raw_values=self._get_label_names,
        )
        columns = [self._build_number_column(), label_column, *self._build_view_columns(label_width)]
        return [*columns, self._build_text_column(_MIN_TEXT_WIDTH)]

    def build_full(self, width: int) -> list[TableColumn]:
        """Return the number, the label, the prediction or duplicate group, the text and the other columns."""
        label_width = self._compute_label_width(width // 6)
        prediction_width = max(label_width + _STATUS_WIDTH, len("prediction▾"))
        prediction_column = TableColumn(
            "prediction", prediction_width, self._render_predictions, sort_key=PREDICTION_FIELD
        )
        columns = [
            self._build_number_column(),
            TableColumn("label", max(label_width, len("label▾")), self._render_labels, sort_key=LABEL_FIELD),
            *(self._build_view_columns(label_width) or [prediction_column]),
        ]
        metadata_columns = [
            self._build_metadata_column(name) for name in list_metadata_columns(self._workbench)
        ]
        if not metadata_columns:
            return [*columns, self._build_text_column(_MIN_TEXT_WIDTH)]
        # The text keeps at least half of the free width, and the columns that do not fit scroll sideways.
        free_width = width - measure_table_width(columns) - CELL_PADDING
        metadata_width = measure_table_width(metadata_columns) - _TABLE_MARGIN_WIDTH
        text_width = min(
            max(free_width - metadata_width, free_width * 3 // 5),
            measure_column_width(self._workbench.documents.texts, _MAX_TEXT_WIDTH),
        )
        text_width = max(text_width, _MIN_TEXT_WIDTH, *(column.width for column in metadata_columns))
        return [*columns, self._build_text_column(text_width), *metadata_columns]

    @property
    def _workbench(self) -> Workbench:
        return self.session.workbench

    @cached_property
    def _palette(self) -> ClassPalette:
        return self.session.palette.with_roles()

    @cached_property
    def _reviewed_indices(self) -> set[int]:
        return self._workbench.history.get_reviewed_indices()

    def _compute_label_width(self, max_width: int) -> int:
        return min(max(self._palette.max_class_width, len("label")), max(max_width, _MIN_LABEL_WIDTH_LIMIT))

    def _build_number_column(self) -> TableColumn:
        width = len(str(len(self._workbench.documents))) + bool(self._reviewed_indices)
        return TableColumn("#", width, self._render_numbers, is_right_aligned=True)

    def _build_text_column(self, width: int) -> TableColumn:
        return TableColumn("text", width, self._render_texts, max_width=_MAX_TEXT_WIDTH, sort_key=TEXT_FIELD)

    def _build_view_columns(self, label_width: int) -> list[TableColumn]:
        """Return the column that says why a document is in its view, if the view has one."""
        if self.result.disputes is not None:
            width = min(self._palette.max_label_width, label_width) + _DISPUTE_CHROME_WIDTH
            return [TableColumn("suggestion", max(width, len("suggestion")), self._render_disputes)]
        if self.result.duplicate_group_ids is None:
            return []
        width = len(str(len(self.result.document_indices))) + len("≈  ≠")
        return [TableColumn("group", width, self._render_duplicate_groups)]

    def _build_metadata_column(self, name: str) -> TableColumn:
        cells = self._workbench.documents.extra_columns[name]
        title = sanitize_text(name)
        width = max(measure_column_width(cells, _MAX_METADATA_WIDTH), cell_len(title) + 1)
        return TableColumn(
            Text(title),
            min(width, _MAX_METADATA_WIDTH),
            partial(self._render_metadata, cells),
            sort_key=FilterField(name, is_column=True),
        )

    def _get_indices(self, rows: slice) -> list[int]:
        indices: list[int] = self.result.document_indices[rows].tolist()
        return indices

    def _get_label_names(self, rows: slice) -> list[str]:
        return self._workbench.documents.get_label_names(self.result.document_indices[rows].astype(np.intp))

    def _render_numbers(self, rows: slice, width: int) -> list[GridCell]:
        """A dot marks a document that has been reviewed."""
        return [
            Text(f"{'•' * (index in self._reviewed_indices)}{index + 1}", self.session.colors.muted)
            for index in self._get_indices(rows)
        ]

    def _render_labels(self, rows: slice, width: int) -> list[GridCell]:
        """A model's label is in italics, as its predictions are."""
        is_model_labeled = self._workbench.documents.is_model_labeled
        return [
            self._palette.render_short_label(label, width, "italic" if is_model_labeled[index] else "")
            if label
            else Text("?", self.session.colors.muted)
            for index, label in zip(self._get_indices(rows), self._get_label_names(rows), strict=True)
        ]

    def _render_labels_with_status(self, rows: slice, width: int) -> list[GridCell]:
        """An unlabelled document has its prediction in place of a label."""
        colors = self.session.colors
        cells: list[GridCell] = []
        for index, label in zip(self._get_indices(rows), self._get_label_names(rows), strict=True):
            prediction = self._workbench.get_suggested_label(index)
            if not label:
                cells.append(Text.assemble(("? ", colors.muted), self._render_suggestion(index, width)))
                continue
            status = ("✓", colors.correct) if prediction == label else ("✗", colors.incorrect)
            name = self._palette.render_short_label(label, width - _STATUS_WIDTH)
            cells.append(Text.assemble(name, " " * (width - 1 - name.cell_len), status if prediction else ""))
        return cells

    def _render_predictions(self, rows: slice, width: int) -> list[GridCell]:
        colors = self.session.colors
        cells: list[GridCell] = []
        for index, label in zip(self._get_indices(rows), self._get_label_names(rows), strict=True):
            prediction = self._workbench.get_suggested_label(index)
            if prediction is None or not label:
                cells.append(self._render_suggestion(index, width))
            elif prediction == label:
                cells.append(Text("✓", colors.correct))
            else:
                name = self._palette.render_short_label(prediction, width - _STATUS_WIDTH)
                cells.append(Text.assemble(("✗ ", colors.incorrect), name))
        return cells

    def _render_suggestion(self, document_index: int, width: int) -> Text:
        if prediction := self._workbench.get_suggested_label(document_index):
            return self._palette.render_short_label(prediction, width - _STATUS_WIDTH, "italic")
        is_hidden = document_index in self._workbench.hidden_prediction_indices
        return Text("hidden" if is_hidden else "", f"italic {self.session.colors.muted}")

    def _render_disputes(self, rows: slice, width: int) -> list[GridCell]:
        assert self.result.disputes is not None
        colors = self.session.colors
        cells: list[GridCell] = []
        for index in self._get_indices(rows):
            label, is_missing, probability = self.result.disputes[index]
            name = self._palette.render_short_label(label, width - _DISPUTE_CHROME_WIDTH)
            percent = format_percent(probability, 0).rjust(width - len("+ ") - name.cell_len)
            sign = ("+ ", colors.correct) if is_missing else ("− ", colors.incorrect)
            cells.append(Text.assemble(sign, name, (percent, colors.muted)))
        return cells

    def _render_duplicate_groups(self, rows: slice, width: int) -> list[GridCell]:
        assert self.result.duplicate_group_ids is not None
        assert self.result.near_duplicate_mask is not None
        cells: list[GridCell] = []
        for index in self._get_indices(rows):
            group_id = int(self.result.duplicate_group_ids[index])
            text = f"{'≈' if self.result.near_duplicate_mask[index] else '='} {abs(group_id)}"
            has_conflict = group_id < 0
            colors = self.session.colors
            cells.append(Text(f"{text} ≠", colors.warning) if has_conflict else Text(text, colors.muted))
        return cells

    def _render_texts(self, rows: slice, width: int) -> list[GridCell]:
        texts = self._workbench.documents.texts.gather(self.result.document_indices[rows]).to_list()
        match_style = get_match_style(self.session)
        return [render_snippet(text, self.highlight_pattern, width, match_style) for text in texts]

    def _render_metadata(self, cells: pl.Series, rows: slice, width: int) -> list[GridCell]:
        values = cells.gather(self.result.document_indices[rows]).fill_null("").to_list()
        return [Text(sanitize_text(value[: width + 1]), self.session.colors.muted) for value in values]


def measure_table_width(columns: list[TableColumn]) -> int:
    """Return the width of a table that displays all of `columns` at their minimum widths."""
    return _TABLE_MARGIN_WIDTH + sum(column.width + CELL_PADDING for column in columns)


def get_match_style(session: Session) -> str:
    """Return the style of the words that a search matches. It is readable in both themes."""
    return f"bold {session.colors.get_heat_style(session.colors.warning, 1)}"
