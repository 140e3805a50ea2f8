"""The bytes that a piece stands for, in each way of writing pieces."""

import re

from s2s.text.pieces import SPACE

BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_LEVEL = {chr(byte): bytes([byte]) for byte in _PRINTABLE} | {
    chr(0x100 + n): bytes([byte]) for n, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}


def sentencepiece_spelling(piece: str) -> bytes:
    byte = BYTE_PIECE.fullmatch(piece)
    return bytes.fromhex(byte[1]) if byte else piece.replace(SPACE, " ").encode()


def byte_level_spelling(piece: str) -> bytes:
    """GPT-2 writes each byte as a printable character. An added token is written as it is."""
    try:
        return b"".join([_BYTE_LEVEL[character] for character in piece])
    except KeyError:
        return piece.encode()
