"""The base class of the tables that have a row for each term and a column for each class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np
from rich.text import Text

from nbtui.core.arrays import Array, BoolArray, IntArray
from nbtui.core.formatting import format_count
from nbtui.core.labels import DELETED, merge_class_lists
from nbtui.model.classifier import Classifier
from nbtui.report.formatting import ClassPalette, sanitize_text
from nbtui.report.layout import GridCell
from nbtui.tui.session import Session
from nbtui.tui.tabs.explore.term_cursor import TermCursor
from nbtui.tui.widgets.table_model import ColumnOrFactory, TableColumn
from nbtui.workbench.settings_edits import KEYWORD_MARKER, map_keyword_terms_to_labels
from nbtui.workbench.term_query import TermSortKey, compute_term_document_counts

type TermCellRenderer = Callable[[IntArray], list[GridCell]]

_MIN_TERM_WIDTH = 10  # for each word of an n-gram, unless the terms are shorter
_MAX_TERM_WIDTH = 16  # for each word of an n-gram
_MAX_TITLE_WIDTH = 14
_PINNED_STYLE = "bold italic underline"  # so that totals and priors do not look like a term's row


def cache_last_result(compute_table: Callable[[IntArray], Array]) -> Callable[[IntArray], Array]:
    """Cache the last result of `compute_table`, because every visible column requests the same term ids."""

    @lru_cache(maxsize=1)
    def compute_cached(term_ids: tuple[int, ...]) -> Array:
        return compute_table(np.array(term_ids, np.int32))

    return lambda term_ids: compute_cached(tuple(term_ids.tolist()))  # An array is not hashable.


@dataclass(frozen=True, eq=False)
class TermTable:
    """One way to display a model's terms. A subclass provides the columns, the caption and the note.

    Attributes:
        session: The session whose workbench has the corpus.
        cursor: The terms of the rows.
        classifier: The model, which may have some documents held out.
        class_indices: The classes of the columns, in order.
        palette: The class colours.
    """

    OPTIONAL_COLUMNS_NOTE: ClassVar[str] = ""

    session: Session
    cursor: TermCursor
    classifier: Classifier
    class_indices: Sequence[int]
    palette: ClassPalette

    def build_columns(self) -> list[ColumnOrFactory]:
        """Return the columns. The first is from `build_term_column`."""
        raise NotImplementedError

    def build_optional_columns(self) -> list[ColumnOrFactory]:
        """Return further columns, which are displayed only if all of them fit."""
        return []

    def format_caption_parts(self) -> list[str]:
        raise NotImplementedError

    def format_note(self) -> str:
        raise NotImplementedError

    def build_term_column(self, pinned_name: str) -> TableColumn:
        """Return the column of the terms. `pinned_name` names the row under the header."""
        classifier = self.classifier
        term_styles = self.cursor.pinned_term_styles
        labels_by_keyword = map_keyword_terms_to_labels(classifier.settings)

        def render_cell(term_id: int, term: str, is_active: bool) -> Text:
            if label := labels_by_keyword.get(term):
                # Keywords may spell a class differently from the corpus.
                classes, (class_code,) = merge_class_lists(self.session.workbench.documents.classes, [label])
                return Text(
                    KEYWORD_MARKER + sanitize_text(term),
                    f"bold {self.palette.get_color(classes[class_code])}",
                )
            return Text(sanitize_text(term), term_styles.get(term_id, "") if is_active else "dim strike")

        def render_cells(term_ids: IntArray) -> list[GridCell]:
            terms = classifier.vocabulary.decode_terms(term_ids)
            return list(
                map(
                    render_cell,
                    term_ids.tolist(),
                    terms,
                    self._get_active_mask(term_ids).tolist(),
                    strict=True,
                )
            )

        ngram_size = classifier.settings.ngrams
        term_width = self.cursor.measure_term_width() + bool(labels_by_keyword)
        return TableColumn(
            "word",
            max(
                min(term_width, _MIN_TERM_WIDTH) if ngram_size == 1 else _MAX_TERM_WIDTH,
                len(pinned_name),
                len("word"),
            ),
            self._create_row_renderer(render_cells),
            max_width=_MAX_TERM_WIDTH * ngram_size,
            pinned_cells=[Text(pinned_name, _PINNED_STYLE)],
            sort_key=("word", None),
        )

    def build_numeric_column(
        self, title: str, sort_key: TermSortKey, width: int, render_cells: TermCellRenderer, pinned_text: str
    ) -> TableColumn:
        """Return a column about all the classes together."""
        return self._build_column(Text(title), title, (sort_key, None), width, render_cells, pinned_text)

    def build_class_column(
        self,
        class_index: int,
        sort_key: TermSortKey,
        width: int,
        render_cells: TermCellRenderer,
        pinned_text: str,
        title_format: str = "{}",
    ) -> TableColumn:
        """Return a column about one class, whose name replaces the braces in `title_format`."""
        label = self.classifier.classes[class_index]
        prefix, suffix = title_format.split("{}")
        title = Text.assemble(prefix, self.palette.render_short_label(label, _MAX_TITLE_WIDTH), suffix)
        if not self.palette.has_distinct_colors:  # The classes take turns, so their columns have one width.
            width = max(width, len(prefix + suffix) + min(self.palette.max_label_width, _MAX_TITLE_WIDTH))
        return self._build_column(
            title, prefix + label + suffix, (sort_key, label), width, render_cells, pinned_text
        )

    def build_document_count_column(self) -> TableColumn:
        """Return the column of how many documents contain each term, labelled or not."""
        workbench = self.session.workbench
        document_counts = compute_term_document_counts(
            self.classifier, workbench.unlabeled_document_frequencies
        )
        corpus_size = np.count_nonzero(workbench.documents.labels != DELETED)

        def render_cells(term_ids: IntArray) -> list[GridCell]:
            return self.mask_uncounted_cells(
                term_ids, [f"{count:,}" for count in document_counts[term_ids].tolist()]
            )

        return self.build_numeric_column("docs", "occurrences", 0, render_cells, f"{corpus_size:,}")

    def mask_uncounted_cells(self, term_ids: IntArray, cells: Sequence[GridCell]) -> list[GridCell]:
        """Replace by a dash the `cells` of the subwords that have learned weights, and so no counts."""
        rows = zip(cells, self._get_uncounted_mask(term_ids).tolist(), strict=True)
        return [Text("-", "dim") if is_uncounted else cell for cell, is_uncounted in rows]

    def _build_column(
        self,
        title: Text,
        full_title: str,
        sort_key: tuple[TermSortKey, str | None],
        width: int,
        render_cells: TermCellRenderer,
        pinned_text: str,
    ) -> TableColumn:
        return TableColumn(
            title,
            max(width, len(pinned_text), title.cell_len),
            self._create_row_renderer(render_cells),
            is_right_aligned=True,
            pinned_cells=[Text(pinned_text, _PINNED_STYLE)],
            sort_key=sort_key,
            full_title=full_title,
        )

    def _create_row_renderer(self, render_cells: TermCellRenderer) -> Callable[[slice, int], list[GridCell]]:
        term_order = self.cursor.term_order
        return lambda rows, width: render_cells(term_order.get_term_ids(rows))

    def _get_uncounted_mask(self, term_ids: IntArray) -> BoolArray:
        return (
            self.classifier.vocabulary.get_subword_mask(term_ids)
            & self.classifier.settings.has_learned_weights
        )

    def _get_active_mask(self, term_ids: IntArray) -> BoolArray:
        """Return which terms are features of the model."""
        classifier = self.classifier
        if classifier.semi_supervised_parameters:
            return classifier.vectorizer.active_mask[term_ids]
        if not classifier.classes:
            return ~np.isin(term_ids, classifier.vectorizer.find_term_ids(list(classifier.settings.ignore)))
        return np.where(
            self._get_uncounted_mask(term_ids),
            classifier.vectorizer.active_mask[term_ids],
            classifier.statistics.vocabulary_mask[term_ids],
        )


class UnlabeledTermTable(TermTable):
    """The terms of a corpus that has no classes yet."""

    def build_columns(self) -> list[ColumnOrFactory]:
        return [self.build_term_column("all"), self.build_document_count_column()]

    def format_caption_parts(self) -> list[str]:
        return [format_count(len(self.cursor.term_order), "word")]

    def format_note(self) -> str:
        return "Documents with each word. K makes it the keyword of a class"
