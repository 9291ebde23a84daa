"""Locate a model's terms in the original text, and highlight them."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate

from rich.cells import chop_cells
from rich.text import Text

from nbtui.explain.contributions import AnalyzedText
from nbtui.report.formatting import ClassPalette, sanitize_text
from nbtui.report.layout import TextLines
from nbtui.text.folding import build_spelling_pattern
from nbtui.text.normalization import LATEST_WORD_RULES, NEGATED_PREFIX, WordRules, get_word_rules
from nbtui.text.subwords import SUBWORD_PATTERN

UNKNOWN_TERM_STYLE = "dim strike"

_MATCH_STYLE = "bold reverse"
_MIN_BOLD_MARGIN = 0.7  # about ln 2, so the term doubles the odds
_SNIPPET_CONTEXT_LENGTH = 18  # characters before a match that is far into a text
_MAX_WORD_GAP = 200  # characters between consecutive words
_APOSTROPHES = "'’`´‘ʼ′׳"
# A letter or digit, except in the scripts that are written without spaces and so have no word boundaries.
_WORD_CHARACTER = r"[^\W_\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]"


def create_role_palette(
    palette: ClassPalette, analyzed_text: AnalyzedText, true_label: str = ""
) -> ClassPalette:
    """Return `palette` with distinct colours for the text's top two classes and for `true_label`."""
    classes = analyzed_text.classifier.classes
    top_labels = [classes[index] for index in analyzed_text.class_ranking[:2]] if classes else []
    predicted, runner_up, *_ = *top_labels, None, None
    return palette.with_roles(predicted=predicted, runner_up=runner_up, true=true_label or None)


def get_term_style(analyzed_text: AnalyzedText, term: str, palette: ClassPalette) -> str:
    """Return a Rich style in the colour of the class that `term` favours, or "" if there is none."""
    term_index = analyzed_text.term_indices.get(term)
    if term_index is None:
        return ""
    if not analyzed_text.known_term_mask[term_index]:
        return UNKNOWN_TERM_STYLE
    favored_index = analyzed_text.favored_classes[term_index]
    if favored_index < 0:
        return ""
    color = palette.get_color(analyzed_text.classifier.classes[favored_index])
    return f"bold {color}" if analyzed_text.contribution_margins[term_index] > _MIN_BOLD_MARGIN else color


def render_highlighted_text(
    analyzed_text: AnalyzedText, palette: ClassPalette, width: int, max_line_count: int
) -> TextLines:
    """Render the text with each word in its `get_term_style`, wrapped and truncated to `max_line_count`."""
    prefix = analyzed_text.text[: width * max_line_count + 1] or " "
    text = Text(sanitize_text(prefix))
    words = analyzed_text.text_terms.words[: len(prefix)]
    rules = get_word_rules(analyzed_text.classifier.settings)
    for start, stop, word in iter_word_spans(analyzed_text.text, words, rules, len(prefix)):
        text.stylize(get_term_style(analyzed_text, word, palette), start, stop)
    lines = list(text.divide(_iter_line_breaks(text.plain, width)))
    for line in lines:
        line.rstrip()  # The space at a break may be beyond `width`.
    if len(lines) > max_line_count or len(prefix) < len(analyzed_text.text):
        lines = lines[:max_line_count]
        lines[-1].truncate(width - 1)
        lines[-1].append("…", "dim")
    return lines


def iter_word_spans(
    text: str, words: list[str], rules: WordRules = LATEST_WORD_RULES, max_length: int | None = None
) -> Iterator[tuple[int, int, str]]:
    """Yield (start, stop, word) for each of `words`, which are the tokens of `text` under `rules`, in order.

    Only the first `max_length` characters are searched. A word written with an HTML entity is skipped.
    """
    text = _mask_hidden_spans(text, rules)[:max_length]
    folded_text, character_stops = _fold_text(text)
    offset = 0
    for word in words:
        folded_word, _ = _fold_text(word.removeprefix(NEGATED_PREFIX))
        folded_start = folded_text.find(folded_word, offset, offset + _MAX_WORD_GAP + len(folded_word))
        if folded_start < 0 or not folded_word:
            continue
        offset = folded_start + len(folded_word)
        stop = bisect_left(character_stops, offset) + 1
        while stop < len(text) and unicodedata.combining(text[stop]):
            stop += 1
        yield bisect_right(character_stops, folded_start), stop, word


def compile_term_pattern(term: str) -> re.Pattern[str]:
    """Return a pattern that matches a word, an n-gram or a subword as it is written in documents."""
    subword_match = re.fullmatch(SUBWORD_PATTERN, term)
    opening_marker, content, closing_marker = subword_match.groups() if subword_match else ("", term, "")
    word_patterns = [
        build_spelling_pattern(word.removeprefix(NEGATED_PREFIX)).replace("'", f"[{_APOSTROPHES}]")
        for word in content.split(" ")
    ]
    pattern = r"[\W_]*".join(word_patterns)
    if opening_marker != "…" and re.match(_WORD_CHARACTER, content):
        pattern = f"(?<!{_WORD_CHARACTER}){pattern}"
    if closing_marker != "…" and re.match(_WORD_CHARACTER, content[-1]):
        pattern = f"{pattern}(?!{_WORD_CHARACTER})"
    return re.compile(pattern, re.IGNORECASE)


def render_snippet(
    text: str, pattern: re.Pattern[str] | None, length: int, match_style: str = _MATCH_STYLE
) -> Text:
    """Render about `length` characters of `text` on one line, with the matches of `pattern` highlighted.

    The snippet is the start of the text, unless the first match lies beyond that.
    """
    first_match = pattern and pattern.search(text)
    start = 0
    if first_match and first_match.end() >= length - 1:
        start = max(first_match.start() - min(_SNIPPET_CONTEXT_LENGTH, length // 3), 0)
    snippet = ("…" if start else "") + text[start : start + length + 1]
    line = Text(sanitize_text(snippet))
    if pattern:
        for match in pattern.finditer(snippet):
            line.stylize(match_style, *match.span())
    return line


def _mask_hidden_spans(text: str, rules: WordRules) -> str:
    """Replace each character of `text` that `rules` hide by a no-break space, which folds to nothing."""
    parts = []
    offset = 0
    for start, stop in rules.iter_hidden_spans(text.encode("ascii", "replace")):  # a byte for each character
        parts += [text[offset:start], "\xa0" * (stop - start)]
        offset = stop
    return "".join(parts) + text[offset:]


def _fold_text(text: str) -> tuple[str, Sequence[int]]:
    """Return `text` in a form that all its spellings share, and where each character ends in that form."""
    if text.isascii():
        return text.lower().replace("`", "'"), range(1, len(text) + 1)
    folded_characters = list(map(_fold_character, text))
    return "".join(folded_characters), list(accumulate(map(len, folded_characters)))


@lru_cache(maxsize=1 << 13)
def _fold_character(character: str) -> str:
    """Normalize `character`. Spaces and combining marks are dropped, because they depend on the context."""
    if character in _APOSTROPHES:
        return "'"
    decomposed = unicodedata.normalize("NFD", LATEST_WORD_RULES.normalize_text(character, keep_case=False))
    return "".join(part for part in decomposed if not part.isspace() and not unicodedata.combining(part))


def _iter_line_breaks(text: str, width: int) -> Iterator[int]:
    """Yield the offset of each line but the first. A line ends after its last space, if it has one."""
    start = 0
    while True:
        stop = start + max(len(chop_cells(text[start : start + width], width)[0]), 1)
        if stop >= len(text):
            return
        start = text.rfind(" ", start, stop + 1) + 1 or stop
        if start == len(text):
            return
        yield start
