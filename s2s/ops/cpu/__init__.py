"""The tuned CPU forms of the operations: Numba kernels around the fastest matrix product."""
