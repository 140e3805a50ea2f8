"""The operations on a CPU: fused kernels outside autograd, and one node of its graph within."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from s2s.ops.cpu import attention, backward, cached, long_attention, projection, shallow
from s2s.ops.cpu.elementwise import ACTIVATIONS
from s2s.ops.cpu.inference import PackedLinear, PackedOutput, array_of, new_matrix, norm_arguments
from s2s.ops.cpu.jit import ABSENT, compile_seconds, is_thread_safe
from s2s.ops.cpu.products import PRODUCTS
from s2s.ops.cpu.projection import CHUNK
from s2s.ops.cpu.recurrent_node import Recur, panels_of
from s2s.ops.cpu.vectors import LANES
from s2s.ops.pages import Arena
from s2s.ops.recurrence import CellKind, State
from s2s.ops.reference import Activation, Operations


class CpuOperations(Operations):
    def __init__(self, precision: str) -> None:
        super().__init__(torch.float32)
        self.cache_dtype = torch.bfloat16 if precision in ("bf16", "int8") else torch.float32
        self._precision, self._products = precision, PRODUCTS[precision]
        # int8 is too coarse for an iteration such as Muon's, and for logits to sample from.
        self._fine = "int16" if precision == "int8" else precision
        self._operands: dict[Tensor, Any] = {}
        self._packed: dict[Any, Any] = {}
        self._packing, self._arena = threading.Lock(), Arena()

    def setup_seconds(self) -> float:
        return compile_seconds()

    def batch_rows(self, parameters: int) -> int:
        """A small model needs many rows to repay each call, and a large one's rows take memory."""
        each = min(max(12 * 10**9 // parameters, CHUNK // 2), 3 * CHUNK)
        return each * min(torch.get_num_threads(), 8)

    def suits_threads(self) -> bool:
        return is_thread_safe()

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        flip_a, flip_b = a.stride(1) != 1, b.stride(1) != 1
        first, second = a.T if flip_a else a, b.T if flip_b else b
        products = PRODUCTS[self._fine]
        left = products.operand(first)
        right = left if first.is_set_to(second) else products.operand(second)
        return products.multiply(left, right, torch.empty(len(a), b.shape[1]), flip_a, flip_b)

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        return backward.Dropout.apply(x, rate) if rate else x

    def normalize(self, x: Tensor, norm: nn.Module) -> Tensor:
        if torch.is_grad_enabled():
            return norm(x)
        out, arguments = new_matrix(*x.shape), self._pack(norm, norm_arguments, norm)
        projection.normalize.run(x.dtype, array_of(x), *arguments, array_of(out))
        return out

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
        if not (torch.is_grad_enabled() or dropout or gated):
            if (packed := self._packed.get((linear, norm))) is None:
                parts = linear.weight, linear.bias, self._precision, self._arena, norm, mostly_zero
                packed = self._pack((linear, norm), PackedLinear, *parts)
            return packed.project(x, activation, residual)
        # The backward pass knows only ReLU, and needs that function's own output.
        if gated or (activation and (activation != "relu" or residual is not None)):
            y = self.project(x, linear, norm=norm)
            return self._finish(y, activation, gated, dropout, residual)
        return backward.Project.apply(
            norm(x) if norm else x, linear.weight, linear.bias, residual,
            self._products, self._operand(linear.weight), bool(activation), float(dropout),
        )  # fmt: skip

    def project_shallow(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation | None = None
    ) -> Tensor:
        if torch.is_grad_enabled():
            return super().project_shallow(x, weight, bias, activation)
        by_input = torch.zeros(x.shape[1] + 1, len(weight) + -len(weight) % shallow.COLUMNS)
        by_input[:-1, : len(weight)] = weight.T
        by_input[-1, : len(weight)] = 0 if bias is None else bias
        out = torch.empty(len(x), len(weight))
        shallow.project(array_of(x), by_input, ACTIVATIONS[self._precision][activation], out)
        return out

    def recur(
        self, kind: CellKind, gates: Tensor, weight: Tensor, sizes: Sequence[int], state: State
    ) -> tuple[Tensor, State]:
        precision, training = self._precision, torch.is_grad_enabled()
        if training:  # Weight dropout makes a new matrix for each pass.
            panels = panels_of(weight, precision)
        else:
            panels = self._pack((weight, kind), panels_of, weight, precision)
        out, last = Recur.apply(
            gates, weight, torch.cat(state, dim=1), kind, sizes, precision, panels, training
        )
        return out, last.chunk(len(state), dim=1)

    def convolve(self, x: Tensor, offsets: Tensor, weight: Tensor, before: int) -> Tensor:
        return backward.Convolve.apply(x, weight, offsets, before)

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
        if bias is not None and bias.requires_grad:
            layout = query_offsets, memory_offsets, heads, causal
            return super().attend(queries, memory, *layout, bias)
        spans = attention.spans_of(query_offsets, memory_offsets)
        added = ABSENT if bias is None else array_of(bias)
        if torch.is_grad_enabled():
            return backward.Attend.apply(queries, memory, spans, heads, causal, added)
        out, threads = torch.empty(queries.shape), torch.get_num_threads()
        is_long = (spans[:, 1::2] - spans[:, ::2]).min(1) >= long_attention.SHORTEST
        options = heads, causal, added, out
        if len(short := spans[~is_long]):
            scratch = attention.workspace(threads, short, queries.shape[1] // heads)
            attention.attend(queries, memory, short, *options, ABSENT, ABSENT, scratch)
        if is_long.any():
            long_attention.attend(queries, memory, spans[is_long], *options, self._precision)
        return out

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
        out, given = new_matrix(*queries.shape), (queries, memory, slots, lengths, bias, newest)
        arrays = [ABSENT if tensor is None else array_of(tensor) for tensor in (*given, out)]
        scratch = np.empty((torch.get_num_threads(), heads, slots.shape[1] + LANES), np.float32)
        cached.attend.run((memory.dtype, slots.dtype, lengths.dtype), *arrays, scratch)
        return out

    def write_cached(self, memory: Tensor, slots: Tensor, rows: Tensor) -> None:
        cached.write(memory, slots, rows)

    def output_loss(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        smoothing: float,
        last: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        if int(targets.min()) < 0 or int(targets.max()) >= len(weight):
            raise IndexError("a target is outside the vocabulary")
        return backward.OutputLoss.apply(
            x, weight, bias, last, targets, float(smoothing),
            self._products, self._operand(weight), torch.is_grad_enabled(),
        )  # fmt: skip

    def output_logits(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return self._pack(weight, PackedLinear, weight, bias, self._fine, self._arena).project(x)

    def output_top(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, k: int, banned: Tensor
    ) -> tuple[Tensor, Tensor]:
        key = weight, banned.numpy().tobytes()
        return self._pack(
            key, PackedOutput, weight, bias, self._precision, self._arena, banned
        ).top(x, k)

    def _pack(self, key: Any, kind: Callable[..., Any], *arguments: Any) -> Any:
        with self._packing:
            if key not in self._packed:
                self._packed[key] = kind(*arguments)
            return self._packed[key]

    def _operand(self, weight: Tensor) -> Any:
        if weight not in self._operands:
            self._operands[weight] = self._products.operand(weight.detach())
        return self._operands[weight]
