"""Describe a column by its sampled values and by its name.

`ColumnProfile` holds the statistics that header, delimiter and column detection use as evidence. The two
`rank_*_column_name` functions say how strongly a name suggests a role. Content can overrule a name.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import islice, zip_longest

NUMBER_PATTERN = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?")
# Also a fraction, a time, or a malformed number.
FIGURE_PATTERN = r"[-+.,]*\d[-+.,:/\deE\s]*"

# In a sample of up to this many rows, every row may have a different label.
MAX_SMALL_SAMPLE_ROWS = 5
# In a sample of at least this many rows, labels must repeat often.
MIN_LARGE_SAMPLE_ROWS = 20
MIN_CATEGORICAL_DUPLICATE_FRACTION = 0.4
# A lower bound that suffices where other evidence agrees.
MIN_LABEL_DUPLICATE_FRACTION = 0.3
MAX_LABEL_WORD_COUNT = 3

_MIN_MEDIUM_SAMPLE_DUPLICATE_FRACTION = 0.1
_MAX_MEAN_CATEGORY_LENGTH = 60
_MIN_CERTAIN_LABEL_ROWS = 4
_MAX_CERTAIN_SINGLETON_FRACTION = 0.1
_DUPLICATE_WORD_DISCOUNT = 0.9

# These bound the time that one profile takes.
_MAX_SCANNED_CHARACTERS = 200
_MAX_WORD_COUNTED_VALUES = 60
_MAX_MATCHED_VALUES = 40

_WORD_PATTERN = re.compile(r"(?<!\w)[^\W\d_]+(?!\w)")
# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces.
_UNSPACED_SCRIPT_PATTERN = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"
_UNSPACED_CHARACTERS_PER_WORD = 2

# Results of `rank_text_column_name`. An unrelated name has rank 0.
EXACT_TEXT_RANK = 3  # "text"
KNOWN_TEXT_RANK = 2  # a known word such as "review", or a name that ends in "text"
COMPOUND_TEXT_RANK = 1  # a name that ends in a known word, such as "user review"

# Results of `rank_label_column_name`. An unrelated name has rank 0.
EXACT_LABEL_RANK = 4  # "label"
KNOWN_LABEL_RANK = 3  # a known word such as "class"
COMPOUND_LABEL_RANK = 2  # a name that contains a known word, such as "airline_sentiment" or "class_id"
WEAK_LABEL_RANK = 1  # a word such as "rating", which also names other things

_MAX_NAME_CHARACTERS = 80
_MAX_NAME_TOKENS = 3


def _parse_word_set(text: str) -> frozenset[str]:
    return frozenset(unicodedata.normalize("NFKC", text).casefold().split())


_TEXT_NAME_WORDS = _parse_word_set("""
    text review sentence comment message content body document tweet phrase utterance question description
    post sms email article headline abstract feedback doc msg words
    texte texto testo tekst teksti metin satz frase avis commentaire comentario comentário commento kommentar
    reseña critique rezension recensione recensie mensaje mensagem nachricht inhalt contenu contenido yorum
    текст отзыв комментарий сообщение κείμενο نص النص متن טקסט पाठ ข้อความ
    文本 内容 评论 評論 句子 正文 テキスト 本文 文章 レビュー 텍스트 내용 문장 리뷰
""")
_LABEL_NAME_WORDS = _parse_word_set("""
    class category sentiment target polarity genre emotion intent topic tag y
    klasse kategorie stimmung classe catégorie categorie étiquette etiquette clase categoría categoria
    etiqueta sentimiento sentimento etichetta rótulo etiket sınıf etykieta klasa kategoria kategori luokka
    метка класс категория тональность ετικέτα κατηγορία تصنيف التصنيف فئة תווית लेबल वर्ग
    标签 標籤 类别 類別 分类 分類 情感 ラベル カテゴリ クラス 라벨 레이블 분류 감정
""")
_WEAK_LABEL_NAME_WORDS = _parse_word_set(
    "rating stars score type spam liked verdict outcome result group cat bewertung"
)
_LABEL_NAME_SUFFIXES = ("name", "text", "id", "index")

COMMON_LABELS = _parse_word_set("pos neg neu positive negative neutral spam ham true false 0 1 -1 +1 + -")
# A line that starts with one of these words starts with a sentence, not with a label.
SENTENCE_START_WORDS = _parse_word_set("""
    i im i'm ive i've the this that it it's its we you he she they my there what how who where when why
    which is do does can please an and but if in not very so
    el la le les il je der die das ich es
""")
# First words are not labels if at least this fraction of them is in SENTENCE_START_WORDS.
SENTENCE_START_FRACTION_LIMIT = 0.3

# The patterns below stay uncompiled, because most files need none of them.
_YEAR = r"(?:1[89]|20)\d\d"
_DAY = r"[0-3]?\d(?:st|nd|rd|th|er|\.)?"
_ENGLISH_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
# Next to a day and a year, any word counts as a month, so that every language matches.
_ANY_MONTH = r"(?:de )?[^\W\d_]{3,10}\.?(?: de)?"
_DATE_FORMATS = (
    rf"{_YEAR}[-/.]\d\d?[-/.]\d\d?",
    rf"\d\d?[-/.]\d\d?[-/.]{_YEAR}",
    r"\d\d?[-/]\d\d?[-/]\d\d|[0-3]\d\.[01]\d\.\d\d",
    rf"{_YEAR}(?:[-/][01]\d|[01]\d[0-3]\d| ?[年년] ?\d\d? ?[月월].*)",
    rf"{_DAY}[ -]{_ANY_MONTH},?[ -]{_YEAR}|{_ANY_MONTH} {_DAY},? {_YEAR}",
    rf"{_DAY}[ -]{_ENGLISH_MONTH}(?:[ -]\d\d)?|{_ENGLISH_MONTH},?[ -](?:{_DAY}|{_YEAR})",
)
_TIME = r"[0-2]?\d:[0-5]\d(?::\d\d[.,\d]*)?(?: ?[ap]\.?m\.?)?(?: ?(?:z|utc|gmt|[a-z]{1,3}t|[-+][\d:]+))*"
_TIME_WITH_SECONDS = r"\d\d?:[0-5]\d:[0-5]\d"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DATETIME = rf"{_WEEKDAY}(?:{'|'.join(_DATE_FORMATS)})(?:(?:t|,? (?:at )?){_TIME}(?: {_YEAR})?)?"
_LOG_TIMESTAMP = (
    rf"(?i)\[?{_WEEKDAY}(?:{_ENGLISH_MONTH} +\d\d?|\d[\d./-]{{4,}})[ t]{_TIME_WITH_SECONDS}|\d{{6}} \d{{6}} "
)

# Kinds of values that repeat as labels do, but are not labels. Messages quote these strings.
DATETIME_KIND = "dates or times"
JSON_KIND = "JSON"
TOKEN_TAG_KIND = "tags of single words"
_MARKUP_KIND = "markup"

# Each kind has a cheap prefilter and a full pattern. Compiling the full patterns takes longer than the rest
# of column selection, so one is tried only if its prefilter matches.
_NON_LABEL_PATTERNS = {
    DATETIME_KIND: (r"(?=.{4}).*\d.*", rf"\[?(?:{_DATETIME}|{_TIME})\]?"),
    _MARKUP_KIND: (
        r"(?s).*<.*",
        r"(?s).*(?:</[a-z][\w:-]*>|<[a-z][\w:-]*(?:\s+[\w:-]+=|\s*/>)).*|<[a-z!?][\w:-]*",
    ),
    JSON_KIND: (r'(?s)[][{}"].*', r"""(?s)\[?\{\s*["'].*|\[\s*\[.*,.*\]\s*\]|"[^"]+":.*|[\[\]{}]+,?"""),
}
# Under a header these values can be classes. Without one, they come from splitting a list, a key or a date.
_FRAGMENT_PATTERNS = {
    "list marks or keys": r"[-*•#>|=]+|.+:",
    DATETIME_KIND: f"{_YEAR}|(?:mon|tue|wed|thu|fri|sat|sun),?|.*{_TIME_WITH_SECONDS}.*",
}


class ColumnProfile:
    """Statistics of one column's sampled cells. Blank cells are ignored.

    Attributes:
        values: The stripped cells that are not blank, in order.
        value_counts: The frequency of each value, case-folded and truncated.
        nonblank_count: The length of `values`.
        unique_count: The length of `value_counts`.
    """

    def __init__(self, cells: Iterable[str]) -> None:
        self.values = [value for cell in cells if (value := cell.strip())]
        self.value_counts = Counter(value[:_MAX_SCANNED_CHARACTERS].casefold() for value in self.values)
        self.nonblank_count = len(self.values)
        self.unique_count = len(self.value_counts)

    def compute_fraction(self, values: Iterable[str]) -> float:
        """Return the fraction of the cells that equal one of the case-folded `values`."""
        return sum(self.value_counts[value] for value in values) / max(self.nonblank_count, 1)

    def matches_all(self, pattern: str) -> bool:
        """Return whether the column has values, and `pattern` matches each of them in full."""
        return self.nonblank_count > 0 and all(map(re.compile(pattern).fullmatch, self.values))

    @cached_property
    def mean_word_count(self) -> float:
        """The mean number of words in a cell, estimated from evenly spaced values."""
        step = self.nonblank_count // _MAX_WORD_COUNTED_VALUES + 1
        sampled_values = self.values[::step]
        return sum(map(estimate_word_count, sampled_values)) / max(len(sampled_values), 1)

    @property
    def discounted_word_count(self) -> float:
        """`mean_word_count`, reduced in proportion to `duplicate_fraction`, because texts rarely repeat."""
        return self.mean_word_count * (1 - _DUPLICATE_WORD_DISCOUNT * self.duplicate_fraction)

    @property
    def duplicate_fraction(self) -> float:
        """The fraction of the cells that repeat a previous one: 0 if all differ, near 1 for labels."""
        return 1 - max(self.unique_count, 1) / max(self.nonblank_count, 1)

    @property
    def singleton_fraction(self) -> float:
        """The fraction of the cells whose value occurs once."""
        return self.compute_fraction(value for value, count in self.value_counts.items() if count == 1)

    @cached_property
    def non_label_kind(self) -> str | None:
        """What most values are, if they are token tags, dates, markup or JSON."""
        if self._has_token_tags():
            return TOKEN_TAG_KIND
        for kind, (prefilter, pattern) in _NON_LABEL_PATTERNS.items():
            if self._matches_majority(prefilter) and self._matches_majority(pattern):
                return kind
        return None

    @cached_property
    def fragment_kind(self) -> str | None:
        """What most values are fragments of, if they are bullets, keys or parts of dates."""
        if "+" in self.value_counts:
            return None  # Next to "+", a "-" is a label and not a bullet.
        return next(
            (kind for kind, pattern in _FRAGMENT_PATTERNS.items() if self._matches_majority(pattern)), None
        )

    @cached_property
    def is_numeric(self) -> bool:
        return self.matches_all(NUMBER_PATTERN.pattern)

    @property
    def is_row_index(self) -> bool:
        """Whether the values count up by one, as 1, 2, 3 and T5, T6, T7 do."""
        match = re.fullmatch(r"(\D*)(\d{1,18})", next(iter(self.values), ""))
        if not match:
            return False
        prefix, digits = match.groups()
        numbers = range(int(digits), int(digits) + self.nonblank_count)
        return self.values == [f"{prefix}{number:0{len(digits)}}" for number in numbers]

    @property
    def has_common_labels(self) -> bool:
        """Whether every value is in `COMMON_LABELS`."""
        return self.nonblank_count > 0 and self.value_counts.keys() <= COMMON_LABELS

    @cached_property
    def is_categorical(self) -> bool:
        """Whether the values are short, and repeat as often as the sample size requires.

        The values of a small sample may all differ, if none is a sentence.
        """
        total_length = sum(map(len, self.values))
        if not self.nonblank_count or total_length > _MAX_MEAN_CATEGORY_LENGTH * self.nonblank_count:
            return False
        if self.nonblank_count <= MAX_SMALL_SAMPLE_ROWS and not self.duplicate_fraction:
            return all(
                estimate_word_count(value) <= MAX_LABEL_WORD_COUNT and value[-1] not in ".!?。"
                for value in self.values
            )
        if self.nonblank_count >= MIN_LARGE_SAMPLE_ROWS:
            return self.duplicate_fraction >= MIN_CATEGORICAL_DUPLICATE_FRACTION
        return self.duplicate_fraction >= _MIN_MEDIUM_SAMPLE_DUPLICATE_FRACTION

    @property
    def is_possible_label_column(self) -> bool:
        """Whether the values are categorical, and are not of a `non_label_kind`."""
        return self.is_categorical and not self.non_label_kind

    @property
    def is_certain_label_column(self) -> bool:
        """Whether the values alone identify labels: they are common labels, or nearly all of them repeat."""
        if self.fragment_kind:
            return False
        if self.has_common_labels:
            return self.nonblank_count > 1
        return (
            self.is_possible_label_column
            and self.nonblank_count >= _MIN_CERTAIN_LABEL_ROWS
            and self.singleton_fraction <= _MAX_CERTAIN_SINGLETON_FRACTION
            and self.mean_word_count <= MAX_LABEL_WORD_COUNT
        )

    def _has_token_tags(self) -> bool:
        """Return whether the values are CoNLL entity tags, such as O, B-PER and I-PER."""
        tags = self.value_counts
        return "o" in tags and len(tags) > 1 and all(re.fullmatch(r"o|[bieslu]-\w\S+", tag) for tag in tags)

    def _matches_majority(self, pattern: str) -> bool:
        """Return whether `pattern` matches over half of the cells that hold the most frequent values."""
        frequent_values = self.value_counts.most_common(_MAX_MATCHED_VALUES)
        match_count = sum(count for value, count in frequent_values if re.fullmatch(pattern, value))
        return 2 * match_count > sum(count for _, count in frequent_values)


def profile_columns(rows: list[list[str]], column_count: int) -> list[ColumnProfile]:
    """Return a profile for each of the first `column_count` columns of `rows`, which may be ragged."""
    columns = zip_longest([""] * column_count, *rows, fillvalue="")
    return list(map(ColumnProfile, islice(columns, column_count)))


def estimate_word_count(value: str) -> float:
    """Estimate the number of words in `value`, by extrapolating from its first characters.

    Numbers and codes do not count, and a value with no space or comma, such as a URL, counts as one word.
    """
    prefix = value[:_MAX_SCANNED_CHARACTERS]
    word_count: float = len(_WORD_PATTERN.findall(unicodedata.normalize("NFC", prefix)))
    if " " not in prefix and "," not in prefix:
        word_count = min(word_count, 1)
    if not prefix.isascii():
        unspaced_word_count = (
            len(re.findall(_UNSPACED_SCRIPT_PATTERN, prefix)) / _UNSPACED_CHARACTERS_PER_WORD
        )
        word_count = max(word_count, prefix.count(" ") + 1, unspaced_word_count)
    return word_count * len(value) / max(len(prefix), 1)


def is_log_line(line: str, separator: str) -> bool:
    """Return whether splitting `line` at `separator` would yield a log timestamp in place of a label."""
    if separator == ": ":
        return bool(re.search(_TIME_WITH_SECONDS, line.partition(separator)[0]))
    return separator == " " and bool(re.match(_LOG_TIMESTAMP, line))


def rank_text_column_name(name: str) -> int:
    """Return how strongly `name` suggests a text column, from 0 to `EXACT_TEXT_RANK`."""
    return max(_rank_text_name(name), _rank_text_name(_get_last_path_component(name)))


def rank_label_column_name(name: str) -> int:
    """Return how strongly `name` suggests a label column, from 0 to `EXACT_LABEL_RANK`."""
    return max(_rank_label_name(name), _rank_label_name(_get_last_path_component(name)))


def is_text_column_name(name: str) -> bool:
    """Return whether `name` is evidence enough of a text column."""
    return rank_text_column_name(name) >= KNOWN_TEXT_RANK


def is_label_column_name(name: str) -> bool:
    """Return whether `name` is evidence enough of a label column."""
    return rank_label_column_name(name) >= COMPOUND_LABEL_RANK


def has_text_and_label_names(names: list[str]) -> bool:
    """Return whether `names` suggest both a text column and a label column, however weakly."""
    return any(map(rank_text_column_name, names)) and any(map(rank_label_column_name, names))


def _rank_text_name(name: str) -> int:
    tokens = _tokenize_name(name)
    if not 0 < len(tokens) <= _MAX_NAME_TOKENS or not _is_known_word(tokens[-1], _TEXT_NAME_WORDS):
        return 0
    if tokens == ["text"]:
        return EXACT_TEXT_RANK
    return KNOWN_TEXT_RANK if len(tokens) == 1 or tokens[-1] == "text" else COMPOUND_TEXT_RANK


def _rank_label_name(name: str) -> int:
    tokens = _tokenize_name(name)
    if not 0 < len(tokens) <= _MAX_NAME_TOKENS:
        return 0
    is_known = [token in ("label", "labels") or _is_known_word(token, _LABEL_NAME_WORDS) for token in tokens]
    if is_known == [True]:
        return EXACT_LABEL_RANK if tokens[0].startswith("label") else KNOWN_LABEL_RANK
    if is_known[-1] or (is_known[0] and tokens[-1] in _LABEL_NAME_SUFFIXES):
        return COMPOUND_LABEL_RANK
    return WEAK_LABEL_RANK if tokens[-1] in _WEAK_LABEL_NAME_WORDS else 0


def _tokenize_name(name: str) -> list[str]:
    """Split `name` into case-folded words, at punctuation, digits and camelCase boundaries."""
    normalized = unicodedata.normalize("NFKC", name[:_MAX_NAME_CHARACTERS])
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", normalized)
    return re.findall(r"[^\s\d_.:#()\[\]/'\"\ufeff-]+", spaced.casefold())


def _get_last_path_component(name: str) -> str:
    """Return `text` for a nested field such as `data.text`. A name with a space is not a path."""
    return name if " " in name else name.rpartition(".")[2]


def _is_known_word(token: str, words: frozenset[str]) -> bool:
    return token in words or token.removesuffix("s") in words
