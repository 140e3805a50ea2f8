"""One head's keys and values, rounded into panels for `long_attention.py`."""

import math

import numpy as np
import torch
from numba import int64, uint64

from s2s.ops.cpu.jit import Array, routine
from s2s.ops.cpu.memory import load, load_whole, per_word, store_whole
from s2s.ops.cpu.panel import round_panel
from s2s.ops.cpu.quantize import ROUNDINGS
from s2s.ops.cpu.vectors import LANES, Vector, floats, maximum, square_root, total

KEYS = 64
"""In a block."""

# The rows of a thread's `work`. The first two are panels.
STAGE, SUMS, _KEY_MEANS, VALUE_MEANS, _KEY_GAINS, QUERY_GAINS, ZEROS, _WORK_ROWS = range(8)
# The panels in its `words`. Then each block has its keys, and its values with a feature to a lane.
QUERIES, WEIGHTS, BLOCKS = range(3)
# The rows of `roundings`.
_UNSIGNED, SIGNED, POSITIVE = range(3)


def workspace(threads: int, keys: int, size: int, precision: str) -> tuple[np.ndarray, ...]:
    """For up to so many keys, in heads of this size."""
    parts = math.ceil(size / LANES)
    length = max(parts * LANES, KEYS) * LANES
    panels = BLOCKS + math.ceil(keys / KEYS) * (KEYS // LANES + parts)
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
    )


@routine
def _moments(x: Array, column: int) -> tuple[Vector, Vector]:
    """The mean and the mean square of columns, from some of the rows."""
    sums, squares, count = floats(0), floats(0), 0
    for row in range(0, len(x), len(x) // 128 | 1):
        values = load(x, row, column)
        sums, squares, count = sums + values, squares + values * values, count + 1
    return sums / count, squares / count


@routine
def round_head(q: Array, k: Array, v: Array, scratch: Array) -> float:
    """Round its keys and values, and return the usual size of a query's feature times a key's.

    A few huge features would set the scale of rounding. So keys lose their mean, which a softmax
    ignores, and share each feature's size evenly with the queries. Values get their mean back.
    """
    (words, scales, work, roundings), size, products = scratch, q.shape[1], floats(0)
    for j in range(0, size, LANES):
        key_mean, value_mean, gain = floats(0), floats(0), floats(1)
        if per_word(words) > 1:
            (key_mean, square), value_mean = _moments(k, j), _moments(v, j)[0]
            spread = maximum(square * 1e-4, square - key_mean * key_mean)
            query_square = _moments(q, j)[1]
            gain = square_root(square_root((query_square + 1e-12) / (spread + 1e-12)))
            products += square_root(query_square * spread)
        store_whole(work, _KEY_MEANS, j, key_mean)
        store_whole(work, VALUE_MEANS, j, value_mean)
        store_whole(work, _KEY_GAINS, j, gain)
        store_whole(work, QUERY_GAINS, j, size**-0.5 / gain)
    panel = int64(BLOCKS)
    for first in range(0, len(k), KEYS):
        for key in range(first, first + KEYS, LANES):
            depth = stage(k[key : key + LANES], work, int64(_KEY_MEANS), int64(_KEY_GAINS))
            scale = round_panel(work, int64(STAGE), depth, words, panel, roundings[_UNSIGNED])
            store_whole(scales, panel, 0, scale)
            panel += 1
        for j in range(0, size, LANES):
            mean = load_whole(work, VALUE_MEANS, j)
            for key in range(KEYS):
                values = load(v, first + key, j) - mean if first + key < len(v) else floats(0)
                store_whole(work, STAGE, key * LANES, values)
            scale = round_panel(work, int64(STAGE), int64(KEYS), words, panel, roundings[SIGNED])
            store_whole(scales, panel, 0, scale)
            panel += 1
    return total(products) / size


@routine
def stage(rows: Array, work: Array, means: int, gains: int) -> int:
    """Make a panel of up to 16 rows, filled out with zeros, and return its depth."""
    depth = (rows.shape[1] + 3) // 4 * 4
    for k in range(depth):
        store_whole(work, STAGE, k * LANES, floats(0))
    for k in range(uint64(rows.shape[1])):
        mean, gain = work[uint64(means), k], work[uint64(gains), k]
        for i in range(uint64(len(rows))):
            work[STAGE, k * uint64(LANES) + i] = (rows[i, k] - mean) * gain
    return depth
