"""Paths, pipes and file locks on Windows. Most of these tests run on every system."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from nbtui.cli import COMMANDS, cli
from nbtui.cli.path_expansion import install_path_expansion
from nbtui.core.files import format_os_error
from tests.platforms import IS_WINDOWS, needs_windows
from tests.support import run_cli, run_cli_json, run_cli_subprocess

CSV = "text,label\ngood fun,pos\nbad dull,neg\ngood plot,pos\ndull plot,neg\n"


def write_corpora(*names):
    for name in names:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(CSV.encode())


@pytest.fixture(autouse=True)
def default_model():
    write_corpora("a.csv")
    run_cli("train", "a.csv")


@pytest.fixture
def path_expansion(monkeypatch):
    """Install the path expansion of Windows, with %HERE% and ~ set to the directory `home`."""
    for name in ("HERE", "HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(Path("home").absolute()))
    for command in COMMANDS:
        for parameter in command.params:
            monkeypatch.setattr(parameter, "callback", parameter.callback)
    install_path_expansion(COMMANDS)


@pytest.mark.parametrize("text", ["***", "%MOOD% $MOOD", "~"])
def test_text_argument_is_not_expanded(text, monkeypatch):
    write_corpora("good fun.csv")
    for name in ("MOOD", "USERPROFILE"):
        monkeypatch.setenv(name, "good")
    assert json.loads(run_cli_subprocess("classify", text, "--json").stdout)["known"] == 0


@pytest.mark.parametrize(
    ("argument", "file_count"),
    [
        ("home/*.csv", 2),
        ("home/[bc].csv", 2),
        ("**/b.csv", 1),
        ("~/?.csv", 2),
        ("%HERE%/b.csv", 1),
        ("[old]/*.csv", 1),
        ('home/b.csv"', 1),
    ],
)
def test_path_arguments_are_expanded(path_expansion, argument, file_count):
    write_corpora("home/b.csv", "home/c.csv", "[old]/d.csv", "o/e.csv", "o/f.csv")
    Path("home/~$b.csv").write_bytes(b"\x03Ann\0")
    assert run_cli_json("train", argument)[0]["documents"] == 4 * file_count


@pytest.mark.parametrize("name", ["[a].csv", "%HERE%.csv", "$HERE.csv", "100%%.csv", "~draft.csv"])
def test_existing_file_name_is_not_expanded(path_expansion, name):
    Path(name).write_bytes(CSV.encode() + b"fine,pos\n")
    assert run_cli_json("train", name)[0]["documents"] == 5


def test_only_path_parameters_are_expanded(path_expansion):
    write_corpora("home/b.csv")
    arguments = ["~/b.csv", "-o", "%HERE%/m.NB", "--ignore-file", "%HERE%/*.csv", "--label", "%HERE%"]
    parameters = cli.commands["train"].make_context("train", arguments).params
    assert [
        Path(parameters["sources"][0]),
        parameters["model_path"],
        Path(parameters["ignore_file"]),
        parameters["label"],
    ] == [
        *(Path("home", name).absolute() for name in ("b.csv", "m.NB", "b.csv")),
        ("%HERE%",),
    ]
    url = "https://example.org/%HERE%/*.csv?x"
    assert cli.commands["train"].make_context("train", [url]).params["sources"] == (url,)


def test_expanded_path_is_validated(path_expansion):
    assert "ends in .html" in run_cli("score", "a.csv", "--report", "%HERE%.csv").stderr


def test_wildcard_for_single_file_rejects_several_matches(path_expansion):
    assert run_cli("classify", "good", "-m", "*.NB").exit_code == 0
    write_corpora("b.csv")
    assert "*.csv matches 2 files" in run_cli("audit", "*.csv").stderr


@needs_windows
def test_wildcard_without_match_is_an_error(path_expansion):
    assert "*.tsv: no file matches that name" in run_cli("train", "*.tsv").stderr


def test_output_wildcard_is_not_expanded(path_expansion):
    write_corpora("out1.csv")
    run_cli("classify", "--input", "a.csv", "-o", "out[1].csv")
    assert (Path("out1.csv").read_bytes().decode(), Path("out[1].csv").exists()) == (CSV, True)


def test_directory_corpus_ignores_office_lock_file():
    write_corpora("folder/b.csv")
    Path("folder/~$b.csv").write_bytes(b"\x03Ann\0")
    assert run_cli_json("train", "folder")[0]["documents"] == 4


@pytest.mark.parametrize("command", ["train a.csv", "classify --input a.csv", "classify --input a.xlsx"])
def test_null_device_accepts_any_output(command):
    run_cli("classify", "--input", "a.csv", "-o", "a.xlsx")
    before = set(Path().iterdir())
    assert run_cli(*command.split(), "-o", "NUL" if IS_WINDOWS else os.devnull).exit_code == 0
    assert set(Path().iterdir()) == before


@needs_windows
@pytest.mark.parametrize("command", ["train a.csv", "classify --input a.csv"])
def test_device_name_is_rejected_as_output(command):
    assert "keeps that name for a device" in run_cli(*command.split(), "-o", "CON").stderr


@pytest.mark.parametrize(
    "command", ["classify --input a.csv", "classify good --export markdown", "words --json", "words"]
)
def test_closed_pipe_exits_without_message(command):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        arguments = [sys.executable, "-m", "nbtui", *command.split()]
        process = subprocess.run(arguments, stdin=subprocess.DEVNULL, stdout=pipe, stderr=subprocess.PIPE)
    assert (process.returncode, process.stderr) == (0, b"")


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
def test_powershell_encodings_give_utf_8_output(codec):
    Path("b.csv").write_bytes("text,label\r\ncafé,é\r\nthé,好\r\n".encode(codec))
    run_cli("train", "b.csv")
    stdout = run_cli_subprocess("classify", stdin="café\r\nthé\r\n".encode(codec)).stdout
    assert [line.split("\t")[0] for line in stdout.decode().splitlines()] == ["é", "好"]
    assert b"\r" not in stdout


def test_format_os_error_suggests_file_lock_only_on_windows(monkeypatch):
    file_error, directory_error = (PermissionError(errno.EACCES, "Denied", name) for name in ("a.csv", "."))
    monkeypatch.setattr(sys, "platform", "linux")
    assert format_os_error(file_error) == "Denied"
    monkeypatch.setattr(sys, "platform", "win32")
    assert ("such as Excel" in format_os_error(file_error), format_os_error(directory_error)) == (
        True,
        "Denied",
    )


@needs_windows
@pytest.mark.parametrize(
    "command",
    [
        "train held.csv",
        "train a.csv held.csv",
        "train a.csv --ignore-file held.csv",
        "classify --input a.csv -o held.csv",
    ],
)
def test_locked_file_is_reported_and_unchanged(command):
    import _winapi

    write_corpora("held.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    exclusive_handle = _winapi.CreateFile("held.csv", _winapi.GENERIC_READ, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
    try:
        message = run_cli(*command.split()).stderr
    finally:
        _winapi.CloseHandle(exclusive_handle)
    assert "held.csv: access is denied. It is probably open in another program, such as Excel" in message
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
