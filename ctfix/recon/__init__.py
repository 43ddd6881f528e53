"""Projection and filtered backprojection."""
