"""How the panes follow the active document: the typed text, or the row under the cursor."""

from pathlib import Path

import pytest
from rich.color import Color

from nbtui.tui.tabs.explore.active_document import ActiveDocument
from nbtui.tui.tabs.explore.classifier import ClassifierPane
from nbtui.tui.tabs.explore.counts import CountsPane
from nbtui.tui.tabs.explore.likelihood import LikelihoodPane
from tests.support import make_unique_words
from tests.tui.driver import run_app


def get_pane_strips(driver, pane_type):
    """Return the rendered lines of the pane of type `pane_type`."""
    region = driver.app.screen.query_one(pane_type).content_region
    strips = driver.render_strips()[region.y : region.bottom]
    return [strip.crop(region.x, region.right) for strip in strips]


def get_pane_rows(driver, pane_type):
    return [line.text.strip("▏▌▐▸◂ ").split() for line in get_pane_strips(driver, pane_type)]


def find_text_style(driver, pane_type, text):
    return next(
        segment.style
        for line in get_pane_strips(driver, pane_type)
        for segment in line
        if text in segment.text
    )


def get_class_color(driver, label):
    return Color.parse(driver.app.session.palette.get_color(label)).triplet


async def test_term_highlights_use_color_of_favored_class():
    async with run_app() as driver:
        for pane_type in (ClassifierPane, CountsPane, LikelihoodPane):
            assert find_text_style(driver, pane_type, "shoot").color.triplet == get_class_color(
                driver, "action"
            )
            assert find_text_style(driver, pane_type, "couple").color.triplet == get_class_color(
                driver, "comedy"
            )
        background_color = find_text_style(driver, LikelihoodPane, "prior").bgcolor.triplet

        def compute_color_distance(first_color, second_color):
            return sum(abs(a - b) for a, b in zip(first_color, second_color, strict=True))

        shoot_action, shoot_comedy, couple_action = (
            find_text_style(driver, LikelihoodPane, cell).bgcolor.triplet for cell in ("5/18", "1/16", "1/18")
        )
        assert compute_color_distance(shoot_action, background_color) > 3 * compute_color_distance(
            shoot_comedy, background_color
        )
        action_color = get_class_color(driver, "action")
        assert compute_color_distance(shoot_action, action_color) < compute_color_distance(
            couple_action, action_color
        )
        assert find_text_style(driver, CountsPane, "tokens").underline
        assert not find_text_style(driver, CountsPane, "furious").underline


async def test_cursor_document_is_held_out_and_typed_text_is_restored():
    async with run_app() as driver:
        await driver.press_keys("tab", "j")
        # Without document 2, action has 2 of 4 documents and 8 tokens: 2/4 × 2/15 × 2/15 × 4/15.
        for expected in ("#2 action · held out", "shoot (3+1)/(8+1·7) = 4/15", "8/3375", "90.66%"):
            assert expected in driver.normalized_text
        for expected in (
            "tokens 8 9 17",
            "prior 2/4 .5000 2/4 .5000",
            "without #2 · V = 7",
            "without #2 · α = 1",
        ):
            assert expected in driver.normalized_text
        assert find_text_style(driver, ClassifierPane, "furious").color.triplet == get_class_color(
            driver, "action"
        )
        await driver.run_palette_command("Copy the prediction")
        assert driver.app.clipboard == "action (posterior 90.66%)"
        await driver.press_keys("j")
        for pane_type in (CountsPane, LikelihoodPane):
            assert get_pane_rows(driver, pane_type)[0][1:3] == ["action", "comedy"]
            assert get_pane_rows(driver, pane_type)[2][0] == "couple"
        await driver.press_keys("k", "tab", "w")
        assert "8/3375" in driver.normalized_text
        assert "action fast, furious, shoot" not in driver.normalized_text  # It is not listed as influential.
        await driver.press_keys("+", "c")
        assert "shoot (3+2)/(8+2·7) = 5/22" in driver.normalized_text
        assert driver.app.clipboard == "action (posterior 81.08%)"
        await driver.press_keys("-", "C")
        assert "\n* P(shoot | action) = (3+1)/(8+1·7) = 4/15" in driver.app.clipboard
        await driver.press_keys(*"vvvv")
        assert "in the training set · held out: " in driver.normalized_text
        assert "Influential documents" not in driver.normalized_text
        await driver.press_keys("v", "escape", "escape")
        assert "70.07%" in driver.normalized_text


async def test_term_table_toggles_full_vocabulary_and_keeps_explicit_sort():
    def get_visible_terms():
        return [row[0] for row in get_pane_rows(driver, CountsPane)[2:9]]

    async with run_app() as driver:
        assert get_visible_terms() == ["shoot", "couple", "fast", "fly", "fun", "love", "furious"]
        await driver.press_keys("tab", "tab", "f")
        assert get_visible_terms() == ["fun", "shoot", "fast", "love", "couple", "fly", "furious"]
        await driver.press_keys("f", "left", "s", "escape", *"love")
        assert get_visible_terms() == sorted(get_visible_terms())
        # The first letter replaced the sample text.
        assert driver.app.session.get_shared_state(ActiveDocument).typed_text == "love"


async def test_panes_show_top_two_of_many_classes():
    rows = [
        f"my card {word} {make_unique_words(index)},pending_card_payment_{word}"
        for word in ("late", "lost")
        for index in range(30)
    ]
    rows += [
        f"card card card thing{class_index} {make_unique_words(100 + 3 * class_index + index)},"
        f"class{class_index:02}"
        for class_index in range(20)
        for index in range(3)
    ]
    Path("many.csv").write_text("text,label\n" + "\n".join(rows))
    async with run_app("many.csv", size=(120, 30)) as driver:
        await driver.press_keys(*"my card lost")
        for pane_type in (CountsPane, LikelihoodPane):
            header, _, first_row, *_ = get_pane_rows(driver, pane_type)
            assert [name[-4:] for name in header[1:3]] == ["lost", "late"]
            assert first_row[0] == "lost"
        assert "confidence" in driver.normalized_text
        assert "20 other classes" in driver.normalized_text
        colors = driver.app.session.colors
        for pane_type in (CountsPane, LikelihoodPane, ClassifierPane):
            assert find_text_style(driver, pane_type, "_lost").color.triplet.hex == colors.predicted
            assert find_text_style(driver, pane_type, "_late").color.triplet.hex == colors.runner_up


async def test_large_paste_is_fully_classified_but_partly_rendered():
    async with run_app() as driver:
        text_input = driver.app.screen.query_one(ClassifierPane).text_input
        active_document = driver.app.session.get_shared_state(ActiveDocument)
        text = "couple " * 9_000 + "shoot " * 200
        await driver.paste_text(text)
        await driver.press_keys("x", "backspace", "y")
        assert active_document.analyzed_text.text == text_input.value == text + "y"
        assert len(text_input.text) < 2_000
        assert "Prediction: comedy" in driver.normalized_text
        text_input.move_cursor((0, 0))
        assert len(text_input.text) > 20_000
        assert text_input.value == text + "y"
        text_input.select_all()
        await driver.press_keys("z")
        assert text_input.value == "z"


@pytest.mark.parametrize("size", [(80, 24), (120, 35)])
async def test_only_labeled_document_has_no_prediction(size):
    async with run_app(size=size) as driver:
        await driver.press_keys("ctrl+n", "a", *"oak", "enter", *"tree", "enter")
        assert "#1 tree · in the training set" in driver.normalized_text
        await driver.press_keys("escape", "escape")
        assert "A held-out prediction needs another document" in driver.normalized_text
