"""Samples as 16-bit WAV, in files that are whole or absent. This imports no torch."""

import io
import os
import secrets
import shutil
import struct
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from s2s.errors import S2SError

MAX_BYTES = (1 << 32) - 1024
"""WAV counts its bytes in 32 bits."""

_MAKER = b"LIST\x10\0\0\0INFOISFT\x04\0\0\0s2s\0"
_HEADER = struct.Struct(f"<4sI8sIHHIIHH{len(_MAKER)}s4sI")

Clip = tuple[np.ndarray, int]
"""Samples from -1 to 1, and their rate."""


def wav_bytes(samples: np.ndarray, rate: int) -> bytes:
    _write(file := io.BytesIO(), [(samples, rate)])
    return file.getvalue()


def holds_samples(wav: bytes) -> bool:
    """Of one that `wav_bytes` made."""
    return len(wav) > _HEADER.size


def send_wav(stream: BinaryIO, clips: Iterable[Clip]) -> None:
    """Nothing is sent until the last clip has come, since the header holds the length."""
    with tempfile.TemporaryFile() as whole:
        _write(whole, clips)
        whole.seek(0)
        shutil.copyfileobj(whole, stream)
    stream.flush()


def save_wav(path: str | os.PathLike[str], clips: Iterable[Clip]) -> None:
    """One clip or more, end to end. It replaces no file but one that s2s wrote."""
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device.
        with Path(path).open("wb") as stream:
            send_wav(stream, clips)
        return
    check_replaceable(path)
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".s2s-{secrets.token_hex(8)}.part")
    try:
        with partial.open("xb") as file:
            _write(file, clips)
        check_replaceable(path)
        partial.replace(target)
    except OSError as error:
        if error.filename not in (None, str(partial)):  # It is about an input.
            raise
        raise S2SError(f"{path}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)


def check_replaceable(path: str | os.PathLike[str]) -> None:
    if Path(path).is_file() and Path(path).stat().st_size and not is_own_wav(Path(path)):
        raise S2SError(f"{path}: exists, and s2s did not write it; remove it or name another")


def is_own_wav(path: Path) -> bool:
    with path.open("rb") as file:
        return _MAKER in file.read(_HEADER.size)


def _write(file: BinaryIO, clips: Iterable[Clip]) -> None:
    """`wave` cannot name the maker, and libsndfile then misstates the size of an empty file."""
    file.seek(_HEADER.size)
    size = 0
    for clip in clips:
        samples, rate = clip
        if (size := size + 2 * len(samples)) > MAX_BYTES:
            raise S2SError("the speech is too long for one WAV; name a folder with --wav")
        file.write((samples * 32768).round().clip(-32768, 32767).astype("<i2").tobytes())
    file.seek(0)
    whole, format = _HEADER.size - 8 + size, (16, 1, 1, rate, 2 * rate, 2, 16)
    file.write(_HEADER.pack(b"RIFF", whole, b"WAVEfmt ", *format, _MAKER, b"data", size))
