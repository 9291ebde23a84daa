"""Check the answer to an exercise against the model, and diagnose a wrong one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal

from nbtui.core.arrays import FloatArray
from nbtui.core.formatting import LOG_BASES
from nbtui.explain.answer_parser import ParsedAnswer, ParsedFactor
from nbtui.explain.contributions import AnalyzedText, ExplanationLine, get_log_divisor
from nbtui.explain.explanation import Explanation, build_full_explanation
from nbtui.explain.mistakes import list_applicable_mistakes
from nbtui.model.linear import compute_posteriors

_WRONG_LOG_BASE_MISTAKE = "another log base"
_WRONG_CLASS_MISTAKE = "the classes mixed up"
_MAX_ITEMIZED_VOCABULARY_SIZE = 200

type AnswerQuantity = Literal["posterior", "joint", "log"]


@dataclass(frozen=True)
class AnswerMatch:
    """A quantity that equals the answer, either as the model has it or under `mistake`."""

    class_index: int
    quantity: AnswerQuantity
    mistake: str | None = None
    advice: str = ""


@dataclass(frozen=True, eq=False)
class FactorCheck:
    """The difference between the factors of an answer and those of one class, in any order."""

    explanation: Explanation
    class_index: int
    extra_factors: list[ParsedFactor]  # in the answer only
    missing_lines: list[ExplanationLine]  # in the model's product only

    @property
    def difference_count(self) -> int:
        """The number of extra and missing factors, counting a power as that many factors."""
        extra_count = sum(factor.exponent for factor in self.extra_factors)
        missing_count = sum(line.multiplicity for line in self.missing_lines)
        return extra_count + missing_count


@dataclass(frozen=True, eq=False)
class AnswerCheck:
    """The result of `check_answer`."""

    analyzed_text: AnalyzedText
    answer: ParsedAnswer
    log_base: str | None
    matches: list[AnswerMatch]  # the correct match, or else one for each mistake that produces the answer
    checked_mistakes: list[str]  # empty if the answer is correct
    factor_check: FactorCheck | None = None  # only for a wrong product

    @property
    def is_correct(self) -> bool:
        return any(match.mistake is None for match in self.matches)

    @property
    def class_index(self) -> int:
        """The class that the answer most likely refers to."""
        if self.answer.class_index is not None:
            return self.answer.class_index
        if self.matches:
            return self.matches[0].class_index
        if self.factor_check:
            return self.factor_check.class_index
        return self.analyzed_text.class_ranking[0]


def check_answer(analyzed_text: AnalyzedText, answer_text: str, log_base: str | None = None) -> AnswerCheck:
    """Compare an answer with the model's results, and then with those of each known mistake.

    Args:
        analyzed_text: The text that the exercise classifies.
        answer_text: A posterior, a percentage, a joint, its factors or its log, after an optional `LABEL=`.
        log_base: The base that a log must be in. None means e.

    Raises:
        InputError: If `answer_text` cannot be parsed, or its label is not a class.
    """
    classifier = analyzed_text.classifier
    answer = ParsedAnswer.from_text(answer_text, classifier.classes)
    if correct_match := next(
        _iter_matches(analyzed_text, answer, analyzed_text.scores[:, 0], log_base), None
    ):
        return AnswerCheck(analyzed_text, answer, log_base, [correct_match], [])
    factor_check = _check_factors(
        analyzed_text, answer.factors, _list_candidate_classes(analyzed_text, answer)
    )
    if factor_check and not factor_check.difference_count:
        # Every factor is correct, and only their rounding changed the product.
        return AnswerCheck(
            analyzed_text, answer, log_base, [AnswerMatch(factor_check.class_index, "joint")], []
        )
    matches_by_mistake: dict[str | None, AnswerMatch] = {}
    for match in _iter_mistake_matches(analyzed_text, answer, log_base):
        matches_by_mistake.setdefault(match.mistake, match)
    matches = list(matches_by_mistake.values())
    if matches:
        factor_check = _check_factors(analyzed_text, answer.factors, [matches[0].class_index])
    mistake_names = dict.fromkeys(mistake.name for mistake in list_applicable_mistakes(classifier))
    checked_mistakes = [*mistake_names, _WRONG_LOG_BASE_MISTAKE]
    return AnswerCheck(analyzed_text, answer, log_base, matches, checked_mistakes, factor_check)


def _list_candidate_classes(analyzed_text: AnalyzedText, answer: ParsedAnswer) -> list[int]:
    return analyzed_text.class_ranking if answer.class_index is None else [answer.class_index]


def _iter_matches(
    analyzed_text: AnalyzedText, answer: ParsedAnswer, scores: FloatArray, log_base: str | None
) -> Iterator[AnswerMatch]:
    """Yield each quantity that equals `answer` under `scores`, starting with the predicted class."""
    posteriors = compute_posteriors(scores)
    number = answer.number
    has_joints = not analyzed_text.classifier.variant.has_learned_weights
    # No probability exceeds 1, so a larger number may be a percentage without the percent sign.
    posterior_scale = 100 if answer.is_percent or number.value > 1 else 1
    for class_index in _list_candidate_classes(analyzed_text, answer):
        score = Decimal(float(scores[class_index]))
        if has_joints and _matches_joint(answer, score):
            yield AnswerMatch(class_index, "joint")
        if number.is_consistent_with(Decimal(float(posteriors[class_index])) * posterior_scale):
            yield AnswerMatch(class_index, "posterior")
        if not answer.is_percent and number.is_consistent_with(score / Decimal(get_log_divisor(log_base))):
            yield AnswerMatch(class_index, "log")


def _matches_joint(answer: ParsedAnswer, log_joint: Decimal) -> bool:
    if not answer.number.value:  # Every small joint rounds to 0, so 0 matches only an exact zero.
        return log_joint.is_infinite()
    return answer.number.is_consistent_with(log_joint.exp() * (100 if answer.is_percent else 1))


def _iter_mistake_matches(
    analyzed_text: AnalyzedText, answer: ParsedAnswer, log_base: str | None
) -> Iterator[AnswerMatch]:
    classifier = analyzed_text.classifier
    scores = analyzed_text.scores[:, 0]
    for match in _iter_matches(analyzed_text, replace(answer, class_index=None), scores, log_base):
        yield replace(match, mistake=_WRONG_CLASS_MISTAKE, advice="the number is right for that class")
    for mistake in list_applicable_mistakes(classifier):
        advice = mistake.advice.format(V=f"{classifier.statistics.vocabulary_size:,}")
        for match in _iter_matches(analyzed_text, answer, mistake.scorer(analyzed_text), log_base):
            yield replace(match, mistake=mistake.name, advice=advice)
    for other_base in LOG_BASES:
        advice = f"the logs are in base {other_base}, not {log_base or 'e'}"
        for match in _iter_matches(analyzed_text, answer, scores, other_base):
            yield replace(match, mistake=_WRONG_LOG_BASE_MISTAKE, advice=advice)


def _check_factors(
    analyzed_text: AnalyzedText, factors: tuple[ParsedFactor, ...], class_indices: list[int]
) -> FactorCheck | None:
    """Compare `factors` with the closest of `class_indices`. None unless both are products of fractions."""
    variant = analyzed_text.classifier.variant
    if not factors or variant.has_learned_weights or variant.score_sign < 0:
        return None
    explanation = build_full_explanation(analyzed_text, _MAX_ITEMIZED_VOCABULARY_SIZE)
    if not explanation.is_itemized:
        return None
    checks = (_pair_factors(explanation, class_index, factors) for class_index in class_indices)
    return min(checks, key=lambda check: check.difference_count)


def _pair_factors(
    explanation: Explanation, class_index: int, factors: tuple[ParsedFactor, ...]
) -> FactorCheck:
    """Greedily pair `factors` with the lines of equal value, and return what is unpaired on each side."""
    line_values = {line: _evaluate_line(explanation, line, class_index) for line in explanation.lines}
    unpaired_counts = {line: line.multiplicity for line in explanation.lines}
    extra_factors = []
    # The most precise factors go first, so that a coarse decimal does not take another factor's line.
    for factor in sorted(factors, key=lambda factor: factor.number.tolerance):
        remaining_exponent = factor.exponent
        for line, value in line_values.items():
            if factor.number.is_consistent_with(value):
                paired_count = min(remaining_exponent, unpaired_counts[line])
                unpaired_counts[line] -= paired_count
                remaining_exponent -= paired_count
        if remaining_exponent:
            extra_factors.append(replace(factor, exponent=remaining_exponent))
    missing_lines = [replace(line, multiplicity=count) for line, count in unpaired_counts.items() if count]
    return FactorCheck(explanation, class_index, extra_factors, missing_lines)


def _evaluate_line(explanation: Explanation, line: ExplanationLine, class_index: int) -> Decimal:
    numerator, denominator = explanation.get_fraction(line, class_index)
    return Decimal(float(numerator / denominator)) if denominator else Decimal(0)
