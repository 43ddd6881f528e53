"""Whether a scan's lengths can be millimetres.

Lengths in another unit give a sharp image at the wrong scale, so the data cannot show the mistake.
What shows it is a scanner of an impossible size, or attenuation that no material has.
"""

import numpy as np

from ctfix.data import Finding, Projections
from ctfix.physics.spectrum import typical_kev

_SHORTEST_SCANNER_MM = 5  # from source to detector; an electron microscope's is several times that
_WIDEST_FIELD_MM = 5000
_LIGHTEST_PER_MM = 1e-4  # aerogel; five times air
# Gold, from NIST's tables, with its K edge bridged from above.
_KEV = 5, 10, 20, 30, 40, 81, 100, 150, 300
_GOLD_PER_MM = 1287, 400, 152, 53, 25, 17, 10, 3.6, 0.72


def check_length_unit(
    scan: Projections, contrast: float | None, kvp: float | None
) -> list[Finding]:
    """Warn if the lengths cannot be in mm. ``contrast`` is the main material's value."""
    if scan.unit != "1/mm" or not (reason := _find_impossibility(scan, contrast, kvp)):
        return []
    keys = "pixel_mm" if scan.geometry.beam == "parallel" else "pixel_mm and both distances"
    text = f"The lengths seem to be in the wrong unit: {reason}. Give {keys} in mm."
    return [Finding("warn", text)]


def _find_impossibility(scan: Projections, contrast: float | None, kvp: float | None) -> str:
    geometry = scan.geometry
    if geometry.source_to_detector_mm < _SHORTEST_SCANNER_MM:
        return f"the detector is only {geometry.source_to_detector_mm:.3g} mm from the source"
    if 2 * scan.grid.field_radius_mm > _WIDEST_FIELD_MM:
        return f"the field of view is {scan.grid.field_radius_mm / 500:.3g} m wide"
    if contrast is None:
        return ""
    if contrast < _LIGHTEST_PER_MM:
        return f"the sample reads {contrast:.2g}/mm, hardly more than air"
    kev = typical_kev(kvp) if kvp else _KEV[0]
    if np.log(contrast) > np.interp(np.log(kev), np.log(_KEV), np.log(_GOLD_PER_MM)):
        voltage = f" at {kvp:g} kV" if kvp else ""
        return f"the sample reads {contrast:.3g}/mm, more than gold{voltage}"
    return ""
