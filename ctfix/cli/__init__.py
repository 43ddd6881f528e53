"""The command line: the only part of ctfix that prints or exits.

Its modules import the rest of ctfix inside their commands, so that ``--help`` is quick.
"""

import atexit
import gc
import os
import signal
import sys
import traceback
from contextlib import suppress
from io import TextIOWrapper

from ctfix.errors import CtfixError
from ctfix.stopping import SIGNALS, SignalHandler


def main() -> None:
    """Run a command, and turn whatever stops it into a short message and an exit status."""
    handler = SignalHandler()
    try:
        handler.install()
        _run()
    finally:
        for number in SIGNALS:  # the status is settled, and Python takes a while to exit
            signal.signal(number, signal.SIG_IGN)
        if handler.received:
            name = handler.received.name
            too_late = f"{name} came while the result was being put in place, and was not obeyed."
            with suppress(OSError):  # the terminal may be gone
                text = too_late if handler.is_too_late else f"stopped by {name}. {handler.outcome}"
                print(f"ctfix: {text}", file=sys.stderr)


def _run() -> None:
    from ctfix.cli.app import app

    atexit.register(_leave_objects_uncollected)
    gc.set_threshold(50_000)  # collecting while the libraries are imported takes 0.2 s
    # Waiting threads of PyTorch and NumPy spin, which is slow when the scanner shares the cores.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    if isinstance(sys.stdout, TextIOWrapper):  # a file's name need not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="ctfix")
    except Exception as error:
        if os.environ.get("CTFIX_TRACEBACK"):
            traceback.print_exc()
        print(f"ctfix: {_explain(error)}", file=sys.stderr)
        sys.exit(error.exit_status if isinstance(error, CtfixError) else 1)


def _leave_objects_uncollected() -> None:
    """Skip the last garbage collection, which saves 0.2 s at exit."""
    gc.freeze()
    if "triton" in sys.modules:  # it would then list its objects as leaks, so close standard error
        with suppress(OSError):
            sys.stderr.flush()
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _explain(error: Exception) -> str:
    match error:
        case CtfixError():
            return str(error)
        case OSError(strerror=str(reason), filename=name):
            return f"{name}: {reason}." if name else f"{reason}."
        case MemoryError():
            return "out of memory. Give a lower --memory, or reconstruct less with --bin."
    return (
        f"unexpected {type(error).__name__}: {str(error)[:200]}\n"
        "This is a fault in ctfix. Set CTFIX_TRACEBACK=1 to see where it arose."
    )
