"""Additive attention (Bahdanau et al. 2015), over the real tokens of each row's source."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Memory:
    """Encoded sources, end to end. Row i reads `lengths[i]` tokens from `starts[i]` on.

    So the hypotheses of one source share its tokens, and selecting rows copies none.
    """

    keys: Tensor
    values: Tensor
    starts: Tensor
    lengths: Tensor

    def select(self, rows: Tensor | slice) -> Self:
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows])

    def followed_by(self, other: "Memory") -> "Memory":
        """The rows of both, without those tokens of this one that no row reads any more."""
        kept = self._tokens()[2].unique() if len(self.starts) else self.starts
        return Memory(
            torch.cat([self.keys[kept], other.keys]),
            torch.cat([self.values[kept], other.values]),
            torch.cat([torch.searchsorted(kept, self.starts), other.starts + len(kept)]),
            torch.cat([self.lengths, other.lengths]),
        )

    def attend(self, queries: Tensor, scorer: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's context, and its [rows, longest source] weights.

        A token's score is `scorer @ tanh(query + key)`.
        """
        rows, places, tokens = self._tokens()
        hidden = self.keys.index_select(0, tokens).add_(queries.index_select(0, rows)).tanh_()
        scores = queries.new_full((len(queries), int(self.lengths.max())), -math.inf)
        weights = scores.index_put_((rows, places), hidden @ scorer).softmax(1)
        firsts = self.lengths.cumsum(0) - self.lengths
        context = F.embedding_bag(
            tokens, self.values, firsts, mode="sum", per_sample_weights=weights[rows, places]
        )
        return context, weights

    def _tokens(self) -> tuple[Tensor, Tensor, Tensor]:
        """For each token that a row reads: the row, its place in the source, and its number."""
        places = torch.arange(int(self.lengths.max()), device=self.lengths.device)
        rows, places = (places < self.lengths[:, None]).nonzero(as_tuple=True)
        return rows, places, self.starts[rows] + places
