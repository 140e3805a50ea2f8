"""The operations in plain torch. They define the results, and run wherever torch does."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from s2s.ops.packed import IGNORED
from s2s.ops.recurrence import ADVANCE, CellKind, State, first_rows

Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]
ACTIVATIONS: dict[Activation | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}
HIDDEN = -1e4
"""A bias that hides keys from attention. Those far before a query may then be skipped."""
WIDEST_HEAD = 256
"""On a GPU, attention with wider heads takes the form here."""
Record = Callable[[Callable[[], object]], Callable[[], None]]
"""Captures a function without running it, and returns what does its work each time.

One like it must have run before. It must not wait for the device or copy from the host, and its
results must go into tensors that were there already.
"""


class Operations:
    """Activations and weights are float32; only matrix products round to `dtype`.

    A tuned form may keep weights that it has rounded or packed, so an instance must not be used
    again once the weights that it has seen have changed.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.cache_dtype = dtype
        """What `attend_cached` wants its memory kept in."""
        self.dropout_share: Tensor | None = None
        """Where work is captured: a number on the device, which multiplies every dropout rate."""

    def settings(self) -> AbstractContextManager[None]:
        """Holds whatever torch keeps globally, while these operations are in use."""
        return nullcontext()

    def recorder(self) -> Record | None:
        """If these operations can be captured. What one recorder returns must run one at a time."""
        return None

    def setup_seconds(self) -> float:
        """Time that this process has spent on one-off work such as compiling."""
        return 0.0

    def batch_rows(self, parameters: int) -> int:
        """How many hypotheses a model of this size should extend at once, on all the cores."""
        return 1024

    def suits_threads(self) -> bool:
        """Whether several Python threads can use these operations at once, and gain by it."""
        return False

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        """`a @ b` for matrices, or on a GPU for stacks of them, outside autograd."""
        return (a.to(self.dtype) @ b.to(self.dtype)).float()

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        return F.dropout(x, rate)

    def normalize(self, x: Tensor, norm: nn.Module) -> Tensor:
        """For an `nn.LayerNorm` or an `nn.RMSNorm`."""
        return norm(x)

    def project(
        self,
        x: Tensor,
        linear: nn.Linear,
        *,
        norm: nn.Module | None = None,
        activation: Activation | None = None,
        gated: bool = False,
        dropout: float = 0.0,
        residual: Tensor | None = None,
        mostly_zero: bool = False,
        rounded: bool = False,
    ) -> Tensor:
        """`residual + dropout(activation(linear(norm(x))))` for x: [tokens, inputs].

        If `gated`, the first half of the outputs is activated, and multiplies the second half.
        `mostly_zero` is a hint that x may be. `rounded` says that only operations will read the
        result, which may then come in `dtype`.
        """
        y = self._linear(norm(x) if norm else x, linear.weight, linear.bias)
        return self._finish(y, activation, gated, dropout, residual)

    def project_shallow(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation | None = None
    ) -> Tensor:
        """`activation(x @ weight.T + bias)` in float32, for too few inputs to gain by rounding."""
        return ACTIVATIONS[activation](F.linear(x.contiguous(), weight, bias))

    def recur(
        self, kind: CellKind, gates: Tensor, weight: Tensor, sizes: Sequence[int], state: State
    ) -> tuple[Tensor, State]:
        """A recurrent layer's output at each step, and each sequence's last state.

        `gates` has the inputs' terms, for one step after another. Step i has a row for each of the
        first `sizes[i]` sequences. `weight` gives the terms from the last output.
        """
        weight, outputs, ended = weight.to(self.dtype), [], []
        for of_input in gates.split(list(sizes)):
            ended.append([part[len(of_input) :] for part in state])
            state = first_rows(state, len(of_input))
            state = ADVANCE[kind](state, of_input, self._linear(state[0], weight, None))
            outputs.append(state[0])
        return torch.cat(outputs), tuple(map(torch.cat, zip(state, *reversed(ended), strict=True)))

    def convolve(self, x: Tensor, offsets: Tensor, weight: Tensor, before: int) -> Tensor:
        """Each channel of packed sequences through its own filter. weight: [taps, channels].

        Tap k of row t reads row `t + k - before`, or zeros outside the row's sequence.
        """
        taps, channels = weight.shape
        gaps = torch.arange(len(offsets) - 1).repeat_interleave(offsets.diff()) * (taps - 1)
        places = (torch.arange(len(x)) + gaps).to(x.device)
        spaced = x.new_zeros(len(x) + len(offsets) * (taps - 1), channels)
        spaced = spaced.index_copy(0, places + before, x)
        return F.conv1d(spaced.T, weight.T[:, None], groups=channels).T[places]

    def attend(
        self,
        queries: Tensor,
        memory: Tensor,
        query_offsets: Tensor,
        memory_offsets: Tensor,
        heads: int,
        causal: bool = False,
        bias: Tensor | None = None,
    ) -> Tensor:
        """Scaled dot-product attention of each packed sequence of queries to its own memory.

        queries: [tokens, width]. memory: [memory tokens, 2 * width], keys and then values.
        bias: [heads, 2 * reach + 1], added to the score of a key from `reach` places before its
        query to `reach` places after. Keys further away count as that far.
        For `causal` and `bias`, a sequence's queries are at the last places of its memory.
        """
        query_rows, is_query = _padded_rows(query_offsets, queries.device)
        memory_rows, is_memory = _padded_rows(memory_offsets, queries.device)
        visible = is_memory[:, None, :].expand(-1, query_rows.shape[1], -1)
        earlier = (memory_offsets.diff() - query_offsets.diff())[:, None].to(queries.device)
        places = earlier + torch.arange(query_rows.shape[1], device=queries.device) * is_query
        if causal:
            keys = torch.arange(memory_rows.shape[1], device=queries.device)
            visible = visible & (keys <= places[..., None])
        mask = _mask(visible, places, bias)
        return self._attention(queries[query_rows], memory[memory_rows], mask, heads)[is_query]

    def attend_cached(
        self,
        queries: Tensor,
        memory: Tensor,
        slots: Tensor,
        lengths: Tensor,
        heads: int,
        bias: Tensor | None = None,
        newest: Tensor | None = None,
    ) -> Tensor:
        """Attention of each query i, outside autograd, to `memory[slots[i, : lengths[i]]]`.

        A query is at the last of those places, where its row of `newest` is first written.
        """
        if newest is not None:
            self.write_cached(memory, slots.gather(1, lengths[:, None] - 1)[:, 0], newest)
        visible = torch.arange(slots.shape[1], device=slots.device) < lengths[:, None]
        rows = torch.where(visible, slots, slots[:, :1])
        mask = _mask(visible[:, None], lengths[:, None] - 1, bias)
        return self._attention(queries[:, None], memory[rows], mask, heads)[:, 0]

    def write_cached(self, memory: Tensor, slots: Tensor, rows: Tensor) -> None:
        """`memory[slots] = rows`."""
        memory[slots] = rows.to(memory.dtype)

    def output_loss(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        smoothing: float,
        last: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Cross-entropy of `x @ weight.T + bias`, summed: smoothed, and plain with no gradient.

        `last` has a number for each row, which is added to its last logit. A row whose target is
        IGNORED does not count.
        """
        logits = self._linear(x, weight, bias)
        if last is not None:
            logits = logits + F.pad(last[:, None], (len(weight) - 1, 0))
        log_probs = logits.log_softmax(-1)
        plain = F.nll_loss(log_probs, targets, ignore_index=IGNORED, reduction="sum")
        even = log_probs.mean(-1).masked_fill(targets == IGNORED, 0).sum()
        return (1 - smoothing) * plain - smoothing * even, plain.detach()

    def output_logits(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """`x @ weight.T + bias`, outside autograd."""
        return self._linear(x, weight, bias).detach()

    def output_top(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, k: int, banned: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The k best log-probabilities of those logits and their ids, outside `banned`.

        Banned tokens count in the softmax. Hundreds of them may be taken to be unlikely and alike.
        """
        log_probs = self.output_logits(x, weight, bias).log_softmax(-1)
        best = log_probs.index_fill(1, banned.to(x.device), -math.inf).topk(k)
        return best.values, best.indices

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        y = F.linear(x.to(self.dtype), weight.to(self.dtype)).float()
        return y if bias is None else y + bias

    def _finish(
        self,
        y: Tensor,
        activation: Activation | None,
        gated: bool,
        dropout: float,
        residual: Tensor | None,
    ) -> Tensor:
        if gated:
            gate, y = y.chunk(2, dim=1)
            y = ACTIVATIONS[activation](gate) * y
        else:
            y = ACTIVATIONS[activation](y)
        y = self.dropout(y, dropout)
        return y if residual is None else y + residual

    def _attention(self, queries: Tensor, memory: Tensor, mask: Tensor, heads: int) -> Tensor:
        """[batch, queries, width] from padded inputs."""
        q, k, v = (
            part.to(self.dtype).unflatten(-1, (heads, -1)).transpose(1, 2)
            for part in (queries, *memory.chunk(2, dim=-1))
        )
        mask = mask.to(self.dtype) if mask.is_floating_point() else mask
        return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2).float()


def _mask(visible: Tensor, places: Tensor, bias: Tensor | None) -> Tensor:
    """[batch, heads or 1, queries, keys], from [batch, queries, keys] and the queries' places."""
    if bias is None:
        return visible[:, None]
    reach = bias.shape[1] // 2
    distances = torch.arange(visible.shape[2], device=visible.device) - places[..., None]
    added = bias[:, distances.clamp(-reach, reach) + reach].transpose(0, 1)
    return torch.where(visible[:, None], added, -math.inf)


def _padded_rows(offsets: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    """[sequences, longest] row numbers that pad packed sequences, and which of them are real."""
    lengths = offsets.diff()[:, None]
    places = torch.arange(int(lengths.max()))
    real = places < lengths
    return ((offsets[:-1, None] + places) * real).to(device), real.to(device)
