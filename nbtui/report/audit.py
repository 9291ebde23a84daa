"""Render a corpus audit: likely label errors, and duplicate documents."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from nbtui.core.formatting import format_count
from nbtui.core.label_sets import LabelSet
from nbtui.evaluation.label_audit import DuplicateReport, DuplicateRow, LabelErrorReport, LabelErrorRow
from nbtui.evaluation.multi_label_audit import LabelSetErrorRow
from nbtui.report.formatting import ClassPalette, format_percent, sanitize_text
from nbtui.report.layout import (
    COLUMN_GAP,
    GridCell,
    TextLines,
    get_max_width,
    render_dim,
    render_heading,
    render_table,
    stack_blocks,
    truncate_cell,
    truncate_lines,
    wrap_paragraph,
)

_RELABELING_BIAS_WARNING = (
    "Read a document before you change its label. Accuracy measured after changing only these labels "
    "is optimistic, because the hard documents are gone."
)
_MAX_TEXT_LINES = 4
_TEXT_INDENT = "    "
_NON_LABEL_WIDTH = 14  # of a row, apart from its two labels


def render_audit_report(
    label_errors: LabelErrorReport | None, duplicates: DuplicateReport, palette: ClassPalette, width: int
) -> TextLines:
    """Render a section on `label_errors`, unless it is None, and a section on `duplicates`."""
    blocks = _render_label_errors(label_errors, palette, width) if label_errors else []
    blocks += _render_duplicates(duplicates, palette, width)
    return truncate_lines(stack_blocks(blocks), width)


def _render_label_errors(report: LabelErrorReport, palette: ClassPalette, width: int) -> list[TextLines]:
    if report.has_label_sets:
        return _render_label_set_errors(report, palette, width)
    error_rate = format_percent(report.misclassified_count / report.labeled_count, 1)
    summary = (
        f"Out-of-fold predictions disagree with {report.misclassified_count:,} of "
        f"{format_count(report.labeled_count, 'label')} ({error_rate})."
    )
    if len(report.rows) < report.misclassified_count:
        summary += " The likeliest errors are below. The option `top` lists more."
    blocks = [[render_heading("Likely label errors", width), *wrap_paragraph(width, summary)]]
    if report.rows:
        blocks.append(_render_label_error_table(report.rows, palette, width))
        blocks.append(wrap_paragraph(width, _RELABELING_BIAS_WARNING))
    return blocks


def _render_label_set_errors(report: LabelErrorReport, palette: ClassPalette, width: int) -> list[TextLines]:
    summary = (
        f"Out-of-fold probabilities dispute {format_count(report.misclassified_count, 'label')} in "
        f"{format_count(report.labeled_count, 'document')}."
    )
    if len(report.rows) < report.misclassified_count:
        summary += " The likeliest errors are below. The option `top` lists more."
    blocks = [wrap_paragraph(width, summary)]
    for kind in ("missing", "spurious"):
        rows = [row for row in report.rows if isinstance(row, LabelSetErrorRow) and row.kind == kind]
        cells: list[list[GridCell]] = [
            [
                str(row.document),
                _render_label(row.label, palette, width),
                format_percent(row.probability, 1),
                _render_label(LabelSet(row.labels), palette, width),
            ]
            for row in rows
        ]
        headers = ("document", kind, "probability", "labels")
        table = _render_table_with_texts(headers, cells, [row.text for row in rows], "><><", width)
        blocks.append([render_heading(f"Likely {kind} labels", width), *(table if rows else [Text("None.")])])
    return [*blocks, wrap_paragraph(width, _RELABELING_BIAS_WARNING) if report.rows else []]


def _render_duplicates(report: DuplicateReport, palette: ClassPalette, width: int) -> list[TextLines]:
    heading = render_heading("Duplicates", width)
    if not report.document_count:
        return [[heading, Text("No two documents have the same words, or nearly.")]]
    summary = f"{report.document_count:,} documents form {format_count(report.group_count, 'group')}"
    summary += " with the same words"
    if report.near_duplicate_count:
        summary += f", or nearly the same ({report.near_duplicate_count:,}, marked near)"
    summary += (
        f". Groups with conflicting labels: {report.conflict_count:,}. "
        f"Exact copies of a text and its label: {report.exact_duplicate_count:,}."
    )
    table = _render_duplicate_table(report.rows, palette, width)
    if omitted_count := report.document_count - len(report.rows):
        table.append(render_dim(f"… and {omitted_count:,} more. The option `repeats` alone lists them all."))
    return [[heading, *wrap_paragraph(width, summary)], table]


def _render_label_error_table(rows: Sequence[LabelErrorRow], palette: ClassPalette, width: int) -> TextLines:
    cells: list[list[GridCell]] = []
    for row in rows:
        is_confirmed = row.suggested == row.label
        suggestion = render_dim("(agrees)") if is_confirmed else _render_label(row.suggested, palette, width)
        cells.append([str(row.document), _render_label(row.label, palette, width), suggestion])
    texts = [row.text for row in rows]
    return _render_table_with_texts(("document", "label", "suggested"), cells, texts, "><", width)


def _render_duplicate_table(rows: Sequence[DuplicateRow], palette: ClassPalette, width: int) -> TextLines:
    cells: list[list[GridCell]] = []
    for index, row in enumerate(rows):
        starts_group = index == 0 or rows[index - 1].group != row.group
        group = Text.assemble(str(row.group), (" conflict" if row.conflicting else "", "bold"))
        document = Text.assemble(render_dim("near " if row.near else ""), str(row.document))
        cells.append([group if starts_group else "", document, _render_label(row.label, palette, width)])
    texts = [row.text for row in rows]
    return _render_table_with_texts(("group", "document", "label"), cells, texts, "<><", width)


def _render_label(label: str | None, palette: ClassPalette, table_width: int) -> Text:
    if label is None:
        return render_dim("(none)")
    return palette.render_short_label(label, max((table_width - _NON_LABEL_WIDTH) // 2, 2))


def _render_table_with_texts(
    headers: Sequence[str], rows: list[list[GridCell]], texts: list[str], alignment: str, width: int
) -> TextLines:
    """Render `rows` with `texts` as a last column if they all fit, and otherwise wrapped under each row."""
    # A text can be megabytes long. The extra line allows for zero-width combining marks.
    prefixes = [sanitize_text(text[: (_MAX_TEXT_LINES + 1) * width]) for text in texts]
    table = render_table(headers, rows, alignment)
    if get_max_width(table) + COLUMN_GAP + max(map(cell_len, prefixes), default=0) <= width:
        rows_with_texts = [[*row, prefix] for row, prefix in zip(rows, prefixes, strict=True)]
        return render_table([*headers, "text"], rows_with_texts, alignment)
    lines = table[:1]
    for row_line, prefix in zip(table[1:], prefixes, strict=True):
        lines += [row_line, *_wrap_document_text(prefix, width)]
    return lines


def _wrap_document_text(text: str, width: int) -> TextLines:
    text_width = max(width - len(_TEXT_INDENT), 1)
    lines = [Text(text)] if cell_len(text) <= text_width else wrap_paragraph(text_width, text)
    if len(lines) > _MAX_TEXT_LINES:
        remainder = Text(" ").join(lines[_MAX_TEXT_LINES - 1 :])
        lines[_MAX_TEXT_LINES - 1 :] = [truncate_cell(remainder, text_width)]
    return [Text.assemble(_TEXT_INDENT, line) for line in lines]
