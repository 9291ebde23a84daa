"""Tokenize batches of texts into term ids: words, negated words, n-grams and subwords."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nbtui.core.arrays import (
    Array,
    BoolArray,
    HashArray,
    IntArray,
    compute_offsets,
    ensure_capacity,
    expand_segment_indices,
    factorize_rows,
    factorize_values,
    sum_segments,
    take_unchecked,
)
from nbtui.core.concurrency import prefetch_items
from nbtui.text.hashing import mix_hash
from nbtui.text.normalization import (
    NEGATED_PREFIX,
    TermSettings,
    TextColumn,
    WordRules,
    compute_batch_slices,
    get_word_rules,
    is_clause_boundary,
    is_negation,
    needs_punctuation,
)
from nbtui.text.pretokenizer import EncodedPretokens, Pretokenizer, split_pretokens_into_words
from nbtui.text.vocabulary import Vocabulary, get_redacted_bases, get_stop_word_digests

_BATCH_BYTES = 1 << 21  # Small enough for the CPU cache, and for a cancellation to be noticed promptly.
_MEAN_SUBWORDS_PER_WORD = 12
_MAX_CACHE_BYTES = 8 << 20
_MAX_SCRATCH_CACHE_BYTES = 2 << 20
_NOT_SINGLE_WORD = -1

# Bit flags for a word's role in negation.
_PUNCTUATION_ROLE = 1
_CLAUSE_BOUNDARY_ROLE = 2
_NEGATION_ROLE = 4


@dataclass(frozen=True)
class TokenBatch:
    """The tokens of a batch of texts: all the words in order, followed by the n-grams and the subwords."""

    term_ids: IntArray
    document_indices: IntArray  # For each of `term_ids`, the index of its text in the batch.
    text_count: int
    vocabulary: Vocabulary
    word_count: int  # The length of the prefix of `term_ids` that holds words.

    @cached_property
    def word_hashes(self) -> HashArray:
        """A 64-bit hash of each text's multiset of words. N-grams and subwords do not affect it."""
        text_indices = np.arange(self.text_count + 1, dtype=self.document_indices.dtype)
        offsets = self.document_indices[: self.word_count].searchsorted(text_indices)
        hashes = take_unchecked(self.vocabulary.hashes, self.term_ids[: self.word_count])
        return mix_hash(sum_segments(hashes, offsets))


class Tokenizer:
    """Converts texts to term ids, and adds new terms to its own `vocabulary`.

    Args:
        settings: Determines which terms a text has.
        is_scratch: Whether to yield only words, and to replace `vocabulary` whenever the pre-token cache is
            reset. This bounds memory when the terms are only looked up in a model.
        rules: Replaces the word rules of `settings`.
    """

    def __init__(
        self, settings: TermSettings, *, is_scratch: bool = False, rules: WordRules | None = None
    ) -> None:
        self.settings = settings
        self._is_scratch = is_scratch
        self._rules = rules or get_word_rules(settings)
        self.vocabulary = self._create_vocabulary()
        expands_subwords = settings.subwords if is_scratch else settings.has_subword_counts
        self._batch_bytes = _BATCH_BYTES // _MEAN_SUBWORDS_PER_WORD if expands_subwords else _BATCH_BYTES
        max_cache_bytes = _MAX_SCRATCH_CACHE_BYTES if is_scratch else _MAX_CACHE_BYTES
        self._pretokenizer = Pretokenizer(
            self._rules, needs_punctuation(settings), settings.keep_case, max_cache_bytes
        )
        self._word_cache = _WordCache(field_count=3 if settings.negation else 1)

    def tokenize_texts(self, texts: TextColumn) -> TokenBatch:
        """Tokenize `texts` as one batch, in the calling thread."""
        batch = self._pretokenizer.pretokenize_texts(texts)
        return self._tokenize_pretokens(self._pretokenizer.encode_pretokens(batch))

    def iter_batches(self, texts: TextColumn) -> Iterator[TokenBatch]:
        """Tokenize any number of `texts` in batches of bounded size."""
        if len(compute_batch_slices(texts, self._batch_bytes)) > 1:
            return (tokens for tokens, _, _ in self.tokenize_stream([(texts, None)]))
        return iter([self.tokenize_texts(texts)] if len(texts) else [])

    def tokenize_stream[Tag](
        self, chunks: Iterable[tuple[TextColumn, Tag]]
    ) -> Iterator[tuple[TokenBatch, Tag, slice]]:
        """Tokenize `chunks`, which are pairs of texts and any tag, in a pipeline of two threads.

        Yields each batch's tokens, the tag of its chunk, and its rows within that chunk. The threads run
        ahead of the consumer, so the tokenizer must not be used again if the stream is not exhausted.
        More threads than two and the consumer would only contend for the interpreter lock.
        """
        encode = self._pretokenizer.encode_pretokens
        batches = (
            (self._pretokenizer.pretokenize_texts(texts[rows]), tag, rows)
            for texts, tag in chunks
            for rows in compute_batch_slices(texts, self._batch_bytes)
        )
        # Encoding runs in the less loaded thread, which is the first if the second adds n-grams or subwords.
        if not self._is_scratch and (self.settings.ngrams > 1 or self.settings.has_subword_counts):
            encoded = prefetch_items((encode(batch), tag, rows) for batch, tag, rows in batches)
        else:
            encoded = ((encode(batch), tag, rows) for batch, tag, rows in prefetch_items(batches))
        tokenized = ((self._tokenize_pretokens(pretokens), tag, rows) for pretokens, tag, rows in encoded)
        return prefetch_items(tokenized, buffer_size=1)

    def _create_vocabulary(self) -> Vocabulary:
        return Vocabulary(
            add_subwords=self.settings.subwords,
            stop_word_digests=get_stop_word_digests(self.settings),
            redacted_bases=get_redacted_bases(self.settings.ignore),
            retain_original_strings=self._is_scratch,
        )

    def _tokenize_pretokens(self, pretokens: EncodedPretokens) -> TokenBatch:
        if self._is_scratch and not pretokens.first_new_id:
            self.vocabulary = self._create_vocabulary()
        self._cache_new_pretokens(pretokens)
        word_fields, text_lengths = self._word_cache.expand_pretokens(pretokens)
        term_ids = word_fields[0]
        document_indices = np.arange(len(text_lengths), dtype=np.int32).repeat(text_lengths)
        if self.settings.negation:
            _, negated_ids, roles = word_fields
            is_negated, keep_mask = compute_negation_masks(roles, document_indices, self.settings.punctuation)
            term_ids = np.where(is_negated, negated_ids, term_ids)[keep_mask]
            document_indices = document_indices[keep_mask]
        word_count = len(term_ids)
        derived_terms = [] if self._is_scratch else list(self._iter_derived_terms(term_ids, document_indices))
        if derived_terms:
            term_ids = np.concatenate([term_ids, *(ids for ids, _ in derived_terms)])
            document_indices = np.concatenate([document_indices, *(indices for _, indices in derived_terms)])
        return TokenBatch(term_ids, document_indices, len(text_lengths), self.vocabulary, word_count)

    def _cache_new_pretokens(self, pretokens: EncodedPretokens) -> None:
        """Split the batch's new pre-tokens into words, and add those to the vocabulary and the cache."""
        words, word_starts, word_counts = split_pretokens_into_words(
            pretokens.new_pretokens, self._rules, needs_punctuation(self.settings), self.settings.keep_case
        )
        word_fields = [self.vocabulary.add_words(words)]
        if self.settings.negation:
            strings = words.to_strings()
            word_fields.append(self.vocabulary.add_words([NEGATED_PREFIX + word for word in strings]))
            word_fields.append(compute_negation_roles(strings, self._rules))
        self._word_cache.add_pretokens(pretokens.first_new_id, word_fields, word_starts, word_counts)

    def _iter_derived_terms(
        self, word_ids: IntArray, document_indices: IntArray
    ) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield the term ids and document indices of the n-grams of each length, and then of the subwords."""
        if self.settings.ngrams > 1:
            yield from self._iter_ngram_ids(word_ids, document_indices)
        if self.settings.has_subword_counts:
            subword_ids, subword_counts = self.vocabulary.subword_index.get_subword_ids(word_ids)
            yield subword_ids, document_indices.repeat(subword_counts)

    def _iter_ngram_ids(
        self, word_ids: IntArray, document_indices: IntArray
    ) -> Iterator[tuple[IntArray, IntArray]]:
        # Each distinct n-gram is looked up once, because sorting costs less than the hash table's cache
        # misses. Local word ids are small, so a pair of them sorts quickly.
        unique_word_ids, local_ids = factorize_values(word_ids)
        for columns, ngram_documents in iter_ngram_columns(local_ids, document_indices, self.settings.ngrams):
            unique_columns, inverse = factorize_rows(columns)
            ngram_ids = self.vocabulary.add_ngrams(
                [unique_word_ids.take(column) for column in unique_columns], are_distinct=True
            )
            yield take_unchecked(ngram_ids.astype(np.int32), inverse), ngram_documents


class _WordCache:
    """Maps each pre-token id to its words.

    A word has `field_count` integer fields: its term id and, with negation, the id of its negated form and
    its role flags.
    """

    def __init__(self, field_count: int) -> None:
        self._word_fields = np.zeros((field_count, 0), np.int32)  # A column for each word of each pre-token.
        self._size = 0  # The number of those columns in use.
        # The rest are indexed by pre-token id.
        self._word_starts = np.zeros(0, np.intp)
        self._word_counts = np.zeros(0, np.int32)
        # The fields of the pre-token's only word, or `_NOT_SINGLE_WORD` if it has none or several.
        self._single_word_fields = np.zeros((field_count, 0), np.int32)

    def add_pretokens(
        self, first_id: int, word_fields: list[IntArray], word_starts: IntArray, word_counts: IntArray
    ) -> None:
        """Store consecutive pre-tokens from `first_id`. If that is 0, discard the previous contents.

        `word_fields` has an array for each field, in which `word_starts` and `word_counts` locate the words
        of each pre-token.
        """
        start = self._size if first_id else 0
        self._size = start + len(word_fields[0])
        self._word_fields = ensure_capacity(self._word_fields, self._size)
        self._word_fields[:, start : self._size] = word_fields

        new_ids = slice(first_id, first_id + len(word_counts))
        word_starts = word_starts + start
        self._word_starts = ensure_capacity(self._word_starts, new_ids.stop)
        self._word_starts[new_ids] = word_starts
        self._word_counts = ensure_capacity(self._word_counts, new_ids.stop)
        self._word_counts[new_ids] = word_counts

        self._single_word_fields = ensure_capacity(self._single_word_fields, new_ids.stop)
        self._single_word_fields[:, new_ids] = _NOT_SINGLE_WORD
        single_indices = np.flatnonzero(word_counts == 1)
        single_fields = self._word_fields.take(word_starts.take(single_indices), axis=1)
        self._single_word_fields[:, single_indices + first_id] = single_fields

    def expand_pretokens(self, pretokens: EncodedPretokens) -> tuple[IntArray, IntArray]:
        """Return the words of `pretokens`, of shape (field_count, word_count), and each text's word count."""
        single_fields = take_unchecked(self._single_word_fields, pretokens.pretoken_ids)
        is_single = single_fields[0] != _NOT_SINGLE_WORD

        # Nearly every pre-token is one word, so segments are expanded only for the few irregular ones.
        irregular_indices = np.flatnonzero(~is_single)
        irregular_ids = pretokens.pretoken_ids.take(irregular_indices)
        word_counts = self._word_counts.take(irregular_ids)
        shifts = compute_offsets(word_counts - 1)  # Word index minus pre-token index, before each of them.
        source_indices, _ = expand_segment_indices(self._word_starts.take(irregular_ids), word_counts)
        target_indices, _ = expand_segment_indices(irregular_indices + shifts[:-1], word_counts)

        is_from_single = np.ones(len(is_single) + shifts[-1], bool)
        is_from_single[target_indices] = False
        word_fields = np.empty((len(single_fields), len(is_from_single)), np.int32)
        for row, single_row, cached_row in zip(word_fields, single_fields, self._word_fields, strict=True):
            row[is_from_single] = single_row[is_single]
            row[target_indices] = cached_row.take(source_indices)
        text_shifts = shifts.take(irregular_indices.searchsorted(pretokens.text_offsets))
        return word_fields, np.diff(pretokens.text_offsets + text_shifts)


def compute_negation_roles(words: Sequence[str], rules: WordRules) -> IntArray:
    """Return the role flags of each of `words`, for `compute_negation_masks`. An ordinary word has 0."""
    roles = (
        _NEGATION_ROLE * is_negation(word)
        + _PUNCTUATION_ROLE * rules.is_punctuation(word)
        + _CLAUSE_BOUNDARY_ROLE * is_clause_boundary(word)
        for word in words
    )
    return np.fromiter(roles, np.int32, len(words))


def compute_negation_masks(
    roles: IntArray, document_indices: IntArray, keep_punctuation: bool
) -> tuple[BoolArray, BoolArray]:
    """Return which words are negated, and which are kept as tokens.

    `roles` and `document_indices` have an entry for each word. An ordinary word is negated if a negation
    precedes it in its clause. Punctuation is dropped unless `keep_punctuation`.
    """
    starts_document = np.diff(document_indices, prepend=-1) > 0
    starts_scope = (roles & (_NEGATION_ROLE | _CLAUSE_BOUNDARY_ROLE) > 0) | starts_document
    scope_starts = np.maximum.accumulate(np.arange(len(document_indices)) * starts_scope)
    is_negated = (roles.take(scope_starts) == _NEGATION_ROLE) & (roles == 0)
    keep_mask = (roles & _PUNCTUATION_ROLE == 0) | keep_punctuation
    return is_negated, keep_mask


def iter_ngram_columns(
    values: Array, document_indices: IntArray, max_length: int
) -> Iterator[tuple[list[Array], IntArray]]:
    """Yield the n-grams of each length from 2 to `max_length`, none of which crosses a document boundary.

    `values` and `document_indices` have an entry for each word. Each result is a list whose array `k` holds
    the value of word `k` of each n-gram, and the document index of each n-gram.
    """
    for length in range(2, max_length + 1):
        starts_ngram = document_indices[: 1 - length] == document_indices[length - 1 :]
        start_count = len(starts_ngram)
        columns = [values[position : position + start_count][starts_ngram] for position in range(length)]
        yield columns, document_indices[:start_count][starts_ngram]
