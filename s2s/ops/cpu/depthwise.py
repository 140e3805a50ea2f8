"""Convolution over time with a filter for each channel, on packed sequences."""

from numba import int64, prange

from s2s.ops.cpu.jit import Array, kernel, routine
from s2s.ops.cpu.memory import load, store
from s2s.ops.cpu.vectors import LANES, floats, multiply_add


@kernel
def convolve(
    x: Array, offsets: Array, weight: Array, before: int, out: Array, threads: int
) -> None:
    """weight: [taps, channels]. Tap k of row t reads row `t + k - before` of its sequence."""
    for thread in prange(threads):
        rows = int64(len(x) * thread // threads), int64(len(x) * (thread + 1) // threads)
        _convolve_rows(x, offsets, weight, before, out, rows)


@routine
def _convolve_rows(
    x: Array, offsets: Array, weight: Array, before: int, out: Array, rows: tuple[int, int]
) -> None:
    for sequence in range(len(offsets) - 1):
        start, stop = offsets[sequence], offsets[sequence + 1]
        for row in range(max(start, rows[0]), min(stop, rows[1])):
            first = row - before
            taps = max(start - first, 0), min(stop - first, len(weight))
            for j in range(0, x.shape[1], LANES):
                sums = floats(0)
                for k in range(taps[0], taps[1]):
                    sums = multiply_add(load(x, first + k, j), load(weight, k, j), sums)
                store(out, row, j, sums)


@kernel
def weight_gradient(x: Array, offsets: Array, gradient: Array, before: int, out: Array) -> None:
    """`out` is like the weight, and starts as zeros."""
    for tap in prange(len(out)):
        _tap_gradient(x, offsets, gradient, int64(tap) - before, out, int64(tap))


@routine
def _tap_gradient(
    x: Array, offsets: Array, gradient: Array, shift: int, out: Array, tap: int
) -> None:
    for sequence in range(len(offsets) - 1):
        start, stop = offsets[sequence] + max(-shift, 0), offsets[sequence + 1] - max(shift, 0)
        for row in range(start, stop):
            for j in range(0, x.shape[1], LANES):
                sums = load(out, tap, j)
                sums = multiply_add(load(x, row + shift, j), load(gradient, row, j), sums)
                store(out, tap, j, sums)
