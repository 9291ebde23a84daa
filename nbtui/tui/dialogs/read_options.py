"""The import format dialog: the options for reading a file, and a preview of its first rows."""

from dataclasses import replace
from pathlib import Path

from rich.text import Text
from textual.app import ComposeResult
from textual.widget import Widget
from textual.widgets import Static

from nbtui.core.concurrency import ProgressCallback
from nbtui.core.errors import InputError, OptionReference
from nbtui.corpus.preview import CorpusPreview, preview_corpus
from nbtui.corpus.sources.http import redact_source
from nbtui.corpus.table import ReadOptions
from nbtui.report.formatting import sanitize_text
from nbtui.tui.dialogs.base import Form, create_form_row
from nbtui.tui.runtime.option_names import FILE_NAME_CHOICE, format_app_message, get_field_label
from nbtui.tui.runtime.tasks import get_base_app
from nbtui.tui.widgets.inputs import LineInput
from nbtui.tui.widgets.selector import Selector
from nbtui.tui.widgets.table import TableView
from nbtui.tui.widgets.table_model import TableModel, build_preview_column

_PREVIEW_DEBOUNCE_SECONDS = 0.2
_AUTOMATIC_CHOICE = "automatic"
_HEADER_ROW_COUNTS = (2, 3, 4)


class ReadOptionsForm(Form[ReadOptions]):
    """Edits `options` above a live preview of `source`. A blank field is inferred from the file."""

    DEFAULT_CSS = """
    ReadOptionsForm .dialog { width: 110; height: 33; }
    ReadOptionsForm .field > .hint { width: 42; }
    ReadOptionsForm .dialog > .message { margin: 1 0 0 0; }
    ReadOptionsForm TableView { margin-top: 1; background: $background; }
    """

    def __init__(self, source: str, options: ReadOptions, require_labels: bool) -> None:
        super().__init__(f"Import format of {Path(redact_source(source)).name}")
        self._source = source
        self._read_options = options
        self._require_labels = require_labels
        self._column_names: list[str] = []
        self._table = TableView(has_column_cursor=True)
        self._summary_view = Static(classes="message")
        self._text_columns_input = LineInput(", ".join(options.text), _AUTOMATIC_CHOICE)
        self._label_column_input = LineInput(options.label or "", _AUTOMATIC_CHOICE)
        self._new_label_input = LineInput(options.new_label or "", "none")
        self._label_from_file_selector = Selector[bool | None](
            {"the rows": None, FILE_NAME_CHOICE: True}, options.label_from_file or None
        )
        self._was_label_from_file = self._label_from_file_selector.value
        row_counts = sorted({*_HEADER_ROW_COUNTS, options.header_rows or 1} - {1})
        self._header_selector = Selector[int | None](
            {_AUTOMATIC_CHOICE: None, "yes": 1, "no": 0} | {f"{count} rows": count for count in row_counts},
            options.header_rows or options.header,
        )
        self._multi_label_selector = Selector[bool | None](
            {_AUTOMATIC_CHOICE: None, "yes": True, "no": False}, options.multi_label
        )
        self._label_separator_input = LineInput(options.label_separator or "", _AUTOMATIC_CHOICE)
        self._repair_selector = Selector[bool | None](
            {_AUTOMATIC_CHOICE: None, "yes": True, "no": False}, options.repair
        )
        self._separator_input = LineInput(
            (options.separator or "").replace("\t", "tab").replace("\n", "none"), _AUTOMATIC_CHOICE
        )
        self._quote_input = LineInput(options.quote or "", _AUTOMATIC_CHOICE)
        self._encoding_input = LineInput(options.encoding or "", "utf-8")
        self._member_selector = Selector[str | None]({_AUTOMATIC_CHOICE: options.member}, options.member)
        self._member_field = create_form_row(get_field_label("member"), self._member_selector)

    def compose_body(self) -> ComposeResult:
        self._member_field.display = False
        yield create_form_row(
            get_field_label("text"), self._text_columns_input, "names or numbers, with commas between"
        )
        yield create_form_row(
            get_field_label("label"), self._label_column_input, "a name or a number, or 0/1 columns"
        )
        yield create_form_row(
            get_field_label("new_label"), self._new_label_input, "label into a new column of this name"
        )
        yield create_form_row(get_field_label("multi_label"), self._multi_label_selector)
        yield create_form_row(
            get_field_label("label_separator"), self._label_separator_input, "what joins the labels in a cell"
        )
        yield create_form_row(get_field_label("label_from_file"), self._label_from_file_selector)
        yield create_form_row(get_field_label("header"), self._header_selector)
        yield create_form_row(
            get_field_label("separator"), self._separator_input, "a character, tab, space or none"
        )
        yield create_form_row(get_field_label("quote"), self._quote_input, "a character, or none")
        yield create_form_row(
            get_field_label("encoding"), self._encoding_input, "such as cp1252, utf-16 or gb18030"
        )
        yield create_form_row(get_field_label("repair"), self._repair_selector)
        yield self._member_field
        yield self._table
        yield self._summary_view

    def on_mount(self) -> None:
        self._table.show_table(TableModel(empty_message="Reading…"))
        self._schedule_preview(0)

    def on_unmount(self) -> None:
        get_base_app(self).cancel_background_tasks("preview")

    def on_input_changed(self) -> None:
        self._schedule_preview(_PREVIEW_DEBOUNCE_SECONDS)

    def on_selector_changed(self) -> None:
        if self._label_from_file_selector.value != self._was_label_from_file:
            # The file that was picked for the preview would be the only class.
            self._was_label_from_file = self._label_from_file_selector.value
            self._member_selector.set_choices(
                {_AUTOMATIC_CHOICE: self._read_options.member}, self._read_options.member
            )
        self._schedule_preview(_PREVIEW_DEBOUNCE_SECONDS)

    def build_result(self) -> ReadOptions:
        text_columns = self._text_columns_input.value.strip()
        is_one_name = text_columns in self._column_names or (text_columns,) == self._read_options.text
        separator = self._separator_input.value
        multi_label = self._multi_label_selector.value
        header_row_count = self._header_selector.value
        is_label_from_file = self._label_from_file_selector.value
        new_label = None if is_label_from_file else self._new_label_input.value.strip() or None
        return replace(
            self._read_options,
            text=(text_columns,)
            if is_one_name
            else tuple(filter(None, map(str.strip, text_columns.split(",")))),
            label=None if is_label_from_file or new_label else self._label_column_input.value.strip() or None,
            new_label=new_label,
            label_from_file=is_label_from_file,
            header=None if header_row_count is None else bool(header_row_count),
            header_rows=header_row_count if (header_row_count or 0) > 1 else None,
            multi_label=multi_label,
            label_separator=None if multi_label is False else self._label_separator_input.value or None,
            repair=self._repair_selector.value,
            separator=separator or None,
            quote=self._quote_input.value.strip() or None,
            encoding=self._encoding_input.value.strip() or None,
            member=self._member_selector.value,
        )

    def _schedule_preview(self, delay: float) -> None:
        options = self.build_result()

        def load_preview(progress: ProgressCallback) -> CorpusPreview:
            try:
                return preview_corpus(
                    self._source, options, progress=progress, require_labels=self._require_labels
                )
            except InputError as error:
                return CorpusPreview(options, error_message=error.message)

        get_base_app(self).run_in_background("preview", load_preview, self._show_preview, delay=delay)

    def _focus_suggested_field(self, options: list[OptionReference]) -> None:
        """Focus the field of the first of `options`, which an error message lists by relevance."""
        fields: dict[str, Widget] = {
            "text": self._text_columns_input,
            "label": self._label_column_input,
            "new_label": self._new_label_input,
            "label_from_file": self._label_from_file_selector,
            "multi_label": self._multi_label_selector,
            "label_separator": self._label_separator_input,
            "header": self._header_selector,
            "header_rows": self._header_selector,
            "separator": self._separator_input,
            "quote": self._quote_input,
            "encoding": self._encoding_input,
        }
        if self._member_field.display:
            fields["member"] = self._member_selector
        self.set_focus(
            next((fields[option.name] for option in options if option.name in fields), self.focused)
        )

    def _show_preview(self, preview: CorpusPreview) -> None:
        if not self._column_names:  # the first preview
            self._member_field.display = len(preview.members) > 1
            if preview.error_message:
                self._focus_suggested_field(preview.error_message.options)
        self._column_names = preview.column_names
        if len(preview.members) > 1:
            member = preview.read_options.member
            member_choices: dict[str, str | None] = {member or _AUTOMATIC_CHOICE: member}
            if member in preview.members:
                member_choices = {_AUTOMATIC_CHOICE: None} if self._label_from_file_selector.value else {}
            self._member_selector.set_choices(
                member_choices | {name: name for name in preview.members}, member
            )
        columns = []
        if preview.label_sets:
            label_sets = [sanitize_text(name) or "?" for name in preview.label_sets]
            columns.append(build_preview_column(Text("label set", self.color_roles.muted), label_sets))
        for index, name in enumerate(preview.column_names):
            values = [sanitize_text(row[index]) if index < len(row) else "" for row in preview.rows]
            title = Text.assemble(
                (f"{index + 1} ", self.color_roles.muted),
                sanitize_text(name) if name != str(index + 1) else "",
            )
            columns.append(build_preview_column(title, values))
        self._table.show_table(TableModel(columns, len(preview.rows), "There are no rows to show."))
        self._summary_view.update(
            Text(sanitize_text(format_app_message(preview.source_description)), self.color_roles.muted)
        )
        self._summary_view.display = not preview.error_message
        self.show_error(preview.error_message or "")
