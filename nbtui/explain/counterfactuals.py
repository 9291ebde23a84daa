"""Find what would change a prediction: removing words from the text, or documents from the corpus."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import combinations
from math import comb

import numpy as np

from nbtui.core.arrays import FloatArray, IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.explain.contributions import AnalyzedText
from nbtui.features.dataset import Dataset
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.features.vectorizer import extract_words
from nbtui.model.classifier import Classifier
from nbtui.model.decision import DecisionRule, Predictions, resolve_explicit_priors
from nbtui.model.leave_one_out import DocumentRemovals, LeaveOneOutScorer
from nbtui.model.linear import compute_posteriors, compute_top_score_mask, find_best_classes
from nbtui.text.normalization import NEGATED_PREFIX

_SEARCH_BUDGET_WORDS = 60_000  # summed over the candidate texts of one search, which bounds its time
_BATCH_SIZE_WORDS = 2_000  # between two progress calls, each of which can cancel the search
_MAX_TARGET_CLASSES = 3
_MIN_FINITE_SCORE = -1e6  # replaces -inf where scores are subtracted
_MAX_LOG_ODDS = 1e12  # replaces infinite log odds
_SCORE_TOLERANCE = 1e-9

type _Removal = tuple[str, ...]  # distinct words to remove from a text


@dataclass(frozen=True, eq=False)
class Counterfactual:
    """A set of words whose removal from a text changes its predicted label to `label`."""

    removed_words: tuple[str, ...]  # every occurrence of each is removed
    remaining_text: str
    label: str
    posteriors: FloatArray  # of `remaining_text`, of shape (class_count,)
    is_minimal: bool  # False if a smaller set might exist
    decided_by: str | None = None  # as in `Verdict`


@dataclass(frozen=True, eq=False)
class DocumentInfluence:
    """The effect on one prediction of removing one training document."""

    document_index: int  # in the dataset
    log_odds_change: float  # of the class that is predicted with the document present
    label: str | None  # the prediction without the document
    posteriors: FloatArray  # without the document, of shape (class_count,)


def find_counterfactual(
    analyzed_text: AnalyzedText, progress: ProgressCallback = ignore_progress
) -> Counterfactual | None:
    """Find the fewest words whose removal changes the prediction.

    Where word contributions are additive, greedily removing the strongest is provably minimal. Otherwise the
    greedy result is improved by an exhaustive search of smaller sets, within a budget.

    Returns None if the prediction is a tie or no such words were found. `progress` may raise to cancel.
    """
    classifier = analyzed_text.classifier
    if len(classifier.classes) < 2 or compute_top_score_mask(analyzed_text.decision_scores).sum() != 1:
        return None
    search = _CounterfactualSearch(analyzed_text, progress)
    is_additive = _has_additive_words(classifier)
    greedy_result = search.find_first(search.propose_removals(is_additive), is_minimal=is_additive)
    if is_additive:
        return greedy_result
    words = search.distinct_words
    max_size = len(greedy_result.removed_words) - 1 if greedy_result else len(words)
    candidate_count = 0
    for size in range(1, max_size + 1):
        candidate_count += comb(len(words), size)
        if candidate_count > search.max_candidate_count:
            return greedy_result
        if smaller_result := search.find_first(list(combinations(words, size)), is_minimal=True):
            return smaller_result
    return greedy_result and search.find_first([greedy_result.removed_words], is_minimal=True)


def find_influential_documents(
    classifier: Classifier,
    dataset: Dataset,
    query_matrix: DocumentTermMatrix,
    max_count: int,
    progress: ProgressCallback = ignore_progress,
) -> list[DocumentInfluence]:
    """Find the training documents whose removal changes the log odds of a prediction most.

    The influence is exact leave-one-out, by subtracting each document from the counts. The result is empty
    for a model with learned weights, which would have to be refitted for each document.

    Args:
        classifier: A model that was trained on exactly `dataset`.
        dataset: The training documents.
        query_matrix: The one-row feature matrix of the text that is predicted.
        max_count: The maximum number of documents to return, by descending absolute influence.
        progress: Called once for each batch of documents.
    """
    if len(classifier.classes) < 2 or classifier.variant.has_learned_weights:
        return []
    predictions = classifier.predict_matrix(query_matrix)
    predicted_index = int(predictions.predicted_indices[0])
    if predicted_index < 0:
        return []
    class_indices = classifier.statistics.get_class_indices(dataset.labels)
    log_odds = _compute_log_odds(predictions.scores, predicted_index)
    get_held_out_rule = cache(partial(_build_held_out_rule, classifier))
    influences: list[DocumentInfluence] = []
    for rows, matrix in dataset.iter_batches():
        progress("Weighing each document", rows.start / len(dataset))
        batch_classes = class_indices[rows].tolist()
        removals = DocumentRemovals.from_labels(class_indices[rows])
        # Column j of these has the query's scores without document j of the batch.
        raw_scores = LeaveOneOutScorer(classifier.statistics, matrix, removals).compute_query_scores(
            query_matrix
        )
        scores = raw_scores
        if classifier.decision_rule.explicit_priors is not None:
            offsets = {index: get_held_out_rule(index).log_prior_offsets for index in set(batch_classes)}
            scores = raw_scores + np.array([offsets[index] for index in batch_classes]).T
        changes = np.where(class_indices[rows] >= 0, _compute_log_odds(scores, predicted_index) - log_odds, 0)
        min_change = abs(influences[-1].log_odds_change) if len(influences) == max_count else _SCORE_TOLERANCE
        columns = np.flatnonzero(np.abs(changes) > min_change)
        for column in columns[np.argsort(-np.abs(changes[columns]), kind="stable")[:max_count]].tolist():
            rule = get_held_out_rule(batch_classes[column])
            (label,) = Predictions(
                rule, raw_scores[:, [column]], predictions.known_term_counts, predictions.coverages
            ).labels
            posteriors = compute_posteriors(scores[:, column])
            influences.append(
                DocumentInfluence(rows.start + column, float(changes[column]), label, posteriors)
            )
        influences = sorted(influences, key=lambda influence: -abs(influence.log_odds_change))[:max_count]
    return influences


class _CounterfactualSearch:
    """Proposes sets of words to remove from one text, and tests them by classifying the remaining words."""

    def __init__(self, analyzed_text: AnalyzedText, progress: ProgressCallback) -> None:
        classifier = analyzed_text.classifier
        self._analyzed_text = analyzed_text
        self._progress = progress
        self._predicted_index = int(find_best_classes(analyzed_text.decision_scores)[0])
        self._words = extract_words(analyzed_text.text, classifier.settings)
        self.distinct_words = list(dict.fromkeys(self._words))
        text_size = max(len(self._words), len(analyzed_text.matrix.term_ids) // 2) + 1
        self.max_candidate_count = max(4, 2 * _SEARCH_BUDGET_WORDS // (text_size * len(classifier.classes)))

    def propose_removals(self, is_additive: bool) -> list[_Removal]:
        """Return greedy removals towards the classes that are easiest to reach, smallest first."""
        contributions = self._analyzed_text.contributions
        scores = np.maximum(self._analyzed_text.scores[:, 0], _MIN_FINITE_SCORE)
        term_indices, word_indices = self._pair_terms_with_words()
        targets = []
        for target_index in set(range(len(scores))) - {self._predicted_index}:
            term_margins = contributions[self._predicted_index] - contributions[target_index]
            word_margins = np.bincount(word_indices, term_margins[term_indices], len(self.distinct_words))
            order = np.argsort(-word_margins, kind="stable")[: np.count_nonzero(word_margins > 0)]
            score_margin = scores[self._predicted_index] - scores[target_index] - _SCORE_TOLERANCE
            required_size = 1 + int(np.searchsorted(word_margins[order].cumsum(), score_margin))
            is_unreachable = required_size > len(order)
            targets.append((is_unreachable, required_size, [self.distinct_words[index] for index in order]))
        removals = dict.fromkeys(
            tuple(ranked_words[:size])
            for _, required_size, ranked_words in sorted(targets)[:_MAX_TARGET_CLASSES]
            for size in self._list_removal_sizes(required_size, len(ranked_words), is_additive)
        )
        return sorted(removals, key=len)

    def find_first(self, removals: Sequence[_Removal], *, is_minimal: bool) -> Counterfactual | None:
        """Return the first of `removals` that changes the prediction, marked with `is_minimal`."""
        batch_size = _BATCH_SIZE_WORDS // max(len(self._words), 1) + 1
        for start in range(0, len(removals), batch_size):
            self._progress("Looking for a flip", None)
            if counterfactual := self._find_first_in_batch(removals[start : start + batch_size], is_minimal):
                return counterfactual
        return None

    def _pair_terms_with_words(self) -> IntArray:
        """Return two rows: the index of a term, and the index in `distinct_words` of a word in that term."""
        word_indices = {word: index for index, word in enumerate(self.distinct_words)}
        pairs = [
            (term_index, word_indices[word])
            for term_index, term in enumerate(self._analyzed_text.text_terms.terms)
            for word in {word.removeprefix(NEGATED_PREFIX) for word in term.words}
            if word in word_indices
        ]
        return np.array(pairs, np.int64).reshape(-1, 2).T

    def _list_removal_sizes(self, required_size: int, max_size: int, is_additive: bool) -> list[int]:
        if not max_size:
            return []
        if is_additive:
            # Removing `required_size` words may only produce a tie.
            return [size for size in (required_size, required_size + 1) if size <= max_size]
        size_count = max(2, min(max_size, self.max_candidate_count // _MAX_TARGET_CLASSES))
        sizes = np.geomspace(1, max_size, size_count).round().astype(int).tolist()
        return sorted({*sizes, min(required_size, max_size)})

    def _find_first_in_batch(self, removals: Sequence[_Removal], is_minimal: bool) -> Counterfactual | None:
        classifier = self._analyzed_text.classifier
        texts = [
            " ".join(word for word in self._words if word not in removed_words)
            for removed_words in map(set, removals)
        ]
        batches = list(classifier.iter_predictions(texts))
        predictions = classifier.predict_from_scores(
            np.hstack([batch.raw_scores for batch in batches]),
            np.hstack([batch.known_term_counts for batch in batches]),
            np.hstack([batch.coverages for batch in batches]),
        )
        is_unchanged = compute_top_score_mask(predictions.decision_scores)[self._predicted_index]
        changed_indices = np.flatnonzero((predictions.predicted_indices >= 0) & ~is_unchanged)
        if not len(changed_indices):
            return None
        index = int(changed_indices[0])
        return Counterfactual(
            removed_words=removals[index],
            remaining_text=texts[index],
            label=classifier.classes[predictions.predicted_indices[index]],
            posteriors=predictions.posteriors[:, index],
            is_minimal=is_minimal,
            decided_by=predictions.decided_by[index],
        )


def _has_additive_words(classifier: Classifier) -> bool:
    """Return whether removing a word changes the decision by exactly that word's contribution."""
    settings = classifier.settings
    return (
        settings.ngrams == 1
        and settings.alpha > 0
        and not (settings.negation or settings.subwords or settings.has_learned_weights)
        and classifier.decision_rule.is_score_argmax
    )


def _build_held_out_rule(classifier: Classifier, class_index: int) -> DecisionRule:
    """Return the decision rule with one document fewer in a class, which changes the prior offsets."""
    rule = classifier.decision_rule
    if rule.explicit_priors is None:
        return rule
    is_held_out_class = np.arange(len(classifier.classes)) == class_index
    document_counts = classifier.statistics.class_document_counts - is_held_out_class
    return replace(
        rule,
        training_priors=document_counts / document_counts.sum(),
        explicit_priors=np.array(resolve_explicit_priors(classifier.statistics, document_counts), float),
    )


def _compute_log_odds(scores: FloatArray, class_index: int) -> FloatArray:
    """Return the log odds of one class against the rest, for each column of `scores`."""
    class_scores = scores[class_index]
    other_scores = np.logaddexp.reduce(np.delete(scores, class_index, axis=0), axis=0)
    log_odds = np.full(len(class_scores), -np.inf)
    np.subtract(class_scores, other_scores, out=log_odds, where=class_scores > -np.inf)
    clipped_log_odds: FloatArray = np.clip(log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    return clipped_log_odds
