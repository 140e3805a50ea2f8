"""Audio files as float32 samples at a full scale of 1, a block at a time. This imports no torch."""

import io
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from s2s.audio.decoding import BLOCK_FRAMES, Decoder, Unreadable
from s2s.audio.sndfile import is_wav, open_sndfile, wav_runs_on
from s2s.store.lines import STDIN

__all__ = ["BLOCK_FRAMES", "AudioFile", "Mixer", "Source", "Unreadable", "read_audio"]

Source = str | Path | bytes | BinaryIO
"""The path of a file or a pipe, "-" for stdin, a file's content, or an unbuffered open file."""

RATES = range(1000, 384_001)
MAX_CHANNELS = 64
_LOUDEST = 1 << 16
"""Some programs write floats on the scale of 16-bit integers. Nothing larger is sound."""
_HEAD_BYTES = 1024
_OPPOSED = -0.5
"""A channel whose correlation with the first is below this was wired the other way round."""


class AudioFile:
    """An open file, which is read once from its start. Its content alone decides its format.

    >>> file = AudioFile("call.wav")
    >>> seconds = sum(map(len, file.blocks(channel=1))) / file.rate
    """

    def __init__(self, source: Source) -> None:
        with ExitStack() as stack:
            try:
                self._decoder = stack.enter_context(closing(_decoder(_opened(source, stack))))
            except OSError as error:
                raise Unreadable(error.strerror or str(error)) from None
            self.rate, self.channels = self._decoder.rate, self._decoder.channels
            self.has_video = self._decoder.has_video
            if self.rate not in RATES:
                raise Unreadable(
                    f"its rate of {self.rate:,} Hz is outside the limits of "
                    f"{RATES[0]:,} and {RATES[-1]:,}"
                )
            if self.channels > MAX_CHANNELS:
                raise Unreadable(f"has {self.channels} channels, over the limit of {MAX_CHANNELS}")
            self.close = weakref.finalize(self, stack.pop_all().close)

    def frames(self) -> Iterator[np.ndarray]:
        """Blocks of [frames, channels]. A fault is raised where it is met. The end closes it."""
        empty = True
        with closing(self):
            for block in filter(len, self._decoder.frames()):
                if not np.abs(block).max() <= _LOUDEST:
                    raise Unreadable("holds samples that are not finite, or far beyond full scale")
                empty = False
                yield block
        if empty:
            raise Unreadable("holds a header and no audio")

    def blocks(self, channel: int | None = None) -> Iterator[np.ndarray]:
        """One channel, counted from 0, or else the mix of them all."""
        return map(Mixer(self.channels, channel), self.frames())


class Mixer:
    """Turns successive blocks of [frames, channels] into one channel, or into the mean of all.

    In a plain mean, channels in opposite phase would cancel, so those are turned over first.
    """

    def __init__(self, channels: int, channel: int | None = None) -> None:
        if channel is not None and not 0 <= channel < channels:
            raise Unreadable(f"has no channel {channel}; its last is {channels - 1}")
        self._channel = 0 if channels == 1 else channel
        self._products = np.zeros((channels, channels))

    def __call__(self, block: np.ndarray) -> np.ndarray:
        if self._channel is not None:
            return np.ascontiguousarray(block[:, self._channel])
        centred = block - block.mean(0)
        self._products += centred.T @ centred
        powers = self._products.diagonal()
        opposed = self._products[0] < _OPPOSED * np.sqrt(powers[0] * powers)
        return block @ (np.where(opposed, -1, 1) / len(powers)).astype(np.float32)


def read_audio(source: Source, channel: int | None = None) -> tuple[np.ndarray, int]:
    """All the samples, and their rate."""
    file = AudioFile(source)
    return np.concatenate(list(file.blocks(channel))), file.rate


def _opened(source: Source, stack: ExitStack) -> BinaryIO:
    """A pipe is copied to a file that has no name, since most formats are read with seeks."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if not isinstance(source, str | os.PathLike):
        return source
    if source != STDIN and Path(source).is_char_device():
        raise Unreadable("is a device, and not a file or a pipe")
    file = stack.enter_context(io.FileIO(os.dup(0) if source == STDIN else source))
    if file.seekable():
        return file
    copy: Any = stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
    shutil.copyfileobj(file, copy)
    return copy


def _decoder(file: BinaryIO) -> Decoder:
    if not (size := file.seek(0, os.SEEK_END)):
        raise Unreadable("is empty")
    file.seek(0)
    head = file.read(_HEAD_BYTES)
    if decoder := open_sndfile(file, head, size):
        return decoder
    from s2s.audio.ffmpeg import FFmpeg

    return FFmpeg(file, ignore_length=is_wav(head) and wav_runs_on(file, size))
