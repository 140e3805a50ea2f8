"""The batch plan: which rows make up each update, as a function of the seed and a position.

An epoch is dealt into windows. Each window draws evenly on every shard and is shuffled in
memory, so memory does not grow with the corpus, and resuming reads only one window.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from s2s.training.config import TrainConfig
from s2s.training.task import Sizes, Trainable

WINDOW_ROWS = 100_000


@dataclass(frozen=True)
class Position:
    """Where the next update's rows are."""

    epoch: int = 0
    window: int = 0
    batch: int = 0
    share: float = 0.0
    """How much of this epoch is done."""

    @property
    def epochs(self) -> float:
        return self.epoch + self.share


@dataclass(frozen=True)
class Update:
    passes: list[pa.RecordBatch]
    """The micro-batches."""
    tokens: int
    after: Position


def updates(
    task: Trainable, table: pa.Table, config: TrainConfig, pass_tokens: int, start: Position
) -> Iterator[Update]:
    """Updates without end. Each epoch uses every row within `max_length` exactly once."""
    chunks = table.select(list(task.columns)).to_batches()
    windows = -(-table.num_rows // WINDOW_ROWS)
    number, skipped = start.epoch * windows + start.window, start.batch
    while True:
        epoch, window = divmod(number, windows)
        turns = np.random.default_rng([config.seed, epoch]).integers(windows, size=len(chunks))
        rows = pa.concat_batches(
            chunk.take(np.arange((window + turn) % windows, len(chunk), windows))
            for chunk, turn in zip(chunks, turns, strict=True)
        )
        sizes = task.sizes(rows)
        plan = _plan(sizes, config, np.random.default_rng([config.seed, epoch, window, 1]))
        for done, batch in enumerate(plan[skipped:], skipped + 1):
            if done < len(plan):
                after = Position(epoch, window, done, (window + done / len(plan)) / windows)
            else:
                next_epoch, next_window = divmod(number + 1, windows)
                after = Position(next_epoch, next_window, 0, next_window / windows)
            passes = [rows.take(part) for part in by_length(batch, sizes, pass_tokens)]
            yield Update(passes, int(sizes.tokens[batch].sum()), after)
        number, skipped = number + 1, 0


def by_length(rows: np.ndarray, sizes: Sizes, pass_tokens: int) -> list[np.ndarray]:
    """Cut row numbers into passes, each of rows with similar lengths."""
    return _cut(rows[np.argsort(sizes.cost[rows], kind="stable")], sizes.cost, pass_tokens)


def _plan(sizes: Sizes, config: TrainConfig, random: np.random.Generator) -> list[np.ndarray]:
    order = random.permutation(np.nonzero(sizes.longest <= config.max_length)[0])
    if config.sort_by_length:
        order = order[np.argsort(sizes.cost[order], kind="stable")]
    batches = _cut(order, sizes.tokens, config.batch_tokens)
    return [batches[i] for i in random.permutation(len(batches))]


def _cut(rows: np.ndarray, sizes: np.ndarray, budget: int) -> list[np.ndarray]:
    """Runs of rows within the budget. A row that is over it goes alone."""
    before = np.concatenate([[0], sizes[rows].cumsum()])
    parts, start = [], 0
    while start < len(rows):
        left = before[-1] - before[start]
        # The last two parts share what is left, so that neither is a noisy scrap.
        wanted = min(left * 0.6, budget) if budget < left < 2 * budget else budget
        stop = max(int(np.searchsorted(before, before[start] + wanted, "right")) - 1, start + 1)
        parts.append(rows[start:stop])
        start = stop
    return parts
