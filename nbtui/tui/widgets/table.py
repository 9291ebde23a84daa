"""A virtual table. It renders only the visible cells, so its cost does not depend on the row count."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from itertools import product
from typing import ClassVar

from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.color import Color
from textual.geometry import Size, clamp
from textual.strip import Strip

from nbtui.core.errors import InputError
from nbtui.core.formatting import format_count
from nbtui.report.layout import GridCell, to_rich_text, truncate_cell
from nbtui.tui.runtime.actions import Action, HasActions
from nbtui.tui.runtime.tasks import get_base_app, ui_workflow
from nbtui.tui.theme import get_color_roles
from nbtui.tui.widgets.canvas import Canvas, render_segments
from nbtui.tui.widgets.table_model import CELL_PADDING, ColumnLayout, TableModel

_MARGIN_WIDTH = 2  # the cursor's mark on the left and the scroll bar on the right
_WHEEL_SCROLL_ROWS = 3


class TableView(HasActions, Canvas, can_focus=True):
    """Shows a `TableModel`, with a row cursor and optionally a column or cell cursor."""

    DEFAULT_CSS = "TableView { height: 1fr; }"
    HELP_SECTION = "Tables"
    ACTIONS: ClassVar[Iterable[Action]] = (
        Action("down,j", "move(1)", "Next row", is_in_palette=False),
        Action("up,k", "move(-1)", "Previous row", is_in_palette=False),
        Action("pagedown", "move_page(1)", "Next page", is_in_palette=False),
        Action("pageup", "move_page(-1)", "Previous page", is_in_palette=False),
        Action("g,home", "jump(0)", "First row", is_in_palette=False),
        Action("G,end", "jump(-1)", "Last row", is_in_palette=False),
        Action("right", "move_column(1)", "Next column", is_in_palette=False),
        Action("left", "move_column(-1)", "Previous column", is_in_palette=False),
        Action("c", "copy_row", "Copy the row to the clipboard"),
        Action("C", "copy_table", "Copy the table to the clipboard"),
    )

    def __init__(
        self,
        cursor_move_callback: Callable[[], None] = lambda: None,
        *,
        has_column_cursor: bool = False,
        has_cell_cursor: bool = False,
    ) -> None:
        super().__init__()
        self.table_model = TableModel()
        self.cursor_row = 0
        self.cursor_column = 0
        self.top_row = 0
        self.is_row_selected: Callable[[int], bool] = lambda row: False  # called for visible rows
        self._cursor_move_callback = cursor_move_callback
        self._has_column_cursor = has_column_cursor or has_cell_cursor
        self._has_cell_cursor = has_cell_cursor
        self._column_layout = ColumnLayout()
        self._available_width = 0  # for a line, up to the scroll bar
        self._cached_cells: list[Sequence[GridCell]] = []
        self._cells_cache_key: object = None  # the rows and column widths of `_cached_cells`
        self._row_strip_cache: dict[Hashable, Strip] = {}  # of `_cached_cells`, without the cursor's row

    def show_table(self, table_model: TableModel, row: int | None = None) -> None:
        self.table_model = table_model
        self._cells_cache_key = None
        self.cursor_column = clamp(self.cursor_column, 0, max(len(table_model.columns) - 1, 0))
        self.set_cursor_row(self.cursor_row if row is None else row)

    def set_cursor_row(self, row: int) -> None:
        self.cursor_row = clamp(row, 0, max(self.table_model.row_count - 1, 0))
        self.redraw_content()

    @property
    def page_row_count(self) -> int:
        return max(self.size.height - 1 - self.table_model.pinned_row_count, 1)

    def action_move(self, rows: int) -> None:
        self.set_cursor_row(self.cursor_row + rows)
        self._cursor_move_callback()

    def action_move_page(self, pages: int) -> None:
        self.top_row += pages * self.page_row_count
        self.action_move(pages * self.page_row_count)

    def action_jump(self, row: int) -> None:
        self.action_move(row % max(self.table_model.row_count, 1) - self.cursor_row)

    def action_move_column(self, step: int) -> None:
        last_column = max(len(self.table_model.columns) - 1, 0)
        self.cursor_column = min(max(self.cursor_column + step, int(self._has_cell_cursor)), last_column)
        self.action_move(0)

    def _require_rows(self) -> None:
        if not self.table_model.row_count:
            raise InputError("There is nothing to copy: the table has no rows.")

    @ui_workflow
    async def action_copy_row(self) -> None:
        self._require_rows()
        get_base_app(self).copy_with_notification(self.table_model.format_tsv_row(self.cursor_row), "the row")

    @ui_workflow
    async def action_copy_table(self) -> None:
        self._require_rows()
        text, copied_row_count = self.table_model.to_tsv()
        total = format_count(self.table_model.row_count, "row")
        is_complete = copied_row_count == self.table_model.row_count
        description = f"the table's {total}" if is_complete else f"the first {copied_row_count:,} of {total}"
        get_base_app(self).copy_with_notification(text, description)

    def on_focus(self) -> None:
        self.call_next(self.redraw_content)

    on_blur = on_focus

    def on_mouse_scroll_down(self) -> None:
        self.action_move(_WHEEL_SCROLL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-_WHEEL_SCROLL_ROWS)

    def on_mouse_scroll_right(self) -> None:
        self.action_move_column(1)

    def on_mouse_scroll_left(self) -> None:
        self.action_move_column(-1)

    async def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None or not self.table_model.row_count:
            return
        column = self._column_layout.find_column_at(offset.x)
        line = offset.y - 1 - self.table_model.pinned_row_count
        if column is not None:
            self.cursor_column = max(column, int(self._has_cell_cursor))
        is_on_row = 0 <= line < self.table_model.row_count - self.top_row
        self.action_move(self.top_row + line - self.cursor_row if is_on_row else 0)
        if is_on_row and event.chain == 2:
            get_base_app(self).input_queue.press_key("enter")
        elif offset.y == 0 and column is not None:
            await self._run_sort_action()

    async def _run_sort_action(self) -> None:
        """Run the sort action of the nearest ancestor that has one."""
        for owner, action in product(self.ancestors, ("sort", "order")):
            if hasattr(owner, f"action_{action}"):
                await self.app.run_action(action, owner)
                return

    def draw_strips(self, size: Size, base: Style) -> list[Strip]:
        table_model = self.table_model
        page_size = self.page_row_count
        if not table_model.row_count:
            return self._render_empty_message(size, base)
        self.top_row = clamp(
            clamp(self.top_row, self.cursor_row - page_size + 1, self.cursor_row),
            0,
            max(table_model.row_count - page_size, 0),
        )
        self._available_width = size.width - 1
        self._column_layout.fit_columns(table_model.columns, self.cursor_column, size.width - _MARGIN_WIDTH)
        scrollbar_style = base + Style(color=get_color_roles(self.app.current_theme).border)
        thumb = self._get_scrollbar_thumb()
        strips = self._render_header_lines(base)
        for line, cells in enumerate(zip(*self._get_visible_cells(), strict=True)):
            end = Segment("▐" if line in thumb else " ", scrollbar_style)
            row = self.top_row + line
            key = row, end, self._available_width, self.is_row_selected(row)
            if row == self.cursor_row:
                strips.append(self._render_row(row, cells, base, end))
                continue
            if key not in self._row_strip_cache:
                self._row_strip_cache[key] = self._render_row(row, cells, base, end)
            strips.append(self._row_strip_cache[key])
        return strips

    def _render_empty_message(self, size: Size, base: Style) -> list[Strip]:
        lines = Text(self.table_model.empty_message, get_color_roles(self.app.current_theme).muted).wrap(
            self.app.console, max(size.width - 2, 1), justify="center"
        )
        blank = [Strip([])] * ((size.height - len(lines)) // 2)
        return blank + [self.render_strip(Text(" ") + line, base) for line in lines]

    def _get_visible_cells(self) -> list[Sequence[GridCell]]:
        """Return the visible cells by column. They are cached until the table scrolls or changes."""
        rows = slice(self.top_row, min(self.top_row + self.page_row_count, self.table_model.row_count))
        widths = tuple(self._column_layout.widths.items())
        if self._cells_cache_key != (rows, widths):
            self._cached_cells = [
                self.table_model.columns[column].render_cells(rows, width) for column, width in widths
            ]
            self._cells_cache_key = rows, widths
            self._row_strip_cache = {}
        return self._cached_cells

    def _render_header_lines(self, base: Style) -> list[Strip]:
        columns = self.table_model.columns
        visible_widths = self._column_layout.widths
        left = "◂" if self._column_layout.first_visible_index > 1 else " "
        right = "▸" if max(visible_widths) < len(columns) - 1 else " "
        lines = [
            self._render_cell_strip(
                list(map(self._render_column_title, visible_widths)),
                base + Style(bold=True),
                left,
                Segment(right, base),
                overhang_width=1,
            )
        ]
        for row in range(self.table_model.pinned_row_count):
            lines.append(
                self._render_cell_strip(
                    [columns[index].pinned_cells[row] for index in visible_widths],
                    base,
                    " ",
                    Segment(" ", base),
                )
            )
        return lines

    def _get_scrollbar_thumb(self) -> range:
        """Return the indices of the lines that the scroll bar's thumb covers."""
        page_size = self.page_row_count
        row_count = self.table_model.row_count
        if row_count <= page_size:
            return range(0)
        length = max(1, page_size * page_size // row_count)
        start = round((page_size - length) * self.top_row / (row_count - page_size))
        return range(start, start + length)

    def _render_row(self, row: int, cells: Sequence[GridCell], base: Style, end: Segment) -> Strip:
        colors = get_color_roles(self.app.current_theme)
        mark = " "
        background = None
        if row == self.cursor_row:
            cells = self._highlight_cursor_cell(cells)
            mark = "▌" if self.has_focus else "▏"
            background = _tint_background(base, colors.accent, 0.22) if self.has_focus else colors.surface
        if self.is_row_selected(row):
            mark = "▶" if row == self.cursor_row else "✓"
            background = background or _tint_background(base, colors.warning, 0.18)
        if background:
            base += Style(bgcolor=background)
        return self._render_cell_strip(cells, base, mark, end)

    def _render_column_title(self, index: int) -> Text:
        column = self.table_model.columns[index]
        arrow = self.table_model.sort_indicators.get(column.sort_key, "")
        title = Text.assemble(truncate_cell(column.title, self._column_layout.widths[index]), arrow)
        if self._has_column_cursor and index == self.cursor_column and self.has_focus:
            title.stylize("reverse")
        return title

    def _highlight_cursor_cell(self, cells: Sequence[GridCell]) -> Sequence[GridCell]:
        if not self._has_cell_cursor:
            return cells
        return [
            Text(to_rich_text(cell).plain, "reverse bold") if column == self.cursor_column else cell
            for column, cell in zip(self._column_layout.widths, cells, strict=True)
        ]

    def _render_cell_strip(
        self, cells: Sequence[GridCell], base: Style, mark: str, end: Segment, *, overhang_width: int = 0
    ) -> Strip:
        """A cell may be `overhang_width` wider than its column, as a title with a sort arrow is."""
        console = self.app.console
        line = [Segment(mark, base)]
        used_width = 1
        for (column, width), cell in zip(self._column_layout.widths.items(), cells, strict=True):
            is_right_aligned = self.table_model.columns[column].is_right_aligned
            text = truncate_cell(cell, width + overhang_width)
            line += _render_padded_cell(text, width, is_right_aligned, console, base)
            used_width += width + CELL_PADDING
        if used_width <= self._available_width:
            return Strip(
                [*line, Segment(" " * (self._available_width - used_width), base), end],
                self._available_width + 1,
            )
        return Strip(
            [*Segment.adjust_line_length(line, self._available_width, base), end], self._available_width + 1
        )


@cache
def _tint_background(base: Style, color: str, opacity: float) -> str:
    """Return the background of `base` under `color`. A component class would be resolved for every frame."""
    return Color.from_rich_color(base.bgcolor).blend(Color.parse(color), opacity).hex


def _render_padded_cell(
    text: Text, width: int, is_right_aligned: bool, console: Console, base: Style
) -> list[Segment]:
    """Pad `text` to `width`. Its background extends over the padding, and its underline does not."""
    cell_style = console.get_style(text.style or "none")
    gap = " " * (width + 1 - text.cell_len)
    before, after = (gap, " ") if is_right_aligned else (" ", gap)
    if not (text.spans or cell_style.underline or cell_style.strike or cell_style.reverse):
        return [Segment(before + text.plain + after, base + cell_style)]  # One segment renders faster.
    fill = base + cell_style.background_style
    return [Segment(before, fill), *render_segments(text, console, base), Segment(after, fill)]
