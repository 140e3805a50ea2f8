"""The output layer for a search: each row's best tokens, with no matrix of logits in memory.

The first pass goes over the whole vocabulary in the chosen precision, a stripe at a time, and
keeps a few candidates and the softmax's sum. The second scores those candidates in float32.
"""

import numpy as np
import torch
from numba import int64, prange, uint64

from s2s.ops.cpu.instructions import TILE
from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.memory import load, load_whole
from s2s.ops.cpu.projection import CHUNK, chunk_size
from s2s.ops.cpu.quantize import round_row
from s2s.ops.cpu.softmax import before, exp, exp_for, peak_of
from s2s.ops.cpu.tiles import STRIPE, multiply_tile, share
from s2s.ops.cpu.vectors import (
    LANES,
    floats,
    lanes_greater,
    largest,
    maximum,
    total,
    trailing_zeros,
)

SPARE = 3
"""Candidates beyond those asked for, in case rounding has put them out of order."""


def workspace(threads: int, rows: int, columns: int, k: int) -> tuple[np.ndarray, ...]:
    """A tile of logits, each stripe's peak and sum, and each thread's candidates for each row."""
    return (
        torch.empty(threads * (TILE + 1), STRIPE).numpy(),
        np.empty((2 * rows, -(-columns // STRIPE)), np.float32),
        np.full((threads * rows, k + SPARE), -np.inf, np.float32),
        np.zeros((threads * rows, k + SPARE), np.int64),
    )


@kernel
def find(
    x: Array, right: Array, column_bias: Array, tokens: Array, weight: Array, bias: Array,
    values: Array, ids: Array, scratch: Array, work: Array,
) -> None:  # fmt: skip
    """Fill each row of `values` with log-probabilities, best first, and `ids` with their tokens.

    `tokens` has the token of each column of `right`, or -1 for one that only counts in the sum.
    `column_bias` goes with `right`, and pads it to whole vectors with a very low number.
    """
    (panels, right_scales, starts), (words, scales, normed, _, rounding) = right, scratch
    logits, stripes, found, found_columns = work
    for thread in prange(len(normed)):
        _first_pass(
            x, (panels, right_scales, starts), column_bias, tokens, (words, scales, rounding),
            (logits, stripes, found, found_columns), int64(thread), len(normed),
        )  # fmt: skip
    for row in prange(len(x)):
        fields = logits, stripes, found, found_columns
        _second_pass(x, int64(row), panels, tokens, weight, bias, fields, values, ids)


@routine
def _first_pass(
    x: Array, right: Array, bias: Array, tokens: Array, scratch: Array, work: Array,
    thread: int, threads: int,
) -> None:  # fmt: skip
    (words, scales, rounding), (logits, stripes, found, found_columns) = scratch, work
    rows, columns = share(len(x), bias.shape[1], STRIPE, thread, threads)
    size, own = chunk_size(rows), thread * (TILE + 1)
    for first in range(rows[0], rows[1], size):
        last, shift = min(first + size, rows[1]), thread * CHUNK - first
        for row in range(first, last):
            round_row(x, row, words, row + shift, scales, row + shift, rounding)
        for column in range(columns[0], columns[1], STRIPE):
            for row in range(first, last, TILE):
                tile = logits[own : own + min(TILE, last - row), : columns[1] - column]
                for block in range(len(scales)):
                    multiply_tile(
                        words, scales, 1, row + shift, right, column, block, tile,
                        tile if block else tile[:0], bias[:0] if block else bias, -np.inf,
                    )  # fmt: skip
                for i in range(len(tile)):
                    peak, mass = _measure(tile, i, right[0])
                    stripes[2 * (row + i), column // STRIPE] = peak
                    stripes[2 * (row + i) + 1, column // STRIPE] = mass
                    place = thread * len(x) + row + i
                    if peak > found[place, -1]:
                        _sift(tile, i, column, tokens, found, found_columns, place)


@inlined
def _measure(tile: Array, row: int, panels: Array) -> tuple[float, float]:
    """A row's peak, and its sum of exp(logit - peak), which is NaN if any logit is."""
    peaks, sums = floats(-np.inf), floats(0)
    for j in range(0, tile.shape[1], LANES):
        peaks = maximum(load_whole(tile, row, j), peaks)
    peak = largest(peaks)
    for j in range(0, tile.shape[1], LANES):
        below = load_whole(tile, row, j) - peak
        sums += exp_for(panels, below) + below * 0.0
    return peak, total(sums)


@inlined
def _sift(
    tile: Array, row: int, first: int, tokens: Array, found: Array, columns: Array, place: int
) -> None:
    """Offer as candidates a row's logits, which are those of the columns from `first`."""
    for j in range(0, tile.shape[1], LANES):
        better = lanes_greater(load_whole(tile, row, j), found[place, -1])
        while better:
            i, better = j + trailing_zeros(better), better & (better - uint64(1))
            if tile[row, i] > found[place, -1] and tokens[first + i] >= 0:
                _insert(found, columns, place, tile[row, i], first + i)


@inlined
def _insert(values: Array, ids: Array, row: int, value: float, token: int) -> None:
    """Into a row that is sorted best first, after its equals, in place of its last."""
    place = values.shape[1] - 1
    while place and value > values[row, place - 1]:
        values[row, place], ids[row, place] = values[row, place - 1], ids[row, place - 1]
        place -= 1
    values[row, place], ids[row, place] = value, token


@routine
def _second_pass(
    x: Array, row: int, panels: Array, tokens: Array, weight: Array, bias: Array, work: Array,
    values: Array, ids: Array,
) -> None:  # fmt: skip
    _, stripes, found, columns = work
    for other in range(row + len(x), len(found), len(x)):
        for i in range(found.shape[1]):
            if found[other, i] > found[row, -1]:
                _insert(found, columns, row, found[other, i], columns[other, i])
    peak, sums = peak_of(stripes, 2 * row, stripes.shape[1]), floats(0)
    for j in range(0, stripes.shape[1], LANES):
        shares = before(stripes.shape[1], j, exp(load(stripes, 2 * row, j) - peak), 0.0)
        sums += shares * load(stripes, 2 * row + 1, j)
    rest, exact = np.float64(total(sums)), 0.0
    for i in range(values.shape[1]):
        values[row, i], ids[row, i] = -np.inf, 0
    for i in range(found.shape[1]):
        if found[row, i] > -np.inf:
            own_peak = stripes[2 * row, columns[row, i] // STRIPE]
            counted = exp_for(panels, floats(found[row, i] - own_peak)) * exp(
                floats(own_peak - peak)
            )
            rest -= largest(counted)
            token, sums = tokens[columns[row, i]], floats(0)
            for j in range(0, x.shape[1], LANES):
                sums += load(x, row, j) * load(weight, token, j)
            logit = total(sums) + (bias[0, token] if len(bias) else np.float32(0))
            exact += np.exp(np.float64(logit - peak))
            if logit > values[row, -1]:
                _insert(values, ids, row, logit, token)
    log_mass = peak + np.log(exact + (0.0 if rest < 0 else rest))  # A NaN goes through.
    for i in range(values.shape[1]):
        values[row, i] -= log_mass
