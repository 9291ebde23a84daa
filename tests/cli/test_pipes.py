"""A table from a pipe or a URL is read like a file, with the model's columns and classes."""

from pathlib import Path

import pytest

import nbtui
from tests.corpus.test_urls import RESPONSE_BODIES, start_server
from tests.support import run_cli, run_cli_subprocess

# By default, the reader would infer the longer column as the text.
ROWS = [
    f"{word} {index},a longer note of no use about row {index},{label}"
    for index in range(20)
    for word, label in (("fine", "pos"), ("awful", "neg"))
]
TABLE = "\n".join(["summary,text,label", *ROWS, ""])
UNLABELED_TABLE = "\n".join(["summary,text", *(row.rpartition(",")[0] for row in ROWS), ""])
LINES = "".join(f"{word} film number {index}\n" for index in range(20) for word in ("fine", "awful"))


@pytest.fixture(autouse=True)
def model():
    Path("first.csv").write_text(TABLE)
    run_cli("train", "first.csv", "--text", "summary", "-o", "first.NB")


def run_on_file_and_pipe(content, *arguments):
    Path("later").write_text(content)
    processes = [
        run_cli_subprocess(
            *(source if argument == "SOURCE" else argument for argument in arguments), stdin=content.encode()
        )
        for source in ("later", "-")
    ]
    assert [process.returncode for process in processes] == [0, 0]
    return [process.stdout.decode() for process in processes]


@pytest.mark.parametrize("content", [TABLE, LINES], ids=["table", "lines"])
@pytest.mark.parametrize("command", [("classify", "--input"), ("score", "--json")])
def test_pipe_and_file_give_same_output(command, content):
    from_file, from_pipe = run_on_file_and_pipe(content, *command, "SOURCE", "-m", "first.NB")
    assert from_pipe == from_file
    if command[0] == "classify":
        assert [line.count("pos") > 0 for line in from_pipe.splitlines()[1:]] == [True, False] * 20


@pytest.mark.parametrize("source_kind", ["file", "pipe", "URL"])
@pytest.mark.parametrize(
    ("content", "options"),
    [(TABLE, ()), (TABLE, ("--learn-unlabelled",)), (UNLABELED_TABLE, ("--learn-unlabelled",))],
    ids=["naive-bayes", "semi-supervised", "unlabelled"],
)
def test_continued_training_uses_model_columns(source_kind, content, options, monkeypatch):
    run_cli("train", "first.csv", "--text", "summary", *options, "-o", "first.NB")
    Path("later.csv").write_text(content)
    monkeypatch.setitem(RESPONSE_BODIES, "/later.csv", content.encode())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with start_server() as server:
        source = {"file": "later.csv", "pipe": "-", "URL": f"http://{server.host}/later.csv"}[source_kind]
        process = run_cli_subprocess("train", "first.NB", source, "-o", "later.NB", stdin=content.encode())
    assert process.returncode == 0, process.stderr
    assert b"text from 'summary'" in process.stderr
    assert nbtui.load("later.NB").classify("a fine note").unknown == ["a", "note"]
    assert len(server.authorizations) == (source_kind == "URL")  # the number of downloads
