"""Audio as a caller gives it, read as a recording that ends where reading fails."""

import os
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
import torch

from s2s.audio.read import BLOCK_FRAMES, AudioFile, Unreadable
from s2s.audio.recording import Recording
from s2s.errors import S2SError
from s2s.tasks.asr.options import EACH

Sound = str | os.PathLike[str] | bytes | tuple[Any, int]
"""A file's path or its content, or samples with their rate."""

RATES = range(1000, 1_000_001)
MAX_CHANNELS = 64


class Samples:
    """An array of [samples], [samples, channels] or [channels, samples], read as a file is."""

    def __init__(self, samples: np.ndarray, rate: int) -> None:
        table = samples[:, None] if samples.ndim == 1 else samples
        self._table = table.T if 0 < len(table) < table.shape[1] else table
        self.rate, self.channels = rate, self._table.shape[1]

    def blocks(self, channel: int | None = None) -> Iterator[np.ndarray]:
        for start in range(0, len(self._table), BLOCK_FRAMES):
            block = as_floats(self._table[start : start + BLOCK_FRAMES])
            yield block.mean(1) if channel is None else block[:, channel]


def as_floats(samples: np.ndarray) -> np.ndarray:
    """Integers are scaled from their type's range, as PCM is."""
    floats = samples.astype(np.float32)
    if samples.dtype.kind == "f":
        return floats
    half = np.float32(2 ** (8 * samples.itemsize - 1))
    return floats / half - np.float32(samples.dtype.kind == "u")


def checked(sound: Any, number: int) -> str | bytes | Samples | Unreadable:
    """An `Unreadable` stands for a file that could not even be fetched."""
    if isinstance(sound, str | os.PathLike):
        return os.fspath(sound)
    if isinstance(sound, bytes | bytearray | memoryview):
        return bytes(sound)
    if isinstance(sound, Unreadable):
        return sound
    if not is_samples(sound):
        raise S2SError(f"input {number} is not audio: give a path, bytes or (samples, rate)")
    given, rate = sound
    samples = np.asarray(given.detach().cpu() if isinstance(given, torch.Tensor) else given)
    if rate != int(rate) or int(rate) not in RATES:
        raise S2SError(f"input {number}: {rate} is no sample rate; give one such as 16000")
    if samples.dtype.kind != "f" and samples.dtype.name not in ("uint8", "int16", "int32"):
        raise S2SError(f"input {number}: samples are floats, or 8, 16 or 32-bit integers")
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and min(samples.shape) > MAX_CHANNELS):
        raise S2SError(f"input {number}: the shape {samples.shape} is not [samples, channels]")
    return Samples(samples, int(rate))


def is_samples(given: Any) -> bool:
    """Whether it is one pair of samples and a rate, and not two inputs."""
    return isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Real)


class Reading:
    """One channel of a sound, or their mean."""

    def __init__(self, sound: Any, channel: int | None, wanted: int) -> None:
        self.error: str | None = None
        self.last = True
        """Whether no other channel of the sound follows."""
        self.channels, self._count, self._rate = 1, 0, wanted
        blocks: Iterator[np.ndarray] = iter(())
        try:
            if isinstance(sound, Unreadable):
                raise sound
            file = sound if isinstance(sound, Samples) else AudioFile(sound)
            self.channels, self._rate = file.channels, file.rate
            if channel is not None and channel >= file.channels:
                raise Unreadable(f"has no channel {channel}; its last is {file.channels - 1}")
            blocks = self._guarded(file.blocks(channel))
        except (Unreadable, OSError) as error:
            self._failed(error)
        self.recording = Recording(blocks, self._rate, wanted)

    @classmethod
    def each(cls, sound: Any, channel: int | str | None, wanted: int) -> Iterator["Reading"]:
        first = cls(sound, 0 if isinstance(channel, str) else channel, wanted)
        count = first.channels if channel == EACH else 1
        for number in range(count):
            reading = cls(sound, number, wanted) if number else first
            reading.last = number == count - 1
            yield reading

    @property
    def seconds(self) -> float:
        """Of what has been read."""
        return self._count / self._rate

    def _guarded(self, blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        try:
            for block in blocks:
                if not np.isfinite(block).all():
                    raise Unreadable("holds samples that are not finite numbers")
                self._count += len(block)
                yield block
        except (Unreadable, OSError) as error:
            self._failed(error)

    def _failed(self, error: Exception) -> None:
        self.error = getattr(error, "strerror", None) or str(error)
