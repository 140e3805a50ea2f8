"""The one optimizer that DeepSpeed is given. It unscales, clips, skips, and applies a rule.

DeepSpeed's own clipping would write a NaN gradient into float32 weights, and its own loss scale is
wrong at some stages, so both are turned off.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from s2s.models.seq2seq import Seq2Seq
from s2s.training.config import TrainConfig
from s2s.training.muon import Muon
from s2s.training.ranks.group import Group
from s2s.training.rules import RULES, Moments, Step, larc_gradient


class Optimizer(torch.optim.Optimizer):
    """Under ZeRO, `step` is called for each group, whose weights are then one flat part."""

    def __init__(self, network: Seq2Seq, config: TrainConfig, group: Group) -> None:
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
        self._for_muon = set(hidden if config.optimizer == "muon" else ())
        stacked = network.stacked_weights()
        self._muon = (
            Muon(hidden, [stacked.get(p, 1) for p in hidden], group) if self._for_muon else None
        )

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

    def gradient_norm(self) -> float:
        """This step's, before clipping."""
        if self._norm is None:
            self._norm = self.scaled_norm() / self._scale
        return self._norm

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        if not math.isfinite(norm := self.gradient_norm()):
            return
        config = self.config
        excess = self._scale * (max(norm / config.clip_norm, 1) if config.clip_norm else 1)
        for group in self.param_groups:
            rate, weights = self._rate * group["multiple"], group["params"]
            step = Step(config, rate, group["decay"], self._number, excess)
            gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
            if penalty := group.get("penalty"):
                pairs = zip(weights, gradients, strict=True)
                gradients = [
                    gradient.add(weight, alpha=penalty * excess) for weight, gradient in pairs
                ]
            if config.larc:
                pairs = zip(weights, gradients, strict=True)
                gradients = [larc_gradient(weight, gradient, step) for weight, gradient in pairs]
            if self._muon and group["muon"]:
                self._muon.apply(gradients, [self.moments(w)["mean"] for w in weights], step)
                continue
            for weight, gradient in zip(weights, gradients, strict=True):
                self.rule.apply(weight, gradient, self.moments(weight), step)

    def _whole_norm(self) -> float:
        gradients = [p.grad.flatten() for p in self.names if p.grad is not None]
        return float(torch.stack([g @ g for g in gradients]).sum().sqrt())
