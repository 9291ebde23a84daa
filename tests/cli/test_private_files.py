"""Outputs inherit the permissions of their sources, and a terminated command leaves no temporary file."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import nbtui
from nbtui.core.files import write_atomically
from tests.platforms import needs_root, needs_unix_permissions
from tests.support import make_unique_words, run_cli

pytestmark = needs_unix_permissions


@pytest.fixture(autouse=True)
def default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def write_corpus_file(name="c.csv", mode=0o644):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        "text,label\n"
        + "".join(f"{make_unique_words(index)} kind{index % 2},{'ab'[index % 2]}\n" for index in range(100))
    )
    path.chmod(mode)
    return path


def get_file_mode(name):
    return stat.S_IMODE(Path(name).stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
@pytest.mark.parametrize("is_replaced", [False, True])
@pytest.mark.parametrize(
    "command",
    [
        "train c.csv -o out.NB",
        "train example:movie-review c.csv -o out.NB",
        "tune c.csv --ngrams 1 -o out.NB",
        "evaluate c.csv --report out.html",
    ],
)
def test_output_inherits_corpus_permissions(command, is_replaced, mode):
    write_corpus_file(mode=mode)
    output_path = command.split()[-1]
    if is_replaced:
        Path(output_path).touch()
    assert run_cli(*command.split()).exit_code == 0
    assert get_file_mode(output_path) == mode


def test_output_inherits_source_model_permissions():
    write_corpus_file(mode=0o600)
    run_cli("train", "c.csv")
    run_cli("train", "movie-review.NB", "-o", "sum.NB")
    nbtui.load("movie-review.NB").save("copy.NB")
    run_cli("train", "example:movie-review")
    assert [get_file_mode(name) for name in ("sum.NB", "copy.NB", "movie-review-1.NB")] == [0o600] * 3


@pytest.mark.parametrize("source", ["data", "data/c.csv"])
@pytest.mark.parametrize("private_path", ["data", "data/c.csv"])
def test_output_is_private_if_source_directory_or_file_is(source, private_path):
    write_corpus_file("data/c.csv")
    Path(private_path).chmod(0o700)
    run_cli("train", source)
    assert get_file_mode("movie-review.NB") == 0o600


def test_output_inherits_permissions_of_redirected_stdin():
    with write_corpus_file(mode=0o600).open() as file:
        subprocess.run([sys.executable, "-m", "nbtui", "train", "-"], stdin=file, check=True)
    assert get_file_mode("movie-review.NB") == 0o600


def test_write_atomically_keeps_temporary_file_private():
    with write_atomically(Path("new"), source_paths=[write_corpus_file(mode=0o600)]):
        assert [get_file_mode(path) for path in Path().glob(".nbtui-*")] == [0o600]


@needs_root
def test_output_drops_group_permissions_of_different_group():
    os.chown(write_corpus_file(mode=0o640), -1, 4321)
    run_cli("train", "c.csv")
    assert get_file_mode("movie-review.NB") == 0o600


@needs_root
def test_write_atomically_preserves_owner_and_group():
    os.chown(path := write_corpus_file(mode=0o664), 1234, 4321)
    with write_atomically(path) as file:
        file.write(b"new")
    assert (path.stat().st_uid, path.stat().st_gid, get_file_mode(path)) == (1234, 4321, 0o664)


def test_write_atomically_preserves_extended_attributes():
    try:
        os.setxattr(path := write_corpus_file(), "user.origin", b"survey")
    except AttributeError, OSError:
        pytest.skip("the file system has no extended attributes")
    with write_atomically(path) as file:
        file.write(b"new")
    assert os.getxattr(path, "user.origin") == b"survey"


@pytest.mark.parametrize("signal_number", [1, 15], ids=["SIGHUP", "SIGTERM"])
@pytest.mark.parametrize("command", ["train c.csv -o new.NB", "classify --input c.csv -o new.parquet"])
def test_terminated_command_leaves_no_temporary_file(command, signal_number, tmp_path):
    run_cli("train", write_corpus_file())
    initial_paths = set(tmp_path.iterdir())
    code = (
        f"import os, nbtui.cli; os.fsync = lambda _: os.kill(os.getpid(), {signal_number}); nbtui.cli.main()"
    )
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    process = subprocess.run([sys.executable, "-c", code, *command.split()], env=environment)
    assert process.returncode == 128 + signal_number
    assert set(tmp_path.iterdir()) == initial_paths
