"""Option types that map labels to values (keywords, thresholds and priors), and word-list options."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any
lazy import csv

from nbtui.core.errors import InputError
from nbtui.core.files import MAX_BOM_BYTES, detect_bom_encoding, expand_user_path, format_os_error
from nbtui.core.labels import get_label_key, normalize_label
from nbtui.core.options import (
    OptionType,
    ValueValidationError,
    WordSetType,
    is_list_like,
    require_valid,
    validate_option,
)

_KEYWORDS_DESCRIPTION = "a class and its words, such as sport=goal,match"
_THRESHOLDS_DESCRIPTION = "a class and a number from 0 to 1, such as spam=0.9"
_PRIORS_DESCRIPTION = "uniform, smoothed, or probabilities above 0 such as A=0.1,B=9/10"
_DEFAULT_PRIOR_RULE = "corpus"
_PRIOR_RULES = (_DEFAULT_PRIOR_RULE, "uniform", "smoothed")
_MAX_PRIOR_SUM = Fraction(102, 100)  # Allows for priors that were rounded up.
# A decimal, a percentage or a fraction. Digit counts are bounded so that `Fraction` cannot be slow.
_PROBABILITY_PATTERN = re.compile(
    r"(\d{1,15}(?:\.\d{0,20})?|\.\d{1,20})(?:e-\d\d?)?%?|\d{1,15}/0*[1-9]\d{0,14}"
)
_LABEL_VALUE_PATTERN = re.compile(r"(.+?)=([^=,;]*)(?:[,;]|$)")
_MAX_WORD_LIST_BYTES = 64 << 20
_MAX_REPR_WORDS = 50

type LabelKeywords = tuple[tuple[str, tuple[str, ...]], ...]
type LabelThresholds = tuple[tuple[str, float], ...]
# The name of a rule, or (label, probability) pairs. Probabilities stay strings, so that 1/3 is exact.
type PriorsSetting = str | tuple[tuple[str, str], ...]


class KeywordsType(OptionType[LabelKeywords]):
    """Keywords by label: a mapping, or strings such as `sport=goal,match`."""

    metavar = "LABEL=W1,W2"
    is_repeated = True
    placeholder = "class=word, word; class=word"

    def validate_value(self, value: Any) -> LabelKeywords:
        if isinstance(value, Mapping):
            value = value.items()
        entries = value if is_list_like(value) else [value]
        entries_by_key: dict[str, tuple[str, set[str]]] = {}
        for label, words in map(_parse_keyword_entry, entries):
            _, keywords = entries_by_key.setdefault(get_label_key(label), (label, set()))
            keywords.update(words)
        return tuple((label, tuple(sorted(words))) for _, (label, words) in sorted(entries_by_key.items()))

    def parse_text(self, text: str) -> object:
        return [part for part in text.split(";") if part.strip()]

    def format_value(self, value: LabelKeywords) -> str:
        return "; ".join(f"{label}={', '.join(words)}" for label, words in value)

    def to_json(self, value: LabelKeywords) -> object:
        return {label: list(words) for label, words in value}


class ClassNamesType(OptionType[tuple[str, ...]]):
    """A set of labels: a list, or a string such as `sport,business`, which may quote a label as CSV does."""

    metavar = "A,B,C"
    is_repeated = True
    placeholder = "classes, with commas between"

    def validate_value(self, value: Any) -> tuple[str, ...]:
        if isinstance(value, str):
            value = self.parse_text(value)
        require_valid(value is None or is_list_like(value), "a list of class names", value)
        labels = [" ".join(normalize_label(label).split()) for label in (() if value is None else value)]
        require_valid(all(labels), "class names that are not blank", labels)
        label_by_key = {
            get_label_key(label): label.encode(errors="replace").decode() for label in reversed(labels)
        }
        return tuple(label for _, label in sorted(label_by_key.items()))

    def parse_text(self, text: str) -> list[str]:
        rows = csv.reader(re.sub("[，、]", ",", text).splitlines(), skipinitialspace=True)
        return [label for row in rows for label in row if label.strip()]

    def parse_arguments(self, arguments: Sequence[str]) -> object:
        return [label for argument in arguments for label in self.parse_text(argument)]

    def format_value(self, value: tuple[str, ...]) -> str:
        return ", ".join(
            '"' + label.replace('"', '""') + '"' if re.search('[,"]', label) else label for label in value
        )


class ClassNameType(OptionType[str]):
    """One label, or "" for none."""

    metavar = "NAME"
    placeholder = "a class, such as other"

    def validate_value(self, value: Any) -> str:
        require_valid(not is_list_like(value) and not isinstance(value, bool), "one class name", value)
        return ClassNamesType().validate_value([value])[0] if normalize_label(value) else ""


class ThresholdsType(OptionType[LabelThresholds]):
    """Probability thresholds by label: a mapping, or strings such as `spam=0.9`."""

    metavar = "LABEL=P"
    is_repeated = True
    placeholder = "class=0.9"

    def validate_value(self, value: Any) -> LabelThresholds:
        thresholds = _parse_label_probabilities(value, _THRESHOLDS_DESCRIPTION)
        return tuple((label, float(Fraction(threshold))) for label, threshold in thresholds)

    def format_value(self, value: LabelThresholds) -> str:
        return ", ".join(f"{label}={threshold:.12g}" for label, threshold in value)

    def to_json(self, value: LabelThresholds) -> object:
        return dict(value)


class PriorsType(OptionType[PriorsSetting]):
    """Class priors: `corpus`, `uniform`, `smoothed`, a mapping, or a string such as `A=0.1,B=9/10`."""

    metavar = "SHARES"

    def validate_value(self, value: Any) -> PriorsSetting:
        if isinstance(value, str) and (rule := value.strip().lower()) in _PRIOR_RULES:
            return rule
        priors = _parse_label_probabilities(value, _PRIORS_DESCRIPTION)
        probabilities = [Fraction(prior) for _, prior in priors]
        require_valid(all(probabilities), _PRIORS_DESCRIPTION, value)
        if (total := sum(probabilities)) > _MAX_PRIOR_SUM:
            raise ValueValidationError(f"must add up to 1, and these come to {float(total):g}.")
        return tuple(priors) or _DEFAULT_PRIOR_RULE

    def format_value(self, value: PriorsSetting) -> str:
        return value if isinstance(value, str) else ", ".join(f"{label}={prior}" for label, prior in value)

    def to_json(self, value: PriorsSetting) -> object:
        return value if isinstance(value, str) else dict(value)


class TermSetType(WordSetType):
    """Words and n-grams. Text is split at commas if it has any, and otherwise at white space."""

    placeholder = "words, with spaces or commas between"

    def parse_text(self, text: str) -> object:
        if "," not in text:
            return text.split()
        return [term for part in re.split("[,\n\r]", text) if (term := part.strip())]

    def format_value(self, value: tuple[str, ...]) -> str:
        is_single_ngram = len(value) == 1 and " " in value[0]
        return ", ".join(value) + ("," if is_single_ngram else "")


class _ValidatedWords(tuple[str, ...]):
    """Sorted unique words. Settings are copied often, and this type spares each copy another sort."""

    def __repr__(self) -> str:
        return super().__repr__() if len(self) <= _MAX_REPR_WORDS else f"({len(self):,} words)"


class VocabularyType(WordSetType):
    """A fixed vocabulary of single words, which may be large.

    The value is never a path, so a model file cannot cause another file to be read. Front ends replace a
    path with its words by calling `resolve_word_list_files`.
    """

    metavar = "FILE"
    is_repeated = False
    placeholder = "the corpus's own words"

    def validate_value(self, value: Any) -> tuple[str, ...]:
        if isinstance(value, _ValidatedWords):
            return value
        words = list(value) if is_list_like(value) else None
        if words is None or not all(isinstance(word, str) for word in words):
            raise ValueValidationError(f"must be a list of words, not {value!r:.60}.")
        # Unlike a set, a dict keeps the input order, and sorted input sorts in linear time.
        unique_words = dict.fromkeys(" ".join(words).split())
        return _ValidatedWords(sorted(unique_words)) or ()

    def parse_text(self, text: str) -> object:
        return split_word_list(text)


def split_word_list(text: str) -> list[str]:
    """Split `text` at commas and white space."""
    return text.replace(",", " ").split()


def parse_term_entry(entry: str, max_word_count: int) -> list[str]:
    """Return `[entry]` if it can be one term of up to `max_word_count` words, and otherwise its words."""
    is_word_list = len(entry.split()) > max_word_count or re.search(r"[\n\r\t]|\w,|,\w", entry)
    return split_word_list(entry) if is_word_list else [entry]


def read_word_list(path: str | os.PathLike[str]) -> list[str]:
    """Return the words of the text file `path`, which are separated by commas, semicolons or white space.

    A word may be in double quotes, as a spreadsheet writes it. Raises `InputError` if the file is
    unreadable, too large, not text, or empty.
    """
    try:
        with expand_user_path(path).open("rb") as file:
            data = file.read(_MAX_WORD_LIST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the word list {path}: {format_os_error(error)}.") from None
    if len(data) > _MAX_WORD_LIST_BYTES:
        raise InputError(f"The word list {path} is over {_MAX_WORD_LIST_BYTES >> 20} MiB.")
    encoding = detect_bom_encoding(data[:MAX_BOM_BYTES]) or "utf-8"
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise InputError(f"The word list {path} is not UTF-8 text. Save it again as UTF-8.")
    text = re.sub(r'(?m)(?<=[\w";]);(?=[\w";]|\s*$)', ",", text)  # The emoticon `;)` is a word.
    if not (words := [re.sub(r'^"(.+)"$', r"\1", word) for word in split_word_list(text)]):
        raise InputError(f"The word list {path} holds no words.")
    return words


def resolve_word_list_files(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the settings `overrides` in which paths of word lists are replaced by their words.

    A path in `vocabulary` is read, and the words of `ignore_file` are appended to `ignore`.
    """
    resolved = dict(overrides)
    if isinstance(resolved.get("vocabulary"), str | os.PathLike):
        resolved["vocabulary"] = read_word_list(resolved["vocabulary"])
    if (path := resolved.pop("ignore_file", None)) is not None:
        stop_words = validate_option("ignore", WordSetType().validate_value, resolved.get("ignore", ()))
        resolved["ignore"] = [*stop_words, *read_word_list(path)]
    return resolved


def _parse_keyword_entry(entry: Any) -> tuple[str, list[str]]:
    """Parse "label=word,word" or a (label, words) pair into a label and its keywords."""
    pair = entry.rpartition("=")[::2] if isinstance(entry, str) else entry
    require_valid(isinstance(pair, Sequence) and len(pair) == 2, _KEYWORDS_DESCRIPTION, entry)
    label = normalize_label(pair[0])
    words = re.split("[,，、]", pair[1]) if isinstance(pair[1], str) else pair[1]
    is_word_list = is_list_like(words) and all(isinstance(word, str) for word in words)
    require_valid(is_word_list, _KEYWORDS_DESCRIPTION, entry)
    keywords = [" ".join(word.split()) for word in words if word.strip()]
    require_valid(bool(label and keywords), _KEYWORDS_DESCRIPTION, entry)
    return label, keywords


def _parse_label_probabilities(value: Any, expected: str) -> list[tuple[str, str]]:
    """Return (label, probability) pairs sorted by label key, each probability a decimal or a fraction.

    `expected` describes a valid `value`, for the error message.
    """
    pairs_by_key: dict[str, tuple[str, str]] = {}
    for pair in _split_label_pairs(value, expected):
        require_valid(isinstance(pair, Sequence) and len(pair) == 2, expected, pair)
        label = normalize_label(pair[0])
        probability = str(pair[1]).strip()
        is_well_formed = bool(label and _PROBABILITY_PATTERN.fullmatch(probability))
        require_valid(is_well_formed, expected, f"{label}={probability}")
        if probability.endswith("%"):
            probability = str(Fraction(probability[:-1]) / 100)
        require_valid(Fraction(probability) <= 1, expected, f"{label}={probability}")
        key = get_label_key(label)
        if key in pairs_by_key:
            raise ValueValidationError(f"names {label!r} twice.")
        pairs_by_key[key] = (label, probability)
    return [pairs_by_key[key] for key in sorted(pairs_by_key)]


def _split_label_pairs(value: Any, expected: str) -> Iterable[Any]:
    """Return the unvalidated pairs of a mapping, of "a=1,b=2", or of a list of such strings and pairs."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, str):
        require_valid(not _LABEL_VALUE_PATTERN.sub("", value).strip(), expected, value)
        return _LABEL_VALUE_PATTERN.findall(value)
    require_valid(is_list_like(value), expected, value)
    pairs: list[Any] = []
    for entry in value:
        pairs.extend(_split_label_pairs(entry, expected) if isinstance(entry, str) else [entry])
    return pairs
