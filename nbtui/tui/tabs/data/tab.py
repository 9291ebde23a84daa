"""The Data tab: the corpus at full width, the document under the cursor, and the class balance."""

from collections.abc import Callable, Hashable
from typing import cast

from rich.style import Style
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.geometry import Size, clamp

from nbtui.tui.dialogs.export import ExportSource
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.session import Session
from nbtui.tui.tabs.base import Tab
from nbtui.tui.tabs.data.class_balance import ClassBalancePane
from nbtui.tui.tabs.data.columns import DocumentColumns
from nbtui.tui.tabs.data.detail import DetailPane
from nbtui.tui.tabs.data.document_pane import DocumentPane
from nbtui.tui.tabs.data.workflows import list_row_export_sources
from nbtui.tui.tabs.pane import Pane
from nbtui.tui.widgets.canvas import LiveLines
from nbtui.tui.widgets.table_model import TableModel
from nbtui.workbench.document_query import (
    DocumentQuery,
    DocumentView,
    create_view_count_task,
    list_document_views,
)
from nbtui.workbench.document_search import FilterField

_COUNT_DEBOUNCE_SECONDS = 0.3
_COUNT_TASK_GROUP = "view counts"
_TABLE_CHROME_HEIGHT = 7  # the border, the views, the header, a blank line and the notes
_VIEW_CAPTION_WIDTH = 19  # the mean, with its count
_MIN_LOWER_HEIGHT = 7
_MAX_LOWER_HEIGHT = 15


class DataTablePane(DocumentPane):
    """The document table with every column, under a bar of its views."""

    HELP_SECTION = "Documents in Data"
    DEFAULT_CSS = "DataTablePane > .views { height: 1; padding: 0 1; }"
    ACTIONS = (
        Action(
            "s", "sort", "Sort the documents by the column (← → choose); again to reverse", synonyms="order"
        ),
        Action("", "show_view('unlabelled')", "List the unlabelled documents, most uncertain first"),
        Action(
            "",
            "show_view('likely label errors')",
            "List the likely label errors",
            synonyms="suspect audit noise",
        ),
        Action(
            "",
            "show_view('duplicates')",
            "List the duplicates and near-duplicates",
            synonyms="repeats copies",
        ),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session, has_column_cursor=True)
        self._view_bar = LiveLines(self._render_view_bar)
        self._view_bar.add_class("views")
        self._view_counts: dict[DocumentView, int] = {}
        self._counted_state: object = None
        self.set_title(Text("Documents"))

    def compose(self) -> ComposeResult:
        yield self._view_bar
        yield from super().compose()

    def build_table_model(self, columns: DocumentColumns) -> TableModel:
        query = self.document_list.query
        arrow = "▾" if query.is_descending else "▴"
        sort_indicators: dict[Hashable, str] = {query.sort_field: arrow} if query.sort_field else {}
        return TableModel(columns.build_full(self.size.width), sort_indicators=sort_indicators)

    def format_caption_parts(self) -> list[str]:
        model_labeled_count = self.workbench.documents.model_labeled_count
        is_counted = model_labeled_count and self.document_list.query.is_default
        return [
            *super().format_caption_parts(),
            f"{model_labeled_count:,} model-labelled" if is_counted else "",
        ]

    def refresh_content(self) -> None:
        super().refresh_content()
        workbench = self.workbench
        validation = workbench.current_validation
        state = workbench.revision, validation
        if state != self._counted_state:
            self._counted_state = state
            self.session.run_inline_or_in_background(
                _COUNT_TASK_GROUP,
                create_view_count_task(workbench),
                self._show_view_counts,
                _COUNT_DEBOUNCE_SECONDS,
            )
        self._view_bar.redraw_content()

    def _show_view_counts(self, counts: dict[DocumentView, int]) -> None:
        self._view_counts = counts
        self._view_bar.redraw_content()

    def _render_view_bar(self, size: Size) -> list[Text]:
        colors = self.session.colors
        line = Text()
        views = list_document_views(self.workbench)
        is_crowded = size.width < len(views) * _VIEW_CAPTION_WIDTH
        for view in views:
            caption = view.removeprefix("likely ") if is_crowded else view
            count = f"{self._view_counts[view]:,}" if view in self._view_counts else "…"
            is_current = view == self.document_list.query.view
            style = f"bold {colors.background} on {colors.accent}" if is_current else colors.muted
            line.append(f" {caption.capitalize()} {count} ", Style.parse(style) + Style(meta={"view": view}))
            line.append(" ")
        return [line]

    def on_click(self, event: events.Click) -> None:
        if view := event.style.meta.get("view"):
            self.action_show_view(view)

    @ui_workflow
    async def action_sort(self) -> None:
        self.workbench.require_documents()
        field = cast(FilterField | None, self.table.table_model.columns[self.table.cursor_column].sort_key)
        await self.document_list.run_query(self.document_list.query.with_sort_field(field))


class DataTab(Tab):
    TITLE = HELP_SECTION = "Data"
    ACTION_OWNERS = (DocumentPane, DataTablePane, ClassBalancePane)
    ACTIONS = (
        Action("z", "zoom", "Give the focused pane the whole tab, or give it back", synonyms="maximize"),
        Action("escape", "focus_table", "Return to the document table", is_in_palette=False),
    )
    DEFAULT_CSS = """
    DataTab > Horizontal { height: 1fr; }
    DataTab DetailPane { width: 4fr; }
    DataTab ClassBalancePane { width: 3fr; }
    """

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.table_pane = DataTablePane(session)
        self._panes: list[Pane] = [self.table_pane, DetailPane(session), ClassBalancePane(session)]
        self._zoomed_pane: Pane | None = None

    def compose(self) -> ComposeResult:
        yield self.table_pane
        yield Horizontal(*self._panes[1:])

    @property
    def _focused_pane(self) -> Pane:
        return next((pane for pane in self._panes if pane.contains_focus), self.table_pane)

    def refresh_content(self) -> None:
        self._resize_table()
        for pane in self._panes:
            pane.refresh_if_displayed()

    def focus_default(self) -> None:
        self._focus_pane(self.table_pane)

    def get_export_sources(self) -> list[ExportSource]:
        return list_row_export_sources(self.session)

    async def show_documents(self, query: DocumentQuery, return_callback: Callable[[], object]) -> None:
        """List the documents that match `query`. Escape then calls `return_callback`."""
        self._focus_pane(self.table_pane)
        await self.table_pane.document_list.run_query(query, return_callback)

    @ui_workflow
    async def on_class_balance_pane_class_selected(self, message: ClassBalancePane.ClassSelected) -> None:
        await self.show_documents(message.query, lambda: self._focus_pane(self._panes[-1]))

    def on_click(self, event: events.Click) -> None:
        for pane in self._panes:
            if pane.display and pane.region.contains_point(event.screen_offset) and not pane.contains_focus:
                pane.focus_pane()

    def on_descendant_focus(self) -> None:
        if self._zoomed_pane not in (None, self._focused_pane):
            self._zoom_pane(None)

    def _focus_pane(self, pane: Pane) -> None:
        if self._zoomed_pane is not pane:
            self._zoom_pane(None)
        pane.focus_pane()

    def _zoom_pane(self, zoomed_pane: Pane | None) -> None:
        self._zoomed_pane = zoomed_pane
        for pane in self._panes:
            pane.set_displayed(zoomed_pane in (None, pane))
        self._resize_table()

    def _resize_table(self) -> None:
        """The table is as high as the corpus needs, within limits, and the lower panes take the rest."""
        height = self.size.height
        if self._zoomed_pane is None:
            max_height = height - clamp(height // 3, _MIN_LOWER_HEIGHT, _MAX_LOWER_HEIGHT)
            content_height = len(self.workbench.documents) + _TABLE_CHROME_HEIGHT
            height = min(max(content_height, height * 2 // 5), max(max_height, height // 2))
        self.table_pane.styles.height = height

    def on_resize(self) -> None:
        self._resize_table()

    def action_focus_pane(self, step: int) -> None:
        self._focus_pane(self._panes[(self._panes.index(self._focused_pane) + step) % len(self._panes)])

    def action_focus_table(self) -> None:
        self._zoom_pane(None)
        self.table_pane.focus_pane()

    def action_zoom(self) -> None:
        self._zoom_pane(None if self._zoomed_pane else self._focused_pane)
