"""The captions, legends and messages around the document table."""

import re
from collections.abc import Sequence

from rich.text import Text

from nbtui.core.label_sets import is_multi_label
from nbtui.report.formatting import ClassPalette, sanitize_text
from nbtui.report.highlighting import compile_term_pattern
from nbtui.text.folding import build_spelling_pattern
from nbtui.text.subwords import SUBWORD_PATTERN
from nbtui.tui.runtime.actions import create_key_click_style
from nbtui.tui.session import Session
from nbtui.tui.tabs.data.columns import list_metadata_columns
from nbtui.workbench.document_query import DocumentQuery, DocumentView
from nbtui.workbench.document_search import SearchCompletions, find_unknown_class_name, parse_search
from nbtui.workbench.labeling import assign_digit_keys
from nbtui.workbench.state import Workbench

VIEW_NOTES: dict[DocumentView, str] = {
    "all": "✓ predicted correctly when held out",
    "unlabelled": "Most uncertain first. hidden: in the random test sample",
    "likely label errors": "Changing only these labels makes the accuracy optimistic",
    "likely missing": "+ a label that is very probable when held out. y adds it",
    "likely spurious": "− a label that is very improbable when held out. y removes it",
    "duplicates": "= same words · ≈ nearly the same · ≠ different labels",
}

_EMPTY_VIEW_MESSAGES: dict[DocumentView, str] = {
    "all": "No document matches.",
    "unlabelled": "Every document has a label. Press i to import a file of new texts.",
    "likely label errors": "No label that is left to review disagrees with its prediction.",
    "likely missing": "No document that is left to review lacks a very probable label.",
    "likely spurious": "No document that is left to review has a very improbable label.",
    "duplicates": "No document has a duplicate.",
}
_LEGEND_TITLE = "Label with  "
_TOGGLE_LEGEND_TITLE = "Toggle  "
_SEPARATOR = "  "
_MAX_SHORT_LABEL_WIDTH = 16
_MAX_CELL_LENGTH = 200
_MAX_COMPLETION_COUNT = 40  # more than a line can show


def compile_highlight_pattern(query: DocumentQuery, workbench: Workbench) -> re.Pattern[str] | None:
    """Return a pattern for the phrases that `query` searches for, or else for its term."""
    if phrases := parse_search(query.search_text, workbench.documents.extra_columns).phrases:
        return re.compile("|".join(map(build_spelling_pattern, phrases)), re.IGNORECASE)
    return compile_term_pattern(query.term) if query.term else None


def format_filter_descriptions(query: DocumentQuery) -> list[str]:
    """Describe each filter of `query`. One that is not set is an empty string."""
    term_kind = "subword" if re.fullmatch(SUBWORD_PATTERN, query.term) else "word"
    return [
        query.subset_title,
        query.term and f"with the {term_kind} “{query.term}”",
        query.search_text and f"matching “{query.search_text.strip()}”",
    ]


def format_empty_message(query: DocumentQuery, session: Session) -> str:
    """Explain why `query` lists no document, and what to do next."""
    workbench = session.workbench
    documents = workbench.documents
    if workbench.classifier.statistics.is_from_table:
        return "This model is a table of words by classes, so it has no documents.\nctrl+t sets its priors."
    if workbench.standalone_classifier:
        advice = (
            "Press ctrl+p and choose Retrain"
            if session.retrained_workbench
            else "Press ctrl+o to open a corpus"
        )
        return f"This model is open without its documents, but it still classifies.\n{advice}."
    if query.is_default:
        return "No documents yet.\nPress a to add one, or ctrl+o to open a file.\nOr paste a table."
    search = parse_search(query.search_text, documents.extra_columns)
    if name := find_unknown_class_name(search, documents.classes):
        reason = f"No class is named “{sanitize_text(name)}”. A * stands for any letters."
    else:
        reason = _EMPTY_VIEW_MESSAGES["all" if query.search_text else query.view]
    return f"{reason}\nPress f for the next view, or esc to go back."


def render_digit_legend(classes: Sequence[str], palette: ClassPalette, width: int) -> Text:
    """Render the digit keys of as many of `classes` as fit in `width`. A click presses the key."""
    labels_by_digit = assign_digit_keys(classes)

    def render_entry(key: str, name: Text) -> Text:
        return Text.assemble((f"{key}:", "bold"), name, style=create_key_click_style(key))

    def render_entries(label_width: int) -> list[Text]:
        return [
            render_entry(str(digit), palette.render_short_label(label, label_width))
            for digit, label in labels_by_digit.items()
        ]

    if not classes:
        return Text()
    picker_entry = render_entry("l", Text("any class", "dim"))
    other_entries = [picker_entry] if len(labels_by_digit) < len(classes) else []
    line = Text(_SEPARATOR).join(render_entries(width) + other_entries)
    title = _TOGGLE_LEGEND_TITLE if is_multi_label(classes) else _LEGEND_TITLE
    if line.cell_len + len(title) <= width:
        return Text.assemble((title, "dim"), line)
    entries = render_entries(_MAX_SHORT_LABEL_WIDTH)
    while line.cell_len > width and entries:
        line = Text(_SEPARATOR).join(entries + other_entries)
        entries.pop()
        other_entries = [picker_entry]
    return line


def render_completion_line(completions: SearchCompletions) -> Text:
    if not completions.candidates:
        return Text()
    candidates = sanitize_text(_SEPARATOR.join(completions.candidates[:_MAX_COMPLETION_COUNT]))
    return Text.assemble(("tab ", "bold"), (candidates, "dim"))


def get_metadata_cells(workbench: Workbench, document_index: int) -> dict[str, str]:
    """Return a document's non-empty cells that are neither its text nor its label, by column name."""
    names = list_metadata_columns(workbench)
    cells = workbench.documents.get_extra_cells(document_index)
    return {name: value for name, value in cells.items() if name in names}


def render_metadata_cells(workbench: Workbench, document_index: int) -> Text:
    """Render `get_metadata_cells` on one line."""
    return Text(_SEPARATOR).join(
        Text.assemble(
            (f"{sanitize_text(name)} " if name else "", "dim"), sanitize_text(value[:_MAX_CELL_LENGTH])
        )
        for name, value in get_metadata_cells(workbench, document_index).items()
    )
