"""A model's open sequences, in memory that every process shares.

So a chunk finds its instance through any front end, a new sequence goes to the instance that has
the fewest, and the limit on them is exact.
"""

import hashlib
import time
from functools import cached_property
from multiprocessing.context import BaseContext

import numpy as np

_FREE, _ENDING = 0, 1
"""In place of a key. An ending sequence holds its slot, and its id may already be used again."""
_GUESSES = 65521


def key_of(sequence: int | str) -> int:
    digest = hashlib.blake2b(repr(sequence).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1 | 2


class Channels:
    """Front ends claim slots. Only a slot's instance releases it."""

    def __init__(self, context: BaseContext, size: int, instances: int) -> None:
        self.size, self._lock = size, context.Lock()
        self._keys, self.callers = context.RawArray("q", size), context.RawArray("q", size)
        """For each slot, the gRPC stream that it belongs to, or 0."""
        self.instances, self.touched = context.RawArray("i", size), context.RawArray("d", size)
        self.left = context.RawArray("q", size)
        """How many more samples each may have."""
        self.rates = context.RawArray("i", size)
        self.loads = context.RawArray("i", instances)
        self._guesses = [0] * _GUESSES
        """Where this process last found a key."""

    @cached_property
    def _table(self) -> np.ndarray:
        return np.frombuffer(memoryview(self._keys), np.int64)

    def find(self, key: int) -> int | None:
        if self._keys[slot := self._guesses[key % _GUESSES]] != key:
            slot = self._guesses[key % _GUESSES] = int((self._table == key).argmax())
        return slot if self._keys[slot] == key else None

    def claim(self, key: int) -> int | None:
        """None if every slot is taken, or the key has one."""
        with self._lock:
            if self.find(key) is not None or (slot := self.find(_FREE)) is None:
                return None
            loads = self.loads[:]
            self.instances[slot] = instance = loads.index(min(loads))
            self.loads[instance] += 1
            self._keys[slot], self.callers[slot], self.touched[slot] = key, 0, time.monotonic()
            return slot

    def end(self, slot: int, key: int) -> None:
        with self._lock:
            if self._keys[slot] == key:
                self._keys[slot] = _ENDING

    def release(self, slot: int) -> None:
        with self._lock:
            self._keys[slot] = _FREE
            self.loads[self.instances[slot]] -= 1

    def fed_by(self, caller: int) -> list[tuple[int, int]]:
        """The slots and keys of its open sequences."""
        callers = np.frombuffer(memoryview(self.callers), np.int64)
        with self._lock:
            slots = np.flatnonzero((callers == caller) & (self._table > _ENDING))
            return list(zip(slots.tolist(), self._table[slots].tolist(), strict=True))
