"""Generated objects and the polychromatic scans of them."""
