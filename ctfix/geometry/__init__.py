"""Where the rays run (`ScanGeometry`) and where the voxels lie (`VolumeGrid`).

Coordinates are fixed to the sample, in mm: x points right, y away from the source at angle 0, and
z up. Projections are ``[view, row, column]`` and volumes ``[slice, row, column]``, both top first.
A volume's columns run along +x and its rows along -y.
"""

from ctfix.geometry.grid import FieldOfView, VolumeGrid
from ctfix.geometry.scan import Beam, CircularGeometry, PoseGeometry, ScanGeometry

__all__ = ["Beam", "CircularGeometry", "FieldOfView", "PoseGeometry", "ScanGeometry", "VolumeGrid"]
