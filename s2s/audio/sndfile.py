"""WAV, FLAC, Ogg, SPHERE and their kin, through libsndfile, and the checks that it leaves out."""

import io
import os
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import soundfile

from s2s.audio.decoding import BLOCK_FRAMES, Unreadable, cut_short

# No other file is shown to libsndfile. It would try it as MP3, with a decoder that prints its
# complaints, and that stops at a guessed length.
_SIGNATURES = (b"RIFF", b"RIFX", b"RF64", b"riff", b"fLaC", b"OggS", b"NIST", b"FORM", b".snd")
_MPEG_IN_WAV = (0x50, 0x55)
_UNKNOWN_LENGTH = 1 << 62
_MOST_CHUNKS = 1000
_OGG_PAGE_BYTES = 27 + 255 + 255 * 255


class _Forward(soundfile.SoundFile):
    def seekable(self) -> bool:
        """soundfile would seek after each read, which fails in a FLAC of unknown length."""
        return False


class Sndfile:
    has_video = False

    def __init__(self, file: BinaryIO, whole: bool = True) -> None:
        """`whole` is False if the file is known to be cut short."""
        file.seek(0)
        self._file = _Forward(file if isinstance(file, io.BytesIO) else os.dup(file.fileno()))
        self.rate, self.channels, self._whole = self._file.samplerate, self._file.channels, whole

    def frames(self) -> Iterator[np.ndarray]:
        count, declared = 0, self._file.frames
        try:
            while len(block := self._file.read(BLOCK_FRAMES, "float32", always_2d=True)):
                count += len(block)
                yield block
        except soundfile.LibsndfileError as error:
            cause = error.error_string.removeprefix("Error : ").rstrip(".")
            raise Unreadable(f"cut short or damaged ({cause})") from None
        if not self._whole:
            raise Unreadable(f"cut short after {count / self.rate:.2f} s")
        if self._file.format in ("FLAC", "OGG") and count < declared < _UNKNOWN_LENGTH:
            raise cut_short(count, declared, self.rate)

    def close(self) -> None:
        self._file.close()


def open_sndfile(file: BinaryIO, head: bytes, size: int) -> Sndfile | None:
    """None leaves the file to FFmpeg. `head` is its start."""
    if head.startswith(b"ajkg") or (head.startswith(b"NIST") and b"embedded-shorten" in head):
        raise Unreadable("compressed with shorten; convert it first, as `sph2pipe -f wav` does")
    if not head.startswith(_SIGNATURES) or (is_wav(head) and not _is_plain_wav(file, size)):
        return None
    whole = True
    if head.startswith(b"OggS"):
        serial, whole = _last_page(file, size)
        if whole and serial != head[14:18]:  # libsndfile would read only the first stream.
            return None
    try:
        return Sndfile(file, whole)
    except soundfile.LibsndfileError:
        if head.startswith(b"NIST") or not whole:
            raise Unreadable("its header is cut short or damaged") from None
        return None


def is_wav(head: bytes) -> bool:
    return head[:4] == b"RIFF" and head[8:12] == b"WAVE"


def wav_runs_on(file: BinaryIO, size: int) -> bool:
    """Whether there are more samples than the header says, as when it was written first."""
    for name, start, length in _chunks(file):
        if name == b"data":
            file.seek(start + length)
            after = file.read(9)
            # A chunk or a tag may follow, after the padding of an odd length or without it.
            return len(after) > 8 and not any(
                _is_chunk(after[pad : pad + 8], size - start - length) for pad in {0, length % 2}
            )
    return False


def _is_plain_wav(file: BinaryIO, size: int) -> bool:
    for name, start, _ in _chunks(file):
        if name == b"fmt ":
            file.seek(start)
            if int.from_bytes(file.read(2), "little") in _MPEG_IN_WAV:
                return False
            break
    return not wav_runs_on(file, size)


def _chunks(file: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    """The name, start and length of each."""
    start = 12
    for _ in range(_MOST_CHUNKS):
        file.seek(start)
        if len(header := file.read(8)) < 8:
            return
        name, length = struct.unpack("<4sI", header)
        yield name, start + 8, length
        start += 8 + length + length % 2


def _is_chunk(header: bytes, room: int) -> bool:
    fits = re.match(rb"[\w ]{4}", header) and int.from_bytes(header[4:], "little") <= room
    return bool(fits) or header.startswith((b"ID3", b"TAG", b"APETAGEX", b"LIST"))


def _last_page(file: BinaryIO, size: int) -> tuple[bytes, bool]:
    """The serial number of an Ogg file's last page, and whether all of that page is there."""
    file.seek(max(size - 2 * _OGG_PAGE_BYTES, 0))
    tail = file.read()
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27:
        return b"", False
    length = 27 + page[26] + sum(page[27 : 27 + page[26]])
    ends_stream = page[5] & 4
    return page[14:18], len(page) == length or (len(page) > length and bool(ends_stream))
