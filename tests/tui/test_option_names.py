"""The app has no command line, so its messages name each option as a form field, never as a flag."""

import ast
import re
from pathlib import Path

import pytest

import nbtui
from nbtui.core.errors import InputError, OptionReference, UserMessage
from nbtui.corpus.table import ReadOptions
from nbtui.model.settings import Settings
from nbtui.tui.dialogs.base import ChoiceDialog
from nbtui.tui.dialogs.notes import format_notes_summary
from nbtui.tui.runtime.option_names import format_app_message
from tests.tui.driver import run_app

FLAG_PATTERN = re.compile(r"(?<![\w!<-])--(?!revision)[a-z]")  # --revision is a flag of `hf download`.
PACKAGE_DIRECTORY = Path(nbtui.__file__).parent
# The app can show a string from any module but these: the commands, and the formatter of flags.
APP_SOURCE_PATHS = [
    path
    for path in PACKAGE_DIRECTORY.rglob("*.py")
    if not path.is_relative_to(PACKAGE_DIRECTORY / "cli") and path != PACKAGE_DIRECTORY / "core" / "errors.py"
]
ROWS = "".join(f"a fine film number {index},{'ab'[index % 2]},{'cde'[index % 3]}\n" for index in range(30))


def extract_string_literals(path):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings)
    return [node.value for node in constants if isinstance(node.value, str)]


def test_source_strings_contain_no_literal_flags():
    assert len(APP_SOURCE_PATHS) > 100
    assert [
        (path.name, text)
        for path in APP_SOURCE_PATHS
        for text in extract_string_literals(path)
        if FLAG_PATTERN.search(text)
    ] == []


async def test_every_message_channel_formats_options_as_field_names():
    names = [*Settings.get_declarations(), *vars(ReadOptions())]
    message = UserMessage(*(part for name in names for part in (OptionReference(name), " ")))
    assert len(FLAG_PATTERN.findall(message)) == len(names)

    async def raise_input_error():
        raise InputError(message)

    async with run_app() as driver:
        driver.app.start_workflow(raise_input_error)
        await driver.wait_until_idle()
        message_texts = [driver.notification_text, format_notes_summary([message])]
        driver.app.start_workflow(lambda: driver.app.show_dialog(ChoiceDialog("Title", message, {})))
        await driver.wait_until_idle()
        driver.app.screen.show_error(message)
        await driver.wait_until_idle()
        for text in [*message_texts, driver.text]:
            assert "“Smoothing α”" in text
            assert not FLAG_PATTERN.search(text)


@pytest.mark.parametrize(
    "files",
    [
        {"c.csv": f'text,label\n"never closed,a\n{ROWS}'},
        {"c.csv": ROWS},
        {"c.csv": "text,label\nonly one,a\nclass here,a\n"},
        {"c.jsonl": '{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n'},
        {"c/x.csv": f"text,label,z\n{ROWS}", "c/y.csv": f"review,stars,z\n{ROWS}"},
    ],
)
async def test_ambiguous_file_messages_contain_no_flags(files):
    for name, content in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)
    async with run_app() as driver:
        await driver.press_keys("ctrl+o", *Path(name).parts[0], "enter")
        assert driver.notification_text or "Import format of" in driver.text
        assert not FLAG_PATTERN.search(driver.text + driver.notification_text)


def test_format_app_message_formats_options_as_field_names():
    message = UserMessage(
        OptionReference("header", False),
        OptionReference("quote", "none"),
        OptionReference("min_count"),
        " --label",
    )
    assert format_app_message(message) == "“Header row: no”“Quote: none”“Min count” --label"


@pytest.mark.parametrize(
    ("content", "field"),
    [
        (b"text,label\ncaf\xe9,a\n", "Encoding"),
        (f"text,x,z\n{ROWS}".encode(), "Label"),
        (f"text,--encoding,--quote\n{ROWS}".encode(), "Label"),
    ],
)
async def test_read_dialog_focuses_field_named_in_message(tmp_path, content, field):
    (path := tmp_path / "corpus.csv").write_bytes(content)
    async with run_app(path) as driver:
        assert str(driver.app.focused.parent.query_one(".name").content) == field
        assert f"“{field}”" in driver.text
        assert f"--{field.lower()}" not in driver.text


async def test_read_dialog_skips_extra_header_row(tmp_path):
    rows = "a fine film today,pos\na dull film today,neg\n" * 4
    (path := tmp_path / "corpus.csv").write_text(f"text,label\nwow,surprise\n{rows}")
    async with run_app(path) as driver:
        assert "“Header row: 2 rows”" in " ".join(driver.text.split())
        form = driver.app.screen
        await driver.pilot.press("right", "right", "right")
        assert form.build_result().header_rows == 2
