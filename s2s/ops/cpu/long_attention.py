"""Attention over long sequences outside autograd, with both products in the chosen precision.

Sixteen queries, one in each lane, meet 64 keys at a time and keep a running softmax (Dao et al.
2022), so no matrix of scores exists. Each such block has its own scales, which keeps the many
small weights of a wide softmax from rounding to zero.
"""

import math

import numpy as np
import torch
from numba import int64, prange, uint64

from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.memory import (
    load,
    load_clamped,
    load_whole,
    per_word,
    store_whole,
)
from s2s.ops.cpu.panel import (
    FOUR,
    TOGETHER,
    load_four,
    multiply_panels,
    pack_panel,
    round_panel,
    scaled,
)
from s2s.ops.cpu.quantize import ROUNDINGS
from s2s.ops.cpu.softmax import exp, exp_for
from s2s.ops.cpu.tiles import start_of
from s2s.ops.cpu.vectors import (
    LANES,
    Vector,
    counting_from,
    floats,
    if_greater,
    ints,
    lanes_greater,
    maximum,
    square_root,
    to_floats,
)
from s2s.ops.reference import HIDDEN

KEYS = 64
SHORTEST = 96
"""With fewer queries or keys, a sequence does not repay its rounding."""
_ALL_LANES = (1 << LANES) - 1
_NEVER = -1e30
# A block is passed over if its scores are all this far below the best so far.
_NEGLIGIBLE = {"fp32": 24.0, "bf16": 14.0, "int16": 16.0, "int8": 10.0}

# The rows of a thread's `work`. The first two are panels.
_STAGE, _SUMS, _KEY_MEANS, _VALUE_MEANS, _KEY_GAINS, _QUERY_GAINS, _ZEROS, _WORK_ROWS = range(8)
# The panels in its `words`. Then each block has its keys, and its values with a feature to a lane.
_QUERIES, _WEIGHTS, _BLOCKS = range(3)
# The rows of `roundings`.
_UNSIGNED, _SIGNED, _POSITIVE = range(3)


def workspace(threads: int, keys: int, size: int, precision: str) -> tuple[np.ndarray | float, ...]:
    """For up to so many keys, in heads of this size."""
    parts = math.ceil(size / LANES)
    length = max(parts * LANES, KEYS) * LANES
    panels = _BLOCKS + math.ceil(keys / KEYS) * (KEYS // LANES + parts)
    # Rounding adds more to the length of a longer vector.
    slack = math.sqrt(max(size - KEYS, 0)) / 2
    left, right = (each._replace(length=each.length - slack) for each in ROUNDINGS[precision])
    roundings = left, right, left._replace(peak=2 * left.peak, zero=0)
    words = torch.empty(threads, panels, length * np.dtype(left.dtype).itemsize, dtype=torch.uint8)
    return (
        words.numpy().view(left.dtype),
        torch.empty(threads, panels, LANES).numpy(),
        torch.zeros(threads, _WORK_ROWS, length).numpy(),
        np.stack([each.for_kernel() for each in roundings]),
        _NEGLIGIBLE[precision],
    )


@kernel
def attend(
    queries: Array, memory: Array, spans: Array, heads: int, causal: bool, flipped_bias: Array,
    out: Array, words: Array, scales: Array, work: Array, roundings: Array, negligible: float,
) -> None:  # fmt: skip
    """`flipped_bias` runs from keys after the query to keys before it."""
    for thread in prange(len(work)):
        _attend_share(
            queries, memory, spans, heads, (causal, flipped_bias, negligible), out,
            (words[thread], scales[thread], work[thread], roundings), int64(thread), len(work),
        )  # fmt: skip


@routine
def _attend_share(
    queries: Array, memory: Array, spans: Array, heads: int, options: Array, out: Array,
    scratch: Array, thread: int, threads: int,
) -> None:  # fmt: skip
    """Each thread takes an equal run of the work, and rounds the heads that fall in it."""
    width, whole, done = queries.shape[1], 0, 0
    size = width // heads
    for i in range(len(spans)):
        whole += heads * (spans[i, 1] - spans[i, 0]) * (spans[i, 3] - spans[i, 2])
    for task in range(len(spans) * heads):
        i, head = task // heads, task % heads
        rows, known = slice(spans[i, 0], spans[i, 1]), slice(spans[i, 2], spans[i, 3])
        columns = slice(head * size, head * size + size)
        q, k, ready = queries[rows, columns], memory[known, columns], False
        for first in range(0, len(q), LANES):
            part = q[first : first + LANES]
            if done * threads // whole == thread:
                if not ready:
                    _round_head(q, k, memory[known, width:][:, columns], scratch)
                    ready = True
                own = out[rows, columns][first : first + LANES]
                _attend_panel(part, first + len(k) - len(q), len(k), head, options, own, scratch)
            done += len(part) * len(k)


@routine
def _moments(x: Array, column: int) -> tuple[Vector, Vector]:
    """The mean and the mean square of columns, from some of the rows."""
    sums, squares, count = floats(0), floats(0), 0
    for row in range(0, len(x), len(x) // 128 | 1):
        values = load(x, row, column)
        sums, squares, count = sums + values, squares + values * values, count + 1
    return sums / count, squares / count


@routine
def _round_head(q: Array, k: Array, v: Array, scratch: Array) -> None:
    """A few huge features would set the scale of rounding. So keys lose their mean, which a softmax
    ignores, and share each feature's size evenly with the queries. Values get their mean back.
    """
    (words, scales, work, roundings), size = scratch, q.shape[1]
    for j in range(0, size, LANES):
        key_mean, value_mean, gain = floats(0), floats(0), floats(1)
        if per_word(words) > 1:
            (key_mean, square), value_mean = _moments(k, j), _moments(v, j)[0]
            spread = maximum(square * 1e-4, square - key_mean * key_mean)
            gain = square_root(square_root((_moments(q, j)[1] + 1e-12) / (spread + 1e-12)))
        store_whole(work, _KEY_MEANS, j, key_mean)
        store_whole(work, _VALUE_MEANS, j, value_mean)
        store_whole(work, _KEY_GAINS, j, gain)
        store_whole(work, _QUERY_GAINS, j, size**-0.5 / gain)
    panel = int64(_BLOCKS)
    for first in range(0, len(k), KEYS):
        for key in range(first, first + KEYS, LANES):
            depth = _stage(k[key : key + LANES], work, int64(_KEY_MEANS), int64(_KEY_GAINS))
            scale = round_panel(work, int64(_STAGE), depth, words, panel, roundings[_UNSIGNED])
            store_whole(scales, panel, 0, scale)
            panel += 1
        for j in range(0, size, LANES):
            mean = load_whole(work, _VALUE_MEANS, j)
            for key in range(KEYS):
                values = load(v, first + key, j) - mean if first + key < len(v) else floats(0)
                store_whole(work, _STAGE, key * LANES, values)
            scale = round_panel(work, int64(_STAGE), int64(KEYS), words, panel, roundings[_SIGNED])
            store_whole(scales, panel, 0, scale)
            panel += 1


@routine
def _stage(rows: Array, work: Array, means: int, gains: int) -> int:
    """Make a panel of up to 16 rows, filled out with zeros, and return its depth."""
    depth = (rows.shape[1] + 3) // 4 * 4
    for k in range(depth):
        store_whole(work, _STAGE, k * LANES, floats(0))
    for k in range(uint64(rows.shape[1])):
        mean, gain = work[uint64(means), k], work[uint64(gains), k]
        for i in range(uint64(len(rows))):
            work[_STAGE, k * uint64(LANES) + i] = (rows[i, k] - mean) * gain
    return depth


@routine
def _attend_panel(
    q: Array, place: int, keys: int, head: int, options: Array, out: Array, scratch: Array
) -> None:
    """For up to 16 queries, of which the first is at `place`."""
    (words, _, work, roundings), (causal, bias, negligible) = scratch, options
    depth, parts = _stage(q, work, int64(_ZEROS), int64(_QUERY_GAINS)), -(-q.shape[1] // LANES)
    scale = round_panel(work, int64(_STAGE), depth, words, int64(_QUERIES), roundings[_SIGNED])
    start = start_of(words, _QUERIES, 0, depth // 4) if per_word(words) == 4 else ints(0)
    for j in range(0, parts * LANES * LANES, LANES):
        store_whole(work, _SUMS, j, floats(0))
    low, high = 0, ((min(place + LANES, keys) if causal else keys) + KEYS - 1) // KEYS
    if len(bias) and bias[head, -1] <= HIDDEN:
        low = max(place - bias.shape[1] // 2, 0) // KEYS
    peak, mass, nearest = floats(_NEVER), floats(0), max(place, 0) // KEYS
    for turn in range(nearest, nearest + high - low):  # The best scores tend to be near.
        block = turn if turn < high else turn - high + low
        first, panel = block * KEYS, _BLOCKS + block * (KEYS // LANES + parts)
        own_peak = _score(scratch, panel, depth, start, scale)
        if len(bias) or first + KEYS > (place if causal else keys):
            own_peak = _mask(work, place - first, keys - first, causal, bias, head)
        if lanes_greater(peak - negligible, own_peak) == _ALL_LANES:
            continue
        if lanes_greater(own_peak, peak):
            fading, peak = exp(peak - maximum(own_peak, peak)), maximum(own_peak, peak)
            mass *= fading
            for j in range(0, parts * LANES * LANES, LANES):
                store_whole(work, _SUMS, j, load_whole(work, _SUMS, j) * fading)
        mass += _add_values(scratch, panel + KEYS // LANES, parts, own_peak, exp(own_peak - peak))
    for k in range(uint64(out.shape[1])):
        j = k * uint64(LANES)
        store_whole(work, _SUMS, j, load_whole(work, _SUMS, j) / mass + work[_VALUE_MEANS, k])
    for i in range(uint64(len(out))):
        for k in range(uint64(out.shape[1])):
            out[i, k] = work[_SUMS, k * uint64(LANES) + i]


@inlined
def _score(scratch: Array, panel: int, depth: int, start: Vector, scale: Vector) -> Vector:
    """Stage a block's scores, and return their peak."""
    (words, scales, work, _), peak = scratch, floats(_NEVER)
    for key in range(0, KEYS, TOGETHER):
        own, lane = panel + (key >> 4), key & (LANES - 1)
        sums = multiply_panels(words, own, lane, _QUERIES, depth, start, True)
        for i in range(TOGETHER):
            scores = scaled(words, sums[i], scales[uint64(own), uint64(lane + i)]) * scale
            store_whole(work, _STAGE, (key + i) * LANES, scores)
            peak = maximum(peak, scores)
    return peak


@routine
def _mask(work: Array, place: int, keys: int, causal: bool, bias: Array, head: int) -> Vector:
    """Add the bias, hide keys, and return the new peak. Places count from the block's start."""
    peak = load_whole(work, _STAGE, 0) * 0 + _NEVER  # Or NaN, which must pass on.
    places = to_floats(counting_from(place))
    for key in range(KEYS):
        scores = load_whole(work, _STAGE, key * LANES) if key < keys else floats(_NEVER)
        if len(bias):
            scores += load_clamped(bias, head, place - key + bias.shape[1] // 2)
        if causal:
            scores = if_greater(key, places, _NEVER, scores)
        store_whole(work, _STAGE, key * LANES, scores)
        peak = maximum(scores, peak)
    return peak


@inlined
def _add_values(scratch: Array, panel: int, parts: int, peak: Vector, share: Vector) -> Vector:
    """Add a block's values, weighed by `share * exp(score - peak)`, and return the weights' sum."""
    words, scales, work, roundings = scratch
    mass = low = high = floats(0)
    for j in range(0, KEYS * LANES, FOUR):
        a, b, c, d = load_four(work, _STAGE, j)
        a, b = exp_for(words, a - peak), exp_for(words, b - peak)
        c, d = exp_for(words, c - peak), exp_for(words, d - peak)
        for i, weights in enumerate((a, b, c, d)):
            store_whole(work, _STAGE, j + i * LANES, weights)
        mass, low, high = mass + (a + b + (c + d)), low + a * a + b * b, high + c * c + d * d
    squares = floats(1), low, high
    scale = share * pack_panel(work, _STAGE, KEYS, words, _WEIGHTS, roundings[_POSITIVE], squares)
    for feature in range(0, parts * LANES, TOGETHER):
        own, lane = panel + (feature >> 4), feature & (LANES - 1)
        sums = multiply_panels(words, own, lane, _WEIGHTS, KEYS, ints(0), False)
        for i in range(TOGETHER):
            j = (feature + i) * LANES
            added = scaled(words, sums[i], scales[uint64(own), uint64(lane + i)]) * scale
            store_whole(work, _SUMS, j, load_whole(work, _SUMS, j) + added)
    return mass * share
