"""The one module that imports DeepSpeed. Every update goes through its engine.

DeepSpeed sees a float32 model at every stage, since precision belongs to the operations.
"""

import copy
import logging
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pydantic
import torch
from torch import Tensor, nn

from s2s.errors import S2SError
from s2s.training.config import TrainConfig
from s2s.training.flat import FlatOptimizer
from s2s.training.optimizers import Optimizer
from s2s.training.passthrough import deepspeed_config
from s2s.training.ranks.exchange import SharedGradients
from s2s.training.ranks.group import Group, start_alone
from s2s.training.task import Trainable

MOST_STAGES = 3
FLAT_DEVICES = ("cuda",)
"""On a CPU, one tensor at a time stays in the cache, and processes share the work out."""


@dataclass(frozen=True)
class Sharding:
    """How DeepSpeed lays the work out. It does not change the result, so a run may change it."""

    stage: int = 0
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Settings that are passed through."""

    def __post_init__(self) -> None:
        if self.stage not in range(MOST_STAGES + 1):
            raise S2SError(f"--zero {self.stage}: the stages are 0 to {MOST_STAGES}")
        deepspeed_config(self.stage, self.extra)

    def check(self, config: TrainConfig) -> None:
        whole = config.optimizer if config.optimizer in ("muon", "novograd") else ""
        if self.stage and (whole or config.larc):
            raise S2SError(
                f"{whole or 'larc'} needs whole tensors, which --zero {self.stage} cuts up; "
                "use --zero 0, or an optimizer such as adamw"
            )
        sent_as = deepspeed_config(self.stage, self.extra).get("communication_data_type")
        if sent_as == "fp16" and config.precision != "fp16":
            raise S2SError("gradients sent as fp16 need the loss scale of --precision fp16")


class _Objective(nn.Module):
    """DeepSpeed's hooks need the forward pass to be a module's."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, compute: Callable[[], tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
        return compute()


class Engine:
    """All its methods are collective. The first process's weights become everyone's."""

    def __init__(
        self, task: Trainable, config: TrainConfig, sharding: Sharding, group: Group
    ) -> None:
        self.stage, self._group, self._whole = sharding.stage, group, task
        self._device = next(task.network.parameters()).device
        if self.stage == 3:
            self._whole = copy.copy(task)
            self._whole.network = copy.deepcopy(task.network).cpu()
        self.flat = (
            self._device.type in FLAT_DEVICES and not self.stage and FlatOptimizer.suits(config)
        )
        """Whether each gradient stays in one place."""
        self.optimizer = optimizer = (FlatOptimizer if self.flat else Optimizer)(
            task.network, config, group
        )
        self._shapes: dict[Tensor, torch.Size] = {p: p.shape for p in optimizer.names}
        self._deepspeed = _import_deepspeed(self._device)
        self._engine = self._initialize(task.network, sharding)
        self.multiple = group.size
        """What a gradient must be multiplied by, as DeepSpeed takes the mean over processes."""
        if self.flat:
            self._engine.zero_grad = optimizer.zero_grad
        if self.stage:
            self._prepare_zero()
        elif group.size == 1:
            self._engine.enable_backward_allreduce = False  # It would only copy.
        else:
            shared = None if sharding.extra else SharedGradients.of(group, list(optimizer.names))
            add = shared.add if shared else self._engine.allreduce_gradients
            self._engine.allreduce_gradients = self._at_step(add)
            self.multiple = 1 if shared else group.size
            optimizer.share_out(in_memory=shared is not None)

    def accumulate(
        self, compute: Callable[[], tuple[Tensor, ...]], weight: float
    ) -> tuple[Tensor, ...]:
        """Add the gradient of `weight` times the first result, and return the others."""
        self._engine.train()
        objective, *others = self._engine(compute)
        self._engine.backward(objective * (weight * self.multiple), scale_wrt_gas=False)
        return tuple(others)

    def discard_gradients(self) -> None:
        """At stage 0, where nothing has left this process yet."""
        self._engine.zero_grad()

    def step(self, rate: float, number: int, loss_scale: float) -> float | Tensor:
        """Returns the gradient's norm. If that is not finite, nothing has changed."""
        self.optimizer.prepare(rate, number, loss_scale)
        self._engine.step()
        return self.optimizer.gradient_norm() if self._engine.was_step_applied() else math.nan

    def whole(self) -> Trainable:
        """The task with all its weights in this process. At stage 3, it is a copy on the CPU."""
        if self.stage == 3:
            copies = dict(self._whole.network.named_parameters())
            for name, parameter in self._engine.module.network.named_parameters():
                with self._deepspeed.zero.GatheredParameters(parameter):
                    copies[name].detach().copy_(parameter)
        return self._whole

    def arrays(self) -> dict[str, np.ndarray]:
        """The optimizer's state, as whole tensors, in the first process."""
        arrays = {}
        for name, parameter, key in self._moments():
            if self.stage:
                tensor = self._deepspeed.utils.safe_get_full_optimizer_state(parameter, key)
            else:
                tensor = self.optimizer.moments(parameter)[key]
            if self._group.rank == 0:
                arrays[name] = tensor.detach().cpu().numpy()
        return arrays

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """From the first process's `arrays`, whichever stage and processes made them."""
        for name, parameter, key in self._moments():
            if self.stage:
                tensor = torch.empty(self._shapes[parameter], device=self._device)
            else:
                tensor = self.optimizer.moments(parameter)[key]
            if self._group.rank == 0:
                tensor.copy_(torch.from_numpy(arrays[name]))
            self._group.broadcast(tensor)
            if self.stage:
                self._deepspeed.utils.safe_set_full_optimizer_state(parameter, tensor, key)

    def close(self) -> None:
        """DeepSpeed's hooks would keep all of its memory alive."""
        self._engine.destroy()

    def _moments(self) -> Iterator[tuple[str, Tensor, str]]:
        optimizer = self.optimizer
        for parameter, name in optimizer.names.items():
            for key in optimizer.rule.moments if self.stage else optimizer.moments(parameter):
                yield f"{name}/{key}", parameter, key

    def _at_step(self, add_gradients: Callable[[], None]) -> Callable[[], None]:
        """The engine calls `allreduce_gradients` after each pass too."""

        def add() -> None:
            if self._engine.is_gradient_accumulation_boundary():
                with self._group.timed():
                    add_gradients()

        return add

    def _initialize(self, network: nn.Module, sharding: Sharding) -> Any:
        start_alone()
        try:
            return self._deepspeed.initialize(
                model=_Objective(network),
                optimizer=self.optimizer,
                config=deepspeed_config(sharding.stage, sharding.extra),
            )[0]
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise S2SError(f"DeepSpeed refuses its setting {place}: {first['msg']}") from None

    def _prepare_zero(self) -> None:
        """Make the state now, as DeepSpeed links it to the weights after one group's first step."""
        zero = self._engine.optimizer
        self.optimizer.scaled_norm = lambda: float(zero._global_grad_norm)
        if self.stage == 3:
            parts = zero.fp32_partitioned_groups_flat
        else:
            parts = zero.single_partition_of_fp32_groups
        for part in parts:
            self.optimizer.moments(part)
        if self.stage < 3:
            zero._lazy_init_hp_params_optimizer_state()


def _import_deepspeed(device: torch.device) -> Any:
    os.environ |= {"DS_ACCELERATOR": device.type, "LOCAL_RANK": str(device.index or 0)}
    os.environ.pop("OMPI_COMM_WORLD_LOCAL_RANK", None)
    with redirect_stdout(sys.stderr):  # Its logger keeps the stream that it finds at import.
        import deepspeed

    # It keeps its first choice, and would move a later run's model to that device.
    if deepspeed.get_accelerator().device_name() != device.type:
        kind = f"deepspeed.accelerator.{device.type}_accelerator:{device.type.upper()}_Accelerator"
        deepspeed.accelerator.set_accelerator(resolve_name(kind)())
    # Only inference uses this operation, and it would be compiled with ninja and g++.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    logging.getLogger("DeepSpeed").addFilter(lambda record: "untested opt" not in str(record.msg))
    warnings.filterwarnings("ignore", ".*_tensor` is deprecated", FutureWarning)
    return deepspeed
