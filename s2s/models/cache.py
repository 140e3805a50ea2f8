"""Keys and values for decoding, which are written once and never moved."""

import torch
import torch.nn.functional as F
from torch import Tensor

from s2s import ops


class KeyValueCache:
    """Each row lists the slots of its tokens, so selecting rows copies only those lists.

    Rows that share a past share its slots. A slot is used again once no row lists it.
    """

    def __init__(self, layers: int, width: int, device: torch.device) -> None:
        self.memory = torch.empty(layers, 0, 2 * width, device=device)
        self.slots = torch.empty(0, 0, dtype=torch.int64, device=device)
        self.lengths = torch.empty(0, dtype=torch.int64, device=device)
        self._free = self._newest = self.lengths

    def add_rows(self, lengths: Tensor) -> None:
        """Add rows of these lengths, whose tokens are then to be written, end to end."""
        lengths = lengths.to(self.lengths.device)
        self._newest = self._take(int(lengths.sum()))
        self._widen(int(lengths.max()))
        added = self.slots.new_zeros(len(lengths), self.slots.shape[1])
        added[self._in_use(lengths)] = self._newest
        self.slots = torch.cat([self.slots, added])
        self.lengths = torch.cat([self.lengths, lengths])

    def extend(self) -> None:
        """Give every row one more token, which is then to be written."""
        self._newest = self._take(len(self.lengths))
        self._widen(int(self.lengths.max()) + 1)
        self.slots.scatter_(1, self.lengths[:, None], self._newest[:, None])
        self.lengths = self.lengths + 1

    def write(self, layer: int, memory: Tensor) -> None:
        """Store the newest tokens' keys and values, [tokens, 2 * width]."""
        self.memory[layer].index_copy_(0, self._newest, memory)

    def attend(self, layer: int, queries: Tensor, heads: int, bias: Tensor | None = None) -> Tensor:
        """Attention of one query for each row to that row's tokens."""
        memory = self.memory[layer]
        return ops.active().attend_cached(queries, memory, self.slots, self.lengths, heads, bias)

    def select(self, rows: Tensor) -> None:
        rows = rows.to(self.lengths.device)
        self.lengths = self.lengths[rows]
        self.slots = self.slots[rows, : int(self.lengths.max()) if len(rows) else 0]

    def _in_use(self, lengths: Tensor) -> Tensor:
        return torch.arange(self.slots.shape[1], device=lengths.device) < lengths[:, None]

    def _widen(self, columns: int) -> None:
        self.slots = F.pad(self.slots, (0, max(columns - self.slots.shape[1], 0)))

    def _take(self, count: int) -> Tensor:
        if count > len(self._free):
            used = self.slots[self._in_use(self.lengths)].unique()
            # Keeping a third of the slots free makes this search rare.
            if (needed := (len(used) + count) * 3 // 2) > self.memory.shape[1]:
                kept, (layers, size, width) = self.memory, self.memory.shape
                self.memory = kept.new_empty(layers, max(needed, 2 * size), width)
                self.memory[:, :size] = kept
            is_free = used.new_ones(self.memory.shape[1], dtype=torch.bool)
            self._free = is_free.index_fill(0, used, False).nonzero()[:, 0]
        taken, self._free = self._free[:count], self._free[count:]
        return taken
