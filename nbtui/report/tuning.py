"""Render the result of tuning: the selected settings, any precision target, test metrics and leaderboard."""

from rich.text import Text

from nbtui.core.formatting import format_count
from nbtui.evaluation.metrics import ClassificationMetrics
from nbtui.evaluation.search import SelectionReason, TrialMetrics
from nbtui.evaluation.thresholds import OperatingPoint, ThresholdSearchResult
from nbtui.evaluation.tuning import TuningReport, get_trial_score
from nbtui.model.settings import Settings
from nbtui.report.formatting import format_percent, sanitize_text
from nbtui.report.layout import (
    ACCENT_COLOR,
    WARNING_STYLE,
    GridCell,
    TextLines,
    get_max_width,
    render_bold,
    render_dim,
    render_grid,
    render_heading,
    render_table,
    stack_blocks,
    truncate_lines,
    wrap_note,
    wrap_paragraph,
)
from nbtui.report.metrics import format_confidence_interval, render_rare_class_recall

_LEADERBOARD_HEADERS = ("", "variant", "α", "features", "terms", "accuracy", "macro F1", "")
_LEADERBOARD_ALIGNMENT = "><><>>><"

_MAX_LEADERBOARD_RANK = 10
# A class's recall replaces this column, because 80 cells are too few for both.
_TERM_COUNT_COLUMN = _LEADERBOARD_HEADERS.index("terms")
_MIN_REPORTED_ACCURACY_COST = 0.01
OPTION_ABBREVIATIONS = {
    "unlabelled": "unl",
    "bigrams": "bi",
    "trigrams": "tri",
    "subwords": "sub",
    "negation": "neg",
    "punctuation": "pun",
}


def render_tuning_report(tuning: TuningReport, width: int) -> TextLines:
    """Render every section of `tuning`."""
    blocks = [_render_selected_settings(tuning, width)]
    if tuning.threshold_search:
        heading = render_heading(format_precision_target(tuning.threshold_search), width)
        blocks.append(
            [heading, *render_precision_target(tuning.threshold_search, tuning.best_settings, width)]
        )
    test_title = f"Test on {format_count(len(tuning.test_metrics), 'held-out document')}"
    blocks.append([render_heading(test_title, width), *_render_held_out_metrics(tuning, width)])
    blocks.append([render_heading("Leaderboard", width), *_render_leaderboard(tuning, width)])
    return truncate_lines(stack_blocks(blocks), width)


def _render_selected_settings(tuning: TuningReport, width: int) -> TextLines:
    """Render the selected settings and the reason, with a warning if they do not beat the baseline."""
    lines = [
        *wrap_paragraph(width, "Chosen: ", render_bold(tuning.best_settings.format_summary())),
        *wrap_paragraph(width, describe_selection_reason(tuning)),
    ]
    if warning := describe_baseline_shortfall(tuning):
        lines += _wrap_warning(width, warning)
    return lines


def describe_baseline_shortfall(tuning: TuningReport) -> str:
    """Return a warning if the selected settings do not clearly beat the baseline, or else ""."""
    metrics = tuning.test_metrics
    if metrics.is_above_baseline or tuning.threshold_search:
        return ""
    comparison = "no better" if metrics.primary_score <= metrics.baseline_score else "not clearly better"
    baseline = format_percent(metrics.baseline_score, 1)
    return (
        f"Its {metrics.primary_metric_name} is {comparison} than the {metrics.baseline_name} baseline, "
        f"which is {baseline}."
    )


def _render_held_out_metrics(tuning: TuningReport, width: int) -> TextLines:
    """Render the test metrics of the selected settings and, if those differ, of the starting settings."""

    def build_row(name: str, metrics: ClassificationMetrics, note: str) -> list[GridCell]:
        prefix = f"{metrics.primary_metric_name} " if tuning.best_settings.multi_label else ""
        score = render_bold(prefix + format_percent(metrics.primary_score, 1))
        return [name, score, f"macro F1 {format_percent(metrics.macro_f1, 1)}", render_dim(note)]

    test_metrics = tuning.test_metrics
    rows = [build_row("chosen", test_metrics, format_confidence_interval(test_metrics.primary_interval))]
    recall_lines = render_rare_class_recall(test_metrics.rare_recall, width)
    if tuning.best_settings != tuning.base_settings:
        base_metrics = tuning.base_test_metrics
        gain = (test_metrics.primary_score - base_metrics.primary_score) * 100
        rows.append(build_row("start", base_metrics, f"the choice is {gain:+.1f} points"))
        recall_lines += render_rare_class_recall(base_metrics.rare_recall, width, "At the start")
    return render_grid(rows, "<><<") + recall_lines


def _render_leaderboard_row(
    rank: int, trial: TrialMetrics, tuning: TuningReport, *, abbreviate: bool = True
) -> list[GridCell]:
    """Render the cells of `trial` under `_LEADERBOARD_HEADERS`, with short option names if `abbreviate`."""
    settings = trial.settings
    options = list_enabled_options(settings)
    if abbreviate:
        options = [OPTION_ABBREVIATIONS[option] for option in options]
    markers = {tuning.base_settings: "start", tuning.selected_trial_settings: "◆ chosen"}
    cells = [
        str(rank),
        settings.variant,
        f"{settings.alpha:g}",
        " ".join(options) or "-",
        f"{trial.terms:,}",
        format_percent(trial.primary_score, 1),
        format_percent(trial.macro_f1, 1),
        markers.get(settings, ""),
    ]
    style = f"bold {ACCENT_COLOR}" if settings == tuning.selected_trial_settings else ""
    return [Text(cell, style) for cell in cells]


def describe_search_method(tuning: TuningReport, *, abbreviate: bool = True) -> str:
    """Describe how the leaderboard was measured, with a legend of its option names if `abbreviate`."""
    trials = format_count(tuning.trial_count, "setting")
    documents = format_count(tuning.validation_document_count, "document")
    sentences = [
        f"Cross-validated {trials} on the same {documents}.",
        "The top scores are optimistic, because they are the best of many.",
    ]
    if tuning.model_labeled_count:
        model_labeled = format_count(tuning.model_labeled_count, "model-labelled document")
        sentences.append(f"The search and the test treat {model_labeled} as unlabelled.")
    if tuning.is_too_large_to_fit:
        sentences.append(
            "The corpus is too large to try a linear SVM or semi-supervised learning by default."
        )
    if tuning.threshold_search:
        sentences.append(
            f"Recall is at the target precision; {tuning.test_metrics.primary_metric_name} and macro F1 are "
            "without that threshold."
        )
    used_options = {option for trial in tuning.leaderboard for option in list_enabled_options(trial.settings)}
    if abbreviate and used_options:
        legend = ", ".join(
            f"{abbreviation} = {option}"
            for option, abbreviation in OPTION_ABBREVIATIONS.items()
            if option in used_options
        )
        sentences.append(f"Key: {legend}.")
    return " ".join(sentences)


def _wrap_warning(width: int, message: str) -> TextLines:
    return wrap_paragraph(width, Text(message, WARNING_STYLE))


def describe_selection_reason(tuning: TuningReport) -> str:
    """State in one sentence why the selected settings won, with the cross-validated figures."""
    primary_name = tuning.test_metrics.primary_metric_name
    names = (primary_name, "macro F1")
    metric, secondary_metric = names if tuning.objective.metric == "accuracy" else reversed(names)
    if tuning.threshold_search:
        metric = "recall at the target precision"
    selected_trial = next(
        trial for trial in tuning.leaderboard if trial.settings == tuning.selected_trial_settings
    )
    score = format_percent(get_trial_score(selected_trial, tuning.objective), 1)
    top_score = format_percent(get_trial_score(tuning.leaderboard[0], tuning.objective), 1)
    is_unchanged = selected_trial.settings == tuning.base_settings
    tie = f"Its {metric} ({score}) is within chance of the highest ({top_score})"
    trials = format_count(tuning.trial_count, "setting")
    match tuning.reason:
        case SelectionReason.BEST if tuning.threshold_search and not selected_trial.recall_at_precision:
            return f"None of the {trials} tried reaches the target precision, so {primary_name} decided."
        case SelectionReason.BEST if is_unchanged:
            return f"None of the {trials} tried has a higher {metric} than the starting ones ({score})."
        case SelectionReason.BEST:
            return f"It has the highest {metric} ({score}) of the {trials} tried."
        case SelectionReason.SECONDARY_METRIC if tuning.threshold_search:
            return (
                f"The highest {metric} ({top_score}) may be chance, "
                f"so {primary_name} and average precision decided."
            )
        case SelectionReason.SECONDARY_METRIC:
            return f"{tie}, and its {secondary_metric} is higher."
        case SelectionReason.SIMPLER if is_unchanged:
            return f"{tie}, so the starting settings stay."
        case SelectionReason.SIMPLER:
            return f"{tie}, and it is a smaller model."
        case SelectionReason.FEW_LABELS:
            return (
                "There are too few labels to compare many settings, "
                "and none that was tried is significantly better than this default."
            )
        case SelectionReason.LEARNED_WEIGHTS:
            advantage = ", and a linear SVM gains more from training on every document"
            ending = advantage if tuning.best_settings.is_fitted else ""
            return f"Naive Bayes leads in {metric} by no more than chance ({top_score} to {score}){ending}."


def _render_leaderboard(tuning: TuningReport, width: int) -> TextLines:
    """Render the leaderboard, with abbreviated option names only if the full ones exceed `width`."""
    if tuning.threshold_search:
        recall_label: str | None = tuning.threshold_search.target.label
    else:
        recall_label = next(iter(tuning.leaderboard[0].rare_recall), None)
    abbreviate = get_max_width(_render_leaderboard_table(tuning, recall_label, abbreviate=False)) > width
    note = describe_search_method(tuning, abbreviate=abbreviate)
    if recall_label:
        note = f"Recall is that of {sanitize_text(recall_label)}. {note}"
    return _render_leaderboard_table(tuning, recall_label, abbreviate=abbreviate) + wrap_note(width, note)


def _render_leaderboard_table(
    tuning: TuningReport, recall_label: str | None, *, abbreviate: bool
) -> TextLines:
    """Render the best trials, and the starting and the selected one whatever their rank."""
    headers = list(_LEADERBOARD_HEADERS)
    headers[headers.index("accuracy")] = tuning.test_metrics.primary_metric_name
    if recall_label:
        headers[_TERM_COUNT_COLUMN] = "recall"
    rows = []
    for rank, trial in enumerate(tuning.leaderboard, 1):
        if rank <= _MAX_LEADERBOARD_RANK or trial.settings in (
            tuning.base_settings,
            tuning.selected_trial_settings,
        ):
            row = _render_leaderboard_row(rank, trial, tuning, abbreviate=abbreviate)
            if recall_label:
                recall = trial.recall_at_precision
                if recall is None:
                    recall = trial.rare_recall[recall_label]
                row[_TERM_COUNT_COLUMN] = format_percent(recall, 1)
            rows.append(row)
    return render_table(headers, rows, _LEADERBOARD_ALIGNMENT)


def list_enabled_options(settings: Settings) -> list[str]:
    """Return the names of the searched options that `settings` turn on."""
    options = {
        "unlabelled": settings.learn_unlabelled,
        "bigrams": settings.ngrams == 2,
        "trigrams": settings.ngrams == 3,
        "subwords": settings.subwords,
        "negation": settings.negation,
        "punctuation": settings.punctuation,
    }
    return [name for name, is_enabled in options.items() if is_enabled]


def format_precision_target(search: ThresholdSearchResult) -> str:
    return f"Precision {search.target.precision * 100:g}% on {sanitize_text(search.target.label)}"


def render_precision_target(search: ThresholdSearchResult, settings: Settings, width: int) -> TextLines:
    """Render the threshold in `settings` and its held-out metrics, or else the highest attainable target."""
    target = search.target
    point = search.held_out_point
    lines: TextLines = []
    if point is None:
        max_precision, attainable_point = search.best_attainable_point
        lines += _wrap_warning(
            width, "It cannot be reached with a margin for sampling error, so no threshold is saved."
        )
        lines += wrap_paragraph(
            width,
            f"The highest attainable target with these settings is {format_percent(max_precision, 1)}. ",
            "On the folds, that gives:",
        )
        return lines + _render_operating_point(attainable_point, width)
    threshold = render_bold(f"Threshold {target.get_threshold(settings):.12g}")
    lines += wrap_paragraph(width, threshold, ". On the held-out documents:")
    lines += _render_operating_point(point, width)
    if point.precision_interval and point.precision_interval[1] < target.precision:
        lines += _wrap_warning(width, "The precision is below the target on these. Set a higher target.")
    if search.accuracy_cost >= _MIN_REPORTED_ACCURACY_COST:
        lines += _wrap_warning(
            width,
            f"On the folds it is {search.accuracy_cost * 100:.1f} points less accurate than the best "
            "setting tried. A slightly lower target may avoid that.",
        )
    return lines + wrap_note(width, "Precision falls where the class is rarer than in this corpus.")


def _render_operating_point(point: OperatingPoint, width: int) -> TextLines:
    def build_row(name: str, value: float | None, interval: tuple[float, float] | None) -> list[GridCell]:
        if value is None or not interval:
            return [name, "-", render_dim("no documents to measure it on")]
        return [name, render_bold(format_percent(value, 1)), render_dim(format_confidence_interval(interval))]

    rows = [
        build_row("precision", point.precision, point.precision_interval),
        build_row("recall", point.recall, point.recall_interval),
    ]
    counts = (
        f"True positives {point.caught:,} · false negatives {point.missed:,} · "
        f"false positives {point.false_alarms:,}"
    )
    return render_grid(rows, "<><") + wrap_paragraph(width, counts)
