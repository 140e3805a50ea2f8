"""The Transformer as a reader of text, for classifying and tagging. It is also BERT and its kin."""

from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from s2s import ops
from s2s.models.encoder import EncoderConfig, TextEncoder
from s2s.models.seq2seq import new_embedding
from s2s.models.transformer.config import TransformerConfig
from s2s.models.transformer.layers import Stack
from s2s.ops import Packed
from s2s.ops.packed import moved

_POOLINGS: dict[str, Any] = {"tanh": torch.tanh, "relu": torch.relu, "gelu": nn.functional.gelu}


class TransformerEncoderConfig(EncoderConfig, TransformerConfig):
    encoder_layers: int = Field(ge=1)
    """Layers that read the text."""
    decoder_layers: int = Field(0, ge=0, le=0)
    """There are none."""
    max_positions: int = Field(512, ge=8)
    """The most tokens that are read at once."""
    embedding_width: int | None = Field(None, ge=2, multiple_of=2)
    """The size of the embeddings, if they are projected to the width."""
    shared_layers: bool = False
    """Whether all the layers are one (Lan et al. 2020)."""
    segments: bool = False
    """Whether a learnt vector tells the two texts of a pair apart."""
    pooling: Literal["mean", "tanh", "relu", "gelu"] = "mean"
    """A text is the mean of its tokens, or else this function of its first token's projection."""


class BartClassifierConfig(EncoderConfig, TransformerConfig):
    pooling: Literal["tanh"] = "tanh"
    """A text is this function of its last token's projection."""
    start_id: int = Field(ge=0)
    """The token that the decoder starts from."""


def _preset(layers: int, width: int, heads: int) -> dict[str, Any]:
    shape = {"encoder_layers": layers, "width": width, "heads": heads, "feed_forward": 4 * width}
    return shape | {"segments": True}


class TransformerEncoder(TextEncoder):
    Config: ClassVar[type[TransformerEncoderConfig]] = TransformerEncoderConfig
    presets: ClassVar = {
        "encoder-tiny": _preset(2, width=128, heads=4),
        "encoder-small": _preset(4, width=256, heads=4),
        "encoder-base": _preset(12, width=768, heads=12),
    }
    config: TransformerEncoderConfig

    def __init__(self, config: TransformerEncoderConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size)
        width = config.embedding_width or config.width
        self.longest = config.max_positions
        self.embedding = new_embedding(vocab_size, width)
        self.segments = new_embedding(2, width) if config.segments else None
        self.encoder = Stack(config, False, config.embedding_width, config.shared_layers)
        self.pooler = None if config.pooling == "mean" else nn.Linear(config.width, config.width)
        self.set_head(config.width)

    def states(self, tokens: Packed) -> Tensor:
        return self._read(tokens, None)

    def summaries(self, tokens: Packed, segments: Tensor | None) -> Tensor:
        if not self.pooler:
            lengths = moved(tokens.lengths, tokens.values.device)
            return torch.segment_reduce(self._read(tokens, segments), "mean", lengths=lengths)
        firsts = Packed(tokens.offsets[:-1], torch.arange(len(tokens) + 1))
        x = self._read(tokens, segments, firsts.to(tokens.values.device))
        return _POOLINGS[self.config.pooling](ops.active().project(x, self.pooler))

    def _read(self, tokens: Packed, segments: Tensor | None, only: Packed | None = None) -> Tensor:
        x = self.embedding(tokens.values)
        if self.segments:
            x = x + self.segments(torch.zeros_like(tokens.values) if segments is None else segments)
        embedded = Packed(x, tokens.offsets)
        return self.encoder.read(embedded, tokens.positions(), self.dropout_now, only=only)


class BartClassifier(TextEncoder):
    """Its decoder reads the text too, a place later, and the last token stands for it all."""

    Config: ClassVar[type[BartClassifierConfig]] = BartClassifierConfig
    presets: ClassVar = {}
    config: BartClassifierConfig

    def __init__(self, config: BartClassifierConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size)
        self.longest = config.max_positions
        self.embedding = new_embedding(vocab_size, config.width)
        self.encoder, self.decoder = Stack(config, causal=False), Stack(config, causal=True)
        self.pooler = nn.Linear(config.width, config.width)
        self.set_head(config.width)

    def states(self, tokens: Packed) -> Tensor:
        operations, offsets, positions = ops.active(), tokens.offsets, tokens.positions()
        source, target = (
            Packed(self.embedding(each.values), offsets)
            for each in (tokens, tokens.shifted(self.config.start_id))
        )
        encoded = self.encoder.read(source, positions, self.dropout_now)

        def attend(number: int, queries: Tensor) -> Tensor:
            memory = operations.project(encoded, self.decoder.layers[number].source, rounded=True)
            return operations.attend(queries, memory, offsets, offsets, self.config.heads)

        return self.decoder.read(target, positions, self.dropout_now, attend)

    def summaries(self, tokens: Packed, segments: Tensor | None) -> Tensor:
        lasts = self.states(tokens)[tokens.offsets[1:] - 1]
        return ops.active().project(lasts, self.pooler).tanh()
