"""Map new texts to the features of a trained model, one text at a time or in batches.

`extract_words` and `TextTerms` apply the same rules as the batch `Tokenizer`, through the same functions.
They exist because one text should not pay for setting up a batch, and because an explanation needs to know
which word each feature came from.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from nbtui.core.arrays import Array, BoolArray, FloatArray, HashArray, IntArray, compute_offsets, sum_segments
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.text.hashing import MISSING_ID, hash_ngrams, hash_strings
from nbtui.text.normalization import (
    NEGATED_PREFIX,
    Term,
    TermKind,
    TermSettings,
    get_word_rules,
    needs_punctuation,
)
from nbtui.text.pretokenizer import pretokenize_text
from nbtui.text.string_array import StringArray
from nbtui.text.subwords import split_subwords
from nbtui.text.tokenizer import (
    TokenBatch,
    compute_negation_masks,
    compute_negation_roles,
    iter_ngram_columns,
)
from nbtui.text.vocabulary import (
    Vocabulary,
    compute_splittable_mask,
    get_stop_word_digests,
    normalize_term,
    redact_ngrams,
)


@dataclass(frozen=True, eq=False)
class TextSubwords:
    """The distinct subwords of a text, and the occurrences of each in the text's distinct words."""

    strings: StringArray
    subword_indices: IntArray  # for each occurrence, in term order, its index in `strings`
    term_offsets: IntArray  # where each term's occurrences start in `subword_indices`
    occurrence_counts: IntArray  # how many times each occurrence counts

    @classmethod
    def from_words(
        cls, words: list[str], term_counts: IntArray, stop_word_digests: frozenset[str]
    ) -> TextSubwords:
        """Split `words`, except for stop words. `term_counts` covers `words` and then the text's n-grams."""
        if stop_word_digests:
            word_indices = np.flatnonzero(compute_splittable_mask(words, stop_word_digests))
        else:
            word_indices = np.arange(len(words))
        splittable_words = StringArray.from_strings(words).select_strings(word_indices)
        strings, subword_indices, word_lengths = split_subwords(splittable_words)
        term_lengths = np.zeros(len(term_counts), np.int64)
        term_lengths[word_indices] = word_lengths
        return cls(strings, subword_indices, compute_offsets(term_lengths), term_counts.repeat(term_lengths))

    @cached_property
    def counts(self) -> IntArray:
        """The count of each of `strings` in the text."""
        return np.bincount(self.subword_indices, self.occurrence_counts, len(self.strings)).astype(np.int32)

    @cached_property
    def contribution_fractions(self) -> FloatArray:
        """For each occurrence, the fraction of its subword's contribution that it accounts for."""
        fractions: FloatArray = self.occurrence_counts / self.counts.take(self.subword_indices)
        return fractions


@dataclass(frozen=True, eq=False)
class TextTerms:
    """The features of one text. Its entries are its distinct `terms`, followed by its distinct subwords."""

    words: list[str]  # every word in order, including repetitions
    terms: list[Term]  # words and then n-grams, each in order of first occurrence
    subwords: TextSubwords | None
    counts: IntArray  # of each entry
    hashes: HashArray  # of each entry

    @classmethod
    def from_text(cls, text: str, settings: TermSettings) -> TextTerms:
        words = extract_words_with_negation(text, settings)
        ngram_counts = Counter(zip(words, strict=True))
        for length in range(2, settings.ngrams + 1):
            ngram_counts.update(zip(*(words[offset:] for offset in range(length)), strict=False))
        terms = [
            Term(TermKind.NGRAM if len(ngram) > 1 else TermKind.WORD, " ".join(ngram), ngram)
            for ngram in ngram_counts
        ]
        counts = np.fromiter(ngram_counts.values(), np.int32, len(ngram_counts))
        hashes = hash_terms(redact_ngrams(list(ngram_counts), settings.ignore))
        if not settings.subwords:
            return cls(words, terms, None, counts, hashes)
        term_counts = counts if settings.has_subword_counts else np.ones_like(counts)
        distinct_words = list(dict.fromkeys(words))
        subwords = TextSubwords.from_words(distinct_words, term_counts, get_stop_word_digests(settings))
        counts = np.append(counts, subwords.counts)
        hashes = np.append(hashes, hash_strings(subwords.strings))
        return cls(words, terms, subwords, counts, hashes)

    @cached_property
    def entry_strings(self) -> list[str]:
        """The string of each entry."""
        subwords = self.subwords.strings.to_strings() if self.subwords else []
        return [term.text for term in self.terms] + subwords

    def sum_by_term(self, entry_values: Array) -> Array:
        """Reduce the last axis from entries to terms, dividing each subword's value among its words."""
        subwords = self.subwords
        if not subwords:
            return entry_values
        term_values, subword_values = np.split(entry_values, [len(self.terms)], axis=-1)
        occurrence_values = (
            subword_values.take(subwords.subword_indices, axis=-1) * subwords.contribution_fractions
        )
        sums: Array = term_values + sum_segments(occurrence_values, subwords.term_offsets)
        return sums

    def get_term_entries(self, term_index: int) -> tuple[IntArray, FloatArray]:
        """Return the entry indices of a term and its subwords, and the term's fraction of each entry."""
        subwords = self.subwords
        if not subwords:
            return np.array([term_index]), np.ones(1)
        occurrences = slice(*subwords.term_offsets[term_index : term_index + 2])
        subword_indices, inverse = np.unique(subwords.subword_indices[occurrences], return_inverse=True)
        fractions = np.bincount(inverse, subwords.contribution_fractions[occurrences])
        return np.append(term_index, subword_indices + len(self.terms)), np.append(1, fractions)


@dataclass(frozen=True, eq=False)
class Vectorizer:
    """Maps new texts to the features of a trained model. It never adds a term to the vocabulary."""

    settings: TermSettings
    vocabulary: Vocabulary
    active_mask: BoolArray  # for each term that existed at training time, whether it is a feature
    unknown_term_id: int | None = None  # the feature that every unknown word counts as
    is_binary: bool = False  # whether repeated occurrences of a feature count only once

    def find_ids_by_hash(self, hashes: HashArray) -> IntArray:
        """Return the id of each term, or `MISSING_ID` if it did not exist at training time."""
        term_ids = self.vocabulary.find_ids_by_hash(hashes)
        term_ids[term_ids >= len(self.active_mask)] = MISSING_ID
        return term_ids

    def find_term_ids(self, terms: Sequence[str]) -> IntArray:
        """Return the id of each term as a user types it, or `MISSING_ID`."""
        return self.find_ids_by_hash(self._hash_typed_terms(terms))

    def get_known_mask(self, term_ids: IntArray) -> BoolArray:
        """Return which of `term_ids` are features. They may include `MISSING_ID`."""
        if not len(self.active_mask):
            return np.zeros(len(term_ids), bool)
        known_mask: BoolArray = (term_ids != MISSING_ID) & self.active_mask.take(term_ids, mode="clip")
        return known_mask

    @cached_property
    def _stop_word_hashes(self) -> HashArray:
        return self._hash_typed_terms(self.settings.ignore)

    def _hash_typed_terms(self, terms: Sequence[str]) -> HashArray:
        """Return the hash of each term as a user types it, in any case, with spaces between its words."""
        ngrams = [normalize_term(term, self.settings).split(" ") for term in terms]
        return hash_terms(redact_ngrams(ngrams, self.settings.ignore))

    def compute_unknown_mask(self, hashes: HashArray) -> BoolArray:
        """Return which terms are out of vocabulary. A stop word is dropped, so it is not unknown."""
        is_known = self.get_known_mask(self.find_ids_by_hash(hashes))
        unknown_mask: BoolArray = ~is_known & ~np.isin(hashes, self._stop_word_hashes)
        return unknown_mask

    def replace_unknown_terms(self, term_ids: IntArray, hashes: HashArray) -> IntArray:
        """Return `term_ids` with `unknown_term_id`, if there is one, in place of each unknown term."""
        if self.unknown_term_id is None:
            return term_ids
        return np.where(self.compute_unknown_mask(hashes), self.unknown_term_id, term_ids)

    def compute_unknown_entry_mask(self, text: TextTerms) -> BoolArray:
        """Return which entries of `text` count as `unknown_term_id`."""
        if self.unknown_term_id is None:
            return np.zeros(len(text.hashes), bool)
        return self.compute_unknown_mask(text.hashes)

    def vectorize_text(self, text: TextTerms) -> tuple[DocumentTermMatrix, BoolArray]:
        """Return a one-row matrix of the features of `text`, and a mask of the entries that it holds.

        Each unknown word has its own entry with `unknown_term_id`. If `is_binary`, only the first does.
        """
        term_ids = self.replace_unknown_terms(self.find_ids_by_hash(text.hashes), text.hashes)
        is_known = self.get_known_mask(term_ids)
        if self.unknown_term_id is not None and self.is_binary:
            is_known[np.flatnonzero(term_ids == self.unknown_term_id)[1:]] = False
        term_ids = term_ids[is_known]
        row_offsets = np.array([0, len(term_ids)])
        no_fingerprint = np.zeros(1, np.uint64)
        totals = text.counts.sum(keepdims=True)
        matrix = DocumentTermMatrix(term_ids, text.counts[is_known], row_offsets, no_fingerprint, totals)
        return matrix, is_known

    def select_active_features(self, matrix: DocumentTermMatrix, *, keep_zeros: bool) -> DocumentTermMatrix:
        """Return the features of documents that were tokenized with this vocabulary.

        A subword may have several entries in a row. With `keep_zeros`, the entry of an inactive term gets a
        count of zero instead of being removed, which is faster to score when there are few classes.
        """
        if self.settings.subwords and not self.settings.has_subword_counts:
            matrix = self._append_subwords(matrix)
        totals = matrix.sum_by_row(matrix.counts)
        if self.unknown_term_id is not None:
            matrix = self._merge_unknown_terms(matrix)
        matrix = replace(matrix, unfiltered_totals=totals)
        term_ids = matrix.term_ids.astype(np.intp)  # the index type, which saves a conversion in scoring
        is_active = self.active_mask.take(term_ids)
        if keep_zeros:
            return replace(matrix, term_ids=term_ids, counts=matrix.counts * is_active)
        return matrix.filter_entries(is_active)

    def _append_subwords(self, matrix: DocumentTermMatrix) -> DocumentTermMatrix:
        """Follow each word's entry by entries for its subwords, with a count of 1."""
        subword_ids, subword_counts = self.vocabulary.subword_index.get_subword_ids(matrix.term_ids)
        offsets = compute_offsets(subword_counts + 1)
        is_subword = np.ones(offsets[-1], bool)
        is_subword[offsets[:-1]] = False
        term_ids = np.empty(offsets[-1], np.int32)
        term_ids[offsets[:-1]] = matrix.term_ids
        term_ids[is_subword] = subword_ids
        row_offsets = offsets.take(matrix.row_offsets)
        counts = np.ones_like(term_ids)
        counts[offsets[:-1]] = matrix.counts
        return DocumentTermMatrix(term_ids, counts, row_offsets, matrix.fingerprints)

    def _merge_unknown_terms(self, matrix: DocumentTermMatrix) -> DocumentTermMatrix:
        """Replace the unknown terms of each row by one entry with `unknown_term_id`."""
        hashes = self.vocabulary.hashes
        term_ids = self.replace_unknown_terms(matrix.term_ids, hashes.take(matrix.term_ids))
        row_indices = matrix.broadcast_to_entries(np.arange(len(matrix)))
        merged = DocumentTermMatrix.from_tokens(
            term_ids.repeat(matrix.counts), row_indices.repeat(matrix.counts), len(matrix), hashes
        )
        return replace(merged, fingerprints=matrix.fingerprints)


class BatchVectorizer:
    """Applies a `Vectorizer` to the token batches of one stream, and looks up each distinct word once.

    The tokens have ids in a scratch vocabulary, which their tokenizer may replace at any batch.
    """

    def __init__(self, vectorizer: Vectorizer, scratch_vocabulary: Vocabulary) -> None:
        self._vectorizer = vectorizer
        self._scratch_vocabulary = scratch_vocabulary
        self._term_ids: IntArray = np.zeros(0, np.int32)

    def map_term_ids(self, scratch_vocabulary: Vocabulary) -> IntArray:
        """Return the model's id for each term of `scratch_vocabulary`, or `MISSING_ID`."""
        term_ids = self._term_ids if scratch_vocabulary is self._scratch_vocabulary else self._term_ids[:0]
        if len(term_ids) < len(scratch_vocabulary):
            new_hashes = scratch_vocabulary.hashes[len(term_ids) : len(scratch_vocabulary)]
            term_ids = np.concatenate([term_ids, self._vectorizer.find_ids_by_hash(new_hashes)])
        self._scratch_vocabulary = scratch_vocabulary
        self._term_ids = term_ids
        return term_ids

    def vectorize_tokens(self, tokens: TokenBatch) -> DocumentTermMatrix:
        """Return the features of each text of `tokens`."""
        vectorizer = self._vectorizer
        settings = vectorizer.settings
        mapped_ids = self.map_term_ids(tokens.vocabulary)
        hashes = tokens.vocabulary.hashes
        word_ids = vectorizer.replace_unknown_terms(mapped_ids, hashes[: len(mapped_ids)])
        id_arrays = [word_ids.take(tokens.term_ids)]
        row_arrays = [tokens.document_indices]
        for columns, rows in iter_ngram_columns(tokens.term_ids, tokens.document_indices, settings.ngrams):
            ngram_hashes = hash_ngrams([hashes.take(column) for column in columns])
            id_arrays.append(vectorizer.find_ids_by_hash(ngram_hashes))
            row_arrays.append(rows)
        if settings.subwords:
            subword_ids, rows = _find_subwords(tokens, once_per_word=not settings.has_subword_counts)
            id_arrays.append(mapped_ids.take(subword_ids))
            row_arrays.append(rows)
        term_ids = np.concatenate(id_arrays)
        is_known = vectorizer.get_known_mask(term_ids)
        row_indices = np.concatenate(row_arrays)
        matrix = DocumentTermMatrix.from_tokens(
            term_ids[is_known], row_indices[is_known], tokens.text_count, vectorizer.vocabulary.hashes
        )
        dropped_counts = np.bincount(row_indices[~is_known], minlength=tokens.text_count)
        return replace(matrix, unfiltered_totals=matrix.sum_by_row(matrix.counts) + dropped_counts)

    def find_unknown_words(self, tokens: TokenBatch) -> list[list[str]]:
        """Return the distinct words of each text that are no feature and have no subword that is."""
        is_feature = self._vectorizer.get_known_mask(self.map_term_ids(tokens.vocabulary))
        is_known = is_feature.take(tokens.term_ids)
        candidates = np.flatnonzero(~is_known)
        subword_index = tokens.vocabulary.subword_index
        subword_ids, subword_counts = subword_index.get_subword_ids(tokens.term_ids.take(candidates))
        is_known[candidates.repeat(subword_counts)[is_feature.take(subword_ids)]] = True
        words = tokens.vocabulary.decode_terms(tokens.term_ids[~is_known])
        row_indices = tokens.document_indices[~is_known].tolist()
        unknown_words: list[list[str]] = [[] for _ in range(tokens.text_count)]
        for row_index, word in dict.fromkeys(zip(row_indices, words, strict=True)):
            unknown_words[row_index].append(word)
        return unknown_words


def extract_words(text: str, settings: TermSettings) -> list[str]:
    """Return the words of `text` before negation is applied, with the punctuation that negation needs."""
    rules = get_word_rules(settings)
    keep_case = settings.keep_case
    with_punctuation = needs_punctuation(settings)
    words = []
    for pretoken in pretokenize_text(text, rules, with_punctuation, keep_case):
        if pretoken.isalnum() and pretoken.isascii():  # the common case needs no regular expression
            words.append(pretoken)
        else:
            words += rules.find_words(pretoken, keep_case, with_punctuation)
    return words


def extract_words_with_negation(text: str, settings: TermSettings) -> list[str]:
    """Return the words of `text` as they are counted, with `NEGATED_PREFIX` on each negated word."""
    words = extract_words(text, settings)
    if not settings.negation:
        return words
    document_indices = np.zeros(len(words), np.int32)
    negated_mask, keep_mask = compute_negation_masks(
        compute_negation_roles(words, get_word_rules(settings)), document_indices, settings.punctuation
    )
    flagged_words = zip(words, negated_mask.tolist(), keep_mask.tolist(), strict=True)
    return [NEGATED_PREFIX * is_negated + word for word, is_negated, keep in flagged_words if keep]


def list_unknown_words(text: TextTerms, is_known: BoolArray) -> list[str]:
    """Return the words of `text` for which `is_known` marks neither the word nor any of its subwords."""
    unknown_terms = compress(text.terms, (text.sum_by_term(is_known) == 0).tolist())
    return [term.text for term in unknown_terms if term.kind is TermKind.WORD]


def hash_terms(ngrams: Sequence[Sequence[str]]) -> HashArray:
    """Return the hash of each tokenized term, which is a sequence of one or more words."""
    word_hashes = hash_strings([word for ngram in ngrams for word in ngram])
    if len(word_hashes) == len(ngrams):
        return word_hashes
    lengths = np.array(list(map(len, ngrams)))
    starts = lengths.cumsum() - lengths
    hashes = np.empty(len(ngrams), np.uint64)
    for length in set(lengths.tolist()):
        indices = np.flatnonzero(lengths == length)
        columns = [word_hashes[offset:].take(starts.take(indices)) for offset in range(length)]
        hashes[indices] = hash_ngrams(columns)
    return hashes


def _find_subwords(tokens: TokenBatch, *, once_per_word: bool) -> tuple[IntArray, IntArray]:
    """Return the scratch ids of the subwords of `tokens`, and the index of the text of each."""
    word_ids = tokens.term_ids
    row_indices = tokens.document_indices
    if once_per_word:
        matrix = DocumentTermMatrix.from_batch(tokens)
        word_ids = matrix.term_ids
        row_indices = matrix.broadcast_to_entries(np.arange(len(matrix), dtype=np.int32))
    subword_ids, subword_counts = tokens.vocabulary.subword_index.get_subword_ids(word_ids)
    return subword_ids, row_indices.repeat(subword_counts)
