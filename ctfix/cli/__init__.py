"""The command line: the only part of ctfix that prints or exits.

Its modules import the rest of ctfix inside their commands, so that ``--help`` is quick.
"""

import atexit
import gc
import os
import signal
import sys
import traceback
from io import TextIOWrapper
from types import FrameType
from typing import NoReturn

from ctfix.errors import CtfixError


def main() -> None:
    """Run a command, and turn whatever stops it into a short message and an exit status."""
    from ctfix.cli.app import app

    atexit.register(gc.freeze)  # collecting the libraries' objects at exit takes 0.2 s
    gc.set_threshold(50_000)  # and collecting them while they are imported, as much again
    # Waiting threads of PyTorch and NumPy spin, which is slow when the scanner shares the cores.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    signal.signal(signal.SIGTERM, _unwind)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, _unwind)  # the terminal was closed, and not under nohup
    if isinstance(sys.stdout, TextIOWrapper):  # a file's name need not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="ctfix")
    except Exception as error:
        if os.environ.get("CTFIX_TRACEBACK"):
            traceback.print_exc()
        print(f"ctfix: {_explain(error)}", file=sys.stderr)
        sys.exit(error.exit_status if isinstance(error, CtfixError) else 1)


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


def _unwind(number: int, _: FrameType | None) -> NoReturn:
    """Leave through the ``finally`` blocks that clear scratch files and stop child processes."""
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)
