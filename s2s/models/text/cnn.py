"""Filters of a few widths over embeddings, and the greatest answer of each (Kim 2014)."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from s2s import ops
from s2s.models.encoder import TextEncoder
from s2s.models.speech.frames import centred, windows
from s2s.models.text.layers import EmbeddingConfig, Embeddings, pooled
from s2s.ops import Packed
from s2s.store.settings import Sizes


class CnnConfig(EmbeddingConfig):
    kernels: Sizes = Field(min_length=1)
    """The tokens that each kind of filter spans."""
    filters: int = Field(ge=1)
    """Of each kind."""


class Cnn(TextEncoder):
    Config = CnnConfig
    presets: ClassVar = {"cnn": {"width": 128, "kernels": [1, 3, 5], "filters": 128}}

    def __init__(self, config: CnnConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size)
        self.embeddings = Embeddings(config, vocab_size)
        self.filters: Any = nn.ModuleList(
            nn.Linear(size * config.width, config.filters) for size in config.kernels
        )
        self.set_head(len(config.kernels) * config.filters)

    def states(self, tokens: Packed, segments: Tensor | None = None) -> Tensor:
        x = Packed(self.embeddings(tokens, segments, self.dropout_now), tokens.offsets)
        spans = (windows(x, size, padding=centred(size)).values for size in self.config.kernels)
        pairs = zip(spans, self.filters, strict=True)
        return torch.cat([ops.active().project(*pair, activation="relu") for pair in pairs], dim=1)

    def summaries(self, tokens: Packed, segments: Tensor | None) -> Tensor:
        return pooled(self.states(tokens, segments), tokens, "max")
