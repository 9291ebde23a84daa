import pytest

from nbtui.core.formatting import format_count, format_list, format_quoted_list


@pytest.mark.parametrize(
    ("count", "noun", "expected"),
    [
        (0, "row", "0 rows"),
        (1, "class", "1 class"),
        (2, "class", "2 classes"),
        (25_000, "row", "25,000 rows"),
    ],
)
def test_format_count_pluralizes_the_noun(count, noun, expected):
    assert format_count(count, noun) == expected


@pytest.mark.parametrize(("item_count", "expected"), [(0, ""), (2, "0, 1"), (1003, "0, 1 and 1,001 more")])
def test_format_list_counts_omitted_items(item_count, expected):
    assert format_list(range(item_count), 2) == expected


def test_format_quoted_list_truncates_long_values():
    assert format_quoted_list(["a" * 60, "b" * 61]) == f"'{'a' * 60}', '{'b' * 59}…'"
