"""Decide which terms can name a topic, and rank them for each topic."""

import numpy as np

from nbtui.core.arrays import Array

_TERMS_PER_TOPIC = 10
_MAX_CANDIDATE_TERMS = 5 * _TERMS_PER_TOPIC
_SMOOTHING = 0.1
_MIN_STEM_LENGTH = 4
_MAX_SUFFIX_LENGTH = 3
# Function words co-occur because of a text's grammar, and not because of its subject.
_STOP_WORD_TEXT = """
a about after again all also am an and any are as at be because been before being but by can can't cannot
could did didn't do does doesn't don't even for from get got had has have he her here him his how i i'd i'll
i'm i've if in into is isn't it it's its just me more much my no not of off on one only or other our out
please really she should so some still than that that's the their them then there these they this those to too
up us very was we were what what's when where which who why will with would you your
"""
_STOP_WORDS = frozenset(_STOP_WORD_TEXT.split())


def is_content_word(word: str) -> bool:
    """Return whether `word` is not a stop word, a number or a single ASCII character."""
    is_ascii_character = len(word) == 1 and word.isascii()
    return not is_ascii_character and word.casefold() not in _STOP_WORDS and any(map(str.isalpha, word))


def is_character_bigram(term: str) -> bool:
    """Return whether `term` is two characters, which approximates a word in a script without spaces."""
    tokens = term.split()
    return len(tokens) == 2 and all(len(token) == 1 and not token.isascii() for token in tokens)


def select_distinctive_terms(terms: list[str], frequencies: Array, corpus_frequencies: Array) -> list[str]:
    """Rank terms by their contribution to the Kullback-Leibler divergence of a topic from the other texts.

    Args:
        terms: The candidates.
        frequencies: For each of `terms`, the number of the topic's documents that contain it.
        corpus_frequencies: The same for all documents, including the topic's.
    """
    smoothed_frequencies = frequencies + _SMOOTHING
    other_frequencies = corpus_frequencies - frequencies + _SMOOTHING
    log_ratios = np.log(smoothed_frequencies * other_frequencies.sum())
    log_ratios -= np.log(other_frequencies * smoothed_frequencies.sum())
    scores = frequencies * log_ratios * (frequencies >= min(frequencies.max(initial=0), 2))
    order = np.argsort(-scores, kind="stable")[:_MAX_CANDIDATE_TERMS]
    selected_terms: list[str] = []
    for index in order[scores[order] > 0].tolist():
        if not any(_are_redundant(terms[index], term) for term in selected_terms):
            selected_terms.append(terms[index])
    return [term.replace(" ", "") for term in selected_terms[:_TERMS_PER_TOPIC]]


def _are_redundant(first: str, second: str) -> bool:
    """Return whether two words differ only in a suffix, or two character bigrams overlap."""
    if " " in first:
        return not set(first.split()).isdisjoint(second.split())
    shorter, longer = sorted((first, second), key=len)
    stem = shorter[: max(len(shorter) - 1, _MIN_STEM_LENGTH)]
    max_suffix_length = _MAX_SUFFIX_LENGTH if len(stem) >= _MIN_STEM_LENGTH else 1
    return longer.startswith(stem) and len(longer) - len(shorter) <= max_suffix_length
