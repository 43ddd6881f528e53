"""Checking the geometry against the data.

A geometry says which rays were measured twice: from opposite sides, or in two turns. If it is
right, they agree to within their noise. If they do not, rival geometries are tried, and a cause is
named only when its rival explains most of the disagreement.
"""

from ctfix.prepare.consistency.check import check_geometry

__all__ = ["check_geometry"]
