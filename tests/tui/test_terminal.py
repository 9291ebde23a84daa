"""The installed app on a real pseudo-terminal."""

import os
import shutil
import signal
import stat
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.platforms import needs_pty

pytestmark = needs_pty
if os.name == "posix":
    from tests.terminal import Terminal

DISABLE_MOUSE_SEQUENCE = b"\x1b[?1000l"


def test_app_saves_edits_and_reopens_them():
    with Terminal() as terminal:
        terminal.wait_for_text("70.07%", "1.715e-4", "29.93%", "7.324e-5")
        terminal.press_keys(
            "tab", "a", "shoot and run", "enter", "action", "enter", "escape", "ctrl+u", "run love"
        )
        terminal.wait_for_text("6 documents", "(1+1)/(14+1·9) = 2/23", "62.02%")
        terminal.press_keys("ctrl+s", "ctrl+q")
        assert terminal.wait_for_exit() == 0
    with Terminal() as terminal:
        terminal.wait_for_text("6 documents")
        terminal.press_keys("run love")
        terminal.wait_for_text("(1+1)/(14+1·9) = 2/23", "62.02%")


@pytest.mark.parametrize("termination", ["SIGKILL", "SIGTERM", "SIGHUP", "closed terminal"])
def test_journal_survives_process_termination(termination):
    with Terminal() as terminal:
        terminal.wait_for_text("70.07%")
        terminal.press_keys("tab", "a", "precious words", "enter", "enter")
        terminal.wait_for_text("6 documents")
        (journal,) = Path(os.environ["NBTUI_STATE"]).glob("*.journal")
        assert stat.S_IMODE(journal.stat().st_mode) == 0o600
        if termination == "SIGKILL":
            with Terminal() as second_terminal:
                second_terminal.wait_for_text("5 documents")  # A running app's journal is not offered.
        if termination == "closed terminal":
            assert terminal.close_pty() == 129
        else:
            terminal.process.send_signal(getattr(signal, termination))
            assert terminal.wait_for_exit() == {"SIGTERM": 143, "SIGHUP": 129}.get(termination)
            assert termination == "SIGKILL" or DISABLE_MOUSE_SEQUENCE in terminal.output[-2000:]
    with Terminal() as terminal:
        terminal.wait_for_text("1 unsaved change")
        terminal.press_keys("r")
        terminal.wait_for_text("precious words")


def start_patched_app(code):
    """Start the app in a Python process that first executes `code`."""
    return Terminal(
        "-c", f"{textwrap.dedent(code)}\nfrom nbtui.cli import main; main()", program=sys.executable
    )


@pytest.mark.parametrize("attempt", range(int(os.environ.get("NBTUI_HANGUPS", 3))))
def test_app_exits_when_terminal_closes_during_rendering(attempt):
    with Terminal() as terminal:
        terminal.wait_for_text("70.07%")
        terminal.press_keys("tab", "a", "precious words", "enter", "enter", *["tab"] * 7 * (attempt % 5))
        terminal.wait_for_text("6 documents")
        assert terminal.close_pty() == 129


def test_app_exits_when_terminal_closes_without_sighup():
    with start_patched_app("import signal; signal.signal(signal.SIGHUP, signal.SIG_IGN)") as terminal:
        terminal.wait_for_text("70.07%")
        assert terminal.close_pty() == 129


def test_invalid_utf8_input_is_replaced():
    with Terminal() as terminal:
        terminal.wait_for_text("70.07%")
        terminal.press_keys("ctrl+u")
        terminal.send_bytes(b"caf\xe9 love \xff\x1b[200~ na\xefve\x1b[201~")
        terminal.wait_for_text("caf\ufffd love \ufffd na\ufffdve")
        terminal.press_keys("ctrl+q")
        assert terminal.wait_for_exit() == 0


@pytest.mark.parametrize(
    "patched_method",
    ["textual_compat.UnixDriver._dispatch_messages", "input_queue.InputQueue._pop_next_event"],
)
def test_crash_exits_with_status_1(patched_method):
    with start_patched_app(
        f"from nbtui.tui.runtime import textual_compat, input_queue; {patched_method} = lambda *_: 1 / 0"
    ) as terminal:
        terminal.wait_until(lambda _: b"\x1b[?1049h" in terminal.output)
        if "input_queue" in patched_method:
            terminal.wait_for_text("70.07%")
            terminal.press_keys("x")
        assert terminal.wait_for_exit() == 1
    assert b"ZeroDivisionError" in terminal.output


def test_signal_during_save_leaves_no_temporary_file():
    slow_fsync_code = """
        import os, time
        os.fsync = lambda _: (os.kill(os.getpid(), 15), time.sleep(1))
    """
    with start_patched_app(slow_fsync_code) as terminal:
        terminal.wait_for_text("70.07%")
        terminal.press_keys("ctrl+s")
        assert terminal.wait_for_exit() == 143
    assert not list(Path().glob(".nbtui-*"))


def test_ten_relabelings_and_one_undo_change_nine_rows(imdb_csv):
    shutil.copy(imdb_csv, "imdb.csv")
    with Terminal("imdb.csv") as terminal:
        terminal.wait_for_text("25,000 documents", "leave-one-out accuracy 8")
        terminal.press_keys("tab", "f", "f", "y" * 10, "ctrl+z", "ctrl+s", "enter", "ctrl+q")
        assert terminal.wait_for_exit() == 0
    original_lines = imdb_csv.read_bytes().split(b"\n")
    saved_lines = Path("imdb.csv").read_bytes().split(b"\n")
    changed_lines = [(old, new) for old, new in zip(original_lines, saved_lines, strict=True) if old != new]
    assert len(changed_lines) == 9
    assert all(old[:-1] == new[:-1] for old, new in changed_lines)
    with Terminal("imdb.NB") as terminal:
        terminal.wait_for_text("imdb.csv → imdb.NB", "25,000 documents")


@pytest.mark.parametrize(
    ("content", "cause"), [("", "empty"), ("nbtui Naive Bayes model, format 1\n[set", "damaged")]
)
def test_invalid_file_exits_with_error_message(content, cause):
    Path("bad").write_text(content)
    with Terminal("bad") as terminal:
        assert terminal.wait_for_exit() == 1
    assert cause in terminal.output.decode().split("Error: ")[1]
    assert b"Traceback" not in terminal.output


def test_app_import_loads_neither_numpy_nor_polars():
    code = "import sys, nbtui.cli, nbtui.tui.app; print({'numpy', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
