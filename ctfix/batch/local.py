"""Runs scans on this machine, several at once if it has several GPUs."""

import os
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from queue import SimpleQueue

import psutil

from ctfix.batch.child import ResourceLimits, run_in_child
from ctfix.batch.plan import Entry
from ctfix.compute.threads import thread_count
from ctfix.pipeline.memory import memory_bytes


def run_locally(
    due: Sequence[Entry],
    limits: ResourceLimits,
    jobs: int | None,
    finished: Callable[[Entry], None],
) -> None:
    """Run ``jobs`` scans at a time, by default one per GPU. They share the threads and memory."""
    options = due[0].job.options if due[0].job else None
    assert options
    gpus = visible_gpus() if options.engine != "cpu" else []
    jobs = min(jobs or len(gpus) or 1, len(due))
    threads = max((limits.threads or thread_count()) // jobs, 1)
    memory = _memory_each(options.memory, jobs)
    slots: SimpleQueue[ResourceLimits] = SimpleQueue()
    for slot in range(jobs):
        slots.put(replace(limits, threads=threads, gpu=gpus[slot % len(gpus)] if gpus else None))
    stop = threading.Event()

    def run(entry: Entry) -> Entry:
        assert entry.job
        job = replace(entry.job, options=replace(entry.job.options, memory=memory))
        slot = slots.get()
        try:
            return run_in_child(replace(entry, job=job), slot, stop)
        finally:
            slots.put(slot)

    pool = ThreadPoolExecutor(jobs)
    try:
        for future in as_completed([pool.submit(run, entry) for entry in due]):
            finished(future.result())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        stop.set()
        pool.shutdown()


def _memory_each(size: str | None, jobs: int) -> str | None:
    """Each child's ``--memory``: its share of what this process leaves of the cap."""
    if size is None and jobs == 1:
        return None  # each scan sees for itself what is free when it starts
    cap, own = memory_bytes(size), psutil.Process().memory_info().rss
    return f"{max(max(cap - own, cap // 2) // jobs // 10**6, 1)}MB"


def visible_gpus() -> list[str]:
    """List the GPUs as ``CUDA_VISIBLE_DEVICES`` names them, without loading CUDA."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in chosen.replace(" ", "").split(",") if name]
    try:
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.check_output(command, text=True, timeout=30).split()
    except (OSError, subprocess.SubprocessError):
        return []
