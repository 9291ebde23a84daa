"""Every use of Textual's private APIs: the crash handler and the Unix driver.

tests/tui/test_textual_internals.py has a test for each private name.
"""

import asyncio
import codecs
import os
import select
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TextIO, cast

from rich.console import RenderableType
from rich.traceback import Traceback
from textual.app import App
from textual.driver import Driver
from textual.message import Message

_POLL_INTERVAL_SECONDS = 0.1
_READ_BUFFER_BYTES = 4096
_HANGUP_EXIT_CODE = 129  # 128 + SIGHUP


class TerminalApp(App[None]):
    """An app that records crashes, prints no local variables, and exits when its terminal closes."""

    has_crashed = False

    def get_driver_class(self) -> type[Driver]:
        if sys.platform != "win32":
            return UnixDriver
        return super().get_driver_class()

    def panic(self, *renderables: RenderableType) -> None:
        self.has_crashed = True
        super().panic(*renderables)

    def _fatal_error(self) -> None:
        """Print the traceback without local variables, which contain the user's documents."""
        self.has_crashed = True
        error = sys.exception() or self._exception
        assert error is not None
        self._exit_renderables.append(Traceback.from_exception(type(error), error, error.__traceback__))
        self._close_messages_no_wait()


if sys.platform != "win32":
    from textual._xterm_parser import XTermParser
    from textual.drivers.linux_driver import LinuxDriver

    class UnixDriver(LinuxDriver):
        """A driver that tolerates a closed terminal and input that is not UTF-8."""

        def __init__(self, app: App[Any], **keywords: Any) -> None:
            super().__init__(app, **keywords)
            exit_app = partial(app.exit, return_code=_HANGUP_EXIT_CODE)
            self._exit_on_hangup = partial(asyncio.get_running_loop().call_soon_threadsafe, exit_app)

        def write(self, data: str) -> None:
            """Write `data` at once. Textual's writer thread would first wait for the interpreter lock."""
            terminal = cast(TextIO, self._file)
            with suppress(OSError):  # The input thread exits the app if the terminal is closed.
                terminal.write(data)
                terminal.flush()

        def run_input_thread(self) -> None:
            parser = XTermParser()
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            try:
                while not self.exit_event.is_set():
                    if text := decoder.decode(self._read_input()):
                        self._dispatch_messages(parser.feed(text))
                    self._dispatch_messages(parser.tick())
            except EOFError, OSError:
                # The terminal is closed, and a shell need not forward its SIGHUP.
                self._exit_on_hangup()

        def _read_input(self) -> bytes:
            """Return the available input, or b"" if none arrives within the poll interval."""
            if not select.select([self.fileno], [], [], _POLL_INTERVAL_SECONDS)[0]:
                return b""
            if data := os.read(self.fileno, _READ_BUFFER_BYTES):
                return data
            raise EOFError

        def _dispatch_messages(self, messages: Iterable[Message]) -> None:
            for message in messages:
                self.process_message(message)
