"""Run the installed app on a real pseudo-terminal, and read its screen through a terminal emulator."""

import os
import select
import signal
import subprocess
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path

import pyte

NBTUI_EXECUTABLE = str(Path(sys.executable).with_name("nbtui"))
TERMINAL_TIMEOUT_SECONDS = 120
KEY_SEQUENCES = {
    "enter": "\r",
    "tab": "\t",
    "shift+tab": "\x1b[Z",
    "escape": "\x1b[27u",  # A bare ESC would form an escape sequence with the next key.
    "backspace": "\x7f",
    "up": "\x1b[A",
    "down": "\x1b[B",
    "right": "\x1b[C",
    "left": "\x1b[D",
    "pagedown": "\x1b[6~",
    "f1": "\x1bOP",
    "f2": "\x1bOQ",
    **{f"ctrl+{letter}": chr(ord(letter) - 96) for letter in "dfglnopqrstuyz"},
}
# Makes standard input the controlling terminal, and then executes the command. It is a separate program
# because `forkpty` and `preexec_fn` run Python after a fork, which can deadlock in a multi-threaded process.
_LAUNCHER_SCRIPT = """
import fcntl, os, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
os.execv(sys.argv[1], sys.argv[1:])
"""


class _Screen(pyte.Screen):
    def report_device_status(self, *arguments, **keywords):
        """Ignore this query, because pyte fails on its private forms and no test needs a response."""


class Terminal:
    """A context manager that runs `program` with `arguments` on a terminal of `size` (columns, rows).

    Attributes:
        process: The program's `subprocess.Popen`.
        output: All bytes that have been fed to the emulator.
        last_output_time: The `time.perf_counter()` at which `read_output` last received any.
    """

    def __init__(self, *arguments, size=(120, 35), program=NBTUI_EXECUTABLE):
        column_count, row_count = size
        self.screen = _Screen(column_count, row_count)
        self.output = b""
        self._stream = pyte.ByteStream(self.screen)
        environment = {**os.environ, "TERM": "xterm-256color", "COLORTERM": "truecolor"}
        for name in ("COLUMNS", "LINES"):  # pytest-xdist sets them, and they override the terminal's size.
            environment.pop(name, None)

        master_fd, slave_fd = os.openpty()
        os.set_blocking(master_fd, False)
        self._master = os.fdopen(master_fd, "r+b", buffering=0)
        try:
            termios.tcsetwinsize(slave_fd, (row_count, column_count))
            self.process = subprocess.Popen(
                [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, program, *map(str, arguments)],
                stdin=slave_fd,
                stdout=slave_fd,
                stderr=slave_fd,
                env=environment,
                start_new_session=True,
            )
        finally:
            os.close(slave_fd)
        self.last_output_time = time.perf_counter()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        # The app leads a process group, which also contains any process that it started.
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.close_pty()

    def fileno(self):
        """Return the descriptor of the master side, so that `select` accepts this object."""
        return self._master.fileno()

    @property
    def text(self):
        rows = (
            (self.screen.buffer[y][x].data for x in range(self.screen.columns))
            for y in range(self.screen.lines)
        )
        return "\n".join("".join(row) for row in rows)

    def press_keys(self, *keys):
        """Send `keys`, each of which is a name in `KEY_SEQUENCES` or literal text."""
        self.send_bytes("".join(KEY_SEQUENCES.get(key, key) for key in keys).encode())

    def paste_text(self, text):
        self.send_bytes(f"\x1b[200~{text}\x1b[201~".encode())

    def send_bytes(self, data):
        """Write all of `data`. While the input buffer is full, read the output to avoid a deadlock."""
        for _ in self._poll_until_timeout("the app to read its input"):
            with suppress(BlockingIOError):
                data = data[os.write(self.fileno(), data) :]
            if not data:
                return
            select.select([self], [self], [], 1)
            self.read_output(0)

    def read_bytes(self, timeout):
        """Return the app's next output without feeding it to the emulator, or b"" after `timeout` seconds.

        Raises:
            EOFError: If the app has closed the terminal.
        """
        if not select.select([self], [], [], timeout)[0]:
            return b""
        with suppress(OSError):  # Linux reports the end of the output as EIO.
            if data := os.read(self.fileno(), 1 << 20):
                return data
        raise EOFError("The app closed the terminal.")

    def read_output(self, timeout):
        """Feed the app's next output to the emulator. Return whether any came within `timeout` seconds."""
        data = self.read_bytes(timeout)
        if not data:
            return False
        self.last_output_time = time.perf_counter()
        self.feed_emulator(data)
        return True

    def feed_emulator(self, data):
        self.output += data
        self._stream.feed(data)

    def wait_until_idle(self, idle_seconds=0.3):
        """Wait until the app has written nothing for `idle_seconds`."""
        for _ in self._poll_until_timeout("the output to stop"):
            if not self.read_output(idle_seconds):
                return

    def wait_until(self, predicate, description="the screen to change"):
        """Wait until `predicate` is true of the screen's text. A failure's message includes `description`."""
        for _ in self._poll_until_timeout(description):
            if predicate(self.text):
                return
            try:
                self.read_output(1)
            except EOFError:
                raise AssertionError(
                    f"The app exited during the wait for {description}:\n{self.text}"
                ) from None

    def wait_for_text(self, *texts):
        self.wait_until(lambda screen: all(text in screen for text in texts), texts)

    def wait_for_exit(self):
        """Read the remaining output, and return the exit code, or None if a signal killed the app."""
        with suppress(EOFError):
            for _ in self._poll_until_timeout("the app to exit"):
                self.read_output(1)
        return self._wait_for_exit_code()

    def close_pty(self):
        """Hang up, like closing the terminal's window, and return the exit code as `wait_for_exit` does."""
        self._master.close()
        return self._wait_for_exit_code()

    def _wait_for_exit_code(self):
        return_code = self.process.wait(TERMINAL_TIMEOUT_SECONDS)
        return return_code if return_code >= 0 else None

    def _poll_until_timeout(self, description):
        """Yield repeatedly, and raise `AssertionError` after `TERMINAL_TIMEOUT_SECONDS`."""
        deadline = time.monotonic() + TERMINAL_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            yield
        raise AssertionError(
            f"Timed out after {TERMINAL_TIMEOUT_SECONDS} s waiting for {description}:\n{self.text}"
        )
