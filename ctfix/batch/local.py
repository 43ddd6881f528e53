"""Runs scans on this machine, several at once if it has several GPUs."""

import os
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from queue import SimpleQueue

from ctfix.batch.child import Bounds, run_in_child
from ctfix.batch.plan import Entry
from ctfix.blocks.threads import thread_count
from ctfix.pipeline.memory import memory_bytes


def run_here(
    due: Sequence[Entry], bounds: Bounds, jobs: int | None, finished: Callable[[Entry], None]
) -> None:
    """``jobs`` scans at a time, by default one per GPU, share the threads and the memory."""
    options = due[0].job.options if due[0].job else None
    assert options
    gpus = visible_gpus() if options.engine != "cpu" else []
    jobs = min(jobs or len(gpus) or 1, len(due))
    threads = max((bounds.threads or thread_count()) // jobs, 1)
    memory = str(memory_bytes(options.memory) // jobs) if jobs > 1 else options.memory
    seats: SimpleQueue[Bounds] = SimpleQueue()
    for seat in range(jobs):
        seats.put(replace(bounds, threads=threads, gpu=gpus[seat % len(gpus)] if gpus else None))
    stop = threading.Event()

    def run(entry: Entry) -> Entry:
        assert entry.job
        job = replace(entry.job, options=replace(entry.job.options, memory=memory))
        seat = seats.get()
        try:
            return run_in_child(replace(entry, job=job), seat, stop)
        finally:
            seats.put(seat)

    pool = ThreadPoolExecutor(jobs)
    try:
        for future in as_completed([pool.submit(run, entry) for entry in due]):
            finished(future.result())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        stop.set()
        pool.shutdown()


def visible_gpus() -> list[str]:
    """Each as ``CUDA_VISIBLE_DEVICES`` names it; found without loading CUDA."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in chosen.replace(" ", "").split(",") if name]
    try:
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.check_output(command, text=True, timeout=30).split()
    except (OSError, subprocess.SubprocessError):
        return []
