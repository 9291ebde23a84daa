"""The encodings of files and of standard input."""

import gzip
import subprocess
import sys
from pathlib import Path

import pytest

import nbtui
from nbtui.cli import streams
from nbtui.cli.streams import iter_stdin_batches
from nbtui.core.errors import InputError
from nbtui.corpus.sources.byte_stream import decode_file
from tests.support import run_cli, run_cli_json, run_cli_subprocess

TABLE = "text\tlabel\r\n" + "très bon 好\tpos\r\nnul et raté\tneg\r\n" * 6
BOM_CODECS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize("codec", BOM_CODECS)
@pytest.mark.parametrize("options", [[], ["--encoding", "latin-1"]])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_train_detects_encoding_from_bom(codec, options, compress):
    Path("c.txt").write_bytes(compress(f"\ufeff{TABLE}".encode(codec)))
    assert run_cli_json("train", "c.txt", *options)[0]["classes"] == {"neg": 6, "pos": 6}
    assert nbtui.load("movie-review.NB").classify("très raté 好").known == 3


@pytest.mark.parametrize("codec", BOM_CODECS)
def test_bom_is_detected_in_small_file_and_bytewise_stdin(codec, monkeypatch):
    content = "\ufeffé\n好 b\nc".encode(codec)
    assert decode_file(content, "a.txt", "cp1252") == "é\n好 b\nc"
    monkeypatch.setattr(
        streams, "_iter_pipe_chunks", lambda: iter([*(bytes([byte]) for byte in content), b""])
    )
    assert list(iter_stdin_batches("cp1252")) == [["é"], ["好 b"], ["c"]]


@pytest.mark.parametrize("line", [b"\n", "\ufefflove\n".encode("utf-16-le")])
def test_classify_prints_first_line_on_arrival(line):
    run_cli("train", "example:movie-review")
    command = [sys.executable, "-m", "nbtui", "classify"]
    with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(line)
        assert process.stdout.readline().startswith(b"comedy" if line.strip() else b"action")


@pytest.mark.parametrize("codec", ["gbk", "shift_jis"])
def test_decode_error_suggests_no_encoding(codec):
    content = ("text,label\n" + "好,pos\n本,neg\n" * 6).encode(codec)
    Path("c.csv").write_bytes(content)
    run_cli("train", "example:movie-review")
    for message in (
        run_cli("train", "c.csv").stderr,
        run_cli_subprocess("classify", stdin=content).stderr.decode(),
    ):
        assert "--encoding the encoding that it was saved in" in message
        assert not any(name in message.lower() for name in ("latin", "cp1252", "utf-16"))


def test_decode_error_names_contradicted_bom():
    with pytest.raises(InputError, match=r"Line 2 of a\.txt .* byte-order mark"):
        decode_file(b"\xef\xbb\xbffine\ncaf\xe9 x", "a.txt", "latin-1")


def test_iter_stdin_batches_limits_batch_size(monkeypatch):
    monkeypatch.setattr(streams, "_MAX_BATCH_LINES", 2)
    monkeypatch.setattr(streams, "_iter_pipe_chunks", lambda: iter([b"a\nb\nc\nd\ne\nf", b"g\n", b""]))
    monkeypatch.setattr(sys.stdin, "isatty", lambda: False)
    assert list(iter_stdin_batches(None)) == [["a", "b"], ["c", "d"], ["e"], ["fg"]]
