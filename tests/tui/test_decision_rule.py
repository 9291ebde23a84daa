"""Priors, thresholds, calibration, and predicting another file in the app."""

import random
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

from nbtui.model.nbfile.reader import load_classifier
from nbtui.workbench.edits import make_rename_class_change, make_settings_change
from tests.tui.driver import run_app


@pytest.fixture(autouse=True)
def ticket_corpus():
    rng = random.Random(0)
    lines = ["text,label"]
    for label, first_word_index, document_count in (("bill", 0, 120), ("bug", 12, 80), ("spam", 24, 40)):
        for _ in range(document_count):
            lines.append(" ".join(f"w{first_word_index + rng.randrange(50)}" for _ in range(6)) + f",{label}")
    Path("tickets.csv").write_text("\n".join(lines))


async def test_threshold_rejects_unknown_class_and_follows_rename_and_merge():
    async with run_app("tickets.csv", (80, 24), priors="spam=0.1") as driver:
        workbench = driver.workbench
        await driver.press_keys("@LikelihoodPane")
        assert "1/10" in driver.text
        await driver.run_palette_command("set threshold")
        await driver.press_keys(*"junk=0.4", "enter")
        assert "which is not a class" in driver.text and "apply" in driver.text
        await driver.press_keys("home", *["delete"] * 4, *"spam", "enter")
        workbench.apply_change(
            make_rename_class_change(workbench.documents, "spam", "junk", workbench.settings)
        )
        assert workbench.settings.threshold == (("junk", 0.4),)
        assert workbench.settings.priors == (("junk", "0.1"),)
        workbench.apply_change(
            make_rename_class_change(workbench.documents, "junk", "bug", workbench.settings)
        )
        assert workbench.settings.threshold == (("bug", 0.4),)
        assert workbench.settings.priors == (("bug", "0.46"),)


async def test_standalone_model_keeps_calibration_or_reports_its_loss():
    async with run_app("tickets.csv") as driver:
        await driver.press_keys("@save")
        model_path = driver.workbench.model_path
    Path("tickets.csv").unlink()
    async with run_app(model_path) as driver:
        driver.workbench.apply_change(
            make_settings_change(replace(driver.workbench.settings, priors="uniform"))
        )
        await driver.press_keys("@save")
        assert load_classifier(model_path).calibration and "lost" not in driver.notification_text
        await driver.press_keys("@LikelihoodPane", "+", "@save")
        assert "The calibration is lost" in driver.notification_text


async def test_another_file_can_be_predicted():
    Path("march.csv").write_text("text,label\nw0 w1 w2,bill\nw70 w71 w72,bill\nw69 w70 w73,spam\n")
    async with run_app("tickets.csv", (80, 24)) as driver:
        await driver.run_palette_command("predictions for another")
        await driver.press_keys(*"march.csv", "enter", "enter")
        assert pl.read_csv("march-predicted.csv")["predicted"].to_list() == ["bill", "spam", "spam"]
