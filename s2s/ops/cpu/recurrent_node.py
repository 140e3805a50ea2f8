"""A recurrent layer as one node of the autograd graph, over the kernels of `recurrent.py`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function

from s2s.ops.cpu import recurrent
from s2s.ops.cpu.jit import ABSENT, as_array
from s2s.ops.cpu.products import PRODUCTS
from s2s.ops.cpu.quantize import ROUNDINGS, column_panels, empty_layout, row_panels
from s2s.ops.cpu.tiles import Panels
from s2s.ops.recurrence import CellKind


def panels_of(weight: Tensor, precision: str, transposed: bool = False) -> tuple[np.ndarray, ...]:
    """The right side of `x @ weight.T`, or if `transposed`, of `x @ weight`."""
    rounding = ROUNDINGS[precision][1]
    if transposed and precision.startswith("int"):
        return tuple(Panels.of(column_panels(as_array(weight), rounding)))
    rows = weight.detach().T.contiguous() if transposed else weight
    return tuple(Panels.of(row_panels(as_array(rows), rounding)))


def _scratch(rows: int, depth: int, precision: str) -> tuple[np.ndarray, ...]:
    rounding = ROUNDINGS[precision][0]
    return *empty_layout((rows, depth), rounding, together=1), rounding.for_kernel()


class Recur(Function):
    """The state's parts are side by side. `panels` are those of the weight."""

    @staticmethod
    def forward(
        ctx: Any,
        gates: Tensor,
        weight: Tensor,
        state: Tensor,
        kind: CellKind,
        sizes: Sequence[int],
        precision: str,
        panels: tuple[np.ndarray, ...],
        training: bool,
    ) -> tuple[Tensor, Tensor]:
        starts, width = np.cumsum([0, *sizes]), weight.shape[1]
        if gates.shape != (starts[-1], len(weight)) or max(sizes) > len(state):
            raise ValueError(f"gates of {gates.shape} do not fit the steps or the weights")
        out, state = torch.empty(len(gates), width), state.clone()
        notes = torch.empty(len(gates), recurrent.NOTES[kind] * width) if training else ABSENT
        recurrent.forward(
            recurrent.KINDS[kind], gates.contiguous(), panels, starts, state, out, notes,
            torch.empty(len(state), len(weight)), _scratch(len(state), width, precision),
            torch.get_num_threads(),
        )  # fmt: skip
        if training:
            ctx.save_for_backward(weight, notes)
            ctx.layout = kind, starts, precision
        return out, state

    @staticmethod
    def backward(ctx: Any, of_out: Tensor, of_state: Tensor) -> tuple[Tensor | None, ...]:
        (weight, notes), (kind, starts, precision) = ctx.saved_tensors, ctx.layout
        of_gates, of_state = torch.empty(len(notes), len(weight)), of_state.contiguous().clone()
        of_terms = torch.empty_like(of_gates) if kind == "gru" else of_gates
        recurrent.backward(
            recurrent.KINDS[kind], of_out.contiguous(), panels_of(weight, precision, True), starts,
            of_state, notes, of_gates, of_terms, _scratch(len(of_state), len(weight), precision),
            torch.get_num_threads(),
        )  # fmt: skip
        of_weight, products = None, PRODUCTS[precision]
        if ctx.needs_input_grad[1]:
            slopes, before = (
                products.operand(m, True) for m in (of_terms, notes[:, : weight.shape[1]])
            )
            of_weight = products.multiply(slopes, before, torch.empty(weight.shape), flip_a=True)
        return of_gates, of_weight, of_state, *[None] * 5
