"""What the readers of audio files share."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from s2s.errors import S2SError

BLOCK_FRAMES = 1 << 16


class Unreadable(S2SError):
    """Its message gives the cause, and the caller names the file."""


class Decoder(Protocol):
    rate: int
    channels: int
    has_video: bool

    def frames(self) -> Iterator[np.ndarray]:
        """Blocks of float32 [frames, channels]."""

    def close(self) -> None: ...


def cut_short(frames: int, declared: float, rate: int) -> Unreadable:
    return Unreadable(
        f"cut short or damaged: it decodes to {frames / rate:.2f} s of {declared / rate:.2f} s"
    )
