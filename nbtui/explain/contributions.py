"""Compute what each feature of one text contributes to each class's score.

A *term* is a distinct word or n-gram of the text. An *entry* is a term or one of its subwords: the entries
are the terms, followed by the subwords. Scores and contributions are natural logs for Naive Bayes, and
weighted sums for a model with learned weights.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Literal

import numpy as np

from nbtui.core.arrays import Array, BoolArray, FloatArray, IntArray
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.features.vectorizer import TextTerms, list_unknown_words
from nbtui.model.classifier import Classifier
from nbtui.model.decision import Predictions, Verdict
from nbtui.model.embedding_weights import TextEmbedding
from nbtui.model.learned import COUNT_SOURCES, LearnedModel
from nbtui.model.linear import NO_PREDICTION, compute_top_score_mask
from nbtui.model.naive_bayes import LogFactors, ZeroFactors, compute_empty_text_factors
from nbtui.model.statistics import CountStatistics

_INTEGER_TOLERANCE = 1e-9

type LineKind = Literal[
    "prior", "given priors", "bias", "word", "subword", "embedding", "absent", "other words", "other absent"
]


@dataclass(frozen=True, eq=False)
class AnalyzedText:
    """One text with its features, scores and per-term contributions under `classifier`."""

    classifier: Classifier
    text: str
    text_terms: TextTerms
    matrix: DocumentTermMatrix  # one row, with an element for each known entry
    known_entry_mask: BoolArray  # shape (entry_count,)

    @classmethod
    def from_text(cls, classifier: Classifier, text: str) -> AnalyzedText:
        """Tokenize and vectorize `text` with the settings and vocabulary of `classifier`."""
        text_terms = TextTerms.from_text(text, classifier.settings)
        matrix, known_entry_mask = classifier.vectorizer.vectorize_text(text_terms)
        return cls(classifier, text, text_terms, matrix, known_entry_mask)

    def with_classifier(self, classifier: Classifier) -> AnalyzedText:
        """Return the same text under `classifier`. The tokens are reused if only `alpha` differs."""
        if classifier is self.classifier:
            return self
        settings = self.classifier.settings
        if replace(classifier.settings, alpha=settings.alpha) != settings:
            return self.from_text(classifier, self.text)
        matrix, known_entry_mask = classifier.vectorizer.vectorize_text(self.text_terms)
        return AnalyzedText(classifier, self.text, self.text_terms, matrix, known_entry_mask)

    def precompute_properties(self) -> AnalyzedText:
        """Fill the slow cached properties and return `self`, so that a worker thread can bear their cost."""
        _ = self.unknown_words, self.favored_classes, self.term_ranking, self.term_indices
        return self

    def scatter_to_entries(self, values: Array) -> FloatArray:
        """Expand `values` from shape (..., known_entry_count) to (..., entry_count), with 0 if unknown."""
        entry_values = np.zeros((*values.shape[:-1], len(self.known_entry_mask)))
        entry_values[..., self.known_entry_mask] = values
        return entry_values

    @cached_property
    def terms(self) -> list[str]:
        """The distinct terms in order of first occurrence, words before n-grams."""
        return [term.text for term in self.text_terms.terms]

    @cached_property
    def term_indices(self) -> dict[str, int]:
        """The index of each term in `terms`."""
        return {term: index for index, term in enumerate(self.terms)}

    @cached_property
    def unknown_words(self) -> list[str]:
        """The words that contribute nothing of their own."""
        is_known = self.known_entry_mask & ~self.unknown_word_entry_mask
        return list_unknown_words(self.text_terms, is_known | self.embedded_entry_mask)

    @cached_property
    def embedding(self) -> TextEmbedding | None:
        """What each word's vector adds to the scores, if the model has embeddings."""
        scorer = self.classifier.embedding_scorer
        return scorer.score_text(self.text_terms) if scorer else None

    @cached_property
    def embedded_entry_mask(self) -> BoolArray:
        """Which entries are words that have a vector."""
        return self.embedding.entry_mask if self.embedding else np.zeros_like(self.known_entry_mask)

    @cached_property
    def unknown_word_entry_mask(self) -> BoolArray:
        """Which entries are counted as the unknown-word token, if the model has one."""
        return self.classifier.vectorizer.compute_unknown_entry_mask(self.text_terms)

    @property
    def terms_mapped_to_unknown(self) -> list[str]:
        """The terms that are counted as the unknown-word token."""
        return list(compress(self.terms, self.unknown_word_entry_mask))

    @cached_property
    def known_term_mask(self) -> BoolArray:
        """Which terms contribute to the scores, directly or through a subword or a vector."""
        mask: BoolArray = self.text_terms.sum_by_term(self.known_entry_mask | self.embedded_entry_mask) > 0
        return mask

    @property
    def subword_only_words(self) -> list[str]:
        """The words that contribute only through their subwords."""
        is_direct = (self.known_entry_mask | self.embedded_entry_mask)[: len(self.terms)]
        return list(compress(self.terms, self.known_term_mask & ~is_direct))

    @property
    def unseen_embedded_words(self) -> list[str]:
        """The words that training never saw, and that contribute through their vectors."""
        return list(compress(self.terms, self.embedded_entry_mask & ~self.known_entry_mask))

    def add_embedding_contributions(self, term_contributions: FloatArray) -> FloatArray:
        """Return `term_contributions`, of shape (class_count, term_count), plus those of any vectors."""
        return term_contributions + self.embedding.contributions if self.embedding else term_contributions

    @property
    def scores(self) -> FloatArray:
        """The class scores, of shape (class_count, 1)."""
        return self._predictions.scores

    @property
    def decision_scores(self) -> FloatArray:
        """Scores of shape (class_count, 1) whose argmax is the prediction, under thresholds too."""
        return self._predictions.decision_scores

    @property
    def verdict(self) -> Verdict:
        """The prediction for the text, with its unknown words."""
        predictions = self._predictions
        (verdict,) = self.classifier.predict_from_scores(
            predictions.raw_scores, predictions.known_term_counts, predictions.coverages, [self.unknown_words]
        )
        return verdict

    @cached_property
    def contributions(self) -> FloatArray:
        """What each term adds to each score, of shape (class_count, term_count).

        A word's contribution includes those of its subwords and its vector. A zero factor counts as a large
        finite penalty, so that contributions can be compared.
        """
        model = self.classifier.model
        coefficients = model.get_penalized_coefficients(self.matrix.term_ids)
        entry_contributions = coefficients * model.compute_feature_values(self.matrix)
        term_contributions = self.text_terms.sum_by_term(self.scatter_to_entries(entry_contributions))
        return self.add_embedding_contributions(term_contributions)

    @cached_property
    def class_ranking(self) -> list[int]:
        """The class indices: the predicted class, then the others by descending score."""
        scores = self.scores[:, 0]
        is_not_predicted = np.arange(len(scores)) != self._predictions.predicted_indices[0]
        ranking: list[int] = np.lexsort((-scores, is_not_predicted)).tolist()
        return ranking

    @cached_property
    def favored_classes(self) -> IntArray:
        """Which of the top two classes each term favours; `NO_PREDICTION` for an unknown term or a tie."""
        if not self.classifier.classes:
            return np.full(len(self.known_term_mask), NO_PREDICTION)
        is_highest = compute_top_score_mask(self.contributions[self._top_two_classes])
        is_decided = self.known_term_mask & (is_highest.sum(axis=0) == 1)
        return np.where(is_decided, self._top_two_classes.take(is_highest.argmax(axis=0)), NO_PREDICTION)

    @cached_property
    def contribution_margins(self) -> FloatArray:
        """The absolute difference between each term's contributions to the top two classes."""
        margins: FloatArray = np.abs(np.diff(self.contributions[self._top_two_classes], axis=0)).sum(axis=0)
        return margins

    @cached_property
    def term_ranking(self) -> IntArray:
        """The term indices by descending margin, with the unknown terms last."""
        return np.lexsort((-self.contribution_margins.round(9), ~self.known_term_mask))

    @cached_property
    def _predictions(self) -> Predictions:
        return self.classifier.predict_matrix(
            self.matrix, embedding=self.embedding.total if self.embedding else None
        )

    @cached_property
    def _top_two_classes(self) -> IntArray:
        return np.array(self.class_ranking[:2], np.int64)


@dataclass(frozen=True, eq=False)
class ExplanationLine:
    """One summand of the class scores. Every array has shape (class_count,).

    Attributes:
        kind: What the line stands for:
            "prior": the class prior of Naive Bayes.
            "bias": the intercept of a model with learned weights.
            "given priors": the log of each explicit prior over the training prior, where the score has no
                prior to replace.
            "word", "subword": a feature of the text.
            "embedding": the vector of a word of the text.
            "absent": a vocabulary term that the text lacks, in the Bernoulli variant.
            "other words", "other absent": the sum of `multiplicity` factors that have no line of their own.
        term: The feature's string, or "" if the line is not about one feature.
        multiplicity: How many factors the line stands for.
        logs: What the line adds to each class's score.
        numerator_counts: The numerator of the factor before α is added. It is None unless the line is a
            power of one fraction.
        weights: The learned weights, if the model has them. `logs` is `weights` times `value`.
        value: The feature value that `weights` is multiplied by.
        explicit_likelihoods: The likelihoods, if the model is a table of likelihoods.
        is_unknown_word: Whether the factor is that of the unknown-word token.
    """

    kind: LineKind
    term: str
    multiplicity: int
    logs: FloatArray
    numerator_counts: IntArray | None = None
    weights: FloatArray | None = None
    value: float | None = None
    explicit_likelihoods: FloatArray | None = None
    is_unknown_word: bool = False

    @property
    def is_single_feature(self) -> bool:
        """Whether the line is a power of one fraction, or one weight times a value."""
        return self.numerator_counts is not None or self.value is not None

    @property
    def has_subwords(self) -> bool:
        """Whether the line is the sum of a word's contribution and those of its subwords or its vector."""
        return self.kind == "word" and not self.is_single_feature


class EntryContributions:
    """The contribution of each entry of a text, from which its explanation lines are built."""

    def __init__(self, analyzed_text: AnalyzedText) -> None:
        classifier = analyzed_text.classifier
        matrix = analyzed_text.matrix
        self._analyzed_text = analyzed_text
        self._feature_values = classifier.model.compute_feature_values(matrix)
        if classifier.variant.has_learned_weights:
            contributions = classifier.model.get_coefficients(matrix.term_ids) * self._feature_values
        else:
            contributions = compute_term_contributions(analyzed_text)
        self.contributions = analyzed_text.scatter_to_entries(contributions)  # (class_count, entry_count)

    def build_lines(
        self, entry_indices: IntArray, fractions: FloatArray | None = None
    ) -> list[ExplanationLine]:
        """Return a line for each of `entry_indices`, which must be known entries.

        `fractions` is the part of each entry's contribution to include, by default all of it. A word has only
        part of a subword that other words contain too. A non-integer power has no `numerator_counts`.
        """
        analyzed_text = self._analyzed_text
        classifier = analyzed_text.classifier
        statistics = classifier.statistics
        if fractions is None:
            fractions = np.ones(len(entry_indices))
        matrix_indices = (analyzed_text.known_entry_mask.cumsum() - 1).take(entry_indices)
        values = self._feature_values.take(matrix_indices) * fractions
        term_ids = analyzed_text.matrix.term_ids.take(matrix_indices)
        numerator_counts = statistics.compute_numerator_counts(term_ids)
        likelihoods = (
            statistics.compute_likelihoods(term_ids) if statistics.has_explicit_likelihoods else None
        )
        lines = []
        for column, (entry_index, fraction, value) in enumerate(
            zip(entry_indices, fractions, values, strict=True)
        ):
            line = ExplanationLine(
                "word" if entry_index < len(analyzed_text.terms) else "subword",
                analyzed_text.text_terms.entry_strings[entry_index],
                1,
                self.contributions[:, entry_index] * fraction,
                explicit_likelihoods=None if likelihoods is None else likelihoods[:, column],
                is_unknown_word=bool(analyzed_text.unknown_word_entry_mask[entry_index]),
            )
            if classifier.variant.has_learned_weights:
                line = replace(line, weights=(line.logs / value).round(2), value=float(value))
            elif abs(value - round(value)) < _INTEGER_TOLERANCE:
                line = replace(line, multiplicity=round(value), numerator_counts=numerator_counts[:, column])
            lines.append(line)
        return lines


def build_embedding_lines(analyzed_text: AnalyzedText, term_indices: IntArray) -> list[ExplanationLine]:
    """Return a line for the vector of each of `term_indices` that has one."""
    embedding = analyzed_text.embedding
    if embedding is None:
        return []
    counts = analyzed_text.text_terms.counts
    return [
        ExplanationLine(
            "embedding", analyzed_text.terms[index], int(counts[index]), embedding.contributions[:, index]
        )
        for index in term_indices[embedding.entry_mask.take(term_indices)].tolist()
    ]


def build_intercept_lines(classifier: Classifier) -> list[ExplanationLine]:
    """Return the lines that do not depend on the text: the prior, or else any bias and explicit priors."""
    decision_rule = classifier.decision_rule
    if classifier.variant.uses_prior:
        log_priors = np.full(len(classifier.classes), -np.inf)
        np.log(decision_rule.effective_priors, out=log_priors, where=classifier.model.intercepts > -np.inf)
        return [ExplanationLine("prior", "", 1, log_priors, classifier.statistics.class_document_counts)]
    lines = []
    if classifier.variant.has_learned_weights or np.isinf(classifier.model.intercepts).any():
        lines.append(ExplanationLine("bias", "", 1, classifier.model.intercepts))
    if decision_rule.explicit_priors is not None:
        lines.append(ExplanationLine("given priors", "", 1, decision_rule.log_prior_offsets))
    return lines


def build_absent_lines(analyzed_text: AnalyzedText, max_vocabulary_size: int) -> list[ExplanationLine]:
    """Return the Bernoulli factors of the vocabulary terms that the text lacks.

    Each term has a line, in alphabetical order. If the vocabulary is larger than `max_vocabulary_size`, one
    line has their sum, which is computed without visiting each term.
    """
    statistics = analyzed_text.classifier.statistics
    present_ids = analyzed_text.matrix.term_ids
    document_counts = statistics.class_document_counts[:, None]
    absent_count = statistics.vocabulary_size - len(present_ids)

    def sum_absent_factors(factors: LogFactors) -> FloatArray:
        counts = document_counts - statistics.gather_counts(present_ids)
        present_sums: FloatArray = _compute_log_fractions(statistics, counts, factors).sum(axis=1)
        return compute_empty_text_factors(statistics, factors) - present_sums

    if absent_count and statistics.vocabulary_size > max_vocabulary_size:
        logs = _compute_contributions(statistics, sum_absent_factors)
        return [ExplanationLine("other absent", "", absent_count, logs)]
    absent_ids = find_absent_term_ids(analyzed_text)
    counts = document_counts - statistics.gather_counts(absent_ids)
    logs = _compute_contributions(
        statistics, lambda factors: _compute_log_fractions(statistics, counts, factors)
    )
    lines = [
        ExplanationLine("absent", term, 1, logs[:, column], counts[:, column])
        for column, term in enumerate(statistics.vocabulary.decode_terms(absent_ids))
    ]
    return sorted(lines, key=lambda line: line.term)


def find_absent_term_ids(analyzed_text: AnalyzedText) -> IntArray:
    """Return the ids of the vocabulary terms that the text lacks."""
    is_absent = analyzed_text.classifier.statistics.vocabulary_mask.copy()
    is_absent[analyzed_text.matrix.term_ids] = False
    return np.flatnonzero(is_absent)


def compute_term_contributions(analyzed_text: AnalyzedText) -> FloatArray:
    """Return the Naive Bayes log factors of the text, of shape (class_count, known_entry_count).

    Each is multiplied by the entry's multiplicity, and is -inf where a zero factor rules the class out.
    """
    model = analyzed_text.classifier.model
    statistics = analyzed_text.classifier.statistics
    term_ids = analyzed_text.matrix.term_ids
    multiplicities = model.get_multiplicities(analyzed_text.matrix)
    if statistics.has_explicit_likelihoods:
        is_nonzero = statistics.compute_likelihoods(term_ids) > 0
        return np.where(is_nonzero, model.get_coefficients(term_ids) * multiplicities, -np.inf)
    counts = statistics.compute_numerator_counts(term_ids)
    return _compute_contributions(
        statistics, lambda factors: _compute_log_fractions(statistics, counts, factors) * multiplicities
    )


def list_active_sources(classifier: Classifier) -> list[str]:
    """Return the `COUNT_SOURCES` that gave a semi-supervised model any counts; empty for other models."""
    parameters = classifier.semi_supervised_parameters
    if not parameters:
        return []
    class_totals = parameters.totals.expected_counts.values()
    return [
        source for index, source in enumerate(COUNT_SOURCES) if any(totals[index] for totals in class_totals)
    ]


def compute_source_contributions(analyzed_text: AnalyzedText) -> dict[str, FloatArray]:
    """Return what each of `COUNT_SOURCES` adds to the scores, given the sources before it.

    The arrays have shape (class_count,), and they and the intercepts sum to the scores. The result is empty
    unless the model is semi-supervised.
    """
    classifier = analyzed_text.classifier
    parameters = classifier.semi_supervised_parameters
    if not (parameters and classifier.classes):
        return {}
    matrix = analyzed_text.matrix
    feature_values = classifier.model.compute_feature_values(matrix)
    cumulative_scores = [
        LearnedModel(classifier.statistics, stage).get_coefficients(matrix.term_ids) @ feature_values
        for stage in parameters.cumulative_stages
    ]
    return dict(zip(COUNT_SOURCES, np.diff(cumulative_scores, axis=0, prepend=0), strict=True))


def get_log_divisor(log_base: str | None) -> float:
    """Return the divisor that converts a natural log to `log_base`, which is "e", "2", "10" or None."""
    return math.log(int(log_base)) if log_base and log_base != "e" else 1.0


def _compute_contributions(
    statistics: CountStatistics, evaluate_factors: Callable[[LogFactors], FloatArray]
) -> FloatArray:
    """Return what some factors add to each class's score, or -inf where a zero factor rules it out.

    `evaluate_factors` is called with `LogFactors` for the logs and, if α = 0, with `ZeroFactors` to count
    the zero factors.
    """
    log_factors = LogFactors(statistics.variant, statistics.settings.alpha)
    contributions = log_factors.to_class_scores(evaluate_factors(log_factors))
    if log_factors.alpha:
        return contributions
    zero_factors = ZeroFactors(statistics.variant, 0)
    zero_counts = zero_factors.to_class_scores(evaluate_factors(zero_factors))
    return np.where(zero_counts > 0.5, -np.inf, contributions)


def _compute_log_fractions(statistics: CountStatistics, counts: IntArray, factors: LogFactors) -> FloatArray:
    """Return the log likelihoods whose numerator counts are `counts`, of shape (class_count, term_count)."""
    log_denominators = factors.compute_denominator(
        statistics.class_token_counts, statistics.class_document_counts, statistics.vocabulary_size
    )
    log_fractions: FloatArray = factors.compute_numerator(counts) - log_denominators[:, None]
    return log_fractions
