"""Every tab on a multi-label corpus."""

import csv
from pathlib import Path

import pytest

from nbtui.core.label_sets import LabelSet
from nbtui.model.nbfile.reader import load_classifier
from nbtui.workbench.edits import get_document_label
from tests.multi_label.corpora import write_tagged_csv
from tests.tui.driver import run_app

VARIANTS = ["fitted", "multinomial"]


def write_rows(rows, name="tags.csv"):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "tags"), *rows])


def write_corpus(first_rows=()):
    """Write `first_rows`, followed by generated ones."""
    texts, tag_lists = write_tagged_csv("tags.csv", 100)
    write_rows([*first_rows, *zip(texts, ("; ".join(tags) or "(none)" for tags in tag_lists), strict=True)])


def open_tagged_corpus(size=(120, 35), **overrides):
    return run_app("tags.csv", size, multi_label=True, **overrides)


def get_label(driver, document_index=0):
    return get_document_label(driver.workbench.documents, document_index)


@pytest.mark.parametrize("variant", VARIANTS)
async def test_classifier_shows_thresholds_and_explains_each_label(variant):
    write_corpus()
    async with open_tagged_corpus(variant=variant) as driver:
        assert "micro F1" in driver.text
        await driver.press_keys("ctrl+u", *"refund invoice crash crash")
        assert "Labels: billing; bug" in driver.text
        assert (driver.text.count("%  ≥ "), driver.text.count("%  < ")) == (2, 2)
        await driver.press_keys("enter", "left")
        explained_label = "login" if "login against its absence" in driver.text else "urgent"
        assert f"not {explained_label}" in driver.text
        assert "is below the threshold" in driver.normalized_text


async def test_counts_total_includes_each_document_once():
    write_rows([("alpha beta", "a; b"), ("alpha", "a"), ("alpha", "(none)")])
    async with open_tagged_corpus((200, 50), variant="multinomial") as driver:
        await driver.press_keys("ctrl+u", *"alpha")
        assert "alpha 2 1 3 3/3" in driver.normalized_text


async def test_digits_and_picker_toggle_labels():
    write_corpus([("something else", "")])
    async with open_tagged_corpus(variant="multinomial") as driver:
        await driver.press_keys("f3", "1", "3")
        assert get_label(driver) == "billing; login"
        await driver.press_keys("1", "3")
        assert get_label(driver) == LabelSet()
        await driver.press_keys("l", *"urg", "tab", *"new one", "tab", "enter")
        assert get_label(driver) == "new one; urgent"
        await driver.press_keys("l", *"URGENT", "enter")
        assert get_label(driver) == "new one"
        await driver.press_keys("0")
        assert get_label(driver) == LabelSet()
        await driver.press_keys("l", *"not lab", "enter")
        assert get_label(driver) == ""


async def test_search_and_bulk_toggle_keep_other_labels():
    write_rows([("one", "a; b"), ("two", "a"), ("three", "b; c"), ("four", "(none)")])
    async with open_tagged_corpus(variant="multinomial") as driver:
        await driver.press_keys("f3", "slash", *"label:b", "enter")
        assert list(driver.visible_document_indices) == [0, 2]
        await driver.press_keys("A", "1")
        assert [get_label(driver, index) for index in range(4)] == ["a; b", "a", "a; b; c", "(none)"]
        await driver.press_keys("A", "l", "a", "enter")
        assert [get_label(driver, index) for index in range(4)] == ["b", "a", "b; c", "(none)"]


async def test_import_reads_label_sets_and_unlabelled_texts():
    write_rows([("one", "a; b"), ("two", "a")])
    write_rows([("three", "b; c")], "more.csv")
    Path("new.txt").write_text("the fourth text\nthe fifth text\n")
    async with open_tagged_corpus(variant="multinomial") as driver:
        await driver.press_keys("f3", "i", *"more.csv", "enter", "i", *"new.txt", "enter")
        assert driver.workbench.classes == ["a", "b", "c"]
        assert [get_label(driver, index) for index in range(2, 5)] == ["b; c", "", ""]


async def test_export_writes_predicted_sets_and_one_labels_solution():
    write_corpus()
    Path("new.txt").write_text("refund invoice crash error\nhello team\n")
    async with open_tagged_corpus(variant="multinomial") as driver:
        await driver.run_palette_command("predictions for another file")
        await driver.press_keys(*"new.txt", "enter", "enter")
        assert "billing; bug" in next(Path().glob("new-*")).read_text()
        await driver.press_keys("ctrl+u", *"refund invoice", "enter", "E", "enter")
        assert "not billing" in Path("solution.md").read_text()


async def test_error_views_correct_only_the_disputed_label():
    write_corpus(
        [
            ("refund invoice charge crash error", "bug"),
            ("password account hello please my app team thanks", "login; billing"),
        ]
    )
    async with open_tagged_corpus(variant="multinomial") as driver:
        await driver.press_keys("f3", "f", "f")
        assert "+ billing" in driver.text
        await driver.press_keys("y", "f")
        assert get_label(driver) == "billing; bug"
        assert "− billing" in driver.text
        await driver.press_keys("w")
        assert "billing against its absence" in driver.text
        await driver.press_keys("escape", "y")
        assert get_label(driver, 1) == "login"


@pytest.mark.parametrize("variant", VARIANTS)
async def test_evaluate_shows_label_metrics_from_every_source(variant):
    write_corpus()
    write_tagged_csv("test.csv", 40, seed=1, noise=0.2)
    async with open_tagged_corpus(variant=variant) as driver:
        for keys in (["f5"], ["f"], ["i", *"test.csv", "enter"]):
            await driver.press_keys(*keys)
            for caption in ("Micro F1", "Macro F1", "Co-occurrence", "4 labels", "learned 0."):
                assert caption in driver.text, driver.text
        await driver.press_keys("m")
        assert "Most frequent pairs" in driver.text
        assert "billing + bug" in driver.text
        await driver.run_palette_command("choose a threshold")
        await driver.press_keys("right", "y")
        assert [label for label, _ in driver.workbench.settings.threshold] == ["billing"]


async def test_tune_save_and_reopen_with_and_without_corpus():
    write_tagged_csv("tags.csv", 12)  # It is too small for the slow search, so the variants are compared.
    async with open_tagged_corpus(variant="multinomial") as driver:
        await driver.press_keys("f3", "0", "2", "f6")
        assert "micro F1" in driver.text
        assert "variants by 5 folds" in driver.normalized_text
        assert "accuracy" not in driver.text
        await driver.press_keys("y", "@save")
        settings = driver.workbench.settings
    assert load_classifier(Path("tags.NB")).classify("refund invoice").labels == ["billing"]
    async with run_app("tags.NB") as driver:
        assert get_label(driver) == "bug"
        assert driver.workbench.settings == settings
    Path("tags.csv").unlink()
    async with run_app("tags.NB") as driver:
        await driver.press_keys("ctrl+u", *"refund invoice")
        assert "Labels: billing" in driver.text
        await driver.press_keys("f3", "f4", "f6", "f5")
        assert "top words" in driver.text


@pytest.mark.parametrize("has_labels", [True, False])
async def test_label_tab_ticks_labels_and_refuses_keywords(has_labels):
    texts, _ = write_tagged_csv("tags.csv", 12, seed=2)
    (write_corpus if has_labels else write_rows)([(text, "") for text in texts])
    async with open_tagged_corpus(classes=("billing", "bug")) as driver:
        await driver.run_palette_command("label the next document")
        await driver.press_keys("1", "2")
        assert "[x] bug" in driver.text
        await driver.press_keys("enter", "0")
        labels = [get_label(driver, index) for index in range(len(texts))]
        assert sorted(filter(None, labels)) == ["(none)", "billing; bug"]
        await driver.press_keys("shift+tab")
        assert "exactly one class" in driver.normalized_text
