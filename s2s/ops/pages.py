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
    """Keeps copies of arrays side by side, so that small ones share huge pages."""

    def __init__(self) -> None:
        self._left = huge_bytes(0)

    def keep(self, array: np.ndarray) -> np.ndarray:
        size = array.nbytes + -array.nbytes % _LINE
        if size > len(self._left):
            self._left = huge_bytes(max(size, _BLOCK))
        kept = self._left[: array.nbytes].view(array.dtype).reshape(array.shape)
        kept[...], self._left = array, self._left[size:]
        return kept
