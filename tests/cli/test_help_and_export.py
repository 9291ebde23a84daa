"""The layout of `--help`, and the output file of `classify --export`."""

from pathlib import Path

import pytest

from nbtui.cli import cli
from tests.support import run_cli


@pytest.mark.parametrize("name", cli.commands)
def test_help_lists_each_option_once_with_command_options_first(name):
    options_text = run_cli(name, "--help").stdout.split("\nOptions:\n")[1]
    rows = [line.split("  ")[1] for line in options_text.splitlines() if line.startswith("  -")]
    expected_flags = [
        parameter.opts[-1] for parameter in cli.commands[name].params if parameter.opts[0][0] == "-"
    ]
    assert sorted(next(word for word in row.split() if word[:2] == "--") for row in rows) == sorted(
        [*expected_flags, "--help"]
    )
    first_section = options_text.split("\n\n")[0]
    assert first_section.count("\n  -") < 9
    assert "--separator" not in first_section
    assert "--negation" not in first_section


def test_export_writes_output_file():
    run_cli("train", "example:movie-review")
    arguments = ["classify", "fast fly", "--export", "markdown"]
    assert run_cli(*arguments, "-o", "solution.md").stdout == ""
    assert Path("solution.md").read_text(encoding="utf-8") == run_cli(*arguments).stdout


def test_export_never_replaces_model():
    table = "word,ham,spam\nfree,1,5\nlunch,4,1\n"
    Path("counts.csv").write_text(table)
    result = run_cli("classify", "free", "-m", "counts.csv", "--export", "html", "-o", "counts.csv")
    assert "is an input, so it was not replaced" in result.stderr
    assert Path("counts.csv").read_text() == table
