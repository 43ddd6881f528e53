"""What the learned methods share: layers, weight files, and running in blocks."""
