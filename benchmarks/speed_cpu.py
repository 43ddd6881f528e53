"""The whole ``ctfix reconstruct`` command on the CPU: beside its peers, and short of memory.

Peers that are not installed (itk-rtk, astra-toolbox, algotom) are left out. They are timed on
arrays in memory, without starting up, reading or writing.
"""

import argparse
import json
import shutil
import statistics
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import h5py
import numpy as np
from timing import cost_of

TO_AXIS_MM, TO_DETECTOR_MM, PIXEL_MM = 300.0, 600.0, 0.2
PEER_SLICES = 2  # ASTRA and algotom work slice by slice, so their time for a few is scaled up


def write_scan(folder, beam, size, rows, views):
    """A ball, or a rod in a stack, circling the axis. Its look does not affect the time."""
    angles = np.linspace(0, 180 if beam == "parallel" else 360, views, endpoint=False)
    across, up = np.linspace(-1, 1, size), np.linspace(-1, 1, rows)[:, None] * (beam == "cone")
    with h5py.File(folder / "scan.h5", "w") as file:
        file["exchange/theta"] = angles
        data = file.create_dataset("exchange/data", (views, rows, size), np.float32)
        for view, angle in enumerate(np.radians(angles)):
            data[view] = np.sqrt(np.maximum(0.5 - (across - 0.1 * np.cos(angle)) ** 2 - up**2, 0))
    profile = {"beam": beam, "pixel_mm": PIXEL_MM, "size": size, "axis_column": (size - 1) / 2}
    profile |= {"values": "line_integrals", "rings": False}
    if beam != "parallel":
        profile |= {"source_to_axis_mm": TO_AXIS_MM, "source_to_detector_mm": TO_DETECTOR_MM}
    (folder / "scan.yaml").write_text(json.dumps(profile))
    print(f"\n{beam} beam, {rows} x {size} x {size} from {views} views")
    return size * size * rows * views


def write_lab_scan(folder, size=2000, views=1200):
    """Noisy counts of three balls, with flats and a tilted axis that ctfix has to find."""
    rng, across = np.random.default_rng(0), np.linspace(-1, 1, size, dtype=np.float32)
    up = across[:, None]
    across = across + 0.004 * up - 0.003
    source = TO_DETECTOR_MM / (0.1 * size / 2)  # from the axis, in half widths of the field
    squared_lengths = across**2 + up**2 + source**2
    balls = (0.05, 0.35, 0.55), (-0.1j, -0.35, 0.55), (0.4, 0, 0.2)

    def chord(place, height, radius):
        x, y = place.real, place.imag
        right, above = x - across, height - up  # from where the ray passes the axis
        along = across * right + up * above + source * y
        miss = right**2 + above**2 + y**2 - along**2 / squared_lengths
        return np.sqrt(np.maximum(radius**2 - miss, 0))

    flat = rng.normal(2e4, 500, (size, size)).astype(np.float32)
    noise = rng.normal(1, 0.007, (size + views, size)).astype(np.float32)
    with h5py.File(folder / "scan.h5", "w") as file:
        file["exchange/theta"] = angles = np.linspace(0, 360, views, endpoint=False)
        file["exchange/data_white"] = flat[None].astype(np.uint16)
        data = file.create_dataset("exchange/data", (views, size, size), np.uint16)
        for view, turn in enumerate(np.exp(-1j * np.radians(angles)).tolist()):
            chords = sum(chord(turn * place, height, radius) for place, height, radius in balls)
            data[view] = flat * np.exp(-2 * chords) * noise[view : view + size]
    profile = {"beam": "cone", "pixel_mm": 0.1, "size": size}
    profile |= {"source_to_axis_mm": TO_AXIS_MM, "source_to_detector_mm": TO_DETECTOR_MM}
    (folder / "scan.yaml").write_text(json.dumps(profile))
    print(f"\ncone beam counts, {views} views of {size} x {size}")
    return size * size * views


def time_ctfix(folder, updates, repeats, *options):
    command = ["ctfix", "reconstruct", "scan.h5", "--profile", "scan.yaml", "-o", "out"]
    command += ["--format", "tiff", "--engine", "cpu", *options]
    runs = []
    for _ in range(repeats):
        runs.append(cost_of(command, folder))
        shutil.rmtree(folder / "out")
    seconds, busy, peak_mb = map(statistics.median, zip(*runs, strict=True))
    print(
        f"  {' '.join(['ctfix', *options]):<30}{seconds:8.2f} s{updates / seconds / 1e9:7.1f} GUPS"
        f"{busy:8.1f} s of CPU{peak_mb:7.0f} MB",
        flush=True,
    )
    return seconds


def rtk_seconds(data, beam):
    import itk
    from itk import RTK

    def centred(array, spacing):
        image = itk.image_from_array(array)
        image.SetSpacing([spacing] * 3)
        image.SetOrigin([-(n - 1) / 2 * spacing for n in array.shape[::-1]])
        return image

    views, _, size = data.shape
    orbit = RTK.ThreeDCircularProjectionGeometry.New()
    for view in range(views):
        orbit.AddProjection(TO_AXIS_MM, TO_DETECTOR_MM, 360 * view / views)
    fdk = RTK.FDKConeBeamReconstructionFilter[itk.Image[itk.F, 3]].New()
    fdk.SetInput(
        0, centred(np.zeros((size,) * 3, np.float32), PIXEL_MM * TO_AXIS_MM / TO_DETECTOR_MM)
    )
    fdk.SetInput(1, centred(data[:], PIXEL_MM))
    fdk.SetGeometry(orbit)
    began = time.perf_counter()
    fdk.Update()
    return time.perf_counter() - began


def astra_seconds(data, beam):
    """Backprojection alone in fan beam, for which ASTRA has no FBP on the CPU."""
    import astra

    views, _, size = data.shape
    angles, grid = np.linspace(0, np.pi, views, endpoint=False), astra.create_vol_geom(size, size)
    if beam == "fan":
        to_axis = TO_DETECTOR_MM / PIXEL_MM  # in voxels
        scanner = astra.create_proj_geom("fanflat", 2.0, size, 2 * angles, to_axis, to_axis)
    else:
        scanner = astra.create_proj_geom("parallel", 1.0, size, angles)
    projector = astra.create_projector("line_fanflat" if beam == "fan" else "linear", scanner, grid)
    name = "BP" if beam == "fan" else "FBP"
    return by_slices(data, lambda rows: astra.create_reconstruction(name, projector, rows))


def algotom_seconds(data, beam):
    """Always in parallel beam: algotom has no other."""
    from algotom.rec.reconstruction import fbp_reconstruction

    centre = (data.shape[2] - 1) / 2
    return by_slices(
        data, lambda rows: fbp_reconstruction(rows, centre, apply_log=False, gpu=False)
    )


def by_slices(data, reconstruct):
    sinograms = [data[:, row] for row in range(PEER_SLICES)]
    reconstruct(sinograms[0])  # compiles
    began = time.perf_counter()
    for sinogram in sinograms:
        reconstruct(sinogram)
    return (time.perf_counter() - began) * data.shape[1] / PEER_SLICES


def compare(folder, repeats, beam, shape, peers):
    own = time_ctfix(folder, write_scan(folder, beam, *shape), repeats)
    for package, seconds_of in peers.items():
        if find_spec(package):
            with h5py.File(folder / "scan.h5") as file:
                seconds = seconds_of(file["exchange/data"], beam)
            name = seconds_of.__name__.removesuffix("_seconds")
            print(f"  {name:<30}{seconds:8.2f} s{seconds / own:7.1f} times as long", flush=True)


def cone(folder, repeats):
    compare(folder, repeats, "cone", (416, 416, 600), {"itk": rtk_seconds})
    time_ctfix(folder, 416**3 * 600, repeats, "--set", "axis_tilt_deg=1")


def stacks(folder, repeats):
    for beam in ("fan", "parallel"):
        peers = {"astra": astra_seconds, "algotom": algotom_seconds}
        compare(folder, repeats, beam, (1024, 128, 900), peers)


def memory(folder, repeats):
    """Ten times the updates of `cone`, and four times the memory allowed."""
    updates = write_scan(folder, "cone", 768, 768, 960)
    for allowed in ("16GB", "565MB"):
        time_ctfix(folder, updates, repeats, "--memory", allowed)


def lab(folder, repeats):
    """Parts of a scan of a lab's usual size, which takes 10 GB of disk."""
    per_slice = write_lab_scan(folder)
    for first, count in ((1000, 1), (400, 1), (900, 128)):
        time_ctfix(folder, count * per_slice, repeats, "--slices", f"{first}:{first + count}")
    time_ctfix(folder, 2000 * per_slice / 4**3, repeats, "--bin", "4")


def whole(folder, repeats):
    """All of that scan, once, within 8 GB of memory. It takes 65 GB of disk."""
    time_ctfix(folder, 2000 * write_lab_scan(folder), 1, "--memory", "8GB")


if __name__ == "__main__":
    benchmarks = {benchmark.__name__: benchmark for benchmark in (cone, stacks, memory, lab, whole)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=benchmarks)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for chosen in arguments.names:
        with tempfile.TemporaryDirectory() as temporary:
            benchmarks[chosen](Path(temporary), arguments.repeats)
