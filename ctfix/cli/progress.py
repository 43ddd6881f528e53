"""Progress with a time estimate: bars on a terminal, a few plain lines anywhere else."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctfix.compute.backend import Progress

SECONDS_BETWEEN_LINES = 10


@contextmanager
def showing_progress() -> Iterator["Progress"]:
    """Show on standard error each pass that is reported to the callable yielded."""
    if not sys.stderr.isatty():
        yield _PlainLines()
        return
    from rich import console, progress

    columns = (*progress.Progress.get_default_columns(), progress.TimeElapsedColumn())
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bars:
        tasks: dict[str, progress.TaskID] = {}

        def report(name: str, done: int, total: int) -> None:
            if name not in tasks:
                tasks[name] = bars.add_task(name, total=total)
            elif done == 0:
                bars.reset(tasks[name])
            bars.update(tasks[name], completed=done, total=total, visible=done < total)

        yield report


@dataclass
class _PlainLines:
    """Prints a line now and then, and none while the work is quick, so that logs stay short."""

    last_line: float = field(default_factory=lambda: time.monotonic())
    started: dict[str, tuple[float, int]] = field(default_factory=dict)

    def __call__(self, name: str, done: int, total: int) -> None:
        now = time.monotonic()
        if done == 0 or name not in self.started:
            self.started[name] = now, done
        since, done_then = self.started[name]
        if done_then < done < total and now - self.last_line >= SECONDS_BETWEEN_LINES:
            left = timedelta(seconds=math.ceil((now - since) * (total - done) / (done - done_then)))
            print(f"{name}: {done / total:.0%}, {left} left", file=sys.stderr, flush=True)
            self.last_line = now
