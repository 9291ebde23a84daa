"""Overwrite protection when the app writes predictions or saves under another name."""

from pathlib import Path

from tests.tui.driver import run_app

CORPUS_CSV = "text,label\ngood fun,pos\nbad dull,neg\n"


async def test_write_predictions_refuses_to_overwrite_corpus():
    Path("c.csv").write_text(CORPUS_CSV)
    async with run_app("c.csv", (80, 24)) as driver:
        await driver.press_keys("ctrl+x", "up")
        assert "calibrated probability" in driver.normalized_text
        await driver.press_keys("ctrl+u", *"c.csv", "enter")
        assert "c.csv is an input" in driver.normalized_text
        assert "replace it" not in driver.normalized_text
    assert Path("c.csv").read_text() == CORPUS_CSV


async def test_write_predictions_replaces_existing_file_only_after_confirmation():
    Path("c.csv").write_text(CORPUS_CSV)
    Path("c-predicted.csv").write_text("previous content")
    async with run_app("c.csv", (80, 24)) as driver:
        await driver.press_keys("ctrl+x", "up")
        await driver.press_keys("enter", "n", "enter")
        assert Path("c-predicted.csv").read_text() == "previous content"
        await driver.press_keys("ctrl+x", "up")
        await driver.press_keys("enter", "r")
    assert Path("c-predicted.csv").read_text() == Path("c-predicted-2.csv").read_text()


async def test_export_dialog_completes_path_before_changing_format():
    Path("c.csv").write_text(CORPUS_CSV)
    for name in ("results-a", "results-b"):
        Path(name).mkdir()
    async with run_app("c.csv", (80, 24)) as driver:
        await driver.press_keys("ctrl+x", "up", *"re", "tab")
        assert "results-a/ results-b/" in driver.normalized_text
        await driver.press_keys("b", "tab", *"out.csv", "tab", "enter")
    assert [path.name for path in Path("results-b").iterdir()] == ["out.tsv"]


async def test_write_predictions_refuses_path_in_corpus_directory():
    Path("shards").mkdir()
    for index in range(2):
        Path(f"shards/part-0000{index}.csv").write_text(CORPUS_CSV)
    async with run_app("shards", (80, 24)) as driver:
        await driver.press_keys("ctrl+x", "up")
        await driver.press_keys("ctrl+u", *"shards/out.csv", "enter")
        assert "would be part of the input shards" in driver.normalized_text
    assert not Path("shards/out.csv").exists()


async def test_save_as_replaces_non_model_file_after_confirmation_but_never_corpus():
    Path("c.csv").write_text(CORPUS_CSV)
    Path("notes.txt").write_text("unrelated content")
    async with run_app("c.csv", (80, 24)) as driver:
        await driver.run_palette_command("save as")
        await driver.press_keys("ctrl+u", *"c.csv", "enter")
        assert "c.csv is an input" in driver.notification_text
        await driver.run_palette_command("save as")
        await driver.press_keys("ctrl+u", *"notes.txt", "enter")
        assert "not an nbtui model" in driver.normalized_text
        await driver.press_keys("r", "enter")
    assert Path("notes.txt").read_text().startswith("nbtui Naive Bayes model")
    assert Path("c.csv").read_text() == CORPUS_CSV
