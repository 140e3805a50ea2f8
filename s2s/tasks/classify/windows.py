"""Logits for each frame of recordings of any length, from windows like those of training."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.audio.recording import Recording

OVERLAP = 4
"""How many windows hear each moment."""
_PASS_SECONDS = 60
_SHORTEST_SECONDS = 0.05


class Block(NamedTuple):
    logits: Tensor
    """[frames, label ids], which go on from those of the block before."""
    seconds: float | None
    """The length of the recording, if this is its last block."""


@dataclass(frozen=True)
class Windows:
    logits: Callable[[Sequence[Tensor]], Sequence[Tensor]]
    """[frames, label ids] for each window of samples."""
    seconds: float
    frame_seconds: float

    def blocks(self, recordings: Iterable[Recording]) -> Iterator[Block]:
        """A frame's logits are a mean over windows, in which those count most that centre on it."""
        hop = max(round(self.seconds / self.frame_seconds / OVERLAP), 1)
        taper = torch.hann_window(OVERLAP * hop + 2, periodic=False)[1:-1, None]
        # Of the frames that later windows will hear too. The last column is the weight.
        sums = None
        for logits, seconds in self._heard(self._cut(recordings, hop)):
            weights = taper[torch.arange(len(logits)).clamp(max=len(taper) - 1)]
            new = F.pad(logits, (0, 1), value=1.0) * weights
            if sums is not None:
                new[: len(sums)] += sums[: len(new)]
            done, sums = (new[:hop], new[hop : len(taper)]) if seconds is None else (new, None)
            yield Block(done[:, :-1] / done[:, -1:], seconds)

    def _cut(
        self, recordings: Iterable[Recording], hop: int
    ) -> Iterator[tuple[Tensor, float | None, float]]:
        """Each window, the recording's length if it ends there, and the window's own."""
        for recording in recordings:
            rate = recording.rate
            step = hop * round(self.frame_seconds * rate)
            while len(samples := recording.peek(OVERLAP * step + 1)) > OVERLAP * step:
                yield samples[:-1], None, len(samples) / rate
                recording.skip(step)
            recording.skip(len(samples))
            samples = F.pad(samples, (0, max(round(_SHORTEST_SECONDS * rate) - len(samples), 0)))
            yield samples, recording.position / rate, len(samples) / rate

    def _heard(
        self, windows: Iterator[tuple[Tensor, float | None, float]]
    ) -> Iterator[tuple[Tensor, float | None]]:
        while True:
            batch, ends, held = [], [], 0.0
            while held < _PASS_SECONDS and (window := next(windows, None)):
                batch.append(window[0])
                ends.append(window[1])
                held += window[2]
            if not batch:
                return
            yield from zip(self.logits(batch), ends, strict=True)
