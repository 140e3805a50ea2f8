"""One update: this process's share of the rows, in passes that fit its memory, and the step."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from s2s import ops
from s2s.errors import S2SError
from s2s.ops import Hardware
from s2s.training.batches import Update
from s2s.training.captured import CapturedPasses
from s2s.training.config import TrainConfig
from s2s.training.engine import Engine, Sharding
from s2s.training.ranks.group import Group
from s2s.training.ranks.meeting import OutOfMemory
from s2s.training.schedule import State
from s2s.training.streams import STREAM, CarriedState
from s2s.training.task import Capturable, Running, Trainable

log = logging.getLogger(__name__)

# Source and target tokens in one pass, which bounds the memory that activations take.
CPU_PASS_TOKENS = 5000
GPU_BYTES_A_TOKEN = 1_200_000
_CARRIED = "carried"


@dataclass(frozen=True)
class Outcome:
    """On a GPU, reading either number waits for the step."""

    loss: float | Tensor
    """The plain loss, summed over this process's tokens."""
    gradient_norm: float | Tensor


class Updater:
    def __init__(
        self,
        task: Trainable,
        config: TrainConfig,
        hardware: Hardware,
        sharding: Sharding,
        group: Group,
    ) -> None:
        wanted = config.micro_batch_tokens or _usual_pass_tokens(hardware.device)
        self.pass_tokens = int(min(group.numbers(wanted)[0]))
        self._task, self._config, self._hardware, self._group = task, config, hardware, group
        self._carried = CarriedState(cast(Running, task), config.streams) if config.window else None
        self.engine = Engine(task, config, sharding, group)
        self._captured = self._new_captured()

    def apply(self, update: Update, state: State, rate: float, dropout: float) -> Outcome:
        """One optimizer step on the mean loss of all the update's tokens, in every process."""
        scale, self._task.network.candidates = state.loss_scale, update.candidates
        while (loss := self._accumulate(update, state.step, scale, dropout)) is None:
            self.engine.discard_gradients()
            self._captured = self._new_captured()
        self._task.network.candidates = None
        with ops.using(self._hardware.unscaled().operations()):
            norm = self.engine.step(rate, state.step - state.skipped + 1, scale)
        if self._carried:
            self._carried.advance(self._group)
        return Outcome(loss, norm)

    def arrays(self) -> dict[str, np.ndarray]:
        """What resuming needs, beside the weights and the `State`."""
        carried = {_CARRIED: self._carried.before.cpu().numpy()} if self._carried else {}
        return self.engine.arrays() | carried

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        """From the first process's `arrays`."""
        self.engine.restore(arrays)
        if self._carried:
            if self._group.rank == 0:
                self._carried.before.copy_(torch.from_numpy(arrays[_CARRIED]))
            self._group.broadcast(self._carried.before)

    def _accumulate(
        self, update: Update, step: int, scale: float, dropout: float
    ) -> Tensor | float | None:
        """The summed loss, or None to try again with the smaller passes that this has set."""
        group, losses = self._group, []
        passes = update.passes(self.pass_tokens, group.rank, group.size)
        # From stage 2, every pass is collective. Those that make up the number weigh nothing.
        ranks = range(group.size) if self.engine.stage > 1 else ()
        count = max([1, *(len(update.passes(self.pass_tokens, n, group.size)) for n in ranks)])
        self._seed(step)
        with ops.using(self._hardware.operations()):
            for number in range(max(count, len(passes))):
                real = number < len(passes)
                rows = update.rows.take(passes[number] if real else [update.sizes.cost.argmin()])
                try:
                    loss, *state = self._pass(rows, real * scale / update.tokens, dropout)
                except (RuntimeError, MemoryError) as error:
                    if not is_out_of_memory(error):
                        raise
                    self._shrink(int(self._task.sizes(rows).cost.sum()), len(rows))
                    return None
                if real:
                    losses.append(loss)
                    if self._carried and state:
                        self._carried.note(rows[STREAM], *state)
        return sum(losses[1:], losses[0]) if losses else 0.0

    def _pass(self, rows: pa.RecordBatch, weight: float, dropout: float) -> tuple[Tensor, ...]:
        if self._captured:
            return (self._captured.accumulate(rows, weight * self.engine.multiple, dropout),)
        return self.engine.accumulate(partial(self._loss, rows, dropout), weight)

    def _new_captured(self) -> CapturedPasses | None:
        task, config = self._task, self._config
        plain = self.engine.flat and not (config.recompute or config.softmax_samples)
        if plain and isinstance(task, Capturable) and task.network.takes_filler:
            return (
                CapturedPasses(task, config, self._hardware)
                if self._hardware.operations().recorder()
                else None
            )
        return None

    def _loss(self, rows: pa.RecordBatch, dropout: float) -> tuple[Tensor, ...]:
        if self._carried:
            return self._carried.loss(rows, self._config.label_smoothing, dropout)
        return self._task.loss(rows, self._config.label_smoothing, dropout)

    def _shrink(self, tokens: int, rows: int) -> None:
        if rows == 1:
            raise S2SError(
                f"out of memory with one row of {tokens} tokens; try --set recompute=true, "
                "or a new run with --zero, a smaller model or a lower max_length"
            )
        self.pass_tokens = tokens // 2
        if self.engine.stage:  # Part of the gradient has gone into DeepSpeed's buckets.
            raise OutOfMemory(self.pass_tokens)

    def _seed(self, step: int) -> None:
        """Each step has its own seed, so there is no random state to save."""
        entropy = [self._config.seed, step, self._group.rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self._hardware.device.type == "cuda":
            torch.cuda.manual_seed(seed)


def _usual_pass_tokens(device: torch.device) -> int:
    if device.type == "cpu":
        return CPU_PASS_TOKENS
    return torch.cuda.get_device_properties(device).total_memory // GPU_BYTES_A_TOKEN


def is_out_of_memory(error: Exception) -> bool:
    """On a CPU, torch has no class for it."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        sign in str(error) for sign in ("can't allocate memory", "bad_alloc", "ALLOC_FAILED")
    )
