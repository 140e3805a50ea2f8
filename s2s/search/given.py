"""What a model makes of outputs that are given: their tokens' probabilities and alignments."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from s2s.ops import Packed
from s2s.search.ensemble import Ensemble, log_probs_of, mix

PASS_TOKENS = 2048
"""A pass takes pairs until it has this many tokens."""
TABLE_ROWS = 256
"""The output layer is worked out for this many tokens at a time."""

Pair = tuple[Sequence[int], Sequence[int]]
"""A source and its output, which has no start token."""


def token_log_probs(model: Ensemble, start: int, pairs: Sequence[Pair]) -> Iterator[np.ndarray]:
    """For each pair, the log-probability of each token of the output."""
    for batch in _passes(pairs):
        sources, outputs = (Packed.of(side).to(model.device) for side in zip(*batch, strict=True))
        parts = [slice(i, i + TABLE_ROWS) for i in range(0, len(outputs.values), TABLE_ROWS)]
        each = []
        for member in model.members:
            prediction = member.predict(sources, outputs.shifted(start))
            each.append(torch.cat([log_probs_of(prediction, p, outputs.values[p]) for p in parts]))
        yield from (found.numpy() for found in outputs.split(mix(each).cpu()))


def attention(model: Ensemble, start: int, pairs: Sequence[Pair]) -> Iterator[np.ndarray]:
    """For each pair, [output tokens, source tokens] weights."""
    for batch in _passes(pairs):
        sources = Packed.of([source for source, _ in batch]).to(model.device)
        outputs = Packed.of([[start, *output] for _, output in batch]).to(model.device)
        for each in zip(*(member.align(sources, outputs) for member in model.members), strict=True):
            yield torch.stack(each).float().mean(0).cpu().numpy()


def _passes(pairs: Sequence[Pair]) -> Iterator[Sequence[Pair]]:
    start = tokens = 0
    for end, (source, output) in enumerate(pairs, 1):
        tokens += len(source) + len(output)
        if tokens >= PASS_TOKENS or end == len(pairs):
            yield pairs[start:end]
            start, tokens = end, 0
