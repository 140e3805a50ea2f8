"""A linear-chain CRF over packed sequences (Lafferty et al. 2001): its sum and its best path.

`scores` is [words, tags]. `transitions` is [tags + 1, tags + 1], from a tag to the next, and may
hold -inf. Its last row is the start of a sequence, and its last column the end.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function

from s2s.ops import Packed
from s2s.search.ctc.jit import kernel

_LEAST = -200.0
"""Below a word's best score, a tag's counts as this, so that no sum of float64 underflows."""


def path_log_probs(scores: Tensor, transitions: Tensor, tags: Packed) -> Tensor:
    """The log-probability of each sequence's tags, with its gradient. No sequence is empty."""
    edge, device = len(transitions) - 1, scores.device
    steps = scores.gather(1, tags.values[:, None])[:, 0]
    steps = steps + transitions[tags.shifted(edge).values, tags.values]
    owners = torch.arange(len(tags)).repeat_interleave(tags.lengths).to(device)
    ends = transitions[tags.values[(tags.offsets[1:] - 1).to(device)], edge]
    return ends.index_add(0, owners, steps) - _LogSums.apply(scores, transitions, tags.offsets)


def best_paths(
    scores: Tensor, transitions: Tensor, offsets: Tensor
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each word's tag in the best path, that tag's probability, and each path's log-probability."""
    table, moves, places = _float64(scores), _float64(transitions), offsets.numpy()
    tags, totals = np.empty(len(table), np.int64), np.empty(len(places) - 1)
    back, rows = np.empty(table.shape, np.int32), np.empty((2, table.shape[1]))
    _viterbi(table, moves, places, back, rows, tags, totals)
    log_sums, marginals, _ = _summed(table, moves, places, 0)
    return tags, marginals[np.arange(len(tags)), tags], np.minimum(totals - log_sums, 0)


class _LogSums(Function):
    """Over all paths. The gradients are how often each tag and transition is expected."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, transitions: Tensor, offsets: Tensor) -> Tensor:
        found = _summed(_float64(scores), _float64(transitions), offsets.numpy(), len(offsets) - 1)
        log_sums, ctx.marginals, ctx.moves = (torch.from_numpy(it).to(scores) for it in found)
        ctx.lengths = offsets.diff().to(scores.device)
        return log_sums

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        of_words = gradient.repeat_interleave(ctx.lengths)[:, None]
        return ctx.marginals * of_words, torch.tensordot(gradient, ctx.moves, 1), None


def _float64(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.detach().cpu().numpy(), np.float64)


def _summed(
    scores: np.ndarray, transitions: np.ndarray, offsets: np.ndarray, counted: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Log-sums, marginals, and the expected transitions of the first `counted` sequences."""
    best = scores.max(1, keepdims=True)
    weights = np.exp(np.maximum(scores - best, _LEAST))
    marginals, log_sums = np.empty_like(weights), np.empty(len(offsets) - 1)
    moves, rows = np.zeros((counted, *transitions.shape)), np.empty((2, scores.shape[1]))
    scales = np.empty(len(scores))
    _forward_backward(
        weights, np.exp(transitions), offsets, scales, rows, log_sums, marginals, moves
    )
    return log_sums + np.add.reduceat(best[:, 0], offsets[:-1]), marginals, moves


@kernel
def _forward_backward(
    weights: np.ndarray,
    links: np.ndarray,
    offsets: np.ndarray,
    scales: np.ndarray,
    rows: np.ndarray,
    log_sums: np.ndarray,
    marginals: np.ndarray,
    moves: np.ndarray,
) -> None:
    """With each step's sum scaled to 1 (Rabiner 1989). `marginals` first holds the forward sums."""
    edge, later, ahead = weights.shape[1], rows[0], rows[1]
    for number in range(len(offsets) - 1):
        first, last, counts = offsets[number], offsets[number + 1] - 1, number < len(moves)
        log_sums[number] = 0.0
        for word in range(first, last + 1):
            for b in range(edge):
                marginals[word, b] = links[edge, b] if word == first else 0.0
            for a in range(0 if word == first else edge):
                before = marginals[word - 1, a]
                for b in range(edge):
                    marginals[word, b] += before * links[a, b]
            scales[word] = 0.0
            for b in range(edge):
                marginals[word, b] *= weights[word, b]
                scales[word] += marginals[word, b] * (links[b, edge] if word == last else 1.0)
            for b in range(edge):
                marginals[word, b] /= scales[word]
            log_sums[number] += np.log(scales[word])
        for b in range(edge):
            later[b] = links[b, edge]
        for word in range(last, first - 1, -1):
            for b in range(edge):
                ahead[b] = later[b] * weights[word, b] / scales[word]
                marginals[word, b] *= later[b]
            for a in range(0 if word == first else edge):
                total = 0.0
                for b in range(edge):
                    total += links[a, b] * ahead[b]
                later[a] = total
                for b in range(edge if counts else 0):
                    moves[number, a, b] += marginals[word - 1, a] * links[a, b] * ahead[b]
        for b in range(edge if counts else 0):
            moves[number, edge, b] = marginals[first, b]
            moves[number, b, edge] = marginals[last, b]


@kernel
def _viterbi(
    scores: np.ndarray,
    transitions: np.ndarray,
    offsets: np.ndarray,
    back: np.ndarray,
    rows: np.ndarray,
    tags: np.ndarray,
    totals: np.ndarray,
) -> None:
    edge = scores.shape[1]
    for number in range(len(offsets) - 1):
        first, last = offsets[number], offsets[number + 1] - 1
        for word in range(first, last + 1):
            now, before = rows[word % 2], rows[1 - word % 2]
            for b in range(edge):
                best, back[word, b] = transitions[edge, b] if word == first else -np.inf, 0
                for a in range(0 if word == first else edge):
                    if before[a] + transitions[a, b] > best:
                        best, back[word, b] = before[a] + transitions[a, b], a
                now[b] = best + scores[word, b] + (transitions[b, edge] if word == last else 0.0)
        tags[last] = np.argmax(rows[last % 2])
        totals[number] = rows[last % 2, tags[last]]
        for word in range(last, first, -1):
            tags[word - 1] = back[word, tags[word]]
