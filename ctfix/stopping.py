"""Ending on a signal so that the exit status tells what is on the disk.

Until a command starts to put its result in place, a signal unwinds it and nothing is written. From
then on it finishes, which takes a moment, and ends as if no signal had come.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from ctfix.errors import CtfixError

SIGNALS = tuple(one for one in signal.Signals if one.name in ("SIGHUP", "SIGINT", "SIGTERM"))


@dataclass
class SignalHandler:
    """The signal handler of a command."""

    outcome: str = "Nothing was written, and any earlier result is as it was."
    received: signal.Signals | None = None
    is_too_late: bool = False

    def install(self) -> None:
        """Handle SIGTERM, and each other signal that is not being ignored, as under ``nohup``."""
        for number in SIGNALS:
            if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self)

    def __call__(self, number: int, _: FrameType | None) -> None:
        """Leave through the ``finally`` blocks that clear scratch files and stop child processes.

        Only a second Ctrl-C cuts that short.
        """
        is_first, self.received = self.received is None, signal.Signals(number)
        if not self.is_too_late and (is_first or number == signal.SIGINT):
            raise SystemExit(128 + number)


def finish_regardless() -> None:
    """From now on no signal stops this command. Outside the command line this does nothing."""
    if isinstance(handler := signal.getsignal(signal.SIGTERM), SignalHandler):
        handler.is_too_late = True


def if_stopped(outcome: str) -> None:
    """Set what the user is told about the files on disk if a signal stops the command later."""
    if isinstance(handler := signal.getsignal(signal.SIGTERM), SignalHandler):
        handler.outcome = outcome


@contextmanager
def written_whole(path: Path, *, is_result: bool = False) -> Iterator[Path]:
    """Yield a temporary file that replaces ``path`` if the block succeeds, and is deleted if not.

    With ``is_result``, no signal stops the command from then on.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        if is_result:
            finish_regardless()
        partial.replace(path)
    except OSError as error:
        raise CtfixError(f"cannot write {path}: {error.strerror or error}.") from error
    finally:
        if partial.exists():
            partial.unlink()
