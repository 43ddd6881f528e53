"""Preparation on an NVIDIA GPU."""
