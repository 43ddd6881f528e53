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
    from ctfix.operators.cpu.simd import LANES
    from ctfix.pipeline import engines
    from ctfix.prepare.self_test import difference_from_cpu as self_test

    packages = (f"{name} {engines.package_version(name)}" for name in ("numba", "torch"))
    print(f"ctfix {__version__}, Python {platform.python_version()}, {', '.join(packages)}")
    print(f"CPU: {platform.machine()}, {thread_count()} threads, {LANES} floats per vector")
    print(f"GPU: {engines.gpu_description() or 'none'}\n")

    problems = {name: engines.examine(name) for name in (*engines.GPU_ENGINES, "cpu")}
    for name, (absence, failure) in problems.items():
        status = f"not available: {absence}" if absence else failure and f"FAILS: {failure}"
        print(f"{name:<7}{status or 'works'}")
    failed = [str(name) for name, (_, failure) in problems.items() if failure]
    chosen = next((name for name, found in problems.items() if not any(found)), "cpu")
    models = engines.choose_model_device("auto")
    print(f"\n--engine auto takes {chosen}, and models run on {models}.")
    if chosen == "cuda" and (failure := engines.failure("preparation", self_test, remember=False)):
        print(f"Frames are prepared on the CPU, because on the GPU {failure}.")
        failed.append("preparation")
    elif chosen == "cuda":
        print("Frames are prepared on the GPU.")
    if failed:
        raise CtfixError(f"Failed the self-test: {', '.join(failed)}.")
