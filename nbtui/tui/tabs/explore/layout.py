"""Where the panes of Explore go, as a function of the tab's size and of their content."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from textual.geometry import Region, Size, clamp
from textual.message import Message

BORDER_SIZE = 2  # both sides of a pane

type PaneName = Literal["corpus", "counts", "likelihood", "classifier", "influence"]
type PaneRegions = dict[PaneName, Region]

TABLE_NAMES: tuple[PaneName, ...] = ("corpus", "counts", "likelihood")

_MIN_GRID_SIZE = Size(100, 26)
_MIN_GRID_LEFT_WIDTH = 54
_MIN_CLASSIFIER_HEIGHT = 12
_FULL_CLASSIFIER_HEIGHT = 19  # for the five reviews' whole calculation
_MIN_TABLE_HEIGHT = 5
_MIN_INFLUENCE_HEIGHT = 9
_MAX_INFLUENCE_HEIGHT = 14


class LayoutInvalidated(Message):
    """A pane's content requires another width."""


@dataclass(frozen=True)
class PaneWidths:
    """Outer widths in cells."""

    required: int
    preferred: int  # More would display nothing more.


@dataclass(frozen=True)
class ContentSizes:
    table_widths: dict[PaneName, PaneWidths]
    table_height: int  # the outer height at which no table scrolls


def arrange_panes(size: Size, content: ContentSizes, current_table: PaneName) -> PaneRegions:
    """Return the region of each visible pane.

    The tables form a row above the classifier if all three fit, and otherwise a grid with it. In a terminal
    that is too small for that, the row has `current_table` and those of its neighbours that fit.
    """
    names = _select_row_tables(size.width, content, current_table)
    if (
        len(names) < len(TABLE_NAMES)
        and size.width >= _MIN_GRID_SIZE.width
        and size.height >= _MIN_GRID_SIZE.height
    ):
        return _arrange_grid(size, content)
    table_height = clamp(content.table_height, size.height * 2 // 5, _compute_max_table_height(size.height))
    regions: PaneRegions = {}
    x = 0
    for name, width in zip(
        names, _divide_width(size.width, [content.table_widths[name] for name in names]), strict=True
    ):
        regions[name] = Region(x, 0, width, table_height)
        x += width
    lower_region = Region(0, table_height, size.width, size.height - table_height)
    spare_height = lower_region.height - _FULL_CLASSIFIER_HEIGHT
    # Only a small corpus leaves room, so its influential documents are cheap to keep up to date.
    if spare_height >= _MIN_INFLUENCE_HEIGHT and content.table_height <= table_height:
        return regions | _split_off_influence(lower_region, spare_height)
    return regions | {"classifier": lower_region}


def arrange_explanation(size: Size, *, has_influence: bool, is_influence_focused: bool) -> PaneRegions:
    """Return the regions of the full explanation, and of the influential documents under it.

    In a low terminal, those are displayed only while they have the focus.
    """
    is_low = size.height < _MIN_GRID_SIZE.height
    if not has_influence or (is_low and not is_influence_focused):
        return {"classifier": size.region}
    return _split_off_influence(size.region, max(size.height // 2 if is_low else size.height * 3 // 10, 1))


def _split_off_influence(region: Region, height: int) -> PaneRegions:
    upper_region, lower_region = region.split_horizontal(-min(height, _MAX_INFLUENCE_HEIGHT))
    return {"classifier": upper_region, "influence": lower_region}


def _compute_max_table_height(height: int) -> int:
    classifier_height = clamp(
        height * 3 // 5, _MIN_CLASSIFIER_HEIGHT, max(_FULL_CLASSIFIER_HEIGHT, height // 2)
    )
    return max(height - classifier_height, min(_MIN_TABLE_HEIGHT, height // 2))


def _select_row_tables(width: int, content: ContentSizes, current_table: PaneName) -> tuple[PaneName, ...]:
    """Return the longest run of tables that includes `current_table` and fits in `width`."""
    runs = (TABLE_NAMES, TABLE_NAMES[1:], TABLE_NAMES[:2])
    for names in runs:
        if current_table in names and sum(content.table_widths[name].required for name in names) <= width:
            return names
    return (current_table,)


def _divide_width(width: int, panes: Sequence[PaneWidths]) -> list[int]:
    """Give each pane its required width, and then more up to its preferred width. The rest is shared equally.

    The panes that lack least are served first, so that as many as possible reach their preferred width.
    If the first pane does not, it takes half of what is left.
    """
    widths = [pane.required for pane in panes]
    by_shortfall = sorted(range(len(panes)), key=lambda index: panes[index].preferred - widths[index])
    for index in by_shortfall:
        if panes[index].preferred - widths[index] <= width - sum(widths):
            widths[index] = panes[index].preferred
    widths[0] += min(panes[0].preferred - widths[0], (width - sum(widths) + 1) // 2)
    equal_share, remainder = divmod(width - sum(widths), len(panes))
    return [pane_width + equal_share + (index < remainder) for index, pane_width in enumerate(widths)]


def _arrange_grid(size: Size, content: ContentSizes) -> PaneRegions:
    """The corpus is above the classifier, and the two term tables are at the right."""
    required_width = max(content.table_widths[name].required for name in TABLE_NAMES[1:])
    right_width = clamp(required_width, size.width * 2 // 5, size.width - _MIN_GRID_LEFT_WIDTH)
    left_region, right_region = size.region.split_vertical(-right_width)
    corpus_region, classifier_region = left_region.split_horizontal(_compute_max_table_height(size.height))
    counts_region, likelihood_region = right_region.split_horizontal(corpus_region.height)
    return {
        "corpus": corpus_region,
        "counts": counts_region,
        "likelihood": likelihood_region,
        "classifier": classifier_region,
    }
