"""Format the factors of a Naive Bayes product as expressions that are exactly true as written.

In each function, `line` is a line of `explanation` that has `numerator_counts`, and `class_index` selects
the class.
"""

import math

from nbtui.explain.contributions import ExplanationLine
from nbtui.explain.explanation import Explanation
from nbtui.report.formatting import RULED_OUT_TEXT, format_decimal, format_unreduced_fraction


def format_likelihood_forms(explanation: Explanation, line: ExplanationLine, class_index: int) -> list[str]:
    """Return equal expressions for the line's probability, longest first: ["(2+1)/(11+1·7)", "3/18"]."""
    assert line.numerator_counts is not None
    classifier = explanation.classifier
    count = int(line.numerator_counts[class_index])
    numerator, denominator = explanation.get_fraction(line, class_index)
    if line.explicit_likelihoods is not None:
        return [format_decimal(numerator)]
    fraction = format_unreduced_fraction(numerator, denominator) if denominator else "0"
    if line.kind == "prior":
        if classifier.settings.priors != "smoothed":
            return [fraction]
        return [f"({count}+1)/({classifier.statistics.document_count}+{len(classifier.classes)})", fraction]
    if not denominator:
        return [fraction]
    alpha = format_decimal(classifier.settings.alpha)
    denominator_count, alpha_multiple = explanation.denominator_parts[class_index]
    denominator_formula = f"({denominator_count}+{alpha}·{alpha_multiple})"
    if line.kind == "absent":
        return [f"1 − ({denominator_count - count}+{alpha})/{denominator_formula}", fraction]
    return [f"({count}+{alpha})/{denominator_formula}", fraction]


def format_factor_probability(explanation: Explanation, line: ExplanationLine, class_index: int) -> str:
    """Return the short form that goes into the product: "3/18", or "1 − 2/5" for an absent term."""
    numerator, denominator = explanation.get_fraction(line, class_index)
    if _is_zero_divisor(explanation, line, class_index):
        return format_unreduced_fraction(1, denominator or 1)
    if line.kind == "absent" and denominator:
        return f"1 − {format_unreduced_fraction(denominator - numerator, denominator)}"
    return format_likelihood_forms(explanation, line, class_index)[-1]


def format_factor(
    explanation: Explanation, line: ExplanationLine, class_index: int, *, show_formula: bool, sign: int = 1
) -> str:
    """Return the line's probability to the power of its multiplicity: "(3/18)^2".

    With `show_formula`, the result is an equation of all the forms. A `sign` of -1 negates the exponent, for
    a factor that divides the score.
    """
    if is_ruled_out_by_other_class(explanation, line, class_index):
        return RULED_OUT_TEXT
    if show_formula and not _is_zero_divisor(explanation, line, class_index):
        forms = format_likelihood_forms(explanation, line, class_index)
    else:
        forms = [format_factor_probability(explanation, line, class_index)]
    exponent = line.multiplicity * sign
    return " = ".join(form if exponent == 1 else f"({form})^{exponent}" for form in forms)


def format_factor_product(explanation: Explanation, class_index: int) -> str:
    """Return the product of all the factors of `explanation`, which must be itemized."""
    factors = [
        format_factor(explanation, line, class_index, show_formula=False) for line in explanation.lines
    ]
    if RULED_OUT_TEXT in factors:
        return "0"
    product = " × ".join(f"({factor})" if "−" in factor else factor for factor in factors) or "1"
    return f"1 / ({product})" if _has_dividing_factors(explanation) else product


def is_ruled_out_by_other_class(explanation: Explanation, line: ExplanationLine, class_index: int) -> bool:
    """Return whether another class has a zero factor that divides its score, which makes that infinite."""
    return _has_dividing_factors(explanation) and bool(line.logs[class_index] == -math.inf)


def _is_zero_divisor(explanation: Explanation, line: ExplanationLine, class_index: int) -> bool:
    """Return whether the score would be divided by zero. Scoring takes such a factor's numerator as 1."""
    return _has_dividing_factors(explanation) and not explanation.get_fraction(line, class_index)[0]


def _has_dividing_factors(explanation: Explanation) -> bool:
    return explanation.classifier.variant.score_sign < 0
