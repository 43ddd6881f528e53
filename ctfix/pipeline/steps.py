"""The steps between an input and a volume, which the commands and the Python API share."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend, Progress
from ctfix.compute.blocks import Store
from ctfix.corrections import (
    Correction,
    ReconstructionCache,
    Request,
    Subject,
    warn_of_unused_weights,
)
from ctfix.corrections.denoise import denoise
from ctfix.data import Outcome, Volume
from ctfix.errors import InputError
from ctfix.pipeline.engines import choose_engine, choose_model_device, choose_preparation_device
from ctfix.pipeline.job import CORRECTIONS, CorrectionName, Options
from ctfix.pipeline.memory import memory_bytes
from ctfix.prepare.self_test import difference_from_cpu
from ctfix.settings.profile import Keys

# Memory kept free for PyTorch and a network's features, which load after the scan is allocated.
MODEL_BYTES = 1500 << 20


def create_backend(
    options: Options, scratch: Path | None, progress: Progress, correcting: bool = False
) -> Backend:
    """Choose the devices and the memory budget for a run."""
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
        methods = ", ".join(methods_of(corrections))
        raise InputError(
            f"{' or '.join(corrections)} has no method {method!r}. Give one of {methods}."
        )


def correction_with(method: str) -> CorrectionName | None:
    """The correction that a named method belongs to. Only ``auto`` is shared."""
    owners = (name for name in CORRECTIONS if method != "auto" and method in methods_of([name]))
    return next(owners, None)


def methods_of(corrections: Sequence[CorrectionName]) -> list[str]:
    """The choices for ``--method`` in a run with these corrections."""
    return list(dict.fromkeys(one for name in corrections for one in _correction(name).METHODS))


def _correction(name: CorrectionName) -> Correction[Any]:
    """Import a correction only when it is used, so that a plain reconstruction starts sooner."""
    if name == "truncation":
        from ctfix.corrections import truncation

        return truncation
    from ctfix.corrections import metal

    return metal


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
    outcomes, method_owner = [], correction_with(method)
    for name in corrections:
        request = Request(
            method=method if name == method_owner else "auto",
            is_automatic=name in automatic and name != method_owner,
            denoise=keys.denoise,
            weights=weights or (keys.metal_weights if name == "metal" else keys.truncation_weights),
            kvp=keys.kvp,
            water_per_mm=keys.water_per_mm,
            sample_diameter_mm=keys.sample_diameter_mm,
        )
        if name == "metal" and _is_cut_in_most_views(subject):
            # Truncation's cupping would pass for beam hardening, so the scan is extended first.
            extending = replace(request, method="auto", weights=keys.truncation_weights)
            extended, truncation_outcome = run_correction("truncation", subject, backend, extending)
            extended, outcome = run_correction(name, extended, backend, request)
            if outcome.applied:  # else the scan stays as it came
                subject = extended
                outcomes.append(truncation_outcome)
            del extended  # frees its memory or scratch file
        else:
            subject, outcome = run_correction(name, subject, backend, request)
        outcomes.append(warn_of_unused_weights(outcome, request))
    if keys.denoise and not any(outcome.denoised for outcome in outcomes):
        subject, outcome = denoise(as_volume(subject, backend), backend)
        outcomes.append(outcome)
    return subject, outcomes


def run_correction(
    name: CorrectionName, subject: Subject, backend: Backend, request: Request
) -> tuple[Subject, Outcome]:
    """Estimate one correction and apply it, reconstructing the uncorrected scan only once."""
    correction, cache = _correction(name), ReconstructionCache()
    estimate = correction.estimate(subject, backend, request, cache)
    return correction.apply(subject, estimate, backend, cache)


def _is_cut_in_most_views(subject: Subject) -> bool:
    """Whether this is a scan, not yet extended, whose sample leaves the detector in most views."""
    from ctfix.corrections.truncation.detect import find_cut

    if isinstance(subject, Volume) or any(subject.geometry.added_columns):
        return False
    return (cut := find_cut(subject)) is not None and cut.views_share > 0.5


def as_volume(subject: Subject, backend: Backend, store: Store | None = None) -> Volume:
    """The subject, reconstructed into the ``store`` unless it already is."""
    return subject if isinstance(subject, Volume) else reconstruct(subject, backend, store)
