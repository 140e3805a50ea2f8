"""Muon and AdamW on a GPU: a few large operations on flat tensors, and no wait for the norm."""

from collections.abc import Callable
from itertools import groupby

import torch
from torch import Tensor, nn

from s2s.models.network import Network
from s2s.training import muon
from s2s.training.config import TrainConfig
from s2s.training.optimizers import Optimizer
from s2s.training.ranks.group import Group
from s2s.training.rules import Moments, Step, apply_adamw


class FlatOptimizer(Optimizer):
    """For stage 0. Each weight, its gradient and its state become views, which never move."""

    @staticmethod
    def suits(config: TrainConfig) -> bool:
        return config.optimizer in ("muon", "adamw") and not config.larc

    def __init__(self, network: Network, config: TrainConfig, group: Group) -> None:
        super().__init__(network, config, group)
        sizes = [sum(p.numel() for p in each["params"]) for each in self.param_groups]
        self._gradients = next(iter(self.names)).new_zeros(sum(sizes))
        self._flats: list[tuple[Tensor, Tensor, Moments]] = []
        self._shapes: list[tuple[int, ...]] = []
        """[matrices, rows, columns] of each run of Muon's matrices that have one shape."""
        for each, gradients in zip(self.param_groups, self._gradients.split(sizes), strict=True):
            parameters = sorted(each["params"], key=self._matrix_shape)
            weights = torch.cat([p.detach().flatten() for p in parameters])
            names = ("mean",) if each["muon"] else self.rule.moments
            moments = {name: torch.zeros_like(weights) for name in names}
            self._flats.append((weights, gradients, moments))
            counts = [p.numel() for p in parameters]
            parts = (flat.split(counts) for flat in (weights, gradients, *moments.values()))
            for p, *views in zip(parameters, *parts, strict=True):
                p.data, p.grad, *state = (view.view(p.shape) for view in views)
                self.state[p] = dict(zip(names, state, strict=True))
            for shape, alike in groupby(parameters, self._matrix_shape) if each["muon"] else ():
                self._shapes.append((sum(self._for_muon[p] for p in alike), *shape))
        self._last_norm = self._gradients.new_zeros(())

    def share_out(self, in_memory: bool) -> None:
        """Every process does all the work, which takes less time than sending its results."""

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._gradients.zero_()

    def gradient_norm(self) -> Tensor:
        return self._last_norm

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        config, scale = self.config, self._scale
        norm = self._last_norm = torch.linalg.vector_norm(self._gradients) / scale
        finite = norm.isfinite()
        excess = (norm / config.clip_norm if config.clip_norm else norm * 0).clamp(min=1) * scale
        for each, (weights, gradients, moments) in zip(self.param_groups, self._flats, strict=True):
            step = Step(config, self._rate * each["multiple"], each["decay"], self._number, 1.0)
            if penalty := each.get("penalty"):
                gradients.addcmul_(weights, excess, value=penalty)
            if not each["muon"]:
                skip = (~finite).float()
                apply_adamw(weights, gradients, moments, step, grad_scale=excess, found_inf=skip)
                continue
            # A gradient that is the mean leaves it as it was.
            torch.where(finite, gradients.div_(excess), moments["mean"], out=gradients)
            ahead, moves = muon.look_ahead(gradients, moments["mean"], step), finite.float()
            weights.mul_(1 - moves * (step.rate * step.decay))
            for stack, wanted in zip(self._stacks(weights), self._stacks(ahead), strict=True):
                stack.addcmul_(
                    muon.orthogonalize(wanted), moves, value=-step.rate * muon.gain(stack)
                )

    def _matrix_shape(self, weight: nn.Parameter) -> tuple[int, ...]:
        count = self._for_muon.get(weight)
        return (len(weight) // count, weight.shape[1]) if count else ()

    def _stacks(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([count * rows * columns for count, rows, columns in self._shapes])
        return [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]
