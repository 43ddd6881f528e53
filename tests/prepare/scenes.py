"""Exact projections of balls and upright rods, computed without ctfix's projector or geometry."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ctfix.compute.backend import Backend
from ctfix.prepare import prepare
from ctfix.scan import Frames, Scan
from ctfix.settings.profile import UserSettings
from ctfix.settings.resolve import resolve

# x, y, z (None for a rod), radius and attenuation. The beads have no symmetry.
BEADS = (
    (0.7, -0.3, None, 9.0, 0.03),
    (5.0, 1.5, 0.0, 1.3, 0.1),
    (-2.0, 5.5, 0.3, 1.0, 0.1),
    (-4.0, -3.0, 5.0, 1.2, 0.1),
    (1.5, -5.0, -4.5, 1.1, 0.1),
)


def tube(outer, wall, x=0.0, attenuation=0.1):
    return (x, 0.0, None, outer, attenuation), (x, 0.0, None, outer - wall, -attenuation)


def grains(seed, radius=9.0, height=7.0, count=40):
    """A rod full of pores and dense grains."""
    rng = np.random.default_rng(seed)
    place = 0.85 * radius * np.sqrt(rng.random(count)) * np.exp(2j * np.pi * rng.random(count))
    z, size = rng.uniform(-height, height, count), rng.uniform(0.5, 1.2, count)
    z[:4] = 0
    density = rng.choice([-0.03, 0.06], count)
    return (
        (0.6, -0.4, None, radius, 0.03),
        *zip(place.real, place.imag, z, size, density, strict=True),
    )


@dataclass(frozen=True)
class Rig:
    """A scanner whose voxel is ``pixel_mm / 2`` in a cone or fan, and ``pixel_mm`` otherwise."""

    beam: str = "cone"
    angles_deg: np.ndarray = field(default_factory=lambda: np.arange(0, 360, 2.0))
    rows: int = 64
    columns: int = 96
    pixel_mm: float = 0.5
    to_axis: float = 100.0
    to_detector: float = 200.0
    shift: float = 0.0  # of the axis from the middle column
    tilt_deg: float = 0.0
    raised: float = 0.0  # rows from the middle down to the one level with the source
    curved: bool = False

    @property
    def axis(self):
        return (self.columns - 1) / 2 + self.shift

    @property
    def keys(self):
        if self.beam == "parallel":
            return {"beam": "parallel", "pixel_mm": self.pixel_mm / 2}
        return {
            "beam": self.beam,
            "pixel_mm": self.pixel_mm,
            "source_to_axis_mm": self.to_axis,
            "source_to_detector_mm": self.to_detector,
            "detector": "curved" if self.curved else "flat",
        }

    def project(self, shapes=BEADS, moves=None):
        """Line integrals. ``moves`` shifts each view's image by (columns, rows)."""
        moves = np.zeros((len(self.angles_deg), 2)) if moves is None else moves
        views = [self._view(shapes, *each) for each in zip(self.angles_deg, moves, strict=True)]
        return np.array(views, np.float32)

    def _view(self, shapes, angle_deg, move):
        right = np.arange(self.columns) - self.axis - move[0]
        up = (self.rows - 1) / 2 - np.arange(self.rows)[:, None] + move[1]
        spot = (right + 1j * up) * np.exp(1j * np.radians(self.tilt_deg)) + 1j * self.raised
        u, v = spot.real * self.keys["pixel_mm"], spot.imag * self.keys["pixel_mm"]
        if self.beam == "parallel":
            source, ray = (u, 0, v), (0, 1, 0)
        else:
            fan = u / self.to_detector if self.curved else np.arctan(u / self.to_detector)
            reach = self.to_detector if self.curved else self.to_detector / np.cos(fan)
            source, ray = (0, -self.to_axis, 0), (np.sin(fan), np.cos(fan), v / reach)
        turn, total = np.exp(-1j * np.radians(angle_deg)), np.zeros(u.shape)
        return total + sum(chord(source, ray, shape, turn) for shape in shapes)


def chord(source, ray, shape, turn=1):
    """The line integral through one shape, along rays of any length."""
    x, y, z, radius, attenuation = shape
    centre, is_ball = complex(x, y) * turn, z is not None
    dx, dy, dz = centre.real - source[0], centre.imag - source[1], is_ball * ((z or 0) - source[2])
    across = ray[0] ** 2 + ray[1] ** 2
    norm = across + is_ball * ray[2] ** 2
    miss = dx**2 + dy**2 + dz**2 - (dx * ray[0] + dy * ray[1] + dz * ray[2]) ** 2 / norm
    stretch = np.sqrt((across + ray[2] ** 2) / norm)
    return 2 * attenuation * stretch * np.sqrt(np.maximum(radius**2 - miss, 0))


def prepared(rig, data, *, flats=None, darks=None, scan=None, backend=None, options=None, **keys):
    """``data`` through the whole of preparation, as line integrals unless there are flats."""
    found = Scan(
        path=Path("scan"),
        format="test",
        frames=data if isinstance(data, Frames) else Frames.of(data),
        angles_deg=rig.angles_deg,
        flats={view: Frames.of(flat) for view, flat in (flats or {}).items()},
        darks=None if darks is None else Frames.of(darks),
        metadata=rig.keys,
        **(scan or {}),
    )
    choices = UserSettings(None, {"values": "counts" if flats else "line_integrals", **keys})
    settings, findings = resolve(found, choices)
    return prepare(found, settings, backend or Backend(), findings=findings, **(options or {}))
