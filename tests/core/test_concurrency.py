import subprocess
import sys
import threading
import time

import pytest

from nbtui.core.concurrency import map_in_threads, prefetch_items, run_in_background

TIMEOUT_SECONDS = 60
INTERRUPTED_SCRIPT = """
import threading
from nbtui.core.concurrency import map_in_threads, run_in_background

is_started = threading.Event()

def interrupt_or_block(index):
    if index == 0:
        is_started.wait()
        raise KeyboardInterrupt
    is_started.set()
    threading.Event().wait()

run_in_background(threading.Event().wait)
try:
    list(map_in_threads(interrupt_or_block, range(10)))
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize("item_count", [0, 1, 2, 50])
def test_map_in_threads_preserves_order(item_count):
    assert list(map_in_threads(str, range(item_count))) == list(map(str, range(item_count)))


def test_map_in_threads_runs_two_calls_concurrently():
    barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS)
    assert sorted(map_in_threads(lambda _: barrier.wait(), range(4))) == [0, 0, 1, 1]


def test_map_in_threads_leaves_no_call_running_after_an_error():
    started = []
    finished = []

    def fail_on_first(index):
        if index == 0:
            raise ValueError("first item")
        started.append(index)
        time.sleep(0.05)
        finished.append(index)

    with pytest.raises(ValueError, match="first item"):
        list(map_in_threads(fail_on_first, range(100)))
    assert sorted(finished) == sorted(started)
    assert len(started) < 10


def test_blocked_threads_do_not_delay_exit_after_an_interrupt():
    command = [sys.executable, "-c", INTERRUPTED_SCRIPT]
    assert subprocess.check_output(command, text=True, timeout=TIMEOUT_SECONDS) == "interrupted\n"


def test_run_in_background_returns_the_result_or_raises_the_exception():
    assert run_in_background(threading.get_ident)() != threading.get_ident()
    get_result = run_in_background(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        get_result()


def test_prefetch_items_raises_the_exception_after_preceding_items():
    items = prefetch_items(1 / divisor for divisor in (1, 2, 0))
    assert [next(items), next(items)] == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(items)
