"""What follows a matrix product, in one pass: bias, ReLU, dropout and the residual.

A dropout mask is a hash of a seed and each element's index, so the backward pass works it out
again, and it is the same on any number of threads.
"""

from numba import int64, prange

from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.vectors import (
    LANES,
    Vector,
    counting_from,
    if_greater,
    load,
    maximum,
    store,
    to_floats,
)


@inlined
def _drop(values: Vector, index: int, rate: float, seed: int) -> Vector:
    # The multipliers and shifts are those of MurmurHash3's finaliser.
    bits = counting_from(index + seed)
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return if_greater(rate * 2**24, to_floats(bits >> 8), 0.0, values * (1 / (1 - rate)))


@kernel
def finish(y: Array, bias: Array, relu: bool, rate: float, seed: int, residual: Array) -> None:
    """Set y to `residual + dropout(relu(y + bias))`. A bias or residual with no rows is absent."""
    for row in prange(len(y)):
        _finish_row(y, int64(row), bias, relu, rate, seed, residual)


@routine
def _finish_row(
    y: Array, row: int, bias: Array, relu: bool, rate: float, seed: int, residual: Array
) -> None:
    for j in range(0, y.shape[1], LANES):
        values = load(y, row, j)
        if len(bias):
            values += load(bias, 0, j)
        if relu:
            values = maximum(0.0, values)
        if rate:
            values = _drop(values, row * y.shape[1] + j, rate, seed)
        if len(residual):
            values += load(residual, row, j)
        store(y, row, j, values)


@kernel
def finish_backward(
    gradient: Array, relu_output: Array, rate: float, seed: int, out: Array, sums: Array
) -> None:
    """Take `gradient` back through dropout, and through ReLU if `relu_output` has rows.

    Each row of `sums` gains the column sums of a part of `out`: the bias's gradient.
    """
    for part in prange(len(sums)):
        _finish_part_backward(gradient, relu_output, rate, seed, out, sums, int64(part))


@routine
def _finish_part_backward(
    gradient: Array, relu_output: Array, rate: float, seed: int, out: Array, sums: Array, part: int
) -> None:
    rows, width = gradient.shape
    for row in range(rows * part // len(sums), rows * (part + 1) // len(sums)):
        for j in range(0, width, LANES):
            values = load(gradient, row, j)
            if len(relu_output):
                values = if_greater(load(relu_output, row, j), 0.0, values, 0.0)
            if rate:
                values = _drop(values, row * width + j, rate, seed)
            if len(out):
                store(out, row, j, values)
            store(sums, part, j, load(sums, part, j) + values)
