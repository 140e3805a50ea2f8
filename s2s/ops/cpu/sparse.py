"""Products with rows that are nearly all zeros, as ReLU leaves them in many pretrained models.

In T5, one value in twenty is not zero. Each such value multiplies one row of the weights.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from numba import uint64
from torch import Tensor

from s2s.ops.cpu.jit import Array, as_array, routine
from s2s.ops.cpu.memory import load, load_whole, prefetch, store
from s2s.ops.cpu.vectors import LANES, floats, lanes_unequal, population, trailing_zeros

COLUMNS = 4 * LANES
"""Computed together."""
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "int16": torch.int16, "int8": torch.int8}


def by_input(weight: Tensor, precision: str) -> tuple[np.ndarray, np.ndarray]:
    """A linear layer's weights as [inputs, outputs], and the [1, outputs] scales that they take."""
    dtype, (outputs, inputs) = _DTYPES[precision], weight.shape
    scales, padded = torch.ones(1, outputs), math.ceil(outputs / COLUMNS) * COLUMNS
    if not dtype.is_floating_point and inputs:
        scales[0] = torch.maximum(weight.amax(1), -weight.amin(1)) / torch.iinfo(dtype).max + 1e-30
        weight = (weight / scales.T).round_()
    # A whole matrix is transposed in blocks, which is many times faster than into a slice.
    rounded = F.pad(weight.to(dtype), (0, 0, 0, padded - outputs)).T.contiguous()
    return as_array(rounded), scales.numpy()


@routine
def find_nonzero(x: Array, row: int, places: Array, most: int) -> int:
    """List and count a row's columns that are not zero, or soon give a count above `most`."""
    count = 0
    for first in range(0, x.shape[1], COLUMNS):
        found = uint64(0)
        for j in range(0, COLUMNS, LANES):
            found |= lanes_unequal(load(x, row, first + j), 0.0) << uint64(j)
        # A row that starts at over twice the limit's density is taken to go on so.
        if count + population(found) > min(most, 2 * most * (first + 2 * COLUMNS) // x.shape[1]):
            return most + 1
        while found:
            places[uint64(count)] = first + trailing_zeros(found)
            count, found = count + 1, found & (found - uint64(1))
    return count


@routine
def multiply_row(
    x: Array, row: int, places: Array, count: int, by_input: Array, columns: tuple[int, int],
    out: Array,
) -> None:  # fmt: skip
    weights, scales = by_input
    for j in range(columns[0], columns[1], COLUMNS):
        s0 = s1 = s2 = s3 = floats(0)
        for i in range(uint64(count)):
            k = uint64(places[i])
            prefetch(weights, k, j + COLUMNS)
            value = floats(x[uint64(row), k])
            s0 += value * load_whole(weights, k, j)
            s1 += value * load_whole(weights, k, j + LANES)
            s2 += value * load_whole(weights, k, j + 2 * LANES)
            s3 += value * load_whole(weights, k, j + 3 * LANES)
        for i, sums in enumerate((s0, s1, s2, s3)):
            store(out, row, j + i * LANES, sums * load(scales, 0, j + i * LANES))
