"""Render one prediction: the label, a bar for each class's posterior, and the unknown words."""

import math
from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from nbtui.core.formatting import format_count
from nbtui.explain.contributions import get_log_divisor
from nbtui.model.decision import NO_THRESHOLD_REACHED_MESSAGE, Verdict
from nbtui.model.variants import LinearSvmVariant
from nbtui.report.formatting import (
    ClassPalette,
    format_joint_probability,
    format_log_name,
    format_log_value,
    format_percent,
    format_truncated_list,
    sanitize_text,
)
from nbtui.report.layout import (
    COLUMN_GAP,
    GridCell,
    TextLines,
    format_bar,
    render_bold,
    render_dim,
    render_grid,
    wrap_paragraph,
)
from nbtui.text.vocabulary import UNKNOWN_WORD

DECIDED_BY_DESCRIPTIONS = {
    "threshold": "decided by a threshold",
    "calibration": "decided by the calibrated probabilities",
}

_MAX_BAR_WIDTH = 40
_MAX_CLASS_LINES = 20
_MAX_DISPLAYED_UNKNOWN_WORDS = 20
_MAX_DISPLAYED_CONFIDENCE = 0.999  # so that rounding never displays certainty
_PERCENT_WIDTH = len("100.00%")


def render_prediction_summary(
    verdict: Verdict,
    score_name: str,
    zero_factor_terms: dict[str, list[str]],
    palette: ClassPalette,
    width: int,
    max_class_lines: int = _MAX_CLASS_LINES,
    log_base: str | None = None,
    counted_as_unknown: Sequence[str] = (),
) -> TextLines:
    """Render the title and class bars of `verdict`, its ruled-out classes and its unknown words.

    Args:
        verdict: The prediction.
        score_name: The variant's name for its score, such as "joint".
        zero_factor_terms: The terms that rule out each class, as in `Explanation`.
        palette: The class colours.
        width: The available width.
        max_class_lines: The maximum number of lines for the classes.
        log_base: If set, a product is displayed as its log in this base.
        counted_as_unknown: The words that were counted as the unknown-word token.
    """
    title = render_prediction_title(verdict, palette)
    lines = render_class_bars(verdict, palette, width, max_class_lines, title, score_name, log_base)
    lines += render_ruled_out_classes(zero_factor_terms, palette)
    for treatment, words in group_unknown_words(verdict, counted_as_unknown).items():
        word_list = format_truncated_list(words, _MAX_DISPLAYED_UNKNOWN_WORDS)
        lines.append(Text.assemble((f"Not in the vocabulary, so {treatment}: ", "dim"), word_list))
    return lines


def render_prediction_title(verdict: Verdict, palette: ClassPalette) -> Text:
    """Render the predicted label with its confidence, or the reason that there is no label."""
    if verdict.label is None:
        return render_bold(_describe_abstention(verdict))
    title = Text.assemble("Prediction: ", palette.render_label(verdict.label, "bold"))
    if verdict.tie:
        title.append("  a tie, broken by label order", "italic")
    elif not verdict.known:
        title.append("  no known word", "italic")
    elif verdict.confidence is not None:
        title.append(f"  {_format_confidence(verdict.confidence)}", "dim")
    if verdict.decided_by:
        title.append(f"  {DECIDED_BY_DESCRIPTIONS[verdict.decided_by]}", "italic")
    return title


def render_class_bars(
    verdict: Verdict,
    palette: ClassPalette,
    width: int,
    max_class_lines: int,
    title: Text,
    score_name: str,
    log_base: str | None = None,
) -> TextLines:
    """Render `title`, then the posterior and score of each class, best first.

    The classes that exceed `max_class_lines` are summed in the last line. The other parameters are those of
    `render_prediction_summary`.
    """
    scores = _get_scores(verdict)
    displayed_labels, omitted_labels = select_displayed_classes(verdict, max_class_lines)
    posteriors = verdict.probabilities or dict.fromkeys(scores, 0.0)
    format_score = format_log_value if log_base or _is_weighted_sum(score_name) else format_joint_probability
    score_cells = {
        label: format_score(scores[label] / get_log_divisor(log_base)) for label in displayed_labels
    }
    score_header = format_score_header(score_name, log_base)
    score_width = max(len(score_header), *map(len, score_cells.values()))

    label_width = min(max(cell_len(sanitize_text(label)) for label in displayed_labels), width // 3)
    available_width = width - label_width - _PERCENT_WIDTH - score_width - 3 * COLUMN_GAP
    bar_width = max(1, min(available_width, _MAX_BAR_WIDTH))
    rows: list[list[GridCell]] = [
        [
            palette.render_short_label(label, label_width),
            Text(format_bar(posteriors[label], bar_width), palette.get_color(label)),
            Text(
                format_percent(posteriors[label]).rjust(_PERCENT_WIDTH),
                "bold" if label == verdict.label else "",
            ),
            render_dim(score_cells[label].rjust(score_width)),
        ]
        for label in displayed_labels
    ]
    bars = render_grid(rows, "<<>")
    headers = f"  posterior{score_header:>{COLUMN_GAP + score_width}}"
    lines = [*_render_title_with_headers(title, headers, bars[0].cell_len, width), *bars]
    if omitted_labels:
        omitted_percent = format_percent(sum(posteriors[label] for label in omitted_labels))
        lines.append(render_dim(f"{format_count(len(omitted_labels), 'other class')}: {omitted_percent}"))
    return lines


def render_ruled_out_classes(zero_factor_terms: dict[str, list[str]], palette: ClassPalette) -> TextLines:
    """Render a line for each class in `zero_factor_terms`, with the terms that rule it out."""
    return [
        Text.assemble(palette.render_label(label), " is ruled out by: ", format_truncated_list(terms))
        for label, terms in zero_factor_terms.items()
    ]


def format_prediction(verdict: Verdict) -> str:
    """Format `verdict` as one line of plain text, for the clipboard."""
    if verdict.label is None or not verdict.probabilities:
        return _describe_abstention(verdict)
    details = [f"posterior {format_percent(verdict.probabilities[verdict.label])}"]
    if verdict.tie:
        details.append("a tie")
    if verdict.confidence is not None:
        details.append(_format_confidence(verdict.confidence))
    if verdict.decided_by:
        details.append(DECIDED_BY_DESCRIPTIONS[verdict.decided_by])
    return f"{sanitize_text(verdict.label)} ({', '.join(details)})"


def format_score_header(score_name: str, log_base: str | None) -> str:
    """Return the header of a variant's scores in `log_base`. A weighted sum is on the natural log scale."""
    if _is_weighted_sum(score_name):
        return score_name if log_base in (None, "e") else f"{score_name} / ln {log_base}"
    return f"{format_log_name(log_base)} {score_name}" if log_base else score_name


def group_unknown_words(verdict: Verdict, counted_as_unknown: Sequence[str]) -> dict[str, list[str]]:
    """Group the unknown words of `verdict` under a phrase for their treatment. No group is empty."""
    counted_words = set(counted_as_unknown)
    groups = {
        f"counted as {UNKNOWN_WORD}": list(counted_as_unknown),
        "ignored": [word for word in verdict.unknown if word not in counted_words],
    }
    return {treatment: words for treatment, words in groups.items() if words}


def _is_weighted_sum(score_name: str) -> bool:
    return score_name == LinearSvmVariant.score_name


def _describe_abstention(verdict: Verdict) -> str:
    reason = NO_THRESHOLD_REACHED_MESSAGE if verdict.decided_by else "α = 0 rules out every class"
    return f"No label: {reason}"


def _format_confidence(confidence: float) -> str:
    return f"confidence {format_percent(min(confidence, _MAX_DISPLAYED_CONFIDENCE), 1)}"


def _get_scores(verdict: Verdict) -> dict[str, float]:
    return {label: -math.inf if score is None else score for label, score in verdict.log_joint.items()}


def select_displayed_classes(verdict: Verdict, max_line_count: int) -> tuple[list[str], list[str]]:
    """Return the displayed and the omitted labels by descending score. The prediction is always displayed."""
    scores = _get_scores(verdict)
    ranking = sorted(scores, key=lambda label: (label != verdict.label, -scores[label]))
    displayed_count = len(ranking) if len(ranking) <= max_line_count else max(max_line_count - 1, 1)
    displayed_labels = ranking[:displayed_count]
    if verdict.decided_by:
        displayed_labels.sort(key=lambda label: -scores[label])
    return displayed_labels, ranking[displayed_count:]


def _render_title_with_headers(title: Text, headers: str, table_width: int, width: int) -> TextLines:
    """Right-align `headers` to `table_width`, on the line of `title` if they fit and otherwise below it."""
    padding = table_width - title.cell_len - len(headers)
    if padding >= 0:
        return [Text.assemble(title, (" " * padding + headers, "dim"))]
    return [*wrap_paragraph(width, title), render_dim(headers.rjust(table_width))]
