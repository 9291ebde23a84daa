"""The `Vocabulary` of term ids, and the user's word lists: stop words and a fixed vocabulary.

A compact model must not reveal its stop words, so it stores a *placeholder*, made of digests, in place of
each one. The words of a new text are replaced by the same placeholders before lookup, so the n-grams and
the negated form of a stop word still contribute to a score.
"""

import re
import threading
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from nbtui.core.arrays import Array, BoolArray, HashArray, IntArray, argsort_rows, ensure_capacity
from nbtui.text.hashing import MISSING_ID, HashIndex, hash_ngrams, hash_strings
from nbtui.text.normalization import MAX_NGRAM_LENGTH, NEGATED_PREFIX, TermSettings, WordRules, get_word_rules
from nbtui.text.string_array import EMPTY_STRING_INDEX, StringArray, StringPool
from nbtui.text.subwords import SUBWORD_PATTERN, SubwordIndex, compute_subword_mask, split_subwords

UNKNOWN_WORD = "<unk>"  # The tokenizer never produces it, so its counts stay zero.

# Up to this many terms, decoding and sorting them is faster than ranking every word of the vocabulary.
_MAX_TERMS_SORTED_AS_STRINGS = 100

# The tokenizer never produces a word that matches either pattern. Compact models of version 0.2 store plain
# digests, which only suppress subwords.
_DIGEST_PATTERN = r"#[0-9a-f]{16}"
# The digest of the word's base form, followed by that of the word itself if the two differ.
_PLACEHOLDER_PATTERN = r"##[0-9a-f]{16}(?:[0-9a-f]{16})?"
_DIGEST_LENGTH = 16
_PLACEHOLDER_PREFIX = "##"
_BASE_PLACEHOLDER_LENGTH = len(_PLACEHOLDER_PREFIX) + _DIGEST_LENGTH

# The models of several folds share one vocabulary, and add their fixed words from different threads.
_FIXED_VOCABULARY_LOCK = threading.Lock()


class Vocabulary:
    """Assigns consecutive ids to terms: words, n-grams and subwords.

    It is append-only, so an id stays valid, and other threads may read it while one thread adds terms.
    The model decides which terms are features. Words and subwords are stored in `string_pool`, and an n-gram
    as the pool indices of its words.

    Args:
        add_subwords: Whether adding a word also adds its subwords and records them in `subword_index`.
        stop_word_digests: The digests of words that get no subwords.
        redacted_bases: Base placeholders. A word with one of them is hashed and stored as its placeholder.
        retain_original_strings: Whether a redacted word is stored as itself, with its placeholder's hash.
    """

    def __init__(
        self,
        *,
        add_subwords: bool = False,
        stop_word_digests: frozenset[str] = frozenset(),
        redacted_bases: frozenset[str] = frozenset(),
        retain_original_strings: bool = False,
    ) -> None:
        self.string_pool = StringPool()
        self.subword_index = SubwordIndex()
        self._adds_subwords = add_subwords
        self._stop_word_digests = stop_word_digests
        self._redacted_bases = redacted_bases
        self._retains_original_strings = retain_original_strings
        self._hash_index = HashIndex()
        self._hash_index_lock = threading.Lock()
        self._string_indices = np.zeros((1, 0), np.int32)  # See `get_string_indices`.
        self._cached_subword_mask: BoolArray = np.zeros(0, bool)  # By index in `string_pool`.
        self._size = 0  # Written last, so that another thread never sees an incomplete term.

    def __len__(self) -> int:
        return self._size

    @property
    def hashes(self) -> HashArray:
        """The hash of each term, by id."""
        return self._hash_index.hashes

    def find_ids_by_hash(self, hashes: HashArray) -> IntArray:
        """Return the id of the term with each of `hashes`, or `MISSING_ID`."""
        with self._hash_index_lock:
            return self._hash_index.find_ids(hashes)

    def add_words(self, words: Sequence[str] | StringArray) -> IntArray:
        """Add those of the normalized `words` that are new, and return the id of each."""
        if not isinstance(words, StringArray):
            words = StringArray.from_strings(words)
        word_ids, new_indices = self._add_strings(words)
        if self._adds_subwords and len(new_indices):
            new_indices = self._filter_splittable(words, new_indices)
            subwords, subword_indices, subword_counts = split_subwords(words.select_strings(new_indices))
            subword_ids, _ = self._add_strings(subwords)
            self.subword_index.add_words(
                word_ids.take(new_indices), subword_ids.take(subword_indices), subword_counts
            )
        return word_ids

    def add_ngrams(self, word_ids: Sequence[IntArray], *, are_distinct: bool = False) -> IntArray:
        """Add n-grams of one length, and return the id of each.

        `word_ids[k]` holds the id of word `k` of each n-gram. `are_distinct` promises that no n-gram occurs
        twice, which saves a factorization.
        """
        hashes = hash_ngrams([self.hashes.take(column) for column in word_ids])
        ngram_ids, new_indices = self._assign_ids(hashes, len(word_ids), are_distinct=are_distinct)
        new_ids = slice(self._size, len(self._hash_index))
        for position, column in enumerate(word_ids):
            self._string_indices[position, new_ids] = self._string_indices[0].take(column.take(new_indices))
        self._size = new_ids.stop
        return ngram_ids

    def add_terms(self, word_ids: IntArray, offsets: IntArray) -> IntArray:
        """Add terms of any length, which are the segments of `word_ids` at `offsets`. Return their ids."""
        starts = offsets[:-1]
        lengths = np.diff(offsets)
        term_ids = word_ids.take(starts)
        for length in range(2, int(lengths.max(initial=0)) + 1):
            indices = np.flatnonzero(lengths == length)
            columns = [word_ids.take(starts.take(indices) + position) for position in range(length)]
            term_ids[indices] = self.add_ngrams(columns)
        return term_ids

    def add_vocabulary(self, other: Vocabulary) -> IntArray:
        """Add every term of `other`. Return the id here for each id of `other`."""
        # The empty string at index 0 is skipped, so `word_ids` is offset by 1.
        word_ids = self.add_words(other.string_pool.select_strings(np.arange(1, len(other.string_pool))))
        string_indices = other.get_string_indices(np.arange(len(other))).T
        is_word = string_indices != EMPTY_STRING_INDEX
        offsets = np.append(0, is_word.sum(axis=1).cumsum())
        return self.add_terms(word_ids.take(string_indices[is_word] - 1), offsets)

    def get_string_indices(self, term_ids: Array | list[int]) -> IntArray:
        """Return the index in `string_pool` of each word of each term.

        The shape is (max_ngram_length, len(term_ids)). Shorter terms are padded with `EMPTY_STRING_INDEX`.
        """
        return self._string_indices.take(np.asarray(term_ids, np.intp), axis=1)

    def get_word_ids(self) -> IntArray:
        """Return the ids of the terms that are neither n-grams nor subwords."""
        size = self._size
        second_words = self._string_indices[1:2, :size]  # It has no rows if there are no n-grams.
        term_ids = np.flatnonzero((second_words == EMPTY_STRING_INDEX).all(axis=0))
        return term_ids[~self.get_subword_mask(term_ids)]

    def get_subword_mask(self, term_ids: IntArray) -> BoolArray:
        """Return whether each of `term_ids` is a subword."""
        mask = self._cached_subword_mask
        string_count = len(self.string_pool)
        if len(mask) < string_count:
            new_strings = self.string_pool.select_strings(np.arange(len(mask), string_count))
            mask = np.append(mask, compute_subword_mask(new_strings))
            self._cached_subword_mask = mask
        return mask.take(self._string_indices[0].take(term_ids))

    def decode_terms(self, term_ids: Array | list[int]) -> list[str]:
        """Return the string of each of `term_ids`, with spaces between the words of an n-gram."""
        columns = [self.string_pool.decode_strings(indices) for indices in self.get_string_indices(term_ids)]
        if len(columns) == 1:
            return columns[0]
        return [" ".join(words).rstrip(" ") for words in zip(*columns, strict=True)]

    def sort_alphabetically(self, term_ids: IntArray) -> IntArray:
        """Return `term_ids` sorted by the code points of their strings."""
        if len(term_ids) <= _MAX_TERMS_SORTED_AS_STRINGS:
            terms = self.decode_terms(term_ids)
            order = sorted(range(len(terms)), key=terms.__getitem__)
            return term_ids.take(np.array(order, np.intp))
        return term_ids.take(argsort_rows(self.get_word_ranks(term_ids)))

    def get_word_ranks(self, term_ids: IntArray) -> list[IntArray]:
        """Return the rows of `get_string_indices(term_ids)` as alphabetical ranks.

        A space sorts before every character of a word, so these sort n-grams as their strings would sort.
        """
        ranks = self.string_pool.get_sort_ranks().astype(np.int32)
        return [ranks.take(indices) for indices in self.get_string_indices(term_ids)]

    def match_substring(self, substring: str, term_ids: IntArray) -> BoolArray:
        """Return whether the string of each of `term_ids` contains `substring`, ignoring case."""
        fragments = substring.split(" ", MAX_NGRAM_LENGTH)
        string_indices = self.get_string_indices(term_ids)
        # The fragment before a space must end its word, and the one after it must start the next word.
        fragment_masks = [
            self.string_pool.match_substring(fragment, at_start=index > 0, at_end=index < len(fragments) - 1)
            for index, fragment in enumerate(fragments)
        ]
        is_match = np.zeros(len(term_ids), bool)
        for start in range(len(string_indices) - len(fragments) + 1):
            aligned = zip(fragment_masks, string_indices[start:], strict=False)
            is_match |= np.logical_and.reduce([mask.take(indices) for mask, indices in aligned])
        return is_match

    def _add_strings(self, strings: StringArray) -> tuple[IntArray, IntArray]:
        """Add words or subwords. Return the id of each, and the indices in `strings` of the new ones."""
        redacted = strings
        if self._redacted_bases:
            redacted = StringArray.from_strings(
                [redact_word(word, self._redacted_bases) for word in strings.to_strings()]
            )
        term_ids, new_indices = self._assign_ids(hash_strings(redacted), 1)
        new_ids = slice(self._size, len(self._hash_index))
        self._string_indices[0, new_ids] = np.arange(len(new_indices)) + len(self.string_pool)
        stored = strings if self._retains_original_strings else redacted
        self.string_pool.append_strings(stored.select_strings(new_indices))
        self._size = new_ids.stop
        return term_ids, new_indices

    def _assign_ids(
        self, hashes: HashArray, ngram_length: int, *, are_distinct: bool = False
    ) -> tuple[IntArray, IntArray]:
        """Call `HashIndex.add_hashes`, and grow `_string_indices` for the caller to fill in."""
        with self._hash_index_lock:
            term_ids, new_indices = self._hash_index.add_hashes(hashes, are_distinct=are_distinct)
        missing_row_count = ngram_length - len(self._string_indices)
        if missing_row_count > 0:
            self._string_indices = np.pad(self._string_indices, [(0, missing_row_count), (0, 0)])
        self._string_indices = ensure_capacity(self._string_indices, len(self._hash_index))
        return term_ids, new_indices

    def _filter_splittable(self, words: StringArray, indices: IntArray) -> IntArray:
        """Remove from `indices` the `words` that have no subwords: subwords, placeholders and stop words."""
        indices = indices[~compute_subword_mask(words.select_strings(indices))]
        if self._redacted_bases:
            strings = words.select_strings(indices).to_strings()
            is_redacted = (is_placeholder(word.removeprefix(NEGATED_PREFIX)) for word in strings)
            indices = indices[~np.fromiter(is_redacted, bool, len(indices))]
        if self._stop_word_digests:
            strings = words.select_strings(indices).to_strings()
            indices = indices[compute_splittable_mask(strings, self._stop_word_digests)]
        return indices


class FixedVocabulary:
    """The normalized `words` of the `vocabulary` setting."""

    def __init__(self, words: tuple[str, ...], rules: WordRules, keep_case: bool) -> None:
        normalized = (_normalize_word(word, rules, keep_case) for word in words)
        self.words = [word for word in normalized if word]
        self._strings = StringArray.from_strings(self.words)
        self._hashes = hash_strings(self._strings)

    def get_or_add_term_ids(self, vocabulary: Vocabulary) -> IntArray:
        """Return the id of each word in `vocabulary`.

        Missing words are added, because they are features even if no document contains them.
        """
        with _FIXED_VOCABULARY_LOCK:
            term_ids = vocabulary.find_ids_by_hash(self._hashes)
            missing_indices = np.flatnonzero(term_ids == MISSING_ID)
            if len(missing_indices):
                term_ids[missing_indices] = vocabulary.add_words(
                    self._strings.select_strings(missing_indices)
                )
        return term_ids


_get_cached_fixed_vocabulary = lru_cache(maxsize=4)(FixedVocabulary)


def get_fixed_vocabulary(words: tuple[str, ...], settings: TermSettings) -> FixedVocabulary:
    """Return `words`, normalized under `settings`. The result is cached."""
    return _get_cached_fixed_vocabulary(words, get_word_rules(settings), settings.keep_case)


def normalize_term(term: str, settings: TermSettings) -> str:
    """Return the user's `term`, a word, an n-gram or a subword, as it is tokenized under `settings`."""
    return _normalize_term(term, get_word_rules(settings), settings.keep_case)


def get_stop_words(settings: TermSettings) -> list[str]:
    """Return the single words that `settings` ignore, normalized, without the n-grams and subwords."""
    return _normalize_stop_words(settings.ignore, get_word_rules(settings), settings.keep_case)


def get_stop_word_digests(settings: TermSettings) -> frozenset[str]:
    """Return the digests of the stop words of `settings`, or an empty set if it has no subwords."""
    if not settings.subwords:
        return frozenset()
    return _compute_digests(settings.ignore, get_word_rules(settings), settings.keep_case)


def compute_splittable_mask(words: Sequence[str], stop_word_digests: frozenset[str]) -> BoolArray:
    """Return whether each of `words` has subwords, which a stop word and its negated form do not."""
    word_forms = ({word, word.removeprefix(NEGATED_PREFIX)} for word in words)
    is_splittable = (stop_word_digests.isdisjoint(map(_compute_digest, forms)) for forms in word_forms)
    return np.fromiter(is_splittable, bool, len(words))


def is_digest(word: str) -> bool:
    """Return whether `word` is a digest or a placeholder."""
    return word.startswith("#") and bool(re.fullmatch(f"{_DIGEST_PATTERN}|{_PLACEHOLDER_PATTERN}", word))


def is_placeholder(word: str) -> bool:
    return word.startswith(_PLACEHOLDER_PREFIX) and is_digest(word)


def make_placeholder(word: str) -> str:
    """Return the placeholder of a normalized `word`. Forms that differ in case or by 's share a base."""
    if is_digest(word):
        return _PLACEHOLDER_PREFIX + word.lstrip("#")
    base_form = word.lower().removesuffix("'s")
    placeholder = "#" + _compute_digest(base_form)
    if word != base_form:
        placeholder += _compute_digest(word).removeprefix("#")
    return placeholder


def get_base_placeholder(placeholder: str) -> str:
    """Return the prefix of `placeholder` that identifies the word's base form."""
    return placeholder[:_BASE_PLACEHOLDER_LENGTH]


@lru_cache(maxsize=4)
def get_redacted_bases(ignored_terms: tuple[str, ...]) -> frozenset[str]:
    """Return the base placeholders in `ignored_terms`, a model's `ignore`. Only a compact model has any."""
    return frozenset(map(get_base_placeholder, filter(is_placeholder, ignored_terms)))


def redact_word(word: str, redacted_bases: frozenset[str]) -> str:
    """Return the placeholder of `word` if its base is in `redacted_bases`, and otherwise `word`.

    A negation prefix is kept.
    """
    placeholder = make_placeholder(word)
    if get_base_placeholder(placeholder) in redacted_bases:
        return placeholder
    if word.startswith(NEGATED_PREFIX):
        return NEGATED_PREFIX + redact_word(word.removeprefix(NEGATED_PREFIX), redacted_bases)
    return word


def redact_ngrams(ngrams: Sequence[Sequence[str]], ignored_terms: tuple[str, ...]) -> Sequence[Sequence[str]]:
    """Redact each word of `ngrams` as a model whose `ignore` setting is `ignored_terms` does."""
    if not (redacted_bases := get_redacted_bases(ignored_terms)):
        return ngrams
    return [[redact_word(word, redacted_bases) for word in ngram] for ngram in ngrams]


def _normalize_term(term: str, rules: WordRules, keep_case: bool) -> str:
    if match := re.fullmatch(SUBWORD_PATTERN, term):
        first_mark, characters, last_mark = match.groups()
        return first_mark + rules.normalize_text(characters, keep_case) + last_mark
    normalized = rules.normalize_text(" ".join(term.split()), keep_case)
    # No word contains an underscore, so the prefix is safe to restore after case folding.
    return re.sub("(?i)not_", NEGATED_PREFIX, normalized)


def _normalize_stop_words(ignored_terms: tuple[str, ...], rules: WordRules, keep_case: bool) -> list[str]:
    terms = (_normalize_term(term, rules, keep_case) for term in ignored_terms)
    return [term for term in terms if " " not in term and not re.fullmatch(SUBWORD_PATTERN, term)]


def _normalize_word(word: str, rules: WordRules, keep_case: bool) -> str:
    if word.isascii() and word.isalnum() and word.islower():  # A fast path for long word lists.
        return word
    return "".join(_normalize_term(word, rules, keep_case).split())


@lru_cache(maxsize=4)
def _compute_digests(ignored_terms: tuple[str, ...], rules: WordRules, keep_case: bool) -> frozenset[str]:
    return frozenset(map(_compute_digest, _normalize_stop_words(ignored_terms, rules, keep_case)))


def _compute_digest(word: str) -> str:
    """Return the digest of `word`, or of the word that it stands for if it is a digest or a placeholder."""
    if is_digest(word):
        return "#" + word[-_DIGEST_LENGTH:]
    return "#" + blake2b(word.encode(errors="replace"), digest_size=_DIGEST_LENGTH // 2).hexdigest()
