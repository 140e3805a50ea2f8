"""A recording, decoded once, into the clips that rows want of it."""

import io
import math
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile

from s2s.audio.read import AudioFile, Mixer, Unreadable
from s2s.corpora.speech.listing import BAD_TIMES, Cut

UNREADABLE, TOO_SHORT, TOO_LONG = "unreadable", "too short", "too long"
SHORTEST_SECONDS = 0.1
MAX_CLIP_BYTES = 1 << 30
OVERSHOOT_SECONDS = 0.5
"""How far past its recording a segment may end. Kaldi allows the same."""

_ROUNDING_SECONDS = 0.01
_FULL_SCALE = 1 << 23
_LOUDEST = 4
"""Lossy codecs overshoot full scale a little, and those peaks are clipped."""
_TOO_LARGE = f"{TOO_LONG}: over {MAX_CLIP_BYTES >> 30} GB; cut it into segments"


class Clip(NamedTuple):
    content: bytes
    seconds: float
    rate: int


def clips_of(source: bytes | BinaryIO, cuts: Sequence[Cut]) -> Iterator[tuple[Cut, Clip | str]]:
    """For each cut, its clips or why there is none. It raises if nothing can be read."""
    with closing(AudioFile(source)) as file:
        first, rate = cuts[0], file.rate
        whole = len(cuts) == 1 and not (first.start or first.window or file.has_video)
        whole = whole and file.channels == 1 and not _channel(first, 1)
        if not (whole or any(cut.window for cut in cuts)):
            yield from _encode(file, [(cut, cut) for cut in cuts])
            return
        seconds = sum(map(len, file.frames())) / rate
    if whole and -_ROUNDING_SECONDS <= (first.end or seconds) - seconds <= OVERSHOOT_SECONDS:
        yield first, _original(source, seconds, rate)
        return
    with closing(AudioFile(source)) as file:
        yield from _encode(file, [(cut, span) for cut in cuts for span in _spans(cut, seconds)])


def _channel(cut: Cut, channels: int) -> int | None:
    return None if cut.unless_mono and channels == 1 else cut.channel


def _spans(cut: Cut, seconds: float) -> list[Cut]:
    if not (count := int(seconds / cut.window) if cut.window else 0):
        return [cut]
    return [cut._replace(start=n * cut.window, end=(n + 1) * cut.window) for n in range(count)]


def _original(source: bytes | BinaryIO, seconds: float, rate: int) -> Clip | str:
    if not isinstance(source, bytes):
        if source.seek(0, os.SEEK_END) > MAX_CLIP_BYTES:
            return _TOO_LARGE
        source.seek(0)
        source = source.read()
    return _checked(Clip(source, seconds, rate))


def _checked(clip: Clip) -> Clip | str:
    return (
        clip if clip.seconds >= SHORTEST_SECONDS else f"{TOO_SHORT}: {clip.seconds * 1000:.0f} ms"
    )


class _Encoder:
    """24-bit FLAC, which spends nothing on the bits that 16-bit samples leave empty."""

    def __init__(self, span: Cut, rate: int) -> None:
        self.start = round(span.start * rate)
        self.end = math.inf if span.end is None else round(span.end * rate)
        self._rate, self._count, self._fault, self._bytes = rate, 0, "", io.BytesIO()
        format = "WAV" if rate > 65_535 and rate % 10 else "FLAC"  # FLAC has no such rates.
        self._file = soundfile.SoundFile(self._bytes, "w", rate, 1, "PCM_24", format=format)

    def feed(self, block: np.ndarray, position: int) -> None:
        part = block[max(self.start - position, 0) : int(min(self.end - position, len(block)))]
        if self._bytes.tell() > MAX_CLIP_BYTES:
            self._fault = _TOO_LARGE
        elif np.abs(part).max(initial=0) > _LOUDEST:
            self._fault = f"{UNREADABLE}: its samples are far beyond full scale"
        else:
            steps = np.rint(part * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1)
            self._file.write(steps.astype(np.int32) << 8)
            self._count += len(part)

    def finish(self, fault: str = "") -> Clip | str:
        self._file.close()
        clip = Clip(self._bytes.getvalue(), self._count / self._rate, self._rate)
        return fault or self._fault or _checked(clip)


def _encode(file: AudioFile, spans: list[tuple[Cut, Cut]]) -> Iterator[tuple[Cut, Clip | str]]:
    """Only the segments that are under way are in memory."""
    mixers: dict[int | None, Mixer] = {}
    waiting: deque[tuple[Cut, Cut, int | None]] = deque()
    for cut, span in sorted(spans, key=lambda pair: pair[1].start):
        try:
            channel = _channel(span, file.channels)
            mixers.setdefault(channel, Mixer(file.channels, channel))
            waiting.append((cut, span, channel))
        except Unreadable as error:
            yield cut, f"bad channel: {error}"
    active: dict[_Encoder, tuple[Cut, int | None]] = {}
    position, fault = 0, ""
    try:
        for block in file.frames():
            after = position + len(block)
            while waiting and round(waiting[0][1].start * file.rate) < after:
                cut, span, channel = waiting.popleft()
                active[_Encoder(span, file.rate)] = cut, channel
            mixed = {channel: mixer(block) for channel, mixer in mixers.items()}
            for encoder, (cut, channel) in list(active.items()):
                encoder.feed(mixed[channel], position)
                if encoder.end <= after:
                    del active[encoder]
                    yield cut, encoder.finish()
            position = after
            if not (active or waiting):
                return
    except Unreadable as error:
        fault = f"{UNREADABLE}: {error}"
    outside = f"{BAD_TIMES}: it ends after its recording of {position / file.rate:.2f} s"
    for encoder, (cut, _) in active.items():
        beyond = position + OVERSHOOT_SECONDS * file.rate < encoder.end < math.inf
        yield cut, encoder.finish(fault or outside * beyond)
    yield from ((cut, fault or outside) for cut, *_ in waiting)
