"""python -m tests.regenerate: rewrite docs/keys.md and the screenshots from the current app.

The screenshot of banking77 is rewritten only if NBTUI_DATA is set.
"""

import asyncio
import contextlib
import os
import re
import tempfile
from pathlib import Path

from nbtui.tui.app import NbtuiApp
from nbtui.tui.dialogs.help_content import MOUSE_HELP, build_key_sections, get_action_owner_types
from nbtui.tui.keymap import KEY_MEANINGS
from nbtui.tui.runtime.actions import format_key_name
from tests.tui.driver import run_app

DOCS_DIRECTORY = Path(__file__).resolve().parents[1] / "docs"
IMAGES_DIRECTORY = DOCS_DIRECTORY / "images"
# The keys to press before each screenshot of the default corpus.
SCREENSHOT_KEYS = {"explore": [], "why": ["enter"]}
# Names four topics, and adds two more to their classes.
LABEL_KEYS = [
    *(key for name in ("bug", "account", "delivery", "billing") for key in ("y", *name, "enter")),
    *"43",
]
KEYS_INTRODUCTION = """# Keys

`F1` shows these keys in the app, with a glossary; type to search. `ctrl+p` runs any command by name
or synonym, from any tab. A text box keeps letters and signs for itself; `esc` or `tab` leaves it.

VS Code's terminal keeps `F1`, `F3`, `F5`, `F6`, `ctrl+f`, `ctrl+p` and `ctrl+q`. Each has a second key,
which the tab bar and the footer show there.

Copying uses the terminal's clipboard sequence, OSC 52, which some terminals lack. A table is copied as
tab-separated text, up to 30,000 cells or 500 kB. A cell that a spreadsheet would run as a formula gets a
leading `'`.
"""


def build_keys_page():
    """Return the Markdown of docs/keys.md."""
    meaning_rows = [
        (format_keys(map(format_key_name, keys.split(","))), meaning)
        for keys, meaning in KEY_MEANINGS.items()
    ]
    sections = [KEYS_INTRODUCTION, format_section("One meaning for each key", "Key", meaning_rows)]
    for heading, entries in build_key_sections(get_action_owner_types(NbtuiApp)).items():
        rows = [(format_keys(entry.name.split()), entry.description) for entry in entries]
        sections.append(format_section(heading, "Key", rows))
    sections.append(format_section("Mouse", "Gesture", [entry[:2] for entry in MOUSE_HELP]))
    return "\n".join(sections)


def format_keys(keys):
    return " ".join(f"`{key}`" for key in keys) or "in the palette"


def format_section(heading, input_column, rows):
    body = "".join(f"| {user_input} | {description} |\n" for user_input, description in rows)
    return f"## {heading}\n\n| {input_column} | Does |\n|---|---|\n{body}"


async def save_screenshot(name, keys, source=None):
    """Open `source` in the app, press `keys`, and save the screen as docs/images/`name`.svg."""
    async with run_app(source) as driver:
        await driver.press_keys(*keys)
        svg = driver.app.export_screenshot(simplify=True)
    # Rich's SVG would download a web font.
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code, monospace", "DejaVu Sans Mono, Menlo, Consolas, monospace")
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
    (IMAGES_DIRECTORY / f"{name}.svg").write_text(svg, encoding="utf-8")


def main():
    (DOCS_DIRECTORY / "keys.md").write_text(build_keys_page(), encoding="utf-8")
    IMAGES_DIRECTORY.mkdir(exist_ok=True)
    data_directory = os.environ.get("NBTUI_DATA") and Path(os.environ["NBTUI_DATA"]).resolve()
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        os.environ["NBTUI_STATE"] = working_directory
        for name, keys in SCREENSHOT_KEYS.items():
            asyncio.run(save_screenshot(name, keys))
        asyncio.run(save_screenshot("label", LABEL_KEYS, "example:support"))
        if data_directory:
            # The worst class has no false positives, so the dashboard shows none of the corpus's texts.
            keys = ["f5", "ctrl+p", *"choose a threshold", "enter"]
            asyncio.run(save_screenshot("evaluate", keys, data_directory / "banking77" / "train.csv"))


if __name__ == "__main__":
    main()
