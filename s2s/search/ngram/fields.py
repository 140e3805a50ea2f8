"""An ARPA file's lines: headings one at a time, and entries in blocks that are cut into fields."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from s2s.errors import S2SError
from s2s.search.ngram.grams import ODD
from s2s.search.ngram.jit import Array, kernel

BLOCK_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 20
MAX_PREAMBLE_LINES = 100_000

_TAB, _LF, _CR, _SPACE, _BACKSLASH = b"\t\n\r \\"


@dataclass(frozen=True)
class Lines:
    """Lines that are not blank."""

    name: str
    text: np.ndarray
    edges: np.ndarray
    """Where each field starts in the text, and where it stops."""
    firsts: np.ndarray
    """The place of each line's first field, counting fields only."""
    sizes: np.ndarray
    """How many fields each line has."""
    numbers: np.ndarray
    """In the file, from 1."""

    def __getitem__(self, chosen: np.ndarray | slice) -> "Lines":
        columns = {name: getattr(self, name)[chosen] for name in ("firsts", "sizes", "numbers")}
        return replace(self, **columns)

    def fingerprints(self, count: int) -> np.ndarray:
        """[2, lines * count] int32: a 63-bit hash of each field after a line's first.

        KenLM too tells words apart by their hashes alone.
        """
        halves = np.empty((2, len(self.firsts) * count), np.int32)
        _fingerprint(self.text, self.edges, self.firsts, count, halves)
        return halves

    def quote(self, line: int, place: int) -> str:
        start, stop = self.edges[2 * (self.firsts[line] + place) :][:2]
        return repr(self.text[start:stop].tobytes().decode(errors="replace")[:40])

    def cast(self, place: int, type: pa.DataType, complaint: str) -> pa.Array:
        """Each line's field at `place`. The first that is not of that type is named."""
        buffers = [None, pa.py_buffer(self.edges), pa.py_buffer(self.text)]
        spans = pa.Array.from_buffers(pa.binary(), len(self.edges) - 1, buffers)
        fields = spans.take(2 * (self.firsts + place))
        try:
            return fields.cast(type)
        except pa.ArrowInvalid:
            if (half := len(fields) // 2) == 0:
                raise self.error(0, f"{self.quote(0, place)} {complaint}") from None
        self[:half].cast(place, type, complaint)
        return self[half:].cast(place, type, complaint)

    def error(self, line: int, message: str) -> S2SError:
        return S2SError(f"{self.name}:{self.numbers[line]}: {message}")


class Scanner:
    """Blank lines are skipped everywhere. Spaces, tabs and CR divide fields, as for KenLM."""

    def __init__(self, file: io.BufferedIOBase, name: str) -> None:
        self.name, self._file = name, file
        self._block, self._at = b"", 0  # Whole lines, and how far they have been read.
        self._line = 1
        self._fill()
        self._block = self._block.removeprefix(codecs.BOM_UTF8)

    def error(self, message: str) -> S2SError:
        return S2SError(f"{self.name}:{self._line}: {message}")

    def peek(self) -> str | None:
        """The next line, stripped, or None at the end."""
        while self._fill():
            if line := self._block[self._at : self._block.index(_LF, self._at)].strip():
                return line.decode(errors="replace")
            self.skip()
        return None

    def skip(self) -> None:
        self._at, self._line = self._block.index(_LF, self._at) + 1, self._line + 1

    def skip_to(self, wanted: str) -> bool:
        """Go past a line near the top, if it is there."""
        while self._line < MAX_PREAMBLE_LINES and (line := self.peek()) is not None:
            self.skip()
            if line == wanted:
                return True
        return False

    def entries(self) -> Iterator[Lines]:
        """The lines up to the next heading, in blocks."""
        while self._fill():
            text = np.frombuffer(self._block, np.uint8, offset=self._at)
            edges = np.empty(len(text) + 2, np.int32)
            ends = np.empty(len(text) + 1, np.int32)
            read, lines = _cut(text, edges, ends)
            sizes = np.diff(ends[: lines + 1])
            numbers = self._line + np.arange(lines)
            found = Lines(self.name, text, edges[: 2 * ends[lines]], ends[:lines], sizes, numbers)
            self._at, self._line = self._at + read, self._line + lines
            if sizes.any():
                yield found[sizes > 0]
            if read < len(text):
                return

    def _fill(self) -> bool:
        """Whether anything is left, reading on if the block is used up."""
        if self._at == len(self._block):
            block, rest = self._file.read(BLOCK_BYTES), self._file.readline(MAX_LINE_BYTES)
            if len(rest) == MAX_LINE_BYTES:
                self._line += block.count(_LF)
                raise self.error("the line is over 1 MB long; lines must end with LF or CRLF")
            self._block, self._at = block + rest, 0
            if self._block and self._block[-1] != _LF:
                self._block += b"\n"
        return self._at < len(self._block)


@kernel
def _cut(text: Array, edges: Array, ends: Array) -> tuple[int, int]:
    """Note where each field starts and stops, and how many have come by the end of each line.

    It stops at a line that begins with a backslash, and returns the bytes and lines before that.
    """
    count = lines = start = ends[0] = 0
    inside = False
    for at in range(len(text)):
        byte = text[at]
        if byte == _BACKSLASH and count == 2 * ends[lines]:
            break
        letter = (byte != _SPACE) & (byte != _TAB) & (byte != _LF) & (byte != _CR)
        edges[np.uint64(count)] = at
        count += letter != inside
        inside = letter
        if byte == _LF:
            lines, start = lines + 1, at + 1
            ends[lines] = count >> 1
    return start, lines


@kernel
def _fingerprint(text: Array, edges: Array, firsts: Array, count: int, halves: Array) -> None:
    for line in range(len(firsts)):
        for place in range(count):
            field, mixed = firsts[line] + 1 + place, ODD
            for at in range(edges[2 * field], edges[2 * field + 1]):
                mixed = (mixed ^ np.uint64(text[np.uint64(at)])) * ODD
                mixed ^= mixed >> np.uint64(29)
            halves[0, line * count + place] = mixed >> np.uint64(33)
            halves[1, line * count + place] = mixed
