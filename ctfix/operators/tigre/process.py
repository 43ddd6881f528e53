"""Starting and asking TIGRE's process."""

import atexit
import contextlib
import functools
import subprocess
import sys
import tempfile
import threading
from typing import Any

import numpy as np

from ctfix.errors import CtfixError
from ctfix.operators.tigre.messages import receive, send

CALL_LIMIT_S = 600  # TIGRE is known to hang; a slab takes it seconds


class TigreProcess:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by stop)
        self._lock = threading.Lock()
        self._child: Any = subprocess.Popen(
            # -P keeps a module in the current folder from being imported.
            [sys.executable, "-P", "-m", "ctfix.operators.tigre.child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            pipesize=1 << 20,
        )
        atexit.register(self.stop)

    def call(self, fields: dict[str, Any], array: np.ndarray) -> np.ndarray:
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()  # TIGRE exits unless half of the GPU's memory is free
        watchdog = threading.Timer(CALL_LIMIT_S, self._child.kill)
        with self._lock:
            watchdog.start()
            try:
                send(self._child.stdin, fields, array)
                return receive(self._child.stdout)[1]
            except (EOFError, OSError):
                raise CtfixError(
                    f"TIGRE stopped: {self._last_words()}. Try --engine cuda."
                ) from None
            except BaseException:
                self.stop()  # half a message may be left in the pipe
                raise
            finally:
                watchdog.cancel()

    def stop(self) -> None:
        shared_process.cache_clear()
        self._child.kill()
        with contextlib.suppress(OSError), self._child, self._log:
            atexit.unregister(self.stop)

    def _last_words(self) -> str:
        status = self._child.wait()
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        self.stop()
        if lines and status > 0:
            return lines[-1].strip(" .")
        return f"its process ended with status {status}"


@functools.cache
def shared_process() -> TigreProcess:
    """One for the whole run: starting it takes longer than most calls."""
    return TigreProcess()
