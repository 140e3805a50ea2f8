"""Muon (Jordan et al. 2024), scaled as in Liu et al. 2025 to take AdamW's learning rates."""

import math

import torch
from torch import Tensor

from s2s import ops
from s2s.training.rules import Step

# Each (a, b, c) maps a singular value s to a*s + b*s**3 + c*s**5.
# Each is the minimax fit to 1 over what the one before leaves. Together they take [0.008, 1] into
# [0.63, 1.37], in three iterations where the usual coefficients need five.
NEWTON_SCHULZ = [(6.9298, -18.4588, 12.9014), (4.0195, -3.602, 0.847), (2.9299, -2.2339, 0.4977)]
# Below this, the squares in a float32 norm underflow, and scaling by it would blow the matrix up.
_LEAST_NORM = 1e-15


def orthogonalize(matrix: Tensor) -> Tensor:
    """Move every singular value close to 1, keeping the singular vectors. It may be a stack."""
    multiply = ops.active().multiply
    tall = matrix.shape[-2] > matrix.shape[-1]
    x = matrix
    for step, (a, b, c) in enumerate(NEWTON_SCHULZ):
        x = x.to(ops.active().dtype)  # Once, for its three uses.
        gram = multiply(x.mT, x) if tall else multiply(x, x.mT)
        if step == 0:
            # The Gram matrix's norm bounds the largest singular value more tightly than x's.
            scale = (torch.linalg.matrix_norm(gram, keepdim=True) + _LEAST_NORM).rsqrt()
            gram *= scale.square()
        polynomial = multiply(gram, gram).mul_(c).add_(gram, alpha=b)
        polynomial.diagonal(dim1=-2, dim2=-1).add_(a)
        polynomial = polynomial.mul_(scale) if step == 0 else polynomial
        x = multiply(x, polynomial) if tall else multiply(polynomial, x)
    return x


def cost(matrix: Tensor) -> int:
    """The multiplications that `orthogonalize` takes."""
    short, long = sorted(matrix.shape)
    return len(NEWTON_SCHULZ) * short**2 * (2 * long + short)


def look_ahead(gradient: Tensor, mean: Tensor, step: Step) -> Tensor:
    """Update the mean gradient, and return what is to be orthogonalized (Nesterov's momentum)."""
    gradient = gradient if step.excess == 1 else gradient / step.excess
    return gradient.lerp(mean.lerp_(gradient, 1 - step.config.momentum), step.config.momentum)


def move(matrix: Tensor, direction: Tensor, step: Step) -> None:
    matrix.mul_(1 - step.rate * step.decay)
    matrix.add_(direction, alpha=-step.rate * gain(matrix))


def gain(matrix: Tensor) -> float:
    """What makes an orthogonal step as large as a usual one of AdamW's."""
    return 0.2 * math.sqrt(max(matrix.shape[-2:]))
