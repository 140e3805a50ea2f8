"""The peers' training, timed on the same length-sorted batches, which are made beforehand."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import marian_loop
from jobs import now
from torch.nn.attention import SDPBackend, sdpa_kernel

from s2s.store.artifact import Artifact
from s2s.text.tokenizer import Tokenizer

Batch = list[list[list[int]]]
_PLAIN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
ATTENTION = {
    "eager": ("eager", _PLAIN),
    "sdpa": ("sdpa", _PLAIN),
    "cudnn": ("sdpa", [SDPBackend.CUDNN_ATTENTION, *_PLAIN]),
}


@cache
def sample(dataset: str, batch_tokens: int, count: int) -> list[Batch]:
    """Batches that stand for an epoch: the middle one of each of `count` ranges of padded size."""
    batches = marian_loop.sorted_batches(Artifact.open(dataset), batch_tokens)
    batches.sort(key=lambda batch: sum(len(side) * max(map(len, side)) for side in batch))
    return [batches[(2 * n + 1) * len(batches) // (2 * count)] for n in range(count)]


def load(dataset: str, updates: list[int], count: int) -> None:
    for batch_tokens in updates:
        sample(dataset, batch_tokens, count)


class Stopwatch:
    """Deals each batch once untimed, so that no shape is new, and then `steps` of them."""

    def __init__(self, batches: list[Batch], steps: int, device: str) -> None:
        self._steps, self._device = steps, device
        self._tokens = sum(sum(map(len, targets)) for _, targets in islice(cycle(batches), steps))

    def deal(self, prepared: list) -> Iterator:
        yield from prepared
        started = now(self._device)
        yield from islice(cycle(prepared), self._steps)
        self._seconds = now(self._device) - started

    def result(self, loss: float) -> dict:
        if not math.isfinite(loss):
            raise ArithmeticError(f"the loss is {loss}")
        return {
            "tokens_per_second": self._tokens / self._seconds,
            "tokens_per_step": self._tokens / self._steps,
            "loss": loss,
        }


@cache
def _updater(dataset: str, preset: str, device: str, precision: str, kind: str, compiled: bool):
    model = marian_loop.build(preset, Tokenizer.load(Path(dataset)), kind)
    return marian_loop.updater(model, device, precision, compiled)


def transformers(
    dataset: str, preset: str, device: str, batch_tokens: int, count: int, steps: int,
    precision: str, attention: str, compiled: bool = False,
) -> dict:  # fmt: skip
    kind, backends = ATTENTION[attention]
    update = _updater(dataset, preset, device, precision, kind, compiled)
    batches = sample(dataset, batch_tokens, count)
    prepared = [list(map(marian_loop.padded, batch)) for batch in batches]
    if device == "cuda":
        prepared = [[side.pin_memory() for side in batch] for batch in prepared]
    stopwatch = Stopwatch(batches, steps, device)
    with sdpa_kernel(backends, set_priority=True):
        for source, target in stopwatch.deal(prepared):
            loss = update(source, target)
    return stopwatch.result(float(loss))
