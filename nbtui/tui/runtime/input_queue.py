"""Ordered delivery of keys: each is delivered only after the previous one has been fully handled.

Textual sends a key to the widget that has the focus when the key arrives. Typed quickly after `a`, the `d` of
"bad" would reach the table and delete a document, because the dialog is not open yet.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import takewhile
from typing import Any, Protocol, cast

from textual import events
from textual.app import App
from textual.message_pump import MessagePump
from textual.widget import Widget

_INTERRUPT_KEYS = ("escape", "ctrl+q", "f12")
_FRAME_TIMEOUT_SECONDS = 0.05


class InputQueue:
    """The keys and pastes that `app` has received, which `process_events` passes to `deliver_event`."""

    def __init__(self, app: App[Any], deliver_event: Callable[[events.Event], Awaitable[None]]) -> None:
        self.interrupt_callback: Callable[[], object] | None = None  # cancels the task that pauses delivery
        self._app = app
        self._deliver_event = deliver_event
        self._pending_events: deque[events.Event] = deque()
        self._has_work = asyncio.Event()
        self._is_idle = asyncio.Event()
        self._has_new_key = asyncio.Event()
        self._pause_count = 0
        self._is_resumed = asyncio.Event()
        self._is_resumed.set()
        self._is_frame_drawn = threading.Event()  # cleared from a key's delivery until its frame is drawn
        self._is_frame_drawn.set()

    def enqueue_event(self, event: events.Event) -> None:
        if self.interrupt_callback and isinstance(event, events.Key) and event.key in _INTERRUPT_KEYS:
            self.interrupt_callback()
            self.discard_pending_events()
            if event.key == "escape":
                return
        self._pending_events.append(event)
        self._is_idle.clear()
        self._has_work.set()
        self._has_new_key.set()

    def press_key(self, key: str) -> None:
        """Enqueue the key that Textual names `key`."""
        # A message stops bubbling at its sender, and a key must reach the app.
        self.enqueue_event(events.Key(key, None).set_sender(self._app))

    def press_clicked_key(self, click: events.Click) -> None:
        """Enqueue the key or the action in the style of the clicked cell, if it has one."""
        if key := click.style.meta.get("key"):
            self.press_key(key)
        elif action_string := click.style.meta.get("action"):
            run_action = partial(self._app.run_action, action_string, self._app.screen)
            self.enqueue_event(events.Callback(cast(Any, run_action)))

    def prepend_callback(self, callback: Callable[[], Awaitable[object]]) -> None:
        """Run `callback` after the current event has been handled, and before any pending key."""
        self._pending_events.appendleft(events.Callback(cast(Any, callback)))
        self._is_idle.clear()
        self._has_work.set()

    async def consume_key(self, key: str) -> None:
        """While delivery is paused, wait until `key` is the next pending event, and remove it."""
        while not (self._pending_events and getattr(self._pending_events[0], "key", None) == key):
            self._has_new_key.clear()
            await self._has_new_key.wait()
        self._pending_events.popleft()

    def discard_pending_events(self) -> None:
        """Drop the keys that were typed ahead, before a dialog that the user could not have expected."""
        self._pending_events.clear()

    def pause_delivery(self) -> None:
        self._pause_count += 1
        self._is_resumed.clear()
        self._is_frame_drawn.set()  # The workflow may be about to await a thread.

    def resume_delivery(self) -> None:
        self._pause_count -= 1
        if not self._pause_count:
            self._is_resumed.set()

    @property
    def is_paused(self) -> bool:
        return self._pause_count > 0

    def wait_for_pending_frame(self) -> None:
        """Block a worker thread until the latest key's frame is drawn, to leave it the interpreter lock."""
        if not self._is_frame_drawn.wait(_FRAME_TIMEOUT_SECONDS):
            self._is_frame_drawn.set()

    async def wait_until_idle(self) -> None:
        """Wait until every enqueued event has been handled."""
        await self._is_idle.wait()
        await self._drain_messages()

    async def process_events(self) -> None:
        """Deliver the pending events, until canceled."""
        while True:
            await self._is_resumed.wait()
            if self._pending_events:
                self._is_frame_drawn.clear()
                await self._deliver_event(self._pop_next_event())
                await self._drain_messages()
                self._app.call_after_refresh(self._is_frame_drawn.set)
            else:
                self._has_work.clear()
                self._is_idle.set()
                await self._has_work.wait()

    def _pop_next_event(self) -> events.Event:
        """Remove the next event. Consecutive characters for a text input become one paste, and one update."""
        printable_keys = list(
            takewhile(
                lambda event: isinstance(event, events.Key) and event.is_printable, self._pending_events
            )
        )
        if len(printable_keys) < 2 or not is_text_input(self._app.focused):
            return self._pending_events.popleft()
        keys = [cast(events.Key, self._pending_events.popleft()) for _ in printable_keys]
        return events.Paste("".join(key.character or "" for key in keys))

    async def _drain_messages(self) -> None:
        """Wait for the message queue of each node from the focused widget up to the app."""
        while True:
            await self._is_resumed.wait()
            if not self._app.screen_stack:
                return
            target = self._app.focused or self._app.screen
            for node in target.ancestors_with_self:
                await _wait_for_pending_messages(node)
            if not self.is_paused and (
                not self._app.screen_stack or target is (self._app.focused or self._app.screen)
            ):
                return


class HasInputQueue(Protocol):
    input_queue: InputQueue


def is_text_input(widget: Widget | None) -> bool:
    return bool(getattr(widget, "is_text_input", False))


async def _wait_for_pending_messages(node: MessagePump) -> None:
    drained: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    if node.is_running and node.post_message(events.Callback(lambda: drained.set_result(None))):
        # A widget's task ends without handling the callback if the widget is removed.
        await asyncio.wait(
            [drained] if isinstance(node, App) else [drained, node.task], return_when=asyncio.FIRST_COMPLETED
        )
