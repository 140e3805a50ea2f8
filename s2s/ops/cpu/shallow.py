"""A projection of a few values in float32, such as a first filter over samples of audio."""

from numba import int64, prange, uint64

from s2s.ops.cpu.elementwise import finish_row
from s2s.ops.cpu.jit import Array, kernel, routine
from s2s.ops.cpu.memory import load_whole, store
from s2s.ops.cpu.vectors import LANES, multiply_add

COLUMNS = 4 * LANES
"""Computed together."""


@kernel
def project(x: Array, by_input: Array, activation: int, out: Array) -> None:
    """`by_input` has a row for each input and then the bias, filled out to whole COLUMNS."""
    for row in prange(len(x)):
        _project_row(x, int64(row), by_input, activation, out)


@routine
def _project_row(x: Array, row: int, by_input: Array, activation: int, out: Array) -> None:
    depth = x.shape[1]
    for j in range(0, out.shape[1], COLUMNS):
        a, b = load_whole(by_input, depth, j), load_whole(by_input, depth, j + LANES)
        c, d = (
            load_whole(by_input, depth, j + 2 * LANES),
            load_whole(by_input, depth, j + 3 * LANES),
        )
        for k in range(depth):
            value = x[uint64(row), uint64(k)]
            a = multiply_add(load_whole(by_input, k, j), value, a)
            b = multiply_add(load_whole(by_input, k, j + LANES), value, b)
            c = multiply_add(load_whole(by_input, k, j + 2 * LANES), value, c)
            d = multiply_add(load_whole(by_input, k, j + 3 * LANES), value, d)
        for i, sums in enumerate((a, b, c, d)):
            store(out, row, j + i * LANES, sums)
    finish_row(out, row, (0, out.shape[1]), out[:0], activation, 0.0, 0, out[:0])
