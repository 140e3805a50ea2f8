"""Memory in huge pages, for what each decoding step reads through: weights and the cache.

NumPy asks Linux for them in a large array, and torch does not.
"""

import numpy as np

_LINE = 64
_BLOCK = 16 << 20


def huge_bytes(size: int) -> np.ndarray:
    """Uninitialised, from the start of a cache line."""
    space = np.empty(size + _LINE, np.uint8)
    return space[-space.ctypes.data % _LINE :][:size]


class Arena:
    """Hands out memory side by side, so that small arrays share huge pages."""

    def __init__(self) -> None:
        self._left = huge_bytes(0)

    def take(self, size: int) -> np.ndarray:
        """As `huge_bytes`."""
        if size > len(self._left):
            self._left = huge_bytes(max(size, _BLOCK))
        taken, self._left = self._left[:size], self._left[size + -size % _LINE :]
        return taken
