"""Clicks and the scroll wheel."""

from nbtui.tui.main_screen import MainScreen
from nbtui.tui.tabs.explore.classifier import ClassifierPane
from nbtui.tui.tabs.explore.corpus import CorpusPane
from tests.tui.driver import run_app


def get_first_column(table):
    tsv, _ = table.table_model.to_tsv()
    data_lines = tsv.split("\n")[1 + table.table_model.pinned_row_count :]
    return [line.split("\t")[0] for line in data_lines]


async def test_header_click_sorts_and_second_click_reverses():
    async with run_app() as driver:
        await driver.click_text("word", line_index=3)
        words = get_first_column(driver.app.focused)
        assert words == sorted(words)
        assert len(words) == 7
        await driver.click_text("word", line_index=3)
        assert get_first_column(driver.app.focused) == words[::-1]


async def test_mouse_focuses_scrolls_and_opens_document():
    async with run_app() as driver:
        await driver.click_text("5 documents", line_index=driver.find_text("Classifier")[1] - 1)
        table = driver.app.focused
        assert isinstance(table.parent, CorpusPane)
        await driver.scroll_down_over_text("label")
        assert table.cursor_row == 3
        await driver.click_text("2", line_index=5)
        assert (table.cursor_row, type(driver.app.screen)) == (1, MainScreen)
        await driver.click_text("3", line_index=6, times=2)
        assert "Document 3" in driver.text
        await driver.click_text("esc cancel")
        await driver.click_text("Classifier")
        assert isinstance(driver.app.focused.parent, ClassifierPane)


async def test_tabs_and_key_hints_are_clickable():
    async with run_app(size=(80, 24)) as driver:
        await driver.click_text("Likelihood", line_index=2)
        assert driver.app.focused.parent.HELP_SECTION == "Likelihood"
        await driver.resize_terminal(200, 35)
        await driver.click_text("◂", line_index=1)
        assert driver.workbench.settings.alpha == 0.5
        await driver.click_text("commands", line_index=-1)
        assert "Commands" in driver.text
