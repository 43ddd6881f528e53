"""Which engines work on this machine. Without an NVIDIA driver, nothing heavy is imported."""

import contextlib
import ctypes
import hashlib
import logging
import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import metadata
from importlib.util import find_spec

import platformdirs

from ctfix import __version__
from ctfix.errors import InputError

GPU_ENGINES = ("cuda", "tigre")  # fastest first
TIGRE_GUIDE = "https://github.com/CERN/TIGRE/blob/master/Frontispiece/python_installation.md"
# Lets TIGRE's coarser interpolation pass, but not a tenth of a voxel's shift.
LARGEST_DIFFERENCE = 0.015

SelfTest = Callable[[], float]  # gives the difference from the CPU's result


def choose_engine(name: str) -> str:
    """The engine to use when the user asks for ``name``. No GPU engine is used untested."""
    if name == "cpu" or (name == "auto" and not gpu_description()):
        return "cpu"
    if name != "auto":
        if problem := _absence(name) or _engine_failure(name, remember=True):
            raise InputError(
                f"--engine {name}: {problem}. 'ctfix doctor' lists the engines that work."
            )
        return name
    problems = []
    for engine in GPU_ENGINES:
        if not (problem := _absence(engine) or _engine_failure(engine, remember=True)):
            return engine
        problems.append(problem)
    logging.getLogger("ctfix").warning("The GPU is not used to reconstruct: %s.", problems[0])
    return "cpu"


def choose_model_device(engine_asked_for: str) -> str:
    """Models run on CUDA when PyTorch can compute there, unless the CPU was asked for."""
    has_cuda = engine_asked_for != "cpu" and gpu_description() and not torch_problem()
    return "cuda" if has_cuda else "cpu"


def choose_preparation_device(engine: str, test: SelfTest) -> str:
    """Frames are prepared on the GPU beside the ``cuda`` engine, if that passes its own test."""
    if engine != "cuda":
        return "cpu"
    if problem := failure("preparation", test, remember=True):
        logging.getLogger("ctfix").warning("The GPU is not used to prepare frames: %s.", problem)
    return "cpu" if problem else "cuda"


def examine(name: str) -> tuple[str | None, str | None]:
    """Why a GPU engine is absent, and why it fails its test, which is run afresh."""
    absence = _absence(name)
    return absence, None if absence else _engine_failure(name, remember=False)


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


def package_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _absence(name: str) -> str | None:
    if name not in GPU_ENGINES:
        return "there is no such engine"
    if name == "tigre" and not find_spec("tigre"):
        return f"TIGRE is not installed. It does not come from PyPI: follow {TIGRE_GUIDE}"
    if not gpu_description():
        return "no NVIDIA GPU with a working driver was found"
    if name == "cuda" and (problem := torch_problem()):
        return problem
    if name == "cuda" and not find_spec("triton"):
        return "Triton is not installed. It comes with PyTorch for Linux"
    return None


def torch_problem() -> str | None:
    """Why PyTorch cannot compute on the GPU, or None if it can.

    ``is_available`` only counts the cards. A build without code for one, as the default builds are
    for Pascal and Volta, fails at its first kernel, so a kernel is tried.
    """
    import torch

    with warnings.catch_warnings(action="ignore"):  # PyTorch's own take a screenful
        if not torch.cuda.is_available():
            return "PyTorch cannot use the GPU. Install a build of it that suits the driver"
        try:
            torch.ones(1, device="cuda").add_(1).item()
        except Exception as error:  # drivers fail in every way
            advice = ". Install a build of it for this card" * ("no kernel image" in str(error))
            return f"PyTorch cannot run its kernels on the GPU ({_cause(error)}){advice}"
    return None


def _cause(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")


def _engine_failure(name: str, *, remember: bool) -> str | None:
    from ctfix.recon.checks import difference_from_cpu

    return failure(name, partial(difference_from_cpu, name), remember=remember)


def failure(name: str, test: SelfTest, *, remember: bool) -> str | None:
    """Run the test unless, with ``remember``, it has passed with this GPU and these packages."""
    setup = __version__, gpu_description(), *map(package_version, ("torch", "triton", "tigre"))
    digest = hashlib.sha256(repr(setup).encode()).hexdigest()[:16]
    passed = platformdirs.user_cache_path("ctfix") / f"{name}-passed-{digest}"
    with contextlib.suppress(OSError):
        if remember and passed.exists():
            return None
        passed.unlink(missing_ok=True)
    try:
        difference = test()
    except Exception as error:  # drivers and compilers fail in every way
        return f"its self-test stopped ({_cause(error)})"
    if not difference <= LARGEST_DIFFERENCE:
        return f"its self-test differs from the CPU's result by {difference:.1%}"
    with contextlib.suppress(OSError):
        passed.parent.mkdir(parents=True, exist_ok=True)
        passed.touch()
    return None
