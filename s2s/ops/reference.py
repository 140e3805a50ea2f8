"""The operations in plain torch. They define the results, and run wherever torch does."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Activation = Literal["relu"]


class Operations:
    """Activations and weights are float32; only matrix products round to `dtype`.

    A tuned form may keep weights that it has rounded or packed, so an instance must not be used
    again once the weights that it has seen have changed.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def setup_seconds(self) -> float:
        """Time that this process has spent on one-off work such as compiling."""
        return 0.0

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        """`a @ b` for matrices, outside autograd."""
        return (a.to(self.dtype) @ b.to(self.dtype)).float()

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        return F.dropout(x, rate)

    def project(
        self,
        x: Tensor,
        linear: nn.Linear,
        *,
        norm: nn.Module | None = None,
        activation: Activation | None = None,
        dropout: float = 0.0,
        residual: Tensor | None = None,
    ) -> Tensor:
        """`residual + dropout(activation(linear(norm(x))))` for x: [tokens, inputs]."""
        y = self._linear(norm(x) if norm else x, linear.weight)
        if linear.bias is not None:
            y = y + linear.bias
        y = self.dropout(y.relu() if activation else y, dropout)
        return y if residual is None else y + residual

    def attend(
        self,
        queries: Tensor,
        memory: Tensor,
        query_offsets: Tensor,
        memory_offsets: Tensor,
        heads: int,
        causal: bool = False,
    ) -> Tensor:
        """Scaled dot-product attention of each packed sequence of queries to its own memory.

        queries: [tokens, width]. memory: [memory tokens, 2 * width], keys and then values.
        """
        query_rows, is_query = _padded_rows(query_offsets, queries.device)
        memory_rows, is_memory = _padded_rows(memory_offsets, queries.device)
        visible = is_memory[:, None, :].expand(-1, query_rows.shape[1], -1)
        visible = visible.tril() if causal else visible
        return self._attention(queries[query_rows], memory[memory_rows], visible, heads)[is_query]

    def attend_cached(
        self, queries: Tensor, memory: Tensor, slots: Tensor, lengths: Tensor, heads: int
    ) -> Tensor:
        """Attention of each query i, outside autograd, to `memory[slots[i, : lengths[i]]]`."""
        visible = torch.arange(slots.shape[1], device=slots.device) < lengths[:, None]
        rows = torch.where(visible, slots, slots[:, :1])
        return self._attention(queries[:, None], memory[rows], visible[:, None], heads)[:, 0]

    def output_loss(
        self, x: Tensor, weight: Tensor, targets: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        """Cross-entropy of `x @ weight.T`, summed: smoothed, and plain with no gradient."""
        log_probs = self._linear(x, weight).log_softmax(-1)
        plain = F.nll_loss(log_probs, targets, reduction="sum")
        return (1 - smoothing) * plain - smoothing * log_probs.mean(-1).sum(), plain.detach()

    def output_top(
        self, x: Tensor, weight: Tensor, k: int, banned: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The k best log-probabilities of `x @ weight.T` and their ids, outside `banned`."""
        log_probs = self._linear(x, weight).log_softmax(-1)
        best = log_probs.index_fill(1, banned, -math.inf).topk(k)
        return best.values, best.indices

    def _linear(self, x: Tensor, weight: Tensor) -> Tensor:
        return F.linear(x.to(self.dtype), weight.to(self.dtype)).float()

    def _attention(self, queries: Tensor, memory: Tensor, visible: Tensor, heads: int) -> Tensor:
        """[batch, queries, width] from padded inputs; visible: [batch, queries, keys]."""
        q, k, v = (
            part.to(self.dtype).unflatten(-1, (heads, -1)).transpose(1, 2)
            for part in (queries, *memory.chunk(2, dim=-1))
        )
        attended = F.scaled_dot_product_attention(q, k, v, visible[:, None])
        return attended.transpose(1, 2).flatten(2).float()


def _padded_rows(offsets: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    """[sequences, longest] row numbers that pad packed sequences, and which of them are real."""
    lengths = offsets.diff()[:, None]
    places = torch.arange(int(lengths.max()))
    real = places < lengths
    return (offsets[:-1, None] + places * real).to(device), real.to(device)
