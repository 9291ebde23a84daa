"""Render what is particular to a multi-label model: a bar for each label, micro F1, and co-occurrence."""

import math
from collections.abc import Mapping

from rich.cells import cell_len
from rich.text import Text

from nbtui.core.formatting import format_count
from nbtui.explain.explanation import Explanation
from nbtui.model.multi_label import MultiLabelVerdict
from nbtui.report.formatting import (
    ClassPalette,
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
    render_table,
    stack_blocks,
    wrap_note,
    wrap_paragraph,
)
lazy from nbtui.evaluation.multi_label_metrics import LabelSetMetrics
lazy from nbtui.report.explanation import render_breakdown_notes, render_breakdown_table

_MAX_BAR_WIDTH = 40
_THRESHOLD_MARKER = "│"
_PROBABILITY_HEADERS = ("probability", "threshold")
_MAX_DISPLAYED_PAIRS = 10
_MAX_DISPLAYED_UNKNOWN_WORDS = 20


def render_label_bars(
    verdict: MultiLabelVerdict, palette: ClassPalette, width: int, max_label_count: int = 8
) -> TextLines:
    """Render the predicted labels, and then each label's probability as a bar that marks its threshold.

    Every predicted label has a bar, and so have the most probable others, up to `max_label_count` in all.
    """
    probabilities = verdict.probabilities or {}
    ranking = verdict.rank_labels()
    displayed_labels = ranking[: max(max_label_count, len(verdict.labels))]
    label_width = min(
        max((cell_len(sanitize_text(label)) for label in displayed_labels), default=1), width // 3
    )
    number_width = sum(len(header) + COLUMN_GAP for header in _PROBABILITY_HEADERS)
    bar_width = max(1, min(width - label_width - number_width - COLUMN_GAP, _MAX_BAR_WIDTH))
    rows: list[list[GridCell]] = []
    for label in displayed_labels:
        style = "bold" if label in verdict.labels else ""
        threshold = verdict.thresholds[label]
        bar = format_bar(probabilities[label], bar_width)
        marker_index = min(int(threshold * bar_width), bar_width - 1)
        bar = bar[:marker_index] + _THRESHOLD_MARKER + bar[marker_index + 1 :]
        rows.append(
            [
                palette.render_short_label(label, label_width, style),
                Text(bar, palette.get_color(label)),
                Text(format_percent(probabilities[label]), style),
                render_dim(format_percent(threshold, 1)),
            ]
        )
    lines = [
        *wrap_paragraph(width, render_label_title(verdict, palette)),
        *render_table(("", "", *_PROBABILITY_HEADERS), rows, "<<>"),
    ]
    if omitted_count := len(ranking) - len(displayed_labels):
        lines.append(render_dim(f"{format_count(omitted_count, 'other label')} below the threshold"))
    return lines


def render_unknown_words(verdict: MultiLabelVerdict) -> TextLines:
    """Render the words of the text that the model does not know, if there are any."""
    if not verdict.unknown:
        return []
    return [
        Text.assemble(
            render_dim("Not in the vocabulary: "),
            format_truncated_list(verdict.unknown, _MAX_DISPLAYED_UNKNOWN_WORDS),
        )
    ]


def render_label_explanations(
    verdict: MultiLabelVerdict,
    explanations: Mapping[str, Explanation],
    palette: ClassPalette,
    width: int,
    log_base: str | None = None,
) -> TextLines:
    """Render the formula once, and then the decision and the two-class breakdown of each label."""
    blocks = [
        render_breakdown_notes(explanation, log_base) for explanation in list(explanations.values())[:1]
    ]
    for label, explanation in explanations.items():
        table = render_breakdown_table(explanation, palette, width, log_base)
        blocks.append([*render_label_decision(verdict, label, palette, width), *table])
    return stack_blocks(blocks)


def render_label_decision(
    verdict: MultiLabelVerdict, label: str, palette: ClassPalette, width: int
) -> TextLines:
    """State how the score of `label` against its absence leads to the decision on it."""
    assert verdict.probabilities is not None
    score = verdict.log_joint[label]
    score_text = format_log_value(-math.inf if score is None else score)
    source = "calibrated probability" if verdict.calibrated else "probability"
    outcome = "reaches" if label in verdict.labels else "is below"
    return wrap_paragraph(
        width,
        palette.render_label(label, "bold"),
        f" against its absence: the score is {score_text}, and its {source}, "
        f"{format_percent(verdict.probabilities[label])}, {outcome} the threshold of "
        f"{format_percent(verdict.thresholds[label], 1)}.",
    )


def render_label_pairs(metrics: LabelSetMetrics, palette: ClassPalette, width: int) -> TextLines:
    """Render the pairs of labels that most often occur together, in the true and in the predicted sets."""
    pairs = metrics.count_label_pairs()
    if not pairs:
        return [Text("No document has two labels.")]
    headers = ("label", "with", "true", "predicted")
    label_width = max((width - len("  true  predicted") - 2 * COLUMN_GAP) // 2, 1)
    rows: list[list[GridCell]] = [
        [
            palette.render_short_label(pair.first, label_width),
            palette.render_short_label(pair.second, label_width),
            f"{pair.true_count:,}",
            f"{pair.predicted_count:,}",
        ]
        for pair in pairs[:_MAX_DISPLAYED_PAIRS]
    ]
    return [
        render_bold("Co-occurrence"),
        *render_table(headers, rows, "<<>"),
        *wrap_note(width, "The documents that have both labels, and those that are predicted to."),
    ]


def render_label_title(verdict: MultiLabelVerdict, palette: ClassPalette) -> Text:
    """Render the predicted labels on one line."""
    if not verdict.labels:
        title = render_bold("No label reaches its threshold")
    else:
        labels = (palette.render_label(label, "bold") for label in verdict.labels)
        title = Text.assemble("Labels: ", Text("; ").join(labels))
    if not verdict.known:
        title.append("  no known word", "italic")
    elif not verdict.calibrated:
        title.append("  not calibrated", "dim")
    return title
