"""Audio as windows that are cut at pauses, so that each can be decoded without the others."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from s2s.audio.recording import Recording
from s2s.audio.settings import WHISPER_SECONDS
from s2s.models.speech.whisper import Heard

RATE = 16_000
FRAME = 320
"""The samples of an encoded frame, which is also the step between timestamps."""
SILENT = 2e-4
"""Samples that stay within this range, which is 6 steps of 16 bits, hold no sound."""
SHORTEST_END = 3 * RATE
"""A scrap of audio at the end of a recording would invite invented text."""
_PAUSE_FRAMES = (7, 25)
_DECIBELS_A_SECOND = 0.6
"""How much quieter a pause must be, to be worth each second that it takes off a window."""


@dataclass(frozen=True)
class Window:
    samples: Tensor
    start: int
    """Its place in the recording, in samples."""
    timed: bool = False
    """Whether the model is to write timestamps."""
    language: str = ""
    last: bool = True
    """Whether it ends its recording."""
    encoded: Heard | None = None
    before: bytes = b""
    """The text that it follows, if it begins in the midst of speech."""

    @property
    def seconds(self) -> float:
        return len(self.samples) / RATE

    @property
    def whole(self) -> bool:
        """Whether it is all of its recording."""
        return self.start == 0 and self.last

    @property
    def silent(self) -> bool:
        return not len(self.samples) or float(self.samples.max() - self.samples.min()) < SILENT

    @property
    def steady(self) -> bool:
        """Whether it sounds like a hiss or a hum, with none of the rise and fall of syllables."""
        levels = energies(self.samples.diff())  # Slow swings are not heard.
        tenths = levels[: len(levels) // 5 * 5].reshape(-1, 5).mean(1)
        return len(tenths) >= 5 and bool(tenths.max() < 2 * tenths.min())

    def loud_after(self, frame: int) -> float:
        """The seconds from this encoded frame on that are within 20 dB of its loud ones."""
        levels = energies(self.samples)
        return float((levels[frame:] > np.quantile(levels, 0.9) / 100).sum() * FRAME / RATE)

    def time(self, frame: int) -> float:
        """When an encoded frame begins, in seconds from the start of the recording."""
        return (self.start + min(frame * FRAME, len(self.samples))) / RATE

    def part(self, start: int, end: int | None = None) -> "Window":
        samples, before = self.samples[start:end], b"" if start else self.before
        return replace(self, samples=samples, start=self.start + start, encoded=None, before=before)

    def halves(self) -> list["Window"]:
        size = len(self.samples)
        cut = pause(self.samples, size // 3, 2 * size // 3, haste=0)
        return [self.part(0, cut), self.part(cut)]


def windows_of(recording: Recording, seconds: float) -> Iterator[Window]:
    """A recording that fits in one is taken whole. Those of a longer one have up to `seconds`."""
    size = WHISPER_SECONDS * RATE
    if len(recording.peek(size + 1)) > size:
        size = round(seconds * RATE)
    while len(ahead := recording.peek(size + SHORTEST_END)) > size:
        cut = pause(ahead, 2 * size // 3, len(ahead) - SHORTEST_END)
        yield Window(ahead[:cut].clone(), recording.position, last=False)
        recording.skip(cut)
    start = recording.position
    recording.skip(len(ahead))
    yield Window(ahead, start)


def energies(samples: Tensor) -> np.ndarray:
    """Of each whole encoded frame."""
    return samples[: len(samples) // FRAME * FRAME].numpy().reshape(-1, FRAME).var(1) + 1e-12


def pause(samples: Tensor, earliest: int, latest: int, haste: float = _DECIBELS_A_SECOND) -> int:
    """The middle of the best pause between two places: one that is quiet, long and late."""
    levels = energies(samples).astype(np.float64)
    means = [np.convolve(levels, np.ones(n) / n, "same") for n in _PAUSE_FRAMES]
    costs = 10 * np.log10(means).mean(0) - haste * FRAME / RATE * np.arange(len(levels))
    first = earliest // FRAME
    return (first + int(costs[first : latest // FRAME].argmin())) * FRAME + FRAME // 2
