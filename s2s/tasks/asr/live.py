"""Transcribing audio as it arrives, by the same tracks that take files."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np
import torch

from s2s import ops
from s2s.audio.resample import Resampler
from s2s.errors import S2SError
from s2s.tasks.asr.pool import Cursor, Pool
from s2s.tasks.asr.sounds import as_floats, check_rate, check_type
from s2s.tasks.asr.tracks import Piece, encode
from s2s.tasks.asr.transcript import Transcript

if TYPE_CHECKING:
    from s2s.tasks.asr.recognizer import CtcRecognizer

LOUDEST = 2.0**32
"""The energies of such samples are still finite, so that they can harm no other stream."""


class Listener:
    """A model with its options, for any number of streams.

    >>> listener = s2s.load("my-model").listener(times=True)
    >>> stream = listener.open(8000)
    >>> for chunk in chunks:
    ...     stream.feed(chunk)
    ...     listener.advance([stream])
    ...     print(stream.partial().text)
    >>> stream.finish().text
    """

    def __init__(self, recognizer: "CtcRecognizer") -> None:
        if recognizer.options.channel is not None:
            raise S2SError("a stream has one channel; open one for each")
        self.recognizer, self.operations = recognizer, ops.active()
        self._pool = Pool(recognizer.network) if recognizer.network.streams else None

    def warm(self, streams: int = 1) -> None:
        """Make room for so many open streams and capture any graphs, so that none waits for it."""
        if self._pool:
            self._pool.warm(streams)
        stream = self.open(self.recognizer.sample_rate)
        stream.feed(np.zeros(self.recognizer.sample_rate, np.float32))
        stream.finish()

    def open(self, rate: int) -> "LiveStream":
        return LiveStream(self, check_rate(rate, "the stream"))

    def advance(self, streams: Sequence["LiveStream"]) -> None:
        """Work through what these streams have been fed, with the network run on all at once."""
        for turn in zip_longest(*(stream.take_pieces() for stream in streams)):
            pairs = [(it.cursor, piece) for it, piece in zip(streams, turn, strict=True) if piece]
            if self._pool:
                self._pool.encode(pairs)
            else:
                with torch.no_grad(), ops.using(self.operations):
                    encode(self.recognizer.network, [piece for _, piece in pairs])
            for _, piece in pairs:
                piece.track.accept(piece)


class LiveStream:
    """It is for one thread at a time. What it holds is freed when it ends, is closed or is lost.

    A network that streams hears each sample once. Any other waits until it has a window of them.
    """

    def __init__(self, listener: Listener, rate: int) -> None:
        self._listener, self._recognizer = listener, listener.recognizer
        self._search = self._recognizer.start()
        self._track = self._recognizer.track(self._search)
        self.cursor, wanted = Cursor(), self._recognizer.sample_rate
        self._resampler = None if rate == wanted else Resampler(rate, wanted)
        self._least = self._track.step * rate // wanted
        self._waiting: list[np.ndarray] = []
        self._count, self._ended, self._drained = 0, False, False
        self._closed = False
        self._final: Transcript | None = None

    def feed(self, samples: np.ndarray, last: bool = False) -> None:
        """Queue one channel's samples: floats, or integers as in PCM. `advance` does the work."""
        if self._ended:
            raise S2SError("the stream has ended; open another")
        chunk = as_floats(check_type(np.asarray(samples), "the stream"))
        if chunk.ndim != 1 or not np.abs(chunk).max(initial=0) <= LOUDEST:
            raise S2SError("a stream takes one channel of finite samples to 2**32, as a flat array")
        self._waiting.append(chunk)
        self._count, self._ended = self._count + len(chunk), last

    def partial(self) -> Transcript:
        """The leading text so far, which later audio may change."""
        return self._final or self._recognizer.described(self._search.best(), self._track)

    def finish(self) -> Transcript:
        """End the stream, and give what decoding all of its samples as a file would."""
        if not self._final:
            if self._closed:
                raise S2SError("the stream was closed, so it has no result; open another")
            self._ended = True
            self._listener.advance([self])
            with torch.no_grad(), ops.using(self._listener.operations):
                self._final = self._recognizer.transcript(self._track)
        return self._final

    def close(self) -> None:
        """End the stream with no result, and with no more work."""
        self._waiting, self._ended, self._drained, self._closed = [], True, True, True
        self.cursor.close()

    def take_pieces(self) -> list[Piece]:
        """For the listener. Samples wait until there are enough for an encoded frame."""
        if self._drained or (self._count < self._least and not self._ended):
            return []
        samples = torch.from_numpy(np.concatenate([np.empty(0, np.float32), *self._waiting]))
        self._waiting, self._count, self._drained = [], 0, self._ended
        if self._resampler:
            samples = self._resampler.feed(samples, self._ended)
        return self._track.cut(samples, self._ended) if self._track.heard or len(samples) else []
