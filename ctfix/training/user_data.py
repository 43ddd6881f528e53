"""Reading a lab's own scans and stacks to train on."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from torch.nn import functional

from ctfix.compute.backend import Backend
from ctfix.compute.spans import spread
from ctfix.corrections.truncation.circle import find_circle
from ctfix.corrections.truncation.stack_artifact import PolarStack
from ctfix.data import Volume
from ctfix.errors import InputError
from ctfix.pipeline.snapshot import watch_files
from ctfix.stack.grey_scale import air_value
from ctfix.training.phantoms import BODY_SIZE

_SMALLEST, _SLICES_PER_STACK = 8, 200


def read_whole_slices(paths: Sequence[Path], profile: str | None) -> list[np.ndarray]:
    """Read each sample as a stack of `BODY_SIZE` squares, with air at 0 and its bulk at 1."""
    stacks = []
    for volume in _read_volumes(paths, profile):
        air = np.float32(air_value(volume))
        images = torch.cat([_resize(image - air)[0] for image in volume.data[:]])
        level = 1000 if volume.unit == "HU" else images[images > images.mean()].median()
        stacks.append((images / level).nan_to_num().half().numpy())
    return stacks


def read_polar_slices(paths: Sequence[Path], profile: str | None) -> torch.Tensor:
    """Read the fields of view of all slices as ``[slice, angle, radius]``, with air at 0."""
    volumes = _read_volumes(paths, profile)
    stacks = (PolarStack(one, find_circle(one), air_value(one), Backend()) for one in volumes)
    return torch.cat([stack.polar for stack in stacks])


def _resize(image: np.ndarray) -> torch.Tensor:
    rows, columns = (max(image.shape) - length for length in image.shape)
    square = functional.pad(torch.from_numpy(image).relu(), (0, columns, 0, rows))
    return functional.interpolate(square[None, None], BODY_SIZE, mode="bilinear", antialias=True)


def _read_volumes(paths: Sequence[Path], profile: str | None) -> Iterator[Volume]:
    """Read each path. A folder stands for its NumPy archives, else its subfolders, else itself."""
    for path in paths:
        inside = sorted(path.glob("[!.]*"))
        archives = [entry for entry in inside if entry.suffix.lower() == ".npz"]
        folders = [entry for entry in inside if entry.is_dir()]
        for source in archives or (folders if folders and folders == inside else [path]):
            volume = _read_volume(source, profile)
            shape = volume.data.shape
            if not shape[0] or min(shape[1:]) < _SMALLEST:
                raise InputError(f"{source}: is {shape}. Give slices at least {_SMALLEST} wide.")
            extent = np.ptp(volume.data[:])
            if not np.isfinite(extent) or (extent == 0 and volume.unit != "HU"):
                raise InputError(f"{source}: its slices are blank or not numbers. Give others.")
            yield volume


def _read_volume(path: Path, profile: str | None) -> Volume:
    if path.suffix.lower() != ".npz":
        from ctfix.pipeline.volumes import read_sample  # archives need none of the readers

        return read_sample(path, profile, _SLICES_PER_STACK, BODY_SIZE)
    try:
        with watch_files(lambda: [path]), np.load(path, allow_pickle=False) as archive:
            images = np.array(archive["hu"], np.float32, ndmin=3)
        images = images.reshape(-1, *images.shape[-2:])
        return Volume.of(images[spread(len(images), _SLICES_PER_STACK)], unit="HU")
    except (OSError, KeyError, ValueError, BadZipFile) as error:
        raise InputError(f"{path}: expected an archive with slices named hu ({error}).") from error
