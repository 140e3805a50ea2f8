"""Checking an OpenFst file, as the libraries that read and search it crash on a wrong one."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from s2s.errors import S2SError
from s2s.search.ctc.kaldi import FST_MAGIC

_SYMBOL_TABLES, _ALIGNED = (1, 2), 4  # Flags.


@dataclass(frozen=True)
class Fst:
    type: str
    inputs: np.ndarray
    outputs: np.ndarray
    """The distinct labels on each side."""


def inspect_fst(path: Path) -> Fst:
    if not path.is_file():
        raise S2SError(f"{path}: no such file; give a decoding graph such as TLG.fst")
    with path.open("rb") as file:
        if file.read(4) != FST_MAGIC:
            raise S2SError(
                f"{path}: not a binary OpenFst file; unpack it, or compile its text with fstcompile"
            )
    try:
        return _Reader(path).read()
    except (struct.error, ValueError, IndexError, TypeError):
        raise S2SError(f"{path}: damaged or cut short; copy or make the graph again") from None


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path, self.at = path, len(FST_MAGIC)
        self.bytes = np.memmap(path, mode="r").data

    def read(self) -> Fst:
        type, arc_type = self._string(), self._string()
        if type not in ("vector", "const") or arc_type != "standard":
            raise S2SError(
                f"{self.path}: a {type[:20]!r} FST with {arc_type[:20]!r} arcs; make it a vector "
                "or const FST with standard arcs, as with fstconvert or fstmap"
            )
        version, flags, _, start, states, arc_count = self._take("<iiQqqq")
        for table in _SYMBOL_TABLES:
            if flags & table:
                self._skip_symbols()
        if not states or start < 0:
            raise S2SError(f"{self.path}: the graph is empty; make it again")
        if type == "vector":
            finals, arcs = self._vector(states)
        else:
            finals, arcs = self._const(states, arc_count, version == 1 or bool(flags & _ALIGNED))
        # An arc is its input, its output, its weight and its next state.
        weights = np.concatenate([finals, arcs[:, 2]]).view("<f4")
        if start >= len(finals) or arcs[:, 3].min() < 0 or arcs[:, 3].max() >= len(finals):
            raise ValueError("a state is missing")
        if not weights.min() > -np.inf:
            raise ValueError("a weight is no cost")
        return Fst(type, np.unique(arcs[:, 0]), np.unique(arcs[:, 1]))

    def _vector(self, states: int) -> tuple[np.ndarray, np.ndarray]:
        """Each state is its final weight, a 64-bit count, and its arcs. `states` may be -1."""
        numbers, at, heads = self.bytes[self.at :].cast("i"), 0, []
        while at < len(numbers):
            if numbers[at + 1] < 0 or numbers[at + 2]:
                raise ValueError("not a count")
            heads.append(at)
            at += 3 + 4 * numbers[at + 1]
        if at > len(numbers) or states not in (-1, len(heads)):
            raise ValueError("cut short")
        array, places = np.asarray(numbers), np.array(heads)
        return array[places], np.delete(array, places[:, None] + np.arange(3)).reshape(-1, 4)

    def _const(self, states: int, arcs: int, aligned: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each state is its final weight, its first arc, and three counts. All arcs follow."""
        tables = []
        for rows, columns in ((states, 5), (arcs, 4)):
            self.at += -self.at % 16 * aligned
            if not 0 <= rows <= len(self.bytes):
                raise ValueError("not a count")
            table = np.frombuffer(self.bytes, "<i4", rows * columns, self.at)
            tables.append(table.reshape(rows, columns))
            self.at += table.nbytes
        spans = tables[0][:, 1:3]
        if spans.min() < 0 or spans.sum(1).max() > arcs:
            raise ValueError("an arc is missing")
        return tables[0][:, 0], tables[1]

    def _skip_symbols(self) -> None:
        self._take("<i")
        self._string()
        for _ in range(self._take("<qq")[1]):
            self._string()
            self._take("<q")

    def _take(self, layout: str) -> tuple:
        values = struct.unpack_from(layout, self.bytes, self.at)
        self.at += struct.calcsize(layout)
        return values

    def _string(self) -> str:
        return self._take(f"{self._take('<I')[0]}s")[0].decode(errors="replace")
