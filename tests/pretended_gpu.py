"""A pretended CUDA device: tensors stay on the CPU, but may be mixed only as on a real one."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda")
# These copy from the host, or take indices from it.
ACROSS_DEVICES = (
    "copy_",
    "__getitem__",
    "__setitem__",
    "__set__",
    "_has_compatible_shallow_copy_type",
)


def is_on_card(tensor):
    return getattr(tensor.untyped_storage(), "on_card", False)


def marked(result):
    for leaf in tree_leaves(result):
        if isinstance(leaf, Tensor):
            leaf.untyped_storage().on_card = True
    return result


class Devices(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords = function.__name__, dict(keywords or {})
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cuda"):
            on_card = {"device": CUDA, "is_cuda": True}[function.__self__.__name__]
            return on_card if is_on_card(arguments[0]) else function(*arguments)
        if name in ("to", "cpu"):
            return self.moved(*arguments, *["cpu"] * (name == "cpu"), **keywords)
        if "cuda" in str(keywords.get("device")):
            return marked(function(*arguments, **keywords | {"device": "cpu"}))
        tensors = [one for one in tree_leaves((arguments, keywords)) if isinstance(one, Tensor)]
        if not any(map(is_on_card, tensors)):
            return function(*arguments, **keywords)
        assert name not in ("numpy", "__array__"), "NumPy cannot read a tensor on the GPU"
        is_mixed = any(one.ndim and not is_on_card(one) for one in tensors)
        assert not is_mixed or name in ACROSS_DEVICES, f"{name} got tensors on two devices"
        result = function(*arguments, **keywords)
        return marked(result) if not is_mixed or is_on_card(tensors[0]) else result

    def moved(self, tensor, *arguments, **keywords):
        if arguments and isinstance(arguments[0], Tensor):
            arguments = CUDA if is_on_card(arguments[0]) else "cpu", arguments[0].dtype
        device, dtype, _, layout = torch._C._nn._parse_to(*arguments, **keywords)
        copy = tensor.to(
            dtype or tensor.dtype, copy=True, memory_format=layout or torch.preserve_format
        )
        return marked(copy) if (device.type == "cuda" if device else is_on_card(tensor)) else copy


class Transfers:
    def upload(self, array):
        return torch.from_numpy(np.array(array, np.float32)).to(CUDA)

    def download(self, tensor, store):
        store[:] = tensor.cpu().numpy()

    def close(self):
        pass


@contextmanager
def pretended_gpu(monkeypatch):
    card = SimpleNamespace(total_memory=80 << 30)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda index: card)
    monkeypatch.setattr("ctfix.learning.resident.Transfers", Transfers)
    with Devices():
        yield
