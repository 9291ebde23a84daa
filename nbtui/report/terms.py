"""Render tables of term statistics for the `words` command, and charts of each class's top terms."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import override

from rich.cells import cell_len
from rich.text import Text

from nbtui.core.formatting import format_count
from nbtui.explain.term_statistics import SubwordStatistics, TermStatistics
from nbtui.model.learned import COUNT_SOURCES
from nbtui.model.statistics import CountStatistics
from nbtui.report.formatting import ClassPalette, format_probability, sanitize_text
from nbtui.report.layout import (
    COLUMN_GAP,
    GUTTER_WIDTH,
    GridCell,
    TextLines,
    compute_column_width,
    format_bar,
    render_bold,
    render_dim,
    render_grid,
    render_table,
    tile_blocks,
    truncate_cell,
    wrap_note,
)
from nbtui.report.neighbors import format_neighbors
lazy from nbtui.evaluation.experiment import TopTerm

_MAX_NAME_WIDTH = 24
_MIN_CHART_WIDTH = 36
_MAX_CHART_COUNT = 12
_MIN_BAR_WIDTH = 5
_NO_TOP_TERMS_MESSAGE = "No word points to this class."


class _TermTables:
    """The term tables of a Naive Bayes model. The subclasses override what differs for other models."""

    document_noun = "document"
    term_legend = "share: documents with the word / documents"
    top_terms_legend = "share: of the class's documents · other classes: the word's count in them"
    subword_headers = ("count", "other classes")
    has_other_classes_column = True

    def __init__(self, statistics: CountStatistics) -> None:
        self.statistics = statistics
        self.palette = ClassPalette(statistics.classes)

    def get_headers(self) -> list[str]:
        """Return the headers of `format_cells`."""
        is_complement = self.statistics.variant.score_sign < 0
        return ["count", "documents", "share", "likelihood elsewhere" if is_complement else "likelihood"]

    def format_cells(self, term: TermStatistics, label: str) -> list[str]:
        """Return the statistics of `term` in the class `label`."""
        return [
            f"{term.counts[label]:,}",
            f"{term.document_counts[label]:,}",
            format_probability(term.class_document_fractions[label]),
            self.format_parameter(term, label),
        ]

    def format_parameter(self, term: TermStatistics, label: str) -> str:
        """Return the likelihood or the weight of `term` in the class `label`."""
        likelihood = term.likelihoods[label]
        return "-" if likelihood is None else format_probability(likelihood)

    def format_subword_cells(self, subword: SubwordStatistics, label: str) -> list[str]:
        """Return the cells under `subword_headers`, for the class `label`."""
        assert subword.counts is not None
        count = subword.counts[label]
        return [f"{count:,}", f"{sum(subword.counts.values()) - count:,}"]

    def render_term(self, term: TermStatistics) -> TextLines:
        """Render the table of `term`, with a row for each class, and any notes on it."""
        if term.is_known and (self.statistics.is_from_table or not term.total_count):
            lines = self.render_term_without_documents(term)
        elif term.total_count:
            total_row = [
                "all",
                f"{term.total_count:,}",
                f"{sum(term.document_counts.values()):,}",
                format_probability(term.document_fraction),
            ]
            lines = render_grid([*self.build_class_rows(term), total_row], "<>")
        else:
            lines = [Text.assemble(_render_term_name(term), " is in no training document.")]
        if term.scale:
            lines.append(_render_scale(term))
        if term.total_count and not term.is_known:
            lines.append(Text(f"It is a stop word or too rare, {_describe_exclusion(term)}"))
        return lines

    def render_term_without_documents(self, term: TermStatistics) -> TextLines:
        """Render a feature that has no document counts: a word of a table or of a fixed vocabulary."""
        name = truncate_cell(sanitize_text(term.term), _MAX_NAME_WIDTH)
        rows: list[list[GridCell]] = [[name, render_dim("count"), render_dim(self.get_headers()[-1])]]
        for label in self.statistics.classes:
            count = "-" if self.statistics.has_explicit_likelihoods else f"{term.counts[label]:,}"
            rows.append([self.render_label(label), count, self.format_parameter(term, label)])
        return render_grid(rows, "<>")

    def build_class_rows(self, term: TermStatistics) -> list[list[GridCell]]:
        """Return a header row and a row for each class."""
        name = truncate_cell(_render_term_name(term), _MAX_NAME_WIDTH)
        rows: list[list[GridCell]] = [[name, *map(render_dim, self.get_headers())]]
        rows += [
            [self.render_label(label), *self.format_cells(term, label)] for label in self.statistics.classes
        ]
        return rows

    def render_subwords(self, subwords: list[SubwordStatistics]) -> TextLines:
        rows: list[list[GridCell]] = []
        for subword in subwords:
            name = sanitize_text(subword.subword)
            if (label := subword.favored_class) is None:
                rows.append([name, render_dim("a tie")])
            else:
                rows.append([name, self.render_label(label), *self.format_subword_cells(subword, label)])
        return render_table(("subword", "favours", *self.subword_headers), rows, "<<>")

    def render_top_terms(self, label: str, terms: list[TermStatistics]) -> TextLines:
        """Render a row for each of `terms`, with its statistics in the class `label`."""
        if not terms:
            return [Text(_NO_TOP_TERMS_MESSAGE)]
        headers = ["", *self.get_headers()]
        rows: list[list[GridCell]] = [
            [_format_top_term(term.term), *self.format_cells(term, label)] for term in terms
        ]
        if self.has_other_classes_column:
            headers.append("other classes")
            for row, term in zip(rows, terms, strict=True):
                row.append(f"{term.total_count - term.counts[label]:,}")
        return render_table(headers, rows, "<>")

    def render_label(self, label: str) -> Text:
        return truncate_cell(self.palette.render_label(label), _MAX_NAME_WIDTH)


class _LinearSvmTermTables(_TermTables):
    subword_headers = ("weight", "scale")

    @override
    def get_headers(self) -> list[str]:
        return ["count", "documents", "share", "weight"]

    @override
    def format_parameter(self, term: TermStatistics, label: str) -> str:
        return _format_weight(term, label) if term.is_known else "-"

    @override
    def format_subword_cells(self, subword: SubwordStatistics, label: str) -> list[str]:
        return [_format_weight(subword, label), f"{subword.scale:.2f}"]

    @override
    def render_term_without_documents(self, term: TermStatistics) -> TextLines:
        """Render only the weights. The term is a subword, of which a linear SVM stores no counts."""
        rows: list[list[GridCell]] = [[_render_term_name(term), render_dim("weight")]]
        rows += [[self.render_label(label), _format_weight(term, label)] for label in self.statistics.classes]
        return render_grid(rows, "<>")


class _SemiSupervisedTermTables(_LinearSvmTermTables):
    document_noun = "labelled document"
    term_legend = "count: in labelled documents · next three: the fractional count from each source"
    top_terms_legend = term_legend
    has_other_classes_column = False

    @override
    def get_headers(self) -> list[str]:
        return ["count", *COUNT_SOURCES, "weight"]

    @override
    def format_cells(self, term: TermStatistics, label: str) -> list[str]:
        assert term.expected_counts is not None
        expected_counts = [f"{counts[label]:,.3f}" for counts in term.expected_counts.values()]
        return [f"{term.counts[label]:,}", *expected_counts, _format_weight(term, label)]

    @override
    def render_term(self, term: TermStatistics) -> TextLines:
        table = render_grid(self.build_class_rows(term), "<>") if term.is_known or term.total_count else []
        if term.is_known:
            return [*table, _render_scale(term)]
        note = f" is unknown, a stop word or too rare, {_describe_exclusion(term)}"
        return [*table, Text.assemble(_render_term_name(term), note)]


@dataclass(frozen=True)
class _ChartScale:
    """The dimensions that all the charts share, so that bars are comparable between classes."""

    max_strength: float
    name_width: int
    bar_width: int
    count_width: int

    @classmethod
    def from_top_terms(cls, top_terms: dict[str, list[TopTerm]], width: int) -> _ChartScale:
        terms = [term for class_terms in top_terms.values() for term in class_terms]
        max_count = max((max(term.count, term.other_class_count) for term in terms), default=0)
        count_width = len(f"{max_count:3,}")
        available_width = width - 2 * count_width - 3 * COLUMN_GAP
        names = [*top_terms, *(term.term for term in terms)]
        max_name_width = max(cell_len(sanitize_text(name)) for name in names)
        name_width = max(min(max_name_width, available_width - _MIN_BAR_WIDTH), 1)
        max_strength = max((term.strength for term in terms), default=1)
        return cls(max_strength, name_width, max(available_width - name_width, 1), count_width)


def render_term_tables(statistics: CountStatistics, terms: list[TermStatistics]) -> Iterator[Text]:
    """Render a table for each of `terms`, with a row for each class, and a table of its known subwords."""
    tables = _create_term_tables(statistics)
    for term in terms:
        yield from tables.render_term(term)
        if term.embedding_scores:
            yield Text("As a text's only word, its embedding adds:")
            rows: list[list[GridCell]] = [
                [tables.render_label(label), f"{score:.2f}"] for label, score in term.embedding_scores.items()
            ]
            yield from render_grid(rows, "<>")
        if term.nearest_words:
            yield Text(f"Nearest training words: {format_neighbors(term.nearest_words)}")
        if term.subwords:
            yield Text("Its subwords vote too:" if term.is_known else "These subwords vote for it:")
            yield from tables.render_subwords(term.subwords)
        yield Text()
    yield render_dim(tables.term_legend)


def render_top_term_tables(statistics: CountStatistics, terms: Iterable[TermStatistics]) -> Iterator[Text]:
    """Render a table for each class, with a row for each of `terms` whose `top_class` it is."""
    tables = _create_term_tables(statistics)
    terms_by_class = defaultdict(list)
    for term in terms:
        terms_by_class[term.top_class].append(term)
    for label, document_count in zip(
        statistics.classes, statistics.class_document_counts.tolist(), strict=True
    ):
        class_size = format_count(document_count, tables.document_noun)
        yield Text.assemble(tables.palette.render_label(label, "bold"), (f"  {class_size}", "dim"))
        yield from tables.render_top_terms(label, terms_by_class[label])
        yield Text()
    yield render_dim(tables.top_terms_legend)


def render_top_term_charts(
    top_terms: dict[str, list[TopTerm]], palette: ClassPalette, width: int
) -> TextLines:
    """Render a bar chart for each class in `top_terms`, or a list for each if there are many classes."""
    if len(top_terms) > _MAX_CHART_COUNT:
        lines = [
            line
            for label, terms in top_terms.items()
            for line in _render_term_list(label, terms, palette, width)
        ]
        return lines + wrap_note(width, "After each word: its count in the class / in the others.")
    max_column_count = max((width + GUTTER_WIDTH) // (_MIN_CHART_WIDTH + GUTTER_WIDTH), 1)
    column_count = min(max_column_count, len(top_terms))
    scale = _ChartScale.from_top_terms(top_terms, compute_column_width(width, column_count))
    charts = [_render_chart(label, terms, palette, scale) for label, terms in top_terms.items()]
    legend = "Bars: how strongly a word points to the class. Counts: in it, and outside."
    return tile_blocks(charts, column_count, width) + wrap_note(width, legend)


def _format_top_term(term: str) -> GridCell:
    """Return `term` as a string if it fits, which `render_grid` lays out faster than a `Text`."""
    name = sanitize_text(term)
    return name if cell_len(name) <= _MAX_NAME_WIDTH else truncate_cell(name, _MAX_NAME_WIDTH)


def _create_term_tables(statistics: CountStatistics) -> _TermTables:
    if statistics.settings.is_semi_supervised:
        return _SemiSupervisedTermTables(statistics)
    if statistics.variant.has_learned_weights:
        return _LinearSvmTermTables(statistics)
    return _TermTables(statistics)


def _render_term_name(term: TermStatistics) -> Text:
    return render_bold(sanitize_text(term.term))


def _render_scale(term: TermStatistics) -> Text:
    return Text(f"Its scale is {term.scale:.2f}.")


def _describe_exclusion(term: TermStatistics) -> str:
    return "so it does not vote itself." if term.subwords or term.embedding_scores else "so it does not vote."


def _format_weight(feature: TermStatistics | SubwordStatistics, label: str) -> str:
    assert feature.weights is not None
    return f"{feature.weights[label]:.2f}"


def _render_chart(label: str, terms: list[TopTerm], palette: ClassPalette, scale: _ChartScale) -> TextLines:
    title_width = scale.name_width + COLUMN_GAP + scale.bar_width
    title = palette.render_short_label(label, title_width, "bold")
    if not terms:
        return [title, render_dim(_NO_TOP_TERMS_MESSAGE)]
    rows: list[list[GridCell]] = [["", "", render_dim("in"), render_dim("out".rjust(scale.count_width))]]
    for term in terms:
        name = Text(sanitize_text(term.term))
        name.truncate(scale.name_width, overflow="ellipsis", pad=True)
        bar = Text(format_bar(term.strength / scale.max_strength, scale.bar_width), palette.get_color(label))
        rows.append(
            [name, bar, f"{term.count:{scale.count_width},}", render_dim(f"{term.other_class_count:,}")]
        )
    header, *lines = render_grid(rows, "<<>")
    # The title spans the first two columns of the header.
    title.truncate(title_width, overflow="ellipsis", pad=True)
    return [Text.assemble(title, header[title.cell_len :]), *lines]


def _render_term_list(label: str, terms: list[TopTerm], palette: ClassPalette, width: int) -> TextLines:
    lines = [palette.render_short_label(label, width // 3, "bold")]
    for term in terms:
        name = truncate_cell(sanitize_text(term.term), width // 2)
        item = Text.assemble("  ", name, render_dim(f" {term.count:,}/{term.other_class_count:,}"))
        if lines[-1].cell_len + item.cell_len > width:
            lines.append(Text("  "))
        lines[-1] = Text.assemble(lines[-1], item)
    return lines
