"""Background threads, progress callbacks, termination signals and a guard against forking with polars.

Threads speed up array work because numpy and polars release the GIL. Every thread started here is a daemon,
so work that is still in progress after ctrl+c never delays the exit of the interpreter.
"""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from queue import Queue
lazy import multiprocessing
lazy from concurrent.futures import Future, wait

_MAP_WORKER_COUNT = 2
_MAP_BUFFER_SIZE = 4  # Bounds the memory held by results that have not been consumed.
_SIGNAL_EXIT_CODE_BASE = 128

# Receives the name of the current step and the completed fraction of the job, or None if that is unknown.
# It may raise `OperationCanceledError` to stop the job.
type ProgressCallback = Callable[[str, float | None], None]
# An item in a 1-tuple, the exception that the producer raised, or None after the last item.
type _PrefetchEntry[T] = tuple[T] | BaseException | None


def ignore_progress(step: str, fraction: float | None) -> None:
    """Do nothing. This is the `ProgressCallback` of callers that display no progress."""


def scale_progress(progress: ProgressCallback, start: float, stop: float, name: str = "") -> ProgressCallback:
    """Return a callback for one step of a job, which maps its fractions onto [`start`, `stop`] of `progress`.

    A non-empty `name` replaces the name that the step reports.
    """
    return lambda step, fraction: progress(name or step, start + (stop - start) * (fraction or 0))


def run_in_background[R](function: Callable[[], R]) -> Callable[[], R]:
    """Call `function` in a new thread. Return a getter that waits for its result or raises its exception."""
    return _submit_task(function, threading.Semaphore()).result


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Yield `function(item)` for each of `items` in order, running two calls at a time.

    Calls that have not started are cancelled if one raises, on ctrl+c, or if the iterator is closed.
    The exception of a call is raised only after the other running calls have returned.
    """
    if len(items) < 2:
        yield from map(function, items)
        return
    semaphore = threading.Semaphore(_MAP_WORKER_COUNT)
    submissions = (_submit_task(partial(function, item), semaphore) for item in items)
    futures = deque(islice(submissions, _MAP_BUFFER_SIZE))
    try:
        while futures:
            futures.extend(islice(submissions, 1))
            yield futures[0].result()
            futures.popleft()
    except BaseException as error:
        running_futures = [future for future in futures if not future.cancel()]
        if isinstance(error, Exception):  # A signal must not wait for a long call.
            wait(running_futures)
        raise


def _submit_task[R](function: Callable[[], R], semaphore: threading.Semaphore) -> Future[R]:
    """Call `function` in a daemon thread once `semaphore` is acquired.

    `ThreadPoolExecutor` joins its threads at exit, so with it a script that is interrupted during a long
    fit would keep running until the fit had finished.
    """
    future: Future[R] = Future()

    def run_task() -> None:
        with semaphore:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except BaseException as error:
                    future.set_exception(error)

    threading.Thread(target=run_task, daemon=True).start()
    return future


def prefetch_items[T](items: Iterable[T], buffer_size: int = 2) -> Iterator[T]:
    """Iterate over `items` in a producer thread that runs up to `buffer_size` items ahead of the consumer.

    The producer starts at once, and stops after its current item if the iterator is closed. Its exception
    is raised in the consumer. It is never joined, because it may be blocked on a pipe.
    """
    queue: Queue[_PrefetchEntry[T]] = Queue(buffer_size)
    is_closed = threading.Event()

    def produce_items() -> None:
        try:
            for item in items:
                queue.put((item,))
                if is_closed.is_set():
                    return
            queue.put(None)
        except BaseException as error:
            queue.put(error)

    threading.Thread(target=produce_items, daemon=True).start()
    return _consume_items(queue, is_closed)


def _consume_items[T](queue: Queue[_PrefetchEntry[T]], is_closed: threading.Event) -> Iterator[T]:
    try:
        while (entry := queue.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            yield entry[0]
    finally:
        is_closed.set()
        while not queue.empty():  # Unblock a producer that is waiting in `put`.
            queue.get()


def get_termination_signals() -> list[signal.Signals]:
    """Return those of SIGINT, SIGTERM and SIGHUP that the process should handle.

    Windows has no SIGHUP. A signal that the parent process ignores, as `nohup` does, stays ignored.
    """
    supported = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    return [signal_number for signal_number in supported if signal.getsignal(signal_number) != signal.SIG_IGN]


class TerminationHandler:
    """Raises `SystemExit` on the first termination signal, so that every `with` and `finally` cleans up."""

    def __init__(self) -> None:
        self.exit_code: int | None = None  # None until a signal arrives.
        for signal_number in get_termination_signals():
            signal.signal(signal_number, self._handle_signal)

    def _handle_signal(self, signal_number: int, frame: object) -> None:
        # A closing terminal can send two signals, and the second must not interrupt the clean-up.
        if self.exit_code is None:
            self.exit_code = _SIGNAL_EXIT_CODE_BASE + signal_number
            raise SystemExit(self.exit_code)


def restore_interrupt_handler() -> None:
    """Reinstall Python's SIGINT handler. Call it from the main thread before a read that can block.

    Importing polars installs a handler with SA_RESTART, under which ctrl+c cannot end such a read.
    """
    signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))


def raise_if_forked(function_name: str) -> None:
    """Raise `RuntimeError`, naming `function_name`, if this process was forked after polars was imported.

    Such a process inherits the thread pool of polars without its threads, so a query would hang.
    """
    if _has_inherited_polars:
        raise RuntimeError(
            f"{function_name} needs polars, which hangs in a process that was forked after polars was "
            'loaded. Start workers with the "spawn" start method: multiprocessing.get_context("spawn").'
        )


def _record_fork() -> None:
    global _has_inherited_polars
    _has_inherited_polars = "polars" in sys.modules


def _is_forked_worker() -> bool:
    if "multiprocessing" not in sys.modules:
        return False
    return bool(multiprocessing.parent_process()) and multiprocessing.get_start_method() == "fork"


_has_inherited_polars = False
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_record_fork)
if _is_forked_worker():  # The worker imported nbtui after the fork, too late for the hook.
    _record_fork()
