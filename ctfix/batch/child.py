"""One scan in a process of its own, so that whatever happens to it costs only that scan."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from ctfix.batch.plan import Entry
from ctfix.errors import CtfixError
from ctfix.pipeline.job import Job
from ctfix.pipeline.publish import clear_leftovers
from ctfix.pipeline.results import read_report
from ctfix.pipeline.snapshot import InputChangedError, snapshot

COMMAND = "run-job"
SECONDS_TO_STOP = 3
THREAD_VARIABLES = [f"{name}_NUM_THREADS" for name in ("NUMBA", "OMP", "OPENBLAS", "MKL")]


class StillChangingError(CtfixError):
    exit_status = 75  # EX_TEMPFAIL


@dataclass(frozen=True, kw_only=True)
class ResourceLimits:
    """The time, threads, GPU and priority that each scan gets."""

    time_limit_s: float
    deadline: float | None = None  # in seconds since the epoch; no scan starts after it
    threads: int | None = None
    gpu: str | None = None
    niceness: int = 0


def run_in_child(
    entry: Entry, limits: ResourceLimits, stop: threading.Event | None = None
) -> Entry:
    """Run a scan that is due, and say how it went. Setting ``stop`` ends it early."""
    assert entry.job
    if limits.deadline and time.time() >= limits.deadline:
        return replace(entry, state="postponed", reason="not started: the deadline had passed.")
    earlier = read_report(entry.job.output)
    try:
        status, message = _supervise(entry.job, limits, stop or threading.Event())
    except OSError as error:
        status, message = 1, str(error)
    if status != 0:
        with suppress(OSError, CtfixError):  # the child's own message says more
            clear_leftovers(entry.job.output)
    # If the child was killed while publishing, clearing up has completed that.
    was_killed = status is None or status < 0
    if status == 0 or (was_killed and read_report(entry.job.output) not in (None, earlier)):
        return replace(entry, state="made", reason="")
    if status == StillChangingError.exit_status:
        return replace(entry, state="waiting", reason="still being written")
    return replace(entry, state="error", reason=message)


def serve(request: str) -> None:
    """In the child: do the job ``request`` (JSON), unless its files change or the parent dies."""
    from ctfix.pipeline.run import run

    threading.Thread(target=_end_with_parent, daemon=True).start()
    job = TypeAdapter(Job).validate_python(json.loads(request))

    def confirm_unchanged() -> None:
        if job.stamp and snapshot(job.source, job.stamp.linked).digest != job.stamp.files:
            raise StillChangingError(f"{job.source} is still being written.")

    # An earlier child whose parent was just killed may still hold the lock for a moment.
    clear_leftovers(job.output, patience_s=2 * SECONDS_TO_STOP)
    confirm_unchanged()
    try:
        run(job, lambda name, done, total: None, before_publishing=confirm_unchanged)
    except InputChangedError as error:
        raise StillChangingError(str(error)) from error


def _supervise(job: Job, limits: ResourceLimits, stop: threading.Event) -> tuple[int | None, str]:
    """Run the child. Returns its exit status, or None if it was stopped, and why it failed."""
    command = [sys.executable, "-P", "-m", "ctfix", COMMAND, json.dumps(asdict(job), default=str)]
    environment = dict(os.environ)
    if limits.threads:
        environment |= dict.fromkeys(THREAD_VARIABLES, str(limits.threads))
    if limits.gpu:
        environment["CUDA_VISIBLE_DEVICES"] = limits.gpu
    # The child's input ends when our end of this pipe closes, as it does even if we are killed.
    read_end, write_end = os.pipe()
    with (
        os.fdopen(read_end) as child_input,
        os.fdopen(write_end, "w"),
        subprocess.Popen(
            command,
            stdin=child_input,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=environment,
            errors="replace",
        ) as child,
    ):
        _lower_priority(child.pid, limits.niceness)
        end = time.monotonic() + limits.time_limit_s
        while time.monotonic() < end and not stop.is_set():
            with suppress(subprocess.TimeoutExpired):
                _, errors = child.communicate(timeout=0.2)
                return child.returncode, _describe_failure(child.returncode, errors, job.source)
        child.kill()
    return None, f"stopped at the time limit of {limits.time_limit_s:g} s. Raise --time-limit."


def _lower_priority(pid: int, niceness: int) -> None:
    """Let the scanner's own software go first, for processor time and when memory runs out."""
    with suppress(OSError, AttributeError):  # AttributeError: Windows has no setpriority
        os.setpriority(os.PRIO_PROCESS, pid, os.getpriority(os.PRIO_PROCESS, 0) + niceness)
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")


def _describe_failure(status: int, errors: str, source: Path) -> str:
    if status == -9:
        return "was killed, most likely for lack of memory. Give a lower --memory."
    if status < 0:
        return f"crashed: {signal.strsignal(-status)}."
    text = f"\n{errors}".rpartition("\nctfix: ")[2].removeprefix(f"{source}: ")
    return " ".join(text.split())[-600:] or f"ended with status {status}."


def _end_with_parent() -> None:
    os.read(0, 1)  # returns only when the parent's end of the pipe closes
    signal.raise_signal(signal.SIGTERM)  # the main thread clears the work folder, if it can in time
    time.sleep(SECONDS_TO_STOP)
    os._exit(1)
