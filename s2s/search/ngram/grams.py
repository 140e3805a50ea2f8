"""N-grams as a tree in flat arrays: what estimation and ARPA files give, and take."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from s2s.errors import S2SError
from s2s.search.ngram.jit import Array, kernel

MAX_ORDER = 32
MAX_NGRAMS = 800_000_000
"""So that a model's states, of which there are up to 2.5 for each n-gram, fit in 31 bits."""
PEAK_BYTES = 100
"""The memory that each distinct n-gram takes at the peak, while a model is estimated or read."""
NEVER = -99.0
"""ARPA's log10 of zero."""
ODD = np.uint64(0x9E3779B97F4A7C15)
"""Hashes multiply by this, which is 2**64 over the golden ratio."""

_GROUP = 64


@dataclass(frozen=True)
class Grams:
    """The n-grams of one order. The 1-grams are the whole vocabulary, by id."""

    contexts: np.ndarray
    """int32: the place of all words but the last among the order below. For 1-grams, 0."""
    words: np.ndarray
    """int32: the last word."""
    log_probs: np.ndarray
    """float32, base 10. NaN for an n-gram that is there only as the context of others."""
    backoffs: np.ndarray
    """float32, base 10."""

    def __len__(self) -> int:
        return len(self.words)


def check_room(count: int, subject: object, remedy: str) -> None:
    """Refuse `count` n-grams if they would outgrow the format, or this machine's memory."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):  # A container's limit, which may be "max".
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if count > (limit := min(MAX_NGRAMS, memory // PEAK_BYTES)):
        where = "" if limit == MAX_NGRAMS else f" in {memory / 1e9:.1f} GB of memory"
        raise S2SError(
            f"{subject}: {count:,} n-grams are over the limit of {limit:,}{where}; {remedy}"
        )


class Numbering:
    """Numbers the distinct n-grams of one order from 0, in the order that they first come."""

    def __init__(self) -> None:
        self._size = 0
        self._pairs = np.empty((0, 2), np.int32)  # Context and word, by number.
        self._slots = np.empty(0, np.int32)  # A hash table of numbers, at most half full.

    def __len__(self) -> int:
        return self._size

    def reserve(self, size: int) -> None:
        if size <= len(self._pairs):
            return
        contexts, words = self.columns()
        capacity = max(size, min(2 * self._size, MAX_NGRAMS))
        self._size, self._pairs = 0, np.empty((capacity, 2), np.int32)
        self._slots = np.full(2 * capacity, -1, np.int32)
        self.number(contexts, words)

    def number(self, contexts: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Each n-gram's number. One whose context is -1 is left out, and gets -1."""
        self.reserve(self._size + len(words))
        numbers = np.empty(len(words), np.int32)
        given = (np.require(column, np.int32, ["C", "W"]) for column in (contexts, words))
        self._size, _ = _number(self._slots, self._pairs, self._size, *given, numbers)
        return numbers

    def columns(self) -> tuple[np.ndarray, np.ndarray]:
        """The contexts and the words, by number."""
        return self._pairs[: self._size, 0].copy(), self._pairs[: self._size, 1].copy()


@kernel
def _number(
    slots: Array, pairs: Array, size: int, contexts: Array, words: Array, numbers: Array
) -> tuple[int, int]:
    """The new size, and a sum of no use that keeps the compiler from dropping the early reads."""
    touched = 0
    for start in range(0, len(words), _GROUP):
        stop = min(start + _GROUP, len(words))
        for i in range(start, stop):
            mixed = (np.uint64(contexts[i]) * ODD + np.uint64(words[i])) * ODD
            numbers[i] = (mixed >> np.uint64(32)) * np.uint64(len(slots)) >> np.uint64(32)
        # With no branch in this loop its cache misses overlap, and the next has few left.
        for i in range(start, stop):
            touched += pairs[max(slots[numbers[i]], 0), 0]
        for i in range(start, stop):
            context, word, slot = contexts[i], words[i], numbers[i]
            if context < 0:
                numbers[i] = -1
                continue
            while slots[slot] >= 0:
                if pairs[slots[slot], 0] == context and pairs[slots[slot], 1] == word:
                    break
                slot = slot + 1 if slot + 1 < len(slots) else 0
            else:
                slots[slot], pairs[size, 0], pairs[size, 1] = size, context, word
                size += 1
            numbers[i] = slots[slot]
    return size, touched
