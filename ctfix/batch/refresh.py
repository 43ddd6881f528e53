"""Repeats a job in the background when asked, but never for more than a small share of the time."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

REST_PER_SECOND_OF_WORK = 20


@contextmanager
def refreshing(refresh: Callable[[], None]) -> Iterator[Callable[[], None]]:
    """Yield a function that asks for a ``refresh``. Requests during a rest share one after it."""
    stale, closing = threading.Event(), threading.Event()

    def serve() -> None:
        while stale.wait() and not closing.is_set():
            stale.clear()
            started = time.thread_time()
            refresh()
            if closing.wait(REST_PER_SECOND_OF_WORK * (time.thread_time() - started)):
                return

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield stale.set
    finally:
        closing.set()
        stale.set()
        thread.join()
