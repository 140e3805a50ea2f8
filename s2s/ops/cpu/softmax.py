"""Softmax over one row, and the kernels that end a model: its loss, and its best next tokens."""

import math

import numpy as np
from numba import prange, uint64

from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.vectors import (
    LANES,
    ROUNDER,
    Vector,
    bits_of,
    counting_from,
    floats,
    from_bits,
    if_greater,
    largest,
    load,
    maximum,
    store,
    to_floats,
    total,
)

LN2 = math.log(2)
# exp(-40) is nothing beside the row's exp(0), and its square is still no slow subnormal number.
SMALLEST_EXPONENT = -40.0


@inlined
def _exp(x: Vector) -> Vector:
    """exp(x) for x <= 0, as 2**n * exp(r), with |r| <= ln(2) / 2 in a Taylor series."""
    x = maximum(SMALLEST_EXPONENT, x)
    rounded = x * (1 / LN2) + ROUNDER
    r = x - (rounded - ROUNDER) * LN2
    series = ((((r * (1 / 720) + 1 / 120) * r + 1 / 24) * r + 1 / 6) * r + 1 / 2) * r + 1
    return (series * r + 1) * from_bits((bits_of(rounded) + 127) << 23)


@inlined
def _before(count: int, column: int, values: Vector, otherwise: float) -> Vector:
    """`values`, loaded at `column`, with `otherwise` in the lanes from column `count` on."""
    if column + LANES <= count:
        return values
    return if_greater(count, to_floats(counting_from(column)), values, otherwise)


@routine
def exponentiate(
    scores: Array, row: int, count: int, out: Array, out_row: int
) -> tuple[float, float]:
    """Write exp(score - peak) for a row's first `count` scores, and 0 for the rest.

    Returns the peak and the sum of what was written.
    """
    peaks = floats(-np.inf)
    for j in range(0, count, LANES):
        peaks = maximum(_before(count, j, load(scores, row, j), -np.inf), peaks)
    peak = largest(peaks)
    sums = floats(0)
    for j in range(0, scores.shape[1], LANES):
        powers = _before(count, j, _exp(load(scores, row, j) - peak), 0.0)
        store(out, out_row, j, powers)
        sums += powers
    return peak, total(sums)


@kernel
def cross_entropy(logits: Array, targets: Array, smoothing: float, losses: Array) -> None:
    """Turn each row of logits into its loss's gradient. losses[row] is (smoothed, plain)."""
    for row in prange(len(logits)):
        _cross_entropy_row(logits, row, targets[row], smoothing, losses)


@routine
def _cross_entropy_row(
    logits: Array, row: int, target: int, smoothing: float, losses: Array
) -> None:
    size = logits.shape[1]
    chosen, sums = logits[row, target], floats(0)
    for j in range(0, size, LANES):
        sums += load(logits, row, j)
    peak, mass = exponentiate(logits, row, size, logits, row)
    plain = peak + np.log(mass) - chosen
    losses[row, 0] = plain + smoothing * (chosen - total(sums) / size)
    losses[row, 1] = plain
    factor, share = floats(1 / mass), floats(smoothing / size)
    for j in range(0, size, LANES):
        store(logits, row, j, load(logits, row, j) * factor - share)
    logits[row, target] -= 1 - smoothing


@kernel
def top_log_probs(logits: Array, banned: Array, values: Array, ids: Array, scratch: Array) -> None:
    """Fill each row of values and ids, best first. scratch has a row for each thread."""
    for thread in prange(len(scratch)):
        for row in range(thread, len(logits), len(scratch)):
            _top_of_row(logits, row, banned, values, ids, scratch, thread)


@routine
def _top_of_row(
    logits: Array, row: int, banned: Array, values: Array, ids: Array, scratch: Array, thread: int
) -> None:
    size, last = logits.shape[1], values.shape[1] - 1
    peak, mass = exponentiate(logits, row, size, scratch, thread)
    for token in banned:
        logits[row, token] = -np.inf
    for place in range(last + 1):
        values[row, place], ids[row, place] = -np.inf, 0
    for start in range(0, size, LANES):
        if largest(load(logits, row, start)) <= values[row, last]:
            continue
        for token in range(start, min(start + LANES, size)):
            logit, place = logits[row, uint64(token)], last
            if logit > values[row, last]:
                while place and logit > values[row, place - 1]:
                    values[row, place], ids[row, place] = (
                        values[row, place - 1],
                        ids[row, place - 1],
                    )
                    place -= 1
                values[row, place], ids[row, place] = logit, token
    for place in range(last + 1):
        values[row, place] -= peak + np.log(mass)
