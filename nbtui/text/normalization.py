"""The rules that define a word, the kinds of term, and the columns of texts that the tokenizer accepts.

`WordRules` is the reference definition of a word. The pre-tokenizer has a faster equivalent for ASCII.
A model stores the version of its rules, so a change to them needs a new version.
"""

import os
import re
import string
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple, Protocol
lazy import html

lazy import numpy as np
lazy import polars as pl
lazy import regex
lazy from regex import Pattern

from nbtui.core.arrays import IntArray, compute_offsets, partition_segments
from nbtui.core.errors import InputError
from nbtui.core.labels import normalize_label
from nbtui.core.options import to_builtin
lazy from nbtui.text.folding import fold_spelling, join_persian_affixes
lazy from nbtui.text.markup import iter_hidden_markup_spans

NEGATED_PREFIX = "NOT_"
MAX_NGRAM_LENGTH = 3
UNVERSIONED_TOKEN_RULES = 1  # The rules of stored models and settings that name no version.
LATEST_TOKEN_RULES = 2

_HTML_ELEMENTS = """
    a abbr acronym address applet area article aside audio b base basefont bdi bdo big blink blockquote body
    br button canvas caption center cite code col colgroup data datalist dd del details dfn dialog dir div
    dl dt em embed fieldset figcaption figure font footer form frame frameset h1 h2 h3 h4 h5 h6 head header
    hgroup hr html i iframe img input ins kbd label legend li link main map mark marquee menu meta meter nav
    nobr noframes noscript object ol optgroup option output p param picture pre progress q rp rt ruby s samp
    script search section select slot small source span strike strong style sub summary sup svg table tbody
    td template textarea tfoot th thead time title tr track tt u ul var video wbr
""".split()  # noqa: SIM905
_HTML_ATTRIBUTES_PATTERN = r"""(?:\s+[-:a-zA-Z0-9]+\s*=\s*(?:"[^"<>\0]*"|'[^'<>\0]*'|[^\s<>\0]+))*"""
_HTML_ENTITY_PATTERN = "&#?[a-zA-Z0-9]{1,31};"
# The soft hyphen, direction marks, invisible joiners, variation selectors and the Arabic tatweel.
_INVISIBLE_CHARACTERS = (
    "\xad\u034f\u061c\u0640\u180e\u200e\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff"
)
_APOSTROPHE_VARIANT_PATTERN = r"(?<=[\p{L}\p{N}])[`´‘ʼ′׳](?=[[\p{L}\p{N}]--\p{Han}])|’"
# A double quote inside a Hebrew word stands for the gershayim of an acronym.
_GERSHAYIM_VARIANT_PATTERN = '(?<=[א-ת])["”](?=[א-ת])'
_NON_JOINING_DOT_PATTERN = r"(?<!\p{L})[·‧]|[·‧](?!\p{L})"
# The characters that `_normalize_unicode` can change in a text that is already in NFKC.
_NEEDS_NORMALIZATION_PATTERN = re.compile(f'[{_INVISIBLE_CHARACTERS}&`´‘ʼ′׳’"”·‧İ\u0307]')
# It excludes the common Chinese characters, so that they cost no call of `_pad_expanding_symbol`.
_NON_ASCII_SYMBOL_PATTERN = "[^\0-\x7f\u4e00-\u9fff]"
# Scripts that are written without spaces. Each of their characters is a word.
_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_ALPHANUMERIC_RUN_PATTERN = (
    rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED_SCRIPTS}]][[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED_SCRIPTS}]]*"
)
# Arrows, geometric shapes, miscellaneous symbols, dingbats and emoji. They are code points and not the
# property Extended_Pictographic, from which Unicode 17 removed ★, ♪, ♡ and others.
_PICTOGRAPH_RANGES = (
    "©®‼⁉\u2190-\u21ff⌚⌛⌨⎈⏏\u23e9-\u23fa\u25a0-\u275a\u2763-\u2767\u2794-\u27bf⤴⤵\u2b00-\u2bff〰〽"
    "\U0001f000-\U0001f0ff\U0001f10d-\U0001f10f\U0001f150-\U0001f1e5\U0001f201-\U0001f3fa"
    "\U0001f400-\U0001faff\U0001fc00-\U0001fffd"
)
_NEGATION_PATTERN = re.compile(
    "(?i)no|not|never|nor|neither|cannot|[a-z]*n't"
    "|(?:do|does|did|is|are|was|were|has|have|had|ca|wo|ai|could|would|should)nt"
)

# Python strings, or a polars column. Only the latter makes this module import polars.
type TextColumn = Sequence[str] | pl.Series


class TermSettings(Protocol):
    """The settings that determine which terms a text has."""

    @property
    def ngrams(self) -> int: ...
    @property
    def negation(self) -> bool: ...
    @property
    def punctuation(self) -> bool: ...
    @property
    def keep_case(self) -> bool: ...
    @property
    def token_rules(self) -> int: ...
    @property
    def subwords(self) -> bool: ...
    @property
    def has_subword_counts(self) -> bool: ...
    @property
    def ignore(self) -> tuple[str, ...]: ...


class TermKind(Enum):
    WORD = "word"
    NGRAM = "n-gram"


class Term(NamedTuple):
    kind: TermKind
    text: str
    words: tuple[str, ...]  # The words of the input that form the term.


@dataclass(frozen=True)
class WordRules:
    """Defines how a text is normalized and split into words."""

    PICTOGRAPH_CLASS: ClassVar[str] = r"\p{Extended_Pictographic}"  # The symbols that are always words.

    tag_name_pattern: str  # A regular expression for the names of the HTML tags to remove.
    joiner_characters: str  # The characters that can join two alphanumeric runs into one word.
    word_punctuation: bytes  # The ASCII punctuation that can be part of a word or of an HTML entity.
    unicode_normalizer: Callable[[str, bool], str]  # Receives a text and `keep_case`.

    @cached_property
    def tag_pattern(self) -> re.Pattern[bytes]:
        return re.compile(rf"</?{self.tag_name_pattern}{_HTML_ATTRIBUTES_PATTERN}\s*/?>".encode())

    @cached_property
    def ascii_punctuation(self) -> bytes:
        """The ASCII punctuation that is never part of a word."""
        return bytes(set(string.punctuation.encode()) - set(self.word_punctuation))

    @cached_property
    def _word_pattern(self) -> Pattern[str]:
        emoji = rf"[{self.PICTOGRAPH_CLASS}][\p{{Emoji_Modifier}}\U000E0020-\U000E007F]*"
        alternatives = [
            rf"{_ALPHANUMERIC_RUN_PATTERN}(?:[{self.joiner_characters}]{_ALPHANUMERIC_RUN_PATTERN})*",
            rf"[[{_UNSPACED_SCRIPTS}]&&[\p{{L}}\p{{N}}]]\p{{M}}*",
            rf"{emoji}(?:\u200d{emoji})*",
            r"\p{Regional_Indicator}{2}",  # A flag.
        ]
        return _compile_pattern("|".join(alternatives))

    @cached_property
    def _punctuation_pattern(self) -> Pattern[str]:
        return _compile_pattern(rf"[[\p{{P}}\p{{S}}]--[{self.PICTOGRAPH_CLASS}]]")

    @cached_property
    def _word_or_punctuation_pattern(self) -> Pattern[str]:
        return _compile_pattern(f"{self._word_pattern.pattern}|{self._punctuation_pattern.pattern}")

    def iter_hidden_spans(self, data: bytes | bytearray) -> Iterator[tuple[int, int]]:
        """Yield the (start, stop) offsets of the parts of `data`, other than tags, that are not text."""
        return iter(())

    def join_affixes(self, data: bytearray) -> None:
        """Remove, in place, the spaces of the UTF-8 `data` that are inside words. Its length is preserved."""

    def fold_spelling(self, text: str, keep_case: bool) -> str:
        """Return `text` with one form for the spellings that are the same word, apart from lower-casing."""
        return text

    def is_punctuation(self, word: str) -> bool:
        """Return whether `word` is one punctuation mark or symbol, other than a pictograph."""
        return len(word) == 1 and not word.isalnum() and bool(self._punctuation_pattern.match(word))

    def normalize_text(self, text: str, keep_case: bool) -> str:
        """Apply `unicode_normalizer` and `fold_spelling` to `text`, and lower-case it unless `keep_case`."""
        if not text.isascii() or "&" in text or "`" in text:
            text = self.fold_spelling(self.unicode_normalizer(text, keep_case), keep_case)
        return text if keep_case else text.lower()

    def find_words(self, text: str, keep_case: bool, keep_punctuation: bool) -> list[str]:
        """Return the normalized words of `text`, from which HTML tags have been removed already.

        With `keep_punctuation`, each punctuation mark and symbol is also a word.
        """
        pattern = self._word_or_punctuation_pattern if keep_punctuation else self._word_pattern
        # By default each call releases the GIL, which costs more than the search.
        return pattern.findall(self.normalize_text(text, keep_case), concurrent=False)


class FoldingWordRules(WordRules):
    """Rules that also fold spellings, skip hidden markup and take more symbols as words."""

    PICTOGRAPH_CLASS = _PICTOGRAPH_RANGES

    def iter_hidden_spans(self, data: bytes | bytearray) -> Iterator[tuple[int, int]]:
        return iter_hidden_markup_spans(data)

    def join_affixes(self, data: bytearray) -> None:
        join_persian_affixes(data)

    def fold_spelling(self, text: str, keep_case: bool) -> str:
        return fold_spelling(text, keep_case)


def _normalize_unicode(text: str, keep_case: bool) -> str:
    """Unescape HTML entities, remove invisible characters, unify apostrophes and apply NFKC."""
    has_special_characters = _NEEDS_NORMALIZATION_PATTERN.search(text)
    if has_special_characters:
        text = re.sub(f"[{_INVISIBLE_CHARACTERS}]", "", unescape_html_entities(text))
        text = _compile_pattern(_APOSTROPHE_VARIANT_PATTERN).sub("'", text, concurrent=False)
    if not unicodedata.is_normalized("NFKC", text):
        text = unicodedata.normalize("NFKC", re.sub(_NON_ASCII_SYMBOL_PATTERN, _pad_expanding_symbol, text))
        has_special_characters = _NEEDS_NORMALIZATION_PATTERN.search(text)
    if not has_special_characters:
        return text
    text = re.sub(_GERSHAYIM_VARIANT_PATTERN, "״", text)
    text = _compile_pattern(_NON_JOINING_DOT_PATTERN).sub(r" \g<0> ", text, concurrent=False)
    # `str.lower` would turn İ into i and a combining dot.
    return text if keep_case else text.replace("İ", "i").replace("i\u0307", "i")


WORD_RULES_BY_VERSION = {
    version: rules_class(
        tag_name_pattern=f"(?i:{'|'.join(_HTML_ELEMENTS)})",
        # Persian and Indic words have zero-width joiners, Catalan ones a middle dot, Hebrew ones a gershayim.
        joiner_characters="'\u200c\u200d·‧״",
        word_punctuation=b"'`\"&#;",
        unicode_normalizer=_normalize_unicode,
    )
    for version, rules_class in {1: WordRules, 2: FoldingWordRules}.items()
}
LATEST_WORD_RULES = WORD_RULES_BY_VERSION[LATEST_TOKEN_RULES]


def get_word_rules(settings: TermSettings) -> WordRules:
    """Return the version of the rules that `settings` name."""
    return WORD_RULES_BY_VERSION[settings.token_rules]


def unescape_html_entities(text: str) -> str:
    """Replace the HTML entities in `text`. Unlike `html.unescape`, require the closing semicolon."""
    if "&" not in text:
        return text
    return re.sub(_HTML_ENTITY_PATTERN, lambda match: html.unescape(match[0]), text)


def is_unspaced_script(word: str) -> bool:
    """Return whether `word` is a character of a script that is written without spaces, such as Chinese."""
    return not word.isascii() and bool(_compile_pattern(f"[{_UNSPACED_SCRIPTS}]").match(word))


def is_clause_boundary(word: str) -> bool:
    """Return whether `word` is a punctuation mark that ends the scope of a negation."""
    return len(word) == 1 and word not in "'-" and unicodedata.category(word)[0] == "P"


def is_negation(word: str) -> bool:
    """Return whether `word` is an English negation, such as "not", "didn't" or "didnt"."""
    return bool(_NEGATION_PATTERN.fullmatch(word))


def needs_punctuation(settings: TermSettings) -> bool:
    """Return whether `settings` use punctuation, either as terms or to end the scope of a negation."""
    return settings.punctuation or settings.negation


def validate_texts(texts: Iterable[Any]) -> list[str]:
    """Convert `texts`, an iterable of strings or a table of one column, to a list.

    A missing value becomes "". Raises `InputError` for a single string or path, a numeric matrix, or an
    element that is not a string.
    """
    if isinstance(texts, str | bytes | os.PathLike):
        raise InputError(
            "Expected a list of texts, but got a single one. "
            "If it names a file, nbtui.read gives that file's texts and labels."
        )
    if _is_numeric_matrix(texts):
        raise InputError(
            "Expected texts, but got a matrix of numbers. "
            "nbtui counts the words itself, so drop the vectorizer and pass the texts."
        )
    return [
        text if isinstance(text, str) else _convert_missing_text(text, row_number)
        for row_number, text in enumerate(get_column_values(texts, "texts"), 1)
    ]


def get_column_values(column: Any, parameter_name: str) -> Iterable[Any]:
    """Return the values of `column`, which is a one-dimensional iterable or a table of one column.

    Iterating over a table directly would yield its columns or their names. A wider table raises an
    `InputError` that names `parameter_name`.
    """
    shape: tuple[int, ...] = getattr(column, "shape", ())
    if len(shape) < 2:
        return to_builtin(column)  # type: ignore[no-any-return]
    if shape[1:] != (1,):
        raise InputError(
            f"Expected one column of {parameter_name}, but got a table of {shape[1]:,}. Choose the column."
        )
    return np.asarray(column, object)[:, 0]


def compute_batch_slices(texts: TextColumn, batch_bytes: int) -> list[slice]:
    """Split `texts` into consecutive slices of about `batch_bytes`. Python strings count characters."""
    if isinstance(texts, Sequence):
        lengths = np.fromiter(map(len, texts), np.int64)
    else:
        lengths = texts.str.len_bytes().to_numpy()
    return [slice(start, stop) for start, stop in partition_segments(compute_offsets(lengths), batch_bytes)]


def encode_texts(texts: TextColumn) -> tuple[bytes, IntArray]:
    """Return `texts` in UTF-8, joined by NUL bytes, and their offsets. A lone surrogate becomes "?"."""
    if isinstance(texts, Sequence):
        encoded = [text.encode(errors="replace") for text in texts]
        data = b"\0".join(encoded)
        lengths = np.fromiter(map(len, encoded), np.int64)
    else:
        data = texts.str.join("\0").cast(pl.Binary).item()
        lengths = texts.str.len_bytes().to_numpy()
    return data, compute_offsets(lengths + 1)


def select_texts(texts: TextColumn, indices: IntArray) -> TextColumn:
    """Return the `texts` at `indices`."""
    if isinstance(texts, Sequence):
        return [texts[index] for index in indices.tolist()]
    return texts.gather(indices)


@cache
def _compile_pattern(pattern: str) -> Pattern[str]:
    """Compile `pattern` on first use, so that plain ASCII text never imports `regex`."""
    return regex.compile(pattern, regex.VERSION1)


def _pad_expanding_symbol(match: re.Match[str]) -> str:
    """Put spaces around a symbol that NFKC would merge into the previous word: ™ as TM, ½ as 1⁄2, ² as 2."""
    character = match[0]
    if unicodedata.category(character) not in ("So", "Sc", "No"):
        return character
    is_expanded = len(unicodedata.normalize("NFKC", character)) > 1
    is_superscript = "<super>" in unicodedata.decomposition(character)
    return f" {character} " if is_expanded or is_superscript else character


def _is_numeric_matrix(texts: Any) -> bool:
    dtype = getattr(texts, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and len(texts.shape) == 2


def _convert_missing_text(value: object, row_number: int) -> str:
    """Return "" for a missing `value`, and raise `InputError` for any other."""
    if normalize_label(value):
        raise InputError(f"Text {row_number} is {value!r:.40}, not a string.")
    return ""
