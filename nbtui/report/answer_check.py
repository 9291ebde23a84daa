"""Report the result of checking the answer to an exercise, as text or as JSON."""

from typing import Any

from rich.text import Text

from nbtui.explain.answer_check import AnswerCheck, AnswerMatch, FactorCheck
from nbtui.explain.contributions import get_log_divisor
from nbtui.model.linear import compute_posteriors
from nbtui.report.formatting import (
    format_exp_of_log,
    format_log_value,
    format_percent,
    format_truncated_list,
    sanitize_text,
)
from nbtui.report.formulas import format_factor_probability
from nbtui.report.layout import TextLines, render_bold
from nbtui.report.prediction import format_score_header


def render_answer_check(check: AnswerCheck) -> TextLines:
    """Render whether the answer is correct, any mistakes that produce it, and the correct values."""
    answer_text = check.answer.source_text
    if check.is_correct:
        title = f"Right: {answer_text} is {_describe_quantity(check, check.matches[0])}."
        details = []
    else:
        title = f"Not right: {answer_text} differs from the model's answer."
        details = _describe_mistakes(check)
    details.append(_format_correct_values(check))
    return [render_bold(sanitize_text(title)), *(Text(sanitize_text(detail)) for detail in details)]


def serialize_answer_check(check: AnswerCheck) -> dict[str, Any]:
    """Return the `check` object of `classify --check --json`."""
    match = check.matches[0] if check.matches else None
    record = {
        "right": check.is_correct,
        "label": match and check.analyzed_text.classifier.classes[match.class_index],
        "quantity": match and match.quantity,
        "slips": [match.mistake for match in check.matches if match.mistake],
    }
    if factor_check := check.factor_check:
        factors = {
            "extra": _format_extra_factors(factor_check),
            "missing": _format_missing_factors(factor_check),
        }
        return {**record, "factors": factors}
    return record


def _describe_quantity(check: AnswerCheck, match: AnswerMatch) -> str:
    classifier = check.analyzed_text.classifier
    score_name = classifier.variant.score_name
    quantity_names = {
        "posterior": "posterior",
        "joint": score_name,
        "log": score_name if classifier.variant.has_learned_weights else f"log {score_name}",
    }
    return f"the {quantity_names[match.quantity]} of {classifier.classes[match.class_index]}"


def _describe_mistakes(check: AnswerCheck) -> list[str]:
    sentences = [
        f"It is {_describe_quantity(check, match)} with {match.mistake}: {match.advice}."
        for match in check.matches
    ]
    if check.factor_check:
        sentences += _describe_wrong_factors(check.factor_check)
    tried_mistakes = ", ".join(check.checked_mistakes)
    return sentences or [f"None of the usual mistakes gives that number. Tried: {tried_mistakes}."]


def _describe_wrong_factors(check: FactorCheck) -> list[str]:
    extra_factors = _format_extra_factors(check)
    missing_factors = _format_missing_factors(check)
    if len(extra_factors) == len(missing_factors) == 1:
        return [f"Your factor {extra_factors[0]} should be {missing_factors[0]}."]
    groups = {"Not among the model's factors": extra_factors, "Missing from your product": missing_factors}
    return [f"{title}: {format_truncated_list(factors)}." for title, factors in groups.items() if factors]


def _format_extra_factors(check: FactorCheck) -> list[str]:
    return [_append_multiplicity(factor.source_text, factor.exponent) for factor in check.extra_factors]


def _format_missing_factors(check: FactorCheck) -> list[str]:
    label = check.explanation.classifier.classes[check.class_index]
    factors = []
    for line in check.missing_lines:
        events = {"prior": label, "absent": f"no {line.term} | {label}"}
        event = events.get(line.kind, f"{line.term} | {label}")
        probability = format_factor_probability(check.explanation, line, check.class_index)
        factors.append(_append_multiplicity(f"P({event}) = {probability}", line.multiplicity))
    return factors


def _append_multiplicity(factor: str, multiplicity: int) -> str:
    return factor if multiplicity == 1 else f"{factor} ({multiplicity:,} times)"


def _format_correct_values(check: AnswerCheck) -> str:
    classifier = check.analyzed_text.classifier
    score_name = classifier.variant.score_name
    scores = check.analyzed_text.scores[:, 0]
    score = scores[check.class_index]
    values = [f"posterior {format_percent(compute_posteriors(scores)[check.class_index])}"]
    if not classifier.variant.has_learned_weights:
        values.append(f"{score_name} {format_exp_of_log(score)}")
    log_header = format_score_header(score_name, check.log_base or "e")
    values.append(f"{log_header} {format_log_value(score / get_log_divisor(check.log_base))}")
    return f"For {classifier.classes[check.class_index]}: {', '.join(values)}"
