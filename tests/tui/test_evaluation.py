"""Reviewing labels and duplicates."""

from pathlib import Path

import pytest

from tests.support import build_canonical_counts, make_unique_words, run_cli_json
from tests.tui.driver import run_app


@pytest.fixture
def corpus_path():
    rows = [
        f"{words} {make_unique_words(index)},{label}"
        for index in range(12)
        for words, label in (("good fun", "pos"), ("bad dull", "neg"))
    ]
    rows[4] = "good fun good fun,neg"
    rows[9] = "bad dull,pos"
    Path("c.csv").write_text("\n".join(["text,label", *rows, ""]))
    return Path("c.csv")


async def test_label_error_order_matches_audit_and_is_stable_during_edits(corpus_path):
    audit_order = [row["document"] - 1 for row in run_cli_json("audit", corpus_path, "--top", 2)]
    async with run_app(corpus_path) as driver:
        await driver.press_keys("tab", "f", "f")
        assert driver.visible_document_indices == audit_order
        assert set(audit_order) == {4, 9}
        await driver.press_keys("y", "y")
        assert driver.visible_document_indices == audit_order
        assert "leave-one-out accuracy 100.0%" in driver.normalized_text
        await driver.press_keys("ctrl+z")
        assert f"▌ {audit_order[1] + 1} " in driver.normalized_text
        assert "leave-one-out accuracy 95.8% (-4.2)" in driver.normalized_text


async def test_imported_documents_are_ordered_by_uncertainty(corpus_path):
    Path("new.txt").write_text("good fun film\nwho knows what\nbad dull film\n")
    async with run_app(corpus_path) as driver:
        await driver.press_keys("tab", "i", *"new.txt", "enter")
        assert driver.visible_document_indices[0] == 25
        await driver.press_keys("l", *"meh", "enter", "1", "@save")
        assert build_canonical_counts(driver.workbench.classifier)[0] == {"meh": 1, "neg": 13, "pos": 12}
    assert "who knows what,meh\n" in corpus_path.read_text()


async def test_rename_key_renames_and_merges_classes(corpus_path):
    async with run_app(corpus_path) as driver:
        await driver.press_keys("tab", "r", *"happy", "enter")
        assert driver.workbench.classifier.classes == ("happy", "neg")
        await driver.press_keys("r", *"neg", "enter", "m")
        assert build_canonical_counts(driver.workbench.classifier)[0] == {"neg": 24}
        await driver.press_keys("ctrl+z", "ctrl+z")
        assert build_canonical_counts(driver.workbench.classifier)[0] == {"neg": 12, "pos": 12}


async def test_duplicate_order_lists_conflicts_first_and_removes_exact_duplicates():
    Path("c.csv").write_text("text,label\nsame old,a\nsame old,a\nx y,a\nalone here,b\nY x,b\n")
    async with run_app("c.csv") as driver:
        await driver.press_keys("tab", "f", "f", "f")
        assert driver.visible_document_indices == [2, 4, 0, 1]
        await driver.press_keys("D")
        assert driver.visible_document_indices == [2, 4, 0]
