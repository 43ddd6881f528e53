"""Continuing a scan's cut rays. The measured ones stay exactly as they are."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ctfix.compute.arrays import to_numpy
from ctfix.compute.backend import Backend
from ctfix.compute.blocks import Blocks, Index, both_axes
from ctfix.compute.spans import split
from ctfix.corrections import Request
from ctfix.corrections.truncation.cylinder import cylinder_tails, smooth_views
from ctfix.corrections.truncation.detect import NOTICEABLE_EDGE, Cut
from ctfix.corrections.truncation.key_slices import KeySlices
from ctfix.corrections.truncation.networks import FIELD_RADII, SINOGRAM_EDGES, SinogramModel
from ctfix.corrections.truncation.polar import REACH, PolarSampler
from ctfix.corrections.truncation.rebin import Rebinner
from ctfix.data import Projections
from ctfix.geometry import CircularGeometry
from ctfix.networks.blockwise import batch_length, read_tensor
from ctfix.networks.weights import Weights

# Given rows of the scan and their sinograms [row, view, column], the columns that follow them.
# The views are in the order of their angles, since tails are smoothed from view to view.
Tail = Callable[[slice, Tensor], Tensor]


@dataclass(frozen=True)
class Continued:
    """A scan with tails, made as it is read. The left tail works on mirrored sinograms."""

    measured: Blocks
    tails: Sequence[Tail]
    lengths: Sequence[int]
    by_angle: np.ndarray | slice  # the views in the tails' order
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
        start, end = self.lengths[0], self.shape[2] - self.lengths[1]
        wide[..., start:end] = measured
        for span in split(stop - first, 8 * batch_length(wide[:, 0].numel(), self.backend)):
            these = slice(first + span.start, first + span.stop)
            given, sinograms = measured[:, span].transpose(0, 1), wide[:, span].transpose(0, 1)
            order = self.by_angle
            if start:
                left = given[:, order, :32].flip(2)
                sinograms[:, order, :start] = self.tails[0](these, left).flip(2)
            if self.lengths[1]:
                sinograms[:, order, end:] = self.tails[1](these, given[:, order, -32:])
        return wide[views]


def by_cylinder(projections: Projections, backend: Backend, request: Request) -> Projections:
    """Water-cylinder extrapolation, with the material estimated if it is not known."""
    geometry = projections.geometry
    middle = geometry.rows // 2
    rings = Rebinner(geometry, "cpu")(torch.tensor(projections.data[:, middle : middle + 1]))
    centre, edge = float(rings[..., 0].mean()), float(rings[..., -1].mean())
    # A centred disc with these two chords has this attenuation.
    estimate = math.sqrt(max(centre**2 - edge**2, (centre / REACH) ** 2, 1e-12)) / 2
    per_mm = request.water_per_mm or estimate / geometry.seen_radius_mm
    lengths = _lengths(geometry, REACH)

    def tail(length: int) -> Tail:
        per_column = per_mm * geometry.pitch_at_axis_mm
        return lambda _, rays: cylinder_tails(rays, per_column, length, min(12, rays.shape[2]))

    return _continued(projections, [tail(length) for length in lengths], lengths, backend)


def by_model(
    projections: Projections, cut: Cut, backend: Backend, request: Request, weights: Weights
) -> tuple[Projections, dict[str, float]]:
    projections = replace(
        projections, data=backend.moved_to(projections.data, backend.model_device)
    )
    geometry = projections.geometry
    rebin = Rebinner(geometry, backend.model_device)
    spans = backend.spans(
        "Measuring truncation", geometry.rows, 8 * geometry.views * geometry.columns
    )
    measured = torch.cat(
        [rebin(read_tensor(projections.data, np.s_[:, span], backend)).cpu() for span in spans]
    )
    model = weights.load_into(SinogramModel(), backend.model_device)
    extent = (request.sample_diameter_mm or 0) / 2 / geometry.seen_radius_mm

    def complete(rings: Tensor) -> tuple[Tensor, Tensor]:
        estimate = model(rings, rings.new_full((1, 1, 1), extent))
        # Rows in which the sample fits get no tails.
        needed = rings[..., -1:].amax(1, keepdim=True) / (NOTICEABLE_EDGE * cut.peak)
        tails = estimate.rounds[-1] * (2 * needed - 0.5).clamp(0, 1)
        return torch.cat([rings, tails], 2), estimate.log_error.exp()

    keys = KeySlices.choose(measured, tolerance=0.01)
    sinograms, errors = keys.apply(complete, measured, backend)
    shadow = (sinograms.amax((0, 1)) > 0.01 * cut.peak).cpu().numpy()
    reach = SINOGRAM_EDGES[min(np.flatnonzero(shadow).max(initial=FIELD_RADII) + 3, len(shadow))]
    lengths = _lengths(geometry, reach)
    tails = [
        _model_tail(geometry, side, length, keys, sinograms)
        for side, length in zip((-1, 1), lengths, strict=True)
    ]
    masses = sinograms.mean(1).cpu().numpy() * np.diff(SINOGRAM_EDGES)
    totals = np.maximum(masses.sum(1), 1e-12)
    measures = {
        "attenuation_cut_share": float(masses[:, FIELD_RADII:].sum() / totals.sum()),
        "expected_error_share": float(np.average(errors.cpu(), weights=totals)),
    }
    return _continued(projections, tails, lengths, backend), measures


def _model_tail(
    geometry: CircularGeometry, side: int, length: int, keys: KeySlices, sinograms: Tensor
) -> Tail:
    """Samples the model's sinograms, and fades in what they miss at the detector's edge."""
    beyond = np.arange(length + 1)
    columns = geometry.columns - 1 + beyond if side > 0 else -beyond
    radius = geometry.ray_offset_mm(columns) / geometry.seen_radius_mm
    angles = geometry.angles_rad[_by_angle(geometry)]
    angle = angles[:, None] - geometry.fan_angle_rad(columns) + math.pi * (radius < 0)
    sample = PolarSampler(angle, np.abs(radius), SINOGRAM_EDGES, str(sinograms.device))
    # What changes quickly from view to view is small, and does not reach far.
    distance = torch.from_numpy(np.abs(radius[1:] - radius[0])).to(sinograms)
    slow_fade, quick_fade = torch.exp(-distance / 0.06), torch.exp(-distance / 0.02)
    smoothed = round(math.radians(2) * geometry.views / max(np.ptp(geometry.angles_rad), 1))

    def tail(rows: slice, rays: Tensor) -> Tensor:
        estimate = keys.blend(lambda span: sample(sinograms[span]), rows)
        miss = rays[..., -1:] - estimate[..., :1]
        slow = smooth_views(miss, smoothed)
        return estimate[..., 1:].addcmul_(slow, slow_fade).addcmul_(miss - slow, quick_fade)

    return tail


def _by_angle(geometry: CircularGeometry) -> np.ndarray | slice:
    steps = np.diff(geometry.angles_rad)
    is_ordered = (steps >= 0).all() or (steps <= 0).all()
    return slice(None) if is_ordered else np.argsort(geometry.angles_rad)


def _lengths(geometry: CircularGeometry, reach: float) -> list[int]:
    """Columns to add on the left and right to see ``reach`` field radii."""
    radius_mm = min(reach * geometry.seen_radius_mm, 0.85 * geometry.source_to_axis_mm)
    wanted = float(geometry.column_at(radius_mm)) - geometry.axis_column
    lengths = [max(8, math.ceil(wanted - side)) for side in geometry.reach_columns]
    if geometry.is_offset_detector:  # the opposite view has measured what its short side lacks
        lengths[int(np.argmin(geometry.reach_columns))] = 0
    return lengths


def _continued(
    projections: Projections, tails: list[Tail], lengths: list[int], backend: Backend
) -> Projections:
    data = Continued(projections.data, tails, lengths, _by_angle(projections.geometry), backend)
    return replace(projections, data=data, geometry=projections.geometry.widened(*lengths))
