"""A whole projection in one kernel, for inference: norm, rounding, product, and what follows it.

Each thread rounds a chunk of rows into its own scratch, and no thread waits for another.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, prange

from s2s.ops.cpu import sparse
from s2s.ops.cpu.elementwise import RELU, finish_row
from s2s.ops.cpu.instructions import TILE
from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.memory import load, store
from s2s.ops.cpu.quantize import Rounding, empty_layout, round_row
from s2s.ops.cpu.softmax import before
from s2s.ops.cpu.tiles import STRIPE, Span, multiply_tile, share
from s2s.ops.cpu.vectors import LANES, floats, total

CHUNK = 192
"""The most rows that are rounded at once. The weights are read once for each chunk."""


class Scratch(NamedTuple):
    """For rows of one length, with a part for each thread."""

    words: np.ndarray
    scales: np.ndarray
    normed: np.ndarray
    places: np.ndarray
    rounding: np.ndarray

    @classmethod
    def of(cls, threads: int, depth: int, rounding: Rounding) -> "Scratch":
        layout = empty_layout((threads * CHUNK, depth), rounding, together=1)
        # A row's length apart, so that threads share no cache line.
        normed = np.empty((threads, 2 * depth + LANES), np.float32)[:, :depth]
        places = np.empty((threads, depth + LANES), np.int32)
        return cls(*layout, normed, places, rounding.for_kernel())


@inlined
def chunk_size(rows: Span) -> int:
    """Whole tiles, in chunks of about one size."""
    count = max(rows[1] - rows[0], 1)
    chunks = (count + CHUNK - 1) // CHUNK
    return (count + chunks * TILE - 1) // (chunks * TILE) * TILE


@kernel
def project(
    x: Array, norm: Array, epsilon: float, right: Array, by_input: Array, most_nonzero: int,
    bias: Array, activation: int, residual: Array, out: Array, scratch: Array,
) -> None:  # fmt: skip
    """`norm` has no rows, or gains for an RMS norm, or gains and biases for a layer norm.

    `right` is the weights as `Panels`. A row of x with `most_nonzero` or fewer such values takes
    them from `by_input` instead, unless that number is 0.
    """
    (panels, right_scales, starts), (weights, weight_scales) = right, by_input
    words, scales, normed, places, rounding = scratch
    for thread in prange(len(normed)):
        _project_share(
            x, norm, epsilon, (panels, right_scales, starts), (weights, weight_scales),
            most_nonzero, bias, activation, residual, out,
            (words, scales, normed, places, rounding), int64(thread),
        )  # fmt: skip


@routine
def _project_share(
    x: Array, norm: Array, epsilon: float, right: Array, by_input: Array, most_nonzero: int,
    bias: Array, activation: int, residual: Array, out: Array, scratch: Array, thread: int,
) -> None:  # fmt: skip
    words, scales, normed, places, rounding = scratch
    rows, columns = share(len(out), out.shape[1], sparse.COLUMNS, thread, len(normed))
    size, ending = chunk_size(rows), (bias, activation, residual)
    for first in range(rows[0], rows[1], size):
        last, shift = min(first + size, rows[1]), thread * CHUNK - first
        for row in range(first, last):
            count = sparse.find_nonzero(x, row, places[thread], most_nonzero) if most_nonzero else 1
            if count <= most_nonzero:
                sparse.multiply_row(x, row, places[thread], count, by_input, columns, out)
                finish_row(out, row, columns, bias, activation, 0.0, 0, residual)
                scales[0, row + shift] = 0  # Which marks it as done.
            elif len(norm):
                _normalize(x, row, norm, epsilon, normed, thread)
                round_row(normed, thread, words, row + shift, scales, row + shift, rounding)
            else:
                round_row(x, row, words, row + shift, scales, row + shift, rounding)
        for column in range(columns[0], columns[1], STRIPE):
            stripe = column, min(column + STRIPE, columns[1])
            for block in range(len(scales)):
                start = first
                for row in range(first, last + 1):
                    done = row == last or scales[0, row + shift] == 0
                    if start < row and (done or row - start == TILE):
                        _tile(words, scales, shift, right, block, (start, row), stripe, out, ending)
                        start = row
                    start += done


@inlined
def _tile(
    words: Array, scales: Array, shift: int, right: Array, block: int, rows: Span, columns: Span,
    out: Array, ending: Array,
) -> None:  # fmt: skip
    """The product itself adds the bias, and applies a residual or ReLU. The rest takes a pass."""
    bias, activation, residual = ending
    plain = activation == 0 or (activation == RELU and not len(residual))
    part, final = out[rows[0] : rows[1], columns[0] : columns[1]], block == len(scales) - 1
    added = residual[rows[0] : rows[1], columns[0] : columns[1]] if plain else part[:0]
    multiply_tile(
        words, scales, 1, rows[0] + shift, right, columns[0], block, part,
        part if block else added, bias[:0] if block else bias,
        0.0 if final and plain and activation == RELU else -np.inf,
    )  # fmt: skip
    if final and not plain:
        for row in range(rows[0], rows[1]):
            finish_row(out, row, columns, bias[:0], activation, 0.0, 0, residual)


@kernel
def normalize(x: Array, norm: Array, epsilon: float, out: Array) -> None:
    for row in prange(len(x)):
        _normalize(x, int64(row), norm, epsilon, out, int64(row))


@routine
def _normalize(x: Array, row: int, norm: Array, epsilon: float, out: Array, out_row: int) -> None:
    width, mean, sums = x.shape[1], floats(0), floats(0)
    if len(norm) == 2:
        for j in range(0, width, LANES):
            mean += load(x, row, j)
        mean = floats(total(mean) * np.float32(1 / width))
    for j in range(0, width, LANES):
        centered = before(width, j, load(x, row, j) - mean, 0.0)
        sums += centered * centered
    factor = floats(np.float32(1) / np.sqrt(np.float32(total(sums) * (1 / width) + epsilon)))
    for j in range(0, width, LANES):
        values = (load(x, row, j) - mean) * factor * load(norm, 0, j)
        store(out, out_row, j, values + load(norm, 1, j) if len(norm) == 2 else values)
