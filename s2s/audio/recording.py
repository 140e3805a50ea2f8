"""Audio of any length at a model's rate, of which only a window is in memory."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from s2s.audio.resample import Resampler


class Recording:
    """Look ahead with `peek`, and move on with `skip`.

    >>> file = AudioFile("talk.mp3")
    >>> recording = Recording(file.blocks(), file.rate, 16_000)
    >>> while len(window := recording.peek(480_000)):
    ...     recording.skip(len(window))
    """

    def __init__(self, blocks: Iterable[np.ndarray], rate: int, wanted: int) -> None:
        self.rate, self.position = wanted, 0
        """Samples a second, and how many have been skipped."""
        self._blocks, self._held = _resampled(blocks, rate, wanted), torch.empty(0)

    def peek(self, count: int) -> Tensor:
        """The next `count` samples, or fewer at the end. It raises what reading the blocks does."""
        parts, held = [self._held], len(self._held)
        while held < count and (block := next(self._blocks, None)) is not None:
            parts.append(block)
            held += len(block)
        self._held = torch.cat(parts) if len(parts) > 1 else self._held
        return self._held[:count]

    def skip(self, count: int) -> None:
        self.position += len(self.peek(count))
        self._held = self._held[count:]


def _resampled(blocks: Iterable[np.ndarray], rate: int, wanted: int) -> Iterator[Tensor]:
    resampler = Resampler(rate, wanted)
    for block in blocks:
        yield resampler.feed(torch.from_numpy(block))
    yield resampler.feed(torch.empty(0), last=True)
