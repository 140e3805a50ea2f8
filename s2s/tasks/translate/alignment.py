"""From a model's attention between tokens to links between the words that a person sees."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from s2s.tasks.words import NOWHERE, UNIT

_WORD = re.compile(r"\S+")


@dataclass(frozen=True)
class Traced:
    """Text that knows, for each character, the place in the user's line that it comes from."""

    text: str
    origins: Sequence[int]

    @classmethod
    def untraced(cls, text: str) -> "Traced":
        return cls(text, [NOWHERE] * len(text))

    @classmethod
    def joined(cls, pieces: Iterable["Traced"]) -> "Traced":
        pieces = list(pieces)
        origins = chain.from_iterable(piece.origins for piece in pieces)
        return cls("".join(piece.text for piece in pieces), list(origins))

    def __getitem__(self, part: slice) -> "Traced":
        return Traced(self.text[part], self.origins[part])

    def stripped(self) -> "Traced":
        return self[len(self.text) - len(self.text.lstrip()) : len(self.text.rstrip())]


class Attention:
    """How each unit of an output, which is a word or a mark, attends to the source."""

    def __init__(
        self, source: str, output: str, weights: np.ndarray, places: Sequence[np.ndarray]
    ) -> None:
        """`weights` is [output tokens, source tokens]. `places` holds where the tokens are in the
        source, then in the output."""
        self.source, self.output = source, output
        self.units = [match.span() for match in UNIT.finditer(output)]
        seen = places[0] != NOWHERE
        self._places, weights = places[0][seen], weights[:, seen]
        weights = weights / (weights.sum(1, keepdims=True) + 1e-20)
        starts, ends = np.array(self.units, np.int64).reshape(-1, 2).T[:, :, None]
        members = (starts <= places[1]) & (places[1] < ends)
        # A unit that shares its token with the one before it, as in `".`, attends as that does.
        for unit in np.flatnonzero(~members.any(1)):
            members[unit] = members[max(unit - 1, 0)]
        self._weights = members / np.maximum(members.sum(1, keepdims=True), 1) @ weights
        self._link_marks()

    def _link_marks(self) -> None:
        """Attention says little about punctuation. Marks pair up if both sides have as many."""
        units = [self.output[start:end] for start, end in self.units]
        for mark in {unit for unit in units if not unit[0].isalnum()}:
            own = [number for number, unit in enumerate(units) if unit == mark]
            theirs = [match.start() for match in re.finditer(re.escape(mark), self.source)]
            if len(own) == len(theirs):  # They get columns, as a mark may be inside a token.
                self._weights[own] = 0
                self._weights = np.hstack([self._weights, np.arange(len(units))[:, None] == own])
                self._places = np.append(self._places, theirs)

    def shares(self, bounds: Sequence[int] | np.ndarray) -> np.ndarray:
        """[units, bounds - 1]: the attention to the source between each bound and the next."""
        stretches = np.searchsorted(bounds, self._places, side="right") - 1
        return self._weights @ (stretches[:, None] == np.arange(len(bounds) - 1))

    def trace(self, source: Traced) -> Traced:
        """The output, with each unit from the word of `source` that it attends to most."""
        starts = [word.start() for word in _WORD.finditer(source.text)]
        origins = [NOWHERE] * len(self.output)
        if starts:
            chosen = self.shares([*starts, len(source.text)]).argmax(1)
            for (start, end), word in zip(self.units, chosen, strict=True):
                origins[start:end] = [source.origins[starts[word]]] * (end - start)
        return Traced(self.output, origins)


def pharaoh(line: str, output: str, parts: Sequence[Traced]) -> str:
    """`i-j` links each word j of `output` to the word i of `line` that most of it comes from.

    `parts` make up the output, but for the spaces between them.
    """
    starts = [word.start() for word in _WORD.finditer(line)]
    whole = Traced.joined(parts)
    filled = [at for at, c in zip(whole.origins, whole.text, strict=True) if not c.isspace()]
    sources = iter((np.searchsorted(starts, filled, side="right") - 1).tolist())
    links = []
    for number, word in enumerate(output.split()):
        votes = Counter(source for source in islice(sources, len(word)) if source >= 0)
        links += [(source, number) for source, _ in votes.most_common(1)]
    return " ".join(f"{i}-{j}" for i, j in sorted(links))
