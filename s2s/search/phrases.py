"""Outputs that must hold given phrases, by dynamic beam allocation.

Hypotheses go in banks by how many of the phrases' tokens they hold (Post and Vilar 2018), and the
banks take turns to fill the beam, the furthest first (Hu et al. 2019).
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import reduce

import numpy as np

from s2s.search.ensemble import Table
from s2s.search.extensions import Rows, Vocabulary
from s2s.search.requests import Phrase


@dataclass(frozen=True, slots=True)
class Progress:
    missing: tuple[Phrase, ...]
    begun: tuple[int, ...] = ()
    """The output's last tokens, if a missing phrase starts with them or is them."""

    @property
    def owed(self) -> int:
        return sum(len(phrase.tokens) for phrase in self.missing) - len(self.begun)

    @property
    def written(self) -> Phrase | None:
        """A phrase that only waits for the next token to show that its last word is whole."""
        return next((phrase for phrase in self.missing if phrase.tokens == self.begun), None)

    def next_tokens(self, begun: tuple[int, ...]) -> set[int]:
        size = len(begun)
        longer = (phrase.tokens for phrase in self.missing if len(phrase.tokens) > size)
        return {tokens[size] for tokens in longer if tokens[:size] == begun}


class Allocator:
    def __init__(self, vocabulary: Vocabulary) -> None:
        assert vocabulary.word_starts
        self._end, self._word_starts = vocabulary.end, vocabulary.word_starts()
        self._fresh = self._word_starts.copy()
        self._fresh[[self._end, *vocabulary.banned]] = False

    def progress(self, phrases: tuple[Phrase, ...], output: list[int]) -> Progress:
        return reduce(self._after, output, Progress(phrases))

    def _after(self, progress: Progress, token: int) -> Progress:
        missing = progress.missing
        if not missing:
            return progress
        if progress.begun and token in progress.next_tokens(progress.begun):
            return Progress(missing, (*progress.begun, token))
        written = progress.written
        if written and (self._word_starts[token] or token == self._end or not written.ends_word):
            place = missing.index(written)
            missing = missing[:place] + missing[place + 1 :]
        begins = any(phrase.tokens[0] == token for phrase in missing)
        return Progress(missing, (token,) if begins else ())

    def extend(
        self, table: Table, rows: Rows, free: np.ndarray, gains: np.ndarray, tokens: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Add the extensions that advance a phrase, for the rows that are `free` to choose.

        Returns `gains` and `tokens` with more columns, and the tokens owed after each extension.
        """
        log_probs = table.values.cpu().numpy()
        states = [
            self.progress(rows.search_of(row).request.phrases, rows.output_of(row))
            for row in range(len(gains))
        ]
        least = np.full(len(rows.searches), np.iinfo(np.int64).max)
        np.minimum.at(least, rows.owners, [state.owed for state in states])
        extensions = []
        for row, state in enumerate(states):
            offered = zip(tokens[row].tolist(), gains[row].tolist(), strict=True)
            found = {token: gain for token, gain in offered if gain > -math.inf}
            if state.owed > least[rows.owners[row]] and tokens[row, 0] == self._end and free[row]:
                found = {}  # It has said all that it has to, and a phrase would be tacked on.
            elif free[row]:
                found |= {t: log_probs[row, t] for t in self._wanted(state, log_probs[row])}
            extensions.append([(g, t, self._after(state, t)) for t, g in found.items()])
        shape = len(states), max(1, *map(len, extensions))
        gains, (tokens, owed) = np.full(shape, -math.inf), np.zeros((2, *shape), np.int64)
        for row, listed in enumerate(extensions):
            for place, (gain, token, after) in enumerate(listed):
                if token != self._end or not after.missing:
                    gains[row, place], tokens[row, place] = gain, token
                    owed[row, place] = after.owed
        return gains, tokens, owed

    def _wanted(self, state: Progress, log_probs: np.ndarray) -> list[int]:
        wanted = state.next_tokens(state.begun)
        if state.written:
            wanted |= state.next_tokens(())
            wanted.add(int(np.where(self._fresh, log_probs, -math.inf).argmax()))
        return sorted(wanted)


def by_turns(order: np.ndarray, totals: np.ndarray, owed: np.ndarray) -> np.ndarray:
    """Rearrange each line of `order`, which lists candidates from the best, bank by bank.

    `totals` and `owed` are those of the candidates, in that order.
    """
    turns = np.full(order.shape, order.shape[1])
    for line, count in enumerate((totals > -math.inf).sum(1)):
        seen: Counter[int] = Counter()
        for place, bank in enumerate(owed[line, :count].tolist()):
            turns[line, place] = seen[bank]
            seen[bank] += 1
    return np.take_along_axis(order, np.lexsort((owed, turns)), 1)
