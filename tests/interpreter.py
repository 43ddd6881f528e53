"""Triton's interpreter, made to refuse any access outside a kernel's own arrays."""

import gc
from contextlib import contextmanager

import numpy as np
import pytest
import torch


@contextmanager
def interpreting(check_tensor=lambda tensor: None):
    interpreter, extents = pytest.importorskip("triton.runtime.interpreter"), []
    builder, function = interpreter.InterpreterBuilder, interpreter.InterpretedFunction
    run, patch_tensor = function.run, interpreter._patch_lang_tensor

    def launch(self, *arguments, **keywords):
        tensors = [one for one in arguments if isinstance(one, torch.Tensor)]
        for tensor in tensors:
            check_tensor(tensor)
        with torch._C.DisableTorchFunction():
            storages = [tensor.untyped_storage() for tensor in tensors]
            extents[:] = [(one.data_ptr(), one.data_ptr() + one.nbytes()) for one in storages]
            gc.disable()  # the interpreter's cycles hold the arguments, and so stay young
            try:
                return run(self, *arguments, **keywords)
            finally:
                gc.collect(0)
                gc.enable()

    def checked(access, mask_at):
        def checking(self, pointers, *arguments, **keywords):
            used = pointers.data[np.broadcast_to(arguments[mask_at].data, pointers.data.shape)]
            inside = (a <= used.min() and used.max() < b for a, b in extents)
            assert not used.size or any(inside), "a kernel reaches outside its arrays"
            return access(self, pointers, *arguments, **keywords)

        return checking

    def patch_for_new_numpy(tensor, scope):
        """Triton 3.6 calls int() on an array of one element, which NumPy 2.4 refuses."""
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(function, "run", launch)
        patch.setattr(builder, "create_masked_load", checked(builder.create_masked_load, 0))
        patch.setattr(builder, "create_masked_store", checked(builder.create_masked_store, 1))
        patch.setattr(interpreter, "_patch_lang_tensor", patch_for_new_numpy)
        yield
