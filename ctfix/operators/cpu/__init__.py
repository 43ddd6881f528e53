"""The engine that every machine has: threaded, vectorised kernels compiled by Numba."""
