"""Recurrent layers that read a text both ways (Huang et al. 2015; Conneau et al. 2017)."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from s2s import ops
from s2s.models.rnn.cells import Cell, read_each_way
from s2s.models.rnn.steps import Steps
from s2s.models.text.embeddings import EmbeddingConfig
from s2s.models.text.small import SmallEncoder
from s2s.ops import Packed
from s2s.ops.recurrence import CellKind


class BiLstmConfig(EmbeddingConfig):
    cell: CellKind = "lstm"
    """The recurrent unit of every layer."""
    layers: int = Field(ge=1)
    """Those after the first are residual."""
    hidden: int = Field(ge=1)
    """The size of the state in each direction."""


class BiLstm(SmallEncoder):
    Config = BiLstmConfig
    presets: ClassVar = {"bilstm": {"width": 64, "layers": 1, "hidden": 96}}

    def __init__(self, config: BiLstmConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size, 2 * config.hidden)
        sizes = [config.width] + [2 * config.hidden] * (config.layers - 1)
        self.layers: Any = nn.ModuleList(
            nn.ModuleList(Cell(config.cell, config.hidden, inputs=size) for _ in range(2))
            for size in sizes
        )

    def context(self, embedded: Packed) -> Tensor:
        x = embedded.values
        ways = [Steps.of(embedded, backwards) for backwards in (False, True)]
        for number, cells in enumerate(self.layers):
            y = torch.cat(read_each_way(cells, ways, x), dim=1)
            x = x + ops.active().dropout(y, self.dropout_now) if number else y
        return x

    def stacked_weights(self) -> dict[Tensor, int]:
        cells = [cell for both in self.layers for cell in both]
        return {weight: count for cell in cells for weight, count in cell.gate_weights().items()}
