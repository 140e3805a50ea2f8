"""Nodes of the autograd graph, each a whole operation with its own backward pass."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function

from s2s.ops.cuda import softmax
from s2s.ops.cuda.elementwise import Mask, finish, finish_backward
from s2s.ops.cuda.norms import Norm, normalize, normalize_backward
from s2s.ops.reference import Activation

LOGITS_AT_ONCE = 1 << 29
ALIGNMENT = 64
"""A vocabulary is padded to a multiple of this, without which cuBLAS is much slower."""


def wide_product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` in float32, for matrices or stacks of them."""
    if a.dtype == torch.float32:
        return a @ b
    return (torch.mm if a.ndim == 2 else torch.bmm)(a, b, out_dtype=torch.float32)


def aligned(weight: Tensor, dtype: torch.dtype) -> Tensor:
    rounded, spare = weight.detach().to(dtype), -len(weight) % ALIGNMENT
    return F.pad(rounded, (0, 0, 0, spare)) if spare else rounded


class Projection(NamedTuple):
    """All of `project`'s arguments that have no gradient."""

    weight: Tensor
    """Rounded."""
    fused_bias: Tensor | None
    """Rounded, if cuBLAS is to add it and apply the activation, which ends the operation."""
    epsilon: float
    activation: Activation | None
    mask: Mask
    dtype: torch.dtype
    """Of the result."""

    def apply(
        self, x: Tensor, gain: Tensor | None, shift: Tensor | None, bias: Tensor | None,
        residual: Tensor | None,
    ) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
        """The product's left side, the product, and the result."""
        weight = self.weight
        if gain is None:
            left = x.to(weight.dtype)
        else:
            left = normalize(x, Norm(gain, shift, self.epsilon), weight.dtype)
        if self.fused_bias is not None:
            add = torch._addmm_activation if self.activation else torch.addmm
            return left, (y := add(self.fused_bias, left, weight.T)), y
        y = left @ weight.T
        plain = bias is None and residual is None and self.mask.seed is None and not self.activation
        if plain and self.dtype == y.dtype:
            return left, y, y
        return left, y, finish(y, bias, self.activation, self.mask, residual, self.dtype)


class Project(Function):
    """With a norm, x comes out again too. The norm's kernel then adds the gradient of that."""

    @staticmethod
    def forward(
        ctx: Any, how: Projection, weight: Tensor, x: Tensor, gain: Tensor | None,
        shift: Tensor | None, bias: Tensor | None, residual: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:  # fmt: skip
        left, y, out = how.apply(x, gain, shift, bias, residual)
        unfused = None if how.fused_bias is not None else bias
        small = (None if each is None else each.detach() for each in (gain, shift, unfused))
        normed = None if gain is None else x
        ctx.save_for_backward(how.weight, left, y if how.activation else None, normed, *small)
        ctx.how, ctx.inputs = (how.epsilon, how.activation, how.mask), x.dtype
        ctx.set_materialize_grads(False)
        return out, None if gain is None else x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, again: Tensor | None) -> tuple[Any, ...]:
        if gradient is None:
            return None, None, again, *[None] * 4
        weight, left, y, x, gain, shift, bias = ctx.saved_tensors
        (epsilon, activation, mask), gradient = ctx.how, gradient.contiguous()
        _, needs_weight, needs_x, _, _, needs_bias, needs_residual = ctx.needs_input_grad
        slopes, sums = finish_backward(gradient, y, bias, activation, mask, weight.dtype)
        of_inputs: tuple[Tensor | None, ...] = None, None, None
        if gain is not None:
            added = None if again is None else again.contiguous()
            of_inputs = normalize_backward(slopes @ weight, x, Norm(gain, shift, epsilon), added)
        elif needs_x:
            multiply = torch.mm if ctx.inputs == weight.dtype else wide_product
            of_inputs = multiply(slopes, weight), None, None
        return (
            None,
            wide_product(slopes.T, left) if needs_weight else None,
            *of_inputs,
            sums.sum(0) if needs_bias else None,
            gradient if needs_residual else None,
        )


class Normalize(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
        ctx.save_for_backward(x)
        ctx.norm = Norm(gain.detach(), None if bias is None else bias.detach(), epsilon)
        return normalize(x, ctx.norm, torch.float32)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        [x] = ctx.saved_tensors
        return *normalize_backward(gradient.contiguous(), x, ctx.norm, None), None


class Dropout(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Mask) -> Tensor:
        ctx.mask = mask
        return Dropout.backward(ctx, x)[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return finish(gradient.contiguous(), None, None, ctx.mask, None, gradient.dtype), None


class OutputLoss(Function):
    """The gradients are worked out in the forward pass, while each part's logits are at hand."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor,
        smoothing: float, dtype: torch.dtype, training: bool,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        size, rounded = len(weight), aligned(weight, dtype)
        step, losses, of_x, of_bias = max(LOGITS_AT_ONCE // size, 256), [], [], []
        of_weight: list[Tensor] = []
        for part, own in zip(x.to(dtype).split(step), targets.split(step), strict=True):
            logits = part @ rounded.T
            losses.append(softmax.cross_entropy(logits, bias, size, own, smoothing).sum(0))
            if training:
                of_x.append(wide_product(logits, rounded))
                of_weight = [_sum([*of_weight, wide_product(logits.T, part)[:size]])]
                if bias is not None:
                    of_bias.append(logits.sum(0, dtype=torch.float32)[:size])
        if training:
            whole = torch.cat(of_x) if len(of_x) > 1 else of_x[0]
            ctx.gradients = whole, of_weight[0], _sum(of_bias) if of_bias else None
        smoothed, plain = (each.clone() for each in _sum(losses))
        ctx.mark_non_differentiable(plain)
        return smoothed, plain

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        found, factor = ctx.gradients, gradient / softmax.SLOPE_SCALE
        del ctx.gradients
        return *[None if each is None else each.mul_(factor) for each in found], *[None] * 4


def _sum(tensors: list[Tensor]) -> Tensor:
    return sum(tensors[1:], tensors[0])
