import subprocess
import sys
import threading
import time

import pytest

from ctfix.compute.threads import in_threads


@pytest.mark.parametrize("count", [0, 1, 500])
def test_results_keep_their_order(count):
    assert in_threads(lambda n: time.sleep(0) or n * n, range(count), 4) == [
        n * n for n in range(count)
    ]


def test_the_items_are_worked_on_at_once():
    assert sorted(
        in_threads(threading.Barrier.wait, [threading.Barrier(5, timeout=60)] * 5, 5)
    ) == [*range(5)]


def test_an_error_is_raised_once_all_work_has_stopped():
    begun, ended = [], []

    def backend(item):
        begun.append(item)
        time.sleep(0.002)
        ended.append(1 / (item - 9))

    with pytest.raises(ZeroDivisionError):
        in_threads(backend, range(10_000), 4)
    assert len(ended) == len(begun) - 1 < 1000


def test_no_moment_of_interruption_hangs():
    script = """
import signal, sys
from ctfix.compute.threads import in_threads
signal.signal(signal.SIGALRM, signal.default_int_handler)
stopped = 0
for attempt in range(300):
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-5 * (1 + attempt))
        for _ in range(50):
            in_threads(abs, range(2000), 4)
    except (KeyboardInterrupt, RuntimeError):  # Python gives the second if a thread is starting
        stopped += 1
print(stopped)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script], timeout=120)) > 200
