"""Small audio files, as programs really write them."""

import io
from pathlib import Path

import numpy as np
import soundfile

RATE = 16_000


def tone(seconds=0.25, pitch=440.0, rate=RATE):
    """On the grid of 16-bit samples, so that lossless formats give it back exactly."""
    wave = 0.4 * np.sin(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)
    return (np.round(wave * 32768) / 32768).astype(np.float32)


def encoded(samples, format="WAV", subtype=None, rate=RATE):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format)
    return file.getvalue()


def muxed(samples, format, codec, rate=RATE, video=False, **options):
    """Through FFmpeg. It needs a real file to move an m4a's index to the front."""
    import av

    with av.open("muxed", "w", format=format, container_options=options) as container:
        sound = container.add_stream(codec, rate=rate, layout="mono")
        if video:
            pictures = container.add_stream("mpeg4", rate=5, width=16, height=16)
            for frame in [av.VideoFrame(16, 16, "yuv420p"), None]:
                container.mux(pictures.encode(frame))
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux(sound.encode(frame) + sound.encode(None))
    return Path("muxed").read_bytes()


def put(path, content):
    """Write text, bytes or samples, and any folders on the way."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = encoded(content, "FLAC" if path.suffix == ".flac" else "WAV")
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
