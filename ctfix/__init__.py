"""CT reconstruction with truncation and metal artifact correction."""

__version__ = "0.1.0"
