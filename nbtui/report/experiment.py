"""Render the report of a train/dev/test experiment, for the app, the command line and HTML."""

from collections.abc import Iterator
from statistics import fmean

from rich.text import Text

from nbtui.core.formatting import format_count
from nbtui.evaluation.experiment import ExperimentReport
from nbtui.report.formatting import ClassPalette, format_percent
from nbtui.report.layout import (
    GridCell,
    TextLines,
    compute_column_width,
    render_bold,
    render_dim,
    render_fraction_bar,
    render_grid,
    render_heading,
    stack_blocks,
    tile_blocks,
    truncate_lines,
    wrap_note,
    wrap_paragraph,
)
from nbtui.report.markup import format_html_page
from nbtui.report.metrics import (
    format_confidence_interval,
    render_class_metrics_table,
    render_confusions,
    render_coverage_section,
    render_overall_metrics,
    render_rare_class_recall,
)
from nbtui.report.plot import AccuracyPoint, render_accuracy_plot
from nbtui.report.terms import render_top_term_charts

_HTML_WIDTH = 116
_MIN_WIDTH_FOR_TWO_CHARTS = 64
_MIN_WIDTH_FOR_TWO_PLOTS = 116


def render_experiment_report(
    report: ExperimentReport, palette: ClassPalette, width: int, *, with_test: bool
) -> TextLines:
    """Render every section of `report`. Without `with_test`, no figure depends on the test set."""
    metrics = report.test_metrics if with_test else report.dev_metrics
    set_name = "Test" if with_test else "Dev"
    has_alpha_search = len(report.accuracy_by_alpha) > 1
    plot_renderers = (
        [_render_alpha_plot, _render_learning_curve] if has_alpha_search else [_render_learning_curve]
    )
    column_count = len(plot_renderers) if width >= _MIN_WIDTH_FOR_TWO_PLOTS else 1
    plots = [render_plot(report, compute_column_width(width, column_count)) for render_plot in plot_renderers]
    overall_metrics = render_overall_metrics(metrics, width)
    if has_alpha_search and not with_test:
        overall_metrics += wrap_note(width, "α was chosen on this set, so these are slightly optimistic.")
    blocks = [
        _render_accuracy_estimate(report, width) if with_test else _render_validation_score(report, width),
        _render_split_summary(report, width),
        _render_cross_validation(report, width),
        tile_blocks(plots, column_count, width),
        [
            render_heading("Top words in the training set", width),
            *render_top_term_charts(report.top_terms, palette, width),
        ],
        [render_heading(f"{set_name} set at α {report.best_alpha:g}", width), *overall_metrics],
        render_class_metrics_table(metrics, palette, width),
        render_confusions(metrics, palette, width),
        render_coverage_section(metrics, f"Confidence on the {set_name.lower()} set", width),
    ]
    return truncate_lines(stack_blocks(blocks), width)


def format_experiment_html(report: ExperimentReport, title: str) -> str:
    """Return `report`, with its test set, as a self-contained HTML page."""
    lines = render_experiment_report(report, ClassPalette(report.classes), _HTML_WIDTH, with_test=True)
    return format_html_page(title, lines)


def _render_accuracy_estimate(report: ExperimentReport, width: int) -> TextLines:
    estimate = report.estimate
    metrics = report.estimate_metrics
    documents = format_count(estimate.documents, "document")
    if estimate.method == "pooled":
        method = (
            f"From all {documents} at α {estimate.alpha:g}, each scored by a model that had not seen it: "
            "the folds inside train, then dev and test."
        )
    else:
        method = f"From the {documents} of the test file, at α {estimate.alpha:g}."
    baseline = f"The {metrics.baseline_name} baseline is {format_percent(estimate.baseline, 1)}."
    accuracy = render_bold(
        f"Best estimate of {metrics.primary_metric_name}: {format_percent(estimate.accuracy, 1)}"
    )
    macro_f1 = f" · macro F1 {format_percent(metrics.macro_f1, 1)}" if report.settings.multi_label else ""
    return [
        *wrap_paragraph(width, accuracy, f" · {format_confidence_interval(estimate.interval)}{macro_f1}"),
        *render_rare_class_recall(estimate.rare_recall, width),
        *wrap_note(width, f"{method} {baseline}"),
    ]


def _render_validation_score(report: ExperimentReport, width: int) -> TextLines:
    metrics = report.validation_metrics
    score = render_bold(
        f"Validation {metrics.primary_metric_name}: {format_percent(metrics.primary_score, 1)}"
    )
    method = (
        f"From {format_count(len(metrics), 'document')} at α {report.settings.alpha:g}, each scored by a "
        "model that had not seen it: the folds inside train, then dev. The test set is hidden."
    )
    baseline = f"The {metrics.baseline_name} baseline is {format_percent(metrics.baseline_score, 1)}."
    return [
        *wrap_paragraph(width, score, f" · {format_confidence_interval(metrics.primary_interval)}"),
        *render_rare_class_recall(metrics.rare_recall, width),
        *wrap_note(width, f"{method} {baseline}"),
    ]


def _render_split_summary(report: ExperimentReport, width: int) -> TextLines:
    split = report.split
    sizes = {
        "train": len(split.train_indices),
        "dev": len(split.dev_indices),
        "test": len(split.test_indices),
    }
    corpus = (
        f"{format_count(sum(sizes.values()), 'document')} in {format_count(len(report.classes), 'class')}"
    )
    size_list = " · ".join(f"{name} {size:,}" for name, size in sizes.items())
    dev_accuracy = render_bold(format_percent(report.dev_accuracy, 1))
    return [
        *wrap_paragraph(width, render_bold(corpus), f" · {report.settings.format_summary()}"),
        *wrap_paragraph(width, f"Split with seed {report.config.seed}: {size_list}"),
        *(line for note in _iter_split_notes(report) for line in wrap_note(width, note)),
        Text.assemble(
            f"Dev {report.dev_metrics.primary_metric_name} at α {report.settings.alpha:g}: ",
            dev_accuracy,
        ),
    ]


def _iter_split_notes(report: ExperimentReport) -> Iterator[str]:
    if report.settings.multi_label:
        yield "Each model chose its thresholds on held-out rows of its own training data."
    elif report.settings.needs_calibration:
        yield (
            "Every figure applies the priors and thresholds, each model by its own calibration, or by its "
            "posteriors at α 0 or under 50 documents. The documents keep the corpus's class proportions."
        )
    if report.duplicate_count:
        duplicates = format_count(report.duplicate_count, "duplicate")
        yield f"Duplicates and near-duplicates stay on one side ({duplicates})."
    if report.model_labeled_count:
        yield f"Treated as unlabelled: {format_count(report.model_labeled_count, 'model-labelled document')}."
    if report.unlabeled_count:
        yield (
            f"Each model also learned from {format_count(report.unlabeled_count, 'document')} with no label. "
            "The counts below are those of the labelled ones."
        )
    if report.split.withheld_count:
        withheld_documents = format_count(report.split.withheld_count, "document")
        yield f"Left out, as the test set duplicates them: {withheld_documents}."


def _render_cross_validation(report: ExperimentReport, width: int) -> TextLines:
    column_count = 2 if width >= _MIN_WIDTH_FOR_TWO_CHARTS else 1
    chart_width = compute_column_width(width, column_count)
    split = report.split
    charts = [
        _render_fold_chart("Dev set", len(split.dev_indices), report.dev_fold_accuracies, chart_width),
        _render_fold_chart(
            "Training set", len(split.train_indices), report.train_fold_accuracies, chart_width
        ),
    ]
    return [
        render_heading(f"Cross-validation, {report.config.folds} folds", width),
        *tile_blocks(charts, column_count, width),
        *wrap_note(width, "Each fold is scored by a model trained on the rest of its set."),
    ]


def _render_fold_chart(title: str, document_count: int, accuracies: list[float], width: int) -> TextLines:
    bar_width = max(width - len(f"fold {len(accuracies)}    100.0%"), 1)
    rows: list[list[GridCell]] = [
        [render_dim(f"fold {number}"), render_fraction_bar(accuracy, bar_width), format_percent(accuracy, 1)]
        for number, accuracy in enumerate(accuracies, 1)
    ]
    mean = fmean(accuracies)
    rows.append(
        [render_bold("mean"), render_fraction_bar(mean, bar_width, ""), render_bold(format_percent(mean, 1))]
    )
    subtitle = render_dim(f": {format_count(document_count, 'document')}")
    return [Text.assemble(title, subtitle), *render_grid(rows, "<<>")]


def _render_alpha_plot(report: ExperimentReport, width: int) -> TextLines:
    points = [
        AccuracyPoint(alpha, accuracy, f"{alpha:g}", alpha == report.best_alpha)
        for alpha, accuracy in report.accuracy_by_alpha.items()
    ]
    return [
        render_heading(f"Dev {report.dev_metrics.primary_metric_name} by α", width),
        *render_accuracy_plot(points, "α", width),
        render_bold(
            f"      ◆ best: α {report.best_alpha:g}, {format_percent(report.dev_metrics.primary_score, 1)}"
        ),
    ]


def _render_learning_curve(report: ExperimentReport, width: int) -> TextLines:
    metric_name = report.dev_metrics.primary_metric_name
    points = [AccuracyPoint(size, accuracy, f"{size:,}") for size, accuracy in report.learning_curve.items()]
    return [
        render_heading("Learning curve", width),
        *render_accuracy_plot(points, "docs", width),
        render_dim(f"      dev {metric_name} by training documents, α {report.settings.alpha:g}"),
    ]
