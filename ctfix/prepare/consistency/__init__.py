"""Checking the geometry against the data, by the consistency of rays that were measured twice.

A geometry says which rays are the same: conjugate ones, or those of two turns. If it is right, they
agree to within their noise. If they do not, alternative geometries are tried, and a cause is named
only when its alternative explains most of the disagreement.
"""
