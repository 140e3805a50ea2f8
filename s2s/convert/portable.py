"""What the export formats share: what a runtime is told, and how an export is checked."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from s2s.errors import S2SError
from s2s.models.transformer import Transformer
from s2s.models.transformer.layers import Stack
from s2s.models.transformer.positions import sinusoids
from s2s.ops import Packed

SINUSOID_POSITIONS = 2048
"""Sinusoids are exported as a table of this many places."""

TOLERANCE = 1e-3
"""For each token's log-probability. Float32 sums in another order differ by much less."""

_PROBE_LENGTHS = [(9, 12), (1, 3), (40, 7), (3, 24)]

Ids = Sequence[int]


@dataclass(frozen=True)
class Vocabulary:
    tokens: list[str]
    """The name of each id. No two are alike."""
    start_id: int
    end_id: int
    never_output_ids: list[int]


@dataclass(frozen=True)
class Trial:
    """The log-probability that an export gave to each token of `output`."""

    source: Ids
    output: Ids
    log_probs: Sequence[float]


def max_positions(network: Transformer) -> int | None:
    """The most tokens that each stack of an export can read, if there is a limit."""
    limits = {"sinusoidal": SINUSOID_POSITIONS, "learned": network.config.max_positions}
    return limits.get(network.config.positions)


def position_table(stack: Stack) -> Tensor:
    """[places, width]: what is added to the embeddings, unless positions are relative."""
    if stack.config.positions == "learned":
        return stack.positions.weight
    return sinusoids(torch.arange(SINUSOID_POSITIONS), stack.config.width)


def probes(network: Transformer, vocabulary: Vocabulary) -> tuple[list[Ids], list[Ids]]:
    """Random sources and outputs, of unequal lengths so that a batch of them needs padding."""
    draw, longest = random.Random(0), (max_positions(network) or 1 << 30) // 2
    ids = sorted({*range(len(vocabulary.tokens))} - {*vocabulary.never_output_ids})
    ids.remove(vocabulary.end_id)
    sources, outputs = (
        [draw.choices(ids, k=min(length, longest)) for length in side]
        for side in zip(*_PROBE_LENGTHS, strict=True)
    )
    return list(sources), list(outputs)


def check(network: Transformer, vocabulary: Vocabulary, trials: list[Trial], name: str) -> float:
    """The largest difference from `network`'s own log-probabilities, which must be small."""
    sources = Packed.of([trial.source for trial in trials])
    outputs = Packed.of([trial.output for trial in trials])
    ours = network.predict(sources, outputs.shifted(vocabulary.start_id)).log_probs()
    expected = ours.gather(1, outputs.values[:, None])[:, 0]
    found = torch.tensor([value for trial in trials for value in trial.log_probs])
    difference = float((found - expected).abs().max()) if len(found) == len(expected) else math.inf
    if not difference <= TOLERANCE:
        raise S2SError(
            f"the {name} export does not compute what the model does (log-probabilities differ by "
            f"{difference:.2g}), so it was not written"
        )
    return difference
