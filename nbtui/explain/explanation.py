"""Break the scores of one text down into a line for each factor, with exact fractions where possible."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from nbtui.core.arrays import FloatArray, IntArray
from nbtui.explain.contributions import (
    AnalyzedText,
    EntryContributions,
    ExplanationLine,
    build_absent_lines,
    build_embedding_lines,
    build_intercept_lines,
    compute_source_contributions,
    compute_term_contributions,
    find_absent_term_ids,
    get_log_divisor,
)
from nbtui.model.classifier import Classifier
from nbtui.model.decision import resolve_explicit_priors
from nbtui.model.linear import compute_posteriors
from nbtui.text.normalization import TermKind
lazy from nbtui.explain.neighbors import Neighbor, find_nearest_words

MAX_EXPLANATION_LINES = 12
_MAX_EXACT_FACTOR_COUNT = 24
_MAX_READABLE_INTEGER = 10**15  # the largest numerator or denominator that is displayed
_PART_ORDER = ("word", "embedding", "subword")
_MIN_FINITE_LOG = -1e6  # replaces -inf where logs are subtracted

type ExactNumber = int | Fraction  # Integers are not converted, because `Fraction` arithmetic is slow.


@dataclass(frozen=True, eq=False)
class Explanation:
    """The breakdown of one text's scores. The `logs` of `lines` sum to `scores`."""

    analyzed_text: AnalyzedText
    lines: list[ExplanationLine]

    @property
    def classifier(self) -> Classifier:
        return self.analyzed_text.classifier

    @property
    def scores(self) -> FloatArray:
        """The class scores, of shape (class_count,)."""
        return self.analyzed_text.scores[:, 0]

    @cached_property
    def posteriors(self) -> FloatArray:
        """The softmax of `scores`, without calibration."""
        return compute_posteriors(self.scores)

    @property
    def is_weighted_sum(self) -> bool:
        """Whether a score is a sum of learned weights times values, rather than the log of a product."""
        return self.classifier.variant.has_learned_weights

    @property
    def is_itemized(self) -> bool:
        """Whether every line is a power of one fraction."""
        return all(line.numerator_counts is not None for line in self.lines)

    @cached_property
    def sources(self) -> dict[str, FloatArray]:
        """A semi-supervised model's `scores` as a sum over the bias and the sources; otherwise empty."""
        contributions = compute_source_contributions(self.analyzed_text)
        if not contributions:
            return {}
        sources = {"bias": self.classifier.model.intercepts, **contributions}
        decision_rule = self.classifier.decision_rule
        if decision_rule.explicit_priors is not None:
            sources["priors"] = decision_rule.log_prior_offsets
        return sources

    @property
    def expanded_words(self) -> list[str]:
        """The words whose parts are worth listing: the strongest, then those known only by subwords."""
        word_lines = sorted((line for line in self.lines if line.has_subwords), key=self._compute_margin)
        strongest_words = [line.term for line in word_lines[-1:]]
        return list(dict.fromkeys([*strongest_words, *self.analyzed_text.subword_only_words]))

    @cached_property
    def denominator_parts(self) -> list[tuple[int, int]]:
        """For each class, (count, multiple), where its likelihoods' denominator is count + multiple · α."""
        statistics = self.classifier.statistics

        def compute_denominators(alpha: int) -> FloatArray:
            return statistics.variant.compute_denominator(
                statistics.class_token_counts,
                statistics.class_document_counts,
                statistics.vocabulary_size,
                alpha,
            )

        counts = compute_denominators(0)
        multiples = compute_denominators(1) - counts
        return list(zip(counts.astype(int).tolist(), multiples.astype(int).tolist(), strict=True))

    @cached_property
    def exact_joints(self) -> list[Fraction] | None:
        """Each class's product as a fraction. None if it is not itemized, or is too long to read."""
        if not self.is_itemized or sum(line.multiplicity for line in self.lines) > _MAX_EXACT_FACTOR_COUNT:
            return None
        joints = []
        for class_index, score in enumerate(self.scores):
            joint = Fraction(0) if score == -np.inf else self._multiply_fractions(class_index)
            if max(joint.numerator, joint.denominator) > _MAX_READABLE_INTEGER:
                return None
            joints.append(joint)
        return joints

    @cached_property
    def exact_posteriors(self) -> list[Fraction] | None:
        """`exact_joints` normalized to sum to 1. None if they are undefined or too long to read."""
        if not self.exact_joints:
            return None
        total = Fraction(0)
        for joint in self.exact_joints:
            total += joint
            if total.denominator > _MAX_READABLE_INTEGER**4:
                return None  # With many classes it would keep growing, and slow each further addition.
        if not total:
            return None
        posteriors = [joint / total for joint in self.exact_joints]
        is_readable = all(posterior.denominator <= _MAX_READABLE_INTEGER for posterior in posteriors)
        return posteriors if is_readable else None

    @cached_property
    def zero_factor_terms(self) -> dict[str, list[str]]:
        """For each class that a zero factor rules out, the terms that cause it. "no x" is an absent term."""
        ruled_out_indices = np.flatnonzero(self.scores == -np.inf).tolist()
        if not ruled_out_indices:
            return {}
        entry_strings = self.analyzed_text.text_terms.entry_strings
        known_entry_indices = np.flatnonzero(self.analyzed_text.known_entry_mask)
        is_zero_factor = compute_term_contributions(self.analyzed_text) == -np.inf
        terms_by_class = {}
        for class_index in ruled_out_indices:
            terms = [entry_strings[index] for index in known_entry_indices[is_zero_factor[class_index]]]
            if self.classifier.variant.has_absence_factors:
                terms += [f"no {term}" for term in self._find_required_absent_terms(class_index)]
            terms_by_class[self.classifier.classes[class_index]] = terms
        return terms_by_class

    def parts(self, word: str) -> list[ExplanationLine]:
        """Return the lines that sum to the line of `word`: the word itself, its vector, and its subwords.

        The subwords are ordered by how much they separate the top two classes.

        Raises:
            ValueError: If `word` is not a term of the text.
        """
        analyzed_text = self.analyzed_text
        term_index = analyzed_text.terms.index(word)
        entry_indices, fractions = analyzed_text.text_terms.get_term_entries(term_index)
        is_known = analyzed_text.known_entry_mask.take(entry_indices)
        lines = self._entry_contributions.build_lines(entry_indices[is_known], fractions[is_known])
        lines += build_embedding_lines(analyzed_text, np.array([term_index]))
        return sorted(
            lines, key=lambda line: (_PART_ORDER.index(line.kind), -self._compute_margin(line), line.term)
        )

    @cached_property
    def nearest_words(self) -> dict[str, list[Neighbor]]:
        """The nearest training words of each word that training never saw, and that has a line."""
        unseen_words = set(self.analyzed_text.unseen_embedded_words)
        listed_words = dict.fromkeys(line.term for line in self.lines if line.term in unseen_words)
        return {word: find_nearest_words(self.classifier, word) for word in listed_words}

    def get_fraction(self, line: ExplanationLine, class_index: int) -> tuple[ExactNumber, ExactNumber]:
        """Return the unreduced numerator and denominator of `line`, which must have `numerator_counts`."""
        assert line.numerator_counts is not None
        count = int(line.numerator_counts[class_index])
        if line.kind == "prior":
            if self._explicit_priors:
                return self._explicit_priors[class_index].as_integer_ratio()
            return count, self.classifier.statistics.document_count
        if line.explicit_likelihoods is not None:
            return Fraction(str(line.explicit_likelihoods[class_index])), 1
        denominator_count, alpha_multiple = self.denominator_parts[class_index]
        return count + self._exact_alpha, denominator_count + alpha_multiple * self._exact_alpha

    def get_line_divisor(self, log_base: str | None) -> float:
        """Return what `logs` are divided by to display them in `log_base`. A weighted sum is not rescaled."""
        return 1.0 if self.is_weighted_sum else get_log_divisor(log_base)

    @cached_property
    def _entry_contributions(self) -> EntryContributions:
        return EntryContributions(self.analyzed_text)

    @cached_property
    def _explicit_priors(self) -> list[Fraction] | None:
        return resolve_explicit_priors(self.classifier.statistics)

    @cached_property
    def _exact_alpha(self) -> ExactNumber:
        alpha = Fraction(repr(self.classifier.settings.alpha))
        return alpha.numerator if alpha.denominator == 1 else alpha

    def _compute_margin(self, line: ExplanationLine) -> float:
        """Return the absolute difference between what `line` adds to the top two classes."""
        top_logs = np.maximum(line.logs, _MIN_FINITE_LOG)[self.analyzed_text.class_ranking[:2]]
        return float(abs(top_logs[0] - top_logs[-1]))

    def _multiply_fractions(self, class_index: int) -> Fraction:
        numerator_product: ExactNumber = 1
        denominator_product: ExactNumber = 1
        for line in self.lines:
            numerator, denominator = self.get_fraction(line, class_index)
            # As in scoring, a zero that does not rule out its own class is taken as 1.
            numerator_product *= (numerator or 1) ** line.multiplicity
            denominator_product *= (denominator or 1) ** line.multiplicity
        if self.classifier.variant.score_sign < 0:
            return Fraction(denominator_product, numerator_product)
        return Fraction(numerator_product, denominator_product)

    def _find_required_absent_terms(self, class_index: int) -> list[str]:
        """Return the terms that the text lacks although every document of the class has them."""
        statistics = self.classifier.statistics
        cells = statistics.get_class_cells(class_index)
        is_in_every_document = cells.document_counts == statistics.class_document_counts[class_index]
        term_ids = np.intersect1d(cells.terms[is_in_every_document], find_absent_term_ids(self.analyzed_text))
        return sorted(self.classifier.vocabulary.decode_terms(term_ids))


def explain_text(classifier: Classifier, text: str) -> Explanation:
    """Return the explanation of the prediction for `text`."""
    return build_explanation(AnalyzedText.from_text(classifier, text))


def build_explanation(
    analyzed_text: AnalyzedText, max_term_lines: int = MAX_EXPLANATION_LINES
) -> Explanation:
    """Return an explanation with a line for each known term, in which a word includes its parts.

    If there are more than `max_term_lines` known terms, the weakest are summed into the last of those lines.
    """
    classifier = analyzed_text.classifier
    if not classifier.classes:
        return Explanation(analyzed_text, [])
    text_terms = analyzed_text.text_terms
    entries = EntryContributions(analyzed_text)
    term_logs = analyzed_text.add_embedding_contributions(text_terms.sum_by_term(entries.contributions))
    multiplicities = text_terms.counts
    if not classifier.variant.uses_occurrence_counts:
        multiplicities = np.ones_like(multiplicities)

    displayed_indices: IntArray = np.flatnonzero(analyzed_text.known_term_mask)
    omitted_indices = displayed_indices[:0]
    if len(displayed_indices) > max_term_lines:
        ranking = analyzed_text.term_ranking[: len(displayed_indices)]
        displayed_indices, omitted_indices = np.split(ranking, [max_term_lines - 1])
    is_word = np.array([text_terms.terms[index].kind is TermKind.WORD for index in displayed_indices], bool)
    has_parts = is_word & (classifier.settings.subwords or analyzed_text.embedding is not None)
    has_parts |= analyzed_text.embedded_entry_mask.take(displayed_indices)

    lines = build_intercept_lines(classifier)
    lines += [
        ExplanationLine("word", analyzed_text.terms[index], int(multiplicities[index]), term_logs[:, index])
        for index in displayed_indices[has_parts]
    ]
    lines += entries.build_lines(displayed_indices[~has_parts])
    if len(omitted_indices):
        omitted_count = int(multiplicities[omitted_indices].sum())
        omitted_logs = term_logs[:, omitted_indices].sum(axis=1)
        lines.append(ExplanationLine("other words", "", omitted_count, omitted_logs))
    if classifier.variant.has_absence_factors:
        lines += build_absent_lines(analyzed_text, max_term_lines)
    return Explanation(analyzed_text, lines)


def build_full_explanation(analyzed_text: AnalyzedText, max_vocabulary_size: int) -> Explanation:
    """Return an explanation with a line for every known term, every known subword and every vector.

    Absent terms have a line each too, unless the vocabulary is larger than `max_vocabulary_size`.
    """
    classifier = analyzed_text.classifier
    lines = build_intercept_lines(classifier)
    lines += EntryContributions(analyzed_text).build_lines(np.flatnonzero(analyzed_text.known_entry_mask))
    lines += build_embedding_lines(analyzed_text, np.arange(len(analyzed_text.terms)))
    if classifier.variant.has_absence_factors:
        lines += build_absent_lines(analyzed_text, max_vocabulary_size)
    return Explanation(analyzed_text, lines)
