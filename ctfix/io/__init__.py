"""Reading scans and stacks, and writing slices."""
