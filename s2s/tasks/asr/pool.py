"""Many streams through a network that streams, from samples to log-probabilities on its device.

The host only counts and copies samples. Where work can be captured, a pass is filled out to one of
a few sizes, and is then one copy in, one graph and one copy out.
"""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import torch

from s2s import ops
from s2s.audio.features import RUNNING_FRAMES, features_of
from s2s.models.speech.acoustic import Acoustic
from s2s.models.speech.past import FILLER, Memories, Past, Rows
from s2s.ops import Packed
from s2s.tasks.asr.tracks import Piece

GRAPH_ROWS = (64, 128, 256, 512, 768, 1024)
"""The sizes of captured passes, in encoded frames. No pass of any kind is over the last."""
_NUMBERS = len(Rows._fields) + 2
"""A row also has the first of its frames of features, and how many of those are not `tail`."""
_NO_OFFSETS = torch.zeros(1, dtype=torch.int64)


class Cursor:
    """How far a stream has come. It has a slot from its first frame until it is closed or lost."""

    def __init__(self) -> None:
        self.slot, self.position, self.held = -1, 0, np.empty(0, np.float32)
        self.close: Callable[[], object] = lambda: None


class _Run(NamedTuple):
    """One stream's part of a pass."""

    piece: Piece
    samples: np.ndarray
    slot: int
    position: int
    rows: int
    frames: int
    """Of features, that the samples give from here on."""


class Pool:
    """It keeps the operations that are active when it is made."""

    def __init__(self, network: Acoustic) -> None:
        self._network, self._operations = network, ops.active()
        settings, device = network.config, network.output.weight.device
        self._features, self._record = features_of(settings, device), self._operations.recorder()
        self._hop, self._span, self._step = (
            settings.hop,
            settings.span,
            settings.hop * network.stride,
        )
        self._gap = (self._span - 1) // self._hop
        """A run's last window reaches into this many more frames, which are then left out."""
        self._most = most = GRAPH_ROWS[-1]
        self._memories, self._free = Memories(most, 0), list[int]()
        self._graphs: dict[int, Callable[[], None]] = {}
        self._lock, on_gpu = threading.Lock(), device.type == "cuda"
        self._done = torch.cuda.Event(blocking=True) if on_gpu else None  # So as not to spin.

        self._sent = torch.zeros(_NUMBERS * most + self._room(most), pin_memory=on_gpu)
        """The numbers of a pass, as int32, and then its samples."""
        self._fetched = torch.zeros(most, network.vocab_size, pin_memory=on_gpu)
        self._given, self._log_probs = self._sent.to(device), self._fetched.to(device)
        width = network.output.in_features
        self._encoded = torch.zeros(most, width, device=device) if network.speller else None
        numbers, self._samples = np.split(self._sent.numpy(), [_NUMBERS * most])
        self._numbers = numbers.view(np.int32).reshape(_NUMBERS, most)

    def warm(self, streams: int) -> None:
        """Make room for so many streams, and capture every size of pass."""
        with self._lock, torch.no_grad(), ops.using(self._operations):
            self._grow(streams)
            self._fill(0, self._most)
            for rows in reversed(GRAPH_ROWS) if self._record else ():
                self._compute(rows, 0, 0)

    def encode(self, pieces: Sequence[tuple[Cursor, Piece]]) -> None:
        """Fill in the pieces' outputs. A stream may have only one among them."""
        with self._lock, torch.no_grad(), ops.using(self._operations):
            try:
                for turn in zip_longest(*[self._runs(*each) for each in pieces]):
                    for runs in self._passes([run for run in turn if run]):
                        self._run(runs)
            finally:
                for cursor, piece in pieces:
                    if piece.last:
                        cursor.close()

    def _runs(self, cursor: Cursor, piece: Piece) -> list[_Run]:
        network, step, span = self._network, self._step, self._span
        held = np.concatenate([cursor.held, piece.samples.numpy()])
        if piece.last and not cursor.position and len(held) < span:  # That still gives a frame.
            held = np.pad(held, (0, span - len(held)))
        frames = max((len(held) - span) // self._hop + 1, 0)
        rows = (frames + network.tail * piece.last) // network.stride
        if rows and cursor.slot < 0:
            self._seat(cursor)
        runs = []
        for at in range(0, rows, self._most):
            count = min(rows - at, self._most)
            samples = held[at * step : (at + count) * step + span - self._hop]
            left = frames - at * network.stride
            runs.append(_Run(piece, samples, cursor.slot, cursor.position + at, count, left))
        cursor.position, cursor.held = cursor.position + rows, held[rows * step :].copy()
        piece.log_probs = np.empty((0, network.vocab_size), np.float32)
        return runs

    def _seat(self, cursor: Cursor) -> None:
        if not self._free:
            self._grow(max(2 * self._memories.slots, 1))
        cursor.slot = self._free.pop()
        cursor.close = weakref.finalize(cursor, self._free.append, cursor.slot)

    def _grow(self, slots: int) -> None:
        if slots > (before := self._memories.slots):
            self._graphs, self._record = {}, self._operations.recorder()
            self._memories.grow(slots)
            self._free.extend(reversed(range(before, slots)))

    def _passes(self, runs: Iterable[_Run]) -> Iterator[list[_Run]]:
        taken, rows = list[_Run](), 0
        for run in runs:
            if rows + run.rows > self._most:
                yield taken
                taken, rows = [], 0
            taken.append(run)
            rows += run.rows
        yield taken

    def _run(self, runs: list[_Run]) -> None:
        stride, table, rows, first = self._network.stride, [], 0, 0
        for _, samples, slot, position, count, frames in runs:
            self._samples[first * self._hop :][: len(samples)] = samples
            table.append((slot, position, 0, count - 1, first, frames, rows, count))
            rows, first = rows + count, first + count * stride + self._gap
        *_, starts, counts = numbers = np.array(table).T
        earlier = np.arange(rows) - starts.repeat(counts)
        changes = np.array([0, 1, 1, -1, stride, -stride])[:, None]  # From a row to the next.
        self._numbers[:, :rows] = numbers[:_NUMBERS].repeat(counts, 1) + changes * earlier
        size = next(size for size in GRAPH_ROWS if size >= rows) if self._record else rows
        self._fill(rows, size)
        log_probs = self._compute(size, rows, (first - self._gap - 1) * self._hop + self._span)
        encoded = None if self._encoded is None else self._encoded[:rows].clone()
        for run, start in zip(runs, starts.tolist(), strict=True):
            piece, own = run.piece, slice(start, start + run.rows)
            if len(piece.log_probs):
                piece.log_probs = np.concatenate([piece.log_probs, log_probs[own]])
            else:
                piece.log_probs = log_probs[own]
            if encoded is not None:
                before = [] if piece.encoded is None else [piece.encoded]
                piece.encoded = torch.cat([*before, encoded[own]]) if before else encoded[own]

    def _fill(self, start: int, stop: int) -> None:
        self._numbers[:, start:stop] = 0
        self._numbers[Rows._fields.index("later"), start:stop] = FILLER

    def _compute(self, size: int, rows: int, samples: int) -> np.ndarray:
        sent = _NUMBERS * self._most + samples
        self._given[:sent].copy_(self._sent[:sent], non_blocking=True)
        if not self._record:
            self._pass(size, samples)
        elif size in self._graphs:
            self._graphs[size]()
        else:
            (function := partial(self._pass, size, self._room(size)))()  # It makes what is kept.
            self._graphs[size] = self._record(function)
        self._fetched[:rows].copy_(self._log_probs[:rows], non_blocking=True)
        if self._done:
            self._done.record(torch.cuda.current_stream(self._given.device))
            self._done.synchronize()
        return self._fetched.numpy()[:rows].copy()

    def _room(self, rows: int) -> int:
        """The samples that so many rows take, if each is of another stream."""
        return rows * (self._step + self._gap * self._hop)

    def _pass(self, rows: int, samples: int) -> None:
        network, features, start = self._network, self._features, _NUMBERS * self._most
        numbers = self._given[:start].view(torch.int32).view(_NUMBERS, -1)[:, :rows].long()
        *of_rows, firsts, frames = numbers.unbind()
        past = Past(self._memories, Rows(*of_rows), captured=self._record is not None)
        own = torch.arange(network.stride, device=numbers.device)
        is_tail = (own >= frames[:, None]).view(-1, 1)
        energies = features.energies(self._given[start : start + samples])
        logs = features.logarithms(energies.index_select(0, (firsts[:, None] + own).flatten()))
        if features.settings.normalize == "running":
            logs -= past.running_mean(features, logs, RUNNING_FRAMES)
        encoded = network.encode(Packed(logs.masked_fill_(is_tail, 0), _NO_OFFSETS), past)
        self._log_probs[:rows] = network.log_probs(encoded).values
        if self._encoded is not None:
            self._encoded[:rows] = encoded.values
