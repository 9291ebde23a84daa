"""Divide a region among widgets, by a tree of rows and columns."""

from collections.abc import Iterator
from dataclasses import dataclass

from textual.geometry import Region
from textual.widget import Widget


@dataclass(frozen=True)
class Slot:
    """A child of a split. It gets `size` cells, and a part of the rest in proportion to `weight`."""

    content: Widget | Split
    size: int = 0
    weight: float = 0


class Split:
    """Children side by side or stacked. A child that is not a `Slot` has weight 1, and None is skipped."""

    def __init__(self, *children: Slot | Widget | Split | None) -> None:
        self._slots = [
            child if isinstance(child, Slot) else Slot(child, weight=1)
            for child in children
            if child is not None
        ]

    def iter_regions(self, region: Region) -> Iterator[tuple[Widget, Region]]:
        """Yield each widget of the tree with its part of `region`. The parts leave no gap."""
        length = self._get_length(region)
        total_size = sum(slot.size for slot in self._slots)
        spare_length = max(length - total_size, 0)
        total_weight = sum(slot.weight for slot in self._slots) or 1
        shrink_factor = min(length / max(total_size, 1), 1)
        start = 0
        exact_stop = 0.0
        for slot in self._slots:
            exact_stop += slot.size * shrink_factor + spare_length * slot.weight / total_weight
            stop = length if slot is self._slots[-1] else round(exact_stop)
            part = self._slice_region(region, start, stop)
            if isinstance(slot.content, Split):
                yield from slot.content.iter_regions(part)
            else:
                yield slot.content, part
            start = stop

    def _get_length(self, region: Region) -> int:
        raise NotImplementedError

    def _slice_region(self, region: Region, start: int, stop: int) -> Region:
        raise NotImplementedError


class Row(Split):
    def _get_length(self, region: Region) -> int:
        return region.width

    def _slice_region(self, region: Region, start: int, stop: int) -> Region:
        return Region(region.x + start, region.y, stop - start, region.height)


class Column(Split):
    def _get_length(self, region: Region) -> int:
        return region.height

    def _slice_region(self, region: Region, start: int, stop: int) -> Region:
        return Region(region.x, region.y + start, region.width, stop - start)
