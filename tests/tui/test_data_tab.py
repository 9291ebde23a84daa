"""The Data tab, and the document table that it shares with Explore."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from nbtui.tui.tabs.explore.active_document import ActiveDocument
from tests.support import make_unique_words
from tests.tui.driver import run_app

CLASS_WORDS = ("zero nil", "one single", "two pair")


def write_corpus(*extra_rows):
    rows = [f"{CLASS_WORDS[index % 3]} {make_unique_words(index)},{index % 3}" for index in range(12)]
    Path("c.csv").write_text("\n".join(["text,label", *rows, *extra_rows, ""]))


def get_labels(driver, *indices):
    return driver.workbench.documents.get_label_names(np.array(indices))


def write_ticket_corpus():
    rows = [
        f"{index * 7 % 12},{CLASS_WORDS[index % 2]} {make_unique_words(index)},{'ab'[index % 2]},shop {index}"
        for index in range(12)
    ]
    rows += [
        "20,zero nil oops,b,web",
        "21,exact copy here,a,web",
        "22,exact copy here,a,web",
        "23,one single more,,web",
    ]
    Path("c.csv").write_text("\n".join(["id,text,label,channel", *rows, ""]))


async def test_data_tab_shows_other_columns_detail_and_class_balance():
    write_ticket_corpus()
    async with run_app("c.csv") as driver:
        await driver.press_keys("f3", "j")
        for expected in (
            "# label prediction text id channel",
            "Document 2",
            "channel shop 1",
            "runner-up a",
            "a 8 50.0% ▇",
            "unlabelled 1 6.2% ▇",
            "imbalance 1.1:1",
        ):
            assert expected in driver.normalized_text
        await driver.press_keys("f2", "@CorpusPane")
        assert "#2 b · held out" in driver.normalized_text


@pytest.mark.parametrize("size", [(120, 35), (200, 50)])
async def test_detail_pane_shows_contribution_bars_unless_prediction_is_hidden(size):
    async with run_app(size=size) as driver:
        with patch.object(type(driver.workbench), "hidden_prediction_indices", np.array([1])):
            await driver.press_keys("f3")
            assert "couple +1.10" in driver.normalized_text
            await driver.press_keys("j")
            assert "hidden: it is in the random test sample" in driver.normalized_text
            assert "log odds" not in driver.normalized_text


async def test_one_key_steps_through_views_and_a_click_selects_one():
    write_ticket_corpus()
    async with run_app("c.csv") as driver:
        await driver.press_keys("f3")
        assert "All 16 Unlabelled 1 Likely label errors 3 Duplicates 2" in driver.normalized_text
        for expected_indices in ({15}, {12, 13, 14}, {13, 14}, set(range(16))):
            await driver.press_keys("f")
            assert set(driver.visible_document_indices) == expected_indices
        await driver.click_text("Duplicates 2")
        await driver.press_keys("D")
        assert driver.visible_document_indices == [13]
        assert "All 15" in driver.normalized_text


async def test_columns_sort_numerically_or_alphabetically_and_reverse():
    write_ticket_corpus()
    async with run_app("c.csv") as driver:
        await driver.press_keys("f3", *["right"] * 4, "s")
        assert driver.visible_document_indices[:4] == [0, 7, 2, 9]
        await driver.press_keys("s")
        assert driver.visible_document_indices[0] == 15
        await driver.click_text("label ", line_index=4)
        assert get_labels(driver, *driver.visible_document_indices) == [*"a" * 8, *"b" * 7, ""]
        await driver.press_keys("escape")
        assert driver.visible_document_indices == list(range(16))


async def test_class_balance_lists_and_renames_class():
    write_ticket_corpus()
    async with run_app("c.csv") as driver:
        await driver.press_keys("f3", "shift+tab", "G", "enter")
        assert set(get_labels(driver, *driver.visible_document_indices)) == {"b"}
        await driver.press_keys("escape", "r", *"bug", "enter")
        assert driver.workbench.classes == ["a", "bug"]
        assert len(driver.visible_document_indices) == 16


async def test_explanation_from_data_returns_to_data():
    async with run_app() as driver:
        await driver.press_keys("f3", "j", "w")
        assert "8/3375" in driver.text
        await driver.press_keys("escape")
        assert "Class balance" in driver.text
        await driver.press_keys("f2")
        assert "70.07%" in driver.text


async def test_detail_pane_scrolls_long_text_and_zooms():
    Path("c.csv").write_text(f"text,label\n{'word ' * 400}finish,a\nother,b\n")
    async with run_app("c.csv", (80, 24)) as driver:
        await driver.press_keys("f3")
        assert "finish" not in driver.text
        await driver.press_keys("tab", "G")
        assert "finish" in driver.text
        await driver.press_keys("z")
        assert "Class balance" not in driver.text
        await driver.press_keys("escape", "z", "tab")
        assert "Class balance" in driver.text


async def test_bulk_actions_apply_to_selection_in_one_undo_step():
    write_corpus("two pair odd,0", "one single odd,0")
    async with run_app("c.csv", (80, 24)) as driver:
        await driver.press_keys("tab")
        assert "0:0 1:1 2:2" in driver.normalized_text
        await driver.press_keys("/", *"is:w")
        await driver.press_keys("tab", "enter", "A")
        assert "2 marked" in driver.normalized_text
        assert driver.app.session.get_shared_state(ActiveDocument).document_index == 12
        await driver.press_keys("E", "enter", "y")
        assert Path("c-selection.csv").read_text() == "text,label\ntwo pair odd,0\none single odd,0\n"
        assert get_labels(driver, 12, 13) == ["2", "1"]
        assert driver.workbench.dataset.model_labeled_indices.tolist() == [12, 13]
        await driver.press_keys("ctrl+z", "space", "space", "1")
        assert get_labels(driver, 12, 13) == ["1", "1"]
        await driver.press_keys("A", "d", "ctrl+z", "ctrl+z")
        assert get_labels(driver, 12, 13) == ["0", "0"]
        await driver.press_keys("g", "l", "enter")
        assert get_labels(driver, 12, 13) == ["2", "0"]


async def test_search_deselects_hidden_documents():
    write_corpus()
    async with run_app("c.csv") as driver:
        await driver.press_keys("tab", "space", "space", "/", *"label:1", "enter", "d")
        assert get_labels(driver, 0, 1, 4) == ["0", "", "1"]


async def test_labeling_reorders_uncertainty_queue_only_below_visible_page():
    write_corpus(
        *(f"novel {make_unique_words(index)}," for index in range(30)),
        *(f"other {make_unique_words(index)}," for index in range(30, 60)),
    )
    async with run_app("c.csv", (80, 24)) as driver:
        await driver.press_keys("tab", "f")
        initial_order = driver.visible_document_indices
        await driver.press_keys("1")
        updated_order = driver.visible_document_indices
        page_row_count = driver.corpus_pane.table.page_row_count
        queue_order = driver.workbench.current_validation.queue.document_indices.tolist()
        assert updated_order[:page_row_count] == initial_order[:page_row_count]
        assert updated_order[page_row_count:] == [
            index for index in queue_order if index not in initial_order[:page_row_count]
        ]
        assert updated_order[page_row_count:] != initial_order[page_row_count:]


def compute_luminance(color):
    """Return the relative luminance of WCAG 2."""
    channels = np.array(color.triplet) / 255
    linear_channels = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    return linear_channels @ [0.2126, 0.7152, 0.0722]


@pytest.mark.parametrize("theme", ["dark", "light"])
async def test_highlighted_words_have_readable_contrast(theme):
    async with run_app() as driver:
        if theme == "light":
            await driver.run_palette_command("dark and light")
        assert driver.app.theme == theme
        for keys in (["@ClassifierPane"], ["f3", "/", *"shoot", "enter"]):
            await driver.press_keys(*keys)
            styles = [
                segment.style
                for strip in driver.render_strips()
                for segment in strip
                if "shoot" in segment.text
            ]
            assert styles
            for style in styles:
                darker, lighter = sorted(map(compute_luminance, (style.color, style.bgcolor)))
                assert (lighter + 0.05) / (darker + 0.05) >= 4.5
