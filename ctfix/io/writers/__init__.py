"""Slices to TIFF and DICOM files."""
