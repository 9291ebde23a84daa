"""Runs the app headless, sends it input and reads its screen."""

import asyncio
import time
from contextlib import asynccontextmanager, suppress
from functools import partial
from unittest.mock import patch

from rich.cells import cell_len
from textual import events
from textual.keys import _character_to_key

from nbtui.corpus.table import ReadOptions
from nbtui.tui.app import NbtuiApp
from nbtui.tui.dialogs.picker import PathPicker

APP_TIMEOUT_SECONDS = 90
POLL_INTERVAL_SECONDS = 0.002
# These workers wait for input, so they keep running while the app is idle.
INTERACTIVE_WORKER_GROUPS = ("input", "workflow")


class AppDriver:
    def __init__(self, app, pilot):
        self.app = app
        self.pilot = pilot
        self._is_waiting = asyncio.Event()
        app.wait_for_debounce = self._wait_for_debounce
        pilot._wait_for_screen = self._wait_for_screen

    async def _wait_for_screen(self):
        """Wait until each widget has processed its pending messages, or has been removed.

        The pilot's own method waits for removed widgets too, and has a fixed timeout of 30 seconds.
        """
        if not self.app.screen_stack:
            return
        drained_nodes = set()

        def mark_drained(node):
            drained_nodes.add(node)

        nodes = [self.app, *self.app.screen.walk_children(with_self=True)]
        notified_nodes = [node for node in nodes if node.call_later(mark_drained, node)]
        await self.wait_until(
            lambda: all(node in drained_nodes or node._closing or node._closed for node in notified_nodes)
        )

    async def _wait_for_debounce(self, delay):
        """Wait up to `delay` seconds, or until the test waits for the workers and so sends no more keys."""
        with suppress(TimeoutError):
            async with asyncio.timeout(delay):
                await self._is_waiting.wait()

    @property
    def workbench(self):
        return self.app.session.workbench

    @property
    def corpus_pane(self):
        return self.app.screen.query_one("CorpusPane")

    @property
    def visible_document_indices(self):
        """The indices of the documents in the corpus pane, in display order."""
        return self.corpus_pane.document_list.result.document_indices.tolist()

    def send_keys(self, *keys):
        """Enqueue all `keys` at once, without waiting for their effect.

        "@CountsPane" stands for the keys that focus the widget of that class in the Explore tab.
        "@save" stands for ctrl+s, and enter if the app then offers a name for the model.
        """
        assert not self.app._exit, f"The app has exited with return code {self.app.return_code}."
        for key in keys:
            if key == "@save":
                self.app.input_queue.enqueue_event(events.Key("ctrl+s", None))
                self.app.input_queue.enqueue_event(events.Callback(self._accept_model_name))
                continue
            if len(key) > 1 and key.startswith("@"):
                self.app.input_queue.enqueue_event(events.Key("f2", None))
                self.app.input_queue.enqueue_event(events.Callback(partial(self._focus_pane, key[1:])))
                continue
            character = key if len(key) == 1 else " " if key == "space" else None
            key_name = _character_to_key(key) if len(key) == 1 else key
            self.app.input_queue.enqueue_event(events.Key(key_name, character))

    def _accept_model_name(self):
        if getattr(self.app.screen, "_title", "") == "Save the model" and isinstance(
            self.app.screen, PathPicker
        ):
            self.app.screen.action_choose()

    def _focus_pane(self, class_name):
        for pane in self.app.screen.query(f"ExploreTab {class_name}"):
            pane.prepare_action("")

    async def press_keys(self, *keys):
        self.send_keys(*keys)
        await self.wait_until_idle()

    async def paste_text(self, text):
        self.app.input_queue.enqueue_event(events.Paste(text))
        await self.wait_until_idle()

    def find_text(self, text, line_index=None):
        """Return the (x, y) cell of the first occurrence of `text`, on the screen or on line `line_index`."""
        lines = self.text.split("\n")
        for y in range(len(lines)) if line_index is None else [line_index % len(lines)]:
            if text in lines[y]:
                return cell_len(lines[y].partition(text)[0]), y
        raise AssertionError(f"“{text}” is not on the screen:\n{self.text}")

    async def click_text(self, text, line_index=None, times=1):
        await self.pilot.click(offset=self.find_text(text, line_index), times=times)
        await self.wait_until_idle()

    async def scroll_down_over_text(self, text):
        await self.scroll_down_at(*self.find_text(text))

    async def scroll_down_at(self, x, y):
        self.app.post_message(events.MouseScrollDown(None, x, y, 0, 0, 0, False, False, False))
        await self.wait_until_idle()

    async def resize_terminal(self, width, height):
        await self.pilot.resize_terminal(width, height)
        # Textual forwards the new size to the screens from a timer, which the pilot does not wait for.
        await self.wait_until(lambda: self.app._resize_timer is None)
        await self.wait_until_idle()

    async def run_palette_command(self, query):
        """Run the first action of the command palette that matches `query`."""
        await self.press_keys("ctrl+p", *query, "enter")

    async def wait_until_idle(self):
        """Wait for the keys, the background work that they started, and the screen."""
        for _ in range(2):
            idle = asyncio.ensure_future(self.app.input_queue.wait_until_idle())
            await self.wait_until(idle.done)
            self._is_waiting.set()
            await self.wait_until(self._are_workers_finished)
            self._is_waiting.clear()
            if self.app.is_running and not self.app._exit:
                await self.pilot.pause(0)
        if self.app.is_running and not self.app._exit:
            self.render_strips()  # A rendering error fails the test even if it never reads this screen.

    def _are_workers_finished(self):
        return all(
            worker.group in INTERACTIVE_WORKER_GROUPS or worker.is_finished for worker in self.app.workers
        )

    async def wait_until(self, predicate):
        deadline = time.monotonic() + APP_TIMEOUT_SECONDS
        while not (predicate() or self.app._exit):
            if self.app._exception:
                raise self.app._exception
            assert time.monotonic() < deadline, f"Timed out after {APP_TIMEOUT_SECONDS} seconds:\n{self.text}"
            await asyncio.sleep(POLL_INTERVAL_SECONDS)

    def render_strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def text(self):
        return "\n".join(strip.text for strip in self.render_strips())

    @property
    def normalized_text(self):
        """The screen's text, with each run of spaces collapsed to one."""
        return "\n".join(" ".join(line.split()) for line in self.text.split("\n"))

    @property
    def notification_text(self):
        return "\n".join(notification.message for notification in self.app._notifications)


@asynccontextmanager
async def run_app(source=None, size=(120, 35), **overrides):
    """Start the app on `source` with the settings `overrides`, and yield an `AppDriver` once it is idle."""
    read_options = ReadOptions(multi_label=overrides.get("multi_label"))  # The flag sets both.
    app = NbtuiApp(source and str(source), read_options, overrides)
    # Otherwise the app handles a SIGTERM that was sent to pytest: one test fails, and the run continues.
    with patch("nbtui.tui.app.get_termination_signals", return_value=[]):
        async with app.run_test(size=size) as pilot:
            driver = AppDriver(app, pilot)
            await driver.wait_until_idle()
            yield driver
