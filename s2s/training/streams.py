"""The batch plan for running text, and the state that a model carries along it.

The rows are joined into a ring, which is cut into streams of one length, from a place that differs
in each epoch. An update takes the next window of every stream.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from s2s.training.batches import Position, Update
from s2s.training.config import TrainConfig
from s2s.training.mixing import Epochs
from s2s.training.ranks.group import Group
from s2s.training.task import Running, Sizes

STREAM = "stream"
CONTINUES = "continues"
# Now and then a window starts afresh, so that a model learns to begin a text (Melis et al. 2018).
FRESH_STARTS = 0.01


class Ring:
    """The tokens of a column, end to end and still mapped, with the last before the first."""

    def __init__(self, table: pa.Table, column: str) -> None:
        self._column = column
        self._parts = [chunk.flatten().to_numpy() for chunk in table[column].chunks]
        self._starts = np.cumsum([0, *map(len, self._parts)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def steps(self, streams: int, window: int) -> int:
        return -(-len(self) // (streams * window))

    def windows(self, streams: int, step: int, steps: int, offset: int = 0) -> pa.RecordBatch:
        """Step `step` of `steps`. A row has the token before its window, and then the window."""
        cuts = np.arange(streams, dtype=object) * steps + step  # The products outgrow 64 bits.
        starts, stops = (((cuts + n) * len(self) // (streams * steps)).astype(int) for n in (0, 1))
        numbers = np.flatnonzero(stops > starts)
        lengths = (stops - starts)[numbers] + 1
        offsets = np.concatenate([[0], lengths.cumsum()])
        firsts = starts[numbers] + offset - 1
        places = (np.arange(offsets[-1]) + (firsts - offsets[:-1]).repeat(lengths)) % len(self)
        parts = np.searchsorted(self._starts, places, "right") - 1
        tokens = np.empty(len(places), np.int32)
        for part in np.unique(parts):
            tokens[parts == part] = self._parts[part][places[parts == part] - self._starts[part]]
        return pa.record_batch(
            {
                self._column: pa.ListArray.from_arrays(offsets.astype(np.int32), tokens),
                STREAM: numbers,
                CONTINUES: np.full(len(numbers), step > 0),
            }
        )


def window_sizes(rows: pa.RecordBatch) -> Sizes:
    lengths = rows.column(0).value_lengths().to_numpy() - 1
    return Sizes(lengths, lengths, lengths)


def stream_updates(
    task: Running, epochs: Epochs, config: TrainConfig, start: Position
) -> Iterator[Update]:
    """Updates without end. In each epoch, every token is predicted exactly once."""
    epoch, first = start.epoch, start.batch
    while True:
        ring = Ring(epochs(epoch), task.columns[0])
        streams = min(config.streams, len(ring))
        steps = ring.steps(streams, config.window)
        offset = int(np.random.default_rng([config.seed, epoch]).integers(len(ring)))
        for step in range(first, steps):
            rows = ring.windows(streams, step, steps, offset)
            kept = np.random.default_rng([config.seed, epoch, step, 2]).random(len(rows))
            rows = rows.set_column(2, CONTINUES, pa.array((kept > FRESH_STARTS) & (step > 0)))
            done = step + 1
            after = Position(epoch, 0, done, done / steps) if done < steps else Position(epoch + 1)
            yield Update(rows, window_sizes(rows), after)
        epoch, first = epoch + 1, 0


class CarriedState:
    """Every process has that of every stream, so a stream may move from one to another."""

    def __init__(self, task: Running, streams: int) -> None:
        self._task = task
        self.before = task.network.first_state(streams)
        self._after = torch.zeros_like(self.before)

    def loss(self, rows: pa.RecordBatch, smoothing: float, dropout: float) -> tuple[Tensor, ...]:
        """As `Running.loss_onwards`, for rows of `Ring.windows`."""
        kept = self.before.new_tensor(rows[CONTINUES].to_pylist())
        state = self.before[rows[STREAM].to_pylist()] * kept[:, None]
        return self._task.loss_onwards(rows, state, smoothing, dropout)

    def note(self, streams: pa.Array, state: Tensor) -> None:
        # One step that is not finite must not spoil all that follow it.
        self._after[streams.to_pylist()] = state.detach().nan_to_num(0.0, 0.0, 0.0)

    def advance(self, group: Group) -> None:
        """Once each window has been noted by one process."""
        self.before, self._after = group.add(self._after), self.before.zero_()
