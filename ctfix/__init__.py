"""CT reconstruction with truncation and metal artifact correction.

>>> scan = ctfix.open_scan("scan.h5")
>>> plain, corrected = ctfix.reconstruct(scan), ctfix.correct(scan, "truncation")
"""

from typing import TYPE_CHECKING, Any

from ctfix.errors import CtfixError, InputError

if TYPE_CHECKING:
    from ctfix.api import OpenedScan, correct, open_scan, reconstruct
    from ctfix.geometry import CircularGeometry, PoseGeometry, VolumeGrid
    from ctfix.operators import Projector

__version__ = "0.4.0"
__all__ = [
    "CircularGeometry", "CtfixError", "InputError", "OpenedScan", "PoseGeometry", "Projector",
    "VolumeGrid", "correct", "open_scan", "reconstruct",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Load NumPy and the rest only when a function is first used."""
    if name not in __all__:
        raise AttributeError(f"module 'ctfix' has no attribute {name!r}")
    from ctfix import api, geometry, operators

    return next(getattr(one, name) for one in (api, geometry, operators) if hasattr(one, name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
