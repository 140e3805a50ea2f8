"""Interpolated modified Kneser-Ney (Chen and Goodman 1998), with the choices of KenLM's `lmplz`."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from s2s.errors import S2SError
from s2s.search.ngram.grams import NEVER, Grams, Numbering, check_room

log = logging.getLogger(__name__)

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)

_BLOCK_TOKENS = 1 << 16


@dataclass(frozen=True)
class Counted:
    """The distinct n-grams of one order."""

    contexts: np.ndarray
    words: np.ndarray
    suffixes: np.ndarray
    """The place of all words but the first among the order below."""
    counts: np.ndarray


@dataclass(frozen=True)
class Estimate:
    orders: list[Grams]
    discounts: list[tuple[float, ...]]
    """For each order, what is taken from a count of 1, of 2, and of 3 or more."""


class Counter:
    """Counts n-grams in a stream of sentences, of which it keeps nothing else.

    >>> counter = Counter(order=3, bos=1)
    >>> counter.add(np.array([5, 6, 2, 5, 2]), lengths=np.array([3, 2]))
    >>> estimate(counter.drain(vocab_size=7), never=[1])
    """

    def __init__(self, order: int, bos: int) -> None:
        self.tokens = 0
        self._bos = bos
        self._numberings = [Numbering() for _ in range(order - 1)]
        self._counts = [np.zeros(0, np.int64) for _ in range(order)]
        self._suffixes = [np.zeros(0, np.int32) for _ in range(order - 1)]

    def add(self, tokens: np.ndarray, lengths: np.ndarray) -> None:
        """Whole sentences one after another, each with its end token and with no start token."""
        self.tokens += len(tokens)
        _grow(self._counts[0], int(tokens.max(initial=0)) + 1)
        np.add.at(self._counts[0], tokens, 1)
        text = np.insert(tokens.astype(np.int32), np.cumsum(lengths) - lengths, self._bos)
        for start in range(0, len(text), _BLOCK_TOKENS):
            overlap = min(start, len(self._numberings))
            self._add_block(text[start - overlap : start + _BLOCK_TOKENS], overlap)
            distinct = sum(map(len, self._numberings))
            check_room(distinct, "training", "lower model.order, or use less text or more memory")

    def _add_block(self, text: np.ndarray, overlap: int) -> None:
        """The first `overlap` tokens have been counted, and are here as context."""
        starts, lower = text == self._bos, text  # `lower` numbers the n-gram that ends at each.
        for numbering, counts, suffixes in zip(
            self._numberings, self._counts[1:], self._suffixes, strict=True
        ):
            contexts = np.roll(lower, 1)
            contexts[0] = contexts[starts] = -1
            numbers = numbering.number(contexts, text)
            _grow(counts, len(numbering))
            _grow(suffixes, len(numbering))
            fresh = overlap + np.flatnonzero(numbers[overlap:] >= 0)
            found = numbers[fresh].astype(np.intp)
            np.add.at(counts, found, 1)
            suffixes[found] = lower[fresh]
            lower = numbers

    def drain(self, vocab_size: int) -> list[Counted]:
        """The orders that have any n-grams, from 1. The counter is used up."""
        _grow(unigrams := self._counts.pop(0), vocab_size)
        root, words = np.zeros(vocab_size, np.int32), np.arange(vocab_size, dtype=np.int32)
        orders = [Counted(root, words, root, unigrams[:vocab_size])]
        while self._numberings and (size := len(self._numberings[0])):
            suffixes, counts = self._suffixes.pop(0)[:size], self._counts.pop(0)[:size]
            orders.append(Counted(*self._numberings.pop(0).columns(), suffixes, counts))
        return orders


def _grow(array: np.ndarray, size: int) -> None:
    if size > len(array):
        array.resize(size + size // 8, refcheck=False)  # In place, and with zeros.


def estimate(
    counted: list[Counted], never: Sequence[int], prune: Sequence[int] = (0,), warn: bool = True
) -> Estimate:
    """Smooth the counts, emptying their list to free memory.

    Unseen words get some probability too, except those in `never`, which has the start token.
    An n-gram is dropped if it came no more often than `prune` says for its order. The last
    threshold stands for higher orders too. They start at 0 and never fall, so that an n-gram's
    context and suffix outlive it.
    """
    if not counted[0].counts.any():
        raise S2SError("there is no text to count n-grams in")
    possible = (counted[0].counts > 0) | ~np.isin(counted[0].words, never)
    orders: list[Grams] = []
    discounts, guessed = [], []
    lower, kept_below = np.array([1 / possible.sum()]), np.ones(1, bool)
    for n, (grams, adjusted) in enumerate(_adjusted(counted), 1):
        if not (amounts := _discounts(adjusted)):
            guessed.append(n)
        discounts.append(amounts or FALLBACK_DISCOUNTS)
        kept = grams.counts > (prune[min(n, len(prune)) - 1] if n > 1 else -1)
        if not kept.any():
            break
        lower, spare = _interpolate(grams, adjusted, discounts[-1], kept, lower)
        if orders:
            orders[-1].backoffs[:] = np.log10(spare[kept_below])
        places = np.cumsum(kept_below, dtype=np.int32) - 1
        log_probs = np.log10(lower[kept]).clip(max=0).astype(np.float32)
        contexts, backoffs = places[grams.contexts[kept]], np.zeros(len(log_probs), np.float32)
        orders.append(Grams(contexts, grams.words[kept], log_probs, backoffs))
        kept_below = kept
    orders[0].log_probs[~possible] = NEVER
    if guessed and warn:
        log.warning(
            "the text has too few rare n-grams of order %s to estimate discounts from, as is "
            "usual for little text, repeated lines or a small alphabet; they are %s, %s and %s",
            ", ".join(map(str, guessed)), *FALLBACK_DISCOUNTS,
        )  # fmt: skip
    return Estimate(orders, discounts[: len(orders)])


def _adjusted(counted: list[Counted]) -> Iterator[tuple[Counted, np.ndarray]]:
    """Each order, with how many words precede each n-gram; or its count, where none can."""
    while counted:
        grams = counted.pop(0)
        if counted:
            preceding = np.bincount(counted[0].suffixes, minlength=len(grams.words))
            yield grams, np.where(preceding, preceding, grams.counts)
        else:
            yield grams, grams.counts


def _discounts(adjusted: np.ndarray) -> tuple[float, ...] | None:
    """Chen and Goodman's equation 26, if it leaves each count some mass to keep and to give."""
    having = np.bincount(adjusted.clip(max=5), minlength=5).tolist()
    if not all(having[1:4]):
        return None
    y = having[1] / (having[1] + 2 * having[2])
    amounts = tuple(k - (k + 1) * y * having[k + 1] / having[k] for k in (1, 2, 3))
    return amounts if min(amounts) > 0 else None


def _interpolate(
    grams: Counted,
    adjusted: np.ndarray,
    discounts: Sequence[float],
    kept: np.ndarray,
    lower: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each n-gram's probability, and the share that each context leaves to the order below."""
    totals = np.bincount(grams.contexts, adjusted, len(lower)).clip(min=1)
    own = adjusted - np.array([0, *discounts]).take(adjusted, mode="clip")
    own *= kept
    own /= totals[grams.contexts]
    spare = 1 - np.bincount(grams.contexts, own, len(lower))
    own += spare[grams.contexts] * lower[grams.suffixes]
    return own, spare
