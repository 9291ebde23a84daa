"""Rank terms by their association with a class, and collect a model's statistics for single terms."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nbtui.core.arrays import Array, FloatArray, IntArray
from nbtui.core.labels import decode_labels
from nbtui.explain.neighbors import Neighbor, find_nearest_words
from nbtui.features.matrix import FIXED_POINT_SCALE
from nbtui.features.vectorizer import TextTerms
from nbtui.model.classifier import Classifier
from nbtui.model.learned import COUNT_SOURCES, EXPECTED_COUNT_SCALE, SemiSupervisedParameters
from nbtui.model.linear import NO_PREDICTION, compute_top_score_mask
from nbtui.model.settings import Settings
from nbtui.model.statistics import CountStatistics
from nbtui.text.hashing import hash_strings
from nbtui.text.string_array import StringArray
from nbtui.text.subwords import compute_subword_mask, split_subwords
from nbtui.text.vocabulary import compute_splittable_mask, get_stop_word_digests, normalize_term

# Additive smoothing of the association ratio, which keeps rare terms from ranking first.
_PSEUDOCOUNT_PER_THOUSAND_DOCUMENTS = 1.0
_MIN_PSEUDOCOUNT = 2.0
_SEMI_SUPERVISED_SMOOTHING = 5  # in multiples of the mean term's proportion of a class

_ALL_CLASSES = slice(None)


@dataclass(frozen=True)
class SubwordStatistics:
    """A subword that is a feature. Naive Bayes has `counts`; a learned model has `weights` and `scale`."""

    subword: str
    favored_class: str | None  # None for a tie
    counts: dict[str, int] | None
    weights: dict[str, float] | None
    scale: float | None

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object of `words --json`."""
        return {
            "word": self.subword,
            "favours": self.favored_class,
            "count": self.counts,
            "weight": self.weights,
            "scale": self.scale,
        }


@dataclass(frozen=True)
class TermStatistics:
    """A model's statistics for one term. The innermost dictionaries are keyed by class label."""

    term: str
    is_known: bool  # whether the term itself is a feature
    total_count: int  # occurrences in all classes
    counts: dict[str, int]
    document_counts: dict[str, int]
    likelihoods: dict[str, float | None]  # None for an unknown term, and with learned weights
    document_fraction: float  # of all training documents, those that contain the term
    class_document_fractions: dict[str, float]
    top_class: str | None  # the class of which it was listed as a top term
    weights: dict[str, float] | None  # only with learned weights
    scale: float | None  # only with learned weights
    expected_counts: dict[str, dict[str, float]] | None  # by source; only in a semi-supervised model
    subwords: list[SubwordStatistics] | None = None  # strongest first; only in a model with subwords
    embedding_scores: dict[str, float] | None = None  # what its vector adds to a text of only this term
    nearest_words: list[Neighbor] | None = None  # like `embedding_scores`, only in a model with embeddings

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object of `words --json`, without the keys that this kind of model lacks."""
        optional_items = {
            "weight": self.weights,
            "scale": self.scale,
            "amounts": self.expected_counts,
            "parts": None if self.subwords is None else [subword.to_dict() for subword in self.subwords],
            "embedding": self.embedding_scores,
            "nearest": None if self.nearest_words is None else dict(self.nearest_words),
        }
        return {
            "word": self.term,
            "known": self.is_known,
            "count": self.counts,
            "documents": self.document_counts,
            "likelihood": self.likelihoods,
            "p_document": self.document_fraction,
            "p_document_given": self.class_document_fractions,
            "top_of": self.top_class,
            **{key: value for key, value in optional_items.items() if value is not None},
        }


def compute_association_strengths(
    statistics: CountStatistics, class_index: int, term_ids: Array, class_document_frequencies: IntArray
) -> FloatArray:
    """Return each term's smoothed log ratio of document frequency inside a class to that outside it.

    The smoothing dominates a rare term and barely changes a common one. So neither "the" nor a word that
    occurs once ranks first, whatever α and the variant are.

    Args:
        statistics: The training counts.
        class_index: An index into `statistics.classes`.
        term_ids: The terms to rate, of shape (term_count,).
        class_document_frequencies: How many documents of the class contain each of those terms.
    """
    document_count = statistics.document_count
    class_size = int(statistics.class_document_counts[class_index])
    outside_frequencies = statistics.document_frequencies.take(term_ids) - class_document_frequencies
    pseudocount = max(_MIN_PSEUDOCOUNT, _PSEUDOCOUNT_PER_THOUSAND_DOCUMENTS * document_count / 1000)
    smoothing = pseudocount / max(document_count, 1) * len(statistics.classes)
    inside_rates = class_document_frequencies / max(class_size, 1) + smoothing
    outside_rates = outside_frequencies / max(document_count - class_size, 1) + smoothing
    log_ratios: FloatArray = np.log(inside_rates / outside_rates)
    return log_ratios


def compute_semi_supervised_strengths(
    statistics: CountStatistics, parameters: SemiSupervisedParameters, class_index: int
) -> FloatArray:
    """Return the log ratio of `compute_association_strengths` on the expected counts in `parameters`.

    The result has shape (statistics.term_count,). The pseudocounts of keywords are excluded, because they
    are not evidence from documents.
    """
    label_counts, _, unlabeled_counts = parameters.expected_counts
    expected_counts = label_counts + unlabeled_counts
    is_in_class = parameters.class_codes == statistics.class_codes[class_index]
    smoothing = _SEMI_SUPERVISED_SMOOTHING / max(parameters.totals.term_count, 1)

    def compute_rates(cell_mask: Array) -> Array:
        counts = np.bincount(parameters.term_ids, expected_counts * cell_mask, statistics.term_count)
        rates: Array = counts / max(counts.sum(), 1) + smoothing
        return rates

    log_ratios: FloatArray = np.log(compute_rates(is_in_class) / compute_rates(~is_in_class))
    return log_ratios


def has_pseudo_labels(classifier: Classifier) -> bool:
    """Return whether a model with embeddings knows more of its classes than its counts show."""
    parameters = classifier.embedding_parameters
    return bool(parameters and parameters.unlabeled_document_count > classifier.statistics.document_count)


def compute_weight_strengths(classifier: Classifier, class_index: int, term_ids: IntArray) -> FloatArray:
    """Return by how much each term's learned weight in a class exceeds its best in another class."""
    weights = classifier.model.get_coefficients(term_ids)
    strengths: FloatArray = weights[class_index] - np.delete(weights, class_index, 0).max(axis=0, initial=0)
    return strengths


def find_top_terms(classifier: Classifier, class_index: int, max_count: int) -> IntArray:
    """Return the ids of up to `max_count` terms, by descending association with class `class_index`.

    Subwords are excluded, and ties are in alphabetical order.
    """
    if parameters := classifier.semi_supervised_parameters:
        strengths = compute_semi_supervised_strengths(classifier.statistics, parameters, class_index)
        return _select_strongest_terms(classifier, strengths, max_count)
    if has_pseudo_labels(classifier) and (learned := classifier.learned_parameters):
        is_in_class = learned.class_codes == classifier.statistics.class_codes[class_index]
        weighted_ids = learned.term_ids[is_in_class & (learned.coefficients > 0)]
        strengths = np.zeros(classifier.statistics.term_count)
        strengths[weighted_ids] = compute_weight_strengths(classifier, class_index, weighted_ids)
        return _select_strongest_terms(classifier, strengths, max_count)
    vocabulary = classifier.vocabulary
    cells = classifier.statistics.get_class_cells(class_index)
    is_eligible = classifier.vectorizer.active_mask.take(cells.terms) & ~vocabulary.get_subword_mask(
        cells.terms
    )
    strengths = is_eligible * compute_association_strengths(
        classifier.statistics, class_index, cells.terms, cells.document_counts
    )
    is_candidate = strengths > 0
    if np.count_nonzero(is_candidate) > max_count > 0:
        is_candidate = strengths >= np.partition(strengths, -max_count)[-max_count]
    term_ids = vocabulary.sort_alphabetically(cells.terms[is_candidate])
    order = np.argsort(-strengths.take(cells.terms.searchsorted(term_ids)), kind="stable")
    top_ids: IntArray = term_ids.take(order[:max_count])
    return top_ids


def compute_term_statistics(classifier: Classifier, terms: list[str]) -> list[TermStatistics]:
    """Return the statistics of each of `terms`, which need not be normalized or in the vocabulary."""
    if not classifier.settings.embeddings:  # The nearest words are searched among all the rows.
        classifier = classifier.restrict_to_terms(_list_required_terms(terms, classifier.settings))
    results = []
    for query, term_id in zip(terms, classifier.vectorizer.find_term_ids(terms).tolist(), strict=True):
        term = classifier.vocabulary.decode_terms([term_id])[0] if term_id >= 0 else query
        result = _collect_term_statistics(classifier, term_id, term)
        if classifier.settings.subwords:
            normalized_term = normalize_term(term, classifier.settings)
            result = replace(result, subwords=_collect_subword_statistics(classifier, normalized_term))
        if scorer := classifier.embedding_scorer:
            word = normalize_term(term, classifier.settings)
            scores = scorer.score_text(TextTerms.from_text(word, classifier.settings)).total
            embedding_scores = _key_by_class(classifier, scores.scores) if scores.word_counts.any() else {}
            nearest_words = find_nearest_words(classifier, word)
            result = replace(result, embedding_scores=embedding_scores, nearest_words=nearest_words)
        results.append(result)
    return results


def iter_top_term_statistics(
    classifier: Classifier, max_count: int, *, only_top_class: bool = False
) -> Iterator[TermStatistics]:
    """Yield the statistics of up to `max_count` top terms of each class in turn.

    With `only_top_class`, the dictionaries have only that class, which is far cheaper with many classes.
    """
    for class_index, label in enumerate(classifier.classes):
        term_ids = _find_top_terms_and_keywords(classifier, class_index, max_count)
        if only_top_class:
            yield from _iter_class_term_statistics(classifier, class_index, np.array(term_ids, np.int32))
        else:
            for term_id, term in zip(term_ids, classifier.vocabulary.decode_terms(term_ids), strict=True):
                yield _collect_term_statistics(classifier, term_id, term, label)


def _iter_class_term_statistics(
    classifier: Classifier, class_index: int, term_ids: IntArray
) -> Iterator[TermStatistics]:
    """Yield the statistics of `term_ids` in one class. For Naive Bayes, no other class is visited."""
    statistics = classifier.statistics
    label = classifier.classes[class_index]
    class_slice = slice(class_index, class_index + 1)
    class_size = max(int(statistics.class_document_counts[class_index]), 1)
    cells = statistics.get_class_cells(class_index).select_terms(term_ids)
    counts = np.zeros((2, len(term_ids)), np.int64)  # of occurrences, and of documents
    counts[:, cells.terms] = [cells.occurrence_counts, cells.document_counts]
    likelihoods = [None] * len(term_ids)
    if not classifier.variant.has_learned_weights:
        variant_counts = counts[0 if classifier.variant.uses_occurrence_counts else 1]
        likelihoods = statistics.compute_class_likelihoods(class_index, term_ids, variant_counts).tolist()
    rows = zip(
        term_ids.tolist(),
        classifier.vocabulary.decode_terms(term_ids),
        classifier.vectorizer.active_mask.take(term_ids).tolist(),
        statistics.term_occurrence_counts.take(term_ids).tolist(),
        statistics.document_frequencies.take(term_ids).tolist(),
        counts.T.tolist(),
        likelihoods,
        strict=True,
    )
    for term_id, term, is_known, total_count, frequency, (count, document_count), likelihood in rows:
        weights, scale = _get_weights_and_scale(classifier, term_id, class_slice)
        yield TermStatistics(
            term=term,
            is_known=is_known,
            total_count=total_count,
            counts={label: count},
            document_counts={label: document_count},
            likelihoods={label: likelihood if is_known else None},
            document_fraction=frequency / max(statistics.document_count, 1),
            class_document_fractions={label: document_count / class_size},
            top_class=label,
            weights=weights,
            scale=scale,
            expected_counts=_get_expected_counts(classifier, term_id, class_slice),
        )


def _list_required_terms(terms: list[str], settings: Settings) -> list[str]:
    """Return the distinct normalized forms of `terms`, and their subwords if `settings` has any."""
    required_terms = [normalize_term(term, settings) for term in terms]
    if settings.subwords:
        words = StringArray.from_strings(" ".join(required_terms).split())
        required_terms += split_subwords(words)[0].to_strings()
    return list(dict.fromkeys(required_terms))


def _select_strongest_terms(classifier: Classifier, strengths: FloatArray, max_count: int) -> IntArray:
    """Return the ids of the terms with the largest positive `strengths`, which is indexed by term id."""
    vocabulary = classifier.vocabulary
    term_ids: IntArray = np.flatnonzero(strengths > 0)
    term_ids = vocabulary.sort_alphabetically(term_ids[~vocabulary.get_subword_mask(term_ids)])
    top_ids: IntArray = term_ids.take(np.argsort(-strengths.take(term_ids), kind="stable")[:max_count])
    return top_ids


def _find_top_terms_and_keywords(classifier: Classifier, class_index: int, max_count: int) -> list[int]:
    """Return the ids of the top terms, padded to `max_count` with the class's keywords."""
    term_ids: list[int] = find_top_terms(classifier, class_index, max_count).tolist()
    if parameters := classifier.semi_supervised_parameters:
        is_keyword = parameters.expected_counts[COUNT_SOURCES.index("keywords")] > 0
        is_in_class = parameters.class_codes == classifier.statistics.class_codes[class_index]
        keyword_ids = parameters.term_ids[is_keyword & is_in_class]
        term_ids += classifier.vocabulary.sort_alphabetically(keyword_ids).tolist()
    return list(dict.fromkeys(term_ids))[:max_count]


def _collect_term_statistics(
    classifier: Classifier, term_id: int, term: str, top_class: str | None = None
) -> TermStatistics:
    """Return the statistics of a term. `term_id` is negative if the vocabulary lacks it."""
    statistics = classifier.statistics
    counts = statistics.gather_counts([term_id], use_occurrences=True)
    document_counts = statistics.gather_counts([term_id], use_occurrences=False)
    corpus_cells = statistics.counts.corpus_counts.select_terms(np.array([term_id]))
    class_fractions = document_counts[:, 0] / np.maximum(statistics.class_document_counts, 1)
    is_known = bool(classifier.vectorizer.get_known_mask(np.array([term_id]))[0])
    if is_known and not classifier.variant.has_learned_weights:
        likelihoods = _key_by_class(classifier, statistics.compute_likelihoods([term_id]))
    else:
        likelihoods = dict.fromkeys(classifier.classes)
    weights, scale = _get_weights_and_scale(classifier, term_id)
    return TermStatistics(
        term=term,
        is_known=is_known,
        total_count=int(corpus_cells.occurrence_counts.sum()),
        counts=_key_by_class(classifier, counts),
        document_counts=_key_by_class(classifier, document_counts),
        likelihoods=likelihoods,
        document_fraction=int(corpus_cells.document_counts.sum()) / max(statistics.document_count, 1),
        class_document_fractions=_key_by_class(classifier, class_fractions),
        top_class=top_class,
        weights=weights,
        scale=scale,
        expected_counts=_get_expected_counts(classifier, term_id, _ALL_CLASSES),
    )


def _collect_subword_statistics(classifier: Classifier, word: str) -> list[SubwordStatistics]:
    """Return the known subwords of `word`, by descending margin between their two best classes."""
    term_ids = _find_known_subword_ids(classifier, word)
    if not len(term_ids):
        return []
    parameters = classifier.learned_parameters
    contributions = classifier.model.get_penalized_coefficients(term_ids)
    if parameters:
        contributions = contributions * parameters.term_scales.take(term_ids)
    is_highest = compute_top_score_mask(contributions)
    favored_indices = np.where(is_highest.sum(axis=0) == 1, is_highest.argmax(axis=0), NO_PREDICTION)
    favored_classes = decode_labels(favored_indices, classifier.classes)
    subwords = classifier.vocabulary.decode_terms(term_ids)
    results = []
    for subword, favored_class, term_id in zip(subwords, favored_classes, term_ids.tolist(), strict=True):
        counts = None
        if not parameters:
            counts = _key_by_class(
                classifier, classifier.statistics.gather_counts([term_id], use_occurrences=True)
            )
        weights, scale = _get_weights_and_scale(classifier, term_id)
        results.append(SubwordStatistics(subword, favored_class, counts, weights, scale))
    margins = np.diff(np.sort(contributions, axis=0)[-2:], axis=0).sum(axis=0)
    return [results[index] for index in np.argsort(-margins, kind="stable")]


def _find_known_subword_ids(classifier: Classifier, word: str) -> IntArray:
    """Return the ids of the known subwords in alphabetical order; none unless `word` is a splittable word."""
    words = StringArray.from_strings(word.split())
    if (
        len(words) != 1
        or compute_subword_mask(words)[0]
        or not compute_splittable_mask([word], get_stop_word_digests(classifier.settings))[0]
    ):
        return np.zeros(0, np.int64)
    term_ids = classifier.vectorizer.find_ids_by_hash(hash_strings(split_subwords(words)[0]))
    return classifier.vocabulary.sort_alphabetically(term_ids[classifier.vectorizer.get_known_mask(term_ids)])


def _get_weights_and_scale(
    classifier: Classifier, term_id: int, class_slice: slice = _ALL_CLASSES
) -> tuple[dict[str, float] | None, float | None]:
    parameters = classifier.learned_parameters
    if not parameters:
        return None, None
    if term_id < 0:
        return dict.fromkeys(classifier.classes, 0.0), 0.0
    weights = _key_by_class(classifier, classifier.model.get_coefficients(np.array([term_id])), class_slice)
    return weights, int(parameters.term_scales[term_id]) / FIXED_POINT_SCALE


def _get_expected_counts(
    classifier: Classifier, term_id: int, class_slice: slice
) -> dict[str, dict[str, float]] | None:
    parameters = classifier.semi_supervised_parameters
    if not parameters:
        return None
    cell_slice = slice(*parameters.term_ids.searchsorted([term_id, term_id + 1]))
    class_indices = classifier.statistics.get_class_indices(parameters.class_codes[cell_slice])
    counts = np.zeros((len(COUNT_SOURCES), len(classifier.classes)))
    counts[:, class_indices] = parameters.expected_counts[:, cell_slice] / EXPECTED_COUNT_SCALE
    return {
        source: _key_by_class(classifier, source_counts, class_slice)
        for source, source_counts in zip(COUNT_SOURCES, counts, strict=True)
    }


def _key_by_class(classifier: Classifier, values: Array, class_slice: slice = _ALL_CLASSES) -> dict[str, Any]:
    """Convert `values`, which has one element for each class, to a dictionary keyed by label."""
    return dict(zip(classifier.classes[class_slice], values.ravel()[class_slice].tolist(), strict=True))
