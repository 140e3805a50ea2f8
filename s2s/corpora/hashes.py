"""Duplicates, overlap and held-out splits, all found from 64-bit hashes and not from the text."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from itertools import product

import numpy as np
import pyarrow as pa

HELD_OUT_ROWS = 2000
HELD_OUT_SHARE = 0.05
MIN_HELD_OUT_ROWS = 200
"""For each direction, when several share `HELD_OUT_ROWS`."""
RUN_ROWS = 100
"""Running text is held out this many consecutive lines at a time, at most."""

NO_HASHES = np.empty(0, np.uint64)

_ODD = np.uint64(0x9E3779B97F4A7C15)


def hash_texts(texts: pa.Array) -> np.ndarray:
    """The same on every machine and in every run, which Python's `hash` is not."""
    digests = [
        blake2b(text, digest_size=8).digest() for text in texts.cast(pa.binary()).to_pylist()
    ]
    return np.frombuffer(b"".join(digests), "<u8")


def combine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The hashes of ordered pairs."""
    return first * _ODD + second


class HashSet:
    """A fixed set, which marks the members that it has met."""

    def __init__(self, parts: Iterable[np.ndarray]) -> None:
        self._members = np.unique(np.concatenate([NO_HASHES, *parts]))
        self._met = np.zeros(len(self._members), bool)

    @classmethod
    def of_repeats(cls, parts: Sequence[np.ndarray]) -> "HashSet":
        hashes = np.concatenate([NO_HASHES, *parts])
        hashes.sort()
        return cls([hashes[1:][hashes[1:] == hashes[:-1]]])

    def holds(self, hashes: np.ndarray) -> np.ndarray:
        return self._find(hashes)[0]

    def has_met(self, hashes: np.ndarray) -> np.ndarray:
        held, places = self._find(hashes)
        held[held] = self._met[places]
        return held

    def meet(self, hashes: np.ndarray) -> np.ndarray:
        """Mark `hashes`; return which had been met before, in this call or an earlier one."""
        held, places = self._find(hashes)
        distinct, firsts = np.unique(places, return_index=True)
        again = np.ones(len(places), bool)
        again[firsts] = self._met[distinct]
        self._met[distinct] = True
        held[held] = again
        return held

    def _find(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of `hashes` are members, and the places of those."""
        places = np.searchsorted(self._members, hashes)
        held = places < len(self._members)
        held[held] = self._members[places[held]] == hashes[held]
        return held, places[held]


class Candidates:
    """The sources with the smallest hashes in one direction: a sample that order cannot change."""

    def __init__(self, capacity: int) -> None:
        self.rows = 0
        self.smallest = NO_HASHES
        self._capacity = capacity

    def add(self, hashes: np.ndarray) -> None:
        self.rows += len(hashes)
        if len(self.smallest) == self._capacity:
            hashes = hashes[hashes < self.smallest[-1]]
        self.smallest = np.union1d(self.smallest, hashes)[: self._capacity]


def hold_out(
    directions: Sequence[Candidates], splits: Sequence[str], size: int | None
) -> Mapping[str, HashSet]:
    """The sources that go to each of `splits`: `size` in every direction, or what suits it."""
    chosen: dict[int, str] = {}
    for candidates in sorted(directions, key=lambda candidates: candidates.rows):
        distinct = candidates.smallest.tolist()
        share = max(MIN_HELD_OUT_ROWS, HELD_OUT_ROWS // len(directions))
        wanted = wanted_rows(size, candidates.rows, len(distinct) // (len(splits) + 1), share)
        for rank, source in enumerate(distinct[: wanted * len(splits)]):
            chosen.setdefault(source, splits[rank % len(splits)])
    return {
        split: HashSet([np.array([key for key in chosen if chosen[key] == split], np.uint64)])
        for split in splits
    }


def hold_out_runs(rows: int, splits: Sequence[str], size: int | None) -> Mapping[str, HashSet]:
    """The numbers of the rows that go to each of `splits`: runs, spread evenly over the text."""
    wanted = wanted_rows(size, rows, rows // (len(splits) + 1))
    runs = np.array_split(np.arange(wanted), max(-(-wanted // RUN_ROWS), 1))
    taken: dict[str, list[np.ndarray]] = {split: [] for split in splits}
    kept, held = rows - wanted * len(splits), 0
    for number, (run, split) in enumerate(product(runs, splits), 1):
        start = held + kept * number // (len(runs) * len(splits))
        taken[split].append(np.arange(start, start + len(run), dtype=np.uint64))
        held += len(run)
    return {split: HashSet(parts) for split, parts in taken.items()}


def wanted_rows(size: int | None, rows: int, most: int, usual: int = HELD_OUT_ROWS) -> int:
    """`most` leaves training at least as much as any one split takes."""
    return min(size or max(1, min(usual, int(HELD_OUT_SHARE * rows))), most)
