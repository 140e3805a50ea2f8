"""Filters of a few widths over embeddings, and the greatest answer of each (Kim 2014)."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from s2s import ops
from s2s.models.speech.frames import centred, windows
from s2s.models.text.embeddings import EmbeddingConfig
from s2s.models.text.small import SmallEncoder
from s2s.ops import Packed
from s2s.store.settings import Sizes


class CnnConfig(EmbeddingConfig):
    kernels: Sizes = Field(min_length=1)
    """The tokens that each kind of filter spans."""
    filters: int = Field(ge=1)
    """Of each kind."""


class Cnn(SmallEncoder):
    Config = CnnConfig
    presets: ClassVar = {"cnn": {"width": 32, "kernels": [2, 3], "filters": 64}}

    def __init__(self, config: CnnConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size, len(config.kernels) * config.filters)
        self.filters: Any = nn.ModuleList(
            nn.Linear(size * config.width, config.filters) for size in config.kernels
        )

    def context(self, embedded: Packed) -> Tensor:
        spans = (
            windows(embedded, size, padding=centred(size)).values for size in self.config.kernels
        )
        pairs = zip(spans, self.filters, strict=True)
        return torch.cat([ops.active().project(*pair, activation="relu") for pair in pairs], dim=1)
