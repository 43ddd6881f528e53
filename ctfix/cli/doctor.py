"""``ctfix doctor``: which engines work here."""

import platform

from ctfix import __version__
from ctfix.errors import CtfixError


def doctor() -> None:
    """List the engines, and check each against the CPU engine on small scans.

    Exits with status 1 if an engine is there but does not work.

    Example: ctfix doctor
    """
    from ctfix.compute.threads import thread_count
    from ctfix.inspection.engines import examine_engines, examine_preparation
    from ctfix.operators.cpu.simd import LANES
    from ctfix.pipeline import engines as choice

    packages = (f"{name} {choice.package_version(name)}" for name in ("numba", "torch"))
    print(f"ctfix {__version__}, Python {platform.python_version()}, {', '.join(packages)}")
    print(f"CPU: {platform.machine()}, {thread_count()} threads, {LANES} floats per vector")
    print(f"GPU: {choice.gpu_description() or 'none'}\n")

    engines = examine_engines()
    for one in engines:
        problem = f"not available: {one.absence}" if one.absence else f"FAILS: {one.failure}"
        print(f"{one.engine:<7}{'works' if one.works else problem}")
    taken = next((one.engine for one in engines if one.works), "cpu")
    print(f"\n--engine auto takes {taken}, and models run on {choice.choose_model_device('auto')}.")
    failed = [one.engine for one in engines if one.failure]
    if taken == "cuda" and (failure := examine_preparation()):
        print(f"Frames are prepared on the CPU, because on the GPU {failure}.")
        failed.append("preparation")
    elif taken == "cuda":
        print("Frames are prepared on the GPU.")
    if failed:
        raise CtfixError(f"Failed the self-test: {', '.join(failed)}.")
