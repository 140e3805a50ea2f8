"""What a model makes of outputs that are given: their tokens' probabilities and alignments."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from s2s.models.seq2seq import Prediction, Seq2Seq
from s2s.ops import Packed
from s2s.search.ensemble import Ensemble, log_probs_of, mix

PASS_TOKENS = 2048
"""A pass takes sequences until it has this many tokens."""
TABLE_ROWS = 256
"""The output layer is worked out for this many tokens at a time."""

Pair = tuple[Sequence[int], Sequence[int]]
"""A source and its output, which has no start token."""


def log_probs_in(prediction: Prediction, tokens: Tensor) -> Tensor:
    """The log-probability of one token in each row."""
    parts = [slice(i, i + TABLE_ROWS) for i in range(0, len(tokens), TABLE_ROWS)]
    return torch.cat([log_probs_of(prediction, part, tokens[part]) for part in parts])


def token_log_probs(
    model: Ensemble[Seq2Seq], start: int, pairs: Sequence[Pair]
) -> Iterator[np.ndarray]:
    """For each pair, the log-probability of each token of the output."""
    for batch in passes(pairs, _size):
        sources, outputs = (Packed.of(side).to(model.device) for side in zip(*batch, strict=True))
        each = [
            log_probs_in(member.predict(sources, outputs.shifted(start)), outputs.values)
            for member in model.members
        ]
        yield from (found.numpy() for found in outputs.split(mix(each).cpu()))


def attention(model: Ensemble[Seq2Seq], start: int, pairs: Sequence[Pair]) -> Iterator[np.ndarray]:
    """For each pair, [output tokens, source tokens] weights."""
    for batch in passes(pairs, _size):
        sources = Packed.of([source for source, _ in batch]).to(model.device)
        outputs = Packed.of([[start, *output] for _, output in batch]).to(model.device)
        for each in zip(*(member.align(sources, outputs) for member in model.members), strict=True):
            yield torch.stack(each).float().mean(0).cpu().numpy()


def passes[T](items: Sequence[T], size: Callable[[T], int]) -> Iterator[Sequence[T]]:
    start = tokens = 0
    for end, item in enumerate(items, 1):
        tokens += size(item)
        if tokens >= PASS_TOKENS or end == len(items):
            yield items[start:end]
            start, tokens = end, 0


def _size(pair: Pair) -> int:
    return sum(map(len, pair))
