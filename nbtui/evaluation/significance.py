"""Estimate the effective sample size of a stream of documents, and compare two models on it.

Near-duplicates are classified correctly or wrongly together, so they are not independent observations.
"""

from dataclasses import dataclass

import numpy as np
lazy from scipy.special import bdtr

from nbtui.core.arrays import BoolArray, HashArray, IntArray
from nbtui.evaluation.metrics import MetricsAccumulator, compute_wilson_interval
from nbtui.features.dataset import Dataset
from nbtui.features.duplicates import find_duplicate_groups
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.model.settings import Settings
from nbtui.model.sketch import TrainingOverlap
from nbtui.text.tokenizer import TokenBatch
from nbtui.text.vocabulary import Vocabulary

MAX_GROUPED_WORDS = 2_000_000
MAX_GROUPED_DOCUMENTS = 100_000
_SKETCH_BUCKET_COUNT = 1 << 19
_MAX_DISAGREEMENT_EXAMPLES = 20
_MAX_EXAMPLE_LENGTH = 200


@dataclass(frozen=True, eq=False)
class EffectiveSample:
    effective_size: float  # Kish's: the number of independent documents that would be as informative
    group_hashes: (
        HashArray | None
    )  # equal for near-duplicates; None if there were too many documents to group

    def compute_interval(self, accuracy: float) -> tuple[float, float]:
        """Return the 95% confidence interval of an `accuracy` that was measured on this sample."""
        if self.group_hashes is None:
            unit_sizes = np.broadcast_to(np.int8(1), max(round(self.effective_size), 1))
            return compute_wilson_interval(accuracy, unit_sizes)
        return compute_wilson_interval(accuracy, np.unique(self.group_hashes, return_counts=True)[1])


class EffectiveSampleEstimator:
    """Groups near-duplicates among a stream's first documents, and sketches exact duplicates among all."""

    def __init__(self, *, group_all_documents: bool) -> None:
        """With `group_all_documents`, every document is stored for grouping, so memory is not bounded."""
        self._groups_all_documents = group_all_documents
        self._vocabulary = Vocabulary()
        self._blocks: list[DocumentTermMatrix] = []
        self._document_count = 0
        self._stored_word_count = 0
        self._sketch = np.zeros(_SKETCH_BUCKET_COUNT, np.int64)
        self._source_vocabulary: Vocabulary | None = None
        self._term_id_map: IntArray = np.zeros(0, np.int32)  # from `_source_vocabulary` to `_vocabulary`

    def add_documents(self, tokens: TokenBatch, is_labeled: BoolArray) -> None:
        """Add the texts of `tokens` that are in `is_labeled`."""
        if not is_labeled.any():
            return
        hashes = tokens.word_hashes[is_labeled].view(np.int64)
        # An AMS sketch: the sum of the buckets' squares estimates the sum of the groups' squared sizes.
        np.add.at(self._sketch, hashes % _SKETCH_BUCKET_COUNT, np.where(hashes < 0, -1, 1))
        has_capacity = (
            self._stored_word_count < MAX_GROUPED_WORDS and self._document_count < MAX_GROUPED_DOCUMENTS
        )
        if self._groups_all_documents or has_capacity:
            block = self._count_terms(tokens).select_rows(np.flatnonzero(is_labeled))
            self._blocks.append(block)
            self._stored_word_count += int(block.counts.sum())
        self._document_count += len(hashes)

    def estimate_sample(self) -> EffectiveSample:
        """Return the effective sample of the documents added so far."""
        stored_count = sum(map(len, self._blocks))
        if not stored_count:
            return EffectiveSample(0, None)
        dataset = Dataset(self._vocabulary, tuple(self._blocks), np.zeros(stored_count, np.int32), ("",))
        group_hashes = find_duplicate_groups(dataset)
        squared_size_sum = int((np.unique(group_hashes, return_counts=True)[1] ** 2).sum())
        if stored_count == self._document_count:
            return EffectiveSample(stored_count**2 / squared_size_sum, group_hashes)
        # The remaining documents are assumed to be at least as redundant as the stored ones.
        sketched_square_sum = float(np.square(self._sketch, dtype=float).sum())
        design_effect = max(squared_size_sum / stored_count, sketched_square_sum / self._document_count)
        return EffectiveSample(self._document_count / design_effect, None)

    def _count_terms(self, tokens: TokenBatch) -> DocumentTermMatrix:
        """Count `tokens` in `_vocabulary`, because a stream's tokenizer periodically replaces its own."""
        source = tokens.vocabulary
        if source is not self._source_vocabulary:
            self._source_vocabulary = source
            self._term_id_map = self._term_id_map[:0]
        new_terms = source.decode_terms(np.arange(len(self._term_id_map), len(source)))
        self._term_id_map = np.concatenate([self._term_id_map, self._vocabulary.add_words(new_terms)])
        term_ids = self._term_id_map.take(tokens.term_ids)
        return DocumentTermMatrix.from_tokens(
            term_ids, tokens.document_indices, tokens.text_count, self._vocabulary.hashes
        )


@dataclass(frozen=True, eq=False)
class ComparedModel:
    """One of the two models of a comparison."""

    name: str
    settings: Settings
    metrics: MetricsAccumulator
    training_overlap: TrainingOverlap | None


@dataclass(frozen=True)
class Disagreement:
    """A document for which two models predict different labels."""

    row: int  # counted from 1, without any header
    label: str | None
    answers: list[str | None]  # the prediction of each model
    text: str  # truncated


class PairedComparison:
    """Accumulates the differences between two models' predictions for the same documents."""

    def __init__(self) -> None:
        self.disagreement_count = 0
        self.labeled_count = 0
        self.only_first_correct_count = 0
        self.only_second_correct_count = 0
        self.disagreement_examples: list[Disagreement] = []
        self._difference_batches: list[IntArray] = []

    @property
    def remaining_capacity(self) -> int:
        """The number of examples that may still be added."""
        return _MAX_DISAGREEMENT_EXAMPLES - len(self.disagreement_examples)

    def add_disagreement(
        self, row: int, label: str | None, predicted_labels: list[str | None], text: str
    ) -> None:
        """Add an example. The arguments are the fields of `Disagreement`."""
        example = Disagreement(row, label, predicted_labels, text[:_MAX_EXAMPLE_LENGTH])
        self.disagreement_examples.append(example)

    def add_correctness_differences(self, differences: IntArray) -> None:
        """Add labelled documents: 1 if only the second model is correct, -1 if only the first, else 0."""
        self.only_first_correct_count += int((differences < 0).sum())
        self.only_second_correct_count += int((differences > 0).sum())
        if len(differences) and self.labeled_count < MAX_GROUPED_DOCUMENTS:
            self._difference_batches.append(differences)
        self.labeled_count += len(differences)

    def count_wins(self, sample: EffectiveSample) -> tuple[int, int]:
        """Return the number of groups of `sample` on which each model is more accurate than the other.

        If the documents were too many to group, their counts are scaled to the effective size instead.
        """
        stored_count = sum(map(len, self._difference_batches))
        if sample.group_hashes is None or len(sample.group_hashes) != stored_count:
            weight = sample.effective_size / max(self.labeled_count, 1)
            return round(self.only_first_correct_count * weight), round(
                self.only_second_correct_count * weight
            )
        group_ids = np.unique(sample.group_hashes, return_inverse=True)[1]
        group_differences = np.bincount(group_ids, np.concatenate(self._difference_batches))
        return int((group_differences < 0).sum()), int((group_differences > 0).sum())


def compute_sign_test_p_value(win_counts: tuple[int, int]) -> float:
    """Return the two-sided p-value of McNemar's exact test for two models' `win_counts`."""
    if not any(win_counts):
        return 1.0
    return min(2 * float(bdtr(min(win_counts), sum(win_counts), 0.5)), 1.0)
