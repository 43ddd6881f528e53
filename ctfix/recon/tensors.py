"""Small NumPy arrays as tensors."""

import numpy as np
import torch


def place(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """A float32 copy on ``device``, made without waiting for the work that is queued there."""
    staged = torch.empty(array.shape, dtype=torch.float32, pin_memory=device.type == "cuda")
    staged.numpy()[...] = array
    return staged.to(device, non_blocking=True)
