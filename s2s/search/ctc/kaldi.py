"""Lattices as Kaldi's binary CompactLattice, and its table of words."""

import math
import struct
import threading
from collections.abc import Iterable
from typing import Self

import numpy as np

from s2s.errors import S2SError
from s2s.search.ctc.lattice import Arc, Lattice
from s2s.store.artifact import PathLike
from s2s.store.lines import display_name, read_lines
from s2s.text.word_list import split_words

EPSILON = "<eps>"
FST_MAGIC = struct.pack("<i", 2125659606)

_NAMES = b"".join(struct.pack("<i", len(name)) + name for name in (b"vector", b"compactlattice44"))
_VERSION, _EXPANDED_AND_MUTABLE = 2, 3
_NOT_FINAL = struct.pack("<ffi", math.inf, math.inf, 0)


class WordSymbols:
    """Kaldi's words.txt. Start with `search.words`; other words get ids as lattices bring them."""

    def __init__(self, words: Iterable[str] = ()) -> None:
        self.ids = {EPSILON: 0}
        self._last, self._lock = 0, threading.Lock()
        for word in words:
            self.id(word)

    @classmethod
    def read(cls, path: PathLike) -> Self:
        symbols = cls()
        symbols.ids, taken = {}, set()
        for number, line in enumerate(read_lines(path), 1):
            if not (fields := split_words(line)):
                continue
            place = f"{display_name(path)}:{number}"
            if len(fields) != 2 or not fields[1].isdigit() or len(fields[1]) > 9:
                raise S2SError(f"{place}: expected a word and its id, as in Kaldi's words.txt")
            word, id_ = fields[0].decode(), int(fields[1])
            if symbols.ids.get(word) != id_ and (word in symbols.ids or id_ in taken):
                raise S2SError(
                    f"{place}: {word!r} or its id comes twice; use the graph's words.txt"
                )
            symbols.ids[word] = id_
            taken.add(id_)
        symbols._last = max(taken, default=0)
        return symbols

    def id(self, word: str) -> int:
        """Never 0, which is no word."""
        with self._lock:
            if self.ids.get(word) == 0:
                word = "\\" + word
            if word not in self.ids:
                self._last = self.ids[word] = self._last + 1
            return self.ids[word]

    def text(self) -> str:
        """The file's content. Take it after the last lattice."""
        with self._lock:
            return "".join(f"{word} {id_}\n" for word, id_ in self.ids.items())


def kaldi_lattice(lattice: Lattice, symbols: WordSymbols) -> bytes:
    """One lattice. Its graph costs hold the weighted language model and the bonuses."""
    states = lattice.arcs[:-1]  # Arcs into the last state become final weights.
    header = struct.pack("<iiQqqq", _VERSION, 0, _EXPANDED_AND_MUTABLE, 0, len(states), 0)
    parts = [FST_MAGIC, _NAMES, header]
    for state, arcs in enumerate(states):
        finals = [_weight(lattice, state, arc) for arc in arcs if not arc.word]
        parts += [finals[0] if finals else _NOT_FINAL, struct.pack("<q", len(arcs) - len(finals))]
        for arc in arcs:
            if arc.word:
                id_, weight = symbols.id(arc.word.text), _weight(lattice, state, arc)
                parts += [struct.pack("<ii", id_, id_), weight, struct.pack("<i", arc.target)]
    return b"".join(parts)


def kaldi_entry(key: str, lattice: Lattice, symbols: WordSymbols) -> bytes:
    """An entry of an archive, which is such entries end to end."""
    if key.split() != [key] or not key.isprintable():
        raise S2SError(f"{key!r} cannot be a key in a Kaldi archive; use a name with no spaces")
    return key.encode() + b" " + kaldi_lattice(lattice, symbols)


def _weight(lattice: Lattice, state: int, arc: Arc) -> bytes:
    """Two costs, and each frame's label plus 1, where Kaldi has transition ids."""
    first = lattice.times[state]
    frames = np.full(lattice.times[arc.target] - first, lattice.blank + 1, "<i4")
    for label, start, end, _ in arc.runs:
        frames[max(start - first, 0) : max(end - first, 0)] = label + 1
    graph = lattice.acoustic_scale * arc.acoustic - arc.score
    return struct.pack("<ffi", graph, -arc.acoustic, len(frames)) + frames.tobytes()
