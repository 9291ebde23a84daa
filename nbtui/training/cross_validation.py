"""Split a dataset into folds, and score held-out documents.

Every held-out model is fitted to a `Fold`, by `Learner.fit_fold`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nbtui.core.arrays import BoolArray, FloatArray, HashArray, IntArray
from nbtui.features.dataset import Dataset
from nbtui.features.duplicates import find_duplicate_groups
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts
from nbtui.model.leave_one_out import iter_leave_one_out_scorers
from nbtui.model.statistics import CountStatistics
from nbtui.text.hashing import HashIndex

DEFAULT_FOLD_COUNT = 5
MAX_NEAR_DUPLICATE_FOLDS = 10
_MAX_HELD_OUT_CLASS_FRACTION = 0.02  # a model hardly changes without this fraction of a class
_UNFAMILIAR_FRACTION = 0.05  # of the held-out documents, that are below the minimum coverage


@dataclass(frozen=True, eq=False)
class Fold:
    """Some held-out documents of a dataset, and the training data of the model that predicts them."""

    dataset: Dataset
    validation_indices: IntArray  # ascending
    training_dataset: Dataset  # the rows of `dataset`, with those that must not be trained on `DELETED`
    training_counts: ClassTermCounts

    @classmethod
    def from_validation_indices(
        cls,
        dataset: Dataset,
        total_counts: ClassTermCounts,
        validation_indices: IntArray,
        validation_counts: ClassTermCounts | None = None,
    ) -> Fold:
        """Hold out `validation_indices`, and train on everything else.

        The training counts are found by subtraction, so the cost depends only on the held-out documents.

        Args:
            dataset: The documents.
            total_counts: Counts that include the held-out documents. They may also include documents that
                are not in `dataset`.
            validation_indices: Ascending indices into `dataset`.
            validation_counts: The counts to subtract. By default the held-out documents are counted.
        """
        if validation_counts is None:
            validation_counts = ClassTermCounts.from_dataset(dataset.select_rows(validation_indices))
        training_dataset = dataset.exclude_documents(validation_indices)
        return cls(dataset, validation_indices, training_dataset, total_counts - validation_counts)

    @classmethod
    def from_split(
        cls,
        dataset: Dataset,
        training_indices: IntArray,
        validation_indices: IntArray,
        training_counts: ClassTermCounts | None = None,
    ) -> Fold:
        """Hold out `validation_indices`, and train on `training_indices` and any unlabelled documents.

        The training documents are counted unless `training_counts` is given.
        """
        training_dataset = dataset.keep_labels_at(training_indices)
        if training_counts is None:
            training_counts = ClassTermCounts.from_dataset(training_dataset)
        return cls(dataset, validation_indices, training_dataset, training_counts)

    @cached_property
    def validation_dataset(self) -> Dataset:
        return self.dataset.select_rows(self.validation_indices)

    def with_merged_counts(self) -> Fold:
        """Return this fold with its counts in one table, which is faster to query many times."""
        return replace(self, training_counts=self.training_counts.merge_delta())


@dataclass(frozen=True, eq=False)
class OutOfFoldScores:
    """The scores of some documents under models that were not trained on them."""

    document_indices: IntArray
    scores: FloatArray  # (class_count, document_count), before the decision rule
    known_term_counts: IntArray
    coverages: FloatArray
    # The number of training documents of each class, shaped like `scores`. Only custom priors need it.
    class_document_counts: IntArray | None = None

    def filter_documents(self, keep_mask: BoolArray) -> OutOfFoldScores:
        """Return the scores of the documents in `keep_mask`."""
        class_counts = self.class_document_counts
        return OutOfFoldScores(
            self.document_indices[keep_mask],
            self.scores[:, keep_mask],
            self.known_term_counts[keep_mask],
            self.coverages[keep_mask],
            None if class_counts is None else class_counts[:, keep_mask],
        )


def compute_min_coverage(batches: Sequence[OutOfFoldScores]) -> float:
    """Return a low quantile of the coverages of the documents that have a known term, in hundredths."""
    coverages = np.hstack([batch.coverages[batch.known_term_counts > 0] for batch in batches])
    return round(float(np.quantile(coverages, _UNFAMILIAR_FRACTION)), 2) if len(coverages) else 0.0


def make_group_folds(dataset: Dataset) -> list[IntArray]:
    """Split the indices of the labelled documents into non-empty folds, keeping near-duplicates together."""
    labeled_indices = np.flatnonzero(dataset.targets.labeled_mask)
    return split_into_folds(labeled_indices, find_duplicate_groups(dataset), DEFAULT_FOLD_COUNT)


def make_near_duplicate_folds(dataset: Dataset) -> list[IntArray]:
    """Split the indices of the labelled documents that have inexact duplicates into folds of whole groups.

    `score_leave_one_out` would score these documents with a near-duplicate still in the counts. Each fold
    costs a model, so there are only as many as it takes to keep every class nearly complete.
    """
    group_hashes = find_duplicate_groups(dataset)
    labeled_indices = np.flatnonzero(dataset.targets.labeled_mask)
    group_ids, first_indices = HashIndex().add_hashes(group_hashes.take(labeled_indices))
    fingerprints = dataset.document_fingerprints.take(labeled_indices)
    differs_from_first = fingerprints != fingerprints.take(first_indices).take(group_ids)
    has_distinct_texts = np.zeros(len(first_indices), bool)
    has_distinct_texts[group_ids[differs_from_first]] = True
    indices = labeled_indices[has_distinct_texts.take(group_ids)]

    class_sizes = dataset.targets.count_by_class()
    class_fractions = dataset.targets.select_rows(indices).count_by_class() / np.maximum(class_sizes, 1)
    fold_count = math.ceil(class_fractions.max(initial=0) / _MAX_HELD_OUT_CLASS_FRACTION)
    return split_into_folds(indices, group_hashes, min(max(fold_count, 1), MAX_NEAR_DUPLICATE_FOLDS))


def split_into_folds(indices: IntArray, group_hashes: HashArray, fold_count: int) -> list[IntArray]:
    """Split `indices` into at most `fold_count` non-empty folds, keeping equal `group_hashes` together."""
    group_ids = np.unique(group_hashes.take(indices), return_inverse=True)[1]
    fold_ids = group_ids % fold_count
    return [indices[fold_ids == fold_id] for fold_id in range(int(fold_ids.max(initial=-1)) + 1)]


def score_documents(
    statistics: CountStatistics, classifier: Classifier, dataset: Dataset, indices: IntArray
) -> Iterator[OutOfFoldScores]:
    """Score the documents at the ascending `indices` of `dataset` with `classifier`, in batches.

    The scores have a row for each class of `statistics`, which shares term ids and class codes with
    `classifier`. A class that `classifier` lacks scores -inf.
    """
    class_indices = statistics.get_class_indices(classifier.statistics.class_codes)
    for rows, predictions in classifier.predict_dataset(dataset.select_rows(indices)):
        scores = np.full((len(statistics.classes), len(predictions.known_term_counts)), -np.inf)
        scores[class_indices] = predictions.raw_scores
        class_counts = None
        if has_custom_count_priors(statistics):
            class_counts = np.zeros(scores.shape, np.int64)
            class_counts[class_indices] = classifier.statistics.class_document_counts[:, None]
        yield OutOfFoldScores(
            indices[rows], scores, predictions.known_term_counts, predictions.coverages, class_counts
        )


def score_leave_one_out(
    statistics: CountStatistics, dataset: Dataset, sample_weights: IntArray | None = None
) -> Iterator[OutOfFoldScores]:
    """Score each document exactly as Naive Bayes would without it and its exact duplicates, in batches.

    `sample_weights` is the number of times that `statistics` counts each document; by default, once.
    """
    for rows, scorer in iter_leave_one_out_scorers(statistics, dataset, sample_weights):
        class_counts = scorer.class_document_counts if has_custom_count_priors(statistics) else None
        indices = np.arange(rows.start, rows.stop)
        yield OutOfFoldScores(
            indices,
            scorer.compute_scores(),
            scorer.known_term_counts,
            scorer.compute_coverages(),
            class_counts,
        )


def has_custom_count_priors(statistics: CountStatistics) -> bool:
    """Return whether the decision rule replaces priors that Naive Bayes computed from document counts."""
    return statistics.settings.priors != "corpus" and not statistics.settings.has_learned_weights
