"""TIFF, PNG, BMP and raw image files."""
