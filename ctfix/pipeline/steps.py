"""The steps between an input and a volume, which the commands and the Python API share."""

from collections.abc import Collection, Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend, Progress
from ctfix.compute.blocks import Store
from ctfix.corrections import Request, Subject, noting_unused_weights
from ctfix.corrections.denoise import denoise
from ctfix.data import Outcome, Volume
from ctfix.errors import InputError
from ctfix.pipeline.engines import choose_engine, choose_model_device, choose_preparation_device
from ctfix.pipeline.job import CORRECTIONS, CorrectionName, Options
from ctfix.pipeline.memory import memory_bytes
from ctfix.prepare.self_test import difference_from_cpu
from ctfix.settings.profile import Keys

# PyTorch's default build and a network's features. Both come after the scan has found its place.
MODEL_BYTES = 1500 << 20


def workspace(
    options: Options, scratch: Path | None, progress: Progress, correcting: bool = False
) -> Backend:
    engine = choose_engine(options.engine)
    return Backend(
        memory_bytes=memory_bytes(options.memory),
        reserved_bytes=MODEL_BYTES * correcting,
        scratch=scratch,
        engine=engine,
        preparation_device=choose_preparation_device(engine, difference_from_cpu),
        model_device=choose_model_device(options.engine),
        progress=progress,
    )


def check_request(corrections: Sequence[CorrectionName], method: str, weights: Path | None) -> None:
    """Refuse before any work what `correct` could not do."""
    if weights and len(corrections) != 1:
        raise InputError(
            "--weights needs exactly one correction. For both, use "
            "--set truncation_weights=FILE and --set metal_weights=FILE."
        )
    if weights and not weights.is_file():
        raise InputError(f"{weights}: no such file. Give a model from 'ctfix train'.")
    if method != "auto" and correction_with(method) not in corrections:
        if not corrections:
            raise InputError(f"--method {method} needs --correct truncation, metal or auto.")
        methods = dict.fromkeys(one for name in corrections for one in _module(name).METHODS)
        raise InputError(
            f"{' or '.join(corrections)} has no method {method!r}. "
            f"Give one of {', '.join(methods)}."
        )


def correction_with(method: str) -> CorrectionName | None:
    """The correction that a named method belongs to. Only ``auto`` is shared."""
    owners = (name for name in CORRECTIONS if method != "auto" and method in _module(name).METHODS)
    return next(owners, None)


def _module(name: CorrectionName) -> ModuleType:
    return import_module(f"ctfix.corrections.{name}")


def correct(
    subject: Subject,
    backend: Backend,
    keys: Keys,
    corrections: Sequence[CorrectionName],
    method: str = "auto",
    weights: Path | None = None,
    automatic: Collection[CorrectionName] = (),
) -> tuple[Subject, list[Outcome]]:
    """Apply the corrections in order, then remove noise if the keys ask for that.

    Those in ``automatic`` act only on clear evidence, unless ``method`` is one of theirs.
    """
    outcomes, named = [], correction_with(method)
    for name in corrections:
        request = Request(
            method=method if name == named else "auto",
            is_automatic=name in automatic and name != named,
            denoise=keys.denoise,
            weights=weights or getattr(keys, f"{name}_weights"),
            truncation_weights=keys.truncation_weights,
            kvp=keys.kvp,
            water_per_mm=keys.water_per_mm,
            sample_diameter_mm=keys.sample_diameter_mm,
        )
        subject, outcome = _module(name).correct(subject, backend, request)
        outcomes += [outcome.preceded_by] if outcome.preceded_by else []
        outcomes.append(noting_unused_weights(outcome, request))
    if keys.denoise and not any(outcome.denoised for outcome in outcomes):
        subject, outcome = denoise(as_volume(subject, backend), backend)
        outcomes.append(outcome)
    return subject, outcomes


def as_volume(subject: Subject, backend: Backend, store: Store | None = None) -> Volume:
    """The subject, reconstructed into the ``store`` unless it already is."""
    return subject if isinstance(subject, Volume) else reconstruct(subject, backend, store)
