"""Whole passes as CUDA graphs. Launched one by one, a pass's kernels would leave the GPU idle.

A graph has fixed shapes, so each input is filled out to one of a few sizes.
"""

import gc
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from s2s import ops
from s2s.ops import Hardware, Packed
from s2s.ops.packed import IGNORED
from s2s.training.config import TrainConfig
from s2s.training.task import Capturable

MOST_GRAPHS = 24
"""After that many, a pass takes the smallest graph that holds it, or else runs as it is."""
MOST_FILLER = 0.08

Shape = tuple[int, ...]
"""The most sequences, and then the most tokens of each input."""


class CapturedPasses:
    """Each pass adds to the `grad` of every weight that learns, which must never move."""

    def __init__(self, task: Capturable, config: TrainConfig, hardware: Hardware) -> None:
        self._task, self._config, self._hardware = task, config, hardware
        self._weights = [p for p in task.network.parameters() if p.requires_grad]
        self._graphs: dict[Shape, tuple[Tensor, Callable[[], None]]] = {}
        self._record, self._warm = hardware.operations().recorder(), False
        self._weight, self._share, self._loss = (
            torch.zeros((), device=hardware.device) for _ in range(3)
        )

    def accumulate(self, rows: pa.RecordBatch, weight: float, dropout: float) -> Tensor:
        """Add the gradient of `weight` times the objective, and return the plain loss."""
        sequences = self._task.sequences(rows)
        shape = self._shape_for((len(rows), *(len(each.values) for each in sequences)))
        staged, device = _filled(sequences, shape, self._hardware.device), self._hardware.device
        self._weight.fill_(weight)
        self._share.fill_(dropout and dropout / self._config.dropout)
        if shape not in self._graphs and self._warm and len(self._graphs) < MOST_GRAPHS:
            assert self._record
            if not self._graphs:
                gc.collect()  # A node left from the first pass would join its stream to the graph.
                torch.cuda.empty_cache()  # A graph cannot use the memory that the pass has freed.
            inputs = torch.empty_like(staged, device=device)
            self._graphs[shape] = inputs, self._record(partial(self._pass, inputs, shape))
        if shape in self._graphs:
            inputs, replay = self._graphs[shape]
            inputs.copy_(staged, non_blocking=True)
            replay()
        else:
            self._pass(staged.to(device, non_blocking=True), shape)
            self._warm = True
        return self._loss.clone()

    def _shape_for(self, needed: Shape) -> Shape:
        holding = [s for s in self._graphs if all(a >= b for a, b in zip(s, needed, strict=True))]
        best = min(holding, key=lambda shape: sum(shape[1:]), default=None)
        # Two percent to spare, and then one of 32 sizes for each doubling.
        own = 2 * needed[0], *(_rounded_up(count + count // 50) for count in needed[1:])
        enough = max(sum(needed[1:]) * (1 + MOST_FILLER), sum(own[1:]))
        return (
            best if best and (sum(best[1:]) <= enough or len(self._graphs) >= MOST_GRAPHS) else own
        )

    def _pass(self, inputs: Tensor, shape: Shape) -> None:
        parts = iter(
            inputs.split([n for count in shape[1:] for n in (count, _offset_count(shape))])
        )
        sequences = [Packed(values, next(parts), filled=True) for values in parts]
        operations, config = self._hardware.operations(), self._config
        operations.dropout_share = self._share
        self._task.network.train()
        with ops.using(operations):
            objective, plain = self._task.loss_of(sequences, config.label_smoothing, config.dropout)
            found = torch.autograd.grad(objective, self._weights, self._weight, allow_unused=True)
        used = [
            (p.grad, new) for p, new in zip(self._weights, found, strict=True) if new is not None
        ]
        torch._foreach_add_(*zip(*used, strict=True))
        self._loss.copy_(plain)


def _rounded_up(count: int) -> int:
    step = max(1 << max(count.bit_length() - 6, 0), 64)
    return -(-count // step) * step


def _offset_count(shape: Shape) -> int:
    """An even number, which keeps every part on a multiple of 16 bytes."""
    return shape[0] + 2


def _filled(sequences: Sequence[Packed], shape: Shape, device: torch.device) -> Tensor:
    """Each one's values and then its offsets, in pinned memory. The last one's are the targets."""
    size = sum(shape[1:]) + len(sequences) * _offset_count(shape)
    staged = torch.empty(size, dtype=torch.int64, pin_memory=device.type == "cuda")
    rest: np.ndarray = staged.numpy()
    for each, count in zip(sequences, shape[1:], strict=True):
        filler = IGNORED if each is sequences[-1] else 0
        for part, room, spare in [
            (each.values, count, filler),
            (each.offsets, _offset_count(shape), len(each.values)),
        ]:
            rest[: len(part)], rest[len(part) : room] = part.numpy(), spare
            rest = rest[room:]
    return staged
