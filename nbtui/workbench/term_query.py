"""Filter and sort the terms that the app's tables list."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from nbtui.core.arrays import Array, BoolArray, FloatArray, IntArray, argsort_stable, expand_segment_indices
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.explain.contributions import AnalyzedText
from nbtui.explain.term_statistics import compute_association_strengths
from nbtui.model.classifier import Classifier
from nbtui.model.counts import pad_with_zeros
from nbtui.model.learned import EXPECTED_COUNT_SCALE, SemiSupervisedParameters
from nbtui.text.normalization import get_word_rules
from nbtui.text.vocabulary import UNKNOWN_WORD

TermSortKey = Literal["word", "occurrences", "documents", "strength", "scale", "amount"]

_NO_FREQUENCIES = np.zeros(0, np.int64)


@dataclass(frozen=True)
class TermQuery:
    sort_key: TermSortKey = "occurrences"
    label: str | None = None  # the class to measure in; None for all
    is_reversed: bool = False  # the default is A to Z for words, and descending for numbers
    substring: str = ""


def should_list_unlabeled_terms(classifier: Classifier) -> bool:
    """Return whether the tables also list the terms of unlabelled documents."""
    return classifier.settings.accepts_unlabeled or not classifier.statistics.document_count


def compute_term_document_counts(classifier: Classifier, unlabeled_frequencies: IntArray) -> IntArray:
    """Return each term's document frequency, with unlabelled documents if they are listed."""
    frequencies = classifier.statistics.document_frequencies
    return (
        frequencies + pad_with_zeros(unlabeled_frequencies, len(frequencies))
        if should_list_unlabeled_terms(classifier)
        else frequencies
    )


def compute_expected_count_table(
    classifier: Classifier, parameters: SemiSupervisedParameters, term_ids: IntArray
) -> FloatArray:
    """Return the expected counts from all sources, of shape (class_count, term_count)."""
    starts = parameters.term_ids.searchsorted(term_ids.astype(parameters.term_ids.dtype))
    lengths = (
        parameters.term_ids.searchsorted(term_ids.astype(parameters.term_ids.dtype), side="right") - starts
    )
    cells, _ = expand_segment_indices(starts, lengths)
    # The parameters may predate a class, so rows are indexed by class code first.
    code_count = max(len(classifier.counts.classes), max(parameters.intercepts, default=0) + 1)
    table = np.zeros((code_count, len(term_ids)))
    indices = parameters.class_codes.take(cells), np.arange(len(term_ids)).repeat(lengths)
    table[indices] = parameters.expected_counts[:, cells].sum(axis=0) / EXPECTED_COUNT_SCALE
    return table[classifier.statistics.class_codes]


def run_term_query(
    classifier: Classifier,
    query: TermQuery,
    progress: ProgressCallback = ignore_progress,
    *,
    unlabeled_frequencies: IntArray = _NO_FREQUENCIES,
) -> IntArray:
    """Return the ids of the terms that match `query`, stop words included, with subwords last.

    `unlabeled_frequencies` is the number of unlabelled documents that contain each term.
    """
    document_counts = compute_term_document_counts(classifier, unlabeled_frequencies)
    term_ids = _filter_and_sort(
        classifier, query, _find_visible_terms(classifier, document_counts), document_counts, progress
    )
    if not classifier.settings.subwords:
        return term_ids
    is_subword = classifier.vocabulary.get_subword_mask(term_ids)
    return np.concatenate([term_ids[~is_subword], term_ids[is_subword]])


def find_strongest_text_terms(
    classifier: Classifier, analyzed_text: AnalyzedText, max_count: int, unlabeled_frequencies: IntArray
) -> dict[int, str]:
    """Return up to `max_count` listed terms of a text by id, largest contribution first."""
    indices = analyzed_text.term_ranking
    term_ids = classifier.vectorizer.find_ids_by_hash(analyzed_text.text_terms.hashes.take(indices))
    entries = np.flatnonzero(term_ids >= 0)
    entries = entries[
        _compute_visible_mask(
            classifier,
            term_ids.take(entries),
            compute_term_document_counts(classifier, unlabeled_frequencies),
        )
    ][:max_count]
    words = {int(term_ids[entry]): analyzed_text.terms[indices[entry]] for entry in entries.tolist()}
    if (
        classifier.statistics.unknown_term_id is not None
        and classifier.vectorizer.compute_unknown_entry_mask(analyzed_text.text_terms).any()
    ):
        words[classifier.statistics.unknown_term_id] = UNKNOWN_WORD
    return words


def rank_classes_for_text(classifier: Classifier, analyzed_text: AnalyzedText) -> list[int]:
    """Return class indices from best to worst. Classes that the text's model lacks come last."""
    ranked = classifier.statistics.get_class_indices(
        analyzed_text.classifier.statistics.class_codes.take(analyzed_text.class_ranking)
    ).tolist()
    return list(dict.fromkeys([*ranked, *range(len(classifier.classes))]))


def _compute_visible_mask(classifier: Classifier, term_ids: IntArray, document_counts: IntArray) -> BoolArray:
    """Return which terms are listed: those in a document, in a fixed vocabulary or among the keywords."""
    is_visible: BoolArray = (document_counts.take(term_ids) > 0) | (
        term_ids == classifier.statistics.unknown_term_id
    )
    if classifier.settings.vocabulary or classifier.statistics.is_from_table:
        is_visible |= classifier.statistics.vocabulary_mask.take(term_ids) | np.isin(
            term_ids, classifier.vectorizer.find_term_ids(list(classifier.settings.ignore))
        )
    if classifier.semi_supervised_parameters:
        is_visible |= classifier.vectorizer.active_mask.take(
            term_ids
        ) & ~classifier.vocabulary.get_subword_mask(term_ids)
    return is_visible


def _find_visible_terms(classifier: Classifier, document_counts: IntArray) -> IntArray:
    """Return the listed terms. A learned model's subwords have no counts, so they are found through words."""
    is_visible = _compute_visible_mask(classifier, np.arange(len(document_counts)), document_counts)
    if classifier.settings.subwords and not classifier.settings.has_subword_counts:
        is_visible[classifier.vocabulary.subword_index.get_subword_ids(np.flatnonzero(is_visible))[0]] = True
    return np.flatnonzero(is_visible)


def _filter_and_sort(
    classifier: Classifier,
    query: TermQuery,
    term_ids: IntArray,
    document_counts: IntArray,
    progress: ProgressCallback,
) -> IntArray:
    """Ties are in alphabetical order."""
    if query.substring:
        settings = classifier.settings
        substring = get_word_rules(settings).fold_spelling(query.substring, settings.keep_case)
        term_ids = term_ids[classifier.vocabulary.match_substring(substring or query.substring, term_ids)]
    progress("Sorting", None)
    term_ids = classifier.vocabulary.sort_alphabetically(term_ids)
    progress("Sorting", None)
    if query.sort_key == "word":
        return term_ids[::-1] if query.is_reversed else term_ids
    values = _compute_sort_values(classifier, query, term_ids, document_counts)
    return term_ids.take(argsort_stable(values if query.is_reversed else -values))


def _compute_sort_values(
    classifier: Classifier, query: TermQuery, term_ids: IntArray, document_counts: IntArray
) -> Array:
    if classifier.learned_parameters and query.sort_key == "scale":
        return classifier.learned_parameters.term_scales.take(term_ids)
    if query.label not in classifier.classes:
        by_documents = query.sort_key == "documents" or should_list_unlabeled_terms(classifier)
        return (document_counts if by_documents else classifier.statistics.term_occurrence_counts).take(
            term_ids
        )
    return _compute_class_sort_values(
        classifier, query.sort_key, classifier.classes.index(query.label), term_ids
    )


def _compute_class_sort_values(
    classifier: Classifier, sort_key: TermSortKey, class_index: int, term_ids: IntArray
) -> Array:
    """Return integer sort values, so that rounding errors do not break ties between fractions."""
    if classifier.statistics.has_explicit_likelihoods:
        likelihoods = classifier.statistics.compute_likelihoods(term_ids)
        fractions = likelihoods[class_index] / np.maximum(likelihoods.sum(axis=0), np.finfo(float).tiny)
        billionths: IntArray = np.round(fractions * 1e9).astype(np.int64)
        return billionths
    if classifier.semi_supervised_parameters and sort_key in ("amount", "strength"):
        is_expected_count = sort_key == "amount"
        table = (
            compute_expected_count_table(classifier, classifier.semi_supervised_parameters, term_ids)
            if is_expected_count
            else classifier.model.get_coefficients(term_ids)
        )
        thousandths: IntArray = np.rint(
            1000 * table[class_index] * classifier.vectorizer.active_mask.take(term_ids)
        ).astype(np.int64)
        return thousandths
    values = np.zeros(classifier.statistics.term_count, np.int64)
    if classifier.learned_parameters and sort_key == "strength":
        is_in_class = (
            classifier.learned_parameters.class_codes == classifier.statistics.class_codes[class_index]
        )
        values[classifier.learned_parameters.term_ids[is_in_class]] = (
            classifier.learned_parameters.coefficients[is_in_class]
        )
        return values.take(term_ids)
    cells = classifier.statistics.get_class_cells(class_index)
    values[cells.terms] = cells.get_counts(sort_key == "occurrences")
    if sort_key != "strength":
        return values.take(term_ids)
    # Terms outside the vocabulary have no association.
    strength = compute_association_strengths(
        classifier.statistics, class_index, term_ids, values.take(term_ids)
    ) * classifier.statistics.vocabulary_mask.take(term_ids)
    return np.round(strength * 1e6).astype(np.int64)


@dataclass(frozen=True, eq=False)
class TermOrder:
    """A list of terms with a few pinned to the front, at a cost that does not grow with the list."""

    term_ids: IntArray
    # The index of each term in `term_ids`, or -1. A final -1 serves for every higher id.
    index_by_term_id: IntArray
    pinned_term_ids: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))

    @classmethod
    def from_term_ids(cls, term_ids: IntArray) -> TermOrder:
        indices = np.full(int(term_ids.max(initial=0)) + 2, -1, np.int32)
        indices[term_ids] = np.arange(len(term_ids))
        return cls(term_ids, indices)

    def with_pinned_terms(self, pinned_term_ids: list[int]) -> TermOrder:
        return replace(self, pinned_term_ids=np.array(pinned_term_ids, np.int64))

    @property
    def _vacated_indices(self) -> IntArray:
        """The indices in `term_ids` of the pinned terms, ascending."""
        indices = self.index_by_term_id.take(self.pinned_term_ids, mode="clip")
        return np.sort(indices[indices >= 0])

    def __len__(self) -> int:
        return len(self.pinned_term_ids) + len(self.term_ids) - len(self._vacated_indices)

    def get_term_ids(self, rows: slice) -> IntArray:
        row_indices = np.arange(*rows.indices(len(self)))
        vacated = self._vacated_indices
        unpinned_rows = row_indices[row_indices >= len(self.pinned_term_ids)] - len(self.pinned_term_ids)
        unpinned_rows += (vacated - np.arange(len(vacated))).searchsorted(unpinned_rows, "right")
        return np.append(
            self.pinned_term_ids.take(row_indices[row_indices < len(self.pinned_term_ids)]),
            self.term_ids.take(unpinned_rows),
        )

    def get_term_id(self, row: int) -> int:
        return int(self.get_term_ids(slice(row, row + 1))[0])

    def find_row_index(self, term_id: int) -> int | None:
        if term_id in self.pinned_term_ids:
            return int((self.pinned_term_ids == term_id).argmax())
        index = int(self.index_by_term_id.take(term_id, mode="clip")) if term_id >= 0 else -1
        return (
            None
            if index < 0
            else len(self.pinned_term_ids) + index - int(self._vacated_indices.searchsorted(index))
        )


EMPTY_TERM_ORDER = TermOrder.from_term_ids(np.zeros(0, np.int64))
