"""Pre-tokenization: split texts at ASCII delimiters, and assign an id to each distinct pre-token.

A pre-token is the bytes between two delimiters. It is usually one word, but can be none or several.
The Unicode word rules are slow and most pre-tokens recur, so the rules run once for each distinct
pre-token, and the tokenizer caches the result.
"""

import string
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np

from nbtui.core.arrays import (
    Array,
    BoolArray,
    HashArray,
    IntArray,
    compute_offsets,
    expand_segment_indices,
    sum_segments,
)
from nbtui.text.hashing import HashIndex, factorize_hashes, hash_pairs, mix_hash
from nbtui.text.markup import HIDDEN_MARKUP_PREFIXES
from nbtui.text.normalization import TextColumn, WordRules, encode_texts
from nbtui.text.string_array import SPACE_BYTE, STRING_ARRAY_PADDING, StringArray

_HASH_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)  # It is odd, so multiplying by it is a bijection.
_HAN_LEAD_BYTES = bytes(range(0xE4, 0xEA))  # The first UTF-8 bytes of common Chinese characters.
_HIDDEN_MARKUP_PREFIXES = np.frombuffer(b"".join(HIDDEN_MARKUP_PREFIXES), np.uint16)
# Lookup tables, indexed by byte.
_IS_ASCII_ALPHANUMERIC = np.array([chr(byte).isascii() and chr(byte).isalnum() for byte in range(256)])
_NEEDS_UNICODE_RULES = np.array([byte in b"&`" or byte > 0x7F for byte in range(256)])


@dataclass(frozen=True)
class PretokenBatch:
    """The pre-tokens of a batch of texts, in order."""

    pretokens: StringArray
    hashes: HashArray  # One for each pre-token.
    text_offsets: IntArray  # The offsets of each text's pre-tokens.


@dataclass(frozen=True)
class EncodedPretokens:
    """A `PretokenBatch` in which ids replace the pre-tokens."""

    pretoken_ids: IntArray
    text_offsets: IntArray  # The offsets of each text's pre-tokens.
    new_pretokens: StringArray  # The pre-tokens that were assigned an id by this batch, in id order.
    first_new_id: int  # 0 if the cache was empty or has been reset, which invalidates earlier ids.


class StringInterner:
    """Assigns consecutive ids to distinct strings. It stores only their hashes."""

    def __init__(self) -> None:
        self._index = HashIndex()
        self.byte_count = 0  # The total size of the distinct strings, with one separator for each.

    def __len__(self) -> int:
        return len(self._index)

    def intern_strings(
        self, strings: StringArray, hashes: HashArray | None = None
    ) -> tuple[IntArray, StringArray]:
        """Return the id of each of `strings`, and the new strings in id order.

        `hashes` is `_compute_fast_hashes(strings)`, if the caller has computed it already.
        """
        if hashes is None:
            hashes = _compute_fast_hashes(strings)
        ids, new_indices = self._index.add_hashes(hashes)
        new_strings = strings.select_strings(new_indices)
        self.byte_count += int(new_strings.lengths.sum()) + len(new_strings)
        return ids, new_strings


class Pretokenizer:
    """Splits batches of texts into pre-tokens, and assigns ids that persist between batches.

    Args:
        rules: Defines HTML tags and the punctuation that can be part of a word.
        keep_punctuation: Whether punctuation marks are tokens, and not delimiters.
        keep_case: If false, ASCII letters are lower-cased.
        max_cache_bytes: The ids are reset when the distinct pre-tokens exceed this size. Text without
            spaces rarely repeats a pre-token, so the cache would otherwise grow with the corpus.
    """

    def __init__(
        self, rules: WordRules, keep_punctuation: bool, keep_case: bool, max_cache_bytes: int
    ) -> None:
        self._rules = rules
        self._keep_punctuation = keep_punctuation
        self._max_cache_bytes = max_cache_bytes
        self._translation_table = _get_translation_table(rules, keep_punctuation, keep_case)
        boundary_bytes = _HAN_LEAD_BYTES + rules.ascii_punctuation
        self._boundary_table = bytes(byte in boundary_bytes for byte in range(256))
        self._interner = StringInterner()

    def pretokenize_texts(self, texts: TextColumn) -> PretokenBatch:
        """Split `texts` into pre-tokens. It mutates nothing, so it can run ahead of `encode_pretokens`."""
        encoded, text_starts = encode_texts(texts)
        original = bytearray().join([b" ", encoded, STRING_ARRAY_PADDING])
        if b"<" in encoded:
            self._erase_markup(original)
        self._rules.join_affixes(original)
        translated = original.translate(self._translation_table)
        data = np.frombuffer(translated, np.uint8)
        is_boundary = self._compute_boundary_mask(translated, data)
        pretokens = StringArray.from_separator_mask(data, data == SPACE_BYTE, is_boundary)
        text_offsets = pretokens.starts.searchsorted(text_starts)
        return PretokenBatch(pretokens, _compute_fast_hashes(pretokens), text_offsets)

    def encode_pretokens(self, batch: PretokenBatch) -> EncodedPretokens:
        """Replace the pre-tokens of `batch` with ids, after resetting the cache if it is too large."""
        if self._interner.byte_count > self._max_cache_bytes:
            self._interner = StringInterner()
        first_new_id = len(self._interner)
        pretoken_ids, new_pretokens = self._interner.intern_strings(batch.pretokens, batch.hashes)
        return EncodedPretokens(pretoken_ids, batch.text_offsets, new_pretokens, first_new_id)

    def _erase_markup(self, text: bytearray) -> None:
        """Overwrite the hidden markup and the HTML tags of `text` with spaces.

        The tag pattern runs once for each distinct span from a "<" to the next ">".
        """
        data = np.frombuffer(text, np.uint8)
        bracket_indices = np.flatnonzero(data | 2 == ord(">"))  # "<" and ">" differ only in this bit.
        opening_indices = bracket_indices[data.take(bracket_indices) == ord("<")]
        prefixes = (data.take(opening_indices[:, None] + [1, 2]) | 0x20).view(np.uint16)
        if np.isin(prefixes, _HIDDEN_MARKUP_PREFIXES).any():
            _erase_hidden_spans(text, self._rules)
            bracket_indices = bracket_indices[data.take(bracket_indices) != SPACE_BYTE]
        brackets = data.take(bracket_indices)
        openings = np.flatnonzero((brackets[:-1] == ord("<")) & (brackets[1:] == ord(">")))
        starts = bracket_indices.take(openings)
        stops = bracket_indices.take(openings + 1) + 1
        lengths = stops - starts
        first_indices, inverse = factorize_hashes(_compute_fast_hashes(StringArray(data, starts, lengths)))
        spans = zip(starts.take(first_indices).tolist(), stops.take(first_indices).tolist(), strict=True)
        matches = [bool(self._rules.tag_pattern.fullmatch(text, *span)) for span in spans]
        is_tag = np.array(matches, bool).take(inverse)
        data[expand_segment_indices(starts[is_tag], lengths[is_tag])[0]] = SPACE_BYTE

    def _compute_boundary_mask(self, text: bytearray, data: Array) -> BoolArray | None:
        """Mark the first byte of each punctuation mark and Chinese character. `data` is a view of `text`.

        Splitting there makes many more pre-tokens recur. Returns None if punctuation is dropped and a sample
        of the bytes has few Chinese characters, because the mask would then cost more than it saves.
        """
        if not self._keep_punctuation:
            sampled_lead_count = np.count_nonzero(data[::16] >= _HAN_LEAD_BYTES[0])
            if sampled_lead_count <= len(data) // 1000:
                return None
        return np.frombuffer(text.translate(self._boundary_table), bool)


def pretokenize_text(text: str, rules: WordRules, keep_punctuation: bool, keep_case: bool) -> list[str]:
    """Split one `text` into pre-tokens without arrays, whose overhead would dominate.

    The other parameters are those of `Pretokenizer`.
    """
    data = bytearray(text, "utf-8", "replace")
    if b"<" in data:
        _erase_hidden_spans(data, rules)
        # Unlike one space, two keep the tag from being a space that `join_affixes` could remove.
        data = bytearray(rules.tag_pattern.sub(b"  ", data))
    rules.join_affixes(data)
    table = _get_translation_table(rules, keep_punctuation, keep_case)
    return [pretoken.decode() for pretoken in bytes(data).translate(table).split()]


def split_pretokens_into_words(
    pretokens: StringArray, rules: WordRules, keep_punctuation: bool, keep_case: bool
) -> tuple[StringArray, IntArray, IntArray]:
    """Apply the word `rules` to `pretokens`. Plain ASCII is split with arrays, and the rest by regex.

    Returns the words, and for each pre-token the index of its first word and its number of words.
    """
    packed, offsets = pretokens.pack_with_terminator(SPACE_BYTE)
    unicode_indices = np.flatnonzero(
        sum_segments(_NEEDS_UNICODE_RULES.take(packed).astype(np.int32), offsets)
    )
    unicode_pretokens = pretokens.select_strings(unicode_indices)
    unicode_bytes, _ = expand_segment_indices(offsets.take(unicode_indices), unicode_pretokens.lengths)
    packed[unicode_bytes] = SPACE_BYTE

    ascii_data = np.frombuffer(b" " + packed.tobytes() + STRING_ARRAY_PADDING, np.uint8)
    ascii_words = _split_ascii_words(ascii_data, keep_punctuation)
    word_offsets = ascii_words.starts.searchsorted(offsets)
    word_counts = np.diff(word_offsets)
    word_starts = word_offsets[:-1]

    word_lists = [
        rules.find_words(pretoken, keep_case, keep_punctuation) for pretoken in unicode_pretokens.to_strings()
    ]
    word_counts[unicode_indices] = list(map(len, word_lists))
    word_starts[unicode_indices] = len(ascii_words) + compute_offsets(word_counts.take(unicode_indices))[:-1]
    unicode_words = StringArray.from_strings(list(chain.from_iterable(word_lists)))
    return ascii_words.concatenate_with(unicode_words), word_starts, word_counts


def _erase_hidden_spans(data: bytearray, rules: WordRules) -> None:
    for start, stop in rules.iter_hidden_spans(data):
        data[start:stop] = b" " * (stop - start)


@cache
def _get_translation_table(rules: WordRules, keep_punctuation: bool, keep_case: bool) -> bytes:
    """Return a `bytes.translate` table that turns delimiters into spaces and folds ASCII case.

    Folding case before unescaping is safe: `&Eacute;` becomes `&eacute;`, which is its lower case.
    """
    delimiters = bytes([*range(SPACE_BYTE), 0x7F])
    if not keep_punctuation:
        delimiters += rules.ascii_punctuation
    uppercase = b"" if keep_case else string.ascii_uppercase.encode()
    return bytes.maketrans(delimiters + uppercase, b" " * len(delimiters) + uppercase.lower())


def _split_ascii_words(data: Array, keep_punctuation: bool) -> StringArray:
    """Apply the word rules to ASCII `data`, where a word is letters and digits with inner apostrophes."""
    is_in_word = _IS_ASCII_ALPHANUMERIC.take(data)
    is_in_word[1:-1] |= (data[1:-1] == ord("'")) & is_in_word[:-2] & is_in_word[2:]
    if not keep_punctuation:
        return StringArray.from_separator_mask(data, ~is_in_word)
    continues_word = is_in_word & np.roll(is_in_word, 1)
    return StringArray.from_separator_mask(data, data == SPACE_BYTE, ~continues_word)


def _compute_fast_hashes(strings: StringArray) -> HashArray:
    """Hash `strings` eight bytes at a time. Unlike those of `hash_strings`, these hashes are never stored.

    Most pre-tokens fit in one chunk and few need a third, so the first two chunks have their own passes.
    """
    hashes = strings.read_uint64_prefixes()
    hashes *= _HASH_MULTIPLIER
    long_indices = np.flatnonzero(strings.lengths > 8)
    suffixes = strings.select_strings(long_indices).drop_uint64_prefixes()
    suffix_hashes = mix_hash(suffixes.read_uint64_prefixes())
    long_suffix_indices = np.flatnonzero(suffixes.lengths > 8)
    tails = suffixes.select_strings(long_suffix_indices).drop_uint64_prefixes()
    chunks, chunk_indices, chunk_offsets = tails.split_uint64_chunks()
    chunk_hashes = hash_pairs(mix_hash(chunk_indices), chunks.read_uint64_prefixes())
    suffix_hashes[long_suffix_indices] += sum_segments(chunk_hashes, chunk_offsets)
    hashes[long_indices] += suffix_hashes
    hashes ^= hashes >> np.uint64(32)  # `HashIndex` uses the low bits, which a multiplication mixes poorly.
    return hashes
