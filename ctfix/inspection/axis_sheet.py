"""A contact sheet: one slice, reconstructed with the centre of rotation at several positions."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend
from ctfix.data import Projections
from ctfix.errors import InputError
from ctfix.inspection.trial import trial_slice
from ctfix.pipeline.inputs import Section, watch_inputs
from ctfix.prepare.detector import axis_column
from ctfix.settings.profile import Keys
from ctfix.stopping import written_whole

ACROSS, DOWN = 3, 3
TILE = 480


def write_axis_sheet(
    path: Path, section: Section, step: float, index: int | None, backend: Backend
) -> None:
    """Write a PNG of slice ``index``, with the centre ``step`` columns further in each tile."""
    if path.suffix.lower() != ".png" or path.exists() or not path.parent.is_dir():
        raise InputError(f"{path}: give a new name that ends in .png, in a folder that exists.")
    with written_whole(path, is_result=True) as partial, watch_inputs(section):
        projections, settings = trial_slice(section, backend, index)
        _draw_sheet(projections, settings.keys, step, backend).save(partial, "PNG")


def _draw_sheet(projections: Projections, keys: Keys, step: float, backend: Backend) -> Image.Image:
    """Draw the tiles, each labelled with its ``axis_column``; the current one is in the middle."""
    geometry, sign = projections.geometry, -1 if keys.flip_columns else 1
    shifts = (np.arange(ACROSS * DOWN) - ACROSS * DOWN // 2) * step
    images = []
    for shift in shifts:
        moved = replace(geometry, axis_column=geometry.axis_column + sign * shift)
        images.append(reconstruct(replace(projections, geometry=moved), backend).data[:1][0])
    middle = images[len(images) // 2]
    detail = _busiest_square(middle)
    low, high = np.percentile(middle[detail], [0.5, 99.8])
    sheet = Image.new("L", (ACROSS * TILE, DOWN * TILE))
    for index, (image, shift) in enumerate(zip(images, shifts, strict=True)):
        levels = np.interp(image[detail], [low, high], [0, 255]).astype(np.uint8)
        tile = Image.fromarray(levels).resize((TILE, TILE), Image.Resampling.NEAREST)
        label = f"axis_column={axis_column(keys) + shift:.2f}"
        ImageDraw.Draw(tile).text((8, 6), label, 255, font_size=20, stroke_width=2, stroke_fill=0)
        sheet.paste(tile, (index % ACROSS * TILE, index // ACROSS * TILE))
    return sheet


def _busiest_square(image: np.ndarray) -> tuple[slice, slice]:
    """The tile-sized square with most edges. Shrinking the whole slice would hide the blur."""
    side = min(TILE, len(image))
    edges = ndimage.uniform_filter(ndimage.gaussian_gradient_magnitude(image, 2), side)
    starts = edges[side // 2 :, side // 2 :][: len(image) - side + 1, : len(image) - side + 1]
    top, left = np.unravel_index(starts.argmax(), starts.shape)
    return slice(top, top + side), slice(left, left + side)
