"""Token vectors for networks that learn from little text, with hashed n-grams as in fastText."""

import math
import zlib
from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn

from s2s import ops
from s2s.models.encoder import EncoderConfig
from s2s.models.seq2seq import new_embedding
from s2s.ops import Packed

_SPREAD = 2_654_435_761
"""A prime near 2^32 over the golden ratio (Knuth)."""
_GRAM_SIZES = (3, 4, 5)
_MOST_GRAMS = 32
_GRAM_WEIGHT = 0.4
_FIRST_SCALE = 0.2
"""Of a token's own vector, so that a rare one adds little noise."""


class EmbeddingConfig(EncoderConfig):
    width: int = Field(ge=1)
    """The size of the embeddings."""
    bigrams: int = Field(65_521, ge=0)
    """How many embeddings the pairs of neighbouring tokens are hashed to."""
    spellings: int = Field(32_749, ge=0)
    """How many embeddings the runs of 3 to 5 characters in a token are hashed to."""
    word_dropout: float = Field(0.5, ge=0, le=1)
    """The rate for whole embeddings, as a multiple of `dropout`."""


class Embeddings(nn.Module):
    """Of each token, its spelling, its bigram with the one before, and its text within a pair.

    The hashed ones start at zero, so that one which training never meets adds no noise.
    """

    grams: Tensor
    """[vocabulary, _MOST_GRAMS]: rows of `spellings`, and then -1."""

    def __init__(self, config: EmbeddingConfig, vocab_size: int) -> None:
        super().__init__()
        self._config = config
        self.tokens = new_embedding(vocab_size, config.width)
        self.bigrams, self.spellings = (
            nn.Embedding(rows, config.width, _weight=torch.zeros(rows, config.width))
            if rows
            else None
            for rows in (config.bigrams, config.spellings)
        )
        self.second = nn.Parameter(torch.zeros(config.width))
        self.tokens.weight.data *= _FIRST_SCALE
        shape = vocab_size, _MOST_GRAMS if config.spellings else 0
        self.register_buffer("grams", torch.full(shape, -1, dtype=torch.int32))

    def spell(self, pieces: Sequence[str]) -> None:
        """Once, for a new network: the text of each token."""
        for id_, piece in enumerate(pieces if self.spellings else ()):
            rows = [zlib.crc32(gram.encode()) % self._config.spellings for gram in _grams(piece)]
            self.grams[id_, : len(rows)] = torch.tensor(rows)

    def forward(self, tokens: Packed, segments: Tensor | None, dropout: float) -> Tensor:
        config, operations, ids = self._config, ops.active(), tokens.values
        scales = self.second.new_full((len(ids), 1), math.sqrt(config.width))
        of_words = dropout * config.word_dropout
        x = self.tokens(ids) * operations.dropout(scales, of_words)
        if self.spellings:
            x = x + self._spelt(ids, self.spellings) * operations.dropout(scales, of_words)
        if self.bigrams:
            hashed = (tokens.shifted(0).values * _SPREAD + ids) % config.bigrams
            x = x + self.bigrams(hashed) * operations.dropout(scales, dropout)
        if segments is not None:
            x = x + segments[:, None] * self.second
        return operations.dropout(x, dropout)

    def _spelt(self, ids: Tensor, spellings: nn.Embedding) -> Tensor:
        distinct, places = ids.unique(return_inverse=True)
        owners, columns = (self.grams[distinct] >= 0).nonzero(as_tuple=True)
        vectors = spellings(self.grams[distinct[owners], columns])
        sums = vectors.new_zeros(len(distinct), vectors.shape[1]).index_add(0, owners, vectors)
        return (sums * _GRAM_WEIGHT).index_select(0, places)


def _grams(piece: str) -> list[str]:
    """Its shape, such as " Aa" for a capitalised word, and its n-grams in lower case."""
    kinds = [
        "A" if c.isupper() else "a" if c.isalpha() else "0" if c.isdigit() else c for c in piece
    ]
    shape = "".join(kind for n, kind in enumerate(kinds) if kinds[n - 1 : n] != [kind])
    text = piece.lower() + " "
    grams = [text[n : n + size] for n in range(len(text)) for size in _GRAM_SIZES]
    return list(dict.fromkeys([f"\0{shape}", *(it for it in grams if len(it) > 2)]))[:_MOST_GRAMS]
