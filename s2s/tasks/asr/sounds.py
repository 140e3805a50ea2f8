"""Audio as a caller gives it, read as a recording that ends where reading fails."""

import os
import re
from collections.abc import Iterable, Iterator
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch

from s2s.audio.read import BLOCK_FRAMES, MAX_CHANNELS, RATES, AudioFile, Mixer, Unreadable
from s2s.audio.recording import Recording
from s2s.errors import S2SError
from s2s.tasks.asr.options import EACH

Sound = str | os.PathLike[str] | bytes | tuple[Any, int]
"""A file's path or its content, or samples with their rate."""

_TEXT = re.compile(rb"(?!NIST_1A|RIFF|fLaC|OggS|ID3)[^\0-\x08\x0e-\x1f\xf5-\xff]+")
_HEAD_BYTES = 2048


class Samples:
    """An array of [samples], [samples, channels] or [channels, samples], read as a file is."""

    def __init__(self, samples: np.ndarray, rate: int) -> None:
        table = samples if samples.ndim == 2 and samples.size else samples.reshape(samples.size, 1)
        self._table = table.T if 0 < len(table) < table.shape[1] else table
        self.rate, self.channels = rate, self._table.shape[1]

    def blocks(self, channel: int | None = None) -> Iterator[np.ndarray]:
        return map(Mixer(self.channels, channel), self._frames())

    def _frames(self) -> Iterator[np.ndarray]:
        for start in range(0, len(self._table), BLOCK_FRAMES):
            if not np.isfinite(block := as_floats(self._table[start : start + BLOCK_FRAMES])).all():
                raise Unreadable("holds samples that are not finite numbers")
            yield block


def as_floats(samples: np.ndarray) -> np.ndarray:
    """Integers are scaled from their type's range, as PCM is."""
    floats = samples.astype(np.float32)
    if samples.dtype.kind == "f":
        return floats
    half = np.float32(2 ** (8 * samples.itemsize - 1))
    return floats / half - np.float32(samples.dtype.kind == "u")


def checked(sound: Any, number: int) -> str | bytes | Samples:
    if isinstance(sound, str | os.PathLike):
        return os.fspath(sound)
    if isinstance(sound, bytes | bytearray | memoryview):
        return bytes(sound)
    if not _is_samples(sound):
        raise S2SError(f"input {number} is not audio: give a path, bytes or (samples, rate)")
    given, rate = sound
    if isinstance(given, torch.Tensor):  # NumPy has no bfloat16.
        given = (given.float() if given.is_floating_point() else given).detach().cpu()
    samples = check_type(np.asarray(given), f"input {number}")
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and min(samples.shape) > MAX_CHANNELS):
        raise S2SError(f"input {number}: the shape {samples.shape} is not [samples, channels]")
    return Samples(samples, check_rate(rate, f"input {number}"))


def check_rate(rate: Any, name: str) -> int:
    if not RATES[0] <= rate <= RATES[-1] or rate != int(rate):
        raise S2SError(f"{name}: {rate} is no sample rate; give one such as 16000")
    return int(rate)


def check_type(samples: np.ndarray, name: str) -> np.ndarray:
    if samples.dtype.kind != "f" and samples.dtype.name not in ("uint8", "int16", "int32"):
        raise S2SError(f"{name}: samples are floats, uint8, int16 or int32, not {samples.dtype}")
    return samples


def is_single(given: Any) -> bool:
    """Whether it is meant as one sound, and not as several."""
    whole = str, os.PathLike, bytes, bytearray, memoryview, np.ndarray, torch.Tensor
    return isinstance(given, whole) or _is_samples(given) or not isinstance(given, Iterable)


def _is_samples(given: Any) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Real)


def _opened(sound: str | bytes) -> AudioFile:
    if isinstance(sound, str) and not os.path.exists(sound):  # noqa: PTH110 (it may be any text)
        raise Unreadable("no such file" + "; this model takes audio, not text" * (" " in sound))
    if isinstance(sound, str) and Path(sound).is_dir():
        raise Unreadable("is a folder; name the files in it")
    try:
        return AudioFile(sound)
    except Unreadable:
        if _TEXT.fullmatch(_head(sound)):
            raise Unreadable("is text, and this model takes audio") from None
        raise


def _head(sound: str | bytes) -> bytes:
    if isinstance(sound, bytes):
        return sound[:_HEAD_BYTES]
    if not Path(sound).is_file():
        return b""
    with Path(sound).open("rb") as file:
        return file.read(_HEAD_BYTES)


class Reading:
    """One channel of a sound, or their mix."""

    def __init__(self, sound: Any, channel: int | None, wanted: int) -> None:
        self.error: str | None = None
        self.last = True
        """Whether no other channel of the sound follows."""
        self.channels, self._count, self._rate = 1, 0, wanted
        blocks: Iterator[np.ndarray] = iter(())
        try:
            file = sound if isinstance(sound, Samples) else _opened(sound)
            self.channels, self._rate = file.channels, file.rate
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
                self._count += len(block)
                yield block
        except (Unreadable, OSError) as error:
            self._failed(error)

    def _failed(self, error: Exception) -> None:
        self.error = getattr(error, "strerror", None) or str(error)
