"""Runs scans on the workers of a Dask cluster that sees the same files under the same paths."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from ctfix.batch.child import Bounds, run_in_child
from ctfix.batch.plan import Entry
from ctfix.errors import CtfixError, InputError

SECONDS_TO_CONNECT = 20
SECONDS_OF_SLACK = 60


def run_on_cluster(
    due: Sequence[Entry], bounds: Bounds, address: str, finished: Callable[[Entry], None]
) -> None:
    """A scan whose worker dies is started again on another by the scheduler."""
    try:
        from distributed import Client, wait
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install distributed") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # what it prints would be mailed
    try:
        client = Client(address, timeout=SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise CtfixError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        running = {
            client.submit(run_in_child, entry, bounds, pure=False, priority=-rank): entry
            for rank, entry in enumerate(due)
        }
        while running:
            try:
                patience_s = bounds.time_limit_s + SECONDS_OF_SLACK
                done = wait(list(running), patience_s, return_when="FIRST_COMPLETED").done
            except TimeoutError:
                raise CtfixError(
                    f"no worker of {address} answered within the time limit."
                ) from None
            for future in done:
                entry = running.pop(future)
                try:
                    entry = future.result()
                except Exception as error:  # a worker may raise anything, or lack ctfix
                    entry = replace(entry, state="error", reason=f"failed on the cluster: {error}")
                finished(entry)
