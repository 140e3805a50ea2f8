"""Softmax over one row, and the loss that ends a model."""

import math

import numpy as np
from numba import prange

from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.memory import load, per_word, store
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
    maximum,
    to_floats,
    total,
)

LN2 = math.log(2)
# exp(-40) is nothing beside the row's exp(0), and its square is still no slow subnormal number.
SMALLEST_EXPONENT = -40.0


@inlined
def exp(x: Vector) -> Vector:
    """exp(x) for x <= 0, as 2**n * exp(r), with |r| <= ln(2) / 2 in a Taylor series."""
    x = maximum(SMALLEST_EXPONENT, x)
    rounded = x * (1 / LN2) + ROUNDER
    r = x - (rounded - ROUNDER) * LN2
    series = ((((r * (1 / 720) + 1 / 120) * r + 1 / 24) * r + 1 / 6) * r + 1 / 2) * r + 1
    return (series * r + 1) * from_bits((bits_of(rounded) + 127) << 23)


@inlined
def rough_exp(x: Vector) -> Vector:
    """exp(x) for x <= 0, within 4%, by writing it into a float's bits (Schraudolph 1999)."""
    scaled = maximum(SMALLEST_EXPONENT, x) * (2**15 / LN2) + (2**23 + (127 - 0.0573) * 2**15)
    return from_bits(bits_of(scaled) << 8)


@inlined
def exp_for(words: Array, x: Vector) -> Vector:
    """For a product of such words. One in int8 is off by more than a rough exponential is."""
    return rough_exp(x) if per_word(words) == 4 else exp(x)


@inlined
def before(count: int, column: int, values: Vector, otherwise: float) -> Vector:
    """`values`, loaded at `column`, with `otherwise` in the lanes from column `count` on."""
    if column + LANES <= count:
        return values
    return if_greater(count, to_floats(counting_from(column)), values, otherwise)


@inlined
def peak_of(scores: Array, row: int, count: int) -> float:
    peaks = floats(-np.inf)
    for j in range(0, count, LANES):
        peaks = maximum(before(count, j, load(scores, row, j), -np.inf), peaks)
    return largest(peaks)


@routine
def exponentiate(scores: Array, row: int, count: int, peak: float) -> float:
    """Make a row's first `count` scores exp(score - peak), and the rest 0. Returns their sum."""
    sums = floats(0)
    for j in range(0, scores.shape[1], LANES):
        powers = before(count, j, exp(load(scores, row, j) - peak), 0.0)
        store(scores, row, j, powers)
        sums += powers
    return total(sums)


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
    peak = peak_of(logits, row, size)
    mass = exponentiate(logits, row, size, peak)
    plain = peak + np.log(mass) - chosen
    losses[row, 0] = plain + smoothing * (chosen - total(sums) / size)
    losses[row, 1] = plain
    factor, share = floats(1 / mass), floats(smoothing / size)
    for j in range(0, size, LANES):
        store(logits, row, j, load(logits, row, j) * factor - share)
    logits[row, target] -= 1 - smoothing
