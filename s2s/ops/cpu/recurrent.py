"""A recurrent layer over all its steps, forwards and backwards, as in `ops/recurrence.py`.

Each thread takes some of the sequences from their first step to their last, and waits for no other.
"""

from numba import int64, prange

from s2s.ops.cpu.elementwise import sigmoid
from s2s.ops.cpu.instructions import TILE
from s2s.ops.cpu.jit import Array, inlined, kernel, routine
from s2s.ops.cpu.memory import load, store
from s2s.ops.cpu.quantize import round_row
from s2s.ops.cpu.tiles import Span, multiply_share, part_of
from s2s.ops.cpu.vectors import LANES, Vector, floats

SIMPLE, GRU, LSTM = range(3)
KINDS = {"rnn": SIMPLE, "gru": GRU, "lstm": LSTM}
NOTES = {"rnn": 2, "gru": 5, "lstm": 6}
"""How many vectors a step notes for the backward pass. The first is the output before it."""


@inlined
def _tanh(x: Vector) -> Vector:
    return sigmoid(x + x) * 2.0 - 1.0


@inlined
def _put(matrix: Array, row: int, part: int, width: int, column: int, values: Vector) -> None:
    """Store into one of the parts that lie side by side in a row, and never into the next."""
    store(matrix[:, : (part + 1) * width], row, part * width + column, values)


@routine
def _multiply(x: Array, right: Array, out: Array, add: bool, first: int, scratch: Array) -> None:
    """One thread's product, with the rows of `scratch` from `first`."""
    words, scales, rounding = scratch
    for row in range(len(x)):
        round_row(x, row, words, first + row, scales, first + row, rounding)
    multiply_share(words[first:], scales[:, first:], 1, right, out, add, 0, 1)


@inlined
def _sequences(count: int, thread: int, threads: int) -> Span:
    return part_of(count, TILE if count >= 4 * TILE * threads else 1, thread, threads)


@kernel
def forward(
    kind: int, gates: Array, right: Array, starts: Array, state: Array, out: Array, notes: Array,
    terms: Array, scratch: Array, threads: int,
) -> None:  # fmt: skip
    """Step i has the rows of `gates` from `starts[i]`. `right` is the weights as `Panels`.

    `state` has its parts side by side, and is updated. `notes` may have no rows.
    """
    (panels, right_scales, right_starts), (words, scales, rounding) = right, scratch
    for thread in prange(threads):
        _forward_share(
            kind, gates, (panels, right_scales, right_starts), starts, state, out, notes, terms,
            (words, scales, rounding), _sequences(len(state), int64(thread), threads),
        )  # fmt: skip


@routine
def _forward_share(
    kind: int, gates: Array, right: Array, starts: Array, state: Array, out: Array, notes: Array,
    terms: Array, scratch: Array, sequences: Span,
) -> None:  # fmt: skip
    first, width = sequences[0], out.shape[1]
    for step in range(len(starts) - 1):
        last = min(sequences[1], starts[step + 1] - starts[step])
        if last <= first:
            break
        _multiply(state[first:last, :width], right, terms[first:last], False, first, scratch)
        for row in range(first, last):
            _advance(kind, gates, terms, state, out, notes, row, starts[step] + row)


@routine
def _advance(
    kind: int, gates: Array, terms: Array, state: Array, out: Array, notes: Array,
    row: int, token: int,
) -> None:  # fmt: skip
    """A load past the end of one gate takes lanes of the next, which no store keeps."""
    w = out.shape[1]
    for j in range(0, w, LANES):
        before = load(state, row, j)
        a = b = c = d = memory = load(gates, token, j) + load(terms, row, j)
        if kind == SIMPLE:
            a = output = _tanh(a)
        else:
            a, b = sigmoid(a), sigmoid(load(gates, token, w + j) + load(terms, row, w + j))
            c, d = load(gates, token, 2 * w + j), load(terms, row, 2 * w + j)
            if kind == GRU:
                c = _tanh(c + a * d)
                output = c + b * (before - c)
            else:
                c = _tanh(c + d)
                d = sigmoid(load(gates, token, 3 * w + j) + load(terms, row, 3 * w + j))
                memory = load(state, row, w + j)
                store(state, row, w + j, b * memory + a * c)
                output = d * _tanh(b * memory + a * c)
        _put(state, row, 0, w, j, output)
        store(out, token, j, output)
        if len(notes):
            _put(notes, token, 0, w, j, before)
            _put(notes, token, 1, w, j, a)
            if kind != SIMPLE:
                _put(notes, token, 2, w, j, b)
                _put(notes, token, 3, w, j, c)
                _put(notes, token, 4, w, j, d)
            if kind == LSTM:
                store(notes, token, 5 * w + j, memory)


@kernel
def backward(
    kind: int, of_out: Array, right: Array, starts: Array, of_state: Array, notes: Array,
    of_gates: Array, of_terms: Array, scratch: Array, threads: int,
) -> None:  # fmt: skip
    """Each `of_x` is the gradient of x. That of the last state becomes that of the first.

    `right` is the transposed weights. Except in a GRU, `of_terms` is `of_gates`.
    """
    (panels, right_scales, right_starts), (words, scales, rounding) = right, scratch
    for thread in prange(threads):
        _backward_share(
            kind, of_out, (panels, right_scales, right_starts), starts, of_state, notes, of_gates,
            of_terms, (words, scales, rounding), _sequences(len(of_state), int64(thread), threads),
        )  # fmt: skip


@routine
def _backward_share(
    kind: int, of_out: Array, right: Array, starts: Array, of_state: Array, notes: Array,
    of_gates: Array, of_terms: Array, scratch: Array, sequences: Span,
) -> None:  # fmt: skip
    first, width = sequences[0], of_out.shape[1]
    for step in range(len(starts) - 2, -1, -1):
        start, last = starts[step], min(sequences[1], starts[step + 1] - starts[step])
        for row in range(first, last):
            _retreat(kind, of_out, of_state, notes, of_gates, of_terms, row, start + row)
        if first < last:
            slopes = of_terms[start + first : start + last]
            _multiply(slopes, right, of_state[first:last, :width], True, first, scratch)


@routine
def _retreat(
    kind: int, of_out: Array, of_state: Array, notes: Array, of_gates: Array, of_terms: Array,
    row: int, token: int,
) -> None:  # fmt: skip
    w = of_out.shape[1]
    for j in range(0, w, LANES):
        slope, direct = load(of_out, token, j) + load(of_state, row, j), floats(0)
        a = load(notes, token, w + j)
        if kind == SIMPLE:
            store(of_gates, token, j, slope * (1.0 - a * a))
        else:
            b, c = load(notes, token, 2 * w + j), load(notes, token, 3 * w + j)
            d = load(notes, token, 4 * w + j)
            if kind == GRU:
                direct, of_new = slope * b, slope * (1.0 - b) * (1.0 - c * c)
                of_a, of_b = of_new * d, slope * (load(notes, token, j) - c)
                _put(of_terms, token, 0, w, j, of_a * a * (1.0 - a))
                _put(of_terms, token, 1, w, j, of_b * b * (1.0 - b))
                store(of_terms, token, 2 * w + j, of_new * a)
            else:
                memory = load(notes, token, 5 * w + j)
                squashed = _tanh(b * memory + a * c)
                of_memory = load(of_state, row, w + j) + slope * d * (1.0 - squashed * squashed)
                of_a, of_b, of_new = (
                    of_memory * c,
                    of_memory * memory,
                    of_memory * a * (1.0 - c * c),
                )
                store(of_state, row, w + j, of_memory * b)
                store(of_gates, token, 3 * w + j, slope * squashed * d * (1.0 - d))
            _put(of_gates, token, 0, w, j, of_a * a * (1.0 - a))
            _put(of_gates, token, 1, w, j, of_b * b * (1.0 - b))
            _put(of_gates, token, 2, w, j, of_new)
        _put(of_state, row, 0, w, j, direct)
