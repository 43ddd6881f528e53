"""What passes between ctfix and TIGRE's process: a line of JSON, then an array's bytes."""

import json
from io import BufferedIOBase
from typing import Any

import numpy as np


def send(pipe: BufferedIOBase, header: dict[str, Any], array: np.ndarray) -> None:
    pipe.write(json.dumps(header | {"shape": array.shape}).encode() + b"\n")
    pipe.write(np.ascontiguousarray(array, np.float32).data)
    pipe.flush()


def receive(pipe: BufferedIOBase) -> tuple[dict[str, Any], np.ndarray]:
    if line := pipe.readline():
        header = json.loads(line)
        array = np.empty(header.pop("shape"), np.float32)
        if pipe.readinto(array.data) == array.nbytes:
            return header, array
    raise EOFError
