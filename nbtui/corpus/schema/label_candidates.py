"""Score each column as the label column, by its name and its sampled values."""

from typing import NamedTuple

from nbtui.core.label_sets import parse_label_set
from nbtui.corpus.schema.label_sets import detect_label_sets
from nbtui.corpus.schema.profile import (
    COMPOUND_LABEL_RANK,
    JSON_KIND,
    MIN_CATEGORICAL_DUPLICATE_FRACTION,
    MIN_LABEL_DUPLICATE_FRACTION,
    MIN_LARGE_SAMPLE_ROWS,
    ColumnProfile,
    rank_label_column_name,
)

# A column whose values look like labels scores the rank of its name, from 0 to 4. Weaker candidates have one
# of these base scores, and the rank only breaks ties among them.
_NAME_ONLY_SCORE = -1.0
_FEW_DUPLICATES_SCORE = -2.0
_SINGLE_CLASS_SCORE = -3.0
_TIE_BREAK_DIVISOR = 10
_NESTING_DEPTH_DIVISOR = 100
# An empty column with a label name is yet to be labelled. It loses only to a name of at least the same rank.
_EMPTY_COLUMN_PENALTY = 0.5
# A column whose label sets rarely repeat loses to a column of classes with a name of the same rank.
_LABEL_SETS_PENALTY = 0.25


class LabelColumnCandidate(NamedTuple):
    """A column that may hold the labels. `name` is None in a file with no header."""

    column_index: int
    name: str | None
    profile: ColumnProfile
    score_penalty: float = 0

    def with_split_label_sets(self) -> LabelColumnCandidate:
        """Return a candidate of the individual labels, if they are label sets that would be rejected."""
        cells = self.profile.values
        if self.rejection_reason is None or (separator := detect_label_sets(set(cells))) is None:
            return self
        label_sets = filter(None, (parse_label_set(cell, separator) for cell in cells))
        profile = ColumnProfile(label for label_set in label_sets for label in label_set.labels)
        is_accepted = profile.is_possible_label_column and (self.has_label_name or not profile.is_numeric)
        return self._replace(profile=profile, score_penalty=_LABEL_SETS_PENALTY) if is_accepted else self

    @property
    def name_rank(self) -> int:
        return rank_label_column_name(self.name or "")

    @property
    def has_label_name(self) -> bool:
        return self.name_rank >= COMPOUND_LABEL_RANK

    @property
    def non_label_kind(self) -> str | None:
        """What the values are, if that rules out labels. Fragments do so only without a header."""
        if 2 * self.profile.compute_fraction(["[]"]) > 1 and self.profile.non_label_kind == JSON_KIND:
            return None  # An empty list of labels says nothing about the others.
        return self.profile.non_label_kind or (self.profile.fragment_kind if self.name is None else None)

    @property
    def rejection_reason(self) -> str | None:
        """Why the values do not look like labels, as a clause of a message. None if they do."""
        profile = self.profile
        if not profile.nonblank_count:
            return "is empty"
        if self.non_label_kind:
            return f"holds {self.non_label_kind}"
        if profile.unique_count == 1:
            return "has one value"
        if self._is_row_index():
            return "numbers the rows"
        if profile.is_possible_label_column or (
            self.has_label_name and profile.nonblank_count < MIN_LARGE_SAMPLE_ROWS
        ):
            return None
        if profile.duplicate_fraction >= MIN_CATEGORICAL_DUPLICATE_FRACTION:
            return "holds long texts"
        return "has values that are nearly all different"

    @property
    def tie_break(self) -> tuple[bool, bool, bool]:
        """Prefer duplicates, or else words to numbers, and then `COMMON_LABELS` if the name gives no hint."""
        has_duplicates = self.profile.duplicate_fraction > 0
        has_words = not self.profile.is_numeric
        has_common_words = has_words and self.profile.has_common_labels and not self.name_rank
        return has_duplicates, has_duplicates or has_words, has_common_words

    def compute_score(self, is_only_candidate: bool) -> float | None:
        """Return a score that is higher for a likelier label column, or None to rule the column out.

        `is_only_candidate` is true if every other column holds text.
        """
        # `label` outranks `meta.label`.
        nesting_depth = (self.name or "").count(".") if self.has_label_name else 0
        rank = self.name_rank - nesting_depth / _NESTING_DEPTH_DIVISOR - self.score_penalty
        tie_break = rank / _TIE_BREAK_DIVISOR
        if self.rejection_reason is None:
            is_confirmed = (
                self.has_label_name or self.profile.duplicate_fraction >= MIN_LABEL_DUPLICATE_FRACTION
            )
            return rank if is_confirmed else _FEW_DUPLICATES_SCORE + tie_break
        if self.non_label_kind:
            return None
        if self.has_label_name:
            return (
                _NAME_ONLY_SCORE + tie_break if self.profile.nonblank_count else rank - _EMPTY_COLUMN_PENALTY
            )
        return _SINGLE_CLASS_SCORE if self._is_single_class(is_only_candidate) else None

    def is_unambiguous(self, is_only_candidate: bool) -> bool:
        """Return whether the column holds labels even in a file that is allowed to have none.

        It needs a label name or, without a header, values that are certainly labels.
        """
        if self.has_label_name:
            return self.rejection_reason is None or self.profile.unique_count <= 1
        return self.name is None and is_only_candidate and self.profile.is_certain_label_column

    def _is_row_index(self) -> bool:
        """Return whether the values count the rows. In a few rows, labels too may be short and distinct."""
        if self.name_rank or not self.profile.is_row_index:
            return False
        return self.name is not None or (self.column_index == 0 and not self.profile.has_common_labels)

    def _is_single_class(self, is_only_candidate: bool) -> bool:
        """Return whether a constant column holds labels, as in `text,label` rows with no header."""
        has_label_position = self.name is None and (is_only_candidate or self.profile.has_common_labels)
        return has_label_position and self.profile.unique_count == 1 and self.profile.is_possible_label_column


def select_best_label_candidates(
    candidates: list[LabelColumnCandidate], is_only_candidate: bool
) -> list[LabelColumnCandidate]:
    """Return the `candidates` that tie for the highest rank, with non-numeric columns first."""
    ranks = {
        candidate: (score, *candidate.tie_break)
        for candidate in candidates
        if (score := candidate.compute_score(is_only_candidate)) is not None
    }
    best_rank = max(ranks.values(), default=None)
    return sorted(
        (candidate for candidate, rank in ranks.items() if rank == best_rank),
        key=lambda candidate: (candidate.profile.is_numeric, not candidate.profile.has_common_labels),
    )
