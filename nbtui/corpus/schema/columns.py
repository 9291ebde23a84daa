"""Select the text and label columns of a table, from the read options, the names and the content."""

from collections.abc import Sequence

from nbtui.core.errors import OptionReference, UserMessage
from nbtui.core.formatting import format_quoted_list, quote_value
from nbtui.core.labels import get_label_key
from nbtui.corpus.schema.header import find_extra_header_rows, is_header_ambiguous
from nbtui.corpus.schema.indicators import (
    IndicatorNotation,
    find_one_hot_columns,
    is_indicator_column,
    is_multi_hot,
)
from nbtui.corpus.schema.label_candidates import LabelColumnCandidate, select_best_label_candidates
from nbtui.corpus.schema.label_source import find_label_source_column
from nbtui.corpus.schema.non_text_tables import is_feature_table, is_malformed_count_table
from nbtui.corpus.schema.profile import (
    DATETIME_KIND,
    EXACT_TEXT_RANK,
    FIGURE_PATTERN,
    JSON_KIND,
    KNOWN_LABEL_RANK,
    TOKEN_TAG_KIND,
    is_label_column_name,
    profile_columns,
    rank_label_column_name,
    rank_text_column_name,
)
from nbtui.corpus.table import (
    LABEL_FROM_FILE_HINT,
    AmbiguousInputError,
    ColumnSelection,
    LabelNotation,
    MissingLabelsError,
    ReadOptions,
    SampleRows,
    Table,
    split_column_references,
)
lazy from nbtui.corpus.formats.flat_annotations import detect_flat_annotations

# A table may be an annotation export if it has all the columns of one set, or a name with such a suffix.
_ANNOTATION_SIGNATURES = (
    {"answer", "label"}, {"answer", "accept"}, {"status", "annotation"}, {"is_confirmed"}, {"cats"},
    {"annotations"}, {"completions"}, {"responses", "suggestions"}, {"annotator", "annotation_id"},
)  # fmt: skip
_ANNOTATION_NAME_SUFFIXES = (".responses.users", ".suggestion.agent", "-suggestion")

# The terms of a column's text score.
_TEXT_NAME_WEIGHTS = (1, 2, 4, 12)  # Indexed by `rank_text_column_name`.
_TEXT_NAME_BONUS = 0.1  # A column with a text name scores above 0 even if it has no words.
_NON_TEXT_DIVISOR = 20
_NESTED_TEXT_DIVISOR = 100

# Another column makes the text ambiguous if it reaches this fraction of the best score.
_MIN_COMPETING_SCORE_RATIO = 0.6
# A column that is not selected gets a note if its cells are this long and mostly distinct.
_MIN_OTHER_TEXT_WORD_COUNT = 4
_OTHER_TEXT_DUPLICATE_FRACTION_LIMIT = 0.5

_MAX_FILE_SAMPLE_ROWS = 4000
_MAX_SAMPLED_CELL_LENGTH = 1000
_MAX_COLUMN_NUMBER_DIGITS = 8

# The lengths of lists in messages.
_MAX_LISTED_NAMES = 30
_MAX_LISTED_CANDIDATES = 10
_MAX_LISTED_REJECTIONS = 5
_MAX_LISTED_VALUES = 3


class ColumnSelector:
    """Select the columns of `table` that `options` do not name.

    An ambiguity is stored and not raised, so that a preview can still show the best selection.

    Attributes:
        selection: The selected columns. There is no label column if none was found.
        explicit_selection: The columns that `options` name.
        extra_header_rows: The first rows of the table that continue its header.
        ambiguity_error: The first ambiguity, which a caller that reads the table must raise.
        notes: Messages about columns that were not selected.

    Raises:
        AmbiguousInputError: `options` name an unknown column, name one column twice, or leave no text column.
    """

    selection: ColumnSelection
    ambiguity_error: AmbiguousInputError | None
    notes: list[str]

    def __init__(self, table: Table, options: ReadOptions, require_labels: bool) -> None:
        self.table = table
        self.require_labels = require_labels
        self._multi_label = options.multi_label
        self.has_header = table.has_header
        self.header_names = table.column_names if self.has_header else [""] * len(table.column_names)
        text_indices, self._explicit_label_indices = _resolve_explicit_columns(table.column_names, options)
        self.explicit_selection = ColumnSelection(
            text_indices, next(iter(self._explicit_label_indices), None)
        )
        source_index = find_label_source_column(table.column_names, self.explicit_selection)
        self._eligible_indices = [index for index in range(len(self.header_names)) if index != source_index]

        self.extra_header_rows = find_extra_header_rows(table, options)
        self._notations: dict[int | None, LabelNotation] = {}  # Of the label columns of an annotation export.
        self._has_questions = False
        if _has_annotation_signature(table.column_names) and (
            export := detect_flat_annotations(table, require_labels)
        ):
            self._notations.update(export.notations.items())
            self._has_questions = export.is_label_certain

        self._select_columns(table.sample_rows)
        if self._is_sample_inconclusive():
            self._select_columns(_sample_entire_table(table))

        if (
            options.has_header is None
            and not options.column_name_keys
            and self.selection.label_index is not None
        ):
            self._check_header()
        if not options.text:
            self._check_table_has_text()

    def _record_ambiguity(
        self,
        *message_parts: str | OptionReference,
        error_type: type[AmbiguousInputError] = AmbiguousInputError,
    ) -> None:
        self.ambiguity_error = self.ambiguity_error or error_type(*message_parts)

    def _select_columns(self, sample_rows: SampleRows) -> None:
        """Set `selection`. The options take precedence, then the format's own columns, then inference."""
        self.ambiguity_error = None
        self.notes = []
        self.sample_rows = [row for row in sample_rows if row not in self.extra_header_rows]
        self.column_profiles = profile_columns(self.sample_rows, len(self.header_names))

        fixed = self.table.fixed_selection or ColumnSelection((), None)
        explicit = self.explicit_selection
        label_index = explicit.label_index
        text_indices = explicit.text_indices or tuple(
            index for index in fixed.text_indices if index != label_index
        )
        if label_index is None and fixed.label_index is not None and fixed.label_index not in text_indices:
            label_index = fixed.label_index
            self._check_fixed_label_column(label_index)
        if text_indices and not explicit.text_indices and not self.table.has_explicit_labels:
            self._check_fixed_text_column(text_indices[0])

        if not text_indices:
            text_indices = (self._infer_text_column(label_index),)
        label_indices = self._explicit_label_indices
        if label_index is None:
            label_indices = self._find_indicator_columns(text_indices)
        if len(label_indices) > 1:
            table = self.table
            notation = IndicatorNotation.from_sample(
                label_indices, table.column_names, self.sample_rows, table.row_unit
            )
            self.selection = ColumnSelection(text_indices, label_indices[0], notation)
            return
        if label_index is None:
            label_index = (
                self._select_question() if self._has_questions else self._infer_label_column(text_indices)
            )
        self.selection = ColumnSelection(
            text_indices, label_index, self._notations.get(label_index, LabelNotation())
        )

    def _find_indicator_columns(self, text_indices: tuple[int, ...]) -> tuple[int, ...]:
        """Return the one-hot or multi-hot columns, unless a column is named as the label column."""
        candidates = self._list_label_candidates(text_indices)
        indicator_indices = [
            candidate.column_index
            for candidate in candidates
            if candidate.name and is_indicator_column(candidate.profile)
        ]
        indices = [] if self._multi_label else find_one_hot_columns(indicator_indices, self.sample_rows)
        if not indices and self._are_multi_label_indicators(indicator_indices, candidates):
            indices = indicator_indices
        # A class may be called `topic` or `y`, but not `label`.
        has_label_column = any(
            candidate.name_rank > KNOWN_LABEL_RANK
            or (
                candidate.has_label_name
                and candidate.column_index not in indices
                and not candidate.rejection_reason
            )
            for candidate in candidates
        )
        return () if has_label_column or self._has_questions else tuple(indices)

    def _are_multi_label_indicators(self, indices: list[int], candidates: list[LabelColumnCandidate]) -> bool:
        """Return whether the indicator columns at `indices` hold label sets, and not unrelated flags."""
        if self._multi_label is not None:
            return self._multi_label and len(indices) > 1
        if not is_multi_hot(indices, self.sample_rows):
            return False
        best_indices = [best.column_index for best in select_best_label_candidates(candidates, False)]
        if len(best_indices) > 1 and set(indices).issuperset(best_indices):
            return self.require_labels
        if self.require_labels and not any(candidate.has_label_name for candidate in candidates):
            self.notes.append(
                UserMessage(
                    f"To read the columns {self._format_columns(indices)} as a set of labels, add ",
                    OptionReference("multi_label", True),
                    ".",
                )
            )
        return False

    def _select_question(self) -> int:
        """Return the column of the annotation question whose name ranks highest as a label."""
        ranks = {
            index: rank_label_column_name(self.header_names[index].removesuffix(".responses"))
            for index in self._eligible_indices
            if index in self._notations
        }
        best_indices = [index for index, rank in ranks.items() if rank == max(ranks.values())]
        if len(best_indices) > 1 and self.require_labels:
            self._report_tied_candidates(list(map(self._make_label_candidate, best_indices)))
        return best_indices[0]

    def _is_sample_inconclusive(self) -> bool:
        """Return whether rows after the sample could change the label column.

        In a file that is sorted by label, the first rows make the label column look constant or empty.
        """
        if (
            self.explicit_selection.label_index is not None
            or self.table.fixed_selection
            or self._has_questions
            or len(self.selection.label_indices) > 1
            or not self.sample_rows
        ):
            return False
        candidates = self._list_label_candidates(self.selection.text_indices)
        if self.selection.label_index is None:
            return self.require_labels and bool(candidates)
        selected_rank = self._make_label_candidate(self.selection.label_index).name_rank
        has_rejected_competitor = any(
            candidate.rejection_reason
            and candidate.name_rank >= selected_rank
            and (selected_rank or candidate.profile.unique_count <= 1)
            for candidate in candidates
        )
        return len(candidates) > 1 and (has_rejected_competitor or self.ambiguity_error is not None)

    def _infer_text_column(self, label_index: int | None) -> int:
        """Return the index of the column with the highest text score."""
        scores = {
            index: self._compute_text_score(index)
            for index in self._eligible_indices
            if index != label_index and not (self._has_questions and index in self._notations)
        }
        if not scores:
            raise AmbiguousInputError(
                "There is no column left for the text. Check ",
                OptionReference("label"),
                " and ",
                OptionReference("separator"),
                ".",
            )
        best_index, *other_indices = sorted(scores, key=lambda index: -scores[index])
        if self.sample_rows and not scores[best_index]:
            self._record_ambiguity(
                "No column holds words, and nbtui classifies text. Name the text with ",
                OptionReference("text"),
                f": {self._format_columns(list(scores))}.",
            )
        if self.column_profiles[best_index].matches_all(r'(?s)\{".*'):
            self._record_ambiguity(
                f"The column {self._format_columns([best_index])} holds nested objects, not texts. "
                "Flatten the file, or name the column with ",
                OptionReference("text"),
                " to read it as it is.",
            )
        other_scores = {
            index: scores[index]
            for index in other_indices
            if self.column_profiles[index].non_label_kind != JSON_KIND
            and not self.column_profiles[index].is_possible_label_column
        }
        self._report_other_text_columns(best_index, scores[best_index], other_scores)
        return best_index

    def _compute_text_score(self, index: int) -> float:
        """Return the column's word count, weighted by its name and reduced by evidence of another role."""
        profile = self.column_profiles[index]
        name = self.header_names[index]
        rank = rank_text_column_name(name)
        score = (profile.discounted_word_count + (_TEXT_NAME_BONUS if rank else 0)) * _TEXT_NAME_WEIGHTS[rank]
        if self._has_less_nested_text_column(name):
            return score / _NESTED_TEXT_DIVISOR
        has_other_role = (
            is_label_column_name(name)
            or profile.has_common_labels
            or profile.non_label_kind in (DATETIME_KIND, TOKEN_TAG_KIND)
        )
        return score / _NON_TEXT_DIVISOR if has_other_role else score

    def _has_less_nested_text_column(self, name: str) -> bool:
        """Return whether a column outranks `name` as `text` outranks `answer.text`, however long that is."""
        if "." not in name or not (rank := rank_text_column_name(name)):
            return False
        return any(
            other_name.count(".") < name.count(".")
            and rank_text_column_name(other_name) >= rank
            and profile.mean_word_count >= 1
            for other_name, profile in zip(self.header_names, self.column_profiles, strict=True)
        )

    def _report_other_text_columns(
        self, best_index: int, best_score: float, other_scores: dict[int, float]
    ) -> None:
        """Record an ambiguity if another column scores nearly as high, or a note if one holds long texts."""
        min_score = _MIN_COMPETING_SCORE_RATIO * best_score
        competing_indices = [index for index, score in other_scores.items() if score >= min_score > 0]
        if competing_indices and rank_text_column_name(self.header_names[best_index]) < EXACT_TEXT_RANK:
            columns = self._format_columns([best_index, *competing_indices])
            self._record_ambiguity(
                f"The text could be in any of the columns {columns}. Name one with ",
                OptionReference("text"),
                ", or ",
                OptionReference("text", is_repeated=True),
                " to join them.",
            )
            return
        long_text_indices = [
            index
            for index in other_scores
            if self.column_profiles[index].mean_word_count >= _MIN_OTHER_TEXT_WORD_COUNT
            and self.column_profiles[index].duplicate_fraction < _OTHER_TEXT_DUPLICATE_FRACTION_LIMIT
        ]
        if long_text_indices:
            self.notes.append(
                UserMessage(
                    f"There is also text in {self._format_columns(long_text_indices)}; ",
                    OptionReference("text", is_repeated=True),
                    " to join columns.",
                )
            )

    def _infer_label_column(self, text_indices: tuple[int, ...]) -> int | None:
        """Return the index of the best label candidate, or None if no column qualifies."""
        candidates = self._list_label_candidates(text_indices)
        is_only_candidate = len(candidates) == 1
        if is_only_candidate and not self.sample_rows:
            return candidates[0].column_index
        eligible_candidates = [
            candidate
            for candidate in candidates
            if self.require_labels or candidate.is_unambiguous(is_only_candidate)
        ]
        best_candidates = select_best_label_candidates(eligible_candidates, is_only_candidate)
        if not best_candidates:
            if self.require_labels:
                self._report_missing_labels(candidates)
            return None
        best = best_candidates[0]
        if not all(
            self._have_same_partition(best.column_index, other.column_index) for other in best_candidates[1:]
        ):
            if not self.require_labels:
                return None
            self._report_tied_candidates(best_candidates)
            return best.column_index
        self.notes += [
            f"The column {self._format_columns([other.column_index])} was passed over: "
            f"it {other.rejection_reason}."
            for other in candidates
            if other.has_label_name and other.name_rank > best.name_rank and other.rejection_reason
        ]
        return best.column_index

    def _make_label_candidate(self, index: int) -> LabelColumnCandidate:
        """Name the candidate by its likeliest header cell, since a further header row may say `class`."""
        names = [self.header_names[index], *(row[index] for row in self.extra_header_rows)]
        name = max(names, key=rank_label_column_name) if self.has_header else None
        return LabelColumnCandidate(index, name, self.column_profiles[index]).with_split_label_sets()

    def _list_label_candidates(self, text_indices: tuple[int, ...]) -> list[LabelColumnCandidate]:
        return [
            self._make_label_candidate(index)
            for index in self._notations or self._eligible_indices
            if index is not None and index not in text_indices
        ]

    def _have_same_partition(self, first_index: int, second_index: int) -> bool:
        """Return whether two columns group the rows identically, as a class id and a class name do."""
        pairs = {(row[first_index], row[second_index]) for row in self.sample_rows}
        return len(pairs) == len({first for first, _ in pairs}) == len({second for _, second in pairs})

    def _report_tied_candidates(self, candidates: list[LabelColumnCandidate]) -> None:
        columns = "; ".join(map(self._format_candidate, candidates[:_MAX_LISTED_CANDIDATES]))
        message = f"The label could be in any of the columns {columns}. "
        hint: tuple[str | OptionReference, ...] = ()
        if all(is_indicator_column(candidate.profile) for candidate in candidates):
            hint = (", or read them as a set of labels with ", OptionReference("multi_label", True))
        self._record_ambiguity(message + "Name one with ", OptionReference("label"), *hint, ".")

    def _report_missing_labels(self, candidates: list[LabelColumnCandidate]) -> None:
        nonempty_candidates = [candidate for candidate in candidates if candidate.profile.nonblank_count]
        if not nonempty_candidates:
            self._record_ambiguity(
                "There is no column of labels. If the columns were not split correctly, try ",
                OptionReference("separator"),
                ". ",
                LABEL_FROM_FILE_HINT,
                error_type=MissingLabelsError,
            )
            return
        nonempty_candidates.sort(key=lambda candidate: -candidate.name_rank)
        reasons = "; ".join(
            f"{self._format_candidate(candidate)} {candidate.rejection_reason}"
            for candidate in nonempty_candidates[:_MAX_LISTED_REJECTIONS]
        )
        self._record_ambiguity(
            f"No column looks like labels: {reasons}. Name the column with ",
            OptionReference("label"),
            ". ",
            LABEL_FROM_FILE_HINT,
            error_type=AmbiguousInputError if nonempty_candidates[0].has_label_name else MissingLabelsError,
        )

    def _check_fixed_text_column(self, index: int) -> None:
        """Record an ambiguity if the format's text column holds only numbers."""
        profile = self.column_profiles[index]
        if profile.matches_all(FIGURE_PATTERN):
            self._record_ambiguity(
                f"The texts would be numbers, such as {quote_value(profile.values[0])}, and not words. "
                "If those are the texts, say so with ",
                OptionReference("text", str(index + 1)),
                ".",
            )

    def _check_fixed_label_column(self, index: int) -> None:
        """Record an ambiguity if the format's label column holds dates, markup or other non-labels."""
        candidate = self._make_label_candidate(index)
        if candidate.non_label_kind and not self.table.has_explicit_labels:
            self._record_ambiguity(
                f"The labels would be {candidate.non_label_kind}, such as {_format_examples(candidate)}. "
                "If those are the classes, say so with ",
                OptionReference("label", str(index + 1)),
                ". ",
                LABEL_FROM_FILE_HINT,
            )

    def _check_header(self) -> None:
        """Record an ambiguity if the first row could be either a header or a document."""
        table = self.table
        rows = [table.column_names, *table.sample_rows] if self.has_header else table.sample_rows
        is_header_inferred = (
            table.allows_repeated_header or not self.has_header
        ) and not table.has_explicit_labels
        if is_header_inferred and is_header_ambiguous(rows):
            self._record_ambiguity(
                f"The first row ({format_quoted_list(rows[0])}) could be column names or a document. "
                "Say which with ",
                OptionReference("header", True),
                " or ",
                OptionReference("header", False),
                ".",
            )

    def _check_table_has_text(self) -> None:
        """Record an ambiguity if the table holds counts or features in place of text."""
        if (
            self.explicit_selection.label_index is None
            and len(self.selection.label_indices) == 1
            and is_malformed_count_table(self.table, self.column_profiles, self.selection)
        ):
            self._record_ambiguity(
                "This looks like a table of counts, but it has a stray row, column or cell. Apart from the "
                "header, the first column and the labels, it may hold only plain numbers. If it is a corpus, "
                "name its text with ",
                OptionReference("text"),
                ".",
            )
        if is_feature_table(self.table, self.column_profiles):
            # This is the cause of any other ambiguity, so it replaces it.
            self.ambiguity_error = AmbiguousInputError(
                "nbtui classifies text, and this table has none: its columns hold categories or numbers. "
                "If one of them is the text after all, name it with ",
                OptionReference("text"),
                ".",
            )

    def _format_columns(self, indices: list[int]) -> str:
        references = [format_column_reference(self.table.column_names, index) for index in indices]
        return format_quoted_list(references, _MAX_LISTED_CANDIDATES)

    def _format_candidate(self, candidate: LabelColumnCandidate) -> str:
        return f"{self._format_columns([candidate.column_index])} ({_format_examples(candidate)})"


def find_column_index(column_names: list[str], reference: str, option: OptionReference) -> int:
    """Return the index of the column that `reference` names, or else numbers from 1.

    An exact name takes precedence over one that differs in case or spacing.

    Raises:
        AmbiguousInputError: `reference` does not identify one column. The message names `option`.
    """
    matches = [index for index, name in enumerate(column_names) if name == reference]
    if not matches:
        key = get_label_key(reference)
        matches = [index for index, name in enumerate(column_names) if get_label_key(name) == key]
    if len(matches) == 1:
        return matches[0]
    digits = reference.strip()
    if (
        digits.isdecimal()
        and len(digits) <= _MAX_COLUMN_NUMBER_DIGITS
        and 1 <= int(digits) <= len(column_names)
    ):
        return int(digits) - 1
    problem = "More than one column is called" if matches else "There is no column"
    names = format_quoted_list(column_names, _MAX_LISTED_NAMES)
    raise AmbiguousInputError(
        f"{problem} {quote_value(reference)}. Give ",
        option,
        f" a number from 1 to {len(column_names)}, or one of {names}.",
    )


def format_column_reference(column_names: list[str], index: int) -> str:
    """Return the reference that `find_column_index` resolves to `index`: a unique name, or else a number."""
    name = column_names[index]
    if name.strip() and column_names.count(name) == 1:
        return name
    reference = str(index + 1)
    while reference in column_names:  # A column has that number as its name.
        reference = "0" + reference
    return reference


def find_label_indices(column_names: list[str], reference: str) -> list[int]:
    """Return the column that the `label` option names, or the indicator columns that it joins with commas."""
    is_one_name = get_label_key(reference) in map(get_label_key, column_names)
    references = [reference] if is_one_name else split_column_references(reference)
    return list(
        dict.fromkeys(find_column_index(column_names, name, OptionReference("label")) for name in references)
    )


def format_label_reference(column_names: list[str], label_indices: Sequence[int]) -> str | None:
    """Return the reference that `find_label_indices` resolves to `label_indices`, if there are any."""
    # In a list, a name that contains a comma or a quote is replaced by the column's number.
    is_list = len(label_indices) > 1
    names = ["" if is_list and {",", '"'} & set(name) else name for name in column_names]
    return ",".join(format_column_reference(names, index) for index in label_indices) or None


def _has_annotation_signature(column_names: list[str]) -> bool:
    names = set(column_names)
    return any(map(names.issuperset, _ANNOTATION_SIGNATURES)) or any(
        name.endswith(_ANNOTATION_NAME_SUFFIXES) for name in names
    )


def _resolve_explicit_columns(
    names: list[str], options: ReadOptions
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the indices of the text columns and of the label columns that `options` name."""
    text_indices = tuple(
        dict.fromkeys(find_column_index(names, name, OptionReference("text")) for name in options.text)
    )
    label_indices = tuple(find_label_indices(names, options.label)) if options.label else ()
    if shared_indices := set(label_indices) & set(text_indices):
        raise AmbiguousInputError(
            OptionReference("text"),
            " and ",
            OptionReference("label"),
            f" both name the column {quote_value(names[min(shared_indices)])}.",
        )
    return text_indices, label_indices


def _sample_entire_table(table: Table) -> SampleRows:
    """Return truncated rows from every batch. The sample is halved whenever it is full, to bound memory."""
    rows: SampleRows = []
    rows_per_batch = _MAX_FILE_SAMPLE_ROWS // 2
    for batch in table.iter_batches(None):
        rows += (
            [cell[:_MAX_SAMPLED_CELL_LENGTH] for cell in row] for row in batch.sample_evenly(rows_per_batch)
        )
        if len(rows) > _MAX_FILE_SAMPLE_ROWS:
            rows = rows[::2]
            rows_per_batch = max(rows_per_batch // 2, 2)
    # Without a selection, rows that need repair are omitted. If most are, the first sample is the better one.
    return rows if len(rows) >= len(table.sample_rows) else table.sample_rows + rows


def _format_examples(candidate: LabelColumnCandidate) -> str:
    return format_quoted_list(list(dict.fromkeys(candidate.profile.values)), _MAX_LISTED_VALUES)
