"""What a search gives, and the interface of every search."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    from s2s.search.ctc.lattice import Lattice


class Word(NamedTuple):
    text: str
    start: int
    """The first frame of its first token."""
    end: int
    """The frame after the last one of its last token."""
    confidence: float
    """The product, over its tokens, of each one's highest probability in its frames."""
    spaced: bool = True
    """Whether a space comes before it. In Chinese and Japanese, each character is a word."""


@dataclass(frozen=True)
class Result:
    words: list[Word]
    tokens: list[int]
    """The likeliest way that the words were spelt, without blanks and repeats."""
    score: float
    """What the search maximises: `acoustic`, the weighted `lm`, and the bonuses."""
    acoustic: float
    """The natural log-probability of the words, or for a single alignment, of that alignment."""
    lm: float = 0.0
    """The language model's natural log-probability, unweighted. For a graph, minus its cost."""
    n_best: list["Result"] = field(default_factory=list)
    """If more than one was asked for: different texts, from the best, which is this one."""
    lattice: "Lattice | None" = None

    @property
    def text(self) -> str:
        return "".join([" " + w.text if w.spaced else w.text for w in self.words]).lstrip(" ")


class Stream(Protocol):
    """One utterance. It is for one thread at a time, and any chunking gives the same result."""

    def feed(self, log_probs: np.ndarray) -> None:
        """Take the next [frames, vocabulary] natural log-probabilities."""

    def best(self) -> Result:
        """The leading hypothesis so far, whose last word may be half spelt."""

    def finish(self) -> Result:
        """The result of an utterance that ends here, with n-best and lattice if asked for."""


class Search(Protocol):
    """Any number of streams and threads may share one."""

    def start(self) -> Stream: ...

    def decode(self, log_probs: np.ndarray) -> Result:
        """A whole utterance at once."""
        stream = self.start()
        stream.feed(log_probs)
        return stream.finish()


def rescored(result: Result, scores: Sequence[float], weight: float = 1.0) -> Result:
    """The best of `result.n_best` once each has gained `weight` times its outside score.

    The lattice stays that of the first pass.
    """
    entries = [
        replace(entry, score=entry.score + weight * float(score))
        for entry, score in zip(result.n_best or [result], scores, strict=True)
    ]
    entries.sort(key=lambda entry: -entry.score)
    return replace(entries[0], n_best=entries if result.n_best else [], lattice=result.lattice)
