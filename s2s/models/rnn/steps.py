"""Packed sequences a time step at a time, with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self, cast

import torch
from torch import Tensor, nn
from torch.autograd import Function

from s2s import ops
from s2s.ops import Packed


@dataclass(frozen=True)
class Steps:
    """Every sequence's first token, then every second token, and so on.

    The longest sequences come first, so each step takes the first rows of the step before.
    """

    sizes: list[int]
    """How many sequences each step has."""
    sequences: Tensor
    """The sequences' numbers, longest first."""
    order: Tensor
    """The packed row of each token, in the order of the steps."""

    @classmethod
    def of(cls, packed: Packed, backwards: bool = False) -> Self:
        lengths, sequences = packed.lengths.sort(descending=True, stable=True)
        running = torch.arange(int(lengths[0]))[:, None] < lengths
        times, ranks = running.nonzero(as_tuple=True)
        order = packed.offsets[sequences[ranks]] + (
            lengths[ranks] - 1 - times if backwards else times
        )
        device = packed.values.device
        return cls(running.sum(1).tolist(), sequences.to(device), order.to(device))

    def arrange(self, packed_rows: Tensor) -> Tensor:
        return packed_rows.index_select(0, self.order)

    def restore(self, step_rows: Tensor) -> Tensor:
        return step_rows.index_select(0, self.order.argsort())


class Stepwise:
    """A projection with no bias, called once for each step: `added[step] + linear(x)`.

    A weight gradient for each step would be a thin product and a pass over the whole matrix. But
    the gradient of `added` is that of all the steps' results, so one product at the end will do.
    """

    def __init__(
        self, linear: nn.Linear, sizes: Sequence[int], added: Tensor | None = None
    ) -> None:
        self._linear, weight = linear, linear.weight
        self._inputs: list[Tensor] = []
        if torch.is_grad_enabled():
            if added is None:
                added = weight.new_zeros(()).expand(sum(sizes), len(weight))
            added = _WeightGradient.apply(added, weight, self._inputs)
            self._linear = cast(nn.Linear, SimpleNamespace(weight=weight.detach(), bias=None))
        self._added = iter(() if added is None else added.split(list(sizes)))

    def __call__(self, x: Tensor) -> Tensor:
        self._inputs.append(x.detach())
        return ops.active().project(x, self._linear, residual=next(self._added, None))


class _WeightGradient(Function):
    """Passes `added` on. By the time of the backward pass, `inputs` holds every step's."""

    @staticmethod
    def forward(ctx: Any, added: Tensor, weight: Tensor, inputs: list[Tensor]) -> Tensor:
        ctx.inputs, ctx.multiply = inputs, ops.active().multiply
        return added.view_as(added)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        return gradient, ctx.multiply(gradient.T, torch.cat(ctx.inputs)), None
