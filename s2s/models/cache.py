"""Keys and values for decoding, which are written once and never moved."""

import numpy as np
import torch
from torch import Tensor

from s2s import ops
from s2s.ops.pages import huge_bytes


class KeyValueCache:
    """Each row lists the slots of its tokens, so selecting rows copies only those lists.

    Rows that share a past share its slots. A slot is used again once no row lists it. The lists
    are kept in NumPy, whose calls on small arrays cost a fraction of torch's.
    """

    def __init__(self, layers: int, width: int, device: torch.device) -> None:
        empty = torch.empty(0, 2 * width, dtype=ops.active().cache_dtype, device=device)
        self.memory, self._device = [empty] * layers, device
        self._slots = np.empty((0, 0), np.int32)
        self._lengths = self._free = self._added = np.empty(0, np.int64)
        self._on_device: tuple[Tensor, Tensor] | None = None

    @property
    def lengths(self) -> Tensor:
        return self._lists()[1]

    def reserve(self, count: int) -> None:
        """In an empty cache, make room for exactly this many tokens."""
        self._grow(count)
        self._free = np.arange(count)

    def add_rows(self, lengths: Tensor) -> None:
        """Add rows of these lengths, whose tokens are then to be written."""
        sizes = lengths.cpu().numpy()
        self._added = self._take(int(sizes.sum()))
        self._widen(int(sizes.max()))
        added = np.zeros((len(sizes), self._slots.shape[1]), np.int32)
        added[self._in_use(sizes)] = self._added
        self._set(np.concatenate([self._slots, added]), np.concatenate([self._lengths, sizes]))

    def write(self, layer: int, memory: Tensor) -> None:
        """Store the keys and values of the added rows' tokens, end to end: [tokens, 2 * width]."""
        slots = torch.from_numpy(self._added).to(self._device)
        ops.active().write_cached(self.memory[layer], slots, memory)

    def extend(self) -> None:
        """Give every row one more token, whose keys and values come to `attend` as `newest`."""
        taken = self._take(len(self._lengths))
        self._widen(int(self._lengths.max()) + 1)
        self._slots[np.arange(len(taken)), self._lengths] = taken
        self._set(self._slots, self._lengths + 1)

    def attend(
        self,
        layer: int,
        queries: Tensor,
        heads: int,
        bias: Tensor | None = None,
        newest: Tensor | None = None,
    ) -> Tensor:
        """Attention of one query for each row to that row's tokens."""
        memory = self.memory[layer]
        return ops.active().attend_cached(queries, memory, *self._lists(), heads, bias, newest)

    def select(self, rows: Tensor) -> None:
        kept = rows.cpu().numpy()
        lengths = self._lengths[kept]
        self._set(self._slots[kept, : lengths.max(initial=0) + 1], lengths)

    def spread_last(self, places: Tensor) -> None:
        """Make the last row the sequence of its tokens at these places, which may repeat."""
        self._widen(len(places))
        self._slots[-1, : len(places)] = self._slots[-1, places.cpu().numpy()]
        self._set(self._slots, np.append(self._lengths[:-1], len(places)))

    def clear(self) -> None:
        """Leave every row with no tokens."""
        self._set(self._slots, np.zeros_like(self._lengths))

    def _set(self, slots: np.ndarray, lengths: np.ndarray) -> None:
        self._slots, self._lengths, self._on_device = slots, lengths, None

    def _lists(self) -> tuple[Tensor, Tensor]:
        if self._on_device is None:
            slots, lengths = torch.from_numpy(self._slots), torch.from_numpy(self._lengths)
            self._on_device = slots.to(self._device), lengths.to(self._device)
        return self._on_device

    def _in_use(self, lengths: np.ndarray) -> np.ndarray:
        return np.arange(self._slots.shape[1]) < lengths[:, None]

    def _widen(self, columns: int) -> None:
        if (missing := columns - self._slots.shape[1]) > 0:
            self._slots = np.hstack([self._slots, np.zeros((len(self._slots), missing), np.int32)])

    def _take(self, count: int) -> np.ndarray:
        if count > len(self._free):
            size = len(self.memory[0])
            is_free = np.ones(size, np.bool_)
            is_free[self._slots[self._in_use(self._lengths)]] = False
            # Keeping a third of the slots free makes this search rare.
            if (needed := (size - int(is_free.sum()) + count) * 3 // 2) > size:
                self._grow(max(needed, 2 * size, 64))
            self._free = np.concatenate(
                [is_free.nonzero()[0], np.arange(size, len(self.memory[0]))]
            )
        taken, self._free = self._free[:count], self._free[count:]
        return taken

    def _grow(self, size: int) -> None:
        for layer, kept in enumerate(self.memory):
            self.memory[layer] = _empty_like(kept, size)
            self.memory[layer][: len(kept)] = kept


def _empty_like(matrix: Tensor, rows: int) -> Tensor:
    if not matrix.is_cpu:
        return matrix.new_empty(rows, matrix.shape[1])
    space = torch.from_numpy(huge_bytes(rows * matrix.shape[1] * matrix.itemsize))
    return space.view(matrix.dtype).view(rows, -1)
