"""Score the evidence for one way of splitting a plain-text file into cells.

A score is a base value for the kind of split, plus up to 1 for how often its labels repeat. A score of 0
rules the split out.
"""

import re
from typing import NamedTuple

from nbtui.corpus.formats.csv.table import DelimitedTable
from nbtui.corpus.formats.lines import LIST_MARKER_PATTERN
from nbtui.corpus.schema.profile import (
    DATETIME_KIND,
    MAX_LABEL_WORD_COUNT,
    MAX_SMALL_SAMPLE_ROWS,
    MIN_LARGE_SAMPLE_ROWS,
    SENTENCE_START_FRACTION_LIMIT,
    SENTENCE_START_WORDS,
    TOKEN_TAG_KIND,
    ColumnProfile,
    profile_columns,
)

# Base scores.
CERTAIN_SCORE = 4.0  # No other split needs to be tried.
KNOWN_HEADER_SCORE = 3.0  # The header has a well-known name.
UNIFORM_WIDTH_SCORE = 0.6  # The rows have equally many cells.
LABEL_SEPARATOR_SCORE = 0.45  # A dash or a colon separates the label.
RAGGED_ROWS_SCORE = 0.1  # The label is the first or last of any number of cells.
SPACE_SEPARATOR_SCORE = 0.05  # The label is the first or last word.
SINGLE_COLUMN_SCORE = 0.02  # One column of texts, under a header or in a .csv file.
UNLABELED_TABLE_SCORE = 0.01  # A table in which no column looks like labels.
FALLBACK_SCORE = 0.005  # The split serves only to produce a specific error message.

_INTACT_NON_LABEL_BONUS = 0.5
_COMMON_LABELS_BONUS = 0.2
# One value throughout may be a sorted label, or only the way that every text starts or ends.
_CONSTANT_LABEL_WEIGHT = 0.5

_MIN_UNLABELED_TABLE_UNIFORMITY = 0.95
_MIN_UNLABELED_TABLE_ROWS = 10
_MIN_LABELED_LINE_FRACTION = 0.7
_BOILERPLATE_FRACTION = 0.95

# The largest `singleton_fraction` that labels may have, by the minimum sample size that it applies to.
_EDGE_LABEL_SINGLETON_LIMITS = {MIN_LARGE_SAMPLE_ROWS: 0.2, 0: 0.5}
_FIRST_WORD_SINGLETON_LIMITS = {50: 0.1, MIN_LARGE_SAMPLE_ROWS: 0.2, 0: 0.34}


class DelimiterScorer(NamedTuple):
    """Score splits. Less evidence suffices if labels are required, or if the user named the label column."""

    require_labels: bool
    has_explicit_label: bool

    def score_table(self, table: DelimitedTable, uniformity: float) -> float:
        """Score `table` by its best label column, and by `uniformity`, its fraction of regular-width rows."""
        profiles = profile_columns(table.sample_rows, len(table.column_names))
        text_profile = max(profiles, key=lambda profile: profile.discounted_word_count)
        if len(table.sample_rows) > MAX_SMALL_SAMPLE_ROWS or not self.require_labels:
            profiles = [profile for profile in profiles if profile is not text_profile]
        # Prose has a space after each separator too.
        may_be_prose = table.dialect.skip_initial_space
        label_profiles = [profile for profile in profiles if self._accepts_labels(profile, may_be_prose)]
        # A split that leaves dates or tags intact is correct, and any other would make labels of fragments.
        has_intact_non_labels = self.require_labels and any(
            profile.non_label_kind in (DATETIME_KIND, TOKEN_TAG_KIND) for profile in profiles
        )
        if label_profiles or has_intact_non_labels:
            label_score = max((profile.duplicate_fraction for profile in label_profiles), default=0)
            bonus = _INTACT_NON_LABEL_BONUS if has_intact_non_labels else 0
            return uniformity * (UNIFORM_WIDTH_SCORE + label_score + bonus)
        is_table = uniformity >= _MIN_UNLABELED_TABLE_UNIFORMITY and (
            self.has_explicit_label or _has_tabular_evidence(table, [text_profile, *profiles])
        )
        return UNLABELED_TABLE_SCORE if is_table else 0

    def score_edge_labels(self, labels: ColumnProfile, line_count: int, base_score: float) -> float:
        """Score `labels` that were split from one end of each of `line_count` lines.

        Most lines must have a label, and the labels must repeat or, in a small sample, be short.
        `base_score` is that of the separator.
        """
        if labels.nonblank_count < max(_MIN_LABELED_LINE_FRACTION * line_count, 1) or _are_list_item_prefixes(
            labels
        ):
            return 0
        if (labels.non_label_kind or labels.fragment_kind) and not self.has_explicit_label:
            return FALLBACK_SCORE if self.require_labels else 0
        if labels.nonblank_count <= MAX_SMALL_SAMPLE_ROWS:
            max_word_count = MAX_LABEL_WORD_COUNT if base_score == LABEL_SEPARATOR_SCORE else 1
            are_plausible = labels.mean_word_count <= max_word_count
        else:
            are_plausible = _has_few_singletons(labels, _EDGE_LABEL_SINGLETON_LIMITS)
        if not are_plausible or not self._accepts_labels(labels, may_be_prose=True):
            return 0
        weight = 1 if labels.unique_count > 1 or labels.has_common_labels else _CONSTANT_LABEL_WEIGHT
        bonus = _COMMON_LABELS_BONUS if labels.has_common_labels else 0
        return base_score + weight * labels.duplicate_fraction + bonus

    def _accepts_labels(self, labels: ColumnProfile, may_be_prose: bool) -> bool:
        if self.has_explicit_label:
            return labels.is_categorical
        if self.require_labels:
            return labels.is_possible_label_column and not labels.fragment_kind
        return labels.is_certain_label_column and not (may_be_prose and _is_boilerplate(labels))


def is_first_word_label(words: ColumnProfile) -> bool:
    """Return whether the first `words` of lines are labels.

    Every line has a first word, so they must repeat or be numbers, and must not be typical sentence starts.
    Dates and fragments pass, so that the caller can name them in an error.
    """
    if words.has_common_labels or words.non_label_kind or words.fragment_kind:
        return True
    are_repeated = _has_few_singletons(words, _FIRST_WORD_SINGLETON_LIMITS)
    are_class_numbers = words.is_numeric and not words.is_row_index
    return (
        (are_repeated or are_class_numbers)
        and words.unique_count > 1
        and words.compute_fraction(SENTENCE_START_WORDS) < SENTENCE_START_FRACTION_LIMIT
    )


def is_last_word_label(words: ColumnProfile) -> bool:
    """Return whether the last `words` of lines are labels, and not punctuation or boilerplate."""
    return (
        all(map(str.isalnum, words.value_counts)) and words.is_certain_label_column and words.unique_count > 1
    )


def _is_boilerplate(labels: ColumnProfile) -> bool:
    """Return whether one value that is no common label, such as `Re:` or `thanks`, dominates `labels`."""
    max_count = max(labels.value_counts.values())
    return not labels.has_common_labels and max_count > _BOILERPLATE_FRACTION * labels.nonblank_count


def _has_few_singletons(profile: ColumnProfile, limits: dict[int, float]) -> bool:
    limit = next(limit for min_count, limit in limits.items() if profile.nonblank_count >= min_count)
    return profile.singleton_fraction <= limit


def _are_list_item_prefixes(labels: ColumnProfile) -> bool:
    """Return whether most `labels` are like `1. fun`, as when a numbered list is split at its commas."""
    if labels.duplicate_fraction:
        return False
    marker_count = sum(bool(re.match(LIST_MARKER_PATTERN + r"\S", value)) for value in labels.values)
    return 2 * marker_count > labels.nonblank_count


def _has_tabular_evidence(table: DelimitedTable, profiles: list[ColumnProfile]) -> bool:
    """Return whether a table with no labels has something that prose with commas would not have.

    That is a header, tabs, many rows with no space after the separator, or a numeric column.
    """
    dialect = table.dialect
    return (
        table.has_column_names
        or dialect.separator == "\t"
        or (not dialect.skip_initial_space and len(table.sample_rows) >= _MIN_UNLABELED_TABLE_ROWS)
        or any(profile.is_numeric for profile in profiles)
    )
