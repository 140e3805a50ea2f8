"""Training's matrix products of float32 operands, in each precision.

An operand is rounded once, and then serves in any number of products, as it is or transposed.
"""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from s2s.ops.cpu import tiles
from s2s.ops.cpu.quantize import ROUNDINGS, Layout, Rounding, column_panels, row_panels, rows
from s2s.ops.cpu.vectors import LANES


class Products(Protocol):
    def operand(self, matrix: Tensor, varying_rows: bool = False) -> Any:
        """`varying_rows` says that the number of rows changes from call to call."""

    def kept(self, operand: Any) -> tuple[Tensor, ...]:
        """The operand, as tensors for autograd to keep, or to drop and work out again."""
        return (operand,)

    def restored(self, *kept: Tensor) -> Any:
        """An operand that serves as an unflipped `b` alone."""
        return kept[0]

    def multiply(
        self,
        a: Any,
        b: Any,
        out: Tensor,
        flip_a: bool = False,
        flip_b: bool = False,
        add: bool = False,
    ) -> Tensor:
        """Set `out` to `a @ b`, or `add` that to it. A flipped operand is transposed."""


class Float32Products(Products):
    def operand(self, matrix: Tensor, varying_rows: bool = False) -> Tensor:
        return matrix

    def multiply(
        self,
        a: Tensor,
        b: Tensor,
        out: Tensor,
        flip_a: bool = False,
        flip_b: bool = False,
        add: bool = False,
    ) -> Tensor:
        return out.addmm_(a.T if flip_a else a, b.T if flip_b else b, beta=int(add))


class BFloat16Products(Products):
    def operand(self, matrix: Tensor, varying_rows: bool = False) -> Tensor:
        # oneDNN generates code for each new shape, so rows of zeros keep the shapes few.
        rows = len(matrix)
        multiple = 1 << max(rows.bit_length() - 5, 0) if varying_rows else 1
        rounded = torch.empty(rows + -rows % multiple, matrix.shape[1], dtype=torch.bfloat16)
        rounded[:rows] = matrix
        rounded[rows:] = 0
        return rounded

    def multiply(
        self,
        a: Tensor,
        b: Tensor,
        out: Tensor,
        flip_a: bool = False,
        flip_b: bool = False,
        add: bool = False,
    ) -> Tensor:
        product = ((a.T if flip_a else a) @ (b.T if flip_b else b))[: len(out)]
        return out.add_(product) if add else out.copy_(product)


@dataclass
class Operand:
    """A matrix, and whichever of its layouts its products have needed so far."""

    matrix: np.ndarray
    left: dict[bool, Layout] = field(default_factory=dict)
    right: dict[bool, tiles.Panels] = field(default_factory=dict)


@dataclass(frozen=True)
class IntegerProducts:
    """AVX2 multiplies int16 at twice float32's rate, and int8 at four times."""

    left: Rounding
    right: Rounding

    def operand(self, matrix: Tensor, varying_rows: bool = False) -> Operand:
        return Operand(matrix.numpy(force=True))

    def kept(self, operand: Operand) -> tuple[Tensor, ...]:
        """Rounded now, while the matrix is in the cache, which lets its memory go."""
        return tuple(map(torch.from_numpy, self._as_right(operand, False)))

    def restored(self, *kept: Tensor) -> Operand:
        return Operand(np.empty(0), right={False: tiles.Panels(*(part.numpy() for part in kept))})

    def multiply(
        self,
        a: Operand,
        b: Operand,
        out: Tensor,
        flip_a: bool = False,
        flip_b: bool = False,
        add: bool = False,
    ) -> Tensor:
        if flip_a not in a.left:
            a.left[flip_a] = (column_panels if flip_a else rows)(a.matrix, self.left)
        right, step = tuple(self._as_right(b, flip_b)), LANES if flip_a else 1
        tiles.multiply(*a.left[flip_a], step, right, out, add, torch.get_num_threads())
        return out

    def _as_right(self, b: Operand, flip: bool) -> tiles.Panels:
        if flip not in b.right:
            layout = (row_panels if flip else column_panels)(b.matrix, self.right)
            b.right[flip] = tiles.Panels.of(layout)
        return b.right[flip]


PRODUCTS: dict[str, Products] = {
    "fp32": Float32Products(),
    "bf16": BFloat16Products(),
    "int16": IntegerProducts(*ROUNDINGS["int16"]),
    "int8": IntegerProducts(*ROUNDINGS["int8"]),
}
