"""Reading a beam search's links: one hypothesis's runs, or the lattice of them all."""

import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from s2s.search.ctc.hypotheses import LINK
from s2s.search.ctc.jit import kernel
from s2s.search.ctc.labels import NOTHING, Labels, Partial, Run
from s2s.search.ctc.lattice import Arc, Lattice
from s2s.search.ctc.results import Result, Word
from s2s.search.ngram.jit import Array

_RUN = struct.Struct("=28x3if4x")
"""A link's label, start, end and peak. This reads them several times as fast as NumPy does."""


def runs_in(links: np.ndarray) -> list[Run]:
    return list(_RUN.iter_unpack(links.tobytes()))


def trace(links: np.ndarray, last: int) -> list[Run]:
    chain = np.empty(len(links), LINK)
    return runs_in(chain[_chain(links, last, chain) :])


@kernel
def _chain(links: Array, last: int, chain: Array) -> int:
    """Put a link and those before it at the end of `chain`, and return where they start."""
    at = len(chain)
    while last >= 0:
        at -= 1
        chain[at] = links[last]
        last = links[last].previous
    return at


class _Place(NamedTuple):
    """Where a link leaves its hypothesis."""

    history: int
    partial: Partial
    runs: tuple[Run, ...]
    """Those since its last whole word."""
    acoustic: float


class _Tree:
    """The sequences of whole words that links spell, each with one number. 0 is the empty one."""

    def __init__(self, labels: Labels, links: np.ndarray) -> None:
        self.labels, self.runs = labels, runs_in(links)
        self.previous = links["previous"].tolist()
        self.link_totals = np.stack([links[name] for name in _PARTS], 1).tolist()
        self.places = {-1: _Place(0, NOTHING, (), 0.0)}
        self.numbers: dict[tuple[int, str], int] = {}
        self.steps: list[tuple[int, Word | None, tuple[Run, ...]]] = [(-1, None, ())]
        """For each history: the one before, and its last word with that word's runs."""
        self.times = [0]
        self.totals: list[Sequence[float]] = [(0.0, 0.0, 0.0)]

    def place(self, link: int) -> _Place:
        chain = []
        while link not in self.places:
            chain.append(link)
            link = self.previous[link]
        place = self.places[link]
        for link in reversed(chain):
            run, (acoustic, lm, bonus) = self.runs[link], self.link_totals[link]
            words: list[Word] = []
            partial = self.labels.spell(place.partial, [run], words)
            history, runs = place.history, (*place.runs, run)
            for word in words:
                # The label that ends a word may be the first of the next.
                own = len(runs) - (word.end <= run[1])
                totals = (acoustic if word.end > run[1] else place.acoustic, lm, bonus)
                history, runs = self.after(history, word, runs[:own], totals), runs[own:]
            place = self.places[link] = _Place(history, partial, runs, acoustic)
        return place

    def after(
        self, history: int, word: Word, runs: tuple[Run, ...], totals: Sequence[float]
    ) -> int:
        number = self.numbers.setdefault((history, word.text), len(self.steps))
        if number == len(self.steps):
            self.steps.append((history, word, runs))
            self.times.append(max(word.end, self.times[history]))
            self.totals.append(totals)
        return number


_PARTS = ("acoustic", "lm", "bonus")


def lattice_of(
    labels: Labels,
    links: np.ndarray,
    folds: np.ndarray,
    finals: np.ndarray,
    frames: int,
    lm_weight: float,
    best: Result,
) -> Lattice:
    """The tree of histories, in which each that lost a recombination also leads to its winner."""
    if not len(finals):
        return Lattice.of_path(best, frames, labels.blank)
    tree, ends = _Tree(labels, links), []
    for one in finals[np.argsort(-finals["score"], kind="stable")]:  # The best sets the times.
        history, partial, runs, _ = tree.place(int(one["link"]))
        totals = [float(one[name]) for name in _PARTS]
        if partial[0]:
            history, runs = tree.after(history, labels.word(partial), runs, totals), ()
        ends.append((history, runs, totals))

    # For each history, the later winners whose futures it shares, and how far it is behind them.
    joins: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
    weights, gaps = np.array([1.0, lm_weight, 1.0]), np.stack([folds[name] for name in _PARTS], 1)
    for fold, gap in zip(folds[["loser", "winner"]].tolist()[::-1], gaps[::-1], strict=True):
        loser, winner = (tree.place(link).history for link in fold)
        for target, further in [(winner, 0.0), *joins[winner].items()]:
            known = joins[loser].get(target)
            if target != loser and (known is None or (gap + further - known) @ weights > 0):
                joins[loser][target] = gap + further

    arcs: dict[int, list[Arc]] = defaultdict(list)

    def add(
        source: int, target: int, word: Word | None, runs: tuple[Run, ...], to: Sequence[float]
    ) -> None:
        acoustic, lm, bonus = (a - b for a, b in zip(to, tree.totals[source], strict=True))
        arcs[source].append(
            Arc(target, word, runs, acoustic + lm_weight * lm + bonus, acoustic, lm)
        )

    for history, (source, word, runs) in enumerate(tree.steps[1:], 1):
        add(source, history, word, runs, tree.totals[history])
        for target, gap in joins.get(history, {}).items():
            if tree.times[source] < tree.times[target]:  # Which rules out cycles.
                add(source, target, word, runs, (gap + tree.totals[target]).tolist())
    for history, runs, totals in ends:
        add(history, len(tree.steps), None, runs, totals)
    return Lattice.sorted(arcs, [*tree.times, frames], 0, len(tree.steps), labels.blank)
