"""Opening and leaving a screen or a dialog changes neither the model nor the unsaved state."""

from pathlib import Path

import pytest

from nbtui.model.nbfile.writer import serialize_classifier
from nbtui.tui.main_screen import MainScreen
from tests.assignments import ASSIGNMENT
from tests.tui.driver import run_app


def get_palette_keys(query):
    return ["ctrl+p", *query, "enter"]


# The keys that open each screen class from the main screen.
OPENING_KEYS = {
    "MainScreen": ["ctrl+g", *["tab"] * 6],
    "ClassForm": ["ctrl+g", "a"],
    "ThresholdForm": [*get_palette_keys("choose a threshold"), "p"],
    "DeclaredForm": ["ctrl+r", "f", "m", "p"],
    "PrecisionTargetForm": ["f6", "p", "enter"],
    "AnswerCheckDialog": ["@CorpusPane", "w", "h"],
    "SettingsForm": ["ctrl+t"],
    "DocumentForm": ["@CorpusPane", "e"],
    "LabelPicker": ["@CorpusPane", "l"],
    "PathPicker": ["ctrl+o"],
    "ReadOptionsForm": [*get_palette_keys("choosing its columns"), "enter"],
    "NotesDialog": get_palette_keys("show the notes"),
    "CommandPalette": ["ctrl+p"],
    "ExportDialog": get_palette_keys("export a solution"),
    "HelpDialog": ["f1"],
}


def get_state(driver):
    workbench = driver.workbench
    status_line = driver.normalized_text.split("\n")[:2]  # the accuracy and the modified flag
    return workbench.settings, workbench.revision, serialize_classifier(workbench.classifier), status_line


async def close_views(driver):
    for _ in driver.app.screen_stack[2:]:
        await driver.press_keys("escape")
    assert isinstance(driver.app.screen, MainScreen)


async def test_label_tab_leaves_default_model_unchanged():
    async with run_app() as driver:
        initial_state = get_state(driver)
        await driver.press_keys("ctrl+g", *["tab"] * 6, "f2")
        assert get_state(driver) == initial_state
        assert "70.07%" in driver.normalized_text


@pytest.mark.parametrize("settings", [{}, {"variant": "bernoulli"}, {"variant": "fitted", "subwords": True}])
async def test_every_view_leaves_model_unchanged(settings):
    rows = (
        f"w{index % 3}x w{index % 7}y v{index % 5}z u{index},{'abc'[index % 3] if index < 60 else ''}\n"
        for index in range(75)
    )
    Path("corpus.csv").write_text("text,label\n" + "".join(rows))
    async with run_app("corpus.csv", **settings) as driver:
        await driver.press_keys(*"w1x v1z", "@save")
        initial_state = get_state(driver)
        subword_views = (
            {"SubwordDialog": ["@CorpusPane", "w", "enter", "enter"]} if "subwords" in settings else {}
        )
        for screen_name, keys in (OPENING_KEYS | subword_views).items():
            await driver.press_keys(*keys)
            assert type(driver.app.screen).__name__ == screen_name, driver.text
            await close_views(driver)
            assert get_state(driver) == initial_state, screen_name
        await driver.paste_text(ASSIGNMENT)
        await close_views(driver)
        assert get_state(driver) == initial_state
