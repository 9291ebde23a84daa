"""The Corpus pane: the document table of the Data tab, whose cursor here selects the current document."""

from collections.abc import Callable
from dataclasses import dataclass

from textual.message import Message

from nbtui.tui.session import Session
from nbtui.tui.tabs.data.columns import DocumentColumns, measure_column_width, measure_table_width
from nbtui.tui.tabs.data.document_list import DocumentCursorMoved
from nbtui.tui.tabs.data.document_pane import DocumentPane
from nbtui.tui.tabs.explore.active_document import ActiveDocument
from nbtui.tui.tabs.explore.layout import BORDER_SIZE, PaneWidths
from nbtui.tui.widgets.table_model import TableModel
from nbtui.workbench.document_query import DocumentQuery

_MIN_TEXT_WIDTH = 22
_MAX_REQUIRED_TEXT_WIDTH = 44
_MAX_PREFERRED_TEXT_WIDTH = 120
_TYPICAL_PANE_WIDTH = 70  # for which the label column is measured


@dataclass
class DocumentsLinked(Message):
    """Asks the Corpus pane to list the documents of `query`. Escape then calls `return_callback`."""

    query: DocumentQuery
    return_callback: Callable[[], object]


class CorpusPane(DocumentPane):
    HELP_SECTION = "Corpus"
    ACTIONS = ()

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._active_document = session.get_shared_state(ActiveDocument)

    def on_mount(self) -> None:
        self.session.events.watch(self._select_cursor_document, DocumentCursorMoved, owner=self)

    def on_descendant_focus(self) -> None:
        self._select_cursor_document()

    def measure_widths(self) -> PaneWidths:
        """The pane requires room for three quarters of its longest text, within limits."""
        *other_columns, text_column = DocumentColumns(
            self.session, self.document_list.result, None
        ).build_compact(_TYPICAL_PANE_WIDTH)
        fixed_width = measure_table_width([*other_columns, text_column]) - text_column.width + BORDER_SIZE
        text_width = max(
            measure_column_width(self.workbench.documents.texts, _MAX_PREFERRED_TEXT_WIDTH), _MIN_TEXT_WIDTH
        )
        required_width = min(max(text_width * 3 // 4, _MIN_TEXT_WIDTH), _MAX_REQUIRED_TEXT_WIDTH)
        return PaneWidths(fixed_width + required_width, fixed_width + text_width)

    def build_table_model(self, columns: DocumentColumns) -> TableModel:
        return TableModel(columns.build_compact(self.size.width))

    def format_caption_parts(self) -> list[str]:
        view = self.document_list.query.view
        return ["" if view == "all" else view, *super().format_caption_parts()]

    def refresh_content(self) -> None:
        super().refresh_content()
        self._select_cursor_document()

    def _select_cursor_document(self) -> None:
        if self.contains_focus:
            self._active_document.select_document(self.document_list.cursor_document_index)
