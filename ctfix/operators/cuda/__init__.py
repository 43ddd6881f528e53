"""The engine for NVIDIA GPUs: Triton kernels on PyTorch's tensors."""

import os
from pathlib import Path

from ctfix.compute.cache_folder import private_folder

if not os.access(Path.home(), os.W_OK):  # Triton cannot run without a cache
    os.environ.setdefault("TRITON_HOME", str(private_folder()))
