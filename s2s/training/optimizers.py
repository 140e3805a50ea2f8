"""The one optimizer that DeepSpeed is given. It unscales, clips, skips, and applies a rule.

DeepSpeed's own clipping would write a NaN gradient into float32 weights, and its own loss scale is
wrong at some stages, so both are turned off.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from s2s.models.network import Network
from s2s.training import muon
from s2s.training.config import TrainConfig
from s2s.training.ranks.exchange import Results, divide, keep_one_copy
from s2s.training.ranks.group import Group
from s2s.training.rules import RULES, Moments, Step, larc_gradient

# What a rule takes for each weight, in the units of `muon.cost`.
_RULE_COST = 150


class Optimizer(torch.optim.Optimizer):
    """Under ZeRO, `step` is called for each group, whose weights are then one flat part."""

    def __init__(self, network: Network, config: TrainConfig, group: Group) -> None:
        self.config = config
        self.names = {p: name for name, p in network.named_parameters() if p.requires_grad}
        self.rule = RULES["adamw" if config.optimizer == "muon" else config.optimizer]
        self.scaled_norm: Callable[[], float] = self._whole_norm
        """Of all the gradients together. ZeRO has to supply it."""
        self._rate, self._number, self._scale = 0.0, 1, 1.0
        self._norm: float | None = None
        tables = {m.weight for m in network.modules() if isinstance(m, nn.Embedding)}
        hidden = [p for p in self.names if p.ndim == 2 and p not in tables]
        groups: list[dict[str, Any]] = [
            {"params": hidden, "muon": config.optimizer == "muon"},
            {"params": [p for p in self.names if p in tables], "multiple": config.embedding_rate}
            | ({"decay": 0.0, "penalty": penalty} if (penalty := config.embedding_penalty) else {}),
            {"params": [p for p in self.names if p.ndim != 2], "decay": 0.0},
        ]
        defaults = {"lr": 0.0, "multiple": 1.0, "muon": False, "decay": config.weight_decay}
        super().__init__([each for each in groups if each["params"]], defaults)
        stacked = network.stacked_weights()
        self._for_muon = {p: stacked.get(p, 1) for p in hidden if config.optimizer == "muon"}
        self._group = group
        self._results: Results | None = None
        self._others_tensors: set[Tensor] = set()
        self._others_matrices: set[int] = set()

    def share_out(self, in_memory: bool) -> None:
        """At stage 0, give each of Muon's matrices to one process.

        Processes that can share memory keep one copy of the weights and the state, and so can
        divide all the work. Others send each other Muon's results.
        """
        group, matrices = self._group, self._matrices(list(self._for_muon))
        held = [each for p in self.names for each in (p, *self.moments(p).values())]
        # LARC reads a whole tensor, of which another process might be moving a part.
        one_copy = in_memory and not self.config.larc and keep_one_copy(group, held)
        rest = [p for p in self.names if one_copy and p not in self._for_muon]
        costs = [*map(muon.cost, matrices), *(_RULE_COST * p.numel() for p in rest)]
        shares = divide(costs, group.size)
        self._others_matrices = set(range(len(matrices))) - set(shares[group.rank])
        numbered = enumerate(rest, len(matrices))
        self._others_tensors = {p for number, p in numbered if number not in shares[group.rank]}
        if matrices and not one_copy:
            self._results = Results(group, matrices, shares)

    def moments(self, weight: Tensor) -> Moments:
        """Its state, which starts as zeros."""
        if not self.state[weight]:
            by_muon = weight in self._for_muon
            for name in ("mean",) if by_muon else self.rule.moments:
                self.state[weight][name] = torch.zeros_like(weight)
            for name in () if by_muon else self.rule.scalars:
                self.state[weight][name] = weight.new_zeros(())
        return self.state[weight]

    def prepare(self, rate: float, number: int, loss_scale: float) -> None:
        """Before each step. `number` counts from 1, and leaves out skipped steps."""
        self._rate, self._number, self._scale, self._norm = rate, number, loss_scale, None

    def gradient_norm(self) -> float | Tensor:
        """This step's, before clipping."""
        if self._norm is None:
            self._norm = self.scaled_norm() / self._scale
        return self._norm

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        if not math.isfinite(norm := float(self.gradient_norm())):
            return
        config = self.config
        excess = self._scale * (max(norm / config.clip_norm, 1) if config.clip_norm else 1)
        for group in self.param_groups:
            rate, alone = self._rate * group["multiple"], self._group.size == 1
            step = Step(config, rate, group["decay"], self._number, excess, owns_gradient=alone)
            weights = [weight for weight in group["params"] if weight not in self._others_tensors]
            gradients = [self._gradient(w, group.get("penalty", 0), step) for w in weights]
            if group["muon"]:
                self._muon(gradients, step)
                continue
            for weight, gradient in zip(weights, gradients, strict=True):
                self.rule.apply(weight, gradient, self.moments(weight), step)

    def _gradient(self, weight: Tensor, penalty: float, step: Step) -> Tensor:
        gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
        if penalty:
            gradient = gradient.add(weight, alpha=penalty * step.excess)
        return larc_gradient(weight, gradient, step) if self.config.larc else gradient

    def _muon(self, gradients: list[Tensor], step: Step) -> None:
        weights: list[Tensor] = list(self._for_muon)
        results = self._results
        means = [self.moments(weight)["mean"] for weight in weights]
        matrices, gradients, means = map(self._matrices, (weights, gradients, means))
        for number, matrix in enumerate(matrices):
            if number not in self._others_matrices:
                direction = muon.orthogonalize(
                    muon.look_ahead(gradients[number], means[number], step)
                )
                if results:
                    results.tensors[number].copy_(direction)
                else:
                    muon.move(matrix, direction, step)
            elif results:  # Each process has its own copy of the mean to keep up.
                muon.look_ahead(gradients[number], means[number], step)
        if results:
            results.exchange()
            for matrix, direction in zip(matrices, results.tensors, strict=True):
                muon.move(matrix, direction, step)

    def _matrices(self, tensors: list[Tensor]) -> list[Tensor]:
        """Views of tensors like Muon's weights, of which each may hold several matrices."""
        pairs = zip(tensors, self._for_muon.values(), strict=True)
        return [matrix for tensor, count in pairs for matrix in tensor.detach().chunk(count)]

    def _whole_norm(self) -> float:
        gradients = [p.grad.flatten() for p in self.names if p.grad is not None]
        return float(torch.stack([g @ g for g in gradients]).sum().sqrt())
