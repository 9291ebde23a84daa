"""The data source of a table, its conversion to TSV, and the layout of its columns."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from rich.cells import cell_len
from rich.text import Text
from textual.geometry import clamp

from nbtui.report.formatting import sanitize_text
from nbtui.report.layout import GridCell, to_rich_text

# Terminals silently drop a longer copy, and rendering the cells blocks the event loop.
_MAX_CLIPBOARD_CELLS = 30_000
_MAX_CLIPBOARD_BYTES = 500_000
_ROW_BATCH_SIZE = 50
_PREVIEW_COLUMN_WIDTH = 22
_BAR_CHARACTERS = " ▏▎▍▌▋▊▉█░▒▓"  # the bars that stand beside numbers


@dataclass(frozen=True)
class TableColumn:
    title: GridCell
    width: int
    render_cells: Callable[[slice, int], Sequence[GridCell]]  # takes the rows and the width
    is_right_aligned: bool = False
    max_width: int = 0  # the limit to which it grows into spare width
    pinned_cells: Sequence[GridCell] = ()  # its cells in the rows that stay under the header
    sort_key: Hashable = None  # identifies it in `TableModel.sort_indicators`
    full_title: str = ""  # for copying, if `title` is abbreviated
    # For copying, if the rendered cells are truncated or decorated.
    get_raw_values: Callable[[slice], Sequence[str]] | None = None

    def get_clipboard_cells(self, rows: slice) -> Sequence[GridCell]:
        return (
            self.get_raw_values(rows)
            if self.get_raw_values
            else self.render_cells(rows, _MAX_CLIPBOARD_BYTES)
        )


def build_preview_column(title: Text, cells: list[str], *, is_right_aligned: bool = False) -> TableColumn:
    """Return a column of sanitized `cells`, which grows to fit them if the table has spare_width width."""
    max_width = max([title.cell_len, *map(cell_len, cells)])
    width = min(max_width, _PREVIEW_COLUMN_WIDTH)
    return TableColumn(title, width, lambda rows, _: cells[rows], is_right_aligned, max_width=max_width)


ColumnOrFactory = TableColumn | Callable[[], TableColumn]


class LazyColumns(Sequence[TableColumn]):
    """Creates each column on first access, since only a few of many class columns are visible."""

    def __init__(self, columns: Iterable[ColumnOrFactory]) -> None:
        self._columns = list(columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, index: int) -> TableColumn:  # type: ignore[override]
        column = self._columns[index]
        if not isinstance(column, TableColumn):
            column = self._columns[index] = column()
        return column


@dataclass(frozen=True)
class TableModel:
    """The first column stays in view while the others scroll sideways."""

    columns: Sequence[TableColumn] = ()
    row_count: int = 0
    empty_message: str = ""  # shown when there are no rows
    pinned_row_count: int = 0
    sort_indicators: dict[Hashable, str] = field(default_factory=dict)  # a column's key, and its arrow

    def _iter_tsv_lines(self, start: int, stop: int) -> Iterator[str]:
        for first in range(start, stop, _ROW_BATCH_SIZE):
            rows = slice(first, min(first + _ROW_BATCH_SIZE, stop))
            for cells in zip(*(column.get_clipboard_cells(rows) for column in self.columns), strict=True):
                yield self._format_tsv_line(cells)

    def _format_tsv_line(self, cells: Iterable[GridCell]) -> str:
        return "\t".join(
            sanitize_text(to_rich_text(cell).plain).strip(_BAR_CHARACTERS if column.is_right_aligned else " ")
            for column, cell in zip(self.columns, cells, strict=True)
        )

    def format_tsv_row(self, row: int) -> str:
        return next(self._iter_tsv_lines(row, row + 1))

    def to_tsv(self) -> tuple[str, int]:
        """Return the header and as many rows as fit the clipboard as TSV, and the number of those rows."""
        header_lines = [self._format_tsv_line(column.full_title or column.title for column in self.columns)]
        header_lines += [
            self._format_tsv_line(column.pinned_cells[row] for column in self.columns)
            for row in range(self.pinned_row_count)
        ]
        row_lines: list[str] = []
        byte_count = 0
        for line in self._iter_tsv_lines(
            0, min(self.row_count, max(_MAX_CLIPBOARD_CELLS // len(self.columns), 1))
        ):
            byte_count += len(line.encode(errors="replace")) + 1
            if row_lines and byte_count > _MAX_CLIPBOARD_BYTES:
                break
            row_lines.append(line)
        return "\n".join(header_lines + row_lines), len(row_lines)


CELL_PADDING = 2  # of each cell


class ColumnLayout:
    """Column 0 is always visible. The others scroll horizontally, as little as the cursor needs."""

    def __init__(self) -> None:
        self.first_visible_index = 1  # of the scrolling columns in view
        self.widths: dict[int, int] = {}  # of each column in view

    def fit_columns(self, columns: Sequence[TableColumn], cursor_column: int, available_width: int) -> None:
        def measure_width(first: int, stop: int) -> int:
            return sum(columns[column].width + CELL_PADDING for column in (0, *range(first, stop)))

        first = clamp(self.first_visible_index, 1, max(cursor_column, 1))
        while first < cursor_column and measure_width(first, cursor_column + 1) > available_width:
            # Each column is at least CELL_PADDING wide, which bounds how many can fit.
            first = max(first + 1, cursor_column - available_width // CELL_PADDING)
        stop = min(first + 1, len(columns))
        while stop < len(columns) and measure_width(first, stop + 1) <= available_width:
            stop += 1
        while first > 1 and stop == len(columns) and measure_width(first - 1, stop) <= available_width:
            first -= 1
        self.first_visible_index = first
        self.widths = {}
        spare_width = max(available_width - measure_width(first, stop), 0)
        for column in (0, *range(first, stop)):
            extra_width = clamp(columns[column].max_width - columns[column].width, 0, spare_width)
            self.widths[column] = columns[column].width + extra_width
            spare_width -= extra_width

    def find_column_at(self, x: int) -> int | None:
        left = 1  # after the cursor's mark
        for column, width in self.widths.items():
            right = left + width + CELL_PADDING
            if left <= x < right:
                return column
            left = right
        return None
