"""Slices of 512 x 512 a second through the default corrections, NumPy arrays in and out.

A scan's time includes its reconstruction. Each correction runs twice, and the second is timed.
"""

import argparse
import time

import numpy as np

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend
from ctfix.corrections import Request
from ctfix.data import Projections
from ctfix.geometry import CircularGeometry
from ctfix.pipeline.engines import choose_engine, choose_model_device
from ctfix.pipeline.steps import as_volume, run_correction

# x, y and radius as shares of the field's radius, and attenuation per mm.
WIDE_BODY = [(0.1, 0.0, 1.4, 0.02), (0.3, 0.2, 0.2, 0.01), (-0.4, -0.1, 0.1, -0.02)]
BODY_WITH_PINS = [(0.0, 0.0, 0.8, 0.02), (0.3, 0.2, 0.04, 0.8), (-0.3, -0.1, 0.05, 0.8)]


def scan_of(rods, slices):
    """Fan-beam line integrals, bent a little as by beam hardening."""
    geometry = CircularGeometry.create(
        "fan",
        angles_rad=np.linspace(0, 2 * np.pi, 720, endpoint=False),
        columns=512,
        rows=slices,
        column_mm=0.8,
        source_to_axis_mm=600,
        source_to_detector_mm=1200,
    )
    columns, field_mm = np.arange(512), geometry.seen_radius_mm
    direction = geometry.angles_rad[:, None] - geometry.fan_angle_rad(columns)
    sinogram = 0
    for x, y, radius, value in rods:
        centre = x * np.cos(direction) + y * np.sin(direction)
        miss = geometry.ray_offset_mm(columns) / field_mm - centre
        sinogram += 2 * field_mm * value * np.sqrt(np.maximum(radius**2 - miss**2, 0))
    noise = np.random.default_rng(0).standard_normal(geometry.projection_shape, np.float32)
    data = 0.005 * noise + np.float32(20 * np.log1p(sinogram / 20))[:, None]
    return Projections(data, geometry, geometry.default_grid(512))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--slices", type=int, default=512)
    options = parser.parse_args()
    engine, device = choose_engine(options.engine), choose_model_device(options.engine)
    backend = Backend(engine=engine, model_device=device, memory_bytes=16 << 30)
    print(f"{options.slices} slices, engine {engine}, models on {device}")
    for correction, rods in (("truncation", WIDE_BODY), ("metal", BODY_WITH_PINS)):
        scan = scan_of(rods, options.slices)
        for kind, subject in (("scan", scan), ("stack", reconstruct(scan, backend))):
            for _ in range(2):
                began = time.perf_counter()
                result, outcome = run_correction(correction, subject, backend, Request())
                as_volume(result, backend).data[:]
                rate = options.slices / (time.perf_counter() - began)
            done = outcome.method if outcome.applied else "NOT APPLIED"
            print(f"{outcome.correction:<11}{kind:<6}{rate:8.1f} slices/s   {done}", flush=True)


if __name__ == "__main__":
    main()
