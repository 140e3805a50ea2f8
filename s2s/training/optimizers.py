"""The optimizer: Muon on the hidden matrices and AdamW on the rest, or AdamW on everything."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from s2s import ops
from s2s.training.config import TrainConfig

# Each (a, b, c) maps a singular value s to a*s + b*s**3 + c*s**5.
# Each is the minimax fit to 1 over what the one before leaves. Together they take [0.008, 1] into
# [0.63, 1.37], in three iterations where the usual coefficients need five.
NEWTON_SCHULZ = [(6.9298, -18.4588, 12.9014), (4.0195, -3.602, 0.847), (2.9299, -2.2339, 0.4977)]


def orthogonalize(matrix: Tensor) -> Tensor:
    """Move every singular value close to 1, keeping the singular vectors."""
    multiply = ops.active().multiply
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix
    for step, (a, b, c) in enumerate(NEWTON_SCHULZ):
        gram = multiply(x.T, x) if tall else multiply(x, x.T)
        scale = 1.0
        if step == 0:
            # The Gram matrix's norm bounds the largest singular value more tightly than x's.
            scale = (float(gram.norm()) + 1e-30) ** -0.5
            gram *= scale**2
        polynomial = multiply(gram, gram).mul_(c * scale).add_(gram, alpha=b * scale)
        polynomial.diagonal().add_(a * scale)
        x = multiply(x, polynomial) if tall else multiply(polynomial, x)
    return x


class Optimizer(torch.optim.Optimizer):
    """Clips the gradient, and leaves everything as it was if that is not finite.

    DeepSpeed's own clipping would write a NaN gradient into float32 weights.
    """

    def __init__(self, network: nn.Module, config: TrainConfig) -> None:
        self.config = config
        self.gradient_norm = math.nan
        self.names = {parameter: name for name, parameter in network.named_parameters()}
        embeddings = [m.weight for m in network.modules() if isinstance(m, nn.Embedding)]
        hidden = [p for p in self.names if p.ndim == 2 and not any(p is e for e in embeddings)]
        others = [p for p in self.names if p.ndim != 2]
        groups = [
            {"params": hidden, "muon": config.optimizer == "muon"},
            {"params": embeddings, "multiple": config.embedding_rate},
            {"params": others, "weight_decay": 0.0},
        ]
        defaults = {"lr": 0.0, "multiple": 1.0, "muon": False, "weight_decay": config.weight_decay}
        super().__init__(groups, defaults)
        for group in self.param_groups:
            for p in group["params"]:
                self.state[p] = {"mean": torch.zeros_like(p)}
                if not group["muon"]:
                    self.state[p] |= {"square": torch.zeros_like(p), "steps": p.new_zeros(())}

    def set_rate(self, rate: float) -> None:
        for group in self.param_groups:
            group["lr"] = rate * group["multiple"]

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy() for name, tensor in self._tensors().items()}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(torch.from_numpy(arrays[name]))

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        gradients = [p.grad.flatten() for p in self.names if p.grad is not None]
        self.gradient_norm = float(torch.stack([g @ g for g in gradients]).sum().sqrt())
        if not math.isfinite(self.gradient_norm):
            return
        excess = max(self.gradient_norm / self.config.clip_norm, 1) if self.config.clip_norm else 1
        for group in self.param_groups:
            parameters = [p for p in group["params"] if p.grad is not None]
            if parameters:
                (self._muon if group["muon"] else self._adamw)(parameters, group, excess)

    def _muon(self, parameters: list[Any], group: dict[str, Any], excess: float) -> None:
        """Jordan et al. 2024, scaled as in Liu et al. 2025 to take AdamW's learning rates."""
        for p in parameters:
            gradient, mean = p.grad if excess == 1 else p.grad / excess, self.state[p]["mean"]
            mean.lerp_(gradient, 1 - self.config.momentum)
            direction = orthogonalize(gradient.lerp(mean, self.config.momentum))
            p.mul_(1 - group["lr"] * group["weight_decay"])
            p.add_(direction, alpha=-group["lr"] * 0.2 * math.sqrt(max(p.shape)))

    def _adamw(self, parameters: list[Any], group: dict[str, Any], excess: float) -> None:
        means, squares, steps = (
            [self.state[p][key] for p in parameters] for key in ("mean", "square", "steps")
        )
        adamw(
            parameters, [p.grad for p in parameters], means, squares, [], steps,
            fused=True, amsgrad=False, maximize=False, eps=1e-9,
            grad_scale=None if excess == 1 else parameters[0].new_tensor(excess),
            beta1=self.config.beta1, beta2=self.config.beta2,
            lr=group["lr"], weight_decay=group["weight_decay"],
        )  # fmt: skip

    def _tensors(self) -> dict[str, Tensor]:
        return {
            f"{name}/{key}": tensor
            for parameter, name in self.names.items()
            for key, tensor in self.state[parameter].items()
        }
