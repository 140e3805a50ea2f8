"""Matrix products of float32 operands in each precision.

An operand is rounded once, and then serves in any number of products, as it is or transposed.
"""

from typing import Any, Protocol

import torch
from torch import Tensor

from s2s.ops.cpu.integers import INT8_LEFT, INT8_RIGHT, INT16, IntegerProducts


class Products(Protocol):
    def operand(self, matrix: Tensor, varying_rows: bool = False) -> Any:
        """`varying_rows` says that the number of rows changes from call to call."""

    def kept(self, operand: Any) -> Any:
        """The operand, stored for later use as an unflipped `b` alone."""
        return operand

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


PRODUCTS: dict[str, Products] = {
    "fp32": Float32Products(),
    "bf16": BFloat16Products(),
    "int16": IntegerProducts(INT16, INT16),
    "int8": IntegerProducts(INT8_LEFT, INT8_RIGHT),
}
