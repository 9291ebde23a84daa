"""Choose the documents to label next, and estimate accuracy while the labels are few and not random.

Uncertain documents improve the model most, but are a biased sample. Every third document of the queue is
therefore drawn at random, and only those are used to estimate accuracy. The random order is a hash of the
documents' words, so it is the same after an undo, a crash or a save.
"""

from dataclasses import dataclass

import numpy as np

from nbtui.core.arrays import BoolArray, FloatArray, IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.labels import DELETED, UNLABELED
from nbtui.evaluation.multi_label_metrics import create_metrics
from nbtui.evaluation.out_of_fold import predict_class_codes
from nbtui.features.dataset import Dataset
from nbtui.features.duplicates import find_duplicate_groups
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts
from nbtui.text.hashing import mix_hash
from nbtui.training.cross_validation import DEFAULT_FOLD_COUNT
from nbtui.training.learners import fit_classifier, select_learner

MIN_VALIDATION_SAMPLE_SIZE = 10
_SAMPLING_PERIOD = 3
_MAX_CONSECUTIVE_SKIPS = 2  # a longer run of unlabelled documents in the random order ends the sample
_MAX_COMPARED_DOCUMENTS = 2_000


@dataclass(frozen=True, eq=False)
class ActiveLearningQueue:
    document_indices: IntArray  # the unlabelled documents, in the order to label them
    # Which of those were drawn at random. Showing their predictions would bias the user's labels.
    validation_sample_mask: BoolArray


@dataclass(frozen=True)
class SampleAccuracy:
    document_count: int
    accuracy: float | None  # the `primary_score`; None with fewer than `MIN_VALIDATION_SAMPLE_SIZE` documents
    interval: tuple[float, float] | None


def build_active_learning_queue(dataset: Dataset, margins: FloatArray) -> ActiveLearningQueue:
    """Order the unlabelled documents by ascending `margins`, interleaved with a random sample.

    Near-duplicates of an earlier document come last.
    """
    labels = dataset.labels
    random_order = _shuffle_distinct_documents(dataset)
    is_user_labeled = dataset.drop_model_labels().targets.labeled_mask.take(random_order)
    candidate_indices = random_order[labels.take(random_order) == UNLABELED]
    uncertain_indices = candidate_indices.take(np.argsort(margins.take(candidate_indices), kind="stable"))
    remaining_indices = random_order[_find_sample_end(is_user_labeled) :]
    sample_size = -(-len(candidate_indices) // _SAMPLING_PERIOD)
    sample_indices = remaining_indices[labels.take(remaining_indices) == UNLABELED][:sample_size]

    # A document takes the earlier of its two ranks. The offset of 0.25 prevents ties between the two kinds.
    ranks = np.full(len(dataset), np.inf)
    ranks[uncertain_indices] = (
        np.arange(len(uncertain_indices)) * _SAMPLING_PERIOD / (_SAMPLING_PERIOD - 1) + 0.25
    )
    first_sample_rank = -int(dataset.targets.labeled_mask.sum()) % _SAMPLING_PERIOD
    sample_ranks = first_sample_rank + _SAMPLING_PERIOD * np.arange(len(sample_indices))
    is_sampled = np.zeros(len(dataset), bool)
    is_sampled[sample_indices] = sample_ranks < ranks.take(sample_indices)
    ranks[sample_indices] = np.minimum(ranks.take(sample_indices), sample_ranks)

    indices = np.flatnonzero(labels == UNLABELED)
    indices = indices.take(np.argsort(ranks.take(indices), kind="stable"))
    return ActiveLearningQueue(indices, is_sampled.take(indices))


def find_validation_sample(dataset: Dataset) -> IntArray:
    """Return the indices of the labelled part of the random sample, one for each group of near-duplicates."""
    labeled_mask = dataset.targets.labeled_mask
    random_order = _shuffle_distinct_documents(dataset)
    sample_indices = random_order[: _find_sample_end(labeled_mask.take(random_order))]
    labeled_indices: IntArray = sample_indices[labeled_mask.take(sample_indices)]
    return labeled_indices


def estimate_sample_accuracy(
    classifier: Classifier, dataset: Dataset, progress: ProgressCallback = ignore_progress
) -> SampleAccuracy:
    """Cross-validate `classifier`, the model of `dataset`, on the labelled part of the random sample.

    The other labelled documents are always trained on, unless they are near-duplicates of held-out ones.
    """
    labeled_mask = dataset.targets.labeled_mask
    sample_indices = find_validation_sample(dataset)
    sample_size = len(sample_indices)
    if sample_size < MIN_VALIDATION_SAMPLE_SIZE:
        return SampleAccuracy(sample_size, None, None)

    learner = select_learner(classifier.settings)
    group_hashes = find_duplicate_groups(dataset)
    predicted_by_index: dict[int, object] = {}
    for fold_id in range(DEFAULT_FOLD_COUNT):
        fold_groups = group_hashes.take(sample_indices[fold_id::DEFAULT_FOLD_COUNT])
        held_out_indices = np.flatnonzero(np.isin(group_hashes, fold_groups) & labeled_mask)
        for batch in learner.predict_fold(classifier.statistics, dataset, held_out_indices, progress):
            predictions = classifier.predict_from_scores(
                batch.scores, batch.known_term_counts, batch.coverages
            )
            predicted_labels = predictions.encode_labels(classifier.statistics.class_codes)
            predicted_by_index.update(zip(batch.document_indices.tolist(), predicted_labels, strict=True))
    sample_predictions = np.array(
        [predicted_by_index[index] for index in sample_indices.tolist()], predicted_labels.dtype
    )
    metrics = create_metrics(dataset.classes, dataset.labels.take(sample_indices), sample_predictions)
    return SampleAccuracy(sample_size, metrics.primary_score, metrics.primary_interval)


def estimate_prediction_instability(
    classifier: Classifier, dataset: Dataset, progress: ProgressCallback = ignore_progress
) -> float | None:
    """Return the fraction of the unlabelled documents whose prediction changes with half of the labels.

    While it is large, more labels help. Accuracy on a few dozen documents is too noisy to show that. Return
    None if there are too few labels or no unlabelled documents.
    """
    random_order = _shuffle_distinct_documents(dataset)
    labels = dataset.labels.take(random_order)
    labeled_indices = random_order[labels >= 0]
    compared_indices = np.sort(random_order[labels == UNLABELED][:_MAX_COMPARED_DOCUMENTS])
    if len(labeled_indices) < MIN_VALIDATION_SAMPLE_SIZE or not len(compared_indices):
        return None
    halved_dataset = dataset.exclude_documents(labeled_indices[::2])
    halved_counts = ClassTermCounts.from_dataset(halved_dataset)
    halved_classifier = fit_classifier(halved_counts, classifier.settings, halved_dataset, progress)
    compared_dataset = dataset.select_rows(compared_indices)
    halved_predictions = predict_class_codes(halved_classifier, compared_dataset, progress)
    full_predictions = predict_class_codes(classifier, compared_dataset, progress)
    return float((halved_predictions != full_predictions).mean())


def _shuffle_distinct_documents(dataset: Dataset) -> IntArray:
    """Return the index of the first document of each group of near-duplicates, in a pseudorandom order."""
    indices = np.flatnonzero(dataset.labels != DELETED)
    sort_keys = mix_hash(find_duplicate_groups(dataset).take(indices))
    return indices.take(np.unique(sort_keys, return_index=True)[1])


def _find_sample_end(is_labeled: BoolArray) -> int:
    """Return the length of the prefix of the random order that the user has labelled, allowing for skips."""
    labeled_ranks = np.append(-1, np.flatnonzero(is_labeled))
    gap_lengths = np.diff(labeled_ranks, append=len(is_labeled) + _MAX_CONSECUTIVE_SKIPS + 1) - 1
    return int(labeled_ranks[np.argmax(gap_lengths > _MAX_CONSECUTIVE_SKIPS)]) + 1
