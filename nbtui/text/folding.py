"""Fold the spellings of a word to one form, and build patterns that match all of them.

The Greek, Arabic and Persian letters are those of Lucene's `GreekLowerCaseFilter`, `ArabicNormalizer` and
`PersianNormalizer`. The language of a text is unknown, so the Turkish dotless ı is folded to i.
"""

import re
import unicodedata
from collections import defaultdict
from functools import cache
from typing import NamedTuple

_VARIANTS_BY_LETTER = {
    "\u0627": "\u0622\u0623\u0625\u0671",  # Alef: with madda, hamza above, hamza below and wasla.
    "\u0643": "\u06a9",  # Kaf: keheh.
    "\u0647": "\u0629\u06c0\u06c1\u06c2",  # Heh: teh marbuta, heh with yeh and heh goal.
    "\u064a": "\u0649\u06cc\u06d2",  # Yeh: alef maksura, Farsi yeh and yeh barree.
    **{str(digit): chr(0x660 + digit) + chr(0x6F0 + digit) for digit in range(10)},
}
# The tatweel, the Arabic vowel marks and the zero-width non-joiner, which is the Persian half-space.
_OPTIONAL_CHARACTERS = "".join(map(chr, [0x640, *range(0x64B, 0x656), 0x670, 0x200C]))
_ARABIC_TRANSLATION = str.maketrans(
    {variant: letter for letter, variants in _VARIANTS_BY_LETTER.items() for variant in variants}
    | dict.fromkeys(_OPTIONAL_CHARACTERS, "")
)
_GREEK_CODE_POINTS = (*range(0x370, 0x400), *range(0x1F00, 0x2000))
_GREEK_RUN_PATTERN = "[\u0370-\u03ff\u1f00-\u1fff][\u0300-\u03ff\u1f00-\u1fff]*"
_DIACRITIC_PATTERN = "[\u0300-\u036f]"
# The characters whose folding takes more than `str.casefold`. İ is folded to i and U+0307.
_SPECIAL_CHARACTER_PATTERN = re.compile("[ı\u0307\u0370-\u03ff\u0622-\u06f9\u1f00-\u1fff\u200c]")


class _AffixPatterns(NamedTuple):
    prefix: re.Pattern[bytes]
    suffix: re.Pattern[bytes]


def fold_spelling(text: str, keep_case: bool) -> str:
    """Unify the Arabic and Persian letters of `text`. Unless `keep_case`, fold its case and Greek accents."""
    if not keep_case:
        text = text.casefold()
    if not _SPECIAL_CHARACTER_PATTERN.search(text):
        return text
    text = text.translate(_ARABIC_TRANSLATION)
    if keep_case:
        return text
    return re.sub(_GREEK_RUN_PATTERN, _remove_diacritics, text).replace("ı", "i").replace("i\u0307", "i")


def join_persian_affixes(data: bytearray) -> None:
    """Join the verb prefix "mi" or "nemi", and the plural suffix "ha", to a word that a space sets apart.

    Such a space is typed in place of a half-space. `data` is UTF-8, and is modified in place: the space
    moves to the end of the word, so every text keeps its offset.
    """
    if b"\xd9" in data:  # The first byte of both meem and heh.
        patterns = _compile_affix_patterns()
        data[:] = patterns.suffix.sub(rb"\1 ", patterns.prefix.sub(rb"\1\2 ", data))


def build_spelling_pattern(text: str) -> str:
    """Return a regex that matches each spelling of `text`, if case is ignored, in `re` and in polars."""
    variants_by_letter = _get_variants_by_letter()
    parts = []
    for unit in re.findall("(?s)ss|.", fold_spelling(text, keep_case=False)):
        if unit == "ss":
            parts.append("(?:ss|ß)")
        elif unit in variants_by_letter:
            parts.append(f"[{unit}{variants_by_letter[unit]}]")
        else:
            parts.append(_escape_regex(unit))
        if "\u0370" <= unit <= "\u06ff":
            parts.append(f"[\u0300-\u036f{_OPTIONAL_CHARACTERS}]*")
    # The literal text covers the other characters that case folding expands, such as the ligature ﬁ.
    alternatives = filter(None, ["".join(parts), _escape_regex(text)])
    return f"(?:{'|'.join(alternatives)})"


def _escape_regex(text: str) -> str:
    """Unlike `re.escape`, leave white space alone, because polars rejects some of its escapes."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def _remove_diacritics(match: re.Match[str]) -> str:
    return re.sub(_DIACRITIC_PATTERN, "", unicodedata.normalize("NFD", match[0]))


@cache
def _get_variants_by_letter() -> dict[str, str]:
    variants_by_letter = defaultdict(str, _VARIANTS_BY_LETTER, i="ıİ")
    for variant in filter(str.isalpha, map(chr, _GREEK_CODE_POINTS)):
        variants_by_letter[fold_spelling(variant, keep_case=False)] += variant
    return dict(variants_by_letter)


@cache
def _compile_affix_patterns() -> _AffixPatterns:
    """Both patterns start with a literal, which `re` finds quickly, and look behind only from there."""
    letter = rb"(?:\xd8[\xa1-\xbf]|[\xd9\xda][\x80-\xbf]|\xdb[\x80-\x93])"
    meem = "\u0645".encode()
    noon_meem = "\u0646\u0645".encode()
    heh_alef = "\u0647\u0627".encode()
    yeh = "(?:\u064a|\u0649|\u06cc)".encode()
    starts_word = rb"(?:(?<!%b%b)|(?<=%b)(?<!%b%b))" % (letter, meem, noon_meem, letter, noon_meem)
    stem = rb"(?:%b|%b)+" % (letter, "\u200c".encode())
    return _AffixPatterns(
        prefix=re.compile(rb"(%b%b%b) (%b)" % (meem, starts_word, yeh, stem)),
        suffix=re.compile(rb" (%b(?<=%b %b)%b{0,2})(?!%b)" % (heh_alef, letter, heh_alef, yeh, letter)),
    )
