"""The Tune tab: its leaderboard and choice against the command's, and applying a row."""

import re
import threading
from pathlib import Path

import pytest

from nbtui.evaluation.trials import TrialRunner
from nbtui.tui.tabs.tune.tab import TuneTab
from tests.support import make_unique_words, run_cli_json
from tests.tui.driver import run_app


@pytest.fixture
def corpus_path():
    rows = (
        f"w{index % 11} v{index % 7} c{index % 3 == 0 or index % 20 == 1} {make_unique_words(index)},"
        f"{'ab'[index % 3 == 0]}\n"
        for index in range(120)
    )
    Path("c.csv").write_text("text,label\n" + "".join(rows))
    return Path("c.csv")


def get_tab(driver):
    return driver.app.screen.query_one(TuneTab)


async def test_tune_tab_matches_tune_command_and_applies_its_choice():
    (expected,) = run_cli_json("tune", "example:sentiment", "-o", "tuned.NB")
    async with run_app("example:sentiment", (200, 50)) as driver:
        await driver.press_keys("f6")
        top_accuracy = expected["leaderboard"][0]["accuracy"]
        assert f"highest accuracy ({top_accuracy:.1%}) of the {expected['tried']} settings" in driver.text
        assert f"{expected['held_out']['accuracy']:.1%}" in driver.text
        best_nb_accuracy = max(
            trial.primary_score
            for trial in get_tab(driver).state.trials
            if trial.settings.variant == "bernoulli"
        )
        assert re.search(rf"bernoulli NB +[━╸·]+ +{best_nb_accuracy:.1%}", driver.text)
        assert not driver.workbench.revision
        await driver.press_keys("enter")
        assert driver.workbench.settings.to_dict() == expected["settings"]
        assert "1 ◆●" in driver.text
        assert "have changed" not in driver.text
        await driver.press_keys("+")
        assert "have changed" in driver.text


async def test_leaderboard_fills_during_search_and_survives_cancellation(corpus_path, monkeypatch):
    release = threading.Event()
    add_trial = TrialRunner._add_trial

    def add_trial_and_block(runner, trial):
        add_trial(runner, trial)
        if len(runner.completed_trials) == 5:
            release.wait(60)

    monkeypatch.setattr(TrialRunner, "_add_trial", add_trial_and_block)
    async with run_app(corpus_path, (80, 24)) as driver:
        driver.send_keys("f6")
        await driver.wait_until(lambda: "5 trials" in driver.text)
        assert "Best so far" in driver.text
        await driver.press_keys("escape")
        release.set()
        assert "was cancelled" in driver.text
        await driver.press_keys("down", "enter")
        assert driver.workbench.settings == get_tab(driver).state.leaderboard[1].settings
        assert driver.workbench.revision == 1


async def test_other_metric_and_any_row_can_be_applied_by_mouse(corpus_path):
    async with run_app(corpus_path, (80, 24)) as driver:
        await driver.press_keys("f6")
        await driver.click_text("macro F1", 2)
        report = get_tab(driver).state.report
        assert report.objective.metric == "macro-f1"
        await driver.click_text(" 3 ", driver.find_text("features")[1] + 3, times=2)
        assert driver.workbench.settings == report.leaderboard[2].settings
        await driver.press_keys("m")
        await driver.press_keys("m")
        assert get_tab(driver).state.report is report


async def test_precision_target_applies_threshold_of_tune_command(corpus_path):
    (expected,) = run_cli_json("tune", corpus_path, "--precision", "b=0.7", "-o", "tuned.NB")
    async with run_app(corpus_path) as driver:
        await driver.press_keys("f6", "p", "b", "enter", *"70%", "enter")
        assert "Precision 70% on b" in driver.text
        assert f"Threshold {expected['precision']['threshold']:g}" in driver.text
        await driver.press_keys("enter")
        assert driver.workbench.settings.to_dict() == expected["settings"]


async def test_small_corpus_gets_leave_one_out_leaderboard_without_choice():
    async with run_app(size=(80, 24)) as driver:
        await driver.press_keys("f6")
        assert "needs at least 20" in driver.text
        assert "1 ● multinomial NB 1 words 7 100.0%" in driver.normalized_text
        await driver.press_keys("G", "enter")
        assert driver.workbench.validation.accuracy == get_tab(driver).state.leaderboard[-1].accuracy
