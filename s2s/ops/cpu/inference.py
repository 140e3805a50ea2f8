"""A layer's weights, rounded and packed once, and the kernels that decode with them."""

import math
import threading

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from s2s.ops.cpu import best, projection, sparse
from s2s.ops.cpu.elementwise import ACTIVATIONS
from s2s.ops.cpu.jit import ABSENT, as_array
from s2s.ops.cpu.quantize import ROUNDINGS, row_panels
from s2s.ops.cpu.tiles import STRIPE, Panels
from s2s.ops.cpu.vectors import LANES
from s2s.ops.pages import Arena
from s2s.ops.reference import Activation

# Up to this share of values that are not zero, a sparse product is the faster one.
_SPARSE_SHARES = {"fp32": 0.3, "bf16": 0.3, "int16": 0.25, "int8": 0.15}
_NEVER = -1e30


class _Scratches(threading.local):
    def __init__(self) -> None:
        self.by_shape: dict[tuple[int, int, str], tuple[np.ndarray, ...]] = {}

    def get(self, depth: int, precision: str) -> tuple[np.ndarray, ...]:
        threads = torch.get_num_threads()
        if (key := (threads, depth, precision)) not in self.by_shape:
            self.by_shape[key] = (*projection.Scratch.of(threads, depth, ROUNDINGS[precision][0]),)
        return self.by_shape[key]


_scratches = _Scratches()


class PackedLinear:
    """`norm`, and then `x @ weight.T + bias`."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        precision: str,
        arena: Arena,
        norm: nn.LayerNorm | nn.RMSNorm | None = None,
        mostly_zero: bool = False,
    ) -> None:
        weight = weight.detach()
        self._weight, self._precision = as_array(weight), precision
        self._bias = ABSENT if bias is None else as_array(bias[None])
        self._norm = (ABSENT, 0.0) if norm is None else norm_arguments(norm)
        self._panels = _packed(self._weight, precision, arena)
        depth = weight.shape[1] if mostly_zero and norm is None else 0
        self._by_input = sparse.by_input(weight[:, :depth], precision)
        self._most_nonzero = int(depth * _SPARSE_SHARES[precision])

    def project(
        self, x: Tensor, activation: Activation | None = None, residual: Tensor | None = None
    ) -> Tensor:
        inputs, (outputs, depth) = _checked(x, self._weight), self._weight.shape
        out, added = new_matrix(len(inputs), outputs), ABSENT
        if residual is not None and (added := array_of(residual)).shape != (len(inputs), outputs):
            raise ValueError(f"a residual of {added.shape} for outputs of {out.shape}")
        projection.project.run(
            self._precision, inputs, *self._norm, self._panels, self._by_input, self._most_nonzero,
            self._bias, ACTIVATIONS[self._precision][activation], added, array_of(out),
            _scratches.get(depth, self._precision),
        )  # fmt: skip
        return out


class PackedOutput:
    """An output layer, for finding the best tokens outside `banned`.

    In int8, a stripe or more of banned tokens are not multiplied. Their mean stands in for them in
    the softmax's sum. Also, pretrained models have a few huge features, which would set the scale
    of rounding though they weigh all tokens nearly alike. So the weights lose their mean, which a
    softmax ignores, and each feature is scaled by the spread of its weights.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None, precision: str, arena: Arena, banned: Tensor
    ) -> None:
        weight, self._precision = weight.detach(), precision
        self._spreads = np.ones(weight.shape[1], np.float32)
        if precision == "int8":
            weight = weight - weight.mean(0)
            spreads = weight[:: len(weight) // 1024 + 1].square().mean(0).sqrt() + 1e-12
            weight, self._spreads = weight.div_(spreads), spreads.numpy()
        self._weight = as_array(weight)
        self._bias = ABSENT if bias is None else as_array(bias[None])
        tokens = torch.arange(len(weight)).index_fill(0, banned, -1)
        shifts, kept = torch.zeros(len(weight)) if bias is None else bias.detach(), tokens >= 0
        if precision == "int8" and (skipped := int((~kept).sum())) >= STRIPE:
            weight = torch.cat([weight[kept], weight[~kept].mean(0, keepdim=True)])
            shifts = torch.cat([shifts[kept], shifts[~kept].mean()[None] + math.log(skipped)])
            tokens = F.pad(tokens[kept], (0, 1), value=-1)
        padding = 0, -len(tokens) % LANES
        self._columns = (
            _packed(as_array(weight), precision, arena),
            as_array(F.pad(shifts.clamp(min=_NEVER), padding, value=_NEVER)[None]),
            as_array(F.pad(tokens, padding, value=-1)),
        )

    def top(self, x: Tensor, k: int) -> tuple[Tensor, Tensor]:
        inputs = _checked(x, self._weight) * self._spreads
        values, ids = np.empty((len(inputs), k), np.float32), np.empty((len(inputs), k), np.int64)
        best.find.run(
            self._precision, inputs, *self._columns, self._weight, self._bias, values, ids,
            _scratches.get(inputs.shape[1], self._precision),
            best.workspace(torch.get_num_threads(), len(inputs), len(self._columns[2]), k),
        )  # fmt: skip
        return torch.from_numpy(values), torch.from_numpy(ids)


def norm_arguments(norm: nn.LayerNorm | nn.RMSNorm) -> tuple[np.ndarray, float]:
    return as_array(torch.stack(list(norm.parameters()))), float(norm.eps or 0)


def new_matrix(rows: int, columns: int) -> Tensor:
    """Uninitialised. Only a large one repays torch's slower way, which aligns it."""
    if rows >= 16:
        return torch.empty(rows, columns)
    array = np.empty((rows, columns), np.float32)
    tensor = torch.from_numpy(array)
    vars(tensor)["array"] = array
    return tensor


def array_of(tensor: Tensor) -> np.ndarray:
    """`as_array`, with contiguous rows. It is remembered: for one line, these calls add up."""
    if (array := vars(tensor).get("array")) is None:
        if tensor.stride(-1) != 1:
            return as_array(tensor.contiguous())
        array = vars(tensor)["array"] = as_array(tensor)
    return array


def _packed(weight: np.ndarray, precision: str, arena: Arena) -> tuple[np.ndarray, ...]:
    return tuple(Panels.of(row_panels(weight, ROUNDINGS[precision][1], arena)))


def _checked(x: Tensor, weight: np.ndarray) -> np.ndarray:
    inputs = array_of(x)
    if inputs.shape[1:] != weight.shape[1:] or inputs.dtype != weight.dtype:
        raise ValueError(f"{inputs.dtype} inputs of {inputs.shape} for weights of {weight.shape}")
    return inputs
