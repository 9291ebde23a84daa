"""Describe a model's formula and conventions, which a reader needs in order to check an explanation."""

from collections.abc import Iterator

from nbtui.core.formatting import format_list
from nbtui.explain.explanation import Explanation
from nbtui.model.classifier import Classifier
from nbtui.report.formatting import format_decimal, format_log_name
from nbtui.text.vocabulary import UNKNOWN_WORD

_PRIOR_DESCRIPTIONS = {
    "corpus": "The priors are the classes' shares of the documents.",
    "uniform": "The priors are uniform: 1 / classes.",
    "smoothed": "The priors are smoothed: (documents in class + 1) / (documents + classes).",
}


def format_breakdown_notes(explanation: Explanation, log_base: str | None) -> list[str]:
    """Return the notes above the breakdown table on screen. They omit the default conventions."""
    classifier = explanation.classifier
    notes = [format_model_formula(classifier)]
    if not explanation.is_weighted_sum:
        notes.append(_describe_factors(explanation, log_base))
    has_equal_table_priors = classifier.statistics.is_from_table and classifier.variant.uses_prior
    if classifier.settings.priors != "corpus" or has_equal_table_priors:
        notes.append(describe_priors(classifier))
    return [*notes, *iter_convention_notes(explanation, log_base)]


def format_model_formula(classifier: Classifier) -> str:
    """Return the formula of a likelihood or, with learned weights, of a score."""
    variant = classifier.variant
    if classifier.statistics.has_explicit_likelihoods:
        return "P(word | class) is as the table gives it"
    if variant.has_learned_weights:
        return f"score = {variant.formula}"
    if variant.score_sign < 0:
        return f"P(word | not class) = {variant.formula}; each one divides the score"
    return f"P(word | class) = {variant.formula}"


def format_smoothing_parameters(classifier: Classifier) -> str:
    """Return the values of α and V in a Naive Bayes formula."""
    statistics = classifier.statistics
    alpha = format_decimal(classifier.settings.alpha)
    smoothing = "No smoothing" if statistics.has_explicit_likelihoods else f"α = {alpha}"
    return f"{smoothing}, V = {statistics.vocabulary_size:,}"


def describe_priors(classifier: Classifier) -> str:
    priors = classifier.settings.priors
    if priors == "corpus" and classifier.statistics.is_from_table:
        return "The priors are equal, because a table of words has no documents."
    return _PRIOR_DESCRIPTIONS[priors] if isinstance(priors, str) else "The priors are given."


def describe_log_base(log_base: str | None) -> str:
    return "natural log" if log_base in (None, "e") else f"base-{log_base} log"


def iter_convention_notes(explanation: Explanation, log_base: str | None) -> Iterator[str]:
    """Yield a sentence for each convention of the lines that the model's formula does not state."""
    settings = explanation.classifier.settings
    variant = explanation.classifier.variant
    if explanation.is_weighted_sum:
        feature_block = "whole terms, or of its subwords" if settings.subwords else "terms"
        yield f"A term's value is its scale over √(Σ scale²) of the text's {feature_block}."
    if settings.embeddings:
        yield "A word's embedding adds class weights · its vector / the length of the text's summed vectors."
    if settings.is_semi_supervised:
        yield "Under the total is where it came from: what each source adds to those above it."
    if variant.has_absence_factors:
        yield "A word that the text lacks gives 1 − P(word | class)."
    if settings.vocabulary:
        yield "The vocabulary is given: V counts its words, seen or not, and no others."
    if settings.unknown_word:
        yield f"V includes {UNKNOWN_WORD}, which every unknown word counts as."
    if variant.score_sign < 0 and not settings.alpha:
        yield "A count of 0 rules out the other classes, and is taken as 1 for its own."
    if any(line.kind == "given priors" for line in explanation.lines):
        log_name = format_log_name(None if explanation.is_weighted_sum else log_base)
        yield f"The given priors add {log_name}(prior / the class's share of the corpus)."
    if any(line.has_subwords for line in explanation.lines) and settings.embeddings:
        subwords = ", its subwords" if settings.subwords else ""
        yield f"A word's line is the sum of its own term{subwords} and its embedding."
    elif any(line.has_subwords for line in explanation.lines):
        yield "A word's line is the sum of its own vote and those of its subwords."


def iter_tokenization_notes(classifier: Classifier, max_word_count: int) -> Iterator[str]:
    """Yield a sentence for each rule that turns a text into terms. Lists end after `max_word_count` words."""
    settings = classifier.settings
    if classifier.variant.uses_occurrence_counts:
        yield "A word counts each time that it occurs."
    else:
        yield "A word counts once in a text, however often it occurs."
    yield "Case is kept." if settings.keep_case else "Case is folded."
    yield "Punctuation marks are tokens." if settings.punctuation else "Punctuation is dropped."
    if settings.negation:
        yield "Words from a negation to the next punctuation are marked with NOT_."
    if settings.ngrams > 1:
        yield f"Runs of up to {settings.ngrams} words are terms too."
    if settings.subwords:
        yield "Runs of 2 to 5 characters inside a word are terms too."
    if settings.min_count > 1:
        yield f"Terms seen fewer than {settings.min_count} times are left out."
    if settings.ignore:
        yield f"Stop words, which are left out: {format_list(list(settings.ignore), max_word_count)}"
    if settings.embeddings:
        yield "A word also has a pretrained vector, which counts each time, even outside the vocabulary."
    elif not (settings.subwords or settings.unknown_word):
        yield "A word outside the vocabulary is ignored."
    for label, keywords in settings.keywords:
        yield f"Keywords of {label}: {format_list(list(keywords), max_word_count)}"


def _describe_factors(explanation: Explanation, log_base: str | None) -> str:
    """Return the smoothing parameters and, if the table has logs, how to read them."""
    parameters = format_smoothing_parameters(explanation.classifier)
    if explanation.exact_joints and not log_base:
        return parameters
    log_name = describe_log_base(log_base)
    if explanation.classifier.settings.subwords:
        log_note = f"Each line adds a {log_name} to the score; it is after the arrow where there is one."
    else:
        log_note = f"After each arrow is the {log_name} that the line adds to the score."
    return f"{parameters}. {log_note}"
