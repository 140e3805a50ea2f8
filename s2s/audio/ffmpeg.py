"""MP3, m4a, webm and the sound of videos, through the FFmpeg that comes with PyAV."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

import av
import numpy as np

from s2s.audio.decoding import BLOCK_FRAMES, Unreadable, cut_short

# Only containers that hold their own content: a playlist would have FFmpeg open what it names.
_CONTAINERS = "aac,ac3,aiff,amr,asf,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,ogg,wav,wv"
_OPTIONS = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
_MOST_PADDING = 4096
"""Samples that an encoder may add to fill its last frames."""
_SLACK_SECONDS = 0.25
# Tags and joins between MP3 files look like damaged frames, and cost no audio.
_BAD_PACKETS, _BAD_SHARE = 2, 0.002


class FFmpeg:
    """The file's main audio stream."""

    def __init__(self, file: BinaryIO, ignore_length: bool = False) -> None:
        file.seek(0)
        options = _OPTIONS | ({"ignore_length": "1"} if ignore_length else {})
        try:
            self._container: Any = av.open(_Nameless(file), "r", container_options=options)
        except (av.FFmpegError, OSError):
            raise Unreadable("not audio in a format that s2s reads, or damaged") from None
        try:
            self._start()
        except Unreadable:
            self.close()
            raise

    def _start(self) -> None:
        streams = self._container.streams
        if not streams.audio:
            raise Unreadable("holds no audio stream")
        self._stream = streams.best("audio") or streams.audio[0]
        if self._stream.codec_context is None:
            raise Unreadable("its audio is in a codec that s2s does not read")
        cover = av.stream.Disposition.attached_pic
        self.has_video = any(not video.disposition & cover for video in streams.video)
        self._decoded = self._decode()
        if (first := next(self._decoded, None)) is None:
            raise Unreadable("holds no audio")
        self._first = first  # A header may understate the rate and the channels, as HE-AAC's does.
        self.rate, self.channels = first.sample_rate, first.layout.nb_channels

    def frames(self) -> Iterator[np.ndarray]:
        held: list[np.ndarray] = []
        count = given = 0
        for frame in self._converted():
            values = np.frombuffer(frame.planes[0], np.float32, frame.samples * self.channels)
            held.append(values.reshape(-1, self.channels))
            count += frame.samples
            if count - given >= BLOCK_FRAMES + _MOST_PADDING:
                block, rest = np.split(np.concatenate(held), [BLOCK_FRAMES])
                held, given = [rest], given + BLOCK_FRAMES
                yield block
        declared = round(self._declared_seconds() * self.rate)
        if "mov" in self._container.format.name and 0 < count - declared < _MOST_PADDING:
            count = declared or count
        yield np.concatenate(held)[: count - given]
        if count < declared - _SLACK_SECONDS * self.rate:
            raise cut_short(count, declared, self.rate)

    def close(self) -> None:
        self._container.close()

    def _decode(self) -> Iterator[Any]:
        bad, seconds = 0, 0.0
        try:
            for number, packet in enumerate(self._container.demux(self._stream)):
                try:
                    frames = packet.decode()
                except av.InvalidDataError:
                    bad, frames = bad + 1, []
                    if self._container.format.name != "mp3":
                        raise
                    if bad > _BAD_PACKETS + _BAD_SHARE * number:
                        raise
                seconds += sum(frame.samples / frame.sample_rate for frame in frames)
                yield from frames
        except av.FFmpegError:
            raise Unreadable(f"cut short or damaged after {seconds:.2f} s") from None

    def _converted(self) -> Iterator[Any]:
        """Interleaved floats in the first frame's rate and channels, which a stream may change."""
        first, form, resampler = self._first, None, av.AudioResampler()
        try:
            for frame in chain([first], self._decoded):
                if form != (found := (frame.format.name, frame.layout.name, frame.sample_rate)):
                    yield from resampler.resample(None) if form else ()
                    form, resampler = found, av.AudioResampler("flt", first.layout, self.rate)
                frame.pts = None
                yield from resampler.resample(frame)
            yield from resampler.resample(None)
        except av.FFmpegError as error:
            raise Unreadable(f"its samples cannot be converted ({error.strerror})") from None

    def _declared_seconds(self) -> float:
        """0 unless the container states them. FFmpeg guesses the rest from the bit rate."""
        container, stream = self._container, self._stream
        name = container.format.name
        # An MP3 has a start time if it has the encoder's header, which counts the frames.
        if "mov" in name or name == "flac" or (name == "mp3" and stream.start_time):
            return float((stream.duration or 0) * stream.time_base)
        if "matroska" in name and len(container.streams) == 1 and container.duration:
            return (container.duration - (container.start_time or 0)) / av.time_base
        return 0.0


class _Nameless:
    """So that the content alone decides the format."""

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.tell, self._file = file.read, file.tell, file

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError, OverflowError):  # PyAV would print it.
            return -1
