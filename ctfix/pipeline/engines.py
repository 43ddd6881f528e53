"""Choosing the engine and devices for a run. A GPU is used only after it passes a self-test."""

import contextlib
import hashlib
import logging
from collections.abc import Callable
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from typing import cast

import platformdirs

from ctfix import __version__
from ctfix.algorithms import self_test
from ctfix.compute.arrays import Device
from ctfix.compute.backend import EngineName
from ctfix.compute.probe import first_line, gpu_description, torch_problem
from ctfix.errors import InputError

GPU_ENGINES: tuple[EngineName, ...] = ("cuda", "tigre")  # fastest first
TIGRE_GUIDE = "https://github.com/CERN/TIGRE/blob/master/Frontispiece/python_installation.md"
# Lets TIGRE's coarser interpolation pass, but not a tenth of a voxel's shift.
LARGEST_DIFFERENCE = 0.015
LARGEST_CPU_ERROR = 0.05  # when the CPU reconstructs its own projections of a test object

SelfTest = Callable[[], float]  # gives the difference from the CPU's result


def choose_engine(name: str) -> EngineName:
    """The engine to use when the user asks for ``name``. No GPU engine is used untested."""
    if name == "cpu" or (name == "auto" and not gpu_description()):
        return "cpu"
    problems = []
    for engine in GPU_ENGINES if name == "auto" else [cast(EngineName, name)]:
        absence, fault = examine(engine, remember=True)
        if not (problem := absence or fault):
            return engine
        problems.append(problem)
    if name != "auto":
        raise InputError(f"--engine {name}: {problem}. 'ctfix doctor' lists the engines that work.")
    logging.getLogger("ctfix").warning("The GPU is not used to reconstruct: %s.", problems[0])
    return "cpu"


def choose_model_device(engine_asked_for: str) -> Device:
    """Models run on CUDA when PyTorch can compute there, unless the CPU was asked for."""
    has_cuda = engine_asked_for != "cpu" and gpu_description() and not torch_problem()
    return "cuda" if has_cuda else "cpu"


def choose_preparation_device(engine: str, test: SelfTest) -> Device:
    """Frames are prepared on the GPU beside the ``cuda`` engine, if that passes its own test."""
    if engine != "cuda":
        return "cpu"
    if problem := failure("preparation", test, remember=True):
        logging.getLogger("ctfix").warning("The GPU is not used to prepare frames: %s.", problem)
    return "cpu" if problem else "cuda"


def examine(name: EngineName, remember: bool = False) -> tuple[str | None, str | None]:
    """Why an engine is absent, and why it fails its self-test; both None if it works."""
    if name == "cpu":
        error = self_test.round_trip_error()
        return None, None if error <= LARGEST_CPU_ERROR else f"a test object is off by {error:.1%}"
    absence, test = _absence(name), partial(self_test.difference_from_cpu, name)
    return absence, None if absence else failure(name, test, remember=remember)


def package_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _absence(name: str) -> str | None:
    """What a GPU engine lacks on this machine, if anything."""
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


def failure(name: str, test: SelfTest, *, remember: bool) -> str | None:
    """Why a self-test fails, or None. With ``remember``, an earlier pass on this set-up counts."""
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
        return f"its self-test stopped ({first_line(error)})"
    if not difference <= LARGEST_DIFFERENCE:
        return f"its self-test differs from the CPU's result by {difference:.1%}"
    with contextlib.suppress(OSError):
        passed.parent.mkdir(parents=True, exist_ok=True)
        passed.touch()
    return None
