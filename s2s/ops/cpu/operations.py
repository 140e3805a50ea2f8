"""The operations on a CPU: each is one node of the autograd graph, with its own backward pass."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function

from s2s.ops.cpu import attention, elementwise, softmax
from s2s.ops.cpu.jit import compile_seconds
from s2s.ops.cpu.products import PRODUCTS, Products
from s2s.ops.cpu.vectors import LANES
from s2s.ops.reference import Activation, Operations

# Logits are made and used up this many at a time, to stay in the last cache and bound memory.
LOGITS_AT_ONCE = 4 << 20
# Bias gradients are summed in a fixed number of parts, whatever the number of threads.
SUM_PARTS = 32

_ABSENT = torch.empty(0, 0)


class CpuOperations(Operations):
    def __init__(self, precision: str) -> None:
        super().__init__(torch.float32)
        self._products = PRODUCTS[precision]
        # An iteration such as Muon's would feed on the rounding error of int8.
        self._fine_products = PRODUCTS["int16" if precision == "int8" else precision]
        self._weights: dict[Tensor, Any] = {}

    def setup_seconds(self) -> float:
        return compile_seconds()

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        flip_a, flip_b = a.stride(1) != 1, b.stride(1) != 1
        first, second = a.T if flip_a else a, b.T if flip_b else b
        products = self._fine_products
        left = products.operand(first)
        right = left if first.is_set_to(second) else products.operand(second)
        return products.multiply(left, right, torch.empty(len(a), b.shape[1]), flip_a, flip_b)

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        return _Dropout.apply(x, rate) if rate else x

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
    ) -> Tensor:
        # The backward pass knows only ReLU, and needs that function's own output.
        if gated or (activation and (activation != "relu" or residual is not None)):
            y = self.project(x, linear, norm=norm)
            return self._finish(y, activation, gated, dropout, residual)
        return _Project.apply(
            norm(x) if norm else x, linear.weight, linear.bias, residual,
            self._products, self._operand(linear.weight), bool(activation), float(dropout),
            torch.is_grad_enabled(),
        )  # fmt: skip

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
        layout = query_offsets, memory_offsets, heads, causal
        if bias is not None:
            return super().attend(queries, memory, *layout, bias)
        return _Attend.apply(queries, memory, *layout)

    def attend_cached(
        self,
        queries: Tensor,
        memory: Tensor,
        slots: Tensor,
        lengths: Tensor,
        heads: int,
        bias: Tensor | None = None,
    ) -> Tensor:
        if bias is not None:
            return super().attend_cached(queries, memory, slots, lengths, heads, bias)
        out = torch.empty(queries.shape)
        scratch = torch.empty(torch.get_num_threads(), heads, slots.shape[1] + LANES)
        attention.attend_cached(queries, memory, slots, lengths, out, scratch)
        return out

    def output_loss(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        if int(targets.min()) < 0 or int(targets.max()) >= len(weight):
            raise IndexError("a target is outside the vocabulary")
        return _OutputLoss.apply(
            x, weight, bias, targets, float(smoothing),
            self._products, self._operand(weight), torch.is_grad_enabled(),
        )  # fmt: skip

    def output_logits(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        inputs = self._products.operand(x.detach().contiguous(), varying_rows=True)
        logits = torch.empty(len(x), len(weight))
        self._products.multiply(inputs, self._operand(weight), logits, flip_b=True)
        return logits if bias is None else logits.add_(bias.detach())

    def output_top(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, k: int, banned: Tensor
    ) -> tuple[Tensor, Tensor]:
        values, ids = torch.empty(len(x), k), torch.empty(len(x), k, dtype=torch.int64)
        scratch = torch.empty(torch.get_num_threads(), len(weight))
        parts = _logits_in_parts(x, self._operand(weight), bias, len(weight), self._products)
        for rows, _, logits in parts:
            softmax.top_log_probs(logits, banned, values[rows], ids[rows], scratch)
        return values, ids

    def _operand(self, weight: Tensor) -> Any:
        if weight not in self._weights:
            self._weights[weight] = self._products.operand(weight.detach())
        return self._weights[weight]


def _draw_seed(rate: float) -> int:
    return int(torch.randint(1 << 32, ())) if rate else 0


def _logits_in_parts(
    x: Tensor, weight: Any, bias: Tensor | None, size: int, products: Products
) -> Iterator[tuple[slice, Any, Tensor]]:
    """Yield (rows, those rows of x as an operand, their logits), reusing one buffer."""
    step = max(LOGITS_AT_ONCE // size // 64, 4) * 64
    buffer = torch.empty(min(step, len(x)), size)
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        part = products.operand(x[rows], varying_rows=True)
        logits = products.multiply(part, weight, buffer[: len(x) - start], flip_b=True)
        yield rows, part, logits if bias is None else logits.add_(bias.detach())


class _Dropout(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float) -> Tensor:
        ctx.mask = (float(rate), _draw_seed(rate))
        return _Dropout.backward(ctx, x)[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        out = gradient.clone(memory_format=torch.contiguous_format)
        elementwise.finish(out, _ABSENT, False, *ctx.mask, _ABSENT)
        return out, None


class _Project(Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        residual: Tensor | None,
        products: Products,
        weight_operand: Any,
        relu: bool,
        rate: float,
        training: bool,
    ) -> Tensor:
        inputs = products.operand(x.detach().contiguous(), varying_rows=True)
        y = products.multiply(inputs, weight_operand, torch.empty(len(x), len(weight)), flip_b=True)
        ctx.mask = (rate, _draw_seed(rate))
        bias_row = _ABSENT if bias is None else bias[None]
        elementwise.finish(
            y, bias_row, relu, *ctx.mask, _ABSENT if residual is None else residual.contiguous()
        )
        if training:
            ctx.save_for_backward(y if relu else _ABSENT)
            ctx.operands = (products, products.kept(inputs), weight_operand, weight.shape)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (relu_output,) = ctx.saved_tensors
        products, inputs, weight, shape = ctx.operands
        del ctx.operands  # Autograd frees only saved tensors as it goes.
        gradient = gradient.contiguous()
        masked = torch.empty_like(gradient) if len(relu_output) or ctx.mask[0] else _ABSENT
        sums = torch.zeros(SUM_PARTS, shape[0])
        elementwise.finish_backward(gradient, relu_output, *ctx.mask, masked, sums)
        slopes = products.operand(masked if len(masked) else gradient, varying_rows=True)
        of_x, of_weight, of_bias, of_residual = ctx.needs_input_grad[:4]
        return (
            products.multiply(slopes, weight, torch.empty(len(gradient), shape[1]))
            if of_x
            else None,
            products.multiply(slopes, inputs, torch.empty(shape), flip_a=True)
            if of_weight
            else None,
            sums.sum(0) if of_bias else None,
            gradient if of_residual else None,
            *[None] * 5,
        )


class _Attend(Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, memory: Tensor, *layout: Any) -> Tensor:
        query_offsets, memory_offsets, heads, _ = layout
        rows = max(int(query_offsets.diff().max()), queries.shape[1] // heads)
        columns = -(-int(memory_offsets.diff().max()) // LANES) * LANES
        ctx.layout, ctx.scratch_shape = layout, (torch.get_num_threads(), 3, rows, columns)
        ctx.save_for_backward(queries, memory)
        out = torch.empty(queries.shape)
        attention.attend(
            queries, memory, *layout, out, _ABSENT, _ABSENT, torch.zeros(ctx.scratch_shape)
        )
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [torch.empty(saved.shape) for saved in ctx.saved_tensors]
        scratch = torch.zeros(ctx.scratch_shape)
        attention.attend(
            *ctx.saved_tensors, *ctx.layout, gradient.contiguous(), *gradients, scratch
        )
        return *gradients, *[None] * len(ctx.layout)


class _OutputLoss(Function):
    """The gradients are worked out in the forward pass, while each part's logits are at hand."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        smoothing: float,
        products: Products,
        weight_operand: Any,
        training: bool,
    ) -> tuple[Tensor, Tensor]:
        losses = torch.empty(len(x), 2)
        of_x, of_weight = torch.empty(x.shape), torch.empty(weight.shape)
        of_bias = None if bias is None else torch.zeros_like(bias)
        ctx.gradients = of_x, of_weight, of_bias
        for rows, part, logits in _logits_in_parts(
            x.contiguous(), weight_operand, bias, len(weight), products
        ):
            softmax.cross_entropy(logits, targets[rows], smoothing, losses[rows])
            if training:
                slopes = products.operand(logits, varying_rows=True)
                products.multiply(slopes, weight_operand, of_x[rows])
                products.multiply(slopes, part, of_weight, flip_a=True, add=rows.start > 0)
                if of_bias is not None:
                    of_bias += logits.sum(0)
        smoothed, plain = losses[:, 0].sum(), losses[:, 1].sum()
        ctx.mark_non_differentiable(plain)
        return smoothed, plain

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        found = ctx.gradients
        del ctx.gradients
        return *[None if each is None else each.mul_(gradient) for each in found], *[None] * 5
