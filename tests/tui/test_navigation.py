"""Focus keys, the command palette, the help, the status bar and dropped files."""

from pathlib import Path

import pytest

from nbtui.tui.runtime.clipboard import parse_dropped_path
from tests.platforms import format_dropped_path, needs_unix_filenames
from tests.tui.driver import run_app

CORPUS_CSV = "text,label\ngood film,a\nbad film,b\nodd film,c\n"


async def test_function_keys_focus_panes_and_q_quits_only_from_table():
    async with run_app() as driver:
        for key, section in [
            ("@CorpusPane", "Corpus"),
            ("@LikelihoodPane", "Likelihood"),
            ("@CountsPane", "Counts"),
            ("@ClassifierPane", "Classifier"),
        ]:
            await driver.press_keys(key)
            assert section == driver.app.focused.parent.HELP_SECTION
        for key in "q:C":
            await driver.press_keys(key)
        assert driver.app.focused.value.endswith("q:C")
        await driver.press_keys("@CorpusPane", "l", "q", "escape")
        assert not driver.app._exit
        await driver.press_keys("q")
        assert driver.app._exit


async def test_key_bar_shows_function_keys_in_vs_code(monkeypatch):
    monkeypatch.setenv("TERM_PROGRAM", "vscode")
    async with run_app() as driver:
        assert driver.normalized_text.endswith("F9 commands F8 help F12 quit")
        await driver.press_keys("f8")
        assert "Type to search the keys" in driver.text
        await driver.press_keys("escape", "f9")
        assert "Commands" in driver.text
        await driver.press_keys("escape", "f7")
        assert "with the word “fly”" in driver.text
        await driver.press_keys("f7")
        assert driver.app.focused.is_text_input
        await driver.press_keys("f12")
        assert driver.app._exit


async def test_status_bar_shows_corpus_name_and_separate_subword_count():
    Path("films.csv").write_text(CORPUS_CSV, encoding="utf-8")
    async with run_app("films.csv", subwords=True) as driver:
        status_line = driver.normalized_text.split("\n")[1]
        assert "films.csv → films.NB" in driver.text
        assert "4 words and " in status_line


@pytest.mark.parametrize(
    ("dropped_text", "expected_path"),
    [
        pytest.param(r"/a/my\ file\ \(1\).csv ", "/a/my file (1).csv", marks=needs_unix_filenames),
        ("'/a/my file.csv' ", "/a/my file.csv"),
        ('"/a/my file.csv"', "/a/my file.csv"),
        pytest.param(r"'/a/it'\''s.csv'", "/a/it's.csv", marks=needs_unix_filenames),
        ("/a/it's.csv", "/a/it's.csv"),
        ("/a/my file.csv ", "/a/my file.csv"),
        ("file:///a/caf%C3%A9%20%231.csv\n", str(Path("/a/café #1.csv"))),
        (r"C:\data\new.csv", r"C:\data\new.csv"),
        (r'"C:\my data\new.csv" ', r"C:\my data\new.csv"),
        (r"& 'c:\my data\new.csv'", r"c:\my data\new.csv"),
        (r"\\server\share\a.csv", r"\\server\share\a.csv"),
        ("  ", ""),
    ],
)
def test_parse_dropped_path_removes_shell_quoting(dropped_text, expected_path):
    assert parse_dropped_path(dropped_text) == expected_path


@needs_unix_filenames
def test_parse_dropped_path_keeps_backslash_of_existing_file():
    Path("a\\b.csv").touch()
    assert parse_dropped_path("a\\b.csv") == "a\\b.csv"


@pytest.mark.parametrize("key", ["ctrl+o", "@CorpusPane"])
async def test_dropped_file_opens(key):
    Path("my films (1).csv").write_text(CORPUS_CSV, encoding="utf-8")
    async with run_app() as driver:
        await driver.press_keys(key)
        await driver.paste_text(format_dropped_path("my films (1).csv"))
        await driver.press_keys("enter")
        assert list(driver.workbench.classes) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.txt", "The first text is here.\nAnother one, with a comma.\nAnd the third.\n"),
        ("t.csv", "id,text,label\n1,a good film,\n2,a bad film,\n3,an odd film,\n"),
        ("t.jsonl", '{"text": "a good film"}\n{"text": "a bad film"}\n{"text": "an odd film"}\n'),
    ],
)
async def test_unlabeled_file_opens_on_label_tab(name, content):
    Path(name).write_text(content)
    async with run_app(name) as driver:
        assert "● Topics" in driver.text
        await driver.press_keys("tab", "tab", "l", *"good", "enter")
        assert (len(driver.workbench.documents), list(driver.workbench.classes)) == (3, ["good"])
