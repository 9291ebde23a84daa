"""Calibrate a classifier on the held-out scores of a bounded sample of its training documents.

A group of near-duplicates is held out together, and only one of its texts is scored.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nbtui.core.arrays import BoolArray, HashArray, IntArray, ensure_capacity
from nbtui.core.concurrency import ProgressCallback, ignore_progress, run_in_background
from nbtui.core.label_sets import is_multi_label
from nbtui.features.dataset import Dataset
from nbtui.features.duplicates import compute_groups, find_duplicate_groups
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts, CountTable
from nbtui.model.statistics import CountStatistics
from nbtui.model.temperature_scaling import TemperatureScaling
from nbtui.text.hashing import HashIndex, factorize_hashes, hash_pairs
from nbtui.training.cross_validation import (
    MAX_NEAR_DUPLICATE_FOLDS,
    Fold,
    OutOfFoldScores,
    make_group_folds,
    score_documents,
    score_leave_one_out,
    split_into_folds,
)
from nbtui.training.learners import Learner, NaiveBayesLearner, select_learner, subtract_model_labels
from nbtui.training.platt_scaling import fit_platt_scaling
from nbtui.training.temperature import fit_temperature_scaling, get_min_document_count

# The size of a `CalibrationSample`.
_MAX_DOCUMENTS = 12_000
_MAX_ENTRIES = 400_000
_MAX_LONG_DOCUMENTS = 1_000  # so many are kept even if they exceed `_MAX_ENTRIES`

# Only two parameters are fitted, and with many classes fewer documents determine them equally well.
_MAX_SCORED_CELLS = 150_000  # documents × classes
_TARGET_SCORED_COUNT = 1_000
_MAX_GROUPS_PER_FOLD = 2_500
_MULTI_LABEL_SAMPLE_FACTOR = 2  # for the two above, because each label has parameters of its own
_MAX_THOROUGH_ENTRIES = 20_000  # in a larger sample, a few missed near-duplicates do not change the fit
_MAX_FOLD_FRACTION = 0.05  # of the model's documents, unless that takes too many folds
_MAX_LEAKING_FRACTION = 0.15  # of the sampled groups, that have near-duplicates outside the sample


class CalibrationSample:
    """A bounded sample of the labelled documents of a stream, independent of their order.

    It keeps the documents whose fingerprint is at most a threshold, and halves the threshold when it is
    full. A document is therefore kept with all its exact duplicates, as leave-one-out requires. They are
    stored once, with a weight. Near-duplicates have other fingerprints, and may be dropped.
    """

    def __init__(self) -> None:
        self.label_sets: tuple[str, ...] = ()  # that the label codes index, in a multi-label corpus
        self._max_fingerprint = 2**64 - 1
        self._clear_documents()

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> CalibrationSample:
        """Sample `dataset`. The threshold is found first, so that only sampled documents are copied."""
        sample = cls()
        labeled_indices = np.flatnonzero(dataset.targets.labeled_mask)
        fingerprints = dataset.document_fingerprints.take(labeled_indices)
        first_indices, _ = factorize_hashes(hash_pairs(fingerprints, dataset.labels.take(labeled_indices)))
        indices = labeled_indices.take(first_indices)
        while _exceeds_sample_limit(len(indices), int(dataset.distinct_term_counts.take(indices).sum())):
            sample._max_fingerprint //= 2
            indices = indices[sample._compute_sample_mask(dataset.document_fingerprints.take(indices))]
        sampled_dataset = dataset.select_rows(labeled_indices[sample._compute_sample_mask(fingerprints)])
        for matrix, labels in sampled_dataset.iter_blocks_with_labels():
            sample.add_documents(matrix, labels, dataset.classes)
        return sample

    @property
    def sample_weights(self) -> IntArray:
        """The number of times that each document of `to_dataset` was added."""
        return self._weights[: len(self._index)]

    @property
    def sampling_rate(self) -> float:
        """The probability that a document is in the sample; 1 if none was dropped."""
        return (self._max_fingerprint + 1) / 2**64

    def add_documents(
        self, matrix: DocumentTermMatrix, labels: IntArray, classes: Sequence[str] = ()
    ) -> None:
        """Sample from the rows of `matrix` whose code in `labels` is not negative.

        If `labels` index label sets, `classes` must be those sets.
        """
        if is_multi_label(classes):
            self.label_sets = tuple(classes)
        self._insert_documents(matrix, labels, np.ones(len(matrix), np.int64))
        while _exceeds_sample_limit(len(self._index), self._entry_count):
            sampled_matrix = DocumentTermMatrix.concatenate_rows(self._blocks)
            sampled_labels = np.concatenate(self._labels)
            weights = self.sample_weights
            self._max_fingerprint //= 2
            self._clear_documents()
            self._insert_documents(sampled_matrix, sampled_labels, weights)

    def to_dataset(self, counts: ClassTermCounts) -> Dataset:
        """Return the sampled documents, with the vocabulary and classes of `counts`."""
        blocks = (DocumentTermMatrix.concatenate_rows(self._blocks),) if self._blocks else ()
        labels = np.concatenate([np.zeros(0, np.int32), *self._labels])
        return Dataset(counts.vocabulary, blocks, labels, self.label_sets or counts.classes)

    def _clear_documents(self) -> None:
        self._index = HashIndex()
        self._blocks: list[DocumentTermMatrix] = []
        self._labels: list[IntArray] = []
        self._weights = np.zeros(0, np.int64)
        self._entry_count = 0

    def _compute_sample_mask(self, fingerprints: HashArray) -> BoolArray:
        return fingerprints <= np.uint64(self._max_fingerprint)

    def _insert_documents(self, matrix: DocumentTermMatrix, labels: IntArray, weights: IntArray) -> None:
        rows = np.flatnonzero(self._compute_sample_mask(matrix.fingerprints) & (labels >= 0))
        document_ids, new_indices = self._index.add_hashes(
            hash_pairs(matrix.fingerprints[rows], labels[rows])
        )
        self._weights = ensure_capacity(self._weights, len(self._index))
        np.add.at(self._weights, document_ids, weights[rows])
        if len(new_indices):
            new_rows = rows[new_indices]
            self._blocks.append(matrix.select_rows(new_rows))
            self._labels.append(labels[new_rows])
            self._entry_count += len(self._blocks[-1].term_ids)


def calibrate_from_dataset(
    statistics: CountStatistics, dataset: Dataset, progress: ProgressCallback = ignore_progress
) -> TemperatureScaling | None:
    """Return the calibration that training on `dataset`, whose counts `statistics` holds, would give."""
    learner = select_learner(statistics.settings)
    if learner.needs_documents:
        return calibrate_by_refitting(learner, statistics, dataset, progress)
    user_sample = CalibrationSample.from_dataset(dataset.drop_model_labels())
    if not len(dataset.model_labeled_indices):
        return calibrate_from_sample(statistics, user_sample, progress)
    model_labeled_sample = CalibrationSample.from_dataset(dataset.select_rows(dataset.model_labeled_indices))
    reference_counts = subtract_model_labels(statistics.counts, dataset)
    return calibrate_with_model_labels(
        statistics, reference_counts, user_sample, model_labeled_sample, progress
    )


def fit_with_decision_rule(
    learner: Learner, fold: Fold, progress: ProgressCallback = ignore_progress
) -> Classifier:
    """Fit a classifier to `fold` that predicts the same labels as a fully trained one.

    It is calibrated only if the settings have priors or thresholds, which depend on the calibration.
    """
    classifier = learner.fit_fold(fold, progress)
    if not learner.settings.needs_calibration:
        return classifier
    calibration = calibrate_from_dataset(classifier.statistics, fold.training_dataset, progress)
    return classifier.with_calibration(calibration)


def calibrate_from_sample(
    statistics: CountStatistics,
    sample: CalibrationSample,
    progress: ProgressCallback = ignore_progress,
    reference: Classifier | None = None,
) -> TemperatureScaling | None:
    """Calibrate Naive Bayes on a `sample` of the documents that `statistics` counts.

    Return None if there are too few groups of documents, or if α is 0, where a class with probability 0
    makes a prediction certain at any temperature. For `reference`, see `fit_temperature_scaling`.
    """
    dataset = sample.to_dataset(statistics.counts)
    if statistics.settings.multi_label:
        # There is no leave-one-out formula, so folds of the sample are subtracted, with all their copies.
        dataset = dataset.select_rows(np.arange(len(dataset)).repeat(sample.sample_weights))
        learner = select_learner(statistics.settings)
        return _calibrate_on_folds(
            learner, statistics, dataset, dataset.targets.labeled_mask, reference, progress
        )
    min_count = get_min_document_count(reference)
    if len(dataset) < min_count or len(statistics.classes) < 2 or not statistics.settings.alpha:
        return None
    progress("Calibrating", None)
    get_group_hashes = run_in_background(lambda: compute_groups(dataset, _MAX_THOROUGH_ENTRIES))
    max_scored_count = max(_MAX_SCORED_CELLS // len(statistics.classes), _TARGET_SCORED_COUNT)
    indices = _select_lowest_hashes(dataset.document_fingerprints, max_scored_count)
    weights = sample.sample_weights
    leave_one_out_batches = [
        replace(batch, document_indices=indices.take(batch.document_indices))
        for batch in score_leave_one_out(statistics, dataset.select_rows(indices), weights.take(indices))
    ]

    group_hashes = get_group_hashes()
    if len(np.unique(group_hashes)) < min_count:
        return None
    is_representative, text_counts = _find_representatives(group_hashes, dataset.document_fingerprints)
    is_scored = np.zeros(len(dataset), bool)
    is_scored[indices] = is_representative.take(indices)
    group_sizes = text_counts[is_representative]
    if _estimate_leaking_fraction(group_sizes, sample.sampling_rate) > _MAX_LEAKING_FRACTION:
        # The model's counts hold near-duplicates that cannot be subtracted, so the sample's replace them.
        weights = weights * _estimate_copy_factor(group_sizes, sample.sampling_rate)
        counts = _count_weighted_documents(dataset, weights)
        batches = list(_score_by_folds(statistics, counts, dataset, group_hashes, weights, is_scored))
    else:
        is_unique = text_counts == 1
        batches = [
            batch.filter_documents(is_unique.take(batch.document_indices)) for batch in leave_one_out_batches
        ]
        batches += _score_by_folds(
            statistics, statistics.counts, dataset, group_hashes, weights, is_scored & ~is_unique
        )
    return fit_temperature_scaling(statistics, dataset, batches, reference) if batches else None


def calibrate_with_model_labels(
    statistics: CountStatistics,
    reference_counts: ClassTermCounts,
    user_sample: CalibrationSample,
    model_labeled_sample: CalibrationSample,
    progress: ProgressCallback = ignore_progress,
) -> TemperatureScaling | None:
    """Calibrate Naive Bayes when `statistics` also counts model-labelled documents.

    `reference_counts` lacks those documents. Its model is calibrated on `user_sample`, and then gives the
    targets for `model_labeled_sample`. If that is too small to fit, the reference's calibration is used.
    """
    reference = Classifier.from_counts(reference_counts, statistics.settings.scoring_settings)
    reference = reference.with_calibration(calibrate_from_sample(reference.statistics, user_sample, progress))
    if reference.calibration is None:
        return None
    calibration = calibrate_from_sample(statistics, model_labeled_sample, progress, reference)
    return calibration or reference.calibration


def calibrate_by_refitting(
    learner: Learner,
    statistics: CountStatistics,
    dataset: Dataset,
    progress: ProgressCallback = ignore_progress,
) -> TemperatureScaling | None:
    """Calibrate the model that `learner` fits to `dataset`, by refitting it without each of a few folds.

    Model-labelled documents are treated as in `calibrate_with_model_labels`.
    """
    reference = None
    is_candidate = dataset.targets.labeled_mask
    if len(dataset.model_labeled_indices):
        user_dataset = dataset.drop_model_labels()
        reference_learner = replace(learner, settings=learner.settings.scoring_settings)
        reference_counts = subtract_model_labels(statistics.counts, dataset)
        reference = reference_learner.fit_classifier(reference_counts, user_dataset, progress)
        reference = reference.with_calibration(
            calibrate_by_refitting(reference_learner, reference.statistics, user_dataset, progress)
        )
        if reference.calibration is None:
            return None
        is_candidate = is_candidate & ~user_dataset.targets.labeled_mask

    calibration = _calibrate_on_folds(learner, statistics, dataset, is_candidate, reference, progress)
    return calibration or (reference.calibration if reference else None)


def fit_calibration(
    statistics: CountStatistics,
    dataset: Dataset,
    batches: Sequence[OutOfFoldScores],
    reference: Classifier | None = None,
) -> TemperatureScaling | None:
    """Fit the kind of calibration that the model needs. See `fit_temperature_scaling` for the arguments."""
    if not statistics.settings.multi_label:
        return fit_temperature_scaling(statistics, dataset, batches, reference)
    length_exponent = select_learner(statistics.settings).score_length_exponent
    return fit_platt_scaling(statistics, dataset, batches, length_exponent, reference)


def _calibrate_on_folds(
    learner: Learner,
    statistics: CountStatistics,
    dataset: Dataset,
    is_candidate: BoolArray,
    reference: Classifier | None,
    progress: ProgressCallback,
) -> TemperatureScaling | None:
    """Hold out folds until enough of the documents in `is_candidate` are scored, and calibrate on those."""
    has_label_sets = statistics.settings.multi_label
    has_choice = len(statistics.classes) > (0 if has_label_sets else 1)
    sample_factor = _MULTI_LABEL_SAMPLE_FACTOR if has_label_sets else 1
    group_hashes = find_duplicate_groups(dataset)
    candidate_groups = group_hashes[is_candidate]
    if not has_choice or len(np.unique(candidate_groups)) < get_min_document_count(reference):
        return None
    is_representative, _ = _find_representatives(
        candidate_groups, dataset.document_fingerprints[is_candidate]
    )
    is_scored = np.zeros(len(dataset), bool)
    is_scored[is_candidate] = is_representative

    batches: list[OutOfFoldScores] = []
    for indices in make_group_folds(dataset):
        if sum(len(batch.document_indices) for batch in batches) >= sample_factor * _TARGET_SCORED_COUNT:
            break
        fold_groups = group_hashes.take(indices)
        is_held_out = np.isin(fold_groups, np.unique(fold_groups)[: sample_factor * _MAX_GROUPS_PER_FOLD])
        for batch in learner.predict_fold(statistics, dataset, indices[is_held_out], progress):
            batches.append(batch.filter_documents(is_scored.take(batch.document_indices)))
    return fit_calibration(statistics, dataset, batches, reference)


def _exceeds_sample_limit(document_count: int, entry_count: int) -> bool:
    return document_count > (_MAX_LONG_DOCUMENTS if entry_count > _MAX_ENTRIES else _MAX_DOCUMENTS)


def _select_lowest_hashes(hashes: HashArray, max_count: int) -> IntArray:
    """Return the ascending indices of at most `max_count` lowest `hashes`. Equal ones stay together."""
    if len(hashes) <= max_count:
        return np.arange(len(hashes))
    return np.flatnonzero(hashes < np.partition(hashes, max_count)[max_count])


def _find_representatives(group_hashes: HashArray, fingerprints: HashArray) -> tuple[BoolArray, IntArray]:
    """Return whether each document has its group's lowest fingerprint, and its group's number of texts."""
    first_indices, group_ids = factorize_hashes(group_hashes)
    lowest_fingerprints = fingerprints.take(first_indices)
    np.minimum.at(lowest_fingerprints, group_ids, fingerprints)
    distinct_text_indices, _ = factorize_hashes(fingerprints)
    text_counts = np.bincount(group_ids.take(distinct_text_indices), minlength=len(first_indices))
    return fingerprints == lowest_fingerprints.take(group_ids), text_counts.take(group_ids)


def _estimate_leaking_fraction(group_sizes: IntArray, sampling_rate: float) -> float:
    """Estimate the fraction of the sampled groups that also have texts outside the sample.

    For each pair that was sampled completely, 2 (1 - rate) / rate pairs were sampled in part. A larger
    group is assumed to be incomplete itself.
    """
    if sampling_rate == 1:
        return 0
    pair_count = max(int(np.count_nonzero(group_sizes == 2)) - 1, 0)  # one pair can be a coincidence
    partial_pair_count = 2 * pair_count * (1 - sampling_rate) / sampling_rate
    return (partial_pair_count + int(np.count_nonzero(group_sizes > 2))) / len(group_sizes)


def _estimate_copy_factor(group_sizes: IntArray, sampling_rate: float) -> int:
    """Estimate how many times larger a text's group is in the corpus than in the sample."""
    sampled_size = float(np.average(group_sizes, weights=group_sizes))
    return round((1 + (sampled_size - 1) / sampling_rate) / sampled_size)


def _count_weighted_documents(dataset: Dataset, weights: IntArray) -> ClassTermCounts:
    """Count each document of `dataset`, which must all be labelled, `weights` times."""
    matrix = DocumentTermMatrix.concatenate_rows(dataset.blocks)
    entry_weights = matrix.broadcast_to_entries(weights)
    entry_labels = matrix.broadcast_to_entries(dataset.labels)
    entries = CountTable(matrix.term_ids, entry_labels, entry_weights * matrix.counts, entry_weights)
    class_counts = np.bincount(dataset.labels, weights, len(dataset.classes)).astype(np.int64)
    return ClassTermCounts(
        dataset.vocabulary, dataset.classes, class_counts, CountTable.sum_tables([entries])
    )


def _score_by_folds(
    statistics: CountStatistics,
    counts: ClassTermCounts,
    dataset: Dataset,
    group_hashes: HashArray,
    weights: IntArray,
    is_scored: BoolArray,
) -> Iterator[OutOfFoldScores]:
    """Score each document in `is_scored` by `counts` minus a fold that contains its entire group."""
    learner = NaiveBayesLearner(statistics.settings)
    held_out_indices = np.flatnonzero(np.isin(group_hashes, group_hashes[is_scored]))
    held_out_fraction = weights.take(held_out_indices).sum() / counts.class_document_counts.sum()
    fold_count = min(max(math.ceil(held_out_fraction / _MAX_FOLD_FRACTION), 1), MAX_NEAR_DUPLICATE_FOLDS)
    for indices in split_into_folds(held_out_indices, group_hashes, fold_count):
        validation_counts = _count_weighted_documents(dataset.select_rows(indices), weights.take(indices))
        fold = Fold.from_validation_indices(dataset, counts, indices, validation_counts)
        if fold.training_counts.class_document_counts.any():
            scored_indices = indices[is_scored.take(indices)]
            yield from score_documents(statistics, learner.fit_fold(fold), dataset, scored_indices)
