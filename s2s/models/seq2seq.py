"""What training and the search ask of a model that writes one sequence from another."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

from torch import Tensor, nn

from s2s.ops import Packed
from s2s.store.settings import Settings


class DecoderState(Protocol):
    """A decoder's memory of some rows, each one a partial output. It starts with none."""

    def admit(self, sources: Packed) -> None:
        """Add a row at the end for each source."""

    def step(self, tokens: Tensor, k: int, banned: Tensor) -> tuple[Tensor, Tensor]:
        """Extend each row by its token. Returns its k best next log-probabilities and tokens."""

    def select(self, rows: Tensor) -> None:
        """Keep these rows, in this order. A row may be named several times."""


class Seq2Seq(nn.Module, ABC):
    Config: ClassVar[type[Settings]]
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]

    def __init__(self, config: Any, vocab_size: int) -> None:
        super().__init__()
        self.config = config
        self.dropout = 0.0
        """The rate in training mode. The training loop sets it."""

    @abstractmethod
    def forward(
        self, sources: Packed, previous: Packed, targets: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        """The summed loss of each target given the tokens before it: smoothed, and plain."""

    @abstractmethod
    def start(self) -> DecoderState: ...
