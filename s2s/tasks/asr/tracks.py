"""One recording's way through an acoustic network, in pieces of bounded size.

A track cuts samples into pieces. `encode` takes the pieces of many tracks at once, and each track
passes its pieces' outputs, in order, to one search. Pieces that go on from others, in a network
that streams, are for a `Pool`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.audio.features import features_of
from s2s.models.speech.acoustic import Acoustic
from s2s.ops import Packed
from s2s.ops.packed import moved
from s2s.tasks.asr.windows import Joiner, Layout


class Sink(Protocol):
    """A stream of the CTC search, or what stands in for one."""

    def feed(self, log_probs: np.ndarray) -> None: ...

    def finish(self) -> Any: ...


class Collector:
    """A `Sink` that keeps all the frames."""

    def __init__(self) -> None:
        self._parts: list[np.ndarray] = []

    def feed(self, log_probs: np.ndarray) -> None:
        self._parts.append(log_probs)

    def finish(self) -> np.ndarray:
        return np.concatenate(self._parts)


@dataclass
class Piece:
    track: "Track"
    samples: Tensor
    start: int
    """In samples from the start of the recording."""
    last: bool
    log_probs: np.ndarray = field(init=False)
    encoded: Tensor | None = None

    @property
    def whole(self) -> bool:
        return self.last and not self.start


class Track(ABC):
    def __init__(self, network: Acoustic, layout: Layout, blank: int, sink: Sink) -> None:
        self.sink, self.heard = sink, 0
        """How many samples it has been given."""
        self.step = network.stride * network.config.hop
        """Samples for each encoded frame."""
        self.longest_whole = layout.whole * self.step
        self._layout, self._blank = layout, blank
        self._encoded: list[Tensor] = []

    @property
    def encoded(self) -> Tensor | None:
        """What an attention decoder reads, if there is one and the recording was short."""
        return torch.cat(self._encoded) if self._encoded else None

    def accept(self, piece: Piece) -> None:
        self.sink.feed(self._settled(piece))
        if self.heard > self.longest_whole:
            self._encoded.clear()
        elif piece.encoded is not None:
            self._encoded.append(piece.encoded)

    @abstractmethod
    def cut(self, samples: Tensor, last: bool) -> list[Piece]:
        """The pieces that these samples complete."""

    def _settled(self, piece: Piece) -> np.ndarray:
        return piece.log_probs


class WindowTrack(Track):
    """Its pieces can be encoded in any order. They are the same however the samples arrive."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._joiner = Joiner(self._layout.advance, self._blank)
        self._held: list[Tensor] = []
        self._next = 0
        """Where the next window starts. The samples of the one before it are still held."""

    def cut(self, samples: Tensor, last: bool) -> list[Piece]:
        self._held.append(samples)
        self.heard += len(samples)
        size, advance = self._layout.window * self.step, self._layout.advance * self.step
        long = self.heard > self.longest_whole
        if not last and not (long and self.heard > self._next + size):
            return []
        held = torch.cat(self._held)
        first, pieces = self.heard - len(held), []
        while long and self.heard > self._next + size:
            pieces.append(Piece(self, held[self._next - first :][:size], self._next, False))
            self._next += advance
        if last:  # It starts early, so as to be as long as the others.
            start = -((size - self.heard) // self.step) * self.step if long else 0
            pieces.append(Piece(self, held[start - first :], start, True))
        self._held = [] if last else [held[self._next - advance - first :]]
        return pieces

    def _settled(self, piece: Piece) -> np.ndarray:
        return self._joiner.add(piece.log_probs, piece.start // self.step, piece.last)


class StreamingTrack(Track):
    """For a network that streams. Each piece is encoded after the last, and none overlap."""

    def cut(self, samples: Tensor, last: bool) -> list[Piece]:
        start, size = self.heard, self.longest_whole
        self.heard += len(samples)
        return [
            Piece(self, samples[at : at + size], start + at, last and at + size >= len(samples))
            for at in range(0, max(len(samples), last), size)
        ]


def encode(network: Acoustic, pieces: Sequence[Piece]) -> None:
    """Fill in the outputs of pieces that each stand alone, in one pass."""
    if not pieces:
        return
    device = network.output.weight.device
    features = features_of(network.config, device)
    frames = [features(moved(piece.samples, device)) for piece in pieces]
    if network.tail:
        frames = [F.pad(each, (0, 0, 0, network.tail)) for each in frames]
    encoded = network.encode(Packed.joining(frames))
    log_probs = network.log_probs(encoded).values.cpu()
    outputs = zip(encoded.split(log_probs), encoded.split(encoded.values), strict=True)
    for piece, (own, states) in zip(pieces, outputs, strict=True):
        piece.log_probs, piece.encoded = own.numpy(), states if network.speller else None
