"""An ARPA file's lines: headings one at a time, and entries in blocks that are cut into fields."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from s2s.errors import S2SError
from s2s.search.ngram.jit import Array, kernel

BLOCK_BYTES = 1 << 21
MAX_LINE_BYTES = 1 << 20
MAX_PREAMBLE_LINES = 100_000

_TAB, _LF, _CR, _SPACE, _BACKSLASH = b"\t\n\r \\"


@dataclass(frozen=True)
class Lines:
    """Lines that are not blank."""

    name: str
    spans: pa.Array
    """The bytes of each field, and then of the space after it."""
    firsts: np.ndarray
    """The place of each line's first field, counting fields only."""
    sizes: np.ndarray
    """How many fields each line has."""
    numbers: np.ndarray
    """In the file, from 1."""

    def __getitem__(self, chosen: np.ndarray | slice) -> "Lines":
        columns = {name: getattr(self, name)[chosen] for name in ("firsts", "sizes", "numbers")}
        return replace(self, **columns)

    def fields(self, places: np.ndarray | int) -> pa.Array:
        """Those at `places` in the first line, then in the second, and so on."""
        return self.spans.take((2 * (self.firsts[:, None] + places)).ravel())

    def cast(self, place: int, type: pa.DataType, complaint: str) -> pa.Array:
        """Each line's field at `place`. The first that is not of that type is named."""
        fields = self.fields(place)
        try:
            return fields.cast(type)
        except pa.ArrowInvalid:
            if (half := len(fields) // 2) == 0:
                text = fields[0].as_py().decode(errors="replace")
                raise self.error(0, f"{text[:40]!r} {complaint}") from None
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
        self._fill(BLOCK_BYTES)
        self._block = self._block.removeprefix(codecs.BOM_UTF8)

    def error(self, message: str) -> S2SError:
        return S2SError(f"{self.name}:{self._line}: {message}")

    def peek(self) -> str | None:
        """The next line, stripped, or None at the end."""
        while self._fill(BLOCK_BYTES):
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
            if "\0" in line:
                break
        return False

    def entries(self, at_least: int = 0) -> Iterator[Lines]:
        """The lines up to the next heading, in blocks of about `at_least` bytes or more."""
        while self._fill(min(max(BLOCK_BYTES, at_least), 1 << 28)):
            text = np.frombuffer(self._block, np.uint8, offset=self._at)
            edges = np.empty(len(text) + 2, np.int32)
            ends = np.empty(self._block.count(_LF, self._at) + 1, np.int32)
            read, lines = _cut(text, edges, ends)
            sizes = np.diff(ends[: lines + 1])
            buffers = [None, pa.py_buffer(edges), pa.py_buffer(text)]
            spans = pa.Array.from_buffers(pa.binary(), max(2 * ends[lines] - 1, 0), buffers)
            found = Lines(self.name, spans, ends[:lines], sizes, self._line + np.arange(lines))
            self._at, self._line = self._at + read, self._line + lines
            if sizes.any():
                yield found[sizes > 0]
            if read < len(text):
                return

    def _fill(self, size: int) -> bool:
        """Whether anything is left, reading on if the block is used up."""
        if self._at == len(self._block):
            block, rest = self._file.read(size), self._file.readline(MAX_LINE_BYTES)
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
