"""The import format dialog's field for a new label column."""

from pathlib import Path

from tests.tui.driver import run_app


async def test_import_format_dialog_opens_label_tab_with_new_column():
    Path("c.csv").write_text("review,stars\ngood fun,5\nbad dull,1\nvery good,5\nso dull,1\n")
    async with run_app("c.csv") as driver:
        assert driver.workbench.classes
        await driver.run_palette_command("new label column")
        await driver.press_keys("enter", "tab", "tab", *"theme")
        await driver.wait_until(lambda: "new column 'theme'" in driver.normalized_text)
        await driver.press_keys("enter")
        assert not driver.workbench.classes
        assert driver.workbench.corpus.read_options.new_label == "theme"
        assert "Keywords" in driver.text
