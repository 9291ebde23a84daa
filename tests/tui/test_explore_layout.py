"""The geometry of the Explore tab's panes."""

from itertools import combinations, product

import pytest
from textual.geometry import Size

from nbtui.tui.tabs.explore.layout import TABLE_NAMES, ContentSizes, PaneWidths, arrange_panes


def make_content(table_height, *widths):
    return ContentSizes(
        dict(zip(TABLE_NAMES, (PaneWidths(*pair) for pair in widths), strict=True)), table_height
    )


SMALL_CONTENT = make_content(13, (40, 45), (37, 87), (37, 37))
LARGE_CONTENT = make_content(10_000, (75, 150), (48, 190), (48, 180))


@pytest.mark.parametrize("content", [SMALL_CONTENT, LARGE_CONTENT])
def test_panes_tile_every_size_and_include_current_table(content):
    for width, height, current_table in product(range(12, 260, 13), range(2, 70, 3), TABLE_NAMES):
        size = Size(width, height)
        regions = arrange_panes(size, content, current_table)
        assert {current_table, "classifier"} <= regions.keys()
        assert sum(region.area for region in regions.values()) == size.area
        assert all(region in size.region for region in regions.values())
        assert not any(first.overlaps(second) for first, second in combinations(regions.values(), 2))


def test_small_corpus_gives_classifier_full_width_and_spare_height():
    regions = arrange_panes(Size(120, 32), SMALL_CONTENT, "corpus")
    assert regions["corpus"].size == (46, 13)
    assert regions["classifier"].size == (120, 19)


def test_large_corpus_is_wider_than_term_tables():
    for size in (Size(120, 32), Size(200, 47)):
        regions = arrange_panes(size, LARGE_CONTENT, "corpus")
        assert regions["corpus"].width > regions["counts"].width >= 48
        assert "influence" not in regions
