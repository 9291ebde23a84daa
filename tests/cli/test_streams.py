"""Standard streams: failed writes, terminals, invalid lines and interrupts."""

import json
import os
import signal
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from itertools import chain, repeat
from pathlib import Path

import pytest

from nbtui.cli import streams
from nbtui.cli.streams import iter_stdin_batches
from nbtui.core import limits
from tests.platforms import needs_pty, needs_unix_shell
from tests.support import run_cli, run_cli_subprocess

COMMAND = [sys.executable, "-m", "nbtui"]
TIMEOUT_SECONDS = 120
ESCAPE = "\x1b]0;TITLE\x07\x9b"


@pytest.fixture(autouse=True)
def default_model():
    run_cli("train", "example:movie-review")


def run_with_size_limit(arguments, byte_limit):
    import resource

    with Path("stdout").open("wb") as stdout:
        return subprocess.run(
            [*COMMAND, *arguments.split()],
            input=b"fun\n" * 50,
            stdout=stdout,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (byte_limit, byte_limit)),
            timeout=TIMEOUT_SECONDS,
        )


@needs_unix_shell
@pytest.mark.parametrize(
    "arguments",
    [
        "classify --input example:movie-review",
        "classify --input example:movie-review --json",
        "classify fun --export latex",
        "classify fun --explain",
        "classify",
        "words",
        "score example:movie-review --json",
        "--help",
    ],
)
def test_short_write_to_stdout_is_an_error(arguments):
    process = run_with_size_limit(arguments, 100)
    assert process.returncode == 1
    assert process.stderr.endswith(b"Error: Cannot write standard output: File too large.\n")
    assert b"Traceback" not in process.stderr


@needs_unix_shell
@pytest.mark.parametrize(
    "arguments",
    [
        *(
            f"classify --input example:movie-review -o out.{suffix}"
            for suffix in ("csv", "csv.gz", "parquet", "xlsx")
        ),
        "classify fun --export html -o out.html",
        "score example:movie-review --json --report out.html",
        "train example:movie-review -o out.NB",
    ],
)
def test_short_write_to_file_is_an_error_and_leaves_no_file(arguments):
    process = run_with_size_limit(arguments, 1_000 if "--report" in arguments else 100)
    assert process.returncode == 1
    assert f"Cannot write {arguments.split()[-1]}: ".encode() in process.stderr
    assert sorted(os.listdir()) == ["movie-review.NB", "stdout"]  # noqa: PTH208


def run_on_terminal(arguments):
    import pty

    controller, terminal = pty.openpty()
    chunks = []
    with subprocess.Popen([*COMMAND, *arguments], stdin=subprocess.DEVNULL, stdout=terminal, stderr=terminal):
        os.close(terminal)
        with suppress(OSError):  # Linux reports the end of the output as EIO
            chunks.extend(iter(lambda: os.read(controller, 1 << 16), b""))
    os.close(controller)
    return b"".join(chunks).decode()


@pytest.fixture
def escape_corpus():
    rows = [f"fine {ESCAPE} film{index}\t{'ab'[index % 2]}{ESCAPE}\t{ESCAPE}" for index in range(12)]
    Path("escape.tsv").write_text("\n".join([f"text\tlabel\tnote{ESCAPE}", *rows, ""]), encoding="utf-8")
    assert run_cli("train", "escape.tsv", "--punctuation").exit_code == 0


@needs_pty
@pytest.mark.usefixtures("escape_corpus")
@pytest.mark.parametrize(
    "arguments",
    [
        "classify --input escape.tsv --scores",
        "classify --input escape.tsv --json",
        "classify film1ESCAPE --explain --top 2 --scores --check 0.3",
        "classify film1ESCAPE --export markdown",
        "classify film1ESCAPE --export latex",
        "classify film1ESCAPE --export html",
        "train escape.tsv -o ESCAPE.NB",
        "train escape.tsv --text ESCAPE",
        "words",
        "evaluate escape.tsv",
        "score escape.tsv",
        "tune escape.tsv --variant binary",
        "audit escape.tsv",
        "--version=1 ESCAPE",
        "--help --ESCAPE",
    ],
)
def test_terminal_output_is_sanitized(arguments):
    output = run_on_terminal([word.replace("ESCAPE", ESCAPE) for word in arguments.split()])
    assert output
    assert "Traceback" not in output
    assert not any(control in output for control in ("\x1b]", "\x07", "\x9b"))


@needs_pty
@pytest.mark.usefixtures("escape_corpus")
def test_table_has_symbols_on_terminal_and_exact_cells_in_pipe():
    arguments = ["classify", "--input", "escape.tsv"]
    assert "fine ␛]0;TITLE␇\ufffd film0" in run_on_terminal(arguments)
    assert f"fine {ESCAPE} film0" in run_cli_subprocess(*arguments).stdout.decode()


@pytest.mark.parametrize("options", [[], ["--top", "2"], ["--json"], ["--json", "--explain"]], ids=str)
def test_invalid_lines_get_errors_in_position(options):
    oversized = "é".encode() * (limits.MAX_DOCUMENT_BYTES // 2 + 1)
    stdin = b"\n".join([b"love", b"caf\xe9", b"shoot", oversized, b"fun", b"cut \xe5\xa5"])
    process = run_cli_subprocess("classify", *options, stdin=stdin)
    output = process.stdout.decode().splitlines()
    expected = (
        run_cli_subprocess("classify", *options, stdin=b"love\nshoot\nfun\n").stdout.decode().splitlines()
    )
    assert output[::2] == expected
    errors = [
        json.loads(line)["error"] if "--json" in options else line.removeprefix("\t-\t-\terror: ")
        for line in output[1::2]
    ]
    assert [error[:6] for error in errors] == ["Line 2", "Line 4", "Line 6"]
    assert "not valid UTF-8" in errors[0]
    assert "16 MB" in errors[1]
    assert process.returncode == 1
    assert b"3 lines could not be classified" in process.stderr


@pytest.mark.parametrize("last_chunks", [[], [b"\nnext\n"]])
def test_oversized_line_is_discarded_in_bounded_memory(last_chunks, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DOCUMENT_BYTES", 1 << 20)
    monkeypatch.setattr(
        streams, "_iter_pipe_chunks", lambda: chain(repeat(b"x" * (1 << 16), 800), last_chunks, [b""])
    )
    monkeypatch.setattr(sys.stdin, "isatty", lambda: False)
    tracemalloc.start()
    first_line, *other_lines = chain.from_iterable(iter_stdin_batches(None))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "Line 1 is past the limit" in first_line.message
    assert other_lines == ["next"] * len(last_chunks)
    assert peak_bytes < 8 << 20


@needs_unix_shell
@pytest.mark.parametrize(
    "arguments",
    [
        "classify",
        "classify --input -",
        "train -",
        "evaluate -",
        "score -",
        "tune -",
        "audit -",
        "words -m /dev/stdin",
    ],
)
def test_interrupt_exits_with_130(arguments):
    with subprocess.Popen(
        [*COMMAND, *arguments.split()],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # This is more than a pipe holds, so it returns only once the command is reading.
        process.stdin.write(b"fun couple love\n" * 20_000)
        process.stdin.flush()
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.3)  # until it blocks on the open pipe
        process.send_signal(signal.SIGINT)
        assert process.wait(15) == 130
        assert process.stderr.read() == b""
