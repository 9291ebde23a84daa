"""Common mistakes in calculating Naive Bayes by hand, each with the scores that it produces."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nbtui.core.arrays import Array, FloatArray
from nbtui.explain.contributions import AnalyzedText
from nbtui.model.classifier import Classifier
from nbtui.model.statistics import CountStatistics

type MistakeScorer = Callable[[AnalyzedText], FloatArray]  # The scores have shape (class_count,).


@dataclass(frozen=True)
class Mistake:
    """One way to miscalculate the scores."""

    name: str  # shared by the forms of one mistake
    advice: str  # a format string, in which {V} is the vocabulary size
    is_applicable: Callable[[CountStatistics], bool]
    scorer: MistakeScorer


def list_applicable_mistakes(classifier: Classifier) -> list[Mistake]:
    """Return the mistakes that are possible with `classifier`. Learned weights are not calculated by hand."""
    if classifier.variant.has_learned_weights:
        return []
    return [mistake for mistake in _MISTAKES if mistake.is_applicable(classifier.statistics)]


def _has_prior(statistics: CountStatistics) -> bool:
    return statistics.variant.uses_prior


def _has_empirical_prior(statistics: CountStatistics) -> bool:
    return statistics.variant.uses_prior and not statistics.is_from_table


def _is_smoothed(statistics: CountStatistics) -> bool:
    return statistics.settings.alpha > 0 and not statistics.has_explicit_likelihoods


def _has_vocabulary_size_in_denominator(statistics: CountStatistics) -> bool:
    return _is_smoothed(statistics) and not statistics.variant.has_absence_factors


def _has_class_tokens_in_denominator(statistics: CountStatistics) -> bool:
    variant = statistics.variant
    return not (
        variant.has_absence_factors or variant.has_pooled_counts or statistics.has_explicit_likelihoods
    )


def _ignores_unknown_words(statistics: CountStatistics) -> bool:
    return _is_smoothed(statistics) and not statistics.settings.unknown_word


def _substitute_priors(compute_priors: Callable[[CountStatistics], Array | float]) -> MistakeScorer:
    def compute_scores(analyzed_text: AnalyzedText) -> FloatArray:
        classifier = analyzed_text.classifier
        with np.errstate(divide="ignore"):
            priors = compute_priors(classifier.statistics)
            offsets: FloatArray = np.log(priors / classifier.decision_rule.effective_priors)
        return analyzed_text.scores[:, 0] + offsets

    return compute_scores


def _substitute_vocabulary_size(compute_size: Callable[[CountStatistics], Array | int]) -> MistakeScorer:
    def compute_scores(analyzed_text: AnalyzedText) -> FloatArray:
        statistics = analyzed_text.classifier.statistics
        denominators = _compute_denominators(statistics, compute_size(statistics))
        return _score_with_denominators(analyzed_text, denominators)

    return compute_scores


def _substitute_token_counts(compute_counts: Callable[[CountStatistics], Array]) -> MistakeScorer:
    def compute_scores(analyzed_text: AnalyzedText) -> FloatArray:
        statistics = analyzed_text.classifier.statistics
        denominators = statistics.denominators - statistics.class_token_counts + compute_counts(statistics)
        return _score_with_denominators(analyzed_text, denominators)

    return compute_scores


def _substitute_settings(**changes: Any) -> MistakeScorer:
    def compute_scores(analyzed_text: AnalyzedText) -> FloatArray:
        classifier = analyzed_text.classifier
        changed_classifier = Classifier.from_counts(
            classifier.counts, replace(classifier.settings, **changes)
        )
        return analyzed_text.with_classifier(changed_classifier).scores[:, 0]

    return compute_scores


def _include_unknown_words(compute_size_increase: Callable[[int], int]) -> MistakeScorer:
    """Score each unknown word as a term with count 0.

    `compute_size_increase` maps the number of distinct unknown words to what is added to the vocabulary size.
    """

    def compute_scores(analyzed_text: AnalyzedText) -> FloatArray:
        statistics = analyzed_text.classifier.statistics
        variant = statistics.variant
        unknown_counts = analyzed_text.text_terms.counts[~analyzed_text.known_entry_mask]
        factor_count = unknown_counts.sum() if variant.uses_occurrence_counts else len(unknown_counts)
        vocabulary_size = statistics.vocabulary_size + compute_size_increase(len(unknown_counts))
        denominators = _compute_denominators(statistics, vocabulary_size)
        if not denominators.all():
            return analyzed_text.scores[:, 0]
        log_likelihoods: FloatArray = np.log(statistics.settings.alpha / denominators)
        unknown_logs: FloatArray = variant.score_sign * factor_count * log_likelihoods
        return _score_with_denominators(analyzed_text, denominators) + unknown_logs

    return compute_scores


def _score_each_term_once(analyzed_text: AnalyzedText) -> FloatArray:
    matrix = replace(analyzed_text.matrix, counts=np.ones_like(analyzed_text.matrix.counts))
    return analyzed_text.classifier.predict_matrix(matrix).scores[:, 0]


def _score_with_denominators(analyzed_text: AnalyzedText, denominators: FloatArray) -> FloatArray:
    """Return the scores with other likelihood denominators. A class is unchanged if either of its is 0."""
    classifier = analyzed_text.classifier
    correct_denominators = classifier.statistics.denominators
    factor_count = classifier.model.get_multiplicities(analyzed_text.matrix).sum()
    is_defined = (denominators > 0) & (correct_denominators > 0)
    ratios = np.divide(correct_denominators, denominators, out=np.ones(len(denominators)), where=is_defined)
    offsets: FloatArray = classifier.variant.score_sign * factor_count * np.log(ratios)
    return analyzed_text.scores[:, 0] + offsets


def _compute_denominators(statistics: CountStatistics, vocabulary_size: Array | int) -> FloatArray:
    return statistics.variant.compute_denominator(
        statistics.class_token_counts,
        statistics.class_document_counts,
        vocabulary_size,
        statistics.settings.alpha,
    )


def _compute_smoothed_priors(statistics: CountStatistics) -> Array:
    return (statistics.class_document_counts + 1) / (statistics.document_count + len(statistics.classes))


def _compute_token_proportions(statistics: CountStatistics) -> Array:
    return statistics.class_token_counts / max(int(statistics.class_token_counts.sum()), 1)


def _count_distinct_terms_by_class(statistics: CountStatistics) -> Array:
    class_cells = map(statistics.get_class_cells, range(len(statistics.classes)))
    return np.array([statistics.vocabulary_mask.take(cells.terms).sum() for cells in class_cells])


_MISTAKES = (
    Mistake(
        "the prior left out", "the product starts with P(class)", _has_prior, _substitute_priors(lambda _: 1)
    ),
    Mistake(
        "equal priors",
        "each class has its own prior, not 1 / classes",
        _has_prior,
        _substitute_priors(lambda statistics: 1 / len(statistics.classes)),
    ),
    Mistake(
        "smoothed priors",
        "1 was added to each class's number of documents",
        _has_empirical_prior,
        _substitute_priors(_compute_smoothed_priors),
    ),
    Mistake(
        "priors from tokens",
        "a prior counts documents, not words",
        _has_empirical_prior,
        _substitute_priors(_compute_token_proportions),
    ),
    Mistake(
        "no smoothing",
        "α is added to every count, so no factor is 0",
        _is_smoothed,
        _substitute_settings(alpha=0.0),
    ),
    Mistake(
        "V left out of the denominator",
        "α is added for each of the V = {V} terms, so α·V belongs below the line",
        _has_vocabulary_size_in_denominator,
        _substitute_vocabulary_size(lambda _: 0),
    ),
    Mistake(
        "V counted per class",
        "all classes share one vocabulary, so V = {V} for each",
        _has_vocabulary_size_in_denominator,
        _substitute_vocabulary_size(_count_distinct_terms_by_class),
    ),
    Mistake(
        "V counted with repeats",
        "V counts each term once, so it is {V}",
        _has_vocabulary_size_in_denominator,
        _substitute_vocabulary_size(lambda statistics: int(statistics.class_token_counts.sum())),
    ),
    Mistake(
        "documents in place of tokens",
        "the denominator counts the words in the class, not its documents",
        lambda statistics: _has_class_tokens_in_denominator(statistics) and not statistics.is_from_table,
        _substitute_token_counts(lambda statistics: statistics.class_document_counts),
    ),
    Mistake(
        "the tokens of all classes",
        "the denominator counts the words of this class only",
        _has_class_tokens_in_denominator,
        _substitute_token_counts(lambda statistics: statistics.class_token_counts.sum(keepdims=True)),
    ),
    Mistake(
        "the other class's tokens",
        "the denominator counts the words of this class",
        lambda statistics: _has_class_tokens_in_denominator(statistics) and len(statistics.classes) == 2,
        _substitute_token_counts(lambda statistics: statistics.class_token_counts[::-1]),
    ),
    Mistake(
        "repeats counted once",
        "a word is a factor each time that the text has it",
        lambda statistics: statistics.variant.uses_occurrence_counts,
        _score_each_term_once,
    ),
    Mistake(
        "repeats counted once",
        "counting a word once in each document is the binary variant",
        lambda statistics: statistics.variant.name == "multinomial" and not statistics.is_from_table,
        _substitute_settings(variant="binary"),
    ),
    *(
        Mistake(
            "unknown words counted",
            "a word outside the vocabulary is left out, and V stays {V}",
            _ignores_unknown_words,
            _include_unknown_words(compute_size_increase),
        )
        # V is unchanged, gains one token for all unknown words, or gains one for each.
        for compute_size_increase in (lambda _: 0, lambda count: min(count, 1), lambda count: count)
    ),
)
