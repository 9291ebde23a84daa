"""Workflows, dialogs, notifications and background tasks: the app's services for its widgets.

A workflow is a coroutine that may show dialogs and await threads. Key delivery is paused while it runs,
except while it waits for a dialog, so keys that are typed ahead act on its result.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, cast

from textual import events
from textual.dom import DOMNode
from textual.notifications import SeverityLevel
from textual.worker import Worker

from nbtui.core.concurrency import ProgressCallback
from nbtui.core.errors import InputError, OperationCanceledError
from nbtui.report.formatting import sanitize_multiline_text
from nbtui.tui.dialogs.base import Dialog
from nbtui.tui.dialogs.progress import ProgressDialog
from nbtui.tui.runtime.clipboard import sanitize_clipboard_text
from nbtui.tui.runtime.input_queue import InputQueue
from nbtui.tui.runtime.option_names import format_app_message
from nbtui.tui.runtime.textual_compat import TerminalApp
lazy from nbtui.workbench.journal import Journal
lazy from nbtui.workbench.state import ReplacedWorkbench, Workbench

type Task[T] = Callable[[ProgressCallback], T]

_PROGRESS_DIALOG_DELAY_SECONDS = 0.2
_MIN_NOTIFICATION_SECONDS = 1.5  # an earlier key does not dismiss the notification
_MAX_NOTIFICATION_SECONDS = 20
_READING_CHARACTERS_PER_SECOND = 20
_SHUTDOWN_TIMEOUT_SECONDS = 30


class TaskSkippedError(OperationCanceledError):
    """The user pressed the `skip_key` of `BaseApp.run_with_progress`."""


class BaseApp(TerminalApp):
    """The part of the app that widgets and workflows depend on."""

    def __init__(self) -> None:
        super().__init__()
        self.input_queue = InputQueue(self, self.deliver_input)
        self._notification_time: float | None = None
        # For each running thread: the event that cancels it, and the event that it sets when it finishes.
        self._thread_events: dict[threading.Event, threading.Event] = {}
        self.disable_messages(Worker.StateChanged)  # Nothing handles it, and each key would post six.

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self._dismiss_read_notification()
            self.input_queue.enqueue_event(event)
        elif not (isinstance(event, events.MouseEvent) and self._is_mouse_blocked):
            await super().on_event(event)

    async def deliver_input(self, event: events.Event) -> None:
        """Forward a key or a paste from the input queue to the focused widget."""
        await super().on_event(event)

    @property
    def _is_mouse_blocked(self) -> bool:
        """While key delivery is paused, only a progress dialog accepts the mouse."""
        has_progress_dialog = bool(self.screen_stack) and isinstance(self.screen, ProgressDialog)
        return self.input_queue.is_paused and not has_progress_dialog

    async def show_workbench(
        self,
        workbench: Workbench,
        text: str,
        journal: Journal | None,
        retrained: Workbench | None,
        replaced: ReplacedWorkbench | None = None,
    ) -> None:
        """Replace the current session, whose changes must have been saved or discarded.

        Args:
            workbench: The state of the new session.
            text: The initial text of the classifier.
            journal: The journal to continue, or None to start one.
            retrained: The alternative to offer if the model's corpus has changed on disk.
            replaced: The workbench that undo restores after a paste.
        """
        raise NotImplementedError

    def show_notification(self, message: str, severity: SeverityLevel = "information") -> None:
        """Show `message` in place of the previous notification, until its timeout or a later key."""
        message = format_app_message(message)
        timeout = min(3 + len(message) / _READING_CHARACTERS_PER_SECOND, _MAX_NOTIFICATION_SECONDS)
        self.clear_notifications()
        self._notification_time = time.monotonic()
        self.notify(sanitize_multiline_text(message), severity=severity, timeout=timeout, markup=False)

    def _dismiss_read_notification(self) -> None:
        if self._notification_time and time.monotonic() > self._notification_time + _MIN_NOTIFICATION_SECONDS:
            self._notification_time = None
            self.clear_notifications()

    def copy_with_notification(self, text: str, description: str) -> None:
        """Copy `text` to the clipboard. `description`, such as "the row", names it in the notification."""
        self.copy_to_clipboard(sanitize_clipboard_text(text))
        self.show_notification(f"Copied {description} to the clipboard.")

    def start_workflow(self, workflow: Callable[[], Coroutine[Any, Any, object]]) -> None:
        """Run `workflow`. Cancellation ends it silently, and an `InputError` ends it with a notification."""

        async def run_workflow() -> None:
            try:
                with suppress(OperationCanceledError):
                    await workflow()
            except InputError as error:
                self.show_notification(error.message, "error")
            finally:
                self.input_queue.resume_delivery()

        self.input_queue.pause_delivery()
        self.run_worker(run_workflow(), group="workflow")

    async def show_dialog[T](self, dialog: Dialog[T]) -> T:
        """Return the result of `dialog`, in a workflow. Raises `OperationCanceledError` if it is canceled."""
        await self.push_screen(dialog)
        self.input_queue.resume_delivery()
        dialog.close_callback = self.input_queue.pause_delivery
        return await dialog.result_future

    async def run_with_progress[T](
        self, title: str, task: Task[T], *, can_cancel: bool = True, skip_key: str = ""
    ) -> T:
        """Run `task` in a thread and return its result, in a workflow. A slow task gets a progress dialog.

        Raises:
            OperationCanceledError: If `can_cancel` is true and the user presses escape.
            TaskSkippedError: If the user presses `skip_key`.
        """
        dialog = ProgressDialog(title, can_cancel, skip_key)
        result = asyncio.ensure_future(self.run_in_thread(task, dialog.report_progress))
        skips = [asyncio.ensure_future(self.input_queue.consume_key(skip_key))] if skip_key else []
        futures: list[asyncio.Future[Any]] = [result, *skips]
        self.input_queue.interrupt_callback = result.cancel if can_cancel else None
        try:
            completed, _ = await asyncio.wait(
                futures, timeout=_PROGRESS_DIALOG_DELAY_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if not completed:
                await self.push_screen(dialog)
                await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
                await self.pop_screen()
        finally:
            self.input_queue.interrupt_callback = None
            for future in futures:
                future.cancel()
        if result.cancelled():
            raise OperationCanceledError
        if any(skip.done() for skip in skips):
            raise TaskSkippedError
        return result.result()

    def run_in_background[T](
        self,
        group: str,
        task: Task[T],
        result_callback: Callable[[T], None],
        *,
        delay: float = 0,
        progress_callback: ProgressCallback | None = None,
    ) -> None:
        """Run `task` in a thread after `delay` seconds, without pausing key delivery.

        Any earlier task of `group` is canceled. `result_callback` runs on the event loop, and
        `progress_callback` in the thread.
        """

        async def run_task() -> None:
            await self.wait_for_debounce(delay)
            result_callback(await self.run_in_thread(task, progress_callback))

        # A worker that is canceled before it starts would leave a coroutine object unawaited.
        self.run_worker(cast(Any, run_task), group=group, exclusive=True)

    async def wait_for_debounce(self, delay: float) -> None:
        """Suspend the calling task for `delay` seconds, in which a newer task can cancel it."""
        if not delay:
            return
        has_elapsed = asyncio.Event()
        timer = self.set_timer(delay, has_elapsed.set)
        try:
            await has_elapsed.wait()
        finally:
            timer.stop()

    def cancel_background_tasks(self, group: str) -> None:
        self.workers.cancel_group(self, group)

    async def run_in_thread[T](self, task: Task[T], progress_callback: ProgressCallback | None) -> T:
        """Return the result of `task`. If the caller is canceled, `task` ends at its next progress report."""
        canceled = threading.Event()
        finished = threading.Event()

        def report_progress(step: str, fraction: float | None) -> None:
            if progress_callback:
                progress_callback(step, fraction)
            self.input_queue.wait_for_pending_frame()
            if canceled.is_set():
                raise OperationCanceledError

        def run_task() -> T:
            self._thread_events[canceled] = finished
            try:
                return task(report_progress)
            finally:
                del self._thread_events[canceled]
                finished.set()

        try:
            return await asyncio.to_thread(run_task)
        finally:
            canceled.set()

    def stop_threads(self) -> None:
        """Cancel every thread and wait for it, so that an interrupted save leaves no temporary file."""
        deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
        for canceled, finished in self._thread_events.copy().items():
            canceled.set()
            finished.wait(deadline - time.monotonic())


def get_base_app(node: DOMNode) -> BaseApp:
    return cast(BaseApp, node.app)


def ui_workflow[Node: DOMNode, **Parameters](
    method: Callable[Concatenate[Node, Parameters], Coroutine[Any, Any, None]],
) -> Callable[Concatenate[Node, Parameters], None]:
    """Decorate an async `method` of a widget, so that calling it starts a workflow."""

    @wraps(method)
    def start_workflow(node: Node, /, *arguments: Parameters.args, **keywords: Parameters.kwargs) -> None:
        get_base_app(node).start_workflow(lambda: method(node, *arguments, **keywords))

    return start_workflow
