"""The Counts pane: how often each term occurs in each class, and in what fraction of its documents."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from rich.text import Text

from nbtui.core.arrays import IntArray
from nbtui.core.errors import InputError
from nbtui.core.formatting import format_count
from nbtui.model.classifier import Classifier
from nbtui.model.learned import EXPECTED_COUNT_SCALE
from nbtui.model.statistics import CountStatistics
from nbtui.report.layout import GridCell
from nbtui.text.vocabulary import UNKNOWN_WORD
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.tabs.explore.term_pane import TermPane
from nbtui.tui.tabs.explore.term_table import TermTable, UnlabeledTermTable, cache_last_result
from nbtui.tui.widgets.table_model import ColumnOrFactory, TableColumn
from nbtui.workbench.settings_edits import KEYWORD_MARKER
from nbtui.workbench.term_query import TermSortKey, compute_expected_count_table

_MAX_CLASSES_BEFORE_TOTAL = 3  # With more, the total comes earlier, so that it starts in view.
_TOTAL_ROW = -1


@lru_cache(maxsize=2)
def _get_corpus_statistics(statistics: CountStatistics) -> CountStatistics:
    """Return statistics whose sum over the classes counts a document once, however many labels it has."""
    totals = statistics.counts.totals
    return CountStatistics(totals, replace(statistics.settings, classes=())) if totals else statistics


def _gather_counts_with_total(
    statistics: CountStatistics, term_ids: IntArray, *, use_occurrences: bool
) -> IntArray:
    """Return the counts of `term_ids`, with a row for each class and then `_TOTAL_ROW`."""
    totals = _get_corpus_statistics(statistics).gather_counts(term_ids, use_occurrences).sum(axis=0)
    return np.vstack([statistics.gather_counts(term_ids, use_occurrences), totals])


class DocumentFrequencyTable(TermTable):
    """P(word) and P(word | class), as the unsmoothed fractions of documents that contain the term."""

    def build_columns(self) -> list[ColumnOrFactory]:
        return [self.build_term_column("documents"), *self._build_frequency_columns()]

    def format_caption_parts(self) -> list[str]:
        return ["by documents", f"V = {self.classifier.statistics.vocabulary_size:,}"]

    def format_note(self) -> str:
        return "Labelled documents with the word / all of them, unsmoothed"

    def _build_frequency_columns(self) -> list[ColumnOrFactory]:
        statistics = self.classifier.statistics
        get_counts = cache_last_result(partial(_gather_counts_with_total, statistics, use_occurrences=False))

        def render_cells(row: int, size: int, term_ids: IntArray) -> list[GridCell]:
            cells = [
                Text(f"{count}/{size} {count / max(size, 1):.4f}", "" if count else "dim")
                for count in get_counts(term_ids)[row].tolist()
            ]
            return self.mask_uncounted_cells(term_ids, cells)

        def build_column(class_index: int) -> TableColumn:
            size = int(statistics.class_document_counts[class_index])
            cells = partial(render_cells, class_index, size)
            width = len(f"{size}/{size} 0.0000")
            return self.build_class_column(
                class_index, "documents", width, cells, f"{size:,}", "P(word | {})"
            )

        total = statistics.document_count
        total_cells = partial(render_cells, _TOTAL_ROW, total)
        total_width = len(f"{total}/{total} 0.0000")
        return [
            self.build_numeric_column("P(word)", "documents", total_width, total_cells, f"{total:,}"),
            *(partial(build_column, class_index) for class_index in self.class_indices),
        ]


class OccurrenceTable(DocumentFrequencyTable):
    """How often each term occurs in each class. A wide pane has the document frequencies too."""

    OPTIONAL_COLUMNS_NOTE = "Occurrences, then the fraction of documents with the word"

    def build_columns(self) -> list[ColumnOrFactory]:
        statistics = self.classifier.statistics
        token_counts = statistics.sum_vocabulary_counts(use_occurrences=True).tolist()
        get_counts = cache_last_result(partial(_gather_counts_with_total, statistics, use_occurrences=True))
        total_count = int(
            _get_corpus_statistics(statistics).sum_vocabulary_counts(use_occurrences=True).sum()
        )

        def render_cells(row: int, term_ids: IntArray) -> list[GridCell]:
            counts = get_counts(term_ids)[row].tolist()
            return self.mask_uncounted_cells(
                term_ids, [f"{count:,}" if count else Text("0", "dim") for count in counts]
            )

        def build_column(class_index: int) -> TableColumn:
            cells = partial(render_cells, class_index)
            return self.build_class_column(
                class_index, "occurrences", 0, cells, f"{token_counts[class_index]:,}"
            )

        columns: list[ColumnOrFactory] = [
            partial(build_column, class_index) for class_index in self.class_indices
        ]
        total_cells = partial(render_cells, _TOTAL_ROW)
        total_column = self.build_numeric_column("all", "occurrences", 0, total_cells, f"{total_count:,}")
        if self.cursor.keeps_class_order or len(columns) <= _MAX_CLASSES_BEFORE_TOTAL:
            columns.append(total_column)
        else:
            columns.insert(2 if self.cursor.pinned_term_styles else 0, total_column)
        return [self.build_term_column("tokens"), *columns]

    def build_optional_columns(self) -> list[ColumnOrFactory]:
        has_few_classes = len(self.classifier.classes) <= _MAX_CLASSES_BEFORE_TOTAL
        return (
            self._build_frequency_columns()
            if has_few_classes and not self.classifier.statistics.is_from_table
            else []
        )

    def format_caption_parts(self) -> list[str]:
        return ["occurrences", f"V = {self.classifier.statistics.vocabulary_size:,}"]

    def format_note(self) -> str:
        settings = self.classifier.settings
        if settings.unknown_word:
            return f"{UNKNOWN_WORD} stands for every unknown word, and is one of V"
        if settings.ignore or settings.vocabulary or settings.min_count > 1:
            return "Struck words are left out of V and the tokens"
        if settings.subwords:
            return "Subwords (‹st… …id… …nd›) come last" + (
                "" if settings.has_subword_counts else ", and have no counts"
            )
        return "m shows P(word) by documents"


class ExpectedCountTable(TermTable):
    """A semi-supervised model's expected counts, which it uses in place of the occurrences."""

    def build_columns(self) -> list[ColumnOrFactory]:
        classifier = self.classifier
        workbench = self.session.workbench
        parameters = classifier.semi_supervised_parameters
        assert parameters is not None
        style = "dim italic" if workbench.has_stale_weights else ""
        get_counts = cache_last_result(partial(compute_expected_count_table, classifier, parameters))

        def build_column(class_index: int) -> TableColumn:
            def render_cells(term_ids: IntArray) -> list[GridCell]:
                counts = get_counts(term_ids)[class_index].tolist()
                return [Text(f"{count:,.2f}", style) if count else Text("0", "dim") for count in counts]

            class_code = int(classifier.statistics.class_codes[class_index])
            total = sum(parameters.totals.expected_counts.get(class_code, ())) / EXPECTED_COUNT_SCALE
            return self.build_class_column(
                class_index, "amount", len("100.00"), render_cells, f"{total:,.1f}"
            )

        return [
            self.build_term_column("all"),
            *([] if workbench.standalone_classifier else [self.build_document_count_column()]),
            *(partial(build_column, class_index) for class_index in self.class_indices),
        ]

    def format_caption_parts(self) -> list[str]:
        return ["expected counts"]

    def format_note(self) -> str:
        return f"From labels, keywords ({KEYWORD_MARKER}) and predictions together"


class MissingCountTable(TermTable):
    """The terms of a model that is a table of likelihoods."""

    def build_columns(self) -> list[ColumnOrFactory]:
        def render_cells(term_ids: IntArray) -> list[GridCell]:
            return [Text("-", "dim")] * len(term_ids)

        return [
            self.build_term_column("tokens"),
            self.build_numeric_column("all", "occurrences", 0, render_cells, "-"),
        ]

    def format_caption_parts(self) -> list[str]:
        return ["no counts", format_count(self.classifier.statistics.vocabulary_size, "word")]

    def format_note(self) -> str:
        return "The table gave likelihoods, so there are no counts"


class CountsPane(TermPane):
    HELP_SECTION = "Counts"
    ACTIONS = (
        Action(
            "m",
            "next_mode",
            "Switch between occurrences and P(word), P(word | class) by documents",
            "mode",
            synonyms="document frequency",
        ),
    )
    _mode: TermSortKey = "occurrences"

    def select_table_type(self, classifier: Classifier) -> type[TermTable]:
        if not classifier.classes:
            return UnlabeledTermTable
        if classifier.statistics.has_explicit_likelihoods:
            return MissingCountTable
        if self._mode == "documents":
            return DocumentFrequencyTable
        return ExpectedCountTable if classifier.semi_supervised_parameters else OccurrenceTable

    def should_show_action(self, action_string: str) -> bool:
        requires_documents = action_string in ("next_mode", "show_documents", "toggle_keyword")
        return not (requires_documents and self.workbench.classifier.statistics.is_from_table)

    @ui_workflow
    async def action_next_mode(self) -> None:
        if self.workbench.classifier.statistics.is_from_table:
            raise InputError("A table of words by classes has no documents to count.")
        query = self.term_cursor.query
        is_sorted_by_mode = query.sort_key == self._mode
        self._mode = "documents" if self._mode == "occurrences" else "occurrences"
        if is_sorted_by_mode:
            self.term_cursor.set_query(replace(query, sort_key=self._mode), keeps_cursor_term=True)
        self.apply_mode_change()
