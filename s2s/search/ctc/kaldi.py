"""Lattices as Kaldi's binary CompactLattice."""

from collections.abc import Iterable

from s2s.search.ctc.lattice import Lattice


class WordSymbols:
    """Kaldi's words.txt. Start with `search.words`; other words get ids as lattices bring them."""

    def __init__(self, words: Iterable[str] = ()) -> None:
        raise NotImplementedError

    def text(self) -> str:
        """The file's content. Take it after the last lattice."""
        raise NotImplementedError


def kaldi_lattice(lattice: Lattice, symbols: WordSymbols) -> bytes:
    """One lattice."""
    raise NotImplementedError


def kaldi_entry(key: str, lattice: Lattice, symbols: WordSymbols) -> bytes:
    """An entry of an archive, which is such entries end to end."""
    raise NotImplementedError
