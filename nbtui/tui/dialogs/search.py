"""Keyword search with synonyms, for the help and the command palette."""

import re
from collections.abc import Callable, Iterable
from functools import cache

from rich.text import Text

_WORD_PATTERN = re.compile(r"\w+|[^\w\s-]")

# A text that contains one phrase of a group is found by all of them.
_SYNONYM_GROUPS = (
    ("smoothing", "alpha", "α", "laplace", "lidstone", "additive", "add one", "pseudocount"),
    ("stop word", "stopwords", "stop words", "ignore", "exclude"),
    ("cross validation", "crossvalidation", "folds", "kfold", "k fold", "cv", "leave one out"),
    ("explain", "explanation", "why", "working", "calculation", "contributions"),
    ("duplicate", "duplicates", "deduplicate", "repeats", "copies"),
    ("label errors", "mislabelled", "mislabeled", "suspect", "noisy", "audit"),
    ("n grams", "ngrams", "bigrams", "trigrams", "phrases"),
    ("unlabelled", "unlabeled"),
    ("labelling", "labeling", "annotate", "teach", "active learning"),
    ("predict", "predictions", "classify", "inference"),
    ("export", "write"),
    ("find", "search", "filter"),
    ("sort", "order"),
    ("delete", "remove"),
    ("quit", "exit"),
    ("open", "load"),
    ("settings", "options", "preferences", "hyperparameters"),
    ("theme", "colours", "colors", "appearance"),
)


def _normalize_words(text: str) -> str:
    """Return the lower-case words of `text`, each preceded by a space, so that `in` matches word prefixes."""
    return "".join(f" {word}" for word in _WORD_PATTERN.findall(text.casefold()))


@cache
def _expand_synonyms(normalized_text: str) -> str:
    groups = (group for group in _SYNONYM_GROUPS if any(f" {phrase}" in normalized_text for phrase in group))
    return normalized_text + _normalize_words(" ".join(phrase for group in groups for phrase in group))


def compute_match_rank(query: str, text: str, synonyms: str = "") -> int | None:
    """Return the rank of `text` for `query`, or None if a word of `query` starts no word of it.

    The rank is 0 for a prefix of `text`, 1 for a phrase in it, 2 for its words in any order, 3 if `synonyms`
    are needed too, and 4 if the shared synonym groups are.
    """
    phrase = _normalize_words(query) or query.strip()
    own_words = _normalize_words(text)
    if phrase in own_words:
        return 0 if own_words.startswith(phrase) else 1
    declared_words = own_words + _normalize_words(synonyms)
    for rank, words in enumerate((own_words, declared_words, _expand_synonyms(declared_words)), start=2):
        if all(f" {word}" in words for word in phrase.split()):
            return rank
    return None


def rank_matches[T](query: str, items: Iterable[T], get_texts: Callable[[T], tuple[str, str]]) -> list[T]:
    """Return the `items` that match `query`, best first. `get_texts` gives an item's text and synonyms."""
    ranked_items = [
        (rank, item) for item in items if (rank := compute_match_rank(query, *get_texts(item))) is not None
    ]
    return [item for _, item in sorted(ranked_items, key=lambda pair: pair[0])]


def highlight_matches(text: str, query: str, style: str) -> Text:
    """Render `text`, with `style` on each word prefix that is a word of `query`."""
    rendered = Text(text)
    for word in _WORD_PATTERN.findall(query):
        rendered.highlight_regex(rf"(?i)(?<!\w){re.escape(word)}", style)
    return rendered
