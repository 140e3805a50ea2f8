"""What the small networks share: a few layers over embeddings, which the head also reads."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from s2s.models.encoder import TextEncoder, pooled
from s2s.models.text.embeddings import EmbeddingConfig, Embeddings
from s2s.ops import Packed
from s2s.ops.packed import moved


class SmallEncoder(TextEncoder):
    def __init__(self, config: EmbeddingConfig, vocab_size: int, context_width: int) -> None:
        super().__init__(config, vocab_size)
        self.embeddings = Embeddings(config, vocab_size)
        self.set_head(config.width + context_width)

    @abstractmethod
    def context(self, embedded: Packed) -> Tensor:
        """[tokens, context_width]."""

    def spell(self, pieces: Sequence[str]) -> None:
        self.embeddings.spell(pieces)

    def states(self, tokens: Packed) -> Tensor:
        x = self.embeddings(tokens, None, self.dropout_now)
        return torch.cat([x, self.context(Packed(x, tokens.offsets))], dim=1)

    def summaries(self, tokens: Packed, segments: Tensor | None) -> Tensor:
        """A bag of the embeddings, and the greatest value of each feature of the context."""
        x = self.embeddings(tokens, segments, self.dropout_now)
        bag = pooled(x, tokens, "sum") * moved(tokens.lengths[:, None] ** -0.5, x.device)
        context = self.context(Packed(x, tokens.offsets))
        return torch.cat([bag, pooled(context, tokens, "max")], dim=1)
