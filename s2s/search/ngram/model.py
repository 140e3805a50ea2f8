"""A back-off model over word ids, ready to query."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from s2s.errors import S2SError
from s2s.search.ngram import table as kernels
from s2s.search.ngram.grams import Grams
from s2s.search.ngram.table import EMPTY, HEADER, ROOT, WEIGHT, WORD
from s2s.store.model import read_tensors, write_tensors


@dataclass(frozen=True)
class NgramModel:
    """Log-probabilities are natural. A kernel takes `table`, and calls `table.advance` on it.

    >>> log_probs, states = model.walk([model.after([bos])], [5, 6, eos], offsets=[0, 3])
    """

    table: np.ndarray
    bounds: np.ndarray
    """The states with contexts of n words lie from row `bounds[n]` to `bounds[n + 1]`."""

    @property
    def order(self) -> int:
        return len(self.bounds) - 1

    @property
    def vocab_size(self) -> int:
        return HEADER - int(self.table[ROOT, WORD])

    @property
    def counts(self) -> list[int]:
        """How many n-grams each order has."""
        return [int((self.table[a:b, WORD] >= 0).sum()) for a, b in pairwise(self.bounds)]

    @classmethod
    def build(cls, orders: Sequence[Grams]) -> "NgramModel":
        # For each n-gram, its state or -1, and that state's slots. The root stands for order 0.
        states, slots = [np.array([ROOT], np.int32)], [np.array([len(orders[0])], np.int32)]
        bounds = [0, 1 + len(orders[0])]
        for grams, longer in pairwise(orders):
            room = kernels.slots_for(np.bincount(longer.contexts, minlength=len(grams)))
            rows = np.where((room > 0) | (grams.backoffs != 0), room + 1, 0)
            states.append(np.where(rows, bounds[-1] + rows.cumsum() - rows, -1).astype(np.int32))
            slots.append(room.astype(np.int32))
            bounds.append(bounds[-1] + int(rows.sum()))
        states.append(np.full(len(orders[-1]), -1, np.int32))

        table = np.zeros((bounds[-1] + 1, 3), np.int32)
        table[:, WORD] = EMPTY
        table[ROOT, WORD], table[-1, WORD] = HEADER - len(orders[0]), HEADER
        for grams, own, room in zip(orders, states[1:], slots[1:], strict=False):
            kept = np.flatnonzero(own >= 0)
            table[own[kept], WORD] = HEADER - room[kept]
            table[own[kept], WEIGHT] = grams.backoffs[kept].view(np.int32)
        first, columns = orders[0], table[1 : bounds[1]].T
        columns[:] = first.words, first.log_probs.view(np.int32), states[1].clip(min=ROOT)
        for grams, (below, own) in zip(orders[1:], pairwise(states[1:]), strict=True):
            kernels.link(table, below[grams.contexts], grams.words, grams.log_probs, own)
        return cls(table, np.array(bounds))

    def grams(self) -> list[Grams]:
        """The n-grams that `build` was given, sorted by their words' ids."""
        orders, places = [], np.zeros(1, np.int32)  # Of each state's n-gram, from `start` on.
        for start, stop in pairwise(self.bounds):
            part = self.table[start:stop]
            headers = part[:, WORD] <= HEADER
            filled = np.flatnonzero(part[:, WORD] >= 0)
            contexts = places[np.flatnonzero(headers)][headers.cumsum(dtype=np.int32)[filled] - 1]
            by_words = np.argsort(contexts.astype(np.int64) << 32 | part[filled, WORD])
            words, weights, targets = np.ascontiguousarray(part[filled[by_words]].T)
            own = np.flatnonzero(targets >= stop)  # Any other leads to the state of a suffix.
            backoffs = np.zeros(len(words), np.float32)
            backoffs[own] = self.table[targets[own], WEIGHT].view(np.float32)
            orders.append(Grams(contexts[by_words], words, weights.view(np.float32), backoffs))
            places = np.zeros(targets.max(initial=stop) - stop + 1, np.int32)
            places[targets[own] - stop] = own
        return orders

    def walk(
        self, states: np.ndarray, words: np.ndarray, offsets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each word's log-probability and the last states, as each state reads its run of words.

        The runs lie between `offsets`. The states must come from this model.
        """
        states, offsets = np.array(states, np.int32), np.array(offsets, np.int64)
        words = np.require(words, np.int32, ["C", "W"])
        if len(words) and not 0 <= words.min() <= words.max() < self.vocab_size:
            raise ValueError("a word is outside the vocabulary")
        runs = np.diff(offsets)
        if len(runs) != len(states) or offsets[0] or offsets[-1] != len(words) or (runs < 0).any():
            raise ValueError("the offsets do not divide the words among the states")
        log_probs = np.empty(len(words))
        kernels.walk(self.table, states, offsets, words, log_probs)
        return log_probs, states

    def after(self, words: Sequence[int]) -> int:
        """The state that these words lead to. A sentence begins after the start token."""
        return int(self.walk(np.array([ROOT]), np.array(words), np.array([0, len(words)]))[1][0])

    def distributions(self, states: np.ndarray) -> np.ndarray:
        """[states, vocabulary] float32: every word's log-probability."""
        log_probs = np.empty((len(states), self.vocab_size), np.float32)
        kernels.spread(self.table, np.array(states, np.int32), log_probs)
        return log_probs

    def save(self, path: Path) -> None:
        write_tensors(path, {"table": self.table, "bounds": self.bounds})

    @classmethod
    def load(cls, path: Path, vocab_size: int) -> "NgramModel":
        """Kernels check no bounds, so the whole table is checked here."""
        tensors = read_tensors(path)[0]
        table, bounds = (tensors.get(name, np.zeros(0)) for name in ("table", "bounds"))
        if not (
            (table.dtype, table.shape[1:], bounds.dtype, bounds.ndim) == ("i4", (3,), "i8", 1)
            and bounds[:2].tolist() == [0, vocab_size + 1]
            and bounds[-1] == len(table) - 1
            and (np.diff(bounds) >= 0).all()
            and kernels.is_sound(table, vocab_size)
        ):
            raise S2SError(f"{path}: damaged, or of another vocabulary; make the model again")
        return cls(table.copy(), bounds)  # NumPy's own memory has huge pages, which speed queries.
