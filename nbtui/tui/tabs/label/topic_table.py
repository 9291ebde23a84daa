"""The columns of the table of topics."""

from dataclasses import dataclass
from functools import cached_property

from rich.cells import cell_len
from rich.style import Style
from rich.text import Text

from nbtui.core.arrays import IntArray
from nbtui.report.contributions import BAR_CELL
from nbtui.report.formatting import ClassPalette, format_percent, sanitize_text
from nbtui.report.layout import GridCell
from nbtui.tui.session import Session
from nbtui.tui.widgets.table_model import TableColumn
from nbtui.workbench.labeling import compute_final_label_codes
from nbtui.workbench.settings_edits import map_keyword_terms_to_labels
from nbtui.workbench.topic_edits import find_majority_label
from nbtui.workbench.topic_sets import CorpusTopic, TopicSet

_TERM_SEPARATOR = ", "
_LEADING_TERM_COUNT = 3
_MIN_TERMS_WIDTH = 12
_MAX_TERMS_WIDTH = 1_000
_MIN_WIDTH_FOR_BARS = 70
_BAR_WIDTH = 10
_PERCENT_WIDTH = len(" 100%")
_MIN_LABELED_FRACTION = 0.5


@dataclass(frozen=True, eq=False)
class TopicColumns:
    """`selected_term_index` is that of a term in `cursor_row`, or None."""

    session: Session
    topic_set: TopicSet
    cursor_row: int
    selected_term_index: int | None

    def build_columns(self, width: int) -> list[TableColumn]:
        """Return the number, the size, the majority class if there are classes, and the terms."""
        is_wide = width >= _MIN_WIDTH_FOR_BARS
        size_width = max(len(f"{self._max_size:,}"), len("size"))
        columns = [TableColumn("size", size_width, self._render_sizes, is_right_aligned=True)]
        if is_wide:
            number_width = len(str(len(self.topic_set.topics)))
            columns.insert(0, TableColumn("#", number_width, self._render_numbers, is_right_aligned=True))
            columns.append(TableColumn("", _BAR_WIDTH + _PERCENT_WIDTH, self._render_bars))
        if self.session.workbench.classes:
            label_width = min(max(self._palette.max_label_width, len("class")), width // 5)
            render_cells = self._render_labels_with_percent if is_wide else self._render_labels
            columns.append(TableColumn("class", label_width + _PERCENT_WIDTH * is_wide, render_cells))
        terms_column = TableColumn(
            "distinctive terms", _MIN_TERMS_WIDTH, self._render_terms, max_width=_MAX_TERMS_WIDTH
        )
        return [*columns, terms_column]

    @cached_property
    def _palette(self) -> ClassPalette:
        return self.session.palette.with_roles()

    @cached_property
    def _max_size(self) -> int:
        return max(len(topic.document_indices) for topic in self.topic_set.topics)

    @cached_property
    def _final_labels(self) -> tuple[tuple[str, ...], IntArray]:
        return compute_final_label_codes(self.session.workbench)

    def _render_numbers(self, rows: slice, width: int) -> list[GridCell]:
        indices = range(len(self.topic_set.topics))[rows]
        return [Text(str(index + 1), self.session.colors.muted) for index in indices]

    def _render_sizes(self, rows: slice, width: int) -> list[GridCell]:
        return [f"{len(topic.document_indices):,}" for topic in self.topic_set.topics[rows]]

    def _render_bars(self, rows: slice, width: int) -> list[GridCell]:
        colors = self.session.colors
        cells: list[GridCell] = []
        for topic in self.topic_set.topics[rows]:
            size = len(topic.document_indices)
            percent = format_percent(size / self.topic_set.scope_size, 0).rjust(_PERCENT_WIDTH - 1)
            bar = BAR_CELL * max(round(size / self._max_size * _BAR_WIDTH), 1)
            label, _, is_labeled = self._find_class(topic)
            color = (is_labeled and self._palette.get_color(label)) or colors.other_class
            cells.append(Text.assemble((f"{percent} ", colors.muted), (bar, color)))
        return cells

    def _find_class(self, topic: CorpusTopic) -> tuple[str, float, bool]:
        """Return the majority class of `topic`, its fraction, and whether labels alone give it a majority."""
        documents = self.session.workbench.documents
        labeled = find_majority_label(documents.labels, topic)
        is_labeled = labeled is not None and labeled[1] >= _MIN_LABELED_FRACTION
        classes, codes = self._final_labels
        majority = find_majority_label(codes, topic)
        return (classes[majority[0]], majority[1], is_labeled) if majority else ("", 0, False)

    def _render_labels(self, rows: slice, width: int) -> list[GridCell]:
        """A class that is mostly predicted is muted, so the topics that are left to name stand out."""
        cells: list[GridCell] = []
        for label, _, is_labeled in map(self._find_class, self.topic_set.topics[rows]):
            name = self._palette.render_short_label(label, width, "bold")
            cells.append(name if is_labeled else Text(name.plain, f"italic {self.session.colors.muted}"))
        return cells

    def _render_labels_with_percent(self, rows: slice, width: int) -> list[GridCell]:
        name_width = width - _PERCENT_WIDTH
        cells: list[GridCell] = []
        for name, topic in zip(
            self._render_labels(rows, name_width), self.topic_set.topics[rows], strict=True
        ):
            fraction = self._find_class(topic)[1]
            percent = (format_percent(fraction, 0) if fraction else "").rjust(_PERCENT_WIDTH - 1)
            cells.append(Text.assemble((f"{percent} ", self.session.colors.muted), name))
        return cells

    def _render_terms(self, rows: slice, width: int) -> list[GridCell]:
        labels_by_keyword = map_keyword_terms_to_labels(self.session.workbench.settings)
        cells: list[GridCell] = []
        for row in range(len(self.topic_set.topics))[rows]:
            terms = []
            for index, term in enumerate(self.topic_set.topics[row].terms):
                color = self._palette.get_color(labels_by_keyword[term]) if term in labels_by_keyword else ""
                style = f"{'bold' * (index < _LEADING_TERM_COUNT)} {color}".strip()
                terms.append(Text(sanitize_text(term), style))
            if row == self.cursor_row:
                terms = _make_selectable(terms, self.selected_term_index, width)
            cells.append(Text(_TERM_SEPARATOR).join(terms))
        return cells


def _make_selectable(terms: list[Text], term_index: int | None, width: int) -> list[Text]:
    """Return `terms`, clickable. The one at `term_index` is highlighted, and scrolled into `width`."""
    for index, term in enumerate(terms):
        term.stylize(Style(reverse=index == term_index, meta={"term_index": index}))
    if term_index is None:
        return terms
    start = 0
    while start < term_index and _measure_terms(terms[start : term_index + 1]) > width:
        start += 1
    return terms[start:]


def _measure_terms(terms: list[Text]) -> int:
    return sum(cell_len(term.plain) + len(_TERM_SEPARATOR) for term in terms)
