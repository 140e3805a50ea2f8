"""Sequences of different lengths, end to end with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

IGNORED = -1
"""A target that does not count."""


@dataclass(frozen=True)
class Packed:
    """Sequence i is `values[offsets[i] : offsets[i + 1]]`. The offsets stay on the CPU."""

    values: Tensor
    offsets: Tensor
    filled: bool = False
    """For a captured pass: values of no sequence follow the last, and the offsets are beside them.

    Only `positions`, attention and the loss take such sequences.
    """

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> "Packed":
        values = np.fromiter(chain.from_iterable(sequences), np.int64)
        offsets = np.cumsum([0, *map(len, sequences)])
        return cls(torch.from_numpy(values), torch.from_numpy(offsets))

    @classmethod
    def joining(cls, parts: Sequence[Tensor]) -> "Packed":
        """The values may be rows of a matrix, as frames of audio are."""
        return cls(torch.cat(list(parts)), torch.from_numpy(np.cumsum([0, *map(len, parts)])))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Tensor:
        return self.offsets.diff()

    def positions(self) -> Tensor:
        """Each value's place in its own sequence."""
        if self.filled:
            places = torch.arange(len(self.values), device=self.values.device)
            starts = self.offsets[torch.searchsorted(self.offsets, places, right=True) - 1]
            return (places - starts) * (places < self.offsets[-1])
        firsts = np.repeat(self.offsets[:-1].numpy(), self.lengths.numpy())
        return moved(torch.from_numpy(np.arange(len(firsts)) - firsts), self.values.device)

    def shifted(self, first: int) -> "Packed":
        """Each sequence with `first` put in front and its last value dropped."""
        return Packed(self.values.roll(1).masked_fill(self.positions() == 0, first), self.offsets)

    def without_first(self) -> "Packed":
        return self._without(self.offsets[:-1])

    def without_last(self) -> "Packed":
        return self._without(self.offsets[1:] - 1)

    def followed_by(self, others: "Packed") -> "Packed":
        """Each sequence with the matching one of `others` after it."""
        pairs = zip(self.split(self.values), others.split(others.values), strict=True)
        return Packed(torch.cat(list(chain.from_iterable(pairs))), self.offsets + others.offsets)

    def split(self, rows: Tensor) -> tuple[Tensor, ...]:
        """Each sequence's part of `rows`, which has a row for each value."""
        return rows.split(self.lengths.tolist())

    def _without(self, places: Tensor) -> "Packed":
        kept = torch.ones(len(self.values), dtype=torch.bool).index_fill(0, places, False)
        offsets = self.offsets - torch.arange(len(self.offsets))
        return Packed(self.values[kept.to(self.values.device)], offsets)

    def to(self, device: torch.device) -> "Packed":
        return Packed(moved(self.values, device), self.offsets)


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """On the way to a GPU, it does not wait for the work that is queued there."""
    return tensor.to(device, non_blocking=device.type == "cuda")
