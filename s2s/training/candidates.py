"""Sampled softmax: each row tells its target from a sample of the vocabulary (Jean et al. 2015).

Every logit, the target's too, loses the logarithm of its token's chance of being drawn. The best
model for that choice is then the best for the whole softmax, provided that the draw knows nothing
of the text. The sample belongs to the update, and is the same in every process.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from s2s.models.network import Candidates
from s2s.training.batches import Update
from s2s.training.config import TrainConfig

# A flatter curve than the counts' own, since a rare word is likely in its few contexts.
FLATTENING = 0.6


def chances(counts: np.ndarray, samples: int) -> np.ndarray:
    """Of each token being drawn. They rise with its count, and add up to `samples`."""
    weights = (counts + 0.01) ** FLATTENING
    falling = np.sort(weights)[::-1]
    # With the first k certain, this is the factor for the rest. The right k makes it the largest.
    factors = (samples - np.arange(len(weights))) / falling[::-1].cumsum()[::-1]
    return np.minimum(weights * factors.max(), 1)


def with_candidates(
    plan: Iterator[Update], table: pa.Table, vocab_size: int, config: TrainConfig
) -> Iterator[Update]:
    """The table's first column holds the tokens."""
    counts = np.zeros(vocab_size, np.int64)
    for chunk in table.column(0).chunks:
        counts += np.bincount(chunk.flatten().to_numpy(), minlength=vocab_size)
    chance = chances(counts, config.softmax_samples)
    shifts = torch.from_numpy(-np.log(chance)).float()
    for update in plan:
        place = update.after
        random = np.random.default_rng([config.seed, place.epoch, place.window, place.batch, 4])
        tokens = np.flatnonzero(random.random(vocab_size) < chance)
        yield replace(update, candidates=Candidates(torch.from_numpy(tokens), shifts))
