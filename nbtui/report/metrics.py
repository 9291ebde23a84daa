"""Render classification metrics: per-class tables, confusions, and accuracy by confidence."""

from collections.abc import Iterable

from rich.text import Text

from nbtui.core.formatting import format_count
from nbtui.evaluation.metrics import (
    ClassificationMetrics,
    ConfusionPairs,
    PerClassMetrics,
    extract_confusion_pairs,
)
from nbtui.evaluation.multi_label_metrics import LabelSetMetrics
from nbtui.report.formatting import NO_LABEL_TEXT, ClassPalette, format_percent, sanitize_text
from nbtui.report.layout import (
    ACCENT_COLOR,
    COLUMN_GAP,
    WARNING_STYLE,
    GridCell,
    TextLines,
    get_max_width,
    render_bold,
    render_dim,
    render_fraction_bar,
    render_grid,
    render_heading,
    render_table,
    stack_blocks,
    wrap_note,
    wrap_paragraph,
)
from nbtui.report.multi_label import render_label_pairs

CONFUSION_CORNER_HEADER = "true ↓  predicted →"
CONFUSION_LABEL_HEADERS = ("true", "predicted")
CONFUSION_COUNT_HEADERS = ("count", "of class", "reverse")
NO_MISCLASSIFICATIONS_MESSAGE = "No document is misclassified."
MAX_CONFUSION_MATRIX_CLASSES = 12  # In a larger matrix the errors are hard to find.
MAX_DISPLAYED_CONFUSIONS = 10

_MAX_DISPLAYED_RARE_CLASSES = 3
_MAX_LABEL_WIDTH = 20
_MAX_HEADER_LABEL_WIDTH = 16
_CLASS_METRICS_WIDTH = 40  # of the numeric columns of the class table
_COVERAGE_TEXT_WIDTH = 56  # of the first two columns of the coverage table
_RECALL_COLUMN_WIDTH = 20
_MIN_BAR_WIDTH = 5
_MAX_BAR_WIDTH = 24
_OVERALL_TEXT_WIDTH = 56  # of the columns beside the bars of the overall metrics
_MAX_OVERALL_BAR_WIDTH = 40
_SHADE_THRESHOLDS = {"░": 0.05, "▒": 0.2, "▓": 0.4, "█": 0.7}  # the minimum fraction of a matrix row
_CORRECT_COLOR = "#2ea44f"
_ERROR_COLOR = "#e5534b"


def format_confidence_interval(interval: tuple[float, float]) -> str:
    return f"95% interval {format_percent(interval[0], 1)} to {format_percent(interval[1], 1)}"


def render_rare_class_recall(
    recalls: dict[str, float], width: int, title: str = "Recall of rare classes"
) -> TextLines:
    """Render the lowest of `recalls`, which is keyed by label. There are no lines if it is empty."""
    if not recalls:
        return []
    labels = sorted(recalls, key=recalls.__getitem__)[:_MAX_DISPLAYED_RARE_CLASSES]
    items = (Text.assemble(f"{sanitize_text(label)} ", _render_recall(recalls[label])) for label in labels)
    note = f" (the worst of {len(recalls)})" if len(recalls) > len(labels) else ""
    return wrap_paragraph(width, f"{title}: ", Text(" · ").join(items), render_dim(note))


def render_overall_metrics(metrics: ClassificationMetrics, width: int) -> TextLines:
    """Render the accuracy, macro F1 and baseline as bars, with the recall of any rare classes."""
    bar_width = min(max(width - _OVERALL_TEXT_WIDTH, 1), _MAX_OVERALL_BAR_WIDTH)

    def build_row(name: str, value: float, style: str, note: str) -> list[GridCell]:
        bar = render_fraction_bar(value, bar_width, style)
        return [name, render_bold(format_percent(value, 1)), bar, render_dim(note)]

    rows = [
        build_row(
            metrics.primary_metric_name,
            metrics.primary_score,
            ACCENT_COLOR,
            format_confidence_interval(metrics.primary_interval),
        ),
        build_row("macro F1", metrics.macro_f1, ACCENT_COLOR, "every class counts the same"),
        build_row("baseline", metrics.baseline_score, "dim", "always predicts the majority class"),
    ]
    lines = render_grid(rows, "<><") + render_rare_class_recall(metrics.rare_recall, width)
    if metrics.abstention_count:
        documents = format_count(metrics.abstention_count, "document")
        lines += wrap_paragraph(
            width, f"A threshold or α 0 rules out every class for {documents}, counted as wrong."
        )
    return lines


def render_metrics_report(
    metrics: ClassificationMetrics, method: str, palette: ClassPalette, width: int
) -> TextLines:
    """Render every section on `metrics`, whose documents were held out by `method`."""
    title = f"{format_count(len(metrics), 'document')}, {method}"
    return stack_blocks(
        [
            [render_heading(title, width), *render_overall_metrics(metrics, width)],
            render_class_metrics_table(metrics, palette, width),
            render_confusions(metrics, palette, width),
            render_coverage_section(metrics, "Confidence", width),
        ]
    )


def build_class_table(metrics: PerClassMetrics, header: str, names: dict[int, Text]) -> list[list[GridCell]]:
    """Return a header row and a row of support, precision, recall and F1 for each class in `names`.

    `names` maps a class index to its first cell, and `header` is the header of that column. A metric whose
    denominator is 0 is a dash.
    """
    support = metrics.support
    predicted_counts = metrics.predicted_counts
    columns = [
        (metrics.precision, predicted_counts),
        (metrics.recall, support),
        (metrics.f1, support + predicted_counts),
    ]
    rows: list[list[GridCell]] = [[*map(render_dim, (header, "documents", "precision", "recall", "F1"))]]
    for index, name in names.items():
        cells = [
            format_percent(values[index], 1) if denominators[index] else "-"
            for values, denominators in columns
        ]
        rows.append([name, f"{support[index]:,}", *cells])
    return rows


def render_class_metrics_table(
    metrics: ClassificationMetrics, palette: ClassPalette, width: int
) -> TextLines:
    """Render the metrics of every class, with a bar for its F1 if `width` allows."""
    label_width = max((width - _CLASS_METRICS_WIDTH) * 2 // 3, _MAX_LABEL_WIDTH)
    names = {
        index: palette.render_short_label(label, label_width) for index, label in enumerate(metrics.classes)
    }
    bars = zip(metrics.f1, map(palette.get_color, metrics.classes), strict=True)
    return _render_grid_with_bars(build_class_table(metrics, "class", names), bars, "<>", width)


def render_confusions(metrics: ClassificationMetrics, palette: ClassPalette, width: int) -> TextLines:
    """Render the confusion matrix if it fits, and the most frequent errors if it does not or is large.

    Label sets have no confusion matrix, so their co-occurrence takes its place.
    """
    if isinstance(metrics, LabelSetMetrics):
        return render_label_pairs(metrics, palette, width)
    matrix = _render_fitting_matrix(metrics, palette, width)
    if matrix and len(metrics.classes) <= MAX_CONFUSION_MATRIX_CLASSES:
        return matrix
    return stack_blocks([_render_top_confusions(extract_confusion_pairs(metrics), palette, width), matrix])


def render_confusion_table(rows: list[list[GridCell]]) -> TextLines:
    """Render `rows` of two labels and the first few of `CONFUSION_COUNT_HEADERS`, or say there are none."""
    if not rows:
        return [Text(NO_MISCLASSIFICATIONS_MESSAGE)]
    headers = (*CONFUSION_LABEL_HEADERS, *CONFUSION_COUNT_HEADERS)
    return render_table(headers[: len(rows[0])], rows, "<<>")


def render_confusion_labels(
    confusions: ConfusionPairs, row: int, palette: ClassPalette, width: int
) -> list[Text]:
    """Render the cells of pair `row` under `CONFUSION_LABEL_HEADERS`, each within `width`."""
    return [
        render_dim(NO_LABEL_TEXT) if label is None else palette.render_short_label(label, width)
        for label in confusions.get_label_pair(row)
    ]


def render_confusion_counts(confusions: ConfusionPairs, row: int) -> list[GridCell]:
    """Render the cells of pair `row` under `CONFUSION_COUNT_HEADERS`."""
    count = confusions.counts[row]
    reverse_count = confusions.reverse_counts[row]
    return [
        render_bold(f"{count:,}"),
        format_percent(count / confusions.support[confusions.true_classes[row]], 1),
        f"{reverse_count:,}" if reverse_count else render_dim("·"),
    ]


def render_confusion_cell(count: int, row_total: int, is_correct: bool) -> Text:
    """Render one count of a confusion matrix, followed by a shade for its fraction of `row_total`."""
    if not count:
        return render_dim("·  ")
    shades = [shade for shade, threshold in _SHADE_THRESHOLDS.items() if count / row_total >= threshold]
    return Text.assemble(
        (f"{count:,} ", "bold" if is_correct else ""),
        (shades[-1] if shades else " ", _CORRECT_COLOR if is_correct else _ERROR_COLOR),
    )


def pad_confusion_header(header: Text) -> Text:
    """Pad `header` so that it is right-aligned with the digits of `render_confusion_cell`."""
    return Text.assemble(header, "  ")


def render_coverage_section(metrics: ClassificationMetrics, title: str, width: int) -> TextLines:
    """Render `render_coverage_table` under `title`. Label sets have no abstention, and get no lines."""
    if isinstance(metrics, LabelSetMetrics):
        return []
    return [render_heading(title, width), *render_coverage_table(metrics, width)]


def render_coverage_table(metrics: ClassificationMetrics, width: int) -> TextLines:
    """Render the coverage and accuracy at each confidence threshold, and the calibration error."""
    if metrics.calibration_error is None:
        return wrap_note(width, "There is no calibrated confidence: it needs α above 0 and more documents.")
    recall_column_count = max((width - _COVERAGE_TEXT_WIDTH) // _RECALL_COLUMN_WIDTH, 1)
    rare_labels = list(metrics.rare_recall)[: min(recall_column_count, _MAX_DISPLAYED_RARE_CLASSES)]
    palette = ClassPalette(metrics.classes)
    rare_names = (palette.render_short_label(label, _MAX_HEADER_LABEL_WIDTH) for label in rare_labels)
    rows: list[list[GridCell]] = [["", "", *(render_dim(f"{name} recall") for name in rare_names)]]
    for point in metrics.coverage:
        threshold = f"confidence ≥ {point.min_confidence:g}" if point.min_confidence else "any confidence"
        coverage = f"{format_percent(point.answered, 1):>6}"
        accuracy = f"{format_percent(point.accuracy, 1):>6}"
        summary = Text.assemble(f"covers {coverage} at ", render_bold(accuracy), " accuracy")
        recalls = [_render_recall(point.rare_recall[label]) for label in rare_labels]
        rows.append([render_dim(threshold), summary, *recalls])
    bars = [(point.answered, ACCENT_COLOR) for point in metrics.coverage]
    header, *lines = _render_grid_with_bars(rows, bars, "<<" + ">" * len(rare_labels) + "<", width)
    note = f"Calibration error {metrics.calibration_error:.3f}: the mean gap between confidence and accuracy."
    if rare_labels:
        lines.insert(0, header)
        note += " Recall counts an abstention as a false negative."
    return lines + wrap_note(width, note)


def _render_recall(recall: float) -> Text:
    return Text(format_percent(recall, 1), WARNING_STYLE if recall < 0.5 else "bold")


def _render_grid_with_bars(
    rows: list[list[GridCell]], bars: Iterable[tuple[float, str]], alignment: str, width: int
) -> TextLines:
    """Render a header and rows. If `width` allows, each row ends in its bar of `bars`: (fraction, style)."""
    lines = render_grid(rows, alignment)
    bar_width = min(width - get_max_width(lines) - COLUMN_GAP, _MAX_BAR_WIDTH)
    if bar_width < _MIN_BAR_WIDTH:
        return lines
    rows_with_bars = [
        [*row, render_fraction_bar(fraction, bar_width, style)]
        for row, (fraction, style) in zip(rows[1:], bars, strict=True)
    ]
    return render_grid([rows[0], *rows_with_bars], alignment)


def _render_fitting_matrix(metrics: ClassificationMetrics, palette: ClassPalette, width: int) -> TextLines:
    """Render the confusion matrix with named columns, or else numbered ones. No lines if neither fits."""
    if len(metrics.classes) * (COLUMN_GAP + 1) >= width:
        return []
    names = [palette.render_short_label(label, _MAX_LABEL_WIDTH) for label in metrics.classes]
    numbered_names = [
        Text.assemble(render_dim(f"{number:>2} "), name) for number, name in enumerate(names, 1)
    ]
    numbers = [render_dim(str(number)) for number in range(1, len(names) + 1)]
    for row_headers, column_headers, abstention_header in (
        (names, names, NO_LABEL_TEXT),
        (numbered_names, numbers, "-"),
    ):
        extra_headers = [render_dim(abstention_header)] if metrics.abstention_count else []
        lines = _render_matrix(metrics, row_headers, column_headers + extra_headers)
        if get_max_width(lines) <= width:
            return lines
    return []


def _render_matrix(
    metrics: ClassificationMetrics, row_headers: list[Text], column_headers: list[Text]
) -> TextLines:
    rows: list[list[GridCell]] = [
        [render_dim(CONFUSION_CORNER_HEADER), *map(pad_confusion_header, column_headers)]
    ]
    for true_index, counts in enumerate(metrics.confusion_matrix.tolist()):
        row_total = sum(counts)
        cells = [
            render_confusion_cell(count, row_total, index == true_index) for index, count in enumerate(counts)
        ]
        rows.append([row_headers[true_index], *cells])
    legend = "  ".join(f"{shade} {threshold:.0%}" for shade, threshold in _SHADE_THRESHOLDS.items())
    return [*render_grid(rows, "<>"), render_dim(f"Fraction of the row, from: {legend}")]


def _render_top_confusions(confusions: ConfusionPairs, palette: ClassPalette, width: int) -> TextLines:
    counts_width = sum(len(header) + COLUMN_GAP for header in CONFUSION_COUNT_HEADERS)
    label_width = max((width - counts_width - COLUMN_GAP) // 2, 1)
    rows: list[list[GridCell]] = [
        [
            *render_confusion_labels(confusions, row, palette, label_width),
            *render_confusion_counts(confusions, row),
        ]
        for row in range(min(len(confusions), MAX_DISPLAYED_CONFUSIONS))
    ]
    table = render_confusion_table(rows)
    if not rows:
        return table
    error_count = confusions.counts.sum()
    displayed_percent = format_percent(confusions.counts[: len(rows)].sum() / error_count, 0)
    return [
        Text.assemble(
            render_bold("Most frequent errors"), render_dim(f": {displayed_percent} of all {error_count:,}")
        ),
        *table,
        *wrap_note(width, "Reverse: the count with the true and the predicted class swapped."),
    ]
