"""The status bar, the key bar and the metric screens, on a corpus with long class names."""

import random
from pathlib import Path

import pytest

from tests.tui.driver import run_app

CLASS_NAMES = [f"card_payment_not_recognised_in_shop_{index}" for index in range(4)]
TERMINAL_SIZES = [(80, 24), (120, 35)]


@pytest.fixture(autouse=True)
def ticket_corpus():
    rng = random.Random(0)
    lines = ["text,label", f"w0 w1 w2 w3 w4 w5 w6,{CLASS_NAMES[3]}"]
    for class_index, name in enumerate(CLASS_NAMES):
        lines += [
            " ".join(f"w{class_index * 12 + rng.randrange(30)}" for _ in range(6)) + f",{name}"
            for _ in range(60)
        ]
    Path("tickets-of-january.csv").write_text("\n".join(lines))


def run_ticket_app(size=(120, 35), **overrides):
    return run_app("tickets-of-january.csv", size, **overrides)


async def test_status_bar_drops_complete_fields_and_keeps_threshold():
    async with run_ticket_app(threshold=f"{CLASS_NAMES[0]}=0.29") as driver:
        for width in (70, 80, 100, 120, 220):
            await driver.resize_terminal(width, 30)
            status_fields = driver.text.split("\n")[1].strip().split("  ")[0]
            assert "threshold" in status_fields and "0.29" in status_fields and "…" not in status_fields
            assert width < 80 or "α ◂ 1 ▸" in status_fields
        assert f"threshold {CLASS_NAMES[0]}=0.29" in status_fields and "241 documents" in status_fields


@pytest.mark.parametrize("size", TERMINAL_SIZES)
async def test_cursor_row_shows_untruncated_label_and_prediction(size):
    async with run_ticket_app(size) as driver:
        await driver.press_keys("f3", "tab", "z")
        assert (
            f"label {CLASS_NAMES[3]}" in driver.normalized_text
            and f"prediction {CLASS_NAMES[0]}" in driver.normalized_text
        )
        await driver.press_keys("escape", "down", "tab", "z")
        assert f"label {CLASS_NAMES[0]}" in driver.normalized_text


@pytest.mark.parametrize("keys", [["ctrl+r"], ["@CorpusPane", "w"]], ids=" ".join)
async def test_save_key_works_on_every_screen(keys):
    async with run_app("example:sentiment") as driver:
        await driver.press_keys(*keys)
        screen = driver.app.screen
        await driver.press_keys("@save")
        assert "Saved sentiment.NB" in driver.notification_text
        assert driver.app.screen is screen
