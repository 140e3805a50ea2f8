"""Audio files as float32 samples in [-1, 1], a block at a time. This imports no torch."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from s2s.errors import S2SError

Source = str | Path | bytes
"""A file's path, or its content."""

BLOCK_FRAMES = 1 << 16


class Unreadable(S2SError):
    """Its message gives the cause, and the caller names the file."""


class AudioFile:
    """An open file, which is read once from its start."""

    def __init__(self, source: Source) -> None:
        try:
            self._file = soundfile.SoundFile(
                io.BytesIO(source) if isinstance(source, bytes) else source
            )
        except soundfile.LibsndfileError as error:
            raise Unreadable(error.error_string) from None
        self.rate: int = self._file.samplerate
        self.channels: int = self._file.channels

    def blocks(self, channel: int | None = None) -> Iterator[np.ndarray]:
        """One channel, counted from 0, or else the mean of them all. The end closes the file."""
        with self._file as file:
            while len(block := file.read(BLOCK_FRAMES, "float32", always_2d=True)):
                yield block.mean(1) if channel is None else block[:, channel]


def read_audio(source: Source, channel: int | None = None) -> tuple[np.ndarray, int]:
    """All the samples, and their rate."""
    file = AudioFile(source)
    return np.concatenate([np.empty(0, np.float32), *file.blocks(channel)]), file.rate
