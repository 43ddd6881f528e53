"""Runs scans on the workers of a Dask cluster that sees the same files under the same paths."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from ctfix.batch.child import ResourceLimits, run_in_child
from ctfix.batch.plan import Entry
from ctfix.compute.threads import thread_count
from ctfix.errors import CtfixError, InputError

SECONDS_TO_CONNECT = 20
SECONDS_OF_SLACK = 60


def run_on_cluster(
    due: Sequence[Entry], limits: ResourceLimits, address: str, finished: Callable[[Entry], None]
) -> None:
    """Run the scans and call ``finished`` with each. Dask restarts a scan whose worker dies."""
    try:
        from distributed import Client, wait
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install distributed") from None
    for name in ("distributed", "distributed.client"):  # cron would mail what they log
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise CtfixError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        running = {
            client.submit(_run_on_worker, entry, limits, pure=False, priority=-rank): entry
            for rank, entry in enumerate(due)
        }
        while running:
            try:
                patience_s = limits.time_limit_s + SECONDS_OF_SLACK
                done = wait(list(running), patience_s, return_when="FIRST_COMPLETED").done
            except TimeoutError:
                problem = f"no worker of {address} answered within the time limit."
                raise CtfixError(problem) from None
            except CancelledError:
                raise CtfixError(f"the Dask scheduler at {address} was lost.") from None
            for future in done:
                entry = running.pop(future)
                try:
                    entry = future.result()
                except Exception as error:  # a worker may raise anything, or lack ctfix
                    entry = replace(entry, state="error", reason=f"failed on the cluster: {error}")
                finished(entry)


def _run_on_worker(entry: Entry, limits: ResourceLimits) -> Entry:
    """Run one scan at a time, with all the worker's cores.

    Left to itself, ``dask worker`` runs a task for each core, and holds each task's libraries to
    one thread. Every scan would then count on the same free memory.
    """
    from distributed import get_worker

    with FileLock(Path(get_worker().local_directory) / "ctfix.lock"):
        return run_in_child(entry, replace(limits, threads=limits.threads or thread_count()))
