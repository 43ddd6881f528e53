"""Reconstruction algorithms: plain functions of a `Projector` and the data."""
