"""report.html: the figures of report.json, with pictures."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ctfix.data import Volume
from ctfix.qa import pictures
from ctfix.qa.assess import Comparison
from ctfix.qa.charts import Chart, chart
from ctfix.qa.html import render
from ctfix.qa.slices import to_polar
from ctfix.qa.summary import VolumeSummary, read_slice
from ctfix.qa.verdict import CHECKS

THUMBNAIL_SIDE = 128


def report_page(
    report: Mapping[str, Any],
    volume: Volume,
    summary: VolumeSummary,
    comparisons: list[Comparison],
    sinogram: np.ndarray | None,
) -> bytes:
    """Render the page of one volume."""
    slice_mm, row_mm, column_mm = volume.spacing_mm or (1, 1, 1)
    window = _grey_window(summary, report["measures"]["contrast"])
    middle = read_slice(volume.data, summary.middle_slice)
    cuts = {f"Slice {summary.middle_slice}": (middle, column_mm / row_mm)}
    if len(summary.front) > 1:
        cuts["Through the middle row"] = summary.front, column_mm / slice_mm
        cuts["Through the middle column"] = summary.side, row_mm / slice_mm
    views = {title: pictures.grey(cut, *window, aspect) for title, (cut, aspect) in cuts.items()}
    curves = {"after": middle}
    if comparisons:
        curves = {"before": comparisons[0].before, "after": comparisons[0].after}
    return render(
        "report.html",
        report=report,
        checks=CHECKS,
        window=window,
        views=views,
        comparisons=[_compare(pair, window, column_mm / row_mm) for pair in comparisons],
        charts=[*_profiles(curves, volume), _histogram(summary, volume)],
        sinogram=None if sinogram is None else _sinogram(sinogram),
    )


def thumbnail(volume: Volume, summary: VolumeSummary) -> bytes:
    image = read_slice(volume.data, summary.middle_slice)
    return pictures.grey(image, *summary.display_range, longest_side=THUMBNAIL_SIDE).jpeg


def _grey_window(summary: VolumeSummary, contrast: float | None) -> tuple[float, float]:
    """The values shown as black and white, such that streaks show beside much denser metal."""
    dark, bright = summary.display_range
    if contrast:
        bright = min(bright, float(np.median(summary.sample)) + 2 * contrast)
    return dark, bright


def _compare(pair: Comparison, window: tuple[float, float], aspect: float) -> dict[str, Any]:
    difference = pair.after - pair.before
    size = np.abs(difference)
    reach = float(np.percentile(size[size > 0], 98)) if size.any() else 1.0
    return {
        "index": pair.index,
        "before": pictures.grey(pair.before, *window, aspect),
        "after": pictures.grey(pair.after, *window, aspect),
        "difference": pictures.signed(difference, reach, aspect),
        "reach": reach,
    }


def _profiles(images: dict[str, np.ndarray], volume: Volume) -> list[Chart]:
    pitch, length = (volume.spacing_mm[2], "mm") if volume.spacing_mm else (1, "pixels")
    lines = {name: image[len(image) // 2] for name, image in images.items()}
    across = (np.arange(len(lines["after"])) - (len(lines["after"]) - 1) / 2) * pitch
    charts = [chart("Along the middle row", f"{length} from the middle", across, lines)]
    radial = {name: to_polar(image, len(image)).mean(0) for name, image in images.items()}
    if count := len(radial["after"]):
        radii = np.arange(count) * pitch
        charts.append(chart("Mean around the middle", f"radius, {length}", radii, radial))
    return charts


def _histogram(summary: VolumeSummary, volume: Volume) -> Chart:
    counts, edges = np.histogram(summary.sample.astype(np.float64), 128)
    title = "Histogram (log₁₀ of sampled voxels)"
    x_label = "value" if volume.unit == "unknown" else volume.unit
    return chart(title, x_label, (edges[1:] + edges[:-1]) / 2, {"after": np.log10(counts + 1)})


def _sinogram(sinogram: np.ndarray) -> pictures.Picture:
    low, high = np.percentile(sinogram[:: 1 + len(sinogram) // 100], [0.1, 99.9])
    return pictures.grey(sinogram, low, high)
