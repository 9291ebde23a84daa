"""The tab bar, the key map, the events, the colours, the help, the command palette and the export dialog."""

import re
from pathlib import Path

import pytest
from textual.color import Color

import nbtui.tui
from nbtui.tui.app import NbtuiApp
from nbtui.tui.dialogs.command_palette import navigate_to_owner
from nbtui.tui.dialogs.help_content import get_action_owner_types
from nbtui.tui.dialogs.search import compute_match_rank
from nbtui.tui.events import EventBus, StatusMessagePosted, ViewInvalidated
from nbtui.tui.keymap import KEY_MEANINGS
from nbtui.tui.main_screen import TABS, MainScreen
from nbtui.tui.theme import DARK_COLORS, LIGHT_COLORS
from nbtui.tui.widgets.canvas import LiveLines
from tests.tui.driver import run_app

MIN_CONTRAST_RATIO = 4.5  # WCAG level AA
TEXT_ROLES = (
    "predicted",
    "runner_up",
    "true_class",
    "other_class",
    "incorrect",
    "warning",
    "accent",
    "muted",
)


def get_active_title(driver):
    return driver.app.screen.active_tab.TITLE


def compute_contrast_ratio(first_color, second_color):
    def compute_luminance(color):
        red, green, blue = (
            value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4
            for value in Color.parse(color).normalized
        )
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue

    darker, lighter = sorted(map(compute_luminance, (first_color, second_color)))
    return (lighter + 0.05) / (darker + 0.05)


async def test_tabs_open_by_key_from_text_input_and_by_click():
    async with run_app(size=(80, 24)) as driver:
        for tab in TABS:
            for key in tab.keys.split(",")[:2]:
                await driver.press_keys("@ClassifierPane", key)
                assert get_active_title(driver) == tab.tab_type.TITLE
        for tab in reversed(TABS):
            await driver.click_text(tab.tab_type.TITLE, line_index=0)
            assert get_active_title(driver) == tab.tab_type.TITLE
        assert "70.07%" in driver.text
        assert not driver.workbench.is_modified


async def test_tab_bar_shows_keys_that_vs_code_forwards(monkeypatch):
    monkeypatch.setenv("TERM_PROGRAM", "vscode")
    async with run_app() as driver:
        assert "F2 Explore ^d Data F4 Label ^r Evaluate F10 Tune" in driver.normalized_text


def test_actions_use_only_mapped_keys_and_leave_global_keys_to_frame():
    mapped_keys = [key for keys in KEY_MEANINGS for key in keys.split(",")]
    assert len(mapped_keys) == len(set(mapped_keys))
    keys_by_owner = {
        owner_type: {key for action in owner_type.ACTIONS for key in action.keys.split(",") if key}
        for owner_type in get_action_owner_types(NbtuiApp)
    }
    for owner_type, keys in keys_by_owner.items():
        assert keys <= set(mapped_keys), owner_type
    global_keys = (keys_by_owner.pop(MainScreen) | keys_by_owner.pop(NbtuiApp)) - {"tab", "shift+tab"}
    for owner_type, keys in keys_by_owner.items():
        assert not keys & global_keys, owner_type


def test_only_textual_compat_imports_private_textual_modules():
    paths = Path(nbtui.tui.__file__).parent.rglob("*.py")
    importing_names = [
        path.name
        for path in paths
        if re.search(r"textual[\w.]*(\.| import )_", path.read_text(encoding="utf-8"))
    ]
    assert importing_names == ["textual_compat.py"]


def test_event_bus_calls_handlers_of_event_type_in_order():
    bus = EventBus()
    calls = []
    bus.subscribe(StatusMessagePosted, lambda event: calls.append(event.text))
    bus.watch(lambda: calls.append("first"), StatusMessagePosted, is_first=True)
    bus.watch(lambda: calls.append("other type"), ViewInvalidated)
    bus.publish(StatusMessagePosted("text"))
    assert calls == ["first", "text"]


async def test_subscription_ends_when_owner_is_removed():
    async with run_app() as driver:
        bus = driver.app.session.events
        owner = LiveLines(lambda _: [])
        received_texts = []
        bus.subscribe(StatusMessagePosted, lambda event: received_texts.append(event.text), owner=owner)
        await driver.app.screen.mount(owner)
        bus.publish(StatusMessagePosted("mounted"))
        await owner.remove()
        bus.publish(StatusMessagePosted("removed"))
        assert received_texts == ["mounted"]


@pytest.mark.parametrize("colors", [DARK_COLORS, LIGHT_COLORS], ids=["dark", "light"])
@pytest.mark.parametrize("role", TEXT_ROLES)
def test_color_roles_are_readable_as_text_and_as_tints(colors, role):
    color = getattr(colors, role)
    for background in (colors.background, colors.surface):
        assert compute_contrast_ratio(color, background) >= MIN_CONTRAST_RATIO
    assert compute_contrast_ratio(colors.foreground, colors.blend(color, 1)) >= MIN_CONTRAST_RATIO


async def test_help_defines_terms_and_filters_keys():
    async with run_app(size=(80, 24)) as driver:
        await driver.press_keys("f1")
        for query, expected in {
            "prior": "prior P(class)",
            "likelihood": "likelihood P(word | class)",
            "posterior": "posterior P(class | text)",
            "smoothing": "smoothing Adding α",
            "Laplace": "smoothing Adding α",
            "calibration": "calibration Rescaling",
            "exit": "ctrl+q F12 q Quit",
        }.items():
            await driver.press_keys("ctrl+u", *query)
            assert expected in driver.normalized_text
        assert "Glossary" not in driver.text


def test_compute_match_rank_prefers_own_words_to_synonyms():
    text = "Raise the smoothing α"
    queries = ("raise", "the smooth", "α raise", "more", "Laplace", "moothing")
    assert [compute_match_rank(query, text, "more") for query in queries] == [0, 1, 2, 3, 4, None]


async def test_palette_finds_commands_by_synonym():
    async with run_app() as driver:
        await driver.press_keys("ctrl+p")
        for query, expected in {
            "Laplace": "smoothing",
            "stop words": "stop word",
            "stopwords": "stop word",
            "cross-validation": "cross-validat",
            "k-fold": "folds",
            "explain": "expla",
            "duplicates": "duplicates",
            "mislabeled": "label errors",
            "bigrams": "n-grams",
            "dark": "theme",
        }.items():
            best_name, _ = driver.app.screen.filter_choices(query)[0]
            assert expected in best_name.lower(), query


async def test_palette_opens_settings_at_named_field():
    async with run_app(size=(80, 24)) as driver:
        await driver.run_palette_command("set stop words")
        await driver.press_keys(*"shoot", "enter")
        assert driver.workbench.settings.ignore == ("shoot",)


async def test_palette_reaches_owner_of_every_action_from_any_tab():
    async with run_app("example:sentiment") as driver:
        for tab in TABS:
            for owner_type in tab.tab_type.ACTION_OWNERS:
                owner = await navigate_to_owner(driver.app, owner_type)
                assert isinstance(owner, owner_type)


async def test_status_bar_and_selector_respond_to_clicks():
    async with run_app() as driver:
        await driver.click_text("▸", line_index=1)
        assert driver.workbench.settings.alpha == 2
        await driver.click_text("Multinomial", line_index=1)
        await driver.click_text("bernoulli")
        await driver.click_text("apply")
        assert driver.workbench.settings.variant == "bernoulli"


async def test_export_dialog_selects_source_and_format_by_key_and_click():
    Path("c.csv").write_text("text,label\ngood fun,pos\nbad dull,neg\nfun,\n")
    async with run_app("c.csv", (80, 24)) as driver:
        await driver.press_keys("escape", "E", "up", "tab")
        assert "c-predicted.tsv" in driver.text
        await driver.click_text("JSON Lines")
        await driver.press_keys("enter")
        assert len(Path("c-predicted.jsonl").read_text().splitlines()) == 1
        await driver.press_keys("E")
        await driver.click_text("Predictions for 3 documents")
        await driver.press_keys(*"all", "enter")
        assert len(Path("all.csv").read_text().splitlines()) == 4
