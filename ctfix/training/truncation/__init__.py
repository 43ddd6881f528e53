"""Examples and recipes for the truncation models."""
