"""A lab's own scans and stacks as training material."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from torch.nn import functional

from ctfix.compute.backend import Backend
from ctfix.compute.spans import spread
from ctfix.corrections.truncation.circle import find_circle
from ctfix.corrections.truncation.stacks import PolarStack
from ctfix.data import Volume
from ctfix.errors import InputError
from ctfix.pipeline.snapshot import unchanged
from ctfix.stack.grey_scale import air_value

_SIZE, _SMALLEST = 512, 8
_SLICES_PER_STACK = 200


def whole_slices(paths: Sequence[Path], profile: str | None) -> list[np.ndarray]:
    """One stack ``[slice, 512, 512]`` per sample, with air at 0 and the usual material at 1."""
    stacks = []
    for volume in _volumes(paths, profile):
        air = np.float32(air_value(volume))
        images = torch.stack([_resized(image - air) for image in volume.data[:]])
        level = 1000 if volume.unit == "HU" else images[images > images.mean()].median()
        stacks.append((images / level).nan_to_num().half().numpy())
    return stacks


def polar_slices(paths: Sequence[Path], profile: str | None) -> torch.Tensor:
    """The fields of view of all slices, on rings."""
    stacks = (
        PolarStack.of(volume, find_circle(volume), air_value(volume), Backend())
        for volume in _volumes(paths, profile)
    )
    return torch.cat([stack.rings for stack in stacks])


def _resized(image: np.ndarray) -> torch.Tensor:
    rows, columns = (max(image.shape) - length for length in image.shape)
    square = functional.pad(torch.from_numpy(image).relu(), (0, columns, 0, rows))
    return functional.interpolate(square[None, None], _SIZE, mode="bilinear", antialias=True)[0, 0]


def _volumes(paths: Sequence[Path], profile: str | None) -> Iterator[Volume]:
    """A folder stands for its NumPy archives, else for its subfolders, else for itself."""
    for path in paths:
        inside = sorted(path.glob("[!.]*"))
        archives = [entry for entry in inside if entry.suffix.lower() == ".npz"]
        folders = [entry for entry in inside if entry.is_dir()]
        for source in archives or (folders if folders and folders == inside else [path]):
            volume = _archive(source) if source.suffix.lower() == ".npz" else _read(source, profile)
            shape = volume.data.shape
            if len(shape) != 3 or not shape[0] or min(shape[1:]) < _SMALLEST:
                raise InputError(f"{source}: is {shape}. Give slices at least {_SMALLEST} wide.")
            extent = np.ptp(volume.data[:])
            if not np.isfinite(extent) or (extent == 0 and volume.unit != "HU"):
                raise InputError(f"{source}: its slices are blank or not numbers. Give others.")
            yield volume


def _archive(path: Path) -> Volume:
    try:
        with unchanged(lambda: [path]), np.load(path, allow_pickle=False) as archive:
            images = archive["hu"].astype(np.float32)
        images = images.reshape(-1, *images.shape[-2:])
        return Volume.of(images[spread(len(images), _SLICES_PER_STACK)], unit="HU")
    except (OSError, KeyError, ValueError, BadZipFile) as error:
        raise InputError(f"{path}: expected an archive with slices named hu ({error}).") from error


def _read(path: Path, profile: str | None) -> Volume:
    from ctfix.pipeline.volumes import read_sample  # archives need none of the readers

    return read_sample(path, profile, _SLICES_PER_STACK, _SIZE)
