"""`classify --jsonl` and `--watch`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import nbtui
from nbtui.cli import cli, streams
from tests.embedding_models import generate_topic_texts, write_embedding_model
from tests.platforms import needs_unix_shell
from tests.regenerate import DOCS_DIRECTORY
from tests.support import run_cli, run_cli_json

MODEL_PATH = Path("movie-review.NB")


@pytest.fixture(autouse=True)
def default_model():
    run_cli("train", "example:movie-review")


@pytest.fixture
def run_stream(monkeypatch):
    """Return a function that runs `classify` on an iterable of chunks, which is consumed on demand."""

    def run_classify(chunks, *options):
        def iter_chunks():
            yield from (chunk.encode(errors="surrogateescape") for chunk in chunks)
            yield b""

        monkeypatch.setattr(streams, "_iter_pipe_chunks", iter_chunks)
        return CliRunner().invoke(cli, ["classify", *options], catch_exceptions=False)

    return run_classify


def parse_records(result):
    return [json.loads(line, parse_constant=pytest.fail) for line in result.stdout.splitlines()]


def train_model(kind):
    texts, labels = generate_topic_texts(4)
    if kind == "multi-label":
        return nbtui.train(texts, [[label, "news"][: 1 + index % 2] for index, label in enumerate(labels)])
    if kind == "embeddings":
        return nbtui.train(texts, labels, embeddings=write_embedding_model(Path("vectors").absolute()))
    return nbtui.train(texts, labels)


@pytest.mark.parametrize("kind", ["single-label", "multi-label", "embeddings"])
@pytest.mark.parametrize("options", [[], ["--top", "2", "--explain"]], ids=str)
def test_jsonl_output_equals_table_output(kind, options, run_stream):
    train_model(kind).save(MODEL_PATH)
    texts = ["goal and\nmatch", "the soup é", " ", "stadium loan"]
    content = "".join(json.dumps({"id": index, "text": text}) + "\n" for index, text in enumerate(texts))
    Path("rows.jsonl").write_text(content, encoding="utf-8")
    result = run_stream([content], "--jsonl", *options)
    assert result.exit_code == 0
    assert parse_records(result) == run_cli_json("classify", "--input", "rows.jsonl", *options)


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ({"text": "love", "Title": "fast", "body": "shoot"}, []),
        ({"text": "love", "title": None, "body": "fast shoot"}, []),
        ({"user": "love", "review": "fast shoot"}, []),
        ({"body": "love", "a": {"b": "fast"}, "c.d": "shoot"}, ["--text", "a.b", "--text", "c.d"]),
    ],
)
def test_text_key_selection(row, options, run_stream):
    Path("c.csv").write_text("title,body,label\nfast,shoot,action\nfun,love,comedy\n", encoding="utf-8")
    run_cli("train", "c.csv", "--text", "title", "--text", "body", "--label", "label")
    (record,) = parse_records(run_stream([json.dumps(row)], "--jsonl", *options))
    assert record == run_cli_json("classify", "fast shoot")[0] | {"row": row}


def test_row_is_copied_as_standard_json(run_stream):
    line = f'{{"id": {"9" * 40}.10,\r"x": [NaN, -Infinity], "text": "NaN \\ud83d \u2028love"}}\r\n'
    expected = f'"row": {{"id": {"9" * 40}.10, "x": [null, null], "text": "NaN \\ud83d \\u2028love"}}}}\n'
    output = run_stream([line], "--jsonl").stdout
    assert output.startswith('{"label": "comedy"')
    assert output.endswith(expected)


def test_invalid_requests_get_errors_in_position(run_stream):
    lines = ["love", "", "[1]", '{"id": "a"}', '{"text": "\udcff"}', '{"text": "\t"}', "[" * 1_000_000]
    result = run_stream([f"{line}\n" for line in [*lines, '{"text": "love"}']], "--jsonl")
    *errors, record = parse_records(result)
    assert [error["error"][:6] for error in errors] == [f"Line {number}" for number in range(1, 8)]
    assert [error["row"] for error in errors] == [None, None, None, {"id": "a"}, None, None, None]
    assert "--text" in errors[3]["error"]
    assert record["label"] == "comedy"
    assert result.exit_code == 1
    assert "7 lines could not be classified" in result.stderr


@pytest.mark.parametrize("options", [[], ["--json"], ["--explain"]], ids=str)
def test_json_lines_as_raw_text_is_an_error(options, run_stream):
    result = run_stream(['\ufeff\n {"text": "love"}\r\n'], *options)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "--jsonl" in result.stderr


def test_text_with_braces_is_classified(run_stream):
    result = run_stream(["{love}\n", '{"text": "love"}\n'])
    assert result.exit_code == 0
    assert result.stdout.count("comedy") == 2


@pytest.mark.parametrize(
    "arguments",
    ["--jsonl fun", "--watch fun", "--jsonl --input -", "--watch --embeddings english --classes a,b"],
)
def test_stream_options_reject_other_inputs(arguments):
    result = run_cli("classify", *arguments.split())
    assert result.exit_code == 2
    assert f"Error: {arguments.split()[0]} " in result.stderr


@pytest.mark.parametrize("options", [["--jsonl"], ["--json"], ["--json", "--explain"]], ids=" ".join)
def test_watch_reloads_and_survives_unusable_files(options, run_stream):
    models = {kind: train_model(kind) for kind in ("multi-label", "embeddings")}
    line = '{"text": "love soup"}\n' if "--jsonl" in options else "love soup\n"

    def iter_chunks():
        yield line * 3
        models["embeddings"].save(MODEL_PATH)
        yield line + line[:5]
        MODEL_PATH.write_bytes(MODEL_PATH.read_bytes()[:-200])
        yield line[5:]
        yield line
        MODEL_PATH.unlink()
        yield line
        models["multi-label"].save(MODEL_PATH)
        yield line

    result = run_stream(iter_chunks(), "--watch", *options)
    *records, last_record = parse_records(result)
    assert [record["label"] for record in records] == ["comedy"] * 3 + ["food"] * 4
    assert last_record["labels"] == models["multi-label"].predict(["love soup"])[0]
    assert result.exit_code == 0
    assert re.findall("^Reloaded|^The previous model", result.stderr, re.MULTILINE) == [
        "Reloaded",
        "The previous model",
        "The previous model",
        "Reloaded",
    ]


def test_stream_without_watch_ignores_new_file(run_stream):
    def iter_chunks():
        yield "love\n"
        train_model("single-label").save(MODEL_PATH)
        yield "love\n"

    assert run_stream(iter_chunks()).stdout.count("comedy") == 2


@needs_unix_shell
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_documented_node_client_prints_documented_output():
    page = (DOCS_DIRECTORY / "streams.md").read_text(encoding="utf-8")
    source, expected = re.findall(r"^```(?:js|text)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    Path("client.mjs").write_text(source, encoding="utf-8")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    assert (
        subprocess.check_output(["node", "client.mjs"], env=environment, text=True, timeout=120) == expected
    )
