"""``ctfix doctor``: which engines work here."""

import platform

from ctfix import __version__
from ctfix.errors import CtfixError

LARGEST_ROUND_TRIP_ERROR = 0.05


def doctor() -> None:
    """List the engines, and check each against the CPU engine on small scans.

    Exits with status 1 if an engine is there but does not work.

    Example: ctfix doctor
    """
    from ctfix.blocks.threads import thread_count
    from ctfix.recon import choice
    from ctfix.recon.checks import round_trip_error
    from ctfix.recon.cpu.simd import LANES

    packages = (f"{name} {choice.package_version(name)}" for name in ("numba", "torch"))
    print(f"ctfix {__version__}, Python {platform.python_version()}, {', '.join(packages)}")
    print(f"CPU: {platform.machine()}, {thread_count()} threads, {LANES} floats per vector")
    print(f"GPU: {choice.gpu_description() or 'none'}\n")

    error = round_trip_error()
    wrong = None if error <= LARGEST_ROUND_TRIP_ERROR else f"a test object is off by {error:.1%}"
    results = {name: choice.examine(name) for name in choice.GPU_ENGINES} | {"cpu": (None, wrong)}
    for name, (absence, failure) in results.items():
        state = (
            f"not available: {absence}" if absence else f"FAILS: {failure}" if failure else "works"
        )
        print(f"{name:<7}{state}")
    working = (name for name, problems in results.items() if not any(problems))
    models = choice.choose_model_device("auto")
    print(f"\n--engine auto takes {next(working, 'cpu')}, and models run on {models}.")
    if failed := [name for name, (_, failure) in results.items() if failure]:
        raise CtfixError(f"Failed the self-test: {', '.join(failed)}.")
