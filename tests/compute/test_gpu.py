"""Copies from the pretended GPU."""

import threading

import numpy as np
import pytest
import torch

from ctfix.compute import gpu
from tests.pretended_gpu import pretended_gpu


def test_a_failed_write_is_reported_only_once_no_thread_is_writing(monkeypatch):
    monkeypatch.setattr(gpu, "PIECE_BYTES", 4)
    monkeypatch.setattr(gpu, "thread_count", lambda: 2)
    is_reported, written = threading.Event(), []

    class FullDisk:
        shape = 2, 1, 1

        def __setitem__(self, index, block):
            if index[0].start == 0:
                raise OSError("no space left")
            written.append("late" if is_reported.wait(0.2) else "in time")

    with pretended_gpu(), pytest.raises(OSError, match="no space"):
        gpu.write(FullDisk(), np.s_[:], torch.zeros(FullDisk.shape, device="cuda"))
    is_reported.set()
    assert written == ["in time"]
