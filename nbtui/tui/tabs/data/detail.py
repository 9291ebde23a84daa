"""The Data tab's panel for the document under the cursor."""

from rich.text import Text
from textual.app import ComposeResult
from textual.geometry import Size
from textual.widget import Widget

from nbtui.explain.contributions import AnalyzedText
from nbtui.report.classifier_panel import build_live_explanation
from nbtui.report.formatting import ClassPalette, sanitize_text
from nbtui.report.highlighting import render_highlighted_text
from nbtui.report.layout import (
    GUTTER_WIDTH,
    GridCell,
    TextLines,
    join_columns,
    render_grid,
    stack_blocks,
    truncate_cell,
    wrap_paragraph,
)
from nbtui.tui.session import Session
from nbtui.tui.tabs.data.columns import get_match_style
from nbtui.tui.tabs.data.document_list import DocumentCursorMoved, DocumentList, DocumentListChanged
from nbtui.tui.tabs.data.notes import compile_highlight_pattern, get_metadata_cells
from nbtui.tui.tabs.pane import Pane
from nbtui.tui.tabs.text_view import TextView, create_text_view
from nbtui.tui.widgets.scrolling_lines import ScrollingLines
from nbtui.workbench.document_query import get_document_classifier
from nbtui.workbench.edits import get_document_label

_MAX_TEXT_LINES = 1_000
_MAX_FIELD_NAME_WIDTH = 16
_MAX_CELL_LENGTH = 2_000
_MIN_SPACED_TEXT_HEIGHT = 4
_MIN_WIDTH_WITH_BARS = 104
_BARS_WIDTH = 52
_MIN_STACKED_BARS_HEIGHT = 7
_FIXED_BAR_LINE_COUNT = 3  # the header, the prior and the total


class DetailPane(Pane):
    """The text, the label, the prediction and the other cells. With the focus, the whole text scrolls."""

    DEFAULT_CSS = """
    DetailPane { padding: 0 0 0 1; }
    DetailPane > ScrollingLines { height: 1fr; }
    """

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._document_list = session.get_shared_state(DocumentList)
        self._view = ScrollingLines(self._render_lines)
        self._document_index: int | None = None
        self._text_view: TextView | None = None

    @property
    def focus_target(self) -> Widget:
        return self._view

    def compose(self) -> ComposeResult:
        yield self._view

    def on_mount(self) -> None:
        self.session.events.watch(
            self.refresh_if_displayed, DocumentCursorMoved, DocumentListChanged, owner=self
        )

    def on_descendant_focus(self) -> None:
        self._view.redraw_content()

    on_descendant_blur = on_descendant_focus

    def get_document_index(self) -> int | None:
        return self._document_list.cursor_document_index

    def refresh_content(self) -> None:
        document_index = self.get_document_index()
        if document_index != self._document_index:
            self._view.top_line = 0
        self._document_index = document_index
        self._text_view = None
        if document_index is not None:
            classifier = get_document_classifier(self.workbench, document_index).classifier
            self._text_view = create_text_view(
                AnalyzedText.from_text(classifier, self.workbench.documents.texts[document_index]),
                self._document_list.result.get_disputed_label(document_index),
            )
        self.set_title(Text("Document" if document_index is None else f"Document {document_index + 1:,}"))
        self._view.redraw_content()

    def _render_lines(self, size: Size) -> TextLines:
        document_index = self._document_index
        if document_index is None or self._text_view is None:
            return [Text("No document is under the cursor.", self.session.colors.muted)]
        analyzed_text = self._text_view.explained_text
        label = get_document_label(self.workbench.documents, document_index)
        palette = self._text_view.create_palette(self.session.palette, label)
        is_prediction_hidden = document_index in self.workbench.hidden_prediction_indices
        has_bars = len(analyzed_text.classifier.classes) > 1 and not is_prediction_hidden
        if has_bars and size.width >= _MIN_WIDTH_WITH_BARS:
            document_width = size.width - _BARS_WIDTH - GUTTER_WIDTH
            document_lines = self._render_document(
                document_index, analyzed_text, palette, size.with_width(document_width)
            )
            bar_lines = self._render_bars(self._text_view, palette, size.height)
            return join_columns([document_lines, bar_lines], [document_width, _BARS_WIDTH])
        document_lines = self._render_document(document_index, analyzed_text, palette, size)
        free_height = size.height - len(document_lines) - 1
        if has_bars and size.width >= _BARS_WIDTH and free_height >= _MIN_STACKED_BARS_HEIGHT:
            return stack_blocks([document_lines, self._render_bars(self._text_view, palette, free_height)])
        return document_lines

    def _render_bars(self, text_view: TextView, palette: ClassPalette, height: int) -> TextLines:
        """Render the contribution bars of `text_view` in at most `height` lines."""
        explanation = build_live_explanation(text_view.explained_text, max(height - _FIXED_BAR_LINE_COUNT, 2))
        return (
            text_view.create_panel(palette, _BARS_WIDTH).render_table(explanation, _BARS_WIDTH).lines[:height]
        )

    def _render_document(
        self, document_index: int, analyzed_text: AnalyzedText, palette: ClassPalette, size: Size
    ) -> TextLines:
        label = get_document_label(self.workbench.documents, document_index)
        fields = self._list_label_fields(document_index, label, analyzed_text, palette)
        fields += [
            (name, Text(sanitize_text(value[:_MAX_CELL_LENGTH])))
            for name, value in get_metadata_cells(self.workbench, document_index).items()
        ]
        field_lines = self._render_fields(fields, size.width)
        is_spaced = size.height >= len(field_lines) + _MIN_SPACED_TEXT_HEIGHT
        max_text_lines = max(size.height - len(field_lines) - is_spaced, size.height // 2, 1)
        text_lines = render_highlighted_text(
            analyzed_text,
            palette,
            size.width,
            _MAX_TEXT_LINES if self.contains_focus else max_text_lines,
        )
        if pattern := compile_highlight_pattern(self._document_list.query, self.workbench):
            for line in text_lines:
                line.highlight_regex(pattern, get_match_style(self.session))
        return stack_blocks([text_lines, field_lines]) if is_spaced else [*text_lines, *field_lines]

    def _list_label_fields(
        self, document_index: int, label: str, analyzed_text: AnalyzedText, palette: ClassPalette
    ) -> list[tuple[str, Text]]:
        """Return the label, the held-out prediction and the runner-up, each with its field name."""
        colors = self.session.colors
        label_text = Text.assemble(palette.render_label(label, "bold") if label else ("none", colors.muted))
        if label and self.workbench.documents.is_model_labeled[document_index]:
            label_text.append("  model-labelled", colors.muted)
        fields = [("label", label_text)]
        if document_index in self.workbench.hidden_prediction_indices:
            return [*fields, ("prediction", Text("hidden: it is in the random test sample", colors.muted))]
        if label and self.workbench.settings.has_learned_weights:
            # The weights were fitted to this document, so only cross-validation gives a held-out prediction.
            prediction = self.workbench.get_suggested_label(document_index)
            return [*fields, ("prediction", palette.render_label(prediction or "…"))]
        assert self._text_view
        predictions = (
            self._text_view.list_prediction_fields(palette) if analyzed_text.classifier.classes else []
        )
        return [*fields, *(predictions or [("prediction", Text("none", colors.muted))])]

    def _render_fields(self, fields: list[tuple[str, Text]], width: int) -> TextLines:
        """Render names and values in two columns. A long value wraps only while the pane has the focus."""
        muted = self.session.colors.muted
        names = [truncate_cell(Text(sanitize_text(name), muted), _MAX_FIELD_NAME_WIDTH) for name, _ in fields]
        value_width = width - max(name.cell_len for name in names) - 2
        rows: list[list[GridCell]] = []
        for name, (_, value) in zip(names, fields, strict=True):
            first_line, *other_lines = wrap_paragraph(value_width, value) if self.contains_focus else [value]
            rows.append([name, first_line])
            rows.extend(["", line] for line in other_lines)
        return render_grid(rows, "<")
