"""Compact models, which list only the terms that contribute and reveal no stop word."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nbtui.core.label_options import LabelKeywords
from nbtui.model.classifier import Classifier, select_column_options
from nbtui.model.counts import ClassTermCounts, CountAccumulator
from nbtui.model.learned import LearnedParameters
from nbtui.model.settings import Settings, tokenize_keyword
from nbtui.text.normalization import NEGATED_PREFIX
from nbtui.text.vocabulary import (
    Vocabulary,
    get_base_placeholder,
    get_redacted_bases,
    get_stop_words,
    make_placeholder,
    normalize_term,
    redact_word,
)


def compact_classifier(classifier: Classifier) -> Classifier:
    """Return a model with the same predictions, without its masked terms and the name of its corpus.

    Where a prediction depends on an ignored word, a placeholder stands for it.
    """
    counts = classifier.counts.filter_terms(classifier.statistics.vocabulary_mask)
    has_all_terms = len(counts.corpus_counts.base_table) == len(classifier.counts.corpus_counts.merged_table)
    settings = _redact_settings(classifier)
    parameters = classifier.learned_parameters
    if redacted_bases := get_redacted_bases(settings.ignore):
        counts, parameters = _redact_terms(counts, parameters, redacted_bases)
    compact_model = Classifier.from_counts(
        counts, settings, classifier.calibration, learned_parameters=parameters
    )
    # Document hashes depend on the omitted words too, and could confirm a guess at one.
    keeps_sketch = not classifier.settings.ignore and has_all_terms
    return compact_model.with_provenance(
        column_options=select_column_options(classifier.provenance.read_options),
        sketch=classifier.provenance.sketch if keeps_sketch else None,
    )


def _redact_settings(classifier: Classifier) -> Settings:
    """Return settings whose `ignore` has only the placeholders that predictions need."""
    settings = classifier.settings
    if not settings.ignore:
        return settings
    stop_words = set(get_stop_words(settings))
    fixed_words = [normalize_term(word, settings) for word in settings.vocabulary]
    # An empty list would mean that there is no fixed vocabulary.
    fixed_words = [word for word in fixed_words if word not in stop_words] or fixed_words
    placeholders = set(map(make_placeholder, stop_words))
    # With these settings, a word that is not listed as ignored would contribute.
    if not (settings.subwords or settings.unknown_word or settings.embeddings):
        words = {*_iterate_saved_words(classifier), *fixed_words}
        words |= {word.removeprefix(NEGATED_PREFIX) for word in words}
        saved_bases = {get_base_placeholder(make_placeholder(word)) for word in words}
        placeholders = {entry for entry in placeholders if get_base_placeholder(entry) in saved_bases}
    settings = replace(settings, ignore=tuple(sorted(placeholders)))
    redacted_bases = get_redacted_bases(settings.ignore)
    vocabulary = tuple(redact_word(word, redacted_bases) for word in fixed_words)
    return replace(settings, vocabulary=vocabulary, keywords=_redact_keywords(settings))


def _iterate_saved_words(classifier: Classifier) -> Iterator[str]:
    """Yield the words of the terms, the keywords and the source table that a compact file lists."""
    word_indices = np.unique(
        classifier.vocabulary.get_string_indices(
            np.flatnonzero(classifier.statistics.vocabulary_mask | classifier.vectorizer.active_mask)
        )
    )
    yield from classifier.vocabulary.string_pool.decode_strings(word_indices)
    yield from classifier.counts.source_table.words if classifier.counts.source_table else ()
    for _, keywords in classifier.settings.keywords:
        for keyword in keywords:
            yield from (word for ngram in tokenize_keyword(keyword, classifier.settings) for word in ngram)


def _redact_keywords(settings: Settings) -> LabelKeywords:
    """Replace each keyword that has a redacted word by the terms that it stands for."""
    plain_settings = replace(settings, ignore=())

    def redact_keyword(keyword: str) -> list[str]:
        ngrams = tokenize_keyword(keyword, settings)
        return (
            [keyword] if ngrams == tokenize_keyword(keyword, plain_settings) else list(map(" ".join, ngrams))
        )

    return tuple(
        (label, tuple(term for keyword in keywords for term in redact_keyword(keyword)))
        for label, keywords in settings.keywords
    )


def _redact_terms(
    counts: ClassTermCounts, parameters: LearnedParameters | None, redacted_bases: frozenset[str]
) -> tuple[ClassTermCounts, LearnedParameters | None]:
    """Move `counts` and `parameters` to a vocabulary that has placeholders for the redacted words."""
    vocabulary = Vocabulary(redacted_bases=redacted_bases)
    term_ids = vocabulary.add_vocabulary(counts.vocabulary)
    class_codes = list(range(len(counts.classes)))
    accumulator = CountAccumulator()
    accumulator.add_counts(counts, term_ids, class_codes)
    source_table = counts.source_table
    if source_table:
        redacted_words = tuple(redact_word(word, redacted_bases) for word in source_table.words)
        source_table = replace(source_table, words=redacted_words)
    redacted_counts = replace(accumulator.build_counts(vocabulary, counts.classes), source_table=source_table)
    return redacted_counts, parameters.remap_ids(term_ids, class_codes) if parameters else None
