"""A pretended CUDA device: tensors stay on the CPU, but may be mixed only as on a real one.

It counts what crosses to and from the card, and runs out of memory. It cannot show a race between
streams, since everything happens at once. Preparation's kernels run in Triton's interpreter; the
projectors, which would take too long there, are the CPU's.
"""

import threading
import weakref
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ctfix.compute import gpu
from ctfix.operators.cpu import circular as cpu
from tests.interpreter import interpreting

CUDA = torch.device("cuda")
# These copy across, or take indices from the host.
ACROSS_DEVICES = (
    "copy_",
    "__getitem__",
    "__setitem__",
    "__set__",
    "_has_compatible_shallow_copy_type",
)


@dataclass
class Card:
    """All in bytes."""

    total: int
    peak: int = 0
    uploaded: int = 0
    downloaded: int = 0
    sizes: dict = field(default_factory=dict)
    lock: threading.RLock = field(default_factory=threading.RLock)

    def held(self):
        with self.lock:
            return sum(list(self.sizes.values()))

    def marked(self, result):
        for leaf in tree_leaves(result):
            if isinstance(leaf, Tensor) and not is_on_card(leaf):
                storage = leaf.untyped_storage()
                storage.on_card, self.sizes[id(storage)] = True, storage.nbytes()
                weakref.finalize(storage, self.sizes.pop, id(storage))
                self.peak = max(self.peak, self.held())
                if self.peak > self.total:
                    raise torch.OutOfMemoryError(f"{self.peak} of {self.total} bytes")
        return result

    def count_copy(self, source, target):
        with self.lock:
            self.uploaded += source.nbytes * (is_on_card(target) > is_on_card(source))
            self.downloaded += source.nbytes * (is_on_card(target) < is_on_card(source))


def is_on_card(tensor):
    return getattr(tensor.untyped_storage(), "on_card", False)


class Devices(TorchFunctionMode):
    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords = function.__name__, dict(keywords or {})
        keywords.pop("pin_memory", None)
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cuda"):
            on_card = {"device": CUDA, "is_cuda": True}[function.__self__.__name__]
            return on_card if is_on_card(arguments[0]) else function(*arguments)
        if name in ("to", "cpu"):
            return self.moved(*arguments, *["cpu"] * (name == "cpu"), **keywords)
        if "cuda" in str(keywords.get("device")):
            return self.card.marked(function(*arguments, **keywords | {"device": "cpu"}))
        tensors = [one for one in tree_leaves((arguments, keywords)) if isinstance(one, Tensor)]
        if not any(map(is_on_card, tensors)):
            return function(*arguments, **keywords)
        assert name not in ("numpy", "__array__"), "NumPy cannot read a tensor on the GPU"
        is_mixed = any(one.ndim and not is_on_card(one) for one in tensors)
        assert not is_mixed or name in ACROSS_DEVICES, f"{name} got tensors on two devices"
        assert name == "__getitem__" or not any(
            isinstance(one, np.ndarray) and one.ndim for one in arguments
        ), f"{name} got a NumPy array beside a tensor on the GPU"
        if is_mixed and name in ("copy_", "__setitem__"):
            self.card.count_copy(tensors[-1], tensors[0])
        result = function(*arguments, **keywords)
        return self.card.marked(result) if not is_mixed or is_on_card(tensors[0]) else result

    def moved(self, tensor, *arguments, **keywords):
        if arguments and isinstance(arguments[0], Tensor):
            arguments = CUDA if is_on_card(arguments[0]) else "cpu", arguments[0].dtype
        device, dtype, _, layout = torch._C._nn._parse_to(*arguments, **keywords)
        to_card = device.type == "cuda" if device else is_on_card(tensor)
        copy = tensor.to(
            dtype or tensor.dtype,
            copy=to_card != is_on_card(tensor),
            memory_format=layout or torch.preserve_format,
        )
        self.card.count_copy(tensor, self.card.marked(copy) if to_card else copy)
        return copy


def check_on_card(tensor):
    assert is_on_card(tensor), "a kernel got a tensor on the host"


def as_numpy(tensor):
    check_on_card(tensor)
    with torch._C.DisableTorchFunction():
        return tensor.numpy()


def sum_views(chunks, geometry, grid):
    sums = torch.empty(grid.shape, device="cuda")
    arrays = ((views, as_numpy(gpu.upload(chunk))) for views, chunk in chunks)
    cpu.backproject_fdk(arrays, geometry, grid)(as_numpy(sums), slice(0, grid.slices))
    return sums


def on_the_cpu(kernel):
    def run(values, *geometry):
        result = kernel(as_numpy(gpu.upload(values)), *geometry)
        out = torch.empty(result.shape, device="cuda")
        as_numpy(out)[:] = result
        return out

    return run


@contextmanager
def pretended_gpu(total_bytes=80 << 30):
    """Gives the `Card`. Threads that start meanwhile see it too."""
    if torch.cuda.is_available():
        pytest.skip("there is a real GPU")
    card, run_thread = Card(total_bytes), threading.Thread.run

    def thread(self):
        with Devices(card):
            run_thread(self)

    stand_ins = {
        **dict.fromkeys(("Stream", "Event", "current_stream", "set_stream"), Mock()),
        "stream": nullcontext,
        "mem_get_info": lambda: (card.total - card.held(), card.total),
        **dict.fromkeys(("memory_reserved", "memory_allocated"), card.held),
    }
    with interpreting(check_on_card), pytest.MonkeyPatch.context() as patch:
        for name, stand_in in stand_ins.items():
            patch.setattr(torch.cuda, name, stand_in)
        patch.setattr(Tensor, "record_stream", lambda *_: None)
        patch.setattr(threading.Thread, "run", thread)
        patch.setattr("ctfix.prepare.cuda.pixels.PIXELS", 1 << 14)  # far quicker to interpret
        patch.setattr("ctfix.operators.cuda.circular.sum_views", sum_views)
        for name in ("forward", "adjoint", "backproject_fdk_adjoint"):
            patch.setattr(f"ctfix.operators.cuda.circular.{name}", on_the_cpu(getattr(cpu, name)))
        patch.setattr(gpu, "copying_threads", cache(gpu.copying_threads.__wrapped__))  # new threads
        with Devices(card):
            yield card
