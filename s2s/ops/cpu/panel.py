"""Products of two panels, small enough that rounding and multiplying stay in the first cache.

A panel is 16 vectors side by side in one row of a matrix: value k of vector i is at `16 * k + i`.
Each lane has its own scale, so no step adds across lanes.
"""

from s2s.ops.cpu.instructions import (
    SHORT_SUMS,
    TILE,
    gain_signed_lanes,
    gain_unsigned_lanes,
    repeat,
    widen,
)
from s2s.ops.cpu.jit import Array, inlined, routine
from s2s.ops.cpu.memory import is_integral, load_whole, load_words, per_word, store_words
from s2s.ops.cpu.quantize import SMALLEST_SQUARED_SCALE, joined, squared_scale
from s2s.ops.cpu.vectors import (
    LANES,
    Vector,
    floats,
    from_bits,
    ints,
    maximum,
    square_root,
    to_floats,
)

TOGETHER = 16 if TILE == 12 else 4
"""How many vectors of the left panel are multiplied at once."""
_SHAPE = (0,) * TOGETHER
FOUR = 4 * LANES


@inlined
def load_four(matrix: Array, row: int, column: int) -> tuple[Vector, Vector, Vector, Vector]:
    return (
        load_whole(matrix, row, column), load_whole(matrix, row, column + LANES),
        load_whole(matrix, row, column + 2 * LANES), load_whole(matrix, row, column + 3 * LANES),
    )  # fmt: skip


@routine
def round_panel(
    matrix: Array, row: int, depth: int, words: Array, to: int, rounding: Array
) -> Vector:
    """Round a panel whose depth is a multiple of 4 into `words[to]`, and return its scales."""
    peaks = low = high = floats(0)
    for j in range(0, depth * LANES, FOUR):
        a, b, c, d = load_four(matrix, row, j)
        peaks = maximum(peaks, maximum(maximum(a * a, b * b), maximum(c * c, d * d)))
        low, high = low + a * a + b * b, high + c * c + d * d
    return pack_panel(matrix, row, depth, words, to, rounding, (peaks, low, high))


@inlined
def pack_panel(
    matrix: Array, row: int, depth: int, words: Array, to: int, rounding: Array, squares: Array
) -> Vector:
    """`round_panel`, given the largest square, and the sums of squares in each half of a word."""
    (peaks, low, high), scale = squares, floats(1)
    if is_integral(words):
        lengths = maximum(low, high) if per_word(words) == 4 else low + high
        least = (low + high) * 0 + SMALLEST_SQUARED_SCALE  # Or NaN, which must pass on.
        scale = square_root(squared_scale(words, peaks, lengths, rounding) + least)
    factor, rounder = 1.0 / scale, rounding[3]
    for k in range(depth // per_word(words)):
        values = load_four(matrix, row, k * LANES * per_word(words))
        store_words(words, to, k * LANES, joined(words, values, factor, rounder))
    return scale


@inlined
def multiply_panels(
    words: Array, left: int, first: int, right: int, depth: int, start: Vector, unsigned_left: bool
) -> tuple[Vector, ...]:
    """For each of TOGETHER vectors from `first` in the left panel, its sums with the right one."""
    sums = repeat(start, _SHAPE)
    for k in range(depth // per_word(words)):
        others = load_words(words, right, k * LANES)
        if unsigned_left:
            sums = gain_unsigned_lanes(sums, words, left, k * LANES + first, others)
        else:
            sums = gain_signed_lanes(sums, words, left, k * LANES + first, others)
    return widen(repeat(ints(0), _SHAPE), sums) if per_word(words) == 4 and SHORT_SUMS else sums


@inlined
def scaled(words: Array, sums: Vector, scale: float) -> Vector:
    return to_floats(sums) * scale if is_integral(words) else from_bits(sums)
