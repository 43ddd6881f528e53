"""Which engines work on this machine."""

from dataclasses import dataclass

from ctfix.algorithms.self_test import round_trip_error
from ctfix.pipeline import engines as choice
from ctfix.prepare.checks import difference_from_cpu

LARGEST_ROUND_TRIP_ERROR = 0.05


@dataclass(frozen=True)
class Health:
    """Why an engine is absent, or why it fails its test; neither if it works."""

    engine: str
    absence: str | None
    failure: str | None

    @property
    def works(self) -> bool:
        return not (self.absence or self.failure)


def examine_engines() -> list[Health]:
    """In the order in which ``auto`` tries them."""
    error = round_trip_error()
    wrong = None if error <= LARGEST_ROUND_TRIP_ERROR else f"a test object is off by {error:.1%}"
    on_gpu = (Health(name, *choice.examine(name)) for name in choice.GPU_ENGINES)
    return [*on_gpu, Health("cpu", None, wrong)]


def examine_preparation() -> str | None:
    """Why frames cannot be prepared on a GPU whose ``cuda`` engine works."""
    return choice.failure("preparation", difference_from_cpu, remember=False)
