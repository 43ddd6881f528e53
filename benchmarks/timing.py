"""What a command takes. Its peak memory is read as Linux gives it."""

import os
import subprocess
import time
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    peak_mb: float


def cost_of(command, folder):
    began = time.perf_counter()
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    messages, (_, status, usage) = child.stderr.read(), os.wait4(child.pid, 0)
    if status:
        raise SystemExit(messages.decode())
    busy = usage.ru_utime + usage.ru_stime
    return Cost(time.perf_counter() - began, busy, usage.ru_maxrss * 1024 / 1e6)
