"""Threads for work that releases the interpreter's lock: NumPy, SciPy and compiled kernels."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from threading import Thread
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """The processors that this process may use, or ``NUMBA_NUM_THREADS``."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(os.environ.get("NUMBA_NUM_THREADS") or allowed or 1)


def in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], fewest_threads: int = 1
) -> list[Result]:
    """Map ``function`` over the items in threads. An error or a signal cancels those not begun.

    `ThreadPoolExecutor` is not used because a signal can leave one of its locks held, and the
    command then never ends.
    """
    queue = deque(enumerate(items))
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def work() -> None:
        while True:
            try:
                index, item = queue.popleft()
            except IndexError:
                return
            try:
                results[index] = function(item)
            except BaseException as error:
                errors.append(error)
                queue.clear()

    helpers = []
    try:
        for _ in range(min(max(thread_count(), fewest_threads), len(queue)) - 1):
            (helper := Thread(target=work, daemon=True)).start()
            helpers.append(helper)
        work()
    finally:
        queue.clear()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(results))]
