"""Matrices as pictures and samples as players, held in the page itself."""

import base64
import struct
import zlib

import numpy as np

from s2s.report.page import Html, element

STYLE = """
.heard { display: grid; grid-template-columns: repeat(auto-fit, minmax(19rem, 1fr)); gap: 1rem; }
.heard img { display: block; width: 100%; height: 10rem; image-rendering: pixelated; }
.heard audio { display: block; width: 100%; margin-top: .5rem; }
"""

# From dark to light, so that it reads the same without colour.
_SHADES = np.array([(8, 8, 40), (70, 30, 120), (180, 55, 110), (245, 140, 70), (255, 250, 200)])


def picture(matrix: np.ndarray, low: float, high: float, label: str) -> Html:
    """[time, rows], with time running right and the first row at the bottom."""
    levels = np.nan_to_num((matrix.T[::-1] - low) / max(high - low, 1e-9)).clip(0, 1)
    source = _address("image/png", _png((255 * levels).round().astype(np.uint8)))
    return element("img", src=source, alt=label)


def player(wav: bytes) -> Html:
    return element("audio", src=_address("audio/wav", wav), controls=True)


def _address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _png(pixels: np.ndarray) -> bytes:
    """With a palette. Each row begins with the number of its filter, 0."""
    stops = np.linspace(0, 255, len(_SHADES))
    palette = np.column_stack([np.interp(np.arange(256), stops, part) for part in _SHADES.T])
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 3, 0, 0, 0),
        b"PLTE": palette.astype(np.uint8).tobytes(),
        b"IDAT": zlib.compress(np.pad(pixels, ((0, 0), (1, 0))).tobytes()),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in chunks.items()
    )
