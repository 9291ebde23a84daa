"""The Data tab's table of class sizes."""

from dataclasses import dataclass

import numpy as np
from rich.text import Text
from textual.app import ComposeResult
from textual.message import Message
from textual.widget import Widget

from nbtui.core.errors import InputError
from nbtui.core.formatting import format_count
from nbtui.core.label_sets import EMPTY_SET_NAME
from nbtui.core.labels import UNLABELED
from nbtui.report.contributions import BAR_CELL
from nbtui.report.formatting import format_percent
from nbtui.report.layout import GridCell
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.session import Session
from nbtui.tui.tabs.pane import Pane
from nbtui.tui.widgets.table import TableView
from nbtui.tui.widgets.table_model import TableColumn, TableModel
from nbtui.tui.workflows.edit import prompt_and_rename_class
from nbtui.workbench.document_query import DocumentQuery
from nbtui.workbench.document_search import format_label_filters

_UNLABELED_NAME = "unlabelled"
_MIN_BAR_WIDTH = 4
_MAX_BAR_WIDTH = 60
_MIN_WIDTH_WITH_PERCENT = 44


class ClassBalancePane(Pane):
    """A row for each class, largest first, after a row for any unlabelled documents."""

    HELP_SECTION = "Class balance"
    ACTIONS = (
        Action("enter", "show_documents", "List the documents of the class", "documents"),
        Action("r", "rename", "Rename the class, or merge it into another", "rename"),
    )

    @dataclass
    class ClassSelected(Message):
        query: DocumentQuery

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._table = TableView()
        self._labels: list[str] = []  # of each row; empty for the unlabelled documents
        self._sizes: list[int] = []
        self._document_count = 0
        self.set_title(Text(self.HELP_SECTION))

    @property
    def focus_target(self) -> Widget:
        return self._table

    def compose(self) -> ComposeResult:
        yield self._table

    def on_resize(self) -> None:
        self.refresh_if_displayed()

    def refresh_content(self) -> None:
        statistics = self.workbench.classifier.statistics
        # The document counts of a table of words by classes are nominal.
        class_sizes = statistics.class_document_counts[: 0 if statistics.is_from_table else None]
        order = np.argsort(-class_sizes, kind="stable").tolist()
        self._labels = [statistics.classes[index] for index in order]
        self._sizes = class_sizes[order].tolist()
        has_ratio = len(order) > 1 and self._sizes[-1] > 0
        self.set_caption(
            format_count(len(order), self.workbench.label_scheme.class_noun),
            f"imbalance {self._sizes[0] / self._sizes[-1]:.1f}:1" if has_ratio else "",
        )
        documents = self.workbench.documents
        for name in self.workbench.label_scheme.special_classes:
            if size := int(np.count_nonzero(documents.labels == documents.classes.index(name))):
                self._labels.append(name)
                self._sizes.append(size)
        self._document_count = statistics.document_count
        if unlabeled_count := int(np.count_nonzero(self.workbench.documents.labels == UNLABELED)):
            self._labels.insert(0, "")
            self._sizes.insert(0, unlabeled_count)
            self._document_count += unlabeled_count
        self._table.show_table(TableModel(self._build_columns(), len(self._labels), "No documents yet."))

    def _build_columns(self) -> list[TableColumn]:
        colors = self.session.colors
        palette = self.session.palette.with_roles()
        labels = self._labels
        sizes = self._sizes
        total_size = max(self._document_count, 1)
        max_size = max([1, *sizes])

        def render_names(rows: slice, width: int) -> list[GridCell]:
            return [
                palette.render_short_label(label, width) if label else Text(_UNLABELED_NAME, colors.muted)
                for label in labels[rows]
            ]

        def render_bars(rows: slice, width: int) -> list[GridCell]:
            return [
                Text(
                    BAR_CELL * max(round(size / max_size * width), size > 0),
                    (palette.get_color(label) or colors.accent) if label else colors.border,
                )
                for label, size in zip(labels[rows], sizes[rows], strict=True)
            ]

        def render_sizes(rows: slice, width: int) -> list[GridCell]:
            return [f"{size:,}" for size in sizes[rows]]

        def render_percents(rows: slice, width: int) -> list[GridCell]:
            return [Text(format_percent(size / total_size, 1), colors.muted) for size in sizes[rows]]

        name_width = max(palette.max_label_width, len(_UNLABELED_NAME if "" in labels else EMPTY_SET_NAME))
        columns = [
            TableColumn(
                self.workbench.label_scheme.class_noun,
                min(name_width, max(self.size.width * 2 // 5, 5)),
                render_names,
            ),
            TableColumn("size", max(len(f"{max_size:,}"), len("size")), render_sizes, is_right_aligned=True),
        ]
        if self.size.width >= _MIN_WIDTH_WITH_PERCENT:
            columns.append(TableColumn("share", len("100.0%"), render_percents, is_right_aligned=True))
        bar_column = TableColumn(
            "",
            _MIN_BAR_WIDTH,
            render_bars,
            max_width=_MAX_BAR_WIDTH,
            get_raw_values=lambda rows: [""] * len(sizes[rows]),
        )
        return [*columns, bar_column]

    def _require_cursor_label(self) -> str:
        self.workbench.require_documents()
        if not self._labels:
            raise InputError("There is no class yet.")
        return self._labels[self._table.cursor_row]

    @ui_workflow
    async def action_show_documents(self) -> None:
        label = self._require_cursor_label()
        search_text = format_label_filters(label) if label else "is:unlabelled"
        self.post_message(self.ClassSelected(DocumentQuery(search_text=search_text)))

    @ui_workflow
    async def action_rename(self) -> None:
        label = self._require_cursor_label()
        if not label:
            raise InputError(
                "The unlabelled documents are not a class. Press enter to list them, then A and l."
            )
        await prompt_and_rename_class(self.session, label)
