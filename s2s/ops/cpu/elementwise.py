"""What follows a matrix product, in one pass: bias, activation, dropout and the residual.

A dropout mask is a hash of a seed and each element's index, so the backward pass works it out
again, and it is the same on any number of threads.
"""

import math

from numba import int64, prange

from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.memory import load, load_whole, store, store_whole
from s2s.ops.cpu.softmax import exp
from s2s.ops.cpu.vectors import (
    LANES,
    Vector,
    counting_from,
    if_greater,
    maximum,
    minimum,
    to_floats,
)

RELU, GELU, GELU_TANH, SILU, ROUGH_GELU = range(1, 6)
_CODES = {None: 0, "relu": RELU, "gelu": GELU, "gelu_tanh": GELU_TANH, "silu": SILU}
ACTIVATIONS = dict.fromkeys(("fp32", "bf16", "int16"), _CODES) | {
    "int8": _CODES | {"gelu": ROUGH_GELU}
}
"""For each precision, the code of each function."""


@inlined
def _drop(values: Vector, index: int, rate: float, seed: int) -> Vector:
    # The multipliers and shifts are those of MurmurHash3's finaliser.
    bits = counting_from(index + seed)
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return if_greater(rate * 2**24, to_floats(bits >> 8), 0.0, values * (1 / (1 - rate)))


@inlined
def sigmoid(x: Vector) -> Vector:
    small = exp(0.0 - maximum(0.0 - x, x))
    return if_greater(x, 0.0, 1.0, small) / (small + 1.0)


@inlined
def _normal_below(x: Vector) -> Vector:
    """The normal distribution function, to 1e-7 (Abramowitz and Stegun 26.2.17)."""
    t = 1.0 / (maximum(0.0 - x, x) * 0.2316419 + 1.0)
    series = (((t * 1.330274429 - 1.821255978) * t + 1.781477937) * t - 0.356563782) * t
    tail = (series + 0.319381530) * t * exp(x * x * -0.5) * (2 * math.pi) ** -0.5
    return if_greater(x, 0.0, 1.0 - tail, tail)


@inlined
def _rough_gelu(x: Vector) -> Vector:
    """To 2e-4, far below the rounding of int8, from a minimax polynomial that reaches 1 at 3.9."""
    x = maximum(-3.9, x)
    near = minimum(3.9, x)
    square = near * near
    series = (square * 2.79486544e-8 - 1.86202946e-6) * square + 5.32126729e-5
    series = ((series * square - 8.65827792e-4) * square + 9.03302271e-3) * square - 6.51891334e-2
    return x * ((series * square + 0.398394008) * near + 0.5)


@inlined
def _activate(x: Vector, activation: int) -> Vector:
    if activation == RELU:
        return maximum(0.0, x)
    if activation == ROUGH_GELU:
        return _rough_gelu(x)
    if activation == GELU:
        return x * _normal_below(x)
    if activation == GELU_TANH:
        return x * sigmoid((x * x * 0.044715 + 1.0) * x * (8 / math.pi) ** 0.5)
    return x * sigmoid(x)


@kernel
def finish(y: Array, bias: Array, activation: int, rate: float, seed: int, residual: Array) -> None:
    for row in prange(len(y)):
        finish_row(y, int64(row), (0, y.shape[1]), bias, activation, rate, seed, residual)


@routine
def finish_row(
    y: Array,
    row: int,
    columns: tuple[int, int],
    bias: Array,
    activation: int,
    rate: float,
    seed: int,
    residual: Array,
) -> None:
    """Set y to `residual + dropout(activation(y + bias))`. A matrix with no rows is absent."""
    first = columns[0]
    if activation == ROUGH_GELU and not (len(bias) or rate or len(residual)):
        # With no branch in the loop, the processor overlaps more of its steps.
        while first + LANES <= columns[1]:
            store_whole(y, row, first, _rough_gelu(load_whole(y, row, first)))
            first += LANES
    for j in range(first, columns[1], LANES):
        values = load(y, row, j)
        if len(bias):
            values += load(bias, 0, j)
        if activation:
            values = _activate(values, activation)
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
