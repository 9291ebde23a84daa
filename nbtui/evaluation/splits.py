"""The options of experiments and tuning, and stratified splits that keep near-duplicates together.

No split depends on the order of the rows. A group is a document with its duplicates and near-duplicates,
which have equal hashes from `find_duplicate_groups`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

# `--help` imports this module for its options, and must not import numpy.
lazy import numpy as np

from nbtui.core.arrays import BoolArray, FloatArray, HashArray, IntArray
from nbtui.core.errors import InputError, OptionReference
from nbtui.core.label_options import LabelThresholds, ThresholdsType
from nbtui.core.labels import DELETED, UNLABELED, get_label_sort_key, remap_label_codes
from nbtui.core.options import (
    ChoiceType,
    DeclaredOptions,
    FloatListType,
    IntegerType,
    OptionValueError,
    SplitRatiosType,
    declare_option,
)
from nbtui.model.settings import ALPHA_OPTION_TYPE, Settings
lazy from nbtui.text.hashing import hash_pairs, mix_hash

DEFAULT_LABEL_ERROR_COUNT = 20
_DEFAULT_ALPHAS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_MAX_FOLDS = 100
_MIN_GROUP_COUNT = 20
_DOMINANT_FRACTION = 0.9


class TooFewDocumentsError(InputError):
    """The corpus has too few distinct labelled documents for a split."""


@dataclass(frozen=True)
class ExperimentConfig(DeclaredOptions):
    """The options of `run_experiment`."""

    seed: int = declare_option(
        IntegerType(), 0, "The random seed that shuffles the documents.", hint="random seed"
    )
    split: tuple[float, ...] = declare_option(
        SplitRatiosType(), (80, 10, 10), "The shares of train, dev and test.", hint="train, dev and test"
    )
    folds: int = declare_option(
        IntegerType(2, _MAX_FOLDS), 5, "How many folds to cross-validate with.", hint="for cross-validation"
    )
    alphas: tuple[float, ...] = declare_option(
        FloatListType(ALPHA_OPTION_TYPE), _DEFAULT_ALPHAS, "The values of α to try on dev; 0 is allowed."
    )

    def require_test_set(self, *, is_separate: bool) -> None:
        """Raise `OptionValueError` if the test ratio is 0 and there is no separate test set."""
        if not is_separate and not self.split[2]:
            raise OptionValueError(
                OptionReference("split"),
                " can give test a share of 0 only with ",
                OptionReference("test"),
                ".",
            )

    def get_alpha_grid(self, settings: Settings) -> tuple[float, ...]:
        """Return the values of α to try. The default grid, unlike a custom one, depends on `settings`.

        It includes their α. Learned weights are insensitive to α and slow to fit, so they try only that one.
        """
        if self.alphas != _DEFAULT_ALPHAS:
            return self.alphas
        if settings.has_learned_weights:
            return (settings.alpha,)
        return tuple(sorted({*self.alphas, settings.alpha}))


class _MetricType(ChoiceType[str]):
    """Accepts `micro-f1` too, which replaces accuracy for label sets, and equals it for single labels."""

    aliases = ("micro-f1",)

    def validate_value(self, value: Any) -> str:
        return super().validate_value("accuracy" if value in self.aliases else value)


@dataclass(frozen=True)
class TuningObjective(DeclaredOptions):
    """The options of `tune_settings`."""

    metric: str = declare_option(
        _MetricType({"accuracy": "accuracy", "macro-f1": "macro F1"}),
        "accuracy",
        "What to choose by. Macro F1 weighs every class alike. Label sets use micro-f1.",
    )
    seed: int = declare_option(IntegerType(), 0, "Decides which documents are held out.")
    precision: LabelThresholds = declare_option(
        ThresholdsType(), (), "Choose by the recall of LABEL at precision P instead, and save that threshold."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.precision) > 1:
            raise OptionValueError(
                OptionReference("precision"), f" must name one class, got {len(self.precision)}."
            )
        if any(not 0 < precision < 1 for _, precision in self.precision):
            raise OptionValueError(
                OptionReference("precision"), " must be above 0 and below 1, such as spam=0.9."
            )


@dataclass(frozen=True)
class GroupShortage:
    """The labelled documents are near-duplicates of too few texts for accuracy to be measured."""

    group_count: int
    grouped_count: int  # the documents in those groups
    document_count: int

    def format_message(self) -> str:
        subject = "The" if self.grouped_count == self.document_count else f"{self.grouped_count:,} of the"
        return (
            f"{subject} {self.document_count:,} labelled documents form only {self.group_count} "
            f"group{'s' * (self.group_count > 1)} of near-duplicates, which is too few to measure accuracy. "
            "Add texts that differ by more than a number, an id or a few words."
        )


@dataclass(frozen=True, eq=False)
class ExperimentSplit:
    """The corpus indices of the train, dev and test sets."""

    train_indices: IntArray
    dev_indices: IntArray
    test_indices: IntArray
    withheld_count: int = 0  # documents that are unused because a separate test set duplicates them


@dataclass(frozen=True, eq=False)
class StratifiedGroupSplitter:
    """Splits labelled documents into parts with similar class proportions, without dividing a group."""

    group_hashes: HashArray
    true_labels: IntArray  # from `sort_and_recode_classes`
    seed: int
    strata: IntArray | None = None  # from `Targets.compute_strata`; by default, `true_labels`

    def get_strata(self, indices: IntArray) -> IntArray:
        """Return the class that each of the documents at `indices` is stratified by."""
        return (self.true_labels if self.strata is None else self.strata)[indices]

    def compute_group_sizes(self, indices: IntArray) -> IntArray:
        """Return the size of each group among the documents at `indices`."""
        return np.unique(self.group_hashes[indices], return_counts=True)[1]

    def split_documents(
        self, indices: IntArray, ratios: Sequence[float], min_group_counts: Sequence[int] | None = None
    ) -> list[IntArray]:
        """Partition `indices`, preserving their order within each part.

        Args:
            indices: The labelled documents to split.
            ratios: The relative size of each part.
            min_group_counts: The minimum number of groups in each part; by default, 1.
        """
        min_group_counts = min_group_counts or [1] * len(ratios)
        _, group_ids, group_sizes = np.unique(
            self._hash_with_seed(self.group_hashes[indices]), return_inverse=True, return_counts=True
        )
        group_classes = _find_majority_classes(group_ids, self.get_strata(indices))
        sort_keys = self._compute_stratified_keys(group_classes, group_sizes)
        # A group that would dominate a small part is moved to the front, into the training part.
        max_group_size = max(len(indices) * min(ratios) / sum(ratios) / 2, 1)
        sort_keys -= group_sizes > max_group_size
        order = sort_keys.argsort(kind="stable")
        ends = group_sizes[order].cumsum()
        midpoints = ends - group_sizes[order] / 2

        part_by_group = np.empty(len(order), np.int32)
        start = 0
        for part_id, ratio in enumerate(ratios):
            assigned_count = ends[start - 1] if start else 0
            part_size = (ends[-1] - assigned_count) * ratio / sum(ratios[part_id:])
            stop = int(np.searchsorted(midpoints, assigned_count + part_size))
            stop = max(stop, start + min_group_counts[part_id])
            stop = min(stop, len(order) - sum(min_group_counts[part_id + 1 :]))
            part_by_group[order[start:stop]] = part_id
            start = stop
        part_ids = part_by_group.take(group_ids)
        return [indices[part_ids == part_id] for part_id in range(len(ratios))]

    def _hash_with_seed(self, hashes: HashArray) -> HashArray:
        return hash_pairs(hashes, mix_hash(np.array([self.seed % 2**64], np.uint64)))

    def _compute_stratified_keys(self, group_classes: IntArray, group_sizes: IntArray) -> FloatArray:
        """Spread each class's groups evenly from 0 to 1, so that any interval has the class proportions."""
        order = group_classes.argsort(kind="stable")
        class_sizes = np.bincount(group_classes, group_sizes)
        offsets_in_class = np.empty(len(group_sizes))
        offsets_in_class[order] = group_sizes[order].cumsum() - group_sizes[order]
        offsets_in_class -= (class_sizes.cumsum() - class_sizes).take(group_classes)
        # Without a random phase for each class, every small class would be missing from the same part.
        phases = self._hash_with_seed(np.arange(len(class_sizes), dtype=np.uint64)) / 2.0**64
        shifted_offsets = offsets_in_class + phases.take(group_classes) * group_sizes
        keys: FloatArray = shifted_offsets / class_sizes.take(group_classes)
        return keys


def make_experiment_split(
    splitter: StratifiedGroupSplitter, config: ExperimentConfig, is_test: BoolArray | None
) -> ExperimentSplit:
    """Split the labelled documents by `config.split`. `is_test` marks a separate test set, if there is one.

    Raises:
        InputError: If there are too few groups, or no usable test set.
    """
    is_labeled = splitter.true_labels >= 0
    check_group_count(splitter.group_hashes[is_labeled])
    if is_test is None:
        if not config.split[2]:
            raise InputError("The test ratio of the split can be 0 only with a separate test file.")
        train_indices, dev_indices, test_indices = _split_for_folds(
            splitter, np.flatnonzero(is_labeled), config.split, config.folds
        )
        return ExperimentSplit(train_indices, dev_indices, test_indices)

    test_indices = np.flatnonzero(is_labeled & is_test)
    other_indices = np.flatnonzero(is_labeled & ~is_test)
    if not np.isin(splitter.get_strata(test_indices), splitter.get_strata(other_indices)).any():
        raise InputError("The test set has no document with one of the corpus's labels.")
    duplicates_test = np.isin(splitter.group_hashes[other_indices], splitter.group_hashes[test_indices])
    withheld_count = int(duplicates_test.sum())
    train_indices, dev_indices = _split_for_folds(
        splitter, other_indices[~duplicates_test], config.split[:2], config.folds, withheld_count
    )
    return ExperimentSplit(train_indices, dev_indices, test_indices, withheld_count)


def find_group_shortage(group_hashes: HashArray) -> GroupShortage | None:
    """Check whether the `group_hashes` of the labelled documents form too few groups.

    There is a shortage if grouping at least halves them to under `_MIN_GROUP_COUNT`, or if under half that
    many groups hold nearly all of them. A corpus that is merely small has none.
    """
    document_count = len(group_hashes)
    cumulative_sizes = np.sort(np.unique(group_hashes, return_counts=True)[1])[::-1].cumsum()
    group_count = len(cumulative_sizes)
    if group_count < _MIN_GROUP_COUNT:
        has_shortage = 0 < 2 * group_count <= document_count
    else:
        group_count = int(cumulative_sizes.searchsorted(_DOMINANT_FRACTION * document_count)) + 1
        has_shortage = group_count < _MIN_GROUP_COUNT // 2
    if not has_shortage:
        return None
    return GroupShortage(group_count, int(cumulative_sizes[group_count - 1]), document_count)


def check_group_count(group_hashes: HashArray) -> None:
    """Raise `InputError` if `find_group_shortage` finds a shortage in `group_hashes`."""
    if shortage := find_group_shortage(group_hashes):
        raise InputError(shortage.format_message())


def sort_and_recode_classes(labels: IntArray, classes: Sequence[str]) -> tuple[IntArray, tuple[str, ...]]:
    """Return `labels` recoded, and the sorted `classes` that have documents.

    Raises:
        InputError: If fewer than two classes have documents.
    """
    codes = np.flatnonzero(np.bincount(labels[labels >= 0])).tolist()
    if len(codes) < 2:
        description = f"only {classes[codes[0]]!r}" if codes else "no labelled documents"
        raise InputError(f"Measuring accuracy needs at least two classes, and this corpus has {description}.")
    codes.sort(key=lambda code: get_label_sort_key(classes[code]))
    new_codes = np.full(len(classes), UNLABELED, np.int32)
    new_codes[codes] = np.arange(len(codes))
    return remap_label_codes(labels, new_codes), tuple(classes[code] for code in codes)


def drop_unlabeled_duplicates(labels: IntArray, group_hashes: HashArray) -> IntArray:
    """Mark unlabelled duplicates of labelled documents `DELETED`, as they would leak held-out texts."""
    labels = labels.copy()
    unlabeled_indices = np.flatnonzero(labels == UNLABELED)
    if len(unlabeled_indices):
        is_duplicate = np.isin(group_hashes[unlabeled_indices], group_hashes[labels >= 0])
        labels[unlabeled_indices[is_duplicate]] = DELETED
    return labels


def compute_training_labels(splitter: StratifiedGroupSplitter, is_test: BoolArray | None) -> IntArray:
    """Return the labels, with unlabelled duplicates and the unlabelled rows in `is_test` marked `DELETED`."""
    labels = drop_unlabeled_duplicates(splitter.true_labels, splitter.group_hashes)
    return labels if is_test is None else np.where(is_test & (labels < 0), DELETED, labels)


def _split_for_folds(
    splitter: StratifiedGroupSplitter,
    indices: IntArray,
    ratios: tuple[float, ...],
    fold_count: int,
    withheld_count: int = 0,
) -> list[IntArray]:
    """Split `indices` so that train and dev each have a group for every fold, or raise `InputError`."""
    min_group_counts = [fold_count, fold_count, 1][: len(ratios)]
    required_count = max(
        count * sum(ratios) / ratio for count, ratio in zip(min_group_counts, ratios, strict=True)
    )
    group_count = len(splitter.compute_group_sizes(indices))
    if group_count < round(required_count, 6):
        qualifier = " that the test set does not repeat" if withheld_count else ""
        raise TooFewDocumentsError(
            f"A split of {'/'.join(f'{ratio:g}' for ratio in ratios)} with {fold_count} folds needs at least "
            f"{math.ceil(round(min(required_count, 1e15), 6)):,} different labelled documents, and this "
            f"corpus has {group_count:,}{qualifier}, counting near-duplicates as one. Add documents, or try "
            "the bundled example:sentiment."
        )
    return splitter.split_documents(indices, ratios, min_group_counts)


def _find_majority_classes(group_ids: IntArray, labels: IntArray) -> IntArray:
    """Return the most frequent label of each group, or the highest such label if there is a tie."""
    class_count = int(labels.max()) + 1
    pairs, counts = np.unique(group_ids * class_count + labels, return_counts=True)
    # The count and the label are packed into one integer, whose maximum therefore identifies the label.
    maxima = np.zeros(int(group_ids.max()) + 1, np.int64)
    np.maximum.at(maxima, pairs // class_count, counts * class_count + pairs % class_count)
    return maxima % class_count
