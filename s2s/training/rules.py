"""How each optimizer turns a tensor's gradient into a step. Muon's is in `muon.py`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from s2s.training.config import TrainConfig

EPSILON = 1e-9


@dataclass(frozen=True)
class Step:
    config: TrainConfig
    rate: float
    decay: float
    number: int
    """From 1. Skipped steps do not count."""
    excess: float
    """What the gradient must be divided by, to undo a loss scale and to clip it."""
    owns_gradient: bool = False
    """Whether a rule may write to it, as no other process reads it."""

    def gradient(self, weight: Tensor, gradient: Tensor) -> Tensor:
        """A new tensor, with the decay as an L2 penalty."""
        return (gradient / self.excess).add_(weight, alpha=self.decay)


Moments = dict[str, Tensor]


def apply_adamw(
    weight: Tensor, gradient: Tensor, moments: Moments, step: Step, **more: Any
) -> None:
    adamw(
        [weight], [gradient], [moments["mean"]], [moments["square"]], [],
        [weight.new_full((), step.number - 1)], fused=True, amsgrad=False, maximize=False,
        eps=EPSILON, beta1=step.config.beta1, beta2=step.config.beta2,
        lr=step.rate, weight_decay=step.decay, **more,
    )  # fmt: skip


def _adamw_scaled(weight: Tensor, gradient: Tensor, moments: Moments, step: Step) -> None:
    if step.excess == 1:
        apply_adamw(weight, gradient, moments, step)
    elif step.owns_gradient:  # This saves a pass over memory, but writes to the gradient.
        apply_adamw(weight, gradient, moments, step, grad_scale=weight.new_full((), step.excess))
    else:
        apply_adamw(weight, gradient / step.excess, moments, step)


def _adam(weight: Tensor, gradient: Tensor, moments: Moments, step: Step) -> None:
    undecayed = Step(step.config, step.rate, 0.0, step.number, 1.0)
    apply_adamw(weight, step.gradient(weight, gradient), moments, undecayed)


def _sgd(weight: Tensor, gradient: Tensor, moments: Moments, step: Step) -> None:
    moments["mean"].mul_(step.config.momentum).add_(step.gradient(weight, gradient))
    weight.add_(moments["mean"], alpha=-step.rate)


def _adagrad(weight: Tensor, gradient: Tensor, moments: Moments, step: Step) -> None:
    gradient = step.gradient(weight, gradient)
    size = moments["square"].addcmul_(gradient, gradient).sqrt().add_(EPSILON)
    weight.addcdiv_(gradient, size, value=-step.rate)


def _rmsprop(weight: Tensor, gradient: Tensor, moments: Moments, step: Step) -> None:
    gradient = step.gradient(weight, gradient)
    size = moments["square"].lerp_(gradient.square(), 1 - step.config.beta2).sqrt().add_(EPSILON)
    moments["mean"].mul_(step.config.momentum).addcdiv_(gradient, size)
    weight.add_(moments["mean"], alpha=-step.rate)


def _novograd(weight: Tensor, gradient: Tensor, moments: Moments, step: Step) -> None:
    """Ginsburg et al. 2019."""
    gradient, norm = gradient / step.excess, moments["squared_norm"]
    norm.lerp_(gradient.square().sum(), 1.0 if step.number == 1 else 1 - step.config.beta2)
    direction = gradient.div_((norm + EPSILON**2).sqrt()).add_(weight, alpha=step.decay)
    weight.add_(moments["mean"].mul_(step.config.beta1).add_(direction), alpha=-step.rate)


def larc_gradient(weight: Tensor, gradient: Tensor, step: Step) -> Tensor:
    """Shrunk so that SGD would move the tensor by `larc` of its norm at most (You et al. 2017).

    A tensor of zeros, such as a new bias, could then never move, so it is left alone.
    """
    size, pull = weight.norm(), step.rate * (gradient.norm() / step.excess + EPSILON)
    return gradient * torch.where(size > 0, step.config.larc * size / pull, 1.0).clamp(max=1)


@dataclass(frozen=True)
class Rule:
    apply: Callable[[Tensor, Tensor, Moments, Step], None]
    moments: tuple[str, ...]
    """The state that has a number for each weight."""
    scalars: tuple[str, ...] = ()
    """The state that has one for each tensor."""


RULES = {
    "adamw": Rule(_adamw_scaled, ("mean", "square")),
    "adam": Rule(_adam, ("mean", "square")),
    "sgd": Rule(_sgd, ("mean",)),
    "adagrad": Rule(_adagrad, ("square",)),
    "rmsprop": Rule(_rmsprop, ("mean", "square")),
    "novograd": Rule(_novograd, ("mean",), ("squared_norm",)),
}
