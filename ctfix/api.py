"""ctfix for notebooks and scripts: the commands' own steps, with NumPy arrays in and out.

What a report would list as a warning is raised as a Python warning.
"""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from ctfix.compute.backend import Backend
from ctfix.corrections import Subject
from ctfix.data import Finding, Outcome, Projections, Volume
from ctfix.errors import InputError
from ctfix.io.readers import complete_scan, read_input
from ctfix.pipeline import steps
from ctfix.pipeline.job import CORRECTIONS, InputKind, Options, corrections_for
from ctfix.prepare import Prepared, prepare
from ctfix.prepare.value_kind import resolve_fully
from ctfix.scan import Frames, Scan, Stack, check_size
from ctfix.settings.profile import load_user_settings, validate_keys
from ctfix.stack.padding import restore_source_values

_ARRAY = Path("the array")  # stands where messages name a file


class OpenedScan(Prepared):
    """What `open_scan` returns.

    ``subject.data[:]`` are its line integrals or slices, ``settings.keys`` its geometry as
    resolved, and ``findings`` what was noticed on reading.
    """

    def __repr__(self) -> str:
        """Short, and without DICOM headers: a saved notebook would keep the patient's name."""
        count, rows, columns = self.subject.data.shape
        size, keys = f"of {rows} x {columns}", self.settings.keys
        if isinstance(self.subject, Projections):
            size = f"views {size}, {keys.beam} beam, axis at column {keys.axis_column:g}"
        else:
            size = f"slices {size}"
        voxels = f"voxels of {keys.voxel_mm:.4g} mm" if keys.voxel_mm else "uncalibrated"
        return f"<OpenedScan: {count} {size}; {voxels}; unit {self.subject.unit}>"


def open_scan(
    source: str | PathLike[str] | ArrayLike,
    *,
    profile: str | Path | None = None,
    kind: InputKind | None = None,
    angles_deg: ArrayLike | None = None,
    flats: ArrayLike | None = None,
    darks: ArrayLike | None = None,
    slices: slice | None = None,
    binning: int = 1,
    part: int | None = None,
    **keys: Any,
) -> OpenedScan:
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
        Each view's angle, in place of a file's own. Even steps can be given as ``arc_deg``.
    flats, darks
        One frame or several, each shaped like a view, in place of a file's own; or where they
        are, as the keys of these names say it.
    part
        Which section of a stacked scan, from 0.
    **keys
        Profile keys: ``beam="cone"`` is ``--set beam=cone``.
    """
    _check_arguments(kind, slices, binning)
    keys = {key: one.tolist() if isinstance(one, np.ndarray) else one for key, one in keys.items()}
    given = {"angles_file": angles_deg, "flats": flats, "darks": darks}
    keys |= {key: str(one) for key, one in given.items() if isinstance(one, str | PathLike)}
    arrays = {key: None if key in keys else one for key, one in given.items()}
    user = replace(load_user_settings(profile), overrides=validate_keys(keys, "open_scan"))
    if isinstance(source, str | PathLike):
        sections = read_input(Path(source), user, kind or "projections", insist=bool(kind))
    else:
        sections = (_from_array(source, kind),)
    if part not in range(len(sections)) and (part is not None or len(sections) > 1):
        raise InputError(f"part is {part}. Give one of {list(range(len(sections)))} for this scan.")
    found = _attach_arrays(sections[part or 0], *arrays.values())
    if isinstance(found, Scan):  # arrays take the place of the files that a profile names
        unset = {key: None for key, one in arrays.items() if one is not None}
        found = complete_scan(found, replace(user, overrides={**user.overrides, **unset}))
    settings, findings = resolve_fully(found, user)
    prepared = prepare(found, settings, _backend("cpu"), slices, binning, findings)
    _warn(prepared.findings)
    return OpenedScan(**vars(prepared))


def reconstruct(scan: OpenedScan, *, engine: str = "auto") -> np.ndarray:
    """The uncorrected volume ``[slice, row, column]`` of a scan from `open_scan`.

    It is a new float32 array, in 1/mm if the pitch is known. ``engine`` is as ``--engine``.
    """
    if not isinstance(scan, OpenedScan):
        raise InputError(f"Give what ctfix.open_scan returns, not a {type(scan).__name__}.")
    backend = _backend(engine)
    subject, _ = steps.correct(scan.subject, backend, scan.settings.keys, ())  # the key `denoise`
    return _new_array(subject, scan, backend)


def correct(
    scan: OpenedScan | ArrayLike,
    correction: Literal["truncation", "metal", "auto"] = "auto",
    *,
    method: str = "auto",
    denoise: bool = False,
    weights: str | Path | None = None,
    engine: str = "auto",
    on_outcome: Callable[[Outcome], object] = lambda outcome: None,
) -> np.ndarray:
    """The corrected volume, as a new float32 array. What needs no correction is left as it is.

    Parameters
    ----------
    scan
        From `open_scan`, or an array of one or more slices, which keeps its shape and unit.
    correction
        ``"auto"`` is truncation followed by metal, each only on clear evidence.
    method, denoise, weights, engine
        As ``--method``, ``--denoise``, ``--weights`` and ``--engine``.
    on_outcome
        Called with what each correction did: its ``correction``, ``method``, whether it was
        ``applied``, its ``findings`` and its ``measures``. Try ``on_outcome=print``.
    """
    if correction not in (*CORRECTIONS, "auto"):
        raise InputError(f"There is no correction {correction!r}. Give truncation, metal or auto.")
    if isinstance(scan, str | PathLike):
        raise InputError(f"{scan}: open it first, with ctfix.open_scan.")
    names, weights_file = corrections_for([correction]), Path(weights) if weights else None
    steps.check_request(names, method, weights_file)
    opened = scan if isinstance(scan, OpenedScan) else open_scan(scan, kind="stack")
    backend, keys = _backend(engine), opened.settings.keys
    keys = keys.model_copy(update={"denoise": True}) if denoise else keys
    automatic = names if correction == "auto" else ()
    subject, outcomes = steps.correct(
        opened.subject, backend, keys, names, method, weights_file, automatic
    )
    for outcome in outcomes:
        _warn(outcome.findings)
        on_outcome(outcome)
    volume = _new_array(subject, opened, backend)
    return volume if isinstance(scan, OpenedScan) else volume.reshape(np.shape(scan))


def _check_arguments(kind: object, slices: object, binning: object) -> None:
    if kind not in (None, *get_args(InputKind)):
        raise InputError(f"kind is {kind!r}. Give 'projections' or 'stack'.")
    if slices is not None and not (isinstance(slices, slice) and slices.step in (None, 1)):
        raise InputError(f"slices is {slices!r}. Give consecutive ones, such as slice(40, 41).")
    if not (isinstance(binning, Integral) and int(binning) >= 1):
        raise InputError(f"binning is {binning!r}. Give a whole number from 1.")


def _numeric_array(values: ArrayLike, name: str | Path) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "iuf":
        raise InputError(f"{name}: its type is {array.dtype}. Give integers or floats.")
    return array


def _as_frames(array: np.ndarray) -> Frames:
    check_size(_ARRAY, *array.shape)
    return Frames.of(array)


def _from_array(values: ArrayLike, kind: InputKind | None) -> Scan | Stack:
    array = _numeric_array(values, _ARRAY)
    if array.ndim not in (2, 3):
        raise InputError(f"{_ARRAY} has {array.ndim} dimensions. Give 2 or 3.")
    if array.ndim == 2:
        array = array[None] if kind == "stack" else array[:, None]
    if kind == "stack":
        return Stack(path=_ARRAY, format="NumPy", volume=Volume.of(_as_frames(array)))
    return Scan(path=_ARRAY, format="NumPy", frames=_as_frames(array))


def _attach_arrays(
    found: Scan | Stack,
    angles_deg: ArrayLike | None,
    flats: ArrayLike | None,
    darks: ArrayLike | None,
) -> Scan | Stack:
    """Attach the angles, flats and darks that were given as arrays."""
    if isinstance(found, Stack):
        if any(given is not None for given in (angles_deg, flats, darks)):
            raise InputError(f"{found.path}: is a stack, which has no angles, flats or darks.")
        return found
    views, rows, columns = found.frames.shape

    def like_views(values: ArrayLike, name: str) -> Frames:
        array = _numeric_array(values, name)
        if array.shape[-2:] != (rows, columns) and (rows, *array.shape[-1:]) != (1, columns):
            raise InputError(f"{name}: are {array.shape}, but a view is {(rows, columns)}.")
        return _as_frames(array.reshape(-1, rows, columns))

    if angles_deg is not None:
        angles = _numeric_array(angles_deg, "angles_deg").astype(np.float64)
        if angles.shape != (views,):
            raise InputError(f"angles_deg: are {angles.shape}, but there are {views} views.")
        found = replace(found, angles_deg=angles)
    if flats is not None:
        found = replace(found, flats={0: like_views(flats, "flats")})
    if darks is not None:
        found = replace(found, darks=like_views(darks, "darks"))
    return found


def _backend(engine: str) -> Backend:
    return steps.create_backend(Options(engine=engine), None, lambda name, done, total: None)


def _new_array(subject: Subject, scan: OpenedScan, backend: Backend) -> np.ndarray:
    """The volume as an array of its own: editing it must not edit an uncorrected stack."""
    volume = restore_source_values(steps.as_volume(subject, backend)).data[:]
    held = scan.subject.data
    is_shared = isinstance(held, np.ndarray) and np.may_share_memory(volume, held)
    return volume.copy() if is_shared else volume


def _warn(findings: Iterable[Finding]) -> None:
    for finding in findings:
        if finding.level != "info":
            warnings.warn(finding.text, stacklevel=3)
