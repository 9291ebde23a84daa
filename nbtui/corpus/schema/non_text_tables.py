"""Recognize tables that have no text to classify, so that they get an error instead of a useless model."""

import re

from nbtui.corpus.schema.profile import (
    COMPOUND_LABEL_RANK,
    MAX_SMALL_SAMPLE_ROWS,
    MIN_CATEGORICAL_DUPLICATE_FRACTION,
    MIN_LABEL_DUPLICATE_FRACTION,
    NUMBER_PATTERN,
    WEAK_LABEL_RANK,
    ColumnProfile,
    rank_label_column_name,
    rank_text_column_name,
)
from nbtui.corpus.table import ColumnSelection, Table

# Columns of terms have at most this mean word count.
MAX_MEAN_TERM_WORD_COUNT = 1.5
MIN_COUNT_COLUMNS = 2

_MIN_FEATURE_TABLE_COLUMNS = 3  # Two features and a class.
_MAX_CATEGORY_COUNT = 12
_MAX_CATEGORY_WORD_COUNT = 2
_MAX_MATCHED_VALUES = 20
_ROW_ID_PATTERN = r"[A-Za-z]{1,8}[0-9]+"


def is_feature_table(table: Table, profiles: list[ColumnProfile]) -> bool:
    """Return whether every column is categorical or numeric, and none has a text name.

    `profiles` has one item for each column of `table`. Empty columns and a leading row index are ignored.
    """
    columns = [
        (name, profile)
        for name, profile in zip(table.column_names, profiles, strict=True)
        if profile.nonblank_count
    ]
    if columns and columns[0][1].is_row_index:
        del columns[0]
    return (
        not table.fixed_selection
        and len(columns) >= _MIN_FEATURE_TABLE_COLUMNS
        and all(not rank_text_column_name(name) and _is_feature_column(profile) for name, profile in columns)
    )


def is_malformed_count_table(table: Table, profiles: list[ColumnProfile], selection: ColumnSelection) -> bool:
    """Return whether `table` is a table of counts that was not recognized because of a stray cell.

    It has several mostly numeric columns, and `selection` takes row ids as texts, or takes counts as the
    labels of single words.
    """
    if table.fixed_selection or not table.has_column_names or selection.label_index is None:
        return False
    numeric_indices = [
        index
        for index, profile in enumerate(profiles)
        if not profile.is_row_index and _matches_most_first_values(NUMBER_PATTERN.pattern, profile)
    ]
    if len(numeric_indices) < MIN_COUNT_COLUMNS:
        return False
    text_profile = profiles[selection.text_indices[0]]
    label_profile = profiles[selection.label_index]
    name_rank = rank_label_column_name(table.column_names[selection.label_index])
    has_plausible_labels = name_rank >= COMPOUND_LABEL_RANK or (
        name_rank == WEAK_LABEL_RANK and label_profile.duplicate_fraction >= MIN_LABEL_DUPLICATE_FRACTION
    )
    has_counts_as_labels = selection.label_index in numeric_indices and not has_plausible_labels
    return _matches_most_first_values(_ROW_ID_PATTERN, text_profile) or (
        has_counts_as_labels and text_profile.mean_word_count <= MAX_MEAN_TERM_WORD_COUNT
    )


def _matches_most_first_values(pattern: str, profile: ColumnProfile) -> bool:
    values = profile.values[:_MAX_MATCHED_VALUES]
    return 2 * sum(bool(re.fullmatch(pattern, value)) for value in values) > len(values)


def _is_feature_column(profile: ColumnProfile) -> bool:
    """Return whether the column holds numbers or a few short categories, in enough rows to be sure."""
    has_categories = (
        profile.unique_count <= _MAX_CATEGORY_COUNT
        and profile.duplicate_fraction >= MIN_CATEGORICAL_DUPLICATE_FRACTION
        and profile.mean_word_count <= _MAX_CATEGORY_WORD_COUNT
    )
    return profile.nonblank_count > MAX_SMALL_SAMPLE_ROWS and (has_categories or profile.is_numeric)
