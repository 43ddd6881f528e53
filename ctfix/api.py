"""ctfix for notebooks and scripts: the commands' own steps, with NumPy arrays in and out.

What a report would list as a warning is raised as a Python warning.
"""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ctfix.blocks.workspace import Workspace
from ctfix.correction import Subject
from ctfix.data import Finding, Volume
from ctfix.errors import InputError
from ctfix.pipeline import steps
from ctfix.pipeline.crop import take_slices
from ctfix.pipeline.job import InputKind, Options, corrections_for
from ctfix.prepare import Prepared, prepare
from ctfix.profile import Choices, check, load_profile
from ctfix.readers import open_input
from ctfix.scan import Frames, Scan, Stack, check_size
from ctfix.settings import resolve

_ARRAY = Path("the array")  # stands where messages name a file


def open_scan(
    source: str | Path | np.ndarray,
    *,
    profile: str | Path | None = None,
    kind: InputKind | None = None,
    angles_deg: ArrayLike | None = None,
    slices: slice | None = None,
    binning: int = 1,
    part: int | None = None,
    **keys: Any,
) -> Prepared:
    """Read a scan: its counts become line integrals, and its axis is measured.

    Parameters
    ----------
    source
        Whatever the commands take, or an array ``[view, row, column]`` or ``[view, column]``.
    profile, slices, binning
        As ``--profile``, ``--slices`` and ``--bin``.
    kind
        ``"stack"`` if the array or the bare TIFFs hold reconstructed slices.
    angles_deg
        Each view's angle, for an array. Even steps can be given as ``arc_deg`` instead.
    part
        Which part of a stacked scan, from 0.
    **keys
        Profile keys, as with ``--set``.

    Returns
    -------
    Prepared
        Its ``settings.keys`` are the geometry as resolved, and ``subject.data[:]`` the array.
    """
    choices = Choices(load_profile(profile) if profile else None, check(keys, "open_scan"))
    if isinstance(source, np.ndarray):
        parts: tuple[Scan | Stack, ...] = (_wrap(source, kind, angles_deg),)
    else:
        parts = open_input(Path(source), choices, kind or "projections", insist=bool(kind))
    if part not in range(len(parts)) and (part is not None or len(parts) > 1):
        raise InputError(f"The scan has {len(parts)} parts. Give part=0 to {len(parts) - 1}.")
    found = parts[part or 0]
    scan = prepare(found, resolve(found, choices), _workspace("cpu"), slices, binning)
    _warn(scan.findings)
    return scan


def reconstruct(scan: Prepared, *, engine: str = "auto") -> np.ndarray:
    """The uncorrected volume ``[slice, row, column]``, float32, in 1/mm if the pitch is known."""
    return _as_array(scan.subject, scan.wanted, _workspace(engine))


def correct(
    scan: Prepared | np.ndarray,
    correction: Literal["truncation", "metal", "auto"] = "auto",
    *,
    method: str = "auto",
    weights: str | Path | None = None,
    engine: str = "auto",
) -> np.ndarray:
    """The corrected volume of a scan from `open_scan`, or of an array of one or more slices.

    What needs no correction comes back uncorrected. An array keeps its shape and unit.
    """
    if isinstance(scan, np.ndarray):
        stack = open_scan(scan, kind="stack")
        slices = correct(stack, correction, method=method, weights=weights, engine=engine)
        return slices.reshape(scan.shape)
    names, model = corrections_for([correction]), Path(weights) if weights else None
    if not names:
        raise InputError(f"There is no correction {correction!r}. Give truncation, metal or auto.")
    steps.check_request(names, method, model)
    work = _workspace(engine)
    subject, outcomes = steps.correct(scan.subject, work, scan.settings.keys, names, method, model)
    _warn(finding for outcome in outcomes for finding in outcome.findings)
    return _as_array(subject, scan.wanted, work)


def _wrap(array: np.ndarray, kind: InputKind | None, angles_deg: ArrayLike | None) -> Scan | Stack:
    if array.ndim not in (2, 3):
        raise InputError(f"{_ARRAY} has {array.ndim} dimensions. Give 2 or 3.")
    if array.ndim == 2:
        array = array[None] if kind == "stack" else array[:, None]
    check_size(_ARRAY, *array.shape)
    frames = Frames(array.shape, lambda indices, rows: array[indices, rows])
    if kind == "stack":
        return Stack(path=_ARRAY, format="NumPy", volume=Volume(frames))
    angles = None if angles_deg is None else np.asarray(angles_deg, np.float64)
    if angles is not None and angles.shape != (len(frames),):
        raise InputError(f"{_ARRAY} has {len(frames)} views, and angles_deg {angles.size} angles.")
    return Scan(path=_ARRAY, format="NumPy", frames=frames, angles_deg=angles)


def _workspace(engine: str) -> Workspace:
    return steps.workspace(Options(engine=engine), None, lambda name, done, total: None)


def _as_array(subject: Subject, wanted: slice, work: Workspace) -> np.ndarray:
    return steps.as_volume(take_slices(subject, wanted), work).data[:]


def _warn(findings: Iterable[Finding]) -> None:
    for finding in findings:
        if finding.level != "info":
            warnings.warn(finding.text, stacklevel=3)
