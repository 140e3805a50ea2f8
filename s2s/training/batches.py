"""The batch plan: which rows make up each update, as a function of the seed and a position.

An epoch is dealt into windows. Each window draws evenly on every shard and is shuffled in
memory, so memory does not grow with the corpus, and resuming reads only one window. Audio stays
in its shards until an update needs it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from s2s.models.network import Candidates
from s2s.schema import AUDIO
from s2s.training.config import TrainConfig
from s2s.training.mixing import Epochs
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
    """The rows of one optimizer step. They do not depend on how many processes take it."""

    rows: pa.RecordBatch
    sizes: Sizes
    after: Position
    candidates: Candidates | None = None

    @property
    def tokens(self) -> int:
        return int(self.sizes.tokens.sum())

    def passes(self, pass_tokens: int, rank: int = 0, ranks: int = 1) -> list[np.ndarray]:
        return by_length(np.arange(len(self.rows)), self.sizes, pass_tokens, rank, ranks)


class _Window:
    """Every `step`th row of each chunk, from its own first. `rows` has all columns but audio."""

    def __init__(self, chunks: Sequence[pa.RecordBatch], firsts: np.ndarray, step: int) -> None:
        pairs = zip(chunks, firsts, strict=True)
        picks = [np.arange(first, len(chunk), step) for chunk, first in pairs]
        self._audio = [chunk[AUDIO] for chunk in chunks if AUDIO in chunk.schema.names]
        if self._audio:
            chunks = [chunk.drop_columns(AUDIO) for chunk in chunks]
            homes = np.arange(len(chunks)).repeat(list(map(len, picks)))
            self._places = np.column_stack([homes, np.concatenate(picks)])
        self.rows = pa.concat_batches(map(pa.RecordBatch.take, chunks, picks))

    def take(self, numbers: np.ndarray) -> pa.RecordBatch:
        rows = self.rows.take(numbers)
        if not self._audio:
            return rows
        clips = [self._audio[chunk].slice(row, 1) for chunk, row in self._places[numbers]]
        return rows.append_column(AUDIO, pa.concat_arrays(clips))


def updates(
    task: Trainable, epochs: Epochs, config: TrainConfig, start: Position
) -> Iterator[Update]:
    """Updates without end. Each epoch uses each of its rows within `max_length` exactly once."""
    windows = -(-len(epochs(start.epoch)) // WINDOW_ROWS)
    number, skipped = start.epoch * windows + start.window, start.batch
    while True:
        epoch, window = divmod(number, windows)
        chunks = epochs(epoch).to_batches()
        turns = np.random.default_rng([config.seed, epoch]).integers(windows, size=len(chunks))
        drawn = _Window(chunks, (window + turns) % windows, windows)
        plan = _plan(
            task.sizes(drawn.rows), config, np.random.default_rng([config.seed, epoch, window, 1])
        )
        for done, batch in enumerate(plan[skipped:], skipped + 1):
            if done < len(plan):
                after = Position(epoch, window, done, (window + done / len(plan)) / windows)
            else:
                next_epoch, next_window = divmod(number + 1, windows)
                after = Position(next_epoch, next_window, 0, next_window / windows)
            taken = drawn.take(batch)
            yield Update(taken, task.sizes(taken), after)
        number, skipped = number + 1, 0


def by_length(
    rows: np.ndarray, sizes: Sizes, pass_tokens: int, rank: int = 0, ranks: int = 1
) -> list[np.ndarray]:
    """One process's share of these row numbers, cut into passes of rows with similar lengths.

    Rows are dealt from the longest, there and back, which keeps the shares level.
    """
    ordered = rows[np.argsort(sizes.cost[rows], kind="stable")]
    turns = np.arange(len(rows))[::-1] % (2 * ranks)
    return _cut(ordered[np.minimum(turns, 2 * ranks - 1 - turns) == rank], sizes.cost, pass_tokens)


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
