"""The dialog that shows how pasted lines were read, before they change anything."""

from typing import NamedTuple

import numpy as np
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.widgets import Static

from nbtui.corpus.documents import Documents
from nbtui.corpus.table import TermClassTable
from nbtui.report.formatting import sanitize_multiline_text, sanitize_text
from nbtui.tui.dialogs.base import ChoiceDialog
from nbtui.tui.runtime.option_names import format_app_message
from nbtui.tui.widgets.table import TableView
from nbtui.tui.widgets.table_model import TableColumn, TableModel, build_preview_column

_NEXT_CANDIDATE_KEY = "r"
_MAX_PREVIEW_ROWS = 200
_MAX_PREVIEW_CLASSES = 12
_MAX_CELL_LENGTH = 200


def _build_column(title: str, values: list[str], *, is_right_aligned: bool = False) -> TableColumn:
    cells = [sanitize_text(value[:_MAX_CELL_LENGTH]) for value in values]
    return build_preview_column(Text(sanitize_text(title)), cells, is_right_aligned=is_right_aligned)


def build_documents_preview(documents: Documents) -> TableModel:
    row_count = min(len(documents), _MAX_PREVIEW_ROWS)
    labels = [label or "?" for label in documents.get_label_names(np.arange(row_count))]
    return TableModel(
        [_build_column("label", labels), _build_column("text", documents.texts.head(row_count).to_list())],
        row_count,
    )


def build_word_table_preview(table: TermClassTable) -> TableModel:
    words = list(table.terms[:_MAX_PREVIEW_ROWS])
    columns = [
        _build_column(
            label,
            [f"{number:.12g}" for number in table.values[:_MAX_PREVIEW_ROWS, index].tolist()],
            is_right_aligned=True,
        )
        for index, label in enumerate(table.classes[:_MAX_PREVIEW_CLASSES])
    ]
    return TableModel([_build_column("word", words), *columns], len(words))


class PastePreview(NamedTuple):
    message: str
    table_model: TableModel
    test_text: str | None = None


class PasteDialog(ChoiceDialog):
    """Steps through `previews`, of which `selected_index` is shown. Enter takes the first of `choices`."""

    DEFAULT_CSS = """
    PasteDialog .dialog { width: 100; height: 22; }
    PasteDialog TableView { margin-top: 1; background: $background; }
    """

    def __init__(self, previews: list[PastePreview], choices: dict[str, str]) -> None:
        super().__init__("Pasted", "", choices)
        self._previews = previews
        self.selected_index = 0
        self._summary = Static()
        self._table = TableView()
        self._test_document = Static()

    def compose_body(self) -> ComposeResult:
        yield self._summary
        yield self._table
        yield self._test_document

    def get_key_hints(self) -> list[tuple[str, str]]:
        candidate_hints = [(_NEXT_CANDIDATE_KEY, "next format")] if len(self._previews) > 1 else []
        (_, description), *other_hints = super().get_key_hints()
        return [("enter", description), *candidate_hints, *other_hints]

    def on_mount(self) -> None:
        self._show_selected_preview()

    def on_key(self, event: events.Key) -> None:
        if event.key.lower() == _NEXT_CANDIDATE_KEY:
            event.stop()
            self.selected_index = (self.selected_index + 1) % len(self._previews)
            self._show_selected_preview()
        elif event.key == "enter":
            event.stop()
            self.close_with_result(next(iter(self._choices)))

    def _show_selected_preview(self) -> None:
        message, table_model, test_text = self._previews[self.selected_index]
        count = len(self._previews)
        position = f"Format {self.selected_index + 1} of {count}: " if count > 1 else ""
        self._summary.update(Text(position + sanitize_multiline_text(format_app_message(message))))
        self._table.show_table(table_model)
        self._test_document.display = test_text is not None
        self._test_document.update(
            Text.assemble(("Test document: ", "bold"), sanitize_text((test_text or "")[:_MAX_CELL_LENGTH]))
        )
