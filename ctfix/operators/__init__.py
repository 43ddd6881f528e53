"""The projection operator, and the kernels that compute it on each engine."""

from ctfix.operators.projector import CircularProjector, Projector

__all__ = ["CircularProjector", "Projector"]
