"""Render how saved models perform on a file: metrics, drift, training overlap and paired comparison."""

import numpy as np
from rich.text import Text

from nbtui.core.formatting import capitalize_first, format_count
from nbtui.evaluation.metrics import CONFIDENCE_BIN_COUNT, MetricsAccumulator
from nbtui.evaluation.multi_label_metrics import LabelSetMetrics
from nbtui.evaluation.significance import ComparedModel, PairedComparison, compute_sign_test_p_value
from nbtui.model.settings import Settings
from nbtui.model.sketch import TrainingOverlap
from nbtui.report.formatting import (
    NO_LABEL_TEXT,
    ClassPalette,
    format_percent,
    format_truncated_list,
    sanitize_text,
)
from nbtui.report.layout import (
    GridCell,
    TextLines,
    render_bold,
    render_dim,
    render_grid,
    render_heading,
    render_table,
    stack_blocks,
    truncate_cell,
    truncate_lines,
    wrap_note,
    wrap_paragraph,
)
from nbtui.report.metrics import (
    MAX_DISPLAYED_CONFUSIONS,
    build_class_table,
    format_confidence_interval,
    render_confusion_table,
)
from nbtui.report.multi_label import render_label_pairs

_SIGNIFICANCE_LEVEL = 0.05
_MAX_TABLE_ROWS = 10
_MAX_LISTED_CLASSES = 5
_MIN_LABEL_WIDTH = 12
_ESTIMATED_DUPLICATES_NOTE = (
    "In a file this large, duplicates are estimated, and near-duplicates sought only in its first part."
)


def render_model_settings(name: str, settings: Settings, width: int) -> TextLines:
    """Render a model's `name` and `settings`, because its priors and thresholds affect every metric."""
    return wrap_paragraph(
        width, render_bold(sanitize_text(name)), f": {sanitize_text(settings.format_summary())}"
    )


def render_score_metrics(
    metrics: MetricsAccumulator, interval: tuple[float, float], is_grouped: bool, width: int
) -> TextLines:
    """Render the accuracy, the per-class metrics, the confusions and the calibration.

    `interval` is the accuracy's confidence interval, and `is_grouped` is whether every duplicate was found
    for it.
    """
    accuracy = render_bold(
        f"{capitalize_first(metrics.primary_metric_name)} {format_percent(metrics.primary_score, 1)}"
    )
    summary = [
        render_heading(f"On {format_count(metrics.labeled_count, 'labelled document')}", width),
        *wrap_paragraph(width, accuracy, f" · {format_confidence_interval(interval)}"),
        *_render_secondary_metrics(metrics, width),
    ]
    if not is_grouped:
        summary += wrap_note(width, _ESTIMATED_DUPLICATES_NOTE)
    names = {index: _render_label(metrics.classes[index], width) for index in metrics.class_indices_by_f1}
    confusion_rows: list[list[GridCell]] = [
        [_render_label(true_label, width), _render_label(predicted_label, width), f"{count:,}"]
        for true_label, predicted_label, count in metrics.get_top_confusions(MAX_DISPLAYED_CONFUSIONS)
    ]
    return stack_blocks(
        [
            summary,
            render_grid(build_class_table(metrics, "class, worst first", names), "<>"),
            render_label_pairs(metrics, ClassPalette(()), width)
            if isinstance(metrics, LabelSetMetrics)
            else render_confusion_table(confusion_rows),
            _render_reliability_table(metrics, width),
        ]
    )


def render_drift_report(
    metrics: MetricsAccumulator, unknown_fraction: float, new_word_counts: dict[str, int], width: int
) -> TextLines:
    """Render the out-of-vocabulary rate and words, and the classes whose proportion changed most."""
    summary = [
        render_heading(f"Drift in {format_count(metrics.document_count, 'document')}", width),
        *wrap_paragraph(
            width, f"{format_percent(unknown_fraction, 1)} of the words are outside the vocabulary."
        ),
    ]
    if new_word_counts:
        word_list = ", ".join(f"{sanitize_text(word)} ({count:,})" for word, count in new_word_counts.items())
        summary += wrap_paragraph(width, render_dim("The most frequent new ones: "), word_list)
    priors = metrics.training_priors
    proportions = metrics.predicted_proportions
    rows = [
        _build_change_row(_render_label(metrics.classes[index], width), priors[index], proportions[index])
        for index in np.argsort(-np.abs(proportions - priors), kind="stable")[:_MAX_TABLE_ROWS]
    ]
    headers = ("class, most changed first", "training", "predicted", "points")
    return stack_blocks([summary, render_table(headers, rows, "<>")])


def describe_overlap(overlap: TrainingOverlap | None, row_count: int, *, has_accuracy: bool) -> str:
    """State how many of `row_count` rows were in the training data, and whether that inflates an accuracy."""
    if overlap is None:
        return "Overlap with the training data is unknown: the model has no sketch of its documents."
    rows = format_count(row_count, "row")
    if not overlap.sampled and overlap.method != "exact":
        return "Overlap with the training data is unknown: the file is too small for the model's sketch."
    if not overlap.matched:
        checked_rows = rows if overlap.method == "exact" else f"a sample of {overlap.sampled:,} of {rows}"
        return f"No labelled training document was found in {checked_rows}."
    qualifier = {"exact": "", "estimate": "About ", "lower_bound": "At least "}[overlap.method]
    percent = f" ({format_percent(overlap.share, 1)})" if overlap.method != "lower_bound" else ""
    verb = "was" if overlap.documents == 1 else "were"
    description = f"{qualifier}{overlap.documents:,} of {rows}{percent} {verb} in the training data"
    if overlap.method != "exact":
        description += f" ({overlap.matched:,} of {overlap.sampled:,} sampled)"
    return description + (". Such rows overstate the accuracy on new texts." if has_accuracy else ".")


def render_overlap(
    overlap: TrainingOverlap | None, metrics: MetricsAccumulator, width: int, prefix: str = ""
) -> TextLines:
    """Render the overlap of the rows that `metrics` covers: in bold if there is any, and otherwise dim."""
    row_count = metrics.labeled_count or metrics.document_count
    description = describe_overlap(overlap, row_count, has_accuracy=metrics.labeled_count > 0)
    return wrap_paragraph(width, Text(prefix + description, "bold" if overlap and overlap.matched else "dim"))


def render_model_comparison(
    models: list[ComparedModel], comparison: PairedComparison, win_counts: tuple[int, int], width: int
) -> TextLines:
    """Render how two `models` compare on one file.

    `win_counts` is the number of documents on which only each model is correct, counting duplicates once.
    """
    first, second = models
    blocks = [
        [render_heading("The two models", width), *_render_sign_test(models, comparison, win_counts, width)],
        [
            *render_model_settings(f"first, {first.name}", first.settings, width),
            *render_model_settings(f"second, {second.name}", second.settings, width),
        ],
        [
            *render_overlap(first.training_overlap, first.metrics, width, "first: "),
            *render_overlap(second.training_overlap, second.metrics, width, "second: "),
        ],
        _render_metric_changes(first.metrics, second.metrics, width) if comparison.labeled_count else [],
        _render_disagreements(comparison, width),
        wrap_note(width, "Score one model alone for all its classes, its calibration and the drift."),
    ]
    return truncate_lines(stack_blocks(blocks), width)


def _render_label(label: str | None, table_width: int) -> Text:
    if label is None:
        return render_dim(NO_LABEL_TEXT)
    return truncate_cell(sanitize_text(label), max(table_width // 3, _MIN_LABEL_WIDTH))


def _build_change_row(name: GridCell, before: float, after: float) -> list[GridCell]:
    """Return a row of two fractions and their difference in percentage points."""
    return [name, format_percent(before, 1), format_percent(after, 1), f"{100 * (after - before):+.1f}"]


def _render_secondary_metrics(metrics: MetricsAccumulator, width: int) -> TextLines:
    recall = metrics.recall
    support = metrics.support
    lines = []
    if rare_recalls := [
        f"{metrics.classes[index]} {format_percent(recall[index], 1)} of {support[index]:,}"
        for index in metrics.rare_class_indices
    ]:
        recall_list = format_truncated_list(rare_recalls, _MAX_LISTED_CLASSES)
        lines += wrap_paragraph(width, f"Recall of the rare classes: {recall_list}")
    macro_f1 = format_percent(metrics.macro_f1, 1)
    baseline = format_percent(metrics.compute_baseline_score(int(metrics.training_priors.argmax())), 1)
    lines += wrap_paragraph(width, f"Macro F1 {macro_f1} · {metrics.baseline_name} baseline {baseline}")
    if unknown_labels := [f"{label} ({count:,})" for label, count in metrics.unknown_label_counts.items()]:
        label_list = format_truncated_list(unknown_labels, _MAX_TABLE_ROWS)
        lines += wrap_paragraph(width, f"Labels that the model lacks, and so always gets wrong: {label_list}")
    return lines


def _render_reliability_table(metrics: MetricsAccumulator, width: int) -> TextLines:
    """Render the mean confidence and the accuracy of each non-empty confidence bin."""
    if (error := metrics.calibration_error) is None:
        return wrap_note(width, "The model has no calibrated confidence.")
    headers = ("confidence", "documents", "mean confidence", "accuracy")
    if isinstance(metrics, LabelSetMetrics):
        headers = ("probability", "decisions", "mean probability", "label applies")
    rows: list[list[GridCell]] = [
        [
            f"{index / CONFIDENCE_BIN_COUNT:.1f} to {(index + 1) / CONFIDENCE_BIN_COUNT:.1f}",
            f"{document_count:,.0f}",
            format_percent(confidence_sum / document_count, 1),
            format_percent(correct_count / document_count, 1),
        ]
        for index, (document_count, confidence_sum, correct_count) in enumerate(
            metrics.confidence_bins.T.tolist()
        )
        if document_count
    ]
    return [
        *render_table(headers, rows, "<>"),
        *wrap_note(width, f"Calibration error {error:.3f}: the mean gap between the last two."),
    ]


def _render_sign_test(
    models: list[ComparedModel], comparison: PairedComparison, win_counts: tuple[int, int], width: int
) -> TextLines:
    summary = f"They disagree on {format_count(comparison.disagreement_count, 'document')}."
    if not comparison.labeled_count:
        return wrap_paragraph(width, summary)
    first_name, second_name = (sanitize_text(model.name) for model in models)
    first_wins, second_wins = win_counts
    p_value = compute_sign_test_p_value(win_counts)
    conclusion = "The difference could be chance"
    if p_value < _SIGNIFICANCE_LEVEL:
        conclusion = (
            f"{first_name if first_wins > second_wins else second_name} is better, by more than chance"
        )
    summary += (
        f" Only {first_name} is correct on {comparison.only_first_correct_count:,},"
        f" and only {second_name} on {comparison.only_second_correct_count:,}."
    )
    if isinstance(models[0].metrics, LabelSetMetrics):
        summary += " A prediction is correct here if it has exactly the true labels."
    if win_counts != (comparison.only_first_correct_count, comparison.only_second_correct_count):
        summary += f" With duplicates counted once, that is {first_wins:,} against {second_wins:,}."
    return [
        *wrap_paragraph(width, render_bold(conclusion), f" (McNemar's exact test, p = {p_value:.2g})."),
        *wrap_paragraph(width, summary),
    ]


def _render_metric_changes(first: MetricsAccumulator, second: MetricsAccumulator, width: int) -> TextLines:
    """Render both models' accuracy and macro F1, and the classes whose F1 differs most."""
    first_f1 = dict(zip(first.classes, first.f1.tolist(), strict=True))
    second_f1 = dict(zip(second.classes, second.f1.tolist(), strict=True))
    changed_labels = [label for label, f1 in first_f1.items() if second_f1.get(label, f1) != f1]
    changed_labels.sort(key=lambda label: -abs(second_f1[label] - first_f1[label]))
    rows = [
        _build_change_row(first.primary_metric_name, first.primary_score, second.primary_score),
        _build_change_row("macro F1", first.macro_f1, second.macro_f1),
    ]
    rows += [
        _build_change_row(_render_label(f"F1 of {label}", width * 2), first_f1[label], second_f1[label])
        for label in changed_labels[:_MAX_LISTED_CLASSES]
    ]
    headers = (f"on {format_count(first.labeled_count, 'document')}", "first", "second", "points")
    return render_table(headers, rows, "<>")


def _render_disagreements(comparison: PairedComparison, width: int) -> TextLines:
    rows: list[list[GridCell]] = [
        [
            f"{example.row:,}",
            *(_render_label(label, width // 2) for label in (example.label, *example.answers)),
            sanitize_text(example.text),
        ]
        for example in comparison.disagreement_examples[:_MAX_TABLE_ROWS]
    ]
    return render_table(("row", "label", "first", "second", "text"), rows, "><") if rows else []
