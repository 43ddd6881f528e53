"""Examples and recipes for the metal models."""
