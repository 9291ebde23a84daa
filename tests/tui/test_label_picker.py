"""Matching typed text to a class in the label picker."""

from pathlib import Path

import pytest

from nbtui.report.formatting import ClassPalette
from nbtui.tui.dialogs.picker import LabelPicker
from nbtui.workbench.edits import get_document_label
from tests.tui.driver import run_app

FEW_CLASSES = ["first", "card_wrong_exchange_rate", "nonneg", "not spam", "china", "china green tea"]
MANY_CLASSES = [*FEW_CLASSES, *(f"topic {index}" for index in range(10))]
# Each case has the keys to press in the picker, and the expected label.
FEW_CLASS_CASES = [
    ([*"wrong_ex"], "card_wrong_exchange_rate"),
    ([*"wrong_ex", "up"], "wrong_ex"),
    ([*"neg"], "neg"),
    ([*"spam"], "spam"),
    ([*"spam", "down"], "not spam"),
    ([*"China"], "china"),
    ([*"chi", "down"], "china green tea"),
]
MANY_CLASS_CASES = [([*"exchange"], "card_wrong_exchange_rate"), ([*"neg"], "neg")]


@pytest.mark.parametrize(
    ("classes", "cases"),
    [(FEW_CLASSES, FEW_CLASS_CASES), (MANY_CLASSES, MANY_CLASS_CASES)],
    ids=["few", "many"],
)
async def test_label_picker_completes_substring_or_creates_new_class(classes, cases):
    rows = (f"some words {label},{label}\n" for label in classes * 2)
    Path("c.csv").write_text("text,label\n" + "".join(rows))
    async with run_app("c.csv") as driver:
        await driver.press_keys("tab")
        for keys, expected in cases:
            await driver.press_keys("l", *keys, "enter")
            assert get_document_label(driver.workbench.documents, 0) == expected, keys
            await driver.press_keys("ctrl+z", "g")
            assert sorted(driver.workbench.classes) == sorted(classes)


async def test_suggested_class_name_is_not_an_abbreviation():
    async with run_app() as driver:
        picker = LabelPicker("Class", ["comedy"], ClassPalette(["comedy"]), initial_text="come")
        await driver.app.push_screen(picker)
        assert picker.get_default_index() == 0
