"""Long work that runs while the app stays usable, with progress and cancellation."""

import asyncio
import time
from collections.abc import Callable

from nbtui.core.concurrency import ProgressCallback
from nbtui.core.errors import InputError, OperationCanceledError
from nbtui.tui.session import Session


class BackgroundJob[T]:
    """Runs one task at a time. Starting another cancels the first, whose result is dropped.

    Attributes:
        progress: The running task's latest step and completed fraction.
        error: What the last task raised, if it failed on bad input.
        is_canceled: Whether the last task was stopped before it ended.
    """

    def __init__(self, session: Session, group: str, result_callback: Callable[[T | None], None]) -> None:
        """`result_callback` gets the result, or None if the task fails. `group` names the worker group."""
        self._session = session
        self._group = group
        self._result_callback = result_callback
        self._is_idle = asyncio.Event()
        self._is_idle.set()
        self._start_time = 0.0
        self.progress: tuple[str, float | None] = ("", None)
        self.error: InputError | None = None
        self.is_canceled = False

    @property
    def is_running(self) -> bool:
        return not self._is_idle.is_set()

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    def start_task(self, task: Callable[[ProgressCallback], T], delay: float = 0) -> None:
        """Run `task` in a thread, after a debounce of `delay` seconds."""

        def run_task(progress: ProgressCallback) -> T | InputError:
            try:
                return task(progress)
            except InputError as error:
                return error

        self.progress = ("Starting", None)
        self.error = None
        self.is_canceled = False
        self._start_time = time.monotonic()
        self._is_idle.clear()
        self._session.run_in_background(self._group, run_task, self._finish_task, delay, self.record_progress)

    def record_progress(self, step: str, fraction: float | None) -> None:
        """Store a report from the task's thread. A step without a fraction keeps the last one."""
        self.progress = (step, self.progress[1] if fraction is None else fraction)

    def _finish_task(self, result: T | InputError) -> None:
        self._is_idle.set()
        if isinstance(result, InputError):
            self.error = result
            self._result_callback(None)
        else:
            self._result_callback(result)

    def cancel_task(self) -> None:
        if self.is_running:
            self._session.app.cancel_background_tasks(self._group)
            self.is_canceled = True
            self._is_idle.set()

    async def wait_until_finished(self) -> None:
        """In a workflow, hold the keys until the task ends. Escape raises `OperationCanceledError`."""
        if not self.is_running:
            return
        input_queue = self._session.app.input_queue
        input_queue.interrupt_callback = self.cancel_task
        try:
            await self._is_idle.wait()
        finally:
            input_queue.interrupt_callback = None
        if self.is_canceled:
            raise OperationCanceledError
