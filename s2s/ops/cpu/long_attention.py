"""Attention over long sequences outside autograd, with both products in the chosen precision.

Sixteen queries, one in each lane, meet 64 keys at a time and keep a running softmax (Dao et al.
2022), so no matrix of scores exists. Each such block has its own scales, which keeps the many
small weights of a wide softmax from rounding to zero.
"""

import math

import numpy as np
import torch
from numba import int64, prange, uint64

from s2s.ops.cpu.heads import (
    BLOCKS,
    KEYS,
    POSITIVE,
    QUERIES,
    QUERY_GAINS,
    SIGNED,
    STAGE,
    SUMS,
    VALUE_MEANS,
    WEIGHTS,
    ZEROS,
    round_head,
    stage,
    workspace,
)
from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.memory import load_clamped, load_whole, per_word, store_whole
from s2s.ops.cpu.panel import (
    FOUR,
    TOGETHER,
    load_four,
    multiply_panels,
    pack_panel,
    round_panel,
    scaled,
)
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
    to_floats,
)
from s2s.ops.reference import HIDDEN

SHORTEST = 96
"""With fewer queries or keys, a sequence does not repay its rounding."""
_ALL_LANES = (1 << LANES) - 1
_NEVER = -1e30
# A block is passed over if its scores are all the first number below the best so far. The second
# bounds what `round_head` returns: in int8, scores are off by about 1.5% of that.
_LIMITS = {
    "fp32": (24.0, math.inf),
    "bf16": (14.0, math.inf),
    "int16": (16.0, math.inf),
    "int8": (10.0, 8.0),
}


def attend(
    queries: Array, memory: Array, spans: Array, heads: int, causal: bool, bias: Array, out: Array,
    precision: str,
) -> None:  # fmt: skip
    """As `attention.attend`. In int8, a head whose scores are too large is left to int16."""
    tasks = np.column_stack([spans.repeat(heads, 0), np.arange(len(spans) * heads) % heads])
    keys, size = int((spans[:, 3] - spans[:, 2]).max()), queries.shape[1] // heads
    while len(tasks):
        declined = np.zeros(len(tasks), np.bool_)
        scratch = workspace(torch.get_num_threads(), keys, size, precision)
        options = size, causal, bias[:, ::-1].copy(), *_LIMITS[precision]
        _attend(queries, memory, tasks, *options, out, declined, *scratch)
        tasks, precision = tasks[declined], "int16"


@kernel
def _attend(
    queries: Array, memory: Array, tasks: Array, size: int, causal: bool, flipped_bias: Array,
    negligible: float, largest: float, out: Array, declined: Array,
    words: Array, scales: Array, work: Array, roundings: Array,
) -> None:  # fmt: skip
    """A task is a sequence's span, and then a head's number."""
    for thread in prange(len(work)):
        _attend_share(
            queries, memory, tasks, size, (causal, flipped_bias, negligible), largest, out,
            declined, (words[thread], scales[thread], work[thread], roundings), int64(thread),
            len(work),
        )  # fmt: skip


@routine
def _attend_share(
    queries: Array, memory: Array, tasks: Array, size: int, options: Array, largest: float,
    out: Array, declined: Array, scratch: Array, thread: int, threads: int,
) -> None:  # fmt: skip
    """Each thread takes an equal run of the work, and rounds the heads that fall in it."""
    width, whole, done = queries.shape[1], 0, 0
    for i in range(len(tasks)):
        whole += (tasks[i, 1] - tasks[i, 0]) * (tasks[i, 3] - tasks[i, 2])
    for i in range(len(tasks)):
        rows, known = slice(tasks[i, 0], tasks[i, 1]), slice(tasks[i, 2], tasks[i, 3])
        head, ready, refused = tasks[i, 4], False, False
        columns = slice(head * size, head * size + size)
        q, k = queries[rows, columns], memory[known, columns]
        for first in range(0, len(q), LANES):
            part, own = q[first : first + LANES], done * threads // whole == thread
            done += len(part) * len(k)
            if own and not ready:
                refused = round_head(q, k, memory[known, width:][:, columns], scratch) > largest
                declined[i], ready = refused, True
            if own and not refused:
                place, written = first + len(k) - len(q), out[rows, columns][first : first + LANES]
                _attend_panel(part, place, len(k), head, options, written, scratch)


@routine
def _attend_panel(
    q: Array, place: int, keys: int, head: int, options: Array, out: Array, scratch: Array
) -> None:
    """For up to 16 queries, of which the first is at `place`."""
    (words, _, work, roundings), (causal, bias, negligible) = scratch, options
    depth, parts = stage(q, work, int64(ZEROS), int64(QUERY_GAINS)), -(-q.shape[1] // LANES)
    scale = round_panel(work, int64(STAGE), depth, words, int64(QUERIES), roundings[SIGNED])
    start = start_of(words, QUERIES, 0, depth // 4) if per_word(words) == 4 else ints(0)
    for j in range(0, parts * LANES * LANES, LANES):
        store_whole(work, SUMS, j, floats(0))
    low, high = 0, ((min(place + LANES, keys) if causal else keys) + KEYS - 1) // KEYS
    if len(bias) and bias[head, -1] <= HIDDEN:
        low = max(place - bias.shape[1] // 2, 0) // KEYS
    peak, mass, nearest = floats(_NEVER), floats(0), max(place, 0) // KEYS
    for turn in range(nearest, nearest + high - low):  # The best scores tend to be near.
        block = turn if turn < high else turn - high + low
        first, panel = block * KEYS, BLOCKS + block * (KEYS // LANES + parts)
        own_peak = _score(scratch, panel, depth, start, scale)
        if len(bias) or first + KEYS > (place if causal else keys):
            own_peak = _mask(work, place - first, keys - first, causal, bias, head)
        if lanes_greater(peak - negligible, own_peak) == _ALL_LANES:
            continue
        if lanes_greater(own_peak, peak):
            fading, peak = exp(peak - maximum(own_peak, peak)), maximum(own_peak, peak)
            mass *= fading
            for j in range(0, parts * LANES * LANES, LANES):
                store_whole(work, SUMS, j, load_whole(work, SUMS, j) * fading)
        mass += _add_values(scratch, panel + KEYS // LANES, parts, own_peak, exp(own_peak - peak))
    for k in range(uint64(out.shape[1])):
        j = k * uint64(LANES)
        store_whole(work, SUMS, j, load_whole(work, SUMS, j) / mass + work[VALUE_MEANS, k])
    for i in range(uint64(len(out))):
        for k in range(uint64(out.shape[1])):
            out[i, k] = work[SUMS, k * uint64(LANES) + i]


@inlined
def _score(scratch: Array, panel: int, depth: int, start: Vector, scale: Vector) -> Vector:
    """Stage a block's scores, and return their peak."""
    (words, scales, work, _), peak = scratch, floats(_NEVER)
    for key in range(0, KEYS, TOGETHER):
        own, lane = panel + (key >> 4), key & (LANES - 1)
        sums = multiply_panels(words, own, lane, QUERIES, depth, start, True)
        for i in range(TOGETHER):
            scores = scaled(words, sums[i], scales[uint64(own), uint64(lane + i)]) * scale
            store_whole(work, STAGE, (key + i) * LANES, scores)
            peak = maximum(peak, scores)
    return peak


@routine
def _mask(work: Array, place: int, keys: int, causal: bool, bias: Array, head: int) -> Vector:
    """Add the bias, hide keys, and return the new peak. Places count from the block's start."""
    peak = load_whole(work, STAGE, 0) * 0 + _NEVER  # Or NaN, which must pass on.
    places = to_floats(counting_from(place))
    for key in range(KEYS):
        scores = load_whole(work, STAGE, key * LANES) if key < keys else floats(_NEVER)
        if len(bias):
            scores += load_clamped(bias, head, place - key + bias.shape[1] // 2)
        if causal:
            scores = if_greater(key, places, _NEVER, scores)
        store_whole(work, STAGE, key * LANES, scores)
        peak = maximum(scores, peak)
    return peak


@inlined
def _add_values(scratch: Array, panel: int, parts: int, peak: Vector, share: Vector) -> Vector:
    """Add a block's values, weighed by `share * exp(score - peak)`, and return the weights' sum."""
    words, scales, work, roundings = scratch
    mass = low = high = floats(0)
    for j in range(0, KEYS * LANES, FOUR):
        a, b, c, d = load_four(work, STAGE, j)
        a, b = exp_for(words, a - peak), exp_for(words, b - peak)
        c, d = exp_for(words, c - peak), exp_for(words, d - peak)
        for i, weights in enumerate((a, b, c, d)):
            store_whole(work, STAGE, j + i * LANES, weights)
        mass, low, high = mass + (a + b + (c + d)), low + a * a + b * b, high + c * c + d * d
    squares = floats(1), low, high
    scale = share * pack_panel(work, STAGE, KEYS, words, WEIGHTS, roundings[POSITIVE], squares)
    for feature in range(0, parts * LANES, TOGETHER):
        own, lane = panel + (feature >> 4), feature & (LANES - 1)
        sums = multiply_panels(words, own, lane, WEIGHTS, KEYS, ints(0), False)
        for i in range(TOGETHER):
            j = (feature + i) * LANES
            added = scaled(words, sums[i], scales[uint64(own), uint64(lane + i)]) * scale
            store_whole(work, SUMS, j, load_whole(work, SUMS, j) + added)
    return mass * share
