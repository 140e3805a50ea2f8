"""A model in memory, ready to decode: what `s2s.load` returns."""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any, overload

import torch

from s2s import ops
from s2s.errors import S2SError
from s2s.ops import Hardware
from s2s.store.artifact import Artifact, PathLike
from s2s.store.model import open_model
from s2s.tasks import task_named
from s2s.training.task import Output

log = logging.getLogger(__name__)

DEFAULT_BEAM = 5
MAX_BEAM = 1000
# Rows are searched this many at a time, so that memory does not grow with the input.
BLOCK_ROWS = 4096

_SURROGATE = re.compile("[\ud800-\udfff]")


class Model:
    def __init__(self, artifact: Artifact, hardware: Hardware) -> None:
        self.artifact = artifact
        self.hardware = hardware
        self.task = task_named(self.artifact.manifest.task).load(self.artifact)
        self.task.network.to(self.hardware.device)
        self._operations = self.hardware.operations()

    @overload
    def decode(self, inputs: str, *, beam: int = ..., target_lang: str | None = ...) -> str: ...
    @overload
    def decode(
        self, inputs: list[str], *, beam: int = ..., target_lang: str | None = ...
    ) -> list[str]: ...

    def decode(
        self,
        inputs: str | Sequence[str],
        *,
        beam: int = DEFAULT_BEAM,
        target_lang: str | None = None,
    ) -> str | list[str]:
        """The output for one text, or the outputs for several. Several at once are much faster."""
        texts = [inputs] if isinstance(inputs, str) else list(inputs)
        for number, text in enumerate(texts, 1):
            if not isinstance(text, str) or _SURROGATE.search(text):
                raise S2SError(f"input {number} is not Unicode text")
        outputs = [
            output.text for output in self.outputs(self.task.rows_of(texts, target_lang), beam)
        ]
        return outputs[0] if isinstance(inputs, str) else outputs

    __call__ = decode

    def outputs(self, rows: dict[str, list[Any]], beam: int) -> Iterator[Output]:
        """Each row's output with its score, in order, as soon as it is known."""
        if not 1 <= beam <= MAX_BEAM:
            raise S2SError(f"a beam of {beam}: it must be from 1 to {MAX_BEAM}")
        count, cut, split = len(rows[self.task.schema.input]), 0, 0
        for start in range(0, count, BLOCK_ROWS):
            found = self.task.decode(
                {k: v[start : start + BLOCK_ROWS] for k, v in rows.items()}, beam
            )
            while output := self._next(found):
                cut, split = cut + output.cut, split + output.split
                yield output
        if split:
            log.info(
                "%d of %d inputs were longer than the model knows, and were taken in parts",
                split,
                count,
            )
        if cut:
            log.warning("%d of %d outputs reached the length limit without ending", cut, count)

    def _next(self, found: Iterator[Output]) -> Output | None:
        """The contexts are left before each yield, or they would leak into the caller's code."""
        with torch.no_grad(), ops.using(self._operations):
            return next(found, None)


def load(
    model: PathLike, *, device: str = "auto", precision: str = "auto", threads: int | None = None
) -> Model:
    """Load a model, or a run's best checkpoint.

    >>> load("my-model").decode("Two dogs play in the snow.")
    'Zwei Hunde spielen im Schnee.'
    """
    return Model(open_model(model), Hardware.choose(device, precision, threads))
