"""Random keys, clicks and resizes on unusual corpora. The app must not crash, and must match retraining."""

import csv
import os
import random
from pathlib import Path

import pytest

from nbtui.tui.app import NbtuiApp
from nbtui.tui.keymap import KEY_MEANINGS
from nbtui.tui.main_screen import TABS, MainScreen
from tests.support import build_canonical_counts, compute_scores_by_class, make_unique_words
from tests.tui.driver import run_app
from tests.workbench.support import get_workbench_rows, train_from_scratch

# No slash or dot is ever typed, so every path that a dialog gets stays inside the test's directory.
MAPPED_KEYS = [key for keys in KEY_MEANINGS for key in keys.split(",")]
COMMON_KEYS = [*["enter"] * 4, *["escape"] * 2, *["tab"] * 3, "down", "down", "right", "backspace"]
PASTED_TEXTS = ["[/b] \x1b[31m", "two\rlines", "שלום 🙂‍↔️", "\x00\x85\u2028", "not good"]
TERMINAL_SIZES = [(80, 24), (120, 35), (200, 50), (40, 12), (100, 28), (12, 5)]
CORPORA = {
    "empty": [],
    "one class": [(f"only this {index}", "one") for index in range(4)],
    "200 classes": [
        (f"word{index} shared text {index % 7} {suffix}", f"class {index}")
        for index in range(200)
        for suffix in "ab"
    ],
    "right to left": [("مرحبا بالعالم \u202e", "سلام"), ("שלום עולם", "עברית")] * 2,
    "emoji": [("👍🏽 👨‍👩‍👧 好吃", "🙂"), ("👎 ❤️ 难吃 !", "🙁"), ("🇫🇷 x y", "")] * 2,
    "markup and escapes": [
        ("[/b] [link=x] \x1b]0;t\x07 a\nb", "[red]"),
        ("\x1b[2J \x9b {x} $y", "[/]\x1b[0m"),
    ]
    * 2,
    "1 MB document": [
        ("lorem ipsum dolor 123 " * 48_000, "long"),
        ("short one", "short"),
        ("short two", "short"),
    ],
    "large enough to evaluate": [
        (f"w{index % 11} v{index % 5} {make_unique_words(index)}", "abc"[index % 3]) for index in range(350)
    ],
}
INITIAL_SETTINGS = [{}, {"subwords": True}, {"variant": "fitted", "subwords": True}]
ROUND_COUNT = int(os.environ.get("NBTUI_STRESS_ROUNDS", "1"))

TICKETS = [
    (f"w{index % 3} w{index % 7} v{index % 5} {make_unique_words(index)}", "abc"[index % 3])
    for index in range(60)
]
MANY_CLASS_NAMES = ["a", "b", *(f"a [b]long name of the class number {index}" for index in range(28))]
TAG_CELLS = ["a", "a; [b]long name", "(none)", "", "[b]long name; c; a", "c"]
TAGGED_ROWS = [("text", "tags"), *((text, TAG_CELLS[index % 6]) for index, (text, _) in enumerate(TICKETS))]
SCENARIOS = {
    "unlabelled": ([("text", "label"), *((text, "") for text, _ in TICKETS)], {}),
    "fitted": ([("text", "label"), *TICKETS], {"variant": "fitted"}),
    "many classes": (
        [
            ("text", "label"),
            *(
                (f"w{index % 30} v{index % 7} {make_unique_words(index)}", MANY_CLASS_NAMES[index % 30])
                for index in range(120)
            ),
        ],
        {},
    ),
    "multi-label": (TAGGED_ROWS, {"multi_label": True, "variant": "multinomial"}),
    "multi-label fitted": (TAGGED_ROWS, {"multi_label": True}),
    "word table": (
        [("word", "a", "b"), ("dear", 8, 2), ("friend", 5, 1), ("lunch", 3, 0), ("money", 1, 4)],
        {},
    ),
}
PASTED_TABLE = "text\tlabel\nw1 fun\ta\nw2 [/b] dull\tb\nw1 w2\t?\n"
# The keys that open each dialog of the frame, by its class name.
DIALOG_KEYS = {
    "HelpDialog": ["f1"],
    "SettingsForm": ["ctrl+t"],
    "PathPicker": ["ctrl+o"],
    "CommandPalette": ["ctrl+p"],
    "ExportDialog": ["ctrl+p", *"export a solution", "enter"],
    "NotesDialog": ["ctrl+p", *"show the notes", "enter"],
    "ReadOptionsForm": ["ctrl+p", *"choosing its columns", "enter", "enter"],
    "PasteDialog": [],
}


@pytest.fixture
def frame_skipping():
    """Override the fixture of conftest.py, so that every intermediate frame is rendered."""


@pytest.fixture(autouse=True)
def disable_quit(monkeypatch):
    monkeypatch.setattr(NbtuiApp, "action_quit", lambda _: None)  # Random keys and the palette can quit.


def write_csv(name, rows):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


async def send_random_mouse_events(driver, rng):
    def choose_offset():
        return rng.randrange(driver.app.size.width), rng.randrange(driver.app.size.height)

    await driver.scroll_down_at(*choose_offset())
    await driver.pilot.click(offset=choose_offset(), times=rng.choice([1, 2]))
    await driver.wait_until_idle()


def check_invariants(driver):
    assert not {"\x1b", "\x00", "\x9b", "\u202e"} & set(driver.text)
    workbench = driver.workbench
    if not workbench.standalone_classifier:
        retrained = train_from_scratch(workbench)
        text = "shared text w1 one"
        assert build_canonical_counts(workbench.classifier) == build_canonical_counts(retrained)
        assert compute_scores_by_class(workbench.classifier, text) == pytest.approx(
            compute_scores_by_class(retrained, text)
        )


def get_tab_keys(tab):
    """Return the keys of the actions in `tab`, one for each action, and the common keys."""
    owner_types = (tab.tab_type, *tab.tab_type.ACTION_OWNERS)
    actions = (action for owner_type in owner_types for action in owner_type.iter_actions() if action.keys)
    return [*sorted({action.keys.split(",")[0] for action in actions}), *COMMON_KEYS]


async def close_dialogs(driver):
    for _ in range(10):
        if isinstance(driver.app.screen, MainScreen):
            return
        await driver.press_keys("escape")
    raise AssertionError(f"Escape did not return to the main screen:\n{driver.text}")


async def show_tab(driver, tab):
    await close_dialogs(driver)
    await driver.press_keys(tab.keys.split(",")[0])
    assert isinstance(driver.app.screen_stack[1].active_tab, tab.tab_type), driver.text


@pytest.mark.parametrize("seed", range(ROUND_COUNT))
@pytest.mark.parametrize("corpus_name", CORPORA)
async def test_random_input_in_every_tab_preserves_invariants(corpus_name, seed):
    rng = random.Random(f"{corpus_name} {seed}")
    write_csv("c.csv", [("text", "label"), *CORPORA[corpus_name]])
    settings = INITIAL_SETTINGS[(list(CORPORA).index(corpus_name) + seed) % len(INITIAL_SETTINGS)]
    async with run_app("c.csv", **settings) as driver:
        for tab in rng.sample(TABS, len(TABS)):
            await show_tab(driver, tab)
            driver.send_keys(*rng.choices(get_tab_keys(tab), k=12))
            driver.send_keys(*rng.choices([*MAPPED_KEYS, *COMMON_KEYS * 4, *"[é好"], k=10))
            await driver.paste_text(rng.choice(PASTED_TEXTS))
            await send_random_mouse_events(driver, rng)
            await driver.resize_terminal(*rng.choice(TERMINAL_SIZES))
            check_invariants(driver)
        assert driver.app.is_running


@pytest.mark.parametrize("seed", range(ROUND_COUNT))
@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_undo_reverts_random_input_in_every_tab(scenario, seed):
    rng = random.Random(f"{scenario} {seed}")
    rows, settings = SCENARIOS[scenario]
    write_csv("c.csv", rows)
    async with run_app("c.csv", **settings) as driver:
        workbench = driver.workbench
        initial_rows = get_workbench_rows(workbench)
        initial_settings = workbench.settings
        for tab in TABS:
            await show_tab(driver, tab)
            await driver.resize_terminal(*rng.choice(TERMINAL_SIZES))
            await driver.press_keys(*rng.choices(get_tab_keys(tab), k=20))
            check_invariants(driver)
        await close_dialogs(driver)
        await driver.press_keys("f2")
        while workbench.history.peek_change(undoing=True):
            await driver.press_keys("ctrl+z")
        assert get_workbench_rows(workbench) == initial_rows
        assert workbench.settings == initial_settings


@pytest.mark.parametrize("seed", range(ROUND_COUNT))
async def test_random_input_in_every_dialog_preserves_invariants(seed):
    rng = random.Random(seed)
    write_csv("c.csv", [("text", "label"), *CORPORA["markup and escapes"]])
    for dialog_name, keys in DIALOG_KEYS.items():
        async with run_app("c.csv") as driver:
            await (driver.press_keys(*keys) if keys else driver.paste_text(PASTED_TABLE * 2))
            assert type(driver.app.screen).__name__ == dialog_name, driver.text
            await driver.resize_terminal(*rng.choice(TERMINAL_SIZES))
            await driver.press_keys(
                *rng.choices([*"ar1[ ", "tab", "up", "down", "left", "right", "backspace"], k=8)
            )
            await driver.paste_text(rng.choice(PASTED_TEXTS))
            await send_random_mouse_events(driver, rng)
            check_invariants(driver)
