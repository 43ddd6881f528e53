"""Water's attenuation in a scan of a water phantom, which defines Hounsfield units."""

import numpy as np
from scipy import ndimage

from ctfix.algorithms.fdk import reconstruct
from ctfix.compute.backend import Backend
from ctfix.errors import InputError
from ctfix.inspection.trial import trial_slice
from ctfix.pipeline.inputs import Section

# Water between about 8 keV and 6 MeV.
PLAUSIBLE_PER_MM = (0.0025, 1.1)
MAX_UNEVENNESS = 0.1


def water_per_mm(section: Section, backend: Backend) -> float:
    """The median of the phantom's inner half, which leaves out its wall and any bubbles."""
    path, projections = section.input.path, trial_slice(section, backend)[0]
    if projections.unit != "1/mm":
        raise InputError(f"{path}: has no pixel size, so no values in 1/mm. Add --set pixel_mm=MM.")
    image = reconstruct(projections, backend).data[:1][0]
    smooth = ndimage.gaussian_filter(image, len(image) / 128)
    is_solid = ndimage.binary_fill_holes(smooth > 0.25 * np.percentile(smooth, 99.5))
    depth = ndimage.distance_transform_edt(np.pad(is_solid, 1))[1:-1, 1:-1]
    low, water, high = np.percentile(smooth[depth >= depth.max() / 2], [10, 50, 90])
    if not PLAUSIBLE_PER_MM[0] < water < PLAUSIBLE_PER_MM[1] or high - low > MAX_UNEVENNESS * water:
        raise InputError(
            f"{path}: its middle reads {low:.3g} to {high:.3g} per mm, which is not plain water. "
            "Scan a filled tube, about as wide as your samples, that fits the field of view."
        )
    return float(f"{water:.5g}")
