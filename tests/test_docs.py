"""The manual's examples run as written, and the options and links that it mentions exist."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from nbtui.cli import cli
from tests.platforms import needs_unix_shell
from tests.regenerate import DOCS_DIRECTORY, build_keys_page
from tests.tui.driver import run_app

PAGE_PATHS = {
    path.name: path for path in (DOCS_DIRECTORY.parent / "README.md", *sorted(DOCS_DIRECTORY.glob("*.md")))
}
PAGE_TEXTS = {name: path.read_text(encoding="utf-8") for name, path in PAGE_PATHS.items()}
EXAMPLE_PATTERN = re.compile(r"^```(console|pycon)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def check_python_example(example, page):
    test = doctest.DocTestParser().get_doctest(example, {}, page, page, 0)
    assert not doctest.DocTestRunner().run(test).failed


def check_console_example(example):
    """Run each `$ command` of `example`, and compare its output with the lines below it."""
    environment = {
        **os.environ,
        "COLUMNS": "80",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    for step in re.split(r"^\$ ", example, flags=re.MULTILINE)[1:]:
        command, expected = step.split("\n", 1)
        output = subprocess.check_output(command, shell=True, env=environment, encoding="utf-8")
        assert doctest.OutputChecker().check_output(expected, output, doctest.ELLIPSIS), (
            f"{command}\n{output}"
        )


@needs_unix_shell
@pytest.mark.parametrize("page", [name for name, text in PAGE_TEXTS.items() if EXAMPLE_PATTERN.search(text)])
def test_examples_print_documented_output(page):
    for language, example in EXAMPLE_PATTERN.findall(PAGE_TEXTS[page]):
        if language == "pycon":
            check_python_example(example, page)
        else:
            check_console_example(example)


def test_documented_options_exist():
    documented_options = {
        (name, option)
        for text in PAGE_TEXTS.values()
        for name, arguments in re.findall(rf"nbtui ({'|'.join(cli.commands)}) ([^`|#\n]*)", text)
        for option in re.findall(r"(?<= )--?[a-z][-a-z]*", f" {arguments}")
    }
    declared_options = {
        (name, option)
        for name, command in cli.commands.items()
        for parameter in command.params
        for option in parameter.opts
    }
    assert documented_options
    assert documented_options <= declared_options


@pytest.mark.parametrize("page", PAGE_PATHS)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGE_TEXTS[page]):
        path = PAGE_PATHS[page].parent / target if target else PAGE_PATHS[page]
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_keys_page_matches_app():
    assert PAGE_TEXTS["keys.md"] == build_keys_page(), "docs/keys.md is stale: run python -m tests.regenerate"


async def test_tutorial_gives_documented_results():
    async with run_app() as app:
        await app.press_keys("ctrl+n")
        for text, label in re.findall(r"\| ([a-z ]+) \| (china|other) \|", PAGE_TEXTS["tutorial.md"]):
            await app.press_keys("a", *text, "enter", *label, "enter")
        await app.press_keys("escape", *"chinese chinese chinese tokyo japan")
        assert "68.98%" in app.normalized_text
        await app.press_keys("ctrl+t", *"100", "enter")
        assert "68.98%" not in app.normalized_text
        await app.press_keys("ctrl+z", "enter", "E", "enter", "escape", "ctrl+s")
    assert "68.98%" in Path("solution.md").read_text(encoding="utf-8")
    assert {path.name for path in Path().iterdir()} == {"solution.md", "movie-review.NB", "movie-review.csv"}
