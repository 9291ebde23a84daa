"""The linear SVM, subwords and the tuning dialog in the app."""

import threading
from contextlib import contextmanager

import pytest

from nbtui.core import limits
from nbtui.report.highlighting import UNKNOWN_TERM_STYLE, get_term_style
from nbtui.training import learners
from nbtui.training.linear_svm import fit_linear_svm
from nbtui.tui.tabs.explore.active_document import ActiveDocument
from tests.tui.driver import run_app


@contextmanager
def block_svm_fits(monkeypatch):
    """Block every call of `fit_linear_svm` until the context exits or the fit is cancelled."""
    released = threading.Event()

    def fit_after_release(classifier, matrix, targets, progress, **options):
        assert threading.current_thread() is not threading.main_thread()
        while not released.wait(0.005):
            progress("Blocked", None)
        return fit_linear_svm(classifier, matrix, targets, progress, **options)

    monkeypatch.setattr(learners, "fit_linear_svm", fit_after_release)
    try:
        yield
    finally:
        released.set()


async def test_linear_svm_shows_coefficients_and_validation_method():
    async with run_app() as driver:
        await driver.press_keys("tab", "tab", *"vvvv")
        classifier = driver.workbench.classifier
        (weight,) = classifier.model.get_coefficients(classifier.vectorizer.find_term_ids(["shoot"]))[0]
        for expected in (
            "Weights",
            f"bias {classifier.model.intercepts[0]:+.2f}",
            f"{weight:+.2f} 0",
            "5-fold accuracy",
        ):
            assert expected in driver.normalized_text
        await driver.press_keys("v")
        assert "Likelihood" in driver.normalized_text
        assert "leave-one-out" in driver.normalized_text


async def test_keys_are_processed_during_background_refit(monkeypatch):
    async with run_app(variant="fitted") as driver:
        with block_svm_fits(monkeypatch):
            driver.send_keys("tab", "d", "d", "escape", "ctrl+u", *"fun", "enter")
            await driver.wait_until(lambda: "Explanation" in driver.text and "stale weights" in driver.text)
            assert driver.workbench.classifier.statistics.document_count == 3
            stale_lines = driver.text.split("\n")[1:]
        await driver.wait_until_idle()
        assert "stale" not in driver.text
        assert driver.text.split("\n")[1:] != stale_lines
        assert "Influential documents" not in driver.normalized_text


async def test_variant_key_skips_running_fit(monkeypatch):
    async with run_app(variant="complement") as driver:
        with block_svm_fits(monkeypatch):
            driver.send_keys("tab", "v")
            await driver.wait_until(lambda: "v skip" in driver.text)
            await driver.press_keys("v")
            assert driver.workbench.settings.variant == "multinomial"


async def test_edit_beyond_training_limit_is_reported_and_can_be_undone(monkeypatch):
    async with run_app(variant="fitted") as driver:
        monkeypatch.setattr(limits, "MAX_DOCUMENT_TERM_PAIRS", 18)
        await driver.press_keys("tab", "a", *"one two three", "enter", "enter")
        assert "learned in memory" in driver.notification_text
        await driver.press_keys("ctrl+z")
        assert "stale" not in driver.text


@pytest.mark.parametrize("variant", ["multinomial", "fitted"])
async def test_unknown_word_contributes_through_subwords(variant):
    async with run_app(variant=variant, subwords=True) as driver:
        await driver.press_keys("ctrl+u", *"shooting zzz")
        session = driver.app.session
        analyzed_text = session.get_shared_state(ActiveDocument).analyzed_text
        styles = {word: get_term_style(analyzed_text, word, session.palette) for word in analyzed_text.terms}
        assert styles["zzz"] == UNKNOWN_TERM_STYLE
        assert driver.app.session.palette.get_color("action") in styles["shooting"]
        await driver.press_keys("enter", "enter", "enter")
        assert "The parts of “shooting”" in driver.normalized_text
        assert "‹sho…" in driver.normalized_text


@pytest.mark.parametrize("variant", ["multinomial", "fitted"])
async def test_subword_row_lists_its_documents(variant):
    async with run_app(variant=variant, subwords=True) as driver:
        await driver.press_keys("tab", "tab", "slash", *"‹fu…", "enter", "enter")
        assert "with the subword “‹fu…” · 4 documents" in driver.normalized_text
