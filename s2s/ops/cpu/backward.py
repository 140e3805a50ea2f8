"""Nodes of the autograd graph, each a whole operation with its own backward pass."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from s2s.ops.cpu import attention, depthwise, elementwise, softmax
from s2s.ops.cpu.jit import ABSENT
from s2s.ops.cpu.products import Products

# Logits are made and used up this many at a time, to stay in the last cache and bound memory.
LOGITS_AT_ONCE = 4 << 20
# Bias gradients are summed in a fixed number of parts, whatever the number of threads.
SUM_PARTS = 32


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


class Dropout(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float) -> Tensor:
        ctx.mask = (float(rate), _draw_seed(rate))
        return Dropout.backward(ctx, x)[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        out = gradient.clone(memory_format=torch.contiguous_format)
        elementwise.finish(out, ABSENT, 0, *ctx.mask, ABSENT)
        return out, None


class Project(Function):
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
    ) -> Tensor:
        inputs = products.operand(x.detach().contiguous(), varying_rows=True)
        y = products.multiply(inputs, weight_operand, torch.empty(len(x), len(weight)), flip_b=True)
        ctx.mask = (rate, _draw_seed(rate))
        bias_row = ABSENT if bias is None else bias[None]
        elementwise.finish(
            y,
            bias_row,
            relu * elementwise.RELU,
            *ctx.mask,
            ABSENT if residual is None else residual.contiguous(),
        )
        ctx.save_for_backward(y if relu else torch.empty(0, 0), *products.kept(inputs))
        ctx.operands = (products, weight_operand, weight.shape)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (relu_output, *kept), (products, weight, shape) = ctx.saved_tensors, ctx.operands
        inputs = products.restored(*kept)
        del ctx.operands  # Autograd frees only saved tensors as it goes.
        gradient = gradient.contiguous()
        masked = torch.empty_like(gradient if len(relu_output) or ctx.mask[0] else gradient[:0])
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
            *[None] * 4,
        )


class Convolve(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, offsets: Tensor, before: int) -> Tensor:
        x, out, ctx.layout = x.contiguous(), torch.empty(x.shape), (offsets, before)
        depthwise.convolve(x, offsets, weight.contiguous(), before, out, torch.get_num_threads())
        ctx.save_for_backward(x, weight)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (offsets, before) = ctx.saved_tensors, ctx.layout
        gradient, of_x, of_weight = (
            gradient.contiguous(),
            torch.empty(x.shape),
            torch.zeros(weight.shape),
        )
        after, threads = len(weight) - 1 - before, torch.get_num_threads()
        depthwise.convolve(gradient, offsets, weight.flip(0).contiguous(), after, of_x, threads)
        depthwise.weight_gradient(x, offsets, gradient, before, of_weight)
        return of_x, of_weight, None, None


class Attend(Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, memory: Tensor, *layout: Any) -> Tensor:
        spans, heads, *_ = ctx.layout = layout
        ctx.sizes = torch.get_num_threads(), spans, queries.shape[1] // heads
        ctx.save_for_backward(queries, memory)
        out, scratch = torch.empty(queries.shape), attention.workspace(*ctx.sizes)
        attention.attend(queries, memory, *layout, out, ABSENT, ABSENT, scratch)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, scratch = ctx.saved_tensors, attention.workspace(*ctx.sizes)
        gradients = [torch.empty(each.shape) for each in inputs]
        attention.attend(*inputs, *ctx.layout, gradient.contiguous(), *gradients, scratch)
        return *gradients, *[None] * len(ctx.layout)


class OutputLoss(Function):
    """The gradients are worked out in the forward pass, while each part's logits are at hand."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        last: Tensor | None,
        targets: Tensor,
        smoothing: float,
        products: Products,
        weight_operand: Any,
        training: bool,
    ) -> tuple[Tensor, Tensor]:
        losses = torch.empty(len(x), 2)
        of_x, of_weight = torch.empty(x.shape), torch.empty(weight.shape)
        of_bias = torch.zeros(len(weight)) if ctx.needs_input_grad[2] else None
        of_last = None if last is None else torch.empty_like(last)
        ctx.gradients = of_x, of_weight, of_bias, of_last
        for rows, part, logits in _logits_in_parts(
            x.contiguous(), weight_operand, bias, len(weight), products
        ):
            if last is not None:
                logits[:, -1] += last[rows]
            softmax.cross_entropy(logits, targets[rows], smoothing, losses[rows])
            if training:
                slopes = products.operand(logits, varying_rows=True)
                products.multiply(slopes, weight_operand, of_x[rows])
                products.multiply(slopes, part, of_weight, flip_a=True, add=rows.start > 0)
                if of_bias is not None:
                    of_bias += logits.sum(0)
                if of_last is not None:
                    of_last[rows] = logits[:, -1]
        smoothed, plain = losses[:, 0].sum(), losses[:, 1].sum()
        ctx.mark_non_differentiable(plain)
        return smoothed, plain

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        found = ctx.gradients
        del ctx.gradients
        return *[None if each is None else each.mul_(gradient) for each in found], *[None] * 5
