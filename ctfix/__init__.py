"""CT reconstruction with truncation and metal artifact correction.

>>> scan = ctfix.open_scan("scan.h5")
>>> plain, corrected = ctfix.reconstruct(scan), ctfix.correct(scan, "truncation")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctfix.errors import CtfixError, InputError

if TYPE_CHECKING:
    from ctfix.api import OpenedScan, correct, open_scan, reconstruct

__version__ = "0.4.0"
__all__ = ["CtfixError", "InputError", "OpenedScan", "correct", "open_scan", "reconstruct"]


def __getattr__(name: str) -> Any:
    """Load NumPy and the rest only when a function is first used."""
    if name not in __all__:
        raise AttributeError(f"module 'ctfix' has no attribute {name!r}")
    return getattr(import_module("ctfix.api"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
