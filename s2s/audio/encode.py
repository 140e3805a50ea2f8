"""Samples in the formats that players and programs ask for, through FFmpeg."""

import io
from typing import Any, NamedTuple

import numpy as np


class Format(NamedTuple):
    media_type: str
    container: str
    codec: str
    rate: int | None = None
    """That of the file, if the codec does not take every rate, or if readers assume one."""


FORMATS = {
    "wav": Format("audio/wav", "wav", "pcm_s16le"),
    "flac": Format("audio/flac", "flac", "flac"),
    "mp3": Format("audio/mpeg", "mp3", "libmp3lame", 24_000),
    "aac": Format("audio/aac", "adts", "aac", 24_000),
    "opus": Format("audio/ogg", "ogg", "libopus", 24_000),
    "pcm": Format("audio/pcm", "s16le", "pcm_s16le", 24_000),
}


def encoded(samples: np.ndarray, rate: int, name: str) -> bytes:
    """One channel of float32."""
    if name == "wav":
        from s2s.audio.write import wav_bytes

        return wav_bytes(samples, rate)
    import av  # It is slow to import.

    file, format = io.BytesIO(), FORMATS[name]
    with av.open(file, "w", format.container) as container:
        stream: Any = container.add_stream(format.codec, format.rate or rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()
