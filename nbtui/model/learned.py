"""Models whose coefficients are learned and stored apart from the counts: linear SVM and semi-supervised."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nbtui.core.arrays import (
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    argsort_stable,
    compute_offsets,
    expand_segment_indices,
)
from nbtui.features.matrix import FIXED_POINT_SCALE, DocumentTermMatrix
from nbtui.model.linear import LinearModel
from nbtui.model.statistics import CountStatistics

COUNT_SOURCES = ("labels", "keywords", "unlabelled")
EXPECTED_COUNT_SCALE = 1000  # expected counts are stored as integer thousandths
LOG_LIKELIHOOD_SCALE = 2.5  # a document's vector has unit length, so unscaled scores would hardly differ


@dataclass(frozen=True, eq=False)
class LearnedParameters:
    """Sparse coefficients, as the parallel arrays `term_ids`, `class_codes` and `coefficients`.

    The cells are sorted by term id, and every other coefficient is 0. Coefficients and term scales are
    integers in units of 1 / `FIXED_POINT_SCALE`.
    """

    intercepts: dict[int, float]  # by class code
    term_scales: IntArray  # by term id; 0 for a term that is not a feature
    term_ids: IntArray
    class_codes: IntArray
    coefficients: IntArray

    @classmethod
    def from_cells(
        cls,
        intercepts: dict[int, float],
        term_scales: IntArray,
        term_ids: IntArray,
        class_codes: IntArray,
        coefficients: IntArray,
    ) -> LearnedParameters:
        """Build the parameters from cells in any order."""
        order = argsort_stable(term_ids)
        return cls(
            intercepts, term_scales, term_ids.take(order), class_codes.take(order), coefficients.take(order)
        )

    def gather_coefficients(
        self, term_ids: IntArray, class_index_by_code: IntArray, class_count: int
    ) -> FloatArray:
        """Return the coefficients of `term_ids` as floats, with shape (class_count, len(term_ids)).

        `class_index_by_code` has the row for each class code, or a negative number to omit the class.
        """
        clipped_ids = np.minimum(term_ids, len(self.term_scales))  # a newer term has no cells
        starts = self._term_offsets.take(clipped_ids)
        lengths = self._term_offsets.take(clipped_ids + 1) - starts
        cell_indices, _ = expand_segment_indices(starts, lengths)
        table = np.zeros((len(term_ids), class_count + 1)).T  # the last row receives the omitted classes
        rows = np.maximum(class_index_by_code.take(self.class_codes.take(cell_indices)), -1)
        columns = np.arange(len(term_ids)).repeat(lengths)
        table[rows, columns] = self.coefficients.take(cell_indices) / FIXED_POINT_SCALE
        return table[:-1]

    def remap_ids(self, term_id_map: IntArray, class_code_map: list[int]) -> LearnedParameters:
        """Return these parameters with each term id and class code replaced by its value in the maps."""
        term_scales = np.zeros(int(term_id_map.max(initial=-1)) + 1, self.term_scales.dtype)
        term_scales[term_id_map[: len(self.term_scales)]] = self.term_scales
        return LearnedParameters.from_cells(
            _remap_class_codes(self.intercepts, class_code_map),
            term_scales,
            term_id_map.take(self.term_ids),
            np.take(class_code_map, self.class_codes),
            self.coefficients,
        )

    def get_training_priors(self, statistics: CountStatistics) -> FloatArray:
        """Return the class proportions that the scores assume, in the order of `statistics.classes`."""
        return statistics.empirical_priors

    def with_term_count(self, term_count: int) -> Self:
        """Return parameters for a vocabulary that has grown to `term_count`. New terms get a scale of 0."""
        new_term_count = term_count - len(self.term_scales)
        if new_term_count <= 0:
            return self
        return replace(self, term_scales=np.pad(self.term_scales, (0, new_term_count)))

    @cached_property
    def _term_offsets(self) -> IntArray:
        return compute_offsets(np.bincount(self.term_ids, minlength=len(self.term_scales) + 1))


@dataclass(frozen=True)
class SemiSupervisedTotals:
    """The corpus-wide values of a semi-supervised model. The dictionaries are keyed by class code."""

    expected_counts: dict[int, list[int]]  # summed over the terms, for each of `COUNT_SOURCES`
    class_proportions: dict[int, float]  # estimated over labelled and unlabelled documents
    term_count: int
    smoothing: float
    unlabeled_document_count: int


@dataclass(frozen=True, eq=False)
class SemiSupervisedParameters(LearnedParameters):
    """Parameters that follow from the expected counts of EM.

    A term's coefficient is `LOG_LIKELIHOOD_SCALE` · ln((expected count + smoothing) / smoothed class total),
    minus its mean over the classes. To stay sparse, `coefficients` holds only the difference from a term
    whose expected count is 0, and `gather_coefficients` adds the rest.
    """

    expected_counts: IntArray  # shape (len(COUNT_SOURCES), cell_count), times `EXPECTED_COUNT_SCALE`
    totals: SemiSupervisedTotals

    @classmethod
    def from_expected_counts(
        cls,
        intercepts: dict[int, float],
        term_scales: IntArray,
        term_ids: IntArray,
        class_codes: IntArray,
        expected_counts: IntArray,
        totals: SemiSupervisedTotals,
    ) -> SemiSupervisedParameters:
        """Build the parameters from cells in any order."""
        order = argsort_stable(term_ids)
        expected_counts = expected_counts.take(order, axis=1)
        cell_totals = expected_counts.sum(axis=0) / EXPECTED_COUNT_SCALE
        log_ratios = _compute_log_count_ratios(cell_totals, totals.smoothing)
        coefficients = np.rint(FIXED_POINT_SCALE * log_ratios).astype(np.int32)
        return cls(
            intercepts,
            term_scales,
            term_ids.take(order),
            class_codes.take(order),
            coefficients,
            expected_counts,
            totals,
        )

    def gather_coefficients(
        self, term_ids: IntArray, class_index_by_code: IntArray, class_count: int
    ) -> FloatArray:
        totals = self.totals
        class_totals = np.zeros(class_count + 1)  # the last element receives the omitted classes
        class_indices = np.maximum(class_index_by_code.take(list(totals.expected_counts)), -1)
        class_totals[class_indices] = [sum(by_source) for by_source in totals.expected_counts.values()]
        mean_counts = class_totals[:-1, None] / EXPECTED_COUNT_SCALE / max(totals.term_count, 1)
        table = super().gather_coefficients(term_ids, class_index_by_code, class_count)
        table -= _compute_log_count_ratios(mean_counts, totals.smoothing)
        term_means = table.sum(axis=0) / max(class_count, 1)
        centered: FloatArray = (table - term_means).round(2) + 0.0  # adding 0.0 turns -0.0 into 0.0
        return centered

    def remap_ids(self, term_id_map: IntArray, class_code_map: list[int]) -> SemiSupervisedParameters:
        remapped = super().remap_ids(term_id_map, class_code_map)
        totals = replace(
            self.totals,
            expected_counts=_remap_class_codes(self.totals.expected_counts, class_code_map),
            class_proportions=_remap_class_codes(self.totals.class_proportions, class_code_map),
        )
        return SemiSupervisedParameters.from_expected_counts(
            remapped.intercepts,
            remapped.term_scales,
            term_id_map.take(self.term_ids),
            np.take(class_code_map, self.class_codes),
            self.expected_counts,
            totals,
        )

    def get_training_priors(self, statistics: CountStatistics) -> FloatArray:
        """Return the estimated class proportions, since those of a few labels would mislead."""
        proportions = self.totals.class_proportions
        return np.array([proportions.get(code, 0) for code in statistics.class_codes.tolist()])

    @cached_property
    def cumulative_stages(self) -> list[SemiSupervisedParameters]:
        """The parameters from the labels alone, then with the keywords, and then from all sources."""
        return [*map(self._select_first_sources, range(1, len(COUNT_SOURCES))), self]

    def _select_first_sources(self, source_count: int) -> SemiSupervisedParameters:
        class_totals = {code: sums[:source_count] for code, sums in self.totals.expected_counts.items()}
        return SemiSupervisedParameters.from_expected_counts(
            self.intercepts,
            self.term_scales,
            self.term_ids,
            self.class_codes,
            self.expected_counts[:source_count],
            replace(self.totals, expected_counts=class_totals),
        )


class LearnedModel(LinearModel):
    """Scores with `LearnedParameters`, which may be older than the counts.

    A feature's value is its term's scale divided by the L2 norm of its block. A text has two blocks: its
    words and n-grams, and its subwords.
    """

    def __init__(self, statistics: CountStatistics, parameters: LearnedParameters) -> None:
        self._statistics = statistics
        self.parameters = parameters
        self.term_count = statistics.term_count
        # A class that is newer than the parameters has no coefficients yet, and gets the lowest intercept.
        min_intercept = min(parameters.intercepts.values(), default=0.0)
        class_codes = statistics.class_codes.tolist()
        self.intercepts = np.array([parameters.intercepts.get(code, min_intercept) for code in class_codes])
        code_count = max(len(statistics.counts.classes), max(parameters.intercepts, default=0) + 1)
        self._class_index_by_code = np.full(code_count, -1)
        self._class_index_by_code[statistics.class_codes] = np.arange(len(class_codes))

    def get_coefficients(self, term_ids: IntArray) -> FloatArray:
        return self.parameters.gather_coefficients(term_ids, self._class_index_by_code, len(self.intercepts))

    def get_multiplicities(self, matrix: DocumentTermMatrix) -> IntArray:
        """Return 1 for a word or n-gram, and for a subword its occurrences in the text's distinct words."""
        return np.where(self._get_subword_mask(matrix), matrix.counts, 1)

    def compute_feature_values(self, matrix: DocumentTermMatrix) -> Array:
        scales = self.parameters.term_scales.take(matrix.term_ids).astype(float)
        is_subword = self._get_subword_mask(matrix)
        scaled_counts = np.where(is_subword, scales * matrix.counts, scales)
        # Each occurrence of a subword adds to the norm as a separate feature would.
        squares = scaled_counts * scales
        subword_squares = matrix.sum_by_row(squares * is_subword)
        word_norms = np.sqrt(matrix.sum_by_row(squares) - subword_squares)
        subword_norms = np.sqrt(subword_squares)
        norms = np.where(
            is_subword, matrix.broadcast_to_entries(subword_norms), matrix.broadcast_to_entries(word_norms)
        )
        values: FloatArray = scaled_counts / norms
        return values

    def _get_subword_mask(self, matrix: DocumentTermMatrix) -> BoolArray:
        return self._statistics.vocabulary.get_subword_mask(matrix.term_ids)


def _compute_log_count_ratios(expected_counts: Array, smoothing: float) -> Array:
    """Return how much `expected_counts` raise a coefficient above that of a term that the class lacks."""
    log_ratios: Array = LOG_LIKELIHOOD_SCALE * np.log1p(expected_counts / smoothing)
    return log_ratios


def _remap_class_codes[T](values: dict[int, T], class_code_map: list[int]) -> dict[int, T]:
    return {class_code_map[code]: value for code, value in values.items()}
