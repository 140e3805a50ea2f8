"""The one module that imports DeepSpeed. Every update goes through its engine."""

import math
import os
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.distributed as dist
from torch import Tensor, nn

from s2s import ops
from s2s.errors import S2SError
from s2s.ops import Hardware
from s2s.training.batches import Update
from s2s.training.config import TrainConfig
from s2s.training.optimizers import Optimizer
from s2s.training.task import Trainable


@dataclass(frozen=True)
class Outcome:
    loss: float
    """The plain loss for each token."""
    gradient_norm: float

    @property
    def applied(self) -> bool:
        return math.isfinite(self.gradient_norm)


class _Objective(nn.Module):
    def __init__(self, task: Trainable) -> None:
        super().__init__()
        self.network = task.network
        self.loss = task.loss

    def forward(
        self, rows: pa.RecordBatch, smoothing: float, dropout: float
    ) -> tuple[Tensor, Tensor]:
        return self.loss(rows, smoothing, dropout)


class Engine:
    def __init__(self, task: Trainable, config: TrainConfig, hardware: Hardware) -> None:
        self.optimizer = Optimizer(task.network, config)
        self._config = config
        self._hardware = hardware
        self._engine = _initialize(_Objective(task), self.optimizer, hardware.device)

    def update(self, update: Update, step: int, rate: float, dropout: float) -> Outcome:
        """One optimizer step on the mean loss of all the update's tokens."""
        self._seed(step)
        self.optimizer.set_rate(rate)
        self._engine.train()
        losses = []
        with ops.using(self._hardware.operations()):
            for rows in update.passes:
                objective, loss = self._engine(rows, self._config.label_smoothing, dropout)
                self._engine.backward(objective / update.tokens, scale_wrt_gas=False)
                losses.append(loss)
            self._engine.step()
        return Outcome(float(sum(losses)) / update.tokens, self.optimizer.gradient_norm)

    def _seed(self, step: int) -> None:
        """Each step has its own seed, so there is no random state to save."""
        seed = int(np.random.SeedSequence([self._config.seed, step]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self._hardware.device.type == "cuda":
            torch.cuda.manual_seed(seed)


def _initialize(module: nn.Module, optimizer: Optimizer, device: torch.device) -> Any:
    """An engine for this process alone, with no launcher, MPI, compiler or open port."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise S2SError("training runs in one process; start it without a launcher")
    os.environ["DS_ACCELERATOR"] = device.type
    os.environ.setdefault("LOCAL_RANK", "0")
    with redirect_stdout(sys.stderr):  # Its logger keeps the stream that it finds at import.
        import deepspeed

    # Only inference uses this operation, and it would be compiled with ninja and g++.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    if not dist.is_initialized():
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    settings = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        "managed_gradient_accumulation": False,  # An update has any number of passes.
        "gradient_clipping": 0.0,  # The optimizer clips.
        "zero_optimization": {"stage": 0},
    }
    engine = deepspeed.initialize(model=module, optimizer=optimizer, config=settings)[0]
    engine.enable_backward_allreduce = dist.get_world_size() > 1  # Alone, it only copies.
    return engine
