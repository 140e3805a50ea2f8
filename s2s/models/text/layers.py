"""What the small text networks share: their embeddings, and pooling over a sequence."""

import math

import torch
from pydantic import Field
from torch import Tensor, nn

from s2s import ops
from s2s.models.encoder import EncoderConfig
from s2s.models.seq2seq import new_embedding
from s2s.ops import Packed
from s2s.ops.packed import moved

_SPREAD = 2_654_435_761
"""A prime near 2^32 over the golden ratio (Knuth)."""


class EmbeddingConfig(EncoderConfig):
    width: int = Field(ge=1)
    """The size of the embeddings."""
    bigrams: int = Field(0, ge=0)
    """How many embeddings the pairs of neighbouring tokens are hashed to."""
    word_dropout: float = Field(0.5, ge=0, le=1)
    """The rate for whole embeddings, as a multiple of `dropout`."""


class Embeddings(nn.Module):
    """Of each token, of its bigram with the one before, and of its text within a pair."""

    def __init__(self, config: EmbeddingConfig, vocab_size: int) -> None:
        super().__init__()
        self._config = config
        self.tokens = new_embedding(vocab_size, config.width)
        self.bigrams = new_embedding(config.bigrams, config.width) if config.bigrams else None
        self.second = nn.Parameter(torch.zeros(config.width))
        if self.bigrams:  # One that training never meets then adds no noise.
            nn.init.zeros_(self.bigrams.weight)

    def forward(self, tokens: Packed, segments: Tensor | None, dropout: float) -> Tensor:
        config, operations, ids = self._config, ops.active(), tokens.values
        scales = self.second.new_full((len(ids), 1), math.sqrt(config.width))
        x = self.tokens(ids) * operations.dropout(scales, dropout * config.word_dropout)
        if self.bigrams:
            hashed = (tokens.shifted(0).values * _SPREAD + ids) % config.bigrams
            x = x + self.bigrams(hashed) * operations.dropout(scales, dropout)
        if segments is not None:
            x = x + segments[:, None] * self.second
        return operations.dropout(x, dropout)


def pooled(rows: Tensor, sequences: Packed, how: str) -> Tensor:
    """The "max" or the "mean" of each sequence's rows."""
    offsets = moved(sequences.offsets, rows.device)
    return torch.segment_reduce(rows, how, offsets=offsets, unsafe=True)
