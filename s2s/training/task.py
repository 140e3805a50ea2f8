"""What the training loop asks of a task."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
from torch import Tensor

from s2s.ops import Packed
from s2s.schema import TaskSchema
from s2s.training.config import TrainConfig

INPUTS = "inputs"
"""The column that training adds for a task that is `Loading`: each row's, flattened."""


@dataclass(frozen=True)
class Census:
    rows: int
    tokens: int
    too_long: int
    """Rows that are left out, and not counted in the other two."""


@dataclass(frozen=True)
class Sizes:
    """One number for each row."""

    tokens: np.ndarray
    """What the loss is averaged over, and what a batch's budget counts."""
    cost: np.ndarray
    """Everything that takes memory in a pass."""
    longest: np.ndarray
    """What `max_length` limits."""


@dataclass(frozen=True)
class Token:
    text: str
    """What it adds to the output."""
    log_prob: float

    @property
    def probability(self) -> float:
        return math.exp(self.log_prob)


@dataclass(frozen=True)
class Output:
    text: str
    score: float
    cut: bool = False
    """Whether a limit on its length ended it."""
    split: bool = False
    """Whether the input was too long to take whole."""
    log_prob: float = 0.0
    """Of the whole output. `score` is this under the length penalty."""
    tokens: list[Token] | None = None
    """With the option `confidence`."""
    alignment: str | None = None
    """With the option `alignments`: `i-j` links input word i to output word j, both from 0."""
    n_best: list["Output"] | None = None
    """With the option `n_best`: all the outputs, of which this is the first."""
    more: dict[str, Any] = field(default_factory=dict, kw_only=True)
    """What a task adds, by the names that `more_columns` of its options gives."""


class Trainable(Protocol):
    """A network, with all that turns rows into its batches and its output into text."""

    name: str
    schema: TaskSchema
    columns: ClassVar[tuple[str, ...]]
    """The columns that `sizes` and `loss` read."""
    network: Any
    """A `Network`."""
    max_length: int

    def defaults(self, train: Census, fine_tuning: bool, imported: bool) -> dict[str, Any]: ...

    def sizes(self, rows: pa.RecordBatch) -> Sizes: ...

    def loss(self, rows: pa.RecordBatch, smoothing: float, dropout: float) -> tuple[Tensor, Tensor]:
        """Summed over the rows' tokens: the objective, and the plain loss to report."""

    def save(self, folder: Path) -> None:
        """Write the files of a model artifact."""

    def save_preprocessing(self, folder: Path) -> None:
        """Write only the files that turn raw input into the network's, such as the tokenizer."""


@runtime_checkable
class Decoding(Trainable, Protocol):
    """A task that is validated by a metric of its output, as well as by its loss."""

    def greedy(self, rows: dict[str, list[Any]]) -> Iterator[Output]:
        """One output for each row, in order. `rows` holds columns by name.

        A row that is too long for the model gets an empty output.
        """


@runtime_checkable
class Loading(Trainable, Protocol):
    """A task whose inputs take work to make, which is done ahead of each update."""

    def inputs(
        self, rows: pa.RecordBatch, config: TrainConfig, draws: Sequence[np.random.Generator]
    ) -> list[np.ndarray]:
        """For each row, augmented by its own draws. Several threads may call this at once."""


@runtime_checkable
class Capturable(Trainable, Protocol):
    """A task whose `loss` comes in two parts, of which a GPU can capture the second."""

    def sequences(self, rows: pa.RecordBatch) -> list[Packed]:
        """The ids that the network reads, and last its targets, on the CPU."""

    def loss_of(
        self, sequences: Sequence[Packed], smoothing: float, dropout: float
    ) -> tuple[Tensor, Tensor]:
        """They are on the network's device, and may be `filled` if it `takes_filler`."""


@runtime_checkable
class Running(Trainable, Protocol):
    """A task whose one column can be read as a running text."""

    window: int
    """The usual value of the setting `window`."""

    def loss_onwards(
        self, rows: pa.RecordBatch, state: Tensor, smoothing: float, dropout: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """As `loss`, of all but each row's first token, and then the state after each row."""
