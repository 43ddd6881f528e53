"""Whether this machine has a usable GPU. Without an NVIDIA driver, nothing heavy is imported."""

import ctypes
import sys
import warnings


def gpu_description() -> str | None:
    """The first visible GPU and its driver's CUDA version, asked of the driver itself."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    device, version, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return None
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDriverGetVersion(ctypes.byref(version))
    return f"{name.value.decode()}, CUDA {version.value // 1000}.{version.value % 1000 // 10}"


def torch_problem() -> str | None:
    """Why PyTorch cannot compute on the GPU, or None if it can.

    ``is_available`` only counts the GPUs. A build without code for one, as the default builds are
    for Pascal and Volta, fails at its first kernel, so a kernel is tried.
    """
    import torch

    with warnings.catch_warnings(action="ignore"):  # PyTorch's own take a screenful
        if not torch.cuda.is_available():
            return "PyTorch cannot use the GPU. Install a build of it that suits the driver"
        try:
            torch.ones(1, device="cuda").add_(1).item()
        except Exception as error:  # drivers fail in every way
            advice = ". Install a build of it for this GPU" * ("no kernel image" in str(error))
            return f"PyTorch cannot run its kernels on the GPU ({first_line(error)}){advice}"
    return None


def first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
