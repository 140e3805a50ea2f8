"""The operations on a GPU. None waits for it, so a whole pass can be captured as a graph."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from s2s.ops.cuda import attention, backward, cached, jit, norms, softmax
from s2s.ops.cuda.elementwise import Mask
from s2s.ops.cuda.norms import Norm
from s2s.ops.recurrence import CellKind, State
from s2s.ops.reference import WIDEST_HEAD, Activation, Operations, Record

_CUDNN: dict[CellKind, Any] = {"rnn": torch.rnn_tanh, "gru": torch.gru, "lstm": torch.lstm}
_KEPT_SPANS = 3

warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")


class CudaOperations(Operations):
    def __init__(self, dtype: torch.dtype, device: torch.device, tf32: bool = False) -> None:
        super().__init__(dtype)
        self._device, self._tf32 = device, tf32
        self._kept: dict[Hashable, Tensor] = {}
        self._spans: list[tuple[Tensor, Tensor, Hashable, attention.Spans]] = []
        self._passed: tuple[Tensor | None, Tensor | None] = None, None

    def settings(self) -> AbstractContextManager[None]:
        wanted = self._tf32, self._tf32 or self.dtype != torch.float32
        before = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
        return nullcontext() if wanted == before else _tf32(wanted, before)

    def setup_seconds(self) -> float:
        return jit.setup_seconds()

    def batch_rows(self, parameters: int) -> int:
        memory = torch.cuda.get_device_properties(self._device).total_memory
        return min(max(int(memory / 1500 / parameters**0.5), 64), 16_384)

    def recorder(self) -> Record:
        return jit.Recorder().record

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        return backward.wide_product(a.to(self.dtype), b.to(self.dtype))

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        return backward.Dropout.apply(x, self._mask(rate)) if rate else x

    def normalize(self, x: Tensor, norm: nn.Module) -> Tensor:
        if x.shape[1] > norms.WIDEST:
            return norm(x)
        if torch.is_grad_enabled():
            return backward.Normalize.apply(x.contiguous(), *Norm.of(norm))
        return norms.normalize(x.contiguous(), Norm.of(norm), torch.float32)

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
        if gated:
            y = self.project(x, linear, norm=norm)
            return self._finish(y, activation, gated, dropout, residual)
        if norm and x.shape[1] > norms.WIDEST:
            x, norm = norm(x), None
        gain, shift, epsilon = Norm.of(norm) if norm else (None, None, 0.0)
        weight, bias, dtype = linear.weight, linear.bias, self.dtype if rounded else torch.float32
        fused = dtype == self.dtype and activation in (None, "relu") and bias is not None
        fused_bias = self._rounded(bias) if fused and not dropout and residual is None else None
        how = backward.Projection(
            self._rounded(weight), fused_bias, epsilon, activation, self._mask(dropout), dtype
        )
        if residual is not None:
            residual = self._passed[1] if residual is self._passed[0] else residual.contiguous()
        inputs = x.contiguous() if norm else x, gain, shift, bias, residual
        if not torch.is_grad_enabled():
            return how.apply(*inputs)[2]
        out, again = backward.Project.apply(how, weight, *inputs)
        self._passed = (None, None) if again is None else (x, again)
        return out

    def recur(
        self, kind: CellKind, gates: Tensor, weight: Tensor, sizes: Sequence[int], state: State
    ) -> tuple[Tensor, State]:
        """By cuDNN, whose input weights are the identity."""
        if len(sizes) == 1 or sizes[0] < len(state[0]):
            return super().recur(kind, gates, weight, sizes, state)
        first = [part[None].contiguous() for part in state]
        out, *last = _CUDNN[kind](
            gates, torch.tensor(sizes), first if kind == "lstm" else first[0],
            [torch.eye(len(weight), device=weight.device), weight.clone()],
            False, 1, 0.0, torch.is_grad_enabled(), False,
        )  # fmt: skip
        return out, tuple(part[0] for part in last)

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
        offsets, learns = (query_offsets, memory_offsets), bias is not None and bias.requires_grad
        if learns or queries.shape[1] > heads * WIDEST_HEAD:
            return super().attend(queries, memory, *offsets, heads, causal, bias)
        spans = self._spans_of(queries, memory, offsets, causal)
        exact = "ieee" if self.dtype == torch.float32 and not self._tf32 else "tf32"
        inputs = (_in_rows(each.to(self.dtype)) for each in (queries, memory))
        bias = None if bias is None else bias.contiguous()
        return attention.Attend.apply(*inputs, bias, spans, heads, exact).to(queries.dtype)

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
        newest = None if newest is None else _in_rows(newest)
        bias = None if bias is None else bias.contiguous()
        return cached.attend(
            _in_rows(queries), memory, _in_rows(slots), lengths, heads, bias, newest
        )

    def output_loss(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        smoothing: float,
        last: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        if last is not None:
            return super().output_loss(x, weight, bias, targets, smoothing, last)
        how = float(smoothing), self.dtype, torch.is_grad_enabled()
        return backward.OutputLoss.apply(x, weight, bias, targets.contiguous(), *how)

    def output_logits(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        logits = self._bare_logits(x, weight)[:, : len(weight)]
        return logits.contiguous() if bias is None else logits + bias.detach()

    def output_top(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, k: int, banned: Tensor
    ) -> tuple[Tensor, Tensor]:
        if k > softmax.MOST_BEST:
            return super().output_top(x, weight, bias, k, banned)
        marks = self._keep(
            (len(weight), banned.numpy().tobytes()),
            lambda: (
                torch.zeros(len(weight), dtype=torch.uint8).index_fill(0, banned, 1).to(x.device)
            ),
        )
        return softmax.top(self._bare_logits(x, weight), bias, marks, k)

    def _bare_logits(self, x: Tensor, weight: Tensor) -> Tensor:
        rounded = self._keep((weight, "aligned"), lambda: backward.aligned(weight, self.dtype))
        return backward.wide_product(x.detach().to(self.dtype), rounded.T)

    def _rounded(self, weight: Tensor) -> Tensor:
        """Training keeps no copies, which would hold all of a model that ZeRO has divided."""
        if torch.is_grad_enabled():
            return weight.detach().to(self.dtype)
        return self._keep(weight, lambda: weight.detach().to(self.dtype))

    def _keep(self, key: Hashable, make: Callable[[], Tensor]) -> Tensor:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def _mask(self, rate: float) -> Mask:
        if not rate:
            return Mask()
        if self.dropout_share is None:
            self.dropout_share = torch.ones((), device=self._device)
        seed = torch.randint(1 << 32, (), device=self._device)
        return Mask(seed, self.dropout_share, float(rate))

    def _spans_of(
        self, queries: Tensor, memory: Tensor, offsets: tuple[Tensor, Tensor], causal: bool
    ) -> attention.Spans:
        """Every layer of a stack comes with the same tensors of offsets."""
        key = len(queries), len(memory), causal
        for of_queries, of_memory, its_key, spans in self._spans:
            if of_queries is offsets[0] and of_memory is offsets[1] and its_key == key:
                return spans
        spans = attention.Spans.of(queries, memory, offsets, causal)
        self._spans = [(*offsets, key, spans), *self._spans[: _KEPT_SPANS - 1]]
        return spans


@contextmanager
def _tf32(inside: tuple[bool, bool], after: tuple[bool, bool]) -> Iterator[None]:
    """Whether cuBLAS, and whether cuDNN, may round float32."""
    torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = inside
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = after


def _in_rows(matrix: Tensor) -> Tensor:
    return matrix if matrix.stride(1) == 1 else matrix.contiguous()
