"""Extending truncated sinograms with a tail on each side. The measured columns stay as they are."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ctfix.compute.arrays import to_numpy
from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Blocks, Index, both_axes
from ctfix.compute.spans import split
from ctfix.corrections import Request
from ctfix.corrections.truncation import key_slices, outcomes
from ctfix.corrections.truncation.cylinder import cylinder_tails, smooth_views
from ctfix.corrections.truncation.detect import NOTICEABLE_EDGE, Cut
from ctfix.corrections.truncation.networks import FIELD_RADII, SINOGRAM_EDGES, SinogramModel
from ctfix.corrections.truncation.parameters import Estimate, Extension, KeySlices
from ctfix.corrections.truncation.polar import REACH, PolarSampler
from ctfix.corrections.truncation.rebin import Rebinner
from ctfix.data import Projections
from ctfix.geometry import CircularGeometry
from ctfix.networks.blockwise import batch_length, read_tensor
from ctfix.networks.weights import Weights

# Takes detector rows and the last columns of their sinograms [row, view, column], and gives the
# columns that follow. The views are sorted by angle, since tails are smoothed from view to view.
Tail = Callable[[slice, Tensor], Tensor]


def estimate_extension(
    scan: Projections, cut: Cut | None, backend: Backend, request: Request, method: str
) -> Estimate:
    """Complete the key rows' sinograms with the model, or find the water cylinder's material."""
    measures = {"views_cut_share": cut.views_share if cut else 0.0}
    if cut is None or method == "extrapolate":
        per_mm = request.water_per_mm or _estimate_attenuation_per_mm(scan)
        return Estimate(outcomes.applied(method, measures), Extension(REACH, None, per_mm))

    geometry, rebin = scan.geometry, Rebinner(scan.geometry, backend.model_device)
    row_bytes = 8 * geometry.views * geometry.columns
    spans = backend.spans("Measuring truncation", geometry.rows, row_bytes)
    blocks = (read_tensor(scan.data, np.s_[:, span], backend) for span in spans)
    measured = torch.cat([rebin(block).cpu() for block in blocks])
    weights = Weights.for_model("truncation-rays", request.weights)
    model = weights.load_into(SinogramModel(), backend.model_device)
    extent = (request.sample_diameter_mm or 0) / 2 / geometry.seen_radius_mm

    def complete(polar: Tensor) -> tuple[Tensor, Tensor]:
        prediction = model(polar, polar.new_full((1, 1, 1), extent))
        # Rows in which the sample fits get no tails.
        needed = polar[..., -1:].amax(1, keepdim=True) / (NOTICEABLE_EDGE * cut.peak)
        tails = prediction.rounds[-1] * (2 * needed - 0.5).clamp(0, 1)
        return torch.cat([polar, tails], 2), prediction.log_error.exp()

    keys = key_slices.choose_keys(measured, tolerance=0.01)
    sinograms, errors = map(to_numpy, key_slices.run_model(complete, measured[keys], backend))
    shadow = sinograms.max((0, 1)) > 0.01 * cut.peak
    reach = SINOGRAM_EDGES[min(np.flatnonzero(shadow).max(initial=FIELD_RADII) + 3, len(shadow))]
    masses = sinograms.mean(1) * np.diff(SINOGRAM_EDGES)
    totals = np.maximum(masses.sum(1), 1e-12)
    measures["attenuation_cut_share"] = float(masses[:, FIELD_RADII:].sum() / totals.sum())
    measures["expected_error_share"] = float(np.average(errors, weights=totals))
    z_mm = geometry.default_grid().slice_z_mm()  # where each row's rays meet the rotation axis
    extension = Extension(float(reach), KeySlices(z_mm[keys], sinograms))
    return Estimate(outcomes.applied(weights.model, measures, weights), extension)


def _estimate_attenuation_per_mm(scan: Projections) -> float:
    """The attenuation of the centred disc that has the middle row's central and outermost chord."""
    middle = scan.geometry.rows // 2
    polar = Rebinner(scan.geometry, "cpu")(torch.tensor(scan.data[:, middle : middle + 1]))
    centre, edge = float(polar[..., 0].mean()), float(polar[..., -1].mean())
    per_radius = math.sqrt(max(centre**2 - edge**2, (centre / REACH) ** 2, 1e-12)) / 2
    return per_radius / scan.geometry.seen_radius_mm


def extend(scan: Projections, extension: Extension, backend: Backend) -> Projections:
    """The scan on a wider detector. Its tails are computed when they are read."""
    geometry, data = scan.geometry, scan.data
    lengths, steps = _tail_lengths(geometry, extension.reach), np.diff(geometry.angles_rad)
    is_sorted = (steps >= 0).all() or (steps <= 0).all()
    order = slice(None) if is_sorted else np.argsort(geometry.angles_rad)
    if extension.sinograms is None:
        per_column = extension.cylinder_per_mm * geometry.pitch_at_axis_mm
        tails = [_cylinder_tail(per_column, length) for length in lengths]
    else:
        data, by_angle = backend.moved_to(data, backend.model_device), geometry.take_views(order)
        sides = -np.arange(lengths[0] + 1), geometry.columns - 1 + np.arange(lengths[1] + 1)
        tails = [_model_tail(by_angle, side, extension.sinograms, backend) for side in sides]
    extended = ExtendedScan(data, tails, lengths, order, backend)
    return replace(scan, data=extended, geometry=geometry.widened(*lengths))


@dataclass(frozen=True)
class ExtendedScan:
    """`Blocks` of measured line integrals between their tails."""

    measured: Blocks
    tails: list[Tail]  # left and right; the left one works on mirrored sinograms
    lengths: list[int]
    order: np.ndarray | slice  # sorts the views by angle
    backend: Backend

    @property
    def shape(self) -> tuple[int, ...]:
        views, rows, columns = self.measured.shape
        return views, rows, columns + sum(self.lengths)

    def __getitem__(self, index: Index, /) -> np.ndarray:
        return to_numpy(self.read_in_place(index))

    @torch.no_grad()
    def read_in_place(self, index: Index) -> Tensor:
        views, rows = both_axes(index)
        first, stop, _ = rows.indices(self.shape[1])
        measured = read_tensor(self.measured, np.s_[:, first:stop], self.backend)
        wide = measured.new_empty(self.shape[0], stop - first, self.shape[2])
        start, end, order = self.lengths[0], self.shape[2] - self.lengths[1], self.order
        wide[..., start:end] = measured
        for span in split(stop - first, 8 * batch_length(wide[:, 0].numel(), self.backend)):
            rows = slice(first + span.start, first + span.stop)
            given, sinograms = measured[:, span].transpose(0, 1), wide[:, span].transpose(0, 1)
            if self.lengths[0]:
                mirrored = given[:, order, :32].flip(2)
                sinograms[:, order, :start] = self.tails[0](rows, mirrored).flip(2)
            if self.lengths[1]:
                sinograms[:, order, end:] = self.tails[1](rows, given[:, order, -32:])
        return wide[views]


def _cylinder_tail(per_column: float, length: int) -> Tail:
    return lambda _, edge: cylinder_tails(edge, per_column, length, min(12, edge.shape[2]))


def _model_tail(
    geometry: CircularGeometry, columns: np.ndarray, sinograms: KeySlices, backend: Backend
) -> Tail:
    """Samples the polar sinograms at ``columns``, of which the first is the last measured one.

    Their mismatch with that column is added and faded out, so that the tail joins without a step.
    """
    offset = geometry.ray_offset_mm(columns) / geometry.seen_radius_mm
    angle = geometry.angles_rad[:, None] - geometry.fan_angle_rad(columns) + math.pi * (offset < 0)
    sample = PolarSampler(angle, np.abs(offset), SINOGRAM_EDGES, backend.model_device)
    # A mismatch that changes quickly from view to view comes from small things, and fades sooner.
    distance = torch.from_numpy(np.abs(offset[1:] - offset[0])).float().to(backend.model_device)
    slow_fade, quick_fade = torch.exp(-distance / 0.06), torch.exp(-distance / 0.02)
    views = round(math.radians(2) * geometry.views / max(np.ptp(geometry.angles_rad), 1))
    z_mm = geometry.default_grid().slice_z_mm()

    def tail(rows: slice, edge: Tensor) -> Tensor:
        values = key_slices.interpolate(sinograms, z_mm[rows], edge.device, sample)
        mismatch = edge[..., -1:] - values[..., :1]
        slow = smooth_views(mismatch, views)
        return values[..., 1:].addcmul_(slow, slow_fade).addcmul_(mismatch - slow, quick_fade)

    return tail


def _tail_lengths(geometry: CircularGeometry, reach: float) -> list[int]:
    """The columns to add on the left and right to see ``reach`` field radii."""
    radius_mm = min(reach * geometry.seen_radius_mm, 0.85 * geometry.source_to_axis_mm)
    wanted = float(geometry.column_at(radius_mm)) - geometry.axis_column
    lengths = [max(8, math.ceil(wanted - side)) for side in geometry.reach_columns]
    if geometry.is_offset_detector:  # the opposite view has measured what its short side lacks
        lengths[int(np.argmin(geometry.reach_columns))] = 0
    return lengths
