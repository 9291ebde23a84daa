"""The keys that assign labels."""

import pytest

from nbtui.model.settings import Settings
from nbtui.workbench.labeling import assign_digit_keys, make_class_keywords_change
from nbtui.workbench.persistence import create_empty_workbench


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ("0 1 2 3 4 5", {digit: str(digit) for digit in range(6)}),
        ("5 4 3 2 1", {digit: str(digit) for digit in range(1, 6)}),
        ("0 4", {0: "0", 4: "4"}),
        ("-1 1", {1: "1"}),
        ("-1 +1", {1: "+1"}),
        ("10 20 0.5", {}),
        ("01 1", {1: "1"}),
        ("2 10 ham spam", {1: "ham", 2: "2", 3: "spam"}),
        ("neg pos", {1: "neg", 2: "pos"}),
    ],
)
def test_assign_digit_keys_gives_numeric_class_only_its_own_digit(classes, expected):
    assert assign_digit_keys(classes.split()) == expected


def test_keyword_moves_to_a_class_under_any_spelling():
    workbench = create_empty_workbench(Settings(keywords={"a": ["kırık", "iyi"]}))
    change = make_class_keywords_change(workbench, "b", ["KIRIK"])
    assert dict(change.settings.keywords) == {"a": ("iyi",), "b": ("KIRIK",)}
