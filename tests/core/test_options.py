"""The flag, form field, file entry and validation of a setting all derive from its declaration."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nbtui
from nbtui.evaluation.splits import ExperimentConfig
from nbtui.model.settings import Settings
from tests.tui.driver import run_app

NEW_FIELD = (
    '    max_length: int = declare_option(IntegerType(1), 40, "The longest word.", hint="in letters")\n'
)
SETTINGS_FORM_SCRIPT = """
import asyncio
from tests.tui.driver import run_app

async def main():
    async with run_app("c.csv") as app:
        await app.run_palette_command("set max length")
        await app.press_keys("backspace")
        assert "Max length in letters" in app.normalized_text and "The longest word." in app.normalized_text
        await app.press_keys("7", "enter")
        print(app.workbench.settings.max_length)

asyncio.run(main())
"""


@pytest.fixture
def run_python_with_new_field(monkeypatch):
    """Return a function that runs Python on a copy of the package whose `Settings` has `NEW_FIELD`."""
    shutil.copytree(Path(nbtui.__file__).parent, "nbtui", copy_function=shutil.copyfile)
    path = Path("nbtui/model/settings.py")
    fields, methods = path.read_text(encoding="utf-8").split("\n    def __post_init__", 1)
    path.write_text(f"{fields}{NEW_FIELD}\n    def __post_init__{methods}", encoding="utf-8")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    return lambda *arguments: subprocess.run(
        [sys.executable, *arguments], capture_output=True, encoding="utf-8"
    )


def test_new_field_reaches_the_cli_model_file_api_and_form(run_python_with_new_field):
    Path("c.csv").write_text("text,label\na fine film,pos\na dull film,neg\n")

    def run_train(*flags):
        return run_python_with_new_field("-m", "nbtui", "train", "c.csv", "-o", "m.NB", *flags)

    assert "--max-length N The longest word. [default: 40]" in " ".join(run_train("--help").stdout.split())
    assert "--max-length must be an integer from 1, not 0." in run_train("--max-length", "0").stderr
    assert "multinomial · α 1 · max length 9" in run_train("--max-length", "9").stdout
    assert "\nmax_length = 9\n" in Path("m.NB").read_text(encoding="utf-8")
    load_result = run_python_with_new_field(
        "-c", "import nbtui; print(nbtui.load('m.NB').settings.max_length)"
    )
    assert load_result.stdout == "9\n"
    form_result = run_python_with_new_field("-c", SETTINGS_FORM_SCRIPT)
    assert form_result.stdout == "7\n", form_result.stderr


def test_from_dict_uses_defaults_for_missing_keys():
    assert Settings.from_dict({"ngrams": 2}) == Settings(ngrams=2)


@pytest.mark.parametrize(
    "options", [Settings("binary", 0.5, 3, True, True, True, True, 4, ["b", "a b"]), ExperimentConfig(-3)]
)
def test_options_round_trip_through_json_and_text(options):
    assert options.from_dict(json.loads(json.dumps(options.to_dict()))) == options
    for name, declaration in options.get_declarations().items():
        option_type = declaration.option_type
        value = getattr(options, name)
        if not option_type.is_flag:
            assert (
                option_type.validate_value(option_type.parse_text(option_type.format_value(value))) == value
            )


def test_format_summary_lists_non_default_settings():
    assert Settings("binary", 0.5, 3, True, True, True, True, 4, ["a"]).format_summary() == (
        "binary · α 0.5 · trigrams · subwords · negation · punctuation · case kept · "
        "min count 4 · 1 stop word"
    )


async def test_settings_form_preserves_unedited_values_and_names_an_invalid_field():
    async with run_app(alpha=1 / 3, ignore=["a , b"]) as app:
        original_settings = app.workbench.settings
        await app.press_keys("ctrl+t", "enter")
        assert app.workbench.settings == original_settings
        await app.press_keys("ctrl+t", *["tab"] * 7, "x", "enter")
        assert "“Min count” must be an integer" in app.normalized_text
